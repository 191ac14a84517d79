"""One compiled program in one solver: solve, check forward, add the rivals that win, and repeat."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pomdp_inverse.inverse.check import FORWARD_ROUND_OFF, RELATIVE_PRECISION, Check, check_forward, default_precision
from pomdp_inverse.inverse.formulation import Formulation
from pomdp_inverse.inverse.pools import Effort
from pomdp_inverse.inverse.records import Status
from pomdp_inverse.inverse.round_off import with_errors, with_every_doubt
from pomdp_inverse.inverse.usage import unused_columns
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.solvers.duality import proves_infeasible
from pomdp_inverse.solvers.matrix import ROW_TOLERANCE, Cost, MatrixProgram, Solution
from pomdp_inverse.solvers.rows import Rows
from pomdp_inverse.solvers.solver import Solver

MAX_ROUNDS = 1_000
_FEW_UNKNOWNS = 30  # with more, chasing the rivals that win by less than the precision takes hundreds of rounds


@dataclass(frozen=True)
class Outcome:
    status: Status
    message: str = ""
    solution: Solution | None = None  # the solver's last answer
    objective: float | None = None
    checks: Mapping[str, Check] = field(default_factory=dict)
    precision: float | None = None  # where there is a point

    @property
    def x(self) -> Floats | None:
        return self.solution.x if self.solution else None

    @property
    def shortfall(self) -> float:
        """The most by which a rival's gap may fall short of what the program claims."""
        return max((check.shortfall for check in self.checks.values()), default=0.0)


@dataclass(frozen=True)
class Settings:
    """How to solve: by which solver, how precisely (None for the default) and until when."""

    solver: Solver
    precision: float | None = None
    deadline: float = np.inf


@dataclass(frozen=True)
class Tolerances:
    """How much regret counts as none under some rewards, in three senses."""

    precision: float  # for the verdict
    search: float  # for a search for the best rival
    round_off: float  # for a forward solve: less than this is noise


