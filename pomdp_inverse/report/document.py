"""What a report says, apart from whether it becomes text, a page or a workbook."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Facts:
    rows: Sequence[tuple[str, str]]
    title: str = ""


@dataclass(frozen=True)
class Paragraphs:
    items: Sequence[str]
    title: str = ""


@dataclass(frozen=True, eq=False)
class Table:
    """Files get `frame` in full. People get its first `shown` rows, rounded by `formats`."""

    key: str  # names its file or sheet
    title: str
    frame: pd.DataFrame
    formats: Mapping[str, str] = field(default_factory=dict)
    footnote: str = ""
    shown: int | None = None  # None for all rows; 0 for a table that only goes to files
    blank: str = ""  # what stands for NaN
    every: int = 1  # people get only each so many-th row, and the last

    @property
    def numeric(self) -> list[bool]:
        return [dtype.kind in "fiu" for dtype in self.frame.dtypes]

    def cells(self) -> list[list[str]]:
        formats = [self.formats.get(column, ".6g") for column in self.frame.columns]
        frame = self.frame.iloc[: self.shown]
        rows = frame.iloc[sorted({*range(0, len(frame), self.every), *range(len(frame))[-1:]})].itertuples(index=False)
        return [[cell_text(value, spec, self.blank) for value, spec in zip(row, formats, strict=True)] for row in rows]

    @property
    def caption(self) -> str:
        hidden = len(self.frame) - len(self.frame.iloc[: self.shown])
        return " ".join(filter(None, [f"And {hidden:,} more." if hidden else "", self.footnote]))


Panel = Callable[[Any], object]  # draws on matplotlib axes


@dataclass(frozen=True)
class Picture:
    """Nothing is drawn, or solved for it, until a page or an image is asked for."""

    key: str
    title: str
    panels: Sequence[Panel]
    caption: str = ""


def plots() -> ModuleType:
    """The plotting functions, which need matplotlib."""
    return import_module("pomdp_inverse.report.plots")


def draw(plot: str, subject: object, ax: object, **options: object) -> object:
    """One of those functions, by name. With `functools.partial` it makes a panel."""
    return getattr(plots(), plot)(subject, ax=ax, **options)


Section = Facts | Paragraphs | Table | Picture


@dataclass(frozen=True)
class Document:
    title: str
    sections: Sequence[Section]

    @property
    def tables(self) -> list[Table]:
        return [section for section in self.sections if isinstance(section, Table)]

    @property
    def panels(self) -> list[Panel]:
        return [panel for section in self.sections if isinstance(section, Picture) for panel in section.panels]

    @property
    def visible(self) -> list[Section]:
        return [section for section in self.sections if _has_content(section)]


def _has_content(section: Section) -> bool:
    if isinstance(section, Table):
        return section.shown != 0 and not section.frame.empty
    if isinstance(section, Picture):
        return bool(section.panels)
    return not isinstance(section, Paragraphs) or bool(section.items)


def digits_for(numbers: Iterable[float], least: int = 4) -> str:
    """One format for a column, which gives its largest number `least` digits, and its spread at least three."""
    sizes = [number for number in numbers if math.isfinite(number)]
    largest = max(map(abs, sizes), default=0.0)
    if not 1e-4 <= largest < 1e15:
        return f".{least}g"
    spread = max(sizes) - min(sizes)
    decimals = least - 1 - math.floor(math.log10(largest))
    if spread > 1e-6 * largest:
        decimals = max(decimals, 2 - math.floor(math.log10(spread)))
    return f"z,.{max(decimals, 0)}f"


def cell_text(value: object, spec: str = ".6g", blank: str = "") -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
        return blank
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    return format(value + 0.0, spec) if isinstance(value, float) else str(value)
