import itertools
from pathlib import Path

import numpy as np
import pytest
from support import random_model

import pomdp_inverse as pi
from pomdp_inverse.rivals.searched import Adaptive, All


def assert_recovers(pomdp):
    best = pi.optimize(pomdp, adaptive=True).policy
    program = pi.InverseProgram(pomdp, best, rivals="adaptive")
    imputed = program.solve("min-regret").apply(pomdp)
    assert pi.evaluate(imputed, best).value == pytest.approx(pi.optimize(imputed, adaptive=True).value, abs=1e-7)
    ranges, true = program.ranges(tighten=True), program.unknowns.means(pomdp.rewards)
    assert (ranges["exact"] & (ranges["low"] - 1e-6 <= true) & (true <= ranges["high"] + 1e-6)).all()
    return ranges.droplevel("ages")


def test_the_tigers_true_rewards_lie_inside_the_ranges_of_its_optimal_policy():
    tiger = pi.load("tiger")
    ranges = assert_recovers(tiger)
    assert ranges.loc["tiger", "low"] > -1000
    assert ranges.loc["tiger", "high"] < 0
    assert pi.optimize(tiger, adaptive=True).value == pytest.approx(2.7630961931, abs=1e-10)  # pomdp-solve 5.5


def test_the_same_from_the_public_file_as_it_is_and_through_features(corpus):
    tiger = pi.load(corpus / "pomdp-files" / "tiger.95.POMDP", horizon=5)
    assert len(assert_recovers(tiger)) == 6
    features = {
        "listen": "listen@*",
        "tiger": "open-left@tiger-left+open-right@tiger-right",
        "treasure": "open-left@tiger-right+open-right@tiger-left",
    }
    ranges = assert_recovers(pi.with_features(tiger, features))
    assert -10 < ranges.loc["listen", "low"] < -1 < ranges.loc["listen", "high"] < 10


@pytest.mark.parametrize("seed", range(6))
def test_the_imputed_rewards_beat_every_history_dependent_policy(seed):
    model, rng = random_model(seed, horizon=3), np.random.default_rng(seed)
    best = pi.optimize(model.pomdp, adaptive=True).policy
    moved = model.pomdp.with_values({"each": rng.uniform(-1, 1, 3)})
    result = pi.InverseProgram(moved, best, unknown=["each", "once"], rivals="adaptive").solve(
        "nearest-l1", diagnose=False
    )
    assert result.status == "optimal"
    assert result.value == pytest.approx(model.adaptive_value(result.apply(moved)), abs=1e-7)


def test_generation_equals_the_program_with_every_policy_listed():
    tiger = pi.load("tiger", horizon=2).with_values({"tiger": -2})
    policies = [
        pi.Controller(
            {"0": (first, {"hear-left": "l", "hear-right": "r"}), "l": (left, {"*": "l"}), "r": (right, {"*": "r"})}
        )
        for first, left, right in itertools.product(tiger.actions, repeat=3)
    ]
    listed = pi.InverseProgram(tiger, "listen,listen", rivals=["open-left,listen"])
    listed.rival_rows.add_rivals("start", [tiger.policy(policy) for policy in policies])
    generated = pi.InverseProgram(tiger, "listen,listen", rivals="adaptive")
    assert 0 < generated.solve("nearest-l1").objective == pytest.approx(listed.solve("nearest-l1").objective)


@pytest.mark.parametrize("objective", ["max-sum-gap", "max-min-gap", "nearest-l1"])
def test_a_policy_that_reacts_against_schedules_by_search_or_by_list(short, objective):
    listed, searched = (
        pi.InverseProgram(short, "early-recall", rivals=All(search=s)).solve(objective) for s in (False, True)
    )
    assert (listed.status, listed.record.ties_among) == ("optimal", 64)
    assert (searched.status, searched.objective) == ("optimal", pytest.approx(listed.objective, rel=1e-6, abs=1e-10))


@pytest.mark.parametrize(
    ("settings", "objective", "reason"),
    [
        ({}, "max-sum-gap", "mean gap is defined only for rivals"),
        ({}, "max-min-gap", "almost no probability"),
        ({"margin": 0.1}, "nearest-l1", "almost no probability"),
        ({}, "center", "cannot be certified"),
        ({"arithmetic": "buch-recursion"}, "min-regret", "exact arithmetic"),
    ],
)
def test_what_is_not_defined_is_refused_with_the_reason(settings, objective, reason):
    with pytest.raises(pi.InputError, match=reason):
        pi.InverseProgram(pi.load("tiger"), "two-ahead", rivals="adaptive", **settings).solve(objective)


def test_at_a_limit_the_result_is_unverified_with_bounds():
    machine = pi.load("machine")
    exact = pi.InverseProgram(machine, "on-condition", rivals="adaptive").solve("min-regret", diagnose=False)
    result = pi.InverseProgram(machine, "on-condition", rivals=Adaptive(max_work=0)).solve("min-regret")
    assert (exact.status, result.status) == ("optimal", "unverified")
    assert result.objective - 1e-6 <= exact.objective <= result.regret_bound


def test_the_optimal_policy_can_be_saved_drawn_and_designated(run):
    best = run("optimize tiger --adaptive --save best.json --plot p.png --out p.xlsx --json").json
    assert run("evaluate tiger --schedule best.json --json").json["value"] == best["value"]
    done = run("impute tiger --schedule best.json --rivals adaptive --objective nearest-l1")
    assert (done.code, "all closed-loop policies" in done.out) == (0, True)
    assert "horizon that it was made for" in run("evaluate tiger --horizon 4 --schedule best.json").err
    assert Path("p.png").stat().st_size
