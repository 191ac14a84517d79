"""Policies that act on the belief, and rules whose follow-up is another test, against plain recursion."""

import numpy as np
import pytest
from published_models import prostate, risk_rule
from support import random_model, surveillance

import pomdp_inverse as pi
from pomdp_inverse.process import belief_rules


def value_by_recursion(model, rule, mass, t=0):
    pomdp = model.pomdp
    if t == pomdp.horizon:
        return mass @ model.terminal(pomdp)
    a = rule(t, mass / mass.sum())
    joint = mass[:, None, None] * model.joint(t, a)
    later = sum(value_by_recursion(model, rule, after, t + 1) for after in joint.sum(axis=0) if after.any())
    return (joint.sum(axis=2) * model.reward(pomdp, t)[a]).sum() + pomdp.discount * later


@pytest.mark.parametrize("seed", range(8))
def test_a_thresholds_value_is_that_of_recursion_on_the_tree(seed):
    model = random_model(seed, states=4, actions=3, horizon=6)
    threshold = pi.Threshold(["s1", "s2"], {"a2": 0.6, "a1": 0.3}, ages="1-4", among=["s0", "s1", "s2"])

    def rule(t, belief):
        risk = belief[1:3].sum() / max(belief[:3].sum(), 1e-300)
        return 0 if t in (0, 5) or risk <= 0.3 else 1 if risk <= 0.6 else 2

    for belief in (model.pomdp.start, np.array([0.1, 0.2, 0.3, 0.4])):
        expected = pytest.approx(value_by_recursion(model, rule, belief))
        assert pi.evaluate(model.pomdp, threshold, belief).value == expected
        assert pi.evaluate(model.pomdp, rule, belief).value == expected


def test_a_risk_that_only_equals_the_threshold_is_not_above_it():
    rule = pi.Threshold(["early", "late"], {"biopsy": 0.3})
    assert str(surveillance(horizon=1).policy(rule, [0.7, 0.1, 0.2, 0])) == "wait"
    assert str(surveillance(horizon=1).policy(rule, [0.699, 0.101, 0.2, 0])) == "biopsy"


def test_the_risk_rule_is_imputed_and_its_regret_is_true():
    pomdp = prostate(horizon=20)
    result = pi.InverseProgram(pomdp, risk_rule, unknown=["psa", "biopsy"]).solve()
    assert result.status == "optimal"

    def regret(model):
        return pi.optimize(model, adaptive=True).value - pi.evaluate(model, risk_rule).value

    assert regret(result.apply(pomdp)) == pytest.approx(result.regret, abs=result.precision)
    assert result.regret < regret(pomdp)
    threshold = pi.Threshold(["early", "advanced"], {"psa": 0.03, "biopsy": 0.1}, among=pomdp.states)
    assert pi.evaluate(result.apply(pomdp), threshold).value == pytest.approx(result.value)


def test_thresholds_may_be_the_rivals():
    pomdp = surveillance()
    rules = [pi.Threshold(["early", "late"], {"biopsy": level}) for level in (0.03, 0.05, 0.08)]
    found = pi.InverseProgram(pomdp, rules[1], unknown="biopsy", rivals=[rules[0], rules[2]]).solve().ranges
    for end in found[["low", "high"]].iloc[0]:
        values = [pi.evaluate(pomdp.with_values({"biopsy": end}), rule).value for rule in rules]
        assert values[1] == pytest.approx(max(values[0], values[2]), abs=1e-6)


def test_a_tree_past_the_limit_is_refused_or_approximated_with_its_error(monkeypatch):
    pomdp = pi.load("prostate_surveillance").window(horizon=12).with_values({"biopsy": 0.3})
    exact = pi.evaluate(pomdp, pi.Threshold("high", {"biopsy": 0.2}))
    monkeypatch.setattr(belief_rules, "MAX_BELIEFS", 2_000)
    with pytest.raises(pi.LimitError, match="resolution"):
        pomdp.policy(pi.Threshold("high", {"biopsy": 0.2}))
    coarse, fine = (pomdp.policy(pi.Threshold("high", {"biopsy": 0.2}, resolution=size)) for size in (0.05, 0.002))
    assert 0 < fine.departure < coarse.departure
    assert f"in {round(10_000 * fine.departure):,} of 10,000" in fine.description
    assert pi.evaluate(pomdp, fine).value == pytest.approx(exact.value, abs=fine.departure)


def test_a_threshold_in_a_model_file_is_designated_evaluated_and_drawn(run, tmp_path):
    pomdp = pi.load("prostate_surveillance").window(horizon=6).with_values({"biopsy": 0.3})
    expected = pi.evaluate(pomdp, lambda t, belief: "biopsy" if belief[1] > 0.2 else "defer").value
    options = "prostate_surveillance --horizon 6 --schedule risk-20 --json"
    assert run(f"evaluate {options} --set biopsy=0.3 --plot tree.png").json["value"] == pytest.approx(expected)
    assert (tmp_path / "tree.png").stat().st_size > 10_000
    assert run(f"impute {options}").json["status"] == "optimal"


def test_a_rule_may_follow_one_test_with_another():
    pomdp = surveillance(horizon=7)
    rule = pi.Rule("0-6/1:test", {"high": "2:biopsy"})
    nodes = {"test": ("test", {"high": "wait", "*": "test"}), "wait": ("wait", "biopsy"), "biopsy": ("biopsy", "test")}
    assert pi.evaluate(pomdp, rule).value == pytest.approx(pi.evaluate(pomdp, pi.Controller(nodes)).value)
    assert pi.evaluate(pomdp, rule).value != pytest.approx(pi.evaluate(pomdp, pi.Rule("0-6/1:test", {"high": 2})).value)


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        (pi.Threshold("erly", {"biopsy": 0.1}), "early"),
        (pi.Threshold("early", {"biopsy": 10}), "0.1 is 10%"),
        (pi.Threshold("early", {"biopsy": 0.1, "test": 0.1}), "different risk"),
        (pi.Threshold("early", {"biopsy": 0.1}, among=["well"]), "among"),
        (pi.Threshold("early", {"biopsy": 0.1}, resolution=2), "resolution"),
        (lambda epoch, belief: "scan", "The policy at epoch 0"),
        (pi.Rule("0-5/1:test", {"high": "2:scan"}), "scan"),
    ],
)
def test_a_bad_rule_names_its_fault(policy, words):
    with pytest.raises(pi.InputError, match=words):
        surveillance().policy(policy)
