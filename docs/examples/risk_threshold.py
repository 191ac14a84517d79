"""What does "biopsy above a risk of 20%" say that a biopsy costs?"""

import pomdp_inverse as pi

pomdp = pi.load("prostate_surveillance").window(horizon=8)
result = pi.InverseProgram(pomdp, pi.Threshold("high", above={"biopsy": 0.2})).solve()
print(result)


def rising_threshold(epoch, belief):
    return "biopsy" if belief[1] > 0.1 + 0.03 * epoch else "defer"


print(pi.evaluate(result.apply(pomdp), rising_threshold))
