"""Reading a table of visits into people's histories."""

import itertools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from pomdp_inverse.errors import InputError, check_array, check_count, located
from pomdp_inverse.files.text import PathLike
from pomdp_inverse.formats.table import Table, heading, read_table
from pomdp_inverse.learning.clock import Clock, check_gaps, in_years, read_clock
from pomdp_inverse.learning.cohort import MISSING, Cohort, as_codes, latest, one_later, previous
from pomdp_inverse.learning.covariates import variables
from pomdp_inverse.learning.doubts import check_covariates, check_diagnoses, check_timing
from pomdp_inverse.learning.spec import Spec
from pomdp_inverse.learning.visits import (
    SKIPPED,
    UNFOLLOWED,
    Audit,
    Sets,
    decoded,
    one_row_per_visit,
    one_visit_per_epoch,
    start_beliefs,
    under_observation,
    with_centres,
    with_every_covariate,
)
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.rates import can_reach
from pomdp_inverse.process.timeline import Timeline

Source = PathLike | pd.DataFrame | Mapping[str, ArrayLike]
Spread = Callable[[object, float], NDArray[Any]]  # lays out a value for each visit as [person, entry]
SIMULATED = "simulated"  # a "yes" in a column of this name marks the whole table as made up
_FRAME = Path("the DataFrame")  # what errors call one
_LATE = "people diagnosed after their follow-up"
_FEW_CASES, _NEARLY_ALL = 0.1, 0.9  # of all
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
    clusters: Ints  # each person's, by number; without visits.cluster, everyone has their own
    diagnosed_later: Bools  # [person]: after the last visit's epoch, whether or not within the follow-up
    rows_read: int
    audit: pd.DataFrame  # what was found, in how many rows, what was done, and the first lines
    simulated: bool
    doubts: list[str]  # on what the table means, too slight for a refusal

    @property
    def labels(self) -> list[str]:
        applies = (self.simulated, self.spec.action_source == "observation")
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
        warnings += [
            f"{count:,} {finding} are left out."
            for finding, count in found.items()
            if count and (finding == UNFOLLOWED or finding.startswith("rows of people with no"))
        ]
        if _ends_at_the_last_visit(self.spec) and (late := found[_LATE]):
            warnings.append(f"{late:,} diagnoses come after the last visit, and do not count. Set diagnosis.follow_up.")
        return warnings + self.doubts

    def impossible(self, person: int, entry: int, cause: str) -> InputError:
        """The error for a history that cannot be, as far as `entry`. It names the last two rows up to there."""
        lines = [str(line) for line in self.lines[person, : entry + 1] if line][-2:]
        place = f", line{'s' * (len(lines) > 1)} {' and '.join(lines)}" if lines else ""
        return InputError(f"{self.path}{place}: the record of person {self.people[person]} is impossible. {cause}")


