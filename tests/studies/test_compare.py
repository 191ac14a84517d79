import numpy as np
import pytest
from support import example, random_model, surveillance

import pomdp_inverse as pi


@pytest.fixture(scope="module")
def guidelines(lifetime):
    return pi.compare(lifetime)


@pytest.mark.parametrize(
    ("name", "cost", "regret"),
    [
        ("acs-2013", 0.000125314223, 0.000844584017),
        ("uspstf-2009", 0.000585140404, 0.000708757306),
        ("uspstf-2024", 0.000389442457, 0.000433662512),
    ],
)
def test_reference_costs(guidelines, name, cost, regret):
    row = guidelines.to_dict()["schedules"][name]
    assert [row["implied_cost"], row["regret"]] == pytest.approx([cost, regret], abs=5e-13)
    assert row["accepted"] == pytest.approx(1 / cost)


def test_never_and_always_are_one_sided(guidelines, lifetime):
    never, always = guidelines.implications["never"], guidelines.implications["always"]
    assert (never.high, never.regret, always.low) == (np.inf, 0, -np.inf)
    for factor, screens in ((0.999, True), (1.001, False)):
        assert ("S" in pi.optimize(lifetime.with_values({"mammogram": factor * never.cost})).policy.actions) == screens


def test_the_best_schedule_at_the_implied_cost_gains_the_regret(guidelines, lifetime):
    found = guidelines.implications["nhs"]
    priced = lifetime.with_values({"mammogram": found.cost})
    assert pi.evaluate(priced, found.best).value == pytest.approx(pi.optimize(priced).value, abs=1e-13)
    assert pi.evaluate(priced, "nhs").value - pi.evaluate(priced, found.best).value == pytest.approx(found.regret)


@pytest.mark.parametrize("arithmetic", ["exact", "buch-recursion"])
@pytest.mark.parametrize("seed", range(4))
def test_compare_equals_the_pyomo_program(seed, arithmetic):
    model = random_model(seed, actions=2)
    pomdp, schedule = model.pomdp.with_bounds({"once": (-50, 50)}), model.schedule((0, 1, 1, 0))
    (found,) = pi.compare(pomdp, [schedule], term="once", arithmetic=arithmetic).implications.values()
    result = pi.InverseProgram(pomdp, schedule, unknown="once", arithmetic=arithmetic).solve("min-regret")
    assert found.regret == pytest.approx(result.objective, abs=1e-9)
    assert np.clip([found.low, found.high], -50, 50) == pytest.approx(
        result.ranges[["low", "high"]].iloc[0].to_numpy(), abs=1e-6
    )


def test_the_command(run):
    line = "compare breast_cancer --ages 50-59 --schedule 50-59/2 --schedule never"
    assert run(line).out.count("not medical advice") == 1
    assert {"value", "implied_cost", "regret"} <= run(line, "--json").json["schedules"]["50-59/2"].keys()
    assert "--unknown TERM" in run("compare three_state").err


@pytest.mark.parametrize(
    "rivals",
    [
        "budget:1",
        pi.rivals.All(2, search=True),
        "regular:2",
        ["never", "1:test"],
        example("spaced").Spaced(2),
        "adaptive",
    ],
    ids=["a budget", "a searched budget", "regular", "a list", "generated", "adaptive"],
)
def test_other_rivals_give_what_the_pyomo_program_does(rivals):
    pomdp = surveillance()
    policies = {"best": pi.optimize(pomdp).policy, "irregular": "wait,biopsy,wait,wait,biopsy,wait"}
    policies["reacts"] = pi.Controller({"a": ("test", {"high": "b", "*": "a"}), "b": ("biopsy", {"*": "a"})})
    comparison = pi.compare(pomdp, policies, term="biopsy", rivals=rivals)
    assert comparison.status == "optimal"
    for name, found in comparison.implications.items():
        result = pi.InverseProgram(pomdp, policies[name], unknown="biopsy", rivals=rivals).solve("min-regret")
        assert found.regret == pytest.approx(result.objective, abs=1e-6)
        ends = result.ranges[["low", "high"]].iloc[0].to_numpy()
        assert np.clip([found.low, found.high], 0, 10_000) == pytest.approx(ends, abs=1e-4)


@pytest.mark.parametrize("searches", [2, 3, 6, 20])
def test_a_frontier_that_is_cut_short_bounds_what_it_missed(lifetime, monkeypatch, searches):
    pomdp = lifetime.window(ages=(50, 64))
    truth = pi.compare(pomdp)
    monkeypatch.setattr("pomdp_inverse.studies.comparison.frontier._MOST_POINTS", searches)
    found = pi.compare(pomdp)
    missed = (found.curve.values + truth.curve.prices[:, None] * found.curve.counts).min(
        axis=1
    ) - truth.curve.best_values()
    assert found.status == "unverified" and 0 < missed.max() <= found.shortfall + 1e-15
    understated = truth.table["regret"] - found.table["regret"]
    assert understated.between(-1e-15, found.shortfall).all()


@pytest.mark.parametrize("policy", ["nhs", "early-recall"])
def test_the_command_settles_for_bounds_at_its_time_limit(run, lifetime, policy):
    line = f"compare breast_cancer --ages 50-64 --schedule {policy} --json"
    done, truth = run(line, "--time-limit", "1e-9"), run(line).json["schedules"][policy]["regret"]
    assert (done.code, done.json["status"]) == (1, "unverified")
    assert 0 <= truth - done.json["schedules"][policy]["regret"] <= done.json["shortfall"]


def test_the_command_names_its_rivals(run):
    assert "schedules with at most 2 tests" in run("compare breast_cancer --ages 50-59 --rivals budget:2").out
    assert "Unknown set of rivals" in run("compare breast_cancer --rivals regualr").err
