import pickle

import numpy as np
import pytest
from scipy import stats

import pomdp_inverse as pi


def pump(wear, repair_cost=300.0, rate=0.05):
    """In dollars, maximised and discounted, with three actions."""
    fixes = np.array([np.eye(2), np.eye(2), [[1, 0], [1, 0]]])
    terms = [
        pi.Term("output", [[1, 0.4]], 1_000, (0, 10_000), unit="dollars"),
        pi.Term("inspection", [[0], [1], [0]], -20),
        pi.Term("repair", [[0], [0], [1]], -repair_cost),
    ]
    return pi.POMDP.from_arrays(
        fixes,
        [[[1, 0], [1, 0]], [[0.9, 0.1], [0.2, 0.8]], [[1, 0], [1, 0]]],
        terms,
        rates=[[0, wear], [0, 0]],
        horizon=pi.Timeline(6, first_age=0),
        start=[1 - wear, wear],
        actions=["run", "inspect", "repair"],
        idle_action="run",
        sense="maximize",
        discount_rate=rate,
    )


@pytest.fixture
def pomdp():
    parameters = {"wear": pi.Parameter(0.2, (0, 1), "beta", se=0.05), "repair_cost": 300, "rate": 0.05}
    return pi.POMDP.from_function(pump, parameters, {"harsh": {"wear": 0.5, "output": 2_000}})


def value(pomdp):
    return pi.evaluate(pomdp, "3:repair").value


def test_setting_parameters_equals_building_afresh(pomdp):
    assert value(pomdp) == value(pump(0.2))
    assert value(pomdp.with_parameters({"wear": 0.3}, rate=0).with_parameters(repair_cost=9)) == value(pump(0.3, 9, 0))
    harsh = pump(0.5).with_values({"output": 2_000})
    assert value(pomdp.with_parameters("harsh")) == value(pomdp.with_parameters(scenario="harsh")) == value(harsh)
    assert pomdp.with_parameters("harsh", rate=0.1).notes == ["This is the scenario harsh, with rate = 0.1."]
    assert pomdp.with_parameters(repair=-5).notes == ["The model has been changed to repair = -5."]
    assert (pomdp.parameters["wear"], pomdp.notes) == (0.2, [])


def test_earlier_changes_outlast_a_change_of_parameters(pomdp):
    def changed(model):
        return (
            model.window(ages=(2, 4))
            .with_values({"repair": -7})
            .with_bounds({"output": (1, 2)})
            .with_per({"output": "epoch"})
        )

    ours, afresh = changed(pomdp).with_parameters(wear=0.4, repair_cost=5), changed(pump(0.4))
    assert (value(ours), ours.start.tolist(), ours.timeline) == (value(afresh), afresh.start.tolist(), afresh.timeline)
    assert (ours.term("output").bounds, ours.term("output").per) == ((1, 2), "epoch")
    assert value(pomdp.window(horizon=9).with_parameters(wear=0.4)) == value(pump(0.4).window(horizon=9))


def test_a_model_with_parameters_pickles(colorectal):
    copy = pickle.loads(pickle.dumps(colorectal)).with_parameters(growth=0.05)
    assert np.array_equal(copy.dynamics.moves, colorectal.with_parameters(growth=0.05).dynamics.moves)
    assert not np.array_equal(copy.dynamics.moves, colorectal.dynamics.moves)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"waer": 0.1}, "Did you mean 'wear'"),
        ({"wear": 2}, "wear: 2 lies outside its bounds"),
        ({"wear": "0.1"}, "not a finite number"),
        ({"scenario": "hash"}, "Did you mean 'harsh'"),
        ({"rate": 3}, "0.03 is 3%"),
    ],
)
def test_a_bad_setting_is_named(pomdp, changes, message):
    with pytest.raises(pi.InputError, match=message):
        pomdp.with_parameters(**changes)


def test_a_bad_function_or_scenario_is_refused():
    with pytest.raises(pi.InputError, match="must return a POMDP"):
        pi.POMDP.from_function(lambda x: x, {"x": 1})
    with pytest.raises(pi.InputError, match=r"scenarios\.a: Unknown parameter"):
        pi.POMDP.from_function(pump, {"wear": 0.1}, {"a": {"tear": 1}})
    shrinking = pi.POMDP.from_function(lambda n: pump(0.1).window(ages=(n, 5)), {"n": 1})
    with pytest.raises(pi.InputError, match="not its names or its epochs"):
        shrinking.with_parameters(n=2)


def test_the_command_line_sets_scenarios_parameters_and_terms(run):
    found = run(
        "evaluate prostate_surveillance --schedule yearly --scenario PRIAS --set progression=0.2,biopsy=3 --json"
    )
    pomdp = pi.load("prostate_surveillance").with_parameters("PRIAS", progression=0.2, biopsy=3)
    assert found.json["value"] == pi.evaluate(pomdp, "yearly").value
    assert found.json["parameters"]["biopsy_finds"] == 0.7614
    assert "Did you mean 'progression'" in run("check prostate_surveillance --set progresion=1").err


SHARES = (np.arange(20_000) + 0.5) / 20_000


@pytest.mark.parametrize("distribution", ["normal", "lognormal", "gamma", "beta", "uniform"])
def test_a_distribution_has_the_value_as_its_mean_and_the_stated_spread(distribution):
    draws = pi.Parameter(0.3, None, distribution, se=0.06).quantiles(SHARES)
    assert [draws.mean(), draws.std()] == pytest.approx([0.3, 0.06], rel=1e-3)
    assert pi.Parameter(0.3, None, distribution, se=0.06).quantiles(SHARES, 0.5).mean() == pytest.approx(0.5, rel=1e-3)


def test_an_interval_a_bound_and_a_negative_cost():
    assert pi.Parameter(5, None, "normal", ci=(3, 7)).quantiles([0.025, 0.975]) == pytest.approx([3, 7])
    low, high = pi.Parameter(1.2, None, "lognormal", ci=(0.6, 2.1)).quantiles([0.025, 0.975])
    assert high / low == pytest.approx(3.5)
    cut = pi.Parameter(1, (0, 1.5), "normal", se=1).quantiles(SHARES)
    assert cut == pytest.approx(stats.truncnorm(-1, 0.5, loc=1).ppf(SHARES))
    mirrored = pi.Parameter(-25, None, "gamma", se=5).quantiles(SHARES)
    assert mirrored == pytest.approx(-stats.gamma(25).ppf(SHARES)[::-1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"se": 1}, "no `distribution`"),
        ({"distribution": "gamma"}, "either `se` or `ci`"),
        ({"distribution": "gama", "se": 1}, "Did you mean 'gamma'"),
        ({"distribution": "beta", "se": 0.6}, "below 0.5"),
        ({"distribution": "normal", "se": -1}, "at least 0"),
        ({"distribution": "normal", "ci": (1, 2)}, "must hold the value"),
        ({"distribution": "lognormal", "ci": (0, 2)}, "cannot reach 0"),
    ],
)
def test_an_impossible_distribution_is_refused(options, message):
    with pytest.raises(pi.InputError, match=message):
        pi.Parameter(0.5, **options)
