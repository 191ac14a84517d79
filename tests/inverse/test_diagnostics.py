"""Ranges, polygons, traces, duals, conflicts and repairs."""

import re

import numpy as np
import pyomo.environ as pyo
import pytest
from scipy.optimize import linprog
from support import BELIEF, CLINICAL, PRECLINICAL, one_choice, random_model, require_solver

import pomdp_inverse as pi
from pomdp_inverse.inverse import blocks


@pytest.mark.parametrize("seed", range(4))
def test_ranges_match_scipy_and_hold_the_planted_rewards(seed):
    model = random_model(seed)
    pomdp, unknown, best = model.pomdp, ["each", "once"], model.schedule(model.best())
    table = pi.coefficients(pomdp, unknown=unknown).to_frame()
    gaps = pomdp.sign * table.sub(table[",".join(best)], axis=0).to_numpy().T
    solve = {"A_ub": -gaps[:, :-1], "b_ub": gaps[:, -1], "bounds": [(-1, 1)] * 4 + [(0, 1)]}
    program = pi.InverseProgram(pomdp, best, unknown=unknown)
    ranges = program.ranges()
    assert ranges["low"].tolist() == pytest.approx([linprog(c, **solve).fun for c in np.eye(5)], abs=1e-6)
    assert ranges["high"].tolist() == pytest.approx([-linprog(-c, **solve).fun for c in np.eye(5)], abs=1e-6)
    planted = program.unknowns.means(pomdp.rewards)
    assert ((ranges["low"] <= planted) & (planted <= ranges["high"]) & ranges["exact"]).all()


@pytest.mark.parametrize("objective", ["max-min-gap", "nearest-l1", "center", ["smoothest", "max-sum-gap"]])
def test_ranges_do_not_depend_on_the_objective_that_picks_the_point(short, objective):
    program = pi.InverseProgram(short, "uspstf-2009")
    expected = program.solve().ranges[["low", "high"]].to_numpy()
    assert program.solve(objective).ranges[["low", "high"]].to_numpy() == pytest.approx(expected)


def test_an_answer_set_by_the_bounds_says_so(short):
    result = pi.InverseProgram(short, "never", BELIEF, order=False).solve()
    assert "set by the bounds" in " ".join(result.notes)


def test_the_polygon_of_a_known_region():
    program = pi.InverseProgram(one_choice([(0, 4), (1, 1), (4, 0)]), "a1")  # x <= 3y and y <= 3x
    vertices = sorted(map(tuple, program.polygon("x", "y").round(9).to_numpy()))
    assert np.array(vertices) == pytest.approx(np.array([(0, 0), (1 / 3, 1), (1, 1 / 3), (1, 1)]))
    program.add(blocks.Normalized(1))
    assert len(program.polygon("x", "y")) == 2
    program.add(blocks.Fixed("x", 0.5))
    assert program.polygon("x", "y").to_numpy() == pytest.approx(np.array([[0.5, 0.5]]))


def test_the_polygon_reaches_as_far_as_the_feasible_set_in_every_direction(short):
    program = pi.InverseProgram(short, "uspstf-2009")
    vertices = program.polygon(PRECLINICAL, CLINICAL).to_numpy()
    directions = np.random.default_rng(0).normal(size=(25, 2))
    mixes = {str(i): a * program.mean(PRECLINICAL) + b * program.mean(CLINICAL) for i, (a, b) in enumerate(directions)}
    assert (vertices @ directions.T).max(axis=0) == pytest.approx(program.ranges(mixes)["high"].to_numpy(), abs=1e-7)


def test_a_trace_equals_separate_builds_and_restores_the_parameter(short):
    program = pi.InverseProgram(short, "uspstf-2009")
    rebuilt = [pi.InverseProgram(short, "uspstf-2009", tolerance=value).solve().objective for value in (0.02, 0.3)]
    assert program.trace("tolerance", [0.02, 0.3])["objective"].tolist() == pytest.approx(rebuilt)
    assert program.trace("margin", [0, 1])["status"].tolist() == ["optimal", "infeasible"]
    assert program.trace(program.model.upper[CLINICAL], [0.3])[CLINICAL].iloc[0] <= 0.3
    assert (program.model.epsilon["50-52"].value, program.model.margin.value) == (0.1, 0)


