"""No command loses data."""

import codecs
import errno
import importlib
import json
import os
import shutil
import stat
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import openpyxl
import pytest

import pomdp_inverse as pi
from pomdp_inverse.files import atomic
from pomdp_inverse.report import rendering as export

STORED = Path(__file__).parents[1] / "stored" / "format-1"
IMPUTE = "impute breast_cancer --ages 50 --schedule always"
INFEASIBLE = f"{IMPUTE} --margin 0.5"
EVALUATE = "evaluate tiger --schedule never"
LEARN = "learn --bootstrap 0 --folds 2 --out out"
DEMO = f"{LEARN} --demo lung --people 300"
WORK = [
    "inverse.recipe.Recipe.build",
    "forward.evaluation.evaluate",
    "rivals.optimizer.optimize",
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
    importlib.import_module("pomdp_inverse.dissertation")  # now, or it would keep the patched functions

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
    assert "one of this command's inputs" in refusal(f"{line} --overwrite")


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
    "line",
    [
        f"{IMPUTE} --save policy.json",
        f"{IMPUTE} --save link.json",
        f"{IMPUTE} --export mine.lp",
        f"{IMPUTE} --out sweep",
        f"{IMPUTE} --save sweep/study.json",
        f"{EVALUATE} --out pumps.csv",
        f"{EVALUATE} --plot mine.svg",
        "optimize tiger --save result.json",
        "convert tiger --out mine.pomdp",
        "sweep tiger --horizon 2 --out paper",
        "new tiger sweep",
    ],
)
def test_a_file_that_is_not_ours_is_replaced_only_with_overwrite(stored, run, refusal, line):
    Path("link.json").symlink_to("pumps.toml")
    Path("paper").mkdir()
    for name in ("mine.pomdp", "mine.lp", "mine.svg", "paper/results.csv"):
        Path(name).write_text("mine")
    Path("sweep/.lock").touch()
    before = snapshot()
    assert "allow it with --overwrite" in refusal(line)
    assert run(f"{line} --overwrite").code == 0
    assert snapshot() != before
    assert line.startswith("new") or run(line).code == 0  # it is ours now


@pytest.mark.parametrize("line", ["reproduce --quick --out sweep", "learn --demo lung --out sweep"])
def test_a_study_does_not_start_in_anothers_folder(stored, refusal, line):
    assert "holds no earlier run of this command" in refusal(line)


def test_a_sweep_replaces_another_only_with_overwrite(stored, run):
    assert "holds another study" in run("sweep tiger --horizon 1 --out sweep").err
    assert run("sweep tiger --horizon 1 --out sweep --overwrite").code == 0
    assert pi.Sweep("sweep").results["schedule"].tolist() == list(pi.load("tiger").actions)


def test_the_python_writers_follow_the_rule(stored):
    tiger, result = pi.load("tiger"), pi.Result.load("result.json")
    for name, write in {
        "r.json": result.save,
        "p.json": partial(pi.write_policy, "never", tiger),
        "m.pomdp": partial(pi.write_pomdp, tiger),
        "p.lp": pi.InverseProgram(tiger, "never").export,
    }.items():
        Path(name).touch()  # as tempfile leaves it
        write(name)
        write(name)
        written = Path(name).read_text()
        Path(name).write_text(written + "\n")
        with pytest.raises(pi.InputError, match="was changed.*overwrite=True"):
            write(name)
        write(name, overwrite=True)
        assert Path(name).read_text() == written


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
    assert run(f"{INFEASIBLE} --out r.csv --plot mine.svg --overwrite").code == 1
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
        "evaluate colorectal --schedule surveillance",
        "compare colorectal --ages 50-59 --schedule surveillance --rivals intervals --against adaptive",
        "compare breast_cancer --ages 50",
        "validate tiger --horizon 2 --points 3",
        "sensitivity three_state --schedule example --draws 2 --no-tornado",
    ],
)
def test_a_command_foresees_every_table_that_it_writes(run, monkeypatch, line):
    """Otherwise a table's file would be refused only after the work."""
    foreseen, made, output = [], [], pi.Report.output

    def foreseeing(path, tables=(), *more, **named):
        foreseen.extend(tables)
        return output(path, tables, *more, **named)

    monkeypatch.setattr(pi.Report, "output", staticmethod(foreseeing))
    monkeypatch.setattr(export, "table_files", lambda tables, _: made.extend(table.key for table in tables) or {})
    run(f"{line} --out out")
    assert made and set(made) <= set(foreseen)
    assert foreseen[0] not in made[1:]  # the first has no file of its own beside FILE.csv


def test_a_workbooks_other_sheets_are_not_lost(run, refusal):
    assert [run(f"{line} --out t.xlsx").code for line in (IMPUTE, EVALUATE)] == [0, 0]
    book = openpyxl.load_workbook("t.xlsx")
    assert book.sheetnames == ["expected", "trace", "events", "event_bands"]
    book.create_sheet("mine")
    book.save("t.xlsx")
    assert "was changed" in refusal(f"{IMPUTE} --out t.xlsx")


