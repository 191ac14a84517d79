"""The likelihood of recorded choices, and its maximum by Fisher scoring."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pomdp_inverse import activity
from pomdp_inverse.errors import InputError
from pomdp_inverse.learning.beliefs import Decisions
from pomdp_inverse.learning.soft_values import ChoiceModel, log_chances, soft_values
from pomdp_inverse.process.arrays import Bools, Floats, Ints, distinct_rows

FIRST_BELIEFS, MOST_BELIEFS = 16, 512  # per epoch
MOST_OUTLOOKS = 8
NOT_CONVERGED, NOT_IDENTIFIED, NO_OPTIMUM = "not converged", "not identified", "no finite optimum"
_MOST_TRIALS = 200
_DAMPINGS = (0.0, *np.logspace(-3, 9, 13).tolist())
# Distances between estimates are squared, and in standard errors.
_ARRIVED, NEAR_ENOUGH = 1e-8, 0.04
_SINGULAR = 1e-10  # an eigenvalue of the information, once its diagonal is 1


class Choices:
    """The decisions in one process. Nodes that are alike share a *case*, which is valued once.

    Whoever decides expects the covariates to keep their values, so the future is solved for each *outlook* of them.
    Where there are too many, near ones share an outlook, from which their values are extrapolated.

    Attributes:
        cases: [node]: its case.
        rows: [decision]: its row in a prediction.
    """

    def __init__(self, model: ChoiceModel, decisions: Decisions, share_rows: bool = True) -> None:
        self.model, self.decisions = model, decisions
        epochs = decisions.epochs[decisions.owners] * (not model.is_endless)
        covariates = decisions.covariates[decisions.owners]
        first, self.cases = distinct_rows(np.column_stack([epochs, decisions.nodes.round(13), covariates]))
        self._epochs, self._beliefs, self._covariates = epochs[first], decisions.nodes[first], covariates[first]
        self._shares_rows = share_rows and not decisions.layers
        self.rows = self.cases if self._shares_rows else np.arange(len(decisions.actions))
        foreseen = self._covariates * model.effects.are_in_columns * model.looks_ahead
        self._outlooks, own = _outlooks(foreseen)
        keys = own * (self._epochs.max(initial=0) + 1) + self._epochs
        order = np.argsort(keys, kind="stable")
        self._parts = [
            (own[part[0]], part) for part in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(part)
        ]

    def belief_sets(self, size: int) -> list[Floats]:
        epochs = np.unique(self._epochs).tolist()
        return self.model.belief_sets({epoch: self._beliefs[self._epochs == epoch] for epoch in epochs}, size)

    def values(self, coefficients: Floats, belief_sets: list[Floats]) -> tuple[Floats, Floats]:
        """Q [case, action] less the first action's, and its derivatives [case, action, coefficient]."""
        model, effects = self.model, self.model.effects
        columns = slice(model.loadings.shape[2], model.loadings.shape[2] + len(effects))
        solved = []
        for outlook in self._outlooks:
            expected = coefficients.copy()
            expected[columns] *= outlook
            solved.append(soft_values(model, expected, belief_sets))
        counts = np.empty((len(self._beliefs), len(model.pomdp.actions), len(coefficients) + 1))
        for outlook, part in self._parts:
            counts[part] = solved[outlook].action_counts(self._epochs[part[0]], self._beliefs[part])
        counts[..., columns] = np.where(effects.are_in_columns, counts[..., columns], effects.on.T)
        counts[..., columns] *= self._covariates[:, None]
        differences = counts - counts[:, :1]
        # Otherwise round-off would look like information on a term that no action changes.
        differences[np.abs(differences) <= 1e-11 * np.abs(counts[:, :1])] = 0.0
        return differences @ np.append(coefficients, 1), differences[..., :-1]

    def predict(self, coefficients: Floats, belief_sets: list[Floats]) -> tuple[Floats, Floats, Floats]:
        """The log-probabilities [row, action], their derivatives, and each node's probability given its action."""
        values, counts = self.values(coefficients, belief_sets)
        logs = log_chances(values)
        slopes = counts - np.einsum("ca,cak->ck", np.exp(logs), counts)[:, None]
        if not self._shares_rows:
            logs, slopes = logs[self.cases], slopes[self.cases]
        return self.decisions.mixed(logs, slopes) if self.decisions.layers else (logs, slopes, np.ones(len(self.cases)))


