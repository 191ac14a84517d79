"""Evaluating many draws of a model at once.

A model file's arrays are built once for a whole batch, by the code that builds those of one model. Whatever that does
not suit, such as a Python function or a rule on the belief, is built and evaluated draw by draw.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import numpy as np
from numpy.typing import ArrayLike

from pomdp_inverse.draws.cohorts import Cohorts
from pomdp_inverse.draws.inputs import Input, varied
from pomdp_inverse.errors import InputError
from pomdp_inverse.forward.counts import policy_counts
from pomdp_inverse.forward.evaluation import stage_shares
from pomdp_inverse.process.arrays import Bools, Floats, ModelArrays, TermArrays, are_distributions, frozen, position
from pomdp_inverse.process.discounting import are_rates, compounded, factors_of
from pomdp_inverse.process.dynamics import Dynamics, at_epoch, during
from pomdp_inverse.process.policies import Policy, as_graph
from pomdp_inverse.process.pomdp import EXACT, POMDP
from pomdp_inverse.process.rates import generator_of
from pomdp_inverse.process.reading import BeliefsLike, PolicyLike
from pomdp_inverse.process.rebuilding import DISCOUNT_RATE, without_discounting
from pomdp_inverse.process.table import Table

_ENTRIES_AT_ONCE = 3_000_000
_MOST_AT_ONCE, _ONE_BY_ONE = 2_000, 25
_MOST_NODES = 300  # of all the policies, in one epoch


@dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """Some draws of one model, which are evaluated together. Get them from `Draws.batches` or `Batch.split`.

    Attributes:
        pomdp: The model itself.
        models: A function for each draw, which builds its model.
    """

    pomdp: POMDP
    models: Sequence[Callable[[], POMDP]]
    _values: Mapping[Input, Floats]

    @staticmethod
    def split(pomdp: POMDP, values: Mapping[str, ArrayLike]) -> list[Batch]:
        """Make batches of a model at many values of its parameters.

        Args:
            pomdp: The model.
            values: For each of some parameters or terms, its value in each draw.

        Returns:
            The batches, in order.

        Raises:
            InputError: A name is unknown, or the values are not lists of numbers that are equally long.
        """
        columns = {Input(name, "set"): frozen(column, f"The values of {name}") for name, column in values.items()}
        if len(shapes := {column.shape for column in columns.values()}) != 1 or len(shapes.pop()) != 1:
            raise InputError("Give a list of values for at least one parameter, and make all the lists equally long.")
        for name in values:
            position(name, [*pomdp.function.names, *pomdp.term_names, DISCOUNT_RATE], "parameter or reward term")
        return batches(pomdp, columns, builders(pomdp, columns))

    @property
    def is_valid(self) -> Bools:
        """For each draw, whether it makes a valid model."""
        if _is_batched(self.pomdp, self._values):
            return self._built[1]
        return np.array([model is not None for model in self._valid_models])

    def totals(self, policies: Sequence[PolicyLike], belief: BeliefsLike = None) -> tuple[Floats, Floats]:
        """Evaluate some policies in each draw.

        Args:
            policies: Each in any form that `POMDP.policy` takes. One that is named follows each draw's parameters.
            belief: One or more start beliefs, of which the mean is taken; the model's by default.

        Returns:
            What each term adds to the value, and its expected discounted count; both as [draw, policy, term]. They are
            NaN in a draw that is invalid.

        Raises:
            InputError: A policy or the belief does not fit the model.
        """
        if (cohorts := self._cohorts(policies, belief)) is None:
            shape = (2, len(policies), len(self.pomdp.terms))
            values, counts = self._one_by_one(partial(_totals, policies, belief), shape).swapaxes(0, 1)
            return values, counts
        with np.errstate(all="ignore"):
            counts = self._counts(cohorts, belief, with_shares=False) * self._discounts()[:, :, None]
            values = np.einsum("edpk,edk->dpk", counts, self._rewards())
        return self._where_valid(values), self._where_valid(counts.sum(axis=0))

    def events(self, policies: Sequence[PolicyLike], belief: BeliefsLike = None) -> Floats:
        """Follow the cohort under some policies in each draw, over a finite horizon.

        Args:
            policies: As for `totals`.
            belief: As for `totals`.

        Returns:
            [draw, policy, epoch, term + state]: each term's undiscounted count, and then the share in each state at the
            epoch's start. They are NaN in a draw that is invalid.

        Raises:
            InputError: A policy or the belief does not fit the model, or its horizon is infinite.
        """
        pomdp = self.pomdp
        if pomdp.timeline.is_endless:
            raise InputError("Over an infinite horizon the events never end. Take a window of the model.")
        if (cohorts := self._cohorts(policies, belief)) is None:
            shape = (len(policies), pomdp.horizon, len(pomdp.terms) + len(pomdp.states))
            return self._one_by_one(partial(_events, policies, belief), shape)
        return self._where_valid(self._counts(cohorts, belief, with_shares=True).transpose(1, 2, 0, 3))

    @property
    def _valid_models(self) -> Iterator[POMDP | None]:
        for make in self.models:
            try:
                yield make()
            except InputError:
                yield None

    def _one_by_one(self, evaluate: Callable[[POMDP], Floats], shape: tuple[int, ...]) -> Floats:
        return np.array([np.full(shape, np.nan) if model is None else evaluate(model) for model in self._valid_models])

    def _where_valid(self, array: Floats) -> Floats:
        array[~self.is_valid] = np.nan
        return array

    def _cohorts(self, policies: Sequence[PolicyLike], belief: BeliefsLike) -> Cohorts | None:
        """None unless every draw has the same policies from the same beliefs, and they can be followed at once."""
        pomdp, beliefs = self.pomdp, belief if isinstance(belief, list | tuple) else [belief]
        is_named = any(isinstance(given, str) and given in pomdp.named_beliefs for given in beliefs)
        if not _is_batched(pomdp, self._values) or is_named or any(map(pomdp.follows_the_belief, policies)):
            return None
        return (
            _side_by_side(tuple(map(pomdp.policy, policies)), pomdp.observations) if pomdp.arithmetic == EXACT else None
        )

    @cached_property
    def _settings(self) -> dict[str, Floats]:
        return {moved.name: column for moved, column in self._values.items() if moved.kind == "set"}

    @cached_property
    def _built(self) -> tuple[ModelArrays, Bools]:
        """The arrays over all the epochs of the model's file, and which draws are valid."""
        function, is_valid = self.pomdp.function, np.ones(len(self.models), dtype=bool)
        drawn = function.balanced({name: x for name, x in self._settings.items() if name in function.names})
        scaled = {i.name: x * function.factors.get(i.name, 1) for i, x in self._values.items() if i.kind == "column"}
        with np.errstate(all="ignore"):
            arrays, entries_are_valid = function.build.batch(function.values | drawn, {**function.factors, **scaled})  # type: ignore[union-attr]
            conditions = [entries_are_valid, *(np.isfinite(column) for column in self._values.values())]
            conditions += [joint._adds_up(function.values | drawn) for joint in function.shares]
            for name in drawn.keys() & function.parameters.keys():
                low, high = function.parameters[name].bounds or (-np.inf, np.inf)
                conditions.append((low <= drawn[name]) & (drawn[name] <= high))
            if (rates := self._drawn_discount_rate) is not None:
                conditions.append(are_rates(rates))
            rows = [are_distributions(array) for array in (arrays.transition, arrays.observation, arrays.start)]
            rows.append((arrays.discount >= 0) & (arrays.discount <= 1))
        for condition in [*conditions, *(row.reshape(*row.shape[:2], -1).all(axis=(0, 2)) for row in rows)]:
            is_valid &= condition
        return arrays, is_valid

    @property
    def _drawn_discount_rate(self) -> Floats | None:
        is_taken = DISCOUNT_RATE in (*self.pomdp.function.names, *self.pomdp.term_names)
        return None if is_taken else self._settings.get(DISCOUNT_RATE)

    @property
    def _epochs(self) -> range:
        return range(self.pomdp.timeline.offset, self.pomdp.timeline.offset + self.pomdp.horizon)

    def _counts(self, cohorts: Cohorts, belief: BeliefsLike, with_shares: bool) -> Floats:
        """[epoch, draw, policy, term]: the undiscounted counts, and after them any shares of the states."""
        pomdp, arrays, epochs, n_draws = self.pomdp, self._built[0], self._epochs, len(self.models)
        with np.errstate(all="ignore"):  # in the draws that are invalid
            moves, signals, start = (_exact(array) for array in (arrays.transition, arrays.observation, arrays.start))
            generator = None if arrays.rates is None else generator_of(arrays.rates, pomdp.timeline.epochs_per_year)
            whole = replace(
                pomdp.dynamics, stated_transition=moves, stated_observation=signals, generator=generator, sources=None
            )
            beliefs = [
                whole.carried_forward(start[0], epochs.start, pomdp.idle) if label == "start" else vector
                for label, vector in pomdp.beliefs(belief).items()
            ]
            dynamics = whole.window(epochs)
            mean_belief = np.broadcast_to(sum(beliefs) / len(beliefs), (n_draws, len(pomdp.states)))
            terms = [term.sliced(partial(during, epochs=epochs)) for term in arrays.terms]
            expected = [_expected(own, term.terminal, dynamics) for own, term in zip(terms, pomdp.terms, strict=True)]
            incidence = np.empty((n_draws, len(terms), len(pomdp.actions), len(pomdp.states)))
            counts, shares = [], []
            for epoch, occupancy in enumerate(cohorts.occupancy(dynamics, mean_belief)):
                for k, term in enumerate(pomdp.terms):
                    if epoch == 0 or len(expected[k]) > 1 or term.terminal:
                        incidence[:, k] = (
                            0 if term.terminal and epoch + 1 < len(epochs) else at_epoch(expected[k], epoch)
                        )
                by_pair = incidence.reshape(n_draws, len(terms), -1).swapaxes(1, 2)
                counts.append(occupancy.reshape(*occupancy.shape[:2], -1) @ by_pair)
                shares += [occupancy.sum(axis=2)] if with_shares else []
        return np.concatenate([counts, shares], axis=3) if with_shares else np.array(counts)

    def _discounts(self) -> Floats:
        """[epoch, draw, term]."""
        weights = np.empty((self.pomdp.horizon, len(self.models), len(self.pomdp.terms)))
        for k, (term, stated) in enumerate(zip(self.pomdp.terms, self._built[0].terms, strict=True)):
            rates = None if stated.discount_rate is None else during(stated.discount_rate, self._epochs)
            own = compounded(self._factors(rates), self.pomdp.horizon)
            weights[..., k] = own[-1] if term.terminal else own[:-1]
        return weights

    def _factors(self, own_rates: Floats | None) -> Floats:
        """A term's discount factors, as [epoch or 1, draw or 1]."""
        pomdp, rates = self.pomdp, self._drawn_discount_rate if own_rates is None else own_rates
        if rates is not None:
            return factors_of(np.atleast_2d(rates), pomdp.timeline.epochs_per_year)
        if pomdp.function.discount_rate is not None:
            return np.array([[pomdp.discount]])
        return during(self._built[0].discount, self._epochs)

    def _rewards(self) -> Floats:
        """[epoch, draw, term]."""
        pomdp = self.pomdp
        rewards = np.empty((pomdp.horizon, len(self.models), len(pomdp.terms)))
        for k, (term, stated) in enumerate(zip(pomdp.terms, self._built[0].terms, strict=True)):
            if term.name in self._settings:
                rewards[..., k] = self._settings[term.name]
            elif term.name in pomdp.function.held_terms:
                rewards[..., k] = term.value[:, None]
            else:
                rewards[..., k] = during(stated.value, self._epochs)
        return rewards


