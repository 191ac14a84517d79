"""Reading a table of visits into people's histories."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError, check_array, check_count, located
from pomdp_inverse.files.text import PathLike
from pomdp_inverse.formats.table import Table, heading, read_table
from pomdp_inverse.learning.clock import Clock, check_gaps, in_years, read_clock
from pomdp_inverse.learning.cohort import MISSING, Cohort
from pomdp_inverse.learning.spec import Spec
from pomdp_inverse.learning.visits import (
    SKIPPED,
    Audit,
    decoded,
    one_row_per_visit,
    one_visit_per_epoch,
    start_beliefs,
    under_observation,
)
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.rates import can_reach
from pomdp_inverse.process.timeline import Timeline

Source = PathLike | pd.DataFrame
SIMULATED = "simulated"  # a "yes" in a column of this name marks the whole table as made up
_FRAME = Path("the DataFrame")  # what errors call one
_LATE = "people diagnosed after their follow-up"
_FEW_CASES = 0.1  # of all
_LABELS = {
    "simulated data": "no real person or decision is behind these numbers.",
    "proxy actions": "the records hold no decisions, so each is derived from the observation.",
}


@dataclass(frozen=True, eq=False)
class Records:
    path: Path
    spec: Spec
    cohort: Cohort
    people: list[str]
    times: Floats  # [person, epoch]; NaN without a visit
    lines: Ints  # [person, epoch]; 0 without a visit
    groups: list[str]  # each person's
    rows_read: int
    audit: pd.DataFrame  # what was found, in how many rows, what was done, and the first lines
    simulated: bool

    @property
    def labels(self) -> list[str]:
        applies = (self.simulated, self.spec.action.source == "observation")
        return list(itertools.compress(_LABELS, applies))

    @property
    def caveats(self) -> list[str]:
        """What must be said wherever results from these records are shown."""
        return [*(f"{label.upper()}: {_LABELS[label]}" for label in self.labels), *filter(None, [self.spec.caveat])]

    @property
    def warnings(self) -> list[str]:
        """What the audit found that could bias the estimates."""
        found = dict(zip(self.audit["finding"], self.audit["rows"], strict=True))
        warnings = [
            f"{count:,} rows have {finding}, and those count as missing. Add them to the spec's `codes`."
            for finding, count in found.items()
            if count and finding.startswith("unknown")
        ]
        warnings += [
            f"visits.skip leaves out no row by {column}. Check its values."
            for column in self.spec.visits.skip
            if not found[f"{SKIPPED} {column}"]
        ]
        if self.spec.diagnosis and self.spec.diagnosis.follow_up is None and (late := found[_LATE]):
            warnings.append(f"{late:,} diagnoses come after the last visit, and do not count. Set diagnosis.follow_up.")
        return warnings

    def impossible(self, person: int, entry: int, cause: str) -> InputError:
        """The error for a history that cannot be, as far as `entry`. It names the last two rows up to there."""
        lines = [str(line) for line in self.lines[person, : entry + 1] if line][-2:]
        place = f", line{'s' * (len(lines) > 1)} {' and '.join(lines)}" if lines else ""
        return InputError(f"{self.path}{place}: the record of person {self.people[person]} is impossible. {cause}")


def _table(source: Source, spec: Spec) -> Table:
    if isinstance(source, pd.DataFrame):
        table = _as_text(source)
    else:
        table = read_table(Path(source), [spec.visits.person], spec.visits.sheet)
    if spec.visits.sheet is not None and table.path is _FRAME:
        raise InputError(f"visits.sheet is for a workbook, and {table.path} is not one. Remove it.")
    return table


def _as_text(frame: pd.DataFrame) -> Table:
    """A DataFrame as a table. Its rows are numbered from 1, and the named levels of its index become columns."""
    if frame.empty:
        raise InputError("The DataFrame is empty. Give it a row for each visit.")
    frame = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame])
    cells = frame.astype(object).where(frame.notna(), "").to_numpy()
    rows = [[str(cell).strip() for cell in row] for row in cells]
    return Table(_FRAME, [str(name) for name in frame.columns], rows, list(range(1, len(rows) + 1)), None, {"."})


def read_records(source: Source, spec: Spec, timeline: Timeline | None = None) -> Records:
    """Read a table of visits. `timeline` is the given model's, if there is one."""
    table = _table(source, spec)
    path = table.path
    table.check_widths()
    clock, audit = read_clock(table, spec, timeline), Audit(table)
    visits, label_sets = decoded(table, spec, clock, audit)
    visits = one_row_per_visit(visits, audit)
    n_cases = visits.loc[visits["diagnosis"].notna(), "person"].nunique()
    check_gaps(table, spec, visits, clock)
    visits = under_observation(visits, spec, label_sets, clock, audit)
    if visits.empty:
        raise InputError(f"{path}: no row is left to learn from. Check the spec's person, time, origin and skip.")
    visits = visits if spec.process.rates else one_visit_per_epoch(visits, audit)
    firsts = visits[~visits["person"].duplicated()]
    entries, lengths, diagnosed = (_by_moment if spec.process.rates else _by_epoch)(visits, spec, clock)
    is_late = firsts["diagnosis"].notna().to_numpy() & (diagnosed >= lengths)
    audit.note(_LATE, firsts.index[is_late], "kept, as undiagnosed until then")
    if timeline is None:
        _check_cases(path, spec, n_cases, int((diagnosed < lengths).sum()), int(is_late.sum()))
    with located(f"{path}, in steps of {clock.step:g}"):
        check_count("epochs", max(lengths.max(), visits["epoch"].max() + 1))
        shape = (len(firsts), int(lengths.max()))
        check_array("The histories", (*shape, len(spec.process.states)), "Use a longer visits.step.")
    person, entry = pd.factorize(entries["person"])[0], entries["entry"].to_numpy(np.intp)
    is_visit = entries.index >= 0

    def spread(values: object, blank: float) -> np.ndarray:
        array = np.full(shape, blank)
        array[person[is_visit], entry[is_visit]] = values
        return array

    labels, label_sets = _with_deaths(visits, label_sets, spec.deaths)
    labels, entry_numbers = spread(labels, 0), np.arange(shape[1])
    if spec.diagnosis is not None:
        labels, label_sets = _with_diagnoses(labels, label_sets, entry_numbers == diagnosed[:, None], spec.target)
    observations, starts = spread(visits["observation"], MISSING), start_beliefs(table, spec, firsts.index.to_numpy())
    if spec.process.first_state is not None:  # the first observation then says nothing about misclassification
        starts = np.tile(np.array(spec.process.states) == spec.process.first_state, (len(firsts), 1)) * 1.0
        observations[:, 0] = MISSING
    gaps = None
    if spec.process.rates:
        gaps = np.zeros(shape)
        gaps[person, entry] = entries.groupby("person")["time"].diff().fillna(0).round(9)
    cohort = Cohort(
        observations,
        spread(visits["action"], MISSING),
        np.where(entry_numbers < lengths[:, None], labels, 0),
        label_sets,
        spread(True, False),
        lengths.astype(np.intp),
        np.ones(len(firsts)),
        starts,
        gaps,
    )
    marks = table.texts(SIMULATED) if SIMULATED in map(heading, table.headings) else []
    return Records(
        path if path is _FRAME else path.absolute(),
        spec,
        cohort,
        firsts["person"].tolist(),
        spread(visits["time"], np.nan),
        spread(np.array(table.lines)[visits.index], 0),
        firsts["group"].tolist(),
        len(table.rows),
        pd.DataFrame(audit.rows, columns=["finding", "rows", "treatment", "first lines"]),
        any(mark.casefold() in ("yes", "true", "1") for mark in marks),
    )


