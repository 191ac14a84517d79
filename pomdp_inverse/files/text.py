"""Reading and writing whole files, with errors that name the file; and keeping users' text as text in them."""

import json
import os
import re
from pathlib import Path
from typing import Any

from pomdp_inverse.errors import MAX_FILE_BYTES, InputError, LimitError
from pomdp_inverse.files.outputs import Output, note_input, write_output

PathLike = str | os.PathLike[str]
# Text that starts with its own apostrophes gets one more, so that `from_text` can tell the two apart.
_FORMULA = re.compile(r"'*\s*[=+@-]")

_LATEX_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
        "\n": " ",
    }
)


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        size = path.stat().st_size
        if size > limit:
            raise LimitError(f"{path} has {size:,} bytes, past the limit of {limit:,}.")
        note_input(path)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f'{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8 ("CSV UTF-8" in Excel).'
        ) from None


def read_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: this is not valid JSON: {error}.") from None
    if not isinstance(document, dict) or "format" not in document:
        raise InputError(f"{path} was not saved by pomdp-inverse: it has no format version.")
    return document


def encoded(text: str) -> bytes:
    """Text as UTF-8. A name from the command line can hold bytes that are not text, and those are spelled out."""
    return text.encode("utf-8", "backslashreplace")


def write_text(path: PathLike, text: str, overwrite: bool = False) -> None:
    """Write a file that the user named, whole or not at all, by the rule in `outputs`."""
    write_output(Output(Path(path), overwrite=overwrite), {Path(path): encoded(text)})


def as_text(cell: str) -> str:
    """A `cell` of a CSV file that a spreadsheet will not run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    """The text that `as_text` was given."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def byte_order_mark(text: str) -> str:
    """What a CSV file that holds `text` must start with. Without the mark, Excel misreads all but ASCII."""
    return "" if text.isascii() else "\ufeff"


def escape(text: str) -> str:
    """Text that LaTeX will print as it is."""
    return text.translate(_LATEX_ESCAPES)
