import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import CLINICAL, PRECLINICAL, random_model

import pomdp_inverse as pi
from pomdp_inverse.draws.probabilities import SAMPLERS, Box
from pomdp_inverse.studies.sensitivity.result import summarise


def models(pomdp, sampler, count, amount=0.1):
    box = Box(pomdp, amount)
    return [box.model(point) for point in SAMPLERS[sampler](box, count, np.random.default_rng(0))]


def assert_in_the_box(pomdp, moved, amount):
    for kind in ("transition", "observation"):
        before, after = getattr(pomdp.dynamics, kind), getattr(moved.dynamics, kind)
        assert np.abs(after.sum(axis=-1) - 1).max() < 1e-12
        assert (np.abs(after - before) <= amount * before * (1 + 1e-12)).all()  # so zeros stay zero


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("amount", [0.1, 0.9])
def test_draws_stay_on_the_simplex_and_in_the_box(lifetime, sampler, amount):
    for pomdp in (lifetime.window(ages=(48, 56)), random_model(0).pomdp, random_model(1, states=8).pomdp):
        for moved in models(pomdp, sampler, 20, amount):
            assert_in_the_box(pomdp, moved, amount)
            assert not np.array_equal(moved.dynamics.transition, pomdp.dynamics.transition)
            assert np.array_equal(moved.dynamics.absorbing, pomdp.dynamics.absorbing)


def test_one_at_a_time_stays_in_the_box_and_moves_one_column(lifetime):
    for pomdp in (lifetime, random_model(0).pomdp):
        box = Box(pomdp, 0.1)
        for ends in box.one_at_a_time().values():
            for end in ends:
                assert_in_the_box(pomdp, box.model(end), 0.1)
    box = Box(lifetime, 0.1)
    factors = box.one_at_a_time()
    assert set(factors) == {"incidence", "progression", "other_death", "sensitivity", "specificity"}
    up = box.model(factors["incidence"][1]).dynamics.moves[:, 0, 0]
    assert up[:, [1, 3]] == pytest.approx(lifetime.dynamics.moves[:, 0, 0][:, [1, 3]] * [1.1, 1])


def test_the_default_sampler_is_uniform():
    """Against plain rejection from the whole simplex, on a row whose box is cut to a hexagon."""
    row, amount = np.array([0.25, 0.35, 0.4]), 0.3
    pomdp = pi.POMDP.from_arrays(np.ones((1, 1, 1)), [[row]], [pi.Term("x", [[1]])], horizon=1)
    ours = np.array([point[0] for point in SAMPLERS["uniform"](Box(pomdp, amount), 4000, np.random.default_rng(1))])
    anywhere = np.random.default_rng(2).dirichlet(np.ones(3), 200_000)
    inside = anywhere[(np.abs(anywhere - row) <= amount * row).all(axis=1)]
    for direction in [*np.eye(3), [1, -1, 0], [1, 2, -3]]:
        assert stats.ks_2samp(ours @ direction, inside @ direction).pvalue > 0.01


def test_rows_that_share_a_parameter_share_a_draw(lifetime):
    (moved,) = models(lifetime.window(ages=(45, 54)), "uniform", 1)
    moves = moved.dynamics.transition  # [epoch, action, observation, state, next]
    assert len(np.unique(moves[:10, :, :, 0, 1])) == 1  # one incidence per band, whatever the action
    assert moves[0, 0, 0, 0, 1] != moves[10, 0, 0, 0, 1]
    assert np.array_equal(moves[:, 0, 0, 0, 3], moves[:, 0, 0, 1, 3])  # other_death, from NBC and from P


def test_algorithm_5_2_1_barely_moves(lifetime):
    window = lifetime.window(ages=(40, 44))
    covered = {
        name: np.ptp([m.moves(0)[0, 1, 2] for m in models(window, name, 50)]) / (0.2 * 0.2083333) for name in SAMPLERS
    }
    assert covered["buch"] < 0.4 < 0.9 < covered["uniform"]


