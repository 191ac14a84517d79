"""The fast path of a sweep: one Pyomo program is compiled once, and only the rivals' rows and the mean gap change.

That is possible where every objective, block and variant declares `depends_on_policy = False`. The row generation and
the rule for `optimal` are those of `solve`, with an oracle that values every schedule at once.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from pomdp_inverse import round_off
from pomdp_inverse.forward.counts import schedule_counts
from pomdp_inverse.forward.scale import difference
from pomdp_inverse.forward.schedules import all_schedules, all_values, as_schedule, schedule_numbers
from pomdp_inverse.inverse.compiling import (
    compiler_for,
    direct_use,
    has_default_bounds,
    spread_through,
    without_policy_rows,
)
from pomdp_inverse.inverse.components import is_zero, stated_gap, value_limits
from pomdp_inverse.inverse.every_schedule.identity import program_digest
from pomdp_inverse.inverse.program import InverseProgram
from pomdp_inverse.inverse.recipe import Recipe
from pomdp_inverse.inverse.solve.row_generation import Certificate, default_precision, generate_rows, judge
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.pomdp import EXACT, POMDP
from pomdp_inverse.process.reading import BeliefsLike
from pomdp_inverse.process.unknowns import Unknowns
from pomdp_inverse.rivals.listed import listed_indices
from pomdp_inverse.solvers.batch import BatchSolver, DenseRows
from pomdp_inverse.solvers.duality import tidied
from pomdp_inverse.solvers.matrix import ROUND_OFF, ROW_TOLERANCE, Cost, MatrixProgram, Rows, Solution
from pomdp_inverse.solvers.solver import Solver, is_highs, require_able

if TYPE_CHECKING:
    from pomdp_inverse.inverse.every_schedule import Answers

_ROWS_PER_ROUND = 8
_PROVEN, _UNPROVEN = Solution("optimal"), Solution("unproven")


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


def compile_template(pomdp: POMDP, belief: BeliefsLike, recipe: Recipe) -> tuple[Template | None, str]:
    """The template, or None where each program has to be built afresh; and a digest of the program."""
    program = _build(pomdp, len(pomdp.actions) - 1, belief, recipe)
    matrix, costs = _compile(program)
    digest = program_digest(matrix, costs, _limits(program))
    require_able(recipe._solver, matrix, costs[-1])
    parts = [program.stages[0].objective, *program.blocks.values(), program.rivals, *filter(None, [recipe.variant])]
    is_promised = all(getattr(part, "depends_on_policy", None) is False for part in parts)
    if not (is_promised and _is_one_linear_program(program, matrix, costs[0], recipe) and _lists_its_rivals(program)):
        return None, digest

    # The mean gap may appear only in the objective. And the promise is cheap to test on one more policy.
    _, cost_at_one, rows_at_one = _with_mean_gap(program, 1.0)
    matrix, cost, rows = _with_mean_gap(program, 0.0)
    _, other_cost, other_rows = _with_mean_gap(_build(pomdp, 0, belief, recipe), 0.0)
    is_same_cost = program_digest(matrix, [cost], []) == program_digest(matrix, [other_cost], [])
    if not (rows == rows_at_one == other_rows and is_same_cost) or _edits_single_rows(program):
        return None, digest
    return _template(program, matrix, cost, cost_at_one.constant - cost.constant, recipe), digest


def _build(pomdp: POMDP, action: int, belief: BeliefsLike, recipe: Recipe) -> InverseProgram:
    """The program that designates the schedule of one action throughout."""
    schedule = as_schedule(pomdp, np.full(pomdp.horizon, action))
    program = recipe.build(pomdp, schedule, belief)
    program.stages.clear()
    for objective in program.stages.resolve(recipe.objective, recipe.l1_penalty):
        program.stages.push(objective)
    return program


def _compile(program: InverseProgram) -> tuple[MatrixProgram, list[Cost]]:
    """Everything but the rivals' rows and value bounds: the other rows, and each stage's cost."""
    compiler = compiler_for(program)
    return without_policy_rows(program), [stage.cost(compiler) for stage in program.stages]


def _limits(program: InverseProgram) -> list[float]:
    """The right-hand sides of the rivals' rows and of the value bounds."""
    m = program.model
    return [stated_gap(m), *(limit.value for limit in (m.component("value_limit") or {}).values())]


