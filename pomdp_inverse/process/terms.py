"""Named reward terms. A policy's value is the sum of each term's values times its expected counts."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.process.arrays import Floats, frozen

Per = Literal["one", "group", "epoch"]


class DefaultBounds(tuple[float, float]):
    """The bounds 0 to 1 of a term whose bounds nobody stated."""


@dataclass(frozen=True, eq=False, init=False)
class Term:
    """One named part of the reward: a count of some events times a value per event.

    Args:
        name: The term's name.
        pattern: How many times the term is counted: [action, state] or [action, state, observation], where an axis of
            length 1 stands for all. A terminal term's pattern is [state].
        value: The known value, one number or one per epoch. For a terminal term, the value at an epoch is what it is
            worth if the horizon ends with that epoch.
        bounds: The least and greatest value, for when the term is unknown. They may be left out, and are then 0 to 1,
            only in a model whose known rewards are all of that size.
        per: How many values the term has when it is unknown: "one", one per age "group" or one per "epoch".
        terminal: Whether it is counted once, in the state after the last epoch.
        follows: For a terminal term, the non-terminal term whose last value it can be tied to.
        unit: What the value is measured in, for tables and plots.
        valued: False if the term has no known value, so that `value` is only a placeholder.

    Raises:
        InputError: The pattern has the wrong axes, the pattern or the value is not finite, no number lies within the
            bounds, or `per` is invalid.
    """

    name: str
    pattern: Floats
    value: Floats
    bounds: tuple[float, float]
    per: Per
    terminal: bool
    follows: str | None
    unit: str
    valued: bool

    def __init__(
        self,
        name: str,
        pattern: ArrayLike,
        value: ArrayLike = 0.0,
        bounds: tuple[float, float] | None = None,
        per: Per = "one",
        terminal: bool = False,
        follows: str | None = None,
        unit: str = "",
        valued: bool = True,
    ) -> None:
        if bounds is None or isinstance(bounds, DefaultBounds):
            bounds = DefaultBounds((0.0, 1.0))
        else:
            bounds = (float(bounds[0]), float(bounds[1]))
        with located(f"Term {name!r}"):
            events, values = frozen(pattern, "The pattern"), np.atleast_1d(frozen(value, "The value"))
            if not terminal and events.ndim == 2:
                events = events[:, :, None]
            if events.ndim != (1 if terminal else 3):
                axes = "[state]" if terminal else "[action, state] or [action, state, observation]"
                raise InputError(f"the pattern has the shape {events.shape}. Give it the axes {axes}.")
            if values.ndim != 1 or not (np.isfinite(events).all() and np.isfinite(values).all()):
                raise InputError("the pattern and the value (one, or one per epoch) must be finite numbers.")
            if not (bounds[0] <= bounds[1] and bounds[0] < math.inf and bounds[1] > -math.inf):
                raise InputError(f"the bounds {bounds[0]:g} to {bounds[1]:g} are empty. Put the smaller first.")
            if per not in get_args(Per):
                raise unknown_name("`per`", per, get_args(Per))
            if terminal and per != "one":
                raise InputError('a terminal term is one number. Leave out `per`, or set it to "one".')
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
        )

    @property
    def has_stated_bounds(self) -> bool:
        """Whether the bounds were given, rather than left at the default of 0 to 1."""
        return not isinstance(self.bounds, DefaultBounds)

    def __repr__(self) -> str:
        return f"<Term {self.name}: {'terminal' if self.terminal else f'per {self.per}'}, bounds {self.bounds}>"
