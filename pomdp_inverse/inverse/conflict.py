"""Why a program is infeasible, and the smallest changes that would make it feasible."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any

import numpy as np
import pyomo.environ as pyo

from pomdp_inverse.inverse.describe import describe_bound, describe_constraint
from pomdp_inverse.inverse.records import Member, Repair
from pomdp_inverse.inverse.session import Session
from pomdp_inverse.process.arrays import Bools
from pomdp_inverse.solvers.compiler import LARGEST_COEFFICIENT
from pomdp_inverse.solvers.irreducible import irreducible_subset
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram
from pomdp_inverse.solvers.rows import Rows

_KINDS = ["rival", "user", "block", "objective", "value bound", "tolerance", "bound"]
# Repairs are rounded to the side on which they work.
_DIGITS_UP, _DIGITS_DOWN = Context(6, ROUND_CEILING), Context(6, ROUND_FLOOR)
_CLEAN = 1e-13  # relative


@dataclass(frozen=True)
class _Need:
    """How far some constraints must give way: no less than `at_least`, and `enough` is sure to do."""

    at_least: float
    enough: Decimal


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
    repairs = []
    for kind, family in dict.fromkeys((member.kind, member.family) for member in conflict):
        if kind == "rival":
            repairs.append(_repair_gaps(session))
        elif kind != "objective" and (kind != "value bound" or session.program.complete):
            repairs.append(_repair_family(session, kind, family))
    return [repair for repair in repairs if repair is not None]


def _repair_gaps(session: Session) -> Repair | None:
    margin = session.program.model.margin.value
    with _gaps_loosened(session) as (loosened, give):
        need = _least(loosened, give)
        if need is None:
            return None
        lowered = _DIGITS_DOWN.create_decimal(Decimal(repr(float(margin))) - need.enough)
        if lowered < 0 <= margin - need.at_least:  # too near to tell: try the margin 0 itself
            loosened.cap(give.linear, margin)
            lowered = Decimal(0) if loosened.optimise(give).status == "optimal" else lowered
    if lowered >= 0:
        words = f"Lower the margin to {float(lowered):.10g}."
        return Repair(kind="margin", target="margin", amount=margin - float(lowered), description=words)
    amount = float(_DIGITS_UP.create_decimal(need.enough))
    allowance = f"Allow gaps to fall {amount:g} short of the margin" if margin else f"Allow a regret of {amount:g}"
    words = f"{allowance}: use the objective min-regret."
    if len(session.program.weights) > 1:
        words = f"{allowance} at each belief. The objective min-regret finds a weighted mean of no more than that."
    return Repair(kind="regret", target="optimality", amount=amount, description=words)


def _repair_family(session: Session, kind: str, family: str) -> Repair | None:
    need = _least_loosening(session, kind, family)
    if need is None:
        return None
    rounded = _DIGITS_UP.create_decimal(need.enough)
    amount = float(rounded)
    if kind == "tolerance":
        if not session.program.tolerances:
            return None
        widest = Decimal(repr(float(max(session.program.tolerances.values()))))
        raised = Context(10, ROUND_CEILING).create_decimal(widest + rounded)
        words = f"Raise the tolerance to {float(raised):.10g}."
        return Repair(kind="tolerance", target="tolerance", amount=amount, description=words)
    if kind == "bound":
        fixed = " and fixed values" if any(variable.fixed for variable in session.matrix.variables) else ""
        words = f"Widen the bounds{fixed} of every {'unknown reward' if family == 'reward' else family} by {amount:g}."
        return Repair(kind="bounds", target=family, amount=amount, description=words)
    return Repair(kind="constraint", target=family, amount=amount, description=f"Loosen {family} by {amount:g}.")


@contextmanager
def _gaps_loosened(session: Session) -> Iterator[tuple[Session, Cost]]:
    """A session in which every gap gives way by one variable, and that variable.

    Generated rows must give way too, so the Pyomo model itself is loosened meanwhile.
    """
    program, m = session.program, session.program.model
    required = {label: gap.expr for label, gap in m.required_gap.items()}
    m.repair_regret = give = pyo.Var(within=pyo.NonNegativeReals)
    m.scaling_factor[give] = 1 / program.gap_scale
    try:
        for label, gap in required.items():
            m.required_gap[label] = gap - give
        loosened = Session(program, session.settings)
        yield loosened, loosened.compiler.cost(give)
    finally:
        for label, gap in required.items():
            m.required_gap[label] = gap
        del m.scaling_factor[give]
        m.del_component(give)


def _least_loosening(session: Session, kind: str, family: str) -> _Need | None:
    matrix, component = session.matrix, session.program.model.find_component(family)

    def belongs(part: Any) -> bool:
        while part is not None and part.parent_component() is not component:
            part = part.parent_block()
        return part is not None

    rows = np.array([kind != "bound" and belongs(constraint) for constraint in matrix.constraints], dtype=bool)
    columns = np.array([kind == "bound" and belongs(variable) for variable in matrix.variables])
    elastic = _elastic(matrix, rows, columns)
    give = Cost(np.eye(1, len(elastic.variables), len(matrix.variables))[0])
    return _least(session.diagnostic(elastic), give)


def _elastic(matrix: MatrixProgram, rows: Bools, columns: Bools) -> MatrixProgram:
    """The program with one more variable, by which the chosen rows and bounds give way on both sides."""
    give = len(matrix.variables)
    loosened = [matrix.rows[row] for row in np.flatnonzero(rows).tolist()]
    loosened += [([j], [1.0], matrix.lower[j], matrix.upper[j]) for j in np.flatnonzero(columns).tolist()]
    sides = [([*js, give], [*values, 1.0], low, np.inf) for js, values, low, _ in loosened if np.isfinite(low)]
    sides += [([*js, give], [*values, -1.0], -np.inf, high) for js, values, _, high in loosened if np.isfinite(high)]
    rest = matrix.only(~rows).without_bounds(columns, columns).with_column()
    return rest.with_rows([None] * len(sides), Rows.from_lists(sides))


def _least(session: Session, give: Cost) -> _Need | None:
    """The least `give` with which the forward check passes, or None if there is none that a solver could use."""
    outcome = session.optimise(give)
    if outcome.status != "optimal" or not outcome.objective:
        return None
    least, doubt = outcome.objective, session.doubt(outcome)
    if least + doubt >= LARGEST_COEFFICIENT / 10:
        return None
    # A number such as 0.1 comes out a few bits off. Rounding that up would print 0.100001.
    is_clean = doubt <= _CLEAN * least
    return _Need(least - doubt - _CLEAN * least, Decimal(f"{least:.13g}" if is_clean else least + 2 * doubt))
