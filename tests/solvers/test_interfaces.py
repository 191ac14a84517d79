"""Statuses, limits, gaps, threads and output, through each of Pyomo's interfaces to each solver."""

import itertools
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pyomo.environ as pyo
import pytest
from support import one_choice, require_solver, without_progress

import pomdp_inverse as pi
from pomdp_inverse.solvers import isolation

GUROBI = ["gurobi", "gurobi_direct", "gurobi_persistent", "appsi_gurobi"]
CPLEX = ["cplex_direct", "cplex_persistent", "appsi_cplex"]
XPRESS = ["xpress", "xpress_direct", "xpress_persistent"]
INTEGER = ["highs", "appsi_highs", "glpk", "cbc", "scip", "scip_persistent", *GUROBI, *CPLEX, *XPRESS]
EVERY = [*INTEGER, "ipopt"]
QUADRATIC = [name for name in EVERY if name not in ("glpk", "cbc", "appsi_highs")]


@pytest.fixture
def program():
    return pi.InverseProgram(one_choice([(0, 4), (1, 1)]), "a1")  # the gap is 3y - x


def add_knapsack(program):
    """One whose second-best packing is within the usual MIP gap of 1e-4. Returns its value, and the best by DP."""
    rng = np.random.default_rng(1)
    weights = rng.integers(10_000, 20_000, 16)
    values, room = weights + rng.integers(0, 30, 16), int(weights.sum() // 2)
    best = np.zeros(room + 1, dtype=int)
    for weight, value in zip(weights, values, strict=True):
        best[weight:] = np.maximum(best[weight:], best[:-weight] + value)
    m = program.model
    m.packed = pyo.Var(range(16), within=pyo.Binary)
    m.room = pyo.Constraint(expr=sum(int(w) * b for w, b in zip(weights, m.packed.values(), strict=True)) <= room)
    return pi.objectives.Maximize(sum(int(v) * b for v, b in zip(values, m.packed.values(), strict=True))), best[-1]


def add_market_split(program):
    """Feasible by construction, and far too hard for any solver to find out."""
    rng = np.random.default_rng(0)
    shares, planted = rng.integers(0, 100, (7, 60)), rng.integers(0, 2, 60)
    m = program.model
    m.side = pyo.Var(range(60), within=pyo.Binary)
    m.split = pyo.Constraint(
        range(7), rule=lambda m, i: sum(int(shares[i, j]) * m.side[j] for j in range(60)) == int(shares[i] @ planted)
    )


@pytest.mark.parametrize("name", EVERY)
def test_the_three_verdicts_are_the_solvers_own_and_nothing_is_printed(lifetime, name, capfd):
    window = lifetime.window(ages=(50, 51))
    optimal = pi.InverseProgram(window, "uspstf-2009").solve(solver=require_solver(name))
    assert (optimal.status, optimal.objective) == ("optimal", pytest.approx(0.001260817793, rel=1e-9))
    assert optimal.binding_rivals["dual"].max() > 0
    floored = pi.InverseProgram(window, "uspstf-2009")
    floored.model.floor = pyo.Constraint(expr=floored.reward("mortality_clinical") >= 2)
    infeasible = floored.solve(solver=name)
    assert (infeasible.status, len(infeasible.conflict)) == ("infeasible", 2)
    unbounded = pi.InverseProgram(one_choice([(0, 0), (1, 1)], (0, np.inf)), "a0").solve(solver=name)
    assert unbounded.status == "unbounded"
    for result in (optimal, infeasible) if name == "ipopt" else (optimal, infeasible, unbounded):
        assert "HiGHS" not in " ".join(result.notes)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", QUADRATIC)
def test_the_nearest_point_is_right_to_the_last_digits(program, name):
    result = program.solve(pi.objectives.Nearest("l2", {"x": 1, "y": 0}), require_solver(name), ranges="none")
    assert result.rewards.iloc[0].tolist() == pytest.approx([0.9, 0.3], rel=1e-12)  # the foot on 3y = x
    assert (result.status, "HiGHS" in " ".join(result.notes)) == ("optimal", False)


@pytest.mark.parametrize("ages", [(50, 52), (70, 72), (40, 42)])
def test_the_nearest_rewards_do_not_depend_on_the_solver(lifetime, ages):
    program = pi.InverseProgram(lifetime.window(ages=ages), "uspstf-2009")
    results = [
        program.solve("nearest-l2", require_solver(name), diagnose=False) for name in ("highs", "gurobi", "scip")
    ]
    for other in results[1:]:
        assert other.rewards.to_numpy() == pytest.approx(results[0].rewards.to_numpy(), abs=1e-9)


@pytest.mark.parametrize("name", INTEGER)
def test_an_integer_optimum_has_no_gap(program, name):
    objective, best = add_knapsack(program)
    result = program.solve(objective, require_solver(name), diagnose=False)
    assert (result.status, result.objective) == ("optimal", best)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("highs", {"mip_rel_gap": 0.5}),
        ("glpk", {"mipgap": 0.5}),
        ("cbc", {"ratioGap": 0.5}),
        ("scip", {"limits/gap": 0.5}),
        ("gurobi_direct", {"MIPGap": 0.5}),
        ("cplex_direct", {"mip_tolerances_mipgap": 0.5}),
        ("xpress", {"miprelstop": 0.5}),
    ],
)
def test_a_gap_that_the_user_allows_is_no_proof(program, name, options):
    objective, best = add_knapsack(program)
    result = program.solve(objective, require_solver(name), options=options, diagnose=False)
    assert (result.status, result.objective <= best) == ("unverified", True)
    assert "may not be the optimum" in result.message


