"""The two-sided search against the exact backup and brute force, and its interpolation against linprog."""

import time

import numba
import numpy as np
import pytest
from scipy.optimize import linprog

import pomdp_inverse as pi
from pomdp_inverse import activity
from pomdp_inverse.forward import adaptive
from pomdp_inverse.forward.exact_backup import solve_exactly
from pomdp_inverse.forward.scale import value_scale
from pomdp_inverse.forward.two_sided import interpolation, search as two_sided
from pomdp_inverse.solvers.hull import WorkLimit
from pomdp_inverse.wording import describe_rival

KINDS = ["plain", "rare events", "ties", "mixed scales", "sparse"]


def random_model(seed, kind, horizon=5):
    """The last state is one in which no choice matters, unless the model has ties."""
    rng = np.random.default_rng(seed)
    n_states, n_actions, n_signals = (2, 2, 2) if horizon == "infinite" else rng.integers(2, [6, 4, 4])
    moves, signals = (
        rng.random((n_actions, n_states + 1, n_states + 1)) ** 3,
        rng.random((n_actions, n_states + 1, n_signals)),
    )
    costs = rng.normal(size=(2, n_actions, n_states + 1))
    if kind == "rare events":
        moves[:, 1:, 0] *= 10.0 ** -rng.integers(5, 13)
        signals *= 10.0 ** (-9 * (rng.random(signals.shape) < 0.3))
        costs[:, :, 0] *= 1e7
    elif kind == "ties":
        moves, signals, costs = np.ceil(2 * moves), np.ceil(2 * signals), costs.round()
        moves[-1], costs[:, -1] = moves[0], costs[:, 0]
    elif kind == "mixed scales":
        costs = costs * 10.0 ** rng.integers(-6, 7, n_states + 1) * 10.0 ** rng.integers(-30, 30)
    elif kind == "sparse":
        moves, signals = (
            moves * (moves > 0.3) + 0.1 * np.eye(n_states + 1),
            signals == signals.max(axis=2, keepdims=True),
        )
    if kind != "ties":
        moves[:, -1], costs[:, :, -1] = np.eye(n_states + 1)[-1], costs[:, :1, -1]
    start = rng.dirichlet(np.ones(n_states + 1)) * (np.arange(n_states + 1) > 0 if kind == "rare events" else 1)
    return pi.POMDP.from_arrays(
        moves / moves.sum(axis=2, keepdims=True),
        signals / signals.sum(axis=2, keepdims=True),
        [pi.Term("one", costs[0], 1), pi.Term("two", costs[1], 0.5, (-2, 2))],
        horizon=horizon,
        order=["observe-then-move", "move-then-observe"][seed % 2],
        start=start / start.sum(),
        discount=0.6 if horizon == "infinite" else [1, 0.9][seed % 3 == 0],
    )


def exact_value(pomdp, scale):
    """An infinite horizon is cut where the rest is below round-off."""
    is_endless = pomdp.timeline.is_endless
    finite = pomdp.window(horizon=80) if is_endless else pomdp
    costs = finite.stage_costs(finite.rewards)
    return solve_exactly(finite, pomdp.start, costs, (1e-7 if is_endless else 1e-11) * scale, WorkLimit(1e10))


@pytest.fixture
def only_the_search(monkeypatch):
    monkeypatch.setattr(adaptive, "CHEAP_SOLVE", 0)


