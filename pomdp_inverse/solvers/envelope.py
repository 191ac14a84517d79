"""The lower envelope of cost vectors over the simplex of beliefs."""

import time
from dataclasses import dataclass

import numpy as np

from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.solvers.highs import new_highs, run

_FINEST = 1e-10  # of the vectors' spread: the least gain that the LP can resolve
_ENTRIES_PER_PROGRAM = 1_000  # a larger LP counts as several


class OverBudget(Exception):
    """The pruning needs more LPs, or more time, than it was given."""


@dataclass
class Budget:
    programs: float
    deadline: float = np.inf

    def spend(self, programs: float) -> None:
        self.programs -= programs
        if self.programs < 0 or time.monotonic() > self.deadline:
            raise OverBudget


def lower_envelope(vectors: Floats, slack: float, budget: Budget) -> tuple[Ints, float]:
    """The vectors [vector, state] that are least at some belief, and the most that dropping the rest loses.

    States at which all vectors agree play no part. With one or two others, no LP is needed.
    """
    varying = vectors[:, np.ptp(vectors, axis=0) > 0]
    if varying.shape[1] < 2:
        return np.array([varying.sum(axis=1).argmin()]), 0.0
    if varying.shape[1] == 2:
        return _convex_chain(varying), 0.0
    budget.spend(len(vectors) / 20)
    varying = varying - varying.min(axis=0)
    scale = float(varying.max())
    kept, loss = _filter(varying / scale, max(slack / scale, _FINEST), budget)
    return kept, loss * scale


def _convex_chain(points: Floats) -> Ints:
    chain: list[tuple[float, float, int]] = []
    for x, y, index in sorted(zip(*points.T.tolist(), range(len(points)), strict=True)):
        if chain and y >= chain[-1][1]:
            continue
        while len(chain) > 1:
            (ax, ay, _), (bx, by, _) = chain[-2:]
            if (bx - ax) * (y - ay) > (by - ay) * (x - ax):
                break
            chain.pop()
        chain.append((x, y, index))
    return np.array([index for _, _, index in chain])


def _filter(vectors: Floats, slack: float, budget: Budget) -> tuple[Ints, float]:
    """Lark's filter: seek a belief at which a candidate beats all that are kept, and keep the best one there.

    The LP has the belief and the envelope's height as columns and a row per kept vector, so a new candidate
    only changes the cost. Where there is no such belief, the duals mix kept vectors into one that lies below
    the candidate. That proves the drop without trusting the solver, and drops others too.
    """
    n_states = vectors.shape[1]
    columns = np.arange(n_states + 1, dtype=np.int32)
    highs = new_highs(
        {"primal_feasibility_tolerance": _FINEST, "dual_feasibility_tolerance": _FINEST, "simplex_strategy": 4}
    )
    highs.addVars(n_states + 1, np.append(np.zeros(n_states), -1.0), np.full(n_states + 1, 2.0))
    highs.addRow(1.0, 1.0, n_states, columns[:-1], np.ones(n_states))
    waiting, kept, loss = np.argsort(vectors.sum(axis=1), kind="stable"), list[int](), 0.0
    witness, below = np.full(n_states, 1 / n_states), None
    while len(waiting):
        if below is None:
            best = int(waiting[(vectors[waiting] @ witness).argmin()])
            kept.append(best)
            below = vectors[best]
            highs.addRow(0.0, np.inf, n_states + 1, columns, np.append(below, -1.0))
        excess = (below - vectors[waiting]).max(axis=1)
        loss, waiting = max(loss, excess[excess <= slack].max(initial=0.0)), waiting[excess > slack]
        if not len(waiting):
            break
        budget.spend(1 + n_states * (len(kept) + len(waiting) / 20) / _ENTRIES_PER_PROGRAM)
        candidate = vectors[waiting[0]]
        highs.changeColsCost(n_states + 1, columns, np.append(candidate, -1.0))
        witness, below = candidate.max() - candidate + slack, None  # if the LP fails, keeping a vector is always safe
        if run(highs) == "optimal":
            solution = highs.getSolution()
            witness, mix = np.array(solution.col_value[:-1]), np.abs(solution.row_dual[1:])
            if mix.any() and ((mixed := mix @ vectors[kept] / mix.sum()) - candidate).max() <= slack:
                below = mixed
    return np.array(kept), float(loss)
