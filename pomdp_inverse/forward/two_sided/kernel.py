"""The passes of the two-sided search, compiled by Numba. The package's `__init__.py` says what they compute."""

from typing import NamedTuple

import numpy as np
from numba import types

from pomdp_inverse.forward.two_sided.interpolation import Pool, filled, interpolate, new_pool, score
from pomdp_inverse.forward.two_sided.tables import BACKWARD, FORWARD, NONE, Model, Numbers, Points, Progress
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.solvers.compilation import allocation_free, compiled, dot

_ROUNDS_KEPT = 8  # a point that has not been used for so long is left out of the scans
_WORTH_A_VISIT = 0.5  # of the least loss: a point's mass times its gap must be more
_SPREAD = 8  # the power of an action's gap in its share of the mass

f1, f2, f3 = (types.Array(types.float64, n, "C") for n in (1, 2, 3))
n1, n2, n3 = (types.Array(types.int32, n, "C") for n in (1, 2, 3))
i1, i2, u1, b2 = types.intp[::1], types.intp[:, ::1], types.uint16[::1], types.boolean[:, ::1]
SIGNATURE = (
    types.NamedTuple([f3, f2, i1, i1, i2, u1, u1, f1], Model),
    types.NamedTuple([f2, n1, n1, n1, f1, f2, f1, n3, f3, f3, b2, n1, n2, f2, f1, f1, n1], Points),
    types.NamedTuple([i1, n1, f2], Progress),
    *(types.intp, types.intp, types.float64, types.float64),
)


class Scratch(NamedTuple):
    """What is known of the next layer while one layer is worked on."""

    pool: Pool  # of its points that were used lately
    n_vectors: Ints  # one number
    owners: Numbers
    vectors: Floats  # [state, owner]
    zeros: Floats
    base: Floats  # [action, state]: the cost now, and the corners' bounds after it
    x: Floats  # a successor
    rest: Floats  # what its neighbours leave of it
    picks: Numbers  # [branch]
    is_fresh: Bools  # [action]
    work: Floats  # one number


def kernel(
    model: Model, points: Points, progress: Progress, kind: int, point: int, least_loss: float, most_work: float
) -> tuple[int, float]:
    """Go on with a pass from a `point`, until it ends or has done the `most_work`.

    Args:
        least_loss: A successor becomes a point if mixing would lose more than this at the start.

    Returns:
        The point at which to go on, or NONE at the end; and the work that was done. It also stops for more room.
    """
    n_actions, n_branches = model.costs.shape[1], points.successor.shape[1]
    scratch, layer = _new_scratch(model, points, progress, kind), NONE
    while point != NONE and scratch.work[0] < most_work:
        if points.layer[point] != layer:
            layer = points.layer[point]
            _prepare(model, points, progress, scratch, layer, kind)
        if kind == FORWARD:
            needs_room = progress.counts[0] + n_branches > len(points.layer) < progress.counts[2]
            if needs_room or scratch.n_vectors[0] + n_branches > len(scratch.owners):
                break
            _visit(model, points, progress, scratch, point, least_loss)
            point = points.later[point]
        else:
            for action in range(n_actions):
                _bound_action(model, points, scratch, point, action)
            _bound_point(points, progress, point)
            _evaluate(model, points, scratch, point, progress.counts[3] > 0)
            if kind == BACKWARD and points.mass[point] > 0:
                _improve(model, points, progress, scratch, point)
            point = points.earlier[point]
    return point, scratch.work[0]


