"""A failing stdout, or a value that overflows, gives a message and never a traceback."""

import io
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import without_progress

import pomdp_inverse as pi
from pomdp_inverse.cli.main import main

HUGE = "machine --set breakdown=1.7e308 --set left_worn=1.7e308"


def exit_and_errors(line, **stdout):
    command = [sys.executable, "-m", "pomdp_inverse", *line.split()]
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True, **stdout)
    return done.returncode, without_progress(done.stderr)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs a device that is always full")
@pytest.mark.parametrize("line", ["check tiger", "check tiger --json", "--help"])
def test_a_full_stdout(line):
    with Path("/dev/full").open("w") as full:
        code, errors = exit_and_errors(line, stdout=full)
    assert (code, errors.count("\n"), "No space left" in errors) == (2, 1, True)


def test_a_closed_stdout():
    closed = exit_and_errors("--version", preexec_fn=lambda: os.close(1))
    assert closed == (2, "Error: Cannot write to stdout: it is closed.\n")
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        assert exit_and_errors("--version", stdout=pipe) == (1, "")


def test_running_out_of_memory(run, monkeypatch):
    monkeypatch.setattr("pomdp_inverse.cli.models.show", lambda *_: bytearray(2**62))
    done = run("models")
    assert (done.code, done.err.count("\n"), done.err.startswith("Error: Out of memory.")) == (2, 1, True)


def test_a_missing_option(run):
    done = run("evaluate tiger")
    assert (done.code, "Missing option '--schedule'" in done.err) == (2, True)


def test_windows_does_not_take_a_star_for_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("mortality.csv").touch()
    monkeypatch.setattr("typer.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    line = "pomdp-inverse impute breast_cancer --schedule uspstf-2009 --ages 50 --ranges none --unknown mortality*"
    monkeypatch.setattr(sys, "argv", line.split())
    with pytest.raises(SystemExit) as stop:
        main()
    assert (stop.value.code, "mortality_clinical" in capsys.readouterr().out) == (0, True)


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_name_that_stdout_cannot_encode(run, edited, monkeypatch, encoding):
    model = edited("[terms.false_positive]", '[terms."wear \u2265 2 mm"]')
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), encoding))
        assert run("check", model).code == 0
    assert rb"wear \u2265 2 mm" in stdout.buffer.getvalue()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("form", ["", "--json"])
@pytest.mark.parametrize(
    "command",
    [
        "evaluate --schedule never --out t.csv",
        "optimize --save p.json",
        "optimize --horizon 4",
        "optimize --horizon 4 --adaptive",
        "compare --schedule never --unknown inspection",
        "convert --out m.pomdp",
    ],
)
def test_overflow_is_refused(run, command, form):
    done = run(f"{command} {HUGE} {form}")
    assert (done.code, done.out, "overflow" in done.err, list(Path().iterdir())) == (2, "", True, [])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_overflow_is_refused_in_python():
    machine = pi.load("machine").window(horizon=4)
    huge = machine.with_values({"replacement": 1.7e308, "inspection": -1.7e308})
    for question in (
        lambda: pi.evaluate(huge, "replace,replace,run,run"),
        lambda: pi.optimize(huge),
        lambda: pi.policy_map(huge, "breakdown,left_worn", points=2),
    ):
        with pytest.raises(pi.InputError, match="overflow"):
            question()
    assert pi.optimize(machine.with_values({"breakdown": 1e300})).status == "optimal"


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        ("optimize pumps.toml", "--set burst=X"),
        ("impute pumps.toml --schedule company --unknown inspection --set burst=5000", "--bounds inspection=LOW:HIGH"),
        ("optimize tiger.pomdp", "--horizon 5"),
        ("compare three_state --schedule example", "--unknown TERM"),
        ("impute tiger --schedule never --rivals adaptive --objective max-min-gap", "--rivals all"),
        ("impute breast_cancer --ages 50 --schedule never --fix mammogram=0", "Add it to --unknown"),
        ("impute breast_cancer --schedule nhs", "--unknown mammogram and --objective min-regret"),
        ("impute breast_cancer --schedule nhs", "--ranges exact"),
    ],
)
def test_the_librarys_arguments_become_flags(run, line, flag):
    shutil.copytree(Path(__file__).parents[1] / "stored" / "format-1", Path.cwd(), dirs_exist_ok=True)
    assert run("convert tiger --out tiger.pomdp").code == 0
    done = run(line)
    assert flag in " ".join((done.out + done.err).split())
    assert '="' not in done.out + done.err
