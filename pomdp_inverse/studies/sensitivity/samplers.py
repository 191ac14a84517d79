"""Two ways to draw from the box. Each gives [draw][row] -> that row's non-zero probabilities."""

from collections.abc import Callable

import numpy as np

from pomdp_inverse.errors import LimitError
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.studies.sensitivity.box import Box, Row

Draws = list[list[Floats]]
_TRIES_PER_DRAW = 100_000


def uniform(box: Box, count: int, rng: np.random.Generator) -> Draws:
    """Exactly uniform on the box within the simplex, with one factor for all the entries from one column.

    In each row one entry takes up the slack. The others' changes are drawn, and rejected if that one leaves the box.
    """
    from scipy.sparse import csr_array  # slow to import
    from scipy.sparse.csgraph import connected_components

    slack_entries, numbers = [_slack_entry(row) for row in box.rows], dict[object, int]()
    factors = [_factor_numbers(row, slack, numbers) for row, slack in zip(box.rows, slack_entries, strict=True)]
    shares = [np.delete(row.values, s) / row.values[s] for row, s in zip(box.rows, slack_entries, strict=True)]
    owners = np.repeat(np.arange(len(box.rows)), [len(own) for own in factors])
    # A point is each factor's relative change over the amount. This turns it into minus that of each row's slack.
    balance = csr_array((np.concatenate(shares), (owners, np.concatenate(factors))))
    n_parts, part_of = connected_components(balance.T @ balance, directed=False)
    changes = np.zeros((count, len(numbers)))
    for part, stream in enumerate(rng.spawn(n_parts)):
        columns = np.flatnonzero(part_of == part)
        block = balance[:, columns]
        changes[:, columns] = _uniform_within(block[np.flatnonzero(block.sum(axis=1))].toarray(), count, stream)
    by_row = [
        row.values * (1 + box.amount * np.insert(changes[:, own], slack, -changes[:, own] @ share, axis=1))
        for row, slack, own, share in zip(box.rows, slack_entries, factors, shares, strict=True)
    ]
    return [[values[draw] for values in by_row] for draw in range(count)]


def _slack_entry(row: Row) -> int:
    """The largest that no column gives, if there is one."""
    return int(np.lexsort((row.values, row.columns < 0))[-1])


def _factor_numbers(row: Row, slack: int, numbers: dict[object, int]) -> Ints:
    """Of the entries but the slack. A plain number that stands in a row at many ages is one factor too."""
    keys = [
        column if column >= 0 else (row.kind, row.places[0][1:], outcome, value)
        for column, outcome, value in zip(row.columns.tolist(), row.outcomes.tolist(), row.values.tolist(), strict=True)
    ]
    return np.array([numbers.setdefault(key, len(numbers)) for entry, key in enumerate(keys) if entry != slack])


def _uniform_within(balance: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Uniform points u of the cube [-1, 1]^n with |balance . u| <= 1, by rejection from a box that holds them."""
    with np.errstate(divide="ignore"):
        widths = ((1 + balance.sum(axis=1, keepdims=True) - balance) / balance).min(axis=0, initial=1.0)
    accepted, batch = np.empty((0, len(widths))), 256
    for _ in range(_TRIES_PER_DRAW * count // batch + 1):
        points = rng.uniform(-widths, widths, (batch, len(widths)))
        accepted = np.vstack([accepted, points[(np.abs(points @ balance.T) <= 1).all(axis=1)]])
        if len(accepted) >= count:
            return accepted[:count]
    raise LimitError("Too many probabilities move together to sample them uniformly. Use the sampler 'buch'.")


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
