"""Refusing the events of a model file that cannot count what their author meant."""

import numpy as np

from pomdp_inverse.errors import InputError, located
from pomdp_inverse.formats import model_schema as schema
from pomdp_inverse.formats.model_rules import Rules, counts_a_move
from pomdp_inverse.process.arrays import Bools


def check_events(file: schema.ModelFile, rules: Rules) -> None:
    """Go by which rules there are, and not by their values, since a scenario may set a rate that is 0 here."""
    terms = {name: [e for e in entry.on if e.next or e.enters] for name, entry in file.terms.items()}
    if not any(terms.values()):
        return
    possible = _possible_steps(file, rules)
    for name, events in terms.items():
        with located(f"terms.{name}"):
            _check_term(events, possible, rules, file.states)


def _possible_steps(file: schema.ModelFile, rules: Rules) -> Bools:
    """[action, state, observation, next]: the direct moves, and the stays, that can go with an observation."""
    given, axes = file.probabilities, ("action", "state", "observation", "next")
    steps, is_covered = rules.possible(given.transition or [], axes)
    signals = rules.possible(given.observation, axes[:-1])[0]
    is_seen = signals[..., None] if file.order == "observe-then-move" else signals.swapaxes(1, 2)[:, None]
    if given.rates is None:
        return np.asarray(steps & is_seen)
    stays = np.eye(len(file.states), dtype=bool)[:, None]
    steps = steps | (stays & ~is_covered.any(axis=-1, keepdims=True))
    # What is seen belongs to the epoch's start or end, and so rules out no move in between.
    return np.asarray((steps & (is_seen | ~stays)) | (rules.possible(given.rates, axes)[0] & ~stays))


def _check_term(events: list[schema.WeightedEvent], possible: Bools, rules: Rules, states: list[str]) -> None:
    shape, stays = rules.shape_of_events(events), np.eye(len(states), dtype=bool)[:, None]
    is_absorbing = ~(possible & ~stays).any(axis=(0, 2, 3))
    counts_the_end = np.zeros(shape, dtype=bool)
    for event in events:
        is_named = np.zeros(shape, dtype=bool)
        is_named[rules.entries_of(event, shape)] = True
        counts_the_end[is_named] = not counts_a_move(event) and event.times != 0
        if counts_a_move(event) and event.times != 0 and not (is_named & possible).any():
            origin = "" if event.state is None else f" from {' or '.join(event.state)}"
            raise InputError(
                f"No rule makes a direct move{origin} to {' or '.join(event.enters or event.next or ())} as this event "
                "states it, so it would count nothing. Name the move that a rule does make, or use `enters` alone."
            )
    is_counted_again = is_absorbing & (counts_the_end & possible & stays).any(axis=(0, 2, 3))
    if is_counted_again.any() and rules.values.vocabulary.timeline.horizon > 1:
        state = states[int(is_counted_again.argmax())]
        raise InputError(
            f'Nobody leaves {state}, so next = "{state}" would count them again in every epoch. Write enters = '
            f'"{state}" to count each arrival once. For every epoch that ends there, add the event {{ state = '
            f'"{state}", next = "{state}" }} to that.'
        )
