"""The factors of a tornado diagram, each with the two models in which it alone is moved."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.studies.sensitivity.box import Box
from pomdp_inverse.studies.sensitivity.inputs import Input, furthest, is_built_from_inputs, named_inputs, reach, varied

_ENDS = np.array([0.025, 0.975])


@dataclass(frozen=True, eq=False)
class Factor:
    name: str
    extent: str  # how far it moves, in words
    models: tuple[Callable[[], POMDP], ...]  # down, and up


def factors_of(pomdp: POMDP, amount: float, unknown: Collection[str], given: Mapping[Input, Floats]) -> list[Factor]:
    """The probabilities or the inputs behind them, and then each known reward that no input moves."""
    factors = []
    if not is_built_from_inputs(pomdp):
        with suppress(InputError):  # where every probability is 0 or 1
            box = Box(pomdp, amount)
            for name, points in box.one_at_a_time().items():
                factors.append(Factor(name, "", tuple(partial(box.model, point) for point in points)))
    inputs = named_inputs(pomdp)
    for moved, draws in given.items():
        inputs.setdefault(moved, float(np.median(draws)))
    for moved, value in inputs.items():
        low, high = _ends(pomdp, moved, value, amount, given.get(moved))
        if low < high:
            factors.append(_factor(pomdp, moved, low, high))
    is_moved = np.zeros(len(pomdp.terms), dtype=bool)
    for model in (model for factor in factors for model in factor.models):
        is_moved |= (model().rewards != pomdp.rewards).any(axis=1)
    for term, follows_an_input in zip(pomdp.terms, is_moved, strict=True):
        if term.name not in unknown and term.value.any() and not follows_an_input:
            factors.append(_factor(pomdp, Input(term.name, "term"), 1 - amount, 1 + amount))
    return factors


def _ends(pomdp: POMDP, moved: Input, value: float, amount: float, draws: Floats | None) -> tuple[float, float]:
    parameter = pomdp.function.parameters.get(moved.name) if moved.kind == "set" else None
    if draws is not None:
        low, high = np.quantile(draws, _ENDS).tolist()
    elif parameter is not None and parameter.distribution is not None:
        low, high = parameter.quantiles(_ENDS, value).tolist()
    else:
        return reach(pomdp, moved, value, amount)
    return furthest(pomdp, moved, value, low), furthest(pomdp, moved, value, high)


def _factor(pomdp: POMDP, moved: Input, low: float, high: float) -> Factor:
    ends = (f"{end:,.0f}" if abs(end) >= 100 else f"{end:.3g}" for end in (low, high))
    extent = ("" if moved.kind == "set" else "\u00d7 ") + " to ".join(ends)
    return Factor(moved.label, extent, tuple(partial(varied, pomdp, {moved: end}, moved.label) for end in (low, high)))
