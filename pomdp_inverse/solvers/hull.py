"""Pruning a set of affine functions to those that are the least somewhere in a region: their lower convex hull.

Both exact searches rest on this. A function is dropped only when a mixture of kept ones is shown to lie below it
everywhere, to within a slack, and the most that this can lose is returned.
"""

import functools
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.solvers.planar import WORK_PER_POINT, planar_hull, plane_of

Region = Literal["box", "simplex"]
FEW = 100  # vectors: so few are compared in pairs, which spares small searches the second that Numba takes to load
MANY = 500  # vectors: for more, it pays to look whether they lie in a plane
_WORK_AT_ONCE = 2e8  # between looks at the clock
_WORK_PER_CALL = 5e4  # what NumPy's calls around the kernel cost
_log = logging.getLogger(__name__)


class OverBudget(Exception):
    """Pruning needs more work or time than it was given."""


class TooMany(Exception):
    """More vectors are on the hull than there is room for."""


@dataclass
class Budget:
    """What a search may still spend. A unit of work is about one multiplication and addition."""

    work: float
    deadline: float = np.inf
    is_small: bool = True  # until the search first has more than a few vectors, and needs the kernel

    def spend(self, work: float) -> None:
        self.work -= work
        if self.work < 0 or time.monotonic() > self.deadline:
            raise OverBudget


def lower_hull(
    vectors: Floats, region: Region, slack: float, budget: Budget, room: int | None = None, settled: int = 0
) -> tuple[Ints, float]:
    """Prune `vectors` [vector, column], in memory that is linear in their number.

    Args:
        region: On the "simplex" a vector y is the function y . w of a belief w. On the "box" a vector (y, c) is
            y . w + c, with each entry of w from 0 to 1.
        slack: How far above a vector the mixture that drops it may lie.
        room: The most vectors to keep.
        settled: So many vectors at the start are kept without a test.

    Returns:
        The numbers of the kept vectors, in order; and the most by which their least exceeds that of all, anywhere.

    Raises:
        OverBudget: If the budget runs out.
        TooMany: If there is not room enough.
    """
    room = len(vectors) if room is None else room
    budget.spend(_WORK_PER_CALL)
    if len(vectors) <= max(settled, 1):
        return np.arange(len(vectors)), 0.0
    if budget.is_small and len(vectors) <= FEW and vectors.size <= 8 * FEW:
        found = _by_pairs(vectors, region, slack, settled)
        if len(found[0]) <= room:
            return found
    if region == "simplex" and not settled and len(vectors) > MANY and (plane := plane_of(vectors)) is not None:
        budget.spend(WORK_PER_POINT * len(vectors))
        kept, loss = planar_hull(vectors[:, plane], slack)
        if len(kept) <= room:
            return np.sort(kept), loss
    budget.is_small = False
    kernel, vectors = _kernel(), np.ascontiguousarray(vectors)
    status, loss = np.zeros(len(vectors), dtype=np.intp), 0.0
    status[:settled] = 1
    while True:
        at_once = max(min(budget.work, _WORK_AT_ONCE), 20.0 * vectors.size)
        lost, work, n_kept = kernel(vectors, region == "simplex", slack, status, room, at_once)
        loss = max(loss, lost)
        budget.spend(work)
        if n_kept > room:
            raise TooMany
        if work <= at_once:  # or else it may have stopped early
            return (status == 1).nonzero()[0], loss


def _by_pairs(vectors: Floats, region: Region, slack: float, settled: int) -> tuple[Ints, float]:
    """Drop the vectors that one other beats alone, which is a mixture too."""
    columns = vectors.T.copy()
    differences = columns[:, :, None] - columns[:, None, :]
    if region == "simplex":
        excess, middle = differences.max(axis=0), columns.sum(axis=0)
    else:
        excess = np.maximum(differences[:-1], 0).sum(axis=0) + differences[-1]
        middle = columns[:-1].sum(axis=0) / 2 + columns[-1]
    middle[:settled] = -np.inf
    ranks = middle.argsort(kind="stable").argsort()
    excess[ranks[:, None] >= ranks] = np.inf  # [i, j]: only a better vector i may drop j
    is_kept = excess.min(axis=0) > slack
    is_kept[:settled] = True
    # A vector that only dropped ones beat must stay, or the slack would add up along the chain.
    losses = excess[is_kept].min(axis=0)
    is_kept |= losses > slack
    return is_kept.nonzero()[0], float(losses[~is_kept].max(initial=0.0))


@contextmanager
def _without_pyomos_import_hook() -> Iterator[None]:
    """Numba imports SciPy, and Pyomo answers that by loading most of it, for a second. It still will, on first use."""
    hooks = [finder for finder in sys.meta_path if type(finder).__module__ == "pyomo.common.dependencies"]
    for hook in hooks:
        sys.meta_path.remove(hook)
    try:
        yield
    finally:
        sys.meta_path[:0] = hooks


@functools.cache
def _kernel() -> Any:
    """Lark's filter as machine code: from Numba's cache, or else compiled now."""
    with _without_pyomos_import_hook():
        import numba
        from numba.core import event

        from pomdp_inverse.solvers.hull_kernel import lark_filter

    class Announcer(event.Listener):  # type: ignore[misc]
        def on_start(self, started: Any) -> None:
            if started.data["dispatcher"].py_func is lark_filter:
                _log.warning("Compiling the search's kernel, which takes some seconds. %s", afterwards)

        def on_end(self, ended: Any) -> None:
            pass

    try:
        kernel, afterwards = numba.njit(cache=True, nogil=True)(lark_filter), "It is kept for later runs."
    except RuntimeError:  # Numba can write neither beside the source nor in the user's cache
        kernel, afterwards = numba.njit(nogil=True)(lark_filter), "Set NUMBA_CACHE_DIR to a writable folder to keep it."
    with event.install_listener("numba:compile", Announcer()):
        kernel.compile("(float64[:, ::1], boolean, float64, intp[::1], intp, float64)")
    kernel.disable_compile()
    return kernel
