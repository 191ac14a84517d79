"""The spec file, which says how a table of visits maps onto a process. docs/reference/records.md explains its keys."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, FiniteFloat, PositiveInt

from pomdp_inverse.errors import InputError, check_count, located, unknown_name
from pomdp_inverse.files.schema import Section, check_format, read_toml, validate
from pomdp_inverse.files.text import PathLike
from pomdp_inverse.formats.model_schema import Names
from pomdp_inverse.process.arrays import Bools, distinct_names, position
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import parse_belief
from pomdp_inverse.process.timeline import INFINITE

FORMAT = 1
ENDED = "ended"  # the state and the observation that a learned model may add
Positive = Annotated[FiniteFloat, Field(gt=0)]


class Process(Section):
    states: list[str]
    actions: list[str]  # the first is the routine one
    observations: list[str]
    target: str | None = None  # the state to be caught; only a given model does without
    intervention: str | None = None
    absorbing: Names = Field(default_factory=list)
    moves: dict[str, Names] = Field(default_factory=dict)  # where a state can go; anywhere by default
    shows: dict[str, Names] = Field(default_factory=dict)  # what can be seen in it; anything by default
    action_changes: tuple[Literal["transitions", "observations"], ...] = ("transitions",)
    discount: Annotated[float, Field(ge=0, lt=1)] = 0.9
    horizon: PositiveInt | Literal["infinite", "endless"] | None = None  # the longest record's by default
    rates: bool = False  # in place of probabilities per epoch
    deaths: Names | None = None
    first_state: str | None = None


class Visits(Section):
    person: str
    time: str
    group: str | None = None
    sheet: str | None = None
    alike_ids: Literal["same person", "different people"] | None = None  # such as p7 and P7
    date_format: str | None = None  # for strptime
    day_first: bool | None = None
    step: Positive = 1.0
    origin: FiniteFloat | date | None = None  # the time of epoch 0; each person's first visit by default
    skip: dict[str, Names] = Field(default_factory=dict)
    outcome: Literal["this visit", "next visit"] = "this visit"


class Coding(Section):
    """How cells become names: by `codes` first, then by `bins`, which gives each name's lowest value."""

    column: str | None = None
    codes: dict[str, Names] = Field(default_factory=dict)
    bins: dict[str, float] = Field(default_factory=dict)
    blank: Names = Field(default_factory=list)


class ActionCoding(Coding):
    source: Literal["column", "observation", "interval"] = "column"


class Diagnosis(Section):
    column: str  # the time at which the target state was reached; blank for never
    follow_up: FiniteFloat | date | Literal["last visit"] | None = None  # up to when that is known for everyone

    @property
    def known_until(self) -> float | date | None:
        return None if isinstance(self.follow_up, str) else self.follow_up


class Start(Section):
    model: Literal["column", "gail", "plcom2012"]
    inputs: dict[str, str | float]  # a column or a number for each of the model's inputs
    multiplier: Positive  # belief in the target = multiplier x risk
    rest: dict[str, float]  # how the remainder is shared


class Simulation(Section):
    """The planted truth of a demonstration."""

    epochs: PositiveInt
    transition: list[list[float]]
    observation: list[list[float]]
    threshold: float
    sharpness: float
    missed: float
    leaving: float


class Spec(Section):
    format: int
    name: str
    caveat: str = ""
    process: Process
    visits: Visits
    observation: Coding
    action: ActionCoding
    state: Coding | None = None
    diagnosis: Diagnosis | None = None
    start: Start | None = None
    simulation: Simulation | None = None

    @property
    def target(self) -> int:
        return self.process.states.index(self.process.target or "")

    @property
    def intervention(self) -> int:
        return self.process.actions.index(self.process.intervention or "")

    @property
    def absorbing(self) -> Bools:
        return np.isin(self.process.states, self.process.absorbing)

    @property
    def deaths(self) -> Bools:
        """Absorbing states that are known at once. By default, all but the target, if the records can show them."""
        process = self.process
        if process.deaths is not None:
            return np.isin(process.states, process.deaths)
        are_shown = self.allowed_signals[:, self.shown_only_in(self.absorbing)].any(axis=1) | (self.state is not None)
        return np.asarray(self.absorbing & are_shown & (np.array(process.states) != process.target))

    @property
    def states_showing(self) -> Bools:
        """[observation, state]: which states can show it. A last row, which MISSING indexes, allows all."""
        return np.vstack([self.allowed_signals.T, np.ones(len(self.process.states), dtype=bool)])

    def shown_only_in(self, states: Bools) -> Bools:
        """[observation]: whether no other state can show it."""
        return np.asarray(self.allowed_signals[states].any(axis=0) & ~self.allowed_signals[~states].any(axis=0))

    @property
    def allowed_moves(self) -> Bools:
        states = self.process.states
        allowed = np.array([np.isin(states, self.process.moves.get(state, states)) for state in states])
        return np.where(self.absorbing[:, None], np.eye(len(states), dtype=bool), allowed)

    @property
    def allowed_signals(self) -> Bools:
        signals = self.process.observations
        return np.array([np.isin(signals, self.process.shows.get(state, signals)) for state in self.process.states])