def _follow_up(spec: Spec) -> float:
    known_until = spec.diagnosis.known_until if spec.diagnosis else None
    return -np.inf if known_until is None else in_years(known_until)


def _check_cases(path: PathLike, spec: Spec, n_cases: int, n_counted: int, n_late: int) -> None:
    """People stop coming once they are diagnosed, so cutting them off at their last visit hides the cases."""
    if spec.diagnosis is None or not n_cases:
        return
    advice = "Set diagnosis.follow_up to the time up to which diagnoses are known for everyone"
    if not n_counted:
        raise InputError(
            f"{path}: none of the {n_cases:,} diagnoses falls between a person's first visit and the end of their "
            f"follow-up, so no case is left. {advice}."
        )
    if spec.diagnosis.follow_up is None and n_late > _FEW_CASES * n_cases:
        raise InputError(
            f"{path}: {n_late:,} of the {n_cases:,} diagnoses come after the person's last visit, and leaving them out "
            f'would understate the disease. {advice}; or to "last visit", to leave them out all the same.'
        )


def _by_epoch(visits: pd.DataFrame, spec: Spec, clock: Clock) -> tuple[pd.DataFrame, Floats, Floats]:
    """The visits with their `entry`; and for each person, how many entries there are, and that of any diagnosis."""
    lasts = visits.drop_duplicates("person", keep="last")
    origins, last = lasts["origin"].to_numpy(), lasts["epoch"].to_numpy()
    followed = np.where(lasts["dead"], last, np.maximum(last, clock.epochs(np.array(_follow_up(spec)), origins)))
    diagnosed = np.maximum(clock.epochs(lasts["diagnosis"].fillna(np.inf).to_numpy(), origins), last)
    return visits.assign(entry=visits["epoch"]), np.minimum(followed, diagnosed) + 1, diagnosed


