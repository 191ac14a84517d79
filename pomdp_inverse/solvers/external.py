"""Any other Pyomo solver, through `SolverFactory`, in a process of its own."""

import math
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common import tee
from pyomo.common.enums import CaptureOutputMode
from pyomo.common.log import LoggingIntercept
from pyomo.solvers.plugins.solvers.persistent_solver import PersistentSolver

from pomdp_inverse.errors import SolverError
from pomdp_inverse.solvers import isolation
from pomdp_inverse.solvers.catalog import gap_is_closed, traits_of
from pomdp_inverse.solvers.export import add_rows, mirror
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram, Rows, Solution, Termination

_TERMINATIONS: dict[str, Termination] = {
    "optimal": "optimal",
    "globallyOptimal": "optimal",
    "locallyOptimal": "unproven",
    "feasible": "unproven",
    "infeasible": "infeasible",
    "unbounded": "unbounded",
    "infeasibleOrUnbounded": "infeasible or unbounded",
    "maxTimeLimit": "limit",
    "maxIterations": "limit",
    "maxEvaluations": "limit",
    "resourceInterrupt": "limit",
    "intermediateNonInteger": "limit",
}
# What solvers write in their logs, where Pyomo's own reading of them is missing or wrong.
_LOG_LINES: dict[str, Termination] = {
    r"TIME LIMIT EXCEEDED": "limit",  # GLPK
    r"HAS NO (PRIMAL |INTEGER )?FEASIBLE SOLUTION": "infeasible",
    r"HAS (NO DUAL FEASIBLE|UNBOUNDED( PRIMAL)?) SOLUTION": "infeasible or unbounded",
    r"Stopped on (time|iterations)": "limit",  # CBC
    r"Maximum wallclock time exceeded": "limit",  # Ipopt
}


@dataclass(frozen=True)
class Interface:
    """How to make a Pyomo solver object in another process."""

    name: str
    kind: type | None  # None for the class that Pyomo itself registers under the name
    executable: str | None

    @classmethod
    def named(cls, name: str, kind: type | None, executable: str | None) -> "Interface":
        """Keep the class if the user registered it with `SolverFactory`, since a new process would not know it."""
        registered = pyo.SolverFactory.get_class(name) if name in pyo.SolverFactory else None
        is_the_users = registered is not None and not registered.__module__.startswith("pyomo.")
        return cls(name, kind or (registered if is_the_users else None), executable)

    def make(self) -> Any:
        # Pyomo reads a solver's output from a pipe, in a thread. A solver that holds the GIL fills it and then hangs.
        tee.OVERRIDE_CAPTURE_OUTPUT = CaptureOutputMode.DISABLE_FD_CAPTURE
        arguments = {"executable": self.executable} if self.executable else {}
        return pyo.SolverFactory(self.name, **arguments) if self.kind is None else self.kind(**arguments)


def is_available(interface: Interface) -> bool:
    try:
        return isolation.call(_is_available, interface)
    except ChildProcessError as error:
        raise SolverError(f"{interface.name} could not be started: {error}") from None


