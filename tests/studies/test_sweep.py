import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pyomo.environ as pyo
import pytest
from filelock import FileLock
from scipy.optimize import linprog
from support import BELIEF, CLINICAL, PRECLINICAL, random_model, require_solver

import pomdp_inverse as pi
from pomdp_inverse.errors import Interrupted
from pomdp_inverse.files.folder import _read_manifest
from pomdp_inverse.inverse.recipe import Recipe
from pomdp_inverse.solvers.batch import BatchSolver
from pomdp_inverse.solvers.matrix import Solution


@pytest.fixture(scope="module")
def tiny(lifetime):
    return lifetime.window(ages=(50, 51))


def cap(program):
    program.model.cap = pyo.Constraint(expr=program.mean(CLINICAL) + program.reward(PRECLINICAL, 1) <= 0.7)


def on_a_grid(program):
    program.model.n = pyo.Var(within=pyo.NonNegativeIntegers)
    program.model.grid = pyo.Constraint(expr=program.reward(CLINICAL, 2) == 0.15 * program.model.n)


def own_objective(program):
    program.model.mine = pyo.Objective(expr=program.mean(CLINICAL), sense=pyo.maximize)


for promised in (cap, on_a_grid):
    promised.depends_on_policy = False


def cap_the_value(program):
    program.model.cap = pyo.Constraint(program.model.beliefs, rule=lambda m, b: m.value[b] <= 0.03)


def cap_any_gaps(program):
    program.model.caps = pyo.ConstraintList()
    for gap in getattr(program.model, "gap", {}).values():
        program.model.caps.add(gap <= 0.01)


def only_for_two_screens(program):
    if any(decision.designated.actions.count("S") == 2 for decision in program.decisions.values()):
        cap(program)


def assert_equals_pyomo(pomdp, folder, belief, compiled, **options):
    recipe = Recipe(**options)
    assert (pi.EverySchedule(pomdp, recipe, belief).is_compiled) == compiled
    done = pi.sweep(pomdp, folder, belief=belief, **options)
    assert len(done.results) == len(pomdp.actions) ** pomdp.horizon
    for row, rewards in zip(done.results.itertuples(), done.rewards.iloc[:, 3:].to_numpy(), strict=True):
        program = recipe.build(pomdp, row.schedule, belief)
        expected = program.solve(**recipe.solving, diagnose=False)
        assert row.status == expected.status, row
        if row.status == "optimal":
            assert row.objective == pytest.approx(expected.objective, rel=1e-6, abs=1e-10), row
            assert np.isnan(rewards).tolist() == [variable.value is None for variable in program.variables]


@pytest.mark.parametrize(
    "options",
    [
        {"variant": cap},
        {"variant": cap, "objective": "max-min-gap"},
        {"variant": cap, "objective": "nearest-l1", "margin": 1e-4},
        {"variant": on_a_grid},
        {"objective": "min-tolerance", "margin": 1e-4},
        {"objective": "min-regret", "unknown": "mammogram"},
        {"objective": "smoothest", "margin": 1e-4, "rivals": "budget:1"},
        {"value_bounds": (0.02, 0.03), "l1_penalty": 1e-4},
        {"arithmetic": "buch-recursion", "order": False, "tolerance": None},
        {"blocks": [pi.blocks.Monotone(PRECLINICAL, "decreasing")], "tolerance": 0.01, "margin": 1e-5},
    ],
)
def test_the_fast_path_equals_the_pyomo_path(tiny, tmp_path, options):
    assert_equals_pyomo(tiny, tmp_path, BELIEF, True, **options)


def test_a_variant_may_bring_its_own_objective(tiny, tmp_path):
    assert_equals_pyomo(tiny, tmp_path, BELIEF, False, variant=own_objective)


def test_the_fast_path_with_equivalent_rivals_and_on_a_random_model(tiny, tmp_path):
    assert_equals_pyomo(tiny, tmp_path / "healthy", "NBC", True, objective="max-min-gap")
    assert_equals_pyomo(
        random_model(2, actions=3, horizon=3).pomdp, tmp_path / "random", None, True, unknown=["each", "once"]
    )


