"""From a model file's rules and events to arrays."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pomdp_inverse.errors import InputError, check_array, located
from pomdp_inverse.formats import model_schema as schema
from pomdp_inverse.formats.model_names import REST
from pomdp_inverse.formats.model_states import States
from pomdp_inverse.formats.model_values import Values
from pomdp_inverse.process.arrays import ROW_SUM_TOLERANCE, Bools, Floats, Ints, TermArrays, position
from pomdp_inverse.process.discounting import NOT_A_RATE, are_rates
from pomdp_inverse.process.rates import MOST_MOVES_PER_EPOCH, competing_per_epoch

_MOVE_AXES = ("action", "observation", "state", "next")
EVENT_AXES = ("action", "state", "observation", "next")
Entries = tuple[Ints, ...]


@dataclass(frozen=True)
class Rules:
    """Applies rules in order, so that a later one wins, entry by entry.

    Each array has the axes [epoch, draw, ...]. While it is built, `state` runs over stages and `next` over states.
    """

    labels: Mapping[str, Sequence[str]]  # by axis
    values: Values

    @property
    def states(self) -> States:
        return self.values.vocabulary.states

    def transitions(self, rules: Sequence[schema.TransitionRule], others_stay: bool) -> tuple[Floats, Ints]:
        """[..., action, observation, state, next], and the number of the rule behind each entry, or -1."""
        shape, stages = self._shape(_MOVE_AXES, rules, always=("action", "state", "next")), self.states.stages
        moves, owners = self._probabilities("transition", rules, _MOVE_AXES, shape)
        is_yearly = _marked(owners, [self.values.is_yearly(rule.value) for rule in rules])
        if is_yearly.any():
            yearly = self._yearly(np.where(is_yearly, moves, 0).astype(float))
            if (years := self.values.epoch_length) != 1:
                moves = np.where(is_yearly, competing_per_epoch(yearly, is_yearly, stages.stays, years), moves)
        if others_stay:
            moves = np.where((owners < 0).all(axis=-1, keepdims=True), 1.0 * stages.stays, moves)
        check_array("The transition probabilities", [*moves.shape[:-1], len(stages.names)])
        return stages.entered(self._with_rest("transition", moves, owners, rules, _MOVE_AXES)), owners

    def observations(self, rules: Sequence[schema.ObservationRule]) -> tuple[Floats, Ints]:
        """[..., action, state, observation], and the number of the rule behind each entry, or -1."""
        axes = ("action", "state", "observation")
        signals, owners = self._probabilities("observation", rules, axes, self._shape(axes, rules, always=axes))
        return self._with_rest("observation", signals, owners, rules, axes), owners

    def rates(self, rules: Sequence[schema.RateRule]) -> Floats:
        """[..., action, observation, state, next]."""
        shape, stages, filled = self._shape(_MOVE_AXES, rules, always=("state", "next")), self.states.stages, []
        for number, rule in enumerate(rules, 1):
            with located(f"probabilities.rates, entry {number}"):
                if rule.next is None and rule.chain is None:
                    raise InputError("`next` is missing. Add it, or give a `chain`.")
                entries = self._select(rule, _MOVE_AXES, shape)
                if rule.state and rule.next and stages.stays[entries[2:]].all():
                    raise InputError("A state has no rate to itself: whoever does not leave stays. Remove the entry.")
                leaving = np.broadcast_arrays(*entries[2:])[0][~stages.stays[entries[2:]]]
                rate = self.values.rate(rule.value, leaving) * self.values.factors.get(name_of_rate(rule), 1)
                filled.append((entries, rate))
        rates = _array("The rates", shape, filled, state_axis=2)
        rates[..., np.arange(shape[2]), stages.owners] = 0.0
        if self.values.is_valid is not None:  # one model's rates are checked as it is built
            for _, rate in filled:
                self.values.require((rate >= 0) & (rate * self.values.epoch_length <= MOST_MOVES_PER_EPOCH), rate, str)
        if not stages.has_tunnels:
            return rates
        check_array("The rates", [*rates.shape[:-1], len(stages.names)])
        return stages.entered(rates[..., stages.earlier, :])

    def terms(self, entries: Mapping[str, schema.TermEntry]) -> list[TermArrays]:
        terms, size = [], 0
        for name, entry in entries.items():
            with located(f"terms.{name}"):
                terms.append(term := self._term(entry))
            size += sum(array.size for array in (term.pattern, term.on_move, term.at_end) if array is not None)
            check_array(f"The counts of the terms up to {name}", [size], "Use fewer terms that change with age.")
        return terms

    def discount_rate(self, value: schema.Value) -> Floats:
        """[epoch, draw]."""
        rates = self.values.by_epoch(value)[..., 0]
        if rates.dtype == object:
            return rates
        return self.values.require(are_rates(rates), rates, lambda *place: NOT_A_RATE.format(rates[place]))

    def _term(self, entry: schema.TermEntry) -> TermArrays:
        """A term's counts by state, by move and at the epoch's end, which are added together."""
        on_two_states = [event for event in entry.on if event.next is not None or event.enters is not None]
        if entry.terminal and (on_two_states or any(event.action or event.observation for event in entry.on)):
            raise InputError("A terminal term depends on the state alone. Remove the action, observation and next.")
        axes = ("state",) if entry.terminal else ("action", "state", "observation")
        events = [event for event in entry.on if event not in on_two_states]
        shape, place = self._shape(axes, events, ("action", "state")), axes.index("state")
        filled = [(own := self._select(e, axes, shape), self.values.by_epoch(e.times, own[place])) for e in events]
        term = TermArrays(
            _array("The term's counts", shape, filled, place),
            self._on_two_states(on_two_states, counts_a_move),
            self._on_two_states(on_two_states, lambda event: not counts_a_move(event)),
            self.values.by_epoch(0.0 if entry.value is None else entry.value)[..., 0],
            None if entry.discount_rate is None else self.discount_rate(entry.discount_rate),
            entry.half_cycle,
        )
        return self._by_next_stage(term) if self.states.stages.has_tunnels else term

    def _by_next_stage(self, term: TermArrays) -> TermArrays:
        """Growing older in a tunnel is no move, so what counts staying there goes by the epoch's end."""
        owners = self.states.stages.owners
        for counts in (counts for counts in (term.on_move, term.at_end) if counts is not None):
            check_array("The term's counts", [*counts.shape[:-1], len(owners)])
        at_end = None if term.at_end is None else term.at_end[..., owners]
        if term.on_move is None:
            return replace(term, at_end=at_end)
        on_move, stays = term.on_move[..., owners], (owners[:, None] == owners)[:, None]
        on_stays = np.where(stays, on_move, 0.0)
        if on_stays.dtype == object or on_stays.any():
            at_end = on_stays if at_end is None else at_end + on_stays
        return replace(term, on_move=np.where(stays, 0.0, on_move), at_end=at_end)

    def _on_two_states(
        self, events: Sequence[schema.WeightedEvent], is_wanted: Callable[[schema.WeightedEvent], bool]
    ) -> Floats | None:
        """[..., action, state, observation, next]. An event that is not wanted overrides too, unless one `enters`."""
        if any(event.enters is not None for event in events):
            events = list(filter(is_wanted, events))
        if not any(map(is_wanted, events)):
            return None
        shape, filled = self.shape_of_events(events), []
        for event in events:
            entries = self.entries_of(event, shape)
            filled.append((entries, self.values.by_epoch(event.times if is_wanted(event) else 0.0, entries[1])))
        return _array("The term's counts", shape, filled, state_axis=1)

    def shape_of_events(self, events: Sequence[schema.WeightedEvent]) -> list[int]:
        for event in (e for e in events if e.state is None and self.values.vocabulary.is_by_state(e.times)):
            raise InputError(
                f"`times` depends on the state, which is the one that is left, and the event on "
                f"{' or '.join(event.enters or event.next or ())} names none. Add `state`."
            )
        has_enters = any(event.enters is not None for event in events)
        shape = self._shape(EVENT_AXES, events, ("state", "next") if has_enters else ())
        check_array("The term's counts", shape)
        return shape

    def entries_of(self, event: schema.WeightedEvent, shape: Sequence[int]) -> Entries:
        """The entries [action, state, observation, next] that an event names."""
        if event.enters is None:
            return self._select(event, EVENT_AXES, shape)
        if event.next is not None:
            raise InputError("An event has both `next` and `enters`. Keep one.")
        is_named = np.zeros(shape, dtype=bool)
        is_named[self._select(event.model_copy(update={"next": event.enters}), EVENT_AXES, shape)] = True
        is_named[:, self.states.stages_of(event.enters)] = False  # "from elsewhere"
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
        chosen = {}
        for axis, length in zip(axes, shape, strict=True):
            if (given := getattr(event, axis)) is None:
                chosen[axis] = np.arange(length)
            elif axis in ("state", "next"):
                chosen[axis] = self.states.stages_of(given) if axis == "state" else self.states.numbers(given)
            else:
                chosen[axis] = np.array([position(name, self.labels[axis], axis) for name in given], dtype=np.intp)
        if (pairs := self._pairs(event)) is None:
            return np.ix_(*chosen.values())
        entries = dict(
            zip(axes, np.ix_(*(chosen | {"state": pairs[0], "next": np.zeros(1, np.intp)}).values()), strict=True)
        )
        return tuple((entries | {"next": pairs[1].reshape(entries["state"].shape)}).values())

    def _pairs(self, event: schema.Event) -> tuple[Ints, Ints] | None:
        """For a `chain` or a `stay`: each stage that it leaves, and the one state that follows."""
        given = [key for key in ("state", "next", "chain", "stay") if getattr(event, key, None) is not None]
        if not given or given[-1] in ("state", "next"):
            return None
        if len(given) > 1:
            raise InputError(f"`{given[-1]}` names both ends of its moves, so remove `{given[0]}`.")
        states, is_chain = self.states.numbers(getattr(event, given[0])), given[0] == "chain"
        if not len(states):
            raise InputError(f"`{given[0]}` is empty. Name its states.")
        if is_chain and not 2 <= len(states) == len(set(states)):
            raise InputError("A chain needs two or more states, and each only once.")
        following = np.full(len(self.states.names), -1)
        following[states[:-1] if is_chain else states] = states[1:] if is_chain else states
        stages = np.flatnonzero(following[self.states.stages.owners] >= 0)
        return stages, following[self.states.stages.owners[stages]]

    def _probabilities(
        self, kind: str, rules: Sequence[schema.ObservationRule], axes: Sequence[str], shape: list[int]
    ) -> tuple[Floats, Ints]:
        """The rules' array, with 0 for "rest", and each entry's rule. Yearly transitions are not yet converted."""
        check_array(f"The {kind} probabilities", shape)
        owners, place, filled = np.full(shape, -1), axes.index("state"), []
        for number, rule in enumerate(rules):
            with located(f"probabilities.{kind}, entry {number + 1}"):
                entries, value = self._select(rule, axes, shape), 0.0 if rule.value == REST else rule.value
                converts = kind == "observation" and self.values.is_yearly(value)
                evaluate = self.values.by_epoch if converts else self.values.probability
                filled.append((entries, evaluate(value, entries[place])))
                owners[entries] = number
        return _array(f"The {kind} probabilities", shape, filled, place), owners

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

    def _yearly(self, moves: Floats) -> Floats:
        sums = moves.sum(axis=-1, keepdims=True)
        return self.values.require(
            ~(sums > 1 + ROW_SUM_TOLERANCE),
            moves,
            lambda *place: (
                f"probabilities.transition: the yearly probabilities out of {self.labels['state'][place[-2]]} sum to "
                f"{sums[place]:.6g} at {self.values.vocabulary.timeline.when(place[0])}. They compete, so they may sum "
                "to 1 at most."
            ),
        )