@compiled
def _new_scratch(model: Model, points: Points, progress: Progress, kind: int) -> Scratch:
    _, n_actions, n_states = model.costs.shape
    _, n_branches, n_slots = points.neighbours.shape
    sizes, largest = np.zeros(len(model.costs), np.intp), 0
    for point in range(progress.counts[0] if kind in (FORWARD, BACKWARD) else 0):
        sizes[points.layer[point]] += 1
        largest = max(largest, sizes[points.layer[point]])
    room = 2 * (largest + n_branches) + 1001  # odd, since a power of two would make the rows clash in the cache
    return Scratch(
        new_pool(n_states, room, n_slots),
        np.zeros(1, np.intp),
        np.empty(room, np.int32),
        np.empty((n_states, room)),
        np.zeros(room),
        np.empty((n_actions, n_states)),
        np.empty(n_states),
        np.empty(n_states),
        np.empty(n_branches, np.int32),
        np.empty(n_actions, np.bool_),
        np.zeros(1),
    )


@allocation_free
def _prepare(model: Model, points: Points, progress: Progress, scratch: Scratch, layer: int, kind: int) -> None:
    """Lay out the next layer, and bound this layer's corners by the fast informed bound."""
    (_, n_actions, n_states), following = model.costs.shape, model.following[layer]
    floor, corner = progress.floors[following], following * n_states
    for state in range(n_states):
        floor[state] = points.bound[corner + state]
        scratch.pool.widths[state] = max(model.ceilings[following, state] - floor[state], 0.0)
    scratch.pool.size[0] = scratch.n_vectors[0] = 0
    point = corner
    while point != NONE and points.layer[point] == following:
        points.excess[point] = points.bound[point] - dot(points.belief[point], floor)
        is_recent = points.last_used[point] >= progress.counts[1] - _ROUNDS_KEPT
        if kind in (FORWARD, BACKWARD) and (is_recent or point < corner + n_states):
            _lay_out(points, scratch, point)
        point = points.later[point]
    for action in range(n_actions):
        base, informed = scratch.base[action], scratch.rest
        for state in range(n_states):
            base[state] = informed[state] = model.costs[layer, action, state]
        for branch in range(model.first_branch[action], model.first_branch[action + 1]):
            _pull(model, layer, branch, floor, base)
            entry, end = model.entries[layer, branch], model.entries[layer, branch + 1]
            while entry < end:  # those of one state stand together
                first, source, least = entry, model.sources[entry], np.inf
                for second in range(n_actions):
                    total, entry = 0.0, first
                    while entry < end and model.sources[entry] == source:
                        total += model.chances[entry] * points.action_bound[corner + model.targets[entry], second]
                        entry += 1
                    least = min(least, total)
                informed[source] += least
        for state in range(n_states):
            own = points.action_bound[layer * n_states + state]
            own[action] = max(own[action], informed[state])
    scratch.work[0] += 8 * (n_actions + 1) * (model.entries[layer, -1] - model.entries[layer, 0])


@allocation_free
def _lay_out(points: Points, scratch: Scratch, point: int) -> None:
    pool, place = scratch.pool, scratch.n_vectors[0]
    scratch.owners[place], scratch.n_vectors[0] = point, place + 1
    for state in range(len(scratch.x)):
        scratch.vectors[state, place] = points.vector[point, state]
    if points.excess[point] > 0:
        place = pool.size[0]
        pool.points[place], pool.size[0] = point, place + 1
        pool.apart[place] = points.excess[point] - dot(points.belief[point], pool.widths)
        for state in range(len(scratch.x)):
            pool.beliefs[state, place] = points.belief[point, state]


