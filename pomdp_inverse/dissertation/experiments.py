"""The dissertation's experiments, each as tasks that take seconds and return plain data.

Each task's answer is kept on disk, so that a stopped run resumes.
"""

import json
import operator
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pomdp_inverse.draws.probabilities import SAMPLERS, Box
from pomdp_inverse.errors import InputError, located
from pomdp_inverse.files.atomic import Change, apply_changes
from pomdp_inverse.files.folder import claimed
from pomdp_inverse.files.outputs import OR_OVERWRITE, check_writable
from pomdp_inverse.files.schema import check_format
from pomdp_inverse.files.text import PathLike, read_json
from pomdp_inverse.formats.catalog import bundled_models, load
from pomdp_inverse.forward.counts import coefficients
from pomdp_inverse.forward.evaluation import evaluate
from pomdp_inverse.forward.schedules import schedule_numbers
from pomdp_inverse.inverse.every_schedule import Answers, EverySchedule
from pomdp_inverse.inverse.objectives import MinTolerance
from pomdp_inverse.inverse.recipe import Recipe
from pomdp_inverse.process.arrays import Bools
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.studies.validation import round_trip
from pomdp_inverse.workers import Progress, in_order, workers

FORMAT = 1
MANIFEST = "reproduction.json"
RECURSION, EXAMPLE, EXACT = "buch-recursion", "buch-example", "exact"
_SAMPLER_OF = {RECURSION: "buch", EXACT: "uniform"}
SENSITIVITY_AGES = ("40-44", "75-79")
_DRAWS_PER_TASK = 5
_BELIEFS_PER_TASK = 6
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


class Reproduction:
    """How much of each experiment is run, and the answers by task. Table 4.7 always uses the whole grid."""

    def __init__(self, quick: bool) -> None:
        self.grid = list(bundled("breast_cancer").beliefs("grid"))
        self.beliefs = ["NBC=0.6,P=0.2,C=0.2"] if quick else self.grid  # for chapter 4's figures, and sensitivity
        self.tolerance_beliefs = ["NBC=0.9,P=0.1"] if quick else [b for b in self.grid if b != SURELY_HEALTHY]
        self.draws = 5 if quick else 50
        self.answers: dict[tuple[str, ...], Any] = {}

    def parts(self, *prefix: str) -> list[Any]:
        """The answers of an experiment that was split into tasks."""
        return [answer for key, answer in self.answers.items() if key[: len(prefix)] == prefix]


def run_experiments(
    out: PathLike, quick: bool = False, jobs: int = 1, progress: Progress | None = None, overwrite: bool = False
) -> Reproduction:
    folder, run = Path(out), Reproduction(quick)
    tasks = _tasks(run)
    paths = {key: folder / "work" / f"{'_'.join(key)}.json" for key in tasks}
    with workers(jobs) as pool, claimed(folder, MANIFEST, overwrite):
        if not (folder / MANIFEST).exists() or _read(folder / MANIFEST) != {"quick": quick}:
            if (folder / MANIFEST).exists() and not overwrite:
                raise InputError(f"{folder} holds a {'full' if quick else 'quick'} run. {OR_OVERWRITE}")
            apply_changes([Change(path, None) for path in paths.values() if path.exists()])
            _write(folder / MANIFEST, {"quick": quick})
        missing = [key for key in tasks if not paths[key].exists()]
        for key in missing:
            check_writable(paths[key])
        with closing(in_order(operator.call, [tasks[key] for key in missing], pool)) as answers:
            for done, (key, answer) in enumerate(zip(missing, answers, strict=True), len(tasks) - len(missing) + 1):
                _write(paths[key], answer)
                if progress:
                    progress(done, len(tasks))
    run.answers = {key: _read(path) for key, path in paths.items()}
    return run


def _tasks(run: Reproduction) -> dict[tuple[str, ...], Callable[[], Any]]:
    policies = list(POLICIES.values())
    tasks: dict[tuple[str, ...], Callable[[], Any]] = {}
    for arithmetic in (EXAMPLE, EXACT):
        tasks["timings", arithmetic] = partial(timings, arithmetic)
    for arithmetic, sampler in _SAMPLER_OF.items():
        tasks["round-trips", arithmetic] = partial(round_trips, arithmetic)
        for ages in AGES:
            tasks["policies", arithmetic, ages] = partial(averaged, ages, arithmetic, run.grid, policies)
            tasks["schedules", arithmetic, ages] = partial(averaged, ages, arithmetic, run.beliefs, None)
        for ages in printed("table_4_8")["ages"]:
            for start in range(0, len(run.tolerance_beliefs), _BELIEFS_PER_TASK):
                beliefs = run.tolerance_beliefs[start : start + _BELIEFS_PER_TASK]
                tasks["tolerance", arithmetic, ages, str(start)] = partial(least_tolerance, ages, arithmetic, beliefs)
        for ages in SENSITIVITY_AGES:
            tasks["original", arithmetic, ages] = partial(averaged, ages, arithmetic, run.beliefs, policies[:4])
            for start in range(0, run.draws, _DRAWS_PER_TASK):
                part = range(start, start + _DRAWS_PER_TASK)
                task = partial(perturbed, ages, arithmetic, sampler, run.beliefs, run.draws, part)
                tasks["perturbed", arithmetic, ages, str(start)] = task
    return tasks


def _write(path: Path, answer: Any) -> None:
    apply_changes([Change(path, json.dumps({"format": FORMAT, "answer": answer}).encode())])


def _read(path: Path) -> Any:
    document = read_json(path)
    with located(path):
        check_format(document, FORMAT)
    return document["answer"]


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
    mammograms = [found.expected[:, pomdp.term_names.index("mammogram")] for found in answers]
    return {
        "rewards": means[:, :-1].reshape(len(means), len(TERMS), -1).tolist(),  # [schedule, term, epoch]
        "value": means[:, -1].tolist(),
        "mammograms": np.mean(mammograms, axis=0).tolist(),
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
        pomdp, dynamics=replace(pomdp.dynamics, stated_transition=moves), start=pomdp.belief("NBC=0.9,P=0.08,C=0.02")
    )


def figure_4_1_mammograms(arithmetic: str) -> float:
    return evaluate(figure_3_4_model(), "S,NS,S", arithmetic=arithmetic).expected["mammogram"]
