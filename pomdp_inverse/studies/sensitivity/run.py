"""Solving one program under many perturbed models, and summarising the answers."""

from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from pomdp_inverse.display import View
from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.inverse.diagnostics.ranges import term_spans
from pomdp_inverse.inverse.record import finite
from pomdp_inverse.inverse.result import Result
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.pomdp import POMDP, BeliefsLike, PolicyLike
from pomdp_inverse.process.unknowns import Unknowns
from pomdp_inverse.studies.recipe import Recipe
from pomdp_inverse.studies.sensitivity.box import Box
from pomdp_inverse.studies.sensitivity.samplers import SAMPLERS
from pomdp_inverse.workers import Progress, in_order, workers

MAX_DRAWS = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """Imputed rewards under perturbed probabilities, from `sensitivity`.

    The outputs studied are the means of each unknown term in each age group, indexed by (term, ages).

    Attributes:
        pomdp: The unperturbed model.
        baseline: The result for the unperturbed model.
        original: The outputs for the unperturbed model.
        draws: A row per draw and a column per output; NaN where the draw was not solved.
        statuses: Each draw's status.
        tornado: By (term, ages, factor), the output with that factor alone moved `down` and `up`, and its `swing`,
            widest first. A factor is one probability, or a column of the model's table.
        amount: The largest relative change of a probability.
        sampler: The sampler's name.
        seed: The random seed.
    """

    pomdp: POMDP
    baseline: Result
    original: "pd.Series[float]"  # by (term, ages)
    draws: pd.DataFrame  # a row per draw, and a column per (term, ages); NaN where it was not solved
    statuses: "pd.Series[str]"  # per draw
    tornado: pd.DataFrame  # by (term, ages, factor): `down`, `up` and `swing`, widest first
    amount: float
    sampler: str
    seed: int

    @property
    def summary(self) -> pd.DataFrame:
        """A table of each output's statistics over the draws that were solved.

        H is the half-length of the 95% confidence interval for the mean, and D is H over the mean's absolute value.
        """
        table = summarise(self.draws)
        table.insert(0, "original", self.original)
        return table

    @property
    def infeasible(self) -> list[int]:
        """The numbers, from 1, of the draws whose inverse program is infeasible."""
        return [int(number) for number in self.statuses.index[self.statuses == "infeasible"]]

    def to_dict(self) -> dict[str, Any]:
        """The settings, the summary and the tornado table as plain data that can be written as JSON."""

        def records(table: pd.DataFrame) -> list[dict[Any, Any]]:
            rows = table.reset_index().to_dict("records")
            return [{key: finite(v) if isinstance(v, float) else v for key, v in row.items()} for row in rows]

        return {
            "status": self.baseline.status,
            **{key: getattr(self, key) for key in ("amount", "sampler", "seed", "infeasible")},
            "arithmetic": self.baseline.record.arithmetic,
            "draws": len(self.draws),
            "statuses": self.statuses.value_counts().to_dict(),
            "summary": records(self.summary),
            "tornado": records(self.tornado),
        }

    def __repr__(self) -> str:
        return repr(self.summary)

    def _repr_html_(self) -> str:
        return View([], {"": self.summary}).html()


def summarise(draws: pd.DataFrame) -> pd.DataFrame:
    """A row of statistics for each column of `draws`."""
    solved, spread = draws.count(), draws.std()
    half_length = stdtrit((solved - 1).to_numpy(), 0.975) * spread / np.sqrt(solved)
    return pd.DataFrame(
        {
            "mean": draws.mean(),
            "median": draws.median(),
            "std": spread,
            "min": draws.min(),
            **{f"{100 * share:g}%": draws.quantile(share) for share in (0.025, 0.25, 0.75, 0.975)},
            "max": draws.max(),
            "H": half_length,
            "D": (half_length / draws.mean().abs()).mask(half_length == 0, 0.0),
            "solved": solved,
        }
    )


