"""One schedule in four cohorts: the price that suits them all, and each cohort's own."""

import pomdp_inverse as pi

pomdp = pi.load("prostate_surveillance")
evidence = pi.Evidence.in_scenarios("biennial", pomdp)

shared = pi.InverseProgram(pomdp, evidence).solve("min-max-regret")
print(shared.ranges, shared.beliefs["regret"], sep="\n")

private = pi.InverseProgram(pomdp, evidence, private="biopsy").solve("min-regret", ranges="exact")
print(private.ranges)
