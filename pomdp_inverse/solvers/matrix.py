"""A program as arrays, and the scaling that keeps a solver's tolerances meaningful."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from pomdp_inverse.process.arrays import Bools, Floats, Ints

NEGLIGIBLE = 1e-9  # HiGHS drops smaller coefficients without a word
ROW_TOLERANCE = 1e-6  # relative; the solvers work to 1e-9, so more than this is a failure


@dataclass(frozen=True, eq=False)
class Rows:
    """lower <= A x <= upper, with A in compressed rows.

    scipy.sparse would do, but beside Pyomo its import adds a second to every command.
    """

    starts: Ints
    columns: Ints
    values: Floats
    lower: Floats
    upper: Floats

    @classmethod
    def from_lists(cls, rows: Sequence[tuple[Sequence[int], Sequence[float], float, float]]) -> "Rows":
        """From one (columns, values, lower, upper) per row."""
        return cls(
            np.cumsum([0, *(len(row[0]) for row in rows)]),
            np.array([column for row in rows for column in row[0]], dtype=np.intp),
            np.array([value for row in rows for value in row[1]], dtype=float),
            np.array([row[2] for row in rows], dtype=float),
            np.array([row[3] for row in rows], dtype=float),
        )

    @classmethod
    def from_dense(cls, matrix: Floats, lower: Floats, upper: Floats) -> "Rows":
        owners, columns = np.nonzero(matrix)
        return cls(
            np.searchsorted(owners, np.arange(len(matrix) + 1)),
            columns,
            matrix[owners, columns],
            lower,
            upper,
        )

    def __len__(self) -> int:
        return len(self.lower)

    def __getitem__(self, row: int) -> tuple[list[int], list[float], float, float]:
        entries = slice(self.starts[row], self.starts[row + 1])
        bounds = float(self.lower[row]), float(self.upper[row])
        return self.columns[entries].tolist(), self.values[entries].tolist(), *bounds

    def __add__(self, other: "Rows") -> "Rows":
        return Rows(
            np.concatenate([self.starts, other.starts[1:] + self.starts[-1]]),
            np.concatenate([self.columns, other.columns]),
            np.concatenate([self.values, other.values]),
            np.concatenate([self.lower, other.lower]),
            np.concatenate([self.upper, other.upper]),
        )

    @cached_property
    def owners(self) -> Ints:
        """The row of each entry."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def times(self, x: Floats) -> Floats:
        """A x, for one point or for several as [point, column]."""
        if x.ndim > 1:
            return x @ self.dense(x.shape[1]).T
        return np.bincount(self.owners, self.values * x[self.columns], len(self)).astype(float)

    def transposed_times(self, y: Floats, n_columns: int) -> Floats:
        return np.bincount(self.columns, self.values * y[self.owners], n_columns).astype(float)

    def dense(self, n_columns: int) -> Floats:
        matrix = np.zeros((len(self), n_columns))
        matrix[self.owners, self.columns] = self.values
        return matrix

    def only(self, keep: Bools) -> "Rows":
        entries = keep[self.owners]
        starts = np.concatenate([[0], np.cumsum(np.diff(self.starts)[keep])])
        return Rows(starts, self.columns[entries], self.values[entries], self.lower[keep], self.upper[keep])

    def scaled(self, units: Floats) -> tuple["Rows", Floats]:
        """The rows for columns measured in `units`, each divided by its own scale; and those scales."""
        values = self.values * units[self.columns]
        largest, smallest = np.zeros(len(self)), np.full(len(self), np.inf)
        np.maximum.at(largest, self.owners, np.abs(values))
        np.minimum.at(smallest, self.owners, np.abs(values))
        scales = row_scales(largest, smallest, np.minimum(np.abs(self.lower), np.abs(self.upper)))
        values = values / scales[self.owners]
        kept = np.abs(values) > NEGLIGIBLE
        starts = np.concatenate([[0], np.cumsum(np.bincount(self.owners[kept], minlength=len(self)))])
        return Rows(starts, self.columns[kept], values[kept], self.lower / scales, self.upper / scales), scales


