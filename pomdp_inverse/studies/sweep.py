"""Planning a sweep, running its batches, and reading its tables back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pomdp_inverse import (
    POMDP,
    BeliefLike,
    BeliefsLike,
    EverySchedule,
    Floats,
    InputError,
    Ints,
    PathLike,
    Recipe,
    Report,
    Unknowns,
)
from pomdp_inverse.files import TableFolder, as_text, byte_order_mark, csv_text
from pomdp_inverse.report import Facts, Panel, Picture, Reported, panel
from pomdp_inverse.workers import Progress, in_order, workers

RESULTS, REWARDS = "results.csv", "rewards.csv"
KEY_COLUMNS = ["schedule", "belief", "ages"]
Key = tuple[str, int]
_MOST_WINDOWS = 15  # in the picture
_COMPILED_BATCH, _REBUILT_BATCH = 1024, 16


@dataclass(frozen=True, repr=False)
class Sweep(Reported):
    """A sweep's tables, read from its folder.

    Args:
        folder: Where `sweep` wrote them, now or earlier.
        pomdp: The model, for the report's picture and notes.
    """

    folder: PathLike
    pomdp: POMDP | None = field(default=None, compare=False)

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
        messages = table.loc[table["status"] == "error", "message"].fillna("no message")
        return {str(message): int(n) for message, n in messages.value_counts().items()}

    def to_dict(self) -> dict[str, Any]:
        """How the programs ended, as plain data, ready for JSON."""
        statuses, notes = self.statuses, self.pomdp.notes if self.pomdp else []
        counts = {"programs": sum(statuses.values()), "statuses": statuses, "errors": self.errors}
        return {"folder": str(self.folder), **counts, "notes": notes}

    def report(self) -> Report:
        """How the programs ended. With the model, it has a picture of the rewards against the number of tests."""
        statuses, pomdp, folder = self.statuses, self.pomdp, Path(self.folder)
        facts = [(status, f"{count:,}") for status, count in statuses.items()]
        facts.append(("Tables", f"{folder / RESULTS}, {folder / REWARDS}"))
        picture = Picture("tradeoff", "", _panels(self, pomdp) if pomdp else [])
        return Report(f"Swept {sum(statuses.values()):,} programs", [Facts(facts), picture]).with_notes(
            pomdp.notes if pomdp else ()
        )

    def _read(self, name: str, columns: list[str] | None = None) -> pd.DataFrame:
        return TableFolder(self.folder).read(name, [*KEY_COLUMNS, "message"], columns)

    def __repr__(self) -> str:
        return "<Sweep in {}: {:,} of {:,} programs>".format(self.folder, *TableFolder(self.folder).progress)


@dataclass(frozen=True, eq=False)
class _Batch:
    """Some schedules of one window, at one belief or at several combined."""

    programs: EverySchedule
    label: str
    beliefs: list[BeliefLike]
    schedules: Sequence[int]
    keys: list[Key]  # of the unknowns in any window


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
        recipe: How to build and solve each program.
        overwrite: Whether to start afresh in a folder that holds another study or other files, or edited tables.
        options: Arguments of `Recipe`, which take the place of the recipe's.
            With `combine`, each schedule gets one row for all the beliefs.

    Returns:
        The folder, to read.

    Raises:
        InputError: The folder holds another study or other files, or its tables were edited.
        Interrupted: A worker was lost or the disk is full. What was finished is kept.
    """
    recipe = (recipe or Recipe()).with_options(**options)
    spans = ages.split(",") if isinstance(ages, str) else ages
    if spans and not all(isinstance(span, str | tuple) for span in spans):
        raise InputError('Give the ages as a list of windows, such as ["40-44", "50-54"] or [(50, 54)].')
    windows = [pomdp.window(ages=span) for span in spans] if spans else [pomdp]
    batches, study = _plan(windows, belief, recipe)
    total, unknowns = sum(len(batch.schedules) for batch in batches), batches[0].programs.unknowns
    mark = byte_order_mark("".join([*pomdp.states, *pomdp.actions, *pomdp.term_names]))
    headers = {
        RESULTS: mark + csv_text([_result_columns(unknowns)]),
        REWARDS: mark + csv_text([[*KEY_COLUMNS, *(as_text(f"{name}[{epoch}]") for name, epoch in batches[0].keys)]]),
    }
    with workers(jobs, executor) as pool, TableFolder.opened(out, study, total, headers, overwrite) as folder:
        _retry_errors(folder, batches, pool, progress)
        remaining = list(_only(batches, np.arange(*folder.progress)))
        with closing(in_order(_solve_batch, remaining, pool)) as answers:
            for batch, texts in zip(remaining, answers, strict=True):
                folder.append(texts, len(batch.schedules))
                if progress:
                    progress(*folder.progress)
    return Sweep(out, pomdp)


def _retry_errors(folder: TableFolder, batches: list[_Batch], pool: Executor | None, progress: Progress | None) -> None:
    """Solve again the programs that failed in an earlier run, and put the new rows in their places."""
    failed = np.flatnonzero(folder.read(RESULTS, [], ["status"])["status"] == "error")
    if not len(failed):
        return
    folder.check_rewritable()
    again, retried, (done, total) = list(_only(batches, failed)), [], folder.progress
    try:
        with closing(in_order(_solve_batch, again, pool)) as answers:
            for texts in answers:
                retried.append(texts)
                if progress:
                    progress(done - sum(len(batch.schedules) for batch in again[len(retried) :]), total)
    finally:
        if retried:  # also when the run is stopped, which must not lose what it finished
            folder.replace_rows(failed.tolist(), {name: "".join(t[name] for t in retried) for name in retried[0]})


