"""The few plain sentences that a result starts with."""

import math
from collections.abc import Sequence

import numpy as np

from pomdp_inverse.forward.economics import Tradeoff, dominance
from pomdp_inverse.inverse.describe import NOT_STATED
from pomdp_inverse.inverse.formulation import Formulation
from pomdp_inverse.inverse.objectives import MinRegret
from pomdp_inverse.inverse.record import RangeRecord, Record
from pomdp_inverse.process.wording import in_words

_MOST_NAMED = 3
_WIDE = 0.9  # of the room that the constraints alone leave
_MOSTLY = 0.75  # of the ranges


def on_dominance(program: Formulation) -> list[str]:
    """Where one price is imputed: a sentence if one of the model's named schedules is better on both counts."""
    if len(program.unknowns) != 1 or len(program.decisions) > 1 or program.parameter_names:
        return []
    term = program.unknowns.terms[0]
    if term.bounds[0] < 0 < term.bounds[1]:
        return []
    (decision,) = program.decisions.values()
    policies = [decision.designated, *decision.pomdp.fitting_schedules]
    counts, rests = decision.unknowns.affine(decision.counts_of(policies)).T
    tradeoff = Tradeoff(decision.pomdp, term)
    costs, effects = tradeoff.costs_and_effects(rests, counts)
    winners = np.flatnonzero(dominance(costs, effects)[:, 0])
    if not len(winners):
        return []
    winner = min(winners, key=lambda i: (costs[i], -effects[i]))
    how = tradeoff.advantages((rests[winner], counts[winner]), (rests[0], counts[0]))
    return [f"The policy is dominated: {policies[winner].name} {how}. So it implies no price that is worth quoting."]


def on_the_status(record: Record) -> str:
    """What was found."""
    if record.status == "infeasible":
        return _on_infeasibility(record)
    if record.status == "unbounded":
        return f"There is no answer. {record.message}"
    if record.status == "unverified":
        return (
            f"No answer is proven{'' if record.regret is None else ', so do not rely on the rewards'}. {record.message}"
        )
    return _on_the_fit(record)


def _on_infeasibility(record: Record) -> str:
    sentences = [f"No rewards within the constraints make the policy the best against {record.rivals}."]
    if record.has_populations and len(record.conflict_beliefs) > 1:
        sentences.append(f"{in_words(record.conflict_beliefs)} disagree: no rewards suit them together.")
    elif record.has_populations and record.conflict_beliefs:
        sentences.append(f"That is so in {record.conflict_beliefs[0]} alone, whatever the other populations do.")
    if len(record.conflict) > 1:
        sentences.append(f"A conflict of {len(record.conflict)} constraints shows why.")
    if any(member.description.endswith(NOT_STATED) and member.name.endswith("upper") for member in record.conflict):
        sentences.append("It includes the default upper bound of 1, so state the bounds if a reward can be greater.")
    if record.repairs:
        sentences.append(f"One way out: {record.repairs[0].description}")
    return " ".join(sentences)


def _on_the_fit(record: Record) -> str:
    if record.regret is None or record.regret <= record.precision:
        if record.ties == record.ties_among:
            who = "every rival" if record.ties_among_all else "every rival examined"
            return f"Under the imputed rewards nothing beats the policy, but only because {who} ties with it."
        return f"Under the imputed rewards the policy is the best against {record.rivals}, as a forward solve confirms."
    worst = max(record.beliefs, key=lambda belief: belief.regret or 0.0)
    where, value = (
        (f" in {worst.label}, where it does worst", worst.value) if record.has_populations else ("", record.value)
    )
    return (
        f"Under the imputed rewards the policy is not quite the best against {record.rivals}: "
        f"the best rival gains {_number(record.regret)}{where}, beside a value of {_number(value or 0.0)}."
    )


def on_the_parameters(record: Record) -> list[str]:
    """Each imputed parameter, and the least and greatest values that fit."""
    return [
        f"The parameter {name} is imputed as {found.value:.6g}"
        + ("." if found.low is None else f", and no value outside {found.low:.6g} to {found.high:.6g} fits.")
        for name, found in record.parameters.items()
        if found.value is not None and record.status == "optimal"
    ]


