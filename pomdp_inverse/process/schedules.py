"""Schedules: policies that fix one action per epoch in advance."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.process.arrays import position
from pomdp_inverse.process.timeline import AGE_ROUNDING, Timeline, end_of

if TYPE_CHECKING:
    from pomdp_inverse.process.pomdp import POMDP

_NUMBER = r"\s*(\d+(?:\.\d+)?|\.\d+)\s*"
_AGE_RULE = re.compile(rf"{_NUMBER}(?:[-\u2013]{_NUMBER}/{_NUMBER})?(?::([^+]+))?")


@dataclass(frozen=True)
class Schedule:
    """An open-loop policy: one action per epoch, fixed in advance.

    Make one with `POMDP.schedule`. Two schedules of a model are equal when their actions are.

    Args:
        indices: Each epoch's action, as its position in `action_names`.
        action_names: The model's actions.
        name: A name for reports.
    """

    indices: tuple[int, ...]
    action_names: tuple[str, ...] = field(repr=False)
    name: str | None = field(default=None, compare=False)

    @property
    def actions(self) -> tuple[str, ...]:
        """The name of each epoch's action."""
        return tuple(self.action_names[index] for index in self.indices)

    def __len__(self) -> int:
        return len(self.indices)

    def __str__(self) -> str:
        return ",".join(self.actions)

    def __repr__(self) -> str:
        return f"<Schedule {f'{self.name}: ' if self.name else ''}{self}>"


def is_age_rule(text: str) -> bool:
    return all(_AGE_RULE.fullmatch(part) for part in text.split("+"))


def from_actions(given: Iterable[str | int], pomdp: POMDP) -> tuple[int, ...]:
    """Action indices, from the actions' names or indices."""
    indices = tuple(action_index(action, pomdp.actions) for action in given)
    if len(indices) != pomdp.horizon:
        raise InputError(
            f"The schedule has {len(indices)} actions, but {pomdp.timeline.label} have {pomdp.horizon} epochs. "
            "Give one action per epoch, or choose other ages or another horizon."
        )
    return indices


def action_index(action: str | int, actions: tuple[str, ...]) -> int:
    if isinstance(action, str):
        return position(action.strip(), actions, "action")
    if not (isinstance(action, int | np.integer | np.bool_) and 0 <= action < len(actions)):
        raise InputError(f"{action!r} is neither an action's name nor an index from 0 to {len(actions) - 1}.")
    return int(action)


def from_age_rules(text: str, pomdp: POMDP) -> tuple[int, ...]:
    """Read rules such as "45-54/1+55-99/2": from, to, and every so many years.

    A rule may be one age, and may end in ":ACTION". Each counts from its own first age, whatever the
    window, and a later rule wins over an earlier one.
    """
    actions, idle, timeline = pomdp.actions, pomdp.idle_action, pomdp.timeline
    if idle is None:
        raise InputError(f"The rule {text!r} needs to know the action between tests. Set the model's idle_action.")
    indices = np.full(timeline.horizon, actions.index(idle))
    active, spans = [action for action in actions if action != idle], []
    for rule in text.split("+"):
        match = _AGE_RULE.fullmatch(rule)
        if not match:
            raise InputError(f"Cannot read the rule {rule!r}. Write FROM-TO/EVERY, such as 50-74/2.")
        if not match[4] and len(active) != 1:
            raise InputError(f"The rule {rule!r} must name its action, as in {rule.strip()}:{actions[-1]}.")
        first = float(match[1])
        end = end_of(float(match[2])) if match[2] else first + AGE_ROUNDING
        if end < first:
            raise InputError(f"The rule {rule!r} runs backwards. Put the smaller age first.")
        every = whole_epochs(float(match[3]) * timeline.epochs_per_year, rule, timeline) if match[3] else 1
        if every == 0:
            raise InputError(f"The rule {rule!r} repeats every 0 years. Give a positive interval.")
        start = whole_epochs((first - timeline.ages[0]) * timeline.epochs_per_year, rule, timeline)
        due = [t for t in range(timeline.horizon) if t >= start and (t - start) % every == 0]
        action = position(match[4].strip(), actions, "action") if match[4] else actions.index(active[0])
        indices[[t for t in due if timeline.ages[t] < end]] = action
        spans.append((first, end))
    timeline._require_some_of(spans, f"The rule {text!r}")
    return tuple(indices.tolist())


def last_epoch_of(rule: str, timeline: Timeline) -> tuple[int, int]:
    """The last epoch that one rule FROM-TO/EVERY covers, and its interval in epochs."""
    match = _AGE_RULE.fullmatch(rule)
    if not match or not match[3]:
        raise InputError(
            f"A closed-loop rule has one age band, of the form FROM-TO/EVERY, such as 50-74/2. {rule!r} is not that. "
            "For several bands, write a schedule or a controller."
        )
    last = int((timeline.ages < end_of(float(match[2]))).sum()) - 1
    return last, whole_epochs(float(match[3]) * timeline.epochs_per_year, rule, timeline)


def whole_epochs(epochs: float, rule: str, timeline: Timeline) -> int:
    # Loose enough for ages printed to six digits, such as 50.0833 in a monthly model.
    if not abs(epochs) < 1e15 or abs(epochs - round(epochs)) > 1e-2:
        raise InputError(f"The rule {rule!r} falls between epochs. Use multiples of {1 / timeline.epochs_per_year:g}.")
    return round(epochs)
