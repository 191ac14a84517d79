"""Validation (section 5.1): solve forward under given or imputed rewards, and see which schedule wins."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError
from pomdp_inverse.forward.arithmetic import EXACT, counter
from pomdp_inverse.forward.enumeration import all_schedules, as_schedule, count_tests
from pomdp_inverse.forward.evaluation import Evaluation, best_of, evaluate, optimize
from pomdp_inverse.inverse.recipe import Recipe
from pomdp_inverse.inverse.result import Result
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.beliefs import BeliefLike
from pomdp_inverse.process.limits import check_array
from pomdp_inverse.process.pomdp import POMDP, PolicyLike
from pomdp_inverse.process.unknowns import Unknowns
from pomdp_inverse.process.wording import describe_policy


@dataclass(frozen=True, eq=False, repr=False)
class PolicyMap:
    """`best[j, i]` is the row of `schedules` that wins at x[i], y[j]."""

    pomdp: POMDP
    terms: tuple[str, str]
    x: Floats
    y: Floats
    best: Ints
    schedules: pd.DataFrame  # those that win somewhere, fewest tests first, with their share of the grid
    arithmetic: str

    def to_frame(self) -> pd.DataFrame:
        """One row per point of the grid."""
        x, y = (axis.ravel() for axis in np.meshgrid(self.x, self.y))
        winners = self.schedules["schedule"].to_numpy()[self.best.ravel()]
        return pd.DataFrame({self.terms[0]: x, self.terms[1]: y, "schedule": winners})

    def __repr__(self) -> str:
        return repr(self.schedules)


def policy_map(
    pomdp: POMDP,
    terms: tuple[str, ...] | str | None = None,
    belief: BeliefLike | None = None,
    *,
    points: int = 101,
    arithmetic: str = EXACT,
) -> PolicyMap:
    """The best schedule over a grid of two terms, each constant in time and running through its bounds.

    The terms are the model's default unknowns unless given. Ties go to fewer tests.
    """
    names = terms.replace(" ", "").split(",") if isinstance(terms, str) else terms or Unknowns(pomdp).names
    if len(set(names)) != 2 or len(names) != 2:
        raise InputError(f'A map needs two terms, not {len(set(names))}. Name two, as in `terms="A,B"`.')
    for name in names:
        pomdp.require_bounds(name)
    bounds = [pomdp.term(name).bounds for name in names]
    if points < 2 or not np.isfinite(bounds).all():
        raise InputError("A map needs at least 2 points per side, and finite bounds on both terms.")
    schedules = all_schedules(pomdp)
    check_array("The map", (points, max(points, len(schedules))), "Use fewer points or ages.")
    counts = counter(arithmetic)(pomdp, pomdp.belief(belief), schedules)
    along_x, along_y = (counts[:, pomdp.term_names.index(name)].sum(axis=1) for name in names)
    constants = np.tensordot(counts, pomdp.with_values(dict.fromkeys(names, 0)).rewards)
    x, y = (np.linspace(low, high, points) for low, high in bounds)
    scale = float(np.abs([np.abs(x).max() * along_x, np.abs(y).max() * along_y, constants]).max()) or 1.0
    best = np.array(
        [best_of(pomdp, schedules, np.outer(x, along_x) + level * along_y + constants, scale) for level in y]
    )
    winners = sorted(set(best.ravel().tolist()), key=lambda n: (count_tests(pomdp, schedules[n]), -n))
    rows = np.zeros(len(schedules), dtype=np.intp)
    rows[winners] = np.arange(len(winners))
    table = pd.DataFrame(
        {
            "description": [describe_policy(pomdp, as_schedule(pomdp, schedules[n])) for n in winners],
            "tests": count_tests(pomdp, schedules[winners]),
            "share": np.bincount(rows[best].ravel()) / best.size,
            "schedule": [str(as_schedule(pomdp, schedules[n])) for n in winners],
        }
    )
    return PolicyMap(pomdp, (names[0], names[1]), x, y, rows[best], table, arithmetic)


@dataclass(frozen=True)
class RoundTrip:
    """`best` is the forward optimum under the imputed rewards, and `difference` is what it gains."""

    result: Result
    best: Evaluation | None  # None where nothing was imputed
    difference: float | None


def round_trip(pomdp: POMDP, designated: PolicyLike, belief: BeliefLike | None = None, **options: Any) -> RoundTrip:
    """Impute, then optimise under the answer (Table 5.1). `options` are as in `sweep`."""
    recipe = Recipe.of(**options)
    program = recipe.build(pomdp, designated, pomdp.belief(belief))
    result = recipe.solve(program, diagnose=False)
    if result.regret is None:
        return RoundTrip(result, None, None)
    imputed = result.apply(pomdp)
    best = optimize(imputed, belief, adaptive=program.has_rivals_that_react, arithmetic=program.arithmetic)
    own = evaluate(imputed, designated, belief, arithmetic=program.arithmetic)
    return RoundTrip(result, best, max(0.0, pomdp.sign * (own.value - best.value)))
