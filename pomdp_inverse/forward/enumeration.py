"""Lists of schedules, as arrays [schedule, epoch] of action indices."""

import numpy as np

from pomdp_inverse.errors import LimitError
from pomdp_inverse.process.arrays import Ints
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.schedules import Schedule

MAX_ENUMERATED = 2**18


def count_schedules(pomdp: POMDP) -> int:
    return int(len(pomdp.actions) ** pomdp.horizon)


def all_schedules(pomdp: POMDP) -> Ints:
    """Every schedule, with the last epoch's action changing fastest."""
    n_actions, horizon = len(pomdp.actions), pomdp.horizon
    if count_schedules(pomdp) > MAX_ENUMERATED:
        raise LimitError(
            f"{pomdp.name} at {pomdp.timeline.label} has {n_actions}^{horizon} schedules, too many to "
            f"enumerate (the limit is {MAX_ENUMERATED:,}). Choose fewer ages or a shorter horizon."
        )
    return np.arange(count_schedules(pomdp))[:, None] // _places(pomdp) % n_actions


def schedule_numbers(pomdp: POMDP, schedules: Ints) -> Ints:
    """Where each schedule stands in `all_schedules`."""
    return schedules @ _places(pomdp)


def _places(pomdp: POMDP) -> Ints:
    return np.asarray(len(pomdp.actions) ** np.arange(pomdp.horizon - 1, -1, -1))


def one_epoch_changes(schedule: Schedule) -> Ints:
    """Every schedule that differs from `schedule` at exactly one epoch, earliest change first."""
    n_actions, horizon = len(schedule.action_names), len(schedule)
    epochs = np.repeat(np.arange(horizon), n_actions - 1)
    changes = np.tile(np.array(schedule.indices), (len(epochs), 1))
    rows = np.arange(len(epochs))
    changes[rows, epochs] = (changes[rows, epochs] + np.tile(np.arange(1, n_actions), horizon)) % n_actions
    return changes


def as_schedule(pomdp: POMDP, row: Ints) -> Schedule:
    return Schedule(tuple(row.tolist()), pomdp.actions)


def count_tests(pomdp: POMDP, schedules: Ints) -> Ints:
    """How many epochs of each schedule take an action other than the idle one."""
    return np.asarray((schedules != pomdp.idle).sum(axis=-1))
