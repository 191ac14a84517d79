"""Estimating a given model's unknown terms from records of the decisions that were made in it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pomdp_inverse import round_off
from pomdp_inverse.errors import InputError, LimitError, located, unknown_name
from pomdp_inverse.files.text import PathLike
from pomdp_inverse.formats.catalog import load
from pomdp_inverse.formats.model_schema import NOT_ESTIMABLE
from pomdp_inverse.inverse.evidence import Evidence, Names, with_common_terms
from pomdp_inverse.inverse.record import finite
from pomdp_inverse.learning.cohort import MISSING, Cohort
from pomdp_inverse.learning.likelihood import (
    NO_OPTIMUM,
    NOT_CONVERGED,
    NOT_IDENTIFIED,
    ChoiceModel,
    Choices,
    Maximum,
    maximise,
)
from pomdp_inverse.learning.records import Records, Source, read_records
from pomdp_inverse.learning.report import learning_report, of_terms, records_as_data
from pomdp_inverse.learning.spec import check_agreement, read_spec
from pomdp_inverse.learning.visits import label_key
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.dynamics import at_epoch
from pomdp_inverse.process.parameters import Z_95
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.unknowns import Unknowns, split_unknowns, unknown_terms
from pomdp_inverse.report import Report, Reported
from pomdp_inverse.wording import in_words

Models = POMDP | PathLike | Mapping[str, POMDP | PathLike]
MAX_UNKNOWNS = 100
_VAGUE = 30  # a standard error, in units of the noise, that allows any choice probability from 0 to 1


@dataclass(frozen=True, eq=False, repr=False)
class LearnedTerms(Reported):
    """A given model's unknown terms as estimated from records, from `learn` with a `model`.

    Attributes:
        records: The records as they were read. `records.audit` counts the rows that were left out or changed.
        models: The model of each group. Without groups there is one, under the name "".
        unknowns: Which rewards were estimated, in which model.
        terms: Each one's `value`, its `std_error`, and the `low` and `high` ends of its 95% interval. All are NaN for
            one that is not estimable.
        noise: The scale of the choices' logistic noise, in the model's units. None where no known term bears on the
            choices, and then the values are in units of that noise.
        log_likelihood: Of the recorded actions, given the beliefs behind them.
        decisions: How many actions that covers.
        problems: What has not converged or is not identified, and what that means.
    """

    records: Records
    models: Mapping[str, POMDP]
    unknowns: Unknowns
    terms: pd.DataFrame
    noise: float | None
    log_likelihood: float
    decisions: int
    problems: dict[str, str]

    @property
    def summary(self) -> list[str]:
        """What was found, in a few sentences."""
        sentences = [
            f"{name} is {NOT_ESTIMABLE}."
            if np.isnan(value)
            else f"{name} is estimated as {value:.4g}, with a 95% interval from {low:.4g} to {high:.4g}."
            for name, value, _, low, high in self.terms.head(6).itertuples()
        ]
        if self.noise is None:
            return [*sentences, "No known term bears on the choices, so the values are in units of their noise."]
        noise = f" The choices' noise has the scale {self.noise:.4g} in them." * bool(np.isfinite(self.noise))
        return [*sentences, f"The known terms set the units.{noise}"]

    @property
    def notes(self) -> list[str]:
        """Each model's notes and caveat, under its group unless all share them; and which terms were held fixed."""
        by_group = {group: [*model.notes, model.presentation.caveat] for group, model in self.models.items()}
        notes = [
            note if all(note in others for others in by_group.values()) else f"Group {group}: {note}"
            for group, own in by_group.items()
            for note in filter(None, own)
        ]
        if len(self.models) > 1 and len({id(model) for model in self.models.values()}) == 1:
            notes.append("All groups have the same probabilities.")
        if known := [name for name in self.unknowns.pomdp.term_names if name not in self.unknowns.names]:
            notes.append(f"Held at the known values: {in_words(known)}.")
        return list(dict.fromkeys(notes))

    def apply(self, pomdp: POMDP | None = None, group: str | None = None) -> POMDP:
        """Copy a model with the estimates as its known values.

        Args:
            pomdp: A model with these terms; by default the one that was given, or the first group's.
            group: Whose private terms to use.

        Returns:
            The new model.

        Raises:
            InputError: A term is not estimable, or some are private and `group` is not one of the groups.
        """
        own, pomdp = self.unknowns.pomdp, pomdp or self.unknowns.pomdp
        if len(missing := self.terms.index[self.terms["value"].isna()]):
            raise InputError(f"{missing[0]} is {NOT_ESTIMABLE}. Give it a known value, and learn the others again.")
        rewards, values = self.unknowns.rewards(self.terms["value"].to_numpy()), {}
        for term in self.unknowns.terms:
            name, _, owner = (term.name, "", group) if term.name in pomdp.term_names else term.name.rpartition("@")
            if owner and group not in self.records.groups:
                raise unknown_name("group", str(group), dict.fromkeys(self.records.groups))
            if owner == group and name in pomdp.term_names:
                values[name] = rewards[own.term_names.index(term.name), : 1 if term.per == "one" else None]
        return pomdp.with_values(values)

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain data, ready for JSON."""
        return records_as_data(self.records) | {
            "terms": self.terms.astype(object).where(self.terms.notna(), None).to_dict("index"),
            "noise": finite(self.noise),
            **{key: getattr(self, key) for key in ("log_likelihood", "decisions", "problems", "summary", "notes")},
            "models": {group: model.name for group, model in self.models.items()},
        }

    def __repr__(self) -> str:
        return f"<LearnedTerms: {len(self.terms):,} from {self.decisions:,} decisions>"

    def report(self, brief: bool = True) -> Report:
        """The records' audit and the estimates. If it is `brief`, the audit has only what was found."""
        return learning_report(self, of_terms(self), brief)


