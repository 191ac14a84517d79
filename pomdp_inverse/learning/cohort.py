"""People's histories as arrays [person, epoch]."""

from dataclasses import dataclass, fields, replace

import numpy as np

from pomdp_inverse.process.arrays import Bools, Floats, Ints, distinct_rows

MISSING = -1


def lie_within(label_sets: Bools, states: Bools) -> Bools:
    """[label]: whether it leaves only some of these states possible."""
    return np.asarray(~label_sets[:, ~states].any(axis=1))


@dataclass(frozen=True, eq=False)
class Cohort:
    """At each epoch, someone is in a state, may be observed, and may then be given an action.

    An epoch with no recorded action moves as under the routine one, action 0. Where the process has rates, an entry is
    not an epoch but a moment at which something is known, and `gaps` has the time since the one before.
    """

    observations: Ints  # MISSING where nothing was seen
    actions: Ints  # MISSING where none was recorded
    labels: Ints  # a row of `label_sets`
    label_sets: Bools  # [label, state]: the states that it leaves possible; row 0 leaves all
    visited: Bools
    lengths: Ints  # [person]
    weights: Floats  # [person]
    starts: Floats | None = None  # [person, state], from a risk score
    gaps: Floats | None = None

    def __len__(self) -> int:
        return len(self.lengths)

    def only(self, people: Ints | Bools) -> "Cohort":
        arrays = {item.name: getattr(self, item.name) for item in fields(self) if item.name != "label_sets"}
        return replace(self, **{name: array[people] for name, array in arrays.items() if array is not None})

    def merged(self) -> tuple["Cohort", Ints]:
        """Identical histories as one, with their weights added, longest first; and where each person went."""
        parts = [self.lengths[:, None], self.observations, self.actions, self.labels, self.visited]
        rows = np.hstack([np.ascontiguousarray(part, dtype=np.int32) for part in parts])
        for numbers in (array for array in (self.starts, self.gaps) if array is not None):
            rows = np.hstack([rows, np.ascontiguousarray(numbers).view(np.int32)])
        first, owner = distinct_rows(rows)
        order = np.argsort(-self.lengths[first], kind="stable")
        places = np.argsort(order)[owner]
        return replace(self.only(first[order]), weights=np.bincount(places, self.weights).astype(float)), places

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
