"""`recommend` against brute force, and its sampler against polytopes with known moments."""

import itertools

import numpy as np
import pyomo.environ as pyo
import pytest
from scipy.optimize import linprog
from scipy.spatial import HalfspaceIntersection
from support import random_model, surveillance

import pomdp_inverse as pi

UNKNOWN = ["blood_test", "biopsy"]


def forms(pomdp, belief=None):
    """By schedule, its value as (per dollar of a blood test, per dollar of a biopsy, constant)."""
    table = pi.coefficients(pomdp, belief=belief, unknown=UNKNOWN).to_frame().T
    return list(table.index), table.to_numpy()


def explaining_rows(pomdp, policy, regret=0.0):
    """Rows (a, b) with a . x + b <= 0."""
    names, values = forms(pomdp)
    box = [[-1, 0, 0], [1, 0, -2_000], [0, -1, 0], [0, 1, -10_000]]
    return np.vstack(
        [np.delete(values, names.index(str(policy)), 0) - values[names.index(str(policy))], box]
    ) - np.outer(np.arange(len(values) + 3) < len(values) - 1, [0, 0, regret])


def vertices(rows):
    norms = np.linalg.norm(rows[:, :2], axis=1)
    centre = linprog([0, 0, -1], np.column_stack([rows[:, :2], norms]), -rows[:, 2]).x[:2]
    return HalfspaceIntersection(rows, centre).intersections


@pytest.mark.parametrize("among", [None, pi.rivals.All(search=True)], ids=["listed", "searched"])
@pytest.mark.parametrize(("onset", "belief", "regret"), [(0.05, None, 0), (0.01, [0.8, 0.15, 0.05, 0], 30)])
def test_recommend_equals_brute_force(onset, belief, regret, among):
    pomdp, other = surveillance(horizon=4), surveillance(onset, horizon=5)
    policy = pi.optimize(pomdp.with_values({"biopsy": 2_000})).policy
    program = pi.InverseProgram(pomdp, policy, unknown=UNKNOWN, allowed_regret=regret)
    found = pi.recommend(program, other, belief, among=among)

    rows, (names, values) = explaining_rows(pomdp, policy, regret), forms(other, belief)
    corners = vertices(rows)
    axes = [np.linspace(low, high, 801)[1::2] for low, high in zip(corners.min(0), corners.max(0), strict=True)]
    grid = np.array([(*point, 1) for point in itertools.product(*axes)])
    grid = grid[(grid @ rows.T <= 0).all(axis=1)]
    shares = np.bincount((grid @ values.T).argmax(axis=1), minlength=len(names)) / len(grid)
    table = found.table.set_index("schedule")
    assert not found.is_sampled and found.status == "optimal" and len(table) > 1
    assert table["share"].reindex(names, fill_value=0).tolist() == pytest.approx(shares, abs=0.005)

    at_corners = values @ np.column_stack([corners, np.ones(len(corners))]).T
    worst = dict(zip(names, (at_corners.max(axis=0) - at_corners).max(axis=1), strict=True))
    assert table["worst_regret"].tolist() == pytest.approx([worst[name] for name in table.index], abs=1e-4)
    assert found.safest_regret == pytest.approx(worst[str(found.safest)])
    assert found.safest_bound - 1e-6 <= min(worst.values()) == pytest.approx(found.safest_regret)

    actions = np.array([names[i].split(",") for i in np.flatnonzero(shares)])
    assert found.by_age["agreed"].tolist() == [own[0] if len(set(own)) == 1 else None for own in actions.T]


@pytest.mark.parametrize("seed", [1, 2, 5])
def test_the_bound_holds_where_the_local_search_misses_the_safest_schedule(seed):
    pomdp = random_model(seed, actions=2, horizon=5).pomdp.with_per({"each": "one"}).with_values({"each": 0.1})
    program = pi.InverseProgram(pomdp, pi.optimize(pomdp).policy, unknown=["each", "once"], allowed_regret=100)
    listed, searched = pi.recommend(program), pi.recommend(program, among=pi.rivals.All(search=True))
    assert 0 < searched.safest_bound <= listed.safest_regret < searched.safest_regret
    assert "that was found" in searched.summary


def test_sampling_finds_the_exact_shares():
    pomdp, other = surveillance(horizon=4), surveillance(0.05, horizon=5)
    policy = pi.optimize(pomdp.with_values({"biopsy": 2_000})).policy
    exact, sampled = (
        pi.recommend(pi.InverseProgram(pomdp, policy, unknown=UNKNOWN, generate=True), other, samples=count)
        for count in (None, 600)
    )
    assert sampled.is_sampled and "sampled" in sampled.summary and "sampled" not in exact.summary
    shares = [found.table.set_index("schedule")["share"] for found in (exact, sampled)]
    assert shares[0].sub(shares[1], fill_value=0).abs().max() < 0.07
    points = np.column_stack([sampled.samples.table, np.ones(600)])
    assert (points @ explaining_rows(pomdp, policy).T).max() < 1e-3


