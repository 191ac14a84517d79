"""A schedule is nearly the best for one cohort. What do the rewards behind it recommend for another?"""

import pomdp_inverse as pi

pomdp = pi.load("prostate_surveillance")
program = pi.InverseProgram(pomdp, "biennial", allowed_regret=0.02)
found = pi.recommend(program, pomdp.with_parameters(scenario="PRIAS"))
print(found, found.by_age, sep="\n")

print(pi.sample_rewards(program, 100))
