"""Probabilistic analysis of a comparison: acceptability curves and the expected value of perfect information."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pomdp_inverse import (
    POMDP,
    BeliefsLike,
    Draws,
    FamilyMember,
    Floats,
    InputError,
    Ints,
    PolicyLike,
    Tradeoff,
    Unknowns,
    round_off,
)
from pomdp_inverse.activity import deadline_after
from pomdp_inverse.rivals import Decision, Families, Optimizer
from pomdp_inverse.studies.comparison.family import FITS, FamilyDraws, label
from pomdp_inverse.studies.comparison.frontier import frontier_of_a_list, nearest_price, ties_at
from pomdp_inverse.workers import Progress, in_order

_DRAWS_PER_TASK = 25
_PRICES = 101
# In one draw: the policies' values without the priced term and their counts of it; their fits; a family's frontier.
_Outcome = tuple[Floats, list[float], tuple[Ints, Floats] | None]


@dataclass(frozen=True, eq=False, repr=False)
class Uncertainty:
    """The compared policies under many draws of the model.

    Attributes:
        values: Each policy's value without the priced term, with a row per draw and a column per policy.
        counts: Its expected count of that term, likewise.
        inputs: The parameters and factors that were drawn, with a row per draw.
        description: How they were drawn, in words.
        family: Where the rivals are a family: the price that each policy implies, and the best member, in each draw.
    """

    values: pd.DataFrame
    counts: pd.DataFrame
    inputs: pd.DataFrame
    description: str
    _tradeoff: Tradeoff
    family: FamilyDraws | None = None

    @property
    def price(self) -> float | None:
        """The priced term's known value, or None if it has no single one."""
        return self._tradeoff.price

    @property
    def best_share(self) -> dict[str, float] | None:
        """The share of the draws in which each policy is the best, at `price`."""
        if self.price is None:
            return None
        return dict(zip(self.values.columns, self.acceptability([self.price]).iloc[0].tolist(), strict=True))

    @property
    def evpi(self) -> float | None:
        """The expected value of perfect information for one person, at `price`, in the model's unit."""
        return None if self.price is None else float(self.value_of_information([self.price])["evpi"].iloc[0])

    @cached_property
    def prices(self) -> Floats:
        """The curves' default prices: within the bounds, out to twice the known price or the last change of policy."""
        tradeoff, (low, high) = self._tradeoff, self._tradeoff.term.bounds
        means = tradeoff.incremental(list(self.values.columns), self.values.mean(), self.counts.mean())
        ratios = means["icer"].dropna().to_numpy()
        changes = [abs(self.price or 0.0), *(1 / ratios if tradeoff.is_resource else ratios)]
        if self.family is not None:
            changes += self.family.prices.median().dropna().abs().tolist()
        if reach := 2 * max(changes):
            low, high = np.clip([-reach, reach], low, high) if low < reach and -reach < high else (low, high)
        return np.unique([*np.linspace(low, high, _PRICES), *([] if self.price is None else [self.price])])

    def acceptability(self, prices: ArrayLike | None = None) -> pd.DataFrame:
        """Find the acceptability curves. Policies that tie in a draw share it equally.

        Args:
            prices: Where to find them; `prices` by default.

        Returns:
            The share of the draws in which each policy is the best, with a row per price.
        """
        index, shares = self._index(prices), []
        for price in index:
            burdens = self._burdens(price)
            is_best = burdens <= (burdens.min(axis=1) + round_off.SAME * np.abs(burdens).max(axis=1))[:, None]
            shares.append((is_best / is_best.sum(axis=1, keepdims=True)).mean(axis=0))
        return pd.DataFrame(shares, index, self.values.columns)

    def value_of_information(self, prices: ArrayLike | None = None) -> pd.DataFrame:
        """Find what it would be worth to know the draw before choosing a policy.

        Args:
            prices: Where to find it; `prices` by default.

        Returns:
            For each price, the policy that is the `best` on average, and the `evpi`, which is its mean regret.
        """
        index, rows = self._index(prices), []
        for price in index:
            burdens = self._burdens(price)
            regrets = (burdens - burdens.min(axis=1, keepdims=True)).mean(axis=0)
            rows.append((self.values.columns[regrets.argmin()], regrets.min()))
        return pd.DataFrame(rows, index, ["best", "evpi"])

    def _index(self, prices: ArrayLike | None) -> "pd.Index[float]":
        chosen = self.prices if prices is None else np.ravel(np.asarray(prices, dtype=float))
        if not np.isfinite(chosen).all():
            raise InputError("Give prices that are finite numbers.")
        return pd.Index(chosen, name="price")

    def _burdens(self, price: float) -> Floats:
        return np.asarray(self._tradeoff.pomdp.sign * (self.values.to_numpy() + price * self.counts.to_numpy()))

    def to_dict(self) -> dict[str, Any]:
        """The summary and the curves as plain data, ready for JSON."""
        information = self.value_of_information()
        return {
            "draws": len(self.values),
            "description": self.description,
            "price": self.price,
            "evpi": self.evpi,
            "best_share": self.best_share,
            "mean_value": self.values.mean().to_dict(),
            "mean_count": self.counts.mean().to_dict(),
            "curves": {
                "price": self.prices.tolist(),
                "best_share": self.acceptability().to_dict("list"),
                **{str(key): column for key, column in information.to_dict("list").items()},
            },
            **({"family": self.family.to_dict(self._tradeoff.price_in_bounds, self.prices)} if self.family else {}),
        }

    def __repr__(self) -> str:
        found = "" if self.evpi is None else f", EVPI {self.evpi:.6g} at the price {self.price:g}"
        return f"<Uncertainty: {len(self.values):,} draws{found}>"


