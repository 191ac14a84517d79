"""A named number of a model, with its bounds and its distribution."""

import copy
import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal, get_args

import numpy as np

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.workers import without_pyomos_import_hook

Distribution = Literal["normal", "lognormal", "gamma", "beta", "uniform"]
Z_95 = 1.959963984540054  # standard errors to either end of a normal 95% interval
_WIDTH_OF_95 = 2 * Z_95


@dataclass(frozen=True)
class Parameter:
    """A named number of a model, and how uncertain it is.

    Args:
        value: Its value, which is also its distribution's mean.
        bounds: The least and greatest value that it may be set to. A distribution is cut off there.
        distribution: "normal", "lognormal", "gamma", "beta" or "uniform". None for a number that is held fixed. With a
            negative value, "gamma" and "lognormal" are mirrored.
        se: The distribution's standard deviation.
        ci: In place of `se`, a 95% interval. Only its width is used: as 3.92 standard deviations, and for "lognormal"
            on the log scale.

    Raises:
        InputError: The value is not finite or lies outside the bounds or the interval, or the distribution is unknown,
            lacks its spread or cannot have that mean and spread.
    """

    value: float
    bounds: tuple[float, float] | None = None
    distribution: Distribution | None = None
    se: float | None = None
    ci: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        self.check(self.value)
        if self.distribution is None:
            if self.se is not None or self.ci is not None:
                raise InputError(f"it has a spread but no `distribution`. Add {', '.join(get_args(Distribution))}.")
            return
        if self.distribution not in get_args(Distribution):
            raise unknown_name("distribution", self.distribution, get_args(Distribution))
        if (self.se is None) == (self.ci is None):
            raise InputError("a distribution needs one spread. Give either `se` or `ci`.")
        if self.se is not None and not 0 <= self.se < math.inf:
            raise InputError(f"`se` is {self.se:g}. Give a number of at least 0.")
        if self.ci is not None:
            low, high = self.ci
            if not -math.inf < low <= self.value <= high < math.inf:
                raise InputError(f"`ci` runs from {low:g} to {high:g}. It must hold the value {self.value:g}.")
            if self.distribution == "lognormal" and low * high <= 0:
                raise InputError("the `ci` of a lognormal distribution cannot reach 0.")
        if self._deviation(self.value) and self._is_at_an_end(self.value):
            raise InputError(f"a {self.distribution} distribution with the mean {self.value:g} can have no spread.")
        self._check_beta(self.value)

    def check(self, value: object) -> float:
        """A new `value` as a float. It raises `InputError` unless that is a finite number within the bounds."""
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            raise InputError(f"{value!r:.40} is not a finite number.")
        number = float(value)
        if self.bounds is not None and not self.bounds[0] <= number <= self.bounds[1]:
            raise InputError(f"{number:g} lies outside its bounds, {self.bounds[0]:g} to {self.bounds[1]:g}.")
        return number

    def quantiles(self, shares: Floats, mean: float | None = None) -> Floats:
        """The values below which these `shares` of the distribution lie. Uniform random shares give draws.

        A `mean` takes the place of `value`, with the same spread. It raises `InputError` if the distribution cannot
        have that mean.
        """
        mean = self.value if mean is None else mean
        if self._is_at_an_end(mean) or not (deviation := self._deviation(mean)):
            return np.full(len(shares), mean)
        self._check_beta(mean)
        low, high = self.bounds or (-math.inf, math.inf)
        if mean < 0 and self.distribution in ("gamma", "lognormal"):
            return -self._within(-mean, deviation, 1 - np.asarray(shares), -high, -low)
        return self._within(mean, deviation, np.asarray(shares), low, high)

    def _restated(self, **fields: Any) -> "Parameter":
        """A copy with other bounds or spread. It is not checked against `value`, since another value has been set."""
        if (fields.get("se") or 0) < 0:
            raise InputError(f"`se` is {fields['se']:g}. Give a number of at least 0.")
        restated = copy.copy(self)
        vars(restated).update(fields)
        return restated

    def _within(self, mean: float, deviation: float, shares: Floats, low: float, high: float) -> Floats:
        cdf, quantile = _law(self.distribution, mean, deviation)
        below, within = cdf(low), cdf(high) - cdf(low)
        return np.asarray(np.clip(quantile(below + shares * within), low, high))

    def _deviation(self, mean: float) -> float:
        if self.ci is None:
            return self.se or 0.0
        if self.distribution == "lognormal":
            return abs(mean) * math.sqrt(math.expm1((math.log(self.ci[1] / self.ci[0]) / _WIDTH_OF_95) ** 2))
        return (self.ci[1] - self.ci[0]) / (0.95 * math.sqrt(12) if self.distribution == "uniform" else _WIDTH_OF_95)

    def _is_at_an_end(self, mean: float) -> bool:
        return mean in {"beta": (0, 1), "gamma": (0,), "lognormal": (0,)}.get(self.distribution or "", ())

    def _check_beta(self, mean: float) -> None:
        if self.distribution != "beta":
            return
        if not 0 <= mean <= 1:
            raise InputError(f"a beta distribution lies from 0 to 1, so it cannot have the mean {mean:g}.")
        deviation, most = self._deviation(mean), math.sqrt(mean * (1 - mean))
        if deviation and deviation >= most:
            raise InputError(
                f"a beta distribution with the mean {mean:g} needs a standard error below {most:.3g}, and this is "
                f"{deviation:.3g}."
            )


def special_functions() -> Any:
    """SciPy's, which are slow to import, though far less so than `scipy.stats`."""
    with without_pyomos_import_hook():
        return import_module("scipy.special")


def _law(name: Distribution | None, mean: float, sd: float) -> tuple[Callable[[float], Any], Callable[[Floats], Any]]:
    """A distribution function, and its inverse."""
    special = special_functions()
    if name == "normal":
        return lambda x: special.ndtr((x - mean) / sd), lambda p: mean + sd * special.ndtri(p)
    if name == "uniform":
        least, width = mean - math.sqrt(3) * sd, math.sqrt(12) * sd
        return lambda x: np.clip((x - least) / width, 0, 1), lambda p: least + width * p
    if name == "gamma":
        shape, scale = (mean / sd) ** 2, sd**2 / mean
        return lambda x: special.gammainc(shape, max(x, 0) / scale), lambda p: scale * special.gammaincinv(shape, p)
    if name == "lognormal":
        variance = math.log1p((sd / mean) ** 2)
        cdf, quantile = _law("normal", math.log(mean) - variance / 2, math.sqrt(variance))
        return lambda x: cdf(math.log(x)) if x > 0 else 0.0, lambda p: np.exp(quantile(p))
    trials = mean * (1 - mean) / sd**2 - 1
    a, b = mean * trials, (1 - mean) * trials
    return lambda x: special.betainc(a, b, np.clip(x, 0, 1)), lambda p: special.betaincinv(a, b, p)
