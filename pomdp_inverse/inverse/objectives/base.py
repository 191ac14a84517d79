"""The base class of all objectives."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyomo.environ as pyo
from numpy.typing import ArrayLike

from pomdp_inverse.errors import InputError
from pomdp_inverse.formulas import Formulas
from pomdp_inverse.inverse.components import PyomoBlock, PyomoExpression
from pomdp_inverse.inverse.result import Result
from pomdp_inverse.part import Part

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

    Attributes:
        maximize: Whether the expression is maximised. By default it is minimised.
        squared: Whether results report the expression's square root.
        meaning: A few words that reports put beside its value.
        leeway: Ranges cover the rewards at which the objective is within this share of its best value. `math.inf`
            leaves them free of it. With None, it is 5% for an objective that lets the gaps fall or the tolerance grow
            at a price, and `math.inf` for any other.
    """

    maximize = False
    squared = False
    meaning = ""
    leeway: float | None = None
    _defining_methods = ("build", "relax")

    @abstractmethod
    def build(self, program: InverseProgram, block: PyomoBlock) -> PyomoExpression:
        """State the objective.

        It may change the Expressions `model.required_gap[belief]` and `model.tolerance[group].limit`. That is undone,
        and the block is deleted, when the objective is replaced.

        Args:
            program: The `InverseProgram`.
            block: An empty Pyomo Block for any helper variables and constraints.

        Returns:
            The expression to minimise or maximise.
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
        """Give what the ranges keep within the `leeway`.

        Args:
            block: The Pyomo Block that `build` filled.

        Returns:
            By default, the objective's expression.
        """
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
        """Write the objective in symbols.

        Args:
            program: The `InverseProgram`.
            block: The Pyomo Block that `build` filled.

        Returns:
            The objective and what it adds to the program. None, the default, has the expressions written out.
        """
        return None

    def notes(self, program: InverseProgram, block: PyomoBlock, optimum: Optimum) -> Iterable[str]:
        """Comment on an optimal answer.

        Args:
            program: The `InverseProgram`.
            block: The Pyomo Block that `build` filled.
            optimum: The objective's value, and a way to ask more.

        Returns:
            Sentences for the result's notes. By default there are none.
        """
        return ()

    def describe_ranges(self, leeway: float) -> str:
        """Say which rewards the ranges cover, where the objective limits them.

        Args:
            leeway: The share that applies.

        Returns:
            What follows "The ranges cover".
        """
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
