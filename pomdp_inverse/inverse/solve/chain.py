"""Solving a lexicographic chain of objectives: at all the beliefs jointly, or at each in turn."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyomo.environ as pyo

from pomdp_inverse.activity import searches_get
from pomdp_inverse.inverse.compiling import in_some_gap, unused_columns
from pomdp_inverse.inverse.components import PyomoVariable, are_rival_rows, belief_weights, stated_gap
from pomdp_inverse.inverse.objectives import Objective
from pomdp_inverse.inverse.record import finite
from pomdp_inverse.inverse.solve.restricted import RestrictedProgram, Settings
from pomdp_inverse.inverse.solve.row_generation import (
    Answer,
    Check,
    certify,
    check_forward,
    judge,
    tolerances_at,
)
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.rivals.oracle import Query
from pomdp_inverse.solvers.matrix import Cost, Solution
from pomdp_inverse.solvers.solver import traits_of

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram

_SHARE_FOR_THE_REGRET = 0.5


def solve_chain(
    program: InverseProgram, chain: Sequence[Objective], settings: Settings
) -> tuple[Answer, RestrictedProgram]:
    """The answer of the last stage that was reached, and its restricted program. The model's variables hold it too."""
    program.stages.clear()
    optima, losses = list[float | None](), list[float]()
    for number, objective in enumerate(chain):
        stage = program.stages.push(objective)
        restricted = RestrictedProgram(program, settings)
        cost = stage.cost(restricted.compiler)
        answer = restricted.optimise(cost, is_a_fit=bool(stage.leeway))
        if objective.optimum and objective is chain[-1]:
            answer = _off_a_total_tie(restricted, cost, answer)
        if number and answer.status == "infeasible":
            answer = Answer("unverified", f"The solver lost the optimum of {chain[number - 1].name} to round-off.")
        if answer.x is None:
            optima.append(None)
            break
        _load(restricted.matrix.variables, answer.x)
        value = float(pyo.value(stage.expression))
        optima.append(math.sqrt(value) if objective.squared else finite(value))
        losses.append(float(pyo.value(stage.loss)))
        if answer.status != "optimal":
            break
        if len(optima) < len(chain):
            size = abs(cost.constant) + float(np.abs(cost.linear) @ np.abs(answer.x))
            program.stages.hold(stage, traits_of(settings.solver).accuracy * size)
    not_reached = tuple(objective.name for objective in chain[len(optima) :])
    answer = replace(answer, optima=tuple(optima), losses=tuple(losses), not_reached=not_reached)
    return _completed(answer, restricted, cost), restricted


def _off_a_total_tie(restricted: RestrictedProgram, cost: Cost, answer: Answer) -> Answer:
    """Constant rewards give any policy the least regret, and explain none. Move to others as good, if there are any."""
    matrix, m = restricted.matrix, restricted.program.model
    if answer.status != "optimal" or answer.solution is None or answer.x is None or not matrix.is_linear:
        return answer
    rows, precision = matrix.rows.only(are_rival_rows(m, matrix.constraints)), answer.precision or 0.0
    if not len(rows) or max(cost.at(answer.x), np.abs(rows.excess(answer.x)).max()) > precision:
        return answer
    gaps = np.zeros(len(answer.x))
    sums = rows.transposed_times(np.where(np.isfinite(rows.lower), 1.0, -1.0), len(gaps))
    gaps[restricted.reward_columns] = sums[restricted.reward_columns]
    if restricted.program.rival_rows.on_new_row or not gaps.any():
        return answer
    as_good = restricted.for_diagnosis()
    as_good.cap(cost.linear, cost.at(answer.x) - cost.constant)
    with searches_get(0.5):
        wider = as_good.optimise(Cost(gaps, maximize=True))
    if wider.status != "optimal" or wider.x is None or gaps @ (wider.x - answer.x) <= len(rows) * precision:
        return answer
    return replace(wider, solution=replace(answer.solution, x=wider.x), objective=cost.at(wider.x))


