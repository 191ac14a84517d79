"""Batches of draws against one model at a time, joint distributions against SciPy, and what the draws are used for."""

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from clinic import Clinic
from scipy import stats
from scipy.linalg import expm

import pomdp_inverse as pi
from pomdp_inverse.process.exponentials import exponentials
from pomdp_inverse.studies.sensitivity.price import OnePrice

COVARIANCE = np.array([[0.04, -0.018, 0], [-0.018, 0.09, 0.003], [0, 0.003, 0.0004]])
POLICIES = ["never", "always", "51-54/2", pi.Rule("50-54/2", {"flagged": 1})]


def everything(order, rates):
    """A model with every feature that a batch must follow."""
    moves = [
        {"chain": ["well", "hidden", "found"], "value": "onset * (age / 50)^2 * speed"},
        {"state": "found", "next": "dead", "value": "worse / (1 + time_in_state)"},
        {"state": "found", "action": "test", "next": "well", "value": 0.15},
    ]
    seen = {"observation": "flagged"} if order == "observe-then-move" else {}
    at_once = [{"state": "hidden", "action": "test", "next": "found", "value": "other", **seen}]
    stay = [{"stay": ["alive", "dead"], "value": "rest"}]
    observation = [
        {"observation": "clear", "value": "rest"},
        {"action": "test", "state": ["hidden", "found"], "observation": "flagged", "value": "finds"},
        {"action": "test", "state": "well", "observation": "flagged", "value": "0.1 + 0.01 * epoch"},
    ]
    by_result = [{"state": "well", "next": "dead", "value": 0.02, **seen}] * (rates == "by result")
    given = (
        {"transition": at_once + stay, "rates": moves + by_result} if rates else {"transition": moves + at_once + stay}
    )
    return pi.load(
        {
            "sense": "maximize",
            "order": order,
            "discount_rate": "if(epoch < 3, rate, 0.02)",
            "time": {"first_age": 50, "last_age": 55},
            "states": ["well", "hidden", "found", "dead"],
            "sets": {"alive": ["well", "hidden", "found"]},
            "attributes": {"speed": {"well": 1, "hidden": "1 + onset"}},
            "tunnels": {"found": 2},
            "start": {"well": "rest", "hidden": "onset"},
            "beliefs": {"mixed": [{"well": "rest", "hidden": "finds"}]},
            "actions": ["wait", "test"],
            "idle_action": "wait",
            "observations": ["clear", "flagged"],
            "parameters": {"onset": {"value": 0.1, "bounds": [0, 0.3]}, "finds": 0.7, "rate": 0.04, "fee": 30},
            "joint": [{"distribution": "dirichlet", "counts": {"better": 50, "worse": 20, "other": 30}}],
            "probabilities": {"observation": observation, **given},
            "terms": {
                "life": {"on": {"state": "alive"}, "value": 100, "half_cycle": True, "discount_rate": "rate / 2"},
                "tests": {"on": {"action": "test", "observation": "flagged"}, "value": "-fee * age / 50"},
                "cases": {"on": {"enters": "found", "times": "finds"}, "value": -9},
                "flagged_cases": {"on": {"enters": "found", "observation": "flagged"}, "value": -2},
                "there": {"on": {"next": "hidden"}, "value": -1},
                "left": {"on": {"state": "well", "times": "1 + onset"}, "value": "fee", "terminal": True},
            },
        }
    )


