"""HiGHS, driven directly through highspy."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import highspy
import numpy as np

from pomdp_inverse.errors import SolverError
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.solvers.backend import Backend, gap_is_closed
from pomdp_inverse.solvers.catalog import HIGHS_TOLERANCES
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram, Solution, Termination
from pomdp_inverse.solvers.quadratic import solve_by_interior_point
from pomdp_inverse.solvers.rows import Rows

_DEFAULTS = {
    **HIGHS_TOLERANCES,
    "output_flag": False,
    "presolve": "off",  # it costs more than it saves on programs this narrow, and hides the dual ray
}
_ACTIVE_SET_UP_TO = 100  # columns; past this HiGHS's quadratic method is slow, and often fails
_Status = highspy.HighsModelStatus
_TERMINATIONS: dict[Any, Termination] = {
    _Status.kOptimal: "optimal",
    _Status.kInfeasible: "infeasible",
    _Status.kUnbounded: "unbounded",
    _Status.kUnboundedOrInfeasible: "infeasible or unbounded",
    _Status.kTimeLimit: "limit",
    _Status.kIterationLimit: "limit",
    _Status.kSolutionLimit: "limit",
}


def new_highs(options: Mapping[str, object]) -> Any:
    highs: Any = highspy.Highs()  # type: ignore[no-untyped-call]
    for name, value in {**_DEFAULTS, **options}.items():
        # As text, HiGHS reads the value by the option's own type.
        if highs.setOptionValue(name, str(value)) != highspy.HighsStatus.kOk:
            raise SolverError(f"HiGHS does not accept the option {name}={value}. Check its name and its range.")
    return highs


def load_highs(program: MatrixProgram, options: Mapping[str, object]) -> Any:
    """A HiGHS object that holds the scaled program."""
    highs, n_columns = new_highs(options), len(program.units)
    highs.addVars(n_columns, program.lower / program.units, program.upper / program.units)
    if program.integer.any():
        highs.changeColsIntegrality(n_columns, np.arange(n_columns, dtype=np.int32), program.integer.astype(np.uint8))
    _add_rows(highs, program.scaled_rows)
    return highs


def _add_rows(highs: Any, scaled: Rows) -> None:
    entries = (len(scaled.values), scaled.starts[:-1], scaled.columns, scaled.values)
    if highs.addRows(len(scaled), scaled.lower, scaled.upper, *entries) == highspy.HighsStatus.kError:
        raise SolverError("HiGHS refused a constraint. Look for numbers of wildly different sizes in one row.")


def allow_seconds(highs: Any, seconds: float, integer: bool) -> None:
    """Limit the next run. HiGHS times each MIP afresh, but adds up its other runs over the life of the object."""
    highs.setOptionValue("time_limit", seconds + (0.0 if integer else highs.getRunTime()))


def run(highs: Any) -> Termination:
    """Solve, and try once more from scratch if a warm start ran into numerical trouble."""
    for _ in range(2):
        highs.run()
        status = highs.getModelStatus()
        if status in _TERMINATIONS:
            return _TERMINATIONS[status]
        if status == _Status.kNotset:  # it refuses to run once the option `threads` differs from an earlier run's
            highspy.Highs.resetGlobalScheduler(True)
        highs.clearSolver()
    return "failed"


class HighsBackend(Backend):
    """Keeps the scaled program and its basis in HiGHS between solves."""

    def __init__(self, program: MatrixProgram, options: Mapping[str, object], tee: bool = False) -> None:
        super().__init__(program)
        self._highs, self._row_scales = load_highs(program, options), program.row_scales
        if tee:  # through Python's own stdout, which is the one that a notebook shows
            self._highs.setOptionValue("log_to_console", False)
            self._highs.setOptionValue("output_flag", True)
            self._highs.cbLogging.subscribe(lambda event: print(event.message, end="", flush=True))
        self._own_time_limit = self._highs.getOptionValue("time_limit")[1]
        self._columns = np.arange(len(program.variables), dtype=np.int32)
        self._cost_scale = 1.0
        self._curved = False

    def add_rows(self, constraints: Sequence[Any], rows: Rows) -> None:
        super().add_rows(constraints, rows)
        scales = self.program.scales_of(rows)
        _add_rows(self._highs, rows.scaled(self.program.units, scales))
        self._row_scales = np.concatenate([self._row_scales, scales])

    def solve(self, cost: Cost, deadline: float) -> Solution:
        highs, units = self._highs, self.program.units
        # HiGHS always minimises here; the scale carries the sign.
        self._cost_scale = cost.scale(units) * cost.sign
        highs.changeColsCost(len(units), self._columns, cost.linear * units / self._cost_scale)
        if cost.hessian is not None or self._curved:
            self._pass_hessian(cost.hessian)
        seconds = min(self._own_time_limit, max(deadline - time.monotonic(), 0.0))
        allow_seconds(highs, seconds, bool(self.program.integer.any()))
        if cost.hessian is None:
            return self._read(run(highs))
        if len(self._columns) <= _ACTIVE_SET_UP_TO:
            found = self._read(run(highs))
            if found.x is not None or highs.getModelStatus() in (_Status.kTimeLimit, _Status.kUnbounded):
                return found
        return solve_by_interior_point(self.program, cost)

    def _read(self, termination: Termination) -> Solution:
        highs, integer = self._highs, self.program.integer.any()
        message = f"HiGHS: {highs.modelStatusToString(highs.getModelStatus())}"
        if termination == "infeasible" and not integer and not self._curved:
            _, exists, ray = highs.getDualRay()
            return Solution(termination, message=message, ray=np.asarray(ray) / self._row_scales if exists else None)
        if termination != "optimal":
            return Solution(termination, message=message)
        found = highs.getSolution()
        x = np.array(found.col_value) * self.program.units
        if integer and not gap_is_closed(highs.getInfo().objective_function_value, highs.getInfo().mip_dual_bound):
            return Solution("unproven", x, message="HiGHS stopped with a MIP gap")
        duals = np.array(found.row_dual) * self._cost_scale / self._row_scales if found.dual_valid else None
        return Solution("optimal", x, duals)

    def _pass_hessian(self, hessian: Floats | None) -> None:
        units = self.program.units
        self._curved = hessian is not None
        triangle = np.triu(hessian * np.outer(units, units)) if hessian is not None else np.zeros((0, 0))
        columns, rows = np.nonzero(triangle)
        starts = np.searchsorted(columns, np.arange(len(triangle)))
        values = triangle[columns, rows] / self._cost_scale
        self._highs.passHessian(len(triangle), len(values), highspy.HessianFormat.kTriangular, starts, rows, values)

    def cost_ranges(self) -> Floats | None:
        """After a linear program's optimal solve: [column, 2], how far each cost can move with the same solution."""
        status, ranging = self._highs.getRanging()
        if status != highspy.HighsStatus.kOk or not ranging.valid:
            return None
        units = self.program.units
        ends = np.array([ranging.col_cost_dn.value_[: len(units)], ranging.col_cost_up.value_[: len(units)]])
        return np.sort(ends * self._cost_scale / units, axis=0).T
