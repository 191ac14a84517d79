"""Finding the rows of a table by age, and the one that serves each epoch."""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pomdp_inverse.errors import InputError, located
from pomdp_inverse.formats import model_schema as schema
from pomdp_inverse.formats.age_bands import Band, read_band, with_ends
from pomdp_inverse.formats.table import Row, Table, heading, is_number, position, read_table
from pomdp_inverse.process.arrays import Ints
from pomdp_inverse.process.timeline import AGE_ROUNDING, Timeline

_NO_AGE = re.compile(
    r"(grand )?total|all( ages|$)|unknown|not stated|ns$|age.adjusted|(data )?source|(foot)?note|\* *\D"
)
_FOOTNOTE = re.compile(r"\d [A-Z]\w+")
_MOST_HEADER_ROWS = 4
_MOST_GAPS_NAMED = 3
_OLDEST = 150  # a greater age is a code or a year


@dataclass(frozen=True)
class AgeRows:
    """The rows that a model's epochs use.

    Attributes:
        table: Those rows, youngest first.
        bands: Their ages.
        row_of_epoch: Which of them serves each epoch.
        remarks: The text that is about all columns: titles, footers, and what the rows have in common.
        notes: What a reader of results should know about how they were read.
    """

    table: Table
    bands: list[Band]
    row_of_epoch: Ints
    remarks: list[str]
    notes: list[str]


def read_age_rows(folder: Path, entry: schema.Table, timeline: Timeline) -> AgeRows:
    whole, age = _read(folder / entry.file, entry), entry.age
    table = whole
    for column, wanted in entry.where.items():
        table = _where(table, column, wanted, None if entry.across else age)
    chosen = [cell for column in entry.where for cell in dict.fromkeys(table.cells(table.index(column)))]
    if entry.across:
        table = _turned(table, age)
    bands, unread = _bands_of(table, age)
    bands = with_ends(bands, 1 / timeline.epochs_per_year, entry.first_ages)
    bands = [_short_of(unread, band, bands) for band in bands]
    table.select([band.row for band in bands]).check_widths()
    _refuse_overlaps(table, age, bands)
    used, row_of_epoch = np.unique(_band_of_each_epoch(table, age, bands, unread, timeline), return_inverse=True)
    serving = [bands[number] for number in used]
    table = table.select([band.row for band in serving])
    in_common = [cells[0] for cells in zip(*table.rows, strict=False) if len(set(cells)) == 1]
    remarks = [
        *_titles_and_footers(whole, None if entry.across else age),
        *chosen,
        *(cell for cell in in_common if not is_number(cell)),
    ]
    notes = [] if entry.first_ages else _on_a_stretched_row(table.path, serving[-1], bands, timeline)
    return AgeRows(table, serving, row_of_epoch, remarks, notes)


def _read(path: Path, entry: schema.Table) -> Table:
    """The table, with the rows of words just under its header as part of that."""
    at = position(entry.age)

    def is_header(top: Sequence[Row], index: int) -> bool:
        if entry.across:
            return _is_first(top, index, lambda cells: sum(map(_is_age, cells)) > 1)
        return _is_first(top, index + 1, lambda cells: _starts_the_data(cells, at or 0))

    if entry.across and "age" in entry.model_fields_set:
        raise InputError(f"{path}: with `across`, the ages are in the header, so no column holds them. Remove `age`.")
    if entry.across or at is not None:
        return read_table(path, ["of ages"], entry.sheet, is_header)
    table = read_table(path, [entry.age], entry.sheet)
    ages, count = table.cells((table.indices(entry.age) or [table.index(entry.age)])[0]), 0
    for row, text in zip(table.rows[:_MOST_HEADER_ROWS], ages, strict=False):
        if any(map(str.isdigit, text)) or any(map(is_number, row)):
            break
        count += 1
    return replace(table.select(range(count, len(table.rows))), lower_headings=table.rows[:count])


def _is_first(top: Sequence[Row], index: int, test: Callable[[list[str]], bool]) -> bool:
    return index < len(top) and test(top[index][1]) and not any(test(cells) for _, cells in top[:index])


