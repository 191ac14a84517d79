"""What a program and its answer say of themselves: the record that a result holds, and the report on a program."""

from __future__ import annotations

import math
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyomo.environ as pyo

from pomdp_inverse.forward.mdp import duration
from pomdp_inverse.inverse.components import (
    added_components,
    belief_weights,
    has_variable_tolerance,
    tolerances,
    top_level_name,
    value_limits,
)
from pomdp_inverse.inverse.explain.diagnosis import Diagnosis
from pomdp_inverse.inverse.explain.summary import with_sentences
from pomdp_inverse.inverse.record import BeliefRecord, ParameterRecord, Record, finite
from pomdp_inverse.inverse.solve.row_generation import Answer
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.report import Facts, Report, Table
from pomdp_inverse.wording import describe_policy, epochs_of_tests

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram


def record_answer(
    program: InverseProgram, answer: Answer, diagnosis: Diagnosis, objectives: list[str], solver: str, combine: str
) -> Record:
    """The last three arguments are the names of what `solve` was asked to use."""
    pomdp, weights, checks = program.pomdp, belief_weights(program.model), {**answer.checks, **answer.regrets}.values()
    assert answer.precision is not None
    beliefs = [_belief_record(program, label, answer) for label in weights]
    shares = list(weights.values())
    counts = np.average([program.decisions[label].counts.sum(axis=1) for label in weights], axis=0, weights=shares)
    values, has_point = answer.values, answer.values is not None
    rewards = [] if values is None else list(zip(pomdp.terms, program.unknowns.rewards(values), strict=True))
    tied = None if values is None else np.abs(_sample_gaps(program, values)) <= answer.precision
    undetermined = [] if answer.in_some_gap is None else list(compress(program.unknowns.keys, ~answer.in_some_gap))
    record = Record(
        status=answer.status,
        message=answer.message,
        objective=answer.optima[-1],
        objective_interval=diagnosis.objective_interval,
        objective_name=", then ".join(objectives),
        stages=list(zip(objectives, answer.optima, strict=False)),
        regret=max((check.regret for check in checks), default=None),
        regret_bound=max((check.regret_bound for check in checks), default=None),
        precision=answer.precision,
        ties=None if tied is None else int(tied.sum()),
        ties_among=None if tied is None else len(tied),
        ties_among_all=program.rival_rows.can_list_all or not has_point,
        value=float(np.average([belief.value or 0.0 for belief in beliefs], weights=shares)) if has_point else None,
        expected=dict(zip(pomdp.term_names, counts.tolist(), strict=True)),
        rewards={term.name: list(map(finite, row)) for term, row in rewards if not term.terminal},
        terminal_rewards={term.name: finite(row[-1]) for term, row in rewards if term.terminal},
        parameters=_parameter_records(program, diagnosis),
        other_variables=dict(answer.other_variables),
        undetermined=undetermined,
        tolerance_used={} if values is None else _tolerance_used(program, values),
        ranges=diagnosis.ranges,
        conflict=diagnosis.conflict,
        conflict_beliefs=diagnosis.conflict_beliefs,
        repairs=diagnosis.repairs,
        least_regret=diagnosis.least_regret,
        closest=diagnosis.closest,
        assumptions=program._assumptions,
        model=pomdp.name,
        time_unit=pomdp.timeline.unit,
        ages=pomdp.timeline.ages.tolist(),
        is_endless=pomdp.timeline.is_endless,
        has_populations=program.has_populations,
        private=dict(program.private),
        arithmetic=program.pomdp.arithmetic,
        solver=solver,
        combine=combine,
        rivals=describe_rivals(program),
        rival_rows=len(program.model.optimality),
        unknown=list(program.unknowns.names),
        known={term.name: row for term, row in zip(pomdp.terms, pomdp.rewards.tolist(), strict=True) if term.valued},
        units={term.name: term.unit for term in pomdp.terms},
        per={term.name: term.per for term in pomdp.terms},
        constraints_in_force=constraints_in_force(program),
        beliefs=beliefs,
        time_label=pomdp.timeline.label,
        caveat=pomdp.presentation.caveat,
        is_discounted=pomdp.is_discounted,
        is_average=pomdp.average,
        has_variable_tolerance=has_variable_tolerance(program.model),
        bounds={term.name: (finite(term.bounds[0]), finite(term.bounds[1])) for term in program.unknowns.terms},
        meanings={stage.objective.name: stage.objective.meaning for stage in program.stages},
        constraints=diagnosis.constraints,
        variables=diagnosis.variables,
    )
    return with_sentences(record, program, answer, diagnosis)


