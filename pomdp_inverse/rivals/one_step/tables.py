"""One-step deviations from a table: the gap of action a in state s is Q(s, a) - V(s) for costs, and V - Q for rewards.

A *place* is a state, or over a finite horizon an epoch with a state. A *pair* is a place with an action, numbered as in
an array [epoch, action, state].
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from pomdp_inverse.errors import MAX_ARRAY_ENTRIES, InputError, check_array
from pomdp_inverse.forward.mdp import best_table, duration
from pomdp_inverse.forward.scale import difference
from pomdp_inverse.forward.stationary import table_chain
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.sparse import Sparse, scipy_sparse
from pomdp_inverse.process.table import Table
from pomdp_inverse.rivals.one_step.base import ROUNDINGS, Deviations
from pomdp_inverse.rivals.oracle import Decision, Deviation, Query, Separation
from pomdp_inverse.solvers.matrix import ROUND_OFF
from pomdp_inverse.wording import rather_than

_FEW_UNKNOWNS = 30
_MOST_EPOCHS_FOR_VARIABLES = 1_000_000


class TableDeviations(Deviations):
    """Every other action that is allowed, in every place.

    Attributes:
        has_value_variables: Whether the program has the places' values as variables.
        own_pairs: [place]: the pair of the table's own action.
        pairs: [number]: the pair of each deviation.
    """

    def __init__(self, decision: Decision, table: Table, value_variables: bool | None) -> None:
        super().__init__(decision)
        pomdp, n_unknowns = decision.pomdp, len(decision.unknowns)
        self._shape = pomdp.horizon, len(pomdp.actions), len(pomdp.states)
        check_array("The one-step deviations", (4, *self._shape), "Use fewer epochs.")
        self._choices, numbers = np.broadcast_to(table._choices, self._shape[::2]), np.arange(np.prod(self._shape))
        by_place = numbers.reshape(self._shape).swapaxes(1, 2)
        is_own = self._choices[..., None] == np.arange(len(pomdp.actions))
        is_barred = np.False_ if pomdp.dynamics.barred is None else pomdp.dynamics.barred.T
        self.own_pairs, self.pairs = by_place[is_own], by_place[~is_own & ~is_barred]
        self.count = len(self.pairs)
        are_many = n_unknowns > _FEW_UNKNOWNS or len(numbers) * (n_unknowns + 1) > MAX_ARRAY_ENTRIES
        is_too_long = duration(pomdp) > _MOST_EPOCHS_FOR_VARIABLES
        self.has_value_variables = are_many and not is_too_long if value_variables is None else value_variables
        if self.has_value_variables and is_too_long:
            raise InputError(
                f"A value adds up over {_MOST_EPOCHS_FOR_VARIABLES:,} epochs, so solvers would lose the gaps beside "
                "the values as variables. Leave out `value_variables`."
            )

    def reach(self, sizes: Floats) -> tuple[float, float]:
        """Under rewards of these `sizes`: about the greatest that a place's value can be, and that its loss can."""
        pomdp = self.decision.pomdp
        stages = pomdp._incidence.earned(sizes, absolute=True)
        if pomdp.average:
            return (2 * stages.max() * table_chain(pomdp, self._choices[0]).chain.lengths.max(),) * 2
        return float(self._compared(stages[..., None])[2][0]), 2 * stages.max() * duration(pomdp)

    def places_of(self, pairs: Ints) -> Ints:
        return np.asarray(pairs // (self._shape[1] * self._shape[2]) * self._shape[2] + pairs % self._shape[2])

    def label(self, place: int) -> str:
        """Its first index in the model's components."""
        return self.prefix + self._in_words(place)

    def _in_words(self, place: int) -> str:
        pomdp, (epoch, state) = self.decision.pomdp, divmod(place, self._shape[2])
        return pomdp.states[state] + (f" at {pomdp.timeline.when(epoch)}" if pomdp.horizon > 1 else "")

    def _deviation(self, number: int) -> Deviation:
        rest, state = divmod(int(self.pairs[number]), self._shape[2])
        epoch, action = divmod(rest, self._shape[1])
        return Deviation(number, epoch * self._shape[2] + state, action)

    def _key(self, rival: Deviation) -> tuple[str, str]:
        return self.label(rival.place), self.decision.pomdp.actions[rival.action]

    def describe(self, rival: Deviation) -> str:
        own = self._choices[divmod(rival.place, self._shape[2])]
        return f"{rather_than(self.decision.pomdp, rival.action, own)} in {self._in_words(rival.place)}"

    def _compared(self, costs: Floats) -> tuple[Floats, Floats, Floats]:
        """Each deviation's Q and V [number, case], and each case's size, from `costs` [epoch, action, state, case]."""
        pomdp, states, carried = self.decision.pomdp, np.arange(self._shape[2]), self.decision.pomdp._carried[:, None]
        own = costs[np.arange(pomdp.horizon)[:, None], self._choices, states]  # [epoch, state, case]
        by_action, values, later = costs.copy(), np.empty(own.shape), np.zeros(own.shape[1:])
        if pomdp.timeline.is_endless:
            later, gain = table_chain(pomdp, self._choices[0]).chain.values(own[0])
            by_action -= gain
        for epoch in reversed(range(pomdp.horizon)):
            by_action[epoch] += carried * pomdp.dynamics.ahead(epoch, later)
            values[epoch] = later = by_action[epoch, self._choices[epoch], states]
        by_pair, by_place = by_action.reshape(-1, costs.shape[-1]), values.reshape(-1, costs.shape[-1])
        sizes = np.abs(by_place).max(axis=0) + np.abs(own).max(axis=(0, 1))
        return by_pair[self.pairs], by_place[self._places], sizes

    @cached_property
    def _places(self) -> Ints:
        return self.places_of(self.pairs)

    def _solve_forward(self, rewards: Floats) -> Floats:
        pomdp = self.decision.pomdp
        by_action, values, _ = self._compared(pomdp.sign * pomdp._incidence.earned(rewards)[..., None])
        return np.asarray(by_action - values)[:, 0]

    def _gaps_in_cases(self, cases: Floats) -> tuple[Floats, Floats]:
        """The gaps [number, case] and their round-off [case]. `cases` [unknown + 1, case] weighs a form's entries."""
        pomdp = self.decision.pomdp
        check_array("The rows", (*self._shape, cases.shape[1]), "Use fewer unknowns.")
        costs = np.array([self.earned_forms(epoch) @ cases for epoch in range(pomdp.horizon)])
        by_action, values, sizes = self._compared(pomdp.sign * costs.reshape(*self._shape, -1))
        return difference(by_action, values, sizes, ROUNDINGS), ROUNDINGS * ROUND_OFF * sizes

    @cached_property
    def _forms_and_errors(self) -> tuple[Floats, Floats]:
        return self._gaps_in_cases(np.eye(len(self.decision.unknowns) + 1))

    @property
    def _forms(self) -> Floats:
        """[number, unknown + 1]."""
        return self._forms_and_errors[0]

    def _forms_of(self, rivals: Sequence[Deviation]) -> Floats:
        return self._forms[[rival.number for rival in rivals]]

    @property
    def _form_errors(self) -> Floats:
        return np.zeros(len(self.decision.unknowns) + 1) if self.has_value_variables else self._forms_and_errors[1]

    @cached_property
    def is_equivalent(self) -> Bools:
        if not self.has_value_variables:
            return np.asarray(~self._forms.any(axis=1))
        cases = np.zeros((len(self.decision.unknowns) + 1, 2))  # a gap that is 0 at a random point is 0 everywhere
        cases[:-1, 0], cases[-1, 1] = np.random.default_rng(0).uniform(1, 2, len(cases) - 1), 1
        return np.asarray(~self._gaps_in_cases(cases)[0].any(axis=1))

    @cached_property
    def n_choices(self) -> int:
        return int(np.count_nonzero(np.bincount(self._places[~self.is_equivalent])))

    def separate(self, query: Query) -> Separation:
        found = super().separate(query)
        pomdp, excess = self.decision.pomdp, query.required_gap - found.bound
        if not query.tolerance < excess * duration(pomdp) or excess > 10 * query.tolerance:
            return found
        # Gains that are each too small to count can add up over the epochs. Policy iteration tells by how much.
        room = np.maximum(self.sample_gaps(query.rewards) - query.required_gap, -excess)
        room[self.is_equivalent & query.skips_equivalent] = 0
        room[[rival.number for rival in query.excluded]] = 0
        costs = np.zeros(self._shape)
        costs.ravel()[self.pairs] = room
        best = best_table(pomdp, costs * pomdp._discounts, self._choices[0], query.tolerance, query.deadline)
        return replace(found, bound=min(found.bound, query.required_gap + float(best.floor(pomdp).min())))

    def initial_rivals(self) -> list[Deviation]:
        """Those that limit each unknown the most from either side."""
        numbers = [] if self.has_value_variables else [*self._forms.argmin(axis=0), *self._forms.argmax(axis=0)]
        return [self._deviation(int(number)) for number in dict.fromkeys(numbers)]

    def mean_gap(self) -> Floats | None:
        return None if self.has_value_variables else np.asarray(self._forms.mean(axis=0))

    @cached_property
    def steps(self) -> Sparse:
        """[pair, place]: the discounted probability of each next place, less 1 at the pair's own."""
        pomdp, sparse, n_pairs = self.decision.pomdp, scipy_sparse(), int(np.prod(self._shape))
        weights = sparse.diags_array(np.tile(pomdp._carried, self._shape[1]))
        moves = [weights @ pomdp.dynamics.sparse_moves(epoch) for epoch in range(pomdp.horizon)]
        onward = sparse.block_diag(moves, format="csr")
        if not pomdp.timeline.is_endless:
            onward = onward @ sparse.eye_array(onward.shape[1], k=self._shape[2])
        return onward - sparse.eye_array(onward.shape[1], format="csr")[self.places_of(np.arange(n_pairs))]
