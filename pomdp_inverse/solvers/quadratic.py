"""Refining and proving the answer to a convex quadratic program.

A quadratic is flat at its minimum, so an objective that is right to 1e-10 can leave the point wrong by 1e-5.
"""

import time
from dataclasses import replace

import numpy as np

from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.solvers.duality import is_feasible, tidied
from pomdp_inverse.solvers.linear import solve_linear
from pomdp_inverse.solvers.matrix import ROUND_OFF, Cost, MatrixProgram, Rows, Solution

_MOST_STEPS = 50
_MOST_FACES = 30
_TIGHT = 1e-8  # relative to a row's size
_NOT_FINISHED = "the quadratic program's optimum could not be proven"
_GAP = 1e-8  # relative to what the gradient could gain with no rows at all


def finish_quadratic(program: MatrixProgram, cost: Cost, rough: Solution, deadline: float) -> Solution:
    """The optimum and its duals, from a solver's rough answer, or from none.

    A point is optimal when no feasible direction descends, which one linear program settles. Where one does descend,
    step along it (Frank and Wolfe's method), and solve for the best point of the face that is reached.
    """
    assert cost.hessian is not None
    if rough.x is None:
        point = solve_linear(program, Cost(0 * cost.linear), deadline)
        if point.x is None:
            return point
        x = point.x
    else:
        x = _best_on_face(program, cost, tidied(program, rough.x), deadline)
        if not is_feasible(program, x):
            point = _nearest_feasible(program, x, deadline)
            if point.x is None:
                return point
            x = point.x[: len(x)]
    curvature = cost.sign * np.diag(cost.hessian)
    for _ in range(_MOST_STEPS):
        noise = 4 * ROUND_OFF * (np.abs(cost.linear) + np.abs(cost.hessian) @ np.abs(x))
        gradient = np.where(np.abs(cost.gradient(x)) > noise, cost.gradient(x), 0.0)
        if not gradient.any():
            return Solution("optimal", x, np.zeros(len(program.rows)))
        # Further out than this, the curvature outweighs the whole gradient.
        with np.errstate(divide="ignore", invalid="ignore"):
            radius = np.where(curvature > 0, 4 * np.linalg.norm(gradient) / curvature, np.inf)
        vertex = solve_linear(program.within(x - radius, x + radius), Cost(gradient, maximize=cost.maximize), deadline)
        if vertex.x is None:
            return vertex if vertex.termination != "infeasible" else Solution("failed", message=_NOT_FINISHED)
        step = vertex.x - x
        descent = float(-cost.sign * gradient @ step)
        scale = np.abs(gradient) @ np.where(curvature > 0, radius, np.abs(x))
        if descent <= _GAP * scale + noise @ np.abs(step) + vertex.error:
            return Solution("optimal", x, vertex.duals, gap=max(descent, 0.0) + vertex.gap, error=vertex.error)
        bend = cost.sign * step @ cost.hessian @ step
        x = vertex.x if bend <= descent else x + descent / bend * step
        better = _best_on_face(program, cost, x, deadline)
        if is_feasible(program, better) and cost.sign * cost.gradient((x + better) / 2) @ (better - x) < 0:
            x = better
    return Solution("unproven", x, message=_NOT_FINISHED)


def _best_on_face(program: MatrixProgram, cost: Cost, x: Floats, deadline: float) -> Floats:
    """The best point that keeps the rows and bounds that bind at x binding. Any that block the way are added."""
    assert cost.hessian is not None
    rows, n_columns = program.rows, len(x)
    normals = np.vstack([rows.dense(n_columns), np.eye(n_columns)])
    lower, upper = np.concatenate([rows.lower, program.lower]), np.concatenate([rows.upper, program.upper])
    near = _TIGHT * (np.abs(normals) @ np.maximum(np.abs(x), np.minimum(program.units, np.abs(x).max())))
    at_lower, at_upper = normals @ x - lower <= near, upper - normals @ x <= near
    for _ in range(_MOST_FACES):
        if time.monotonic() > deadline:
            break
        held = (at_lower | at_upper)[len(rows) :]
        x = np.where(held, np.where(at_lower[len(rows) :], program.lower, program.upper), x)
        tight = np.flatnonzero((at_lower | at_upper)[: len(rows)] & normals[: len(rows), ~held].any(axis=1))
        face = normals[np.ix_(tight, ~held)]
        lengths = np.linalg.norm(face, axis=1)
        face, ends = face / lengths[:, None], np.where(at_lower, lower, upper)[tight]
        onto_face = np.linalg.pinv(face, rtol=1e-12)
        for _ in range(2):  # the second pass removes the first's round-off
            x[~held] += onto_face @ ((ends - normals[tight] @ x) / lengths)
        spread, directions = np.linalg.eigh(onto_face @ face)
        free = directions[:, spread < 0.5]
        curvature = free.T @ cost.hessian[np.ix_(~held, ~held)] @ free
        step = np.zeros(n_columns)
        step[~held] = -free @ np.linalg.lstsq(curvature, free.T @ cost.gradient(x)[~held])[0]
        change = np.where(at_lower | at_upper, 0.0, normals @ step)
        with np.errstate(divide="ignore", invalid="ignore"):
            room = np.where(change == 0, np.inf, (np.where(change < 0, lower, upper) - normals @ x) / change)
        blocking = int(room.argmin())
        x = x + np.clip(room[blocking], 0.0, 1.0) * step
        if room[blocking] >= 1:
            x[~held] += onto_face @ ((ends - normals[tight] @ x) / lengths)
            break
        (at_lower if change[blocking] < 0 else at_upper)[blocking] = True
    return tidied(program, x)


def _nearest_feasible(program: MatrixProgram, x: Floats, deadline: float) -> Solution:
    """A feasible point that differs least from x in any one variable. That difference is its last entry."""
    n_columns = len(x)
    distances = np.column_stack([np.vstack([np.eye(n_columns), -np.eye(n_columns)]), np.ones(2 * n_columns)])
    rows = Rows.from_dense(distances, np.concatenate([x, -x]), np.full(2 * n_columns, np.inf))
    measured = program.with_column(program.units.min()).with_rows([None] * len(rows), rows)
    found = solve_linear(measured, Cost(np.eye(n_columns + 1)[-1]), deadline)
    return replace(found, ray=None)
