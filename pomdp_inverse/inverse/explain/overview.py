"""A program as it prints itself: what it asks, and the components of its Pyomo model."""

import pandas as pd
import pyomo.environ as pyo

from pomdp_inverse.display import View
from pomdp_inverse.inverse.components import belief_weights
from pomdp_inverse.inverse.explain.recording import constraints_in_force, describe_rivals
from pomdp_inverse.inverse.formulation import Formulation
from pomdp_inverse.inverse.stages import Stages
from pomdp_inverse.process.wording import describe_policy


def program_view(program: Formulation, stages: Stages) -> View:
    m = program.model
    objectives = [own.name for own in stages.users_objectives()] or [stage.objective.name for stage in stages]
    decisions = [program.decisions[label] for label in belief_weights(m)]
    policies = dict.fromkeys(describe_policy(decision.pomdp, decision.designated) for decision in decisions)
    sentences = [
        repr(program),
        f"Designated: {' | '.join(policies)}",
        f"Rivals: {describe_rivals(program)}",
        f"Objective: {', then '.join(objectives) or 'none'}",
        f"Constraints: {'; '.join(['reward bounds', *constraints_in_force(program)])}",
    ]
    sizes: dict[str, list[int]] = {}  # by component of the model: its variables and its active rows
    for column, kind in enumerate((pyo.Var, pyo.Constraint)):
        for member in m.component_data_objects(kind, active=True):
            top = member.parent_component()
            while top.parent_block() is not m:
                top = top.parent_block().parent_component()
            sizes.setdefault(top.local_name, [0, 0])[column] += 1
    components = pd.DataFrame(list(sizes.values()), pd.Index(sizes, name="component"), ["variables", "rows"])
    values = pd.DataFrame(
        {"value": [v.value for v in program.variables]}, [v.name for v in program.variables], dtype=float
    )
    return View(sentences, {"The Pyomo model": components, "The rewards that it holds": values.dropna()})
