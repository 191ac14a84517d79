"""The project's one table reader: CSV or xlsx, as people save them."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from pomdp_inverse.errors import InputError, LimitError, located, unknown_name
from pomdp_inverse.formats.files import read_bytes, read_text
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.limits import MAX_ARRAY_ENTRIES, MAX_FILE_BYTES

_SEPARATORS = ",;\t|"
_ALIGNMENTS = ("  ", " ")  # between columns that are lined up, where there is no separator
_MOST_TITLE_ROWS = 50
_NUMBER = re.compile(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+))(?:[eE]([+-]?\d{1,3}))?(%?)")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[+-]?\d{1,3}([.,])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+%?")  # as in 1,234.5
_NUMBERED = re.compile(r"(.*\S)\s*#([1-9]\d{0,3})")
_PLAIN_MARKS = str.maketrans("\u2212\uff0d\uff0e\uff0c\uff05", "--.,%")  # a true minus, and full-width marks
_BLANKS = {"", "na", "n/a", "#n/a", "nan", "null"}

Row = tuple[int, list[str]]  # the line number, and the cells


class AmbiguousNumber(InputError):
    """A number whose mark could be for decimals or for thousands."""


def heading(text: str) -> str:
    """A column's name without its letter case and stray spaces. A space and an underscore are alike."""
    return "_".join(text.casefold().replace("_", " ").split())


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(_bare(cell)))


def _bare(cell: str) -> str:
    """A number without the marks between its thousands, where they can be nothing else."""
    text = re.sub(r"(?<=\d)\s+(?=%|\d{3}\b)", "", cell.translate(_PLAIN_MARKS))
    grouped = _GROUPED.fullmatch(text)
    return text.replace(grouped[1], "") if grouped else text


@dataclass(frozen=True)
class Table:
    """Cells as text, under their headings. Every error names the file, the line and the column."""

    path: Path
    headings: list[str]
    rows: list[list[str]]
    lines: list[int]  # of each row in the file
    separator: str | None  # None for a workbook
    decimal_marks: set[str]  # what the file's unambiguous numbers use, which settles cells such as 1.234
    subheadings: list[list[str]] = field(default_factory=list)  # further rows of the header

    @property
    def names(self) -> list[str]:
        return [name for row in (self.headings, *self.subheadings) for name in row if name]

    def title(self, index: int) -> str:
        """All that stands over a column."""
        return " ".join(row[index] for row in (self.headings, *self.subheadings) if row[index:] and row[index])

    def place(self, row: int, column: str) -> str:
        return f"{self.path}, {'line' if self.separator else 'row'} {self.lines[row]}, column {column}"

    def select(self, rows: Sequence[int]) -> "Table":
        return replace(self, rows=[self.rows[row] for row in rows], lines=[self.lines[row] for row in rows])

    def check_widths(self) -> None:
        width = max(index + 1 for row in (self.headings, *self.subheadings) for index, name in enumerate(row) if name)
        for line, cells in zip(self.lines, self.rows, strict=True) if self.separator else ():
            if self.separator in _ALIGNMENTS and len(cells) != width:
                raise InputError(
                    f"{self.path}, line {line}: there are {len(cells)} cells under {width} headings, and spaces do not "
                    "show which is which. Save the table as CSV."
                )
            if any(cells[width:]):
                raise InputError(
                    f"{self.path}, line {line}: there are more cells than the {width} headings. If numbers have "
                    "decimal commas, separate the columns with semicolons."
                )

    def indices(self, column: str) -> list[int]:
        """The columns that a name could mean. "qx#2" is the second one headed qx."""
        for row in (self.headings, *self.subheadings):
            if found := _positions(column, row):
                return found
        return []

    def index(self, column: str) -> int:
        with located(self.path):
            found = self.indices(column)
            if not found:
                raise unknown_name("column", column, self.names)
            if len(found) > 1:
                raise InputError(
                    f"{len(found)} columns are headed {column!r}. Rename all but one, or say which: "
                    f'"{column}#2" is the second.'
                )
        return found[0]

    def cells(self, index: int) -> list[str]:
        return [row[index] if index < len(row) else "" for row in self.rows]

    def texts(self, column: str, meaningful: Container[object] = ()) -> list[str]:
        """A column's cells. Marks such as NA are empty strings, unless they are `meaningful` in lower case."""
        blanks = {mark for mark in _BLANKS if mark not in meaningful}
        return ["" if cell.casefold() in blanks else cell for cell in self.cells(self.index(column))]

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
        text = _bare(cell)
        match = _NUMBER.fullmatch(text)
        if not match:
            raise InputError(f"{cell!r} is not a number. Write it as 0.25, 0,25 or 25%, with no thousands marks.")
        digits, exponent, percent = match.groups()
        if _MAYBE_THOUSANDS.fullmatch(text) and text[-4] not in self.decimal_marks:
            raise AmbiguousNumber(
                f"{cell!r} could mean {text.replace(',', '.')} or {text[:-4]}{text[-3:]}. Remove the thousands "
                "mark, or add a decimal digit."
            )
        # Shifting the exponent makes 82.4% the very same float as 0.824.
        value = float(f"{digits.replace(',', '.')}e{int(exponent or 0) - 2 * len(percent)}")
        if not np.isfinite(value):
            raise InputError(f"{cell!r} is too large a number.")
        return value


