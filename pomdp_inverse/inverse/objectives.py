"""Ways to choose one point among all the rewards that explain a policy."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import pyomo.environ as pyo
from numpy.typing import ArrayLike

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.inverse.adaptive import NO_LEAST_GAP
from pomdp_inverse.inverse.blocks import Tolerance
from pomdp_inverse.inverse.center import ball_rows
from pomdp_inverse.inverse.formulation import Formulation
from pomdp_inverse.inverse.result import Result
from pomdp_inverse.process.unknowns import Key

NEAR_LEAST_REGRET = 0.05
_L2_HOLD = 1e-7


class Objective(ABC):
    """Subclass this, or write a function (program, block) -> expression to minimise, for one of your own.

    Whatever `build` declares on its block goes away when the objective is switched, and so do its changes
    to the Expressions `model.required_gap` and `model.tolerance[group].limit`.
    """

    name = "custom"
    maximize = False
    squared = False  # whether the result reports the expression's square root
    # For an objective that loosens the program: ranges keep it within this fraction of its best value. One of your
    # own that lets the gaps fall, or the tolerance grow, gets min-regret's unless it states another.
    leeway: float | None = None

    @property
    def is_custom(self) -> bool:
        """Whether the user wrote what it minimises or maximises."""
        return isinstance(self, Minimize) or type(self).build.__module__ != __name__

    @abstractmethod
    def build(self, program: Formulation, block: Any) -> Any:
        """Declare any helper variables and constraints on the Pyomo `block`, and return the expression."""

    def hold(self, program: Formulation, block: Any, slack: float) -> Iterator[Any]:
        """Inequalities that keep the optimum, which the model now holds, for the later stages of a chain."""
        expression = block.objective.expr
        yield (
            expression >= pyo.value(expression) - slack
            if self.maximize
            else expression <= pyo.value(expression) + slack
        )


class Minimize(Objective):
    """A Pyomo expression, or a function (program, block) that returns one."""

    def __init__(self, expression: Any, name: str | None = None) -> None:
        self._is_rule = callable(expression) and not hasattr(expression, "is_expression_type")
        self._expression = expression
        self.name = name or (getattr(expression, "__name__", "custom") if self._is_rule else "custom")

    def build(self, program: Formulation, block: Any) -> Any:
        return self._expression(program, block) if self._is_rule else self._expression


class Maximize(Minimize):
    maximize = True


class MaxSumGap(Objective):
    """The dissertation's objective (3.9a), reported as the mean gap: the same optimum, and always finite."""

    name = "max-sum-gap"
    maximize = True

    def build(self, program: Formulation, block: Any) -> Any:
        if len(program.model.mean_gap) < len(program.pools):
            raise InputError(
                f"max-sum-gap is not defined over {program.rivals.description}: they have no mean. "
                "Use min-regret, a nearest objective or smoothest; or take schedules as the rivals, by the name all."
            )
        return _weighted(program, program.model.mean_gap)


class MaxMinGap(Objective):
    """The gap of the closest rival that is not equivalent, as wide as possible."""

    name = "max-min-gap"
    maximize = True

    def build(self, program: Formulation, block: Any) -> Any:
        if program.has_rivals_that_react:
            raise InputError(f"max-min-gap {NO_LEAST_GAP}")
        block.extra_gap = _shift_required_gap(program, +1)
        return program.model.margin + _weighted(program, block.extra_gap)


class MinRegret(Objective):
    """For a policy that is not exactly optimal: the least amount by which every gap must be relaxed."""

    name = "min-regret"
    leeway = NEAR_LEAST_REGRET

    def build(self, program: Formulation, block: Any) -> Any:
        block.regret = _shift_required_gap(program, -1)
        return _weighted(program, block.regret)


class MinTolerance(Objective):
    """The least tolerance, in place of the model's. With `per_group`, the least sum of one per age group."""

    leeway = 0.0

    def __init__(self, per_group: bool = False) -> None:
        self.per_group = per_group
        self.name = "min-group-tolerance" if per_group else "min-tolerance"

    def build(self, program: Formulation, block: Any) -> Any:
        m = program.model
        if not any(term.per == "epoch" for term in program.unknowns.terms):
            raise InputError(f"{self.name} needs an unknown term with one value per epoch, and there is none.")
        block.epsilon = _like_a_reward(program, list(m.groups) if self.per_group else ["all"])
        block.tolerance = pyo.Block(m.groups)
        for group in m.groups:
            epsilon = block.epsilon[group if self.per_group else "all"]
            if group in program.tolerances:
                m.tolerance[group].limit.set_value(epsilon)
            else:
                Tolerance(group, epsilon).build(program, block.tolerance[group])
        return pyo.quicksum(block.epsilon.values())


