"""What `compare` found, as tables and sentences, and its report."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from pomdp_inverse import POMDP, Evaluation, InputError, Report, Schedule, Tradeoff, evaluate, objectives, round_off
from pomdp_inverse.report import (
    Facts,
    Panel,
    Paragraphs,
    Picture,
    Reported,
    Section,
    Table,
    digits_for,
    panel,
    plain_data,
)
from pomdp_inverse.studies.comparison import family, side_by_side
from pomdp_inverse.studies.comparison.frontier import Frontier, Implication
from pomdp_inverse.studies.comparison.uncertainty import Uncertainty
from pomdp_inverse.wording import (
    beyond_a_bound,
    describe_arithmetic,
    describe_beliefs,
    describe_discount,
    describe_interval,
    describe_policy,
    describe_range,
    describe_rival,
    in_words,
    on_a_dropped_value,
    on_closing_a_gap,
    per_cohort,
    report_on,
    rounded,
)

# A policy is far from the frontier past either of these.
_FAR_RATIO = 3  # between its two prices
_FAR_SHARE = 0.1  # its regret, over the worth of what it changes from doing nothing
_FRONTIER_ROWS = 12
_CROWDED, _A_CROWD = 0.12, 5  # so many policies, within this share of the plane's width and height
_TERMS_SIDE_BY_SIDE = 8
_DRAWS_FOR_EVPPI = 1_000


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
        members: Where the rivals are a family: each one's `value` and `count`, in the order of `Families.policies`.
        beside: The same policies against each set that was given as `against`.
        best_closed_loop: Where all closed-loop policies were asked for as rivals: the best of them at `price`.
    """

    TABLES: ClassVar = (
        *("schedules", "outcomes", "outcomes_undiscounted", "incremental", "implied", "accepted", "best"),
        *("frontier_sample", "frontier", "uncertainty", "evppi", "acceptability", "draws"),
        *("known_price", "members", "implied_draws", "member_draws", "by_rivals", "gains", "histories"),
    )

    pomdp: POMDP
    term: str
    status: str
    implications: Mapping[str, Implication]
    curve: Frontier
    rivals: str
    shortfall: float = 0.0
    uncertainty: Uncertainty | None = None
    leeway: float = objectives.MinRegret.leeway
    members: pd.DataFrame | None = None
    beside: Sequence[Comparison] = ()
    best_closed_loop: Evaluation | None = None
    _has_searched: bool = False  # among closed-loop policies
    _precision: float | None = None  # that was asked of those searches
    _frontier_of: str = ""
    _is_all_closed_loop: bool = False  # then `curve` is not the rivals' own frontier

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

    @property
    def price(self) -> float | None:
        """The priced term's known value, or None if it has no single one within its bounds."""
        return self._tradeoff.price_in_bounds

    @cached_property
    def best_at_known_price(self) -> Evaluation | None:
        """The frontier's best policy at `price`, with its whole value there. Of a family's member, see `choices`."""
        if self.price is None:
            return None
        belief = next(iter(self.implications.values())).evaluation.mean_belief
        return evaluate(self.pomdp, self.curve.schedules[self.curve.owner(self.price)], belief)

    @property
    def by_rivals(self) -> pd.DataFrame:
        """Each policy's implied price and regret against each set of rivals. The regret is at most `regret_bound`."""
        return side_by_side.by_rivals(self)

    @property
    def gains_of_personalising(self) -> dict[str, tuple[float, float]]:
        """The least and the most that `best_closed_loop` gains over each policy, and the best of each other set."""
        return side_by_side.gains(self)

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
        cut_short = f"A search reached its limit, so a regret may be understated by up to {self.shortfall:.3g}. "
        cut_short += on_closing_a_gap(2.2 * self.shortfall) if self._has_searched else "A longer `time_limit` may help."
        dropped = on_a_dropped_value(self.pomdp, self.pomdp.term(self.term))
        return [*([] if self.status == "optimal" or not self.shortfall else [cut_short]), *dropped, *self.pomdp.notes]

    @cached_property
    def _crowd(self) -> list[str]:
        """The most policies, if they are several or have a family around them, that fit in a corner of the plane."""
        points = np.array([self._point(name) for name in self.implications])
        extent = np.ptp(np.vstack([points, np.column_stack([self.curve.values, self.curve.counts])]), axis=0)
        is_near = (np.abs(points - points[:, None]) <= _CROWDED * extent).all(axis=2)
        if self.members is not None:  # where the frontier turns, and not at an end such as never testing
            corners = np.column_stack([self.curve.values, self.curve.counts])
            is_near &= ((np.abs(corners - points[:, None]) <= _CROWDED * extent).all(axis=2).sum(axis=1) > 2)[:, None]
        crowd = list(itertools.compress(self.implications, is_near[is_near.sum(axis=1).argmax()]))
        return crowd if self.members is not None or len(crowd) >= _A_CROWD else []

    def _point(self, name: str) -> tuple[float, float]:
        evaluation = self.implications[name].evaluation
        return evaluation.value, evaluation.expected[self.term]

    @cached_property
    def _point_of_doing_nothing(self) -> tuple[float, float] | None:
        some = next(iter(self.implications.values())).evaluation
        if self.pomdp.idle_action is None:
            return None
        try:
            found = evaluate(some.pomdp, "never", some.mean_belief)
        except InputError:  # in a model that bars some actions
            return None
        return found.value, found.expected[self.term]

    def _needs_wider_bounds(self, found: Implication) -> bool:
        """Past a bound of 0 the price would change its sign, which says only that the policy is a poor one."""
        return found.cost != 0 and not found.is_undetermined and found.is_beyond(found.cost, self._tradeoff.term.bounds)

    def _why_far(self, name: str) -> str | None:
        found = self.implications[name]
        if not found.regret or found.is_undetermined or self._needs_wider_bounds(found):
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

    def _finding(self, found: Implication) -> str:
        """The implied price in words, such as "10,436", "at least 200" or "above the bound of 140"."""
        return _ends(found, self._tradeoff.term.bounds)[0]

    def _within_bounds(self, found: Implication, price: float) -> float:
        return math.nan if found.is_beyond(price, self._tradeoff.term.bounds) else price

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
                "regret_bound": implied.most_regret,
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
        frontier = [
            row | ({"choices": dict(policy.member.choices)} if policy.member else {})
            for row, policy in zip(self.frontier.to_dict("records"), self.curve.schedules, strict=True)
        ]
        return {
            "status": self.status,
            "warnings": self.warnings,
            "term": self.term,
            "price_unit": self._tradeoff.price_unit,
            "icer_unit": self._tradeoff.ratio_unit,
            "rivals": self.rivals,
            "shortfall": self.shortfall,
            "schedules": plain_data(self._rows()),
            "frontier": frontier,
            **({} if self.members is None else {"family": self._family()}),
            **({} if self.uncertainty is None else {"uncertainty": self.uncertainty.to_dict()}),
            **plain_data(side_by_side.to_dict(self)),
            "notes": self.notes,
            **inputs,
        }

    def _family(self) -> dict[str, Any]:
        found, best = self.best_at_known_price, None
        if found is not None:
            choices = found.choices and dict(found.choices)
            best = {
                "name": found.policy.name,
                "description": found.description,
                "choices": choices,
                "value": found.value,
            }
        return {"size": 0 if self.members is None else len(self.members), "price": self.price, "best": best}

    def __repr__(self) -> str:
        return str(self)

    def report(self) -> Report:
        """The outcomes, the incremental analysis, the implied prices, the frontier and any probabilistic analysis."""
        return _report(self)