def _plan(windows: list[POMDP], belief: BeliefsLike, recipe: Recipe) -> tuple[list[_Batch], dict[str, str]]:
    """The batches in order, and the study's identity."""
    if len({window.timeline.label for window in windows}) < len(windows):
        raise InputError("A window is given twice. Keep one.")
    if recipe.combine is None and recipe.weights is not None:
        raise InputError("Weights need the beliefs to be combined. Say how: joint or average.")
    planned = []
    for window in windows:
        given: dict[str, BeliefLike] = {
            label: label if label == "start" else b for label, b in window.beliefs(belief).items()
        }
        groups = (
            {str(recipe.combine): list(given.values())}
            if recipe.combine
            else {label: [b] for label, b in given.items()}
        )
        planned.append((EverySchedule(window, recipe, next(iter(groups.values()))), groups))
    names = planned[0][0].unknowns.names
    keys = sorted({key for each, _ in planned for key in each.unknowns.keys}, key=lambda k: (names.index(k[0]), k[1]))
    batches = []
    for programs, groups in planned:
        size = _COMPILED_BATCH if programs.is_compiled else _REBUILT_BATCH
        parts = [range(len(programs))[start : start + size] for start in range(0, len(programs), size)]
        batches += [_Batch(programs, label, beliefs, part, keys) for label, beliefs in groups.items() for part in parts]
    return batches, EverySchedule.identity([programs for programs, _ in planned], belief)


def _only(batches: list[_Batch], rows: Ints) -> Iterator[_Batch]:
    """The batches, cut down to the programs in these rows of the tables. The rows must be in order."""
    first = 0
    for batch in batches:
        start, stop = np.searchsorted(rows, [first, first + len(batch.schedules)])
        if start < stop:
            yield replace(batch, schedules=[batch.schedules[row - first] for row in rows[start:stop].tolist()])
        first += len(batch.schedules)


def _solve_batch(batch: _Batch) -> dict[str, str]:
    """The batch's lines of each table."""
    answers, pomdp = batch.programs.solve(batch.schedules, batch.beliefs), batch.programs.pomdp
    unknowns, keys, arithmetic = batch.programs.unknowns, batch.keys, pomdp.arithmetic
    ages = pomdp.timeline.span_label(range(pomdp.horizon))
    labels = [(str(schedule), batch.label, ages) for schedule in batch.programs.schedules(batch.schedules)]
    shares = np.array(
        [[len(span) * (key[0] == name) for key, span in unknowns.spans.items()] for name in unknowns.names]
    )
    determined = ~np.isnan(answers.values)
    with np.errstate(invalid="ignore"):
        means = (np.nan_to_num(answers.values) @ shares.T) / (determined @ shares.T)
    wide = np.full((len(labels), len(keys)), np.nan)
    wide[:, [keys.index(key) for key in unknowns.keys]] = answers.values
    safe = [[as_text(label) for label in row] for row in labels]
    results = zip(
        safe,
        answers.status,
        _cells(np.hstack([answers.summary, means, answers.expected])),
        answers.message,
        strict=True,
    )
    return {
        RESULTS: csv_text(
            [*key, status, *numbers, arithmetic, as_text(message)] for key, status, numbers, message in results
        ),
        REWARDS: csv_text([*key, *numbers] for key, numbers in zip(safe, _cells(wide), strict=True)),
    }


def _result_columns(unknowns: Unknowns) -> list[str]:
    return [
        *KEY_COLUMNS,
        *["status", "objective", "regret", "value", "ties"],
        *(f"mean_{name}" for name in unknowns.names),
        *(f"expected_{name}" for name in unknowns.pomdp.term_names),
        *["arithmetic", "message"],
    ]


def _cells(numbers: Floats) -> list[list[str]]:
    template = ",".join(["%.12g"] * numbers.shape[1])
    return [(template % tuple(row)).replace("nan", "").split(",") for row in (numbers + 0.0).tolist()]


def _panels(found: Sweep, pomdp: POMDP) -> list[Panel]:
    """For each window with an answer: the rewards, and the value, against the expected count of tests."""
    results = found.results
    tests = pomdp.defaults.implied_cost or Recipe().imputed(pomdp)[0][0]
    means = [str(column) for column in results if str(column).startswith("mean_")][:8]

    def draw(ages: str, columns: list[str], ax: object) -> None:
        window = pomdp if ages == pomdp.timeline.span_label(range(pomdp.horizon)) else pomdp.window(ages=ages)
        rules = {
            name: rule
            for name, rule in pomdp.named_schedules.items()
            if "," not in rule or rule.count(",") + 1 == window.horizon
        }
        marked = {name: str(window.schedule(rule)) for name, rule in rules.items()}
        unit = pomdp.term(means[0].removeprefix("mean_")).unit
        rows, label = results[results["ages"] == ages], pomdp.term(tests).label + ", discounted" * pomdp.is_discounted
        drawn: Any = panel("tradeoff", rows, f"expected_{tests}", columns, marked, unit=unit, label=label)(ax)
        drawn.set_title(window.timeline.label, loc="left")

    windows = results.loc[results["value"].notna(), "ages"].unique()[:_MOST_WINDOWS]
    return [partial(draw, ages, columns) for ages in windows for columns in (means, ["value"])]
