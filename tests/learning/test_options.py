"""Each option of `learn` and each key of a spec takes effect or is refused, and the report says what was set."""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from planted import SPEC, Chooser

import pomdp_inverse as pi
from pomdp_inverse.formats.catalog import copy_model

GROUPED = SPEC.replace('time = "epoch"', 'time = "epoch", group = "site"')
GIVEN = "learn v.csv --spec s.toml --out out --horizon 3 --model prostate_surveillance"


@pytest.fixture(scope="module")
def model():
    return pi.load("prostate_surveillance").window(horizon=3).with_values({"biopsy": 0.1})


@pytest.fixture(scope="module")
def visits(model):
    return Chooser(model, 0.1).records(300, 0)[0]


@pytest.fixture
def learn(tmp_path, model, visits):
    def learn_with(spec=SPEC, sites=("", ""), model=model, **options):
        (tmp_path / "s.toml").write_text(spec)
        table = visits.assign(site=[sites[person % 2] for person in visits["id"]])
        return pi.learn(table, tmp_path / "s.toml", model=model, **options)

    return learn_with


@pytest.fixture
def command(run, visits):
    visits.to_csv("v.csv", index=False)
    Path("s.toml").write_text(SPEC)
    return run


@pytest.mark.parametrize(
    "option",
    [
        {"bootstrap": 0},
        {"ridge": 0.001},
        {"jobs": 1},
        {"progress": print},
        {"normalisation": "none"},
        {"iterations": 300},
    ],
)
def test_a_given_model_refuses_the_arguments_that_it_has_no_use_for(learn, option):
    with pytest.raises(pi.InputError, match=f"`{next(iter(option))}` is for learning a whole process"):
        learn(**option)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        *(
            (f"{GIVEN} --{flag} {value}", f"--{flag} is for learning a whole process")
            for flag, value in {
                "bootstrap": 100,
                "ridge": 0.001,
                "jobs": 1,
                "normalisation": "none",
                "step": "adaptive",
                "method": "causal",
            }.items()
        ),
        *(
            (f"learn --demo lung --out out --{flag} {value}", f"--{flag} needs --model")
            for flag, value in {
                "unknown": "a",
                "private": "a",
                "per": "a=one",
                "set": "a=1",
                "scenario": "a",
                "ages": "50-54",
                "horizon": 3,
            }.items()
        ),
        (f"{GIVEN} --people 5000", "--people needs --demo"),
        ("learn v.csv --spec lung --out out --people 5000", "--people needs --demo"),
        ("learn --demo lung --out out --model tiger", "--demo is for learning a whole process"),
        (f"{GIVEN} --set biopsy=1 --unknown biopsy", "biopsy is given a value by --set"),
        (f"{GIVEN} --set biopsy=1", "--set leaves no term to estimate"),
        (f"{GIVEN} --per delay=epoch", "--per: delay is not estimated"),
        (f"{GIVEN} --per biopsy=epoch --per biopsy=one", "--per: 'biopsy' is given twice"),
        ("learn v.csv --spec s.toml --out out --model a=tiger --model a=tiger", "--model: 'a' is given twice"),
    ],
)
def test_the_command_refuses_an_option_that_would_do_nothing(command, line, words):
    done = command(line)
    assert (done.code, Path("out").exists()) == (2, False)
    assert words in done.err


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("process = { nonsense = 1 }", "Unknown key 'nonsense'"),
        ("process = { discount = 0.5 }", "process.discount is 0.5, and the model's is 1"),
        ("process = { horizon = 4 }", "process.horizon is 4, and the model's is 3"),
        ('process = { states = ["low", "high"] }', "process.states differs from the model's"),
        ('process = { actions = ["biopsy", "defer"] }', "routine action, and the model's is defer"),
        ('process = { intervention = "cut" }', "Unknown action 'cut'"),
        ('process = { absorbing = "high" }', "can be left in the model"),
        ('process = { deaths = "treated" }', "treated must be absorbing"),
        ("process = { rates = true }", "process.rates shapes learned probabilities"),
        ('process = { moves = { low = "low" } }', "process.moves shapes"),
        ('process = { shows = { low = "found" } }', "process.shows shapes"),
        ("process = { action_changes = [] }", "process.action_changes shapes"),
        ('state = { column = "seen", codes = { found = "treated" } }', "only ends a record"),
    ],
)
def test_a_given_model_refuses_keys_that_it_contradicts_or_has_no_use_for(learn, keys, words):
    with pytest.raises(pi.InputError, match=words):
        learn(SPEC + keys)


def test_a_given_model_has_no_held_out_outcome(learn):
    with pytest.raises(pi.InputError, match="visits.outcome is for held-out decisions"):
        learn(SPEC.replace('"epoch"', '"epoch", outcome = "next visit"'))


def test_a_spec_may_repeat_the_model_and_may_set_the_first_state(learn, model):
    repeated = 'process = { states = ["treated", "low", "high"], horizon = 3, absorbing = "treated" }'
    assert learn(SPEC + repeated).log_likelihood == learn().log_likelihood
    certain = learn(model=model.with_parameters(starts_high=1)).log_likelihood
    assert learn(SPEC + 'process = { first_state = "high" }').log_likelihood == pytest.approx(certain)
    assert certain != pytest.approx(learn().log_likelihood)


