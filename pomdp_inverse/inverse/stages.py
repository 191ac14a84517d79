"""Putting objectives on a program's model, and taking them off again."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pyomo.environ as pyo
from pyomo.contrib.fbbt.fbbt import compute_bounds_on_expr
from pyomo.core.expr import identify_variables, replace_expressions

from pomdp_inverse.errors import InputError
from pomdp_inverse.inverse.compiling import gap_unit
from pomdp_inverse.inverse.components import PyomoBlock, PyomoExpression, RowKey, constraint_of, is_within, stated_gap
from pomdp_inverse.inverse.objectives import ObjectiveLike, default_objective, resolve_objectives
from pomdp_inverse.inverse.objectives.base import USUAL_LEEWAY, Objective
from pomdp_inverse.rivals.searched import no_least_gap
from pomdp_inverse.solvers.compiler import Compiler
from pomdp_inverse.solvers.matrix import Cost

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram


@dataclass(frozen=True, eq=False)
class Stage:
    """One objective of a lexicographic chain, as it stands on the model."""

    objective: Objective
    block: PyomoBlock
    leeway: float | None = None  # where it limits the ranges: how far from its best value they may go
    loosens: bool = False  # whether its variables let the gaps fall or the tolerance grow

    @property
    def expression(self) -> PyomoExpression:
        return self.block.objective.expr

    @property
    def loss(self) -> PyomoExpression:
        return self.objective.loss(self.block)

    @property
    def is_penalized(self) -> bool:
        return self.loss is not self.expression

    def cost(self, compiler: Compiler) -> Cost:
        return compiler.cost(self.expression, self.objective.maximize)


class Stages:
    """The stages of a lexicographic chain, which are `model.goal[0]`, `model.goal[1]` and so on."""

    def __init__(self, program: InverseProgram) -> None:
        self._program, self._model = program, program.model
        self._stages: list[Stage] = []
        # Each named Expression that an objective changed, with what it held before and after.
        self._changes: list[tuple[PyomoExpression, PyomoExpression, PyomoExpression]] = []
        self._known_to_grow: list[Stage] = []  # those whose `relax` has been seen to price a generated row
        self._goal: PyomoBlock | None = None
        self.chosen: ObjectiveLike = None  # by `set_objective`

    def __iter__(self) -> Iterator[Stage]:
        return iter(self._stages)

    def __len__(self) -> int:
        return len(self._stages)

    def __getitem__(self, number: int) -> Stage:
        return self._stages[number]

    def resolve(
        self, objective: ObjectiveLike = None, l1_penalty: float = 0.0, leeway: float | None = None
    ) -> list[Objective]:
        """The chain for `objective`. With None: the user's active one, or the chosen one, or else the default."""
        if objective is None:
            own = self.users_objectives()
            if len(own) > 1:
                raise InputError(
                    f"The model has {len(own)} active objectives. Pass one to solve(), or a list as a chain."
                )
            objective = own or self.chosen
        return resolve_objectives(
            default_objective(self._program) if objective is None else objective, l1_penalty, leeway
        )

    def users_objectives(self) -> list[Any]:
        """The active Pyomo objectives that the user put on the model."""
        active = self._model.component_data_objects(pyo.Objective, active=True)
        return [objective for objective in active if self.stage_of(objective) is None]

    def stage_of(self, component: Any) -> Stage | None:
        return next((stage for stage in self._stages if is_within(component, stage.block)), None)

    def reset(self) -> None:
        """Leave the model as a fresh one is: with the default objective, unless the user's own is active."""
        self.clear()
        if not self.users_objectives() and not hasattr(self._model, "goal"):
            self.push(default_objective(self._program))
            self._model.has_default_objective = True

    @contextmanager
    def replaced(self) -> Iterator[None]:
        """Clear the stages for new ones. If those fail, the model is left as a fresh one is."""
        self.clear()
        try:
            yield
        except BaseException:
            self.reset()
            raise

    def install(self, objective: ObjectiveLike) -> None:
        """Put one objective on the model. With None, the last solve's stay, or else what `solve` would use goes on."""
        is_stale = self._model.has_default_objective and bool(self.users_objectives())
        if objective is None and self._stages and not is_stale:
            return
        chain = self.resolve(objective)
        if len(chain) > 1:
            raise InputError("A chain's later stages depend on its earlier optima. Solve it first, then export.")
        with self.replaced():
            self.push(chain[0])

    @contextmanager
    def without_the_default(self) -> Iterator[None]:
        """For questions about the feasible set, which an objective that nobody asked for must not loosen."""
        if not self._model.has_default_objective:
            yield
            return
        self.clear()
        try:
            yield
        finally:
            self.reset()

    def push(self, objective: Objective) -> Stage:
        """Add `objective` as the next stage. Earlier stages keep their constraints."""
        m = self._model
        if self._goal is None:
            if hasattr(m, "goal"):
                raise InputError("The name model.goal is kept for the objective's block. Rename your component.")
            m.goal = self._goal = pyo.Block(pyo.NonNegativeIntegers, dense=False)
        stage, first_change = Stage(objective, m.goal[len(self._stages)]), len(self._changes)
        rows = self._program.rival_rows
        if objective.relaxes_rows and rows.some_react:
            raise no_least_gap(f"{objective.name}, which relaxes each rival's row,")
        if objective.relaxes_rows and rows.can_list_all and not rows.is_complete:
            rows.list_all()  # quicker than compiling the program again for each round's new variables
        self._build(stage)
        if objective.relaxes_rows:
            unit = gap_unit(self._program)
            for key in list(m.optimality):
                self._relax_row(stage, unit, key)
            self._require_prices(stage, list(m.optimality))
            rows.on_new_row.append(partial(self._relax_generated_row, stage, unit))
        changed = [named for named, _, _ in self._changes[first_change:]]
        loosens = objective.relaxes_rows or any(map(self._loosens, changed))
        stage = replace(stage, leeway=self._leeway(stage, changed), loosens=loosens)
        self._stages.append(stage)
        # The model keeps one active objective, and the user's own are theirs to switch.
        for superseded in self._stages if self.users_objectives() else self._stages[:-1]:
            superseded.block.objective.deactivate()
        return stage

    def hold(self, stage: Stage, slack: float) -> None:
        """Keep a solved stage at its optimum while later ones are solved."""
        rows = stage.objective.hold(self._program, stage.block, slack)
        # The row of a constant objective is plain True, which Pyomo refuses.
        stage.block.hold = constraint_of(dict(enumerate(row for row in rows if row is not True)))
        stage.block.hold.doc = f"{stage.objective.name} stays at its optimum"

    def clear(self) -> None:
        """Take all the stages off the model, and undo what they changed."""
        m, goal = self._model, self._goal
        m.has_default_objective = False
        self._program.rival_rows.on_new_row.clear()
        if goal is None:
            return
        variables = [variable for block in goal.values() for variable in block.component_data_objects(pyo.Var)]
        for named, before, after in reversed(self._changes):
            if _is_same(named.expr, after):
                named.set_value(before)
            elif named.local_name != "limit":  # the user has edited it since, so take out only our variables
                named.set_value(replace_expressions(named.expr, {id(v): 0 for v in variables}))
        for variable in variables:
            m.scaling_factor.pop(variable, None)
        for block in goal.values():
            for constraint in block.component_objects(pyo.Constraint):
                self._program.row_descriptions.pop(constraint, None)
        if m.component("goal") is goal:
            m.del_component(goal)
        self._stages, self._changes, self._known_to_grow, self._goal = [], [], [], None

    def _shared_expressions(self) -> list[PyomoExpression]:
        """The model's named Expressions that an objective may change."""
        m = self._model
        limits = [block.limit for block in (m.component("tolerance") or {}).values()]
        return [*m.required_gap.values(), *limits, *m.rival_relaxation.values()]

    def _build(self, stage: Stage) -> None:
        objective, m = stage.objective, self._model
        before = [(named, named.expr) for named in self._shared_expressions()]
        try:
            expression = objective.build(self._program, stage.block)
        finally:
            changes = [(named, old, named.expr) for named, old in before if named.expr is not old]
            self._changes += changes
        if not _is_numeric(expression):
            raise InputError(f"The objective {objective.name} must give a numeric Pyomo expression.")
        relaxes_rows = any(named.parent_component() is m.rival_relaxation for named, _, _ in changes)
        if relaxes_rows and not self._program.rival_rows.is_complete:
            raise InputError(
                f"The objective {objective.name} relaxes the rows that exist now, but more will be generated. Define "
                "its method `relax`, which is called for each of them."
            )
        sense = pyo.maximize if objective.maximize else pyo.minimize
        stage.block.objective = pyo.Objective(expr=expression, sense=sense)

    def _relax_row(self, stage: Stage, unit: float, key: RowKey) -> None:
        m = self._model
        amount = stage.objective.relax(self._program, stage.block, *key)
        if amount is None:
            return
        if not _is_numeric(amount):
            raise InputError(f"`relax` of the objective {stage.objective.name} must give a numeric Pyomo expression.")
        if not self._program.rival_rows.is_complete and _can_be_below(amount, 0):
            raise InputError(
                f"`relax` of the objective {stage.objective.name} gave an amount that can be negative. Rivals without "
                "rows would escape that, so it needs rivals that can be listed."
            )
        named = m.rival_relaxation[key]
        before = named.expr
        named.set_value(before + amount)
        self._changes.append((named, before, named.expr))
        if getattr(amount, "ctype", None) is pyo.Var and is_within(amount, stage.block):
            m.scaling_factor.setdefault(amount, 1 / unit)

    def _relax_generated_row(self, stage: Stage, unit: float, key: RowKey) -> None:
        self._relax_row(stage, unit, key)
        if stage not in self._known_to_grow:
            self._require_prices(stage, [key])
            self._known_to_grow.append(stage)

    def _require_prices(self, stage: Stage, keys: list[RowKey]) -> None:
        """A sum that `build` took over its variables misses those added later, which would then be free."""
        constraints = stage.block.component_data_objects(pyo.Constraint)
        used = {id(v) for part in (stage.expression, *(c.expr for c in constraints)) for v in identify_variables(part)}
        for key in keys:
            for variable in identify_variables(self._model.rival_relaxation[key].expr):
                if id(variable) not in used and variable.ub is None and is_within(variable, stage.block):
                    raise InputError(
                        f"The objective {stage.objective.name} puts no price on {variable.name}, which relaxes a "
                        "rival's row. Have `build` return a named Expression, and add to that in `relax`."
                    )

    def _leeway(self, stage: Stage, changed: list[PyomoExpression]) -> float | None:
        """The stage's leeway, or None if it does not limit the ranges.

        An objective that states none gets the usual leeway if it measures a fit: if it has variables other than the
        rewards, and the gaps may fall or the tolerance may grow.
        """
        if stage.objective.leeway is not None:
            return stage.objective.leeway if stage.objective.leeway < math.inf else None
        if stage.objective.relaxes_rows:
            return USUAL_LEEWAY
        if not changed and all(earlier.leeway is None for earlier in self._stages):
            changed = self._shared_expressions()  # the user may have edited the model, before any objective
        prices_its_own = any(v.parent_component() is not self._model.reward for v in identify_variables(stage.loss))
        return USUAL_LEEWAY if prices_its_own and any(map(self._loosens, changed)) else None

    def _loosens(self, named: PyomoExpression) -> bool:
        if named.is_fixed():
            return False
        if named.parent_component() is self._model.rival_relaxation:
            return _can_be_below(-named.expr, 0)
        if named.parent_component() is not self._model.required_gap:
            return True
        return _can_be_below(named.expr, stated_gap(self._model))


def _can_be_below(expression: PyomoExpression, limit: float) -> bool:
    least = compute_bounds_on_expr(expression)[0]
    return least is None or bool(least < limit)


def _is_same(first: PyomoExpression, second: PyomoExpression) -> bool:
    """Plain numbers are compared by value, since a pickle does not keep their identity."""
    return first is second or (isinstance(first, int | float) and isinstance(second, int | float) and first == second)


def _is_numeric(expression: Any) -> bool:
    if not hasattr(expression, "is_numeric_type"):
        return isinstance(expression, int | float) and not isinstance(expression, bool)
    return bool(expression.is_numeric_type()) and not expression.is_indexed()
