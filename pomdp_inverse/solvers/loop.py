"""Many small programs that share their columns and most of their rows, in one HiGHS object."""

from dataclasses import dataclass

import numpy as np

from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.solvers.highs import load_highs, run
from pomdp_inverse.solvers.matrix import NEGLIGIBLE, MatrixProgram, Termination, row_scales
from pomdp_inverse.solvers.solver import Solver


@dataclass(frozen=True)
class DenseRows:
    """matrix . x >= lower, scaled. Leading axes number the programs that the rows belong to."""

    matrix: Floats  # [..., row, column]
    lower: Floats  # [..., row]
    scales: Floats

    def __getitem__(self, index: object) -> "DenseRows":
        return DenseRows(self.matrix[index], self.lower[index], self.scales[index])  # type: ignore[call-overload]


class Loop:
    """Holds the shared rows, and swaps the cost and each program's own rows."""

    def __init__(self, program: MatrixProgram, solver: Solver) -> None:
        self._units, self._time_limit = program.units, solver.time_limit
        self._highs = load_highs(program, solver.options)[0]
        self._shared = self._n_rows = len(program.rows)
        self._counting = np.arange(len(self._units), dtype=np.int32)
        self._shapes: dict[int, tuple[np.ndarray, np.ndarray, Floats]] = {}

    def scale(self, matrix: Floats, lower: Floats) -> DenseRows:
        """Scale rows as `Rows.scaled` does, many at once."""
        matrix = matrix * self._units
        sizes = np.abs(matrix)
        scales = row_scales(sizes.max(axis=-1), np.where(sizes > 0, sizes, np.inf).min(axis=-1), np.abs(lower))
        matrix = matrix / scales[..., None]
        return DenseRows(np.where(np.abs(matrix) > NEGLIGIBLE, matrix, 0.0), lower / scales, scales)

    def scale_costs(self, costs: Floats) -> Floats:
        """Scale costs [program, column] to be minimised."""
        costs = costs * self._units
        largest = np.abs(costs).max(axis=-1, keepdims=True)
        return np.asarray(costs / np.where(largest > 0, largest, 1.0))

    def start(self, cost: Floats, rows: DenseRows) -> None:
        """Move on to the next program."""
        if self._n_rows > self._shared:
            self._highs.deleteRows(self._n_rows - self._shared, np.arange(self._shared, self._n_rows, dtype=np.int32))
            self._n_rows = self._shared
        self._highs.changeColsCost(len(cost), self._counting, cost)
        if self._time_limit is not None:
            self._highs.setOptionValue("time_limit", self._highs.getRunTime() + self._time_limit)
        self.add(rows)

    def add(self, rows: DenseRows) -> None:
        n_rows, n_columns = rows.matrix.shape
        if n_rows not in self._shapes:
            starts = np.arange(n_rows, dtype=np.int32) * n_columns
            self._shapes[n_rows] = starts, np.tile(self._counting, n_rows), np.full(n_rows, np.inf)
        starts, columns, upper = self._shapes[n_rows]
        self._highs.addRows(n_rows, rows.lower, upper, rows.matrix.size, starts, columns, rows.matrix.ravel())
        self._n_rows += n_rows

    def solve(self) -> tuple[Termination, Floats | None]:
        termination = run(self._highs)
        if termination != "optimal":
            return termination, None
        return termination, np.array(self._highs.getSolution().col_value) * self._units

    def violated(self, rows: DenseRows, x: Floats) -> Floats:
        """By how much each row fails at x, beyond the solver's own tolerance."""
        return np.asarray(rows.lower - rows.matrix @ (x / self._units) - NEGLIGIBLE)