def bundled_specs() -> dict[str, Path]:
    return {
        path.stem: path for path in sorted(Path(str(resources.files("pomdp_inverse.models") / "specs")).glob("*.toml"))
    }


def read_spec(spec: PathLike, model: POMDP | None = None) -> Spec:
    """A spec file, or the name of a bundled one. A given `model` supplies the states, actions and observations."""
    path = bundled_specs().get(spec, Path(spec)) if isinstance(spec, str) else Path(spec)
    if not path.suffix and not path.exists():
        raise unknown_name("spec", str(spec), bundled_specs())
    document = read_toml(path)
    with located(path):
        check_format(document, FORMAT)
        if model is not None and isinstance(process := document.get("process", {}), dict):
            document["process"] = _with_the_models_names(process, model)
        found = validate(Spec, document)
        _check_process(found)
        if model is None:
            _check_for_learning_a_process(found)
        else:
            _check_for_a_given_model(found)
        _check_dates(found.visits)
        _check_names(found)
        _check_codings(found)
    return found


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
    if process.first_state is not None and spec.start is not None:
        raise InputError("Give either process.first_state or [start].")
    if alive := [name for name in process.deaths or () if name not in process.absorbing]:
        raise InputError(f"process.deaths: {alive[0]} must be absorbing. Add it to process.absorbing.")


def _check_for_learning_a_process(spec: Spec) -> None:
    process = spec.process
    for key in ("target", "intervention"):
        if not getattr(process, key):
            raise InputError(f"process: `{key}` is missing.")
    lists = [*process.moves.values(), *process.shows.values()]
    if process.actions[:1] == [process.intervention] or len(process.states) < 2 or not all(lists):
        raise InputError(
            "process: give two states or more, no empty list, and an intervention other than the first action."
        )
    if spec.visits.group is not None:
        raise InputError("visits.group is for a given model. Without one, learn from each group apart, with `skip`.")
    for state in process.absorbing:
        if set(process.moves.get(state, ())) - {state}:
            raise InputError(f"process.moves: {state} is absorbing, so it leads nowhere else. Remove one of the two.")


def _check_for_a_given_model(spec: Spec) -> None:
    for key in ("moves", "shows", "action_changes", "rates"):
        if key in spec.process.model_fields_set:
            raise InputError(f"process.{key} shapes learned probabilities, and a given model keeps its own. Remove it.")
    if "outcome" in spec.visits.model_fields_set:
        raise InputError("visits.outcome is for held-out decisions, and a given model has none. Remove it.")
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


def _check_codings(spec: Spec) -> None:
    unread = {"column": (), "observation": ("bins", "blank"), "interval": ("codes", "blank")}
    for key in unread[spec.action.source]:
        if getattr(spec.action, key):
            raise InputError(f'action.{key} has no meaning with source = "{spec.action.source}". Remove it.')
    for kind, coding in (("observation", spec.observation), ("action", spec.action), ("state", spec.state)):
        lows = list(coding.bins.values()) if coding else []
        if len({low for low in lows if low < math.inf}) < len(lows):
            raise InputError(f"{kind}.bins: give each name a lowest value of its own, or no value can fall in its bin.")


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
    for kind, coding in (("observation", spec.observation), ("action", spec.action), ("state", spec.state)):
        if coding is not None:
            lists = [*coding.codes.values(), coding.blank]
            known(kind, kind, [*coding.bins, *(name for names in lists for name in names)])
            if kind != "state" and any(len(names) > 1 for names in lists):
                raise InputError(f"{kind}: a code stands for one {kind}, or for none as [].")
            if (coding.column is None) == (getattr(coding, "source", "column") == "column"):
                raise InputError(
                    f"{kind}: give a `column`" + (" or a `source`, not both." if kind == "action" else ".")
                )
    if spec.action.source == "observation":
        known("action.codes", "observation", spec.action.codes)
        if missing := [name for name in process.observations if name not in spec.action.codes]:
            raise InputError(f"action.codes: give an action for {', '.join(missing)}, or [] for none.")
    if spec.action.source == "interval" and not spec.action.bins:
        raise InputError("action: an interval needs `bins`.")
    if spec.diagnosis and process.target not in process.absorbing:
        raise InputError("diagnosis: the target must be absorbing. Add it to process.absorbing.")
    if spec.start is not None:
        with located("start.rest"):
            if parse_belief(spec.start.rest, process.states)[spec.target]:
                raise InputError("the target's share comes from the risk. Leave it out here.")
