"""MDPs and infinite horizons, in CPU time without imports, beside plain SciPy; and SARSOP, if it is on the PATH."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.sparse.linalg import splu
from timing import PEER, PEERS_SECONDS, SHARED, process, report, sarsops_gap, seconds

import pomdp_inverse as pi

import mdps  # isort: skip
from stationary.test_reference_problems import inspect_every, terms  # isort: skip

TAG = SHARED / "pomdp-files/large/TagAvoid.pomdp"


def beside(what, ours, plain, repeats=5, **target):
    """Both must agree, to linprog's accuracy. A target is in seconds, or else `times` the plain one's."""
    answers = []
    taken, plain_taken = (seconds(lambda work=work: answers.append(work()), repeats) for work in (ours, plain))
    assert np.allclose(answers[0], answers[-1], rtol=1e-4), (answers[0], answers[-1])
    limits = [target.get("at_most", np.inf), target.get("times", np.inf) * plain_taken]
    report(f"{what} (SciPy: {plain_taken:.3f} s)", taken, "s", at_most=round(min(limits), 3))


def our_ranges(pomdp, policy, unknown=None, **options):
    result = pi.InverseProgram(pomdp, policy, unknown=unknown, **options).solve()
    assert result.status == "optimal" and result.ranges["exact"].all(), result.summary
    return result.ranges[["low", "high"]].to_numpy()


def frozen_lake():
    moves, features = mdps.frozen_lake()
    table, known = mdps.policy_iteration(moves, features[0], 0.99)[0], {"goal": 1, "step": 0}
    beside(
        "FrozenLake's range",
        lambda: our_ranges(
            pi.POMDP.from_mdp(moves, terms(features, known, (-2, 2)), discount=0.99), pi.Table(table), "step"
        ),
        lambda: mdps.ranges(mdps.gap_rows(moves, features, table, 0.99), [(1, 1), (-2, 2)], [1]),
        at_most=0.1,
    )


def ng_and_russell():
    steps, rewards = mdps.grid(5)
    moves = np.array([step.toarray() for step in steps])
    table = mdps.policy_iteration(moves, np.tile(rewards, (4, 1)), 0.9)[0]

    def ours():
        program = pi.InverseProgram(pi.POMDP.from_mdp(moves, rewards, discount=0.9, bounds=(-1, 1)), pi.Table(table))
        return 24 * program.solve("max-min-gap", l1_penalty=1.05 / 24, ranges="none").objective

    def plain():
        rows = mdps.gap_rows(moves, np.repeat(np.eye(25)[:, None], 4, axis=1), table, 0.9)
        states, actions = np.nonzero(rows.any(axis=2))
        at_most = np.hstack([-rows[states, actions], rows[states, actions], np.eye(24)[states]])
        costs, bounds = np.repeat([1.05, -1], [50, 24]), [(0, 1)] * 50 + [(0, None)] * 24
        return -linprog(costs, at_most, np.zeros(len(states)), bounds=bounds).fun

    beside("Ng and Russell's 5 x 5", ours, plain, at_most=0.1)


def rust():
    (moves, features), table = mdps.bus_engines(), 1 * (np.arange(90) >= 60)
    costs = terms(features, {"replacement": 9.7558, "running": 2.6275}, (0, 100))
    beside(
        "Rust's range",
        lambda: our_ranges(
            pi.POMDP.from_mdp(moves, costs, discount=0.9999, sense="minimize"), pi.Table(table), "replacement"
        ),
        lambda: mdps.ranges(mdps.gap_rows(moves, -features, table, 0.9999), [(0, 100), (2.6275, 2.6275)], [0]),
        at_most=0.1,
    )


def nearest(side=50):
    moves, rewards = mdps.grid(side)
    table = pi.optimize(pi.POMDP.from_mdp(moves, rewards, discount=0.9)).policy.actions
    prior = np.clip(rewards + np.random.default_rng(0).normal(0, 0.1, side**2), -1, 1)
    by_method = {
        m: seconds(lambda m=m: mdps.nearest_state_rewards(moves, table, 0.9, prior, m), 1)
        for m in ("highs-ds", "highs-ipm")
    }

    def ours():
        mdp = pi.POMDP.from_mdp(moves, prior, discount=0.9, bounds=(-1, 1))
        result = pi.InverseProgram(mdp, pi.Table(table)).solve("nearest-l1")
        assert result.status == "optimal", result.message
        return result.objective

    method = min(by_method, key=by_method.get)
    what = f"the nearest rewards for {side**2:,} states, by {method}"
    beside(what, ours, lambda: mdps.nearest_state_rewards(moves, table, 0.9, prior, method), 3, times=1.3)


def large_grid(side=317):
    """The goal is worth 1, and the unknowns are five smooth features of the position."""
    moves, goal = mdps.grid(side)
    x, y = np.divmod(np.arange(side**2), side) / np.float64(side)
    features = np.array([goal, x, y, np.sin(9 * x) * np.cos(7 * y), np.cos(20 * x * y), np.hypot(x - 0.4, y - 0.6)])
    known = terms(features[:, None], dict(zip("gabcde", [1, 0.1, 0.2, -0.1, 0.05, 0.1], strict=True)), (-1, 1))
    started = time.process_time()
    table = pi.optimize(pi.POMDP.from_mdp(moves, known, discount=0.95)).policy.actions
    report(f"the best table for {side**2:,} states", time.process_time() - started, "s")

    def ours():
        return our_ranges(pi.POMDP.from_mdp(moves, known, discount=0.95), pi.Table(table), list("abcde"))

    def plain():
        every = sparse.vstack(moves, format="csr")
        chain = sparse.eye_array(side**2) - 0.95 * every[table * side**2 + np.arange(side**2)]
        values = splu(chain.tocsc()).solve(features.T)
        rows = (values - features.T - 0.95 * (every @ values).reshape(4, side**2, -1))[np.arange(4)[:, None] != table]
        return mdps.ranges(np.where(np.abs(rows) > 1e-11, rows, 0), [(1, 1), *[(-1, 1)] * 5], range(1, 6))

    if "--alone" in sys.argv:
        ours()
    else:
        beside("the ranges of five unknowns there", ours, plain, 1, at_most=3, times=0.5)


def morato():
    moves, signals, start, features = mdps.fatigue_crack()
    costs, rules = terms(features, {"inspection": 1, "repair": 20, "failure": 1e4}, (0, 1e6)), range(1, 16)

    def ours():
        pomdp = pi.POMDP.from_arrays(moves, signals, costs, horizon=30, discount=0.95, start=start)
        return our_ranges(pomdp, inspect_every(5), "failure", rivals=[inspect_every(years) for years in rules])

    def counts(years, growth):
        masses, total = np.eye(years + 1, 1) * start, 0
        for epoch in range(30):
            total += 0.95**epoch * np.einsum("kns,ns->k", features[:, [0] * (years - 1) + [1, 2]], masses)
            grown = masses[:-1] @ growth
            clear, found = grown[-1] * signals[1].T
            masses = np.vstack([clear + masses[-1].sum() * start, grown[:-1], found])
        return total

    def plain():
        growth = sparse.csr_array(moves[0])
        rows = np.array([counts(years, growth) for years in rules])
        return mdps.ranges(rows - rows[4], [(1, 1), (20, 20), (0, 1e6)], [2])

    beside("Morato's 930 states against 14 rules", ours, plain, at_most=0.5)


def rock_sample(folder):
    moves, signals, start, features = mdps.rock_sample()
    known = terms(features, {"good": 10, "bad": -10, "exit": 10, "crash": -100}, (0, 100))
    pomdp = pi.POMDP.from_arrays(
        moves, signals, known, horizon="infinite", discount=0.95, sense="maximize", start=start
    )
    pi.write_pomdp(pomdp, Path(folder, "rocks.pomdp"))
    subprocess.run([PEER, "rocks.pomdp", "-p", "1e-7", "--timeout", "10"], cwd=folder, capture_output=True, check=True)
    pi.optimize(pomdp.with_values({"good": 1}))  # which loads the kernel

    def ours():
        fresh = pomdp.with_values({"good": 10})
        found = our_ranges(fresh, pi.read_policy(Path(folder, "out.policy"), fresh), "good")
        assert np.allclose(found, [[3.782613, 100]]), found

    report("RockSample's range from SARSOP's policy, proven", seconds(ours, 3), "s", at_most=2)


def tag_avoid():
    gap, pomdp, started = sarsops_gap(TAG), pi.load(TAG, "infinite"), time.process_time()
    assert pi.rivals.Optimizer(pomdp, "adaptive").best((), gap)[2] <= gap
    report(f"TagAvoid to SARSOP's gap of {gap:.3g}", time.process_time() - started, "s", at_most=2 * PEERS_SECONDS)


if __name__ == "__main__" and "--alone" in sys.argv:
    large_grid()
elif __name__ == "__main__":
    # These go first, since a process's peak memory includes that of its parent.
    loading = f"import pomdp_inverse as pi; pi.load({str(TAG)!r}, 'infinite')"
    report("memory to load TagAvoid, with imports", process([sys.executable, "-c", loading])[2], "MB", at_most=200)
    report(
        "memory for 100,489 states, with imports", process([sys.executable, __file__, "--alone"])[2], "MB", at_most=1000
    )
    for benchmark in (frozen_lake, ng_and_russell, rust, nearest, large_grid, morato):
        benchmark()
    if PEER is None:
        raise SystemExit("pomdpsol is not on the PATH, so the problems that need SARSOP are left out.")
    with tempfile.TemporaryDirectory() as scratch:
        rock_sample(scratch)
    tag_avoid()
