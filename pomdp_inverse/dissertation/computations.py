"""The dissertation's experiments, each as a function that returns plain data and takes seconds."""

import time
from collections.abc import Sequence
from dataclasses import replace
from importlib import resources
from typing import Any

import numpy as np
import pandas as pd

from pomdp_inverse.draws.probabilities import SAMPLERS, Box
from pomdp_inverse.formats.catalog import bundled_models, load
from pomdp_inverse.forward.coefficients import coefficients
from pomdp_inverse.forward.evaluation import evaluate
from pomdp_inverse.forward.schedules import schedule_numbers
from pomdp_inverse.inverse.every_schedule import Answers, EverySchedule
from pomdp_inverse.inverse.objectives import MinTolerance
from pomdp_inverse.inverse.recipe import Recipe
from pomdp_inverse.process.arrays import Bools
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.studies.validation import round_trip

AGES = ("30-34", "40-44", "50-54", "60-64", "75-79", "85-89")
TERMS = ("mortality_preclinical", "mortality_clinical")
# In chapters 4 and 5 a guideline's name stands for the same pattern in any window.
POLICIES = {
    "never": "NS,NS,NS,NS,NS,NS,NS,NS,NS,NS",
    "ACS": "S,NS,S,NS,S,NS,S,NS,S,NS",
    "USPSTF": "S,NS,NS,NS,S,NS,NS,NS,S,NS",
    "always": "S,S,S,S,S,S,S,S,S,S",
    "Figure 4.10": "NS,S,S,NS,NS,NS,S,NS,NS,S",
}
SURELY_HEALTHY = "NBC=1"


def printed(name: str) -> pd.DataFrame:
    with (resources.files("pomdp_inverse.models") / "dissertation" / f"{name}.csv").open() as file:
        return pd.read_csv(file)


def bundled(name: str) -> POMDP:
    return load(bundled_models()[name])


def window(ages: str) -> POMDP:
    return bundled("breast_cancer").window(ages=ages)


def chapter_4_options(ages: str, arithmetic: str) -> dict[str, Any]:
    """Table 4.8's tolerance, with that of the neighbouring groups at 60-64, and no Ordered block."""
    tolerances = printed("table_4_8").set_index("ages")["tolerance"]
    return {"tolerance": float(tolerances.get(ages, tolerances["50-54"])), "order": False, "arithmetic": arithmetic}


def solve_many(pomdp: POMDP, beliefs: Sequence[str], schedules: Sequence[str] | None, **options: Any) -> list[Answers]:
    """At each belief, the answers for some schedules or for all."""
    programs = EverySchedule(pomdp, Recipe(**options), beliefs[0])
    numbers = list(range(len(programs)))
    if schedules is not None:
        numbers = schedule_numbers(pomdp, np.array([pomdp.schedule(given).indices for given in schedules])).tolist()
    return [programs.solve(numbers, belief) for belief in beliefs]


def _solved(answers: list[Answers]) -> Bools:
    """[belief, schedule]: whether it ended optimal."""
    return np.array([[status == "optimal" for status in found.status] for found in answers])


def averaged(
    ages: str, arithmetic: str, beliefs: Sequence[str], schedules: Sequence[str] | None, pomdp: POMDP | None = None
) -> dict[str, Any]:
    """Eqs. 4.10 to 4.12 for each schedule. Rewards and values are means over the beliefs where it was solved."""
    pomdp = pomdp or window(ages)
    answers = solve_many(pomdp, beliefs, schedules, **chapter_4_options(ages, arithmetic))
    solved = _solved(answers)
    numbers = np.array([np.column_stack([found.values, found.summary[:, 2]]) for found in answers])
    means = np.ma.masked_invalid(np.where(solved[:, :, None], numbers, np.nan)).mean(axis=0).filled(np.nan)
    return {
        "rewards": means[:, :-1].reshape(len(means), len(TERMS), -1).tolist(),  # [schedule, term, epoch]
        "value": means[:, -1].tolist(),
        "mammograms": np.mean(
            [found.expected[:, pomdp.term_names.index("mammogram")] for found in answers], axis=0
        ).tolist(),
        "unsolved": (~solved).sum(axis=0).tolist(),
    }


def least_tolerance(ages: str, arithmetic: str, beliefs: Sequence[str]) -> dict[str, Any]:
    """Table 4.8: the least tolerance at which every schedule is feasible at every belief."""
    answers = solve_many(window(ages), beliefs, None, objective=MinTolerance(), **chapter_4_options(ages, arithmetic))
    solved = _solved(answers)
    tolerances = np.array([found.summary[:, 0] for found in answers])
    return {"tolerance": float(tolerances[solved].max()), "unsolved": int((~solved).sum())}


def perturbed(
    ages: str, arithmetic: str, sampler: str, beliefs: Sequence[str], draws: int, part: range
) -> dict[str, Any]:
    """Tables 5.2 to 5.5: [draw, policy, term] for some of the draws within 10%."""
    box, schedules = Box(window(ages), 0.1), list(POLICIES.values())[:4]
    points = SAMPLERS[sampler](box, draws, np.random.default_rng(0))[part.start : part.stop]
    rewards = [averaged(ages, arithmetic, beliefs, schedules, box.model(point))["rewards"] for point in points]
    return {"means": np.nanmean(rewards, axis=-1).tolist()}


def round_trips(arithmetic: str) -> dict[str, Any]:
    """Table 5.1, for the cases that it prints."""
    rows = []
    for ages, policy, belief in printed("table_5_1")[["ages", "policy", "belief"]].to_numpy():
        trip = round_trip(window(ages), POLICIES[policy], belief, **chapter_4_options(ages, arithmetic))
        means = trip.result.rewards[list(TERMS)].mean().tolist()
        rows.append([str(trip.best and trip.best.policy), trip.difference, *means])
    return {"rows": rows}


def timings(arithmetic: str) -> dict[str, Any]:
    """Table 2.5: seconds for all schedules' coefficients, and for those plus every schedule's program."""
    rows = []
    for horizon in printed("table_2_5")["horizon"].tolist():
        pomdp = bundled("three_state").window(horizon=horizon)
        started = time.perf_counter()
        coefficients(pomdp, arithmetic=arithmetic)
        between = time.perf_counter()
        solve_many(pomdp, ["start"], None, arithmetic=arithmetic)
        rows.append([between - started, time.perf_counter() - between])
    return {"rows": rows}


def figure_3_4_model() -> POMDP:
    """Three epochs from age 70, with the two rates that Figure 3.4 was drawn with."""
    pomdp, rates = window("70-74").window(horizon=3), printed("figure_4_1").iloc[0]
    healthy, preclinical, dead = (pomdp.states.index(state) for state in ("NBC", "P", "DOBC"))
    moves = pomdp.dynamics.transition.copy()
    moves[..., healthy, preclinical] = rates["incidence"]
    for state in (healthy, preclinical):
        rows = moves[..., state, :]
        rows[..., dead] = np.where(rows[..., dead] > 0, rates["other_death"], 0)
        rows[..., state] += 1 - rows.sum(axis=-1)
    return replace(
        pomdp, dynamics=replace(pomdp.dynamics, transition=moves), start=pomdp.belief("NBC=0.9,P=0.08,C=0.02")
    )


def figure_4_1_mammograms(arithmetic: str) -> float:
    return evaluate(figure_3_4_model(), "S,NS,S", arithmetic=arithmetic).expected["mammogram"]
