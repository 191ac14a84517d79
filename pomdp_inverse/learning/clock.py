"""The times in a table of visits: numbers, or dates, which count in years."""

from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError
from pomdp_inverse.formats.table import Table
from pomdp_inverse.learning.dates import may_be_a_date, read_dates
from pomdp_inverse.learning.spec import Spec
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.timeline import Timeline

_USUAL_GAPS = (0.01, 100)  # the shortest and the longest, in epochs


@dataclass(frozen=True, eq=False)
class Clock:
    times: Floats  # [row]; NaN where blank
    diagnoses: Floats
    origin: float | None  # None: each person's first visit
    step: float
    are_ages: bool = False  # of a given model, whose epochs each begin at their age

    def epochs(self, times: Floats, origins: Floats) -> Floats:
        """The nearest epoch, or the one that holds an age."""
        return np.floor((times - origins) / self.step + (0.01 if self.are_ages else 0.5 + 1e-9))


def read_clock(table: Table, spec: Spec, timeline: Timeline | None) -> Clock:
    """`timeline` is that of a given model, which then says what the spec leaves out."""
    columns = [spec.visits.time, *([spec.diagnosis.column] if spec.diagnosis else [])]
    if is_dated := _holds_dates(table, spec, columns):
        dates = read_dates(table, columns, spec.visits)
        years = {cell: in_years(day) for cell, day in dates.items() if day.year < date.max.year}  # 9999 means never
        read = [np.array([years.get(cell, np.nan) for cell in table.texts(column)]) for column in columns]
    else:
        read = [table.numbers(column, allow_blank=True) for column in columns]
    origin, step = None if spec.visits.origin is None else in_years(spec.visits.origin), spec.visits.step
    clock = Clock(read[0], read[1] if spec.diagnosis else np.full(len(table.rows), np.nan), origin, step)
    if timeline is None:
        return clock
    clock = _in_the_model(clock, timeline, is_dated)
    return replace(clock, step=step) if "step" in spec.visits.model_fields_set else clock


def _in_the_model(clock: Clock, timeline: Timeline, is_dated: bool) -> Clock:
    """Times are dates, the model's ages, or a count of its epochs."""
    earliest, first_age = float(np.nanmin(clock.times, initial=np.inf)), timeline.first_age
    yearly = replace(clock, step=1 / timeline.epochs_per_year)
    if is_dated and clock.origin is None and first_age is not None:
        raise InputError("The model has ages, and dates do not tell them. Name a column of ages as visits.time.")
    if is_dated or clock.origin is not None:
        return yearly
    if first_age is not None and not earliest <= 1 < first_age:
        return replace(yearly, origin=float(timeline.ages[0]), are_ages=True)
    # A model that never ends is not shifted by a count from 1.
    if timeline.offset + timeline.is_endless + 0.5 < earliest < np.inf:
        raise InputError(
            f"Times count the model's epochs from {timeline.offset}, and the earliest is {earliest:g}. "
            "Set visits.origin to the time of its first epoch, or visits.date_format if they are dates."
        )
    return replace(clock, origin=float(timeline.offset))


def check_gaps(table: Table, spec: Spec, visits: pd.DataFrame, clock: Clock) -> None:
    """Times in the wrong unit would silently make a model of thousands of epochs, or merge nearly all visits."""
    gaps = visits.groupby("person")["time"].diff().dropna().sort_values(kind="stable") / clock.step
    if gaps.empty or "step" in spec.visits.model_fields_set:
        return
    row, usual, column = gaps.index[len(gaps) // 2], gaps.median(), spec.visits.time
    example = f"{table.place(row, column)}: at {table.texts(column)[row]!r} and elsewhere, visits are usually"
    if usual > _USUAL_GAPS[1]:
        raise InputError(
            f"{example} {usual:,.0f} epochs apart. If these are a spreadsheet's day numbers, format them as dates; for "
            "other dates, set visits.date_format. Otherwise set visits.step to an epoch's length, such as 365.25 for "
            "days."
        )
    if usual < _USUAL_GAPS[0] and not spec.process.rates:
        raise InputError(
            f"{example} {usual:.2g} of an epoch apart, so most would merge. If these are dates that are read in the "
            "wrong order, set visits.date_format. Otherwise set visits.step to an epoch's length."
        )


def in_years(time: float | date) -> float:
    return time.toordinal() / 365.25 if isinstance(time, date) else time


def _holds_dates(table: Table, spec: Spec, columns: list[str]) -> bool:
    """Dates and numbers cannot be compared, so every time must be of one kind."""
    kinds = {}
    for column in columns:
        cells = table.texts(column)
        if first := next(filter(None, cells), None):
            name = f"the column {column} ({first!r} on line {table.lines[cells.index(first)]})"
            kinds[name] = spec.visits.date_format is not None or may_be_a_date(first)
    settings = {
        "visits.origin": spec.visits.origin,
        "diagnosis.follow_up": spec.diagnosis and spec.diagnosis.known_until,
    }
    kinds |= {key: isinstance(time, date) for key, time in settings.items() if time is not None}
    dated, numbered = ([name for name, kind in kinds.items() if kind is wanted] for wanted in (True, False))
    if dated and numbered:
        raise InputError(f"{table.path}: {dated[0]} is in dates, but {numbered[0]} in numbers. Use one kind for both.")
    if numbered and spec.visits.day_first is not None:
        raise InputError(
            f"{table.path}: visits.day_first is for dates, but {numbered[0]} is in numbers. Remove it, or give "
            "visits.date_format in its place."
        )
    return bool(dated)
