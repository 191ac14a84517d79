"""A model as a function of named parameters. That gives scenarios, uncertainty and changing one number by name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.joint import Dirichlet, Joint
from pomdp_inverse.process.parameters import Parameter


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
    joint: Sequence[Joint] = ()  # the distributions of those parameters that are drawn together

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

    @property
    def shares(self) -> list[Dirichlet]:
        return [joint for joint in self.joint if isinstance(joint, Dirichlet)]

    def balanced(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """New `values`, and the other shares of any Dirichlet among them, which keep their proportions."""
        balanced = dict(values)
        for joint in self.shares:
            balanced |= joint._others(values, self.values)
        return balanced

    def quantiles(self, shares: Mapping[str, Floats], given: Mapping[str, Floats]) -> dict[str, Floats]:
        """Draws of some parameters from uniform `shares`, where the `given` ones are known already."""
        drawn: dict[str, Floats] = {}
        for joint in self.joint:
            own, known = ({name: x for name, x in some.items() if name in joint.names} for some in (shares, given))
            drawn |= joint._quantiles(own, known, self.values)
        for name in shares.keys() - drawn.keys():
            with located(f"Parameter {name}"):
                drawn[name] = self.parameters[name].quantiles(shares[name], self.values[name])
        return {name: drawn[name] for name in shares}

    def with_settings(self, values: Mapping[str, object]) -> "ModelFunction":
        settings = dict(self.settings)
        for name, value in values.items():
            with located(f"Parameter {name}"):
                settings[name] = Parameter(0).check(value)
        values = self.balanced({name: settings[name] for name in values})
        settings |= values
        for joint in self.shares:
            if not joint._adds_up(self.values | settings):
                raise InputError(f"{', '.join(joint.names)} are the shares of a Dirichlet, so they must sum to 1.")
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
