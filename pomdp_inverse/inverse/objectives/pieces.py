"""Variables and sums that several objectives are built from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pyomo.environ as pyo

from pomdp_inverse.inverse.blocks.base import constraint_of
from pomdp_inverse.inverse.compiling import gap_unit, reward_unit
from pomdp_inverse.inverse.components import PyomoBlock, PyomoExpression, PyomoVariable
from pomdp_inverse.process.unknowns import Key

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram


def weighted_mean(program: InverseProgram, by_belief: Any) -> PyomoExpression:
    return pyo.quicksum(program.model.weight[label] * by_belief[label] for label in program.model.beliefs)


def shift_required_gap(program: InverseProgram, sign: int) -> PyomoVariable:
    """A variable per belief that is added to, or taken from, the gap that every rival must have."""
    m = program.model
    shift = gap_sized_variable(program, m.beliefs)
    for label in m.beliefs:
        m.required_gap[label] = m.required_gap[label].expr + sign * shift[label]
    return shift


def gap_sized_variable(program: InverseProgram, *index: Any) -> PyomoVariable:
    """A variable of at least 0 that solvers see in the gaps' unit."""
    return _nonnegative(program, gap_unit(program), *index)


def reward_sized_variable(program: InverseProgram, *index: Any) -> PyomoVariable:
    """A variable of at least 0 that solvers see in the rewards' unit."""
    return _nonnegative(program, reward_unit(program), *index)


def absolute_size(
    program: InverseProgram, block: PyomoBlock, parts: Mapping[Key, PyomoExpression], largest: bool = False
) -> PyomoExpression:
    """The sum, or the largest, of the parts' absolute values. It must be minimised."""
    block.size = reward_sized_variable(program, ["largest"] if largest else list(parts))
    sizes = {key: block.size["largest" if largest else key] for key in parts}
    block.covers = constraint_of({(*key, sign): sign * parts[key] <= sizes[key] for key in parts for sign in (1, -1)})
    return pyo.quicksum(block.size.values())


def _nonnegative(program: InverseProgram, unit: float, *index: Any) -> PyomoVariable:
    variable = pyo.Var(*index, within=pyo.NonNegativeReals, initialize=0)
    variable.construct()
    program.model.scaling_factor.update((part, 1 / unit) for part in variable.values())
    return variable
