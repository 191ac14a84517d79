"""The diagnostics that `solve` adds to an answer."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pomdp_inverse.inverse.components import PyomoExpression, belief_of_gap
from pomdp_inverse.inverse.diagnostics.duals import Duals
from pomdp_inverse.inverse.diagnostics.infeasibility import find_closest, find_conflict, find_repairs
from pomdp_inverse.inverse.record import ConstraintRecord, Member, RangeRecord, Repair, VariableRecord
from pomdp_inverse.inverse.reward_set import NothingExplains, RewardSet, room_without_the_policy, term_means
from pomdp_inverse.inverse.solve.restricted import RestrictedProgram
from pomdp_inverse.inverse.solve.verdict import Answer
from pomdp_inverse.inverse.stages import Stages
from pomdp_inverse.solvers.irreducible import Undecided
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
