"""One of a model's tables by age, spread over its epochs."""

import math
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from pomdp_inverse.errors import InputError
from pomdp_inverse.formats import model_schema as schema, units
from pomdp_inverse.formats.age_rows import read_age_rows
from pomdp_inverse.formats.table import heading
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.timeline import Timeline

_HIGHEST_RATE = 10  # a year, of anything that a population's statistics count
_RADIX = re.compile(r"l[_(]?x\)? ?[:=][^;]*")  # a legend such as "lx: survivors per 100,000"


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
        self._as_is = {self._index(name) for name in entry.as_is}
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
            if self._per.get(index, 1) != 1 and any(cell.endswith("%") for cell in self._table.cells(index)):
                raise InputError(f"The cells of {name} have % signs, which divide them already. Take it out of `per`.")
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

    def stated_per(self, name: str) -> list[units.Size]:
        """At each epoch, what the file says that a column counts per. Empty if that is one person."""
        index = self._index(name)
        if index in self._as_is or self._per.get(index) == 1:
            return []
        if size := self._per.get(index):
            refusal = (
                f"{name} is divided by {size:g} under `per`, and again here. Keep one. If both are meant, put as_is = "
                f'["{name}"] in the table.'
            )
            return self._sizes(name, [size], refusal, size)
        if any(cell.endswith("%") for cell in self._table.cells(index)):
            return []
        own = dict.fromkeys(units.counted_per(self._table.full_headings[index], is_heading=True), "")
        stated = own or self._remarked
        if not stated:
            return []
        counts = ", or ".join(f"per {size:,.0f}{_by(text)}" for size, text in stated.items())
        keys = " or ".join(f"per = {{ {_key(name)} = {size:.0f} }}" for size in stated)
        refusal = (
            f"{self._about(name)} counts {counts}. Put {keys} in the table, and convert it nowhere else. Put 1 instead "
            "if that does not hold for this column, or if your expressions convert it."
        )
        return self._sizes(name, list(stated), refusal, is_shared=not own)

    @cached_property
    def _remarked(self) -> dict[float, str]:
        remarks = [text for text in self._rows.remarks if not _RADIX.fullmatch(text)]
        return {size: text for text in remarks for size in units.counted_per(text, is_heading=False)}

    def guessed_per(self, name: str) -> list[units.Size]:
        """The same, where the file says nothing but the numbers cannot be one person's."""
        index, values = self._index(name), self.column(name)
        is_declared = index in self._per or index in self._as_is
        if (
            is_declared
            or values.max() <= _HIGHEST_RATE
            or not units.is_of_a_population(self._table.full_headings[index])
        ):
            return []
        refusal = (
            f"{self._about(name)} reaches {values.max():g}, which is too much for one person in a year. Divide a count "
            f"by the number of people, or say what a rate counts per, as in per = {{ {_key(name)} = 100000 }}."
        )
        return [units.Size(x, () if x > _HIGHEST_RATE else (1,), refusal, is_guessed=True) for x in values]

    def stated_period(self, name: str, per_year: int, as_rate: bool) -> list[units.Size]:
        """At each epoch, how many periods a chance is said to be for, where a year has `per_year` of them."""
        index = self._index(name)
        if index in self._as_is:
            return []
        title, is_closed = self._table.full_headings[index], np.isfinite(self._widths)
        widths = np.where(is_closed, self._widths, max(self._widths[is_closed], default=math.inf))
        marks = [text for text in (title, *self._rows.remarks) if units.says_over_a_band(text, title)]
        if is_dying := units.is_chance_of_dying(title):  # beside the survivors, it is a life table's: over the band
            marks += [text for text in self._table.names if heading(text) in ("lx", "l_x", "l(x)")]
        converted = f'"-log(1 - {name})"' if as_rate else f'"(1 - (1 - {name})^dt)"'
        otherwise = f'If that does not hold, or your expressions convert it, put as_is = ["{name}"] instead.'
        if marks and widths.max() > 1 and index not in self._over_band:
            refusal = (
                f"{self._about(name)} is a chance over a whole band of ages{_by('' if title in marks else marks[0])}. "
                f'Put over_band = ["{name}"] in the table, which makes it yearly, and take any conversion to a year '
                f"out of your expressions.{f' Its rate is then {converted}.' if as_rate else ''} {otherwise}"
            )
            return self._sizes(name, [widths * per_year], refusal, is_shared=not (title in marks or is_dying))
        if self.is_yearly(name):
            years = widths if index in self._over_band else 1
            refusal = (
                f"{name} is listed under `yearly` or `over_band`, so in an expression it is the chance in a year. "
                f"Leave it listed, and write {converted} in place of it and of any conversion of your own."
            )
            return self._sizes(name, [years * per_year], refusal, years)
        if not (marks or is_dying) or self._widths.min() < 1:
            return []
        if widths.max() > 1 and is_closed[0]:
            self._read_as_yearly[title] = None
        refusal = (
            f'{self._about(name)} is a chance in a year, and an epoch is shorter. Put yearly = ["{name}"] in the '
            f"table. {otherwise}"
        )
        return self._sizes(name, [per_year], refusal, is_shared=not (title in marks or is_dying))

    def _sizes(
        self, name: str, stated: Sequence[ArrayLike], refusal: str, applied: ArrayLike = 1, is_shared: bool = False
    ) -> list[units.Size]:
        """`stated` and `applied`, by which the table's keys have divided it already, are one number or one a row."""
        *by_unit, done, _ = (x[self._rows.row_of_epoch] for x in np.broadcast_arrays(*stated, applied, self._widths))
        return [
            units.Size(value, tuple(sizes / divisor), refusal, frozenset(sizes), divisor, is_shared)
            for value, sizes, divisor in zip(self.column(name), np.transpose(by_unit), done, strict=True)
        ]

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


def _by(remark: str) -> str:
    return remark and f", as {remark[:120]!r} shows"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_]+", name) else f'"{name}"'
