"""Families of constraints on the rewards. Each fills one named Pyomo Block."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import pyomo.environ as pyo
from pydantic import ConfigDict, TypeAdapter, ValidationError

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.unknowns import Unknowns

if TYPE_CHECKING:
    from pomdp_inverse.inverse.formulation import Formulation


class Block(ABC):
    """Subclass this, or write a function (program, block), for a family of your own."""

    name: ClassVar[str] = "block"
    __pydantic_config__ = ConfigDict(extra="forbid")  # model files' blocks are checked against the fields

    @abstractmethod
    def build(self, program: "Formulation", block: Any) -> None:
        """Declare variables and constraints on the Pyomo `block`."""

    def needs(self) -> Sequence[str]:
        """The terms of which at least one must be unknown for the block to say anything."""
        return [self.term] if hasattr(self, "term") else []

    def _check(self, program: "Formulation") -> None:
        names = [program.pomdp.term(name).name for name in self.needs()]
        if names and not set(names) & set(program.unknowns.names):
            raise InputError(f"The block {self.name} needs {' or '.join(names)} to be unknown. Add it to `unknown`.")

    def _rows(
        self,
        program: "Formulation",
        block: Any,
        index: Iterable[Any],
        rule: Callable[[Any], Any],
        words: Callable[[Any], str],
    ) -> None:
        """Declare `block.rows[index]`, with the words that conflicts and duals use for each row."""
        self._check(program)
        block.rows = pyo.Constraint(list(index), rule=lambda _, *key: rule(key if len(key) > 1 else key[0]))
        program.describe_rows(block.rows, words)


@dataclass(frozen=True)
class Tolerance(Block):
    """|reward at an epoch - reward at the group's first epoch| <= epsilon (Eq. 2.46), within one age group."""

    group: str
    epsilon: Any  # a number or a Pyomo expression
    name: ClassVar[str] = "tolerance"

    def build(self, program: "Formulation", block: Any) -> None:
        first, *later = program.pomdp.timeline.groups[self.group]
        terms = [term.name for term in program.unknowns.terms if term.per == "epoch"]
        when = program.pomdp.timeline.when

        def within(key: tuple[str, int, str]) -> Any:
            change = program.reward(key[0], key[1]) - program.reward(key[0], first)
            return (change if key[2] == "above" else -change) <= self.epsilon

        def words(key: tuple[str, int, str]) -> str:
            size = f"{pyo.value(self.epsilon):g}" if pyo.is_fixed(self.epsilon) else "the tolerance"
            return f"{key[0]} at {when(key[1])} is at most {size} {key[2]} its value at {when(first)}"

        self._rows(program, block, itertools.product(terms, later, ["above", "below"]), within, words)


@dataclass(frozen=True)
class Ordered(Block):
    """lower + distance <= upper at every epoch (Eq. 4.8a). `block.distance` is a mutable Param."""

    lower: str
    upper: str
    distance: float = 0.0
    name: ClassVar[str] = "ordered"

    def needs(self) -> Sequence[str]:
        return [self.lower, self.upper]

    def build(self, program: "Formulation", block: Any) -> None:
        block.distance = _parameter(self.distance, "distance")
        varies = any(len(program.pomdp.term(name).value) > 1 for name in self.needs())
        starts = {epoch for name, epoch in program.unknowns.keys if name in self.needs()}

        def words(epoch: int) -> str:
            by = f" plus {block.distance.value:g}" if block.distance.value else ""
            return f"{self.upper} is at least {self.lower}{by} at {program.pomdp.timeline.when(epoch)}"

        self._rows(
            program,
            block,
            range(program.pomdp.horizon) if varies else sorted(starts),
            lambda t: program.reward(self.upper, t) - program.reward(self.lower, t) >= block.distance,
            words,
        )


@dataclass(frozen=True)
class Monotone(Block):
    """A term never rises with age ("decreasing"), or never falls ("increasing")."""

    term: str
    direction: Literal["increasing", "decreasing"]
    name: ClassVar[str] = "monotone"

    def build(self, program: "Formulation", block: Any) -> None:
        signs = {"increasing": (1, "fall"), "decreasing": (-1, "rise")}
        if self.direction not in signs:
            raise unknown_name("direction", self.direction, signs)
        sign, verb = signs[self.direction]
        self._rows(
            program,
            block,
            _steps(program, self.term),
            lambda t: sign * _change(program, self.term, t) >= 0,
            lambda t: f"{self.term} does not {verb} at {program.pomdp.timeline.when(t)}",
        )


@dataclass(frozen=True)
class MaxChange(Block):
    """|reward - reward one epoch earlier| <= limit. `block.limit` is a mutable Param."""

    term: str
    limit: float
    name: ClassVar[str] = "max_change"

    def build(self, program: "Formulation", block: Any) -> None:
        block.limit = _parameter(self.limit, "limit on the change", least=0)
        self._rows(
            program,
            block,
            _steps(program, self.term),
            lambda t: (-block.limit, _change(program, self.term, t), block.limit),
            lambda t: f"{self.term} changes by at most {block.limit.value:g} at {program.pomdp.timeline.when(t)}",
        )


