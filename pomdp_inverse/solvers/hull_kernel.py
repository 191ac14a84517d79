"""Lark's filter, compiled by Numba. `hull.py` is its interface, and says what it computes.

Vector i is the function f_i(w) = y_i . w + c_i on a region W. To test candidate j, the filter solves

    maximise z   subject to   z <= f_i(w) - f_j(w) for each kept i,   w in W

by a dense dual simplex method in the d + 1 variables (w, z). Every basis gives an upper bound on z, and its duals
are a mixture of kept vectors that exceeds f_j by no more than that. So once z is within the slack, j is dropped.
If instead some w is found at which j beats all that are kept, the best waiting vector there is kept.

The pivots are not trusted: a mixture's excess is computed afresh before a drop, and any trouble keeps the candidate.
Only loops are used, since NumPy's functions would take Numba several times as long to compile.
"""

import numpy as np

from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.solvers.compilation import compiled, compiled_with_fast_sums

SIGNATURE = "(float64[:, ::1], boolean, float64, intp[::1], intp, float64)"
WAITING, KEPT, DROPPED = 0, 1, 2
_SIDE, _SUM = -1, -2  # in a basis, the rows that are no kept vector's: a side of W, and the simplex's equation
_OUTSIDE = 1e-11  # of W, whose coordinates run from 0 to 1
_CANCELLED = 1e-10  # relative to its terms: a smaller pivot counts as 0
_PIVOTS_PER_COLUMN = 12
_ROW_OVERHEAD = 60  # what a pivot costs beside its arithmetic, in units of work


def kernel(
    vectors: Floats, on_simplex: bool, slack: float, status: Ints, room: int, max_work: float
) -> tuple[float, float, int]:
    """Settle waiting vectors [vector, column] until none is left, over `room` are kept, or `max_work` is done.

    The last column is c, unless W is the simplex. `status` is changed in place, so a call can be taken up again.

    Returns:
        The greatest excess of any mixture that dropped a vector, the work that was done, and how many are kept.
    """
    n = len(vectors)
    candidates = _by_column(vectors, on_simplex)  # its last row is c
    d = len(candidates) - 1
    kept, n_kept = np.empty((d + 1, n)), 0
    scores, point, excess = np.empty(n), np.empty(d + 1), np.empty(d + 1)
    row, weights = np.empty(d + 1), np.empty(d + 1)
    inverse, basis = np.empty((d + 1, d + 1)), np.empty(d + 1, dtype=np.intp)
    for i in range(n):
        if status[i] == KEPT:
            n_kept = _keep(candidates, i, status, kept, n_kept)
    loss, work = 0.0, float(n * (d + 1))
    if n_kept == 0:
        point[:] = 1 / max(d, 1) if on_simplex else 0.5
        n_kept = _keep(candidates, _best_waiting(candidates, 0, status, point, scores), status, kept, n_kept)

    for j in range(n):
        if status[j] != WAITING:
            continue
        if n_kept > room or work > max_work:
            break
        nearest = _nearest(kept, n_kept, candidates, j, on_simplex, scores)
        for k in range(d + 1):
            excess[k] = kept[k, nearest] - candidates[k, j]
        _start_basis(excess, nearest, on_simplex, inverse, basis, point)
        work += n_kept * (d + 1) + (d + 1) ** 2 + _ROW_OVERHEAD
        pivots_left = _PIVOTS_PER_COLUMN * (d + 2)
        while status[j] == WAITING and pivots_left > 0:
            if point[d] <= slack:
                lost = _mixture_excess(kept, candidates, j, on_simplex, inverse, basis, excess)
                if lost <= slack:
                    status[j], loss = DROPPED, max(loss, lost)
                    break
            entering, violation = _SIDE, _most_violated_side(point, on_simplex, row)
            if violation <= _OUTSIDE:
                _evaluate(kept, 0, n_kept, point, scores)
                entering = _least(scores, n_kept)
                work += n_kept * (d + 1)
                if _difference(kept, entering, candidates, j, point, row) > slack:  # j beats them all here
                    best = _best_waiting(candidates, j, status, point, scores)
                    entering, n_kept = n_kept, _keep(candidates, best, status, kept, n_kept)
                    work, pivots_left = work + (n - j) * (d + 1), pivots_left + 1
                    if best == j or n_kept > room:
                        break
                violation = point[d] - _difference(kept, entering, candidates, j, point, row)
            pivots_left -= 1
            work += 2 * (d + 1) ** 2 + _ROW_OVERHEAD
            if not (violation > 0 and _pivot(row, violation, entering, inverse, basis, point, weights)):
                break
        if status[j] == WAITING and n_kept <= room:
            n_kept = _keep(candidates, j, status, kept, n_kept)
    return loss, work, n_kept


