"""A document's tables as CSV, xlsx or LaTeX. Users' text stays text in each."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from pomdp_inverse.errors import InputError
from pomdp_inverse.formats.files import check_target, refuse_inputs, replacing, staged_folder, write_text
from pomdp_inverse.formats.latex import escape
from pomdp_inverse.formats.spreadsheet import as_text
from pomdp_inverse.report.document import Table
from pomdp_inverse.report.text import plain

_LONGEST_CELL = 32_767  # Excel's limit


def check_tables_target(path: Path | None) -> None:
    if path is not None and path.suffix and not path.is_dir():
        check_target(path, (".csv", ".xlsx", ".tex"))
    elif path is not None and path.is_file():
        raise InputError(f"Cannot write {path}: name a folder, or a file that ends in .csv, .xlsx or .tex.")


def write_tables(tables: Sequence[Table], path: Path) -> None:
    """A workbook, a LaTeX file, or CSV files: in a folder, or the first as `path` and the rest beside it."""
    tables = [table for table in tables if not table.frame.empty]
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix == ".xlsx":
        _write_workbook(tables, path)
    elif suffix == ".tex":
        write_text(path, "\n".join(_latex(table) for table in tables if table.shown != 0))
    elif suffix == ".csv":
        paths = [path.with_stem(f"{path.stem}-{table.key}") if number else path for number, table in enumerate(tables)]
        refuse_inputs(paths)
        for table, target in zip(tables, paths, strict=True):
            write_text(target, _csv(table))
    else:
        with staged_folder(path) as folder:
            for table in tables:
                write_text(folder / f"{table.key}.csv", _csv(table))


def _csv(table: Table) -> str:
    def safe(cell: object) -> object:
        return as_text(cell) if isinstance(cell, str) else cell

    return table.frame.map(safe).rename(columns=safe).to_csv(index=False, lineterminator="\n")


def _write_workbook(tables: Sequence[Table], path: Path) -> None:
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
    with replacing(path) as scratch:
        book.save(scratch)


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
