"""Probabilistic analysis of a comparison: acceptability curves and the expected value of perfect information."""

import time
from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pomdp_inverse import (
    POMDP,
    Batch,
    BeliefsLike,
    Draws,
    FamilyMember,
    Floats,
    InputError,
    Ints,
    PolicyLike,
    Tradeoff,
    round_off,
)
from pomdp_inverse.activity import deadline_after
from pomdp_inverse.rivals import Families, Optimizer
from pomdp_inverse.studies.comparison.family import FITS, FamilyDraws, label
from pomdp_inverse.studies.comparison.frontier import frontier_of_a_list, nearest_price, ties_at
from pomdp_inverse.workers import Progress, in_order

_DRAWS_OF_A_FAMILY = 25  # in one task, since each takes long
_PRICES = 101
_MOST_KNOTS = 8


class _Outcomes(NamedTuple):
    points: Floats  # [2, draw, policy]: the values without the priced term, and the counts of it
    fits: list[list[float]]  # against a family, for each draw: the policies' prices
    frontiers: list[tuple[Ints, Floats]]  # and its frontier


@dataclass(frozen=True, eq=False, repr=False)
class Uncertainty:
    """The compared policies under many draws of the model.

    Attributes:
        values: Each policy's value without the priced term, with a row per draw and a column per policy.
        counts: Its expected count of that term, likewise.
        inputs: The parameters and factors that were drawn, with a row per draw.
        description: How they were drawn, in words.
        family: Where the rivals are a family: the price that each policy implies, and the best member, in each draw.
        redrawn: The share of the draws that first made an invalid model, and were drawn again.
    """

    values: pd.DataFrame
    counts: pd.DataFrame
    inputs: pd.DataFrame
    description: str
    _tradeoff: Tradeoff
    family: FamilyDraws | None = None
    redrawn: float = 0.0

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

    @property
    def evppi(self) -> dict[str, float] | None:
        """The value of learning each parameter alone, at `price`, from the greatest. See `value_of_learning`."""
        return None if self.price is None else dict(self._evppi)

    @cached_property
    def _evppi(self) -> dict[str, float]:
        return {str(name): value for name, value in self.value_of_learning(self.price or 0.0).items()}

    def value_of_learning(self, price: float) -> "pd.Series[float]":
        """Find the expected value of partial perfect information (EVPPI) of each parameter that was drawn.

        Each policy's net benefit is regressed on the parameter, by a spline (Strong, Oakley and Brennan 2014). Learning
        a parameter also tells something of those that are correlated with it, and that is counted.

        Args:
            price: The price of the priced term.

        Returns:
            By parameter, from the greatest: what it would be worth to know it before choosing, for one person.

        Raises:
            InputError: The price is not a finite number.
        """
        burdens = self._burdens(self._index([price])[0])
        excess = burdens - burdens[:, [burdens.mean(axis=0).argmin()]]
        excess = excess[:, (excess < 0).any(axis=0)]  # a policy that never beats the best on average plays no part
        values = [-_smoothed(excess, draws).min(axis=1, initial=0).mean() + 0.0 for draws in self.inputs.to_numpy().T]
        found = pd.Series(
            np.minimum(values, -excess.min(axis=1, initial=0).mean() + 0.0),
            pd.Index(self.inputs.columns, name="parameter"),
            float,
            "evppi",
        )
        return found.sort_values(ascending=False, kind="stable")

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
            "evppi": self.evppi,
            "redrawn": self.redrawn,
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


