"""How people move from one entry of their history to the next: in whole epochs, or by rates over the true gaps.

Arrays are [state, person], and the entry t holds only the people whose history is that long.
"""

import numpy as np
from scipy.special import gammaln, xlogy

from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.limits import check_array


class EpochMoves:
    """`took[t]` is [action, 1, person]: 1 for the action that each took before the entry t."""

    def __init__(self, transition: Floats, took: list[Floats]) -> None:
        self._transition, self._took, self._slopes = transition, took, np.zeros(transition.shape)

    def _split(self, t: int, mass: Floats) -> Floats:
        """[(action, state), person]."""
        n_people = self._took[t].shape[2]
        return np.asarray(self._took[t] * mass[:, :n_people]).reshape(-1, n_people)

    def forwards(self, t: int, mass: Floats) -> Floats:
        return np.asarray(self._transition.reshape(-1, len(mass)).T @ self._split(t, mass))

    def backwards(self, t: int, before: Floats, arriving: Floats, weights: Floats) -> Floats:
        """Carry the evidence `arriving` back to the entry before, and count the moves on the way."""
        self._slopes += (self._split(t, before) @ (arriving * weights).T).reshape(self._slopes.shape)
        return np.asarray((self._took[t] * (self._transition @ arriving)).sum(axis=0))

    def totals(self) -> tuple[Floats, Floats]:
        """The expected moves [action, state, next state], and the epochs spent in each state [action, state]."""
        moves = self._slopes * self._transition
        return moves, moves.sum(axis=2)


class Gaps:
    """The distinct pairs of an action and the time that it lasted, and whose they are."""

    def __init__(self, actions: list[Ints], gaps: list[Floats], dies: list[Bools]) -> None:
        pairs, numbers = np.unique(np.concatenate(actions) + 1j * np.concatenate(gaps), return_inverse=True)
        self.actions, self.lengths = pairs.real.astype(np.intp), pairs.imag
        self.numbers = np.split(numbers, np.cumsum([len(part) for part in gaps])[:-1])
        self.dies = dies  # or enters another absorbing state at just that time


class TimedMoves:
    """A continuous-time chain with `rates` [action, state, next state]. A death is seen at its exact time.

    The moves over a gap are found by uniformisation: a Poisson mixture of the powers of one jump matrix. That serves
    all the gaps at once, and gives the derivatives too.
    """

    def __init__(self, rates: Floats, gaps: Gaps) -> None:
        self._rates, self._gaps, stay = rates, gaps, np.eye(rates.shape[1])
        self._pace = max(float(rates.sum(axis=2).max()), 1e-12)
        self._jump = stay + (rates - stay * rates.sum(axis=2, keepdims=True)) / self._pace
        means = self._pace * gaps.lengths[:, None]
        jumps = np.arange(int(means.max() + 8 * np.sqrt(means.max())) + len(stay) + 12)
        check_array("The moves over the gaps", (len(means), max(len(jumps), stay.size)), "Round the times.")
        self._poisson = np.exp(xlogy(jumps, means) - means - gammaln(jumps + 1))
        self._powers = np.empty((len(jumps), *rates.shape))
        self._powers[0] = stay
        for count in jumps[1:]:
            self._powers[count] = self._powers[count - 1] @ self._jump
        self._over = np.empty((len(means), *stay.shape))
        for action in range(len(rates)):
            own = gaps.actions == action
            self._over[own] = np.tensordot(self._poisson[own], self._powers[:, action], 1)
        self._slopes, self._deaths = np.zeros(self._over.shape), np.zeros(rates.shape)

    def _dying(self, t: int) -> tuple[Bools, Ints, Floats]:
        """Who dies at the entry t, under which action, and their rates [person, state, next state]."""
        dies = self._gaps.dies[t]
        actions = self._gaps.actions[self._gaps.numbers[t][dies]]
        return dies, actions, self._rates[actions]

    def _just_before(self, t: int, mass: Floats) -> Floats:
        numbers = self._gaps.numbers[t]
        return np.asarray(np.einsum("sp,psn->np", mass[:, : len(numbers)], self._over[numbers]))

    def forwards(self, t: int, mass: Floats) -> Floats:
        after, (dies, _, rates) = self._just_before(t, mass), self._dying(t)
        after[:, dies] = np.einsum("sp,psn->np", after[:, dies], rates)
        return after

    def backwards(self, t: int, before: Floats, arriving: Floats, weights: Floats) -> Floats:
        """As in `EpochMoves`."""
        numbers, (dies, actions, rates), arriving = self._gaps.numbers[t], self._dying(t), arriving.copy()
        dying = np.einsum("sp,psn,np->psn", self._just_before(t, before)[:, dies], rates, (arriving * weights)[:, dies])
        np.add.at(self._deaths, actions, dying)
        arriving[:, dies] = np.einsum("psn,np->sp", rates, arriving[:, dies])
        np.add.at(self._slopes, numbers, np.einsum("sp,np->psn", before[:, : len(numbers)], arriving * weights))
        return np.asarray(np.einsum("psn,np->sp", self._over[numbers], arriving))

    def totals(self) -> tuple[Floats, Floats]:
        """The expected moves, and the time spent in each state. Both follow from the slopes in the jump matrix."""
        owners = [self._gaps.actions == action for action in range(len(self._rates))]
        by_power = np.stack([np.tensordot(self._poisson[own].T, self._slopes[own], 1) for own in owners], axis=1)
        slopes, carried = np.zeros(self._rates.shape), by_power[-1]
        for count in range(len(by_power) - 2, -1, -1):
            slopes += self._powers[count].swapaxes(1, 2) @ carried / self._pace
            carried = by_power[count] + carried @ self._jump.swapaxes(1, 2)
        return slopes * self._rates + self._deaths, np.diagonal(slopes, axis1=1, axis2=2)
