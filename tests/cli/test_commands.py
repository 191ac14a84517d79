import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import pomdp_inverse as pi

MAIN = "impute breast_cancer --schedule uspstf-2009 --ages 50-54"


def test_the_main_job_prints_what_it_promises(run):
    done = run(MAIN)
    assert (done.code, done.err) == (0, "")
    for words in ("optimal", "0.001214902431", "0.11102", "0.45382", "mammogram", "of 1,023 rivals", "forward check"):
        assert words in done.out


def test_the_version_is_the_project_s(run):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert run("--version").out == f"pomdp-inverse {project['version']}\n"


def test_help_lists_each_command_with_its_whole_summary(run):
    listed = run("--help").out.partition("Ask what a policy implies:")[2]
    assert "reproduce" in listed and "..." not in listed


def test_json_keys(run):
    imputed = run(MAIN, "--json").json
    assert (imputed["status"], imputed["conflict"]) == ("optimal", [])
    assert imputed["objective"] == pytest.approx(0.0012149024, abs=5e-11)
    assert imputed["regret"] <= imputed["precision"]
    assert {len(values) for values in imputed["rewards"].values()} == {10}
    evaluated = run("evaluate breast_cancer --schedule 50-74/2 --ages 50-54 --belief NBC=0.9,P=0.1 --json").json
    assert evaluated["value"] == pytest.approx(0.0179122876, abs=5e-11)
    assert evaluated["expected"]["mammogram"] == pytest.approx(2.78350494, abs=5e-9)
    assert run("optimize breast_cancer --ages 50-51 --set mammogram=1 --json").json["schedule"] == "NS,NS,NS,NS"


@pytest.mark.parametrize("ages", ["--ages 50-52", ""])
def test_saved_rewards_make_the_schedule_the_best(run, ages):
    imputed = run("impute breast_cancer --schedule 50-74/2 --ages 50-52 --margin 1e-6 --save r.json --json").json
    best = run(f"optimize breast_cancer {ages} --rewards r.json --json").json
    assert (best["schedule"], best["value"]) == ("S,NS,NS,NS,S,NS", pytest.approx(imputed["value"]))
    assert (
        run(f"evaluate breast_cancer {ages} --schedule 50-74/2 --rewards r.json --json").json["value"] == best["value"]
    )


def test_printed_json_is_a_saved_result_too(run):
    Path("r.json").write_text(run("impute three_state --schedule example --json").out)
    best = run("optimize three_state --rewards r.json")
    assert "take a2 at epoch 0, 2" in best.out
    assert "undetermined keep their known values" in best.out
    assert "same window" in run("optimize three_state --horizon 4 --rewards r.json").err


def test_setting_a_default_unknown_makes_it_known(run):
    imputed = run("impute breast_cancer --schedule always --ages 50-51 --set mortality_clinical=0.5 --json").json
    assert (imputed["unknown"], imputed["rewards"]["mortality_clinical"]) == (["mortality_preclinical"], [0.5] * 4)


def test_the_dissertations_arithmetic_is_named(run):
    assert "buch-example" in run("impute three_state --schedule example --arithmetic buch-example").out


def test_an_infeasible_program_prints_its_report_and_exits_with_1(run):
    done = run(MAIN, "--unknown", "mammogram")
    assert (done.code, done.err) == (1, "")
    for words in ("infeasible", "Conflict", "also screen at", "min-regret"):
        assert words in done.out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("impute breast_cancer --schedule uspstf --ages 50-54", "Did you mean 'uspstf-20"),
        ("impute breast_cancer --schedule S,NS --ages 50-54", "2 actions"),
        ("evaluate breast_cancer --schedule never --ages 10-20", "outside the model"),
        ("evaluate breast_cancer --schedule never --belief NBC=0.5", "sum to 0.5"),
        ("evaluate breast_cancer --schedule never --set mamogram=1", "Did you mean 'mammogram'"),
        ("evaluate breast_cancer --schedule never --set mammogram=nan", "finite"),
        ("optimize breast_cancer --arithmetic buch-recursion", "too many to enumerate"),
        ("optimize breast_cancer --rewards gone.json", "Cannot read gone.json"),
        ("impute three_state --schedule example --tolerance -1", "at least 0"),
        ("impute three_state --schedule example --tolerance lots", "not a number"),
        ("impute three_state --schedule example --objective max-gap", "Did you mean"),
        ("impute three_state --schedule example --save no/such/r.json", "folder that exists"),
        ("check gone.toml", "Cannot read gone.toml"),
    ],
)
def test_bad_input_is_one_message_and_exits_with_2(run, line, message):
    done = run(line)
    assert (done.code, done.out, done.err.count("\n")) == (2, "", 1)
    assert message in done.err


