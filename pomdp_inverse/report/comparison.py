"""The report of `compare`."""

import math

import pandas as pd

from pomdp_inverse.process.wording import describe_policy
from pomdp_inverse.report.document import Document, Facts, Paragraphs, Picture, Table, plots
from pomdp_inverse.report.forward import belief_words
from pomdp_inverse.studies.compare import Comparison, Implication

COMPARISON_TABLES = ("schedules", "outcomes", "implied", "best", "frontier_sample", "frontier")
_FRONTIER_ROWS = 12


def comparison_report(comparison: Comparison) -> Document:
    pomdp, term, data = comparison.pomdp, comparison.term, comparison.to_dict()
    words, table = pomdp.presentation, comparison.table
    cohort = f" per {words.cohort:,} {words.people}" if words.cohort > 1 else ""
    counted = [t.name for t in pomdp.terms if t.name == term or (t.per == "one" and not t.terminal)][:4]
    outcomes = pd.DataFrame(
        {
            "schedule": table.index,
            words.value: words.cohort * table["value"],
            **{name: words.cohort * table[f"expected_{name}"] for name in counted},
        }
    )
    accepted = f"{term} accepted per {words.unit}"
    implied = pd.DataFrame(
        (
            name,
            _point(found),
            _interval(found.low, found.high, _digits(found.cost)),
            _accepted(found),
            words.cohort * found.regret,
        )
        for name, found in comparison.implications.items()
    ).set_axis(["schedule", "implied cost", "near-least regret", accepted, "regret"], axis=1)
    best = [(name, describe_policy(pomdp, found.best)) for name, found in comparison.implications.items()]
    frontier = comparison.frontier
    sample = frontier.iloc[
        sorted({round(i * (len(frontier) - 1) / (_FRONTIER_ROWS - 1)) for i in range(_FRONTIER_ROWS)})
    ]
    sampled = pd.DataFrame(
        {
            term: words.cohort * sample["count"],
            words.value: words.cohort * sample["value"],
            "best from the cost": sample["cost_from"],
            "to": sample["cost_to"],
        }
    )
    status = "optimal: every search is exact"
    if comparison.status != "optimal":
        status = f"unverified: a search reached its limit, so regrets may be up to {comparison.shortfall:.3g} greater"
    values = ",.0f" if outcomes[words.value].abs().max() >= 1000 else "#.4g"
    counts = ",.0f" if words.cohort >= 1000 else ".4g"
    return Document(
        f"What each schedule implies: {pomdp.name}, {pomdp.timeline.label}",
        [
            Facts(
                [
                    ("Belief", belief_words(data["beliefs"], pomdp.timeline.unit)),
                    ("Rivals", comparison.rivals),
                    ("Arithmetic", data["arithmetic"]),
                    ("Status", status),
                ]
            ),
            Picture("frontier", "The frontier", [lambda ax: plots().frontier(comparison, ax)]),
            Table("schedules", "Schedules", table.reset_index(), shown=0),
            Table("outcomes", f"Outcomes{cohort}", outcomes, {words.value: values, **dict.fromkeys(counted, counts)}),
            Table(
                "implied",
                f"The cost of {term} at which each schedule's regret is least",
                implied if words.unit else implied.drop(columns=accepted),
                {"regret": ".3g"},
                f"Regret{cohort} is how much the best schedule gains at that cost. Within the interval, it is at most "
                "5% above its least.",
            ),
            Table("best", "The best schedule at that cost", pd.DataFrame(best, columns=["schedule", "best"])),
            Table(
                "frontier_sample",
                f"The frontier{cohort}: {len(sample)} of the {len(frontier)} schedules that are best at some cost",
                sampled,
                {term: counts, words.value: values, "best from the cost": ",.4g", "to": ",.4g"},
            ),
            Table("frontier", "Frontier", frontier, shown=0),
            Paragraphs([words.caveat] if words.caveat else []),
        ],
    )


def _point(found: Implication) -> str:
    if math.isnan(found.cost):
        return "any"
    one_sided = found.cost in (found.low, found.high) and not math.isfinite(found.high - found.low)
    return (
        _interval(found.low, found.high, _digits(found.cost)) if one_sided else format(found.cost, _digits(found.cost))
    )


def _digits(number: float) -> str:
    return ",.0f" if abs(number) >= 100 else ".3g"


def _interval(low: float, high: float, spec: str) -> str:
    if math.isfinite(low):
        return f"{low:{spec}} to {high:{spec}}" if math.isfinite(high) else f"at least {low:{spec}}"
    return f"at most {high:{spec}}" if math.isfinite(high) else "any"


def _accepted(found: Implication) -> str:
    """The inverse of the cost, where the cost keeps one sign."""
    low, high = (found.low, found.high) if found.cost >= 0 else (-found.high, -found.low)
    if math.isnan(found.cost) or high <= 0:
        return "any number"
    fewest, most = 1 / high if math.isfinite(high) else -math.inf, 1 / low if low > 0 else math.inf
    spec = _digits(1 / (found.cost or high))
    interval = _interval(fewest, most, spec)
    return f"{1 / abs(found.cost):{spec}} ({interval})" if math.isfinite(most - fewest) else interval