def by_linprog(pomdp, schedule, objective="max-sum-gap", value_cap=None, gap_cap=None, is_capped=False):
    """The optimum of one program on `tiny`, written out here from forward values alone; or None if infeasible."""
    forms = pi.coefficients(pomdp, belief=BELIEF).to_frame().T
    own, gaps = forms.loc[schedule].to_numpy(), (forms.drop(schedule) - forms.loc[schedule]).to_numpy()
    early, late, (constant,) = np.split(np.eye(9), [4, 8])
    rows = [-gaps, early - late]  # each row . (rewards, 1) <= 0
    rows += [sign * (term - term[0]) - 0.1 * constant for term in (early, late) for sign in (1, -1)]
    rows += [own - value_cap * constant] if value_cap else []
    rows += [gaps - gap_cap * constant] if gap_cap else []
    rows += [late.mean(axis=0) + early[1] - 0.7 * constant] if is_capped else []
    rows, cost = 1e4 * np.vstack(rows), own if objective == "value" else -gaps.mean(axis=0)
    if objective == "max-min-gap":
        is_gap = np.arange(len(rows)) < len(gaps)
        found = linprog(
            [0] * 8 + [-1], np.column_stack([rows[:, :8], is_gap]), -rows[:, 8], bounds=[(0, 1)] * 8 + [(0, None)]
        )
        return -found.fun / 1e4 if found.success else None
    found = linprog(1e4 * cost[:8], rows[:, :8], -rows[:, 8], bounds=(0, 1))
    return (1 if objective == "value" else -1) * (found.fun / 1e4 + cost[8]) if found.success else None


class CapForTwoScreens(pi.blocks.Monotone):
    """Its parent says that it does not depend on the policy, which must not be inherited."""

    def build(self, program, block):
        only_for_two_screens(program)


class BrokenPromise(pi.blocks.Block):
    depends_on_policy = False

    def build(self, program, block):
        block.cap = pyo.Constraint(program.model.beliefs, rule=lambda _, b: program.model.value[b] <= 0.03)


def on_two_screens(schedule):
    return {"is_capped": schedule.split(",").count("S") == 2}


@pytest.mark.parametrize(
    ("options", "program"),
    [
        ({"variant": cap_the_value}, lambda _: {"value_cap": 0.03}),
        ({"blocks": [BrokenPromise()]}, lambda _: {"value_cap": 0.03}),
        ({"variant": only_for_two_screens}, on_two_screens),
        ({"blocks": [CapForTwoScreens(CLINICAL, "increasing")]}, on_two_screens),
        ({"variant": lambda program: cap(program)}, lambda _: {"is_capped": True}),
        ({"variant": cap_any_gaps}, lambda _: {"gap_cap": 0.01}),
        ({"objective": lambda program, block: sum(program.model.value.values())}, lambda _: {"objective": "value"}),
        ({"objective": [pi.objectives.Minimize(0), "max-min-gap"]}, lambda _: {"objective": "max-min-gap"}),
        ({"solver": "glpk", "objective": "max-min-gap"}, lambda _: {"objective": "max-min-gap"}),
    ],
)
def test_what_cannot_be_compiled_once_is_built_each_time(tiny, tmp_path, options, program):
    require_solver(options.get("solver", "highs"))
    assert not pi.EverySchedule(tiny, Recipe(**options), BELIEF).is_compiled
    for row in pi.sweep(tiny, tmp_path, belief=BELIEF, **options).results.itertuples():
        expected = by_linprog(tiny, row.schedule, **program(row.schedule))
        assert row.status == ("infeasible" if expected is None else "optimal"), row
        assert expected is None or row.objective == pytest.approx(expected, rel=1e-6, abs=1e-10), row


def test_the_fast_path_equals_linprog(tiny, tmp_path):
    results = pi.sweep(tiny, tmp_path, belief=BELIEF, variant=cap).results
    expected = [by_linprog(tiny, schedule, is_capped=True) for schedule in results["schedule"]]
    assert results["objective"].tolist() == pytest.approx(expected, rel=1e-6)


