"""Reward terms for a table of rewards by action and state, as a .pomdp file has."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pomdp_inverse.errors import InputError, located
from pomdp_inverse.process.arrays import Bools, Floats, position
from pomdp_inverse.process.cells import terms_on_table
from pomdp_inverse.process.dynamics import Dynamics
from pomdp_inverse.process.function import ModelFunction
from pomdp_inverse.process.pomdp import POMDP, InverseDefaults
from pomdp_inverse.process.terms import Term


def terms_for(
    dynamics: Dynamics, table: Floats, features: Mapping[str, Floats], counted: Bools
) -> tuple[list[Term], InverseDefaults]:
    """Terms that add up to `table` [action, state], with the defaults for imputing them.

    Each feature takes the mean of what its cells still hold. Whatever is left stays in one term per cell,
    named ACTION@STATE, if that cell is `counted`. The features are unknown by default; without any, every cell is.
    """
    features = {name: cells * counted for name, cells in features.items()}
    for name in (name for name, cells in features.items() if not cells.any()):
        raise InputError(f"Feature {name} would count nothing: its actions are barred, or the process has ended there.")
    left, values = table.copy(), {}
    for name, cells in features.items():
        held = left[cells > 0]
        values[name] = float(held[0] if (held == held[0]).all() else held.mean())
        left -= values[name] * cells
    low, high = min([table.min(), *values.values()]), max([table.max(), *values.values()])
    bounds = (low, high) if low < high else (min(low, 0.0), max(high, 0.0) + float(low == 0))
    terms = [Term(name, cells, values[name], bounds) for name, cells in features.items()]
    covered = sum(features.values(), np.zeros(table.shape))
    terms += terms_on_table(dynamics, left, counted & ((covered == 0) | (left != 0)), bounds)
    unknown = terms[: len(features) or None]
    can_shift = bool(counted.all() and (not features or (covered == 1).all()))
    blocks = () if features and np.ptp(left) > 0 else _normalisation(unknown, can_shift)
    return terms, InverseDefaults(tuple(term.name for term in unknown), blocks=blocks)


def _normalisation(unknown: list[Term], can_shift: bool) -> tuple[dict[str, object], ...]:
    """Rewards explain a policy equally well when scaled or shifted, so one or two are held to settle that."""
    by_value = sorted(unknown, key=lambda term: term.value[0])
    extremes = sorted([by_value[0], by_value[-1]], key=lambda term: -abs(term.value[0]))
    if len(unknown) < 2:
        return ()
    if extremes[0].value[0] == 0:
        return ({"type": "normalized", "total": 1.0},)
    both = can_shift and len(unknown) > 2 and extremes[0].value[0] != extremes[1].value[0]
    return ({"type": "anchored", "terms": [term.name for term in extremes[: 1 + both]]},)


def with_features(pomdp: POMDP, features: Mapping[str, str]) -> POMDP:
    """Rewrite a stationary model's rewards in terms of named features, which become its default unknowns.

    Each feature in turn takes the mean remaining reward of its (action, state) pairs as its known value. Any remainder
    becomes a term named ACTION@STATE, so that every policy keeps its value. The model's defaults for inverse programs
    are replaced, and it no longer has parameters.

    Args:
        pomdp: The model.
        features: By feature name, its pairs as ACTION@STATE, with `+` between them and `*` for all actions or states,
            such as `"open-left@left+open-right@right"`.

    Returns:
        The new model.

    Raises:
        InputError: The model changes with time or has a terminal term, or an action or state is unknown.
        LimitError: The model has too many pairs of action and state.
    """
    table = pomdp.sign * pomdp.stage_costs(pomdp.rewards)[0] + 0.0
    if not pomdp.stationary:
        raise InputError("Features are for models that do not change with time. Declare terms in the model file.")
    patterns = {}
    for name, text in features.items():
        patterns[name] = cells = np.zeros(table.shape)
        with located(f"Feature {name}"):
            for cell in text.split("+"):
                action, _, state = (part.strip() for part in cell.partition("@"))
                rows = slice(None) if action == "*" else position(action, pomdp.actions, "action")
                cells[rows, slice(None) if state in ("", "*") else pomdp.states_in(state)] = 1
    barred = np.zeros(table.shape, dtype=bool) if pomdp.dynamics.barred is None else pomdp.dynamics.barred
    has_ended = (pomdp._carried == 0) & (pomdp.discount == 1)
    terms, defaults = terms_for(pomdp.dynamics, table, patterns, ~barred & ~has_ended)
    return replace(pomdp, terms=tuple(terms), defaults=defaults, function=ModelFunction())
