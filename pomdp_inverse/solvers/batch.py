"""Many small programs that share their columns and most of their rows, in one HiGHS object."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.solvers.duality import gain_within_bounds
from pomdp_inverse.solvers.highs import allow_seconds, load_highs, run, search
from pomdp_inverse.solvers.linear import MAGNIFICATION
from pomdp_inverse.solvers.matrix import MatrixProgram, Solution
from pomdp_inverse.solvers.rows import NEGLIGIBLE, row_scales
from pomdp_inverse.solvers.solver import Solver

_GAP = 1e-7  # relative to the objective's terms
_CANCELLED = 1e-9  # relative to its terms: a smaller sum counts as 0
_NOISE = 1e-13  # of a scaled cost, whose largest coefficient is 1


@dataclass(frozen=True)
class DenseRows:
    """matrix . x >= lower, scaled. Leading axes number the programs that the rows belong to."""

    matrix: Floats  # [..., row, column]
    lower: Floats  # [..., row]
    errors: Floats  # [..., row]: how far round-off may have moved the row, anywhere within the bounds

    def __getitem__(self, index: object) -> "DenseRows":
        return DenseRows(self.matrix[index], self.lower[index], self.errors[index])  # type: ignore[call-overload]


class BatchSolver:
    """Holds the shared rows, and swaps the cost and each program's own rows.

    HiGHS drops tiny coefficients and works to tolerances. So the rows are also kept here whole, and each verdict is
    checked against them by duality, as in `duality.py`.
    """

    def __init__(self, program: MatrixProgram, solver: Solver) -> None:
        units, rows, scales = program.units, program.rows, program.row_scales
        self._units, self._is_integer = units, bool(program.integer.any())
        self._columns = replace(program, lower=program.lower / units, upper=program.upper / units)
        self._highs, self._options = load_highs(program, solver.options), solver.options
        self._time_limit = min(solver.time_limit or np.inf, self._highs.getOptionValue("time_limit")[1])
        self._shared = DenseRows(rows.dense(len(units)) * units / scales[:, None], rows.lower / scales, 0 * scales)
        self._shared_upper = rows.upper / scales
        self._last_solution: Any = None
        self._own: list[DenseRows] = []
        self._counting = np.arange(len(units), dtype=np.int32)
        self._shapes: dict[int, tuple[np.ndarray, np.ndarray, Floats]] = {}

    def scale(self, matrix: Floats, lower: Floats, errors: Floats) -> DenseRows:
        """Scale rows by `row_scales`, many at once, and magnify them."""
        matrix = matrix * self._units
        sizes = np.abs(matrix)
        scales = row_scales(sizes.max(axis=-1), np.where(sizes > 0, sizes, np.inf).min(axis=-1), np.abs(lower))
        scales = scales / MAGNIFICATION
        return DenseRows(matrix / scales[..., None], lower / scales, errors / scales)

    def scale_costs(self, costs: Floats) -> Floats:
        """Scale costs [program, column] to be minimised."""
        costs = costs * self._units
        largest = np.abs(costs).max(axis=-1, keepdims=True)
        return np.asarray(costs / np.where(largest > 0, largest, 1.0))

    def start(self, cost: Floats, rows: DenseRows) -> None:
        """Move on to the next program."""
        first, last = len(self._shared.lower), self._highs.getNumRow()
        self._highs.deleteRows(last - first, np.arange(first, last, dtype=np.int32))
        self._own = []
        self._highs.changeColsCost(len(cost), self._counting, cost)
        if self._time_limit < np.inf:
            allow_seconds(self._highs, self._time_limit)
        self.add(rows)

    def add(self, rows: DenseRows) -> None:
        n_rows, n_columns = rows.matrix.shape
        if n_rows not in self._shapes:
            starts = np.arange(n_rows, dtype=np.int32) * n_columns
            self._shapes[n_rows] = starts, np.tile(self._counting, n_rows), np.full(n_rows, np.inf)
        starts, columns, upper = self._shapes[n_rows]
        self._highs.addRows(n_rows, rows.lower, upper, rows.matrix.size, starts, columns, rows.matrix.ravel())
        self._own.append(rows)

    def solve(self) -> Solution:
        """HiGHS's own word, which `are_optimal` or `is_surely_infeasible` must then confirm."""
        if self._is_integer:
            self._last_solution = found = search(self._highs, self._options, self._time_limit)
            return found if found.x is None else Solution("optimal", found.x * self._units)
        termination = run(self._highs)
        if termination != "optimal":
            return Solution(termination, message=f"HiGHS: {termination}")
        self._last_solution = self._highs.getSolution()
        return Solution(termination, np.array(self._last_solution.col_value) * self._units)

    def violated(self, rows: DenseRows, x: Floats) -> Floats:
        """By how much each row fails at x, beyond the solver's own tolerance."""
        return np.asarray(rows.lower - rows.matrix @ (x / self._units) - NEGLIGIBLE)

    def proof(self) -> Floats:
        """After an optimal solve, what `are_optimal` needs: the rows' sum by their duals, and last its bound."""
        if self._is_integer:
            is_closed = self._last_solution.termination == "optimal"
            return np.full(len(self._units) + 1, 0.0 if is_closed and not self._drops_what_matters() else np.nan)
        weights, matrix, bounds = self._weighted_rows(np.array(self._last_solution.row_dual))
        return np.append(weights @ matrix, weights @ bounds)

    def are_optimal(self, costs: Floats, points: Floats, proofs: Floats) -> Bools:
        """[program]: whether each point [program, column] is proven the best for its scaled cost."""
        if self._is_integer:
            return np.asarray(~np.isnan(proofs[:, 0]))
        x, sums, bounds = points / self._units, proofs[:, :-1], proofs[:, -1]
        reduced = np.where(np.abs(costs - sums) > _CANCELLED * np.abs(costs), costs - sums, 0.0)
        reduced[np.abs(reduced) < _NOISE] = 0.0
        by_duals = (sums * x).sum(axis=1) - bounds + gain_within_bounds(self._columns, x, reduced, 0 * x, 0 * x)
        by_bounds = gain_within_bounds(self._columns, x, costs, 0 * x, 0 * x)
        return np.asarray(np.minimum(by_duals, by_bounds) <= _GAP * np.abs(costs * x).sum(axis=1))

    def is_surely_infeasible(self) -> bool:
        """After an infeasible solve: whether its ray proves that, with room to spare."""
        if self._is_integer:
            return not self._drops_what_matters()
        _, exists, ray = self._highs.getDualRay()
        if not exists:
            return False
        weights, matrix, bounds = self._weighted_rows(np.asarray(ray))
        sums, terms = weights @ matrix, np.abs(weights) @ np.abs(matrix)
        x = np.clip(0.0, self._columns.lower, self._columns.upper)
        reachable = sums @ x + gain_within_bounds(self._columns, x, -sums, terms, _NOISE * terms)
        errors = np.concatenate([rows.errors for rows in (self._shared, *self._own)]) + _CANCELLED * np.abs(bounds)
        return bool(weights @ bounds - reachable > np.abs(weights) @ errors)

    def _weighted_rows(self, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """The weights of the rows in HiGHS, the whole rows, and the bound of each that its weight's sign picks."""
        matrix = np.concatenate([rows.matrix for rows in (self._shared, *self._own)])
        bounds = np.concatenate([rows.lower for rows in (self._shared, *self._own)])
        upper = np.full(len(bounds), np.inf)
        upper[: len(self._shared_upper)] = self._shared_upper
        bounds = np.where(weights > 0, bounds, upper)
        usable = np.isfinite(bounds)
        return weights * usable, matrix, np.where(usable, bounds, 0.0)

    def _drops_what_matters(self) -> bool:
        sizes = np.abs(np.concatenate([rows.matrix for rows in self._own]))
        dropped = np.where(sizes <= NEGLIGIBLE, sizes, 0.0).max(axis=0, initial=0.0)
        return bool((dropped[dropped > 0] * self._columns.reach[dropped > 0] > 10 * NEGLIGIBLE).any())
