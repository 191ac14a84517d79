"""Reading Cassandra's .pomdp format. Every error gives its line."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pomdp_inverse.errors import InputError, check_count, located, unknown_name
from pomdp_inverse.files.text import read_bytes
from pomdp_inverse.formats.cassandra_tables import Entry, expected_rewards, probabilities
from pomdp_inverse.process.arrays import Floats, distinct_names
from pomdp_inverse.process.dynamics import Dynamics
from pomdp_inverse.process.features import terms_for
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import parse_belief
from pomdp_inverse.process.sparse import Sparse, compressed, is_sparse, scipy_sparse, sparse_distributions
from pomdp_inverse.process.timeline import INFINITE, Horizon, Timeline

if TYPE_CHECKING:
    from lark import Lark, Token, Tree

MAX_BYTES = 20_000_000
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


@dataclass(frozen=True)
class _Statement:
    table: str
    line: int
    items: list[Token]
    numbers: list[Token]
    keyword: str | None


def read_cassandra(path: Path, horizon: Horizon) -> POMDP:
    # Only comments can be non-ASCII, and old files write them in any encoding.
    text = read_bytes(path, MAX_BYTES).decode("utf-8-sig", errors="replace")
    with located(path):
        return _Reader(text).pomdp(path.stem, horizon)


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
        self.entries: list[_Statement] = []
        for statement in _parse(text.replace("\r\n", "\n").replace("\r", "\n")):
            self._sort(statement.children)  # type: ignore[arg-type]
        self.observed = "observations" in self.settings
        self.labels = {kind: self._labels(f"{kind}s") for kind in ("state", "action")}
        self.labels["observation"] = self._labels("observations") if self.observed else self.labels["state"]
        self.places = {kind: {name: i for i, name in enumerate(names)} for kind, names in self.labels.items()}

    def _sort(self, tokens: list[Token]) -> None:
        head, key = tokens[0], " ".join(tokens[0][:-1].split())
        if head.type == "TABLE":
            items = [token for token in tokens[1:] if token.type not in ("NUMBERS", "KEYWORD")]
            rest = tokens[1 + len(items) :]
            keyword = str(rest[0]) if rest[0].type == "KEYWORD" else None
            self.entries.append(_Statement(key, head.line or 0, items, [] if keyword else rest, keyword))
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
        limit = "fully observed states" if key == "states" and not self.observed else key
        with self._setting(key) as values:
            if values[0].type == "NAME":
                check_count(limit, len(values))
                return distinct_names(values, key[:-1])
            if len(values) > 1 or not values[0].isdigit():
                raise InputError(f"`{key}:` takes one whole number, or names that start with a letter.")
            check_count(limit, float(values[0]))
            return distinct_names(map(str, range(int(float(values[0])))), key[:-1])

    def pomdp(self, name: str, horizon: Horizon) -> POMDP:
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
            check_count("reward terms", len(actions) * len(states))
        start, timeline = self._start(), Timeline(1 if horizon in INFINITE else horizon)
        moves = self._probabilities("T", "state", start)
        observation_lines = [entry.line for entry in self.entries if entry.table == "O"]
        if observation_lines and not self.observed:
            raise InputError(f"line {observation_lines[0]}: there is an O entry, but no `observations:` line. Add one.")
        signals = self._probabilities("O", "observation", start) if self.observed else None
        by_action = [slice(action * len(states), (action + 1) * len(states)) for action in range(len(actions))]
        transition = [moves[rows] for rows in by_action]
        observation = None if signals is None else [signals[rows] for rows in by_action]
        names = states, actions, observations if self.observed else None
        dynamics = Dynamics.from_arrays(transition, observation, "move-then-observe", timeline, *names)
        axes = ["action", "state", "state", "observation"][: 3 + self.observed]
        rewards = expected_rewards(self._entries("R", axes), moves, signals)
        has_ended = dynamics.absorbing & ~rewards.any(axis=0) & (horizon in INFINITE and discount == 1)
        terms, defaults = terms_for(dynamics, rewards, {}, np.broadcast_to(~has_ended, rewards.shape))
        sense: Any = senses[self.settings["values"][1]]
        pomdp = POMDP(dynamics, timeline, tuple(terms), start, sense, float(discount), name=name, defaults=defaults)
        return pomdp.window(horizon=horizon)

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

    def _entries(self, table: str, axes: Sequence[str], start: Floats | None = None) -> list[Entry]:
        """`start` is given for the tables of probabilities, which take keywords."""
        entries, sizes = [], tuple(len(self.labels[kind]) for kind in axes)
        for given in (entry for entry in self.entries if entry.table == table):
            with located(f"line {given.line}"):
                shape = sizes[len(given.items) :]
                if len(given.items) > len(axes) or len(shape) > 2:
                    raise InputError(
                        f"{table} takes from {max(len(axes) - 2, 1)} to {len(axes)} of: {', '.join(axes)}."
                    )
                named = zip(given.items, axes, strict=False)
                index = tuple(None if item == "*" else self._index(item, kind) for item, kind in named)
                values = _keyword(given, shape, start) if given.keyword else _numbers(given.numbers, shape)
            is_a_matrix = start is not None and len(shape) == 2 and not is_sparse(values)
            entries.append(Entry(given.line, index, compressed(np.atleast_2d(values)) if is_a_matrix else values))
        return entries

    def _probabilities(self, table: str, outcome: str, start: Floats) -> Sparse:
        states, actions, outcomes = self.labels["state"], self.labels["action"], self.labels[outcome]
        entries = self._entries(table, ["action", "state", outcome], start)
        matrix, lines = probabilities(entries, len(actions), len(states), len(outcomes))

        def describe(row: int) -> str:
            action, state = divmod(row, len(states))
            return f"line {lines[row] or self.last_line}: {table}: {actions[action]} : {states[state]}"

        return sparse_distributions(matrix, describe, outcomes)


def _keyword(entry: _Statement, shape: tuple[int, ...], start: Floats | None) -> Floats | Sparse:
    """One row for all the states, or the identity."""
    if start is not None and shape and entry.keyword == "uniform":
        return np.full(shape[-1], 1 / shape[-1])
    if start is not None and len(shape) == 2 and shape[0] == shape[1] and entry.keyword == "identity":
        return scipy_sparse().eye_array(shape[0], format="csr")
    if start is not None and shape and entry.table == "T" and entry.keyword == "reset":
        return start
    raise InputError(
        f"{entry.keyword} cannot stand here. uniform is for a row or matrix of T or O, identity for a square one, "
        "and reset for rows of T."
    )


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