@compiled
def _by_column(vectors: Floats, on_simplex: bool) -> Floats:
    """The vectors less the first one, as [column, vector] with c last, and without the columns where all agree.

    A belief on such states makes all vectors tie, so on the simplex too they cannot save one from being dropped.
    """
    n, width = vectors.shape
    n_slopes = width if on_simplex else width - 1
    columns, d = np.zeros((n_slopes + 1, n)), 0
    for k in range(width):
        varies = False
        for i in range(n):
            columns[d, i] = vectors[i, k] - vectors[0, k]
            varies |= columns[d, i] != 0
        if varies and k < n_slopes:
            d += 1
    return columns[: max(d, 1 if on_simplex else 0) + 1]


@compiled
def _keep(candidates: Floats, i: int, status: Ints, kept: Floats, n_kept: int) -> int:
    status[i] = KEPT
    for k in range(len(kept)):
        kept[k, n_kept] = candidates[k, i]
    return n_kept + 1


@compiled
def _evaluate(columns: Floats, first: int, stop: int, point: Floats, scores: Floats) -> None:
    """f_i(w) for i from `first` to `stop`, at the start of `scores`. These loops are most of the filter's cost."""
    d = len(columns) - 1
    constants = columns[d, first:stop]
    for i in range(stop - first):
        scores[i] = constants[i]
    for k in range(d):
        weight, column = point[k], columns[k, first:stop]
        if abs(weight) > 1e-15:
            for i in range(stop - first):
                scores[i] += weight * column[i]


@compiled
def _least(scores: Floats, n: int) -> int:
    best, least = 0, scores[0]
    for i in range(1, n):
        if scores[i] < least:
            best, least = i, scores[i]
    return best


@compiled
def _best_waiting(candidates: Floats, first: int, status: Ints, point: Floats, scores: Floats) -> int:
    """The waiting vector that is least at the point. Of several, the one with the least sum, which is on the hull."""
    _evaluate(candidates, first, len(status), point, scores)
    best, least = first, np.inf
    for i in range(first, len(status)):
        score = scores[i - first]
        if score <= least and status[i] == WAITING:
            lead = 0.0
            for k in range(len(candidates) - 1):
                lead += (0.5 - point[k]) * (candidates[k, best] - candidates[k, i])
            if score < least or lead > 0:
                best, least = i, score
    return best


@compiled
def _nearest(kept: Floats, n_kept: int, candidates: Floats, j: int, on_simplex: bool, scores: Floats) -> int:
    """The kept vector that comes nearest to beating candidate j by itself."""
    d = len(kept) - 1
    constants = kept[d]
    for i in range(n_kept):
        scores[i] = -np.inf if on_simplex else constants[i]
    for k in range(d):
        own, column = candidates[k, j], kept[k]
        if on_simplex:
            for i in range(n_kept):
                scores[i] = max(scores[i], column[i] - own)
        else:
            for i in range(n_kept):
                scores[i] += max(column[i] - own, 0.0)
    return _least(scores, n_kept)


