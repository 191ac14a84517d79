"""Choosing a solver, and verifying what it reports as "optimal", "infeasible" or "unbounded".

- A linear program's answer is proven by duality, whichever solver gave it.
- A convex quadratic program's answer is refined and proven by linear programs.
- For integer and nonlinear programs the solver is trusted, but only if its search is global.
"""

import math
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.contrib.appsi.base import LegacySolverInterface
from pyomo.contrib.solver.common.base import LegacySolverWrapper
from pyomo.opt.base.solvers import OptSolver, UnknownSolver

from pomdp_inverse.errors import InputError, SolverError, unknown_name
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.solvers import catalog
from pomdp_inverse.solvers.compiler import refuse_lost_coefficients
from pomdp_inverse.solvers.external import ExternalBackend, Interface, is_available
from pomdp_inverse.solvers.highs import HighsBackend, new_highs
from pomdp_inverse.solvers.linear import NEARBY, PROVEN_GAP, LinearProgram, confirmed, plainly_infeasible, solve_linear
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram, Rows, Solution
from pomdp_inverse.solvers.quadratic import finish_quadratic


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
    """Copy a Pyomo solver object's settings. The object itself is not used, since it may hold another model."""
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


class CheckedProgram:
    """A program in a solver, to be solved for many costs as rows are added.

    Args:
        backend: The solver that the user chose, holding the program.
        is_global: Whether that solver's "infeasible" and "unbounded" come from a search of the whole program.
    """

    def __init__(self, backend: HighsBackend | ExternalBackend, is_global: bool = True) -> None:
        self._backend, self._is_global = backend, is_global
        self._linear = LinearProgram(backend) if isinstance(backend, HighsBackend) else None
        self._was_linear = False

    @property
    def program(self) -> MatrixProgram:
        return self._backend.program

    def add_rows(self, constraints: Sequence[Any], rows: Rows) -> None:
        (self._linear or self._backend).add_rows(constraints, rows)

    def sharpen(self) -> bool:
        """Use finer row tolerances from now on. False if that changes nothing."""
        return self._linear is not None and self._was_linear and self._linear.sharpen()

    def cost_ranges(self) -> Floats | None:
        """After an optimal solve: [column, 2], how far each cost can move with the same solution."""
        return self._linear.cost_ranges() if self._linear and self._was_linear else None

    def solve(self, cost: Cost | None = None, seconds: float | None = None) -> Solution:
        """Optimise `cost`, or find any feasible point, in at most about `seconds`."""
        program, deadline = self.program, time.monotonic() + (np.inf if seconds is None else seconds)
        cost = cost or Cost(np.zeros(len(program.variables)))
        self._was_linear = program.is_linear and cost.is_linear
        if self._linear and self._was_linear:
            return self._linear.solve(cost, deadline)
        if plain := plainly_infeasible(program):
            return plain
        found = self._backend.solve(cost, deadline)
        if found.termination == "limit":
            return found
        if not (program.is_linear and cost.is_convex):
            return self._after_search(cost, found, deadline)
        if cost.is_linear:
            checked = confirmed(program, cost, found, deadline)
        else:
            checked = finish_quadratic(program, cost, found, deadline)
        if self._linear or _agree(program, cost, found, checked):
            return checked
        return replace(checked, correction=found.message or "a point that is not the optimum")

    def _after_search(self, cost: Cost, found: Solution, deadline: float) -> Solution:
        """Verify the answer to an integer or nonlinear program, as far as that is possible."""
        program = self.program
        if found.x is not None:
            return _with_integers_fixed(program, cost, found, deadline)
        relaxed = solve_linear(program.relaxation, Cost(np.zeros(len(program.variables))), deadline)
        if relaxed.termination == "infeasible":
            return relaxed
        if found.termination == "failed":
            return found
        if not self._is_global:
            return Solution("failed", message=f"{found.message}, but by a local search, which proves nothing")
        if found.termination == "infeasible" or (cost.is_linear and not cost.linear.any()):
            return Solution("infeasible")
        # Some solvers say "unbounded" as soon as they see a ray, before they have a feasible point.
        point = self.solve(None, deadline - time.monotonic())
        return point if point.x is None else Solution("unbounded")


def load_program(solver: Solver, program: MatrixProgram) -> CheckedProgram:
    """Load a program into a solver, to solve it for many costs as rows are added."""
    if is_highs(solver):
        return CheckedProgram(HighsBackend(program, solver.options, solver.tee))
    backend = ExternalBackend(program, _interface(solver), solver.options, solver.tee)
    return CheckedProgram(backend, traits_of(solver).is_global)


def _with_integers_fixed(program: MatrixProgram, cost: Cost, found: Solution, deadline: float) -> Solution:
    """Round the integers and solve for the rest, so that a nearly whole value cannot loosen a big-M row."""
    assert found.x is not None
    x = np.clip(np.where(program.integer, found.x.round(), found.x), program.lower, program.upper) + 0.0
    if program.nonlinear or not cost.is_convex:
        return replace(found, x=x, duals=None)
    fixed = program.within(np.where(program.integer, x, -np.inf), np.where(program.integer, x, np.inf)).relaxation
    if cost.is_linear:
        rest = solve_linear(fixed, cost, deadline)
    else:
        rest = finish_quadratic(fixed, cost, replace(found, x=x), deadline)
    if rest.termination == "infeasible":
        return Solution("failed", message="the solver's integers leave no feasible point once they are rounded")
    if rest.termination != "optimal":
        return replace(rest, duals=None)
    if found.termination == "optimal" and not _agree(program, cost, found, rest):
        return Solution("unproven", rest.x, message="the solver's optimum changes once its integers are rounded")
    return replace(rest, termination=found.termination, message=found.message, duals=None)


def _agree(program: MatrixProgram, cost: Cost, found: Solution, checked: Solution) -> bool:
    """Whether verification confirmed the solver's verdict, and its optimum to about six digits."""
    if found.x is None or checked.x is None:
        return checked.termination in (*found.termination.split(" or "), "failed", "limit")
    sizes = np.maximum(np.abs(found.x), np.abs(checked.x))
    slopes = np.abs(cost.gradient(found.x)) + np.abs(cost.linear)
    allowed = slopes @ (NEARBY * sizes + PROVEN_GAP * program.units) + checked.error
    return bool(abs(cost.at(found.x) - cost.at(checked.x)) <= allowed)
