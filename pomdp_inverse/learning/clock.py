"""The times in a table of visits: numbers, or dates, which are converted to years.

A date is read by the spec's `date_format`, or in any spelling that is unambiguous.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError
from pomdp_inverse.formats.table import Table, is_number
from pomdp_inverse.learning.spec import Spec, Visits
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.timeline import Timeline

_USUAL_GAPS = (0.01, 100)  # the shortest and the longest, in epochs

_COMPACT = re.compile(r"\b(19\d\d|20\d\d|9999)([01]\d)([0-3]\d)\b")
_BESIDE_THE_DATE = re.compile(
    r"""(?x)
      (?:  # the time of day
          (?:(?<=\d)t|\bat\s+|(?<!\d))\d\d?(?:[:h]\d\d(?::\d\d(?:[.,]\d+)?)?|(?=\s*[ap]\.?m\b))
        | (?:(?<=\d)t|(?<=\d{8})\s)(?:\d\d){1,3}(?![\d:])
      )
      \s*(?:[ap]\.?m\b)?\s*(?:z|utc|gmt|[a-z]{1,2}[sd]t|[cew]et)?\s*(?:[+-]\d\d?(?::?\d\d)?$)?  # and its zone
    | \b(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\b
    | (?<=\d)(?:st|nd|rd|th)\b(?:\s+of)?
    | (?<=\bsep)t\b
    """
)
_YEAR_LAST = re.compile(r"(\d\d?) (\d\d?|[a-z]+) (\d{4}|\d\d)")
_NUMBERED_MONTH = ("%Y %m %d", "%Y %m", "%m %Y")
_NAMED_MONTH = ("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%b %Y", "%Y %b")
_OTHER_FORMS = (*_NUMBERED_MONTH, *_NAMED_MONTH, *(form.replace("%b", "%B") for form in _NAMED_MONTH))
_DATE_CELLS = ("%Y-%m-%d", "%Y-%m-%d %H:%M:%S", "%Y-%m-%d %H:%M:%S.%f")  # of a workbook or a DataFrame


@dataclass(frozen=True, eq=False)
class Clock:
    times: Floats  # [row]; NaN where blank
    diagnoses: Floats
    ends: Floats  # of follow-up
    origin: float | None  # None: each person's first visit
    step: float
    are_ages: bool = False  # whether the times are ages in a given model

    def epochs(self, times: Floats, origins: Floats) -> Floats:
        """Each time's nearest epoch; or, for ages, the epoch that contains it."""
        return np.floor((times - origins) / self.step + (0.01 if self.are_ages else 0.5 + 1e-9))


def read_clock(table: Table, spec: Spec, timeline: Timeline | None) -> Clock:
    """Read the times. If a model is given, its `timeline` supplies the origin and the step that the spec omits."""
    named = [spec.visits.time, spec.diagnosis.column if spec.diagnosis else None, spec.visits.follow_up]
    columns = [column for column in named if column is not None]
    if is_dated := _holds_dates(table, spec, columns):
        dates = _read_dates(table, columns, spec.visits)
        years = {cell: in_years(day) for cell, day in dates.items() if day.year < date.max.year}  # 9999 means never
        read = [np.array([years.get(cell, np.nan) for cell in table.texts(column)]) for column in columns]
    else:
        read = [table.numbers(column, allow_blank=True) for column in columns]
    origin, step = None if spec.visits.origin is None else in_years(spec.visits.origin), spec.visits.step
    times, diagnoses, ends = (np.full(len(table.rows), np.nan) if name is None else read.pop(0) for name in named)
    clock = Clock(times, diagnoses, ends, origin, step)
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
    # With an infinite horizon, counting from 1 instead of 0 changes nothing.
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
            kinds[name] = spec.visits.date_format is not None or _may_be_a_date(first)
    settings = {
        "visits.origin": spec.visits.origin,
        "diagnosis.follow_up": spec.diagnosis and spec.diagnosis.known_until,
        **{f"{time} in process.changes_at": time for time in spec.process.changes_at},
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


def _may_be_a_date(cell: str) -> bool:
    return bool(_COMPACT.fullmatch(cell)) or (not is_number(cell) and any(map(str.isdigit, cell)))


def _read_dates(table: Table, columns: Sequence[str], visits: Visits) -> dict[str, date]:
    """The date in each distinct cell of these columns. The time of day is dropped."""
    places: dict[str, str] = {}
    for column in columns:
        for row, cell in enumerate(table.texts(column)):
            if cell and cell not in places:
                places[cell] = f"{table.place(row, column)}: {cell!r}"
    if visits.date_format is None:
        dates = _in_usual_spellings(places, visits.day_first)
    else:
        dates = _in_the_format(places, [visits.date_format, *(() if table.separator else _DATE_CELLS)])
    if table.separator is None:
        _check_half_converted(dates, places)
    return dates


def _in_the_format(places: Mapping[str, str], forms: Sequence[str]) -> dict[str, date]:
    dates = {}
    for cell, place in places.items():
        if (found := _parsed(cell, forms)) is None:
            raise InputError(f"{place} is not a date in visits.date_format, which is {forms[0]!r}.")
        dates[cell] = found
    return dates


def _check_half_converted(dates: Mapping[str, date], places: Mapping[str, str]) -> None:
    """Refuse dates that a spreadsheet read in the wrong order: it swaps those it can, and leaves the rest as text."""
    converted = {cell for cell, day in dates.items() if cell.startswith(f"{day.year}-") and day.year < date.max.year}
    left = [cell for cell, day in dates.items() if cell not in converted and day.year < date.max.year]
    if converted and left and max(dates[cell].day for cell in converted) <= 12 < min(dates[cell].day for cell in left):
        raise InputError(
            f"{places[left[0]]} is text, as is every date after the 12th of a month, and the others are date cells. "
            "So a spreadsheet may have swapped their days and months. Import the dates into it again, as text."
        )


def _in_usual_spellings(places: Mapping[str, str], day_first: bool | None) -> dict[str, date]:
    fields = {cell: _fields(cell) for cell in places}
    examples: dict[str, str] = {}
    for cell, text in fields.items():
        examples.setdefault(text, places[cell])
    year_last = {place: match for text, place in examples.items() if (match := _YEAR_LAST.fullmatch(text))}
    if not day_first:
        _check_short_years(year_last)
    if day_first is None:
        day_first = _is_day_first(year_last)
    dates, order = {}, "%d %m" if day_first else "%m %d"
    for text, place in examples.items():
        if (found := _parsed(text, [f"{order} %Y", f"{order} %y", *_OTHER_FORMS])) is None:
            how = f" with the {'day' if day_first else 'month'} first" if place in year_last else ""
            raise InputError(f"{place} is not a date{how}. Write it as 2020-12-31, or set visits.date_format.")
        dates[text] = found
    return {cell: dates[text] for cell, text in fields.items()}


def _fields(cell: str) -> str:
    """Its day, month and year in their own order, with one space between them."""
    if not _may_be_a_date(cell):
        return ""
    bare = _COMPACT.sub(r"\1 \2 \3", _BESIDE_THE_DATE.sub(" ", cell.casefold()))
    return " ".join(re.findall(r"\d+|[^\W\d_]+|[<>~?]", bare))


def _check_short_years(dates: Mapping[str, re.Match[str]]) -> None:
    """Refuse dates like 13-01-02, whose year could be first or last, unless another date in the table settles it."""
    short = {place: match for place, match in dates.items() if len(match[3]) == 2}
    if short and all(1 <= int(m[3]) <= 31 and (m[2].isalpha() or int(m[2]) <= 12) for m in short.values()):
        raise InputError(
            f"{next(iter(short))} could have the year first or last, and no other date shows which. Set "
            'visits.date_format, such as "%y-%m-%d", "%d/%m/%y" or "%d-%b-%y".'
        )


def _is_day_first(dates: Mapping[str, re.Match[str]]) -> bool:
    """Whether the day precedes the month. Any unambiguous date settles that for the whole table."""
    examples: dict[str, str] = {}
    for place, match in dates.items():
        if match[2].isdigit() and (first := int(match[1])) != (second := int(match[2])):
            examples.setdefault("day" if first > 12 else "month" if second > 12 else "open", place)
    if "day" in examples and "month" in examples:
        raise InputError(f"{examples['day']} has the day first, but {examples['month']} the month. Write all one way.")
    if list(examples) == ["open"]:
        raise InputError(
            f"{examples['open']} could have the day or the month first, and no other date shows which. "
            "Set visits.day_first to true or false."
        )
    return "day" in examples


def _parsed(text: str, forms: Sequence[str]) -> date | None:
    for form in forms:
        with suppress(ValueError):
            found = datetime.strptime(text, form)
            if text.isdigit() and found.strftime(form) != text:  # without its leading zero, 010101 reads as 10-10-1
                continue
            # A year of two digits lies in the past, as records do.
            is_ahead = "%y" in form and found.year > date.today().year + 1
            return date(found.year - 100 * is_ahead, found.month, found.day)
    return None
