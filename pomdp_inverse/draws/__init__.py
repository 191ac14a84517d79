"""Draws of a whole model. One draw sets each parameter once, and scales each column by one factor for all ages."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral

import numpy as np
import pandas as pd

from pomdp_inverse.activity import require_time
from pomdp_inverse.draws.batch import Batch, batches, builders
from pomdp_inverse.draws.inputs import (
    Factor,
    Input,
    factors_of,
    is_built_from_inputs,
    named_inputs,
    overridden,
    reach,
)
from pomdp_inverse.draws.probabilities import SAMPLERS, Box, check_amount
from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.formats.draws_file import POSTERIOR_DRAW, DrawsLike, read_draws
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.wording import in_words

MAX_DRAWS = 100_000
DEFAULT_AMOUNT = 0.1
_MOST_TRIES = 200
_MOST_INVALID = 0.05
_DRAWS_FOR_A_SHARE = 1_000  # so that a few unlucky draws are no error


@dataclass(frozen=True, eq=False)
class Draws:
    """Many draws of one model, from `make_draws`.

    Attributes:
        pomdp: The model itself.
        models: A function for each draw, which builds its model. So workers can share the building.
        inputs: What was drawn, with a row per draw. It has no columns where the probabilities themselves were.
        description: How they were drawn, in words.
        amount: The largest relative change of whatever has no distribution.
        redrawn: The share of the draws from distributions that first made an invalid model, and were drawn again.
    """

    pomdp: POMDP
    models: list[Callable[[], POMDP]]
    inputs: pd.DataFrame
    description: str
    amount: float
    _given: dict[Input, Floats]  # the user's own draws
    _values: dict[Input, Floats] = field(default_factory=dict)
    redrawn: float = 0.0

    def batches(self, most: int | None = None) -> list[Batch]:
        """The draws in order, in batches of at `most` so many, which are evaluated at once and can go to workers."""
        return batches(self.pomdp, self._values, self.models, most)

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
        InputError: An argument is out of range, there is nothing to vary, or over 5% of the draws are invalid.
    """
    if sampler not in SAMPLERS:
        raise unknown_name("sampler", sampler, SAMPLERS)
    if sampler != "uniform" and source is not None:
        raise InputError(f"The sampler {sampler} makes its own draws, so it takes no table of them.")
    table, left_out = (None, []) if source is None else read_draws(source, pomdp)
    is_posterior = table is not None and table.index.name == POSTERIOR_DRAW
    if count is None and table is not None and is_posterior:
        count = len(table)  # a calibration gives only its own parameters, so the others are drawn beside them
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
    function = pomdp.function
    in_the_scenario = function.scenarios.get(function.scenario or "", {})
    for name in (moved.name for moved in given):
        if name in function.changes and (name in in_the_scenario or not is_posterior):  # or it is the best fit
            raise InputError(f"{name} is set, or in the scenario, and the table of draws would replace that. Drop one.")
        if name in imputed or Input(name, "set") in idle:
            raise InputError(f"The draws of {name} would change nothing: what it gives is set or imputed. Drop one.")
    values = {moved: column[np.arange(total) * len(column) // total] for moved, column in given.items()}
    parts = [] if table is None else [f"{_names(given)} from the given table{_on_its_rows(len(table), total)}"]
    uncertain, redrawn = [] if count is None else _with_distributions(pomdp, given, idle), 0.0
    if uncertain:
        values, redrawn = _from_distributions(pomdp, uncertain, values, total, seed)
        parts.append(f"{_names(uncertain)} from {'its distribution' if len(uncertain) == 1 else 'their distributions'}")
    others = {moved: value for moved, value in named_inputs(pomdp).items() if moved not in (*values, *idle)}
    if others and (amount is not None or not values):
        share = amount or DEFAULT_AMOUNT
        values = _uniformly(pomdp, others, share, values, total, seed)
        parts.append(f"{_names(others)}, with no distribution, uniformly within {100 * share:g}%")
    elif amount is not None:
        raise InputError("`amount` is for what has no distribution or draws, and there is none such. Leave it out.")
    if not values:
        raise InputError("There is nothing to draw: whatever the parameters give has been set.")
    asides = {
        "Held fixed": _names(moved for moved in others if moved not in values),
        "Not drawn, since what they give is set or imputed": _names(moved for moved in idle if moved not in values),
        "At a value outside 95% of their draws, in every result that uses no draws": _names(_far_from(pomdp, given)),
        "Drawn together": "; ".join(in_words(joint.names) for joint in pomdp.function.joint if uncertain),
        "Columns of the table that name no parameter, and are left out": in_words(left_out),
    }
    description = f"{total:,} draws: {'; '.join(parts)}."
    description += f" {100 * redrawn:.2g}% of them made an invalid model, and were drawn again." * bool(redrawn)
    description += "".join(f" {title}: {names}." for title, names in asides.items() if names)
    inputs = pd.DataFrame({moved.label: column for moved, column in values.items()}, index)
    return Draws(pomdp, builders(pomdp, values), inputs, description, amount or DEFAULT_AMOUNT, given, values, redrawn)


def _far_from(pomdp: POMDP, given: Mapping[Input, Floats]) -> list[Input]:
    own, ends = pomdp.parameters, {moved: np.quantile(draws, [0.025, 0.975]) for moved, draws in given.items()}
    return [moved for moved, (low, high) in ends.items() if not low <= own.get(moved.name, low) <= high]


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

    def draw(rows: Ints) -> dict[Input, Floats]:
        drawn = {moved: streams[moved].uniform(*ends[moved], len(rows)) for moved in inputs}
        return {moved: column[rows] for moved, column in beside.items()} | drawn

    values = draw(np.arange(count))
    return _made_valid(pomdp, draw, values, _invalid(pomdp, values))


def _with_distributions(pomdp: POMDP, given: Collection[Input], idle: Collection[Input]) -> list[Input]:
    """A joint distribution is drawn whole, even if one of its parameters gives nothing."""
    function = pomdp.function
    joined = {name for joint in function.joint for name in joint.names}
    uncertain = [Input(name, "set") for name, parameter in function.parameters.items() if parameter.distribution]
    return [moved for moved in uncertain if moved not in given and (moved not in idle or moved.name in joined)]


def _from_distributions(
    pomdp: POMDP, inputs: Sequence[Input], beside: Mapping[Input, Floats], count: int, seed: int
) -> tuple[dict[Input, Floats], float]:
    """Also gives the share that had to be drawn again."""
    streams = {moved.name: _stream(seed, moved) for moved in inputs}

    def draw(rows: Ints) -> dict[Input, Floats]:
        given = {moved.name: column[rows] for moved, column in beside.items()}
        shares = {name: stream.random(len(rows)) for name, stream in streams.items()}
        return {Input(name, "set"): x for name, x in (given | pomdp.function.quantiles(shares, given)).items()}

    values = draw(np.arange(count))
    invalid = _invalid(pomdp, values)
    share = redrawn = len(invalid) / count
    if share > _MOST_INVALID and count < _DRAWS_FOR_A_SHARE:
        share = len(_invalid(pomdp, draw(np.arange(_DRAWS_FOR_A_SHARE) % count))) / _DRAWS_FOR_A_SHARE
    if share > _MOST_INVALID:
        with located(
            f"{share:.0%} of the draws make an invalid model, and past {_MOST_INVALID:.0%} drawing those again would "
            "distort the distributions. Narrow them, give bounds, or keep the expression in range. The first such"
        ):
            builders(pomdp, values)[invalid[0]]()
    return _made_valid(pomdp, draw, values, invalid), redrawn


def _made_valid(
    pomdp: POMDP, draw: Callable[[Ints], dict[Input, Floats]], values: dict[Input, Floats], invalid: Ints
) -> dict[Input, Floats]:
    """`draw` the `invalid` rows again. If that never helps, the given table is at fault, and building them says how."""
    for _ in range(_MOST_TRIES):
        if len(invalid):
            for moved, column in (again := draw(invalid)).items():
                values[moved][invalid] = column
            invalid = invalid[_invalid(pomdp, again)]
    for row in invalid[:1]:
        builders(pomdp, values)[row]()
    return values


def _invalid(pomdp: POMDP, values: Mapping[Input, Floats]) -> Ints:
    are_valid = []
    for batch in batches(pomdp, values, builders(pomdp, values)):
        require_time("drawing the models")
        are_valid.append(batch.is_valid)
    return np.flatnonzero(~np.concatenate(are_valid))


def _of_probabilities(box: Box, index: pd.RangeIndex, sampler: str, seed: int) -> Draws:
    points = SAMPLERS[sampler](box, len(index), np.random.default_rng(seed))
    description = f"{len(index):,} draws of the probabilities, within {100 * box.amount:g}% (sampler {sampler})."
    if not is_built_from_inputs(box.pomdp):
        description += " The model states no distributions."
    models: list[Callable[[], POMDP]] = [partial(box.model, point) for point in points]
    return Draws(box.pomdp, models, pd.DataFrame(index=index), description, box.amount, {})


def _stream(seed: int, moved: Input) -> np.random.Generator:
    """Each input has its own, so that adding or reordering parameters leaves the others' draws as they were."""
    return np.random.default_rng([seed, zlib.crc32(moved.name.encode())])


def _names(inputs: Iterable[Input]) -> str:
    return in_words([moved.label for moved in inputs])
