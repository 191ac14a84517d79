"""Sparse matrices, all in compressed rows. SciPy is loaded on first use, since small finite models need none."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.process.arrays import ROW_SUM_TOLERANCE, Bools, Floats, Ints, distributions
from pomdp_inverse.workers import without_pyomos_import_hook

Sparse: TypeAlias = Any
_DENSE_FROM = 0.15  # the share of entries past which a dense product is the quicker


@functools.cache
def scipy_sparse() -> Any:
    with without_pyomos_import_hook():
        import scipy.sparse.csgraph
        import scipy.sparse.linalg

    return scipy.sparse


def is_sparse(matrix: object) -> bool:
    return hasattr(matrix, "tocsr")


def compressed(matrix: Any, shape: tuple[int, int] | None = None) -> Sparse:
    """From anything that SciPy's `csr_array` takes."""
    return scipy_sparse().csr_array(matrix, shape=shape, dtype=float)


def quickest_form(matrix: Sparse) -> Sparse | Floats:
    return matrix.toarray() if matrix.nnz > _DENSE_FROM * matrix.shape[0] * matrix.shape[1] else matrix


def owners(matrix: Sparse) -> Ints:
    """The row of each entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def entries_in(matrix: Sparse, rows: Ints) -> tuple[Ints, Ints, Floats]:
    """For each entry of some `rows`: its row's place among those, its column and its value."""
    firsts = matrix.indptr[rows]
    lengths = matrix.indptr[rows + 1] - firsts
    places = np.repeat(np.arange(len(rows)), lengths)
    entries = np.arange(len(places)) + (firsts - np.cumsum(lengths) + lengths)[places]
    return places, matrix.indices[entries].astype(np.intp), matrix.data[entries]


def reached_from(links: Sparse, marked: Bools) -> Bools:
    """The `marked` nodes of a graph, and those that its `links` [from, to] lead to from there."""
    sparse, size = scipy_sparse(), len(marked)
    columns = np.append(links.indices, np.flatnonzero(marked))  # with one more node, which leads to the marked ones
    graph = compressed((np.ones(len(columns)), columns, np.append(links.indptr, len(columns))), (size + 1, size + 1))
    reached = np.zeros(size + 1, dtype=bool)
    reached[sparse.csgraph.breadth_first_order(graph, size, return_predecessors=False)] = True
    return reached[:size]


def stacked(matrices: Sequence[Any], what: str) -> Sparse:
    """One matrix for each action, as one matrix [action x row, column]."""
    parts = []
    for number, matrix in enumerate(matrices):
        try:
            parts.append(compressed(matrix))
        except (TypeError, ValueError):
            raise InputError(f"Matrix {number} of {what} must be numbers in a rectangular array.") from None
        if parts[-1].ndim != 2 or parts[-1].shape != parts[0].shape:
            raise InputError(
                f"Matrix {number} of {what} has the shape {parts[-1].shape}, and matrix 0 has {parts[0].shape}. Give "
                "every action a matrix of the same shape, with a row for each state."
            )
    return scipy_sparse().vstack(parts, format="csr")


def sparse_distributions(matrix: Sparse, describe_row: Callable[[int], str], outcomes: Sequence[str]) -> Sparse:
    """`distributions` for the rows of a sparse matrix. The result is a copy without explicit zeros."""
    matrix = matrix.copy()
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    rows = owners(matrix)
    sums = np.bincount(rows, matrix.data, matrix.shape[0])
    is_faulty = ~(np.abs(sums - 1) <= ROW_SUM_TOLERANCE)
    is_faulty[rows[matrix.data < 0]] = True
    if is_faulty.any():
        row = int(is_faulty.argmax())
        distributions(matrix[[row]].toarray()[0], lambda _: describe_row(row), outcomes)
    matrix.data /= np.where(np.abs(sums - 1) > 1e-15, sums, 1.0)[rows]
    return matrix
