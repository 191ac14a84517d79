"""A user's choice of solver."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import pyomo.environ as pyo

from pomdp_inverse.errors import InputError, SolverError, unknown_name
from pomdp_inverse.solvers import catalog
from pomdp_inverse.solvers.checked import CheckedProgram
from pomdp_inverse.solvers.compiler import refuse_lost_coefficients
from pomdp_inverse.solvers.external import ExternalBackend, is_available
from pomdp_inverse.solvers.highs import HighsBackend, new_highs
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram


@dataclass(frozen=True)
class Solver:
    """Any Pyomo solver by name, with its own options and a time limit in seconds for a whole solve."""

    name: str = "highs"
    options: Mapping[str, object] = field(default_factory=dict)
    time_limit: float | None = None

    def __post_init__(self) -> None:
        if self.time_limit is not None and not 0 < self.time_limit < math.inf:
            raise InputError(f"The time limit is {self.time_limit:g}. Give a positive number of seconds.")
        for option in self.options:
            if re.search("cutoff|objective_(bound|target)", option.lower()):
                raise SolverError(
                    f"The option {option} would apply to a scaled objective, and could make a feasible program look "
                    "infeasible. Put a constraint on the objective's expression instead."
                )
        if self._pyomo_name == "highs":
            new_highs(self.options)
        elif not is_available(self._pyomo_name):
            if self._pyomo_name in pyo.SolverFactory:
                raise SolverError(f"The solver {self.name} is not installed. {self.traits.install}.")
            raise SolverError(str(unknown_name("solver", self.name, [*catalog.TRAITS, *pyo.SolverFactory])))

    @classmethod
    def of(
        cls, solver: "str | Solver", options: Mapping[str, object] | None = None, time_limit: float | None = None
    ) -> "Solver":
        """A solver or its name, with further options and a time limit."""
        base = cls(solver) if isinstance(solver, str) else solver
        if not isinstance(base, Solver):
            raise SolverError('Give the solver by its name, such as "glpk", and its options as `options`.')
        return cls(
            base.name, {**base.options, **(options or {})}, base.time_limit if time_limit is None else time_limit
        )

    @property
    def _pyomo_name(self) -> str:
        name = self.name.lower()
        return catalog.ALIASES.get(name, name)

    @property
    def is_highs(self) -> bool:
        return self._pyomo_name == "highs"

    @property
    def traits(self) -> catalog.Traits:
        return catalog.traits_of(self._pyomo_name)

    def require(self, program: MatrixProgram, cost: Cost) -> None:
        """Refuse a program that this solver cannot solve."""
        needed = catalog.features_of(program, cost)
        lacking = [feature for feature in needed if feature not in self.traits.handles]
        if lacking:
            able = next(name for name, traits in catalog.TRAITS.items() if traits.handles.issuperset(needed))
            where = f" ({program.nonlinear[0].name})" if program.nonlinear else ""
            raise SolverError(
                f"The solver {self.name} cannot handle {lacking[0]}{where}. Use {able}, for example. "
                f"{catalog.TRAITS[able].install}."
            )
        if not program.is_linear:
            refuse_lost_coefficients(program)

    def open(self, program: MatrixProgram) -> CheckedProgram:
        """Load a program, to solve it for many costs as rows are added."""
        if self.is_highs:
            return CheckedProgram(HighsBackend(program, self.options))
        return CheckedProgram(ExternalBackend(program, self._pyomo_name, self.options), self.traits.is_global)
