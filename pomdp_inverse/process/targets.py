"""What has been observed of a cohort, and which a model is calibrated to."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.process.arrays import Floats

if TYPE_CHECKING:
    from pomdp_inverse.process.pomdp import POMDP
    from pomdp_inverse.process.reading import PolicyLike


@dataclass(frozen=True, kw_only=True)
class Target:
    """An observed count, rate or prevalence, with a normal error.

    Args:
        value: What was observed.
        se: Its standard error.
        count: The term whose undiscounted count it is.
        per: Another term, by whose count that is divided, such as the years lived.
        states: In place of `count`, the states whose prevalence it is, at the starts of the epochs.
        among: The states among which that is taken, such as the living ones. By default, the whole cohort.
        scale: What the result is multiplied by, such as 100,000.
        ages: The ages that are pooled, as in "60-69". By default, all.
        policy: What the cohort followed. By default, the idle action throughout.
        label: Its name in reports. By default it is made from the rest.

    Raises:
        InputError: A number is out of range, or the keys do not go together.
    """

    value: float
    se: float
    count: str | None = None
    per: str | None = None
    states: str | Sequence[str] | None = None
    among: str | Sequence[str] | None = None
    scale: float = 1.0
    ages: str | tuple[float, float] | None = None
    policy: PolicyLike = "never"
    label: str = ""

    def __post_init__(self) -> None:
        if not math.isfinite(self.value):
            raise InputError(f"`value` is {self.value:g}. Give a finite number.")
        for key, number in (("se", self.se), ("scale", self.scale)):
            if not 0 < number < math.inf:
                raise InputError(f"`{key}` is {number:g}. Give a positive number.")
        if (self.count is None) == (not self.states) or (self.among if self.count else self.per) is not None:
            raise InputError("Give either `count`, with any `per`; or `states`, with any `among`.")
        if self.states and not 0 <= self.value <= self.scale:
            raise InputError(
                f"A prevalence lies from 0 to {self.scale:g}, and `value` is {self.value:g}. For a percentage, set "
                "scale = 100."
            )

    def describe(self, pomdp: POMDP) -> str:
        """What it measures in the model `pomdp`, without the ages: such as "cases per 100,000 years"."""
        size = f"{self.scale:,.15g} " * (self.scale != 1)
        if self.count is not None:
            words, over = pomdp.term(self.count).label, self.per and pomdp.term(self.per).label
        else:
            words, over = _listed(self.states), _listed(self.among)
        if size or over:
            words += f" {'per' if size or self.count else 'among'} {size}{over or pomdp.presentation.people}"
        followed = self.policy if isinstance(self.policy, str) else getattr(self.policy, "name", None) or "a policy"
        return self.label or words + f", under {followed}" * (followed != "never")

    def weights(self, pomdp: POMDP) -> tuple[range, Floats, Floats]:
        """Find what it adds up in a model.

        Args:
            pomdp: The model.

        Returns:
            Its epochs, and the weights of its numerator and its denominator over the terms and then the states. It has
            no denominator where those are all 0.

        Raises:
            InputError: A term, a state or the ages do not fit the model.
        """
        if self.ages is None and pomdp.timeline.is_endless:
            raise InputError("Over an infinite horizon, a target needs `ages`.")
        epochs = range(pomdp.horizon) if self.ages is None else pomdp.timeline.epochs_of(self.ages)
        weights, n_terms = np.zeros((2, len(pomdp.terms) + len(pomdp.states))), len(pomdp.terms)
        for row, name in enumerate((self.count, self.per)):
            if name is not None:
                weights[row, pomdp._term_number(name)] = 1
        if self.states:
            weights[:, n_terms:] = pomdp.states_in(self.states), pomdp.states_in(self.among or pomdp.stated_states)
            if (weights[0] > weights[1]).any():
                raise InputError("The `states` must be `among` those over which the prevalence is taken.")
        return epochs, self.scale * weights[0], weights[1]


def _listed(names: str | Sequence[str] | None) -> str:
    return names if isinstance(names, str) else " or ".join(names or ())
