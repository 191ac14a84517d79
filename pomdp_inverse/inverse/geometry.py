"""The shape of a polytope that is known only by its furthest point in any direction."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pomdp_inverse.errors import LimitError
from pomdp_inverse.process.arrays import Floats

Furthest = Callable[[Floats], Floats]
THIN = 1e-6  # of the axes' own ranges: a set that is thinner in some direction has no extent in it
_FIXED = 1e-7  # of a coordinate's size: a narrower range is one number
_ON_A_FACE = 1e-8  # of the set's extent
_MOST_FACES = 2_000


class Flat(NamedTuple):
    """The set is {origin + u @ basis}, for u in a full-dimensional polytope that is about as wide as it is long."""

    origin: Floats  # a point inside
    basis: Floats  # [dimension, axis]
    widths: Floats  # each axis's range, or 0 where it is one number
    extremes: Floats  # [point, axis]: some points of the set, which span it and reach each axis's two ends


def find_flat(furthest: Furthest, n_axes: int) -> Flat:
    points = [furthest(side * axis) for axis in np.eye(n_axes) for side in (-1, 1)]
    widths, sizes = np.ptp(points, axis=0), np.abs(points).max(axis=0)
    widths = np.where(widths > _FIXED * sizes, widths, 0.0)
    moving, basis = widths > 0, []
    settled = np.zeros((0, moving.sum()))  # orthonormal directions, in units of the widths
    while len(settled) < moving.sum():
        direction = np.zeros(n_axes)
        direction[moving] = normal = np.linalg.svd(settled)[2][len(settled)]
        direction[moving] /= widths[moving]
        low, high = furthest(-direction), furthest(direction)
        if (high - low) @ direction > THIN:
            points += [low, high]
            basis.append((high - low) * moving)
            normal = basis[-1][moving] / widths[moving]
        settled = np.linalg.qr(np.vstack([settled, normal]).T)[0].T
    return Flat(np.mean(points, axis=0), np.reshape(basis, (-1, n_axes)), widths, np.array(points))


def find_vertices(flat: Flat, furthest: Furthest) -> Floats:
    """[vertex, axis]. Each face of the hull so far is pushed outwards by one solve, until none moves."""
    scale = np.divide(1, flat.widths, out=np.zeros(len(flat.widths)), where=flat.widths > 0)
    to_coordinates, points = scale[:, None] * np.linalg.pinv(flat.basis * scale), flat.extremes
    if len(flat.basis) < 2:
        along = points @ to_coordinates
        return points[[along.argmin(), along.argmax()]] if len(flat.basis) else points[:1]
    from scipy.spatial import ConvexHull  # slow to import

    pushed = set[bytes]()
    while True:
        hull = ConvexHull((points - flat.origin) @ to_coordinates, qhull_options=f"C-{_ON_A_FACE / 10}")
        points, faces = points[hull.vertices], {face.round(9).tobytes(): face for face in hull.equations}
        if faces.keys() <= pushed:
            return np.asarray(points)
        if len(pushed | faces.keys()) > _MOST_FACES:
            raise LimitError(f"The set of rewards has over {_MOST_FACES:,} faces. Sample it, as in `samples=1000`.")
        for *normal, offset in (face for key, face in faces.items() if key not in pushed):
            point = furthest(direction := to_coordinates @ normal)
            if (point - flat.origin) @ direction + offset > _ON_A_FACE:
                points = np.vstack([points, point])
        pushed |= faces.keys()
