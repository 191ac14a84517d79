"""Reports on models and on forward solves."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from pomdp_inverse.forward.evaluation import Evaluation
from pomdp_inverse.forward.tree import BeliefTree
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.controllers import PolicyGraph, as_graph
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.unknowns import Unknowns
from pomdp_inverse.process.wording import describe_discount
from pomdp_inverse.report.document import Document, Facts, Panel, Paragraphs, Picture, Section, Table, draw, plots

EVALUATION_TABLES = ("expected", "trace", "policy")
_MOST_STATES_LISTED = 10
_MOST_EPOCHS_DRAWN = 10
_MOST_NODES_DRAWN = 150
_ROWS_OF_THE_TRACE = 12


def belief_words(beliefs: Mapping[str, Mapping[str, float]], unit: str) -> str:
    if len(beliefs) > 1:
        return f"{len(beliefs)} beliefs"
    ((label, belief),) = beliefs.items()
    held = [f"{state} {p:.5g}" for state, p in belief.items() if p]
    entries = ", ".join(held) if len(held) <= _MOST_STATES_LISTED else f"spread over {len(held)} states"
    return f"{entries} (the model's start belief at this {unit})" if label == "start" else entries


def evaluation_report(evaluation: Evaluation, notes: Sequence[str] = ()) -> Document:
    pomdp, data = evaluation.pomdp, evaluation._inputs()
    best = "lower" if pomdp.sense == "minimize" else "higher"
    facts = [
        ("Policy", evaluation.description),
        (
            "Belief",
            belief_words(data["beliefs"], pomdp.timeline.unit) + (", averaged" if len(evaluation.beliefs) > 1 else ""),
        ),
        ("Arithmetic", evaluation.arithmetic),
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
    panels: list[Panel] = [partial(draw, "trace", evaluation), lambda ax: _draw_tree(evaluation, ax)]
    if isinstance(graph := evaluation.policy, PolicyGraph):
        footnote = 'Each "after" column gives the next epoch\'s node after that observation.'
        footnote = f"It starts in node 0. {footnote}" if graph.starts is None else footnote
        if evaluation.controller is not None:
            footnote = 'It starts in node 0. Each "after" column gives the next node after that observation.'
        nodes = (evaluation.controller or graph).to_frame().reset_index()
        sections.append(Table("policy", "The policy", nodes, footnote=footnote, shown=20))
        panels.insert(0, lambda ax: plots().policy_graph(pomdp, graph, _mean_belief(evaluation), ax))
    title = "Best policy" if evaluation.status else f"Value of {evaluation.policy.name or 'the policy'}"
    sections += [
        Paragraphs([*notes, *evaluation.notes, *filter(None, [pomdp.presentation.caveat])], "Notes"),
        Picture("policy", "Pictures", panels),
    ]
    return Document(f"{title}: {pomdp.name}, {pomdp.timeline.label}", sections)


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


def _mean_belief(evaluation: Evaluation) -> Floats:
    return np.asarray(np.mean(list(evaluation.beliefs.values()), axis=0))


def _draw_tree(evaluation: Evaluation, ax: object) -> None:
    """As many of the first epochs as stay readable."""
    pomdp, graph, tree = evaluation.pomdp, as_graph(evaluation.policy, evaluation.pomdp.observations), None
    for horizon in range(1, min(pomdp.horizon, _MOST_EPOCHS_DRAWN) + 1):
        opening = replace(graph, choices=graph.choices[:horizon], successors=graph.successors[:horizon])
        longer = BeliefTree(pomdp.window(horizon=horizon), opening, _mean_belief(evaluation))
        if tree is not None and len(longer) > _MOST_NODES_DRAWN:
            break
        tree = longer
    drawn = plots().belief_tree(tree, ax)
    if tree is not None and tree.pomdp.horizon < pomdp.horizon:
        drawn.set_title(f"Belief tree: the first {tree.pomdp.horizon} of {pomdp.horizon} epochs", loc="left")


def expected_table(expected: Mapping[str, float], discounted: bool) -> Table:
    frame = pd.DataFrame(expected.items(), columns=["term", "expected count"])
    return Table("expected", "Expected counts" + (", discounted" if discounted else ""), frame, shown=40)


def model_report(pomdp: POMDP) -> Document:
    unknown, timeline = Unknowns(pomdp).names, pomdp.timeline
    terms = pd.DataFrame(
        {
            "term": term.name,
            "kind": "terminal" if term.terminal else {"one": "one number"}.get(term.per, f"per {term.per}"),
            "known value": " to ".join(dict.fromkeys(f"{v:g}" for v in (values.min(), values.max())))
            if term.valued
            else "none",
            "bounds": "{:g} to {:g}".format(*term.bounds) if term.has_stated_bounds or term.name in unknown else "",
            "unknown by default": term.name in unknown,
        }
        for term, values in zip(pomdp.terms, pomdp.rewards, strict=True)
    )
    facts = [
        ("About", pomdp.description),
        ("Source", pomdp.source),
        (
            "Time",
            timeline.label
            + ("" if timeline.is_endless else f"; epochs: {pomdp.horizon}; groups: {len(timeline.groups)}"),
        ),
        ("Process", f"{pomdp.dynamics.order}, {pomdp.sense}, discounting: {describe_discount(pomdp)}"),
        ("States", ", ".join(pomdp.states)),
        ("Actions", ", ".join(pomdp.actions)),
        ("Observations", ", ".join(pomdp.observations)),
        (
            "Belief sets",
            ", ".join(f"{name} ({len(beliefs)})" for name, beliefs in pomdp.named_beliefs.items()),
        ),
        ("Schedules", ", ".join(pomdp.named_schedules)),
        ("Policies", ", ".join(pomdp.named_policies)),
        ("Scenarios", ", ".join(pomdp.scenarios)),
        ("Derived", ", ".join(pomdp.function.derived)),
    ]
    return Document(
        f"{pomdp.name} is a valid model",
        [
            Facts([fact for fact in facts if fact[1]]),
            Table("terms", "Reward terms", terms, shown=40),
            Table("parameters", "Parameters", pomdp.parameter_table.reset_index(), shown=60),
            Paragraphs(pomdp.notes, "Notes"),
        ],
    )


def catalog_report(models: Sequence[POMDP]) -> Document:
    rows = [(model.name, model.timeline.label, model.description) for model in models]
    return Document("Bundled models", [Table("models", "", pd.DataFrame(rows, columns=["name", "time", "about"]))])
