"""The ICER of one policy against another: over the draws, and with one factor moved at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pomdp_inverse import (
    POMDP,
    BeliefsLike,
    Draws,
    Floats,
    InputError,
    PolicyLike,
    Recipe,
    Tradeoff,
    evaluate,
    round_off,
)
from pomdp_inverse.report import Facts, Section, Table, digits_for, plain_data
from pomdp_inverse.wording import rounded

_MOST_FACTORS = 12


@dataclass(frozen=True, eq=False, repr=False)
class IcerTornado:
    """The incremental cost-effectiveness ratio of one policy against another, from `sensitivity`.

    A ratio means something only where one policy costs more and gains more. Otherwise it is NaN, and a verdict says
    which of them dominates.

    Attributes:
        names: The policy, and the one that it is held against.
        unit: The ratio's, such as "dollars per QALY".
        original: The `incremental_cost`, `incremental_effect`, `icer` and `verdict` with nothing varied.
        tornado: By factor, widest swing first: the ratio with it moved `down` and `up`, the `swing`, the verdicts
            `down_verdict` and `up_verdict`, and its `extent`. Factors that take the ratio away come first.
        draws: The incremental cost and effect, the ratio and the verdict in each draw.
    """

    names: tuple[str, str]
    unit: str
    original: pd.Series[Any]
    tornado: pd.DataFrame
    draws: pd.DataFrame

    @property
    def icer(self) -> float:
        """The ratio with nothing varied."""
        return float(self.original["icer"])

    def to_dict(self) -> dict[str, Any]:
        """The ratio, its tornado and the means over the draws as plain data, ready for JSON."""
        data = {"policy": self.names[0], "versus": self.names[1], "unit": self.unit, **self.original.to_dict()}
        data |= {f"mean_{key}": self.draws[key].mean() for key in ("incremental_cost", "incremental_effect")}
        return dict(plain_data(data | {"tornado": self.tornado.reset_index()}))

    def __repr__(self) -> str:
        return f"<ICER of {self.names[0]} against {self.names[1]}: {self._in_words(self.original)}>"

    def _in_words(self, row: pd.Series[Any]) -> str:
        if np.isnan(row["icer"]):
            return f"none, since {self.names[0]} {row['verdict']}"
        return f"{rounded(row['icer'])} {self.unit}" + ", saved for what is given up" * bool(
            row["incremental_cost"] < 0
        )

    def _sections(self) -> list[Section]:
        cost, effect = self.draws["incremental_cost"], self.draws["incremental_effect"]
        shares = self.draws["verdict"].value_counts(normalize=True)
        facts = [
            ("ICER", self._in_words(self.original)),
            (
                "Over the draws",
                self._in_words(_ratios(np.array([[cost.mean(), effect.mean()]])).iloc[0]) + ", by the means",
            ),
            ("Verdicts", "; ".join(f"{verdict} in {share:.0%} of the draws" for verdict, share in shares.items())),
        ]
        table = self.tornado.reset_index()
        is_changed = (table[["down_verdict", "up_verdict"]] != self.original["verdict"]).any(axis=1)
        table = table if is_changed.any() else table.drop(columns=["down_verdict", "up_verdict"])
        formats = dict.fromkeys(["down", "up", "swing"], digits_for(table[["down", "up"]].to_numpy().ravel()))
        shown = min(_MOST_FACTORS, int(((table["swing"] > 0) | is_changed).sum()))
        return [
            Facts(facts, f"{self.names[0]} against {self.names[1]}"),
            Table(
                "icer_tornado", f"The ICER with one factor moved at a time, in {self.unit}", table, formats, shown=shown
            ),
        ]


def icer_tornado(
    drawn: Draws,
    factors: Sequence[tuple[str, str, Sequence[Callable[[], POMDP]]]],
    imputed: Sequence[str],
    pair: Sequence[PolicyLike],
    belief: BeliefsLike,
    recipe: Recipe,
) -> IcerTornado:
    pomdp = drawn.pomdp
    if len(imputed) != 1:
        raise InputError('An ICER sets one term against the others. Name that one alone, as in `unknown="TERM"`.')
    if recipe.arithmetic not in (None, pomdp.arithmetic):
        raise InputError("An ICER is computed in the model's own arithmetic. Leave out the other.")
    (term,), tradeoff = imputed, Tradeoff(pomdp, pomdp.term(imputed[0]))
    pomdp.with_values({term: 0}).require_values()

    def increments(rests: Floats, counts: Floats) -> Floats:
        """From [case, policy] to [case, (cost, effect)]."""
        both = np.stack(tradeoff.costs_and_effects(rests, counts), axis=-1)
        changes = both[:, 0] - both[:, 1]
        return np.where(np.abs(changes) <= round_off.SAME * np.abs(both).max(axis=1), 0.0, changes)

    models = [pomdp, *(make() for _, _, both in factors for make in both)]
    found = [[evaluate(model.with_values({term: 0}), policy, belief) for policy in pair] for model in models]
    points = np.array([[(each.value, each.expected[term]) for each in both] for both in found])
    moved = _ratios(increments(points[..., 0], points[..., 1]))
    original, down, up = moved.iloc[0], moved.iloc[1::2].reset_index(drop=True), moved.iloc[2::2].reset_index(drop=True)
    ratios = pd.DataFrame({"down": down["icer"], "up": up["icer"], "original": original["icer"]})
    table = ratios[["down", "up"]].assign(swing=ratios.max(axis=1, skipna=False) - ratios.min(axis=1))
    table = table.assign(down_verdict=down["verdict"], up_verdict=up["verdict"], extent=[f[1] for f in factors])
    table.index = pd.Index([factor[0] for factor in factors], name="factor")
    is_changed = (table[["down_verdict", "up_verdict"]] != original["verdict"]).any(axis=1)
    table = table.iloc[np.lexsort((-table["swing"].fillna(0), ~is_changed))]

    values, counts = (
        np.concatenate(parts) for parts in zip(*(b.totals(pair, belief) for b in drawn.batches()), strict=True)
    )
    index = pomdp.term_names.index(term)
    draws = _ratios(increments(np.delete(values, index, axis=2).sum(axis=2), counts[..., index]))
    first, second = (each.policy.name or each.description for each in found[0])
    return IcerTornado((first, second), tradeoff.ratio_unit, original, table, draws.set_axis(drawn.inputs.index))


def _ratios(increments: Floats) -> pd.DataFrame:
    costs, effects = increments.T
    verdicts = {
        "costs more and gains more": (costs > 0) & (effects > 0),
        "costs less and gains less": (costs < 0) & (effects < 0),
        "is the same": (costs == 0) & (effects == 0),
        "dominates": (costs <= 0) & (effects >= 0),
    }
    icers = np.divide(costs, effects, out=np.full(len(costs), np.nan), where=np.sign(costs) * effects > 0)
    verdict = np.select(list(verdicts.values()), list(verdicts), "is dominated")
    return pd.DataFrame({"incremental_cost": costs, "incremental_effect": effects, "icer": icers, "verdict": verdict})