def test_models_new_and_check(run):
    assert {"three_state", "breast_cancer", "breast_cancer_printed"} <= set(run("models --json").json["models"])
    assert run("new breast_cancer mine").code == 0
    assert "mine is a valid model" in run("check mine/model.toml").out
    Path("mine/rates.csv").write_text("my work")
    assert run("new breast_cancer mine").code == 2
    assert Path("mine/rates.csv").read_text() == "my work"


def test_names_stay_text_on_the_terminal(run, edited):
    out = run("check", edited("[terms.false_positive]", '[terms."[bold]x[/red] :smile: \\u001b[2J"]')).out
    assert "[bold]x[/red] :smile: ?[2J" in out


def test_help_lists_what_each_objective_and_set_of_rivals_says_of_itself(run):
    printed = " ".join(run("impute --help").out.split())
    for name, part in (pi.objectives.BY_NAME | pi.rivals.BY_NAME).items():
        assert f"{name} {part.help}".replace("- ", "-") in printed.replace("- ", "-")


@pytest.mark.parametrize("words", [["--help"], ["evaluate", "--help"]])
def test_help_that_lists_no_objectives_imports_nothing_heavy(words):
    code = (
        f"import sys; from pomdp_inverse.cli.main import app; app({words}, standalone_mode=False);"
        "print({'numpy', 'pandas', 'pyomo', 'scipy', 'highspy', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.endswith("set()\n")


def test_the_toolkits_options(run):
    Path("mine.py").write_text("def edit(program):\n    program.model.reward['mortality_preclinical', 0].setub(0.05)\n")
    imputed = run(
        "impute breast_cancer --schedule 50-52/2 --ages 50-52 --objective min-regret,nearest-l1 --tie-terminal --json",
        *["--monotone", "mortality_clinical=decreasing", "--fix", "mortality_clinical=0.4@51"],
        *["--prior", "mortality_clinical=0.5", "--max-change", "mortality_preclinical=0.2"],
        *["--variant", "mine.py:edit", "--export", "p.lp", "--rivals", "budget:3", "--solver-option", "presolve=on"],
    ).json
    clinical = imputed["rewards"]["mortality_clinical"]
    assert (imputed["status"], clinical[2:4]) == ("optimal", pytest.approx([0.4, 0.4]))
    assert clinical[-1] <= 0.4 + 1e-9
    assert imputed["terminal_rewards"]["terminal_clinical"] == pytest.approx(clinical[-1])
    assert imputed["rewards"]["mortality_preclinical"][0] <= 0.05
    assert "monotone.rows" in Path("p.lp").read_text()


def test_a_fault_in_a_variant_names_its_line(run):
    Path("mine.py").write_text("def edit(program):\n    program.model.rewrd\n")
    done = run("impute three_state --schedule example --variant mine.py:edit")
    assert done.code == 2
    assert "mine.py: line 2: AttributeError" in done.err


def test_a_term_without_a_value_is_never_taken_as_zero_in_silence(run, edited):
    model = edited('value = "mortality_clinical"\nper', "per")
    assert "mortality_clinical has no known value" in run("optimize", model).err
    assert "no value, since mortality_clinical" in run("evaluate --schedule never", model).out
    assert run("optimize --set mortality_clinical=0.4", model).code == 0
    assert run("impute --ages 50-51 --schedule always --objective nearest-l1 --plot p.png", model).code == 0
