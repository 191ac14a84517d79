"""The restricted program of `solve`: the Pyomo model, compiled and loaded into a solver.

Each row that is generated goes into both, so the model always shows what was solved.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from pomdp_inverse import activity
from pomdp_inverse.errors import InputError, LimitError
from pomdp_inverse.files.text import PathLike
from pomdp_inverse.inverse.compiling import (
    compiler_for,
    has_default_bounds,
    held_at_one,
    in_force,
    reach_of_values,
    unused_columns,
    with_all_errors,
    with_errors,
)
from pomdp_inverse.inverse.components import (
    PyomoConstraint,
    are_rival_rows,
    belief_of,
    belief_weights,
    is_zero,
    value_limits,
)
from pomdp_inverse.inverse.solve.row_generation import (
    SEARCH_STOPPED,
    Answer,
    Check,
    Tolerances,
    certify,
    check_forward,
    generate_rows,
    judge,
    tolerances_at,
)
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.rivals.oracle import Query
from pomdp_inverse.solvers.duality import proves_infeasible
from pomdp_inverse.solvers.export import program_text, require_writable
from pomdp_inverse.solvers.matrix import ROW_TOLERANCE, Cost, MatrixProgram, Rows, Solution
from pomdp_inverse.solvers.solver import Solver, is_highs, load_program, require_able

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram

MAX_RELAXED_ROWS = 1_000  # generated ones, each of which brings a variable
_FEW_UNKNOWNS = 30  # with more, chasing the rivals that win by less than the precision takes hundreds of rounds
Done = TypeVar("Done")


@dataclass(frozen=True)
class Settings:
    """How to solve: by which solver, how precisely (None for the default) and until when."""

    solver: Solver
    precision: float | None = None
    deadline: float = np.inf


class _NewVariables(Exception):
    """Generated rows brought variables of their own, so what was compiled is out of date."""


def recompiling(work: Callable[[], Done]) -> Done:
    """Do `work`, which compiles the model, and start it again whenever an objective relaxes a newly generated row."""
    while True:
        try:
            return work()
        except _NewVariables:
            continue


class RestrictedProgram:
    """One compiled program in one solver, which can be solved for many objectives.

    Args:
        matrix: The program to load, where that is not the whole model.
    """

    def __init__(self, program: InverseProgram, settings: Settings, matrix: MatrixProgram | None = None) -> None:
        self.program, self.settings = program, settings
        self.compiler = compiler_for(program)
        self.reward_columns: Ints = np.array([self.compiler.column(v) for v in program.variables], np.intp)
        self.answer_precision: float | None = None  # set for ranges: see `tolerances_at`
        self._has_all_errors = False
        m = program.model
        if matrix is None:
            matrix = self.compiler.program(in_force(m))
            matrix = replace(matrix, rows=self._with_errors(matrix.constraints, matrix.rows))
            matrix = replace(matrix, implied_reach=reach_of_values(program, matrix))
        self.backend = load_program(settings.solver, matrix)
        self._loaded = {id(constraint) for constraint in matrix.constraints}
        self._required = {label: self.compiler.cost(m.required_gap[label]) for label in belief_weights(m)}
        self._relaxed = [
            key for key, amount in m.rival_relaxation.items() if not is_zero(amount) and key in m.optimality
        ]

    @property
    def matrix(self) -> MatrixProgram:
        return self.backend.program

    def for_diagnosis(
        self, matrix: MatrixProgram | None = None, keep: Callable[[PyomoConstraint], bool] | None = None
    ) -> RestrictedProgram:
        """A copy for ranges, conflicts and repairs, whose many solves go silently to HiGHS wherever it can do them.

        Its rows are widened by their round-off, so the rewards that it excludes are excluded for certain.
        """
        matrix = matrix or self.matrix
        if keep is not None:
            matrix = matrix.only(np.array([keep(constraint) for constraint in matrix.constraints], dtype=bool))
            matrix = replace(matrix, nonlinear=tuple(filter(keep, matrix.nonlinear)))
        solver = self.settings.solver
        solver = replace(solver, tee=False) if matrix.nonlinear or is_highs(solver) else Solver()
        copy = RestrictedProgram(self.program, replace(self.settings, solver=solver), self._with_all_errors(matrix))
        copy._has_all_errors = True
        return copy

    def cap(self, linear: Floats, limit: float, error: float = 0.0) -> None:
        """Keep linear . x at or below `limit`, which is known to within `error`. The Pyomo model is not changed."""
        row = Rows.from_dense(linear[None], np.array([-np.inf]), np.array([limit]))
        self.backend.add_rows([None], replace(row, bound_errors=row.bound_errors + error))

    def known_values(self) -> Floats:
        """One per unknown: its known value, or the nearest within its bounds."""
        columns, known = self.reward_columns, self.program.unknowns.means(self.program.pomdp.rewards)
        return np.asarray(np.minimum(np.maximum(known, self.matrix.lower[columns]), self.matrix.upper[columns]))

    def tolerances(self, values: Floats) -> Tolerances:
        return tolerances_at(self.program, values, self.settings.precision, self.answer_precision)

    def solve_restricted(self, cost: Cost) -> Solution:
        """Solve with the rivals that have rows so far."""
        require_able(self.settings.solver, self.matrix, cost)
        left = self.settings.deadline - time.monotonic()
        if left <= 0:
            return Solution("limit", message="the time limit passed")
        return self.backend.solve(cost, left)

    def optimise(self, cost: Cost, is_a_fit: bool = False) -> Answer:
        """Solve against all rivals. The last forward check is the certificate.

        A program is infeasible only if it stays so whatever round-off did to its rows. Where it does not, the forward
        check judges the point that round-off allows.

        Args:
            is_a_fit: Whether the cost measures how badly the rewards fit, so that no default bound may limit it.
        """
        answer = _Run(self, cost, is_a_fit).answer()
        if answer.status != "infeasible" or self._has_all_errors or not self.matrix.is_linear:
            return answer
        widened, ray = self._with_all_errors(self.matrix), answer.solution.ray if answer.solution else None
        if ray is not None and proves_infeasible(widened, ray):
            return answer
        self.backend, self._has_all_errors = load_program(self.settings.solver, widened), True
        retried = _Run(self, cost, is_a_fit).answer()
        if any(check.violators(retried.precision or 0.0) for check in retried.checks.values()):
            message = "The program seems infeasible, but by less than round-off could cause within such wide bounds."
            return replace(retried, message=message)
        return retried

    @property
    def searches_have_time(self) -> bool:
        """False once the searches among closed-loop policies have had their share."""
        return not self.program.rival_rows.some_react or time.monotonic() < activity.search_deadline()

    def proven_value(self, cost: Cost, answer: Answer) -> float | None:
        """The best `cost` that the rewards of an unproven `answer` are sure to reach against all the rivals, if any."""
        assert answer.values is not None and answer.precision is not None
        held, values = self.for_diagnosis(), np.where(np.isnan(answer.values), self.known_values(), answer.values)
        for column, value in zip(self.reward_columns, values, strict=True):
            unit = np.eye(1, len(self.matrix.variables), column)[0]
            held.cap(unit, value)
            held.cap(-unit, -value)
        for label, required in self._required.items():
            check = answer.checks[label]
            room = float(check.gaps.min(initial=check.bound)) - required.constant
            if check.value_excess > answer.precision or (not required.linear.any() and room < -answer.precision):
                return None
            if required.linear.any():
                held.cap(required.linear, room)
        found = held.solve_restricted(cost)
        return (
            cost.at(found.x) + cost.sign * found.error
            if found.termination == "optimal" and found.x is not None
            else None
        )

    def objective_error(self, answer: Answer) -> float:
        """How much worse the true optimum may be: by round-off, and by what the search for rivals may have missed."""
        assert answer.solution is not None
        duals, price = answer.solution.duals, 1.0
        if duals is not None:
            price = np.abs(duals[are_rival_rows(self.program.model, self.matrix.constraints[: len(duals)])]).sum()
        shortfall = max((check.possible_shortfall for check in answer.checks.values()), default=0.0)
        return answer.solution.error + shortfall * float(price)

    def check(self, x: Floats, values: Floats, tolerances: Tolerances, enough: float) -> dict[str, Check]:
        """Check forward, at each belief, what the point x claims. A search may stop once a rival wins by `enough`."""
        program, m = self.program, self.program.model
        rows, checks = program.rival_rows, {}
        limits = None if rows.is_complete else value_limits(m)
        for done, (label, required) in enumerate(self._required.items()):
            relaxed = [key for key in self._relaxed if belief_of(m, key) == label]
            gap = self.compiler.value(required, x)
            query = Query(
                program.decisions[label].unknowns.rewards(values),
                gap,
                [rows.policies[key] for key in relaxed],
                tolerances.search,
                self.settings.deadline,
                gap - enough,
                acceptable=tolerances.precision / 2,
            )
            relaxations = self.compiler.values([m.rival_relaxation[key] for key in relaxed], x)
            with activity.searches_get(1 / (len(self._required) - done)):
                checks[label] = check_forward(rows.oracles[label], query, relaxations, limits)
        return checks

    def add_rows(self, checks: Mapping[str, Check], tolerance: float) -> bool:
        """Add the rows that the checks found violated, and say whether any is new."""
        rows, constraints = self.program.rival_rows, []
        for label, check in checks.items():
            constraints += rows.add_rivals(label, check.violators(tolerance))
            constraints += rows.add_value_bounds(label, check.out_of_bounds)
        return self.load(constraints)

    def load(self, constraints: Sequence[PyomoConstraint]) -> bool:
        """Give the solver those of the model's constraints that it lacks, and say whether there were any."""
        is_in_force = in_force(self.program.model)
        new = [c for c in constraints if id(c) not in self._loaded and is_in_force(c)]
        if not new:
            return False
        if self.program.rival_rows.on_new_row:
            raise _NewVariables
        self._loaded.update(map(id, new))
        linear, rows, nonlinear = self.compiler.rows(new)
        self.backend.add_rows(linear, self._with_errors(linear, rows))
        if nonlinear:
            self.backend = load_program(
                self.settings.solver, replace(self.matrix, nonlinear=self.matrix.nonlinear + nonlinear)
            )
        return True

    def _with_errors(self, constraints: Sequence[PyomoConstraint], rows: Rows) -> Rows:
        rows = with_errors(self.program, constraints, rows, self.reward_columns)
        if self._has_all_errors:
            return with_all_errors(self.program, constraints, rows, self.reward_columns)
        return rows

    def _with_all_errors(self, matrix: MatrixProgram) -> MatrixProgram:
        if self._has_all_errors:
            return matrix
        return replace(matrix, rows=with_all_errors(self.program, matrix.constraints, matrix.rows, self.reward_columns))