def learn_terms(
    source: Source,
    spec: PathLike,
    models: Models,
    unknown: Names,
    private: Names,
    values: Mapping[str, float] | None = None,
    per: Mapping[str, str] | None = None,
) -> LearnedTerms:
    """`learn` with a given model."""
    loaded = _loaded(models, values or {}, per or {})
    first = next(iter(loaded.values()))
    wanted = _terms_to_estimate(first, unknown, values or {}, per or {})
    records = read_records(source, read_spec(spec, first), first.timeline)
    records, processes = _with_a_model_each(records, loaded, bool(private))
    for name, process in processes.items():
        with located(f"{spec}, group {name}" if name else spec):
            check_agreement(records.spec, process)
        if unvalued := [term for term in process.unvalued if term not in wanted]:
            where = f" in the group {name}" if name else ""
            raise InputError(
                f"{unvalued[0]} has no known value{where}. Add it to `unknown`, or give one with "
                f'`with_values({{"{unvalued[0]}": X}})`.'
            )
    evidence = [Evidence("", label=name or None, process=process) for name, process in processes.items()]
    common, evidence, wanted_in_all, _ = with_common_terms(first, evidence, wanted, private)
    unknowns = Unknowns(common, wanted_in_all)
    if len(unknowns) > MAX_UNKNOWNS:
        raise LimitError(
            f"{len(unknowns):,} unknowns are past the limit of {MAX_UNKNOWNS}. Name fewer as `unknown`, or make each "
            'one number, as in `with_per({"TERM": "one"})`.'
        )
    groups = np.array(records.groups, dtype=object)
    choices = [
        _recorded_choices(records, groups == name, _choice_model(item.process or first, unknowns))
        for name, item in zip(processes, evidence, strict=True)
    ]
    count = round(sum(tally.sum() for group in choices for tally in group.tallies.values()))
    if not count:
        raise InputError(f"{records.path}: no visit has an action that matters. Check the spec's [action].")
    return _estimates(records, processes, unknowns, maximise(choices, np.zeros(len(unknowns) + 1)), count)


