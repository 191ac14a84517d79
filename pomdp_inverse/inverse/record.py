"""What a result holds, exactly as it is saved. None stands for a number that is missing or infinite."""

import math
from typing import Literal

from pydantic import Field

from pomdp_inverse.files.schema import Section

FORMAT = 1
Status = Literal["optimal", "infeasible", "unbounded", "unverified"]


def finite(number: float | None) -> float | None:
    return float(number) + 0.0 if number is not None and math.isfinite(number) else None


class Member(Section):
    """A member of a conflict: a constraint, or one side of a variable's bounds.

    Attributes:
        kind: "rival", "value bound", "tolerance", "block", "objective", "user" or "bound".
        family: The component of the Pyomo model that it belongs to.
        name: Its Pyomo name.
        description: What it says, in words.
    """

    kind: str
    family: str
    name: str
    description: str


class ConstraintRecord(Member):
    side: Literal["lower", "upper", "equal"]
    bound: float | None
    slack: float | None
    dual: float | None
    binding: bool


class VariableRecord(Section):
    name: str
    description: str
    value: float | None
    lower: float | None
    upper: float | None
    reduced_cost: float | None
    cost: float | None
    cost_low: float | None
    cost_high: float | None


class BeliefRecord(Section):
    label: str
    belief: dict[str, float]
    weight: float
    schedule: str
    description: str
    tests: list[int]  # the epochs at which a schedule leaves the idle action
    value: float | None = None
    regret: float | None = None
    best_rival: str | None = None


class RangeRecord(Section):
    term: str
    ages: str
    value: float | None = None
    low: float | None
    high: float | None
    exact: bool  # False for outer bounds


class ParameterRecord(Section):
    """An imputed parameter. The policy can be the best only from `low` to `high`, and need not be so throughout."""

    value: float | None
    known: float | None
    low: float | None = None
    high: float | None = None
    exact: bool = False


class Repair(Section):
    """One change that makes an infeasible program feasible.

    Attributes:
        kind: What is relaxed: "regret", "margin", "tolerance", "bounds" or "constraint".
        target: The component of the Pyomo model that changes.
        amount: By how much, rounded to the side on which it works.
        description: The change, in words.
    """

    kind: Literal["regret", "margin", "tolerance", "bounds", "constraint"]
    target: str
    amount: float
    description: str


class Record(Section):
    """Everything that a result holds. The saved JSON has the same fields."""

    format: int = FORMAT
    summary: str = ""
    status: Status
    message: str = ""
    objective: float | None = None
    objective_interval: tuple[float | None, float | None] | None = None  # where a closed-loop search left a gap
    objective_name: str
    stages: list[tuple[str, float | None]] = Field(default_factory=list)
    regret: float | None = None
    regret_bound: float | None = None
    precision: float
    ties: int | None = None
    ties_among: int | None = None
    ties_among_all: bool = True  # False where they were counted among a sample of the rivals
    value: float | None = None
    expected: dict[str, float] = Field(default_factory=dict)
    rewards: dict[str, list[float | None]] = Field(default_factory=dict)
    terminal_rewards: dict[str, float | None] = Field(default_factory=dict)
    parameters: dict[str, ParameterRecord] = Field(default_factory=dict)
    other_variables: dict[str, float | None] = Field(default_factory=dict)
    undetermined: list[tuple[str, int]] = Field(default_factory=list)
    tolerance_used: dict[str, float] = Field(default_factory=dict)
    ranges: list[RangeRecord] = Field(default_factory=list)
    conflict: list[Member] = Field(default_factory=list)
    conflict_beliefs: list[str] = Field(default_factory=list)  # the beliefs or populations whose rivals are in it
    repairs: list[Repair] = Field(default_factory=list)
    least_regret: float | None = None  # where no rewards fit: how near any come, at the worst-off belief
    closest: list[RangeRecord] = Field(default_factory=list)  # those rewards, with both ends only where they are few
    notes: list[str] = Field(default_factory=list)
    assumptions: list[str] = Field(default_factory=list)  # those of the notes that say what was set, drawn or stretched
    # The inputs.
    model: str
    time_unit: str
    ages: list[float] = Field(min_length=1)
    is_endless: bool = False
    is_average: bool = False
    has_populations: bool = False
    private: dict[str, tuple[str, str]] = Field(default_factory=dict)  # by TERM@LABEL: the term and the label
    arithmetic: str
    solver: str
    combine: str
    rivals: str
    rival_rows: int
    unknown: list[str]
    known: dict[str, list[float]]  # of the terms that have a known value
    units: dict[str, str]
    per: dict[str, str]
    constraints_in_force: list[str]
    beliefs: list[BeliefRecord]
    # For the report.
    time_label: str = ""
    caveat: str = ""
    is_discounted: bool = False
    has_variable_tolerance: bool = False
    bounds: dict[str, tuple[float | None, float | None]] = Field(default_factory=dict)
    meanings: dict[str, str] = Field(default_factory=dict)  # of the objectives
    # The long tables.
    constraints: list[ConstraintRecord] = Field(default_factory=list)
    variables: list[VariableRecord] = Field(default_factory=list)
