"""What a report says, apart from whether it becomes text, a page or a workbook."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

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


Section = Facts | Paragraphs | Table


@dataclass(frozen=True)
class Document:
    title: str
    sections: Sequence[Section]

    @property
    def tables(self) -> list[Table]:
        return [section for section in self.sections if isinstance(section, Table)]

    @property
    def visible(self) -> list[Section]:
        return [section for section in self.sections if _has_content(section)]


def _has_content(section: Section) -> bool:
    if isinstance(section, Table):
        return section.shown != 0 and not section.frame.empty
    return not isinstance(section, Paragraphs) or bool(section.items)


def cell_text(value: object, spec: str = ".6g", blank: str = "") -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return blank
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    return format(value + 0.0, spec) if isinstance(value, float) else str(value)
