"""Unknown probabilities by a profile: the linear program on a grid of one or two parameters."""

from __future__ import annotations

import itertools
import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from pomdp_inverse import (
    POMDP,
    Batch,
    BeliefsLike,
    Evidence,
    Floats,
    InputError,
    PolicyLike,
    Recipe,
    Report,
    Result,
    objectives,
    round_off,
)
from pomdp_inverse.report import Facts, Paragraphs, Picture, Reported, Section, Table, panel, plain_data
from pomdp_inverse.rivals import Optimizer, Rivals, default_rivals, resolve_rivals
from pomdp_inverse.wording import in_words, report_on
from pomdp_inverse.workers import Progress, in_order, workers

MAX_POINTS = 10_201
_DEFAULT_POINTS = {1: 41, 2: 21}  # per side, by the number of parameters
_FINE, _COARSE = 1e-8, 1e-4  # how closely a change of verdict is found: on the model's own line, and on others
_SMALLEST = 1e-6  # of its range: a smaller value counts as so much
_MOST_DIPS = 3
_MOST_LISTED, _POINTS_AT_ONCE = 100, 500
_CLEAR = 10 * round_off.SEARCH  # a regret past this share of any policy's value is past the precision of a solve
BEST, BEATEN, INVALID, UNVERIFIED = "best", "beaten", "invalid", "unverified"
BETWEEN_POINTS = "Every point is certified, but what lies between the points is not."


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Reported):
    """Where a policy can be the best, as one or two parameters vary. It comes from `profile`.

    Attributes:
        pomdp: The model.
        status: "optimal"; or "unverified" if the verdict at some point is not proven, or if the policy is the best at
            none of the points, which leaves open what lies between them.
        values: For each parameter, the value nearest to its own at which the policy can be the best. If there is none,
            the value of least regret.
        intervals: For each parameter, the (low, high) ranges in which the policy can be the best. Of two, each is for
            some value of the other on the grid, so the true ones may be wider.
        table: Every point that was solved: the parameters, the least `regret`, the `verdict` ("best", "beaten",
            "invalid" where there is no such model, or "unverified"), and whether it is `on_the_grid`.
        regret: The least regret at `values`.
        rivals: What the policy was held against, in words.
        result: The inverse program's answer at `values`, if any rewards are unknown.
        notes: What a reader should know of the model, or of the populations.
    """

    TABLES: ClassVar = ("parameters", "ranges", "points")

    pomdp: POMDP
    status: str
    values: dict[str, float]
    intervals: dict[str, list[tuple[float, float]]]
    table: pd.DataFrame
    regret: float
    rivals: str
    result: Result | None
    notes: list[str]

    @property
    def summary(self) -> str:
        """What was found, in a few sentences."""
        names, at = list(self.values), in_words([f"{name} = {value:.6g}" for name, value in self.values.items()])
        claim = "the best" if self.result is None else f"the best for some {in_words(self.result.record.unknown)}"
        if self.intervals[names[0]]:
            spans = [
                f"{name} is {' or '.join(self._in_words(name, *ends) for ends in self.intervals[name])}"
                for name in names
            ]
            found = f"Against {self.rivals}, the policy is {claim} where {spans[0]}."
            if len(names) > 1:
                found = (
                    f"Against {self.rivals}, the policy is {claim} in a region. On the grid's lines it reaches where "
                    f"{in_words(spans)}, and between them it may reach further."
                )
            found += f" Of the points that were solved there, the nearest to the model's own is {at}."
        else:
            found = f"The search found no point at which the policy is {claim}, against {self.rivals}."
            found += f" It comes closest at {at}, with a regret of {self.regret:.4g}." * math.isfinite(self.regret)
        unproven = int((self.table["verdict"] == UNVERIFIED).sum())
        return f"{found} " + (f"At {unproven:,} points a search reached its limit." if unproven else BETWEEN_POINTS)

    def _in_words(self, name: str, low: float, high: float) -> str:
        """An end that is only the parameter's bound is no finding."""
        lower, upper = self.pomdp.bounds_of(name)
        if low <= lower and high >= upper:
            return "anywhere within its bounds"
        if low <= lower or high >= upper:
            return f"at most {high:.6g}" if low <= lower else f"at least {low:.6g}"
        return f"from {low:.6g} to {high:.6g}"

    def to_dict(self) -> dict[str, Any]:
        """The findings and every point as plain data, ready for JSON."""
        return {
            "status": self.status,
            "summary": self.summary,
            "parameters": {
                name: {"value": value, "known": self.pomdp.value_of(name), "intervals": self.intervals[name]}
                for name, value in self.values.items()
            },
            "regret": plain_data(self.regret),
            "rivals": self.rivals,
            "points": plain_data(self.table),
            "result": None if self.result is None else self.result.to_dict(brief=True),
            "notes": self.notes,
            "model": self.pomdp.name,
        }

    def __repr__(self) -> str:
        return f"<Profile: {self.status}, {self.intervals}>"

    def report(self) -> Report:
        """The intervals, the rewards at the imputed point, and the picture of the profile."""
        rows = [
            (
                name,
                self.pomdp.value_of(name),
                value,
                "; ".join(f"{a:.6g} to {b:.6g}" for a, b in self.intervals[name]) or "none",
            )
            for name, value in self.values.items()
        ]
        columns = ["parameter", "known", "imputed", "where the policy can be the best" + ", at least" * (len(rows) > 1)]
        counts = ", ".join(f"{count:,} {verdict}" for verdict, count in self.table["verdict"].value_counts().items())
        ranges = pd.DataFrame() if self.result is None else self.result.ranges.reset_index()
        sections: list[Section] = [
            Paragraphs([self.summary]),
            Facts([("Rivals", self.rivals), ("Points", counts), ("Status", self.status)]),
            Table("parameters", "Parameters", pd.DataFrame(rows, columns=columns)),
            Table("ranges", "The rewards at the imputed point", ranges),
            Table("points", "Points", self.table, shown=0),
            Picture("profile", "The profile", [panel("profile", self)]),
        ]
        return report_on(self.pomdp, "Imputed parameters", sections, self.notes)


