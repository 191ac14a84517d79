"""`program.model` behaves as a Pyomo model does, and so do the things around it."""

import copy
import pickle
import shutil
from dataclasses import replace

import cloudpickle
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from scipy.optimize import linprog
from support import BELIEF, CLINICAL, PRECLINICAL, example, random_model, require_solver, surveillance

import pomdp_inverse as pi

COSTS = ["blood_test", "biopsy"]
IRREGULAR = "wait,biopsy,wait,wait,biopsy,wait"


def in_dollars(horizon=6, **options):
    pomdp = surveillance(horizon=horizon)
    return pi.InverseProgram(pomdp, pi.optimize(pomdp).policy, unknown=COSTS, **options)


def plainly(model, solver="highs"):
    """The optimum that Pyomo finds, with none of our code."""
    pyo.assert_optimal_termination(pyo.SolverFactory(require_solver(solver)).solve(model))
    (objective,) = model.component_data_objects(pyo.Objective, active=True)
    return pyo.value(objective)


def test_generated_rows_are_those_that_the_rules_declare():
    listed, generated = (in_dollars(4, generate=generate, value_bounds=(0, 1e6)) for generate in (False, True))
    assert len(generated.model.optimality) == 8
    generated.complete()
    for program in (listed, generated):
        program.model.reward.set_values({("blood_test", 0): 123.0, ("biopsy", 0): 4567.0})
    for family in ("optimality", "value_bounds"):
        first, second = (
            {key: row.slack() for key, row in program.model.component(family).items()}
            for program in (listed, generated)
        )
        assert len(first) >= 80 and first == pytest.approx(second)


@pytest.mark.parametrize("solver", ["highs", "glpk"])
def test_a_fresh_model_gives_our_optimum(window, solver):
    assert plainly(pi.InverseProgram(window, "uspstf-2009").model, solver) == pytest.approx(0.0012149024, rel=1e-6)
    assert plainly(in_dollars().model, solver) == pytest.approx(in_dollars().solve().objective)


def test_the_default_objective_steps_aside_for_the_users_own():
    program = in_dollars(3, rivals="adaptive")  # whose default objective relaxes every row
    program.model.mine = pyo.Objective(expr=program.reward("biopsy"))
    restricted = plainly(program.model)
    program.complete()
    assert 0 < restricted <= plainly(program.model) == pytest.approx(program.solve().objective)
    assert program.solve().stages[0][0] == "mine"


def test_an_edit_that_builds_on_the_default_objective_outlives_it():
    program = pi.InverseProgram(surveillance(horizon=3), "biopsy,wait,biopsy", unknown="biopsy", rivals="adaptive")
    regret = program.solve().objective
    program.model.required_gap["start"] -= regret / 4
    assert program.solve().objective == pytest.approx(0.75 * regret)


def test_the_default_objective_does_not_widen_the_ranges():
    program = pi.InverseProgram(surveillance(horizon=3), "biopsy,wait,biopsy", unknown="biopsy", rivals="adaptive")
    with pytest.raises(pi.InputError, match="infeasible"):
        program.ranges()
    assert plainly(program.model) > 0


@pytest.mark.parametrize(
    ("horizon", "objective"),
    [(8, "mine"), (10, "mine"), (10, "max-min-gap"), (10, "nearest-l1"), (10, "min-regret,max-sum-gap")],
)
def test_a_completed_model_gives_our_optimum(horizon, objective):
    pomdp = surveillance(horizon=horizon)
    policy = pi.optimize(pomdp.with_values({"biopsy": 2000})).policy
    program, other = (pi.InverseProgram(pomdp, policy, unknown=COSTS) for _ in range(2))
    if objective == "mine":
        objective = None
        for each in (program, other):
            each.model.mine = pyo.Objective(expr=each.reward("biopsy"))
        assert plainly(program.model) < 0.99 * other.solve(diagnose=False).objective
    assert "generated" in repr(program) and "complete()" in repr(program)
    program.complete(objective)
    assert plainly(program.model) == pytest.approx(other.solve(objective, diagnose=False).objective, rel=1e-7)
    assert ("generated" in repr(program)) == (horizon == 10)


