"""A model as a function of named parameters. That gives scenarios, uncertainty and changing one number by name."""

import copy
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

import numpy as np

from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.process.arrays import Floats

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
        from scipy import stats  # slow to import

        law: Any
        if self.distribution == "normal":
            law = stats.norm(mean, deviation)
        elif self.distribution == "uniform":
            law = stats.uniform(mean - math.sqrt(3) * deviation, math.sqrt(12) * deviation)
        elif self.distribution == "gamma":
            law = stats.gamma((mean / deviation) ** 2, scale=deviation**2 / mean)
        elif self.distribution == "lognormal":
            variance = math.log1p((deviation / mean) ** 2)
            law = stats.lognorm(math.sqrt(variance), scale=mean * math.exp(-variance / 2))
        else:
            trials = mean * (1 - mean) / deviation**2 - 1
            law = stats.beta(mean * trials, (1 - mean) * trials)
        below, within = law.cdf(low), law.cdf(high) - law.cdf(low)
        return np.asarray(np.clip(law.ppf(below + shares * within), low, high))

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


@dataclass(frozen=True, eq=False)
class ModelFunction:
    """How to build a model again from other values of its parameters, and what has been set so far."""

    build: Callable[[Mapping[str, float], Mapping[str, float]], Any] | None = None  # from values and factors
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    scenarios: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    derived: tuple[str, ...] = ()  # parameters that follow from the others, unless they are set
    scalable: tuple[str, ...] = ()  # table columns and unnamed rates, which a factor can scale as a whole
    scenario: str | None = None
    settings: Mapping[str, float] = field(default_factory=dict)
    term_settings: Mapping[str, float] = field(default_factory=dict)  # for reports
    factors: Mapping[str, float] = field(default_factory=dict)
    searched: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # bounds that were set for imputing
    restate: Callable[[Mapping[str, float]], Mapping[str, Parameter]] | None = None  # new bounds and spreads
    drawn: tuple[str, ...] = ()  # for a random draw of a model: what to say in place of all its values
    discount_rate: float | None = None  # where it has been set, in place of the model's own
    held_terms: frozenset[str] = frozenset()  # whose values were set directly, and so follow no parameter

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.parameters, *self.derived)

    @property
    def values(self) -> dict[str, float]:
        return {name: parameter.value for name, parameter in self.parameters.items()} | dict(self.settings)

    @property
    def changes(self) -> dict[str, float]:
        """The parameters and terms that have been set to other values than the model's own."""
        own = {name: parameter.value for name, parameter in self.parameters.items()}
        return {
            name: value for name, value in {**self.settings, **self.term_settings}.items() if value != own.get(name)
        }

    def scenario_values(self, name: str) -> Mapping[str, float]:
        if name not in self.scenarios:
            raise unknown_name("scenario", name, self.scenarios)
        return self.scenarios[name]

    def with_settings(self, values: Mapping[str, object]) -> "ModelFunction":
        settings = dict(self.settings)
        for name, value in values.items():
            with located(f"Parameter {name}"):
                settings[name] = Parameter(0).check(value)
        parameters = self.restate({**self.values, **settings}) if self.restate and values else self.parameters
        for name, value in {**self.values, **settings}.items():
            if name in parameters and (name in values or self.restate):
                with located(f"Parameter {name}"):
                    parameters[name].check(value)
        return replace(self, parameters=parameters, settings=settings, held_terms=self.held_terms - values.keys())

    def describe_settings(self) -> list[str]:
        """A sentence on how the model differs from the one that was loaded, if it does."""
        if self.drawn:
            return list(self.drawn)
        own = {name: parameter.value for name, parameter in self.parameters.items()}
        own |= {} if self.scenario is None else self.scenarios[self.scenario]
        settings = {**self.settings, **self.term_settings}
        changes = [f"{name} = {value:g}" for name, value in settings.items() if value != own.get(name)]
        changes += [f"{name} x {factor:g}" for name, factor in self.factors.items()]
        changes += [f"bounds of {name} = {low:g} to {high:g}" for name, (low, high) in self.searched.items()]
        changes += [] if self.discount_rate is None else [f"discount_rate = {self.discount_rate:g}"]
        if self.scenario is None:
            return [f"The model has been changed to {', '.join(changes)}."] if changes else []
        return [f"This is the scenario {self.scenario}{', with ' if changes else ''}{', '.join(changes)}."]


def call_with_keywords(function: Callable[..., Any], values: Mapping[str, float], factors: Mapping[str, float]) -> Any:
    """A user's `function` of the parameters, called as `ModelFunction.build` is. It has nothing to scale."""
    return function(**values)
