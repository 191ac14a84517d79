"""An L1 penalty on top of another objective."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import pyomo.environ as pyo

from pomdp_inverse.errors import InputError
from pomdp_inverse.formulas import Formulas, number
from pomdp_inverse.inverse.components import PyomoBlock, PyomoExpression
from pomdp_inverse.inverse.objectives.base import Objective, Optimum
from pomdp_inverse.inverse.objectives.pieces import absolute_size

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram


class Penalized(Objective):
    """Another objective, made worse by `weight` times the sum of the unknown rewards' absolute values.

    Args:
        objective: The other objective. Ranges are as for that, but reach as far as the penalty moves the answer.
        weight: The price per unit.

    Raises:
        InputError: If the weight is negative or not finite.
    """

    def __init__(self, objective: Objective, weight: float) -> None:
        if not 0 <= weight < math.inf:
            raise InputError(f"The L1 penalty is {weight:g}. Give a finite number of at least 0.")
        self.objective, self.weight = objective, weight
        self.name = f"{objective.name}{' squared' if objective.squared else ''} with an L1 penalty of {weight:g}"
        self.maximize, self.leeway = objective.maximize, objective.leeway
        self.depends_on_policy = objective.depends_on_policy

    def build(self, program: InverseProgram, block: PyomoBlock) -> PyomoExpression:
        block.unpenalized = pyo.Expression(expr=self.objective.build(program, block))
        block.penalty = pyo.Block()
        size = absolute_size(program, block.penalty, dict(program.model.reward.items()))
        return block.unpenalized + (-self.weight if self.maximize else self.weight) * size

    def relax(self, program: InverseProgram, block: PyomoBlock, belief: str, rival: str) -> PyomoExpression | None:
        return self.objective.relax(program, block, belief, rival)

    @property
    def relaxes_rows(self) -> bool:
        return self.objective.relaxes_rows

    def loss(self, block: PyomoBlock) -> PyomoExpression:
        return block.unpenalized

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas | None:
        formulas = self.objective.latex(program, block)
        if formulas is None:
            return None
        square, sign = "^2" if self.objective.squared else "", "-" if self.maximize else "+"
        return replace(
            formulas, objective=rf"{formulas.objective}{square} {sign} {number(self.weight)} \lVert r \rVert_1"
        )

    def notes(self, program: InverseProgram, block: PyomoBlock, optimum: Optimum) -> Iterable[str]:
        return self.objective.notes(program, block, optimum)

    def describe_ranges(self, leeway: float) -> str:
        return f"{self.objective.describe_ranges(leeway)}, and those that fit as well as the penalised answer"
