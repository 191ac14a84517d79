"""Where two features meet, the answer is the one worked out by hand."""

import time
from pathlib import Path

import numpy as np
import pytest
from clinic import Clinic

import pomdp_inverse as pi

ONE_STATE = """
format = 1
sense = "maximize"
order = "observe-then-move"
time = {{ horizon = 1 }}
states = ["s"]
start = {{ s = 1 }}
actions = ["wait", "a", "b"]
idle_action = "wait"
observations = ["x"]
inverse = {{ unknown = ["qaly"] }}
parameters = {{ ceiling = {ceiling} }}
scenarios.rich = {{ ceiling = 1000 }}
probabilities = {{ transition = [{{ value = 1 }}], observation = [{{ value = 1 }}] }}
terms.qaly = {{ value = 50, bounds = [0, "ceiling"], on = [{{ action = "a" }}, {{ action = "b", times = 2 }}] }}
terms.cost = {{ value = -1, on = [{{ action = "a", times = 100 }}, {{ action = "b", times = 300 }}] }}
schedules.never = "never"
policies.one.nodes.n = {{ action = "a", next = "n" }}
policies.two.nodes.n = {{ action = "b", next = "n" }}
"""


def findings(done):
    return {name: row["finding"] for name, row in done.json["schedules"].items()}


def test_named_rivals_and_compare_include_the_policies_that_react(run):
    Path("m.toml").write_text(ONE_STATE.format(ceiling=1000))
    expected = {"never": "at most 100", "one": "100 to 200", "two": "at least 200"}
    assert findings(run("compare m.toml --rivals named --json")) == findings(run("compare m.toml --json")) == expected
    assert "qaly is at most 100" in run("impute m.toml --schedule never --rivals named --json").json["summary"]


def test_a_bound_is_not_given_as_the_price(run):
    Path("m.toml").write_text(ONE_STATE.format(ceiling=140))
    row = run("compare m.toml --json").json["schedules"]["two"]
    assert (row["finding"], row["implied_cost"]) == ("above the bound of 140", None)
    assert "above the bound of 140" in run("impute m.toml --schedule two --json").json["summary"]


@pytest.mark.parametrize("option", ["--set ceiling=1000", "--scenario rich"])
def test_a_terms_bounds_follow_the_parameters(run, option):
    Path("m.toml").write_text(ONE_STATE.format(ceiling=140))
    assert run(f"impute m.toml --schedule one {option} --json").json["ranges"][0]["high"] == pytest.approx(200)


def test_where_no_rewards_fit_those_of_the_least_regret_are_given(run):
    clinic = Clinic.random(0)
    found = run(f"impute {clinic.write()} --schedule test,wait,wait,test --json").json
    assert found["status"] == "infeasible"

    def regret(price):
        return clinic.best("all", price) - clinic.value(lambda t, *_: int(t in (0, 3)), price)

    assert found["least_regret"] == pytest.approx(regret(found["closest"][0]["value"]))
    assert found["least_regret"] <= min(map(regret, np.linspace(0, 100, 201)))


@pytest.mark.parametrize(
    ("event", "message"),
    [('next = "dead"', "enters"), ('state = "well", next = "dead"', "No rule"), ('enters = "well"', "No rule")],
)
def test_an_event_that_would_miscount_is_refused(run, event, message):
    done = run("check", Clinic.random(0).write(edits={'enters = "dead"': event}))
    assert done.code == 2 and message in done.err


def test_a_rules_second_age_band_is_not_dropped(run):
    clinic = Clinic.random(0)
    done = run(f"evaluate {clinic.write(edits={'0-2/2': '0-1/1:test+2-3/1:test'})} --schedule recall --json")
    assert done.json["value"] == pytest.approx(clinic.value(lambda *_: 1, 3))


def test_a_term_with_no_value_is_never_taken_as_zero(run):
    model = Clinic.random(0).write(edits={", value = -50": ", bounds = [-100, 0]", '["test"]': '["test", "death"]'})
    ask = f"{model} --schedule always --unknown test"
    for line in (
        *(f"{command} {ask}" for command in ("impute", "sensitivity", "sample", "recommend", "compare")),
        f"sweep {model} --unknown test --out s",
        f"optimize {model}",
        f"convert {model} --out m.pomdp",
    ):
        assert "death has no known value" in run(line).err, line
    counted = run(f"evaluate {model} --schedule always --json").json
    assert counted["value"] is None and counted["expected"]["death"] > 0
    pomdp = pi.load(model)
    for question in (lambda: pi.qmdp(pomdp), lambda: pi.BeliefTree(pomdp, "always").value):
        with pytest.raises(pi.InputError, match="no known value"):
            question()


