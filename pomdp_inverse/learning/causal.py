"""Maximum causal entropy on the beliefs: the default way to learn rewards.

An action is chosen with a probability proportional to exp(belief . Q[action]), where Q is the soft action value of the
rewards. Choices reveal only differences between actions, so the routine action's rewards are fixed at 0.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linprog, minimize

from pomdp_inverse.forward.qmdp import action_values
from pomdp_inverse.learning.rewards import RewardFit
from pomdp_inverse.process.arrays import Floats, Ints

RIDGE = 1e-3


@dataclass(frozen=True, eq=False)
class Choices:
    beliefs: Floats  # [decision, state]
    actions: Ints
    weights: Floats


def log_policy(values: Floats, beliefs: Floats) -> Floats:
    """[action, decision]: the log-probability of each action."""
    scores = values @ beliefs.T
    return np.asarray(scores - np.logaddexp.reduce(scores, axis=0))


def loss_and_gradient(
    free: Floats, choices: Choices, moves: Floats, discount: float, ridge: float
) -> tuple[float, Floats]:
    """The negative log-likelihood plus ridge / 2 |rewards|^2, for the rewards of all actions but the first."""
    values = action_values(moves, _rewards(free, moves), discount, soft=True)
    logs, decisions = log_policy(values, choices.beliefs), np.arange(len(choices.actions))
    surprise = np.exp(logs)
    surprise[choices.actions, decisions] -= 1
    by_value = (surprise * choices.weights) @ choices.beliefs
    # A reward moves Q directly, and through every later visit to its state under the soft policy.
    policy = np.exp(values - np.logaddexp.reduce(values, axis=0))
    chain = np.einsum("as,asn->sn", policy, moves)
    visits = np.linalg.solve(
        np.eye(len(chain)) - discount * chain.T, discount * np.einsum("as,asn->n", by_value, moves)
    )
    loss = -choices.weights @ logs[choices.actions, decisions] + ridge / 2 * free @ free
    return float(loss), (by_value + policy * visits)[1:].ravel() + ridge * free


def _rewards(free: Floats, moves: Floats) -> Floats:
    return np.vstack([np.zeros(moves.shape[1]), free.reshape(-1, moves.shape[1])])


def fit_causal(
    choices: Choices, moves: Floats, discount: float, ridge: float = RIDGE, diagnose: bool = True
) -> RewardFit:
    n_actions, n_states = moves.shape[:2]
    # A rare state's reward barely moves the likelihood, so each is measured in a unit to match.
    units = np.tile(1 / np.sqrt(choices.weights @ choices.beliefs**2 / 10 + ridge + 1e-12), n_actions - 1)
    path = [np.zeros((n_actions - 1) * n_states)]

    def scaled(x: Floats) -> tuple[float, Floats]:
        loss, gradient = loss_and_gradient(x * units, choices, moves, discount, ridge)
        return loss, gradient * units

    options = {"maxiter": 500, "ftol": 1e-15, "gtol": 1e-6}
    found = minimize(
        scaled, path[0], jac=True, method="L-BFGS-B", callback=lambda x: path.append(x * units), options=options
    )  # type: ignore[call-overload]
    rewards = _rewards(found.x * units, moves)
    problems = (
        {} if np.abs(found.jac).max() < 1e-3 else {"not converged": "L-BFGS stopped before the gradient vanished."}
    )
    if diagnose and np.linalg.matrix_rank(choices.beliefs.T @ choices.beliefs, rtol=1e-10) < n_states:
        problems["not identified"] = "The beliefs do not vary enough to tell the states' rewards apart."
    if diagnose and _is_separated(choices, n_actions):
        problems["no finite optimum"] = (
            "The beliefs separate the recorded actions, so larger rewards always fit better. Only the ridge penalty "
            "keeps them finite: read the threshold, not their size."
        )
    values = action_values(moves, rewards, discount, soft=True)
    return RewardFit(rewards, values, problems, {"L-BFGS": np.array(path)})


def _is_separated(choices: Choices, n_actions: int) -> bool:
    """Whether some direction makes no recorded action less likely, and one more (Albert and Anderson).

    Few decisions bound the answer, so their rows are generated.
    """
    others = [(choices.actions + shift) % n_actions for shift in range(1, n_actions)]
    contrasts = [(np.eye(n_actions)[choices.actions] - np.eye(n_actions)[other])[:, 1:] for other in others]
    rows = np.vstack([(c[:, :, None] * choices.beliefs[:, None]).reshape(len(c), -1) for c in contrasts])
    rows /= np.abs(rows).max(axis=0) + 1e-300
    held = np.zeros(len(rows), dtype=bool)
    while True:
        found = linprog(-rows.mean(axis=0), -1e3 * rows[held], np.zeros(held.sum()), bounds=(-1, 1))
        margins = rows @ (np.zeros(rows.shape[1]) if found.x is None else found.x)
        worst = [
            row for row in np.argsort(np.where(held, np.inf, margins))[:50] if margins[row] < -1e-9 and not held[row]
        ]
        if not worst:
            return bool(margins.max() > 1e-4)
        held[worst] = True
