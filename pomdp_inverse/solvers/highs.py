"""HiGHS, driven directly through highspy.

Linear and quadratic programs are solved here, where HiGHS keeps its basis. Integer programs go to a separate process,
since branch and bound can run for many seconds without checking the clock or Ctrl-C. Quadratic programs that HiGHS's
active-set method cannot solve, as when many rivals tie, go to PIQP's interior-point method.
"""

import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import highspy
import numpy as np

from pomdp_inverse.errors import SolverError
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.solvers import isolation
from pomdp_inverse.solvers.catalog import HIGHS_TOLERANCES, gap_is_closed
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram, Rows, Solution, Termination
from pomdp_inverse.workers import on_ctrl_c

_DEFAULTS = {
    **HIGHS_TOLERANCES,
    "output_flag": False,
    "presolve": "off",  # it costs more than it saves on programs this narrow, and hides the dual ray
}
# The dual has fewer rows, and the crossover to a vertex supplies the last digits.
_INTERIOR_POINT = {
    "solver": "ipx",
    "ipx_dualize_strategy": 1,
    "ipm_optimality_tolerance": 1e-5,
    "start_crossover_tolerance": 1e-5,
}
_ACTIVE_SET_UP_TO = 100  # columns; past this HiGHS's quadratic method is slow, and often fails
_ACTIVE_SET_COEFFICIENTS = 200_000  # with more, its first phase keeps Ctrl-C waiting
_MANY_VALUES, _QUICK_TO_RANGE = 200, 2e7  # variables for states' values; rows x columns
_QUICK_UP_TO = 10_000  # coefficients; a smaller run is too short to need callbacks for Ctrl-C
_INTERRUPTS = [int(kind) for name, kind in highspy.cb.HighsCallbackType.__members__.items() if "Interrupt" in name]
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


def allow_seconds(highs: Any, seconds: float) -> None:
    """Limit the next run. HiGHS adds up its runs over the life of the object."""
    highs.setOptionValue("time_limit", seconds + highs.getRunTime())


def run(highs: Any) -> Termination:
    """Solve, and try once more from scratch if a warm start ran into numerical trouble."""
    for _ in range(2):
        if highs.getNumNz() <= _QUICK_UP_TO:
            highs.run()
        else:
            _run_until_ctrl_c(highs)
        status = highs.getModelStatus()
        if status in _TERMINATIONS:
            return _TERMINATIONS[status]
        if status == _Status.kNotset:  # it refuses to run once the option `threads` differs from an earlier run's
            highspy.Highs.resetGlobalScheduler(True)
        highs.clearSolver()
    return "failed"


def _run_until_ctrl_c(highs: Any) -> None:
    """Python sees a signal only within a callback. Raising it there would unwind HiGHS, so it is raised afterwards."""
    pressed: list[int] = []

    def look(event: Any) -> None:
        event.interrupt(bool(pressed))

    for kind in _INTERRUPTS:
        highs.callbacks[kind].subscribe(look)
    with on_ctrl_c(lambda number, _: pressed.append(number)):
        highs.run()
    for kind in _INTERRUPTS:
        highs.callbacks[kind].unsubscribe(look)
    if pressed:
        signal.raise_signal(signal.SIGINT)


def search(highs: Any, options: Mapping[str, object], seconds: float, tee: bool = False) -> Solution:
    """The scaled answer to the integer program that `highs` holds."""
    deadline, lp = time.monotonic() + seconds + isolation.GRACE, highs.getLp()
    matrix = lp.a_matrix_
    sizes = (lp.num_col_, lp.num_row_, highs.getNumNz(), int(matrix.format_), int(lp.sense_), lp.offset_)
    bounds = (lp.col_lower_, lp.col_upper_, lp.row_lower_, lp.row_upper_)
    model = (*sizes, lp.col_cost_, *bounds, matrix.start_, matrix.index_, matrix.value_, [*map(int, lp.integrality_)])
    options = {**options, "time_limit": seconds, **({"output_flag": True} if tee else {})}
    try:
        return isolation.call(_search, model, options, deadline=deadline, echo=tee)
    except TimeoutError:
        return Solution("limit", message="HiGHS: Time limit reached")
    except ChildProcessError as error:
        raise SolverError(f"HiGHS crashed. {error}".strip()) from None


def _search(model: tuple[Any, ...], options: Mapping[str, object]) -> Solution:
    highs = new_highs(options)
    highs.passModel(*model)
    termination = run(highs)
    if termination != "optimal":
        return Solution(termination, message=_status_of(highs))
    x, info = np.array(highs.getSolution().col_value), highs.getInfo()
    if not gap_is_closed(info.objective_function_value, info.mip_dual_bound):
        return Solution("unproven", x, message="HiGHS stopped with a MIP gap")
    return Solution("optimal", x)


def _status_of(highs: Any) -> str:
    return f"HiGHS: {highs.modelStatusToString(highs.getModelStatus())}"


