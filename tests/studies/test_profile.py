"""Unknown probabilities and discount rates: the profile, the nonlinear program, and each against the other."""

import itertools

import numpy as np
import pyomo.environ as pyo
import pytest
from support import require_solver, surveillance

import pomdp_inverse as pi

MACHINE = """
format = 1
sense = "maximize"
order = "observe-then-move"
discount = 0.9
time = { horizon = 4 }
states = ["sound", "worn"]
start = { sound = "rest", worn = "starts_worn" }
actions = ["run", "inspect", "replace"]
idle_action = "run"
observations = ["quiet", "alarm"]

[parameters]
sensitivity = { value = 0.7, bounds = [0, 1] }
wear = { value = 0.2, bounds = [0, 0.6] }
starts_worn = { value = 0.1, bounds = [0, 1] }

[probabilities]
transition = [
    { next = "sound", value = "rest" },
    { state = "sound", next = "worn", value = "wear" },
    { state = "worn", next = "worn", value = 1 },
    { state = "worn", observation = "alarm", next = "worn", value = 0 },
    { action = "replace", next = "worn", value = 0 },
]
observation = [
    { observation = "quiet", value = "rest" },
    { action = "inspect", state = "worn", observation = "alarm", value = "sensitivity" },
]

[terms]
output = { on = { state = "sound" }, value = 1000, bounds = [900, 1100], unit = "dollars" }
inspection = { on = { action = "inspect" }, value = -150, unit = "dollars" }
replacement = { on = { action = "replace" }, value = -700, unit = "dollars" }
"""


@pytest.fixture
def machine(model_from):
    return model_from(MACHINE)


def regret(pomdp, policy, **values):
    moved = pomdp.with_parameters(values)
    schedules = itertools.product(pomdp.actions, repeat=pomdp.horizon)
    return max(pi.evaluate(moved, list(each)).value for each in schedules) - pi.evaluate(moved, policy).value


@pytest.mark.parametrize(
    ("schedule", "name", "expected"),
    [
        ("fit-yearly", "fit_large", [0.491507, 1]),
        ("fit-yearly", "colonoscopy_uptake", [0, 0.608817]),
        ("colonoscopy-5", "colonoscopy_uptake", [0.608817, 0.970635]),
    ],
)
def test_colorectals_thresholds(run, schedule, name, expected):
    found = run(f"impute colorectal --schedule {schedule} --unknown {name} --rivals named --points 11 --json").json
    assert found["status"] == "optimal" and np.round(found["parameters"][name]["intervals"], 6).tolist() == [expected]
    assert "between the points is not" in found["summary"]


@pytest.mark.parametrize(
    ("name", "planted"), [("sensitivity", 0.7), ("wear", 0.2), ("starts_worn", 0.3), ("discount_rate", 0.3)]
)
def test_the_profile_and_scip_agree_and_hold_the_planted_value(machine, name, planted):
    policy = pi.optimize(machine.with_parameters({name: planted})).policy
    [(low, high)] = pi.profile(machine, policy, name, points=21).intervals[name]
    assert low <= planted <= high and (low, high) != machine.bounds_of(name)
    for end, outwards in ((low, -1e-4), (high, 1e-4)):
        assert regret(machine, policy, **{name: end}) < 1e-6
        assert end in machine.bounds_of(name) or regret(machine, policy, **{name: end + outwards}) > 1e-6
    program = pi.InverseProgram(machine, policy, unknown=name)
    for sign, end in ((1, low), (-1, high)):
        result = program.solve(sign * program.model.parameter[name], solver=require_solver("scip"))
        assert (result.status, result.parameters.loc[name, "value"]) == ("optimal", pytest.approx(end, abs=1e-5))
        assert result.value == pytest.approx(pi.evaluate(result.apply(machine), policy).value)


def test_unknown_rewards_widen_the_interval_by_both_routes(machine):
    policy = pi.optimize(machine).policy
    known = pi.profile(machine, policy, "sensitivity", points=7).intervals["sensitivity"][0]
    found = pi.profile(machine, policy, "sensitivity", unknown="output", points=7)
    [(low, _)] = found.intervals["sensitivity"]
    assert low < known[0] - 0.01 and found.result.status == "optimal"
    program = pi.InverseProgram(machine, policy, unknown=["sensitivity", "output"])
    program.model.least = pyo.Objective(expr=program.model.parameter["sensitivity"])
    result = program.solve(solver=require_solver("scip"))
    assert (result.status, result.parameters.loc["sensitivity", "value"]) == ("optimal", pytest.approx(low, abs=1e-5))


