"""A model file's states, with their sets and tunnels."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

import numpy as np

from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.formats import model_schema as schema
from pomdp_inverse.process.arrays import Ints
from pomdp_inverse.process.tunnels import Stages

Item = TypeVar("Item")


class States:
    """Finds what a list of states and sets stands for.

    Attributes:
        sets: Each set's states.
    """

    def __init__(self, file: schema.ModelFile, epochs_per_year: int) -> None:
        self.names, self.sets = file.states, dict[str, list[str]]()
        self._numbers = {name: number for number, name in enumerate(self.names)}
        for name in file.sets.keys() & self.names:
            raise InputError(f"sets.{name}: a state has this name too. Rename one.")
        needs = {name: [member for member in members if member in file.sets] for name, members in file.sets.items()}
        for name in in_order_of_need(needs, "sets"):
            with located(f"sets.{name}"):
                self.sets[name] = list(dict.fromkeys(self.listed(file.sets[name])))
                if not self.sets[name]:
                    raise InputError("The set is empty. Name its states.")
                for state in (state for state in self.names if file.sets[name].count(state) > 1):
                    raise InputError(f"{state} is listed twice. Keep one.")
        with located("tunnels"):
            tunnels = self.by_state(file.tunnels)
        self.stages = Stages.of(self.names, tunnels, epochs_per_year, file.probabilities.rates is not None)

    def listed(self, names: Iterable[str]) -> list[str]:
        """With each set replaced by its states."""
        states = [state for name in names for state in self.sets.get(name, [name])]
        for state in (state for state in states if state not in self._numbers):
            raise unknown_name("state", state, [*self.names, *self.sets])
        return states

    def numbers(self, names: Iterable[str]) -> Ints:
        return np.array([self._numbers[state] for state in self.listed(names)], dtype=np.intp)

    def stages_of(self, names: Iterable[str]) -> Ints:
        is_named = np.zeros(len(self.names), dtype=bool)
        is_named[self.numbers(names)] = True
        return is_named[self.stages.owners].nonzero()[0]

    def by_state(self, entries: Mapping[str, Item]) -> dict[str, Item]:
        """From entries by state or set. Where two overlap, the later one wins."""
        return {state: entry for name, entry in entries.items() for state in self.listed([name])}


def in_order_of_need(needs: Mapping[str, Iterable[str]], section: str) -> list[str]:
    """The names, each after those that it needs."""
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        circle = " needs ".join(error.args[1][::-1][:12])
        raise InputError(f"{section}: they depend on each other in a circle: {circle}.") from None
