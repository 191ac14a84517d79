"""Why a program is infeasible, and the smallest changes that would make it feasible."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

import numpy as np
import pyomo.environ as pyo

from pomdp_inverse.inverse.compiling import gap_unit
from pomdp_inverse.inverse.components import belief_of_gap, belief_weights, is_within, tolerances
from pomdp_inverse.inverse.describe import describe_bound, describe_constraint
from pomdp_inverse.inverse.objectives import MinRegret
from pomdp_inverse.inverse.record import Member, RangeRecord, Repair
from pomdp_inverse.inverse.reward_set import term_means
from pomdp_inverse.inverse.solve.restricted import RestrictedProgram
from pomdp_inverse.process.arrays import Bools
from pomdp_inverse.solvers.compiler import LARGEST_COEFFICIENT
from pomdp_inverse.solvers.irreducible import irreducible_subset
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram, Rows

_KINDS = ["rival", "user", "block", "objective", "value bound", "tolerance", "bound"]
# Repairs are rounded to the side on which they work.
_DIGITS_UP, _DIGITS_DOWN = Context(6, ROUND_CEILING), Context(6, ROUND_FLOOR)
_CLEAN = 1e-13  # relative
_FEW_UNKNOWNS = 3


def find_conflict(restricted: RestrictedProgram) -> tuple[list[Member], list[str]]:
    """An irreducible conflict, rivals first, and the beliefs of those rivals. It may raise `Undecided`."""
    program, matrix, settings = restricted.program, restricted.matrix, restricted.settings
    members, beliefs = [], set()
    definitions = program.model.component("evaluation") if program.rival_rows.tables else None
    is_given = np.array([c is not None and c.parent_component() is definitions for c in matrix.constraints], dtype=bool)
    for kind, index in irreducible_subset(matrix, settings.solver, settings.deadline, is_given):
        if kind in ("lower", "upper"):
            members.append(describe_bound(program, matrix.variables[index], kind))
        else:
            constraint = (matrix.constraints if kind == "row" else matrix.nonlinear)[index]
            members.append(describe_constraint(program, constraint))
            beliefs.add(belief_of_gap(program.model, constraint))
    members.sort(key=lambda member: _KINDS.index(member.kind))
    return members, [label for label in program.decisions if label in beliefs]


def find_repairs(restricted: RestrictedProgram, conflict: list[Member]) -> list[Repair]:
    """For each family in the conflict, the least by which it alone must be relaxed, where that is enough."""
    repairs = []
    for kind, family in dict.fromkeys((member.kind, member.family) for member in conflict):
        if kind == "rival":
            repairs.append(_repair_gaps(restricted))
        elif kind != "objective" and (kind != "value bound" or restricted.program.rival_rows.is_complete):
            repairs.append(_repair_family(restricted, kind, family))
    return [repair for repair in repairs if repair is not None]


def find_closest(restricted: RestrictedProgram) -> tuple[float | None, list[RangeRecord]]:
    """The least regret that the constraints allow, and each term's mean there. A few means get their ranges too."""
    program, means = restricted.program, term_means(restricted.program)
    with _gaps_loosened(restricted) as (loosened, slack):
        answer = loosened.optimise(slack)
        if answer.status != "optimal" or answer.x is None or answer.objective is None:
            return None, []
        loosened.cap(slack.linear, answer.objective, loosened.objective_error(answer))
        closest = []
        for (term, ages), mean in means.items():
            cost = loosened.compiler.cost(mean)
            value, ends = cost.at(answer.x), list[float | None]([None, None])
            if len(program.unknowns) <= _FEW_UNKNOWNS:
                found = [loosened.optimise(replace(cost, maximize=side)) for side in (False, True)]
                ends = [end.objective if end.status == "optimal" else None for end in found]
            exact = None not in ends
            closest.append(RangeRecord(term=term, ages=ages, value=value, low=ends[0], high=ends[1], exact=exact))
    return max(check.regret for check in answer.checks.values()), closest


def _repair_gaps(restricted: RestrictedProgram) -> Repair | None:
    margin = restricted.program.model.margin.value
    with _gaps_loosened(restricted) as (loosened, slack):
        need = _least(loosened, slack)
        if need is None:
            return None
        at_least, enough = need
        lowered = _DIGITS_DOWN.create_decimal(Decimal(repr(float(margin))) - enough)
        if lowered < 0 <= margin - at_least:  # too near to tell: try the margin 0 itself
            loosened.cap(slack.linear, margin)
            lowered = Decimal(0) if loosened.optimise(slack).status == "optimal" else lowered
    if lowered >= 0:
        words = f"Lower the margin to {float(lowered):.10g}."
        return Repair(kind="margin", target="margin", amount=margin - float(lowered), description=words)
    amount = float(_DIGITS_UP.create_decimal(enough))
    allowance = f"Allow gaps to fall {amount:g} short of the margin" if margin else f"Allow a regret of {amount:g}"
    if allowed := restricted.program.model.allowed_regret.value:
        raised = _DIGITS_UP.create_decimal(Decimal(repr(float(allowed))) + enough)
        words = f"Raise the allowed regret to {raised:g}."
        return Repair(kind="regret", target="allowed_regret", amount=amount, description=words)
    if restricted.program.rival_rows.tables:
        allowance = allowance if margin else f"Let another action gain {amount:g} in one step"
        words = f"{allowance}, or find the least regret from the start with the objective {MinRegret.name}."
        return Repair(kind="regret", target="optimality", amount=amount, description=words)
    words = f"{allowance}: use the objective {MinRegret.name}."
    if len(belief_weights(restricted.program.model)) > 1:
        words = (
            f"{allowance} at each belief. The objective {MinRegret.name} finds a weighted mean of no more than that."
        )
    return Repair(kind="regret", target="optimality", amount=amount, description=words)


