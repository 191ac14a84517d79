"""Copies of a model at other values of its parameters, or over other epochs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from pomdp_inverse.errors import InputError, located
from pomdp_inverse.process.arrays import Floats, frozen, position
from pomdp_inverse.process.criteria import require_a_criterion, require_a_sum, require_no_change
from pomdp_inverse.process.parameters import ModelFunction
from pomdp_inverse.process.timeline import Timeline

if TYPE_CHECKING:
    from pomdp_inverse.process.pomdp import POMDP

DISCOUNT_RATE = "discount_rate"


def changed(
    model: POMDP, values: Mapping[str, float] | str | None, scenario: str | None, named: Mapping[str, float]
) -> POMDP:
    """What `POMDP.with_parameters` does."""
    scenario, values = (values, None) if isinstance(values, str) else (scenario, values)
    given = {**({} if scenario is None else model.function.scenario_values(scenario)), **(values or {}), **named}
    rate = None if DISCOUNT_RATE in (*model.function.names, *model.term_names) else given.pop(DISCOUNT_RATE, None)
    settings = _parameters_among(model, given)
    function = replace(model.function.with_settings(settings), scenario=scenario or model.function.scenario, drawn=())
    pomdp = rebuilt(model, function) if settings else replace(model, function=function)
    if rate is not None:
        pomdp = discounted(replace(pomdp, function=replace(pomdp.function, discount_rate=rate)), pomdp.discount)
    terms = {name: value for name, value in given.items() if name not in settings}
    pomdp = pomdp.with_values(terms)
    noted = {name: float(term.value[0]) for name in terms if len((term := pomdp.term(name)).value) == 1}
    return replace(pomdp, function=replace(pomdp.function, term_settings={**function.term_settings, **noted}))


def with_function(pomdp: POMDP, function: ModelFunction) -> POMDP:
    for name in set(function.parameters) & set(pomdp.term_names):
        if (pomdp.term(name).value != function.values[name]).any():
            raise InputError(f"{name} names both a parameter and a term that has another value. Rename one.")
    pomdp = replace(pomdp, function=function)
    for name, values in function.scenarios.items():
        with located(f"scenarios.{name}"):
            function.with_settings(_parameters_among(pomdp, values))
    return pomdp


def discounted(pomdp: POMDP, own_factor: float) -> POMDP:
    """The model at any discount rate that has been set, or else `own_factor`."""
    rate = pomdp.function.discount_rate
    pomdp = replace(pomdp, discount=own_factor if rate is None else discount_factor(rate, pomdp.timeline))
    return made_infinite(pomdp) if pomdp.timeline.is_endless else pomdp


def _parameters_among(pomdp: POMDP, values: Mapping[str, float]) -> dict[str, float]:
    """The `values` that set parameters. Any other must set a term, or the discount rate."""
    names = pomdp.function.names
    for name in values:
        if name != DISCOUNT_RATE and name not in pomdp._term_numbers:
            position(name, (*names, *pomdp.term_names), "parameter or reward term" if names else "reward term")
    return {name: value for name, value in values.items() if name in names}


def rebuilt(pomdp: POMDP, function: ModelFunction) -> POMDP:
    built = built_by(function)
    labels = [(model.states, model.actions, model.observations, model.term_names) for model in (pomdp, built)]
    first = pomdp.timeline.offset - built.timeline.offset
    if first >= 0 and (first, built.horizon) != (0, pomdp.horizon):
        built = during(built, range(first, first + pomdp.horizon))
    if labels[0] != labels[1] or not np.array_equal(built.timeline.ages, pomdp.timeline.ages):
        raise InputError("A parameter may change a model's numbers, but not its names or its epochs.")
    terms = []
    for old, new in zip(pomdp.terms, built.terms, strict=True):
        known = old if old.name in function.held_terms else new
        bounds = old.bounds if old.name in function.searched else new.bounds
        terms.append(replace(new, value=known.value, valued=known.valued, bounds=bounds, per=old.per))
    changes = {name: getattr(built, name) for name in ("dynamics", "start", "named_beliefs", "named_policies")}
    return discounted(replace(pomdp, terms=tuple(terms), function=function, **changes), built.discount)


def made_infinite(pomdp: POMDP) -> POMDP:
    require_no_change(pomdp.dynamics, pomdp.terms)
    pomdp = replace(pomdp, timeline=pomdp.timeline.endless())
    require_a_criterion(pomdp)
    return pomdp


def during(pomdp: POMDP, epochs: range) -> POMDP:
    if _changes_with_time(pomdp) and epochs.stop > pomdp.horizon:
        raise InputError(
            f"The horizon {epochs.stop} is outside the model, whose data cover {pomdp.horizon} epochs. "
            "Choose a shorter one."
        )
    window = replace(
        pomdp,
        dynamics=pomdp.dynamics.window(epochs),
        timeline=pomdp.timeline.window(epochs),
        terms=tuple(term._during(epochs) for term in pomdp.terms),
        start=_carried_forward(pomdp, epochs.start),
    )
    return require_a_sum(window)


def _changes_with_time(pomdp: POMDP) -> bool:
    return not pomdp.dynamics.stationary or any(term.varies for term in pomdp.terms)


def _carried_forward(pomdp: POMDP, epoch: int) -> Floats | None:
    """The start belief at a later epoch, under the idle action and given that no absorbing state was reached."""
    if epoch == 0 or pomdp.start is None:
        return pomdp.start
    if pomdp.idle_action is None:
        return None
    mass = pomdp.start
    for t in range(epoch):
        mass = np.where(pomdp.dynamics.absorbing, 0.0, pomdp.dynamics.moved(t, mass[None], np.array([pomdp.idle]))[0])
        if not mass.any():
            return None
        mass = mass / mass.sum()
    return frozen(mass, "start")


def discount_factor(rate: float, timeline: Timeline) -> float:
    if not 0 <= rate < 1:
        raise InputError(f"The discount rate is {rate:g}. Give one from 0 to 1: 0.03 is 3% a year.")
    return float((1 + rate) ** (-1 / timeline.epochs_per_year))


def built_by(function: ModelFunction) -> POMDP:
    assert function.build is not None  # it has parameters
    built: POMDP = function.build(function.values, function.factors)
    if not hasattr(built, "dynamics"):
        raise InputError(f"The function must return a POMDP, and it returned {type(built).__name__}.")
    return built


def first_epochs(pomdp: POMDP, horizon: int) -> POMDP:
    """The start of any model, for a picture."""
    return during(replace(pomdp, average=False), range(horizon))