@pytest.mark.parametrize("name", INTEGER)
def test_integer_programs_get_the_right_verdicts(program, name):
    m, x = program.model, program.reward("x")
    m.n = pyo.Var(within=pyo.Integers, bounds=(0, 10 / 3))
    m.steps = pyo.Constraint(expr=x == 0.1 * m.n)
    assert program.solve(-x, require_solver(name), diagnose=False).objective == pytest.approx(-0.3)
    m.between = pyo.Constraint(expr=pyo.inequality(0.12, x, 0.18))
    assert program.solve(solver=name, diagnose=False).status == "infeasible"
    m.between.deactivate()
    m.more = pyo.Var(within=pyo.NonNegativeIntegers)
    assert program.solve(-m.more, name, diagnose=False).status == "unbounded"


@pytest.mark.parametrize("name", ["highs", "glpk", "cbc", "scip", "gurobi_persistent", "cplex_direct", "xpress"])
def test_a_time_limit_is_no_verdict(program, name):
    add_market_split(program)
    result = program.solve(solver=require_solver(name), time_limit=0.3, diagnose=False)
    assert (result.status, "time" in result.message.lower()) == ("unverified", True)


@pytest.mark.parametrize("name", INTEGER)
@pytest.mark.parametrize("within", [pyo.Reals, pyo.Integers])
def test_a_tiny_coefficient_on_a_large_variable_counts(program, name, within):
    m = program.model
    m.dollars, m.other = pyo.Var(bounds=(0, 5e9)), pyo.Var(bounds=(0, 1))
    m.gain = pyo.Var(within=within, bounds=(1, 10))
    m.bought = pyo.Constraint(expr=m.gain <= 1e-9 * m.dollars)
    m.budget = pyo.Constraint(expr=m.dollars + m.other <= 4.2e9)
    result = program.solve(pi.objectives.Maximize(m.gain), require_solver(name), diagnose=False)
    assert (result.status, result.objective) == ("optimal", pytest.approx(4.2 if within is pyo.Reals else 4))


def test_only_a_global_search_proves_a_nonlinear_verdict(program):
    m = program.model
    m.z = pyo.Var(bounds=(-3, 10), initialize=1)
    hump = pi.objectives.Maximize((m.z - 1) ** 2 * (m.z - 4))  # 0 at z = 1, and 486 at z = 10
    local = program.solve(hump, require_solver("ipopt"))
    assert (local.status, local.objective) == ("unverified", pytest.approx(0, abs=1e-6))
    assert program.solve(hump, require_solver("scip"), diagnose=False).objective == pytest.approx(486)
    m.z.set_value(1)
    m.cubic = pyo.Constraint(expr=m.z**3 - 3 * m.z <= -3)  # it holds only below about -2.1
    assert program.solve(solver="ipopt").status == "unverified"
    assert program.solve(solver="scip", diagnose=False).status == "optimal"
    m.impossible = pyo.Constraint(expr=program.reward("x") >= 2)
    assert program.solve(solver="ipopt", diagnose=False).status == "infeasible"  # the linear rows prove it


