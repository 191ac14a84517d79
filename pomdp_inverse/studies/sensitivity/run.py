"""Solving one program under many draws of its model, and with one factor moved at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pomdp_inverse import (
    POMDP,
    BeliefsLike,
    DrawsLike,
    Evidence,
    Floats,
    InputError,
    PolicyLike,
    Recipe,
    Result,
    Unknowns,
    make_draws,
)
from pomdp_inverse.studies.sensitivity.icer import icer_tornado
from pomdp_inverse.studies.sensitivity.price import OnePrice
from pomdp_inverse.studies.sensitivity.result import Sensitivity
from pomdp_inverse.workers import Progress, in_order, workers

DEFAULT_DRAWS = 50
_DRAWS_THAT_SHARE_RIVALS = 25
Spans = dict[tuple[str, str], range]  # the epochs of each output, by (term, ages)
Answer = tuple[str, Floats, bool]  # the status, the outputs, and whether there is regret


def sensitivity(
    pomdp: POMDP,
    designated: PolicyLike,
    belief: BeliefsLike = None,
    *,
    draws: int | None = None,
    from_draws: DrawsLike | None = None,
    amount: float | None = None,
    sampler: str = "uniform",
    seed: int = 0,
    tornado: bool = True,
    versus: PolicyLike | None = None,
    jobs: int = 1,
    executor: Executor | None = None,
    progress: Progress | None = None,
    recipe: Recipe | None = None,
    **options: Any,
) -> Sensitivity:
    """Find how the imputed rewards, and both ends of their ranges, vary with what is uncertain in the model.

    That is the parameters that have distributions. In a model with none, the parameters, rates and table columns, or
    else the probabilities themselves, are varied within `amount`.

    Args:
        pomdp: The model.
        designated: The policy that the rewards should make optimal, in any form that `POMDP.policy` takes.
        belief: One or more start beliefs, in any form that `POMDP.beliefs` takes; the model's by default.
        draws: How many models to draw, from 2 to 100,000. By default 50, or one for each row of `from_draws`.
        from_draws: Draws of your own: a file or a table, with a column per parameter. The other parameters are held
            fixed, unless `draws` is given too.
        amount: The largest relative change of whatever has no distribution: 0.1 is 10%. By default that is 0.1 in the
            tornado, and in the draws only where the model has no distributions.
        sampler: "uniform" for independent draws, or "buch" to perturb the probabilities by Algorithm 5.2.1 of Buch's
            dissertation.
        seed: The random seed. The same seed gives the same answer with any number of jobs.
        tornado: Whether also to move each factor alone, down and up.
        versus: Another policy. The result then also has the ICER of `designated` against it, with its own tornado.
        jobs: How many processes to use.
        executor: A `concurrent.futures.Executor` to use in place of `jobs`.
        progress: A function called with (programs solved, programs in all).
        recipe: How to build and solve each program.
        **options: Arguments of `Recipe`, which take the place of the recipe's.
            The ends of the ranges are followed where they are exact; `ranges="none"` saves that time.

    Returns:
        The imputed rewards of each draw, with their statistics and the tornado table.

    Raises:
        InputError: An argument is out of range or does not fit the model, a draw is invalid, or there is nothing to
            vary.
        LimitError: The uniform sampler rejects too many of its draws.
        SolverError: The solver is missing, or cannot solve the program.
    """
    recipe = (recipe or Recipe()).with_options(**options)
    count = DEFAULT_DRAWS if draws is None and from_draws is None else draws
    for_draws, imputed = recipe.for_many(pomdp), recipe.imputed(pomdp)[0]
    drawn = make_draws(pomdp, count, from_draws, amount, seed, sampler, imputed)
    if any(item.process is not None for item in Evidence.listed(pomdp, designated, belief)):
        raise InputError("sensitivity varies one process, and this evidence has others of its own.")
    factors = drawn.one_at_a_time(imputed) if tornado else []
    icer = None if versus is None else icer_tornado(drawn, factors, imputed, [designated, versus], belief, recipe)
    baseline, spans = recipe.solve(pomdp, designated, belief), Unknowns(pomdp, imputed).groups()
    original, outputs = _outputs(baseline, spans), list(spans)
    has_ends = not np.isnan(original[1:]).all() or (baseline.status != "optimal" and len(outputs) == 1)
    for_draws = for_draws.with_options(ranges="exact", diagnose=has_ends and recipe.ranges != "none")
    models = [*drawn.models, *(model for _, _, both in factors for model in both)]
    solve = partial(_solve_draw, for_draws, designated, belief, spans, baseline.status == "infeasible")
    shortcut = OnePrice.checked(pomdp, designated, belief, recipe, original)
    size, answers = 1 if shortcut is None else _DRAWS_THAT_SHARE_RIVALS, list[Answer]()
    tasks = [models[first : first + size] for first in range(0, len(models), size)]
    with workers(jobs, executor) as pool:
        for some in in_order(partial(_solve_draws, solve, shortcut), tasks, pool):
            for answer in some:
                answers.append(answer)
                if progress:
                    progress(len(answers), len(models))
    columns, numbers = pd.MultiIndex.from_tuples(outputs, names=["term", "ages"]), drawn.inputs.index
    found = np.array([values for _, values, _ in answers])
    means, lows, highs = (pd.DataFrame(part, numbers, columns) for part in found[: len(numbers)].swapaxes(0, 1))
    return Sensitivity(
        pomdp,
        baseline,
        pd.Series(original[0], columns),
        means,
        pd.Series([status for status, _, _ in answers[: len(numbers)]], numbers, dtype=str, name="status"),
        _tornado(found[len(numbers) :], [factor[:2] for factor in factors], outputs, original),
        drawn.amount,
        sampler,
        seed,
        pd.DataFrame({"low": original[1], "high": original[2]}, columns),
        lows,
        highs,
        pd.Series([has_regret for _, _, has_regret in answers[: len(numbers)]], numbers, name="has_regret"),
        drawn.inputs,
        drawn.description,
        icer,
    )


def _solve_draws(
    solve: Callable[[POMDP], Answer], shortcut: OnePrice | None, models: Sequence[Callable[[], POMDP]]
) -> list[Answer]:
    answers = []
    for model in (make() for make in models):
        outputs, shortcut = (None, None) if shortcut is None else shortcut.solve(model)
        answers.append(solve(model) if outputs is None else ("optimal", outputs, True))
    return answers


def _solve_draw(
    recipe: Recipe, designated: PolicyLike, belief: BeliefsLike, spans: Spans, is_likely_infeasible: bool, model: POMDP
) -> Answer:
    if is_likely_infeasible and recipe.diagnose:  # and then nobody would read the conflict, which takes long to find
        answer = _solve_draw(recipe.with_options(diagnose=False), designated, belief, spans, False, model)
        if answer[0] == "infeasible":
            return answer
    result = recipe.solve(model, designated, belief)
    return result.status, _outputs(result, spans), (result.regret or 0.0) > result.precision


def _outputs(result: Result, spans: Spans) -> Floats:
    """[3, output]: the imputed means, and the low and the high ends of their ranges where those are exact."""
    means, ranges = _means(result, spans), result.ranges
    if not len(ranges):
        return np.array([means, np.nan * means, np.nan * means])
    return np.array([means, *(ranges[end].where(ranges["exact"]).to_numpy(float) for end in ("low", "high"))])


def _means(result: Result, spans: Spans) -> Floats:
    """An average of separately verified answers counts, whatever its own regret. Other failures are NaN."""
    record = result.record
    if result.status != "optimal" and not (len(record.beliefs) > 1 and record.combine == "average" and record.rewards):
        return np.full(len(spans), np.nan)
    rewards = result.rewards.assign(**result.terminal_rewards)
    return np.array([rewards[term].iloc[span.start : span.stop].mean() for (term, _), span in spans.items()])


def _tornado(
    found: Floats, factors: list[tuple[str, str]], outputs: list[tuple[str, str]], original: Floats
) -> pd.DataFrame:
    """`found` is [model, 3, output], with two models for each factor's name and extent."""
    rows = []
    for column, output in enumerate(outputs):
        moved = found[:, :, column].reshape(-1, 2, 3)
        reached = np.concatenate([moved, np.broadcast_to(original[:, column], (len(moved), 1, 3))], axis=1)
        with np.errstate(invalid="ignore"):  # an end can be infinite
            swings = np.fmax.reduce(reached, axis=1) - np.fmin.reduce(reached, axis=1)
        for i in np.lexsort((-np.nan_to_num(swings[:, 1:]).sum(axis=1), -swings[:, 0])):
            numbers = np.vstack([moved[i], swings[i]]).T.ravel()
            rows.append((*output, factors[i][0], *numbers, factors[i][1]))
    names = [f"{side}{end}" for end in ("", "_low", "_high") for side in ("down", "up", "swing")]
    keys = ["term", "ages", "factor"]
    return pd.DataFrame(rows, columns=[*keys, *names, "extent"]).set_index(keys)
