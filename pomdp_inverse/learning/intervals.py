"""Intervals for the learned probabilities and rates, from the likelihood's curvature; and which are not estimable."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from pomdp_inverse import activity
from pomdp_inverse.learning.clusters import Clusters
from pomdp_inverse.learning.em import moves_and_exposure, slopes_of_effects
from pomdp_inverse.learning.histories import Chain, Histories
from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.process.parameters import Z_95

_VAGUE = 0.3  # a standard error: that of a uniform guess is 0.29
_HARDLY_SEEN = 0.01  # expected cases: with fewer, an estimate lies at 0
_WIDEST_EFFECT = 5.0  # a standard error, over the spread of the covariate
_STEP, _FLOOR = 1e-4, 1e-12


@dataclass(frozen=True, eq=False)
class Intervals:
    """The 95% intervals for one array of a chain, on that array's axes."""

    low: Floats
    high: Floats
    is_learned: Bools  # False where the spec fixes the value
    is_estimable: Bools
    is_unseen: Bools  # nobody was in this row under any action, so it still holds the first guess


class _Cells:
    """One array's free entries. In a row of probabilities, the greatest is 1 less the sum of the others."""

    def __init__(self, values: Floats, allowed: Bools, is_shared: bool, unit: float | None) -> None:
        """`unit` is the size of a rate that makes one move in a usual gap, or None for probabilities."""
        self.shape, self.is_shared, self.is_rates = values.shape, is_shared, unit is not None
        self.values = np.where(allowed, np.maximum(values, _FLOOR), values)[: 1 if is_shared else None]
        self.is_rest = (np.arange(values.shape[-1]) == self.values.argmax(axis=-1)[..., None]) & (unit is None)
        self.is_free = allowed & ~self.is_rest
        self.units = np.maximum(self.values[self.is_free], unit or 1.0)

    def pooled(self, counts: Floats) -> Floats:
        return counts.sum(axis=0, keepdims=True) if self.is_shared else counts

    def moved(self, change: Floats) -> Floats:
        changes = np.zeros(self.values.shape)
        changes[self.is_free] = change * self.units
        return np.broadcast_to(self.values + changes - self.is_rest * changes.sum(axis=-1, keepdims=True), self.shape)

    def slopes(self, values: Floats, counts: Floats, exposure: Floats) -> Floats:
        slopes = self.pooled(counts) / np.maximum(values[: len(self.values)], 1e-300) - self.pooled(exposure)
        return np.asarray((slopes - (slopes * self.is_rest).sum(-1, keepdims=True))[self.is_free] * self.units)

    def intervals(self, spread: Floats, at_zero: Bools, exposure: Floats) -> Intervals:
        """`spread` [free entry, method, direction] holds square roots of the covariance. The widest counts."""
        roots, is_edge = np.zeros((*self.values.shape, *spread.shape[1:])), np.zeros(self.values.shape, dtype=bool)
        roots[self.is_free], is_edge[self.is_free] = spread, at_zero
        roots -= self.is_rest[..., None, None] * roots.sum(axis=-3, keepdims=True)
        errors, values = np.linalg.norm(roots, axis=-1).max(axis=-1), self.values
        is_estimable = errors <= _VAGUE
        errors[self.is_free] *= self.units
        is_edge |= (errors == 0) | (self.is_rest & (is_edge | ~self.is_free).all(axis=-1, keepdims=True))
        inner = np.where(is_edge, 0.5, values)
        ends = []
        for side in (-Z_95, Z_95):
            if self.is_rates:
                curved = inner * np.exp(np.minimum(side * errors / inner, 100))
            else:
                curved = expit(logit(inner) + side * errors / (inner * (1 - inner)))
            # Near 0 or 1 those scales would stretch an interval over nearly everything.
            end = np.clip(curved, values - 2 * Z_95 * errors, values + 2 * Z_95 * errors)
            ends.append(np.where(is_edge, values + side * errors, end).clip(0, None if self.is_rates else 1))
        is_learned = self.is_free | (self.is_rest & self.is_free.any(axis=-1, keepdims=True))
        is_unseen = (exposure.sum(axis=0).max(axis=-1, keepdims=True) < 1e-6) & is_learned
        arrays = (*ends, is_learned, is_estimable, is_unseen)
        return Intervals(*(np.broadcast_to(array, self.shape) for array in arrays))


