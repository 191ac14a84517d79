"""The sweep beside a linprog loop and Pyomo rebuilt per program, all checked forward; then the whole study."""

import tempfile
import threading
import time

import numpy as np
import psutil
import pyomo.environ as pyo
from scipy.optimize import linprog
from timing import command, report

import pomdp_inverse as pi
from pomdp_inverse.forward.schedules import all_values

BELIEFS = ["NBC=0.9,P=0.1", "NBC=0.6,P=0.2,C=0.2", "NBC=0.3,P=0.7", "NBC=0.2,P=0.1,C=0.7"]
window = pi.load("breast_cancer").window(ages=(50, 54))
forms = {belief: pi.coefficients(window, belief=belief).forms for belief in BELIEFS}
# Both baselines get the gaps and the tolerance. They are spared the value bounds, which the sweep keeps.
steps = np.array([np.eye(20)[first + t] - np.eye(20)[first] for first in (0, 10) for t in range(1, 10)])
tolerance = np.vstack([steps, -steps])


def scaled_gaps(belief, own):
    gaps = np.delete(forms[belief] - forms[belief][own], own, axis=0)
    return gaps / np.abs(gaps[:, :-1]).max(axis=1, keepdims=True), gaps.mean(axis=0)


def by_linprog(belief, own):
    gaps, mean = scaled_gaps(belief, own)
    rows, limits = np.vstack([-gaps[:, :-1], tolerance]), np.concatenate([gaps[:, -1], np.full(36, 0.1)])
    return linprog(-mean[:-1] / np.abs(mean[:-1]).max(), rows, limits, bounds=(0, 1)).x


def by_pyomo(belief, own):
    gaps, mean = scaled_gaps(belief, own)
    m = pyo.ConcreteModel()
    m.r = pyo.Var(range(20), bounds=(0, 1))
    m.rows = pyo.ConstraintList()
    for row in gaps.tolist():
        m.rows.add(sum(row[j] * m.r[j] for j in range(20)) + row[-1] >= 0)
    for row in tolerance.tolist():
        m.rows.add(sum(row[j] * m.r[j] for j in range(20)) <= 0.1)
    m.objective = pyo.Objective(expr=sum(mean[j] / np.abs(mean).max() * m.r[j] for j in range(20)), sense=pyo.maximize)
    pyo.SolverFactory("highs").solve(m)
    return np.array([variable.value for variable in m.r.values()])


def per_program(solve, stride, expected):
    """Milliseconds per program on every `stride`-th schedule, with its forward check."""
    cases = [(belief, own) for belief in BELIEFS for own in range(stride // 2, 1024, stride)]
    started = time.perf_counter()
    for belief, own in cases:
        rewards = window.rewards.copy()
        rewards[:2] = solve(belief, own).reshape(2, 10)
        values = all_values(window, window.belief(belief), rewards[None])[0]
        assert values[own] - values.min() < 1e-8
        assert np.isclose((values.sum() - 1024 * values[own]) / 1023, expected[belief][own], rtol=1e-5)
    return 1e3 * (time.perf_counter() - started) / len(cases)


def side_by_side():
    with tempfile.TemporaryDirectory() as folder:
        pi.sweep(window.window(horizon=2), f"{folder}/warm")
        started = time.perf_counter()
        done = pi.sweep(window, f"{folder}/timed", belief=BELIEFS, order=False)
        ours = 1e3 * (time.perf_counter() - started) / (1024 * len(BELIEFS))
        assert done.statuses == {"optimal": 1024 * len(BELIEFS)}
        expected = {belief: rows["objective"].to_numpy() for belief, rows in done.results.groupby("belief")}
    loop, rebuilt = per_program(by_linprog, 13, expected), per_program(by_pyomo, 97, expected)
    report("sweep, per program, with compiling and writing", ours, "ms")
    report("linprog with all rows", loop, "ms")
    report("Pyomo rebuilt with sum()", rebuilt, "ms")
    report("the sweep against linprog", loop / ours, "x", at_least=25)
    report("the sweep against Pyomo", rebuilt / ours, "x", at_least=200)


def whole_study():
    peaks, finished = [0], threading.Event()

    def watch():
        while not finished.wait(0.5):
            peaks.append(sum(child.memory_info().rss for child in psutil.Process().children(recursive=True)))

    threading.Thread(target=watch, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        ages = "30-34,40-44,50-54,60-64,75-79,85-89"
        seconds, _ = command(f"sweep breast_cancer --ages {ages} --belief grid --no-order --jobs 2 --out {folder}")
        finished.set()
        print(pi.Sweep(folder).statuses)
    report("the dissertation's 227,328 programs on two cores", seconds, "s", at_most=120)
    report("its memory, over all processes", max(peaks) / 2**20, "MB", at_most=1000)


if __name__ == "__main__":
    side_by_side()
    whole_study()
