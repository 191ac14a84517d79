"""The POMDP that everything else works on: making one, and copies with other parameters, rewards or epochs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pomdp_inverse.display import Displayed, View
from pomdp_inverse.errors import InputError, located
from pomdp_inverse.process.arrays import Floats, frozen, position
from pomdp_inverse.process.beliefs import BeliefLike, parse_belief
from pomdp_inverse.process.dynamics import Dynamics, Order
from pomdp_inverse.process.parameters import KeywordCall, ModelFunction, Parameter
from pomdp_inverse.process.rates import with_all_axes
from pomdp_inverse.process.reading import ProcessReader
from pomdp_inverse.process.terms import Term
from pomdp_inverse.process.timeline import INFINITE, Horizon, Timeline

DISCOUNT_RATE = "discount_rate"


@dataclass(frozen=True, eq=False, repr=False)
class POMDP(ProcessReader, Displayed):
    """A POMDP whose reward is a sum of named terms.

    Make one with `load`, `POMDP.from_arrays` or `POMDP.from_function`. It is immutable: `window` and the `with_`
    methods return copies.

    Args:
        dynamics: The transition and observation probabilities, with the names of the states, actions and observations.
        timeline: The decision epochs, their ages and their age groups.
        terms: The reward terms.
        start: The start belief, as a vector over the states. None in a window for which it cannot be computed.
        sense: "minimize" if the terms are costs, or "maximize" if they are rewards.
        discount: The discount factor per epoch, from 0 to 1.
        idle_action: The action that does nothing, such as not screening. Age rules need one.
        name: The model's name in reports.
        description: What the model is of.
        source: Where its data come from.
        verbs: For each action, the verb that describes it in reports, such as "screen".
        named_beliefs: Sets of beliefs, by name.
        named_schedules: Schedules by name, each as text that `schedule` reads.
        named_policies: Policies that depend on the observations, by name.
        defaults: The default unknowns, tolerance, value bounds and blocks of the model's inverse programs.
        presentation: The words, cohort size and caveat that reports use.
        function: How the model follows from its parameters, if it has any.

    Raises:
        InputError: The sense or the discount is invalid, a named action or term does not exist, two terms share a name,
            or a term's shape does not fit the model.
    """

    @classmethod
    def from_arrays(
        cls,
        transition: ArrayLike | None,
        observation: ArrayLike,
        terms: Iterable[Term],
        *,
        horizon: Horizon | Timeline,
        order: Order = "move-then-observe",
        start: BeliefLike | None = None,
        states: Iterable[str] | None = None,
        actions: Iterable[str] | None = None,
        observations: Iterable[str] | None = None,
        rates: ArrayLike | None = None,
        discount_rate: float | None = None,
        **settings: Any,
    ) -> "POMDP":
        """Build a POMDP from NumPy arrays.

        Args:
            transition: Probabilities as [action, state, next state], with an optional epoch axis in front. Where the
                transition depends on what was just observed: [epoch or 1, action, observation, state, next state].
                With `rates`, it is what happens at once, and None if nothing does.
            observation: Probabilities as [action, state, observation], with an optional epoch axis in front.
            terms: The reward terms.
            horizon: The number of epochs, "infinite" as in `window`, or a `Timeline` with ages and groups.
            order: "move-then-observe" if the observation depends on the state entered, or "observe-then-move" if it
                depends on the state left.
            start: The start belief; uniform by default.
            states: The states' names; s0, s1, ... by default.
            actions: The actions' names; a0, a1, ... by default.
            observations: The observations' names; z0, z1, ... by default.
            rates: Yearly rates, which run for the epoch after `transition`: [state, next state], [action, state, next
                state] or [epoch, action or 1, state, next state]. The diagonal may be left at 0.
            discount_rate: The yearly discount rate, such as 0.03, in place of `discount`.
            **settings: Any other argument of `POMDP`, such as `sense`, `discount` or `idle_action`.

        Returns:
            The model.

        Raises:
            InputError: Shapes or names do not fit, a row of probabilities does not sum to 1, or a setting is invalid.
            LimitError: There are too many states, actions, observations or epochs.
        """
        timeline = horizon if isinstance(horizon, Timeline) else Timeline(2 if horizon in INFINITE else horizon)
        if transition is None:
            if rates is None:
                raise InputError("Give `transition`, `rates` or both.")
            n_actions = frozen(observation, "observation").shape[-3:-2]
            transition = np.tile(np.eye(with_all_axes(rates).shape[-1]), (*n_actions, 1, 1))
        dynamics = Dynamics.from_arrays(transition, observation, order, timeline, states, actions, observations)
        if rates is not None:
            dynamics = dynamics.followed_by(rates, timeline)
        if discount_rate is not None:
            if "discount" in settings:
                raise InputError("Give either `discount`, which is per epoch, or `discount_rate`, which is per year.")
            settings["discount"] = _discount_factor(discount_rate, timeline)
        uniform = np.full(len(dynamics.states), 1 / len(dynamics.states))
        with located("start"):
            belief = parse_belief(uniform if start is None else start, dynamics.states)
        pomdp = cls(dynamics, timeline, tuple(terms), belief, **settings)
        return pomdp._made_endless() if horizon in INFINITE else pomdp

    @classmethod
    def from_function(
        cls,
        build: Callable[..., "POMDP"],
        parameters: Mapping[str, float | Parameter],
        scenarios: Mapping[str, Mapping[str, float]] | None = None,
    ) -> "POMDP":
        """Make a model with named parameters, so that it has `with_parameters`, scenarios and uncertainty.

        Args:
            build: Takes each parameter's value as a keyword argument, and returns a POMDP. The values may change its
                probabilities, rewards, start belief and discount, but not its names or epochs.
            parameters: By name, a value or a `Parameter`.
            scenarios: By name, other values for some parameters or terms.

        Returns:
            The model at the parameters' own values.

        Raises:
            InputError: A value is invalid, a scenario names something that does not exist, or `build` gives no POMDP.
        """
        declared = {}
        for name, given in parameters.items():
            with located(f"Parameter {name}"):
                declared[name] = given if isinstance(given, Parameter) else Parameter(given)
        function = ModelFunction(KeywordCall(build), declared, dict(scenarios or {}))
        return _built(function)._with_function(function)

    def _with_function(self, function: ModelFunction) -> "POMDP":
        for name in set(function.parameters) & set(self.term_names):
            if (self.term(name).value != function.values[name]).any():
                raise InputError(f"{name} names both a parameter and a term that has another value. Rename one.")
        pomdp = replace(self, function=function)
        for name, values in function.scenarios.items():
            with located(f"scenarios.{name}"):
                function.with_settings(pomdp._parameters_among(values))
        return pomdp

    def __repr__(self) -> str:
        return (
            f"<POMDP {self.name}: {len(self.states)} states, {len(self.actions)} actions, "
            f"{len(self.observations)} observations, {self.timeline.label}, {self.sense}>"
        )

    def _view(self) -> View:
        labels = {"States": self.states, "Actions": self.actions, "Observations": self.observations}
        labels["Named policies"] = (*self.named_schedules, *self.named_policies)
        labels["Scenarios"] = tuple(self.scenarios)
        sentences = [f"{title}: {', '.join(names)}" for title, names in labels.items() if names]
        terms = pd.DataFrame([_term_row(term) for term in self.terms], pd.Index(self.term_names, name="term"))
        tables = {"Reward terms": terms, "Parameters": self.parameter_table}
        return View([repr(self), *filter(None, [self.description]), *sentences], tables, self.notes)

    @property
    def parameters(self) -> dict[str, float]:
        """Each parameter's value. A derived one is listed only if it has been set."""
        return self.function.values

    @property
    def parameter_table(self) -> pd.DataFrame:
        """Each parameter's value, bounds and distribution."""
        rows = [_parameter_row(value, self.function.parameters.get(name)) for name, value in self.parameters.items()]
        return pd.DataFrame(rows, pd.Index(self.parameters, name="parameter"), ["value", "bounds", "distribution"])

    @property
    def scenarios(self) -> Mapping[str, Mapping[str, float]]:
        """The values that each scenario sets."""
        return self.function.scenarios

    @property
    def notes(self) -> list[str]:
        """What a reader of any result should know: the scenario, how tables were read, and what a window cuts off."""
        notes, timeline = [*self.function.describe_settings(), *self.presentation.notes], self.timeline
        if timeline.cut_off:
            end = "has no end"
            if timeline.cut_off < np.inf:
                end = f"after {replace(timeline, horizon=self.horizon + int(timeline.cut_off)).when(-1)}"
            but = ", except as the terminal terms stand for them" if any(t.terminal for t in self.terms) else ""
            notes.append(
                f"This window stops after {timeline.when(-1)}, and the model {end}. Later benefits and "
                f"costs are cut off{but}."
            )
        return notes

    def with_values(self, values: Mapping[str, ArrayLike]) -> "POMDP":
        """Copy the model with new known values for some terms.

        Args:
            values: By term name, one number or one per epoch.

        Returns:
            The new model.

        Raises:
            InputError: A term does not exist, or its values are not finite or do not fit the horizon.
        """
        terms = self._terms_with("value", values, valued=True)
        noted = {name: value for name, value in self.function.term_settings.items() if name not in values}
        function = replace(self.function, held_terms=self.function.held_terms | values.keys(), term_settings=noted)
        return replace(self, terms=terms, function=function)

    def with_parameters(
        self, values: Mapping[str, float] | str | None = None, /, *, scenario: str | None = None, **named: float
    ) -> "POMDP":
        """Copy the model with other values of some parameters or terms. Its window and earlier changes are kept.

        Args:
            values: The new values, by name; or a scenario's name.
            scenario: A scenario, whose values are set first.
            **named: More new values, by name. Any model takes `discount_rate`, the yearly one.

        Returns:
            The new model.

        Raises:
            InputError: A name is unknown, a value lies outside its parameter's bounds, or the new model is invalid.
        """
        scenario, values = (values, None) if isinstance(values, str) else (scenario, values)
        given = {**({} if scenario is None else self.function.scenario_values(scenario)), **(values or {}), **named}
        rate = None if DISCOUNT_RATE in (*self.function.names, *self.term_names) else given.pop(DISCOUNT_RATE, None)
        settings = self._parameters_among(given)
        function = replace(self.function.with_settings(settings), scenario=scenario or self.function.scenario, drawn=())
        pomdp = self._rebuilt(function) if settings else replace(self, function=function)
        if rate is not None:
            pomdp = replace(pomdp, function=replace(pomdp.function, discount_rate=rate))._discounted(pomdp.discount)
        terms = {name: value for name, value in given.items() if name not in settings}
        pomdp = pomdp.with_values(terms)
        noted = {name: float(term.value[0]) for name in terms if len((term := pomdp.term(name)).value) == 1}
        return replace(pomdp, function=replace(pomdp.function, term_settings={**function.term_settings, **noted}))

    def _discounted(self, own_factor: float) -> "POMDP":
        """At the rate that has been set, if one has. An infinite horizon is cut to suit."""
        rate = self.function.discount_rate
        pomdp = replace(self, discount=own_factor if rate is None else _discount_factor(rate, self.timeline))
        return pomdp._made_endless() if self.timeline.is_endless else pomdp

    def is_parameter(self, name: str) -> bool:
        """Tell whether a name that may be unknown stands for a parameter, and not for a term.

        Args:
            name: The name.

        Returns:
            True for a parameter that no term is named after, and for "discount_rate".
        """
        return name in (*self.function.names, DISCOUNT_RATE) and name not in self.term_names

    def value_of(self, name: str) -> float:
        """Look up a parameter's value.

        Args:
            name: A parameter that is not derived, or "discount_rate".

        Returns:
            The value. The discount rate is yearly, or per epoch in a model without ages.

        Raises:
            InputError: There is no such parameter.
        """
        if name == DISCOUNT_RATE and name not in self.parameters:
            if self.function.discount_rate is not None:
                return self.function.discount_rate
            return round(self.discount**-self.timeline.epochs_per_year - 1, 14) if self.discount else np.inf
        if name in self.function.derived and name not in self.function.parameters:
            raise InputError(f"{name} follows from other parameters. Name one of those.")
        position(name, [*self.function.parameters, DISCOUNT_RATE], "parameter")
        return float(self.parameters[name])

    def bounds_of(self, name: str) -> tuple[float, float]:
        """Look up the bounds within which a parameter is imputed.

        Args:
            name: A parameter that is not derived, or "discount_rate", whose bounds are 0 and 0.5 unless they are set.

        Returns:
            Its least and greatest value.

        Raises:
            InputError: There is no such parameter, or it has no finite bounds.
        """
        self.value_of(name)
        stated = self.function.parameters[name].bounds if name in self.function.parameters else (0.0, 0.5)
        low, high = self.function.searched.get(name, stated or (-np.inf, np.inf))
        if not -np.inf < low < high < np.inf:
            raise InputError(
                f"To be imputed, {name} needs two finite bounds. State them with "
                f'`with_bounds({{"{name}": (LOW, HIGH)}})`, or as `bounds = [LOW, HIGH]` in the model file.'
            )
        if name in self.function.parameters:
            for end in (low, high):
                with located(f"Parameter {name}"):
                    self.function.parameters[name].check(end)
        return float(low), float(high)

    def with_factors(self, factors: Mapping[str, float]) -> "POMDP":
        """Copy the model with some inputs scaled as a whole, as a sensitivity analysis does.

        Args:
            factors: By the name of a table's column or of an unnamed rate, as `function.scalable` lists them, one
                factor for all ages.

        Returns:
            The new model.

        Raises:
            InputError: A name is unknown, or the new model is invalid.
        """
        for name in factors:
            position(name, self.function.scalable, "column or rate")
        scaled = {name: factor * self.function.factors.get(name, 1) for name, factor in factors.items()}
        return self._rebuilt(replace(self.function, factors={**self.function.factors, **scaled})) if factors else self

    def _parameters_among(self, values: Mapping[str, float]) -> dict[str, float]:
        """The others must be terms."""
        names = self.function.names
        for name in values:
            if name != DISCOUNT_RATE:
                position(name, (*names, *self.term_names), "parameter or reward term" if names else "reward term")
        return {name: value for name, value in values.items() if name in names}

    def _rebuilt(self, function: ModelFunction) -> "POMDP":
        built = _built(function)
        labels = [(model.states, model.actions, model.observations, model.term_names) for model in (self, built)]
        first = self.timeline.offset - built.timeline.offset
        if first >= 0 and (first, built.horizon) != (0, self.horizon):
            built = built._during(range(first, first + self.horizon))
        if labels[0] != labels[1] or not np.array_equal(built.timeline.ages, self.timeline.ages):
            raise InputError("A parameter may change a model's numbers, but not its names or its epochs.")
        terms = []
        for old, new in zip(self.terms, built.terms, strict=True):
            known = old if old.name in function.held_terms else new
            bounds = old.bounds if old.name in function.searched else new.bounds
            terms.append(replace(new, value=known.value, valued=known.valued, bounds=bounds, per=old.per))
        changes = {name: getattr(built, name) for name in ("dynamics", "start", "named_beliefs", "named_policies")}
        return replace(self, terms=tuple(terms), function=function, **changes)._discounted(built.discount)

    def with_bounds(self, bounds: Mapping[str, tuple[float, float]]) -> "POMDP":
        """Copy the model with new bounds for some terms or parameters, which apply when those are unknown.

        Args:
            bounds: By name, the (least, greatest) value.

        Returns:
            The new model.

        Raises:
            InputError: A term does not exist, or no number lies within its bounds.
        """
        terms = self._terms_with("bounds", {name: ends for name, ends in bounds.items() if not self.is_parameter(name)})
        function = replace(self.function, searched={**self.function.searched, **bounds})
        return replace(self, terms=terms, function=function)

    def with_per(self, per: Mapping[str, str]) -> "POMDP":
        """Copy the model, changing how many values some terms have when they are unknown.

        Args:
            per: By term name, "one" for a single value, "group" for one per age group or "epoch" for one per epoch.

        Returns:
            The new model.

        Raises:
            InputError: A term or a choice does not exist, or a terminal term is given anything but "one".
        """
        unstated = tuple(name for name in self.defaults.per_unstated if name not in per)
        return replace(self, terms=self._terms_with("per", per), defaults=replace(self.defaults, per_unstated=unstated))

    def _terms_with(self, attribute: str, changes: Mapping[str, Any], **also: Any) -> tuple[Term, ...]:
        changed = {name: replace(self.term(name), **{attribute: new}, **also) for name, new in changes.items()}
        return tuple(changed.get(term.name, term) for term in self.terms)

    def window(self, ages: tuple[float, float] | str | None = None, horizon: Horizon | None = None) -> "POMDP":
        """Restrict the model to some ages, or change its horizon.

        If the window starts later than the model, its start belief is the model's, propagated under the idle action and
        conditioned on no absorbing state having been reached.

        Args:
            ages: The first and last age, as (50, 54) or "50-54". A whole last age includes its whole year.
            horizon: The number of epochs, from the first. It may exceed the model's if no probability or value changes
                with time. Such a model, if it is discounted, may also have the horizon "infinite".

        Returns:
            The new model.

        Raises:
            InputError: Both arguments are given, or the ages or the horizon lie outside the model.
        """
        if ages is not None and horizon is not None:
            raise InputError("Give either ages or a horizon, not both.")
        if ages is not None:
            return self._during(self.timeline.epochs_of(ages))
        if horizon is None:
            return self
        return self._made_endless() if horizon in INFINITE else self._during(range(Timeline(horizon).horizon))

    def _made_endless(self) -> "POMDP":
        if not self.dynamics.stationary or any(term.varies for term in self.terms):
            raise InputError("An infinite horizon is for a model in which no probability or reward changes with time.")
        return replace(self, timeline=self.timeline.endless(self.discount))

    def _during(self, epochs: range) -> "POMDP":
        changes = not self.dynamics.stationary or any(term.varies for term in self.terms)
        if changes and epochs.stop > self.horizon:
            raise InputError(
                f"The horizon {epochs.stop} is outside the model, whose data cover {self.horizon} epochs. "
                "Choose a shorter one."
            )
        return replace(
            self,
            dynamics=self.dynamics.window(epochs),
            timeline=self.timeline.window(epochs),
            terms=tuple(term._during(epochs) for term in self.terms),
            start=self._carried_forward(epochs.start),
        )

    def _carried_forward(self, epoch: int) -> Floats | None:
        if epoch == 0 or self.start is None:
            return self.start
        if self.idle_action is None:
            return None
        mass = self.start
        for t in range(epoch):
            mass = np.where(self.dynamics.absorbing, 0.0, mass @ self.moves(t)[self.idle])
            if not mass.any():
                return None
            mass = mass / mass.sum()
        return frozen(mass, "start")


