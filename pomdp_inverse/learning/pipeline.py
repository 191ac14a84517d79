"""`learn`: from a table of visits to a process and its rewards, with a bootstrap and cross-validation by person."""

import math
from collections.abc import Mapping
from dataclasses import fields, replace
from functools import partial
from typing import Any, overload

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError, located, require_extra, unknown_name
from pomdp_inverse.files.text import PathLike
from pomdp_inverse.inverse.evidence import Names
from pomdp_inverse.learning.cohort import MISSING, Cohort
from pomdp_inverse.learning.fit import METHODS, Fit, Learner
from pomdp_inverse.learning.given_model import LearnedTerms, Models, learn_terms
from pomdp_inverse.learning.learned import Learned
from pomdp_inverse.learning.likelihood import log_chances
from pomdp_inverse.learning.petousis import Settings
from pomdp_inverse.learning.records import Source, check_possible, read_records
from pomdp_inverse.learning.rewards import RIDGE
from pomdp_inverse.learning.simulate import planted
from pomdp_inverse.learning.spec import Spec, read_spec
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.workers import Progress, in_order, workers

MAX_BOOTSTRAP = 10_000
DEFAULTS: dict[str, Any] = {"folds": 5, "bootstrap": 100, "ridge": RIDGE, "seed": 0, "jobs": 1}

RECORDED, LOGISTIC = "recorded", "logistic"
_MOST_ROUNDS = 10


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

    `unknown`, `private`, `values` and `per` need a `model`. The arguments from `folds` on are refused with one, since a
    single fit then gives the standard errors.

    Args:
        records: A table with one row per visit: the path of a CSV or xlsx file, or a DataFrame.
        spec: The path of a spec file, which describes the process and the table's columns; or a bundled spec's name.
        model: A POMDP or a model file, whose probabilities and horizon are kept; or one for each group, by its name.
        unknown: The terms to estimate. By default they are the model's own unknowns, except any set by `values`. Every
            other term needs a known value.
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
        InputError: scikit-learn is not installed, the spec or the records are invalid, or a setting is out of range or
            would have no effect; or a term is both in `values` and `unknown`, or `values` leaves none to estimate.
    """
    settings = _petousis_settings(petousis)
    options = {"folds": folds, "bootstrap": bootstrap, "ridge": ridge, "seed": seed, "jobs": jobs, "progress": progress}
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if model is not None:
        if unused := [*given, *petousis]:
            raise InputError(f"`{unused[0]}` is for learning a whole process, and has no effect with a `model`.")
        if isinstance(spec, Spec):
            raise InputError("With a `model`, give the spec as a file.")
        return learn_terms(records, spec, model, unknown, private, values, per)
    if unknown is not None or private is not None:
        raise InputError("`unknown` and `private` name the terms of a given `model`, and there is none.")
    if values is not None or per is not None:
        raise InputError("`values` and `per` change a given `model`, and there is none.")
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
        learner = Learner.of(read.spec, cohort, ridge, settings)
        fold = assign_folds(cohort, read.spec, folds, seed)
        fit = counted(learner.fit(cohort))
        tasks = ((learner, cohort, fold == k) for k in range(folds))
        actions, logs = zip(*map(counted, in_order(hold_out, tasks, pool)), strict=True)
        resample = partial(_resample, learner, cohort.merged()[0], fit)
        resampled = [counted(row) for row in in_order(resample, np.random.SeedSequence(seed).spawn(bootstrap), pool)]
    chosen, held_out = pd.concat(actions).sort_index(), pd.concat(logs)
    decisions = {name: chosen[name].to_numpy() for name in chosen.columns if name not in fit.failures}
    scores = {name: float(held_out[name].to_numpy().mean()) for name in held_out.columns if name not in fit.failures}
    if read.simulated and read.spec.simulation and read.spec.start and not read.spec.process.rates:
        chain, values = planted(learner.spec)
        true_logs = log_chances(learner.beliefs(chain, cohort)[cohort.decisions] @ values.T)
        scores["planted"] = float(true_logs[np.arange(len(true_logs)), cohort.actions[cohort.decisions]].mean())
    intervals, table = learner.intervals(fit.em.chain, cohort), metrics(cohort, read.spec, decisions)
    return Learned(read, learner, fit, intervals, np.array(resampled), table, scores, folds, seed)


def _petousis_settings(given: dict[str, Any]) -> Settings:
    known = [item.name for item in fields(Settings)]
    for name in given:
        if name not in known:
            others = ["model", "unknown", "private", "values", "per", *DEFAULTS, "progress"]
            raise unknown_name("argument", name, [*known, *others])
    return Settings(**given)


def _resample(learner: Learner, cohort: Cohort, near: Fit, seed: np.random.SeedSequence) -> Floats:
    total, rng = round(cohort.weights.sum()), np.random.default_rng(seed)
    while True:
        weights = rng.multinomial(total, cohort.weights / total).astype(float)
        if (sample := replace(cohort, weights=weights).only(weights > 0)).decisions.any():
            return learner.estimates(learner.fit(sample, near, diagnose=False))


def assign_folds(cohort: Cohort, spec: Spec, folds: int, seed: int) -> Ints:
    """Each person's fold, with those who reach the target spread evenly."""
    reached = (cohort.known_to_be(spec.target) == 1).any(axis=1)
    deciding = cohort.decisions.any(axis=1)
    if not 2 <= folds <= deciding.sum():
        raise InputError(
            f"Cannot split {deciding.sum():,} people with an action into {folds} folds. Give from 2 to that many."
        )
    # People are dealt to the folds in this order, which spreads both the cases and those with an action evenly.
    strata = np.where(reached, 3 - deciding, deciding)
    order = np.lexsort((np.random.default_rng(seed).permutation(len(cohort)), strata))
    return np.argsort(order) % folds


