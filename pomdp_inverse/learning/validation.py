"""Judging a fit: folds, a baseline, and policies' decisions against the outcomes."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError
from pomdp_inverse.learning.cohort import MISSING, Cohort, previous
from pomdp_inverse.learning.records import Records
from pomdp_inverse.learning.soft_values import log_chances
from pomdp_inverse.learning.spec import Spec
from pomdp_inverse.process.arrays import Bools, Floats, Ints, distinct_rows
from pomdp_inverse.process.sparse import compressed

RECORDED, LOGISTIC = "recorded", "logistic"
HELD_OUT, TRAINING, REMOVED = "held out", "training", "held out, until an intervention"
RATES = ("tn_rate", "fp_rate", "fn_rate", "tp_rate", "precision", "recall", "kappa")
TABLE_2 = ["sample", "epoch", "policy", "decisions", "cases", *RATES]
_MOST_ROUNDS = 10


def assign_folds(cohort: Cohort, spec: Spec, folds: int, seed: int) -> Ints:
    """Each person's fold, with those who reach the target spread evenly."""
    deciding = cohort.decisions.any(axis=1)
    reached = (cohort.known_to_be(spec.target) == 1).any(axis=1) if spec.process.target else np.zeros_like(deciding)
    if not 2 <= folds <= deciding.sum():
        raise InputError(
            f"Cannot split {deciding.sum():,} people with an action into {folds} folds. Give from 2 to that many."
        )
    # People are dealt to the folds in this order, which spreads both the cases and those with an action evenly.
    strata = np.where(reached, 3 - deciding, deciding)
    order = np.lexsort((np.random.default_rng(seed).permutation(len(cohort)), strata))
    return np.argsort(order) % folds


def baseline_inputs(cohort: Cohort, results: Ints, decided: Bools, spec: Spec) -> Floats:
    """[decision, input]: the codes of the last two results and of the last action, and then any risk."""
    risks = np.ones(len(cohort)) if cohort.starts is None or spec.start is None else cohort.starts[:, spec.target]
    codes = [results[decided], previous(results)[decided], previous(cohort.actions)[decided]]
    return np.column_stack([*codes, np.log(risks + 1e-9)[np.nonzero(decided)[0]] / 10])


def baseline(inputs: Floats, actions: Ints, n_actions: int, training: Floats) -> Floats:
    """The log-probabilities [fit, decision, action] of a logistic regression with a standard normal prior.

    `training` has each decision's weight in each fit.
    """
    from scipy.optimize import minimize  # slow to import

    first, rows = distinct_rows(inputs)
    codes, n_codes = inputs[first, :-1].astype(np.intp), int(inputs[:, :-1].max()) + 1
    row, column = np.nonzero(codes != MISSING)
    used, places = np.unique(column * n_codes + codes[row, column], return_inverse=True)
    every = np.arange(len(first))
    entries = np.concatenate([np.ones(len(first)), inputs[first, -1], np.ones(len(row))])
    design = compressed((entries, (np.r_[every, every, row], np.r_[0 * every, 0 * every + 1, places + 2])))
    transposed, is_penalised = design.T.tocsr(), np.arange(len(used) + 2)[:, None] > 0

    def logs_at(flat: Floats) -> Floats:
        return log_chances(np.column_stack([0 * every, design @ flat.reshape(-1, n_actions - 1)]))

    def loss(flat: Floats, tallies: Floats, units: Floats) -> tuple[float, Floats]:
        logs, pulls = logs_at(flat * units), (flat * units).reshape(-1, n_actions - 1) * is_penalised
        slopes = transposed @ (np.exp(logs) * tallies.sum(axis=1, keepdims=True) - tallies)[:, 1:] + pulls
        return float((pulls**2).sum() / 2 - (tallies * logs).sum()), slopes.ravel() * units

    fits, found = [], np.zeros((len(used) + 2) * (n_actions - 1))
    for weights in training:
        tallies = np.bincount(rows * n_actions + actions, weights, len(first) * n_actions).reshape(-1, n_actions)
        # In these units the curvature is roughly 1.
        chance = np.maximum(tallies.sum(axis=0)[1:] / weights.sum(), 1e-3)
        units = (np.outer(transposed.power(2) @ tallies.sum(axis=1), chance * (1.001 - chance)) + 1).ravel() ** -0.5
        found = minimize(loss, 0 * found, (tallies, units), "L-BFGS-B", jac=True, options={"ftol": 1e-10}).x * units
        fits.append(logs_at(found)[rows])
    return np.array(fits)


