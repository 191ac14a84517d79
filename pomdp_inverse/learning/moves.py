"""How people move from one entry of their history to the next, in EM's forward and backward passes.

A *kind* of move is an action with some values of the covariates. The arrays are [state, person], where entry t holds
only the people whose history is that long.
"""

from functools import cached_property

import numpy as np
from scipy.special import gammaln, xlogy

from pomdp_inverse.errors import check_array
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.sparse import compressed

_FEW_KINDS = 6


class Steps:
    """The distinct pairs of a kind of move and its duration, and each person's pair at each entry."""

    def __init__(self, kinds: list[Ints], gaps: list[Floats] | None = None, dies: list[Bools] | None = None) -> None:
        self.numbers, self.dies = kinds, dies  # [entry][person]; `dies` is whether the time of a death is exact
        self.n_kinds = 1 + max(int(own.max()) for own in kinds)
        if gaps is not None:
            pairs, numbers = np.unique(np.concatenate(kinds) + 1j * np.concatenate(gaps), return_inverse=True)
            self.kinds, self.lengths = pairs.real.astype(np.intp), pairs.imag
            self.numbers = np.split(numbers, np.cumsum([len(part) for part in gaps])[:-1])

    @cached_property
    def took(self) -> list[Floats]:
        """[entry][kind, 1, person]: 1 for each person's own."""
        return [(own == np.arange(self.n_kinds)[:, None])[:, None] * 1.0 for own in self.numbers]

    def moves(self, transition: Floats) -> "Moves":
        """From probabilities or rates [kind, state, next state]."""
        if self.dies is not None:
            return TimedMoves(transition, self)
        return (FewMoves if self.n_kinds <= _FEW_KINDS else Moves)(transition, self)


class Moves:
    """Moves in whole epochs, by a matrix for each step."""

    def __init__(self, matrices: Floats, steps: Steps) -> None:
        self._over, self._steps, self._slopes = matrices, steps, np.zeros(matrices.shape)

    def forwards(self, t: int, mass: Floats) -> Floats:
        return self.carried(t, mass[:, : len(self._steps.numbers[t])], slice(None))

    def carried(self, t: int, mass: Floats, people: Ints | slice) -> Floats:
        """As `forwards`, for any `people`."""
        return np.asarray(np.einsum("sp,psn->np", mass, self._over[self._steps.numbers[t][people]]))

    def backwards(self, t: int, before: Floats, arriving: Floats, weights: Floats) -> Floats:
        """Carry the evidence `arriving` back to the entry before, and count the moves on the way."""
        numbers = self._steps.numbers[t]
        np.add.at(self._slopes, numbers, np.einsum("sp,np->psn", before[:, : len(numbers)], arriving * weights))
        return np.asarray(np.einsum("psn,np->sp", self._over[numbers], arriving))

    def totals(self) -> tuple[Floats, Floats]:
        """The expected moves [kind, state, next state], and the epochs spent in each state [kind, state]."""
        moves = self._slopes * self._over
        return moves, moves.sum(axis=2)


class FewMoves(Moves):
    """With few kinds, it is quicker to multiply everyone by all the matrices."""

    def _split(self, t: int, mass: Floats) -> Floats:
        """[(kind, state), person]."""
        took = self._steps.took[t]
        return np.asarray(took * mass[:, : took.shape[2]]).reshape(-1, took.shape[2])

    def forwards(self, t: int, mass: Floats) -> Floats:
        return np.asarray(self._over.reshape(-1, len(mass)).T @ self._split(t, mass))

    def backwards(self, t: int, before: Floats, arriving: Floats, weights: Floats) -> Floats:
        self._slopes += (self._split(t, before) @ (arriving * weights).T).reshape(self._slopes.shape)
        return np.asarray((self._steps.took[t] * (self._over @ arriving)).sum(axis=0))


class TimedMoves(Moves):
    """A continuous-time chain with `rates` [kind, state, next state]. A death is seen at its exact time.

    The moves over a gap are found by uniformisation: a Poisson mixture of the powers of one jump matrix. That serves
    all the gaps at once, and gives the derivatives too.
    """

    def __init__(self, rates: Floats, steps: Steps) -> None:
        self._rates, self._deaths, stay = rates, np.zeros(rates.shape), np.eye(rates.shape[1])
        self._pace = max(float(rates.sum(axis=2).max()), 1e-12)
        self._jump = stay + (rates - stay * rates.sum(axis=2, keepdims=True)) / self._pace
        means = self._pace * steps.lengths[:, None]
        jumps = np.arange(int(means.max() + 8 * np.sqrt(means.max())) + len(stay) + 12)
        for shape in ((len(means), max(len(jumps), stay.size)), (len(jumps), rates.size)):
            check_array("The moves over the gaps", shape, "Round the times and the covariates.")
        chances, places = np.exp(xlogy(jumps, means) - means - gammaln(jumps + 1)), jumps * len(rates)
        entries = chances.ravel(), (places + steps.kinds[:, None]).ravel(), len(jumps) * np.arange(len(means) + 1)
        self._poisson = compressed(entries, (len(means), len(jumps) * len(rates)))  # [step, (jumps, kind)]
        self._powers = np.empty((len(jumps), *rates.shape))
        self._powers[0] = stay
        for count in jumps[1:]:
            self._powers[count] = self._powers[count - 1] @ self._jump
        super().__init__((self._poisson @ self._powers.reshape(-1, stay.size)).reshape(-1, *stay.shape), steps)

    def _dying(self, t: int, people: Ints | slice) -> tuple[Bools, Ints]:
        """Who dies at the entry t, and their kinds."""
        assert self._steps.dies is not None
        dies = self._steps.dies[t][people]
        return dies, self._steps.kinds[self._steps.numbers[t][people][dies]]

    def carried(self, t: int, mass: Floats, people: Ints | slice) -> Floats:
        after, (dies, kinds) = super().carried(t, mass, people), self._dying(t, people)
        after[:, dies] = np.einsum("sp,psn->np", after[:, dies], self._rates[kinds])
        return after

    def backwards(self, t: int, before: Floats, arriving: Floats, weights: Floats) -> Floats:
        (dies, kinds), arriving = self._dying(t, slice(None)), arriving.copy()
        dead = np.flatnonzero(dies)
        just_before, rates = super().carried(t, before[:, dead], dead), self._rates[kinds]
        np.add.at(
            self._deaths, kinds, np.einsum("sp,psn,np->psn", just_before, rates, arriving[:, dead] * weights[dead])
        )
        arriving[:, dead] = np.einsum("psn,np->sp", rates, arriving[:, dead])
        return super().backwards(t, before, arriving, weights)

    def totals(self) -> tuple[Floats, Floats]:
        """The expected moves, and the time spent in each state. Both follow from the slopes in the jump matrix."""
        by_power = (self._poisson.T @ self._slopes.reshape(len(self._slopes), -1)).reshape(self._powers.shape)
        slopes, carried = np.zeros(self._rates.shape), by_power[-1]
        for count in range(len(by_power) - 2, -1, -1):
            slopes += self._powers[count].swapaxes(1, 2) @ carried / self._pace
            carried = by_power[count] + carried @ self._jump.swapaxes(1, 2)
        return slopes * self._rates + self._deaths, np.diagonal(slopes, axis1=1, axis2=2)
