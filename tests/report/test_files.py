import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from matplotlib.figure import Figure
from support import CLINICAL, PRECLINICAL, render_in_chromium

import pomdp_inverse as pi

IMPUTE = "impute breast_cancer --schedule uspstf-2009 --ages 50-52"
COMPARE = "compare breast_cancer --ages 50-59"
HOSTILE = "=1+<script>alert(1)</script> $\\frac{ & 5%"


@pytest.mark.parametrize(
    ("line", "words", "images"),
    [
        (IMPUTE, ["Binding rivals", "What the policy identifies", "highspy", "screen at 50, 52"], 1),
        (IMPUTE + " --margin 0.1", ["Conflict", "Lower the margin"], 0),
        (COMPARE, ["not medical advice", "uspstf-2024", "pyomo"], 2),
    ],
)
def test_a_report_is_one_page_that_needs_no_network(run, line, words, images):
    run(line, "--report", "page.html")
    source = Path("page.html").read_text()
    assert all(target.startswith("data:") for target in re.findall(r'(?:src|href)="([^"]*)', source))
    page = render_in_chromium(Path("page.html"))
    assert page.count("<img") == images
    assert all(word in page for word in words)


@pytest.mark.parametrize(
    "line",
    [
        "evaluate three_state --schedule example",
        "optimize breast_cancer --ages 50-51",
        "impute three_state --schedule example",
        IMPUTE + " --unknown mammogram,false_positive --objective min-regret",
        "sweep breast_cancer --ages 50-51,60-61 --out sweep",
    ],
)
def test_commands_draw(run, line):
    assert run(line, "--plot", "picture.png").code == 0
    assert Path("picture.png").read_bytes().startswith(b"\x89PNG")


def test_tables_keep_their_digits_in_every_format(run):
    expected = run(IMPUTE, "--json").json["rewards"][CLINICAL]
    for target in ("t.csv", "t.xlsx", "t.tex", "folder"):
        assert run(IMPUTE, "--out", target).code == 0
    for table in (
        pd.read_csv("t.csv"),
        pd.read_csv("folder/rewards.csv"),
        pd.read_excel("t.xlsx", "rewards", engine="openpyxl"),
    ):
        assert table[f"{CLINICAL} imputed"].tolist() == pytest.approx(expected, rel=1e-14)
    assert len(pd.read_csv("t-duals.csv")) > 63
    assert r"mortality\_clinical imputed" in Path("t.tex").read_text()


def test_a_users_names_stay_text_everywhere(run, edited):
    edited("[terms.false_positive]", f"[terms.'{HOSTILE}']")
    model = edited("nhs =", f"'{HOSTILE}' =")
    impute = ["--unknown", f"{HOSTILE},mammogram", "--objective", "min-regret", "--schedule", "50-52/2"]
    for command, more in (("compare", []), ("impute", impute)):
        for target in ("t.csv", "t.xlsx", "t.tex"):
            pictures = ["--report", "page.html", "--plot", "p.svg"] if target == "t.csv" else []
            assert run(f"{command} {model} --ages 50-52 --out {target}", *more, *pictures).code == 0
        assert "<script" not in Path("page.html").read_text() + Path("p.svg").read_text()
        assert "&lt;script&gt;alert(1)" in Path("page.html").read_text()
        assert f"'{HOSTILE}" in Path("t.csv").read_text()
        cells = [cell for sheet in openpyxl.load_workbook("t.xlsx") for row in sheet for cell in row]
        assert {cell.data_type for cell in cells if cell.value == HOSTILE} == {"s"}
        assert r"\$\textbackslash{}frac\{ \& 5\%" in Path("t.tex").read_text()


@pytest.mark.parametrize("option", ["--plot p.gif", "--report r.pdf", "--out t.ods", "--plot no/p.png"])
def test_a_file_that_cannot_be_written_is_refused_first(run, option):
    done = run(f"{IMPUTE} --save r.json {option}")
    assert (done.code, list(Path().iterdir())) == (2, [])


def test_a_missing_extra_gives_the_install_command(run, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert 'pip install ".[plot]"' in run(IMPUTE, "--plot", "p.png").err


def test_plots_take_and_return_axes_and_show_the_data(short):
    program = pi.InverseProgram(short, "uspstf-2009")
    result, (left, right) = program.solve(), Figure().subplots(1, 2)
    assert pi.plots.rewards(result, program.ranges(), left) is left
    assert (left.get_xlabel(), left.get_ylabel()) == ("age", "reward (deaths)")
    lines = {line.get_label(): line for line in left.lines}
    assert np.array_equal(lines[CLINICAL].get_ydata(), result.rewards[CLINICAL])
    assert lines["test"].get_xdata().tolist() == [50, 52]
    polygon = program.polygon(PRECLINICAL, CLINICAL)
    assert np.array_equal(pi.plots.feasible_set(polygon, result, right).patches[0].get_xy()[:-1], polygon)


@pytest.mark.parametrize("target", ["mine/rates.csv", "mine/../mine/rates.csv"])
def test_a_command_does_not_write_over_its_own_input(run, target):
    run("new breast_cancer mine")
    before = Path("mine/rates.csv").read_bytes()
    assert "one of this command's inputs" in run("evaluate mine --schedule never --out", target).err
    assert Path("mine/rates.csv").read_bytes() == before


def test_sensitivity_without_a_tornado(run):
    assert "97.5%" in run("sensitivity three_state --schedule example --draws 2 --no-tornado --report page.html").out