def test_a_threshold_is_on_the_risk_among_the_living(run):
    clinic = Clinic(onset=0.3, fatality=0.9, sensitivity=0.7, false_alarm=0.1, horizon=7)
    stated = ', among = ["well", "hidden", "found"]'
    counts = [
        run(f"evaluate {clinic.write(edits={stated: among})} --schedule risk --json").json["expected"]["test"]
        for among in ("", stated, ', among = ["well", "hidden", "found", "dead"]')
    ]
    assert counts[0] == pytest.approx(counts[1]) != counts[2]


def test_a_map_over_two_parameters_holds_the_answer_for_one(run):
    edits = {"[parameters]": "[parameters]\nfatality = { value = 0.5, bounds = [0.1, 2] }", "0.462": '"fatality"'}
    model = Clinic(0.2, 0.462, 0.8, 0.1).write(edits=edits | {"value = 3,": "value = 12,"})
    ask = f"impute {model} --schedule test,wait,wait,wait --json --unknown"
    [(low, high)] = run(f"{ask} onset").json["parameters"]["onset"]["intervals"]
    both = run(f"{ask} onset,fatality --points 3").json
    assert both["status"] == "optimal"
    assert any(first <= low + 1e-3 and high - 1e-3 <= last for first, last in both["parameters"]["onset"]["intervals"])


@pytest.mark.parametrize(
    "line",
    [
        "evaluate {} --schedule always",
        "optimize {}",
        "compare {}",
        "check {}",
        "convert {} --out m.pomdp",
        "sweep {} --out s",
        "validate {} --unknown test,death --points 3",
        *(f"{command} {{}} --schedule always" for command in ("impute", "sample", "recommend")),
        "impute {} --schedule always --also mild=always",
        "impute {} --schedule always --draws 2",
        "impute {} --schedule always --unknown onset --points 3",
        "sensitivity {} --schedule always --draws 2 --no-tornado",
    ],
)
def test_every_report_and_its_json_say_what_was_set_and_stretched(run, line):
    Path("t.csv").write_text("age,m\n0,0.05\n2,0.05\n")
    edits = {
        "horizon = 4": "horizon = 5",
        "[parameters]": '[table]\nfile = "t.csv"\n[parameters]\nworth = 90',
        "value = 100 }": 'value = "worth" }',
        "value = 0.05 }": 'value = "m" }',
        "-50 }": "-50, bounds = [-100, 0] }",
    }
    line = line.format(Clinic.random(0).write(edits=edits)) + " --set worth=123"
    for said in (" ".join(run(line).out.split()), run(f"{line} --json").out):
        assert "worth = 123" in said and "is read as 2+" in said


def test_what_is_not_drawn_is_not_listed_as_drawn(run):
    price = 'price = { value = 50, distribution = "gamma", se = 5 }'
    model = Clinic.random(0).write(edits={"[parameters]": f"[parameters]\n{price}", "-50": '"-price"'})
    found = run(f"compare {model} --rivals named --draws 2 --set death=-50 --json").json
    words = found["uncertainty"]["description"]
    assert words.startswith("2 draws: onset from its distribution.") and words.endswith("is set or imputed: price.")


def test_default_draws_are_valid_where_several_inputs_share_a_row(run):
    edits = {
        ', distribution = "gamma", se = 0.01 }': " }\np = 0.6\nq = 0.39",
        '"flagged"]': '"flagged", "unsure"]',
        "value = 0.8 },": 'value = "p" },\n{ action = "test", state = "hidden", observation = "unsure", value = "q" },',
    }
    done = run(f"compare {Clinic(0.2, 0.5, 0.8, 0.1).write(edits=edits)} --schedule never --schedule always --draws 30")
    assert (done.code, done.err) == (0, "")


def test_a_price_that_no_policy_bears_on_is_undetermined(run):
    model = Clinic.random(0).write(edits={"value = 100 }": "value = 100, bounds = [0, 200] }"})
    assert findings(run(f"compare {model} --horizon 1 --unknown life --schedule risk --json")) == {"risk": "any"}


