"""The reports of `validate`, `sensitivity` and `sweep`."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.unknowns import unknown_terms
from pomdp_inverse.report.document import (
    Document,
    Facts,
    Panel,
    Paragraphs,
    Picture,
    Section,
    Table,
    digits_for,
    draw,
    plots,
)
from pomdp_inverse.report.imputation import failure_sections, input_facts
from pomdp_inverse.studies.validation import PolicyMap, RoundTrip

if TYPE_CHECKING:  # it loads SciPy, which the other reports can do without
    from pomdp_inverse.studies.sensitivity.result import Sensitivity

VALIDATION_TABLES = ("schedules", "map")
SENSITIVITY_TABLES = ("summary", "ends", "tornado", "draws", "conflict", "closest")
_SIDE_BY_SIDE = 3
_MOST_FACTORS = 12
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
    sections.append(Paragraphs([*found.pomdp.notes, *filter(None, [found.pomdp.presentation.caveat])], "Notes"))
    return Document(f"Validation: {found.pomdp.name}, {found.pomdp.timeline.label}", sections)


def sensitivity_report(found: "Sensitivity") -> Document:
    record, pomdp = found.baseline.record, found.pomdp
    counts = ", ".join(f"{count:,} {status}" for status, count in found.statuses.value_counts().items())
    facts = [
        ("Objective", f"{record.objective_name}; unperturbed, it is {record.status}"),
        ("Draws", f"{found.description} The seed is {found.seed}."),
        ("Outcome", counts),
    ]
    if found.infeasible:
        listed = ", ".join(map(str, found.infeasible[:30])) + ", ..." * (len(found.infeasible) > 30)
        facts.append(("Infeasible", f"draws {listed}"))
    first = [record.summary]
    if found.is_a_range:
        first.append("A whole range explains the policy, so read how its two ends move, and not the imputed point.")
    if found.is_a_range and found.has_regret.any():
        first.append(
            f"But in {found.has_regret.sum():,} of the {len(found.draws):,} draws no rewards make it the best. The "
            "statistics of the ends leave those out."
        )
    names = [f"{term} {ages}" for term, ages in found.original.index]
    parts = {"": found.draws, **({" low": found.lows, " high": found.highs} if found.has_ends else {})}
    draws = [part.set_axis([name + end for name in names], axis=1) for end, part in parts.items()]
    notes = found.notes
    tornado = _tornado_table(found)
    if len(tornado.frame) and not tornado.shown:
        notes.append(f"None of the {len(tornado.frame)} factors changes the answer when it is moved alone.")
    return Document(
        f"Sensitivity: {pomdp.name}, {pomdp.timeline.label}",
        [
            Paragraphs(first),
            input_facts(record),
            Facts(facts),
            *_statistics(found, names),
            tornado,
            Table(
                "draws",
                "Draws",
                pd.concat([found.statuses, *draws, found.has_regret, found.inputs], axis=1).reset_index(
                    allow_duplicates=True
                ),
                shown=0,
            ),
            Picture("tornado", "Pictures", _sensitivity_panels(found)),
            *failure_sections(record),
            Paragraphs([*notes, *filter(None, [pomdp.presentation.caveat])], "Notes"),
        ],
    )


def _statistics(found: "Sensitivity", names: list[str]) -> list[Table]:
    summary = found.summary.loc[:, :"solved"]
    if len(summary) <= _SIDE_BY_SIDE:
        shown = summary.set_axis(names).T.rename_axis("statistic").reset_index()
    else:
        shown = summary.drop(columns=["25%", "75%", "solved"]).reset_index()
    footnote = (
        "Over the solved draws. H is the half-length of the mean's 95% interval and D is H / mean: both shrink with "
        "more draws. The spread is std and the percentiles."
    )
    formats = dict.fromkeys(map(str, shown), ",.4g" if len(summary) > _SIDE_BY_SIDE else ",.6g")
    tables = [Table("summary", "Mean imputed rewards", shown, formats, footnote)]
    if found.has_ends:
        statistics = ["original", "mean", "2.5%", "50%", "97.5%"]
        rows = [
            (name, end, *(row[f"{end}_{statistic}"] for statistic in statistics))
            for name, (_, row) in zip(names, found.summary.iterrows(), strict=True)
            for end in ("low", "high")
        ]
        ends = pd.DataFrame(rows, columns=["reward", "end", *statistics])
        what = "explain the policy" if found.is_a_range else "fit about as well as the imputed one"
        spec = digits_for(ends[statistics].to_numpy().ravel())
        tables.append(
            Table("ends", f"Both ends of the range of rewards that {what}", ends, dict.fromkeys(statistics, spec))
        )
    return tables


def _tornado_table(found: "Sensitivity") -> Table:
    table = found.tornado.reset_index()
    numbers = [
        f"{side}{end}" for end in (("_low", "_high") if found.is_a_range else ("",)) for side in ("down", "up", "swing")
    ]
    widest = table[[name for name in numbers if name.startswith("swing")]].max(axis=1)
    kept = ["term", "ages", "factor", *(["down", "up", "swing"] if found.is_a_range else []), *numbers, "extent"]
    table = table.loc[widest.sort_values(ascending=False, kind="stable").index, kept]
    formats = dict.fromkeys(kept, digits_for(table[numbers].to_numpy().ravel()))
    shown = min(_MOST_FACTORS, int(((widest > 0) | table[numbers].isna().any(axis=1)).sum()))
    return Table("tornado", "One factor at a time, widest swing first", table, formats, shown=shown, blank="not solved")


def _sensitivity_panels(found: "Sensitivity") -> list[Panel]:
    panels: list[Panel] = []
    swings = found.tornado.groupby("term", sort=False)[["swing", "swing_low", "swing_high"]].max().astype(float)
    if found.is_a_range and len(found.original) == 1:
        ends = [end for end in ("low", "high") if (swings[f"swing_{end}"] > 0).any()]
        panels += [partial(draw, "tornado", found, end=end) for end in ends]
    else:
        panels += [partial(draw, "tornado", found, term=term) for term in swings["swing"].nlargest(2).index]
    if len(found.original) == 1 and found.draws.notna().any(axis=None):
        panels.append(partial(draw, "spread", found))
    return panels


def sweep_panels(pomdp: POMDP, results: pd.DataFrame) -> list[Panel]:
    """For each window with an answer: the rewards, and the value, against the expected count of tests."""
    tests = pomdp.defaults.implied_cost or unknown_terms(pomdp)[0]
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
        rows, label = results[results["ages"] == ages], pomdp.term(tests).label + ", discounted" * (pomdp.discount < 1)
        drawn = plots().tradeoff(rows, f"expected_{tests}", columns, marked, ax, unit=unit, label=label)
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
