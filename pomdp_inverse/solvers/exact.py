"""Small linear programs in exact arithmetic, for cases that floating point cannot decide.

Two rows that should be opposites can differ by round-off, and exact arithmetic would treat that difference as real.
So each coefficient a, with its round-off error e, is read conservatively:

- Within a variable's bounds, a x counts as a x + e |x|, so that no truly feasible point is lost.
- Far out towards an infinite bound, it counts as a x - e |x|, so that round-off cannot make a point feasible.

To keep that linear, each variable is split into pieces that do not change sign. The dual simplex method then solves
the program in Python's integers.
"""

import math
import random
import time
from dataclasses import dataclass, replace

import numpy as np

from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.solvers.duality import is_feasible
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram, Solution

MOST_COLUMNS = 80
_QUICK_UP_TO = 24  # columns; the work grows with about their fifth power
_FAR = 2.0**200  # stands for infinity
_UNBOUNDED = 2.0**100  # a piece this large counts as unbounded
_FAR_COST = 1e-12  # relative: an unbounded direction must gain more than this to count

_TIE_BREAK_BITS = 400  # so far below the costs that the tie-break changes no digit of any float
_MOST_WORK = 2e9  # multiplications of machine words: a few seconds


@dataclass(frozen=True, eq=False)
class _Pieces:
    """x[columns[k]] gains signs[k] times a piece from lower[k] to upper[k], where lower[k] >= 0."""

    columns: Ints
    signs: Floats
    lower: Floats
    upper: Floats
    far: Bools


def is_quick_to_solve_exactly(program: MatrixProgram) -> bool:
    return len(program.lower) <= _QUICK_UP_TO


def solve_exactly(program: MatrixProgram, cost: Cost, near: Floats | None, deadline: float) -> Solution | None:
    """The program's answer, or None where it is too large, or where round-off in its rows decides the answer.

    Args:
        near: A rough answer, if there is one. It tells how large the variables without bounds are.
        deadline: When to give up, on `time.monotonic`'s clock.
    """
    used = cost.linear != 0
    used[program.rows.columns] = True
    used[0] |= not used.any()  # the method needs a column, even for rows of constants
    if used.sum() > MOST_COLUMNS:
        return None
    pieces = _split(program, used, near)
    try:
        outer = _solve(program, cost, pieces, deadline)
        if outer is None or outer.x is None:
            return outer
        # That point may use the slack allowed for round-off. Prefer one that does not, if it is about as good.
        rows = replace(program.rows, errors=0 * program.rows.errors, bound_errors=0 * program.rows.bound_errors)
        plain = _solve(replace(program, rows=rows), cost, pieces, deadline)
        if plain is not None and plain.x is not None and (loss := _loss(cost, plain.x, outer.x)) <= outer.error:
            return replace(plain, gap=loss, error=outer.error)
        if is_feasible(program, outer.x):
            return outer
        # A variable's positive and negative pieces both grew, to gain that slack. Fix each variable's sign.
        wrong_sign = ~pieces.far & (pieces.signs != np.where(outer.x < 0, -1, 1)[pieces.columns])
        signed = _solve(program, cost, replace(pieces, upper=np.where(wrong_sign, 0.0, pieces.upper)), deadline)
    except TooMuchWork:
        return None
    if signed is None or signed.x is None:
        return outer
    loss = _loss(cost, signed.x, outer.x)
    return replace(signed, gap=loss, error=signed.error + loss)


def _loss(cost: Cost, x: Floats, best: Floats) -> float:
    return max(0.0, float(cost.sign * cost.linear @ (x - best)))


def _split(program: MatrixProgram, used: Bools, near: Floats | None) -> _Pieces:
    former_lower, former_upper = program.former_bounds or (program.lower, program.upper)
    pieces = []
    for column in np.flatnonzero(used).tolist():
        low, high = former_lower[column], former_upper[column]
        known = [program.units[column], low, high, 0.0 if near is None else near[column]]
        known += [] if near is not None or program.implied_reach is None else [program.implied_reach[column]]
        size = 2 * max(abs(number) for number in known if np.isfinite(number))
        low, high = max(low, -size), min(high, size)
        if high >= 0:
            pieces.append((column, 1.0, max(low, 0.0), high, False))
        if low < 0:
            pieces.append((column, -1.0, max(-high, 0.0), -low, False))
        for sign, bound in ((1.0, program.upper), (-1.0, program.lower)):
            if np.isinf(bound[column]):
                pieces.append((column, sign, 0.0, _FAR, True))
    return _Pieces(*map(np.array, zip(*pieces, strict=True)))


def _solve(program: MatrixProgram, cost: Cost, pieces: _Pieces, deadline: float) -> Solution | None:
    rows, n_columns = program.rows, len(program.lower)
    limits = np.concatenate([rows.lower, -rows.upper])
    sides = np.flatnonzero(np.isfinite(limits))
    owners, turns = sides % max(len(rows), 1), np.where(sides < len(rows), 1.0, -1.0)
    values, errors = (part.dense(n_columns)[np.ix_(owners, pieces.columns)] for part in (rows, rows.uncertainty))
    costs = cost.sign * cost.linear[pieces.columns] * pieces.signs
    found = minimise(
        costs + _FAR_COST * np.abs(costs) * pieces.far,
        turns[:, None] * values * pieces.signs + np.where(pieces.far, -errors, errors),
        limits[sides] - rows.bound_errors[owners],
        pieces.lower,
        pieces.upper,
        deadline,
    )
    by_side = found.ray if found.x is None else found.duals
    assert by_side is not None
    multipliers = np.bincount(owners, turns * by_side, len(rows)).astype(float)
    if found.x is None:
        return Solution("infeasible", ray=multipliers)
    if found.x.max() > _UNBOUNDED:
        return Solution("unbounded") if costs @ found.x < -_UNBOUNDED else None
    total = np.bincount(pieces.columns, pieces.signs * found.x, n_columns)
    x = np.clip(total, program.lower, program.upper).astype(float) + 0.0
    error = 2 * float(by_side @ (errors @ found.x + rows.bound_errors[owners]))
    if found.x[pieces.far].any() and error > 1e-3 * np.abs(costs) @ found.x:
        return None  # it is bounded only by the allowance for round-off
    return Solution("optimal", x, cost.sign * multipliers, error=error)


