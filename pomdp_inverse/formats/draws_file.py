"""A table of draws, such as a calibration's posterior: a row per draw, and a column per parameter."""

import difflib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pomdp_inverse.errors import InputError, located
from pomdp_inverse.files.text import PathLike
from pomdp_inverse.formats import workbook
from pomdp_inverse.formats.table import Row, Table, heading, is_number, read_table
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.rebuilding import DISCOUNT_RATE

DrawsLike = PathLike | pd.DataFrame | Mapping[str, ArrayLike]
_SUMMARY = re.compile(
    r"(?<![a-z])(mean|average|avg|median|mode|s_?d|std|st_?dev|standard|s_?e|sem|var|variance|total|sum|count|min|minimum"
    r"|max|maximum|lower|upper|quantile|quartile|percentile|ci|cri|base|basecase|deterministic)s?(?![a-z])|\d_?%|^[qp]_?\d"
)
_WEIGHT = re.compile(r"(weight|wgt)s?(?![a-z])|(^|_)(log)?(w|wts?)$|^post(erior)?_prob")
POSTERIOR_DRAW = "posterior_draw"  # heads the numbers of the draws of a calibration
_MOST_SUMMARY_ROWS = 10
_NEARLY = 0.8  # the likeness, from 0 to 1, at which a heading may be a misspelt name


def read_draws(source: DrawsLike, pomdp: POMDP) -> tuple[pd.DataFrame, list[str]]:
    """The columns that stand for parameters and terms, under their names; and the headings of the other columns."""
    names = list(dict.fromkeys([*pomdp.function.names, *pomdp.term_names, DISCOUNT_RATE]))
    if isinstance(source, Mapping):
        source = pd.DataFrame({name: pd.Series(np.ravel(column)) for name, column in source.items()})
    if isinstance(source, pd.DataFrame):
        with located("The table of draws"):
            return _from_frame(source, names)
    table = _read(Path(source), names)
    with located(source):
        columns, others = _matched(table.headings, names)
    for index in (index for index in others if not table.headings[index].endswith("__")):  # Stan's may be nan
        _check_labels(table, index)
    for line in table.empty_lines[:1]:
        raise InputError(
            f"{source}, {'line' if table.separator else 'row'} {line}: the row is empty, as that of a failed run is. "
            "Fill it in or remove it, and remove any summary below it."
        )
    draws = pd.DataFrame({name: table.numbers(table.headings[index]) for name, index in columns.items()})
    return _marked(draws, [table.headings[index] for index in others if table.headings[index]])