class Session:
    """Generated rows land both in the Pyomo model and in the solver."""

    def __init__(self, program: Formulation, settings: Settings, matrix: MatrixProgram | None = None) -> None:
        self.program, self.settings = program, settings
        self.compiler = program.compiler()
        self.reward_columns: Ints = np.array([self.compiler.column(variable) for variable in program.variables])
        # For the ends of ranges, which must pass at the answer's precision although they lie elsewhere.
        self.answer_precision: float | None = None
        self._doubts_everything = False
        if matrix is None:
            matrix = self.compiler.program(program.in_force())
            matrix = replace(matrix, rows=self._with_errors(matrix.constraints, matrix.rows))
        self.backend = settings.solver.open(matrix)
        self._required = {label: self.compiler.cost(program.model.required_gap[label]) for label in program.weights}
        self._present = {id(constraint) for constraint in matrix.constraints}

    @property
    def matrix(self) -> MatrixProgram:
        return self.backend.program

    def diagnostic(self, matrix: MatrixProgram | None = None, keep: Callable[[Any], bool] | None = None) -> "Session":
        """A session for ranges, conflicts and repairs, whose many solves go to HiGHS wherever it can do them.

        What it rules out is ruled out whatever round-off did to the rows.
        """
        matrix = matrix or self.matrix
        if keep is not None:
            matrix = matrix.only(np.array([keep(constraint) for constraint in matrix.constraints], dtype=bool))
            matrix = replace(matrix, nonlinear=tuple(filter(keep, matrix.nonlinear)))
        stay = matrix.nonlinear or self.settings.solver.is_highs
        settings = self.settings if stay else replace(self.settings, solver=Solver())
        session = Session(self.program, settings, self._with_every_doubt(matrix))
        session._doubts_everything = True
        return session

    def _with_errors(self, constraints: Sequence[Any], rows: Rows) -> Rows:
        rows = with_errors(self.program, constraints, rows, self.reward_columns)
        if self._doubts_everything:
            return with_every_doubt(self.program, constraints, rows, self.reward_columns)
        return rows

    def _with_every_doubt(self, matrix: MatrixProgram) -> MatrixProgram:
        if self._doubts_everything:
            return matrix
        rows = with_every_doubt(self.program, matrix.constraints, matrix.rows, self.reward_columns)
        return replace(matrix, rows=rows)

    def cap(self, linear: Floats, limit: float, error: float = 0.0) -> None:
        """Keep linear . x at or below `limit`, which is known to within `error`, in this session alone."""
        row = Rows.from_dense(linear[None], np.array([-np.inf]), np.array([limit]))
        self.backend.add_rows([None], replace(row, bound_errors=row.bound_errors + error))

    def known_rewards(self) -> Floats:
        """One per unknown: its known value, or the nearest within its bounds."""
        columns, known = self.reward_columns, self.program.unknowns.means(self.program.pomdp.rewards)
        return np.asarray(np.minimum(np.maximum(known, self.matrix.lower[columns]), self.matrix.upper[columns]))

    def tolerances(self, rewards: Floats) -> Tolerances:
        """The tolerances under `rewards` [term, epoch]."""
        program = self.program
        largest = program.value_scale(rewards)
        round_off = FORWARD_ROUND_OFF * largest
        if self.answer_precision is None:
            own = max(np.abs(program.pools[label].designated_counts * rewards).sum() for label in program.weights)
            default = float(default_precision(own, largest))
        else:
            default = max(min(self.answer_precision, RELATIVE_PRECISION * largest), 10 * round_off)
        precision = self.settings.precision or default
        # A coarse precision must not make the search careless.
        return Tolerances(precision, min(precision, default) / 10, round_off)

    def effort(self, tolerances: Tolerances) -> Effort:
        return Effort(tolerances.search, self.settings.deadline)

    def relax(self, cost: Cost) -> Solution:
        """Solve with the rivals that have rows so far."""
        self.settings.solver.require(self.matrix, cost)
        left = self.settings.deadline - time.monotonic()
        if left <= 0:
            return Solution("limit", message="the time limit passed")
        return self.backend.solve(cost, left)

    def optimise(self, cost: Cost) -> Outcome:
        """Solve against all rivals. The last forward check is the certificate.

        A program is infeasible only if it stays so whatever round-off did to its rows. Where it does not, the forward
        check judges the point that round-off allows.
        """
        outcome = self._generate_until_proven(cost)
        if outcome.status != "infeasible" or self._doubts_everything or not self.matrix.is_linear:
            return outcome
        doubted, ray = self._with_every_doubt(self.matrix), outcome.solution.ray if outcome.solution else None
        if ray is not None and proves_infeasible(doubted, ray):
            return outcome
        self.backend, self._doubts_everything = self.settings.solver.open(doubted), True
        retried = self._generate_until_proven(cost)
        if any(check.violators(retried.precision or 0.0) for check in retried.checks.values()):
            message = "The program seems infeasible, but by less than round-off could cause within such wide bounds."
            return replace(retried, message=message)
        return retried

    def doubt(self, outcome: Outcome) -> float:
        """How much worse the true optimum may be: by round-off, and by what the search for rivals may have missed."""
        assert outcome.solution is not None
        duals = outcome.solution.duals
        if duals is None:
            return outcome.solution.error + outcome.shortfall
        price = np.abs(duals[self.program.rival_rows(self.matrix.constraints[: len(duals)])]).sum()
        return outcome.solution.error + outcome.shortfall * float(price)

    def _generate_until_proven(self, cost: Cost) -> Outcome:
        latest = Outcome("unverified")
        for _ in range(MAX_ROUNDS):
            solution = self.relax(cost)
            if solution.termination == "unbounded" and not self.program.complete:
                if (verdict := self._look_for_a_limit()) is None:
                    continue
                if verdict.status != "optimal":
                    return verdict
            if solution.termination == "infeasible":
                message = "No rewards within the constraints make the designated policy the best."
                return Outcome("infeasible", message, solution)
            if solution.termination == "unbounded":
                message = "The objective has no limit. Bound the rewards, or normalise them."
                return Outcome("unbounded", message, solution)
            if solution.x is None:
                return _stopped(latest, solution.message)
            rewards = self._rewards(solution.x, cost)
            tolerances = self.tolerances(rewards)
            checks = self._check(solution.x, rewards, self.effort(tolerances))
            latest = Outcome("unverified", "", solution, cost.at(solution.x), checks, tolerances.precision)
            worst_row = self._worst_rival_row(solution.x)
            if self._generate(checks, self._worth_a_row(worst_row, tolerances)):
                continue
            # A rival that has its row can still win, by the solver's tolerance.
            if worst_row <= tolerances.precision / 2 or not self.backend.sharpen():
                return self._judge(latest, solution, tolerances.precision)
        return _stopped(latest, f"{MAX_ROUNDS:,} rounds of rivals were not enough")

    def _rewards(self, x: Floats, cost: Cost) -> Floats:
        """The rewards at x. One that nothing bears on counts at its known value, wherever the solver left it."""
        unused = unused_columns(self.program, self.compiler, self.matrix, cost)[self.reward_columns]
        return self.program.unknowns.rewards(np.where(unused, self.known_rewards(), x[self.reward_columns]))

    def _worth_a_row(self, worst_row: float, tolerances: Tolerances) -> float:
        """How far a rival must win to get a row: by more than noise, and than rivals that have rows already do."""
        least = 5 * tolerances.search if len(self.reward_columns) > _FEW_UNKNOWNS else tolerances.round_off
        return min(9 * tolerances.search, max(least, 2 * worst_row))  # the search may miss the tenth

    def _worst_rival_row(self, x: Floats) -> float:
        """The most by which a rival's row fails at x."""
        excess = self.matrix.rows.excess(x)
        return float(excess[self.program.rival_rows(self.matrix.constraints)].max(initial=0.0))

    def _look_for_a_limit(self) -> Outcome | None:
        """The rows so far are unbounded. Add any that could change that (None), or say if there is a point at all."""
        program = self.program
        if program.listable:
            self._load(program.list_all_rivals())
            return None
        if not np.isfinite(self.matrix.reach[self.reward_columns]).all():
            return Outcome("unverified", "The rivals found so far leave the program unbounded. Bound every reward.")
        nothing = Cost(np.zeros(len(self.matrix.variables)))
        point = self.optimise(nothing)
        if point.x is None:
            return point
        # The rewards are bounded, so at most the required gap runs away, and any one real rival stops it.
        rewards = self._rewards(point.x, nothing)
        effort = self.effort(self.tolerances(rewards))
        anyone = {label: check_forward(program.pools[label], rewards, np.inf, effort) for label in self._required}
        return None if self._generate(anyone, 0.0) else point

    def _check(self, x: Floats, rewards: Floats, effort: Effort) -> dict[str, Check]:
        program = self.program
        limits = None if program.complete else program.value_limits
        return {
            label: check_forward(program.pools[label], rewards, self.compiler.value(required, x), effort, limits)
            for label, required in self._required.items()
        }

    def _generate(self, checks: Mapping[str, Check], tolerance: float) -> bool:
        """Add the rows that the checks found violated. Whether there were any new ones."""
        constraints = []
        for label, check in checks.items():
            constraints += self.program.add_rivals(label, check.violators(tolerance))
            constraints += self.program.add_value_bounds(label, check.out_of_bounds)
        return self._load(constraints)

    def _load(self, constraints: Sequence[Any]) -> bool:
        in_force = self.program.in_force()
        new = [c for c in constraints if id(c) not in self._present and in_force(c)]
        if not new:
            return False
        self._present.update(map(id, new))
        linear, rows, nonlinear = self.compiler.rows(new)
        self.backend.add_rows(linear, self._with_errors(linear, rows))
        if nonlinear:
            self.backend = self.settings.solver.open(replace(self.matrix, nonlinear=self.matrix.nonlinear + nonlinear))
        return True

    def _judge(self, outcome: Outcome, solution: Solution, precision: float) -> Outcome:
        assert solution.x is not None
        if broken := self._broken_constraint(solution.x):
            return replace(outcome, message=broken)
        for check in outcome.checks.values():
            if check.violators(precision):
                shortfall = check.required - check.challenge.least_gap
                return replace(
                    outcome,
                    message=f"The forward check failed: a rival's gap is {shortfall:.3g} short of what the program "
                    "claims. Its row is switched off, or the solver is not precise enough.",
                )
            if not check.passes(precision):
                return _stopped(outcome, "the search for the best rival reached its limit")
        if solution.termination == "unproven":
            message = f"These rewards pass the forward check, but may not be the optimum: {solution.message}."
            return replace(outcome, message=message)
        return replace(outcome, status="optimal")

    def _broken_constraint(self, x: Floats) -> str:
        """Words on a constraint that x violates, or none."""
        matrix = self.matrix
        linear = matrix.violations(x) - 2 * matrix.rows.round_off(x) / matrix.row_sizes(x)
        nonlinear = self.compiler.violations(matrix.nonlinear, x)
        for constraint, excess in zip(matrix.constraints + matrix.nonlinear, [*linear, *nonlinear], strict=True):
            if not excess <= ROW_TOLERANCE:
                name = "a row" if constraint is None else constraint.name
                return f"The solver's answer violates {name} by {excess:.2g} of its size."
        return ""


def _stopped(latest: Outcome, reason: str) -> Outcome:
    bounds = ""
    if latest.solution and latest.solution.termination == "optimal":
        bounds = " The objective is a bound on the true optimum, and the regret is bounded too."
    return replace(latest, status="unverified", message=f"Stopped before a proof: {reason}.{bounds}")
