"""Units wherever a sheet states them, and expressions that do or do not convert them. The numbers are invented."""

import re

import numpy as np
import openpyxl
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
parameters = {{ {parameters} }}
terms.life = {{ on = {{ state = "alive" }}, value = "{reward}" }}
[table]
file = "{file}"
{keys}
[probabilities]
observation = [{{ value = 1 }}]
{rule}
"""
RATE = 'rates = [{ state = "alive", next = "dead", value = "%s" }]'
CHANCE = """transition = [{ next = "dead", value = "%s" }, { next = "alive", value = "rest" },
    { state = "dead", next = "dead", value = 1 }]"""
NQX, QX = "age,nqx / 50-54,0.02", "age,qx / 50,0.02 / 51,0.02"
YEARLY, RATE_OF_NQX = 1 - 0.98**0.2, -np.log(0.98) / 5


@pytest.fixture(params=["csv", "xlsx"])
def chance(request, tmp_path):
    """The first epoch's chance of dying, from a table whose lines are separated by " / "."""

    def of(table, value, keys="", parameters="", per_year=1, last=50, rule=CHANCE, reward=1):
        path, lines = tmp_path / f"t.{request.param}", table.split(" / ")
        if request.param == "csv":
            path.write_text("\n".join(lines), encoding="utf-8")
        else:
            book = openpyxl.Workbook()
            for line in lines:
                book.active.append([cell.strip('"') for cell in re.split(",(?!000)", line)])
            book.save(path)
        settings = {"keys": keys, "parameters": parameters, "per_year": per_year, "last": last, "reward": reward}
        (tmp_path / "m.toml").write_text(MODEL.format(file=path.name, rule=rule % value, **settings), encoding="utf-8")
        return pi.load(tmp_path / "m.toml").dynamics.moves[0].flat[1]

    return of


@pytest.fixture
def rate(chance):
    return lambda *given, per_year=1, **named: (
        -np.log1p(-chance(*given, per_year=per_year, rule=RATE, **named)) * per_year
    )


HEADINGS = {
    100: ["risk_pct", "risk_%", "RiskPer100", "per 100 PY"],
    1000: ["qx (x1000)", "1000qx", "qx*1000", "rate per 1 000"],
    100000: [
        *("incidence_per_100000", "rate_per_100_000", "cases_per_100k", "RatePer100000", "rate.per.100.000"),
        *('"Rate x 100,000"', "Taux (p. 100 000)", "Rate per 100 thousand", "per one hundred thousand"),
        *("auf 100.000 Einwohner", "rate_per_1e+05"),
    ],
    1000000: ["per 1 million"],
}


@pytest.mark.parametrize(("title", "size"), [(title, size) for size, titles in HEADINGS.items() for title in titles])
def test_a_unit_in_a_heading(rate, title, size):
    table, keys = f"age,{title} / 50,0.8 / 51,0.8", 'columns = { r = "#2" }\n'
    with pytest.raises(pi.InputError, match=f"Put per = {{ r = {size} }} in"):
        rate(table, "r", keys)
    assert rate(table, "r", keys + f"per = {{ r = {size} }}") == pytest.approx(0.8 / size)


@pytest.mark.parametrize(
    ("table", "keys"),
    [
        ('age,r / 50-54,4.5 / "Calculate Rates Per: 100,000"', ""),
        ("unit,age,r / P_HTHAB,Y50-54,4.5", ""),
        ("Death rates by age,,,(per 100000) / age,r,Female,Total / 50-54,4.5,1,2", ""),
        (",Rates per 100,000 / age,r,s / 50-54,4.5,1", ""),
        ("age,r / 50-54,4.5 / Rates per 100000 / 1 Provisional", ""),
        ("age,r / 50-54,4.5 / 1 Rates are per 100,000", ""),
        ("Incidence (per 100000) / age,Incidence,r / 50-54,2.5,4.5", ""),
        ("Age: years; rates per 100,000 / age,r / 50-54,4.5", ""),
        ("age,r / All ages,900 / Rate per 100,000 / 50-54,4.5", ""),
        ("age,r / Per lakh / 50-54,4.5", ""),
        ("age,s,r / ,per 100000, / 50-54,1,4.5", ""),
        ("age,r,(per 100000) / 50-54,4.5,", ""),
        ("Sex,age,r,Notes / M,50-54,1,Rates per 100000 / F,50-54,4.5,", 'where = { Sex = "F" }'),
        ("u,age,r / %,All ages,1 / %,50-54,1 / per 100000,50-54,4.5", 'where = { u = "per 100000" }'),
        ("Age,Rate per 100000, / ,2019,2020 / 50-54,1,4.5", 'columns = { r = "#3" }'),
        ("Site,50-54,55-59,Unit / r,4.5,5.1,per 100000 / s,1,2,%", "across = true"),
        ("Cancer,,Rate per 100000, / Site,Sex,50-54,55-59 / r,F,4.5,5.1", "across = true"),
        ("ICD 10,Site (per 100000),50-54,55-59 / C50,r,4.5,5.1", "across = true"),
    ],
)
def test_a_unit_anywhere_in_the_sheet(rate, table, keys):
    with pytest.raises(pi.InputError, match="Put per = { r = 100000 } in"):
        rate(table, "r", keys)
    assert rate(table, "r", keys + "\nper = { r = 100000 }") == pytest.approx(4.5e-5)
    assert rate(table, "r / 100000", keys) == pytest.approx(4.5e-5)


