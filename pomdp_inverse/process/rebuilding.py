"""Copies of a model at other values of its parameters, or over other epochs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pomdp_inverse.errors import InputError, located
from pomdp_inverse.process.arrays import Floats, frozen, position
from pomdp_inverse.process.criteria import require_a_criterion, require_a_sum, require_no_change
from pomdp_inverse.process.discounting import checked_rates, factors_of
from pomdp_inverse.process.function import ModelFunction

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
        if all(term.discount_rate is not None for term in pomdp.terms):
            raise InputError("Every term has a discount rate of its own, so setting the model's would change nothing.")
        pomdp = discounted(replace(pomdp, function=replace(pomdp.function, discount_rate=rate)), pomdp._factors)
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


def discounted(pomdp: POMDP, own_factors: Floats) -> POMDP:
    """The model at any discount rate that has been set, or else `own_factors`."""
    rate, per_year = pomdp.function.discount_rate, pomdp.timeline.epochs_per_year
    pomdp = replace(pomdp, **as_discount(own_factors if rate is None else factors_of(checked_rates(rate), per_year)))
    return made_infinite(pomdp) if pomdp.timeline.is_endless else pomdp


def as_discount(factors: Floats) -> dict[str, Any]:
    """The arguments of `POMDP` for these `factors` [epoch or 1]."""
    return {"discount": float(factors[0]), "discount_by_epoch": factors if len(factors) > 1 else None}


def without_discounting(pomdp: POMDP) -> POMDP:
    terms = tuple(term if term.discount_rate is None else replace(term, discount_rate=None) for term in pomdp.terms)
    return replace(pomdp, terms=terms, discount=1.0, discount_by_epoch=None)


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
    return discounted(replace(pomdp, terms=tuple(terms), function=function, **changes), built._factors)


def made_infinite(pomdp: POMDP) -> POMDP:
    require_no_change(pomdp.dynamics, pomdp.terms)
    if pomdp.discount_by_epoch is not None or pomdp._drift is not None:
        raise InputError("An infinite horizon needs one discount rate, for all terms and times. Give a finite horizon.")
    pomdp = replace(pomdp, timeline=pomdp.timeline.endless())
    require_a_criterion(pomdp)
    return pomdp


def during(pomdp: POMDP, epochs: range) -> POMDP:
    if _changes_with_time(pomdp) and epochs.stop > pomdp.horizon:
        raise InputError(
            f"The horizon {epochs.stop} is outside the model, whose data cover {pomdp.horizon} epochs. "
            "Choose a shorter one."
        )
    keeps_the_targets = not epochs.start and (epochs.stop == pomdp.horizon or all(own.ages for own in pomdp.targets))
    window = replace(
        pomdp,
        dynamics=pomdp.dynamics.window(epochs),
        timeline=pomdp.timeline.window(epochs),
        terms=tuple(term._during(epochs) for term in pomdp.terms),
        start=_carried_forward(pomdp, epochs.start),
        targets=pomdp.targets if keeps_the_targets else (),
        **as_discount(pomdp._factors[epochs] if len(pomdp._factors) > 1 else pomdp._factors),
    )
    return require_a_sum(window)


def _changes_with_time(pomdp: POMDP) -> bool:
    return not pomdp.dynamics.stationary or len(pomdp._factors) > 1 or any(term.varies for term in pomdp.terms)


def _carried_forward(pomdp: POMDP, epoch: int) -> Floats | None:
    """The start belief at a later epoch, under the idle action and given that no absorbing state was reached."""
    if epoch == 0 or pomdp.start is None:
        return pomdp.start
    if pomdp.idle_action is None:
        return None
    belief = pomdp.dynamics.carried_forward(pomdp.start, epoch, pomdp.idle)
    return None if np.isnan(belief).any() else frozen(belief, "start")


def built_by(function: ModelFunction) -> POMDP:
    assert function.build is not None  # it has parameters
    built: POMDP = function.build(function.values, function.factors)
    if not hasattr(built, "dynamics"):
        raise InputError(f"The function must return a POMDP, and it returned {type(built).__name__}.")
    return built


def first_epochs(pomdp: POMDP, horizon: int) -> POMDP:
    """The start of any model, for a picture."""
    return during(replace(pomdp, average=False), range(horizon))
