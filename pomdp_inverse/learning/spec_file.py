"""Reading a spec, and refusing one that contradicts itself or a given model."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from importlib import resources
from pathlib import Path
from typing import Any

from pomdp_inverse.errors import InputError, check_count, located, unknown_name
from pomdp_inverse.files.schema import check_format, read_toml, validate
from pomdp_inverse.files.text import PathLike
from pomdp_inverse.learning.covariates import action_effects, move_effects
from pomdp_inverse.learning.spec import ENDED, LATE_ENTRIES, Coding, Spec, Visits, matching
from pomdp_inverse.process.arrays import distinct_names, position
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import parse_belief
from pomdp_inverse.process.timeline import INFINITE

FORMAT = 1
SpecLike = PathLike | Mapping[str, Any]


def bundled_specs() -> dict[str, Path]:
    return {
        path.stem: path for path in sorted(Path(str(resources.files("pomdp_inverse.models") / "specs")).glob("*.toml"))
    }


def read_spec(spec: SpecLike, model: POMDP | None = None) -> Spec:
    """From a file, a bundled spec's name or a mapping. A given `model` supplies the process's names."""
    place: PathLike = "The spec"
    if isinstance(spec, Mapping):
        document = {"format": FORMAT, "name": "records"} | _with_text_keys(spec)
    else:
        place = bundled_specs().get(spec, Path(spec)) if isinstance(spec, str) else Path(spec)
        if not place.suffix and not place.exists():
            raise unknown_name("spec", str(spec), bundled_specs())
        document = read_toml(place)
    with located(place):
        check_format(document, FORMAT)
        if model is not None and isinstance(process := document.get("process", {}), dict):
            document["process"] = _with_the_models_names(process, model)
        found = validate(Spec, document)
        found._idle_action = model.idle_action if model else None
        _check_process(found)
        if model is None:
            _check_for_learning_a_process(found)
        else:
            _check_for_a_given_model(found)
        _check_dates(found.visits)
        _check_names(found)
        _check_codings(found)
        move_effects(found)
        action_effects(found)
    return found


def _with_text_keys(given: Any) -> Any:
    """A code may be a number in Python, but is text in TOML."""
    if isinstance(given, Mapping):
        return {str(key): _with_text_keys(value) for key, value in given.items()}
    return list(map(_with_text_keys, given)) if isinstance(given, list) else given


def _with_the_models_names(process: dict[str, Any], model: POMDP) -> dict[str, Any]:
    """Fill in the model's names. A spec may repeat them, so that it can be used both with and without the model."""
    names = {key: list(getattr(model, key)) for key in ("states", "actions", "observations")}
    for key, own in names.items():
        stated = process.get(key, own)
        if not isinstance(stated, list) or {*map(str, stated), ENDED} != {*own, ENDED}:
            raise InputError(f"process.{key} differs from the model's: {', '.join(own)}. Remove it.")
    if "actions" in process and process["actions"][0] != model.actions[model.idle]:
        raise InputError(
            f"process.actions begins with the routine action, and the model's is {model.actions[model.idle]}. "
            "Remove the key."
        )
    return process | names


def check_agreement(spec: Spec, model: POMDP) -> None:
    """What the spec says of a given model must be true of it."""
    process, horizon = spec.process, "infinite" if model.timeline.is_endless else model.horizon
    if "discount" in process.model_fields_set and not math.isclose(process.discount, model.discount):
        raise InputError(
            f"process.discount is {process.discount:g}, and the model's is {model.discount:g}. Remove it, or change "
            "the model's discount_rate."
        )
    if process.horizon not in (None, *(INFINITE if model.timeline.is_endless else [horizon])):
        raise InputError(
            f"process.horizon is {process.horizon}, and the model's is {horizon}. Remove it, or change the model's."
        )
    if spec.state is None and spec.diagnosis is None and (spec.absorbing & ~model.dynamics.absorbing).any():
        raise InputError(
            "process.absorbing names a state that can be left in the model, and no [state] or [diagnosis] says who is "
            "in it. Add one of those, or remove the key."
        )


