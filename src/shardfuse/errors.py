"""What shardfuse raises and warns with.

A message names an option by its flag. For a Python caller, the keyword for each flag is appended.
"""

import re
import warnings

_SAME_NAME = (
    "alarm-rate half-life last "
    "allow-duplicates columns components covariance drop-outliers exclude expect family given "
    "id-column init jobs keep level max-iter method min-rows missing outliers restarts rounds "
    "samples scheduler seed target test tol train update weight-column weights"
)
_READING = "decimal delimiter encoding na-values skip-rows"
KEYWORDS = {
    **{f"--{name}": f"{name.replace('-', '_')}=" for name in _SAME_NAME.split()},
    **{f"--{name}": f"ReadOptions({name.replace('-', '_')}=)" for name in _READING.split()},
    "--header": "ReadOptions(header=True)",
    "--no-header": "ReadOptions(header=False)",
    "--no-sentinels": "ReadOptions(sentinels=False)",
    "--no-detail": "detail=False",
    "--as": "families=",
    "-k": "components=",
    "-o": "output=",
}

_FLAG = re.compile(r"(?<![^\s(`])--?[a-z][a-z-]*(?![\w'-])")
_HINT = re.compile(r" \[in Python: [^\]]*\]")

_hints = True


def omit_keywords() -> None:
    """Leave messages as they are written, as the command line needs."""
    global _hints
    _hints = False


class _Message(Exception):
    """Holds its message without the keywords, so that they appear once however it is passed on."""

    def __init__(self, message: object = "") -> None:
        super().__init__(_HINT.sub("", str(message)))

    def __str__(self) -> str:
        message = super().__str__()
        flags = dict.fromkeys(_FLAG.findall(message) if _hints else ())
        hint = ", ".join(f"{flag} is {KEYWORDS[flag]}" for flag in flags if flag in KEYWORDS)
        return f"{message} [in Python: {hint}]" if hint else message


class ShardfuseError(_Message, ValueError):
    """Bad data, a bad model or failed I/O. The message names the cause and the remedy."""


class UsageError(ShardfuseError):
    """Options that are wrong whatever the data holds."""


class CheckFailed(ShardfuseError):
    """A check that the caller asked for, such as `expect`, did not hold."""


class ShardfuseWarning(_Message, UserWarning):
    """The result stands, but is not quite what was asked for."""


def warn(message: str) -> None:
    warnings.warn(message, ShardfuseWarning, stacklevel=3)


def check_least(options: object, **bounds: float) -> None:
    """Refuse any of these attributes that is set, and is below its bound or not finite."""
    for name, bound in bounds.items():
        if (value := getattr(options, name)) is not None and not bound <= value < float("inf"):
            raise UsageError(f"--{name.replace('_', '-')} must be at least {bound}, not {value}")
