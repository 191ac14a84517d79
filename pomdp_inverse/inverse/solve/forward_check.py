"""The forward check: solve the POMDP under the returned rewards, without the program's rows."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.forward.arithmetic import EXACT
from pomdp_inverse.forward.endless import tail
from pomdp_inverse.forward.search import visible_bounds
from pomdp_inverse.inverse.components import belief_weights
from pomdp_inverse.inverse.formulation import Formulation, largest_value
from pomdp_inverse.inverse.rivals.oracle import Query, Separation, SeparationOracle
from pomdp_inverse.inverse.solve.verdict import FORWARD_ROUND_OFF, RELATIVE_PRECISION, Certificate, default_precision
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.controllers import Policy


@dataclass(frozen=True)
class Tolerances:
    """How much regret counts as none under some rewards, in three senses."""

    precision: float  # for the verdict
    search: float  # for a search for the best rival
    round_off: float  # for a forward solve: less than this is noise


def tolerances_at(
    program: Formulation, values: Floats, stated: float | None = None, of_the_answer: float | None = None
) -> Tolerances:
    """The tolerances where the unknowns have these `values`.

    Args:
        stated: The precision that the user asked for.
        of_the_answer: For the ends of ranges, which must pass at the answer's precision although they lie elsewhere.
    """
    largest = largest_value(program, values)
    round_off = FORWARD_ROUND_OFF * largest
    if of_the_answer is None:
        decisions = [program.decisions[label] for label in belief_weights(program.model)]
        own = max(np.abs(each.counts * each.unknowns.rewards_or_known(values)).sum() for each in decisions)
        default = float(default_precision(own, largest))
    else:
        default = max(min(of_the_answer, RELATIVE_PRECISION * largest), 10 * round_off)
    precision = stated or default
    # A coarse precision must not make the search careless.
    return Tolerances(precision, min(precision, default) / 10, round_off)


@dataclass(frozen=True, eq=False)
class Check:
    """What a forward solve found at one belief."""

    required: float  # the gap that the program claims for every rival whose row is not relaxed
    rivals: Sequence[Policy]  # those with the smallest gaps, and those whose rows are relaxed
    gaps: Floats
    claimed: Floats  # the least gap that the program claims for each of them
    bound: float  # no other rival's gap is less
    value_excess: float = 0.0  # the most by which any policy's value may lie outside the value bounds
    out_of_bounds: tuple[Policy, ...] = ()

    @property
    def best_rival(self) -> Policy | None:
        return self.rivals[int(self.gaps.argmin())] if self.rivals else None

    @property
    def regret(self) -> float:
        return max(0.0, -float(self.gaps.min(initial=np.inf)))

    @property
    def regret_bound(self) -> float:
        return max(self.regret, -self.bound)

    @property
    def shortfall(self) -> float:
        """The most by which a gap is less than the program claims."""
        return float((self.claimed - self.gaps).max(initial=0.0))

    @property
    def possible_shortfall(self) -> float:
        """The shortfall, allowing for what the search may have missed."""
        return max(self.shortfall, self.required - self.bound)

    def violators(self, tolerance: float) -> list[Policy]:
        return list(itertools.compress(self.rivals, self.gaps < self.claimed - tolerance))


def certify(checks: Iterable[Check], precision: float) -> Certificate:
    """The checks at all the beliefs, summed up."""
    pairs = [(check.shortfall, max(check.possible_shortfall, check.value_excess)) for check in checks]
    shortfall, worst_case = np.max(pairs, axis=0).tolist()
    return Certificate(precision, shortfall, worst_case)


def check_forward(
    oracle: SeparationOracle,
    query: Query,
    relaxations: Sequence[float] = (),
    value_limits: tuple[float, float] | None = None,
) -> Check:
    """Ask the oracle, and value the rivals that it names and those that the query excludes.

    Args:
        relaxations: For each excluded rival, by how much the program lets its gap fall short.
        value_limits: Bounds to check on the value of every rival.
    """
    found = oracle.separate(query)
    if not isinstance(found, Separation):
        raise InputError(f"{type(oracle).__name__}.separate must return a `rivals.Separation`.")
    rivals = [*found.rivals, *query.excluded]
    claimed = query.required_gap - np.concatenate([np.zeros(len(found.rivals)), relaxations])
    bound = found.bound - tail(oracle.decision.pomdp, query.rewards)
    check = Check(query.required_gap, rivals, oracle.decision.gaps(rivals, query.rewards), claimed, bound)
    return check if value_limits is None else _with_value_bounds(check, oracle, query, value_limits)


def _with_value_bounds(check: Check, oracle: SeparationOracle, query: Query, limits: tuple[float, float]) -> Check:
    """The cheapest policy is the best rival, and the dearest is the best one under the opposite rewards."""
    decision, pomdp = oracle.decision, oracle.decision.pomdp
    lowest, highest = sorted(pomdp.sign * limit for limit in limits)
    least, greatest = (decision.belief @ ends[0] for ends in visible_bounds(pomdp, pomdp.stage_costs(query.rewards)))
    is_exact, own = decision.arithmetic == EXACT, pomdp.sign * decision.value(query.rewards)
    extremes = []
    if np.isfinite(lowest) and not (is_exact and least >= lowest):
        extremes.append((check, own - lowest))
    if np.isfinite(highest) and not (is_exact and greatest <= highest):
        opposite = Query(-query.rewards, tolerance=query.tolerance, deadline=query.deadline)
        extremes.append((check_forward(oracle, opposite), highest - own))
    excess, outside = 0.0, []
    for extreme, room in extremes:
        excess = max(excess, -extreme.gaps.min(initial=extreme.bound) - room)
        gaps = zip(extreme.rivals, extreme.gaps, strict=True)
        outside += [rival for rival, gap in gaps if -gap > room + query.tolerance]
    return replace(check, value_excess=float(excess), out_of_bounds=tuple(outside))
