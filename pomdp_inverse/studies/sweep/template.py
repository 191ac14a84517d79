"""One Pyomo program, compiled once for a whole sweep. Only the rivals' rows and the mean gap change."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from pomdp_inverse.inverse import objectives
from pomdp_inverse.inverse.program import InverseProgram
from pomdp_inverse.inverse.recipe import Recipe
from pomdp_inverse.inverse.rivals import Adaptive, Rivals
from pomdp_inverse.inverse.usage import direct_use
from pomdp_inverse.process.arrays import Bools, Ints
from pomdp_inverse.process.pomdp import POMDP, BeliefsLike
from pomdp_inverse.process.schedules import Schedule
from pomdp_inverse.process.unknowns import Unknowns
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram
from pomdp_inverse.solvers.rows import Rows
from pomdp_inverse.solvers.solver import Solver

# Objectives whose rows are the same whichever schedule is designated.
_REUSABLE = (
    objectives.MaxSumGap,
    objectives.MaxMinGap,
    objectives.MinRegret,
    objectives.MinTolerance,
    objectives.Nearest,
    objectives.Smoothest,
)
_ABOUT_THE_POLICY = ("value", "mean_gap", "gap", "optimality", "comparisons", "value_bounds", "beliefs")


@dataclass(frozen=True, eq=False)
class Template:
    """Plain arrays, so that it travels to other processes."""

    matrix: MatrixProgram  # without the rivals' rows and value bounds
    cost: Cost  # without the mean gap
    mean_gap_weight: float
    required_gap: Cost
    reward_columns: Ints
    used: Bools
    ties: Rows
    unknowns: Unknowns
    default_bounded: Ints  # the columns of the rewards whose default bound of 1 must not limit the fit
    value_limits: tuple[float, float] | None
    rivals: Rivals
    arithmetic: str
    solver: Solver
    precision: float | None


def compile_template(
    pomdp: POMDP, schedule: Schedule, belief: BeliefsLike, recipe: Recipe
) -> tuple[Template | None, str]:
    """The template, or None where each program has to be built afresh; and a digest of the program."""
    program = recipe.build(pomdp, schedule, belief, generate=True if recipe.variant is None else None)
    chain = program.chain(recipe.solving.get("objective"), recipe.solving.get("l1_penalty", 0.0))
    edited = _shared_part(program)[2]
    stages = [program.goal.push(objective) for objective in chain]
    m, compiler, solver = program.model, program.compiler(), recipe.solver
    matrix, costs, digest = _shared_part(program)
    solver.require(matrix, costs[-1])
    objective = getattr(chain[0], "objective", chain[0])
    simple = len(chain) == len(program.pools) == 1 and solver.is_highs and costs[0].is_linear and not matrix.nonlinear
    is_custom = type(objective) not in _REUSABLE
    if not simple or isinstance(program.rivals, Adaptive):
        return None, digest
    if _digest_without_the_policy(pomdp, schedule, belief, recipe, is_custom) != (digest if is_custom else edited):
        return None, digest
    (label,) = program.pools
    weight = float(type(objective) is objectives.MaxSumGap)
    if weight:
        m.mean_gap[label] = 0
    cost = compiler.cost(stages[0].expression, chain[0].maximize)
    used, ties = direct_use(program, matrix, cost)
    template = Template(
        replace(matrix, variables=(None,) * len(matrix.variables), constraints=(None,) * len(matrix.rows)),
        cost,
        weight,
        compiler.cost(m.required_gap[label]),
        np.array([compiler.column(variable) for variable in program.variables]),
        used,
        ties,
        program.unknowns,
        np.array(
            [compiler.column(v) for v in program.variables if stages[0].leeway and program.has_default_bounds(v)],
            dtype=np.intp,
        ),
        program.value_limits,
        program.rivals,
        program.arithmetic,
        solver,
        recipe.solving.get("precision"),
    )
    return template, digest


def _shared_part(program: InverseProgram) -> tuple[MatrixProgram, list[Cost], str]:
    """Everything but the rivals' rows and value bounds, the objectives so far, and a digest of both."""
    m, compiler = program.model, program.compiler()
    matrix = program.shared_rows()
    costs = [compiler.cost(stage.expression, stage.objective.maximize) for stage in program.goal.stages]
    limits = [limit.value for limit in (m.component("value_limit") or {}).values()]
    return matrix, costs, _digest(matrix, costs, [m.margin.value, *limits])


def _digest_without_the_policy(
    pomdp: POMDP, schedule: Schedule, belief: BeliefsLike, recipe: Recipe, with_objective: bool
) -> str | None:
    """What the user's code makes of a program that has lost every trace of its policy and belief.

    If that is what it makes of a whole program, it is the same for all of them, and can be compiled once.
    """
    program = Recipe(recipe.building).build(pomdp, schedule, belief, generate=True)
    for name in _ABOUT_THE_POLICY:
        program.model.del_component(name)
    del program.pools, program.policies
    try:
        recipe.edit(program)
        if with_objective:
            program.goal.push(program.chain(recipe.solving.get("objective"), recipe.solving.get("l1_penalty", 0.0))[0])
        return _shared_part(program)[2]
    except Exception:  # the same code has just run on a whole program, so this is the missing policy
        return None


def _digest(matrix: MatrixProgram, costs: list[Cost], numbers: list[float]) -> str:
    rows = matrix.rows
    arrays = [matrix.lower, matrix.upper, matrix.integer, rows.columns, rows.values, rows.lower, rows.upper, numbers]
    arrays += [[*cost.linear, cost.constant, cost.maximize] for cost in costs]
    texts = [str(part.expr) for part in matrix.nonlinear] + [str(cost.expression) for cost in costs]
    return digest_of(arrays, texts)


def digest_of(arrays: list[object], texts: list[str]) -> str:
    """Numbers count to about nine digits, so that another machine's last bits do not make it another study."""
    digest = hashlib.sha256(repr(texts).encode())
    for array in arrays:
        fractions, exponents = np.frexp(np.asarray(array, dtype=float))
        digest.update((np.ldexp((fractions * 2**30).round(), exponents) + 0.0).astype("<f8").tobytes())
    return digest.hexdigest()[:16]
