"""What all the rewards that explain one policy recommend for another decision."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pomdp_inverse import (
    POMDP,
    BeliefsLike,
    Floats,
    InputError,
    Ints,
    InverseProgram,
    Policy,
    Recipe,
    RewardSet,
    Samples,
    Schedule,
    activity,
    objectives,
    round_off,
)
from pomdp_inverse.errors import unknown_name
from pomdp_inverse.rivals import Optimizer, RivalsLike, resolve_rivals
from pomdp_inverse.studies.recommendation.result import Recommendation
from pomdp_inverse.wording import describe_rival

EXACT_UP_TO = 3  # dimensions of the set
DEFAULT_SAMPLES = 1_000
_MOST_SEARCHES = 20_000


@dataclass(eq=False)
class _Cell:
    """Where one policy is the best: the vertices of that part of the set, or the samples in it."""

    policy: Policy
    form: Floats
    points: Floats


def recommend(
    program: InverseProgram | RewardSet,
    pomdp: POMDP | None = None,
    belief: BeliefsLike = None,
    *,
    objective: objectives.ObjectiveLike = None,
    among: RivalsLike | None = None,
    population: str | None = None,
    samples: int | None = None,
    seed: int = 0,
    **solve: Any,
) -> Recommendation:
    """Find what the rewards that explain a policy recommend for another population, belief or range of ages.

    The answer is exact where the set of those rewards has at most three dimensions. Otherwise it is sampled.

    Args:
        program: A `RewardSet`; or an inverse program, which is solved first for its `reward_set`.
        pomdp: The process to decide in; the program's by default. Its terms that are not imputed keep their values.
        belief: The start belief there; its own by default. Of several, the mean is taken.
        objective: As for `solve`. After one that measures a fit, the set holds the rewards within its leeway.
        among: The policies to choose from, such as a family, given as rivals are. By default all schedules, but in an
            MDP or over an infinite horizon all closed-loop policies.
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
    rewards, program = _set_and_program(program, objective, solve)
    if pomdp is None and program.has_populations:
        raise InputError("The program has several processes. Give the one to decide in.")
    RewardSet.require_measurable(program, samples, seed)
    with Recipe().with_options(**solve).limited(), activity.searches_get(1):
        target = _Target(program, pomdp or program.pomdp.with_arithmetic("exact"), belief, among, population)
        return _recommendation(rewards or program.reward_set(objective, **solve), target, samples, seed, among is None)


def sample_rewards(
    program: InverseProgram | RewardSet,
    count: int = 1000,
    objective: objectives.ObjectiveLike = None,
    *,
    seed: int = 0,
    **solve: Any,
) -> Samples:
    """Draw uniformly from the rewards that explain a policy, which are those that its ranges cover. It needs hopsy.

    Args:
        program: As for `recommend`.
        count: How many samples, from 10 to 100,000.
        objective: As for `solve`. After one that measures a fit, the set holds the rewards within its leeway.
        seed: The random seed.
        **solve: Other arguments of `solve`.

    Returns:
        The samples.

    Raises:
        InputError: No rewards explain the policy, their set has no end or is no polytope, or hopsy is not installed.
        LimitError: There are over 100 unknowns, too many rivals shape the set, or the time limit passes.
    """
    rewards, program = _set_and_program(program, objective, solve)
    RewardSet.require_measurable(program, count, seed)
    with Recipe().with_options(**solve).limited():
        return (rewards or program.reward_set(objective, **solve)).sample(count, seed)


def _set_and_program(
    given: InverseProgram | RewardSet, objective: objectives.ObjectiveLike, solve: Mapping[str, Any]
) -> tuple[RewardSet | None, InverseProgram]:
    if isinstance(given, InverseProgram):
        return None, given
    if objective is not None or solve:
        raise InputError("A RewardSet has been solved already. Give the objective and the options to `reward_set`.")
    return given, given.program


