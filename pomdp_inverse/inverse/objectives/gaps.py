"""Objectives that make the designated policy win by as much as possible."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pomdp_inverse.errors import InputError
from pomdp_inverse.formulas import Formulas
from pomdp_inverse.inverse.components import PyomoBlock, PyomoExpression
from pomdp_inverse.inverse.objectives.base import UNLIMITED, Objective
from pomdp_inverse.inverse.objectives.pieces import shift_required_gap, weighted_mean
from pomdp_inverse.rivals.searched import no_least_gap

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram


class MaxSumGap(Objective):
    """The dissertation's objective (3.9a), reported as the mean gap: the same optimum, and always finite."""

    name = "max-sum-gap"
    help = "The greatest mean gap. The default wherever the rivals have a mean, as schedules do."
    meaning = "the mean gap"
    maximize = True
    leeway = UNLIMITED
    depends_on_policy = False  # a sweep supplies each policy's mean gap

    def build(self, program: InverseProgram, block: PyomoBlock) -> PyomoExpression:
        if not has_mean_gap(program):
            raise InputError(
                f"{self.name} is not defined over {program.rivals.description}: the mean gap is defined only for "
                'schedules that can be listed or counted. Choose another objective, or `rivals="all"`.'
            )
        return weighted_mean(program, program.model.mean_gap)

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas:
        return Formulas(r"\sum_b w_b \, \frac{1}{|\Phi|} \sum_{\varphi \in \Phi} g_{b,\varphi}(r)")


class MaxMinGap(Objective):
    """The gap of the closest rival that is not equivalent, made as wide as possible."""

    name = "max-min-gap"
    help = "The greatest gap to the closest rival."
    maximize = True
    leeway = UNLIMITED
    depends_on_policy = False

    def build(self, program: InverseProgram, block: PyomoBlock) -> PyomoExpression:
        if program.rival_rows.some_react:
            raise no_least_gap(self.name)
        block.extra_gap = shift_required_gap(program, +1)
        return program.model.margin - program.model.allowed_regret + weighted_mean(program, block.extra_gap)

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas:
        return Formulas(r"m + \sum_b w_b \, \delta_b", [(r"\delta_b \ge 0", r"\forall b")], gap_shift=r"+ \delta_b")


def has_mean_gap(program: InverseProgram) -> bool:
    return len(program.model.mean_gap) == len(program.decisions)
