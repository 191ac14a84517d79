"""Draws of the probabilities themselves: each within a relative amount of its value, and every row summing to 1."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pomdp_inverse.errors import InputError, LimitError
from pomdp_inverse.process.arrays import Floats, Ints, frozen
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.terms import Term

Points = list[list[Floats]]  # [draw][row]: that row's non-zero probabilities
_TRIES_PER_DRAW = 100_000


@dataclass(frozen=True, eq=False)
class Row:
    """The non-zero entries of one row of probabilities, and every place where that same row stands."""

    kind: str  # "transition" or "observation"
    places: list[tuple[int, ...]]
    outcomes: Ints
    values: Floats
    columns: Ints  # the table's column behind each entry, or -1


def check_amount(amount: float) -> None:
    if not 0 < amount < 1:
        raise InputError(f"The relative amount is {amount:g}. Give a number between 0 and 1, such as 0.1 for 10%.")


class Box:
    """The models whose probabilities each lie within a relative `amount` of this one's.

    Rows move together where they leave the same state with the same numbers from the same table columns.
    Zeros stay zero, so a row with one entry, such as an absorbing state's, has nothing to move.
    """

    def __init__(self, pomdp: POMDP, amount: float) -> None:
        check_amount(amount)
        self.pomdp, self.amount = pomdp, amount
        self.rows = [*self._distinct("transition"), *self._distinct("observation")]
        if not self.rows:
            raise InputError("Every probability is 0 or 1, so there is nothing to perturb.")

    def _distinct(self, kind: str) -> Iterator[Row]:
        dynamics = self.pomdp.dynamics
        array = getattr(dynamics, kind)
        columns = getattr(dynamics.sources, kind) if dynamics.sources else np.full(array.shape, -1)
        found: dict[tuple[int, bytes, bytes], Row] = {}
        for place in map(tuple, np.argwhere((array > 0).sum(axis=-1) > 1).tolist()):
            outcomes = np.flatnonzero(array[place])
            key = (place[-1], array[place].tobytes(), columns[place][outcomes].tobytes())
            row = Row(kind, [], outcomes, array[place][outcomes], columns[place][outcomes])
            found.setdefault(key, row).places.append(place)
        yield from found.values()

    def contains(self, row: Row, values: Floats) -> bool:
        return bool((np.abs(values - row.values) <= self.amount * row.values).all())

    def model(self, draw: list[Floats]) -> POMDP:
        """The model with one new set of values for each row. The start belief stays as it is."""
        dynamics = self.pomdp.dynamics
        arrays = {"transition": dynamics.transition.copy(), "observation": dynamics.observation.copy()}
        for row, values in zip(self.rows, draw, strict=True):
            for place in row.places:
                arrays[row.kind][place][row.outcomes] = values
        moves, signals = (frozen(array, kind) for kind, array in arrays.items())
        drawn = replace(dynamics, stated_transition=moves, stated_observation=signals, generator=None)
        return replace(self.pomdp, dynamics=drawn, terms=self._terms)

    @cached_property
    def _terms(self) -> tuple[Term, ...]:
        """A draw has no rates, so the moves within an epoch are counted as they are in the model itself."""
        counted = self.pomdp.dynamics.by_start_and_end
        return tuple(t if t.on_move is None else replace(t, on_move=counted(t.on_move)) for t in self.pomdp.terms)

    def one_at_a_time(self) -> dict[str, tuple[list[Floats], list[Floats]]]:
        """For each factor, the draws that move it alone down and up, as far as the box allows.

        A factor is a column of the model's table, at all ages together, or else one entry of a row.
        """
        factors: dict[str, dict[int, np.ndarray]] = {}
        names = self.pomdp.dynamics.sources.columns if self.pomdp.dynamics.sources else ()
        for number, row in enumerate(self.rows):
            plain = np.flatnonzero(row.columns < 0)
            for column in set(row.columns[row.columns >= 0].tolist()):
                factors.setdefault(names[column], {})[number] = row.columns == column
            for entry in plain[np.argsort(-row.values[plain], kind="stable")][1:]:  # the largest takes up the slack
                factors[self._name(row, entry)] = {number: np.arange(len(row.values)) == entry}
        return {name: (self._moved(moving, -1), self._moved(moving, +1)) for name, moving in factors.items()}

    def _moved(self, moving: dict[int, np.ndarray], sign: int) -> list[Floats]:
        giving, least_share = {}, 1.0
        for number, target in moving.items():
            row = self.rows[number]
            plain = ~target & (row.columns < 0)
            giving[number] = plain if plain.any() else ~target
            least_share = min(least_share, row.values[giving[number]].sum() / row.values[target].sum())
        draw = [row.values.copy() for row in self.rows]
        for number, target in moving.items():
            values, others = draw[number], giving[number]
            step = sign * self.amount * least_share * values[target]
            values[target] += step
            values[others] -= step.sum() * values[others] / values[others].sum()
        return draw

    def _name(self, row: Row, entry: int) -> str:
        pomdp, state = self.pomdp, self.pomdp.states[row.places[0][-1]]
        outcome = (pomdp.states if row.kind == "transition" else pomdp.observations)[row.outcomes[entry]]
        name = f"{state} to {outcome}" if row.kind == "transition" else f"{outcome} in {state}"
        twins = [other for other in self.rows if other.kind == row.kind and other.places[0][-1] == row.places[0][-1]]
        actions = dict.fromkeys(pomdp.actions[place[1]] for place in row.places)
        if len(actions) < len(pomdp.actions):
            name += f" under {', '.join(actions)}"
        if sum(other.places[0][1] == row.places[0][1] for other in twins) > 1:
            name += f" from {pomdp.timeline.when(row.places[0][0])}"
            if row.kind == "transition" and pomdp.dynamics.transition.shape[2] > 1:
                name += f" after {pomdp.observations[row.places[0][2]]}"
        return name


def uniform(box: Box, count: int, rng: np.random.Generator) -> Points:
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


def buch(box: Box, count: int, rng: np.random.Generator) -> Points:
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


SAMPLERS: dict[str, Callable[[Box, int, np.random.Generator], Points]] = {"uniform": uniform, "buch": buch}