def _smoothed(outputs: Floats, x: Floats) -> Floats:
    """The mean of `outputs` [draw, column] given `x`, by a natural cubic spline.

    The information criterion chooses how many knots it has, down to a line or a constant, so that noise is not fitted.
    """
    fits = [np.broadcast_to(outputs.mean(axis=0), outputs.shape)]
    if not outputs.size or not np.ptp(x):
        return fits[0]
    x, size = (x - x.mean()) / x.std(), np.abs(outputs).max(axis=0)
    for count in range(2, min(_MOST_KNOTS, len(x) // 10) + 1):
        knots = np.unique(np.quantile(x, np.linspace(0.025, 0.975, count)))
        cubes = np.maximum(x - knots[:, None], 0)
        cubes = cubes * cubes * cubes
        bends = (cubes[:-1] - cubes[-1]) / (knots[-1] - knots[:-1, None])
        basis = np.vstack([np.ones(len(x)), x, bends[:-1] - bends[-1:]])
        fits.append(basis.T @ np.linalg.lstsq(basis @ basis.T, basis @ outputs)[0])
    errors = np.array([(((fit - outputs) / size) ** 2).mean(axis=0) for fit in fits]) + round_off.SAME
    scores = len(x) * np.log(errors) + np.log(len(x)) * np.arange(len(fits))[:, None]
    return np.column_stack([fits[best][:, k] for k, best in enumerate(scores.argmin(axis=0))])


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
    work = partial(_outcomes, tradeoff.term.name, list(policies.values()), belief, family, leeway)
    outcomes, done, total = list[_Outcomes](), 0, len(draws.models)
    description, deadline = draws.description, deadline_after()
    with closing(in_order(work, draws.batches(None if family is None else _DRAWS_OF_A_FAMILY), pool)) as answers:
        for answer in answers:
            outcomes.append(answer)
            done += answer.points.shape[1]
            if progress:
                progress(done, total)
            if done < total and time.monotonic() > deadline:
                description += f" The time limit stopped them after the first {done:,}."
                break
    points = np.concatenate([answer.points for answer in outcomes], axis=1)
    fits, frontiers = [x for each in outcomes for x in each.fits], tuple(x for each in outcomes for x in each.frontiers)
    inputs, against_family = draws.inputs.iloc[:done], None
    values, counts = (pd.DataFrame(part, inputs.index, list(policies)) for part in points)
    if family is not None:
        members, winners = family.policies(tradeoff.pomdp), np.unique(np.concatenate([n for n, _ in frontiers]))
        names = {number: _name_of(members[number], tradeoff.pomdp) for number in winners.tolist()}
        columns = pd.MultiIndex.from_product([list(policies), FITS])
        against_family = FamilyDraws(pd.DataFrame(np.array(fits), inputs.index, columns), frontiers, names)
    return Uncertainty(values, counts, inputs, description, tradeoff, against_family, draws.redrawn)


def _name_of(rival: PolicyLike, pomdp: POMDP) -> str:
    return rival.name if isinstance(rival, FamilyMember) else label(pomdp, pomdp.policy(rival))


def _outcomes(
    term: str, policies: list[PolicyLike], belief: BeliefsLike, family: Families | None, leeway: float, batch: Batch
) -> _Outcomes:
    index, (values, counts) = batch.pomdp.term_names.index(term), batch.totals(policies, belief)
    with np.errstate(over="ignore", invalid="ignore"):
        found = _Outcomes(np.array([np.delete(values, index, axis=2).sum(axis=2), counts[..., index]]), [], [])
    for row in np.flatnonzero(~np.isfinite(found.points).all(axis=(0, 2)))[:1]:
        batch.models[row]().beliefs(belief)  # which names the cause, if the draw is invalid
        raise InputError("The values overflow in some draws. Give the parameters bounds, or use larger units.")
    if family is None:
        return found
    for model, points in zip(batch.models, found.points.transpose(1, 2, 0), strict=True):
        free = model().with_values({term: 0}).with_per({term: "one"})
        optimizer = Optimizer(free, family, belief, unknown=[term])
        assert optimizer.listed is not None
        forms, tolerance = optimizer.listed[1], round_off.SAME * optimizer.scale([0])
        numbers, prices = frontier_of_a_list(forms, free.term(term).bounds, tolerance)
        least, ties = (forms[numbers] @ [prices, np.ones(len(prices))]).min(axis=0), ties_at(prices, optimizer)
        distances = [free.sign * (value + prices * count) - least for value, count in points]
        found.fits.append([number for own in distances for number in nearest_price(prices, own, leeway, ties)])
        found.frontiers.append((numbers, prices))
    return found
