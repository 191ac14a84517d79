"""From the cells of a table to each person's visits and start belief. Every row that is left out is counted."""

import bisect
import inspect
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.formats.table import AmbiguousNumber, Table, is_number
from pomdp_inverse.learning.clock import Clock
from pomdp_inverse.learning.cohort import MISSING, as_codes, lie_within
from pomdp_inverse.learning.covariates import Variable, variables
from pomdp_inverse.learning.risk import NO_BIRTHS, OutsideDomain, gail, gail_relative_risks, plcom2012, require
from pomdp_inverse.learning.spec import LAST_ACTION, VISIT_NUMBER, Coding, Covariate, Spec, Visits, matching
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.reading import parse_belief
from pomdp_inverse.wording import in_words

SKIPPED = "rows that the spec skips by"
UNFOLLOWED = "deaths after the end of follow-up"
FEW_BLANKS = 20
_LINES_LISTED = 5
_OWN = ("group", "cluster", "weight")  # what each person has one of

_WORDS = {"yes": 1.0, "no": 0.0, "true": 1.0, "false": 0.0, "unknown": np.nan, "?": np.nan}
_ROUNDED_ID = re.compile(r"\d[.,]\d+[eE]\+[1-9]\d")  # as a spreadsheet shows a long number


class Audit:
    """What was found in the rows, and what was done about it."""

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


@dataclass(frozen=True, eq=False)
class Sets:
    """What the codes in the visits' columns stand for."""

    labels: Bools  # [code, state], for "state"
    signals: Bools  # [code, observation], for "observation"
    results: Bools  # likewise for "result", which follows the row's action


def decoded(table: Table, spec: Spec, clock: Clock, audit: Audit) -> tuple[pd.DataFrame, Sets]:
    """The rows as numeric codes, indexed by their position in the table."""
    process = spec.process
    visits = pd.DataFrame({"person": _people(table, spec.visits), "time": clock.times})
    visits["diagnosis"], visits["end"] = clock.diagnoses, clock.ends
    for key, column in (("group", spec.visits.group), ("cluster", spec.visits.cluster)):
        visits[key] = table.texts(column) if column else ""
        visits[key] = visits[key].map(_one_spelling_each(visits[key].unique()))
    visits["weight"] = table.numbers(spec.visits.weight, allow_blank=True) if spec.visits.weight else 1.0
    visits["observation"], signal_sets = _observations(table, spec, audit, is_after_action=False)
    visits["result"], result_sets = _observations(table, spec, audit, is_after_action=True)
    visits["action"] = MISSING
    if spec.action and spec.action.column is not None:
        sets = _noted(*_decode(table, spec.action, process.actions), "action", audit)
        visits["action"] = np.where(sets.any(axis=1), sets.argmax(axis=1), MISSING)
    for variable in _in_columns(spec):
        visits[variable.key] = _values(table, variable)
    visits["state"], label_sets = 0, np.ones((1, len(process.states)), dtype=bool)
    if spec.state is not None:
        sets, unknown = _decode(table, spec.state, process.states)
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
        cells = pd.Series(table.texts(column, {_spec_code(value) for value in values}))
        skipped = _is_among(table, column, cells, values)
        visits = audit.leave_out(visits, skipped[visits.index], f"{SKIPPED} {column}")
    return visits, Sets(label_sets, signal_sets, result_sets)


def _noted(sets: Bools, unknown: Bools, kind: str, audit: Audit) -> Bools:
    audit.note(f"unknown {kind} codes", np.flatnonzero(unknown), f"kept, with the {kind} missing")
    audit.note(f"rows with no {kind}", np.flatnonzero(~sets.any(axis=1) & ~unknown), "kept")
    return sets


