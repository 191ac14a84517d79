"""Planning a sweep, running its batches, and reading its tables back."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError, LimitError
from pomdp_inverse.formats.files import PathLike
from pomdp_inverse.formats.spreadsheet import byte_order_mark, from_text
from pomdp_inverse.forward.arithmetic import EXACT
from pomdp_inverse.forward.enumeration import all_schedules, as_schedule, count_schedules
from pomdp_inverse.forward.evaluation import ENUMERATE_UP_TO
from pomdp_inverse.process.arrays import Ints
from pomdp_inverse.process.beliefs import BeliefLike
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import BeliefsLike
from pomdp_inverse.process.unknowns import Key, Unknowns
from pomdp_inverse.studies.recipe import Recipe
from pomdp_inverse.studies.sweep.answers import (
    ERROR,
    KEY_COLUMNS,
    Answers,
    lines,
    parse_lines,
    result_columns,
    reward_columns,
    table_rows,
)
from pomdp_inverse.studies.sweep.compiled import solve_compiled
from pomdp_inverse.studies.sweep.folder import Extent, Folder, Manifest, open_folder, read_manifest
from pomdp_inverse.studies.sweep.identity import study_identity
from pomdp_inverse.studies.sweep.template import Template, compile_template
from pomdp_inverse.workers import Progress, in_order, workers

RESULTS, REWARDS = "results.csv", "rewards.csv"
_COMPILED_BATCH, _REBUILT_BATCH = 1024, 16


@dataclass(frozen=True, repr=False)
class Sweep:
    """A sweep's tables, read from its folder.

    Args:
        folder: Where `sweep` wrote them, now or earlier.
    """

    folder: PathLike

    @property
    def results(self) -> pd.DataFrame:
        """One row per program: its status, objective, regret, mean rewards and expected counts."""
        return self._read(RESULTS)

    @property
    def rewards(self) -> pd.DataFrame:
        """One row per program, with a column per unknown. An epoch counts from the window's start."""
        return self._read(REWARDS)

    @property
    def statuses(self) -> dict[str, int]:
        """How many programs ended with each status."""
        return {str(status): int(n) for status, n in self._read(RESULTS, ["status"])["status"].value_counts().items()}

    @property
    def errors(self) -> dict[str, int]:
        """How many programs failed with each message, the commonest first. Sweeping again retries them."""
        table = self._read(RESULTS, ["status", "message"])
        messages = table.loc[table["status"] == ERROR, "message"].fillna("no message")
        return {str(message): int(n) for message, n in messages.value_counts().items()}

    def _read(self, name: str, columns: list[str] | None = None) -> pd.DataFrame:
        path = Path(self.folder)
        texts = dict.fromkeys([*KEY_COLUMNS, "message"], str)
        options: dict[str, Any] = {"dtype": texts, "keep_default_na": False, "na_values": [""], "usecols": columns}
        table: pd.DataFrame = pd.read_csv(path / name, nrows=read_manifest(path).done, **options)
        for column in table.columns.intersection(list(texts)):
            guarded = table[column].str.startswith("'", na=False)
            table.loc[guarded, column] = table.loc[guarded, column].map(from_text)
        return table.rename(columns=from_text)

    def __repr__(self) -> str:
        manifest = read_manifest(Path(self.folder))
        return f"<Sweep in {self.folder}: {manifest.done:,} of {manifest.programs:,} programs>"


@dataclass(frozen=True, eq=False)
class _Batch:
    """Some schedules of one window, at one belief or at several combined."""

    unknowns: Unknowns
    recipe: Recipe
    template: Template | None
    label: str
    beliefs: list[BeliefLike]
    schedules: Sequence[int]
    keys: list[Key]
    arithmetic: str