class _Target:
    """The decision that is to be made. A *form* is a policy's cost: a coefficient per unknown, and then a constant."""

    def __init__(
        self,
        program: InverseProgram,
        pomdp: POMDP,
        belief: BeliefsLike,
        among: RivalsLike | None,
        population: str | None,
    ) -> None:
        source, terms = program.pomdp, _imputed_terms(program, pomdp, population)
        if pomdp.sense != source.sense:
            raise InputError(f"{pomdp.name} is to {pomdp.sense}, and the rewards were imputed to {source.sense}.")
        usual = "adaptive" if pomdp.timeline.is_endless or pomdp.fully_observed else "all"
        columns = {term: _columns(program, name, pomdp) for name, term in terms.items()}
        per = {term: "one" if source.term(name).per == "one" else "epoch" for name, term in terms.items()}
        there = pomdp.with_values(dict.fromkeys(per, 0.0)).with_per(per)
        there.require_values()
        rivals = resolve_rivals(usual if among is None else among, pomdp, never=False)
        if rivals.depends_on_policy:
            raise InputError(
                "That set depends on the designated policy, and the new decision has none. Choose another."
            )
        self.among = rivals.description
        self.pomdp, self.optimizer = pomdp, Optimizer(there, rivals, belief, unknown=list(per))
        self.belief = self.optimizer.oracle.decision.belief
        self._columns = [columns[term][epoch] for term, epoch in self.optimizer.unknowns.keys]
        self.to_form = np.eye(len(program.unknowns) + 1)[[*self._columns, -1]]  # from the optimizer's own forms
        self.optimality_gap = 0.0  # the most by which any search so far may have missed the best

    def tie(self, points: Floats) -> float:
        """Less than this is a tie, anywhere within the hull of `points`."""
        share = round_off.PRECISION if self.optimizer.oracle.reacts else round_off.SEARCH
        return share * self.optimizer.scale(np.abs(points).max(axis=0)[self._columns])

    def best_at(self, values: Floats, tie: float) -> tuple[Policy, Floats]:
        policy, form, gap = self.optimizer.best(values[self._columns], tie / 10, acceptable=tie)
        self.optimality_gap = max(self.optimality_gap, gap)
        return policy, form @ self.to_form


def _columns(program: InverseProgram, name: str, pomdp: POMDP) -> Ints:
    """For each epoch of `pomdp`, the number of the unknown that gives the program's term `name` there."""
    source, epochs = program.pomdp, np.zeros(pomdp.horizon, dtype=np.intp)
    if source.term(name).per != "one":
        epochs = np.abs(pomdp.timeline.ages[:, None] - source.timeline.ages).argmin(axis=1)
        if not np.allclose(source.timeline.ages[epochs], pomdp.timeline.ages):
            term = program.private.get(name, (name,))[0]
            raise InputError(
                f"{name} is imputed by {source.timeline.unit}, for {source.timeline.label}, so it says nothing of "
                f'{pomdp.timeline.label}. Impute it as one number: `with_per({{"{term}": "one"}})`.'
            )
    return np.asarray(program.unknowns.column[source.term_names.index(name), epochs])


def _imputed_terms(program: InverseProgram, pomdp: POMDP, population: str | None) -> Mapping[str, str]:
    """By the program's name for it, each term of `pomdp` that is imputed."""
    labels = list(dict.fromkeys(label for _, label in program.private.values()))
    if population is not None and not labels:
        raise InputError("No term is private, so there is no population to choose. Leave it out.")
    if labels and population not in labels:
        if population is None:
            raise InputError(f'Some terms are private, so say whose to use, as in `population="{labels[0]}"`.')
        raise unknown_name("population", population, labels)
    origins = {name: program.private.get(name, (name, population)) for name in program.unknowns.names}
    terms = {name: term for name, (term, owner) in origins.items() if owner == population and term in pomdp.term_names}
    if not terms:
        raise InputError(f"{pomdp.name} has none of the imputed terms: {', '.join(program.unknowns.names)}.")
    return terms


