"""The project's one table reader: CSV or xlsx, as people save them."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from pomdp_inverse.errors import InputError, LimitError, located, unknown_name
from pomdp_inverse.formats.files import read_bytes, read_text
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.limits import MAX_ARRAY_ENTRIES, MAX_FILE_BYTES

_SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS = 50
_NUMBER = re.compile(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+))(?:[eE]([+-]?\d{1,3}))?(%?)")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_BLANKS = {"", "na", "n/a", "#n/a", "nan", "null"}

Row = tuple[int, list[str]]  # the line number, and the cells


class AmbiguousNumber(InputError):
    """A number whose mark could be for decimals or for thousands."""


def heading(text: str) -> str:
    """A column's name without its letter case and stray spaces. A space and an underscore are alike."""
    return "_".join(text.casefold().replace("_", " ").split())


@dataclass(frozen=True)
class Table:
    """Cells as text, under their headings. Every error names the file, the line and the column."""

    path: Path
    headings: list[str]
    rows: list[list[str]]
    lines: list[int]  # of each row in the file
    separator: str | None  # None for a workbook

    def place(self, row: int, column: str) -> str:
        return f"{self.path}, {'line' if self.separator else 'row'} {self.lines[row]}, column {column}"

    def texts(self, column: str, meaningful: Container[object] = ()) -> list[str]:
        """A column's cells. Marks such as NA are empty strings, unless they are `meaningful` in lower case."""
        with located(self.path):
            found = [i for i, name in enumerate(self.headings) if heading(name) == heading(column)]
            if not found:
                raise unknown_name("column", column, filter(None, self.headings))
            if len(found) > 1:
                raise InputError(f"{len(found)} columns are headed {column!r}. Rename all but one.")
        cells = [row[found[0]] if found[0] < len(row) else "" for row in self.rows]
        blanks = {mark for mark in _BLANKS if mark not in meaningful}
        return ["" if cell.casefold() in blanks else cell for cell in cells]

    def numbers(self, column: str, allow_blank: bool = False, words: Mapping[str, float] | None = None) -> Floats:
        """A column's numbers, with NaN for the blank cells where those are allowed, and for any `words`."""
        cells = self.texts(column)
        parsed = {"": np.nan} if allow_blank else {}
        for row, cell in enumerate(cells):
            if cell not in parsed:
                with located(self.place(row, column)):
                    parsed[cell] = words[cell.casefold()] if words and cell.casefold() in words else self.number(cell)
        with_sign = [cell.endswith("%") for cell, value in parsed.items() if cell and value]
        if self.separator and any(with_sign) and not all(with_sign):
            bare = next(cell for cell, value in parsed.items() if cell and value and not cell.endswith("%"))
            raise InputError(
                f"{self.place(cells.index(bare), column)}: {bare!r} has no % sign, but other cells of the column "
                "have. Write them all one way."
            )
        return np.array([parsed[cell] for cell in cells])

    def number(self, cell: str) -> float:
        if not cell:
            raise InputError("the value is missing. Fill in the cell.")
        text = re.sub(r"(?<=\d)\s+(?=%|\d{3}\b)", "", cell).replace("\u2212", "-")
        match = _NUMBER.fullmatch(text)
        if not match:
            raise InputError(f"{cell!r} is not a number. Write it as 0.25, 0,25 or 25%, with no thousands marks.")
        digits, exponent, percent = match.groups()
        if _MAYBE_THOUSANDS.fullmatch(text) and text[-4] not in self._decimal_marks:
            raise AmbiguousNumber(
                f"{cell!r} could mean {text.replace(',', '.')} or {text[:-4]}{text[-3:]}. Remove the thousands "
                "mark, or add a decimal digit."
            )
        # Shifting the exponent makes 82.4% the very same float as 0.824.
        value = float(f"{digits.replace(',', '.')}e{int(exponent or 0) - 2 * len(percent)}")
        if not np.isfinite(value):
            raise InputError(f"{cell!r} is too large a number.")
        return value

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The mark that the table's unambiguous numbers use, which settles cells such as 1.234."""
        cells = {cell for row in self.rows for cell in row}
        clear = "".join(c for c in cells if _NUMBER.fullmatch(c) and not _MAYBE_THOUSANDS.fullmatch(c))
        marks = {mark for mark in ".," if mark in clear}
        if self.separator in (None, ",") and marks != {","}:
            return {"."}
        return marks if len(marks) == 1 else set()


