"""Users' text inside a spreadsheet."""

import re

# Text that starts with its own apostrophes gets one more, so that `from_text` can tell the two apart.
_FORMULA = re.compile(r"'*\s*[=+@-]")


def as_text(cell: str) -> str:
    """A CSV cell that a spreadsheet will not run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    """The text that `as_text` was given."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def byte_order_mark(text: str) -> str:
    """What a CSV file that holds `text` must start with. Without the mark, Excel reads only ASCII rightly."""
    return "" if text.isascii() else "\ufeff"