def _observations(table: Table, spec: Spec, audit: Audit, is_after_action: bool) -> tuple[Ints, Bools]:
    """What all the columns with one timing leave possible."""
    possible = np.ones((len(table.rows), len(spec.process.observations)), dtype=bool)
    codings = [coding for coding in spec.observation if coding.is_after_action == is_after_action]
    for coding in codings:
        kind = "observation" if len(spec.observation) == 1 else str(coding.column)
        sets = _noted(*_decode(table, coding, spec.process.observations), kind, audit)
        n_blank, is_settled = int((~sets.any(axis=1)).sum()), any(own.missing for own in spec.observation)
        if len(spec.observation) > 1 and spec.action and not is_settled and n_blank > max(len(sets) / 2, FEW_BLANKS):
            raise InputError(
                f'{table.path}: most of the column {kind} is blank. Set observation.missing to "seen" if whoever '
                'decided knew those results, or to "not seen" if there were none; or say what a `blank` stands for.'
            )
        possible &= sets | ~sets.any(axis=1, keepdims=True)
    fault = f"no observation fits all of {in_words([str(coding.column) for coding in codings])}. Check their codes."
    audit.refuse(pd.Index(np.flatnonzero(~possible.any(axis=1))[:1]), fault)
    return as_codes(possible)


def _values(table: Table, variable: Variable) -> Floats:
    assert variable.column is not None
    if variable.equals is None:
        try:
            return table.numbers(variable.column, allow_blank=True, words=_WORDS) - variable.centre
        except InputError as error:
            raise InputError(
                f"{error} For a covariate that is text, say with `equals` which cells count as 1."
            ) from None
    cells = pd.Series(table.texts(variable.column, {_spec_code(value) for value in variable.equals}))
    for value in variable.equals:
        if not _is_among(table, variable.column, cells, [value]).any():
            raise InputError(f"{table.path}: no cell of the column {variable.column} equals {value!r}.")
    return np.where(cells == "", np.nan, _is_among(table, variable.column, cells, variable.equals))


def with_centres(spec: Spec, table: Table) -> Spec:
    """Centre near its mean any covariate that does not reach 0, since nothing can be estimated far outside it."""

    def centred(given: Covariate) -> Covariate:
        if given.equals is not None or given.column in (VISIT_NUMBER, LAST_ACTION):
            return given
        values = _values(table, Variable("", given.column))
        if not len(values := values[np.isfinite(values)]) or values.min() <= given.centre <= values.max():
            return given
        digits = -math.floor(math.log10(np.ptp(values) / 4)) if np.ptp(values) else 12
        if "centre" not in given.model_fields_set:
            return given.model_copy(update={"centre": round(float(values.mean()), digits)})
        if np.abs(values - given.centre).min() > np.ptp(values):
            raise InputError(
                f"{table.path}: the centre {given.centre:g} lies far outside the values of {given.column}, which run "
                f"from {values.min():g} to {values.max():g}. Move it, or leave it out."
            )
        return given

    sections = {"process": spec.process, "action": spec.action}
    return spec.model_copy(
        update={
            key: section.model_copy(update={"covariates": list(map(centred, section.covariates))})
            for key, section in sections.items()
            if section is not None and section.covariates
        }
    )


def _is_among(table: Table, column: str, cells: "pd.Series[str]", values: Sequence[str]) -> "pd.Series[bool]":
    codes = {_spec_code(value) for value in values}
    with located(f"{table.path}, column {column}"):
        return cells.isin([cell for cell in cells.unique() if cell in values or _code_of(table, cell) in codes])


def one_row_per_visit(visits: pd.DataFrame, spec: Spec, audit: Audit) -> pd.DataFrame:
    """In order of person and time. The result does not depend on the order of the table's rows."""
    visits = visits.sort_values(["person", "time"], kind="stable")
    for key in (key for key in _OWN if getattr(spec.visits, key)):
        stated = visits[key].mask(visits[key] == "")
        own = stated.groupby(visits["person"]).transform("first")
        fault = f"this person has another {key} on an earlier row. Give each person one {key}."
        audit.refuse(visits.index[stated.notna() & (stated != own)][:1], fault)
        audit.refuse(visits.index[own.isna()][:1], f"this person's {key} is missing. Fill it in.")
        visits[key] = own
    audit.refuse(visits.index[visits["weight"] <= 0][:1], "a weight must be positive. Mend it, or use visits.skip.")
    if spec.visits.follow_up:
        ends = visits.groupby("person")["end"]
        fault = "this person has a later end of follow-up on another row. Give each person one."
        audit.refuse(visits.index[visits["end"] < ends.transform("max")][:1], fault)
        visits["end"] = ends.transform("max")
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
    for column, unknown in _fields(spec).items():
        by_visit = twins[column].where(twins[column] != unknown).groupby([twins["person"], twins["time"]])
        agreed = by_visit.transform("max").where(by_visit.transform("nunique") == 1, unknown)
        visits.loc[twins.index, column] = agreed.astype(visits[column].dtype)
    repeats = visits.duplicated(["person", "time"])
    audit.note(
        "second rows of a visit that differ from the first",
        visits.index[repeats],
        "merged; fields that differ become missing",
    )
    return visits[~repeats]


