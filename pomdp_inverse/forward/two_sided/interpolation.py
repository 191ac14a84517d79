"""A lower bound on the cost to go at a belief x, from bounds at some points p_i. Numba compiles this.

The best policy at x has a cost vector v, which lies between the corners' bounds c and a ceiling c + W. At each point,
v . p_i is at least that point's bound, c . p_i + e_i. So for any weights w >= 0,

    v . x >= c . x + sum of w_i e_i - W . max(sum of w_i p_i - x, 0)

Choosing the weights is a linear program. It is solved over a few candidate points by the primal simplex method, and its
duals pick the next candidates. Any weights give a true bound, so round-off in the pivots can only loosen it.
"""

from typing import NamedTuple

import numpy as np

from pomdp_inverse.forward.two_sided.tables import Numbers
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.solvers.compilation import allocation_free, compiled, dot

_SMALLEST_PIVOT = 1e-11
_LEAST_GAIN = 1e-13  # as a share of what is at stake at x
_NEW_CANDIDATES = 12
_MOST_PRICINGS = 3


class Pool(NamedTuple):
    """Some points of one layer, laid out for quick scans, and the room in which to solve for the weights."""

    size: Ints  # one number
    points: Numbers
    beliefs: Floats  # [state, point]
    apart: Floats  # e - W . p: what a point would gain at a belief that shares no state with it
    scores: Floats
    widths: Floats  # [state]: W
    prices: Floats  # [state]: the dual less W, which is 0 wherever x is
    candidates: Numbers
    solution: Floats  # [candidate]
    tableau: Floats  # [row + 1, candidate + 1]; the last row has the gains, and the last column the basic values
    basic: Ints  # by row: a candidate, or -1 - state for that state's slack
    nonbasic: Ints  # by column
    is_over: Ints  # [state]: 1 where its slack stands for an overshoot


@compiled
def new_pool(n_states: int, room: int, n_slots: int) -> Pool:
    width = n_slots + _NEW_CANDIDATES
    return Pool(
        np.zeros(1, np.intp),
        np.empty(room, np.int32),
        np.empty((n_states, room)),
        np.empty(room),
        np.empty(room),
        np.empty(n_states),
        np.empty(n_states),
        np.empty(width, np.int32),
        np.empty(width),
        np.empty((n_states + 1, width + 1)),
        np.empty(n_states, np.intp),
        np.empty(width, np.intp),
        np.empty(n_states, np.intp),
    )


@allocation_free
def interpolate(x: Floats, pool: Pool, beliefs: Floats, excess: Floats, neighbours: Numbers, weights: Floats) -> float:
    """Improve the mixture of `neighbours` that stands for x, and return the work that this took.

    `beliefs` and `excess` are those of all the points.
    """
    n_held, n_slots, n_points = 0, len(neighbours), pool.size[0]
    size = stake = 0.0
    for state in range(len(x)):
        size += x[state]
        n_held += x[state] > 0
        stake += x[state] * pool.widths[state]
    count = filled(neighbours)
    for slot in range(count):
        pool.candidates[slot] = neighbours[slot] - 1
    if not stake > 1e-200:
        neighbours[0] = 0
        return 0.0
    work = 0.0
    if count == 0:
        _score_by_nearness(x, size, pool)
        count = _add_best(pool, 0, -np.inf)
        work += n_points * (n_held + 4)
    for pricing in range(_MOST_PRICINGS + 1):
        work += _solve(x, size, stake, pool, count, beliefs, excess)
        count = _keep_heaviest(pool, count, n_slots)
        if pricing == _MOST_PRICINGS:
            break
        score(pool.beliefs, pool.prices, pool.apart, pool.scores, n_points)
        work += n_points * (n_held + 4)
        kept, count = count, _add_best(pool, count, 1e3 * _LEAST_GAIN * stake / size)
        if count == kept:
            break
    for slot in range(count):
        neighbours[slot], weights[slot] = pool.candidates[slot] + 1, pool.solution[slot] * size
    if count < n_slots:
        neighbours[count] = 0
    return work


@allocation_free
def filled(neighbours: Numbers) -> int:
    """How many of a mixture's slots are in use."""
    count = 0
    while count < len(neighbours) and neighbours[count]:
        count += 1
    return count


@allocation_free
def score(columns: Floats, prices: Floats, start: Floats, scores: Floats, n: int) -> None:
    """scores = start - prices @ columns, for the first n. Four rows at a time save passes over the scores."""
    for j in range(n):
        scores[j] = start[j]
    state = 0
    while state + 4 <= len(prices):
        a, b, c, d = prices[state], prices[state + 1], prices[state + 2], prices[state + 3]
        if a != 0 or b != 0 or c != 0 or d != 0:
            first, second, third, fourth = columns[state], columns[state + 1], columns[state + 2], columns[state + 3]
            for j in range(n):
                scores[j] -= a * first[j] + b * second[j] + c * third[j] + d * fourth[j]
        state += 4
    for rest in range(state, len(prices)):
        price, row = prices[rest], columns[rest]
        for j in range(n):
            scores[j] -= price * row[j]


