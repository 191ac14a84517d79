"""Standard stationary problems as plain arrays, and plain solvers for them. Nothing here uses pomdp_inverse.

Moves are [action, state, next state], and features [feature, action, state]. Rewards are maximised.
"""

import itertools

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

COMPASS = [(1, 0), (0, 1), (-1, 0), (0, -1)]


def grid(side):
    """Ng and Russell's: a move goes in a random direction 30% of the time, and the last corner is absorbing."""
    size = side * side
    x, y = np.divmod(np.arange(size), side)
    steps = []
    for dx, dy in COMPASS:
        to = np.clip(x + dx, 0, side - 1) * side + np.clip(y + dy, 0, side - 1)
        to[-1] = size - 1
        steps.append(sparse.csr_array((np.ones(size), (np.arange(size), to)), (size, size)))
    return [0.7 * step + 0.075 * sum(steps) for step in steps], np.eye(1, size, size - 1)[0]


def frozen_lakes_table():
    """Gymnasium's slippery lake, as its table `P`: by state and action, (probability, next state, reward, ends)."""
    tiles, table = "SFFFFHFHFFFHHFFG", {}
    for state, action in np.ndindex(16, 4):
        outcomes = [(1.0, state, 0.0, True)]
        if tiles[state] not in "HG":
            slips = [[(0, -1), (1, 0), (0, 1), (-1, 0)][(action + turn) % 4] for turn in (-1, 0, 1)]
            ends = [int(np.clip(np.add(divmod(state, 4), slip), 0, 3) @ [4, 1]) for slip in slips]
            outcomes = [(1 / 3, to, float(tiles[to] == "G"), tiles[to] in "HG") for to in ends]
        table.setdefault(state, {})[action] = outcomes
    return table


def frozen_lake():
    """State 16 is the end. The features are reaching the goal, and a step."""
    table, moves, features = frozen_lakes_table(), np.zeros((4, 17, 17)), np.zeros((2, 4, 17))
    moves[:, 16, 16] = features[1, :, :16] = 1
    for state, action in np.ndindex(16, 4):
        for chance, to, reward, ends in table[state][action]:
            moves[action, state, 16 if ends else to] += chance
            features[0, action, state] += chance * reward
    return moves, features


def inventory():
    """Puterman's shelf of three. The features are sales, orders, units ordered and units held."""
    order, stock = np.indices((4, 4))
    moves, sales = np.zeros((4, 4, 4)), np.zeros((4, 4))
    level = np.minimum(order + stock, 3)
    for demand, chance in enumerate([0.25, 0.5, 0.25]):
        np.add.at(moves, (order, stock, np.maximum(level - demand, 0)), chance)
        sales += chance * np.minimum(level, demand)
    return moves, np.array([sales, -1.0 * (order > 0), -order, -level]), order + stock <= 3


def bus_engines():
    """Rust's 90 bins of mileage. The features are costs: replacements, and a thousandth of the bin if it is kept."""
    bins, moves = np.arange(90), np.zeros((2, 90, 90))
    for step, chance in enumerate([0.3489, 0.6394, 0.0117]):
        np.add.at(moves[0], (bins, np.minimum(bins + step, 89)), chance)
        moves[1, :, step] = chance
    return moves, np.array([[0 * bins, 0 * bins + 1], [bins / 1000, 0 * bins]])


def maintenance():
    """Tijms's: conditions 1 to 5, and the second day of a forced repair. The features are costs."""
    moves, features, allowed = np.zeros((2, 6, 6)), np.zeros((2, 2, 6)), np.ones((2, 6), dtype=bool)
    moves[0, :4, :5] = [[0.9, 0.1, 0, 0, 0], [0, 0.8, 0.1, 0.05, 0.05], [0, 0, 0.7, 0.1, 0.2], [0, 0, 0, 0.5, 0.5]]
    moves[0, 4, 5] = moves[0, 5, 0] = moves[1, 1:4, 0] = features[0, 0, 4] = 1
    features[1, 1, 1:4], allowed[1, [0, 4, 5]] = [7, 7, 5], False
    return moves, features, allowed


def daily_transplant():
    """After Erkin et al., with invented numbers: 18 scores and the end. The features are days waited and days after."""
    scores, moves, features = np.arange(18), np.zeros((2, 19, 19)), np.zeros((2, 2, 19))
    moves[0, :18, :18] = 0.004 * np.eye(18, k=1) + 0.002 * np.eye(18, k=-1)
    moves[0, :18, 18], moves[1, :, 18] = 1e-4 * 1.4**scores, 1
    moves[0] += np.diag(1 - moves[0].sum(axis=1))
    features[0, 0, :18], features[1, 1, :18] = 1, 2500 - 60 * scores
    return moves, features


