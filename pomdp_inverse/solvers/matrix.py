"""A program, its objective and its solution as arrays, and the scaling that keeps a solver's tolerances meaningful."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from pomdp_inverse.process.arrays import Bools, Floats, Ints

NEGLIGIBLE = 1e-9  # HiGHS silently drops smaller coefficients
ROUND_OFF = 4 * float(np.finfo(float).eps)  # relative, of a number that came from a few operations
_MOST_LIFT = 1e9  # the most that a row is multiplied by, to keep its small coefficients

ROW_TOLERANCE = 1e-6  # relative; the solvers work to 1e-9, so more than this is a failure


@dataclass(frozen=True, eq=False)
class Rows:
    """lower <= A x <= upper, with A in compressed rows.

    `errors` and `bound_errors` say how far round-off may have moved each coefficient and each row's bounds.
    scipy.sparse would do, but beside Pyomo its import adds a second to every command.
    """

    starts: Ints
    columns: Ints
    values: Floats
    lower: Floats
    upper: Floats
    errors: Floats
    bound_errors: Floats

    @classmethod
    def of(cls, starts: Ints, columns: Ints, values: Floats, lower: Floats, upper: Floats) -> "Rows":
        """Rows whose numbers are right to their last few bits."""
        ends = np.abs([lower, upper])
        nearer = np.where(np.isfinite(ends).any(axis=0), ends.min(axis=0), 0.0)
        return cls(starts, columns, values, lower, upper, ROUND_OFF * np.abs(values), ROUND_OFF * nearer)

    @classmethod
    def from_lists(cls, rows: Sequence[tuple[Sequence[int], Sequence[float], float, float]]) -> "Rows":
        """From one (columns, values, lower, upper) per row."""
        return cls.of(
            np.cumsum([0, *(len(row[0]) for row in rows)]),
            np.array([column for row in rows for column in row[0]], dtype=np.intp),
            np.array([value for row in rows for value in row[1]], dtype=float),
            np.array([row[2] for row in rows], dtype=float),
            np.array([row[3] for row in rows], dtype=float),
        )

    @classmethod
    def from_dense(cls, matrix: Floats, lower: Floats, upper: Floats) -> "Rows":
        owners, columns = np.nonzero(matrix)
        starts = np.searchsorted(owners, np.arange(len(matrix) + 1))
        return cls.of(starts, columns, matrix[owners, columns], lower, upper)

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
            np.concatenate([self.errors, other.errors]),
            np.concatenate([self.bound_errors, other.bound_errors]),
        )

    @cached_property
    def owners(self) -> Ints:
        """The row of each entry."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    @cached_property
    def absolute(self) -> "Rows":
        """The rows with |A| in place of A."""
        return self._with_values(np.abs(self.values))

    @cached_property
    def uncertainty(self) -> "Rows":
        """The rows with the coefficients' errors in place of A."""
        return self._with_values(self.errors)

    def _with_values(self, values: Floats) -> "Rows":
        rows = replace(self, values=values)
        vars(rows)["owners"] = self.owners  # the same, and slow to find again
        return rows

    def round_off(self, x: Floats) -> Floats:
        """How far round-off in each row's numbers may have moved its slack at x."""
        return self.uncertainty.times(np.abs(x)) + self.bound_errors

    def loosened(self, amounts: Floats) -> "Rows":
        return replace(self, lower=self.lower - amounts, upper=self.upper + amounts)

    def times(self, x: Floats) -> Floats:
        """A x, for one point or for several as [point, column]."""
        if x.ndim > 1:
            return x @ self.dense(x.shape[1]).T
        return np.bincount(self.owners, self.values * x[self.columns], len(self)).astype(float)

    def excess(self, x: Floats) -> Floats:
        """By how much each row fails at x, as `times` takes it. Where a row holds, this is minus its slack."""
        activity = self.times(x)
        return np.asarray(np.maximum(self.lower - activity, activity - self.upper))

    def transposed_times(self, y: Floats, n_columns: int) -> Floats:
        return np.bincount(self.columns, self.values * y[self.owners], n_columns).astype(float)

    def dense(self, n_columns: int) -> Floats:
        matrix = np.zeros((len(self), n_columns))
        matrix[self.owners, self.columns] = self.values
        return matrix

    def only(self, keep: Bools) -> "Rows":
        entries = keep[self.owners]
        starts = np.concatenate([[0], np.cumsum(np.diff(self.starts)[keep])])
        return Rows(
            starts,
            self.columns[entries],
            self.values[entries],
            self.lower[keep],
            self.upper[keep],
            self.errors[entries],
            self.bound_errors[keep],
        )

    def extremes(self, sizes: Floats) -> tuple[Floats, Floats]:
        """Each row's largest and smallest of `sizes` [entry]: 0 and infinity in an empty row."""
        largest, smallest = np.zeros(len(self)), np.full(len(self), np.inf)
        np.maximum.at(largest, self.owners, sizes)
        np.minimum.at(smallest, self.owners, sizes)
        return largest, smallest

    def scales(self, units: Floats, reach: Floats | None = None) -> Floats:
        """What to divide each row by, for columns measured in `units`.

        Given each column's `reach`, its greatest size, a row is also scaled up until solvers keep every
        coefficient that can matter.
        """
        sizes = np.abs(self.values * units[self.columns])
        scales = row_scales(*self.extremes(sizes), np.minimum(np.abs(self.lower), np.abs(self.upper)))
        if reach is None:
            return scales
        matters = np.abs(self.values) * reach[self.columns] > 10 * NEGLIGIBLE * scales[self.owners]
        smallest = self.extremes(np.where(matters, sizes, np.inf))[1]
        return np.asarray(np.clip(smallest / (10 * NEGLIGIBLE), scales / _MOST_LIFT, scales))

    def scaled(self, units: Floats, scales: Floats) -> "Rows":
        """The rows for columns measured in `units`, each divided by its scale, less what a solver would drop."""
        values = self.values * units[self.columns] / scales[self.owners]
        kept = np.abs(values) > NEGLIGIBLE
        starts = np.concatenate([[0], np.cumsum(np.bincount(self.owners[kept], minlength=len(self)))])
        return Rows.of(starts, self.columns[kept], values[kept], self.lower / scales, self.upper / scales)