@compiled
def _start_basis(excess: Floats, vector: int, on_simplex: bool, inverse: Floats, basis: Ints, point: Floats) -> None:
    """One kept vector's row, and the corner of W at which its `excess` over the candidate is greatest.

    `inverse[r]` is the direction in which (w, z) moves as the basis's row r is loosened, so its last entry is the dual.
    """
    d, corner = len(excess) - 1, 0
    for r in range(d + 1):
        basis[r], point[r] = _SIDE, 0.0
        for k in range(d + 1):
            inverse[r, k] = 0.0
        if r < d and excess[r] > excess[corner]:
            corner = r
    basis[d], inverse[d, d], point[d] = vector, 1.0, excess[d]
    for k in range(d):
        if on_simplex:
            inverse[k, k], inverse[k, corner], inverse[k, d] = -1.0, 1.0, excess[corner] - excess[k]
        elif excess[k] > 0:
            inverse[k, k], inverse[k, d], point[k] = 1.0, excess[k], 1.0
            point[d] += excess[k]
        else:
            inverse[k, k], inverse[k, d] = -1.0, -excess[k]
    if on_simplex:
        basis[corner], point[corner], point[d] = _SUM, 1.0, excess[corner]


@compiled
def _most_violated_side(point: Floats, on_simplex: bool, row: Floats) -> float:
    """How far the point is outside W. `row` gets the side that it crosses most."""
    d = len(point) - 1
    side, violation = 0, 0.0
    for k in range(d):
        outside = -point[k] if on_simplex else max(-point[k], point[k] - 1)
        if outside > violation:
            side, violation = k, outside
    for k in range(d + 1):
        row[k] = 0.0
    row[side] = -1.0 if point[side] < 0 else 1.0
    return violation


@compiled
def _difference(kept: Floats, i: int, candidates: Floats, j: int, point: Floats, row: Floats) -> float:
    """f_i(w) - f_j(w). `row` gets the coefficients of the constraint that z is at most that."""
    d = len(point) - 1
    difference, row[d] = kept[d, i] - candidates[d, j], 1.0
    for k in range(d):
        row[k] = candidates[k, j] - kept[k, i]
        difference -= row[k] * point[k]
    return float(difference)


@compiled_with_fast_sums
def _pivot(
    row: Floats, violation: float, entering: int, inverse: Floats, basis: Ints, point: Floats, weights: Floats
) -> bool:
    """Bring a violated row into the basis. False if no row can leave."""
    size = len(row)
    leaving, least = -1, np.inf
    for r in range(size):
        weight = terms = 0.0
        for k in range(size):
            weight += row[k] * inverse[r, k]
            terms += abs(row[k] * inverse[r, k])
        weights[r] = weight if abs(weight) > _CANCELLED * terms else 0.0
        if weights[r] > 0 and basis[r] != _SUM:
            ratio = max(inverse[r, size - 1], 0.0) / weight
            if ratio < least or (ratio == least and leaving >= 0 and weight > weights[leaving]):
                leaving, least = r, ratio
    if leaving < 0:
        return False
    for k in range(size):
        row[k] = inverse[leaving, k] / weights[leaving]
        point[k] -= violation * row[k]
    for r in range(size):
        weight = weights[r]
        if r == leaving:
            for k in range(size):
                inverse[r, k] = row[k]
        elif weight != 0:
            for k in range(size):
                inverse[r, k] -= weight * row[k]
    basis[leaving] = entering
    return True


@compiled
def _mixture_excess(
    kept: Floats, candidates: Floats, j: int, on_simplex: bool, inverse: Floats, basis: Ints, excess: Floats
) -> float:
    """The most by which the duals' mixture of kept vectors exceeds candidate j anywhere in W."""
    d, total = len(basis) - 1, 0.0
    for k in range(d + 1):
        excess[k] = 0.0
    for r in range(d + 1):
        if basis[r] >= 0 and inverse[r, d] > 0:
            total += inverse[r, d]
            for k in range(d + 1):
                excess[k] += inverse[r, d] * (kept[k, basis[r]] - candidates[k, j])
    if not 0.5 < total < 2:  # it should be 1
        return np.inf
    greatest = excess[0] if on_simplex else excess[d]
    for k in range(d):
        greatest = max(greatest, excess[k]) if on_simplex else greatest + max(excess[k], 0.0)
    return float(greatest / total)
