"""The sweep's separation oracle, which holds every schedule's coefficients and values them all at once."""

from dataclasses import dataclass

import numpy as np

from pomdp_inverse.forward.arithmetic import EXACT, counter
from pomdp_inverse.forward.enumeration import all_schedules
from pomdp_inverse.forward.product import all_values
from pomdp_inverse.inverse.solve.verdict import FORWARD_ROUND_OFF, default_precision
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.solvers.rows import ROUND_OFF
from pomdp_inverse.studies.sweep.template import Template


@dataclass(frozen=True, eq=False)
class ForwardChecks:
    """What a forward solve found, with one entry per program."""

    values: Floats  # of the designated schedule
    regrets: Floats
    ties: Ints
    precisions: Floats
    shortfalls: Floats  # of a rival's gap, below what the program claims
    value_excesses: Floats  # of a schedule's value, outside the value bounds


class VectorisedOracle:
    """The rivals of every schedule of one window, at one belief. Schedules go by their numbers in `all_schedules`."""

    def __init__(self, template: Template, belief: Floats) -> None:
        self._template, self._belief = template, belief
        self._unknowns = unknowns = template.unknowns
        self._pomdp = pomdp = unknowns.pomdp
        self._schedules = all_schedules(pomdp)
        self.counts = counter(template.arithmetic)(pomdp, belief, self._schedules)
        self.value_forms, self._magnitudes = unknowns.affine(self.counts), unknowns.magnitude(self.counts)
        self.is_rival: Bools = np.isin(np.arange(len(self._schedules)), template.rivals)
        reach = template.matrix.reach[template.reward_columns]
        # How far round-off may move each schedule's value within the bounds, as in round_off.py.
        self.errors = 2 * ROUND_OFF * pomdp.horizon * self._magnitudes @ np.append(np.nan_to_num(reach, posinf=0), 1)
        self._slopes, self._constants = pomdp.sign * self.value_forms[:, :-1], pomdp.sign * self.value_forms[:, -1]

    def costs(self, values: Floats) -> Floats:
        """Every schedule's value as a cost, given one of `values` per unknown."""
        return np.asarray(self._slopes @ values + self._constants)

    def gap_forms(self, own: Ints | int, rivals: Ints) -> Floats:
        magnitude = self._magnitudes[rivals] + self._magnitudes[own]
        return self._pomdp.sign * self._unknowns.difference(self.value_forms[rivals], self.value_forms[own], magnitude)

    def mean_gaps(self, designated: Ints) -> Floats:
        rivals = self._template.rivals
        mean = self.value_forms[rivals].T.copy().mean(axis=1)  # contiguous, so that it is summed pairwise
        magnitude = self._magnitudes[rivals].mean(axis=0) + self._magnitudes[designated]
        gaps = self._pomdp.sign * self._unknowns.difference(mean, self.value_forms[designated], magnitude)
        return np.asarray(gaps * (len(rivals) / (len(rivals) - self.is_rival[designated]))[:, None])

    def initial_rivals(self, designated: Ints) -> Ints:
        """[schedule, change]: its one-epoch changes. One that is no rival is replaced by the schedule itself."""
        n_actions, horizon = len(self._pomdp.actions), self._pomdp.horizon
        actions, places = self._schedules[designated][:, :, None], n_actions ** np.arange(horizon)[::-1, None]
        shifts = ((actions + np.arange(1, n_actions)) % n_actions - actions) * places
        changes = designated[:, None] + shifts.reshape(len(designated), -1)
        return np.where(self.is_rival[changes], changes, designated[:, None])

    def check_forward(self, designated: Ints, unknown_values: Floats, required: Floats) -> ForwardChecks:
        """Value every schedule under each program's rewards, with none of the rows that found them."""
        template, programs = self._template, np.arange(len(designated))
        rewards = self._unknowns.rewards_or_known(unknown_values)
        if template.arithmetic == EXACT:
            values = all_values(self._pomdp, self._belief, rewards)
        else:
            values = np.tensordot(rewards, self.counts, ((1, 2), (1, 2)))
        own = values[programs, designated]
        own_sizes = np.abs(self.counts[designated] * rewards).sum(axis=(1, 2))
        precisions = default_precision(own_sizes, np.maximum(values.max(axis=1), -values.min(axis=1)))
        if template.precision is not None:
            precisions[:] = template.precision
        if len(template.rivals) < len(self._schedules):
            values[:, ~self.is_rival] = own[:, None]
        lower, upper = template.value_limits or (-np.inf, np.inf)
        excesses = np.maximum(lower - values.min(axis=1), values.max(axis=1) - upper)
        gaps = self._pomdp.sign * (values - own[:, None])
        gaps[:, ~self.is_rival] = gaps[programs, designated] = np.inf
        shortfalls = np.zeros(len(designated))
        short, rivals = np.nonzero(gaps < (required - precisions)[:, None])
        is_equivalent = ~self.gap_forms(designated[short], rivals).any(axis=1)
        np.maximum.at(shortfalls, short, np.where(is_equivalent, 0.0, required[short] - gaps[short, rivals]))
        # The last bits differ with the number of threads, and the tables must not.
        least = gaps.min(axis=1)
        regrets = np.where(-least > FORWARD_ROUND_OFF * own_sizes, -least, 0.0)
        ties = (np.abs(gaps) <= precisions[:, None]).sum(axis=1)
        return ForwardChecks(own, regrets, ties, precisions, shortfalls, excesses)
