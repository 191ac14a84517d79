"""A custom objective: how much better can early detection be, at every age, with biennial screening still best?"""

import pyomo.environ as pyo

import pomdp_inverse as pi


class LeastBenefit(pi.objectives.Objective):
    """Maximise the smallest difference between the two mortalities over the epochs."""

    name = "least-benefit"
    maximize = True

    def build(self, program, block):
        block.benefit = pyo.Var()
        block.below = pyo.ConstraintList()
        for epoch in range(program.pomdp.horizon):
            late, early = (program.reward(f"mortality_{stage}", epoch) for stage in ("clinical", "preclinical"))
            block.below.add(block.benefit <= late - early)
        return block.benefit


program = pi.InverseProgram(pi.load("breast_cancer").window(ages=(50, 54)), "uspstf-2009")
result = program.solve([LeastBenefit(), "nearest-l1"])
print(result)
print(result.stages)
