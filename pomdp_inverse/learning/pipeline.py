"""`learn`: from a table of visits to a process, rewards with intervals, and their cross-validation."""

import math
from dataclasses import fields, replace
from functools import partial
from typing import Any, overload

import numpy as np

from pomdp_inverse.errors import InputError, located, require_extra, unknown_name
from pomdp_inverse.formats.files import PathLike
from pomdp_inverse.inverse.populations import Names
from pomdp_inverse.learning.causal import RIDGE
from pomdp_inverse.learning.cohort import Cohort
from pomdp_inverse.learning.fit import Fit, Learner
from pomdp_inverse.learning.given_model import LearnedTerms, Models, learn_terms
from pomdp_inverse.learning.learned import Learned, failures_of
from pomdp_inverse.learning.petousis import Settings
from pomdp_inverse.learning.process import Outline
from pomdp_inverse.learning.records import Source, check_possible, read_records
from pomdp_inverse.learning.simulate import planted
from pomdp_inverse.learning.soft_bellman import log_chances
from pomdp_inverse.learning.spec import Spec, read_spec
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.workers import Progress, in_order, workers

MAX_BOOTSTRAP = 10_000
DEFAULTS: dict[str, Any] = {"folds": 5, "bootstrap": 100, "ridge": RIDGE, "seed": 0, "jobs": 1}


@overload
def learn(records: Source, spec: Spec | PathLike, *, model: None = None, **settings: Any) -> Learned: ...
@overload
def learn(records: Source, spec: PathLike, *, model: Models, **settings: Any) -> LearnedTerms: ...
def learn(
    records: Source,
    spec: Spec | PathLike,
    *,
    model: Models | None = None,
    unknown: Names = None,
    private: Names = None,
    folds: int | None = None,
    bootstrap: int | None = None,
    ridge: float | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
    **petousis: Any,
) -> Learned | LearnedTerms:
    """Estimate a process and its rewards from a table of visits; or, in a given model, its unknown terms alone.

    The arguments from `folds` on are for the first case. In the second they are refused, as one fit gives the
    standard errors.

    Args:
        records: A table with one row per visit: the path of a CSV or xlsx file, or a DataFrame.
        spec: The path of a spec file, which describes the process and the table's columns; or a bundled spec's name.
        model: A POMDP or a model file, whose probabilities and horizon are kept; or one for each group, by its name.
        unknown: That model's terms to estimate; its own unknowns by default. Every other needs a known value.
        private: Those of which each group has its own, named TERM@GROUP. The others are shared.
        folds: The number of cross-validation folds, at least 2; 5 by default. Each person is in one fold.
        bootstrap: How many times to refit everything on people drawn with replacement; 100 by default, and 0 for no
            intervals.
        ridge: The weight of the L2 penalty on the causal method's rewards; 0.001 by default.
        seed: The random seed of the folds and the bootstrap; 0 by default.
        jobs: How many processes to use; 1 by default.
        progress: A function called with (fits done, fits in all).
        **petousis: Settings of the petousis method: `normalisation` ("-1..1", "0..1", "range" or "none"), `step`
            ("adaptive" or "fixed"), `first_step`, `iterations`, and the step rule's constants `alpha`, `offset`,
            `f_min`, `f_max` and `omega`.

    Returns:
        The estimates, their intervals and their cross-validation; or with a `model`, its terms and their errors.

    Raises:
        InputError: scikit-learn is not installed, the spec or the records are invalid, or a setting is out of range or
            would have no effect.
    """
    settings = _petousis_settings(petousis)
    options = {"folds": folds, "bootstrap": bootstrap, "ridge": ridge, "seed": seed, "jobs": jobs, "progress": progress}
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if model is not None:
        if unused := [*given, *petousis]:
            raise InputError(f"`{unused[0]}` is for learning a whole process, and has no effect with a `model`.")
        if isinstance(spec, Spec):
            raise InputError("With a `model`, give the spec as a file.")
        return learn_terms(records, spec, model, unknown, private)
    if unknown is not None or private is not None:
        raise InputError("`unknown` and `private` name the terms of a given `model`, and there is none.")
    return _learn_process(records, spec, settings, **(DEFAULTS | given))


def _learn_process(
    records: Source,
    spec: Spec | PathLike,
    settings: Settings,
    *,
    folds: int,
    bootstrap: int,
    ridge: float,
    seed: int,
    jobs: int,
    progress: Progress | None = None,
) -> Learned:
    require_extra("sklearn", "learn")
    from pomdp_inverse.learning.evaluation import assign_folds, hold_out, metrics

    if not (0 <= bootstrap <= MAX_BOOTSTRAP and 0 <= ridge < math.inf and 0 <= seed < 2**32):
        raise InputError(f"Give from 0 to {MAX_BOOTSTRAP:,} bootstrap samples, and a ridge and a seed of at least 0.")
    read = read_records(records, spec if isinstance(spec, Spec) else read_spec(spec))
    check_possible(read)
    cohort, steps = read.cohort, iter(range(1, 2 + folds + bootstrap))
    if not cohort.decisions.any():
        raise InputError(
            f"{read.path}: no visit has an action, so there are no rewards to learn. Check the spec's [action]."
        )

    def counted(answer: Any) -> Any:
        if progress:
            progress(next(steps), 1 + folds + bootstrap)
        return answer

    with located(read.path), workers(jobs) as pool:
        learner, fold = (
            Learner(Outline.of(read.spec, cohort), ridge, settings),
            assign_folds(cohort, read.spec, folds, seed),
        )
        fit = counted(learner.fit(cohort))
        held = [
            counted(part) for part in in_order(hold_out, ((learner, cohort, fold == k) for k in range(folds)), pool)
        ]
        resample = partial(_resample, learner, cohort.merged()[0], fit)
        resampled = [counted(row) for row in in_order(resample, np.random.SeedSequence(seed).spawn(bootstrap), pool)]
    failed = failures_of(fit)
    back = np.argsort(np.argsort(fold[np.nonzero(cohort.decisions)[0]], kind="stable"))
    decisions = {
        name: np.concatenate([part.actions[name] for part in held])[back]
        for name in held[0].actions
        if name not in failed
    }
    scores = {
        name: float(np.concatenate([part.log_likelihoods[name] for part in held]).mean())
        for name in held[0].log_likelihoods
        if name not in failed
    }
    if read.simulated and read.spec.simulation and read.spec.start and not read.spec.process.rates:
        chain, values = planted(learner.spec)
        logs = log_chances(learner.beliefs(chain, cohort)[cohort.decisions] @ values.T)
        scores["planted"] = float(logs[np.arange(len(logs)), cohort.actions[cohort.decisions]].mean())
    intervals, table = learner.intervals(fit.em.chain, cohort), metrics(cohort, read.spec, decisions)
    return Learned(read, learner, fit, intervals, np.array(resampled), table, scores, folds, seed)


def _petousis_settings(given: dict[str, Any]) -> Settings:
    known = [item.name for item in fields(Settings)]
    for name in given:
        if name not in known:
            raise unknown_name("argument", name, [*known, "model", "unknown", "private", *DEFAULTS, "progress"])
    return Settings(**given)


def _resample(learner: Learner, cohort: Cohort, near: Fit, seed: np.random.SeedSequence) -> Floats:
    total, rng = round(cohort.weights.sum()), np.random.default_rng(seed)
    while True:
        weights = rng.multinomial(total, cohort.weights / total).astype(float)
        if (sample := replace(cohort, weights=weights).only(weights > 0)).decisions.any():
            return learner.estimates(learner.fit(sample, near, diagnose=False))
