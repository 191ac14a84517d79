"""Judging a linear program's answer by weak duality, on the unscaled rows and without trusting the solver.

For any multipliers y of the rows, with reduced costs d = c - A'y, no feasible point costs less than

    c . x  -  sum_i y_i (slack of row i at x)  -  sum_j max over x'_j within its bounds of d_j (x_j - x'_j).

So the last two sums bound how far x is from the optimum. With c = 0, a negative total proves that no point is
feasible (Farkas's lemma). Round-off in the rows adds to the total, as in Neumaier and Shcherbina's safe bounds.
"""

from dataclasses import dataclass

import numpy as np

from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.solvers.matrix import MatrixProgram
from pomdp_inverse.solvers.rows import ROUND_OFF

_NOISE = 1e-14  # relative: what a solver's linear algebra leaves of a number that should be 0
_FEASIBLE = 1e-13  # relative to a row's own terms
_BINDING = 1e-10
_REDUCED_COST_TOLERANCE = 1e-8  # relative to a reduced cost's own terms


@dataclass(frozen=True)
class DualityGap:
    """How much less than at some point the cost can be."""

    proven: float  # anywhere within the bounds, and whatever round-off did to the rows
    apparent: float  # taking the rows as they are, and reduced costs that are nearly 0 as 0
    round_off: float  # how far round-off in the rows moves the optimum, to first order


def duality_gap(program: MatrixProgram, linear: Floats, x: Floats, duals: Floats) -> DualityGap:
    """The gap at x when minimising linear . x. A row's dual is positive at its lower bound."""
    rows, n_columns = program.rows, len(x)
    sides = np.where(duals > 0, rows.lower, rows.upper)
    weights = np.abs(duals) * program.row_scales
    duals = np.where(np.isfinite(sides) & (weights > _NOISE * weights.max(initial=0)), duals, 0.0)
    slack = float(duals @ (rows.times(x) - np.where(duals != 0, sides, 0.0)))
    reduced = linear - rows.transposed_times(duals, n_columns)
    terms = np.abs(linear) + rows.absolute.transposed_times(np.abs(duals), n_columns)
    errors = rows.uncertainty.transposed_times(np.abs(duals), n_columns)
    nearly_zero = np.abs(reduced) <= _REDUCED_COST_TOLERANCE * terms
    return DualityGap(
        slack + float(np.abs(duals) @ rows.bound_errors + gain_within_bounds(program, x, reduced, terms, errors)),
        slack + float(gain_within_bounds(program, x, np.where(nearly_zero, 0.0, reduced), terms, 0 * errors)),
        float(np.abs(duals) @ rows.round_off(x)),
    )


def gain_within_bounds(program: MatrixProgram, x: Floats, reduced: Floats, terms: Floats, errors: Floats) -> Floats:
    """The most that moving each of x [..., column] to a bound can gain, summed over the columns.

    Args:
        reduced: The reduced costs.
        terms: The size of the terms that cancel in each.
        errors: How far round-off in the rows may have moved each.
    """
    gains = []
    former = program.former_bounds or (program.lower, program.upper)
    for direction, bound, former_bound in zip((1, -1), (program.lower, program.upper), former, strict=True):
        end = np.where(np.isfinite(bound), bound, np.where(np.isfinite(former_bound), former_bound, x))
        runs_away = np.isinf(bound) & (direction * reduced > errors + _NOISE * terms)
        gain = reduced * (x - end) + errors * np.abs(end)
        if runs_away.any():
            # A row may still stop it, as a cap on their sum stops slacks. Twice the way there allows for round-off.
            way = np.abs(program.implied_upper) + np.abs(x) if direction < 0 else np.inf
            gain = np.where(runs_away, 2 * (np.abs(reduced) + errors) * np.where(runs_away, way, 0.0), gain)
        gains.append(gain)
    return np.asarray(np.maximum(*gains).sum(axis=-1))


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
    """Whether every row holds at x, but for round-off."""
    rows = program.rows
    allowed = rows.round_off(x) + _FEASIBLE * rows.absolute.times(np.abs(x))
    return bool((rows.excess(x) <= allowed).all())


def is_complementary(program: MatrixProgram, x: Floats, duals: Floats) -> bool:
    """Whether each row with a dual binds at x. Beside a large objective, a small row can miss that unseen."""
    rows = program.rows
    slacks, weights = -rows.excess(x), np.abs(duals) * program.row_scales
    allowed = rows.round_off(x) + _BINDING * rows.absolute.times(np.abs(x))
    return bool((slacks <= allowed)[weights > _NOISE * weights.max(initial=0)].all())


def tidied(program: MatrixProgram, x: Floats) -> Floats:
    """x within its bounds, with a solver's noise around 0 and around the bounds taken off."""
    x = np.where(np.abs(x) <= _NOISE * program.units, 0.0, x)
    for bound in (program.lower, program.upper):
        x = np.where(np.abs(x - bound) <= ROUND_OFF * np.abs(x), bound, x)
    return np.asarray(np.clip(x, program.lower, program.upper) + 0.0)