def _is_one_linear_program(program: InverseProgram, matrix: MatrixProgram, cost: Cost, recipe: Recipe) -> bool:
    is_linear = cost.is_linear and not matrix.nonlinear and not program.stages[0].objective.relaxes_rows
    is_plain_highs = is_highs(recipe._solver) and not recipe._solver.tee
    return len(program.stages) == len(program.decisions) == 1 and is_linear and is_plain_highs


def _lists_its_rivals(program: InverseProgram) -> bool:
    """With one rival alone, the schedule that is that rival has nothing to be compared with."""
    return not program.rivals.policies(program.pomdp) and len(np.unique(_rival_numbers(program))) > 1


def _rival_numbers(program: InverseProgram) -> Ints:
    return schedule_numbers(program.pomdp, listed_indices(program.rivals, program.pomdp))


def _with_mean_gap(program: InverseProgram, value: float) -> tuple[MatrixProgram, Cost, str]:
    """Compile it with `value` as its mean gap. The digest is of the rows, and of what the rivals' rows all share."""
    for mean_gap in program.model.mean_gap.values():
        mean_gap.set_value(value)
    matrix, (cost,) = _compile(program)
    required = list(map(compiler_for(program).cost, program.model.required_gap.values()))
    return matrix, cost, program_digest(matrix, required, _limits(program))


def _edits_single_rows(program: InverseProgram) -> bool:
    """Whether the rivals' rows are other than linear rows with one required gap, as the template's are."""
    m = program.model
    is_relaxed = not all(map(is_zero, m.rival_relaxation.values()))
    is_linear = all(compiler_for(program).cost(gap).is_linear for gap in m.required_gap.values())
    return is_relaxed or not is_linear or not all(row.active for row in (m.optimality, *m.optimality.values()))


def _template(
    program: InverseProgram, matrix: MatrixProgram, cost: Cost, mean_gap_weight: float, recipe: Recipe
) -> Template:
    compiler, (label,) = compiler_for(program), program.decisions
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


def solve_compiled(template: Template, belief: Floats, designated: Ints, answers: Answers) -> None:
    """Fill in those of the blank `answers` that are proven optimal or infeasible here, and leave the rest."""
    oracle = VectorisedOracle(template, belief)
    restricted = _CompiledProgram(template, oracle)
    solver, matrix = restricted.solver, template.matrix
    mean_gaps = template.mean_gap_weight * oracle.mean_gaps(designated)
    costs = template.cost.linear + _by_column(template, mean_gaps[:, :-1])
    scaled_costs = solver.scale_costs(template.cost.sign * costs)
    initial_rivals = oracle.initial_rivals(designated)
    initial_rows = restricted.gap_rows(designated[:, None], initial_rivals)
    points, proofs = np.full(costs.shape, np.nan), np.full((len(costs), costs.shape[1] + 1), np.nan)
    answers.expected[:] = oracle.counts[designated].sum(axis=2)
    for row, own in enumerate(designated.tolist()):
        restricted.designate(own, scaled_costs[row], initial_rivals[row], initial_rows[row])
        solution = generate_rows(solver.solve, restricted.add_violated_rows)
        if solution.x is not None:
            points[row], proofs[row] = solution.x, solver.proof()
        elif solution.termination == "infeasible" and solver.is_surely_infeasible():
            answers.status[row] = judge(solution, None)[0]

    rows = np.flatnonzero(~np.isnan(points[:, 0]))
    if not len(rows):
        return
    points = tidied(matrix, points[rows])
    may_be_held = (points[:, template.default_bounded] == 1).any(axis=1)  # only the duals of `solve` can tell
    is_proven = solver.are_optimal(scaled_costs[rows], points, proofs[rows]) & ~may_be_held
    violates = matrix.violations(points).max(axis=1, initial=0) > ROW_TOLERANCE
    values = np.where(_unused(template, oracle), np.nan, points[:, template.reward_columns])
    required = points @ template.required_gap.linear + template.required_gap.constant
    found, certificates = oracle.check_forward(designated[rows], values, required)
    passed = np.zeros(len(rows), dtype=bool)
    for n, certificate in enumerate(certificates):
        certificate = certificate._replace(violation="a row") if violates[n] else certificate
        if judge(_PROVEN if is_proven[n] else _UNPROVEN, certificate)[0] == "optimal":
            answers.status[rows[n]], passed[n] = "optimal", True
    objectives = (costs[rows] * points).sum(axis=1) + template.cost.constant + mean_gaps[rows, -1]
    answers.summary[rows[passed]] = np.column_stack([objectives, found])[passed]
    answers.values[rows[passed]] = values[passed]


