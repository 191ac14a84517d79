"""An answer, from the solve that finds it until it is recorded as a result."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pomdp_inverse.inverse.record import Status
from pomdp_inverse.inverse.solve.forward_check import Check
from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.solvers.matrix import Solution


@dataclass(frozen=True)
class StageOptimum:
    """One objective of a chain at its optimum. None stands for a stage that has no point."""

    name: str
    value: float | None  # as results report it
    loss: float | None


@dataclass(frozen=True, eq=False)
class Answer:
    """What solving against all the rivals gave. The fields after `message` are empty where there is no point."""

    status: Status
    message: str = ""
    solution: Solution | None = None  # the solver's last
    objective: float | None = None  # the value of what the solver was given
    values: Floats | None = None  # one per unknown; NaN where nothing in the program bears on it
    checks: Mapping[str, Check] = field(default_factory=dict)  # by belief
    precision: float | None = None
    # A chain of objectives adds these.
    stages: tuple[StageOptimum, ...] = ()
    in_some_gap: Bools | None = None  # one per unknown
    other_variables: Mapping[str, float | None] = field(default_factory=dict)

    @property
    def x(self) -> Floats | None:
        """The solver's point, with a value for every column."""
        return self.solution.x if self.solution else None