def _in_columns(spec: Spec) -> list[Variable]:
    return [variable for variable in variables(spec) if variable.column is not None]


def _fields(spec: Spec) -> dict[str, float]:
    """What each visit has one of, and the value that stands for unknown."""
    codes = {"observation": MISSING, "result": MISSING, "action": MISSING, "state": 0}
    return codes | {variable.key: np.nan for variable in _in_columns(spec)}


def with_every_covariate(visits: pd.DataFrame, spec: Spec, audit: Audit) -> pd.DataFrame:
    """A blank takes the person's latest earlier value, or else the first that follows."""
    for variable in _in_columns(spec):
        filled = visits.groupby("person")[variable.key].ffill().groupby(visits["person"]).bfill()
        is_filled = visits[variable.key].isna() & filled.notna()
        audit.note(f"rows with no {variable.column}", visits.index[is_filled], "kept, with that of another visit")
        visits[variable.key] = filled
        visits = audit.leave_out(visits, filled.isna(), f"rows of people with no {variable.column}").copy()
    return visits


def under_observation(visits: pd.DataFrame, spec: Spec, sets: Sets, clock: Clock, audit: Audit) -> pd.DataFrame:
    """Keep the visits from the origin until the person leaves. Add each one's epoch and action, and mark deaths."""

    def shows(states: Bools) -> Bools:
        return shown_by("observation", sets.signals, states) | shown_by("result", sets.results, states)

    def shown_by(column: str, signal_sets: Bools, states: Bools) -> Bools:
        return np.asarray(np.append(lie_within(signal_sets[:-1], spec.shown_only_in(states)), False)[visits[column]])

    def is_labelled(states: Bools) -> Bools:
        return lie_within(sets.labels, states)[visits["state"].to_numpy(np.intp)]

    origin = visits.groupby("person")["time"].transform("min") if clock.origin is None else clock.origin
    visits = visits.assign(origin=origin, dead=is_labelled(spec.deaths) | shows(spec.deaths))
    visits["epoch"] = clock.epochs(visits["time"].to_numpy(), visits["origin"].to_numpy())
    visits["action"] = _actions(visits, spec)
    # The target's label is hindsight, so an action recorded with it was still a decision. An action inferred from
    # the wait for the next visit was not, since that wait comes after the record has ended.
    has_ended = visits["dead"] | shown_by("observation", sets.signals, spec.absorbing)
    has_ended |= is_labelled(spec.absorbing) & (spec.action_source == "interval")
    visits["is_over"] = has_ended
    is_too_late = has_ended & (visits["action"] != MISSING)
    audit.note("actions in an absorbing state", visits.index[is_too_late], "kept, as no decision")
    visits.loc[is_too_late, "action"] = MISSING
    is_early = visits["time"] < visits["origin"] if spec.process.rates else visits["epoch"] < 0
    absorbed = visits["time"].where((is_labelled(spec.absorbing) | shows(spec.absorbing)) & ~is_early)
    visits = audit.leave_out(visits, is_early, "rows before the origin")
    if spec.visits.follow_up:
        is_lost = visits["dead"] & (visits["time"] > visits["end"])
        fault = "this death, like most, comes after visits.follow_up. Give the time up to which deaths are known."
        audit.refuse(visits.index[is_lost][: int(2 * is_lost.sum() > visits["dead"].sum())], fault)
        visits = audit.leave_out(visits, is_lost, UNFOLLOWED)
        visits = audit.leave_out(visits, visits["time"] > visits["end"], "rows after the end of follow-up")
    left = np.fmin(visits["diagnosis"], absorbed[visits.index].groupby(visits["person"]).transform("min"))
    return audit.leave_out(visits, visits["time"] > left, "rows after diagnosis")