def test_solve_and_the_fast_path_run_one_loop_and_one_rule(tiny, tmp_path, monkeypatch):
    assert pi.EverySchedule(tiny, Recipe(), BELIEF).is_compiled
    with monkeypatch.context() as patch:
        patch.setattr("pomdp_inverse.inverse.solve.row_generation.MAX_ROUNDS", 0)
        assert pi.sweep(tiny, tmp_path / "no rounds", belief=BELIEF).statuses == {"unverified": 16}
    monkeypatch.setattr("pomdp_inverse.inverse.solve.row_generation.Certificate.held_at_one", "Something")
    assert pi.sweep(tiny, tmp_path / "nothing passes", belief=BELIEF).statuses == {"unverified": 16}


def test_the_reference_values_come_out_of_a_full_window(window, tmp_path):
    results = pi.sweep(window, tmp_path, belief=BELIEF, order=False).results.set_index("schedule")
    assert (len(results), set(results["status"])) == (1024, {"optimal"})
    chosen = [str(window.schedule(rule)) for rule in ("50-54/1", "50-54/2", "never")]
    assert results.loc[chosen, "objective"].tolist() == pytest.approx(
        [0.01489228333, 0.009111065593, 0.07725280686], rel=2e-9
    )


def test_the_one_point_at_which_all_tie_is_not_lost_to_round_off(lifetime, tmp_path):
    assert pi.sweep(lifetime, tmp_path, ["85-89"], "NBC", tolerance=0).statuses == {"optimal": 1024}


@pytest.mark.parametrize("lie", [("optimal", np.repeat([0.1, 0.5], 4)), ("optimal", np.zeros(8)), ("infeasible", None)])
def test_a_wrong_answer_on_the_fast_path_is_put_right(tiny, tmp_path, monkeypatch, lie):
    honest, solve = pi.sweep(tiny, tmp_path / "honest", belief=BELIEF).results, BatchSolver.solve
    monkeypatch.setattr(BatchSolver, "solve", lambda self: solve(self) and Solution(*lie))
    results = pi.sweep(tiny, tmp_path / "lying", belief=BELIEF).results
    assert results["status"].tolist() == honest["status"].tolist()
    assert results["objective"].tolist() == pytest.approx(honest["objective"].tolist(), abs=1e-12)


def test_the_solvers_own_time_limit_counts_for_each_program(tiny, tmp_path, monkeypatch):
    left, solve = [], BatchSolver.solve

    def noting(self):
        left.append(self._highs.getOptionValue("time_limit")[1] - self._highs.getRunTime())
        return solve(self)

    monkeypatch.setattr(BatchSolver, "solve", noting)
    pi.sweep(tiny, tmp_path, options={"time_limit": 100})
    assert sum(seconds == pytest.approx(100, abs=1e-9) for seconds in left) >= 16


def test_one_failed_solve_is_a_row(tiny, tmp_path):
    def fussy(program):
        if str(program.decisions["start"].designated) == "S,NS,S,NS":
            raise RuntimeError("not this one")

    done = pi.sweep(tiny, tmp_path, variant=fussy)
    assert done.statuses == {"optimal": 15, "error": 1}
    assert done.results.set_index("schedule").loc["S,NS,S,NS", "message"] == "RuntimeError: not this one"


def test_a_schedule_with_no_rival_is_an_error_row(tiny, tmp_path):
    assert pi.sweep(tiny, tmp_path, rivals=["never"]).results["status"].tolist()[:2] == ["error", "optimal"]


def test_combined_beliefs_give_one_row_per_schedule(tiny, tmp_path):
    results = pi.sweep(tiny, tmp_path, belief=[BELIEF, "start"], combine="joint").results
    assert results["objective"].iloc[5] == pytest.approx(
        pi.InverseProgram(tiny, "NS,S,NS,S", [BELIEF, "start"]).solve().objective
    )


STUDY = {"ages": ["50-51", "60-62"], "belief": [BELIEF, "NBC", "start"]}


def tables(folder):
    return [(folder / name).read_bytes() for name in ("results.csv", "rewards.csv")]


@pytest.fixture(scope="module")
def whole(lifetime, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    pi.sweep(lifetime, folder, **STUDY)
    return tables(folder)


def test_processes_and_threads_write_the_same_tables(lifetime, tmp_path, whole):
    pi.sweep(lifetime, tmp_path / "processes", jobs=2, **STUDY)
    with ThreadPoolExecutor(2) as threads:
        pi.sweep(lifetime, tmp_path / "threads", executor=threads, **STUDY)
    assert tables(tmp_path / "processes") == tables(tmp_path / "threads") == whole


def test_a_dask_cluster_writes_the_same_tables(run, whole):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **local) as cluster:
        line = f"sweep breast_cancer --ages 50-51,60-62 --belief {BELIEF} --belief NBC --belief start --out dask"
        assert run(line, "--scheduler", cluster.scheduler_address).code == 0
        assert cluster.scheduler.n_tasks == 6
    assert tables(Path("dask")) == whole


