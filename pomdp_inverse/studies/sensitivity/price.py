"""The price of least regret in one draw after another, without building a Pyomo model for each.

With one unknown, the regret is the greatest of one line for each rival. The rivals that mattered in earlier draws show
about where its least value and the ends of its range lie, so a few exact searches there settle them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pomdp_inverse import POMDP, BeliefsLike, Evidence, Floats, Policy, PolicyLike, Recipe, objectives, round_off
from pomdp_inverse.rivals import Optimizer, Rivals

_MOST_SEARCHES = 60
_CLEAR_REGRET = 100 * round_off.PRECISION  # of the policy's value


@dataclass(frozen=True)
class OnePrice:
    """A program that is no more than this: the regret of one policy from one belief, as one number moves."""

    evidence: Evidence
    term: str
    rivals: Rivals
    leeway: float | None  # None where the ends are not wanted
    known: tuple[Policy, ...] = ()

    @classmethod
    def checked(
        cls, pomdp: POMDP, designated: PolicyLike, belief: BeliefsLike, recipe: Recipe, outputs: Floats
    ) -> OnePrice | None:
        """None unless the program is of that kind, and this gives the `outputs` that its Pyomo model gave."""
        (term, *others), evidence = recipe.imputed(pomdp)[0], Evidence.listed(pomdp, designated, belief)
        rivals = recipe.plain_rivals(pomdp, evidence)
        if rivals is None or others or recipe.objective is None or pomdp.term(term).per != "one":
            return None
        objective, *later = objectives.resolve_objectives(recipe.objective)
        if later or objective.name != objectives.MinRegret.name or outputs.shape != (3, 1):
            return None
        leeway = objective.leeway if recipe.leeway is None else recipe.leeway
        found, shortcut = cls(evidence[0], term, rivals, None if recipe.ranges == "none" else leeway).solve(pomdp)
        return shortcut if found is not None and np.allclose(found, outputs, 1e-6, 0, equal_nan=True) else None

    def solve(self, pomdp: POMDP) -> tuple[Floats | None, OnePrice]:
        """The price and the two ends of its range, as a column; and this with the rivals that were found.

        There is no price where the Pyomo model must choose among many, or a search falls short of a proof.
        """
        term, belief = pomdp.term(self.term), pomdp.belief(self.evidence.belief)
        optimizer = Optimizer(pomdp.with_values({self.term: 0}), self.rivals, belief, unknown=[self.term])
        if optimizer.oracle.reacts or not (term.has_stated_bounds and np.isfinite(term.bounds).all()):
            return None, self
        own = optimizer.forms([pomdp.policy(self.evidence.policy, belief)])[0]
        rivals, lines, searched = list(self.known), own - optimizer.remember(self.known), set[float]()
        tolerance = round_off.SAME * optimizer.scale([0])
        for _ in range(_MOST_SEARCHES):
            prices, regret = _least(lines, term.bounds, self.leeway)
            waiting = [price for price in prices if price not in searched]
            if not searched.isdisjoint(prices[:1]) and regret <= _CLEAR_REGRET * np.abs(own * [prices[0], 1]).sum():
                break
            if not waiting:
                binding = {rivals[k]: None for price in prices for k in np.argsort(lines @ [price, 1])[-2:].tolist()}
                outputs = np.array([*prices, np.nan, np.nan][:3])[:, None]
                return outputs, replace(self, known=tuple(dict.fromkeys([*self.known, *binding])))
            rival, form, optimality_gap = optimizer.best(waiting[:1], tolerance)
            if optimality_gap > tolerance:
                break
            searched.add(waiting[0])
            if (own - form) @ [waiting[0], 1] > (lines @ [waiting[0], 1]).max(initial=-np.inf) + tolerance:
                rivals, lines = [*rivals, rival], np.vstack([lines, own - form])
        return None, self


def _least(lines: Floats, bounds: tuple[float, float], leeway: float | None) -> tuple[list[float], float]:
    """The price at which the greatest of the `lines` [line, (slope, level)] is least, any two ends, and that value."""
    (low, high), falling, rising = bounds, lines[lines[:, 0] < 0], lines[lines[:, 0] > 0]
    price = high if len(falling) else low
    if len(falling) and len(rising):  # the least lies where a falling line and a rising one cross the highest
        crossings = (falling[:, 1:] - rising[:, 1]) / (rising[:, 0] - falling[:, :1])
        price = float(np.clip(crossings.flat[(rising[:, 0] * crossings + rising[:, 1]).argmax()], low, high))
    regret = float((lines @ [price, 1]).max(initial=0.0))
    if leeway is None:
        return [price], regret
    lows, highs = (((1 + leeway) * regret - some[:, 1]) / some[:, 0] for some in (falling, rising))
    return [price, float(lows.max(initial=low)), float(highs.min(initial=high))], regret