@allocation_free
def _visit(model: Model, points: Points, progress: Progress, scratch: Scratch, point: int, least_loss: float) -> None:
    """Tighten the bound of the action that looks the best at a point, and send the point's mass along it.

    Actions that look almost as good get a share, since they too must be ruled out in the end.
    """
    mass, bounds = points.inflow[point], points.action_bound[point]
    points.inflow[point] = points.mass[point] = 0.0
    if mass <= 0:
        return
    points.last_used[point] = progress.counts[1]
    upper = dot(points.vector[point], points.belief[point])
    if mass * (upper - points.bound[point]) <= _WORTH_A_VISIT * least_loss:
        return
    points.mass[point] = mass
    for action in range(len(bounds)):
        scratch.is_fresh[action] = False
    best = _least(bounds)
    while not scratch.is_fresh[best]:
        _mix(model, points, progress, scratch, point, best)
        scratch.is_fresh[best] = True
        best = _least(bounds)
    _bound_point(points, progress, point)
    gap, total = upper - bounds[best], 0.0
    if len(model.costs) == 1 or gap <= 0:  # round a cycle, the upper side lags too far to rank the other actions
        _send(model, points, progress, scratch, point, best, mass, least_loss)
        return
    for action in range(len(bounds)):
        total += (max(upper - bounds[action], 0.0) / gap) ** _SPREAD
    for action in range(len(bounds)):
        share = (max(upper - bounds[action], 0.0) / gap) ** _SPREAD / total
        if action == best or share * mass * (upper - bounds[action]) > _WORTH_A_VISIT * least_loss:
            if not scratch.is_fresh[action]:
                _mix(model, points, progress, scratch, point, action)
            _send(model, points, progress, scratch, point, action, mass * share, least_loss)


@allocation_free
def _mix(model: Model, points: Points, progress: Progress, scratch: Scratch, point: int, action: int) -> None:
    """Find the best mixtures for an action's successors, and so its bound."""
    overshoot = points.overshoot[point, action]
    for state in range(len(overshoot)):
        overshoot[state] = 0.0
    for branch in range(model.first_branch[action], model.first_branch[action + 1]):
        if points.is_exact[point, branch] or _push(model, points, scratch, point, branch) == 0:
            continue
        neighbours, weights = points.neighbours[point, branch], points.weights[point, branch]
        scratch.work[0] += interpolate(scratch.x, scratch.pool, points.belief, points.excess, neighbours, weights)
        _find_rest(points, scratch, point, branch)
        for state in range(len(overshoot)):
            overshoot[state] -= min(scratch.rest[state], 0.0)
        for slot in range(filled(neighbours)):
            points.last_used[neighbours[slot] - 1] = progress.counts[1]
    _bound_action(model, points, scratch, point, action)


@allocation_free
def _send(
    model: Model,
    points: Points,
    progress: Progress,
    scratch: Scratch,
    point: int,
    action: int,
    mass: float,
    least_loss: float,
) -> None:
    """Pass the mass on to each successor's neighbours; or to the successor itself, where mixing loses too much."""
    following, overshoot = model.following[points.layer[point]], points.overshoot[point, action]
    corner, has_grown = following * len(overshoot), False
    for branch in range(model.first_branch[action], model.first_branch[action + 1]):
        neighbours, weights = points.neighbours[point, branch], points.weights[point, branch]
        if not points.is_exact[point, branch]:
            size = _push(model, points, scratch, point, branch)
            if size <= 1e-200:
                continue
            _find_rest(points, scratch, point, branch)
            mixed, cost = 0.0, np.inf  # the mixture's cost, if each of its parts could follow its own node
            for slot in range(filled(neighbours)):
                other = neighbours[slot] - 1
                mixed += weights[slot] * dot(points.vector[other], points.belief[other])
                cost = min(cost, dot(points.vector[other], scratch.x))
            for state, rest in enumerate(scratch.rest):
                mixed += rest * (points.vector[corner + state, state] if rest > 0 else model.ceilings[following, state])
            if mass * (cost - mixed) > least_loss and progress.counts[0] < len(points.layer):
                node = _cheapest(scratch)
                if mass * (dot(points.vector[node], scratch.x) - mixed) > least_loss:
                    _add_point(model, points, progress, scratch, point, branch, node, size)
                    has_grown = True
        if not points.is_exact[point, branch]:
            for state, rest in enumerate(scratch.rest):
                points.inflow[corner + state] += mass * max(rest, 0.0)
        for slot in range(filled(neighbours)):
            points.inflow[neighbours[slot] - 1] += mass * weights[slot]
    if has_grown:
        for state in range(len(overshoot)):
            overshoot[state] = 0.0
        for branch in range(model.first_branch[action], model.first_branch[action + 1]):
            if not points.is_exact[point, branch] and _push(model, points, scratch, point, branch) > 0:
                _find_rest(points, scratch, point, branch)
                for state in range(len(overshoot)):
                    overshoot[state] -= min(scratch.rest[state], 0.0)