@pytest.mark.parametrize("failing_write", range(1, 12))
def test_a_full_disk_loses_and_doubles_nothing(lifetime, tmp_path, whole, monkeypatch, failing_write):
    writes = iter(range(1, 1000))

    def fsync(descriptor):
        if next(writes) == failing_write:
            os.ftruncate(descriptor, max(os.fstat(descriptor).st_size - 7, 0))
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises((Interrupted, pi.InputError), match="No space left"):
        pi.sweep(lifetime, tmp_path, **STUDY)
    pi.sweep(lifetime, tmp_path, **STUDY)
    assert tables(tmp_path) == whole


LONGER = ["sweep", "breast_cancer", "--ages", "50-53", "--belief", "grid", "--jobs", "2", "--out"]


@pytest.fixture(scope="module")
def longer(lifetime, tmp_path_factory):
    folder = tmp_path_factory.mktemp("longer")
    pi.sweep(lifetime, folder, ["50-53"], "grid")
    return tables(folder)


@pytest.mark.parametrize("blow", ["ctrl-c", "kill a worker", "kill the parent"])
def test_a_stopped_sweep_resumes(run, tmp_path, longer, blow):
    folder = tmp_path / "out"
    command = [sys.executable, "-m", "pomdp_inverse", *LONGER, folder]
    default_ctrl_c = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.default_int_handler)}
    child = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True, **default_ctrl_c)
    while child.poll() is None and not ((folder / "study.json").exists() and _read_manifest(folder).done):
        time.sleep(0.01)
    workers = [process for process in psutil.Process(child.pid).children() if "LokyProcess" in str(process.cmdline())]
    if blow == "ctrl-c":
        os.killpg(child.pid, signal.SIGINT)
    else:
        (workers[0] if blow == "kill a worker" else child).kill()
    errors = child.communicate(timeout=120)[1]  # it returns once no worker is left
    if blow != "kill the parent":
        assert (child.returncode, "Traceback" in errors, "again to resume" in errors) == (1, False, True), errors
    assert 0 < _read_manifest(folder).done < 37 * 256
    with (folder / "results.csv").open("a") as table:
        table.write("half a ro")
    assert run(" ".join(LONGER[:-3]), "--out", folder).code == 0
    assert tables(folder) == longer


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ({"belief": BELIEF}, "beliefs"),
        ({"tolerance": 0.2}, "program"),
        ({"objective": "smoothest"}, "program"),
        ({"variant": cap}, "program"),
        ({"rivals": "budget:1"}, "rivals"),
        ({"arithmetic": "buch-recursion"}, "settings"),
        ({"ages": ["50"]}, "windows"),
    ],
)
def test_a_folder_that_holds_another_study_is_refused(tiny, tmp_path, change, part):
    pi.sweep(tiny, tmp_path)
    before = tables(tmp_path)
    with pytest.raises(pi.InputError, match=f"another study.*{part}"):
        pi.sweep(tiny, tmp_path, **change)
    assert tables(tmp_path) == before


def test_an_edited_variant_is_another_study_even_where_the_first_program_is_the_same(run):
    for limit, code in ((0.5, 0), (0.5, 0), (0.4, 2)):
        Path("mine.py").write_text(
            "def edit(program):\n    if 'NS' in program.decisions['start'].designated.actions:\n"
            f"        program.variables[0].setub({limit})\n"
        )
        assert run("sweep breast_cancer --ages 50 --out out --variant mine.py:edit").code == code