def row_scales(largest: Floats, smallest: Floats, bound: Floats) -> Floats:
    """What to divide each row by, given the sizes of its non-zero coefficients and of its nearer bound.

    A row is scaled only until the range of its coefficients includes 1, since dividing a big-M row by its largest
    coefficient would loosen it. A row of zeros is judged by the sign of its constant alone.
    """
    bound = np.where(np.isfinite(bound), bound, 0.0)
    scales = np.where(largest > 0, np.minimum(largest, np.maximum(smallest, 1.0)), bound)
    scales = np.maximum(scales, NEGLIGIBLE * np.minimum(bound, 1.0))
    return np.where(scales > 0, scales, 1.0)


@dataclass(frozen=True, eq=False)
class MatrixProgram:
    """A Pyomo model's feasible set, in the model's own units. The Pyomo objects serve as labels."""

    variables: tuple[Any, ...]  # one per column; None for a column that is not in the Pyomo model
    lower: Floats
    upper: Floats
    integer: Bools
    units: Floats  # each column's typical size
    constraints: tuple[Any, ...]  # one per row; None for a row that is not in the Pyomo model
    rows: Rows
    nonlinear: tuple[Any, ...] = ()  # constraints that stay Pyomo expressions
    former_bounds: tuple[Floats, Floats] | None = None  # where a diagnosis has taken some of the bounds away
    implied_reach: Floats | None = None  # [column]: a size that the rows keep it within, or infinity; for proofs alone
    magnification: float = 1.0  # of every row, which makes a solver's tolerances that much finer

    @property
    def is_linear(self) -> bool:
        return not self.nonlinear and not self.integer.any()

    def with_rows(self, constraints: Sequence[Any], rows: Rows) -> "MatrixProgram":
        return replace(self, constraints=(*self.constraints, *constraints), rows=self.rows + rows)

    def only(self, keep: Bools) -> "MatrixProgram":
        return replace(self, constraints=tuple(itertools.compress(self.constraints, keep)), rows=self.rows.only(keep))

    def with_column(self, unit: float = 1.0) -> "MatrixProgram":
        """The program with one more variable, of at least 0, that is in no row yet."""
        former = self.former_bounds
        return replace(
            self,
            variables=(*self.variables, None),
            lower=np.append(self.lower, 0.0),
            upper=np.append(self.upper, np.inf),
            integer=np.append(self.integer, False),
            units=np.append(self.units, unit),
            implied_reach=None if self.implied_reach is None else np.append(self.implied_reach, np.inf),
            former_bounds=former and (np.append(former[0], 0.0), np.append(former[1], np.inf)),
        )

    def within(self, lower: Floats, upper: Floats) -> "MatrixProgram":
        """The program with these bounds as well as its own."""
        return replace(self, lower=np.maximum(self.lower, lower), upper=np.minimum(self.upper, upper))

    def without_bounds(self, lower: Bools, upper: Bools) -> "MatrixProgram":
        """The program with the chosen columns' lower and upper bounds taken away."""
        return replace(
            self,
            lower=np.where(lower, -np.inf, self.lower),
            upper=np.where(upper, np.inf, self.upper),
            former_bounds=(self.lower, self.upper),
        )

    @property
    def relaxation(self) -> "MatrixProgram":
        """The linear program that is left without integrality and nonlinear constraints."""
        return replace(self, integer=np.zeros_like(self.integer), nonlinear=())

    @property
    def reach(self) -> Floats:
        """[column]: the greatest size within the bounds."""
        return np.maximum(np.abs(self.lower), np.abs(self.upper))

    @cached_property
    def implied_upper(self) -> Floats:
        """[column]: an upper bound that some one row implies, given the other columns' bounds; or infinity."""
        rows, implied = self.rows, np.full(len(self.upper), np.inf)
        for values, limits in ((rows.values, rows.upper), (-rows.values, -rows.lower)):  # values . x <= limits
            with np.errstate(invalid="ignore"):
                least = values * np.where(values > 0, self.lower[rows.columns], self.upper[rows.columns])
                room = (limits + rows.bound_errors - np.bincount(rows.owners, least, len(rows)))[rows.owners]
            usable = (values > 0) & np.isfinite(room)
            columns = rows.columns[usable]
            np.minimum.at(implied, columns, self.lower[columns] + np.maximum(room[usable], 0) / values[usable])
        return implied

    def scales_of(self, rows: Rows) -> Floats:
        """What to divide these rows by for a solver.

        A linear program's answer is proven on the unscaled rows. Other programs' answers cannot be, so their scaling
        must keep every coefficient that can matter.
        """
        return rows.scales(self.units, None if self.is_linear else self.reach) / self.magnification

    @cached_property
    def row_scales(self) -> Floats:
        return self.scales_of(self.rows)

    @property
    def scaled_rows(self) -> Rows:
        return self.rows.scaled(self.units, self.row_scales)

    def row_sizes(self, x: Floats) -> Floats:
        """[..., row]: what each row's error at the points x [..., column] is relative to."""
        return np.maximum(self.rows.absolute.times(np.abs(x)), self.row_scales)

    def violations(self, x: Floats) -> Floats:
        """[..., row]: by how much each row fails at the points x [..., column], relative to its size."""
        return np.asarray(self.rows.excess(x) / self.row_sizes(x))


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

    @property
    def sign(self) -> float:
        """The factor that turns it into a cost to minimise."""
        return -1.0 if self.maximize else 1.0

    def gradient(self, x: Floats) -> Floats:
        return self.linear if self.hessian is None else self.linear + self.hessian @ x

    def at(self, x: Floats) -> float:
        return float((self.linear + self.gradient(x)) @ x / 2 + self.constant)

    def scale(self, units: Floats) -> float:
        curvature = 0.0 if self.hessian is None else np.abs(self.hessian * np.outer(units, units)).max()
        return float(max(np.abs(self.linear * units).max(), curvature)) or 1.0


# "unproven" is a point that may not be the best: a local optimum, or one within a MIP gap.
Termination = Literal["optimal", "unproven", "infeasible", "unbounded", "infeasible or unbounded", "limit", "failed"]


@dataclass(frozen=True, eq=False)
class Solution:
    """What a solver returned, unscaled. Only "optimal" and "unproven" solutions have an x."""

    termination: Termination
    x: Floats | None = None
    duals: Floats | None = None  # the objective's derivative by each row's active bound
    message: str = ""
    ray: Floats | None = None  # where infeasible: each row's multiplier in the proof
    gap: float = 0.0  # the optimality gap: the most by which the true optimum can be better than x
    error: float = 0.0  # how far round-off in the rows may have moved the optimum, either way
    correction: str = ""  # what the chosen solver said, where that was shown to be wrong
