"""Families of policies: the rules or thresholds that were on the table, as a template and lists of choices."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from pomdp_inverse.errors import InputError, LimitError, Senseless, located, unknown_name
from pomdp_inverse.process.arrays import Ints, position
from pomdp_inverse.process.belief_rules import Threshold
from pomdp_inverse.process.policies import Controller
from pomdp_inverse.process.rules import Plan, Rule, in_years, read_plan

if TYPE_CHECKING:
    from pomdp_inverse.process.pomdp import POMDP

MAX_RULES = 2_000_000  # combinations of choices
MAX_OTHERS = 10_000  # thresholds and controllers, which are valued one by one
MAX_CHOICES = 24
_BLANK = re.compile(r"\{([^{}]*)\}")

Choice = float | str
Template = Rule | Threshold | Controller
Item = TypeVar("Item")


class OnDemand(Sequence[Item]):
    """A long list, each of whose items is made only when it is asked for."""

    def __init__(self, length: int, make: Callable[[int], Item]) -> None:
        self._numbers, self._make = range(length), make

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._numbers[index]
        return list(map(self._make, chosen)) if isinstance(chosen, range) else self._make(chosen)


@dataclass(frozen=True)
class Family:
    """All the policies that one template gives, as its blanks are filled with every combination of some choices.

    It can stand wherever rivals can, and as the set to optimise over. As rivals, it includes never testing.
    Combinations that make no sense are left out, such as those that stop before they start.

    Args:
        policy: A `Rule`, a `Threshold` or a `Controller`, in whose texts a blank such as "{every}" stands for a number
            or an action. Text alone stands for a `Rule` with no follow-up.
        choices: For each blank, a list of values; or a mapping with `from`, `to` and `by`, for even steps.
        words: For any blank, how reports should say it, such as "screen every {every} years".
        name: What reports call the family.

    Raises:
        InputError: A blank has no choices, a choice has no blank, or a value is repeated or is no number or name.
        LimitError: There are over 2,000,000 combinations, or over 10,000 of thresholds or controllers.
    """

    policy: Template
    choices: Mapping[str, Sequence[Choice]]
    words: Mapping[str, str] = field(default_factory=dict)
    name: str = "family"

    def __init__(
        self,
        policy: Template | str,
        choices: Mapping[str, Iterable[Choice] | Mapping[str, float]],
        words: Mapping[str, str] | None = None,
        name: str = "family",
    ) -> None:
        policy, values = Rule(policy) if isinstance(policy, str) else policy, {}
        if not isinstance(policy, Template) or not isinstance(choices, Mapping) or not choices:
            raise InputError("A family needs a Rule, a Threshold or a Controller, and `choices` for its {blanks}.")
        limit = MAX_RULES if isinstance(policy, Rule) else MAX_OTHERS
        for blank, given in choices.items():
            with located(f"choices.{blank}"):
                values[blank] = _values(given, limit)
            if math.prod(map(len, values.values())) > limit or len(values) > MAX_CHOICES:
                raise LimitError(
                    f"The choices up to {blank} make {math.prod(map(len, values.values())):,} combinations of "
                    f"{len(values)} blanks. The limits are {limit:,} and {MAX_CHOICES}. Give fewer choices."
                )
        for key, value in {"policy": policy, "choices": values, "words": dict(words or {}), "name": name}.items():
            object.__setattr__(self, key, value)
        self._check_blanks()

    def _check_blanks(self) -> None:
        texts = list(_texts([getattr(self.policy, part.name) for part in fields(self.policy)]))
        for text in [*texts, *self.words.values()]:
            with located(repr(text)):
                for blank in _BLANK.findall(text):
                    position(blank, list(self.choices), "choice")
                if set(_BLANK.sub("", text)) & set("{}"):
                    raise InputError("A brace has no partner. Write a blank as {NAME}.")
        for blank in self.choices:
            if not any(blank in _BLANK.findall(text) for text in texts):
                raise InputError(f"choices.{blank}: the policy has no blank {{{blank}}}. Add one, or remove this.")
        for blank, text in self.words.items():
            with located(f"words.{blank}"):
                position(blank, list(self.choices), "choice")
                if blank not in _BLANK.findall(text):
                    raise InputError(f"The words must hold the blank {{{blank}}}, or they could not say its value.")

    def member(self, /, **choices: Choice) -> FamilyMember:
        """The member with these `choices`, one for each blank. It raises `InputError` if one is not on its list."""
        for blank in choices:
            position(blank, list(self.choices), "choice")
        found = {}
        for blank, values in self.choices.items():
            if blank not in choices:
                raise InputError(f"A member of {self.name} needs a value for {blank} too.")
            texts = list(map(_as_text, values))
            found[blank] = values[position(_as_text(choices[blank]), texts, f"value of {blank}")]
        return FamilyMember(self, found)

    def members(self, pomdp: POMDP) -> Sequence[FamilyMember]:
        """The combinations that make sense in `pomdp`, with the last choice changing fastest.

        It raises `InputError` if the template or a choice does not fit the model, or no combination makes sense.
        """
        numbers = self._sensible(pomdp)
        return OnDemand(len(numbers), lambda place: self._numbered(int(numbers[place])))

    @cached_property
    def _shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.choices.values()))

    def _numbered(self, number: int) -> FamilyMember:
        places = zip(self.choices.items(), np.unravel_index(number, self._shape), strict=True)
        return FamilyMember(self, {blank: values[int(place)] for (blank, values), place in places})

    def _plan(self, pomdp: POMDP) -> Plan:
        """All the rules at once. Each piece of text is read once for each combination of its own blanks."""
        assert isinstance(self.policy, Rule)

        def read(text: str, parse: Callable[[str], Sequence[int]]) -> Ints:
            own = {blank: values for blank, values in self.choices.items() if blank in _BLANK.findall(text)}
            pattern = _BLANK.sub(lambda found: f"{{{list(own).index(found[1])}}}", text)
            combinations = itertools.product(*(map(_as_text, values) for values in own.values()))
            rows = [parse(pattern.format(*combination)) for combination in combinations]
            return np.array(rows, np.intp).reshape(*(len(own.get(blank, [0])) for blank in self.choices), -1)

        return read_plan(self.policy, pomdp, read)

    def _sensible(self, pomdp: POMDP) -> Ints:
        """The members' numbers among all the combinations."""
        is_sensible, reason = np.ones(self._shape, dtype=bool), ""
        if isinstance(self.policy, Rule):
            for fault, is_present in self._plan(pomdp).faults.items():
                is_sensible &= ~is_present
                reason = f"A rule {fault}" if is_present.any() else reason
        else:
            for number in range(is_sensible.size):
                try:
                    self._numbered(number).policy._check(pomdp)
                except Senseless as error:
                    is_sensible.flat[number], reason = False, str(error)
        if not is_sensible.any():
            raise InputError(f"No combination of the choices makes sense. {reason}")
        return np.flatnonzero(is_sensible)


