"""Objectives that keep the rewards near a prior guess, or near each other."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyomo.environ as pyo
from numpy.typing import ArrayLike

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.formulas import Formulas
from pomdp_inverse.inverse.compiling import reward_unit
from pomdp_inverse.inverse.components import PyomoBlock, PyomoExpression
from pomdp_inverse.inverse.objectives.base import UNLIMITED, Objective, Prior
from pomdp_inverse.inverse.objectives.pieces import absolute_size
from pomdp_inverse.inverse.result import Result
from pomdp_inverse.process.unknowns import Key

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram

_NORMS = {
    "l1": ("sum of absolute", "1"),
    "l2": ("root of the sum of squared", "2"),
    "linf": ("largest of the", r"\infty"),
}
_L2_HOLD = 1e-7


@dataclass
class Nearest(Objective):
    """The least norm of weight x (reward - prior).

    Args:
        norm: "l1", "l2" or "linf".
        prior: One number or one per epoch for each term, or an earlier Result. Terms that it does not name
            are left out. By default, the model's known values, where it has them.
        weights: One number or one per epoch for each term; 1 by default, and 0 leaves a term out.

    Raises:
        InputError: If there is no such norm.
    """

    norm: Literal["l1", "l2", "linf"] = "l1"
    prior: Prior | None = None
    weights: Mapping[str, ArrayLike] = field(default_factory=dict)
    leeway = UNLIMITED
    depends_on_policy = False

    def __post_init__(self) -> None:
        if self.norm not in _NORMS:
            raise unknown_name("norm", self.norm, _NORMS)
        self.name, self.squared = f"nearest-{self.norm}", self.norm == "l2"
        self.help = f"The least distance to the known values or a prior: the {_NORMS[self.norm][0]} differences."

    def build(self, program: InverseProgram, block: PyomoBlock) -> PyomoExpression:
        deviations = self._deviations(program)
        if self.norm == "l2":
            block.deviation = pyo.Expression(list(deviations), initialize=deviations)
            return pyo.quicksum(deviation**2 for deviation in deviations.values())
        return absolute_size(program, block, deviations, largest=self.norm == "linf")

    def hold(self, program: InverseProgram, block: PyomoBlock, slack: float) -> Iterable[PyomoExpression]:
        if self.norm != "l2":
            return super().hold(program, block, slack)
        # The nearest point is unique in the rewards that count, so holding them keeps the program linear.
        deviations = list(block.deviation.values())
        reach = _L2_HOLD * max(reward_unit(program), *(abs(pyo.value(part)) for part in deviations))
        return [pyo.inequality(pyo.value(part) - reach, part, pyo.value(part) + reach) for part in deviations]

    def with_prior(self, prior: Prior | None, weights: Mapping[str, ArrayLike]) -> Nearest:
        return replace(self, prior=prior, weights=weights)

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas:
        legend = r"The prior is $\bar r$, and $W$ holds the weights of its entries."
        return Formulas(rf"\lVert W (r - \bar r) \rVert_{_NORMS[self.norm][1]}", legend=legend)

    def _deviations(self, program: InverseProgram) -> dict[Key, PyomoExpression]:
        pomdp, unknowns = program.pomdp, program.unknowns
        prior = self.prior.values_for(pomdp) if isinstance(self.prior, Result) else self.prior

        def of_terms(given: Mapping[str, ArrayLike]) -> dict[str, ArrayLike]:
            return {name: value for name, value in given.items() if name not in program.parameter_names}

        targets = unknowns.means(pomdp.with_values(of_terms(prior or {})).rewards)
        weights = unknowns.means(pomdp.with_values(dict.fromkeys(pomdp.term_names, 1) | of_terms(self.weights)).rewards)
        of_parameters = {name: np.asarray(self.weights.get(name, 1)).item() for name in program.parameter_names}
        if min([*weights, *of_parameters.values()], default=0) < 0:
            raise InputError("A weight is negative. Give weights of at least 0.")
        deviations = {
            key: weight * (program.model.reward[key] - target)
            for key, target, weight in zip(unknowns.keys, targets.tolist(), weights.tolist(), strict=True)
            if weight > 0 and (pomdp.term(key[0]).valued if prior is None else key[0] in prior)
        }
        for name, weight in of_parameters.items():
            if weight > 0 and (prior is None or name in prior):
                target = program._stated.value_of(name) if prior is None else np.asarray(prior[name]).item()
                deviations[name, 0] = weight * (program.model.parameter[name] - target)
        if not deviations:
            raise InputError(f"{self.name} has no unknown term with a prior and a positive weight. Give one.")
        return deviations


class Smoothest(Objective):
    """The least total variation: the sum of the changes from each epoch to the next."""

    name = "smoothest"
    help = "The least total variation over the epochs."
    leeway = UNLIMITED
    depends_on_policy = False

    def build(self, program: InverseProgram, block: PyomoBlock) -> PyomoExpression:
        reward = program.model.reward
        pairs = itertools.pairwise(program.unknowns.keys)
        changes = {key: reward[key] - reward[before] for before, key in pairs if key[0] == before[0]}
        if not changes:
            raise InputError(f"{self.name} needs an unknown term that can change with time, and there is none.")
        return absolute_size(program, block, changes)

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas:
        return Formulas(r"\sum_k \sum_{t > 0} \lvert r_{k,t} - r_{k,t-1} \rvert")
