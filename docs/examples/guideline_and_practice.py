"""One model, two prices of a biopsy: the one that a guideline implies, and the one that practice implies.

The practice is simulated. The higher the risk, the likelier a biopsy is, with even odds at a risk of 25%.
"""

import numpy as np
import pandas as pd

import pomdp_inverse as pi

SPEC = {"visits": {"person": "man", "time": "year"}, "observation": {"column": "result"}, "action": {"column": "plan"}}

pomdp = pi.load("prostate_surveillance")
rng, visits = np.random.default_rng(0), []
for man in range(300):
    belief, result = pomdp.belief(), ""
    for year in range(10):
        plan = "biopsy" if belief[1] + rng.logistic(0, 0.05) > 0.25 else "defer"
        visits.append({"man": man, "year": year, "result": result, "plan": plan, "simulated": "yes"})
        result = rng.choice(pomdp.observations, p=belief @ pomdp.dynamics.signals[0, pomdp.actions.index(plan)])
        if result == "found":
            break
        belief = pi.update_belief(pomdp, belief, plan, result, year)

practice = pi.learn(pd.DataFrame(visits), SPEC, model=pomdp)
guideline = pi.InverseProgram(pomdp, "biennial", rivals="adaptive").solve("min-regret")
prices = pd.DataFrame({"guideline": guideline.ranges.iloc[0], "simulated practice": practice.terms.iloc[0]})
print("Years of delay that one biopsy is worth, with the values that fit almost as well, or a 95% interval")
print(prices.T[["value", "low", "high"]])
