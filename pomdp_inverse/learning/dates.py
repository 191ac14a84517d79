"""Dates in a table of visits: as the spec's `date_format` says, or in any spelling that can be read only one way."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime

from pomdp_inverse.errors import InputError
from pomdp_inverse.formats.table import Table, is_number
from pomdp_inverse.learning.spec import Visits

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


def may_be_a_date(cell: str) -> bool:
    return bool(_COMPACT.fullmatch(cell)) or (not is_number(cell) and any(map(str.isdigit, cell)))


def read_dates(table: Table, columns: Sequence[str], visits: Visits) -> dict[str, date]:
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
    """A spreadsheet that expects the other order swaps the dates that it can, and leaves the rest as text."""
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
    if not may_be_a_date(cell):
        return ""
    bare = _COMPACT.sub(r"\1 \2 \3", _BESIDE_THE_DATE.sub(" ", cell.casefold()))
    return " ".join(re.findall(r"\d+|[^\W\d_]+|[<>~?]", bare))


def _check_short_years(dates: Mapping[str, re.Match[str]]) -> None:
    """13-01-02 may begin with its year, unless some date of the table cannot be a year, a month and a day."""
    short = {place: match for place, match in dates.items() if len(match[3]) == 2}
    if short and all(1 <= int(m[3]) <= 31 and (m[2].isalpha() or int(m[2]) <= 12) for m in short.values()):
        raise InputError(
            f"{next(iter(short))} could have the year first or last, and no other date shows which. Set "
            'visits.date_format, such as "%y-%m-%d", "%d/%m/%y" or "%d-%b-%y".'
        )


def _is_day_first(dates: Mapping[str, re.Match[str]]) -> bool:
    """Settled for the whole table, by any date that can be read only one way."""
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
