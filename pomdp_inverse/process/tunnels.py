"""Tunnels: a state that remembers how long it has been occupied is split into stages, one for each epoch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pomdp_inverse.errors import LIMITS, InputError, LimitError, located
from pomdp_inverse.process.arrays import Bools, Floats, Ints, position
from pomdp_inverse.process.timeline import AGE_ROUNDING


@dataclass(frozen=True, eq=False)
class Stages:
    """The stages of all of a model's states, in order. A state without a tunnel has one.

    A state's first stage has the state's own name, and the later ones add their years, as in "treated+2".
    """

    states: tuple[str, ...]  # as the user stated them
    names: tuple[str, ...]
    owners: Ints  # [stage]: its state
    times: Floats  # [stage]: the time in the state, in years. NaN where that is not kept.

    @classmethod
    def of(cls, states: Sequence[str], tunnels: Mapping[str, float], epochs_per_year: int, has_rates: bool) -> Stages:
        """`tunnels` has the years for which some states keep their time."""
        lengths = np.ones(len(states), dtype=np.intp)
        caps = np.full(len(states), np.nan)
        for state, years in tunnels.items():
            with located(f"tunnels.{state}"):
                index, epochs = position(state, states, "state"), years * epochs_per_year
                # Rates act on the stage after a person's own, as `earlier` explains, so they need one more.
                total = lengths.sum() + epochs + has_rates
                if total > LIMITS["states"]:
                    raise LimitError(
                        f"A stage for each epoch makes {total:,.0f} states, past the limit of {LIMITS['states']:,}. "
                        "Use a shorter tunnel, or longer epochs."
                    )
                if round(epochs) < 1 or abs(epochs - round(epochs)) > AGE_ROUNDING:
                    raise InputError(f"{years:g} years are {epochs:g} epochs. Give a whole number of epochs, from 1.")
                lengths[index], caps[index] = round(epochs) + 1 + has_rates, years
        owners = np.repeat(np.arange(len(states)), lengths)
        times = (np.arange(len(owners)) - owners.searchsorted(owners)) / epochs_per_year
        names = tuple(
            states[owner] + f"+{time:g}" * bool(time) for owner, time in zip(owners.tolist(), times, strict=True)
        )
        return cls(tuple(states), names, owners, np.minimum(times, caps[owners]))

    @property
    def has_tunnels(self) -> bool:
        return len(self.names) > len(self.states)

    @cached_property
    def firsts(self) -> Ints:
        """[state]: its first stage."""
        return np.asarray(self.owners.searchsorted(np.arange(len(self.states))))

    @cached_property
    def stays(self) -> Bools:
        """[stage, state]: whether that is its own."""
        return np.asarray(self.owners[:, None] == np.arange(len(self.states)))

    @cached_property
    def earlier(self) -> Ints:
        """[stage]: the one before it, or itself if it is a first one.

        Whoever stays moves on a stage at the epoch's start, which leaves the first stage to those who enter during the
        epoch. So while the rates run, a person's time is that of the earlier stage.
        """
        return np.asarray(np.maximum(np.arange(len(self.names)) - 1, self.firsts[self.owners]))

    def of_state(self, state: int) -> Ints:
        return np.arange(*self.owners.searchsorted([state, state + 1]))

    def entered(self, moves: Floats) -> Floats:
        """From `moves` [..., stage, next state] to [..., stage, next stage]. Whoever stays grows an epoch older."""
        if not self.has_tunnels:
            return moves
        stages = np.arange(len(self.names))
        later = np.minimum(stages + 1, self.owners.searchsorted(self.owners, "right") - 1)
        staged = np.zeros((*moves.shape[:-1], len(stages)), moves.dtype)
        staged[..., stages[:, None], np.where(self.stays, later[:, None], self.firsts)] = moves
        return staged

    def summed(self, shares: Floats) -> Floats:
        """From [..., stage] to [..., state]."""
        return np.asarray(np.add.reduceat(shares, self.firsts, axis=-1))
