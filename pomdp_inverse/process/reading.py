"""Reading beliefs and policies, in any of their forms, against one model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.belief_rules import BeliefRule, OnTheBelief, Threshold
from pomdp_inverse.process.beliefs import BeliefLike, belief_label, parse_belief
from pomdp_inverse.process.controllers import Controller, Labels, Policy, PolicyGraph, Rule
from pomdp_inverse.process.core import ProcessCore
from pomdp_inverse.process.rates import can_reach
from pomdp_inverse.process.schedules import Schedule, from_actions, from_age_rules, is_age_rule

ScheduleLike = Schedule | str | Sequence[str] | Sequence[int]
Reacting = PolicyGraph | Controller | Rule | OnTheBelief
PolicyLike = ScheduleLike | Reacting | Callable[[int, Floats], str | int]
BeliefsLike = BeliefLike | Sequence[BeliefLike] | None


class ProcessReader(ProcessCore):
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
        """Find what a policy is called.

        Args:
            policy: As `policy` gives it.

        Returns:
            Its own name; or else that of the model's first schedule with the same actions; or None.
        """
        return policy.name or (None if isinstance(policy, PolicyGraph) else self._schedule_names.get(policy.indices))

    def reacts(self, policy: PolicyLike) -> bool:
        """Tell whether a policy is of a kind that depends on the observations, without laying it out.

        Args:
            policy: In any form that `policy` takes.

        Returns:
            False for a schedule.
        """
        return isinstance(self._looked_up(policy), Reacting)

    def follows_the_belief(self, policy: PolicyLike) -> bool:
        """Tell whether a policy acts on the belief, and so depends on the start belief and on the probabilities.

        Args:
            policy: In any form that `policy` takes.

        Returns:
            True for a `Threshold`, a `BeliefRule` or a function.
        """
        return isinstance(self._looked_up(policy), OnTheBelief)

    def _looked_up(self, policy: PolicyLike) -> ScheduleLike | Reacting:
        if isinstance(policy, str):
            return self.named_policies.get(policy.strip(), policy)
        return BeliefRule(policy) if callable(policy) else policy

    @property
    def _labels(self) -> Labels:
        return Labels(self.actions, self.observations, self.idle_action, self.timeline)

    def policy(self, policy: PolicyLike, belief: BeliefLike | None = None) -> Policy:
        """Read any policy, over this model's horizon.

        Args:
            policy: A schedule as in `schedule`; a `Controller`, `Rule`, `Threshold`, `BeliefRule` or `PolicyGraph`; a
                function of the epoch and the belief; or the name of one of the model's policies.
            belief: Where a policy that acts on the belief starts; the model's start belief by default.

        Returns:
            A `Schedule` if the policy has one node in each epoch, and otherwise a `PolicyGraph`.

        Raises:
            InputError: The policy cannot be read, or does not fit the model's actions, observations or horizon.
            LimitError: It is too large to lay out.
        """
        self.timeline._require_no_tail(self.discount)
        if isinstance(policy, str) and policy.strip() in self.named_policies:
            return replace(self.policy(self.named_policies[policy.strip()], belief), name=policy.strip())
        policy = self._looked_up(policy)
        if isinstance(policy, Threshold) and policy.among is None:
            policy = replace(policy, among=self._among_by_default(policy))
        if isinstance(policy, OnTheBelief):
            policy = policy._unrolled(self._labels, self.dynamics, self.belief(belief))
        elif isinstance(policy, Controller | Rule):
            policy = policy.unrolled(self._labels)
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
        if policy.starts is not None and not self.dynamics.start_is_seen:
            raise InputError("The policy sees the first state, and this model hides it. Use the MDP it was made for.")
        if policy.size == len(policy) and not policy.departure:  # it never reacts
            return Schedule(tuple(int(layer[0]) for layer in policy.choices), self.actions, policy.name)
        return policy

    def _among_by_default(self, threshold: Threshold) -> list[str]:
        """The states of the risk, and those from which an action can still change a move or a count."""
        counts = np.array([self.undiscounted_incidence(epoch) for epoch in range(self.horizon)])
        possible = self.dynamics.moves.max(axis=(0, 1)) > 0
        is_an_end = self.dynamics.absorbing & (possible.sum(axis=0) > 1)
        is_flat = np.ptp(counts, axis=2, keepdims=True) <= 1e-12 * np.abs(counts).max(axis=2, keepdims=True)
        counts = np.where(is_flat & is_an_end[:, None], 0, counts)  # a price that is charged even to the dead
        matters = np.zeros(len(self.states), dtype=bool)
        for array in (counts, self.dynamics.moves):  # [epoch, action, state, ...]
            matters |= (np.ptp(array, axis=1) > 1e-12 * np.abs(array).max(axis=1)).any(axis=(0, 2))
        matters = can_reach(possible) @ matters
        risk = [threshold.risk] if isinstance(threshold.risk, str) else threshold.risk
        among = [state for state, flag in zip(self.states, matters, strict=True) if flag or state in risk]
        if set(among) <= set(risk) and len(among) < len(self.states):
            raise InputError(
                "The action matters in no state but those of `risk`, so among those the risk is always 100%. Say which "
                "states it is `among`."
            )
        return among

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
        if self.reacts(schedule):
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
