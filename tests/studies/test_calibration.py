import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomli_w
from natural_history import PLANTED, covers, document, predicted, targets
from scipy import stats

import pomdp_inverse as pi
from pomdp_inverse.draws import make_draws

EXACT = predicted(**PLANTED)


def calibrated(names, observed=EXACT, noise=0.05, parameters=None, keep=slice(None), **options):
    pomdp = pi.load(document(**parameters or {}))
    return pi.calibrate(pomdp, names, targets(observed, noise * EXACT)[keep], **{"draws": 400} | options)


def test_the_posterior_equals_that_on_a_grid():
    observed = EXACT * (1 + 0.4 * np.random.default_rng(3).normal(size=12).clip(-2, 2))
    prior = {"sojourn": {"value": 0.4, "distribution": "gamma", "se": 0.2}}
    found = calibrated("onset, sojourn", observed, 0.4, prior, draws=4_000)
    onset, sojourn = np.meshgrid(np.linspace(0.002, 0.012, 61), np.linspace(0.02, 1.2, 61))
    misfits = (predicted(**PLANTED | {"onset": onset, "sojourn": sojourn}) - observed) / (0.4 * EXACT)
    density = np.exp(-(misfits**2).sum(axis=-1) / 2) * stats.gamma(4, scale=0.1).pdf(sojourn)
    points, weights = np.array([onset.ravel(), sojourn.ravel()]), density.ravel() / density.sum()
    means, covariance = points @ weights, np.cov(points, aweights=weights, ddof=0)
    deviations = np.sqrt(covariance.diagonal())
    for mean, sd in (found.parameters[["mean", "sd"]].to_numpy().T, (found.draws.mean(), found.draws.std())):
        assert np.abs((mean - means) / deviations).max() < 0.05 and list(sd) == pytest.approx(deviations, rel=0.04)
    assert found.draws.corr().iloc[0, 1] == pytest.approx(covariance[0, 1] / deviations.prod(), abs=0.04)
    assert found.status == "converged" and found.effective_size >= 4_000


def test_exact_targets_give_the_planted_values():
    found = calibrated(list(PLANTED), noise=0.02)
    assert found.parameters["value"].to_dict() == pytest.approx(PLANTED, rel=1e-5) and found.warnings == []
    assert found.targets["fitted"].tolist() == pytest.approx(EXACT, rel=1e-6)
    assert found.fitted.parameters == pytest.approx(PLANTED, rel=1e-5)


def test_the_intervals_cover():
    """tests/benchmarks/calibration.py runs many more trials."""
    assert 0.86 <= np.mean([covers(seed) for seed in range(10)]) < 1


def test_two_peaks_are_both_found():
    prior = {"x": {"value": 0.2, "bounds": [-1, 1]}, "sojourn": "0.1 + 0.8 * x^2 * if(x < 0, 1, 2)"}
    draws = calibrated("x", parameters=prior, draws=2_000).draws["x"]
    assert (draws < 0).mean() == pytest.approx(1 / (1 + 0.5**0.5), abs=0.04)  # the flatter peak is the wider


@pytest.mark.parametrize(
    ("names", "options", "words"),
    [
        ("onset", {"observed": EXACT * np.tile([1, 2, 1, 1], 3)}, "The fit is poor.*deaths"),
        ("onset,finds", {"keep": slice(3)}, "do not determine finds,"),
        (
            "a,b,fatality",
            {"parameters": {"onset": "a * b / 100", **{k: {"value": 0.8, "bounds": [0, 1]} for k in "ab"}}},
            "do not determine a and b,",
        ),
        (
            "a,b",
            {"parameters": {"onset": "a + b", **{k: {"value": 0.003, "bounds": [0, 1]} for k in "ab"}}},
            "do not determine a and b,",
        ),
        (
            "sojourn",
            {"parameters": {"sojourn": {"value": 0.2, "bounds": [0.1, 0.297]}}},
            "sojourn lies at its bound, 0.297",
        ),
        ("onset", {"draws": 20}, "20 draws are too few"),
        ("onset,slope", {"time_limit": 1e-3}, "too few to trust: they are worth only"),
    ],
)
def test_it_says_what_is_wrong(names, options, words):
    (warning,) = calibrated(names, **options).warnings
    assert pd.Series([warning]).str.contains(words).all(), warning


@pytest.mark.parametrize(
    ("names", "parameters", "message"),
    [
        ("onsett", {}, "Did you mean 'onset'"),
        ("onset,onset", {}, "listed 2 times"),
        ("onset", {"onset": 0.01}, "onset has no prior"),
        ("onset", {"onset": "slope / 9"}, "follows from other parameters"),
        ("onset", {"onset": {"value": 0.01, "distribution": "gamma", "se": 0}}, "no spread"),
        ("x", {"x": {"value": 0, "bounds": [0, 1e9]}, "finds": "x"}, "No draw of the prior.*observation, entry 2"),
    ],
)
def test_refusals(names, parameters, message):
    with pytest.raises(pi.InputError, match=message):
        calibrated(names, parameters=parameters)