@pytest.mark.parametrize("horizon", [1, 5, "infinite"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(5))
def test_the_bounds_hold_the_exact_value_after_every_round_and_price(seed, kind, horizon):
    stated = random_model(seed, kind, horizon)
    search = adaptive._new_search(stated, stated.start, np.inf)
    for price, rounds in ((0.5, 3), (-1.5, 1), (-1.49, 0), (2, 400)):
        pomdp = stated.with_values({"two": price})
        costs, scale = pomdp.stage_costs(pomdp.rewards), value_scale(pomdp, pomdp.start[None], pomdp.rewards)
        exact = exact_value(pomdp, scale)
        search.reprice(costs)
        for done in range(rounds + 1):
            assert search.lower <= exact.cost + 1e-15 * scale
            is_closed = search.upper - search.lower <= 1e-9 * scale
            if done < 4 or is_closed:
                found = search.found(1e-10 * scale)
                assert found.cost >= exact.bound - 1e-14 * scale
                assert pi.evaluate(pomdp, found.policy).value == pytest.approx(found.cost, abs=1e-13 * scale)
                if is_closed and found.cost - found.bound <= 1e-8 * scale:
                    break
            search.refine(0 if done == 1 else np.inf)  # the second round is cut short
    assert found.cost - found.bound <= 1e-8 * scale


@numba.njit
def best_weights(x, beliefs, excess, widths):
    pool = interpolation.new_pool(len(x), len(excess), len(x))
    neighbours, weights = np.zeros(len(x), np.int32), np.zeros(len(x))
    pool.size[0] = len(excess)
    for state in range(len(x)):
        pool.widths[state] = widths[state]
        for point in range(len(excess)):
            pool.points[point], pool.apart[point] = point, excess[point] - (beliefs[point] * widths).sum()
            pool.beliefs[state, point] = beliefs[point, state]
    for _ in range(5):  # each call goes on from the last, as each round does
        interpolation.interpolate(x, pool, beliefs, excess, neighbours, weights)
    return neighbours, weights


def test_the_interpolation_agrees_with_linprog():
    for seed in range(150):
        rng = np.random.default_rng(seed)
        n_states, n_points = rng.integers([1, 1], [13, 200])
        beliefs, x = rng.dirichlet(np.full(n_states, rng.choice([0.1, 1, 20])), n_points), rng.random(n_states) ** 4
        x[1:] *= rng.random(n_states - 1) > 0.2
        beliefs[rng.integers(n_points, size=5)] = beliefs[0]
        widths = 10.0 ** rng.uniform(-2, 2, n_states)
        excess = rng.random(n_points).round(rng.choice([1, 9])) * 0.9 * (beliefs @ widths)
        size = 10.0 ** rng.integers(-40, 1)
        neighbours, weights = best_weights(size * x, beliefs, excess, widths)
        used = neighbours[: np.append(neighbours, 0).argmin()] - 1
        weights = weights[: len(used)] / size
        ours = weights @ excess[used] - widths @ np.maximum(weights @ beliefs[used] - x, 0)
        theirs = linprog(np.append(-excess, widths), np.hstack([beliefs.T, -np.eye(n_states)]), x)
        assert (weights >= 0).all() and ours == pytest.approx(-theirs.fun, abs=1e-7 * x @ widths), seed


@pytest.mark.parametrize("horizon", [4, "infinite"])
@pytest.mark.parametrize("seed", range(6))
def test_an_inverse_program_is_the_same_by_either_method(seed, horizon, monkeypatch):
    pomdp = random_model(seed, "plain", horizon)
    policy = pi.Controller({"a": ("a0", {"z0": "b", "*": "a"}), "b": ("a1", "a")})
    exact = pi.InverseProgram(pomdp, policy, unknown="two").solve()
    monkeypatch.setattr(adaptive, "CHEAP_SOLVE", 0)
    searched = pi.InverseProgram(pomdp, policy, unknown="two").solve()
    assert exact.status == searched.status == "optimal" and searched.regret == pytest.approx(exact.regret, abs=1e-7)
    ends = [result.ranges[["low", "high"]].to_numpy() for result in (searched, exact)]
    assert ends[0] == pytest.approx(ends[1], abs=1e-4)


@pytest.mark.parametrize("most_bytes", [0, 40_000])
def test_without_enough_memory_the_bound_is_still_true(monkeypatch, most_bytes):
    pomdp = random_model(3, "plain", 8)
    best = pi.optimize(pomdp, adaptive=True).value
    monkeypatch.setattr(adaptive, "CHEAP_SOLVE", 0)
    monkeypatch.setattr(two_sided, "MAX_BYTES", most_bytes)
    for rivals in (pi.rivals.Adaptive(), pi.rivals.Adaptive(max_work=0)):
        found = pi.optimize(pomdp, among=rivals)
        assert found.bound - 1e-12 <= best <= found.value + 1e-9


@pytest.mark.parametrize(
    ("price", "value"), [(0, -3171.619), (20000, 397957.555), (50000, 999953.187), (100000, 2003602.010)]
)
def test_colorectals_best_policy(colorectal, price, value):
    found = pi.optimize(colorectal.with_values({"qaly": price}), adaptive=True)
    assert found.status == "optimal" and found.value == pytest.approx(value, abs=0.001)


RULE = pi.Rule("50-75/10:colonoscopy", {"found": "3:colonoscopy"})


@pytest.fixture(scope="module")
def proven(colorectal):
    return pi.InverseProgram(colorectal, RULE).solve()


def test_the_least_regret_of_a_guideline(proven):
    assert proven.status == "optimal" and proven.ranges["exact"].all() and proven.objective_interval is None
    assert (round(proven.objective, 2), round(proven.rewards["qaly"].iloc[0])) == (455.41, 6648)


@pytest.mark.parametrize("max_work", [0, 1e7, 1e8])
def test_a_gap_that_is_left_bounds_the_regret_and_the_range(colorectal, proven, max_work, tmp_path):
    result = pi.InverseProgram(colorectal, RULE, rivals=pi.rivals.Adaptive(max_work)).solve()
    if result.status == "optimal":
        assert max_work and result.objective == pytest.approx(proven.objective, abs=0.01)
        return
    (low, high), outer, inner = result.objective_interval, result.ranges.iloc[0], proven.ranges.iloc[0]
    assert low <= proven.objective + 1e-3 and proven.objective <= high and not outer["exact"]
    assert outer["low"] <= inner["low"] + 1 and inner["high"] - 1 <= outer["high"]
    assert "the least regret is proven to be" in result.summary and "do not rely" not in result.summary
    result.save(tmp_path / "result.json")
    assert pi.Result.load(tmp_path / "result.json").objective_interval == (low, high)


def test_a_question_with_no_time_limit_returns_and_says_what_would_change_it(run, monkeypatch):
    monkeypatch.setattr(activity, "PATIENCE", 0.5)
    for line in ("impute aortic_aneurysm --schedule england --rivals adaptive", "optimize aortic_aneurysm --adaptive"):
        done = run(line)
        words = " ".join(done.out.split())
        assert (
            done.code == 1 and "proven to be" in words and "A longer --time-limit" in words and "--precision" in words
        )
    monkeypatch.undo()
    found = run("optimize aortic_aneurysm --adaptive --precision 20 --json").json
    assert (
        found["status"] == "optimal"
        and 180201.4 <= found["bound"] <= found["value"] + 20
        and found["value"] <= 180215.2
    )


def test_a_search_keeps_its_work_between_programs(colorectal):
    rivals = pi.rivals.Adaptive()
    pi.optimize(colorectal, among=rivals)
    search = rivals._latest[0]._search
    work = search.work
    assert pi.optimize(colorectal.with_values({"qaly": 50001}), among=rivals).status == "optimal"
    assert rivals._latest[0]._search is search and search.work < 1.5 * work
    other = colorectal.with_parameters(growth=0.05)
    assert pi.optimize(other, among=rivals).value == pytest.approx(pi.optimize(other, adaptive=True).value, abs=0.01)


def test_the_searches_of_a_question_share_its_time():
    with activity.limited_to(100), activity.searches_get(0.5), activity.searches_get(0.5):
        assert activity.search_deadline() - time.monotonic() == pytest.approx(25, abs=5)
    assert activity.search_deadline() == np.inf


def test_three_answers_side_by_side(run, colorectal, tmp_path):
    pomdp = colorectal.window(ages=(50, 74))
    line = "compare colorectal --ages 50-74 --schedule surveillance --rivals intervals --against all --against adaptive"
    found = run(line, "--json", "--report", "page.html").json
    for row, rivals in zip(found["by_rivals"], ("intervals", "all", "adaptive"), strict=True):
        alone = pi.InverseProgram(pomdp, "surveillance", rivals=rivals).solve("min-regret")
        assert row["regret"] == pytest.approx(alone.regret, abs=0.01) == row["regret_bound"]
    best, gains = pi.optimize(pomdp, adaptive=True).value, found["personalising"]["gains"]
    for name, other in {
        "surveillance": pi.evaluate(pomdp, "surveillance"),
        "the best of the family intervals": pi.optimize(pomdp, among="intervals,never"),
        "the best of all schedules": pi.optimize(pomdp),
    }.items():
        assert gains[name] == pytest.approx([best - other.value] * 2, abs=0.01)
    assert "there is none" in run("compare colorectal --rivals intervals --precision 1").err


def test_histories_give_the_next_step_and_their_share(colorectal):
    graph = colorectal.policy("surveillance")
    table = pi.evaluate(colorectal, graph).histories.set_index("results so far")
    assert table.loc["none yet"].tolist() == [pytest.approx(1), "colonoscopy at age 50"]
    assert table.loc["found at 50", "next"] == "colonoscopy after 3 years, at age 53, and so on to 83 while found"
    assert table.loc["found at 50, clear at 53", "next"] == "colonoscopy after 5 years, at age 58"
    removed = (0.1917 * 0.815 + 0.0783 * 0.95) * np.exp(-0.00353)  # the cancers that are found leave screening
    assert table.loc["found at 50", "share"] == pytest.approx(removed, rel=1e-5)


def test_recommending_among_all_closed_loop_policies(only_the_search):
    machine = pi.load("machine")
    program = pi.InverseProgram(machine, "on-condition", unknown="breakdown")
    found = pi.recommend(program, among="adaptive")
    assert found.status == "optimal" and found.table["share"].sum() == pytest.approx(1)
    for policy, price in zip(found.policies, found.table["breakdown"], strict=True):
        there = machine.with_values({"breakdown": price})
        assert pi.evaluate(there, policy).value == pytest.approx(pi.optimize(there, adaptive=True).value, rel=1e-7)
    assert found.report().pick("histories")


@pytest.mark.parametrize("precision", [None, 5, 1000])
def test_a_comparison_is_proven_to_any_precision_and_says_which(colorectal, proven, precision):
    found = pi.compare(colorectal, {"rule": RULE}, precision=precision)
    row = found.table.loc["rule"]
    assert found.status == "optimal" and row["regret"] - 0.01 <= proven.objective <= row["regret_bound"] + 0.01
    assert ("to a precision of" in str(found)) == (precision is not None)


def test_a_coarse_precision_is_not_called_exact(colorectal):
    result = pi.InverseProgram(colorectal, RULE).solve(precision=1000)
    assert result.status == "optimal" and "a rival may gain" in result.summary
    assert "to a precision of 1,000" in " ".join(result.notes)


def test_a_wide_gap_gives_no_price_and_claims_no_more_than_is_proven(colorectal, proven):
    rivals = pi.rivals.Adaptive(max_work=0)
    row = pi.compare(colorectal, {"rule": RULE}, rivals=rivals).table.loc["rule"]
    assert row["finding"].startswith("not determined") and row["cost_low"] <= 6648 <= row["cost_high"]
    assert row["regret"] <= proven.objective <= row["regret_bound"]
    result = pi.InverseProgram(colorectal, RULE, rivals=rivals, allowed_regret=100).solve(["min-regret", "nearest-l1"])
    assert "the least regret is" not in result.summary and "stopped before nearest-l1" in result.summary


def test_a_rival_is_described_by_a_history_that_can_occur(colorectal):
    rival, own = colorectal.policy(pi.Rule("50-75/1:colonoscopy", {"found": 2})), colorectal.policy(RULE)
    assert describe_rival(colorectal, rival, own, colorectal.start).endswith("at 51 after clear")
    assert not describe_rival(colorectal, rival, own).endswith("after clear")  # the dead see nothing


def test_repeated_steps_end_where_the_policy_does_and_rare_results_are_shown(colorectal):
    table = pi.evaluate(colorectal, pi.Rule("50-95/1:fit", {"found": 3})).histories
    assert table["next"].str.contains("and so on to 95 while negative").any()
    assert table["results so far"].str.contains("found at [0-9]+$").any()


def test_with_no_time_for_the_program_the_schedules_prices_are_not_passed_off_as_bounds(colorectal, proven):
    row = pi.compare(colorectal, {"rule": RULE}, time_limit=1e-9).table.loc["rule"]
    assert row["cost_low"] <= proven.rewards["qaly"].iloc[0] <= row["cost_high"]
    assert row["regret"] <= proven.objective <= row["regret_bound"]
