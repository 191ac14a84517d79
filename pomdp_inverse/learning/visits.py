"""From the rows of a table to each person's visits. Every row is used or counted: none is dropped in silence."""

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError, located
from pomdp_inverse.formats.table import Table
from pomdp_inverse.learning.clock import Clock
from pomdp_inverse.learning.coding import binned, code_of, decode, one_spelling_each, people, spec_code
from pomdp_inverse.learning.cohort import MISSING, lie_within
from pomdp_inverse.learning.spec import Spec
from pomdp_inverse.process.arrays import Bools, Ints

SKIPPED = "rows that the spec skips by"
_LINES_LISTED = 5
_UNKNOWN = {"observation": MISSING, "action": MISSING, "state": 0}


class Audit:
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
            raise InputError(
                f"{self._path}, line{'s' * (len(rows) > 1)} {' and '.join(map(str, self._lines[rows]))}: {fault}"
            )

    def leave_out(self, visits: pd.DataFrame, which: "pd.Series[bool] | Bools", finding: str) -> pd.DataFrame:
        self.note(finding, visits.index[which], "left out")
        return visits[~which]


def decoded(table: Table, spec: Spec, clock: Clock, audit: Audit) -> tuple[pd.DataFrame, Bools]:
    """The rows in numbers, indexed by their place in the table; and what each state label allows."""
    process = spec.process
    visits = pd.DataFrame({"person": people(table, spec.visits), "time": clock.times})
    visits["diagnosis"] = clock.diagnoses
    visits["group"] = table.texts(spec.visits.group) if spec.visits.group else ""
    visits["group"] = visits["group"].map(one_spelling_each(visits["group"].unique()))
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
        codes = {spec_code(value) for value in values}
        cells = pd.Series(table.texts(column, codes))
        with located(f"{table.path}, column {column}"):
            skipped = cells.isin([cell for cell in cells.unique() if cell in values or code_of(table, cell) in codes])
        visits = audit.leave_out(visits, skipped[visits.index], f"{SKIPPED} {column}")
    return visits, label_sets


def one_row_per_visit(visits: pd.DataFrame, audit: Audit) -> pd.DataFrame:
    """In order of person and time. The result does not depend on the order of the table's rows."""
    visits = visits.sort_values(["person", "time"], kind="stable")
    strays = visits[visits["group"] != visits.groupby("person")["group"].transform("first")]
    audit.refuse(strays.index[:1], "this person is in another group on an earlier row. Give each person one group.")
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
    return visits[~repeats]


def under_observation(visits: pd.DataFrame, spec: Spec, label_sets: Bools, clock: Clock, audit: Audit) -> pd.DataFrame:
    """Those from the origin until the person leaves, with their epoch and action, and whether they are a death."""

    def shows(states: Bools) -> Bools:
        return np.asarray(np.append(spec.shown_only_in(states), False)[visits["observation"]])

    def is_labelled(states: Bools) -> Bools:
        return lie_within(label_sets, states)[visits["state"].to_numpy(np.intp)]

    origin = visits.groupby("person")["time"].transform("min") if clock.origin is None else clock.origin
    visits = visits.assign(origin=origin, dead=is_labelled(spec.deaths) | shows(spec.deaths))
    visits["epoch"] = clock.epochs(visits["time"].to_numpy(), visits["origin"].to_numpy())
    visits["action"] = _actions(visits, spec)
    # The target's label is hindsight, so a recorded action stands. A gap after it lies outside the record.
    has_ended = is_labelled(spec.absorbing if spec.action.source == "interval" else spec.deaths) | shows(spec.absorbing)
    visits["is_over"] = has_ended
    is_too_late = has_ended & (visits["action"] != MISSING)
    audit.note("actions in an absorbing state", visits.index[is_too_late], "kept, as no decision")
    visits.loc[is_too_late, "action"] = MISSING
    is_early = visits["time"] < visits["origin"] if spec.process.rates else visits["epoch"] < 0
    absorbed = visits["time"].where((is_labelled(spec.absorbing) | shows(spec.absorbing)) & ~is_early)
    visits = audit.leave_out(visits, is_early, "rows before the origin")
    left = np.fmin(visits["diagnosis"], absorbed[visits.index].groupby(visits["person"]).transform("min"))
    return audit.leave_out(visits, visits["time"] > left, "rows after diagnosis")


def one_visit_per_epoch(visits: pd.DataFrame, audit: Audit) -> pd.DataFrame:
    """Visits within an epoch merge, but none into a first visit, and a death or other end merges with nothing."""
    people, nearest = visits["person"], visits["epoch"]
    epoch = np.maximum(nearest, nearest.groupby(people).transform("first") + people.duplicated())
    visits = visits.assign(epoch=epoch)
    visits["epoch"] = np.fmax(visits["epoch"], (visits.groupby("person")["epoch"].shift() + 1).where(visits["is_over"]))
    epochs = [people, visits["epoch"]]
    is_moved = (visits["epoch"] > nearest) & ~visits.duplicated(["person", "epoch"], keep=False)
    audit.note(
        "rows that would overwrite a first visit, or end a record in a visit's epoch",
        visits.index[is_moved],
        "put one epoch later",
    )
    latest = {
        column: visits[column].mask(visits[column] == unknown).groupby(epochs).transform("last")
        for column, unknown in _UNKNOWN.items()
    }
    visits = visits.assign(**{column: found.fillna(_UNKNOWN[column]).astype(int) for column, found in latest.items()})
    later = visits.duplicated(["person", "epoch"])
    audit.note("further visits within one epoch", visits.index[later], "merged; the latest of each field counts")
    return visits[~later]


def _actions(visits: pd.DataFrame, spec: Spec) -> "pd.Series[int]":
    coding, places = spec.action, {name: number for number, name in enumerate(spec.process.actions)}

    def number(names: list[str] | None) -> int:
        return places[names[0]] if names else MISSING

    if coding.source == "interval":
        waits = visits.groupby("person")["time"].shift(-1) - visits["time"]
        waits = waits.mask(visits.groupby("person")["dead"].shift(-1, fill_value=False))  # nobody chose that gap
        return waits.map(lambda wait: number(binned(round(float(wait), 9), coding))).astype(int)
    if coding.source == "observation":
        by_signal = {z: number(coding.codes.get(name)) for z, name in enumerate(spec.process.observations)}
        return visits["observation"].map({**by_signal, MISSING: MISSING})
    return visits["action"]