class _Point(NamedTuple):
    values: tuple[float, ...]
    regret: float
    verdict: str


_Search = Generator[Any, _Point, list[_Point]]  # which yields values, and is sent what was found there


@dataclass(frozen=True)
class _Question:
    """Whether the policy can be the best at given values of the parameters."""

    pomdp: POMDP
    evidence: Sequence[Evidence]
    names: Sequence[str]
    recipe: Recipe  # whose objective is the regret
    listed: Sequence[PolicyLike] = ()  # the policy and then its rivals, where they are few and all rewards are known

    def at_each(self, points: Sequence[Sequence[float]]) -> list[_Point]:
        """A list of policies is evaluated in batches. Where that is too close to call, the point is solved alone."""
        if not self.listed:
            return [self.at(values) for values in points]
        batches = Batch.split(self.pomdp, dict(zip(self.names, np.transpose(points), strict=True)))
        parts = np.concatenate([batch.totals(self.listed, self.evidence[0].belief)[0] for batch in batches])
        costs, sizes = self.pomdp.sign * parts.sum(axis=2), np.abs(parts).sum(axis=2).max(axis=1)
        return [
            self.at(values)
            if not (regret == 0 or regret > _CLEAR * size)
            else _Point(tuple(map(float, values)), regret, BEATEN if regret else BEST)
            for values, regret, size in zip(points, (costs[:, 0] - costs.min(axis=1)).tolist(), sizes, strict=True)
        ]

    def at(self, values: Iterable[float]) -> _Point:
        point = tuple(map(float, values))
        try:
            pomdp, evidence = self.moved(point)
        except InputError:
            return _Point(point, np.nan, INVALID)
        regret, bound, precision = self.recipe.least_regret(pomdp, evidence)
        if bound <= precision:
            return _Point(point, 0.0, BEST)
        is_proven = regret > precision or bound - regret <= precision
        return _Point(point, regret, BEATEN if is_proven else UNVERIFIED)

    def moved(self, values: Sequence[float]) -> tuple[POMDP, list[Evidence]]:
        settings = dict(zip(self.names, values, strict=True))
        evidence = [
            item if item.process is None else replace(item, process=item.process.with_parameters(settings))
            for item in self.evidence
        ]
        return self.pomdp.with_parameters(settings), evidence

    def explore(self, lines: Sequence[_Line]) -> list[_Point]:
        """Run the lines' searches in step, so that their points are solved together. Gives the new points."""
        searches, found = [_explore(line) for line in lines], list[_Point]()
        asked = {search: values for search in searches if (values := next(search, None)) is not None}
        while asked:
            points = self.at_each(list(asked.values()))
            found += points
            answered, asked = list(zip(asked, points, strict=True)), {}
            for search, point in answered:
                with suppress(StopIteration):
                    asked[search] = search.send(point)
        return found