@dataclass
class Nearest(Objective):
    """The least norm of weight x (reward - prior).

    Args:
        norm: "l1", "l2" or "linf".
        prior: One number or one per epoch for each term, or an earlier Result. Terms that it does not name
            are left out. By default, the model's known values, where it has them.
        weights: One number or one per epoch for each term; 1 by default, and 0 leaves a term out.
    """

    norm: Literal["l1", "l2", "linf"] = "l1"
    prior: Mapping[str, ArrayLike] | Result | None = None
    weights: Mapping[str, ArrayLike] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.norm not in ("l1", "l2", "linf"):
            raise unknown_name("norm", self.norm, ["l1", "l2", "linf"])
        self.name, self.squared = f"nearest-{self.norm}", self.norm == "l2"

    def build(self, program: Formulation, block: Any) -> Any:
        deviations = self._deviations(program)
        if self.norm == "l2":
            block.deviation = pyo.Expression(list(deviations), initialize=deviations)
            return pyo.quicksum(deviation**2 for deviation in deviations.values())
        return _absolute_size(program, block, deviations, largest=self.norm == "linf")

    def hold(self, program: Formulation, block: Any, slack: float) -> Iterator[Any]:
        if self.norm != "l2":
            yield from super().hold(program, block, slack)
            return
        # The nearest point is unique in the rewards that count, so holding them keeps the program linear.
        reach = _L2_HOLD * max(program.reward_scale, *(abs(pyo.value(part)) for part in block.deviation.values()))
        for deviation in block.deviation.values():
            yield pyo.inequality(pyo.value(deviation) - reach, deviation, pyo.value(deviation) + reach)

    def _deviations(self, program: Formulation) -> dict[Key, Any]:
        pomdp, unknowns = program.pomdp, program.unknowns
        prior = self.prior.values_for(pomdp) if isinstance(self.prior, Result) else self.prior
        targets = unknowns.means(pomdp.with_values(prior or {}).rewards)
        weights = unknowns.means(pomdp.with_values({**dict.fromkeys(pomdp.term_names, 1), **self.weights}).rewards)
        if (weights < 0).any():
            raise InputError("A weight is negative. Give weights of at least 0.")
        deviations = {
            key: weight * (program.model.reward[key] - target)
            for key, target, weight in zip(unknowns.keys, targets.tolist(), weights.tolist(), strict=True)
            if weight > 0 and (pomdp.term(key[0]).valued if prior is None else key[0] in prior)
        }
        if not deviations:
            raise InputError(f"{self.name} has no unknown term with a prior and a positive weight. Give one.")
        return deviations


class Smoothest(Objective):
    """The least total variation: the sum of the changes from each epoch to the next."""

    name = "smoothest"

    def build(self, program: Formulation, block: Any) -> Any:
        reward = program.model.reward
        pairs = itertools.pairwise(program.unknowns.keys)
        changes = {key: reward[key] - reward[before] for before, key in pairs if key[0] == before[0]}
        if not changes:
            raise InputError("smoothest needs an unknown term that can change with time, and there is none.")
        return _absolute_size(program, block, changes)


class Center(Objective):
    """The Chebyshev centre: the middle of the largest ball of rewards that fits, within any equalities."""

    name = "center"
    maximize = True

    def build(self, program: Formulation, block: Any) -> Any:
        if not program.listable:
            raise InputError(
                "center cannot be certified against rivals that are too many to list: no exact search is known "
                "for the rival nearest to a point. Choose fewer ages, listed rivals or another objective."
            )
        program.list_all_rivals()
        block.radius = _like_a_reward(program)
        rows = ball_rows(program, block.radius)
        block.inside = pyo.Constraint(range(len(rows)), rule=lambda _, n: rows[n][1])
        program.describe_rows(block.inside, lambda n: f"the ball stays within {rows[n][0]}")
        program.copies_of_gaps.update((block.inside[n], row[2]) for n, row in enumerate(rows) if row[2] is not None)
        if not rows:
            block.radius.setub(0)
        return block.radius


