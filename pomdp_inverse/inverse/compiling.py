"""From the Pyomo model to arrays: the solvers' units, the rows in force, their round-off, and the variables in use."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from pyomo.core.expr import identify_variables

from pomdp_inverse.errors import InputError, check_array
from pomdp_inverse.forward.scale import scale_of_contenders
from pomdp_inverse.inverse.components import (
    InverseModel,
    PyomoConstraint,
    PyomoVariable,
    are_rival_rows,
    belief_of,
    belief_of_gap,
    belief_weights,
    is_about_a_policy,
    stated_gap,
    value_limits,
)
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.unknowns import Unknowns
from pomdp_inverse.solvers.compiler import Compiler
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram, Rows, Solution

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram

_PRINTED = 1e-12  # relative: what typing a printed number in again can change


def largest_value(program: InverseProgram, values: Floats, own: float = 0.0) -> float:
    """The largest absolute value that a policy can have, given one of `values` per unknown.

    Given the designated policies' `own`, it leaves out the policies that are worse by far.
    """
    beliefs: dict[Unknowns, list[Floats]] = {}  # by process, so that each is solved once
    for label in belief_weights(program.model):
        decision = program.decisions[label]
        beliefs.setdefault(decision.unknowns, []).append(decision.belief)
        if label in program.rival_rows.tables:  # which has rows in every state
            beliefs[decision.unknowns].append(np.full(len(decision.belief), 1 / len(decision.belief)))
    return max(scale_of_contenders(u.pomdp, np.array(beliefs[u]), u.rewards_or_known(values), own) for u in beliefs)


def gap_unit(program: InverseProgram) -> float:
    """The unit in which solvers see a gap, so that their tolerance stays well inside our precision."""
    allowed = max(map(abs, value_limits(program.model) or [math.inf])) or math.inf
    return min(1.0, min(largest_value(program, largest_unknowns(program)), allowed) / 100 or 1.0)


def compiler_for(program: InverseProgram) -> Compiler:
    """What turns the Pyomo model into arrays. It refuses a model that no forward check could certify."""
    for block in program.model.block_data_objects(active=True):
        if block is not program.model and isinstance(block, InverseModel):
            raise InputError(
                f"model.{block.name} is another inverse program, whose rivals would be neither generated nor "
                "checked here. Pass a list of Evidence to one program instead, with any `private` terms."
            )
    for term in dict.fromkeys(v.index()[0] for v in program.variables if has_default_bounds(program, v)):
        program.pomdp.require_bounds(term)
    return Compiler(program.model, keep=program.variables)


def in_force(m: InverseModel) -> Callable[[PyomoConstraint], bool]:
    """A test for constraints that leaves out those of the beliefs with weight 0."""
    weights = belief_weights(m)
    return lambda constraint: not is_about_a_policy(m, constraint) or belief_of(m, constraint.index()) in weights


def without_policy_rows(program: InverseProgram) -> MatrixProgram:
    """The compiled program, less the rivals' rows and the value bounds."""
    return compiler_for(program).program(lambda constraint: not is_about_a_policy(program.model, constraint))


def fingerprint(program: InverseProgram) -> object:
    """What changes when the model is edited, and not when rivals get rows."""
    m, matrix = program.model, without_policy_rows(program)
    arrays = (matrix.lower, matrix.upper, matrix.rows.values, matrix.rows.lower, matrix.rows.upper)
    return (
        [array.tobytes() for array in arrays],
        len(matrix.nonlinear),
        stated_gap(m),
        value_limits(m),
        belief_weights(m),
    )


def rows_and_bounds(matrix: MatrixProgram) -> tuple[Floats, Floats, Floats]:
    """(A, lower, upper) for lower <= A x <= upper, where A is dense: the rows, and then one for each variable."""
    rows, n_columns = matrix.rows, len(matrix.variables)
    check_array("The program as a dense matrix", (4, len(rows) + n_columns, n_columns), "Use fewer unknowns or rivals.")
    normals = np.vstack([rows.dense(n_columns), np.eye(n_columns)])
    return normals, np.append(rows.lower, matrix.lower), np.append(rows.upper, matrix.upper)


def largest_unknowns(program: InverseProgram) -> Floats:
    """Each unknown's greatest size within its bounds. An infinite bound counts as the largest known reward."""
    known = float(np.abs(program.pomdp.rewards).max()) or 1.0
    return np.array([max(known if end is None else abs(end) for end in v.bounds) for v in program.variables])


def reward_unit(program: InverseProgram) -> float:
    """The unit in which solvers see a quantity of the rewards' size."""
    return min(1.0, float(largest_unknowns(program).max(initial=0)) or 1.0)


def has_default_bounds(program: InverseProgram, variable: PyomoVariable) -> bool:
    """Whether it is a reward between 0 and 1 only because nobody stated its bounds."""
    if variable.parent_component() is not program.model.reward or variable.fixed:
        return False
    return variable.bounds == (0, 1) and not program.pomdp.term(variable.index()[0]).has_stated_bounds