def _report(comparison: Comparison) -> Report:
    pomdp = comparison.pomdp
    inputs = next(iter(comparison.implications.values())).evaluation.inputs
    status = "optimal: every search is exact"
    if comparison.status != "optimal":
        most = comparison.shortfall
        status = "unverified: a search or the draws reached a limit."
        status += f" Each regret is proven to within {most:.3g}." * bool(most)
    elif comparison._precision is not None:
        status = f"optimal, to a precision of {comparison._precision:g}"
    facts = [
        ("Rivals", comparison.rivals),
        ("Belief", describe_beliefs(inputs["beliefs"], pomdp.timeline.unit)),
        ("Discounting", describe_discount(pomdp)),
        *describe_arithmetic(inputs["arithmetic"]),
        ("Status", status),
    ]
    best = [(name, describe_rival(pomdp, found.best)) for name, found in comparison.implications.items()]
    has_schedules = any(found.compares_schedules for found in comparison.implications.values())
    is_a_family = comparison.members is not None
    return report_on(
        pomdp,
        "What each policy implies",
        [
            *([family.findings(comparison)] if is_a_family else []),
            Paragraphs(comparison.warnings, "Read this first"),
            Facts(facts),
            Table("schedules", "Schedules", comparison.table.reset_index(), shown=0),
            *side_by_side.sections(comparison),
            _outcomes(comparison, discounted=True),
            *(
                [_outcomes(comparison, discounted=False)]
                if pomdp.is_discounted and not pomdp.timeline.is_endless
                else []
            ),
            _incremental(comparison),
            Picture("frontier", "The cost-effectiveness plane", _planes(comparison)),
            *_prices(comparison),
            Table("best", "The best rival at that price", pd.DataFrame(best, columns=["schedule", "best"])),
            *(family.at_known_price(comparison) if is_a_family else []),
            Picture("schedules", "When they test", [panel("schedules", comparison)] * has_schedules),
            *_frontier(comparison),
            *([] if comparison.uncertainty is None else _uncertainty(comparison, comparison.uncertainty)),
        ],
        comparison.notes,
    )


