"""Terms of a given model: against plain recursion, planted costs and Rust's published estimates."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted import SPEC, Chooser, bus_engines, bus_spec, coverage, four_stages, informative_test, no_effects
from support import random_model, render_in_chromium

import pomdp_inverse as pi
from pomdp_inverse.learning.beliefs import Decisions
from pomdp_inverse.learning.blocks import Blocks
from pomdp_inverse.learning.likelihood import Choices, Likelihood
from pomdp_inverse.learning.soft_values import ChoiceModel

DOLLARS = ["blood_test", "surgery"]


@pytest.fixture
def learn(tmp_path):
    def learn_from(table, model, spec=SPEC, **options):
        table.to_csv(tmp_path / "visits.csv", index=False)
        (tmp_path / "spec.toml").write_text(spec)
        return pi.learn(tmp_path / "visits.csv", tmp_path / "spec.toml", model=model, **options)

    return learn_from


def by_term(pomdp, epochs, beliefs, actions, n_beliefs, blocks=None):
    """The likelihood with a coefficient for each term, times its known value."""
    loadings = -pomdp.sign * pomdp.rewards[:, :, None] * np.eye(len(pomdp.terms))[:, None]
    is_open, effects = np.ones(len(pomdp.states), dtype=bool), no_effects(len(pomdp.actions))
    model = ChoiceModel(pomdp, loadings, is_open, effects, blocks or Blocks(pomdp.dynamics))
    decisions = Decisions.at(epochs, beliefs, np.zeros((len(epochs), 0)), actions)
    return Likelihood([Choices(model, decisions)], np.ones(len(actions)), n_beliefs)


@pytest.mark.parametrize("seed", range(6))
def test_the_values_equal_plain_recursion_and_the_score_finite_differences(seed):
    pomdp, rng = random_model(seed, horizon=3).pomdp, np.random.default_rng(seed)
    beliefs, epochs = rng.dirichlet(np.ones(len(pomdp.states)), 4), np.array([0, 0, 1, 2])
    likelihood, point = by_term(pomdp, epochs, beliefs, rng.integers(2, size=4), 512), np.full(4, 5.0)
    found = likelihood.groups[0].values(point, likelihood.belief_sets[0])[0][likelihood.rows]
    expected = np.array(
        [Chooser(pomdp, 0.2).values(t, tuple(belief)) for t, belief in zip(epochs, beliefs, strict=True)]
    )
    assert found == pytest.approx(expected - expected[:, :1], abs=1e-7)
    steps = 1e-5 * np.eye(4)
    slopes = [(likelihood.at(point + h).log_likelihood - likelihood.at(point - h).log_likelihood) / 2e-5 for h in steps]
    assert likelihood.at(point).score == pytest.approx(slopes, rel=1e-5, abs=1e-6)


def test_an_endless_horizon_equals_a_long_one_and_its_score_finite_differences():
    pomdp, rng = informative_test().with_parameters(discount_rate=0.4), np.random.default_rng(0)
    beliefs, epochs, point = rng.dirichlet(np.ones(2), 30), np.zeros(30, dtype=int), np.ones(3)
    endless, long = (by_term(pomdp.window(horizon=h), epochs, beliefs, np.arange(30) % 3, 64) for h in ("endless", 50))
    assert endless.at(point).log_likelihood == pytest.approx(long.at(point).log_likelihood, abs=2e-3)
    slopes = [
        (endless.at(point + h).log_likelihood - endless.at(point - h).log_likelihood) / 0.02 for h in np.eye(3) / 100
    ]
    assert endless.at(point).score == pytest.approx(slopes, rel=5e-3)


@pytest.mark.parametrize(
    ("pomdp", "unknown", "noise"),
    [(informative_test(4), ["illness", "test", "treatment"], 1), (four_stages(), DOLLARS, 1_000)],
    ids=["a test that only informs", "four states in dollars"],
)
def test_intervals_cover_the_planted_costs(tmp_path, pomdp, unknown, noise):
    """tests/benchmarks/learning.py takes more samples, and longer horizons."""
    covered, means = coverage(pomdp, unknown, noise, tmp_path, samples=50, people=500)
    assert 0.90 <= covered.mean() <= 0.99
    assert means.tolist() == pytest.approx([pomdp.term(name).value[0] for name in unknown], rel=0.05, abs=0.03 * noise)


def test_known_terms_set_the_units_and_the_likelihood_is_true(learn):
    pomdp = four_stages()
    table, planted = Chooser(pomdp, 1_000).records(3_000, 0)
    found = learn(table, pomdp, unknown=DOLLARS)
    assert (
        found.problems == {}
        and found.decisions == (table["did"] != "").sum()
        and found.noise == pytest.approx(1_000, rel=0.1)
    )
    assert 0 < found.log_likelihood - planted < 6  # half a chi-square with three degrees of freedom
    assert found.apply().term("surgery").value[0] == found.terms.loc["surgery", "value"]
    cents = pomdp.with_values({"life": 1e6, "years_left": 1e6})
    assert learn(table, cents, unknown=DOLLARS).terms.to_numpy() == pytest.approx(
        100 * found.terms.to_numpy(), rel=1e-3
    )


def test_groups_share_some_terms_and_keep_others(learn):
    models = {"north": four_stages(), "south": four_stages(0.2).with_values({"surgery": 8_000})}
    tables = [Chooser(model, 1_000).records(3_000, 1)[0].assign(region=name) for name, model in models.items()]
    table = pd.concat(part.assign(id=part["region"] + part["id"].astype(str)) for part in tables)
    spec = SPEC.replace('time = "epoch"', 'time = "epoch", group = "region"')
    found = learn(table, models, spec, unknown=DOLLARS, private="surgery")
    planted = pd.Series({"blood_test": 300, "surgery@north": 5_000, "surgery@south": 8_000})
    assert ((found.terms["value"] - planted).abs() < 3 * found.terms["std_error"]).all() and len(found.terms) == 3
    assert found.apply(models["south"], "south").term("surgery").value[0] == found.terms.loc["surgery@south", "value"]
    assert learn(table, models, spec, unknown=DOLLARS).log_likelihood < found.log_likelihood - 100
    with pytest.raises(pi.InputError, match="person south0: Unknown group 'south'"):
        learn(table, {"north": models["north"]}, spec, unknown=DOLLARS)


@pytest.mark.parametrize(
    ("discount", "expected"), [(0.9999, [9.7558, 2.6275, -300.250]), (0, [7.3055, 70.2769, -306.641])]
)
def test_rusts_table_ix(corpus, tmp_path, discount, expected):
    (tmp_path / "spec.toml").write_text(bus_spec())
    found = pi.learn(corpus / "records" / "bus_months.csv", tmp_path / "spec.toml", model=bus_engines(discount))
    assert [*found.terms["value"], found.log_likelihood] == pytest.approx(expected, abs=0.01)
    assert (found.decisions, found.noise, found.problems) == (8_156, None, {})


def test_what_the_choices_do_not_determine_has_no_number(learn):
    pomdp = informative_test(3)
    table = Chooser(pomdp).records(300, 0)[0]
    terms = (*pomdp.terms, pi.Term("rent", 1, 0), pi.Term("kit", [[0], [2], [0]], 0))
    found = learn(table, pi.POMDP(pomdp.dynamics, pomdp.timeline, terms, pomdp.start, discount=0.95))
    assert list(found.terms.dropna().index) == ["illness", "treatment"] and list(found.problems) == ["not identified"]
    assert found.terms.loc["illness"].tolist() == pytest.approx(learn(table, pomdp).terms.loc["illness"].tolist(), 1e-3)
    assert found.to_dict()["terms"]["rent"]["value"] is None
    with pytest.raises(pi.InputError, match="test is not estimable"):
        found.apply()
    always = learn(table.assign(did="wait", seen=""), pomdp)
    assert "no finite optimum" in always.problems and always.terms["value"].isna().all()
    backwards = learn(table, pomdp.with_values({"illness": -3}), unknown=["test", "treatment"])
    assert "no scale" in backwards.problems and backwards.terms["value"].isna().all()


def test_times_may_be_the_models_ages(learn):
    pomdp = informative_test(4)
    table = Chooser(pomdp).records(200, 0)[0]
    aged = pi.POMDP(pomdp.dynamics, pi.Timeline(4, 50, 2), pomdp.terms, pomdp.start, discount=0.95, idle_action="wait")
    expected = pytest.approx(learn(table, pomdp).log_likelihood)
    assert learn(table.assign(epoch=50 + table["epoch"] / 2), aged).log_likelihood == expected
    assert learn(table, aged).log_likelihood == expected
    assert learn(table.assign(epoch=50.4 + table["epoch"] / 2), aged).log_likelihood == expected
    with pytest.raises(pi.InputError, match=r"line \d+: this decision falls after the model's epochs 0-2"):
        learn(table, pomdp.window(horizon=3))
    with pytest.raises(pi.InputError, match="earliest is 1. Set visits.origin"):
        learn(table.assign(epoch=table["epoch"] + 1), pomdp)
    with pytest.raises(pi.InputError, match="earliest is 2015"):
        learn(table.assign(epoch=table["epoch"] + 2015), pomdp.window(horizon="endless"))


def test_an_impossible_record_is_named(learn):
    rows = [("a", 0, "", "test"), ("a", 1, "positive", "treat"), ("b", 0, "", "wait"), ("b", 1, "positive", "treat")]
    with pytest.raises(pi.InputError, match="lines 4 and 5: the record of person b .* never shows positive after wait"):
        learn(pd.DataFrame(rows, columns=["id", "epoch", "seen", "did"]), informative_test())


def test_the_command_takes_scenarios_as_groups(run):
    pomdp = pi.load("prostate_surveillance").window(horizon=4).with_values({"biopsy": 0.3})
    tables = [
        Chooser(pomdp.with_parameters(name), 0.1).records(400, 0)[0].assign(cohort=name) for name in ("JH", "UCSF")
    ]
    pd.concat(part.assign(id=part["cohort"] + part["id"].astype(str)) for part in tables).to_csv("v.csv", index=False)
    Path("s.toml").write_text(SPEC.replace('time = "epoch"', 'time = "epoch", group = "cohort"'))
    found = run("learn v.csv --spec s.toml --model prostate_surveillance --horizon 4 --out out --json").json
    assert abs(found["terms"]["biopsy"]["value"] - 0.3) < 3 * found["terms"]["biopsy"]["std_error"] < 0.1
    assert pd.read_csv("out/terms.csv")["value"].tolist() == pytest.approx([found["terms"]["biopsy"]["value"]])
    assert "biopsy is estimated as" in render_in_chromium(Path("out/index.html"))
    line = "learn v.csv --spec s.toml --model prostate_surveillance --horizon 4 --out out --json --set biopsy_finds=0.3"
    assert run(line).json["log_likelihood"] != pytest.approx(found["log_likelihood"], abs=0.1)
    assert "needs --model" in run("learn v.csv --spec s.toml --unknown biopsy --out out").err


def test_whoever_is_given_an_action_is_alive_and_a_late_result_is_the_tests(learn):
    pomdp = four_stages()
    table = Chooser(pomdp, 1_000).records(500, 0)[0].sort_values(["id", "epoch"])
    blank = table.replace({"seen": {"nothing": ""}})
    assert learn(blank, pomdp, unknown=DOLLARS).log_likelihood == pytest.approx(
        learn(table, pomdp, unknown=DOLLARS).log_likelihood
    )
    prompt = [("x", 0, "", "test"), ("x", 1, "high", ""), ("x", 2, "", "operate")]
    late = [("x", 0, "", "test"), ("x", 2, "high", "operate")]
    both = [pd.concat([table, pd.DataFrame(rows, columns=table.columns)]) for rows in (prompt, late)]
    assert np.ptp([learn(each, pomdp, unknown=DOLLARS).log_likelihood for each in both]) < 1e-9


def test_terms_that_the_records_do_not_reach_leave_the_others_estimable(learn):
    pomdp = pi.load("prostate_surveillance").window(horizon=6).with_values({"biopsy": 0.3})
    table = Chooser(pomdp, 0.15).records(1_500, 0)[0]
    deferred = table.query("epoch == 0 and did == 'defer'")["id"]
    found = learn(table[table["id"].isin(deferred)], pomdp.with_per({"biopsy": "epoch"}))
    assert found.terms["value"].isna().tolist() == [True] + [False] * 5 and "no finite optimum" in found.problems
    assert ((found.terms["value"] - 0.3).abs() < 3 * found.terms["std_error"])[1:].all()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"average": True}, "discount below 1"),
        ({"discount": 1}, "discount below 1"),
        ({"discount": 0.9, "allowed": [[True, True], [True, False]]}, "bars some actions"),
    ],
)
def test_a_criterion_or_a_bar_that_noisy_choices_do_not_fit_is_refused(learn, settings, cause):
    moves, terms = np.array([[[0.5, 0.5], [0, 1]], [[0, 1], [0, 1]]]), [pi.Term("x", [[1, 0], [0, 0]], 1, (0, 9))]
    records = pd.DataFrame([("a", 0, "s0", "a0"), ("a", 1, "s0", "a1")], columns=["id", "epoch", "seen", "did"])
    with pytest.raises(pi.InputError, match=cause):
        learn(records, pi.POMDP.from_mdp(moves, terms, **settings), unknown=["x"])
