"""An irreducible infeasible subset of a program's rows and bounds, with any solver."""

import time
from dataclasses import replace
from typing import Literal

import numpy as np

from pomdp_inverse.process.arrays import Bools
from pomdp_inverse.solvers.matrix import MatrixProgram, Solution
from pomdp_inverse.solvers.solver import Solver, load_program

Item = tuple[Literal["lower", "upper", "row", "nonlinear"], int]


class Undecided(Exception):
    """The solver could not tell whether a subset is feasible."""


def restricted(program: MatrixProgram, items: list[Item]) -> MatrixProgram:
    """The program with only these rows and bounds. An integer variable keeps its bounds, as its domain."""

    def chosen(kind: str, length: int) -> Bools:
        mask = np.zeros(length, dtype=bool)
        mask[[index for item_kind, index in items if item_kind == kind]] = True
        return mask

    n_columns = len(program.variables)
    dropped = (~chosen(side, n_columns) & ~program.integer for side in ("lower", "upper"))
    return replace(
        program.only(chosen("row", len(program.rows))).without_bounds(*dropped),
        nonlinear=tuple(program.nonlinear[index] for kind, index in items if kind == "nonlinear"),
    )


def irreducible_subset(
    program: MatrixProgram, solver: Solver, deadline: float = np.inf, is_given: Bools | None = None
) -> list[Item]:
    """Items that are infeasible together, and feasible with any one removed.

    Junker's QuickXplain halves the candidates, which takes about k log(n / k) solves for k of n. Where the
    solver gives a dual ray, only the rows in it are candidates.

    Args:
        is_given: [row]: those that only define variables, and so always hold.
    """

    def attempt(part: MatrixProgram) -> Solution:
        left = deadline - time.monotonic()
        if left <= 0:
            raise Undecided
        solution = load_program(solver, part).solve(None, left)
        if solution.x is None and solution.termination != "infeasible":
            raise Undecided
        return solution

    def infeasible(items: list[Item]) -> bool:
        return attempt(restricted(program, items)).x is None

    def needed(given: list[Item], candidates: list[Item], grew: bool) -> list[Item]:
        if grew and infeasible(given):
            return []
        if len(candidates) <= 1:
            return candidates
        front, back = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
        from_back = needed(given + front, back, True)
        return needed(given + from_back, front, bool(from_back)) + from_back

    for column in np.flatnonzero(program.lower > program.upper).tolist():
        return [("lower", column), ("upper", column)]
    whole = attempt(program)
    if whole.x is not None:
        raise Undecided
    proof = None if whole.ray is None else whole.ray != 0
    if proof is None or not infeasible(_items(program, proof)):
        proof = np.ones(len(program.rows), dtype=bool)
    items = _items(program, proof)
    given: set[Item] = set() if is_given is None else {("row", row) for row in np.flatnonzero(is_given).tolist()}
    return needed(sorted(given), [item for item in items if item not in given], False)


def _items(program: MatrixProgram, rows: Bools) -> list[Item]:
    """The chosen rows, after the bounds of the variables in them."""
    used = np.full(len(program.variables), bool(program.nonlinear))
    used[program.rows.only(rows).columns] = True
    used &= ~program.integer
    items: list[Item] = [("lower", j) for j in np.flatnonzero(used & np.isfinite(program.lower)).tolist()]
    items += [("upper", j) for j in np.flatnonzero(used & np.isfinite(program.upper)).tolist()]
    items += [("row", i) for i in np.flatnonzero(rows).tolist()]
    items += [("nonlinear", i) for i in range(len(program.nonlinear))]
    return items
