"""No command loses data."""

import errno
import importlib
import json
import os
import shutil
import stat
from pathlib import Path

import openpyxl
import pytest

import pomdp_inverse as pi
from pomdp_inverse.cli.files import Files
from pomdp_inverse.report import export

STORED = Path(__file__).parents[1] / "stored" / "format-1"
IMPUTE = "impute breast_cancer --ages 50 --schedule always"
INFEASIBLE = f"{IMPUTE} --margin 0.5"
EVALUATE = "evaluate tiger --schedule never"
LEARN = "learn --bootstrap 0 --folds 2 --out out"
DEMO = f"{LEARN} --demo lung --people 300"
WORK = [
    "studies.recipe.Recipe.build",
    "forward.evaluation.evaluate",
    "forward.evaluation.optimize",
    "studies.comparison.run.compare",
    "studies.validation.policy_map",
    "studies.sensitivity.run.sensitivity",
    "learning.pipeline.learn",
]


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def visible(folder="."):
    return sorted(path.name for path in Path(folder).iterdir() if not path.name.startswith("."))


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.fixture
def refusal(run, monkeypatch):
    """Why a command is refused. It must not have started its work, or changed anything."""
    importlib.import_module("pomdp_inverse.report.dissertation")  # now, or it would keep the patched functions

    def refuse(line):
        before = snapshot()
        with monkeypatch.context() as patch:
            for name in WORK:
                patch.setattr(f"pomdp_inverse.{name}", lambda *_, **__: pytest.fail("the work was started"))
            done = run(line)
        assert (done.code, done.out, snapshot()) == (2, "", before)
        return done.err

    return refuse


@pytest.fixture
def stored(run):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)


@pytest.mark.parametrize(
    "line",
    [
        "impute tiger --schedule policy.json --save policy.json",
        "impute tiger --schedule never --objective nearest-l1 --prior result.json --save result.json",
        "evaluate pumps.toml --schedule never --out pumps.csv",
        "compare pumps.toml --out sweep/../pumps.csv",
        "sensitivity pumps.toml --schedule company --out pumps.csv",
        "validate pumps.toml --out pumps.csv",
        "learn pumps.csv --spec lung --out new --recommendations pumps.csv",
    ],
)
def test_an_input_is_never_replaced(stored, refusal, line):
    assert "one of this command's inputs" in refusal(line)


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize(
    ("source", "name", "line"),
    [
        ("pumps.csv", "t.csv", "evaluate pumps.toml --schedule never --out t.csv"),
        ("pumps.csv", "t-policy.csv", "evaluate pumps.toml --schedule never --out t.csv"),
        ("pumps.toml", "m.pomdp", "convert pumps.toml --out m.pomdp"),
        ("policy.json", "p.png", "validate tiger --schedule policy.json --plot p.png"),
        ("mine.py", "p.lp", f"{IMPUTE} --variant mine.py:edit --export p.lp"),
        ("mine.py", "p.svg", "sweep tiger --variant mine.py:edit --out new --plot p.svg"),
    ],
)
def test_nor_is_an_input_under_another_name(stored, refusal, link, source, name, line):
    Path("mine.py").write_text("def edit(program): pass")
    link(Path(name), source)
    assert "one of this command's inputs" in refusal(line)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"{IMPUTE} --save policy.json", "holds a saved policy"),
        ("optimize tiger --save result.json", "holds a saved result"),
        (f"{IMPUTE} --save pumps.toml", "must end in .json"),
        (f"{IMPUTE} --save link.json", "holds a model"),
        (f"{EVALUATE} --out pumps.csv", "the table of the model pumps.toml"),
        ("convert tiger --out mine.pomdp", "holds a model"),
        (f"{IMPUTE} --out sweep", "holds a sweep"),
        (f"{IMPUTE} --out sweep/rewards.csv", "part of a sweep"),
        (f"{IMPUTE} --out link.csv", "part of a sweep"),
        (f"{IMPUTE} --save sweep/study.json", "part of a sweep"),
        (f"{IMPUTE} --report paper/index.html", "part of a reproduction"),
        (f"{IMPUTE} --out paper/tables", "part of a reproduction"),
        ("sweep tiger --out paper", "holds a reproduction"),
        ("reproduce --quick --out sweep", "holds a sweep"),
        ("learn --demo lung --out sweep", "holds a sweep"),
        ("new tiger sweep", "already exists"),
    ],
)
def test_something_else_is_never_replaced(stored, refusal, line, words):
    Path("link.json").symlink_to("pumps.toml")
    Path("link.csv").symlink_to("sweep/results.csv")
    Path("mine.pomdp").write_text("discount: 0.9")
    Path("paper").mkdir()
    Path("paper/reproduction.json").write_text('{"format": 1, "answer": {"quick": true}}')
    assert words in refusal(line)