def _outlooks(covariates: Floats) -> tuple[Floats, Ints]:
    """A few values [outlook, effect] of the covariates, and the nearest for each row."""
    if not covariates.any():
        return np.zeros((1, covariates.shape[1])), np.zeros(len(covariates), dtype=np.intp)
    first, numbers = distinct_rows(covariates)
    if len(first) <= MOST_OUTLOOKS:
        return covariates[first], numbers
    from scipy.cluster.vq import kmeans, vq  # slow to import

    units = np.where(covariates.std(axis=0) > 0, covariates.std(axis=0), 1)
    centres = kmeans(covariates[first] / units, MOST_OUTLOOKS, 1, seed=0)[0]
    return centres * units, vq(covariates / units, centres)[0].astype(np.intp)


@dataclass(frozen=True, eq=False)
class Point:
    """What some coefficients predict, and how well that fits. Nothing here includes a penalty."""

    coefficients: Floats
    logs: Floats  # [row, action]
    slopes: Floats  # [row, action, coefficient]
    tallies: Floats  # [row, action]: how often it was taken

    @cached_property
    def log_likelihood(self) -> float:
        return float((self.tallies * self.logs).sum())

    @cached_property
    def score(self) -> Floats:
        return np.tensordot(self.tallies, self.slopes, 2)

    @cached_property
    def information(self) -> Floats:
        """Fisher's."""
        slopes = self.slopes.reshape(self.logs.size, -1)
        return np.asarray(slopes.T * (np.exp(self.logs) * self.tallies.sum(axis=1, keepdims=True)).ravel() @ slopes)


class Likelihood:
    """The likelihood of several groups' choices, with V approximated at `n_beliefs` beliefs per epoch.

    Attributes:
        rows, actions, weights: Those of each decision, group after group.
    """

    def __init__(self, groups: Sequence[Choices], weights: Floats, n_beliefs: int = FIRST_BELIEFS) -> None:
        self.groups, self.weights, self.n_beliefs = groups, weights, n_beliefs
        firsts = np.cumsum([0, *(group.rows.max(initial=-1) + 1 for group in groups)])
        self.rows = np.concatenate([group.rows + first for group, first in zip(groups, firsts, strict=False)])
        self.actions = np.concatenate([group.decisions.actions for group in groups])
        self._shape = firsts[-1], len(groups[0].model.pomdp.actions)
        self._tallies = self.tallies(weights)

    @cached_property
    def belief_sets(self) -> list[list[Floats]]:
        return [group.belief_sets(self.n_beliefs) for group in self.groups]

    @cached_property
    def sizes(self) -> Floats:
        """For each coefficient, the most that a unit of it adds to one epoch's reward."""
        sizes = np.max([np.abs(counts).max(axis=(0, 1)) for group in self.groups for counts in group.model.counts], 0)
        covariates = np.vstack([group.decisions.covariates for group in self.groups])
        sizes[self.groups[0].model.loadings.shape[2] :][: covariates.shape[1]] *= np.abs(covariates).max(axis=0)
        return np.asarray(sizes[:-1])

    @cached_property
    def bounds(self) -> Floats:
        """[(least, greatest), coefficient]."""
        return np.outer([-np.inf, np.inf], np.ones(len(self.sizes)))

    def tallies(self, weights: Floats) -> Floats:
        places = self.rows * self._shape[1] + self.actions
        return np.asarray(np.bincount(places, weights, np.prod(self._shape)), dtype=float).reshape(self._shape)

    def at(self, coefficients: Floats) -> Point:
        predictions = [
            group.predict(coefficients, own) for group, own in zip(self.groups, self.belief_sets, strict=True)
        ]
        logs, slopes, _ = map(np.concatenate, zip(*predictions, strict=True))
        return Point(coefficients, logs, slopes, self._tallies)

    def finer(self, coefficients: Floats) -> "Likelihood":
        return Likelihood(self.groups, self.weights, 2 * self.n_beliefs)


@dataclass(frozen=True, eq=False)
class Maximum:
    likelihood: Likelihood
    point: Point
    path: list[Floats]  # of the coefficients
    is_converged: bool
    is_fine: bool = True  # whether doubling the number of beliefs leaves the estimate unchanged

    @cached_property
    def _inverse(self) -> tuple[Floats, Floats, Floats]:
        return _inverted(self.point.information)

    @property
    def covariance(self) -> Floats:
        """The coefficients' covariance. It is valid only for functions of them that pass `is_estimable`."""
        return self._inverse[0]

    def is_estimable(self, gradients: Floats) -> Bools:
        """For each function of the coefficients, given its gradient: whether the choices determine it."""
        _, blind, units = self._inverse
        scaled = gradients * units
        return np.asarray(np.linalg.norm(scaled @ blind, axis=1) <= 1e-4 * np.linalg.norm(scaled, axis=1))

    def at_zero(self) -> "Maximum":
        """A copy whose information is evaluated with every coefficient at 0."""
        return replace(self, point=self.likelihood.at(0 * self.point.coefficients))

    def problems(self) -> dict[str, str]:
        found = {}
        if _is_separated(self.point):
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


