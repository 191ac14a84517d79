"""Reading a long table of visits. Every row is used or counted: none is dropped in silence."""

import itertools
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError, located
from pomdp_inverse.formats.files import PathLike
from pomdp_inverse.formats.table import Table, heading, read_table
from pomdp_inverse.learning.coding import (
    binned,
    code_of,
    decode,
    holds_dates,
    in_years,
    read_times,
    spec_code,
    start_beliefs,
)
from pomdp_inverse.learning.cohort import MISSING, Cohort
from pomdp_inverse.learning.spec import Spec
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.limits import check_array, check_count

SIMULATED = "simulated"  # a "yes" in a column of this name marks the whole table as made up
_LABELS = {
    "simulated data": "no real person or decision is behind these numbers.",
    "proxy actions": "the records hold no decisions, so each is derived from the observation.",
}
_LINES_LISTED = 5
_UNKNOWN = {"observation": MISSING, "action": MISSING, "state": 0}


@dataclass(frozen=True, eq=False)
class Records:
    path: Path
    spec: Spec
    cohort: Cohort
    people: list[str]
    times: Floats  # [person, epoch]; NaN without a visit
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


class _Audit:
    def __init__(self, table: Table) -> None:
        self._lines, self.rows = np.array(table.lines), list[tuple[str, int, str, str]]()
        self._path = table.path

    def note(self, finding: str, rows: "Ints | pd.Index[int]", treatment: str) -> None:
        lines = np.sort(self._lines[np.asarray(rows, dtype=np.intp)])
        listed = ", ".join(map(str, lines[:_LINES_LISTED]))
        if len(lines) > _LINES_LISTED:
            listed += ", ..."
        self.rows.append((finding, len(lines), treatment, listed))

    def refuse(self, rows: "pd.Index[int]", fault: str) -> None:
        if len(rows):
            raise InputError(f"{self._path}, lines {' and '.join(map(str, self._lines[rows]))}: {fault}")

    def leave_out(self, visits: pd.DataFrame, which: "pd.Series[bool] | Bools", finding: str) -> pd.DataFrame:
        self.note(finding, visits.index[which], "left out")
        return visits[~which]


def read_records(path: PathLike, spec: Spec) -> Records:
    table = read_table(Path(path), [spec.visits.person], spec.visits.sheet)
    table.check_widths()
    _check_clocks(table, spec)
    audit = _Audit(table)
    visits, label_sets = _decoded(table, spec, audit)
    visits = _tidied(visits, spec, label_sets, audit)
    if visits.empty:
        raise InputError(f"{path}: no row is left to learn from. Check the spec's person, time, origin and skip.")
    person, people = pd.factorize(visits["person"])
    epoch, first = visits["epoch"].to_numpy(np.intp), ~visits["person"].duplicated().to_numpy()
    lengths = visits.groupby(person)["epoch"].max().to_numpy(float) + 1
    origins, diagnosed = visits["origin"].to_numpy()[first], np.full(len(people), np.inf)
    if spec.diagnosis is not None:
        diagnosed = np.nan_to_num(
            _epochs(visits["diagnosis"].to_numpy()[first], origins, spec), nan=np.inf, posinf=np.inf
        )
        if spec.diagnosis.follow_up is not None:
            lengths = np.maximum(
                lengths, _epochs(np.full(len(people), in_years(spec.diagnosis.follow_up)), origins, spec) + 1
            )
        late = np.isfinite(diagnosed) & (diagnosed >= lengths)
        audit.note(
            "people diagnosed after their follow-up", visits.index[first][late], "kept, as undiagnosed until then"
        )
        lengths = np.minimum(lengths, diagnosed + 1)
    with located(f"{path}, in steps of {spec.visits.step:g}"):
        check_count("epochs", lengths.max())
        shape = (len(people), int(lengths.max()))
        check_array("The histories", (*shape, len(spec.process.states)), "Use a longer visits.step.")

    def spread(values: object, blank: float) -> np.ndarray:
        array = np.full(shape, blank)
        array[person, epoch] = values
        return array

    labels, within = spread(visits["state"], 0), np.arange(shape[1]) < lengths[:, None]
    if spec.diagnosis is not None:
        labels, label_sets = _with_diagnoses(labels, label_sets, np.arange(shape[1]) == diagnosed[:, None], spec.target)
    cohort = Cohort(
        spread(visits["observation"], MISSING),
        spread(visits["action"], MISSING),
        np.where(within, labels, 0),
        label_sets,
        spread(True, False),
        lengths.astype(np.intp),
        np.ones(len(people)),
        start_beliefs(table, spec, visits.index.to_numpy()[first]),
    )
    findings = pd.DataFrame(audit.rows, columns=["finding", "rows", "treatment", "first lines"])
    marks = table.texts(SIMULATED) if SIMULATED in map(heading, table.headings) else []
    simulated = any(mark.casefold() in ("yes", "true", "1") for mark in marks)
    times = spread(visits["time"], np.nan)
    return Records(table.path.absolute(), spec, cohort, list(people), times, len(table.rows), findings, simulated)


