"""Draws of a whole model. One draw sets each parameter once, and scales each column by one factor for all ages."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, Literal

import numpy as np
import pandas as pd

from pomdp_inverse.activity import require_time
from pomdp_inverse.draws.probabilities import SAMPLERS, Box, check_amount
from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.formats.draws_file import DrawsLike, read_draws
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.rebuilding import rebuilt
from pomdp_inverse.wording import in_words

MAX_DRAWS = 100_000
DEFAULT_AMOUNT = 0.1
_MOST_TRIES = 200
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


@dataclass(frozen=True, eq=False)
class Draws:
    """Many draws of one model, from `make_draws`.

    Attributes:
        pomdp: The model itself.
        models: A function for each draw, which builds its model. So workers can share the building.
        inputs: What was drawn, with a row per draw. It has no columns where the probabilities themselves were.
        description: How they were drawn, in words.
        amount: The largest relative change of whatever has no distribution.
    """

    pomdp: POMDP
    models: list[Callable[[], POMDP]]
    inputs: pd.DataFrame
    description: str
    amount: float
    _given: dict[Input, Floats]  # the user's own draws

    def one_at_a_time(self, imputed: Collection[str]) -> list[Factor]:
        """Move each input alone, for a tornado diagram. The known values of the `imputed` terms play no part.

        For each input it gives its name, how far it moves in words, and functions that build the model with it down and
        up.
        """
        return factors_of(self.pomdp, self.amount, imputed, self._given)


def draw_models(
    pomdp: POMDP,
    draws: int | None = None,
    *,
    from_draws: DrawsLike | None = None,
    amount: float | None = None,
    seed: int = 0,
) -> list[POMDP]:
    """Draw models, as `sensitivity` does. With one piece of `Evidence` for each, a program's rewards suit them all.

    Args:
        pomdp: The model.
        draws: How many, from 2 to 100,000. By default, one for each row of `from_draws`.
        from_draws: Draws of your own: a file or a table, with a column per parameter.
        amount: The largest relative change of whatever has no distribution.
        seed: The random seed.

    Returns:
        The models.

    Raises:
        InputError: An argument is out of range, a draw is invalid, or there is nothing to vary.
    """
    drawn = make_draws(pomdp, draws, from_draws, amount, seed)
    words = (*pomdp.function.describe_settings(), f"The models are {drawn.description} The seed is {seed}.")
    models = []
    for make in drawn.models:
        require_time("drawing the models")
        model = make()
        models.append(replace(model, function=replace(model.function, drawn=words)))
    return models


def make_draws(
    pomdp: POMDP,
    count: int | None,
    source: DrawsLike | None,
    amount: float | None,
    seed: int,
    sampler: str = "uniform",
    imputed: Sequence[str] = (),
) -> Draws:
    """Plan draws of a model: from your own table, from the parameters' distributions, or else within an amount.

    `pomdp`, `amount` and `seed` are as for `draw_models`, and `count` and `source` are its `draws` and `from_draws`.

    Args:
        sampler: As for `sensitivity`.
        imputed: The terms whose known values play no part, so that what only gives those is not drawn.

    Returns:
        The draws.

    Raises:
        InputError: An argument is out of range, or there is nothing to vary.
    """
    if sampler not in SAMPLERS:
        raise unknown_name("sampler", sampler, SAMPLERS)
    if sampler != "uniform" and source is not None:
        raise InputError(f"The sampler {sampler} makes its own draws, so it takes no table of them.")
    table, left_out = (None, []) if source is None else read_draws(source, pomdp)
    total = len(table) if count is None and table is not None else count or 0
    if not (isinstance(total, Integral) and isinstance(seed, Integral) and 2 <= total <= MAX_DRAWS and seed >= 0):
        raise InputError(f"Give from 2 to {MAX_DRAWS:,} draws, and a seed of at least 0, as whole numbers.")
    if seed and table is not None and count is None and amount is None:
        raise InputError("The table gives every draw, so nothing is random. Leave out the seed.")
    if amount is not None:
        check_amount(amount)
    index = pd.RangeIndex(1, total + 1, name="draw")
    if sampler != "uniform" or (table is None and not is_built_from_inputs(pomdp)):
        return _of_probabilities(Box(pomdp, amount or DEFAULT_AMOUNT), index, sampler, seed)

    idle = overridden(pomdp, imputed)
    given = {} if table is None else {Input(str(name), "set"): column.to_numpy() for name, column in table.items()}
    for name in (moved.name for moved in given):
        if name in pomdp.function.changes:
            raise InputError(f"{name} is set, or in the scenario, and the table of draws would replace that. Drop one.")
        if name in imputed or Input(name, "set") in idle:
            raise InputError(f"The draws of {name} would change nothing: what it gives is set or imputed. Drop one.")
    values = {moved: column[np.arange(total) * len(column) // total] for moved, column in given.items()}
    parts = [] if table is None else [f"{_names(given)} from the given table{_on_its_rows(len(table), total)}"]
    if count is not None and (drawn := _from_distributions(pomdp, total, seed, [*given, *idle])):
        values |= drawn
        parts.append(f"{_names(drawn)} from {'its distribution' if len(drawn) == 1 else 'their distributions'}")
    others = {moved: value for moved, value in named_inputs(pomdp).items() if moved not in (*values, *idle)}
    if others and (amount is not None or not values):
        share = amount or DEFAULT_AMOUNT
        values |= _uniformly(pomdp, others, share, values, total, seed)
        parts.append(f"{_names(others)}, with no distribution, uniformly within {100 * share:g}%")
    elif amount is not None:
        raise InputError("`amount` is for what has no distribution or draws, and there is none such. Leave it out.")
    if not values:
        raise InputError("There is nothing to draw: whatever the parameters give has been set.")
    asides = {
        "Held fixed": _names(moved for moved in others if moved not in values),
        "Not drawn, since what they give is set or imputed": _names(idle),
        "Columns of the table that name no parameter, and are left out": in_words(left_out),
    }
    description = f"{total:,} draws: {'; '.join(parts)}."
    description += "".join(f" {title}: {names}." for title, names in asides.items() if names)
    rows = (dict(zip(values, row, strict=True)) for row in np.column_stack(list(values.values())).tolist())
    models: list[Callable[[], POMDP]] = [partial(varied, pomdp, row, f"Draw {n}") for n, row in enumerate(rows, 1)]
    inputs = pd.DataFrame({moved.label: column for moved, column in values.items()}, index)
    return Draws(pomdp, models, inputs, description, amount or DEFAULT_AMOUNT, given)


def _on_its_rows(rows: int, total: int) -> str:
    if rows == total:
        return ""
    return f" ({total:,} of its {rows:,} rows, evenly spaced)" if total < rows else f" (its {rows:,} rows, repeated)"


def _uniformly(
    pomdp: POMDP, inputs: Mapping[Input, float], share: float, beside: Mapping[Input, Floats], count: int, seed: int
) -> dict[Input, Floats]:
    """Uniform on the models that are valid: a draw in which several inputs together go too far is made again."""
    ends = {moved: reach(pomdp, moved, value, share) for moved, value in inputs.items()}
    streams = {moved: _stream(seed, moved) for moved in inputs}
    drawn = {moved: streams[moved].uniform(*ends[moved], count) for moved in inputs}
    for number in range(count):
        require_time("drawing the models")
        for _ in range(_MOST_TRIES):
            if is_valid(pomdp, {moved: float(column[number]) for moved, column in {**beside, **drawn}.items()}):
                break
            for moved in inputs:
                drawn[moved][number] = streams[moved].uniform(*ends[moved])
        else:
            break  # the other inputs are at fault, and building this draw will say how
    return drawn


def _of_probabilities(box: Box, index: pd.RangeIndex, sampler: str, seed: int) -> Draws:
    points = SAMPLERS[sampler](box, len(index), np.random.default_rng(seed))
    description = f"{len(index):,} draws of the probabilities, within {100 * box.amount:g}% (sampler {sampler})."
    if not is_built_from_inputs(box.pomdp):
        description += " The model states no distributions."
    models: list[Callable[[], POMDP]] = [partial(box.model, point) for point in points]
    return Draws(box.pomdp, models, pd.DataFrame(index=index), description, box.amount, {})


def _from_distributions(pomdp: POMDP, count: int, seed: int, left_out: Iterable[Input]) -> dict[Input, Floats]:
    drawn = {}
    for name, parameter in pomdp.function.parameters.items():
        if parameter.distribution is not None and (moved := Input(name, "set")) not in left_out:
            with located(f"Parameter {name}"):
                drawn[moved] = parameter.quantiles(_stream(seed, moved).random(count), pomdp.parameters[name])
    return drawn


def _stream(seed: int, moved: Input) -> np.random.Generator:
    """Each input has its own, so that adding or reordering parameters leaves the others' draws as they were."""
    return np.random.default_rng([seed, zlib.crc32(moved.name.encode())])


def _names(inputs: Iterable[Input]) -> str:
    return in_words([moved.label for moved in inputs])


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
    counts = [array for term in pomdp.terms for array in (term.pattern, term.on_move, term.at_end)]
    named = [repr(pomdp.named_policies), repr(pomdp.named_beliefs)]
    dynamics = pomdp.dynamics
    return [dynamics.transition, dynamics.observation, pomdp.start, pomdp.discount, pomdp.rewards, *counts, named]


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
