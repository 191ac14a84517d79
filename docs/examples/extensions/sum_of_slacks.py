"""An objective: the textbook loss of inverse optimisation, with a slack for each rival."""

import pyomo.environ as pyo

import pomdp_inverse as pi


class SumOfSlacks(pi.objectives.Objective):
    """Minimise the sum, over all rivals, of how far each beats the designated policy."""

    name = "sum-of-slacks"
    help = "The least total amount by which rivals win."
    leeway = 0.05  # ranges cover the rewards within 5% of the least sum

    def build(self, program, block):
        block.slack = pyo.Var(program.model.comparisons, within=pyo.NonNegativeReals, dense=False)
        block.total = pyo.Expression(expr=0)
        return block.total

    def relax(self, program, block, belief, rival):
        block.total += program.model.weight[belief] * block.slack[belief, rival]
        return block.slack[belief, rival]

    def latex(self, program, block):
        return pi.formulas.Formulas(
            objective=r"\sum_b w_b \sum_{\varphi \in \Phi} s_{b,\varphi}",
            constraints=[(r"s_{b,\varphi} \ge 0", r"\forall b,\ \varphi \in \Phi")],
            gap_shift=r"- s_{b,\varphi}",
        )

    def notes(self, program, block, optimum):
        winners = sum(slack.value > optimum.precision for slack in block.slack.values())
        yield f"Rivals that beat the policy: {winners}."


if __name__ == "__main__":
    pomdp = pi.load("breast_cancer").window(ages=(50, 54))
    print(pi.InverseProgram(pomdp, "uspstf-2009", unknown="mammogram").solve(SumOfSlacks()))
