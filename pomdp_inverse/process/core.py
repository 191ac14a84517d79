"""What a POMDP holds, and the counts and costs that follow from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np

from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.process.arrays import Floats, distinct_names, frozen, position
from pomdp_inverse.process.belief_rules import OnTheBelief
from pomdp_inverse.process.beliefs import BeliefLike
from pomdp_inverse.process.controllers import Controller, Rule
from pomdp_inverse.process.dynamics import Dynamics, at_epoch
from pomdp_inverse.process.limits import check_array
from pomdp_inverse.process.parameters import ModelFunction
from pomdp_inverse.process.terms import Term
from pomdp_inverse.process.timeline import Timeline

Sense = Literal["minimize", "maximize"]
_LARGEST_TERMINAL = 100  # a lifetime's years, in a model whose rewards per epoch are at most 1


@dataclass(frozen=True)
class InverseDefaults:
    """What a model asks of its inverse programs, unless the user says otherwise."""

    unknown: tuple[str, ...] | None = None  # None: every running term
    tolerance: float | None = None
    value_bounds: tuple[float, float] | None = None
    blocks: tuple[Mapping[str, Any], ...] = ()  # each a block's `type` and its arguments
    implied_cost: str | None = None  # the term whose cost `compare` implies
    per_unstated: tuple[str, ...] = ()  # terms whose value a file gives by age, without saying how to impute them


@dataclass(frozen=True)
class Presentation:
    """How reports speak of a model."""

    value: str = "value"  # what a policy's value counts, such as "breast cancer deaths"
    unit: str = ""  # one unit of value gained, such as "death averted"
    cohort: int = 1
    people: str = "people"
    caveat: str = ""
    notes: tuple[str, ...] = ()  # on how the model was read


@dataclass(frozen=True, eq=False, repr=False)
class ProcessCore:
    """`POMDP` documents the fields."""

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
    named_policies: Mapping[str, Controller | Rule | OnTheBelief] = field(default_factory=dict)
    defaults: InverseDefaults = field(default_factory=InverseDefaults)
    presentation: Presentation = field(default_factory=Presentation)
    function: ModelFunction = field(default_factory=ModelFunction)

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
            term._check_shapes(self.dynamics, self.horizon)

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
        return self.dynamics.stationary and not any(term.terminal or term.varies for term in self.terms)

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
        earned = {t.name: t._largest_reward for t in self.terms}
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

    def require_per(self, name: str) -> None:
        """Check that imputing a term would not drop a column of the model's table unasked.

        Args:
            name: The term's name.

        Raises:
            InputError: Its known value changes with age, and the model file does not say how many numbers to impute.
        """
        if name in self.defaults.per_unstated and np.ptp(self.term(name).value) > 0:
            raise InputError(
                f"The `value` of {name} changes with {self.timeline.unit}, and imputing one number would drop that. "
                "If it is a weight, such as a utility, give it as `times` in the term's events. Otherwise state "
                f'`per` in the model file, or use `with_per({{"{name}": "one"}})`.'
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
        self.timeline._require_no_tail(self.discount)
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
        shape = (len(self.actions), len(self.states), len(self.terms))
        running = {k: term._expected_counts(self.dynamics) for k, term in enumerate(self.terms) if not term.terminal}
        epochs = max(map(len, running.values()), default=1)
        check_array("The reward terms", (epochs, *shape), "Use fewer terms.")
        counts = np.zeros((epochs, *shape))
        for k, expected in running.items():
            counts[..., k] = expected
        counts.flags.writeable = False
        return counts

    @cached_property
    def terminal_patterns(self) -> Floats:
        """Each terminal term's count in each final state, as [state, term]; zeros for the other terms."""
        patterns = [term._timed_pattern[-1] if term.terminal else 0.0 for term in self.terms]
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