def test_the_summary_matches_scipy():
    values = np.random.default_rng(0).normal(3, 1, 50)
    row = summarise(pd.DataFrame({"x": [*values, np.nan]})).loc["x"]
    low, high = stats.t.interval(0.95, 49, values.mean(), stats.sem(values))
    assert [row["H"], row["D"], row["solved"]] == pytest.approx(
        [(high - low) / 2, (high - low) / 2 / values.mean(), 50]
    )


def test_each_draw_is_the_program_on_its_model_with_any_number_of_jobs(short):
    def capped(program):
        program.reward(CLINICAL, 1).setub(0.3)

    settings = {"draws": 4, "variant": capped, "objective": "nearest-l2"}
    found = pi.sensitivity(short, "uspstf-2009", **settings)
    program = pi.InverseProgram(models(short, "uniform", 4)[2], "uspstf-2009")
    capped(program)
    assert found.draws.loc[3].tolist() == pytest.approx(
        program.solve("nearest-l2").rewards[[PRECLINICAL, CLINICAL]].mean().tolist(), abs=1e-6
    )
    assert pi.sensitivity(short, "uspstf-2009", jobs=2, **settings).to_dict() == found.to_dict()


def test_infeasible_draws_are_listed_and_left_out(short):
    widest = pi.InverseProgram(short, "uspstf-2009").solve("max-min-gap").objective
    found = pi.sensitivity(short, "uspstf-2009", margin=0.999 * widest, draws=12, tornado=False)
    assert 0 < len(found.infeasible) < 12
    assert found.draws.loc[found.infeasible].isna().all(axis=None)
    assert (found.summary["solved"] == 12 - len(found.infeasible)).all()


def test_a_guidelines_implied_cost(run):
    line = "sensitivity breast_cancer --ages 45-59 --schedule uspstf-2009 --unknown mammogram --objective min-regret"
    found = run(line, "--draws", 5, "--json", "--plot", "t.png").json
    (summary,) = found["summary"]
    implied = pi.compare(pi.load("breast_cancer").window(ages=(45, 59)), ["uspstf-2009"]).table["implied_cost"].iloc[0]
    assert summary["original"] == pytest.approx(implied)
    assert summary["min"] < summary["max"]
    factors = [row["factor"] for row in found["tornado"]]
    assert (factors[0], factors[-1]) == (CLINICAL, "specificity") and "incidence" in factors[:3]


SCREENING = """
format = 1
sense = "minimize"
order = "observe-then-move"
states = ["well", "hidden", "gone"]
actions = ["wait", "screen"]
observations = ["clear", "found"]
idle_action = "wait"
start = { well = 1 }
time = { first_age = 40, last_age = 49 }
table = { file = "t.csv" }
inverse = { unknown = ["illness"] }
terms.test = { on = { action = "screen", state = ["well", "hidden"] }, value = 100 }
terms.illness = { on = { state = "hidden", times = "weight" }, bounds = [0, 1e6] }
[probabilities]
observation = [{ observation = "clear", value = "rest" },
    { action = "screen", state = "hidden", observation = "found", value = "finds" }]
transition = [{ next = "gone", value = 0.02 }, { state = "gone", next = "gone", value = 1 },
    { state = "well", next = "hidden", value = "onset" }, { state = "well", next = "well", value = "rest" },
    { state = "hidden", next = "hidden", value = "rest" },
    { state = "hidden", observation = "found", next = "gone", value = 1 }]
"""
HEADER, AMONG = "age,onset,finds,weight\n", {"objective": "min-regret", "rivals": ["41-49/1", "41-49/4", "never"]}


