"""The rewards that explain a policy, projected on two expressions."""

from collections.abc import Iterable

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.inverse.components import PyomoExpression
from pomdp_inverse.inverse.diagnostics.ranges import ExplainingSet, NothingExplains, linear_cost
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.solvers.matrix import Cost

_FLAT = 1e-8


def find_polygon(explaining: ExplainingSet, first: PyomoExpression, second: PyomoExpression) -> Floats:
    """The vertices [vertex, 2] of the feasible set's projection on two expressions, counter-clockwise.

    Each edge of the polygon found so far is pushed outwards by one LP, until none moves.
    """
    restricted = explaining.restricted
    if not restricted.matrix.is_linear:
        raise InputError("With integer variables or nonlinear constraints the feasible set is not a polygon.")
    axes = [linear_cost(restricted, first), linear_cost(restricted, second)]

    def furthest(direction: Iterable[float]) -> Floats:
        linear = np.array(list(direction)) @ [axis.linear for axis in axes]
        answer = explaining.optimise(Cost(linear, maximize=True))
        if answer.status != "optimal" or answer.x is None:
            raise NothingExplains(f"The program is {answer.status}, so it has no polygon. {answer.message}")
        return np.array([axis.at(answer.x) for axis in axes])

    points = np.array([furthest(direction) for direction in ((1, 0), (0, 1), (-1, 0), (0, -1))])
    size = np.abs(points).max(axis=0)
    size[size == 0] = 1.0
    ring = _without_repeats(list(points / size))
    edge = 0
    while len(ring) > 1 and edge < len(ring):
        along = ring[(edge + 1) % len(ring)] - ring[edge]
        outwards = np.array([along[1], -along[0]]) / np.hypot(*along)
        point = furthest(outwards / size) / size
        if (point - ring[edge]) @ outwards > _FLAT:
            ring.insert(edge + 1, point)
        else:
            edge += 1
    return np.array([corner * size for corner in _corners(ring)])


def _without_repeats(ring: list[Floats]) -> list[Floats]:
    return [point for i, point in enumerate(ring) if np.abs(point - ring[i - 1]).max() > _FLAT] or ring[:1]


def _corners(ring: list[Floats]) -> list[Floats]:
    """The ring without the points that lie within an edge."""
    for i in reversed(range(len(ring))):
        if len(ring) > 2:
            back, ahead = ring[i] - ring[i - 1], ring[(i + 1) % len(ring)] - ring[i]
            if back @ ahead > 0 and abs(back[0] * ahead[1] - back[1] * ahead[0]) <= _FLAT * np.hypot(*(back + ahead)):
                del ring[i]
    return ring