def test_the_python_writers_follow_the_rule(stored):
    tiger, result = pi.load("tiger"), pi.Result.load("result.json")
    program, before = pi.InverseProgram(tiger, "never"), snapshot()
    Path("link.lp").symlink_to("pumps.toml")
    for write, words in [
        (lambda: result.save("policy.json"), "a saved policy"),
        (lambda: result.save("pumps.toml"), "a model"),
        (lambda: result.save("sweep/study.json"), "a sweep"),
        (lambda: pi.write_policy(tiger.policy("never"), tiger, "result.json"), "a saved result"),
        (lambda: pi.write_pomdp(tiger, "pumps.csv"), "the table of"),
        (lambda: program.export("link.lp"), "a model"),
    ]:
        with pytest.raises(pi.InputError, match=words):
            write()
    Path("link.lp").unlink()
    assert snapshot() == before


@pytest.mark.parametrize(
    "line",
    [
        f"{IMPUTE} --save r.json --export p.lp --out t.csv",
        f"{IMPUTE} --out t.xlsx --export p.tex",
        "optimize tiger --adaptive --save p.json --out new/folder",
        "optimize tiger --save out/p.json --out out",
        "convert tiger --out t.pomdp",
        f"{EVALUATE} --out .",
    ],
)
def test_a_rerun_just_works(run, line):
    assert run(line).code == 0
    first = snapshot().keys()
    assert (run(line).code, snapshot().keys()) == (0, first)


def test_a_named_file_is_replaced_as_is_usual(run, stored):
    names = ["t.csv", "study.json", "p.lp", "sweep/mine.json"]
    for name in names:
        Path(name).write_text("old")
    assert run(f"{IMPUTE} --out t.csv --save study.json --export p.lp").code == 0
    assert run("optimize tiger --save sweep/mine.json --out .").code == 0
    assert "old" not in [Path(name).read_text() for name in names]


@pytest.mark.parametrize(("out", "name"), [("r.csv", "r-ranges.csv"), ("out", "out/ranges.csv")])
def test_a_file_that_was_not_named_must_be_ours_and_unedited(run, refusal, out, name):
    Path("out").mkdir()
    Path(name).write_text("mine")
    assert "nothing shows" in refusal(f"{IMPUTE} --out {out}")
    Path(name).unlink()
    assert run(f"{IMPUTE} --out {out}").code == 0
    Path(name).rename("archive.csv")
    Path(name).symlink_to(Path("archive.csv").absolute())
    assert "it is a link" in refusal(f"{IMPUTE} --out {out}")
    Path(name).unlink()
    Path(name).write_text(Path("archive.csv").read_text() + "my note\n")
    assert "was changed" in refusal(f"{IMPUTE} --out {out}")
    assert "was changed" in refusal(f"{EVALUATE} --out {out}")  # which would leave it stale