def maximise(likelihood: Likelihood, start: Floats, ridge: float = 0.0, refine: bool = True) -> Maximum:
    """Maximise the log-likelihood less ridge / 2 times the squared rewards that the coefficients make.

    To `refine` it, the number of beliefs is doubled until the estimates stop moving.
    """
    found = climb(likelihood, likelihood.at(start), ridge)
    while refine and any(group.model.needs_beliefs for group in likelihood.groups):
        if found.likelihood.n_beliefs >= MOST_BELIEFS:
            return replace(found, is_fine=False)
        coarse, finer = found, found.likelihood.finer(found.path[-1])
        found = climb(finer, finer.at(coarse.path[-1]), ridge)
        found, moved = replace(found, path=coarse.path + found.path[1:]), found.path[-1] - found.path[0]
        if found.is_converged and moved @ found.point.information @ moved <= NEAR_ENOUGH:
            break
    return found


def climb(likelihood: Likelihood, point: Point, ridge: float = 0.0, tolerance: float = _ARRIVED) -> Maximum:
    """Fisher scoring, for the `point`'s tallies. A step that fails is damped, as in the Levenberg-Marquardt method."""
    squares, (least, greatest) = likelihood.sizes**2, likelihood.bounds

    def step_from(point: Point, damping: float) -> tuple[Floats, float]:
        slope = point.score - ridge * squares * point.coefficients
        is_free = np.where(slope < 0, point.coefficients > least, point.coefficients < greatest)
        curvature = (point.information + np.diag((ridge + damping) * squares)) * np.outer(is_free, is_free)
        step = _inverted(curvature)[0] @ (slope * is_free)
        return step, float(step @ slope)

    def value(point: Point) -> float:
        return point.log_likelihood - ridge / 2 * float(squares @ point.coefficients**2)

    path, level = [point.coefficients], 0
    for _ in range(_MOST_TRIALS):
        activity.report("Fitting the rewards: log-likelihood {:,.2f}", point.log_likelihood)
        step, distance = step_from(point, _DAMPINGS[level])
        if distance <= tolerance:
            break
        try:
            trial = replace(likelihood.at(np.clip(point.coefficients + step, least, greatest)), tallies=point.tallies)
        except InputError:  # there is no model at those values of its parameters
            trial = point
        # Near the maximum, the error in V can hide a true gain. A shrinking gradient still shows it.
        is_nearer = (
            distance < 4 and value(trial) > value(point) - 1 and step_from(trial, _DAMPINGS[level])[1] < distance / 2
        )
        if value(trial) > value(point) or is_nearer:
            point, level = trial, max(level - 1, 0)
            path.append(point.coefficients)
        elif distance < NEAR_ENOUGH / 100 or level + 1 == len(_DAMPINGS):
            break
        else:
            level += 1
    return Maximum(likelihood, point, path, step_from(point, _DAMPINGS[1])[1] <= NEAR_ENOUGH)


def _inverted(information: Floats) -> tuple[Floats, Floats, Floats]:
    """A generalised inverse of the information, its null directions, and the units that those are measured in."""
    diagonal = np.diag(information)
    units = 1 / np.sqrt(np.where(diagonal > 1e-200, diagonal, 1.0))
    sizes, directions = np.linalg.eigh(information * np.outer(units, units))
    seen = units[:, None] * directions[:, sizes > _SINGULAR]
    return (seen / sizes[sizes > _SINGULAR]) @ seen.T, directions[:, sizes <= _SINGULAR], units


def _is_separated(point: Point) -> bool:
    """Whether some direction makes no recorded action less likely, and one more (Albert and Anderson).

    This is a linear program with a row for each decision. Few rows bind, so they are generated as needed.
    """
    from scipy.optimize import linprog

    row, action = np.nonzero(point.tallies)
    rows = (point.slopes[row, action, None] - point.slopes[row]).reshape(-1, len(point.coefficients))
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