def _check_process(spec: Spec) -> None:
    process = spec.process
    if process.target is None and (spec.diagnosis or spec.start):
        raise InputError("process: `target` is missing.")
    if spec.visits.follow_up is not None and spec.diagnosis is not None and spec.diagnosis.follow_up is not None:
        raise InputError("Give either visits.follow_up, which is each person's, or diagnosis.follow_up.")
    if process.first_state is not None and spec.start is not None:
        raise InputError("Give either process.first_state or [start].")
    if alive := [name for name in process.deaths or () if name not in process.absorbing]:
        raise InputError(f"process.deaths: {alive[0]} must be absorbing. Add it to process.absorbing.")


def _check_for_learning_a_process(spec: Spec) -> None:
    process, stated = spec.process, spec.process.model_fields_set
    if spec.action is None:
        _check_without_actions(spec)
    for key in ("actions", "target", "intervention") if spec.action else ():
        if key not in stated or not getattr(process, key):
            raise InputError(f"process: `{key}` is missing.")
    if not spec.observation and (spec.action or not spec.state or {"observations", "shows"} & stated):
        raise InputError("[observation] is missing. Only a process alone, with a [state], does without observations.")
    if spec.observation and "observations" not in stated:
        raise InputError("process: `observations` is missing.")
    lists = [*process.moves.values(), *process.shows.values()]
    if process.actions[:1] == [process.intervention] or len(process.states) < 2 or not all(lists):
        raise InputError(
            "process: give two states or more, no empty list, and an intervention other than the first action."
        )
    if spec.visits.group is not None:
        raise InputError("visits.group is for a given model. Without one, make the group a covariate.")
    for state in process.absorbing:
        if set(process.moves.get(state, ())) - {state}:
            raise InputError(f"process.moves: {state} is absorbing, so it leads nowhere else. Remove one of the two.")
    if len({coding.is_after_action for coding in spec.observation}) > 1:
        raise InputError("observation.timing: without a given model, all the columns must have the same.")
    if spec.is_seen_after_action and spec.action_source != "column":
        raise InputError('observation.timing = "after action" needs a column of actions.')
    if spec.visits.late_entry is not None and spec.visits.origin is None:
        raise InputError("visits.late_entry needs a visits.origin. Without one, everyone starts at their first visit.")
    _check_late_entry(spec, "a learned process")


def _check_without_actions(spec: Spec) -> None:
    given = [f"process.{key}" for key in ("actions", "intervention") if key in spec.process.model_fields_set]
    given += ["process.action_changes"] * ("action_changes" in spec.process.model_fields_set)
    given += ["visits.outcome"] * ("outcome" in spec.visits.model_fields_set)
    given += ["observation.missing" for coding in spec.observation if coding.missing]
    given += ["diagnosis.found"] * spec.is_target_hidden
    if given:
        raise InputError(f"{given[0]} is about decisions, and the spec has no [action]. Add that, or remove the key.")


def _check_late_entry(spec: Spec, use: str) -> None:
    given, words = spec.visits.late_entry, LATE_ENTRIES[use]
    takes_a_belief = use == "a given model"
    if isinstance(given, dict) and takes_a_belief:
        with located("visits.late_entry"):
            parse_belief(given, spec.process.states)
    elif given not in (None, *words):
        choices = " or ".join([*(f'"{word}"' for word in words), *["a belief"] * takes_a_belief])
        raise InputError(f"visits.late_entry: with {use}, give {choices}.")


def _check_for_a_given_model(spec: Spec) -> None:
    for section in ("observation", "action"):
        if not getattr(spec, section):
            raise InputError(f"`{section}` is missing. Add it.")
    if spec.diagnosis is not None and spec.diagnosis.found is not None:
        raise InputError("diagnosis.found shapes learned probabilities, and a given model keeps its own. Remove it.")
    _check_late_entry(spec, "a given model")
    for key in ("moves", "shows", "action_changes", "rates", "covariates", "changes_at"):
        if key in spec.process.model_fields_set:
            raise InputError(f"process.{key} shapes learned probabilities, and a given model keeps its own. Remove it.")
    if "outcome" in spec.visits.model_fields_set:
        raise InputError("visits.outcome is for held-out decisions' recall, which a given model lacks. Remove it.")
    if spec.state is not None and not spec.process.absorbing:
        raise InputError(
            "With a given model, [state] only ends a record. Name the states that do so as process.absorbing, or "
            "remove it."
        )