def under_draws(
    draws: Draws,
    tradeoff: Tradeoff,
    policies: Mapping[str, PolicyLike],
    belief: BeliefsLike,
    family: Families | None,
    leeway: float,
    pool: Executor | None,
    progress: Progress | None,
) -> Uncertainty:
    models, outcomes = draws.models, list[_Outcome]()
    work = partial(_outcomes, tradeoff.term.name, list(policies.values()), belief, family, leeway)
    tasks = (models[first : first + _DRAWS_PER_TASK] for first in range(0, len(models), _DRAWS_PER_TASK))
    description, deadline = draws.description, deadline_after()
    with closing(in_order(work, tasks, pool)) as batches:
        for answers in batches:
            outcomes += answers
            if progress:
                progress(len(outcomes), len(models))
            if len(outcomes) < len(models) and time.monotonic() > deadline:
                description += f" The time limit stopped them after the first {len(outcomes):,}."
                break
    points, fits, frontiers = zip(*outcomes, strict=True)
    inputs, against_family = draws.inputs.iloc[: len(outcomes)], None
    values, counts = (pd.DataFrame(part, inputs.index, list(policies)) for part in np.swapaxes(points, 0, 1))
    if family is not None:
        members, winners = family.policies(tradeoff.pomdp), np.unique(np.concatenate([n for n, _ in frontiers]))
        names = {number: _name_of(members[number], tradeoff.pomdp) for number in winners.tolist()}
        columns = pd.MultiIndex.from_product([list(policies), FITS])
        against_family = FamilyDraws(pd.DataFrame(np.array(fits), inputs.index, columns), frontiers, names)
    return Uncertainty(values, counts, inputs, description, tradeoff, against_family)


def _name_of(rival: PolicyLike, pomdp: POMDP) -> str:
    return rival.name if isinstance(rival, FamilyMember) else label(pomdp, pomdp.policy(rival))


def _outcomes(
    term: str,
    policies: list[PolicyLike],
    belief: BeliefsLike,
    family: Families | None,
    leeway: float,
    models: Sequence[Callable[[], POMDP]],
) -> list[_Outcome]:
    outcomes = list[_Outcome]()
    for model in models:
        free, by_belief = model().with_values({term: 0}).with_per({term: "one"}), []
        for name, start in free.beliefs(belief).items():
            laid_out = [free.policy(policy, start) for policy in policies]
            by_belief.append(
                Decision(name, Unknowns(free, (), may_be_none=True), start, laid_out[0]).counts_of(laid_out)
            )
        counts = np.mean(by_belief, axis=0)
        with np.errstate(over="ignore", invalid="ignore"):
            points = np.array([np.tensordot(counts, free.rewards), counts[:, free.term_names.index(term)].sum(axis=1)])
        if not np.isfinite(points).all():
            raise InputError("The values overflow in some draws. Give the parameters bounds, or use larger units.")
        if family is None:
            outcomes.append((points, [], None))
            continue
        optimizer = Optimizer(free, family, belief, unknown=[term])
        assert optimizer.listed is not None
        forms, tolerance = optimizer.listed[1], round_off.SAME * optimizer.scale([0])
        numbers, prices = frontier_of_a_list(forms, free.term(term).bounds, tolerance)
        least, ties = (forms[numbers] @ [prices, np.ones(len(prices))]).min(axis=0), ties_at(prices, optimizer)
        distances = [free.sign * (value + prices * count) - least for value, count in points.T]
        fits = [number for own in distances for number in nearest_price(prices, own, leeway, ties)]
        outcomes.append((points, fits, (numbers, prices)))
    return outcomes