class _CompiledProgram:
    """The restricted program in one HiGHS object, which moves on from one designated schedule to the next.

    An unbounded one gets no more rows: that is rare enough to leave to `solve`.
    """

    def __init__(self, template: Template, oracle: VectorisedOracle) -> None:
        self._template, self._oracle = template, oracle
        self.solver = BatchSolver(template.matrix, template.solver)
        self._sign = template.unknowns.pomdp.sign

    def designate(self, own: int, scaled_cost: Floats, rivals: Ints, rows: DenseRows) -> None:
        """Start the program of the schedule `own`, with the `rows` of these `rivals`."""
        self.solver.start(scaled_cost, rows)
        self._own = own
        self._lacks_row, self._lacks_value_bounds = self._oracle.is_rival.copy(), self._oracle.is_rival.copy()
        self._lacks_row[rivals] = self._lacks_row[own] = False
        self._lacks_value_bounds[own] = True

    def add_violated_rows(self, x: Floats) -> bool:
        template = self._template
        costs = self._oracle.costs(x[template.reward_columns])
        required = template.required_gap.linear @ x + template.required_gap.constant
        suspects = ((costs < costs[self._own] + required) & self._lacks_row).nonzero()[0]
        if len(suspects):
            rows = self.gap_rows(self._own, suspects)
            worst = _worst(self.solver.violated(rows, x))
            if len(worst):
                self.solver.add(rows[worst])
                self._lacks_row[suspects[worst]] = False
                return True
        return template.value_limits is not None and self._add_value_bounds(self._sign * costs, *template.value_limits)

    def gap_rows(self, own: Ints | int, rivals: Ints) -> DenseRows:
        forms, required = self._oracle.gap_forms(own, rivals), self._template.required_gap
        is_real = np.asarray(forms.any(axis=-1))  # an equivalent rival's row is left empty
        matrix = (_by_column(self._template, forms[..., :-1]) - required.linear) * is_real[..., None]
        errors = self._oracle.errors[rivals] + self._oracle.errors[own]
        return self.solver.scale(matrix, (required.constant - forms[..., -1]) * is_real, errors * is_real)

    def _add_value_bounds(self, values: Floats, lower: float, upper: float) -> bool:
        if lower <= values.min() and values.max() <= upper:
            return False
        outside = _worst(np.where(self._lacks_value_bounds, np.maximum(lower - values, values - upper), 0.0))
        if len(outside):
            forms = self._oracle.value_forms[outside]
            slopes, constants = _by_column(self._template, forms[:, :-1]), forms[:, -1]
            bounds, errors = np.concatenate([lower - constants, constants - upper]), self._oracle.errors[outside]
            self.solver.add(self.solver.scale(np.vstack([slopes, -slopes]), bounds, np.tile(errors, 2)))
            self._lacks_value_bounds[outside] = False
        return len(outside) > 0


def _worst(violations: Floats) -> Ints:
    return np.argsort(-violations)[: min(_ROWS_PER_ROUND, np.count_nonzero(violations > 0))]


def _by_column(template: Template, by_unknown: Floats) -> Floats:
    by_column = np.zeros((*by_unknown.shape[:-1], len(template.matrix.units)))
    by_column[..., template.reward_columns] = by_unknown
    return by_column


def _unused(template: Template, oracle: VectorisedOracle) -> Bools:
    """[unknown]: whether nothing in the programs bears on it."""
    used, schedules = template.used.copy(), np.arange(len(oracle.value_forms))
    used[template.reward_columns] |= oracle.gap_forms(0, schedules)[:, :-1].any(axis=0)
    if template.value_limits is not None:
        used[template.reward_columns] |= oracle.value_forms[:, :-1].any(axis=0)
    return ~spread_through(template.ties, used)[template.reward_columns]


