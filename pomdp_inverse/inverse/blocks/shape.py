"""Blocks on the shape of the rewards: their order, and how they change with age."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import pyomo.environ as pyo

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.formulas import Formulas, number, reward
from pomdp_inverse.inverse.blocks.base import Block, constraint_of, parameter
from pomdp_inverse.inverse.components import PyomoBlock, PyomoExpression

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram

_LATER_EPOCHS = r"\forall t > 0"


@dataclass(frozen=True)
class Ordered(Block):
    """r[lower, t] + distance <= r[upper, t] at every epoch (Eq. 4.8a).

    Args:
        lower: The smaller term.
        upper: The greater term.
        distance: The least difference. It becomes the mutable Param `distance`.
    """

    lower: str
    upper: str
    distance: float = 0.0
    name = "ordered"
    help = "One term is at most another."
    depends_on_policy = False

    def needs(self) -> Sequence[str]:
        return [self.lower, self.upper]

    def build(self, program: InverseProgram, block: PyomoBlock) -> None:
        block.distance = parameter(self.distance, "distance")
        epochs: Sequence[int] = sorted({epoch for term, epoch in program.unknowns.keys if term in self.needs()})
        if any(len(program.pomdp.term(term).value) > 1 for term in self.needs()):
            epochs = range(program.pomdp.horizon)
        block.rows = constraint_of(
            {t: program.reward(self.upper, t) - program.reward(self.lower, t) >= block.distance for t in epochs}
        )

    def describe(self, program: InverseProgram, block: PyomoBlock, index: int) -> str:
        plus = f" plus {block.distance.value:g}" if block.distance.value else ""
        return f"{self.upper} is at least {self.lower}{plus} at {program.pomdp.timeline.when(index)}"

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas:
        plus = f" + {number(block.distance.value)}" if block.distance.value else ""
        return Formulas(constraints=[(rf"{reward(self.lower)}{plus} \le {reward(self.upper)}", r"\forall t")])


@dataclass(frozen=True)
class Monotone(Block):
    """r[term, t] <= r[term, t - 1] ("decreasing"), or the reverse ("increasing").

    Args:
        term: An unknown term.
        direction: "increasing" or "decreasing". Staying level is allowed.
    """

    term: str
    direction: Literal["increasing", "decreasing"]
    name = "monotone"
    help = "A term never rises with age, or never falls."
    depends_on_policy = False

    def needs(self) -> Sequence[str]:
        return [self.term]

    def build(self, program: InverseProgram, block: PyomoBlock) -> None:
        signs = {"increasing": 1, "decreasing": -1}
        if self.direction not in signs:
            raise unknown_name("direction", self.direction, signs)
        changes = _changes(program, self.term)
        block.rows = constraint_of({t: signs[self.direction] * change >= 0 for t, change in changes.items()})

    def describe(self, program: InverseProgram, block: PyomoBlock, index: int) -> str:
        verb = "fall" if self.direction == "increasing" else "rise"
        return f"{self.term} does not {verb} at {program.pomdp.timeline.when(index)}"

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas:
        relation = r"\ge" if self.direction == "increasing" else r"\le"
        return Formulas(constraints=[(f"{reward(self.term)} {relation} {reward(self.term, 't-1')}", _LATER_EPOCHS)])


@dataclass(frozen=True)
class MaxChange(Block):
    """|r[term, t] - r[term, t - 1]| <= limit.

    Args:
        term: An unknown term.
        limit: The greatest change. It becomes the mutable Param `limit`.
    """

    term: str
    limit: float
    name = "max_change"
    help = "A bound on a term's change from one epoch to the next."
    depends_on_policy = False

    def needs(self) -> Sequence[str]:
        return [self.term]

    def build(self, program: InverseProgram, block: PyomoBlock) -> None:
        block.limit = parameter(self.limit, "limit on the change", least=0)
        changes = _changes(program, self.term)
        block.rows = constraint_of({t: (-block.limit, change, block.limit) for t, change in changes.items()})

    def describe(self, program: InverseProgram, block: PyomoBlock, index: int) -> str:
        return f"{self.term} changes by at most {block.limit.value:g} at {program.pomdp.timeline.when(index)}"

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas:
        change = f"{reward(self.term)} - {reward(self.term, 't-1')}"
        return Formulas(constraints=[(rf"\lvert {change} \rvert \le {number(block.limit.value)}", _LATER_EPOCHS)])


@dataclass(frozen=True)
class Smoothed(Block):
    """r[term, t] = alpha signal[t] + (1 - alpha) r[term, t - 1], for some signal within the term's bounds.

    This is the exponential smoothing that section 4.4 of the dissertation proposes.

    Args:
        term: An unknown term.
        alpha: Above 0 and at most 1; the smaller, the smoother. It becomes the mutable Param `alpha`.
    """

    term: str
    alpha: float
    name = "smoothed"
    help = "A term is the exponential smoothing of a signal within its bounds."
    depends_on_policy = False

    def needs(self) -> Sequence[str]:
        return [self.term]

    def build(self, program: InverseProgram, block: PyomoBlock) -> None:
        if not 0 < self.alpha <= 1:
            raise InputError(f"The smoothing factor is {self.alpha:g}. Give a number above 0 and at most 1.")
        m, changes = program.model, _changes(program, self.term)
        block.alpha = parameter(self.alpha, "smoothing factor")
        block.signal = pyo.Var(list(changes), bounds=(m.lower[self.term], m.upper[self.term]))
        pulls = {t: block.alpha * (block.signal[t] - program.reward(self.term, t - 1)) for t in changes}
        block.rows = constraint_of({t: changes[t] == pulls[t] for t in changes})

    def describe(self, program: InverseProgram, block: PyomoBlock, index: int) -> str:
        return f"{self.term} is smoothed by {block.alpha.value:g} at {program.pomdp.timeline.when(index)}"

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas:
        alpha = block.alpha.value
        mixture = rf"{number(alpha)} \, u_t + {number(1 - alpha)} \, {reward(self.term, 't-1')}"
        return Formulas(
            constraints=[(f"{reward(self.term)} = {mixture}", _LATER_EPOCHS)],
            legend="The signal $u_t$ lies within its term's bounds.",
        )


def _changes(program: InverseProgram, term: str) -> dict[int, PyomoExpression]:
    """The change from the epoch before, at each epoch where an unknown term takes a new value."""
    epochs = [epoch for name, epoch in program.unknowns.keys if name == term and epoch > 0]
    return {t: program.reward(term, t) - program.reward(term, t - 1) for t in epochs}
