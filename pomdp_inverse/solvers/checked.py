"""Solving any program so that "optimal", "infeasible" and "unbounded" mean what they say.

- A linear program's answer is proven by duality, whichever solver gave it.
- A convex quadratic program's answer is finished and proven by linear programs.
- Integer and nonlinear programs rest on the solver's word, which counts only where its search is global.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.solvers.backend import Backend
from pomdp_inverse.solvers.highs import HighsBackend
from pomdp_inverse.solvers.linear import NEARBY, PROVEN_GAP, LinearProgram, confirmed, plainly_infeasible, solve_linear
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram, Solution
from pomdp_inverse.solvers.quadratic import finish_quadratic
from pomdp_inverse.solvers.rows import Rows


class CheckedProgram:
    """A program in a solver, to be solved for many costs as rows are added.

    Args:
        backend: The solver that the user chose, holding the program.
        is_global: Whether that solver's "infeasible" and "unbounded" come from a search of the whole program.
    """

    def __init__(self, backend: Backend, is_global: bool = True) -> None:
        self._backend, self._is_global = backend, is_global
        self._linear = LinearProgram(backend) if isinstance(backend, HighsBackend) else None
        self._was_linear = False

    @property
    def program(self) -> MatrixProgram:
        return self._backend.program

    def add_rows(self, constraints: Sequence[Any], rows: Rows) -> None:
        (self._linear or self._backend).add_rows(constraints, rows)

    def sharpen(self) -> bool:
        """Hold the rows to finer tolerances from now on, and say whether that changes anything."""
        return self._linear is not None and self._was_linear and self._linear.sharpen()

    def cost_ranges(self) -> Floats | None:
        """After an optimal solve: [column, 2], how far each cost can move with the same solution."""
        return self._linear.cost_ranges() if self._linear and self._was_linear else None

    def solve(self, cost: Cost | None = None, seconds: float | None = None) -> Solution:
        """Optimise `cost`, or find any feasible point, in at most about `seconds`."""
        program, deadline = self.program, time.monotonic() + (np.inf if seconds is None else seconds)
        cost = cost or Cost(np.zeros(len(program.variables)))
        self._was_linear = program.is_linear and cost.is_linear
        if self._linear and self._was_linear:
            return self._linear.solve(cost, deadline)
        if plain := plainly_infeasible(program):
            return plain
        found = self._backend.solve(cost, deadline)
        if found.termination == "limit":
            return found
        if not (program.is_linear and cost.is_convex):
            return self._after_search(cost, found, deadline)
        if cost.is_linear:
            checked = confirmed(program, cost, found, deadline)
        else:
            checked = finish_quadratic(program, cost, found, solve_linear, deadline)
        if self._linear or _agree(program, cost, found, checked):
            return checked
        return replace(checked, correction=found.message or "a point that is not the optimum")

    def _after_search(self, cost: Cost, found: Solution, deadline: float) -> Solution:
        """Judge the answer to an integer or nonlinear program."""
        program = self.program
        if found.x is not None:
            return _with_integers_fixed(program, cost, found, deadline)
        relaxed = solve_linear(program.relaxation, Cost(np.zeros(len(program.variables))), deadline)
        if relaxed.termination == "infeasible":
            return relaxed
        if found.termination == "failed":
            return found
        if not self._is_global:
            return Solution("failed", message=f"{found.message}, but by a local search, which proves nothing")
        if found.termination == "infeasible" or (cost.is_linear and not cost.linear.any()):
            return Solution("infeasible")
        # Some solvers say "unbounded" as soon as they see a ray, before they have a feasible point.
        point = self.solve(None, deadline - time.monotonic())
        return point if point.x is None else Solution("unbounded")


def _with_integers_fixed(program: MatrixProgram, cost: Cost, found: Solution, deadline: float) -> Solution:
    """Round the integers and solve for the rest, so that nothing leaks through a big-M row."""
    assert found.x is not None
    x = np.clip(np.where(program.integer, found.x.round(), found.x), program.lower, program.upper) + 0.0
    if program.nonlinear or not cost.is_convex:
        return replace(found, x=x, duals=None)
    fixed = program.within(np.where(program.integer, x, -np.inf), np.where(program.integer, x, np.inf)).relaxation
    if cost.is_linear:
        rest = solve_linear(fixed, cost, deadline)
    else:
        rest = finish_quadratic(fixed, cost, replace(found, x=x), solve_linear, deadline)
    if rest.termination == "infeasible":
        return Solution("failed", message="the solver's integers leave no feasible point once they are rounded")
    if rest.termination != "optimal":
        return replace(rest, duals=None)
    if found.termination == "optimal" and not _agree(program, cost, found, rest):
        return Solution("unproven", rest.x, message="the solver's optimum changes once its integers are rounded")
    return replace(rest, termination=found.termination, message=found.message, duals=None)


def _agree(program: MatrixProgram, cost: Cost, found: Solution, checked: Solution) -> bool:
    """Whether the solver's verdict, and its optimum to about six digits, stood the check."""
    if found.x is None or checked.x is None:
        return checked.termination in (*found.termination.split(" or "), "failed", "limit")
    sizes = np.maximum(np.abs(found.x), np.abs(checked.x))
    slopes = np.abs(cost.gradient(found.x)) + np.abs(cost.linear)
    allowed = slopes @ (NEARBY * sizes + PROVEN_GAP * program.units) + checked.error
    return bool(abs(cost.at(found.x) - cost.at(checked.x)) <= allowed)
