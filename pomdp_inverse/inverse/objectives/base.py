"""The base class of all objectives, those that wrap an expression or another objective, and what several share."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pyomo.environ as pyo
from numpy.typing import ArrayLike

from pomdp_inverse.errors import InputError
from pomdp_inverse.formulas import Formulas, number
from pomdp_inverse.inverse.compiling import gap_unit, reward_unit
from pomdp_inverse.inverse.components import PyomoBlock, PyomoExpression, PyomoVariable, constraint_of
from pomdp_inverse.inverse.result import Result
from pomdp_inverse.part import Part
from pomdp_inverse.process.unknowns import Key

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram

USUAL_LEEWAY = 0.05
UNLIMITED = math.inf  # the leeway of an objective that only picks among the rewards that explain the policy
Prior = Mapping[str, ArrayLike] | Result


def check_leeway(leeway: float) -> None:
    if not 0 <= leeway < math.inf:
        raise InputError(f"The leeway is {leeway:g}. Give a share of at least 0: 0.05 is 5%.")


@dataclass(frozen=True)
class Optimum:
    """What an objective is told of an answer, to write its notes.

    Attributes:
        value: The objective's `loss` there.
        precision: How much regret counts as none there.
        least: Gives the least value of a linear Pyomo expression over the rewards that the ranges cover, or None if
            that could not be proven. It is itself None where the result has no ranges.
    """

    value: float
    precision: float
    least: Callable[[PyomoExpression], float | None] | None = None


class Objective(Part, ABC):
    """A way to choose one point among the rewards that explain a policy. A subclass must define `build`.

    In each method, `program` is the `InverseProgram`, and `block` is the Pyomo Block that holds this objective.

    Attributes:
        maximize: Whether the expression is maximised. By default it is minimised.
        squared: Whether results report the expression's square root.
        meaning: A few words that reports put beside its value.
        optimum: What a summary calls its optimum, where that is a regret, such as "the least regret".
        leeway: Ranges cover the rewards at which the objective is within this share of its best value. `math.inf`
            leaves them free of it. With None, it is 5% for an objective that lets the gaps fall or the tolerance grow
            at a price, and `math.inf` for any other.
    """

    maximize = False
    squared = False
    meaning = ""
    optimum = ""
    leeway: float | None = None
    _defining_methods = ("build", "relax")

    @abstractmethod
    def build(self, program: InverseProgram, block: PyomoBlock) -> PyomoExpression:
        """Return the expression to minimise or maximise. Helper variables and constraints go in the empty `block`.

        It may change the Expressions `model.required_gap[belief]` and `model.tolerance[group].limit` of the `program`.
        That is undone, and the block is deleted, when the objective is replaced.
        """

    def relax(self, program: InverseProgram, block: PyomoBlock, belief: str, rival: str) -> PyomoExpression | None:
        """Let one rival's gap fall short. It is called after `build` for every row, generated ones included.

        A rival with no row counts as not relaxed, so relaxing one by 0 must be possible and cost nothing.

        Args:
            program: The `InverseProgram`.
            block: The Pyomo Block that `build` filled.
            belief: The first index of the row in `model.optimality`.
            rival: Its second index.

        Returns:
            By how much, such as a new variable. None, the default, leaves the row as it is.
        """
        return None

    @property
    def relaxes_rows(self) -> bool:
        """Whether it defines `relax`."""
        return type(self).relax is not Objective.relax

    def loss(self, block: PyomoBlock) -> PyomoExpression:
        """Give what the ranges keep within the `leeway`. By default, it is the objective's expression in `block`."""
        return block.objective.expr

    def hold(self, program: InverseProgram, block: PyomoBlock, slack: float) -> Iterable[PyomoExpression]:
        """Keep the optimum, which is in the model's variables, for the later stages of a chain.

        Args:
            program: The `InverseProgram`.
            block: The Pyomo Block that `build` filled.
            slack: How much the solver's accuracy lets the objective worsen.

        Returns:
            Inequalities. By default, one on the objective's expression.
        """
        expression = block.objective.expr
        if self.maximize:
            return [expression >= pyo.value(expression) - slack]
        return [expression <= pyo.value(expression) + slack]

    def with_prior(self, prior: Prior | None, weights: Mapping[str, ArrayLike]) -> Objective | None:
        """Give the objective a prior guess at the rewards.

        Args:
            prior: Values by term, or an earlier result.
            weights: Weights by term.

        Returns:
            A copy that uses them. None, the default, says that it takes no prior.
        """
        return None

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas | None:
        """Write the objective in symbols, with whatever its `block` adds to the `program`.

        None, the default, has the expressions written out.
        """
        return None

    def notes(self, program: InverseProgram, block: PyomoBlock, optimum: Optimum) -> Iterable[str]:
        """Give sentences for the result's notes, on the `optimum` that the `program` and the `block` now hold."""
        return ()

    def describe_ranges(self, leeway: float) -> str:
        """Complete the sentence "The ranges cover ...", where the objective limits them by this `leeway`."""
        return f"the rewards at which {self.name} is within {100 * leeway:g}% of its best"