class TooMuchWork(Exception):
    """The exact simplex method's integers grew too long, or time ran out."""


def minimise(cost: Floats, matrix: Floats, bounds: Floats, lower: Floats, upper: Floats, deadline: float) -> Solution:
    """Minimise cost . x where matrix x >= bounds and lower <= x <= upper, all finite.

    Among equally good points it prefers small x. That tie-break also keeps the method from cycling.

    Returns:
        The optimum and its duals; or, if infeasible, a `ray` that is 1 for each row of a contradiction.

    Raises:
        TooMuchWork: At the `deadline`, on `time.monotonic`'s clock, or past a fixed amount of work.
    """
    n_rows, n_columns = matrix.shape
    normals = np.vstack([matrix, np.eye(n_columns), -np.eye(n_columns)])
    limits = np.concatenate([bounds, lower, -upper])
    sizes = np.abs(normals)
    tableau = _Tableau(cost, lower, upper, n_rows)
    while tableau.work < _MOST_WORK and time.monotonic() < deadline:
        # Floats only choose the row. Whether it is broken, and the pivot, are exact.
        x = tableau.point()
        shortfalls = (limits - normals @ x) / (sizes @ np.abs(x) + np.abs(limits) + np.finfo(float).tiny)
        suspects = np.argsort(-shortfalls)[: np.count_nonzero(shortfalls > np.finfo(float).eps)]
        for row in suspects.tolist():
            slopes, scale = tableau.slopes(normals[row], limits[row])
            if slopes[-1] < 0:
                break
        else:
            return Solution("optimal", x, tableau.duals(len(limits))[:n_rows])
        if not (slopes[:-1] > 0).any():
            involved = np.zeros(len(limits))
            involved[[row, *np.array(tableau.basis)[slopes[:-1] < 0]]] = 1.0
            return Solution("infeasible", ray=involved[:n_rows])
        tableau.pivot(row, slopes, scale)
    raise TooMuchWork


class _Tableau:
    """A vertex and its edges, as whole numbers over one denominator (Edmonds's integer pivoting).

    Column k of `table` is the edge along which the k-th row of the basis becomes slack, and the last column is the
    vertex. The last row holds the cost of each.
    """

    def __init__(self, cost: Floats, lower: Floats, upper: Floats, n_rows: int) -> None:
        n = len(cost)
        at_upper = cost < 0
        start, self.unit = _whole(np.where(at_upper, upper, lower))
        costs, denominator = _whole(cost)
        seeded = random.Random(0)
        costs = np.array([(c << _TIE_BREAK_BITS) + seeded.randrange(2**30, 2**31) for c in costs], dtype=object)
        edges = np.diag(np.where(at_upper, -1, 1)).astype(object)
        table = np.column_stack([edges, start])
        self.table = np.vstack([table, costs @ table])
        self.cost_scale = denominator << _TIE_BREAK_BITS
        self.basis: list[int] = (n_rows + np.arange(n) + n * at_upper).tolist()
        self.row_scales = [1] * n
        self.denominator, self.work = 1, 0.0

    def point(self) -> Floats:
        return np.array(self.table[:-1, -1] / (self.denominator * self.unit), dtype=float)

    def duals(self, n_rows: int) -> Floats:
        duals = np.zeros(n_rows)
        for row, scale, slope in zip(self.basis, self.row_scales, self.table[-1, :-1], strict=True):
            duals[row] = slope * scale / (self.denominator * self.cost_scale)
        return np.where(duals > 2.0 ** (-_TIE_BREAK_BITS / 2), duals, 0.0)

    def slopes(self, normal: Floats, limit: float) -> tuple[np.ndarray, int]:
        """How a row's slack changes along each edge, and last its slack at the vertex; and the row's scale."""
        used = np.flatnonzero(normal)
        numbers, scale = _whole(np.append(normal[used], limit))
        slopes = numbers[:-1] @ self.table[used] if len(used) else np.zeros(len(self.table), dtype=object)
        slopes[-1] -= numbers[-1] * self.unit * self.denominator
        return slopes, scale

    def pivot(self, row: int, slopes: np.ndarray, scale: int) -> None:
        """Move along the cheapest edge that satisfies `row`, which then enters the basis."""
        costs = self.table[-1]
        best, *others = np.flatnonzero(slopes[:-1] > 0).tolist()
        for edge in others:
            if costs[edge] * slopes[best] < costs[best] * slopes[edge]:
                best = edge
        chosen = self.table[:, best].copy()
        self.table = (self.table * slopes[best] - np.outer(chosen, slopes)) // self.denominator
        self.table[:, best] = chosen
        self.basis[best], self.row_scales[best], self.denominator = row, scale, slopes[best]
        words = 1 + self.denominator.bit_length() / 30
        self.work += 50 * self.table.size + np.count_nonzero(self.table) * words**2


def _whole(numbers: Floats) -> tuple[np.ndarray, int]:
    """The numbers exactly, as Python integers over a common denominator."""
    ratios = [number.as_integer_ratio() for number in numbers.tolist()]
    common = math.lcm(*(denominator for _, denominator in ratios))
    return np.array([numerator * (common // denominator) for numerator, denominator in ratios], dtype=object), common
