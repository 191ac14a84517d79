"""QMDP: act on the belief as if the state would be visible from the next epoch on."""

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.beliefs import BeliefLike
from pomdp_inverse.process.pomdp import POMDP

_MOST_ROUNDS = 200


def action_values(moves: Floats, rewards: Floats, discount: float) -> Floats:
    """Q [action, state] over an infinite horizon, for `moves` [action, state, next] and `rewards` [action, state].

    Policy iteration converges in a few rounds.
    """
    values = rewards
    for _ in range(_MOST_ROUNDS):
        policy = np.eye(len(values))[values.argmax(axis=0)].T
        chain = np.einsum("as,asn->sn", policy, moves)
        to_go = np.linalg.solve(np.eye(len(chain)) - discount * chain, (policy * rewards).sum(axis=0))
        before, values = values, rewards + discount * moves @ to_go
        if np.abs(values - before).max() <= 1e-13 * (1 + np.abs(values).max()):
            break
    return values


def qmdp(pomdp: POMDP, belief: BeliefLike | None = None, epoch: int = 0) -> dict[str, float]:
    """Approximate each action's value by QMDP, which assumes that the state is observed from the next epoch on.

    Args:
        pomdp: The model.
        belief: The belief at `epoch`, in any form that `POMDP.belief` takes; the start belief by default.
        epoch: The epoch of the decision, counted from 0.

    Returns:
        By action, best first, its value under the known rewards from `epoch` to the end of the horizon.

    Raises:
        InputError: The epoch or the belief does not fit the model, or a term has no known value.
    """
    pomdp.require_values()
    if not 0 <= epoch < pomdp.horizon:
        raise InputError(f"Epoch {epoch} is outside the model. Choose one from 0 to {pomdp.horizon - 1}.")
    to_go = np.zeros(len(pomdp.states))
    for t in reversed(range(epoch, pomdp.horizon)):
        costs = (
            pomdp.sign * pomdp.undiscounted_incidence(t) @ pomdp.rewards[:, t] + pomdp.discount * pomdp.moves(t) @ to_go
        )
        to_go = costs.min(axis=0)
    by_action = costs @ pomdp.belief(belief)
    return {pomdp.actions[a]: float(pomdp.sign * by_action[a]) for a in np.argsort(by_action, kind="stable")}
