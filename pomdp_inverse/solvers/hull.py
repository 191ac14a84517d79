"""Pruning a set of affine functions to those that are the least somewhere in a region: their lower convex hull.

Both exact searches rest on this. A function is dropped only when a mixture of kept ones is shown to lie below it
everywhere, to within a slack, and the most that this can lose is returned.
"""

import time
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.solvers.planar import WORK_PER_POINT, planar_hull, plane_of

Region = Literal["box", "simplex"]
FEW = 100  # vectors: so few are compared in pairs, which spares small searches the second that Numba takes to load
MANY = 500  # vectors: for more, it pays to look whether they lie in a plane
_WORK_AT_ONCE = 2e8  # between looks at the clock
_INTERPRETED_WORK_AT_ONCE = 2e5
_WORK_PER_CALL = 5e4  # what NumPy's calls around the kernel cost


class OverBudget(Exception):
    """Pruning needs more work or time than it was given."""


class TooMany(Exception):
    """More vectors are on the hull than there is room for."""


@dataclass
class Budget:
    """What a search may still spend. A unit of work is about one multiplication and addition."""

    work: float
    deadline: float = np.inf
    is_small: bool = True  # until the search first has more than a few vectors, and needs the kernel
    is_overdue: bool = False  # once its time has run out, even if the deadline is then lifted for it to finish

    def spend(self, work: float) -> None:
        self.work -= work
        if time.monotonic() > self.deadline:
            self.is_overdue = True
            raise OverBudget
        if self.work < 0:
            raise OverBudget


def lower_hull(
    vectors: Floats, region: Region, slack: float, budget: Budget, room: int | None = None, settled: int = 0
) -> tuple[Ints, float]:
    """Prune `vectors` [vector, column], in memory that is linear in their number.

    Args:
        region: On the "simplex" a vector y is the function y . w of a belief w. On the "box" a vector (y, c) is
            y . w + c, with each entry of w from 0 to 1.
        slack: How far above a vector the mixture that drops it may lie.
        room: The most vectors to keep.
        settled: So many vectors at the start are kept without a test.

    Returns:
        The numbers of the kept vectors, in order; and the most by which their least exceeds that of all, anywhere.

    Raises:
        OverBudget: If the budget runs out.
        TooMany: If there is not room enough.
    """
    room = len(vectors) if room is None else room
    budget.spend(_WORK_PER_CALL)
    if len(vectors) <= max(settled, 1):
        return np.arange(len(vectors)), 0.0
    if budget.is_small and len(vectors) <= FEW and vectors.size <= 8 * FEW:
        found = _by_pairs(vectors, region, slack, settled)
        if len(found[0]) <= room:
            return found
    if region == "simplex" and not settled and len(vectors) > MANY and (plane := plane_of(vectors)) is not None:
        budget.spend(WORK_PER_POINT * len(vectors))
        kept, loss = planar_hull(vectors[:, plane], slack)
        if len(kept) <= room:
            return np.sort(kept), loss
    budget.is_small = False
    from pomdp_inverse.solvers.compilation import IS_INTERPRETED, kernel_by  # which loads Numba

    kernel, vectors = kernel_by(-np.inf if budget.is_overdue else budget.deadline), np.ascontiguousarray(vectors)
    if kernel is None:
        return _one_by_one(vectors, region, slack, budget, room, settled)
    most_at_once = _INTERPRETED_WORK_AT_ONCE if IS_INTERPRETED else _WORK_AT_ONCE
    status, loss = np.zeros(len(vectors), dtype=np.intp), 0.0
    status[:settled] = 1
    while True:
        at_once = max(min(budget.work, most_at_once), 20.0 * vectors.size)
        lost, work, n_kept = kernel(vectors, region == "simplex", slack, status, room, at_once)
        loss = max(loss, lost)
        budget.spend(work)
        if n_kept > room:
            raise TooMany
        if work <= at_once:  # or else it may have stopped early
            return (status == 1).nonzero()[0], loss


def _by_pairs(vectors: Floats, region: Region, slack: float, settled: int) -> tuple[Ints, float]:
    """Drop the vectors that one other beats alone, which is a mixture too."""
    columns = vectors.T.copy()
    excess, middle = _greatest(columns[:, :, None] - columns[:, None, :], region), _middle(columns, region)
    middle[:settled] = -np.inf
    ranks = middle.argsort(kind="stable").argsort()
    excess[ranks[:, None] >= ranks] = np.inf  # [i, j]: only a better vector i may drop j
    is_kept = excess.min(axis=0) > slack
    is_kept[:settled] = True
    # A vector that only dropped ones beat must stay, or the slack would add up along the chain.
    losses = excess[is_kept].min(axis=0)
    is_kept |= losses > slack
    return is_kept.nonzero()[0], float(losses[~is_kept].max(initial=0.0))


def _one_by_one(
    vectors: Floats, region: Region, slack: float, budget: Budget, room: int, settled: int
) -> tuple[Ints, float]:
    """As `_by_pairs`, for many vectors and little room: a late search ends so if the kernel is not yet compiled."""
    columns, kept = vectors.T.copy(), list[int]()
    middle, losses = _middle(columns, region), np.full(len(vectors), np.inf)
    middle[:settled] = -np.inf
    for i in middle.argsort(kind="stable").tolist():
        if i < settled or losses[i] > slack:
            budget.spend(vectors.size)
            if len(kept) == room:
                raise TooMany
            kept.append(i)
            losses = np.minimum(losses, _greatest(columns[:, [i]] - columns, region))
    return np.sort(kept), float(losses.max(initial=0.0))


def _greatest(columns: Floats, region: Region) -> Floats:
    """Each function's greatest value in the region. The first axis is the column."""
    return np.asarray(
        columns.max(axis=0) if region == "simplex" else np.maximum(columns[:-1], 0).sum(axis=0) + columns[-1]
    )


def _middle(columns: Floats, region: Region) -> Floats:
    """What orders the functions by their values in the middle of the region."""
    return np.asarray(columns.sum(axis=0) if region == "simplex" else columns[:-1].sum(axis=0) / 2 + columns[-1])
