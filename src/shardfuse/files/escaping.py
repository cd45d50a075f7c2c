"""A reversible escape that keeps a CSV cell from acting as a formula or a terminal command."""

import json
import re
from contextlib import suppress

# These patterns are also run by Arrow, so they keep to the syntax that RE2 shares.
CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"
FORMULA = r"^('*(\t|[ \n]*[-=+@])|'+\\)"
SIGNED_NUMBER = r"^ *[-+]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)? *$"

_control, _formula, _signed_number = map(re.compile, (CONTROL, FORMULA, SIGNED_NUMBER))


def escape(text: str) -> str:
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
