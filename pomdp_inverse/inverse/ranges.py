"""What the policy really identifies: the extent of all the rewards that explain it."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.inverse.formulation import Formulation
from pomdp_inverse.inverse.goal import Goal
from pomdp_inverse.inverse.records import RangeRecord, finite
from pomdp_inverse.inverse.session import Session
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.unknowns import Unknowns
from pomdp_inverse.solvers.matrix import Cost
from pomdp_inverse.workers import Progress

Labelled = Mapping[tuple[str, str], Any]  # (term, ages) -> expression
_ALWAYS_TIGHTEN_UP_TO = 3  # unknowns; with so few, each end takes only a few searches
_QUICK_TO_CHECK = 1_000_000  # rivals x epochs
_FLAT = 1e-8


class NothingExplains(InputError):
    """There is no feasible set to measure."""


def explaining(session: Session, goal: Goal) -> Session:
    """A session over all the rewards that explain the policy, free of the objective that picks among them.

    An objective that loosens the program (min-regret, min-tolerance) stays, held near its best value.
    """

    def keep(constraint: Any) -> bool:
        stage = goal.stage_of(constraint)
        return stage is None or (
            stage.objective.leeway is not None and constraint.parent_component() is not stage.block.component("hold")
        )

    free = session.diagnostic(keep=keep)
    costs = [
        (free.compiler.cost(stage.unpenalized), stage.objective.leeway)
        for stage in goal.stages
        if stage.objective.leeway is not None
    ]
    for cost, leeway in costs:
        outcome = free.optimise(cost)
        if outcome.status != "optimal" or outcome.objective is None:
            raise NothingExplains(f"The program is {outcome.status}, so it has no ranges. {outcome.message}")
        free.cap(cost, outcome.objective * (1 + leeway + 1e-9))
    return free


def term_spans(unknowns: Unknowns, per: Literal["group", "epoch"] = "group") -> dict[tuple[str, str], range]:
    """The epochs of each unknown term's age groups, or of each of its values, by (term, ages)."""
    if per not in ("group", "epoch"):
        raise unknown_name("`per`", per, ["group", "epoch"])
    timeline, found = unknowns.pomdp.timeline, {}
    for term in unknowns.terms:
        spans = timeline.groups
        if term.per == "one":
            spans = {timeline.span_label(range(timeline.horizon)): range(1)}
        elif term.per == per == "epoch":
            spans = {f"{age:g}": range(t, t + 1) for t, age in enumerate(timeline.ages)}
        found.update({(term.name, label): span for label, span in spans.items()})
    return found


def term_means(program: Formulation, per: Literal["group", "epoch"] = "group") -> dict[tuple[str, str], Any]:
    return {key: program.mean_over(key[0], span) for key, span in term_spans(program.unknowns, per).items()}


def is_quick_to_measure(program: Formulation) -> bool:
    listed = sum(pool.size or 0 for pool in program.pools.values()) * program.pomdp.horizon
    return (program.listable and listed <= _QUICK_TO_CHECK) or len(program.unknowns) <= _ALWAYS_TIGHTEN_UP_TO


def find_ranges(
    session: Session, expressions: Labelled, tighten: bool | None = None, progress: Progress | None = None
) -> list[RangeRecord]:
    """The least and greatest value of each expression. Without `tighten`, from the rows in hand alone."""
    if tighten is None:
        tighten = is_quick_to_measure(session.program)
    found = []
    for done, ((term, ages), expression) in enumerate(expressions.items(), 1):
        (low, sure_low), (high, sure_high) = (
            _extreme(session, _linear(session, expression, maximize), tighten) for maximize in (False, True)
        )
        found.append(
            RangeRecord(term=term, ages=ages, low=finite(low), high=finite(high), exact=sure_low and sure_high)
        )
        if progress:
            progress(done, len(expressions))
    return found


def _linear(session: Session, expression: Any, maximize: bool = False) -> Cost:
    cost = session.compiler.cost(expression, maximize)
    if not cost.is_linear:
        raise InputError(f"Ranges are for linear expressions, and {expression} is not one.")
    return cost


def _extreme(session: Session, cost: Cost, tighten: bool) -> tuple[float, bool]:
    """One end of a range, and whether it is exact. Leaving rivals out can only move it outwards."""
    if tighten:
        outcome = session.optimise(cost)
        status, value = str(outcome.status), outcome.objective
        sure = status in ("optimal", "unbounded")
    else:
        solution = session.relax(cost)
        status, value = solution.termination, None if solution.x is None else cost.at(solution.x)
        sure = session.program.complete and status in ("optimal", "unbounded")
    if status == "infeasible":
        raise NothingExplains("The program is infeasible, so it has no ranges. Solve it to see the conflict.")
    return value if value is not None else np.inf if cost.maximize else -np.inf, sure


def find_polygon(session: Session, first: Any, second: Any) -> Floats:
    """The vertices [vertex, 2] of the feasible set's shadow on two expressions, counter-clockwise.

    Each edge of the polygon found so far is pushed outwards by one LP, until none moves.
    """
    if not session.matrix.is_linear:
        raise InputError("With integer variables or nonlinear constraints the feasible set is not a polygon.")
    axes = [_linear(session, first), _linear(session, second)]

    def furthest(direction: Iterable[float]) -> Floats:
        linear = np.array(list(direction)) @ [axis.linear for axis in axes]
        outcome = session.optimise(Cost(linear, maximize=True))
        if outcome.status != "optimal" or outcome.x is None:
            raise NothingExplains(f"The program is {outcome.status}, so it has no polygon. {outcome.message}")
        return np.array([axis.at(outcome.x) for axis in axes])

    points = np.array([furthest(direction) for direction in ((1, 0), (0, 1), (-1, 0), (0, -1))])
    size = np.abs(points).max(axis=0)
    size[size == 0] = 1.0
    ring = _without_repeats(list(points / size))
    edge = 0
    while len(ring) > 1 and edge < len(ring):
        along = ring[(edge + 1) % len(ring)] - ring[edge]
        outwards = np.array([along[1], -along[0]]) / np.hypot(*along)
        point = furthest(outwards / size) / size
        if (point - ring[edge]) @ outwards > _FLAT:
            ring.insert(edge + 1, point)
        else:
            edge += 1
    return np.array([corner * size for corner in _corners(ring)])


def _without_repeats(ring: list[Floats]) -> list[Floats]:
    return [point for i, point in enumerate(ring) if np.abs(point - ring[i - 1]).max() > _FLAT] or ring[:1]


def _corners(ring: list[Floats]) -> list[Floats]:
    """The ring without the points that lie within an edge."""
    for i in reversed(range(len(ring))):
        if len(ring) > 2:
            back, ahead = ring[i] - ring[i - 1], ring[(i + 1) % len(ring)] - ring[i]
            if back @ ahead > 0 and abs(back[0] * ahead[1] - back[1] * ahead[0]) <= _FLAT * np.hypot(*(back + ahead)):
                del ring[i]
    return ring