class HighsBackend:
    """One program in HiGHS, which keeps its basis between solves. Its answers are not yet verified.

    Args:
        loosening: How far to relax every row, relative to the row's scale.
    """

    def __init__(
        self, program: MatrixProgram, options: Mapping[str, object], tee: bool = False, loosening: float = 0.0
    ) -> None:
        if loosening:
            program = replace(program, rows=program.rows.loosened(loosening * program.row_scales))
        self.program, self._loosening = program, loosening
        self._highs, self._row_scales = load_highs(program, options), program.row_scales
        self._options, self._tee = options, tee
        if tee:  # through Python's own stdout, which is the one that a notebook shows
            self._highs.setOptionValue("log_to_console", False)
            self._highs.setOptionValue("output_flag", True)
            self._highs.cbLogging.subscribe(lambda event: print(event.message, end="", flush=True))
        self._own_time_limit = self._highs.getOptionValue("time_limit")[1]
        self._columns = np.arange(len(program.variables), dtype=np.int32)
        self._cost_scale = 1.0
        self._curved = False

    def add_rows(self, constraints: Sequence[Any], rows: Rows) -> None:
        if self._loosening:
            rows = rows.loosened(self._loosening * self.program.scales_of(rows))
        self.program = self.program.with_rows(constraints, rows)
        scales = self.program.scales_of(rows)
        _add_rows(self._highs, rows.scaled(self.program.units, scales))
        self._row_scales = np.concatenate([self._row_scales, scales])

    def solve(self, cost: Cost, deadline: float) -> Solution:
        """The deadline is on `time.monotonic`'s clock."""
        highs, units = self._highs, self.program.units
        # HiGHS always minimises here; the scale carries the sign.
        self._cost_scale = cost.scale(units) * cost.sign
        highs.changeColsCost(len(units), self._columns, cost.linear * units / self._cost_scale)
        if cost.hessian is not None or self._curved:
            self._pass_hessian(cost.hessian)
        seconds = min(self._own_time_limit, max(deadline - time.monotonic(), 0.0))
        deadline = time.monotonic() + seconds
        if self.program.integer.any():
            found = search(highs, self._options, seconds, self._tee)
            return found if found.x is None else replace(found, x=found.x * units)
        allow_seconds(highs, seconds)
        if cost.hessian is None:
            return self._read(self._run_linear())
        if len(self._columns) <= _ACTIVE_SET_UP_TO and highs.getNumNz() <= _ACTIVE_SET_COEFFICIENTS:
            found = self._read(run(highs))
            if found.x is not None or highs.getModelStatus() in (_Status.kTimeLimit, _Status.kUnbounded):
                return found
        return _solve_by_interior_point(self.program, cost, deadline)

    def _run_linear(self) -> Termination:
        """Bellman's equations fill the simplex method's bases, so a large set of them starts by interior point."""
        highs, reach = self._highs, self.program.implied_reach
        if (
            reach is None
            or np.isfinite(reach).sum() < _MANY_VALUES
            or "solver" in self._options
            or highs.getBasis().valid
        ):
            return run(highs)
        for name, value in _INTERIOR_POINT.items():
            highs.setOptionValue(name, str(self._options.get(name, value)))
        termination = run(highs)
        highs.setOptionValue("solver", "choose")
        return termination if termination in ("optimal", "limit") else run(highs)  # which also gives any ray

    def _read(self, termination: Termination) -> Solution:
        highs, message = self._highs, _status_of(self._highs)
        if termination == "infeasible" and not self._curved:
            _, exists, ray = highs.getDualRay()
            return Solution(termination, message=message, ray=np.asarray(ray) / self._row_scales if exists else None)
        if termination != "optimal":
            return Solution(termination, message=message)
        found = highs.getSolution()
        x = np.array(found.col_value) * self.program.units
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
        if len(self._columns) * len(self._row_scales) > _QUICK_TO_RANGE and self.program.implied_reach is not None:
            return None
        status, ranging = self._highs.getRanging()
        if status != highspy.HighsStatus.kOk or not ranging.valid:
            return None
        units = self.program.units
        ends = np.array([ranging.col_cost_dn.value_[: len(units)], ranging.col_cost_up.value_[: len(units)]])
        return np.sort(ends * self._cost_scale / units, axis=0).T


def _solve_by_interior_point(program: MatrixProgram, cost: Cost, deadline: float) -> Solution:
    """PIQP has no time limit and does not notice Ctrl-C, so it runs in a process of its own."""
    assert cost.hessian is not None
    units = program.units
    scale = cost.scale(units) * cost.sign
    objective = cost.hessian * np.outer(units, units) / scale, cost.linear * units / scale
    bounds = program.lower / units, program.upper / units
    try:
        found = isolation.call(_by_piqp, *objective, program.scaled_rows, *bounds, deadline=deadline)
    except TimeoutError:
        return Solution("limit", message="PIQP was stopped at the time limit")
    except ChildProcessError as error:
        return Solution("failed", message=f"PIQP crashed. {error}".strip())
    if found.x is None or found.duals is None:
        return found
    return Solution("optimal", found.x * units, found.duals * scale / program.row_scales)


def _by_piqp(hessian: Floats, linear: Floats, rows: Rows, lower: Floats, upper: Floats) -> Solution:
    # Only PIQP's process needs these.
    import piqp
    from scipy import sparse

    solver = piqp.SparseSolver()
    solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = solver.settings.eps_duality_gap_rel = 1e-10
    solver.settings.eps_rel = 1e-11
    matrix = sparse.csr_matrix((rows.values, rows.columns, rows.starts), shape=(len(rows), len(linear))).tocsc()
    solver.setup(sparse.csc_matrix(hessian), linear, None, None, matrix, rows.lower, rows.upper, lower, upper)
    status = solver.solve()
    if status != piqp.PIQP_SOLVED:
        return Solution("failed", message=f"the quadratic program was not solved ({status.name})")
    return Solution("optimal", np.array(solver.result.x), solver.result.z_l - solver.result.z_u)
