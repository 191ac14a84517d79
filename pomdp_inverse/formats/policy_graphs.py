"""pomdp-solve's policy graphs.

A line of a graph holds a node, its action, and its next node for each observation. In a converged FILE.pg those are
nodes of the same file. After a finite horizon they belong to the next epoch's graph. With `-save_all`, FILE.pgK is
the graph with K epochs to go, and FILE.pg repeats the last one written. FILE.alpha and FILE.alphaK hold the values.

The node numbers cannot show whether a graph has converged, but the values can. If node n takes the action a(n) and
goes to next(n, z) on the observation z, the values V of a converged graph solve

    V[n] = r[a(n)] + discount * sum over z of K[a(n), z] @ V[next(n, z)]                       (*)

where r holds the rewards by state, and K the probabilities of each observation and next state. As in pomdp-solve's
files, a cost counts as a negative reward.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pomdp_inverse.errors import InputError, located
from pomdp_inverse.files.outputs import note_input
from pomdp_inverse.files.text import read_text
from pomdp_inverse.process.arrays import Floats, Ints, position
from pomdp_inverse.process.policies import PolicyGraph, controller_graph, unroll
from pomdp_inverse.process.pomdp import POMDP

_IMPOSSIBLE = ("-", "X")  # in place of the next node, after an observation that cannot occur

# A .pomdp file's rows may each be off by 1e-5, and pomdp-solve does not rescale them as we do.
_TOLERANCE = 1e-4
_ROUND_OFF = 1e-8
_SETTLED = 1e-11
_MOST_SWEEPS = 20_000
_MOST_STEPS = 200
_MOST_BELIEFS = 2_000


@dataclass(frozen=True)
class _Node:
    line: int
    action: int
    following: list[str]


_Nodes = dict[str, _Node]


@dataclass(frozen=True, eq=False)
class _Graph:
    """Each node's action [node], and its next node [node, observation]."""

    actions: Ints
    successors: Ints


def read_graph(
    file: Path, start: str | None, is_converged: bool, belief: Floats, models: Sequence[POMDP]
) -> PolicyGraph:
    """The policy in FILE.pg or FILE.pgK, from the node `start` or else from the best one at `belief`.

    Args:
        is_converged: Whether the user vouches that the graph has converged, which skips that check.
        models: The model that the policy is for, and then any copies with other rewards that pomdp-solve may
            have been given.

    Raises:
        InputError: The graph does not fit the model, or it is neither converged nor beside its other epochs.
    """
    pomdp, nodes = models[0], _read_nodes(file, models[0])
    epochs = _epochs_of(file)
    if pomdp.horizon in epochs and not is_converged and not pomdp.timeline.is_endless:
        layers, values = _read_epochs(file, nodes, models)
        kind = f"a graph for {pomdp.horizon} epochs"
    else:
        graph, values = _read_converged(file, nodes, is_converged, belief, models, epochs)
        layers, kind = [graph] * pomdp.horizon, f"a controller of {len(nodes)} nodes"
    names = list(nodes)
    with located(file):
        if start is not None:
            first = position(start, names, "node")
        elif values is not None:
            first = int((values @ belief).argmax())
        else:
            raise InputError(
                f"the start node is unknown: {_values_file(file).name} is not beside it, and the model's known rewards "
                f"do not give the nodes' values. Give the node, as in {file.name}{':converged' * is_converged}:0."
            )

    words = f"{kind}, from node {names[first]}"
    if pomdp.timeline.is_endless:
        return replace(controller_graph(pomdp, layers[0].actions, layers[0].successors, first, words), name=file.name)

    def step(epoch: int, node: object) -> tuple[int, list[int]]:
        assert isinstance(node, int)
        return int(layers[epoch].actions[node]), layers[epoch].successors[node].tolist()

    return PolicyGraph(*unroll(first, step, pomdp.horizon), pomdp.actions, pomdp.observations, file.name, words)


