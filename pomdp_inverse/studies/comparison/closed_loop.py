"""The price that a policy implies against all closed-loop policies, whose frontier is too long to trace."""

from dataclasses import replace

import numpy as np

from pomdp_inverse import Floats, Recipe, objectives, round_off
from pomdp_inverse.activity import searches_get
from pomdp_inverse.rivals import Optimizer, Rivals
from pomdp_inverse.studies.comparison.frontier import Implication, middle_of

_MOST_SEARCHES = 100
_ROUGH = 0.03  # of the last search's gain: the optimality gap that the next may leave
_SAME = 1e-6  # of the term's range: a narrower interval is one price


def against_closed_loop(
    against_schedules: Implication,
    optimizer: Optimizer,
    rivals: Rivals,
    direction: float,
    leeway: float,
    precision: float | None,
) -> Implication:
    """By an inverse program."""
    evaluation, pomdp, (term,) = against_schedules.evaluation, optimizer.unknowns.pomdp, optimizer.unknowns.names
    bounds, declared = pomdp.term(term).bounds, [block["type"] for block in pomdp.defaults.blocks]
    recipe = Recipe(unknown=[term], rivals=rivals, tolerance=None, value_bounds=None, without=declared)
    program = recipe.build(pomdp, evaluation.policy, evaluation.mean_belief)
    own = optimizer.forms([evaluation.policy])[0]
    with searches_get(0.8):
        result = program.solve(objectives.MinRegret(leeway), ranges="exact", precision=precision)
    is_proven = result.status == "optimal" and len(result.ranges) > 0
    if is_proven and (result.objective or 0.0) <= result.precision and not result.ranges["exact"].all():
        prices = result.ranges.iloc[0][["low", "high"]]  # with no regret, they are the answer
        is_proven = all(_most_regret(optimizer, own, end, result.precision) <= 4 * result.precision for end in prices)
    # If time runs out, the regret against schedules is still a lower bound. Their prices bound nothing.
    implied = replace(against_schedules, low=-np.inf, high=np.inf, cost_at_equal_value=np.nan)
    if result.objective is not None:
        low, high = result.ranges.iloc[0][["low", "high"]] if len(result.ranges) else bounds
        regret, cost = (result.objective_interval or (result.objective,))[0] or 0.0, program.reward(term).value
        regret = regret if regret > result.precision else 0.0
        if cost is None:  # no rival's gap depends on it
            cost = np.nan
        elif is_proven and not regret:
            cost = middle_of(np.array([low, high]), bounds)
        elif is_proven and cost in bounds:  # the regret may be as small at other prices
            ends = program.solve(objectives.MinRegret(0), ranges="exact", precision=precision).ranges
            if len(ends) and ends["exact"].all() and np.ptp(ends[["low", "high"]].to_numpy()) > _SAME * np.ptp(bounds):
                cost = middle_of(ends[["low", "high"]].to_numpy()[0], bounds)
        low, high = -np.inf if low <= bounds[0] else float(low), np.inf if high >= bounds[1] else float(high)
        implied = replace(implied, cost=cost, low=low, high=high, regret=regret)
    price = bounds[1] if np.isnan(implied.cost) else implied.cost
    scale = optimizer.scale([price])
    with searches_get(0.3 if is_proven else 1):
        tolerance, tie = round_off.PRECISION / 10 * scale, round_off.TIE * scale
        best, form, gap = optimizer.best([price], tolerance, None, tie, result.precision)
    if not is_proven:
        most = min(float((own - form) @ [price, 1]) + gap, result.regret_bound or np.inf)
        return replace(implied, best=best, missed=max(most - implied.regret, 0.0), is_proven=False)
    at_equal_value = implied.cost
    if implied.regret and not np.isnan(implied.cost):
        far = bounds[1] if (np.sign(implied.cost) or direction) > 0 else bounds[0]
        at_equal_value = _slope_at_equal_value(optimizer, own, implied.cost, far, result.precision)
    missed = 0.0 if precision is None else max((result.regret_bound or 0.0) - implied.regret, 0.0)
    return replace(implied, best=best, cost_at_equal_value=at_equal_value, missed=missed)


def _most_regret(optimizer: Optimizer, own: Floats, price: float, precision: float) -> float:
    if np.isinf(price):
        return np.inf
    _, form, gap = optimizer.best([price], precision)
    return float((own - form) @ [price, 1]) + gap


def _slope_at_equal_value(optimizer: Optimizer, own: Floats, near: float, far: float, precision: float) -> float:
    """Narrow down the two best rivals whose values lie on either side of the policy's. NaN if a search is cut short."""

    def best_at(price: float, roughly: float = 0.0) -> Floats:
        """The gap, as (slope, level), of the best rival or of one within `roughly` of it."""
        allowed = max(precision, round_off.PRECISION * abs(price * own[0]), roughly)
        tolerance = max(min(allowed, round_off.PRECISION * optimizer.scale([price])) / 10, roughly)
        _, form, gap = optimizer.best([price], tolerance, None, 0, allowed)
        is_exact = gap <= allowed + round_off.PRECISION * abs(price * (form - own)[0])
        return np.asarray(form - own if is_exact else np.nan * form)

    better, worse = best_at(near), best_at(far)
    if better[1] >= 0 or worse[1] <= 0:
        return near if better[1] >= 0 else far
    gain = -float(better @ [near, 1])
    for _ in range(_MOST_SEARCHES):  # any better rival is progress, so only the last search must be exact
        price = float((worse[1] - better[1]) / (better[0] - worse[0]))
        roughly = _ROUGH * gain if _ROUGH * gain > precision else 0.0
        if np.isnan(price) or np.isnan((middle := best_at(price, roughly)).sum()):
            break
        if (gain := float((better - middle) @ [price, 1])) > precision:
            better, worse = (middle, worse) if middle[1] < 0 else (better, middle)
        elif not roughly:
            return price
    return np.nan
