"""Distributions of several parameters at once."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pomdp_inverse.errors import InputError
from pomdp_inverse.process.arrays import ROW_SUM_TOLERANCE, Floats, frozen
from pomdp_inverse.process.parameters import Parameter, special_functions

_ROUNDING = 1e-9  # of a correlation


@dataclass(frozen=True, eq=False)
class Dirichlet:
    """Shares that sum to 1, such as a row of transition probabilities, estimated from counts.

    It declares one parameter for each count, whose value is that count's share. If some are set, the others keep their
    proportions.

    Args:
        counts: By parameter name, the count. Add any prior counts yourself.

    Raises:
        InputError: There are fewer than two counts, one is negative, or all are 0.
    """

    counts: Mapping[str, float]

    def __post_init__(self) -> None:
        counts = frozen(list(self.counts.values()), "The counts")
        for name, count in zip(self.counts, counts, strict=True):
            if not 0 <= count < np.inf:
                raise InputError(f"The count of {name} is {count:g}. Give a number of at least 0.")
        if len(counts) < 2 or not counts.any():
            raise InputError("A Dirichlet needs two or more `counts`, and not all may be 0.")

    @property
    def names(self) -> list[str]:
        """The names of its parameters."""
        return list(self.counts)

    @property
    def parameters(self) -> dict[str, Parameter]:
        """Each of those, with the distribution that it has on its own."""
        total = sum(self.counts.values())
        shares = {name: count / total for name, count in self.counts.items()}
        return {name: Parameter(p, (0, 1), "beta", (p * (1 - p) / (total + 1)) ** 0.5) for name, p in shares.items()}

    def _others(self, values: Mapping[str, Any], before: Mapping[str, float]) -> dict[str, Any]:
        """The shares that are not among the new `values`, scaled to fill what those leave."""
        others = {name: before[name] for name in self.names if name not in values}
        if len(others) == len(self.names) or not (total := sum(others.values())):
            return {}
        left = 1 - sum(values[name] for name in self.names if name in values)
        return {name: left * (share / total) for name, share in others.items()}

    def _adds_up(self, values: Mapping[str, Any]) -> Any:
        shares = np.broadcast_arrays(*(values[name] for name in self.names))
        return (np.abs(np.sum(shares, axis=0) - 1) <= ROW_SUM_TOLERANCE) & (np.min(shares, axis=0) >= 0)

    def _quantiles(
        self, shares: Mapping[str, Floats], given: Mapping[str, Floats], means: Mapping[str, float]
    ) -> dict[str, Floats]:
        """Each in turn takes a beta-distributed part of what is left."""
        total, drawn = sum(self.counts.values()), {}
        counts = {name: total * means[name] for name in self.names if name not in given}
        left = np.maximum(1 - sum(given.values()), 0)
        for name, share in shares.items():
            own, others = counts.pop(name), sum(counts.values())
            part = (
                special_functions().betaincinv(own, others, share) if own and others else np.full(len(share), own > 0)
            )
            drawn[name], left = left * part, left * (1 - part)
        return drawn


@dataclass(frozen=True, eq=False)
class MultivariateNormal:
    """Correlated normal parameters, such as the coefficients of one regression.

    Args:
        mean: By parameter name, its value and mean.
        covariance: Their covariance matrix, in the same order.

    Raises:
        InputError: The matrix does not fit the means, is not symmetric, or is not positive semidefinite.
    """

    mean: Mapping[str, float]
    covariance: ArrayLike

    def __post_init__(self) -> None:
        matrix, names = self._matrix, self.names
        if matrix.shape != (len(names),) * 2 or not np.isfinite(matrix).all():
            raise InputError(f"`covariance` must have {len(names)} rows of {len(names)} finite numbers, as `mean` has.")
        for name in (name for name, variance in zip(names, matrix.diagonal(), strict=True) if variance < 0):
            raise InputError(f"`covariance` gives {name} a negative variance.")
        deviations = np.sqrt(matrix.diagonal())
        correlations = matrix / np.outer(*[np.where(deviations, deviations, _ROUNDING)] * 2)
        for i, j in np.argwhere(np.abs(correlations - correlations.T) > _ROUNDING)[:1]:
            raise InputError(
                f"`covariance` is not symmetric: {names[i]} and {names[j]} have {matrix[i, j]:g} and {matrix[j, i]:g}. "
                "Give the whole matrix, and not a triangle or its Cholesky factor."
            )
        if np.linalg.eigvalsh(correlations)[0] < -_ROUNDING:
            i, j = np.unravel_index(np.abs(np.triu(correlations, 1)).argmax(), matrix.shape)
            raise InputError(
                "`covariance` is not positive semidefinite, so no distribution has it. Check its signs and digits. Its "
                f"strongest correlation is {correlations[i, j]:.3g}, of {names[i]} and {names[j]}."
            )

    @cached_property
    def _matrix(self) -> Floats:
        return frozen(self.covariance, "`covariance`")

    @property
    def names(self) -> list[str]:
        """The names of its parameters."""
        return list(self.mean)

    @property
    def parameters(self) -> dict[str, Parameter]:
        """Each of those, with the distribution that it has on its own."""
        pairs = zip(self.mean.items(), np.sqrt(self._matrix.diagonal()).tolist(), strict=True)
        return {name: Parameter(mean, None, "normal", se) for (name, mean), se in pairs}

    def _quantiles(
        self, shares: Mapping[str, Floats], given: Mapping[str, Floats], means: Mapping[str, float]
    ) -> dict[str, Floats]:
        """Each in turn is drawn given those before it."""
        centres, matrix, drawn = np.array([[means[name]] for name in self.names]), self._matrix, {}
        for name in [*given, *shares]:
            k = self.names.index(name)
            variance = matrix[k, k] if matrix[k, k] > _ROUNDING * self._matrix[k, k] else 0.0
            if name in shares:
                drawn[name] = centres[k] + variance**0.5 * special_functions().ndtri(shares[name])
            if variance:
                slopes = matrix[:, [k]] / variance
                centres = centres + slopes * ((drawn[name] if name in shares else given[name]) - centres[k])
                matrix = matrix - slopes * matrix[k]
        return drawn


Joint = Dirichlet | MultivariateNormal