def _is_age(cell: str) -> bool:
    try:
        band = read_band(0, cell)
    except InputError:
        return False
    return band is not None and band.first <= _OLDEST and not cell.casefold().startswith("tab")


def _starts_the_data(cells: Sequence[str], at: int) -> bool:
    return at < len(cells) and _is_age(cells[at]) and any(map(is_number, [*cells[:at], *cells[at + 1 :]]))


def _titles_and_footers(table: Table, age: str | None) -> list[str]:
    """Each as it was written, though a comma in it has made several cells."""
    if age is None:
        holds_data = [sum(map(is_number, row)) > 1 for row in table.rows]
    else:
        holds_data = [_is_age(text) for text in _ages(table, age)]
    footers = table.rows[len(holds_data) - holds_data[::-1].index(True) :] if any(holds_data) else []
    lines = [*(cells for _, cells in table.titles), *footers]
    return [(table.separator or " ").join(filter(None, cells)) for cells in lines]


@dataclass(frozen=True)
class _Turned(Table):
    """A table whose ages ran along its header. Its `lines` are the ages' positions there."""

    lines_of_columns: Sequence[int] = ()

    def place(self, row: int, column: str) -> str:
        line = self.lines_of_columns[self.indices(column)[0]]
        where = f"{'line' if self.separator else 'row'} {line}" if line else "header"
        return f"{self.path}, {where}, column {self.rows[row][0]}"


def _turned(table: Table, age: str) -> Table:
    """Each row becomes a column, which is named by the cells that stand before the first age."""
    first = next(index for index, text in enumerate(table.headings) if _is_age(text))
    table = table.select([row for row, cells in enumerate(table.rows) if any(map(is_number, cells[first:]))])
    if not table.rows:
        raise InputError(f"{table.path} has no numbers under its ages.")
    table.check_widths()
    labels = [table.cells(index) for index in range(first)] or [[""] * len(table.rows)]
    rows = [[text, *table.cells(index)] for index, text in enumerate(table.headings) if index >= first and text]
    return _Turned(
        table.path,
        [age, *labels[0]],
        rows,
        list(range(len(rows))),
        table.separator,
        table.decimal_marks,
        lower_headings=[["", *cells] for cells in labels[1:]],
        lines_of_columns=[0, *table.lines],
    )


def _ages(table: Table, column: str) -> list[str]:
    """Tables that stand side by side each have a column of ages. That is no doubt where they agree."""
    found = table.indices(column)
    if len(found) > 1 and len({tuple(table.cells(index)) for index in found}) == 1:
        return table.cells(found[0])
    return table.cells(table.index(column))


def _where(table: Table, column: str, wanted: Sequence[str | float], age: str | None) -> Table:
    def spelling(cell: object) -> str:
        return heading(str(cell)).removesuffix(".0")

    cells = table.cells(table.index(column))
    spellings = list(map(spelling, cells))
    for value in wanted or ["an empty list"]:
        if spelling(value) not in spellings:
            present = ", ".join(list(dict.fromkeys(filter(None, cells)))[:12])
            raise InputError(f"{table.path}: no row has {column} = {value}. The column holds: {present:.200}.")
    kept = set(map(spelling, wanted))
    rows = [row for row, cell in enumerate(spellings) if cell in kept]
    ages = [""] * len(cells) if age is None else _ages(table, age)
    kept_ages = {ages[row] for row in rows}
    for below in (row + 1 for row in rows if row + 1 < len(cells)):
        if not cells[below] and ages[below] not in kept_ages and _is_age(ages[below]):
            raise InputError(
                f"{table.place(below, column)}: the cell is blank, as under a merged one, so `where` would drop this "
                "row. Fill the column down."
            )
    return table.select(rows)