def counts_a_move(event: schema.WeightedEvent) -> bool:
    """Whether the event counts a move. Otherwise it names only `next`, and counts being there at the epoch's end."""
    return event.enters is not None or event.state is not None


def name_of_rate(rule: schema.RateRule) -> str:
    """Such as "rate from early to late"."""
    first = rule.chain or rule.state
    origin = "" if not first else f" {'along' if rule.chain else 'from'} {first[0]}{', ...' if len(first) > 1 else ''}"
    conditions = [*(rule.action or ()), *(rule.observation or ())]
    end = "" if rule.next is None else f" to {', '.join(rule.next)}"
    return f"rate{origin}{end}" + (f" ({', '.join(conditions)})" if conditions else "")


def _marked(owners: Ints, marks: Sequence[bool]) -> Bools:
    """Which entries come from a marked rule."""
    return np.asarray(np.array([*marks, False])[owners])


def _array(what: str, shape: Sequence[int], filled: Sequence[tuple[Entries, Floats]], state_axis: int) -> Floats:
    """[epoch, draw, ...], with one epoch or one draw where no value changes with it."""
    leading = np.broadcast_shapes((1, 1), *(values.shape[:2] for _, values in filled))
    check_array(what, [leading[0], *leading[1:] * (leading[1] > 1), *shape])
    array = np.zeros([*shape, *leading], object if any(values.dtype == object for _, values in filled) else float)
    for entries, values in filled:
        array[entries] = values.transpose(2, 0, 1)[entries[state_axis] if values.shape[2] > 1 else 0]
    return np.moveaxis(array, (-2, -1), (0, 1))