class VectorisedOracle:
    """The rivals of every schedule of one window, at one belief. Schedules go by their numbers in `all_schedules`."""

    def __init__(self, template: Template, belief: Floats) -> None:
        self._template, self._belief = template, belief
        self._unknowns = unknowns = template.unknowns
        self._pomdp = pomdp = unknowns.pomdp
        self._schedules = all_schedules(pomdp)
        self.counts = schedule_counts(pomdp, belief, self._schedules)
        self.value_forms, self._magnitudes = unknowns.affine(self.counts), unknowns.magnitude(self.counts)
        self.is_rival: Bools = np.isin(np.arange(len(self._schedules)), template.rivals)
        reach = template.matrix.reach[template.reward_columns]
        # How far round-off may move each schedule's value within the bounds, as in `with_errors`.
        self.errors = 2 * ROUND_OFF * pomdp.horizon * self._magnitudes @ np.append(np.nan_to_num(reach, posinf=0), 1)
        self._slopes, self._constants = pomdp.sign * self.value_forms[:, :-1], pomdp.sign * self.value_forms[:, -1]

    def costs(self, values: Floats) -> Floats:
        """Every schedule's value as a cost, given one of `values` per unknown."""
        return np.asarray(self._slopes @ values + self._constants)

    def gap_forms(self, own: Ints | int, rivals: Ints) -> Floats:
        magnitude = self._magnitudes[rivals] + self._magnitudes[own]
        return self._pomdp.sign * difference(
            self.value_forms[rivals], self.value_forms[own], magnitude, self._pomdp.horizon
        )

    def mean_gaps(self, designated: Ints) -> Floats:
        rivals = self._template.rivals
        mean = self.value_forms[rivals].T.copy().mean(axis=1)  # contiguous, so that it is summed pairwise
        magnitude = self._magnitudes[rivals].mean(axis=0) + self._magnitudes[designated]
        gaps = self._pomdp.sign * difference(mean, self.value_forms[designated], magnitude, self._pomdp.horizon)
        return np.asarray(gaps * (len(rivals) / (len(rivals) - self.is_rival[designated]))[:, None])

    def initial_rivals(self, designated: Ints) -> Ints:
        """[schedule, change]: its one-epoch changes. One that is no rival is replaced by the schedule itself."""
        n_actions, horizon = len(self._pomdp.actions), self._pomdp.horizon
        actions, places = self._schedules[designated][:, :, None], n_actions ** np.arange(horizon)[::-1, None]
        shifts = ((actions + np.arange(1, n_actions)) % n_actions - actions) * places
        changes = designated[:, None] + shifts.reshape(len(designated), -1)
        return np.where(self.is_rival[changes], changes, designated[:, None])

    def check_forward(
        self, designated: Ints, unknown_values: Floats, required: Floats
    ) -> tuple[Floats, list[Certificate]]:
        """Value every schedule under each program's rewards, with none of the rows that found them.

        Returns:
            Each program's regret, value and number of ties, as [program, 3]; and its certificate.
        """
        template, programs = self._template, np.arange(len(designated))
        rewards = self._unknowns.rewards_or_known(unknown_values)
        if self._pomdp.arithmetic == EXACT:
            values = all_values(self._pomdp, self._belief, rewards)
        else:
            values = np.tensordot(rewards, self.counts, ((1, 2), (1, 2)))
        own = values[programs, designated]
        own_sizes = np.abs(self.counts[designated] * rewards).sum(axis=(1, 2))
        precisions = default_precision(own_sizes, np.maximum(values.max(axis=1), -values.min(axis=1)))
        if template.precision is not None:
            precisions[:] = template.precision
        if len(template.rivals) < len(self._schedules):
            values[:, ~self.is_rival] = own[:, None]
        lower, upper = template.value_limits or (-np.inf, np.inf)
        excesses = np.maximum(lower - values.min(axis=1), values.max(axis=1) - upper)
        gaps = self._pomdp.sign * (values - own[:, None])
        gaps[:, ~self.is_rival] = gaps[programs, designated] = np.inf
        shortfalls = np.zeros(len(designated))
        short, rivals = np.nonzero(gaps < (required - precisions)[:, None])
        is_equivalent = ~self.gap_forms(designated[short], rivals).any(axis=1)
        np.maximum.at(shortfalls, short, np.where(is_equivalent, 0.0, required[short] - gaps[short, rivals]))
        # The last bits differ with the number of threads, and the tables must not.
        least = gaps.min(axis=1)
        regrets = np.where(-least > round_off.FORWARD * own_sizes, -least, 0.0)
        ties = (np.abs(gaps) <= precisions[:, None]).sum(axis=1)
        numbers = np.column_stack([precisions, shortfalls, np.maximum(shortfalls, excesses)])
        return np.column_stack([regrets, own, ties]), [Certificate(*row) for row in numbers.tolist()]
