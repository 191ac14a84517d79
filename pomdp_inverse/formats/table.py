"""The project's one table reader: text or a workbook, as people save them."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.files.text import read_text
from pomdp_inverse.formats import workbook
from pomdp_inverse.process.arrays import Floats

_SEPARATORS = ",;\t|"
_ALIGNMENTS = ("  ", " ")  # between columns that are lined up, where there is no separator
_MOST_TITLE_ROWS = 50
_NUMBER = re.compile(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+))(?:[eE]([+-]?\d{1,3}))?(%?)")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[+-]?\d{1,3}([.,])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+%?")  # as in 1,234.5
_NUMBERED = re.compile(r"(.*\S)\s*#([1-9]\d{0,3})")
_POSITION = re.compile(r"#([1-9]\d{0,3})")
_PLAIN_MARKS = str.maketrans("\u2212\uff0d\uff0e\uff0c\uff05", "--.,%")  # a true minus, and full-width marks
_BLANKS = {"", "na", "n/a", "#n/a", "nan", "null"}

Row = tuple[int, list[str]]  # the line number, and the cells
HeaderTest = Callable[[Sequence[Row], int], bool]  # whether this one of a file's first rows is its header


class AmbiguousNumber(InputError):
    """A number whose mark could be for decimals or for thousands."""


def heading(text: str) -> str:
    """A column's name without its letter case and stray spaces. A space and an underscore are alike."""
    return "_".join(text.casefold().replace("_", " ").split())


def position(column: str) -> int | None:
    """The index that a name such as "#5" gives."""
    return int(match[1]) - 1 if (match := _POSITION.fullmatch(column)) else None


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
    titles: list[Row] = field(default_factory=list)  # the rows above the header
    upper_headings: list[list[str]] = field(default_factory=list)  # further rows of the header
    lower_headings: list[list[str]] = field(default_factory=list)
    empty_lines: list[int] = field(default_factory=list)  # of rows among the others that have all cells, all empty

    @cached_property
    def names(self) -> list[str]:
        return [name for row in (self.headings, *self.lower_headings, *self.upper_headings) for name in row if name]

    @cached_property
    def width(self) -> int:
        return max(map(len, [*self._header, *self.rows]))

    @cached_property
    def _header(self) -> list[list[str]]:
        return [*self.upper_headings, self.headings, *self.lower_headings]

    def _span(self, level: int, index: int) -> list[int]:
        """The columns under a cell of the header: its own, and those up to the next cell that are named lower down."""
        row, lower = self._header[level], self._header[level + 1 :]
        end = next((other for other in range(index + 1, len(row)) if row[other]), self.width)
        named = {other for names in lower for other, name in enumerate(names) if name}
        return [index, *(other for other in range(index + 1, end) if other in named)]

    @cached_property
    def full_headings(self) -> list[str]:
        """All that the header says of each column, from the top."""
        parts: list[list[str]] = [[] for _ in range(self.width)]
        for level, row in enumerate(self._header):
            for index in (index for index, name in enumerate(row) if name):
                for under in self._span(level, index):
                    parts[under].append(row[index])
        return [" ".join(words) for words in parts]

    def place(self, row: int, column: str) -> str:
        return f"{self.path}, {'line' if self.separator else 'row'} {self.lines[row]}, column {column}"

    def select(self, rows: Sequence[int]) -> "Table":
        return replace(self, rows=[self.rows[row] for row in rows], lines=[self.lines[row] for row in rows])

    def check_widths(self) -> None:
        """Refuse the rows of a text file whose cells may have slipped out from under their headings."""
        named = max((index + 1 for row in self._header for index, name in enumerate(row) if name), default=0)
        named, width = named or len(self.rows[0]), max(map(len, self._header)) or len(self.rows[0])
        for line, cells in zip(self.lines, self.rows, strict=True) if self.separator else ():
            if self.separator in _ALIGNMENTS and len(cells) != named:
                raise InputError(
                    f"{self.path}, line {line}: there are {len(cells)} cells under {named} headings, and spaces do not "
                    "show which is which. Save the table as CSV."
                )
            if any(cells[width:]) or (self.separator == "," and any(map(str.isdigit, cells[named:]))):
                raise InputError(
                    f"{self.path}, line {line}: there are more cells than the {named} headings. If numbers have "
                    "decimal commas, separate the columns with semicolons."
                )

    def indices(self, column: str) -> list[int]:
        """The columns that a name could mean. "qx#2" is the second one headed qx, and "#2" the second of all."""
        own = len(self.upper_headings)
        for level in (*range(own, len(self._header)), *reversed(range(own))):
            if found := _positions(column, self._header[level]):
                return [under for index in found for under in self._span(level, index)]
        if (index := position(column)) is not None:
            return [index] if index < self.width else []
        return _positions(column, self.full_headings) if len(self._header) > 1 else []

    def index(self, column: str) -> int:
        found = self.indices(column)
        with located(self.path):
            if not found and position(column) is not None:
                raise InputError(f"There is no column {column}: the table has {self.width}.")
            if not found:
                raise unknown_name("column", column, self.names)
            if len({self.full_headings[index].casefold() for index in found}) > 1:
                listed = ", ".join(f'"#{index + 1}" ({self.full_headings[index]})' for index in found[:12])
                raise InputError(f"{column!r} stands over {len(found)} columns: {listed}. Say which.")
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


