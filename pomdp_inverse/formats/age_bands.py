"""The ages of a table's rows, as statistical offices spell them."""

import html
import itertools
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pomdp_inverse.errors import InputError
from pomdp_inverse.process.timeline import AGE_ROUNDING

_AGE = r"(\d+(?:[.,]\d+)?)"
_WORD = r"[^\W\d]+\.?"
_EUROSTAT = re.compile(r"y(_lt|_ge|)([\d-]+)")
_OTHER_UNITS = re.compile(
    r"month|week|day|hour|\b(mo|m|wks?|d|mois|jours?|mes[ei]s?|d[ií]as?|monate?|tage?|maand(en)?)\b"
)
_UP_TO = r"under|less than|younger than|below|unter|moins de|menos de|menor(?:es)? de|meno di|jonger dan"
# Words that say which ages are meant become signs. Any other word is taken to say "age" or "years".
_SIGNS = {
    r"(?:\b(?:and|or|und|oder|et|ou|y|o|e|en|of|og|och|eller)|&) "
    r"(?:over|older|above|more|up|mehr|älter|darüber|plus|más|mas|mais|più|oltre|ouder|meer|eldre|äldre|derover)\b"
    r"|-?plus$|-(?:over|older)$|以上": "+",
    r"\b(?:and|or) (?:under|younger|less|below)\b|以下": "<=",
    rf"\b(?:{_UP_TO})\b": "<",
    r"\b(?:over|older than|more than|above|über|plus de|más de|oltre|ouder dan)\b": ">",
    r"\b(?:ab|from|vanaf) (?=\d+\D*$)|\u2265|\u2267": ">=",
    r"^(?:up to|bis|tot|até|hasta)\b(?! *<)|\u2264|\u2266": "<=",
    r"^(\d+)-(?=year.olds?$|[^\W\d]{5,}$)": r"\1-\1 ",  # "50-year-olds" are of that age alone
    r"^age[ds]?(?![^\W\d]):?|-?(?:years?|yrs?)\b\.?(?:[ -]olds?| of age)?|\bde edad\b|\brévolus\b": " ",
    r"[\u2010-\u2015\u2212~\u301c]": "-",
    r"(?<=\d)-(?=[^\W\d]{5}| [^\W\d].*\d)": " ",  # it joins words in "50- bis 54-Jährige"
}
_WORDS = r"[^\d<>=+*()-]*"
_CLOSED = re.compile(rf"{_WORDS}(?<![.,]){_AGE}(?![\d.,]){_WORDS}(?:-|to|[^\W\d]) ?(<?) ?{_AGE}{_WORDS}")
_BRACKETS = re.compile(r"\[(\d+(?:\.\d+)?) ?[,;-] ?(\d+(?:\.\d+)?|inf) ?([\[\])])")
# "85-" is open, but "5-Sep" is what a spreadsheet makes of 5-9.
_SINGLE = re.compile(rf"(?:{_WORD} )?([<>]=?|) ?{_AGE} ?(?:{_WORD})? ?(\+|-(?!\w{{3}})|<=|)(?: ?{_WORD})?")
_LONGEST = 60  # characters; anything longer is a remark

Kind = Literal["closed", "ended", "number"]  # with its last age, with the first age past it, or a bare age


@dataclass(frozen=True, order=True)
class Band:
    """The ages that one row is for."""

    first: float
    row: int
    text: str
    end: float  # the least age past it. Until `with_ends`, that of a closed band is the last age that it names.
    kind: Kind


def read_band(row: int, text: str) -> Band | None:
    """None if `text` is no age."""
    plain = " ".join(unicodedata.normalize("NFKC", html.unescape(text)).casefold().split())
    if re.fullmatch(_AGE, plain):
        return Band(_age(plain), row, text, math.inf, "number")
    if _OTHER_UNITS.search(plain) or len(plain) > _LONGEST:
        return None
    if code := _EUROSTAT.fullmatch(plain):
        plain = {"_lt": "<", "_ge": ">=", "": ""}[code[1]] + code[2]
    for words, sign in _SIGNS.items():
        plain = " ".join(re.sub(words, sign, plain).split())
    if match := _BRACKETS.fullmatch(plain):
        is_whole = match[3] == "]" and match[2] != "inf"
        return _between(row, text, float(match[1]), float(match[2]), "closed" if is_whole else "ended")
    if match := _SINGLE.fullmatch(plain):
        return _single(row, text, _age(match[2]), match[1] + match[3], len(re.findall(_WORD, plain)))
    if match := _CLOSED.fullmatch(plain):
        return _between(row, text, _age(match[1]), _age(match[3]), "ended" if match[2] else "closed")
    return None


def _between(row: int, text: str, first: float, end: float, kind: Kind) -> Band:
    if end < first:
        raise InputError(f"the band {text} runs backwards. Put the smaller age first.")
    return Band(first, row, text, end, kind)


def _single(row: int, text: str, age: float, sign: str, n_words: int) -> Band | None:
    if sign in ("+", "-", ">="):
        return Band(age, row, text, math.inf, "ended")
    if sign == ">":
        return Band(math.floor(age) + 1, row, text, math.inf, "ended")
    if sign in ("<", "<="):
        return Band(0.0, row, text, age, "ended" if sign == "<" else "closed")
    # More than one unknown word may mean "and over".
    return Band(age, row, text, math.inf, "number") if not sign and n_words <= 1 else None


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
            band = replace(band, end=_past(band.end, following, epoch_length))
        elif band.kind == "number":
            band = replace(band, end=following if first_ages else min(following, math.floor(band.first) + 1))
        ended.append(band)
    return ended


def _past(last: float, following: float, epoch_length: float) -> float:
    """The least age past a band whose last age is `last`, such as 54, 54.5 or 54.9."""
    if last.is_integer() or last % 1 > 0.9 - AGE_ROUNDING:
        return math.floor(last) + 1
    return min(last + epoch_length, following if following > last else math.inf)


def _are_single_ages(bands: Sequence[Band]) -> bool:
    """Whether some bare age is followed within a year. An abridged life table's 0, 1, 5, 10 does not count."""
    steps = [(a.first, b.first - a.first) for a, b in itertools.pairwise(bands) if a.kind == "number"]
    if len(steps) > 1 and steps[0] == (0, 1):
        steps = steps[1:]
    return any(step <= 1 + AGE_ROUNDING for _, step in steps)
