"""Ctrl-C and time limits stop every solver, and no process outlives its caller. Windows and macOS are mocked."""

import math
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest

from pomdp_inverse.solvers import isolation
from pomdp_inverse.solvers.exact import minimise
from pomdp_inverse.solvers.highs import HighsBackend
from pomdp_inverse.solvers.hull import WorkLimit, lower_hull
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram, Rows
from pomdp_inverse.workers import in_order, wait_for_end, workers

LONG = 60  # seconds: a solve that is not stopped runs into this limit
GENEROUS = 15


@contextmanager
def stopped_by_ctrl_c(after=0.5):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    finger, started = threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT)), time.monotonic()
    finger.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        finger.cancel()
        signal.signal(signal.SIGINT, usual)
    assert time.monotonic() - started < GENEROUS


def program_of(matrix, lower, upper, is_integer=False):
    m, n = matrix.shape
    rows = Rows.from_dense(matrix, lower, upper)
    return MatrixProgram((None,) * n, np.zeros(n), np.ones(n), np.full(n, is_integer), np.ones(n), (None,) * m, rows)


def hard(kind):
    """HiGHS with a program that takes it long, and the cost."""
    rng = np.random.default_rng(0)
    if kind == "integer":
        shares = rng.integers(0, 100, (7, 60)).astype(float)
        halves = shares.sum(axis=1) // 2
        return HighsBackend(program_of(shares, halves, halves, is_integer=True), {}), Cost(np.zeros(60))
    m, n = 4000, 2000
    matrix = rng.normal(size=(m, n)) * (rng.random((m, n)) < 0.02)
    program = program_of(matrix, np.full(m, -np.inf), np.ones(m))
    cost = Cost(-rng.random(n), hessian=np.eye(n) if kind == "quadratic" else None)
    return HighsBackend(program, {"solver": "ipm"} if kind == "interior" else {}), cost


@pytest.mark.parametrize("kind", ["simplex", "interior", "integer", "quadratic"])
def test_ctrl_c_and_a_time_limit_stop_highs_and_piqp(kind):
    backend, cost = hard(kind)
    with stopped_by_ctrl_c():
        backend.solve(cost, time.monotonic() + LONG)
    assert backend.solve(cost, time.monotonic() + 0.2).termination == "limit"  # so Ctrl-C did not wait for the answer


def test_highs_solves_a_program_after_ctrl_c_stopped_it(monkeypatch):
    monkeypatch.setattr("pomdp_inverse.solvers.highs._QUICK_UP_TO", 0)
    matrix = np.random.default_rng(0).normal(size=(60, 30))
    program, cost = program_of(matrix, np.full(60, -np.inf), np.ones(60)), Cost(-np.ones(30))
    backend, keys = HighsBackend(program, {}), [signal.SIGINT]
    backend._highs.cbSimplexInterrupt.subscribe(lambda _: keys and signal.raise_signal(keys.pop()))
    with stopped_by_ctrl_c(after=LONG):
        backend.solve(cost, math.inf)
    assert backend.solve(cost, math.inf).x == pytest.approx(HighsBackend(program, {}).solve(cost, math.inf).x)


def test_ctrl_c_stops_the_exact_simplex():
    rng = np.random.default_rng(0)
    matrix, cost = rng.normal(size=(400, 150)), rng.normal(size=150)
    with stopped_by_ctrl_c(after=0.05):
        minimise(cost, matrix, -np.ones(400), np.zeros(150), np.ones(150), math.inf)


def test_ctrl_c_stops_the_hull_kernel():
    vectors = np.random.default_rng(0).random((50_000, 40))
    lower_hull(vectors[:200], "simplex", 0, WorkLimit(np.inf))
    with stopped_by_ctrl_c(after=0.1):
        lower_hull(vectors, "simplex", 0, WorkLimit(np.inf, time.monotonic() + LONG))


def has_ended(pid):
    waiter = threading.Thread(target=wait_for_end, args=(pid,), daemon=True)
    waiter.start()
    waiter.join(GENEROUS)
    return not waiter.is_alive()


def test_ctrl_c_stops_a_solvers_process():
    pid = isolation.call(os.getpid)
    with stopped_by_ctrl_c(after=0.1):
        isolation.call(time.sleep, LONG)
    assert not psutil.pid_exists(pid)


def test_ctrl_c_stops_workers():
    with pytest.raises(KeyboardInterrupt), workers(2) as pool:
        pid = pool.submit(os.getpid).result()
        with stopped_by_ctrl_c(after=0.1):
            list(in_order(time.sleep, [LONG] * 2, pool))
        raise KeyboardInterrupt
    assert has_ended(pid)


def test_workers_ignore_ctrl_c_even_as_they_start(capfd):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with workers(2) as pool:
        for pid in pool._processes:
            os.kill(pid, signal.SIGINT)
        assert (len(pool._processes), list(in_order(abs, [-1, -2], pool))) == (2, [1, 2])
    assert signal.signal(signal.SIGINT, usual) is signal.default_int_handler
    assert "Traceback" not in capfd.readouterr().err


def test_a_refusal_to_kill_a_dying_process_is_still_a_time_limit(monkeypatch):
    """macOS answers so."""
    kill = psutil.Process.kill

    def kill_and_refuse(process):
        kill(process)
        raise psutil.AccessDenied(process.pid)

    monkeypatch.setattr(psutil.Process, "kill", kill_and_refuse)
    with pytest.raises(TimeoutError):
        isolation.call(time.sleep, LONG, deadline=time.monotonic())


def test_a_second_call_echoes_only_its_own_output(capsys):
    """The log is not opened for appending, which a child on Windows would not inherit."""
    isolation.call(print, "first" * 100)
    isolation.call(print, "second", echo=True)
    assert capsys.readouterr().out == "second\n"


def test_an_idle_process_does_not_hold_the_callers_folder(tmp_path, monkeypatch):
    """Windows could not remove it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{tmp_path}")  # which needs a new process
    pid, folder = isolation.call(lambda: (os.getpid(), Path.cwd()))
    assert folder == tmp_path != Path(psutil.Process(pid).cwd())


AS_ON_WINDOWS = """
import os
parent = os.getppid()
os.getppid = lambda: parent
del os.killpg
"""
CALLER = """
import ctypes, os, subprocess, sys, tempfile
from pomdp_inverse.solvers import isolation
from pomdp_inverse.workers import workers

def solve():
    program = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
    print(os.getpid(), program.pid, tempfile.gettempdir(), flush=True)
    ctypes.PyDLL(None).sleep(60)  # it holds the GIL, as SCIP does

with workers(2) as pool:
    print(*pool._processes, flush=True)
    isolation.call(solve, echo=True)
"""


def test_workers_and_solvers_end_when_their_caller_is_killed(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(AS_ON_WINDOWS)
    settings = {"env": os.environ | {"PYTHONPATH": str(tmp_path)}, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([sys.executable, "-c", CALLER], stdout=subprocess.PIPE, **settings) as caller:
        worker_pids = caller.stdout.readline().split()
        *solver_pids, folder = caller.stdout.readline().strip().split(maxsplit=2)
        descendants = {process.pid for process in psutil.Process(caller.pid).children(recursive=True)}
        caller.kill()
        assert set(map(int, worker_pids + solver_pids)) < descendants
        assert all(map(has_ended, descendants))
    assert not Path(folder).exists()
