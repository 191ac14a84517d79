"""How far round-off may have moved the numbers in the rivals' rows.

A gap's coefficient is the difference of two expected counts, so its error follows their size and not its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from pomdp_inverse.inverse.components import PyomoConstraint, belief_of_gap, is_about_a_policy
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.solvers.matrix import ROUND_OFF, Rows

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram

_PRINTED = 1e-12  # relative: what typing a printed number in again can change


def with_errors(
    program: InverseProgram, constraints: Sequence[PyomoConstraint], rows: Rows, reward_columns: Ints
) -> Rows:
    """The rows, with the errors of those numbers in them that are not 0."""
    growth = np.where([is_about_a_policy(program.model, c) for c in constraints], _longest_horizon(program), 1)
    errors = _count_errors(program, constraints)
    unknown = _unknown_of_each_entry(rows, reward_columns)
    has_constant = (rows.lower != 0) & (rows.upper != 0)
    return replace(
        rows,
        errors=rows.errors * growth[rows.owners] + np.where(unknown >= 0, errors[rows.owners, unknown], 0.0),
        bound_errors=rows.bound_errors * growth + errors[:, -1] * has_constant,
    )


def with_all_errors(
    program: InverseProgram, constraints: Sequence[PyomoConstraint], rows: Rows, reward_columns: Ints
) -> Rows:
    """Rows from `with_errors`, allowing also for the differences that were too small to tell from 0.

    Such a difference nearly always is 0, so no answer should lean on it. But a claim that rules rewards out, as
    `infeasible` and the end of a range do, must hold even if it is not.
    """
    errors = _count_errors(program, constraints)
    unknown = _unknown_of_each_entry(rows, reward_columns)
    errors[rows.owners[unknown >= 0], unknown[unknown >= 0]] = 0.0
    reach = [max(abs(end or 0.0) for end in variable.bounds) for variable in program.variables]
    nearer = np.minimum(np.abs(rows.lower), np.abs(rows.upper))
    printed = _PRINTED * np.where(np.isfinite(nearer) & (np.diff(rows.starts) > 0), nearer, 0.0)
    return replace(rows, bound_errors=rows.bound_errors + errors @ [*reach, 1.0] + printed)


def _count_errors(program: InverseProgram, constraints: Sequence[PyomoConstraint]) -> Floats:
    """[row, unknown + 1]: the error that round-off and the cut-off of a horizon bring to a rival's row; 0 in others."""
    errors = np.zeros((len(constraints), len(program.unknowns) + 1))
    beliefs = np.array([belief_of_gap(program.model, constraint) for constraint in constraints], dtype=object)
    share = 2 * ROUND_OFF * _longest_horizon(program)
    for label, decision in program.decisions.items():
        errors[beliefs == label] = share * decision.unknowns.magnitude(decision.counts) + decision._cut_off
    return errors


def _longest_horizon(program: InverseProgram) -> int:
    return max(decision.pomdp.horizon for decision in program.decisions.values())


def _unknown_of_each_entry(rows: Rows, reward_columns: Ints) -> Ints:
    """-1 for an entry in a column that is no reward."""
    unknowns = np.full(max(rows.columns.max(initial=0), reward_columns.max(initial=0)) + 1, -1)
    unknowns[reward_columns] = np.arange(len(reward_columns))
    return unknowns[rows.columns]
