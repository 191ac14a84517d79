"""Policies against a family: its efficient members, the best one at the known price, and both under draws."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pomdp_inverse import POMDP, Floats, Ints, Policy
from pomdp_inverse.report import Facts, Paragraphs, Picture, Section, Table, digits_for, panel, plain_data
from pomdp_inverse.wording import describe_interval, describe_rival, per_cohort, rounded

if TYPE_CHECKING:
    from pomdp_inverse.studies.comparison.result import Comparison

FITS = ("implied_cost", "cost_low", "cost_high", "regret")
_MEMBERS_SHOWN = 30
_RARE = 0.005  # a member that is not efficient is listed if it is the best in this share of the draws


@dataclass(frozen=True, eq=False, repr=False)
class FamilyDraws:
    """The compared policies against a whole family, under each draw of the model.

    Attributes:
        implied: A row per draw. For each policy it has `implied_cost`, `cost_low`, `cost_high` and `regret`, as
            `Comparison.table` does. A price beyond a bound of the term is held at that bound.
    """

    implied: pd.DataFrame
    _frontiers: Sequence[tuple[Ints, Floats]]  # by draw: the efficient members, and the prices between them
    _names: Mapping[int, str]

    @property
    def prices(self) -> pd.DataFrame:
        """The `implied_cost` alone, with a row per draw and a column per policy."""
        return self._column("implied_cost")

    def _column(self, key: str) -> pd.DataFrame:
        return pd.DataFrame(self.implied.xs(key, axis=1, level=1))

    def policy_shares(self, prices: ArrayLike) -> pd.DataFrame:
        """The share of the draws in which no member beats each compared policy, with a row for each of the `prices`."""
        at, shares = np.ravel(prices)[:, None], {}
        for name in self.implied.columns.unique(0):
            _, low, high, regret = self.implied[name].to_numpy().T
            shares[name] = ((regret == 0) & (low <= at) & (at <= high)).mean(axis=1)
        return pd.DataFrame(shares, pd.Index(at.ravel(), name="price"))

    def member_shares(self, prices: ArrayLike) -> pd.DataFrame:
        """The share of the draws in which each member is the best, with a row for each of the `prices`.

        Of members that tie, the first counts. Those that are the best in no draw, at any price, are left out.
        """
        at = np.ravel(prices)
        best = np.array([numbers[np.searchsorted(ends[1:-1], at, "right")] for numbers, ends in self._frontiers])
        shares = {name: (best == number).mean(axis=0) for number, name in self._names.items()}
        return pd.DataFrame(shares, pd.Index(at, name="price"))

    def summary(self, price: float | None = None) -> pd.DataFrame:
        """Each policy's implied price over the draws, and its chance of being best at some price and at `price`."""
        costs, regrets = self.prices, self._column("regret")
        table = pd.DataFrame(
            {"mean": costs.mean(), **{f"{100 * q:g}%": costs.quantile(q) for q in (0.025, 0.5, 0.975)}}
        )
        table["best_at_some_price"] = (regrets == 0).mean()
        return table if price is None else table.assign(best_share=self.policy_shares(price).iloc[0])

    def to_dict(self, price: float | None, prices: Floats) -> dict[str, Any]:
        """As plain data for JSON: at the known `price`, if there is one, and as curves over the `prices`."""
        members = None if price is None else self.member_shares(price).iloc[0].to_dict()
        curves = {"policies": self.policy_shares(prices), "members": self.member_shares(prices)}
        return {
            "implied": plain_data(self.summary(price).to_dict("index")),
            "best_share": members,
            "curves": {key: curve.to_dict("list") for key, curve in curves.items()},
        }


def findings(comparison: Comparison) -> Paragraphs:
    """What the rivals are, where each policy lies among them, and which is the best at the known price."""
    tradeoff, pomdp, members = comparison._tradeoff, comparison.pomdp, comparison.members
    assert members is not None
    never = ", counting never testing" if pomdp.idle_action else ""
    sentences = [
        f"The rivals are {comparison.rivals}: {len(members):,} policies{never}. "
        f"{len(comparison.curve.schedules):,} of them are the best at some price."
    ]
    for name, found in comparison.implications.items():
        if not found.regret:
            prices = f"{comparison._finding(found)} {tradeoff.price_unit}"
            where = "at any price" if math.isnan(found.cost) else f"where the price is {prices}"
            sentences.append(f"No rival beats {name} {where}.")
        elif not (comparison.incremental["dominance"][name] or comparison._why_far(name)):
            sentences.append(
                f"{name} is the best at no price. It comes nearest at {comparison._finding(found)} "
                f"{tradeoff.price_unit}, where the best rival gains {_amount(comparison, found.regret)}."
            )
    if (best := comparison.best_at_known_price) is not None and comparison.price is not None:
        words = _in_words(comparison, best.policy)
        sentences.append(f"At the known price of {rounded(comparison.price)}, the best rival is {words}.")
    return Paragraphs(sentences, "", "findings")


