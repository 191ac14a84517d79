"""A document's tables as CSV, xlsx or LaTeX. Users' text stays text in each."""

import io
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from pomdp_inverse.formats.files import encoded
from pomdp_inverse.formats.latex import escape
from pomdp_inverse.formats.outputs import Output
from pomdp_inverse.formats.spreadsheet import as_text, byte_order_mark
from pomdp_inverse.report.document import Table
from pomdp_inverse.report.text import plain

_LONGEST_CELL = 32_767  # Excel's limit


def tables_output(path: Path, keys: Sequence[str]) -> Output:
    """The output for some of the tables `keys`, in that order: a workbook, a LaTeX file, or CSV files.

    CSV files go in a folder, or the first goes to `path` and the rest beside it.
    """
    if path.is_dir() or not path.suffix:
        return Output(path, is_folder=True, unnamed=tuple(path / f"{key}.csv" for key in keys))
    beside = tuple(_beside(path, key) for key in keys[1:]) if path.suffix.lower() == ".csv" else ()
    return Output(path, suffixes=(".csv", ".xlsx", ".tex"), unnamed=beside)


def table_files(tables: Sequence[Table], output: Output) -> dict[Path, bytes]:
    """The content of each file that `tables` make at `output`. Empty tables are left out."""
    tables, path = [table for table in tables if not table.frame.empty], output.path
    if output.is_folder or not tables:
        return csv_files(tables, path)
    if path.suffix.lower() == ".xlsx":
        return {path: _workbook(tables)}
    if path.suffix.lower() == ".tex":
        return {path: encoded("\n".join(_latex(table) for table in tables if table.shown != 0))}
    return {path: _csv(tables[0]), **{_beside(path, table.key): _csv(table) for table in tables[1:]}}


def csv_files(tables: Sequence[Table], folder: Path) -> dict[Path, bytes]:
    """The content of a CSV file in `folder` for each table that is not empty."""
    return {folder / f"{table.key}.csv": _csv(table) for table in tables if not table.frame.empty}


def _beside(path: Path, key: str) -> Path:
    return path.with_stem(f"{path.stem}-{key}")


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
    return plain(value)[:_LONGEST_CELL] if isinstance(value, str) else value


def _latex(table: Table) -> str:
    """A booktabs table."""
    rows = [list(map(str, table.frame.columns)), *replace(table, shown=None).cells()]
    header, *body = (" & ".join(escape(plain(cell)) for cell in row) + r" \\" for row in rows)
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escape(plain(table.title))}}}",
            rf"\begin{{tabular}}{{{''.join('r' if numeric else 'l' for numeric in table.numeric)}}}",
            *[r"\toprule", header, r"\midrule", *body, r"\bottomrule"],
            r"\end{tabular}",
            "\\end{table}\n",
        ]
    )