def hold_out(task: tuple[Learner, Cohort, Bools]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Fit everything without the people that the mask marks, and then decide for those people.

    Returns:
        Each policy's actions, and its log-probabilities of the recorded ones. Both have a column for each policy, and
        are indexed by the decision's number in the whole cohort.
    """
    learner, cohort, testing = task
    train, test = cohort.only(~testing), cohort.only(testing)
    fit = learner.fit(train, diagnose=False)
    beliefs, taken = learner.beliefs(fit.em.chain, test)[test.decisions], test.actions[test.decisions]
    epochs = test.epochs(learner.spec.visits.step)[test.decisions]
    logs = {
        "causal": fit.causal.log_chances(epochs, beliefs),
        LOGISTIC: _logistic(train, test, learner.spec),
    }
    actions = {method: fit.rewards[method].recommend(epochs, beliefs) for method in METHODS}
    actions[LOGISTIC] = logs[LOGISTIC].argmax(axis=1)
    scores = {name: table[np.arange(len(taken)), taken] for name, table in logs.items()}
    numbers = np.flatnonzero(testing[np.nonzero(cohort.decisions)[0]])
    return pd.DataFrame(actions, numbers), pd.DataFrame(scores, numbers)


def _logistic(train: Cohort, test: Cohort, spec: Spec) -> Floats:
    """[decision, action]: a regression of the action on the last two observations, the last action and the risk."""
    from sklearn.linear_model import LogisticRegression  # an optional dependency

    def features(cohort: Cohort) -> Floats:
        def one_hot(codes: Ints, count: int, lag: int) -> Floats:
            shifted = np.pad(codes, ((0, 0), (lag, 0)), constant_values=MISSING)[:, : codes.shape[1]]
            if lag:  # carried over any missed visits
                latest = np.maximum.accumulate(np.where(shifted != MISSING, np.arange(codes.shape[1]), 0), axis=1)
                shifted = np.take_along_axis(shifted, latest, axis=1)
            return np.asarray(shifted[cohort.decisions][:, None] == np.arange(count), dtype=float)

        n_signals = len(spec.process.observations)
        columns = [one_hot(cohort.observations, n_signals, lag) for lag in (0, 1)]
        columns.append(one_hot(cohort.actions, len(spec.process.actions), 1))
        if cohort.starts is not None:
            columns.append(np.log(cohort.starts[np.nonzero(cohort.decisions)[0], spec.target, None] + 1e-9) / 10)
        return np.hstack(columns)

    taken, chances = train.actions[train.decisions], np.zeros((test.decisions.sum(), len(spec.process.actions)))
    seen = np.unique(taken)
    fitted = len(seen) > 1 and len(chances)
    chances[:, seen] = (
        LogisticRegression(max_iter=1000).fit(features(train), taken).predict_proba(features(test)) if fitted else 1.0
    )
    return np.log(np.maximum(chances, 1e-12))


def metrics(cohort: Cohort, spec: Spec, decisions: dict[str, Ints]) -> pd.DataFrame:
    """Table 2 of Petousis et al.: each policy's decisions against the outcome, by epoch and overall.

    The intervention is a positive, and the target state is a case. Kappa is the agreement with the recorded decisions.
    """
    decided = cohort.decisions
    truth = _outcomes(cohort, spec)[decided]
    rounds = _rounds(cohort)[decided]
    recorded, rows = cohort.actions[decided], []
    for label in [*sorted(set(rounds), key=lambda text: (len(text), text)), "all"]:
        chosen = (rounds == label) | (label == "all")
        for policy, actions in {**decisions, RECORDED: recorded}.items():
            positive, case = actions[chosen] == spec.intervention, truth[chosen]
            tp, fp, fn, tn = (int(((positive == p) & (case == c)).sum()) for p, c in ((1, 1), (1, 0), (0, 1), (0, 0)))
            rows.append(
                {
                    "epoch": label,
                    "policy": policy,
                    "decisions": int(chosen.sum()),
                    "cases": tp + fn,
                    "tn_rate": _share(tn, fp),
                    "fp_rate": _share(fp, tn),
                    "fn_rate": _share(fn, tp),
                    "tp_rate": _share(tp, fn),
                    "precision": _share(tp, fp) if (truth == 1).any() else np.nan,
                    "recall": _share(tp, fn),
                    "kappa": cohens_kappa(actions[chosen], recorded[chosen]),
                }
            )
    return pd.DataFrame(rows)


def cohens_kappa(first: Ints, second: Ints) -> float:
    size = max(first.max(), second.max()) + 1
    by_chance = float(np.bincount(first, minlength=size) @ np.bincount(second, minlength=size)) / len(first) ** 2
    return float(((first == second).mean() - by_chance) / (1 - by_chance)) if by_chance < 1 else np.nan


def _share(part: int, rest: int) -> float:
    return part / (part + rest) if part + rest else np.nan


def _outcomes(cohort: Cohort, spec: Spec) -> Floats:
    known = cohort.known_to_be(spec.target)
    if spec.visits.outcome == "this visit":
        return known
    following = np.full(known.shape, np.nan)
    for t in reversed(range(known.shape[1] - 1)):
        counts = cohort.visited[:, t + 1] | (known[:, t + 1] == 1)
        following[:, t] = np.where(counts, known[:, t + 1], following[:, t + 1])
    return following


def _rounds(cohort: Cohort) -> np.ndarray:
    """[person, epoch]: the epoch; or, where visits are spread over many, which visit it was."""
    if cohort.gaps is None and cohort.decisions.any(axis=0).sum() <= _MOST_ROUNDS:
        return np.broadcast_to(np.arange(cohort.visited.shape[1]).astype(str).astype(object), cohort.visited.shape)
    names = np.array([*(f"visit {number}" for number in range(_MOST_ROUNDS)), f"visit {_MOST_ROUNDS}+"], dtype=object)
    return np.asarray(names[np.minimum(cohort.visited.cumsum(axis=1), _MOST_ROUNDS)])