def _amount(comparison: Comparison, value: float) -> str:
    tradeoff, pomdp = comparison._tradeoff, comparison.pomdp
    return per_cohort(pomdp, f"{rounded(pomdp.presentation.cohort * value)} {tradeoff.term.unit or tradeoff.rest_name}")


def _in_words(comparison: Comparison, policy: Policy) -> str:
    words = describe_rival(comparison.pomdp, policy)
    return f"{words} ({policy.member.describe()})" if policy.member and policy.member.family.words else words


def at_known_price(comparison: Comparison) -> list[Section]:
    """The best rival at the known price, and what each policy loses to it."""
    best, price, pomdp = comparison.best_at_known_price, comparison.price, comparison.pomdp
    if best is None or price is None:
        return []
    rows = [(label(comparison.pomdp, best.policy), best.value)]
    rows += [(name, np.dot(comparison._point(name), [1, price])) for name in comparison.implications]
    frame = pd.DataFrame(rows, columns=["policy", "value"])
    frame["loss"] = pomdp.sign * (frame["value"] - best.value)
    frame[["value", "loss"]] *= pomdp.presentation.cohort
    title = per_cohort(pomdp, "Value") + f" at the known price of {rounded(price)}"
    formats = {"value": digits_for(frame["value"]), "loss": digits_for(frame["loss"])}
    return [Table("known_price", title, frame, formats, "The first row is the best rival there.")]


def label(pomdp: POMDP, policy: Policy) -> str:
    """What tables call a rival. Those of the draws are matched to the frontier's by it."""
    return policy.name or describe_rival(pomdp, policy)


def efficient_members(comparison: Comparison, outcomes: pd.DataFrame, title: str) -> Table:
    """The frontier with a column for each choice. `outcomes` holds each efficient member's cost and effect."""
    curve, members = comparison.curve, [policy.member for policy in comparison.curve.schedules]
    choices = pd.DataFrame([{} if member is None else dict(member.choices) for member in members], dtype=object)
    compared = {str(found.evaluation.policy): name for name, found in comparison.implications.items()}
    names = [
        compared.get(str(policy)) or (policy.member.family.name if policy.member else label(comparison.pomdp, policy))
        for policy in curve.schedules
    ]
    prices = list(map(describe_interval, curve.prices[:-1], curve.prices[1:]))
    parts = [pd.DataFrame({"policy": names}), choices, outcomes, pd.DataFrame({"best at the prices": prices})]
    formats = {str(name): digits_for(column) for name, column in outcomes.items()}
    return Table("members", title, pd.concat(parts, axis=1), formats, shown=_MEMBERS_SHOWN)


def under_draws(comparison: Comparison, found: FamilyDraws) -> list[Section]:
    """The implied prices' distributions, and each efficient member's chance of being the best."""
    price, bounds = comparison.price, comparison._tradeoff.term.bounds
    heads = {"50%": "median", "best_at_some_price": "best at some price", "best_share": "best at the known price"}
    summary = found.summary(price).rename(columns=heads).rename_axis("policy").reset_index()
    formats = dict.fromkeys(summary.columns[1:5], digits_for(summary.iloc[:, 1:5].to_numpy().ravel(), 3))
    formats |= dict.fromkeys(summary.columns[5:], ".1%")
    held = (found.prices.isin(bounds) & (found._column("regret") > 0)).sum()
    footnote = "In a draw where a policy is the best over an interval, its price is the middle or the one finite end."
    footnote += "".join(f" In {n:,} draws the price of {name} is held at a bound." for name, n in held.items() if n)
    title = f"The price that each policy implies over the draws, in {comparison._tradeoff.price_unit}"
    sections: list[Section] = [Table("implied_draws", title, summary, formats, footnote)]
    if price is None:
        sections.append(Facts([("Members", "With no known price, the curves alone show which is the best.")]))
    else:
        shares = found.member_shares(price).iloc[0]
        efficient = [label(comparison.pomdp, policy) for policy in comparison.curve.schedules]
        shares = shares.reindex(list(dict.fromkeys([*efficient, *shares.index[shares >= _RARE]])), fill_value=0.0)
        frame = shares.sort_values(ascending=False, kind="stable").rename_axis("member").reset_index(name="chance")
        title = f"Each efficient member's chance of being the best, at the known price of {rounded(price)}"
        footnote = "A member that is efficient only in some draws is listed too, unless it is seldom the best."
        sections.append(Table("member_draws", title, frame, {"chance": ".1%"}, footnote, _MEMBERS_SHOWN))
    pictures = [panel(name, comparison) for name in ("implied_prices", "best_members")]
    return [*sections, Picture("family_draws", "Against the family, over the draws", pictures)]
