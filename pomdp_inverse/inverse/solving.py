"""Solving a program, at all its beliefs jointly or at each in turn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyomo.environ as pyo

from pomdp_inverse.inverse.answer import Fields, input_fields, point_fields
from pomdp_inverse.inverse.check import check_forward
from pomdp_inverse.inverse.conflict import find_conflict, find_repairs
from pomdp_inverse.inverse.duals import constraint_records, variable_records
from pomdp_inverse.inverse.formulation import Formulation
from pomdp_inverse.inverse.goal import Goal
from pomdp_inverse.inverse.notes import TOLERANCE_SAYS_NOTHING
from pomdp_inverse.inverse.objectives import MinTolerance, Objective
from pomdp_inverse.inverse.ranges import Explanations, NothingExplains, find_ranges, room_without_the_policy, term_means
from pomdp_inverse.inverse.records import finite
from pomdp_inverse.inverse.session import Outcome, Session, Settings
from pomdp_inverse.inverse.summary import on_the_ranges
from pomdp_inverse.inverse.usage import HELD_BY_DEFAULT_BOUND, held_at_one, in_some_gap, unused_columns
from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.solvers.irreducible import Undecided
from pomdp_inverse.solvers.matrix import Cost
from pomdp_inverse.workers import Progress


@dataclass(frozen=True)
class Diagnostics:
    """What to add to the answer."""

    ranges: bool = True
    tighten: bool | None = None
    conflict: bool = True
    duals: bool = True
    progress: Progress | None = None


@dataclass(frozen=True)
class _Solved:
    """The last stage that a chain reached."""

    session: Session
    cost: Cost
    outcome: Outcome
    stages: list[tuple[str, float | None]]
    informs: Bools
    unused: Bools

    @property
    def values(self) -> Floats:
        """One per unknown; NaN where the program does not use it."""
        assert self.outcome.x is not None
        return np.where(self.unused, np.nan, self.outcome.x)[self.session.reward_columns]

    @property
    def precision(self) -> float:
        """At the answer; or without one, at the known values."""
        if self.outcome.precision is not None:
            return self.outcome.precision
        return self.session.tolerances(self.session.program.unknowns.rewards(self.session.known_rewards())).precision


def solve_jointly(
    program: Formulation, goal: Goal, chain: Sequence[Objective], settings: Settings, wanted: Diagnostics
) -> Fields:
    solved = _solve_chain(program, goal, chain, settings)
    session, outcome = solved.session, solved.outcome
    fields = _status_fields(program, solved)
    if outcome.status == "infeasible" and wanted.conflict:
        fields = _merged(fields, _conflict_fields(session))
    if outcome.solution is None or outcome.x is None:
        return fields
    fields |= point_fields(program, solved.values, solved.informs, outcome.checks, solved.precision)
    if wanted.duals:
        duals = outcome.solution.duals if outcome.status == "optimal" else None
        # The derivative of the square root, where the result reports one.
        factor = 0.5 / (fields["objective"] or math.inf) if goal.stages[-1].objective.squared else 1.0
        fields["constraints"] = constraint_records(session, solved.cost, outcome.x, duals, factor)
        fields["variables"] = variable_records(session, solved.cost, outcome.x, duals, factor, solved.unused)
    if wanted.ranges and outcome.status == "optimal":
        fields = _merged(fields, _range_fields(session, goal, wanted, solved.precision))
    return fields


def solve_each(
    program: Formulation, goal: Goal, chain: Sequence[Objective], settings: Settings, wanted: Diagnostics
) -> Fields:
    """The dissertation's average of separate answers (2.44). Nothing guarantees it, so it is checked afresh."""
    weights, answers = program.weights, {}
    infeasible: list[str] = []
    informs = np.zeros(len(program.unknowns), dtype=bool)
    try:
        for label in weights:
            program.model.weight.store_values({other: float(other == label) for other in weights})
            solved = _solve_chain(program, goal, chain, settings)
            if solved.outcome.status == "optimal":
                answers[label] = (solved.values, solved.stages, solved.outcome.checks[label].required)
                informs |= solved.informs
            elif solved.outcome.status == "infeasible":
                infeasible.append(label)
            else:
                failed = _status_fields(program, solved)
                return failed | {"message": f"At {label}: {solved.outcome.message}", "objective": None}
    finally:
        program.model.weight.store_values(weights)
    if not answers:  # the joint program is infeasible too, and its repairs serve every belief
        return solve_jointly(program, goal, chain, settings, wanted)
    shares = np.array([weights[label] for label in answers])
    points = np.ma.masked_invalid([values for values, _, _ in answers.values()])
    values = np.ma.filled(np.ma.average(points, axis=0, weights=shares), np.nan)
    optima = np.average([[value for _, value in stages] for _, stages, _ in answers.values()], axis=0, weights=shares)
    session, rewards = Session(program, settings), program.unknowns.rewards_or_known(values)
    tolerances, checks = session.tolerances(rewards), {}
    for label in weights:
        # The average claims each belief's own regret and the margin, but not each belief's widest gap.
        required = min(answers[label][2], program.model.margin.value) if label in answers else 0.0
        checks[label] = check_forward(program.pools[label], rewards, required, session.effort(tolerances))
    passed = not infeasible and all(check.passes(tolerances.precision) for check in checks.values())
    _load(program.variables, values)
    left_out = f" No rewards fit {', '.join(infeasible)}, so the average is over the rest." if infeasible else ""
    return (
        input_fields(program)
        | point_fields(program, values, informs, checks, tolerances.precision)
        | {
            "status": "optimal" if passed else "unverified",
            "message": ""
            if passed
            else "The answers at the separate beliefs passed the forward check, but their average does not: see "
            f"its regret. A joint solve gives rewards that hold at every belief.{left_out}",
            "precision": tolerances.precision,
            "objective": float(optima[-1]),
            "stages": [(objective.name, float(value)) for objective, value in zip(chain, optima, strict=True)],
        }
    )


