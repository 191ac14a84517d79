"""The arrays that the two-sided search works on. A *layer* is an epoch, or all of an infinite horizon.

Only the states in which some choice matters are kept, and costs count from the optimum of someone who sees the state.
A *branch* is an action with one of its observations.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.pomdp import POMDP

Numbers = NDArray[np.int32]
NONE = -1
_MOST_NEIGHBOURS = 16
FORWARD, BACKWARD, VALUES_ONLY = 0, 1, 2  # the kinds of pass


class Model(NamedTuple):
    costs: Floats  # [layer, action, state]
    ceilings: Floats  # [layer, state]: no policy's cost to go is greater
    following: Ints  # [layer]: the next layer
    first_branch: Ints  # [action + 1]
    # The entries of P(observation, next state | state, action) that are not 0.
    entries: Ints  # [layer, branch + 1]: where each branch's entries start
    sources: NDArray[np.uint16]
    targets: NDArray[np.uint16]
    chances: Floats


class Points(NamedTuple):
    """Beliefs, each with both bounds. The first are the corners: state s of layer t is the point t x states + s."""

    belief: Floats  # [point, state]
    layer: Numbers
    later: Numbers  # the points form one list, layer after layer
    earlier: Numbers
    # The lower side.
    bound: Floats  # on the cost to go
    action_bound: Floats  # [point, action]
    excess: Floats  # of the bound over the corners' bounds
    neighbours: Numbers  # [point, branch, slot]: 1 + the points whose mixture stands for the successor, and then 0
    weights: Floats  # the same axes
    overshoot: Floats  # [point, action, state]: by how much those mixtures exceed the successors
    is_exact: Bools  # [point, branch]: whether the one neighbour is the successor itself
    # The upper side. Each point is a node of one policy graph.
    action: Numbers
    successor: Numbers  # [point, branch]
    vector: Floats  # [point, state]: the node's cost to go
    # Where the start's mass goes.
    inflow: Floats
    mass: Floats  # in this round, if the point was worth the work
    last_used: Numbers  # a round


class Progress(NamedTuple):
    """What a pass needs in order to go on where it stopped."""

    counts: Ints  # the points in use, the round, the most points allowed, and 1 if no vector may get worse
    last: Numbers  # [layer]: its last point
    floors: Floats  # [layer, state]: the corners' bounds, as `excess` was measured against them


def live_entries(pomdp: POMDP, live: Bools) -> list[tuple[Ints, Ints, Ints, Floats]]:
    """For each epoch, the steps between live states: action x observation, those states' numbers, and the weight."""
    numbers, found = np.cumsum(live) - 1, []
    for epoch in range(pomdp.dynamics.n_epochs):
        actions, seen, states, following, chances = pomdp.dynamics.entries(epoch)
        chances = chances * pomdp._carried[states] if pomdp.timeline.is_endless else chances
        kept = live[states] & live[following]
        codes = actions[kept] * len(pomdp.observations) + seen[kept]
        found.append((codes, numbers[states[kept]], numbers[following[kept]], chances[kept]))
    return found


def branches_among(pomdp: POMDP, steps: Sequence[tuple[Ints, Ints, Ints, Floats]]) -> tuple[Ints, Ints]:
    """The actions and observations of some `live_entries`."""
    codes = np.unique(np.concatenate([step[0] for step in steps]))
    actions, observations = np.divmod(
        codes if len(codes) else [pomdp.idle * len(pomdp.observations)], len(pomdp.observations)
    )
    return actions, observations


def model_without_costs(
    pomdp: POMDP, live: Bools, steps: Sequence[tuple[Ints, Ints, Ints, Floats]], branches: tuple[Ints, Ints]
) -> Model:
    is_endless, n_layers, n_branches = pomdp.timeline.is_endless, pomdp.horizon, len(branches[0])
    wanted = np.append(branches[0] * len(pomdp.observations) + branches[1], np.iinfo(np.intp).max)
    entries, start = [], 0
    for codes, *_ in steps:
        entries.append(start + np.searchsorted(codes, wanted))
        start += len(codes)
    starts = np.array(np.broadcast_to(entries, (n_layers, n_branches + 1)), order="C")
    if not is_endless:
        starts[-1] = 0  # nothing follows the last epoch
    _, sources, targets, chances = map(np.concatenate, zip(*steps, strict=True))
    return Model(
        np.zeros((n_layers, len(pomdp.actions), live.sum())),
        np.zeros((n_layers, live.sum())),
        np.minimum(np.arange(n_layers) + 1, n_layers - 1),
        np.searchsorted(branches[0], np.arange(len(pomdp.actions) + 1)),
        starts,
        sources.astype(np.uint16),
        targets.astype(np.uint16),
        chances,
    )


def no_points(room: int, n_states: int, n_actions: int, n_branches: int) -> Points:
    mixtures = (n_branches, min(n_states, _MOST_NEIGHBOURS))

    def zeros(*shape: int, kind: type = float) -> Any:
        return np.zeros((room, *shape), kind)

    return Points(
        belief=zeros(n_states),
        layer=zeros(kind=np.int32),
        later=zeros(kind=np.int32),
        earlier=zeros(kind=np.int32),
        bound=zeros(),
        action_bound=zeros(n_actions),
        excess=zeros(),
        neighbours=zeros(*mixtures, kind=np.int32),
        weights=zeros(*mixtures),
        overshoot=zeros(n_actions, n_states),
        is_exact=zeros(n_branches, kind=bool),
        action=zeros(kind=np.int32),
        successor=zeros(n_branches, kind=np.int32),
        vector=zeros(n_states),
        inflow=zeros(),
        mass=zeros(),
        last_used=zeros(kind=np.int32),
    )


def with_room(points: Points, room: int) -> Points:
    larger = Points(*(np.zeros((room, *array.shape[1:]), array.dtype) for array in points))  # type: ignore[arg-type]
    for old, new in zip(cast(Sequence[Any], points), cast(Sequence[Any], larger), strict=True):
        new[: len(old)] = old
    return larger


def corners_and_root(model: Model, belief: Floats, idle: int, most: int) -> tuple[Points, Progress]:
    """At first every node takes the idle action."""
    n_layers, n_actions, n_states = model.costs.shape
    root = n_layers * n_states
    points = no_points(root + 1, n_states, n_actions, model.entries.shape[1] - 1)
    points.belief[:root], points.belief[root] = np.tile(np.eye(n_states), (n_layers, 1)), belief / (belief.sum() or 1)
    points.layer[:root], points.action[:] = np.arange(root) // n_states, idle
    points.successor[:] = n_states * model.following[points.layer, None]
    order = np.insert(np.arange(root), n_states, root)
    points.later[order], points.earlier[order] = np.append(order[1:], NONE), np.append(NONE, order[:-1])
    last = np.append(root, n_states * np.arange(2, n_layers + 1) - 1).astype(np.int32)
    return points, Progress(np.array([root + 1, 0, most, 0]), last, np.zeros((n_layers, n_states)))
