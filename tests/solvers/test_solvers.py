import pyomo.environ as pyo
import pytest
from support import BELIEF, one_choice, require_solver

import pomdp_inverse as pi
from pomdp_inverse.inverse.objectives import BY_NAME


@pytest.mark.parametrize("name", ["glpk", "cbc", "scip"])
def test_every_solver_agrees_with_highs_on_every_linear_objective(short, name):
    require_solver(name)
    programs = {
        "min-regret": pi.InverseProgram(short, "uspstf-2009", unknown="mammogram"),
        "others": pi.InverseProgram(short, "uspstf-2009", BELIEF, margin=1e-5),
    }
    for objective in BY_NAME.keys() - {"nearest-l2"}:
        program = programs.get(objective, programs["others"])
        ours, theirs = (program.solve(objective, solver, diagnose=False) for solver in ("highs", name))
        assert (ours.status, theirs.status) == ("optimal", "optimal"), (objective, theirs.message)
        assert theirs.objective == pytest.approx(ours.objective, rel=1e-6, abs=1e-8), objective


def test_scip_agrees_on_the_quadratic_objective(short):
    program = pi.InverseProgram(short, "uspstf-2009")
    theirs = program.solve("nearest-l2", require_solver("scip"))
    assert theirs.objective == pytest.approx(program.solve("nearest-l2").objective, rel=1e-6)


def test_infeasible_and_unbounded_are_results_with_every_solver(short, solver):
    infeasible = pi.InverseProgram(short, "uspstf-2009", margin=0.1).solve(solver=solver)
    assert (infeasible.status, bool(infeasible.conflict), bool(infeasible.repairs)) == ("infeasible", True, True)
    unbounded = pi.InverseProgram(one_choice([(0, 0), (1, 1)], (0, float("inf"))), "a0").solve(solver=solver)
    assert (unbounded.status, unbounded.objective) == ("unbounded", None)


def test_rivals_are_generated_with_every_solver(window, solver):
    result = pi.InverseProgram(window, "uspstf-2009", generate=True).solve(solver=solver, time_limit=60)
    assert (result.status, result.objective) == ("optimal", pytest.approx(0.0012149024, rel=1e-6))


def test_a_missing_solver_says_what_to_install(monkeypatch):
    with pytest.raises(pi.SolverError, match="Did you mean 'glpk'"):
        pi.Solver("glpkk")
    monkeypatch.setattr("pomdp_inverse.solvers.solver.is_available", lambda name: False)
    with pytest.raises(pi.SolverError, match="apt install coinor-cbc"):
        pi.Solver("cbc")


def test_a_solver_that_cannot_do_what_is_asked_is_refused(three_state):
    program = pi.InverseProgram(three_state, "example")
    with pytest.raises(pi.SolverError, match=r"glpk cannot handle a quadratic objective\. Use highs"):
        program.solve("nearest-l2", require_solver("glpk"))
    x, y = program.variables[:2]
    with pytest.raises(pi.SolverError, match=r"highs cannot handle nonlinear or nonconvex.*pip install pyscipopt"):
        program.solve(x * y)
    program.model.product = pyo.Constraint(expr=x * y <= 0.25)
    with pytest.raises(pi.SolverError, match=r"\(product\)"):
        program.solve()
    assert program.solve(solver=require_solver("scip")).status == "optimal"
    assert x.value * y.value <= 0.25 + 1e-8
