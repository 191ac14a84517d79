"""The reports of `validate`, `sensitivity` and `sweep`."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.unknowns import Unknowns
from pomdp_inverse.report.document import Document, Facts, Panel, Paragraphs, Picture, Section, Table, plots
from pomdp_inverse.report.imputation import failure_sections, input_facts
from pomdp_inverse.studies.validation import PolicyMap, RoundTrip

if TYPE_CHECKING:  # it loads SciPy, which the other reports can do without
    from pomdp_inverse.studies.sensitivity.run import Sensitivity

VALIDATION_TABLES = ("schedules", "map")
SENSITIVITY_TABLES = ("summary", "tornado", "draws", "conflict")
_SIDE_BY_SIDE = 3
_MOST_WINDOWS = 15
_MOST_REASONS = 3
_LONGEST_REASON = 300


def validation_report(found: PolicyMap, trip: RoundTrip | None) -> Document:
    sections: list[Section] = [
        Facts(
            [
                ("Grid", f"{len(found.x)} x {len(found.y)} values of {' and '.join(found.terms)}"),
                ("Arithmetic", found.arithmetic),
            ]
        ),
        Table(
            "schedules",
            "The best schedules; ties go to fewer tests",
            found.schedules.drop(columns="schedule"),
            {"share": ".2%"},
            shown=30,
        ),
        Table("map", "The map", found.to_frame(), shown=0),
        Picture("map", "The map", [lambda ax: plots().policy_map(found, ax)]),
    ]
    if trip is not None:
        facts = [("Designated", trip.result.record.beliefs[0].description), ("Imputation", trip.result.status)]
        if trip.best is not None:
            facts += [("Best under it", trip.best.description), ("Its gain", f"{trip.difference:.3g}")]
        sections.append(Facts(facts, "The round trip"))
    return Document(f"Validation: {found.pomdp.name}, {found.pomdp.timeline.label}", sections)


def sensitivity_report(found: "Sensitivity") -> Document:
    record, summary, tornado = found.baseline.record, found.summary, found.tornado.reset_index()
    counts = ", ".join(f"{count} {status}" for status, count in found.statuses.value_counts().items())
    facts = [
        ("Objective", f"{record.objective_name}; unperturbed, it is {record.status}"),
        (
            "Draws",
            f"{len(found.draws)} within {100 * found.amount:g}% (sampler {found.sampler}, seed {found.seed}): {counts}",
        ),
    ]
    if found.infeasible:
        facts.append(
            (
                "Infeasible",
                "draws " + ", ".join(map(str, found.infeasible[:30])) + ", ..." * (len(found.infeasible) > 30),
            )
        )
    names = [f"{term} {ages}" for term, ages in summary.index]
    if len(summary) <= _SIDE_BY_SIDE:
        shown = summary.set_axis(names).T.rename_axis("statistic").reset_index()
    else:
        shown = summary.drop(columns=["25%", "75%", "solved"]).reset_index()
    footnote = (
        "Over the solved draws. H is the half-length of the mean's 95% interval and D is H / mean: both shrink with "
        "more draws. The spread is std and the percentiles."
    )
    moving = tornado.groupby("term", sort=False)["swing"].max().astype(float).nlargest(2).index
    panels: list[Panel] = [partial(lambda term, ax: plots().tornado(found, term, ax=ax), term) for term in moving]
    draws = pd.concat([found.statuses, found.draws.set_axis(names, axis=1)], axis=1).reset_index()
    return Document(
        f"Sensitivity: {found.pomdp.name}, {found.pomdp.timeline.label}",
        [
            input_facts(record),
            Facts(facts),
            Table(
                "summary",
                "Mean imputed rewards",
                shown,
                dict.fromkeys(map(str, shown), ".4g" if len(summary) > _SIDE_BY_SIDE else ".6g"),
                footnote,
            ),
            Table(
                "tornado",
                "One factor at a time, widest swing first",
                tornado.sort_values("swing", ascending=False),
                shown=12,
                blank="not solved",
            ),
            Table("draws", "Draws", draws, shown=0),
            Picture("tornado", "Tornado", panels),
            *failure_sections(record),
            Paragraphs(
                ["Every statistic leaves out the draws that were not solved."] * bool(found.draws.isna().any(axis=None))
            ),
        ],
    )


def sweep_panels(pomdp: POMDP, results: pd.DataFrame) -> list[Panel]:
    """For each window with an answer: the rewards, and the value, against the expected count of tests."""
    tests = pomdp.defaults.implied_cost or Unknowns(pomdp).names[0]
    means = [str(column) for column in results if str(column).startswith("mean_")][:8]

    def panel(ages: str, columns: list[str], ax: object) -> None:
        window = pomdp if ages == pomdp.timeline.span_label(range(pomdp.horizon)) else pomdp.window(ages=ages)
        rules = {
            name: rule
            for name, rule in pomdp.named_schedules.items()
            if "," not in rule or rule.count(",") + 1 == window.horizon
        }
        marked = {name: str(window.schedule(rule)) for name, rule in rules.items()}
        unit = pomdp.term(means[0].removeprefix("mean_")).unit
        drawn = plots().tradeoff(results[results["ages"] == ages], f"expected_{tests}", columns, marked, ax, unit=unit)
        drawn.set_title(window.timeline.label, loc="left")

    windows = results.loc[results["value"].notna(), "ages"].unique()[:_MOST_WINDOWS]
    return [partial(panel, ages, columns) for ages in windows for columns in (means, ["value"])]


def sweep_errors(errors: Mapping[str, int]) -> str:
    """Why some of a sweep's programs failed, from each message's count, and what to do."""
    reasons = [f"{count:,} with {message[:_LONGEST_REASON]}" for message, count in errors.items()]
    if len(reasons) > _MOST_REASONS:
        reasons[_MOST_REASONS:] = ["the rest as the column `message` of results.csv says"]
    return "\n- ".join(
        [f"{sum(errors.values()):,} of the programs failed. Remove the cause and run again to retry them.", *reasons]
    )