@pytest.mark.parametrize("rates", [False, True, "by result"])
@pytest.mark.parametrize("order", ["observe-then-move", "move-then-observe"])
def test_a_batch_equals_its_models_one_by_one(order, rates):
    rng, whole = np.random.default_rng(0), everything(order, rates)
    values = {"onset": rng.uniform(0, 0.35, 12), "finds": rng.uniform(0.4, 1.1, 12), "worse": rng.uniform(0, 1.1, 12)}
    cases = [
        (whole, values | {"rate": rng.uniform(-0.02, 0.1, 12), "fee": rng.uniform(0, 9, 12)}, None),
        (
            whole.window((52, 54)).with_values({"tests": -3}),
            values | {"cases": rng.normal(size=12)},
            ["start", "hidden"],
        ),
        (whole.with_parameters(discount_rate=0.2, better=0.1), values, "mixed"),
        (whole.with_parameters(discount_rate=0.2), {"fee": [1, 2]}, [0.5, 0.2, 0.3, 0]),
        (whole, {"discount_rate": [0, 0.1, 2]}, None),
    ]
    for pomdp, given, belief in cases:
        (batch,) = pi.Batch.split(pomdp, given)
        (added, counts), events = batch.totals(POLICIES, belief), batch.events(POLICIES, belief)
        assert batch.is_valid.any() and (len(given) == 1 or not batch.is_valid.all())
        for draw, row in enumerate(pd.DataFrame(given).to_dict("records")):
            if not batch.is_valid[draw]:
                assert np.isnan(counts[draw]).all()
                with pytest.raises(pi.InputError):
                    pomdp.with_parameters(row)
                continue
            model = pomdp.with_parameters(row)
            for k, found in enumerate(pi.evaluate(model, policy, belief) for policy in POLICIES):
                assert [added[draw, k].sum(), *counts[draw, k]] == pytest.approx(
                    [found.value, *found.expected.values()], 1e-11
                )
                assert events[draw, k, :, :6] == pytest.approx(found.events.to_numpy(), 1e-11)
                assert model.by_stated_state(events[draw, k, :, 6:]) == pytest.approx(found.trace.to_numpy()[:-1])


@pytest.mark.parametrize("order", ["observe-then-move", "move-then-observe"])
def test_the_pyomo_model_of_unknown_parameters_has_the_same_values(order):
    pomdp, point = everything(order, False).window((50, 53)), {"onset": 0.2, "worse": 0.3, "rate": 0.1, "finds": 0.5}
    pomdp = pomdp.with_bounds({"rate": (0, 0.2), "finds": (0, 1)})
    m = pi.InverseProgram(pomdp, POLICIES[3], unknown=list(point), rivals=["always"]).model
    for name, value in point.items():
        m.parameter[name].value = value
    for key, flow in m.state_flow.items():
        m.state_probability[key].value = pyo.value(flow.expr.args[1])
    assert pyo.value(m.value["start"]) == pytest.approx(pi.evaluate(pomdp.with_parameters(point), POLICIES[3]).value)


def test_a_batch_scales_rates_and_columns():
    drawn = pi.make_draws(pi.load("aortic_aneurysm").window(horizon=12), 3, None, 0.2, 1)
    expected = [pi.evaluate(make(), "england").value for make in drawn.models]
    assert "qx" in drawn.inputs and drawn.batches()[0].totals(["england"])[0].sum(axis=2)[:, 0] == pytest.approx(
        expected, 1e-12
    )


@pytest.mark.parametrize("fastest", [1e-6, 1, 40, 1e5])
def test_the_exponentials_of_a_batch(fastest):
    rng = np.random.default_rng(0)
    rates = fastest ** rng.random((50, 7, 7)) * (rng.random((50, 7, 7)) < 0.4) * (1 - np.eye(7))
    rates[:, 0] = 0
    generators = rates - np.eye(7) * rates.sum(axis=2)[..., None]
    found = exponentials(generators)
    assert found == pytest.approx(expm(generators), abs=1e-14 * max(fastest, 1)) and (found[:, 0] == np.eye(7)[0]).all()


def of_joint(joint):
    def build(**values):
        return pi.POMDP.from_mdp(
            np.ones((1, 1, 1)),
            [pi.Term("x", [[1]], sum(values.values()) ** 2 + next(iter(values.values())))],
            horizon=1,
        )

    return pi.POMDP.from_function(build, {}, joint=[joint])


