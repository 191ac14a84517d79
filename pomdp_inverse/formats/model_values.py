"""What the numbers, names and expressions of a model file come to, at given values of its parameters."""

import difflib
import re
from collections.abc import Callable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal

import numpy as np

from pomdp_inverse import round_off
from pomdp_inverse.errors import InputError, LimitError, located, unknown_name
from pomdp_inverse.formats import model_schema as schema
from pomdp_inverse.formats.age_table import AgeTable
from pomdp_inverse.formats.expressions import FUNCTIONS, NAME, Expression, parse, quoted
from pomdp_inverse.formats.units import Size, number, size_of
from pomdp_inverse.process.arrays import Floats, is_number
from pomdp_inverse.process.parameters import Parameter
from pomdp_inverse.process.rates import per_epoch
from pomdp_inverse.process.timeline import Timeline

REST = "rest"
MAX_PARAMETERS = 1_000
_TIMES = ("age", "epoch", "dt")


class Vocabulary:
    """The names that a model file's values may use: its parameters, its tables' columns, and the time.

    Attributes:
        derived: Each derived parameter's text, after those that it depends on.
        mentioned: The names in all the expressions that have been read so far.
    """

    def __init__(
        self, parameters: Mapping[str, schema.ParameterEntry], tables: Sequence[AgeTable], timeline: Timeline
    ) -> None:
        if len(parameters) > MAX_PARAMETERS:
            raise LimitError(f"{len(parameters):,} parameters are past the limit of {MAX_PARAMETERS:,}.")
        self.entries, self.tables, self.timeline = parameters, tables, timeline
        self._homes: dict[str, AgeTable | None] = {}
        self._converted: set[tuple[str, str]] = set()
        self.mentioned, texts = set[str](), {}
        for name, entry in parameters.items():
            with located(f"parameters.{name}"):
                if not re.fullmatch(NAME, name):
                    raise InputError("A parameter's name may hold only letters, digits and _. Rename it.")
                if name in (*_TIMES, *FUNCTIONS, REST):
                    raise InputError("This name has its own meaning in an expression. Rename the parameter.")
                if isinstance(entry.value, str) and self.expression(entry.value).names:
                    if entry.model_fields_set != {"value"}:
                        raise InputError("It follows from other values, so give those the bounds and distributions.")
                    texts[name] = entry.value
        needs = {name: [used for used in self.expression(text).names if used in texts] for name, text in texts.items()}
        try:
            self.derived = {name: texts[name] for name in TopologicalSorter(needs).static_order()}
        except CycleError as error:
            circle = " needs ".join(error.args[1][::-1][:12])
            raise InputError(f"parameters: they depend on each other in a circle: {circle}.") from None

    def parameters(self) -> dict[str, Parameter]:
        """Those that are not derived. A spread or a bound may be an expression of their values."""
        entries, values, declared = {n: e for n, e in self.entries.items() if n not in self.derived}, {}, {}
        for name, entry in entries.items():
            with located(f"parameters.{name}"):
                given = entry.value
                values[name] = float(parse(given).evaluate(np.array, str)[0]) if isinstance(given, str) else given
        scope = Values(self, values, {})
        for name, entry in entries.items():
            with located(f"parameters.{name}"):
                declared[name] = Parameter(values[name], distribution=entry.distribution, **scope.limits(entry))
        return declared

    @property
    def has_dependent_limits(self) -> bool:
        """Whether some parameter's bounds or spread follow from a parameter."""
        limits = [(entry.se, *(entry.bounds or ()), *(entry.ci or ())) for entry in self.entries.values()]
        return any(self.names_an_input(limit) for own in limits for limit in own if limit is not None)

    def table_with(self, name: str) -> AgeTable | None:
        if name not in self._homes:
            holding = [table for table in self.tables if table.rank(name)]
            holding = [table for table in holding if table.rank(name) == max(other.rank(name) for other in holding)]
            if len(holding) > 1:
                raise InputError(
                    f"{name!r} is a column of {' and of '.join(table.path.name for table in holding)}. Give each its "
                    f'own name, as in columns = {{ other = "{name}" }}.'
                )
            if holding and name in self.entries:
                raise InputError(f"{name} is both a parameter and a column of {holding[0].path.name}. Rename one.")
            self._homes[name] = holding[0] if holding else None
        return self._homes[name]

    def is_column(self, text: str) -> bool:
        """Whether `text` is exactly a column's heading."""
        return self.table_with(text) is not None

    def stands_for(self, value: schema.Value) -> str | None:
        """The column that `value` is, either itself or through parameters that only rename it."""
        while isinstance(value, str) and value in self.derived:
            value = self.derived[value]
        return value if isinstance(value, str) and value != REST and self.is_column(value) else None

    def expression(self, text: str) -> Expression:
        if self.is_column(text):
            return Expression((text,))
        if text == schema.NOT_ESTIMABLE:
            raise InputError(f"this is {text} from the records. Put a number of your own in its place.")
        try:
            expression = parse(text)
        except InputError as error:
            near = difflib.get_close_matches(text[:200], [name for table in self.tables for name in table.names], 1)
            raise type(error)(f"{error} Or did you mean the column {near[0]!r}?" if near else str(error)) from None
        self.mentioned.update(expression.names)
        return expression

    def columns_in(self, value: schema.Value) -> list[str]:
        if not isinstance(value, str) or value == REST:
            return []
        names = self.expression(value).names
        tables = {name: self.table_with(name) for name in names if name not in _TIMES or self.is_column(value)}
        return [table.canonical(name) for name, table in tables.items() if table and not table.is_width(name)]

    def check_units(self, value: str, use: Literal["probability", "rate", "other"]) -> None:
        """Refuse a value that holds a column whose unit it does not convert. In other uses, only `yearly` counts."""
        if not self.tables or (value, use) in self._converted:
            return
        alone = self.table_with(value)
        per_year = 1 if use == "rate" or (alone and alone.is_yearly(value)) else self.timeline.epochs_per_year

        def period(table: AgeTable, name: str) -> list[Size]:
            return table.stated_period(name, per_year, use == "rate") if use != "other" or table.is_yearly(name) else []

        for stated in (AgeTable.stated_per, AgeTable.guessed_per) if use != "other" else ():
            self._check_unit(value, stated, 1)
        if use != "other" or per_year > 1:
            self._check_unit(value, period, 1 / per_year)
        self._converted.add((value, use))

    def _check_unit(self, value: str, stated: Callable[[AgeTable, str], list[Size]], dt: float) -> None:
        needed = dict.fromkeys(self.expression(value).names)
        for name in reversed(self.derived):
            needed |= dict.fromkeys(self.expression(self.derived[name]).names if name in needed else ())
        tables = {name: table for name in needed if name not in _TIMES and (table := self.table_with(name))}
        columns = {name: [] if table.is_width(name) else stated(table, name) for name, table in tables.items()}
        if not any(columns.values()):
            return
        by_epoch = [sizes or list(map(Size, tables[name].column(name))) for name, sizes in columns.items()]
        given = {name: self.entries[name].value for name in needed if name in self.entries}
        sizes = {"dt": number(dt, 1)} | {name: number(x, 1e-4) for name, x in given.items() if not isinstance(x, str)}
        sizes |= {
            name: size_of(parse(x), {}) for name, x in given.items() if isinstance(x, str) and name not in self.derived
        }
        for row in dict.fromkeys(zip(*by_epoch, strict=True)):
            sizes.update(zip(columns, row, strict=True))
            for name in filter(needed.__contains__, self.derived):
                sizes[name] = size_of(self.expression(self.derived[name]), sizes)
            if not (size := size_of(self.expression(value), sizes)).is_converted:
                raise InputError(str(size.refusal))

    def names_an_input(self, value: schema.Value) -> bool:
        return isinstance(value, str) and any(name not in _TIMES for name in self.expression(value).names)

    def unknown(self, name: str) -> InputError:
        columns = [column for table in self.tables for column in table.names]
        error = unknown_name("parameter or column", name, dict.fromkeys([*self.entries, *columns, *_TIMES]))
        files = ", ".join(str(table.path) for table in self.tables)
        return InputError(f"{files}: {error}" if files else f"{error} There is no [table].")


