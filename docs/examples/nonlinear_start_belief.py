"""The nonlinear program (2.42): the start belief is a variable too. It needs SCIP (pip install pyscipopt).

A gap is linear in the belief, so "for all beliefs" (2.42b) is the same as "at each state". The objective then
multiplies the belief by the rewards, which is nonconvex, and SCIP solves it to global optimality.
"""

import pyomo.environ as pyo

import pomdp_inverse as pi

pomdp = pi.load("three_state")
program = pi.InverseProgram(pomdp, "a2,a1,a2", belief=pomdp.states, tolerance=0)

m = program.model
m.start = pyo.Var(m.beliefs, bounds=(0, 1))
m.simplex = pyo.Constraint(expr=sum(m.start.values()) == 1)
m.gap_at_start = pyo.Objective(expr=sum(m.start[b] * m.mean_gap[b] for b in m.beliefs), sense=pyo.maximize)

result = program.solve(solver="scip")
print(result)
print(m.start.extract_values())