@dataclass(frozen=True)
class Smoothed(Block):
    """reward[t] = alpha signal[t] + (1 - alpha) reward[t - 1], for some signal within the term's bounds.

    This is the exponential smoothing that section 4.4 proposes. `block.alpha` is a mutable Param.
    """

    term: str
    alpha: float
    name: ClassVar[str] = "smoothed"

    def build(self, program: "Formulation", block: Any) -> None:
        if not 0 < self.alpha <= 1:
            raise InputError(f"The smoothing factor is {self.alpha:g}. Give a number above 0 and at most 1.")
        self._check(program)
        m, steps = program.model, _steps(program, self.term)
        block.alpha = _parameter(self.alpha, "smoothing factor")
        block.signal = pyo.Var(steps, bounds=(m.lower[self.term], m.upper[self.term]))
        self._rows(
            program,
            block,
            steps,
            lambda t: (
                _change(program, self.term, t) == block.alpha * (block.signal[t] - program.reward(self.term, t - 1))
            ),
            lambda t: f"{self.term} is smoothed by {block.alpha.value:g} at {program.pomdp.timeline.when(t)}",
        )


@dataclass(frozen=True)
class Fixed(Block):
    """A term equals `value` at some ages, or at all. `block.value` is a mutable Param."""

    term: str
    value: float
    ages: tuple[float, float] | str | None = None
    name: ClassVar[str] = "fixed_value"

    def build(self, program: "Formulation", block: Any) -> None:
        timeline, spans = program.pomdp.timeline, program.unknowns.spans
        epochs = set(range(timeline.horizon) if self.ages is None else timeline.epochs_of(self.ages))
        block.value = _parameter(self.value, "fixed value")
        self._rows(
            program,
            block,
            [first for (name, first), span in spans.items() if name == self.term and epochs.intersection(span)],
            lambda t: program.reward(self.term, t) == block.value,
            lambda t: f"{program.unknowns.describe((self.term, t))} is {block.value.value:g}",
        )


@dataclass(frozen=True)
class Normalized(Block):
    """The means of some terms (by default, all unknown ones) add up to `total`, a mutable Param.

    Rewards explain a policy just as well at any scale, down to all zeros. This settles the scale.
    """

    total: float = 1.0
    terms: Sequence[str] | None = None
    name: ClassVar[str] = "normalized"

    def needs(self) -> Sequence[str]:
        return self.terms or []

    def build(self, program: "Formulation", block: Any) -> None:
        terms = self.terms or program.unknowns.names
        block.total = _parameter(self.total, "total")
        self._rows(
            program,
            block,
            ["total"],
            lambda _: pyo.quicksum(program.mean(term) for term in terms) == block.total,
            lambda _: f"the means of {', '.join(terms)} add up to {block.total.value:g}",
        )


@dataclass(frozen=True)
class TiedTerminal(Block):
    """An unknown terminal term equals the last epoch's value of a running term, by default the one it follows."""

    term: str
    to: str | None = None
    name: ClassVar[str] = "tied_terminal"

    def build(self, program: "Formulation", block: Any) -> None:
        terminal = program.pomdp.term(self.term)
        running = self.to or terminal.follows
        if not terminal.terminal or running is None:
            raise InputError(f"{self.term} must be a terminal term, with a running term to be tied to.")
        self._rows(
            program,
            block,
            [self.term],
            lambda _: program.reward(self.term) == program.reward(running, -1),
            lambda _: f"{self.term} equals the last {running}",
        )


@dataclass(frozen=True)
class Anchored(Block):
    """Some unknown terms keep their known values, and so set the scale and the zero for the rest."""

    terms: Sequence[str]
    name: ClassVar[str] = "anchored"

    def needs(self) -> Sequence[str]:
        return self.terms

    def build(self, program: "Formulation", block: Any) -> None:
        known = dict(zip(program.unknowns.keys, program.unknowns.means(program.pomdp.rewards).tolist(), strict=True))
        self._rows(
            program,
            block,
            [key for key in known if key[0] in self.terms],
            lambda key: program.model.reward[key] == known[key],
            lambda key: f"{program.unknowns.describe(key)} is anchored at {known[key]:g}",
        )


_DECLARABLE: dict[str, type[Block]] = {
    kind.name: kind for kind in (Ordered, Monotone, MaxChange, Smoothed, Fixed, Normalized, Anchored, TiedTerminal)
}


def default_blocks(pomdp: POMDP, unknowns: Unknowns, without: Sequence[str] = ()) -> list[Block]:
    """The blocks that a model declares, less the types in `without` and those on known terms alone.

    A normalisation is for the model's own unknowns. With others, the terms left known set the scale.
    """
    for kind in set(without) - _DECLARABLE.keys():
        raise unknown_name("block type", kind, _DECLARABLE)
    if unknowns.names != Unknowns(pomdp).names:
        without = [*without, Anchored.name, Normalized.name]
    blocks = []
    for entry in pomdp.defaults.blocks:
        arguments = dict(entry)
        kind = str(arguments.pop("type", ""))
        if kind not in _DECLARABLE:
            raise unknown_name("block type", kind, _DECLARABLE)
        try:
            block = TypeAdapter(_DECLARABLE[kind]).validate_python(arguments)
        except ValidationError as error:
            fault = error.errors()[-1]
            raise InputError(f"{kind}, `{fault['loc'][0]}`: {fault['msg']}.") from None
        needed = {pomdp.term(name).name for name in block.needs()}
        if kind not in without and (not needed or needed & set(unknowns.names)):
            blocks.append(block)
    return blocks


def _steps(program: "Formulation", term: str) -> list[int]:
    """The epochs at which an unknown term takes a new value."""
    return [epoch for name, epoch in program.unknowns.keys if name == term and epoch > 0]


def _change(program: "Formulation", term: str, epoch: int) -> Any:
    return program.reward(term, epoch) - program.reward(term, epoch - 1)


def _parameter(value: float, what: str, least: float = -math.inf) -> Any:
    if not (math.isfinite(value) and value >= least):
        raise InputError(f"The {what} is {value:g}. Give a finite number{' of at least 0' if least == 0 else ''}.")
    return pyo.Param(initialize=value, mutable=True)
