"""The linear equations V = earned + P V of a Markov chain, where P carries the discount.

They are solved by one sparse factorisation. Where that would fill in, as when any state can lead far from its
neighbours, a Krylov method takes its place: such a chain mixes quickly, so few iterations are needed.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pomdp_inverse.errors import InputError, LimitError
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.sparse import Sparse, compressed, owners, scipy_sparse

_ALWAYS_FACTORISED = 400  # places
_WORK_PER_ENTRY = 1e5  # the most that a factorisation may take before iterating is tried
_MOST_FILL = 1e8
_MOST_PRODUCT_ENTRIES = 500_000
_HUB = 200  # links; the orderings for sparse matrices put such places last
_NEAR_ONE = 0.995  # past this discount, a solution is refined
_RESIDUAL = 2e-15  # as a share of the largest value
_MOST_RESTARTS, _ITERATIONS = 40, 300


class Chain:
    """A chain over some places, such as states, or nodes of a controller with states.

    Args:
        factors: One matrix [place, next place] of probabilities, or two whose product is that.
        carried: [place]: the weight of what follows it, such as the discount.
        average: Whether values are long-run averages.
        name_of: A place in words, for the error about a chain that has no one average.
    """

    def __init__(
        self, factors: Sequence[Sparse], carried: Floats, average: bool, name_of: Callable[[int], str]
    ) -> None:
        if len(factors) > 1 and (
            average or np.diff(factors[1].indptr)[factors[0].indices].sum() <= _MOST_PRODUCT_ENTRIES
        ):
            factors = [factors[0] @ factors[1]]
        self._factors, self.size, self.is_average, self._anchor = factors, len(carried), average, None
        entered = np.ones(self.size)
        if average:  # a chain that stops when it returns to one place adds up what is earned in one cycle
            self._anchor = _commonest_place(factors[0], name_of)
            entered[self._anchor] = 0
        self._equations, self._carried = _Equations(factors, carried, entered), carried

    def values(self, earned: Floats) -> tuple[Floats, Floats]:
        """The values [place, ...] of what is `earned` [place, ...], and the average [...] that they are relative to.

        That average is 0 in a sum.
        """
        sums = self.sums(earned)
        if self._anchor is None:
            for _ in range(2 if len(self._factors) == 1 and self._carried.max() > _NEAR_ONE else 0):
                sums += self.sums(self._residual(earned, sums))
            return sums, np.zeros(sums.shape[1:])
        gain = sums[self._anchor] / self.lengths[self._anchor]
        return sums - np.multiply.outer(self.lengths, gain), np.asarray(gain)

    def _residual(self, earned: Floats, values: Floats) -> Floats:
        """Taken from the differences between values, it keeps its digits however near 1 the discount is."""
        moves, shape = self._factors[0], (-1, *[1] * (values.ndim - 1))
        changes = moves.data.reshape(shape) * (values[moves.indices] - values[owners(moves)])
        carried = self._carried.reshape(shape)
        return np.asarray(earned - (1 - carried) * values + carried * np.add.reduceat(changes, moves.indptr[:-1]))

    def sums(self, earned: Floats) -> Floats:
        """What is `earned` from each place on; for an average, until the end of a cycle."""
        return self._equations.solve(earned)

    @cached_property
    def lengths(self) -> Floats:
        """The expected number of epochs in each of those sums."""
        return self.sums(np.ones(self.size))

    def visits(self, start: Floats) -> Floats:
        """The expected discounted number of epochs in each place; for an average, the share of them."""
        if self._anchor is None:
            return self._equations.solve(start, transposed=True)
        visits = self._equations.solve(np.eye(1, self.size, self._anchor)[0], transposed=True)
        return np.asarray(visits / visits.sum())

    def step(self, mass: Floats) -> Floats:
        """Where a `mass` is one epoch later."""
        for factor in self._factors:
            mass = mass @ factor
        return mass


class _Equations:
    """(I - diag(left) P diag(right)) x = b, where P is the product of the `factors`."""

    def __init__(self, factors: Sequence[Sparse], left: Floats, right: Floats) -> None:
        self._factors = [factor.copy() for factor in factors]
        self._factors[0].data *= left[owners(factors[0])]
        self._factors[-1].data *= right[factors[-1].indices]
        self._size, self._lu = len(left), None
        if len(factors) == 1 and (self._size <= _ALWAYS_FACTORISED or self._work() <= _WORK_PER_ENTRY * factors[0].nnz):
            self._factorise()

    @cached_property
    def _widths(self) -> Floats:
        """How far each row reaches from the diagonal in a good order, which bounds what a factorisation fills in."""
        moves = self._factors[0]
        rows, columns = owners(moves), moves.indices
        links = np.bincount(rows, minlength=self._size) + np.bincount(columns, minlength=self._size)
        kept = (links[rows] < _HUB) & (links[columns] < _HUB)
        rows, columns = np.append(rows[kept], columns[kept]), np.append(columns[kept], rows[kept])
        graph = compressed((np.ones(len(rows)), (rows, columns)), moves.shape)
        place = np.argsort(scipy_sparse().csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True))
        widths = np.zeros(self._size, dtype=np.intp)
        np.maximum.at(widths, rows, place[rows] - place[columns])
        return np.asarray(widths + (links >= _HUB).sum(), dtype=float)

    def _work(self) -> float:
        return float(self._widths @ self._widths)

    def _factorise(self) -> None:
        """The matrix is diagonally dominant, so its diagonal serves as the pivots."""
        sparse, moves = scipy_sparse(), self._factors[0]
        matrix = (sparse.eye_array(self._size, format="csr") - moves).T  # in compressed columns, as SuperLU takes it
        has_hubs = max(np.diff(moves.indptr).max(), np.bincount(moves.indices, minlength=1).max()) >= _HUB
        ordering = "COLAMD" if has_hubs else "MMD_AT_PLUS_A"
        try:
            self._lu = sparse.linalg.splu(matrix, ordering, 0.0, 1, 4, {"SymmetricMode": True})
        except RuntimeError:
            raise LimitError("A policy goes on for so long that its value is lost in round-off.") from None

    def solve(self, given: Floats, transposed: bool = False) -> Floats:
        if self._lu is not None:
            return np.asarray(self._lu.solve(given, "N" if transposed else "T"))
        if given.ndim > 1:
            return np.column_stack([self.solve(column, transposed) for column in given.T])
        if (found := self._iterate(given, transposed)) is not None:
            return found
        if len(self._factors) > 1 or self._widths.sum() > _MOST_FILL:
            raise LimitError(
                f"The policy's {self._size:,} equations are too entangled to factorise, and converge too slowly to "
                "iterate. Use a smaller model or policy, or a lower discount factor."
            )
        self._factorise()
        return self.solve(given, transposed)

    def _iterate(self, given: Floats, transposed: bool) -> Floats | None:
        factors = [factor.T for factor in self._factors] if transposed else self._factors[::-1]

        def apply(x: Floats) -> Any:
            later = x
            for factor in factors:
                later = factor @ later
            return x - later

        linalg, x, before = scipy_sparse().linalg, np.zeros(self._size), np.inf
        operator, norm = linalg.LinearOperator((self._size,) * 2, apply, dtype=float), 1 if transposed else np.inf
        for _ in range(_MOST_RESTARTS):
            residual = given - apply(x)
            size, allowed = float(np.linalg.norm(residual, norm)), _RESIDUAL * np.linalg.norm(x, norm)
            if size <= allowed or (before / 2 < size <= 10 * allowed):
                return x
            residual, share, before = residual / size, max(1e-10, 0.1 * allowed / size), size
            step, failed = linalg.bicgstab(operator, residual, rtol=share, maxiter=_ITERATIONS)
            if failed or not np.linalg.norm(residual - apply(step), norm) < 0.5:  # it is quick, but can break down
                step = linalg.gmres(operator, residual, rtol=share, restart=30, maxiter=_ITERATIONS // 30)[0]
            x = x + size * step
        return None


def _commonest_place(moves: Sparse, name_of: Callable[[int], str]) -> int:
    """Cycles from any rare place would be so long that their sums lose their digits."""
    count, classes = scipy_sparse().csgraph.connected_components(moves, connection="strong")
    origins, is_closed = classes[owners(moves)], np.ones(count, dtype=bool)
    is_closed[origins[origins != classes[moves.indices]]] = False
    first, *others = (int((classes == closed).argmax()) for closed in np.flatnonzero(is_closed)[:2])
    if others:
        raise InputError(
            "The long-run average needs a unichain model, in which every policy has one recurrent class. But under "
            f"one policy, {name_of(first)} and {name_of(others[0])} never lead to each other. Use a discount instead."
        )
    ones = np.ones(moves.shape[0])
    return int(_Equations([moves], (1 - 1e-7) * ones, ones).solve(np.eye(1, len(ones), first)[0], True).argmax())
