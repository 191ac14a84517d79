"""Models, policies, numbers and lists in the words that reports use for them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.families import Family
from pomdp_inverse.process.policies import Policy, PolicyGraph, Schedule, as_graph
from pomdp_inverse.process.rules import name_of_action
from pomdp_inverse.process.table import Table as PolicyTable
from pomdp_inverse.process.unknowns import unknown_terms
from pomdp_inverse.report import Facts, Report, Section, Table

if TYPE_CHECKING:
    from pomdp_inverse.process.pomdp import POMDP
    from pomdp_inverse.process.terms import Term

__all__ = [
    "as_percent",
    "beyond_a_bound",
    "describe_arithmetic",
    "describe_beliefs",
    "describe_discount",
    "describe_interval",
    "describe_policy",
    "describe_range",
    "describe_rival",
    "describe_times",
    "in_words",
    "on_a_dropped_value",
    "on_closing_a_gap",
    "per_cohort",
    "report_on",
    "rounded",
]

_MOST_TIMES_LISTED = 8
_SHORTEST_RUN = 5
_LAST_SEEN = 4
_MOST_STEPS = 3  # of a discount rate
_MOST_LABELS = 100
_CHANGES_LISTED = 2
_MOST_EPOCHS_FOLLOWED, _MOST_OUTCOMES_FOLLOWED = 200, 5_000_000
_MOST_NAMES_LISTED = 16
_MOST_STATES_LISTED = 10


def describe_policy(pomdp: POMDP, schedule: Policy) -> str:
    """A policy `schedule` in `pomdp`, such as "screen at 50, 52, 54". Without an idle action, its list of actions."""
    if isinstance(schedule, PolicyGraph):
        return schedule.description or f"a closed-loop policy, with {schedule.size:,} nodes"
    if isinstance(schedule, PolicyTable):
        return schedule.description or _describe_table(pomdp, schedule)
    if schedule.is_endless and len(schedule) == 1:
        return f"{_verb(pomdp, schedule.indices[0])} throughout"
    if pomdp.idle_action is None or (schedule.is_endless and schedule.indices[-1] != pomdp.idle):
        return str(schedule)
    parts = [
        f"{_verb(pomdp, action)} at {describe_times(pomdp, epochs, len(epochs))}"
        for action in range(len(pomdp.actions))
        if action != pomdp.idle and (epochs := [t for t, a in enumerate(schedule.indices) if a == action])
    ]
    return "; ".join(parts) or f"{_verb(pomdp, pomdp.idle)} throughout"


def _describe_table(pomdp: POMDP, table: PolicyTable) -> str:
    """Such as "replace in poor and failed; otherwise run"."""
    if len(table._choices) > 1:
        return "a table of actions by epoch and state"
    actions, counts = np.unique(table._at(0), return_counts=True)
    usual = pomdp.idle if pomdp.idle_action and pomdp.idle in actions else int(actions[counts.argmax()])
    others = [action for action in actions.tolist() if action != usual]
    if counts[actions != usual].sum() > _MOST_STATES_LISTED:
        return f"a table of actions for {len(pomdp.states):,} states"
    parts = [
        f"{_verb(pomdp, a)} in {in_words([pomdp.states[s] for s in np.flatnonzero(table._at(0) == a)])}" for a in others
    ]
    return "; ".join([*parts, f"otherwise {_verb(pomdp, usual)}"]) if parts else f"{_verb(pomdp, usual)} in every state"


def rather_than(pomdp: POMDP, new: int, old: int) -> str:
    return f"{_verb(pomdp, new)} rather than {name_of_action(old, pomdp)}"


def describe_rival(pomdp: POMDP, rival: Policy, designated: Policy | None = None, belief: Floats | None = None) -> str:
    """The name that `pomdp` has for `rival`, if any, and then its tests, or how they differ from `designated`'s.

    A member of a family is given by its choices. With a start `belief`, only histories that can occur are named.
    """
    if rival.member is not None:
        return rival.member.name if designated is None else rival.member.describe(designated.member)
    words = describe_policy(pomdp, rival) if designated is None else _change(pomdp, designated, rival, belief)
    name = pomdp.name_of(rival)
    return f"{name} ({words})" if name and name in (*pomdp.named_schedules, *pomdp.named_policies) else words


def in_words(names: Sequence[str]) -> str:
    """Some `names` as "a, b and c"."""
    if len(names) > _MOST_NAMES_LISTED:
        names = [*names[: _MOST_NAMES_LISTED - 1], f"{len(names) - _MOST_NAMES_LISTED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def rounded(number: float) -> str:
    """A `number` for a sentence: three digits, or all of its whole part."""
    return f"{number:,.0f}" if 100 <= abs(number) < 1e15 else f"{number + 0.0:.3g}"


def describe_interval(low: float, high: float) -> str:
    """From `low` to `high`, such as "100 to 200", or "at least 200" where one is infinite."""
    if math.isfinite(low):
        return f"{rounded(low)} to {rounded(high)}" if math.isfinite(high) else f"at least {rounded(low)}"
    return f"at most {rounded(high)}" if math.isfinite(high) else "any"


def describe_range(low: float, high: float) -> str:
    """A number that is proven to lie from `low` to `high`, rounded outwards, such as "455.3 to 455.6"."""
    if high - low <= 1e-6 * max(abs(low), abs(high)):
        return rounded(high)
    step = 10.0 ** (math.floor(math.log10(high - low)) - 1)
    ends = math.floor(low / step) * step, math.ceil(high / step) * step
    spec = f"z,.{max(0, -round(math.log10(step)))}f" if 1e-9 < step < 1e12 else ".8g"
    return " to ".join(format(end, spec) for end in ends)


def as_percent(share: float) -> str:
    """A `share` with two digits, such as "0.0013%"."""
    return f"{np.format_float_positional(100 * share, 2, fractional=False, trim='-')}%"


def on_closing_a_gap(precision: float) -> str:
    """What to do about an optimality gap that counts as none at this `precision`."""
    step = 10.0 ** math.floor(math.log10(precision or 1.0))
    return (
        f"A longer `time_limit` would narrow the gap, and `precision={math.ceil(precision / step) * step:g}` would "
        "accept one of that size as proven."
    )


def beyond_a_bound(value: float, bounds: tuple[float, float]) -> str:
    """Such as "above the bound of 140", for a `value` that is held at the nearer of its `bounds`."""
    return f"{'above' if bounds[1] - value < value - bounds[0] else 'below'} the bound of {rounded(value)}"


def per_cohort(pomdp: POMDP, what: str) -> str:
    """`what` is counted, for the cohort of `pomdp`: such as "deaths per 1,000 women"."""
    words = pomdp.presentation
    return f"{what} per {words.cohort:,} {words.people}" if words.cohort > 1 else what


def describe_discount(pomdp: POMDP) -> str:
    """The discounting in `pomdp`, such as "3% a year" or "4% a year; QALYs: 1.5% a year"."""
    if not pomdp.is_discounted:
        return "none, as a long-run average" if pomdp.average else "none"
    labels: dict[str, list[str]] = {}
    for term, factors in zip(pomdp.terms, pomdp._factors_by_term, strict=False):
        labels.setdefault(_describe_factors(pomdp, factors), []).append(term.label)
    if len(labels) == 1:
        return next(iter(labels))
    usual = _describe_factors(pomdp, pomdp._factors)
    others = [f"{in_words(names)}: {words}" for words, names in labels.items() if words != usual]
    return "; ".join([usual] * (usual in labels) + others)


def _describe_factors(pomdp: POMDP, factors: Floats) -> str:
    timeline, changes = pomdp.timeline, (np.flatnonzero(np.diff(factors)) + 1).tolist()

    def words(factor: float) -> str:
        if factor == 1:
            return "none"
        if (timeline.first_age is None and pomdp._drift is None) or factor**timeline.epochs_per_year < 0.5:
            return f"a factor of {factor:.6g} an epoch"
        return f"{100 * (factor**-timeline.epochs_per_year - 1):.3g}% a year"

    if len(changes) > _MOST_STEPS:
        return f"from {words(factors[0])} at first to {words(factors[-1])} at {timeline.when(-1)}"
    return ", then ".join([words(factors[0]), *(f"{words(factors[t])} from {timeline.when(t)}" for t in changes)])


def on_a_dropped_value(pomdp: POMDP, term: Term) -> list[str]:
    """A sentence, if imputing `term` as one number replaces a known value in `pomdp` that changes with time."""
    if term.terminal or not np.ptp(term.value):
        return []
    return [
        f"The model gives {term.name} a value that changes with {pomdp.timeline.unit}, from {term.value.min():.4g} to "
        f"{term.value.max():.4g}. One number for all {pomdp.timeline.unit}s takes its place here."
    ]


def _change(pomdp: POMDP, designated: Policy, rival: Policy, belief: Floats | None) -> str:
    """How `rival` differs from `designated`, such as "also screen at 51.5"."""
    if isinstance(designated, PolicyTable) or isinstance(rival, PolicyTable):
        return _change_of_a_table(pomdp, designated, rival)
    if isinstance(designated, PolicyGraph) or isinstance(rival, PolicyGraph):
        return _first_difference(pomdp, designated, rival, np.ones(len(pomdp.states)) if belief is None else belief)
    changes: dict[tuple[int, int], list[int]] = {}
    if designated.is_endless:
        return describe_policy(pomdp, rival)
    for epoch, change in enumerate(zip(designated.indices, rival.indices, strict=True)):
        if change[0] != change[1]:
            changes.setdefault(change, []).append(epoch)
    idle = pomdp.idle if pomdp.idle_action else None
    parts = []
    for (old, new), epochs in changes.items():
        times = describe_times(pomdp, epochs, _MOST_TIMES_LISTED)
        if old == idle:
            parts.append(f"also {_verb(pomdp, new)} at {times}")
        elif new == idle:
            parts.append(f"do not {_verb(pomdp, old)} at {times}")
        else:
            parts.append(f"{rather_than(pomdp, new, old)} at {times}")
    return "; ".join(parts) or "the designated schedule"


def _change_of_a_table(pomdp: POMDP, designated: Policy, rival: Policy) -> str:
    if not (isinstance(designated, PolicyTable) and isinstance(rival, PolicyTable)):
        return describe_policy(pomdp, rival)
    old, new = np.broadcast_arrays(designated._choices, rival._choices)
    changes = np.argwhere(old != new).tolist()
    parts = [
        f"{rather_than(pomdp, new[t, s], old[t, s])} in {pomdp.states[s]}"
        + f" at {pomdp.timeline.when(t)}" * (len(old) > 1)
        for t, s in changes[:_CHANGES_LISTED]
    ]
    return (
        "; ".join([*parts, *[f"{len(changes) - len(parts):,} more changes"] * (len(changes) > len(parts))])
        or "the designated table"
    )


def _first_difference(
    pomdp: POMDP, designated: Schedule | PolicyGraph, rival: Schedule | PolicyGraph, belief: Floats
) -> str:
    """Follow both policies through the same observations, until their actions part."""
    own, other = as_graph(designated, pomdp.observations), as_graph(rival, pomdp.observations)
    # Each pair of nodes keeps the last observations of the first history that reaches it, and the states it allows.
    mine, theirs = np.zeros((2, 1), dtype=np.intp)
    histories, states = np.zeros((1, 0), dtype=np.intp), belief[None] > 0
    most_pairs, is_complete = _MOST_OUTCOMES_FOLLOWED // (len(pomdp.observations) * len(belief)), not own.is_endless
    for t in range(_MOST_EPOCHS_FOLLOWED if own.is_endless else pomdp.horizon):
        old, new = own._layer(t)[0][mine], other._layer(t)[0][theirs]
        if (old != new).any():
            if not isinstance(rival, PolicyGraph):
                return f"{describe_policy(pomdp, rival)}, whatever is seen"
            pair = int((old != new).argmax())
            seen = [*(["..."] if t > _LAST_SEEN else []), *(pomdp.observations[z] for z in histories[pair])]
            change = f"{rather_than(pomdp, new[pair], old[pair])} at {describe_times(pomdp, [t], 1)}"
            return f"{change} after {', '.join(seen)}" if seen else change
        if not most_pairs:
            return describe_policy(pomdp, rival)
        is_complete &= len(old) <= most_pairs
        followed = states[:most_pairs].astype(float)
        after = pomdp.dynamics.joint(t, followed, old[:most_pairs]) > 0  # [pair, observation, state]
        pairs, signals = np.nonzero(after.any(axis=2))
        mine, theirs = own._layer(t)[1][mine[pairs], signals], other._layer(t)[1][theirs[pairs], signals]
        _, first, merged = np.unique(mine * (theirs.max() + 1) + theirs, return_index=True, return_inverse=True)
        states = np.zeros((len(first), len(pomdp.states)), dtype=bool)
        np.logical_or.at(states, merged, after[pairs, signals])
        states, first = states[first.argsort()], np.sort(first)
        histories = np.column_stack([histories[pairs[first]], signals[first]])[:, -_LAST_SEEN:]
        mine, theirs = mine[first], theirs[first]
    if not is_complete:
        return "the designated policy, in its first and commonest histories"
    return "the designated policy" if belief.all() else "the designated policy, in every history that can occur"


def epochs_of_tests(pomdp: POMDP, schedule: Policy) -> list[int]:
    if not isinstance(schedule, Schedule) or schedule.is_endless:
        return []
    return [t for t, action in enumerate(schedule.indices) if pomdp.idle_action and action != pomdp.idle]


def _verb(pomdp: POMDP, action: int) -> str:
    name = pomdp.actions[action]
    return pomdp.verbs.get(name, f"take {name}")


def describe_times(pomdp: POMDP, epochs: Sequence[int], most: int) -> str:
    """Some `epochs` of `pomdp` in at `most` so many items, each an age or a run such as "50 to 74 every 2"."""
    ages = [float(pomdp.timeline._age_at(t)) for t in epochs]
    steps = [later - earlier for earlier, later in itertools.pairwise(epochs)]
    items: list[str] = []
    start = 0
    while start < len(epochs) and len(items) < most:
        length = 2
        while start + length < len(epochs) and steps[start + length - 1] == steps[start]:
            length += 1
        if length < _SHORTEST_RUN:
            items.append(f"{ages[start]:g}")
            start += 1
        else:
            items.append(f"{ages[start]:g} to {ages[start + length - 1]:g} every {ages[start + 1] - ages[start]:g}")
            start += length
    rest = f" and {len(epochs) - start} more" if start < len(epochs) else ""
    return f"{'epoch ' if pomdp.timeline.first_age is None else ''}{', '.join(items)}{rest}"


def describe_beliefs(beliefs: Mapping[str, Mapping[str, float]], unit: str) -> str:
    """Such as "NBC 0.9, P 0.1", from the probabilities of `beliefs` by label and the model's `unit` of time."""
    if len(beliefs) > 1:
        return f"{len(beliefs)} beliefs"
    ((label, belief),) = beliefs.items()
    held = [f"{state} {p:.5g}" for state, p in belief.items() if p]
    entries = ", ".join(held) if len(held) <= _MOST_STATES_LISTED else f"spread over {len(held)} states"
    return f"{entries} (the model's start belief at this {unit})" if label == "start" else entries


