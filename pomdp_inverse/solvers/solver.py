"""A user's choice of solver."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pyomo.environ as pyo
from pyomo.contrib.appsi.base import LegacySolverInterface
from pyomo.contrib.solver.common.base import LegacySolverWrapper
from pyomo.opt.base.solvers import OptSolver, UnknownSolver

from pomdp_inverse.errors import InputError, SolverError, unknown_name
from pomdp_inverse.solvers import catalog
from pomdp_inverse.solvers.checked import CheckedProgram
from pomdp_inverse.solvers.compiler import refuse_lost_coefficients
from pomdp_inverse.solvers.external import ExternalBackend, Interface, is_available
from pomdp_inverse.solvers.highs import HighsBackend, new_highs
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram


@dataclass(frozen=True)
class Solver:
    """A choice of solver and its settings, which can be used for many solves and sent to other processes.

    Args:
        name: Any name that Pyomo's `SolverFactory` knows.
        options: The solver's own options.
        time_limit: In seconds, for a whole solve.
        tee: Whether to print the solver's log.
        executable: The solver's program, where it is not the one on the PATH.
        interface: The Pyomo class that drives it, where that is not the one registered under `name`.

    Raises:
        SolverError: If the solver is unknown or not installed, or an option cannot be used.
        InputError: If the time limit is not a positive number.
    """

    name: str = "highs"
    options: Mapping[str, object] = field(default_factory=dict)
    time_limit: float | None = None
    tee: bool = False
    executable: str | None = None
    interface: type | None = None

    def __post_init__(self) -> None:
        if self.time_limit is not None and not 0 < self.time_limit < math.inf:
            raise InputError(f"The time limit is {self.time_limit:g}. Give a positive number of seconds.")
        for option in self.options:
            if re.search("cutoff|objective_(bound|target)", option.lower()):
                raise SolverError(
                    f"The option {option} would apply to a scaled objective, and could make a feasible program look "
                    "infeasible. Put a constraint on the objective's expression instead."
                )
        if is_highs(self):
            new_highs(self.options)
        elif not is_available(_interface(self)):
            if self.interface or _pyomo_name(self) in pyo.SolverFactory:
                raise SolverError(f"The solver {self.name} is not installed. {traits_of(self).install}.")
            names = dict.fromkeys(name for name in (*catalog.TRAITS, *pyo.SolverFactory) if not name.startswith("_"))
            raise SolverError(str(unknown_name("solver", self.name, names)))


SolverLike = str | Solver | Any  # the last is an object from Pyomo's SolverFactory


def resolve_solver(
    solver: SolverLike, options: Mapping[str, object] | None = None, time_limit: float | None = None, tee: bool = False
) -> Solver:
    """A solver in any of its forms, with further settings."""
    if not isinstance(solver, Solver):
        solver = Solver(solver) if isinstance(solver, str) else _from_pyomo(solver)
    if not options and time_limit is None and not tee:
        return solver
    limit = solver.time_limit if time_limit is None else time_limit
    return replace(solver, options={**solver.options, **(options or {})}, time_limit=limit, tee=tee or solver.tee)


def _from_pyomo(solver: Any) -> Solver:
    """The object's kind, options, program and time limit. It may hold a model, so it is never itself used."""
    if isinstance(solver, UnknownSolver):
        return Solver(solver.type)
    if isinstance(solver, type) or not isinstance(solver, OptSolver | LegacySolverWrapper | LegacySolverInterface):
        raise SolverError('Give the solver by its name, such as "glpk", or as an object from pyo.SolverFactory.')
    kind, config = type(solver), getattr(solver, "config", None)
    registered = [name for name in pyo.SolverFactory if pyo.SolverFactory.get_class(name) is kind]
    name = next((name for name in registered if not name.startswith("_")), None) or solver.name
    executable = getattr(solver, "_user_executable", None)
    if config is not None and "executable" in config:
        executable = config.executable.path()
    is_usual = kind.__module__.startswith("pyomo.") and name not in catalog.ALIASES
    time_limit = getattr(config, "time_limit", None)
    return Solver(name, dict(solver.options), time_limit, False, executable, None if is_usual else kind)


def _pyomo_name(solver: Solver) -> str:
    name = solver.name.lower()
    return name if solver.interface else catalog.ALIASES.get(name, name)


def _interface(solver: Solver) -> Interface:
    return Interface.named(_pyomo_name(solver), solver.interface, solver.executable)


def is_highs(solver: Solver) -> bool:
    """Whether it is the HiGHS that we drive ourselves."""
    return _pyomo_name(solver) == "highs" and solver.interface is None


def traits_of(solver: Solver) -> catalog.Traits:
    return catalog.traits_of(_pyomo_name(solver))


def require_able(solver: Solver, program: MatrixProgram, cost: Cost) -> None:
    """Refuse a program that this solver cannot solve."""
    needed = catalog.features_of(program, cost)
    lacking = [feature for feature in needed if feature not in traits_of(solver).handles]
    if lacking:
        able = next(name for name, traits in catalog.TRAITS.items() if traits.handles.issuperset(needed))
        where = f" ({program.nonlinear[0].name})" if program.nonlinear else ""
        raise SolverError(
            f"The solver {solver.name} cannot handle {lacking[0]}{where}. Use {able}, for example. "
            f"{catalog.TRAITS[able].install}."
        )
    if not program.is_linear:
        refuse_lost_coefficients(program)


def load_program(solver: Solver, program: MatrixProgram) -> CheckedProgram:
    """Load a program into a solver, to solve it for many costs as rows are added."""
    if is_highs(solver):
        return CheckedProgram(HighsBackend(program, solver.options, solver.tee))
    backend = ExternalBackend(program, _interface(solver), solver.options, solver.tee)
    return CheckedProgram(backend, traits_of(solver).is_global)
