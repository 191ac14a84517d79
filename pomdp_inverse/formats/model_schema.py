"""The keys of a model file. docs/reference/model-files.md explains them."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, FiniteFloat, PositiveInt, StrictFloat

from pomdp_inverse.files.schema import Section
from pomdp_inverse.process.dynamics import Order
from pomdp_inverse.process.parameters import Distribution
from pomdp_inverse.process.pomdp import Sense
from pomdp_inverse.process.terms import Per

FORMAT = 1
NOT_ESTIMABLE = "not estimable"  # in place of a probability of which the records said nothing

one_or_many = BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])
Names = Annotated[list[str], one_or_many]
Value = StrictFloat | str  # a number, a column of a table, an expression, or "rest"
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Step = Number | str
End = Annotated[float | str, Field(union_mode="left_to_right")]  # of an interval, where "inf" is a number


class Time(Section):
    horizon: Literal["infinite", "endless"] | PositiveInt | None = None
    first_age: FiniteFloat | None = None
    last_age: FiniteFloat | None = None
    epochs_per_year: PositiveInt = 1
    group_years: PositiveInt | None = None


class Table(Section):
    file: str
    sheet: str | None = None
    age: str = "age"
    first_ages: bool | None = None
    width: str | None = None
    across: bool = False
    where: dict[str, Annotated[list[str | int | float], one_or_many]] = Field(default_factory=dict)
    columns: dict[str, str] = Field(default_factory=dict)
    per: dict[str, Annotated[FiniteFloat, Field(gt=0)]] = Field(default_factory=dict)
    yearly: Names = Field(default_factory=list)
    over_band: Names = Field(default_factory=list)
    as_is: Names = Field(default_factory=list)


class ParameterEntry(Section):
    value: Value
    bounds: tuple[End, End] | None = None
    distribution: Distribution | None = None
    se: Value | None = None
    ci: tuple[Value, Value] | None = None


_value_or_entry = BeforeValidator(lambda given: given if isinstance(given, dict) else {"value": given})


class Event(Section):
    """An omitted key matches every action, state or observation."""

    action: Names | None = None
    state: Names | None = None
    observation: Names | None = None


class ObservationRule(Event):
    value: Value


class RateRule(ObservationRule):
    next: Names | None = None
    chain: Names | None = None


class TransitionRule(RateRule):
    stay: Names | None = None


class Probabilities(Section):
    transition: list[TransitionRule] | None = None
    rates: list[RateRule] | None = None
    observation: list[ObservationRule] = Field(default_factory=list)


class WeightedEvent(Event):
    next: Names | None = None
    enters: Names | None = None
    times: Value = 1.0


class TermEntry(Section):
    on: Annotated[list[WeightedEvent], one_or_many]
    value: Value | None = None
    bounds: tuple[End, End] | None = None
    per: Per = "one"
    terminal: bool = False
    follows: str | None = None
    half_cycle: bool = False
    unit: str = ""
    label: str = ""
    singular: str = ""
    discount_rate: Value | None = None


class JointEntry(Section):
    distribution: Literal["dirichlet", "normal"]
    counts: dict[str, Number] | None = None
    mean: dict[str, Number] | None = None
    covariance: list[list[Number]] | None = None


class TargetEntry(Section):
    value: Number
    se: Number
    count: str | None = None
    per: str | None = None
    states: Names | None = None
    among: Names | None = None
    scale: Number = 1.0
    ages: Step | None = None
    policy: str = "never"
    label: str = ""


class Inverse(Section):
    unknown: Names | None = None
    tolerance: Annotated[FiniteFloat, Field(ge=0)] | None = None
    value_bounds: tuple[float, float] | None = None
    blocks: list[dict[str, Any]] = Field(default_factory=list)
    implied_cost: str | None = None
    rivals: str | None = None


class Report(Section):
    value: str = "value"
    unit: str = ""
    cohort: PositiveInt = 1
    people: str = "people"
    caveat: str = ""


class NodeEntry(Section):
    action: str
    next: str | dict[str, str]  # one node, or one per observation


class PolicyEntry(Section):
    """A rule with what comes `after` some results; a controller's nodes; thresholds on a `risk`; or a `table`."""

    rule: str | None = None
    after: dict[str, Step | list[Step]] = Field(default_factory=dict)
    follow_up_until: Step | None = None
    start: str | None = None
    nodes: dict[str, NodeEntry] = Field(default_factory=dict)
    risk: Names | None = None
    above: dict[str, Value] = Field(default_factory=dict)
    otherwise: str | None = None
    ages: str | None = None
    among: Names | None = None
    resolution: FiniteFloat | None = None
    table: dict[str, str] | None = None


class FamilyEntry(PolicyEntry):
    """A policy with {blanks}, which `Family` checks."""

    choices: dict[str, Any]
    words: dict[str, str] = Field(default_factory=dict)


class Barred(Section):
    action: Names
    state: Names


class ModelFile(Section):
    format: int
    name: str | None = None
    description: str = ""
    source: str = ""
    sense: Sense
    order: Order | None = None
    fully_observed: bool = False
    average: bool = False
    discount: Value | None = None
    discount_rate: Value | None = None
    states: list[str]
    actions: list[str]
    observations: list[str] | None = None
    barred: Annotated[list[Barred], one_or_many] = Field(default_factory=list)
    idle_action: str | None = None
    verbs: dict[str, str] = Field(default_factory=dict)
    start: dict[str, Value]
    time: Time
    parameters: dict[str, Annotated[ParameterEntry, _value_or_entry]] = Field(default_factory=dict)
    joint: Annotated[list[JointEntry], one_or_many] = Field(default_factory=list)
    sets: dict[str, Names] = Field(default_factory=dict)
    attributes: dict[str, dict[str, Annotated[list[Value], one_or_many]]] = Field(default_factory=dict)
    tunnels: dict[str, Number] = Field(default_factory=dict)
    targets: Annotated[list[TargetEntry], one_or_many] = Field(default_factory=list)
    scenarios: dict[str, dict[str, Value]] = Field(default_factory=dict)
    table: Annotated[list[Table], one_or_many] = Field(default_factory=list)
    probabilities: Probabilities
    terms: dict[str, TermEntry]
    inverse: Inverse = Field(default_factory=Inverse)
    beliefs: dict[str, Annotated[list[dict[str, Value]], one_or_many]] = Field(default_factory=dict)
    policies: dict[str, PolicyEntry] = Field(default_factory=dict)
    families: dict[str, FamilyEntry] = Field(default_factory=dict)
    report: Report = Field(default_factory=Report)
    schedules: dict[str, str] = Field(default_factory=dict)
