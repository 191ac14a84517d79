"""Solving a lexicographic chain of objectives: at all the beliefs jointly, or at each in turn."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyomo.environ as pyo

from pomdp_inverse.inverse.compiling import in_some_gap, unused_columns
from pomdp_inverse.inverse.components import PyomoVariable, belief_weights, stated_gap
from pomdp_inverse.inverse.objectives import Objective
from pomdp_inverse.inverse.record import finite
from pomdp_inverse.inverse.solve.restricted import RestrictedProgram, Settings
from pomdp_inverse.inverse.solve.row_generation import (
    Answer,
    StageOptimum,
    certify,
    check_forward,
    judge,
    tolerances_at,
)
from pomdp_inverse.inverse.stages import Stages
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.rivals.oracle import Query
from pomdp_inverse.solvers.matrix import Cost, Solution
from pomdp_inverse.solvers.solver import traits_of

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram


def solve_chain(
    program: InverseProgram, stages: Stages, chain: Sequence[Objective], settings: Settings
) -> tuple[Answer, RestrictedProgram]:
    """The answer of the last stage that was reached, and its restricted program. The model's variables hold it too."""
    stages.clear()
    optima: list[StageOptimum] = []
    for objective in chain:
        stage = stages.push(objective)
        restricted = RestrictedProgram(program, settings)
        cost = restricted.compiler.cost(stage.expression, objective.maximize)
        answer = restricted.optimise(cost, is_a_fit=bool(stage.leeway))
        if optima and answer.status == "infeasible":
            answer = Answer("unverified", f"The solver lost the optimum of {optima[-1].name} to round-off.")
        if answer.x is None:
            optima.append(StageOptimum(objective.name, None, None))
            break
        _load(restricted.matrix.variables, answer.x)
        value, loss = float(pyo.value(stage.expression)), float(pyo.value(stage.loss))
        optima.append(StageOptimum(objective.name, math.sqrt(value) if objective.squared else finite(value), loss))
        if answer.status != "optimal":
            break
        if len(optima) < len(chain):
            size = abs(cost.constant) + float(np.abs(cost.linear) @ np.abs(answer.x))
            stages.hold(stage, traits_of(settings.solver).accuracy * size)
    return _completed(replace(answer, stages=tuple(optima)), restricted, cost), restricted


def _completed(answer: Answer, restricted: RestrictedProgram, cost: Cost) -> Answer:
    program, matrix = restricted.program, restricted.matrix
    if answer.values is None:
        unknown = [*program.variables, *(program.model.parameter[name] for name in program.parameter_names)]
        _load(unknown, np.full(len(unknown), np.nan))  # or they would look like an answer
        return replace(answer, precision=restricted.tolerances(restricted.known_values()).precision)
    _load(program.variables, answer.values)
    is_unused = unused_columns(program, restricted.compiler, matrix, cost)
    unused = {id(variable) for variable, flag in zip(matrix.variables, is_unused, strict=True) if flag}
    own = [program.model.reward, *([program.model.state_probability] if program.parameter_names else [])]
    others = [
        v for v in program.model.component_data_objects(pyo.Var) if not any(v.parent_component() is c for c in own)
    ]
    return replace(
        answer,
        in_some_gap=in_some_gap(program, restricted.compiler, matrix)[restricted.reward_columns],
        other_variables={v.name: None if id(v) in unused else finite(v.value) for v in others},
    )


def solve_and_average(
    program: InverseProgram, stages: Stages, chain: Sequence[Objective], settings: Settings
) -> Answer | None:
    """The dissertation's average of separate answers (2.44), or None if no belief has one."""
    m = program.model
    weights, answers = belief_weights(m), {}
    try:
        for label in weights:
            m.weight.store_values({other: float(other == label) for other in weights})
            answer, _ = solve_chain(program, stages, chain, settings)
            if answer.status == "optimal":
                answers[label] = answer
            elif answer.status != "infeasible":
                reached = tuple(replace(stage, value=None) for stage in answer.stages)
                return Answer(
                    answer.status, f"At {label}: {answer.message}", precision=answer.precision, stages=reached
                )
    finally:
        m.weight.store_values(weights)
    return _average(program, answers, settings) if answers else None


def _average(program: InverseProgram, answers: dict[str, Answer], settings: Settings) -> Answer:
    """Nothing guarantees an average, so it is checked afresh."""
    weights = belief_weights(program.model)
    shares = np.array([weights[label] for label in answers])
    points = np.ma.masked_invalid(np.array([answer.values for answer in answers.values()]))
    values = np.ma.filled(np.ma.average(points, axis=0, weights=shares), np.nan)
    _load(program.variables, values)
    tolerances, checks = tolerances_at(program, values, settings.precision), {}
    for label in weights:
        # The average claims each belief's own regret and the margin, but not each belief's widest gap.
        own = answers[label].checks[label] if label in answers else None
        required = float(own.claimed.min(initial=min(own.required, stated_gap(program.model)))) if own else 0.0
        oracle = program.rival_rows.oracles[label]
        query = Query(
            oracle.decision.unknowns.rewards_or_known(values), required, (), tolerances.search, settings.deadline
        )
        checks[label] = check_forward(oracle, query)
    status, message = judge(Solution("optimal"), certify(checks.values(), tolerances.precision))
    left_out = [label for label in weights if label not in answers]
    if status != "optimal" or left_out:
        status, message = (
            "unverified",
            (
                "The answers at the separate beliefs passed the forward check, but their average does not: see its "
                "regret. A joint solve gives rewards that hold at every belief."
            ),
        )
    if left_out:
        message += f" No rewards fit {', '.join(left_out)}, so the average is over the rest."
    optima = []
    for same_stage in zip(*(answer.stages for answer in answers.values()), strict=True):
        value, loss = np.average(np.array([(one.value, one.loss) for one in same_stage]), axis=0, weights=shares)
        optima.append(StageOptimum(same_stage[0].name, float(value), float(loss)))
    informed = np.logical_or.reduce(np.array([answer.in_some_gap for answer in answers.values()]))
    return Answer(status, message, None, None, values, checks, tolerances.precision, tuple(optima), informed)


def _load(variables: Sequence[PyomoVariable], values: Floats) -> None:
    for variable, value in zip(variables, values.tolist(), strict=True):
        if not variable.fixed:
            variable.set_value(finite(value), skip_validation=True)
