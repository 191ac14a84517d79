"""Tables by age, in the layouts that statistical offices publish. The numbers are invented."""

import shutil
from functools import partial

import numpy as np
import pytest

import pomdp_inverse as pi

MODEL = """
format = 1
sense = "maximize"
order = "move-then-observe"
states = ["alive", "dead"]
actions = ["wait"]
observations = ["none"]
start = {{ alive = 1 }}
time = {{ first_age = 50, last_age = {last}, epochs_per_year = {per_year} }}
table = [{{ file = "t.csv" {keys} }} {more}]
terms.life = {{ on = {{ state = "alive" }}, value = 1 }}
[probabilities]
observation = [{{ value = 1 }}]
transition = [{{ next = "dead", value = "{value}" }}, {{ next = "alive", value = "rest" }},
    {{ state = "dead", next = "dead", value = 1 }}]
"""


@pytest.fixture
def load(model_from):
    def with_table(table, keys="", value="qx", last=52, per_year=1, more="", **others):
        text = MODEL.format(keys=keys and f", {keys}", value=value, last=last, per_year=per_year, more=more)
        return model_from(text, t=table, **others)

    return with_table


def deaths(pomdp):
    return pomdp.dynamics.moves[:, 0, 0, 1]


LAYOUTS = {
    "bands that share their ends": ("age,qx\n50\u201351,.1\n51\u201352,.2\n52\u201353,.3\n53 and over,1\n", ""),
    "a second header row": ("Life table\nAge,Chance of dying\n,qx\n50,.1\n51,.2\n52,.3\nSOURCE: invented.,\n", ""),
    "a header over two columns": ("age,Females,\n,lx,qx\n50,9,.1\n51,8,.2\n52,7,.3\n", ""),
    "words around the ages": ("age,qx\nAge 50,.1\nAges 51-51,.2\n52 years or older,.3\n", ""),
    "totals and notes": ("age,qx\nAll ages,.5\n50,.1\n51,.2\n52,.3\nTotal,.4\n\nSource: Office, 2019, table 3\n", ""),
    "Eurostat's codes": ("age,qx\nTOTAL,.9\nY_LT50,.9\nY50,.1\nY51-51,.2\nY_GE52,.3\n", ""),
    "a footnote": ("age,qx\n50,.1\n51,.2\n52,.3\n1 Provisional, and rounded, too\n", ""),
    "a column of notes": ('Notes\tage\tqx\n\t50\t.1\n\t51\t.2\n\t52\t.3\n"Total"\t\t.4\n"---"\n"Dataset: x"\n', ""),
    "lined up by spaces": (
        "Deaths by age and year\n\n Year  Age   qx\n 2020   50  0.1\n 2020   51  0.2\n 2020  52+ 0.3",
        "",
    ),
    "lined up, with spaces in cells": (
        "age group   qx\n50 years    .1\n51 years    .2\n52 and over  .3",
        'age = "age group"',
    ),
    "several years": ("Year,age,qx\n2016,50,.9\n2017,50,.1\n2017,51,.2\n2017,52,.3\n", "where = { year = 2017 }"),
    "a year and a sex": (
        "y,Sex,age,qx\n1.0,F,50,.1\n1.0,F,51,.2\n1.0,F,52,.3\n1.0,M,50,.9\n2.0,F,50,.9\n",
        'where = { y = 1, sex = "f" }',
    ),
    "side by side": ("M,,F,\nage,qx,age,qx\n50,.9,50,.1\n51,.9,51,.2\n52,.9,52,.3\n", 'columns = { qx = "qx#2" }'),
    "other ages at the side": ("age,q,age,qx\n1,.9,50,.1\n2,.9,51,.2\n3,.9,52,.3\n", 'age = "age#2"'),
    "headings that differ in case": ("age,Qx,qx\n50,.9,.1\n51,.9,.2\n52,.9,.3\n", ""),
    "words in Dutch": ("age;qx\n50 jaar;0,1\n51 jaar;0,2\n52 jaar of ouder;0,3\nBron: verzonnen\n", ""),
    "an age that is not needed and cannot be read": ("age,qx\n28 days,.9\n50,.1\n51,.2\n52,.3\nonbekend,.9\n", ""),
    "ages with no heading": (
        "Title;;;;\n;men;;women;\n;qx;;qx;\n50;,9;e;,1;e\n51;,9;e;,2;e\n52;,9;e;,3;e\n",
        'age = "#1", columns = { qx = "women" }',
    ),
    "no header at all": ("50,.9,.1\n51,.9,.2\n52,.9,.3\n", 'age = "#1", columns = { qx = "#3" }'),
    "names above the header": (
        ",Men,,Women,\n,lx,qx,lx,qx\nage,n,p,n,p\n50,9,.9,9,.1\n51,9,.9,9,.2\n52,9,.9,9,.3\n",
        'columns = { qx = "qx#2" }',
    ),
    "a column by its whole heading": (
        "age,Men,,Women,\n,mx,qx,mx,qx\n50,1,.9,1,.1\n51,1,.9,1,.2\n52,1,.9,1,.3\n",
        'columns = { qx = "Women qx" }',
    ),
    "ages across, by year": (
        "Table 3, 2019\nYear,50,51,52\n2001,.9,.9,.9\n2002,.1,.2,.3\n",
        'across = true, where = { Year = 2002 }, columns = { qx = "#2" }',
    ),
    "ages across, by measure": (
        "Sex,Measure,50,51,52+\nM,qx,.9,.9,.9\nF,mx,.9,.9,.9\nF,qx,.1,.2,.3\nSource: us\n",
        'across = true, where = { Sex = "F" }',
    ),
    "overlapping bands, of which some are kept": (
        "age,qx\n50-52,.9\n50,.1\n51,.2\n51+,.9\n52+,.3\n",
        'where = { age = [50, 51, "52+"] }',
    ),
    "a unit that is another column's": (
        "age,lx,qx\n50,9,.1\n51,8,.2\n52,7,.3\nlx: survivors per 100,000 born\nWith 95% limits\n",
        "",
    ),
    "a unit that the file denies": ("Per 100,000\nage,qx\n50,.1\n51,.2\n52,.3\n", "per = { qx = 1 }"),
    "percentages under a heading that says so": (
        "age,Risk (%)\n50,10%\n51,20%\n52,30%\n",
        'columns = { qx = "Risk (%)" }',
    ),
    "year-olds": ("age,qx\n50-year-olds,.1\n51-J\u00e4hrige,.2\n52-54-year-olds,.3\n", ""),
    "bands that became dates": ("age,qx\n0-4,.9\n5-Sep,.9\n14-Oct,.9\n50,.1\n51,.2\n52,.3\n", ""),
    "ages across, after a code": ("ICD 9,ICD 10,Site,50,51,52\n174,C50,qx,.1,.2,.3\n", "across = true"),
    "ages across, with a word": ("x,Alter 50,Alter 51,ab 52\nqx,.1,.2,.3\n", "across = true"),
    "bad cells and gaps at unused ages": ("age,qx\n<1,Suppressed\n50,.1\n51,.2\n52,.3\n60-64,\n", ""),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout(load, layout):
    assert deaths(load(*LAYOUTS[layout])).tolist() == [0.1, 0.2, 0.3]


def test_a_rate_per_100000_is_converted_by_an_expression_and_refused_without_one(load):
    table = 'age,"Rate per 100,000"\n50,0.4\n51+,"1,230.5"\n'
    pomdp = load(table, 'columns = { rate = "Rate per 100,000" }', "rate / 100000")
    assert deaths(pomdp) == pytest.approx([0.4e-5, 1230.5e-5, 1230.5e-5])
    with pytest.raises(pi.InputError, match='counts per 100,000. Put per = { "Rate per 100,000" = 100000 }'):
        load(table, value="Rate per 100,000", last=50)


@pytest.mark.parametrize(
    "ages",
    [
        ("50-54.9", "55-64.9"),
        ("50 to <55", "55 to <65"),
        ("[50,55)", "[55,Inf)"),
        ("[50,54]", "55-"),
        ("\u226454", "\u226555"),
        ("50-54", ">54"),
        ("&lt;55 years", "55 &amp; over"),
        ("50 bis unter 55 Jahre", "55 Jahre und \u00e4lter"),
        ("de 50 \u00e0 54 ans", "55 ans et plus"),
        ("menos de 55 a\u00f1os", "55 y m\u00e1s a\u00f1os"),
        ("50 tot 55 jaar", "55 tot 60 jaar"),
        ("50\uff5e54\u6b73", "55\u6b73\u4ee5\u4e0a"),
        ("54 or younger", "over 54"),
        ("50- bis unter 55-J\u00e4hrige", "55-J\u00e4hrige und \u00e4lter"),
        ("AGE50-54", "AGE55PLUS"),
    ],
)
def test_bands_as_offices_spell_them(load, ages):
    table = 'age,p\n"{}",.1\n"{}",.2\n'.format(*ages)
    assert deaths(load(table, value="p", last=59, per_year=12)).tolist() == [0.1] * 60 + [0.2] * 60


@pytest.mark.parametrize(
    ("table", "keys", "size"),
    [
        ("age;Rate per 100'000\n50+;0.18\n", "", 100000),
        ("age;Rate per 1\u202f000\n50+;0.18\n", "", 1000),
        ("age;Taux pour 100\u00a0000\n50+;0,18\n", "", 100000),
        ("age;Rate per 1,00,000\n50+;0.18\n", "", 100000),
        ("age;Rate (\u2030)\n50+;0.18\n", "", 1000),
        ("age;Incidence (%)\n50+;0.18\n", "", 100),
        ("age;Cases/10\u2075\n50+;0.18\n", "", 100000),
        ("Rates per 100,000 women\nage,Female\n50+,0.18\n", "", 100000),
        ("age\tCrude Rate\n50+\t0.18\n---\nNote: rates are per 100,000 people.\n", "", 100000),
        ("age,r,unit\n50+,0.18,per million\n50+,7,count\n", ', where = { unit = "per million" }', 1000000),
        (",je 1.000\nage,Frauen\n50+,0.18\n", "", 1000),
    ],
)
def test_a_stated_unit_must_be_converted(load, table, keys, size):
    keys = 'columns = { r = "#2" }' + keys
    for value in ("r", "0.8 * r", "1 - exp(-r * dt)", "0.001 + r / 10"):
        with pytest.raises(pi.InputError, match=f"per = {{ r = {size} }}"):
            load(table, keys, value)
    for more, value in ((f", per = {{ r = {size} }}", "r"), ("", f"2 * r / {size} / 2"), ("", f"r * {size}^-1")):
        assert deaths(load(table, keys + more, value)) == pytest.approx([0.18 / size] * 3)


def test_units_are_followed_through_parameters_and_cancel_in_a_ratio(model_from):
    def with_parameters(parameters, table="Per 1,000\nage,a,b\n50+,0.2,0.8\n"):
        text = MODEL.format(keys="", value="p", last=50, per_year=1, more="")
        return deaths(model_from(f"parameters = {{ {parameters} }}" + text, t=table))[0]

    assert with_parameters('people = 1000, each = "a / people", p = "2 * each"') == pytest.approx(0.0004)
    assert with_parameters('p = "a / (a + b)"') == pytest.approx(0.2)
    with pytest.raises(pi.InputError, match="counts per 1,000"):
        with_parameters('rr = 0.5, each = "rr * a", p = "each"')
    with pytest.raises(pi.InputError, match="reaches 240, which is too much"):
        with_parameters('p = "1 - exp(-crude_rate)"', "age,Crude Rate\n50+,240\n")


@pytest.mark.parametrize(
    "header",
    [
        "age,5qx,other",
        "age,\u2099q\u2093,other",
        "age,nqx - probability of dying between ages x and x+n,other",
        'age,"Probability of dying q(x,n)",other',
        "age,Probability of dying between ages x and x + 5,other",
        "Life tables (period 5x1)\nage,qx,other",
        "age,qx,lx",
    ],
)
def test_a_life_tables_chance_over_five_years_is_not_read_as_yearly(load, header):
    table, keys = f"{header}\n50-54,0.0203,1\n55-59,0.0305,2\n", 'columns = { q = "#2" }'
    for more, value in (("", "q"), (', yearly = "q"', "q"), ("", "1.2 * q"), ("", "1 - (1 - q)^dt")):
        with pytest.raises(pi.InputError, match=r'over_band = \["q"\]'):
            load(table, keys + more, value, last=59)
    for per_year in (1, 12):
        chances = deaths(load(table, keys + ', over_band = "q"', "q", last=59, per_year=per_year))
        assert [1 - np.prod(1 - band) for band in np.split(chances, 2)] == pytest.approx([0.0203, 0.0305])


def test_a_rate_between_x_and_x_plus_n_is_no_chance_over_the_band(load):
    table = "Abridged life table: nMx and nqx\nage,nMx - death rate between ages x and x+n\n50-54,0.004\n"
    assert deaths(load(table, 'columns = { m = "#2" }', "1 - exp(-m)")) == pytest.approx([1 - np.exp(-0.004)] * 3)


def test_a_yearly_chance_of_dying_is_not_read_as_monthly(load):
    table = "age,qx\n50,.02\n51,.02\n52,.02\n"
    with pytest.raises(pi.InputError, match=r'yearly = \["qx"\]'):
        load(table, per_year=12)
    for keys, value in (('yearly = "qx"', "qx"), ("", "1 - (1 - qx)^dt")):
        assert np.prod(1 - deaths(load(table, keys, value, per_year=12))[:12]) == pytest.approx(0.98)
    assert "read as the chance in one year" in load("age,qx\n50-54,.02\n").notes[0]


def test_a_chance_over_a_band_holds_over_that_band(load):
    table = "age,nqx\n<1 year,0.005\n1-49 years,0.04\n50-51 years,0.02\n52-56 years,0.03\n57+ years,1\n"
    pomdp = load(table, 'width = "n"', "1 - (1 - nqx)^(dt / n)", last=56, per_year=2)
    assert [np.prod(1 - part) for part in np.split(deaths(pomdp), [4])] == pytest.approx([0.98, 0.97])
    with pytest.raises(pi.InputError, match="over a whole band"):
        load(table, value="nqx")
    with pytest.raises(pi.InputError, match=r"57\+ years is open"):
        load(table, 'width = "n"', "1 - (1 - nqx)^(dt / n)", last=57)


@pytest.mark.parametrize(
    ("table", "keys", "message"),
    [
        ("age,qx\n50,.1\n51,.2\n", "", "no row for the ages 52-59"),
        ("age,qx\n50,.1\n51,.2\n54,.1\n55,.1\n58+,.3\n", "", "no row for the ages 52-53, 56-57"),
        ("age,qx\n51,.1\n55,.2\n", "", "no row for the ages 50,"),
        ("age,qx\n50,.1\n55,.2\n", "first_ages = false", "no row for the ages 51-54, 56-59"),
        ("age,qx\n50-54,.1\n55-59,.2\n50-54,.3\n", "", "line 4.*pick one, as in where"),
        ("age,qx\n50,.1\n,.2\n55,.3\n", "", "line 3.*cannot read the age ''"),
        ("age,qx\n50-J\u00e4hrige,.1\n", "", "no row for the ages 51-59"),
        ("age,qx\n5-Sep,.1\n60+,.2\n", "", "cannot read the age '5-Sep'"),
        ("age,qx\n50,.1\nfifty-five,.2\n", "", "cannot read the age 'fifty-five'"),
        ("age,qx,qx\n50+,.1,.2\n", "", '"qx#2" is the second'),
        ("age,qx,age\n50+,.1,60+\n", "", '"age#2" is the second'),
        ("year,age,qx\n2016,50+,.1\n", "where = { year = 2017 }", "no row has year = 2017. The column holds: 2016"),
        ("year,age,qx\n2017,50,.1\n,51,.2\n", "where = { year = 2017 }", "line 3, column year: .*Fill the column down"),
        ("Race,age,qx\nAll,50,.1\nAll,55*,.2\nAll,60,.3\n", "", r"cannot read the age '55\*'"),
        ("Race,age,qx\nTotal,50,.1\nTotal,,.2\nTotal,60,.3\n", "", "cannot read the age ''"),
        ("age,qx\n50,.1\n55 (a),..\n60,.3\n", "", "line 3.*cannot read the age"),
        ("age,qx\n45,.1\n50,.1\n*55,.3\n", "", "line 4.*cannot read the age"),
        ("age,Rate per 100k\n50+,.1\n", 'columns = { qx = "Rate per 100k" }', "per = { qx = 100000 }"),
        ("age,qx\n50-54,Suppressed\n55+,.1\n", "", "line 2, column qx: 'Suppressed' is not a number"),
        ("age  a   qx\n50   1   .1\n55+      .2\n", "", "line 3.*spaces do not show which"),
        (
            "age,Men,,Women,\n,mx,p,mx,p\n50+,.1,.1,.1,.1\n",
            'columns = { qx = "Women" }',
            '"#4" .Women mx., "#5" .Women p.',
        ),
        ("age,qx\n50+,.1\n", 'columns = { q = "#3" }', "no column #3: the table has 2"),
        ("age,qx\n50+,.1\n", 'sheet = "one"', "not a workbook"),
        ("age,qx\n50+,.1\n", 'where = { age = ["50+", "60+"] }', r"no row has age = 60\+"),
        ("age,qx\n50+,.1\n", "per = { q = 100 }", "Unknown column 'q'"),
        ("age,qx\n50-54,.1\n55+,1\n", 'over_band = "qx"', r"55\+ is open"),
        ("age,qx\n50-59,1.5\n", 'over_band = "qx"', "line 2, column qx: 1.5 is not a probability"),
        ("age,qx\n50,.1\n55 og derudover igen,.2\n", "", "cannot read the age '55 og"),
        ("x,50-54,55+\nqx,.1,..\n", "across = true", r"line 2, column 55\+: '..' is not a number"),
        ("x,50-54,55+\nqx,.1,.2\n", 'across = true, age = "x"', "Remove `age`"),
        ("age,qx\n50+,.1\n", "colums = {}", "Unknown key 'colums'. Did you mean 'columns'"),
    ],
)
def test_what_is_missing_or_ambiguous_is_named(load, table, keys, message):
    with pytest.raises(pi.InputError, match=message):
        load(table, keys, last=59)


def test_first_ages_run_to_the_next_row_and_a_stretched_last_row_is_noted(load):
    abridged = "age,p\n0,.9\n1,.9\n5,.9\n45,.1\n51,.2\n"
    load = partial(load, value="p")
    assert (deaths(load(abridged)).tolist(), load(abridged).notes) == ([0.1, 0.2, 0.2], [])
    assert "row 51 of t.csv is read as 51+, so it serves up to age 99" in load(abridged, last=99).notes[0]
    stated = load("age,p\n50,.1\n51,.2\n", "first_ages = true")
    assert (deaths(stated).tolist(), stated.notes) == ([0.1, 0.2, 0.2], [])


@pytest.mark.parametrize("stray", ["2021", "999,.5", "1,Provisional figures"])
def test_a_stray_number_does_not_hide_that_a_row_is_stretched(load, stray):
    assert "serves up to age 75" in load(f"age,qx\n50,.1\n55,.2\n60,.3\n{stray}\n", last=75).notes[0]


def test_an_exact_spelling_wins_over_a_name_in_another_case(load):
    table = "age,Deaths,N,lx,Lx\n50-54,4,1000,10,40\n"
    assert deaths(load(table, 'width = "n"', "Deaths / N * n")) == pytest.approx([0.02] * 3)
    pomdp = load(table, 'columns = { l = "lx", L = "Lx" }', "l / L")
    assert deaths(pomdp) == pytest.approx([0.25] * 3)
    assert deaths(pomdp.with_factors({"l": 2})) == pytest.approx([0.5] * 3)


def test_a_unit_is_checked_through_a_parameter_and_among_the_rates(model_from):
    text = MODEL.format(keys=', yearly = "qx"', value="p", last=52, per_year=1, more="")
    with pytest.raises(pi.InputError, match="over a whole band"):
        model_from('parameters.p = "nqx"' + text, t="age,nqx,qx\n50-54,.1,.1\n")
    with pytest.raises(pi.InputError, match="so it is a probability"):
        model_from('parameters.p = "qx"' + text + 'rates = [{ next = "dead", value = "p" }]', t="age,qx\n50+,.1\n")


def test_several_tables_have_their_own_ages(load):
    table, other = "age,qx\n50,.1\n51,.2\n52,.3\n", "x,qx,ratio\n<52,.01,2\n52+,.02,3\n"
    second = ', { file = "u.csv", age = "x" %s }'
    pomdp = load(table, value="qx * ratio + more", more=second % ', columns = { more = "qx" }', u=other)
    assert deaths(pomdp) == pytest.approx([0.21, 0.41, 0.92])
    with pytest.raises(pi.InputError, match=r"'qx' is a column of t\.csv and of u\.csv"):
        load(table, more=second % "", u=other)


def test_no_table_of_a_model_is_overwritten(load, run):
    load("age,qx\n50+,.1\n", more=', { file = "u.csv" }', u="age,other\n50+,1\n")
    assert "Cannot replace u.csv" in run("evaluate machine --schedule never --out u.csv").err


def test_a_yearly_column_is_not_converted_inside_an_expression(load):
    assert deaths(load("age,qx\n50+,.1\n", 'yearly = "qx"', "2 * qx")).tolist() == [0.2] * 3
    with pytest.raises(pi.InputError, match="listed under `yearly`"):
        load("age,qx\n50+,.1\n", 'yearly = "qx"', "2 * qx", per_year=2)


COMPETING = """
format = 1
sense = "minimize"
order = "move-then-observe"
states = ["well", "sick", "dead"]
actions = ["wait"]
observations = ["none"]
start = { well = 1 }
time = { first_age = 50, last_age = 50, epochs_per_year = 12 }
table = { file = "t.csv", yearly = ["a", "b", "c"] }
terms.none = { on = {}, value = 0 }
[probabilities]
observation = [{ value = 1 }]
transition = [{ state = "sick", next = "sick", value = 1 }, { state = "dead", next = "dead", value = 1 },
    { state = "well", next = "well", value = "%s" }, { state = "well", next = "sick", value = "%s" },
    { state = "well", next = "dead", value = "%s" }]
"""


@pytest.mark.parametrize("values", [("rest", "b", "c"), ("a", "b", "c"), ("a", "rest", "c")])
@pytest.mark.parametrize("shares", [(0.3, 0.4, 0.3), (0, 0.25, 0.75), (1, 0, 0)])
def test_competing_yearly_probabilities_hold_after_a_year(model_from, values, shares):
    pomdp = model_from(COMPETING % values, t="age,a,b,c\n50,{},{},{}".format(*shares))
    assert pi.evaluate(pomdp, ["wait"] * 12).trace.loc[51].tolist() == pytest.approx(shares, abs=1e-12)


def test_competing_yearly_probabilities_over_one_are_refused(model_from):
    with pytest.raises(pi.InputError, match=r"out of well sum to 1\.3 at age 50"):
        model_from(COMPETING % ("rest", "b", "c"), t="age,a,b,c\n50,0,0.7,0.6")


def test_the_breast_model_converts_each_yearly_probability_on_its_own(lifetime):
    assert lifetime.moves(0)[0, 0, [1, 3]] == pytest.approx(
        1 - np.sqrt(1 - np.array([0.0000817, 0.0005434])), rel=1e-12
    )


SINGLE_YEARS, BANDS = 0.004 * 1.08 ** np.arange(10), np.repeat([0.004, 0.006], 5)
PER_100000 = {
    'yearly = ["Rate per 100,000"]': 'columns = { r = "Rate per 100,000" }',
    'value = "Rate per 100,000"': 'value = "r / 1e5"',
}


@pytest.mark.parametrize(
    ("name", "edits", "expected"),
    [
        *((name, {}, SINGLE_YEARS) for name in ("cdc_bands", "cdc_two_row_header", "hmd_spaces")),
        *((name, {}, BANDS) for name in ("footer", "open_top", "unused_cell", "wonder")),
        ("years_long", {"yearly": "where = { Year = 2016 }, yearly"}, SINGLE_YEARS),
        ("sexes_side_by_side", {"yearly": 'columns = { qx = "qx#2" }, yearly'}, 0.7 * SINGLE_YEARS),
        *((name, PER_100000, np.repeat([230.1e-5, 260.4e-5], 5)) for name in ("seer", "per_100000")),
        ("per_100000_small", PER_100000, np.repeat([0.4e-5, 0.7e-5], 5)),
        (
            "who_nqx",
            {'yearly = ["nqx"]': 'width = "n"', 'value = "nqx"': 'value = "1 - (1 - nqx)^(dt / n)"'},
            1 - np.repeat([0.98, 0.97], 5) ** 0.2,
        ),
    ],
)
def test_the_corpus_of_tables(corpus, tmp_path, name, edits, expected):
    for path in (corpus / "cases" / "tables").glob(f"{name}.*"):
        shutil.copyfile(path, tmp_path / path.name)
    model = tmp_path / f"{name}.toml"
    for old, new in edits.items():
        model.write_text(model.read_text().replace(old, new))
    assert deaths(pi.load(model)) == pytest.approx(expected, rel=2e-4)  # the tables are rounded


@pytest.mark.parametrize(
    ("name", "keys", "refusal", "expected"),
    [
        ("unit_in_row", 'over_band = "Women"', "over_band", [0.004093, 0.006176]),
        ("unit_in_footer", 'per = { "Crude Rate" = 100000 }', "per = ", [0.000042, 0.00007]),
        ("age_words", "", None, [0.0021, 0.0023, 0.0026]),
        ("age_escaped", "", None, 1 - np.exp([-0.007, -0.011])),
        ("unheaded_ages", 'age = "#1"', "Unknown column 'age'", [0.0019, 0.0021, 0.0024]),
        ("names_above_header", "", None, [0.0018, 0.0020, 0.0022]),
        ("strict", "", None, [0.003, 0.005]),
        ("opendocument", "", None, [0.003, 0.005]),
        ("ages_across", 'across = true, columns = { qx = "2002" }', "Unknown column 'age'", [0.0030, 0.0033, 0.0036]),
        ("overlapping_bands", "", None, 1 - np.exp([-24e-5, -61e-5, -104e-5])),
        ("group_heading", 'columns = { Women = "#6" }', r'"#6" \(Women qx\)', [0.14815, 0.18182, 0.21429]),
    ],
)
def test_the_corpus_of_sheets(corpus, tmp_path, name, keys, refusal, expected):
    for path in (corpus / "cases" / "sheets").glob(f"{name}.*"):
        shutil.copyfile(path, tmp_path / path.name)
    model = tmp_path / f"{name}.toml"
    if refusal:
        with pytest.raises(pi.InputError, match=refusal):
            pi.load(model)
        model.write_text(model.read_text().replace("table = {", f"table = {{ {keys},"))
    assert np.unique(deaths(pi.load(model))) == pytest.approx(expected, rel=2e-4)


def test_a_percentage_is_not_divided_twice(load):
    with pytest.raises(pi.InputError, match="divide them already"):
        load("age,qx\n50+,2%\n", keys="per = { qx = 100 }", value="qx")
