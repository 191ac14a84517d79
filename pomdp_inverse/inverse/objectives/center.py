"""The Chebyshev centre: each inequality is moved inwards by the radius times its norm."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyomo.environ as pyo

from pomdp_inverse.errors import InputError
from pomdp_inverse.formulas import Formulas
from pomdp_inverse.inverse.compiling import compiler_for, in_force, reward_unit, rows_and_bounds
from pomdp_inverse.inverse.components import PyomoBlock, PyomoExpression, belief_of_gap, constraint_of
from pomdp_inverse.inverse.describe import describe_bound, describe_constraint
from pomdp_inverse.inverse.objectives.base import UNLIMITED, Objective, helper_variable
from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram, Rows
from pomdp_inverse.solvers.solver import Solver, load_program

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram

_FLAT = 1e-9


class Center(Objective):
    """The Chebyshev centre: the middle of the largest ball of rewards that fits, within any equalities."""

    name = "center"
    help = "The centre of the largest ball of rewards that fits. The objective is its radius."
    maximize = True
    leeway = UNLIMITED
    depends_on_policy = True

    def build(self, program: InverseProgram, block: PyomoBlock) -> PyomoExpression:
        if not program.rival_rows.can_list_all:
            raise InputError(
                f"{self.name} cannot be certified against rivals that are too many to list: no exact search is known "
                "for the rival nearest to a point. Choose fewer ages, listed rivals or another objective."
            )
        program.rival_rows.list_all()
        block.radius = helper_variable(program, reward_unit(program))
        _keep_the_ball_inside(program, block)
        return block.radius

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas:
        return Formulas("R", legend="The ball of radius $R$ around $r$ lies within the constraints.")


def _keep_the_ball_inside(program: InverseProgram, block: PyomoBlock) -> None:
    """Declare `block.inside`, with a row for each side of a row or bound that the ball could touch."""
    compiler, radius = compiler_for(program), block.radius
    matrix = compiler.program(in_force(program.model))
    if matrix.nonlinear:
        raise InputError(f"{Center.name} needs linear constraints, and {matrix.nonlinear[0].name} is not.")
    normals, lower, upper = rows_and_bounds(matrix)
    limits, n_rows = np.concatenate([-lower, upper]), len(matrix.rows)
    sides = np.flatnonzero(np.isfinite(limits))  # each is normal . x <= limit
    rewards = [compiler.column(variable) for variable in program.variables]
    outwards = np.vstack([-normals, normals])[sides]
    norms = _norms_within_equalities(matrix, outwards, limits[sides], rewards, compiler.column(radius))
    rows, descriptions, beliefs = [], [], []
    for side, norm in zip(sides[norms > 0].tolist(), norms[norms > 0].tolist(), strict=True):
        is_upper, index = divmod(side, len(normals))
        if index < n_rows:
            bounded = matrix.constraints[index]
            body, belief = bounded.body, belief_of_gap(program.model, bounded)
            words = describe_constraint(program, bounded).description
        else:
            bounded = matrix.variables[index - n_rows]
            body, belief = bounded, None
            words = describe_bound(program, bounded, "upper" if is_upper else "lower").description
        rows.append(body + norm * radius <= bounded.ub if is_upper else body - norm * radius >= bounded.lb)
        descriptions.append(f"the ball stays within {words}")
        beliefs.append(belief)
    block.inside = constraint_of(dict(enumerate(rows)))
    program.describe_rows(block.inside, descriptions.__getitem__)
    block.restated_gaps = pyo.Suffix(datatype=None)
    block.restated_gaps.update((block.inside[number], belief) for number, belief in enumerate(beliefs) if belief)
    if not rows:
        radius.setub(0)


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
        found = load_program(Solver(), replace(relaxation, rows=rows, lower=-free, upper=free)).solve(widest)
        if found.x is None or found.duals is None or found.x[radius] > _FLAT * matrix.units[radius]:
            return norms
        blocking = np.abs(found.duals) * norms > _FLAT
        if not blocking.any():
            return norms
        tight |= blocking


def _norms(faces: Floats, tight: Bools, integer: Bools, rewards: list[int]) -> Floats:
    """Each face's norm over the moves that keep the `tight` faces and the integer variables where they are."""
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
