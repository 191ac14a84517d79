"""What all the rewards that explain one policy recommend for another decision."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pomdp_inverse import activity
from pomdp_inverse.display import Displayed, View
from pomdp_inverse.errors import InputError
from pomdp_inverse.forward.enumeration import as_schedule, one_epoch_changes
from pomdp_inverse.inverse.objectives import ObjectiveLike
from pomdp_inverse.inverse.program import InverseProgram
from pomdp_inverse.inverse.result import Result
from pomdp_inverse.inverse.rivals import RivalsLike
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.controllers import Policy
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import BeliefsLike
from pomdp_inverse.process.schedules import Schedule
from pomdp_inverse.process.wording import describe_rival
from pomdp_inverse.studies.decisions.sampling import Samples, check_sampling, sample_shape
from pomdp_inverse.studies.decisions.shape import Shape, corners, find_shape, find_vertices, split, volume
from pomdp_inverse.studies.decisions.target import Target
from pomdp_inverse.studies.recipe import Recipe

EXACT_UP_TO = 3  # dimensions of the set
DEFAULT_SAMPLES = 1_000
_MOST_SEARCHES = 20_000


@dataclass(frozen=True, eq=False, repr=False)
class Recommendation(Displayed):
    """The schedules that are the best for some rewards that explain a policy. It comes from `recommend`.

    Of schedules that tie throughout, one is listed. One that is the best only where others tie with it is not.

    Attributes:
        pomdp: The process that they are for.
        status: "optimal", or "unverified" if a search reached its limit, so that some may be missing.
        policies: Those schedules, from the greatest share down.
        table: A row for each: its `share` of the set's volume, its `worst_regret` over the set, its `description` and
            `schedule`, and some rewards at which it is the best.
        safest: The schedule of least worst-case regret. It need not be the best for any rewards.
        safest_regret: That regret.
        safest_bound: No schedule's is less. It is lower than `safest_regret` where there are too many to list.
        samples: The samples, if the set was sampled. Then every figure is an estimate from them.
        result: The answer of the program whose ranges the set covers.
    """

    pomdp: POMDP
    status: str
    policies: Sequence[Policy]
    table: pd.DataFrame
    safest: Policy
    safest_regret: float
    safest_bound: float
    samples: Samples | None
    result: Result

    @property
    def is_sampled(self) -> bool:
        """Whether the answer rests on samples of the set, and not on all of it."""
        return self.samples is not None

    @property
    def by_age(self) -> pd.DataFrame:
        """The share of the set in which each action is the best schedule's, and the action if all are `agreed` on it.

        It is empty if some of the policies react.
        """
        timeline, actions = self.pomdp.timeline, self.pomdp.actions
        if not all(isinstance(policy, Schedule) for policy in self.policies):
            return pd.DataFrame()
        takes = np.array([getattr(policy, "indices", ()) for policy in self.policies])[..., None] == np.arange(
            len(actions)
        )
        shares = np.tensordot(self.table["share"].to_numpy(), takes, 1)
        agreed = [actions[row.argmax()] if row.any() else None for row in takes.all(axis=0)]
        index = pd.Index(timeline.ages, name=timeline.unit)
        return pd.concat(
            [pd.DataFrame(shares, index, list(actions)), pd.Series(agreed, index, object, "agreed")], axis=1
        )

    @property
    def summary(self) -> str:
        """What was found, in a few sentences."""
        count, where = len(self.policies), f"{self.pomdp.name}, {self.pomdp.timeline.label}"
        rewards = "the rewards that explain the policy"
        if self.samples is not None:
            rewards = f"the {len(self.samples.table):,} samples of {rewards}"
        if count == 1:
            sentences = [f"For {where}, all {rewards} give the same schedule: {self.table['description'].iloc[0]}."]
        else:
            sentences = [
                f"For {where}, {count:,} schedules are each the best for some of {rewards}. The likeliest has "
                f"{self.table['share'].iloc[0]:.0%} of them."
            ]
            if len(by_age := self.by_age):
                sentences.append(
                    f"They all agree at {by_age.iloc[:, -1].notna().sum():,} of the {len(by_age):,} epochs."
                )
            is_proven = self.safest_bound >= self.safest_regret
            sentences.append(
                f"The least worst-case regret{'' if is_proven else ' that was found'} is {self.safest_regret:.4g}, "
                f"with: {describe_rival(self.pomdp, self.safest)}."
            )
            sentences += [f"No schedule's is below {self.safest_bound:.4g}."] * (
                not is_proven and self.safest_bound > 0
            )
        if self.is_sampled:
            sentences.append(
                "This is sampled: a schedule with a small share may be missing, and a worst case may be worse."
            )
        if self.status != "optimal":
            sentences.append("A search reached its limit, so some schedules may be missing.")
        return " ".join(sentences)

    @property
    def notes(self) -> list[str]:
        """What was set, drawn or stretched: in the evidence, and in the process that the schedules are for."""
        evidence, own = self.result.record.assumptions, self.pomdp.notes
        if evidence == own:
            return own
        return [*(f"For the evidence: {note}" for note in evidence), *(f"For the decision: {note}" for note in own)]

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain data, ready for JSON."""
        by_age, facts = self.by_age, ["share", "worst_regret", "description", "schedule"]
        rewards = self.table.iloc[:, len(facts) :].to_dict("records")
        return {
            "status": self.status,
            "summary": self.summary,
            "sampled": self.is_sampled,
            "samples": None if self.samples is None else len(self.samples.table),
            "schedules": [
                {**row, "rewards": at}
                for row, at in zip(self.table.iloc[:, : len(facts)].to_dict("records"), rewards, strict=True)
            ],
            "ages": self.pomdp.timeline.ages.tolist(),
            "agreed": by_age.iloc[:, -1].tolist() if len(by_age) else None,
            "safest": {
                "schedule": str(self.safest),
                "description": describe_rival(self.pomdp, self.safest),
                "worst_regret": self.safest_regret,
                "bound": self.safest_bound,
            },
            "notes": self.notes,
            "model": self.pomdp.name,
        }

    def __repr__(self) -> str:
        return f"<Recommendation: {len(self.policies):,} schedules, {'sampled' if self.is_sampled else 'exact'}>"

    def _view(self) -> View:
        return View([self.summary], {"": self.table.iloc[:, :3]}, self.notes)