def test_a_rerun_leaves_nothing_stale_and_takes_nothing_else(run):
    run(f"{IMPUTE} --out out --plot out/p.svg")
    run(f"{IMPUTE} --out r.csv")
    assert {"p.svg", "rewards.csv", "ranges.csv"} < set(visible("out"))
    Path("out").rename("moved")
    for name in ("moved/notes.csv", "r-notes.csv", "mine.svg"):
        Path(name).write_text("mine")
    assert "nothing to draw" in run(f"{INFEASIBLE} --out moved --plot moved/p.svg").err
    assert run(f"{INFEASIBLE} --out r.csv --plot mine.svg").code == 1
    assert visible("moved") == ["conflict.csv", "notes.csv"]
    assert visible() == ["mine.svg", "moved", "r-notes.csv", "r.csv"]


def test_a_run_with_no_tables_removes_the_earlier_ones(run):
    for out in ("t.xlsx", "t.csv", "t.tex"):
        run(f"{IMPUTE} --out {out}")
        done = run(f"{IMPUTE} --bounds mortality_clinical=0:inf --tolerance none --value-bounds none --out {out}")
        assert (done.code, "There are no tables" in done.err, visible()) == (1, True, [])


@pytest.mark.parametrize(
    "line",
    [
        f"{IMPUTE} --belief NBC=0.9,P=0.1 --belief start",
        f"{IMPUTE} --unknown mammogram --objective min-regret",
        INFEASIBLE,
        "optimize tiger --adaptive",
        "compare breast_cancer --ages 50",
        "validate tiger --horizon 2 --points 3",
        "sensitivity three_state --schedule example --draws 2 --no-tornado",
    ],
)
def test_a_command_foresees_every_table_that_it_writes(run, monkeypatch, line):
    """Otherwise a table's file would be refused only after the work."""
    foreseen, made, checked = [], [], Files.checked
    monkeypatch.setattr(Files, "checked", lambda self, keys, *more: foreseen.extend(keys) or checked(self, keys, *more))
    monkeypatch.setattr(export, "table_files", lambda tables, _: made.extend(table.key for table in tables) or {})
    run(f"{line} --out out")
    assert made and set(made) <= set(foreseen)
    assert foreseen[0] not in made[1:]  # the first has no file of its own beside FILE.csv


def test_a_workbooks_other_sheets_are_not_lost(run, refusal):
    book = openpyxl.Workbook()
    book.active.title = "my data"
    book.save("mine.xlsx")
    assert "other sheets (my data)" in refusal(f"{IMPUTE} --out mine.xlsx")
    Path("mine.xlsx").write_text("encrypted, say")
    assert "cannot be opened" in refusal(f"{IMPUTE} --out mine.xlsx")
    assert [run(f"{line} --out t.xlsx").code for line in (IMPUTE, EVALUATE)] == [0, 0]
    book = openpyxl.load_workbook("t.xlsx")
    assert book.sheetnames == ["expected", "trace"]
    book.create_sheet("ranges")  # the user's, though impute has one of that name
    book.save("t.xlsx")
    assert "other sheets (ranges)" in refusal(f"{IMPUTE} --out t.xlsx")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--out t.tex --export ./t.tex", "two of this command's outputs"),
        ("--out t.csv --export link.lp", "two of this command's outputs"),
        ("--out p.png/tables --plot p.png", "needs it to be a folder"),
        ("--save locked.json", "read-only"),
        ("--out locked.json/tables", "Not a directory"),
        ("--save loop.json", "symbolic links"),
        ("--save pipe.json", "a folder or a device"),
        (f"--save {'x' * 300}.json", "too long"),
    ],
)
def test_what_cannot_be_written_is_refused_before_the_work(run, refusal, options, words):
    Path("link.lp").symlink_to("t-duals.csv")
    Path("loop.json").symlink_to("loop.json")
    Path("locked.json").touch(0o444)
    os.mkfifo("pipe.json")
    assert words in refusal(f"{IMPUTE} {options}")


