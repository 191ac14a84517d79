"""Schedules in the words that people use for them."""

from collections.abc import Sequence

from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.schedules import Schedule

_MOST_TIMES_LISTED = 8


def describe_schedule(pomdp: POMDP, schedule: Schedule) -> str:
    """Such as "screen at 50, 52, 54". Without an idle action, the list of actions."""
    if pomdp.idle_action is None:
        return str(schedule)
    parts = [
        f"{_verb(pomdp, action)} at {_times(pomdp, epochs, len(epochs))}"
        for action in range(len(pomdp.actions))
        if action != pomdp.idle and (epochs := [t for t, a in enumerate(schedule.indices) if a == action])
    ]
    return "; ".join(parts) or f"{_verb(pomdp, pomdp.idle)} throughout"


def describe_change(pomdp: POMDP, designated: Schedule, rival: Schedule) -> str:
    """How `rival` differs from `designated`, such as "also screen at 51.5"."""
    changes: dict[tuple[int, int], list[int]] = {}
    for epoch, change in enumerate(zip(designated.indices, rival.indices, strict=True)):
        if change[0] != change[1]:
            changes.setdefault(change, []).append(epoch)
    idle = pomdp.idle if pomdp.idle_action else None
    parts = []
    for (old, new), epochs in changes.items():
        times = _times(pomdp, epochs, _MOST_TIMES_LISTED)
        if old == idle:
            parts.append(f"also {_verb(pomdp, new)} at {times}")
        elif new == idle:
            parts.append(f"do not {_verb(pomdp, old)} at {times}")
        else:
            parts.append(f"{_verb(pomdp, new)} rather than {_verb(pomdp, old)} at {times}")
    return "; ".join(parts) or "the designated schedule"


def _verb(pomdp: POMDP, action: int) -> str:
    name = pomdp.actions[action]
    return pomdp.verbs.get(name, f"take {name}")


def _times(pomdp: POMDP, epochs: Sequence[int], most: int) -> str:
    ages = ", ".join(f"{pomdp.timeline.ages[t]:g}" for t in epochs[:most])
    rest = f" and {len(epochs) - most} more" if len(epochs) > most else ""
    return f"{'epoch ' if pomdp.timeline.first_age is None else ''}{ages}{rest}"
