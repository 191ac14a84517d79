"""How well a given model's fitted terms describe the recorded practice, and what that practice loses."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pomdp_inverse.learning.beliefs import Decisions
from pomdp_inverse.learning.clusters import Clusters
from pomdp_inverse.learning.likelihood import NEAR_ENOUGH, Choices, Maximum, climb
from pomdp_inverse.learning.practice import PracticeLikelihood
from pomdp_inverse.learning.records import Records, advice_table
from pomdp_inverse.learning.soft_values import SHARP
from pomdp_inverse.learning.validation import LOGISTIC, assign_folds, baseline, baseline_inputs
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.parameters import Z_95
from pomdp_inverse.process.sparse import compressed

POOR_FIT = "poor fit"
_BANDS = 8  # of the belief
_MOST_RUNS = 12  # of visits or states
_CLEAR = 3.5  # standard errors
_MATERIAL = 0.1  # of one decision's standard deviation
_MATERIAL_LOSS = 0.02  # of the log-likelihood
_TELLING = 0.5  # a correlation


@dataclass(frozen=True, eq=False)
class Checked:
    """A fit, with all the groups' histories and decisions numbered in one run."""

    records: Records
    likelihood: PracticeLikelihood  # at the fitted parameters
    found: Maximum
    folds: int
    seed: int

    @cached_property
    def _firsts(self) -> Ints:
        return np.cumsum([0, *(len(group.cohort) for group in self.likelihood.practice.groups.values())])

    @cached_property
    def clusters(self) -> Clusters:
        histories = np.empty(len(self.records.cohort), dtype=np.intp)
        for group, first in zip(self.likelihood.practice.groups.values(), self._firsts, strict=False):
            histories[group.people] = first + group.places
        return Clusters(self.records.clusters, histories, self.records.cohort.weights)

    @cached_property
    def _histories(self) -> Ints:
        pairs = zip(self.likelihood.groups, self._firsts, strict=False)
        return np.concatenate([first + group.decisions.histories for group, first in pairs])

    def by_history(self, by_decision: Floats) -> Floats:
        """The sums [history, ...]."""
        entries = np.ones(len(by_decision)), (self._histories, np.arange(len(by_decision)))
        return np.asarray(compressed(entries, (self._firsts[-1], len(by_decision))) @ by_decision)

    @property
    def n_decisions(self) -> int:
        return int(np.bincount(self._histories, minlength=self._firsts[-1])[self.clusters.histories].sum())

    @cached_property
    def _cells(self) -> list[Bools]:
        """For each group, which of its entries [history, epoch] are decisions."""
        cells = [np.zeros_like(group.cohort.visited) for group in self.likelihood.practice.groups.values()]
        for marks, choices in zip(cells, self.likelihood.groups, strict=True):
            marks[choices.decisions.histories, choices.decisions.epochs] = True
        return cells

    @cached_property
    def held_out(self) -> pd.DataFrame:
        """By policy: the `log-likelihood` per decision, the `share right`, and its `lead` in standard errors."""
        if not self.folds:
            return pd.DataFrame(columns=["log-likelihood", "share right", "lead"], dtype=float)
        likelihood, spec, clusters = self.found.likelihood, self.records.spec, self.clusters
        fold, taken = assign_folds(self.records.cohort, spec, self.folds, self.seed), likelihood.actions
        testing = compressed((clusters.weights, (fold, clusters.histories)), (self.folds, self._firsts[-1]))
        testing = testing.toarray()[:, self._histories]  # [fold, decision]
        training, groups = np.maximum(likelihood.weights - testing, 0), self.likelihood.practice.groups.values()
        points = (replace(self.found.point, tallies=likelihood.tallies(weights)) for weights in training)
        inputs = [
            baseline_inputs(g.cohort, g.results, cells, spec) for g, cells in zip(groups, self._cells, strict=True)
        ]
        logs = {
            "causal": np.array([climb(likelihood, own, 0, NEAR_ENOUGH).point.logs[likelihood.rows] for own in points]),
            LOGISTIC: baseline(np.vstack(inputs), taken, len(spec.process.actions), training),
        }
        scores = {policy: own[:, np.arange(len(taken)), taken] for policy, own in logs.items()}
        table = pd.DataFrame(index=pd.Index(list(logs), name="policy"))
        table["log-likelihood"] = [np.average(own, weights=testing) for own in scores.values()]
        table["share right"] = [np.average(own.argmax(axis=2) == taken, weights=testing) for own in logs.values()]
        leads = self.by_history((scores["causal"] - scores[LOGISTIC]).T)[clusters.histories, fold] * clusters.weights
        table["lead"] = [leads.sum() / (np.linalg.norm(leads - leads.mean()) or np.inf), 0]
        return table

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """The observed and the predicted share of each action, in bands of the belief and by visit."""
        likelihood, pomdp = self.likelihood, self.likelihood.groups[0].model.pomdp
        chances, weights = np.exp(self.found.point.logs)[self.found.likelihood.rows], likelihood.weights
        groups, tables = likelihood.practice.groups.values(), []
        visits = np.concatenate([g.cohort.visit_numbers[own] for g, own in zip(groups, self._cells, strict=True)])
        is_taken = likelihood.actions[:, None] == np.arange(chances.shape[1])
        for by, (bands, labels) in (self._bands_of_the_belief(1 - chances[:, pomdp.idle]), ("visit", _runs(visits))):
            is_in = (bands[:, None] == np.arange(len(labels))) * 1.0
            totals = weights @ is_in
            for action in (a for a in range(len(pomdp.actions)) if a != pomdp.idle):
                observed, predicted = (weights * own[:, action] @ is_in / totals for own in (is_taken, chances))
                misses = is_in * ((is_taken - chances)[:, [action]] - (observed - predicted)) / totals
                moves, multiples = self.clusters.spread(self.by_history(misses), self.by_history(is_in))
                least = np.sqrt(np.maximum(weights * (chances * (1 - chances))[:, action] @ is_in, 1)) / totals
                columns = {"observed": observed, "predicted": predicted}
                columns["std_error"] = np.maximum(np.linalg.norm(moves, axis=0) * multiples / Z_95, least)
                names = {
                    "by": by,
                    "band": labels,
                    "action": pomdp.actions[action],
                    "decisions": totals.round().astype(int),
                }
                tables.append(pd.DataFrame(names | columns))
        return pd.concat(tables, ignore_index=True)

    def _bands_of_the_belief(self, acting: Floats) -> tuple[str, tuple[Ints, list[str]]]:
        """By the belief in the target, or in the state that best foretells `acting`; or else by the likeliest state."""
        spec, weights = self.records.spec, self.likelihood.weights
        beliefs = np.vstack([group.decisions.beliefs for group in self.likelihood.groups])
        centred = (beliefs - np.average(beliefs, 0, weights)) * weights[:, None] ** 0.5
        own = (acting - np.average(acting, 0, weights)) * weights**0.5
        correlations = own @ centred / (np.linalg.norm(centred, axis=0) * np.linalg.norm(own) + 1e-12)
        state = spec.target if spec.process.target else int(correlations.argmax())
        tells_little = correlations[state] < _TELLING or np.isin(beliefs, (0, 1)).all()
        if spec.process.target is None and tells_little and np.ptp(beliefs.argmax(axis=1)):
            return "likeliest state", _runs(beliefs.argmax(axis=1), spec.process.states)
        risks = beliefs[:, state].round(9)
        ends = np.quantile(risks, np.arange(1, _BANDS) / _BANDS, weights=weights, method="inverted_cdf")
        bands = np.unique(ends.searchsorted(risks), return_inverse=True)[1]
        means = np.bincount(bands, weights * risks) / np.bincount(bands, weights)
        return f"belief in {spec.process.states[state]}", (bands, [f"{mean:.3g}" for mean in means])

    @property
    def misfits(self) -> list[str]:
        """What shows that the fit is poor. A misfit must be both clear and large enough to matter."""
        table, sentences = self.predictions, []
        gaps, middle = (table["observed"] - table["predicted"]).abs(), (table["observed"] + table["predicted"]) / 2
        is_poor = (gaps > _CLEAR * table["std_error"]) & (gaps > _MATERIAL * np.sqrt(middle * (1 - middle)))
        for worst in table.loc[(gaps / table["std_error"])[is_poor].nlargest(1).index].to_dict("records"):
            sentences.append(
                f"Where the {worst['by']} is {worst['band']}, it predicts {worst['action']} in "
                f"{worst['predicted']:.1%} of the decisions, and the records have {worst['observed']:.1%}."
            )
        if len(self.held_out):
            ours, theirs = self.held_out["log-likelihood"]
            if self.held_out["lead"]["causal"] < -_CLEAR and ours < theirs * (1 + _MATERIAL_LOSS):
                sentences.append(
                    f"The logistic baseline predicts held-out decisions better: its log-likelihood is {theirs:.4g} a "
                    f"decision, against {ours:.4g}."
                )
        return sentences

    @property
    def _sharp(self) -> Floats:
        return SHARP * self.likelihood.split(self.found.point.coefficients)[0]

    @cached_property
    def shortfall(self) -> tuple[float, float]:
        """The mean loss per person against the best policy, in units of the noise; and the share of worse decisions.

        Each decision loses the gap between the best action's value and its own. Discounted to a person's first
        decision, those gaps add up to the difference between the two policies' values.
        """
        losses, are_worse = [], []
        for choices, belief_sets in zip(self.likelihood.groups, self.likelihood.belief_sets, strict=True):
            decisions, values = choices.decisions, choices.values(self._sharp, belief_sets)[0][choices.cases] / SHARP
            shares = choices.predict(self._sharp / SHARP, belief_sets)[2] if decisions.layers else 1.0
            gaps = values.max(axis=1) - values[np.arange(len(values)), decisions.actions[decisions.owners]]
            firsts = decisions.epochs[decisions.histories.searchsorted(decisions.histories)]
            factors = [choices.model.discount(t) or 1e-300 for t in range(decisions.epochs.max(initial=0))]
            logs = np.log([1, *factors]).cumsum()
            discounts = np.exp(logs[decisions.epochs] - logs[firsts])
            losses.append(np.bincount(decisions.owners, shares * gaps, len(firsts)) * discounts)
            are_worse.append(np.bincount(decisions.owners, shares * (gaps > 1e-6), len(firsts)))
        weights = self.likelihood.weights
        people = weights[np.unique(self._histories, return_index=True)[1]].sum()
        loss, worse = (weights @ np.concatenate(own) for own in (losses, are_worse))
        return float(loss / people), float(worse / weights.sum())

    def recommendations(self, is_solved: bool) -> pd.DataFrame:
        practice, shape = self.likelihood.practice, self.records.cohort.visited.shape
        beliefs, best = np.zeros((*shape, len(self.records.spec.process.states))), np.full(shape, -1)
        for group, (choices, own), sets in zip(
            practice.groups.values(), practice.choices, self.likelihood.belief_sets, strict=True
        ):
            model, advice = choices.model, np.full(own.shape[:2], -1)
            at = group.cohort.visited & own[..., model.is_open].any(axis=2) & is_solved
            covariates = group.cohort.values_of(group.effects.variables)[at]
            asked = Choices(model, Decisions.at(np.nonzero(at)[1], own[at], covariates))
            values = asked.values(self._sharp, sets)[0][asked.cases]
            values[:, model.pomdp.idle] += 1e-9 * SHARP  # it wins a tie
            advice[at] = values.argmax(axis=1)
            beliefs[group.people], best[group.people] = own[group.places], advice[group.places]
        visited = self.records.cohort.visited
        return advice_table(self.records, np.nonzero(visited)[1], beliefs[visited], best[visited])


def _runs(numbers: Ints, names: list[str] | None = None) -> tuple[Ints, list[str]]:
    """Each number's band among a few that are equally wide, and their labels."""
    distinct, places = np.unique(numbers, return_inverse=True)
    bands = np.arange(len(distinct)) // math.ceil(len(distinct) / _MOST_RUNS)
    ends = [distinct[bands == band][[0, -1]] for band in range(bands[-1] + 1)]
    return bands[places], [" to ".join(dict.fromkeys(names[n] if names else str(n) for n in pair)) for pair in ends]
