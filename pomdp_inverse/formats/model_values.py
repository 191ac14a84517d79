"""What the numbers, names and expressions of a model file come to, at given values of its parameters."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pomdp_inverse import round_off
from pomdp_inverse.errors import InputError, check_array, located
from pomdp_inverse.formats import model_schema as schema
from pomdp_inverse.formats.age_table import AgeTable
from pomdp_inverse.formats.expressions import parse, quoted
from pomdp_inverse.formats.model_names import REST, TIME_IN_STATE, TIMES, Vocabulary
from pomdp_inverse.process.arrays import Bools, Floats, Ints, is_number
from pomdp_inverse.process.parameters import Parameter
from pomdp_inverse.process.rates import per_epoch
from pomdp_inverse.process.timeline import AGE_ROUNDING

Cell = tuple[int, int, int]  # an epoch, a draw and a stage


class Values:
    """Evaluates a file's entries, as arrays [epoch, draw, stage]. An axis has the length 1 where nothing changes.

    A parameter or a factor may be an array of draws. Then a fault marks its draws as invalid, and is not raised. A
    parameter may also be a Pyomo variable. Whatever depends on it is then an array of expressions, and is not checked.

    Where a method takes `stages`, they are those to which the value applies. None is for an entry that has no state.

    Attributes:
        columns: The columns that have been used so far: one spelling of each.
        is_valid: In a batch, whether each draw has had no fault so far. Otherwise None.
    """

    def __init__(self, vocabulary: Vocabulary, parameters: Mapping[str, Any], factors: Mapping[str, Any]) -> None:
        self.vocabulary, self._timeline, self._stages = vocabulary, vocabulary.timeline, vocabulary.states.stages
        self.epoch_length = 1 / self._timeline.epochs_per_year
        self.columns: dict[str, None] = {}
        batched = [x for x in (*parameters.values(), *factors.values()) if isinstance(x, np.ndarray)]
        self.is_valid: Bools | None = np.ones(len(batched[0]), dtype=bool) if batched else None
        self.factors = {name: _by_draw(factor) for name, factor in factors.items()}
        self._known = {TIME_IN_STATE: self._stages.times[None, None]} if vocabulary.keeps_time else {}
        self._known |= {name: _by_draw(value) for name, value in parameters.items()}
        self._known |= {
            "age": self._timeline.ages[:, None, None],
            "epoch": np.arange(self._timeline.horizon, dtype=float)[:, None, None],
            "dt": _by_draw(self.epoch_length),
        }
        for name in (name for name in vocabulary.computed if name not in parameters):
            with located(f"{'parameters' if name in vocabulary.derived else 'attributes'}.{name}"):
                self._known[name] = self._computed(name)

    def require(self, holds: Bools, values: Floats, message: Callable[..., str]) -> Floats:
        """The `values`, if a condition `holds` [epoch, draw, ...]. The `message` is made from the first bad index."""
        if holds.all():
            return values
        if self.is_valid is None:
            raise InputError(message(*np.argwhere(~holds)[0].tolist()))
        self.is_valid &= holds.reshape(*holds.shape[:2], -1).all(axis=(0, 2))
        return np.where(holds, values, 0.0)

    def is_yearly(self, value: schema.Value) -> bool:
        """Whether `value` is a column, on its own, that is listed under `yearly`."""
        table = self._table_of(value)
        return table is not None and table.is_yearly(str(value))

    def by_epoch(self, value: schema.Value, stages: Ints | None = None) -> Floats:
        """Any value. A yearly probability becomes that of one epoch."""
        if self.is_yearly(value):
            return per_epoch(self.probability(value, stages), self.epoch_length)
        if isinstance(value, str) and value != REST:
            self.vocabulary.check_units(value, "other")
        return self._finite(value, stages)

    def probability(self, value: schema.Value, stages: Ints | None) -> Floats:
        """A probability as it is written, so a yearly one stays yearly."""
        if not isinstance(value, str):
            return _by_draw(value)  # which is checked with its row
        self.vocabulary.check_units(value, "probability")
        if table := self._table_of(value):
            table.check_probabilities(value)
        return self._within(value, stages, 1, "a probability, from 0 to 1")

    def rate(self, value: schema.Value, stages: Ints) -> Floats:
        if isinstance(value, str) and value != REST:
            self.vocabulary.check_units(value, "rate")
        for column in filter(self.is_yearly, self.vocabulary.stands_for(value)):
            raise InputError(
                f"{column} is listed under `yearly` or `over_band`, so it is a probability. "
                f'Its rate is "-log(1 - {column})".'
            )
        return self._within(value, stages, np.inf, "a rate, of at least 0")

    def constant(self, value: schema.Value) -> Floats:
        """A value that may not change with time, as [1, draw, 1]."""
        values = self.by_epoch(value)
        if values.dtype == object:
            return values[:1]
        message = f"{quoted(str(value))} changes with {self._timeline.unit}. One number is needed here."
        return self.require(~(values != values[:1]) | (len(values) == 1), values, lambda *_: message)[:1]

    def number(self, value: schema.Value) -> float:
        return self.constant(value).item()

    def interval(self, ends: tuple[schema.Value, schema.Value] | None) -> tuple[float, float] | None:
        return None if ends is None else (self.number(ends[0]), self.number(ends[1]))

    def limits(self, entry: schema.ParameterEntry) -> dict[str, Any]:
        """A parameter's bounds and spread."""
        se = None if entry.se is None else self.number(entry.se)
        return {"bounds": self.interval(entry.bounds), "se": se, "ci": self.interval(entry.ci)}

    def belief(self, shares: Mapping[str, schema.Value]) -> dict[str, Floats]:
        """Each state's probability at the first epoch, as [1, draw, 1]."""
        rest = [state for state, value in shares.items() if value == REST]
        if len(rest) > 1:
            raise InputError('It has "rest" more than once. Keep one.')
        belief = {state: self.by_epoch(value)[:1] for state, value in shares.items() if value != REST}
        left = 1 - sum(belief.values(), _by_draw(0.0))
        return belief | dict.fromkeys(rest, left if left.dtype == object else np.fmax(left, 0.0))

    def _table_of(self, value: schema.Value) -> AgeTable | None:
        is_column = isinstance(value, str) and value != REST and self.vocabulary.is_column(value)
        return self.vocabulary.table_with(str(value)) if is_column else None

    def _computed(self, name: str) -> Floats:
        """A derived parameter or an attribute. One that goes by the state is checked only where it is used."""
        if (text := self.vocabulary.derived.get(name)) is not None:
            return self._evaluate(text) if self.vocabulary.is_by_state(text) else self._finite(text, None)
        parts = {value: self._evaluate(value) for value in self.vocabulary.computed[name]}
        shape = np.broadcast_shapes((1, 1, len(self._stages.names)), *(part.shape for part in parts.values()))
        check_array("The attribute", shape)
        values = np.full(shape, np.nan, np.result_type(float, *parts.values()))
        for stage in range(shape[2]):
            if (value := self._attribute_at(name, stage)) is not None:
                values[..., stage] = np.broadcast_to(parts[value], shape)[..., stage]
        return values

    def _attribute_at(self, name: str, stage: int) -> schema.Value | None:
        by_year = self.vocabulary.attributes[name].get(self._stages.states[self._stages.owners[stage]])
        if by_year is None or len(by_year) == 1:
            return by_year[0] if by_year else None
        return by_year[min(int(self._stages.times[stage] + AGE_ROUNDING), len(by_year) - 1)]

    def _evaluate(self, value: schema.Value) -> Floats:
        if not isinstance(value, str):
            return _by_draw(value)
        if value == REST:
            raise InputError('"rest" is only for a probability in a row that sums to 1.')
        if table := self._table_of(value):
            return self._column(value, table)
        expression = self.vocabulary.expression(value)
        if expression.steps == (value,):
            return self._named(value)
        with located(quoted(value)):
            result = expression.evaluate(self._named)
        return result if result.ndim == 3 else _by_draw(result)

    def _finite(self, value: schema.Value, stages: Ints | None) -> Floats:
        values = self._evaluate(value)
        if not isinstance(value, str):
            return values
        if self.vocabulary.is_by_state(value):
            if stages is None:
                raise InputError(
                    f"{quoted(value)} depends on the state, so it belongs in a rule or an event's `times`."
                )
            is_used = np.zeros(values.shape[2], dtype=bool)
            is_used[np.minimum(stages, len(is_used) - 1)] = True
            values = np.where(is_used, values, 0.0)
        is_missing = np.frompyfunc(_is_nan, 1, 1)(values).astype(bool) if values.dtype == object else np.isnan(values)
        return self.require(~is_missing, values, lambda *cell: self._why_missing(value, cell, values.shape))

    def _why_missing(self, text: str, cell: Cell, shape: tuple[int, ...]) -> str:
        """Follow a NaN back to where it arose."""

        def number_of(name: str) -> float:
            entry = (values := self._named(name))[tuple(np.minimum(cell, np.array(values.shape) - 1))]
            return float(entry) if is_number(entry) else 1.0

        state, where = self._stages.states[self._stages.owners[cell[2]]], self._where(cell, shape).lstrip()
        while True:
            cause = self.vocabulary.expression(text).cause(number_of)
            if cause == TIME_IN_STATE:
                return (
                    f"{state} has no {TIME_IN_STATE}. Give it a tunnel under [tunnels], or leave it out of this entry."
                )
            if cause not in self.vocabulary.computed:
                return f"{quoted(text)}: {f'{where} {cause}'.lstrip()} is not a finite number."
            source = self.vocabulary.derived.get(cause) or self._attribute_at(cause, cell[2])
            if not isinstance(source, str):
                return f"{state} has no {cause}. Give it one under [attributes], or leave it out of this entry."
            text = source

    def _where(self, cell: Cell, shape: tuple[int, ...]) -> str:
        return f" in {self._stages.names[cell[2]]}" * (shape[2] > 1) + f" at {self._timeline.when(cell[0])}" * (
            shape[0] > 1
        )

    def _named(self, name: str) -> Floats:
        table = None if name in TIMES else self.vocabulary.table_with(name)
        if table is None:
            if name not in self._known:
                raise self.vocabulary.unknown(name)
            return self._known[name]
        return self._column(name, table)

    def _column(self, name: str, table: AgeTable) -> Floats:
        column = table.column(name)[:, None, None]
        if table.is_width(name):
            return column
        self.columns[spelling := table.canonical(name)] = None
        return np.asarray(column * self.factors.get(spelling, 1))

    def _within(self, value: schema.Value, stages: Ints | None, most: float, what: str) -> Floats:
        values = self._finite(value, stages)
        if values.dtype == object:
            return values

        def message(*cell: int) -> str:
            where = self._where((cell[0], cell[1], cell[2]), values.shape)
            return f"{quoted(str(value))} comes to {values[cell]:g}{where}, which is not {what}."

        is_within = (values >= -round_off.SAME) & (values <= most + round_off.SAME)
        return np.clip(self.require(is_within, values, message), 0, most)


def declared_parameters(vocabulary: Vocabulary) -> dict[str, Parameter]:
    """Those that are not derived. A spread or a bound may be an expression of their values."""
    entries, values, declared = {n: e for n, e in vocabulary.entries.items() if n not in vocabulary.derived}, {}, {}
    for name, entry in entries.items():
        with located(f"parameters.{name}"):
            values[name] = _without_names(entry.value) if isinstance(entry.value, str) else entry.value
    scope = Values(vocabulary, values, {})
    for name, entry in entries.items():
        with located(f"parameters.{name}"):
            declared[name] = Parameter(values[name], distribution=entry.distribution, **scope.limits(entry))
    return declared


def _without_names(text: str) -> float:
    if np.isnan(number := parse(text).evaluate(np.array).item()):
        raise InputError(f"{parse(text).cause(float)} is not a finite number.")
    return number


def _by_draw(value: Any) -> Floats:
    if isinstance(value, np.ndarray):
        return value.reshape(1, -1, 1)
    array = np.empty((1, 1, 1), float if is_number(value) else object)
    array[0, 0, 0] = value
    return array


def _is_nan(entry: Any) -> bool:
    return is_number(entry) and bool(np.isnan(entry))
