"""For which rates of progression is a schedule the best? By a profile, and then in the Pyomo model."""

import pomdp_inverse as pi

pomdp = pi.load("prostate_surveillance").window(horizon=5).with_values({"biopsy": 0.25})
schedule = pi.optimize(pomdp).policy
print(pi.profile(pomdp, schedule, "progression"))

program = pi.InverseProgram(pomdp, schedule, unknown="progression")
least = program.solve(program.model.parameter["progression"], solver="scip")
print(least.parameters)
