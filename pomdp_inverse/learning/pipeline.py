"""`learn`: from a table of visits to a process, rewards with intervals, and their cross-validation."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError, located, require_extra, unknown_name
from pomdp_inverse.formats.files import PathLike
from pomdp_inverse.learning.causal import RIDGE, log_policy
from pomdp_inverse.learning.cohort import MISSING, Cohort
from pomdp_inverse.learning.em import Chain
from pomdp_inverse.learning.fit import METHODS, Fit, Learner
from pomdp_inverse.learning.petousis import Settings
from pomdp_inverse.learning.records import Records, read_records
from pomdp_inverse.learning.simulate import planted
from pomdp_inverse.learning.spec import Spec, read_spec
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.core import Presentation
from pomdp_inverse.process.dynamics import Dynamics
from pomdp_inverse.process.features import terms_for
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.timeline import Timeline
from pomdp_inverse.workers import Progress, in_order, workers

MAX_BOOTSTRAP = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class Learned:
    """A process and its rewards as estimated from records, from `learn`.

    Rewards are always fitted by both methods: "causal" (maximum causal entropy) and "petousis" (the maximum-entropy
    method of Petousis et al.).

    Attributes:
        records: The records as they were read. `records.audit` counts the rows that were left out or changed.
        learner: The spec and the settings that were used.
        fit: The probabilities fitted by EM, and each method's rewards, from all the records.
        resampled: The bootstrap estimates as [sample, method, quantity], in the order of `estimates`.
        metrics: Cross-validated error rates, precision, recall and Cohen's kappa, by epoch and policy.
        log_likelihoods: By policy, the cross-validated log-likelihood per decision.
        folds: The number of cross-validation folds.
    """

    records: Records
    learner: Learner
    fit: Fit
    resampled: Floats
    metrics: pd.DataFrame
    log_likelihoods: dict[str, float]
    folds: int

    @property
    def estimates(self) -> pd.DataFrame:
        """A table of each method's threshold and rewards, with 95% percentile intervals from the bootstrap.

        The threshold is the belief in the target state above which the intervention beats the routine action.
        """
        process = self.records.spec.process
        names = ["threshold", *(f"{action}@{state}" for action in process.actions for state in process.states)]
        index = pd.MultiIndex.from_product([METHODS, names], names=["method", "quantity"])
        # A sample in which no belief is high enough lies above every threshold.
        samples = np.nan_to_num(self.resampled.reshape(len(self.resampled), len(index)), nan=np.inf)
        table = pd.DataFrame(
            {"estimate": self.learner.estimates(self.fit).ravel(), "low": np.nan, "high": np.nan}, index
        )
        if len(samples):
            table["low"] = np.quantile(samples, 0.025, axis=0, method="lower")
            table["high"] = np.quantile(samples, 0.975, axis=0, method="higher")
        return table

    @property
    def problems(self) -> dict[str, dict[str, str]]:
        """For EM and each method: what has not converged or is not identified, and what that means."""
        stalled = (
            {} if self.fit.em.converged else {"not converged": "The likelihood was still rising at the last round."}
        )
        return {"EM": stalled, **{method: dict(self.fit.rewards[method].problems) for method in METHODS}}

    def pomdp(self, method: str = "causal") -> POMDP:
        """Build the learned model, with one method's rewards as its known values.

        Args:
            method: "causal" or "petousis".

        Returns:
            A model that maximises, with one term per action and state, and the longest record's length as its horizon.

        Raises:
            InputError: The method is unknown.
        """
        spec, cohort, chain = self.records.spec, self.records.cohort, self.fit.em.chain
        process, timeline = spec.process, Timeline(int(cohort.lengths.max()))
        labels = process.states, process.actions, process.observations
        dynamics = Dynamics.from_arrays(chain.transition, chain.observation, "move-then-observe", timeline, *labels)
        fit = self.fit.rewards[known_method(method)]
        caveat = " ".join([*self.records.caveats, *(f"Rewards: {problem}." for problem in fit.problems)])
        return POMDP(
            dynamics,
            timeline,
            tuple(terms_for(dynamics, fit.rewards, {})[0]),
            chain.start if cohort.starts is None else cohort.starts.mean(axis=0),
            "maximize",
            process.discount,
            process.actions[0],
            spec.name,
            f"Learned from records by the {method} method, in epochs of {spec.visits.step:g}. Its first "
            f"action is chosen before anything is observed. {caveat}".strip(),
            named_schedules={"never": "never"},
            presentation=Presentation(caveat=caveat),
        )

    def recommendations(self, method: str = "causal") -> pd.DataFrame:
        """Recommend an action at each recorded visit, by QMDP under the learned rewards.

        Args:
            method: "causal" or "petousis".

        Returns:
            A row per visit, with the person, the time, the belief, and the recommended and recorded actions. These are
            individuals' data.

        Raises:
            InputError: The method is unknown.
        """
        records, process = self.records, self.records.spec.process
        visited = records.cohort.visited
        beliefs = self.learner.beliefs(self.fit.em.chain, records.cohort)[visited]
        (person, epoch), names = np.nonzero(visited), np.array([*process.actions, ""], dtype=object)
        return pd.DataFrame(
            {
                "person": np.array(records.people, dtype=object)[person],
                "time": records.times[visited],
                "epoch": epoch,
                **{f"belief_{state}": column for state, column in zip(process.states, beliefs.T, strict=True)},
                "recommended": names[self.fit.rewards[known_method(method)].recommend(beliefs)],
                "recorded": names[np.where(records.cohort.decisions, records.cohort.actions, MISSING)[visited]],
                **({"simulated": "yes"} if records.simulated else {}),
            }
        )

    def __repr__(self) -> str:
        return "\n".join([*self.records.caveats, repr(self.estimates)])


def known_method(method: str) -> str:
    if method not in METHODS:
        raise unknown_name("method", method, METHODS)
    return method


def learn(
    records: PathLike,
    spec: Spec | PathLike,
    *,
    folds: int = 5,
    bootstrap: int = 100,
    ridge: float = RIDGE,
    seed: int = 0,
    jobs: int = 1,
    progress: Progress | None = None,
    **petousis: Any,
) -> Learned:
    """Estimate a process and its rewards from a table of visits, by EM and maximum-entropy inverse reinforcement
    learning.

    Args:
        records: The path of a CSV or xlsx table with one row per visit.
        spec: The path of a spec file, which describes the process and the table's columns; or a bundled spec's name.
        folds: The number of cross-validation folds, at least 2. Each person is in one fold.
        bootstrap: How many times to refit everything on people drawn with replacement; 0 for no intervals.
        ridge: The weight of the L2 penalty on the causal method's rewards.
        seed: The random seed of the folds and the bootstrap.
        jobs: How many processes to use.
        progress: A function called with (fits done, fits in all).
        **petousis: Settings of the petousis method: `normalisation` ("-1..1", "0..1", "range" or "none"), `step`
            ("adaptive" or "fixed"), `first_step`, `iterations`, and the step rule's constants `alpha`, `offset`,
            `f_min`, `f_max` and `omega`.

    Returns:
        The estimates, their intervals and their cross-validation.

    Raises:
        InputError: scikit-learn is not installed, the spec or the records are invalid, or a setting is out of range.
    """
    require_extra("sklearn", "learn")
    from pomdp_inverse.learning.evaluation import assign_folds, hold_out, metrics

    if not (0 <= bootstrap <= MAX_BOOTSTRAP and 0 <= ridge < math.inf and 0 <= seed < 2**32):
        raise InputError(f"Give from 0 to {MAX_BOOTSTRAP:,} bootstrap samples, and a ridge and a seed of at least 0.")
    learner = Learner(spec if isinstance(spec, Spec) else read_spec(spec), ridge, Settings(**petousis))
    read = read_records(records, learner.spec)
    cohort, steps = read.cohort, iter(range(1, 2 + folds + bootstrap))

    def counted(answer: Any) -> Any:
        if progress:
            progress(next(steps), 1 + folds + bootstrap)
        return answer

    with located(records), workers(jobs) as pool:
        fit = learner.fit(cohort)
        fold = counted(assign_folds(cohort, learner.spec, folds, seed))
        held = [
            counted(part) for part in in_order(hold_out, ((learner, cohort, fold == k) for k in range(folds)), pool)
        ]
        resample = partial(_resample, learner, cohort.merged()[0], fit.em.chain)
        resampled = [counted(row) for row in in_order(resample, np.random.SeedSequence(seed).spawn(bootstrap), pool)]
    back = np.argsort(np.argsort(fold[np.nonzero(cohort.decisions)[0]], kind="stable"))
    decisions = {name: np.concatenate([part.actions[name] for part in held])[back] for name in held[0].actions}
    scores = {
        name: float(np.concatenate([part.log_likelihoods[name] for part in held]).mean())
        for name in held[0].log_likelihoods
    }
    if read.simulated and learner.spec.simulation is not None:
        chain, values = planted(learner.spec)
        logs = log_policy(values, learner.beliefs(chain, cohort)[cohort.decisions])
        scores["planted"] = float(logs[cohort.actions[cohort.decisions], np.arange(logs.shape[1])].mean())
    return Learned(read, learner, fit, np.array(resampled), metrics(cohort, learner.spec, decisions), scores, folds)


def _resample(learner: Learner, cohort: Cohort, near: Chain, seed: np.random.SeedSequence) -> Floats:
    total, rng = round(cohort.weights.sum()), np.random.default_rng(seed)
    while True:
        weights = rng.multinomial(total, cohort.weights / total).astype(float)
        if (sample := replace(cohort, weights=weights).only(weights > 0)).decisions.any():
            return learner.estimates(learner.fit(sample, near, diagnose=False))