def _positions(column: str, headings: Sequence[str]) -> list[int]:
    found = [index for index, name in enumerate(headings) if name and heading(name) == heading(column)]
    if not found and (numbered := _NUMBERED.fullmatch(column)):
        alike = [index for index, name in enumerate(headings) if heading(name) == heading(numbered[1])]
        return alike[int(numbered[2]) - 1 : int(numbered[2])]
    exact = [index for index in found if headings[index] == column]
    return exact if len(exact) == 1 else found  # a life table has both lx and Lx


def _holds(keys: Sequence[str], cells: Sequence[str]) -> bool:
    return any(_positions(key, cells) for key in keys)


def read_table(path: Path, keys: Sequence[str], sheet: str | None = None) -> Table:
    """Read the table whose header holds one of the columns `keys`. Titles above it and empty rows are passed over.

    Call `check_widths` on the rows that are to be used.
    """
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _under_header(path, keys, {None: _workbook_rows(path, keys, sheet)})
    text = read_text(path)
    readings: dict[str | None, Iterable[Row]] = {mark: _text_rows(path, text, mark) for mark in _SEPARATORS}
    return _under_header(path, keys, readings | {gap: _aligned_rows(text, gap) for gap in _ALIGNMENTS})


def _under_header(path: Path, keys: Sequence[str], readings: dict[str | None, Iterable[Row]]) -> Table:
    """Of the ways to split the file, take the one with the widest header that holds a key column."""
    headers, seen, rest = [], Counter[str](), {}
    for separator, reading in readings.items():
        rows = (row for row in reading if any(row[1]))
        top = [row for _, row in zip(range(_MOST_TITLE_ROWS), rows, strict=False)]
        rest[separator] = (top, rows)
        for index, (_, cells) in enumerate(top):
            if separator in _ALIGNMENTS and not _is_aligned_header(cells, top[index + 1 :]):
                continue
            width = sum(map(bool, cells))
            seen.update(dict.fromkeys(filter(None, cells), width - index))
            if _holds(keys, cells):
                is_aligned = separator in _ALIGNMENTS
                lined_up = sum(len(row) == width for _, row in top) if is_aligned else 0
                headers.append((width > 1 and not is_aligned, width, lined_up, -index, separator))
    if not headers:
        with located(path):
            raise unknown_name("column", " or ".join(keys[:3]), [name for name, n in seen.most_common() if n > 1][:12])
    *_, index, separator = max(headers, key=lambda found: found[:4])
    top, remaining = rest[separator]
    headings, body = top[-index][1], [*top[1 - index :], *remaining]
    while not headings[-1]:
        headings.pop()
    if not body:
        raise InputError(f"{path} has a header but no rows.")
    cells_by_row = [cells for _, cells in body]
    marks = _decimal_marks(cells_by_row, separator)
    return Table(path, headings, cells_by_row, [line for line, _ in body], separator, marks)


def _is_aligned_header(cells: Sequence[str], below: Sequence[Row]) -> bool:
    """The words of a title are split by spaces too, but no numbers line up under them."""
    has_separator = any(mark in cell for cell in cells for mark in _SEPARATORS)
    lines_up = any(len(row) == len(cells) and any(map(is_number, row)) for _, row in below[:1])
    return len(cells) > 1 and lines_up and not has_separator


def _decimal_marks(rows: Sequence[Sequence[str]], separator: str | None) -> set[str]:
    cells = {cell for row in rows for cell in row}
    clear = "".join(c for c in cells if _NUMBER.fullmatch(c) and not _MAYBE_THOUSANDS.fullmatch(c))
    marks = {mark for mark in ".," if mark in clear}
    if separator in (None, ",") and marks != {","}:
        return {"."}
    return marks if len(marks) == 1 else set()


def _aligned_rows(text: str, gap: str) -> Iterable[Row]:
    for line, words in enumerate(io.StringIO(text, newline=None), 1):
        yield line, re.split(f"{gap}+", words.strip())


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


def _workbook_rows(path: Path, keys: Sequence[str], sheet: str | None) -> Sequence[Row]:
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
            title for title, rows in sheets.items() if any(_holds(keys, cells) for _, cells in rows[:_MOST_TITLE_ROWS])
        ]
        if len(holding) > 1:
            raise InputError(f"The sheets {', '.join(holding)} all have a column {keys[0]!r}. Name one as `sheet`.")
    return sheets[holding[0]] if holding else next(iter(sheets.values()), [])
