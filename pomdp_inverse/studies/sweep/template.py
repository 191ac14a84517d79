"""One Pyomo program, compiled once for a whole sweep. Only the rivals' rows and the mean gap change.

That is possible where no objective, block or variant depends on the designated policy. Objectives and blocks can say
so. A plain function cannot, so it is tried on a `RewardSpace`, which has no policy that it could read.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyomo.environ as pyo

from pomdp_inverse.errors import InputError
from pomdp_inverse.forward.enumeration import as_schedule, schedule_numbers
from pomdp_inverse.inverse.blocks import BlockLike, add_block, add_declared_blocks
from pomdp_inverse.inverse.components import PyomoBlock, PyomoExpression, is_zero, stated_gap, value_limits
from pomdp_inverse.inverse.formulation import compiler_for, without_policy_rows
from pomdp_inverse.inverse.objectives import resolve_objectives
from pomdp_inverse.inverse.program import InverseProgram
from pomdp_inverse.inverse.reward_space import RewardSpace, has_default_bounds
from pomdp_inverse.inverse.rivals.base import listed_indices
from pomdp_inverse.inverse.solve.usage import direct_use
from pomdp_inverse.process.arrays import Bools, Ints
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import BeliefsLike
from pomdp_inverse.process.unknowns import Unknowns
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram
from pomdp_inverse.solvers.rows import Rows
from pomdp_inverse.solvers.solver import Solver, is_highs, require_able
from pomdp_inverse.studies.recipe import Recipe
from pomdp_inverse.studies.sweep.identity import program_digest


@dataclass(frozen=True, eq=False)
class Template:
    """Plain arrays, so that it travels to other processes."""

    matrix: MatrixProgram  # without the rivals' rows and value bounds
    cost: Cost  # without the mean gap
    mean_gap_weight: float
    required_gap: Cost
    reward_columns: Ints
    used: Bools  # the columns that the cost or a row bears on
    ties: Rows  # the tolerance's rows
    unknowns: Unknowns
    default_bounded: Ints  # the columns of the rewards whose default bound of 1 must not limit the fit
    value_limits: tuple[float, float] | None
    rivals: Ints  # by their numbers in `all_schedules`
    arithmetic: str
    solver: Solver
    precision: float | None


@dataclass(frozen=True, eq=False)
class _Compiled:
    """Everything but the rivals' rows and value bounds."""

    matrix: MatrixProgram
    costs: list[Cost]
    digest: str


def compile_template(pomdp: POMDP, belief: BeliefsLike, recipe: Recipe) -> tuple[Template | None, str]:
    """The template, or None where each program has to be built afresh; and a digest of the program."""
    program = _build(pomdp, len(pomdp.actions) - 1, belief, recipe)
    before_the_objective = _compile(program, []).digest
    _add_objectives(program, recipe)
    whole = _compile(program, [(stage.expression, stage.objective.maximize) for stage in program.stages])
    require_able(recipe.solver, whole.matrix, whole.costs[-1])
    if not (_is_one_linear_program(program, whole, recipe) and _lists_its_rivals(program)):
        return None, whole.digest
    objective = program.stages[0].objective
    claims = [part.depends_on_policy for part in (objective, *program.blocks.values())]
    if True in claims or objective.relaxes_rows:
        return None, whole.digest
    if None in claims or recipe.variant is not None:
        with_objective = objective.depends_on_policy is None
        expected = whole.digest if with_objective else before_the_objective
        if _digest_without_a_policy(pomdp, recipe, with_objective) != expected:
            return None, whole.digest
    shared, weight = _split_off_the_mean_gap(program)
    other = _build(pomdp, 0, belief, recipe)  # a promise is cheap to test on one more policy
    _add_objectives(other, recipe)
    other_shared, _ = _split_off_the_mean_gap(other)
    is_shared = (other_shared.digest, _rival_rows_digest(other)) == (shared.digest, _rival_rows_digest(program))
    if weight is None or not is_shared or _edits_single_rows(program):
        return None, whole.digest
    return _template(program, shared, weight, recipe), whole.digest


def _build(pomdp: POMDP, action: int, belief: BeliefsLike, recipe: Recipe) -> InverseProgram:
    """The program, with no objective, that designates the schedule of one action throughout."""
    schedule = as_schedule(pomdp, np.full(pomdp.horizon, action))
    program = recipe.build(pomdp, schedule, belief, quickly=True)
    program.stages.clear()
    return program


def _add_objectives(program: InverseProgram, recipe: Recipe) -> None:
    for objective in program.stages.resolve(recipe.solving.get("objective"), recipe.solving.get("l1_penalty", 0.0)):
        program.stages.push(objective)


