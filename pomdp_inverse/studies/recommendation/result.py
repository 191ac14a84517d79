"""What `recommend` found, and its report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from pomdp_inverse import POMDP, Floats, Policy, Report, Result, Samples, Schedule, evaluate
from pomdp_inverse.report import Facts, Paragraphs, Picture, Reported, Section, Table, digits_for, panel
from pomdp_inverse.wording import describe_rival, describe_times, report_on

_MOST_REWARDS_SHOWN = 3


@dataclass(frozen=True, eq=False, repr=False)
class Recommendation(Reported):
    """The schedules that are the best for some rewards that explain a policy. It comes from `recommend`.

    Of schedules that tie throughout, one is listed. One that is the best only where others tie with it is not.

    Attributes:
        pomdp: The process that they are for.
        status: "optimal", or "unverified" if a search reached its limit, so that some may be missing.
        policies: Those schedules, from the greatest share down.
        table: A row for each: its `share` of the set's volume, its `worst_regret` over the set, its `description` and
            `schedule`, and some rewards at which it is the best.
        safest: The schedule of least worst-case regret. It need not be the best for any rewards.
        safest_regret: That regret.
        safest_bound: No schedule's is less. It is lower than `safest_regret` where there are too many to list.
        samples: The samples, if the set was sampled. Then every figure is an estimate from them.
        result: The answer of the program whose ranges the set covers.
        among: What the schedules were chosen from, in words.
        belief: The start belief that they are for.
    """

    TABLES: ClassVar = ("schedules", "shares", "by_age", "samples", "histories")

    pomdp: POMDP
    status: str
    policies: Sequence[Policy]
    table: pd.DataFrame
    safest: Policy
    safest_regret: float
    safest_bound: float
    samples: Samples | None
    result: Result
    among: str
    belief: Floats

    @property
    def is_sampled(self) -> bool:
        """Whether the answer rests on samples of the set, and not on all of it."""
        return self.samples is not None

    @property
    def by_age(self) -> pd.DataFrame:
        """The share of the set in which each action is the best schedule's, and the action if all are `agreed` on it.

        It is empty if some of the policies are closed-loop.
        """
        timeline, actions = self.pomdp.timeline, self.pomdp.actions
        if not all(isinstance(policy, Schedule) and not policy.is_endless for policy in self.policies):
            return pd.DataFrame()
        indices = np.array([getattr(policy, "indices", ()) for policy in self.policies])
        takes = indices[..., None] == np.arange(len(actions))  # [policy, epoch, action]
        shares = np.tensordot(self.table["share"].to_numpy(), takes, 1)
        agreed = [actions[row.argmax()] if row.any() else None for row in takes.all(axis=0)]
        index = pd.Index(timeline.ages, name=timeline.unit)
        return pd.concat(
            [pd.DataFrame(shares, index, list(actions)), pd.Series(agreed, index, object, "agreed")], axis=1
        )

    @property
    def summary(self) -> str:
        """What was found, in a few sentences."""
        count, where = len(self.policies), f"{self.pomdp.name}, {self.pomdp.timeline.label}"
        rewards = "the rewards that explain the policy"
        one, many = ("policy", "policies") if self.by_age.empty else ("schedule", "schedules")
        if self.samples is not None:
            rewards = f"the {len(self.samples.table):,} samples of {rewards}"
        if count == 1:
            sentences = [f"For {where}, all {rewards} give the same {one}: {self.table['description'].iloc[0]}."]
        else:
            sentences = [
                f"For {where}, {count:,} {many} are each the best for some of {rewards}. The likeliest has "
                f"{self.table['share'].iloc[0]:.0%} of them."
            ]
            if len(by_age := self.by_age):
                sentences.append(
                    f"They all agree at {by_age.iloc[:, -1].notna().sum():,} of the {len(by_age):,} epochs."
                )
            is_proven = self.safest_bound >= self.safest_regret
            sentences.append(
                f"The least worst-case regret{'' if is_proven else ' that was found'} is {self.safest_regret:.4g}, "
                f"with: {describe_rival(self.pomdp, self.safest)}."
            )
            if not is_proven and self.safest_bound > 0:
                sentences.append(f"No {one}'s is below {self.safest_bound:.4g}.")
        if self.is_sampled:
            sentences.append(
                f"This is sampled: a {one} with a small share may be missing, and a worst case may be worse."
            )
        if self.status != "optimal":
            sentences.append(f"A search reached its limit, so some {many} may be missing.")
        return " ".join(sentences)

    @property
    def notes(self) -> list[str]:
        """What was set, drawn or stretched: in the evidence, and in the process that the schedules are for."""
        evidence, own = self.result.record.assumptions, self.pomdp.notes
        if evidence == own:
            return own
        return [*(f"For the evidence: {note}" for note in evidence), *(f"For the decision: {note}" for note in own)]

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain data, ready for JSON."""
        by_age, facts = self.by_age, ["share", "worst_regret", "description", "schedule"]
        rewards = self.table.iloc[:, len(facts) :].to_dict("records")
        return {
            "status": self.status,
            "summary": self.summary,
            "among": self.among,
            "sampled": self.is_sampled,
            "samples": None if self.samples is None else len(self.samples.table),
            "schedules": [
                {**row, "rewards": at}
                for row, at in zip(self.table.iloc[:, : len(facts)].to_dict("records"), rewards, strict=True)
            ],
            "ages": self.pomdp.timeline.ages.tolist(),
            "agreed": by_age.iloc[:, -1].tolist() if len(by_age) else None,
            "safest": {
                "schedule": str(self.safest),
                "description": describe_rival(self.pomdp, self.safest),
                "worst_regret": self.safest_regret,
                "bound": self.safest_bound,
            },
            "notes": self.notes,
            "model": self.pomdp.name,
        }

    def __repr__(self) -> str:
        return f"<Recommendation: {len(self.policies):,} schedules, {'sampled' if self.is_sampled else 'exact'}>"

    def report(self) -> Report:
        """The schedules with their shares, and where they all agree."""
        by_age, sampled = self.by_age, Report("") if self.samples is None else self.samples.report()
        shares = self.table.iloc[:, :3].set_axis(["share", "worst-case regret", "schedule"], axis=1)
        formats = {"share": ".1%", "worst-case regret": digits_for(shares["worst-case regret"], 3)}
        if by_age.empty and len(self.table.columns) <= 4 + _MOST_REWARDS_SHOWN:  # which tell such policies apart
            shares = pd.concat([shares, self.table.iloc[:, 4:].add_prefix("best at ")], axis=1)
        footnote = "A share is of the set's volume. It is no probability, unless all those rewards are equally likely."
        sections = [
            Paragraphs([self.summary]),
            *self.result.report().pick("inputs"),
            Facts(
                [
                    ("Rewards", f"{', '.join(self.result.record.unknown)}: {self.result.covered}"),
                    ("Chosen among", self.among),
                ]
            ),
            Table("schedules", "Schedules", self.table, shown=0),
            Table("shares", "The schedules that are the best for some of those rewards", shares, formats, footnote, 12),
            *(_the_safest(self) if by_age.empty else [Facts(_agreement(self), "Where they all agree")]),
            Table("by_age", "By age", by_age.reset_index(allow_duplicates=True), shown=0),
            Picture("recommendation", "The recommendation", [panel("recommendation", self)] * (not by_age.empty)),
            *sampled.pick("samples"),
        ]
        return report_on(self.pomdp, "Recommendation" + " (sampled)" * self.is_sampled, sections, self.notes)


def _the_safest(found: Recommendation) -> list[Section]:
    """Closed-loop policies have no one action at each age to agree on, so this one is shown instead."""
    safest = evaluate(found.pomdp, found.safest, found.belief)
    if safest.histories.empty:
        return []
    tables = [
        replace(table, title=f"The safest policy: {table.title.lower()}") for table in safest.report().pick("histories")
    ]
    return [*tables, Picture("histories", "The safest policy", [panel("histories", safest)])]


def _agreement(found: Recommendation) -> list[tuple[str, str]]:
    pomdp, agreed = found.pomdp, found.by_age.iloc[:, -1].tolist()
    labels: dict[str | None, str] = {action: pomdp.verbs.get(action, action) for action in pomdp.actions}
    labels[None] = "they differ"
    epochs = {action: [t for t, own in enumerate(agreed) if own == action] for action in labels}
    return [(labels[action], describe_times(pomdp, when, len(when))) for action, when in epochs.items() if when]
