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
from pomdp_inverse.formats.model_events import check_events
from pomdp_inverse.formats.model_names import Vocabulary
from pomdp_inverse.formats.model_rules import Rules, name_of_rate
from pomdp_inverse.formats.model_states import States
from pomdp_inverse.formats.model_values import Values, declared_parameters
from pomdp_inverse.process.arrays import (
    Bools,
    Floats,
    Ints,
    ModelArrays,
    Symbols,
    TermArrays,
    distinct_names,
    is_number,
    position,
)
from pomdp_inverse.process.belief_rules import Threshold
from pomdp_inverse.process.criteria import require_a_sum
from pomdp_inverse.process.discounting import factors_of
from pomdp_inverse.process.dynamics import Dynamics, Sources
from pomdp_inverse.process.families import Family
from pomdp_inverse.process.function import ModelFunction
from pomdp_inverse.process.parameters import Parameter
from pomdp_inverse.process.policies import Controller
from pomdp_inverse.process.pomdp import POMDP, InverseDefaults, Presentation
from pomdp_inverse.process.rebuilding import as_discount, with_function
from pomdp_inverse.process.rules import Rule
from pomdp_inverse.process.table import Table
from pomdp_inverse.process.targets import Target
from pomdp_inverse.process.terms import Term
from pomdp_inverse.process.timeline import INFINITE, Timeline, end_of
from pomdp_inverse.wording import in_words

