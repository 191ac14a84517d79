"""Objectives that make the tolerance a variable."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyomo.environ as pyo

from pomdp_inverse.errors import InputError
from pomdp_inverse.formulas import Formulas
from pomdp_inverse.inverse.components import PyomoBlock, PyomoExpression, belief_weights, tolerances
from pomdp_inverse.inverse.model import declare_tolerance
from pomdp_inverse.inverse.objectives.base import Objective, Optimum
from pomdp_inverse.inverse.objectives.pieces import reward_sized_variable

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram


class MinTolerance(Objective):
    """The least tolerance, in place of the model's.

    Args:
        per_group: Whether each age group has its own tolerance. Their sum is then minimised.
    """

    leeway = 0.0
    depends_on_policy = False

    def __init__(self, per_group: bool = False) -> None:
        self.per_group = per_group
        if per_group:
            self.name, self.help = "min-group-tolerance", "The least sum of one tolerance per age group."
        else:
            self.name, self.help = (
                "min-tolerance",
                "The least tolerance, in place of the model's. Use it with a margin.",
            )

    def build(self, program: InverseProgram, block: PyomoBlock) -> PyomoExpression:
        m, groups = program.model, program.pomdp.timeline.groups
        if not any(term.per == "epoch" for term in program.unknowns.terms):
            raise InputError(f"{self.name} needs an unknown term with one value per epoch, and there is none.")
        block.epsilon = reward_sized_variable(program, list(groups) if self.per_group else ["all"])
        block.tolerance = pyo.Block(m.groups)
        for group in groups:
            epsilon = block.epsilon[group if self.per_group else "all"]
            if group in tolerances(m):
                m.tolerance[group].limit.set_value(epsilon)
            else:
                declare_tolerance(block.tolerance[group], program.unknowns, groups[group], epsilon)
        return pyo.quicksum(block.epsilon.values())

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas:
        if self.per_group:
            return Formulas(r"\sum_\alpha \varepsilon_\alpha", tolerance=r"\varepsilon_\alpha")
        return Formulas(r"\varepsilon", tolerance=r"\varepsilon")

    def notes(self, program: InverseProgram, block: PyomoBlock, optimum: Optimum) -> Iterator[str]:
        if self._all_can_tie(program, optimum):
            yield (
                "At this tolerance there are rewards under which every schedule ties, so any schedule would get the "
                "same answer. A margin makes the least tolerance mean something."
            )

    def _all_can_tie(self, program: InverseProgram, optimum: Optimum) -> bool:
        """Gaps are never negative, so all of them are zero exactly where their mean is."""
        m = program.model
        beliefs = belief_weights(m)
        if optimum.least is None or m.margin.value or not all(label in m.mean_gap for label in beliefs):
            return False
        least = optimum.least(sum(m.mean_gap[label] for label in beliefs))
        return least is not None and abs(least) <= optimum.precision