def describe_arithmetic(arithmetic: str) -> list[tuple[str, str]]:
    """A line for `Facts` if the `arithmetic` is one of the dissertation's, and otherwise none."""
    return [] if arithmetic == "exact" else [("Arithmetic", arithmetic)]


def report_on(pomdp: POMDP, title: str, sections: Sequence[Section], notes: Iterable[str]) -> Report:
    """A report of these `sections`. The `title` gets the name and ages of `pomdp`, and the `notes` its caveat."""
    report = Report(f"{title}: {pomdp.name}, {pomdp.timeline.label}", sections)
    return report.with_notes([*notes, pomdp.presentation.caveat])


def model_report(pomdp: POMDP) -> Report:
    unknown, timeline = set(unknown_terms(pomdp)), pomdp.timeline
    pairs = zip(pomdp.terms, pomdp.rewards, strict=True)
    terms = pd.DataFrame(_term_row(term, values, term.name in unknown) for term, values in pairs)
    length = "" if timeline.is_endless else f"; epochs: {pomdp.horizon}; groups: {len(timeline.groups)}"
    seen, barred = "fully observed" if pomdp.fully_observed else pomdp.dynamics.order, pomdp.dynamics.barred
    pairs_barred = np.argwhere(() if barred is None else barred).tolist()
    facts = [
        ("About", pomdp.description),
        ("Source", pomdp.source),
        ("Time", timeline.label + length),
        ("Process", f"{seen}, {pomdp.sense}, discounting: {describe_discount(pomdp)}"),
        ("States", _first_few(pomdp.stated_states)),
        ("Tunnels", _describe_tunnels(pomdp)),
        ("Sets", ", ".join(f"{name} ({len(states)})" for name, states in pomdp.named_sets.items())),
        ("Actions", ", ".join(pomdp.actions)),
        ("Barred", in_words([f"{pomdp.actions[a]} in {pomdp.states[s]}" for a, s in pairs_barred])),
        ("Observations", "" if pomdp.fully_observed else _first_few(pomdp.observations)),
        ("Belief sets", ", ".join(f"{name} ({len(beliefs)})" for name, beliefs in pomdp.named_beliefs.items())),
        ("Schedules", ", ".join(pomdp.named_schedules)),
        ("Policies", ", ".join(pomdp.named_policies)),
        ("Families", "; ".join(_describe_family(pomdp, family) for family in pomdp.named_families.values())),
        ("Rivals", f"{pomdp.defaults.rivals}, by default" if pomdp.defaults.rivals else ""),
        ("Scenarios", ", ".join(pomdp.scenarios)),
        ("Derived", ", ".join(pomdp.function.derived)),
        ("Drawn together", "; ".join(in_words(joint.names) for joint in pomdp.function.joint)),
        ("Targets", f"{len(pomdp.targets)}, for calibration" * bool(pomdp.targets)),
    ]
    sections: list[Section] = [
        Facts([fact for fact in facts if fact[1]]),
        Table("terms", "Reward terms", terms, shown=40),
        Table("parameters", "Parameters", pomdp.parameter_table.reset_index(), shown=60),
    ]
    return Report(f"The model {pomdp.name}", sections).with_notes(pomdp.notes)


