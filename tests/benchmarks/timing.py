"""Shared by the benchmarks. Each is a script: run it by hand on a quiet machine."""

import os
import statistics
import subprocess
import sys
import time


def seconds(work, repeats=5):
    """The median wall time of `work()`."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def command(line):
    """Wall seconds, and the peak memory in MB of the largest process, for one command with its imports."""
    started = time.perf_counter()
    arguments = [sys.executable, "-m", "pomdp_inverse", *line.split()]
    child = subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"`{line}` exited with {os.waitstatus_to_exitcode(status)}")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def report(what, measured, unit, at_most=None, at_least=None):
    missed = (at_most is not None and measured > at_most) or (at_least is not None and measured < at_least)
    target = f"at most {at_most:g}" if at_most else f"at least {at_least:g}" if at_least else ""
    print(f"{what:68} {measured:9.3f} {unit:3} {target}{' MISSED' * missed}", flush=True)