def _planes(comparison: Comparison) -> list[Panel]:
    """The whole plane; and the part where the policies crowd together, if that is too small to read there."""
    return [panel("frontier", comparison), *[panel("frontier", comparison, close_up=True)] * bool(comparison._crowd)]


def _titled(comparison: Comparison, what: str, discounted: bool = True) -> str:
    pomdp = comparison.pomdp
    return per_cohort(pomdp, what) + (
        (", discounted" if discounted else ", undiscounted") if pomdp.is_discounted else " per epoch" * pomdp.average
    )


def _formats(frame: pd.DataFrame) -> dict[str, str]:
    return {str(name): digits_for(column) for name, column in frame.select_dtypes("number").items()}


def _labels(comparison: Comparison) -> list[str]:
    """Each term's label, or its name where that would head two columns."""
    terms = comparison.pomdp.terms
    taken = [*(term.label for term in terms), "schedule", comparison._tradeoff.rest_with_unit]
    return [term.label if taken.count(term.label) == 1 else f"count of {term.name}" for term in terms]


def _priced_label(comparison: Comparison) -> str:
    return _labels(comparison)[comparison.pomdp.term_names.index(comparison.term)]


def _outcomes(comparison: Comparison, discounted: bool) -> Table:
    tradeoff, rows = comparison._tradeoff, {}
    for name, found in comparison.implications.items():
        evaluation = found.evaluation if discounted else found.evaluation.undiscounted
        rows[name] = [tradeoff.rest_sign * evaluation.value, *evaluation.expected.values()]
    frame = pd.DataFrame.from_dict(rows, "index", columns=[tradeoff.rest_with_unit, *_labels(comparison)])
    twins = [f"count of {term.name}" for term in comparison.pomdp.terms if term.label == tradeoff.rest_with_unit]
    frame = frame.drop(
        columns=[twin for twin in twins if np.allclose(frame[twin], frame.iloc[:, 0], rtol=round_off.SAME, atol=0)]
    )
    frame = comparison.pomdp.presentation.cohort * frame
    if len(frame.columns) > _TERMS_SIDE_BY_SIDE + 1:
        frame, formats = frame.T.reset_index(names="outcome", allow_duplicates=True), {}
    else:
        frame, formats = frame.reset_index(names="schedule"), _formats(frame)
    key = "outcomes" if discounted else "outcomes_undiscounted"
    return Table(key, _titled(comparison, "Outcomes", discounted), frame, formats, shown=40)


def _incremental(comparison: Comparison) -> Table:
    tradeoff, table, cohort = comparison._tradeoff, comparison.incremental, comparison.pomdp.presentation.cohort
    points = {name: cohort * np.array(comparison._point(name)) * [tradeoff.rest_sign, 1] for name in table.index}
    frame = pd.DataFrame.from_dict(points, "index", columns=[tradeoff.rest_with_unit, _priced_label(comparison)])
    frame = frame.iloc[:, ::-1] if tradeoff.is_resource else frame
    changes = frame - frame.reindex(table["compared_with"]).to_numpy()
    frame = pd.concat([frame, changes.add_prefix("change in ")], axis=1).assign(ICER=table["icer"])
    verdicts = {"dominated": "dominated by {}", "extended": "dominated by a mixture"}
    frame["verdict"] = [
        verdicts.get(row["dominance"], "efficient").format(row["dominated_by"]) for _, row in table.iterrows()
    ]
    return Table(
        "incremental",
        _titled(comparison, "Incremental analysis"),
        frame.reset_index(names="schedule"),
        _formats(frame),
        f"Each efficient policy is held against the one before it. ICERs are in {tradeoff.ratio_unit}.",
    )