@allocation_free
def _score_by_nearness(x: Floats, size: float, pool: Pool) -> None:
    """What each point would gain if it alone stood for x."""
    scores = pool.scores
    for j in range(pool.size[0]):
        scores[j] = pool.apart[j]
    for state in range(len(x)):
        share, width, row = x[state] / size, pool.widths[state], pool.beliefs[state]
        for j in range(pool.size[0] if share > 0 else 0):
            scores[j] += width * (row[j] if row[j] < share else share)


@allocation_free
def _add_best(pool: Pool, count: int, least: float) -> int:
    """Add the points with the greatest scores above `least` to the candidates. Gives their new number."""
    end, best = count, pool.solution
    for j in range(pool.size[0]):
        if pool.scores[j] > least:
            end = min(end + 1, count + _NEW_CANDIDATES)
            place = end - 1
            while place > count and best[place - 1] < pool.scores[j]:
                best[place], pool.candidates[place] = best[place - 1], pool.candidates[place - 1]
                place -= 1
            best[place], pool.candidates[place] = pool.scores[j], pool.points[j]
            if end == count + _NEW_CANDIDATES:
                least = best[end - 1]
    return end


@allocation_free
def _keep_heaviest(pool: Pool, count: int, most: int) -> int:
    """Sort the candidates by weight, and give the number that are kept."""
    weights, candidates, kept = pool.solution, pool.candidates, 0
    for k in range(count):
        weight, point, place = weights[k], candidates[k], kept
        if 0 < weight < np.inf:
            while place and weights[place - 1] < weight:
                weights[place], candidates[place] = weights[place - 1], candidates[place - 1]
                place -= 1
            weights[place], candidates[place] = weight, point
            kept += 1
    return min(kept, most)


@allocation_free
def _solve(x: Floats, size: float, stake: float, pool: Pool, count: int, beliefs: Floats, excess: Floats) -> float:
    """Solve for the candidates' weights at x / size, and for the duals. Gives the work.

    Each row is scaled by its width, so that a unit of overshoot costs 1. A state in which x is 0 needs no row.
    """
    tableau, basic, nonbasic, n_rows = pool.tableau, pool.basic, pool.nonbasic, 0
    gains = tableau[len(x)]
    charges = pool.prices  # for the states without a row, until the prices are known
    for state in range(len(x)):
        pool.is_over[state], charges[state] = 1, pool.widths[state]
        if x[state] * pool.widths[state] > _LEAST_GAIN * stake:
            scale, pool.is_over[state], charges[state] = pool.widths[state] * size / stake, 0, 0.0
            for k in range(count):
                tableau[n_rows, k] = scale * beliefs[pool.candidates[k], state]
            tableau[n_rows, count], basic[n_rows] = scale * x[state] / size, -1 - state
            n_rows += 1
    for k in range(count):
        charge = dot(beliefs[pool.candidates[k]], charges) if n_rows < len(x) else 0.0
        gains[k], nonbasic[k], pool.solution[k] = (excess[pool.candidates[k]] - charge) * size / stake, k, 0.0
    pivots = 0
    while pivots < 4 * (n_rows + count) and _pivot(pool, n_rows, count, gains):
        pivots += 1
    for state in range(len(x)):
        pool.prices[state] = (pool.is_over[state] - 1) * pool.widths[state]
    for k in range(count):
        if nonbasic[k] < 0:
            state = -1 - nonbasic[k]
            pool.prices[state] = pool.widths[state] * (gains[k] if pool.is_over[state] else -1 - gains[k])
    for row in range(n_rows):
        if basic[row] >= 0:
            pool.solution[basic[row]] = tableau[row, count]
    return 4.0 * (pivots + 2) * (n_rows + 4) * (count + 4) + (len(x) - n_rows) * (count + 8)


@allocation_free
def _pivot(pool: Pool, n_rows: int, count: int, gains: Floats) -> bool:
    """Make one pivot, and say whether there was any that gains. A slack that is 0 may enter in either direction."""
    tableau, column, best = pool.tableau, -1, _LEAST_GAIN
    for k in range(count):
        gain = max(gains[k], -1 - gains[k]) if pool.nonbasic[k] < 0 else gains[k]
        if gain > best:
            column, best = k, gain
    if column < 0:
        return False
    if gains[column] < 0:
        gains[column] = best
        slack = -1 - pool.nonbasic[column]
        pool.is_over[slack] = 1 - pool.is_over[slack]
        for row in range(n_rows):
            tableau[row, column] = -tableau[row, column]
    leaving, step = -1, np.inf
    for row in range(n_rows):
        if tableau[row, column] > _SMALLEST_PIVOT and tableau[row, count] < step * tableau[row, column]:
            leaving, step = row, tableau[row, count] / tableau[row, column]
    if leaving < 0:
        return False
    pivot_row, inverse = tableau[leaving], 1 / tableau[leaving, column]
    pivot_row[column] = 1.0
    for k in range(count + 1):
        pivot_row[k] *= inverse
    for row in range(n_rows + 1):
        other = tableau[row if row < n_rows else -1]
        factor = other[column]
        if row != leaving and factor != 0:
            other[column] = 0.0
            for k in range(count + 1):
                other[k] -= factor * pivot_row[k]
            other[count] = max(other[count], 0.0)
    pool.basic[leaving], pool.nonbasic[column] = pool.nonbasic[column], pool.basic[leaving]
    return True
