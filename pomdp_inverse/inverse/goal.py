"""Putting objectives on a built program, and taking them off again."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import pyomo.environ as pyo
from pyomo.contrib.fbbt.fbbt import compute_bounds_on_expr
from pyomo.core.expr import identify_variables

from pomdp_inverse.errors import InputError
from pomdp_inverse.inverse.formulation import Formulation
from pomdp_inverse.inverse.objectives import NEAR_LEAST_REGRET, Objective


@dataclass(frozen=True)
class Stage:
    objective: Objective
    block: Any
    leeway: float | None = None  # where it loosens the program: how far from its best value the ranges may go

    @property
    def expression(self) -> Any:
        return self.block.objective.expr

    @property
    def is_penalized(self) -> bool:
        return hasattr(self.block, "unpenalized")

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
        stage = replace(stage, leeway=self._leeway(stage, shared))
        self.stages.append(stage)
        # The model keeps one active objective, and the user's own are theirs to switch.
        for superseded in self.stages if self.own_objectives() else self.stages[:-1]:
            superseded.block.objective.deactivate()
        return stage

    def _leeway(self, stage: Stage, before: Sequence[tuple[Any, Any]]) -> float | None:
        """A loss of the user's own is one that prices variables of its own, in a program that they loosen."""
        objective, m = stage.objective, self._program.model
        if objective.leeway is not None or not objective.is_custom:
            return objective.leeway
        changed = [named for named, expression in before if named.expr is not expression]
        if not changed and all(earlier.leeway is None for earlier in self.stages):
            changed = [named for named, _ in before]  # the user may have edited the model, before any objective
        loosened = False
        for named in changed:
            if named.parent_component() is m.required_gap:
                least = compute_bounds_on_expr(named.expr)[0]
                loosened |= not named.is_fixed() and (least is None or least < m.margin.value)
            else:
                loosened |= not named.is_fixed()
        prices_its_own = any(v.parent_component() is not m.reward for v in identify_variables(stage.unpenalized))
        return NEAR_LEAST_REGRET if loosened and prices_its_own else None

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
                for row in constraint.values():
                    self._program.copies_of_gaps.pop(row, None)
        m.del_component("goal")


def _restore(named: Any, before: Any, installed: Any) -> None:
    """Undo an objective's change to a named expression, unless the user has set it since."""
    if named.expr is installed:
        named.set_value(before)


def _is_numeric(expression: Any) -> bool:
    if not hasattr(expression, "is_numeric_type"):
        return isinstance(expression, int | float) and not isinstance(expression, bool)
    return bool(expression.is_numeric_type()) and not expression.is_indexed()
