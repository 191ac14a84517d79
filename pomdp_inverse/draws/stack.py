"""Many draws of a model file as one set of arrays, with an axis for the draw after the epoch's."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pomdp_inverse.draws.cohorts import Cohorts
from pomdp_inverse.draws.inputs import Input
from pomdp_inverse.process.arrays import Bools, Floats, TermArrays, are_distributions
from pomdp_inverse.process.discounting import are_rates, compounded, factors_of
from pomdp_inverse.process.dynamics import Dynamics, at_epoch, during
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.rates import generator_of
from pomdp_inverse.process.reading import BeliefsLike
from pomdp_inverse.process.rebuilding import DISCOUNT_RATE


class Stack:
    """It keeps what `POMDP.with_parameters` keeps: the window, and whatever has been set.

    The arithmetic runs on the invalid draws too, with NumPy's warnings off. Their results are then replaced by NaN.

    Attributes:
        is_valid: For each draw, whether it makes a valid model.
    """

    @np.errstate(all="ignore")
    def __init__(self, pomdp: POMDP, values: Mapping[Input, Floats]) -> None:
        self._pomdp, function = pomdp, pomdp.function
        self._settings = {moved.name: column for moved, column in values.items() if moved.kind == "set"}
        is_taken = DISCOUNT_RATE in (*function.names, *pomdp.term_names)
        self._discount_rates = None if is_taken else self._settings.get(DISCOUNT_RATE)
        self._epochs = range(pomdp.timeline.offset, pomdp.timeline.offset + pomdp.horizon)
        drawn = function.balanced({name: x for name, x in self._settings.items() if name in function.names})
        scaled = {i.name: x * function.factors.get(i.name, 1) for i, x in values.items() if i.kind == "column"}
        file: Any = function.build
        self._arrays, entries_are_valid = file.batch(function.values | drawn, {**function.factors, **scaled})
        self._terms = [term.sliced(partial(during, epochs=self._epochs)) for term in self._arrays.terms]
        self.is_valid = np.isfinite(list(values.values())).all(axis=0) & entries_are_valid
        for condition in self._conditions(drawn):
            self.is_valid &= condition

    def _conditions(self, drawn: Mapping[str, Floats]) -> list[Bools]:
        """What is checked as one model is built from its arrays."""
        function, arrays = self._pomdp.function, self._arrays
        conditions = [joint._adds_up({**function.values, **drawn}) for joint in function.shares]
        for name in drawn.keys() & function.parameters.keys():
            low, high = function.parameters[name].bounds or (-np.inf, np.inf)
            conditions.append((low <= drawn[name]) & (drawn[name] <= high))
        if self._discount_rates is not None:
            conditions.append(are_rates(self._discount_rates))
        rows = [are_distributions(array) for array in (arrays.transition, arrays.observation, arrays.start)]
        rows.append((arrays.discount >= 0) & (arrays.discount <= 1))
        return conditions + [row.reshape(*row.shape[:2], -1).all(axis=(0, 2)) for row in rows]

    @np.errstate(all="ignore")
    def totals(self, cohorts: Cohorts, belief: BeliefsLike) -> tuple[Floats, Floats]:
        """As `Batch.totals`."""
        counts = self._counts(cohorts, belief, with_shares=False) * self._discounts()[:, :, None]
        values = np.einsum("edpk,edk->dpk", counts, self._rewards())
        return self._where_valid(values), self._where_valid(counts.sum(axis=0))

    @np.errstate(all="ignore")
    def events(self, cohorts: Cohorts, belief: BeliefsLike) -> Floats:
        """As `Batch.events`."""
        return self._where_valid(self._counts(cohorts, belief, with_shares=True).transpose(1, 2, 0, 3))

    def _where_valid(self, array: Floats) -> Floats:
        array[~self.is_valid] = np.nan
        return array

    def _process(self, belief: BeliefsLike) -> tuple[Dynamics, Floats]:
        """The window's dynamics, and the mean of the start beliefs as [draw, state]."""
        pomdp, arrays = self._pomdp, self._arrays
        moves, signals, start = map(_without_rounding, (arrays.transition, arrays.observation, arrays.start))
        generator = None if arrays.rates is None else generator_of(arrays.rates, pomdp.timeline.epochs_per_year)
        whole = replace(
            pomdp.dynamics, stated_transition=moves, stated_observation=signals, generator=generator, sources=None
        )
        beliefs = [
            whole.carried_forward(start[0], self._epochs.start, pomdp.idle) if label == "start" else vector
            for label, vector in pomdp.beliefs(belief).items()
        ]
        shape = len(self.is_valid), len(pomdp.states)
        return whole.window(self._epochs), np.broadcast_to(sum(beliefs) / len(beliefs), shape)

    def _counts(self, cohorts: Cohorts, belief: BeliefsLike, with_shares: bool) -> Floats:
        """[epoch, draw, policy, term]: the undiscounted counts, and after them any shares of the states."""
        pomdp, (dynamics, start) = self._pomdp, self._process(belief)
        pairs = zip(self._terms, pomdp.terms, strict=True)
        expected = [
            _after_the_end(own, dynamics) if term.terminal else dynamics.expected_counts(own) for own, term in pairs
        ]
        incidence = np.zeros((len(start), len(pomdp.terms), len(pomdp.actions), len(pomdp.states)))
        by_pair, counts, shares = incidence.reshape(*incidence.shape[:2], -1).swapaxes(1, 2), [], []
        for epoch, occupancy in enumerate(cohorts.occupancy(dynamics, start)):
            for k, term in enumerate(pomdp.terms):
                is_new = epoch == pomdp.horizon - 1 if term.terminal else epoch < len(expected[k])
                if is_new:
                    incidence[:, k] = at_epoch(expected[k], epoch)
            counts.append(occupancy.reshape(*occupancy.shape[:2], -1) @ by_pair)
            if with_shares:
                shares.append(occupancy.sum(axis=2))
        return np.concatenate([counts, shares], axis=3) if with_shares else np.array(counts)

    def _discounts(self) -> Floats:
        """[epoch, draw, term]."""
        pomdp, per_year = self._pomdp, self._pomdp.timeline.epochs_per_year
        usual = during(self._arrays.discount, self._epochs)
        if self._discount_rates is not None:
            usual = factors_of(self._discount_rates[None], per_year)
        elif pomdp.function.discount_rate is not None:
            usual = np.array([[pomdp.discount]])
        weights = np.empty((pomdp.horizon, len(self.is_valid), len(pomdp.terms)))
        for k, (term, own) in enumerate(zip(pomdp.terms, self._terms, strict=True)):
            factors = usual if own.discount_rate is None else factors_of(own.discount_rate, per_year)
            weights[..., k] = compounded(factors, pomdp.horizon)[-1 if term.terminal else slice(-1)]
        return weights

    def _rewards(self) -> Floats:
        """[epoch, draw, term]."""
        pomdp = self._pomdp
        rewards = np.empty((pomdp.horizon, len(self.is_valid), len(pomdp.terms)))
        for k, (term, own) in enumerate(zip(pomdp.terms, self._terms, strict=True)):
            known = term.value[:, None] if term.name in pomdp.function.held_terms else own.value
            rewards[..., k] = self._settings.get(term.name, known)
        return rewards


def _after_the_end(term: TermArrays, dynamics: Dynamics) -> Floats:
    """A terminal term's expected count [1, draw, action, state] in the last epoch."""
    return np.asarray((dynamics.moves[-1:] * term.pattern[-1:, :, None, None]).sum(axis=-1))


def _without_rounding(distributions: Floats) -> Floats:
    return np.ascontiguousarray(distributions / distributions.sum(axis=-1, keepdims=True))
