"""The rows of the Chebyshev centre: each inequality, moved inwards by the radius times its norm."""

from dataclasses import replace
from typing import Any

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.inverse.describe import describe_bound, describe_constraint
from pomdp_inverse.inverse.formulation import Formulation
from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram
from pomdp_inverse.solvers.rows import Rows
from pomdp_inverse.solvers.solver import Solver

_FLAT = 1e-9


def ball_rows(program: Formulation, radius: Any) -> list[tuple[str, Any, str | None]]:
    """For each side of each row and bound that a ball could touch: its words, its inequality and any rival's belief."""
    compiler = program.compiler()
    matrix = compiler.program(program.in_force())
    if matrix.nonlinear:
        raise InputError(f"center needs linear constraints, and {matrix.nonlinear[0].name} is not.")
    n_columns, n_rows = len(matrix.variables), len(matrix.rows)
    normals = np.vstack([matrix.rows.dense(n_columns), np.eye(n_columns)])
    limits = np.concatenate([-matrix.rows.lower, -matrix.lower, matrix.rows.upper, matrix.upper])
    sides = np.flatnonzero(np.isfinite(limits))  # each is normal . x <= limit
    faces, limits = np.vstack([-normals, normals])[sides], limits[sides]
    rewards = [compiler.column(variable) for variable in program.variables]
    norms = _norms_within_equalities(matrix, faces, limits, rewards, compiler.column(radius))
    rows = []
    for side, norm in zip(sides[norms > 0].tolist(), norms[norms > 0].tolist(), strict=True):
        is_upper, index = divmod(side, len(normals))
        if index < n_rows:
            constraint = matrix.constraints[index]
            words, body, ends = (
                describe_constraint(program, constraint).description,
                constraint.body,
                constraint,
            )
        else:
            body = ends = matrix.variables[index - n_rows]
            words = describe_bound(program, body, "upper" if is_upper else "lower").description
        inside = body + norm * radius <= ends.ub if is_upper else body - norm * radius >= ends.lb
        rows.append((words, inside, program.belief_of_gap(ends) if index < n_rows else None))
    return rows


def _norms_within_equalities(
    matrix: MatrixProgram, faces: Floats, limits: Floats, rewards: list[int], radius: int
) -> Floats:
    """Each face's norm along the directions in which the rewards can move.

    Inequalities can add up to an equality, as a tolerance of 0 does. While no ball fits, the faces that
    block it are such equalities, and the ball is sought again within them.
    """
    tight = np.zeros(len(faces), dtype=bool)
    relaxation = replace(matrix, integer=np.zeros_like(matrix.integer), constraints=(None,) * len(faces))
    widest = Cost(np.eye(len(matrix.variables))[radius], maximize=True)
    while True:
        norms = _norms(faces, tight, matrix.integer, rewards)
        if not norms.any():
            return norms
        with_radius = faces.copy()
        with_radius[:, radius] += norms
        rows = Rows.from_dense(with_radius, np.full(len(faces), -np.inf), limits)
        free = np.full(len(matrix.variables), np.inf)
        found = Solver().open(replace(relaxation, rows=rows, lower=-free, upper=free)).solve(widest)
        if found.x is None or found.duals is None or found.x[radius] > _FLAT * matrix.units[radius]:
            return norms
        blocking = np.abs(found.duals) * norms > _FLAT
        if not blocking.any():
            return norms
        tight |= blocking


def _norms(faces: Floats, tight: Bools, integer: Bools, rewards: list[int]) -> Floats:
    lengths = np.linalg.norm(faces, axis=1)
    held = np.vstack([faces[tight] / lengths[tight, None], np.eye(len(integer))[integer], np.zeros(len(integer))])
    _, sizes, directions = np.linalg.svd(held)
    free = directions[int((sizes > _FLAT).sum()) :].T
    if np.abs(free[rewards]).max(initial=0) < _FLAT:
        return np.zeros(len(faces))
    # The user's own variables follow the rewards as the equalities dictate.
    steps = free @ np.linalg.pinv(free[rewards], rtol=_FLAT)
    norms = np.linalg.norm(faces @ steps, axis=1)
    return np.where(norms > _FLAT * lengths, norms, 0.0)
