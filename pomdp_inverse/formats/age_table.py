"""One of a model's tables by age, spread over its epochs."""

import math
import re
from pathlib import Path

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.formats import model_schema as schema
from pomdp_inverse.formats import units
from pomdp_inverse.formats.age_rows import read_age_rows
from pomdp_inverse.formats.table import heading
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.timeline import Timeline

_HIGHEST_RATE = 10  # a year, of anything that a population's statistics count


class AgeTable:
    """A table's columns by name, at each epoch. The cells of rows that no epoch uses are never read."""

    def __init__(self, folder: Path, entry: schema.Table, timeline: Timeline) -> None:
        self._entry, self._rows = entry, read_age_rows(folder, entry, timeline)
        self._table, self._epochs_per_year = self._rows.table, timeline.epochs_per_year
        self._widths = np.array([band.end - band.first for band in self._rows.bands])
        self._aliases = {name: self._table.index(column) for name, column in entry.columns.items()}
        self._per = {self._index(name): size for name, size in entry.per.items()}
        if len(self._per) < len(entry.per):
            raise InputError(f"{self.path}: `per` names a column twice. Keep one.")
        self._over_band = {self._index(name) for name in entry.over_band}
        self._yearly = {self._index(name) for name in entry.yearly} | self._over_band
        self._numbers: dict[int, Floats] = {}
        self._read_as_yearly: dict[str, None] = {}

    @property
    def notes(self) -> list[str]:
        """What a reader of results should know about how the table has been read."""
        return self._rows.notes + [
            f"{title} of {self.path.name} is read as the chance in one year. If it is for a whole band of ages, list "
            "it under `over_band`; if not, under `yearly`."
            for title in self._read_as_yearly
        ]

    @property
    def widest_band(self) -> float:
        """In years. An open band has no width, so alone it counts as the least that is wide."""
        return float(max(self._widths[np.isfinite(self._widths)], default=2))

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
        """A column's value at each epoch, after `per` and `over_band`."""
        if self.is_width(name):
            return self._closed_widths()[self._rows.row_of_epoch]
        index = self._index(name)
        if index not in self._numbers:
            values = self._table.numbers(self._spelling(name)) / self._per.get(index, 1)
            if index in self._over_band:
                self._check_chances(name, values)
                values = 1 - (1 - values) ** (1 / self._closed_widths())
            self._numbers[index] = values[self._rows.row_of_epoch]
        return self._numbers[index]

    def _closed_widths(self) -> Floats:
        if math.isinf(self._widths[-1]):
            raise InputError(
                f"{self.path}: the band {self._rows.bands[-1].text} is open, so it has no width. End the model before "
                "it, or use a column of rates, such as mx."
            )
        return self._widths

    def stated_per(self, name: str) -> tuple[float, str] | None:
        """What the file says that a column counts per, and the message for that; None if it is per person."""
        index = self._index(name)
        if index in self._per or any(cell.endswith("%") for cell in self._table.cells(index)):
            return None
        for text in self._texts_about(index):
            if size := units.counted_per(text):
                return size, (
                    f"{self._about(name)} counts per {size:,.0f}{self._by(index, text)}. Put per = {{ {_key(name)} = "
                    f"{size:.0f} }} in the table, or 1 if that does not hold for this column."
                )
        if units.is_of_a_population(self._table.full_headings[index]) and self.column(name).max() > _HIGHEST_RATE:
            return 100, (
                f"{self._about(name)} reaches {self.column(name).max():g}, which is too much for one person in a year. "
                f"Say what it counts per, as in per = {{ {_key(name)} = 100000 }} in the table."
            )
        return None

    def stated_period(self, name: str, as_rate: bool) -> tuple[float, str] | None:
        """How many epochs, or `as_rate` years, the file says that a chance is for, and the message for that."""
        index, per_year = self._index(name), 1 if as_rate or self.is_yearly(name) else self._epochs_per_year
        if index in self._over_band or self._per.get(index) == 1:
            return None
        title = self._table.full_headings[index]
        marks = [text for text in self._texts_about(index) if units.says_over_a_band(text, title)]
        if units.is_chance_of_dying(title):  # beside the survivors, it is a life table's, which is over the band
            marks += [text for text in self._table.names if heading(text) in ("lx", "l_x", "l(x)")]
        if marks and self.widest_band > 1:
            advice = f'over_band = ["{name}"] in the table'
            if as_rate:
                advice = f'width = "n" in the table, and use "-log(1 - {name}) / n"'
            return self.widest_band * per_year, (
                f"{self._about(name)} is a chance over a whole band of ages{self._by(index, marks[0])}. Put {advice}."
            )
        if not (marks or units.is_chance_of_dying(title)) or self.is_yearly(name) or self._widths.min() < 1:
            return None
        if self.widest_band > 1 and np.isfinite(self._widths[0]):
            self._read_as_yearly[title] = None
        return per_year, (
            f'{self._about(name)} is a chance in a year, and an epoch is shorter. Put yearly = ["{name}"] in the table.'
        )

    def _texts_about(self, index: int) -> list[str]:
        """A column's heading, and the remarks that do not start with another column's."""
        own = self._table.full_headings[index]
        others = tuple(heading(name) for name in self._table.names if name not in own)
        return [own, *(text for text in self._rows.remarks if not _is_about(others, text, own))]

    def _by(self, index: int, text: str) -> str:
        return "" if text == self._table.full_headings[index] else f", as {text[:120]!r} shows"

    def _about(self, name: str) -> str:
        return f"{self.path}: the column {self._table.full_headings[self._index(name)] or name!r}"

    def check_probabilities(self, name: str) -> None:
        self._check_chances(name, self.column(name)[np.unique(self._rows.row_of_epoch, return_index=True)[1]])

    def _check_chances(self, name: str, by_row: Floats) -> None:
        for row in np.flatnonzero((by_row < 0) | (by_row > 1))[:1]:
            raise InputError(
                f"{self._table.place(row, self._spelling(name))}: {by_row[row]:g} is not a probability. Give a number "
                "from 0 to 1 or a percentage with its % sign, or say under `per` what the column counts per."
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


def _is_about(others: tuple[str, ...], remark: str, own: str) -> bool:
    """Whether a remark starts with one of the `others` and a sign, as "lx: survivors per 100,000" does."""
    subject = re.match(r"(.+?)\s*(?:[:=(\u2013]| - | is | are )", remark)
    return subject is not None and heading(subject[1]) in others and heading(own) not in heading(remark)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_]+", name) else f'"{name}"'
