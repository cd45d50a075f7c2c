"""Keeps users' text from acting as a formula or a command, in a cell, a terminal or a picture."""

import json
import re
from contextlib import suppress

# These patterns are also run by Arrow, so they keep to the syntax that RE2 shares.
CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"
FORMULA = r"^('*(\t|[ \n]*[-=+@])|'+\\)"
SIGNED_NUMBER = r"^ *[-+]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)? *$"

_control, _formula, _signed_number = map(re.compile, (CONTROL, FORMULA, SIGNED_NUMBER))


def printable(text: str) -> str:
    """Spell out whatever would be obeyed rather than shown, line breaks included."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def abridged(text: str, most: int = 28) -> str:
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def escape(text: str) -> str:
    """Make a CSV cell safe, reversibly."""
    if _control.search(text):
        return "'\\" + json.dumps(text)[1:-1]
    return "'" + text if _formula.match(text) and not _signed_number.fullmatch(text) else text


def unescape(cell: str) -> str:
    """Undo `escape`. Any cell that it cannot have written stays as it is."""
    if not cell.startswith("'"):
        return cell
    text = cell[1:]
    if text.startswith("\\"):
        with suppress(ValueError):
            text = json.loads(f'"{text[1:]}"')
    return text if escape(text) == cell else cell
