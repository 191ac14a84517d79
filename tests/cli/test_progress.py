"""Whatever runs for a while says what it is doing."""

import io
import re
import sys
import time

import pytest

import pomdp_inverse as pi
from pomdp_inverse import activity
from pomdp_inverse.cli import output as progress
from pomdp_inverse.cli.main import main


def wait_for(condition):
    give_up = time.monotonic() + 60
    while not condition() and time.monotonic() < give_up:
        time.sleep(0.005)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("optimize breast_cancer --json", "Searching schedules: epoch 9 of 150"),
        ("optimize tiger --adaptive --horizon 20 --json", "Solving the POMDP: 9 of 20 epochs"),
        ("compare breast_cancer --ages 50-54 --json", "Tracing the frontier: 3 schedules so far"),
        ("impute breast_cancer --schedule nhs --ages 50 --json", "Solving with rows for 3 rivals"),
    ],
)
def test_a_slow_step_shows_on_stderr_and_leaves_stdout_clean(monkeypatch, capsys, line, words):
    stderr, report = io.StringIO(), activity.report

    def report_and_linger(*said):
        report(*said)
        if activity.current() == words:
            wait_for(lambda: words in stderr.getvalue())

    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(activity, "report", report_and_linger)
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0.02)
    with pytest.raises(SystemExit, match="0"):
        main(line.split())
    assert re.search(rf"^\[\d+ s\] .*{words}$", stderr.getvalue(), re.MULTILINE)
    assert capsys.readouterr().out.startswith("{")


def test_a_terminal_gets_a_bar_with_the_count(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0.01)
    with progress.showing_progress():
        progress.counter("Programs")(1500, 3000)
        wait_for(lambda: "Programs: 1,500 of 3,000" in terminal.getvalue())
    assert "Programs: 1,500 of 3,000" in terminal.getvalue() and sys.stderr is terminal


def test_the_library_itself_prints_nothing(lifetime, capsys):
    pi.optimize(lifetime)
    assert capsys.readouterr() == ("", "")
