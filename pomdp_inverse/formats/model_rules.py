"""From a model file's rules and events to arrays, refusing events that cannot count what their author meant."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pomdp_inverse.errors import InputError, check_array, located
from pomdp_inverse.formats import model_schema as schema
from pomdp_inverse.formats.model_values import REST, Values
from pomdp_inverse.process.arrays import ROW_SUM_TOLERANCE, Bools, Floats, Ints, SymbolicTerm, position
from pomdp_inverse.process.rates import competing_per_epoch
from pomdp_inverse.process.terms import Term

_MOVE_AXES = ("action", "observation", "state", "next")
_EVENT_AXES = ("action", "state", "observation", "next")
Entries = tuple[Ints, ...]


@dataclass(frozen=True)
class Rules:
    """Applies rules in order, so that a later one wins, entry by entry."""

    labels: Mapping[str, Sequence[str]]  # by axis
    values: Values

    def transitions(self, rules: Sequence[schema.TransitionRule], others_stay: bool) -> tuple[Floats, Ints]:
        """[epoch, action, observation, state, next], and the number of the rule behind each entry, or -1."""
        shape = self._shape(_MOVE_AXES, rules, always=("action", "state", "next"))
        moves, owners = self._probabilities("transition", rules, _MOVE_AXES, shape)
        is_yearly = _marked(owners, [self.values.is_yearly(rule.value) for rule in rules])
        if is_yearly.any():
            yearly = np.where(is_yearly, moves, 0).astype(float)
            self._check_yearly_sums(yearly.sum(axis=-1))
            if self.values.epoch_length != 1:
                moves = np.where(is_yearly, competing_per_epoch(yearly, is_yearly, self.values.epoch_length), moves)
        if others_stay:
            moves = np.where((owners < 0).all(axis=-1, keepdims=True), np.eye(shape[-1]), moves)
        return self._with_rest("transition", moves, owners, rules, _MOVE_AXES), owners

    def observations(self, rules: Sequence[schema.ObservationRule]) -> tuple[Floats, Ints]:
        """[epoch, action, state, observation], and the number of the rule behind each entry, or -1."""
        axes = ("action", "state", "observation")
        signals, owners = self._probabilities("observation", rules, axes, self._shape(axes, rules, always=axes))
        return self._with_rest("observation", signals, owners, rules, axes), owners

    def rates(self, rules: Sequence[schema.RateRule]) -> Floats:
        """[epoch, action, observation, state, next]."""
        shape, filled = self._shape(_MOVE_AXES, rules, always=("state", "next")), []
        for number, rule in enumerate(rules, 1):
            with located(f"probabilities.rates, entry {number}"):
                if rule.state is not None and {*rule.state} == {*rule.next} and len({*rule.next}) == 1:
                    raise InputError("A state has no rate to itself: whoever does not leave stays. Remove the entry.")
                rate = self.values.rate(rule.value) * self.values.factors.get(name_of_rate(rule), 1)
                filled.append((self._select(rule, _MOVE_AXES, shape), rate))
        return np.where(np.eye(shape[-1], dtype=bool), 0.0, _array("The rates", shape, filled))

    def terms(self, entries: Mapping[str, schema.TermEntry]) -> list[Term]:
        terms, size = [], 0
        for name, entry in entries.items():
            arrays = self.term_arrays(name, entry)
            size += sum(array.size for array in (arrays.pattern, arrays.on_move, arrays.at_end) if array is not None)
            check_array(f"The counts of the terms up to {name}", [size], "Use fewer terms that change with age.")
            terms.append(self._term(name, entry, arrays))
        return terms

    def _term(self, name: str, entry: schema.TermEntry, arrays: SymbolicTerm) -> Term:
        with located(f"terms.{name}"):
            bounds = self.values.interval(entry.bounds)
        settings = entry.model_dump(exclude={"on", "value", "bounds"})
        settings["valued"] = entry.value is not None
        pattern = arrays.pattern if len(arrays.pattern) > 1 else arrays.pattern[0]
        return Term(name, pattern, arrays.value, bounds, on_move=arrays.on_move, at_end=arrays.at_end, **settings)

    def term_arrays(self, name: str, entry: schema.TermEntry) -> SymbolicTerm:
        """A term's counts by state, by move and at the epoch's end, which are added together."""
        on_two_states = [event for event in entry.on if event.next is not None or event.enters is not None]
        with located(f"terms.{name}"):
            if entry.terminal and (on_two_states or any(event.action or event.observation for event in entry.on)):
                raise InputError("A terminal term depends on the state alone. Remove the action, observation and next.")
            axes = ("state",) if entry.terminal else ("action", "state", "observation")
            events = [event for event in entry.on if event not in on_two_states]
            shape = self._shape(axes, events, ("action", "state"))
            filled = [(self._select(event, axes, shape), self.values.by_epoch(event.times)) for event in events]
            return SymbolicTerm(
                _array("The term's counts", shape, filled),
                self._on_two_states(on_two_states, _counts_a_move),
                self._on_two_states(on_two_states, lambda event: not _counts_a_move(event)),
                self.values.by_epoch(0.0 if entry.value is None else entry.value),
            )

    def _on_two_states(
        self, events: Sequence[schema.WeightedEvent], is_wanted: Callable[[schema.WeightedEvent], bool]
    ) -> Floats | None:
        """[epoch, action, state, observation, next]. An event that is not wanted overrides too, unless one `enters`."""
        if any(event.enters is not None for event in events):
            events = list(filter(is_wanted, events))
        if not any(map(is_wanted, events)):
            return None
        shape = self.shape_of_events(events)
        filled = [
            (self.entries_of(event, shape), self.values.by_epoch(event.times if is_wanted(event) else 0.0))
            for event in events
        ]
        return _array("The term's counts", shape, filled)

    def shape_of_events(self, events: Sequence[schema.WeightedEvent]) -> list[int]:
        has_enters = any(event.enters is not None for event in events)
        shape = self._shape(_EVENT_AXES, events, ("state", "next") if has_enters else ())
        check_array("The term's counts", shape)
        return shape

    def entries_of(self, event: schema.WeightedEvent, shape: Sequence[int]) -> Entries:
        """The entries [action, state, observation, next] that an event names."""
        if event.enters is None:
            return self._select(event, _EVENT_AXES, shape)
        if event.next is not None:
            raise InputError("An event has both `next` and `enters`. Keep one.")
        is_named = np.zeros(shape, dtype=bool)
        is_named[self._select(event.model_copy(update={"next": event.enters}), _EVENT_AXES, shape)] = True
        is_named[:, [self.labels["state"].index(state) for state in event.enters]] = False  # "from elsewhere"
        return np.nonzero(is_named)

    def possible(self, rules: Sequence[schema.ObservationRule], axes: Sequence[str]) -> tuple[Bools, Bools]:
        """The entries that the rules may make positive at some values of the parameters, and those that they cover."""
        shape = self._shape(axes, rules, always=("state", axes[-1]))
        owners = np.full(shape, -1)
        for number, rule in enumerate(rules):
            owners[self._select(rule, axes, shape)] = number
        return _marked(owners, [rule.value != 0 for rule in rules]), owners >= 0

    def _shape(self, axes: Sequence[str], events: Sequence[schema.Event], always: Sequence[str]) -> list[int]:
        """An axis that no event names has the length 1, unless it is `always` spelled out."""
        named = {axis for axis in axes if axis in always or any(getattr(e, axis) is not None for e in events)}
        return [len(self.labels[axis]) if axis in named else 1 for axis in axes]

    def _select(self, event: schema.Event, axes: Sequence[str], shape: Sequence[int]) -> Entries:
        chosen = []
        for axis, length in zip(axes, shape, strict=True):
            given, kind = getattr(event, axis), "state" if axis == "next" else axis
            chosen.append(range(length) if given is None else [position(n, self.labels[axis], kind) for n in given])
        return np.ix_(*chosen)

    def _probabilities(
        self, kind: str, rules: Sequence[schema.ObservationRule], axes: Sequence[str], shape: list[int]
    ) -> tuple[Floats, Ints]:
        """The rules' array, with 0 for "rest", and each entry's rule. Yearly transitions are not yet converted."""
        check_array(f"The {kind} probabilities", shape)
        owners, filled = np.full(shape, -1), []
        for number, rule in enumerate(rules):
            with located(f"probabilities.{kind}, entry {number + 1}"):
                entries, value = self._select(rule, axes, shape), 0.0 if rule.value == REST else rule.value
                converts = kind == "observation" and self.values.is_yearly(value)
                filled.append((entries, self.values.by_epoch(value) if converts else self.values.probability(value)))
                owners[entries] = number
        return _array(f"The {kind} probabilities", shape, filled), owners

    def _with_rest(
        self, kind: str, array: Floats, owners: Ints, rules: Sequence[schema.ObservationRule], axes: Sequence[str]
    ) -> Floats:
        is_rest = _marked(owners, [rule.value == REST for rule in rules])
        for row in np.argwhere(is_rest.sum(axis=-1) > 1)[:1]:
            named = zip(axes, row, owners.shape, strict=False)
            where = ", ".join(f"{axis} {self.labels[axis][i]}" for axis, i, length in named if length > 1)
            raise InputError(f'probabilities.{kind}: the row for {where} has "rest" more than once. Keep one.')
        rest = 1 - array.sum(axis=-1, keepdims=True)
        # A row that is already over 1 gets no rest, and is then reported by its sum.
        return np.where(is_rest, rest if array.dtype == object else np.fmax(rest, 0), array)

    def _check_yearly_sums(self, sums: Floats) -> None:
        for place in np.argwhere(sums > 1 + ROW_SUM_TOLERANCE)[:1]:
            raise InputError(
                f"probabilities.transition: the yearly probabilities out of {self.labels['state'][place[-1]]} sum to "
                f"{sums[tuple(place)]:.6g} at {self.values.vocabulary.timeline.when(place[0])}. They compete, so they "
                "may sum to 1 at most."
            )


def _counts_a_move(event: schema.WeightedEvent) -> bool:
    """Whether the event counts a move. Otherwise it names only `next`, and counts being there at the epoch's end."""
    return event.enters is not None or event.state is not None


