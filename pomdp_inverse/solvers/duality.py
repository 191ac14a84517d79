"""Judging a linear program's answer by weak duality, on the unscaled rows and without trusting the solver.

For any multipliers y of the rows, with reduced costs d = c - A'y, no feasible point costs less than

    c . x  -  sum_i y_i (slack of row i at x)  -  sum_j max over x'_j within its bounds of d_j (x_j - x'_j).

So the last two sums bound how far x is from the optimum. With c = 0, a negative total proves that no point is
feasible (Farkas's lemma). Round-off in the rows adds to the total, as in Neumaier and Shcherbina's safe bounds.
"""

from dataclasses import dataclass

import numpy as np

from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.solvers.matrix import ROUND_OFF, MatrixProgram

_NOISE = 1e-14  # relative: what a solver's linear algebra leaves of a number that should be 0
_FEASIBLE = 1e-13  # relative to a row's own terms
_BINDING = 1e-10
_REDUCED_COST_TOLERANCE = 1e-8  # relative to a reduced cost's own terms


@dataclass(frozen=True)
class DualityGap:
    """How far above the optimum a point's cost can be."""

    proven: float  # a rigorous bound, which allows for round-off in the rows
    apparent: float  # taking the rows as exact, and reduced costs that are nearly 0 as 0
    round_off: float  # how far round-off in the rows moves the optimum, to first order


def duality_gap(program: MatrixProgram, linear: Floats, x: Floats, duals: Floats) -> DualityGap:
    """The gap at x when minimising linear . x. A row's dual is positive at its lower bound."""
    rows, n_columns = program.rows, len(x)
    weights = np.abs(duals) * program.row_scales
    duals, sides = active_sides(rows.lower, rows.upper, np.where(weights > _NOISE * weights.max(initial=0), duals, 0.0))
    slack = duals @ (rows.times(x) - sides)
    reduced = linear - rows.transposed_times(duals, n_columns)
    terms = np.abs(linear) + rows.absolute.transposed_times(np.abs(duals), n_columns)
    errors = rows.uncertainty.transposed_times(np.abs(duals), n_columns)
    significant = np.where(np.abs(reduced) <= _REDUCED_COST_TOLERANCE * terms, 0.0, reduced)
    return DualityGap(
        float(gap_by_duals(program, x, slack + np.abs(duals) @ rows.bound_errors, reduced, terms, errors)),
        float(gap_by_duals(program, x, slack, significant, terms, 0 * errors)),
        float(np.abs(duals) @ rows.round_off(x)),
    )


def active_sides(lower: Floats, upper: Floats, duals: Floats) -> tuple[Floats, Floats]:
    """The duals, and for each row the bound that its dual's sign selects. Both are 0 where that bound is infinite."""
    sides = np.where(duals > 0, lower, upper)
    is_finite = np.isfinite(sides)
    return np.where(is_finite, duals, 0.0), np.where(is_finite, sides, 0.0)


def gap_by_duals(
    program: MatrixProgram, x: Floats, slack: Floats | float, reduced: Floats, terms: Floats, errors: Floats
) -> Floats:
    """The two sums above, at points x [..., column]. Leading axes number programs that share their bounds.

    Args:
        slack: The first sum: the rows' slacks at x, weighted by their duals.
        reduced: The reduced costs d.
        terms: The size of the terms that cancel in each reduced cost.
        errors: How far round-off in the rows may have moved each reduced cost.
    """
    gains = []
    former = program.former_bounds or (program.lower, program.upper)
    for direction, bound, former_bound in zip((1, -1), (program.lower, program.upper), former, strict=True):
        if program.implied_reach is not None:
            bound = np.where(np.isfinite(bound), bound, -direction * program.implied_reach)
        end = np.where(np.isfinite(bound), bound, np.where(np.isfinite(former_bound), former_bound, x))
        runs_away = np.isinf(bound) & (direction * reduced > errors + _NOISE * terms)
        gain = reduced * (x - end) + errors * np.abs(end)
        if runs_away.any():
            # A row may still bound the variable, as a cap on a sum of slacks does. The factor 2 covers round-off.
            way = np.abs(program.implied_upper) + np.abs(x) if direction < 0 else np.inf
            gain = np.where(runs_away, 2 * (np.abs(reduced) + errors) * np.where(runs_away, way, 0.0), gain)
        gains.append(gain)
    return np.asarray(slack + np.maximum(*gains).sum(axis=-1))


def gap_by_bounds(program: MatrixProgram, linear: Floats, x: Floats) -> Floats:
    """The gap at points x [..., column] from the variables' bounds alone, which can beat degenerate duals."""
    best = np.where(linear > 0, program.lower, np.where(linear < 0, program.upper, x))
    return np.asarray((linear * (x - best)).sum(axis=-1))


def proves_infeasible(program: MatrixProgram, ray: Floats) -> bool:
    """Whether these multipliers of the rows add up to a contradiction that round-off cannot explain."""
    nothing = np.zeros(len(program.lower))
    x = np.clip(nothing, program.lower, program.upper)
    gaps = (duality_gap(program, nothing, x, sign * ray) for sign in (1, -1))  # solvers differ in the sign
    return any(gap.proven < -gap.round_off for gap in gaps)


def broken_constant_row(program: MatrixProgram) -> Floats | None:
    """The ray of one row that has no variables and does not hold, if there is one."""
    rows = program.rows
    broken = (np.diff(rows.starts) == 0) & (np.maximum(rows.lower, -rows.upper) > 2 * rows.bound_errors)
    return np.eye(1, len(rows), int(broken.argmax()))[0] if broken.any() else None


def is_feasible(program: MatrixProgram, x: Floats) -> bool:
    """Whether every row holds at x, up to round-off."""
    rows = program.rows
    allowed = rows.round_off(x) + _FEASIBLE * rows.absolute.times(np.abs(x))
    return bool((rows.excess(x) <= allowed).all())


def is_complementary(program: MatrixProgram, x: Floats, duals: Floats) -> bool:
    """Whether each row with a nonzero dual binds at x. The gap alone can miss this if the objective is large."""
    rows = program.rows
    slacks, weights = -rows.excess(x), np.abs(duals) * program.row_scales
    allowed = rows.round_off(x) + _BINDING * rows.absolute.times(np.abs(x))
    return bool((slacks <= allowed)[weights > _NOISE * weights.max(initial=0)].all())


def tidied(program: MatrixProgram, x: Floats) -> Floats:
    """x clipped to its bounds, with values very near 0 or a bound set exactly to it."""
    x = np.where(np.abs(x) <= _NOISE * program.units, 0.0, x)
    for bound in (program.lower, program.upper):
        x = np.where(np.abs(x - bound) <= ROUND_OFF * np.abs(x), bound, x)
    return np.asarray(np.clip(x, program.lower, program.upper) + 0.0)