def _bands_of(table: Table, column: str) -> tuple[list[Band], list[int]]:
    """The rows that have an age, and those that may have a mistyped one."""
    texts, bands, others = _ages(table, column), list[Band](), list[int]()
    last = max((row for row, text in enumerate(texts) if _is_age(text)), default=-1)
    for row, (text, cells) in enumerate(zip(texts, table.rows, strict=True)):
        has_data = sum(map(is_number, cells)) > is_number(text)
        label = text or (next(filter(None, cells)) if row > last else "")  # a footer may stand in any column
        if _NO_AGE.match(label.casefold()) or (_FOOTNOTE.fullmatch(text) and not has_data):
            continue
        with located(table.place(row, column)):
            band = read_band(row, text)
        if band:
            bands.append(band)
        elif has_data or (row < last and any(map(str.isdigit, text))):
            others.append(row)
    if not bands:
        raise InputError(f"{table.path}: the column {column} holds no ages. Write them as 40, 40-44 or 85+.")
    return bands, others


def _short_of(unread: Sequence[int], band: Band, bands: Sequence[Band]) -> Band:
    """A bare age holds until the next row. Where that row's age cannot be read, it holds for its own year."""
    step = 1 if bands[0].row <= bands[-1].row else -1
    is_cut = band.kind == "number" and band.row + step in unread
    return replace(band, end=min(band.end, np.floor(band.first) + 1)) if is_cut else band


def _refuse_overlaps(table: Table, age: str, bands: Sequence[Band]) -> None:
    for band, following in itertools.pairwise(bands):
        if following.first == band.first or following.first < band.end - AGE_ROUNDING:
            advice = f'Keep one band for each age, as in where = {{ "{age}" = ["{following.text}", ...] }}.'
            if following.text == band.text:
                advice = "If the table has several years or sexes, pick one, as in where = { Year = 2017 }."
            raise InputError(
                f"{table.place(following.row, age)}: the ages {band.text} and {following.text} overlap. {advice}"
            )


def _band_of_each_epoch(
    table: Table, age: str, bands: Sequence[Band], unread: Sequence[int], timeline: Timeline
) -> Ints:
    ages = timeline.ages + AGE_ROUNDING
    found = np.searchsorted([band.first for band in bands], ages) - 1
    missing = np.flatnonzero((found < 0) | (ages >= np.array([band.end for band in bands])[found]))
    if not len(missing):
        return found
    gaps = np.split(missing, np.flatnonzero(np.diff(missing) > 1) + 1)
    spans = [timeline.span_label(range(gap[0], gap[-1] + 1)) for gap in gaps]
    listed = ", ".join(spans[:_MOST_GAPS_NAMED]) + (", ..." if len(spans) > _MOST_GAPS_NAMED else "")
    lacking, before = f"no row for the {timeline.unit}s {listed}", found[missing[0]]
    if unread:
        row = min(unread, key=lambda row: abs(row - bands[max(before, 0)].row - (0.5 if before >= 0 else -0.5)))
        raise InputError(
            f"{table.place(row, age)}: cannot read the age {_ages(table, age)[row]!r}, and there is {lacking}. "
            "Write it as 40, 40-44 or 85+."
        )
    advice = "Add rows, or change [time]."
    if before >= 0 and bands[before].kind == "number":
        advice += " If each row holds until the next, and the last for good, set first_ages = true in the table."
    if 0 <= before < len(bands) - 1:
        raise InputError(
            f"{table.place(bands[before + 1].row, age)}: the ages {bands[before].text} and "
            f"{bands[before + 1].text} leave a gap, so there is {lacking}. {advice}"
        )
    raise InputError(
        f"{table.path}: the table runs from {bands[0].text} to {bands[-1].text}, so it has {lacking}, but the "
        f"model covers {timeline.label}. {advice}"
    )


def _on_a_stretched_row(path: Path, last: Band, bands: list[Band], timeline: Timeline) -> list[str]:
    width = max((last.first - band.first for band in bands[: bands.index(last)][-1:]), default=1)
    if not (last.kind == "number" and last.end > _OLDEST and timeline.ages[-1] >= last.first + width):
        return []
    return [
        f"The row {last.text} of {path.name} is read as {last.text}+, so it serves up to {timeline.when(-1)}. "
        f"Write {last.text}+ to confirm that."
    ]
