"""One Pyomo program, compiled once for a whole sweep. Only the rivals' rows and the mean gap change.

That is possible where every objective, block and variant declares `depends_on_policy = False`.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pomdp_inverse.forward.schedules import as_schedule, schedule_numbers
from pomdp_inverse.inverse.compiling import compiler_for, direct_use, has_default_bounds, without_policy_rows
from pomdp_inverse.inverse.components import is_zero, stated_gap, value_limits
from pomdp_inverse.inverse.every_schedule.identity import program_digest
from pomdp_inverse.inverse.program import InverseProgram
from pomdp_inverse.inverse.recipe import Recipe
from pomdp_inverse.process.arrays import Bools, Ints
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import BeliefsLike
from pomdp_inverse.process.unknowns import Unknowns
from pomdp_inverse.rivals.listed import listed_indices
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram, Rows
from pomdp_inverse.solvers.solver import Solver, is_highs, require_able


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
    solver: Solver
    precision: float | None


class _Compiled(NamedTuple):
    """Everything but the rivals' rows and value bounds."""

    matrix: MatrixProgram
    costs: list[Cost]
    digest: str


def compile_template(pomdp: POMDP, belief: BeliefsLike, recipe: Recipe) -> tuple[Template | None, str]:
    """The template, or None where each program has to be built afresh; and a digest of the program."""
    program = _build(pomdp, len(pomdp.actions) - 1, belief, recipe)
    whole = _compile(program)
    require_able(recipe._solver, whole.matrix, whole.costs[-1])
    parts = [program.stages[0].objective, *program.blocks.values(), program.rivals, *filter(None, [recipe.variant])]
    is_promised = all(getattr(part, "depends_on_policy", None) is False for part in parts)
    if not (is_promised and _is_one_linear_program(program, whole, recipe) and _lists_its_rivals(program)):
        return None, whole.digest
    shared, weight = _split_off_the_mean_gap(program)
    other = _build(pomdp, 0, belief, recipe)  # a promise is cheap to test on one more policy
    other_shared, _ = _split_off_the_mean_gap(other)
    is_shared = (other_shared.digest, _rival_rows_digest(other)) == (shared.digest, _rival_rows_digest(program))
    if weight is None or not is_shared or _edits_single_rows(program):
        return None, whole.digest
    return _template(program, shared, weight, recipe), whole.digest


def _build(pomdp: POMDP, action: int, belief: BeliefsLike, recipe: Recipe) -> InverseProgram:
    """The program that designates the schedule of one action throughout."""
    schedule = as_schedule(pomdp, np.full(pomdp.horizon, action))
    program = recipe.build(pomdp, schedule, belief)
    program.stages.clear()
    for objective in program.stages.resolve(recipe.objective, recipe.l1_penalty):
        program.stages.push(objective)
    return program


def _compile(program: InverseProgram) -> _Compiled:
    m, compiler, matrix = program.model, compiler_for(program), without_policy_rows(program)
    costs = [compiler.cost(stage.expression, stage.objective.maximize) for stage in program.stages]
    limits = [limit.value for limit in (m.component("value_limit") or {}).values()]
    return _Compiled(matrix, costs, program_digest(matrix, costs, [stated_gap(m), *limits]))


def _is_one_linear_program(program: InverseProgram, whole: _Compiled, recipe: Recipe) -> bool:
    is_linear = whole.costs[0].is_linear and not whole.matrix.nonlinear and not program.stages[0].objective.relaxes_rows
    is_plain_highs = is_highs(recipe._solver) and not recipe._solver.tee
    return len(program.stages) == len(program.decisions) == 1 and is_linear and is_plain_highs


def _lists_its_rivals(program: InverseProgram) -> bool:
    """With one rival alone, the schedule that is that rival has nothing to be compared with."""
    return not program.rivals.policies(program.pomdp) and len(np.unique(_rival_numbers(program))) > 1


def _rival_numbers(program: InverseProgram) -> Ints:
    return schedule_numbers(program.pomdp, listed_indices(program.rivals, program.pomdp))


def _split_off_the_mean_gap(program: InverseProgram) -> tuple[_Compiled, float | None]:
    """The program with a mean gap of 0, and the mean gap's weight in the objective; or None if a row holds it."""
    compiled, rows = [], set()
    for value in (1.0, 0.0):
        for mean_gap in program.model.mean_gap.values():
            mean_gap.set_value(value)
        compiled.append(_compile(program))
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
        solver=recipe._solver,
        precision=recipe.precision,
    )
