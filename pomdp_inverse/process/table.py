"""The policy of an MDP: an action for each state."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.process.arrays import Ints, action_index, position

if TYPE_CHECKING:
    from pomdp_inverse.process.families import FamilyMember
    from pomdp_inverse.process.pomdp import POMDP


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """A policy that takes an action by the state. It needs a fully observed model, and is checked when it is used.

    `POMDP.policy` and `optimize` give one whose `actions` are an array of indices, and which knows the model's names.
    In that, `table["worn"]` is the name of the action in the state worn.

    Args:
        actions: An action's name or index for each state, in the model's order; or a mapping from states to actions,
            in which `"*"` stands for all the others. Over a finite horizon, also an array [epoch, state].
        name: A name for reports.
        description: The policy in words.
        state_names: The states that `actions` is in the order of, once it has been read for a model.
        action_names: Likewise, the actions that its indices stand for.
        member: The member of a family that it is, if it came from one.
    """

    actions: Mapping[Any, str | int] | ArrayLike
    name: str | None = None
    description: str | None = None
    state_names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    member: FamilyMember | None = None

    @classmethod
    def _of(cls, choices: Ints, pomdp: POMDP, description: str | None = None) -> Table:
        """From action indices [epoch or 1, state] that are known to fit."""
        actions = np.array(choices[0] if (choices == choices[0]).all() else choices, dtype=np.intp)
        actions.flags.writeable = False
        return cls(actions, None, description, pomdp.states, pomdp.actions)

    @property
    def _choices(self) -> Ints:
        """[epoch or 1, state]."""
        if not self.state_names:
            raise InputError("This table has not been read for a model yet. Call `pomdp.policy(table)` first.")
        return np.atleast_2d(np.asarray(self.actions))

    def _at(self, epoch: int) -> Ints:
        return np.asarray(self._choices[epoch if len(self._choices) > 1 else 0])

    def _check(self, pomdp: POMDP) -> Table:
        """The same table in the model's indices."""
        if not pomdp.fully_observed:
            raise InputError(
                "A table acts on the state, so it needs a fully observed model. Make one with `POMDP.from_mdp`, or "
                "with `fully_observed = true` in the model file."
            )
        if (self.state_names, self.action_names) == (pomdp.states, pomdp.actions):
            table = self
        else:
            table = replace(
                Table._of(self._indices(pomdp), pomdp, self.description), name=self.name, member=self.member
            )
        if len(table._choices) not in (1, pomdp.horizon):
            raise InputError(
                f"The table has actions for {len(table._choices)} epochs, and the model has {pomdp.timeline.label}. "
                "Give one action for each state, or an array [epoch, state] that fits a finite horizon."
            )
        if pomdp.dynamics.barred is not None:
            for epoch, state in np.argwhere(pomdp.dynamics.barred[table._choices, np.arange(len(pomdp.states))])[:1]:
                action = pomdp.actions[table._choices[epoch, state]]
                raise InputError(f"The table takes {action} in {pomdp.states[state]}, where that action is barred.")
        return table

    def _indices(self, pomdp: POMDP) -> Ints:
        given = self.actions
        if self.state_names:  # it was read for another model, whose names may be in another order
            rows = [dict(zip(self.state_names, np.take(self.action_names, row), strict=True)) for row in self._choices]
            return np.array([_from_mapping(row, pomdp) for row in rows])
        if isinstance(given, Mapping) or (isinstance(given, pd.Series) and not isinstance(given.index, pd.RangeIndex)):
            return _from_mapping(dict(given.items()), pomdp)[None]
        array = np.atleast_2d(given if isinstance(given, np.ndarray) else np.array(given, dtype=object))
        if array.ndim != 2 or array.shape[1] != len(pomdp.states):
            raise InputError(
                f"The table has the shape {np.shape(array[0] if len(array) == 1 else array)}. Give one action for each "
                f"of the {len(pomdp.states)} states."
            )
        if array.dtype.kind in "iubf" and np.isin(array, range(len(pomdp.actions))).all():
            return array.astype(np.intp)
        return np.array([_from_mapping(dict(enumerate(row)), pomdp) for row in array.tolist()])

    def __getitem__(self, state: str) -> str:
        if len(self._choices) > 1:
            raise InputError("This table changes with the epoch. Look its actions up in `to_frame()`.")
        return self.action_names[int(self._choices[0, position(state, self.state_names, "state")])]

    @cached_property
    def _label(self) -> str:
        return f"table-{hashlib.sha256(self._choices.astype('<i8').tobytes()).hexdigest()[:16]}"

    def __str__(self) -> str:
        return self._label if self.state_names else repr(self)

    def __repr__(self) -> str:
        if not self.state_names:
            return f"Table({self.actions!r})"
        return f"<Table {self.name or self}: an action for each of {len(self.state_names):,} states>"

    def to_frame(self) -> pd.DataFrame:
        """A table with one row per state: its action, or its action at each epoch if those differ."""
        columns = ["action"] if len(self._choices) == 1 else [f"epoch {t}" for t in range(len(self._choices))]
        actions = np.array(self.action_names, dtype=object)[self._choices.T]
        return pd.DataFrame(actions, pd.Index(self.state_names, name="state"), columns)


def _from_mapping(given: Mapping[Any, Any], pomdp: POMDP) -> Ints:
    """A key is a state's name, its index, a set's name, or "*". A tunnel's name covers the stages that are left out."""
    numbers: dict[Any, int] = {name: number for number, name in enumerate(pomdp.states)}
    numbers |= {number: number for number in range(len(pomdp.states))}
    choices = np.full(len(pomdp.states), -1)
    for key, action in given.items():
        if key not in numbers and key not in ("*", *pomdp.named_sets):
            raise unknown_name("state", key, [*pomdp.stated_states, *pomdp.named_sets])
        places = [numbers[key]] if key in numbers else [numbers[state] for state in pomdp.named_sets.get(key, ())]
        with located(f"The table, in {pomdp.states[places[0]] if places else 'all other states'}"):
            index = action_index(action, pomdp.actions)
        for place in places:
            if choices[place] >= 0:
                raise InputError(f"The table names {pomdp.states[place]} twice. Keep one.")
            choices[place] = index
    if (stages := pomdp.dynamics.stages) is not None:
        choices = np.where(choices < 0, choices[stages.firsts[stages.owners]], choices)
    if "*" in given and "*" not in numbers:
        choices[choices < 0] = action_index(given["*"], pomdp.actions)
    if (choices < 0).any():
        raise InputError(f'The table has no action for {pomdp.states[choices.argmin()]}. Add one, or one for "*".')
    return choices
