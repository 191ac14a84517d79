"""The report on a model."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from pomdp_inverse.process.unknowns import unknown_terms
from pomdp_inverse.report import Facts, Report, Table
from pomdp_inverse.wording import describe_discount

if TYPE_CHECKING:
    from pomdp_inverse.process.pomdp import POMDP


def model_report(pomdp: POMDP) -> Report:
    unknown, timeline = unknown_terms(pomdp), pomdp.timeline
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
    return Report(
        f"The model {pomdp.name}",
        [
            Facts([fact for fact in facts if fact[1]]),
            Table("terms", "Reward terms", terms, shown=40),
            Table("parameters", "Parameters", pomdp.parameter_table.reset_index(), shown=60),
        ],
    ).with_notes(pomdp.notes)
