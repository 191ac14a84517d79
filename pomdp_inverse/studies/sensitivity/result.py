"""What `sensitivity` found, and its statistics."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from pomdp_inverse.display import View
from pomdp_inverse.inverse.record import finite
from pomdp_inverse.inverse.result import Result
from pomdp_inverse.process.pomdp import POMDP


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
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
    """

    pomdp: POMDP
    baseline: Result
    original: "pd.Series[float]"  # by (term, ages)
    draws: pd.DataFrame  # a row per draw, and a column per (term, ages); NaN where it was not solved
    statuses: "pd.Series[str]"  # per draw
    tornado: pd.DataFrame  # by (term, ages, factor): `down`, `up` and `swing`, widest first
    amount: float
    sampler: str
    seed: int
    original_ends: pd.DataFrame
    lows: pd.DataFrame
    highs: pd.DataFrame
    has_regret: "pd.Series[bool]"
    inputs: pd.DataFrame
    description: str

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
        """A band of near-least regret is another thing than a range of none, so the two are not pooled."""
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

        def records(table: pd.DataFrame) -> list[dict[Any, Any]]:
            rows = table.reset_index().to_dict("records")
            return [{key: finite(v) if isinstance(v, float) else v for key, v in row.items()} for row in rows]

        return {
            "status": self.baseline.status,
            **{key: getattr(self, key) for key in ("amount", "sampler", "seed", "description", "infeasible")},
            "arithmetic": self.baseline.record.arithmetic,
            "draws": len(self.draws),
            "draws_with_regret": int(self.has_regret.sum()),
            "statuses": self.statuses.value_counts().to_dict(),
            "summary": records(self.summary),
            "tornado": records(self.tornado),
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        return repr(self.summary)

    def _repr_html_(self) -> str:
        return View([self.description], {"": self.summary}, self.notes).html()


def summarise(draws: pd.DataFrame) -> pd.DataFrame:
    """A row of statistics for each column of `draws`."""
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
