"""Evaluating many draws of a model at once.

A model file's arrays are built once for a whole batch, by the code that builds those of one model. Whatever that does
not suit, such as a Python function or a rule on the belief, is built and evaluated draw by draw.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from numpy.typing import ArrayLike

from pomdp_inverse.draws.cohorts import Cohorts
from pomdp_inverse.draws.inputs import Input, varied
from pomdp_inverse.draws.stack import Stack
from pomdp_inverse.errors import InputError
from pomdp_inverse.forward.counts import policy_counts
from pomdp_inverse.forward.evaluation import stage_shares
from pomdp_inverse.process.arrays import Bools, Floats, frozen, position
from pomdp_inverse.process.policies import Policy, as_graph
from pomdp_inverse.process.pomdp import EXACT, POMDP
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
            return np.asarray(Stack(self.pomdp, self._values).is_valid)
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
        return Stack(self.pomdp, self._values).totals(cohorts, belief)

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
        return Stack(self.pomdp, self._values).events(cohorts, belief)

    @property
    def _valid_models(self) -> Iterator[POMDP | None]:
        for make in self.models:
            try:
                yield make()
            except InputError:
                yield None

    def _one_by_one(self, evaluate: Callable[[POMDP], Floats], shape: tuple[int, ...]) -> Floats:
        return np.array([np.full(shape, np.nan) if model is None else evaluate(model) for model in self._valid_models])

    def _cohorts(self, policies: Sequence[PolicyLike], belief: BeliefsLike) -> Cohorts | None:
        """None unless every draw has the same policies from the same beliefs, and they can be followed at once."""
        pomdp, beliefs = self.pomdp, belief if isinstance(belief, list | tuple) else [belief]
        is_named = any(isinstance(given, str) and given in pomdp.named_beliefs for given in beliefs)
        if not _is_batched(pomdp, self._values) or is_named or any(map(pomdp.follows_the_belief, policies)):
            return None
        return (
            _side_by_side(tuple(map(pomdp.policy, policies)), pomdp.observations) if pomdp.arithmetic == EXACT else None
        )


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
