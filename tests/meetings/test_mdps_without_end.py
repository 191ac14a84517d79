"""Small MDPs over an infinite horizon, against policy iteration."""

import numpy as np
import pytest

import pomdp_inverse as pi


def policy_iteration(moves, rewards, discount):
    table, states = np.zeros(rewards.shape[1], dtype=int), np.arange(rewards.shape[1])
    for _ in range(50):
        values = np.linalg.solve(np.eye(len(states)) - discount * moves[table, states], rewards[table, states])
        table = (rewards + discount * moves @ values).argmax(axis=0)
    return table, values


def as_pomdp(moves, rewards, discount, bounds):
    units = np.eye(rewards.size).reshape(-1, *rewards.shape)
    terms = [pi.Term(f"r{k}", unit, rewards.flat[k], bounds) for k, unit in enumerate(units)]
    seen = np.tile(np.eye(rewards.shape[1]), (len(rewards), 1, 1))
    options = {"horizon": "infinite", "discount": discount, "sense": "maximize", "start": "s0"}
    return pi.POMDP.from_arrays(moves, seen, terms, **options)


def as_controller(table):
    following = {f"z{state}": f"s{state}" for state in range(len(table))}
    return pi.Controller({f"s{state}": (f"a{action}", following) for state, action in enumerate(table)})


def test_a_policy_that_is_the_best_needs_no_change_of_rewards():
    rng, distances = np.random.default_rng(2), []
    while len(distances) < 15:
        moves, rewards = rng.dirichlet([0.3] * 3, (2, 3)), rng.random((2, 3))
        table = policy_iteration(moves, rewards, 0.7)[0]
        if (table != rewards.argmax(axis=0)).any():  # where it is not myopic, the last epochs would differ
            program = pi.InverseProgram(as_pomdp(moves, rewards, 0.7, (0, 1)), as_controller(table))
            distances.append(program.solve("nearest-l1", ranges="none").objective)
    assert max(distances) < 1e-6


def test_the_end_of_a_range_is_where_policy_iteration_changes():
    moves, rewards = (
        np.array([[[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3]),
        np.array([[0, 0, 0.5], [0, 1, 2]]),
    )
    table = policy_iteration(moves, rewards, 0.9)[0]
    program = pi.InverseProgram(as_pomdp(moves, rewards, 0.9, (0, 2)), as_controller(table), unknown=["r4"])
    end = program.solve(pi.objectives.Maximize(program.reward("r4"))).objective
    for step, is_same in ((-1e-4, True), (1e-4, False)):
        rewards[1, 1] = end + step
        assert (policy_iteration(moves, rewards, 0.9)[0] == table).all() == is_same


def test_an_mdps_first_state_is_seen(tmp_path):
    rng = np.random.default_rng(0)
    moves, rewards = rng.dirichlet([1] * 3, (2, 3)), np.array([[1.0, 0, 3], [0, 2, 1]])
    lines = ["discount: 0.8 values: reward states: 3 actions: 2 start: uniform"]
    lines += [f"T: {a} : {s} : {n} {moves[a, s, n]}" for a, s, n in np.ndindex(moves.shape)]
    lines += [f"R: {a} : {s} : * {rewards[a, s]}" for a, s in np.ndindex(rewards.shape)]
    (tmp_path / "m.mdp").write_text("\n".join(lines))
    best = pi.optimize(pi.load(tmp_path / "m.mdp", "infinite"))
    assert best.value == pytest.approx(policy_iteration(moves, rewards, 0.8)[1].mean())


def test_a_gain_far_ahead_is_not_cut_off():
    """The other action starts down a corridor, to a prize that is discounted by 1e-15."""
    length, discount = 30, 0.3
    moves = np.tile(np.eye(length, k=1), (2, 1, 1))
    moves[:, -1, -1], moves[0, 0] = 1, np.eye(length)[0]
    terms = [pi.Term("prize", np.eye(length)[[-1]], 1e15), pi.Term("life", 1, 1)]
    options = {"horizon": "infinite", "discount": discount, "sense": "maximize", "start": "s0"}
    pomdp = pi.POMDP.from_arrays(moves, np.ones((2, length, 1)), terms, **options)
    assert pi.optimize(pomdp).value == pytest.approx((1 + 1e15 * discount ** (length - 1)) / (1 - discount))