@allocation_free
def _add_point(
    model: Model, points: Points, progress: Progress, scratch: Scratch, parent: int, branch: int, node: int, size: float
) -> None:
    """Make the successor a point. It starts with its mixture's bound, and as a copy of a `node`."""
    new, layer, (_, n_actions, n_states) = progress.counts[0], model.following[points.layer[parent]], model.costs.shape
    neighbours, weights = points.neighbours[parent, branch], points.weights[parent, branch]
    excess = 0.0
    for slot in range(filled(neighbours)):
        excess += weights[slot] * points.excess[neighbours[slot] - 1]
    for state in range(n_states):
        excess += min(scratch.rest[state], 0.0) * scratch.pool.widths[state]
        points.belief[new, state], points.vector[new, state] = scratch.x[state] / size, points.vector[node, state]
    points.bound[new] = dot(points.belief[new], progress.floors[layer]) + max(excess, 0.0) / size
    points.layer[new], points.action[new], points.last_used[new] = layer, points.action[node], progress.counts[1]
    for other in range(points.successor.shape[1]):
        points.successor[new, other] = points.successor[node, other]
    for action in range(n_actions):
        points.action_bound[new, action] = _by_corners(points, new, action)
    _bound_point(points, progress, new)
    before = progress.last[layer]
    points.earlier[new], points.later[new] = before, points.later[before]
    if points.later[before] != NONE:
        points.earlier[points.later[before]] = new
    points.later[before] = progress.last[layer] = new
    progress.counts[0] += 1
    _lay_out(points, scratch, new)
    neighbours[0], weights[0], points.is_exact[parent, branch] = new + 1, size, True
    if len(neighbours) > 1:
        neighbours[1] = 0


@allocation_free
def _bound_action(model: Model, points: Points, scratch: Scratch, point: int, action: int) -> None:
    """From the mixtures that stand for its successors."""
    bound = dot(points.belief[point], scratch.base[action])
    bound -= dot(points.overshoot[point, action], scratch.pool.widths)
    for branch in range(model.first_branch[action], model.first_branch[action + 1]):
        neighbours = points.neighbours[point, branch]
        for slot in range(len(neighbours)):
            if not neighbours[slot]:
                break
            bound += points.weights[point, branch, slot] * points.excess[neighbours[slot] - 1]
    bounds = points.action_bound[point]
    bounds[action] = max(bounds[action], bound, _by_corners(points, point, action))
    scratch.work[0] += 20 * (len(scratch.x) + model.first_branch[action + 1] - model.first_branch[action])


@allocation_free
def _by_corners(points: Points, point: int, action: int) -> float:
    """An action's cost is concave in the belief too."""
    belief, total = points.belief[point], 0.0
    for state in range(len(belief)):
        total += belief[state] * points.action_bound[points.layer[point] * len(belief) + state, action]
    return total


@allocation_free
def _bound_point(points: Points, progress: Progress, point: int) -> None:
    bounds = points.action_bound[point]
    points.bound[point] = max(points.bound[point], bounds[_least(bounds)])
    points.excess[point] = points.bound[point] - dot(points.belief[point], progress.floors[points.layer[point]])


@allocation_free
def _evaluate(model: Model, points: Points, scratch: Scratch, point: int, only_if_better: bool) -> None:
    """A node's vector, from those of its successors.

    Round a cycle, a node that gains at its own belief can spoil others that lead to it, and they can do so in turn for
    ever. To break that, a node can keep its old vector, which is still some policy's, unless the new one is better.
    """
    layer, action, total = points.layer[point], points.action[point], scratch.rest
    first, end = model.first_branch[action], model.first_branch[action + 1]
    for state in range(len(total)):
        total[state] = model.costs[layer, action, state]
    for branch in range(first, end):
        _pull(model, layer, branch, points.vector[points.successor[point, branch]], total)
    if not only_if_better or dot(points.belief[point], total) <= dot(points.belief[point], points.vector[point]):
        for state in range(len(total)):
            points.vector[point, state] = total[state]
    scratch.work[0] += 8 * (model.entries[layer, end] - model.entries[layer, first])


