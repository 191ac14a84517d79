"""Why a program is infeasible, and the smallest changes that would make it feasible."""

from dataclasses import replace
from decimal import ROUND_CEILING, Context
from typing import Any

import numpy as np
import pyomo.environ as pyo

from pomdp_inverse.inverse.describe import describe_bound, describe_constraint
from pomdp_inverse.inverse.records import Member, Repair
from pomdp_inverse.inverse.session import Session
from pomdp_inverse.process.arrays import Bools
from pomdp_inverse.solvers.irreducible import irreducible_subset
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram, Rows

_KINDS = ["rival", "user", "block", "objective", "value bound", "tolerance", "bound"]


def find_conflict(session: Session) -> list[Member]:
    """An irreducible conflict, rivals first. Raises `Undecided` where the solver cannot give one."""
    program, matrix, settings = session.program, session.matrix, session.settings
    members = []
    for kind, index in irreducible_subset(matrix, settings.solver, settings.deadline):
        if kind in ("lower", "upper"):
            members.append(describe_bound(program, matrix.variables[index], kind))
        else:
            members.append(
                describe_constraint(program, (matrix.constraints if kind == "row" else matrix.nonlinear)[index])
            )
    return sorted(members, key=lambda member: _KINDS.index(member.kind))


def find_repairs(session: Session, conflict: list[Member]) -> list[Repair]:
    """For each family in the conflict, the least that it alone must give. Some families cannot do it alone."""
    program, m = session.program, session.program.model
    repairs = []
    for kind, family in dict.fromkeys((member.kind, member.family) for member in conflict):
        if kind == "objective" or (kind == "value bound" and not program.complete):
            continue
        amount = _least_regret(session) if kind == "rival" else _least_loosening(session, kind, family)
        if amount is None:
            continue
        if kind == "rival" and amount <= m.margin.value:
            words = f"Lower the margin to {m.margin.value - amount:.10g}."
            repairs.append(Repair(kind="margin", target="margin", amount=amount, description=words))
        elif kind == "rival":
            shortfall = (
                f"Allow gaps to fall {amount:g} short of the margin"
                if m.margin.value
                else f"Allow a regret of {amount:g}"
            )
            words = f"{shortfall}: use the objective min-regret."
            repairs.append(Repair(kind="regret", target="optimality", amount=amount, description=words))
        elif kind == "tolerance":
            words = f"Raise the tolerance to {max(program.tolerances.values()) + amount:.10g}."
            repairs.append(Repair(kind="tolerance", target="tolerance", amount=amount, description=words))
        elif kind == "bound":
            fixed = " and fixed values" * any(variable.fixed for variable in session.matrix.variables)
            words = (
                f"Widen the bounds{fixed} of every {'unknown reward' if family == 'reward' else family} by {amount:g}."
            )
            repairs.append(Repair(kind="bounds", target=family, amount=amount, description=words))
        else:
            words = f"Loosen {family} by {amount:g}."
            repairs.append(Repair(kind="constraint", target=family, amount=amount, description=words))
    return repairs


def _least_regret(session: Session) -> float | None:
    """Generated rows must give way too, so this one loosens the Pyomo model for the time of its solve."""
    program, m = session.program, session.program.model
    required = {label: gap.expr for label, gap in m.required_gap.items()}
    m.repair_regret = give = pyo.Var(within=pyo.NonNegativeReals)
    m.scaling_factor[give] = 1 / program.gap_scale
    try:
        for label, gap in required.items():
            m.required_gap[label] = gap - give
        loosened = Session(program, session.settings)
        return _least(loosened, loosened.compiler.cost(give))
    finally:
        for label, gap in required.items():
            m.required_gap[label] = gap
        del m.scaling_factor[give]
        m.del_component(give)


def _least_loosening(session: Session, kind: str, family: str) -> float | None:
    matrix, component = session.matrix, session.program.model.find_component(family)

    def belongs(part: Any) -> bool:
        while part is not None and part.parent_component() is not component:
            part = part.parent_block()
        return part is not None

    rows = np.array([kind != "bound" and belongs(constraint) for constraint in matrix.constraints], dtype=bool)
    columns = np.array([kind == "bound" and belongs(variable) for variable in matrix.variables])
    elastic = _elastic(matrix, rows, columns)
    return _least(session.diagnostic(elastic), Cost(np.eye(1, len(elastic.variables), len(matrix.variables))[0]))


def _elastic(matrix: MatrixProgram, rows: Bools, columns: Bools) -> MatrixProgram:
    """The program with one more variable, by which the chosen rows and bounds give way on both sides."""
    give = len(matrix.variables)
    loosened = [matrix.rows[row] for row in np.flatnonzero(rows).tolist()]
    loosened += [([j], [1.0], matrix.lower[j], matrix.upper[j]) for j in np.flatnonzero(columns).tolist()]
    sides = [([*js, give], [*values, 1.0], low, np.inf) for js, values, low, _ in loosened if np.isfinite(low)]
    sides += [([*js, give], [*values, -1.0], -np.inf, high) for js, values, _, high in loosened if np.isfinite(high)]
    variable = pyo.Var()
    variable.construct()
    return replace(
        matrix.only(~rows).with_rows([None] * len(sides), Rows.from_lists(sides)),
        variables=(*matrix.variables, variable),
        lower=np.append(np.where(columns, -np.inf, matrix.lower), 0.0),
        upper=np.append(np.where(columns, np.inf, matrix.upper), np.inf),
        integer=np.append(matrix.integer, False),
        units=np.append(matrix.units, 1.0),
    )


def _least(session: Session, cost: Cost) -> float | None:
    """The optimum, rounded up to six digits so that the repair still works as it is printed."""
    outcome = session.optimise(cost)
    if outcome.status != "optimal" or not outcome.objective:
        return None
    return float(Context(6, ROUND_CEILING).create_decimal(f"{outcome.objective:.12g}"))
