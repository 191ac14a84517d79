"""A cohort's trace: the share that is in each state, epoch by epoch."""

import numpy as np
import pandas as pd

from pomdp_inverse.forward.graphs import node_masses
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.controllers import Policy, PolicyGraph
from pomdp_inverse.process.pomdp import POMDP


def cohort_trace(pomdp: POMDP, belief: Floats, policy: Policy) -> pd.DataFrame:
    """A row for each epoch's start, and one for the horizon's end. An infinite one stops at a discount of 1%."""
    shares = [belief]
    if isinstance(policy, PolicyGraph):
        shares += [joint.sum(axis=(0, 1)) for _, joint in node_masses(pomdp, belief, policy)]
    else:
        for epoch, action in enumerate(policy.indices):
            shares.append(shares[-1] @ pomdp.moves(epoch)[action])
    timeline = pomdp.timeline
    end = timeline.ages[-1] + (1 if timeline.first_age is None else 1 / timeline.epochs_per_year)
    trace = pd.DataFrame(np.array(shares), pd.Index([*timeline.ages, end], name=timeline.unit), list(pomdp.states))
    return trace[pomdp.discount ** np.arange(-1.0, pomdp.horizon).clip(0) >= 0.01] if timeline.is_endless else trace
