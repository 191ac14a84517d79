"""Uniform samples of the rewards that explain a policy.

hopsy walks in a polytope that holds the set. Each sample is then checked forward. One that fails is rejected, and its
rival cuts the polytope down. So those that are kept are uniform on the set itself, though most rivals have no row.
"""

import warnings
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from pomdp_inverse import activity
from pomdp_inverse.activity import require_time
from pomdp_inverse.errors import InputError, LimitError, require_extra
from pomdp_inverse.inverse.compiling import rows_and_bounds
from pomdp_inverse.inverse.components import are_rival_rows, belief_weights, value_limits
from pomdp_inverse.inverse.polytope import THIN, Flat
from pomdp_inverse.inverse.result import Result
from pomdp_inverse.inverse.solve.restricted import RestrictedProgram
from pomdp_inverse.inverse.solve.row_generation import check_forward
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.report import Paragraphs, Picture, Report, Reported, Table, panel
from pomdp_inverse.rivals.oracle import Query
from pomdp_inverse.solvers.matrix import Cost

MAX_SAMPLES = 100_000
_PILOT = 50  # samples in a round that only looks for rivals
_MOST_ROUNDS = 60
_LIST_UP_TO = 20_000  # rivals; with so few, each gets its row at once
_SLACK = 1e-7  # of a row's size


@dataclass(frozen=True, eq=False, repr=False)
class Samples(Reported):
    """Rewards drawn uniformly from all those that explain a policy. They come from `RewardSet.sample`.

    Attributes:
        table: A row per sample, and a column per unknown, in the order of `model.reward`.
        regret: The designated policy's regret under each, by a forward solve; the worst over the beliefs.
        dimension: That of the set, which is less than the number of unknowns if it is flat.
        effective_size: How many independent samples these are worth, for the unknown that mixes the slowest.
        result: The answer of the program whose ranges the set covers.
    """

    TABLES: ClassVar = ("samples", "statistics")

    table: pd.DataFrame
    regret: "pd.Series[float]"
    dimension: int
    effective_size: float
    result: Result

    @property
    def summary(self) -> str:
        """What the samples are, in a sentence."""
        return (
            f"{len(self.table):,} uniform samples of {self.result.covered}, each checked forward. "
            f"The set has the dimension {self.dimension}, and they are worth about {self.effective_size:,.0f} "
            "independent ones."
        )

    @property
    def notes(self) -> list[str]:
        """What a reader should know: what was set or drawn in the model, and how its tables were read."""
        return self.result.record.assumptions

    @property
    def statistics(self) -> pd.DataFrame:
        """Each unknown's mean, standard deviation, extremes and percentiles."""
        return self.table.describe(percentiles=[0.025, 0.5, 0.975]).T.drop(columns="count").rename_axis("reward")

    def to_dict(self) -> dict[str, Any]:
        """The samples as plain data, ready for JSON."""
        facts = {key: getattr(self, key) for key in ("summary", "dimension", "effective_size", "notes")}
        return {**facts, "samples": self.table.to_dict("list"), "regret": self.regret.tolist()}

    def __repr__(self) -> str:
        return f"<Samples: {len(self.table):,} of {len(self.table.columns):,} unknowns>"

    def report(self) -> Report:
        """The evidence, the samples and their statistics."""
        record, rows = self.result.record, pd.concat([self.table, self.regret], axis=1)
        sections = [
            Paragraphs([self.summary]),
            *self.result.report().pick("inputs"),
            Table("samples", "Samples", rows.reset_index(allow_duplicates=True), shown=0),
            Table("statistics", "Over the samples", self.statistics.reset_index(), shown=40),
            Picture("samples", "The samples", [panel("samples", self)]),
        ]
        title = f"Sampled rewards: {record.model}, {record.time_label}"
        return Report(title, sections).with_notes([*self.notes, record.caveat])


def check_sampling(count: int, seed: int) -> None:
    if not (isinstance(count, Integral) and isinstance(seed, Integral) and 10 <= count <= MAX_SAMPLES and seed >= 0):
        raise InputError(f"Give from 10 to {MAX_SAMPLES:,} samples, and a seed of at least 0, as whole numbers.")
    require_extra("hopsy", "sample")