class Penalized(Objective):
    """Another objective, made worse by `weight` times the sum of the unknown rewards' absolute values."""

    def __init__(self, objective: Objective, weight: float) -> None:
        if not 0 <= weight < math.inf:
            raise InputError(f"The L1 penalty is {weight:g}. Give a finite number of at least 0.")
        self.objective, self.weight = objective, weight
        self.name = f"{objective.name}{' squared' if objective.squared else ''} with an L1 penalty of {weight:g}"
        self.maximize, self.leeway = objective.maximize, objective.leeway

    @property
    def is_custom(self) -> bool:
        return self.objective.is_custom

    def build(self, program: Formulation, block: Any) -> Any:
        block.unpenalized = pyo.Expression(expr=self.objective.build(program, block))
        block.penalty = pyo.Block()
        size = _absolute_size(program, block.penalty, dict(program.model.reward.items()))
        return block.unpenalized + (-self.weight if self.maximize else self.weight) * size


BY_NAME: dict[str, Callable[[], Objective]] = {
    "max-sum-gap": MaxSumGap,
    "max-min-gap": MaxMinGap,
    "min-tolerance": MinTolerance,
    "min-group-tolerance": lambda: MinTolerance(per_group=True),
    "min-regret": MinRegret,
    "nearest-l1": lambda: Nearest("l1"),
    "nearest-linf": lambda: Nearest("linf"),
    "nearest-l2": lambda: Nearest("l2"),
    "smoothest": Smoothest,
    "center": Center,
}


def resolve_objectives(objective: Any, l1_penalty: float = 0.0) -> list[Objective]:
    """A lexicographic chain from a name, an Objective, a Pyomo objective or expression, or a list of these."""
    items = objective.split(",") if isinstance(objective, str) else objective
    chain = [_resolve(item) for item in (items if isinstance(items, Sequence) else [items])]
    if not chain:
        raise InputError("The chain of objectives is empty. Give at least one.")
    if l1_penalty:
        chain[-1] = Penalized(chain[-1], l1_penalty)
    return chain


def _resolve(item: Any) -> Objective:
    if isinstance(item, Objective):
        return item
    if isinstance(item, str):
        if item.strip() not in BY_NAME:
            raise unknown_name("objective", item, BY_NAME)
        return BY_NAME[item.strip()]()
    if isinstance(item, type) and issubclass(item, Objective):
        return item()
    if getattr(item, "ctype", None) is pyo.Objective:
        return (Minimize if item.is_minimizing() else Maximize)(item.expr, item.name)
    return Minimize(item)


def _weighted(program: Formulation, by_belief: Any) -> Any:
    return pyo.quicksum(program.model.weight[label] * by_belief[label] for label in program.model.beliefs)


def _shift_required_gap(program: Formulation, sign: int) -> Any:
    """A variable per belief that is added to, or taken from, the gap that every rival must have."""
    m = program.model
    shift = _scaled_variable(program, program.gap_scale, m.beliefs)
    for label in m.beliefs:
        m.required_gap[label] = m.required_gap[label].expr + sign * shift[label]
    return shift


def _like_a_reward(program: Formulation, *index: Any) -> Any:
    return _scaled_variable(program, program.reward_scale, *index)


def _scaled_variable(program: Formulation, unit: float, *index: Any) -> Any:
    variable = pyo.Var(*index, within=pyo.NonNegativeReals)
    variable.construct()
    program.model.scaling_factor.update((part, 1 / unit) for part in variable.values())
    return variable


def _absolute_size(program: Formulation, block: Any, parts: Mapping[Key, Any], largest: bool = False) -> Any:
    """The sum, or the largest, of the parts' absolute values. It must be minimised."""
    block.size = _like_a_reward(program, ["largest"] if largest else list(parts))
    block.covers = pyo.Constraint(
        [(*key, sign) for key in parts for sign in (1, -1)],
        rule=lambda _, term, epoch, sign: (
            sign * parts[term, epoch] <= block.size["largest" if largest else (term, epoch)]
        ),
    )
    return pyo.quicksum(block.size.values())
