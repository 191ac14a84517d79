"""The report on a forward solve."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from pomdp_inverse.forward.tree import BeliefTree
from pomdp_inverse.process.controllers import PolicyGraph, as_graph
from pomdp_inverse.report import Facts, Panel, Picture, Report, Section, Table, panel
from pomdp_inverse.wording import describe_arithmetic, describe_beliefs, describe_discount, report_on

if TYPE_CHECKING:
    from pomdp_inverse.forward.evaluation import Evaluation

_MOST_STATES_LISTED = 10
_MOST_EPOCHS_DRAWN = 10
_MOST_NODES_DRAWN = 150
_ROWS_OF_THE_TRACE = 12


def evaluation_report(evaluation: Evaluation) -> Report:
    pomdp, data = evaluation.pomdp, evaluation.inputs
    best = "lower" if pomdp.sense == "minimize" else "higher"
    facts = [
        ("Policy", evaluation.description),
        (
            "Belief",
            describe_beliefs(data["beliefs"], pomdp.timeline.unit)
            + (", averaged" if len(evaluation.beliefs) > 1 else ""),
        ),
        *describe_arithmetic(evaluation.arithmetic),
        ("Value", "none" if pomdp.unvalued else f"{evaluation.value:.10g} ({best} is better)"),
    ]
    has_both = pomdp.discount < 1 and not pomdp.timeline.is_endless
    if has_both:
        without = "" if pomdp.unvalued else f"; without it the value is {evaluation.undiscounted.value:.10g}"
        facts.append(("Discounting", describe_discount(pomdp) + without))
    if evaluation.status == "unverified":
        facts.append(("Status", f"unverified: the search reached its limit; no policy beats {evaluation.bound:.10g}"))
    elif evaluation.status:
        facts.append(("Status", evaluation.status))

    counts = expected_table(evaluation.expected, pomdp.timeline.is_endless)
    if has_both:
        both = counts.frame.assign(undiscounted=list(evaluation.undiscounted.expected.values()))
        counts = replace(counts, frame=both.rename(columns={"expected count": "discounted"}))
    sections: list[Section] = [Facts(facts), counts, _trace_table(evaluation)]
    panels: list[Panel] = [panel("trace", evaluation), lambda ax: _draw_tree(evaluation, ax)]
    if isinstance(graph := evaluation.policy, PolicyGraph):
        footnote = 'Each "after" column gives the next epoch\'s node after that observation.'
        footnote = f"It starts in node 0. {footnote}" if graph.starts is None else footnote
        if evaluation.controller is not None:
            footnote = 'It starts in node 0. Each "after" column gives the next node after that observation.'
        nodes = (evaluation.controller or graph).to_frame().reset_index()
        sections.append(Table("policy", "The policy", nodes, footnote=footnote, shown=20))
        panels.insert(0, panel("policy_graph", pomdp, graph, evaluation.mean_belief))
    title = "Best policy" if evaluation.status else f"Value of {evaluation.policy.name or 'the policy'}"
    return report_on(pomdp, title, [*sections, Picture("policy", "Pictures", panels)], evaluation.notes)


def _trace_table(evaluation: Evaluation) -> Table:
    """Files get every epoch. People get some of them, unless there are too many states to show."""
    trace, pomdp = evaluation.trace, evaluation.pomdp
    steps = (k * pomdp.timeline.epochs_per_year * 10**power for power in range(5) for k in (1, 2, 5))
    step = next(step for step in (1, *steps) if len(trace) - 1 <= step * _ROWS_OF_THE_TRACE)
    return Table(
        "trace",
        "The share of the cohort in each state",
        trace.reset_index(allow_duplicates=True),
        dict.fromkeys(pomdp.states, ".4f"),
        shown=None if len(pomdp.states) <= _MOST_STATES_LISTED else 0,
        every=step,
    )


def _draw_tree(evaluation: Evaluation, ax: object) -> None:
    """As many of the first epochs as stay readable."""
    pomdp, graph, tree = evaluation.pomdp, as_graph(evaluation.policy, evaluation.pomdp.observations), None
    for horizon in range(1, min(pomdp.horizon, _MOST_EPOCHS_DRAWN) + 1):
        opening = replace(graph, choices=graph.choices[:horizon], successors=graph.successors[:horizon])
        longer = BeliefTree(pomdp.window(horizon=horizon), opening, evaluation.mean_belief)
        if tree is not None and len(longer) > _MOST_NODES_DRAWN:
            break
        tree = longer
    drawn: Any = panel("belief_tree", tree)(ax)
    if tree is not None and tree.pomdp.horizon < pomdp.horizon:
        drawn.set_title(f"Belief tree: the first {tree.pomdp.horizon} of {pomdp.horizon} epochs", loc="left")


def expected_table(expected: Mapping[str, float], discounted: bool) -> Table:
    frame = pd.DataFrame(expected.items(), columns=["term", "expected count"])
    return Table("expected", "Expected counts" + (", discounted" if discounted else ""), frame, shown=40)
