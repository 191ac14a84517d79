"""Refusing the events of a model file that cannot count what their author meant."""

import numpy as np

from pomdp_inverse.errors import InputError, located
from pomdp_inverse.formats import model_schema as schema
from pomdp_inverse.formats.model_rules import EVENT_AXES, Rules, counts_a_move
from pomdp_inverse.process.arrays import Bools


def check_events(file: schema.ModelFile, rules: Rules) -> None:
    """Refuse events that would count nothing, or count the same people in every epoch.

    This looks at which rules exist and not at their values, since a scenario may change a rate that is 0 here.
    """
    terms = {name: [e for e in entry.on if e.next or e.enters] for name, entry in file.terms.items()}
    if not any(terms.values()):
        return
    possible = _possible_steps(file, rules)
    for name, events in terms.items():
        with located(f"terms.{name}"):
            _check_term(events, possible, rules)
            for event in events if file.probabilities.rates is not None else ():
                left, entered = ({*rules.states.listed(names or ())} for names in (event.state, event.next))
                if (both := left & entered) and event.times != 0 and len(left | entered) > 1:
                    raise InputError(
                        f"An event names both staying in {min(both)} and moving. With rates, one person can do several "
                        "of those in an epoch. Use `next` alone to count who is there at the epoch's end, or give "
                        "each move an event of its own."
                    )


def _possible_steps(file: schema.ModelFile, rules: Rules) -> Bools:
    """[action, state, observation, next]: the direct moves, and the stays, that can go with an observation."""
    given, axes, stages = file.probabilities, EVENT_AXES, rules.states.stages
    steps, is_covered = rules.possible(given.transition or [], axes)
    signals = np.ones((1, 1, 1), dtype=bool) if file.fully_observed else rules.possible(given.observation, axes[:-1])[0]
    is_seen = signals[..., None]
    if (
        file.order != "observe-then-move" and not file.fully_observed
    ):  # a rule covers all of a state's stages, so its first stands for them
        is_seen = signals[:, stages.firsts].swapaxes(1, 2)[:, None]
    if given.rates is None:
        return np.asarray(steps & is_seen)
    stays = stages.stays[:, None]
    steps = steps | (stays & ~is_covered.any(axis=-1, keepdims=True))
    # An observation is made at the epoch's start or end, so it rules out no move in between.
    return np.asarray((steps & (is_seen | ~stays)) | (rules.possible(given.rates, axes)[0] & ~stays))


def _check_term(events: list[schema.WeightedEvent], possible: Bools, rules: Rules) -> None:
    stages = rules.states.stages
    shape, stays = rules.shape_of_events(events), stages.stays[:, None]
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
        state = stages.states[stages.owners[is_counted_again.argmax()]]
        raise InputError(
            f'Nobody leaves {state}, so next = "{state}" would count them again in every epoch. Write enters = '
            f'"{state}" to count each arrival once. For every epoch that ends there, add the event {{ state = '
            f'"{state}", next = "{state}" }} to that.'
        )
