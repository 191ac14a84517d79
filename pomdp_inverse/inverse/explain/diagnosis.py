"""The diagnostics that `solve` adds to an answer: duals, ranges, and why a program is infeasible."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pyomo.environ as pyo
from pyomo.common.gc_manager import PauseGC

from pomdp_inverse import activity
from pomdp_inverse.inverse.compiling import unused_columns
from pomdp_inverse.inverse.components import InverseModel, PyomoExpression, belief_of_gap
from pomdp_inverse.inverse.describe import describe_constraint, describe_variable
from pomdp_inverse.inverse.explain.infeasibility import find_closest, find_conflict, find_repairs
from pomdp_inverse.inverse.record import ConstraintRecord, Member, RangeRecord, Repair, VariableRecord, finite
from pomdp_inverse.inverse.reward_set import NothingExplains, RewardSet, room_without_the_policy, term_means
from pomdp_inverse.inverse.solve.restricted import RestrictedProgram
from pomdp_inverse.inverse.solve.row_generation import Answer
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.solvers.irreducible import Undecided
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram
from pomdp_inverse.solvers.solver import traits_of
from pomdp_inverse.workers import Progress

_QUICK_RANGES = 100_000  # unknowns x rows
TIGHTEN = {"auto": None, "outer": False, "exact": True, "none": None}  # None is for wherever that is quick


@dataclass
class Diagnosis:
    """What was found. Whatever was not wanted, or does not apply, is empty."""

    is_wanted: bool = False
    stated_precision: float | None = None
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
    objective_interval: tuple[float | None, float | None] | None = None
    notes: list[str] = field(default_factory=list)


def diagnose_answer(
    restricted: RestrictedProgram, answer: Answer, diagnose: bool, ranges: str, progress: Progress | None
) -> Diagnosis:
    """Diagnose the answer that `restricted` has just given, as `solve` was asked to, and fill the model's Suffixes."""
    found, program, matrix = Diagnosis(diagnose, restricted.settings.precision), restricted.program, restricted.matrix
    if diagnose and answer.status == "infeasible":
        _add_conflict(found, restricted.for_diagnosis())
    if answer.solution is None or answer.x is None:
        return found

    # The derivatives of the last stage's objective. They are NaN unless the answer is a proven optimum.
    stage, x = program.stages[-1], answer.x
    cost = stage.cost(restricted.compiler)
    proven = answer.solution.duals if answer.status == "optimal" else None
    duals = np.full(len(matrix.rows), np.nan) if proven is None else proven
    reduced_costs = np.full(len(x), np.nan)
    if proven is not None and cost.expression is None:
        reduced_costs = cost.gradient(x) - matrix.rows.transposed_times(duals, len(x))

    if diagnose:
        # Where the result reports the objective's square root, the chain rule gives that root's derivatives.
        factor = 0.5 / (answer.optima[-1] or math.inf) if stage.objective.squared else 1.0
        ranging = None if proven is None else restricted.backend.cost_ranges()
        with PauseGC():
            found.constraints = _constraint_records(restricted, x, cost, factor * duals)
            found.variables = _variable_records(restricted, x, cost, factor * reduced_costs, ranging)
        rows = zip(matrix.constraints, found.constraints, strict=True)
        binding = [row.binding for constraint, row in rows if belief_of_gap(program.model, constraint)]
        found.no_rival_binds = bool(binding) and not any(binding)
    is_bounded = answer.has_only_a_gap and program.rival_rows.some_react and matrix.is_linear
    if is_bounded:  # which takes only a few small programs, so it may pass the time limit
        restricted.settings = replace(
            restricted.settings, deadline=max(restricted.settings.deadline, time.monotonic() + 2)
        )
        found.objective_interval = _objective_interval(restricted, answer, cost)
    are_slow = (
        ranges == "auto" and len(program.unknowns) * len(matrix.rows) > _QUICK_RANGES and program.rival_rows.tables
    )
    if diagnose and are_slow and answer.status == "optimal":
        found.notes.append(
            f"The ranges are left out, since they take two programs for each of {len(program.unknowns):,} unknowns. "
            'Ask for some with `program.ranges`, or for all with `ranges="exact"`.'
        )
    elif diagnose and ranges != "none" and (answer.status == "optimal" or is_bounded):
        # Unless they are asked for, the last digits of the ranges are not worth all the time that is left.
        with activity.searches_get(0.35 if ranges == "auto" and not is_bounded else 1):
            _add_ranges(found, restricted, answer, TIGHTEN[ranges], progress)
    if proven is not None:
        _fill_suffixes(program.model, matrix, duals, reduced_costs)
    return found


def _objective_interval(restricted: RestrictedProgram, answer: Answer, cost: Cost) -> tuple[float | None, float | None]:
    """The rivals that have rows bound the optimum from one side, and the search at the answer from the other."""
    relaxed = restricted.solve_restricted(cost)
    best = answer.objective if relaxed.x is None or relaxed.termination != "optimal" else cost.at(relaxed.x)
    ends = [best, restricted.proven_value(cost, answer)]
    if restricted.program.stages[-1].objective.squared:
        ends = [end and math.sqrt(max(end, 0)) for end in ends]
    low, high = map(finite, ends[::-1] if cost.maximize else ends)
    return low, high