def test_other_folders_that_are_refused(tiny, lifetime, tmp_path):
    pi.sweep(tiny, tmp_path / "done")
    with pytest.raises(pi.InputError, match=r"another study.*model"):
        pi.sweep(tiny.with_values({"mammogram": 1e-4}), tmp_path / "done")
    with FileLock(tmp_path / "done" / ".lock"), pytest.raises(pi.InputError, match="Another run is writing"):
        pi.sweep(tiny, tmp_path / "done")
    (tmp_path / "done" / "results.csv").write_text("my edits")
    with pytest.raises(pi.InputError, match="was changed"):
        pi.sweep(tiny, tmp_path / "done")
    with pytest.raises(pi.InputError, match="not empty"):
        pi.sweep(tiny, tmp_path)
    with pytest.raises(pi.LimitError, match=r"2\^150"):
        pi.sweep(lifetime, tmp_path / "new")
    assert not (tmp_path / "new").exists()


FAILING = set()


def fails_on_demand(program):
    if str(program.decisions["start"].designated) in FAILING:
        raise RuntimeError("no licence")
    only_for_two_screens(program)  # so that each program is built afresh


@pytest.fixture
def flawed(lifetime, tmp_path):
    """A sweep with three error rows, a function that runs it again, and the tables that it should end with."""

    def sweep(folder=tmp_path / "out", **options):
        return pi.sweep(lifetime, folder, ["50", "60-61"], variant=fails_on_demand, **options)

    right = tables(sweep(tmp_path / "right").folder)
    FAILING.update(["NS,S", "NS,NS,S,NS", "S,NS,S,NS"])
    errors = sweep().errors
    FAILING.clear()
    assert errors == {"RuntimeError: no licence": 3}
    return sweep, right


def test_running_again_retries_only_the_errors(flawed):
    (sweep, right), steps = flawed, []
    done = sweep(progress=lambda *step: steps.append(step))
    assert (tables(done.folder), done.errors, steps) == (right, {}, [(18, 20), (20, 20)])
    assert sweep().statuses == done.statuses


def test_a_stopped_retry_keeps_what_it_finished(flawed, tmp_path):
    def stop(done, total):
        raise KeyboardInterrupt

    sweep, right = flawed
    with pytest.raises(KeyboardInterrupt):
        sweep(progress=stop)
    assert pi.Sweep(tmp_path / "out").statuses["error"] == 2
    assert tables(sweep().folder) == right


def test_a_retry_that_is_cut_off_at_any_write_resumes(flawed, tmp_path, monkeypatch):
    sweep, right = flawed
    replace, copies = os.replace, []

    def copy_first(source, target):  # each copy is what a kill at that moment would leave
        copies.append(shutil.copytree(tmp_path / "out", tmp_path / f"killed-{len(copies)}"))
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copy_first)
        sweep()
    assert [tables(sweep(folder).folder) == right for folder in copies] == [True] * 6


def test_a_retry_does_not_lose_what_was_added_to_a_table(flawed, tmp_path):
    with (tmp_path / "out" / "results.csv").open("a") as table:
        table.write("my note\n")
    with pytest.raises(pi.InputError, match="results.csv was changed"):
        flawed[0]()
    assert tables(tmp_path / "out")[0].endswith(b"my note\n")


def test_a_sweep_with_errors_exits_with_1_and_says_why(run):
    require_solver("glpk")
    line = "sweep breast_cancer --ages 50 --solver glpk --out out --plot out/p.svg"
    failed = run(line, "--solver-option", "nonsense=1", "--json")
    assert (failed.code, failed.json["statuses"], Path("out/p.svg").exists()) == (1, {"error": 4}, False)
    assert "4 of the programs failed" in failed.err and "nonsense" in failed.err
    retried = run(line, "--json")
    assert (retried.code, retried.json["statuses"], retried.json["errors"]) == (0, {"optimal": 4}, {})


@pytest.mark.parametrize("name", ["-", "=x", "'=x", "'x"])
def test_names_come_back_as_they_were_given(tmp_path, name):
    term = pi.Term(name, [[[1]], [[0]]], 0.5)
    pomdp = pi.POMDP.from_arrays([[[1]], [[1]]], [[[1]], [[1]]], [term], horizon=1, actions=[name, "b"])
    done = pi.sweep(pomdp, tmp_path)
    assert done.results["schedule"].tolist() == done.rewards["schedule"].tolist() == [name, "b"]
    assert done.rewards.columns[-1] == f"{name}[0]"
    assert tables(tmp_path)[0].splitlines()[1].startswith(b"'")