def _repair_family(restricted: RestrictedProgram, kind: str, family: str) -> Repair | None:
    matrix, component = restricted.matrix, restricted.program.model.find_component(family)
    rows = np.array([kind != "bound" and is_within(row, component) for row in matrix.constraints], dtype=bool)
    columns = np.array([kind == "bound" and is_within(variable, component) for variable in matrix.variables])
    elastic = _elastic(matrix, rows, columns)
    slack = Cost(np.eye(1, len(elastic.variables), len(matrix.variables))[0])
    need = _least(restricted.for_diagnosis(elastic), slack)
    if need is None:
        return None
    _, enough = need
    rounded = _DIGITS_UP.create_decimal(enough)
    amount = float(rounded)
    if kind == "tolerance":
        if not tolerances(restricted.program.model):
            return None
        widest = Decimal(repr(float(max(tolerances(restricted.program.model).values()))))
        raised = Context(10, ROUND_CEILING).create_decimal(widest + rounded)
        words = f"Raise the tolerance to {float(raised):.10g}."
        return Repair(kind="tolerance", target="tolerance", amount=amount, description=words)
    if kind == "bound":
        fixed = " and fixed values" if any(variable.fixed for variable in restricted.matrix.variables) else ""
        words = f"Widen the bounds{fixed} of every {'unknown reward' if family == 'reward' else family} by {amount:g}."
        return Repair(kind="bounds", target=family, amount=amount, description=words)
    return Repair(kind="constraint", target=family, amount=amount, description=f"Loosen {family} by {amount:g}.")


@contextmanager
def _gaps_loosened(restricted: RestrictedProgram) -> Iterator[tuple[RestrictedProgram, Cost]]:
    """The program with every gap relaxed by one variable, and that variable.

    Generated rows must be relaxed too, so the Pyomo model itself is loosened meanwhile.
    """
    program, m = restricted.program, restricted.program.model
    required = {label: gap.expr for label, gap in m.required_gap.items()}
    m.repair_regret = slack = pyo.Var(within=pyo.NonNegativeReals)
    m.scaling_factor[slack] = 1 / gap_unit(program)
    try:
        for label, gap in required.items():
            m.required_gap[label] = gap - slack
        loosened = RestrictedProgram(program, restricted.settings)
        yield loosened, loosened.compiler.cost(slack)
    finally:
        for label, gap in required.items():
            m.required_gap[label] = gap
        del m.scaling_factor[slack]
        m.del_component(slack)


def _elastic(matrix: MatrixProgram, rows: Bools, columns: Bools) -> MatrixProgram:
    """The program with one more variable, by which the chosen rows and bounds are relaxed on both sides."""
    slack = len(matrix.variables)
    loosened = [matrix.rows[row] for row in np.flatnonzero(rows).tolist()]
    loosened += [([j], [1.0], matrix.lower[j], matrix.upper[j]) for j in np.flatnonzero(columns).tolist()]
    sides = [([*js, slack], [*values, 1.0], low, np.inf) for js, values, low, _ in loosened if np.isfinite(low)]
    sides += [([*js, slack], [*values, -1.0], -np.inf, high) for js, values, _, high in loosened if np.isfinite(high)]
    rest = matrix.only(~rows).without_bounds(columns, columns).with_column()
    return rest.with_rows([None] * len(sides), Rows.from_lists(sides))


def _least(restricted: RestrictedProgram, slack: Cost) -> tuple[float, Decimal] | None:
    """The least `slack` with which the forward check passes: a lower bound on it, and an amount that is sure to do.

    None if there is none that a solver could use.
    """
    answer = restricted.optimise(slack)
    if answer.status != "optimal" or not answer.objective:
        return None
    least, error = answer.objective, restricted.objective_error(answer)
    if least + error >= LARGEST_COEFFICIENT / 10:
        return None
    # A number such as 0.1 comes out a few bits off. Rounding that up would print 0.100001.
    is_clean = error <= _CLEAN * least
    return least - error - _CLEAN * least, Decimal(f"{least:.13g}" if is_clean else least + 2 * error)
