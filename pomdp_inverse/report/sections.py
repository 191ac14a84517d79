"""The parts that a report is made of."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

Panel = Callable[[Any], object]
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Facts:
    """Some labelled lines.

    Args:
        rows: Each as (label, words).
        title: The heading.
        key: Its name, for `Report.pick`.
    """

    rows: Sequence[tuple[str, str]]
    title: str = ""
    key: str = ""


@dataclass(frozen=True)
class Paragraphs:
    """Some plain text.

    Args:
        items: The paragraphs.
        title: The heading.
        key: Its name, for `Report.pick`.
    """

    items: Sequence[str]
    title: str = ""
    key: str = ""


@dataclass(frozen=True, eq=False)
class Table:
    """A table, which files get in full and people get rounded.

    Args:
        key: Its name, and that of its file or sheet.
        title: The heading.
        frame: The cells. The index is not shown.
        formats: Python format specifications, by column.
        footnote: Words to put under it.
        shown: How many rows are printed. None prints all, and 0 keeps the table for files alone.
        blank: What stands for NaN.
        every: Print only every nth row, and the last.
    """

    key: str
    title: str
    frame: pd.DataFrame
    formats: Mapping[str, str] = field(default_factory=dict)
    footnote: str = ""
    shown: int | None = None
    blank: str = ""
    every: int = 1

    @property
    def numeric(self) -> list[bool]:
        """Whether each column holds numbers."""
        return [dtype.kind in "fiu" for dtype in self.frame.dtypes]

    def cells(self) -> list[list[str]]:
        """The rows that are printed, as text."""
        formats = [self.formats.get(column, ".6g") for column in self.frame.columns]
        frame = self.frame.iloc[: self.shown]
        rows = frame.iloc[sorted({*range(0, len(frame), self.every), *range(len(frame))[-1:]})].itertuples(index=False)
        return [[_text(value, spec, self.blank) for value, spec in zip(row, formats, strict=True)] for row in rows]

    @property
    def caption(self) -> str:
        """How many rows are not printed, and then the footnote."""
        hidden = len(self.frame) - len(self.frame.iloc[: self.shown])
        return " ".join(filter(None, [f"And {hidden:,} more." if hidden else "", self.footnote]))


@dataclass(frozen=True)
class Picture:
    """Some plots. Nothing is drawn, or solved for them, until a page or an image is saved.

    Args:
        key: Its name, for `Report.pick`.
        title: The heading.
        panels: Functions that each draw on the matplotlib axes that they are given.
        caption: Words to put under it.
    """

    key: str
    title: str
    panels: Sequence[Panel]
    caption: str = ""


Section = Facts | Paragraphs | Table | Picture


def has_content(section: Section) -> bool:
    if isinstance(section, Table):
        return section.shown != 0 and not section.frame.empty
    if isinstance(section, Picture):
        return bool(section.panels)
    return bool(section.items if isinstance(section, Paragraphs) else section.rows)


def without_pictures(sections: Iterable[Section]) -> list[Section]:
    """Those that text and notebooks show."""
    return [section for section in sections if has_content(section) and not isinstance(section, Picture)]


def panel(plot: str, *arguments: object, **options: object) -> Panel:
    """A panel that calls the function of `plots` named `plot`, with these `arguments` and `options`."""
    return partial(_draw, plot, arguments, options)


def _draw(plot: str, arguments: Sequence[object], options: Mapping[str, object], ax: object) -> object:
    return getattr(import_module("pomdp_inverse.plots"), plot)(*arguments, ax=ax, **options)  # matplotlib is optional


def digits_for(numbers: Iterable[float], least: int = 4) -> str:
    """One format for a column of `numbers`, which gives the largest `least` digits, and their spread three."""
    sizes = [number for number in numbers if math.isfinite(number)]
    largest = max(map(abs, sizes), default=0.0)
    if not 1e-4 <= largest < 1e15:
        return f".{least}g"
    spread = max(sizes) - min(sizes)
    decimals = least - 1 - math.floor(math.log10(largest))
    if spread > 1e-6 * largest:
        decimals = max(decimals, 2 - math.floor(math.log10(spread)))
    return f"z,.{max(decimals, 0)}f"


def _text(value: object, spec: str = ".6g", blank: str = "") -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
        return blank
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    return format(value + 0.0, spec) if isinstance(value, float) else str(value)


def harmless(words: object) -> str:
    """Users' `words` with nothing left that a terminal would act on."""
    return _CONTROL.sub("?", str(words))
