"""Two ways to draw from the box. Each gives [draw][row] -> that row's non-zero probabilities."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import qr
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from pomdp_inverse.errors import LimitError
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.studies.sensitivity.box import Box, Row

Draws = list[list[Floats]]
_TRIES_PER_DRAW = 100_000


def uniform(box: Box, count: int, rng: np.random.Generator) -> Draws:
    """Exactly uniform on the box within the simplex. Entries from one table cell move as one."""
    numbers: dict[object, int] = {}
    parameters = [
        np.array(
            [
                numbers.setdefault(cell if cell >= 0 else (r, i), len(numbers))
                for i, cell in enumerate(row.cells.tolist())
            ]
        )
        for r, row in enumerate(box.rows)
    ]
    # A point is each parameter's relative change over the amount. Each row's changes must cancel.
    owners = np.repeat(np.arange(len(box.rows)), [len(own) for own in parameters])
    balance = csr_array((np.concatenate([row.values for row in box.rows]), (owners, np.concatenate(parameters))))
    n_parts, part_of = connected_components(balance.T @ balance, directed=False)
    changes = np.zeros((count, len(numbers)))
    for part, stream in enumerate(rng.spawn(n_parts)):
        columns = np.flatnonzero(part_of == part)
        block = balance[:, columns]
        changes[:, columns] = _uniform_on_slice(block[np.flatnonzero(block.sum(axis=1))].toarray(), count, stream)
    return [
        [row.values * (1 + box.amount * change[own]) for row, own in zip(box.rows, parameters, strict=True)]
        for change in changes
    ]


def _uniform_on_slice(balance: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Uniform points u of the cube [-1, 1]^n with balance . u = 0, by rejection.

    The widest parameters are solved for, which keeps rejections rare. The map is linear, so it stays uniform.
    """
    triangle, order = qr(balance, mode="r", pivoting=True)
    rank = int((np.abs(np.diag(triangle)) > 1e-12 * abs(triangle[0, 0])).sum())
    solved = -np.linalg.solve(triangle[:rank, :rank], triangle[:rank, rank:])
    accepted, batch = np.empty((0, len(order))), 256
    for _ in range(_TRIES_PER_DRAW * count // batch + 1):
        free = rng.uniform(-1, 1, (batch, len(order) - rank))
        points = np.hstack([free @ solved.T, free])
        accepted = np.vstack([accepted, points[(np.abs(points) <= 1).all(axis=1)]])
        if len(accepted) >= count:
            return accepted[:count, np.argsort(order)]
    raise LimitError(
        "Too many probabilities come from one table cell to sample them uniformly. Use the sampler 'buch'."
    )


def buch(box: Box, count: int, rng: np.random.Generator) -> Draws:
    """Algorithm 5.2.1, on each row's non-zero entries: a chain whose steps are limited by the smallest entry."""
    draws, centres = [], [row.values for row in box.rows]
    for _ in range(count):
        centres = [_next_point(box, row, centre, rng) for row, centre in zip(box.rows, centres, strict=True)]
        draws.append(centres)
    return draws


def _next_point(box: Box, row: Row, centre: Floats, rng: np.random.Generator) -> Floats:
    start = rng.dirichlet(np.ones(len(centre)))  # normalised exponentials: the uniform spacings
    if box.contains(row, start):
        return start
    # Along the chord from `start` (0) through the centre (1) to the simplex's far side, shrinking towards 1.
    direction = centre - start
    near, far = 0.0, float((start[direction < 0] / -direction[direction < 0]).min())
    while True:
        position = rng.uniform(near, far)
        point = centre + (position - 1) * direction
        if box.contains(row, point):
            return point
        near, far = (position, far) if position <= 1 else (near, position)


SAMPLERS: dict[str, Callable[[Box, int, np.random.Generator], Draws]] = {"uniform": uniform, "buch": buch}
