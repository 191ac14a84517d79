"""Validation: solve forward under given or imputed rewards, and see which schedule wins."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from pomdp_inverse import (
    POMDP,
    BeliefLike,
    Evaluation,
    Floats,
    InputError,
    Ints,
    PolicyLike,
    Recipe,
    Report,
    Result,
    Schedule,
    evaluate,
    optimize,
    round_off,
)
from pomdp_inverse.errors import check_array
from pomdp_inverse.report import Facts, Picture, Reported, Section, Table, panel, plain_data
from pomdp_inverse.rivals import Adaptive, All, Families, Optimizer
from pomdp_inverse.wording import describe_arithmetic, describe_policy, report_on


@dataclass(frozen=True, eq=False, repr=False)
class PolicyMap(Reported):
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
        round_trip: That of the designated policy, if one was given.
    """

    TABLES: ClassVar = ("schedules", "map")

    pomdp: POMDP
    terms: tuple[str, str]
    x: Floats
    y: Floats
    best: Ints
    schedules: pd.DataFrame
    arithmetic: str
    round_trip: RoundTrip | None = None

    def to_frame(self) -> pd.DataFrame:
        """A table with one row per point of the grid: the two terms' values and the best schedule."""
        x, y = (axis.ravel() for axis in np.meshgrid(self.x, self.y))
        winners = self.schedules["schedule"].to_numpy()[self.best.ravel()]
        return pd.DataFrame({self.terms[0]: x, self.terms[1]: y, "schedule": winners})

    def to_dict(self) -> dict[str, Any]:
        """The schedules and the round trip as plain data, ready for JSON."""
        data = {"terms": self.terms, "arithmetic": self.arithmetic, "schedules": plain_data(self.schedules)}
        return (
            data | {"notes": self.pomdp.notes} | ({"round_trip": self.round_trip.to_dict()} if self.round_trip else {})
        )

    def report(self) -> Report:
        """The best schedules, the map, and any round trip."""
        grid = ("Grid", f"{len(self.x)} x {len(self.y)} values of {' and '.join(self.terms)}")
        best = self.schedules.drop(columns="schedule")
        sections: list[Section] = [
            Facts([grid, *describe_arithmetic(self.arithmetic)]),
            Table("schedules", "The best schedules; ties go to fewer tests", best, {"share": ".2%"}, shown=30),
            Table("map", "The map", self.to_frame(), shown=0),
            Picture("map", "The map", [panel("policy_map", self)]),
            *(self.round_trip.report().sections if self.round_trip else ()),
        ]
        return report_on(self.pomdp, "Validation", sections, self.pomdp.notes)

    def __repr__(self) -> str:
        return repr(self.schedules)


