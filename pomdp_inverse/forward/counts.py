"""Policies' expected counts: exact, or in the two arithmetics that reproduce the dissertation's tables.

Those two walk the tree of reachable beliefs with a weight vector w that starts as ones. At a node with the
belief b, the mass w * b earns the reward. `buch-recursion` (Eq. 2.31d) hands w * b on to the children,
and `buch-example` (section 2.6) hands on w.
"""

from collections.abc import Sequence

import numpy as np

from pomdp_inverse.errors import InputError, LimitError, check_array
from pomdp_inverse.forward.graphs import graph_counts
from pomdp_inverse.forward.schedules import exact_counts, extend_prefixes
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.policies import Policy, PolicyGraph
from pomdp_inverse.process.pomdp import EXACT, POMDP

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
    """Expected discounted counts as [policy, term, epoch]."""
    schedules = {row: policy.indices for row, policy in enumerate(policies) if not isinstance(policy, PolicyGraph)}
    counts = np.empty((len(policies), *pomdp.rewards.shape))
    counts[list(schedules)] = schedule_counts(pomdp, belief, np.array(list(schedules.values()))) if schedules else 0.0
    for row, policy in enumerate(policies):
        if isinstance(policy, PolicyGraph):
            require_exact(pomdp, "A policy that depends on the observations needs")
            counts[row] = graph_counts(pomdp, belief, policy)
    return counts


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
        totals = _sum_by(owners, mass, parents.max() + 1)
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
    leaves = _sum_by(owners, weights * beliefs, prefix.max() + 1)
    counts[:, :, -1] += pomdp.discount**pomdp.horizon * (leaves @ pomdp.terminal_patterns)[prefix]
    return counts


def _states_that_can_earn(pomdp: POMDP) -> Bools:
    """A node that is sure of the other states adds nothing, so its subtree is left out."""
    earns = np.any([pomdp.incidence(t).any(axis=(0, 2)) for t in range(pomdp.horizon)], axis=0)
    return np.asarray(earns | ~pomdp.dynamics.absorbing)


def _sum_by(owners: Ints, rows: Floats, n_owners: int) -> Floats:
    return np.stack([np.bincount(owners, column, n_owners) for column in rows.T], axis=1, dtype=float)