@pytest.mark.parametrize(
    ("table", "keys"),
    [
        ("age,r,Rate per 1000 / 50-54,0.01,10", ""),
        ("age,r,lx / 50-54,0.01,9 / Total,NA,100000", ""),
        (",Chance,Per 1000 / age,r,s / 50-54,0.01,10", ""),
        ("age,r,s / ,chance,per 1000 / 50-54,0.01,10", ""),
        ("u,age,r / %,All ages,1 / %,50-54,1 / share,50-54,0.01", 'where = { u = "share" }'),
        ("A cohort of 100,000 / age,r / 50-54,0.01 / Source: https://example.org/100/a%20b", ""),
    ],
)
def test_what_is_no_unit_of_the_column(rate, table, keys):
    assert rate(table, "r", keys) == pytest.approx(0.01)


def test_each_of_a_sheets_units_is_offered(rate):
    with pytest.raises(pi.InputError, match="per = { r = 100000 } or per = { r = 1000 }"):
        rate("Rates per 100000 / age,r / 50-54,4.5 / For infants per 1000 births", "r")


def test_a_heading_over_years_is_ambiguous(chance):
    table = "Age,Women,,Men, / ,2019,2020,2019,2020 / 50-54,0.01,0.02,0.03,0.04"
    with pytest.raises(pi.InputError, match='"#2" .Women 2019., "#3" .Women 2020.'):
        chance(table, "Women")
    assert chance(table, "Women 2020") == 0.02


@pytest.mark.parametrize("rr", [0.1, 0.15, 0.2, 0.5])
def test_a_small_multiplier_is_no_conversion(chance, rr):
    for value in ("rr * nqx", f"{rr} * nqx", "1 - (1 - nqx)^rr"):
        with pytest.raises(pi.InputError, match=r'over_band = \["nqx"\]'):
            chance(NQX, value, parameters=f"rr = {rr}")
    assert chance(NQX, "rr * nqx", 'over_band = "nqx"', f"rr = {rr}") == pytest.approx(rr * YEARLY)
    with pytest.raises(pi.InputError, match=r'yearly = \["qx"\]'):
        chance(QX, "rr * qx", parameters=f"rr = {rr}", per_year=2)


@pytest.mark.parametrize("value", ["prev * r", "r / 100000", "r / 100 * s", "r / 100 + s"])
def test_each_percentage_needs_its_own_hundred(chance, value):
    table = "In % / age,r,s / 50-54,0.8,0.5"
    with pytest.raises(pi.InputError, match=f"per = {{ {'s' if 's' in value else 'r'} = 100 }}"):
        chance(table, value, parameters="prev = 0.01")
    assert chance(table, "prev * r", "per = { r = 100 }", "prev = 0.01") == pytest.approx(0.00008)


def test_per_says_nothing_of_the_period(chance):
    table = "Deaths per 100,000 / " + NQX
    with pytest.raises(pi.InputError, match="over_band"):
        chance(table, "nqx", "per = { nqx = 1 }")
    assert chance(table, "nqx", 'per = { nqx = 1 }\nover_band = "nqx"') == pytest.approx(YEARLY)


def test_a_column_can_be_taken_as_it_is(chance):
    table = "From nqx / age,p / 50-54,0.004"
    with pytest.raises(pi.InputError, match=r'as_is = \["p"\]'):
        chance(table, "p")
    assert chance(table, "p", 'as_is = "p"') == 0.004


