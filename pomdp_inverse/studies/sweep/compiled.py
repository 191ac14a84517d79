"""The fast path: one HiGHS object, started from each schedule's one-epoch changes, adding violated rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pomdp_inverse.forward.arithmetic import EXACT, counter
from pomdp_inverse.forward.enumeration import all_schedules, schedule_numbers
from pomdp_inverse.forward.evaluation import value_scale
from pomdp_inverse.forward.product import all_values
from pomdp_inverse.inverse.answer import spread_through
from pomdp_inverse.inverse.check import RELATIVE_PRECISION, hair_width, tie_width
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.solvers.loop import DenseRows, Loop
from pomdp_inverse.solvers.matrix import ROW_TOLERANCE
from pomdp_inverse.studies.sweep.answers import Answers
from pomdp_inverse.studies.sweep.template import Template

_ROWS_PER_ROUND = 8
_STATUSES = {"infeasible": "infeasible", "unbounded": "unbounded"}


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
        scale = value_scale(pomdp, belief, template.largest_rewards, template.value_limits)
        self.precision = template.precision or RELATIVE_PRECISION * (scale or 1.0)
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
        points, forgiven = np.full(costs.shape, np.nan), np.zeros(len(designated), dtype=bool)
        for i, own in enumerate(designated.tolist()):
            if len(self.rivals) == self.is_rival[own]:
                answers.message[i] = "There is no rival to compare with."
                continue
            self.loop.start(scaled_costs[i], seeds[i])
            termination, x = self._generate(own, neighbours[i], lambda rows: rows)
            if termination == "infeasible":  # perhaps only by round-off, as in Session.optimise
                forgiven[i] = True
                self.loop.start(scaled_costs[i], self._forgiven(seeds[i]))
                termination, x = self._generate(own, neighbours[i], self._forgiven)
            if x is None:
                answers.status[i] = _STATUSES.get(termination, "unverified")
                answers.message[i] = "" if termination in _STATUSES else f"HiGHS: {termination}"
            else:
                points[i] = x
        points = np.clip(points, template.matrix.lower, template.matrix.upper)
        answers.summary[:, 0] = (costs * points).sum(axis=1) + template.cost.constant + mean_gaps[:, -1]
        answers.expected[:] = self.counts[designated].sum(axis=2)
        shortfalls = self._check_forward(designated, points, answers)
        for i in np.flatnonzero(forgiven & (shortfalls > RELATIVE_PRECISION)).tolist():
            answers.status[i], answers.message[i] = "infeasible", ""
            answers.summary[i] = answers.values[i] = np.nan
        return answers

    def _forgiven(self, rows: DenseRows) -> DenseRows:
        give = hair_width(self.precision, rows.scales) / rows.scales
        return replace(rows, lower=rows.lower - give * rows.matrix.any(axis=-1))

    def _generate(
        self, own: int, seeded: Ints, loosened: Callable[[DenseRows], DenseRows]
    ) -> tuple[str, Floats | None]:
        """Solve, and add the rows that the answer violates, until there are none."""
        template, loop = self.template, self.loop
        waiting = self.is_rival.copy()
        waiting[seeded] = waiting[own] = False
        unbounded_values = self.is_rival.copy()
        unbounded_values[own] = True
        while True:
            termination, x = loop.solve()
            if x is None:
                if "unbounded" not in termination or not (waiting.any() or unbounded_values.any()):
                    return termination, None
                loop.add(self._gap_rows(own, np.flatnonzero(waiting)))
                loop.add(self._value_rows(np.flatnonzero(unbounded_values)))
                waiting[:] = unbounded_values[:] = False
                continue
            costs = self._slopes @ x[template.reward_columns] + self._constants
            required = template.required_gap.linear @ x + template.required_gap.constant
            suspects = np.flatnonzero((costs < costs[own] + required) & waiting)
            if len(suspects):
                rows = loosened(self._gap_rows(own, suspects))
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
        return self.loop.scale(matrix, (required.constant - forms[..., -1]) * real)

    def _value_rows(self, schedules: Ints) -> DenseRows:
        lower, upper = self.template.value_limits or (-np.inf, np.inf)
        slopes, constants = self._spread(self.forms[schedules, :-1]), self.forms[schedules, -1]
        return self.loop.scale(np.vstack([slopes, -slopes]), np.concatenate([lower - constants, constants - upper]))

    def _check_forward(self, designated: Ints, points: Floats, answers: Answers) -> Floats:
        """Value every schedule under every answer, with none of the rows that found it.

        Returns how much each regret exceeds its claim, relative to the values that occur.
        """
        shortfalls = np.zeros(len(designated))
        template, solved = self.template, np.flatnonzero(~np.isnan(points[:, 0]))
        if not len(solved):
            return shortfalls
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
        short_cases, short_rivals = np.nonzero(gaps < required[:, None] - self.precision)
        failed = set(short_cases[self._gap_forms(own[short_cases], short_rivals).any(axis=1)].tolist())
        failed |= set(
            np.flatnonzero(template.matrix.violations(points).max(axis=1, initial=0) > ROW_TOLERANCE).tolist()
        )
        widths = np.array([tie_width(self.precision, size) for size in np.abs(values).max(axis=1).tolist()])
        ties = (np.abs(gaps) <= widths[:, None]).sum(axis=1)
        answers.summary[solved, 1:] = np.stack([np.maximum(-gaps.min(axis=1), 0), values[cases, own], ties], axis=1)
        answers.values[solved] = thetas
        for case, row in enumerate(solved.tolist()):
            answers.status[row] = "unverified" if case in failed else "optimal"
            answers.message[row] = "The forward check failed." if case in failed else ""
        shortfalls[solved] = (np.minimum(required, 0) - gaps.min(axis=1)) / (np.abs(values).max(axis=1) + 1e-300)
        return shortfalls

    def _unused(self) -> Bools:
        template, used = self.template, self.template.used.copy()
        varies = self._gap_forms(0, np.arange(len(self.forms)))[:, :-1].any(axis=0)
        used[template.reward_columns] |= varies | (self.forms[:, :-1].any(axis=0) & (template.value_limits is not None))
        return ~spread_through(template.ties, used)[template.reward_columns]