def test_a_group_is_matched_however_it_is_spelt(learn, model):
    expected = learn(GROUPED, ("UCSF", "PRIAS"), private="biopsy")
    own = {name: model.with_parameters(name) for name in ("UCSF", "PRIAS")}
    for given in (model, own):
        found = learn(GROUPED, ("ucsf", "Prias"), given, private="biopsy")
        pd.testing.assert_frame_equal(found.terms, expected.terms)
        assert {"Group UCSF: This is the scenario UCSF.", "Group PRIAS: This is the scenario PRIAS."} < {*found.notes}
    numbered = learn(GROUPED, ("1.0", "2"), {"1": own["UCSF"], "2": own["PRIAS"]}, private="biopsy")
    assert numbered.log_likelihood == pytest.approx(expected.log_likelihood)


def test_groups_that_would_change_nothing_are_refused(learn, model):
    with pytest.raises(pi.InputError, match="visits.group would change nothing.*JH, UCSF"):
        learn(GROUPED, ("UCFS", "PIRAS"))
    with pytest.raises(pi.InputError, match="visits.group would change nothing"):
        learn(GROUPED, ("UCSF", "PRIAS"), model.with_parameters("JH"))
    with pytest.raises(pi.InputError, match="nobody is in the group west"):
        learn(GROUPED, ("north", "south"), dict.fromkeys(["north", "south", "west"], model))
    with pytest.raises(pi.InputError, match="private terms need several groups"):
        learn(GROUPED, ("north", "North"), private="biopsy")
    assert "All groups have the same probabilities." in learn(GROUPED, ("north", "south"), private="biopsy").notes


def test_values_and_per_do_what_the_commands_options_do(learn, command, model):
    assert command(f"{GIVEN} --set delay=2 --set progression=0.2 --per biopsy=epoch").code == 0
    terms = learn(values={"delay": 2, "progression": 0.2}, per={"biopsy": "epoch"}).to_dict()["terms"]
    assert len(terms) == 3 and terms == json.loads(Path("out/learned.json").read_text())["terms"]
    both = replace(model, defaults=replace(model.defaults, unknown=("biopsy", "delay")))
    assert list(learn(model=both, values={"delay": 2}).terms.index) == ["biopsy"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"values": {"biopsy": 1}, "unknown": "biop*"}, "biopsy is given a value by `values`"),
        ({"values": {"biopsy": 1}}, "`values` leaves no term to estimate"),
        ({"values": {"nonsense": 1}}, "`values`: Unknown parameter or reward term"),
        ({"per": {"delay": "epoch"}}, "`per`: delay is not estimated"),
        ({"per": {"biopsy": "epoch"}, "model": None}, "change a given `model`"),
    ],
)
def test_values_and_per_are_refused_where_they_would_do_nothing(learn, options, words):
    with pytest.raises(pi.InputError, match=words):
        learn(**options)


def test_a_scenario_does_not_undo_a_value_that_was_set(learn, model):
    scenarios = {name: {"delay": 5.0} for name in ("north", "south")}
    given = replace(model, function=replace(model.function, scenarios=scenarios)).with_values({"delay": 1})
    pd.testing.assert_frame_equal(learn(GROUPED, ("north", "south"), given).terms, learn().terms)


def test_a_term_with_no_value_must_be_among_the_unknowns(learn, model):
    blank = replace(model, terms=tuple(replace(term, valued=term.name != "delay") for term in model.terms))
    for unknown in (None, "biopsy"):
        with pytest.raises(pi.InputError, match="delay has no known value. Add it to `unknown`"):
            learn(model=blank, unknown=unknown)
    with pytest.raises(pi.InputError, match="delay has no known value in the group south"):
        learn(GROUPED, ("north", "south"), {"north": model, "south": blank})
    assert set(learn(model=blank, unknown="biopsy,delay").terms.index) == {"biopsy", "delay"}


def test_the_report_and_the_json_say_what_was_set(command):
    done = command(f"{GIVEN} --scenario UCSF --set progression=0.2")
    notes = json.loads(Path("out/learned.json").read_text())["notes"]
    assert {"This is the scenario UCSF, with progression = 0.2.", "Held at the known values: delay."} < set(notes)
    for text in (done.out, Path("out/index.html").read_text()):
        assert "scenario UCSF, with progression = 0.2" in text and "This window stops after" in text


def test_the_notes_say_which_rows_of_a_table_were_stretched(command):
    copy_model("prostate_surveillance", Path("mine"))
    text = (
        Path("mine/model.toml")
        .read_text()
        .replace("horizon = 25", "first_age = 60, last_age = 69")
        .replace("value = 1\nlabel", 'value = "weight"\nlabel')
    )
    text = text.partition("[schedules]")[0]  # which are for other ages
    Path("mine/costs.csv").write_text("age,weight\n50,1\n55,1\n60,1\n")
    Path("mine/model.toml").write_text(text + '\n[[table]]\nfile = "costs.csv"\n')
    found = command("learn v.csv --spec s.toml --out out --model mine/model.toml --unknown biopsy --json").json
    assert any("costs.csv" in note and "is read as" in note for note in found["notes"])
