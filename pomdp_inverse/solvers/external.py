"""Any other Pyomo solver, through `SolverFactory`."""

import logging
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.log import LoggingIntercept

from pomdp_inverse.errors import SolverError
from pomdp_inverse.solvers.backend import Backend
from pomdp_inverse.solvers.catalog import Traits
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram, Solution, Termination
from pomdp_inverse.solvers.mirror import mirror

_TERMINATIONS: dict[str, Termination] = {
    "optimal": "optimal",
    "locallyOptimal": "optimal",
    "globallyOptimal": "optimal",
    "infeasible": "infeasible",
    "unbounded": "unbounded",
    "infeasibleOrUnbounded": "infeasible or unbounded",
    "maxTimeLimit": "limit",
    "maxIterations": "limit",
    "maxEvaluations": "limit",
    "feasible": "limit",
}


def is_available(name: str) -> bool:
    with LoggingIntercept(module="pyomo", level=logging.WARNING):
        return bool(pyo.SolverFactory(name).available(exception_flag=False))


class ExternalBackend(Backend):
    """Hands the solver a scaled mirror of the program at each solve."""

    def __init__(self, program: MatrixProgram, name: str, traits: Traits, options: Mapping[str, object]) -> None:
        super().__init__(program)
        self._name, self._traits, self._options = name, traits, options

    def _solve(self, cost: Cost, seconds: float | None) -> Solution:
        program, units = self.program, self.program.units
        rows, row_scales = program.rows.scaled(units)
        if (rows.lower > rows.upper).any():
            return Solution("infeasible")
        model = mirror(program, rows, units, cost, cost.scale(units))
        wants_duals = self._traits.duals and program.is_linear and cost.expression is None
        if wants_duals:
            model.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
        with LoggingIntercept(module="pyomo", level=logging.WARNING) as log:
            results = self._run(model, seconds, log)
            condition = str(results.solver.termination_condition)
            termination = _TERMINATIONS.get(condition, "failed")
            if self._name == "glpk" and condition == "other":
                termination = "infeasible or unbounded"  # Pyomo reads only some of glpsol's ways to say so
            if termination != "optimal":
                return Solution(termination, message=f"{self._name}: {condition}")
            model.solutions.load_from(results)
        values = np.array([variable.value or 0.0 for variable in model.x.values()]) * units
        duals = np.zeros(len(rows))
        if wants_duals:
            duals[list(model.row)] = [model.dual.get(row, 0.0) for row in model.row.values()]
        return Solution("optimal", values, duals * cost.scale(units) / row_scales if wants_duals else None)

    def _run(self, model: Any, seconds: float | None, log: Any) -> Any:
        options, limit = {**self._traits.options, **self._options}, {}
        if seconds is not None and self._traits.time_option:
            options[self._traits.time_option] = math.ceil(seconds)
        elif seconds is not None:
            limit["timelimit"] = seconds
        solver = pyo.SolverFactory(self._name)
        try:
            results = solver.solve(model, options=options, load_solutions=False, **limit)
        except Exception as error:  # each solver's interface raises its own kinds
            said = " ".join(log.getvalue().split())[-300:]
            raise SolverError(f"{self._name} could not solve the program: {error} {said}".strip()) from None
        # CBC carries on after an option that it does not know.
        if ignored := re.search(r"No match for (\S+)", getattr(solver, "_log", None) or ""):
            raise SolverError(f"{self._name} does not know the option {ignored[1]}. Check its name.")
        return results
