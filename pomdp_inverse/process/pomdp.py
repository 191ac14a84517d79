"""The finite-horizon POMDP that everything else works on."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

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
ScheduleLike = Schedule | str | Sequence[str]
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
class POMDP:
    """A finite-horizon POMDP. Make one with `POMDP.from_arrays` or `pomdp_inverse.load`."""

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
            transition: [action, state, next state], with an optional epoch axis in front. Where the move
                depends on what was just observed: [epoch or 1, action, observation, state, next state].
            observation: [action, state, observation], with an optional epoch axis in front. In
                move-then-observe the state is the one entered.
            horizon: The number of epochs, or a `Timeline` with ages and groups.
            start: The start belief; uniform by default.
            settings: Any other field, such as `sense`, `discount` or `idle_action`.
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

    @property
    def states(self) -> tuple[str, ...]:
        return self.dynamics.states

    @property
    def actions(self) -> tuple[str, ...]:
        return self.dynamics.actions

    @property
    def observations(self) -> tuple[str, ...]:
        return self.dynamics.observations

    @property
    def horizon(self) -> int:
        return self.timeline.horizon

    @property
    def sign(self) -> float:
        """What turns a value into a cost: 1 when minimising, -1 when maximising."""
        return 1.0 if self.sense == "minimize" else -1.0

    @property
    def idle(self) -> int:
        """The index of the action that ties go to: the idle action, or else the first."""
        return self.actions.index(self.idle_action) if self.idle_action else 0

    @cached_property
    def term_names(self) -> tuple[str, ...]:
        return tuple(term.name for term in self.terms)

    def term(self, name: str) -> Term:
        return self.terms[position(name, self.term_names, "reward term")]

    @property
    def stationary(self) -> bool:
        """Whether every epoch has the same probabilities and rewards, with no terminal ones."""
        return self.dynamics.stationary and not any(term.terminal or len(term.value) > 1 for term in self.terms)

    @property
    def unvalued(self) -> list[str]:
        return [term.name for term in self.terms if not term.valued]

    def require_values(self) -> None:
        if self.unvalued:
            name = self.unvalued[0]
            raise InputError(
                f'{name} has no known value. Give one with `with_values({{"{name}": X}})`, or impute it and use '
                "`Result.apply`."
            )

    def require_bounds(self, name: str) -> None:
        """Refuse to impute a term within the default bounds of 0 to 1, where the model's rewards are on another scale.

        Raises:
            InputError: If the term states no bounds, and its own known value lies outside 0 to 1, some running term
                earns more than 1 in an epoch, or some terminal term more than 100.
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
        """One term's name, or all that fit a pattern such as "open-*@*"."""
        found = [] if pattern in self.term_names else [name for name in self.term_names if fnmatchcase(name, pattern)]
        return found or [self.term(pattern).name]

    @cached_property
    def rewards(self) -> Floats:
        """The known values as [term, epoch]. A terminal term counts at the last epoch alone."""
        values = [term.value[-1:] if term.terminal else term.value for term in self.terms]
        return frozen([np.broadcast_to(value, self.horizon) for value in values], "rewards")

    def moves(self, epoch: int) -> Floats:
        """P(next state | state, action) as [action, state, next state]."""
        return at_epoch(self.dynamics.moves, epoch)

    def incidence(self, epoch: int) -> Floats:
        """Each term's expected discounted count at one epoch, as [action, state, term].

        Terminal terms are folded into the last epoch, so that no forward solve needs a case for them.
        """
        counts = self.undiscounted_incidence(epoch)
        return counts if self.discount == 1 else counts * self.discount**epoch

    def undiscounted_incidence(self, epoch: int) -> Floats:
        return self._last_incidence if epoch == self.horizon - 1 else at_epoch(self._running_incidence, epoch)

    @cached_property
    def _last_incidence(self) -> Floats:
        terminal = self.discount * self.moves(self.horizon - 1) @ self.terminal_patterns
        return frozen(at_epoch(self._running_incidence, self.horizon - 1) + terminal, "counts")

    def running_incidence(self, epoch: int) -> Floats:
        """`incidence` without the terminal terms."""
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
        """[state, term], zero for the running terms."""
        patterns = [term.pattern if term.terminal else 0.0 for term in self.terms]
        return np.stack([np.broadcast_to(pattern, len(self.states)) for pattern in patterns], axis=1)

    def stage_costs(self, rewards: Floats) -> Floats:
        """The discounted cost of each [epoch, action, state] under `rewards` [term, epoch]."""
        return self.sign * np.array([self.incidence(t) @ rewards[:, t] for t in range(self.horizon)])

    def with_values(self, values: Mapping[str, ArrayLike]) -> "POMDP":
        """A copy with new known values, each one number or one per epoch."""
        return self._with_terms("value", values)._with_terms("valued", dict.fromkeys(values, True))

    def with_bounds(self, bounds: Mapping[str, tuple[float, float]]) -> "POMDP":
        """A copy with new (least, greatest) values for some terms."""
        return self._with_terms("bounds", bounds)

    def with_per(self, per: Mapping[str, str]) -> "POMDP":
        """A copy in which some terms, when unknown, are "one" number, one per "group" or one per "epoch"."""
        return self._with_terms("per", per)

    def _with_terms(self, attribute: str, changes: Mapping[str, Any]) -> "POMDP":
        changed = {name: replace(self.term(name), **{attribute: new}) for name, new in changes.items()}
        return replace(self, terms=tuple(changed.get(term.name, term) for term in self.terms))

    def window(self, ages: tuple[float, float] | str | None = None, horizon: int | None = None) -> "POMDP":
        """The same process over some `ages` (whole years, inclusive), or over its first `horizon` epochs.

        A window starts from the start belief carried forward under the idle action, given that no
        absorbing state was reached. A model that does not change with time takes any horizon.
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
        """One or more beliefs by label: the start belief (None), a named set, a belief, or a list of these."""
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
        """One belief as a vector over the states; the start belief by default."""
        found = self.beliefs(belief)
        if len(found) != 1:
            raise InputError(f"{belief!r} is a set of {len(found)} beliefs. Give one here.")
        return next(iter(found.values()))

    def policy(self, policy: PolicyLike) -> Policy:
        """Any policy, laid out for this model: a schedule as in `schedule`, or one that reacts or its name."""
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
        """A schedule from its name, its actions ("S,NS,S" or a list) or age rules ("50-74/2")."""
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