def name_of_rate(rule: schema.RateRule) -> str:
    """Such as "rate from early to late"."""
    origin = "" if rule.state is None else f" from {rule.state[0]}{', ...' if len(rule.state) > 1 else ''}"
    conditions = [*(rule.action or ()), *(rule.observation or ())]
    return f"rate{origin} to {', '.join(rule.next)}" + (f" ({', '.join(conditions)})" if conditions else "")


def _marked(owners: Ints, marks: Sequence[bool]) -> Bools:
    """Which entries come from a marked rule."""
    return np.asarray(np.array([*marks, False])[owners])


def _array(what: str, shape: Sequence[int], filled: Sequence[tuple[Entries, Floats]]) -> Floats:
    """[epoch, ...], with one epoch if no value changes."""
    n_epochs = max((len(values) for _, values in filled), default=1)
    check_array(what, [n_epochs, *shape])
    array = np.zeros([*shape, n_epochs], object if any(values.dtype == object for _, values in filled) else float)
    for entries, values in filled:
        array[entries] = values
    return np.moveaxis(array, -1, 0)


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
            _check_term(events, possible, rules, file.states)
            for event in events if file.probabilities.rates is not None else ():
                both = set(event.state or ()) & set(event.next or ())
                if both and event.times != 0 and len({*(event.state or ()), *(event.next or ())}) > 1:
                    raise InputError(
                        f"An event names both staying in {min(both)} and moving. With rates, one person can do several "
                        "of those in an epoch. Use `next` alone to count who is there at the epoch's end, or give "
                        "each move an event of its own."
                    )