class Minimize(Objective):
    """A Pyomo expression as an objective.

    Args:
        expression: The expression, or a function (program, block) that returns it.
        name: What results call it. By default, the function's name.
    """

    def __init__(self, expression: Any, name: str | None = None) -> None:
        self._is_rule = callable(expression) and not hasattr(expression, "is_expression_type")
        self._expression = expression
        self.depends_on_policy = getattr(expression, "depends_on_policy", None) if self._is_rule else None
        self.name = name or (getattr(expression, "__name__", "custom") if self._is_rule else "custom")

    def build(self, program: InverseProgram, block: PyomoBlock) -> PyomoExpression:
        return self._expression(program, block) if self._is_rule else self._expression


class Maximize(Minimize):
    """A Pyomo expression to maximise.

    Args:
        expression: The expression, or a function (program, block) that returns it.
        name: What results call it. By default, the function's name.
    """

    maximize = True


class Penalized(Objective):
    """Another objective, made worse by `weight` times the sum of the unknown rewards' absolute values.

    Args:
        objective: The other objective. Ranges are as for that, but reach as far as the penalty moves the answer.
        weight: The price per unit.

    Raises:
        InputError: If the weight is negative or not finite.
    """

    def __init__(self, objective: Objective, weight: float) -> None:
        if not 0 <= weight < math.inf:
            raise InputError(f"The L1 penalty is {weight:g}. Give a finite number of at least 0.")
        self.objective, self.weight = objective, weight
        self.name = f"{objective.name}{' squared' if objective.squared else ''} with an L1 penalty of {weight:g}"
        self.maximize, self.leeway = objective.maximize, objective.leeway
        self.depends_on_policy = objective.depends_on_policy

    def build(self, program: InverseProgram, block: PyomoBlock) -> PyomoExpression:
        block.unpenalized = pyo.Expression(expr=self.objective.build(program, block))
        block.penalty = pyo.Block()
        size = absolute_size(program, block.penalty, dict(program.model.reward.items()))
        return block.unpenalized + (-self.weight if self.maximize else self.weight) * size

    def relax(self, program: InverseProgram, block: PyomoBlock, belief: str, rival: str) -> PyomoExpression | None:
        return self.objective.relax(program, block, belief, rival)

    @property
    def relaxes_rows(self) -> bool:
        return self.objective.relaxes_rows

    def loss(self, block: PyomoBlock) -> PyomoExpression:
        return block.unpenalized

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas | None:
        formulas = self.objective.latex(program, block)
        if formulas is None:
            return None
        square, sign = "^2" if self.objective.squared else "", "-" if self.maximize else "+"
        return replace(
            formulas, objective=rf"{formulas.objective}{square} {sign} {number(self.weight)} \lVert r \rVert_1"
        )

    def notes(self, program: InverseProgram, block: PyomoBlock, optimum: Optimum) -> Iterable[str]:
        return self.objective.notes(program, block, optimum)

    def describe_ranges(self, leeway: float) -> str:
        return f"{self.objective.describe_ranges(leeway)}, and those that fit as well as the penalised answer"


def weighted_mean(program: InverseProgram, by_belief: Any) -> PyomoExpression:
    return pyo.quicksum(program.model.weight[label] * by_belief[label] for label in program.model.beliefs)


def shift_required_gap(program: InverseProgram, sign: int) -> PyomoVariable:
    """A variable per belief that is added to, or taken from, the gap that every rival must have."""
    m = program.model
    shift = helper_variable(program, gap_unit(program), m.beliefs)
    for label in m.beliefs:
        m.required_gap[label] = m.required_gap[label].expr + sign * shift[label]
    return shift


def helper_variable(program: InverseProgram, unit: float, *index: Any) -> PyomoVariable:
    """A variable of at least 0 that solvers see in this `unit`, such as `gap_unit` or `reward_unit` gives."""
    variable = pyo.Var(*index, within=pyo.NonNegativeReals, initialize=0)
    variable.construct()
    program.model.scaling_factor.update((part, 1 / unit) for part in variable.values())
    return variable


def absolute_size(
    program: InverseProgram, block: PyomoBlock, parts: Mapping[Key, PyomoExpression], largest: bool = False
) -> PyomoExpression:
    """The sum, or the largest, of the parts' absolute values. It must be minimised."""
    block.size = helper_variable(program, reward_unit(program), ["largest"] if largest else list(parts))
    sizes = {key: block.size["largest" if largest else key] for key in parts}
    block.covers = constraint_of({(*key, sign): sign * parts[key] <= sizes[key] for key in parts for sign in (1, -1)})
    block.covers.doc = "a size is at least the absolute value that it stands for"
    return pyo.quicksum(block.size.values())