_COPIED_KEYS = (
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
        return read_model(document, path.resolve().parent.name if path.stem == "model" else path.stem, path.parent)


def read_model(document: Mapping[str, Any], name: str, folder: Path) -> POMDP:
    """From the keys of a model file. Its tables are looked for in the `folder`."""
    return _Model(validate(schema.ModelFile, document), name, folder).loaded()


class _Model:
    """A file and its tables, read once. Calling it builds the POMDP at any values of the parameters."""

    def __init__(self, file: schema.ModelFile, name: str, folder: Path) -> None:
        self.file, self.name = file, file.name or name
        _check_what_is_seen(file)
        named = {"action": file.actions, "state": file.states, "observation": file.observations or file.states}
        for kind, names in named.items():
            check_count(f"{kind}s", len(distinct_names(names, kind)))
        with located("time"):
            self.timeline = _timeline(file.time)
        self.states = States(file, self.timeline.epochs_per_year)
        stages = self.states.stages.names
        self.labels = named | {"state": stages, "next": file.states, "observation": file.observations or stages}
        _check_what_belongs_together(file, self.states)
        tables = [AgeTable(folder, entry, self.timeline) for entry in file.table]
        self.vocabulary = Vocabulary(file, tables, self.timeline, self.states)
        self.families, self.targets = _families(file), _targets(file)

    def loaded(self) -> POMDP:
        """The model as the file states it, with everything that it names checked."""
        file, parameters = self.file, declared_parameters(self.vocabulary)
        values = Values(self.vocabulary, {name: parameter.value for name, parameter in parameters.items()}, {})
        pomdp = self._pomdp(values)
        check_events(file, Rules(self.labels, values))
        self._check_what_is_named(pomdp)
        traced = pomdp.dynamics.sources.columns if pomdp.dynamics.sources else ()
        scalable = (*(name for name in values.columns if name not in traced), *self._unnamed_rates())
        scenarios = {}
        for name, changes in file.scenarios.items():
            with located(f"scenarios.{name}"):
                scenarios[name] = {key: values.number(value) for key, value in changes.items()}
        restate = partial(self._restated, parameters) if self.vocabulary.has_dependent_limits else None
        derived, joint = tuple(self.vocabulary.derived), self.vocabulary.joint
        function = ModelFunction(self, parameters, scenarios, derived, scalable, restate=restate, joint=joint)
        notes = [note for table in self.vocabulary.tables for note in table.notes]
        for section in ("parameters", "attributes"):
            if unused := [name for name in getattr(file, section) if name not in self.vocabulary.mentioned]:
                notes.append(f"Nothing in the model uses {in_words(unused)}, under [{section}].")
        return with_function(replace(pomdp, presentation=replace(pomdp.presentation, notes=tuple(notes))), function)

    def _check_what_is_named(self, pomdp: POMDP) -> None:
        file = self.file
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
        for number, target in enumerate(self.targets, 1):
            with located(f"targets, entry {number}"):
                target.weights(pomdp)
                if not pomdp.reacts(target.policy):
                    if file.barred or (target.policy == "never" and file.idle_action is None):
                        raise InputError("Name one of the model's policies as the `policy` that the cohort followed.")
                    pomdp.schedule(str(target.policy))

    def _restated(self, declared: Mapping[str, Parameter], parameters: Mapping[str, float]) -> dict[str, Parameter]:
        """The parameters, with their bounds and standard errors evaluated again at these values."""
        values, restated = Values(self.vocabulary, parameters, {}), {}
        for name, parameter in declared.items():
            with located(f"parameters.{name}"):
                restated[name] = parameter._restated(**values.limits(self.file.parameters[name]))
        return restated

    def __call__(self, parameters: Mapping[str, float], factors: Mapping[str, float]) -> POMDP:
        return self._pomdp(Values(self.vocabulary, parameters, factors))

    def batch(self, parameters: Mapping[str, Any], factors: Mapping[str, Any]) -> tuple[ModelArrays, Bools]:
        """The arrays where some parameters or factors are arrays of draws; and the draws whose entries are valid."""
        values = Values(self.vocabulary, parameters, factors)
        arrays = self._arrays(values)[0]
        for low, high in (entry.bounds for entry in self.file.terms.values() if entry.bounds):
            values.require(values.constant(low) <= values.constant(high), np.zeros(1), str)
        return arrays, np.ones(1, dtype=bool) if values.is_valid is None else values.is_valid

    def symbolic(self, parameters: Mapping[str, Any], factors: Mapping[str, float]) -> ModelArrays:
        """The arrays where some of the parameters are Pyomo's variables."""
        arrays = self._arrays(Values(self.vocabulary, parameters, factors))[0].sliced(_only_draw)
        if arrays.rates is None:
            return arrays
        if arrays.rates.dtype == object:
            raise InputError("A parameter inside `rates` can be imputed only by `profile`.")
        stated = declared_parameters(self.vocabulary)  # any value will do, since the rates do not depend on these
        dynamics = self({k: x if is_number(x) else stated[k].value for k, x in parameters.items()}, factors).dynamics
        return replace(arrays, terms=[_by_start_and_end(term, dynamics, arrays.transition) for term in arrays.terms])

    def _arrays(self, values: Values) -> tuple[ModelArrays, Ints, Ints | None]:
        """Also the number of the rule behind each transition probability, and each observation probability."""
        file, rules, given = self.file, Rules(self.labels, values), self.file.probabilities
        moves, move_rules = rules.transitions(given.transition or [], others_stay=given.rates is not None)
        signals, signal_rules = (
            (self._as_seen(), None) if file.fully_observed else rules.observations(given.observation)
        )
        discount = self._discount(rules)
        with located("start"):
            shares = values.belief(file.start)
            for name in shares.keys() & self.states.sets:
                raise InputError(f"{name} is a set. Give each of its states its own share.")
            nothing = np.zeros((1, 1, 1))
            self.states.listed(name for name in shares if name not in self.labels["state"])
            start = np.concatenate(np.broadcast_arrays(*(shares.get(s, nothing) for s in self.labels["state"])), axis=2)
        terms, rates = rules.terms(file.terms), None if given.rates is None else rules.rates(given.rates)
        return ModelArrays(moves, rates, signals, start, discount, terms), move_rules, signal_rules

    def _discount(self, rules: Rules) -> Floats:
        """[epoch, draw]."""
        file = self.file
        if file.discount_rate is None:
            with located("discount"):
                return rules.values.by_epoch(1.0 if file.discount is None else file.discount)[..., 0]
        if file.discount is not None:
            raise InputError("Give either `discount`, which is per epoch, or `discount_rate`, which is per year.")
        with located("discount_rate"):
            return factors_of(rules.discount_rate(file.discount_rate), self.timeline.epochs_per_year)

    def _pomdp(self, values: Values) -> POMDP:
        file, stages = self.file, self.states.stages
        arrays, move_rules, signal_rules = self._arrays(values)
        arrays = arrays.sliced(_only_draw)
        settings: dict[str, Any] = {key: getattr(file, key) for key in _COPIED_KEYS}
        settings |= {"order": file.order or "move-then-observe", "allowed": self._allowed(), "states": stages.names}
        beliefs = {}
        for name, members in file.beliefs.items():
            with located(f"beliefs.{name}"):
                beliefs[name] = [{state: p.item() for state, p in values.belief(own).items()} for own in members]
        policies = {}
        for name, entry in file.policies.items():
            with located(f"policies.{name}"):
                policies[name] = _policy(entry, values.number)
        pomdp = POMDP.from_arrays(
            arrays.transition,
            None if file.fully_observed else arrays.observation,
            [_term(*pair, own, values) for pair, own in zip(file.terms.items(), arrays.terms, strict=True)],
            rates=arrays.rates,
            horizon=self.timeline,
            start=arrays.start[0],
            name=self.name,
            named_beliefs=beliefs,
            named_schedules=file.schedules,
            named_policies=policies,
            named_families=self.families,
            named_sets=self.states.sets,
            targets=self.targets,
            defaults=_defaults(file),
            presentation=Presentation(**file.report.model_dump()),
            **as_discount(arrays.discount),
            **settings,
        )
        sources = None if signal_rules is None else self._sources(pomdp.dynamics, move_rules, signal_rules)
        dynamics = replace(pomdp.dynamics, sources=sources, stages=stages if stages.has_tunnels else None)
        pomdp = replace(pomdp, dynamics=dynamics, average=file.average)
        with located("time"):
            return pomdp.window(horizon="infinite") if file.time.horizon in INFINITE else require_a_sum(pomdp)

    def _as_seen(self) -> Floats:
        n_actions, n_states = len(self.file.actions), len(self.labels["state"])
        return np.broadcast_to(np.eye(n_states), (1, 1, n_actions, n_states, n_states))

    def _allowed(self) -> Bools | None:
        allowed = np.ones((len(self.file.actions), len(self.labels["state"])), dtype=bool)
        for number, entry in enumerate(self.file.barred, 1):
            with located(f"barred, entry {number}"):
                actions = [position(name, self.file.actions, "action") for name in entry.action]
                allowed[np.ix_(np.array(actions, dtype=np.intp), self.states.stages_of(entry.state))] = False
        return allowed if self.file.barred else None

    def _sources(self, dynamics: Dynamics, move_rules: Ints, signal_rules: Ints) -> Sources | None:
        """The table column behind each probability, if scaling the one is the same as scaling the other."""
        given = self.file.probabilities
        if self.vocabulary.entries or self.file.attributes or self.file.tunnels or given.rates is not None:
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


def _only_draw(array: Symbols) -> Symbols:
    return array[:, 0]


def _term(name: str, entry: schema.TermEntry, arrays: TermArrays, values: Values) -> Term:
    with located(f"terms.{name}"):
        bounds = values.interval(entry.bounds)
    settings = entry.model_dump(exclude={"on", "bounds"}) | vars(arrays)
    settings["pattern"] = arrays.pattern if len(arrays.pattern) > 1 else arrays.pattern[0]
    return Term(name, bounds=bounds, valued=entry.value is not None, **settings)


def _targets(file: schema.ModelFile) -> list[Target]:
    targets = []
    for number, entry in enumerate(file.targets, 1):
        with located(f"targets, entry {number}"):
            keys = entry.model_dump()
            keys["ages"] = f"{entry.ages:.15g}" if isinstance(entry.ages, float) else entry.ages
            targets.append(Target(**keys))
    return targets


def _by_start_and_end(term: TermArrays, dynamics: Dynamics, at_once: Symbols) -> TermArrays:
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


def _check_what_belongs_together(file: schema.ModelFile, states: States) -> None:
    given = file.probabilities
    if file.fully_observed and file.tunnels:
        events = [event for entry in file.terms.values() for event in entry.on]
        for name in {name for e in events for name in e.observation or ()} & states.by_state(file.tunnels).keys():
            raise InputError(f'terms: {name} has a tunnel, so write next = "{name}" in place of its `observation`.')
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
