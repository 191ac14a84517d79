"""The likelihood of recorded choices under the soft Bellman equation, and its maximum by Fisher scoring."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pomdp_inverse import activity
from pomdp_inverse.learning.soft_bellman import ChoiceModel, SoftValues, log_chances
from pomdp_inverse.process.arrays import Bools, Floats, Ints, distinct_rows

FIRST_BELIEFS, MOST_BELIEFS = 16, 512  # per epoch
NOT_CONVERGED, NOT_IDENTIFIED, NO_OPTIMUM = "not converged", "not identified", "no finite optimum"
_MOST_TRIALS = 200
_DAMPINGS = (0.0, *np.logspace(-3, 9, 13).tolist())
# Distances between estimates are squared, and in standard errors.
_ARRIVED, _NEAR_ENOUGH = 1e-8, 0.04
_SINGULAR = 1e-10  # an eigenvalue of the information, once its diagonal is 1


@dataclass(frozen=True, eq=False)
class Choices:
    """The decisions in one process: by epoch, the distinct beliefs, and how often each action was taken."""

    model: ChoiceModel
    beliefs: Mapping[int, Floats]  # [belief, state]
    tallies: Mapping[int, Floats]  # [belief, action]

    @classmethod
    def of(cls, model: ChoiceModel, epochs: Ints, beliefs: Floats, actions: Ints, weights: Floats) -> "Choices":
        """From one entry per decision."""
        epochs, n_actions, distinct, tallies = epochs * (not model.is_endless), len(model.pomdp.actions), {}, {}
        for epoch in np.unique(epochs).tolist():
            now = epochs == epoch
            first, merged = distinct_rows(beliefs[now].round(13))
            tally = np.bincount(merged * n_actions + actions[now], weights[now], len(first) * n_actions)
            distinct[epoch], tallies[epoch] = beliefs[now][first], np.reshape(tally, (-1, n_actions)).astype(float)
        return cls(model, distinct, tallies)


@dataclass(frozen=True, eq=False)
class Point:
    """The log-likelihood at some coefficients, with its gradient and Fisher's information. None includes a penalty."""

    coefficients: Floats
    log_likelihood: float
    score: Floats
    information: Floats


class Likelihood:
    """With V kept at so many beliefs per epoch."""

    def __init__(self, groups: Sequence[Choices], n_beliefs: int) -> None:
        self.groups, self.n_beliefs = groups, n_beliefs
        self.belief_sets = [group.model.belief_sets(group.beliefs, n_beliefs) for group in groups]

    @cached_property
    def sizes(self) -> Floats:
        """For each coefficient, the most that a unit of it adds to one epoch's reward."""
        models = [group.model for group in self.groups]
        counts = [m.counts(t) for m in models for t in range(1 if m.is_endless else m.pomdp.horizon)]
        return np.asarray(np.abs(counts).max(axis=(0, 1, 2))[:-1])

    def counts_and_tallies(self, coefficients: Floats) -> Iterator[tuple[Floats, Floats]]:
        """The counts are [belief, action, count], less those of the first action."""
        for group, belief_sets in zip(self.groups, self.belief_sets, strict=True):
            values = SoftValues(group.model, coefficients, belief_sets)
            for epoch, beliefs in group.beliefs.items():
                counts = values.action_counts(epoch, beliefs)
                differences = counts - counts[:, :1]
                # Round-off must not pass for information on a term that no action changes.
                differences[np.abs(differences) <= 1e-11 * np.abs(counts[:, :1])] = 0.0
                yield differences, group.tallies[epoch]

    def at(self, coefficients: Floats) -> Point:
        """The score is the chosen actions' counts less their mean, and the information is their covariance."""
        total, score, information = 0.0, np.zeros(len(coefficients)), np.zeros((len(coefficients),) * 2)
        for counts, tallies in self.counts_and_tallies(coefficients):
            logs = log_chances(counts @ np.append(coefficients, 1))
            chances = np.exp(logs)
            centred = (counts - np.einsum("ba,bak->bk", chances, counts)[:, None])[..., :-1].reshape(logs.size, -1)
            total += float((tallies * logs).sum())
            score += tallies.ravel() @ centred
            information += (centred.T * (chances * tallies.sum(axis=1, keepdims=True)).ravel()) @ centred
        return Point(coefficients, total, score, information)