def _recommendation(
    rewards: RewardSet, target: _Target, samples: int | None, seed: int, among_all: bool
) -> Recommendation:
    tie, drawn, is_complete = target.tie(rewards.extremes), None, True
    if samples is None and rewards.dimension <= EXACT_UP_TO:
        hardest = rewards.vertices()
        vertices, rewards_at = _in_own_coordinates(hardest, rewards.dimension)
        cells, is_complete = _partition(vertices, rewards_at, target, tie)
        sizes = [_volume(cell.points) for cell in cells]
        examples = [rewards_at(cell.points.mean(axis=0)) for cell in cells]
    else:
        drawn = rewards.sample(samples or DEFAULT_SAMPLES, seed)
        cells = _grouped(drawn.table.to_numpy(), target, tie)
        sizes, examples = [len(cell.points) for cell in cells], [cell.points[0] for cell in cells]
        hardest = np.vstack([drawn.table.to_numpy(), rewards.extremes])

    # A regret is convex in the rewards, so its worst case is at a vertex.
    points = np.column_stack([hardest, np.ones(len(hardest))]).T
    costs = np.array([cell.form for cell in cells]) @ points
    least = costs.min(axis=0)
    for at in range(len(drawn.table), len(hardest)) if drawn else ():
        least[at] = target.best_at(hardest[at], tie)[1] @ points[:, at]
    regrets = np.maximum(costs - least, 0)
    safest, worst, bound = _safest(target, cells, regrets, points, least, among_all, drawn is None and is_complete)

    order, pomdp, unknowns = np.argsort(np.negative(sizes), kind="stable"), target.pomdp, rewards.program.unknowns
    facts = {
        "share": np.divide(sizes, sum(sizes)),
        "worst_regret": regrets.max(axis=1),
        "description": [describe_rival(pomdp, cell.policy) for cell in cells],
        "schedule": [str(cell.policy) for cell in cells],
    }
    values = pd.DataFrame(examples, columns=[unknowns.describe(key) for key in unknowns.keys])
    table = pd.concat([pd.DataFrame(facts), values], axis=1).iloc[order].reset_index(drop=True)
    status = (
        "optimal"
        if is_complete and target.optimality_gap <= (1 if target.optimizer.oracle.reacts else 1_000) * tie
        else "unverified"
    )
    policies = [cells[number].policy for number in order]
    return Recommendation(
        pomdp, status, policies, table, safest, worst, bound, drawn, rewards.result, target.among, target.belief
    )


def _in_own_coordinates(vertices: Floats, dimension: int) -> tuple[Floats, Callable[[Floats], Floats]]:
    """The vertices in coordinates in which the set is solid and round, and the way back from those to rewards."""
    centre, widths = vertices.mean(axis=0), np.ptp(vertices, axis=0)
    scale = np.where(widths > 1e-7 * np.abs(vertices).max(axis=0), widths, np.inf)  # a narrower range is round-off
    coordinates = np.linalg.svd((vertices - centre) / scale, full_matrices=False)[0][:, :dimension]
    basis = coordinates.T @ (vertices - centre)
    return coordinates, lambda points: centre + points @ basis


def _partition(
    vertices: Floats, rewards_at: Callable[[Floats], Floats], target: _Target, tie: float
) -> tuple[list[_Cell], bool]:
    """Divide the set among its best policies, and say whether that was finished.

    The least cost is concave in the rewards. So a policy that is the best at each vertex of a cell is so throughout,
    and one that beats it at a vertex takes a part of it.
    """
    cells = [_Cell(*target.best_at(rewards_at(vertices.mean(axis=0)), tie), vertices)]
    waiting, checked, deadline = list(vertices), set[bytes](), activity.deadline_after()
    deadline = activity.search_deadline() if target.optimizer.oracle.reacts else deadline
    while waiting and vertices.shape[1] and len(checked) < _MOST_SEARCHES and time.monotonic() < deadline:
        activity.report("Dividing the set of rewards: {:,} schedules so far", len(cells))
        if (key := (vertex := waiting.pop()).round(12).tobytes()) in checked:
            continue
        checked.add(key)
        point = np.append(rewards_at(vertex), 1)
        policy, form = target.best_at(point[:-1], tie)
        if min(cell.form @ point for cell in cells) - form @ point <= tie:
            continue
        taken = []
        for cell in cells:
            lead = rewards_at(cell.points) @ (cell.form - form)[:-1] + (cell.form - form)[-1]
            if lead.max() > tie / 10:
                kept, lost = _split(cell.points, np.where(np.abs(lead) > tie / 10, lead, 0.0))
                cell.points = _corners(kept)
                taken.append(lost)
                waiting += list(cell.points)
        cells.append(_Cell(policy, form, _corners(np.vstack([vertices[:0], *taken]))))
        waiting += list(cells[-1].points)
        cells = [cell for cell in cells if len(cell.points)]
    return cells, not (waiting and vertices.shape[1])