def test_a_model_that_could_not_be_completed_says_so(lifetime):
    with pytest.raises(pi.LimitError, match="may still lack rivals"):
        pi.InverseProgram(lifetime, "nhs").complete(time_limit=1e-9)


@pytest.mark.parametrize("objective", ["max-sum-gap", "min-regret"])
@pytest.mark.parametrize("solver", ["highs", "cbc"])
def test_the_suffixes_are_those_of_a_plain_solve(objective, solver):
    program = (
        in_dollars() if objective == "max-sum-gap" else pi.InverseProgram(surveillance(), IRREGULAR, unknown=COSTS)
    )
    m = program.model
    m.dual, m.rc = pyo.Suffix(direction=pyo.Suffix.IMPORT), pyo.Suffix(direction=pyo.Suffix.IMPORT)
    m.mine = pyo.Constraint(
        expr=program.reward("biopsy")
        <= 0.1 * program.reward("blood_test") + (950 if objective == "max-sum-gap" else 500)
    )
    program.solve(objective, require_solver(solver), diagnose=False)
    ours = [{part.name: value for part, value in suffix.items()} for suffix in (m.dual, m.rc)]
    plainly(m, "glpk")
    theirs = [{part.name: value for part, value in suffix.items()} for suffix in (m.dual, m.rc)]
    theirs[1].pop("ONE_VAR_CONSTANT", None)  # which Pyomo's file writer adds
    assert ours[0]["mine"] != 0
    assert ours == [pytest.approx(suffix, abs=1e-7) for suffix in theirs]


def test_every_row_has_a_dual_and_none_is_left_from_an_earlier_solve():
    program = in_dollars(10)
    m = program.model
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    assert len(program.solve().duals) < len(m.optimality) == len(m.dual)
    m.margin = 1e6
    assert (program.solve(diagnose=False).status, len(m.dual)) == ("infeasible", 0)


@pytest.mark.parametrize(
    ("solver", "banner"), [("highs", "Model status"), ("glpk", "GLPSOL"), ("cbc", "Welcome to the CBC")]
)
def test_tee_prints_the_solvers_log_of_the_solve_alone(solver, banner, capfd):
    in_dollars(3).solve(solver=require_solver(solver))
    assert capfd.readouterr() == ("", "")
    in_dollars(3).solve(solver=solver, tee=True)
    assert capfd.readouterr().out.count(banner) == 1


@pytest.mark.parametrize("name", ["highs", "appsi_highs", "glpk", "cbc", "scip_direct", "gurobi_direct"])
def test_a_solver_object(name):
    solver, program = pyo.SolverFactory(require_solver(name)), in_dollars(4)
    solver.solve(program.model)  # so that it holds a model
    result = program.solve(solver=solver)
    assert (result.status, result.record.solver) == ("optimal", name)
    assert result.objective == pytest.approx(program.solve().objective)


def test_a_solver_objects_options_and_program_are_used(tmp_path):
    require_solver("glpk")
    program, script = in_dollars(3), tmp_path / "mine"
    script.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\nexec {shutil.which("glpsol")} "$@"\n')
    script.chmod(0o755)
    solver = pyo.SolverFactory("glpk", executable=str(script), options={"tmlim": 77})
    (tmp_path / "calls").unlink(missing_ok=True)
    assert program.solve(solver=solver).status == "optimal"
    assert "--tmlim 77" in (tmp_path / "calls").read_text()
    with pytest.raises(pi.SolverError, match="nonsense"):
        program.solve(solver=pyo.SolverFactory("highs", options={"nonsense": 1}))
    with pytest.raises(pi.SolverError, match="Unknown solver 'no_such_solver'"):
        program.solve(solver=pyo.SolverFactory("no_such_solver"))
    assert pi.sweep(surveillance(horizon=1), tmp_path / "out", unknown=COSTS, solver=solver).errors == {}