def _add_conflict(found: Diagnosis, restricted: RestrictedProgram) -> None:
    try:
        found.conflict, found.conflict_beliefs = find_conflict(restricted)
    except Undecided:
        found.notes.append(
            "No conflict was isolated: time ran out, or the program is infeasible by no more than round-off."
        )
        return
    found.repairs = find_repairs(restricted, found.conflict)
    if any(repair.kind == "regret" for repair in found.repairs) and not restricted.program.rival_rows.deviations:
        found.least_regret, found.closest = find_closest(restricted)


def _add_ranges(
    found: Diagnosis, restricted: RestrictedProgram, answer: Answer, tighten: bool | None, progress: Progress | None
) -> None:
    program, means = restricted.program, term_means(restricted.program)
    parameters = {(name, ""): program.model.parameter[name] for name in program.parameter_names}
    try:
        explaining = RewardSet(restricted, answer.precision, None if answer.status == "optimal" else answer)
        found.ranges = explaining._find_ranges(means, tighten, progress)
        found.parameters = explaining._find_ranges(parameters, tighten=True)
    except NothingExplains as reason:
        found.notes.append(f"The ranges are withheld, since they could not be proven. {reason}")
        return
    found.rooms, found.least = room_without_the_policy(explaining._restricted, means), explaining._least


def _constraint_records(restricted: RestrictedProgram, x: Floats, cost: Cost, duals: Floats) -> list[ConstraintRecord]:
    """Pyomo may store an inequality turned round, which flips a solver's dual.

    The change per unit of loosening is the same either way, so that is what is given.
    """
    matrix, rows = restricted.matrix, restricted.matrix.rows
    activity, equal = rows.times(x), rows.lower == rows.upper
    at_upper = rows.upper - activity < activity - rows.lower
    slacks = np.where(at_upper, rows.upper - activity, activity - rows.lower)
    loosened = np.where(equal, duals, -cost.sign * np.abs(duals))
    binding = slacks <= 10 * traits_of(restricted.settings.solver).accuracy * matrix.row_sizes(x)
    sides = np.where(equal, "equal", np.where(at_upper, "upper", "lower"))
    bounds = np.where(at_upper, rows.upper, rows.lower)
    columns = zip(
        matrix.constraints, *(array.tolist() for array in (sides, bounds, slacks, loosened, binding)), strict=True
    )
    return [
        ConstraintRecord(
            **vars(describe_constraint(restricted.program, constraint)),
            side=side,
            bound=finite(bound),
            slack=finite(slack),
            dual=finite(dual),
            binding=binds,
        )
        for constraint, side, bound, slack, dual, binds in columns
    ]


def _variable_records(
    restricted: RestrictedProgram, x: Floats, cost: Cost, reduced_costs: Floats, ranging: Floats | None
) -> list[VariableRecord]:
    matrix = restricted.matrix
    unused = unused_columns(restricted.program, restricted.compiler, matrix, cost)
    low, high = np.full((2, len(x)), np.nan) if ranging is None else ranging.T
    return [
        VariableRecord(
            name=(name := variable.name),
            description=describe_variable(restricted.program, variable, name),
            value=None if unused[column] else finite(x[column]),
            lower=finite(matrix.lower[column]),
            upper=finite(matrix.upper[column]),
            reduced_cost=finite(reduced_costs[column]),
            cost=finite(cost.linear[column]) if cost.is_linear else None,
            cost_low=finite(low[column]),
            cost_high=finite(high[column]),
        )
        for column, variable in enumerate(matrix.variables)
    ]


def _fill_suffixes(m: InverseModel, matrix: MatrixProgram, duals: Floats, reduced_costs: Floats) -> None:
    """Fill the model's `dual` and `rc` as a solver would: for the Pyomo objective, and with Pyomo's signs."""
    if (dual := _import_suffix(m, "dual")) is not None:
        # The ranges may have generated more rows. The optimum was found without them, so their duals are 0.
        dual.update((row, 0.0) for row in m.component_data_objects(pyo.Constraint, active=True))
        dual.update(zip(matrix.constraints, (duals + 0.0).tolist(), strict=True))
    if (rc := _import_suffix(m, "rc")) is not None:
        rc.update(zip(matrix.variables, (reduced_costs + 0.0).tolist(), strict=True))


def clear_suffixes(m: InverseModel) -> None:
    """So that a solve without duals does not leave those of an earlier one."""
    for name in ("dual", "rc"):
        if (suffix := _import_suffix(m, name)) is not None:
            suffix.clear_all_values()


def _import_suffix(m: InverseModel, name: str) -> pyo.Suffix | None:
    suffix = m.component(name)
    return suffix if isinstance(suffix, pyo.Suffix) and suffix.active and suffix.import_enabled() else None