def _possible_steps(file: schema.ModelFile, rules: Rules) -> Bools:
    """[action, state, observation, next]: the direct moves, and the stays, that can go with an observation."""
    given, axes = file.probabilities, ("action", "state", "observation", "next")
    steps, is_covered = rules.possible(given.transition or [], axes)
    signals = np.ones((1, 1, 1), dtype=bool) if file.fully_observed else rules.possible(given.observation, axes[:-1])[0]
    is_seen = signals[..., None] if file.order == "observe-then-move" else signals.swapaxes(1, 2)[:, None]
    if given.rates is None:
        return np.asarray(steps & is_seen)
    stays = np.eye(len(file.states), dtype=bool)[:, None]
    steps = steps | (stays & ~is_covered.any(axis=-1, keepdims=True))
    # An observation is made at the epoch's start or end, so it rules out no move in between.
    return np.asarray((steps & (is_seen | ~stays)) | (rules.possible(given.rates, axes)[0] & ~stays))


def _check_term(events: list[schema.WeightedEvent], possible: Bools, rules: Rules, states: list[str]) -> None:
    shape, stays = rules.shape_of_events(events), np.eye(len(states), dtype=bool)[:, None]
    is_absorbing = ~(possible & ~stays).any(axis=(0, 2, 3))
    counts_the_end = np.zeros(shape, dtype=bool)
    for event in events:
        is_named = np.zeros(shape, dtype=bool)
        is_named[rules.entries_of(event, shape)] = True
        counts_the_end[is_named] = not _counts_a_move(event) and event.times != 0
        if _counts_a_move(event) and event.times != 0 and not (is_named & possible).any():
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