def _table(source: Source, spec: Spec) -> Table:
    if isinstance(source, Mapping):
        if len({np.shape(column) for column in source.values()}) > 1 or not all(map(np.ndim, source.values())):
            raise InputError("Give each column of the records as a list, with one value for each visit.")
        table = _as_text(pd.DataFrame({name: pd.Series(column).to_numpy() for name, column in source.items()}))
    elif isinstance(source, pd.DataFrame):
        table = _as_text(source)
    elif not isinstance(source, str | os.PathLike):
        raise InputError("Give the records as a path, a DataFrame or a mapping of columns.")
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
    spec = with_centres(spec, table)
    clock, audit = read_clock(table, spec, timeline), Audit(table)
    visits, sets = decoded(table, spec, clock, audit)
    visits = with_every_covariate(one_row_per_visit(visits, spec, audit), spec, audit)
    n_cases = visits.loc[visits["diagnosis"].notna(), "person"].nunique()
    check_gaps(table, spec, visits, clock)
    visits = under_observation(visits, spec, sets, clock, audit)
    visits = _alive_at_entry(visits, spec, audit) if timeline is None else visits
    if visits.empty:
        raise InputError(f"{path}: no row is left to learn from. Check the spec's person, time, origin and skip.")
    visits = visits if spec.process.rates else one_visit_per_epoch(visits, spec, audit)
    firsts, lasts = (visits.drop_duplicates("person", keep=side) for side in ("first", "last"))
    origins, diagnoses, last = (lasts[column].to_numpy() for column in ("origin", "diagnosis", "epoch"))
    diagnosed_later = clock.epochs(diagnoses, origins) > last
    doubts = []
    if timeline is None and spec.diagnosis and spec.action:
        is_prompt = (lasts["action"] == spec.intervention) & (lasts["diagnosis"] - lasts["time"] <= clock.step * 1.001)
        doubts = check_diagnoses(spec, lasts, is_prompt, audit)
        if spec.is_target_hidden:  # the result of that intervention, which took a while to come
            lasts = lasts.assign(diagnosis=lasts["diagnosis"].mask(is_prompt, lasts["time"]))
            diagnosed_later = diagnosed_later & ~is_prompt.to_numpy()
    entries, lengths, diagnosed = (_by_moment if spec.process.rates else _by_epoch)(visits, lasts, spec, clock)
    is_late = firsts["diagnosis"].notna().to_numpy() & (diagnosed >= lengths)
    audit.note(_LATE, firsts.index[is_late], "kept, as undiagnosed until then")
    if timeline is None:
        _check_cases(path, spec, n_cases, int((diagnosed < lengths).sum()), int(is_late.sum()))
    with located(f"{path}, in steps of {clock.step:g}"):
        check_count("epochs", max(lengths.max(), visits["epoch"].max() + 1))
        shape = (len(firsts), int(lengths.max()))
        width = max(len(spec.process.states), len(variables(spec)))
        check_array("The histories", (*shape, width), "Use a longer visits.step.")
    person, entry = pd.factorize(entries["person"])[0], entries["entry"].to_numpy(np.intp)
    is_visit = entries.index >= 0

    def spread(values: object, blank: float) -> NDArray[Any]:
        array = np.full(shape, blank)
        array[person[is_visit], entry[is_visit]] = values
        return array

    times, gaps = firsts["origin"].to_numpy()[:, None] + clock.step * np.arange(shape[1]), None
    if spec.process.rates:
        times[person, entry], gaps = entries["time"], np.zeros(shape)
        gaps[person, entry] = entries.groupby("person")["time"].diff().fillna(0).round(9)
    cohort = Cohort(
        *_observations(spread(visits["observation"], MISSING), spread(visits["result"], MISSING), sets, spec, timeline),
        spread(visits["action"], MISSING),
        *_labels(visits, spread, sets.labels, lengths, diagnosed, spec),
        spread(True, False),
        lengths.astype(np.intp),
        firsts["weight"].to_numpy() / firsts["weight"].mean(),
        start_beliefs(table, spec, firsts.index.to_numpy()),
        gaps,
    )
    cohort = replace(cohort, covariates=_covariates(visits, spread, times, cohort, spec))
    with located(path):
        check_timing(spec, cohort, spread(np.maximum(visits["observation"], visits["result"]), MISSING))
        check_covariates(spec, cohort, times)
        if spec.visits.cluster and visits["cluster"].value_counts(normalize=True).max() > _NEARLY_ALL:
            raise InputError(
                "nearly everyone is in one cluster, so the records cannot show how clusters differ. Remove "
                "visits.cluster."
            )
    if spec.process.first_state is not None:  # the first observation then says nothing about misclassification
        is_first = np.array(spec.process.states) == spec.process.first_state
        cohort = replace(cohort, starts=np.tile(is_first, (len(firsts), 1)) * 1.0)
        if not spec.is_seen_after_action:
            cohort.observations[:, 0] = MISSING
    marks = table.texts(SIMULATED) if SIMULATED in map(heading, table.headings) else []
    return Records(
        path if path is _FRAME else path.absolute(),
        spec,
        cohort,
        firsts["person"].tolist(),
        spread(visits["time"], np.nan),
        spread(np.array(table.lines)[visits.index], 0),
        firsts["group"].tolist(),
        pd.factorize(firsts["cluster" if spec.visits.cluster else "person"], sort=True)[0],
        diagnosed_later,
        len(table.rows),
        pd.DataFrame(audit.rows, columns=["finding", "rows", "treatment", "first lines"]),
        any(mark.casefold() in ("yes", "true", "1") for mark in marks),
        doubts,
    )


