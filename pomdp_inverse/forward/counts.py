"""Policies' expected counts, and those as coefficients of the unknown rewards: the dissertation's Table 2.2.

Counts are exact, or in one of the two arithmetics that reproduce the dissertation's tables. Those two walk the tree of
reachable beliefs with a weight vector w that starts as ones. At a node with the belief b, the mass w * b earns the
reward. `buch-recursion` (Eq. 2.31d) hands w * b on to the children, and `buch-example` (section 2.6) hands on w.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np
import pandas as pd

from pomdp_inverse import report
from pomdp_inverse.errors import InputError, LimitError, check_array
from pomdp_inverse.forward.graphs import graph_cost, graph_counts
from pomdp_inverse.forward.mdp import table_costs, table_masses
from pomdp_inverse.forward.schedules import all_schedules, as_schedule, exact_counts, extend_prefixes
from pomdp_inverse.forward.stationary import chain_of
from pomdp_inverse.process.arrays import Bools, Floats, Ints, position, sum_by
from pomdp_inverse.process.policies import Policy, Schedule, as_graph
from pomdp_inverse.process.pomdp import EXACT, POMDP
from pomdp_inverse.process.reading import BeliefLike, PolicyLike
from pomdp_inverse.process.table import Table
from pomdp_inverse.process.unknowns import Unknowns
from pomdp_inverse.report import Report, Reported

MAX_EPOCHS = 20
_ENTRIES_AT_ONCE = 2_000_000


def schedule_counts(pomdp: POMDP, belief: Floats, schedules: Ints) -> Floats:
    """Expected discounted counts as [schedule, term, epoch], in the model's arithmetic."""
    if pomdp.arithmetic == EXACT:
        return exact_counts(pomdp, belief, schedules)
    counts = _walk(pomdp, belief, schedules, hand_on_mass=True)
    if pomdp.arithmetic == "buch-example":  # Table 2.2 takes the terminal terms from the recursion all the same
        running = [not term.terminal for term in pomdp.terms]
        counts[:, running] = _walk(pomdp, belief, schedules, hand_on_mass=False)[:, running]
    return counts


def require_exact(pomdp: POMDP, what: str) -> None:
    if pomdp.arithmetic != EXACT:
        raise InputError(f"{what} the exact arithmetic, not {pomdp.arithmetic}.")


def policy_counts(pomdp: POMDP, belief: Floats, policies: Sequence[Policy]) -> Floats:
    """Expected discounted counts as [policy, term, epoch]. For a long-run average, they are the counts per epoch."""
    schedules = {row: policy.indices for row, policy in enumerate(policies) if is_a_finite_schedule(policy)}
    counts = np.empty((len(policies), *pomdp.rewards.shape))
    counts[list(schedules)] = schedule_counts(pomdp, belief, np.array(list(schedules.values()))) if schedules else 0.0
    for row, policy in enumerate(policies):
        if row not in schedules:
            require_exact(pomdp, "An infinite horizon, or a policy that depends on the observations, needs")
            counts[row] = _counts_of_one(pomdp, belief, policy)
    return counts


def is_a_finite_schedule(policy: Policy) -> TypeGuard[Schedule]:
    """Those are valued many at a time."""
    return isinstance(policy, Schedule) and not policy.is_endless


def _counts_of_one(pomdp: POMDP, belief: Floats, policy: Policy) -> Floats:
    if pomdp.timeline.is_endless:
        return pomdp._incidence.total(0, chain_of(pomdp, policy, belief).masses(belief, len(pomdp.actions)))[:, None]
    if not isinstance(policy, Table):
        return graph_counts(pomdp, belief, as_graph(policy, pomdp.observations))
    masses = zip(range(pomdp.horizon), table_masses(pomdp, belief, policy), strict=False)
    return np.column_stack([pomdp._incidence.total(t, mass) * pomdp.discount**t for t, mass in masses])


def policy_cost(pomdp: POMDP, belief: Floats, policy: Policy, costs: Floats) -> float:
    """The expected sum of `costs` [epoch, action, state]. It runs backwards and forms no counts, so it checks them."""
    if pomdp.timeline.is_endless:
        return chain_of(pomdp, policy, belief).cost(belief, costs[0])
    if isinstance(policy, Table):
        return float(belief @ table_costs(pomdp, policy, costs))
    return graph_cost(pomdp, belief, as_graph(policy, pomdp.observations), costs)


