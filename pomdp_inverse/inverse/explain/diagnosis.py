"""The diagnostics that `solve` adds to an answer: duals, ranges, and why a program is infeasible."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyomo.environ as pyo

from pomdp_inverse.inverse.compiling import unused_columns
from pomdp_inverse.inverse.components import InverseModel, PyomoExpression, belief_of_gap
from pomdp_inverse.inverse.describe import describe_constraint, describe_variable
from pomdp_inverse.inverse.explain.infeasibility import find_closest, find_conflict, find_repairs
from pomdp_inverse.inverse.record import ConstraintRecord, Member, RangeRecord, Repair, VariableRecord, finite
from pomdp_inverse.inverse.reward_set import NothingExplains, RewardSet, room_without_the_policy, term_means
from pomdp_inverse.inverse.solve.restricted import RestrictedProgram
from pomdp_inverse.inverse.solve.row_generation import Answer
from pomdp_inverse.inverse.stages import Stage, Stages
from pomdp_inverse.solvers.irreducible import Undecided
from pomdp_inverse.solvers.solver import traits_of
from pomdp_inverse.workers import Progress


@dataclass(frozen=True)
class Wanted:
    """Which diagnostics to find."""

    duals_and_conflict: bool
    ranges: bool
    tighten: bool | None  # whether to make the ranges exact; None for wherever that is quick
    progress: Progress | None


@dataclass
class Diagnosis:
    """What was found. Whatever was not wanted, or does not apply, is empty."""

    is_wanted: bool = False
    constraints: list[ConstraintRecord] = field(default_factory=list)
    variables: list[VariableRecord] = field(default_factory=list)
    no_rival_binds: bool = False
    ranges: list[RangeRecord] = field(default_factory=list)
    parameters: list[RangeRecord] = field(default_factory=list)
    rooms: list[tuple[float, float]] = field(default_factory=list)  # each range as it would be without the policy
    least: Callable[[PyomoExpression], float | None] | None = None  # over the rewards that the ranges cover
    conflict: list[Member] = field(default_factory=list)
    conflict_beliefs: list[str] = field(default_factory=list)
    repairs: list[Repair] = field(default_factory=list)
    least_regret: float | None = None
    closest: list[RangeRecord] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def diagnose_answer(restricted: RestrictedProgram, stages: Stages, answer: Answer, wanted: Wanted) -> Diagnosis:
    """Diagnose the answer that `restricted` has just given, and fill the model's Suffixes."""
    found = Diagnosis(wanted.duals_and_conflict)
    if answer.status == "infeasible" and wanted.duals_and_conflict:
        _add_conflict(found, restricted.for_diagnosis())
    if answer.x is None:
        return found
    duals = Duals(restricted, stages[-1], answer)
    if wanted.duals_and_conflict:
        found.constraints, found.variables = duals.constraint_records(), duals.variable_records()
        rows = zip(restricted.matrix.constraints, found.constraints, strict=True)
        binding = [row.binding for constraint, row in rows if belief_of_gap(restricted.program.model, constraint)]
        found.no_rival_binds = bool(binding) and not any(binding)
    if wanted.ranges and answer.status == "optimal":
        _add_ranges(found, restricted, answer, wanted)
    duals.fill_suffixes()
    return found


def _add_conflict(found: Diagnosis, restricted: RestrictedProgram) -> None:
    try:
        found.conflict, found.conflict_beliefs = find_conflict(restricted)
    except Undecided:
        found.notes.append(
            "No conflict was isolated: time ran out, or the program is infeasible by no more than round-off."
        )
        return
    found.repairs = find_repairs(restricted, found.conflict)
    if any(repair.kind == "regret" for repair in found.repairs):
        found.least_regret, found.closest = find_closest(restricted)


def _add_ranges(found: Diagnosis, restricted: RestrictedProgram, answer: Answer, wanted: Wanted) -> None:
    means = term_means(restricted.program)
    try:
        explaining = RewardSet(restricted, answer.precision)
        found.ranges = explaining._find_ranges(means, wanted.tighten, wanted.progress)
        variables = {
            (name, ""): restricted.program.model.parameter[name] for name in restricted.program.parameter_names
        }
        found.parameters = explaining._find_ranges(variables, tighten=True)
    except NothingExplains as reason:
        found.notes.append(f"The ranges are withheld, since they could not be proven. {reason}")
        return
    found.rooms, found.least = room_without_the_policy(explaining._restricted, means), explaining._least