@dataclass(frozen=True, eq=False)
class Maximum:
    likelihood: Likelihood
    point: Point
    path: list[Floats]  # of the coefficients
    is_converged: bool
    is_fine: bool = True  # whether twice the beliefs leave it where it is

    @cached_property
    def _inverse(self) -> tuple[Floats, Floats, Floats]:
        return _inverted(self.point.information)

    @property
    def covariance(self) -> Floats:
        """It holds for whatever `is_estimable`."""
        return self._inverse[0]

    def is_estimable(self, gradients: Floats) -> Bools:
        """For each function of the coefficients, given its gradient: whether the choices determine it."""
        _, blind, units = self._inverse
        scaled = gradients * units
        return np.asarray(np.linalg.norm(scaled @ blind, axis=1) <= 1e-4 * np.linalg.norm(scaled, axis=1))

    def at_zero(self) -> "Maximum":
        """The same with the information where every coefficient is 0."""
        return replace(self, point=self.likelihood.at(0 * self.point.coefficients))

    def problems(self) -> dict[str, str]:
        found = {}
        if _is_separated(self.likelihood, self.point.coefficients):
            found[NO_OPTIMUM] = (
                "The beliefs separate some actions, or one is never taken, so larger rewards always fit better."
            )
        elif not self.is_converged:
            found[NOT_CONVERGED] = "The likelihood's gradient did not vanish."
        if not self.is_fine:
            found["approximate"] = (
                f"With {self.likelihood.n_beliefs} beliefs per epoch, the estimates were still moving by over a fifth "
                "of a standard error."
            )
        return found


def maximise(groups: Sequence[Choices], start: Floats, ridge: float = 0.0, n_beliefs: int | None = None) -> Maximum:
    """Less ridge / 2 |coefficients|^2. Without `n_beliefs`, they are doubled until the estimates stop moving."""
    found = _climb(Likelihood(groups, n_beliefs or FIRST_BELIEFS), start, ridge)
    while n_beliefs is None and any(group.model.needs_beliefs for group in groups):
        if found.likelihood.n_beliefs >= MOST_BELIEFS:
            return replace(found, is_fine=False)
        coarse, found = found, _climb(Likelihood(groups, 2 * found.likelihood.n_beliefs), found.path[-1], ridge)
        found, moved = replace(found, path=coarse.path + found.path[1:]), found.path[-1] - found.path[0]
        if found.is_converged and moved @ found.point.information @ moved <= _NEAR_ENOUGH:
            break
    return found


def _climb(likelihood: Likelihood, start: Floats, ridge: float) -> Maximum:
    """A step that fails is damped as by Levenberg and Marquardt, which shortens it most where the records say least."""

    def step_from(point: Point, damping: float) -> tuple[Floats, float]:
        slope = point.score - ridge * point.coefficients
        step = _inverted(point.information + np.diag(ridge + damping * likelihood.sizes**2))[0] @ slope
        return step, float(step @ slope)

    def value(point: Point) -> float:
        return point.log_likelihood - ridge / 2 * float(point.coefficients @ point.coefficients)

    point, path, level = likelihood.at(start), [start], 0
    for _ in range(_MOST_TRIALS):
        activity.report("Fitting the rewards: log-likelihood {:,.2f}", point.log_likelihood)
        step, distance = step_from(point, _DAMPINGS[level])
        if distance <= _ARRIVED:
            break
        trial = likelihood.at(point.coefficients + step)
        # Near the top, the approximate V can hide a true gain. A shrinking score shows it.
        is_nearer = (
            distance < 4 and value(trial) > value(point) - 1 and step_from(trial, _DAMPINGS[level])[1] < distance / 2
        )
        if value(trial) > value(point) or is_nearer:
            point, level = trial, max(level - 1, 0)
            path.append(point.coefficients)
        elif distance < _NEAR_ENOUGH / 100 or level + 1 == len(_DAMPINGS):
            break
        else:
            level += 1
    return Maximum(likelihood, point, path, step_from(point, _DAMPINGS[1])[1] <= _NEAR_ENOUGH)


def _inverted(information: Floats) -> tuple[Floats, Floats, Floats]:
    """A generalised inverse; the directions without information; and the coefficients' units, which those are in."""
    diagonal = np.diag(information)
    units = 1 / np.sqrt(np.where(diagonal > 1e-200, diagonal, 1.0))
    sizes, directions = np.linalg.eigh(information * np.outer(units, units))
    seen = units[:, None] * directions[:, sizes > _SINGULAR]
    return (seen / sizes[sizes > _SINGULAR]) @ seen.T, directions[:, sizes <= _SINGULAR], units


def _is_separated(likelihood: Likelihood, coefficients: Floats) -> bool:
    """Whether some direction makes no recorded action less likely, and one more (Albert and Anderson).

    Few decisions bound the answer, so their rows are generated.
    """
    from scipy.optimize import linprog

    parts = []
    for counts, tallies in likelihood.counts_and_tallies(coefficients):
        belief, action = np.nonzero(tallies)
        parts.append((counts[belief, action, None] - counts[belief])[..., :-1].reshape(-1, len(coefficients)))
    rows = np.vstack(parts)
    rows /= np.abs(rows).max(axis=0) + 1e-300
    held = np.zeros(len(rows), dtype=bool)
    while True:
        found = linprog(-rows.mean(axis=0), -1e3 * rows[held], np.zeros(held.sum()), bounds=(-1, 1))
        margins = rows @ (np.zeros(rows.shape[1]) if found.x is None else found.x)
        worst = [
            row for row in np.argsort(np.where(held, np.inf, margins))[:50] if margins[row] < -1e-9 and not held[row]
        ]
        if not worst:
            return bool(margins.max() > 1e-4)
        held[worst] = True