def sweep(
    pomdp: POMDP,
    out: PathLike,
    ages: Sequence[tuple[float, float] | str] | str | None = None,
    belief: BeliefsLike = None,
    *,
    jobs: int = 1,
    executor: Executor | None = None,
    progress: Progress | None = None,
    recipe: Recipe | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Sweep:
    """Designate every schedule in turn, at every belief, and write the answers to the folder `out`.

    A solve that raises an error becomes a row with the status `error`. Running it again retries those rows, and
    resumes where it stopped.

    Args:
        pomdp: The process.
        out: A new or empty folder, or one that holds this same sweep.
        ages: Windows, such as ["40-44", "50-54"]. By default, the model as it is.
        belief: One start belief, a list of them or a named set. Each window's start belief by default.
        jobs: How many processes to use.
        executor: Any `concurrent.futures.Executor`, in place of `jobs`.
        progress: Called with (programs done, programs in all).
        recipe: The options in one object, as the command line gives them.
        overwrite: Whether to start afresh in a folder that holds another study or other files, or edited tables.
        options: Those of `InverseProgram` and of its `solve`; `blocks`; and `variant`, a function that
            edits each program. With `combine`, each schedule gets one row for all the beliefs.

    Returns:
        The folder, to read.

    Raises:
        InputError: The folder holds another study or other files, or its tables were edited.
        Interrupted: A worker was lost or the disk is full. What was finished is kept.
    """
    if recipe is not None and options:
        raise InputError("Give either a recipe or options, not both.")
    recipe = recipe or Recipe.of(**options)
    spans = ages.split(",") if isinstance(ages, str) else ages
    if spans and not all(isinstance(span, str | tuple) for span in spans):
        raise InputError('Give the ages as a list of windows, such as ["40-44", "50-54"] or [(50, 54)].')
    windows = [pomdp.window(ages=span) for span in spans] if spans else [pomdp]
    batches, study = _plan(windows, belief, recipe)
    total = sum(len(batch.schedules) for batch in batches)
    mark = byte_order_mark("".join([*pomdp.states, *pomdp.actions, *pomdp.term_names]))
    headers = {
        RESULTS: mark + lines([result_columns(batches[0].unknowns)]),
        REWARDS: mark + lines([reward_columns(batches[0].keys)]),
    }
    wanted = Manifest(study=study, programs=total, tables=dict.fromkeys(headers, Extent()))
    with workers(jobs, executor) as pool, open_folder(Path(out), wanted, headers, overwrite) as folder:
        _retry_errors(folder, batches, pool, progress)
        remaining = list(_only(batches, np.arange(folder.manifest.done, total)))
        with closing(in_order(_solve_batch, remaining, pool)) as answers:
            for batch, texts in zip(remaining, answers, strict=True):
                folder.append(dict(zip(headers, texts, strict=True)), len(batch.schedules))
                if progress:
                    progress(folder.manifest.done, total)
    return Sweep(out)


def _retry_errors(folder: Folder, batches: list[_Batch], pool: Executor | None, progress: Progress | None) -> None:
    """Solve again the programs that failed in an earlier run, and put the new rows in their places."""
    failed = np.flatnonzero(Sweep(folder.path)._read(RESULTS, ["status"])["status"] == ERROR)
    if not len(failed):
        return
    folder.check_writable()
    folder.check_rewritable()
    retried: list[tuple[list[str], list[str]]] = []
    try:
        with closing(in_order(_solve_batch, _only(batches, failed), pool)) as answers:
            for results, rewards in answers:
                retried += list(zip(parse_lines(results), parse_lines(rewards), strict=True))
                if progress:
                    progress(folder.manifest.done - len(failed) + len(retried), folder.manifest.programs)
    finally:
        if retried:  # also when the run is stopped, which must not lose what it finished
            tables = zip((RESULTS, REWARDS), zip(*retried, strict=True), strict=True)
            folder.replace_rows({name: dict(zip(failed.tolist(), rows, strict=False)) for name, rows in tables})


def _plan(windows: list[POMDP], belief: BeliefsLike, recipe: Recipe) -> tuple[list[_Batch], dict[str, str]]:
    """The batches in order, and the study's identity."""
    labels = [window.timeline.label for window in windows]
    if len(set(labels)) < len(labels):
        raise InputError("A window is given twice. Keep one.")
    combine, arithmetic = recipe.solving.get("combine"), recipe.building.get("arithmetic", EXACT)
    if combine is None and recipe.building.get("weights") is not None:
        raise InputError("Weights need the beliefs to be combined. Say how: joint or average.")
    recipe.require_no_parameters(windows[0])
    layouts = [Unknowns(window, recipe.building.get("unknown")) for window in windows]
    keys = sorted(
        {key for layout in layouts for key in layout.keys}, key=lambda k: (layouts[0].names.index(k[0]), k[1])
    )
    batches, digests = [], []
    for window, unknowns in zip(windows, layouts, strict=True):
        if count_schedules(window) > ENUMERATE_UP_TO:
            raise LimitError(
                f"A sweep designates every schedule, and over {window.timeline.label} there are {len(window.actions)}^"
                f"{window.horizon}. The limit is {ENUMERATE_UP_TO:,}: choose fewer ages or a shorter horizon."
            )
        beliefs = window.beliefs(belief)
        given: dict[str, BeliefLike] = {label: label if label == "start" else b for label, b in beliefs.items()}
        groups = {combine: list(given.values())} if combine else {label: [b] for label, b in given.items()}
        template, digest = compile_template(window, next(iter(groups.values())), recipe)
        digests.append(digest)
        total = count_schedules(window)
        size = _REBUILT_BATCH if template is None else _COMPILED_BATCH
        parts = [range(start, min(start + size, total)) for start in range(0, total, size)]
        batches += [
            _Batch(unknowns, recipe, template, label, vectors, part, keys, arithmetic)
            for label, vectors in groups.items()
            for part in parts
        ]
    return batches, study_identity(windows, belief, recipe, digests, all(batch.template for batch in batches))


def _only(batches: list[_Batch], rows: Ints) -> Iterator[_Batch]:
    """The batches, cut down to the programs in these rows of the tables. The rows must be in order."""
    first = 0
    for batch in batches:
        start, stop = np.searchsorted(rows, [first, first + len(batch.schedules)])
        if start < stop:
            yield replace(batch, schedules=[batch.schedules[row - first] for row in rows[start:stop].tolist()])
        first += len(batch.schedules)


def solve_schedules(
    unknowns: Unknowns, recipe: Recipe, template: Template | None, beliefs: Sequence[BeliefLike], numbers: Ints
) -> Answers:
    """Designate each of some schedules, given by their numbers in `all_schedules`.

    Whatever the compiled program does not prove, or cannot be compiled at all, goes to `InverseProgram.solve`.
    """
    pomdp, answers = unknowns.pomdp, Answers.blank(len(numbers), unknowns)
    if template is not None:
        solve_compiled(template, pomdp.belief(beliefs[0]), numbers, answers)
    schedules = all_schedules(pomdp)[numbers]
    for row in [row for row, status in enumerate(answers.status) if status == ERROR]:
        try:
            with recipe.time_limit():
                program = recipe.build(pomdp, as_schedule(pomdp, schedules[row]), beliefs, quickly=True)
                answers.fill(row, recipe.solve(program, diagnose=False), unknowns)
        except Exception as error:  # one failed solve is a row, not the end of the study
            answers.message[row] = " ".join(f"{type(error).__name__}: {error}".split())
    return answers


def _solve_batch(batch: _Batch) -> tuple[str, str]:
    pomdp, numbers = batch.unknowns.pomdp, np.array(batch.schedules)
    answers = solve_schedules(batch.unknowns, batch.recipe, batch.template, batch.beliefs, numbers)
    schedules = [as_schedule(pomdp, row) for row in all_schedules(pomdp)[numbers]]
    ages = pomdp.timeline.span_label(range(pomdp.horizon))
    labels = [(str(schedule), batch.label, ages) for schedule in schedules]
    return table_rows(answers, labels, batch.unknowns, batch.keys, batch.arithmetic)
