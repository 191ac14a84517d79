"""Putting objectives on a built program, and taking them off again."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import pyomo.environ as pyo

from pomdp_inverse.errors import InputError
from pomdp_inverse.inverse.formulation import Formulation
from pomdp_inverse.inverse.objectives import Objective


@dataclass(frozen=True)
class Stage:
    objective: Objective
    block: Any

    @property
    def expression(self) -> Any:
        return self.block.objective.expr

    @property
    def unpenalized(self) -> Any:
        return getattr(self.block, "unpenalized", self.expression)


class Goal:
    """The stages of a lexicographic chain, as `model.goal[0]`, `model.goal[1]` and so on."""

    def __init__(self, program: Formulation) -> None:
        self._program = program
        self._undo = ExitStack()
        self.stages: list[Stage] = []

    def clear(self) -> None:
        self._undo.close()
        self.stages = []

    def own_objectives(self) -> list[Any]:
        """The active Pyomo objectives that the user put on the model."""
        active = self._program.model.component_data_objects(pyo.Objective, active=True)
        return [objective for objective in active if self.stage_of(objective) is None]

    def stage_of(self, component: Any) -> Stage | None:
        while component is not None:
            for stage in self.stages:
                if component is stage.block:
                    return stage
            component = component.parent_block()
        return None

    def push(self, objective: Objective) -> Stage:
        """Make `objective` the model's one active objective. Earlier stages keep their constraints."""
        m = self._program.model
        if not self.stages:
            if hasattr(m, "goal"):
                raise InputError("The name model.goal is kept for the objective's block. Rename your component.")
            m.goal = pyo.Block(pyo.NonNegativeIntegers, dense=False)
            self._undo.callback(self._remove_block)
        switches = [*(m.component("tolerance") or {}).values(), *self.own_objectives()]
        were_active = [component for component in switches if component.active]
        required = {label: gap.expr for label, gap in m.required_gap.items()}
        stage = Stage(objective, m.goal[len(self.stages)])
        try:
            for other in m.component_data_objects(pyo.Objective, active=True):
                other.deactivate()
            expression = objective.build(self._program, stage.block)
            if expression is None or getattr(expression, "is_logical_type", lambda: False)():
                raise InputError(f"The objective {objective.name} must give a numeric Pyomo expression.")
            sense = pyo.maximize if objective.maximize else pyo.minimize
            stage.block.objective = pyo.Objective(expr=expression, sense=sense)
        finally:
            for component in (component for component in were_active if not component.active):
                self._undo.callback(component.activate)
            for label in (label for label in required if m.required_gap[label].expr is not required[label]):
                self._undo.callback(m.required_gap[label].set_value, required[label])
        self.stages.append(stage)
        return stage

    def hold(self, stage: Stage, value: float, slack: float) -> None:
        """Keep a solved stage at its optimum while later ones are solved."""
        kept = stage.expression >= value - slack if stage.objective.maximize else stage.expression <= value + slack
        stage.block.hold = pyo.Constraint(expr=kept, doc=f"{stage.objective.name} stays at its optimum")

    def _remove_block(self) -> None:
        m = self._program.model
        for block in m.goal.values():
            for variable in block.component_data_objects(pyo.Var):
                m.scaling_factor.pop(variable, None)
            for constraint in block.component_objects(pyo.Constraint):
                self._program.wording.pop(constraint, None)
        m.del_component("goal")