def row_scales(largest: Floats, smallest: Floats, bound: Floats) -> Floats:
    """What to divide each row by, given the sizes of its non-zero coefficients and of its nearer bound.

    The factor brings the row just far enough to touch 1: scaling a big-M row down by its largest
    coefficient would loosen it. A row of zeros is judged by the sign of its constant alone.
    """
    bound = np.where(np.isfinite(bound), bound, 0.0)
    scales = np.where(largest > 0, np.minimum(largest, np.maximum(smallest, 1.0)), bound)
    scales = np.maximum(scales, NEGLIGIBLE * np.minimum(bound, 1.0))
    return np.where(scales > 0, scales, 1.0)


@dataclass(frozen=True, eq=False)
class MatrixProgram:
    """A Pyomo model's feasible set, in the model's own units. The Pyomo objects serve as labels."""

    variables: tuple[Any, ...]
    lower: Floats
    upper: Floats
    integer: Bools
    units: Floats  # each column's typical size
    constraints: tuple[Any, ...]  # one per row; None for a row that is not in the Pyomo model
    rows: Rows
    nonlinear: tuple[Any, ...] = ()  # constraints that stay Pyomo expressions

    @property
    def is_linear(self) -> bool:
        return not self.nonlinear and not self.integer.any()

    def with_rows(self, constraints: Sequence[Any], rows: Rows) -> "MatrixProgram":
        return replace(self, constraints=(*self.constraints, *constraints), rows=self.rows + rows)

    def only(self, keep: Bools) -> "MatrixProgram":
        return replace(self, constraints=tuple(itertools.compress(self.constraints, keep)), rows=self.rows.only(keep))

    @cached_property
    def _row_scales(self) -> Floats:
        return self.rows.scaled(self.units)[1]

    def row_sizes(self, x: Floats) -> Floats:
        """[..., row]: what each row's error at the points x [..., column] is relative to."""
        size = replace(self.rows, values=np.abs(self.rows.values)).times(np.abs(x))
        return np.maximum(size, self._row_scales)

    def violations(self, x: Floats) -> Floats:
        """[..., row]: by how much each row fails at the points x [..., column], relative to its size."""
        activity = self.rows.times(x)
        return np.asarray(np.maximum(self.rows.lower - activity, activity - self.rows.upper) / self.row_sizes(x))


@dataclass(frozen=True, eq=False)
class Cost:
    """linear . x + x' hessian x / 2 + constant; or, beyond quadratic, a Pyomo `expression`."""

    linear: Floats
    constant: float = 0.0
    maximize: bool = False
    hessian: Floats | None = None
    expression: Any = None

    @property
    def is_linear(self) -> bool:
        return self.hessian is None and self.expression is None

    @property
    def is_convex(self) -> bool:
        """Whether every local optimum is sure to be global."""
        if self.hessian is None:
            return self.expression is None
        curvatures = np.linalg.eigvalsh(-self.hessian if self.maximize else self.hessian)
        return bool(curvatures[0] >= -1e-12 * np.abs(curvatures).max())

    def gradient(self, x: Floats) -> Floats:
        return self.linear if self.hessian is None else self.linear + self.hessian @ x

    def at(self, x: Floats) -> float:
        return float((self.linear + self.gradient(x)) @ x / 2 + self.constant)

    def scale(self, units: Floats) -> float:
        curvature = 0.0 if self.hessian is None else np.abs(self.hessian * np.outer(units, units)).max()
        return float(max(np.abs(self.linear * units).max(), curvature)) or 1.0


Termination = Literal["optimal", "infeasible", "unbounded", "infeasible or unbounded", "limit", "failed"]


@dataclass(frozen=True, eq=False)
class Solution:
    """What a solver returned, unscaled. Only an optimal solve has values: anything else would be stale."""

    termination: Termination
    x: Floats | None = None
    duals: Floats | None = None  # the objective's derivative by each row's active bound
    message: str = ""
