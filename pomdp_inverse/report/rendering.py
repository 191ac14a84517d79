"""A report as a page, an image, CSV, xlsx or LaTeX. Users' text stays text in each."""

from __future__ import annotations

import base64
import io
import math
import platform
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import metadata, resources
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from pomdp_inverse.errors import require_extra
from pomdp_inverse.files.outputs import Output
from pomdp_inverse.files.text import as_text, byte_order_mark, encoded, escape
from pomdp_inverse.report.sections import Facts, Panel, Picture, Section, Table, harmless, has_content, without_pictures

if TYPE_CHECKING:
    from pomdp_inverse.report.report import Report

_PACKAGES = ("pomdp-inverse", "pyomo", "highspy", "numpy", "pandas")
_MOST_ROWS = 1_000
_MOST_FOR_PRINT = 4  # panels; more would make too large an image
_LONGEST_CELL = 32_767  # Excel's limit


def page(report: Report, images: Mapping[str, bytes] | None = None) -> str:
    """One self-contained page. `images` holds any pictures that are already drawn, by their keys."""
    versions = [*(f"{name} {metadata.version(name)}" for name in _PACKAGES), f"Python {platform.python_version()}"]
    facts = [("Command", report.command), ("Versions", ", ".join(versions))]
    # A page can scroll, so it shows the rows that the terminal leaves out.
    visible = filter(has_content, report.sections)
    sections = [replace(part, shown=_MOST_ROWS) if isinstance(part, Table) else part for part in visible]

    def source_of(picture: Picture) -> str:
        return base64.b64encode((images or {}).get(picture.key) or image(picture.panels)).decode()

    made_by = Facts([fact for fact in facts if fact[1]], "How this page was made")
    return _html(report.title, [*sections, made_by], is_page=True, image=source_of)


def fragment(report: Report) -> str:
    """What a notebook shows: no pictures, since they may take many solves."""
    return _html(report.title, without_pictures(report.sections))


def _html(title: str, sections: Sequence[Section], **context: object) -> str:
    import jinja2

    source = (resources.files(__package__) / "page.html.j2").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
    return template.render(title=title, sections=[(type(part).__name__, part) for part in sections], **context)


def image(panels: Sequence[Panel], kind: str = "png", dpi: int = 110) -> bytes:
    """The panels, two to a row, as one image."""
    require_extra("matplotlib", "plot")
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    columns = min(len(panels), 2)
    rows = math.ceil(len(panels) / columns)
    figure = Figure(((8.5, 15)[columns - 1], 5.6 * rows), layout="constrained")
    for number, panel in enumerate(panels, 1):
        panel(figure.add_subplot(rows, columns, number))
    image = io.BytesIO()
    with rc_context({"pdf.fonttype": 42}):  # journals refuse the default Type 3 fonts
        figure.savefig(image, format=kind, dpi=dpi if len(panels) <= _MOST_FOR_PRINT else min(dpi, 110))
    return image.getvalue()


def table_files(tables: Sequence[Table], output: Output) -> dict[Path, bytes]:
    """The content of each file that `tables` make at `output`."""
    path = output.path
    if output.is_folder or not tables:
        return csv_files(tables, path)
    if path.suffix.lower() == ".xlsx":
        return {path: _workbook(tables)}
    if path.suffix.lower() == ".tex":
        return {path: encoded("\n".join(_latex(table) for table in tables if table.shown != 0))}
    return {path: _csv(tables[0]), **{path.with_stem(f"{path.stem}-{table.key}"): _csv(table) for table in tables[1:]}}


def csv_files(tables: Sequence[Table], folder: Path) -> dict[Path, bytes]:
    """The content of a CSV file in `folder` for each table that is not empty."""
    return {folder / f"{table.key}.csv": _csv(table) for table in tables if not table.frame.empty}


def _csv(table: Table) -> bytes:
    def safe(cell: object) -> object:
        return as_text(cell) if isinstance(cell, str) else cell

    text = table.frame.map(safe).rename(columns=safe).to_csv(index=False, lineterminator="\n")
    return encoded(byte_order_mark(text) + text)


def _workbook(tables: Sequence[Table]) -> bytes:
    import openpyxl
    from openpyxl.utils import get_column_letter

    book = openpyxl.Workbook()
    del book[book.sheetnames[0]]
    for table in tables:
        sheet = book.create_sheet(table.key)
        for row in [list(table.frame.columns), *table.frame.astype(object).to_numpy().tolist()]:
            sheet.append([_workbook_value(value) for value in row])
        for cell in (cell for row in sheet.iter_rows() for cell in row if isinstance(cell.value, str)):
            cell.data_type = "s"  # or one that starts with = would be a formula
        for number, column in enumerate(sheet.iter_cols(max_row=50, values_only=True), 1):
            sheet.column_dimensions[get_column_letter(number)].width = min(50, 2 + max(len(str(v)) for v in column))
        sheet.freeze_panes = "A2"
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def _workbook_value(value: object) -> object:
    if value is pd.NA:
        return None
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return harmless(value)[:_LONGEST_CELL] if isinstance(value, str) else value


def _latex(table: Table) -> str:
    """A booktabs table."""
    rows = [list(map(str, table.frame.columns)), *replace(table, shown=None).cells()]
    header, *body = (" & ".join(escape(harmless(cell)) for cell in row) + r" \\" for row in rows)
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escape(harmless(table.title))}}}",
            rf"\begin{{tabular}}{{{''.join('r' if numeric else 'l' for numeric in table.numeric)}}}",
            *[r"\toprule", header, r"\midrule", *body, r"\bottomrule"],
            r"\end{tabular}",
            "\\end{table}\n",
        ]
    )