def on_the_ranges(
    program: Formulation, ranges: Sequence[RangeRecord], rooms: Sequence[tuple[float, float]], is_a_fit: bool
) -> str:
    """How much the policy determines.

    Args:
        rooms: For each range, the one that the constraints alone allow. The policy gets credit only for the rest.
        is_a_fit: Whether the ranges hold the rewards near the least loss, rather than those with none.
    """
    few = len(ranges) <= _MOST_NAMED
    wide = sum(_says_little(found, *room, few) for found, room in zip(ranges, rooms, strict=True))
    if wide >= _MOSTLY * len(ranges):
        return f"{_next_to_nothing(ranges, len(program.unknowns), wide)} {_better_question(program)}"
    if few:
        fitting = "the values that fit almost as well" if is_a_fit else "the values that fit as well"
        sentences = [_on_one_range(program, found, *room, fitting) for found, room in zip(ranges, rooms, strict=True)]
    else:
        sentences = [f"It narrows {len(ranges) - wide} of the {len(ranges)} ranges that the constraints alone allow."]
    if len(program.unknowns) > len(ranges) or not few:
        sentences.append("The imputed point is one of many, so read the ranges.")
    return " ".join(sentences)


def _ends(found: RangeRecord) -> tuple[float, float]:
    return -math.inf if found.low is None else found.low, math.inf if found.high is None else found.high


def _touches(end: float, bound: float) -> bool:
    return math.isclose(end, bound, rel_tol=1e-6, abs_tol=1e-12)


def _says_little(found: RangeRecord, lower: float, upper: float, is_named: bool) -> bool:
    low, high = _ends(found)
    if lower == upper or (is_named and _touches(low, lower) != _touches(high, upper)):
        return False  # a limit on one side is worth stating, however far away the other bound is
    return high - low >= _WIDE * (upper - lower)


def _next_to_nothing(ranges: Sequence[RangeRecord], n_unknowns: int, wide: int) -> str:
    proviso = "" if all(found.exact for found in ranges) else "as far as the outer bounds show, "
    if len(ranges) == 1:
        extent = f"{ranges[0].term} can lie almost anywhere that its bounds and constraints allow"
    else:
        extent = f"{wide} of the {len(ranges)} ranges cover over {_WIDE:.0%} of what the bounds and constraints allow"
    subject = "the reward" if n_unknowns == 1 else f"the {n_unknowns:,} unknowns"
    return (
        f"But it determines next to nothing about {subject}: {proviso}{extent}. "
        "So the imputed point is the objective's choice, not a finding."
    )


def _better_question(program: Formulation) -> str:
    if len(program.unknowns) == 1:
        return "Ask instead about a policy, or a longer horizon, in which that reward is traded against a known one."
    term, objective = program.pomdp.defaults.implied_cost, f'`objective="{MinRegret.name}"`'
    if term is None:
        return (
            'Ask instead what the policy implies for one term, as one number, with the others known: `unknown="TERM"`, '
            f'`with_per({{"TERM": "one"}})` and {objective}.'
        )
    return (
        f'Ask instead what it implies for {term} alone, with the other rewards known: `unknown="{term}"` and '
        f"{objective}, or use compare."
    )


def _on_one_range(program: Formulation, found: RangeRecord, lower: float, upper: float, fitting: str) -> str:
    (low, high), term = _ends(found), program.pomdp.term(found.term)
    name = f"The reward {term.name}" if term.per == "one" else f"The mean of {term.name} over {found.ages}"
    if found.value is None:
        return f"{name} is not determined."
    unit = f"{term.unit} per {term.singular}" if term.unit and term.label != term.name else term.unit
    point = f"{name} is imputed as {_number(found.value)} {unit}".rstrip()
    if _number(lower) == _number(upper):
        return f"{point}, as the constraints demand."
    if _number(low) == _number(high):
        at_limit = _touches(low, lower) or _touches(high, upper)
        return f"{point}, {'at the limit of its bounds or constraints' if at_limit else 'and no other value fits'}."
    if not found.exact:
        return f"{point}, and {fitting} lie somewhere within {_number(low)} to {_number(high)}."
    if _touches(low, lower) and _touches(high, upper):
        return f"{point}, but the policy does not narrow it at all."
    if _touches(high, upper):
        return f"{point}, and {fitting} run from {_number(low)} up to the most that is allowed."
    if _touches(low, lower):
        return f"{point}, and {fitting} run from the least that is allowed up to {_number(high)}."
    return f"{point}, and {fitting} run from {_number(low)} to {_number(high)}."


def _number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value + 0.0:.3g}"
