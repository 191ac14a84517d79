"""`learn`: from a table of visits to a process and its rewards, with a bootstrap and cross-validation by person."""

import math
from collections.abc import Mapping
from dataclasses import fields, replace
from functools import partial
from typing import Any, overload

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.inverse.evidence import Names
from pomdp_inverse.learning.cohort import Cohort
from pomdp_inverse.learning.covariates import move_effects
from pomdp_inverse.learning.fit import METHODS, Fit, Learner
from pomdp_inverse.learning.given_model import FOLDS, learn_terms
from pomdp_inverse.learning.groups import Models
from pomdp_inverse.learning.learned import Learned
from pomdp_inverse.learning.learned_terms import LearnedTerms
from pomdp_inverse.learning.petousis import Settings
from pomdp_inverse.learning.records import Records, Source, check_possible, read_records
from pomdp_inverse.learning.rewards import RIDGE
from pomdp_inverse.learning.simulate import planted
from pomdp_inverse.learning.soft_values import log_chances
from pomdp_inverse.learning.spec import Spec
from pomdp_inverse.learning.spec_file import SpecLike, read_spec
from pomdp_inverse.learning.validation import LOGISTIC, TABLE_2, assign_folds, baseline, baseline_inputs, table_2
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.workers import Progress, in_order, workers

MAX_BOOTSTRAP = 10_000
DEFAULTS: dict[str, Any] = {"folds": FOLDS, "bootstrap": 100, "ridge": RIDGE, "seed": 0, "jobs": 1}


@overload
def learn(records: Source, spec: Spec | SpecLike, *, model: None = None, **settings: Any) -> Learned: ...
@overload
def learn(records: Source, spec: SpecLike, *, model: Models, **settings: Any) -> LearnedTerms: ...
def learn(
    records: Source,
    spec: Spec | SpecLike,
    *,
    model: Models | None = None,
    unknown: Names = None,
    private: Names = None,
    values: Mapping[str, float] | None = None,
    per: Mapping[str, str] | None = None,
    folds: int | None = None,
    bootstrap: int | None = None,
    ridge: float | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
    **petousis: Any,
) -> Learned | LearnedTerms:
    """Estimate a process and its rewards from a table of visits; or, in a given model, its unknown terms alone.

    `unknown`, `private`, `values` and `per` need a `model`. Of the later arguments, only `folds` and `seed` apply with
    one. None applies to a spec without actions, which fits the process alone.

    Args:
        records: A table with one row per visit: the path of a CSV or xlsx file, a DataFrame, or lists by column.
        spec: What describes the process and the table's columns: the path of a spec file, a bundled spec's name, or a
            mapping with the keys of such a file.
        model: A POMDP or a model file, whose probabilities and horizon are kept; or one for each group, by its name.
        unknown: The terms and parameters to estimate. By default they are the model's own unknowns, except any set by
            `values`. Every other term needs a known value.
        private: The unknown terms that each group has its own copy of, named TERM@GROUP. The others are shared.
        values: New values for parameters or known terms, by name, set in every model as by `POMDP.with_parameters`.
        per: How many values to estimate for an unknown term, by its name: "one", "group" (one per age group) or
            "epoch".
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
        InputError: The spec or the records are invalid or leave their meaning open, or a setting is out of range or
            would have no effect; or a term is both in `values` and `unknown`, or `values` leaves none to estimate.
    """
    settings = _petousis_settings(petousis)
    options = {"folds": folds, "bootstrap": bootstrap, "ridge": ridge, "seed": seed, "jobs": jobs, "progress": progress}
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    chosen = DEFAULTS | given
    if not (
        0 <= chosen["bootstrap"] <= MAX_BOOTSTRAP and 0 <= chosen["ridge"] < math.inf and 0 <= chosen["seed"] < 2**32
    ):
        raise InputError(f"Give from 0 to {MAX_BOOTSTRAP:,} bootstrap samples, and a ridge and a seed of at least 0.")
    if model is not None:
        if unused := [name for name in (*given, *petousis) if name not in ("folds", "seed")]:
            raise InputError(f"`{unused[0]}` is for learning a whole process, and has no effect with a `model`.")
        if isinstance(spec, Spec):
            raise InputError("With a `model`, give the spec as a file or a mapping.")
        return learn_terms(records, spec, model, unknown, private, values or {}, per or {}, folds, chosen["seed"])
    if unknown is not None or private is not None:
        raise InputError("`unknown` and `private` name the terms of a given `model`, and there is none.")
    if values is not None or per is not None:
        raise InputError("`values` and `per` change a given `model`, and there is none.")
    spec = spec if isinstance(spec, Spec) else read_spec(spec)
    if spec.action is None:
        if unused := [
            name for name in (*given, *petousis) if name != "progress" and (name, given.get(name)) != ("bootstrap", 0)
        ]:
            raise InputError(f"`{unused[0]}` is for learning rewards, and the spec has no [action].")
        chosen |= {"folds": 0, "bootstrap": 0}
    check_possible(read := read_records(records, spec))
    return _learn_process(read, settings, **chosen)


