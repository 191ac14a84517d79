"""The fast path: one HiGHS object, started from each schedule's one-epoch changes, adding violated rows.

An answer that does not prove itself there is solved again with every row, as carefully as `impute` would.
"""

from dataclasses import replace

import numpy as np

from pomdp_inverse.forward.arithmetic import EXACT, counter
from pomdp_inverse.forward.enumeration import all_schedules, schedule_numbers
from pomdp_inverse.forward.product import all_values
from pomdp_inverse.inverse.check import FORWARD_ROUND_OFF, default_precision
from pomdp_inverse.inverse.usage import HELD_BY_DEFAULT_BOUND, held_at_one, spread_through
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.solvers.loop import DenseRows, Loop
from pomdp_inverse.solvers.matrix import ROW_TOLERANCE, Cost, Solution
from pomdp_inverse.solvers.rows import ROUND_OFF, Rows
from pomdp_inverse.studies.sweep.answers import Answers
from pomdp_inverse.studies.sweep.template import Template

_ROWS_PER_ROUND = 8


class CompiledSweep:
    """The programs of one window at one belief. Schedules go by their numbers in `all_schedules`."""

    def __init__(self, template: Template, belief: Floats) -> None:
        self.template, self.belief = template, belief
        self.unknowns = unknowns = template.unknowns
        self.pomdp = pomdp = unknowns.pomdp
        self.schedules = all_schedules(pomdp)
        self.counts = counter(template.arithmetic)(pomdp, belief, self.schedules)
        self.forms, self.magnitudes = unknowns.affine(self.counts), unknowns.magnitude(self.counts)
        self.is_rival = np.zeros(len(self.schedules), dtype=bool)
        self.is_rival[schedule_numbers(pomdp, template.rivals.schedules(pomdp))] = True
        self.rivals = np.flatnonzero(self.is_rival)
        self.loop = Loop(template.matrix, template.solver)
        reach = template.matrix.reach[template.reward_columns]
        self._errors = 2 * ROUND_OFF * pomdp.horizon * self.magnitudes  # of each schedule's form, as in round_off.py
        self._reach = np.append(np.where(np.isfinite(reach), reach, 0.0), 1.0)
        self._errors_within_bounds = self._errors @ self._reach
        self._slopes, self._constants = pomdp.sign * self.forms[:, :-1], pomdp.sign * self.forms[:, -1]

    def solve(self, designated: Ints) -> Answers:
        template, answers = self.template, Answers.blank(len(designated), self.unknowns)
        mean_gaps = template.mean_gap_weight * self._mean_gaps(designated)
        costs = template.cost.linear + self._spread(mean_gaps[:, :-1])
        scaled_costs = self.loop.scale_costs(-costs if template.cost.maximize else costs)
        neighbours = self._neighbours(designated)
        seeds = self._gap_rows(
            designated[:, None], np.where(self.is_rival[neighbours], neighbours, designated[:, None])
        )
        points, proofs = np.full(costs.shape, np.nan), np.full((len(costs), costs.shape[1] + 1), np.nan)
        settled = np.zeros(len(designated), dtype=bool)
        for i, own in enumerate(designated.tolist()):
            if len(self.rivals) == self.is_rival[own]:
                answers.message[i], settled[i] = "There is no rival to compare with.", True
                continue
            self.loop.start(scaled_costs[i], seeds[i])
            termination, x = self._generate(own, neighbours[i])
            if x is not None:
                points[i], proofs[i] = x, self.loop.proof()
            elif termination == "limit":
                answers.status[i], answers.message[i], settled[i] = "unverified", "HiGHS reached a limit.", True
            elif termination == "infeasible" and self.loop.is_surely_infeasible():
                answers.status[i], settled[i] = "infeasible", True
        points = np.clip(points, template.matrix.lower, template.matrix.upper)
        points[~self.loop.are_optimal(scaled_costs, points, proofs)] = np.nan
        points[(points[:, template.default_bounded] == 1).any(axis=1)] = np.nan
        settled |= self._check_forward(designated, points, answers)
        again = np.full(costs.shape, np.nan)
        for i in np.flatnonzero(~settled).tolist():
            found = self._solve_with_every_row(int(designated[i]), replace(template.cost, linear=costs[i]))
            answers.summary[i] = answers.values[i] = points[i] = np.nan
            if found.termination == "optimal":
                again[i] = points[i] = found.x
            elif found.termination in ("infeasible", "unbounded"):
                answers.status[i], answers.message[i] = found.termination, ""
            else:
                answers.status[i], answers.message[i] = "unverified", found.message
        self._check_forward(designated, again, answers)
        answers.summary[:, 0] = (costs * points).sum(axis=1) + template.cost.constant + mean_gaps[:, -1]
        answers.expected[:] = self.counts[designated].sum(axis=2)
        return answers

    def _solve_with_every_row(self, own: int, cost: Cost) -> Solution:
        template = self.template
        forms = self._gap_forms(own, self.rivals)
        rivals, forms = self.rivals[forms.any(axis=1)], forms[forms.any(axis=1)]
        errors, required = np.where(forms != 0, self._errors[rivals] + self._errors[own], 0.0), template.required_gap
        matrix, lower = self._spread(forms[:, :-1]) - required.linear, required.constant - forms[:, -1]
        rows = Rows.from_dense(matrix, lower, np.full(len(lower), np.inf))
        rows = replace(rows, errors=rows.errors + self._spread(errors[:, :-1])[rows.owners, rows.columns])
        program = template.matrix
        if template.value_limits is not None:
            values = self.forms[np.append(rivals, own)]
            limits = (limit - values[:, -1] for limit in template.value_limits)
            program = program.with_rows([None] * len(values), Rows.from_dense(self._spread(values[:, :-1]), *limits))
        # It is infeasible only if it stays so with the differences that were too small to tell from 0.
        unseen = (self._errors[rivals] + self._errors[own] - errors) @ self._reach
        for doubt in (errors[:, -1], errors[:, -1] + unseen):
            whole = program.with_rows([None] * len(rows), replace(rows, bound_errors=rows.bound_errors + doubt))
            found = template.solver.open(whole).solve(cost, template.solver.time_limit)
            if found.termination != "infeasible":
                break
        held = held_at_one(whole, cost, found, template.default_bounded)
        if held is not None:
            term = self.unknowns.keys[template.reward_columns.tolist().index(held)][0]
            return Solution("failed", message=HELD_BY_DEFAULT_BOUND.format(term))
        return found

    def _generate(self, own: int, seeded: Ints) -> tuple[str, Floats | None]:
        """Solve, and add the rows that the answer violates, until there are none."""
        template, loop = self.template, self.loop
        waiting = self.is_rival.copy()
        waiting[seeded] = waiting[own] = False
        unbounded_values = self.is_rival.copy()
        unbounded_values[own] = True
        while True:
            termination, x = loop.solve()
            if x is None:
                return termination, None
            costs = self._slopes @ x[template.reward_columns] + self._constants
            required = template.required_gap.linear @ x + template.required_gap.constant
            suspects = np.flatnonzero((costs < costs[own] + required) & waiting)
            if len(suspects):
                rows = self._gap_rows(own, suspects)
                violation = loop.violated(rows, x)
                worst = np.argsort(-violation)[: min(_ROWS_PER_ROUND, int((violation > 0).sum()))]
                if len(worst):
                    loop.add(rows[worst])
                    waiting[suspects[worst]] = False
                    continue
            outside = self._outside_value_limits(self.pomdp.sign * costs, unbounded_values)
            if not len(outside):
                return termination, x
            loop.add(self._value_rows(outside))
            unbounded_values[outside] = False

    def _outside_value_limits(self, values: Floats, candidates: Bools) -> Ints:
        lower, upper = self.template.value_limits or (-np.inf, np.inf)
        if lower <= values.min() and values.max() <= upper:
            return np.empty(0, dtype=np.intp)
        excess = np.where(candidates, np.maximum(lower - values, values - upper), 0.0)
        return np.argsort(-excess)[: min(_ROWS_PER_ROUND, int((excess > 0).sum()))]

    def _neighbours(self, designated: Ints) -> Ints:
        """[schedule, change]: the numbers of each schedule's one-epoch changes."""
        n_actions, horizon = len(self.pomdp.actions), self.pomdp.horizon
        actions = self.schedules[designated][:, :, None]
        shifts = ((actions + np.arange(1, n_actions)) % n_actions - actions) * n_actions ** np.arange(horizon)[
            ::-1, None
        ]
        return np.asarray(designated[:, None] + shifts.reshape(len(designated), -1))

    def _gap_forms(self, own: Ints | int, rivals: Ints) -> Floats:
        magnitude = self.magnitudes[rivals] + self.magnitudes[own]
        return self.pomdp.sign * self.unknowns.difference(self.forms[rivals], self.forms[own], magnitude)

    def _mean_gaps(self, designated: Ints) -> Floats:
        mean = self.forms[self.rivals].T.copy().mean(axis=1)  # contiguous, so that it is summed pairwise
        magnitude = self.magnitudes[self.rivals].mean(axis=0) + self.magnitudes[designated]
        gaps = self.pomdp.sign * self.unknowns.difference(mean, self.forms[designated], magnitude)
        others = np.maximum(len(self.rivals) - self.is_rival[designated], 1)
        return np.asarray(gaps * (len(self.rivals) / others)[:, None])

    def _spread(self, by_unknown: Floats) -> Floats:
        by_column = np.zeros((*by_unknown.shape[:-1], len(self.template.matrix.units)))
        by_column[..., self.template.reward_columns] = by_unknown
        return by_column

    def _gap_rows(self, own: Ints | int, rivals: Ints) -> DenseRows:
        forms, required = self._gap_forms(own, rivals), self.template.required_gap
        real = np.asarray(forms.any(axis=-1))  # an equivalent rival's row is left empty
        matrix = (self._spread(forms[..., :-1]) - required.linear) * real[..., None]
        errors = self._errors_within_bounds[rivals] + self._errors_within_bounds[own]
        return self.loop.scale(matrix, (required.constant - forms[..., -1]) * real, errors * real)

    def _value_rows(self, schedules: Ints) -> DenseRows:
        lower, upper = self.template.value_limits or (-np.inf, np.inf)
        slopes, constants = self._spread(self.forms[schedules, :-1]), self.forms[schedules, -1]
        bounds = np.concatenate([lower - constants, constants - upper])
        return self.loop.scale(np.vstack([slopes, -slopes]), bounds, np.tile(self._errors_within_bounds[schedules], 2))

    def _check_forward(self, designated: Ints, points: Floats, answers: Answers) -> Bools:
        """Value every schedule under every point that is not NaN, with none of the rows that found it.

        It fills in those answers, and returns which of them passed.
        """
        passed = np.zeros(len(designated), dtype=bool)
        template, solved = self.template, np.flatnonzero(~np.isnan(points[:, 0]))
        if not len(solved):
            return passed
        own, points, cases = designated[solved], points[solved], np.arange(len(solved))
        thetas = np.where(self._unused(), np.nan, points[:, template.reward_columns])
        rewards = self.unknowns.rewards_or_known(thetas)
        if template.arithmetic == EXACT:
            values = all_values(self.pomdp, self.belief, rewards)
        else:
            values = np.tensordot(rewards, self.counts, ((1, 2), (1, 2)))
        gaps = self.pomdp.sign * (values - values[cases, own, None])
        gaps[:, ~self.is_rival] = gaps[cases, own] = np.inf
        required = points @ template.required_gap.linear + template.required_gap.constant
        own_sizes = np.abs(self.counts[own] * rewards).sum(axis=(1, 2))
        precisions = default_precision(own_sizes, np.abs(values).max(axis=1))
        if template.precision is not None:
            precisions[:] = template.precision
        failed = template.matrix.violations(points).max(axis=1, initial=0) > ROW_TOLERANCE
        short_cases, short_rivals = np.nonzero(gaps < (required - precisions)[:, None])
        failed[short_cases[self._gap_forms(own[short_cases], short_rivals).any(axis=1)]] = True
        ties = (np.abs(gaps) <= precisions[:, None]).sum(axis=1)
        # The last bits differ with the number of threads, and the tables must not.
        regrets = np.where(-gaps.min(axis=1) > FORWARD_ROUND_OFF * own_sizes, -gaps.min(axis=1), 0.0)
        answers.summary[solved, 1:] = np.stack([regrets, values[cases, own], ties], axis=1)
        answers.values[solved] = thetas
        for row, fails in zip(solved.tolist(), failed.tolist(), strict=True):
            answers.status[row] = "unverified" if fails else "optimal"
            answers.message[row] = "The forward check failed." if fails else ""
        passed[solved] = ~failed
        return passed

    def _unused(self) -> Bools:
        template, used = self.template, self.template.used.copy()
        varies = self._gap_forms(0, np.arange(len(self.forms)))[:, :-1].any(axis=0)
        used[template.reward_columns] |= varies | (self.forms[:, :-1].any(axis=0) & (template.value_limits is not None))
        return ~spread_through(template.ties, used)[template.reward_columns]