@dataclass(eq=False)
class _Cell:
    """Where one policy is the best: the vertices of that part of the set, or the samples in it."""

    policy: Policy
    form: Floats
    points: Floats


def recommend(
    program: InverseProgram,
    pomdp: POMDP | None = None,
    belief: BeliefsLike = None,
    *,
    objective: ObjectiveLike = None,
    among: RivalsLike | None = None,
    population: str | None = None,
    samples: int | None = None,
    seed: int = 0,
    **solve: Any,
) -> Recommendation:
    """Find what the rewards that explain a policy recommend for another population, belief or range of ages.

    The answer is exact where the set of those rewards has at most three dimensions. Otherwise it is sampled.

    Args:
        program: The inverse program. It is solved first, and the set is that which its ranges cover.
        pomdp: The process to decide in; the program's by default. Its terms that are not imputed keep their values.
        belief: The start belief there; its own by default. Of several, the mean is taken.
        objective: As for `solve`. After one that measures a fit, the set holds the rewards within its leeway.
        among: The schedules to choose from, given as rivals are; all by default.
        population: The label of the evidence whose private terms to use, where there are any.
        samples: Sample the set so many times, whatever its dimension. That needs hopsy. By default it is 1,000.
        seed: The random seed.
        **solve: Other arguments of `solve`. A time limit is for all of this call.

    Returns:
        The schedules with their shares, where they agree, and the one of least worst-case regret.

    Raises:
        InputError: No rewards explain the policy, their set has no end or is no polytope, or they do not fit `pomdp`.
        LimitError: There are over 100 unknowns, or the set is too intricate.
    """
    if pomdp is None and program.has_populations:
        raise InputError("The program has several processes. Give the one to decide in.")
    target = Target(program, pomdp or program.pomdp, belief, among, population)
    if samples is not None:
        check_sampling(samples, seed)
    with Recipe.of(**solve).time_limit():
        return _recommendation(program, find_shape(program, objective, solve), target, samples, seed, among is None)


def _recommendation(
    program: InverseProgram, shape: Shape, target: Target, samples: int | None, seed: int, among_all: bool
) -> Recommendation:
    round_off, drawn, is_complete = target.round_off(shape.extremes), None, True
    if samples is None and shape.dimension <= EXACT_UP_TO:
        vertices = find_vertices(shape)
        cells, is_complete = _partition(shape, vertices, target, round_off)
        sizes, hardest = [volume(cell.points) for cell in cells], shape.rewards(vertices)
        examples = [shape.rewards(cell.points.mean(axis=0)) for cell in cells]
    else:
        check_sampling(samples or DEFAULT_SAMPLES, seed)
        drawn = sample_shape(shape, samples or DEFAULT_SAMPLES, seed)
        cells = _grouped(drawn.table.to_numpy(), target, round_off)
        sizes, examples = [len(cell.points) for cell in cells], [cell.points[0] for cell in cells]
        hardest = np.vstack([drawn.table.to_numpy(), shape.extremes])

    # A regret is convex in the rewards, so its worst case is at a vertex.
    points = np.column_stack([hardest, np.ones(len(hardest))]).T
    costs = np.array([cell.form for cell in cells]) @ points
    least = costs.min(axis=0)
    for at in range(len(hardest) - len(shape.extremes), len(hardest)) if drawn else ():
        least[at] = target.best_at(hardest[at], round_off)[1] @ points[:, at]
    regrets = np.maximum(costs - least, 0)
    safest, worst, bound = _safest(target, cells, regrets, points, least, among_all, drawn is None and is_complete)

    order, pomdp = np.argsort(np.negative(sizes), kind="stable"), target.pomdp
    facts = {
        "share": np.divide(sizes, sum(sizes)),
        "worst_regret": regrets.max(axis=1),
        "description": [describe_rival(pomdp, cell.policy) for cell in cells],
        "schedule": [str(cell.policy) for cell in cells],
    }
    rewards = pd.DataFrame(examples, columns=[program.unknowns.describe(key) for key in program.unknowns.keys])
    table = pd.concat([pd.DataFrame(facts), rewards], axis=1).iloc[order].reset_index(drop=True)
    status = "optimal" if is_complete and target.doubt <= 1_000 * round_off else "unverified"
    policies = [cells[number].policy for number in order]
    return Recommendation(pomdp, status, policies, table, safest, worst, bound, drawn, shape.result)


