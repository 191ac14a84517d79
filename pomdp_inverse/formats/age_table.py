"""A model's table by age, spread over its epochs."""

import itertools
import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pomdp_inverse.errors import InputError, located
from pomdp_inverse.formats import model_schema as schema
from pomdp_inverse.formats.table import heading, read_table
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.timeline import AGE_ROUNDING, Timeline

_AGE = r"(\d+(?:[.,]\d+)?)"
_CLOSED = re.compile(rf"{_AGE}\s*(?:[-\u2010-\u2015\u2212]|to)\s*{_AGE}")
_OPEN = re.compile(rf"(?:>=|\u2265)\s*{_AGE}|{_AGE}\s*(?:\+|and over|and older)")
_BELOW = re.compile(rf"(?:<|under)\s*{_AGE}")


@dataclass(frozen=True, order=True)
class _Band:
    first: float
    row: int
    text: str
    end: float | None  # the least age past it; None where it runs to the next band


class AgeTable:
    """Rows are age bands ("40-44", "85+") or first ages ("40", up to the next row), in any order."""

    def __init__(self, folder: Path, entry: schema.Table, timeline: Timeline) -> None:
        self._table = read_table(folder / entry.file, entry.age, entry.sheet)
        self._age_column = entry.age
        self._timeline = timeline
        for name in entry.yearly:
            self._table.texts(name)
        self._yearly = {heading(name) for name in entry.yearly}
        self.cell_columns: list[str] = []
        self._rows = self._row_of_each_epoch()

    def column(self, name: str, probability: bool = False) -> Floats:
        """A column's value at each epoch. Yearly probabilities become probabilities per epoch."""
        values, yearly = self._table.numbers(name), heading(name) in self._yearly
        outside = np.flatnonzero((values < 0) | (values > 1))
        if (probability or yearly) and len(outside):
            row = outside[0]
            raise InputError(
                f"{self._table.place(row, name)}: {values[row]:g} is not a probability. Give a number from 0 to 1, "
                "or a percentage with its % sign."
            )
        if yearly:
            values = 1 - (1 - values) ** (1 / self._timeline.epochs_per_year)
        return values[self._rows]

    def cells(self, name: str) -> Ints:
        """A number for the cell that a column uses at each epoch: its place in `cell_columns`."""
        if heading(name) not in map(heading, self.cell_columns):
            self.cell_columns += [name] * len(self._table.rows)
        return self._rows + list(map(heading, self.cell_columns)).index(heading(name))

    def _row_of_each_epoch(self) -> Ints:
        bands = sorted(self._band(row, text) for row, text in enumerate(self._table.texts(self._age_column)))
        for band, following in itertools.pairwise(bands):
            end = following.first if band.end is None else band.end
            if following.first == band.first or abs(following.first - end) > AGE_ROUNDING:
                fault = "leave a gap" if following.first > end else "overlap"
                raise InputError(
                    f"{self._table.place(following.row, self._age_column)}: the ages {band.text} and "
                    f"{following.text} {fault}. Each age must fall in exactly one band."
                )
        ages = self._timeline.ages + AGE_ROUNDING
        if ages[0] < bands[0].first or ages[-1] >= (bands[-1].end or math.inf):
            raise InputError(
                f"{self._table.path}: the table runs from {bands[0].text} to {bands[-1].text}, but the model covers "
                f"{self._timeline.label}. Add rows, or change [time]."
            )
        return np.array([band.row for band in bands])[np.searchsorted([b.first for b in bands], ages) - 1]

    def _band(self, row: int, text: str) -> _Band:
        plain = re.sub(r"\s*(years?|yrs?|y)\b", "", text.casefold())
        with located(self._table.place(row, self._age_column)):
            if match := _CLOSED.fullmatch(plain):
                first, last = _age(match[1]), _age(match[2])
                if last < first:
                    raise InputError(f"the band {text} runs backwards. Put the smaller age first.")
                step = 1 if last.is_integer() else 1 / self._timeline.epochs_per_year
                return _Band(first, row, text, last + step)
            if match := _OPEN.fullmatch(plain):
                return _Band(_age(match[1] or match[2]), row, text, math.inf)
            if match := _BELOW.fullmatch(plain):
                return _Band(0.0, row, text, _age(match[1]))
            if re.fullmatch(_AGE, plain):
                return _Band(_age(plain), row, text, None)
            raise InputError(f"cannot read the age {text!r}. Write it as 40, 40-44 or 85+.")


def _age(text: str) -> float:
    return float(text.replace(",", "."))