def _explore(line: _Line) -> _Search:
    """Search a line's dips of the regret, and narrow down each change of verdict."""
    found = []
    for values in line.further:
        found.append((yield values))
    for bracket in _dips(line.in_order(found), line.most_dips):
        found += yield from _dip(bracket, line)
    for ends in _changes(line.in_order(found)):
        found += yield from _boundary(ends, line)
    return found


def _boundary(ends: tuple[_Point, _Point], line: _Line) -> _Search:
    """Bisect between a point at which the policy is the best and one at which it is not."""
    (inside, outside), found = ends, []
    while abs(inside.values[line.axis] - outside.values[line.axis]) > line.accuracy * np.clip(
        abs(inside.values[line.axis]), _SMALLEST * line.width, line.width
    ):
        found.append((yield np.add(inside.values, outside.values) / 2))
        inside, outside = (found[-1], outside) if found[-1].verdict == BEST else (inside, found[-1])
    return found


def _dip(bracket: tuple[_Point, _Point], line: _Line) -> _Search:
    """Golden-section search for the least regret, which stops where there is none."""
    (low, high), golden = (np.array(end.values) for end in bracket), (math.sqrt(5) - 1) / 2
    left = yield high - golden * (high - low)
    right = yield low + golden * (high - low)
    found = [left, right]
    while (high - low)[line.axis] > line.accuracy * line.width and BEST not in (left.verdict, right.verdict):
        if left.regret < right.regret or math.isnan(right.regret):
            high, right = np.array(right.values), left
            found.append(left := (yield high - golden * (high - low)))
        else:
            low, left = np.array(left.values), right
            found.append(right := (yield low + golden * (high - low)))
    return found


@dataclass(frozen=True)
class _Line:
    """The grid's points that differ only in one parameter, and how closely to look between them."""

    axis: int
    points: list[_Point]
    width: float  # of that parameter's bounds
    accuracy: float  # of a change of verdict, relative to the parameter's value
    most_dips: int
    further: Sequence[tuple[float, ...]] = ()  # more values to solve at

    def in_order(self, more: list[_Point]) -> list[_Point]:
        return sorted([*self.points, *more], key=lambda point: point.values[self.axis])


