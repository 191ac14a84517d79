"""Pruning a set of affine functions to those that are the least somewhere in a region: their lower convex hull.

Both exact policy searches use this. A function is dropped only when a mixture of kept ones lies below it everywhere,
to within a slack. The largest error that this causes is returned.

Vectors that differ in only two states are points in a plane, and have a faster method. That case is common: it
covers any model with two hidden states and some absorbing ones.
"""

import time
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pomdp_inverse.process.arrays import Floats, Ints

Region = Literal["box", "simplex"]
FEW = 100  # up to this many vectors are compared in pairs, so that small searches need not load Numba
MANY = 500  # with more vectors, it pays to check whether they lie in a plane
_WORK_AT_ONCE = 2e8  # between checks of the clock
_INTERPRETED_WORK_AT_ONCE = 2e5
_WORK_PER_CALL = 5e4  # what NumPy's calls around the kernel cost

WORK_PER_POINT = 400  # in the units of a WorkLimit


class OverBudget(Exception):
    """Pruning needs more work or time than it was given."""


class TooMany(Exception):
    """More vectors are on the hull than there is room for."""


@dataclass
class WorkLimit:
    """The work and time that a search may still spend. A unit of work is about one multiplication and addition."""

    work: float
    deadline: float = np.inf
    is_small: bool = True  # until the search first needs the compiled kernel
    is_overdue: bool = False  # stays true if the deadline is later lifted to let the search finish

    def spend(self, work: float) -> None:
        self.work -= work
        if time.monotonic() > self.deadline:
            self.is_overdue = True
            raise OverBudget
        if self.work < 0:
            raise OverBudget


def lower_hull(
    vectors: Floats, region: Region, slack: float, budget: WorkLimit, room: int | None = None, settled: int = 0
) -> tuple[Ints, float]:
    """Prune `vectors` [vector, column], in memory that is linear in their number.

    Args:
        region: On the "simplex" a vector y is the function y . w of a belief w. On the "box" a vector (y, c) is
            y . w + c, with each entry of w from 0 to 1.
        slack: How far above a vector the mixture that drops it may lie.
        room: The most vectors to keep.
        settled: How many leading vectors to keep without a test.

    Returns:
        The indices of the kept vectors, in order; and the most that pruning has raised the minimum at any point.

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
    from pomdp_inverse.solvers.compilation import HULL_KERNEL, IS_INTERPRETED, kernel_by  # which loads Numba

    kernel = kernel_by(-np.inf if budget.is_overdue else budget.deadline, HULL_KERNEL)
    vectors = np.ascontiguousarray(vectors)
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
    """Drop the vectors that a single other vector dominates."""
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
    vectors: Floats, region: Region, slack: float, budget: WorkLimit, room: int, settled: int
) -> tuple[Ints, float]:
    """As `_by_pairs`, in less memory. It lets a search that is out of time finish without the compiled kernel."""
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
    """A key that sorts the functions by their values at the centre of the region."""
    return np.asarray(columns.sum(axis=0) if region == "simplex" else columns[:-1].sum(axis=0) / 2 + columns[-1])


def plane_of(*sets: Floats) -> Ints | None:
    """The columns in which vectors of the same set differ, if there are exactly two."""
    varying = np.flatnonzero(np.any([(vectors != vectors[0]).any(axis=0) for vectors in sets], axis=0))
    return varying if len(varying) == 2 else None


def planar_hull(points: Floats, slack: float) -> tuple[Ints, float]:
    """As `lower_hull` on the simplex, for points (x, y). The kept ones come in the order of x.

    This is Quickhull. A point is dropped once the chord between the kept ones on either side is within the slack of it.
    """
    order = np.argsort(points[:, 0], kind="stable")
    y = points[order, 1]
    order = order[np.append(True, y[1:] < np.minimum.accumulate(y)[:-1])]  # the others are beaten in both columns
    x, y = points[order].T.copy()
    is_kept, loss = np.zeros(len(order), dtype=bool), 0.0
    is_kept[[0, -1]] = True
    waiting = np.arange(1, len(order) - 1)
    left, right = np.zeros_like(waiting), np.full_like(waiting, len(order) - 1)
    while len(waiting):
        width, height = x[right] - x[left], y[left] - y[right]
        # How far each point must rise in both columns to reach its chord.
        depth = (width * (y[left] - y[waiting]) - height * (x[waiting] - x[left])) / (width + height)
        starts = np.flatnonzero(np.append(True, left[1:] != left[:-1]))
        sizes = np.diff(starts, append=len(waiting))
        deepest = np.repeat(np.maximum.reduceat(depth, starts), sizes)
        chosen = np.repeat(np.maximum.reduceat(np.where(depth == deepest, waiting, 0), starts), sizes)
        loss = max(loss, float(deepest[deepest <= slack].max(initial=0.0)))
        is_kept[chosen[deepest > slack]] = True
        left, right = np.where(waiting > chosen, chosen, left), np.where(waiting < chosen, chosen, right)
        stays = (deepest > slack) & (depth > 0) & (waiting != chosen)
        waiting, left, right = waiting[stays], left[stays], right[stays]
    return order[is_kept], loss


def planar_sums(first: Floats, second: Floats) -> tuple[Ints, Ints]:
    """The pairs of points, one from each set, whose sums form the lower hull of all sums. It merges edges by slope."""
    hulls = [_corners(points) for points in (first, second)]
    edges = np.vstack([np.diff(first[hulls[0]], axis=0), np.diff(second[hulls[1]], axis=0)])
    is_seconds = np.argsort(np.arctan2(edges[:, 1], edges[:, 0]), kind="stable") >= len(hulls[0]) - 1
    return hulls[0][np.append(0, np.cumsum(~is_seconds))], hulls[1][np.append(0, np.cumsum(is_seconds))]


def _corners(points: Floats) -> Ints:
    """The vertices of the lower hull, in order. Points that were already pruned are usually all vertices."""
    order = np.argsort(points[:, 0], kind="stable")
    edges = np.diff(points[order], axis=0)
    is_convex = (edges[:, 1] < 0).all() and (np.diff(np.arctan2(edges[:, 1], edges[:, 0])) >= 0).all()
    return order if is_convex else planar_hull(points, 0.0)[0]
