"""Model files: one TOML file, with any tables by age beside it."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pomdp_inverse.errors import InputError, check_count, located
from pomdp_inverse.files.schema import check_format, read_toml, validate
from pomdp_inverse.formats import model_schema as schema
from pomdp_inverse.formats.age_table import AgeTable
from pomdp_inverse.formats.model_rules import Rules, check_events, name_of_rate
from pomdp_inverse.formats.model_values import Values, Vocabulary
from pomdp_inverse.process.arrays import (
    Bools,
    Floats,
    Ints,
    SymbolicModel,
    SymbolicTerm,
    Symbols,
    distinct_names,
    is_number,
    position,
)
from pomdp_inverse.process.belief_rules import Threshold
from pomdp_inverse.process.criteria import require_a_sum
from pomdp_inverse.process.dynamics import Dynamics, Sources
from pomdp_inverse.process.families import Family
from pomdp_inverse.process.parameters import ModelFunction, Parameter
from pomdp_inverse.process.policies import Controller
from pomdp_inverse.process.pomdp import POMDP, InverseDefaults, Presentation
from pomdp_inverse.process.rates import moves_from_rates
from pomdp_inverse.process.rebuilding import with_function
from pomdp_inverse.process.rules import Rule
from pomdp_inverse.process.table import Table
from pomdp_inverse.process.timeline import INFINITE, Timeline, end_of
from pomdp_inverse.wording import in_words

_COPIED_KEYS = (
    "states",
    "actions",
    "observations",
    "sense",
    "idle_action",
    "verbs",
    "description",
    "source",
)
_KEYS_OF_A_RULE = {"rule", "after", "follow_up_until"}


def read_model_file(path: Path) -> POMDP:
    document = read_toml(path)
    with located(path):
        check_format(document, schema.FORMAT)
        return _Model(path, validate(schema.ModelFile, document)).loaded()


class _Model:
    """A file and its tables, read once. Calling it builds the POMDP at any values of the parameters."""

    def __init__(self, path: Path, file: schema.ModelFile) -> None:
        self.file = file
        self.name = file.name or (path.resolve().parent.name if path.stem == "model" else path.stem)
        _check_what_is_seen(file)
        named = {"action": file.actions, "state": file.states, "observation": file.observations or file.states}
        self.labels = {kind: distinct_names(names, kind) for kind, names in named.items()}
        for kind, names in self.labels.items():
            check_count(f"{kind}s", len(names))
        self.labels["next"] = self.labels["state"]
        with located("time"):
            self.timeline = _timeline(file.time)
        _check_what_belongs_together(file)
        tables = [AgeTable(path.parent, entry, self.timeline) for entry in file.table]
        self.vocabulary = Vocabulary(file.parameters, tables, self.timeline)
        self.families = _families(file)

    def loaded(self) -> POMDP:
        """The model as the file states it, with everything that it names checked."""
        file, parameters = self.file, self.vocabulary.parameters()
        values = Values(self.vocabulary, {name: parameter.value for name, parameter in parameters.items()}, {})
        pomdp = self._pomdp(values)
        check_events(file, Rules(self.labels, values))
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
                pomdp.named_policies[name]._check(pomdp)
        for name, family in self.families.items():
            with located(f"families.{name}"):
                family.members(pomdp)
        traced = pomdp.dynamics.sources.columns if pomdp.dynamics.sources else ()
        scalable = (*(name for name in values.columns if name not in traced), *self._unnamed_rates())
        scenarios = {}
        for name, changes in file.scenarios.items():
            with located(f"scenarios.{name}"):
                scenarios[name] = {key: values.number(value) for key, value in changes.items()}
        restate = partial(self._restated, parameters) if self.vocabulary.has_dependent_limits else None
        function = ModelFunction(self, parameters, scenarios, tuple(self.vocabulary.derived), scalable, restate=restate)
        notes = [note for table in self.vocabulary.tables for note in table.notes]
        if unused := [name for name in file.parameters if name not in self.vocabulary.mentioned]:
            notes.append(f"Nothing in the model uses {in_words(unused)}, under [parameters].")
        return with_function(replace(pomdp, presentation=replace(pomdp.presentation, notes=tuple(notes))), function)

    def _restated(self, declared: Mapping[str, Parameter], parameters: Mapping[str, float]) -> dict[str, Parameter]:
        """The parameters, with their bounds and standard errors evaluated again at these values."""
        values, restated = Values(self.vocabulary, parameters, {}), {}
        for name, parameter in declared.items():
            with located(f"parameters.{name}"):
                restated[name] = parameter._restated(**values.limits(self.file.parameters[name]))
        return restated

    def __call__(self, parameters: Mapping[str, float], factors: Mapping[str, float]) -> POMDP:
        return self._pomdp(Values(self.vocabulary, parameters, factors))

    def symbolic(self, parameters: Mapping[str, Any], factors: Mapping[str, float]) -> SymbolicModel:
        """The same arrays, where some of the parameters are Pyomo's variables."""
        file, values, given = self.file, Values(self.vocabulary, parameters, factors), self.file.probabilities
        rules, moves, start = Rules(self.labels, values), None, values.belief(file.start)
        at_once = rules.transitions(given.transition or [], others_stay=given.rates is not None)[0]
        terms = [rules.term_arrays(name, entry) for name, entry in file.terms.items()]
        if given.rates is not None:
            if (rates := rules.rates(given.rates)).dtype == object:
                raise InputError("A parameter inside `rates` can be imputed only by `profile`.")
            moves = moves_from_rates(rates, self.timeline, self.labels["state"])
            known = {name: x if is_number(x) else x.value for name, x in parameters.items()}
            dynamics = self(known, factors).dynamics
            terms = [_by_start_and_end(term, dynamics, at_once) for term in terms]
        discount = 1.0 if file.discount is None else values.number(file.discount)
        if file.discount_rate is not None:
            discount = (1 + values.number(file.discount_rate)) ** -values.epoch_length
        return SymbolicModel(
            at_once,
            moves,
            self._as_seen() if file.fully_observed else rules.observations(given.observation)[0],
            [start.get(state, 0.0) for state in self.labels["state"]],
            discount,
            terms,
        )

    def _pomdp(self, values: Values) -> POMDP:
        file, rules, given = self.file, Rules(self.labels, values), self.file.probabilities
        moves, move_rules = rules.transitions(given.transition or [], others_stay=given.rates is not None)
        signals, signal_rules = (None, None) if file.fully_observed else rules.observations(given.observation)
        settings: dict[str, Any] = {key: getattr(file, key) for key in _COPIED_KEYS}
        settings |= {"order": file.order or "move-then-observe", "allowed": self._allowed()}
        for key in ("discount", "discount_rate"):
            with located(key):
                if getattr(file, key) is not None:
                    settings[key] = values.number(getattr(file, key))
        with located("start"):
            start = values.belief(file.start)
        beliefs = {}
        for name, members in file.beliefs.items():
            with located(f"beliefs.{name}"):
                beliefs[name] = [values.belief(member) for member in members]
        policies = {}
        for name, entry in file.policies.items():
            with located(f"policies.{name}"):
                policies[name] = _policy(entry, values.number)
        pomdp = POMDP.from_arrays(
            moves,
            signals,
            rules.terms(file.terms),
            rates=None if given.rates is None else rules.rates(given.rates),
            horizon=self.timeline,
            start=start,
            name=self.name,
            named_beliefs=beliefs,
            named_schedules=file.schedules,
            named_policies=policies,
            named_families=self.families,
            defaults=_defaults(file),
            presentation=Presentation(**file.report.model_dump()),
            **settings,
        )
        sources = None if signal_rules is None else self._sources(pomdp.dynamics, move_rules, signal_rules)
        pomdp = replace(pomdp, dynamics=replace(pomdp.dynamics, sources=sources), average=file.average)
        with located("time"):
            return pomdp.window(horizon="infinite") if file.time.horizon in INFINITE else require_a_sum(pomdp)

    def _as_seen(self) -> Floats:
        n_actions, n_states = len(self.file.actions), len(self.file.states)
        return np.broadcast_to(np.eye(n_states), (1, n_actions, n_states, n_states))

    def _allowed(self) -> Bools | None:
        allowed = np.ones((len(self.file.actions), len(self.file.states)), dtype=bool)
        for number, entry in enumerate(self.file.barred, 1):
            with located(f"barred, entry {number}"):
                named = (
                    [position(n, self.labels[kind], kind) for n in getattr(entry, kind)] for kind in ("action", "state")
                )
                allowed[np.ix_(*named)] = False
        return allowed if self.file.barred else None

    def _sources(self, dynamics: Dynamics, move_rules: Ints, signal_rules: Ints) -> Sources | None:
        """The table column behind each probability, if scaling the one is the same as scaling the other."""
        given = self.file.probabilities
        if self.file.parameters or given.rates is not None:
            return None
        rules = [*(given.transition or []), *given.observation]
        columns = {rule.value: self.vocabulary.columns_in(rule.value) for rule in rules}
        # Different spellings of one heading count as one use.
        uses = {
            (name if self.vocabulary.is_column(str(v)) else v, name) for v, used in columns.items() for name in used
        }
        names = list(dict.fromkeys(name for used in columns.values() for name in used))
        if not len(uses) == len({value for value, _ in uses}) == len(names):
            return None  # a column is used in two expressions, or an expression uses two columns

        def numbered(own: Sequence[schema.ObservationRule], owners: Ints, shape: tuple[int, ...]) -> Ints:
            numbers = [names.index(columns[r.value][0]) if columns[r.value] else -1 for r in own]
            return np.broadcast_to(np.array([*numbers, -1])[owners], shape)

        return Sources(
            tuple(names),
            numbered(given.transition or [], move_rules, dynamics.transition.shape),
            numbered(given.observation, signal_rules, dynamics.observation.shape),
        )

    def _unnamed_rates(self) -> dict[str, None]:
        rules = self.file.probabilities.rates or []
        return dict.fromkeys(name_of_rate(r) for r in rules if r.value and not self.vocabulary.names_an_input(r.value))


