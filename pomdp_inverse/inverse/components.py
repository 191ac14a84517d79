"""The Pyomo model's class, and questions about its components. Users edit the model, so each is read afresh."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pyomo.environ as pyo

from pomdp_inverse.process.arrays import Bools, Floats

# Pyomo has no types of its own.
PyomoBlock: TypeAlias = Any
PyomoConstraint: TypeAlias = Any
PyomoExpression: TypeAlias = Any  # or a plain number
PyomoVariable: TypeAlias = Any

RowKey = tuple[str, str]  # the labels of a belief and of a policy; for a one-step deviation, a state and an action
_PARTS_OF_THE_PROGRAM = (
    "optimality",
    "value_bounds",
    "evaluation",
    "tolerance",
    "goal",
    "state_flow",
    "probability_limits",
)


@dataclass(frozen=True)
class AffineForms:
    """The data that the model's rules read. Each form is one coefficient per unknown, and then a constant.

    Where the states' values are variables, a gap is a Pyomo expression instead.
    """

    value: dict[str, Floats] = field(default_factory=dict)  # of the designated policy, by belief
    mean_gap: dict[str, Floats] = field(default_factory=dict)  # where the rivals have one
    gap: dict[RowKey, Floats] = field(default_factory=dict)
    policy_value: dict[RowKey, Floats] = field(default_factory=dict)  # of each policy whose value is bounded
    equivalent: set[RowKey] = field(default_factory=set)  # the rivals that tie under all rewards
    belief_of_state: dict[str, str] = field(default_factory=dict)  # for one-step deviations


class InverseModel(pyo.ConcreteModel):  # type: ignore[misc]
    """A ConcreteModel whose default objective is deactivated when the user adds another."""

    has_default_objective = False

    def add_component(self, name: str, val: Any) -> None:
        super().add_component(name, val)
        if self.has_default_objective and val.ctype is pyo.Objective and self.goal[0].objective.active:
            self.goal[0].objective.deactivate()
            for variable in self.goal[0].component_data_objects(pyo.Var):
                variable.fix(0)  # nothing prices it now, so it would relax the rivals' rows without limit


def constraint_of(rows: Mapping[Any, PyomoExpression]) -> Any:
    """A Constraint with these rows by index. Unlike a rule that is a local function, a mapping can be pickled."""
    return pyo.Constraint(list(rows), rule=dict(rows) or None)


def belief_weights(m: InverseModel) -> dict[str, float]:
    """The beliefs in force, with their weights. A belief of weight 0 is left out of the program."""
    return {label: weight for label in m.beliefs if (weight := m.weight[label].value) > 0}


def belief_of(m: InverseModel, key: RowKey) -> str:
    """The label of the belief that a row belongs to."""
    return str(m.affine_forms.belief_of_state.get(key[0], key[0]))


def stated_gap(m: InverseModel) -> float:
    """The gap that every rival must have, before any objective changes it."""
    return float(m.margin.value - m.allowed_regret.value)


def tolerances(m: InverseModel) -> dict[str, float]:
    """The tolerance of each age group where it is switched on, and is a number rather than a variable."""
    blocks = (m.component("tolerance") or {}).items()
    return {group: pyo.value(block.limit) for group, block in blocks if block.active and block.limit.is_fixed()}


def is_tolerance(block: PyomoBlock) -> bool:
    """Whether it is one age group's tolerance: the model's own, or an objective's."""
    return bool(block.parent_component().local_name == "tolerance" and hasattr(block, "first_epoch"))


def has_variable_tolerance(m: InverseModel) -> bool:
    return any(is_tolerance(block) and not block.limit.is_fixed() for block in m.block_data_objects(active=True))


def value_limits(m: InverseModel) -> tuple[float, float] | None:
    """The least and greatest value that a policy may have, where those bounds are switched on."""
    bounds = m.component("value_bounds")
    if bounds is None or not bounds.active:
        return None
    return m.value_limit["lower"].value, m.value_limit["upper"].value


def added_components(m: InverseModel) -> list[PyomoBlock | PyomoConstraint]:
    """The active blocks and constraints that were added to program (3.9), the user's own included."""
    found = m.component_objects((pyo.Block, pyo.Constraint), active=True, descend_into=False)
    return [part for part in found if part.local_name not in _PARTS_OF_THE_PROGRAM]


def is_about_a_policy(m: InverseModel, constraint: PyomoConstraint | None) -> bool:
    """Whether it is a rival's row or a value bound, and so is indexed by (belief, policy)."""
    if constraint is None:
        return False
    family = constraint.parent_component()
    return family is m.component("optimality") or family is m.component("value_bounds")


def are_rival_rows(m: InverseModel, constraints: Sequence[PyomoConstraint | None]) -> Bools:
    """[row]: whether it is one of `optimality`. None stands for a row that is not in the model."""
    optimality = m.optimality
    return np.array([c is not None and c.parent_component() is optimality for c in constraints], dtype=bool)


def belief_of_gap(m: InverseModel, constraint: PyomoConstraint | None) -> str | None:
    """The belief's label if the constraint holds a rival's gap, and otherwise None.

    A block whose own rows restate gaps gives their beliefs in a Suffix named `restated_gaps`.
    """
    if constraint is None:
        return None
    if constraint.parent_component() is m.optimality:
        return belief_of(m, constraint.index())
    restated = constraint.parent_block().component("restated_gaps")
    label: str | None = None if restated is None else restated.get(constraint)
    return label


def is_zero(named: PyomoExpression) -> bool:
    """Whether a named Expression is the plain number 0."""
    return bool(pyo.is_constant(named.expr) and pyo.value(named) == 0)


def is_within(component: Any, block: PyomoBlock) -> bool:
    """Whether `component` is `block`, one of its members if it is indexed, or anything declared on it."""
    while component is not None:
        if component is block or component.parent_component() is block:
            return True
        component = component.parent_block()
    return False


def top_level_name(m: InverseModel, member: PyomoConstraint | PyomoVariable) -> str:
    """The name of the component of `m` that holds it, however deep in blocks it lies."""
    top = member.parent_component()
    while top.parent_block() is not m:
        top = top.parent_block().parent_component()
    return str(top.local_name)