def _parameter_records(program: InverseProgram, diagnosis: Diagnosis) -> dict[str, ParameterRecord]:
    ranges = {found.term: found.model_dump(include={"low", "high", "exact"}) for found in diagnosis.parameters}
    return {
        name: ParameterRecord(
            value=finite(program.model.parameter[name].value),
            known=finite(program._stated.value_of(name)),
            **ranges.get(name, {}),
        )
        for name in program.parameter_names
    }


def describe_rivals(program: InverseProgram) -> str:
    """Such as "all schedules (1,023)"."""
    counts = {oracle.count for oracle in program.rival_rows.oracles.values()}
    count = counts.pop() if len(counts) == 1 else None
    if count is None:
        return program.rivals.description
    return f"{program.rivals.description} ({f'{count:,}' if count < 10**9 else f'about 10^{math.log10(count):.0f}'})"


def constraints_in_force(program: InverseProgram) -> list[str]:
    """The names of the constraints beyond the rivals and the reward bounds."""
    m = program.model
    names = [part.local_name for part in added_components(m)]
    if tolerances(m) and any(term.per == "epoch" for term in program.unknowns.terms):
        names.append("tolerance " + ", ".join(f"{limit:g}" for limit in sorted(set(tolerances(m).values()))))
    if m.margin.value:
        names.append(f"margin {m.margin.value:g}")
    if m.allowed_regret.value:
        names.append(f"an allowed regret of {m.allowed_regret.value:g}")
    if limits := value_limits(m):
        names.append(f"values from {limits[0]:g} to {limits[1]:g}")
    return names


def _belief_record(program: InverseProgram, label: str, answer: Answer) -> BeliefRecord:
    decision, check = program.decisions[label], answer.regrets.get(label) or answer.checks.get(label)
    rows = program.rival_rows
    oracle = rows.deviations[label].whole_policies if label in answer.regrets else rows.oracles[label]
    pomdp, designated, best = decision.pomdp, decision.designated, check.best_rival if check else None
    return BeliefRecord(
        label=label,
        belief=dict(zip(pomdp.stated_states, pomdp.by_stated_state(decision.belief).tolist(), strict=True)),
        weight=program.model.weight[label].value,
        schedule=str(designated),
        description=describe_policy(pomdp, designated),
        tests=epochs_of_tests(pomdp, designated),
        value=None if answer.values is None else decision.value(decision.unknowns.rewards_or_known(answer.values)),
        regret=check.regret if check else None,
        best_rival=None if best is None else oracle.describe(best),
    )


def _sample_gaps(program: InverseProgram, values: Floats) -> Floats:
    """A one-step gap counts as often as it could be repeated, since the precision is that of a whole value."""
    gaps = []
    for label in belief_weights(program.model):
        oracle, decision = program.rival_rows.oracles[label], program.decisions[label]
        repeats = duration(decision.pomdp) if label in program.rival_rows.deviations else 1
        gaps.append(repeats * oracle.sample_gaps(decision.unknowns.rewards_or_known(values)))
    return np.concatenate(gaps)


def _tolerance_used(program: InverseProgram, values: Floats) -> dict[str, float]:
    pomdp, rewards = program.pomdp, program.unknowns.rewards_or_known(values)
    varying = rewards[[term.per == "epoch" and term.name in program.unknowns.names for term in pomdp.terms]]
    return {
        group: float(np.abs(varying[:, span] - varying[:, span[:1]]).max(initial=0))
        for group, span in pomdp.timeline.groups.items()
    }


def program_report(program: InverseProgram) -> Report:
    """What a program asks, and the components of its Pyomo model."""
    m, stages = program.model, program.stages
    objectives = [own.name for own in stages.users_objectives()] or [stage.objective.name for stage in stages]
    decisions = [program.decisions[label] for label in belief_weights(m)]
    policies = dict.fromkeys(describe_policy(decision.pomdp, decision.designated) for decision in decisions)
    facts = [
        ("Designated", " | ".join(policies)),
        ("Rivals", describe_rivals(program)),
        ("Objective", ", then ".join(objectives) or "none"),
        ("Constraints", "; ".join(["reward bounds", *constraints_in_force(program)])),
    ]
    sizes: dict[str, list[int]] = {}  # by component of the model: its variables and its active rows
    for column, kind in enumerate((pyo.Var, pyo.Constraint)):
        for member in m.component_data_objects(kind, active=True):
            sizes.setdefault(top_level_name(m, member), [0, 0])[column] += 1
    components = pd.DataFrame(
        [(name, *size) for name, size in sizes.items()], columns=["component", "variables", "rows"]
    )
    values = pd.DataFrame([(v.name, v.value) for v in program.variables], columns=["variable", "value"]).dropna()
    tables = [
        Table("components", "The Pyomo model", components),
        Table("values", "The rewards that it holds", values, shown=20),
    ]
    return Report(repr(program), [Facts(facts), *tables])
