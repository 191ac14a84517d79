"""Ways in which Pyomo and HiGHS give a wrong answer without a word, and that must not reach a user."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyomo.environ as pyo
import pytest
from support import BELIEF, CLINICAL, one_choice, require_solver

import pomdp_inverse as pi
from pomdp_inverse.solvers.batch import BatchSolver
from pomdp_inverse.solvers.compiler import Compiler
from pomdp_inverse.solvers.duality import duality_gap
from pomdp_inverse.solvers.highs import HighsBackend
from pomdp_inverse.solvers.matrix import Cost


@pytest.fixture
def program():
    return pi.InverseProgram(one_choice([(0, 4), (1, 1)]), "a1")  # the gap is 3y - x


@pytest.mark.parametrize("scale", [1e-8, 1e-12, 1e9])
def test_rows_and_objectives_of_any_scale_are_honoured(program, solver, scale):
    x, y = program.variables
    program.model.mine = pyo.Constraint(expr=scale * (y - x) <= scale * 0.25)
    result = program.solve(pi.objectives.Maximize(scale * (3 * y - x)), solver)
    assert (result.status, x.value, y.value) == ("optimal", pytest.approx(0.75), pytest.approx(1))


def test_noise_in_the_reduced_cost_of_a_capped_slack_does_not_void_a_proof():
    m = pyo.ConcreteModel()
    m.x, m.slack = pyo.Var(bounds=(0, 10)), pyo.Var(within=pyo.NonNegativeReals)
    m.row, m.cap = pyo.Constraint(expr=m.x + m.slack >= 5), pyo.Constraint(expr=m.slack <= 2)
    program, x, duals = Compiler(m).program(), np.array([3.0, 2.0]), np.array([1, -1 + 1e-12])
    assert 0 <= duality_gap(program, np.array([1.0, 0.0]), x, duals).proven < 1e-10
    assert duality_gap(program.only(np.array([True, False])), np.array([1.0, 0.0]), x, duals[:1]).proven == np.inf


def test_a_batch_does_not_believe_a_false_ray_on_a_scaled_variable():
    m = pyo.ConcreteModel()
    m.x, m.scaling_factor = pyo.Var(within=pyo.NonNegativeReals), pyo.Suffix()
    m.cap, m.scaling_factor[m.x] = pyo.Constraint(expr=m.x <= 1), 1e3
    for least, is_infeasible in ((0.5, False), (3.0, True)):
        batch = BatchSolver(Compiler(m).program(), pi.Solver())
        batch.start(np.ones(1), batch.scale(np.ones((1, 1)), np.array([least]), np.zeros(1)))
        batch._highs = SimpleNamespace(getDualRay=lambda: (None, True, [0.0, 1.0]))  # which names only x >= least
        assert batch.is_surely_infeasible() == is_infeasible


def test_a_big_m_row_is_not_loosened_by_scaling(program):
    m = program.model
    m.off = pyo.Var(bounds=(0, 0))
    m.mine = pyo.Constraint(expr=m.reward["y", 0] <= 0.25 + 1e12 * m.off)
    assert program.solve().rewards["y"].iloc[0] == pytest.approx(0.25)


@pytest.mark.parametrize("number", [math.nan, math.inf, 1e16])
@pytest.mark.parametrize("place", ["coefficient", "constant", "objective", "bound"])
def test_nan_and_huge_numbers_are_refused_by_name(program, number, place):
    m, (x, y) = program.model, program.variables
    m.number = pyo.Param(initialize=number, mutable=True, within=pyo.Any)
    if place == "coefficient":
        m.mine = pyo.Constraint(expr=m.number * x + y <= 1)
    elif place == "constant":
        m.mine = pyo.Constraint(expr=x + y >= m.number)
    elif place == "bound":
        m.mine = pyo.Var(bounds=(m.number, None))
    with pytest.raises(pi.InputError, match="objective" if place == "objective" else "mine"):
        program.solve(m.number * x if place == "objective" else None)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("highs", {"no_such_option": 1}),
        ("highs", {"primal_feasibility_tolerance": -1}),
        ("glpk", {"nosuchoption": 1}),
        ("cbc", {"nosuchoption": 1}),
        ("cbc", {"cutoff": -5}),
        ("scip", {"no/such/option": 1}),
    ],
)
def test_a_bad_option_is_an_error(program, name, options):
    with pytest.raises(pi.SolverError):
        program.solve(solver=require_solver(name), options=options)


def test_options_do_not_outlive_their_solve(short):
    program = pi.InverseProgram(short, "uspstf-2009")
    assert program.solve(options={"simplex_iteration_limit": 1}).status == "unverified"
    assert program.solve().status == "optimal"


def test_a_time_limit_gives_unverified(short):
    result = pi.InverseProgram(short, "uspstf-2009").solve(time_limit=1e-9)
    assert (result.status, result.objective) == ("unverified", None)
    assert "time limit" in result.message


def test_the_time_limit_counts_from_each_solve(program):
    """HiGHS's clock runs on from one LP to the next."""
    program.model.n = pyo.Var(bounds=(0, 3))
    backend = HighsBackend(Compiler(program.model).program(), {"time_limit": 5})
    backend.solve(Cost(np.ones(3)), math.inf)
    used = backend._highs.getRunTime()
    backend.solve(Cost(-np.ones(3)), math.inf)
    assert backend._highs.getOptionValue("time_limit")[1] == pytest.approx(used + 5, abs=1e-12)


