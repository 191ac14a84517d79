"""Simulated cohorts from a spec's planted truth, for demonstrations and tests."""

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError
from pomdp_inverse.learning.histories import Chain
from pomdp_inverse.learning.records import SIMULATED
from pomdp_inverse.learning.risk import NO_BIRTHS, gail, plcom2012
from pomdp_inverse.learning.soft_values import log_chances
from pomdp_inverse.learning.spec import Spec
from pomdp_inverse.learning.spec_file import SpecLike, read_spec
from pomdp_inverse.process.arrays import Floats, Ints, distributions
from pomdp_inverse.process.reading import parse_belief

MAX_PEOPLE = 500_000


def planted(spec: Spec) -> tuple[Chain, Floats]:
    """The true chain, and action values under which the intervention wins above the planted threshold."""
    if spec.simulation is None or spec.start is None:
        raise InputError(f"The spec {spec.name} has no [simulation]. Use lung or breast.")
    truth, n_actions = spec.simulation, len(spec.process.actions)
    _check_rows("transition", truth.transition, spec.process.states, spec.process.states)
    _check_rows("observation", truth.observation, spec.process.states, spec.process.observations)
    values = np.zeros((n_actions, len(spec.process.states)))
    values[spec.intervention] = truth.sharpness * ((np.arange(values.shape[1]) == spec.target) - truth.threshold)
    transition, observation = (np.tile(rows, (n_actions, 1, 1)) for rows in (truth.transition, truth.observation))
    return Chain(parse_belief(spec.start.rest, spec.process.states), transition, observation), values


def _check_rows(key: str, rows: list[list[float]], states: list[str], outcomes: list[str]) -> None:
    if [len(row) for row in rows] != [len(outcomes)] * len(states):
        raise InputError(f"simulation.{key}: give {len(states)} rows of {len(outcomes)} probabilities.")
    distributions(np.array(rows), lambda row: f"simulation.{key}, state {states[row[0]]}", outcomes)


def simulate_records(spec: Spec | SpecLike, people: int = 5_000, seed: int = 0) -> pd.DataFrame:
    """Simulate a table of visits to a screening programme, for `learn` to read with the same spec.

    The true probabilities and the clinicians' threshold come from the spec's [simulation]. Clinicians act on their
    belief, with noise, and people miss visits and drop out.

    Args:
        spec: "lung" or "breast", or the path of an edited copy of one of those specs.
        people: How many people to simulate, from 1 to 500,000.
        seed: The random seed.

    Returns:
        A row for each visit, with the person's risk factors. Its column `simulated` marks all results as simulated.

    Raises:
        InputError: The spec is invalid or lacks [simulation], [start] or [diagnosis], or a number is out of range.
    """
    spec = spec if isinstance(spec, Spec) else read_spec(spec)
    chain, values = planted(spec)
    assert spec.simulation and spec.start
    if spec.diagnosis is None or spec.action is None or spec.is_target_hidden or spec.is_seen_after_action:
        raise InputError(
            f"To be simulated, the spec {spec.name} needs actions after results, and a [diagnosis] at onset."
        )
    if not 1 <= people <= MAX_PEOPLE or seed < 0:
        raise InputError(f"Simulate from 1 to {MAX_PEOPLE:,} people, with a seed of at least 0.")
    truth, rng = spec.simulation, np.random.default_rng(seed)

    def draw(chances: Floats) -> Ints:
        return np.asarray((rng.random(people)[:, None] > chances.cumsum(axis=1)[:, :-1]).sum(axis=1))

    traits, risk = (_smokers if spec.start.model == "plcom2012" else _women)(people, rng)
    belief = np.outer(1 - spec.start.multiplier * risk, chain.start)
    belief[:, spec.target] = spec.start.multiplier * risk
    state, diagnosed, attending, visits = draw(belief), np.full(people, np.nan), np.ones(people, dtype=bool), []
    for epoch in range(truth.epochs):
        comes = attending & np.isnan(diagnosed) & ((epoch == 0) | (rng.random(people) > truth.missed))
        signal = draw(chain.observation[0, state])
        belief = np.where(comes[:, None], belief * chain.observation[0].T[signal], belief)
        belief /= belief.sum(axis=1, keepdims=True)
        action = draw(np.exp(log_chances(belief @ values.T)))
        columns = {
            spec.visits.time: epoch * spec.visits.step,
            str(spec.observation[0].column): np.array(spec.process.observations)[signal],
            str(spec.action.column): np.array(spec.process.actions)[action],
        }
        visits.append(pd.DataFrame(columns)[comes])
        diagnosed[np.isnan(diagnosed) & (state == spec.target)] = epoch * spec.visits.step
        attending &= rng.random(people) > truth.leaving
        belief = (belief * ~spec.absorbing) @ chain.transition[0]
        state = draw(chain.transition[0, state])
    traits[spec.diagnosis.column], traits[SIMULATED] = diagnosed, "yes"
    table: pd.DataFrame = pd.concat(visits).sort_index(kind="stable").join(traits)
    table.insert(0, spec.visits.person, [f"simulated-{number + 1}" for number in table.index])
    return table.reset_index(drop=True)


def _smokers(people: int, rng: np.random.Generator) -> tuple[pd.DataFrame, Floats]:
    age, current = rng.integers(55, 75, people), rng.integers(0, 2, people)
    quit_for = np.where(current, 0, rng.integers(1, 16, people))
    traits = {
        "age": age,
        "race": rng.choice(["white", "black", "hispanic", "asian"], people, p=[0.8, 0.1, 0.05, 0.05]),
        "education": rng.integers(1, 7, people),
        "bmi": rng.integers(19, 36, people),
        **{
            name: rng.binomial(1, p, people)
            for name, p in (("copd", 0.15), ("own_cancer", 0.05), ("family_lung_cancer", 0.2))
        },
        "current_smoker": current,
        "cigarettes": rng.choice([20, 30, 40], people),
        "years_smoked": age - quit_for - rng.integers(14, 23, people),
        "years_quit": quit_for,
    }
    return pd.DataFrame(traits), plcom2012(**traits)


def _women(people: int, rng: np.random.Generator) -> tuple[pd.DataFrame, Floats]:
    traits = {
        "age": rng.integers(40, 75, people),
        "group": rng.choice([1, 2, 3, 6], people, p=[0.6, 0.1, 0.2, 0.1]),
        "biopsies": rng.binomial(2, 0.1, people),
        "menarche": rng.integers(10, 16, people),
        "first_birth": np.where(rng.random(people) < 0.2, NO_BIRTHS, rng.integers(18, 38, people)),
        "relatives": rng.binomial(2, 0.1, people),
    }
    births = [f"{age:g}" if age != NO_BIRTHS else "none" for age in traits["first_birth"]]
    return pd.DataFrame(traits).assign(first_birth=births), gail(**traits)