def _partition(shape: Shape, vertices: Floats, target: Target, round_off: float) -> tuple[list[_Cell], bool]:
    """Divide the set among its best policies, and say whether that was finished.

    The least cost is concave in the rewards. So a policy that is the best at each vertex of a cell is so throughout,
    and one that beats it at a vertex takes a part of it.
    """
    cells = [_Cell(*target.best_at(shape.origin, round_off), vertices)]
    waiting, checked, deadline = list(vertices), set[bytes](), activity.deadline_after()
    while waiting and shape.dimension and len(checked) < _MOST_SEARCHES and time.monotonic() < deadline:
        activity.report("Dividing the set of rewards: {:,} schedules so far", len(cells))
        if (key := (vertex := waiting.pop()).round(12).tobytes()) in checked:
            continue
        checked.add(key)
        point = np.append(shape.rewards(vertex), 1)
        policy, form = target.best_at(point[:-1], round_off)
        if min(cell.form @ point for cell in cells) - form @ point <= round_off:
            continue
        taken = []
        for cell in cells:
            lead = shape.rewards(cell.points) @ (cell.form - form)[:-1] + (cell.form - form)[-1]
            if lead.max() > round_off / 10:
                kept, lost = split(cell.points, np.where(np.abs(lead) > round_off / 10, lead, 0.0))
                cell.points = corners(kept)
                taken.append(lost)
                waiting += list(cell.points)
        cells.append(_Cell(policy, form, corners(np.vstack([vertices[:0], *taken]))))
        waiting += list(cells[-1].points)
        cells = [cell for cell in cells if len(cell.points)]
    return cells, not (waiting and shape.dimension)


def _grouped(points: Floats, target: Target, round_off: float) -> list[_Cell]:
    cells: list[_Cell] = []
    for done, point in enumerate(points):
        activity.report("Deciding under each sample: {:,} of {:,}", done, len(points))
        activity.require_time("deciding under each sample")
        policy, form = target.best_at(point, round_off)
        ties = [cell for cell in cells if (cell.form - form) @ np.append(point, 1) <= round_off]
        if ties:
            ties[0].points = np.vstack([ties[0].points, point])
        else:
            cells.append(_Cell(policy, form, point[None]))
    return cells


def _safest(
    target: Target, cells: list[_Cell], regrets: Floats, points: Floats, least: Floats, among_all: bool, is_exact: bool
) -> tuple[Policy, float, float]:
    """The policy of least worst-case regret at `points`, that regret, and a bound on any policy's."""

    def worst_of(forms: Floats) -> Floats:
        parts = np.array_split(forms, 1 + len(forms) * len(least) // 2_000_000)
        return np.concatenate([(part @ points - least).max(axis=1).clip(0) for part in parts])

    best, worst = cells[int(regrets.max(axis=1).argmin())].policy, float(regrets.max(axis=1).min())
    if target.listed is not None:
        listed = worst_of(target.listed_forms)
        if listed.min() < worst * (1 - 1e-9):
            best, worst = target.listed[int(listed.argmin())], float(listed.min())
        return best, worst, worst
    while among_all and worst and isinstance(best, Schedule):  # change one epoch at a time, while that helps
        neighbours: list[Policy] = [as_schedule(target.pomdp, row) for row in one_epoch_changes(best)]
        nearby = worst_of(target.forms(neighbours))
        if not len(nearby) or nearby.min() >= worst * (1 - 1e-9):
            break
        best, worst = neighbours[int(nearby.argmin())], float(nearby.min())
    return best, worst, min(worst, _value_of_mixing(regrets)) if is_exact and worst else 0.0


def _value_of_mixing(regrets: Floats) -> float:
    """The most regret that a mixture of the vertices can force on every one of the policies, and so on any other."""
    from scipy.optimize import linprog

    (n_policies, n_points), scale = regrets.shape, regrets.max()
    rows = np.column_stack([-regrets / scale, np.ones(n_policies)])
    found = linprog(np.append(np.zeros(n_points), -1), rows, np.zeros(n_policies), [[1] * n_points + [0]], [1])
    mixture = np.full(n_points, 1 / n_points) if found.x is None else found.x[:-1].clip(0)
    return float((regrets @ mixture).min() / mixture.sum())