def _holding(keys: Sequence[str]) -> HeaderTest:
    """A header is a row that holds one of these columns."""
    return lambda top, index: any(_positions(key, top[index][1]) for key in keys)


def read_table(path: Path, keys: Sequence[str], sheet: str | None = None, is_header: HeaderTest | None = None) -> Table:
    """Read the table whose header holds one of the columns `keys`, or else passes `is_header`. Empty rows are left out.

    Call `check_widths` on the rows that are to be used.
    """
    is_header = is_header or _holding(keys)
    readings: dict[str | None, Iterable[Row]]
    if path.suffix.lower() in workbook.SUFFIXES:
        readings = {None: _sheet(path, sheet, is_header)}
    elif sheet is not None:
        raise InputError(f"{path} is not a workbook, so it has no sheet {sheet!r}. Remove `sheet`.")
    else:
        text = read_text(path)
        readings = {mark: _text_rows(path, text, mark) for mark in _SEPARATORS}
        readings |= {gap: _aligned_rows(text, gap) for gap in _ALIGNMENTS}
    return _under_header(path, keys, is_header, readings)


def _under_header(
    path: Path, keys: Sequence[str], is_header: HeaderTest, readings: dict[str | None, Iterable[Row]]
) -> Table:
    """Of the ways to split the file, take the one with the widest header."""
    headers, seen, rest = [], Counter[str](), {}
    for separator, reading in readings.items():
        ahead, rows = itertools.tee(reading)
        top, is_aligned = _top(ahead), separator in _ALIGNMENTS
        rest[separator] = (top, rows)
        for index, (_, cells) in enumerate(top):
            if is_aligned and cells and not _is_aligned_header(cells, top[index + 1 :]):
                continue
            width = sum(map(bool, cells))
            seen.update(dict.fromkeys(filter(None, cells), width - index + 1))
            if is_header(top, index):
                lined_up = sum(len(row) == width for _, row in top) if is_aligned else 0
                headers.append((width > 1 and not is_aligned, width, lined_up, -index, separator))
    if not headers:
        with located(path):
            raise unknown_name("column", " or ".join(keys[:3]), [name for name, n in seen.most_common() if n > 1][:12])
    *_, index, separator = max(headers, key=lambda found: found[:4])
    top, rows = rest[separator]
    header_line, headings = top[-index]
    below = [row for row in rows if row[0] > header_line]
    body = [row for row in below if any(row[1])]
    if not body:
        raise InputError(f"{path} has a header but no rows.")
    cells_by_row, lines = [cells for _, cells in body], [line for line, _ in body]
    titles, upper = top[1:-index], list[list[str]]()
    while titles and titles[-1][0] == header_line - len(upper) - 1 and _heads_columns(titles[-1][1], body[0][1]):
        upper.insert(0, titles.pop()[1])
    empty = [line for line, cells in below if len(cells) >= len(headings) and not any(cells) and line < lines[-1]]
    marks = _decimal_marks(cells_by_row, separator)
    return Table(path, headings, cells_by_row, lines, separator, marks, titles, upper, empty_lines=empty)


def _top(rows: Iterable[Row]) -> list[Row]:
    """The rows that may be the header. The first is empty, for a table that has none."""
    return [(0, []), *itertools.islice((row for row in rows if any(row[1])), _MOST_TITLE_ROWS)]


def _heads_columns(cells: Sequence[str], first_row: Sequence[str]) -> bool:
    """A title starts at the table's edge, and has no gaps. Headings stand over the columns that they are for."""
    filled = [index for index, cell in enumerate(cells) if cell]
    edge = next((index for index, cell in enumerate(first_row) if cell), 0)
    is_split = any(cell.startswith("000") for cell in cells)  # at the comma of a title's 100,000
    return (filled[0] > edge or len(filled) <= filled[-1] - filled[0]) and not is_split


def _is_aligned_header(cells: Sequence[str], below: Sequence[Row]) -> bool:
    """The words of a title are split by spaces too, but no numbers line up under them."""
    has_separator = any(mark in cell for cell in cells for mark in _SEPARATORS)
    lines_up = any(abs(len(row) - len(cells)) <= 1 and any(map(is_number, row)) for _, row in below[:1])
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
        cells = re.findall(r'"[^"]*"|\S+', words) if gap == " " else re.split(f"{gap}+", words.strip())
        yield line, [cell.strip('"') for cell in cells]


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


def _sheet(path: Path, name: str | None, is_header: HeaderTest) -> list[Row]:
    sheets = {title: list(enumerate(rows, 1)) for title, rows in workbook.read_sheets(path).items()}
    with located(path):
        if name is not None:
            if name not in sheets:
                raise unknown_name("sheet", name, sheets)
            return sheets[name]
        tops = {title: _top(rows) for title, rows in sheets.items()}
        fitting = [title for title, top in tops.items() if any(is_header(top, index) for index in range(len(top)))]
        if len(fitting) > 1:
            raise InputError(
                f"The sheets {', '.join(fitting)} all have such a table. Name one as `sheet`, or keep one."
            )
    return sheets[fitting[0]] if fitting else next(iter(sheets.values()), [])
