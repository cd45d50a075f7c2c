"""What shardfuse raises and warns with."""

import warnings


class ShardfuseError(ValueError):
    """Bad data, a bad model or failed I/O. The message names the cause and the remedy."""


class UsageError(ShardfuseError):
    """Options that are wrong whatever the data holds."""


class ShardfuseWarning(UserWarning):
    """The result stands, but is not quite what was asked for."""


def warn(message: str) -> None:
    warnings.warn(message, ShardfuseWarning, stacklevel=3)
