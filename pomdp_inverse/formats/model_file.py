"""Model files: one TOML file, with a table by age beside it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pomdp_inverse.errors import InputError, located
from pomdp_inverse.formats import model_schema as schema
from pomdp_inverse.formats.age_table import AgeTable
from pomdp_inverse.formats.schema import check_format, read_toml, validate
from pomdp_inverse.process.arrays import Floats, Ints, distinct_names, position
from pomdp_inverse.process.controllers import Controller, Rule
from pomdp_inverse.process.dynamics import Sources
from pomdp_inverse.process.limits import check_array, check_count
from pomdp_inverse.process.pomdp import POMDP, InverseDefaults, Presentation
from pomdp_inverse.process.terms import Term
from pomdp_inverse.process.timeline import Timeline, end_of

REST = "rest"


def read_model_file(path: Path) -> POMDP:
    document = read_toml(path)
    with located(path):
        check_format(document, schema.FORMAT)
        return _Reader(path, validate(schema.ModelFile, document)).pomdp()


class _Reader:
    def __init__(self, path: Path, file: schema.ModelFile) -> None:
        self.file = file
        self.name = file.name or (path.resolve().parent.name if path.stem == "model" else path.stem)
        self.labels = {
            "action": distinct_names(file.actions, "action"),
            "state": distinct_names(file.states, "state"),
            "observation": distinct_names(file.observations, "observation"),
        }
        for kind, names in self.labels.items():
            check_count(f"{kind}s", len(names))
        self.labels["next"] = self.labels["state"]
        with located("time"):
            self.timeline = _timeline(file.time)
        self.table = AgeTable(path.parent, file.table, self.timeline) if file.table else None

    def pomdp(self) -> POMDP:
        file = self.file
        after_signal = any(rule.observation for rule in file.probabilities.transition)
        if after_signal and file.order == "move-then-observe":
            raise InputError(
                "A transition rule names an observation, but in move-then-observe nothing has been observed "
                'yet. Remove it, or set order = "observe-then-move".'
            )
        axes = ["action", "observation", "state", "next"] if after_signal else ["action", "state", "next"]
        inverse = file.inverse
        moves, move_cells = self._probabilities("transition", file.probabilities.transition, axes)
        signals, signal_cells = self._probabilities(
            "observation", file.probabilities.observation, ["action", "state", "observation"]
        )
        pomdp = POMDP.from_arrays(
            moves,
            signals,
            [self._term(name, entry) for name, entry in file.terms.items()],
            horizon=self.timeline,
            name=self.name,
            named_beliefs=file.beliefs,
            named_schedules=file.schedules,
            named_policies={name: _policy(name, entry) for name, entry in file.policies.items()},
            defaults=InverseDefaults(
                None if inverse.unknown is None else tuple(inverse.unknown),
                inverse.tolerance,
                inverse.value_bounds,
                tuple(inverse.blocks),
                inverse.implied_cost,
            ),
            presentation=Presentation(**file.report.model_dump()),
            **file.model_dump(
                include={
                    *("states", "actions", "observations", "order", "start", "sense", "discount"),
                    *("idle_action", "verbs", "description", "source"),
                }
            ),
        )
        for name in file.beliefs:
            with located(f"beliefs.{name}"):
                pomdp.beliefs(name)
        for name in file.schedules:
            with located(f"schedules.{name}"):
                pomdp.schedule(name)
        for name in file.policies:
            with located(f"policies.{name}"):
                if name in file.schedules:
                    raise InputError("A schedule has this name too. Rename one.")
                pomdp.policy(name)
        columns = tuple(self.table.cell_columns) if self.table else ()
        sources = Sources(columns, move_cells.reshape(pomdp.dynamics.transition.shape), signal_cells)
        return replace(pomdp, dynamics=replace(pomdp.dynamics, sources=sources))

    def _select(self, event: schema.Event, axes: Sequence[str]) -> tuple[np.ndarray, ...]:
        """The index of the entries that a rule covers."""
        chosen = []
        for axis in axes:
            labels, kind = self.labels[axis], "state" if axis == "next" else axis
            given = getattr(event, axis)
            chosen.append(range(len(labels)) if given is None else [position(n, labels, kind) for n in given])
        return np.ix_(*chosen)

    def _by_epoch(self, value: float | str, probability: bool = False) -> Floats:
        if not isinstance(value, str):
            return np.array([value])
        if self.table is None:
            raise InputError(
                f"The value {value!r} would be a column, but there is no [table]. Write a number without "
                "quotes, or add the table."
            )
        return self.table.column(value, probability)

    def _probabilities(
        self, kind: str, rules: Sequence[schema.ObservationRule], axes: Sequence[str]
    ) -> tuple[Floats, Ints]:
        """The probabilities by epoch, and their table cells. Rules apply in order, so a later one wins."""
        by_age = any(isinstance(rule.value, str) and rule.value != REST for rule in rules)
        shape = [len(self.labels[axis]) for axis in axes]
        n_epochs = self.timeline.horizon if by_age else 1
        check_array(f"The {kind} probabilities", [n_epochs, *shape])
        array, is_rest = np.zeros([*shape, n_epochs]), np.zeros(shape, dtype=bool)
        cells = np.full(array.shape, -1)
        for number, rule in enumerate(rules, 1):
            with located(f"probabilities.{kind}, entry {number}"):
                entries = self._select(rule, axes)
                is_rest[entries] = rule.value == REST
                array[entries] = 0.0 if rule.value == REST else self._by_epoch(rule.value, probability=True)
                column = rule.value if isinstance(rule.value, str) and rule.value != REST else None
                cells[entries] = self.table.cells(column) if self.table and column else -1
        repeated = np.argwhere(is_rest.sum(axis=-1) > 1)
        if len(repeated):
            row = repeated[0]
            where = ", ".join(f"{axis} {self.labels[axis][i]}" for axis, i in zip(axes, row, strict=False))
            raise InputError(f'probabilities.{kind}: the row for {where} has "rest" more than once. Keep one.')
        array = np.moveaxis(array, -1, 0)
        # A row that is already over 1 gets no rest, and is then reported by its sum.
        rest = np.fmax(1 - array.sum(axis=-1, keepdims=True), 0)
        return np.where(is_rest, rest, array), np.moveaxis(cells, -1, 0)

    def _term(self, name: str, entry: schema.TermEntry) -> Term:
        axes = ["state"] if entry.terminal else ["action", "state"]
        if not entry.terminal and any(event.observation for event in entry.on):
            axes.append("observation")
        pattern = np.zeros([len(self.labels[axis]) for axis in axes])
        with located(f"terms.{name}"):
            if entry.terminal and any(event.action or event.observation for event in entry.on):
                raise InputError("A terminal term depends on the state alone. Remove the action and observation.")
            if entry.value is None and name not in (self.file.inverse.unknown or ()):
                raise InputError("`value` is missing. Add it, or list the term under inverse.unknown.")
            for event in entry.on:
                pattern[self._select(event, axes)] = event.times
            value = self._by_epoch(entry.value or 0.0)
        return Term(name, pattern, value, valued=entry.value is not None, **entry.model_dump(exclude={"on", "value"}))


def _policy(name: str, entry: schema.PolicyEntry) -> Controller | Rule:
    if entry.rule is not None and not (entry.nodes or entry.start):
        return Rule(entry.rule, entry.after)
    if entry.rule is not None or entry.after:
        raise InputError(f"policies.{name}: give either `rule` with `after`, or `nodes` with `start`.")
    nodes = {
        key: (node.action, {"*": node.next} if isinstance(node.next, str) else node.next)
        for key, node in entry.nodes.items()
    }
    return Controller(nodes, entry.start)


def _timeline(time: schema.Time) -> Timeline:
    per_year = time.epochs_per_year
    group_length = time.group_years and time.group_years * per_year
    if time.first_age is None and per_year != 1:
        raise InputError("epochs_per_year needs an age axis. Add first_age.")
    if time.horizon is not None and time.last_age is None:
        return Timeline(time.horizon, time.first_age, per_year, group_length)
    if time.horizon is not None or time.first_age is None or time.last_age is None:
        raise InputError("Give either horizon, or first_age and last_age.")
    if time.last_age < time.first_age:
        raise InputError("last_age is before first_age. Swap them.")
    epochs = (end_of(time.last_age) - time.first_age) * per_year
    check_count("epochs", epochs)
    return Timeline(math.ceil(epochs), time.first_age, per_year, group_length)