@pytest.mark.parametrize("objective", [None, *pi.objectives.BY_NAME, "max-min-gap,nearest-l1", "slacks"])
def test_programs_models_and_results_pickle(lifetime, objective):
    program = pi.InverseProgram(lifetime.window(ages=(50, 51)), "uspstf-2009", BELIEF, generate=True)
    for block in (
        pi.blocks.Smoothed(CLINICAL, 0.9),
        pi.blocks.MaxChange(CLINICAL, 0.3),
        example("convex").Convex(CLINICAL),
    ):
        program.add(block)
    program.model.cap = pyo.Constraint(expr=program.mean(PRECLINICAL) <= 0.9)
    objective = example("sum_of_slacks").SumOfSlacks() if objective == "slacks" else objective
    if objective:
        program.complete(objective)
    twin, pomdp, model = (pickle.loads(pickle.dumps(thing)) for thing in (program, program.pomdp, program.model))
    result = program.solve()
    assert result.status == "optimal"
    assert pickle.loads(pickle.dumps(result)) == result == twin.solve()
    assert np.array_equal(pomdp.rewards, program.pomdp.rewards)
    if objective and objective != "nearest-l2":
        assert plainly(model) == pytest.approx(result.objective, rel=1e-5, abs=1e-8)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda program: cloudpickle.loads(cloudpickle.dumps(program))])
def test_a_copy_of_a_program_with_a_local_rule_is_its_own(duplicate):
    program = in_dollars(10)
    program.model.cap = pyo.Constraint(COSTS, rule=lambda m, term: m.reward[term, 0] <= 1900)
    twin, rows = duplicate(program), len(program.model.optimality)
    expected = twin.solve()
    assert len(program.model.optimality) == rows < len(twin.model.optimality)
    assert program.solve() == expected


def test_a_clone_of_the_model_solves_alone():
    program = in_dollars()
    assert plainly(program.model.clone()) == pytest.approx(program.solve().objective)


def test_the_users_variables_are_in_the_result(tmp_path):
    program = in_dollars()
    m = program.model
    m.hundreds, m.idle, m.given = pyo.Var(within=pyo.Integers), pyo.Var(), pyo.Var(initialize=7)
    m.given.fix()
    m.price = pyo.Constraint(expr=program.reward("biopsy") == 100 * m.hundreds + m.given)
    result = program.solve(diagnose=False)
    assert result.rewards["biopsy"].iloc[0] == pytest.approx(100 * result.variables["hundreds"] + 7)
    assert (result.variables["given"], np.isnan(result.variables["idle"])) == (7, True)
    assert "hundreds" in str(result)
    result.save(tmp_path / "result.json")
    pd.testing.assert_series_equal(pi.Result.load(tmp_path / "result.json").variables, result.variables)


def test_the_rivals_with_a_dual_lead(window):
    duals = pi.InverseProgram(window, "uspstf-2009").solve("nearest-l1").binding_rivals["dual"]
    assert duals.iloc[0] != 0 == duals.iloc[-1]
    assert duals.abs().is_monotonic_decreasing


@pytest.mark.parametrize("objective", [None, "max-min-gap", "nearest-l1", "min-regret"])
def test_the_feasible_set_has_the_ranges(objective):
    program = pi.InverseProgram(surveillance(), IRREGULAR, unknown=COSTS) if objective == "min-regret" else in_dollars()
    program.model.tie = pyo.Constraint(expr=program.reward("blood_test") == 0.5 * program.reward("biopsy") + 1)
    if objective:
        program.solve(objective)
    found = program.feasible_set()
    A, b = found
    assert list(A.columns) == [v.name for v in program.variables] + (
        ["goal[0].regret[start]"] if objective == "min-regret" else []
    )
    assert {"tie.lower", "tie.upper", "reward[biopsy,0].upper"} <= set(A.index) == set(b.index)
    assert found.descriptions["reward[biopsy,0].upper"] == "biopsy is at most 10000"
    for column, (low, high, _) in enumerate(program.ranges().to_numpy()):
        ends = [sign * linprog(sign * np.eye(A.shape[1])[column], A, b, bounds=(None, None)).fun for sign in (1, -1)]
        assert ends == pytest.approx([low, high], rel=1e-6)


