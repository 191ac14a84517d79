"""Validation (section 5.1): solve forward under given or imputed rewards, and see which schedule wins."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pomdp_inverse.display import View
from pomdp_inverse.errors import InputError
from pomdp_inverse.forward.arithmetic import EXACT, counter
from pomdp_inverse.forward.enumeration import all_schedules, as_schedule, count_tests
from pomdp_inverse.forward.evaluation import Evaluation, best_of, evaluate, optimize
from pomdp_inverse.inverse.result import Result
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.beliefs import BeliefLike
from pomdp_inverse.process.limits import check_array
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import PolicyLike
from pomdp_inverse.process.unknowns import unknown_terms
from pomdp_inverse.process.wording import describe_policy
from pomdp_inverse.studies.recipe import Recipe


@dataclass(frozen=True, eq=False, repr=False)
class PolicyMap:
    """The best schedule at each point of a grid of two reward terms, from `policy_map`.

    Attributes:
        pomdp: The model.
        terms: The names of the terms along x and y.
        x: The first term's values.
        y: The second term's values.
        best: `best[j, i]` is the row of `schedules` that is optimal at `x[i]`, `y[j]`.
        schedules: The schedules that are optimal somewhere, fewest tests first. The columns are `description`, `tests`,
            `share` (of the grid) and `schedule`.
        arithmetic: How the expectations were computed.
    """

    pomdp: POMDP
    terms: tuple[str, str]
    x: Floats
    y: Floats
    best: Ints
    schedules: pd.DataFrame  # those that win somewhere, fewest tests first, with their share of the grid
    arithmetic: str

    def to_frame(self) -> pd.DataFrame:
        """A table with one row per point of the grid: the two terms' values and the best schedule."""
        x, y = (axis.ravel() for axis in np.meshgrid(self.x, self.y))
        winners = self.schedules["schedule"].to_numpy()[self.best.ravel()]
        return pd.DataFrame({self.terms[0]: x, self.terms[1]: y, "schedule": winners})

    def __repr__(self) -> str:
        return repr(self.schedules)

    def _repr_html_(self) -> str:
        return View([], {"": self.schedules}).html()


def policy_map(
    pomdp: POMDP,
    terms: tuple[str, ...] | str | None = None,
    belief: BeliefLike | None = None,
    *,
    points: int = 101,
    arithmetic: str = EXACT,
) -> PolicyMap:
    """Find the best schedule at each point of a grid of two reward terms.

    Each term is constant in time, and ranges from its lower to its upper bound. Ties go to fewer tests.

    Args:
        pomdp: The model.
        terms: The two terms' names, as a pair or as "A,B"; the model's default unknowns if left out.
        belief: The start belief, in any form that `POMDP.belief` takes; the model's by default.
        points: The number of grid points along each side, at least 2.
        arithmetic: "exact" for the true expectation. "buch-recursion" and "buch-example" reproduce the tables of Buch's
            dissertation, and take only schedules.

    Returns:
        The grid, with the best schedule at each point.

    Raises:
        InputError: There are not exactly two terms, one lacks suitable finite bounds, or another argument does not fit.
        LimitError: There are too many schedules to enumerate, or too many points.
    """
    names = terms.replace(" ", "").split(",") if isinstance(terms, str) else terms or unknown_terms(pomdp)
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
    others = pomdp.with_values(dict.fromkeys(names, 0))
    others.require_values()
    constants = np.tensordot(counts, others.rewards)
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
    """An imputation and the forward solve under its rewards, from `round_trip`.

    Attributes:
        result: The result of the inverse program.
        best: The best policy under the imputed rewards; None if no rewards were imputed.
        difference: How much better `best` is than the designated policy, at least 0; None if no rewards were imputed.
    """

    result: Result
    best: Evaluation | None  # None where nothing was imputed
    difference: float | None


def round_trip(pomdp: POMDP, designated: PolicyLike, belief: BeliefLike | None = None, **options: Any) -> RoundTrip:
    """Impute rewards for a policy, then solve the forward problem under them to see whether that policy is optimal.

    Args:
        pomdp: The model.
        designated: The policy that the rewards should make optimal, in any form that `POMDP.policy` takes.
        belief: The start belief, in any form that `POMDP.belief` takes; the model's by default.
        **options: Arguments of `InverseProgram` and of its `solve`, and `blocks` and `variant`, as in `sweep`.

    Returns:
        The inverse result, the forward optimum and the difference in value between the two policies.

    Raises:
        InputError: The policy, the belief or an option does not fit the model.
        SolverError: The solver is missing, or cannot solve the program.
    """
    recipe = Recipe.of(**options)
    with recipe.time_limit():
        program = recipe.build(pomdp, designated, pomdp.belief(belief))
        result = recipe.solve(program, diagnose=False)
        if result.regret is None:
            return RoundTrip(result, None, None)
        imputed = result.apply(pomdp)
        best = optimize(imputed, belief, adaptive=program.rival_rows.some_react, arithmetic=program.arithmetic)
    own = evaluate(imputed, designated, belief, arithmetic=program.arithmetic)
    return RoundTrip(result, best, max(0.0, pomdp.sign * (own.value - best.value)))
