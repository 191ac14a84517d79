"""Running all the experiments, with each one's answer kept on disk so that a stopped run resumes."""

import json
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pomdp_inverse.dissertation import computations as compute
from pomdp_inverse.errors import InputError, located
from pomdp_inverse.files.atomic import Change, apply_changes
from pomdp_inverse.files.folder import claimed
from pomdp_inverse.files.outputs import OR_OVERWRITE, check_writable
from pomdp_inverse.files.schema import check_format
from pomdp_inverse.files.text import PathLike, read_json
from pomdp_inverse.workers import Progress, in_order, workers

FORMAT = 1
MANIFEST = "reproduction.json"
RECURSION, EXAMPLE, EXACT = "buch-recursion", "buch-example", "exact"
SAMPLERS = {RECURSION: "buch", EXACT: "uniform"}
SENSITIVITY_AGES = ("40-44", "75-79")
_DRAWS_PER_TASK = 5
_BELIEFS_PER_TASK = 6


@dataclass(frozen=True)
class Scope:
    """How much of each experiment is run. Table 4.7 always uses the whole grid."""

    quick: bool
    grid: list[str]
    beliefs: list[str]  # for the figures of chapter 4, and for the sensitivity tables
    tolerance_beliefs: list[str]
    draws: int

    @classmethod
    def of(cls, quick: bool) -> "Scope":
        grid = list(compute.bundled("breast_cancer").beliefs("grid"))
        if quick:
            return cls(True, grid, ["NBC=0.6,P=0.2,C=0.2"], ["NBC=0.9,P=0.1"], 5)
        return cls(False, grid, grid, [belief for belief in grid if belief != compute.SURELY_HEALTHY], 50)


@dataclass(frozen=True)
class Reproduction:
    scope: Scope
    answers: dict[tuple[str, ...], Any]

    def parts(self, *prefix: str) -> list[Any]:
        """The answers of an experiment that was split into tasks."""
        return [answer for key, answer in self.answers.items() if key[: len(prefix)] == prefix]


def run_experiments(
    out: PathLike, quick: bool = False, jobs: int = 1, progress: Progress | None = None, overwrite: bool = False
) -> Reproduction:
    folder, scope = Path(out), Scope.of(quick)
    tasks = _tasks(scope)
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
        with closing(in_order(_call, [tasks[key] for key in missing], pool)) as answers:
            for done, (key, answer) in enumerate(zip(missing, answers, strict=True), len(tasks) - len(missing) + 1):
                _write(paths[key], answer)
                if progress:
                    progress(done, len(tasks))
    return Reproduction(scope, {key: _read(path) for key, path in paths.items()})


def _tasks(scope: Scope) -> dict[tuple[str, ...], Callable[[], Any]]:
    policies = list(compute.POLICIES.values())
    tasks: dict[tuple[str, ...], Callable[[], Any]] = {}
    for arithmetic in (EXAMPLE, EXACT):
        tasks["timings", arithmetic] = partial(compute.timings, arithmetic)
    for arithmetic, sampler in SAMPLERS.items():
        tasks["round-trips", arithmetic] = partial(compute.round_trips, arithmetic)
        for ages in compute.AGES:
            tasks["policies", arithmetic, ages] = partial(compute.averaged, ages, arithmetic, scope.grid, policies)
            tasks["schedules", arithmetic, ages] = partial(compute.averaged, ages, arithmetic, scope.beliefs, None)
        for ages in compute.printed("table_4_8")["ages"]:
            for start in range(0, len(scope.tolerance_beliefs), _BELIEFS_PER_TASK):
                beliefs = scope.tolerance_beliefs[start : start + _BELIEFS_PER_TASK]
                tasks["tolerance", arithmetic, ages, str(start)] = partial(
                    compute.least_tolerance, ages, arithmetic, beliefs
                )
        for ages in SENSITIVITY_AGES:
            tasks["original", arithmetic, ages] = partial(
                compute.averaged, ages, arithmetic, scope.beliefs, policies[:4]
            )
            for start in range(0, scope.draws, _DRAWS_PER_TASK):
                part = range(start, start + _DRAWS_PER_TASK)
                task = partial(compute.perturbed, ages, arithmetic, sampler, scope.beliefs, scope.draws, part)
                tasks["perturbed", arithmetic, ages, str(start)] = task
    return tasks


def _call(task: Callable[[], Any]) -> Any:
    return task()


def _write(path: Path, answer: Any) -> None:
    apply_changes([Change(path, json.dumps({"format": FORMAT, "answer": answer}).encode())])


def _read(path: Path) -> Any:
    document = read_json(path)
    with located(path):
        check_format(document, FORMAT)
    return document["answer"]
