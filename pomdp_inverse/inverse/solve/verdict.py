"""The one rule for `optimal`, which every answer of `solve` and `sweep` must pass."""

from typing import NamedTuple

import numpy as np

from pomdp_inverse.inverse.record import Status
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.solvers.matrix import Solution

RELATIVE_PRECISION = 1e-8
FORWARD_ROUND_OFF = 1e-14  # relative to the largest value
_LEAST_PRECISION = 1e-10  # relative to the largest value


class Certificate(NamedTuple):
    """What was found when a solver's point was checked."""

    precision: float  # how much regret counts as none
    shortfall: float  # the most by which a rival was found to fall short of the gap that the program claims
    worst_case: float  # the most by which any rival might, or any policy's value might lie outside its bounds
    violation: str = ""  # words on a constraint that the point violates
    held_at_one: str = ""  # a term that would fit better above its default bound


def default_precision(own: Floats | float, largest: Floats | float) -> Floats:
    """How much regret counts as none under some rewards. Bounds have no part in it.

    Args:
        own: The designated policy's value, with every term counted as positive.
        largest: The same for any policy. It matters only where the designated policy earns next to nothing.
    """
    return np.asarray(np.maximum(RELATIVE_PRECISION * own, _LEAST_PRECISION * largest))


def judge(solution: Solution, certificate: Certificate | None) -> tuple[Status, str]:
    """The status and its reason. A solution has a certificate if it has a point."""
    if solution.termination == "infeasible":
        return "infeasible", "No rewards within the constraints make the designated policy the best."
    if solution.termination == "unbounded":
        return "unbounded", "The objective has no limit. Bound the rewards, or normalise them."
    if certificate is None or solution.termination not in ("optimal", "unproven"):
        return "unverified", f"Stopped before a proof: {solution.message}."
    if certificate.violation:
        return "unverified", f"The solver's answer violates {certificate.violation}."
    if not certificate.shortfall <= certificate.precision:
        return "unverified", (
            f"The forward check failed: a rival's gap is {certificate.shortfall:.3g} short of what the program "
            "claims. Its row is switched off, or the solver is not precise enough."
        )
    if not certificate.worst_case <= certificate.precision:
        return "unverified", "Stopped before a proof: the search for the best rival reached its limit."
    if solution.termination == "unproven":
        return "unverified", f"These rewards pass the forward check, but may not be the optimum: {solution.message}."
    if certificate.held_at_one:
        return "unverified", (
            f"{certificate.held_at_one} would fit better above 1, where only the default bounds of 0 to 1 hold it. "
            "State its bounds."
        )
    return "optimal", ""