def _solve_chain(program: Formulation, goal: Goal, chain: Sequence[Objective], settings: Settings) -> _Solved:
    goal.clear()
    stages: list[tuple[str, float | None]] = []
    for objective in chain:
        stage = goal.push(objective)
        session = Session(program, settings)
        cost = session.compiler.cost(stage.expression, objective.maximize)
        outcome = session.optimise(cost)
        if stages and outcome.status == "infeasible":
            outcome = Outcome("unverified", f"The solver lost the optimum of {stages[-1][0]} to round-off.")
        if outcome.status == "optimal" and stage.leeway and (term := _held_by_default_bound(session, cost, outcome)):
            outcome = replace(outcome, status="unverified", message=HELD_BY_DEFAULT_BOUND.format(term))
        informs = in_some_gap(program, session.compiler, session.matrix)[session.reward_columns]
        unused, value = unused_columns(program, session.compiler, session.matrix, cost), None
        if outcome.x is not None:
            _load(session.matrix.variables, outcome.x)
            value = float(pyo.value(stage.expression))
            _load(program.variables, np.where(unused, np.nan, outcome.x)[session.reward_columns])
        else:
            _load(program.variables, np.full(len(program.variables), np.nan))  # or they would look like an answer
        stages.append((objective.name, math.sqrt(value) if value and objective.squared else finite(value)))
        if outcome.status != "optimal" or outcome.x is None or value is None:
            break
        if len(stages) < len(chain):
            size = abs(cost.constant) + float(np.abs(cost.linear) @ np.abs(outcome.x))
            goal.hold(stage, settings.solver.traits.accuracy * size)
    return _Solved(session, cost, outcome, stages, informs, unused)


def _load(variables: Sequence[Any], values: Floats) -> None:
    for variable, value in zip(variables, values.tolist(), strict=True):
        if not variable.fixed:
            variable.set_value(finite(value), skip_validation=True)


def _held_by_default_bound(session: Session, cost: Cost, outcome: Outcome) -> str | None:
    """A term that would fit the policy better above 1, and is kept there only because nobody stated its bounds."""
    defaulted = np.array([session.program.has_default_bounds(variable) for variable in session.program.variables])
    column = held_at_one(session.matrix, cost, outcome.solution, session.reward_columns[defaulted])
    return None if column is None else str(session.matrix.variables[column].index()[0])


def _merged(fields: Fields, more: Fields) -> Fields:
    return fields | more | {"notes": [*fields["notes"], *more.get("notes", [])]}


def _status_fields(program: Formulation, solved: _Solved) -> Fields:
    solution, notes = solved.outcome.solution, []
    if solution is not None and solution.correction:
        name = solved.session.settings.solver.name
        notes.append(f"The answer of {name} ({solution.correction}) failed our proof, so this one comes from HiGHS.")
    return input_fields(program) | {
        "notes": notes,
        "status": solved.outcome.status,
        "message": solved.outcome.message,
        "precision": solved.precision,
        "objective": solved.stages[-1][1],
        "stages": solved.stages,
    }


def _conflict_fields(session: Session) -> Fields:
    diagnostic = session.diagnostic()
    try:
        conflict = find_conflict(diagnostic)
    except Undecided:
        return {
            "notes": ["No conflict was isolated: time ran out, or the program is infeasible by no more than round-off."]
        }
    return {"conflict": conflict, "repairs": find_repairs(diagnostic, conflict)}


def _range_fields(session: Session, goal: Goal, wanted: Diagnostics, precision: float) -> Fields:
    try:
        explanations = Explanations(session, goal, precision)
        means = term_means(session.program)
        ranges = find_ranges(explanations, means, wanted.tighten, wanted.progress)
    except NothingExplains as reason:
        return {"notes": [f"The ranges are withheld, since they could not be proven. {reason}"]}
    notes = [
        f"The ranges cover the rewards at which {stage.objective.name} is within {stage.leeway:.0%} of its best."
        for stage in goal.stages
        if stage.leeway and stage.objective.is_custom
    ]
    if any(isinstance(stage.objective, MinTolerance) for stage in goal.stages) and _all_can_tie(explanations.session):
        notes.append(TOLERANCE_SAYS_NOTHING)
    extent = on_the_ranges(session.program, goal, ranges, room_without_the_policy(explanations.session, means))
    return {"ranges": ranges, "notes": notes, "summary": extent}


def _all_can_tie(session: Session) -> bool:
    """Gaps are never negative, so all of them are zero exactly where their mean is."""
    program = session.program
    if program.model.margin.value or not all(label in program.model.mean_gap for label in program.weights):
        return False
    outcome = session.optimise(session.compiler.cost(sum(program.model.mean_gap[label] for label in program.weights)))
    return outcome.status == "optimal" and abs(outcome.objective or 0.0) <= (outcome.precision or 0.0)
