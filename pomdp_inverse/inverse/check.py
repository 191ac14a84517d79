"""The forward check: solve the POMDP under the returned rewards, without the program's rows."""

from dataclasses import dataclass

import numpy as np

from pomdp_inverse.forward.arithmetic import EXACT
from pomdp_inverse.forward.search import visible_bounds
from pomdp_inverse.inverse.pools import Challenge, Effort, Pool
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.controllers import Policy

RELATIVE_PRECISION = 1e-8


def hair_width(precision: float, row_scales: Floats) -> Floats:
    """How far rivals' rows give way before a program is called infeasible."""
    return np.minimum(precision / 100, 1e-6 * row_scales)


def tie_width(precision: float, size: float) -> float:
    """The precision, unless a wide bound has made it more than a millionth of the values that actually occur."""
    return min(precision, 1e-6 * abs(size) or precision)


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

    def violators(self, tolerance: float) -> list[Policy]:
        gaps = zip(self.challenge.rivals, self.challenge.gaps, strict=True)
        return [rival for rival, gap in gaps if gap < self.required - tolerance]

    def passes(self, precision: float) -> bool:
        least = min(self.challenge.bound, self.challenge.least_gap)
        return least >= self.required - precision and self.value_excess <= precision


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