def _check_clocks(table: Table, spec: Spec) -> None:
    """Dates and numbers cannot be compared, so every time must be of one kind."""
    settings = {"visits.origin": spec.visits.origin, "diagnosis.follow_up": spec.diagnosis and spec.diagnosis.follow_up}
    columns = [spec.visits.time, *([spec.diagnosis.column] if spec.diagnosis else [])]
    kinds = {f"the column {column}": holds_dates(table, column) for column in columns}
    kinds |= {key: isinstance(time, date) for key, time in settings.items() if time is not None}
    dated, numbered = ([name for name, kind in kinds.items() if kind is wanted] for wanted in (True, False))
    if dated and numbered:
        raise InputError(f"{table.path}: {dated[0]} is in dates, but {numbered[0]} in numbers. Use one kind for both.")


def _decoded(table: Table, spec: Spec, audit: _Audit) -> tuple[pd.DataFrame, Bools]:
    """The rows in numbers, indexed by their place in the table; and what each state label allows."""
    process = spec.process
    visits = pd.DataFrame({"person": table.texts(spec.visits.person), "time": read_times(table, spec.visits.time)})
    visits["diagnosis"] = read_times(table, spec.diagnosis.column) if spec.diagnosis else np.nan
    for kind, coding, names in (
        ("observation", spec.observation, process.observations),
        ("action", spec.action, process.actions),
    ):
        visits[kind] = MISSING
        if coding.column is not None:
            sets, unknown = decode(table, coding, names)
            visits[kind] = np.where(sets.any(axis=1), sets.argmax(axis=1), MISSING)
            audit.note(f"unknown {kind} codes", np.flatnonzero(unknown), f"kept, with the {kind} missing")
            audit.note(f"rows with no {kind}", np.flatnonzero(~sets.any(axis=1) & ~unknown), "kept")
    visits["state"], label_sets = 0, np.ones((1, len(process.states)), dtype=bool)
    if spec.state is not None:
        sets, unknown = decode(table, spec.state, process.states)
        audit.note("unknown state codes", np.flatnonzero(unknown), "kept, with the state unknown")
        excluded: Bools = np.vstack([~label_sets, ~sets & sets.any(axis=1, keepdims=True)])
        ruled_out, numbers = np.unique(excluded, return_inverse=True, axis=0)
        visits["state"], label_sets = numbers.ravel()[1:], ~ruled_out
        if spec.diagnosis is None and spec.absorbing.any() and label_sets[:, spec.absorbing].any(axis=1).all():
            raise InputError(
                f"{table.path}: the column {spec.state.column} never rules out an absorbing state, "
                "so EM would put everyone there. Say which states an empty cell stands for, with `blank` under [state]."
            )
    inputs = [
        table.texts(given) for given in (spec.start.inputs.values() if spec.start else ()) if isinstance(given, str)
    ]
    visits["risk inputs"] = pd.factorize(pd.Series(list(zip(*inputs, strict=True))))[0] if inputs else 0
    visits = audit.leave_out(visits, (visits["person"] == "") | visits["time"].isna(), "rows with no person or time")
    for column, values in spec.visits.skip.items():
        cells, codes = pd.Series(table.texts(column)), {spec_code(value) for value in values}
        skipped = cells.isin([cell for cell in cells.unique() if code_of(table, cell) in codes])
        visits = audit.leave_out(visits, skipped[visits.index], f"rows that the spec skips by {column}")
    return visits, label_sets


