"""Reading and writing Cassandra's .pomdp format, which has no time axis, and observes after it moves.

Every error in reading gives its line.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pomdp_inverse.errors import InputError, LimitError, check_array, check_count, located, unknown_name
from pomdp_inverse.files.text import PathLike, read_bytes, write_text
from pomdp_inverse.process.arrays import Floats, distinct_names, distributions
from pomdp_inverse.process.dynamics import Dynamics
from pomdp_inverse.process.features import terms_for
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import parse_belief
from pomdp_inverse.process.timeline import Timeline

if TYPE_CHECKING:  # only reading needs Lark, which is slow to load
    from lark import Lark, Token, Tree

MAX_BYTES = 20_000_000
MAX_CELLS_WRITTEN = 2_000_000_000  # a wildcard writes many cells, so a short file can ask for much work
_EXPECTED = {
    "NUMBERS": "a number",
    "NAME": "a name",
    "INDEX": "an index",
    "STAR": "*",
    "COLON": "a colon",
    "KEYWORD": "uniform, identity or reset",
    "SETTING": "a setting such as `states:`",
    "TABLE": "T:, O: or R:",
}

_RESERVED = {"discount", "values", "states", "actions", "observations", "T", "O", "R", "start"}
_RESERVED |= {"uniform", "identity", "reward", "cost", "include", "exclude", "reset"}
State = tuple[int, int, int | None]  # epoch, state, and the observation just seen


@dataclass(frozen=True)
class _Entry:
    table: str
    line: int
    items: list[Token]
    numbers: list[Token]
    keyword: str | None


def read_cassandra(path: Path, horizon: int) -> POMDP:
    # Only comments can be non-ASCII, and old files write them in any encoding.
    text = read_bytes(path, MAX_BYTES).decode("utf-8-sig", errors="replace")
    with located(path):
        return _Reader(text).pomdp(path.stem, Timeline(horizon))


@functools.cache
def _parser() -> Lark:
    from lark import Lark

    return Lark.open("cassandra.lark", rel_to=__file__, parser="lalr")


def _parse(text: str) -> list[Tree[Token]]:
    from lark import UnexpectedInput

    try:
        return _parser().parse(text).children  # type: ignore[return-value]
    except UnexpectedInput as error:
        at_end = getattr(getattr(error, "token", None), "type", None) == "$END"
        found = "the end of the file" if at_end else repr(text[error.pos_in_stream :][:30].split()[0])
        kinds = getattr(error, "expected", None) or getattr(error, "allowed", ())
        wanted = " or ".join(words for kind, words in _EXPECTED.items() if kind in kinds)
        raise InputError(f"line {max(error.line, 1)}: found {found} where {wanted} should be.") from None


class _Reader:
    def __init__(self, text: str) -> None:
        self.last_line = text.rstrip().count("\n") + 1
        self.settings: dict[str, list[Token]] = {}
        self.entries: list[_Entry] = []
        self.cells_written = 0
        for statement in _parse(text.replace("\r\n", "\n").replace("\r", "\n")):
            self._sort(statement.children)  # type: ignore[arg-type]
        self.labels = {kind: self._labels(f"{kind}s") for kind in ("state", "action")}
        self.observed = "observations" in self.settings
        self.labels["observation"] = self._labels("observations") if self.observed else self.labels["state"]
        self.places = {kind: {name: i for i, name in enumerate(names)} for kind, names in self.labels.items()}

    def _sort(self, tokens: list[Token]) -> None:
        head, key = tokens[0], " ".join(tokens[0][:-1].split())
        if head.type == "TABLE":
            items = [token for token in tokens[1:] if token.type not in ("NUMBERS", "KEYWORD")]
            rest = tokens[1 + len(items) :]
            keyword = str(rest[0]) if rest[0].type == "KEYWORD" else None
            self.entries.append(_Entry(key, head.line or 0, items, [] if keyword else rest, keyword))
        elif key.split()[0] in self.settings:
            raise InputError(f"line {head.line}: `{key.split()[0]}` is given twice. Keep one.")
        else:
            self.settings[key.split()[0]] = tokens

    @contextmanager
    def _setting(self, key: str) -> Iterator[list[Token]]:
        if key not in self.settings:
            raise InputError(
                f"line {self.entries[0].line if self.entries else self.last_line}: `{key}:` is missing. Add it above."
            )
        head, *values = self.settings[key]
        with located(f"line {head.line}"):
            yield values

    def _labels(self, key: str) -> tuple[str, ...]:
        with self._setting(key) as values:
            if values[0].type == "NAME":
                check_count(key, len(values))
                return distinct_names(values, key[:-1])
            if len(values) > 1 or not values[0].isdigit():
                raise InputError(f"`{key}:` takes one whole number, or names that start with a letter.")
            check_count(key, float(values[0]))
            return distinct_names(map(str, range(int(float(values[0])))), key[:-1])

    def pomdp(self, name: str, timeline: Timeline) -> POMDP:
        with self._setting("values") as words:
            senses = {"reward": "maximize", "cost": "minimize"}
            if len(words) > 1 or words[0] not in senses:
                raise unknown_name("kind of values", " ".join(words), senses)
        with self._setting("discount") as words:
            (discount,) = _numbers(words, ())[None]
            if not 0 <= discount <= 1:
                raise InputError(f"the discount is {discount:g}. Give a number from 0 to 1.")
        states, actions, observations = self.labels.values()
        with self._setting("states"):
            check_array("The transitions", (len(actions), len(states), len(states)))
            check_array("The observations", (len(actions), len(states), len(observations)))
            check_array("One reward term per action and state", (len(actions) * len(states),) * 2)
        start = self._start()
        moves = self._probabilities("T", "state", start)
        observation_lines = [entry.line for entry in self.entries if entry.table == "O"]
        if observation_lines and not self.observed:
            raise InputError(f"line {observation_lines[0]}: there is an O entry, but no `observations:` line. Add one.")
        identity = np.broadcast_to(np.eye(len(states)), moves.shape)
        signals = self._probabilities("O", "observation", start) if self.observed else identity
        dynamics = Dynamics.from_arrays(moves, signals, "move-then-observe", timeline, states, actions, observations)
        dynamics = replace(dynamics, start_is_seen=not self.observed)
        terms, defaults = terms_for(dynamics, self._expected_rewards(moves, signals), {})
        sense: Any = senses[self.settings["values"][1]]
        return POMDP(dynamics, timeline, tuple(terms), start, sense, float(discount), name=name, defaults=defaults)

    def _start(self) -> Floats:
        states = self.labels["state"]
        if "start" not in self.settings:
            return np.full(len(states), 1 / len(states))
        with self._setting("start") as words:
            one_index = len(words) == 1 and words[0].isdigit() and (len(states) > 1 or words[0] == "0")
            if words[0].type == "NUMBERS" and not one_index:
                return parse_belief(_numbers(words, (len(states),)), states)
            chosen = np.full(len(states), words == ["uniform"])
            chosen[[self._index(word, "state") for word in words if words != ["uniform"]]] = True
            chosen ^= "exclude" in self.settings["start"][0]
            if not chosen.any():
                raise InputError("every state is excluded from the start. Leave at least one.")
            return np.asarray(chosen / chosen.sum())

    def _index(self, item: Token, kind: str) -> int:
        names = self.labels[kind]
        if item in self.places[kind]:
            return self.places[kind][item]
        if not item.isdigit():
            raise unknown_name(kind, str(item), names)
        if float(item) >= len(names):
            raise InputError(f"there is no {kind} {item[:20]}. They run from 0 to {len(names) - 1}.")
        return int(float(item))

    def _write(self, array: Floats, entry: _Entry, axes: Sequence[str], start: Floats | None = None) -> tuple[Any, ...]:
        """Apply one entry, and return the index that it named."""
        with located(f"line {entry.line}"):
            shape = array.shape[len(entry.items) :]
            if len(entry.items) > len(axes) or len(shape) > 2:
                raise InputError(
                    f"{entry.table} takes from {max(len(axes) - 2, 1)} to {len(axes)} of: {', '.join(axes)}."
                )
            index = tuple(
                slice(None) if i == "*" else self._index(i, kind) for i, kind in zip(entry.items, axes, strict=False)
            )
            self.cells_written += np.size(array[index])
            if self.cells_written > MAX_CELLS_WRITTEN:
                raise LimitError(f"the entries so far set more than the limit of {MAX_CELLS_WRITTEN:,} numbers.")
            array[index] = _keyword(entry, shape, start) if entry.keyword else _numbers(entry.numbers, shape)
            return index

    def _probabilities(self, table: str, outcome: str, start: Floats) -> Floats:
        states, actions = self.labels["state"], self.labels["action"]
        array = np.zeros((len(actions), len(states), len(self.labels[outcome])))
        lines = np.full(array.shape[:2], self.last_line)
        for entry in (entry for entry in self.entries if entry.table == table):
            lines[self._write(array, entry, ["action", "state", outcome], start)[:2]] = entry.line
        return distributions(
            array, lambda row: f"line {lines[row]}: {table}: {actions[row[0]]} : {states[row[1]]}", self.labels[outcome]
        )

    def _expected_rewards(self, moves: Floats, signals: Floats) -> Floats:
        """[action, state]. R(a, s, s', o) is stored only along the axes that some entry tells apart."""
        axes = ["action", "state", "state", "observation"][: 3 + self.observed]
        entries = [entry for entry in self.entries if entry.table == "R"]
        used = [axis < 2 or any(e.items[axis : axis + 1] != ["*"] for e in entries) for axis in range(len(axes))]
        shape = [len(self.labels[kind]) if wide else 1 for kind, wide in zip(axes, used, strict=True)]
        with located(f"line {entries[0].line if entries else self.last_line}"):
            check_array("The rewards", shape)
        rewards = np.zeros(shape)
        for entry in entries:
            self._write(rewards, entry, axes)
        if self.observed:
            rewards = np.einsum("asnz,anz->asn", rewards, signals) if used[3] else rewards[..., 0]
        return np.asarray((rewards * moves).sum(axis=2) if rewards.shape[2] > 1 else rewards[..., 0])


def _numbers(tokens: Sequence[Token], shape: tuple[int, ...]) -> Floats:
    if tokens[0].type != "NUMBERS":
        raise InputError(f"{tokens[0][:30]!r} is not a number.")
    numbers = np.array(re.sub(r"([+-])\s+", r"\1", " ".join(tokens)).split(), dtype=float)
    if len(numbers) != math.prod(shape):
        needed = " x ".join(map(str, shape)) or "1"
        raise InputError(f"this needs {needed} numbers, and has {len(numbers)}.")
    if not (np.abs(numbers) < 1e100).all():
        raise InputError("a number is too large.")
    return numbers.reshape(shape)


def _keyword(entry: _Entry, shape: tuple[int, ...], start: Floats | None) -> Floats:
    if start is not None and shape and entry.keyword == "uniform":
        return np.full(shape, 1 / shape[-1])
    if start is not None and len(shape) == 2 and shape[0] == shape[1] and entry.keyword == "identity":
        return np.eye(shape[0])
    if start is not None and shape and entry.table == "T" and entry.keyword == "reset":
        return start
    raise InputError(
        f"{entry.keyword} cannot stand here. uniform is for a row or matrix of T or O, identity for a square one, "
        "and reset for rows of T."
    )


def write_pomdp(pomdp: POMDP, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a model and its known rewards in Cassandra's .pomdp format.

    Every policy keeps its value over the model's horizon. To that end, the states are extended by the epoch if the
    model changes with time or has terminal rewards, and by the last observation if it observes before it moves.

    Args:
        pomdp: The model.
        path: The file to write.
        overwrite: Whether to replace a file that pomdp-inverse did not write, or that was edited since.

    Raises:
        InputError: A term has no known value, the model has no start belief, or `path` cannot be written or may not
            be replaced.
    """
    pomdp.require_values()
    timed = not pomdp.stationary
    remembers = pomdp.dynamics.order == "observe-then-move"
    states = _states(pomdp, timed, remembers)
    numbers = {state: number for number, state in enumerate(states)}
    words = [
        pomdp.states[s] + (f"_t{t}" if timed else "") + ("" if z is None else f"_{pomdp.observations[z]}")
        for t, s, z in states
    ]
    names, actions, signals = _legal(words), _legal(pomdp.actions), _legal(pomdp.observations)
    start = pomdp.belief()
    # Only a file without observations says that the first state is seen.
    is_mdp = pomdp.dynamics.start_is_seen and np.count_nonzero(start) > 1
    if is_mdp and timed:
        raise InputError("The format cannot hold an MDP whose rewards change with time, unless it starts in one state.")
    declared = {"states": names, "actions": actions} | ({} if is_mdp else {"observations": signals})
    lines = [
        f"# {' '.join(pomdp.name.split())}, {pomdp.timeline.label}. Read it with a horizon of {pomdp.horizon}.",
        f"discount: {_number(pomdp.discount)}",
        f"values: {'cost' if pomdp.sense == 'minimize' else 'reward'}",
        *(f"{key}: {_declared(given)}" for key, given in declared.items()),
        "start: " + " ".join(_number(start[s] if t == 0 and z is None else 0) for t, s, z in states),
    ]
    for state, name in zip(states, names, strict=True):
        for action, label in enumerate(actions):
            lines += [
                f"T: {label} : {name} : {names[numbers[to]]} {_number(p)}"
                for to, p in _moves(pomdp, state, action, timed)
            ]
            seen = np.zeros(0) if is_mdp else _signals(pomdp, state, action, timed)
            lines += [f"O: {label} : {name} : {signals[z]} {_number(seen[z])}" for z in np.flatnonzero(seen)]
            if reward := _reward(pomdp, state, action, timed):
                lines.append(f"R: {label} : {name} : * : * {_number(reward)}")
    write_text(path, "\n".join(lines) + "\n", overwrite)


def _states(pomdp: POMDP, timed: bool, remembers: bool) -> list[State]:
    states: list[State] = [(0, s, None) for s in range(len(pomdp.states))]
    for t in range(pomdp.horizon if timed else int(remembers)):
        if remembers:
            states += [(t + timed, s, z) for z, s in np.argwhere(pomdp.dynamics.kernel(t).any(axis=(0, 1))).tolist()]
        else:
            states += [(t + 1, s, None) for s in range(len(pomdp.states))]
    return states


def _moves(pomdp: POMDP, state: State, action: int, timed: bool) -> Iterator[tuple[State, float]]:
    t, s, _ = state
    if timed and t == pomdp.horizon:
        yield state, 1.0
    elif pomdp.dynamics.order == "observe-then-move":
        joint = pomdp.dynamics.kernel(t)[action, s]
        yield from (((t + timed, n, z), joint[z, n]) for z, n in np.argwhere(joint).tolist())
    else:
        row = pomdp.moves(t)[action, s]
        yield from (((t + timed, n, None), row[n]) for n in np.flatnonzero(row).tolist())


def _signals(pomdp: POMDP, state: State, action: int, timed: bool) -> Floats:
    """What is seen on entering the state. One that is never entered still needs a row."""
    t, s, z = state
    if pomdp.dynamics.order == "observe-then-move":
        return np.asarray(np.eye(len(pomdp.observations))[z or 0])
    table = pomdp.dynamics.observation
    return np.asarray(table[max(t - timed, 0) if len(table) > 1 else 0, action, s])


def _reward(pomdp: POMDP, state: State, action: int, timed: bool) -> float:
    t, s, _ = state
    if timed and t == pomdp.horizon:
        return 0.0
    counts = pomdp.undiscounted_incidence(t)[action, s]
    with np.errstate(over="ignore", invalid="ignore"):
        reward = float(counts @ pomdp.rewards[:, t])
    if not np.isfinite(reward):
        raise InputError(f"The rewards of {pomdp.actions[action]} in {pomdp.states[s]} overflow. Use larger units.")
    return reward


def _legal(names: Sequence[str]) -> list[str]:
    """Names that the format allows, all different. Plain indices stay as they are."""
    if list(names) == [str(i) for i in range(len(names))]:
        return list(names)
    legal: dict[str, None] = {}
    for name in names:
        word = re.sub(r"[^A-Za-z0-9_-]", "_", name)
        word = word if word[0].isalpha() else f"x{word}"
        while word in legal or word in _RESERVED:
            word += "_"
        legal[word] = None
    return list(legal)


def _declared(names: list[str]) -> str:
    return str(len(names)) if names[0] == "0" else " ".join(names)


def _number(value: float) -> str:
    return np.format_float_positional(value, trim="0")