def in_some_gap(program: InverseProgram, compiler: Compiler, matrix: MatrixProgram) -> Bools:
    """[column]: whether some rival's gap depends on it."""
    used = np.zeros(len(matrix.variables), dtype=bool)
    used[matrix.rows.only(are_rival_rows(program.model, matrix.constraints)).columns] = True
    rewards = [compiler.column(variable) for variable in program.variables]
    for label in belief_weights(program.model):
        used[rewards] |= program.rival_rows.may_matter[label]
    return used


def unused_columns(program: InverseProgram, compiler: Compiler, matrix: MatrixProgram, cost: Cost) -> Bools:
    """[column]: variables that no gap, no constraint and not the objective bears on."""
    used, ties = direct_use(program, matrix, cost)
    if used.all():
        return ~used
    used |= in_some_gap(program, compiler, matrix)
    for expression in [cost.expression, *(constraint.body for constraint in matrix.nonlinear)]:
        used[[compiler.column(v) for v in identify_variables(expression, include_fixed=False)]] = True
    return ~spread_through(ties, used)


def direct_use(program: InverseProgram, matrix: MatrixProgram, cost: Cost) -> tuple[Bools, Rows]:
    """The columns that the objective or a row bears on, not counting the tolerance's rows; and those rows.

    A tolerance only ties rewards to each other, so it puts a reward in use only through another that is in use.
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
    """[column]: those that are `used`, and those that the tolerance's rows tie to one of them."""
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


def with_errors(
    program: InverseProgram, constraints: Sequence[PyomoConstraint], rows: Rows, reward_columns: Ints
) -> Rows:
    """The rows, with how far round-off may have moved those numbers in them that are not 0."""
    epochs = max(decision.pomdp.horizon for decision in program.decisions.values())
    growth = np.where([is_about_a_policy(program.model, c) for c in constraints], epochs, 1)
    errors, beliefs = _form_errors(program, constraints)
    unknown = _unknown_of_each_entry(rows, reward_columns)
    has_constant = (rows.lower != 0) & (rows.upper != 0)
    return replace(
        rows,
        errors=rows.errors * growth[rows.owners] + np.where(unknown >= 0, errors[beliefs[rows.owners], unknown], 0.0),
        bound_errors=rows.bound_errors * growth + errors[beliefs, -1] * has_constant,
    )


def with_all_errors(
    program: InverseProgram, constraints: Sequence[PyomoConstraint], rows: Rows, reward_columns: Ints
) -> Rows:
    """Rows from `with_errors`, allowing also for the differences that were too small to tell from 0.

    Such a difference nearly always is 0, so no answer should rely on it. But a claim that rules rewards out, as
    `infeasible` and the end of a range do, must hold even if it is not.
    """
    errors, beliefs = _form_errors(program, constraints)
    errors = errors * [*(max(abs(end or 0.0) for end in variable.bounds) for variable in program.variables), 1.0]
    unknown = _unknown_of_each_entry(rows, reward_columns)
    moved = np.zeros(len(rows))
    if errors.any():  # which they are not where rows are long and sparse
        of_the_absent = errors[beliefs]
        of_the_absent[rows.owners[unknown >= 0], unknown[unknown >= 0]] = 0.0
        moved = of_the_absent.sum(axis=1)
    nearer = np.minimum(np.abs(rows.lower), np.abs(rows.upper))
    printed = _PRINTED * np.where(np.isfinite(nearer) & (np.diff(rows.starts) > 0), nearer, 0.0)
    return replace(rows, bound_errors=rows.bound_errors + moved + printed)


def _form_errors(program: InverseProgram, constraints: Sequence[PyomoConstraint]) -> tuple[Floats, Ints]:
    """The round-off in a gap as [belief, unknown + 1], and each row's belief. A last one of 0 is for other rows."""
    oracles = program.rival_rows.oracles
    numbers: dict[str | None, int] = {label: number for number, label in enumerate(oracles)}
    errors = np.array([*(oracle._form_errors for oracle in oracles.values()), np.zeros(len(program.unknowns) + 1)])
    return errors, np.array([numbers.get(belief_of_gap(program.model, c), -1) for c in constraints], dtype=np.intp)


def _unknown_of_each_entry(rows: Rows, reward_columns: Ints) -> Ints:
    """-1 for an entry in a column that is no reward."""
    unknowns = np.full(max(rows.columns.max(initial=0), reward_columns.max(initial=0)) + 1, -1)
    unknowns[reward_columns] = np.arange(len(reward_columns))
    return unknowns[rows.columns]


def reach_of_values(program: InverseProgram, matrix: MatrixProgram) -> Floats | None:
    """[column]: how large the states' values, and what a table loses in each, can be. Infinite for other variables.

    They have no bounds, and without some, round-off in their reduced costs would leave nothing proven.
    """
    m, tables = program.model, program.rival_rows.tables.values()
    losses = [part.loss for stage in program.stages for part in (stage.block.component("bellman") or {}).values()]
    if not losses and not any(table.has_value_variables for table in tables):
        return None
    largest = largest_unknowns(program)
    value, loss = np.max([table.reach(np.abs(table.decision.unknowns.rewards(largest))) for table in tables], axis=0)
    sizes = {id(m.component(name)): value for name in ("state_value", "gain")} | dict.fromkeys(map(id, losses), loss)
    return np.array([sizes.get(id(variable.parent_component()), np.inf) for variable in matrix.variables])