@pytest.mark.parametrize("name", ["highs", "glpk", "cbc"])
@pytest.mark.parametrize(("objective", "sign"), [("max-sum-gap", 1), ("nearest-l1", -1)])
def test_strong_duality_and_complementary_slackness(window, name, objective, sign):
    program = pi.InverseProgram(window, "uspstf-2009")
    program.model.mine = pyo.Constraint(expr=program.reward(CLINICAL, 3) >= 0.9 - program.reward(PRECLINICAL, 3))
    result = program.solve(objective, require_solver(name))
    rows, columns = result.duals, result.reduced_costs
    assert (sign * rows["dual"] >= 0).all()
    assert (rows["dual"] * rows["slack"]).abs().max() < 1e-7
    at_upper = sign * columns["reduced_cost"] > 0
    active = columns["upper"].where(at_upper, columns["lower"]).where(columns["reduced_cost"].abs() > 1e-7, 0)
    assert (columns["reduced_cost"] * (columns["value"] - active)).abs().max() < 1e-7
    by_bound = rows["dual"].where(rows["side"] != "lower", -rows["dual"])
    constant = result.objective - columns["cost"] @ columns["value"]
    dual_value = constant + by_bound @ rows["bound"] + columns["reduced_cost"] @ active
    assert dual_value == pytest.approx(result.objective, rel=1e-5 if name == "cbc" else 1e-8)


@pytest.mark.parametrize("objective", ["max-sum-gap", "nearest-l1", "nearest-l2"])
@pytest.mark.parametrize(
    "row",
    [
        lambda x, y, give: x >= 0.9 - give - y,
        lambda x, y, give: 0.9 - give - y <= x,
        lambda x, y, give: -1e-6 * (x + y) <= -0.9e-6 + give,
        lambda x, y, give: x + y == 0.9 + give,
    ],
)
def test_a_users_dual_matches_finite_differences_however_the_row_is_written(objective, row):
    program = pi.InverseProgram(one_choice([(4, 1), (1, 0), (5, 4)]).with_bounds({"y": (-1, 0.7)}), "a1")
    m = program.model
    m.give = pyo.Param(initialize=0, mutable=True)
    m.mine = pyo.Constraint(expr=row(m.reward["x", 0], m.reward["y", 0], m.give))
    objective = pi.objectives.Maximize(-m.mean_gap["start"]) if objective == "max-sum-gap" else objective
    dual = program.solve(objective).duals.loc["mine", "dual"]
    step = 1e-4 / abs(dual)
    below, above = program.trace(m.give, [-step, step], objective)["objective"]
    assert dual == pytest.approx((above - below) / (2 * step), rel=1e-4)


def test_a_rivals_dual_and_a_reduced_cost_match_finite_differences(window):
    program = pi.InverseProgram(window, "uspstf-2009")
    result = program.solve()
    (rival,) = result.binding_rivals.itertuples()
    assert rival.description == "do not screen at 54"
    tightened = program.trace("margin", [1e-9])["objective"].iloc[0]
    assert rival.dual == pytest.approx((result.objective - tightened) / 1e-9, rel=1e-5)
    free = pi.InverseProgram(window, "never", order=False, tolerance=None)
    before = free.solve()
    free.model.reward[PRECLINICAL, 2].setub(0.999)
    slope = (before.objective - free.solve().objective) / 0.001
    assert before.reduced_costs.loc[f"reward[{PRECLINICAL},2]", "reduced_cost"] == pytest.approx(slope)


def test_objective_ranging():
    program = pi.InverseProgram(one_choice([(0, 4), (1, 1), (4, 0)]), "a1")
    x, y = program.variables
    table = program.solve(pi.objectives.Maximize(2 * x - y)).reduced_costs  # at (1, 1/3) while 3 c_x >= -c_y >= 0
    assert table[["cost_low", "cost_high"]].to_numpy() == pytest.approx(np.array([[1 / 3, np.inf], [-6, 0]]))


def too_far_apart(window, short):
    program = pi.InverseProgram(window, "uspstf-2009", BELIEF, tolerance=0, order=False)
    program.add(blocks.Ordered(PRECLINICAL, CLINICAL))
    assert program.solve(diagnose=False).status == "optimal"
    program.model.ordered.distance = 0.1
    return program


def users_row(window, short):
    program = pi.InverseProgram(short, "uspstf-2009")
    program.model.mine = pyo.Constraint(expr=program.reward(PRECLINICAL, 0) >= 0.95)
    return program


