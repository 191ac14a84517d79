"""From the cells of a table of visits to names and start beliefs."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.formats.table import AmbiguousNumber, Table
from pomdp_inverse.learning.risk import NO_BIRTHS, OutsideDomain, gail, gail_relative_risks, plcom2012, require
from pomdp_inverse.learning.spec import Coding, Spec
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.beliefs import parse_belief

_WORDS = {"yes": 1.0, "no": 0.0, "true": 1.0, "false": 0.0, "unknown": np.nan, "?": np.nan}


def code_of(table: Table, cell: str) -> object:
    """What a cell is matched by: its number, so that 4 and 4.0 are one code, or else its text in any case."""
    try:
        return table.number(cell)
    except AmbiguousNumber:
        raise
    except InputError:
        return " ".join(cell.casefold().split())


def decode(table: Table, coding: Coding, names: Sequence[str]) -> tuple[Bools, Bools]:
    """[row, name]: the names that each cell stands for, which are none if it is missing; and the unknown codes."""
    assert coding.column is not None
    codes = {spec_code(name): [name] for name in names if not coding.bins}
    codes |= {spec_code(code): meanings for code, meanings in coding.codes.items()}
    numbers, cells = pd.factorize(np.array(table.texts(coding.column, codes), dtype=object))
    meanings: list[list[str] | None] = []
    for number, cell in enumerate(cells):
        try:
            code = code_of(table, cell) if cell else None
        except AmbiguousNumber as error:
            raise InputError(f"{table.place(int((numbers == number).argmax()), coding.column)}: {error}") from None
        meanings.append(coding.blank if code is None else codes.get(code, binned(code, coding)))
    if all(found is None for found, cell in zip(meanings, cells, strict=True) if cell) and any(cells):
        example = next(cell for cell in cells if cell)
        raise InputError(
            f"{table.path}: the spec knows no code of the column {coding.column}, which holds {example!r}. "
            "Add `codes` or `bins`."
        )
    sets = np.array([np.isin(names, found or []) for found in meanings])
    return sets[numbers], np.array([found is None for found in meanings])[numbers]


def spec_code(code: str) -> object:
    try:
        return float(code)
    except ValueError:
        return " ".join(code.casefold().split())


def binned(value: object, coding: Coding) -> list[str] | None:
    reached = [(low, name) for name, low in coding.bins.items() if isinstance(value, float) and value >= low]
    return [max(reached)[1]] if reached else None


def start_beliefs(table: Table, spec: Spec, rows: Ints) -> Floats | None:
    """Each person's belief before their first visit, from the row of that visit."""
    if (start := spec.start) is None:
        return None
    models: dict[str, Callable[..., Any]] = {"column": _given_risk, "gail": gail, "plcom2012": plcom2012}
    parameters = dict(inspect.signature(models[start.model]).parameters)
    if parameters.pop("factors", None):
        parameters = {**inspect.signature(gail_relative_risks).parameters, **parameters}
    with located("start.inputs"):
        if unknown := [name for name in start.inputs if name not in parameters]:
            raise unknown_name("input", unknown[0], parameters)
        if missing := [name for name, p in parameters.items() if p.default is p.empty and name not in start.inputs]:
            raise InputError(f"{start.model} also needs: {', '.join(missing)}.")
    inputs = {name: _input(table, name, given, rows) for name, given in start.inputs.items()}
    try:
        belief = start.multiplier * np.broadcast_to(models[start.model](**inputs), rows.shape)
        require(belief < 1, "multiplier x risk must stay below 1")
    except OutsideDomain as error:
        raise InputError(f"{table.path}, line {table.lines[rows[error.first]]}: {error}") from None
    beliefs = np.outer(1 - belief, parse_belief(start.rest, spec.process.states))
    beliefs[:, spec.target] = belief
    return beliefs


def _given_risk(*, risk: Floats) -> Floats:
    require((risk >= 0) & (risk <= 1), "The risk must be a probability, and cannot be missing")
    return risk


def _input(table: Table, name: str, given: str | float, rows: Ints) -> object:
    if not isinstance(given, str):
        return np.full(len(rows), given)
    if name == "race":
        return np.array(table.texts(given), dtype=object)[rows]
    words = {**_WORDS, "none": NO_BIRTHS if name == "first_birth" else 0.0}
    return table.numbers(given, allow_blank=True, words=words)[rows]
