"""A block: a reward is convex in age."""

from dataclasses import dataclass

import pyomo.environ as pyo

import pomdp_inverse as pi


@dataclass
class Convex(pi.blocks.Block):
    """r[term, t - 1] - 2 r[term, t] + r[term, t + 1] >= 0."""

    term: str
    name = "convex"
    help = "A term's slope never falls with age."
    depends_on_policy = False

    def needs(self):
        return [self.term]

    def build(self, program, block):
        r = [program.reward(self.term, t) for t in range(program.pomdp.horizon)]
        block.rows = pyo.Constraint(pyo.Any)
        for t in range(1, len(r) - 1):
            block.rows[t] = r[t - 1] - 2 * r[t] + r[t + 1] >= 0

    def describe(self, program, block, index):
        return f"the slope of {self.term} does not fall at {program.pomdp.timeline.when(index)}"

    def latex(self, program, block):
        before, now, after = (pi.formulas.reward(self.term, t) for t in ("t-1", "t", "t+1"))
        return pi.formulas.Formulas(constraints=[(rf"{before} - 2 {now} + {after} \ge 0", "0 < t < H - 1")])


if __name__ == "__main__":
    program = pi.InverseProgram(pi.load("breast_cancer").window(ages=(50, 54)), "uspstf-2009")
    program.add(Convex("mortality_clinical"))
    print(program.solve())
