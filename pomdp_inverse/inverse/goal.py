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
        """Add `objective` as the next stage. Earlier stages keep their constraints."""
        m = self._program.model
        if not self.stages:
            if hasattr(m, "goal"):
                raise InputError("The name model.goal is kept for the objective's block. Rename your component.")
            m.goal = pyo.Block(pyo.NonNegativeIntegers, dense=False)
            self._undo.callback(self._remove_block)
        tolerances = (m.component("tolerance") or {}).values()
        shared = [(named, named.expr) for named in (*m.required_gap.values(), *(block.limit for block in tolerances))]
        stage = Stage(objective, m.goal[len(self.stages)])
        try:
            expression = objective.build(self._program, stage.block)
            if not _is_numeric(expression):
                raise InputError(f"The objective {objective.name} must give a numeric Pyomo expression.")
            stage.block.objective = pyo.Objective(
                expr=expression, sense=pyo.maximize if objective.maximize else pyo.minimize
            )
        finally:
            for named, before in shared:
                self._undo.callback(_restore, named, before, named.expr)
        self.stages.append(stage)
        # The model keeps one active objective, and the user's own are theirs to switch.
        for superseded in self.stages if self.own_objectives() else self.stages[:-1]:
            superseded.block.objective.deactivate()
        return stage

    def hold(self, stage: Stage, slack: float) -> None:
        """Keep a solved stage at its optimum while later ones are solved."""
        rows = list(stage.objective.hold(self._program, stage.block, slack))
        words = f"{stage.objective.name} stays at its optimum"
        stage.block.hold = pyo.Constraint(range(len(rows)), rule=lambda _, n: rows[n], doc=words)

    def _remove_block(self) -> None:
        m = self._program.model
        for block in m.goal.values():
            for variable in block.component_data_objects(pyo.Var):
                m.scaling_factor.pop(variable, None)
            for constraint in block.component_objects(pyo.Constraint):
                self._program.wording.pop(constraint, None)
        m.del_component("goal")


def _restore(named: Any, before: Any, installed: Any) -> None:
    """Undo an objective's change to a named expression, unless the user has set it since."""
    if named.expr is installed:
        named.set_value(before)


def _is_numeric(expression: Any) -> bool:
    if not hasattr(expression, "is_numeric_type"):
        return isinstance(expression, int | float) and not isinstance(expression, bool)
    return bool(expression.is_numeric_type()) and not expression.is_indexed()