def test_a_population_can_be_chosen(run):
    for folder, seed in (("x", 0), ("y", 1)):
        Path(folder).mkdir()
        Clinic.random(seed).write(f"{folder}/m.toml")
    run("impute x/m.toml --schedule always --also y/m.toml=never --private test --save r.json")
    ask = "evaluate y/m.toml --schedule always --rewards r.json"
    assert "--population 1" in run(ask).err
    first, second = (run(f"{ask} --population {label} --json").json["value"] for label in (1, 2))
    assert first > second


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("impute --schedule always --schedule never", "--schedule is given more than once"),
        ("impute --schedule always --bounds test=0:5 --bounds test=0:9", "'test' is given twice"),
        ("impute --schedule always --bounds death=0:5", "death is not imputed"),
        ("impute --schedule always --bounds onset=0:0.5", "onset is not imputed"),
        ("impute --schedule always --per death=epoch", "death is not imputed"),
        ("impute --schedule always --objective nearest-l1 --weight death=2", "death"),
        ("impute --schedule always --objective nearest-l1 --prior test=1,death=2", "death"),
        ("impute --schedule always --seed 3", "--seed is for draws"),
        ("impute --schedule always --jobs 2", "--jobs is for a profile"),
        ("impute --schedule always --route pyomo", "--route is for unknown parameters"),
        ("impute --schedule always --private test", "Private"),
        ("impute --schedule always --objective center --leeway 0.3", "leeway"),
        ("impute --schedule always --belief-weights 1,2", "weight"),
        ("impute --schedule always --set test=2", "--set"),
        ("compare --seed 3", "seed"),
        ("validate --time-limit 5", "--time-limit is for the round trip"),
        ("evaluate --schedule always --population 1", "--rewards"),
        ("check --arithmetic buch-example", "--arithmetic"),
    ],
)
def test_an_option_that_would_have_no_effect_is_refused(run, line, message):
    done = run(line, Clinic.random(0).write())
    assert done.code == 2 and message in done.err


def test_curves_differ_and_are_all_named(run):
    pomdp = pi.load("breast_cancer").window(ages=(50, 55))
    policies = {f"_{name}": name for name in pomdp.named_schedules}
    ax = pi.plots.acceptability(pi.compare(pomdp, policies, draws=2, rivals="named"))
    assert len({(line.get_color(), line.get_linestyle()) for line in ax.lines}) >= len(policies)
    assert {text.get_text() for text in (ax.get_legend() or ax.figure.legends[0]).get_texts()} >= set(policies)


def test_the_time_limit_covers_building(run, monkeypatch):
    """Each look at the clock takes a minute, so the limit passes before the first solve."""
    ticks, real = iter(range(0, 10**9, 60)), time.monotonic
    monkeypatch.setattr("pomdp_inverse.activity.time", type("Clock", (), {"monotonic": lambda: real() + next(ticks)}))
    done = run(f"impute {Clinic.random(0).write()} --schedule always --draws 50 --time-limit 100")
    assert done.code == 2 and "The time limit passed while" in done.err


CHAIN = """
format = 1
name = "chain"
sense = "minimize"
order = "observe-then-move"
states = ["a", "b", "c", "dead"]
actions = ["wait"]
observations = ["none"]
start = { a = 1 }
time = { first_age = 50, last_age = 51 }
terms.count = { on = %s, value = 1 }
[probabilities]
observation = [{ observation = "none", value = 1 }]
rates = [
    { state = "a", next = "b", value = 1 },
    { state = "b", next = "c", value = 2 },
    { state = "c", next = "dead", value = 3 },
]
"""


@pytest.mark.parametrize("order", [1, -1])
def test_entering_a_state_and_being_there_are_added(tmp_path, order):
    events = ['{ enters = "b", times = 10 }', '{ next = "b" }'][::order]
    (path := tmp_path / "chain.toml").write_text(CHAIN % f"[{', '.join(events)}]")
    in_b = sum(np.exp(-t) - np.exp(-2 * t) for t in (1, 2))
    assert pi.evaluate(pi.load(path), "wait,wait").value == pytest.approx(10 * (1 - np.exp(-2)) + in_b)


def test_under_rates_one_event_may_not_name_both_stays_and_moves(tmp_path):
    (path := tmp_path / "chain.toml").write_text(CHAIN % '[{ state = ["a", "b", "c"], next = ["a", "b", "c"] }]')
    with pytest.raises(pi.InputError, match="both staying in a and moving"):
        pi.load(path)


@pytest.mark.parametrize(
    "question",
    [
        lambda pomdp, **how: pi.evaluate(pomdp, "always", **how).value,
        lambda pomdp, **how: pi.optimize(pomdp, **how).value,
        lambda pomdp, **how: pi.coefficients(pomdp, ["always"], **how).to_frame().to_csv(),
        lambda pomdp, **how: pi.Recipe(**how).solve(pomdp, "always").objective,
        lambda pomdp, **how: pi.compare(pomdp, ["always"], draws=2, **how).uncertainty.values.to_csv(),
        lambda pomdp, **how: pi.sensitivity(pomdp, "always", draws=2, tornado=False, **how).draws.to_csv(),
        lambda pomdp, **how: pi.policy_map(pomdp, points=3, **how).arithmetic,
    ],
)
def test_the_models_arithmetic_takes_effect_as_the_keyword_does(question):
    pomdp = pi.load("breast_cancer").window(ages=(50, 51))
    own = pomdp.with_arithmetic("buch-recursion")
    assert question(own) == question(pomdp, arithmetic="buch-recursion") != question(pomdp)
    assert own.with_parameters({"discount_rate": 0.01}).window(horizon=2).arithmetic == "buch-recursion"
