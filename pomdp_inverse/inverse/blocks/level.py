"""Blocks that set the level or the scale of the rewards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyomo.environ as pyo

from pomdp_inverse.errors import InputError
from pomdp_inverse.formulas import Formulas, number, text
from pomdp_inverse.inverse.blocks.base import Block, constraint_of, parameter
from pomdp_inverse.inverse.components import PyomoBlock
from pomdp_inverse.process.unknowns import Key

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram


@dataclass(frozen=True)
class Fixed(Block):
    """r[term, t] = value, at some ages or at all.

    Args:
        term: An unknown term.
        value: It becomes the mutable Param `value`.
        ages: Such as (50, 54) or "50-54". By default, all.
    """

    term: str
    value: float
    ages: tuple[float, float] | str | None = None
    name = "fixed_value"
    help = "A term has a given value."
    depends_on_policy = False

    def needs(self) -> Sequence[str]:
        return [self.term]

    def build(self, program: InverseProgram, block: PyomoBlock) -> None:
        timeline, spans = program.pomdp.timeline, program.unknowns.spans
        epochs = set(range(timeline.horizon) if self.ages is None else timeline.epochs_of(self.ages))
        starts = [first for (term, first), span in spans.items() if term == self.term and epochs.intersection(span)]
        block.value = parameter(self.value, "fixed value")
        block.rows = constraint_of({t: program.reward(self.term, t) == block.value for t in starts})

    def describe(self, program: InverseProgram, block: PyomoBlock, index: int) -> str:
        return f"{program.unknowns.describe((self.term, index))} is {block.value.value:g}"


@dataclass(frozen=True)
class Normalized(Block):
    """The sum over the terms k of the mean of r[k, t] equals `total`.

    Rewards explain a policy just as well at any scale, down to all zeros. This settles the scale.

    Args:
        total: It becomes the mutable Param `total`.
        terms: By default, all the unknown ones.
    """

    total: float = 1.0
    terms: Sequence[str] | None = None
    name = "normalized"
    help = "The terms' means add up to a total."
    depends_on_policy = False

    def needs(self) -> Sequence[str]:
        return self.terms or []

    def build(self, program: InverseProgram, block: PyomoBlock) -> None:
        block.total = parameter(self.total, "total")
        means = pyo.quicksum(program.mean(term) for term in self._terms(program))
        block.rows = constraint_of({"total": means == block.total})

    def describe(self, program: InverseProgram, block: PyomoBlock, index: str) -> str:
        return f"the means of {', '.join(self._terms(program))} add up to {block.total.value:g}"

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas:
        terms = text(", ".join(self.terms) if self.terms else "the unknown terms")
        total = rf"\frac{{1}}{{{program.pomdp.horizon}}} \sum_k \sum_t r_{{k,t}} = {number(block.total.value)}"
        return Formulas(constraints=[(total, rf"k \in {terms}")])

    def _terms(self, program: InverseProgram) -> Sequence[str]:
        return self.terms or program.unknowns.names


@dataclass(frozen=True)
class Anchored(Block):
    """r[k, t] equals its known value, for some unknown terms k. They then set the scale and the zero for the rest.

    Args:
        terms: Those terms.
    """

    terms: Sequence[str]
    name = "anchored"
    help = "Some unknown terms keep their known values."
    depends_on_policy = False

    def needs(self) -> Sequence[str]:
        return self.terms

    def build(self, program: InverseProgram, block: PyomoBlock) -> None:
        known = {key: value for key, value in _known_values(program).items() if key[0] in self.terms}
        block.rows = constraint_of({key: program.model.reward[key] == value for key, value in known.items()})

    def describe(self, program: InverseProgram, block: PyomoBlock, index: Key) -> str:
        return f"{program.unknowns.describe(index)} is anchored at {block.rows[index].ub:g}"


@dataclass(frozen=True)
class TiedTerminal(Block):
    """r[term] = r[to, last epoch], for a terminal term.

    Args:
        term: An unknown terminal term.
        to: A running term. By default, the one that `term` follows.
    """

    term: str
    to: str | None = None
    name = "tied_terminal"
    help = "A terminal term equals the last epoch's value of a running one."
    depends_on_policy = False

    def needs(self) -> Sequence[str]:
        return [self.term]

    def build(self, program: InverseProgram, block: PyomoBlock) -> None:
        block.rows = constraint_of({self.term: program.reward(self.term) == program.reward(self._running(program), -1)})

    def describe(self, program: InverseProgram, block: PyomoBlock, index: str) -> str:
        return f"{self.term} equals the last {self._running(program)}"

    def _running(self, program: InverseProgram) -> str:
        terminal = program.pomdp.term(self.term)
        running = self.to or terminal.follows
        if not terminal.terminal or running is None:
            raise InputError(f"{self.term} must be a terminal term, with a running term to be tied to.")
        return running


def _known_values(program: InverseProgram) -> dict[Key, float]:
    return dict(zip(program.unknowns.keys, program.unknowns.means(program.pomdp.rewards).tolist(), strict=True))
