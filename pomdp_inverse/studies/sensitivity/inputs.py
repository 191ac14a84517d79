"""A model's named inputs, and the models that come of moving them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from pomdp_inverse.errors import InputError, located
from pomdp_inverse.process.pomdp import POMDP

_HALVINGS = 12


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
    as_stated = pomdp._rebuilt(replace(function, settings=settings, held_terms=frozenset()))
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
    counts = [array for term in pomdp.terms for array in (term.pattern, term.on_move, term.at_end)]
    named = [repr(pomdp.named_policies), repr(pomdp.named_beliefs)]
    dynamics = pomdp.dynamics
    return [dynamics.transition, dynamics.observation, pomdp.start, pomdp.discount, pomdp.rewards, *counts, named]