@pytest.mark.parametrize(("limit", "status"), [(0.3, "optimal"), (0.3 - 1e-12, "infeasible")])
def test_a_row_without_variables_is_judged_by_its_constant(program, solver, limit, status):
    m = program.model
    m.known = pyo.Var(initialize=0.1)
    m.known.fix()
    m.mine = pyo.Constraint(expr=m.known + 0.2 <= limit)
    assert program.solve(solver=solver).status == status


def test_round_off_between_equal_coefficients_is_no_constraint():
    moves = np.array([[[0.1 + 0.2, 0.7]] * 2, [[0.3, 0.7]] * 2])
    term = pi.Term("x", [[1, 0], [1, 0]], bounds=(0.5, 1), per="epoch")
    pomdp = pi.POMDP.from_arrays(moves, np.ones((2, 2, 1)), [term], horizon=2)
    assert np.ptp(pi.coefficients(pomdp).to_frame().loc[("x", 1)]) > 0
    program = pi.InverseProgram(pomdp, "a0,a0")
    assert (len(program.model.optimality), program.solve().status) == (0, "optimal")


@pytest.mark.parametrize("y", [0.50001, 0.49999])
def test_an_answer_that_breaks_a_row_or_is_not_the_best_is_put_right(program, monkeypatch, y):
    solve = HighsBackend.solve
    monkeypatch.setattr(HighsBackend, "solve", lambda *given: replace(solve(*given), x=np.array([0, y])))
    program.model.mine = pyo.Constraint(expr=program.reward("y") <= 0.5)
    result = program.solve(diagnose=False)
    assert (result.status, result.objective) == ("optimal", 1.5)
    monkeypatch.setattr("pomdp_inverse.solvers.exact.MOST_COLUMNS", 0)
    assert program.solve(diagnose=False).status == "unverified"


def test_coefficients_too_far_apart_for_an_integer_program_are_refused(program):
    m = program.model
    m.n, m.far = pyo.Var(within=pyo.Binary), pyo.Var(bounds=(0, None))
    m.other = pyo.Constraint(expr=m.far >= m.n)
    m.mine = pyo.Constraint(expr=m.n <= 1e-25 * m.far)
    with pytest.raises(pi.InputError, match="In mine, the coefficient of far"):
        program.solve()


def test_constraints_that_the_compiler_cannot_read_are_not_ignored(program):
    program.model.pair = pyo.Var([0, 1], bounds=(0, 1))
    program.model.either = pyo.SOSConstraint(var=program.model.pair, sos=1)
    with pytest.raises(pi.InputError, match="either is a SOSConstraint"):
        program.solve()


def test_solves_run_in_threads(short):
    def optimum(tolerance):
        return pi.InverseProgram(short, "uspstf-2009", BELIEF, tolerance=tolerance).solve().rewards[CLINICAL].mean()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(optimum, [0.05, 0.2], timeout=120)) == [optimum(0.05), optimum(0.2)]
