"""A small linear program solved in exact arithmetic, where floats cannot settle it.

Two rows that are opposites in truth differ by round-off as floats, and exact arithmetic would take the sliver between
them seriously. So each coefficient a, with its error e, is read in the way that is safe:

- Within a variable's bounds, a x counts as a x + e |x|. No truly feasible point is lost.
- Far out towards an infinite bound, it counts as a x - e |x|. Round-off cannot make a point feasible there.

To keep that linear, each variable is a sum of pieces that do not change sign.
"""

from dataclasses import dataclass, replace

import numpy as np

from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.solvers.duality import is_feasible
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram, Solution
from pomdp_inverse.solvers.simplex import TooMuchWork, minimise

MOST_COLUMNS = 80
_QUICK_UP_TO = 24  # columns; the work grows with about their fifth power
_FAR = 2.0**200  # stands for infinity
_UNBOUNDED = 2.0**100  # a piece this large has run away
_FAR_COST = 1e-12  # relative: running away must gain more than this to count


@dataclass(frozen=True, eq=False)
class _Pieces:
    """x[columns[k]] gains signs[k] times a piece from lower[k] to upper[k], where lower[k] >= 0."""

    columns: Ints
    signs: Floats
    lower: Floats
    upper: Floats
    far: Bools


def is_quick_to_solve_exactly(program: MatrixProgram) -> bool:
    return len(program.lower) <= _QUICK_UP_TO


def solve_exactly(program: MatrixProgram, cost: Cost, near: Floats | None, deadline: float) -> Solution | None:
    """The program's answer, or None where it is too large, or where round-off in its rows decides the answer.

    Args:
        near: A rough answer, if there is one. It tells how large the variables without bounds are.
        deadline: When to give up, on `time.monotonic`'s clock.
    """
    used = cost.linear != 0
    used[program.rows.columns] = True
    used[0] |= not used.any()  # the method needs a column, even for rows of constants
    if used.sum() > MOST_COLUMNS:
        return None
    pieces = _split(program, used, near)
    try:
        outer = _solve(program, cost, pieces, deadline)
        if outer is None or outer.x is None:
            return outer
        # That point leans on the errors. One that holds on the rows as they are is better, unless it loses much.
        rows = replace(program.rows, errors=0 * program.rows.errors, bound_errors=0 * program.rows.bound_errors)
        plain = _solve(replace(program, rows=rows), cost, pieces, deadline)
        if plain is not None and plain.x is not None and (loss := _loss(cost, plain.x, outer.x)) <= outer.error:
            return replace(plain, gap=loss, error=outer.error)
        if is_feasible(program, outer.x):
            return outer
        # Both pieces of a variable grew, which gains slack from their errors. Keep each variable's sign.
        wrong_sign = ~pieces.far & (pieces.signs != np.where(outer.x < 0, -1, 1)[pieces.columns])
        signed = _solve(program, cost, replace(pieces, upper=np.where(wrong_sign, 0.0, pieces.upper)), deadline)
    except TooMuchWork:
        return None
    if signed is None or signed.x is None:
        return outer
    loss = _loss(cost, signed.x, outer.x)
    return replace(signed, gap=loss, error=signed.error + loss)


def _loss(cost: Cost, x: Floats, best: Floats) -> float:
    return max(0.0, float(cost.sign * cost.linear @ (x - best)))


def _split(program: MatrixProgram, used: Bools, near: Floats | None) -> _Pieces:
    former_lower, former_upper = program.former_bounds or (program.lower, program.upper)
    pieces = []
    for column in np.flatnonzero(used).tolist():
        low, high = former_lower[column], former_upper[column]
        known = [program.units[column], low, high, 0.0 if near is None else near[column]]
        size = 2 * max(abs(number) for number in known if np.isfinite(number))
        low, high = max(low, -size), min(high, size)
        if high >= 0:
            pieces.append((column, 1.0, max(low, 0.0), high, False))
        if low < 0:
            pieces.append((column, -1.0, max(-high, 0.0), -low, False))
        for sign, bound in ((1.0, program.upper), (-1.0, program.lower)):
            if np.isinf(bound[column]):
                pieces.append((column, sign, 0.0, _FAR, True))
    return _Pieces(*map(np.array, zip(*pieces, strict=True)))


def _solve(program: MatrixProgram, cost: Cost, pieces: _Pieces, deadline: float) -> Solution | None:
    rows, n_columns = program.rows, len(program.lower)
    limits = np.concatenate([rows.lower, -rows.upper])
    sides = np.flatnonzero(np.isfinite(limits))
    owners, turns = sides % max(len(rows), 1), np.where(sides < len(rows), 1.0, -1.0)
    values, errors = (part.dense(n_columns)[np.ix_(owners, pieces.columns)] for part in (rows, rows.uncertainty))
    costs = cost.sign * cost.linear[pieces.columns] * pieces.signs
    found = minimise(
        costs + _FAR_COST * np.abs(costs) * pieces.far,
        turns[:, None] * values * pieces.signs + np.where(pieces.far, -errors, errors),
        limits[sides] - rows.bound_errors[owners],
        pieces.lower,
        pieces.upper,
        deadline,
    )
    multipliers = np.bincount(owners, turns * found.multipliers, len(rows)).astype(float)
    if found.x is None:
        return Solution("infeasible", ray=multipliers)
    if found.x.max() > _UNBOUNDED:
        return Solution("unbounded") if costs @ found.x < -_UNBOUNDED else None
    total = np.bincount(pieces.columns, pieces.signs * found.x, n_columns)
    x = np.clip(total, program.lower, program.upper).astype(float) + 0.0
    error = 2 * float(found.multipliers @ (errors @ found.x + rows.bound_errors[owners]))
    if found.x[pieces.far].any() and error > 1e-3 * np.abs(costs) @ found.x:
        return None  # only the errors hold it back from running away
    return Solution("optimal", x, cost.sign * multipliers, error=error)
