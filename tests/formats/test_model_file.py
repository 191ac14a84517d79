import numpy as np
import pandas as pd
import pytest

import pomdp_inverse as pi


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('next = "NBC", value = "rest"', 'next = "NBC", value = 0.9', r"from NBC under NS.* at age 25.*sum to 0\.9003"),
        ('next = "DOBC", value = 1', 'next = "DOBC", value = -1', "from DOBC under NS.*of DOBC is -1"),
        ('    { state = "PD", observation = "PD", value = 1 },\n', "", "Observations in PD under NS.*missing"),
        ('next = "P", value', 'next = "PP", value', "transition, entry 1.*mean 'P'"),
        ("1 - incidence", "1 - incidense", r"rates\.csv.*Did you mean 'incidence'"),
        ('value = "progression"', 'value = "rest"', '"rest" more than once'),
        ('next = "P", value', 'next = "P", vaule', "transition, entry 1.*'vaule'.*Did you mean 'value'"),
        ('per = "epoch"', 'per = "year"', r"terms\.mortality_preclinical\.per.*'epoch'"),
        ('per = "epoch"', 'pre = "epoch"', r"terms\.mortality_preclinical: Unknown key 'pre'"),
        ("value = 0\n", "", r"terms\.mammogram.*`value` is missing"),
        ('sense = "minimize"\n', "", "`sense` is missing"),
        ("format = 1", "format = 2", "format 2.*Upgrade"),
        ("format = 1", "", "format = 1"),
        ("first_age = 25", "first_age = 20", "table runs from 25-29"),
        ("first_age = 25", "first_age = ", "not valid TOML.*line"),
        ("last_age = 99", "last_age = 1e9", "epochs are past the limit"),
        ("{ NBC = 1.0 }", "{ NBC = 0.5 }", r"beliefs\.grid.*sum to 0\.5"),
        ('nhs = "50-70/3"', 'nhs = "70-50/3"', r"schedules\.nhs.*backwards"),
        ('"observe-then-move"', '"move-then-observe"', "nothing has been observed"),
        ('file = "rates.csv"', 'file = "gone.csv"', r"Cannot read .*gone\.csv"),
    ],
)
def test_a_fault_names_the_file_and_the_entry(edited, old, new, message):
    with pytest.raises(pi.InputError, match=rf"model\.toml: .*{message}"):
        pi.load(edited(old, new))


@pytest.mark.parametrize(
    ("new", "message"), [("", "missing"), ("-0.1", "not a probability"), ("82.4", "not a probability")]
)
def test_a_bad_cell_names_its_line_and_column(edited, new, message):
    with pytest.raises(pi.InputError, match=rf"rates\.csv, line 7, column sensitivity: .*{message}"):
        pi.load(edited("0.824", new, "rates.csv"))


def test_a_bad_block_is_named(edited):
    with pytest.raises(pi.InputError, match=r"inverse\.blocks: ordered, `uper`"):
        pi.InverseProgram(pi.load(edited("upper =", "uper =")).window(horizon=2), "never")


def test_an_unknown_model_suggests_the_nearest():
    with pytest.raises(pi.InputError, match="Did you mean 'breast_cancer'"):
        pi.load("breast-cancer")


@pytest.mark.parametrize(("name", "diagnosed"), [("breast_cancer", 0.112), ("breast_cancer_printed", 0.167)])
def test_yearly_rates_are_converted(name, diagnosed):
    expected = pi.evaluate(pi.load(name), "never").expected
    assert expected["mortality_clinical"] == pytest.approx(diagnosed, abs=5e-4)


def test_the_bundled_table_is_the_dissertations(corpus):
    table = pd.read_csv(corpus / "reference" / "breast_cancer_rates.csv")
    pomdp = pi.load("breast_cancer_printed")
    for row in table.itertuples():
        t = 2 * (row.from_age - 25)
        moves, signals = pomdp.moves(t)[0], pomdp.dynamics.signals[t, 1]
        ours = [moves[0, 1], moves[1, 2], moves[0, 3], signals[0, 0], signals[1, 1], *pomdp.rewards[:2, t]]
        assert np.array(ours) == pytest.approx(row[2:], rel=1e-14)