def _loaded(models: Models, values: Mapping[str, float], per: Mapping[str, str]) -> dict[str, POMDP]:
    """The models by group, with `values` and `per` applied. A single model has an empty name."""
    loaded = {}
    for name, given in (models if isinstance(models, Mapping) else {"": models}).items():
        model = given if isinstance(given, POMDP) else load(given)
        with located("`values`"):
            model = model.with_parameters(values) if values else model
        with located("`per`"):
            loaded[name] = model.with_per(per) if per else model
    if len({(m.states, m.actions, m.observations, m.sense, m.timeline) for m in loaded.values()}) != 1:
        raise InputError("Give models with the same states, actions, observations, sense and epochs.")
    return loaded


def _terms_to_estimate(model: POMDP, unknown: Names, values: Collection[str], per: Collection[str]) -> list[str]:
    """By default, the model's own unknowns, except those that `values` sets."""
    named, parameters = split_unknowns(model, unknown)
    if parameters:
        raise InputError(f"{parameters[0]} is a parameter, and only reward terms are learned from the decisions.")
    terms = unknown_terms(model, named)
    if unknown is None:
        terms = [name for name in terms if name not in values]
        if not terms:
            raise InputError("`values` leaves no term to estimate. Name one with `unknown`, or set fewer.")
    if both := [name for name in values if name in terms]:
        raise InputError(f"{both[0]} is given a value by `values`, and is `unknown` too. Keep one of the two.")
    if fixed := [name for name in per if name not in terms]:
        raise InputError(f"`per`: {fixed[0]} is not estimated. Add it to `unknown`, or leave it out here.")
    return terms


def _with_a_model_each(
    records: Records, loaded: Mapping[str, POMDP], has_private: bool
) -> tuple[Records, dict[str, POMDP]]:
    """Each group's model: its own, or else the scenario of its name, or else the one model."""
    if records.spec.visits.group is None:
        if list(loaded) != [""]:
            raise InputError("There is a model for each group, so name their column as visits.group in the spec.")
        if has_private:
            raise InputError("Private terms need several groups. Name their column as visits.group in the spec.")
        return records, dict(loaded)
    shared = loaded.get("")
    scenarios = shared.scenarios if shared and shared.function.scenario is None else {}
    spelt = {name: _spelt_as(name, [*loaded, *scenarios]) for name in set(records.groups)}
    records, processes = replace(records, groups=[spelt[name] for name in records.groups]), {}
    are_scenarios = any(name in scenarios for name in spelt.values())
    for name in dict.fromkeys(records.groups):
        with located(f"{records.path}, person {records.people[records.groups.index(name)]}"):
            if not name:
                raise InputError("the group is missing. Fill it in.")
            if name in loaded:
                processes[name] = loaded[name]
            elif shared is None:
                raise unknown_name("group", name, loaded)
            else:
                processes[name] = _in_scenario(shared, name) if are_scenarios else shared
    if unused := [name for name in loaded if name and name not in processes]:
        raise InputError(f"{records.path}: nobody is in the group {unused[0]}, which has a model. Remove that model.")
    if has_private and len(processes) < 2:
        raise InputError(f"{records.path}: private terms need several groups, and all are in {records.groups[0]}.")
    if list(loaded) == [""] and not are_scenarios and not has_private:
        named = f"name the groups after the scenarios ({', '.join(scenarios)}), " if scenarios else ""
        raise InputError(
            f"{records.path}: visits.group would change nothing, as one model would serve {in_words(list(processes))}. "
            f"Give each group a model, {named}list `private` terms, or remove visits.group."
        )
    return records, processes


def _spelt_as(group: str, names: Iterable[str]) -> str:
    alike = [name for name in dict.fromkeys(names) if label_key(name) == label_key(group)]
    if len(alike) > 1:
        raise InputError(f"The group {group} could be {alike[0]} or {alike[1]}. Rename one of those.")
    return alike[0] if alike else group


def _in_scenario(model: POMDP, scenario: str) -> POMDP:
    """The model in a scenario, keeping any values that the user had set."""
    own = model.function
    held = {name: model.term(name).value for name in own.held_terms if name not in own.term_settings}
    return model.with_parameters({**own.settings, **own.term_settings}, scenario=scenario).with_values(held)