class Values:
    """Evaluates a file's entries. A value by epoch has the length 1 where it does not change.

    A parameter may be a Pyomo variable. Whatever depends on it is then an array of expressions, and is not checked.

    Attributes:
        columns: The columns that have been used so far: one spelling of each.
    """

    def __init__(self, vocabulary: Vocabulary, parameters: Mapping[str, float], factors: Mapping[str, float]) -> None:
        self.vocabulary, self.factors, self._timeline = vocabulary, factors, vocabulary.timeline
        self.epoch_length = 1 / self._timeline.epochs_per_year
        self.columns: dict[str, None] = {}
        self._known = {name: np.empty(1, float if is_number(value) else object) for name, value in parameters.items()}
        for name, value in parameters.items():
            self._known[name][0] = value
        self._known |= {
            "age": self._timeline.ages,
            "epoch": np.arange(self._timeline.horizon, dtype=float),
            "dt": np.array([self.epoch_length]),
        }
        for name, text in vocabulary.derived.items():
            if name not in parameters:
                with located(f"parameters.{name}"):
                    self._known[name] = self._evaluate(text)

    def is_yearly(self, value: schema.Value) -> bool:
        """Whether `value` is a column, on its own, that is listed under `yearly`."""
        table = self._table_of(value)
        return table is not None and table.is_yearly(str(value))

    def by_epoch(self, value: schema.Value) -> Floats:
        """Any value. A yearly probability becomes that of one epoch."""
        if self.is_yearly(value):
            return per_epoch(self.probability(value), self.epoch_length)
        if isinstance(value, str) and value != REST:
            self.vocabulary.check_units(value, "other")
        return self._evaluate(value)

    def probability(self, value: schema.Value) -> Floats:
        """A probability as it is written, so a yearly one stays yearly."""
        if not isinstance(value, str):
            return np.array([value])  # which is checked with its row
        self.vocabulary.check_units(value, "probability")
        if table := self._table_of(value):
            table.check_probabilities(value)
        values = self._column(value, table) if table else self._evaluate(value)
        return self._within(value, values, 1, "a probability, from 0 to 1")

    def rate(self, value: schema.Value) -> Floats:
        if isinstance(value, str) and value != REST:
            self.vocabulary.check_units(value, "rate")
        if (column := self.vocabulary.stands_for(value)) and self.is_yearly(column):
            raise InputError(
                f"{column} is listed under `yearly` or `over_band`, so it is a probability. "
                f'Its rate is "-log(1 - {column})".'
            )
        return self._within(value, self._evaluate(value), np.inf, "a rate, of at least 0")

    def number(self, value: schema.Value) -> float:
        values = self.by_epoch(value)
        if values.dtype != object and len(values) > 1 and np.ptp(values) > 0:
            raise InputError(f"{quoted(str(value))} changes with {self._timeline.unit}. One number is needed here.")
        return values.item(0)

    def interval(self, ends: tuple[schema.Value, schema.Value] | None) -> tuple[float, float] | None:
        return None if ends is None else (self.number(ends[0]), self.number(ends[1]))

    def limits(self, entry: schema.ParameterEntry) -> dict[str, Any]:
        """A parameter's bounds and spread."""
        se = None if entry.se is None else self.number(entry.se)
        return {"bounds": self.interval(entry.bounds), "se": se, "ci": self.interval(entry.ci)}

    def belief(self, shares: Mapping[str, schema.Value]) -> dict[str, float]:
        """Each state's probability at the first epoch."""
        rest = [state for state, value in shares.items() if value == REST]
        if len(rest) > 1:
            raise InputError('It has "rest" more than once. Keep one.')
        belief = {state: self.by_epoch(value).item(0) for state, value in shares.items() if value != REST}
        left = 1 - sum(belief.values())
        return belief | dict.fromkeys(rest, max(left, 0.0) if is_number(left) else left)

    def _table_of(self, value: schema.Value) -> AgeTable | None:
        is_column = isinstance(value, str) and value != REST and self.vocabulary.is_column(value)
        return self.vocabulary.table_with(str(value)) if is_column else None

    def _evaluate(self, value: schema.Value) -> Floats:
        if not isinstance(value, str):
            return np.array([value])
        if value == REST:
            raise InputError('"rest" is only for a probability in a row that sums to 1.')
        if self.vocabulary.is_column(value):
            return self._named(value, may_be_time=False)
        expression = self.vocabulary.expression(value)
        if expression.steps == (value,):
            return self._named(value)
        with located(quoted(value)):
            return expression.evaluate(self._named, self._timeline.when)

    def _named(self, name: str, may_be_time: bool = True) -> Floats:
        table = None if may_be_time and name in _TIMES else self.vocabulary.table_with(name)
        if table is None:
            if name not in self._known:
                raise self.vocabulary.unknown(name)
            return self._known[name]
        return self._column(name, table)

    def _column(self, name: str, table: AgeTable) -> Floats:
        if table.is_width(name):
            return table.column(name)
        self.columns[spelling := table.canonical(name)] = None
        return table.column(name) * self.factors.get(spelling, 1)

    def _within(self, value: schema.Value, values: Floats, most: float, what: str) -> Floats:
        if values.dtype == object:
            return values
        for epoch in np.flatnonzero(~((values >= -round_off.SAME) & (values <= most + round_off.SAME)))[:1]:
            when = f" at {self._timeline.when(epoch)}" if len(values) > 1 else ""
            raise InputError(f"{quoted(str(value))} comes to {values[epoch]:g}{when}, which is not {what}.")
        return np.clip(values, 0, most)
