"""The dual simplex method in whole numbers, with no round-off at all. It is for small programs only."""

import math
import random
import time
from dataclasses import dataclass

import numpy as np

from pomdp_inverse.process.arrays import Floats

_TIE_BREAK_BITS = 400  # so far below the costs that the tie-break changes no digit of any float
_MOST_WORK = 2e9  # multiplications of machine words: a few seconds


class TooMuchWork(Exception):
    """The numbers grew too long, or time ran out."""


@dataclass(frozen=True, eq=False)
class Vertex:
    """An optimum with the rows' duals; or, with no x, the rows that contradict each other as multipliers of 1."""

    x: Floats | None
    multipliers: Floats


def minimise(cost: Floats, matrix: Floats, bounds: Floats, lower: Floats, upper: Floats, deadline: float) -> Vertex:
    """Minimise cost . x where matrix x >= bounds and lower <= x <= upper, all finite.

    Among equally good points it prefers small x. That tie-break also keeps the method from cycling.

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
            return Vertex(x, tableau.duals(len(limits))[:n_rows])
        if not (slopes[:-1] > 0).any():
            involved = np.zeros(len(limits))
            involved[[row, *np.array(tableau.basis)[slopes[:-1] < 0]]] = 1.0
            return Vertex(None, involved[:n_rows])
        tableau.pivot(row, slopes, scale)
    raise TooMuchWork


class _Tableau:
    """A vertex and its edges, as whole numbers over one denominator (Edmonds's integer pivoting).

    Column k of `table` is the edge along which the k-th row of the basis comes loose, and the last column is the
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
        """Move along the cheapest edge that mends `row`, which then joins the basis."""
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
