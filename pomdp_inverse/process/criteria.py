"""When the rewards of an infinite horizon add up to a value: discounted, as a total, or as an average per epoch."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.process.arrays import Bools
from pomdp_inverse.process.dynamics import Dynamics
from pomdp_inverse.process.sparse import entries_in
from pomdp_inverse.process.terms import Term

if TYPE_CHECKING:
    from pomdp_inverse.process.pomdp import POMDP


def require_a_sum(pomdp: POMDP) -> POMDP:
    """For a model with a finite horizon."""
    if pomdp.average:
        raise InputError("The long-run average is for an infinite horizon. Leave out the horizon, or `average`.")
    return pomdp


def require_no_change(dynamics: Dynamics, terms: Iterable[Term]) -> None:
    if not dynamics.stationary or any(term.varies for term in terms):
        raise InputError("An infinite horizon is for a model in which no probability or reward changes with time.")


def require_a_criterion(pomdp: POMDP) -> None:
    """For a model with an infinite horizon. Whether it is unichain is checked for each policy, as that is valued."""
    if pomdp.average and pomdp.discount < 1:
        raise InputError("The long-run average is not discounted. Give either a discount or `average`.")
    if pomdp.average and not pomdp.fully_observed:
        raise InputError("The long-run average is for fully observed models. Give this one a discount instead.")
    if pomdp.discount < 1:
        return
    for term in (term for term in pomdp.terms if term.terminal):
        raise InputError(f"{term.name} is earned after the last epoch, and an infinite horizon has none. Remove it.")
    if not pomdp.average:
        _require_absorption(pomdp)


def ended_states(pomdp: POMDP) -> Bools:
    """[state]: whether no term is ever counted again from there."""
    return ~pomdp.dynamics.leading_to(pomdp.stage_sizes(np.ones(pomdp.rewards.shape))[0].any(axis=0))


def _require_absorption(pomdp: POMDP) -> None:
    """A state is sure to end if each of its actions may lead to one that is. Any other state can go on for ever."""
    ends, n_states = pomdp._carried == 0, len(pomdp.states)
    entering, may_end = pomdp.dynamics.sparse_moves(0).T.tocsr(), np.zeros((len(pomdp.actions), n_states), dtype=bool)
    new = np.flatnonzero(ends)
    while len(new):
        pairs = entries_in(entering, new)[1]
        may_end.ravel()[pairs] = True
        states = np.unique(pairs % n_states)
        new = states[may_end[:, states].all(axis=0) & ~ends[states]]
        ends[new] = True
    if ends.all():
        return
    advice = "Give it a discount below 1, or a horizon" + ", or ask for the long-run `average`" * pomdp.fully_observed
    if (stuck := pomdp.dynamics.absorbing & ~ends).any():
        state = int(stuck.argmax())
        counts = abs(pomdp._incidence.matrix(0)[np.arange(len(pomdp.actions)) * n_states + state]).sum(axis=0)
        cause = (
            f"{pomdp.term_names[counts.argmax()]} is counted for ever in {pomdp.states[state]}, which nothing leaves"
        )
    else:
        state = int(ends.argmin())
        barred = False if pomdp.dynamics.barred is None else pomdp.dynamics.barred[:, state]
        action = pomdp.actions[(may_end[:, state] | barred).argmin()]
        cause = f"a policy that takes {action} in {pomdp.states[state]} can go on for ever"
    raise InputError(
        f"With no discount, an infinite horizon needs every policy to end where nothing more is counted, and {cause}. "
        f"{advice}."
    )