def chain_intervals(
    histories: Histories, chain: Chain, allowed: list[Bools], changes: Collection[str], clusters: Clusters | None
) -> list[Intervals]:
    """95% Wald intervals for each of a chain's arrays: on the logit scale, or the log scale for rates.

    For an estimate of 0, the interval ends where the log-likelihood has fallen by 1.92 along its slope. An estimate is
    not estimable if its standard error is as large as that of a uniform guess. With `clusters`, the sandwich error
    counts where it is the larger.
    """
    arrays = [chain.start[None, None], chain.transition, chain.observation, chain.diagnosis]
    units = [None, 1 / histories.cohort.usual_gap if chain.has_rates else None, None, None]
    shared = [False, "transitions" not in changes, "observations" not in changes, False]
    parts = [_Cells(*given) for given in zip(arrays, allowed, shared, units, strict=True)]
    splits, deviations = np.cumsum([len(part.units) for part in parts]), histories.covariates.std(axis=0)
    effect_units = 2 * _WIDEST_EFFECT / np.where(deviations > 0, deviations, 1)

    def slopes(change: Floats) -> tuple[Floats, Floats, list[tuple[Floats, Floats]]]:
        """The gradient, each history's log-likelihood, and each array's counts and exposure."""
        *own, of_effects = np.split(change, splits)
        moved = [part.moved(some) for part, some in zip(parts, own, strict=True)]
        effects = chain.effects + of_effects * effect_units
        trial = Chain(moved[0][0, 0], moved[1], moved[2], chain.has_rates, moved[3], effects)
        counts = histories.counts(trial)
        tallies = [
            (n, n.sum(axis=2, keepdims=True)) for n in (counts.start[None, None], counts.signals, counts.diagnoses)
        ]
        tallies.insert(1, moves_and_exposure(histories, trial, counts))
        found = [part.slopes(values, *tally) for part, values, tally in zip(parts, moved, tallies, strict=True)]
        found += [slopes_of_effects(histories, trial, counts)[0] * effect_units] if len(effects) else []
        return np.concatenate(found), counts.by_history, tallies

    sizes = np.concatenate([*(part.values[part.is_free] / part.units for part in parts), 0.1 + 0 * chain.effects])
    at_the_estimate, _, tallies = slopes(0 * sizes)
    seen = np.concatenate([part.pooled(tally[0])[part.is_free] for part, tally in zip(parts, tallies, strict=True)])
    at_zero = np.append(seen < _HARDLY_SEEN, np.zeros(len(chain.effects), dtype=bool))
    curvature, scores = np.zeros((len(sizes), len(sizes))), np.zeros((len(histories.cohort), len(sizes)))
    for number in np.flatnonzero(~at_zero):
        activity.report("Intervals: {:,} of {:,} probabilities", number, len(sizes))
        step = _STEP * sizes[number] * (np.arange(len(sizes)) == number)
        below, above = slopes(-step), slopes(step)
        curvature[number] = (below[0] - above[0]) / (2 * step[number]) * ~at_zero
        scores[:, number] = (above[1] - below[1]) / (2 * step[number])
    curvature += np.diag(at_zero * (at_the_estimate * Z_95 / 1.92) ** 2)
    strengths, directions = np.linalg.eigh((curvature + curvature.T) / 2)
    roots = [directions / np.sqrt(np.maximum(strengths, 1))]  # no direction is longer than the unit box
    if clusters is not None:
        visits = histories.cohort.visited.sum(axis=1, keepdims=True) * 1.0
        moves, multiple = clusters.spread(scores @ roots[0] @ roots[0].T, visits)
        variances, axes = np.linalg.eigh(moves.T @ moves)
        roots.append(axes * np.sqrt(variances.clip(0)) * multiple / Z_95)
    *spreads, of_effects = np.split(np.stack(roots, axis=1), splits)
    pieces = zip(parts, spreads, np.split(at_zero, splits), tallies, strict=False)
    errors, every = np.linalg.norm(of_effects, axis=2).max(axis=1), np.ones(len(of_effects), dtype=bool)
    low, high = (chain.effects + side * errors * effect_units for side in (-Z_95, Z_95))
    return [
        *(part.intervals(own, zero, tally[1]) for part, own, zero, tally in pieces),
        Intervals(low, high, every, (errors < 0.5) & (deviations > 0), ~every),
    ]
