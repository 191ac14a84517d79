"""What `compare` found, as tables and sentences."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from pomdp_inverse import POMDP, Report, Tradeoff, evaluate
from pomdp_inverse.report import Reported, plain_data
from pomdp_inverse.studies.comparison.frontier import Frontier, Implication
from pomdp_inverse.studies.comparison.report import comparison_report
from pomdp_inverse.studies.comparison.uncertainty import Uncertainty
from pomdp_inverse.wording import (
    beyond_a_bound,
    describe_interval,
    describe_policy,
    describe_rival,
    in_words,
    on_a_dropped_value,
    rounded,
)

# A policy is far from the frontier past either of these.
_FAR_RATIO = 3  # between its two prices
_FAR_SHARE = 0.1  # its regret, over the worth of what it changes from doing nothing


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Reported):
    """What `compare` found. Values leave out the priced term, and are for one person.

    Attributes:
        pomdp: The process.
        term: The priced term's name.
        status: "optimal", or "unverified" if a search reached its limit.
        implications: What `table` shows, as an object for each policy.
        curve: What `frontier` shows, as arrays.
        rivals: What the policies were held against, in words.
        shortfall: The most by which a regret may be understated.
        uncertainty: The probabilistic analysis, if draws were asked for.
        leeway: The share by which the regret exceeds its least at `cost_low` and `cost_high`.
    """

    TABLES: ClassVar = (
        *("schedules", "outcomes", "outcomes_undiscounted", "incremental", "implied", "accepted", "best"),
        *("frontier_sample", "frontier", "uncertainty", "acceptability", "draws"),
    )

    pomdp: POMDP
    term: str
    status: str
    implications: Mapping[str, Implication]
    curve: Frontier
    rivals: str
    shortfall: float = 0.0
    uncertainty: Uncertainty | None = None
    leeway: float = 0.05

    @cached_property
    def _tradeoff(self) -> Tradeoff:
        return Tradeoff(self.pomdp, self.pomdp.term(self.term))

    @property
    def table(self) -> pd.DataFrame:
        """One row per policy, with everything that was found. The manual's reference explains the columns."""
        rows = self._rows()
        for row in rows.values():
            for kind in ("expected", "expected_undiscounted"):
                row |= {f"{kind}_{name}": count for name, count in row.pop(kind).items()}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("schedule")

    @cached_property
    def incremental(self) -> pd.DataFrame:
        """The policies from the cheapest up: each one's cost and effect, and its ICER or what dominates it."""
        rests, counts = np.array([self._point(name) for name in self.implications]).T
        return self._tradeoff.incremental(list(self.implications), rests, counts)

    @property
    def frontier(self) -> pd.DataFrame:
        """The schedules that are the best at some price, from the lowest price to the highest."""
        curve = self.curve
        return pd.DataFrame(
            {
                "value": curve.values,
                "count": curve.counts,
                "cost_from": curve.prices[:-1],
                "cost_to": curve.prices[1:],
                "description": [describe_rival(self.pomdp, schedule) for schedule in curve.schedules],
                "schedule": [str(schedule) for schedule in curve.schedules],
            }
        )

    @cached_property
    def warnings(self) -> list[str]:
        """What must be said before any price: which policies are dominated, or lie far from the frontier."""
        table, beaten = self.incremental, dict[tuple[str, str], list[str]]()
        for name, winner in table["dominated_by"].dropna().items():
            how = self._tradeoff.advantages(self._point(winner), self._point(str(name)))
            beaten.setdefault((winner, how), []).append(str(name))
        sentences = [
            f"{in_words(names)} {'is' if len(names) == 1 else 'are'} dominated: {winner} {how}."
            for (winner, how), names in beaten.items()
        ]
        if mixed := list(table.index[table["dominance"] == "extended"]):
            verb = "is" if len(mixed) == 1 else "are"
            sentences.append(f"{in_words(mixed)} {verb} dominated by a mixture of two others (extended dominance).")
        if sentences:
            sentences[-1] += " A dominated policy is the best at no price, so do not quote one for it."
        far: dict[str, list[str]] = {}
        for name in table.index[table["dominance"].isna()]:
            found = self.implications[name]
            if self._needs_wider_bounds(found):
                sentences.append(f"{name} implies a price {self._finding(found)}, so widen the bounds of {self.term}.")
            elif reason := self._why_far(name):
                far.setdefault(reason, []).append(name)
        for reason, names in far.items():
            lies, implies = ("lies", "it implies") if len(names) == 1 else ("lie", "they imply")
            sentences.append(
                f"{in_words(names)} {lies} far from the frontier, so {implies} no price worth quoting: {reason}."
            )
        return sentences

    @property
    def notes(self) -> list[str]:
        """What else a reader should know, such as a search's limit, or a window that cuts off benefits."""
        cut_short = f"A search reached its limit, so a regret may be understated by up to {self.shortfall:.3g}."
        dropped = on_a_dropped_value(self.pomdp, self.pomdp.term(self.term))
        return [*([] if self.status == "optimal" or not self.shortfall else [cut_short]), *dropped, *self.pomdp.notes]

    def _point(self, name: str) -> tuple[float, float]:
        evaluation = self.implications[name].evaluation
        return evaluation.value, evaluation.expected[self.term]

    @cached_property
    def _point_of_doing_nothing(self) -> tuple[float, float] | None:
        some = next(iter(self.implications.values())).evaluation
        if self.pomdp.idle_action is None:
            return None
        idle = [self.pomdp.idle_action] * self.pomdp.horizon
        found = evaluate(some.pomdp, idle, some.mean_belief, arithmetic=some.arithmetic)
        return found.value, found.expected[self.term]

    def _needs_wider_bounds(self, found: Implication) -> bool:
        """Past a bound of 0 the price would change its sign, which says only that the policy is a poor one."""
        return found.cost != 0 and found.is_beyond(found.cost, self._tradeoff.term.bounds)

    def _why_far(self, name: str) -> str | None:
        found = self.implications[name]
        if not found.regret or self._needs_wider_bounds(found):
            return None
        if math.isnan(found.cost):
            return "the regret is the same at every price"
        if self._point_of_doing_nothing is not None:
            changes = np.subtract(self._point_of_doing_nothing, self._point(name)) * [1, found.cost]
            if found.regret > _FAR_SHARE * np.abs(changes).max():
                return f"the regret is over {_FAR_SHARE:.0%} of what is gained over doing nothing"
        if abs(found.cost_at_equal_value) > _FAR_RATIO * abs(found.cost):
            return f"one of the two prices is over {_FAR_RATIO} times the other"
        return None

    def _within_bounds(self, found: Implication, price: float) -> float:
        return math.nan if found.is_beyond(price, self._tradeoff.term.bounds) else price

    def _finding(self, found: Implication) -> str:
        """The implied price in words, such as "10,436", "at least 200" or "above the bound of 140"."""
        bounds = self._tradeoff.term.bounds
        if not found.regret:
            return describe_interval(found.low, found.high)
        if found.is_beyond(found.cost, bounds):
            return beyond_a_bound(found.cost, bounds)
        return "any" if math.isnan(found.cost) else rounded(found.cost)

    def _rows(self) -> dict[str, dict[str, Any]]:
        steps = self.incremental.to_dict("index")
        return {
            name: {
                "value": implied.evaluation.value,
                "finding": self._finding(implied),
                "implied_cost": self._within_bounds(implied, implied.cost),
                "cost_at_equal_value": self._within_bounds(implied, implied.cost_at_equal_value),
                "cost_low": implied.low,
                "cost_high": implied.high,
                "accepted": 1 / abs(cost) if (cost := self._within_bounds(implied, implied.cost)) else np.inf,
                "regret": implied.regret,
                "is_far": self._why_far(name) is not None,
                **{str(key): cell for key, cell in steps[name].items()},
                "best_description": describe_policy(self.pomdp, implied.best),
                "best_name": self.pomdp.name_of(implied.best),
                "best_schedule": str(implied.best),
                "value_undiscounted": implied.evaluation.undiscounted.value,
                "expected": dict(implied.evaluation.expected),
                "expected_undiscounted": dict(implied.evaluation.undiscounted.expected),
            }
            for name, implied in self.implications.items()
        }

    def to_dict(self) -> dict[str, Any]:
        """The tables and the inputs as plain data, ready for JSON."""
        inputs = next(iter(self.implications.values())).evaluation.inputs
        return {
            "status": self.status,
            "warnings": self.warnings,
            "term": self.term,
            "price_unit": self._tradeoff.price_unit,
            "icer_unit": self._tradeoff.ratio_unit,
            "rivals": self.rivals,
            "shortfall": self.shortfall,
            "schedules": plain_data(self._rows()),
            "frontier": self.frontier.to_dict("records"),
            **({} if self.uncertainty is None else {"uncertainty": self.uncertainty.to_dict()}),
            "notes": self.notes,
            **inputs,
        }

    def __repr__(self) -> str:
        return str(self)

    def report(self) -> Report:
        """The outcomes, the incremental analysis, the implied prices, the frontier and any probabilistic analysis."""
        return comparison_report(self)