def draw_samples(restricted: RestrictedProgram, flat: Flat, result: Result, count: int, seed: int) -> Samples:
    outer, kept, regrets, is_tight = _OuterPolytope(restricted, flat), list[Floats](), list[float](), False
    walk = _Walk(flat, np.random.default_rng(seed))
    for _ in range(_MOST_ROUNDS):
        wanted = count - len(kept) if is_tight else _PILOT
        points, passed = flat.origin + walk.sample(outer.rows, wanted) @ flat.basis, 0
        for done, point in enumerate(points):
            activity.report("Checking samples: {:,} of {:,}", len(kept), count)
            require_time("checking the samples")
            if (regret := outer.regret(point)) is not None:
                passed += 1
                if is_tight:
                    kept.append(point)
                    regrets.append(regret)
            elif not is_tight and done - passed > _PILOT // 2:
                break
        is_tight = is_tight or passed >= 0.8 * wanted
        if len(kept) == count:
            break
    else:
        raise LimitError("Too many rivals shape the set of rewards to sample it. Use fewer unknowns or rivals.")
    unknowns, index = restricted.program.unknowns, pd.RangeIndex(1, count + 1, name="sample")
    table = pd.DataFrame(kept, index, [unknowns.describe(key) for key in unknowns.keys])
    effective = walk.effective_size(np.array(kept)[:, flat.widths > 0])
    return Samples(table, pd.Series(regrets, index, name="regret"), len(flat.basis), effective, result)


class _OuterPolytope:
    """Holds the set, within `rows`: inequalities (a, b) for a . x + b <= 0. Each point that is rejected adds some."""

    def __init__(self, restricted: RestrictedProgram, flat: Flat) -> None:
        self._flat, self._restricted, program = flat, restricted, restricted.program
        if program.rival_rows.tables and any(stage.loosens for stage in program.stages):
            raise InputError(
                "Against one-step deviations, the rewards of the least regret cannot be sampled. Take another "
                'objective, or `rivals="adaptive"`.'
            )
        if program.rival_rows.can_list_all and program.rival_rows.count <= _LIST_UP_TO:
            restricted.load(program.rival_rows.list_all())
        matrix, n_columns = restricted.matrix, len(restricted.matrix.variables)
        normals, lower, upper = rows_and_bounds(matrix)
        rows = np.block([[normals, -upper[:, None]], [-normals, lower[:, None]]])
        is_rival = np.tile(np.append(are_rival_rows(program.model, matrix.constraints), np.zeros(n_columns, bool)), 2)
        is_finite = np.isfinite(rows[:, -1])
        self._own_rows = rows[is_finite & ~is_rival]  # the forward check stands in for the rivals'
        self._rewards, self._required = restricted.reward_columns, {}
        for label in belief_weights(program.model):
            required = restricted.compiler.cost(program.model.required_gap[label])
            self._required[label] = np.append(required.linear, required.constant)
        is_used = np.abs(normals[: len(matrix.rows)]).any(axis=0) | np.any(list(self._required.values()), axis=0)[:-1]
        self._helpers = np.setdiff1d(np.flatnonzero(is_used), self._rewards)  # such as the regret
        self._ends = np.array([[self._end(column, side) for column in self._helpers] for side in (False, True)])
        box, axes = flat.extremes, np.eye(len(self._rewards))
        self.rows = np.block([[axes, -box.max(axis=0)[:, None]], [-axes, box.min(axis=0)[:, None]]])
        self._add(rows[is_finite])

    def _end(self, column: int, maximize: bool) -> float:
        cost = Cost(np.eye(1, len(self._restricted.matrix.variables), column)[0], maximize=maximize)
        found = self._restricted.solve_restricted(cost)
        return (np.inf if maximize else -np.inf) if found.x is None else float(found.x[column])

    def _add(self, rows: Floats) -> None:
        """Rows over all the columns become rows over the rewards, with each helper at its most lenient end."""
        slopes = rows[:, self._helpers]
        with np.errstate(invalid="ignore"):
            least = np.where(slopes == 0, 0.0, slopes * np.where(slopes > 0, *self._ends)).sum(axis=1)
        outer = np.column_stack([rows[:, self._rewards], rows[:, -1] + least])
        self.rows = np.vstack([self.rows, outer[np.isfinite(least)]])

    def regret(self, rewards: Floats) -> float | None:
        """By a forward solve. None if the rewards are outside the set, and then `rows` exclude them too."""
        program, tolerances = self._restricted.program, self._restricted.tolerances(rewards)
        rows, slacks, regret = [], list[float](), 0.0
        for label, required in self._required.items():
            oracle = program.rival_rows.oracles[label]
            decision, has_margin = oracle.decision, program.model.margin.value > 0
            query = Query(decision.unknowns.rewards(rewards), float(has_margin) * required[-1], (), tolerances.search)
            check = check_forward(oracle, query, (), value_limits(program.model))
            if check.possible_shortfall - check.shortfall > tolerances.precision:
                raise LimitError("The search for the best rival reached its limit, so a sample cannot be checked.")
            regret, closest = max(regret, check.regret), [check.rivals[i] for i in check.gaps.argsort()[:5]]
            rows += [required - self._spread(form) for form in oracle._forms_of(closest)]
            if limits := value_limits(program.model):
                for form in decision.unknowns.affine(decision.counts_of([decision.designated, *check.out_of_bounds])):
                    low, high = (self._spread(form - np.append(0 * rewards, limit)) for limit in limits)
                    rows += [row for row in (-low, high) if np.isfinite(row[-1])]
            slacks += [tolerances.precision] * (len(rows) - len(slacks))
        own = self._own_rows
        sizes = np.abs(own[:, self._rewards]) @ np.abs(self._flat.extremes).max(axis=0) + np.abs(own[:, -1])
        cuts = self._cuts(np.vstack([*rows, own]), np.append(slacks, _SLACK * sizes), rewards)
        if len(cuts):
            self._add(np.vstack([cuts, *rows]))
        return None if len(cuts) else regret

    def _spread(self, form: Floats) -> Floats:
        row = np.zeros(self._own_rows.shape[1])
        row[self._rewards], row[-1] = form[:-1], form[-1]
        return row

    def _cuts(self, rows: Floats, slacks: Floats, rewards: Floats) -> Floats:
        """Rows, or a mixture of them, that these rewards violate whatever values the helpers take."""
        excess, slopes = rows[:, self._rewards] @ rewards + rows[:, -1] - slacks, rows[:, self._helpers]
        has_helpers = slopes.any(axis=1)
        if (excess[~has_helpers] > 0).any() or not has_helpers.any():
            return np.asarray(rows[~has_helpers & (excess > 0)])
        from scipy.optimize import linprog

        ends = np.abs(np.where(np.isfinite(self._ends), self._ends, 0.0)).max(axis=0)
        slopes = slopes[has_helpers] * np.where(ends > 0, ends, 1.0)
        sizes = np.abs(slopes).max(axis=1)
        cost = np.append(np.zeros(len(ends)), 1)  # the least t with each row's excess at most t times its size
        bounds = [(None, None)] * len(ends) + [(-1, None)]
        scaled = np.column_stack([slopes / sizes[:, None], -np.ones(len(sizes))])
        found = linprog(cost, scaled, -excess[has_helpers] / sizes, bounds=bounds)
        if found.fun is None:
            raise LimitError(f"A sample could not be checked: {found.message}")
        if found.fun <= 1e-9:
            return rows[:0]
        mixture = (-found.ineqlin.marginals / sizes) @ rows[has_helpers]
        mixture[self._helpers] = 0.0  # they cancel
        return np.asarray(mixture[None])


