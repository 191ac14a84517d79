"""One comparison against several sets of rivals, and what personalising could gain."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from pomdp_inverse.report import Paragraphs, Picture, Section, Table, digits_for, panel
from pomdp_inverse.wording import describe_range, per_cohort, rounded

if TYPE_CHECKING:
    from pomdp_inverse.studies.comparison.result import Comparison


def by_rivals(comparison: Comparison) -> pd.DataFrame:
    """What `Comparison.by_rivals` gives."""
    rows = [
        (
            name,
            each.rivals,
            each._finding(found),
            each._within_bounds(found, found.cost),
            found.regret,
            found.most_regret,
        )
        for name in comparison.implications
        for each in (comparison, *comparison.beside)
        for found in [each.implications[name]]
    ]
    return pd.DataFrame(rows, columns=["policy", "rivals", "finding", "implied_cost", "regret", "regret_bound"])


def gains(comparison: Comparison) -> dict[str, tuple[float, float]]:
    """What `Comparison.gains_of_personalising` gives."""
    best, price, sign = comparison.best_closed_loop, comparison.price, comparison.pomdp.sign
    if best is None or best.bound is None or price is None:
        return {}
    points = {name: comparison._point(name) for name in comparison.implications}
    values = {name: (value + price * count, 0.0) for name, (value, count) in points.items()}
    for each in (comparison, *comparison.beside):
        if not each._is_all_closed_loop and (found := each.best_at_known_price) is not None:
            values[f"the best of {each.rivals}"] = found.value, each.curve.shortfall
    return {
        name: (max(sign * (value - best.value) - shortfall, 0.0), max(sign * (value - best.bound), 0.0))
        for name, (value, shortfall) in values.items()
    }


def to_dict(comparison: Comparison) -> dict[str, Any]:
    data: dict[str, Any] = {"by_rivals": by_rivals(comparison)} if comparison.beside else {}
    if (best := comparison.best_closed_loop) is not None:
        found = {"price": comparison.price, "status": best.status, "value": best.value, "bound": best.bound}
        data["personalising"] = {**found, "gains": gains(comparison), "histories": best.histories}
    return data


def sections(comparison: Comparison) -> list[Section]:
    pomdp, tradeoff, cohort = comparison.pomdp, comparison._tradeoff, comparison.pomdp.presentation.cohort
    unit, found = tradeoff.term.unit or tradeoff.rest_name, list[Section]()
    if comparison.beside:
        table = by_rivals(comparison)
        regrets = list(map(describe_range, cohort * table["regret"], cohort * table["regret_bound"]))
        sets = comparison, *comparison.beside
        remarks = [
            "far from the frontier" * bool(each._why_far(name)) for name in comparison.implications for each in sets
        ]
        frame = table[["policy", "rivals", "finding"]].assign(
            regret=regrets, **({"remark": remarks} if any(remarks) else {})
        )
        heads = {"finding": tradeoff.price_unit, "regret": per_cohort(pomdp, f"regret ({unit})")}
        footnote = (
            "The regret is what the best rival gains at that price. Where a search stopped at its limit, it is a "
            "proven interval, and the price is the best fit that was found."
        )
        title = "The price that each policy implies, against each set of rivals"
        found.append(Table("by_rivals", title, frame.rename(columns=heads), footnote=footnote))
    if (best := comparison.best_closed_loop) is None or comparison.price is None:
        return found
    amounts = {name: cohort * pd.Series(ends) for name, ends in gains(comparison).items()}
    nearest = min(amounts, key=lambda name: amounts[name][1])
    sentence = (
        f"At the known price of {rounded(comparison.price)}, a policy that used each person's whole history could gain "
        f"{per_cohort(pomdp, f'{describe_range(*amounts[nearest])} {unit}')} over {nearest}."
    )
    frame = pd.DataFrame([(name, *ends) for name, ends in amounts.items()], columns=["over", "at least", "at most"])
    formats = dict.fromkeys(["at least", "at most"], digits_for(frame["at most"], 6))
    return [
        *found,
        Paragraphs([sentence], "What personalising could gain", "personalising"),
        Table("gains", per_cohort(pomdp, f"The best closed-loop policy's gain, in {unit}"), frame, formats),
        *best.report().pick("histories"),
        Picture("histories", "The best closed-loop policy", [panel("histories", best)] * (not best.histories.empty)),
    ]