def _learn_process(
    read: Records,
    settings: Settings,
    *,
    folds: int,
    bootstrap: int,
    ridge: float,
    seed: int,
    jobs: int,
    progress: Progress | None = None,
) -> Learned:
    spec, cohort, steps = read.spec, read.cohort, iter(range(1, 2 + folds + bootstrap))
    if spec.action and not cohort.decisions.any():
        raise InputError(
            f"{read.path}: no visit has an action, so there are no rewards to learn. Check the spec's [action]."
        )

    def counted(answer: Any) -> Any:
        if progress:
            progress(next(steps), 1 + folds + bootstrap)
        return answer

    with located(read.path), workers(jobs) as pool:
        learner = Learner.of(spec, cohort, ridge, settings)
        fold = assign_folds(cohort, spec, folds, seed) if spec.action else None
        fit = counted(learner.fit(cohort))
        intervals = learner.intervals(fit.em.chain, cohort, read.clusters)
        if fold is None:
            return Learned(read, learner, fit, intervals, np.zeros((0, 0)), pd.DataFrame(columns=TABLE_2), {}, 0, seed)
        tasks = ((learner, cohort, fold == k) for k in range(folds))
        actions, logs = zip(*map(counted, in_order(hold_out, tasks, pool)), strict=True)
        clusters = read.clusters if spec.visits.cluster or spec.visits.weight else None
        resample = partial(_resample, learner, cohort.merged()[0] if clusters is None else cohort, clusters, fit)
        resampled = [counted(row) for row in in_order(resample, np.random.SeedSequence(seed).spawn(bootstrap), pool)]
    held_out = pd.concat(actions).assign(logs=np.concatenate(logs)).sort_index()
    table, scores = _judged(read, learner, fit, held_out, fold)
    return Learned(read, learner, fit, intervals, np.array(resampled), table, scores, folds, seed)


def _judged(
    read: Records, learner: Learner, fit: Fit, held_out: pd.DataFrame, fold: Ints
) -> tuple[pd.DataFrame, dict[str, float]]:
    """Table 2, and the held-out log-likelihoods per decision."""
    spec, cohort, histories = read.spec, read.cohort, learner.histories(read.cohort)
    people, taken = np.nonzero(cohort.decisions)[0], cohort.actions[cohort.decisions]
    weights, every = cohort.weights[people], np.arange(len(taken))
    training = weights * (fold[people] != np.arange(fold.max() + 2)[:, None])  # the last fit leaves nobody out
    inputs = baseline_inputs(cohort, learner.results(cohort), cohort.decisions, spec)
    logistic = baseline(inputs, taken, len(spec.process.actions), training)
    logs = {"causal": held_out["logs"].to_numpy(), LOGISTIC: logistic[fold[people], every, taken]}
    is_plain = not (spec.process.rates or move_effects(spec) or spec.is_target_hidden)
    if read.simulated and spec.simulation and spec.start and is_plain:
        chain, values = planted(spec)
        logs["planted"] = log_chances(
            learner.decisions(chain, histories)[1][histories.places][cohort.decisions] @ values.T
        )[every, taken]
    policies = [
        {**{m: table[m].to_numpy() for m in METHODS if m not in fit.failures}, LOGISTIC: own.argmax(axis=1)}
        for table, own in ((held_out, logistic[fold[people], every]), (_decide(learner, fit, cohort)[0], logistic[-1]))
    ]
    truth = cohort.known_to_be(spec.target)
    if spec.is_target_hidden:
        truth = histories.posteriors(fit.em.chain)[histories.places, :, spec.target]
    scores = {name: float(np.average(own, weights=weights)) for name, own in logs.items() if name not in fit.failures}
    return table_2(read, truth, *policies), scores


def _petousis_settings(given: dict[str, Any]) -> Settings:
    known = [item.name for item in fields(Settings)]
    for name in given:
        if name not in known:
            others = ["model", "unknown", "private", "values", "per", *DEFAULTS, "progress"]
            raise unknown_name("argument", name, [*known, *others])
    return Settings(**given)


def _resample(
    learner: Learner, cohort: Cohort, clusters: Ints | None, near: Fit, seed: np.random.SeedSequence
) -> Floats:
    """Without `clusters`, each history stands for as many people as its weight."""
    rng = np.random.default_rng(seed)
    while True:
        if clusters is None:
            weights = rng.multinomial(total := round(cohort.weights.sum()), cohort.weights / total).astype(float)
        else:
            total = clusters.max() + 1
            weights = cohort.weights * rng.multinomial(total, np.full(total, 1 / total))[clusters]
        if (sample := replace(cohort, weights=weights).only(weights > 0)).decisions.any():
            return learner.estimates(learner.fit(sample, near, diagnose=False))


def hold_out(task: tuple[Learner, Cohort, Bools]) -> tuple[pd.DataFrame, Floats]:
    """Fit everything without the people that the mask marks, and then decide for those people."""
    learner, cohort, testing = task
    actions, logs = _decide(learner, learner.fit(cohort.only(~testing), diagnose=False), cohort.only(testing))
    return actions.set_axis(np.flatnonzero(testing[np.nonzero(cohort.decisions)[0]])), logs


def _decide(learner: Learner, fit: Fit, cohort: Cohort) -> tuple[pd.DataFrame, Floats]:
    """For each decision: each method's action, and the causal method's log-probability of the recorded one."""
    histories = learner.histories(cohort)
    decisions = learner.decisions(fit.em.chain, histories)[0]
    decided = histories.cohort.decisions
    numbers = (decided.cumsum().reshape(decided.shape) - 1)[histories.places][cohort.decisions]
    given = decisions.epochs, decisions.beliefs, decisions.covariates
    actions = pd.DataFrame({method: own.recommend(*given)[numbers] for method, own in fit.rewards.items()})
    return actions, fit.causal.log_chances(decisions)[numbers, decisions.actions[numbers]]