def test_the_feasible_set_is_the_rewards_with_no_regret():
    model = random_model(3, states=3, actions=2)
    best = model.best()
    program = pi.InverseProgram(model.pomdp, model.schedule(best), unknown=["each", "once"], generate=True)
    found, rng, outcomes = program.feasible_set(), np.random.default_rng(0), set()
    for _ in range(40):
        point = np.append(rng.uniform(-1, 1, 4), rng.random())
        regret = model.regret(best, model.pomdp.with_values({"each": point[:4], "once": point[4]}))
        assert program.regret(point) == pytest.approx(regret, abs=1e-12)
        assert (found.A @ point <= found.b).all() == (regret == 0)
        outcomes.add(regret == 0)
    assert (found.is_complete, outcomes) == (True, {True, False})


def test_a_feasible_set_that_lacks_rivals_or_is_curved_says_so():
    program = in_dollars(10)
    assert not program.feasible_set().is_complete and "outer approximation" in str(program.feasible_set())
    program.model.curved = pyo.Constraint(expr=program.reward("biopsy") ** 2 <= 1e7)
    with pytest.raises(pi.InputError, match="nonlinear"):
        program.feasible_set()


@pytest.mark.parametrize("rivals", ["all", pi.rivals.All(search=True), "adaptive"])
def test_regret_takes_rewards_in_every_form(rivals):
    pomdp = surveillance()
    program = pi.InverseProgram(pomdp, IRREGULAR, unknown="biopsy", rivals=rivals)
    result = program.solve("min-regret", diagnose=False)
    cost = result.rewards["biopsy"].iloc[0]
    for rewards in (None, result, result.rewards, {"biopsy": cost}, [cost], pd.Series({"reward[biopsy,0]": cost})):
        assert program.regret(rewards) == pytest.approx(result.regret)
    other = pomdp.with_values({"biopsy": 20_000, "life": 1})  # outside the bounds, and a known term
    expected = pi.optimize(other, adaptive=rivals == "adaptive").value - pi.evaluate(other, IRREGULAR).value
    assert program.regret({"biopsy": 20_000, "life": 1}) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rewards", "words"),
    [
        (None, "no values yet"),
        (pd.DataFrame({"biopsy": [1] * 6}), "lacks the unknown blood_test"),
        ({"biopsi": 1}, "Did you mean"),
        ([1, 2, 3], "2 numbers"),
        ({"biopsy": np.nan}, "finite"),
    ],
)
def test_rewards_that_regret_cannot_use(rewards, words):
    with pytest.raises(pi.InputError, match=words):
        in_dollars().regret(rewards)


def test_a_regret_that_is_not_proven_is_not_given(lifetime):
    program = pi.InverseProgram(lifetime, "uspstf-2009", unknown="mammogram", rivals=pi.rivals.All(max_labels=1))
    with pytest.raises(pi.LimitError, match=r"The regret is \S+ to \S+"):
        program.regret({"mammogram": 0.000585})


def test_things_print_their_answer_and_show_as_tables():
    name = "<b>$x$</b>"
    pomdp = surveillance()
    pomdp = replace(pomdp, name=name, terms=(*pomdp.terms[:2], replace(pomdp.terms[2], name=name), pomdp.terms[3]))
    program = pi.InverseProgram(pomdp, IRREGULAR, unknown=[name])
    infeasible, result = program.solve(), program.solve("min-regret")
    cost = f"{result.rewards[name].iloc[0]:.6g}"
    comparison = pi.compare(pomdp, [IRREGULAR], term=name)
    conflict = infeasible.conflict[0].description
    for thing, answer in (
        (pomdp, "0 to 10000"),
        (program, cost),
        (result, cost),
        (comparison, f"{float(cost):.0f}"),
        (infeasible, conflict),
    ):
        page = thing._repr_html_()
        assert answer in str(thing) and answer in page
        assert "<table" in page and name not in page
