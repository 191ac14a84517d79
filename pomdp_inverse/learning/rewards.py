"""Learned rewards, and the decisions that they lead to."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from pomdp_inverse.process.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class RewardFit:
    rewards: Floats  # [action, state]
    values: Floats  # QMDP's action values, on the same axes
    problems: Mapping[str, str]  # such as "not converged", with what that means
    paths: Mapping[str, Floats]  # [iteration, reward], by the name of each run
    parts: Mapping[str, Floats] = field(default_factory=dict)  # what the rewards were made from

    def recommend(self, beliefs: Floats) -> Ints:
        """The action of greatest QMDP value at each belief [..., state]. A tie goes to the routine one."""
        return np.asarray((beliefs @ self.values.T).argmax(axis=-1))

    def threshold(self, target: int, intervention: int, others: Floats) -> float:
        """The belief in the target above which the intervention beats the routine action.

        The rest of the belief is shared as in `others`. It is 0 where the intervention always wins, and NaN where
        it does not win even when the target is certain.
        """
        advantage = self.values[intervention] - self.values[0]
        without, within = float(advantage @ others), float(advantage[target])
        return np.nan if within <= 0 else without / (without - within) if without < 0 else 0.0
