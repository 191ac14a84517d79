"""The standard problems, against their recorded results and against plain linear programs."""

import mdps
import numpy as np
import pytest
from scipy.optimize import linprog

import pomdp_inverse as pi


def the_range(pomdp, policy, term, **options):
    result = pi.InverseProgram(pomdp, policy, unknown=[term], **options).solve()
    assert result.status == "optimal" and result.ranges["exact"].all()
    return result.ranges[["low", "high"]].to_numpy()[0].round(6).tolist()


def terms(features, values, bounds):
    return [
        pi.Term(name, pattern, value, bounds) for pattern, (name, value) in zip(features, values.items(), strict=True)
    ]


def as_controller(actions, successors):
    following = [{f"z{seen}": f"n{to}" for seen, to in enumerate(row)} for row in successors]
    return pi.Controller({f"n{node}": (f"a{action}", following[node]) for node, action in enumerate(actions)})


@pytest.mark.parametrize("value_variables", [False, True])
def test_ng_and_russells_grid(value_variables):
    moves, rewards = mdps.grid(5)
    mdp = pi.POMDP.from_mdp(moves, rewards, discount=0.9, bounds=(-1, 1))
    table = mdps.policy_iteration(np.array([m.toarray() for m in moves]), np.tile(rewards, (4, 1)), 0.9)[0]
    program = pi.InverseProgram(mdp, pi.Table(table), rivals=pi.rivals.OneStep(value_variables))
    result = program.solve("max-min-gap", l1_penalty=1.05 / 24)  # the goal has no choice
    assert (result.status, round(24 * result.objective, 6)) == ("optimal", 7.902806)
    assert len(program.model.optimality) == 72 and ("s0", f"a{(table[0] + 1) % 4}") in program.model.gap


def test_putermans_inventory():
    moves, features, allowed = mdps.inventory()
    known = terms(features, {"sale": 8, "order": 4, "unit": 2, "holding": 1}, (0, 20))
    mdp = pi.POMDP.from_mdp(moves, known, discount=0.9, allowed=allowed)
    best = pi.optimize(mdp)
    assert best.state_values.round(4).tolist() == [17.5318, 21.7213, 25.4442, 27.5318]
    assert isinstance(best.policy, pi.Table) and best.policy["s0"] == "a3"
    assert the_range(mdp, best.policy, "holding") == [0, 1.080172]


def test_frozen_lake():
    moves, features = mdps.frozen_lake()
    mdp = pi.POMDP.from_mdp(moves, terms(features, {"goal": 1, "step": 0}, (-2, 2)), discount=0.99, start="s0")
    best = pi.optimize(mdp)
    assert round(best.value, 6) == 0.542026
    assert the_range(mdp, best.policy, "step") == [-0.004205, 0.008295]


def test_rusts_engines():
    moves, features = mdps.bus_engines()
    costs = terms(features, {"replacement": 9.7558, "running": 2.6275}, (0, 100))
    mdp, table = pi.POMDP.from_mdp(moves, costs, discount=0.9999, sense="minimize"), pi.Table(np.arange(90) >= 60)
    low, high = the_range(mdp, table, "replacement")
    assert [low, high] == the_range(mdp, table, "replacement", rivals="adaptive") == [7.000024, 7.236880]
    outer = the_range(mdp, table, "replacement", rivals=pi.rivals.OneStep(value_variables=True))
    assert outer[0] <= low < high <= outer[1] and outer == pytest.approx([low, high], rel=1e-6)  # which "exact" means


def test_tijmss_maintenance():
    moves, features, allowed = mdps.maintenance()
    costs = terms(features, {"forced": 10, "preventive": 1}, (0, 100))
    mdp = pi.POMDP.from_mdp(moves, costs, average=True, sense="minimize", allowed=allowed)
    best = pi.optimize(mdp)
    assert round(best.value, 6) == 0.433790 and best.description == "take a1 in s3; otherwise take a0"
    assert the_range(mdp, best.policy, "forced") == [5.909091, 10.745763]


def test_transplant_timing_by_the_day():
    moves, features = mdps.daily_transplant()
    mdp = pi.POMDP.from_mdp(moves, terms(features, {"day": 1, "after": 1}, (0, 100)), discount=0.97 ** (1 / 365))
    assert the_range(mdp, pi.Table(np.append(np.arange(18) >= 5, 0)), "day") == [1.038265, 1.293965]


def test_transplant_timing_by_the_month(corpus):
    for model, policy in ((corpus / "cases/mdp/transplant_monthly.toml", "at-m2"), ("transplant", "accept-early")):
        result = pi.InverseProgram(pi.load(model), policy).solve("nearest-l1")
        assert (result.status, round(result.rewards.iloc[0, 1], 6)) == ("optimal", 0.749162)


@pytest.mark.parametrize(("name", "value"), [("endless_undiscounted", 50), ("endless_near_one", 47.66444)])
def test_a_life_with_little_or_no_discounting(corpus, name, value):
    pomdp = pi.load(corpus / "cases" / "mdp" / f"{name}.toml")
    assert round(pi.evaluate(pomdp, "never").value, 5) == round(pi.optimize(pomdp).value, 5) == value


