"""MaxEnt IRL as Petousis, Han, Hsu and Bui use it: rewards for states times rewards for actions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.forward.mdp import best_table
from pomdp_inverse.learning.cohort import MISSING
from pomdp_inverse.learning.rewards import RewardFit
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.pomdp import POMDP

LONGEST_PATH = 12  # epochs; a longer history is cut into pieces
AUTHORS_STEP = 0.01  # the fixed one
_HALVINGS, _WIDEST_SCALE = 16, 1e6
_FLAT_GRADIENT = 1e-4
SETTLED = 0.01  # the most that a reward, normalised by range, may move in the last quarter of the iterations


def _unit_interval(rewards: Floats) -> Floats:
    return (rewards - rewards.min()) / np.ptp(rewards) if np.ptp(rewards) else np.full(len(rewards), 0.5)


NORMALISATIONS: dict[str, Callable[[Floats], Floats]] = {
    "none": lambda rewards: rewards,
    "range": lambda rewards: rewards / (np.abs(rewards).sum() or 1.0),  # what Table 1 calls "by range"
    "0..1": _unit_interval,
    "-1..1": lambda rewards: 2 * _unit_interval(rewards) - 1,
}


@dataclass(frozen=True)
class Settings:
    """The step rule's constants are those of the first author's code. Both rules start with `first_step`."""

    normalisation: str = "-1..1"
    step: str = "adaptive"
    first_step: float = 1.0
    iterations: int = 300
    alpha: float = 1.0
    offset: float = 1.0  # the paper's A
    f_min: float = -0.5
    f_max: float = 1.0
    omega: float = 0.1

    def __post_init__(self) -> None:
        if self.normalisation not in NORMALISATIONS:
            raise unknown_name("normalisation", self.normalisation, NORMALISATIONS)
        if self.step not in ("adaptive", "fixed"):
            raise unknown_name("step rule", self.step, ["adaptive", "fixed"])
        if not (self.first_step > 0 and self.iterations > 0 and self.f_min < 0 < self.f_max and self.omega > 0):
            raise InputError("first_step, iterations, f_max and omega must be positive, and f_min negative.")


@dataclass(frozen=True, eq=False)
class PetousisFit(RewardFit):
    values: Floats  # QMDP's, as [action, state]
    parts: Mapping[str, Floats]  # the raw rewards of the "state" MDP and of the "action" MDP
    scale: float = 1.0  # of the target's rewards

    def action_values(self, epochs: Ints, beliefs: Floats, covariates: Floats | None = None) -> Floats:
        return beliefs @ self.values.T


class Demonstrations:
    """Paths [path, epoch] through an MDP, each ending at its first MISSING or in a `terminal` state.

    As in the paper, a path counts its terminal state once, and the MDP's agent stays there to the horizon. That is what
    makes the terminal state's reward the worst.
    """

    def __init__(self, paths: Ints, weights: Floats, moves: Floats, terminal: Bools) -> None:
        horizon = min(paths.shape[1], LONGEST_PATH)
        pieces = np.pad(paths, ((0, 0), (0, -paths.shape[1] % horizon)), constant_values=MISSING).reshape(-1, horizon)
        weights = np.repeat(weights, len(pieces) // len(paths))
        ended = (pieces != MISSING) & terminal[pieces]
        live = np.logical_and.accumulate(pieces != MISSING, axis=1) & (np.cumsum(ended, axis=1) - ended == 0)
        pieces, weights, live, ended = (array[live[:, 0]] for array in (pieces, weights, live, ended))
        shares = weights / weights.sum()
        self.visits = np.bincount(pieces[live], (shares[:, None] * live)[live], len(terminal))
        # A path that reaches a terminal state counts as planned for the whole horizon, and any other for its length.
        planned = np.where((ended & live).any(axis=1), horizon, live.sum(axis=1))
        self._starts = np.zeros((horizon, len(terminal)))  # [steps that remain, state]
        np.add.at(self._starts, (planned - 1, pieces[:, 0]), shares)
        self._moves = moves

    def gradient(self, rewards: Floats) -> Floats:
        """Eq. 6: the visits seen, less those under Ziebart's policy. Z sums over all paths, not the seen ones."""
        log_z, policies = rewards, []
        for _ in range(len(self._starts) - 1):
            top = log_z.max()
            by_action = self._moves @ np.exp(log_z - top) + 1e-300
            total = by_action.sum(axis=0)
            policies.append(by_action / total)
            log_z = rewards + top + np.log(total)
        mass = expected = self._starts[-1]
        for policy, starting in zip(policies[::-1], self._starts[-2::-1], strict=True):
            mass = (policy * mass).ravel() @ self._moves.reshape(-1, len(mass)) + starting
            expected = expected + mass
        return np.asarray(self.visits - expected)

    def is_identified(self) -> bool:
        """Whether rewards other than a common shift change the expected visits at all."""
        slopes = np.array(
            [self.gradient(1e-4 * unit) - self.gradient(-1e-4 * unit) for unit in np.eye(len(self.visits))]
        )
        return bool(np.linalg.matrix_rank(slopes / 2e-4, tol=1e-7) >= len(self.visits) - 1)


