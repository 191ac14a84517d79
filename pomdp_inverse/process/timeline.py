"""The time axis: epochs, the ages they stand for, and age groups."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Final, Literal

import numpy as np

from pomdp_inverse.errors import LIMITS, InputError, Senseless, check_count
from pomdp_inverse.process.arrays import Floats

AGE_ROUNDING = 1e-9
INFINITE: Final = ("infinite", "endless")  # both name an infinite horizon
Horizon = int | Literal["infinite", "endless"]


@dataclass(frozen=True)
class Timeline:
    """The decision epochs, numbered from 0, with their ages and age groups.

    Args:
        horizon: The number of epochs.
        first_age: The age at epoch 0, before any `offset`. Without it, an epoch's "age" is its number.
        epochs_per_year: How many epochs make one year of age.
        group_length: The number of epochs in an age group. None makes one group of them all.
        offset: How many epochs a window has removed from the front, so that ages and groups stay aligned.
        cut_off: How many epochs come after these: those that a window has removed, or infinitely many.
        is_endless: Whether the horizon is infinite. Then `horizon` is 1: one epoch stands for them all.

    Raises:
        InputError: `horizon`, `epochs_per_year` or `group_length` is not a whole number of at least 1.
        LimitError: There are more than 10,000 epochs.
    """

    horizon: int
    first_age: float | None = None
    epochs_per_year: int = 1
    group_length: int | None = None
    offset: int = 0
    cut_off: float = 0
    is_endless: bool = False

    def __post_init__(self) -> None:
        for name in ("horizon", "epochs_per_year", "group_length"):
            value = getattr(self, name)
            if (value is not None or name != "group_length") and (not isinstance(value, int | np.integer) or value < 1):
                raise InputError(f"{name} is {value}. Give a whole number of at least 1.")
        check_count("epochs", self.horizon)

    @property
    def unit(self) -> str:
        """The word for a point in time: "age" if there is a `first_age`, and otherwise "epoch"."""
        return "epoch" if self.first_age is None else "age"

    @cached_property
    def ages(self) -> Floats:
        """The age at each epoch."""
        ages = np.asarray(self._age_at(np.arange(self.horizon, dtype=float)))
        ages.flags.writeable = False
        return ages

    def _age_at(self, epoch: Any) -> Any:
        """The age at one epoch or at an array of them, which may lie past the horizon."""
        epoch = epoch + self.offset
        return epoch if self.first_age is None else self.first_age + epoch / self.epochs_per_year

    @cached_property
    def groups(self) -> dict[str, range]:
        """The epochs of each age group, by its label."""
        length = self.group_length
        starts = [t for t in range(self.horizon) if t == 0 or (length and (t + self.offset) % length == 0)]
        spans = [range(a, b) for a, b in zip(starts, [*starts[1:], self.horizon], strict=True)]
        return {self.span_label(span): span for span in spans}

    def span_label(self, epochs: range) -> str:
        """Label consecutive `epochs` by the first age and the whole year of the last, such as "50-54"."""
        if self.is_endless:
            return f"{self.ages[epochs[0]]:g}+"
        first, last = self.ages[epochs[0]], math.floor(self.ages[epochs[-1]] + AGE_ROUNDING)
        return f"{first:g}" if last <= first else f"{first:g}-{last:g}"

    @property
    def label(self) -> str:
        """A label for the whole timeline, such as "ages 50-54"."""
        return "an infinite horizon" if self.is_endless else f"{self.unit}s {self.span_label(range(self.horizon))}"

    def when(self, epoch: int) -> str:
        """Label one `epoch`, such as "age 51.5" or "epoch 3"."""
        return f"{self.unit} {self._age_at(epoch if epoch >= 0 else self.horizon + epoch):g}"

    def epochs_of(self, ages: tuple[float, float] | str) -> range:
        """The epochs within `ages`, given as (50, 54) or "50-54". A whole last age includes its whole year.

        It raises `InputError` if they cannot be read, run backwards, lie outside the timeline or contain no epoch.
        """
        if self.is_endless:
            return self.window(range(LIMITS["epochs"])).epochs_of(ages)
        first, last = parse_ages(ages) if isinstance(ages, str) else ages
        if not first <= last:
            raise InputError(f"The {self.unit}s {first:g}-{last:g} run backwards. Put the smaller first.")
        if first < self.ages[0] - AGE_ROUNDING or last >= math.floor(self.ages[-1] + AGE_ROUNDING) + 1:
            raise InputError(
                f"The {self.unit}s {first:g}-{last:g} are outside the model, which covers {self.label}. "
                "Choose some within it."
            )
        inside = np.flatnonzero((self.ages >= first - AGE_ROUNDING) & (self.ages < end_of(last)))
        if not len(inside):
            raise InputError(f"No epoch falls in {first:g}-{last:g}. Choose a wider span.")
        return range(int(inside[0]), int(inside[-1]) + 1)

    def window(self, epochs: range) -> "Timeline":
        """The timeline of some consecutive `epochs`, numbered from 0. Their ages and groups' boundaries are kept.

        It raises `InputError` if there are none.
        """
        cut_off = max(self.horizon + self.cut_off - epochs.stop, 0)
        return replace(self, horizon=len(epochs), offset=self.offset + epochs.start, cut_off=cut_off, is_endless=False)

    def endless(self) -> "Timeline":
        """An infinite horizon that starts when this timeline does."""
        return replace(self, horizon=1, cut_off=math.inf, group_length=None, is_endless=True)

    def _epochs_until(self, age: float) -> float:
        return (age - float(self.ages[0])) * (1 if self.first_age is None else self.epochs_per_year)

    def _last_epoch_in(self, age: float) -> int:
        """The last epoch of a span that ends at `age`, which may lie outside the window."""
        return math.ceil(max(min(self._epochs_until(end_of(age)), 1e15), -1e15)) - 1

    def _misses(self, first: Any, last: Any) -> Any:
        """Whether the epochs from `first` to `last` all lie outside the model, and not just outside a window of it."""
        return (first > self.horizon - 1 + self.cut_off) | (last < -self.offset)

    def _require_some_of(self, spans: Sequence[tuple[float, float]], what: str) -> None:
        """Refuse (first, last) spans of epochs that all miss the model."""
        if all(self._misses(first, last) for first, last in spans):
            raise Senseless(f"{what} {self._outside}")

    @property
    def _outside(self) -> str:
        step = 1 if self.first_age is None else 1 / self.epochs_per_year
        youngest, oldest = self.ages[0] - self.offset * step, self.ages[-1] + self.cut_off * step
        return f"lies outside the model's {self.unit}s, {youngest:g} to {oldest:g}, so it would do nothing."


def end_of(last_age: float) -> float:
    """The least age past a span that ends at `last_age`. A whole number stands for its whole year."""
    return last_age + 1 - AGE_ROUNDING if float(last_age).is_integer() else last_age + AGE_ROUNDING


def parse_ages(text: str) -> tuple[float, float]:
    """Read "50-54", or "50" for that one year."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:[-\u2013]\s*(\d+(?:\.\d+)?)\s*)?", text)
    if not match:
        raise InputError(f"Cannot read the ages {text!r}. Write them as FROM-TO, such as 50-54.")
    return float(match[1]), float(match[2] or match[1])
