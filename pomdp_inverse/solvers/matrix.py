"""A program, its objective and its solution, as arrays."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.solvers.rows import Rows

ROW_TOLERANCE = 1e-6  # relative; the solvers work to 1e-9, so more than this is a failure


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

        A linear program's answer is proven on the unscaled rows. Any other rests on the solver's word, so there
        no coefficient that can matter may be dropped.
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
        """What turns it into a cost to minimise."""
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
    """What a solver returned, unscaled. Only "optimal" and "unproven" have values: any others would be stale."""

    termination: Termination
    x: Floats | None = None
    duals: Floats | None = None  # the objective's derivative by each row's active bound
    message: str = ""
    ray: Floats | None = None  # where infeasible: each row's multiplier in the proof
    gap: float = 0.0  # the most by which the true optimum can be better than x
    error: float = 0.0  # how far round-off in the rows may have moved the optimum, either way
    correction: str = ""  # what the chosen solver said, where that was shown to be wrong
