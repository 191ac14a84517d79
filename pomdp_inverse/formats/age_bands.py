"""The ages of a table's rows, as statistical offices spell them."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pomdp_inverse.errors import InputError
from pomdp_inverse.process.timeline import AGE_ROUNDING

_AGE = r"(\d+(?:[.,]\d+)?)"
_FILLERS = re.compile(r"^age[ds]?\b:?|(years?|yrs?|y)\b\.?( old| of age)?")
_EUROSTAT = re.compile(r"y(_lt|_ge|)([\d-]+)")
_CLOSED = re.compile(rf"{_AGE}\s*(?:[-\u2010-\u2015\u2212]|to)\s*{_AGE}")
_OPEN = re.compile(rf"(?:>=|\u2265)\s*{_AGE}|{_AGE}\s*(?:\+|plus|(?:and|or|&)\s+(?:over|older|above|more|up))")
_BELOW = re.compile(rf"(?:<|under|less than)\s*{_AGE}")


@dataclass(frozen=True, order=True)
class Band:
    """The ages that one row is for."""

    first: float
    row: int
    text: str
    end: float  # the least age past it. Until `with_ends`, that of a closed band is the last age that it names.
    kind: Literal["closed", "open", "below", "number"]


def read_band(row: int, text: str) -> Band | None:
    """None if `text` is no age."""
    plain = " ".join(text.casefold().split())
    if code := _EUROSTAT.fullmatch(plain):
        plain = {"_lt": "<", "_ge": ">=", "": ""}[code[1]] + code[2]
    plain = _FILLERS.sub("", plain).strip()
    if match := _CLOSED.fullmatch(plain):
        if _age(match[2]) < _age(match[1]):
            raise InputError(f"the band {text} runs backwards. Put the smaller age first.")
        return Band(_age(match[1]), row, text, _age(match[2]), "closed")
    if match := _OPEN.fullmatch(plain):
        return Band(_age(match[1] or match[2]), row, text, math.inf, "open")
    if match := _BELOW.fullmatch(plain):
        return Band(0.0, row, text, _age(match[1]), "below")
    if re.fullmatch(_AGE, plain):
        return Band(_age(plain), row, text, math.inf, "number")
    return None


def _age(text: str) -> float:
    return float(text.replace(",", "."))


def with_ends(bands: Sequence[Band], epoch_length: float, first_ages: bool | None) -> list[Band]:
    """The bands in order, each with its end. A bare number is a band's first age if `first_ages`, or else one age."""
    bands = sorted(bands)
    followers = [band.first for band in bands[1:]] + [math.inf]
    # Life tables write 50-51, 51-52 for single years. Elsewhere a band includes the whole of its last year.
    closed = [
        (band, following) for band, following in zip(bands[:-1], followers, strict=False) if band.kind == "closed"
    ]
    share_ends = bool(closed) and all(band.first < band.end == following for band, following in closed)
    if first_ages is None:
        first_ages = not _are_single_ages(bands)
    ended = []
    for band, following in zip(bands, followers, strict=True):
        if band.kind == "closed" and not share_ends:
            band = replace(band, end=band.end + (1 if band.end.is_integer() else epoch_length))
        elif band.kind == "number":
            band = replace(band, end=following if first_ages else min(following, math.floor(band.first) + 1))
        ended.append(band)
    return ended


def _are_single_ages(bands: Sequence[Band]) -> bool:
    """Whether some bare age is followed within a year. An abridged life table's 0, 1, 5, 10 does not count."""
    steps = [(a.first, b.first - a.first) for a, b in itertools.pairwise(bands) if a.kind == "number"]
    if len(steps) > 1 and steps[0] == (0, 1):
        steps = steps[1:]
    return any(step <= 1 + AGE_ROUNDING for _, step in steps)