def _by_moment(visits: pd.DataFrame, spec: Spec, clock: Clock) -> tuple[pd.DataFrame, Floats, Floats]:
    """As `_by_epoch`, for rates: an entry per visit, and ones indexed -1 for the origin and the end of follow-up."""
    firsts, lasts = (visits.drop_duplicates("person", keep=side) for side in ("first", "last"))
    followed = lasts["time"].where(lasts["dead"], lasts["time"].clip(lower=_follow_up(spec)))
    ends = np.fmin(followed, lasts["diagnosis"])
    others = pd.concat(
        [
            firsts.assign(time=firsts["origin"])[firsts["origin"] < firsts["time"]],
            lasts.assign(time=ends)[ends > lasts["time"]],
        ]
    )
    entries = pd.concat([visits, others.set_axis([-1] * len(others))]).sort_values(["person", "time"], kind="stable")
    entries["entry"] = entries.groupby("person").cumcount().to_numpy()
    lengths = np.asarray(entries.groupby("person", sort=False).size(), dtype=float)
    return entries, lengths, np.where(lasts["diagnosis"] <= followed, lengths - 1, np.inf)


def _with_deaths(visits: pd.DataFrame, label_sets: Bools, deaths: Bools) -> tuple[Ints, Bools]:
    """Each row's label and the label sets, adding the fact that anyone who attends a visit is alive."""
    labels = visits["state"].to_numpy() + len(label_sets) * (1 + visits["dead"].to_numpy()) * deaths.any()
    return labels, np.vstack([label_sets, label_sets & ~deaths, label_sets & deaths]) if deaths.any() else label_sets


def _with_diagnoses(labels: Ints, label_sets: Bools, diagnosed: Bools, target: int) -> tuple[Ints, Bools]:
    """The labels and label sets, with the target certain at the epoch of diagnosis and ruled out before it."""
    is_target = np.arange(label_sets.shape[1]) == target
    before = np.where((label_sets & ~is_target).any(axis=1, keepdims=True), label_sets & ~is_target, label_sets)
    return np.where(diagnosed, 1, labels + 2), np.vstack([label_sets[0], is_target, before])


def check_possible(records: Records) -> None:
    """Refuse the first history that the spec's process rules out."""
    spec, cohort = records.spec, records.cohort
    moves, states = spec.allowed_moves, np.array(spec.process.states)
    if spec.process.rates:  # any number of moves fits into a gap
        moves = can_reach(moves)
    shown = spec.states_showing
    reached = np.ones((len(cohort), len(states)), dtype=bool) if cohort.starts is None else cohort.starts > 0
    for entry in range(cohort.labels.shape[1]):
        stated = cohort.label_sets[cohort.labels[:, entry]] & shown[cohort.observations[:, entry]]
        for person in np.flatnonzero(~(reached & stated).any(axis=1))[:1]:
            can, must = (" or ".join(states[marks[person]]) for marks in (reached, stated))
            cause = f"It puts them in {must} where only {can} can be reached." if must else "No state fits it."
            raise records.impossible(person, entry, f"{cause} Check it, and the process's moves, shows and start.")
        reached = (reached & stated) @ moves
