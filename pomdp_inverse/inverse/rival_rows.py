"""Which rivals have rows in the Pyomo model, and adding more of them."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyomo.environ as pyo

from pomdp_inverse.activity import require_time
from pomdp_inverse.errors import InputError, check_array
from pomdp_inverse.forward.schedules import as_schedule, mean_counts, one_epoch_changes
from pomdp_inverse.inverse import model
from pomdp_inverse.inverse.bellman import BellmanRows, declare_state_values
from pomdp_inverse.inverse.components import AffineForms, InverseModel, PyomoConstraint, RowKey, value_limits
from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.process.policies import Policy
from pomdp_inverse.rivals.one_step.base import Deviations
from pomdp_inverse.rivals.one_step.tables import TableDeviations
from pomdp_inverse.rivals.oracle import Decision, Rival, SeparationOracle

LIST_UP_TO = 5_000  # rivals over all beliefs; past this, rows are generated as they are needed
_ALWAYS_TIGHTEN_UP_TO = 3  # unknowns; with so few, each end takes only a few searches
_QUICK_TO_CHECK = 1_000_000  # rivals x epochs
_NUMBERS_PER_ROW = 250
_NUMBERS_PER_TERM = 20  # a term of a Pyomo expression takes the memory of about so many floats


class RivalRows:
    """Declares the comparisons on `m`: with every rival, or with those that row generation starts from.

    Args:
        oracles: One per belief, by its label.
        weights: Likewise.
        generate: Whether to add rows only as they are needed. With None, the number of rivals decides.
    """

    def __init__(
        self, m: InverseModel, oracles: dict[str, SeparationOracle], weights: Mapping[str, float], generate: bool | None
    ) -> None:
        self._model, self.oracles = m, oracles
        self.policies: dict[RowKey, Rival] = {}  # the policy or the deviation behind each index
        self.may_matter: dict[str, Bools] = {}  # by belief: the unknowns that rivals without rows may depend on
        self.generated = 0  # how many comparisons were added after the first ones
        self.on_new_row: list[Callable[[RowKey], None]] = []  # for objectives that relax each row
        self.deviations = {label: oracle for label, oracle in oracles.items() if isinstance(oracle, Deviations)}
        self.tables = {label: oracle for label, oracle in oracles.items() if isinstance(oracle, TableDeviations)}
        if any(oracle.count == 0 for oracle in oracles.values()):
            other = "Allow a second action somewhere" if self.deviations else "Give at least one other schedule"
            raise InputError(f"There is no rival to compare with. {other}.")
        self._forms, self._weights, self._bellman = AffineForms(), dict(weights), dict[str, BellmanRows]()
        if self.deviations:
            self._declare_states()
        if generate is None:
            is_quick = all(oracle.is_quick_to_list for oracle in oracles.values())
            generate = not (self._bellman or (self.can_list_all and is_quick and self.count <= LIST_UP_TO))
        self.is_complete = not generate  # whether every rival has its row
        if self.is_complete:
            self._check_size()
        forms = self._forms
        for belief, oracle in oracles.items():
            require_time("building the program")
            decision = oracle.decision
            rivals = self._indexed(belief, oracle.initial_rivals() if generate else oracle.all_rivals())
            forms.value[belief] = decision.unknowns.affine(decision.counts)
            if (mean_gap := oracle.mean_gap()) is not None:
                forms.mean_gap[belief] = mean_gap
            self.may_matter[belief] = _in_some_schedules_gap(decision) if mean_gap is None else mean_gap[:-1] != 0
            if belief in self._bellman:
                forms.mean_gap[belief] = self._bellman[belief].mean_gap()
            forms.gap.update(self._gap_forms(belief, rivals))
            if hasattr(m, "value_limit"):
                bounded = self._indexed(belief, [decision.designated]) | ({} if generate else rivals)
                forms.policy_value.update(self._value_forms(belief, bounded))
        model.declare_comparisons(m, self._weights, forms)

    def _declare_states(self) -> None:
        """What one-step deviations add to the model."""
        m = self._model
        if hasattr(m, "value_limit"):
            raise InputError("One-step deviations have no values to bound. Do without: `value_bounds=None`.")
        for label, oracle in self.deviations.items():
            oracle.prefix = f"{label}: " * (len(self.oracles) > 1)
        m.states = pyo.Set()
        if with_variables := {label: oracle for label, oracle in self.tables.items() if oracle.has_value_variables}:
            self._check_size()
            self._bellman = declare_state_values(m, with_variables)

    @property
    def can_list_all(self) -> bool:
        return all(oracle.can_list_all for oracle in self.oracles.values())

    @property
    def count(self) -> int:
        """The number of rivals over all beliefs, as far as it is known."""
        return sum(oracle.count or 0 for oracle in self.oracles.values())

    @property
    def some_react(self) -> bool:
        return any(oracle.reacts for oracle in self.oracles.values())

    @property
    def is_quick_to_measure(self) -> bool:
        """Whether ranges are made exact by default."""
        oracles = list(self.oracles.values())
        if self.deviations or (self.can_list_all and self.count * oracles[0].decision.pomdp.horizon <= _QUICK_TO_CHECK):
            return True
        return len(self._model.reward) <= _ALWAYS_TIGHTEN_UP_TO or all(oracle.is_quick for oracle in oracles)

    def list_all(self) -> list[PyomoConstraint]:
        """Give every rival its rows, and return those that are active."""
        self._check_size()
        rows = []
        for belief, oracle in self.oracles.items():
            rivals = oracle.all_rivals()
            rows += self.add_rivals(belief, rivals) + self.add_value_bounds(belief, rivals)
        self.is_complete = True
        return rows

    def add_rivals(self, belief: str, rivals: Sequence[Policy]) -> list[PyomoConstraint]:
        """Give these rivals their rows of `optimality`, where they have none, and return those that are active."""
        m, indexed = self._model, self._indexed(belief, rivals)
        new = {key: rival for key, rival in indexed.items() if key not in m.comparisons}
        for key, form in self._gap_forms(belief, new).items():
            model.add_comparison(m, key, form)
            self.generated += 1
            if key in m.optimality:
                for notify in self.on_new_row:
                    notify(key)
        return _active_rows(m.optimality, indexed)

    def add_value_bounds(self, belief: str, policies: Sequence[Policy]) -> list[PyomoConstraint]:
        """Give these policies their rows of `value_bounds`, where they have none, and return those that are active."""
        m = self._model
        if not policies or value_limits(m) is None:
            return []
        indexed = self._indexed(belief, policies)
        new = {key: policy for key, policy in indexed.items() if key not in m.bounded_policies}
        for key, form in self._value_forms(belief, new).items():
            model.add_value_bound(m, key, form)
        return _active_rows(m.value_bounds, indexed)

    def _indexed(self, belief: str, policies: Sequence[Rival]) -> dict[RowKey, Rival]:
        indexed = {self.oracles[belief]._key(policy): policy for policy in policies}
        self.policies.update(indexed)
        return indexed

    def _gap_forms(self, belief: str, rivals: Mapping[RowKey, Rival]) -> dict[RowKey, Floats]:
        """It also notes which of them are equivalent, and the states that they bring."""
        oracle, listed = self.oracles[belief], list(rivals.values())
        if belief in self._bellman:
            table, numbers = self.tables[belief], [rival.number for rival in listed]
            forms: Any = self._bellman[belief].gaps(numbers)
            is_equivalent = table.is_equivalent[numbers]
        else:
            forms = oracle._forms_of(listed)
            is_equivalent = ~forms.any(axis=1)
        self._forms.equivalent.update(itertools.compress(rivals, is_equivalent))
        if belief in self.deviations:
            self._forms.belief_of_state.update((state, belief) for state, _ in rivals)
            self._add_states(belief, [state for state, _ in itertools.compress(rivals, ~is_equivalent)])
        return dict(zip(rivals, forms, strict=True))

    def _add_states(self, belief: str, states: Sequence[str]) -> None:
        """Those with a real choice share their belief's weight."""
        m = self._model
        weights = self._weights if m.component("weight") is None else m.weight
        for state in (state for state in dict.fromkeys(states) if state not in m.states):
            m.states.add(state)
            weights[state] = pyo.value(weights[belief]) / self.deviations[belief].n_choices

    def _value_forms(self, belief: str, policies: Mapping[RowKey, Policy]) -> dict[RowKey, Floats]:
        decision = self.oracles[belief].decision
        return dict(zip(policies, decision.unknowns.affine(decision.counts_of(list(policies.values()))), strict=True))

    def _check_size(self) -> None:
        if self.can_list_all:
            terms = [table.steps.nnz / len(table.pairs) for table in self.tables.values() if table.has_value_variables]
            per_row = _NUMBERS_PER_TERM * math.ceil(max(terms, default=len(self._model.reward)))
            if self.deviations:
                fix = 'Use few unknowns with an objective that needs no row for each, or take `rivals="adaptive"`.'
                check_array("A row for every one-step deviation", (self.count, per_row + _NUMBERS_PER_ROW), fix)
            check_array("A row for every rival", (self.count, per_row), "Use fewer beliefs or ages.")


def _in_some_schedules_gap(decision: Decision) -> Bools:
    """[unknown]: for rivals of which too little is known, whether any schedule's gap depends on it."""
    pomdp = decision.pomdp
    if pomdp.timeline.is_endless or pomdp.fully_observed or not pomdp.dynamics.is_small:
        # Schedules cannot be valued there, so ask whether it is counted where a choice matters.
        weights = np.random.default_rng(0).random((len(pomdp.actions), len(pomdp.states))) * pomdp._choice_matters()
        counts = np.column_stack([pomdp._incidence.total(epoch, weights) for epoch in range(pomdp.horizon)])
        return np.asarray(decision.unknowns.magnitude(counts)[:-1] > 0)
    changes = [as_schedule(decision.pomdp, row) for row in one_epoch_changes(decision.likeliest_schedule)]
    mean = decision.gap_form(mean_counts(decision.pomdp, decision.belief, None))
    return np.asarray(np.vstack([mean, decision.gap_forms(changes)])[:, :-1].any(axis=0))


def _active_rows(family: PyomoConstraint, keys: Iterable[RowKey]) -> list[PyomoConstraint]:
    return [family[key] for key in keys if key in family and family[key].active]
