"""Lower hulls of vectors that differ in two states alone. They are points in a plane, and many can be handled at once.

Models with two hidden states and some absorbing ones are common, and with several signals they need many vectors.
"""

import numpy as np

from pomdp_inverse.process.arrays import Floats, Ints

WORK_PER_POINT = 400  # in the units of a Budget


def plane_of(*sets: Floats) -> Ints | None:
    """The two columns in which the vectors of a set may differ, or None if there are not just two."""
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
        # Raised by so much in both columns, a point lies on its chord.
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
    """The pairs of a point from each whose sums form the lower hull of all sums: walk both hulls' edges by slope."""
    hulls = [_corners(points) for points in (first, second)]
    edges = np.vstack([np.diff(first[hulls[0]], axis=0), np.diff(second[hulls[1]], axis=0)])
    is_seconds = np.argsort(np.arctan2(edges[:, 1], edges[:, 0]), kind="stable") >= len(hulls[0]) - 1
    return hulls[0][np.append(0, np.cumsum(~is_seconds))], hulls[1][np.append(0, np.cumsum(is_seconds))]


def _corners(points: Floats) -> Ints:
    """The lower hull's, in order. Points that were pruned already nearly always are just those."""
    order = np.argsort(points[:, 0], kind="stable")
    edges = np.diff(points[order], axis=0)
    is_convex = (edges[:, 1] < 0).all() and (np.diff(np.arctan2(edges[:, 1], edges[:, 0])) >= 0).all()
    return order if is_convex else planar_hull(points, 0.0)[0]