def _prices(comparison: Comparison) -> list[Table]:
    tradeoff, words = comparison._tradeoff, comparison.pomdp.presentation
    dominance, label = comparison.incremental["dominance"], tradeoff.term.label
    heads = [f"at equal {label}", f"at equal {tradeoff.rest_name}" + " " * (label == tradeoff.rest_name)]
    rows, accepted, bounds = [], [], tradeoff.term.bounds
    for name, found in comparison.implications.items():
        remark = "far from the frontier" if comparison._why_far(name) else "" if found.regret else "no regret"
        remark = "dominated" if dominance[name] else remark
        if comparison.status != "optimal" and found.missed:
            regret = describe_range(words.cohort * found.regret, words.cohort * found.most_regret)
            remark = f"{'' if remark in ('', 'no regret') else f'{remark}; '}regret {regret}"
        band = (
            describe_interval(found.low, found.high) if found.regret and not found.is_beyond(found.cost, bounds) else ""
        )
        rows.append((name, remark, *_ends(found, bounds), words.cohort * found.regret, band))
        accepted.append((name, remark, *_ends(found, bounds, inverted=True)))
    implied = pd.DataFrame(rows, columns=["schedule", "remark", *heads, "regret", "prices that fit almost as well"])
    footnote = (
        f"A policy with no regret is the best throughout its interval. Any other gets two prices: the frontier's slope "
        f"at equal {label}, and at equal {tradeoff.rest_name}. Neither is the more right. "
        f"{per_cohort(comparison.pomdp, 'Regret')} is what the best rival gains at the first. At the prices that fit "
        f"almost as well, the regret is at most {100 * comparison.leeway:g}% greater. They are no confidence interval."
    )
    if not all(found.is_proven for found in comparison.implications.values()):
        footnote += " Where a remark gives an interval, the regret and the best rival are only those found so far."
    title = f"The price that each policy implies, in {tradeoff.price_unit}"
    tables = [Table("implied", title, implied, {"regret": digits_for(implied["regret"], 3)}, footnote)]
    if tradeoff.is_resource and words.unit:
        frame = pd.DataFrame(accepted, columns=["schedule", "remark", *heads])
        tables.append(Table("accepted", f"The same, as {label} accepted per {words.unit}", frame))
    return tables


def _ends(found: Implication, bounds: tuple[float, float], inverted: bool = False) -> tuple[str, str]:
    """A policy's two prices in words, or its interval if it has no regret. With `inverted`, their reciprocals."""
    if not found.regret or found.is_undetermined:
        interval = describe_interval(*(_inverse(found.low, found.high) if inverted else (found.low, found.high)))
        return f"not determined: {interval}" if found.is_undetermined else interval, ""
    first, second = (_price(found, price, bounds, inverted) for price in (found.cost, found.cost_at_equal_value))
    is_rough = not found.is_proven and not found.is_beyond(found.cost, bounds)
    return ("any" if math.isnan(found.cost) else "about " * is_rough + first), second


def _price(found: Implication, price: float, bounds: tuple[float, float], inverted: bool) -> str:
    if math.isnan(price):
        return "not found"
    if not inverted:
        return beyond_a_bound(price, bounds) if found.is_beyond(price, bounds) else rounded(price)
    if not price:
        return "any number"
    side = "under " if abs(price) == max(map(abs, bounds)) else "over "
    return side * found.is_beyond(price, bounds) + rounded(1 / abs(price))


def _inverse(low: float, high: float) -> tuple[float, float]:
    """How many one accepts for a unit of value, where the price keeps one sign."""
    low, high = (low, high) if high >= 0 else (-high, -low)
    return 1 / high if 0 < high < math.inf else -math.inf, 1 / low if low > 0 else math.inf


def _frontier(comparison: Comparison) -> list[Table]:
    tradeoff, frontier, cohort = comparison._tradeoff, comparison.frontier, comparison.pomdp.presentation.cohort
    title, whole = _titled(comparison, "The frontier"), Table("frontier", "Frontier", frontier, shown=0)
    frame = pd.DataFrame(
        {
            _priced_label(comparison): cohort * frontier["count"],
            tradeoff.rest_with_unit: cohort * tradeoff.rest_sign * frontier["value"],
        }
    )
    if comparison.members is not None:
        return [family.efficient_members(comparison, frame, f"{title}: the rivals that are best at some price"), whole]
    frame["best at the prices"] = list(map(describe_interval, frontier["cost_from"], frontier["cost_to"]))
    sample = frame.iloc[np.unique(np.linspace(0, len(frame) - 1, _FRONTIER_ROWS).round().astype(int))]
    kind = "schedules" if all(isinstance(policy, Schedule) for policy in comparison.curve.schedules) else "policies"
    title += f": {len(sample)} of the {len(frontier)} {kind} that are best at some price"
    title += ", among those compared" * (comparison._is_all_closed_loop and comparison.pomdp.timeline.is_endless)
    if comparison.curve.is_cut_short:
        title += ", of those found in the time"
    return [Table("frontier_sample", title, sample, _formats(sample)), whole]


