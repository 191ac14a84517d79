"""The names that a model file's expressions may use, and the units of those that are columns."""

import difflib
import re
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Literal

import numpy as np

from pomdp_inverse.errors import InputError, LimitError, located, unknown_name
from pomdp_inverse.formats import model_schema as schema
from pomdp_inverse.formats.age_table import AgeTable
from pomdp_inverse.formats.expressions import NAME, Expression, parse
from pomdp_inverse.formats.model_states import States, in_order_of_need
from pomdp_inverse.formats.units import Size, either_of, number, size_of
from pomdp_inverse.process.joint import Dirichlet, Joint, MultivariateNormal
from pomdp_inverse.process.timeline import Timeline

REST = "rest"
MAX_PARAMETERS = 1_000
TIME_IN_STATE = "time_in_state"
TIMES = ("age", "epoch", "dt")
_RESERVED = (*TIMES, REST, "exp", "log", "min", "max")


class Vocabulary:
    """The names that a model file's values may use: its parameters and attributes, its tables' columns, and the time.

    Attributes:
        entries: Every parameter, including those of the joint distributions.
        derived: Each derived parameter's text.
        attributes: Each attribute's values by state: one, or one for each year in the state.
        computed: What each of those two is computed from, after the ones that it needs.
        mentioned: The names in all the expressions that have been read so far.
    """

    def __init__(self, file: schema.ModelFile, tables: Sequence[AgeTable], timeline: Timeline, states: States) -> None:
        self.entries, self.tables, self.timeline, self.states = dict(file.parameters), tables, timeline, states
        self._homes: dict[str, AgeTable | None] = {}
        self._converted: set[tuple[str, str]] = set()
        self.mentioned, self.derived, self.joint = set[str](), dict[str, str](), list[Joint]()
        self.attributes: dict[str, dict[str, list[schema.Value]]] = {name: {} for name in file.attributes}
        for place, given in enumerate(file.joint, 1):
            with located(f"joint, entry {place}"):
                self._add_joint(given)
        if (count := len(self.entries) + len(self.attributes)) > MAX_PARAMETERS:
            raise LimitError(f"{count:,} parameters are past the limit of {MAX_PARAMETERS:,}.")
        for name, entry in file.parameters.items():
            with located(f"parameters.{name}"):
                self._check_name(name, "parameter")
                if isinstance(entry.value, str) and self.expression(entry.value).names:
                    if entry.model_fields_set != {"value"}:
                        raise InputError("It follows from other values, so give those the bounds and distributions.")
                    self.derived[name] = entry.value
        for name, by_state in file.attributes.items():
            with located(f"attributes.{name}"):
                self._add_attribute(name, by_state)
        sources: dict[str, list[schema.Value]] = {name: [text] for name, text in self.derived.items()}
        sources |= {name: [x for own in by_state.values() for x in own] for name, by_state in self.attributes.items()}
        needs = {name: [n for x in own for n in self.names_in(x) if n in sources] for name, own in sources.items()}
        self.computed = {name: sources[name] for name in in_order_of_need(needs, "parameters")}
        self.keeps_time = TIME_IN_STATE not in self.entries and not self.is_column(TIME_IN_STATE)
        if file.tunnels and not self.keeps_time:
            raise InputError(f"tunnels: a parameter or a column is named {TIME_IN_STATE} too. Rename it.")
        self._by_state = {*self.attributes, *[TIME_IN_STATE] * self.keeps_time}
        for name, own in self.computed.items():
            self._by_state |= {name} if any(map(self.is_by_state, own)) else set()

    def _check_name(self, name: str, kind: str) -> None:
        if not re.fullmatch(NAME, name):
            raise InputError(
                f"A{'n' * (kind == 'attribute')} {kind}'s name may hold only letters, digits and _. Rename it."
            )
        if name in _RESERVED or (kind == "attribute" and name == TIME_IN_STATE):
            raise InputError(f"This name has its own meaning in an expression. Rename the {kind}.")

    def _add_joint(self, entry: schema.JointEntry) -> None:
        keys = {"counts"} if entry.distribution == "dirichlet" else {"mean", "covariance"}
        if entry.model_fields_set - {"distribution"} != keys:
            raise InputError(
                f"A {entry.distribution} distribution takes `{'` and `'.join(sorted(keys))}`, and no more."
            )
        if entry.mean == {}:
            raise InputError("`mean` is empty. Give each parameter its mean.")
        joint = MultivariateNormal(entry.mean, entry.covariance or []) if entry.mean else Dirichlet(entry.counts or {})
        for name, parameter in joint.parameters.items():
            with located(name):
                self._check_name(name, "parameter")
                if name in self.entries:
                    raise InputError("It is declared twice. A joint distribution declares its own parameters.")
            self.entries[name] = schema.ParameterEntry(**vars(parameter))
        self.joint.append(joint)

    def _add_attribute(self, name: str, given: Mapping[str, list[schema.Value]]) -> None:
        self._check_name(name, "attribute")
        if name in self.entries or self.is_column(name):
            raise InputError("A parameter or a column has this name too. Rename one.")
        self.attributes[name], stages = self.states.by_state(given), self.states.stages
        for state, by_year in self.attributes[name].items():
            years = np.nan_to_num(stages.times[self.states.stages_of([state])[-1]])
            if not 1 <= len(by_year) <= years + 1:
                raise InputError(
                    f"{state} has {len(by_year)} values, one for each year in the state, and its tunnel keeps "
                    f"{years:g} years. Give one value, or under [tunnels] set {state} = {max(len(by_year) - 1, 1)}."
                )
            for value in by_year:
                self.names_in(value)

    def names_in(self, value: schema.Value) -> list[str]:
        return self.expression(value).names if isinstance(value, str) and value != REST else []

    def is_by_state(self, value: schema.Value) -> bool:
        return not self._by_state.isdisjoint(self.names_in(value))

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

    def stands_for(self, value: schema.Value) -> list[str]:
        """The columns that `value` is, either itself or through parameters and attributes that only rename them."""
        texts = {value: None}
        for name in reversed(self.computed):
            texts |= dict.fromkeys(self.computed[name] if name in texts else ())
        return [text for text in texts if isinstance(text, str) and text != REST and self.is_column(text)]

    def _needed(self, value: schema.Value, through: Container[str]) -> dict[str, None]:
        """The names in a value, and in those of them that are among `through`, and so on."""
        needed = dict.fromkeys(self.names_in(value))
        for name in reversed(self.computed):
            if name in needed and name in through:
                needed |= {used: None for own in self.computed[name] for used in self.names_in(own)}
        return needed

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
        tables = {name: self.table_with(name) for name in names if name not in TIMES or self.is_column(value)}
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
        needed = self._needed(value, self.computed)
        tables = {name: table for name in needed if name not in TIMES and (table := self.table_with(name))}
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
            for name in filter(needed.__contains__, self.computed):
                own = [
                    size_of(self.expression(x), sizes) if isinstance(x, str) else number(x, 1e-4)
                    for x in self.computed[name]
                ]
                sizes[name] = either_of(own or [Size(np.nan)])
            if not (size := size_of(self.expression(value), sizes)).is_converted:
                raise InputError(str(size.refusal))

    def names_an_input(self, value: schema.Value) -> bool:
        """Whether a parameter or a column is behind it."""
        others = (*TIMES, *self.attributes, *[TIME_IN_STATE] * self.keeps_time)
        return any(name not in others for name in self._needed(value, self.attributes))

    def unknown(self, name: str) -> InputError:
        columns = [column for table in self.tables for column in table.names]
        error = unknown_name(
            "parameter or column",
            name,
            dict.fromkeys([*self.entries, *self.attributes, *columns, *TIMES, TIME_IN_STATE]),
        )
        files = ", ".join(str(table.path) for table in self.tables)
        return InputError(f"{files}: {error}" if files else f"{error} There is no [table].")