def _tidied(visits: pd.DataFrame, spec: Spec, label_sets: Bools, audit: _Audit) -> pd.DataFrame:
    """One row per person and epoch, in order. The result does not depend on the order of the table's rows."""
    visits = visits.sort_values(["person", "time"], kind="stable")
    diagnoses = visits.groupby("person")["diagnosis"]
    audit.note(
        "rows with a later time of diagnosis than the person's others",
        visits.index[visits["diagnosis"] > diagnoses.transform("min")],
        "kept, with the earliest",
    )
    visits["diagnosis"] = diagnoses.transform("min")
    visits = audit.leave_out(visits, visits.duplicated(), "duplicate rows")
    twins = visits[visits.duplicated(["person", "time"], keep=False)]
    opening = twins[twins["time"] == visits.groupby("person")["time"].transform("min")[twins.index]]
    disputed = opening.groupby("person")["risk inputs"].transform("nunique") > 1
    audit.refuse(opening.index[disputed][:2], "one first visit has rows with different inputs of the risk. Keep one.")
    for column, unknown in _UNKNOWN.items():
        stated = twins[column].where(twins[column] != unknown).groupby([twins["person"], twins["time"]])
        agreed = stated.transform("max").where(stated.transform("nunique") == 1, unknown)
        visits.loc[twins.index, column] = agreed.astype(int)
    repeats = visits.duplicated(["person", "time"])
    audit.note(
        "second rows of a visit that differ from the first",
        visits.index[repeats],
        "merged; fields that differ become missing",
    )
    visits = visits[~repeats]

    origin = (
        visits.groupby("person")["time"].transform("min")
        if spec.visits.origin is None
        else in_years(spec.visits.origin)
    )
    visits = visits.assign(origin=origin)
    visits["epoch"] = _epochs(visits["time"].to_numpy(), visits["origin"].to_numpy(), spec)
    visits["action"] = _actions(visits, spec)
    visits = audit.leave_out(visits, visits["epoch"] < 0, "rows before the origin")
    absorbed = np.asarray(~(label_sets & ~spec.absorbing)[visits["state"]].any(axis=1))
    left = np.fmin(visits["diagnosis"], visits["time"].where(absorbed).groupby(visits["person"]).transform("min"))
    visits = audit.leave_out(visits, visits["time"] > left, "rows after diagnosis")
    epochs = [visits["person"], visits["epoch"]]
    latest = {
        column: visits[column].mask(visits[column] == unknown).groupby(epochs).transform("last")
        for column, unknown in _UNKNOWN.items()
    }
    visits = visits.assign(**{column: found.fillna(_UNKNOWN[column]).astype(int) for column, found in latest.items()})
    later = visits.duplicated(["person", "epoch"])
    audit.note("further visits within one epoch", visits.index[later], "merged; the latest of each field counts")
    return visits[~later]


def _epochs(times: Floats, origins: Floats, spec: Spec) -> Floats:
    """The nearest epoch."""
    return np.floor((times - origins) / spec.visits.step + 0.5 + 1e-9)


def _actions(visits: pd.DataFrame, spec: Spec) -> "pd.Series[int]":
    coding, places = spec.action, {name: number for number, name in enumerate(spec.process.actions)}

    def number(names: list[str] | None) -> int:
        return places[names[0]] if names else MISSING

    if coding.source == "interval":
        waits = visits.groupby("person")["time"].shift(-1) - visits["time"]
        return waits.map(lambda wait: number(binned(round(float(wait), 9), coding))).astype(int)
    if coding.source == "observation":
        by_signal = {z: number(coding.codes.get(name)) for z, name in enumerate(spec.process.observations)}
        return visits["observation"].map({**by_signal, MISSING: MISSING})
    return visits["action"]


def _with_diagnoses(labels: Ints, label_sets: Bools, diagnosed: Bools, target: int) -> tuple[Ints, Bools]:
    """The target at the epoch of diagnosis, and at no epoch before."""
    is_target = np.arange(label_sets.shape[1]) == target
    before = np.where((label_sets & ~is_target).any(axis=1, keepdims=True), label_sets & ~is_target, label_sets)
    return np.where(diagnosed, 1, labels + 2), np.vstack([label_sets[0], is_target, before])