def _choice_model(pomdp: POMDP, unknowns: Unknowns) -> ChoiceModel:
    """There is a coefficient for each unknown, and a last one for all the known terms together."""
    if pomdp.timeline.is_endless and pomdp.discount == 1:
        raise InputError("Rewards are learned over a finite horizon, or with a discount below 1. Give one of those.")
    if pomdp.dynamics.barred is not None:
        raise InputError("The model bars some actions, but `learn` gives every action a chance. Allow them all.")
    for name in unknowns.names:
        pomdp.require_per(name)
    epochs = slice(1 if pomdp.timeline.is_endless else None)
    column, known = unknowns.column[:, epochs, None], pomdp.rewards[:, epochs, None]
    loadings = np.concatenate([column == np.arange(len(unknowns)), np.where(column < 0, known, 0.0)], axis=2)
    return ChoiceModel(pomdp, -pomdp.sign * loadings)


def _estimates(
    records: Records, models: Mapping[str, POMDP], unknowns: Unknowns, found: Maximum, count: int
) -> LearnedTerms:
    """The fit is in units of the noise. Dividing by the known terms' coefficient gives the model's units."""
    (*coefficients, scale), size = found.point.coefficients, len(unknowns)
    has_units, problems = found.point.information[-1, -1] > 0, found.problems()
    if has_units and scale <= Z_95 * np.sqrt(found.covariance[-1, -1]) and NO_OPTIMUM not in problems:
        problems["no scale"] = (
            "The choices do not clearly favour what the known terms reward, so nothing can be measured against those. "
            "List them as unknown too, to get all in units of the noise."
        )
    scale = scale if has_units and scale else 1.0
    values = np.divide(coefficients, scale)
    gradients = np.column_stack([np.eye(size), -values * has_units]) / scale
    errors = np.sqrt(np.einsum("ik,kl,il->i", gradients, found.covariance, gradients))
    is_estimable, names = found.is_estimable(gradients), [unknowns.describe(key) for key in unknowns.keys]
    is_estimable &= (errors * abs(scale) * found.likelihood.sizes[:-1] < _VAGUE) | (np.abs(values) > Z_95 * errors)
    if has_failed := bool({NOT_CONVERGED, "no scale"} & set(problems)):
        is_estimable[:] = False
    elif not is_estimable.all():
        vague = [name for name, known in zip(names, is_estimable, strict=True) if not known]
        problems[NOT_IDENTIFIED] = (
            f"Quite other values of {in_words(vague)} fit the choices as well. Estimate fewer terms."
        )
    columns = {"value": values, "std_error": errors, "low": values - Z_95 * errors, "high": values + Z_95 * errors}
    table = pd.DataFrame(columns, pd.Index(names, name="term"))
    table.loc[~is_estimable] = np.nan
    bounds = np.array([unknowns.pomdp.term(name).bounds for name, _ in unknowns.keys])
    is_stated = has_units & np.array([unknowns.pomdp.term(name).has_stated_bounds for name, _ in unknowns.keys])
    if len(outside := table.index[((table["high"] < bounds[:, 0]) | (table["low"] > bounds[:, 1])) & is_stated]):
        problems["outside the bounds"] = (
            f"{outside[0]} lies outside its bounds, so these choices may not follow this model."
        )
    has_noise = is_estimable.any() and not has_failed and found.is_estimable(np.eye(size + 1)[-1:])[0]
    noise = (float(1 / scale) if has_noise else np.nan) if has_units else None
    return LearnedTerms(records, models, unknowns, table, noise, found.point.log_likelihood, count, problems)


