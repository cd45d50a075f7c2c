"""What shardfuse raises and warns with."""

import warnings


class ShardfuseError(ValueError):
    """Bad data, a bad model or failed I/O. The message names the cause and the remedy."""


class UsageError(ShardfuseError):
    """Options that are wrong whatever the data holds."""


class CheckFailed(ShardfuseError):
    """A check that the caller asked for, such as `expect`, did not hold."""


class ShardfuseWarning(UserWarning):
    """The result stands, but is not quite what was asked for."""


def warn(message: str) -> None:
    warnings.warn(message, ShardfuseWarning, stacklevel=3)


def check_least(options: object, **bounds: float) -> None:
    """Refuse any of these attributes that is set, and is below its bound or not finite."""
    for name, bound in bounds.items():
        if (value := getattr(options, name)) is not None and not bound <= value < float("inf"):
            raise UsageError(f"--{name.replace('_', '-')} must be at least {bound}, not {value}")