class Duals:
    """The derivatives of the last stage's objective at an answer. They are NaN unless it is a proven optimum."""

    def __init__(self, restricted: RestrictedProgram, stage: Stage, answer: Answer) -> None:
        assert answer.solution is not None and answer.x is not None
        self._restricted, self._matrix, self._x = restricted, restricted.matrix, answer.x
        self._cost = restricted.compiler.cost(stage.expression, stage.objective.maximize)
        duals, rows, n_columns = answer.solution.duals, self._matrix.rows, len(answer.x)
        self._exist = duals is not None and answer.status == "optimal"
        self._of_rows, self._of_columns = np.full(len(rows), np.nan), np.full(n_columns, np.nan)
        if duals is not None and self._exist:
            self._of_rows = duals
            if self._cost.expression is None:
                self._of_columns = self._cost.gradient(answer.x) - rows.transposed_times(duals, n_columns)
        # The derivative of the square root, where the result reports one.
        self._as_reported = 0.5 / (answer.stages[-1].value or math.inf) if stage.objective.squared else 1.0

    def constraint_records(self) -> list[ConstraintRecord]:
        """Pyomo may store an inequality turned round, which flips a solver's dual.

        The change per unit of loosening is the same either way, so that is what is given.
        """
        matrix, rows = self._matrix, self._matrix.rows
        activity, equal = rows.times(self._x), rows.lower == rows.upper
        at_upper = rows.upper - activity < activity - rows.lower
        slacks = np.where(at_upper, rows.upper - activity, activity - rows.lower)
        duals = self._of_rows * self._as_reported
        loosened = np.where(equal, duals, -self._cost.sign * np.abs(duals))
        binding = slacks <= 10 * traits_of(self._restricted.settings.solver).accuracy * matrix.row_sizes(self._x)
        return [
            ConstraintRecord(
                **vars(describe_constraint(self._restricted.program, constraint)),
                side="equal" if equal[row] else "upper" if at_upper[row] else "lower",
                bound=finite(rows.upper[row] if at_upper[row] else rows.lower[row]),
                slack=finite(slacks[row]),
                dual=finite(loosened[row]),
                binding=bool(binding[row]),
            )
            for row, constraint in enumerate(matrix.constraints)
        ]

    def variable_records(self) -> list[VariableRecord]:
        restricted, matrix, cost = self._restricted, self._matrix, self._cost
        unused = unused_columns(restricted.program, restricted.compiler, matrix, cost)
        ranging = restricted.backend.cost_ranges() if self._exist else None
        low, high = np.full((2, len(self._x)), np.nan) if ranging is None else ranging.T
        return [
            VariableRecord(
                name=variable.name,
                description=describe_variable(restricted.program, variable),
                value=None if unused[column] else finite(self._x[column]),
                lower=finite(matrix.lower[column]),
                upper=finite(matrix.upper[column]),
                reduced_cost=finite(self._of_columns[column] * self._as_reported),
                cost=finite(cost.linear[column]) if cost.is_linear else None,
                cost_low=finite(low[column]),
                cost_high=finite(high[column]),
            )
            for column, variable in enumerate(matrix.variables)
        ]

    def fill_suffixes(self) -> None:
        """Fill the model's `dual` and `rc` as a solver would: for the Pyomo objective, and with Pyomo's signs."""
        m = self._restricted.program.model
        if not self._exist:
            return
        if (dual := _import_suffix(m, "dual")) is not None:
            # The ranges may have generated more rows. The optimum was found without them, so their duals are 0.
            dual.update((row, 0.0) for row in m.component_data_objects(pyo.Constraint, active=True))
            dual.update(zip(self._matrix.constraints, (self._of_rows + 0.0).tolist(), strict=True))
        if (rc := _import_suffix(m, "rc")) is not None:
            rc.update(zip(self._matrix.variables, (self._of_columns + 0.0).tolist(), strict=True))


def clear_suffixes(m: InverseModel) -> None:
    """So that a solve without duals does not leave those of an earlier one."""
    for name in ("dual", "rc"):
        if (suffix := _import_suffix(m, name)) is not None:
            suffix.clear_all_values()


def _import_suffix(m: InverseModel, name: str) -> pyo.Suffix | None:
    suffix = m.component(name)
    return suffix if isinstance(suffix, pyo.Suffix) and suffix.active and suffix.import_enabled() else None