def batches(pomdp: POMDP, n_policies: int) -> list[slice]:
    """Split so many policies into batches whose counts fit in memory."""
    step = max(1, _ENTRIES_AT_ONCE // pomdp.rewards.size)
    return [slice(first, first + step) for first in range(0, n_policies, step)]


def _walk(pomdp: POMDP, belief: Floats, schedules: Ints, hand_on_mass: bool) -> Floats:
    fix = "Choose fewer ages, or use the exact arithmetic."
    if pomdp.horizon > MAX_EPOCHS:
        raise LimitError(
            f"The dissertation's arithmetics walk the whole belief tree, so they stop at {MAX_EPOCHS} epochs, "
            f"and this has {pomdp.horizon}. {fix}"
        )
    n_actions, n_states, n_signals = len(pomdp.actions), len(pomdp.states), len(pomdp.observations)
    shape = (len(schedules), len(pomdp.terms), pomdp.horizon)
    check_array("The schedules' counts", shape, fix)
    counts = np.zeros(shape)
    earning = _states_that_can_earn(pomdp).astype(float)
    prefix = np.zeros(len(schedules), dtype=np.intp)
    # One row per node, with the prefix of actions that it hangs from.
    owners, beliefs, weights = np.zeros(1, dtype=np.intp), belief[None], np.ones((1, n_states))
    for t in range(pomdp.horizon):
        prefix, parents, actions = extend_prefixes(prefix, schedules[:, t], n_actions)
        mass = weights * beliefs
        totals = sum_by(owners, mass, parents.max() + 1)
        counts[:, :, t] = (totals @ pomdp.running_incidence(t))[actions, parents][prefix]
        check_array("The belief tree", (len(owners), n_actions, n_signals, 2 * n_states), fix)
        extension = np.full((len(totals), n_actions), -1)
        extension[parents, actions] = np.arange(len(parents))
        kernel = pomdp.dynamics.kernel(t)
        children = []
        for action, signal in np.ndindex(n_actions, n_signals):
            branch = kernel[action, :, signal]
            nodes = np.flatnonzero((beliefs @ (branch @ earning) > 0) & (extension[owners, action] >= 0))
            joint = beliefs[nodes] @ branch
            handed = (mass if hand_on_mass else weights)[nodes] @ branch
            children.append((extension[owners[nodes], action], joint / joint.sum(axis=1)[:, None], handed))
        owners, beliefs, weights = (np.concatenate(column) for column in zip(*children, strict=True))
    leaves = sum_by(owners, weights * beliefs, prefix.max() + 1)
    counts[:, :, -1] += pomdp._final_discounts * (leaves @ pomdp.terminal_patterns)[prefix]
    return counts


def _states_that_can_earn(pomdp: POMDP) -> Bools:
    """A node that is sure of the other states adds nothing, so its subtree is left out."""
    earns = np.any([pomdp.incidence(t).any(axis=(0, 2)) for t in range(pomdp.horizon)], axis=0)
    return np.asarray(earns | ~pomdp.dynamics.absorbing)


@dataclass(frozen=True, eq=False, repr=False)
class Coefficients(Reported):
    """Some policies' values as affine functions of the unknown rewards.

    Attributes:
        unknowns: The unknown rewards. `unknowns.keys` lists them as (term, first epoch covered).
        policies: Each policy's name, or its text if it has no name.
        forms: The coefficients as [policy, unknown + 1]. The last column is the constant, from the known terms.
        arithmetic: How the expectations were computed.
    """

    unknowns: Unknowns
    policies: tuple[str, ...]
    forms: Floats
    arithmetic: str = EXACT

    def to_frame(self) -> pd.DataFrame:
        """A table with one row per (term, epoch) and one for the constant, and one column per policy."""
        index = pd.MultiIndex.from_tuples([*self.unknowns.keys, ("constant", 0)], names=["term", "epoch"])
        return pd.DataFrame(self.forms.T.copy(), index, pd.Index(self.policies, name=self.arithmetic))

    def expression(self, reward: Any, policy: str | None = None) -> Any:
        """Write one policy's value as a Pyomo expression.

        Args:
            reward: A Pyomo variable indexed by (term, epoch), such as `program.model.reward`.
            policy: One of `policies`. It may be left out if there is only one.

        Returns:
            A linear expression in `reward`.

        Raises:
            InputError: `policy` is unknown, or is left out where there are several.
        """
        if policy is None and len(self.policies) > 1:
            raise InputError(f"There are {len(self.policies)} policies here. Name one, such as {self.policies[0]}.")
        form = self.forms[0 if policy is None else position(policy, self.policies, "policy")]
        return affine_expression(form, [reward[key] for key in self.unknowns.keys])

    def report(self) -> Report:
        """The table of coefficients."""
        return Report("Coefficients", [report.Table("coefficients", "", self.to_frame().reset_index(), shown=60)])

    def __repr__(self) -> str:
        return repr(self.to_frame())


def coefficients(
    pomdp: POMDP,
    schedules: Iterable[PolicyLike] | None = None,
    belief: BeliefLike | None = None,
    *,
    unknown: Iterable[str] | None = None,
    arithmetic: str | None = None,
) -> Coefficients:
    """Compute policies' values as affine functions of the unknown rewards.

    Args:
        pomdp: The model.
        schedules: The policies, each in any form that `POMDP.policy` takes. By default, every schedule.
        belief: The start belief, in any form that `POMDP.belief` takes; the model's by default.
        unknown: The names of the unknown terms; the model's default unknowns if left out.
        arithmetic: How expectations are computed, as in `POMDP.with_arithmetic`.

    Returns:
        Each policy's coefficients and constant.

    Raises:
        InputError: A policy, the belief, a term or the arithmetic does not fit the model.
        LimitError: There are too many schedules to enumerate, or too many epochs for the arithmetic.
    """
    listed: list[Policy]
    if schedules is None:
        listed = [as_schedule(pomdp, row) for row in all_schedules(pomdp)]
    else:
        listed = [pomdp.policy(item, belief) for item in ([schedules] if isinstance(schedules, str) else schedules)]
    unknowns = Unknowns(pomdp.with_arithmetic(arithmetic), unknown)
    forms = unknowns.affine(policy_counts(unknowns.pomdp, pomdp.belief(belief), listed))
    return Coefficients(unknowns, tuple(item.name or str(item) for item in listed), forms, unknowns.pomdp.arithmetic)


def affine_expression(form: Floats, variables: Sequence[Any]) -> Any:
    """An affine form as one flat Pyomo expression, which is much quicker to build than a `sum()`."""
    # Forward solves do not otherwise need Pyomo, so they should not wait for it to load.
    from pyomo.core.expr import LinearExpression, MonomialTermExpression

    *factors, constant = form.tolist()
    terms = [MonomialTermExpression(pair) for pair in zip(factors, variables, strict=True) if pair[0]]
    return LinearExpression([constant, *terms])
