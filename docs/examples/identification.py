"""How far the policy determines the rewards: ranges, the feasible polygon, duals, and a trace along the tolerance."""

import pomdp_inverse as pi

program = pi.InverseProgram(pi.load("breast_cancer").window(ages=(50, 54)), "uspstf-2009")
result = program.solve()
print(result)
print(result.binding_rivals.to_string(index=False))
print(program.ranges({"benefit": program.mean("mortality_clinical") - program.mean("mortality_preclinical")}))
print(program.polygon("mortality_preclinical", "mortality_clinical"))
print(program.trace("tolerance", [0, 0.05, 0.1]).to_string())
