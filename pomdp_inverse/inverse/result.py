"""The answer to an inverse program: an immutable copy that later edits and solves cannot change."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.files.schema import Section, check_format, validate
from pomdp_inverse.files.text import PathLike, read_json, write_text
from pomdp_inverse.inverse.explain.report import result_report
from pomdp_inverse.inverse.record import (
    FORMAT,
    BeliefRecord,
    ConstraintRecord,
    Member,
    ParameterRecord,
    RangeRecord,
    Record,
    Repair,
    Status,
    VariableRecord,
)
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.report import Report, Reported

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram


class Result(Reported):
    """What `InverseProgram.solve` found. It is a copy: every table is a fresh DataFrame, and nothing can change it.

    Args:
        record: Its contents. Results come from `solve` and `Result.load`.
    """

    TABLES: ClassVar = (
        *("rewards", "single_rewards", "parameters", "own_variables", "ranges", "expected", "binding_rivals"),
        *("beliefs", "duals", "reduced_costs", "conflict", "closest"),
    )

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
        """The last objective's value, or None where there is no point."""
        return self._record.objective

    @property
    def objective_interval(self) -> tuple[float | None, float | None] | None:
        """Where a closed-loop search left a gap: proven bounds on the optimum, with None for one that is unknown."""
        return self._record.objective_interval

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
        """How much regret counts as none."""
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
    def expected(self) -> pd.Series[float]:
        """Each term's expected (discounted) count under the designated policy."""
        return pd.Series(self._record.expected, dtype=float, name="expected")

    @property
    def rewards(self) -> pd.DataFrame:
        """Each running term by age, known ones included. NaN marks a reward that the program never uses."""
        index = pd.Index(self._record.ages if self._record.rewards else [], name=self._record.time_unit)
        return pd.DataFrame(self._record.rewards, index, dtype=float)

    @property
    def single_rewards(self) -> pd.Series[float]:
        """Each imputed term that is one number, as all are over an infinite horizon."""
        record = self._record
        values = {**{name: row[0] for name, row in record.rewards.items()}, **record.terminal_rewards}
        singles = {name: values[name] for name in record.unknown if name in values and record.per[name] == "one"}
        return pd.Series(singles, dtype=float, name="reward").rename_axis("term")

    @property
    def terminal_rewards(self) -> pd.Series[float]:
        """Each terminal term's reward, known ones included."""
        return pd.Series(self._record.terminal_rewards, dtype=float, name="reward")

    @property
    def parameters(self) -> pd.DataFrame:
        """Each imputed parameter's `value`, its `known` one, and the `low` and `high` ends of all that fit."""
        frame = _frame(list(self._record.parameters.values()), ParameterRecord)
        return frame.set_axis(pd.Index(self._record.parameters, name="parameter"))

    @property
    def variables(self) -> pd.Series[float]:
        """Every variable other than the rewards, by its Pyomo name: your own, and the objective's under `goal`."""
        return pd.Series(self._record.other_variables, dtype=float, name="value").rename_axis("variable")

    @property
    def undetermined(self) -> tuple[tuple[str, int], ...]:
        """The (term, epoch) of each unknown that no rival's gap depends on: the policy says nothing about it."""
        return tuple(self._record.undetermined)

    @property
    def tolerance_used(self) -> pd.Series[float]:
        """How far the rewards move from each age group's first epoch."""
        return pd.Series(self._record.tolerance_used, dtype=float, name="tolerance")

    @property
    def ranges(self) -> pd.DataFrame:
        """The least and greatest mean of each term in each age group, over all rewards that explain the policy."""
        return range_frame(self._record.ranges)

    @property
    def covered(self) -> str:
        """Which rewards the ranges cover, in words."""
        if (self.regret or 0.0) > self.precision:
            return f"the rewards that fit the policy about as well as the best, by {self._record.objective_name}"
        return "the rewards that explain the policy"

    @property
    def beliefs(self) -> pd.DataFrame:
        """A row per belief: its weight, its designated policy, and that policy's value, regret and best rival."""
        return _frame(self._record.beliefs, BeliefRecord).set_index("label")

    @property
    def duals(self) -> pd.DataFrame:
        """Each constraint's slack and dual: the change in the objective per unit by which it is loosened.

        An equality is "loosened" by raising its right-hand side.
        """
        frame = _frame(self._record.constraints, ConstraintRecord).set_index("name")
        return frame.astype({"bound": float, "slack": float, "dual": float, "binding": bool})

    @property
    def binding_rivals(self) -> pd.DataFrame:
        """The rivals whose rows are tight. Those whose dual is not 0 hold the answer in place, and come first."""
        duals = self.duals
        matters = duals["binding"] | (duals["dual"].abs() > 0)
        rivals = duals.loc[matters & (duals["kind"] == "rival"), ["description", "slack", "dual"]]
        return rivals.sort_values("dual", key=lambda dual: -dual.abs(), kind="stable")

    @property
    def reduced_costs(self) -> pd.DataFrame:
        """Each variable's reduced cost (the objective's change per unit that it rises), and objective ranging."""
        frame = _frame(self._record.variables, VariableRecord).set_index("name")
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
    def closest(self) -> pd.DataFrame:
        """Where no rewards fit, those of the least regret: each term's mean by age group, laid out as `ranges` is."""
        return range_frame(self._record.closest)

    @property
    def notes(self) -> tuple[str, ...]:
        """What the numbers mean, where they could mislead."""
        return tuple(self._record.notes)

    def values_for(self, pomdp: POMDP, terms: Sequence[str] | None = None) -> dict[str, Floats]:
        """Give the rewards in the form that `POMDP.with_values` takes.

        Args:
            pomdp: A model over the same ages. A reward that the program never used keeps its value there.
            terms: Which terms. By default all, known ones included.

        Returns:
            Each term's values.

        Raises:
            InputError: If the result has no rewards, or `pomdp` covers other ages or lacks one of the terms.
        """
        record = self._record
        self._require_rewards()
        self._require_ages(pomdp)
        values = {}
        for name, given in [*record.rewards.items(), *record.terminal_rewards.items()]:
            if terms is not None and name not in terms:
                continue
            imputed = np.array(given, dtype=float, ndmin=1)
            imputed = imputed[:1] if record.is_endless else imputed
            if len(imputed) not in (1, pomdp.horizon):
                raise InputError(f"The result has {len(imputed)} values of {name} for {pomdp.horizon} epochs.")
            values[name] = np.where(np.isnan(imputed), pomdp.term(name).value, imputed)
        return values

    def apply(self, pomdp: POMDP, population: str | None = None) -> POMDP:
        """Put the imputed rewards into a model, ready for `evaluate` or `optimize`.

        Args:
            pomdp: A model over the same ages. Its other terms keep their values, so it can be another population's.
            population: The label of the evidence whose private terms to use, where there are any.

        Returns:
            A copy of it, with the imputed rewards as known values, and any imputed parameters set.

        Raises:
            InputError: If the result has no rewards, or `pomdp` covers other ages or lacks an imputed term.
        """
        record = self._record
        self._require_rewards()
        pomdp = pomdp.with_parameters({name: p.value for name, p in record.parameters.items() if p.value is not None})
        labels = list(dict.fromkeys(label for _, label in record.private.values()))
        if labels and population is not None and population not in labels:
            raise unknown_name("population", population, labels)
        if not record.has_populations or set(record.private) & set(pomdp.term_names):
            return pomdp.with_values(self.values_for(pomdp, record.unknown))
        if labels and population is None:
            raise InputError(
                f'The result has private terms, so say whose to use, as in `population="{labels[0]}"`. There are: '
                f"{', '.join(labels)}."
            )
        values = {}
        for name in record.unknown:
            term, owner = record.private.get(name, (name, population))
            if owner == population and term in pomdp.term_names:
                imputed = np.array(record.rewards.get(name, [record.terminal_rewards.get(name)]), dtype=float)
                if record.per[name] != "one":
                    self._require_ages(pomdp)
                imputed = imputed[:1] if record.per[name] == "one" else imputed
                values[term] = np.where(np.isnan(imputed), pomdp.term(term).value, imputed)
        if not values:
            raise InputError(f"{pomdp.name} has none of the imputed terms: {', '.join(record.unknown)}.")
        return pomdp.with_values(values)

    def _require_rewards(self) -> None:
        if not (self._record.rewards or self._record.terminal_rewards):
            raise InputError(f"The result is {self.status}, and holds no rewards.")

    def _require_ages(self, pomdp: POMDP) -> None:
        record = self._record
        if record.is_endless:  # each reward is one number, which fits any horizon
            return
        if len(record.ages) != pomdp.horizon or not np.allclose(record.ages, pomdp.timeline.ages):
            raise InputError(
                f"The result covers the {record.time_unit}s {record.ages[0]:g} to {record.ages[-1]:g}, but the model "
                f"covers {pomdp.timeline.label}. Choose the same window."
            )

    def to_dict(self, brief: bool = False) -> dict[str, Any]:
        """Give the result as plain data, as it is saved.

        Args:
            brief: Whether to keep only the binding constraints.

        Returns:
            Dictionaries, lists, strings and numbers.
        """
        data = self._record.model_dump(mode="json")
        if brief:
            data["constraints"] = [row for row in data["constraints"] if row["binding"]]
        return data

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the result as JSON.

        Args:
            path: The file.
            overwrite: Whether to replace a file that pomdp-inverse did not write, or that was edited since.

        Raises:
            InputError: If it cannot be written, or may not be replaced.
        """
        write_text(path, json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n", overwrite)

    @classmethod
    def load(cls, path: PathLike) -> Result:
        """Read a saved result.

        Args:
            path: A file from `save`, or the output of `impute` as JSON.

        Returns:
            The result.

        Raises:
            InputError: If the file cannot be read, is no result, or comes from a later release.
        """
        document = read_json(Path(path))
        with located(path):
            check_format(document, FORMAT)
            return cls(validate(Record, document))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Result) and self._record == other._record

    def report(self, program: InverseProgram | None = None) -> Report:
        """Say what was found, in sentences, tables and a picture.

        Args:
            program: The program that gave this result, as it stood then. With it, the picture also has each epoch's
                range and the polygon of two unknown terms, wherever those are quick to find.

        Returns:
            The report.
        """
        return result_report(self, program)

    def __repr__(self) -> str:
        record = self._record
        parts = [
            record.status,
            record.objective_name + ("" if self.objective is None else f" {self.objective:.10g}"),
        ]
        if record.regret is not None:
            among = "rivals" if record.ties_among_all else "examined rivals"
            parts += [f"regret {record.regret:.3g}", f"{record.ties:,} of {record.ties_among:,} {among} tie"]
        if record.conflict:
            parts.append(f"a conflict of {len(record.conflict)}")
        if record.arithmetic != "exact":
            parts.append(record.arithmetic)
        return f"<Result: {', '.join(parts)}>"


def range_frame(ranges: Sequence[RangeRecord]) -> pd.DataFrame:
    frame = _frame(ranges, RangeRecord).astype({"value": float, "low": float, "high": float, "exact": bool})
    return frame.fillna({"low": -np.inf, "high": np.inf}).set_index(["term", "ages"])


def _frame(rows: Sequence[Section], schema: type[Section]) -> pd.DataFrame:
    return pd.DataFrame([row.model_dump() for row in rows], columns=list(schema.model_fields))