def test_a_local_solver_gives_only_outer_ranges(program):
    m = program.model
    m.limit = pyo.Param(initialize=0.01, mutable=True)
    m.reward["x", 0].set_value(0.1)
    m.apart = pyo.Constraint(expr=(m.reward["x", 0] - 0.5) ** 2 >= m.limit)  # two pieces
    found = program.ranges(solver=require_solver("ipopt")).loc["x"].iloc[0]
    assert found.tolist() == [0, 1, False]


@pytest.mark.parametrize("name", ["scip", *GUROBI])
def test_a_nonconvex_objective(program, name):
    x, y = program.variables
    result = program.solve(pi.objectives.Maximize(x * x - x * y), require_solver(name), diagnose=False)
    assert (result.status, result.objective) == ("optimal", pytest.approx(2 / 3))


@pytest.mark.parametrize("name", ["glpk", "cbc", "scip", "gurobi_direct"])
def test_solves_run_in_threads(name):
    def optimum(slope):
        return pi.InverseProgram(one_choice([(0, slope), (1, 1)]), "a1").solve(solver=name, diagnose=False).objective

    require_solver(name)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(optimum, range(2, 8), timeout=120)) == pytest.approx(range(1, 7))


def test_the_number_of_threads_can_change(program):
    results = [program.solve(options=options) for options in ({}, {"threads": 2}, {"threads": 1}, {})]
    assert [(result.status, result.objective) for result in results] == [("optimal", 3)] * 4


@pytest.mark.parametrize("name", ["highs", "appsi_gurobi", "xpress"])
def test_json_is_all_that_a_fresh_process_prints(name):
    command = "impute breast_cancer --ages 50 --schedule uspstf-2009 --objective nearest-l2 --json --solver"
    done = subprocess.run(
        [sys.executable, "-m", "pomdp_inverse", *command.split(), require_solver(name)], capture_output=True, text=True
    )
    assert (json.loads(done.stdout)["status"], without_progress(done.stderr)) == ("optimal", "")


def test_cplex_names_the_interface_that_its_wheel_has(monkeypatch):
    monkeypatch.setattr("pomdp_inverse.solvers.solver.is_available", lambda name: False)
    with pytest.raises(pi.SolverError, match="cplex_direct"):
        pi.Solver("cplex")


@pytest.fixture
def plug_in():
    """Register a solver whose `solve` is the given function of the model."""

    def register(solve):
        class Plugin:
            def available(self, exception_flag):
                return True

            def solve(self, model, **options):
                return solve(model)

        pyo.SolverFactory.register("mine")(Plugin)
        return "mine"

    yield register
    pyo.SolverFactory.unregister("mine")


def test_a_solver_that_hangs_is_stopped_with_all_that_it_started(program, plug_in, tmp_path):
    def hang(model):
        sleeper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        (tmp_path / "pid").write_text(str(sleeper.pid))
        sleeper.wait()

    result = program.solve(solver=plug_in(hang), time_limit=1)
    assert (result.status, "time limit" in result.message) == ("unverified", True)
    pid = int((tmp_path / "pid").read_text())
    for attempt in itertools.count():
        if not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
            break
        assert attempt < 600
        time.sleep(0.1)


def test_a_solver_that_crashes_is_an_error_and_the_next_solve_works(program, plug_in):
    with pytest.raises(pi.SolverError, match="mine crashed"):
        program.solve(solver=plug_in(lambda model: os._exit(3)))
    assert program.solve(solver=require_solver("glpk")).status == "optimal"


@pytest.mark.parametrize("lie", ["the wrong point", "infeasible"])
def test_a_solver_that_lies_about_a_linear_program_is_corrected_and_named(program, plug_in, lie):
    def solve(model):
        model.lie = pyo.Constraint(expr=model.x[1] <= (-1 if lie == "infeasible" else 0.5))
        return pyo.SolverFactory("glpk").solve(model, load_solutions=False, options={"nopresol": ""})

    require_solver("glpk")
    result = program.solve(solver=plug_in(solve))
    assert (result.status, result.objective) == ("optimal", 3)
    assert "The answer of mine" in " ".join(result.notes)


def test_an_isolated_call_sees_this_folder_and_environment(tmp_path, monkeypatch):
    isolation.call(os.getcwd)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LICENCE_FILE", "mine")
    assert isolation.call(lambda: (os.getcwd(), os.environ["LICENCE_FILE"])) == (str(tmp_path), "mine")  # noqa: PTH109