def table_2(
    records: Records, truth: Floats, held_out: Mapping[str, Ints], training: Mapping[str, Ints]
) -> pd.DataFrame:
    """Table 2 of Petousis et al.: each policy's decisions against the outcome, by epoch and overall.

    The intervention is a positive, and the target state is a case. Kappa is the agreement with the recorded decisions.

    Args:
        truth: [person, entry]: the probability of the target state, or NaN where that is not known.
        held_out: Each policy's action at each decision, as fitted without that person.
        training: The same, as fitted to everyone.
    """
    cohort, spec = records.cohort, records.spec
    (people, entries), recorded = np.nonzero(cohort.decisions), cohort.actions[cohort.decisions]
    weights, cases = cohort.weights[people], _outcomes(cohort, spec, truth)[cohort.decisions]
    if cohort.gaps is None and len(np.unique(entries)) <= _MOST_ROUNDS:
        rounds = {str(epoch): (entries == epoch, cases) for epoch in np.unique(entries)}
    else:  # visits are spread over many epochs
        visits = np.minimum(cohort.visit_numbers, _MOST_ROUNDS)[cohort.decisions]
        rounds = {f"visit {n}" + "+" * (n == _MOST_ROUNDS): (visits == n, cases) for n in np.unique(visits).tolist()}
    if records.diagnosed_later.any():
        is_last = (np.diff(people, append=-1) != 0) & (truth[cohort.decisions] != 1)
        rounds["post-screening"] = is_last, records.diagnosed_later[people].astype(float)
    rounds["all"], rows = (np.ones(len(people), dtype=bool), cases), []
    for sample, policies in ((HELD_OUT, held_out), (REMOVED, held_out), (TRAINING, training)):
        for label, (chosen, outcomes) in rounds.items():
            for policy, actions in {**policies, RECORDED: recorded}.items():
                positive = actions == spec.intervention
                kept = chosen & _is_first_or_before(positive, people) if sample == REMOVED else chosen
                if kept.any():
                    rates = _rates(positive[kept], outcomes[kept], weights[kept], bool((outcomes > 0).any()))
                    kappa = cohens_kappa(actions[kept], recorded[kept], weights[kept])
                    rows.append({"sample": sample, "epoch": label, "policy": policy, **rates, "kappa": kappa})
    return pd.DataFrame(rows)


def _is_first_or_before(marks: Bools, people: Ints) -> Bools:
    """Whether no earlier decision of the same person is marked."""
    before = marks.cumsum() - marks
    return np.asarray(before == np.maximum.accumulate(before * (np.diff(people, prepend=-1) != 0)))


def _rates(positive: Bools, outcomes: Floats, weights: Floats, has_cases: bool) -> dict[str, float]:
    ill, well = (weights * np.nan_to_num(shares) for shares in (outcomes, 1 - outcomes))
    tp, fp, fn, tn = (float(mass @ marks) for marks in (positive, ~positive) for mass in (ill, well))
    return {
        "decisions": len(positive),
        "cases": round(np.nansum(outcomes)),
        "tn_rate": _share(tn, fp),
        "fp_rate": _share(fp, tn),
        "fn_rate": _share(fn, tp),
        "tp_rate": _share(tp, fn),
        "precision": _share(tp, fp) if has_cases else np.nan,
        "recall": _share(tp, fn),
    }


def cohens_kappa(first: Ints, second: Ints, weights: Floats) -> float:
    size, shares = max(first.max(), second.max()) + 1, weights / weights.sum()
    by_chance = float(np.bincount(first, shares, size) @ np.bincount(second, shares, size))
    return round(1 - float(shares @ (first != second)) / (1 - by_chance), 10) + 0.0 if by_chance < 1 - 1e-9 else np.nan


def _share(part: float, rest: float) -> float:
    return float(part / (part + rest)) if part + rest else np.nan


def _outcomes(cohort: Cohort, spec: Spec, known: Floats) -> Floats:
    if spec.visits.outcome == "this visit":
        return known
    following = np.full(known.shape, np.nan)
    for t in reversed(range(known.shape[1] - 1)):
        counts = cohort.visited[:, t + 1] | (known[:, t + 1] == 1)
        following[:, t] = np.where(counts, known[:, t + 1], following[:, t + 1])
    return following