def _alive_at_entry(visits: pd.DataFrame, spec: Spec, audit: Audit) -> pd.DataFrame:
    """A table that holds people who died before any visit may hold all such people, and then nobody entered late."""
    is_after_the_origin = visits["time"] > visits["origin"] if spec.process.rates else visits["epoch"] > 0
    never_came = visits["dead"] & ~visits["person"].duplicated() & is_after_the_origin
    if spec.visits.late_entry is None:
        audit.refuse(
            visits.index[never_came][:1],
            'this person died before any visit. Set visits.late_entry to "followed" if the table has everyone from the '
            'origin on, or to "alive" if people joined it at their first visit.',
        )
    return audit.leave_out(visits, never_came, "deaths before entry") if spec.visits.late_entry == "alive" else visits


def _observations(before: Ints, after: Ints, sets: Sets, spec: Spec, timeline: Timeline | None) -> tuple[Ints, Bools]:
    """In a given model, each entry holds what has been seen since the last action."""
    if not spec.is_seen_after_action:
        return before, sets.signals
    if timeline is None:
        return after, sets.results
    possible = sets.signals[before] & sets.results[one_later(after, MISSING)]
    codes, signal_sets = as_codes(possible.reshape(before.size, -1))
    return codes.reshape(before.shape), signal_sets


def _covariates(visits: pd.DataFrame, spread: Spread, times: Floats, cohort: Cohort, spec: Spec) -> Floats | None:
    columns, entries, visit_numbers = [], np.arange(times.shape[1]), cohort.visit_numbers
    for variable in variables(spec):
        if variable.since is not None:
            columns.append(times >= in_years(variable.since) - 1e-9)
            continue
        if variable.column is not None:
            values = spread(visits[variable.key], 0.0)
        elif variable.last_action is not None:
            values = previous(cohort.actions) == variable.last_action
        elif variable.visits is not None:
            values = (variable.visits[0] <= visit_numbers) & (visit_numbers <= variable.visits[1])
        else:
            values = visit_numbers - 1
        at_first = values[np.arange(len(cohort)), cohort.first_visits, None]
        columns.append(np.where(entries < cohort.first_visits[:, None], at_first, latest(values, cohort.visited)))
    return np.stack(columns, axis=2) * 1.0 * (entries < cohort.lengths[:, None])[..., None] if columns else None


def _follow_up(spec: Spec, lasts: pd.DataFrame) -> "pd.Series[float]":
    """For each person, the time up to which any diagnosis is known, if the spec or the table says."""
    known_until = spec.diagnosis.known_until if spec.diagnosis else None
    return lasts["end"].fillna(-np.inf if known_until is None else in_years(known_until))


def _ends_at_the_last_visit(spec: Spec) -> bool:
    return spec.diagnosis is not None and spec.diagnosis.follow_up is None and spec.visits.follow_up is None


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
    if _ends_at_the_last_visit(spec) and n_late > _FEW_CASES * n_cases:
        raise InputError(
            f"{path}: {n_late:,} of the {n_cases:,} diagnoses come after the person's last visit, and leaving them out "
            f'would understate the disease. {advice}; or to "last visit", to leave them out all the same.'
        )


def _by_epoch(
    visits: pd.DataFrame, lasts: pd.DataFrame, spec: Spec, clock: Clock
) -> tuple[pd.DataFrame, Floats, Floats]:
    """The visits with their `entry`; and for each person, how many entries there are, and that of any diagnosis."""
    origins, last = lasts["origin"].to_numpy(), lasts["epoch"].to_numpy()
    followed = np.where(
        lasts["dead"], last, np.maximum(last, clock.epochs(np.asarray(_follow_up(spec, lasts)), origins))
    )
    diagnosed = np.maximum(clock.epochs(lasts["diagnosis"].fillna(np.inf).to_numpy(), origins), last)
    return visits.assign(entry=visits["epoch"]), np.minimum(followed, diagnosed) + 1, diagnosed


