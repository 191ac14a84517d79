"""The beliefs behind recorded decisions, in a given model."""

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.learning.cohort import MISSING, Cohort
from pomdp_inverse.learning.likelihood import Choices
from pomdp_inverse.learning.records import Records
from pomdp_inverse.learning.soft_bellman import ChoiceModel
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.dynamics import at_epoch
from pomdp_inverse.process.pomdp import POMDP


def recorded_choices(records: Records, members: Bools, model: ChoiceModel) -> Choices:
    """Those of some people. An epoch with no recorded action has the idle one, and is no decision."""
    pomdp, (cohort, places) = model.pomdp, records.cohort.only(members).merged()
    people = np.flatnonzero(members)[np.unique(places, return_index=True)[1]]  # one for each merged history
    beliefs = np.tile(pomdp.belief(), (len(cohort), 1)) if cohort.starts is None else cohort.starts
    taken, decisions = np.where(cohort.decisions, cohort.actions, pomdp.idle), []
    last_epoch = np.inf if model.is_endless else pomdp.horizon - 1
    if len(late := np.argwhere(cohort.decisions & (np.arange(taken.shape[1]) > last_epoch))):
        raise InputError(
            f"{records.path}, line {records.lines[people[late[0, 0]], late[0, 1]]}: this decision falls after the "
            f"model's {pomdp.timeline.label}. Check visits.origin and visits.step, or lengthen the model."
        )
    observations = _results_in_place(pomdp, cohort)
    for epoch in range(int(min(cohort.lengths.max(), last_epoch + 1))):
        present = int((cohort.lengths > epoch).sum())
        seen, actions = observations[:present, epoch], taken[:present, epoch - 1]
        mass = _updated(pomdp, epoch - 1, beliefs[:present], actions, seen) if epoch else _first(pomdp, beliefs, seen)
        for person in np.flatnonzero(~mass.any(axis=1))[:1]:
            after = f"after {pomdp.actions[actions[person]]} and what came before" if epoch else "at its start"
            raise records.impossible(
                people[person], epoch, f"The model never shows {pomdp.observations[seen[person]]} {after}."
            )
        is_open = ~_is_over(model, epoch)
        decides = cohort.decisions[:present, epoch] & mass[:, is_open].any(axis=1)
        mass[decides] *= is_open  # whoever is given an action is still there
        beliefs = mass / mass.sum(axis=1, keepdims=True)
        columns = np.full(present, epoch), beliefs, taken[:present, epoch], cohort.weights[:present]
        decisions.append([column[decides] for column in columns])
    return Choices.of(model, *map(np.concatenate, zip(*decisions, strict=True)))


def _results_in_place(pomdp: POMDP, cohort: Cohort) -> Ints:
    """After missed epochs, what the idle action never shows is the result of the last recorded action."""
    is_never_idle = np.append(~pomdp.dynamics.observation[:, pomdp.idle].any(axis=(0, 1)), False)
    last = np.maximum.accumulate(np.where(cohort.decisions, np.arange(cohort.actions.shape[1]), -1), axis=1)
    person, epoch = np.nonzero(is_never_idle[cohort.observations[:, 1:]] & (last[:, :-1] >= 0))
    observations, due = cohort.observations.copy(), last[person, epoch] + 1
    is_late = observations[person, due] == MISSING
    person, due, epoch = person[is_late], due[is_late], epoch[is_late] + 1
    observations[person, due], observations[person, epoch] = observations[person, epoch], MISSING
    return observations


def _first(pomdp: POMDP, starts: Floats, seen: Ints) -> Floats:
    """An observation before any action is read as the idle action's would be."""
    likelihoods = at_epoch(pomdp.dynamics.observation, 0)[pomdp.idle].T[seen]
    return np.asarray(starts * np.where(seen[:, None] == MISSING, 1.0, likelihoods))


def _updated(pomdp: POMDP, epoch: int, beliefs: Floats, actions: Ints, seen: Ints) -> Floats:
    kernel, mass = pomdp.dynamics.kernel(epoch), np.empty(beliefs.shape)
    for action, signal in {*zip(actions.tolist(), seen.tolist(), strict=True)}:
        alike = (actions == action) & (seen == signal)
        mass[alike] = beliefs[alike] @ (pomdp.moves(epoch)[action] if signal == MISSING else kernel[action, :, signal])
    return mass


def _is_over(model: ChoiceModel, epoch: int) -> Bools:
    """[state]: whether it is absorbing, and every action earns the same there. Then there is nothing to decide."""
    counts = model.counts(epoch)
    return np.asarray(model.pomdp.dynamics.absorbing & np.isclose(counts, counts[0], 1e-12, 0).all(axis=(0, 2)))