def _compile(program: RewardSpace, objectives: Sequence[tuple[PyomoExpression, bool]]) -> _Compiled:
    m, compiler, matrix = program.model, compiler_for(program), without_policy_rows(program)
    costs = [compiler.cost(expression, maximize) for expression, maximize in objectives]
    limits = [limit.value for limit in (m.component("value_limit") or {}).values()]
    return _Compiled(matrix, costs, program_digest(matrix, costs, [stated_gap(m), *limits]))


def _is_one_linear_program(program: InverseProgram, whole: _Compiled, recipe: Recipe) -> bool:
    is_linear = whole.costs[0].is_linear and not whole.matrix.nonlinear
    is_plain_highs = is_highs(recipe.solver) and not recipe.solver.tee
    return len(program.stages) == len(program.decisions) == 1 and is_linear and is_plain_highs


def _lists_its_rivals(program: InverseProgram) -> bool:
    """With one rival alone, the schedule that is that rival has nothing to be compared with."""
    return program.rivals.depends_on_policy is False and len(np.unique(_rival_numbers(program))) > 1


def _rival_numbers(program: InverseProgram) -> Ints:
    return schedule_numbers(program.pomdp, listed_indices(program.rivals, program.pomdp))


def _split_off_the_mean_gap(program: InverseProgram) -> tuple[_Compiled, float | None]:
    """The program with a mean gap of 0, and the mean gap's weight in the objective; or None if a row holds it."""
    (stage,), compiled, rows = program.stages, [], set()
    for value in (1.0, 0.0):
        for mean_gap in program.model.mean_gap.values():
            mean_gap.set_value(value)
        compiled.append(_compile(program, [(stage.expression, stage.objective.maximize)]))
        rows.add((program_digest(compiled[-1].matrix, [], []), _rival_rows_digest(program)))
    one, zero = compiled
    return zero, one.costs[0].constant - zero.costs[0].constant if len(rows) == 1 else None


def _rival_rows_digest(program: InverseProgram) -> str:
    """Of what all the rivals' rows share."""
    compiler = compiler_for(program)
    required = [compiler.cost(gap) for gap in program.model.required_gap.values()]
    return program_digest(compiler.program(lambda _: False), required, [])


def _edits_single_rows(program: InverseProgram) -> bool:
    """Whether the rivals' rows are other than linear rows with one required gap, as the template's are."""
    m = program.model
    is_relaxed = not all(map(is_zero, m.rival_relaxation.values()))
    is_linear = all(compiler_for(program).cost(gap).is_linear for gap in m.required_gap.values())
    return is_relaxed or not is_linear or not all(row.active for row in (m.optimality, *m.optimality.values()))


def _template(program: InverseProgram, shared: _Compiled, mean_gap_weight: float, recipe: Recipe) -> Template:
    compiler, matrix, (cost,), (label,) = compiler_for(program), shared.matrix, shared.costs, program.decisions
    columns = np.array([compiler.column(variable) for variable in program.variables])
    is_a_fit = bool(program.stages[0].leeway)
    used, ties = direct_use(program, matrix, cost)
    return Template(
        matrix=replace(matrix, variables=(None,) * len(matrix.variables), constraints=(None,) * len(matrix.rows)),
        cost=cost,
        mean_gap_weight=mean_gap_weight,
        required_gap=compiler.cost(program.model.required_gap[label]),
        reward_columns=columns,
        used=used,
        ties=ties,
        unknowns=program.unknowns,
        default_bounded=columns[[is_a_fit and has_default_bounds(program, v) for v in program.variables]],
        value_limits=value_limits(program.model),
        rivals=np.unique(_rival_numbers(program)),
        arithmetic=program.arithmetic,
        solver=recipe.solver,
        precision=recipe.solving.get("precision"),
    )


class _WithoutAPolicy(RewardSpace):
    """Stands in for an `InverseProgram`, as far as that can be done without a policy or a belief."""

    def add(self, block: BlockLike, name: str | None = None) -> PyomoBlock:
        return add_block(self, block, name)


def _digest_without_a_policy(pomdp: POMDP, recipe: Recipe, with_objective: bool) -> str | None:
    """What the user's code makes of a program that has no policy, or None if it asks for one."""

    def options(*names: str) -> dict[str, Any]:
        return {name: recipe.building[name] for name in names if name in recipe.building}

    space = _WithoutAPolicy(pomdp, **options("unknown", "tolerance", "margin", "value_bounds", "allowed_regret"))
    add_declared_blocks(space, **options("order", "without"))
    try:
        recipe.edit(space)
        if not with_objective:
            return _compile(space, []).digest
        given = recipe.solving.get("objective")
        own = list(space.model.component_data_objects(pyo.Objective, active=True))
        (objective,) = resolve_objectives(own if given is None else given, recipe.solving.get("l1_penalty", 0.0))
        space.model.goal = pyo.Block(concrete=True)
        return _compile(space, [(objective.build(space, space.model.goal), objective.maximize)]).digest  # type: ignore[arg-type]
    except (AttributeError, LookupError, TypeError, InputError):  # the ways in which a missing part shows
        return None