def one_visit_per_epoch(visits: pd.DataFrame, spec: Spec, audit: Audit) -> pd.DataFrame:
    """Merge the visits within an epoch. A first visit, and a row that ends the record, each keep their own epoch."""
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
    for column, unknown in _fields(spec).items() if visits.duplicated(["person", "epoch"]).any() else ():
        latest = visits[column].mask(visits[column] == unknown).groupby(epochs).transform("last")
        visits[column] = latest.fillna(unknown).astype(visits[column].dtype)
    later = visits.duplicated(["person", "epoch"])
    audit.note("further visits within one epoch", visits.index[later], "merged; the latest of each field counts")
    return visits[~later]


def _actions(visits: pd.DataFrame, spec: Spec) -> "pd.Series[int]":
    coding, places = spec.action, {name: number for number, name in enumerate(spec.process.actions)}

    def number(names: list[str] | None) -> int:
        return places[names[0]] if names else MISSING

    if coding is not None and coding.source == "interval":
        waits = visits.groupby("person")["time"].shift(-1) - visits["time"]
        waits = waits.mask(visits.groupby("person")["dead"].shift(-1, fill_value=False))  # nobody chose that gap
        return waits.map(lambda wait: number(_binned(round(float(wait), 9), coding))).astype(int)
    if coding is not None and coding.source == "observation":
        by_signal = {z: number(coding.codes.get(name)) for z, name in enumerate(spec.process.observations)}
        return visits["observation"].map(by_signal).fillna(MISSING).astype(int)
    return visits["action"]


def _code_of(table: Table, cell: str) -> object:
    """What a cell is matched by: its number, so that 4 and 4.0 are one code, or else its text in any case."""
    try:
        return table.number(cell)
    except AmbiguousNumber:
        raise
    except InputError:
        return _folded(cell)


def _decode(table: Table, coding: Coding, names: Sequence[str]) -> tuple[Bools, Bools]:
    """[row, name]: the names that each cell stands for, which are none if it is missing; and the unknown codes."""
    assert coding.column is not None
    coded = {_spec_code(code) for code in coding.codes}
    spellings = {name: [name] for name in names if not coding.bins and _spec_code(name) not in coded} | coding.codes
    alike: dict[object, list[str]] = {}
    for spelling in spellings:
        alike.setdefault(_spec_code(spelling), []).append(spelling)

    def meaning(cell: str) -> list[str] | None:
        if not cell:
            return coding.blank
        if cell in spellings:
            return spellings[cell]
        code = _code_of(table, cell)
        if code not in alike:
            return _binned(code, coding)
        first, *others = alike[code]
        if rivals := [other for other in others if spellings[other] != spellings[first]]:
            raise InputError(f"{cell!r} could be {first!r} or {rivals[0]!r}. Spell it as one of them.")
        return spellings[first]

    numbers, cells = pd.factorize(np.array(table.texts(coding.column, alike), dtype=object))
    meanings = []
    for cell, row in zip(cells, np.unique(numbers, return_index=True)[1], strict=True):
        with located(table.place(row, coding.column)):
            meanings.append(meaning(cell))
    if all(found is None for found, cell in zip(meanings, cells, strict=True) if cell) and any(cells):
        example = next(cell for cell in cells if cell)
        raise InputError(
            f"{table.path}: the spec knows no code of the column {coding.column}, which holds {example!r}. "
            "Add `codes` or `bins`."
        )
    keys = [tuple(found or ()) for found in meanings]
    by_key = {key: np.isin(names, matching(key, names)) for key in set(keys)}
    sets = np.array([by_key[key] for key in keys])
    return sets[numbers], np.array([found is None for found in meanings])[numbers]


