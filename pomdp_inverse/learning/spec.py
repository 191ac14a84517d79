"""The spec, which says how a table of visits maps onto a process. docs/reference/records.md explains its keys."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field, FiniteFloat, PositiveInt

from pomdp_inverse.files.schema import Section
from pomdp_inverse.formats.model_schema import Names, one_or_many
from pomdp_inverse.process.arrays import Bools

ENDED = "ended"  # the state and the observation that a learned model may add
VISIT_NUMBER, LAST_ACTION = "visit number", "last action"  # covariates that need no column
LATE_ENTRIES = {"a given model": ("idle", "start"), "a learned process": ("alive", "followed")}
Cells = Annotated[
    list[Annotated[str, BeforeValidator(lambda cell: str(cell) if isinstance(cell, int | float) else cell)]],
    one_or_many,
]
Positive = Annotated[FiniteFloat, Field(gt=0)]


class Covariate(Section):
    column: str  # or VISIT_NUMBER, or LAST_ACTION
    on: Names | None = None  # moves, as "FROM -> TO", or actions; by default, all but staying and the routine action
    shared: bool = False  # one effect for all of those
    centre: FiniteFloat = 0.0  # unless it is stated, `with_centres` sets it
    equals: Cells | None = None  # for a column of text: the cells that count as 1
    levels: Annotated[int, Field(ge=2, le=50)] | None = None  # for VISIT_NUMBER: how many visits differ


_named_alone = BeforeValidator(lambda given: {"column": given} if isinstance(given, str) else given)
Covariates = Annotated[list[Annotated[Covariate, _named_alone]], one_or_many]


class Process(Section):
    states: list[str]
    actions: list[str] = Field(default_factory=lambda: ["wait"])  # the first is the routine one
    observations: list[str] = Field(default_factory=lambda: ["nothing"])
    target: str | None = None  # the state to be caught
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
    covariates: Covariates = Field(default_factory=list)
    changes_at: Annotated[list[FiniteFloat | date], one_or_many] = Field(default_factory=list)


class Visits(Section):
    person: str
    time: str
    group: str | None = None
    cluster: str | None = None
    weight: str | None = None
    follow_up: str | None = None  # the column with each person's end of follow-up
    late_entry: str | dict[str, float] | None = None  # one of LATE_ENTRIES, or the belief at entry
    sheet: str | None = None
    alike_ids: Literal["same person", "different people"] | None = None  # such as p7 and P7
    date_format: str | None = None  # for strptime
    day_first: bool | None = None
    step: Positive = 1.0
    origin: FiniteFloat | date | None = None  # the time of epoch 0; each person's first visit by default
    skip: dict[str, Cells] = Field(default_factory=dict)
    outcome: Literal["this visit", "next visit"] = "this visit"


class Coding(Section):
    """How cells become names: by `codes` first, then by `bins`, which gives each name's lowest value."""

    column: str | None = None
    codes: dict[str, Names] = Field(default_factory=dict)
    bins: dict[str, float] = Field(default_factory=dict)
    blank: Names = Field(default_factory=list)

    @cached_property
    def in_order(self) -> tuple[list[float], list[str]]:
        """The bins' lowest values, and their names."""
        return sorted(self.bins.values()), sorted(self.bins, key=self.bins.__getitem__)


class ObservationCoding(Coding):
    timing: Literal["before action", "after action"] | None = None
    missing: Literal["seen", "not seen"] | None = None  # by whoever decided

    @property
    def is_after_action(self) -> bool:
        return self.timing == "after action"


class ActionCoding(Coding):
    source: Literal["column", "observation", "interval"] = "column"
    covariates: Covariates = Field(default_factory=list)


class Diagnosis(Section):
    column: str  # blank for never
    found: Literal["at onset", "by intervention"] | None = None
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
    observation: Annotated[list[ObservationCoding], one_or_many] = Field(default_factory=list)
    action: ActionCoding | None = None
    state: Coding | None = None
    diagnosis: Diagnosis | None = None
    start: Start | None = None
    simulation: Simulation | None = None
    _idle_action: str | None = None  # a given model's

    @property
    def target(self) -> int:
        return self.process.states.index(self.process.target or "")

    @property
    def intervention(self) -> int:
        return self.process.actions.index(self.process.intervention or "")

    @property
    def routine(self) -> str:
        return self._idle_action or self.process.actions[0]

    @property
    def action_source(self) -> str | None:
        return self.action.source if self.action else None

    @property
    def is_seen_after_action(self) -> bool:
        return any(coding.is_after_action for coding in self.observation)

    @property
    def is_target_hidden(self) -> bool:
        """Whether someone can be in the target state without a diagnosis."""
        return self.diagnosis is not None and self.diagnosis.found == "by intervention"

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

    def shown_only_in(self, states: Bools) -> Bools:
        """[observation]: whether no other state can show it."""
        return np.asarray(self.allowed_signals[states].any(axis=0) & ~self.allowed_signals[~states].any(axis=0))

    @property
    def allowed_moves(self) -> Bools:
        states = self.process.states
        allowed = _allowed(states, states, self.process.moves)
        return np.where(self.absorbing[:, None], np.eye(len(states), dtype=bool), allowed)

    @property
    def allowed_signals(self) -> Bools:
        signals = self.process.observations
        return _allowed(self.process.states, signals, self.process.shows)


def _allowed(states: list[str], outcomes: list[str], stated: Mapping[str, list[str]]) -> Bools:
    allowed = np.ones((len(states), len(outcomes)), dtype=bool)
    for state, names in stated.items():
        allowed[states.index(state)] = np.isin(outcomes, names)
    return allowed


def matching(patterns: Iterable[str], names: Sequence[str]) -> list[str]:
    """The names that some names or patterns stand for."""
    return [
        n for given in patterns for n in ([given] if given in names else names) if n == given or fnmatchcase(n, given)
    ]
