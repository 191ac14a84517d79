import numpy as np
import pytest
from support import random_model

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
