"""Custom constraints with integer variables: the preclinical mortality may change at most four times.

From the command line: pomdp-inverse impute ... --variant docs/examples/custom_constraint.py:few_changes
"""

import pyomo.environ as pyo

import pomdp_inverse as pi


def few_changes(program):
    m, epochs = program.model, range(1, program.pomdp.horizon)
    m.changes = pyo.Var(epochs, within=pyo.Binary)
    m.steady = pyo.ConstraintList()
    for t in epochs:
        step = m.reward["mortality_preclinical", t] - m.reward["mortality_preclinical", t - 1]
        m.steady.add(step <= m.changes[t])
        m.steady.add(-step <= m.changes[t])
    m.few = pyo.Constraint(expr=sum(m.changes.values()) <= 4)


if __name__ == "__main__":
    pomdp = pi.load("breast_cancer").window(ages=(50, 54))
    program = pi.InverseProgram(pomdp, "uspstf-2009", generate=True)
    few_changes(program)
    result = program.solve()
    print(result)
    print(result.rewards["mortality_preclinical"])
