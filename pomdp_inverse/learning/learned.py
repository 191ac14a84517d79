"""What `learn` found in records alone: a process, its rewards, and how far the records determine them."""

import itertools
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import tomli_w

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.formats.model_schema import FORMAT, NOT_ESTIMABLE
from pomdp_inverse.learning.clusters import multiple_for, worth_of
from pomdp_inverse.learning.cohort import MISSING
from pomdp_inverse.learning.covariates import action_effects, move_effects
from pomdp_inverse.learning.fit import METHODS, Fit, Learner
from pomdp_inverse.learning.intervals import Intervals
from pomdp_inverse.learning.likelihood import NOT_CONVERGED
from pomdp_inverse.learning.records import Records, advice_table
from pomdp_inverse.learning.report import learning_report, of_process, records_as_data
from pomdp_inverse.learning.validation import HELD_OUT
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.parameters import Z_95
from pomdp_inverse.process.pomdp import POMDP, Presentation
from pomdp_inverse.process.reading import BeliefsLike
from pomdp_inverse.report import Report, Reported, plain_data
from pomdp_inverse.wording import in_words


@dataclass(frozen=True, eq=False, repr=False)
class Learned(Reported):
    """A process and its rewards as estimated from records, from `learn`.

    Rewards are fitted by three methods: "causal" (maximum causal entropy on beliefs), "petousis" (the maximum-entropy
    method of Petousis et al.) and "petousis-scaled". One that is among the `failures` has no rows in any table. A spec
    without actions has no rewards, and the tables about them are empty.

    Attributes:
        records: The records as they were read. `records.audit` counts the rows that were left out or changed.
        learner: The spec and the settings that were used.
        fit: The probabilities fitted by EM, and each method's rewards, from all the records.
        intervals: Those of the process, as arrays. `probabilities` and `effects` are their tables.
        resampled: The bootstrap estimates as [sample, quantity].
        table_2: The error rates, precision, recall and Cohen's kappa, by `sample`, `epoch` and `policy`. The samples
            are "held out", "held out, until an intervention" and "training".
        log_likelihoods: By policy, the cross-validated log-likelihood per decision.
        folds: The number of cross-validation folds.
        seed: The random seed of the folds and the bootstrap.
    """

    records: Records
    learner: Learner
    fit: Fit
    intervals: list[Intervals]
    resampled: Floats
    table_2: pd.DataFrame
    log_likelihoods: dict[str, float]
    folds: int
    seed: int

    @property
    def settings(self) -> dict[str, float | str]:
        """The arguments of `learn` that bear on the numbers, with the defaults filled in."""
        own = {"folds": self.folds, "bootstrap": len(self.resampled), "ridge": self.learner.ridge, "seed": self.seed}
        return own | asdict(self.learner.settings) if self.fit.rewards else {}

    @property
    def metrics(self) -> pd.DataFrame:
        """The held-out rows of `table_2`."""
        return self.table_2[self.table_2["sample"] == HELD_OUT].drop(columns="sample")

    @property
    def process_log_likelihood(self) -> float:
        """That of the observations. Where everyone's first state is seen, it is given those states."""
        cohort, spec, total = self.records.cohort, self.records.spec, self.fit.em.history[-1]
        possible = (
            cohort.label_sets[cohort.labels[:, 0]]
            & cohort.states_showing(spec.allowed_signals)[cohort.observations[:, 0]]
        )
        if cohort.starts is not None or (possible.sum(axis=1) > 1).any():
            return total
        return total - float(cohort.weights @ np.log(self.fit.em.chain.start[possible.argmax(axis=1)]))

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """A table of each method's threshold and rewards, with 95% percentile intervals from the bootstrap.

        The threshold is the belief in the target state above which the intervention beats the routine action. What is
        not `estimable` is NaN, and a state in which nobody decides has no rewards.
        """
        spec, process, gone, rows = self.records.spec, self.records.spec.process, self.learner.gone, []
        for method, fit in self.fit.rewards.items():
            rows.append(
                (method, "threshold", fit.is_estimable[spec.intervention, spec.target] & ~gone[spec.target], True)
            )
            for (a, action), (s, state) in itertools.product(enumerate(process.actions), enumerate(process.states)):
                rows.append((method, f"{action}@{state}", fit.is_estimable[a, s], not gone[s]))
        for effect, pair in enumerate(action_effects(spec).names):
            rows.append(("causal", " on ".join(pair), self.fit.causal.are_effects_estimable[effect], True))
        table = pd.DataFrame(rows, columns=["method", "quantity", "estimable", "is_decided"])
        estimates = low = high = self.learner.estimates(self.fit)
        if len(self.resampled):
            samples = np.nan_to_num(self.resampled, nan=np.inf)  # where no belief is high enough for a threshold
            low, high = np.quantile(samples, 0.025, 0, method="lower"), np.quantile(samples, 0.975, 0, method="higher")
        if len(self.resampled) and spec.visits.cluster:
            low, high = (
                self._for_few_clusters(estimates, end, table["quantity"] == "threshold") for end in (low, high)
            )
        for name, numbers in {"high": high, "low": low, "estimate": estimates}.items():
            is_known = table["estimable"] & (name == "estimate" or len(self.resampled) > 0)
            table.insert(2, name, np.where(is_known, numbers, np.nan))
        table = table[table.pop("is_decided").astype(bool) & ~table["method"].isin(list(self.failures))]
        return table.set_index(["method", "quantity"])

    def _for_few_clusters(self, estimates: Floats, ends: Floats, is_threshold: "pd.Series[bool]") -> Floats:
        """Resampling few clusters understates their spread, so an interval is stretched as Student's would be."""
        cohort, clusters = self.records.cohort, self.records.clusters
        worth = max(worth_of(np.bincount(clusters, cohort.weights * cohort.decisions.sum(axis=1)).astype(float)), 2)
        stretched = estimates + (ends - estimates) * multiple_for(worth) / Z_95 * np.sqrt(worth / (worth - 1))
        stretched = np.where(is_threshold, stretched.clip(0, 1), stretched)
        return np.where(np.isfinite(estimates + ends), stretched, ends)

    @cached_property
    def probabilities(self) -> pd.DataFrame:
        """Each learned probability or rate, with its 95% interval. One that is not `estimable` is NaN.

        Its `kind` is "start", "transition", "rate", "observation" or "diagnosis". The `action` is empty where all share
        it. With covariates, these hold where all are 0.
        """
        process, chain, rows = self.records.spec.process, self.fit.em.chain, []
        states, changes = process.states, process.action_changes if self.fit.rewards else ()
        moves = "rate" if chain.has_rates else "transition"
        kinds: list[tuple[str, Floats, bool, list[str], list[str]]] = [
            ("start", chain.start[None, None], True, [""], states),
            (moves, chain.transition, "transitions" not in changes, states, states),
            ("observation", chain.observation, "observations" not in changes, states, process.observations),
            ("diagnosis", chain.diagnosis, False, [process.target or ""], ["missed", "found"]),
        ]
        for (kind, values, is_shared, origins, outcomes), found in zip(kinds, self.intervals, strict=False):
            for a, s, n in np.argwhere(found.is_learned[: 1 if is_shared else None]):
                numbers = [
                    array[a, s, n] if found.is_estimable[a, s, n] else np.nan
                    for array in (values, found.low, found.high)
                ]
                action = "" if is_shared else process.actions[a]
                rows.append((kind, action, origins[s], outcomes[n], *numbers, found.is_estimable[a, s, n]))
        return pd.DataFrame(
            rows, columns=["kind", "action", "state", "outcome", "estimate", "low", "high", "estimable"]
        )

    @property
    def effects(self) -> pd.DataFrame:
        """Each `covariate`'s effect `on` some moves, with its 95% interval. One that is not `estimable` is NaN.

        It is a ratio for one unit more: of the rate, or of the odds of that move against staying.
        """
        found, table = (
            self.intervals[-1],
            pd.DataFrame(move_effects(self.records.spec).names, columns=["covariate", "on"]),
        )
        for name, logs in {"ratio": self.fit.em.chain.effects, "low": found.low, "high": found.high}.items():
            table[name] = np.exp(np.where(found.is_estimable, logs, np.nan).clip(max=700))
        return table.assign(estimable=found.is_estimable)

    @property
    def problems(self) -> dict[str, dict[str, str]]:
        """For EM and each method: what has not converged or is not identified, and what that means."""
        found = {} if self.fit.em.converged else {NOT_CONVERGED: "The likelihood was still rising at the last round."}
        if rows := self._rows_not_estimable:
            found[NOT_ESTIMABLE] = (
                f"The records do not determine {in_words(rows)}. Beliefs and rewards rest on placeholders for them."
            )
        return {"EM": found, **{method: dict(fit.problems) for method, fit in self.fit.rewards.items()}}

    @property
    def failures(self) -> dict[str, str]:
        """For each method that did not converge, why."""
        return self.fit.failures

    @property
    def _rows_not_estimable(self) -> list[str]:
        words = {"transition": "the moves from", "rate": "the rates from", "observation": "the observations in"}
        words["diagnosis"] = "the diagnosis of"
        vague = self.probabilities[~self.probabilities["estimable"].astype(bool)]
        rows = [
            "the start" if kind == "start" else f"{words[kind]} {state}" + f" under {action}" * bool(action)
            for kind, action, state in zip(vague["kind"], vague["action"], vague["state"], strict=True)
        ]
        effects = self.effects.loc[~self.effects["estimable"], "covariate"]
        return list(dict.fromkeys([*rows, *(f"the effect of {name}" for name in effects)]))

    @cached_property
    def summary(self) -> list[str]:
        """What was found, in a few sentences."""
        process, scores, sentences = self.records.spec.process, self.log_likelihoods, []
        if not self.fit.rewards:
            return [
                f"The process alone was fitted, with a -2 log-likelihood of {-2 * self.process_log_likelihood:,.3f}."
            ]
        if "causal" not in self.failures:
            row = self.estimates.xs("causal").loc["threshold"].to_dict()
            risk = f"the belief in {process.target}"
            if not row["estimable"]:
                sentences.append(f"The threshold is {NOT_ESTIMABLE}: the decisions say nothing of {risk}.")
            elif np.isnan(row["estimate"]):
                sentences.append(f"The learned rewards do not favour {process.intervention}, however high {risk} is.")
            else:
                sentences.append(self._on_the_threshold(row["estimate"]))
            if self.fit.pomdp.discount != process.discount:
                sentences.append(
                    "The decisions fit best without any looking ahead, so the learned model's discount is 0."
                )
            if scores["logistic"] > scores["causal"]:
                sentences.append(
                    "The logistic baseline predicts the held-out decisions better than these rewards do: its "
                    f"log-likelihood per decision is {scores['logistic']:.4g}, against {scores['causal']:.4g}."
                )
        cohort = self.records.cohort
        is_cut = np.arange(cohort.visited.shape[1]) >= self.learner.unconfounded(cohort).lengths[:, None]
        if n_cut := int((cohort.visited & is_cut).sum()):
            sentences.append(
                f"The process was fitted without {n_cut:,} visits that follow an unrecorded result, or have one."
            )
        return sentences + [
            f"The {method} method failed, and is left out. {why}" for method, why in self.failures.items()
        ]

    def _on_the_threshold(self, threshold: float) -> str:
        """A threshold describes the advice only if most of the advised interventions pass it."""
        spec, process, (_, beliefs, best) = self.records.spec, self.records.spec.process, self._advice("causal")
        passing = beliefs[best == spec.intervention, spec.target] >= threshold * 0.999
        if 2 * passing.sum() >= len(passing):
            risk = f"the belief in {process.target}"
            return f"The learned rewards favour {process.intervention} once {risk} passes {threshold:.3g}."
        return (
            f"The learned rewards advise {process.intervention} at {len(passing) / len(best):.0%} of the visits, and "
            f"mostly not for the belief in {process.target}: only {passing.mean():.0%} of those pass its threshold of "
            f"{threshold:.3g}."
        )

    def pomdp(self, method: str = "causal") -> POMDP:
        """Give the model in which the rewards were fitted, with one method's as its known values.

        Args:
            method: "causal", "petousis" or "petousis-scaled". If it has no rewards, the terms have no known values.

        Returns:
            A model that maximises, with a term for each action and each state in which anyone decides. Its epochs are
            the records', and its covariates are 0. A first decision that follows a first observation Z is made at the
            named belief "after-Z".

        Raises:
            InputError: The method is unknown, or the records say nothing at all of some of the model's probabilities.
        """
        pomdp = self._with_placeholders(method)
        for kind, blanks in zip(("moves from", "observations in"), self._blank_rows, strict=True):
            if blanks.any():
                raise InputError(
                    f"The {kind} {pomdp.states[blanks.argmax()]} are {NOT_ESTIMABLE}: the records hold none. "
                    "Complete them in the model.toml of `write_learned`."
                )
        return pomdp

    def _model_file(self, method: str) -> str:
        return _model_file_text(self._with_placeholders(method), *self._blank_rows)

    @property
    def _blank_rows(self) -> tuple[Bools, Bools]:
        """By state: whether its moves, and its observations, still hold EM's first guess."""
        moves, signals = (np.asarray(found.is_unseen.any(axis=(0, 2))) for found in self.intervals[1:3])
        return moves, signals & ~self.learner.shows_its_end

    def _with_placeholders(self, method: str) -> POMDP:
        pomdp, fit, spec = self.fit.pomdp, self.fit.rewards.get(known_method(method)), self.records.spec
        warnings = [f"Rewards: {problem}." for problem in (fit.problems if fit else ())]
        warnings += ["It holds where all the covariates are 0."] * (self.records.cohort.covariates is not None)
        if rows := self._rows_not_estimable:
            warnings.append(f"These are {NOT_ESTIMABLE}, and any number for them is a placeholder: {in_words(rows)}.")
        caveat = " ".join([*self.records.caveats, *warnings])
        if fit and method not in self.failures:
            values = dict(zip(pomdp.term_names, fit.rewards[:, ~self.learner.gone].ravel(), strict=True))
            low, high = min(0, *values.values()), max(0, *values.values())
            pomdp = pomdp.with_values(values).with_bounds(dict.fromkeys(values, (low, high + (low == high))))
        description = (
            f"Learned from records{f' by the {method} method' * bool(fit)}, in epochs of {spec.visits.step:g}. "
        )
        description += "After a first observation Z, start from the belief after-Z. " * bool(pomdp.named_beliefs)
        return replace(pomdp, description=(description + caveat).strip(), presentation=Presentation(caveat=caveat))

    def recommendations(self, method: str = "causal") -> pd.DataFrame:
        """Recommend an action at each recorded visit: the best in the learned model, or for "petousis" by QMDP.

        Args:
            method: "causal", "petousis" or "petousis-scaled".

        Returns:
            A row per visit, with the person, the time, the belief, and the recommended and recorded actions. These are
            individuals' data. Nothing is recommended after the end, or by a method that failed.

        Raises:
            InputError: The method is unknown, or the spec has no actions.
        """
        if not self.fit.rewards:
            raise InputError("The spec has no [action], so there are no rewards to recommend by.")
        return advice_table(self.records, *self._advice(known_method(method)))

    @cached_property
    def _beliefs(self) -> Floats:
        """[visit, state]."""
        histories = self.learner.histories(self.records.cohort)
        return self.learner.decisions(self.fit.em.chain, histories)[1][histories.places][self.records.cohort.visited]

    def _advice(self, method: str) -> tuple[Ints, Floats, Ints]:
        """Each visit's epoch, belief and best action."""
        cohort, spec = self.records.cohort, self.records.spec
        epochs, covariates = cohort.epochs(spec.visits.step), cohort.values_of(action_effects(spec).variables)
        best = self.fit.rewards[method].recommend(epochs[cohort.visited], self._beliefs, covariates[cohort.visited])
        is_open = self._beliefs[:, ~self.learner.gone].any(axis=1) & (method not in self.failures)
        return epochs[cohort.visited], self._beliefs, np.where(is_open, best, MISSING)

    def report(self, brief: bool = True) -> Report:
        """The audit, the estimates and their cross-validation. If it is `brief`, only the headline tables print."""
        return learning_report(self, of_process(self, brief), brief)

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain data, as learned.json holds them."""
        return records_as_data(self.records) | {
            "summary": self.summary,
            "problems": self.problems,
            "estimates": plain_data(self.estimates.reset_index()),
            "probabilities": plain_data(self.probabilities),
            "effects": plain_data(self.effects),
            "process_log_likelihood": self.process_log_likelihood,
            "table_2": plain_data(self.table_2),
            "metrics": plain_data(self.metrics),
            "log_likelihoods": self.log_likelihoods,
            "settings": self.settings,
        }

    def __repr__(self) -> str:
        return "\n".join(
            [*self.records.caveats, *self.summary, repr(self.estimates if self.fit.rewards else self.probabilities)]
        )


def known_method(method: str) -> str:
    if method not in METHODS:
        raise unknown_name("method", method, METHODS)
    return method


def _model_file_text(pomdp: POMDP, unknown_moves: Bools, unknown_signals: Bools) -> str:
    """A learned model as a model file. It is stationary, and its terms depend on the action and state alone.

    The two masks mark the states whose moves, and whose observations, are written as "not estimable".
    """
    dynamics, states = pomdp.dynamics, pomdp.states

    def rules(array: Floats, outcome: str, names: tuple[str, ...], unknown: Bools) -> list[dict[str, Any]]:
        return [
            {
                "action": pomdp.actions[a],
                "state": states[s],
                outcome: names[n],
                "value": NOT_ESTIMABLE if unknown[s : s + 1].any() else float(array[a, s, n]),
            }
            for a, s, n in np.argwhere(array)
        ]

    def belief(given: BeliefsLike) -> dict[str, float]:
        return dict(zip(states, pomdp.belief(given).tolist(), strict=True))

    terms = {
        term.name: {
            "on": [{"action": pomdp.actions[a], "state": states[s]} for a, s, _ in np.argwhere(term.pattern)],
            **({"value": float(term.value[0]), "bounds": list(term.bounds)} if term.valued else {}),
        }
        for term in pomdp.terms
    }
    document = {
        "format": FORMAT,
        **{key: getattr(pomdp, key) for key in ("name", "description", "sense", "discount", "idle_action")},
        **{key: list(getattr(pomdp, key)) for key in ("states", "actions", "observations")},
        "order": dynamics.order,
        "start": belief("start"),
        "time": {"horizon": "infinite" if pomdp.timeline.is_endless else pomdp.horizon},
        "probabilities": {
            "transition": rules(pomdp.moves(0), "next", states, unknown_moves),
            "observation": rules(dynamics.observation[0], "observation", pomdp.observations, unknown_signals),
        },
        "terms": terms,
        **({"inverse": {"unknown": pomdp.unvalued}} if pomdp.unvalued else {}),
        "report": {"caveat": pomdp.presentation.caveat},
        "beliefs": {name: [belief(name)] for name in pomdp.named_beliefs},
        "schedules": dict(pomdp.named_schedules),
    }
    return tomli_w.dumps(document)