def climb(gradient: Callable[[Floats], Floats], size: int, settings: Settings, step: str) -> tuple[Floats, bool]:
    """Eqs. 5 and 7 from zero rewards: the path [iteration, reward], and whether it settled.

    The raw rewards may diverge, so as in Figure 3 only the normalised ones must settle.
    """
    path, clock, before = [np.zeros(size)], 0.0, np.zeros(size)
    for _ in range(settings.iterations):
        slope = gradient(path[-1])
        if np.abs(slope).max() < _FLAT_GRADIENT:
            return np.array(path), True
        if step == "adaptive":
            sigmoid = 1 - settings.f_max / settings.f_min * np.exp(min(float(slope @ before) / settings.omega, 700.0))
            clock = max(clock + settings.f_min + (settings.f_max - settings.f_min) / sigmoid, 0.0)
        rate = settings.first_step * ((settings.offset + 1) / (clock + settings.offset + 1)) ** settings.alpha
        path.append(path[-1] + rate * slope)
        before = slope
    last_quarter = by_range(np.array(path[3 * settings.iterations // 4 :]))
    return np.array(path), bool(np.ptp(last_quarter, axis=0).max() <= SETTLED)


def by_range(path: Floats) -> Floats:
    return np.array([NORMALISATIONS["range"](rewards) for rewards in path])


def fit_petousis(
    states: Ints,
    actions: Ints,
    weights: Floats,
    moves: Floats,
    absorbing: Bools,
    discount: float,
    settings: Settings,
    diagnose: bool = True,
) -> PetousisFit:
    """`states` and `actions` are paths [person, epoch]. In the action MDP, one enters the state of the action taken."""
    n_actions = len(moves)
    recorded_first = np.take_along_axis(actions, np.argsort(actions == MISSING, axis=1, kind="stable"), axis=1)
    from_routine = np.column_stack([np.zeros(len(actions), dtype=np.intp), recorded_first])
    entering = np.repeat(np.eye(n_actions)[:, None], n_actions, axis=1)
    mdps = {
        "state": Demonstrations(states, weights, moves, absorbing),
        "action": Demonstrations(from_routine, weights, entering, np.zeros(n_actions, dtype=bool)),
    }
    paths, raw, problems = {}, {}, {}
    for name, mdp in mdps.items():
        for step in ("adaptive", "fixed") if diagnose else (settings.step,):
            paths[f"{name} MDP, {step} step"], converged = climb(mdp.gradient, len(mdp.visits), settings, step)
            if step == settings.step and not converged:
                problems[f"{name} rewards not converged"] = (
                    f"Even normalised, they were still moving after {settings.iterations} iterations."
                )
        if diagnose:
            small = replace(settings, first_step=AUTHORS_STEP)
            paths[f"{name} MDP, the author's fixed step"] = climb(mdp.gradient, len(mdp.visits), small, "fixed")[0]
        raw[name] = paths[f"{name} MDP, {settings.step} step"][-1]
        if diagnose and not mdp.is_identified():
            problems[f"{name} rewards not identified"] = "Some of them do not change what the MDP's agent would visit."
    normalise = NORMALISATIONS[settings.normalisation]
    rewards = np.outer(normalise(raw["action"]), normalise(raw["state"]))  # Eq. 8
    return PetousisFit(rewards, np.isfinite(rewards), problems, paths, _action_values(moves, rewards, discount), raw)


def scaled(fit: PetousisFit, target: int, excess: Callable[[RewardFit], float]) -> PetousisFit:
    """Multiply the target's rewards until the `excess` of advised over recorded interventions is nearest 0.

    The other states take the best one's rewards, and no action is taken to change the moves. So QMDP is a threshold on
    the belief in the target. Otherwise it would seek out that state, where an intervention then earns the most.
    """
    is_target = np.arange(fit.rewards.shape[1]) == target
    best = np.where(is_target, -np.inf, fit.parts["state"]).argmax()

    def at(scale: float) -> PetousisFit:
        rewards = np.where(is_target, scale * fit.rewards, fit.rewards[:, [best]])
        return replace(fit, rewards=rewards, values=rewards, scale=scale)

    ends = [at(1 / _WIDEST_SCALE), at(_WIDEST_SCALE)]
    signs = [np.sign(excess(end)) for end in ends]
    for _ in range(_HALVINGS if signs[0] != signs[1] else 0):
        middle = at(np.sqrt(ends[0].scale * ends[1].scale))
        ends[int(np.sign(excess(middle)) != signs[0])] = middle
    nearest = min(at(1), *ends, key=lambda found: abs(excess(found)))
    unmet = {"rate not met": "No scale of the target's rewards gives as many interventions as the records have."}
    return replace(nearest, problems={**fit.problems, **(unmet if signs[0] == signs[1] != 0 else {})})


def iterations_to_settle(path: Floats, end: Floats) -> int | None:
    """From which iteration on the rewards, normalised by range, stay near those at the `end`. None for never."""
    is_far = np.abs(by_range(path) - NORMALISATIONS["range"](end)).max(axis=1) > SETTLED
    return None if is_far[-1] else int(np.flatnonzero(is_far).max(initial=-1)) + 1


def _action_values(moves: Floats, rewards: Floats, discount: float) -> Floats:
    """Q [action, state] over an infinite horizon, for `moves` [action, state, next] and `rewards` [action, state]."""
    mdp = POMDP.from_mdp(moves, rewards, discount=discount)
    return np.asarray(rewards - discount * moves @ best_table(mdp, mdp.stage_costs(mdp.rewards)).costs)
