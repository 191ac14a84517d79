"""The forward check: solve the POMDP under the returned rewards, without the program's rows."""

from dataclasses import dataclass

import numpy as np

from pomdp_inverse.forward.arithmetic import EXACT
from pomdp_inverse.forward.search import visible_bounds
from pomdp_inverse.inverse.pools import Challenge, Effort, Pool
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.controllers import Policy

RELATIVE_PRECISION = 1e-8
FORWARD_ROUND_OFF = 1e-14  # relative to the largest value
_LEAST_PRECISION = 1e-10  # relative to the largest value


def default_precision(own: Floats | float, largest: Floats | float) -> Floats:
    """How much regret counts as none under some rewards. Bounds have no part in it.

    Args:
        own: The designated policy's value, with every term counted as positive.
        largest: The same for any policy. It matters only where the designated policy earns next to nothing.
    """
    return np.asarray(np.maximum(RELATIVE_PRECISION * own, _LEAST_PRECISION * largest))


@dataclass(frozen=True)
class Check:
    """What a forward solve found at one belief."""

    required: float  # the gap that the program claims for every rival
    challenge: Challenge
    value_excess: float = 0.0  # the most by which any policy's value may lie outside the value bounds
    out_of_bounds: tuple[Policy, ...] = ()

    @property
    def regret(self) -> float:
        return max(0.0, -self.challenge.least_gap)

    @property
    def regret_bound(self) -> float:
        return max(self.regret, -self.challenge.bound)

    @property
    def shortfall(self) -> float:
        """The most by which a rival's gap may be less than required."""
        return max(0.0, self.required - min(self.challenge.bound, self.challenge.least_gap))

    def violators(self, tolerance: float) -> list[Policy]:
        gaps = zip(self.challenge.rivals, self.challenge.gaps, strict=True)
        return [rival for rival, gap in gaps if gap < self.required - tolerance]

    def passes(self, precision: float) -> bool:
        return self.shortfall <= precision and self.value_excess <= precision


def check_forward(
    pool: Pool,
    rewards: Floats,
    required: float,
    effort: Effort,
    value_limits: tuple[float, float] | None = None,
) -> Check:
    challenge = pool.challenge(rewards, required > 0, effort)
    if value_limits is None:
        return Check(required, challenge)
    pomdp, excess, outside = pool.pomdp, 0.0, []
    lowest, highest = sorted(pomdp.sign * limit for limit in value_limits)
    least, greatest = (pool.case.belief @ ends[0] for ends in visible_bounds(pomdp, pomdp.stage_costs(rewards)))
    own = pomdp.sign * pool.designated_value(rewards)
    for direction, room, proven in (
        (1, own - lowest, least >= lowest),
        (-1, highest - own, greatest <= highest),
    ):
        if np.isfinite(room) and not (proven and pool.arithmetic == EXACT):
            extreme = challenge if direction == 1 else pool.challenge(-rewards, False, effort)
            excess = max(excess, -extreme.bound - room)
            outside += Check(-room, extreme).violators(effort.tolerance)
    return Check(required, challenge, excess, tuple(outside))
