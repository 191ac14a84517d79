"""The reports of a profile, of `sample` and of `recommend`."""

from functools import partial

import pandas as pd

from pomdp_inverse.inverse.result import Result
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.wording import describe_times
from pomdp_inverse.report.document import Document, Facts, Paragraphs, Picture, Section, Table, digits_for, draw
from pomdp_inverse.report.imputation import input_facts
from pomdp_inverse.studies.decisions.recommend import Recommendation
from pomdp_inverse.studies.decisions.sampling import Samples
from pomdp_inverse.studies.profile import Profile

PROFILE_TABLES = ("parameters", "ranges", "points")
SAMPLE_TABLES = ("samples", "statistics")
RECOMMENDATION_TABLES = ("schedules", "shares", "by_age", "samples")


def profile_report(found: Profile) -> Document:
    rows = [
        (
            name,
            found.pomdp.value_of(name),
            value,
            "; ".join(f"{a:.6g} to {b:.6g}" for a, b in found.intervals[name]) or "none",
        )
        for name, value in found.values.items()
    ]
    parameters = pd.DataFrame(
        rows,
        columns=["parameter", "known", "imputed", "where the policy can be the best" + ", at least" * (len(rows) > 1)],
    )
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in found.table["verdict"].value_counts().items())
    ranges = pd.DataFrame() if found.result is None else found.result.ranges.reset_index()
    return Document(
        f"Imputed parameters: {found.pomdp.name}, {found.pomdp.timeline.label}",
        [
            Paragraphs([found.summary]),
            Facts([("Rivals", found.rivals), ("Points", counts), ("Status", found.status)]),
            Table("parameters", "Parameters", parameters),
            Table("ranges", "The rewards at the imputed point", ranges),
            Table("points", "Points", found.table, shown=0),
            Picture("profile", "The profile", [partial(draw, "profile", found)]),
            _notes(found.pomdp, found.notes),
        ],
    )


def samples_report(found: Samples, pomdp: POMDP) -> Document:
    return Document(
        f"Sampled rewards: {pomdp.name}, {pomdp.timeline.label}",
        [
            Paragraphs([found.summary]),
            *_evidence(found.result),
            _samples(found),
            Table("statistics", "Over the samples", found.statistics.reset_index(), shown=40),
            Picture("samples", "The samples", [partial(draw, "samples", found)]),
            _notes(pomdp, found.result.record.assumptions),
        ],
    )


def recommendation_report(found: Recommendation) -> Document:
    pomdp, by_age = found.pomdp, found.by_age
    shares = found.table.iloc[:, :3].set_axis(["share", "worst-case regret", "schedule"], axis=1)
    formats = {"share": ".1%", "worst-case regret": digits_for(shares["worst-case regret"], 3)}
    footnote = "A share is of the set's volume. It is no probability, unless all those rewards are equally likely."
    panels = [partial(draw, "recommendation", found)] * (not by_age.empty)
    return Document(
        f"Recommendation{' (sampled)' * found.is_sampled}: {pomdp.name}, {pomdp.timeline.label}",
        [
            Paragraphs([found.summary]),
            *_evidence(found.result),
            Table("schedules", "Schedules", found.table, shown=0),
            Table("shares", "The schedules that are the best for some of those rewards", shares, formats, footnote, 12),
            Facts(_agreement(found), "Where they all agree"),
            Table("by_age", "By age", by_age.reset_index(allow_duplicates=True), shown=0),
            *([] if found.samples is None else [_samples(found.samples)]),
            Picture(
                "recommendation", "Pictures", panels + [partial(draw, "samples", found.samples)] * found.is_sampled
            ),
            _notes(pomdp, found.notes),
        ],
    )


def _agreement(found: Recommendation) -> list[tuple[str, str]]:
    if found.by_age.empty:
        return [("No table", "Some of the policies react, so they have no one action at each age.")]
    pomdp, agreed = found.pomdp, found.by_age.iloc[:, -1].tolist()
    labels: dict[str | None, str] = {action: pomdp.verbs.get(action, action) for action in pomdp.actions}
    labels[None] = "they differ"
    epochs = {action: [t for t, own in enumerate(agreed) if own == action] for action in labels}
    return [(labels[action], describe_times(pomdp, when, len(when))) for action, when in epochs.items() if when]


def _evidence(result: Result) -> list[Section]:
    record = result.record
    cover = "They make it the best."
    if (record.regret or 0.0) > record.precision:
        cover = f"They are those that the ranges cover, after {record.objective_name}."
    return [Facts([*input_facts(record).rows, ("Rewards", f"{', '.join(record.unknown)}. {cover}")], "The evidence")]


def _samples(found: Samples) -> Table:
    frame = pd.concat([found.table, found.regret], axis=1).reset_index(allow_duplicates=True)
    return Table("samples", "Samples", frame, shown=0)


def _notes(pomdp: POMDP, notes: list[str]) -> Paragraphs:
    return Paragraphs([*notes, *filter(None, [pomdp.presentation.caveat])], "Notes")
