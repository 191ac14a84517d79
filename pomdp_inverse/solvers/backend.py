"""What every solver's driver does."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram, Rows, Solution
from pomdp_inverse.solvers.quadratic import polish


class Backend(ABC):
    """One program in one solver, to be solved for many costs as rows are added."""

    def __init__(self, program: MatrixProgram) -> None:
        self.program = program

    def add_rows(self, constraints: Sequence[Any], rows: Rows) -> None:
        self.program = self.program.with_rows(constraints, rows)

    def solve(self, cost: Cost | None = None, seconds: float | None = None) -> Solution:
        """Optimise `cost`, or find any feasible point."""
        nothing = Cost(np.zeros(len(self.program.variables)))
        if (self.program.lower > self.program.upper).any():
            return Solution("infeasible")
        solution = self._solve(cost or nothing, seconds)
        if solution.x is not None and cost and cost.hessian is not None and self.program.is_linear and cost.is_convex:
            return polish(self.program, cost, solution)
        if solution.termination not in ("infeasible or unbounded", "unbounded"):
            return solution
        if cost is None:
            return Solution("infeasible")
        # Some solvers say "unbounded" as soon as they see a ray, before they have a feasible point.
        point = self.solve(None, seconds)
        return Solution("unbounded") if point.termination == "optimal" else point

    @abstractmethod
    def _solve(self, cost: Cost, seconds: float | None) -> Solution: ...

    def rows_in_proof(self) -> Bools | None:
        """After an infeasible solve: the rows that the solver's proof uses, where it gives one."""
        return None

    def cost_ranges(self) -> Floats | None:
        """After an optimal solve: [column, 2], how far each cost can move with the same solution."""
        return None
