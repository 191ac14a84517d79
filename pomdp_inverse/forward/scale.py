"""How large a policy's value can be. Round-off is measured against that, and an overflow is refused."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.forward.mdp import best_table, duration, visible_bounds
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.pomdp import POMDP

_HEADROOM = 4  # a search adds up differences of values
_QUICK_TO_SOLVE = 1_000  # states
_ROOM, _LEAST_SHARE = 100, 1e-5
_LEAST_ROUNDINGS = 100  # in one linear solve
_latest: "WeakKeyDictionary[POMDP, Ints]" = WeakKeyDictionary()  # the table of the greatest value, to start from


def checked_sizes(pomdp: POMDP, rewards: Floats) -> Floats:
    """The rewards' sizes [epoch, action, state]. Raises InputError where some policy's value could overflow."""
    with np.errstate(over="ignore", invalid="ignore"):
        sizes = pomdp.stage_sizes(rewards)
        refuse_overflow([_HEADROOM * sizes.max(axis=(1, 2)).sum() * duration(pomdp) / pomdp.horizon])
    return sizes


def refuse_overflow(numbers: Sequence[float]) -> None:
    if not np.isfinite(numbers).all():
        raise InputError(
            "The values overflow: they reach about 1e308, the largest number that can be held. Give the rewards and "
            "their bounds in larger units."
        )


def value_scale(pomdp: POMDP, beliefs: Floats, rewards: Floats) -> float:
    """A bound on any policy's absolute value, at any of `beliefs`, under rewards no larger in size than `rewards`."""
    is_bounded = np.isfinite(rewards).all()  # an infinite bound is no overflow
    return _greatest(pomdp, beliefs, checked_sizes(pomdp, rewards) if is_bounded else pomdp.stage_sizes(rewards))


def scale_of_contenders(pomdp: POMDP, beliefs: Floats, rewards: Floats, own: float) -> float:
    """`value_scale` under just these `rewards`, without the huge penalties that serve to forbid an action.

    A policy that beats one whose absolute value is `own` pays no more than that and all that it gains. A hundred times
    as much leaves room for the rivals that nearly do.
    """
    largest = value_scale(pomdp, beliefs, rewards)
    if not 0 < _ROOM * own < largest:
        return largest
    gains = _greatest(pomdp, beliefs, (pomdp.stage_sizes(rewards) - pomdp.stage_costs(rewards)) / 2)
    return float(np.clip(_ROOM * (own + 2 * gains), _LEAST_SHARE * largest, largest))


def _greatest(pomdp: POMDP, beliefs: Floats, sizes: Floats) -> float:
    """The most that a policy can collect of some `sizes` [epoch, action, state]."""
    if not pomdp.timeline.is_endless:
        return float(np.max(beliefs @ visible_bounds(pomdp, sizes)[1][0]))
    if pomdp.average or not np.isfinite(sizes).all():
        return float(sizes.max())
    if len(pomdp.states) > _QUICK_TO_SOLVE:  # a step that is sure to enter an absorbing state is taken once at most
        absorbing = pomdp.dynamics.absorbing
        is_last = (pomdp.dynamics.ahead(0, np.where(absorbing, 0.0, 1.0)) == 0) & ~absorbing
        return float(sizes[0].max(initial=0, where=is_last) + duration(pomdp) * sizes[0].max(initial=0, where=~is_last))
    greatest = best_table(pomdp, -sizes, _latest.get(pomdp))
    _latest[pomdp] = greatest.choices[0]
    return float(np.max(beliefs @ -greatest.costs))


def roundings(pomdp: POMDP) -> float:
    """How many errors of rounding can add up in a policy's count."""
    return max(duration(pomdp), _LEAST_ROUNDINGS) if pomdp.timeline.is_endless else pomdp.horizon


def difference(forms: Floats, others: Floats, magnitude: Floats, roundings: float) -> Floats:
    """`forms` less `others`, with pure round-off set to zero.

    Equal coefficients can differ by 1e-16, and row scaling would turn that into a false constraint.
    `magnitude` is the sum of both sides' magnitudes.
    """
    found = forms - others
    found[np.abs(found) <= 4 * roundings * np.finfo(float).eps * magnitude] = 0.0
    return found