def read_table(path: Path, key_column: str, sheet: str | None = None) -> Table:
    """Read the table whose header holds `key_column`. Title lines above it and empty rows are passed over."""
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _under_header(path, key_column, {None: _workbook_rows(path, key_column, sheet)})
    text = read_text(path)
    return _under_header(path, key_column, {mark: _text_rows(path, text, mark) for mark in _SEPARATORS})


def _under_header(path: Path, key_column: str, readings: dict[str | None, Iterable[Row]]) -> Table:
    """Of the ways to split the file, take the one with the widest header that holds the key column."""
    headers, seen, rest = [], Counter[str](), {}
    for separator, reading in readings.items():
        rows = (row for row in reading if any(row[1]))
        top = [row for _, row in zip(range(_MOST_TITLE_ROWS), rows, strict=False)]
        rest[separator] = (top, rows)
        for index, (_, cells) in enumerate(top):
            width = sum(map(bool, cells))
            seen.update(dict.fromkeys(filter(None, cells), width - index))
            if heading(key_column) in map(heading, cells):
                headers.append((width, -index, separator))
    if not headers:
        with located(path):
            raise unknown_name("column", key_column, [name for name, n in seen.most_common() if n > 1][:12])
    _, index, separator = max(headers, key=lambda found: found[:2])
    top, remaining = rest[separator]
    headings, body = top[-index][1], [*top[1 - index :], *remaining]
    while not headings[-1]:
        headings.pop()
    if not body:
        raise InputError(f"{path} has a header but no rows.")
    for line, cells in body if separator else ():
        if any(cells[len(headings) :]):
            raise InputError(
                f"{path}, line {line}: there are more cells than the {len(headings)} headings. If numbers have "
                "decimal commas, separate the columns with semicolons."
            )
    return Table(path, headings, [cells for _, cells in body], [line for line, _ in body], separator)


def _text_rows(path: Path, text: str, separator: str) -> Iterable[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        line, cells = 0, list[str]()
        for cells in reader:
            first, line = line + 1, reader.line_num
            yield first, [cell.strip() for cell in cells]
        if cells and first < line and '"' not in text.rstrip().rpartition("\n")[2]:
            raise InputError(
                f"{path}, line {first}: a quote is never closed, so the rest is read as one cell. Close it."
            )
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Look for an unclosed quote.") from None


def _workbook_rows(path: Path, key_column: str, sheet: str | None) -> Sequence[Row]:
    import openpyxl  # slow to import, and most tables are CSV

    content = io.BytesIO(read_bytes(path))
    try:
        if sum(member.file_size for member in zipfile.ZipFile(content).infolist()) > MAX_FILE_BYTES:
            raise LimitError(f"{path} unpacks to more than the limit of {MAX_FILE_BYTES:,} bytes.")
        sheets: dict[str, list[Row]] = {}
        for page in openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets:
            page.reset_dimensions()  # the stored size is often wrong
            rows, n_cells = sheets.setdefault(page.title, []), 0
            for line, cells in enumerate(page.iter_rows(values_only=True), 1):
                rows.append((line, ["" if cell is None else str(cell).strip() for cell in cells]))
                if (n_cells := n_cells + len(cells)) > MAX_ARRAY_ENTRIES:
                    raise LimitError(f"{path} has more than the limit of {MAX_ARRAY_ENTRIES:,} cells.")
    except InputError:
        raise
    except Exception as error:  # a damaged workbook fails in the zip, XML or openpyxl layer
        raise InputError(f"{path} is not a readable xlsx workbook ({error}). Save it again.") from None
    with located(path):
        if sheet is not None:
            if sheet not in sheets:
                raise unknown_name("sheet", sheet, sheets)
            return sheets[sheet]
        holding = [
            title
            for title, rows in sheets.items()
            if any(heading(key_column) in map(heading, cells) for _, cells in rows[:_MOST_TITLE_ROWS])
        ]
        if len(holding) > 1:
            raise InputError(f"The sheets {', '.join(holding)} all have a column {key_column!r}. Name one as `sheet`.")
    return sheets[holding[0]] if holding else next(iter(sheets.values()), [])
