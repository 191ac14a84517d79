"""The time axis: epochs, the ages they stand for, and age groups."""

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.limits import check_count

AGE_ROUNDING = 1e-9


@dataclass(frozen=True)
class Timeline:
    """`horizon` decision epochs, numbered from 0.

    With a `first_age`, epoch t is the age first_age + t / epochs_per_year. Without one, an epoch's
    "age" is its number. Groups are `group_length` epochs long; None makes one group of everything.
    `offset` counts the epochs that a window cut off the front, so that groups keep their places.
    """

    horizon: int
    first_age: float | None = None
    epochs_per_year: int = 1
    group_length: int | None = None
    offset: int = 0

    def __post_init__(self) -> None:
        for name in ("horizon", "epochs_per_year", "group_length"):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int | np.integer) or value < 1):
                raise InputError(f"{name} is {value}. Give a whole number of at least 1.")
        check_count("epochs", self.horizon)

    @property
    def unit(self) -> str:
        return "epoch" if self.first_age is None else "age"

    @cached_property
    def ages(self) -> Floats:
        """The age at each epoch."""
        epochs = np.arange(self.horizon, dtype=float) + self.offset
        ages = epochs if self.first_age is None else self.first_age + epochs / self.epochs_per_year
        ages.flags.writeable = False
        return ages

    @cached_property
    def groups(self) -> dict[str, range]:
        """The epochs of each age group, by its label."""
        length = self.group_length
        starts = [t for t in range(self.horizon) if t == 0 or (length and (t + self.offset) % length == 0)]
        spans = [range(a, b) for a, b in zip(starts, [*starts[1:], self.horizon], strict=True)]
        return {self.span_label(span): span for span in spans}

    def span_label(self, epochs: range) -> str:
        """A run of epochs in whole years, such as 50-54."""
        first, last = self.ages[epochs[0]], math.floor(self.ages[epochs[-1]] + AGE_ROUNDING)
        return f"{first:g}" if last <= first else f"{first:g}-{last:g}"

    @property
    def label(self) -> str:
        """The whole axis, such as "ages 50-54"."""
        return f"{self.unit}s {self.span_label(range(self.horizon))}"

    def when(self, epoch: int) -> str:
        """One epoch, such as "age 51.5"."""
        return f"{self.unit} {self.ages[epoch]:g}"

    def epochs_of(self, ages: tuple[float, float] | str) -> range:
        """The epochs from the first age through the whole year of the last."""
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
        return replace(self, horizon=len(epochs), offset=self.offset + epochs.start)


def end_of(last_age: float) -> float:
    """The least age past a span that ends at `last_age`. A whole number stands for its whole year."""
    return last_age + 1 - AGE_ROUNDING if float(last_age).is_integer() else last_age + AGE_ROUNDING


def parse_ages(text: str) -> tuple[float, float]:
    """Read "50-54", or "50" for that one year."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:[-\u2013]\s*(\d+(?:\.\d+)?)\s*)?", text)
    if not match:
        raise InputError(f"Cannot read the ages {text!r}. Write them as FROM-TO, such as 50-54.")
    return float(match[1]), float(match[2] or match[1])