def _discount_factor(rate: float, timeline: Timeline) -> float:
    if not 0 <= rate < 1:
        raise InputError(f"The discount rate is {rate:g}. Give one from 0 to 1: 0.03 is 3% a year.")
    return float((1 + rate) ** (-1 / timeline.epochs_per_year))


def _built(function: ModelFunction) -> POMDP:
    assert function.build is not None  # it has parameters
    built = function.build(function.values, function.factors)
    if not isinstance(built, POMDP):
        raise InputError(f"The function must return a POMDP, and it returned {type(built).__name__}.")
    return built


def _parameter_row(value: float, parameter: Parameter | None) -> tuple[float, str, str]:
    parameter = parameter or Parameter(value)
    bounds = "" if parameter.bounds is None else "{:g} to {:g}".format(*parameter.bounds)
    if parameter.distribution is None:
        return value, bounds, ""
    spread = f"se {parameter.se:g}" if parameter.ci is None else "95% from {:g} to {:g}".format(*parameter.ci)
    return value, bounds, f"{parameter.distribution}, {spread}"


def _term_row(term: Term) -> dict[str, object]:
    low, high = term.value.min(), term.value.max()
    known = f"{low:.6g}" if low == high else f"{low:.6g} to {high:.6g}"
    return {
        "known value": known if term.valued else "none",
        "bounds": "{:g} to {:g}".format(*term.bounds) if term.has_stated_bounds else "",
        "per": "terminal" if term.terminal else term.per,
        "unit": term.unit,
    }
