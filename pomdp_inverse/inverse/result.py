"""The answer to an inverse program: an immutable copy that later edits and solves cannot change."""

import json
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError, located
from pomdp_inverse.formats.files import PathLike, read_json, write_text
from pomdp_inverse.formats.schema import Section, check_format, validate
from pomdp_inverse.inverse import records
from pomdp_inverse.inverse.records import Member, Record, Repair, Status
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.pomdp import POMDP


class Result:
    """Every table is a fresh DataFrame. docs/results.md explains the fields."""

    __slots__ = ("_record",)

    def __init__(self, record: Record) -> None:
        self._record = record

    @property
    def record(self) -> Record:
        """A copy of everything that the result holds, as it is saved."""
        # The long tables hold frozen rows, which need no copying.
        tables = {name: list(getattr(self._record, name)) for name in ("constraints", "variables")}
        return self._record.model_copy(update=dict.fromkeys(tables, ())).model_copy(deep=True, update=tables)

    @property
    def summary(self) -> str:
        """A few plain sentences on what was found, and on how much of it the policy determines."""
        return self._record.summary

    @property
    def status(self) -> Status:
        """`optimal` only once the forward check has passed."""
        return self._record.status

    @property
    def message(self) -> str:
        """Why the status is not `optimal`."""
        return self._record.message

    @property
    def objective(self) -> float | None:
        return self._record.objective

    @property
    def stages(self) -> tuple[tuple[str, float | None], ...]:
        """The name and optimum of each objective in a chain."""
        return tuple(self._record.stages)

    @property
    def regret(self) -> float | None:
        """How much better the best rival is under these rewards, by a forward solve; the worst over the beliefs."""
        return self._record.regret

    @property
    def regret_bound(self) -> float | None:
        """What the forward solve proves the regret cannot exceed."""
        return self._record.regret_bound

    @property
    def precision(self) -> float:
        return self._record.precision

    @property
    def ties(self) -> int | None:
        """How many rivals have a gap within the precision."""
        return self._record.ties

    @property
    def value(self) -> float | None:
        """The designated policy's value under these rewards."""
        return self._record.value

    @property
    def expected(self) -> "pd.Series[float]":
        """Each term's expected (discounted) count under the designated policy."""
        return pd.Series(self._record.expected, dtype=float, name="expected")

    @property
    def rewards(self) -> pd.DataFrame:
        """Each running term by age, known ones included. NaN marks a reward that the program never uses."""
        index = pd.Index(self._record.ages if self._record.rewards else [], name=self._record.time_unit)
        return pd.DataFrame(self._record.rewards, index, dtype=float)

    @property
    def terminal_rewards(self) -> "pd.Series[float]":
        return pd.Series(self._record.terminal_rewards, dtype=float, name="reward")

    @property
    def undetermined(self) -> tuple[tuple[str, int], ...]:
        """The (term, epoch) of each unknown that no rival's gap depends on: the policy says nothing about it."""
        return tuple(self._record.undetermined)

    @property
    def tolerance_used(self) -> "pd.Series[float]":
        """How far the rewards move from each age group's first epoch."""
        return pd.Series(self._record.tolerance_used, dtype=float, name="tolerance")

    @property
    def ranges(self) -> pd.DataFrame:
        """The least and greatest mean of each term in each age group, over all rewards that explain the policy."""
        return range_frame(self._record.ranges)

    @property
    def beliefs(self) -> pd.DataFrame:
        return _frame(self._record.beliefs, records.BeliefRecord).set_index("label")

    @property
    def duals(self) -> pd.DataFrame:
        """Each constraint's slack and dual: the change in the objective per unit by which it is loosened.

        An equality is "loosened" by raising its right-hand side.
        """
        frame = _frame(self._record.constraints, records.ConstraintRecord).set_index("name")
        return frame.astype({"bound": float, "slack": float, "dual": float, "binding": bool})

    @property
    def binding_rivals(self) -> pd.DataFrame:
        """The rivals that hold the answer in place, those that matter most first."""
        duals = self.duals
        rivals = duals.loc[duals["binding"] & (duals["kind"] == "rival"), ["description", "slack", "dual"]]
        return rivals.sort_values("dual", key=lambda dual: -dual.abs(), kind="stable")

    @property
    def reduced_costs(self) -> pd.DataFrame:
        """Each variable's reduced cost (the objective's change per unit that it rises), and objective ranging."""
        frame = _frame(self._record.variables, records.VariableRecord).set_index("name")
        frame = frame.astype(dict.fromkeys(frame.columns[1:], float)).fillna({"lower": -np.inf, "upper": np.inf})
        if frame[["cost_low", "cost_high"]].notna().any(axis=None):
            return frame.fillna({"cost_low": -np.inf, "cost_high": np.inf})
        return frame

    @property
    def conflict(self) -> tuple[Member, ...]:
        """Constraints and bounds that cannot all hold, though any one fewer can."""
        return tuple(self._record.conflict)

    @property
    def repairs(self) -> tuple[Repair, ...]:
        """The smallest changes that would each, alone, make the program feasible."""
        return tuple(self._record.repairs)

    @property
    def notes(self) -> tuple[str, ...]:
        """What the numbers mean, where they could mislead."""
        return tuple(self._record.notes)

    def values_for(self, pomdp: POMDP, terms: Sequence[str] | None = None) -> dict[str, Floats]:
        """The rewards of `terms`, or of all, for a model over the same ages. Unused ones keep their known values."""
        record = self._record
        if not (record.rewards or record.terminal_rewards):
            raise InputError(f"The result is {record.status}, and holds no rewards.")
        if len(record.ages) != pomdp.horizon or not np.allclose(record.ages, pomdp.timeline.ages):
            raise InputError(
                f"The result covers the {record.time_unit}s {record.ages[0]:g} to {record.ages[-1]:g}, but the model "
                f"covers {pomdp.timeline.label}. Choose the same window."
            )
        values = {}
        for name, given in [*record.rewards.items(), *record.terminal_rewards.items()]:
            if terms is not None and name not in terms:
                continue
            imputed = np.array(given, dtype=float, ndmin=1)
            if len(imputed) not in (1, pomdp.horizon):
                raise InputError(f"The result has {len(imputed)} values of {name} for {pomdp.horizon} epochs.")
            values[name] = np.where(np.isnan(imputed), pomdp.term(name).value, imputed)
        return values

    def apply(self, pomdp: POMDP) -> POMDP:
        """`pomdp` with the imputed rewards as known values, ready for `evaluate` or `optimize`.

        The terms that were not imputed keep `pomdp`'s own values, so it can be another population's model.

        Raises:
            InputError: If the result has no rewards, or `pomdp` covers other ages or lacks an imputed term.
        """
        return pomdp.with_values(self.values_for(pomdp, self._record.unknown))

    def to_dict(self, brief: bool = False) -> dict[str, Any]:
        """Plain data. `brief` keeps only the binding constraints."""
        data = self._record.model_dump(mode="json")
        if brief:
            data["constraints"] = [row for row in data["constraints"] if row["binding"]]
        return data

    def save(self, path: PathLike) -> None:
        write_text(path, json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n")

    @classmethod
    def load(cls, path: PathLike) -> "Result":
        document = read_json(Path(path))
        with located(path):
            check_format(document, records.FORMAT)
            return cls(validate(Record, document))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Result) and self._record == other._record

    def __str__(self) -> str:
        return "\n".join([*textwrap.wrap(self.summary, 120, break_on_hyphens=False), repr(self)])

    def __repr__(self) -> str:
        record = self._record
        parts = [
            record.status,
            record.objective_name + ("" if self.objective is None else f" {self.objective:.10g}"),
        ]
        if record.regret is not None:
            parts += [f"regret {record.regret:.3g}", f"{record.ties:,} of {record.ties_among:,} rivals tie"]
        if record.conflict:
            parts.append(f"a conflict of {len(record.conflict)}")
        if record.arithmetic != "exact":
            parts.append(record.arithmetic)
        return f"<Result: {', '.join(parts)}>"


def range_frame(ranges: Sequence[records.RangeRecord]) -> pd.DataFrame:
    frame = _frame(ranges, records.RangeRecord).astype({"value": float, "low": float, "high": float, "exact": bool})
    return frame.fillna({"low": -np.inf, "high": np.inf}).set_index(["term", "ages"])


def _frame(rows: Sequence[Section], schema: type[Section]) -> pd.DataFrame:
    return pd.DataFrame([row.model_dump() for row in rows], columns=list(schema.model_fields))
