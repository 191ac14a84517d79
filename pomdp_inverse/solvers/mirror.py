"""A compiled program as a fresh Pyomo model, with x[column], row[row], nonlinear[n] and an objective.

It refers to nothing in the user's model, so it can be sent to another process or written to a file.
"""

from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr import (
    LinearExpression,
    MonomialTermExpression,
    identify_mutable_parameters,
    identify_variables,
    replace_expressions,
)

from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram
from pomdp_inverse.solvers.rows import Rows


def mirror(program: MatrixProgram, units: Floats, cost: Cost, cost_scale: float) -> Any:
    """The model without its linear rows. It measures x in `units`, and minimises cost / cost_scale."""
    model = pyo.ConcreteModel()
    model.x = pyo.Var(pyo.NonNegativeIntegers, dense=False)
    x = [model.x[column] for column in range(len(units))]
    for column, (new, old) in enumerate(zip(x, program.variables, strict=True)):
        new.domain = pyo.Integers if program.integer[column] else pyo.Reals
        new.bounds = (float(program.lower[column] / units[column]), float(program.upper[column] / units[column]))
        if old is not None and old.value is not None and (program.nonlinear or not cost.is_linear):
            new.set_value(old.value / units[column], skip_validation=True)  # a local solver's starting point
    # Solvers' file formats have no empty rows or objectives, so these hang on a variable that is always 0.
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
    """Give a mirror its linear rows, already scaled for its units."""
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
