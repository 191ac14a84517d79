"""The objectives for a policy that no rewards make exactly the best."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pomdp_inverse.formulas import Formulas
from pomdp_inverse.inverse.components import PyomoBlock, PyomoExpression
from pomdp_inverse.inverse.objectives.base import USUAL_LEEWAY, Objective, Optimum, check_leeway
from pomdp_inverse.inverse.objectives.pieces import gap_sized_variable, shift_required_gap, weighted_mean

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram


class MinRegret(Objective):
    """The least amount by which every gap must be relaxed. Over several beliefs or populations, its weighted mean.

    Args:
        leeway: The ranges cover the rewards whose regret is within this share of the least.

    Raises:
        InputError: The leeway is negative.
    """

    name = "min-regret"
    help = "The least amount by which every gap must be relaxed. The default where the rivals have no mean gap."
    leeway: float = USUAL_LEEWAY
    depends_on_policy = False

    def __init__(self, leeway: float = USUAL_LEEWAY) -> None:
        check_leeway(leeway)
        self.leeway = leeway

    def build(self, program: InverseProgram, block: PyomoBlock) -> PyomoExpression:
        block.regret = shift_required_gap(program, -1)
        return weighted_mean(program, block.regret)

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas:
        return Formulas(r"\sum_b w_b \, \rho_b", [(r"\rho_b \ge 0", r"\forall b")], gap_shift=r"- \rho_b")

    def notes(self, program: InverseProgram, block: PyomoBlock, optimum: Optimum) -> Iterator[str]:
        if optimum.value <= optimum.precision:
            yield (
                "The least regret is 0: the policy is exactly optimal, here and wherever else the ranges allow. "
                "For one answer, use fewer unknowns or chain a second objective."
            )

    def describe_ranges(self, leeway: float) -> str:
        return f"the rewards whose regret is within {100 * leeway:g}% of the least"


class MinMaxRegret(MinRegret):
    """The least regret in the worst-off belief or population. Weights play no part, except that 0 leaves one out.

    Args:
        leeway: As in `MinRegret`.

    Raises:
        InputError: The leeway is negative.
    """

    name = "min-max-regret"
    help = "The least regret in the worst-off belief, population or scenario."
    depends_on_policy = False

    def build(self, program: InverseProgram, block: PyomoBlock) -> PyomoExpression:
        block.regret = gap_sized_variable(program)
        for required in program.model.required_gap.values():
            required.set_value(required.expr - block.regret)
        return block.regret

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas:
        return Formulas(r"\rho", [(r"\rho \ge 0", "")], gap_shift=r"- \rho")

    def describe_ranges(self, leeway: float) -> str:
        return f"the rewards whose worst regret is within {100 * leeway:g}% of the least"
