"""Costs against effects: which side of a model is which, dominance, and incremental cost-effectiveness ratios."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pomdp_inverse import round_off
from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.process.pomdp import POMDP, Presentation
from pomdp_inverse.process.terms import Term


@dataclass(frozen=True, eq=False)
class Tradeoff:
    """A policy's value as rest + price x count, read as a cost and an effect, and put into the model's words.

    Usually the priced term is the effect, as QALYs are, and the rest is the cost. But a term that tests use up, as
    mammograms are, is the cost, and the rest is what it buys.

    Args:
        pomdp: The model.
        term: The priced term.
    """

    pomdp: POMDP
    term: Term

    @cached_property
    def direction(self) -> float:
        """The sign of the prices that make sense: -1 for a cost that is written as a negative reward."""
        low, high = self.term.bounds
        is_stated_negative = self.term.has_stated_bounds and high <= 0
        return -1.0 if is_stated_negative or (low < 0 and self.term.value.mean() < 0) else 1.0

    @property
    def price(self) -> float | None:
        """The term's known value, or None if it has no single one."""
        return float(self.term.value[0]) if self.term.valued and np.ptp(self.term.value) == 0 else None

    @property
    def price_in_bounds(self) -> float | None:
        """`price`, or None if it lies outside the term's bounds, where no frontier is traced."""
        low, high = self.term.bounds
        return self.price if self.price is not None and low <= self.price <= high else None

    @property
    def is_benefit(self) -> bool:
        """Whether a greater count is better."""
        return self.direction * self.pomdp.sign < 0

    @cached_property
    def is_resource(self) -> bool:
        """Whether the term is a burden that acting adds to: in no state does the idle action incur more of it."""
        pomdp, index = self.pomdp, self.pomdp.term_names.index(self.term.name)
        counts = np.array([pomdp.undiscounted_incidence(t)[..., index] for t in range(pomdp.horizon)])
        burdens = self.direction * pomdp.sign * counts
        added, noise = burdens - burdens[:, [pomdp.idle]], round_off.SAME * np.abs(counts).max()
        return bool(pomdp.idle_action and burdens.min() >= 0 and added.min() >= -noise and added.max() > noise)

    def costs_and_effects(self, rests: ArrayLike, counts: ArrayLike) -> tuple[Floats, Floats]:
        """Some policies' `rests` and `counts` as costs, of which less is better, and effects, of which more is."""
        rest = self.pomdp.sign * np.asarray(rests, dtype=float)
        priced = self.direction * self.pomdp.sign * np.asarray(counts, dtype=float)
        return (priced + 0.0, 0.0 - rest) if self.is_resource else (rest + 0.0, 0.0 - priced)

    def incremental(self, names: Sequence[str], rests: ArrayLike, counts: ArrayLike) -> pd.DataFrame:
        """`Comparison.incremental`, for the policies with these `names`, `rests` and `counts`."""
        return incremental_table(names, *self.costs_and_effects(rests, counts))

    @property
    def rest_sign(self) -> float:
        """What reports multiply the rest by, so that a cost shows as a positive number."""
        return self.pomdp.sign if self.is_benefit and not self.is_resource else 1.0

    @property
    def rest_name(self) -> str:
        """What the value without the priced term is called."""
        stated = self.pomdp.presentation.value
        is_turned = self.rest_sign < 0
        return "cost" if is_turned or (stated == Presentation.value and self.pomdp.sign > 0) else stated

    @property
    def rest_with_unit(self) -> str:
        """That name, with its unit."""
        unit = self.term.unit
        return f"{self.rest_name} ({unit})" if unit and unit not in self.rest_name else self.rest_name

    @property
    def price_unit(self) -> str:
        """Such as "dollars per QALY"."""
        return f"{self.term.unit or self.rest_name} per {self.term.singular}"

    @property
    def ratio_unit(self) -> str:
        """That of an ICER, such as "dollars per QALY" or "mammograms per death averted"."""
        if self.is_resource:
            return f"{self.term.label} per {self.pomdp.presentation.unit or f'unit of {self.rest_name}'}"
        return self.price_unit + ("" if self.is_benefit else " averted")

    def advantages(self, better: tuple[float, float], worse: tuple[float, float]) -> str:
        """How a `better` (rest, count) dominates a `worse`, such as "costs less and gains more QALYs"."""
        same_rest, same_count = np.isclose(better, worse, rtol=round_off.SAME, atol=0)
        label, is_plural = self.term.label, self.term.label != self.term.name
        if self.rest_name == "cost":
            rest = "costs the same" if same_rest else "costs less"
        else:
            rest = f"does {'as well' if same_rest else 'better'} on {self.rest_name}"
        if same_count:
            return f"{rest} for the same {label}"
        if self.is_benefit:
            return f"{rest} and gains more {label}"
        return f"{rest} with {'fewer' if is_plural else 'a lower count of'} {label}"


