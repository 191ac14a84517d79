"""Named reward terms. A policy's value is the sum of each term's values times its expected counts."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.process.arrays import Floats, TermArrays, frozen
from pomdp_inverse.process.discounting import checked_rates
from pomdp_inverse.process.dynamics import Dynamics, during
from pomdp_inverse.process.sparse import is_sparse

Bounds = tuple[float, float]
Per = Literal["one", "group", "epoch"]
_USUAL_LABELS = {"qaly": "QALYs", "qalys": "QALYs", "daly": "DALYs", "dalys": "DALYs"}


class DefaultBounds(tuple[float, float]):
    """The bounds 0 to 1 of a term whose bounds nobody stated."""


@dataclass(frozen=True, slots=True)
class Cell:
    """The pattern that counts one state, under one action or all. Thousands of these take no room as arrays."""

    action: int | None
    state: int
    size: tuple[int, int]  # the numbers of actions and states

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        pattern = np.zeros((*self.size, 1))
        pattern[slice(None) if self.action is None else self.action, self.state] = 1
        return pattern


@dataclass(frozen=True, eq=False, init=False)
class Term:
    """One named part of the reward: a count of some events times a value per event.

    Args:
        name: The term's name.
        pattern: How many times the term is counted: [action, state], [action, state, observation] or [epoch, action,
            state, observation], where an axis of length 1 stands for all. A terminal term's pattern is [state] or
            [epoch, state]. It may be 0 for a term that counts only moves.
        value: The known value, one number or one per epoch. For a terminal term, the value at an epoch is what it is
            worth if the horizon ends with that epoch. A term without one must be imputed, or given one later.
        bounds: The least and greatest value, for when the term is unknown. They may be left out, and are then 0 to 1,
            only in a model whose known rewards are all of that size.
        per: How many values the term has when it is unknown: "one", one per age "group" or one per "epoch".
        terminal: Whether it is counted once, in the state after the last epoch.
        follows: For a terminal term, the non-terminal term whose last value it can be tied to.
        unit: What the value is measured in, for tables and plots.
        valued: False if the term has no known value, so that `value` is only a placeholder.
        on_move: How many more times it is counted on a move: [state, next state], [action, state, next state], [epoch,
            action, state, next state] or [epoch, action, state, observation, next state]. Under rates every move within
            the epoch counts, and an entry from a state to itself counts being there at its start and its end.
        at_end: How many more times it is counted by the states at an epoch's start and end, whatever lies between.
            The axes are those of `on_move`, and so is the meaning in a model without rates.
        half_cycle: Whether `pattern` counts the mean of the states at an epoch's start and end, and not the start's.
        label: What it counts, in the plural, for reports: "QALYs". By default, the name.
        singular: One of those. By default, `label` without its last s.
        discount_rate: The term's own yearly discount rate, in place of the model's: one number, or one per epoch.

    Raises:
        InputError: The pattern has the wrong axes, the pattern or the value is not finite, no number lies within the
            bounds, or `per` or the discount rate is invalid.
    """

    name: str
    pattern: Floats | Cell
    value: Floats
    bounds: tuple[float, float]
    per: Per
    terminal: bool
    follows: str | None
    unit: str
    valued: bool
    on_move: Floats | None
    at_end: Floats | None
    half_cycle: bool
    label: str
    singular: str
    discount_rate: Floats | None

    def __init__(
        self,
        name: str,
        pattern: ArrayLike,
        value: ArrayLike | None = None,
        bounds: tuple[float, float] | None = None,
        per: Per = "one",
        terminal: bool = False,
        follows: str | None = None,
        unit: str = "",
        valued: bool = True,
        *,
        on_move: ArrayLike | None = None,
        at_end: ArrayLike | None = None,
        half_cycle: bool = False,
        label: str = "",
        singular: str = "",
        discount_rate: ArrayLike | None = None,
    ) -> None:
        if bounds is None or isinstance(bounds, DefaultBounds):
            bounds = DefaultBounds((0.0, 1.0))
        else:
            bounds = _as_bounds(bounds, name)
        value, valued = (0.0, False) if value is None else (value, valued)
        with located(f"Term {name!r}"):
            events = pattern if isinstance(pattern, Cell) else _with_axes(pattern, terminal)
            values = np.atleast_1d(frozen(value, "The value"))
            moves, ends = _with_axes_of_a_move(on_move, "on_move"), _with_axes_of_a_move(at_end, "at_end")
            rates = None if discount_rate is None else checked_rates(discount_rate)
            arrays = [array for array in (events, values, moves, ends) if isinstance(array, np.ndarray)]
            if values.ndim != 1 or not all(np.isfinite(array).all() for array in arrays):
                raise InputError("the pattern and the value (one, or one per epoch) must be finite numbers.")
            if terminal and (half_cycle or moves is not None or ends is not None):
                raise InputError("a terminal term counts the last state alone, so it has no moves and no half cycle.")
            if not (bounds[0] <= bounds[1] and bounds[0] < math.inf and bounds[1] > -math.inf):
                raise InputError(f"the bounds {bounds[0]:g} to {bounds[1]:g} are empty. Put the smaller first.")
            if per not in get_args(Per):
                raise unknown_name("`per`", per, get_args(Per))
            if terminal and per != "one":
                raise InputError('a terminal term is one number. Leave out `per`, or set it to "one".')
        label = label or _USUAL_LABELS.get(name.casefold(), "")
        vars(self).update(
            name=name,
            pattern=events,
            value=values,
            bounds=bounds,
            per=per,
            terminal=terminal,
            follows=follows,
            unit=unit,
            valued=valued,
            on_move=moves,
            at_end=ends,
            half_cycle=half_cycle,
            label=label or name,
            singular=singular or label.removesuffix("s") or name,
            discount_rate=rates,
        )

    @property
    def has_stated_bounds(self) -> bool:
        """Whether the bounds were given, rather than left at the default of 0 to 1."""
        return not isinstance(self.bounds, DefaultBounds)

    @property
    def varies(self) -> bool:
        """Whether the value, the count or its own discount rate changes from epoch to epoch."""
        patterns = [] if isinstance(self.pattern, Cell) else [self._timed_pattern, *self._on_two_states.values()]
        return any(len(array) > 1 for array in (self.value, self.discount_rate, *patterns) if array is not None)

    @property
    def _arrays(self) -> TermArrays:
        return TermArrays(
            self._timed_pattern, self.on_move, self.at_end, self.value, self.discount_rate, self.half_cycle
        )

    @property
    def _on_two_states(self) -> dict[str, Floats]:
        return {key: array for key in ("on_move", "at_end") if (array := getattr(self, key)) is not None}

    @property
    def _timed_pattern(self) -> Floats:
        """The pattern, with an epoch axis in front."""
        pattern = np.asarray(self.pattern)
        return pattern if pattern.ndim == (2 if self.terminal else 4) else pattern[None]

    @property
    def _largest_reward(self) -> float:
        count = 1.0 if isinstance(self.pattern, Cell) else np.abs(self.pattern).max()
        count += max((np.abs(a).max() for a in self._on_two_states.values()), default=0.0)
        return float(np.abs(self.value).max() * count)

    def _check_shapes(self, dynamics: Dynamics, horizon: int) -> None:
        sizes = (horizon, len(dynamics.actions), len(dynamics.states), len(dynamics.observations))
        expected: dict[str, tuple[Floats, tuple[int, ...]]] = {}
        if not isinstance(self.pattern, Cell) or self.pattern.size != sizes[1:3]:
            expected["the pattern"] = np.asarray(self.pattern), (horizon, sizes[2]) if self.terminal else sizes
            expected |= {key: (array, (*sizes, sizes[2])) for key, array in self._on_two_states.items()}
        for what, (array, shape) in expected.items():
            shape = shape[-array.ndim :]
            if any(length not in (1, size) for length, size in zip(array.shape, shape, strict=True)):
                raise InputError(f"Term {self.name!r}: {what} has the shape {array.shape}. It must fit {shape}.")
        for what, given in (("values", self.value), ("discount rates", self.discount_rate)):
            if given is not None and len(given) not in (1, horizon):
                raise InputError(
                    f"Term {self.name!r} has {len(given)} {what}. Give one, or one for each of the {horizon} epochs."
                )

    def _during(self, epochs: range) -> Term:
        if not self.varies:
            return self
        is_timed = not isinstance(self.pattern, Cell) and self.pattern is self._timed_pattern
        pattern = during(self._timed_pattern, epochs) if is_timed else self.pattern
        others: dict[str, Any] = {key: during(array, epochs) for key, array in self._on_two_states.items()}
        rates = None if self.discount_rate is None else during(self.discount_rate, epochs)
        return replace(self, pattern=pattern, value=during(self.value, epochs), discount_rate=rates, **others)

    def __repr__(self) -> str:
        return f"<Term {self.name}: {'terminal' if self.terminal else f'per {self.per}'}, bounds {self.bounds}>"


def _as_bounds(bounds: Any, name: str) -> Bounds:
    try:
        low, high = bounds
        return -math.inf if low is None else float(low), math.inf if high is None else float(high)
    except (TypeError, ValueError):
        raise InputError(f"Term {name!r}: give the bounds as (least, greatest), with None for no bound.") from None


def _with_axes(pattern: Any, terminal: bool) -> Floats:
    events = frozen(pattern.toarray() if is_sparse(pattern) else pattern, "The pattern")
    if not terminal and events.ndim in (0, 2):
        events = events[:, :, None] if events.ndim else events.reshape(1, 1, 1)
    if events.ndim not in ((1, 2) if terminal else (3, 4)):
        axes = "[state]" if terminal else "[action, state] or [action, state, observation]"
        raise InputError(f"the pattern has the shape {events.shape}. Give it the axes {axes}.")
    return events


def _with_axes_of_a_move(counts: ArrayLike | None, name: str) -> Floats | None:
    if counts is None:
        return None
    moves = frozen(counts, name)
    if moves.ndim not in (2, 3, 4, 5):
        raise InputError(f"{name} has the shape {moves.shape}. Give it the axes [state, next state], say.")
    return np.expand_dims(moves, {2: (0, 1, 3), 3: (0, 3), 4: (3,), 5: ()}[moves.ndim])
