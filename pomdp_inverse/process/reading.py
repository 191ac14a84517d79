"""Reading beliefs and policies, in any of their forms, against one model."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.process.arrays import Floats, distributions, frozen, position
from pomdp_inverse.process.belief_rules import BeliefRule, OnTheBelief, Threshold
from pomdp_inverse.process.families import Family, FamilyMember, member_named
from pomdp_inverse.process.policies import (
    AND_SO_ON,
    Controller,
    Policy,
    PolicyGraph,
    Schedule,
    from_actions,
    from_age_rules,
    is_age_rule,
    schedule_of,
)
from pomdp_inverse.process.rules import Rule
from pomdp_inverse.process.table import Table

if TYPE_CHECKING:
    from pomdp_inverse.process.pomdp import POMDP

ScheduleLike = Schedule | str | Sequence[str] | Sequence[int]
ClosedLoop = PolicyGraph | Table | Controller | Rule | OnTheBelief
PolicyLike = ScheduleLike | ClosedLoop | FamilyMember | Callable[[int, Floats], str | int]
BeliefLike = str | Mapping[str, float] | Sequence[float] | Floats
BeliefsLike = BeliefLike | Sequence[BeliefLike] | None


def read_beliefs(pomdp: POMDP, beliefs: BeliefsLike = None) -> dict[str, Floats]:
    if beliefs is None or (isinstance(beliefs, str) and beliefs == "start"):
        if pomdp.start is None:
            raise InputError(
                f"There is no start belief at {pomdp.timeline.when(0)}. Computing one needs an idle_action under "
                "which the process can avoid the absorbing states until then. Give a belief."
            )
        return {"start": pomdp.start}
    if isinstance(beliefs, str) and beliefs in pomdp.named_beliefs:
        beliefs = pomdp.named_beliefs[beliefs]
    if isinstance(beliefs, str) and beliefs not in pomdp.states and not set(beliefs) & set("=,."):
        raise unknown_name("belief", beliefs, ["start", *pomdp.named_beliefs, *pomdp.stated_states])
    given: Any = beliefs
    if isinstance(given, str | Mapping) or not any(isinstance(b, Iterable) for b in given):
        vector = parse_belief(given, pomdp.states, pomdp.stated_states)
        label = ",".join(f"{state}={p:.6g}" for state, p in zip(pomdp.states, vector, strict=True) if p)
        return {label: vector}
    found: dict[str, Floats] = {}
    for item in given:
        for label, vector in pomdp.beliefs(item).items():
            if label in found:
                raise InputError(f"The belief {label} is given twice. Keep one, and weight it if need be.")
            found[label] = vector
    return found


def as_policy(pomdp: POMDP, policy: PolicyLike, belief: BeliefLike | None = None) -> Policy:
    if isinstance(policy, str) and policy.strip() in pomdp.named_policies:
        return replace(pomdp.policy(pomdp.named_policies[policy.strip()], belief), name=policy.strip())
    if (member := _member(pomdp, policy)) is not None:
        return replace(pomdp.policy(member.policy, belief), name=member.name, member=member)
    policy = looked_up(pomdp, policy)
    if isinstance(policy, Threshold) and policy.among is None:
        policy = replace(policy, among=_among_by_default(pomdp, policy))
    if isinstance(policy, OnTheBelief):
        policy = policy._unrolled(pomdp, pomdp.belief(belief))
    elif isinstance(policy, Controller | Rule):
        policy = policy.unrolled(pomdp)
    if isinstance(policy, Table):
        return policy._check(pomdp)
    if not isinstance(policy, PolicyGraph):
        return pomdp.schedule(policy)
    require_no_barred_actions(pomdp, "A policy that does not act on the state")
    is_endless = pomdp.timeline.is_endless
    has_the_same_names = policy.action_names == pomdp.actions and policy.observation_names == pomdp.observations
    if has_the_same_names and policy.is_endless and not is_endless:
        policy = policy._over(pomdp.horizon)
    if (len(policy), policy.is_endless) != (pomdp.horizon, is_endless) or not has_the_same_names:
        raise InputError(
            f"The policy has {len(policy)} epochs and the observations {policy.observation_names}, and the model "
            f"{'an infinite horizon' if is_endless else pomdp.horizon} and {pomdp.observations}. Use the model and "
            "horizon that it was made for."
        )
    if policy.size == len(policy) and not policy.departure:  # one node in each epoch
        indices = tuple(int(layer[0]) for layer in policy.choices)
        return Schedule(indices, pomdp.actions, policy.name, policy.member, is_endless)
    return policy


def require_no_barred_actions(pomdp: POMDP, what: str) -> None:
    if pomdp.dynamics.barred is not None:
        raise InputError(f"{what} could take an action where it is barred. In this model, use a `Table`.")


def _among_by_default(pomdp: POMDP, threshold: Threshold) -> list[str]:
    """The states of the risk, and those from which an action can still change a move or a count."""
    at_risk = pomdp.states_in(threshold.risk)
    counted = pomdp.by_stated_state((pomdp._choice_matters(ignores_flat_prices=True) | at_risk).astype(float))
    among = list(itertools.compress(pomdp.stated_states, counted))
    if (pomdp.states_in(among) == at_risk).all() and not at_risk.all():
        raise InputError(
            "The action matters in no state but those of `risk`, so among those the risk is always 100%. Say which "
            "states it is `among`."
        )
    return among


def read_schedule(pomdp: POMDP, schedule: ScheduleLike) -> Schedule:
    if isinstance(schedule, Schedule):
        read = read_schedule(pomdp, [*schedule.actions, *[AND_SO_ON] * schedule.is_endless])
        return replace(read, name=schedule.name, member=schedule.member)
    if pomdp.reacts(schedule):
        raise InputError("A schedule is needed here, and this policy depends on the observations.")
    if not isinstance(schedule, str):
        require_no_barred_actions(pomdp, "A schedule")
        return schedule_of(from_actions(schedule, pomdp), pomdp)
    name = schedule.strip()
    text = pomdp.named_schedules.get(name, name)
    if text == "never" and pomdp.idle_action is not None:
        indices = (pomdp.idle,) * pomdp.horizon
    elif text == "always" and pomdp.idle_action is not None and len(pomdp.actions) == 2:
        indices = (1 - pomdp.idle,) * pomdp.horizon
    elif "," in text or text in pomdp.actions:
        indices = from_actions(text.split(","), pomdp)
    elif is_age_rule(text):
        indices = from_age_rules(text, pomdp)
    elif text[:1].isdigit():
        raise InputError(f"Cannot read the rule {text!r}. Write FROM-TO/EVERY, such as 50-74/2.")
    else:
        raise unknown_name("schedule", text, [*pomdp.named_schedules, *pomdp.named_policies])
    require_no_barred_actions(pomdp, "A schedule")
    return schedule_of(indices, pomdp, None if "," in name else name)


def _member(pomdp: POMDP, policy: object) -> FamilyMember | None:
    if isinstance(policy, Family):
        raise InputError(f"{policy.name} is a family of policies, and one is needed here. Pick it with `member`.")
    if isinstance(policy, str) and policy.strip() not in (*pomdp.named_policies, *pomdp.named_schedules):
        return member_named(policy.strip(), pomdp.named_families)
    return policy if isinstance(policy, FamilyMember) else None


def looked_up(pomdp: POMDP, policy: Any) -> ScheduleLike | ClosedLoop:
    if (member := _member(pomdp, policy)) is not None:
        return member.policy
    if isinstance(policy, str):
        return pomdp.named_policies.get(policy.strip(), policy)
    if isinstance(policy, Mapping):
        return Table(policy)
    return BeliefRule(policy) if callable(policy) else policy


def parse_belief(belief: BeliefLike, states: Sequence[str], stated: Sequence[str] = ()) -> Floats:
    """Read "NBC=0.9,P=0.1", "0.8,0.2,0", one state's name, a mapping or a vector.

    Where the `states` are the stages of tunnels, a vector may be over the `stated` ones, which are the first stages.
    """
    if isinstance(belief, str):
        if belief.strip() in states:
            belief = {belief.strip(): 1.0}
        elif "=" in belief:
            belief = parse_assignments(belief, "STATE=PROBABILITY")
        else:
            belief = [_number(part, belief, "STATE=PROBABILITY") for part in belief.split(",")]
    if isinstance(belief, Mapping):
        vector = np.zeros(len(states))
        vector[[position(state, states, "state") for state in belief]] = frozen(list(belief.values()), "A belief")
    else:
        vector = frozen(belief, "A belief")
        if vector.shape == (len(stated),) and len(stated) < len(states):
            return parse_belief(dict(zip(stated, vector, strict=True)), states)
    if vector.shape != (len(states),):
        count = len(stated or states)
        raise InputError(
            f"The belief has {vector.size} entries. Give one for each of the {count} states, or name them."
        )
    return distributions(vector, lambda _: "The belief", states)


def parse_assignments(text: str, form: str) -> dict[str, float]:
    """Read a `text` such as "a=1,b=2". Any `InputError` shows `form` as what one item should look like."""
    values: dict[str, float] = {}
    for item in text.split(","):
        name, _, number = (part.strip() for part in item.rpartition("="))
        if not name:
            raise InputError(f"Cannot read {text!r}. Write {form}, with commas between items.")
        if name in values:
            raise InputError(f"{name!r} is given twice in {text!r}. Keep one.")
        values[name] = _number(number, text, form)
    return values


def _number(part: str, text: str, form: str) -> float:
    try:
        return float(part)
    except ValueError:
        raise InputError(f"{part.strip()!r} in {text!r} is not a number. Write {form}.") from None
