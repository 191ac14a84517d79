"""The finite-horizon POMDP that everything else works on."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pomdp_inverse.display import Displayed, View
from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.process.arrays import Floats, distinct_names, frozen, position
from pomdp_inverse.process.beliefs import BeliefLike, belief_label, parse_belief
from pomdp_inverse.process.controllers import Controller, Labels, Policy, PolicyGraph, Rule
from pomdp_inverse.process.dynamics import Dynamics, Order, at_epoch, during
from pomdp_inverse.process.limits import check_array
from pomdp_inverse.process.schedules import Schedule, from_actions, from_age_rules, is_age_rule
from pomdp_inverse.process.terms import Term
from pomdp_inverse.process.timeline import Timeline

Sense = Literal["minimize", "maximize"]
ScheduleLike = Schedule | str | Sequence[str] | Sequence[int]
PolicyLike = ScheduleLike | PolicyGraph | Controller | Rule
BeliefsLike = BeliefLike | Sequence[BeliefLike] | None
_LARGEST_TERMINAL = 100  # a lifetime's years, in a model whose rewards per epoch are at most 1


@dataclass(frozen=True)
class InverseDefaults:
    """What a model asks of its inverse programs, unless the user says otherwise."""

    unknown: tuple[str, ...] | None = None  # None: every running term
    tolerance: float | None = None
    value_bounds: tuple[float, float] | None = None
    blocks: tuple[Mapping[str, Any], ...] = ()  # each a block's `type` and its arguments
    implied_cost: str | None = None  # the term whose cost `compare` implies


@dataclass(frozen=True)
class Presentation:
    """How reports speak of a model."""

    value: str = "value"  # what a policy's value counts, such as "breast cancer deaths"
    unit: str = ""  # one unit of value gained, such as "death averted"
    cohort: int = 1
    people: str = "people"
    caveat: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class POMDP(Displayed):
    """A finite-horizon POMDP whose reward is a sum of named terms.

    Make one with `load` or `POMDP.from_arrays`. It is immutable: `window` and the `with_` methods return copies.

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

    Raises:
        InputError: The sense or the discount is invalid, a named action or term does not exist, two terms share a name,
            or a term's shape does not fit the model.
    """

    dynamics: Dynamics
    timeline: Timeline
    terms: tuple[Term, ...]
    start: Floats | None  # None in a window whose start belief cannot be computed
    sense: Sense = "minimize"
    discount: float = 1.0
    idle_action: str | None = None
    name: str = "model"
    description: str = ""
    source: str = ""
    verbs: Mapping[str, str] = field(default_factory=dict)
    named_beliefs: Mapping[str, Sequence[BeliefLike]] = field(default_factory=dict)
    named_schedules: Mapping[str, str] = field(default_factory=dict)
    named_policies: Mapping[str, Controller | Rule] = field(default_factory=dict)
    defaults: InverseDefaults = field(default_factory=InverseDefaults)
    presentation: Presentation = field(default_factory=Presentation)

    @classmethod
    def from_arrays(
        cls,
        transition: ArrayLike,
        observation: ArrayLike,
        terms: Iterable[Term],
        *,
        horizon: int | Timeline,
        order: Order = "move-then-observe",
        start: BeliefLike | None = None,
        states: Iterable[str] | None = None,
        actions: Iterable[str] | None = None,
        observations: Iterable[str] | None = None,
        **settings: Any,
    ) -> "POMDP":
        """Build a POMDP from NumPy arrays.

        Args:
            transition: Probabilities as [action, state, next state], with an optional epoch axis in front. Where the
                transition depends on what was just observed: [epoch or 1, action, observation, state, next state].
            observation: Probabilities as [action, state, observation], with an optional epoch axis in front.
            terms: The reward terms.
            horizon: The number of epochs, or a `Timeline` with ages and groups.
            order: "move-then-observe" if the observation depends on the state entered, or "observe-then-move" if it
                depends on the state left.
            start: The start belief; uniform by default.
            states: The states' names; s0, s1, ... by default.
            actions: The actions' names; a0, a1, ... by default.
            observations: The observations' names; z0, z1, ... by default.
            **settings: Any other argument of `POMDP`, such as `sense`, `discount` or `idle_action`.

        Returns:
            The model.

        Raises:
            InputError: Shapes or names do not fit, a row of probabilities does not sum to 1, or a setting is invalid.
            LimitError: There are too many states, actions, observations or epochs.
        """
        timeline = horizon if isinstance(horizon, Timeline) else Timeline(horizon)
        dynamics = Dynamics.from_arrays(transition, observation, order, timeline, states, actions, observations)
        uniform = np.full(len(dynamics.states), 1 / len(dynamics.states))
        with located("start"):
            belief = parse_belief(uniform if start is None else start, dynamics.states)
        return cls(dynamics, timeline, tuple(terms), belief, **settings)

    def __post_init__(self) -> None:
        if self.sense not in get_args(Sense):
            raise unknown_name("sense", self.sense, get_args(Sense))
        if not 0 <= self.discount <= 1:
            raise InputError(f"The discount is {self.discount:g}. Give a number from 0 to 1.")
        with located("idle_action and verbs"):
            for action in filter(None, [self.idle_action, *self.verbs]):
                position(action, self.actions, "action")
        mentioned = [*(self.defaults.unknown or ()), self.defaults.implied_cost, *(t.follows for t in self.terms)]
        for name in filter(None, mentioned):
            self.term(name)
        distinct_names(self.term_names, "reward term")
        for term in self.terms:
            self._check_shapes(term)

    def _check_shapes(self, term: Term) -> None:
        sizes = (len(self.actions), len(self.states), len(self.observations))
        expected = sizes[1:2] if term.terminal else sizes
        if any(length not in (1, size) for length, size in zip(term.pattern.shape, expected, strict=True)):
            raise InputError(
                f"Term {term.name!r}: the pattern has the shape {term.pattern.shape}. It must fit {expected}."
            )
        if len(term.value) not in (1, self.horizon):
            raise InputError(
                f"Term {term.name!r} has {len(term.value)} values. Give one, or one for each of the "
                f"{self.horizon} epochs."
            )

    def __repr__(self) -> str:
        return (
            f"<POMDP {self.name}: {len(self.states)} states, {len(self.actions)} actions, "
            f"{len(self.observations)} observations, {self.timeline.label}, {self.sense}>"
        )

    def _view(self) -> View:
        labels = {"States": self.states, "Actions": self.actions, "Observations": self.observations}
        labels["Named policies"] = (*self.named_schedules, *self.named_policies)
        sentences = [f"{title}: {', '.join(names)}" for title, names in labels.items() if names]
        terms = pd.DataFrame([_term_row(term) for term in self.terms], pd.Index(self.term_names, name="term"))
        return View([repr(self), *filter(None, [self.description]), *sentences], {"Reward terms": terms})

    @property
    def states(self) -> tuple[str, ...]:
        """The names of the states."""
        return self.dynamics.states

    @property
    def actions(self) -> tuple[str, ...]:
        """The names of the actions."""
        return self.dynamics.actions

    @property
    def observations(self) -> tuple[str, ...]:
        """The names of the observations."""
        return self.dynamics.observations

    @property
    def horizon(self) -> int:
        """The number of decision epochs."""
        return self.timeline.horizon

    @property
    def sign(self) -> float:
        """The factor that turns a value into a cost: 1 when minimising, -1 when maximising."""
        return 1.0 if self.sense == "minimize" else -1.0

    @property
    def idle(self) -> int:
        """The index of the idle action, or 0 if there is none. Ties are broken in its favour."""
        return self.actions.index(self.idle_action) if self.idle_action else 0

    @cached_property
    def term_names(self) -> tuple[str, ...]:
        """The names of the reward terms."""
        return tuple(term.name for term in self.terms)

    def term(self, name: str) -> Term:
        """Look up a reward term.

        Args:
            name: The term's name.

        Returns:
            The term.

        Raises:
            InputError: No term has this name.
        """
        return self.terms[position(name, self.term_names, "reward term")]

    @property
    def stationary(self) -> bool:
        """Whether every epoch has the same probabilities and rewards, and no term is terminal."""
        return self.dynamics.stationary and not any(term.terminal or len(term.value) > 1 for term in self.terms)

    @property
    def unvalued(self) -> list[str]:
        """The names of the terms that have no known value."""
        return [term.name for term in self.terms if not term.valued]

    def require_values(self) -> None:
        """Check that every term has a known value.

        Raises:
            InputError: A term has none.
        """
        if self.unvalued:
            name = self.unvalued[0]
            raise InputError(
                f'{name} has no known value. Give one with `with_values({{"{name}": X}})`, or impute it and use '
                "`Result.apply`."
            )

    def require_bounds(self, name: str) -> None:
        """Check that a term has stated bounds, or that the default of 0 to 1 suits the scale of the model's rewards.

        Args:
            name: The term's name.

        Raises:
            InputError: No term has this name. Or it has no stated bounds, and its known value lies outside 0 to 1, some
                non-terminal term earns more than 1 in an epoch, or some terminal term more than 100.
        """
        term = self.term(name)
        if term.has_stated_bounds:
            return
        earned = {t.name: float(np.abs(t.value).max() * np.abs(t.pattern).max()) for t in self.terms}
        large = [t.name for t in self.terms if earned[t.name] > (_LARGEST_TERMINAL if t.terminal else 1)]
        outside = term.value[(term.value < 0) | (term.value > 1)]
        if len(outside):
            reason = f"its known value is {outside[0]:g}"
        elif large:
            largest = max(large, key=earned.__getitem__)
            reason = f"{largest} earns up to {earned[largest]:g}"
        else:
            return
        raise InputError(
            f"{name} has no bounds, and the default of 0 to 1 does not fit this model, in which {reason}. State them "
            f'with `with_bounds({{"{name}": (LOW, HIGH)}})`, or as `bounds = [LOW, HIGH]` in the model file.'
        )

    def terms_matching(self, pattern: str) -> list[str]:
        """Find the terms whose names match a pattern.

        Args:
            pattern: A term's name, or a shell-style pattern such as `open-*@*`.

        Returns:
            The names, in the model's order.

        Raises:
            InputError: No term matches.
        """
        found = [] if pattern in self.term_names else [name for name in self.term_names if fnmatchcase(name, pattern)]
        return found or [self.term(pattern).name]

    @cached_property
    def rewards(self) -> Floats:
        """The known values as [term, epoch]. A terminal term's row repeats its value at the last epoch."""
        values = [term.value[-1:] if term.terminal else term.value for term in self.terms]
        return frozen([np.broadcast_to(value, self.horizon) for value in values], "rewards")

    def moves(self, epoch: int) -> Floats:
        """The transition probabilities at one epoch, averaged over the observations.

        Args:
            epoch: The epoch, counted from 0.

        Returns:
            P(next state | state, action) as [action, state, next state].
        """
        return at_epoch(self.dynamics.moves, epoch)

    @property
    def all_moves(self) -> Floats:
        """`moves` for every epoch, as [epoch, action, state, next state]."""
        return np.broadcast_to(self.dynamics.moves, (self.horizon, *self.dynamics.moves.shape[1:]))

    def incidence(self, epoch: int) -> Floats:
        """Each term's expected count at one epoch, discounted to epoch 0.

        Terminal terms are counted in the last epoch.

        Args:
            epoch: The epoch, counted from 0.

        Returns:
            The counts as [action, state, term].
        """
        counts = self.undiscounted_incidence(epoch)
        return counts if self.discount == 1 else counts * self.discount**epoch

    def undiscounted_incidence(self, epoch: int) -> Floats:
        """Each term's expected count at one epoch, not discounted to epoch 0.

        Terminal terms are counted in the last epoch, with one epoch's discount.

        Args:
            epoch: The epoch, counted from 0.

        Returns:
            The counts as [action, state, term].
        """
        return self._last_incidence if epoch == self.horizon - 1 else at_epoch(self._running_incidence, epoch)

    @cached_property
    def _last_incidence(self) -> Floats:
        terminal = self.discount * self.moves(self.horizon - 1) @ self.terminal_patterns
        return frozen(at_epoch(self._running_incidence, self.horizon - 1) + terminal, "counts")

    def running_incidence(self, epoch: int) -> Floats:
        """Each non-terminal term's expected count at one epoch, discounted to epoch 0.

        Args:
            epoch: The epoch, counted from 0.

        Returns:
            The counts as [action, state, term], with zeros for the terminal terms.
        """
        return at_epoch(self._running_incidence, epoch) * self.discount**epoch

    @cached_property
    def _running_incidence(self) -> Floats:
        signals = self.dynamics.signals
        shape = (*signals.shape[:3], len(self.terms))
        check_array("The reward terms", shape, "Use fewer terms.")
        counts = np.zeros(shape)
        for k, term in enumerate(self.terms):
            if not term.terminal:
                ignores_signal = term.pattern.shape[2] == 1
                counts[..., k] = term.pattern[..., 0] if ignores_signal else (signals * term.pattern).sum(axis=-1)
        counts.flags.writeable = False
        return counts

    @cached_property
    def terminal_patterns(self) -> Floats:
        """Each terminal term's count in each final state, as [state, term]; zeros for the other terms."""
        patterns = [term.pattern if term.terminal else 0.0 for term in self.terms]
        return np.stack([np.broadcast_to(pattern, len(self.states)) for pattern in patterns], axis=1)

    def stage_costs(self, rewards: Floats) -> Floats:
        """The expected discounted cost of each action in each state and epoch.

        Args:
            rewards: The terms' values as [term, epoch], such as `pomdp.rewards`.

        Returns:
            The costs as [epoch, action, state]. In a model that maximises, they are the negated rewards.
        """
        return self.sign * self._by_epoch(self._running_incidence, self._last_incidence, rewards)

    def stage_sizes(self, rewards: Floats) -> Floats:
        """Bound what each action can add to a value in each state, or take from it.

        Args:
            rewards: An array [term, epoch]. Only their sizes count.

        Returns:
            The discounted bounds, as [epoch, action, state].
        """
        return self._by_epoch(np.abs(self._running_incidence), np.abs(self._last_incidence), np.abs(rewards))

    def _by_epoch(self, running: Floats, last: Floats, rewards: Floats) -> Floats:
        earned = (running @ rewards.T[:, None, :, None])[..., 0]
        earned[-1] = last @ rewards[:, -1]
        return np.asarray(earned * (self.discount ** np.arange(self.horizon))[:, None, None])

    def with_values(self, values: Mapping[str, ArrayLike]) -> "POMDP":
        """Copy the model with new known values for some terms.

        Args:
            values: By term name, one number or one per epoch.

        Returns:
            The new model.

        Raises:
            InputError: A term does not exist, or its values are not finite or do not fit the horizon.
        """
        return self._with_terms("value", values)._with_terms("valued", dict.fromkeys(values, True))

    def with_bounds(self, bounds: Mapping[str, tuple[float, float]]) -> "POMDP":
        """Copy the model with new bounds for some terms, which apply when those terms are unknown.

        Args:
            bounds: By term name, its (least, greatest) value.

        Returns:
            The new model.

        Raises:
            InputError: A term does not exist, or no number lies within its bounds.
        """
        return self._with_terms("bounds", bounds)

    def with_per(self, per: Mapping[str, str]) -> "POMDP":
        """Copy the model, changing how many values some terms have when they are unknown.

        Args:
            per: By term name, "one" for a single value, "group" for one per age group or "epoch" for one per epoch.

        Returns:
            The new model.

        Raises:
            InputError: A term or a choice does not exist, or a terminal term is given anything but "one".
        """
        return self._with_terms("per", per)

    def _with_terms(self, attribute: str, changes: Mapping[str, Any]) -> "POMDP":
        changed = {name: replace(self.term(name), **{attribute: new}) for name, new in changes.items()}
        return replace(self, terms=tuple(changed.get(term.name, term) for term in self.terms))

    def window(self, ages: tuple[float, float] | str | None = None, horizon: int | None = None) -> "POMDP":
        """Restrict the model to some ages, or change its horizon.

        If the window starts later than the model, its start belief is the model's, propagated under the idle action and
        conditioned on no absorbing state having been reached.

        Args:
            ages: The first and last age, as (50, 54) or "50-54". A whole last age includes its whole year.
            horizon: The number of epochs, from the first. It may exceed the model's if no probability or value changes
                with time.

        Returns:
            The new model.

        Raises:
            InputError: Both arguments are given, or the ages or the horizon lie outside the model.
        """
        if ages is not None and horizon is not None:
            raise InputError("Give either ages or a horizon, not both.")
        if ages is not None:
            epochs = self.timeline.epochs_of(ages)
        else:
            epochs = range(self.horizon if horizon is None else Timeline(horizon).horizon)
        changes = not self.dynamics.stationary or any(len(term.value) > 1 for term in self.terms)
        if changes and epochs.stop > self.horizon:
            raise InputError(
                f"The horizon {epochs.stop} is outside the model, whose data cover {self.horizon} epochs. "
                "Choose a shorter one."
            )
        return replace(
            self,
            dynamics=self.dynamics.window(epochs),
            timeline=self.timeline.window(epochs),
            terms=tuple(replace(term, value=during(term.value, epochs)) for term in self.terms),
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

    def beliefs(self, beliefs: BeliefsLike = None) -> dict[str, Floats]:
        """Read one or more beliefs.

        Args:
            beliefs: A belief as in `belief`, the name of one of the model's sets of beliefs, or a list of these. By
                default, the start belief.

        Returns:
            Each belief as a vector over the states, by its label.

        Raises:
            InputError: A name is unknown, a belief is not a distribution over the states or is given twice, or the
                start belief is asked for and the model has none.
        """
        if beliefs is None or (isinstance(beliefs, str) and beliefs == "start"):
            if self.start is None:
                raise InputError(
                    f"There is no start belief at {self.timeline.when(0)}. Computing one needs an idle_action under "
                    "which the process can avoid the absorbing states until then. Give a belief."
                )
            return {"start": self.start}
        if isinstance(beliefs, str) and beliefs in self.named_beliefs:
            beliefs = self.named_beliefs[beliefs]
        if isinstance(beliefs, str) and beliefs not in self.states and not set(beliefs) & set("=,."):
            raise unknown_name("belief", beliefs, ["start", *self.named_beliefs, *self.states])
        given: Any = beliefs
        if isinstance(given, str | Mapping) or not any(isinstance(b, Iterable) for b in given):
            vector = parse_belief(given, self.states)
            return {belief_label(vector, self.states): vector}
        found: dict[str, Floats] = {}
        for item in given:
            for label, vector in self.beliefs(item).items():
                if label in found:
                    raise InputError(f"The belief {label} is given twice. Keep one, and weight it if need be.")
                found[label] = vector
        return found

    def belief(self, belief: BeliefsLike = None) -> Floats:
        """Read one belief.

        Args:
            belief: A vector, a mapping from states to probabilities, one state's name, or text such as "0.9,0.1" or
                "well=0.9,ill=0.1". None or "start" is the start belief.

        Returns:
            The probability of each state.

        Raises:
            InputError: It is not exactly one distribution over the states, or the start belief is asked for and the
                model has none.
        """
        found = self.beliefs(belief)
        if len(found) != 1:
            raise InputError(f"{belief!r} is a set of {len(found)} beliefs. Give one here.")
        return next(iter(found.values()))

    def policy(self, policy: PolicyLike) -> Policy:
        """Read any policy, over this model's horizon.

        Args:
            policy: A schedule as in `schedule`; a `Controller`, `Rule` or `PolicyGraph`; or the name of one of the
                model's policies.

        Returns:
            A `Schedule` if the policy has one node in each epoch, and otherwise a `PolicyGraph`.

        Raises:
            InputError: The policy cannot be read, or does not fit the model's actions, observations or horizon.
        """
        if isinstance(policy, str) and policy.strip() in self.named_policies:
            return replace(self.policy(self.named_policies[policy.strip()]), name=policy.strip())
        if isinstance(policy, Controller | Rule):
            policy = policy.unrolled(Labels(self.actions, self.observations, self.idle_action, self.timeline))
        if not isinstance(policy, PolicyGraph):
            return self.schedule(policy)
        if (len(policy), policy.action_names, policy.observation_names) != (
            self.horizon,
            self.actions,
            self.observations,
        ):
            raise InputError(
                f"The policy has {len(policy)} epochs and the observations {policy.observation_names}, and the model "
                f"{self.horizon} and {self.observations}. Use the model and horizon that it was made for."
            )
        if policy.size == len(policy):  # it never reacts
            return Schedule(tuple(int(layer[0]) for layer in policy.choices), self.actions, policy.name)
        return policy

    def schedule(self, schedule: ScheduleLike) -> Schedule:
        """Read a schedule, which fixes one action per epoch in advance.

        Args:
            schedule: A `Schedule`; one of the model's schedules by name; the actions, as a list or as "S,NS,S"; or age
                rules, such as "50-74/2" for every two years from 50 to 74. A model with an idle action also takes
                "never", and "always" if it has just one other action.

        Returns:
            The schedule over this model's horizon.

        Raises:
            InputError: It cannot be read, does not fit the model, or is a policy that depends on the observations.
        """
        if isinstance(schedule, Schedule):
            return Schedule(from_actions(schedule.actions, self.actions, self.timeline), self.actions, schedule.name)
        if isinstance(schedule, PolicyGraph | Controller | Rule) or str(schedule).strip() in self.named_policies:
            raise InputError("A schedule is needed here, and this policy depends on the observations.")
        if not isinstance(schedule, str):
            return Schedule(from_actions(schedule, self.actions, self.timeline), self.actions)
        name = schedule.strip()
        text = self.named_schedules.get(name, name)
        if text == "never" and self.idle_action is not None:
            indices = (self.idle,) * self.horizon
        elif text == "always" and self.idle_action is not None and len(self.actions) == 2:
            indices = (1 - self.idle,) * self.horizon
        elif "," in text or text in self.actions:
            indices = from_actions(text.split(","), self.actions, self.timeline)
        elif is_age_rule(text):
            indices = from_age_rules(text, self.actions, self.idle_action, self.timeline)
        elif text[:1].isdigit():
            raise InputError(f"Cannot read the rule {text!r}. Write FROM-TO/EVERY, such as 50-74/2.")
        else:
            raise unknown_name("schedule", text, [*self.named_schedules, *self.named_policies])
        return Schedule(indices, self.actions, None if "," in name else name)


def _term_row(term: Term) -> dict[str, object]:
    low, high = term.value.min(), term.value.max()
    known = f"{low:.6g}" if low == high else f"{low:.6g} to {high:.6g}"
    return {
        "known value": known if term.valued else "none",
        "bounds": "{:g} to {:g}".format(*term.bounds),
        "per": "terminal" if term.terminal else term.per,
        "unit": term.unit,
    }
