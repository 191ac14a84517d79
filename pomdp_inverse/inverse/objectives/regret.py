"""The objective for a policy that no rewards make exactly the best."""

from collections.abc import Iterator

from pomdp_inverse.inverse.components import PyomoBlock, PyomoExpression
from pomdp_inverse.inverse.formulas import Formulas
from pomdp_inverse.inverse.formulation import Formulation
from pomdp_inverse.inverse.objectives.base import USUAL_LEEWAY, Objective, Optimum
from pomdp_inverse.inverse.objectives.pieces import shift_required_gap, weighted_mean


class MinRegret(Objective):
    """The least amount by which every gap must be relaxed."""

    name = "min-regret"
    help = "The least amount by which every gap must be relaxed. The default where the rivals have no mean gap."
    leeway: float = USUAL_LEEWAY
    depends_on_policy = False

    def build(self, program: Formulation, block: PyomoBlock) -> PyomoExpression:
        block.regret = shift_required_gap(program, -1)
        return weighted_mean(program, block.regret)

    def latex(self, program: Formulation, block: PyomoBlock) -> Formulas:
        return Formulas(r"\sum_b w_b \, \rho_b", [(r"\rho_b \ge 0", r"\forall b")], gap_shift=r"- \rho_b")

    def notes(self, program: Formulation, block: PyomoBlock, optimum: Optimum) -> Iterator[str]:
        if optimum.value <= optimum.precision:
            yield (
                "The least regret is 0: the policy is exactly optimal, here and wherever else the ranges allow. "
                "For one answer, use fewer unknowns or chain a second objective."
            )

    def describe_ranges(self, leeway: float) -> str:
        return f"the rewards whose regret is within {leeway:.0%} of the least"