def _completed(answer: Answer, restricted: RestrictedProgram, cost: Cost) -> Answer:
    """Put the imputed rewards into the model, and add to the answer what a result needs of the other variables."""
    program, matrix = restricted.program, restricted.matrix
    if answer.values is None:
        unknown = [*program.variables, *(program.model.parameter[name] for name in program.parameter_names)]
        _load(unknown, np.full(len(unknown), np.nan))  # or they would look like an answer
        return replace(answer, precision=restricted.tolerances(restricted.known_values()).precision)
    _load(program.variables, answer.values)
    is_unused = unused_columns(program, restricted.compiler, matrix, cost)
    unused = {id(variable) for variable, flag in zip(matrix.variables, is_unused, strict=True) if flag}
    own = {id(program.model.reward), *([id(program.model.state_probability)] if program.parameter_names else [])}
    others = [v for v in program.model.component_data_objects(pyo.Var) if id(v.parent_component()) not in own]
    return replace(
        answer,
        in_some_gap=in_some_gap(program, restricted.compiler, matrix)[restricted.reward_columns],
        other_variables={v.name: None if id(v) in unused else finite(v.value) for v in others},
        regrets=_regrets(restricted, answer.values),
    )


def _regrets(restricted: RestrictedProgram, values: Floats) -> dict[str, Check]:
    """One-step deviations do not say what a policy loses from the start, so the best whole policy is found too."""
    deviations, weights = restricted.program.rival_rows.deviations, belief_weights(restricted.program.model)
    oracles = {label: oracle for label, oracle in deviations.items() if label in weights}
    if not oracles:
        return {}
    filled = np.where(np.isnan(values), restricted.known_values(), values)
    tolerances, deadline, checks = restricted.tolerances(filled), restricted.settings.deadline, {}
    for done, (label, oracle) in enumerate(oracles.items()):
        rewards = oracle.decision.unknowns.rewards(filled)
        query = Query(rewards, 0.0, (), tolerances.search, deadline, acceptable=tolerances.precision / 2)
        with searches_get(_SHARE_FOR_THE_REGRET / (len(oracles) - done)):
            checks[label] = check_forward(oracle.whole_policies, query)
    return checks


def solve_and_average(program: InverseProgram, chain: Sequence[Objective], settings: Settings) -> Answer | None:
    """The dissertation's average of separate answers (2.44), or None if no belief has one."""
    m = program.model
    weights, answers = belief_weights(m), {}
    try:
        for label in weights:
            m.weight.store_values({other: float(other == label) for other in weights})
            answer, _ = solve_chain(program, chain, settings)
            if answer.status == "optimal":
                answers[label] = answer
            elif answer.status != "infeasible":
                message, optima = f"At {label}: {answer.message}", (None,) * len(answer.optima)
                return Answer(answer.status, message, precision=answer.precision, optima=optima)
    finally:
        m.weight.store_values(weights)
    return _average(program, answers, settings) if answers else None


def _average(program: InverseProgram, answers: dict[str, Answer], settings: Settings) -> Answer:
    """The average of feasible answers need not be feasible at any belief, so it gets its own forward check."""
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
        status = "unverified"
        message = (
            "The answers at the separate beliefs passed the forward check, but their average does not: see its "
            "regret. A joint solve gives rewards that hold at every belief."
        )
    if left_out:
        message += f" No rewards fit {', '.join(left_out)}, so the average is over the rest."
    by_belief = np.array([(answer.optima, answer.losses) for answer in answers.values()])
    optima, losses = map(tuple, np.average(by_belief, axis=0, weights=shares).tolist())
    informed = np.logical_or.reduce(np.array([answer.in_some_gap for answer in answers.values()]))
    return Answer(status, message, None, None, values, checks, tolerances.precision, optima, losses, informed)


def _load(variables: Sequence[PyomoVariable], values: Floats) -> None:
    for variable, value in zip(variables, values.tolist(), strict=True):
        if not variable.fixed:
            variable.set_value(finite(value), skip_validation=True)
