"""The times in a table of visits: numbers, or dates in their usual spellings, which count in years."""

import re
from dataclasses import dataclass, replace
from datetime import date, datetime

import numpy as np
from dateutil import parser

from pomdp_inverse.errors import InputError
from pomdp_inverse.formats.table import Table, is_number
from pomdp_inverse.learning.spec import Spec
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.timeline import Timeline

_YEAR_LAST = re.compile(
    r"(?i)(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+)?(\d{1,2})[-/. ]+(\d{1,2})[-/. ]+(?:\d{4}|\d{2})\b"
)
_COMPACT = re.compile(r"(?:19|20)\d\d[01]\d[0-3]\d")  # 20201231
_NO_DATE = datetime(1, 1, 1)  # what the parser fills in for the parts that a cell lacks
_LONGEST_USUAL_GAP = 100  # epochs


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
        day_first = _is_day_first(table, columns) if spec.visits.day_first is None else spec.visits.day_first
        read = [_read_dates(table, column, day_first) for column in columns]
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
            "Set visits.origin to the time of its first epoch."
        )
    return replace(clock, origin=float(timeline.offset))


def check_gaps(table: Table, spec: Spec, gaps: Floats, clock: Clock) -> None:
    """Times in days would silently make a model of thousands of epochs."""
    usual = float(np.median(gaps)) if len(gaps) else 0.0
    if usual > _LONGEST_USUAL_GAP * clock.step and "step" not in spec.visits.model_fields_set:
        raise InputError(
            f"{table.path}: by the column {spec.visits.time}, visits are usually {usual / clock.step:,.0f} epochs "
            "apart. If it holds a spreadsheet's day numbers, format them as dates. Otherwise set visits.step to an "
            "epoch's length, such as 365.25 for days."
        )


def in_years(time: float | date) -> float:
    return time.toordinal() / 365.25 if isinstance(time, date) else time


def _holds_dates(table: Table, spec: Spec, columns: list[str]) -> bool:
    """Dates and numbers cannot be compared, so every time must be of one kind."""
    firsts = {column: next(filter(None, table.texts(column)), "") for column in columns}
    kinds = {
        f"the column {column}": _is_no_number(cell) and any(map(str.isdigit, cell))
        for column, cell in firsts.items()
        if cell
    }
    settings = {
        "visits.origin": spec.visits.origin,
        "diagnosis.follow_up": spec.diagnosis and spec.diagnosis.known_until,
    }
    kinds |= {key: isinstance(time, date) for key, time in settings.items() if time is not None}
    dated, numbered = ([name for name, kind in kinds.items() if kind is wanted] for wanted in (True, False))
    if dated and numbered:
        raise InputError(f"{table.path}: {dated[0]} is in dates, but {numbered[0]} in numbers. Use one kind for both.")
    return bool(dated)


def _is_no_number(cell: str) -> bool:
    return not is_number(cell) or bool(_COMPACT.fullmatch(cell))


def _is_day_first(table: Table, columns: list[str]) -> bool:
    """Settled for the whole table, by any date that can be read only one way."""
    examples: dict[str, str] = {}
    for column in columns:
        cells = table.texts(column)
        for match in filter(None, map(_YEAR_LAST.match, dict.fromkeys(cells))):
            first, second = int(match[1]), int(match[2])
            order = "day" if first > 12 else "month" if second > 12 else "open"
            if first != second and order not in examples:
                examples[order] = f"{table.place(cells.index(match.string), column)}: {match.string!r}"
    if "day" in examples and "month" in examples:
        raise InputError(f"{examples['day']} has the day first, but {examples['month']} the month. Write all one way.")
    if list(examples) == ["open"]:
        raise InputError(
            f"{examples['open']} could have the day or the month first, and no other date shows which. "
            "Set visits.day_first to true or false."
        )
    return "day" in examples


def _read_dates(table: Table, column: str, day_first: bool) -> Floats:
    cells, years = table.texts(column), {"": np.nan}
    for cell in (cell for cell in dict.fromkeys(cells) if cell):
        year_last = _YEAR_LAST.match(cell)
        spaced = re.sub(r"(?<=\d{4}):", " ", cell)  # SAS puts a colon before the time
        try:
            found = parser.parse(spaced, default=_NO_DATE, dayfirst=day_first and bool(year_last), ignoretz=True)
        except (ValueError, OverflowError):
            found = _NO_DATE
        # The parser would swap a day and a month that do not fit, and take a number for a date.
        if found.year == 1 or not _is_no_number(cell) or (year_last and found.month != int(year_last[1 + day_first])):
            order = f" with the {'day' if day_first else 'month'} first" if year_last else ""
            raise InputError(
                f"{table.place(cells.index(cell), column)}: {cell!r} is not a date{order}. Write it as 2020-12-31."
            )
        # A year of two digits lies in the past, as records do.
        if found.year > date.today().year + 1 and str(found.year) not in cell:
            found = found.replace(year=found.year - 100)
        years[cell] = np.nan if found.year == date.max.year else in_years(found)  # a database's "never"
    return np.array([years[cell] for cell in cells])
