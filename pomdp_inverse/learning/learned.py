"""What `learn` found in records alone: a process, its rewards, and how far the records determine them."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import tomli_w

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.formats.model_schema import FORMAT, NOT_ESTIMABLE
from pomdp_inverse.learning.cohort import MISSING
from pomdp_inverse.learning.fit import METHODS, Fit, Learner
from pomdp_inverse.learning.intervals import Intervals
from pomdp_inverse.learning.likelihood import NOT_CONVERGED
from pomdp_inverse.learning.records import Records
from pomdp_inverse.learning.report import learning_report, of_process, records_as_data
from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.process.pomdp import POMDP, Presentation
from pomdp_inverse.process.reading import BeliefsLike
from pomdp_inverse.report import Report, Reported, plain_data
from pomdp_inverse.wording import in_words


@dataclass(frozen=True, eq=False, repr=False)
class Learned(Reported):
    """A process and its rewards as estimated from records, from `learn`.

    Rewards are fitted by both methods: "causal" (maximum causal entropy on beliefs) and "petousis" (the maximum-entropy
    method of Petousis et al.). One that is among the `failures` has no rows in any table.

    Attributes:
        records: The records as they were read. `records.audit` counts the rows that were left out or changed.
        learner: The spec and the settings that were used.
        fit: The probabilities fitted by EM, and each method's rewards, from all the records.
        intervals: For the start, the transitions and the observations, as arrays. `probabilities` is their table.
        resampled: The bootstrap estimates as [sample, method, quantity], in the order of `estimates`.
        metrics: Cross-validated error rates, precision, recall and Cohen's kappa, by epoch and policy.
        log_likelihoods: By policy, the cross-validated log-likelihood per decision.
        folds: The number of cross-validation folds.
        seed: The random seed of the folds and the bootstrap.
    """

    records: Records
    learner: Learner
    fit: Fit
    intervals: list[Intervals]
    resampled: Floats
    metrics: pd.DataFrame
    log_likelihoods: dict[str, float]
    folds: int
    seed: int

    @property
    def settings(self) -> dict[str, float | str]:
        """The arguments of `learn` that bear on the numbers, with the defaults filled in."""
        own = {"folds": self.folds, "bootstrap": len(self.resampled), "ridge": self.learner.ridge, "seed": self.seed}
        return own | asdict(self.learner.settings)

    @property
    def estimates(self) -> pd.DataFrame:
        """A table of each method's threshold and rewards, with 95% percentile intervals from the bootstrap.

        The threshold is the belief in the target state above which the intervention beats the routine action. What is
        not `estimable` is NaN, and a state in which nobody decides has no rewards.
        """
        spec, process = self.records.spec, self.records.spec.process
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
        marks = [fit.is_estimable & ~self.learner.gone for fit in self.fit.rewards.values()]
        is_estimable = np.concatenate([[own[spec.intervention, spec.target], *own.ravel()] for own in marks])
        table.loc[~is_estimable] = np.nan
        is_decided = np.tile([True, *np.tile(~self.learner.gone, len(process.actions))], len(METHODS))
        return table.assign(estimable=is_estimable)[is_decided].drop(list(self.failures), level="method")

    @cached_property
    def probabilities(self) -> pd.DataFrame:
        """Each learned probability or rate, with its 95% interval. One that is not `estimable` is NaN.

        Its `kind` is "start", "transition", "rate" or "observation". The `action` is empty where all share it.
        """
        process, chain, rows = self.records.spec.process, self.fit.em.chain, []
        states, changes = process.states, process.action_changes
        moves = "rate" if chain.has_rates else "transition"
        kinds: list[tuple[str, Floats, bool, list[str], list[str]]] = [
            ("start", chain.start[None, None], True, [""], states),
            (moves, chain.transition, "transitions" not in changes, states, states),
            ("observation", chain.observation, "observations" not in changes, states, process.observations),
        ]
        for (kind, values, is_shared, origins, outcomes), found in zip(kinds, self.intervals, strict=True):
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
    def problems(self) -> dict[str, dict[str, str]]:
        """For EM and each method: what has not converged or is not identified, and what that means."""
        found = {} if self.fit.em.converged else {NOT_CONVERGED: "The likelihood was still rising at the last round."}
        if rows := self._rows_not_estimable:
            found[NOT_ESTIMABLE] = (
                f"The records do not determine {in_words(rows)}. Beliefs and rewards rest on placeholders for them."
            )
        return {"EM": found, **{method: dict(self.fit.rewards[method].problems) for method in METHODS}}

    @property
    def failures(self) -> dict[str, str]:
        """For each method that did not converge, why."""
        return self.fit.failures

    @property
    def _rows_not_estimable(self) -> list[str]:
        words = {"transition": "the moves from", "rate": "the rates from", "observation": "the observations in"}
        vague = self.probabilities[~self.probabilities["estimable"].astype(bool)]
        rows = [
            "the start" if kind == "start" else f"{words[kind]} {state}" + f" under {action}" * bool(action)
            for kind, action, state in zip(vague["kind"], vague["action"], vague["state"], strict=True)
        ]
        return list(dict.fromkeys(rows))

    @property
    def summary(self) -> list[str]:
        """What was found, in a few sentences."""
        process, scores, sentences = self.records.spec.process, self.log_likelihoods, []
        if "causal" not in self.failures:
            row = self.estimates.xs("causal").loc["threshold"].to_dict()
            risk = f"the belief in {process.target}"
            if not row["estimable"]:
                sentences.append(f"The threshold is {NOT_ESTIMABLE}: the decisions say nothing of {risk}.")
            elif np.isnan(row["estimate"]):
                sentences.append(f"The learned rewards do not favour {process.intervention}, however high {risk} is.")
            else:
                sentences.append(
                    f"The learned rewards favour {process.intervention} once {risk} passes {row['estimate']:.3g}."
                )
            if scores["logistic"] > scores["causal"]:
                sentences.append(
                    "The logistic baseline predicts the held-out decisions better than these rewards do: its "
                    f"log-likelihood per decision is {scores['logistic']:.4g}, against {scores['causal']:.4g}."
                )
        return sentences + [
            f"The {method} method failed, and is left out. {why}" for method, why in self.failures.items()
        ]

    def pomdp(self, method: str = "causal") -> POMDP:
        """Give the model in which the rewards were fitted, with one method's as its known values.

        Args:
            method: "causal" or "petousis". If it failed, the terms have no known values.

        Returns:
            A model that maximises, with a term for each action and each state in which anyone decides. Its epochs are
            the records'. A first decision follows a first observation Z, and is made at the named belief "after-Z".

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
        moves, signals = (np.asarray(found.is_unseen.any(axis=(0, 2))) for found in self.intervals[1:])
        return moves, signals & ~self.learner.shows_its_end

    def _with_placeholders(self, method: str) -> POMDP:
        pomdp, fit, spec = self.fit.pomdp, self.fit.rewards[known_method(method)], self.records.spec
        warnings = [f"Rewards: {problem}." for problem in fit.problems]
        if rows := self._rows_not_estimable:
            warnings.append(f"These are {NOT_ESTIMABLE}, and any number for them is a placeholder: {in_words(rows)}.")
        caveat = " ".join([*self.records.caveats, *warnings])
        if method not in self.failures:
            values = dict(zip(pomdp.term_names, fit.rewards[:, ~self.learner.gone].ravel(), strict=True))
            low, high = min(0, *values.values()), max(0, *values.values())
            pomdp = pomdp.with_values(values).with_bounds(dict.fromkeys(values, (low, high + (low == high))))
        description = (
            f"Learned from records by the {method} method, in epochs of {spec.visits.step:g}. After a first "
            f"observation Z, start from the belief after-Z. {caveat}"
        )
        return replace(pomdp, description=description.strip(), presentation=Presentation(caveat=caveat))

    def recommendations(self, method: str = "causal") -> pd.DataFrame:
        """Recommend an action at each recorded visit: the best in the learned model, or for "petousis" by QMDP.

        Args:
            method: "causal" or "petousis".

        Returns:
            A row per visit, with the person, the time, the belief, and the recommended and recorded actions. These are
            individuals' data. Nothing is recommended after the end, or by a method that failed.

        Raises:
            InputError: The method is unknown.
        """
        records, process = self.records, self.records.spec.process
        visited, names = records.cohort.visited, np.array([*process.actions, ""], dtype=object)
        beliefs = self.learner.beliefs(self.fit.em.chain, records.cohort)[visited]
        epochs = records.cohort.epochs(records.spec.visits.step)[visited]
        best = self.fit.rewards[known_method(method)].recommend(epochs, beliefs)
        is_open = beliefs[:, ~self.learner.gone].any(axis=1) & (method not in self.failures)
        return pd.DataFrame(
            {
                "person": np.array(records.people, dtype=object)[np.nonzero(visited)[0]],
                "time": records.times[visited],
                "epoch": epochs,
                **{f"belief_{state}": column for state, column in zip(process.states, beliefs.T, strict=True)},
                "recommended": names[np.where(is_open, best, MISSING)],
                "recorded": names[records.cohort.actions[visited]],
                **({"simulated": "yes"} if records.simulated else {}),
            }
        )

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
            "process_log_likelihood": self.fit.em.history[-1],
            "metrics": plain_data(self.metrics),
            "log_likelihoods": self.log_likelihoods,
            "settings": self.settings,
        }

    def __repr__(self) -> str:
        return "\n".join([*self.records.caveats, *self.summary, repr(self.estimates)])


def known_method(method: str) -> str:
    if method not in METHODS:
        raise unknown_name("method", method, METHODS)
    return method


def _model_file_text(pomdp: POMDP, unknown_moves: Bools, unknown_signals: Bools) -> str:
    """A learned model as a model file. It is stationary, and its terms depend on the action and state alone.

    The two masks mark the states whose moves, and whose observations, are written as "not estimable".
    """
    dynamics, states = pomdp.dynamics, pomdp.states
    assert dynamics.stationary and dynamics.order == "move-then-observe"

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
        "report": {"caveat": pomdp.presentation.caveat},
        "beliefs": {name: [belief(name)] for name in pomdp.named_beliefs},
        "schedules": dict(pomdp.named_schedules),
    }
    return tomli_w.dumps(document)
