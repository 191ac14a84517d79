"""Drawing from the posterior by incremental mixture importance sampling (Raftery and Bao 2010).

The proposal is a mixture. It starts as the prior and a bump at each optimum, and gains a bump wherever it is the
furthest short of the posterior. Every point is weighted against the whole mixture, so none is wasted. The bumps are
Student's t, whose tails keep the weights bounded. They take their shape from the misfits' slopes, and so follow ridges.

The weights cannot show a part of a thin ridge that no point has hit. So some probes are led onto the ridge. They are no
part of the sample, but the mixture must cover them as well.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from pomdp_inverse import Floats
from pomdp_inverse.studies.calibration.fit import Fit

_FREEDOM = 6
_PROBES, _PROBES_SPREAD = 60, 1.3  # wider than the prior, to reach a ridge's ends


@dataclass(frozen=True, eq=False)
class _Bump:
    centre: Floats
    root: Floats  # of its scale matrix
    count: int  # how many points came from it

    def points(self, rng: np.random.Generator) -> Floats:
        normal = rng.standard_normal((self.count, len(self.centre)))
        return self.centre + normal / np.sqrt(rng.chisquare(_FREEDOM, (self.count, 1)) / _FREEDOM) @ self.root.T

    def log_mass(self, points: Floats) -> Floats:
        """Its density times its count."""
        size, standard = len(self.centre), (points - self.centre) @ np.linalg.inv(self.root).T
        level = math.lgamma((_FREEDOM + size) / 2) - math.lgamma(_FREEDOM / 2) - size / 2 * math.log(_FREEDOM * math.pi)
        level += math.log(self.count) - np.linalg.slogdet(self.root)[1]
        return np.asarray(
            level - (_FREEDOM + size) / 2 * np.log1p(np.einsum("pk,pk->p", standard, standard) / _FREEDOM)
        )


class Sampler:
    """Weighted points of the posterior, as normal scores.

    Attributes:
        points: [point, parameter].
        misfits: [point, target], in standard errors.
    """

    def __init__(self, fit: Fit, rng: np.random.Generator, from_the_prior: int) -> None:
        self._fit, self._rng, self._from_the_prior, self._bumps = fit, rng, from_the_prior, list[_Bump]()
        self.points = rng.standard_normal((from_the_prior, len(fit.prior.names)))
        self.misfits = fit.misfits(self.points)
        self._log_mass = self._mixture(self.points)
        self._probes, self._at_probes = self.points[:0], np.zeros(0)

    @property
    def log_posterior(self) -> Floats:
        """Up to a constant. It is minus infinity where there is no model."""
        return _log_posterior(self.points, self.misfits)

    @property
    def weights(self) -> Floats:
        logs = self.log_posterior - self._log_mass
        weights = np.exp(logs - logs.max())
        return np.asarray(weights / weights.sum())

    @property
    def effective_size(self) -> float:
        return float(1 / (self.weights**2).sum())

    @property
    def heaviest(self) -> tuple[Floats, float]:
        """The point or the probe at which the mixture falls the furthest short, and the weight of a point there."""
        own = self.log_posterior - self._log_mass
        logs = np.append(own, self._at_probes - self._mixture(self._probes)) - np.logaddexp.reduce(own)
        return np.vstack([self.points, self._probes])[logs.argmax()], math.exp(min(logs.max(), 0))

    def probe(self) -> None:
        self._probes = self._fit.nearest(_PROBES_SPREAD * self._rng.standard_normal((_PROBES, self.points.shape[1])))
        self._at_probes = _log_posterior(self._probes, self._fit.misfits(self._probes))

    def add_at(self, centre: Floats, count: int) -> None:
        """A bump with the posterior's curvature at a point."""
        _, strengths, directions = np.linalg.svd(np.vstack([self._fit.slopes(centre), np.eye(len(centre))]), False)
        self._add(_Bump(centre.copy(), directions.T / strengths, count))

    def grow(self, count: int) -> None:
        """Two bumps: one at the heaviest point; and one like the whole sample, or else at another heavy point."""
        self.add_at(self.heaviest[0], count // 2)
        weights, size = self.weights, self.points.shape[1]
        centre = weights @ self.points
        spreads, directions = np.linalg.eigh((self.points - centre).T * weights @ (self.points - centre))
        is_like_a_bump = self.effective_size > max(20 * size, 0.05 * len(weights)) and spreads[0] > 0
        if is_like_a_bump:
            self._add(_Bump(centre, directions * np.sqrt(spreads), count // 2))
        else:
            self.add_at(self.points[self._rng.choice(len(weights), p=weights)], count // 2)

    def _add(self, bump: _Bump) -> None:
        points = bump.points(self._rng)
        self._bumps.append(bump)
        self._log_mass = np.append(np.logaddexp(self._log_mass, bump.log_mass(self.points)), self._mixture(points))
        self.points, self.misfits = (
            np.vstack([self.points, points]),
            np.vstack([self.misfits, self._fit.misfits(points)]),
        )

    def _mixture(self, points: Floats) -> Floats:
        """The log of its density times the number of points."""
        masses = [_log_prior(points) + math.log(self._from_the_prior), *(own.log_mass(points) for own in self._bumps)]
        return np.asarray(np.logaddexp.reduce(masses))

    def resampled(self, count: int) -> Floats:
        """Points that count equally, in a random order. Systematic resampling repeats as few as can be."""
        places = (self._rng.random() + np.arange(count)) / count
        cumulative = self.weights.cumsum()
        return np.asarray(self._rng.permutation(self.points[cumulative.searchsorted(places * cumulative[-1])]))


def _log_posterior(points: Floats, misfits: Floats) -> Floats:
    with np.errstate(over="ignore"):
        squares = np.einsum("pt,pt->p", misfits, misfits)
    return np.where(np.isnan(squares), -np.inf, _log_prior(points) - squares / 2)


def _log_prior(points: Floats) -> Floats:
    return np.asarray(-(np.einsum("pk,pk->p", points, points) + points.shape[1] * math.log(2 * math.pi)) / 2)
