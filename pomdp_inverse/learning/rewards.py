"""Learned rewards, and the decisions that they lead to."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pomdp_inverse.process.arrays import Bools, Floats, Ints

_RISKS = np.linspace(0, 1, 1001)


@dataclass(frozen=True, eq=False)
class RewardFit(ABC):
    rewards: Floats  # [action, state]
    is_estimable: Bools  # on the same axes
    problems: Mapping[str, str]  # such as "not converged", with what that means
    paths: Mapping[str, Floats]  # [iteration, reward], by the name of each run

    @abstractmethod
    def action_values(self, epochs: Ints, beliefs: Floats) -> Floats:
        """[decision, action], for decisions at these epochs and beliefs."""

    def recommend(self, epochs: Ints, beliefs: Floats) -> Ints:
        """The action of greatest value. A tie goes to the routine one."""
        return np.asarray(self.action_values(epochs, beliefs).argmax(axis=1))

    def threshold(self, target: int, intervention: int, others: Floats) -> float:
        """The belief in the target above which the intervention beats the routine action, at the first epoch.

        The rest of the belief is shared as in `others`. It is 0 where the intervention always wins, and NaN where
        it does not win even when the target is certain.
        """
        beliefs = np.outer(1 - _RISKS, others)
        beliefs[:, target] = _RISKS
        values = self.action_values(np.zeros(len(beliefs), dtype=np.intp), beliefs)
        advantage = values[:, intervention] - values[:, 0]
        if advantage[-1] <= 0 or advantage.min() >= 0:
            return np.nan if advantage[-1] <= 0 else 0.0
        last = np.flatnonzero(advantage < 0)[-1]
        return float(np.interp(0, advantage[last : last + 2], _RISKS[last : last + 2]))