def _grouped(points: Floats, target: _Target, tie: float) -> list[_Cell]:
    cells: list[_Cell] = []
    for done, point in enumerate(points):
        activity.report("Deciding under each sample: {:,} of {:,}", done, len(points))
        activity.require_time("deciding under each sample")
        policy, form = target.best_at(point, tie)
        ties = [cell for cell in cells if (cell.form - form) @ np.append(point, 1) <= tie]
        if ties:
            ties[0].points = np.vstack([ties[0].points, point])
        else:
            cells.append(_Cell(policy, form, point[None]))
    return cells


def _safest(
    target: _Target, cells: list[_Cell], regrets: Floats, points: Floats, least: Floats, among_all: bool, is_exact: bool
) -> tuple[Policy, float, float]:
    """The policy of least worst-case regret at `points`, that regret, and a bound on any policy's."""

    def worst_of(forms: Floats) -> Floats:
        parts = np.array_split(forms, 1 + len(forms) * len(least) // 2_000_000)
        return np.concatenate([(part @ points - least).max(axis=1).clip(0) for part in parts])

    best, worst = cells[int(regrets.max(axis=1).argmin())].policy, float(regrets.max(axis=1).min())
    if target.optimizer.listed is not None:
        policies, forms = target.optimizer.listed
        listed = worst_of(forms @ target.to_form)
        if listed.min() < worst * (1 - 1e-9):
            best, worst = policies[int(listed.argmin())], float(listed.min())
        return best, worst, worst
    # Change one epoch at a time, while that helps.
    while among_all and worst and isinstance(best, Schedule) and not best.is_endless:
        neighbours: list[Policy] = [
            target.pomdp.schedule([*best.indices[:epoch], action, *best.indices[epoch + 1 :]])
            for epoch, own in enumerate(best.indices)
            for action in range(len(target.pomdp.actions))
            if action != own
        ]
        nearby = worst_of(target.optimizer.forms(neighbours) @ target.to_form)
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


def _corners(points: Floats) -> Floats:
    """The vertices of the points' hull, or none if it has no volume."""
    from scipy.spatial import ConvexHull, QhullError

    if len(points) <= points.shape[1] or (points.shape[1] == 1 and not np.ptp(points)):
        return points[:0]
    if points.shape[1] == 1:
        return points[[points.argmin(), points.argmax()]]
    try:
        return np.asarray(points[ConvexHull(points).vertices])
    except QhullError:
        return points[:0]


def _volume(vertices: Floats) -> float:
    from scipy.spatial import ConvexHull

    if vertices.shape[1] < 2:
        return float(np.ptp(vertices)) if vertices.shape[1] else 1.0
    return float(ConvexHull(vertices, qhull_options="QJ" if len(_corners(vertices)) == 0 else None).volume)


def _split(vertices: Floats, heights: Floats) -> tuple[Floats, Floats]:
    """Points whose hulls are the parts of a polytope below and above 0 of an affine function with these `heights`."""
    below, above = heights < 0, heights > 0
    shares = (heights[below, None] / (heights[below, None] - heights[above]))[..., None]
    crossings = (vertices[below, None] * (1 - shares) + vertices[above] * shares).reshape(-1, vertices.shape[1])
    return np.vstack([vertices[~above], crossings]), np.vstack([vertices[~below], crossings])