def heaven_and_hell():
    """Moves, observations, rewards, the start, and a controller's actions and successors. Actions are N, S, E, W."""
    corridors = {(0, 1): 0, (1, 2): 0, (7, 0): 0, (4, 3): 2, (3, 2): 2, (2, 5): 2, (5, 6): 2, (7, 8): 2, (8, 9): 2}
    leads = {(way, a): b for (a, b), way in corridors.items()} | {(way + 1, b): a for (a, b), way in corridors.items()}
    moves, signals, rewards, start = np.zeros((4, 20, 20)), np.zeros((4, 20, 11)), np.zeros((4, 20)), np.zeros(20)
    start[[0, 10]], rewards[:, [4, 16]], rewards[:, [6, 14]] = 0.5, 1, -1
    for action, state in np.ndindex(4, 20):
        world, cell = divmod(state, 10)
        signals[action, state, 9 + world if cell == 9 else cell] = 1
        moves[action, state] = start if cell in (4, 6) else np.eye(20)[10 * world + leads.get((action, cell), cell)]
    back = [3, 3, 0, 0, 0]
    actions, successors = [1, 2, 2, *back, 3, 3, 0, *back, 2, 2, 0], np.tile(np.arange(1, 20)[:, None], 11)
    successors[2, 10], successors[[10, 18]] = 11, 0
    return moves, signals, rewards, start, actions, successors


def rock_sample(rocks=((3, 1), (2, 1), (1, 3))):
    """On 4 x 4 cells. Moves, observations, the start, and as features good and bad samples, exits and crashes."""
    kinds, end = 2 ** len(rocks), 16 * 2 ** len(rocks)
    n_actions = 5 + len(rocks)
    moves, signals = np.zeros((n_actions, end + 1, end + 1)), np.tile([1.0, 0.0], (n_actions, end + 1, 1))
    features, number = np.zeros((4, n_actions, end + 1)), np.arange(end).reshape(4, 4, kinds)
    for (x, y, good), state in np.ndenumerate(number):
        for action, (dx, dy) in enumerate([(0, 1), (1, 0), (0, -1), (-1, 0)]):
            if {x + dx, y + dy} <= {0, 1, 2, 3}:
                moves[action, state, number[x + dx, y + dy, good]] = 1
            else:
                features[2 if dx > 0 else 3, action, state] = 1
        features[3, 4, state] = (x, y) not in rocks
        for rock, place in enumerate(rocks):
            is_good, accuracy = good >> rock & 1, (1 + np.exp(-np.hypot(x - place[0], y - place[1]))) / 2
            moves[5 + rock, state, state] = 1
            signals[5 + rock, state] = [accuracy, 1 - accuracy] if is_good else [1 - accuracy, accuracy]
            if place == (x, y):
                moves[4, state, state - (is_good << rock)] = features[1 - is_good, 4, state] = 1
    moves[..., end] = 1 - moves.sum(axis=2)
    return moves, signals, np.isin(np.arange(end + 1), number[0, 2]) / kinds, features


def fatigue_crack():
    """Morato et al.'s 30 sizes x 31 ages, from simulated cracks. The features are inspections, repairs and failures."""
    rng, count, edges = np.random.default_rng(0), 200_000, np.geomspace(1e-4, 20, 29)
    first = rng.exponential(1, count)
    rate = rng.lognormal(-35.2, 0.5, count) * (np.sqrt(np.pi) * rng.normal(70, 10, count)) ** 3.5 * 1e6
    depths = [first, *(np.maximum(first**-0.75 - 0.75 * rate * year, 1e-9) ** (-4 / 3) for year in range(1, 31))]
    sizes, growth = np.digitize(depths, edges), np.zeros((31, 30, 31, 30))
    for age in range(31):
        counts = np.bincount(30 * sizes[min(age, 29)] + sizes[min(age, 29) + 1], minlength=900).reshape(30, 30)
        counts += np.diag(~counts.any(axis=1))
        growth[age, :, min(age + 1, 30)] = counts / counts.sum(axis=1, keepdims=True)
    start, features = np.bincount(sizes[0], minlength=930) / count, np.zeros((3, 3, 930))
    features[0, 1] = features[1, 2] = 1
    features[2, :2] = (growth[..., 29].sum(axis=2) * (np.arange(30) < 29)).ravel()
    found = np.tile(1 - np.exp(-np.append((np.append(0, edges[:-1]) + edges) / 2, 21) / 8), 31)
    signals = np.tile([1.0, 0.0], (3, 930, 1))
    signals[1] = np.column_stack([1 - found, found])
    return np.array([*[growth.reshape(930, 930)] * 2, np.tile(start, (930, 1))]), signals, start, features


