"""People's histories as arrays [person, epoch]."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pomdp_inverse.process.arrays import Bools, Floats, Ints, distinct_rows

MISSING = -1


def lie_within(label_sets: Bools, states: Bools) -> Bools:
    """[label]: whether it leaves only some of these states possible."""
    return np.asarray(~label_sets[:, ~states].any(axis=1))


def as_codes(sets: Bools) -> tuple[Ints, Bools]:
    """Number the rows of `sets` [row, observation]. Also give the sets by their numbers, as `Cohort.signal_sets`."""
    counts = sets.sum(axis=1)
    codes, is_other = np.where(counts == 1, sets.argmax(axis=1), MISSING), (counts != 1) & (counts < sets.shape[1])
    others, numbers = np.unique(sets[is_other], axis=0, return_inverse=True)
    codes[is_other] = sets.shape[1] + numbers.ravel()
    return codes, np.vstack([np.eye(sets.shape[1], dtype=bool), others, np.ones(sets.shape[1], dtype=bool)])


def one_later(array: NDArray[Any], blank: object) -> NDArray[Any]:
    """[person, entry, ...]: each entry's value at the one before."""
    return np.concatenate([np.full_like(array[:, :1], blank), array[:, :-1]], axis=1)


def latest(values: NDArray[Any], is_given: Bools) -> NDArray[Any]:
    """[person, entry, ...]: the value at the latest entry so far that `is_given`, or else at the first entry."""
    places = np.maximum.accumulate(np.where(is_given, np.arange(is_given.shape[1]), 0), axis=1)
    return np.asarray(values[np.arange(len(values))[:, None], places])


def previous(codes: Ints) -> Ints:
    """[person, entry]: the latest earlier code that is not MISSING."""
    earlier = one_later(codes, MISSING)
    return latest(earlier, earlier != MISSING)


@dataclass(frozen=True, eq=False)
class Cohort:
    """At each epoch, someone is in a state, may be observed, and may then be given an action.

    An epoch with no recorded action moves as under the routine one, action 0. Where the process has rates, an entry is
    not an epoch but a moment at which something is known, and `gaps` has the time since the one before.
    """

    observations: Ints  # a row of `signal_sets`; MISSING where nothing was recorded
    signal_sets: Bools  # [code, observation]: each observation alone, then any sets of them, and last all
    actions: Ints  # MISSING where none was recorded
    labels: Ints  # a row of `label_sets`
    label_sets: Bools  # [label, state]: the states that it leaves possible; row 0 leaves all
    visited: Bools
    lengths: Ints  # [person]
    weights: Floats  # [person]
    starts: Floats | None = None  # [person, state], from a risk score
    gaps: Floats | None = None
    covariates: Floats | None = None  # [person, entry, variable]; each holds until the next entry

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        """Those that have a row for each person."""
        arrays = {item.name: getattr(self, item.name) for item in fields(self) if not item.name.endswith("_sets")}
        return {name: array for name, array in arrays.items() if array is not None}

    def only(self, people: Ints | Bools) -> "Cohort":
        return replace(self, **{name: array[people] for name, array in self.arrays.items()})

    def merged(self) -> tuple["Cohort", Ints]:
        """Identical histories as one, with their weights added, longest first; and where each person went."""
        parts = [
            np.ascontiguousarray(array, float if array.dtype == float else np.int32).reshape(len(self), -1)
            for name, array in self.arrays.items()
            if name != "weights"
        ]
        first, owner = distinct_rows(np.hstack([part.view(np.int32) for part in parts]))
        order = np.argsort(-self.lengths[first], kind="stable")
        places = np.argsort(order)[owner]
        return replace(self.only(first[order]), weights=np.bincount(places, self.weights).astype(float)), places

    @property
    def first_visits(self) -> Ints:
        """[person]: the entry of the first visit."""
        return np.asarray(self.visited.argmax(axis=1))

    @property
    def visit_numbers(self) -> Ints:
        """[person, entry]: how many visits there have been, with this entry's."""
        return self.visited.cumsum(axis=1)

    @property
    def acting(self) -> Ints:
        """[person, entry]: the action that holds from there on. With rates, a visit's holds until the next visit."""
        return np.maximum(self.actions if self.gaps is None else latest(self.actions, self.visited), 0)

    def states_showing(self, allowed_signals: Bools) -> Bools:
        """[code, state]: which states can show it, given the observations that each allows."""
        return self.signal_sets @ allowed_signals.T

    def values_of(self, variables: Ints) -> Floats:
        """[person, entry, variable]."""
        return np.zeros((*self.labels.shape, 0)) if self.covariates is None else self.covariates[..., variables]

    @property
    def decisions(self) -> Bools:
        return np.asarray(self.actions != MISSING)

    def epochs(self, step: float) -> Ints:
        """Each entry's epoch."""
        if self.gaps is None:
            return np.broadcast_to(np.arange(self.labels.shape[1]), self.labels.shape)
        return np.asarray(np.floor(self.gaps.cumsum(axis=1) / step + 0.5), dtype=np.intp)

    @property
    def usual_gap(self) -> float:
        return float(np.median(self.gaps[self.gaps > 0])) if self.gaps is not None and self.gaps.any() else 1.0

    def known_to_be(self, state: int) -> Floats:
        """[person, epoch]: 1 where surely in `state`, 0 where surely not, and NaN where it is not known."""
        possible, alone = self.label_sets[:, state], self.label_sets.sum(axis=1) == 1
        return np.where(possible, np.where(alone, 1.0, np.nan), 0.0)[self.labels]
