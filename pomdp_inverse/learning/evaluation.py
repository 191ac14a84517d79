"""Cross-validation by person, and the measures of the paper's Table 2."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from pomdp_inverse.errors import InputError
from pomdp_inverse.learning.cohort import MISSING, Cohort
from pomdp_inverse.learning.fit import METHODS, Learner
from pomdp_inverse.learning.spec import Spec
from pomdp_inverse.process.arrays import Bools, Floats, Ints

RECORDED, LOGISTIC = "recorded", "logistic"
_MOST_ROUNDS = 10


@dataclass(frozen=True, eq=False)
class HeldOut:
    """For each decision, by policy: its action, and its log-probability of the recorded one."""

    actions: dict[str, Ints]
    log_likelihoods: dict[str, Floats]


def assign_folds(cohort: Cohort, spec: Spec, folds: int, seed: int) -> Ints:
    """Each person's fold, with those who reach the target spread evenly."""
    reached = (cohort.known_to_be(spec.target) == 1).any(axis=1)
    deciding = cohort.decisions.any(axis=1)
    if not 2 <= folds <= deciding.sum():
        raise InputError(
            f"Cannot split {deciding.sum():,} people with an action into {folds} folds. Give from 2 to that many."
        )
    # Deal people out in an order that keeps both the cases and those with an action together.
    strata = np.where(reached, 3 - deciding, deciding)
    order = np.lexsort((np.random.default_rng(seed).permutation(len(cohort)), strata))
    return np.argsort(order) % folds


def hold_out(task: tuple[Learner, Cohort, Bools]) -> HeldOut:
    """Fit everything on the others, and decide for the people that the mask marks."""
    learner, cohort, testing = task
    train, test = cohort.only(~testing), cohort.only(testing)
    fit = learner.fit(train, diagnose=False)
    beliefs, taken = learner.beliefs(fit.em.chain, test)[test.decisions], test.actions[test.decisions]
    epochs = test.epochs(learner.spec.visits.step)[test.decisions]
    logs = {
        "causal": fit.causal.log_chances(epochs, beliefs),
        LOGISTIC: _logistic(train, test, learner.spec),
    }
    return HeldOut(
        {
            **{method: fit.rewards[method].recommend(epochs, beliefs) for method in METHODS},
            LOGISTIC: logs[LOGISTIC].argmax(axis=1),
        },
        {name: table[np.arange(len(taken)), taken] for name, table in logs.items()},
    )


def _logistic(train: Cohort, test: Cohort, spec: Spec) -> Floats:
    """[decision, action]: a regression of the action on the last two observations, the last action and the risk."""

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
    """Each policy's decisions, one per recorded one, against the outcome; by epoch and over all.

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
