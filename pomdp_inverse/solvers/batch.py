"""Many small programs that share their columns and most of their rows, in one HiGHS object."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.solvers.duality import active_sides, gap_by_bounds, gap_by_duals
from pomdp_inverse.solvers.highs import allow_seconds, load_highs, run, search
from pomdp_inverse.solvers.linear import MAGNIFICATION
from pomdp_inverse.solvers.matrix import NEGLIGIBLE, MatrixProgram, Solution, row_scales
from pomdp_inverse.solvers.solver import Solver

_GAP = 1e-7  # relative to the objective's terms
_BOUND_ERROR = 1e-9  # relative: the margin on each row's bound in a proof of infeasibility
_NOISE = 1e-13  # relative: what HiGHS's linear algebra leaves of a sum that should be 0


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

    HiGHS drops tiny coefficients and works to tolerances. So the complete rows are kept here too, and each verdict is
    proven on them by `duality.py`.
    """

    def __init__(self, program: MatrixProgram, solver: Solver) -> None:
        units, rows, scales = program.units, program.rows, program.row_scales
        self._units, self._is_integer = units, bool(program.integer.any())
        self._program = program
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
        """HiGHS's unverified answer, which `are_optimal` or `is_surely_infeasible` must then confirm."""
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
        """After an optimal solve, for `are_optimal`: the rows summed by their duals, and last that sum's bound."""
        if self._is_integer:
            is_closed = self._last_solution.termination == "optimal"
            return np.full(len(self._units) + 1, 0.0 if is_closed and not self._drops_what_matters() else np.nan)
        duals, matrix, sides = self._rows_with_duals(np.array(self._last_solution.row_dual))
        return np.append(duals @ matrix, duals @ sides)

    def are_optimal(self, costs: Floats, points: Floats, proofs: Floats) -> Bools:
        """[program]: whether each point [program, column] is proven optimal for its scaled cost."""
        if self._is_integer:
            return np.asarray(~np.isnan(proofs[:, 0]))
        linear, sums = costs / self._units, proofs[:, :-1] / self._units
        slack = (sums * points).sum(axis=1) - proofs[:, -1]
        reduced = np.where(np.abs(costs - proofs[:, :-1]) < _NOISE, 0.0, linear - sums)  # scaled costs are at most 1
        by_duals = gap_by_duals(self._program, points, slack, reduced, np.abs(linear) + np.abs(sums), 0 * sums)
        gap = np.minimum(by_duals, gap_by_bounds(self._program, linear, points))
        return np.asarray(gap <= _GAP * np.abs(linear * points).sum(axis=1))

    def is_surely_infeasible(self) -> bool:
        """After an infeasible solve: whether its dual ray proves infeasibility, allowing for round-off."""
        if self._is_integer:
            return not self._drops_what_matters()
        _, exists, ray = self._highs.getDualRay()
        if not exists:
            return False
        duals, matrix, sides = self._rows_with_duals(np.asarray(ray))
        sums, terms = duals @ matrix / self._units, np.abs(duals) @ np.abs(matrix) / self._units
        errors = np.concatenate([rows.errors for rows in (self._shared, *self._own)]) + _BOUND_ERROR * np.abs(sides)
        x = np.clip(0.0, self._program.lower, self._program.upper)
        slack = sums @ x - duals @ sides + np.abs(duals) @ errors
        return bool(gap_by_duals(self._program, x, slack, -sums, terms, _NOISE * terms) < 0)

    def _rows_with_duals(self, duals: Floats) -> tuple[Floats, Floats, Floats]:
        """The usable duals, the current program's rows, and the bound of each that its dual selects."""
        matrix = np.concatenate([rows.matrix for rows in (self._shared, *self._own)])
        lower = np.concatenate([rows.lower for rows in (self._shared, *self._own)])
        upper = np.full(len(lower), np.inf)
        upper[: len(self._shared_upper)] = self._shared_upper
        duals, sides = active_sides(lower, upper, duals)
        return duals, matrix, sides

    def _drops_what_matters(self) -> bool:
        sizes = np.abs(np.concatenate([rows.matrix for rows in self._own]))
        dropped = np.where(sizes <= NEGLIGIBLE, sizes, 0.0).max(axis=0, initial=0.0)
        reach = self._program.reach / self._units
        return bool((dropped[dropped > 0] * reach[dropped > 0] > 10 * NEGLIGIBLE).any())
