"""Row generation, its forward check and the rule for `optimal`. Both `solve` and `sweep` run this loop and this rule.

The restricted program is the inverse program with rows for only some rivals. It is a relaxation, so its optimum is
the whole program's as soon as no rival is violated there, and if it is infeasible so is the whole program.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pomdp_inverse import round_off
from pomdp_inverse.errors import InputError
from pomdp_inverse.forward.mdp import visible_bounds
from pomdp_inverse.inverse.compiling import largest_value
from pomdp_inverse.inverse.components import belief_weights
from pomdp_inverse.inverse.record import Status
from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.process.policies import Policy
from pomdp_inverse.process.pomdp import EXACT
from pomdp_inverse.rivals.oracle import Query, Rival, Separation, SeparationOracle
from pomdp_inverse.solvers.matrix import Solution

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram

SEARCH_STOPPED = "Stopped before a proof: the search for the best rival reached its limit."
MAX_ROUNDS = 1_000
_LEAST_PRECISION = 1e-10  # relative to the largest value


def generate_rows(
    solve: Callable[[], Solution],
    add_violated_rows: Callable[[Floats], bool],
    add_bounding_rows: Callable[[], bool] = lambda: False,
) -> Solution:
    """Solve and add rows until none is left to add. Returns the last solve's solution, for `judge`.

    Args:
        solve: Solves with the rows so far.
        add_violated_rows: Asks the oracles at a point, adds the rows that it violates, and says whether to solve again.
        add_bounding_rows: Where the program is unbounded, adds rows that could change that, and says if there were any.
    """
    for _ in range(MAX_ROUNDS):
        solution = solve()
        if solution.x is not None:
            has_grown = add_violated_rows(solution.x)
        else:
            has_grown = solution.termination == "unbounded" and add_bounding_rows()
        if not has_grown:
            return solution
    return Solution("limit", message=f"{MAX_ROUNDS:,} rounds of row generation were not enough")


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
    return np.asarray(np.maximum(round_off.PRECISION * own, _LEAST_PRECISION * largest))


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
        return "unverified", SEARCH_STOPPED
    if solution.termination == "unproven":
        return "unverified", f"These rewards pass the forward check, but may not be the optimum: {solution.message}."
    if certificate.held_at_one:
        return "unverified", (
            f"{certificate.held_at_one} would fit better above 1, where only the default bounds of 0 to 1 hold it. "
            "State its bounds."
        )
    return "optimal", ""


@dataclass(frozen=True)
class Tolerances:
    """How much regret counts as none under some rewards, in three senses."""

    precision: float  # for the verdict
    search: float  # for a search for the best rival
    round_off: float  # for a forward solve: less than this is noise


def tolerances_at(
    program: InverseProgram, values: Floats, stated: float | None = None, of_the_answer: float | None = None
) -> Tolerances:
    """The tolerances where the unknowns have these `values`.

    Args:
        stated: The precision that the user asked for.
        of_the_answer: For the ends of ranges, which must pass at the answer's precision although they lie elsewhere.
    """
    decisions = [program.decisions[label] for label in belief_weights(program.model)]
    own = max(np.abs(each.counts * each.unknowns.rewards_or_known(values)).sum() for each in decisions)
    largest = largest_value(program, values, own)
    noise = round_off.FORWARD * largest
    if of_the_answer is None:
        default = float(default_precision(own, largest))
    else:
        default = max(min(of_the_answer, round_off.PRECISION * largest), 10 * noise)
    precision = stated or default
    # A coarse precision must not make the search careless.
    return Tolerances(precision, min(precision, default) / 10, noise)


@dataclass(frozen=True, eq=False)
class Check:
    """What a forward solve found at one belief."""

    required: float  # the gap that the program claims for every rival whose row is not relaxed
    rivals: Sequence[Rival]  # those with the smallest gaps, and those whose rows are relaxed
    gaps: Floats
    claimed: Floats  # the least gap that the program claims for each of them
    bound: float  # no other rival's gap is less
    value_excess: float = 0.0  # the most by which any policy's value may lie outside the value bounds
    out_of_bounds: tuple[Policy, ...] = ()

    @property
    def best_rival(self) -> Rival | None:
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

    @property
    def optimality_gap(self) -> float:
        """How much better than the best rival that was found another may be."""
        return max(float(self.gaps.min(initial=np.inf)) - self.bound, 0.0) if self.rivals else 0.0

    def violators(self, tolerance: float) -> list[Rival]:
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
    check = Check(query.required_gap, rivals, oracle._gaps_of(rivals, query.rewards), claimed, found.bound)
    return check if value_limits is None else _with_value_bounds(check, oracle, query, value_limits)


def _with_value_bounds(check: Check, oracle: SeparationOracle, query: Query, limits: tuple[float, float]) -> Check:
    """The policy of least cost is the best rival, and that of greatest cost is the best under the opposite rewards."""
    decision, pomdp = oracle.decision, oracle.decision.pomdp
    lowest, highest = sorted(pomdp.sign * limit for limit in limits)
    least, greatest = (decision.belief @ ends[0] for ends in visible_bounds(pomdp, pomdp.stage_costs(query.rewards)))
    is_exact, own = decision.pomdp.arithmetic == EXACT, pomdp.sign * decision.value(query.rewards)
    extremes = []
    if np.isfinite(lowest) and not (is_exact and least >= lowest):
        extremes.append((check, own - lowest))
    if np.isfinite(highest) and not (is_exact and greatest <= highest):
        opposite = Query(
            -query.rewards, tolerance=query.tolerance, deadline=query.deadline, acceptable=query.acceptable
        )
        extremes.append((check_forward(oracle, opposite), highest - own))
    excess, outside = 0.0, []
    for extreme, room in extremes:
        excess = max(excess, -extreme.gaps.min(initial=extreme.bound) - room)
        gaps = zip(extreme.rivals, extreme.gaps, strict=True)
        outside += [rival for rival, gap in gaps if -gap > room + query.tolerance]
    return replace(check, value_excess=float(excess), out_of_bounds=tuple(outside))


@dataclass(frozen=True, eq=False)
class Answer:
    """What solving against all the rivals gave. The fields after `message` are empty where there is no point."""

    status: Status
    message: str = ""
    solution: Solution | None = None  # the solver's last
    objective: float | None = None  # the value of what the solver was given
    values: Floats | None = None  # one per unknown; NaN where nothing in the program bears on it
    checks: Mapping[str, Check] = field(default_factory=dict)  # by belief
    precision: float | None = None
    # A chain of objectives adds these.
    optima: tuple[float | None, ...] = ()  # of each stage that was reached, as reported; None where it has no point
    losses: tuple[float, ...] = ()  # of each stage that has a point
    in_some_gap: Bools | None = None  # one per unknown
    regrets: Mapping[str, Check] = field(default_factory=dict)  # for one-step rivals: against whole policies
    not_reached: tuple[str, ...] = ()  # the objectives after one that was not proven
    other_variables: Mapping[str, float | None] = field(default_factory=dict)

    @property
    def has_only_a_gap(self) -> bool:
        """Whether it is unproven only because a search stopped, and so still bounds the optimum."""
        return self.message == SEARCH_STOPPED

    @property
    def x(self) -> Floats | None:
        """The solver's point, with a value for every column."""
        return self.solution.x if self.solution else None
