"""Row generation: the one loop that `solve` and `sweep` both run.

The restricted program is the inverse program with rows for only some rivals. It is a relaxation, so its optimum is
the whole program's as soon as no rival is violated there, and if it is infeasible so is the whole program.
"""

from typing import Protocol

from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.solvers.matrix import Solution

MAX_ROUNDS = 1_000


class GrowingProgram(Protocol):
    """A restricted program with one objective, and the separation oracles of its rivals."""

    def solve_restricted(self) -> Solution:
        """Solve with the rows so far."""

    def add_violated_rows(self, x: Floats) -> bool:
        """Ask the oracles at the point x, add the rows that it violates, and say whether to solve again."""

    def add_bounding_rows(self) -> bool:
        """The restricted program is unbounded. Add rows that could change that, and say whether there were any."""


def generate_rows(program: GrowingProgram) -> Solution:
    """Solve and add rows until none is left to add. Returns the last solve's solution, for `judge`."""
    for _ in range(MAX_ROUNDS):
        solution = program.solve_restricted()
        if solution.x is not None:
            has_grown = program.add_violated_rows(solution.x)
        else:
            has_grown = solution.termination == "unbounded" and program.add_bounding_rows()
        if not has_grown:
            return solution
    return Solution("limit", message=f"{MAX_ROUNDS:,} rounds of row generation were not enough")