class _Run:
    """Row generation for one cost. It remembers its last point and the forward check there."""

    def __init__(self, restricted: RestrictedProgram, cost: Cost, is_a_fit: bool) -> None:
        self._restricted, self._program = restricted, restricted.program
        self._cost, self._is_a_fit = cost, is_a_fit
        self._solution = Solution("failed")
        self._latest = Answer("unverified")  # at the last point
        self._cut_short: Answer | None = None  # set where the loop has to end without a verdict on its solution

    def answer(self) -> Answer:
        solution = generate_rows(self._solve, self._add_violated_rows, self._add_bounding_rows)
        if self._cut_short is not None:
            return self._cut_short
        if solution.termination in ("infeasible", "unbounded"):
            return Answer(*judge(solution, None), solution)
        if solution.x is None:
            return self._stopped(solution)
        latest = self._latest
        assert latest.precision is not None
        certificate = certify(latest.checks.values(), latest.precision)
        certificate = certificate._replace(violation=self._violation(solution.x), held_at_one=self._held_at_one())
        status, message = judge(solution, certificate)
        return replace(latest, status=status, message=message)

    def _solve(self) -> Solution:
        activity.report("Solving with rows for {:,} rivals", len(self._program.model.optimality))
        if self._restricted.settings.solver.tee:
            print(f"Solving with rows for {len(self._program.model.optimality):,} rivals.", flush=True)
        self._solution = self._restricted.solve_restricted(self._cost)
        return self._solution

    def _add_violated_rows(self, x: Floats) -> bool:
        restricted, m, names = self._restricted, self._program.model, self._program.parameter_names
        try:
            parameters = restricted.compiler.values([m.parameter[name] for name in names], x)
            self._program._move_to(dict(zip(names, parameters, strict=True)))
        except InputError as error:
            self._cut_short = Answer("unverified", f"The solver's parameters make no valid model: {error}")
            return False
        values, filled = self._values(x, self._cost)
        tolerances = restricted.tolerances(filled)
        excess = restricted.matrix.rows.excess(x)[are_rival_rows(m, restricted.matrix.constraints)]
        worst_row = float(excess.max(initial=0.0))
        # First stop the search at any rival that clearly wins. Search for the very best only if that adds no row.
        for enough in (max(tolerances.precision, 2 * worst_row), np.inf):
            checks = restricted.check(x, filled, tolerances, enough)
            self._latest = Answer(
                "unverified", "", self._solution, self._cost.at(x), values, checks, tolerances.precision
            )
            if self._is_full and any(check.violators(tolerances.precision) for check in checks.values()):
                message = f"over {MAX_RELAXED_ROWS:,} rivals need a relaxed row"
                self._cut_short = self._stopped(Solution("limit", message=message))
                return False
            if not self._is_full and restricted.add_rows(checks, self._worth_a_row(worst_row, tolerances)):
                return not self._is_out_of_time(tolerances.precision)
            if all(check.shortfall < enough for check in checks.values()):
                break
        # A rival that has its row can still win, by the solver's tolerance.
        return worst_row > tolerances.precision / 2 and restricted.backend.sharpen()

    def _add_bounding_rows(self) -> bool:
        restricted, rows = self._restricted, self._program.rival_rows
        if rows.is_complete:
            return False
        if rows.can_list_all:
            restricted.load(rows.list_all())
            return True
        if not np.isfinite(restricted.matrix.reach[restricted.reward_columns]).all():
            message = "The rivals found so far leave the program unbounded. Bound every reward."
            self._cut_short = Answer("unverified", message)
            return False
        nothing = Cost(np.zeros(len(restricted.matrix.variables)))
        point = restricted.optimise(nothing)
        # The rewards are bounded, so at most the required gap runs away, and any one real rival stops it.
        if point.x is not None and restricted.add_rows(self._any_rivals(self._values(point.x, nothing)[1]), 0.0):
            return True
        if point.status != "optimal":
            self._cut_short = point
        return False

    def _is_out_of_time(self, precision: float) -> bool:
        """Once the closed-loop searches have had their time, the last point is the answer, proven or not."""
        if self._restricted.searches_have_time:
            return False
        if certify(self._latest.checks.values(), precision).worst_case > precision:
            self._cut_short = replace(self._latest, message=SEARCH_STOPPED)
        return True

    @property
    def _is_full(self) -> bool:
        """Whether an objective that relaxes each row has been given as many generated rows as it may have."""
        rows = self._program.rival_rows
        return bool(rows.on_new_row) and not rows.is_complete and rows.generated >= MAX_RELAXED_ROWS

    def _any_rivals(self, values: Floats) -> dict[str, Check]:
        restricted, checks = self._restricted, {}
        tolerance, deadline = restricted.tolerances(values).search, restricted.settings.deadline
        for label in belief_weights(self._program.model):
            oracle = self._program.rival_rows.oracles[label]
            query = Query(oracle.decision.unknowns.rewards(values), np.inf, (), tolerance, deadline)
            checks[label] = check_forward(oracle, query)
        return checks

    def _values(self, x: Floats, cost: Cost) -> tuple[Floats, Floats]:
        """The unknowns at x. One that nothing bears on is NaN in the first, and has its known value in the second."""
        restricted, columns = self._restricted, self._restricted.reward_columns
        unused = unused_columns(self._program, restricted.compiler, restricted.matrix, cost)[columns]
        return np.where(unused, np.nan, x[columns]), np.where(unused, restricted.known_values(), x[columns])

    def _worth_a_row(self, worst_row: float, tolerances: Tolerances) -> float:
        """By how much a rival must win to get a row: by more than round-off, and than any row is violated by."""
        least = tolerances.round_off if len(self._program.unknowns) <= _FEW_UNKNOWNS else 5 * tolerances.search
        # The search may miss a tenth of the precision, so a win by nine tenths must always get a row.
        least = min(9 * tolerances.search, max(least, 2 * worst_row))
        if not self._program.rival_rows.some_react:
            return least
        # Closed-loop rivals never run out, so a win that is lost in the search's own optimality gap is not chased.
        optimality_gap = min(check.optimality_gap for check in self._latest.checks.values())
        return max(least, min(optimality_gap / 2, 0.4 * tolerances.precision))

    def _stopped(self, solution: Solution) -> Answer:
        status, message = judge(solution, None)
        if self._latest.solution and self._latest.solution.termination == "optimal":
            if self._program.rival_rows.some_react and time.monotonic() > self._restricted.settings.deadline:
                return replace(self._latest, message=SEARCH_STOPPED)
            message += " The objective is a bound on the true optimum, and the regret is bounded too."
        return replace(self._latest, status=status, message=message)

    def _violation(self, x: Floats) -> str:
        """Words on a constraint that x violates, or none."""
        matrix = self._restricted.matrix
        linear = matrix.violations(x) - 2 * matrix.rows.round_off(x) / matrix.row_sizes(x)
        nonlinear = self._restricted.compiler.violations(matrix.nonlinear, x)
        for constraint, excess in zip(matrix.constraints + matrix.nonlinear, [*linear, *nonlinear], strict=True):
            if not excess <= ROW_TOLERANCE:
                return f"{'a row' if constraint is None else constraint.name} by {excess:.2g} of its size"
        return ""

    def _held_at_one(self) -> str:
        """A term that would fit the policy better above 1, and is kept there only because nobody stated its bounds."""
        if not self._is_a_fit:
            return ""
        program, matrix = self._program, self._restricted.matrix
        columns = self._restricted.reward_columns[[has_default_bounds(program, v) for v in program.variables]]
        column = held_at_one(matrix, self._cost, self._solution, columns)
        return "" if column is None else str(matrix.variables[column].index()[0])


def exported_text(program: InverseProgram, settings: Settings, path: PathLike, suffix: str) -> str:
    """The text of an LP or MPS file, once the rivals that the last objective needs have been generated."""
    restricted, stage = RestrictedProgram(program, settings), program.stages[-1]
    cost = stage.cost(restricted.compiler)
    require_writable(restricted.matrix, cost)
    comments = ["The objective is the square of the distance."] if stage.objective.squared else []
    if not program.rival_rows.is_complete:
        answer = restricted.optimise(cost)
        if answer.status == "unverified":
            raise LimitError(f"{path} was not written, since it would lack rivals that matter. {answer.message}")
        comments.append("It holds only the rivals that this objective needs: with another, it would lack some.")
    return program_text(restricted.matrix, cost, suffix, comments)
