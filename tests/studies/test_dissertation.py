"""Chapters 4 and 5, against values recomputed independently of this project and against the printed ones."""

import numpy as np
import pytest
from support import CLINICAL, PRECLINICAL, random_model

import pomdp_inverse as pi
from pomdp_inverse.dissertation import experiments as compute
from pomdp_inverse.dissertation.experiments import POLICIES

RECURSION = "buch-recursion"


@pytest.mark.parametrize(
    ("ages", "policy", "expected"),
    [
        ("40-44", "ACS", (0.0669, 0.9884, 2.132)),
        ("50-54", "ACS", (0.0634, 0.9884, 2.267)),
        ("50-54", "USPSTF", (0.07565, 0.9754, 1.584)),  # the reference's 0.0757 is 0.0756499 rounded twice
        ("85-89", "ACS", (0.0495, 0.9911, 1.708)),
    ],
)
def test_table_4_7_through_the_pyomo_program(ages, policy, expected):
    program = pi.InverseProgram(
        compute.window(ages), POLICIES[policy], "grid", **compute.chapter_4_options(ages, RECURSION)
    )
    result = program.solve(combine="average")
    assert result.rewards[[PRECLINICAL, CLINICAL]].mean().tolist() == pytest.approx(expected[:2], abs=5e-5)
    assert result.expected["mammogram"] == pytest.approx(expected[2], abs=5e-4)


def test_figure_4_1():
    assert [compute.figure_4_1_mammograms(a) for a in (RECURSION, "exact")] == pytest.approx([1.794, 1.891], abs=5e-4)


@pytest.mark.parametrize("seed", range(4))
def test_the_policy_map_is_the_optimum_at_each_point(seed):
    model = random_model(seed, actions=2)
    found = pi.policy_map(model.pomdp, ("each", "once"), points=5)
    for x, y, schedule in found.to_frame().to_numpy():
        assert schedule.split(",") == model.schedule(model.best(model.pomdp.with_values({"each": x, "once": y})))


def test_ties_on_the_map_go_to_fewer_tests(window):
    found = pi.policy_map(window, belief="NBC")
    assert found.best.shape == (101, 101)
    assert not found.schedules["schedule"].str.startswith("S").any()  # her first screen is free, and useless
    assert found.schedules["tests"].max() == 9


def test_the_round_trip(window):
    tied = pi.round_trip(window, "uspstf-2009")
    assert tied.difference <= tied.result.precision
    assert np.sum(np.array(tied.best.policy.actions) == "S") <= 3
    assert pi.round_trip(window, "uspstf-2009", margin=1e-6).best.policy == window.schedule("uspstf-2009")


def test_the_validate_command(run):
    found = run("validate breast_cancer --ages 50-52 --schedule uspstf-2009 --json --plot map.svg").json
    assert sum(row["share"] for row in found["schedules"]) == pytest.approx(1)
    assert found["round_trip"]["status"] == "optimal"