class _Walk:
    """Coordinate hit-and-run, in coordinates that its own samples have made round."""

    def __init__(self, flat: Flat, rng: np.random.Generator) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # ArviZ announces its next version
            import arviz
            import hopsy

        self._arviz, self._hopsy, self._flat, self._rng = arviz, hopsy, flat, rng
        self._axes = np.eye(len(flat.basis))

    def sample(self, rows: Floats, count: int) -> Floats:
        """[sample, dimension], uniform within `rows` over the rewards."""
        flat, dimension = self._flat, len(self._flat.basis)
        if not dimension:
            return np.zeros((count, 0))
        normals, sizes = rows[:, :-1] @ flat.basis.T, np.linalg.norm(rows[:, :-1] * flat.widths, axis=1)
        # The known points of the set stay inside, whatever round-off did. A row along which the set is flat goes.
        limits = np.maximum(-rows[:, -1], (rows[:, :-1] @ flat.extremes.T).max(axis=1)) - rows[:, :-1] @ flat.origin
        is_side = np.abs(normals).max(axis=1) > THIN * sizes
        normals, limits = normals[is_side], limits[is_side]
        normals, limits = normals / limits[:, None], np.ones(len(limits))
        for _ in range(2):
            pilot = self._run(normals, limits, 40 * dimension + 100, 5 * dimension)
            self._axes = np.linalg.cholesky(np.atleast_2d(np.cov(pilot.T))).T
        return self._run(normals, limits, count, dimension * (dimension + 10))

    def _run(self, normals: Floats, limits: Floats, count: int, thinning: int) -> Floats:
        hopsy, burn_in = self._hopsy, 20
        problem, start = hopsy.Problem(normals @ self._axes.T, limits), np.zeros(len(self._axes))
        chain = hopsy.MarkovChain(problem, hopsy.UniformCoordinateHitAndRunProposal, starting_point=start)
        generator = hopsy.RandomNumberGenerator(int(self._rng.integers(2**31)))
        states = hopsy.sample([chain], [generator], count + burn_in, thinning)[1]
        return np.asarray(states[0, burn_in:] @ self._axes)

    def effective_size(self, samples: Floats) -> float:
        # hopsy's own `ess` wraps this one in a way that fails from ArviZ 1 on.
        return float(min([len(samples), *(self._arviz.ess(chain[None]) for chain in samples.T)]))