@pytest.mark.parametrize("parameters", ["", "parameters.unused = 1"], ids=["probabilities", "inputs"])
def test_the_answer_does_not_depend_on_how_a_table_is_cut_into_rows(model_from, parameters):
    by_year = "".join(f"{age},{0.01 + age * 1e-11},{0.95 + age * 1e-11},1\n" for age in range(40, 50))
    one, other = (
        pi.sensitivity(model_from(parameters + SCREENING, t=HEADER + rows), "41-49/2", draws=5, tornado=False, **AMONG)
        for rows in ("40-49,0.01,0.95,1\n", by_year)
    )
    assert one.lows.to_numpy() == pytest.approx(other.lows.to_numpy(), rel=1e-3)
    assert one.lows.std().iloc[0] > 0.01 * one.lows.mean().iloc[0]


def test_both_ends_of_a_range_are_followed_through_the_draws_and_the_tornado(model_from):
    extra = 'parameters = { cost = { value = 100, distribution = "gamma", se = 10 } }'
    pomdp = model_from(extra + SCREENING.replace("value = 100", 'value = "cost"'), t=HEADER + "40+,0.01,0.95,1\n")
    found = pi.sensitivity(pomdp, "41-49/2", draws=4, **AMONG)
    ends = pi.compare(pomdp, ["41-49/2"], rivals=AMONG["rivals"]).table[["cost_low", "cost_high"]].to_numpy()[0]
    assert found.is_a_range and found.original_ends.to_numpy()[0] == pytest.approx(ends)
    # The price is proportional to the cost of a test, and inversely so to the weight.
    assert np.hstack([found.lows, found.highs]) == pytest.approx(found.inputs[["cost"]].to_numpy() / 100 * ends)
    tornado = found.tornado.droplevel(["term", "ages"])
    assert set(tornado.index) == {"cost", "onset", "finds", "weight"}
    percentiles = stats.gamma(100).ppf([0.025, 0.975])
    assert tornado.loc["cost", ["down_high", "up_high"]].tolist() == pytest.approx(percentiles / 100 * ends[1])
    assert tornado.loc["weight", ["down_low", "up_low"]].tolist() == pytest.approx(ends[0] / np.array([0.9, 1.1]))
    assert tornado.loc["finds", "extent"].endswith("0.9 to 1.05")  # past which it is no probability
    assert not pi.sensitivity(pomdp, "41-49/2", draws=2, tornado=False, ranges="none", **AMONG).has_ends


def test_the_tornado_has_the_costs_and_utilities_of_a_model_without_parameters(model_from):
    found = pi.sensitivity(model_from(SCREENING, t=HEADER + "40+,0.01,0.9,1\n"), "41-49/2", draws=2, **AMONG)
    tornado, low = found.tornado.droplevel(["term", "ages"]), found.original_ends["low"].iloc[0]
    assert tornado.loc[["value of test", "weight"], "up_low"].tolist() == pytest.approx([1.1 * low, low / 1.1])
    ax = pi.plots.tornado(found, end="low")
    assert {bar.get_y() + bar.get_height() / 2 for bar in ax.patches} == set(range(len(tornado)))  # not staggered
    assert pi.plots.spread(found).get_legend().get_texts()[0].get_text() == "low end of the range"


def test_draws_in_which_no_price_explains_the_policy_are_counted_and_kept_apart():
    def choice(middle):
        terms = [pi.Term("gain", [[0], [1], [2]], 1, (0, 10)), pi.Term("cost", [[0], [middle], [4]], -1)]
        return pi.POMDP.from_arrays(np.ones((3, 1, 1)), np.ones((3, 1, 1)), terms, horizon=1, sense="maximize")

    pomdp, options = pi.POMDP.from_function(choice, {"middle": 1}), {"unknown": "gain", "objective": "min-regret"}
    found = pi.sensitivity(pomdp, "a1", from_draws={"middle": [0.5, 1.5, 3]}, tornado=False, **options)
    assert found.has_regret.tolist() == [False, False, True]
    assert found.summary[["low_mean", "high_mean"]].to_numpy()[0] == pytest.approx([1, 3])