def _recorded_choices(records: Records, members: Bools, model: ChoiceModel) -> Choices:
    """The decisions of the people in `members`, each with the belief behind it in the given model.

    An epoch with no recorded action takes the idle one, and is not a decision.
    """
    pomdp, (cohort, places) = model.pomdp, records.cohort.only(members).merged()
    people = np.flatnonzero(members)[np.unique(places, return_index=True)[1]]  # one for each merged history
    beliefs = np.tile(pomdp.belief(), (len(cohort), 1)) if cohort.starts is None else cohort.starts
    taken, decisions = np.where(cohort.decisions, cohort.actions, pomdp.idle), []
    last_epoch = np.inf if model.is_endless else pomdp.horizon - 1
    if len(late := np.argwhere(cohort.decisions & (np.arange(taken.shape[1]) > last_epoch))):
        raise InputError(
            f"{records.path}, line {records.lines[people[late[0, 0]], late[0, 1]]}: this decision falls after the "
            f"model's {pomdp.timeline.label}. Check visits.origin and visits.step, or lengthen the model."
        )
    observations = _results_in_place(pomdp, cohort)
    for epoch in range(int(min(cohort.lengths.max(), last_epoch + 1))):
        present = int((cohort.lengths > epoch).sum())
        seen, actions = observations[:present, epoch], taken[:present, epoch - 1]
        mass = _updated(pomdp, epoch - 1, beliefs[:present], actions, seen) if epoch else _first(pomdp, beliefs, seen)
        for person in np.flatnonzero(~mass.any(axis=1))[:1]:
            after = f"after {pomdp.actions[actions[person]]} and what came before" if epoch else "at its start"
            raise records.impossible(
                people[person], epoch, f"The model never shows {pomdp.observations[seen[person]]} {after}."
            )
        is_open = ~_is_over(model, epoch)
        decides = cohort.decisions[:present, epoch] & mass[:, is_open].any(axis=1)
        mass[decides] *= is_open  # anyone who is given an action has not yet left the process
        beliefs = mass / mass.sum(axis=1, keepdims=True)
        columns = np.full(present, epoch), beliefs, taken[:present, epoch], cohort.weights[:present]
        decisions.append([column[decides] for column in columns])
    return Choices.of(model, *map(np.concatenate, zip(*decisions, strict=True)))


def _results_in_place(pomdp: POMDP, cohort: Cohort) -> Ints:
    """The observations, with late results moved back to the action that produced them.

    An observation after missed epochs is such a result if the idle action can never show it.
    """
    is_never_idle = np.append(~pomdp.dynamics.observation[:, pomdp.idle].any(axis=(0, 1)), False)
    last = np.maximum.accumulate(np.where(cohort.decisions, np.arange(cohort.actions.shape[1]), -1), axis=1)
    person, epoch = np.nonzero(is_never_idle[cohort.observations[:, 1:]] & (last[:, :-1] >= 0))
    observations, due = cohort.observations.copy(), last[person, epoch] + 1
    is_late = observations[person, due] == MISSING
    person, due, epoch = person[is_late], due[is_late], epoch[is_late] + 1
    observations[person, due], observations[person, epoch] = observations[person, epoch], MISSING
    return observations


def _first(pomdp: POMDP, starts: Floats, seen: Ints) -> Floats:
    """Update the start beliefs by an observation that precedes any action, as if the idle action had been taken."""
    likelihoods = at_epoch(pomdp.dynamics.observation, 0)[pomdp.idle].T[seen]
    return np.asarray(starts * np.where(seen[:, None] == MISSING, 1.0, likelihoods))


def _updated(pomdp: POMDP, epoch: int, beliefs: Floats, actions: Ints, seen: Ints) -> Floats:
    kernel, mass = pomdp.dynamics.kernel(epoch), np.empty(beliefs.shape)
    for action, signal in {*zip(actions.tolist(), seen.tolist(), strict=True)}:
        alike = (actions == action) & (seen == signal)
        mass[alike] = beliefs[alike] @ (pomdp.moves(epoch)[action] if signal == MISSING else kernel[action, :, signal])
    return mass


def _is_over(model: ChoiceModel, epoch: int) -> Bools:
    """[state]: whether it is absorbing, and every action earns the same there. Then there is nothing to decide."""
    counts = model.counts(epoch)
    earns_the_same = np.isclose(counts, counts[0], round_off.SAME, 0).all(axis=(0, 2))
    return np.asarray(model.pomdp.dynamics.absorbing & earns_the_same)
