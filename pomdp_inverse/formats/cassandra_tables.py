"""The T, O and R entries of a .pomdp file, applied in order without ever holding a dense matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pomdp_inverse.errors import LimitError, check_array
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.sparse import Sparse, compressed, entries_in, owners

MAX_PROBABILITIES = 20_000_000  # set by the entries of one table, not counting zeros that clear a whole row
MAX_REWARDS = 2_000_000_000  # a wildcard sets many, so a short file can ask for much work


@dataclass(frozen=True, eq=False)
class Entry:
    line: int
    index: tuple[int | None, ...]  # None for a wildcard
    values: Floats | Sparse  # for the axes that follow. A matrix of probabilities is sparse, and one row stands for all


def _rows(index: Sequence[int | None], n_actions: int, n_states: int) -> Ints:
    """The numbers action x states + state that an entry names."""
    action, state = (*index, None)[:2]
    states = np.arange(n_states) if state is None else np.array([state])
    return (
        action * n_states + states
        if action is not None
        else (np.arange(n_actions)[:, None] * n_states + states).ravel()
    )


def probabilities(entries: Sequence[Entry], n_actions: int, n_states: int, n_outcomes: int) -> tuple[Sparse, Ints]:
    """[action x state, outcome], and the last line that set something in each row, or 0."""
    lines, replaced_by = np.zeros((2, n_actions * n_states), dtype=np.intp)
    written, total = [(lines[:0], lines[:0], np.zeros(0), lines[:0])], 0
    for number, entry in enumerate(entries):
        rows, outcome = _rows(entry.index, n_actions, n_states), (*entry.index, None, None)[2]
        lines[rows] = entry.line
        if outcome is None:
            replaced_by[rows] = number
            given: Sparse = entry.values
            given = compressed(np.broadcast_to(given, (1, n_outcomes))) if len(entry.index) > 1 else given
            total += len(rows) * given.nnz // given.shape[0]
        total += len(rows) * (outcome is not None) + len(rows) // 100
        if total > MAX_PROBABILITIES:
            raise LimitError(
                f"line {entry.line}: the entries so far set over the limit of {MAX_PROBABILITIES:,} numbers."
            )
        if outcome is None:
            places, columns, values = entries_in(given, rows % given.shape[0])
            rows = rows[places]
        else:
            columns, values = np.full(len(rows), outcome), np.full(len(rows), entry.values)
        written.append((rows, columns, values, np.full(len(rows), number)))
    rows, columns, values, numbers = (np.concatenate(column)[::-1] for column in zip(*written, strict=True))
    last = np.unique(rows * n_outcomes + columns, return_index=True)[1]
    last = last[numbers[last] >= replaced_by[rows[last]]]
    return compressed((values[last], (rows[last], columns[last])), (len(lines), n_outcomes)), lines


def expected_rewards(entries: Sequence[Entry], moves: Sparse, signals: Sparse | None) -> Floats:
    """[action, state]. R(a, s, s', o) is held only for the moves that can happen, on the axes that some entry uses."""
    n_states, n_axes = moves.shape[1], 3 if signals is None else 4
    n_actions = moves.shape[0] // n_states
    by_move, by_signal = (
        axis < n_axes and any(entry.index[axis : axis + 1] != (None,) for entry in entries) for axis in (2, 3)
    )
    if not by_move and not by_signal:
        moves = compressed((np.ones(moves.shape[0]), np.zeros(moves.shape[0], int), np.arange(moves.shape[0] + 1)))
    shape = moves.nnz, signals.shape[1] if signals is not None and by_signal else 1
    check_array("The rewards", shape)
    rewards, numbered, total = np.zeros(shape), compressed((np.arange(moves.nnz), moves.indices, moves.indptr)), 0
    for entry in entries:
        _, following, numbers = entries_in(numbered, _rows(entry.index, n_actions, n_states))
        _, _, target, signal = (*entry.index, None, None, None)[:4]
        if (total := total + len(numbers) * shape[1]) > MAX_REWARDS:
            raise LimitError(f"line {entry.line}: the entries so far set over the limit of {MAX_REWARDS:,} numbers.")
        values = entry.values
        if len(entry.index) < 3:  # it lists a value for each next state, and perhaps for each state
            states = owners(moves)[numbers.astype(np.intp)] % n_states if len(entry.index) < 2 else None
            values = (values[following] if states is None else values[states, following]).reshape(len(numbers), -1)
        chosen = numbers.astype(np.intp)[slice(None) if target is None else following == target]
        rewards[chosen, slice(None) if signal is None else signal] = values
    pairs = owners(moves)
    if signals is not None and by_signal:
        steps, seen, chances = entries_in(signals, pairs // n_states * n_states + moves.indices)
        rewards = np.bincount(steps, chances * rewards[steps, seen], moves.nnz)[:, None].astype(float)
    return np.bincount(pairs, moves.data * rewards[:, 0]).reshape(n_actions, n_states).astype(float)