def _check_dates(visits: Visits) -> None:
    if visits.date_format is None:
        return
    if visits.day_first is not None:
        raise InputError("Give either visits.date_format or visits.day_first.")
    # strptime fills in what a format lacks, so %M for %m would put every visit in January.
    sample = datetime(2019, 11, 1, tzinfo=UTC)
    with suppress(ValueError, re.error):
        if datetime.strptime(sample.strftime(visits.date_format), visits.date_format).date() == sample.date():
            return
    raise InputError(
        f"visits.date_format: {visits.date_format!r} must give the year (%Y or %y) and the month (%m, %b or %B) once "
        'each, as "%d/%m/%y" does for 31/12/20.'
    )


def _codings(spec: Spec) -> list[tuple[str, Coding]]:
    others = [(kind, coding) for kind, coding in (("action", spec.action), ("state", spec.state)) if coding]
    return [*(("observation", coding) for coding in spec.observation), *others]


def _check_codings(spec: Spec) -> None:
    for key in {"observation": ("bins", "blank"), "interval": ("codes", "blank")}.get(spec.action_source or "", ()):
        if getattr(spec.action, key):
            raise InputError(f'action.{key} has no meaning with source = "{spec.action_source}". Remove it.')
    for kind, coding in _codings(spec):
        if len({low for low in coding.bins.values() if low < math.inf}) < len(coding.bins):
            raise InputError(f"{kind}.bins: give each name a lowest value of its own, or no value can fall in its bin.")
    if len({coding.missing for coding in spec.observation} - {None}) > 1:
        raise InputError("observation.missing: all the columns must have the same.")


def _check_names(spec: Spec) -> None:
    process = spec.process
    labels = {"state": process.states, "action": process.actions, "observation": process.observations}

    def known(place: str, kind: str, names: Iterable[str]) -> None:
        with located(place):
            for name in names:
                position(name, labels[kind], kind)

    for kind, names in labels.items():
        check_count(f"{kind}s", len(distinct_names(names, kind)))
    moved_to = [name for names in process.moves.values() for name in names]
    single = filter(None, [process.target, process.first_state])
    known("process", "state", [*single, *process.absorbing, *process.moves, *process.shows, *moved_to])
    known("process.shows", "observation", [name for names in process.shows.values() for name in names])
    known("process.intervention", "action", filter(None, [process.intervention]))
    for kind, coding in _codings(spec):
        lists = [*coding.codes.values(), coding.blank]
        given = [*coding.bins, *(name for names in lists for name in names)]
        known(kind, kind, [name for name in given if kind == "action" or not matching([name], labels[kind])])
        if kind == "action" and any(len(names) > 1 for names in lists):
            raise InputError("action: a code stands for one action, or for none as [].")
        if (coding.column is None) == (getattr(coding, "source", "column") == "column"):
            raise InputError(f"{kind}: give a `column`" + (" or a `source`, not both." if kind == "action" else "."))
    if spec.action and spec.action.source == "observation":
        known("action.codes", "observation", spec.action.codes)
        if missing := [name for name in process.observations if name not in spec.action.codes]:
            raise InputError(f"action.codes: give an action for {', '.join(missing)}, or [] for none.")
    if spec.action and spec.action.source == "interval" and not spec.action.bins:
        raise InputError("action: an interval needs `bins`.")
    if spec.diagnosis and process.target not in process.absorbing:
        raise InputError("diagnosis: the target must be absorbing. Add it to process.absorbing.")
    if spec.start is not None:
        with located("start.rest"):
            if parse_belief(spec.start.rest, process.states)[spec.target]:
                raise InputError("the target's share comes from the risk. Leave it out here.")
