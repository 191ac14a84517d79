"""The given model of each group of people."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.files.text import PathLike
from pomdp_inverse.formats.catalog import load
from pomdp_inverse.learning.records import Records
from pomdp_inverse.learning.visits import label_key
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.wording import in_words

Models = POMDP | PathLike | Mapping[str, POMDP | PathLike]


def loaded_models(models: Models, values: Mapping[str, float], per: Mapping[str, str]) -> dict[str, POMDP]:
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


def with_a_model_each(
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
