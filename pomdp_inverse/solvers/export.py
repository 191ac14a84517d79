"""A compiled program for other software: as a new Pyomo model, or as an LP or MPS file.

The files have readable names, and HiGHS, GLPK and CBC all read them alike.
"""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.collections import ComponentMap
from pyomo.core.expr import (
    LinearExpression,
    MonomialTermExpression,
    identify_mutable_parameters,
    identify_variables,
    replace_expressions,
)
from pyomo.opt import ProblemFormat

from pomdp_inverse.errors import InputError
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.solvers.matrix import NEGLIGIBLE, Cost, MatrixProgram, Rows

_LONGEST_NAME = 90  # CBC's reader allows 100 characters, with the writer's prefix
_SMALL = 1e-4


def mirror(program: MatrixProgram, units: Floats, cost: Cost, cost_scale: float) -> Any:
    """The program as a new Pyomo model, with x[column], nonlinear[n] and an objective. `add_rows` adds the rest.

    It measures x in `units`, and minimises cost / cost_scale. It refers to nothing in the user's model, so it can be
    sent to another process.
    """
    model = pyo.ConcreteModel()
    model.x = pyo.Var(pyo.NonNegativeIntegers, dense=False)
    x = [model.x[column] for column in range(len(units))]
    for column, (new, old) in enumerate(zip(x, program.variables, strict=True)):
        new.domain = pyo.Integers if program.integer[column] else pyo.Reals
        new.bounds = (float(program.lower[column] / units[column]), float(program.upper[column] / units[column]))
        if old is not None and old.value is not None and (program.nonlinear or not cost.is_linear):
            new.set_value(old.value / units[column], skip_validation=True)  # a local solver's starting point
    # Solvers' file formats have no empty rows or objectives, so those get a variable that is always 0.
    model.zero = pyo.Var(bounds=(0, 0))
    substitutes = {id(old): float(unit) * new for old, new, unit in zip(program.variables, x, units, strict=True)}

    def translated(expression: Any) -> Any:
        numbers = [*identify_mutable_parameters(expression), *identify_variables(expression)]
        return replace_expressions(expression, {id(number): number.value for number in numbers} | substitutes)

    model.nonlinear = pyo.Constraint(range(len(program.nonlinear)))
    for number, constraint in enumerate(program.nonlinear):
        body = translated(constraint.body)
        model.nonlinear[number] = body == constraint.ub if constraint.equality else (constraint.lb, body, constraint.ub)
    used = np.flatnonzero(cost.linear)
    objective = _linear(model, used.tolist(), (cost.linear * units / cost_scale)[used].tolist())
    if cost.hessian is not None:
        curvature = cost.hessian * np.outer(units, units) / (2 * cost_scale)
        objective += pyo.quicksum(float(curvature[i, j]) * x[i] * x[j] for i, j in np.argwhere(curvature).tolist())
    if cost.expression is not None:
        objective = translated(cost.expression) / cost_scale
    model.objective = pyo.Objective(expr=objective)
    return model


def add_rows(model: Any, rows: Rows) -> None:
    """Add the linear rows to a model from `mirror`. They must already be scaled for its units."""
    model.row = pyo.Constraint(range(len(rows)))
    for number in range(len(rows)):
        columns, values, lower, upper = rows[number]
        if lower == upper:
            model.row[number] = _linear(model, columns, values) == lower
        elif lower > -np.inf or upper < np.inf:
            model.row[number] = (lower, _linear(model, columns, values), upper)


def _linear(model: Any, columns: list[int], values: list[float]) -> Any:
    terms = [MonomialTermExpression((value, model.x[column])) for column, value in zip(columns, values, strict=True)]
    return LinearExpression(terms) if terms else model.zero


def require_writable(program: MatrixProgram, cost: Cost) -> None:
    """Refuse a program that LP and MPS files cannot hold."""
    if program.nonlinear or cost.expression is not None:
        raise InputError("LP and MPS files cannot hold this nonlinear program. Use program.model.write('x.nl').")