def tiger():
    moves, signals = np.full((2, 3, 2, 2), 0.5)
    moves[0], signals[0] = np.eye(2), [[0.85, 0.15], [0.15, 0.85]]
    rewards, successors = np.array([[-1, -1], [-100, 10], [10, -100]]), [[1, 2], [3, 0], [0, 4], [0, 0], [0, 0]]
    return moves, signals, rewards / 100, np.full(2, 0.5), [0, 0, 0, 2, 1], np.array(successors)


def test_the_tiger_at_a_discount_of_three_quarters():
    moves, signals, rewards, _, actions, successors = tiger()
    known = [pi.Term("listen", [[1], [0], [0]], -1, (-100, 100)), pi.Term("doors", rewards * [[0], [1], [1]], 100)]
    pomdp = pi.POMDP.from_arrays(moves, signals, known, horizon="infinite", discount=0.75, sense="maximize")
    policy = as_controller(actions, successors)
    assert round(pi.evaluate(pomdp, policy).value, 6) == round(pi.optimize(pomdp).value, 6) == 1.933439
    assert the_range(pomdp, policy, "listen") == pytest.approx([-17.316763, 3.043391], abs=2e-6)


def with_every_reward_unknown(problem, discount):
    moves, signals, rewards, start, actions, successors = problem()
    cells = np.eye(rewards.size).reshape(-1, *rewards.shape)
    known = terms(cells, {f"r{k}": value for k, value in enumerate(rewards.flat)}, (-1, 1))
    pomdp = pi.POMDP.from_arrays(
        moves, signals, known, horizon="infinite", discount=discount, sense="maximize", start=start
    )
    return (
        pomdp,
        as_controller(actions, successors),
        mdps.controller_rows(moves, signals, start, discount, actions, successors)[0],
    )


@pytest.mark.parametrize(
    ("problem", "discount", "value"), [(tiger, 0.75, 0.019334), (mdps.heaven_and_hell, 0.99, 8.640999)]
)
def test_choi_and_kims_program(problem, discount, value):
    pomdp, policy, rows = with_every_reward_unknown(problem, discount)
    assert round(pi.evaluate(pomdp, policy).value, 6) == value
    size, penalty = rows.shape[1], np.abs(rows.sum(axis=0)).max() / 2
    signed = np.hstack([rows, -rows])  # each reward is its positive part less its negative part
    plain = linprog(penalty - signed.sum(axis=0), -signed, np.zeros(len(rows)), bounds=[(0, 1)] * (2 * size))
    program = pi.InverseProgram(pomdp, policy, rivals="one-step")
    count = program.rival_rows.count
    result = program.solve("max-sum-gap", l1_penalty=penalty / count, ranges="none")
    assert (result.status, count * result.objective) == ("optimal", pytest.approx(-plain.fun))
    assert result.regret == pytest.approx(pi.optimize(result.apply(pomdp)).value - result.value, abs=1e-6)


@pytest.mark.parametrize(("problem", "discount"), [(tiger, 0.75), (mdps.heaven_and_hell, 0.99)])
@pytest.mark.parametrize("rivals", [None, "one-step"])
def test_the_default_objective_gives_no_constant_rewards(problem, discount, rivals):
    pomdp, policy, _ = with_every_reward_unknown(problem, discount)
    result = pi.InverseProgram(pomdp, policy, rivals=rivals).solve(ranges="none")
    assert result.status == "optimal" and result.ties < result.record.ties_among
    assert np.ptp(result.rewards.iloc[0].dropna()) > 0.1


def test_rock_sample():
    moves, signals, start, features = mdps.rock_sample()
    known = terms(features, {"good": 10, "bad": -10, "exit": 10, "crash": -100}, (0, 100))
    pomdp = pi.POMDP.from_arrays(
        moves, signals, known, horizon="infinite", discount=0.95, sense="maximize", start=start
    )
    best = pi.optimize(pomdp)
    assert (best.status, round(best.value, 6)) == ("optimal", 16.528449)
    assert the_range(pomdp, best.policy, "good") == pytest.approx([3.782613, 100], abs=2e-6)


def inspect_every(years):
    waiting = {f"year {year}": ("a0", f"year {year + 1}") for year in range(1, years)}
    return pi.Controller(
        {**waiting, f"year {years}": ("a1", {"z0": "year 1", "z1": "repair"}), "repair": ("a2", "year 1")}
    )


def test_moratos_fatigue_crack():
    moves, signals, start, features = mdps.fatigue_crack()
    costs = terms(features, {"inspection": 1, "repair": 20, "failure": 10_000}, (0, 1e6))
    pomdp = pi.POMDP.from_arrays(moves, signals, costs, horizon=30, discount=0.95, start=start)
    found = the_range(pomdp, inspect_every(5), "failure", rivals=[inspect_every(years) for years in range(1, 16)])
    assert np.round(found, 2).tolist() == [1132.52, 2126.35]


def test_sarsops_tiger_policy(corpus):
    pomdp = pi.load(corpus / "pomdp-files" / "tiger.95.POMDP", "infinite")
    policy = pi.read_policy(corpus / "cases" / "mdp" / "tiger.policy", pomdp)
    assert policy.size == 5 and round(pi.evaluate(pomdp, policy).value, 4) == 19.3714
