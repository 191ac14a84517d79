"""The few plain sentences that a result starts with."""

import math

from pomdp_inverse.inverse.formulation import Formulation
from pomdp_inverse.inverse.records import RangeRecord, Record

_MOST_NAMED = 3
_WIDE = 0.9  # of the room between the bounds
_MOSTLY = 0.75  # of the ranges


def summarise(record: Record, program: Formulation) -> str:
    """What was found, and how much of it the policy determines."""
    if record.status == "infeasible":
        return _on_infeasibility(record)
    if record.status == "unbounded":
        return f"There is no answer. {record.message}"
    if record.status == "unverified":
        return (
            f"No answer is proven{'' if record.regret is None else ', so do not rely on the rewards'}. {record.message}"
        )
    return " ".join([_on_the_fit(record), *_on_the_ranges(record, program)])


def _on_infeasibility(record: Record) -> str:
    sentences = [f"No rewards within the constraints make the policy the best against {record.rivals}."]
    if len(record.conflict) > 1:
        sentences.append(f"A conflict of {len(record.conflict)} constraints shows why.")
    if record.repairs:
        sentences.append(f"One way out: {record.repairs[0].description}")
    return " ".join(sentences)


def _on_the_fit(record: Record) -> str:
    if record.regret is None or record.regret <= record.precision:
        return f"Under the imputed rewards the policy is the best against {record.rivals}, as a forward solve confirms."
    return (
        f"Under the imputed rewards the policy is not quite the best against {record.rivals}: "
        f"the best rival gains {_number(record.regret)}, beside a value of {_number(record.value or 0.0)}."
    )


def _on_the_ranges(record: Record, program: Formulation) -> list[str]:
    ranges = record.ranges
    if not ranges:
        return []
    bounds = [(program.model.lower[found.term].value, program.model.upper[found.term].value) for found in ranges]
    few = len(ranges) <= _MOST_NAMED
    wide = sum(_says_little(found, *ends, few) for found, ends in zip(ranges, bounds, strict=True))
    if wide >= _MOSTLY * len(ranges):
        return [_next_to_nothing(record, len(program.unknowns), wide), _better_question(program)]
    if few:
        sentences = [_on_one_range(record, found, *ends) for found, ends in zip(ranges, bounds, strict=True)]
    else:
        sentences = [f"It narrows {len(ranges) - wide} of the {len(ranges)} ranges to well within their bounds."]
    if len(program.unknowns) > len(ranges) or not few:
        sentences.append("Many rewards fit as well as the imputed ones, so read the ranges rather than the point.")
    return sentences


def _ends(found: RangeRecord) -> tuple[float, float]:
    return -math.inf if found.low is None else found.low, math.inf if found.high is None else found.high


def _touches(end: float, bound: float) -> bool:
    return math.isclose(end, bound, rel_tol=1e-6, abs_tol=1e-12)


def _says_little(found: RangeRecord, lower: float, upper: float, is_named: bool) -> bool:
    low, high = _ends(found)
    if lower == upper or (is_named and _touches(low, lower) != _touches(high, upper)):
        return False  # a limit on one side is worth stating, however far away the other bound is
    return high - low >= _WIDE * (upper - lower)


def _next_to_nothing(record: Record, n_unknowns: int, wide: int) -> str:
    proviso = "" if all(found.exact for found in record.ranges) else "as far as the outer bounds show, "
    if len(record.ranges) == 1:
        extent = f"{record.ranges[0].term} can lie almost anywhere within its bounds"
    else:
        extent = f"{wide} of the {len(record.ranges)} ranges cover over {_WIDE:.0%} of their bounds"
    subject = "the reward" if n_unknowns == 1 else f"the {n_unknowns:,} unknowns"
    return (
        f"But it determines next to nothing about {subject}: {proviso}{extent}. "
        "So the imputed point is the objective's choice, not a finding."
    )


def _better_question(program: Formulation) -> str:
    if len(program.unknowns) == 1:
        return "Ask instead about a policy, or a longer horizon, in which that reward is traded against a known one."
    term = program.pomdp.defaults.implied_cost
    if term is None:
        return (
            "Ask instead what the policy implies for one term, as one number, with the others known: "
            "--unknown TERM --per TERM=one --objective min-regret."
        )
    return (
        f"Ask instead what it implies for {term} alone, with the other rewards known: "
        f"--unknown {term} --objective min-regret, or the command compare."
    )


def _on_one_range(record: Record, found: RangeRecord, lower: float, upper: float) -> str:
    low, high = _ends(found)
    name = f"reward {found.term}" if record.per[found.term] == "one" else f"mean of {found.term} over {found.ages}"
    unit = f" {record.units[found.term]}" if record.units[found.term] else ""
    point = "" if found.value is None else f" is imputed as {_number(found.value)}{unit}, and"
    if _number(low) == _number(high):
        cause = ", which is one of its bounds" if _touches(low, lower) or _touches(high, upper) else ""
        return f"The {name} can only be {_number(low)}{unit}{cause}."
    if _touches(low, lower) and _touches(high, upper):
        extent = "any value within its bounds fits"
    elif _touches(high, upper):
        extent = f"the policy shows only that it is at least {_number(low)}"
    elif _touches(low, lower):
        extent = f"the policy shows only that it is at most {_number(high)}"
    elif not found.exact:
        extent = f"nothing outside {_number(low)} to {_number(high)} fits"
    else:
        nearly = "" if (record.regret or 0.0) <= record.precision else " almost"
        extent = f"values from {_number(low)} to {_number(high)} fit{nearly} as well"
    return f"The {name}{point} {extent}." if point else f"For the {name}, {extent}."


def _number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value + 0.0:.3g}"