def test_a_dirichlet():
    pomdp = of_joint(pi.Dirichlet({"a": 12, "b": 3.5, "c": 0.5, "d": 0}))
    shares = {name: np.random.default_rng(k).random(40_000) for k, name in enumerate("abcd")}
    drawn, law = pd.DataFrame(pomdp.function.quantiles(shares, {})), stats.dirichlet([12, 3.5, 0.5])
    assert drawn.sum(axis=1).to_numpy() == pytest.approx(1) and not drawn["d"].any()
    assert drawn.iloc[:, :3].cov().to_numpy() == pytest.approx(law.cov(), rel=0.08)
    assert drawn.mean()[:3].to_numpy() == pytest.approx(law.mean(), rel=0.02)
    assert pomdp.with_parameters(a=0.5).parameters == pytest.approx({"a": 0.5, "b": 0.4375, "c": 0.0625, "d": 0})
    with pytest.raises(pi.InputError, match="must sum to 1"):
        pomdp.with_parameters(a=0.9, b=0.2)
    beside = pi.make_draws(pomdp, 300, {"a": [0.2, 0.4]}, None, 0).inputs
    assert beside.sum(axis=1).to_numpy() == pytest.approx(1)
    assert stats.kstest(beside["b"] / (1 - beside["a"]), stats.beta(3.5, 0.5).cdf).pvalue > 0.01


def test_a_multivariate_normal():
    function = of_joint(pi.MultivariateNormal({"a": 1, "b": -2, "c": 0}, COVARIANCE)).with_parameters(c=5).function
    shares = {name: np.random.default_rng(k).random(100_000) for k, name in enumerate("abc")}
    drawn = pd.DataFrame(function.quantiles(shares, {}))
    assert drawn.mean().tolist() == pytest.approx([1, -2, 5], abs=0.004)
    assert drawn.cov().to_numpy() == pytest.approx(COVARIANCE, rel=0.03, abs=5e-5)
    given = function.quantiles({"a": shares["a"]}, {"b": np.full(100_000, -1.7)})["a"]
    assert [given.mean(), given.var()] == pytest.approx([1 - 0.2 * 0.3, 0.04 - 0.018 * 0.2], rel=0.02)


def responding(se):
    return Clinic.random(0).write(
        edits={
            'value = "onset"': 'value = "onset * (1 - share)"',
            "[parameters]": f'[parameters]\nshare = {{ value = 0.8, distribution = "normal", se = {se} }}',
        }
    )


def test_an_invalid_draw_is_drawn_again(run):
    found = run(f"compare {responding(0.1)} --draws 2000 --rivals named --schedule always --json").json["uncertainty"]
    assert (
        found["redrawn"] == pytest.approx(stats.norm.sf(2), abs=0.01)
        and "% of them made an invalid" in found["description"]
    )
    inputs = [pi.make_draws(pi.load("m.toml"), 10, None, None, seed) for seed in range(8)]
    assert max(drawn.redrawn for drawn in inputs) > 0.05 and all(drawn.inputs["share"].max() <= 1 for drawn in inputs)
    refused = run(f"compare {responding(0.2)} --draws 100")
    assert refused.code == 2 and "past 5%" in refused.err and "probabilities.rates, entry 1" in refused.err


def test_the_value_of_learning_each_parameter():
    """Testing gains a + b^2 - 1 + c / 1000, of three standard normals."""
    gain = {"on": {"action": "test"}, "value": "a + b^2 - 1 + c / 1000"}
    pomdp = pi.load(
        {
            "sense": "maximize",
            "fully_observed": True,
            "time": {"horizon": 1},
            "states": ["s"],
            "start": {"s": 1},
            "actions": ["wait", "test"],
            "parameters": {name: {"value": 0, "distribution": "normal", "se": 1} for name in "abc"},
            "probabilities": {"transition": [{"value": 1}]},
            "terms": {"gain": gain, "life": {"on": {}, "value": 1, "bounds": [0, 2]}},
        }
    )
    found = pi.compare(pomdp, ["wait", "test"], term="life", draws=20_000).uncertainty.evppi
    assert found == pytest.approx({"b": 2 * stats.norm.pdf(1), "a": stats.norm.pdf(0), "c": 0}, abs=0.02)
    assert list(found) == ["b", "a", "c"] and found["c"] == 0