@pytest.mark.parametrize(
    ("first", "line"),
    [
        (f"{INFEASIBLE} --out out --save r.json", f"{IMPUTE} --out out --save r.json"),
        ("models", f"{EVALUATE} --out t.csv"),
        ("models", "new breast_cancer mine"),
    ],
)
def test_a_run_that_was_killed_at_any_point_can_be_run_again(run, monkeypatch, tmp_path, first, line):
    """The folder is copied before each file moves into place, which is how a kill would leave it."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    run(first)
    copies, real = [], os.replace

    def copy_first(source, target):
        copies.append(shutil.copytree(".", tmp_path / f"killed-{len(copies)}"))
        real(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copy_first)
        run(line)
    whole = snapshot().keys()
    assert len(copies) > 1
    for copy in copies:
        monkeypatch.chdir(copy)
        assert (run(line).code, snapshot().keys()) == (0, whole)


def test_a_file_that_excel_holds_is_refused_before_the_work(run, refusal, monkeypatch):
    run(f"{EVALUATE} --out t.xlsx")
    real = Path.open

    def only_to_read(path, mode="r", *arguments, **keywords):
        if path.name == "t.xlsx" and mode != "rb":
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path, mode, *arguments, **keywords)

    monkeypatch.setattr(Path, "open", only_to_read)
    assert "another program has it open" in refusal(f"{EVALUATE} --out t.xlsx")


@pytest.mark.parametrize("refusals", [2, 1000])
def test_a_sweep_goes_on_while_another_program_reads_its_manifest(run, monkeypatch, refusals):
    real, left = os.replace, [refusals]

    def held(source, target):
        if Path(target).name == "study.json" and Path(target).exists() and left[0]:
            left[0] -= 1
            raise PermissionError(errno.EACCES, "Access is denied")
        real(source, target)

    monkeypatch.setattr(os, "replace", held)
    monkeypatch.setattr(atomic.time, "sleep", lambda seconds: None)
    assert len(pi.sweep(pi.load("tiger", 2), "out").results) == 9
    assert left[0] < refusals


def test_a_drive_that_gives_every_file_the_same_number(run, monkeypatch):
    real = os.stat

    def unnumbered(*arguments, **keywords):
        found = real(*arguments, **keywords)
        times = {name: getattr(found, name) for name in ("st_atime_ns", "st_mtime_ns")}
        return os.stat_result((found[0], 0, *found[2:]), times)

    monkeypatch.setattr(os, "stat", unnumbered)
    run("new breast_cancer mine")
    line = "evaluate mine --ages 50 --schedule never --overwrite --out"
    assert [run(f"{line} {name}").code for name in ("e.csv", "e.csv", "mine/rates.csv")] == [0, 0, 2]


def test_a_folder_that_takes_no_file_is_tried_once(refusal, monkeypatch):
    """On Windows, tempfile takes that refusal for a clash of names, and tries for ever."""
    tries = []

    def denied(path, *arguments, **keywords):
        tries.append(path)
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(os, "open", denied)
    assert ("Permission denied" in refusal(f"{EVALUATE} --out t.xlsx"), len(tries)) == (True, 1)


@pytest.mark.parametrize("code", [0, 5])
def test_on_windows_a_private_file_is_closed_to_others_before_it_is_filled(tmp_path, monkeypatch, code):
    calls = []

    def icacls(command, **_):
        calls.append((Path(command[0]).name, command[1].stat().st_size, *command[2:]))
        return SimpleNamespace(returncode=code)

    monkeypatch.setattr(atomic, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(atomic, "subprocess", SimpleNamespace(run=icacls))
    with pytest.raises(pi.InputError, match="cannot be kept from other users") if code else nullcontext():
        atomic.apply_changes([atomic.Change(tmp_path / "each.csv", b"people", private=True)])
    assert calls == [("icacls.exe", 0, "/inheritance:r", "/grant:r", "*S-1-3-4:F")]
    assert [path.name for path in tmp_path.iterdir()] == ([] if code else ["each.csv"])


def test_a_csv_file_has_a_byte_order_mark_where_excel_needs_one(run):
    model = Path(run("new machine mine --json").json["path"])
    text = model.read_text().replace("\ninspection = ", '\n"contr\u00f4le" = ')
    model.write_text(text, encoding="utf-8")
    run("evaluate mine --schedule never --out t")
    run("sweep mine --horizon 2 --out s")
    marks = [
        Path(name).read_bytes().startswith(codecs.BOM_UTF8)
        for name in ("t/expected.csv", "s/results.csv", "t/trace.csv")
    ]
    assert marks == [True, True, False]
    assert pi.Sweep("s").results.columns[0] == "schedule"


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
    monkeypatch.setattr(
        "pomdp_inverse.inverse.program.InverseProgram.solve", lambda *_, **__: pytest.fail("it was solved")
    )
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
        assert "Imputed rewards" in done.out  # the answer is not lost with the files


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
    monkeypatch.setattr("pomdp_inverse.learning.report._pictures", lambda learned: [])  # they take the longest
    assert run(f"{DEMO} --recommendations each.csv").code == 0
    assert mode("each.csv") == 0o600
    Path("each.csv").chmod(0o640)
    demo = Path("out/simulated.csv").read_text()
    Path("visits.csv").write_text(demo.replace("simulated", "patient"))

    learned = pi.learn("out/simulated.csv", "lung", bootstrap=0, folds=2)
    pi.write_learned(learned, "out")
    assert Path("out/simulated.csv").read_text() == demo  # it was the input

    assert "Cannot replace out/index.html" in refusal(f"{EVALUATE} --report out/index.html")
    assert "would replace the study there" in refusal(f"{EVALUATE} --out out")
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