def _marked(draws: pd.DataFrame, others: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
    """A calibration's draws are told by the name of their index."""
    left_out = [text for text in others if text != POSTERIOR_DRAW]
    return draws.rename_axis(POSTERIOR_DRAW if POSTERIOR_DRAW in others else None), left_out


def _from_frame(frame: pd.DataFrame, names: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
    headings = [str(column) for column in frame.columns]
    columns, others = _matched(headings, names)
    for labels in (frame.index, *(frame.iloc[:, index] for index in others)):
        for row, fault in _summaries([label if isinstance(label, str) else "0" for label in labels])[:1]:
            raise InputError(f"row {row + 1} is {fault}")
    table = frame.iloc[:, list(columns.values())].set_axis(list(columns), axis=1)
    numbers = table.apply(pd.to_numeric, errors="coerce").astype(float).reset_index(drop=True)
    for row, column in np.argwhere(~np.isfinite(numbers.to_numpy()))[:1]:
        raise InputError(f"draw {row + 1} of {table.columns[column]} is not a finite number.")
    marks = [POSTERIOR_DRAW] * (frame.index.name == POSTERIOR_DRAW)
    return _marked(pd.DataFrame(numbers), [*(headings[index] for index in others), *marks])


def _read(path: Path, names: Sequence[str]) -> Table:
    def is_header(top: Sequence[Row], index: int) -> bool:
        return any(_spelling(cell) in wanted for cell in top[index][1])

    wanted = set(map(_spelling, names))
    has_own_sheet = path.suffix.lower() in workbook.SUFFIXES and "draws" in workbook.read_sheets(path)
    table = read_table(path, names, "draws" if has_own_sheet else None, is_header)
    gaps = np.flatnonzero(np.diff(table.lines) > 1) + 1  # the rows that follow a blank line
    if len(gaps) == 1 and len(table.rows) - gaps[0] < min(gaps[0], _MOST_SUMMARY_ROWS):
        table = replace(table, empty_lines=[table.lines[gaps[0]] - 1])
    table = table.select([row for row, cells in enumerate(table.rows) if cells[0].partition(" ")[0] != "#"])
    if not table.rows:
        raise InputError(f"{path} has a header but no rows.")
    headings = [text.removeprefix("# ") for text in table.headings if text != "#" or table.separator != " "]  # NumPy's
    if _has_row_names(table, len(headings)):
        headings.insert(0, "")
    table = replace(table, headings=headings, upper_headings=[])
    table.check_widths()
    return table


def _has_row_names(table: Table, n_headings: int) -> bool:
    """R's write.table numbers each row, and gives that column no heading. A decimal comma also makes one cell more."""
    if not all(len(row) == n_headings + 1 and row[-1] and row[0].isdigit() for row in table.rows):
        return False
    numbers = [int(row[0]) for row in table.rows]
    return numbers == list(range(1, len(numbers) + 1)) or (table.separator != "," and len(set(numbers)) == len(numbers))


def _check_labels(table: Table, index: int) -> None:
    """A column that is no parameter can still show that a row is no draw."""
    cells = table.cells(index)
    column = table.headings[index] or f"#{index + 1}"
    has_numbers = 2 * sum(map(is_number, cells)) >= len(cells)
    for row, fault in _summaries(cells)[:1]:
        raise InputError(f"{table.place(row, column)}: the row is {fault}")
    for row in (row for row, cell in enumerate(cells) if has_numbers and not is_number(cell)):
        raise InputError(
            f"{table.place(row, column)}: {cells[row]!r} is not a number, as the column's other cells are. Mend or "
            "remove the row."
        )


def _summaries(labels: Sequence[str]) -> list[tuple[int, str]]:
    """The rows whose label names a statistic, or stands out among labels that are numbered, as run1 and run2 are."""
    shapes = [re.sub(r"[\d.,]*\d", "0", label) for label in labels]
    counts = Counter(shapes)
    numbered = any("0" in shape and not is_number(shape) and 2 * n > len(labels) for shape, n in counts.items())
    fault = "so it is a summary and not a draw. Remove it. If it is a draw, remove the labels."
    named = {shape for shape in counts if _SUMMARY.search(_spelling(shape))}
    return [
        (row, f"labelled {labels[row]!r}, {fault}")
        for row, shape in enumerate(shapes)
        if len(counts) > 1 and (shape in named or (numbered and counts[shape] == 1))
    ]


def _spelling(text: str) -> str:
    """R writes a dot for what it cannot have in a name."""
    return heading(text.removeprefix("# ").replace(".", "_"))


def _matched(headings: Sequence[str], names: Sequence[str]) -> tuple[dict[str, int], list[int]]:
    columns: dict[str, int] = {}
    for index, text in enumerate(headings):
        matching = [text] if text in names else [name for name in names if _spelling(name) == _spelling(text)]
        if len(matching) > 1:
            raise InputError(f"The column {text!r} could be {' or '.join(matching)}. Spell it as one of them.")
        if matching and matching[0] in columns:
            raise InputError(f"Two columns are headed {text!r}. Keep one.")
        columns |= dict.fromkeys(matching, index)
    others = [index for index in range(len(headings)) if index not in columns.values()]
    lacking = {_spelling(name): name for name in names if name not in columns}
    for text in (headings[index] for index in others):
        if near := difflib.get_close_matches(_spelling(text), lacking, 1, _NEARLY):
            raise InputError(f"Unknown parameter {text!r}. Did you mean {lacking[near[0]]!r}? Rename that column.")
        if _WEIGHT.search(_spelling(text)):
            raise InputError(
                f"The column {text!r} holds weights, but draws count equally. Resample by it, and remove it. If they "
                "are not weights of the draws, only remove it."
            )
    if not columns:
        raise InputError(f"No column names a parameter. Choose from: {', '.join(names[:12])}.")
    return columns, others
