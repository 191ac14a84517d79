"""Which variables a program bears on. A solver's value for any other means nothing."""

import numpy as np
from pyomo.core.expr import identify_variables

from pomdp_inverse.inverse.components import are_rival_rows, belief_weights
from pomdp_inverse.inverse.formulation import Formulation
from pomdp_inverse.process.arrays import Bools, Ints
from pomdp_inverse.solvers.compiler import Compiler
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram, Solution
from pomdp_inverse.solvers.rows import Rows


def in_some_gap(program: Formulation, compiler: Compiler, matrix: MatrixProgram) -> Bools:
    """[column]: whether some rival's gap depends on it."""
    used = np.zeros(len(matrix.variables), dtype=bool)
    used[matrix.rows.only(are_rival_rows(program.model, matrix.constraints)).columns] = True
    rewards = [compiler.column(variable) for variable in program.variables]
    for label in belief_weights(program.model):
        used[rewards] |= program.rival_rows.may_matter[label]
    return used


def unused_columns(program: Formulation, compiler: Compiler, matrix: MatrixProgram, cost: Cost) -> Bools:
    """[column]: variables that no gap, no constraint and not the objective bears on."""
    used, ties = direct_use(program, matrix, cost)
    if used.all():
        return ~used
    used |= in_some_gap(program, compiler, matrix)
    for expression in [cost.expression, *(constraint.body for constraint in matrix.nonlinear)]:
        used[[compiler.column(v) for v in identify_variables(expression, include_fixed=False)]] = True
    return ~spread_through(ties, used)


def direct_use(program: Formulation, matrix: MatrixProgram, cost: Cost) -> tuple[Bools, Rows]:
    """The columns that the objective or a row bears on, not counting the tolerance's rows; and those rows.

    A tolerance only ties rewards to each other. It makes one count only if it is tied to another that does.
    """
    tolerance = program.model.component("tolerance")
    blocks = tolerance.values() if tolerance is not None else ()
    ties = {id(row) for block in blocks for row in block.rows.values()}
    is_tie = np.array([id(constraint) in ties for constraint in matrix.constraints], dtype=bool)
    used: Bools = (cost.linear != 0) | (matrix.lower == matrix.upper)
    used[matrix.rows.columns[~is_tie[matrix.rows.owners]]] = True
    if cost.hessian is not None:
        used |= cost.hessian.any(axis=0)
    return used, matrix.rows.only(is_tie)


def spread_through(ties: Rows, used: Bools) -> Bools:
    used = used.copy()
    for _ in range(2):  # to the group's first epoch, and from there to the rest
        used[ties.columns[np.isin(ties.owners, ties.owners[used[ties.columns]])]] = True
    return used


def held_at_one(matrix: MatrixProgram, cost: Cost, solution: Solution, columns: Ints) -> int | None:
    """One of `columns` that lies at its upper bound of 1, and would improve the objective above it."""
    if solution.x is None or solution.duals is None:
        return None
    x, rows = solution.x, matrix.rows
    reduced = cost.gradient(x) - rows.transposed_times(solution.duals, len(x))
    terms = np.abs(cost.gradient(x)) + rows.absolute.transposed_times(np.abs(solution.duals), len(x))
    held = columns[((x == 1) & (-cost.sign * reduced > 1e-6 * terms))[columns]]
    return int(held[0]) if len(held) else None