def sensitivity(
    pomdp: POMDP,
    designated: PolicyLike,
    belief: BeliefsLike = None,
    *,
    draws: int = 50,
    amount: float = 0.1,
    sampler: str = "uniform",
    seed: int = 0,
    tornado: bool = True,
    jobs: int = 1,
    executor: Executor | None = None,
    progress: Progress | None = None,
    recipe: Recipe | None = None,
    **options: Any,
) -> Sensitivity:
    """Measure how the imputed rewards change when the transition and observation probabilities are perturbed.

    Zero probabilities stay zero, and every row still sums to 1.

    Args:
        pomdp: The model.
        designated: The policy that the rewards should make optimal, in any form that `POMDP.policy` takes.
        belief: One or more start beliefs, in any form that `POMDP.beliefs` takes; the model's by default.
        draws: How many perturbed models to sample, from 2 to 100,000.
        amount: The largest relative change of a probability, between 0 and 1: 0.1 is 10%.
        sampler: "uniform" for independent uniform draws, or "buch" for Algorithm 5.2.1 of Buch's dissertation.
        seed: The random seed. The same seed gives the same answer with any number of jobs.
        tornado: Whether also to move each factor alone, down and up.
        jobs: How many processes to use.
        executor: A `concurrent.futures.Executor` to use in place of `jobs`.
        progress: A function called with (programs solved, programs in all).
        recipe: The options, already collected in a `Recipe`. If it is given, `options` are ignored.
        **options: Arguments of `InverseProgram` and of its `solve`, and `blocks` and `variant`, as in `sweep`.

    Returns:
        The imputed rewards of each draw, with their statistics and the tornado table.

    Raises:
        InputError: An argument is out of range or does not fit the model, or every probability is 0 or 1.
        LimitError: The uniform sampler rejects too many of its draws.
        SolverError: The solver is missing, or cannot solve the program.
    """
    if sampler not in SAMPLERS:
        raise unknown_name("sampler", sampler, SAMPLERS)
    if not 2 <= draws <= MAX_DRAWS or seed < 0:
        raise InputError(f"Give from 2 to {MAX_DRAWS:,} draws, and a seed of at least 0.")
    recipe, box = recipe or Recipe.of(**options), Box(pomdp, amount)
    program = recipe.build(pomdp, designated, belief)
    baseline = recipe.solve(program, ranges="none")
    outputs = pd.MultiIndex.from_tuples(list(term_spans(program.unknowns)), names=["term", "ages"])
    factors = box.one_at_a_time() if tornado else {}
    points = SAMPLERS[sampler](box, draws, np.random.default_rng(seed))
    points += [point for pair in factors.values() for point in pair]
    answers = []
    with workers(jobs, executor) as pool:
        tasks = ((box.model(point), designated, belief, recipe) for point in points)
        for answer in in_order(_solve_draw, tasks, pool):
            answers.append(answer)
            if progress:
                progress(len(answers), len(points))
    original, means = _means(baseline, program.unknowns), np.array([values for _, values in answers])
    numbers = pd.RangeIndex(1, draws + 1, name="draw")
    return Sensitivity(
        pomdp,
        baseline,
        pd.Series(original, outputs),
        pd.DataFrame(means[:draws], numbers, outputs),
        pd.Series([status for status, _ in answers[:draws]], numbers, dtype=str, name="status"),
        _tornado(means[draws:], list(factors), outputs, original),
        amount,
        sampler,
        seed,
    )


def _solve_draw(task: tuple[POMDP, PolicyLike, BeliefsLike, Recipe]) -> tuple[str, Floats]:
    pomdp, designated, belief, recipe = task
    program = recipe.build(pomdp, designated, belief, quickly=True)
    result = recipe.solve(program, diagnose=False)
    return result.status, _means(result, program.unknowns)


def _means(result: Result, unknowns: Unknowns) -> Floats:
    """An average of separately verified answers counts, whatever its own regret. Other failures are NaN."""
    spans, record = term_spans(unknowns), result.record
    if result.status != "optimal" and not (len(record.beliefs) > 1 and record.combine == "average" and record.rewards):
        return np.full(len(spans), np.nan)
    rewards = result.rewards.assign(**result.terminal_rewards)
    return np.array([rewards[term].iloc[span.start : span.stop].mean() for (term, _), span in spans.items()])


def _tornado(means: Floats, factors: list[str], outputs: pd.MultiIndex, original: Floats) -> pd.DataFrame:
    rows = []
    for column, output in enumerate(outputs):
        ends = means[:, column].reshape(-1, 2)
        reach = np.column_stack([ends, np.full(len(ends), original[column])])
        swings = np.fmax.reduce(reach, axis=1) - np.fmin.reduce(reach, axis=1)
        rows += [(*output, factors[i], *ends[i], swings[i]) for i in np.argsort(-swings, kind="stable")]
    table = pd.DataFrame(rows, columns=["term", "ages", "factor", "down", "up", "swing"])
    return table.set_index(["term", "ages", "factor"])
