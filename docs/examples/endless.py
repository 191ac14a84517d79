"""An infinite horizon: the Sumatran tiger's best policy, and the worth that the published one implies."""

import pomdp_inverse as pi

tiger = pi.load("sumatran_tiger")
print(pi.optimize(tiger).controller.to_frame())
print(pi.InverseProgram(tiger, "published").solve().ranges)
