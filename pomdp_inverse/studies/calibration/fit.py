"""How far a model lies from its targets, and the parameters at which that is least."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import numpy as np

from pomdp_inverse import POMDP, Batch, BeliefsLike, Floats, PolicyLike, Prior, Target
from pomdp_inverse.errors import located
from pomdp_inverse.workers import in_order

_STEP = 1e-5  # of a score, in a derivative
_FURTHEST_SCORE = 8.0
_MOST_STEPS, _MOST_PROBING_STEPS = 150, 12


class Fit:
    """The targets' misfits as a function of the parameters' normal scores, in which the prior is standard normal."""

    def __init__(
        self, pomdp: POMDP, prior: Prior, targets: Sequence[Target], belief: BeliefsLike, pool: Executor | None
    ) -> None:
        self.prior, self._pool, self.evaluations = prior, pool, 0
        self.observed, self.errors = np.array([(target.value, target.se) for target in targets], dtype=float).T
        policies, measures = list[PolicyLike](), list[tuple[int, range, Floats, Floats]]()
        for number, target in enumerate(targets, 1):
            with located(f"Target {number}"):
                if not pomdp.follows_the_belief(target.policy):
                    pomdp.policy(target.policy)
                is_same = [own is target.policy or (isinstance(own, str) and own == target.policy) for own in policies]
                policies += [] if any(is_same) else [target.policy]
                measures.append(([*is_same, True].index(True), *target.weights(pomdp)))
        last = max(epochs.stop for _, epochs, _, _ in measures)
        self.pomdp = replace(pomdp, average=False).window(horizon=last) if pomdp.timeline.is_endless else pomdp
        laid_out = [own if pomdp.follows_the_belief(own) else self.pomdp.policy(own) for own in policies]
        self._predict = partial(_predict, laid_out, belief, measures)

    def predictions(self, values: Floats) -> Floats:
        """[point, target], from `values` [point, parameter]. NaN where there is no such model."""
        self.evaluations += len(values)
        batches = Batch.split(self.pomdp, dict(zip(self.prior.names, values.T, strict=True)))
        return np.concatenate(list(in_order(self._predict, batches, self._pool if len(batches) > 1 else None)))

    def misfits(self, scores: Floats) -> Floats:
        """[point, target], in standard errors."""
        return np.asarray((self.predictions(self.prior.values(scores)) - self.observed) / self.errors)

    def nearest(self, scores: Floats) -> Floats:
        """For each point, the posterior's peak if the prior were centred there; roughly, by Gauss-Newton steps.

        Points that are spread as the prior is come out spread along any ridge of the posterior.
        """
        size = scores.shape[1]
        points, moving = scores.copy(), np.arange(len(scores))
        for _ in range(_MOST_PROBING_STEPS):
            beside = points[moving, None] + _STEP * np.eye(size + 1, size, -1)
            misfits = np.nan_to_num(self.misfits(beside.reshape(-1, size))).reshape(len(moving), size + 1, -1)
            slopes = (misfits[:, 1:] - misfits[:, :1]) / _STEP
            rows = np.concatenate([slopes, np.broadcast_to(np.eye(size), (len(moving), size, size))], axis=2)
            residuals = np.hstack([misfits[:, 0], points[moving] - scores[moving]])
            steps = -(residuals[:, None] @ np.linalg.pinv(rows))
            points[moving] += steps[:, 0] / np.maximum(np.abs(steps).max(axis=2), 1)
            if not len(moving := moving[np.linalg.norm(steps @ rows, axis=(1, 2)) > 1]):
                break
        return points

    def slopes(self, scores: Floats) -> Floats:
        """The misfits' derivatives [target, parameter] at one point. A side that has no model is left out."""
        steps = _STEP * np.eye(len(scores))
        centre, *sides = np.split(self.misfits(scores + np.vstack([0 * scores, steps, -steps])), [1, len(scores) + 1])
        up, down = sides[0] - centre, centre - sides[1]
        changes = np.where(np.isnan(up), down, np.where(np.isnan(down), up, (up + down) / 2))
        return np.asarray(np.nan_to_num(changes).T / _STEP)

    def optimum(self, start: Floats, pulls: Floats) -> tuple[Floats, float]:
        """The scores at which the squared misfits and squared `pulls` x scores add up to the least; and that sum."""
        from scipy.optimize import least_squares  # slow to import

        def residuals(scores: Floats) -> Floats:
            return np.append(self.misfits(scores[None]), pulls * scores)

        def jacobian(scores: Floats) -> Floats:
            return np.vstack([self.slopes(scores), np.diag(pulls)])

        bounds = -_FURTHEST_SCORE, _FURTHEST_SCORE
        found = least_squares(residuals, np.clip(start, *bounds), jacobian, bounds, max_nfev=_MOST_STEPS)
        return found.x, 2 * float(found.cost)


def _predict(
    policies: Sequence[PolicyLike],
    belief: BeliefsLike,
    measures: Sequence[tuple[int, range, Floats, Floats]],
    batch: Batch,
) -> Floats:
    events, columns = batch.events(policies, belief), []
    for policy, epochs, above, below in measures:
        sums = events[:, policy, epochs.start : epochs.stop].sum(axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            columns.append(sums @ above / (sums @ below if below.any() else 1))
    return np.where(np.isfinite(columns), columns, np.nan).T
