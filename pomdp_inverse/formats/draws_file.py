"""A table of draws, such as a calibration's posterior: a row per draw, and a column per parameter."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.formats.files import PathLike
from pomdp_inverse.formats.table import heading, read_table
from pomdp_inverse.process.pomdp import POMDP

DrawsLike = PathLike | pd.DataFrame | Mapping[str, ArrayLike]
# What samplers write beside the parameters. Any other column could be a misspelt parameter or a weight.
_BOOKKEEPING = re.compile(r"\.?(draw|iter|iteration|chain|sample|sim|simulation|run|id|index|unnamed:_\d+)")


def read_draws(source: DrawsLike, pomdp: POMDP) -> pd.DataFrame:
    """The columns of `source`, under the names of the parameters and terms that they stand for."""
    names = list(dict.fromkeys([*pomdp.function.names, *pomdp.term_names]))
    if isinstance(source, Mapping):
        source = pd.DataFrame({name: pd.Series(np.ravel(column)) for name, column in source.items()})
    if isinstance(source, pd.DataFrame):
        with located("The table of draws"):
            columns = _matched([str(column) for column in source.columns], names)
            table = source.iloc[:, list(columns.values())].set_axis(list(columns), axis=1)
            numbers = table.apply(pd.to_numeric, errors="coerce").astype(float).reset_index(drop=True)
            for row, column in np.argwhere(~np.isfinite(numbers.to_numpy()))[:1]:
                raise InputError(f"draw {row + 1} of {table.columns[column]} is not a finite number.")
        return pd.DataFrame(numbers)
    file = read_table(Path(source), names)
    file = file.select(
        [number for number, row in enumerate(file.rows) if not row[0].startswith("#")]
    )  # Stan's comments
    file.check_widths()
    with located(source):
        columns = _matched(file.headings, names)
    return pd.DataFrame({name: file.numbers(file.headings[index]) for name, index in columns.items()})


def _matched(headings: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    columns: dict[str, int] = {}
    for index, text in enumerate(headings):
        matching = [text] if text in names else [name for name in names if heading(name) == heading(text)]
        if len(matching) == 1:
            if matching[0] in columns:
                raise InputError(f"Two columns are headed {text!r}. Keep one.")
            columns[matching[0]] = index
        elif text and not text.endswith("__") and not _BOOKKEEPING.fullmatch(heading(text)):
            raise InputError(f"{unknown_name('parameter', text, names)} Rename that column, or remove it.")
    if not columns:
        raise InputError("No column names a parameter.")
    return columns
