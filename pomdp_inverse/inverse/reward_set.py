"""All the rewards that explain a policy. Everything about them follows from the furthest point in a direction.

Each end of a range is a bound from duality, so it holds even where a solver is imprecise or stops early. It is exact
when rewards that pass the forward check come as far.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal, TypeVar

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from numpy.typing import ArrayLike

from pomdp_inverse import activity
from pomdp_inverse.activity import deadline_after, limited_to
from pomdp_inverse.errors import InputError, LimitError, unknown_name
from pomdp_inverse.inverse.compiling import fingerprint
from pomdp_inverse.inverse.components import PyomoConstraint, PyomoExpression, belief_of_gap, is_about_a_policy
from pomdp_inverse.inverse.objectives.built_in import MinRegret
from pomdp_inverse.inverse.polytope import FeasibleSet, Flat, find_feasible_set, find_flat, find_vertices
from pomdp_inverse.inverse.record import RangeRecord, finite
from pomdp_inverse.inverse.result import Result, range_frame
from pomdp_inverse.inverse.sampling import Samples, check_sampling, draw_samples
from pomdp_inverse.inverse.solve.restricted import RestrictedProgram, recompiling
from pomdp_inverse.inverse.solve.row_generation import Answer
from pomdp_inverse.inverse.stages import Stage
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.solvers.linear import solve_linear
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram, Solution
from pomdp_inverse.solvers.solver import Solver, load_program
from pomdp_inverse.workers import Progress

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram

Labelled = Mapping[tuple[str, str], PyomoExpression]  # (term, ages) -> expression
_EXACT = 1e-6  # relative: how near an end the rewards must come
_LEAST_SHARE = 0.25  # of the time that is left for closed-loop searches, for one end of a range
_MOST_TANGENTS = 60
_MOST_UNKNOWNS = 100  # for vertices and samples
Found = TypeVar("Found")


class NothingExplains(InputError):
    """There is no feasible set to measure."""


class RewardSet:
    """All the rewards that explain a policy, from `InverseProgram.reward_set`. They are those that its ranges cover.

    The objective that picks one of them plays no part. But one that measures a fit, such as the least regret, keeps
    them within its `leeway` of the best fit. A set can be used until its program is edited or solved again.

    Attributes:
        program: The inverse program.
        result: The answer of the solve that defined the set.
    """

    result: Result

    def __init__(
        self, restricted: RestrictedProgram, precision: float | None = None, unproven: Answer | None = None
    ) -> None:
        """`precision` is that of the answer that the model holds, if it has just been solved.

        If that answer is `unproven`, this is a larger set that is sure to hold the true one, for outer ranges alone.
        """
        self._unproven = unproven
        self.program, self._stages = restricted.program, list(restricted.program.stages)
        self._settings, self._precision = restricted.settings, precision
        self._compile(restricted)
        self._model_as_it_was: object = None  # only a set that outlives one question needs it

    def _kept(self, result: Result) -> RewardSet:
        self.result, self._model_as_it_was = result, fingerprint(self.program)
        return self

    def furthest(self, direction: ArrayLike) -> Floats:
        """Find the rewards that go furthest in a direction, and prove them against all the rivals.

        Args:
            direction: One number per unknown, in the order of `model.reward`.

        Returns:
            One value per unknown.

        Raises:
            InputError: If the direction does not fit, or the set has no end that way.
        """
        try:
            weights = np.asarray_chkfinite(direction, dtype=float).reshape(len(self.program.unknowns))
        except (TypeError, ValueError):
            raise InputError(
                f"A direction is {len(self.program.unknowns)} finite numbers, one for each unknown."
            ) from None
        return self._ask(lambda: self._furthest(weights))

    def ranges(
        self,
        expressions: Mapping[str, PyomoExpression] | None = None,
        *,
        per: Literal["group", "epoch"] = "epoch",
        tighten: bool | None = None,
        progress: Progress | None = None,
    ) -> pd.DataFrame:
        """Find the least and greatest value of each reward.

        Args:
            expressions: Linear Pyomo expressions by name, in place of the rewards. A term's name stands for its mean.
            per: Each "epoch"'s reward, or each age "group"'s mean.
            tighten: Whether to generate rivals until each end is exact. By default, wherever that is quick.
            progress: Called with (done, total).

        Returns:
            A table with the columns `low`, `high` and `exact`. A range that is not exact is an outer bound.

        Raises:
            InputError: If no rewards explain the policy, or an expression is not linear.
        """
        if per not in ("group", "epoch"):
            raise unknown_name("`per`", per, ["group", "epoch"])
        if expressions is not None and not isinstance(expressions, Mapping):
            raise InputError('Give the expressions by name, as in {"benefit": expression}.')
        given = {(name, ""): self._expression(item) for name, item in (expressions or {}).items()}
        named = term_means(self.program, per) if expressions is None else given
        frame = range_frame(self._ask(lambda: self._find_ranges(named, tighten, progress))).drop(columns="value")
        return frame if expressions is None else frame.droplevel("ages").rename_axis("expression")

    def polygon(self, x: PyomoExpression, y: PyomoExpression) -> pd.DataFrame:
        """Project the set on two axes, exactly.

        Args:
            x: A linear Pyomo expression, or a term's name for its mean.
            y: Another.

        Returns:
            The vertices, in counter-clockwise order.

        Raises:
            InputError: If the set is empty or unbounded, or the program has integers or nonlinear constraints.
        """
        if not self._restricted.matrix.is_linear:
            raise InputError("With integer variables or nonlinear constraints the feasible set is not a polygon.")

        def project() -> Floats:
            axes = [linear_cost(self._restricted, self._expression(axis)) for axis in (x, y)]
            furthest = partial(self._furthest_along, axes)
            return find_vertices(find_flat(furthest, 2), furthest)

        points = self._ask(project)
        offsets = (points - points.mean(axis=0)) / np.where(np.ptp(points, axis=0), np.ptp(points, axis=0), 1)
        names = [axis if isinstance(axis, str) else name for axis, name in ((x, "x"), (y, "y"))]
        return pd.DataFrame(points[np.arctan2(offsets[:, 1], offsets[:, 0]).argsort()], columns=names)

    def inequalities(self) -> FeasibleSet:
        """The set as labelled inequalities A x <= b. Rivals that can be listed all get rows.

        Raises:
            InputError: If a constraint, or a loss that limits the set, is not linear.
        """
        if self._curved or self._restricted.matrix.nonlinear:
            raise InputError("With nonlinear constraints or a quadratic loss, the feasible set has no form A x <= b.")

        def list_rows() -> FeasibleSet:
            if self.program.rival_rows.can_list_all:
                self.program.rival_rows.list_all()
            self._compile(RestrictedProgram(self.program, self._restricted.settings))
            return find_feasible_set(self._restricted, self._capped)

        return self._ask(list_rows)

    @property
    def dimension(self) -> int:
        """The number of directions in which the set has any extent."""
        return len(self._flat.basis)

    @property
    def extremes(self) -> Floats:
        """Some points of the set, as [point, unknown]. They span it, and reach both ends of each unknown's range."""
        return self._flat.extremes

    def vertices(self) -> Floats:
        """All the vertices, as [vertex, unknown]. Past a few dimensions they are too many, and `LimitError` says so."""
        flat = self._flat
        return self._ask(lambda: find_vertices(flat, self._furthest))

    def sample(self, count: int = 1000, seed: int = 0) -> Samples:
        """Draw uniformly from the set. It needs hopsy.

        Args:
            count: How many samples, from 10 to 100,000.
            seed: The random seed.

        Returns:
            The samples, each of which has passed a forward check.

        Raises:
            InputError: If the set has no end or is no polytope, or hopsy is not installed.
            LimitError: If there are over 100 unknowns, too many rivals shape the set, or the time limit passes.
        """
        self.require_measurable(self.program, count, seed)
        flat = self._flat
        return self._ask(lambda: draw_samples(self._restricted, flat, self.result, count, seed))

    @staticmethod
    def require_measurable(program: InverseProgram, samples: int | None = None, seed: int = 0) -> None:
        """Refuse, before any solve, a program whose vertices or samples cannot be found.

        Args:
            program: The inverse program.
            samples: How many are wanted, if any.
            seed: Their random seed.

        Raises:
            InputError: If a parameter is unknown, or the samples cannot be drawn.
            LimitError: If there are over 100 unknowns.
        """
        if (size := len(program.unknowns)) > _MOST_UNKNOWNS:
            raise LimitError(f"{size:,} unknowns are past the limit of {_MOST_UNKNOWNS}. Use fewer ages or terms.")
        if program.parameter_names:
            raise InputError("This is for unknown rewards alone. Give the parameters values.")
        if samples is not None:
            check_sampling(samples, seed)

    def __repr__(self) -> str:
        return f"<RewardSet of {', '.join(self.program.unknowns.names)} in {self.program.pomdp.name}>"

    @cached_property
    def _flat(self) -> Flat:
        self.require_measurable(self.program)
        if self._curved or not self._restricted.matrix.is_linear:
            raise InputError("With integer variables, or a nonlinear constraint or loss, the rewards form no polytope.")
        if any(stage.objective.relaxes_rows for stage in self._stages):
            raise InputError(
                f'An objective that relaxes each rival apart is not supported here. Use `objective="{MinRegret.name}"`.'
            )
        return self._ask(lambda: find_flat(self._furthest, len(self.program.unknowns)))

    def _furthest(self, direction: Floats) -> Floats:
        columns, linear = self._restricted.reward_columns, np.zeros(len(self._restricted.compiler.variables))
        linear[columns] = direction
        return self._maximiser(linear)[columns] + 0.0  # a solver may give -0.0

    def _expression(self, given: PyomoExpression) -> PyomoExpression:
        return self.program.mean(given) if isinstance(given, str) else given

    def _ask(self, question: Callable[[], Found]) -> Found:
        """Each question gets the whole time limit. It starts again whenever a new row brings a new variable."""
        was = self._model_as_it_was
        if list(self.program.stages) != self._stages or (was and was != fingerprint(self.program)):
            raise InputError("The program has been edited or solved again since this set was made. Ask for a new one.")
        with limited_to(self._settings.solver.time_limit), activity.searches_get(0.95):
            settings, attempts = replace(self._settings, deadline=deadline_after()), 0
            self._restricted.settings = replace(self._restricted.settings, deadline=settings.deadline)

            def attempt() -> Found:
                nonlocal attempts
                attempts += 1
                if attempts > 1:
                    self._compile(RestrictedProgram(self.program, settings))
                return question()

            found = recompiling(attempt)
        if was and attempts > 1:  # the new rows brought their variables
            self._model_as_it_was = fingerprint(self.program)
        return found

    def _furthest_along(self, axes: Sequence[Cost], direction: Floats) -> Floats:
        x = self._maximiser(direction @ [axis.linear for axis in axes])
        return np.array([axis.at(x) for axis in axes])

    def _maximiser(self, linear: Floats) -> Floats:
        """The values of all the program's variables where linear . x is greatest."""
        activity.report("Measuring the set of rewards")
        answer = self._optimise(Cost(linear / (np.abs(linear).max() or 1), maximize=True))
        if answer.status == "unbounded":
            raise NothingExplains("The set of rewards is unbounded: it has no end. Give every unknown finite bounds.")
        if answer.status != "optimal" or answer.x is None:
            raise NothingExplains(
                f"The set of rewards could not be measured: a solve was {answer.status}. {answer.message}"
            )
        return answer.x

    def _find_ranges(
        self, expressions: Labelled, tighten: bool | None, progress: Progress | None = None
    ) -> list[RangeRecord]:
        """Beside each range is the value at the answer that the model holds. Without `tighten`, no row is added."""
        restricted, found = self._restricted, []
        tighten = self.program.rival_rows.is_quick_to_measure if tighten is None else tighten
        known = np.zeros(len(restricted.matrix.variables))
        known[restricted.reward_columns] = np.abs(restricted.known_values())
        for done, ((term, ages), expression) in enumerate(expressions.items(), 1):
            cost, point = linear_cost(restricted, expression), pyo.value(expression, exception=False)
            typical = float(np.abs(cost.linear) @ np.maximum(known, np.minimum(restricted.matrix.units, 1e-3)))
            ends_left = 2 * (len(expressions) - done + 1)
            with activity.searches_get(max(1 / ends_left, _LEAST_SHARE)):
                low, low_is_exact = self._end(cost, tighten, typical)
            with activity.searches_get(max(1 / (ends_left - 1), _LEAST_SHARE)):
                high, high_is_exact = self._end(replace(cost, maximize=True), tighten, typical)
            exact = low_is_exact and high_is_exact and self._unproven is None
            if self._precision is not None and point is not None:  # it passed the forward check, so it belongs
                low, high = min(low, point), max(high, point)
            low, high = sorted((low, high))
            found.append(
                RangeRecord(term=term, ages=ages, value=point, low=finite(low), high=finite(high), exact=exact)
            )
            if progress:
                progress(done, len(expressions))
        return found

    def _compile(self, restricted: RestrictedProgram) -> None:
        """Drop the rows of the objectives that only pick a point, and keep each loss within its leeway."""

        def keep(constraint: PyomoConstraint) -> bool:
            stage = self.program.stages.stage_of(constraint)
            if stage is None:
                return True
            stays = stage.loosens or stage.leeway is not None
            return stays and constraint.parent_component() is not stage.block.component("hold")

        self._restricted = restricted.for_diagnosis(keep=keep)
        self._restricted.answer_precision = np.inf if self._precision is None else self._precision
        self._capped = [stage for stage in self._stages if stage.leeway is not None]
        self._curved: list[tuple[Cost, float, float]] = []  # convex losses, their limits, and the errors in those
        for stage in self._capped:
            self._hold_near_its_best(stage, stage.leeway or 0.0)

    def _hold_near_its_best(self, stage: Stage, leeway: float) -> None:
        restricted, sign = self._restricted, -1 if stage.objective.maximize else 1
        loss = restricted.compiler.cost(sign * stage.loss)
        if not loss.is_convex:
            raise NothingExplains(f"Ranges need {stage.objective.name} to be linear, or a convex quadratic.")
        if self._unproven is not None:
            most = restricted.proven_value(loss, self._unproven) if loss.is_linear and not stage.is_penalized else None
            if most is not None:
                restricted.cap(loss.linear, most + leeway * abs(most) - loss.constant)
            return
        with activity.searches_get(1 / 3):
            answer = self._optimise(loss)
        # Beside a proven answer, a bound on the least loss will do: its possible error widens the ranges.
        has_bound = (
            self._precision is not None and answer.solution is not None and answer.solution.termination == "optimal"
        )
        if answer.solution is None or answer.objective is None or not (answer.status == "optimal" or has_bound):
            raise NothingExplains(f"The program is {answer.status}, so it has no ranges. {answer.message}")
        limit = answer.objective + leeway * abs(answer.objective)
        if stage.is_penalized:  # the penalty can move the answer further than that
            penalized = self._optimise(stage.cost(restricted.compiler))
            limit = limit if penalized.x is None else max(limit, loss.at(penalized.x))
        if self._precision is not None and (at_answer := pyo.value(stage.loss, exception=False)) is not None:
            limit = max(limit, sign * at_answer)
        error = (1 + leeway) * restricted.objective_error(answer)
        if loss.is_linear:
            restricted.cap(loss.linear, limit - loss.constant, error)
        else:
            self._curved.append((loss, limit, error))
            self._add_tangent(loss, limit, error, answer.solution.x)

    def _optimise(self, cost: Cost) -> Answer:
        """As `RestrictedProgram.optimise`. A quadratic loss is held by its tangents, added as they are needed."""
        for _ in range(_MOST_TANGENTS):
            answer = self._restricted.optimise(cost)
            x = answer.x
            if x is None:
                return answer
            broken = [
                (loss, limit, error)
                for loss, limit, error in self._curved
                if loss.at(x) > limit + _EXACT * abs(limit) + error
            ]
            if not broken:
                return answer
            for cap in broken:
                self._add_tangent(*cap, x)
        return replace(answer, status="unverified", message="The loss could not be held near its best value.")

    def _least(self, expression: PyomoExpression) -> float | None:
        """The least value of a linear expression, or None if that cannot be proven."""
        answer = self._optimise(linear_cost(self._restricted, expression))
        return answer.objective if answer.status == "optimal" else None

    def _add_tangent(self, loss: Cost, limit: float, error: float, x: Floats | None) -> None:
        assert x is not None
        slope = loss.gradient(x)
        self._restricted.cap(slope, limit - loss.at(x) + float(slope @ x), error)

    def _end(self, cost: Cost, tighten: bool, typical: float) -> tuple[float, bool]:
        """One end of a range, and whether it is exact. Leaving rivals out can only move it outwards.

        Args:
            typical: The size of the expression, to judge an end that lies near 0.
        """
        restricted = self._restricted
        if tighten and restricted.searches_have_time:
            answer = self._optimise(cost)
            solution, reached = answer.solution or Solution("failed"), answer.status in ("optimal", "unbounded")
            if answer.has_only_a_gap and (newer := restricted.solve_restricted(cost)).termination == "optimal":
                solution = newer
        else:
            solution = restricted.solve_restricted(cost)
            reached = self.program.rival_rows.is_complete and not self._curved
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


def term_means(
    program: InverseProgram, per: Literal["group", "epoch"] = "group"
) -> dict[tuple[str, str], PyomoExpression]:
    return {key: program.mean(key[0], span) for key, span in program.unknowns.groups(per).items()}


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


def linear_cost(restricted: RestrictedProgram, expression: PyomoExpression) -> Cost:
    cost = restricted.compiler.cost(expression)
    if not cost.is_linear:
        raise InputError(f"Ranges are for linear expressions, and {expression} is not one.")
    return cost