@dataclass(frozen=True, repr=False)
class FamilyMember:
    """One policy of a `Family`. It can stand wherever a policy can.

    Attributes:
        family: Its family.
        choices: The value of each blank.
    """

    family: Family
    choices: Mapping[str, Choice]

    @property
    def name(self) -> str:
        """Such as "intervals:start=50,every=10". That names the member in options too, if the model has its family."""
        return f"{self.family.name}:" + ",".join(f"{blank}={_as_text(value)}" for blank, value in self.choices.items())

    @property
    def policy(self) -> Template:
        """The template, with its blanks filled."""
        template, fill = self.family.policy, partial(_filled, choices=self.choices)
        policy = replace(template, **{part.name: fill(getattr(template, part.name)) for part in fields(template)})
        if isinstance(policy, Threshold) and isinstance(policy.above, Mapping):
            return replace(policy, above={action: _risk(level) for action, level in policy.above.items()})
        return policy

    def describe(self, other: FamilyMember | None = None) -> str:
        """Its choices in words; or only those that differ from the choices of an `other` member of its family."""
        shared = other.choices.items() if other is not None and other.family == self.family else ()
        blanks = [blank for blank, value in self.choices.items() if (blank, value) not in shared] or self.choices
        phrases = dict.fromkeys(self.family.words.get(blank, f"{blank} = {{{blank}}}") for blank in blanks)
        words = _filled(", ".join(phrases), self.choices)
        words = re.sub(r"(?<![\d.-])(\d+(?:\.\d+)?) years", lambda found: in_years(float(found[1])), words)
        return re.sub(r"every 1 (?=year|month)", "every ", words)

    def __repr__(self) -> str:
        return f"<FamilyMember {self.name}>"


