"""The plain sentences of a result: the summary that it starts with, and its notes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from pomdp_inverse import round_off
from pomdp_inverse.forward.economics import Tradeoff, dominance
from pomdp_inverse.inverse.blocks import Block
from pomdp_inverse.inverse.components import stated_gap
from pomdp_inverse.inverse.describe import NOT_STATED
from pomdp_inverse.inverse.explain.diagnosis import Diagnosis
from pomdp_inverse.inverse.objectives import MinRegret, Optimum
from pomdp_inverse.inverse.record import RangeRecord, Record
from pomdp_inverse.inverse.solve.row_generation import Answer
from pomdp_inverse.inverse.stages import Stage
from pomdp_inverse.process.pomdp import EXACT
from pomdp_inverse.process.terms import Term
from pomdp_inverse.wording import (
    as_percent,
    beyond_a_bound,
    describe_range,
    in_words,
    on_a_dropped_value,
    on_closing_a_gap,
    rounded,
)

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram

_MOST_NAMED = 3
_WIDE = 0.9  # of the room that the constraints alone leave
_MOSTLY = 0.75  # of the ranges


def with_sentences(record: Record, program: InverseProgram, answer: Answer, diagnosis: Diagnosis) -> Record:
    """The record of an answer, with its summary and its notes."""
    summary = _on_dominance(program) if diagnosis.is_wanted else []
    summary += (
        _on_the_bounds(program, record) if record.objective_interval else [_on_the_status(program, record, answer)]
    )
    if (
        diagnosis.stated_precision
        and record.status == "optimal"
        and 0 < (record.regret_bound or 0) <= 2 * record.precision
    ):
        summary.append(f"That is to a precision of {record.precision:g}: a rival may gain {record.regret_bound:.3g}.")
    if answer.not_reached and answer.values is not None:
        summary.append(f"It stopped before {in_words(answer.not_reached)}, which must wait for that proof.")
    summary += _on_the_margin(program, answer)
    summary += _on_the_closest(program, record)
    summary += _on_the_parameters(record)
    if record.ranges:
        is_a_fit = bool(_stages_that_fit(program, answer))
        summary.append(_on_the_ranges(program, record, diagnosis.rooms, is_a_fit))
    if record.objective_interval:
        summary.append(on_closing_a_gap(2.2 * max(check.optimality_gap for check in answer.checks.values())))
    notes = [*_general_notes(program, record, answer, diagnosis), *_notes_of_the_parts(program, answer, diagnosis)]
    return record.model_copy(update={"summary": " ".join(summary), "notes": notes})


def _on_dominance(program: InverseProgram) -> list[str]:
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


def _on_the_status(program: InverseProgram, record: Record, answer: Answer) -> str:
    """What was found."""
    if record.status == "infeasible":
        return _on_infeasibility(record)
    if record.status == "unbounded":
        return f"There is no answer. {record.message}"
    if record.status == "unverified":
        return (
            f"No answer is proven{'' if record.regret is None else ', so do not rely on the rewards'}. {record.message}"
        )
    if program.rival_rows.deviations and record.ties != record.ties_among:
        return _on_one_step(program, record, answer)
    return _on_the_fit(record)


def _on_one_step(program: InverseProgram, record: Record, answer: Answer) -> str:
    assert record.regret is not None and record.regret_bound is not None
    gain, has_none = max(check.regret for check in answer.checks.values()), record.regret_bound <= record.precision
    regret = f"{describe_range(record.regret, record.regret_bound)}, beside a value of {rounded(record.value or 0.0)}"
    if program.rival_rows.tables and gain <= record.precision and has_none:
        return "Under the imputed rewards the policy is optimal in every state, as policy iteration confirms."
    step = (
        f"the best one-step deviation gains {rounded(gain)}"
        if gain > record.precision
        else "no one-step deviation gains"
    )
    if has_none:
        return f"Under the imputed rewards {step}, and no policy is better from the start, as a forward solve confirms."
    return f"Under the imputed rewards {step}. Against all closed-loop policies the regret from the start is {regret}."


def _on_the_bounds(program: InverseProgram, record: Record) -> list[str]:
    """What is proven, where a search among closed-loop policies left a gap."""
    assert record.objective_interval is not None and record.regret is not None and record.regret_bound is not None
    (low, high), objective, sentences = record.objective_interval, program.stages[-1].objective, []
    is_a_regret = objective.optimum and not stated_gap(program.model) and not program.stages[-1].is_penalized
    name = f"Against {record.rivals}, {objective.optimum if is_a_regret else f'the optimum of {objective.name}'}"
    if low is not None and high is not None:
        width = (high - low) / (max(abs(low), abs(high)) or 1.0)
        closely = f", so it is known to within {as_percent(width)}" if 0 < width < 0.1 else ""
        sentences.append(f"{name} is proven to be {describe_range(low, high)}{closely}.")
    elif (end := high if low is None else low) is not None:
        sentences.append(f"{name} is proven to be {'at most' if low is None else 'at least'} {end:.6g}.")
    if not is_a_regret or len(record.beliefs) > 1:
        regret = describe_range(record.regret, record.regret_bound)
        sentences.append(f"Under the imputed rewards the best rival gains {regret}.")
    if record.value:
        share = as_percent((record.regret_bound - record.regret) / abs(record.value))
        sentences.append(f"The search's optimality gap is {share} of the policy's value.")
    return sentences


def _on_the_margin(program: InverseProgram, answer: Answer) -> list[str]:
    """An objective that lets the gaps fall may settle for less than the margin."""
    margin = program.model.margin.value
    least = min((check.gaps.min(initial=np.inf) for check in answer.checks.values()), default=np.inf)
    if not margin or answer.status != "optimal" or least >= margin - (answer.precision or 0.0):
        return []
    return [f"The margin of {margin:g} is not met: the least gap is {rounded(least)}."]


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
        f"the best rival gains {rounded(record.regret)}{where}, beside a value of {rounded(value or 0.0)}."
    )


def _on_the_parameters(record: Record) -> list[str]:
    """Each imputed parameter, and the least and greatest values that fit."""
    return [
        f"The parameter {name} is imputed as {found.value:.6g}"
        + ("." if found.low is None else f", and no value outside {found.low:.6g} to {found.high:.6g} fits.")
        for name, found in record.parameters.items()
        if found.value is not None and record.status == "optimal"
    ]


def _on_the_ranges(
    program: InverseProgram, record: Record, rooms: Sequence[tuple[float, float]], is_a_fit: bool
) -> str:
    """How much the policy determines.

    Args:
        rooms: For each range, the one that the constraints alone allow. The policy gets credit only for the rest.
        is_a_fit: Whether the ranges hold the rewards near the least loss, rather than those with none.
    """
    ranges, few = record.ranges, len(record.ranges) <= _MOST_NAMED
    held = _held_by_a_bound(program, record) if is_a_fit and len(program.stages) == 1 else set()
    wide = sum(_says_little(found, *room, few) for found, room in zip(ranges, rooms, strict=True))
    if wide >= _MOSTLY * len(ranges) and not (few and held):
        return f"{_next_to_nothing(ranges, len(program.unknowns), wide)} {_better_question(program)}"
    if few:
        pairs = zip(ranges, rooms, strict=True)
        sentences = [_on_one_range(program, found, room, is_a_fit, found.term in held) for found, room in pairs]
    else:
        sentences = [f"It narrows {len(ranges) - wide} of the {len(ranges)} ranges that the constraints alone allow."]
    if len(program.unknowns) > len(ranges) or not few:
        sentences.append("The imputed point is one of many, so read the ranges.")
    return " ".join(sentences)


def _held_by_a_bound(program: InverseProgram, record: Record) -> set[str]:
    """The terms of one number that lie at a bound, and would fit the policy better beyond it."""
    rows, held = {row.name: row for row in record.variables}, set()
    for term in program.unknowns.terms:
        row = rows.get(program.reward(term.name).name)
        if term.per == "one" and row and row.value in (row.lower, row.upper) and row.lower != row.upper:
            size = max(abs(row.lower or 0.0), abs(row.upper or 0.0)) or 1.0
            held |= {term.name} if abs(row.reduced_cost or 0.0) * size > record.precision else set()
    return held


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


def _better_question(program: InverseProgram) -> str:
    if len(program.unknowns) == 1:
        return "Ask instead about a policy, or a longer horizon, in which that reward is traded against a known one."
    term, objective = program.pomdp.defaults.implied_cost, f'`objective="{MinRegret.name}"`'
    if term is None and all(unknown.per == "one" for unknown in program.unknowns.terms):
        return 'Ask instead what the policy implies for one term, with the others known: `unknown="TERM"`.'
    if term is None:
        return (
            'Ask instead what the policy implies for one term, as one number, with the others known: `unknown="TERM"`, '
            f'`with_per({{"TERM": "one"}})` and {objective}.'
        )
    return (
        f'Ask instead what it implies for {term} alone, with the other rewards known: `unknown="{term}"` and '
        f"{objective}, or use compare."
    )


def _on_one_range(
    program: InverseProgram, found: RangeRecord, room: tuple[float, float], is_a_fit: bool, is_held: bool
) -> str:
    (low, high), (lower, upper), term = _ends(found), room, program.pomdp.term(found.term)
    name, unit = _name_and_unit(term, found)
    low, high = (0.0 if abs(end) < round_off.SEARCH * (high - low) < math.inf else end for end in (low, high))
    if found.value is None:
        return f"The policy does not determine {name}."
    if rounded(lower) == rounded(upper):
        return f"The constraints fix {name} at {rounded(found.value)}{unit}."
    if is_held:
        beyond = beyond_a_bound(found.value, room)
        return f"The policy implies that {name} is {beyond}{unit}: the fit is best at that bound, so widen it."
    if rounded(low) == rounded(high):
        limit = ", the limit of its bounds or constraints" if _touches(low, lower) or _touches(high, upper) else ""
        return f"The policy implies that {name} is {rounded(found.value)}{unit}{limit}, and no other value fits."
    if found.exact and _touches(low, lower) and _touches(high, upper):
        return f"The policy does not narrow {name} at all."
    extent = _extent(low, high, room) if found.exact else f"somewhere within {rounded(low)} to {rounded(high)}"
    if not is_a_fit:
        return f"The policy implies that {name} is {extent}{unit}."
    if _touches(found.value, lower) or _touches(found.value, upper):
        return f"The values of {name} that fit best, or almost as well, are {extent}{unit}."
    return (
        f"The best fit of {name} is {rounded(found.value)}{unit}, and the values that fit almost as well are {extent}."
    )


def _on_the_closest(program: InverseProgram, record: Record) -> list[str]:
    """Where no rewards fit: the least regret, and the rewards that give it if they are few."""
    if record.least_regret is None:
        return []
    least = f"The least regret that any rewards leave is {rounded(record.least_regret)}"
    if not all(found.exact for found in record.closest):
        return [f"{least}. A table gives one set of rewards with that regret."]
    parts = []
    for found in record.closest:
        (low, high), term = _ends(found), program.pomdp.term(found.term)
        name, unit = _name_and_unit(term, found)
        if rounded(low) != rounded(high):
            parts.append(f"{name} is {_extent(low, high, term.bounds)}{unit}")
        elif any(_touches(low, bound) for bound in term.bounds) and term.bounds[0] < term.bounds[1]:
            parts.append(f"{name} is held at a bound, so the policy implies {beyond_a_bound(low, term.bounds)}{unit}")
        else:
            parts.append(f"{name} is {rounded(low)}{unit}")
    return [f"{least}, where {in_words(parts)}."]


def _name_and_unit(term: Term, found: RangeRecord) -> tuple[str, str]:
    unit = f"{term.unit} per {term.singular}" if term.unit and term.label != term.name else term.unit
    return term.name if term.per == "one" else f"the mean of {term.name} over {found.ages}", unit and f" {unit}"


def _extent(low: float, high: float, room: tuple[float, float]) -> str:
    """An end that only the bounds and constraints set is no finding, and is left open."""
    if _touches(low, room[0]) and _touches(high, room[1]):
        return "anything within its bounds"
    if _touches(low, room[0]) or _touches(high, room[1]):
        return f"at most {rounded(high)}" if _touches(low, room[0]) else f"at least {rounded(low)}"
    return f"from {rounded(low)} to {rounded(high)}"


def _general_notes(program: InverseProgram, record: Record, answer: Answer, diagnosis: Diagnosis) -> Iterator[str]:
    """The notes that any program can get."""
    if record.arithmetic != EXACT:
        yield f"This uses the arithmetic {record.arithmetic}, which follows the dissertation and is not an expectation."
    if answer.solution is not None and answer.solution.correction:
        yield (
            f"The answer of {record.solver} ({answer.solution.correction}) failed our proof, so this one comes from "
            "HiGHS."
        )
    yield from diagnosis.notes
    yield from record.assumptions
    for term in program.unknowns.terms:
        yield from on_a_dropped_value(program.pomdp, term) if term.per == "one" else ()
    if record.regret is None:
        return
    if record.ties == record.ties_among:
        who = "Every rival" if record.ties_among_all else "Every rival examined"
        yield (
            f"{who} ties with the designated policy: under these rewards the choice makes no difference, so they "
            "do not explain it. Ask for a margin, or maximise the least gap."
        )
    elif diagnosis.no_rival_binds:
        yield (
            "No rival binds: this point is set by the bounds, the other constraints and the objective alone, "
            "not by the policy. Read the ranges instead."
        )
    if record.undetermined:
        names = [program.unknowns.describe(key) for key in record.undetermined]
        listed = ", ".join(names[:_MOST_NAMED])
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        yield f"Not determined by the policy, since no rival's gap depends on it: {listed}{more}."
    if record.ranges and record.objective_interval:
        yield "The ranges are proven outer bounds: the true ones lie within them."
    elif not all(found.exact for found in record.ranges):
        yield (
            "Some ranges are outer bounds: the true ones lie within them. Where no time limit or round-off is the "
            'cause, `ranges="exact"` tightens them.'
        )


def _notes_of_the_parts(program: InverseProgram, answer: Answer, diagnosis: Diagnosis) -> Iterator[str]:
    """What the rivals, the blocks and the objectives have to say for themselves."""
    yield from _sentences(program.rivals.notes())
    if diagnosis.ranges:
        for stage in _stages_that_fit(program, answer):
            yield f"The ranges cover {stage.objective.describe_ranges(stage.leeway or 0.0)}."
    if answer.status != "optimal" or answer.precision is None:
        return
    for name, block in program.blocks.items():
        component = program.model.component(name)
        if isinstance(block, Block) and component is not None and component.active:
            yield from _sentences(block.notes(program, component))
    for stage, loss in zip(program.stages, answer.losses, strict=False):
        told = Optimum(loss, answer.precision, diagnosis.least)
        yield from _sentences(stage.objective.notes(program, stage.block, told))
        if diagnosis.ranges and stage.loosens and stage.leeway is None:
            yield f"The ranges allow for as much as {stage.objective.name} can loosen the program."


def _sentences(notes: Iterable[str] | None) -> Iterable[str]:
    return [notes] if isinstance(notes, str) else notes or ()


def _stages_that_fit(program: InverseProgram, answer: Answer) -> list[Stage]:
    """The stages whose leeway widens the ranges: their loss is more than round-off."""
    pairs = zip(program.stages, answer.losses, strict=False)
    return [stage for stage, loss in pairs if stage.leeway and abs(loss) > (answer.precision or 0.0)]
