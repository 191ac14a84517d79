"""The spec file, which says how a table of visits maps onto a process. docs/learning.md explains its keys."""

from collections.abc import Iterable
from datetime import date
from importlib import resources
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, FiniteFloat, PositiveInt

from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.formats.files import PathLike
from pomdp_inverse.formats.model_schema import Names
from pomdp_inverse.formats.schema import Section, check_format, read_toml, validate
from pomdp_inverse.process.arrays import Bools, distinct_names, position
from pomdp_inverse.process.beliefs import parse_belief
from pomdp_inverse.process.limits import check_count

FORMAT = 1
Positive = Annotated[FiniteFloat, Field(gt=0)]


class Process(Section):
    states: list[str]
    actions: list[str]  # the first is the routine one
    observations: list[str]
    target: str  # the state to be caught
    intervention: str
    absorbing: Names = Field(default_factory=list)
    moves: dict[str, Names] = Field(default_factory=dict)  # where a state can go; anywhere by default
    shows: dict[str, Names] = Field(default_factory=dict)  # what can be seen in it; anything by default
    action_changes: tuple[Literal["transitions", "observations"], ...] = ("transitions",)
    discount: Annotated[float, Field(ge=0, lt=1)] = 0.9


class Visits(Section):
    person: str
    time: str
    sheet: str | None = None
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
    follow_up: FiniteFloat | date | None = None  # the time up to which that is known for everyone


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
        return self.process.states.index(self.process.target)

    @property
    def intervention(self) -> int:
        return self.process.actions.index(self.process.intervention)

    @property
    def absorbing(self) -> Bools:
        return np.isin(self.process.states, self.process.absorbing)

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


def read_spec(spec: PathLike) -> Spec:
    """A spec file, or the name of a bundled one."""
    path = bundled_specs().get(spec, Path(spec)) if isinstance(spec, str) else Path(spec)
    if not path.suffix and not path.exists():
        raise unknown_name("spec", str(spec), bundled_specs())
    document = read_toml(path)
    with located(path):
        check_format(document, FORMAT)
        found = validate(Spec, document)
        _check_names(found)
    return found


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
    known("process", "state", [process.target, *process.absorbing, *process.moves, *process.shows, *moved_to])
    known("process.shows", "observation", [name for names in process.shows.values() for name in names])
    known("process.intervention", "action", [process.intervention])
    if spec.intervention == 0 or len(process.states) < 2 or not all([*process.moves.values(), *process.shows.values()]):
        raise InputError(
            "process: give two states or more, no empty list, and an intervention other than the first action."
        )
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
