"""What can be varied in a model, and moving each of those inputs alone."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from pomdp_inverse.draws.probabilities import Box
from pomdp_inverse.errors import InputError, located
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.rebuilding import rebuilt

_HALVINGS = 12
_ENDS = np.array([0.025, 0.975])
Factor = tuple[str, str, tuple[Callable[[], POMDP], ...]]  # its name, how far it moves, and its two models


@dataclass(frozen=True)
class Input:
    """A parameter or a term that is set, or something that is scaled as a whole by a factor."""

    name: str
    kind: Literal["set", "column", "term"]

    @property
    def label(self) -> str:
        return f"value of {self.name}" if self.kind == "term" else self.name


def is_built_from_inputs(pomdp: POMDP) -> bool:
    """Whether its probabilities come from parameters, rates or expressions, which are then what should be varied."""
    return bool(pomdp.parameters or (pomdp.function.scalable and pomdp.dynamics.sources is None))


def named_inputs(pomdp: POMDP) -> dict[Input, float]:
    """The parameters with their values, and the table columns and unnamed rates with the factor 1."""
    parameters = {Input(name, "set"): value for name, value in pomdp.parameters.items()}
    return parameters | {Input(name, "column"): 1.0 for name in pomdp.function.scalable}


def varied(pomdp: POMDP, values: Mapping[Input, float], label: str) -> POMDP:
    """`label` says, in an error, which model this is."""
    by_kind = {kind: {i.name: v for i, v in values.items() if i.kind == kind} for kind in ("set", "column", "term")}
    # Bounds and spreads stay those of the model that is varied.
    pomdp = replace(pomdp, function=replace(pomdp.function, restate=None)) if pomdp.function.restate else pomdp
    with located(label):
        pomdp = pomdp.with_factors(by_kind["column"]) if by_kind["column"] else pomdp
        pomdp = pomdp.with_parameters(by_kind["set"])
        return pomdp.with_values({name: factor * pomdp.term(name).value for name, factor in by_kind["term"].items()})


def reach(pomdp: POMDP, moved: Input, value: float, amount: float) -> tuple[float, float]:
    """How far an input can go each way, within the relative `amount` and with the model still valid."""
    low, high = sorted([value * (1 - amount), value * (1 + amount)])
    return furthest(pomdp, moved, value, low), furthest(pomdp, moved, value, high)


def furthest(pomdp: POMDP, moved: Input, valid: float, wanted: float) -> float:
    """`wanted`, or as near to it from `valid` as the bounds allow and no probability passes 1."""
    parameter = pomdp.function.parameters.get(moved.name) if moved.kind == "set" else None
    if parameter is not None and parameter.bounds is not None:
        wanted = min(max(wanted, parameter.bounds[0]), parameter.bounds[1])
    if wanted == valid or is_valid(pomdp, {moved: wanted}):
        return wanted
    for _ in range(_HALVINGS):
        middle = (valid + wanted) / 2
        valid, wanted = (middle, wanted) if is_valid(pomdp, {moved: middle}) else (valid, middle)
    return valid


def is_valid(pomdp: POMDP, values: Mapping[Input, float]) -> bool:
    try:
        varied(pomdp, values, "")
    except InputError:
        return False
    return True


def overridden(pomdp: POMDP, imputed: Sequence[str]) -> list[Input]:
    """The inputs that give nothing but values that have been set since, or that are `imputed`."""
    function = pomdp.function
    if function.build is None:
        return []
    settings = {name: value for name, value in function.settings.items() if name not in function.derived}
    as_stated = rebuilt(pomdp, replace(function, settings=settings, held_terms=frozenset()))
    as_asked, found = pomdp.with_values(dict.fromkeys(imputed, 0.0)), []
    for moved, value in named_inputs(pomdp).items():
        if not _moves(as_asked, moved, value) and _moves(as_stated, moved, value):
            found.append(moved)
    return found


def _moves(pomdp: POMDP, moved: Input, value: float) -> bool:
    """Whether a small change of an input, one way or the other, changes any of the model's numbers."""
    for step in (1e-3, -1e-3):
        with suppress(InputError):
            pairs = zip(_numbers(pomdp), _numbers(varied(pomdp, {moved: value + step * (value or 1)}, "")), strict=True)
            if not all(np.array_equal(before, after) for before, after in pairs):
                return True
    return False


def _numbers(pomdp: POMDP) -> list[Any]:
    counts = [array for term in pomdp.terms for array in (term.pattern, term.on_move, term.at_end, term.discount_rate)]
    named = [repr(pomdp.named_policies), repr(pomdp.named_beliefs)]
    dynamics = pomdp.dynamics
    return [dynamics.transition, dynamics.observation, pomdp.start, pomdp._factors, pomdp.rewards, *counts, named]


def factors_of(pomdp: POMDP, amount: float, unknown: Collection[str], given: Mapping[Input, Floats]) -> list[Factor]:
    """The probabilities or the inputs behind them, and then each known reward that no input moves."""
    factors: list[Factor] = []
    if not is_built_from_inputs(pomdp):
        with suppress(InputError):  # where every probability is 0 or 1
            box = Box(pomdp, amount)
            for name, points in box.one_at_a_time().items():
                factors.append((name, "", tuple(partial(box.model, point) for point in points)))
    inputs = named_inputs(pomdp)
    for moved, draws in given.items():
        inputs.setdefault(moved, float(np.median(draws)))
    for moved, value in inputs.items():
        low, high = _ends(pomdp, moved, value, amount, given.get(moved))
        if low < high:
            factors.append(_factor(pomdp, moved, low, high))
    is_moved = np.zeros(len(pomdp.terms), dtype=bool)
    for model in (model for _, _, models in factors for model in models):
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
    return (moved.label, extent, tuple(partial(varied, pomdp, {moved: end}, moved.label) for end in (low, high)))
