"""The POMDP that everything else works on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pomdp_inverse.errors import InputError, check_array, check_count, located, unknown_name
from pomdp_inverse.process.arrays import Bools, Floats, distinct_names, frozen, position
from pomdp_inverse.process.belief_rules import OnTheBelief
from pomdp_inverse.process.cells import terms_of_an_mdp
from pomdp_inverse.process.criteria import ended_states, require_a_sum, require_no_change
from pomdp_inverse.process.discounting import checked_rates, drift_from, factors_of
from pomdp_inverse.process.dynamics import Dynamics, Order, at_epoch
from pomdp_inverse.process.families import Family
from pomdp_inverse.process.function import ModelFunction, call_with_keywords
from pomdp_inverse.process.incidence import Incidence, terminal_patterns
from pomdp_inverse.process.joint import Joint
from pomdp_inverse.process.parameters import Parameter
from pomdp_inverse.process.policies import Controller, Policy, Schedule
from pomdp_inverse.process.rates import with_all_axes
from pomdp_inverse.process.reading import (
    BeliefLike,
    BeliefsLike,
    ClosedLoop,
    PolicyLike,
    ScheduleLike,
    as_policy,
    looked_up,
    parse_belief,
    read_beliefs,
    read_schedule,
)
from pomdp_inverse.process.rebuilding import (
    DISCOUNT_RATE,
    as_discount,
    built_by,
    changed,
    during,
    made_infinite,
    rebuilt,
    with_function,
)
from pomdp_inverse.process.rules import Rule
from pomdp_inverse.process.sparse import Sparse
from pomdp_inverse.process.table import Table
from pomdp_inverse.process.targets import Target
from pomdp_inverse.process.terms import Term
from pomdp_inverse.process.timeline import INFINITE, Horizon, Timeline
from pomdp_inverse.report import Report, Reported
from pomdp_inverse.wording import model_report

EXACT = "exact"
ARITHMETICS = (EXACT, "buch-recursion", "buch-example")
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
    rivals: str | None = None  # None: every policy of the designated one's own kind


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
class POMDP(Reported):
    """A POMDP whose reward is a sum of named terms.

    Make one with `load`, `POMDP.from_arrays`, `POMDP.from_mdp` or `POMDP.from_function`. It is immutable: `window`
    and the `with_` methods return copies. Epochs are counted from 0.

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
        named_policies: Closed-loop policies, by name.
        defaults: The default unknowns, rivals, tolerance, value bounds and blocks of the model's inverse programs.
        presentation: The words, cohort size and caveat that reports use.
        function: How the model follows from its parameters, if it has any.
        arithmetic: How expectations are computed: see `with_arithmetic`.
        named_families: Families of policies, by name.
        average: Whether a value is the long-run average per epoch, and not a sum. It needs a fully observed model, an
            infinite horizon and a discount of 1.
        discount_by_epoch: Each epoch's discount factor, where that changes with time. `discount` is then the first.
        named_sets: Sets of states, by name.
        targets: What has been observed, for `calibrate`.

    Raises:
        InputError: The sense, discount or arithmetic is invalid, a named action or term does not exist, two terms share
            a name, or a term's shape does not fit the model.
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
    named_policies: Mapping[str, Controller | Rule | OnTheBelief | Table] = field(default_factory=dict)
    defaults: InverseDefaults = field(default_factory=InverseDefaults)
    presentation: Presentation = field(default_factory=Presentation)
    function: ModelFunction = field(default_factory=ModelFunction)
    arithmetic: str = EXACT
    named_families: Mapping[str, Family] = field(default_factory=dict)
    average: bool = False
    discount_by_epoch: Floats | None = None
    named_sets: Mapping[str, Sequence[str]] = field(default_factory=dict)
    targets: Sequence[Target] = ()

    def __post_init__(self) -> None:
        if self.sense not in get_args(Sense):
            raise unknown_name("sense", self.sense, get_args(Sense))
        if self.arithmetic not in ARITHMETICS:
            raise unknown_name("arithmetic", self.arithmetic, ARITHMETICS)
        if self.discount_by_epoch is not None:
            object.__setattr__(self, "discount_by_epoch", factors := frozen(self.discount_by_epoch, "The discounts"))
            if factors.shape != (self.horizon,):
                raise InputError(
                    f"There are {factors.size} discounts. Give one, or one for each of {self.horizon} epochs."
                )
            object.__setattr__(self, "discount", float(factors[0]))
        for factor in self._factors[~((self._factors >= 0) & (self._factors <= 1))][:1]:
            raise InputError(f"The discount is {factor:g}. Give a number from 0 to 1.")
        with located("idle_action and verbs"):
            for action in filter(None, [self.idle_action, *self.verbs]):
                position(action, self.actions, "action")
        mentioned = [*(self.defaults.unknown or ()), self.defaults.implied_cost, *(t.follows for t in self.terms)]
        for name in filter(None, mentioned):
            self.term(name)
        check_count("reward terms", len(distinct_names(self.term_names, "reward term")))
        if any(family.name != name for name, family in self.named_families.items()):
            renamed = {name: replace(family, name=name) for name, family in self.named_families.items()}
            object.__setattr__(self, "named_families", renamed)
        stages = self.horizon, len(self.actions), len(self.states), 2
        check_array("The best and worst rewards by epoch, action and state", stages, "Use fewer epochs.")
        for term in self.terms:
            term._check_shapes(self.dynamics, self.horizon)

    @classmethod
    def from_arrays(
        cls,
        transition: ArrayLike | Sequence[Sparse] | None,
        observation: ArrayLike | Sequence[Sparse] | None,
        terms: Iterable[Term],
        *,
        horizon: Horizon | Timeline,
        order: Order = "move-then-observe",
        start: BeliefLike | None = None,
        states: Iterable[str] | None = None,
        actions: Iterable[str] | None = None,
        observations: Iterable[str] | None = None,
        rates: ArrayLike | None = None,
        discount_rate: ArrayLike | None = None,
        allowed: ArrayLike | None = None,
        **settings: Any,
    ) -> POMDP:
        """Build a POMDP from NumPy arrays, or from lists with one SciPy sparse matrix for each action.

        Args:
            transition: Probabilities as [action, state, next state], with an optional epoch axis in front. Where the
                transition depends on what was just observed: [epoch or 1, action, observation, state, next state].
                With `rates`, it is what happens at once, and None if nothing does.
            observation: Probabilities as [action, state, observation], with an optional epoch axis in front. None
                makes the model fully observed, as in `from_mdp`.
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
            discount_rate: The yearly discount rate, such as 0.03, in place of `discount`. It may be one per epoch,
                and then runs from that epoch to the next.
            allowed: In a fully observed model, whether each action may be taken in each state, as [action, state].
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
            _, n_actions, _, n_states, _ = with_all_axes(rates).shape
            by_action = np.shape(observation)[-3:-2] or [n_actions]  # type: ignore[arg-type]
            transition = np.tile(np.eye(n_states), (*by_action, 1, 1))
        names = states, actions, observations
        dynamics = Dynamics.from_arrays(transition, observation, order, timeline, *names, allowed)
        if rates is not None:
            dynamics = dynamics.followed_by(rates, timeline)
        if discount_rate is not None:
            if "discount" in settings:
                raise InputError("Give either `discount`, which is per epoch, or `discount_rate`, which is per year.")
            settings |= as_discount(factors_of(checked_rates(discount_rate), timeline.epochs_per_year))
        uniform = np.full(len(dynamics.states), 1 / len(dynamics.states))
        with located("start"):
            belief = parse_belief(uniform if start is None else start, dynamics.states)
        terms = tuple(terms)
        if horizon in INFINITE:
            require_no_change(dynamics, terms)
        pomdp = cls(dynamics, timeline, terms, belief, **settings)
        return made_infinite(pomdp) if horizon in INFINITE else require_a_sum(pomdp)

    @classmethod
    def from_mdp(
        cls,
        transition: ArrayLike | Sequence[Sparse],
        rewards: ArrayLike | Sequence[Term],
        *,
        bounds: tuple[float, float] | None = None,
        allowed: ArrayLike | None = None,
        average: bool = False,
        horizon: Horizon | Timeline = "infinite",
        sense: Sense = "maximize",
        **settings: Any,
    ) -> POMDP:
        """Build an MDP, in which every state is seen, including the first.

        Args:
            transition: For each action, a matrix [state, next state] of probabilities: dense, or SciPy sparse.
            rewards: A list of `Term`s; or the known rewards as [state] or [action, state], with NaN for one that is not
                known. Each entry is then a term, named STATE or ACTION@STATE, and is unknown by default.
            bounds: The least and greatest value of each entry of `rewards`, where that is an array.
            allowed: Whether each action may be taken in each state, as [action, state]. A barred action needs no
                probabilities and no reward.
            average: Whether to value a policy by its long-run average reward per epoch. The model must be unichain.
            horizon: As in `from_arrays`.
            sense: "maximize" for rewards, or "minimize" for costs.
            **settings: Other arguments of `from_arrays`, such as `discount`, `start`, `states` and `actions`. An
                infinite horizon needs a discount or `average`. A discount of 1 gives the total until absorption.

        Returns:
            The model.

        Raises:
            InputError: A matrix is not stochastic, shapes do not fit, or the criterion does not suit the model.
            LimitError: There are too many states, actions or terms.
        """
        if horizon in INFINITE and not average and not {"discount", "discount_rate"} & settings.keys():
            raise InputError(
                "Say how rewards add up: `discount=0.95` discounts them, `discount=1` is their total until absorption, "
                "and `average=True` is their long-run average."
            )
        finite = Timeline(2) if horizon in INFINITE else horizon
        pomdp = cls.from_arrays(
            transition, None, [Term("none", 0)], horizon=finite, allowed=allowed, sense=sense, **settings
        )
        is_a_total = horizon in INFINITE and pomdp.discount == 1 and not average
        terms = terms_of_an_mdp(pomdp.dynamics, rewards, bounds, is_a_total)
        if horizon in INFINITE:
            require_no_change(pomdp.dynamics, terms)
        pomdp = replace(pomdp, terms=terms, average=average)
        return made_infinite(pomdp) if horizon in INFINITE else require_a_sum(pomdp)

    @classmethod
    def from_function(
        cls,
        build: Callable[..., POMDP],
        parameters: Mapping[str, float | Parameter],
        scenarios: Mapping[str, Mapping[str, float]] | None = None,
        joint: Sequence[Joint] = (),
    ) -> POMDP:
        """Make a model with named parameters, so that it has `with_parameters`, scenarios and uncertainty.

        Args:
            build: Takes each parameter's value as a keyword argument, and returns a POMDP. The values may change its
                probabilities, rewards, start belief and discount, but not its names or epochs.
            parameters: By name, a value or a `Parameter`.
            scenarios: By name, other values for some parameters or terms.
            joint: Any `Dirichlet` or `MultivariateNormal`. Each declares more parameters, which are drawn together.

        Returns:
            The model at the parameters' own values.

        Raises:
            InputError: A value is invalid, a name is declared twice or does not exist, or `build` gives no POMDP.
        """
        declared = {}
        for name, given in parameters.items():
            with located(f"Parameter {name}"):
                declared[name] = given if isinstance(given, Parameter) else Parameter(given)
        for each in joint:
            for name in declared.keys() & each.names:
                raise InputError(f"{name} is declared twice. A joint distribution declares its own parameters.")
            declared |= each.parameters
        function = ModelFunction(partial(call_with_keywords, build), declared, dict(scenarios or {}), joint=joint)
        return with_function(built_by(function), function)

    def __repr__(self) -> str:
        return (
            f"<POMDP {self.name}: {len(self.states)} states, {len(self.actions)} actions, "
            f"{len(self.observations)} observations, {self.timeline.label}, {self.sense}>"
        )

    def report(self) -> Report:
        """What the model holds: its states, actions, reward terms and parameters."""
        return model_report(self)

    @property
    def states(self) -> tuple[str, ...]:
        """The names of the states, as beliefs and arrays have them. A state with a tunnel has a stage per epoch."""
        return self.dynamics.states

    @property
    def stated_states(self) -> tuple[str, ...]:
        """The names of the states, with each tunnel as one."""
        return self.states if self.dynamics.stages is None else self.dynamics.stages.states

    def by_stated_state(self, shares: Floats) -> Floats:
        """Add up each tunnel's stages: from `shares` [..., state] to [..., stated state]."""
        return shares if self.dynamics.stages is None else self.dynamics.stages.summed(shares)

    def states_in(self, names: str | Iterable[str]) -> Bools:
        """Flag, among `states`, those that some `names` cover: a state with all its stages, one stage, or a set.

        It raises `InputError` if a name is unknown.
        """
        flags, stages = np.zeros(len(self.states), dtype=bool), self.dynamics.stages
        for given in [names] if isinstance(names, str) else names:
            for name in self.named_sets.get(given, [given]):
                if stages is not None and name in stages.states:
                    flags[stages.of_state(stages.states.index(name))] = True
                elif name in self.states:
                    flags[self.states.index(name)] = True
                else:
                    raise unknown_name("state", name, [*self.stated_states, *self.named_sets])
        return flags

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
        """The number of decision epochs. Over an infinite horizon it is 1, since one epoch stands for them all."""
        return self.timeline.horizon

    @property
    def fully_observed(self) -> bool:
        """Whether it is an MDP: every state is seen, including the first."""
        return self.dynamics.fully_observed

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
        """The reward term with this `name`. It raises `InputError` if there is none."""
        return self.terms[self._term_number(name)]

    def _term_number(self, name: str) -> int:
        if name not in self._term_numbers:
            raise unknown_name("reward term", name, self.term_names)
        return self._term_numbers[name]

    @cached_property
    def _term_numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.term_names)}

    @property
    def stationary(self) -> bool:
        """Whether every epoch has the same probabilities, rewards and discount, and no term is terminal."""
        is_alike = self.dynamics.stationary and self._drift is None
        return is_alike and not any(term.terminal or term.varies for term in self.terms)

    @property
    def is_discounted(self) -> bool:
        """Whether any term is discounted in any epoch."""
        return any((factors < 1).any() for factors in self._factors_by_term)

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
        """Check that the term `name` has stated bounds, or that the default of 0 to 1 suits the model's rewards.

        It raises `InputError` if there is no such term; or if it has no stated bounds, and its known value lies outside
        0 to 1, some non-terminal term earns more than 1 in an epoch, or some terminal term more than 100.
        """
        term = self.term(name)
        if term.has_stated_bounds:
            return
        large, outside = self._large_rewards, term.value[(term.value < 0) | (term.value > 1)]
        if len(outside):
            reason = f"its known value is {outside[0]:g}"
        elif large:
            largest = max(large, key=large.__getitem__)
            reason = f"{largest} earns up to {large[largest]:g}"
        else:
            return
        raise InputError(
            f"{name} has no bounds, and the default of 0 to 1 does not fit this model, in which {reason}. State them "
            f'with `with_bounds({{"{name}": (LOW, HIGH)}})`, or as `bounds = [LOW, HIGH]` in the model file.'
        )

    @cached_property
    def _large_rewards(self) -> dict[str, float]:
        return {
            t.name: most for t in self.terms if (most := t._largest_reward) > (_LARGEST_TERMINAL if t.terminal else 1)
        }

    def require_per(self, name: str) -> None:
        """Check that imputing the term `name` would not silently drop a column of the model's table.

        It raises `InputError` if the known value changes with age, and the model file does not say how many numbers to
        impute.
        """
        if name in self.defaults.per_unstated and np.ptp(self.term(name).value) > 0:
            raise InputError(
                f"The `value` of {name} changes with {self.timeline.unit}, and imputing one number would drop that. "
                "If it is a weight, such as a utility, give it as `times` in the term's events. Otherwise state "
                f'`per` in the model file, or use `with_per({{"{name}": "one"}})`.'
            )

    def terms_matching(self, pattern: str) -> list[str]:
        """The names of the terms that match `pattern`, in the model's order.

        The pattern is a name, or is shell-style, such as `open-*@*`. It raises `InputError` if no term matches.
        """
        found = (
            [] if pattern in self._term_numbers else [name for name in self.term_names if fnmatchcase(name, pattern)]
        )
        return found or [self.term(pattern).name]

    @cached_property
    def rewards(self) -> Floats:
        """The known values as [term, epoch]. A terminal term's row repeats its value at the last epoch."""
        check_array("The rewards", (len(self.terms), self.horizon), "Use fewer terms or epochs.")
        rewards = np.empty((len(self.terms), self.horizon))
        for row, term in zip(rewards, self.terms, strict=True):
            row[:] = term.value[-1] if term.terminal else term.value
        rewards.flags.writeable = False
        return rewards

    def moves(self, epoch: int) -> Floats:
        """P(next state | state, action) at `epoch`, averaged over the observations, as [action, state, next state]."""
        return at_epoch(self.dynamics.moves, epoch)

    @property
    def all_moves(self) -> Floats:
        """`moves` for every epoch, as [epoch, action, state, next state]."""
        return np.broadcast_to(self.dynamics.moves, (self.horizon, *self.dynamics.moves.shape[1:]))

    def incidence(self, epoch: int) -> Floats:
        """Each term's expected count at `epoch`, discounted to epoch 0, as [action, state, term].

        Terminal terms are counted in the last epoch.
        """
        counts = self.undiscounted_incidence(epoch)
        return counts if self.discount == 1 else counts * self.discount**epoch

    def undiscounted_incidence(self, epoch: int) -> Floats:
        """`incidence` at `epoch`, without the factor `discount ** epoch`.

        Terminal terms still have one epoch's discount, and a term with another discount rate keeps the difference.
        """
        return self._incidence.array(epoch)

    def running_incidence(self, epoch: int) -> Floats:
        """`incidence` at `epoch`, with zeros for the terminal terms."""
        return self._incidence.array(epoch, with_terminal=False) * self.discount**epoch

    @cached_property
    def _incidence(self) -> Incidence:
        last = None if self.timeline.is_endless else self.horizon - 1
        return Incidence(self.terms, self.dynamics, last, self.discount, self._drift)

    @cached_property
    def _factors(self) -> Floats:
        """[epoch or 1]: the model's discount factors."""
        return np.array([self.discount], dtype=float) if self.discount_by_epoch is None else self.discount_by_epoch

    @cached_property
    def _factors_by_term(self) -> list[Floats]:
        """[term or 1][epoch or 1]."""
        rates, per_year = [term.discount_rate for term in self.terms], self.timeline.epochs_per_year
        if all(own is None for own in rates):
            return [self._factors]
        return [self._factors if own is None else factors_of(own, per_year) for own in rates]

    @cached_property
    def _drift(self) -> Floats | None:
        drift = drift_from(self.discount, self._factors_by_term, self.horizon)
        return None if drift is None else np.broadcast_to(drift, (len(drift), len(self.terms)))

    @property
    def _final_discounts(self) -> Floats | float:
        """[term]: what a reward after the last epoch is worth."""
        return self.discount**self.horizon * (1.0 if self._drift is None else self._drift[-1])

    @cached_property
    def terminal_patterns(self) -> Floats:
        """Each terminal term's count in each final state, as [state, term]; zeros for the other terms."""
        return terminal_patterns(self.terms, len(self.states))

    @cached_property
    def _carried(self) -> Floats:
        """[state]: the weight of what follows it. That is the discount, but 0 where a total has ended."""
        is_a_total = self.timeline.is_endless and self.discount == 1 and not self.average
        return np.where(ended_states(self), 0.0, 1.0) if is_a_total else np.full(len(self.states), self.discount)

    def _choice_matters(self, ignores_flat_prices: bool = False) -> Bools:
        """[state]: whether an action can still change a move or a count, there or in a state that it leads to.

        Args:
            ignores_flat_prices: Whether to pass over a price that is charged even in the states where the process ends.
        """
        dynamics, ends = self.dynamics, None
        if ignores_flat_prices:
            ends = dynamics.absorbing & (np.bincount(dynamics.links[1], minlength=len(self.states)) > 0)
        return dynamics.leading_to(dynamics.depends_on_the_action | self._incidence.depends_on_the_action(ends))

    def stage_costs(self, rewards: Floats) -> Floats:
        """The expected discounted costs [epoch, action, state] under `rewards` [term, epoch].

        In a model that maximises, they are the negated rewards.
        """
        return self._incidence.earned(rewards) * (self.sign * self._discounts)

    def stage_sizes(self, rewards: Floats) -> Floats:
        """Bounds on the absolute `stage_costs` [epoch, action, state] under any rewards no larger than `rewards`."""
        return self._incidence.earned(np.abs(rewards), absolute=True) * self._discounts

    @cached_property
    def _discounts(self) -> Floats:
        return np.asarray(self.discount ** np.arange(self.horizon), dtype=float)[:, None, None]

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
        return read_beliefs(self, beliefs)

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

    @cached_property
    def fitting_schedules(self) -> list[Schedule]:
        """The named schedules, without any that lists the actions of another horizon."""
        fitting = []
        for name in self.named_schedules:
            with suppress(InputError):
                fitting.append(self.schedule(name))
        return fitting

    @cached_property
    def _schedule_names(self) -> dict[tuple[int, ...], str | None]:
        return {schedule.indices: schedule.name for schedule in reversed(self.fitting_schedules)}

    def name_of(self, policy: Policy) -> str | None:
        """The name of a `policy`: its own, or that of the model's first schedule with the same actions, or None."""
        return policy.name or (self._schedule_names.get(policy.indices) if isinstance(policy, Schedule) else None)

    def reacts(self, policy: PolicyLike) -> bool:
        """Whether a `policy`, in any form, is of a closed-loop kind and not a schedule. It is not unrolled to tell."""
        return isinstance(looked_up(self, policy), ClosedLoop)

    def follows_the_belief(self, policy: PolicyLike) -> bool:
        """Whether a `policy`, in any form, is a `Threshold`, a `BeliefRule` or a function.

        Those act on the belief, and so depend on the start belief and on the probabilities.
        """
        return isinstance(looked_up(self, policy), OnTheBelief)

    def policy(self, policy: PolicyLike, belief: BeliefLike | None = None) -> Policy:
        """Read any policy, over this model's horizon.

        Args:
            policy: A schedule as in `schedule`; a `Table`, `Controller`, `Rule`, `Threshold`, `BeliefRule`,
                `FamilyMember` or `PolicyGraph`; a function of the epoch and the belief; or the name of a policy or a
                member of a family.
            belief: Where a policy that acts on the belief starts; the model's start belief by default.

        Returns:
            A `Table` if it acts on the state of an MDP; a `Schedule` if it has one node in each epoch; and otherwise a
            `PolicyGraph`.

        Raises:
            InputError: The policy cannot be read, or does not fit the model's actions, observations or horizon.
            LimitError: Its graph would be too large.
        """
        return as_policy(self, policy, belief)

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
        return read_schedule(self, schedule)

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
        if timeline.cut_off and not timeline.is_endless:
            end = "has no end"
            if timeline.cut_off < np.inf:
                end = f"after {replace(timeline, horizon=self.horizon + int(timeline.cut_off)).when(-1)}"
            but = ", except as the terminal terms stand for them" if any(t.terminal for t in self.terms) else ""
            notes.append(
                f"This window stops after {timeline.when(-1)}, and the model {end}. Later benefits and "
                f"costs are cut off{but}."
            )
        return notes

    def with_values(self, values: Mapping[str, ArrayLike]) -> POMDP:
        """Copy the model with new known `values`, by term name: each is one number, or one per epoch.

        It raises `InputError` if a term does not exist, or its values are not finite or do not fit the horizon.
        """
        if not values:
            return self
        terms = self._terms_with("value", values, valued=True)
        noted = {name: value for name, value in self.function.term_settings.items() if name not in values}
        function = replace(self.function, held_terms=self.function.held_terms | values.keys(), term_settings=noted)
        return replace(self, terms=terms, function=function)

    def with_parameters(
        self, values: Mapping[str, float] | str | None = None, /, *, scenario: str | None = None, **named: float
    ) -> POMDP:
        """Copy the model with other values of some parameters or terms. Its window and earlier changes are kept.

        Args:
            values: The new values, by name; or a scenario's name.
            scenario: A scenario, whose values are set first.
            **named: More new values, by name. Any model takes `discount_rate`, the yearly one of every term that
                has none of its own.

        Returns:
            The new model.

        Raises:
            InputError: A name is unknown, a value lies outside its parameter's bounds, or the new model is invalid.
        """
        return changed(self, values, scenario, named)

    def is_parameter(self, name: str) -> bool:
        """Whether `name` is a parameter or "discount_rate", and is not also the name of a term."""
        return name in (*self.function.names, DISCOUNT_RATE) and name not in self._term_numbers

    def value_of(self, name: str) -> float:
        """The value of the parameter `name`. It raises `InputError` if it is unknown, or has no one value.

        Any model has "discount_rate", which is yearly, or per epoch in a model without ages.
        """
        if name == DISCOUNT_RATE and name not in self.parameters:
            if self.function.discount_rate is not None:
                return self.function.discount_rate
            if np.ptp(self._factors):
                raise InputError("The discount rate changes with time. Give its numbers names, and take one of those.")
            return round(self.discount**-self.timeline.epochs_per_year - 1, 14) if self.discount else np.inf
        if name in self.function.derived and name not in self.function.parameters:
            raise InputError(f"{name} follows from other parameters. Name one of those.")
        position(name, [*self.function.parameters, DISCOUNT_RATE], "parameter")
        return float(self.parameters[name])

    def bounds_of(self, name: str) -> tuple[float, float]:
        """The least and greatest value within which the parameter `name` is imputed.

        Those of "discount_rate" are 0 and 0.5 unless they are set. It raises `InputError` if there is no such
        parameter, it is derived, or it has no finite bounds.
        """
        self.value_of(name)
        if name == DISCOUNT_RATE and self.average:
            raise InputError("A long-run average has no discount rate to impute.")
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

    def with_factors(self, factors: Mapping[str, float]) -> POMDP:
        """Copy the model with some inputs scaled as a whole, as a sensitivity analysis does.

        `factors` has one factor for all ages, by the name of a table's column or of an unnamed rate, as
        `function.scalable` lists them. It raises `InputError` if a name is unknown, or the new model is invalid.
        """
        for name in factors:
            position(name, self.function.scalable, "column or rate")
        scaled = {name: factor * self.function.factors.get(name, 1) for name, factor in factors.items()}
        return rebuilt(self, replace(self.function, factors={**self.function.factors, **scaled})) if factors else self

    def with_bounds(self, bounds: Mapping[str, tuple[float, float]]) -> POMDP:
        """Copy the model with new `bounds` by name, each (least, greatest), for imputing terms or parameters.

        It raises `InputError` if a term does not exist, or no number lies within its bounds.
        """
        terms = self._terms_with("bounds", {name: ends for name, ends in bounds.items() if not self.is_parameter(name)})
        function = replace(self.function, searched={**self.function.searched, **bounds})
        return replace(self, terms=terms, function=function)

    def with_arithmetic(self, arithmetic: str | None) -> POMDP:
        """Copy the model, changing how values and counts are computed. Beliefs and cohort traces are always exact.

        Args:
            arithmetic: "exact" for the true expectation. "buch-recursion" and "buch-example" reproduce the tables of
                Buch's dissertation, and take only schedules. None keeps the model's own, which starts as "exact".

        Returns:
            The new model.
        """
        return self if arithmetic in (None, self.arithmetic) else replace(self, arithmetic=str(arithmetic))

    def with_per(self, per: Mapping[str, str]) -> POMDP:
        """Copy the model, changing how many values some terms have when they are unknown.

        By term name, `per` has "one" for a single value, "group" for one per age group or "epoch" for one per epoch. It
        raises `InputError` if a term or a choice does not exist, or a terminal term is given anything but "one".
        """
        unstated = tuple(name for name in self.defaults.per_unstated if name not in per)
        return replace(self, terms=self._terms_with("per", per), defaults=replace(self.defaults, per_unstated=unstated))

    def _terms_with(self, attribute: str, changes: Mapping[str, Any], **also: Any) -> tuple[Term, ...]:
        changed = {name: replace(self.term(name), **{attribute: new}, **also) for name, new in changes.items()}
        return tuple(changed.get(term.name, term) for term in self.terms)

    def window(self, ages: tuple[float, float] | str | None = None, horizon: Horizon | None = None) -> POMDP:
        """Restrict the model to some ages, or change its horizon.

        If the window starts later than the model, its start belief is the model's, propagated under the idle action and
        conditioned on no absorbing state having been reached.

        Args:
            ages: The first and last age, as (50, 54) or "50-54". A whole last age includes its whole year.
            horizon: The number of epochs, from the first. It may exceed the model's if no probability or value changes
                with time. Such a model may also have the horizon "infinite", if it is discounted or always absorbed.

        Returns:
            The new model.

        Raises:
            InputError: Both arguments are given, or the ages or the horizon lie outside the model.
        """
        if ages is not None and horizon is not None:
            raise InputError("Give either ages or a horizon, not both.")
        if ages is not None:
            return during(self, self.timeline.epochs_of(ages))
        if horizon is None:
            return self
        return made_infinite(self) if horizon in INFINITE else during(self, range(Timeline(horizon).horizon))


def _parameter_row(value: float, parameter: Parameter | None) -> tuple[float, str, str]:
    parameter = parameter or Parameter(value)
    bounds = "" if parameter.bounds is None else "{:g} to {:g}".format(*parameter.bounds)
    if parameter.distribution is None:
        return value, bounds, ""
    spread = f"se {parameter.se:g}" if parameter.ci is None else "95% from {:g} to {:g}".format(*parameter.ci)
    return value, bounds, f"{parameter.distribution}, {spread}"