def _by_moment(
    visits: pd.DataFrame, lasts: pd.DataFrame, spec: Spec, clock: Clock
) -> tuple[pd.DataFrame, Floats, Floats]:
    """As `_by_epoch`, for rates. Entries indexed -1 are the origin, any change of rates, and the end of follow-up."""
    followed = lasts["time"].where(lasts["dead"], lasts["time"].clip(lower=_follow_up(spec, lasts)))
    ends, changes = np.fmin(followed, lasts["diagnosis"]), map(in_years, spec.process.changes_at)
    others = pd.concat(
        [
            lasts.assign(time=lasts["origin"]),
            lasts.assign(time=ends)[ends > lasts["time"]],
            *(lasts.assign(time=time)[(lasts["origin"] < time) & (time < ends)] for time in changes),
        ]
    )
    entries = pd.concat([visits, others.set_axis([-1] * len(others))]).drop_duplicates(["person", "time"])
    entries = entries.sort_values(["person", "time"], kind="stable")
    entries["entry"] = entries.groupby("person").cumcount().to_numpy()
    lengths = np.asarray(entries.groupby("person", sort=False).size(), dtype=float)
    return entries, lengths, np.where(lasts["diagnosis"] <= followed, lengths - 1, np.inf)


def _labels(
    visits: pd.DataFrame, spread: Spread, label_sets: Bools, lengths: Floats, diagnosed: Floats, spec: Spec
) -> tuple[Ints, Bools]:
    """What is known of the state at each entry. Whoever attends a visit, or is still followed, is alive."""
    labels, deaths = spread(visits["state"], 0), spec.deaths
    entries = np.arange(labels.shape[1])
    if deaths.any():
        is_followed = (entries == lengths[:, None] - 1) & (spec.visits.follow_up is not None)
        labels += len(label_sets) * np.maximum(spread(1 + visits["dead"], 0), is_followed)
        label_sets = np.vstack([label_sets, label_sets & ~deaths, label_sets & deaths])
    if spec.diagnosis is not None:
        is_target = np.arange(len(deaths)) == spec.target
        is_ruled_out = is_target & (label_sets & ~is_target).any(axis=1, keepdims=True) & (not spec.is_target_hidden)
        labels = np.where(entries == diagnosed[:, None], 1, labels + 2)
        label_sets = np.vstack([label_sets[0], is_target, label_sets & ~is_ruled_out])
    return np.where(entries < lengths[:, None], labels, 0), label_sets


def check_possible(records: Records) -> None:
    """Refuse the first history that the spec's process rules out."""
    spec, cohort = records.spec, records.cohort
    moves, states = spec.allowed_moves, np.array(spec.process.states)
    if spec.process.rates:  # any number of moves fits into a gap
        moves = can_reach(moves)
    shown = cohort.states_showing(spec.allowed_signals)
    reached = np.ones((len(cohort), len(states)), dtype=bool) if cohort.starts is None else cohort.starts > 0
    for entry in range(cohort.labels.shape[1]):
        stated = cohort.label_sets[cohort.labels[:, entry]] & shown[cohort.observations[:, entry]]
        for person in np.flatnonzero(~(reached & stated).any(axis=1))[:1]:
            can, must = (" or ".join(states[marks[person]]) for marks in (reached, stated))
            cause = f"It puts them in {must} where only {can} can be reached." if must else "No state fits it."
            raise records.impossible(person, entry, f"{cause} Check it, and the process's moves, shows and start.")
        reached = (reached & stated) @ moves


def advice_table(records: Records, epochs: Ints, beliefs: Floats, best: Ints) -> pd.DataFrame:
    """A row for each visit, from arrays that have one. An action of MISSING is left blank."""
    process, visited = records.spec.process, records.cohort.visited
    names = np.array([*process.actions, ""], dtype=object)
    return pd.DataFrame(
        {
            "person": np.array(records.people, dtype=object)[np.nonzero(visited)[0]],
            "time": records.times[visited],
            "epoch": epochs,
            **{f"belief_{state}": column for state, column in zip(process.states, beliefs.T, strict=True)},
            "recommended": names[best],
            "recorded": names[records.cohort.actions[visited]],
            **({"simulated": "yes"} if records.simulated else {}),
        }
    )