def policy_map(
    pomdp: POMDP,
    terms: tuple[str, ...] | str | None = None,
    belief: BeliefLike | None = None,
    *,
    points: int = 101,
    arithmetic: str | None = None,
    designated: PolicyLike | None = None,
    **options: Any,
) -> PolicyMap:
    """Find the best schedule at each point of a grid of two reward terms.

    Each term is constant in time, and ranges from its lower to its upper bound. Ties go to fewer tests.

    Args:
        pomdp: The model.
        terms: The two terms' names, as a pair or as "A,B"; the model's default unknowns if left out.
        belief: The start belief, in any form that `POMDP.belief` takes; the model's by default.
        points: The number of grid points along each side, at least 2.
        arithmetic: How expectations are computed, as in `POMDP.with_arithmetic`.
        designated: A policy for which to impute the two terms, and make the `round_trip`.
        **options: Arguments of `Recipe`, for that.

    Returns:
        The grid, with the best schedule at each point.

    Raises:
        InputError: There are not exactly two terms, one lacks suitable finite bounds, or another argument does not fit.
        LimitError: There are too many schedules to enumerate, or too many points.
    """
    pomdp = pomdp.with_arithmetic(arithmetic)
    names = terms.replace(" ", "").split(",") if isinstance(terms, str) else terms or Recipe().imputed(pomdp)[0]
    if len(set(names)) != 2 or len(names) != 2:
        raise InputError(f'A map needs two terms, not {len(set(names))}. Name two, as in `terms="A,B"`.')
    for name in names:
        pomdp.require_bounds(name)
    bounds = [pomdp.term(name).bounds for name in names]
    if points < 2 or not np.isfinite(bounds).all():
        raise InputError("A map needs at least 2 points per side, and finite bounds on both terms.")
    if options and designated is None:
        raise InputError(
            f"The option {next(iter(options))} is for the round trip. Designate a policy, or leave it out."
        )
    check_array("The map", (points, max(points, len(pomdp.actions) ** pomdp.horizon)), "Use fewer points or ages.")
    constant = pomdp.with_values(dict.fromkeys(names, 0)).with_per(dict.fromkeys(names, "one"))
    constant.require_values()
    optimizer = Optimizer(constant, All(search=False), pomdp.belief(belief), unknown=names)
    assert optimizer.listed is not None
    policies, forms = optimizer.listed
    along_x, along_y = (forms[:, optimizer.unknowns.names.index(name)] for name in names)
    x, y = (np.linspace(low, high, points) for low, high in bounds)
    tie = round_off.TIE * np.abs([np.abs(x).max() * along_x, np.abs(y).max() * along_y, forms[:, -1]]).max()
    rows = (np.outer(x, along_x) + level * along_y + forms[:, -1] for level in y)
    best = np.array([(costs <= costs.min(axis=1, keepdims=True) + tie).argmax(axis=1) for costs in rows])
    numbers, wins = np.unique(best, return_counts=True)
    winners = [policy for number in numbers if isinstance(policy := policies[number], Schedule)]
    table = pd.DataFrame(
        {
            "description": [describe_policy(pomdp, schedule) for schedule in winners],
            "tests": [len(schedule) - schedule.indices.count(pomdp.idle) for schedule in winners],
            "share": wins / best.size,
            "schedule": list(map(str, winners)),
        }
    )
    options = {"unknown": terms, **options}
    trip = None if designated is None else round_trip(pomdp, designated, belief, **options)
    return PolicyMap(pomdp, (names[0], names[1]), x, y, np.searchsorted(numbers, best), table, pomdp.arithmetic, trip)


@dataclass(frozen=True)
class RoundTrip(Reported):
    """An imputation and the forward solve under its rewards, from `round_trip`.

    Attributes:
        result: The result of the inverse program.
        best: The best policy under the imputed rewards; None if no rewards were imputed.
        difference: How much better `best` is than the designated policy, at least 0; None if no rewards were imputed.
    """

    result: Result
    best: Evaluation | None
    difference: float | None

    def to_dict(self) -> dict[str, Any]:
        """The outcome as plain data, ready for JSON."""
        best = self.best and str(self.best.policy)
        return {"status": self.result.status, "schedule": best, "difference": self.difference}

    def report(self) -> Report:
        """The designated policy beside the best one under its imputed rewards."""
        facts = [("Designated", self.result.beliefs["description"].iloc[0]), ("Imputation", self.result.status)]
        if self.best is not None:
            facts += [("Best under it", self.best.description), ("Its gain", f"{self.difference:.3g}")]
        return Report(f"Validation: {self.result.record.model}", [Facts(facts, "The round trip")])


def round_trip(pomdp: POMDP, designated: PolicyLike, belief: BeliefLike | None = None, **options: Any) -> RoundTrip:
    """Impute rewards for a policy, then solve the forward problem under them to see whether that policy is optimal.

    Args:
        pomdp: The model.
        designated: The policy that the rewards should make optimal, in any form that `POMDP.policy` takes.
        belief: The start belief, in any form that `POMDP.belief` takes; the model's by default.
        **options: Arguments of `Recipe`.

    Returns:
        The inverse result, the forward optimum and the difference in value between the two policies.

    Raises:
        InputError: The policy, the belief or an option does not fit the model.
        SolverError: The solver is missing, or cannot solve the program.
    """
    recipe = Recipe(diagnose=False).with_options(**options)
    with recipe.limited():
        program = recipe.build(pomdp, designated, pomdp.belief(belief))
        result = program.solve(**recipe.solving)
        if result.regret is None:
            return RoundTrip(result, None, None)
        imputed, (decision,) = result.apply(pomdp), program.decisions.values()
        among = program.rivals
        if not isinstance(among, Families):
            among = Adaptive() if among.oracle(decision).reacts else All()
        best = optimize(imputed, belief, among=among, arithmetic=recipe.arithmetic)
    own = evaluate(imputed, designated, belief, arithmetic=recipe.arithmetic)
    return RoundTrip(result, best, max(0.0, pomdp.sign * (own.value - best.value)))
