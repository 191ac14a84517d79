"""Which rivals have rows in the Pyomo model, and adding more of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from pomdp_inverse.activity import require_time
from pomdp_inverse.errors import InputError, check_array
from pomdp_inverse.forward.schedules import as_schedule, mean_counts, one_epoch_changes
from pomdp_inverse.inverse import model
from pomdp_inverse.inverse.components import AffineForms, InverseModel, PyomoConstraint, RowKey, value_limits
from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.process.policies import Policy
from pomdp_inverse.rivals.oracle import Decision, SeparationOracle

LIST_UP_TO = 5_000  # rivals over all beliefs; past this, rows are generated as they are needed
_ALWAYS_TIGHTEN_UP_TO = 3  # unknowns; with so few, each end takes only a few searches
_QUICK_TO_CHECK = 1_000_000  # rivals x epochs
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
        self.policies: dict[RowKey, Policy] = {}  # the policy behind each index
        self.may_matter: dict[str, Bools] = {}  # by belief: the unknowns that rivals without rows may depend on
        self.generated = 0  # how many comparisons were added after the first ones
        self.on_new_row: list[Callable[[RowKey], None]] = []  # for objectives that relax each row
        if any(oracle.count == 0 for oracle in oracles.values()):
            raise InputError("There is no rival to compare with. Give at least one other schedule.")
        if generate is None:
            is_quick = all(oracle.is_quick_to_list for oracle in oracles.values())
            generate = not (self.can_list_all and is_quick and self.count <= LIST_UP_TO)
        self.is_complete = not generate  # whether every rival has its row
        if self.is_complete:
            self._check_size()
        forms = AffineForms()
        for belief, oracle in oracles.items():
            require_time("building the program")
            decision = oracle.decision
            rivals = self._indexed(belief, oracle.initial_rivals() if generate else oracle.all_rivals())
            forms.value[belief] = decision.unknowns.affine(decision.counts)
            if (mean_gap := oracle.mean_gap()) is not None:
                forms.mean_gap[belief] = mean_gap
            self.may_matter[belief] = _in_some_schedules_gap(decision) if mean_gap is None else mean_gap[:-1] != 0
            forms.gap.update(self._gap_forms(belief, rivals))
            if hasattr(m, "value_limit"):
                bounded = self._indexed(belief, [decision.designated]) | ({} if generate else rivals)
                forms.policy_value.update(self._value_forms(belief, bounded))
        model.declare_comparisons(m, weights, forms)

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
        if self.can_list_all and self.count * oracles[0].decision.pomdp.horizon <= _QUICK_TO_CHECK:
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

    def _indexed(self, belief: str, policies: Sequence[Policy]) -> dict[RowKey, Policy]:
        indexed = {(belief, str(policy)): policy for policy in policies}
        self.policies.update(indexed)
        return indexed

    def _gap_forms(self, belief: str, rivals: Mapping[RowKey, Policy]) -> dict[RowKey, Floats]:
        return dict(zip(rivals, self.oracles[belief].decision.gap_forms(list(rivals.values())), strict=True))

    def _value_forms(self, belief: str, policies: Mapping[RowKey, Policy]) -> dict[RowKey, Floats]:
        decision = self.oracles[belief].decision
        return dict(zip(policies, decision.unknowns.affine(decision.counts_of(list(policies.values()))), strict=True))

    def _check_size(self) -> None:
        if self.can_list_all:
            shape = (self.count, _NUMBERS_PER_TERM * len(self._model.reward))
            check_array("A row for every rival", shape, "Use fewer beliefs or ages.")


def _in_some_schedules_gap(decision: Decision) -> Bools:
    """[unknown]: for rivals of which too little is known, whether any schedule's gap depends on it."""
    changes = [as_schedule(decision.pomdp, row) for row in one_epoch_changes(decision.likeliest_schedule)]
    mean = decision.gap_form(mean_counts(decision.pomdp, decision.belief, None))
    return np.asarray(np.vstack([mean, decision.gap_forms(changes)])[:, :-1].any(axis=0))


def _active_rows(family: PyomoConstraint, keys: Iterable[RowKey]) -> list[PyomoConstraint]:
    return [family[key] for key in keys if key in family and family[key].active]
