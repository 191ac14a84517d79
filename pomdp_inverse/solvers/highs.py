"""HiGHS, driven directly through highspy."""

from collections.abc import Mapping, Sequence
from typing import Any

import highspy
import numpy as np

from pomdp_inverse.errors import SolverError
from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.solvers.backend import Backend
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram, Rows, Solution, Termination
from pomdp_inverse.solvers.quadratic import solve_by_interior_point

_DEFAULTS = {
    "output_flag": False,
    "presolve": "off",  # it costs more than it saves on programs this narrow, and hides the dual ray
    "primal_feasibility_tolerance": 1e-9,
    "dual_feasibility_tolerance": 1e-9,
    "mip_feasibility_tolerance": 1e-9,
    "mip_rel_gap": 1e-9,
    "mip_abs_gap": 1e-9,
    "qp_regularization_value": 0.0,  # its default pulls large rewards towards zero
    "qp_iteration_limit": 5_000,  # it can cycle for ever
}
_SECOND_OPINION = {"solver": "ipm", "presolve": "on"}
_ACCURACY = 2e-8  # the tolerance, and the coefficients that scaling drops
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
    _set_options(highs, {**_DEFAULTS, **options})
    return highs


def _set_options(highs: Any, options: Mapping[str, object]) -> None:
    for name, value in options.items():
        # As text, HiGHS reads the value by the option's own type.
        if highs.setOptionValue(name, str(value)) != highspy.HighsStatus.kOk:
            raise SolverError(f"HiGHS does not accept the option {name}={value}. Check its name and its range.")


def load_highs(program: MatrixProgram, options: Mapping[str, object]) -> tuple[Any, Floats]:
    """A HiGHS object that holds the scaled program, and the rows' scales."""
    highs, n_columns = new_highs(options), len(program.units)
    highs.addVars(n_columns, program.lower / program.units, program.upper / program.units)
    if program.integer.any():
        highs.changeColsIntegrality(n_columns, np.arange(n_columns, dtype=np.int32), program.integer.astype(np.uint8))
    return highs, _add_rows(highs, program.rows, program.units)


def _add_rows(highs: Any, rows: Rows, units: Floats) -> Floats:
    scaled, scales = rows.scaled(units)
    entries = (len(scaled.values), scaled.starts[:-1], scaled.columns, scaled.values)
    if highs.addRows(len(rows), scaled.lower, scaled.upper, *entries) == highspy.HighsStatus.kError:
        raise SolverError("HiGHS refused a constraint. Look for numbers of wildly different sizes in one row.")
    return scales


class HighsBackend(Backend):
    """Keeps the scaled program and its basis in HiGHS between solves."""

    def __init__(self, program: MatrixProgram, options: Mapping[str, object]) -> None:
        super().__init__(program)
        self._highs, self._row_scales = load_highs(program, options)
        self._own_time_limit = self._highs.getOptionValue("time_limit")[1]
        self._columns = np.arange(len(program.variables), dtype=np.int32)
        self._cost_scale = 1.0
        self._curved = False

    def add_rows(self, constraints: Sequence[Any], rows: Rows) -> None:
        super().add_rows(constraints, rows)
        self._row_scales = np.concatenate([self._row_scales, _add_rows(self._highs, rows, self.program.units)])

    def _solve(self, cost: Cost, seconds: float | None) -> Solution:
        highs, units = self._highs, self.program.units
        # HiGHS always minimises here; the scale carries the sign.
        self._cost_scale = cost.scale(units) * (-1 if cost.maximize else 1)
        highs.changeColsCost(len(units), self._columns, cost.linear * units / self._cost_scale)
        if cost.hessian is not None or self._curved:
            self._pass_hessian(cost.hessian)
        # The limit counts over the life of the object, not per solve.
        allowed = min(self._own_time_limit, np.inf if seconds is None else seconds)
        highs.setOptionValue("time_limit", highs.getRunTime() + allowed)
        if cost.hessian is not None:
            return self._solve_quadratic(cost)
        was_warm = highs.getBasis().valid
        solution = self._read(run(highs))
        if solution.termination == "infeasible" and was_warm:
            highs.clearSolver()  # only a cold start is trusted to say so
            solution = self._read(run(highs))
        if self._is_doubtful(solution) and self.program.is_linear:
            # On a badly conditioned basis the simplex method can call a point optimal that breaks a row.
            usual = {name: highs.getOptionValue(name)[1] for name in _SECOND_OPINION}
            highs.clearSolver()
            _set_options(highs, _SECOND_OPINION)
            solution = self._read(run(highs))
            _set_options(highs, usual)
        return solution

    def _solve_quadratic(self, cost: Cost) -> Solution:
        first = Solution("failed")
        if len(self._columns) <= _ACTIVE_SET_UP_TO:
            first = self._read(run(self._highs))
            if (
                first.x is not None and not self._is_doubtful(first)
            ) or self._highs.getModelStatus() == _Status.kTimeLimit:
                return first
        solution = solve_by_interior_point(self.program, cost)
        if solution.x is None and self.solve().termination == "infeasible":
            return Solution("infeasible")
        return first if solution.x is None and first.termination == "unbounded" else solution

    def _is_doubtful(self, solution: Solution) -> bool:
        if solution.x is None:
            return solution.termination == "failed"
        return bool((self.program.violations(solution.x) > _ACCURACY).any())

    def _read(self, termination: Termination) -> Solution:
        highs, units = self._highs, self.program.units
        if termination != "optimal":
            return Solution(termination, message=f"HiGHS: {highs.modelStatusToString(highs.getModelStatus())}")
        found = highs.getSolution()
        duals = np.array(found.row_dual) * self._cost_scale / self._row_scales if found.dual_valid else None
        return Solution("optimal", np.array(found.col_value) * units, duals)

    def _pass_hessian(self, hessian: Floats | None) -> None:
        units = self.program.units
        self._curved = hessian is not None
        triangle = np.triu(hessian * np.outer(units, units)) if hessian is not None else np.zeros((0, 0))
        columns, rows = np.nonzero(triangle)
        starts = np.searchsorted(columns, np.arange(len(triangle)))
        values = triangle[columns, rows] / self._cost_scale
        self._highs.passHessian(len(triangle), len(values), highspy.HessianFormat.kTriangular, starts, rows, values)

    def rows_in_proof(self) -> Bools | None:
        if not self.program.is_linear:
            return None
        _, exists, ray = self._highs.getDualRay()
        return np.asarray(ray) != 0 if exists else None

    def cost_ranges(self) -> Floats | None:
        if self._curved or not self.program.is_linear:
            return None
        status, ranging = self._highs.getRanging()
        if status != highspy.HighsStatus.kOk or not ranging.valid:
            return None
        units = self.program.units
        ends = np.array([ranging.col_cost_dn.value_[: len(units)], ranging.col_cost_up.value_[: len(units)]])
        return np.sort(ends * self._cost_scale / units, axis=0).T


def run(highs: Any) -> Termination:
    """Solve, and try once more from scratch if a warm start ran into numerical trouble."""
    for _ in range(2):
        highs.run()
        status = highs.getModelStatus()
        if status in _TERMINATIONS:
            return _TERMINATIONS[status]
        highs.clearSolver()
    return "failed"
