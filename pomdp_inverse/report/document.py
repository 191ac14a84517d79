"""What a report says, apart from whether it becomes text, a page or a workbook."""

import math
from collections.abc import Callable, Mapping, Sequence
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

    @property
    def numeric(self) -> list[bool]:
        return [dtype.kind in "fiu" for dtype in self.frame.dtypes]

    def cells(self) -> list[list[str]]:
        formats = [self.formats.get(column, ".6g") for column in self.frame.columns]
        rows = self.frame.iloc[: self.shown].itertuples(index=False)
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


def cell_text(value: object, spec: str = ".6g", blank: str = "") -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
        return blank
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    return format(value + 0.0, spec) if isinstance(value, float) else str(value)