def _epochs_of(file: Path) -> list[int]:
    """Each K for which FILE.pgK is a copy of `file`. Any later ones are left from another run of pomdp-solve."""
    numbered = {}
    for path in file.parent.iterdir():
        match = re.fullmatch(r"\.(pg|alpha)(\d*)", path.suffix.lower())
        if match and path.stem == file.stem:
            note_input(path)
            if match[1] == "pg" and match[2]:
                numbered[int(match[2])] = path
    if own := file.suffix[len(".pg") :]:
        return [int(own)]
    return sorted(epoch for epoch, path in numbered.items() if _same_solution(file, path))


def _same_solution(first: Path, second: Path) -> bool:
    """Graphs repeat from epoch to epoch long before their values do, so the values are compared too."""
    if read_text(first).split() != read_text(second).split():
        return False
    values = [_values_file(first), _values_file(second)]
    return not all(map(Path.exists, values)) or read_text(values[0]).split() == read_text(values[1]).split()


def _read_epochs(file: Path, nodes: _Nodes, models: Sequence[POMDP]) -> tuple[list[_Graph], Floats | None]:
    """Each epoch's graph in the order of time, and the values of the first one's nodes if they can be known."""
    pomdp = models[0]
    paths = [file.with_suffix(f"{file.suffix[: len('.pg')]}{to_go}") for to_go in range(pomdp.horizon, 0, -1)]
    missing = [path.name for path in paths if not path.exists()]
    if missing:
        raise InputError(f"{file}: the epoch in {missing[0]} is missing. {_how_to_get_epochs(file, pomdp)}")
    by_epoch = [nodes, *(_read_nodes(path, pomdp) for path in paths[1:])]
    layers = []
    for epoch in range(pomdp.horizon - 1):
        if dangling := _dangling(by_epoch[epoch], by_epoch[epoch + 1]):
            raise InputError(
                f"{paths[epoch]}: {dangling} in {paths[epoch + 1].name}. All must come from one run of pomdp-solve."
            )
        layers.append(_numbered(by_epoch[epoch], by_epoch[epoch + 1]))
    layers.append(_numbered(by_epoch[-1], {}))

    values = _read_values(file, nodes, pomdp)
    if values is None:
        values = _read_values(paths[0], nodes, pomdp)
    valued = [model for model in models if _has_rewards(model) and model.horizon == pomdp.horizon]
    if values is None and valued:
        values, costs = np.zeros((1, len(pomdp.states))), valued[-1].stage_costs(valued[-1].rewards)
        for epoch, layer in reversed(list(enumerate(layers))):
            values = _expected_next(pomdp, layer, values, epoch) - costs[epoch, layer.actions]
    return layers, values


def _read_converged(
    file: Path, nodes: _Nodes, is_converged: bool, belief: Floats, models: Sequence[POMDP], epochs: Sequence[int]
) -> tuple[_Graph, Floats | None]:
    """A converged graph and its values, if known. Either the values or the user must show that it has converged."""
    pomdp, alpha = models[0], _values_file(file).name

    def refusal(reason: str) -> InputError:
        if pomdp.timeline.is_endless:
            return InputError(f"{file}: {reason}. An infinite horizon needs a graph that has.")
        if not epochs:
            return InputError(f"{file}: {reason}. {_how_to_get_epochs(file, pomdp)}")
        other = (
            f"give {file.stem}.pg{pomdp.horizon}" if pomdp.horizon < epochs[-1] else "run pomdp-solve with that horizon"
        )
        return InputError(
            f"{file} is a policy for {epochs[-1]} epochs, and the model has {pomdp.horizon}. Use a horizon of "
            f"{epochs[-1]}, or for {pomdp.horizon} epochs {other}."
        )

    if dangling := _dangling(nodes, nodes):
        raise refusal(f"{dangling}, so this graph has not converged")
    graph, vectors = _numbered(nodes, nodes), _read_values(file, nodes, pomdp)
    known = [_gains(model) for model in models if _has_rewards(model)]
    if is_converged:
        return graph, _own_values(pomdp, graph, known[-1]) if vectors is None and known else vectors
    if vectors is None:
        raise refusal(
            f"without {alpha} beside it, nothing shows that this graph has converged. Put that file there, or if you "
            f"know that it has, give {file.name}:converged"
        )
    if not _vectors_show_convergence(pomdp, graph, vectors, known, belief):
        raise refusal(
            f"the values in {alpha} show that this graph has not converged, or was solved for a model with other "
            "numbers"
        )
    return graph, vectors


