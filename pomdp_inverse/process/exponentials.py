"""The matrix exponentials of many generators at once, which SciPy would take one by one.

Each is a Taylor series and then some squarings. With the diagonal lifted to 0 or more no term is negative, so nothing
cancels, and a move that cannot happen stays exactly 0. The result's rows must sum to 1, which undoes the lift.
"""

import math

import numpy as np

from pomdp_inverse.process.arrays import Floats

_ENTRIES_IN_THE_CACHE = 12_000
_POWERS = 4
# Sixteen terms are exact to round-off while no row sums to more than 1.
_TAYLOR = np.array([1 / math.factorial(k) for k in range(1, 4 * _POWERS + 1)]).reshape(-1, _POWERS)


def exponentials(generators: Floats) -> Floats:
    """Of `generators` [..., state, next state], whose rows sum to 0."""
    size = generators.shape[-1]
    matrices = generators.reshape(-1, size, size)
    moves, at_once = np.empty(matrices.shape), max(_ENTRIES_IN_THE_CACHE // size**2, 1)
    for first in range(0, len(matrices), at_once):
        moves[first : first + at_once] = _of_a_few(matrices[first : first + at_once])
    return moves.reshape(generators.shape)


def _of_a_few(generators: Floats) -> Floats:
    lifts = -np.einsum("mii->im", generators).min(axis=0)
    halvings = np.maximum(np.frexp(lifts)[1], 0)
    powers = np.empty((_POWERS, *generators.shape))
    np.multiply(generators, 0.5 ** halvings[:, None, None], out=powers[0])
    np.einsum("mii->im", powers[0])[:] += lifts * 0.5**halvings
    for k in range(1, _POWERS):
        np.matmul(powers[k - 1], powers[0], out=powers[k])
    # Paterson and Stockmeyer's scheme: Horner's rule in the highest power, on sums of the lower ones.
    *sums, moves = (_TAYLOR @ powers.reshape(_POWERS, -1)).reshape(-1, *generators.shape)
    for lower in reversed(sums):
        moves = powers[-1] @ moves
        moves += lower
    np.einsum("mii->im", moves)[:] += 1
    moves = _normalised(moves)
    for done in range(halvings.max()):
        halved = moves[halvings > done]
        moves[halvings > done] = _normalised(halved @ halved)
    return np.asarray(moves)


def _normalised(moves: Floats) -> Floats:
    rows = moves.reshape(-1, moves.shape[-1])
    rows /= (rows @ np.ones(moves.shape[-1]))[:, None]
    return moves
