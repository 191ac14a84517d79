"""A compiled program as a fresh, scaled Pyomo model: what other solvers and exported files get."""

from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr import LinearExpression, MonomialTermExpression, replace_expressions

from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram, Rows


def mirror(program: MatrixProgram, rows: Rows, units: Floats, cost: Cost, cost_scale: float) -> Any:
    """The model x[column], row[row], nonlinear[n] and objective, given `rows` already scaled for `units`."""
    model = pyo.ConcreteModel()
    model.x = pyo.Var(range(len(units)))
    x = list(model.x.values())
    for column, (new, old) in enumerate(zip(x, program.variables, strict=True)):
        new.domain = pyo.Integers if program.integer[column] else pyo.Reals
        new.bounds = (
            float(program.lower[column] / units[column]),
            float(program.upper[column] / units[column]),
        )
        if old.value is not None and (program.nonlinear or not cost.is_linear):
            new.set_value(old.value / units[column], skip_validation=True)  # a local solver's starting point
    # Solvers' file formats have no empty rows or objectives, so these hang on a variable that is always 0.
    model.zero = pyo.Var(bounds=(0, 0))

    def linear(columns: list[int], values: list[float]) -> Any:
        terms = [MonomialTermExpression((value, x[column])) for column, value in zip(columns, values, strict=True)]
        return LinearExpression(terms) if terms else model.zero

    def row(_: Any, number: int) -> Any:
        columns, values, lower, upper = rows[number]
        if lower == -np.inf and upper == np.inf:
            return pyo.Constraint.Skip
        body = linear(columns, values)
        return body == lower if lower == upper else (lower, body, upper)

    substitutes = {id(old): float(unit) * new for old, new, unit in zip(program.variables, x, units, strict=True)}
    model.row = pyo.Constraint(range(len(rows)), rule=row)
    model.nonlinear = pyo.Constraint(
        range(len(program.nonlinear)),
        rule=lambda _, n: replace_expressions(program.nonlinear[n].expr, substitutes),
    )
    used = np.flatnonzero(cost.linear)
    objective = linear(used.tolist(), (cost.linear * units / cost_scale)[used].tolist())
    if cost.hessian is not None:
        curvature = cost.hessian * np.outer(units, units) / (2 * cost_scale)
        objective += pyo.quicksum(float(curvature[i, j]) * x[i] * x[j] for i, j in np.argwhere(curvature).tolist())
    if cost.expression is not None:
        objective = replace_expressions(cost.expression, substitutes)
    model.objective = pyo.Objective(expr=objective, sense=pyo.maximize if cost.maximize else pyo.minimize)
    return model
