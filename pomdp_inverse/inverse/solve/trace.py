"""Solving again and again as one parameter moves."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyomo.environ as pyo

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.inverse.result import Result

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram


def find_trace(
    program: InverseProgram, parameter: Any, values: Iterable[float], solve: Callable[[], Result]
) -> pd.DataFrame:
    """What `InverseProgram.trace` does."""
    label, parameter = _parameter(program, parameter)
    values, least = list(values), 0 if label in ("tolerance", "margin") else -math.inf
    for value in values:
        if not (isinstance(value, numbers.Real) and float(value) >= least):
            raise InputError(f"Cannot set {label} to {value}. Give numbers{' of at least 0' if least == 0 else ''}.")
    cells = list(parameter.values()) if parameter.is_indexed() else [parameter]
    before, rows = [cell.value for cell in cells], []
    try:
        for value in values:
            for cell in cells:
                cell.set_value(float(value))
            result = solve()
            means = {**result.rewards.mean(skipna=False), **result.terminal_rewards}
            row = (value, result.status, result.objective, result.regret, result.ties)
            rows.append((*row, *(means.get(term, np.nan) for term in program.unknowns.names)))
    finally:
        for cell, value in zip(cells, before, strict=True):
            cell.set_value(value)
    columns = [label, "status", "objective", "regret", "ties", *program.unknowns.names]
    return pd.DataFrame(rows, columns=columns).astype({"objective": float, "regret": float}).set_index(label)


def _parameter(program: InverseProgram, given: Any) -> tuple[str, Any]:
    """Its name in the table, and the Param."""
    if not isinstance(given, str):
        if getattr(given, "ctype", None) is not pyo.Param or not given.parent_component().mutable:
            raise InputError('Trace along "tolerance", "margin" or a mutable Pyomo Param.')
        return given.name, given
    named = {"tolerance": program.model.component("epsilon"), "margin": program.model.margin}
    if given not in named:
        raise unknown_name("parameter", given, named)
    if named[given] is None:
        raise InputError("This program has no tolerance to vary. Build it with one.")
    return given, named[given]
