"""The uncertainty set: each non-zero probability within a relative amount of its value, every row summing to 1."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.process.arrays import Floats, Ints, frozen
from pomdp_inverse.process.pomdp import POMDP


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
    """Rows are one row where they leave the same state with the same numbers from the same table columns.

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
            found.setdefault(
                key, Row(kind, [], outcomes, array[place][outcomes], columns[place][outcomes])
            ).places.append(place)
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
        return replace(self.pomdp, dynamics=replace(dynamics, transition=moves, observation=signals))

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
            name += (
                f" after {pomdp.observations[row.places[0][2]]}"
                if pomdp.dynamics.transition.shape[2] > 1 and row.kind == "transition"
                else ""
            )
        return name
