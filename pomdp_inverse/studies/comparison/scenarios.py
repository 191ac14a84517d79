"""The same comparison in each of a model's scenarios, such as its subgroups."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import pandas as pd

from pomdp_inverse import POMDP, BeliefsLike, InputError, PolicyLike, Report
from pomdp_inverse.activity import deadline_after
from pomdp_inverse.errors import located
from pomdp_inverse.report import Facts, Panel, Paragraphs, Picture, Reported, Section, Table, digits_for
from pomdp_inverse.studies.comparison.result import Comparison
from pomdp_inverse.studies.comparison.run import compare
from pomdp_inverse.wording import describe_rival, per_cohort


@dataclass(frozen=True, eq=False, repr=False)
class ScenarioComparison(Reported):
    """What `compare_scenarios` found.

    Attributes:
        comparisons: The whole comparison in each scenario, by its name.
    """

    TABLES: ClassVar = ("schedules", "by_scenario", "best")

    comparisons: Mapping[str, Comparison]

    @property
    def status(self) -> str:
        """It is "optimal" if every comparison is, and otherwise "unverified"."""
        return "optimal" if all(found.status == "optimal" for found in self.comparisons.values()) else "unverified"

    @property
    def table(self) -> pd.DataFrame:
        """`Comparison.table`, with a row for each scenario and policy."""
        return pd.concat({name: found.table for name, found in self.comparisons.items()}, names=["scenario"])

    def to_dict(self) -> dict[str, Any]:
        """Each comparison as plain data, ready for JSON."""
        return {"status": self.status, "scenarios": {name: found.to_dict() for name, found in self.comparisons.items()}}

    def __repr__(self) -> str:
        return str(self)

    def report(self) -> Report:
        """Each policy's outcomes, ICER and implied price in each scenario, and the best policy of each."""
        first, parts, best, panels = next(iter(self.comparisons.values())), [], [], []
        for name, found in self.comparisons.items():
            tables = (report := found.report()).tables
            part = tables["incremental"].iloc[:, [0, 1, 2, -2, -1]]
            parts.append(part.assign(**{"implied price": found.table["finding"][part["schedule"]].to_numpy()}))
            best.append({"scenario": name, **_best(found)})
            panels += [
                partial(_titled, part.panels[0], name) for part in report.pick("frontier") if isinstance(part, Picture)
            ]
        frame = (
            pd.concat(parts, keys=list(self.comparisons), names=["scenario"])
            .droplevel(1)
            .reset_index(allow_duplicates=True)
        )
        formats = {str(key): digits_for(column) for key, column in frame.select_dtypes("number").items()}
        pomdp, tradeoff = first.pomdp, first._tradeoff
        title = per_cohort(pomdp, "By scenario") + ", discounted" * any(
            c.pomdp.is_discounted for c in self.comparisons.values()
        )
        footnote = f"ICERs are in {tradeoff.ratio_unit}, and prices in {tradeoff.price_unit}."
        warnings = [f"{name}: {words}" for name, found in self.comparisons.items() for words in found.warnings]
        shared = [note for note in first.notes if all(note in found.notes for found in self.comparisons.values())]
        own = [
            f"{name}: {note}" for name, found in self.comparisons.items() for note in found.notes if note not in shared
        ]
        sections: list[Section] = [
            Paragraphs(warnings, "Read this first"),
            Facts([("Rivals", first.rivals), ("Status", self.status)]),
            Table("schedules", "Schedules", self.table.reset_index(), shown=0),
            Table("by_scenario", title, frame, formats, footnote),
            Table(
                "best",
                "At the known price",
                pd.DataFrame([row for row in best if len(row) > 1]),
                {"chance of that": ".1%"},
            ),
            Picture("frontier", "The cost-effectiveness planes", panels),
        ]
        notes = [*(note for note in own if not note.endswith(f"is the scenario {note.partition(':')[0]}.")), *shared]
        return Report(f"Scenarios: {pomdp.name}, {pomdp.timeline.label}", sections).with_notes(
            [*notes, pomdp.presentation.caveat]
        )


def _titled(panel: Panel, scenario: str, ax: Any) -> None:
    panel(ax)
    ax.set_title(scenario, loc="left", parse_math=False)


def _best(found: Comparison) -> dict[str, object]:
    """At the known price."""
    if found.price is None or found.best_at_known_price is None:
        return {}
    table, drawn = found.table, found.uncertainty
    name = (found.pomdp.sign * (table["value"] + found.price * table[f"expected_{found.term}"])).idxmin()
    row = {"price": found.price, "best of those compared": name}
    if drawn is not None and drawn.best_share is not None and drawn.evpi is not None:
        row |= {"chance of that": drawn.best_share[str(name)], "EVPI": found.pomdp.presentation.cohort * drawn.evpi}
    return row | {"best of the frontier": describe_rival(found.pomdp, found.best_at_known_price.policy)}


def compare_scenarios(
    pomdp: POMDP | Mapping[str, POMDP],
    schedules: Iterable[PolicyLike] | Mapping[str, PolicyLike] | None = None,
    belief: BeliefsLike = None,
    *,
    time_limit: float | None = None,
    **options: Any,
) -> ScenarioComparison:
    """Run `compare` in each scenario, and set the answers side by side.

    Args:
        pomdp: A model, all of whose scenarios are taken; or a model for each scenario, by name.
        schedules: As for `compare`.
        belief: As for `compare`.
        time_limit: In seconds, which the scenarios share.
        **options: The other arguments of `compare`.

    Returns:
        The comparisons.

    Raises:
        InputError: There is no scenario, or `compare` refuses one.
    """
    models = pomdp if isinstance(pomdp, Mapping) else {name: pomdp.with_parameters(name) for name in pomdp.scenarios}
    if not models:
        raise InputError("There are no scenarios to compare. Name some under [scenarios].")
    schedules = schedules if isinstance(schedules, Mapping | str | None) else list(schedules)
    deadline, found = deadline_after(time_limit), dict[str, Comparison]()
    for name, model in models.items():
        share = max(deadline - time.monotonic(), 1e-3) / (len(models) - len(found))
        with located(f"Scenario {name}"):
            found[name] = compare(model, schedules, belief, time_limit=time_limit and share, **options)
    return ScenarioComparison(found)
