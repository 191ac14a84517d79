"""Finding the best fit, drawing from the posterior, and judging both."""

from __future__ import annotations

import time
from collections.abc import Sequence
from concurrent.futures import Executor
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pomdp_inverse import POMDP, BeliefsLike, Floats, InputError, Prior, Target, activity
from pomdp_inverse.errors import located
from pomdp_inverse.studies.calibration.fit import Fit
from pomdp_inverse.studies.calibration.result import LEAST_EFFECTIVE, Calibration
from pomdp_inverse.studies.calibration.sampling import Sampler
from pomdp_inverse.workers import workers

MAX_DRAWS, MAX_PARAMETERS = 100_000, 50
_FROM_THE_PRIOR, _PER_PARAMETER = 100, 100
_STARTS = 6
_MOST_ROUNDS, _MOST_REPEATS = 150, 1.5
_NEGLIGIBLE = 30.0  # an optimum whose sum of squares is so much greater has no part in the posterior
_LEFT_TO_THE_PRIOR = 1 / 3  # of the prior's variance
_FAR_OUT = 7.0  # a score
_HARDLY_ANY = 0.01
_QUANTILES = (0.025, 0.975)


def calibrate(
    pomdp: POMDP,
    parameters: str | Sequence[str],
    targets: Sequence[Target] | None = None,
    belief: BeliefsLike = None,
    *,
    draws: int = 1_000,
    seed: int = 0,
    time_limit: float | None = None,
    jobs: int = 1,
    executor: Executor | None = None,
) -> Calibration:
    """Fit some parameters to observed targets, and draw from their posterior.

    A parameter's prior is its distribution, or else is uniform between its bounds. The targets' errors are independent
    and normal. The other parameters keep their values.

    Args:
        pomdp: The model.
        parameters: The names of those to fit, in a list or with commas between them.
        targets: What has been observed. By default, the model's own.
        belief: The start belief; the model's by default.
        draws: How many draws to give, from 2 to 100,000. It samples until the effective sample is as large, and at
            least 400.
        seed: The random seed. The same seed gives the same answer with any number of jobs.
        time_limit: In seconds. Past it, the effective sample stays smaller than was asked.
        jobs: How many processes to use. They help where a draw is slow to evaluate.
        executor: A `concurrent.futures.Executor` to use in place of `jobs`.

    Returns:
        The best fit, the posterior and its draws, and any warnings.

    Raises:
        InputError: There are no targets, a target or a parameter does not fit the model, a parameter has no prior or
            one that the targets rule out, or hardly any values of the prior make a valid model.
    """
    names = [name.strip() for name in parameters.split(",")] if isinstance(parameters, str) else list(parameters)
    targets = list(pomdp.targets if targets is None else targets)
    if not targets or not all(isinstance(target, Target) for target in targets):
        raise InputError(
            "There is nothing to calibrate to. Add [[targets]] to the model file, or give `Target`s. A window of some "
            "ages keeps none, so calibrate the whole model."
        )
    if "posterior_draw" in names:
        raise InputError("The name posterior_draw heads the numbers of the draws. Rename that parameter.")
    if not (isinstance(draws, Integral) and isinstance(seed, Integral) and 2 <= draws <= MAX_DRAWS and seed >= 0):
        raise InputError(f"Give from 2 to {MAX_DRAWS:,} draws, and a seed of at least 0, as whole numbers.")
    if len(names) > MAX_PARAMETERS:
        raise InputError(f"{len(names):,} parameters are past the limit of {MAX_PARAMETERS} for one calibration.")
    prior, deadline, wanted = Prior(pomdp, names), activity.deadline_after(time_limit), max(draws, LEAST_EFFECTIVE)
    with workers(jobs, executor) as pool:
        fit = Fit(pomdp, prior, targets, belief, pool)
        activity.report("Drawing from the prior")
        sampler = Sampler(fit, np.random.default_rng(seed), _FROM_THE_PRIOR + _PER_PARAMETER * len(names))
        invalid = float(np.isnan(sampler.misfits).any(axis=1).mean())
        optima, count = _optima(fit, sampler, deadline), max(wanted // 4, 40 * len(names))
        _check_within_the_prior(prior, optima[0])
        for optimum in optima:
            sampler.add_at(optimum, count if time.monotonic() < deadline else _FROM_THE_PRIOR)
        if time.monotonic() < deadline and _may_have_a_ridge(fit.slopes(optima[0])):
            sampler.probe()
        for done in range(_MOST_ROUNDS):
            activity.report("Sampling: an effective sample of {:,.0f} of {:,}", sampler.effective_size, wanted)
            is_even = done > 1 and sampler.heaviest[1] * wanted <= _MOST_REPEATS  # or a tail may be hardly sampled
            if (is_even and sampler.effective_size >= wanted) or time.monotonic() > deadline:
                break
            sampler.grow(count)
        activity.report("Finding the best fit")
        starts = [*optima * (time.monotonic() < deadline), sampler.points[sampler.log_posterior.argmax()]]
        best = min((fit.optimum(start, 1.0 * ~prior.is_flat) for start in starts), key=lambda found: found[1])[0]
        return _calibration(fit, sampler, best, targets, draws, seed, invalid, pomdp)


def _may_have_a_ridge(slopes: Floats) -> bool:
    """Whether the posterior is much longer in one direction than in another, and so long that it may bend."""
    widths = 1 / np.linalg.svd(np.vstack([slopes, np.eye(slopes.shape[1])]), compute_uv=False)
    return bool(widths.max() > max(0.3, 10 * widths.min()))


def _check_within_the_prior(prior: Prior, peak: Floats) -> None:
    """So far out in a tail, round-off would cut the prior off."""
    values, inside = prior.values(np.array([peak, np.clip(peak, -1, 1)]))
    is_at_a_bound = np.abs(prior.bounds.T - values).min(axis=0) <= 1e-6 * np.abs(values - inside)
    for k in np.flatnonzero((np.abs(peak) > _FAR_OUT) & ~is_at_a_bound):
        raise InputError(
            f"The targets pull {prior.names[k]} to {values[k]:.3g} or beyond, which its prior all but rules out. "
            "Widen the prior, or check the targets' units."
        )


def _optima(fit: Fit, sampler: Sampler, deadline: float) -> list[Floats]:
    """The posterior's distinct peaks, as found from the best draws of the prior that lie well apart."""
    heights, starts = sampler.log_posterior, list[Floats]()
    if not np.isfinite(heights).any():
        with located("No draw of the prior makes a valid model in which every target has a value. The first"):
            fit.pomdp.with_parameters(dict(zip(fit.prior.names, fit.prior.values(sampler.points[:1])[0], strict=True)))
            raise InputError(f"target {np.isnan(sampler.misfits[0]).argmax() + 1} divides by a count or a share of 0.")
    for place in np.argsort(-heights)[: np.isfinite(heights).sum()]:
        point = sampler.points[place]
        if len(starts) < _STARTS and all(np.abs(point - other).max() > 0.7 for other in starts):
            starts.append(point)
    found: list[tuple[Floats, float]] = []
    for number, start in enumerate(starts):
        activity.report("Searching for the best fit: start {} of {}", number + 1, len(starts))
        if not found or time.monotonic() < deadline:
            found.append(fit.optimum(start, np.ones(len(start))))
    found.sort(key=lambda optimum: optimum[1])
    peaks: list[Floats] = []
    for point, squares in found:
        curvature = np.vstack([fit.slopes(point), np.eye(len(point))])
        if squares < found[0][1] + _NEGLIGIBLE and all(np.linalg.norm(curvature @ (point - p)) > 1 for p in peaks):
            peaks.append(point)
    return peaks


def _calibration(
    fit: Fit,
    sampler: Sampler,
    best: Floats,
    targets: Sequence[Target],
    draws: int,
    seed: int,
    invalid: float,
    pomdp: POMDP,
) -> Calibration:
    prior, held = fit.prior, sampler.weights > 0
    weights, scores = sampler.weights[held], sampler.points[held]
    values, predicted = prior.values(scores), fit.observed + fit.errors * sampler.misfits[held]
    at_best, means = prior.values(best[None]), weights @ values
    table = pd.DataFrame({"value": at_best[0], "mean": means}, pd.Index(prior.names, name="parameter"))
    table["sd"] = np.sqrt(weights @ (values - means) ** 2)
    table[["2.5%", "97.5%"]] = np.quantile(values, _QUANTILES, axis=0, weights=weights, method="inverted_cdf").T

    # The posterior's spread shows a curved ridge, and the misfits' slopes show one that the bounds cut short.
    centred, slopes = scores - weights @ scores, fit.slopes(sampler.points[sampler.log_posterior.argmax()])
    spread, by_slopes = centred.T * weights @ centred, np.linalg.inv(slopes.T @ slopes + np.eye(len(best)))
    table["prior variance left"] = spread.diagonal()
    table["at_bound"] = np.abs(prior.bounds - at_best.T).min(axis=1) <= 0.01 * table["sd"]
    is_flat_there = _is_left_open(by_slopes) & ~table["at_bound"] & slopes.any(axis=0)  # a step has no slope
    table["determined"] = ~(_is_left_open(spread) | is_flat_there | _has_a_gap(scores, weights))

    fitted = fit.predictions(at_best)[0]
    low, high = np.quantile(predicted, _QUANTILES, axis=0, weights=weights, method="inverted_cdf")
    spans = [target.weights(pomdp)[0] for target in targets]
    against = pd.DataFrame(
        {
            "measure": [target.describe(pomdp) for target in targets],
            "ages": [fit.pomdp.timeline.span_label(span) for span in spans],
            "observed": fit.observed,
            "se": fit.errors,
            "fitted": fitted,
            "2.5%": low,
            "97.5%": high,
            "misfit": (fitted - fit.observed) / fit.errors,
        },
        pd.RangeIndex(1, len(targets) + 1, name="target"),
    )
    drawn = pd.DataFrame(prior.values(sampler.resampled(draws)), columns=list(prior.names))
    drawn.index = pd.RangeIndex(1, draws + 1, name="posterior_draw")
    freedom = len(targets) - len(best) + float(by_slopes.trace())
    effective = min(sampler.effective_size, _MOST_REPEATS / sampler.heaviest[1])
    return Calibration(pomdp, table, against, drawn, effective, freedom, fit.evaluations, invalid, seed)


def _has_a_gap(scores: Floats, weights: Floats) -> NDArray[np.bool_]:
    """For each score, whether its 95% interval spans separate peaks."""
    steps = np.diff(
        np.quantile(scores, np.linspace(*_QUANTILES, 96), 0, weights=weights, method="inverted_cdf"), axis=0
    )
    return np.asarray(steps.max(axis=0) > steps.sum(axis=0) / 3)


def _is_left_open(covariance: NDArray[Any]) -> NDArray[np.bool_]:
    """For each score, whether most of its variance lies along directions in which much of the prior's is left."""
    variances, directions = np.linalg.eigh(covariance)
    along_those = (directions**2 * variances)[:, variances > _LEFT_TO_THE_PRIOR].sum(axis=1)
    return np.asarray(along_those > np.maximum(covariance.diagonal() / 2, _HARDLY_ANY))
