"""Writing a model in Cassandra's .pomdp format, which has no time axis, and observes after it moves."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.files.text import PathLike, write_text
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.sparse import entries_in

_RESERVED = {"discount", "values", "states", "actions", "observations", "T", "O", "R", "start"}
_RESERVED |= {"uniform", "identity", "reward", "cost", "include", "exclude", "reset"}


State = tuple[int, int, int | None]  # epoch, state, and the observation just seen


def write_pomdp(pomdp: POMDP, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a model and its known rewards in Cassandra's .pomdp format.

    Every policy keeps its value over the model's horizon. To that end, the states are extended by the epoch if the
    model changes with time or has terminal rewards, and by the last observation if it observes before it moves.

    Args:
        pomdp: The model.
        path: The file to write.
        overwrite: Whether to replace a file that pomdp-inverse did not write, or that was edited since.

    Raises:
        InputError: A term has no known value, the format cannot hold the model, or `path` cannot be written or may not
            be replaced.
    """
    pomdp.require_values()
    if pomdp.average or pomdp.dynamics.barred is not None:
        raise InputError("The format can hold neither a long-run average nor barred actions.")
    horizon = "infinite" if pomdp.timeline.is_endless else pomdp.horizon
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
    is_mdp = pomdp.fully_observed and (np.count_nonzero(start) > 1 or not timed)
    if is_mdp and timed:
        raise InputError("The format cannot hold an MDP whose rewards change with time, unless it starts in one state.")
    declared = {"states": names, "actions": actions} | ({} if is_mdp else {"observations": signals})
    lines = [
        f"# {' '.join(pomdp.name.split())}, {pomdp.timeline.label}. Read it with the horizon {horizon}.",
        f"discount: {_number(pomdp.discount)}",
        f"values: {'cost' if pomdp.sense == 'minimize' else 'reward'}",
        *(f"{key}: {_declared(given)}" for key, given in declared.items()),
        "start: " + " ".join(_number(start[s] if t == 0 and z is None else 0) for t, s, z in states),
    ]
    with np.errstate(over="ignore", invalid="ignore"):
        rewards = pomdp._incidence.earned(pomdp.rewards)
    for state, name in zip(states, names, strict=True):
        for action, label in enumerate(actions):
            lines += [
                f"T: {label} : {name} : {names[numbers[to]]} {_number(p)}"
                for to, p in _moves(pomdp, state, action, timed)
            ]
            seen = np.zeros(0) if is_mdp else _signals(pomdp, state, action, timed)
            lines += [f"O: {label} : {name} : {signals[z]} {_number(seen[z])}" for z in np.flatnonzero(seen)]
            if reward := _reward(pomdp, rewards, state, action, timed):
                lines.append(f"R: {label} : {name} : {'*' if is_mdp else '* : *'} {_number(reward)}")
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
        _, following, chances = entries_in(pomdp.dynamics.sparse_moves(t), np.array([action * len(pomdp.states) + s]))
        yield from (((t + timed, n, None), p) for n, p in zip(following.tolist(), chances.tolist(), strict=True))


def _signals(pomdp: POMDP, state: State, action: int, timed: bool) -> Floats:
    """What is seen on entering the state. One that is never entered still needs a row."""
    t, s, z = state
    if pomdp.dynamics.order == "observe-then-move":
        return np.asarray(np.eye(len(pomdp.observations))[z or 0])
    table = pomdp.dynamics.observation
    return np.asarray(table[max(t - timed, 0) if len(table) > 1 else 0, action, s])


def _reward(pomdp: POMDP, rewards: Floats, state: State, action: int, timed: bool) -> float:
    t, s, _ = state
    if timed and t == pomdp.horizon:
        return 0.0
    reward = float(rewards[t, action, s])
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