def _uncertainty(comparison: Comparison, found: Uncertainty) -> list[Section]:
    tradeoff, pomdp, cohort = comparison._tradeoff, comparison.pomdp, comparison.pomdp.presentation.cohort
    frame = pd.DataFrame({"schedule": found.values.columns})
    frame[tradeoff.rest_with_unit] = _with_intervals(cohort * tradeoff.rest_sign * found.values)
    frame[_priced_label(comparison)] = _with_intervals(cohort * found.counts)
    facts, has_a_choice = [("Draws", found.description)], len(frame) > 1 or found.family is None
    if found.family is not None and has_a_choice:
        facts.append(
            ("Scope", "The next lines and the table of means weigh only the compared policies, not the family.")
        )
    if found.price is None or found.best_share is None or found.evpi is None:
        facts.append(
            ("Price", f"{comparison.term} has no one known value, so the curves alone show which policy is best.")
        )
    elif has_a_choice:
        frame["chance of being best"] = list(found.best_share.values())
        information = f"{rounded(cohort * found.evpi)} {tradeoff.term.unit or tradeoff.rest_name}"
        facts += [
            ("Price", f"{rounded(found.price)} {tradeoff.price_unit}"),
            ("Best on average", found.value_of_information([found.price])["best"].iloc[0]),
            ("EVPI", f"{per_cohort(pomdp, information)}: the expected value of perfect information, at that price"),
        ]
    curves = pd.concat([found.value_of_information(), found.acceptability().add_prefix("share of ")], axis=1)
    parts = [found.inputs, found.values.add_prefix("value of "), found.counts.add_prefix(f"{comparison.term} of ")]
    if found.family is not None:
        parts += [found.family._column(key).add_prefix(f"{key} of ") for key in family.FITS]
    return [
        Facts(facts, "Probabilistic analysis"),
        Table(
            "uncertainty",
            _titled(comparison, "Means over the draws"),
            frame,
            {"chance of being best": ".1%"},
            "In brackets are the 2.5th and 97.5th percentiles of the draws.",
        ),
        *([_evppi(comparison, found)] if has_a_choice and found.evppi else []),
        Picture(
            "uncertainty", "By price", [panel(name, comparison) for name in ("acceptability", "evpi") if has_a_choice]
        ),
        *([] if found.family is None else family.under_draws(comparison, found.family)),
        Table("acceptability", "Acceptability", curves.reset_index(), shown=0),
        Table("draws", "Draws", pd.concat(parts, axis=1).reset_index(allow_duplicates=True), shown=0),
    ]


def _evppi(comparison: Comparison, found: Uncertainty) -> Table:
    pomdp, tradeoff = comparison.pomdp, comparison._tradeoff
    frame = pd.DataFrame(list((found.evppi or {}).items()), columns=["parameter", "EVPPI"])
    frame["share of the EVPI"] = frame["EVPPI"] / (found.evpi or np.nan)
    frame["EVPPI"] *= pomdp.presentation.cohort
    footnote = "Each is for that parameter alone, so they do not add up to the EVPI. They are estimated by regression"
    footnote += "." if len(found.values) >= _DRAWS_FOR_EVPPI else f", which needs {_DRAWS_FOR_EVPPI:,} draws or more."
    title = per_cohort(pomdp, f"The value of learning each parameter, in {tradeoff.term.unit or tradeoff.rest_name}")
    formats = {"EVPPI": digits_for(frame["EVPPI"], 3), "share of the EVPI": ".0%"}
    return Table(
        "evppi", title, frame, formats, footnote, shown=min(int((frame["share of the EVPI"] >= 0.005).sum()), 12)
    )


def _with_intervals(draws: pd.DataFrame) -> list[str]:
    spec = digits_for(draws.mean())
    rows = zip(draws.mean(), draws.quantile(0.025), draws.quantile(0.975), strict=True)
    return [f"{mean:{spec}} ({low:{spec}} to {high:{spec}})" for mean, low, high in rows]
