"""Models with planted costs, and people who choose by the soft Bellman equation, solved by plain recursion."""

import functools

import numpy as np
import pandas as pd

import pomdp_inverse as pi
from pomdp_inverse.learning.covariates import Effects

SPEC = """
format = 1
name = "planted"
visits = { person = "id", time = "epoch" }
observation = { column = "seen" }
action = { column = "did" }
"""
BUS_SHARES = [0.3487, 0.6397, 0.0116]


def no_effects(n_actions):
    return Effects([], np.zeros(0, dtype=int), np.zeros((0, n_actions), dtype=bool), np.zeros(0, dtype=bool))


def informative_test(horizon=6):
    """Two states, and a test that only informs. The costs are in units of the noise."""
    drift = [[0.88, 0.12], [0, 1]]
    blind = [[1, 0, 0], [1, 0, 0]]
    terms = [
        pi.Term("illness", [[0, 1]], 3),
        pi.Term("test", [[0], [1], [0]], 1),
        pi.Term("treatment", [[0], [0], [1]], 4),
    ]
    return pi.POMDP.from_arrays(
        [drift, drift, [[0.95, 0.05], [0.9, 0.1]]],
        [blind, [[0, 0.9, 0.1], [0, 0.1, 0.9]], blind],
        terms,
        horizon=horizon,
        start=[0.7, 0.3],
        discount=0.95,
        actions=["wait", "test", "treat"],
        observations=["nothing", "negative", "positive"],
        idle_action="wait",
    )


def four_stages(onset=0.1, horizon=4):
    """Four hidden states and a death that is seen: in dollars, maximised and discounted, with a terminal term."""
    drift = [
        [0.98 - onset, onset, 0, 0, 0.02],
        [0, 0.68, 0.3, 0, 0.02],
        [0, 0, 0.6, 0.3, 0.1],
        [0, 0, 0, 0.6, 0.4],
        [0, 0, 0, 0, 1],
    ]
    cure = np.eye(5)
    cure[1:3] = [[0.9, 0.1, 0, 0, 0], [0.6, 0, 0.4, 0, 0]]
    blind = np.eye(4)[[0, 0, 0, 0, 3]]
    test = [[0, 0.9, 0.1, 0], [0, 0.4, 0.6, 0], [0, 0.15, 0.85, 0], [0, 0.05, 0.95, 0], [0, 0, 0, 1]]
    alive = np.array([1, 1, 1, 1, 0])
    terms = [
        pi.Term("life", [[1, 1, 0.8, 0.5, 0]], 10_000),
        pi.Term("blood_test", -np.outer([0, 1, 0], alive), 300, (0, 2_000), unit="dollars"),
        pi.Term("surgery", -np.outer([0, 0, 1], alive), 5_000, (0, 20_000), unit="dollars"),
        pi.Term("years_left", [6, 4, 2, 1, 0], 10_000, terminal=True),
    ]
    return pi.POMDP.from_arrays(
        [drift, drift, cure @ drift],
        [blind, test, blind],
        terms,
        horizon=horizon,
        start=[0.9, 0.06, 0.03, 0.01, 0],
        actions=["wait", "test", "operate"],
        observations=["nothing", "low", "high", "died"],
        sense="maximize",
        discount=0.97,
        idle_action="wait",
    )


class Chooser:
    """After an observation among ENDS, nobody chooses."""

    ENDS = ("died", "found")

    def __init__(self, pomdp, noise=1.0):
        self.pomdp, self.noise = pomdp, noise
        self.values = functools.cache(self._values)

    def following(self, epoch, belief, action):
        """(observation, its chance, the next belief)."""
        joint = np.array(belief) @ self.pomdp.dynamics.kernel(epoch)[action].swapaxes(0, 1)
        return [(z, row.sum(), tuple((row / row.sum()).round(13))) for z, row in enumerate(joint) if row.any()]

    def _values(self, epoch, belief):
        pomdp = self.pomdp
        values = -pomdp.sign * (pomdp.undiscounted_incidence(epoch) @ pomdp.rewards[:, epoch]) @ belief / self.noise
        for action in range(len(values)) if epoch + 1 < pomdp.horizon else ():
            for z, chance, after in self.following(epoch, belief, action):
                if pomdp.observations[z] not in self.ENDS:
                    values[action] += pomdp.discount * chance * np.logaddexp.reduce(self.values(epoch + 1, after))
        return values

    def records(self, people, seed):
        """A table for SPEC, and the log-likelihood of its actions."""
        rng, pomdp, rows, total = np.random.default_rng(seed), self.pomdp, [], 0.0
        waiting = [(np.arange(people), 0, tuple(pomdp.start), "")]
        while waiting:
            who, epoch, belief, seen = waiting.pop()
            if seen in self.ENDS:
                rows += [(person, epoch, seen, "") for person in who.tolist()]
                continue
            logs = self.values(epoch, belief) - np.logaddexp.reduce(self.values(epoch, belief))
            for action, some in enumerate(np.split(who, rng.multinomial(len(who), np.exp(logs)).cumsum()[:-1])):
                rows += [(person, epoch, seen, pomdp.actions[action]) for person in some.tolist()]
                total += len(some) * logs[action]
                if len(some) and epoch + 1 < pomdp.horizon:
                    branches = self.following(epoch, belief, action)
                    chances = np.array([chance for _, chance, _ in branches])
                    parts = np.split(some, rng.multinomial(len(some), chances / chances.sum()).cumsum()[:-1])
                    for (z, _, after), part in zip(branches, parts, strict=True):
                        waiting += [(part, epoch + 1, after, pomdp.observations[z])] * bool(len(part))
        return pd.DataFrame(rows, columns=["id", "epoch", "seen", "did"]), total


def coverage(pomdp, unknown, noise, folder, samples, people):
    """By term, the share of seeded samples whose 95% interval holds its planted value; and the mean estimates."""
    chooser, planted, found = Chooser(pomdp, noise), [pomdp.term(name).value[0] for name in unknown], []
    (folder / "spec.toml").write_text(SPEC)
    for seed in range(samples):
        chooser.records(people, seed)[0].to_csv(folder / "visits.csv", index=False)
        found.append(pi.learn(folder / "visits.csv", folder / "spec.toml", model=pomdp, unknown=unknown).terms)
    holds = [(terms["low"] <= planted) & (terms["high"] >= planted) for terms in found]
    return pd.concat(holds, axis=1).mean(axis=1), sum(terms["value"] for terms in found) / samples


def bus_engines(discount):
    """Rust, Econometrica 1987;55:999. The state is the mileage in 5,000s, and is seen."""
    keep = np.zeros((90, 90))
    for x, rise in np.ndindex(90, 3):
        keep[x, min(x + rise, 89)] += BUS_SHARES[rise]
    terms = [pi.Term("RC", [[0], [1]]), pi.Term("theta", [0.001 * np.arange(90), np.zeros(90)])]
    return pi.POMDP.from_arrays(
        [keep, np.tile(keep[0], (90, 1))],
        [np.eye(90)] * 2,
        terms,
        horizon="infinite",
        discount=discount,
        actions=["keep", "replace"],
        observations=map(str, range(90)),
    )


def bus_spec():
    """For the public table of bus-months, less each bus's first."""
    bins = ", ".join(f"{x} = {5000 * x}" for x in range(90))
    return f"""
    format = 1
    name = "buses"
    visits = {{ person = "bus", time = "month", skip = {{ month = "0" }} }}
    observation = {{ column = "miles", bins = {{ {bins} }} }}
    action = {{ column = "replace", codes = {{ 0 = "keep", 1 = "replace" }} }}
    """
