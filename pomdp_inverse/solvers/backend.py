"""What every solver's driver does. A driver only reports: `checked.py` decides what to believe."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from pomdp_inverse.solvers.matrix import Cost, MatrixProgram, Solution
from pomdp_inverse.solvers.rows import Rows

MIP_GAP = 1e-9  # relative: what solvers are asked for
_CLOSED_GAP = 1e-8  # and what their reports may show


class Backend(ABC):
    """One program in one solver, to be solved for many costs as rows are added."""

    def __init__(self, program: MatrixProgram) -> None:
        self.program = program

    def add_rows(self, constraints: Sequence[Any], rows: Rows) -> None:
        self.program = self.program.with_rows(constraints, rows)

    @abstractmethod
    def solve(self, cost: Cost, deadline: float) -> Solution:
        """The solver's own answer. The deadline is on `time.monotonic`'s clock."""


def gap_is_closed(objective: float, bound: float) -> bool:
    """Whether a branch-and-bound search has proven its scaled objective."""
    gap = abs(objective - bound)
    return math.isfinite(gap) and gap <= _CLOSED_GAP * max(1.0, abs(objective))
