"""Linear programs, with answers that are proven.

A solver works to tolerances on scaled rows, and with rare events or dollars beside probabilities that is not enough.
So an answer must be proven by duality: to the last few digits in a small program, and to the solver's own accuracy in
a large one. Failing that, the program is solved in exact arithmetic, or rescaled and solved again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.solvers.duality import (
    broken_constant_row,
    duality_gap,
    gap_by_bounds,
    is_complementary,
    is_feasible,
    proves_infeasible,
    tidied,
)
from pomdp_inverse.solvers.exact import is_quick_to_solve_exactly, solve_exactly
from pomdp_inverse.solvers.highs import HighsBackend
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram, Rows, Solution

PROVEN_GAP = 1e-9  # relative to the objective's terms
NEARBY = 1e-6  # relative: how far a solver's printed digits and tolerances can leave it from its vertex
_USABLE_GAP = 1e-6  # where exact arithmetic would be slow
_USABLE_VIOLATION = 2e-8  # relative to a row's size: the solver's tolerance, and the coefficients that scaling drops
_LOOSENING = _USABLE_VIOLATION / 4
MAGNIFICATION = 1e3  # a factor on all rows, so that HiGHS drops fewer coefficients and allows less violation
_FINEST: dict[str, object] = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


class LinearProgram:
    """A linear program in HiGHS, to be solved for many costs as rows are added."""

    def __init__(self, backend: HighsBackend) -> None:
        self._backend = backend
        self._substitute: HighsBackend | None = None  # a rescaled copy that succeeded, and is now tried first
        self._basis_is_current = self._was_sharpened = False

    def add_rows(self, constraints: Sequence[Any], rows: Rows) -> None:
        self._backend.add_rows(constraints, rows)
        if self._substitute is not None:
            self._substitute.add_rows(constraints, rows)

    def sharpen(self) -> bool:
        """Use finer row tolerances from now on. False if that was done already."""
        if self._was_sharpened:
            return False
        self._substitute = HighsBackend(replace(self._backend.program, magnification=MAGNIFICATION), {})
        self._was_sharpened = True
        return True

    def cost_ranges(self) -> Floats | None:
        """After an optimal solve: [column, 2], how far each cost can move with the same solution."""
        return self._first.cost_ranges() if self._basis_is_current else None

    @property
    def _first(self) -> HighsBackend:
        return self._substitute or self._backend

    def solve(self, cost: Cost, deadline: float) -> Solution:
        program, self._basis_is_current = self._backend.program, False
        if plain := plainly_infeasible(program):
            return plain
        found = self._first.solve(cost, deadline)
        if found.termination == "limit":
            return found
        is_small = is_quick_to_solve_exactly(program)
        answer = proven(program, cost, found, strictly=is_small)
        if answer is None and is_small:
            answer = solve_exactly(program, cost, found.x, deadline) or proven(program, cost, found, strictly=False)
        if answer is None:
            return self._solve_in_other_ways(cost, found, deadline)
        if found.x is not None and answer.x is not None:
            self._basis_is_current = np.allclose(found.x, answer.x, rtol=1e-9, atol=1e-14)
        return answer

    def _solve_in_other_ways(self, cost: Cost, first: Solution, deadline: float) -> Solution:
        program, attempts = self._backend.program, [first]
        for variant in _variants(program, first):
            attempts.append(variant.solve(cost, deadline))
            if attempts[-1].termination == "limit":
                return attempts[-1]
            if usable := proven(program, cost, attempts[-1], strictly=False):
                self._substitute, self._basis_is_current = variant, usable.x is not None
                return usable
        if not is_quick_to_solve_exactly(program) and (exact := solve_exactly(program, cost, first.x, deadline)):
            return exact
        if all("unbounded" in attempt.termination for attempt in attempts) and cost.linear.any():
            point = self.solve(Cost(0 * cost.linear), deadline)
            return point if point.x is None else Solution("unbounded")
        message = "the program is so badly scaled that no answer could be proven"
        # Any duals give a true bound, which is all that the end of a range needs.
        bounded = [_with_gap(program, cost, attempt)[0] for attempt in attempts if attempt.duals is not None]
        if not bounded:
            return Solution("failed", message=message)
        return replace(min(bounded, key=lambda answer: answer.gap), termination="unproven", message=message)


def _variants(program: MatrixProgram, first: Solution) -> Iterator[HighsBackend]:
    """Rescaled or slightly relaxed copies of the program, the likeliest to succeed first."""
    magnified = replace(program, magnification=MAGNIFICATION)
    if first.x is not None:
        yield HighsBackend(magnified, _FINEST)
    # Where nearly every row binds, the feasible set can be thinner than the solver's tolerance.
    yield HighsBackend(magnified, {}, loosening=_LOOSENING)
    yield HighsBackend(program, {}, loosening=_LOOSENING / 20)
    yield HighsBackend(program, {}, loosening=_LOOSENING)
    yield HighsBackend(program, {"solver": "ipm", "presolve": "on"}, loosening=_LOOSENING)
    if first.x is not None:
        yield HighsBackend(replace(program, units=np.where(first.x != 0, np.abs(first.x), program.units)), _FINEST)
    reach = np.where(np.isfinite(program.reach) & (program.reach > 0), program.reach, program.units)
    if (reach != program.units).any():
        yield HighsBackend(replace(program, units=reach), _FINEST)


def solve_linear(program: MatrixProgram, cost: Cost, deadline: float) -> Solution:
    """One linear program's proven answer. The deadline is on `time.monotonic`'s clock."""
    return plainly_infeasible(program) or LinearProgram(HighsBackend(program, {})).solve(cost, deadline)


def plainly_infeasible(program: MatrixProgram) -> Solution | None:
    """The verdict on a program with crossed bounds, or with a row of constants that does not hold."""
    if (program.lower > program.upper).any() or (program.rows.lower > program.rows.upper).any():
        return Solution("infeasible")
    ray = broken_constant_row(program)
    return None if ray is None else Solution("infeasible", ray=ray)


def proven(program: MatrixProgram, cost: Cost, found: Solution, strictly: bool = True) -> Solution | None:
    """A solver's answer, with its duality gap, if its own duals or ray prove it.

    Args:
        strictly: False asks only for the solver's accuracy, in place of the last few digits.
    """
    if found.ray is not None and proves_infeasible(program, found.ray):
        return found
    if found.x is None or found.duals is None:
        return None
    answer, apparent_gap, round_off = _with_gap(program, cost, found)
    assert answer.x is not None
    size = float(np.abs(cost.linear) @ np.abs(answer.x))
    if strictly:
        is_vertex = is_feasible(program, answer.x) and is_complementary(program, answer.x, found.duals)
        holds = is_vertex and answer.gap <= PROVEN_GAP * size + 2 * round_off
    else:
        is_near = program.violations(answer.x).max(initial=0) <= _USABLE_VIOLATION
        holds = is_near and apparent_gap <= _USABLE_GAP * size + 2 * round_off
    return answer if holds else None


def _with_gap(program: MatrixProgram, cost: Cost, found: Solution) -> tuple[Solution, float, float]:
    """The answer with its proven gap; and its apparent gap and round-off, as in `DualityGap`."""
    assert found.x is not None and found.duals is not None
    x, linear = tidied(program, found.x), cost.sign * cost.linear
    by_duals = duality_gap(program, linear, x, cost.sign * found.duals)
    by_bounds = float(gap_by_bounds(program, linear, x))
    gap, error = max(min(by_duals.proven, by_bounds), 0.0), max(-by_duals.apparent, 0.0) + by_duals.round_off
    answer = Solution("optimal", x, found.duals, gap=gap, error=error)
    return answer, min(by_duals.apparent, by_bounds), by_duals.round_off


def confirmed(program: MatrixProgram, cost: Cost, found: Solution, deadline: float) -> Solution:
    """Verify another solver's answer. If it is optimal, keep that solver's vertex and refine it to full precision."""
    if answer := proven(program, cost, found):
        return answer
    reference = solve_linear(program, cost, deadline)
    if found.x is None or reference.x is None:
        return reference
    x = tidied(program, found.x)
    reach = NEARBY * np.maximum(np.abs(x), program.units)
    nearby = solve_linear(program.within(x - reach, x + reach), cost, deadline)
    if nearby.x is None:
        return reference
    worse = cost.sign * (cost.at(nearby.x) - cost.at(reference.x))
    if worse > PROVEN_GAP * np.abs(cost.linear) @ np.abs(nearby.x) + reference.error:
        return reference
    return replace(reference, x=nearby.x, gap=reference.gap + max(worse, 0.0))