def test_the_tornado_of_an_icer(colorectal):
    short, pair = colorectal.window(horizon=12), ["colonoscopy-5", "colonoscopy-10"]
    found = pi.sensitivity(short, pair[0], versus=pair[1], draws=4, rivals="named", objective="min-regret").icer

    def icer(pomdp):
        first, second = (pi.evaluate(pomdp.with_values({"qaly": 0}), name) for name in pair)
        return (second.value - first.value) / (first.expected["qaly"] - second.expected["qaly"])

    ends = stats.gamma(25, scale=40).ppf([0.025, 0.975])
    assert found.icer == pytest.approx(icer(short))
    expected = [icer(short.with_parameters(colonoscopy_cost=end)) for end in ends]
    assert found.tornado.loc["colonoscopy_cost", ["down", "up"]].tolist() == pytest.approx(expected)
    assert found.draws["icer"].tolist() == pytest.approx(list(map(icer, pi.draw_models(short, 4))))
    assert found.tornado["swing"].is_monotonic_decreasing and found.tornado.loc["fit_cost", "swing"] == 0


def test_there_is_no_icer_where_one_policy_dominates(run):
    line = "sensitivity colorectal --schedule colonoscopy-10 --versus never --rivals named --draws 2 --no-tornado"
    assert "none, since colonoscopy-10 dominates" in run(line).out
    assert run(f"{line} --json").json["icer"]["icer"] is None


@pytest.mark.parametrize(
    ("policy", "rivals"), [("50-60/3:fit", "all"), ("surveillance", "all"), ("fit-yearly", "budget:2")]
)
def test_one_price_without_pyomo_equals_the_program(colorectal, monkeypatch, policy, rivals):
    short = colorectal.window(horizon=14).with_bounds({"qaly": (0, 5e6)})
    options = {"draws": 6, "tornado": False, "rivals": rivals, "objective": "min-regret"}
    with monkeypatch.context() as patch:
        patch.setattr(
            "pomdp_inverse.studies.sensitivity.run._solve_draw", lambda *_: pytest.fail("it took the long way")
        )
        quick = pi.sensitivity(short, policy, **options)
    monkeypatch.setattr(OnePrice, "checked", lambda *_: None)
    slow = pi.sensitivity(short, policy, **options)
    for part in ("draws", "lows", "highs", "has_regret"):
        assert getattr(quick, part).to_numpy() == pytest.approx(getattr(slow, part).to_numpy(), rel=1e-7)


def test_a_table_by_scenario(run):
    found = run("compare prostate_surveillance --scenario all --schedule 1-24/2 --schedule never --json").json[
        "scenarios"
    ]
    assert [found[name]["schedules"]["1-24/2"]["implied_cost"] for name in ("JH", "UCSF")] == pytest.approx(
        [0.202288, 0.363168], abs=1e-6
    )
    model = Clinic.random(0).write(edits={"scenarios = {": 'scenarios = { "=x$a$" = { onset = 0.3 },'})
    done = run(f"compare {model} --scenario all --rivals named --draws 20 --out t.csv --plot t.png")
    assert done.code == 0 and "By scenario" in done.out and "chance of that" in done.out
    alone = pi.compare(pi.load(model).with_parameters("mild"), rivals="named").table
    table = pi.compare_scenarios(pi.load(model), rivals="named").table
    pd.testing.assert_frame_equal(table.loc["mild"], alone, check_dtype=False)