class ExternalBackend:
    """One program for a Pyomo solver, which gets a scaled copy at each solve. Its answers are not yet verified."""

    def __init__(self, program: MatrixProgram, interface: Interface, options: Mapping[str, object], tee: bool) -> None:
        self.program = program
        self._interface, self._name, self._tee = interface, interface.name, tee
        self._traits = traits_of(interface.name)
        self._options = {**self._traits.options, **options}

    def add_rows(self, constraints: Sequence[Any], rows: Rows) -> None:
        self.program = self.program.with_rows(constraints, rows)

    def solve(self, cost: Cost, deadline: float) -> Solution:
        """The deadline is on `time.monotonic`'s clock."""
        program, units = self.program, self.program.units
        scale = cost.scale(units) * cost.sign
        model = mirror(program, units, cost, scale)
        if self._traits.duals and program.is_linear and cost.is_linear:
            model.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
        arguments = self._arguments(cost, deadline - time.monotonic())
        is_convex = program.is_linear and cost.is_convex
        request = (self._interface, model, program.scaled_rows, arguments, is_convex)
        try:
            found = isolation.call(_solve, *request, deadline=deadline + isolation.GRACE, echo=self._tee)
        except TimeoutError:
            return Solution("limit", message=f"{self._name} was stopped at the time limit")
        except ChildProcessError as error:
            raise SolverError(f"{self._name} crashed. {error}".strip()) from None
        if isinstance(found, SolverError):
            raise found
        if found.termination == "failed" and time.monotonic() >= deadline:  # Xpress does not say why it stopped
            return Solution("limit", message=f"{self._name} reached the time limit")
        if found.x is None:
            return found
        duals = None if found.duals is None else found.duals * scale / program.row_scales
        return replace(found, x=found.x * units, duals=duals)

    def _arguments(self, cost: Cost, seconds: float) -> dict[str, object]:
        """The keyword arguments of the Pyomo solver's `solve`."""
        options, time_option = dict(self._options), self._traits.time_option
        if self.program.is_linear and cost.is_convex and not cost.is_linear:
            options = {**self._traits.quadratic_options, **options}
        arguments: dict[str, object] = {"tee": True} if self._tee else {}
        if math.isfinite(seconds) and time_option:
            options.setdefault(time_option, max(1, math.ceil(seconds)))
        elif math.isfinite(seconds):
            arguments["timelimit"] = seconds
        return {**arguments, "options": options}


# The rest runs in the solver's process.


def _is_available(interface: Interface) -> bool:
    return bool(interface.make().available(exception_flag=False))


def _solve(
    interface: Interface, model: Any, rows: Rows, arguments: Mapping[str, object], is_convex: bool
) -> Solution | SolverError:
    """The answer in the scaled model's units, with duals if the model has a `dual` Suffix."""
    add_rows(model, rows)
    solver, name = interface.make(), interface.name
    with LoggingIntercept(module="pyomo") as warnings:
        try:
            if isinstance(solver, PersistentSolver):
                solver.set_instance(model)
            results = solver.solve(model, load_solutions=False, **arguments)
        except Exception as error:  # each solver's interface raises its own kinds
            if "error in LP solver" in str(error):  # SCIP's way to report numerical trouble
                return Solution("failed", message=f"{name}: {error}")
            said = " ".join(warnings.getvalue().split())[-300:]
            return SolverError(f"{name} could not solve the program: {error} {said}".strip())
    log = getattr(solver, "_log", None) or ""
    if ignored := re.search(r"No match for (\S+)", log):  # CBC carries on after it
        return SolverError(f"{name} does not know the option {ignored[1]}. Check its name.")
    return _read(name, model, results, log, is_convex)


def _read(name: str, model: Any, results: Any, log: str, is_convex: bool) -> Solution:
    condition = str(results.solver.termination_condition)
    termination = _TERMINATIONS.get(condition, "failed")
    for line, meaning in _LOG_LINES.items():
        if found := re.search(line, log):
            return Solution(meaning, message=f"{name}: {found[0].lower()}")
    if termination not in ("optimal", "unproven"):
        return Solution(termination, message=f"{name}: {condition}")
    if not len(results.solution):
        return Solution("failed", message=f"{name}: {condition}, but with no solution")
    model.solutions.load_from(results)
    x = np.array([variable.value or 0.0 for variable in model.x.values()])
    bounds = [results.problem.lower_bound, results.problem.upper_bound]
    # Without convexity, only branch and bound can prove an optimum.
    is_proven = is_convex or (None not in bounds and gap_is_closed(*map(float, bounds)))
    if termination == "unproven" or not is_proven:
        return Solution("unproven", x, message=f"{name} stopped at a local optimum, or with a gap")
    if model.component("dual") is None:
        return Solution("optimal", x)
    duals = [model.dual.get(model.row[row], 0.0) if row in model.row else 0.0 for row in model.row.index_set()]
    return Solution("optimal", x, np.array(duals, dtype=float))
