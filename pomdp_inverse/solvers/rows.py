"""Linear constraints as sparse rows, and the scaling that keeps a solver's tolerances meaningful."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pomdp_inverse.process.arrays import Bools, Floats, Ints

NEGLIGIBLE = 1e-9  # HiGHS drops smaller coefficients without a word
ROUND_OFF = 4 * float(np.finfo(float).eps)  # relative, of a number that came from a few operations
_MOST_LIFT = 1e9  # the most that a row is multiplied by, to keep its small coefficients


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

        Given each column's `reach`, its greatest size, a row is also lifted until solvers keep every coefficient
        that can matter within that.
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

    The factor brings the row just far enough to touch 1: scaling a big-M row down by its largest
    coefficient would loosen it. A row of zeros is judged by the sign of its constant alone.
    """
    bound = np.where(np.isfinite(bound), bound, 0.0)
    scales = np.where(largest > 0, np.minimum(largest, np.maximum(smallest, 1.0)), bound)
    scales = np.maximum(scales, NEGLIGIBLE * np.minimum(bound, 1.0))
    return np.where(scales > 0, scales, 1.0)
