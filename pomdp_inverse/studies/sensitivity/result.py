"""What `sensitivity` found, as tables, and its report."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from pomdp_inverse import (
    POMDP,
    Report,
    Result,
)
from pomdp_inverse.report import Facts, Panel, Paragraphs, Picture, Reported, Table, digits_for, panel, plain_data
from pomdp_inverse.studies.sensitivity.icer import IcerTornado
from pomdp_inverse.wording import report_on

_SIDE_BY_SIDE = 3
_MOST_FACTORS = 12


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Reported):
    """Imputed rewards under many draws of the model, from `sensitivity`.

    The outputs studied are the means of each unknown term in each age group, indexed by (term, ages).

    Attributes:
        pomdp: The unperturbed model.
        baseline: The result for the unperturbed model.
        original: The outputs for the unperturbed model.
        draws: A row per draw and a column per output; NaN where the draw was not solved.
        statuses: Each draw's status.
        tornado: By (term, ages, factor), the output with that factor alone moved `down` and `up`, and its `swing`,
            widest first; the same for the range's ends, as in `down_low`; and the factor's `extent`. A factor is a
            parameter, a rate, a probability, a column of a table or a known reward.
        amount: The largest relative change of whatever has no distribution.
        sampler: The sampler's name.
        seed: The random seed.
        original_ends: The `low` and `high` end of each output's range in the unperturbed model; NaN where not exact.
        lows, highs: Those ends in each draw, laid out as `draws` is.
        has_regret: For each draw, whether even the imputed rewards leave the policy some regret.
        inputs: The parameters and factors that were drawn, with a row per draw.
        description: How they were drawn, in words.
        icer: Where another policy was given as `versus`: the ICER against that one, with its tornado.
    """

    TABLES: ClassVar = ("summary", "ends", "tornado", "icer_tornado", "draws", "conflict", "closest")

    pomdp: POMDP
    baseline: Result
    original: pd.Series[float]
    draws: pd.DataFrame
    statuses: pd.Series[str]
    tornado: pd.DataFrame
    amount: float
    sampler: str
    seed: int
    original_ends: pd.DataFrame
    lows: pd.DataFrame
    highs: pd.DataFrame
    has_regret: pd.Series[bool]
    inputs: pd.DataFrame
    description: str
    icer: IcerTornado | None = None

    @property
    def summary(self) -> pd.DataFrame:
        """A table of each output's statistics over the draws that were solved.

        H is the half-length of the 95% confidence interval for the mean, and D is H over the mean's absolute value.
        Where the ranges were followed, each end has some columns too, such as `low_mean` and `high_97.5%`.
        If a whole range explains the policy, they leave out the draws in which none does.
        """
        table = summarise(self.draws)
        table.insert(0, "original", self.original)
        for end, draws in self._ends.items() if self.has_ends else ():
            with np.errstate(invalid="ignore"):  # an end can be infinite
                table[f"{end}_original"], table[f"{end}_mean"] = self.original_ends[end], draws.mean()
                for share in (0.025, 0.5, 0.975):
                    table[f"{end}_{100 * share:g}%"] = draws.quantile(share)
        return table

    @property
    def _ends(self) -> dict[str, pd.DataFrame]:
        """The ends in each draw. Where the baseline has no regret, draws that have some are left out, not pooled."""
        kept = ~(self.has_regret & self.is_a_range)
        return {"low": self.lows[kept], "high": self.highs[kept]}

    @property
    def has_ends(self) -> bool:
        """Whether the ends of the ranges were followed."""
        return bool(self.lows.notna().any(axis=None))

    @property
    def is_a_range(self) -> bool:
        """Whether a whole range of rewards explains the policy, so that the imputed point is just one of them."""
        regret, ends = self.baseline.regret, self.original_ends
        has_width = bool((ends["high"] - ends["low"] > 1e-6 * ends.abs().min(axis=1)).any())
        return has_width and regret is not None and regret <= self.baseline.precision

    @property
    def infeasible(self) -> list[int]:
        """The numbers, from 1, of the draws whose inverse program is infeasible."""
        return [int(number) for number in self.statuses.index[self.statuses == "infeasible"]]

    @property
    def notes(self) -> list[str]:
        """What a reader should know: draws that are left out or held at a bound, and what was set in the model."""
        notes = ["Every statistic leaves out the draws that were not solved."] * bool(self.draws.isna().any(axis=None))
        for term in self.draws.columns.unique("term"):
            held = int((self.draws[[term]].isin(self.pomdp.term(term).bounds).any(axis=1) & self.has_regret).sum())
            if held:
                notes.append(f"In {held:,} draws {term} is held at a bound, so its statistics understate the spread.")
        return [*notes, *self.pomdp.notes]

    def to_dict(self) -> dict[str, Any]:
        """The settings, the summary and the tornado table as plain data that can be written as JSON."""
        return {
            "status": self.baseline.status,
            **{key: getattr(self, key) for key in ("amount", "sampler", "seed", "description", "infeasible")},
            "arithmetic": self.baseline.record.arithmetic,
            "draws": len(self.draws),
            "draws_with_regret": int(self.has_regret.sum()),
            "statuses": self.statuses.value_counts().to_dict(),
            "summary": plain_data(self.summary.reset_index()),
            "tornado": plain_data(self.tornado.reset_index()),
            **({} if self.icer is None else {"icer": self.icer.to_dict()}),
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        return repr(self.summary)

    def report(self) -> Report:
        """The statistics over the draws, and the tornado diagram."""
        return _report(self)


def summarise(draws: pd.DataFrame) -> pd.DataFrame:
    """A row of statistics for each column of `draws`."""
    from scipy.special import stdtrit  # slow to import

    solved, spread = draws.count(), draws.std()
    half_length = stdtrit((solved - 1).to_numpy(), 0.975) * spread / np.sqrt(solved)
    return pd.DataFrame(
        {
            "mean": draws.mean(),
            "median": draws.median(),
            "std": spread,
            "min": draws.min(),
            **{f"{100 * share:g}%": draws.quantile(share) for share in (0.025, 0.25, 0.75, 0.975)},
            "max": draws.max(),
            "H": half_length,
            "D": (half_length / draws.mean().abs()).mask(half_length == 0, 0.0),
            "solved": solved,
        }
    )


def _report(found: Sensitivity) -> Report:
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
    ratios = [] if found.icer is None else [found.icer.draws]
    by_draw = pd.concat([found.statuses, *draws, found.has_regret, found.inputs, *ratios], axis=1)
    notes = found.notes
    tornado = _tornado_table(found)
    if len(tornado.frame) and not tornado.shown:
        notes.append(f"None of the {len(tornado.frame)} factors changes the answer when it is moved alone.")
    baseline = found.baseline.report()
    return report_on(
        pomdp,
        "Sensitivity",
        [
            Paragraphs(first),
            *baseline.pick("inputs"),
            Facts(facts),
            *_statistics(found, names),
            tornado,
            *([] if found.icer is None else found.icer._sections()),
            Table("draws", "Draws", by_draw.reset_index(allow_duplicates=True), shown=0),
            Picture("tornado", "Pictures", _panels(found)),
            *baseline.pick("conflict", "repairs", "closest"),
        ],
        notes,
    )


def _statistics(found: Sensitivity, names: list[str]) -> list[Table]:
    summary = found.summary.loc[:, :"solved"].drop(columns=["H", "D"])
    if len(summary) <= _SIDE_BY_SIDE:
        shown = summary.set_axis(names).T.rename_axis("statistic").reset_index()
    else:
        shown = summary.drop(columns=["25%", "75%", "solved"]).reset_index()
    formats = dict.fromkeys(map(str, shown), ",.4g" if len(summary) > _SIDE_BY_SIDE else ",.6g")
    tables = [Table("summary", "Mean imputed rewards", shown, formats, "Over the draws that were solved.")]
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


def _tornado_table(found: Sensitivity) -> Table:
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


def _panels(found: Sensitivity) -> list[Panel]:
    panels: list[Panel] = []
    swings = found.tornado.groupby("term", sort=False)[["swing", "swing_low", "swing_high"]].max().astype(float)
    if found.is_a_range and len(found.original) == 1:
        ends = [end for end in ("low", "high") if (swings[f"swing_{end}"] > 0).any()]
        panels += [panel("tornado", found, end=end) for end in ends]
    else:
        panels += [panel("tornado", found, term=term) for term in swings["swing"].nlargest(2).index]
    if len(found.original) == 1 and found.draws.notna().any(axis=None):
        panels.append(panel("spread", found))
    if found.icer is not None and not np.isnan(found.icer.icer):
        panels.append(panel("icer_tornado", found))
    return panels