def builders(pomdp: POMDP, values: Mapping[Input, Floats]) -> list[Callable[[], POMDP]]:
    inputs, rows = list(values), np.column_stack(list(values.values())).tolist()
    return [partial(_draw, pomdp, inputs, row, number) for number, row in enumerate(rows, 1)]


def _draw(pomdp: POMDP, inputs: Sequence[Input], row: Sequence[float], number: int) -> POMDP:
    return varied(pomdp, dict(zip(inputs, row, strict=True)), f"Draw {number}")


def batches(
    pomdp: POMDP, values: Mapping[Input, Floats], models: Sequence[Callable[[], POMDP]], most: int | None = None
) -> list[Batch]:
    size = _ONE_BY_ONE
    if _is_batched(pomdp, values):
        entries = pomdp.horizon * len(pomdp.actions) * len(pomdp.states) * max(len(pomdp.states), len(pomdp.terms))
        size = int(np.clip(_ENTRIES_AT_ONCE // max(entries, pomdp.dynamics.transition.size // 4), 1, _MOST_AT_ONCE))
        # Until it has freed a block this large, glibc hands each batch's memory back, and then takes it page by page.
        np.empty(_ENTRIES_AT_ONCE * 4 // 3)
    size = min(size, most or size)
    parts = [slice(first, first + size) for first in range(0, len(models), size)]
    return [Batch(pomdp, models[part], {moved: column[part] for moved, column in values.items()}) for part in parts]


def _is_batched(pomdp: POMDP, values: Mapping[Input, Floats]) -> bool:
    is_plain = pomdp.dynamics.is_small and pomdp.dynamics.barred is None and not pomdp.timeline.is_endless
    return bool(values) and is_plain and hasattr(pomdp.function.build, "batch")


@lru_cache(maxsize=1)  # since one batch after another asks for the same
def _side_by_side(policies: tuple[Policy, ...], observations: tuple[str, ...]) -> Cohorts | None:
    graphs = [as_graph(policy, observations) for policy in policies if not isinstance(policy, Table)]
    is_narrow = sum(max(map(len, graph.choices)) for graph in graphs) <= _MOST_NODES
    return Cohorts(graphs) if is_narrow and len(graphs) == len(policies) else None


def _expected(term: TermArrays, is_terminal: bool, dynamics: Dynamics) -> Floats:
    """[epoch or 1, draw, action, state]. For a terminal term, it is that of the last epoch."""
    if is_terminal:
        return np.asarray((dynamics.moves[-1:] * term.pattern[-1:, :, None, None]).sum(axis=-1))
    return dynamics.expected_counts(term)


def _exact(distributions: Floats) -> Floats:
    """Without their rounding."""
    return np.ascontiguousarray(distributions / distributions.sum(axis=-1, keepdims=True))


def _totals(policies: Sequence[PolicyLike], belief: BeliefsLike, model: POMDP) -> Floats:
    starts = model.beliefs(belief).values()
    counts = np.mean(
        [policy_counts(model, b, [model.policy(policy, b) for policy in policies]) for b in starts], axis=0
    )
    with np.errstate(over="ignore", invalid="ignore"):
        return np.array([(counts * model.rewards).sum(axis=2), counts.sum(axis=2)])


def _events(policies: Sequence[PolicyLike], belief: BeliefsLike, model: POMDP) -> Floats:
    plain, by_belief = without_discounting(model), []
    for start in model.beliefs(belief).values():
        laid_out = [model.policy(policy, start) for policy in policies]
        shares = [stage_shares(model, start, policy)[:-1] for policy in laid_out]
        by_belief.append(np.concatenate([policy_counts(plain, start, laid_out).swapaxes(1, 2), shares], axis=2))
    return np.asarray(np.mean(by_belief, axis=0))