def test_the_map_of_two_parameters_has_the_true_regret_at_each_point(machine):
    policy = pi.optimize(machine).policy
    found = pi.profile(machine, policy, ["sensitivity", "wear"], points=4)
    grid = found.table[found.table["on_the_grid"]]
    assert len(grid) == 5 * 4 and set(grid["verdict"]) == {"best", "beaten"}
    for point in grid.itertuples():
        expected = regret(machine, policy, sensitivity=point.sensitivity, wear=point.wear)
        assert point.regret == pytest.approx(expected, abs=1e-6)
    assert found.values == {"sensitivity": 0.7, "wear": 0.2}
    assert pi.plots.profile(found).get_ylabel() == "wear"


def test_an_interval_between_two_points_of_the_grid_is_found(machine):
    policy = pi.optimize(machine).policy
    fine, coarse = (pi.profile(machine, policy, "starts_worn", points=n).intervals["starts_worn"] for n in (21, 3))
    assert np.ravel(coarse) == pytest.approx(np.ravel(fine), abs=1e-7)


def test_a_policy_that_is_never_the_best_says_where_it_comes_closest(machine, run):
    found = run("impute m.toml --schedule replace,replace,replace,replace --unknown wear --points 5 --json")
    assert (found.code, found.json["status"], found.json["parameters"]["wear"]["intervals"]) == (1, "unverified", [])
    nearest = found.json["parameters"]["wear"]["value"]
    assert found.json["regret"] == pytest.approx(regret(machine, ["replace"] * 4, wear=nearest))


def test_a_model_from_python_has_a_profile_and_no_expressions():
    pomdp = pi.POMDP.from_function(surveillance, {"onset": pi.Parameter(0.02, bounds=(0, 0.2))})
    policy = pi.optimize(pomdp.with_parameters(onset=0.06)).policy
    [(low, high)] = pi.profile(pomdp, policy, "onset", points=11).intervals["onset"]
    assert 0.02 < low < 0.06 < high
    with pytest.raises(pi.InputError, match="profile"):
        pi.InverseProgram(pomdp, policy, unknown="onset")


def test_a_parameter_inside_a_rate_is_for_the_profile_only(colorectal):
    with pytest.raises(pi.InputError, match="profile"):
        pi.InverseProgram(colorectal.window(horizon=3), "never", unknown="growth")


@pytest.mark.parametrize(
    ("names", "options", "words"),
    [
        ("ware", {}, "wear"),
        (["wear", "sensitivity", "starts_worn"], {}, "not 3"),
        ("wear", {"points": 2}, "at least 3"),
        (["wear", "sensitivity"], {"points": 500}, "at most"),
    ],
)
def test_a_bad_profile_is_refused(machine, names, options, words):
    with pytest.raises(pi.InputError, match=words):
        pi.profile(machine, "never", names, **options)


def test_an_interval_around_the_models_own_value_is_found_however_narrow(machine):
    policy = pi.optimize(machine).policy
    [wide] = pi.profile(machine, policy, "wear", points=41).intervals["wear"]
    assert pi.profile(machine, policy, "wear", points=3).intervals["wear"] == [pytest.approx(wide)]
    [(low, high), *_] = pi.profile(machine, policy, ["wear", "starts_worn"], points=3).intervals["wear"]
    assert low <= wide[0] + 1e-4 and high >= wide[1] - 1e-4


def test_value_bounds_hold_in_a_profile_of_known_rewards(machine):
    policy = pi.optimize(machine).policy
    cap = pi.evaluate(machine, policy).value - 10
    [(low, _)] = pi.profile(machine, policy, "wear", points=11, value_bounds=(-9_000, cap)).intervals["wear"]
    assert pi.evaluate(machine.with_parameters(wear=low), policy).value == pytest.approx(cap)


def test_the_nearest_parameter_is_the_intervals_end(machine, run):
    policy = pi.optimize(machine).policy
    [(_, high)] = pi.profile(machine, policy, "wear", points=5).intervals["wear"]
    line = f"impute m.toml --schedule {policy} --unknown wear --objective nearest-l1 --prior wear=0.6"
    assert "objective is min-regret" in run(line).err
    found = run(line, "--route", "pyomo", "--solver", require_solver("scip"), "--json").json
    assert found["parameters"]["wear"]["value"] == pytest.approx(high, abs=1e-5)


def test_a_parameter_in_which_populations_differ_is_not_overwritten(run):
    assert (
        "differ in progression"
        in run("impute prostate_surveillance --schedule never --scenario all --unknown progression").err
    )


def test_batches_of_points_give_the_profile_of_one_point_at_a_time(colorectal, monkeypatch):
    arguments = colorectal.window(horizon=25), "fit-yearly", "fit_large,colonoscopy_uptake"
    with monkeypatch.context() as patch:
        patch.setattr("pomdp_inverse.studies.profile._few_policies", lambda *_: [])
        slow = pi.profile(*arguments, points=3, rivals="named").table
    quick = pi.profile(*arguments, points=3, rivals="named").table
    assert quick["verdict"].tolist() == slow["verdict"].tolist() and {"best", "beaten"} == set(quick["verdict"])
    assert quick["regret"].tolist() == pytest.approx(slow["regret"].tolist(), abs=1e-6)
