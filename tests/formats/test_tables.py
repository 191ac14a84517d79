"""The same table, as people save it."""

import re
from decimal import Decimal

import numpy as np
import openpyxl
import pytest

import pomdp_inverse as pi
from pomdp_inverse.formats.catalog import copy_model
from pomdp_inverse.formats.table import read_table


def european(text):
    return text.replace(",", ";").replace(".", ",")


def percentages(text):
    return re.sub(r"0\.\d+", lambda number: f"{Decimal(number[0]) * 100:f} %", text)


def reversed_rows(text):
    header, *rows = text.splitlines()
    return "\n".join([header, *rows[::-1]])


def loud_header(text):
    header, rest = text.split("\n", 1)
    return ",".join(f" {name.upper().replace('_', ' ')}\u00a0" for name in header.split(",")) + "\n" + rest


SAME = {
    "semicolons and decimal commas": european,
    "tabs": lambda text: text.replace(",", "\t"),
    "quoted decimal commas": lambda text: re.sub(r"0\.(\d+)", r'"0,\1"', text),
    "percentages": percentages,
    "european percentages": lambda text: european(percentages(text)),
    "byte-order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "header case and spaces": loud_header,
    "empty rows and columns": lambda text: text.replace("\n", ",,\n\n,,,,\n"),
    "a title": lambda text: "Rates by age, 2012\nage\n\n" + text,
    "en dashes": lambda text: text.replace("-", " \u2013 "),
    "first ages": lambda text: re.sub(r"-\d+|\+", "", text),
    "any order": reversed_rows,
}


@pytest.fixture
def rewritten(tmp_path):
    def load(change):
        model = copy_model("breast_cancer", tmp_path / "m")
        table = model.with_name("rates.csv")
        changed = change(table.read_text())
        table.write_bytes(changed if isinstance(changed, bytes) else changed.encode())
        return pi.load(model)

    return load


def assert_same(pomdp, clean):
    assert np.array_equal(pomdp.dynamics.transition, clean.dynamics.transition)
    assert np.array_equal(pomdp.dynamics.observation, clean.dynamics.observation)
    assert np.array_equal(pomdp.rewards, clean.rewards)


@pytest.mark.parametrize("change", SAME)
def test_the_same_numbers_to_the_last_bit(rewritten, lifetime, change):
    assert_same(rewritten(SAME[change]), lifetime)


def test_a_workbook(edited, lifetime):
    model = edited("rates.csv", "rates.xlsx")
    book = openpyxl.Workbook()
    book.active["A1"] = "Notes"
    sheet = book.create_sheet("rates")
    for line in ["Rates by age", "", *model.with_name("rates.csv").read_text().splitlines()]:
        sheet.append([None, *(float(cell) if cell.startswith("0.") else cell for cell in line.split(","))])
    sheet["F9"].number_format = "0.0%"
    book.save(model.with_name("rates.xlsx"))
    assert_same(pi.load(model), lifetime)
    book.copy_worksheet(sheet)
    book.save(model.with_name("rates.xlsx"))
    with pytest.raises(pi.InputError, match="Name one as `sheet`"):
        pi.load(model)
    model.with_name("rates.xlsx").write_bytes(b"PK broken")
    with pytest.raises(pi.InputError, match="not a readable workbook"):
        pi.load(model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace("40-44", "40-43"), "line 6.*40-43 and 45-49 leave a gap"),
        (lambda text: text.replace("40-44", "40-45"), "line 6.*40-45 and 45-49 overlap"),
        (lambda text: text.replace("45-49", "40-44"), "overlap"),
        (lambda text: text.replace("85+", "85-89"), "model covers ages 25-99"),
        (lambda text: text.replace("40-44", "Apr-44"), "line 5.*cannot read the age 'Apr-44'"),
        (lambda text: text.replace("0.824", "82.4%"), "no % sign"),
        (lambda text: text.replace("0.824", "0,824"), "line 7.*more cells"),
        (lambda text: text.replace("specificity", "Sensitivity"), "specificity"),
        (lambda text: text.replace("-", "\u2013").encode("cp1252"), "line 2.*Save the file as UTF-8"),
        (lambda text: text.replace("age,", "agee,"), "Did you mean 'agee'"),
        (lambda text: text.replace("0.45382", '"0.45382'), "line 7.*never closed"),
        (lambda text: "", "age"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(rewritten, change, message):
    with pytest.raises(pi.InputError, match=rf"rates\.csv.*{message}"):
        rewritten(change)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("k;x;y\na;1,234;0,5", 1.234),
        ("k,x\na,1.234", 1.234),
        ("k;x;y\na;1.234;0,5", None),
        ('k,x\na,"1,234"', None),
        ("k;x\na;1,234", None),
    ],
)
def test_a_mark_that_could_be_for_thousands_is_never_guessed(tmp_path, text, expected):
    (tmp_path / "t.csv").write_text(text)
    table = read_table(tmp_path / "t.csv", ["k"])
    if expected:
        assert table.numbers("x").tolist() == [expected]
    else:
        with pytest.raises(pi.InputError, match=r"line 2, column x.*could mean 1\.234 or 1234"):
            table.numbers("x")