def _how_to_get_epochs(file: Path, pomdp: POMDP) -> str:
    return (
        f"A finite-horizon policy needs a file for each epoch: run pomdp-solve with -horizon {pomdp.horizon} "
        f"-save_all true, and keep {file.stem}.pg1 and the others beside {file.stem}.pg."
    )


def _read_nodes(file: Path, pomdp: POMDP) -> _Nodes:
    nodes: _Nodes = {}
    actions = [str(index) for index in range(len(pomdp.actions))]
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if not line.strip():
            continue
        name, *words = line.split()
        if len(words) != 1 + len(pomdp.observations) or words[0] not in actions or name in nodes:
            raise InputError(
                f"{file}: line {number}: expected a new node, an action from 0 to {len(actions) - 1} and "
                f"{len(pomdp.observations)} next nodes. Check that the graph belongs to this model."
            )
        nodes[name] = _Node(number, int(words[0]), words[1:])
    if not nodes:
        raise InputError(f"{file}: line 1: the file has no nodes.")
    return nodes


def _dangling(nodes: _Nodes, later: _Nodes) -> str | None:
    """The first next node that `later` lacks, in words."""
    for node in nodes.values():
        for target in node.following:
            if target not in later and target not in _IMPOSSIBLE:
                return f"line {node.line}: there is no node {target}"
    return None


def _numbered(nodes: _Nodes, later: _Nodes) -> _Graph:
    """The nodes as arrays. After an impossible observation any node will do: the one of the same name, or the first."""
    places = {name: place for place, name in enumerate(later)}
    successors = [
        [places.get(target, places.get(name, 0)) for target in node.following] for name, node in nodes.items()
    ]
    return _Graph(np.array([node.action for node in nodes.values()]), np.array(successors))


def _values_file(file: Path) -> Path:
    return file.with_suffix(f".alpha{file.suffix[len('.pg') :]}")


def _read_values(file: Path, nodes: _Nodes, pomdp: POMDP) -> Floats | None:
    """[node, state] from the .alpha file beside `file`, if there is one."""
    alpha, n_states = _values_file(file), len(pomdp.states)
    if not alpha.exists():
        return None
    words = read_text(alpha).split()
    misfit = InputError(
        f"{alpha} does not hold the action and {n_states} numbers for each node of {file.name}. The two files must "
        "come from one run of pomdp-solve on this model."
    )
    try:
        rows = np.array(words, dtype=float).reshape(len(nodes), -1)
    except ValueError:
        raise misfit from None
    # `write_pomdp` gives some models more states, which come after their own.
    widened = not pomdp.stationary or pomdp.dynamics.order == "observe-then-move"
    fits = rows.shape[1] > n_states if widened else rows.shape[1] == 1 + n_states
    if not (fits and np.isfinite(rows).all() and rows[:, 0].tolist() == [node.action for node in nodes.values()]):
        raise misfit
    return rows[:, 1 : 1 + n_states]


def _gains(pomdp: POMDP) -> Floats:
    """r[action, state]: the known rewards of the first epoch."""
    return np.asarray(
        -pomdp.sign * pomdp.running_incidence(0) @ pomdp.rewards[:, 0]
        if not pomdp.stationary
        else -pomdp.stage_costs(pomdp.rewards)[0]
    )


def _has_rewards(pomdp: POMDP) -> bool:
    """Whether the model's known rewards can tell one policy from another."""
    return not pomdp.unvalued and bool(pomdp.rewards.any())


def _expected_next(pomdp: POMDP, graph: _Graph, values: Floats, epoch: int = 0) -> Floats:
    """[node, state]: the expectation of `values` [next node, next state] one step on."""
    return pomdp.dynamics.expected(epoch, values[graph.successors], graph.actions)


