"""What the policy really identifies: the extent of all the rewards that explain it.

Each end of a range is a bound from duality, so it holds even where a solver is imprecise or stops early. It is exact
when rewards that pass the forward check come as far.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr import identify_variables

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.inverse.components import PyomoConstraint, PyomoExpression, belief_of_gap, is_about_a_policy
from pomdp_inverse.inverse.formulation import Formulation
from pomdp_inverse.inverse.record import RangeRecord, finite
from pomdp_inverse.inverse.solve.answer import Answer
from pomdp_inverse.inverse.solve.restricted import RestrictedProgram
from pomdp_inverse.inverse.stages import Stage, Stages
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.unknowns import Unknowns
from pomdp_inverse.solvers.linear import solve_linear
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram, Solution
from pomdp_inverse.solvers.solver import Solver, load_program
from pomdp_inverse.workers import Progress

Labelled = Mapping[tuple[str, str], PyomoExpression]  # (term, ages) -> expression
_ALWAYS_TIGHTEN_UP_TO = 3  # unknowns; with so few, each end takes only a few searches
_QUICK_TO_CHECK = 1_000_000  # rivals x epochs
_EXACT = 1e-6  # relative: how near an end the rewards must come
_MOST_TANGENTS = 60


class NothingExplains(InputError):
    """There is no feasible set to measure."""


@dataclass(frozen=True)
class _Cap:
    """A convex loss, to be minimised, stays at or below `limit`, which is known to within `error`."""

    loss: Cost
    limit: float
    error: float


class ExplainingSet:
    """All the rewards that explain the policy, free of the objective that picks among them.

    An objective that loosens the program stays, and is held within its leeway of its best value.

    Args:
        precision: The precision of the answer that the model holds, if it has just been solved.

    Raises:
        NothingExplains: If such an objective has no proven optimum, or is neither linear nor convex quadratic.
    """

    def __init__(self, restricted: RestrictedProgram, stages: Stages, precision: float | None = None) -> None:
        def keep(constraint: PyomoConstraint) -> bool:
            stage = stages.stage_of(constraint)
            if stage is None:
                return True
            stays = stage.loosens or stage.leeway is not None
            return stays and constraint.parent_component() is not stage.block.component("hold")

        self.restricted = restricted.for_diagnosis(keep=keep)
        self.restricted.answer_precision = np.inf if precision is None else precision
        self.holds_an_answer = precision is not None
        self.capped = [stage for stage in stages if stage.leeway is not None]
        self._curved: list[_Cap] = []
        for stage in self.capped:
            self._hold_near_its_best(stage, stage.leeway or 0.0)

    def _hold_near_its_best(self, stage: Stage, leeway: float) -> None:
        restricted, sign = self.restricted, -1 if stage.objective.maximize else 1
        loss = restricted.compiler.cost(sign * stage.loss)
        if not loss.is_convex:
            raise NothingExplains(f"Ranges need {stage.objective.name} to be linear, or a convex quadratic.")
        answer = self.optimise(loss)
        # Beside a proven answer, a bound on the least loss will do: its possible error widens the ranges.
        has_bound = self.holds_an_answer and answer.solution is not None and answer.solution.termination == "optimal"
        if answer.solution is None or answer.objective is None or not (answer.status == "optimal" or has_bound):
            raise NothingExplains(f"The program is {answer.status}, so it has no ranges. {answer.message}")
        limit = answer.objective + leeway * abs(answer.objective)
        if stage.is_penalized:  # the penalty can move the answer further than that
            penalized = self.optimise(restricted.compiler.cost(stage.expression, stage.objective.maximize))
            limit = limit if penalized.x is None else max(limit, loss.at(penalized.x))
        if self.holds_an_answer and (at_answer := _value(stage.loss)) is not None:
            limit = max(limit, sign * at_answer)
        error = (1 + leeway) * restricted.objective_error(answer)
        if loss.is_linear:
            restricted.cap(loss.linear, limit - loss.constant, error)
        else:
            self._curved.append(_Cap(loss, limit, error))
            self._add_tangent(self._curved[-1], answer.solution.x)

    def optimise(self, cost: Cost) -> Answer:
        """As `RestrictedProgram.optimise`. A quadratic loss is held by its tangents, added as they are needed."""
        for _ in range(_MOST_TANGENTS):
            answer = self.restricted.optimise(cost)
            x = answer.x
            if x is None:
                return answer
            broken = [cap for cap in self._curved if cap.loss.at(x) > cap.limit + _EXACT * abs(cap.limit) + cap.error]
            if not broken:
                return answer
            for cap in broken:
                self._add_tangent(cap, x)
        return replace(answer, status="unverified", message="The loss could not be held near its best value.")

    def least(self, expression: PyomoExpression) -> float | None:
        """The least value of a linear expression, or None if that cannot be proven."""
        answer = self.optimise(linear_cost(self.restricted, expression))
        return answer.objective if answer.status == "optimal" else None

    @property
    def is_polyhedral(self) -> bool:
        return not self._curved and not self.restricted.matrix.nonlinear

    def _add_tangent(self, cap: _Cap, x: Floats | None) -> None:
        assert x is not None
        slope = cap.loss.gradient(x)
        self.restricted.cap(slope, cap.limit - cap.loss.at(x) + float(slope @ x), cap.error)

    def end(self, cost: Cost, tighten: bool, typical: float) -> tuple[float, bool]:
        """One end of a range, and whether it is exact. Leaving rivals out can only move it outwards.

        Args:
            typical: The size of the expression, to judge an end that lies near 0.
        """
        restricted = self.restricted
        if tighten:
            answer = self.optimise(cost)
            solution, reached = answer.solution or Solution("failed"), answer.status in ("optimal", "unbounded")
        else:
            solution, reached = (
                restricted.solve_restricted(cost),
                restricted.program.rival_rows.is_complete and not self._curved,
            )
        if solution.termination == "infeasible":
            raise NothingExplains("The program is infeasible, so it has no ranges. Solve it to see the conflict.")
        reached &= solution.termination in ("optimal", "unbounded")
        if solution.termination not in ("optimal", "unbounded") and not restricted.matrix.is_linear:
            solution, reached = solve_linear(restricted.matrix.relaxation, cost, restricted.settings.deadline), False
        within_bounds = _end_within_bounds(restricted.matrix, cost)
        if solution.x is None:
            return within_bounds, reached
        size = max(float(np.abs(cost.linear) @ np.abs(solution.x)), typical)
        at_point = cost.at(solution.x)
        end = cost.sign * max(cost.sign * at_point - solution.gap, cost.sign * within_bounds)
        return end, reached and abs(end - at_point) + solution.error <= _EXACT * size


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


def term_means(
    program: Formulation, per: Literal["group", "epoch"] = "group"
) -> dict[tuple[str, str], PyomoExpression]:
    return {key: program.mean(key[0], span) for key, span in term_spans(program.unknowns, per).items()}


def is_quick_to_measure(program: Formulation) -> bool:
    rows = program.rival_rows
    if rows.can_list_all and rows.count * program.pomdp.horizon <= _QUICK_TO_CHECK:
        return True
    return len(program.unknowns) <= _ALWAYS_TIGHTEN_UP_TO or all(oracle.is_quick for oracle in rows.oracles.values())


def find_ranges(
    explaining: ExplainingSet, expressions: Labelled, tighten: bool | None = None, progress: Progress | None = None
) -> list[RangeRecord]:
    """The least and greatest value of each expression, beside its value at the answer that the model holds.

    Without `tighten`, no rivals are generated.
    """
    restricted = explaining.restricted
    if tighten is None:
        tighten = is_quick_to_measure(restricted.program)
    known = np.zeros(len(restricted.matrix.variables))
    known[restricted.reward_columns] = np.abs(restricted.known_values())
    found = []
    for done, ((term, ages), expression) in enumerate(expressions.items(), 1):
        cost, point = linear_cost(restricted, expression), _value(expression)
        typical = float(np.abs(cost.linear) @ np.maximum(known, np.minimum(restricted.matrix.units, 1e-3)))
        low, low_is_exact = explaining.end(cost, tighten, typical)
        high, high_is_exact = explaining.end(replace(cost, maximize=True), tighten, typical)
        exact = low_is_exact and high_is_exact
        if explaining.holds_an_answer and point is not None:  # it passed the forward check, so it belongs
            low, high = min(low, point), max(high, point)
        low, high = sorted((low, high))
        found.append(RangeRecord(term=term, ages=ages, value=point, low=finite(low), high=finite(high), exact=exact))
        if progress:
            progress(done, len(expressions))
    return found


def room_without_the_policy(restricted: RestrictedProgram, expressions: Labelled) -> list[tuple[float, float]]:
    """The least and greatest value of each expression that the bounds and the linear constraints alone allow."""
    m, matrix = restricted.program.model, restricted.matrix
    own = [c is not None and belief_of_gap(m, c) is None and not is_about_a_policy(m, c) for c in matrix.constraints]
    free = load_program(Solver(), matrix.relaxation.only(np.array(own, dtype=bool)))

    def end(cost: Cost) -> float:
        found = free.solve(cost, restricted.settings.deadline - time.monotonic())
        return _end_within_bounds(matrix, cost) if found.x is None else cost.at(found.x)

    costs = [linear_cost(restricted, expression) for expression in expressions.values()]
    return [(end(cost), end(replace(cost, maximize=True))) for cost in costs]


def _end_within_bounds(matrix: MatrixProgram, cost: Cost) -> float:
    used, corner = cost.linear != 0, np.where(cost.sign * cost.linear > 0, matrix.lower, matrix.upper)
    return float(cost.linear[used] @ corner[used] + cost.constant)


def _value(expression: PyomoExpression) -> float | None:
    """Its value in the model, or None where a variable in it has none."""
    if any(variable.value is None for variable in identify_variables(expression)):
        return None
    return float(pyo.value(expression))


def linear_cost(restricted: RestrictedProgram, expression: PyomoExpression) -> Cost:
    cost = restricted.compiler.cost(expression)
    if not cost.is_linear:
        raise InputError(f"Ranges are for linear expressions, and {expression} is not one.")
    return cost