@pytest.mark.parametrize(
    ("table", "value", "keys", "expected"),
    [
        ("age,Deaths,Population / 50-54,600,200000", "Deaths / Population", "", 0.003),
        ("Rates per 100000 / age,Deaths,Population / 50-54,600,200000", "Deaths / Population", "", 0.003),
        ("age,lx,Deaths / 50-54,90000,900", "Deaths / lx", "", 0.01),
        ("age,mortality_ratio,mx / 50-54,12,0.001", "mortality_ratio * mx", "", 0.012),
        ("age,n,nqx / 50-54,5,0.02", "-log(1 - nqx) / n", "", RATE_OF_NQX),
        ("From nqx / age,n,q / 50-54,5,0.02", "-log(1 - q) / n", "", RATE_OF_NQX),
        ("age,n,nqx / 50-54,5,0.02", "nqx / (n - 2.5 * nqx)", "", 0.02 / 4.95),
        ("Incidence per 100000 / age,inc,rr / 50-54,12,1.5", "inc / 100000 * rr", "", 0.00018),
        ("Incidence per 100000 / age,inc,rr / 50-54,12,1.5", "rr * inc", "per = { inc = 100000 }", 0.00018),
        ("Incidence per 100000 / age,inc,rr / 50-54,12,1.5", "inc * 1e-5 * (1 - 0.5)", "", 0.00006),
    ],
)
def test_a_right_rate_is_accepted(rate, table, value, keys, expected):
    assert rate(table, value, keys) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("table", "value", "per_year", "expected"),
    [
        ("age,n,nqx / 50-54,5,0.02", "1 - (1 - nqx)^(dt / n)", 1, YEARLY),
        ("age,n,nqx / 50-53,4,0.02 / 54-58,5,0.1", "1 - (1 - nqx)^(dt / n)", 2, 1 - 0.98**0.125),
        (NQX, "1 - (1 - nqx)^0.2", 1, YEARLY),
        (QX, "1 - (1 - qx)^cycle", 12, 1 - 0.98 ** (1 / 12)),
        (QX, "1 - exp(log(1 - qx) * cycle)", 12, 1 - 0.98 ** (1 / 12)),
        (QX, "1 - ((1 - qx) * (1 - qx))^dt", 2, 0.02),
    ],
)
def test_a_right_chance_is_accepted(chance, table, value, per_year, expected):
    last = 50 if table == QX else 54
    assert chance(table, value, "", 'cycle = "1/12"', per_year, last) == pytest.approx(expected)


def test_the_column_that_is_named_is_the_rate_and_not_its_multiplier(rate):
    for keys in ("", "per = { rr = 1 }"):
        with pytest.raises(pi.InputError, match="per = { inc = 100000 }"):
            rate("Incidence per 100000 / age,inc,rr / 50-54,12,1.5", "rr * inc", keys)


def test_a_conversion_must_suit_each_band(chance):
    with pytest.raises(pi.InputError, match="over_band"):
        chance("age,nqx / 50-54,0.02 / 55-56,0.01", "1 - (1 - nqx)^0.2", last=56)


def test_the_advice_for_short_epochs_leads_to_the_right_number(chance, rate):
    table, keys = "age,q5 / 50-54,0.1", 'over_band = "q5"'
    with pytest.raises(pi.InputError, match=r'Its rate is "-log\(1 - q5\)"'):
        rate(table, "q5", keys, per_year=2)
    assert rate(table, "-log(1 - q5)", keys, per_year=2) == pytest.approx(-np.log(0.9) / 5)
    for value in ("rr * q5", "renamed", "rr * q5 / (1 - q5 + rr * q5)"):
        with pytest.raises(pi.InputError, match=r'Leave it listed, and write "\(1 - \(1 - q5\)\^dt\)"'):
            chance(table, value, keys, 'rr = 0.5, renamed = "q5"', per_year=2)
    with pytest.raises(pi.InputError, match="Leave it listed"):
        chance(table, "q5", keys, per_year=2, reward="3 * q5")
    assert chance(table, "rr * (1 - (1 - q5)^dt)", keys, "rr = 0.5", 2) == pytest.approx(0.5 * (1 - 0.9**0.1))


def test_a_column_is_not_converted_twice(chance, rate):
    table, keys = "age,r / 50-54,12", "per = { r = 100000 }"
    with pytest.raises(pi.InputError, match="under `per`, and again here"):
        rate(table, "r / 100000", keys)
    assert rate(table, "r / 100000", keys + '\nas_is = "r"') == pytest.approx(12e-10)
    for per_year in (1, 2):
        for of, value in ((rate, "-log(1 - nqx) / n"), (chance, "1 - (1 - nqx)^(dt / n)")):
            with pytest.raises(pi.InputError, match="Leave it listed"):
                of(NQX, value, 'width = "n"\nover_band = "nqx"', per_year=per_year)


@pytest.mark.parametrize(
    ("table", "value", "expected"),
    [("Rates per 100000 / age,a,rr / 50-54,12,1.5", "a / rr", 8e-5), ("age,Rate / 50-54,242", "Rate", 242e-5)],
)
def test_a_rate_that_may_not_be_one_persons_needs_its_unit(rate, table, value, expected):
    with pytest.raises(pi.InputError, match="per = "):
        rate(table, value, "")
    assert rate(table, value, f"per = {{ {value.split()[0]} = 100000 }}") == pytest.approx(expected)


def test_a_summary_below_a_blank_line_is_no_draw(tmp_path):
    pomdp = pi.load("colorectal")
    name, value = next(iter(pomdp.parameters.items()))
    (path := tmp_path / "draws.csv").write_text(f"{name}\n" + f"{value}\n" * 3 + f"\n{value}\n")
    with pytest.raises(pi.InputError, match="line 5.*summary"):
        pi.draw_models(pomdp, from_draws=path)