def fixed_reward(window, short):
    program = pi.InverseProgram(short, "uspstf-2009")
    program.model.reward[PRECLINICAL, 4].fix(0.9)
    return program


def integer_row(window, short):
    program = pi.InverseProgram(short, "uspstf-2009")
    program.model.n = pyo.Var(within=pyo.Binary)
    program.model.mine = pyo.Constraint(expr=program.reward(CLINICAL, 1) == 3 * program.model.n - 1)
    return program


INFEASIBLE = {
    "tolerance": too_far_apart,
    "user": users_row,
    "bound": fixed_reward,
    "integer": integer_row,
    "rival": lambda window, short: pi.InverseProgram(window, "uspstf-2009", unknown="mammogram"),
    "margin": lambda window, short: pi.InverseProgram(short, "uspstf-2009", margin=1e-3),
    "generated": lambda window, short: pi.InverseProgram(window, "uspstf-2009", unknown="mammogram", generate=True),
    "value bound": lambda window, short: pi.InverseProgram(short, "uspstf-2009", value_bounds=(0, 1e-5)),
}


def feasible_with_only(program, names):
    """Judged by SciPy on Pyomo's own matrix, with none of our compiling or conflict code."""
    from pyomo.repn.plugins.standard_form import LinearStandardFormCompiler

    m = program.model.clone()
    for row in m.component_data_objects(pyo.Constraint):
        if row.name not in names:
            row.deactivate()
    for variable in m.component_data_objects(pyo.Var):
        if variable.is_continuous():
            ends = (variable.value, variable.value) if variable.fixed else variable.bounds
            variable.unfix()
            variable.domain = pyo.Reals
            variable.bounds = [
                e if f"{variable.name}.{s}" in names else None for s, e in zip(("lower", "upper"), ends, strict=True)
            ]
    form = LinearStandardFormCompiler().write(m)
    if not form.rows:
        return True
    matrix = form.A.toarray()
    scale = np.abs(matrix).max(axis=1)
    found = linprog(
        np.zeros(matrix.shape[1]),
        matrix / scale[:, None],
        np.array(form.rhs) / scale,
        bounds=[variable.bounds for variable in form.columns],
        integrality=[not variable.is_continuous() for variable in form.columns],
    )
    assert found.status in (0, 2)
    return found.status == 0


@pytest.mark.parametrize("case", INFEASIBLE)
def test_a_conflict_is_infeasible_alone_and_feasible_with_any_one_member_removed(window, short, case):
    program = INFEASIBLE[case](window, short)
    result = program.solve()
    names = {member.name for member in result.conflict}
    assert result.status == "infeasible"
    assert {"integer": "user", "margin": "rival", "generated": "rival"}.get(case, case) in {
        m.kind for m in result.conflict
    }
    assert not feasible_with_only(program, names)
    assert all(feasible_with_only(program, names - {name}) for name in names)


def apply_repair(program, repair, share):
    """Make `share` of the stated change, and say whether the program can then be solved."""
    m, amount = program.model, share * repair.amount
    if repair.kind == "regret":
        return program.solve("min-regret", diagnose=False).objective <= amount
    if repair.kind == "margin":
        m.margin = m.margin.value - amount
    elif repair.kind == "tolerance":
        m.epsilon.store_values({group: epsilon.value + amount for group, epsilon in m.epsilon.items()})
    elif repair.kind == "bounds":
        for variable in program.variables:
            low, high = (variable.value, variable.value) if variable.fixed else variable.bounds
            variable.unfix()
            variable.bounds = (low - amount, high + amount)
    else:
        for row in list(m.component_data_objects(pyo.Constraint, active=True)):
            if re.match(rf"{repair.target}\b", row.name):
                low, high = (None if end is None else end + step for end, step in ((row.lb, -amount), (row.ub, amount)))
                row.set_value((low, row.body, high))
    return program.solve(diagnose=False).status == "optimal"


@pytest.mark.parametrize("case", INFEASIBLE)
def test_each_stated_repair_works_and_a_smaller_one_does_not(window, short, case):
    repairs = INFEASIBLE[case](window, short).solve().repairs
    assert repairs
    for repair in repairs:
        assert apply_repair(INFEASIBLE[case](window, short), repair, 1), repair
        assert not apply_repair(INFEASIBLE[case](window, short), repair, 0.99), repair