def _describe_tunnels(pomdp: POMDP) -> str:
    if (stages := pomdp.dynamics.stages) is None:
        return ""
    years = dict(zip(stages.owners.tolist(), stages.times.tolist(), strict=True))
    kept = [f"{stages.states[state]} ({time:g} years)" for state, time in years.items() if time > 0]
    return f"{', '.join(kept)}, which make {len(pomdp.states):,} states in all"


def _first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_LABELS]) + f" and {len(names) - _MOST_LABELS:,} more" * (len(names) > _MOST_LABELS)


def _describe_family(pomdp: POMDP, family: Family) -> str:
    count, total = len(family.members(pomdp)), math.prod(family._shape)
    left_out = f", and {total - count:,} combinations that make no sense" if count < total else ""
    return f"{family.name} ({count:,} members{left_out})"


def _term_row(term: Term, values: Floats, is_unknown: bool) -> dict[str, object]:
    ends = dict.fromkeys(f"{value:g}" for value in (values.min(), values.max()))
    return {
        "term": term.name,
        "kind": "terminal" if term.terminal else "one number" if term.per == "one" else f"per {term.per}",
        "known value": " to ".join(ends) if term.valued else "none",
        "bounds": "{:g} to {:g}".format(*term.bounds) if term.has_stated_bounds or is_unknown else "",
        "unknown by default": is_unknown,
    }
