"""One of a model's tables by age, spread over its epochs."""

import itertools
import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from pomdp_inverse.errors import InputError, located
from pomdp_inverse.formats import model_schema as schema
from pomdp_inverse.formats.age_bands import Band, read_band, with_ends
from pomdp_inverse.formats.table import Table, heading, is_number, read_table
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.timeline import AGE_ROUNDING, Timeline

_TOTAL = re.compile(r"(grand )?total|all( ages|$)|unknown|not stated|ns$|age.adjusted")
_NOTE = re.compile(r"(data )?source|(foot)?note|\*+\s*[^\d\s]")
_PER_SO_MANY = re.compile(r"(?:per|/)\s*(1(?:[,. ]?0){2,}(?!\s*k)|10*\s*k\b|thousand|million)")
_OVER_A_BAND = re.compile(r"(n|\d+)_?qx")
_MOST_HEADER_ROWS = 4
_MOST_GAPS_NAMED = 3
_OLDEST = 150  # a greater age is a code or a year


class AgeTable:
    """The rows that a model's epochs use. The cells of other rows are never read.

    Attributes:
        notes: What a reader of results should know about how the table was read.
    """

    def __init__(self, folder: Path, entry: schema.Table, timeline: Timeline) -> None:
        self._entry, self._timeline = entry, timeline
        table = _with_subheadings(read_table(folder / entry.file, [entry.age], entry.sheet), entry.age)
        for column, wanted in entry.where.items():
            table = _where(table, column, wanted, entry.age)
        bands = with_ends(_bands_of(table, entry.age), 1 / timeline.epochs_per_year, entry.first_ages)
        table.select([band.row for band in bands]).check_widths()
        self._refuse_overlaps(table, bands)
        used, self._row_of_epoch = np.unique(self._band_of_each_epoch(table, bands), return_inverse=True)
        self._bands = [bands[number] for number in used]
        self._table = table.select([band.row for band in self._bands])
        self.notes = self._on_the_last_row(bands)
        self._aliases = {name: self._table.index(column) for name, column in entry.columns.items()}
        self._yearly = {self._index(name) for name in entry.yearly}
        self._numbers: dict[int, Floats] = {}

    @property
    def path(self) -> Path:
        return self._table.path

    @property
    def names(self) -> list[str]:
        return [*self._entry.columns, *filter(None, [self._entry.width]), *self._table.names]

    def rank(self, name: str) -> int:
        """How good a claim the table has to a name: 0 for none, and most for one that the model gives it."""
        if self._given_name(name) is not None:
            return 3
        if heading(name) == "age":  # which is the exact age
            return 0
        found = self._table.indices(name)
        return bool(found) + any(index not in self._aliases.values() for index in found)

    def canonical(self, name: str) -> str:
        """One spelling for all those of a column."""
        index = self._index(name)
        spellings = [*self._aliases, *filter(lambda title: heading(title) == heading(name), self._table.names), name]
        return next(
            text for text in spellings if self._aliases.get(text) == index or self._table.indices(text) == [index]
        )

    def is_yearly(self, name: str) -> bool:
        return not self.is_width(name) and self._index(name) in self._yearly

    def column(self, name: str) -> Floats:
        """A column's value at each epoch, as the table has it."""
        if self.is_width(name):
            if math.isinf(self._bands[-1].end):
                raise InputError(f"{self.path}: the band {self._bands[-1].text} is open, so it has no width.")
            return np.array([band.end - band.first for band in self._bands])[self._row_of_epoch]
        index = self._index(name)
        if index not in self._numbers:
            self._numbers[index] = self._table.numbers(self._spelling(name))[self._row_of_epoch]
        return self._numbers[index]

    def check_unit(self, name: str) -> None:
        """Refuse, as a probability or a rate, a column whose heading says that it is neither."""
        title = "" if self.is_width(name) else self._table.title(self._index(name))
        if match := _PER_SO_MANY.search(title.casefold()):
            words = {"thousand": "1000", "million": "1000000"}
            divisor = words.get(match[1]) or re.sub(r"[,.\s]", "", match[1]).replace("k", "000")
            advice = f'columns = {{ rate = "{title}" }}, and the value "rate / {divisor}"'
            raise InputError(f"{self.path}: the column {title!r} counts per {match[1]}. Convert it, with {advice}.")
        if _OVER_A_BAND.fullmatch(heading(title)) and any(band.end - band.first > 1 for band in self._bands):
            raise InputError(
                f"{self.path}: the column {title!r} is a chance over a whole band of ages. Convert it, with "
                f'width = "n" in the table, and the value "1 - (1 - {name})^(dt / n)".'
            )

    def check_probabilities(self, name: str) -> None:
        values = self.column(name)
        for epoch in np.flatnonzero((values < 0) | (values > 1))[:1]:
            raise InputError(
                f"{self._table.place(self._row_of_epoch[epoch], self._spelling(name))}: {values[epoch]:g} is not a "
                "probability. Give a number from 0 to 1 or a percentage with its % sign, or use an expression."
            )

    def is_width(self, name: str) -> bool:
        return self._entry.width is not None and self._given_name(name) == self._entry.width

    def _given_name(self, name: str) -> str | None:
        """The name from `columns` or `width` that is meant. An exact spelling wins, even that of a heading."""
        given = [*self._entry.columns, *filter(None, [self._entry.width])]
        if name in given or name in self._table.names:
            return name if name in given else None
        alike = [other for other in given if heading(other) == heading(name)]
        return alike[0] if len(alike) == 1 else None

    def _spelling(self, name: str) -> str:
        return self._entry.columns.get(self._given_name(name) or "", name)

    def _index(self, name: str) -> int:
        return self._table.index(self._spelling(name))

    def _refuse_overlaps(self, table: Table, bands: list[Band]) -> None:
        for band, following in itertools.pairwise(bands):
            if following.first == band.first or following.first < band.end - AGE_ROUNDING:
                advice = "Each age must fall in exactly one band."
                if following.text == band.text:
                    advice = "If the table has several years or sexes, pick one, as in where = { Year = 2017 }."
                raise InputError(
                    f"{table.place(following.row, self._entry.age)}: the ages {band.text} and {following.text} "
                    f"overlap. {advice}"
                )

    def _band_of_each_epoch(self, table: Table, bands: list[Band]) -> Ints:
        ages = self._timeline.ages + AGE_ROUNDING
        found = np.searchsorted([band.first for band in bands], ages) - 1
        missing = np.flatnonzero((found < 0) | (ages >= np.array([band.end for band in bands])[found]))
        if not len(missing):
            return found
        gaps = np.split(missing, np.flatnonzero(np.diff(missing) > 1) + 1)
        spans = [self._timeline.span_label(range(gap[0], gap[-1] + 1)) for gap in gaps]
        listed = ", ".join(spans[:_MOST_GAPS_NAMED]) + (", ..." if len(spans) > _MOST_GAPS_NAMED else "")
        lacking, before = f"no row for the {self._timeline.unit}s {listed}", found[missing[0]]
        advice = "Add rows, or change [time]."
        if before >= 0 and bands[before].kind == "number":
            advice += " If each row holds until the next, and the last for good, set first_ages = true in the table."
        if 0 <= before < len(bands) - 1:
            raise InputError(
                f"{table.place(bands[before + 1].row, self._entry.age)}: the ages {bands[before].text} and "
                f"{bands[before + 1].text} leave a gap, so there is {lacking}. {advice}"
            )
        raise InputError(
            f"{table.path}: the table runs from {bands[0].text} to {bands[-1].text}, so it has {lacking}, but the "
            f"model covers {self._timeline.label}. {advice}"
        )

    def _on_the_last_row(self, bands: list[Band]) -> list[str]:
        last = self._bands[-1]
        width = max((last.first - band.first for band in bands[: bands.index(last)][-1:]), default=1)
        is_stretched = last.kind == "number" and last.end > _OLDEST and self._timeline.ages[-1] >= last.first + width
        if self._entry.first_ages or not is_stretched:
            return []
        return [
            f"The row {last.text} of {self.path.name} is read as {last.text}+, so it serves up to "
            f"{self._timeline.when(-1)}. Write {last.text}+ to confirm that."
        ]