def test_a_python_model_over_an_infinite_horizon():
    def build(dies):
        moves = np.array([[[1 - dies, dies], [0, 1]]])
        return pi.POMDP.from_mdp(moves, [pi.Term("years", [[1, 0]], 1)], discount=0.9, start=[1, 0], idle_action="a0")

    pomdp = pi.POMDP.from_function(build, {"dies": pi.Parameter(0.5, (0, 1))})
    found = pi.calibrate(pomdp, "dies", [pi.Target(states="s1", ages="3", value=1 - 0.8**3, se=0.001)], draws=100)
    assert found.parameters.loc["dies", ["value", "sd"]].tolist() == pytest.approx([0.2, 0.001 / (3 * 0.64)], rel=0.1)


def test_the_draws_go_on_with_the_other_parameters_drawn(run):
    model = document(finds={"value": 0.8, "distribution": "beta", "se": 0.05})
    entries = [{key: x for key, x in vars(target).items() if x is not None} for target in targets(EXACT, 0.05 * EXACT)]
    model |= {"format": 1, "targets": [entry | {"ages": "{}-{}".format(*entry["ages"])} for entry in entries]}
    Path("m.toml").write_text(tomli_w.dumps(json.loads(json.dumps(model))))
    line = "calibrate m.toml --parameters onset,sojourn --draws 200 --json"
    found = run(f"{line} --out draws.csv --report fit.html").json
    assert {"value", "mean", "sd"} < found["parameters"]["onset"].keys() and found["effective_size"] >= 400
    assert run(f"{line} --jobs 2").json == found
    posterior = pd.read_csv("draws.csv")
    assert run("compare m.toml --from-draws draws.csv --out tables").code == 0
    drawn = pd.read_csv("tables/draws.csv")
    assert drawn["onset"].tolist() == pytest.approx(posterior["onset"].tolist())
    assert drawn["finds"].std() == pytest.approx(0.05, rel=0.2)
    options = "--schedule screened --objective min-regret --no-tornado --draws 3 --json"
    assert (
        "finds from its distribution" in run(f"sensitivity m.toml --from-draws draws.csv {options}").json["description"]
    )
    assert run(f"{line} --bounds onset=0.007:0.01").json["parameters"]["onset"]["at_bound"]
    assert "slope is not calibrated" in run(f"{line} --bounds slope=0:0.01").err


def one_rate(rate, parameters, **target):
    return pi.load(
        {
            "format": 1,
            "sense": "maximize",
            "fully_observed": True,
            "time": {"first_age": 50, "last_age": 79},
            "states": ["well", "ill"],
            "start": {"well": 1},
            "actions": ["wait", "other"],
            "idle_action": "wait",
            "parameters": parameters,
            "probabilities": {"rates": [{"state": "well", "next": "ill", "value": rate}]},
            "terms": {"years": {"on": {"state": "well"}, "value": 1}, "cases": {"on": {"enters": "ill"}, "value": 0}},
            "targets": [{"count": "cases", **target}],
        }
    )


UNIT = {"value": 0.1, "bounds": [0, 1]}


def test_a_thin_curved_ridge_is_followed_to_its_ends():
    found = pi.calibrate(one_rate("a * b", {"a": UNIT, "b": UNIT}, per="years", value=0.01, se=3e-5), "a,b", draws=400)
    product = -np.log(0.99)  # given it, each factor is log-uniform
    assert found.parameters["mean"].tolist() == pytest.approx([(product - 1) / np.log(product)] * 2, abs=0.03)
    assert found.parameters["97.5%"].tolist() == pytest.approx([product**0.025] * 2, abs=0.06)


def test_separate_peaks_are_not_called_determined():
    assert not pi.calibrate(
        one_rate("a", {"a": UNIT}, ages="70-79", value=0.078, se=0.001), "a"
    ).parameters.determined.a


@pytest.mark.parametrize(
    ("parameters", "window", "words"),
    [
        ({"a": {"value": 0.004, "distribution": "gamma", "se": 0.0004}}, None, "all but rules out"),
        ({"a": UNIT, "b": {"value": 0.5, "bounds": ["a", 1]}}, None, "bounds of b depend on a"),
        ({"a": UNIT}, "50-59", "window of some ages keeps none"),
        ({"a": UNIT}, "60-79", "window of some ages keeps none"),
    ],
)
def test_what_would_give_a_wrong_posterior_is_refused(parameters, window, words):
    with pytest.raises(pi.InputError, match=words):
        pi.calibrate(one_rate("a", parameters, value=0.5, se=0.001).window(window), list(parameters))


def test_the_draws_pass_on_from_a_workbook_and_to_the_fitted_model(tmp_path):
    found = pi.calibrate(one_rate("a", {"a": UNIT}, value=0.5, se=0.01), "a", draws=100)
    found.report().save(tmp_path / "posterior.xlsx")
    for source in (found.draws, tmp_path / "posterior.xlsx"):
        assert list(make_draws(found.fitted, None, source, None, 0).inputs["a"]) == pytest.approx(
            list(found.draws["a"])
        )