def _by_start_and_end(term: SymbolicTerm, dynamics: Dynamics, at_once: Symbols) -> SymbolicTerm:
    if term.on_move is None or (term.on_move.dtype != object and not dynamics.hides_moves(term.on_move)):
        return term
    if object in (term.on_move.dtype, at_once.dtype):
        raise InputError(
            "A term counts moves under `rates`, so a parameter in its `times` or in `transition` can be imputed only "
            "by `profile`."
        )
    return replace(term, on_move=dynamics.by_start_and_end(term.on_move))


def _check_what_is_seen(file: schema.ModelFile) -> None:
    given = {
        "order": file.order,
        "observations": file.observations,
        "probabilities.observation": file.probabilities.observation,
    }
    for key, value in given.items():
        if file.fully_observed and value and value != "move-then-observe":
            raise InputError(f"{key}: a fully observed model sees each state that it enters. Remove this key.")
        if not file.fully_observed and not value:
            raise InputError(f"`{key}` is missing. Add it, or set `fully_observed = true` if the state is always seen.")


def _check_what_belongs_together(file: schema.ModelFile) -> None:
    given = file.probabilities
    if given.transition is None and given.rates is None:
        raise InputError("probabilities: `transition` is missing. Add it, or `rates`, or both.")
    if file.order != "observe-then-move" and any(
        r.observation for r in [*(given.transition or []), *(given.rates or [])]
    ):
        raise InputError(
            "A transition rule names an observation, but in move-then-observe nothing has been observed "
            'yet. Remove it, or set order = "observe-then-move".'
        )
    for name, entry in file.terms.items():
        if entry.value is None and name not in (file.inverse.unknown or ()):
            raise InputError(f"terms.{name}: `value` is missing. Add it, or list the term under inverse.unknown.")
        if name in file.parameters and entry.value != name:
            raise InputError(f'terms.{name}: a parameter has this name too. Rename one, or set value = "{name}".')