def _spec_code(code: str) -> object:
    """As `_code_of`, for a code in the spec, where numbers always use a decimal point."""
    try:
        return float(code) if is_number(code) else _folded(code)
    except ValueError:
        return _folded(code)


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def label_key(label: str) -> str:
    """A key that all spellings of one person or group share. A float would confuse long ids, and 1.1 with 1.10."""
    return re.sub(r"^0+(?=\d)", "", _without_decimals(_folded(label)))


def _without_decimals(label: str) -> str:
    return re.sub(r"^(\d+)[.,]00?$", r"\1", label)


def _one_spelling_each(labels: Iterable[str]) -> dict[str, str]:
    """Map each label to one spelling that stands for all its variants, whatever the order of the rows."""
    chosen: dict[str, str] = {}
    return {label: chosen.setdefault(label_key(label), label) for label in sorted(set(labels))}


def _people(table: Table, visits: Visits) -> list[str]:
    """Each row's person. 7.0 is 7, but the spec must say whether p7 is P7, or 007 is 7: registries differ."""
    cells = table.texts(visits.person)

    def place(cell: str) -> str:
        return f"{table.place(cells.index(cell), visits.person)}: {cell!r}"

    if rounded := next(filter(_ROUNDED_ID.fullmatch, dict.fromkeys(cells)), None):
        raise InputError(f"{place(rounded)} has lost its last digits, so it may be several people. Save ids as text.")
    if visits.alike_ids == "different people":
        return cells
    spellings = _one_spelling_each(cells)
    for cell, chosen in spellings.items():
        if visits.alike_ids is None and _without_decimals(cell) != _without_decimals(chosen):
            raise InputError(
                f"{place(cell)} may be the same person as {chosen!r} on line {table.lines[cells.index(chosen)]}. Set "
                'visits.alike_ids to "same person" or "different people".'
            )
    return [spellings[cell] for cell in cells]


def _binned(value: object, coding: Coding) -> list[str] | None:
    reached = (
        bisect.bisect_right(coding.in_order[0], value) if isinstance(value, float) and not math.isnan(value) else 0
    )
    return [coding.in_order[1][reached - 1]] if reached else None


def start_beliefs(table: Table, spec: Spec, rows: Ints) -> Floats | None:
    """Each person's belief before their first visit, from the row of that visit."""
    if (start := spec.start) is None:
        return None
    models: dict[str, Callable[..., Any]] = {"column": _given_risk, "gail": gail, "plcom2012": plcom2012}
    parameters = dict(inspect.signature(models[start.model]).parameters)
    if parameters.pop("factors", None):
        parameters = {**inspect.signature(gail_relative_risks).parameters, **parameters}
    with located("start.inputs"):
        if unknown := [name for name in start.inputs if name not in parameters]:
            raise unknown_name("input", unknown[0], parameters)
        if missing := [name for name, p in parameters.items() if p.default is p.empty and name not in start.inputs]:
            raise InputError(f"{start.model} also needs: {', '.join(missing)}.")
    inputs = {name: _input(table, name, given, rows) for name, given in start.inputs.items()}
    try:
        belief = start.multiplier * np.broadcast_to(models[start.model](**inputs), rows.shape)
        require(belief < 1, "multiplier x risk must stay below 1")
    except OutsideDomain as error:
        raise InputError(f"{table.path}, line {table.lines[rows[error.first]]}: {error}") from None
    beliefs = np.outer(1 - belief, parse_belief(start.rest, spec.process.states))
    beliefs[:, spec.target] = belief
    return beliefs


def _given_risk(*, risk: Floats) -> Floats:
    require((risk >= 0) & (risk <= 1), "The risk must be a probability, and cannot be missing")
    return risk


def _input(table: Table, name: str, given: str | float, rows: Ints) -> object:
    if not isinstance(given, str):
        return np.full(len(rows), given)
    if name == "race":
        return np.array(table.texts(given), dtype=object)[rows]
    words = {**_WORDS, "none": NO_BIRTHS if name == "first_birth" else 0.0}
    return table.numbers(given, allow_blank=True, words=words)[rows]
