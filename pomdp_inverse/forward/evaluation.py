"""What a policy is worth: its value, its expected counts and its cohort trace, and the report on those."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError
from pomdp_inverse.formats.policy_files import policy_to_dict
from pomdp_inverse.forward.counts import policy_counts
from pomdp_inverse.forward.graphs import node_masses
from pomdp_inverse.forward.histories import History, commonest_histories, histories_frame
from pomdp_inverse.forward.mdp import duration, table_costs, table_masses
from pomdp_inverse.forward.scale import refuse_overflow
from pomdp_inverse.forward.stationary import chain_of
from pomdp_inverse.forward.tree import BeliefTree
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.policies import Controller, Policy, PolicyGraph, Schedule, as_graph
from pomdp_inverse.process.pomdp import EXACT, POMDP
from pomdp_inverse.process.reading import BeliefsLike, PolicyLike
from pomdp_inverse.process.rebuilding import first_epochs, without_discounting
from pomdp_inverse.process.rules import HOW_A_RULE_RUNS
from pomdp_inverse.process.table import Table as PolicyTable
from pomdp_inverse.process.terms import Term
from pomdp_inverse.report import Facts, Panel, Picture, Report, Reported, Section, Table, digits_for, panel
from pomdp_inverse.wording import (
    as_percent,
    describe_arithmetic,
    describe_beliefs,
    describe_discount,
    describe_policy,
    in_words,
    per_cohort,
    report_on,
    rounded,
)

_MOST_STATES_LISTED = 10
_MOST_STATES_IN_A_TREE = 60  # each is a part of every bar
_MOST_EPOCHS_DRAWN = 10
_MOST_NODES_DRAWN = 150
_ROWS_OF_THE_TRACE = 12
_MOST_POLICY_NODES = 300
_EPOCHS_OF_AN_AVERAGE, _MOST_EPOCHS_TRACED, _MOST_ENTRIES_TRACED = 50, 1_200, 500_000
_ON_HISTORIES = "A share is of the whole cohort. It counts those with these results, for whom the choice still matters."


@dataclass(frozen=True, eq=False)
class Evaluation(Reported):
    """A policy with its expected value, from `evaluate` or `optimize`.

    Attributes:
        pomdp: The model.
        policy: The policy, a `Schedule`, `PolicyGraph` or `Table`. A rule on the belief starts from the first belief.
        value: Its expected total discounted reward or cost, or its long-run average, as a mean over `beliefs`. NaN if
            a term has no known value.
        expected: Each term's expected discounted count, averaged over `beliefs`.
        beliefs: The start beliefs, by label.
        status: From `optimize`, "optimal" if `value` meets `bound`, and otherwise "unverified". None from `evaluate`.
        bound: From `optimize`, a value that no policy of the kind searched can beat. None from `evaluate`.
        controller: From `optimize` over an infinite horizon, a policy of at most 500 nodes as a `Controller`.
        among: From `optimize`, the set that was searched, in words.
    """

    TABLES: ClassVar = ("expected", "trace", "events", "event_bands", "policy", "guideline", "histories")

    pomdp: POMDP
    policy: Policy
    value: float
    expected: Mapping[str, float]
    beliefs: Mapping[str, Floats]
    status: str | None = None
    bound: float | None = None
    controller: Controller | None = None
    among: str | None = None
    _policies: Sequence[Policy] = field(default=())  # one for each belief
    _remarks: Sequence[str] = ()

    @property
    def choices(self) -> Mapping[str, float | str] | None:
        """The choices that make the policy, if it came from a family."""
        return None if self.policy.member is None else self.policy.member.choices

    @property
    def arithmetic(self) -> str:
        """How the expectations were computed."""
        return self.pomdp.arithmetic

    @property
    def description(self) -> str:
        """The policy in words, such as "screen at 50, 52, 54"."""
        return describe_policy(self.pomdp, self.policy)

    @property
    def notes(self) -> list[str]:
        """What a reader should know: what was set in the model, how its tables were read, and any missing value."""
        if not (unvalued := self.pomdp.unvalued):
            return [*self._remarks, *self.pomdp.notes]
        have = "has" if len(unvalued) == 1 else "have"
        return [f"There is no value, since {in_words(unvalued)} {have} no known value.", *self.pomdp.notes]

    @cached_property
    def undiscounted(self) -> Evaluation:
        """The same policy's value and counts with no discounting. Over an infinite horizon they are NaN."""
        if not self.pomdp.is_discounted:
            return self
        if self.pomdp.timeline.is_endless:
            return replace(self, value=np.nan, expected=dict.fromkeys(self.expected, np.nan))
        return _evaluated(without_discounting(self.pomdp), self._policies, self.beliefs)

    @property
    def trace(self) -> pd.DataFrame:
        """The share of a cohort in each state, at each epoch's start and at the horizon's end. It is always exact."""
        pairs = zip(self.beliefs.values(), self._policies, strict=True)
        first, *others = (cohort_trace(self.pomdp, belief, policy) for belief, policy in pairs)
        return (sum(others, first) / len(self.beliefs)).dropna()  # over an infinite horizon, some may stop sooner

    @cached_property
    def events(self) -> pd.DataFrame:
        """Each term's undiscounted count in each epoch. Over an infinite horizon, it has the epochs of `trace`."""
        pomdp = self.pomdp
        if pomdp.timeline.is_endless:
            room = max(_MOST_ENTRIES_TRACED // len(pomdp.terms), 1)
            running = tuple(Term(t.name, 0) if t.terminal else t for t in pomdp.terms)
            pomdp = first_epochs(replace(pomdp, terms=running), min(len(self.trace) - 1, room))
        pomdp, pairs = without_discounting(pomdp), zip(self.beliefs.values(), self._policies, strict=True)
        counts = np.mean([policy_counts(pomdp, b, [pomdp.policy(policy)])[0] for b, policy in pairs], axis=0)
        return pd.DataFrame(counts.T, _ages(pomdp, pomdp.horizon), list(pomdp.term_names))

    @property
    def state_values(self) -> pd.Series[float]:
        """A table's value from each state at the first epoch. For a long-run average, they are relative values.

        Raises:
            InputError: The policy is no `Table`.
        """
        pomdp = self.pomdp
        if not isinstance(self.policy, PolicyTable):
            raise InputError("Only a `Table` has a value for each state. Evaluate this policy from a belief instead.")
        values = pomdp.sign * table_costs(pomdp, self.policy, pomdp.stage_costs(pomdp.rewards)) + 0.0
        return pd.Series(np.nan if pomdp.unvalued else values, pd.Index(pomdp.states, name="state"), name="value")

    @cached_property
    def _histories(self) -> list[History]:
        if not isinstance(self.policy, PolicyGraph):
            return []
        is_shared = all(policy is self.policy for policy in self._policies)
        return commonest_histories(
            self.pomdp, self.mean_belief if is_shared else next(iter(self.beliefs.values())), self.policy
        )

    @property
    def histories(self) -> pd.DataFrame:
        """What a closed-loop policy does next, after the commonest histories. A schedule or a table has none."""
        return histories_frame(self.pomdp, self._histories)

    def to_dict(self) -> dict[str, Any]:
        """The evaluation as plain data that can be written as JSON."""
        searched: dict[str, Any] = {"status": self.status, "bound": self.bound, "among": self.among}
        searched = (searched if self.status else {}) | ({"choices": dict(self.choices)} if self.choices else {})
        is_endless = self.pomdp.timeline.is_endless
        if self.controller is not None:
            searched["controller"] = {
                name: {"action": a, "next": dict(n)} for name, (a, n) in self.controller.nodes.items()
            }
        return {
            **searched,
            "value": None if self.pomdp.unvalued else self.value,
            "expected": dict(self.expected),
            "value_undiscounted": None if is_endless or self.pomdp.unvalued else self.undiscounted.value,
            "expected_undiscounted": None if is_endless else dict(self.undiscounted.expected),
            "schedule": str(self.policy) if isinstance(self.policy, Schedule) else None,
            **({} if isinstance(self.policy, Schedule) else {"policy": policy_to_dict(self.policy, self.pomdp)}),
            "description": self.description,
            "ages": self.pomdp.timeline.ages.tolist(),
            "trace": dict(zip(self.pomdp.stated_states, self.trace.to_numpy().T.tolist(), strict=True)),
            "events": dict(zip(self.pomdp.term_names, self.events.to_numpy().T.tolist(), strict=True)),
            **self.inputs,
            "notes": self.notes,
        }

    def report(self) -> Report:
        """The value, the expected counts, the cohort trace, the events by age and the policy."""
        return _report(self)

    @property
    def mean_belief(self) -> Floats:
        """The mean of `beliefs`."""
        return np.asarray(np.mean(list(self.beliefs.values()), axis=0))

    @property
    def inputs(self) -> dict[str, Any]:
        """The model's name, parameters and discount, and the beliefs, as plain data."""
        return {
            "model": self.pomdp.name,
            "parameters": self.pomdp.parameters,
            "discount": self.pomdp.discount,
            "arithmetic": self.arithmetic,
            "beliefs": {
                label: dict(zip(self.pomdp.stated_states, self.pomdp.by_stated_state(belief).tolist(), strict=True))
                for label, belief in self.beliefs.items()
            },
        }

    def __repr__(self) -> str:
        notes = "".join(f", {note}" for note in (self.status, self.arithmetic) if note not in (None, EXACT))
        return f"<Evaluation: {self.description}; value {self.value:.10g}{notes}>"


def evaluate(
    pomdp: POMDP, policy: PolicyLike, belief: BeliefsLike = None, *, arithmetic: str | None = None
) -> Evaluation:
    """Compute a policy's expected value under the model's known rewards.

    Where a term has no known value, there are the counts alone, and the value is NaN.

    Args:
        pomdp: The model.
        policy: The policy, in any form that `POMDP.policy` takes.
        belief: One or more start beliefs, in any form that `POMDP.beliefs` takes; the model's by default.
        arithmetic: How expectations are computed, as in `POMDP.with_arithmetic`.

    Returns:
        The value and each term's expected count, averaged over the beliefs.

    Raises:
        InputError: The policy, a belief or the arithmetic does not fit the model, or the value overflows.
    """
    pomdp, beliefs = pomdp.with_arithmetic(arithmetic), pomdp.beliefs(belief)
    if pomdp.follows_the_belief(policy):
        return _evaluated(pomdp, [pomdp.policy(policy, vector) for vector in beliefs.values()], beliefs)
    return _evaluated(pomdp, [pomdp.policy(policy)] * len(beliefs), beliefs)


def _evaluated(pomdp: POMDP, policies: Sequence[Policy], beliefs: Mapping[str, Floats]) -> Evaluation:
    pairs = zip(beliefs.values(), policies, strict=True)
    counts = np.mean([policy_counts(pomdp, belief, [policy])[0] for belief, policy in pairs], axis=0)
    expected = dict(zip(pomdp.term_names, counts.sum(axis=1).tolist(), strict=True))
    with np.errstate(over="ignore", invalid="ignore"):
        value = float((counts * pomdp.rewards).sum())
    refuse_overflow([value, *expected.values()])
    value = np.nan if pomdp.unvalued else value
    return Evaluation(pomdp, policies[0], value, expected, beliefs, _policies=policies)


def cohort_trace(pomdp: POMDP, belief: Floats, policy: Policy) -> pd.DataFrame:
    shares = pomdp.by_stated_state(stage_shares(pomdp, belief, policy))
    return pd.DataFrame(shares, _ages(pomdp, len(shares)), list(pomdp.stated_states))


def _ages(pomdp: POMDP, count: int) -> pd.Index[float]:
    ages: Floats = pomdp.timeline._age_at(np.arange(count, dtype=float))
    return pd.Index(ages, name=pomdp.timeline.unit)


def stage_shares(pomdp: POMDP, belief: Floats, policy: Policy) -> Floats:
    """[epoch, state], with a row for each epoch's start and one for the horizon's end."""
    shares = [belief]
    if pomdp.timeline.is_endless:
        for share in itertools.islice(chain_of(pomdp, policy, belief).shares(belief), 1, _epochs_traced(pomdp) + 1):
            shares.append(share)
            if share @ ~pomdp.dynamics.absorbing < 1e-3:
                break
    elif isinstance(policy, PolicyTable):
        shares = [mass.sum(axis=0) for mass in table_masses(pomdp, belief, policy)]
    elif isinstance(policy, PolicyGraph):
        shares += [joint.sum(axis=(0, 1)) for _, joint in node_masses(pomdp, belief, policy)]
    else:
        for epoch, action in enumerate(policy.indices):
            shares.append(pomdp.dynamics.moved(epoch, shares[-1][None], np.array([action]))[0])
    return np.array(shares)


def _epochs_traced(pomdp: POMDP) -> int:
    """Of an infinite horizon: until about 1% of the weight is left, as far as there is room."""
    epochs = _EPOCHS_OF_AN_AVERAGE if pomdp.average else math.ceil(math.log(100) * duration(pomdp))
    return max(min(epochs, _MOST_EPOCHS_TRACED, _MOST_ENTRIES_TRACED // len(pomdp.states)), 1)


def _report(evaluation: Evaluation) -> Report:
    pomdp = evaluation.pomdp
    best = "lower" if pomdp.sense == "minimize" else "higher"
    per_epoch = " per epoch, in the long run" * pomdp.average
    beliefs = describe_beliefs(evaluation.inputs["beliefs"], pomdp.timeline.unit)
    facts = [
        *([("Chosen among", evaluation.among)] if evaluation.among else []),
        *([("Member", member.name)] if (member := evaluation.policy.member) else []),
        ("Policy", evaluation.description),
        ("Belief", f"{beliefs}, averaged" if len(evaluation.beliefs) > 1 else beliefs),
        *describe_arithmetic(evaluation.arithmetic),
        ("Value", "none" if pomdp.unvalued else f"{evaluation.value:.10g}{per_epoch} ({best} is better)"),
    ]
    has_both = pomdp.is_discounted and not pomdp.timeline.is_endless
    if has_both:
        without = "" if pomdp.unvalued else f"; without it the value is {evaluation.undiscounted.value:.10g}"
        facts.append(("Discounting", describe_discount(pomdp) + without))
    is_rough = evaluation.bound is not None and not np.isclose(evaluation.bound, evaluation.value, rtol=1e-6)
    if evaluation.status == "unverified" or is_rough:
        facts.append(("Status", _on_the_gap(evaluation)))
    elif evaluation.status:
        facts.append(("Status", evaluation.status))

    counts = expected_table(evaluation.expected, pomdp.is_discounted and not has_both, pomdp.average)
    if has_both:
        both = counts.frame.assign(undiscounted=list(evaluation.undiscounted.expected.values()))
        counts = replace(counts, frame=both.rename(columns={"expected count": "discounted"}))
    sections: list[Section] = [Facts(facts), counts, _trace_table(evaluation), *_events_tables(evaluation)]
    panels: list[Panel] = [panel("trace", evaluation)]
    if len(pomdp.stated_states) <= _MOST_STATES_IN_A_TREE:
        panels.append(lambda ax: _draw_tree(evaluation, ax))
    if isinstance(table := evaluation.policy, PolicyTable):
        heading = "relative value" if pomdp.average else "value" + " at the start" * (pomdp.horizon > 1)
        frame = table.to_frame().assign(**{} if pomdp.unvalued else {heading: evaluation.state_values})
        sections.insert(1, Table("policy", "The policy", frame.reset_index(), shown=30))
        panels = panels[:1]
    if isinstance(graph := evaluation.policy, PolicyGraph):
        whose = "" if graph.is_endless else " epoch's"
        footnote = (
            f'It starts in the first node. Each "after" column gives the next{whose} node after that observation.'
        )
        nodes = graph.to_frame().reset_index()
        is_legible = not graph.rule and (len(nodes) <= _MOST_POLICY_NODES or not evaluation._histories)
        sections.append(Table("policy", "The policy", nodes, footnote=footnote, shown=20 * is_legible))
        if graph.rule:
            sections.insert(
                2, Table("guideline", "The guideline", graph.rule.to_frame(pomdp), footnote=HOW_A_RULE_RUNS)
            )
            panels = [panel("flow_chart", pomdp, graph), panels[0]]
        else:
            title, footnote = "What comes next, after the commonest histories", _ON_HISTORIES
            sections.insert(2, Table("histories", title, evaluation.histories, {"share": ".1%"}, footnote))
            drawn = [panel("histories", evaluation)] * bool(evaluation._histories)
            panels = [*drawn, *[panel("policy_graph", pomdp, graph, evaluation.mean_belief)] * is_legible, *panels]
            panels = panels if is_legible else panels[:2]
    panels += [panel("events", evaluation)] * (len(evaluation.events) > 1 and bool(evaluation.events.any(axis=None)))
    title = "Best policy" if evaluation.status else f"Value of {evaluation.policy.name or 'the policy'}"
    return report_on(pomdp, title, [*sections, Picture("policy", "Pictures", panels)], evaluation.notes)


def _on_the_gap(evaluation: Evaluation) -> str:
    assert evaluation.bound is not None
    gap = abs(evaluation.bound - evaluation.value)
    share = f", or {as_percent(gap / abs(evaluation.value))} of its value" if evaluation.value else ""
    return (
        f"{evaluation.status}: this policy is proven to be within {rounded(gap)} of the best{share}, since none beats "
        f"{evaluation.bound:.10g}"
    )


def _trace_table(evaluation: Evaluation) -> Table:
    """Files get every epoch. People get some of them, unless there are too many states to show."""
    trace, pomdp = evaluation.trace, evaluation.pomdp
    return Table(
        "trace",
        "The share of the cohort in each state",
        trace.reset_index(allow_duplicates=True),
        dict.fromkeys(trace.columns, ".4f"),
        shown=None if len(trace.columns) <= _MOST_STATES_LISTED else 0,
        every=_step(pomdp, len(trace) - 1),
    )


def _events_tables(evaluation: Evaluation) -> list[Table]:
    """Files get every epoch. People get sums over bands of ages."""
    events, pomdp = evaluation.events, evaluation.pomdp
    step, timeline = _step(pomdp, len(events)), pomdp.timeline.window(range(len(events)))
    bands = [range(first, min(first + step, len(events))) for first in range(0, len(events), step)]
    sums = pomdp.presentation.cohort * np.add.reduceat(events.to_numpy(), [band.start for band in bands])
    frame = pd.DataFrame(sums, pd.Index(map(timeline.span_label, bands), name=f"{timeline.unit}s"), events.columns)
    is_legible = len(events) > 1 and len(pomdp.terms) <= _MOST_STATES_LISTED
    formats = {name: digits_for(frame[name]) for name in pomdp.term_names if is_legible}
    title = per_cohort(pomdp, f"Events by {timeline.unit}") + ", undiscounted" * pomdp.is_discounted
    whole = Table("events", "Events", events.reset_index(allow_duplicates=True), shown=0)
    return [whole, *[Table("event_bands", title, frame.reset_index(allow_duplicates=True), formats)] * is_legible]


def _step(pomdp: POMDP, n_epochs: int) -> int:
    """A round number of epochs, which leaves about a dozen rows."""
    steps = (k * pomdp.timeline.epochs_per_year * 10**power for power in range(5) for k in (1, 2, 5))
    return next(step for step in (1, *steps) if n_epochs <= step * _ROWS_OF_THE_TRACE)


def _draw_tree(evaluation: Evaluation, ax: object) -> None:
    """As many of the first epochs as stay readable."""
    assert not isinstance(evaluation.policy, PolicyTable)
    pomdp, graph, tree = evaluation.pomdp, as_graph(evaluation.policy, evaluation.pomdp.observations), None
    epochs = math.inf if pomdp.timeline.is_endless else pomdp.horizon
    for horizon in range(1, int(min(epochs, _MOST_EPOCHS_DRAWN)) + 1):
        longer = BeliefTree(first_epochs(pomdp, horizon), graph._over(horizon), evaluation.mean_belief)
        if tree is not None and len(longer) > _MOST_NODES_DRAWN:
            break
        tree = longer
    drawn: Any = panel("belief_tree", tree)(ax)
    if tree is not None and tree.pomdp.horizon < epochs:
        of_all = "" if pomdp.timeline.is_endless else f" of {epochs}"
        drawn.set_title(f"Belief tree: the first {tree.pomdp.horizon}{of_all} epochs", loc="left")


def expected_table(expected: Mapping[str, float], discounted: bool, average: bool = False) -> Table:
    frame = pd.DataFrame(expected.items(), columns=["term", "expected count"])
    return Table("expected", "Expected counts" + ", discounted" * discounted + " per epoch" * average, frame, shown=40)