def _defaults(file: schema.ModelFile) -> InverseDefaults:
    inverse = file.inverse
    return InverseDefaults(
        None if inverse.unknown is None else tuple(inverse.unknown),
        inverse.tolerance,
        inverse.value_bounds,
        tuple(inverse.blocks),
        inverse.implied_cost,
        tuple(name for name, term in file.terms.items() if not term.terminal and "per" not in term.model_fields_set),
        inverse.rivals,
    )


def _policy(entry: schema.PolicyEntry, number: Callable[[schema.Value], Any]) -> Controller | Rule | Threshold | Table:
    keys = entry.model_fields_set - {"choices", "words"}
    if entry.rule is not None and keys <= _KEYS_OF_A_RULE:
        return Rule(entry.rule, entry.after, entry.follow_up_until)
    if entry.risk is not None and not keys & {*_KEYS_OF_A_RULE, "nodes", "start"}:
        above = {action: number(level) for action, level in entry.above.items()}
        return Threshold(entry.risk, above, entry.otherwise, entry.ages, entry.among, entry.resolution)
    if entry.table is not None and keys == {"table"}:
        return Table(entry.table)
    if not keys <= {"nodes", "start"}:
        raise InputError("give either `rule` with `after`, `nodes` with `start`, `risk` with `above`, or `table`.")
    return Controller({key: (node.action, node.next) for key, node in entry.nodes.items()}, entry.start)


def _families(file: schema.ModelFile) -> dict[str, Family]:
    families = {}
    for name, entry in file.families.items():
        with located(f"families.{name}"):
            if name in (*file.schedules, *file.policies, *file.actions, "never", "always"):
                raise InputError("A schedule, a policy or an action has this name too. Rename one.")
            if not re.fullmatch(r"[^\W\d][\w.-]*", name):
                raise InputError("A family's name starts with a letter, and has only letters, digits, _, - and dots.")
            if isinstance(policy := _policy(entry, lambda level: level), Table):
                raise InputError("A table cannot have blanks. Hold it against all tables, or list some as policies.")
            families[name] = Family(policy, entry.choices, entry.words, name)
    return families


def _timeline(time: schema.Time) -> Timeline:
    per_year = time.epochs_per_year
    group_length = time.group_years and time.group_years * per_year
    if time.first_age is None and per_year != 1:
        raise InputError("epochs_per_year needs an age axis. Add first_age.")
    if time.horizon is not None and time.last_age is None:
        horizon = 2 if time.horizon in INFINITE else time.horizon  # enough to show whether anything changes with time
        return Timeline(horizon, time.first_age, per_year, group_length)
    if time.horizon is not None or time.first_age is None or time.last_age is None:
        raise InputError("Give either horizon, or first_age and last_age.")
    if time.last_age < time.first_age:
        raise InputError("last_age is before first_age. Swap them.")
    epochs = (end_of(time.last_age) - time.first_age) * per_year
    check_count("epochs", epochs)
    return Timeline(math.ceil(epochs), time.first_age, per_year, group_length)
