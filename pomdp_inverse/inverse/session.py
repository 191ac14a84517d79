"""One compiled program in one solver: solve, check forward, add the rivals that win, and repeat."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pomdp_inverse.inverse.check import RELATIVE_PRECISION, Check, check_forward, hair_width
from pomdp_inverse.inverse.formulation import Formulation
from pomdp_inverse.inverse.pools import Effort
from pomdp_inverse.inverse.records import Status
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.solvers.matrix import ROW_TOLERANCE, Cost, MatrixProgram, Rows, Solution
from pomdp_inverse.solvers.solver import Solver

MAX_ROUNDS = 1_000


@dataclass(frozen=True)
class Outcome:
    status: Status
    message: str = ""
    solution: Solution | None = None  # with values, where there is one
    objective: float | None = None
    checks: Mapping[str, Check] = field(default_factory=dict)

    @property
    def x(self) -> Floats | None:
        return self.solution.x if self.solution else None


@dataclass(frozen=True)
class Settings:
    """How to solve: by which solver, how precisely (None for the default) and until when."""

    solver: Solver
    precision: float | None = None
    deadline: float = np.inf


class Session:
    """Generated rows land both in the Pyomo model and in the solver."""

    def __init__(self, program: Formulation, settings: Settings, matrix: MatrixProgram | None = None) -> None:
        self.program, self.settings = program, settings
        self.compiler = program.compiler()
        matrix = matrix or self.compiler.program(program.in_force())
        self.backend = settings.solver.open(matrix)
        self.precision = settings.precision or RELATIVE_PRECISION * (program.value_scale() or 1.0)
        self.reward_columns: Ints = np.array([self.compiler.column(variable) for variable in program.variables])
        self._required = {label: self.compiler.cost(program.model.required_gap[label]) for label in program.weights}
        self._forgives = False
        self._present = {id(constraint) for constraint in matrix.constraints}

    @property
    def matrix(self) -> MatrixProgram:
        return self.backend.program

    def diagnostic(self, matrix: MatrixProgram | None = None, keep: Callable[[Any], bool] | None = None) -> "Session":
        """A session for ranges, conflicts and repairs. Their many solves go to HiGHS wherever it can do them."""
        matrix = matrix or self.matrix
        if keep is not None:
            matrix = matrix.only(np.array([keep(constraint) for constraint in matrix.constraints], dtype=bool))
            matrix = replace(matrix, nonlinear=tuple(filter(keep, matrix.nonlinear)))
        stay = matrix.nonlinear or self.settings.solver.is_highs
        session = Session(self.program, self.settings if stay else replace(self.settings, solver=Solver()), matrix)
        session._forgives = self._forgives
        return session

    def cap(self, cost: Cost, limit: float) -> None:
        """Keep a linear cost at or below `limit`, in this session alone."""
        upper = np.array([limit - cost.constant])
        self.backend.add_rows([None], Rows.from_dense(cost.linear[None], np.array([-np.inf]), upper))

    def rewards(self, x: Floats) -> Floats:
        return self.program.unknowns.rewards(x[self.reward_columns])

    def relax(self, cost: Cost) -> Solution:
        """Solve with the rows in hand alone."""
        self.settings.solver.require(self.matrix, cost)
        left = self.settings.deadline - time.monotonic()
        if left <= 0:
            return Solution("limit", message="the time limit passed")
        solution = self.backend.solve(cost, left if np.isfinite(left) else None)
        if solution.x is None:
            return solution
        x = np.clip(solution.x, self.matrix.lower, self.matrix.upper) + 0.0
        return replace(solution, x=np.where(self.matrix.integer, x.round(), x))

    def optimise(self, cost: Cost) -> Outcome:
        """Solve against all rivals. The last forward check is the certificate.

        Where nearly every rival ties, the rows can meet in one point or miss it by round-off. So before a program
        is called infeasible, its rivals' rows give way by a hair, and the forward check judges what comes of that.
        """
        outcome = self._generate_until_proven(cost)
        if outcome.status != "infeasible" or self._forgives:
            return outcome
        strict, self._forgives = self.matrix, True
        self.backend = self.settings.solver.open(replace(strict, rows=self._forgiven(strict.constraints, strict.rows)))
        retried = self._generate_until_proven(cost)
        finest = 0.0 if retried.x is None else 10 * self.effort(self.rewards(retried.x)).tolerance
        holds = retried.status == "optimal" and all(check.passes(finest) for check in retried.checks.values())
        if holds or retried.status in ("unverified", "unbounded"):
            return retried
        generated, self._forgives = self.matrix.constraints[len(strict.constraints) :], False
        self.backend = self.settings.solver.open(strict.with_rows(*self.compiler.rows(generated)[:2]))
        return outcome

    def _forgiven(self, constraints: Sequence[Any], rows: Rows) -> Rows:
        hair = hair_width(self.precision, rows.scaled(self.matrix.units)[1])
        give = hair * (self.program.rival_rows(constraints) & (np.diff(rows.starts) > 0))
        return replace(rows, lower=rows.lower - give, upper=rows.upper + give)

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
                return Outcome("infeasible", "No rewards within the constraints make the designated policy the best.")
            if solution.termination == "unbounded":
                return Outcome("unbounded", "The objective has no limit. Bound the rewards, or normalise them.")
            if solution.x is None:
                return _stopped(latest, solution.message)
            rewards = self.rewards(solution.x)
            effort = self.effort(rewards)
            checks = self._check(solution.x, rewards, effort)
            latest = Outcome("unverified", "", solution, cost.at(solution.x), checks)
            if not self._generate(checks, effort.tolerance):
                return self._judge(latest, solution.x)
        return _stopped(latest, f"{MAX_ROUNDS:,} rounds of rivals were not enough")

    def _look_for_a_limit(self) -> Outcome | None:
        """The rows in hand are unbounded. Add any that could change that (None), or say if there is a point at all."""
        program = self.program
        if program.listable:
            self._load(program.list_all_rivals())
            return None
        if not np.isfinite([self.matrix.lower[self.reward_columns], self.matrix.upper[self.reward_columns]]).all():
            return Outcome("unverified", "The rivals in hand leave the program unbounded. Bound every reward.")
        point = self.optimise(Cost(np.zeros(len(self.matrix.variables))))
        if point.x is None:
            return point
        # The rewards are bounded, so at most the required gap runs away, and any one real rival stops it.
        rewards = self.rewards(point.x)
        anyone = {
            label: check_forward(program.pools[label], rewards, np.inf, self.effort(rewards))
            for label in self._required
        }
        return None if self._generate(anyone, 0.0) else point

    def effort(self, rewards: Floats) -> Effort:
        # Wide bounds make the precision coarse, but must not make the search careless.
        working = min(self.precision, RELATIVE_PRECISION * self.program.value_scale(rewards) or np.inf)
        return Effort(working / 10, self.settings.deadline)

    def _check(self, x: Floats, rewards: Floats, effort: Effort) -> dict[str, Check]:
        program = self.program
        limits = None if program.complete else program.value_limits
        return {
            label: check_forward(program.pools[label], rewards, required.at(x[: len(required.linear)]), effort, limits)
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
        if new:
            self._present.update(map(id, new))
            linear, rows, _ = self.compiler.rows(new)
            self.backend.add_rows(linear, self._forgiven(linear, rows) if self._forgives else rows)
        return bool(new)

    def _judge(self, outcome: Outcome, x: Floats) -> Outcome:
        excess = self.matrix.violations(x)
        for row in np.flatnonzero(excess > ROW_TOLERANCE).tolist():
            name = getattr(self.matrix.constraints[row], "name", "a row")
            return replace(outcome, message=f"The solver's answer violates {name} by {excess[row]:.2g} of its size.")
        for check in outcome.checks.values():
            if check.violators(self.precision):
                shortfall = check.required - check.challenge.least_gap
                return replace(
                    outcome,
                    message=f"The forward check failed: a rival's gap is {shortfall:.3g} short of what the program "
                    "claims. Its row is switched off, or the solver is not precise enough.",
                )
            if not check.passes(self.precision):
                return _stopped(outcome, "the search for the best rival reached its limit")
        return replace(outcome, status="optimal")


def _stopped(latest: Outcome, reason: str) -> Outcome:
    bounds = " The objective is a bound on the true optimum, and the regret is bounded too." if latest.solution else ""
    return replace(latest, status="unverified", message=f"Stopped before a proof: {reason}.{bounds}")