def test_a_nonlinear_program_is_not_solved_for_an_export_that_cannot_hold_it(run, monkeypatch):
    monkeypatch.setattr("pomdp_inverse.studies.recipe.Recipe.solve", lambda *_, **__: pytest.fail("it was solved"))
    Path("mine.py").write_text(
        "import pyomo.environ as pyo\ndef edit(p):\n    p.model.c = pyo.Constraint(expr=p.variables[0] ** 3 <= 1)\n"
    )
    assert "cannot hold this nonlinear" in run(f"{IMPUTE} --variant mine.py:edit --export p.lp").err


def test_a_replaced_file_keeps_its_permissions_and_its_links(run):
    Path("link.json").symlink_to("real.json")
    run(f"{IMPUTE} --out out --save link.json")
    Path("real.json").chmod(0o640)
    Path("out/rewards.csv").chmod(0o600)
    assert run(f"{IMPUTE} --out out --save link.json --margin 1e-6").code == 0
    assert (mode("real.json"), mode("out/rewards.csv"), Path("link.json").is_symlink()) == (0o640, 0o600, True)
    assert pi.Result.load("real.json").status == "optimal"


@pytest.mark.parametrize("call", ["fsync", "replace"])
@pytest.mark.parametrize("earlier", [True, False])
def test_when_one_output_fails_none_is_written(run, monkeypatch, call, earlier):
    options, real = "--out new/out --save r.json --export p.lp", getattr(os, call)
    if earlier:
        run(f"{INFEASIBLE} {options}")
    before = snapshot()
    for failing in (1, 2, 7, 8):
        calls = iter(range(1, 1000))

        def fail_once(*arguments, calls=calls, failing=failing):
            if next(calls) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")
            real(*arguments)

        monkeypatch.setattr(os, call, fail_once)
        done = run(f"{IMPUTE} {options}")
        assert (done.code, "No space left" in done.err, snapshot()) == (2, True, before)


@pytest.mark.parametrize(
    ("change", "words"),
    [({"format": 2}, "Upgrade"), ({"sha256": []}, "damaged"), ({"sha256": {"../x": ""}}, "damaged")],
)
def test_a_receipt_that_cannot_be_used_is_named(run, refusal, change, words):
    run(f"{EVALUATE} --out out")
    receipt = Path("out/.pomdp-inverse")
    receipt.write_text(json.dumps(json.loads(receipt.read_text()) | change))
    assert words in refusal(f"{EVALUATE} --out out")


def test_learning_again(run, refusal, monkeypatch):
    monkeypatch.setattr("pomdp_inverse.report.learning._pictures", lambda learned: [])  # they take the longest
    assert run(f"{DEMO} --recommendations each.csv").code == 0
    assert mode("each.csv") == 0o600
    Path("each.csv").chmod(0o640)
    demo = Path("out/simulated.csv").read_text()
    Path("visits.csv").write_text(demo.replace("simulated", "patient"))

    learned = pi.learn("out/simulated.csv", "lung", bootstrap=0, folds=2)
    pi.write_learned(learned, "out")
    assert Path("out/simulated.csv").read_text() == demo  # it was the input

    assert "part of a run of learn" in refusal(f"{EVALUATE} --report out/index.html")
    assert "must go outside" in refusal("learn --demo lung --out new --recommendations out/each.xlsx")
    done = run(f"{LEARN} visits.csv --spec lung --recommendations each.csv")
    assert (done.code, mode("each.csv"), "simulated.csv" in visible("out")) == (0, 0o640, False)
    for text in (done.out, Path("each.csv").read_text(), *(Path("out", name).read_text() for name in visible("out"))):
        words = text.lower().replace('"simulated": false', "")
        assert "simulated" not in words and "planted" not in words

    with Path("out/model.toml").open("a") as model:
        model.write("# my edit\n")
    assert "model.toml: it was changed" in refusal(DEMO)
    with pytest.raises(pi.InputError, match="model.toml: it was changed"):
        pi.write_learned(learned, "out")