def simplex_program(scales, flat):
    """Idling is the best just where the sum of reward x scale is at most 1. That is a simplex."""
    terms = [pi.Term(f"r{k}", [[0], [scale]], bounds=(0, 3 / scale)) for k, scale in enumerate(scales)]
    terms.append(pi.Term("price", [[0], [-1]], 1))
    pomdp = pi.POMDP.from_arrays(np.ones((2, 1, 1)), np.ones((2, 1, 1)), terms, horizon=1, sense="maximize")
    program = pi.InverseProgram(pomdp, "a0", unknown=[term.name for term in terms[:-1]])
    if flat:  # implied by two inequalities, of which one is the rival's
        total = sum(scale * program.reward(f"r{k}") for k, scale in enumerate(scales))
        program.model.floor = pyo.Constraint(expr=total >= 1)
    return program


@pytest.mark.parametrize("flat", [False, True], ids=["solid", "flat"])
@pytest.mark.parametrize("scales", [[1] * 5, [1e-5, 1e-2, 1, 1e2, 1e4]], ids=["round", "badly scaled"])
def test_samples_of_a_simplex_have_its_moments(scales, flat):
    found = pi.sample_rewards(simplex_program(scales, flat), 1_500, seed=1)
    shares, n = found.table.to_numpy() * scales, 5 if flat else 6  # they are flat Dirichlet, of n parts
    assert found.dimension == n - 1 and found.effective_size > 700 and found.regret.max() < 1e-7
    assert shares.min() >= 0 and shares.sum(axis=1).max() <= 1 + 1e-7
    variance = (n - 1) / (n**2 * (n + 1))
    assert shares.mean(axis=0) == pytest.approx(1 / n, abs=4 * np.sqrt(variance / 1_500))
    assert np.cov(shares.T) == pytest.approx(variance * (n * np.eye(5) - 1) / (n - 1), abs=0.2 * variance)


def test_samples_follow_their_seed():
    first, again, other = (pi.sample_rewards(simplex_program([1, 1], False), 20, seed=s).table for s in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)


def test_after_min_regret_each_sample_is_within_the_leeway():
    pomdp = surveillance(horizon=4)
    program = pi.InverseProgram(pomdp, "test,biopsy,wait,test", unknown=UNKNOWN)
    found = pi.sample_rewards(program, 100, "min-regret", leeway=0.2)
    names, values = forms(pomdp)
    at_samples = values @ np.column_stack([found.table, np.ones(100)]).T
    regrets = at_samples.max(axis=0) - at_samples[names.index("test,biopsy,wait,test")]
    assert found.regret.tolist() == pytest.approx(regrets)
    assert 1.15 < regrets.max() / found.result.regret <= 1.2 + 1e-6


def test_the_commands_write_their_tables_and_pictures(run, tmp_path):
    evidence = "prostate_surveillance --horizon 8 --schedule biennial --objective min-regret --leeway 3"
    found = run(f"recommend {evidence} --for-scenario UCSF --json --report r.html --plot r.png --out r.xlsx").json
    assert sum(row["share"] for row in found["schedules"]) == pytest.approx(1) and len(found["schedules"]) > 1
    there = pi.load("prostate_surveillance").window(horizon=8).with_parameters("UCSF")
    for row in found["schedules"]:
        assert str(pi.optimize(there.with_values(row["rewards"])).policy) == row["schedule"]
    samples = run(f"sample {evidence} --samples 20 --json --plot s.png --out s.csv").json["samples"]
    assert len(samples["biopsy"]) == 20 == len((tmp_path / "s.csv").read_text().splitlines()) - 1
    assert all((tmp_path / name).stat().st_size > 3_000 for name in ("r.html", "r.png", "r.xlsx", "s.png"))


def test_what_has_no_shares_is_refused():
    pomdp = surveillance(horizon=4)
    with pytest.raises(pi.InputError, match="infeasible.*min-regret"):
        pi.recommend(pi.InverseProgram(pomdp, "test,biopsy,wait,test", unknown=UNKNOWN))
    unbounded = pi.InverseProgram(pomdp.with_bounds({"biopsy": (0, np.inf)}), "never", unknown=UNKNOWN)
    with pytest.raises(pi.InputError, match="finite bounds"):
        pi.recommend(unbounded, objective="nearest-l1")
    by_age = pi.InverseProgram(pomdp.with_per({"biopsy": "epoch"}), "never", unknown="biopsy")
    with pytest.raises(pi.InputError, match="says nothing of"):
        pi.recommend(by_age, surveillance(horizon=6))


def test_the_decisions_options_are_honoured_or_refused(run):
    line = "recommend colorectal --ages 60-64 --schedule never --objective min-regret --rivals named"
    assert run(line, "--for-horizon", 2, "--json").json["ages"] == [60, 61]
    assert "is imputed" in run(line, "--for-set", "qaly=1").err