def dominance(costs: Floats, effects: Floats) -> Bools:
    """[i, j]: whether i is no worse than j on either count, and better on one."""
    cheaper, stronger = costs - costs[:, None], effects[:, None] - effects
    cost_tie, effect_tie = round_off.SAME * np.abs(costs).max(), round_off.SAME * np.abs(effects).max()
    no_worse = (cheaper >= -cost_tie) & (stronger >= -effect_tie)
    return np.asarray(no_worse & ((cheaper > cost_tie) | (stronger > effect_tie)))


def incremental_table(names: Sequence[str], costs: Floats, effects: Floats) -> pd.DataFrame:
    """The policies from the cheapest up, each efficient one against the efficient one before it.

    A policy is "dominated" by one that is better on both counts, and "extended" if only a mixture of two is. Policies
    that tie on both counts share a verdict and a ratio.
    """
    order, dominates = np.lexsort((-effects, costs)).tolist(), dominance(costs, effects)
    undominated = [i for i in order if not dominates[:, i].any()]
    effect_tie = round_off.SAME * np.abs(effects).max()
    twin = {i: next(j for j in undominated if abs(effects[i] - effects[j]) <= effect_tie) for i in undominated}
    efficient: list[int] = []
    for i in dict.fromkeys(twin.values()):
        while len(efficient) > 1 and _lies_above(efficient[-1], efficient[-2], i, costs, effects):
            efficient.pop()
        efficient.append(i)
    previous, rows = dict(zip(efficient[1:], efficient, strict=False)), []
    for i in order:
        row: dict[str, object] = {"cost": costs[i], "effect": effects[i]}
        if i not in twin:
            winner = next(j for j in [*efficient, *order] if dominates[j, i])
            row |= {"dominance": "dominated", "dominated_by": names[winner]}
        elif twin[i] not in efficient:
            row |= {"dominance": "extended"}
        elif (j := previous.get(twin[i])) is not None:
            more_cost, more_effect = costs[i] - costs[j], effects[i] - effects[j]
            row |= {"incremental_cost": more_cost, "incremental_effect": more_effect, "icer": more_cost / more_effect}
            row |= {"compared_with": names[j]}
        rows.append(row)
    index = pd.Index([names[i] for i in order], name="schedule")
    numbers = pd.DataFrame(rows, index, ["cost", "effect", "incremental_cost", "incremental_effect", "icer"], float)
    words = [[row.get(key) for key in ("compared_with", "dominance", "dominated_by")] for row in rows]
    return numbers.join(pd.DataFrame(words, index, ["compared_with", "dominance", "dominated_by"], object))


def _lies_above(middle: int, before: int, after: int, costs: Floats, effects: Floats) -> bool:
    """Whether a mixture of its neighbours gives the middle policy's effect for less."""
    slope = (costs[after] - costs[before]) / (effects[after] - effects[before])
    mixed = costs[before] + slope * (effects[middle] - effects[before])
    return bool(costs[middle] - mixed > round_off.SAME * (np.abs(costs).max() + slope * np.abs(effects).max()))