def table_values(moves, rewards, table, discount):
    """V [state, ...] for `rewards` [action, state, ...], and the gain. A discount of None is the long-run average.

    With a discount of 1, the last state is the end.
    """
    states = np.arange(len(table))
    equations = np.eye(len(table)) - (1 if discount is None else discount) * moves[table, states]
    if discount is None:
        equations[:, 0] = 1
    elif discount == 1:
        equations[-1, -1] = 1
    values = np.linalg.solve(equations, rewards[table, states])
    gain = values[0].copy() if discount is None else 0 * values[0]
    values[0] -= gain
    return values, gain


def policy_iteration(moves, rewards, discount, allowed=True):
    """The best table, its values and its gain."""
    allowed = np.broadcast_to(allowed, rewards.shape)
    table, states = allowed.argmax(axis=0), np.arange(rewards.shape[1])
    while True:
        values, gain = table_values(moves, rewards, table, discount)
        by_action = np.where(allowed, rewards + (1 if discount is None else discount) * moves @ values, -np.inf)
        is_better = by_action.max(axis=0) > by_action[table, states] + 1e-11 * (1 + np.abs(values))
        if not is_better.any():
            return table, values, gain
        table = np.where(is_better, by_action.argmax(axis=0), table)


def gap_rows(moves, features, table, discount, allowed=True):
    """[state, action, feature]: V - Q for each feature. It is 0 for a barred action."""
    rewards = np.moveaxis(features, 0, -1)
    values, gain = table_values(moves, rewards, table, discount)
    gaps = values + gain - rewards - (1 if discount is None else discount) * moves @ values
    gaps = np.where(np.abs(gaps) > 1e-10, gaps, 0) * np.broadcast_to(allowed, features.shape[1:])[..., None]
    return gaps.swapaxes(0, 1)


def ranges(rows, bounds, wanted=None, method="highs"):
    """The least and greatest of each weight, where rows . weights >= 0; or None if there are none."""
    rows, ends = rows.reshape(-1, len(bounds)), []
    for k, sign in itertools.product(range(len(bounds)) if wanted is None else wanted, (1, -1)):
        found = linprog(sign * np.eye(len(bounds))[k], -rows, np.zeros(len(rows)), bounds=bounds, method=method)
        if found.x is None:
            return None
        ends.append(found.x[k])
    return np.reshape(ends, (-1, 2))


def nearest_state_rewards(moves, table, discount, prior, method="highs"):
    """The least L1 distance from `prior` to rewards by state, within -1 to 1. The variables are r, V and distances."""
    size = len(prior)
    one, none = sparse.eye_array(size, format="csr"), sparse.csr_array((size, size))
    excess = [sparse.hstack([one, discount * sparse.csr_array(step) - one, none], format="csr") for step in moves]
    distances = [sparse.hstack([one, none, -one]), sparse.hstack([-one, none, -one])]
    at_most = sparse.vstack([*(rows[table != action] for action, rows in enumerate(excess)), *distances])
    equal = sparse.vstack([rows[table == action] for action, rows in enumerate(excess)])
    limits = np.concatenate([np.zeros(size * (len(moves) - 1)), prior, -prior])
    bounds = [(-1, 1)] * size + [(None, None)] * size + [(0, None)] * size
    return linprog(np.repeat([0, 0, 1], size), at_most, limits, equal, np.zeros(size), bounds, method).fun


def controller_rows(moves, signals, start, discount, actions, successors):
    """Choi and Kim's rows [deviation, action x state], at each belief that is reached; and the value's form."""
    (n_actions, n_states, _), n_nodes = signals.shape, len(actions)
    kernel, cells = moves[:, :, None] * signals.swapaxes(1, 2)[:, None], np.eye(n_actions * n_states)
    chain, earned = np.zeros((n_nodes, n_states, n_nodes, n_states)), cells.reshape(n_actions, n_states, -1)
    for (node, seen), following in np.ndenumerate(successors):
        chain[node, :, following] += discount * kernel[actions[node], :, seen]
    size = n_nodes * n_states
    values = np.linalg.solve(np.eye(size) - chain.reshape(size, size), earned[actions].reshape(size, -1))
    values, reached, rows = values.reshape(n_nodes, n_states, -1), [(0, start)], []
    for node, belief in reached:
        for action in range(n_actions):
            outcomes = {seen: mass for seen, mass in enumerate(np.tensordot(belief, kernel[action], 1)) if mass.any()}
            for nodes in itertools.product(range(n_nodes), repeat=len(outcomes)):
                later = sum(mass @ values[to] for mass, to in zip(outcomes.values(), nodes, strict=True))
                rows.append(belief @ (values[node] - earned[action]) - discount * later)
            for seen, mass in outcomes.items() if action == actions[node] else ():
                place = successors[node][seen], mass / mass.sum()
                if not any(n == place[0] and np.allclose(b, place[1]) for n, b in reached):
                    reached.append(place)
    return np.where(np.abs(rows) > 1e-10, rows, 0), start @ values[0]
