"""Families of constraints on the rewards. Each fills one named Pyomo Block.

Attributes:
    BY_NAME: The classes of the built-in blocks, by their `type` in a model file.
"""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import pyomo.environ as pyo
from pydantic import ConfigDict, TypeAdapter, ValidationError

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.formulas import Formulas, number, reward, text
from pomdp_inverse.inverse.components import PyomoBlock, PyomoExpression, constraint_of
from pomdp_inverse.part import Part
from pomdp_inverse.process.unknowns import Key, Unknowns, unknown_terms

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram

__all__ = [
    "BY_NAME",
    "Anchored",
    "Block",
    "Fixed",
    "MaxChange",
    "Monotone",
    "Normalized",
    "Ordered",
    "Smoothed",
    "TiedTerminal",
    "declared_blocks",
]

_LATER_EPOCHS = r"\forall t > 0"


class Block(Part, ABC):
    """A family of constraints, which `program.add` puts on the model as a named Pyomo Block.

    A subclass must define `build`, and may define the rest. In each method, `program` is the `InverseProgram`, and
    `block` is the Pyomo Block that holds this family.
    """

    name = "block"
    _defining_methods = ("build",)
    __pydantic_config__ = ConfigDict(extra="forbid")  # model files' blocks are checked against the fields

    @abstractmethod
    def build(self, program: InverseProgram, block: PyomoBlock) -> None:
        """Declare the constraints on the `program`, and any parameters and variables, in the empty `block`."""

    def needs(self) -> Sequence[str]:
        """The terms of which at least one must be unknown for the block to say anything. By default, none."""
        return ()

    def describe(self, program: InverseProgram, block: PyomoBlock, index: Any) -> str | None:
        """Word the row `index` of the constraint `rows` in the `block`, for the conflicts and duals of the `program`.

        Return a clause such as "cost does not fall at age 52". None, the default, shows the row's `doc` or expression.
        """
        return None

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas | None:
        """Write the constraints of the `block` in symbols, for the LaTeX of the `program`.

        None, the default, has the first few rows written out.
        """
        return None

    def notes(self, program: InverseProgram, block: PyomoBlock) -> Iterable[str]:
        """Give sentences on the `block` for the result's notes. The variables of the `program` hold the answer."""
        return ()


def _parameter(value: float, what: str, least: float = -math.inf) -> Any:
    """A mutable Param, once `value` is checked."""
    if not (math.isfinite(value) and value >= least):
        raise InputError(f"The {what} is {value:g}. Give a finite number{' of at least 0' if least == 0 else ''}.")
    return pyo.Param(initialize=value, mutable=True)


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
        block.distance = _parameter(self.distance, "distance")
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
        block.limit = _parameter(self.limit, "limit on the change", least=0)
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
        block.alpha = _parameter(self.alpha, "smoothing factor")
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
        block.value = _parameter(self.value, "fixed value")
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
        block.total = _parameter(self.total, "total")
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
        unknowns, reward = program.unknowns, program.model.reward
        known = zip(unknowns.keys, unknowns.means(program.pomdp.rewards).tolist(), strict=True)
        block.rows = constraint_of({key: reward[key] == value for key, value in known if key[0] in self.terms})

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


BlockLike = Block | Callable[[Any, PyomoBlock], None]
BY_NAME: dict[str, type[Block]] = {
    kind.name: kind for kind in (Ordered, Monotone, MaxChange, Smoothed, Fixed, Normalized, Anchored, TiedTerminal)
}


def add_block(program: InverseProgram, block: BlockLike, name: str | None = None) -> PyomoBlock:
    """What `InverseProgram.add` does. A block that fails to build leaves nothing behind."""
    if isinstance(block, type) or hasattr(block, "ctype") or not (isinstance(block, Block) or callable(block)):
        raise InputError(
            "add() takes a block such as Monotone(term, direction), or a function (program, block). Put a Pyomo "
            "component on program.model directly."
        )
    m = program.model
    if name is None:
        stem = block.name if isinstance(block, Block) else getattr(block, "__name__", "block")
        candidates = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        name = next(candidate for candidate in candidates if not hasattr(m, candidate))
    if hasattr(m, name):
        raise InputError(f"The model already has a component named {name!r}. Choose another name.")
    if isinstance(block, Block) and not _has_an_unknown(block, program.unknowns):
        raise InputError(
            f"The block {block.name} needs {' or '.join(block.needs())} to be unknown. Add it to `unknown`."
        )
    component = pyo.Block(concrete=True)
    m.add_component(name, component)
    try:
        (block.build if isinstance(block, Block) else block)(program, component)
    except BaseException:
        m.del_component(name)
        raise
    program.blocks[name] = block if isinstance(block, Block) else Part()
    if not isinstance(block, Block):
        program.blocks[name].depends_on_policy = getattr(block, "depends_on_policy", None)
    component.rows_as_built = len(list(component.component_data_objects(pyo.Constraint)))
    rows = component.component("rows")
    if isinstance(block, Block) and rows is not None:
        program.row_descriptions.setdefault(rows, partial(block.describe, program, component))
    return component


def declared_blocks(unknowns: Unknowns, without: Sequence[str] = ()) -> list[Block]:
    """The blocks that a model declares, less the types in `without` and those on known terms alone.

    A normalisation is for the model's own unknowns. With others, the terms left known set the scale. The model is that
    of `unknowns`, and a block that does not fit it gives an `InputError`.
    """
    left_out = {_kind(name) for name in without}
    if list(unknowns.names) != unknown_terms(unknowns.pomdp):
        left_out |= {Anchored, Normalized}
    blocks = []
    for entry in unknowns.pomdp.defaults.blocks:
        arguments = dict(entry)
        kind = _kind(str(arguments.pop("type", "")))
        try:
            block = TypeAdapter(kind).validate_python(arguments)
        except ValidationError as error:
            fault = error.errors()[-1]
            raise InputError(f"{kind.name}, `{fault['loc'][0]}`: {fault['msg']}.") from None
        if _has_an_unknown(block, unknowns) and kind not in left_out:
            blocks.append(block)
    return blocks


def _kind(name: str) -> type[Block]:
    if name not in BY_NAME:
        raise unknown_name("block type", name, BY_NAME)
    return BY_NAME[name]


def _has_an_unknown(block: Block, unknowns: Unknowns) -> bool:
    needed = {unknowns.pomdp.term(name).name for name in block.needs()}
    return not needed or not needed.isdisjoint(unknowns.names)