def _vectors_show_convergence(
    pomdp: POMDP, graph: _Graph, vectors: Floats, known: list[Floats], belief: Floats
) -> bool:
    """Whether `vectors` [node, state] solve (*), for any of the `known` rewards r or for others.

    The rewards that pomdp-solve was given need not be known, since they are what an inverse program looks for.
    Then (*) gives them once for each node, and all the nodes that take one action must agree.
    """
    implied = vectors - pomdp.discount * _expected_next(pomdp, graph, vectors)
    sizes = np.abs(vectors) + _expected_next(pomdp, graph, np.abs(vectors))
    allowed = _TOLERANCE * sizes / 2 + _ROUND_OFF * sizes.max()
    for rewards in known:
        if (np.abs(implied - rewards[graph.actions]) <= allowed).all():
            # A graph for a few epochs solves (*) too, if it never meets a reward after them.
            return not _stops_earning(pomdp, graph, rewards) or _is_greedy(pomdp, graph, rewards, vectors, belief)
    taken, first, kinds = np.unique(graph.actions, return_index=True, return_inverse=True)
    # Agreement shows nothing where no two nodes share an action, or where undiscounted values can grow for ever.
    if len(taken) == len(graph.actions) or pomdp.discount == 1:
        return False
    if (np.abs(implied - implied[first][kinds]) > allowed + allowed[first][kinds]).any():
        return False
    if any(_is_value_to_come(pomdp.moves(0)[taken], implied[first] - rewards[taken]) for rewards in known):
        return False
    rewards = np.full((len(pomdp.actions), len(pomdp.states)), vectors.min() - np.abs(vectors).max())
    rewards[taken] = implied[first]  # and the other actions are too poor to be chosen
    return _is_greedy(pomdp, graph, rewards, vectors, belief)


def _stops_earning(pomdp: POMDP, graph: _Graph, rewards: Floats) -> bool:
    """Whether no reward can come after some number of steps."""
    earns = rewards[graph.actions] != 0
    for _ in range(min(earns.size, _MOST_STEPS)):
        earns = _expected_next(pomdp, graph, earns.astype(float)) > 0
    return not earns.any()


def _is_value_to_come(moves: Floats, gap: Floats) -> bool:
    """Whether `gap` [action, state] is the expectation of some next-state value, as in unfinished value iteration."""
    moves, gap = moves.reshape(gap.size, -1), gap.ravel()
    unexplained = gap - moves @ np.linalg.lstsq(moves, gap)[0]
    return bool(np.abs(unexplained).max() < np.abs(gap).max() / 4)


def _own_values(pomdp: POMDP, graph: _Graph, rewards: Floats) -> Floats | None:
    """The solution V of (*), or None if the values diverge."""
    values = np.zeros((len(graph.actions), len(pomdp.states)))
    for _ in range(_MOST_SWEEPS):
        before, values = values, rewards[graph.actions] + pomdp.discount * _expected_next(pomdp, graph, values)
        if np.abs(values - before).max() <= _SETTLED * np.abs(values).max():
            return values
    return None


def _is_greedy(pomdp: POMDP, graph: _Graph, rewards: Floats, values: Floats, start: Floats) -> bool:
    """Whether the graph's `values` lead to its own choices, as those of a converged graph do.

    It is followed from its best node at `start`, for a limited number of beliefs. At each, no
    other action and next nodes may do better than the node that it is in.
    """
    actions, seen = np.arange(len(pomdp.actions)), set[tuple[int, bytes]]()
    reached = [(int((values @ start).argmax()), start)]
    for node, here in reached:  # which grows as the graph is followed
        joint = pomdp.dynamics.joint(0, np.tile(here, (len(actions), 1)), actions)
        best = (rewards @ here + pomdp.discount * (joint @ values.T).max(axis=2).sum(axis=1)).max()
        size = np.abs(rewards[graph.actions[node]]) @ here + np.abs(values[node]) @ here
        if best - values[node] @ here > _TOLERANCE * size + _ROUND_OFF * np.abs(values).max():
            return False
        for following, mass in zip(graph.successors[node].tolist(), joint[graph.actions[node]], strict=True):
            if mass.any() and len(seen) < _MOST_BELIEFS:
                after = mass / mass.sum()
                if (key := (following, after.round(6).tobytes())) not in seen:
                    seen.add(key)
                    reached.append((following, after))
    return True
