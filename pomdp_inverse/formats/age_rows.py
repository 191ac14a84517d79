"""Finding the rows of a table by age, and the one that serves each epoch."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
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
_FOOTNOTE = re.compile(r"\d [A-Z]\w+.*")
_NAMED = re.compile(r"(?!age|under|unter|below|over|über|above|from|ab )([^\W\d]+) \d+", re.IGNORECASE)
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
        remarks: The text that may be about any column.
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
    remarks = _remarks(whole, table, entry)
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
    notes = [] if entry.first_ages else _on_a_stretched_row(table.path, serving[-1], bands, timeline)
    return AgeRows(table, serving, row_of_epoch, remarks, notes)


def _read(path: Path, entry: schema.Table) -> Table:
    """The table, with the rows of names just under its header as part of that."""
    at = position(entry.age)

    def is_header(top: Sequence[Row], index: int) -> bool:
        if entry.across:
            return _is_first(top, index, lambda cells: len(_ages_along(cells)) > 1)
        return _is_first(top, index + 1, lambda cells: _is_data(cells, at or 0))

    if entry.across and "age" in entry.model_fields_set:
        raise InputError(f"{path}: with `across`, the ages are in the header, so no column holds them. Remove `age`.")
    if entry.across or at is not None:
        return read_table(path, ["of ages"], entry.sheet, is_header)
    table = read_table(path, [entry.age], entry.sheet)
    ages, count = table.cells((table.indices(entry.age) or [table.index(entry.age)])[0]), 0
    for row, text in zip(table.rows[:_MOST_HEADER_ROWS], ages, strict=False):
        # Whole numbers such as years are headings too, where they tell apart the columns under one heading.
        divides = any(cell and not above for cell, above in itertools.zip_longest(row, table.headings))
        may_be_numbered = divides and not _NO_AGE.match(text.casefold())
        if any(map(str.isdigit, text)) or any(is_number(x) and not (may_be_numbered and x.isdigit()) for x in row):
            break
        count += 1
    return replace(table.select(range(count, len(table.rows))), lower_headings=table.rows[:count])


def _is_first(top: Sequence[Row], index: int, test: Callable[[list[str]], bool]) -> bool:
    return index < len(top) and test(top[index][1]) and not any(test(cells) for _, cells in top[:index])


@lru_cache(maxsize=4096)  # a table of many years has the same few ages in each
def _is_age(cell: str) -> bool:
    try:
        band = read_band(0, cell)
    except InputError:
        return False
    return band is not None and band.first <= _OLDEST and not cell.casefold().startswith("tab")


def _n_numbers(cells: Sequence[str]) -> int:
    return sum(is_number(cell) and cell != "000" for cell in cells)  # which a comma has split from "per 100,000"


def _is_data(cells: Sequence[str], at: int) -> bool:
    return at < len(cells) and _is_age(cells[at]) and _n_numbers(cells) > is_number(cells[at])


def _ages_along(header: Sequence[str]) -> list[int]:
    """The cells that are ages. A word and a number, such as "ICD 10", is one only if most have that word."""
    words = {index: _NAMED.fullmatch(text) for index, text in enumerate(header) if _is_age(text)}
    counts = Counter(match[1] for match in words.values() if match)
    return [index for index, match in words.items() if not match or 2 * counts[match[1]] > len(words)]


def _remarks(whole: Table, kept: Table, entry: schema.Table) -> list[str]:
    """All the sheet's text, but for what is clearly one column's own, or belongs to rows that `where` drops."""
    at = (_ages_along(whole.headings) if entry.across else whole.indices(entry.age))[0]

    def rows_of(table: Table, with_data: bool) -> Table:
        has_data = [_n_numbers(row[at:]) > 0 if entry.across else _is_data(row, at) for row in table.rows]
        return table.select([row for row, has in enumerate(has_data) if has == with_data])

    data, loose, texts, measured = rows_of(whole, True), rows_of(whole, False), [], []
    for index in map(whole.index, entry.where):  # a total is dropped with the ages that it sums
        dropped = set(data.cells(index)) - {"", *kept.cells(index)}
        loose = loose.select([row for row, cell in enumerate(loose.cells(index)) if cell not in dropped])
    kept = rows_of(kept, True)
    for index in range(whole.width):
        cells = kept.cells(index)
        if "" in cells:  # as beside a note, or under a merged cell
            texts += data.cells(index)
        elif not entry.across:  # where a row's cells are its own heading
            texts += cells
        if not entry.across and index != at and any(map(str.isdigit, "".join(cells))):
            measured.append(index)
        else:
            texts.append(whole.full_headings[index])
    # A further row of the header may be a title, unless it has a cell for each column of numbers.
    further = [*whole.upper_headings, *whole.lower_headings]
    gapped = [row for row in further if entry.across or not all(any(row[index : index + 1]) for index in measured)]
    lines = [*(cells for _, cells in whole.titles), *gapped, *loose.rows]
    texts += [(whole.separator or ", ").join(filter(None, cells)) for cells in lines]  # a comma splits a sentence
    return [text for text in dict.fromkeys(texts) if text and not is_number(text)]


@dataclass(frozen=True)
class _Turned(Table):
    """A table whose ages ran along its header. Its `lines` are the ages' positions there."""

    lines_of_columns: Sequence[int] = ()

    def place(self, row: int, column: str) -> str:
        line = self.lines_of_columns[self.indices(column)[0]]
        where = f"{'line' if self.separator else 'row'} {line}" if line else "header"
        return f"{self.path}, {where}, column {self.rows[row][0]}"


def _turned(table: Table, age: str) -> Table:
    """Each row becomes a column, which is named by the cells that stand before the first age, or hold only words."""
    ages = _ages_along(table.headings)
    table = table.select([row for row, cells in enumerate(table.rows) if _n_numbers(cells[ages[0] :])])
    if not table.rows:
        raise InputError(f"{table.path} has no numbers under its ages.")
    table.check_widths()
    labels, rows = [], []
    for index, text in enumerate(table.headings):
        cells = table.cells(index)
        if index < ages[0] or (index not in ages and not any(map(is_number, cells))):
            labels.append(cells)
        elif index in ages or (text and not _is_age(text)):
            rows.append([text, *cells])
    labels = labels or [[""] * len(table.rows)]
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
    """Tables that stand side by side each have a column of ages. Any of those will do if they agree."""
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
        has_data = _n_numbers(cells) > is_number(text)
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
