"""A small screening model as a file, and its values by arithmetic that shares no code with the package."""

import itertools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.linalg import expm

TEXT = """
format = 1
sense = "maximize"
order = "observe-then-move"
discount = {discount}
time = {{ horizon = {horizon} }}
states = ["well", "hidden", "found", "dead"]
start = {{ well = "rest", hidden = 0.25 }}
actions = ["wait", "test"]
idle_action = "wait"
observations = ["clear", "flagged"]
inverse = {{ unknown = ["test"] }}
scenarios = {{ mild = {{ onset = 0.05 }} }}
[parameters]
onset = {{ value = {onset}, bounds = [0, 1], distribution = "gamma", se = 0.01 }}
[probabilities]
observation = [
    {{ observation = "clear", value = "rest" }},
    {{ action = "test", state = "well", observation = "flagged", value = {false_alarm} }},
    {{ action = "test", state = "hidden", observation = "flagged", value = {sensitivity} }},
]
transition = [{{ state = "hidden", observation = "flagged", next = "found", value = 1 }}]
rates = [
    {{ state = "well", next = "hidden", value = "onset" }},
    {{ state = "hidden", next = "dead", value = {fatality} }},
    {{ state = "found", next = "dead", value = 0.05 }},
]
[terms]
life = {{ on = {{ state = ["well", "hidden", "found"] }}, value = 100 }}
death = {{ on = {{ enters = "dead" }}, value = -50 }}
test = {{ on = {{ action = "test", times = -1 }}, value = 3, bounds = [0, 100] }}
[schedules]
never = "never"
always = "always"
[policies]
recall = {{ rule = "0-2/2", after = {{ flagged = 1 }} }}
risk = {{ risk = "hidden", above = {{ test = 0.16 }}, among = ["well", "hidden", "found"] }}
[families.recalls]
rule = "{{first}}-2/2"
after = {{ flagged = "{{wait}}" }}
choices = {{ first = [0, 1, 3], wait = [1, "stop"] }}
[families.risks]
risk = "hidden"
above = {{ test = "{{level}}" }}
among = ["well", "hidden", "found"]
choices = {{ level = [0.1, 0.16, 0.3] }}
[policies.until]
nodes.testing = {{ action = "test", next = {{ flagged = "done", "*" = "testing" }} }}
nodes.done = {{ action = "wait", next = "done" }}
"""

# Each takes the epoch, the observations so far, and the chance of each state with them.
POLICIES = {
    "never": lambda t, seen, mass: 0,
    "always": lambda t, seen, mass: 1,
    "recall": lambda t, seen, mass: int(t == 0 or (t == 1 and seen[0]) or (t == 2 and (seen[1] or not seen[0]))),
    "risk": lambda t, seen, mass: int(mass[1] > 0.16 * mass[:3].sum()),
    "until": lambda t, seen, mass: int(not any(seen)),
}

FAMILIES = [
    POLICIES["never"],
    POLICIES["recall"],
    lambda t, seen, mass: int(t == 0 or (t == 2 and not seen[0])),
    lambda t, seen, mass: int(t == 1 or (t == 2 and seen[1])),
    lambda t, seen, mass: int(t == 1),
    *(lambda t, seen, mass, level=level: int(mass[1] > level * mass[:3].sum()) for level in (0.1, 0.16, 0.3)),
]


@dataclass(frozen=True)
class Clinic:
    onset: float
    fatality: float
    sensitivity: float
    false_alarm: float
    discount: float = 0.9
    horizon: int = 4

    @classmethod
    def random(cls, seed, **settings):
        numbers = np.random.default_rng(seed).uniform([0.1, 0.3, 0.6, 0.02], [0.3, 0.9, 0.95, 0.2])
        return cls(*numbers.round(3).tolist(), **settings)

    def write(self, name="m.toml", edits=()):
        text = TEXT.format(**vars(self))
        for old, new in dict(edits).items():
            assert old in text, old
            text = text.replace(old, new)
        Path(name).write_text(text)
        return name

    def with_onset(self, onset):
        return replace(self, onset=onset)

    def steps(self, price):
        """[action, observation, state, next], and the reward [action, state]."""
        rates = np.zeros((4, 4))
        rates[0, 1], rates[1, 3], rates[2, 3] = self.onset, self.fatality, 0.05
        year, treated = expm(rates - np.diag(rates.sum(axis=1))), np.eye(4)[[0, 2, 2, 3]]
        flagged = np.array([[0, 0, 0, 0], [self.false_alarm, self.sensitivity, 0, 0]])[:, :, None]
        steps, alive = np.stack([(1 - flagged) * year, flagged * (treated @ year)], axis=1), np.array([1, 1, 1, 0])
        return steps, alive * (100 - 50 * steps[..., 3].sum(axis=1)) - [[0], [price]]

    def value(self, policy, price):
        steps, rewards = self.steps(price)

        def to_go(t, seen, mass):
            if t == self.horizon or not mass.any():
                return 0.0
            a = policy(t, seen, mass)
            later = sum(to_go(t + 1, (*seen, z), mass @ steps[a, z]) for z in (0, 1))
            return mass @ rewards[a] + self.discount * later

        return to_go(0, (), np.array([0.75, 0.25, 0, 0]))

    def best(self, rivals, price):
        """The greatest value in a set of rivals, by trying every one, or every action after every history."""
        steps, rewards = self.steps(price)
        if rivals == "named":
            return max(self.value(policy, price) for policy in POLICIES.values())
        if rivals == "recalls,risks":
            return max(self.value(policy, price) for policy in FAMILIES)
        if rivals == "adaptive":
            masses = [np.array([0.75, 0.25, 0, 0])]
            for _ in range(self.horizon - 1):
                masses.append(np.einsum("...s,azsn->...azn", masses[-1], steps))
            to_go = np.zeros((2, 2))
            for mass in reversed(masses):
                to_go = (mass @ rewards.T + self.discount * to_go.sum(axis=-1)).max(axis=-1)
            return float(to_go)
        schedules = np.array(list(itertools.product((0, 1), repeat=self.horizon)))
        schedules = schedules[schedules.sum(axis=1) <= (1 if rivals == "budget:1" else self.horizon)]
        to_go = np.zeros((len(schedules), 4))
        for actions in schedules.T[::-1]:
            to_go = rewards[actions] + self.discount * np.einsum("ksn,kn->ks", steps.sum(axis=1)[actions], to_go)
        return (to_go @ [0.75, 0.25, 0, 0]).max()

    def regret(self, policy, rivals, price):
        return max(0.0, self.best(rivals, price) - self.value(POLICIES[policy], price))