def member_named(text: str, families: Mapping[str, Family]) -> FamilyMember | None:
    """The member that a text such as "intervals:start=50,every=10" names, or None if it starts with no family."""
    name, _, given = text.partition(":")
    if name not in families:
        return None
    pairs = [[part.strip() for part in item.split("=")] for item in given.split(",")]
    if any(len(pair) != 2 for pair in pairs) or len({pair[0] for pair in pairs}) < len(pairs):
        example = families[name]._numbered(0).name
        raise InputError(f"{name} is a family of policies. Name one by each of its choices, as in {example}.")
    return families[name].member(**{blank: _typed(value) for blank, value in pairs})


def _typed(text: str) -> Choice:
    try:
        return float(text)
    except ValueError:
        return text


def _risk(level: Choice) -> float:
    if isinstance(risk := _typed(str(level)), str):
        raise InputError(f"In a family, a risk is a number or a blank for one, and {level!r} is neither.")
    return risk


def _values(given: Iterable[Choice] | Mapping[str, float], limit: int) -> tuple[Choice, ...]:
    if isinstance(given, Mapping):
        given = _range(given)
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError("Give a list of values, or `from`, `to` and `by`.")
    values = [value.item() if isinstance(value, np.generic) else value for value in itertools.islice(given, limit + 1)]
    if not values:
        raise InputError("There are no values. Give at least one.")
    seen = set()
    for value in values:
        is_a_name = isinstance(value, str) and re.fullmatch(r"[^\s{}+,;=](?:[^{}+,;=]*[^\s{}+,;=])?", value)
        if not (is_a_name or _is_a_number(value)):
            raise InputError(f"{value!r} is neither a number nor an action's name.")
        if (text := _as_text(value)) in seen:
            raise InputError(f"{text} is listed twice. Keep one.")
        seen.add(text)
    return tuple(_typed(value) if isinstance(value, str) else value for value in values)


def _range(given: Mapping[str, float]) -> Iterator[float]:
    for key in given.keys() - {"from", "to", "by"}:
        raise unknown_name("key", key, ["from", "to", "by"])
    low, high, step = given.get("from", math.nan), given.get("to", math.nan), given.get("by", 1)
    if not (all(map(_is_a_number, (low, high, step))) and low <= high and step > 0):
        raise InputError("Give numbers for `from` and `to`, the smaller first, and a positive `by`.")
    steps = (high - low) / step + 1e-3  # so that a step rounded up, such as 0.166667, still reaches the end
    if steps >= MAX_RULES:
        raise LimitError(f"These are {steps:,.0f} values, past the limit of {MAX_RULES:,}. Raise `by`.")
    return (round(low + number * step, 12) for number in range(int(steps) + 1))


def _is_a_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and abs(float(value)) < 1e15


def _as_text(value: Choice) -> str:
    return value if isinstance(value, str) else f"{value:.12g}"


def _texts(part: object) -> Iterator[str]:
    if isinstance(part, str):
        yield part
    elif isinstance(part, Mapping | list | tuple):
        for item in part.items() if isinstance(part, Mapping) else part:
            yield from _texts(item)


def _filled(part: Any, choices: Mapping[str, Choice]) -> Any:
    if isinstance(part, str):
        return _BLANK.sub(lambda found: _as_text(choices[found[1]]), part)
    if isinstance(part, Mapping):
        filled = {_filled(key, choices): _filled(value, choices) for key, value in part.items()}
        if len(filled) < len(part):
            raise Senseless("Two entries come to have the same name.")
        return filled
    return type(part)(_filled(item, choices) for item in part) if isinstance(part, list | tuple) else part
