"""Every command, on every kind of policy, horizon and rival set, agrees with brute force or refuses clearly."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from clinic import FAMILIES, POLICIES, Clinic

import pomdp_inverse as pi
from pomdp_inverse.forward import adaptive

HORIZONS = {"1": 1, "4": 4, "infinite": 8}  # the brute force stops after so many epochs
RIVALS = ["all", "adaptive", "named", "budget:1", "recalls,risks"]
KINDS = ["always", "recall", "risk", "until"]
ENDLESS_DISCOUNT = 0.15
CUT_OFF = 200 * ENDLESS_DISCOUNT**8 / (1 - ENDLESS_DISCOUNT)  # the most that the brute force leaves out


class Asked:
    def __init__(self, run, horizon):
        infinite = horizon == "infinite"
        self.clinic = Clinic.random(
            len(horizon), discount=ENDLESS_DISCOUNT if infinite else 0.9, horizon=HORIZONS[horizon]
        )
        self.slack, self._run, self._horizon = CUT_OFF if infinite else 1e-7, run, horizon
        self.clinic.write(edits={f"horizon = {self.clinic.horizon}": "horizon = 4"})

    def answer(self, command, options=""):
        """None for a refusal. A traceback fails the test by itself."""
        done = self._run(f"{command} m.toml --horizon {self._horizon} {options} --json")
        if done.code != 2:
            assert done.code == 0, done.out[:500]
            return done.json
        needs_schedules = command == "sweep" or "--rivals all" in options or "--rivals budget" in options
        assert self._horizon == "infinite" and "horizon" in done.err and needs_schedules, done.err
        return None

    def near(self, value):
        return pytest.approx(value, abs=2 * self.slack)

    def check_least_regret(self, policy, rivals, price, regret):
        assert regret == self.near(self.clinic.regret(policy, rivals, price))
        others = np.clip([0, price - 0.05, price + 0.05, 100], 0, 100)  # the regret is convex in the price
        assert regret <= min(self.clinic.regret(policy, rivals, other) for other in others) + 2 * self.slack


@pytest.mark.parametrize(("policy", "horizon"), list(itertools.product(KINDS, HORIZONS)))
def test_evaluate(run, policy, horizon):
    asked = Asked(run, horizon)
    assert asked.answer("evaluate", f"--schedule {policy}")["value"] == asked.near(
        asked.clinic.value(POLICIES[policy], 3)
    )


@pytest.mark.parametrize("horizon", HORIZONS)
def test_optimize_and_convert(run, horizon):
    asked = Asked(run, horizon)
    best = asked.near(asked.clinic.best("adaptive", 3))
    assert asked.answer("optimize", "--adaptive --save p.json")["value"] == best
    assert asked.answer("evaluate", "--schedule p.json")["value"] == best
    assert asked.answer("optimize")["value"] == (
        best if horizon == "infinite" else asked.near(asked.clinic.best("all", 3))
    )
    members = [asked.clinic.value(policy, 3) for policy in FAMILIES[1:]]
    assert asked.answer("optimize", "--among recalls,risks")["value"] == asked.near(max(members))
    asked.answer("convert", "--out m.pomdp")
    assert run(f"optimize m.pomdp --horizon {horizon} --adaptive --json").json["value"] == best
    assert asked.answer("check")["valid"]


@pytest.mark.parametrize(("policy", "horizon", "rivals"), list(itertools.product(KINDS, HORIZONS, RIVALS)))
def test_impute(run, policy, horizon, rivals):
    asked = Asked(run, horizon)
    if found := asked.answer("impute", f"--schedule {policy} --rivals {rivals} --objective min-regret"):
        asked.check_least_regret(policy, rivals, found["rewards"]["test"][0] or 0, found["regret"])


@pytest.mark.parametrize(("policy", "horizon", "rivals"), list(itertools.product(KINDS, HORIZONS, RIVALS)))
def test_compare(run, policy, horizon, rivals):
    asked = Asked(run, horizon)
    if found := asked.answer("compare", f"--schedule {policy} --rivals {rivals}"):
        row = found["schedules"][policy]
        price = 100 if row["finding"].startswith("above") else row["implied_cost"] or 0
        asked.check_least_regret(policy, rivals, price, row["regret"])


@pytest.mark.parametrize(("policy", "horizon", "rivals"), list(itertools.product(KINDS, HORIZONS, RIVALS)))
def test_sensitivity(run, policy, horizon, rivals):
    asked, options = Asked(run, horizon), f"--schedule {policy} --rivals {rivals} --objective min-regret --no-tornado"
    Path("draws.csv").write_text("onset\n0.05\n0.05\n")
    if found := asked.answer("sensitivity", f"{options} --from-draws draws.csv"):
        asked.clinic, price = asked.clinic.with_onset(0.05), found["summary"][0]["mean"] or 0
        asked.check_least_regret(policy, rivals, price, asked.clinic.regret(policy, rivals, price))


@pytest.mark.parametrize(("policy", "horizon", "rivals"), list(itertools.product(KINDS, HORIZONS, RIVALS)))
def test_sample_and_recommend(run, policy, horizon, rivals):
    asked = Asked(run, horizon)
    options = f"--schedule {policy} --rivals {rivals} --objective min-regret"
    if found := asked.answer("sample", f"{options} --samples 10"):
        regrets = [asked.clinic.regret(policy, rivals, price) for price in found["samples"]["test"]]
        assert found["regret"] == asked.near(regrets)
    if found := asked.answer("recommend", f"{options} --for-scenario mild"):
        mild = asked.clinic.with_onset(0.05)
        for row in found["schedules"] if horizon != "infinite" else ():
            actions, price = [action == "test" for action in row["schedule"].split(",")], row["rewards"]["test"]
            value = mild.value(lambda t, *_, actions=actions: int(actions[t]), price)
            assert value == asked.near(mild.best("all", price))
        if horizon == "infinite":
            pomdp = pi.load("m.toml", "infinite").with_parameters(scenario="mild")
            for row in found["schedules"]:
                assert pi.optimize(pomdp.with_values(row["rewards"])).value == asked.near(
                    mild.best("adaptive", row["rewards"]["test"])
                )
        assert sum(row["share"] for row in found["schedules"]) == pytest.approx(1)


@pytest.mark.parametrize(("policy", "horizon"), list(itertools.product(["recall", "risk"], HORIZONS)))
@pytest.mark.parametrize("check", [test_impute, test_compare, test_sensitivity, test_sample_and_recommend])
def test_the_two_sided_search_in_place_of_the_exact_backup(run, monkeypatch, check, policy, horizon):
    monkeypatch.setattr(adaptive, "CHEAP_SOLVE", 0)
    check(run, policy, horizon, "adaptive")


@pytest.mark.parametrize(("horizon", "rivals"), list(itertools.product(HORIZONS, RIVALS)))
def test_sweep(run, horizon, rivals):
    asked = Asked(run, horizon)
    if asked.answer("sweep", f"--rivals {rivals} --objective min-regret --out s"):
        swept = pi.Sweep("s")
        for (_, row), price in zip(swept.results.iterrows(), swept.rewards.iloc[:, -1].fillna(0), strict=True):
            actions = [action == "test" for action in row["schedule"].split(",")]
            value = asked.clinic.value(lambda t, *_, actions=actions: int(actions[t]), price)
            assert row["regret"] == asked.near(max(0, asked.clinic.best(rivals, price) - value))


@pytest.mark.parametrize(("policy", "horizon"), list(itertools.product(KINDS, HORIZONS)))
def test_validate(run, policy, horizon):
    asked = Asked(run, horizon)
    asked.clinic.write(edits={f"horizon = {asked.clinic.horizon}": "horizon = 4", "-50 }": "-50, bounds = [-200, 0] }"})
    done = run(f"validate m.toml --horizon {horizon} --unknown test,death --points 3 --schedule {policy} --json")
    if done.code == 2:
        assert "infinite horizon" in done.err
    else:
        assert sum(row["share"] for row in done.json["schedules"]) == pytest.approx(1)