def profile(
    pomdp: POMDP,
    designated: PolicyLike | Sequence[Evidence],
    parameters: str | Sequence[str],
    belief: BeliefsLike = None,
    *,
    points: int | None = None,
    jobs: int = 1,
    executor: Executor | None = None,
    progress: Progress | None = None,
    recipe: Recipe | None = None,
    **options: Any,
) -> Profile:
    """Find the values of one or two parameters at which a policy can be the best.

    The program is solved on a grid between the parameters' bounds, and each change of verdict is then narrowed down.
    The dips of the regret along the grid's lines are searched too. A map holds each parameter's own profile.

    Args:
        pomdp: The model.
        designated: The policy, or a list of `Evidence`.
        parameters: One or two parameters that have bounds, or "discount_rate".
        belief: One or more start beliefs; the model's by default.
        points: The grid's points per parameter; 41 for one and 21 for two by default. The model's own is added.
        jobs: How many processes to use.
        executor: A `concurrent.futures.Executor` to use in place of `jobs`.
        progress: A function called with (points of the grid solved, points in all).
        recipe: How to build and solve each program.
        **options: Arguments of `Recipe`, which take the place of the recipe's.
            `unknown` lists rewards to impute at each point: by default, only those with no known value.

    Returns:
        The intervals, and every point that was solved.

    Raises:
        InputError: A parameter is unknown or lacks finite bounds, there are more than two, or an option does not fit.
    """
    names = [name.strip() for name in parameters.split(",")] if isinstance(parameters, str) else list(parameters)
    if len(names) not in _DEFAULT_POINTS or len(set(names)) < len(names):
        raise InputError(f"A profile takes one parameter or two different ones, not {len(names)}.")
    bounds = np.array([pomdp.bounds_of(name) for name in names])
    own_points, points = (_DEFAULT_POINTS[count] if points is None else points for count in (1, len(names)))
    if not isinstance(points, Integral) or points < 3 or points ** len(names) > MAX_POINTS:
        raise InputError(f"Give a whole number of at least 3 points per parameter, and at most {MAX_POINTS:,} in all.")
    question = _question(pomdp, designated, belief, names, (recipe or Recipe()).with_options(**options))
    axes = [_axis(*ends, points, pomdp.value_of(name)) for name, ends in zip(names, bounds, strict=True)]
    with workers(jobs, executor) as pool:
        wanted, grid, size = list(itertools.product(*axes)), list[_Point](), _POINTS_AT_ONCE if question.listed else 1
        for some in in_order(question.at_each, _in_parts(wanted, size), pool):
            grid += some
            if progress:
                progress(len(grid), len(wanted))
        if all(point.verdict == INVALID for point in grid):
            question.moved(grid[len(grid) // 2].values)  # which raises the cause
        own = np.array([pomdp.value_of(name) for name in names])
        lines = [line for axis in range(len(names)) for line in _to_explore(grid, axis, bounds, own, own_points)]
        more = list(itertools.chain(*in_order(question.explore, _in_parts(lines, size), pool)))
    return _profile(question, grid, more, np.ptp(bounds, axis=1))


def _in_parts(items: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [items[first : first + size] for first in range(0, len(items), size)]


def _to_explore(grid: list[_Point], axis: int, bounds: Floats, own: Floats, own_points: int) -> Iterator[_Line]:
    """The line through the model's own values is searched as that parameter alone would be, and the others less."""
    low, high = bounds[axis]
    steps = _axis(low, high, own_points, own[axis])
    for points in _lines(grid, axis):
        values = points[0].values
        if np.array_equal(np.delete(values, axis), np.delete(own, axis)):
            known = [point.values[axis] for point in points]
            new = steps[~np.isclose(steps[:, None], known, rtol=round_off.SAME, atol=0).any(axis=1)]
            further = [(*values[:axis], step, *values[axis + 1 :]) for step in new.tolist()]
            yield _Line(axis, points, high - low, _FINE, _MOST_DIPS, further)
        else:
            yield _Line(axis, points, high - low, _COARSE, 1)


def _axis(low: float, high: float, points: int, own: float) -> Floats:
    """Even steps, and the model's own value: the policy is often the best only near that."""
    steps = np.linspace(low, high, points)
    return np.union1d(steps[~np.isclose(steps, own, 1e-9, 0)], [own]) if low <= own <= high else steps


def _question(
    pomdp: POMDP, designated: PolicyLike | Sequence[Evidence], belief: BeliefsLike, names: list[str], recipe: Recipe
) -> _Question:
    evidence = Evidence.listed(pomdp, designated, belief, recipe.weights)
    unknown = pomdp.unvalued if recipe.unknown is None else recipe.unknown
    recipe = recipe.with_options(weights=None, unknown=unknown)
    if not unknown and (recipe.blocks or recipe.variant or recipe.normalize is not None or recipe.tie_terminal):
        raise InputError("Blocks and variants constrain unknown rewards, and there are none. Name some as `unknown`.")
    if recipe.private and not unknown:
        raise InputError("Only unknown reward terms can be private. Profile each population apart.")
    for name in names:
        if len({(item.process or pomdp).value_of(name) for item in evidence}) > 1:
            raise InputError(
                f"The populations differ in {name}, and a profile gives all one value. Profile each apart."
            )
    objective, *later = objectives.resolve_objectives(
        objectives.MinRegret() if recipe.objective is None else recipe.objective
    )
    regrets = (objectives.MinRegret.name, objectives.MinMaxRegret.name)
    if later or objective.name not in regrets or recipe.l1_penalty:
        raise InputError(
            f"A profile shows the least regret, so its objective is {' or '.join(regrets)} alone. "
            "For another, put the parameter in the Pyomo model, and solve that with SCIP."
        )
    listed = () if unknown else _few_policies(pomdp, evidence[0], recipe.plain_rivals(pomdp, evidence))
    return _Question(pomdp, evidence, names, recipe.with_options(objective=objective), listed)


def _few_policies(pomdp: POMDP, item: Evidence, rivals: Rivals | None) -> list[PolicyLike]:
    """The designated policy and then all its rivals, or nothing if they are many."""
    if rivals is None or pomdp.unvalued or pomdp.follows_the_belief(item.policy):
        return []
    optimizer = Optimizer(pomdp, rivals, item.belief)
    if not optimizer.oracle.can_list_all or (optimizer.oracle.count or 0) > _MOST_LISTED or optimizer.listed is None:
        return []
    return [pomdp.policy(item.policy), *optimizer.listed[0]]


def _dips(line: list[_Point], most: int) -> list[tuple[_Point, _Point]]:
    """The points around the lowest local minima of the regret. A narrow interval could hide there."""
    regrets = np.nan_to_num([np.inf, *(point.regret for point in line), np.inf], nan=np.inf, posinf=np.inf)
    is_dip = (regrets[1:-1] < regrets[:-2]) & (regrets[1:-1] <= regrets[2:]) & (regrets[1:-1] > 0)
    lowest = sorted(np.flatnonzero(is_dip).tolist(), key=lambda i: line[i].regret)[:most]
    return [(line[max(i - 1, 0)], line[min(i + 1, len(line) - 1)]) for i in lowest]


def _lines(points: Iterable[_Point], axis: int) -> list[list[_Point]]:
    """The points that differ only along `axis`, each line in order."""
    lines: dict[tuple[float, ...], list[_Point]] = {}
    for point in sorted(points, key=lambda point: point.values[axis]):
        lines.setdefault(point.values[:axis] + point.values[axis + 1 :], []).append(point)
    return list(lines.values())


def _changes(line: list[_Point]) -> list[tuple[_Point, _Point]]:
    """The neighbours of which just one is a point where the policy is the best; that one first."""
    pairs = [pair for pair in itertools.pairwise(line) if (pair[0].verdict == BEST) != (pair[1].verdict == BEST)]
    return [(first, second) if first.verdict == BEST else (second, first) for first, second in pairs]


def _intervals(grid: list[_Point], more: list[_Point], axis: int) -> list[tuple[float, float]]:
    spans = []
    on_the_grid = {point.values[:axis] + point.values[axis + 1 :] for point in grid}
    for line in _lines([*grid, *more], axis):
        if line[0].values[:axis] + line[0].values[axis + 1 :] in on_the_grid:
            runs = (list(run) for is_best, run in itertools.groupby(line, lambda p: p.verdict == BEST) if is_best)
            spans += [(run[0].values[axis], run[-1].values[axis]) for run in runs]
    merged: list[tuple[float, float]] = []
    for low, high in sorted(spans):
        if merged and low <= merged[-1][1]:
            low, high = merged[-1][0], max(high, merged.pop()[1])
        merged.append((low, high))
    return merged


def _profile(question: _Question, grid: list[_Point], more: list[_Point], widths: Floats) -> Profile:
    pomdp, names, recipe = question.pomdp, question.names, question.recipe
    intervals = {name: _intervals(grid, more, axis) for axis, name in enumerate(names)}
    own = [pomdp.value_of(name) for name in names]
    valid = [point for point in [*grid, *more] if point.verdict != INVALID]
    chosen = min(
        valid, key=lambda p: (p.verdict != BEST, p.regret, np.hypot.reduce(np.abs(np.subtract(p.values, own)) / widths))
    )
    table = pd.DataFrame(
        [(*p.values, p.regret, p.verdict) for p in [*grid, *more]], columns=[*names, "regret", "verdict"]
    )
    table = table.assign(on_the_grid=table.index < len(grid)).sort_values(list(names), ignore_index=True)
    there, evidence = question.moved(chosen.values)
    result = recipe.solve(there, evidence) if recipe.unknown else None
    status = "optimal" if chosen.verdict == BEST and not (table["verdict"] == UNVERIFIED).any() else UNVERIFIED
    reacts = pomdp.timeline.is_endless or any((item.process or pomdp).reacts(item.policy) for item in evidence)
    rivals = resolve_rivals(recipe.rivals or default_rivals(pomdp, [reacts]), pomdp).description
    notes = Evidence.assumptions(pomdp, question.evidence)
    if any(item.process is not None for item in evidence):
        notes.insert(0, f"The policy is held against its rivals in {len(evidence):,} populations at once.")
    values = dict(zip(names, chosen.values, strict=True))
    return Profile(pomdp, status, values, intervals, table, chosen.regret, rivals, result, notes)