def _ages(table: Table, column: str) -> list[str]:
    """Tables that stand side by side each have a column of ages. That is no doubt where they agree."""
    found = table.indices(column)
    if len(found) > 1 and len({tuple(table.cells(index)) for index in found}) == 1:
        return table.cells(found[0])
    return table.cells(table.index(column))


def _with_subheadings(table: Table, age: str) -> Table:
    """Rows of words just under the header name the columns too."""
    position, count = table.indices(age)[:1] or [table.index(age)], 0
    for row, text in zip(table.rows[:_MOST_HEADER_ROWS], table.cells(position[0]), strict=False):
        if any(map(str.isdigit, text)) or any(is_number(cell) for cell in row):
            break
        count += 1
    return replace(table.select(range(count, len(table.rows))), subheadings=table.rows[:count])


def _where(table: Table, column: str, wanted: str | float, age: str) -> Table:
    def spelling(cell: object) -> str:
        return heading(str(cell)).removesuffix(".0")

    cells = table.cells(table.index(column))
    rows = [row for row, cell in enumerate(cells) if spelling(cell) == spelling(wanted)]
    if not rows:
        present = ", ".join(list(dict.fromkeys(filter(None, cells)))[:12])
        raise InputError(f"{table.path}: no row has {column} = {wanted}. The column holds: {present:.200}.")
    ages = _ages(table, age)
    kept = {ages[row] for row in rows}
    for below in (row + 1 for row in rows if row + 1 < len(cells)):
        if not cells[below] and ages[below] not in kept and read_band(below, ages[below]):
            raise InputError(
                f"{table.place(below, column)}: the cell is blank, as under a merged one, so `where` would drop this "
                "row. Fill the column down."
            )
    return table.select(rows)


def _bands_of(table: Table, column: str) -> list[Band]:
    """A band for each row, apart from totals and notes. Any other row that lacks one could be a mistyped age."""
    texts, bands = _ages(table, column), list[Band]()
    for row, text in enumerate(texts):
        with located(table.place(row, column)):
            bands += filter(None, [read_band(row, text)])
    with_ages, last = {band.row for band in bands}, bands[-1].row if bands else -1
    for row, (text, cells) in enumerate(zip(texts, table.rows, strict=True)):
        if row not in with_ages and not _is_total_or_note(text, cells, is_footer=row > last):
            raise InputError(f"{table.place(row, column)}: cannot read the age {text!r}. Write it as 40, 40-44 or 85+.")
    if not bands:
        raise InputError(f"{table.path}: the column {column} holds no ages. Write them as 40, 40-44 or 85+.")
    return bands


def _is_total_or_note(age: str, cells: list[str], is_footer: bool) -> bool:
    has_data, first = any(map(is_number, cells)), next(filter(None, cells)).casefold()
    if is_footer and (not has_data or _NOTE.match(first) or (not age and first.startswith("total"))):
        return True
    return not any(map(str.isdigit, age)) and (not has_data or bool(_TOTAL.match(age.casefold())))
