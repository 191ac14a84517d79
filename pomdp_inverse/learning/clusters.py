"""Sandwich errors, for records in which one person or clinic contributes much."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.sparse import compressed

_ALONE = 0.99  # of the information, in one cluster


@dataclass(frozen=True, eq=False)
class Clusters:
    numbers: Ints  # [person]
    histories: Ints  # [person]
    weights: Floats  # [person]

    def spread(self, influence: Floats, information: Floats) -> tuple[Floats, Floats]:
        """How far some estimates move without each cluster, as a root [cluster, estimate] of their covariance.

        This is the jackknife, to first order. It also gives the multiple of each error that makes a 95% interval,
        which is Student's, for as many equal clusters as the real ones are worth.

        Args:
            influence: [history, estimate]: how far one person with that history moves it.
            information: [history, estimate or 1]: how much of it rests on that person, in any units.
        """
        members = compressed((self.weights, (self.numbers, self.histories)), (self.numbers.max() + 1, len(influence)))
        shares = members @ information
        shares = shares / np.maximum(shares.sum(axis=0), 1e-300)
        are_several = (shares.max(axis=0) < _ALONE) & shares.any(axis=0)
        worth = np.where(are_several, worth_of(shares), np.inf)
        moves = members @ influence / (1 - shares * are_several) * are_several
        return moves * np.sqrt(1 - 1 / worth), multiple_for(worth)


def worth_of(sizes: Floats) -> Any:
    """How many equal clusters some of these `sizes` [cluster, ...] are worth."""
    return sizes.sum(axis=0) ** 2 / np.maximum((sizes**2).sum(axis=0), 1e-300)


def multiple_for(clusters: Any) -> Any:
    return stdtrit(np.clip(clusters - 1, 1, 1e9), 0.975)