def program_text(program: MatrixProgram, cost: Cost, suffix: str, comments: Sequence[str] = ()) -> str:
    """The program as a file of the kind ".lp" or ".mps", headed by `comments`.

    Rows are scaled. Variables and the objective keep their units. Solvers disagree on how an MPS file says
    "maximise", so there the objective is negated.
    """
    require_writable(program, cost)
    negated = cost.maximize and suffix == ".mps"
    model = mirror(program, np.ones(len(program.units)), cost, -1.0 if negated else 1.0)
    model.objective.expr += -cost.constant if negated else cost.constant
    model.objective.sense = pyo.maximize if cost.maximize and not negated else pyo.minimize
    names = ComponentMap((new, old.name) for new, old in zip(model.x.values(), program.variables, strict=True))
    _add_rows_in_tiers(model, program, names)
    taken: set[str] = set()

    def label(component: Any) -> str:
        name = names.get(component, component.name).translate(str.maketrans("[]", "()", "'\""))
        name = re.sub(r"[^A-Za-z0-9().]", "_", name)[:_LONGEST_NAME]
        name += f"_{len(taken)}" if name in taken else ""
        taken.add(name)
        return str(name)

    sign = "The program maximises, so its optimum is MINUS this file's." if negated else "The optimum is the program's."
    mark = "*" if suffix == ".mps" else "\\"
    return "".join(f"{mark} {line}\n" for line in [sign, *comments]) + _written(model, suffix, label)


def _add_rows_in_tiers(model: Any, program: MatrixProgram, names: Any) -> None:
    """Add the scaled rows, each with its small coefficients moved to a further row.

    A row a x + 1e-4 b x >= c becomes a x + 1e-4 h >= c and b x >= h, which allows just the same x. With a row's
    coefficients nine orders apart, GLPK's and CBC's own scaling makes them miss the optimum by a tenth.
    """
    rows, row_names = [], []
    scales = program.relaxation.row_scales
    for row, (constraint, scale) in enumerate(zip(program.constraints, scales, strict=True)):
        entries, coefficients, lower, upper = program.rows[row]
        columns, values = np.array(entries, dtype=np.intp), np.array(coefficients) / scale
        matters = np.abs(values) * program.reach[columns] > NEGLIGIBLE
        columns, values, lower, upper = columns[matters], values[matters], lower / scale, upper / scale
        name, link = constraint.name, dict[int, float]()
        while True:
            small = np.abs(values) < _SMALL
            terms = dict(zip(columns[~small].tolist(), values[~small].tolist(), strict=True)) | link
            if small.any():
                terms[len(model.x)] = _SMALL
            rows.append((list(terms), list(terms.values()), lower, upper))
            row_names.append(name)
            if not small.any():
                break
            columns, values, link = columns[small], values[small] / _SMALL, {len(model.x): -1.0}
            name, helper = f"small_{name}", model.x[len(model.x)]
            ends = values * np.array([program.lower[columns], program.upper[columns]])
            helper.bounds = float(ends.min(axis=0).sum()), float(ends.max(axis=0).sum())
            names[helper] = f"sum_{name}"
            lower, upper = (0.0 if np.isfinite(side) else side for side in (lower, upper))
    add_rows(model, Rows.from_lists(rows))
    names.update((model.row[number], row_names[number]) for number in model.row)


def _written(model: Any, suffix: str, label: Any) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"program{suffix}"
        if suffix == ".lp":
            model.write(str(path), ProblemFormat.cpxlp, io_options={"labeler": label})
            return path.read_text()
        options = {"labeler": label, "skip_objective_sense": True}
        model.write(str(path), ProblemFormat.mps, io_options=options, int_marker=True)
        # Pyomo writes 10E20 for an integer without a bound, which GLPK reads as a real bound.
        text = re.sub(r"^ UI BOUND (\S+) 10E20$", r" PL BOUND \1", path.read_text(), flags=re.MULTILINE)
        return re.sub(r"^ LI BOUND (\S+) -10E20$", r" MI BOUND \1", text, flags=re.MULTILINE)
