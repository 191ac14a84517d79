"""Shared by the benchmarks. Each is a script: run it by hand on a quiet machine."""

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TESTS = str(Path(__file__).parents[1])
SHARED, PEER, PEERS_SECONDS = Path(os.environ.get("POMDP_INVERSE_CORPUS", "")), shutil.which("pomdpsol"), 10
sys.path.append(TESTS)  # for the models that the tests use too


def seconds(work, repeats=5):
    """The median CPU time of `work()`."""
    times = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return statistics.median(times)


def process(arguments, **settings):
    """Wall seconds, CPU seconds, and the peak memory in MB of the largest process, for one program."""
    started = time.perf_counter()
    child = subprocess.Popen(arguments, **{"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **settings})
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"`{' '.join(map(str, arguments))}` exited with {os.waitstatus_to_exitcode(status)}")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def command(line):
    """Wall seconds and peak MB for one of our commands, with its imports."""
    wall, _, megabytes = process([sys.executable, "-m", "pomdp_inverse", *line.split()])
    return wall, megabytes


def report_command(what, line, at_most=None):
    """The CPU time and memory of one of our commands, with its imports. It must end with a proven answer."""
    _, cpu, megabytes = process([sys.executable, "-m", "pomdp_inverse", *line.split()])
    report(f"{what} ({megabytes:.0f} MB)", cpu, "s", at_most=at_most)


def report_script(what, code, at_most=None):
    """The same for a fresh Python process, in which `pi` and the published models are imported."""
    header = "import pomdp_inverse as pi; from published_models import *\n"
    path = os.pathsep.join(filter(None, [TESTS, os.environ.get("PYTHONPATH")]))
    _, cpu, megabytes = process(
        [sys.executable, "-c", header + code], env={**os.environ, "PYTHONPATH": path}, stdout=None
    )
    report(f"{what} ({megabytes:.0f} MB)", cpu, "s", at_most=at_most)
    return megabytes


def report(what, measured, unit, at_most=None, at_least=None):
    missed = (at_most is not None and measured > at_most) or (at_least is not None and measured < at_least)
    target = f"at most {at_most:g}" if at_most else f"at least {at_least:g}" if at_least else ""
    print(f"{what:68} {measured:9.3f} {unit:3} {target}{' MISSED' if missed else ''}", flush=True)


def sarsops_gap(path):
    """Its gap after 10 s. Reading the file is not counted."""
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run([PEER, path, "--timeout", str(PEERS_SECONDS)], cwd=folder, capture_output=True, text=True)
    return float(re.findall(r"^ *[\d.]+ +\d+ +\d+ +\S+ +\S+ +(\S+) +\d+ +\d+", done.stdout, re.MULTILINE)[-1])