@allocation_free
def _improve(model: Model, points: Points, progress: Progress, scratch: Scratch, point: int) -> None:
    """Give a node the best action and successors for its belief. An action's bound may rule it out."""
    belief, layer = points.belief[point], points.layer[point]
    best, has_changed = dot(points.vector[point], belief), False
    for action in range(model.costs.shape[1]):
        if points.action_bound[point, action] >= best:
            continue
        cost = dot(model.costs[layer, action], belief)
        for branch in range(model.first_branch[action], model.first_branch[action + 1]):
            pick = points.successor[point, branch]
            if _push(model, points, scratch, point, branch) > 0:
                other = _cheapest(scratch)
                if dot(points.vector[other], scratch.x) < dot(points.vector[pick], scratch.x):
                    pick = other
                cost += dot(points.vector[pick], scratch.x)
            scratch.picks[branch] = pick
        if cost < best * (1 - 1e-14):
            best, points.action[point], has_changed = cost, action, True
            for branch in range(model.first_branch[action], model.first_branch[action + 1]):
                points.successor[point, branch] = scratch.picks[branch]
    for branch in range(model.first_branch[points.action[point]], model.first_branch[points.action[point] + 1]):
        points.last_used[points.successor[point, branch]] = progress.counts[1]
    if has_changed:
        _evaluate(model, points, scratch, point, False)


@allocation_free
def _cheapest(scratch: Scratch) -> int:
    """The node of the next layer that costs the least at the successor."""
    count, scores, best = scratch.n_vectors[0], scratch.pool.scores, 0
    score(scratch.vectors, scratch.x, scratch.zeros, scores, count)
    most = scores[0]
    for place in range(count):
        if scores[place] > most:
            best, most = place, scores[place]
    for chance in scratch.x:
        scratch.work[0] += count * (chance > 0)
    scratch.work[0] += 4 * count
    return int(scratch.owners[best])


@allocation_free
def _push(model: Model, points: Points, scratch: Scratch, point: int, branch: int) -> float:
    """Find a point's successor, not normalised, and give its probability."""
    x, belief, layer, size = scratch.x, points.belief[point], points.layer[point], 0.0
    for state in range(len(x)):
        x[state] = 0.0
    for entry in range(np.uintp(model.entries[layer, branch]), np.uintp(model.entries[layer, branch + 1])):
        x[model.targets[entry]] += belief[model.sources[entry]] * model.chances[entry]
    for state in range(len(x)):
        size += x[state]
    scratch.work[0] += 8 * (model.entries[layer, branch + 1] - model.entries[layer, branch]) + 100
    return size


@allocation_free
def _pull(model: Model, layer: int, branch: int, later: Floats, total: Floats) -> None:
    for entry in range(np.uintp(model.entries[layer, branch]), np.uintp(model.entries[layer, branch + 1])):
        total[model.sources[entry]] += model.chances[entry] * later[model.targets[entry]]


@allocation_free
def _find_rest(points: Points, scratch: Scratch, point: int, branch: int) -> None:
    neighbours, rest = points.neighbours[point, branch], scratch.rest
    for state in range(len(rest)):
        rest[state] = scratch.x[state]
    for slot in range(filled(neighbours)):
        weight, belief = points.weights[point, branch, slot], points.belief[neighbours[slot] - 1]
        for state in range(len(rest)):
            rest[state] -= weight * belief[state]


@allocation_free
def _least(values: Floats) -> int:
    best = 0
    for place in range(1, len(values)):
        best = place if values[place] < values[best] else best
    return best
