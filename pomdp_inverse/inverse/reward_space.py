"""The unknown rewards and the constraints on them, before any policy is designated."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
import pyomo.environ as pyo
from pyomo.common.collections import ComponentMap

from pomdp_inverse.errors import InputError
from pomdp_inverse.inverse.components import PyomoConstraint, PyomoExpression, PyomoVariable
from pomdp_inverse.inverse.model import declare_rewards
from pomdp_inverse.inverse.part import Part
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.unknowns import Unknowns

FromModel = Literal["model"]


class RewardSpace:
    """What all the programs of a sweep have in common. `InverseProgram` documents the arguments and attributes."""

    def __init__(
        self,
        pomdp: POMDP,
        unknown: Iterable[str] | str | None = None,
        tolerance: float | FromModel | None = "model",
        margin: float = 0.0,
        value_bounds: tuple[float, float] | FromModel | None = "model",
        allowed_regret: float = 0.0,
        may_have_none: bool = False,
    ) -> None:
        epsilon = pomdp.defaults.tolerance if tolerance == "model" else tolerance
        limits = pomdp.defaults.value_bounds if value_bounds == "model" else value_bounds
        for name, number in (("tolerance", epsilon), ("margin", margin), ("allowed regret", allowed_regret)):
            if number is not None and not 0 <= number < math.inf:
                raise InputError(f"The {name} is {number:g}. Give a finite number of at least 0.")
        if margin and allowed_regret:
            raise InputError("A margin and an allowed regret pull opposite ways. Give one of them.")
        if limits is not None and not limits[0] <= limits[1]:
            raise InputError(f"The value bounds {limits[0]:g} to {limits[1]:g} are empty. Put the smaller first.")
        self.pomdp, self.unknowns = pomdp, Unknowns(pomdp, unknown, may_be_none=may_have_none)
        for name in self.unknowns.names:
            pomdp.require_per(name)
        self.model = declare_rewards(self.unknowns, margin, allowed_regret, epsilon, limits)
        self.variables: list[PyomoVariable] = list(self.model.reward.values())
        self.blocks: dict[str, Part] = {}
        self.row_descriptions = ComponentMap()  # constraint -> function from an index to words
        unit = reward_unit(self)
        self.model.scaling_factor.update((variable, 1 / unit) for variable in self.variables if None in variable.bounds)

    def reward(self, term: str, epoch: int = 0) -> PyomoExpression:
        """Look up a term's reward at an epoch.

        Args:
            term: Any term's name.
            epoch: Counted from 0, or back from the end if it is negative.

        Returns:
            Its variable where the term is unknown, and otherwise its number.

        Raises:
            InputError: If there is no such term or epoch.
        """
        if not -self.pomdp.horizon <= epoch < self.pomdp.horizon:
            raise InputError(f"Epoch {epoch} is outside the program's 0 to {self.pomdp.horizon - 1}.")
        slot = self.pomdp.terms.index(self.pomdp.term(term)), epoch
        column = self.unknowns.column[slot]
        return self.variables[column] if column >= 0 else float(self.pomdp.rewards[slot])

    def mean(self, term: str, ages: tuple[float, float] | str | range | None = None) -> PyomoExpression:
        """Average a term's reward over some ages.

        Args:
            term: Any term's name.
            ages: Such as (50, 54) or "50-54", or a `range` of epochs. By default, all.

        Returns:
            The mean, as a Pyomo expression.

        Raises:
            InputError: If there is no such term, or the ages are outside the model.
        """
        ages = range(self.pomdp.horizon) if ages is None else ages
        epochs = ages if isinstance(ages, range) else self.pomdp.timeline.epochs_of(ages)
        return pyo.quicksum(self.reward(term, epoch) for epoch in epochs) / len(epochs)

    def describe_rows(self, constraint: PyomoConstraint, words: Callable[[Any], str]) -> None:
        """Say how conflicts and duals should word the rows of a constraint.

        Args:
            constraint: A Pyomo Constraint of the model.
            words: A function from a row's index to its description.
        """
        self.row_descriptions[constraint] = words


def largest_unknowns(program: RewardSpace) -> Floats:
    """Each unknown's greatest size within its bounds. An infinite bound counts as the largest known reward."""
    known = float(np.abs(program.pomdp.rewards).max()) or 1.0
    return np.array([max(known if end is None else abs(end) for end in v.bounds) for v in program.variables])


def reward_unit(program: RewardSpace) -> float:
    """The unit in which solvers see a quantity of the rewards' size."""
    return min(1.0, float(largest_unknowns(program).max(initial=0)) or 1.0)


def has_default_bounds(program: RewardSpace, variable: PyomoVariable) -> bool:
    """Whether it is a reward between 0 and 1 only because nobody stated its bounds."""
    if variable.parent_component() is not program.model.reward or variable.fixed:
        return False
    return variable.bounds == (0, 1) and not program.pomdp.term(variable.index()[0]).has_stated_bounds
