"""Slacks, duals and reduced costs, in the model's own units."""

import numpy as np

from pomdp_inverse.inverse.describe import describe_constraint, describe_variable
from pomdp_inverse.inverse.records import ConstraintRecord, VariableRecord, finite
from pomdp_inverse.inverse.session import Session
from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.solvers.matrix import Cost


def constraint_records(
    session: Session, cost: Cost, x: Floats, duals: Floats | None, factor: float
) -> list[ConstraintRecord]:
    """`factor` turns a change in the cost into a change in the objective as it is reported.

    Pyomo may store an inequality turned round, which flips a solver's dual. The change per unit of
    loosening is the same either way, so that is what is given.
    """
    rows = session.matrix.rows
    activity, equal = rows.times(x), rows.lower == rows.upper
    at_upper = rows.upper - activity < activity - rows.lower
    slacks = np.where(at_upper, rows.upper - activity, activity - rows.lower)
    raw = np.full(len(rows), np.nan) if duals is None else duals * factor
    loosened = np.where(equal, raw, np.abs(raw) * (1 if cost.maximize else -1))
    binding = slacks <= 10 * session.settings.solver.traits.accuracy * session.matrix.row_sizes(x)
    return [
        ConstraintRecord(
            **vars(describe_constraint(session.program, constraint)),
            side="equal" if equal[row] else "upper" if at_upper[row] else "lower",
            bound=finite(rows.upper[row] if at_upper[row] else rows.lower[row]),
            slack=finite(slacks[row]),
            dual=finite(loosened[row]),
            binding=bool(binding[row]),
        )
        for row, constraint in enumerate(session.matrix.constraints)
    ]


def variable_records(
    session: Session, cost: Cost, x: Floats, duals: Floats | None, factor: float, unused: Bools
) -> list[VariableRecord]:
    matrix, unknown = session.matrix, np.full(len(x), np.nan)
    gradient = cost.gradient(x) if cost.expression is None else unknown
    reduced = unknown if duals is None else (gradient - matrix.rows.transposed_times(duals, len(x))) * factor
    ranging = session.backend.cost_ranges() if duals is not None else None
    low, high = (unknown, unknown) if ranging is None else ranging.T
    return [
        VariableRecord(
            name=variable.name,
            description=describe_variable(session.program, variable),
            value=None if unused[column] else finite(x[column]),
            lower=finite(matrix.lower[column]),
            upper=finite(matrix.upper[column]),
            reduced_cost=finite(reduced[column]),
            cost=finite(cost.linear[column]) if cost.is_linear else None,
            cost_low=finite(low[column]),
            cost_high=finite(high[column]),
        )
        for column, variable in enumerate(matrix.variables)
    ]
