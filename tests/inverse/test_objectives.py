import numpy as np
import pyomo.environ as pyo
import pytest
from scipy.optimize import minimize_scalar, nnls
from support import BELIEF, CLINICAL, PRECLINICAL, one_choice, require_solver

import pomdp_inverse as pi
from pomdp_inverse.inverse.objectives import BY_NAME, Maximize, MinTolerance, Nearest


@pytest.fixture
def program(short):
    return pi.InverseProgram(short, "uspstf-2009", BELIEF, order=False)


def point(result):
    return result.rewards.iloc[0].tolist()


@pytest.mark.parametrize(("norm", "expected"), [("l2", [0.9, 0.3]), ("l1", [1, 1 / 3]), ("linf", [0.75, 0.25])])
def test_invopt(norm, expected):
    """The L1 and L2 points are InvOpt 0.0.7's. The L-infinity one is where (1 - d, d) meets x = 3y."""
    program = pi.InverseProgram(one_choice([(0, 4), (1, 1), (4, 0), (3, 3)], (0, np.inf)), "a1")
    assert point(program.solve(Nearest(norm, {"x": 1, "y": 0}))) == pytest.approx(expected, abs=1e-7)


def test_nearest_l2_matches_least_distance_by_nnls(short):
    program = pi.InverseProgram(short, "uspstf-2009", BELIEF, order=False, tolerance=None, value_bounds=None)
    table = pi.coefficients(short, belief=BELIEF).to_frame()
    gaps = table.sub(table["S,NS,NS,NS,S,NS"], axis=0).to_numpy().T
    prior = short.rewards[:2].ravel()
    rows = np.vstack([gaps[:, :-1], np.eye(12), -np.eye(12)])
    needs = np.concatenate([-gaps[:, -1], np.zeros(12), -np.ones(12)]) - rows @ prior
    system = np.vstack([rows.T, needs])
    residual = system @ nnls(system, np.eye(13)[-1])[0] - np.eye(13)[-1]
    assert program.solve("nearest-l2").objective == pytest.approx(
        np.linalg.norm(residual[:-1] / residual[-1]), rel=1e-6
    )


def test_weights_and_left_out_terms():
    program = pi.InverseProgram(one_choice([(0, 4), (1, 1)]), "a1")  # x <= 3y
    assert point(program.solve(Nearest("l1", {"x": 1, "y": 0}, {"y": 10}))) == pytest.approx([0, 0])
    assert program.solve(Nearest("l1", {"x": 1})).objective == pytest.approx(0)
    assert program.solve(Nearest("l1", {"x": 1, "y": 0}, {"y": 0})).objective == pytest.approx(0)


def test_an_earlier_result_can_be_the_prior(program):
    first = program.solve()
    assert program.solve(Nearest("l1", first)).objective == pytest.approx(0, abs=1e-9)


def test_the_centre_of_a_triangle_is_its_incentre():
    result = pi.InverseProgram(one_choice([(1, 0), (0, 1)]), "a0").solve("center")  # 0 <= x <= y <= 1
    radius = 1 - np.sqrt(0.5)
    assert [result.objective, *point(result)] == pytest.approx([radius, radius, 1 - radius])


def test_the_centre_is_taken_within_equalities_stated_or_implied():
    stated = pi.InverseProgram(one_choice([(1, 0), (0, 1)]), "a0")
    stated.add(pi.blocks.Normalized(1))  # the segment from (0, 1) to (0.5, 0.5)
    assert point(stated.solve("center")) == pytest.approx([0.25, 0.75])
    implied = pi.InverseProgram(one_choice([(1, 1), (2, 0), (0, 2)]), "a0")  # x >= y and y >= x
    result = implied.solve("center")
    assert [result.objective, *point(result)] == pytest.approx([np.sqrt(0.5), 0.5, 0.5])


def test_min_regret_matches_a_search_over_the_cost(short):
    def regret(cost):
        priced = short.with_values({"mammogram": cost})
        return pi.evaluate(priced, "50-52/2").value - pi.optimize(priced).value

    best = minimize_scalar(regret, bounds=(0, 0.01), options={"xatol": 1e-13})
    result = pi.InverseProgram(short, "50-52/2", unknown="mammogram").solve("min-regret")
    assert result.status == "optimal"
    assert result.objective == pytest.approx(best.fun, rel=1e-5) == result.regret
    for end in result.ranges.iloc[0][["low", "high"]]:
        assert regret(end) == pytest.approx(1.05 * result.objective, rel=1e-6)


def test_a_least_regret_of_zero_suggests_fewer_unknowns(program):
    assert "fewer unknowns" in " ".join(program.solve("min-regret").notes)


@pytest.mark.parametrize("schedule", ["uspstf-2009", "never", "always"])
def test_min_tolerance_without_a_margin_says_that_every_schedule_ties(window, schedule):
    result = pi.InverseProgram(window, schedule, BELIEF, order=False).solve("min-tolerance")
    assert result.objective == pytest.approx(0, abs=1e-9)
    assert "every schedule ties" in " ".join(result.notes)
    if schedule == "uspstf-2009":
        assert result.ties == 1023
        assert point(result)[:2] == pytest.approx([0.2000999094, 0.2014213976], abs=1e-9)


def test_min_tolerance_with_a_margin_is_the_edge_of_feasibility(window):
    program = pi.InverseProgram(window, "uspstf-2009", BELIEF, margin=1e-4, tolerance=0.001)
    least = program.solve("min-tolerance").objective
    assert least > 0.001
    assert program.trace("tolerance", [least * 0.9999, least * 1.0001])["status"].tolist() == ["infeasible", "optimal"]


def test_one_tolerance_per_age_group(lifetime):
    program = pi.InverseProgram(lifetime.window(ages=(53, 56)), "53+56", BELIEF, margin=1e-4)
    shared, apart = program.solve("min-tolerance"), program.solve(MinTolerance(per_group=True))
    assert apart.objective == pytest.approx(apart.tolerance_used.sum())
    assert shared.objective - 1e-9 <= apart.objective < 2 * shared.objective


def test_smoothest_is_the_total_variation(short):
    program = pi.InverseProgram(short, "uspstf-2009", BELIEF, margin=1e-4)
    smooth, corner = (program.solve(name).rewards.diff().abs().sum().sum() for name in ("smoothest", "max-sum-gap"))
    assert 0 < smooth == pytest.approx(program.solve("smoothest").objective)
    assert smooth < corner


def test_switching_objectives_leaves_nothing_behind(program):
    first = program.solve()
    size = (program.model.nvariables(), program.model.nconstraints())
    for name in BY_NAME:
        assert program.solve(name, diagnose=False).status == "optimal"
    assert program.solve() == first
    assert (program.model.nvariables(), program.model.nconstraints()) == size


def test_a_chain_keeps_its_earlier_optimum(program, solver):
    alone = program.solve("max-min-gap").objective
    chained = program.solve(["max-min-gap", "nearest-l1"], solver)
    assert chained.status == "optimal"
    assert min(pyo.value(gap) for gap in program.model.gap.values()) == pytest.approx(alone, rel=1e-6)
    program.model.margin = alone * (1 - 1e-9)
    assert chained.objective == pytest.approx(program.solve("nearest-l1").objective, rel=1e-5)


def test_the_l1_penalty_shrinks_the_rewards():
    program = pi.InverseProgram(one_choice([(0, 0), (3, 1)]), "a0")  # the gap is 3x + y
    result = program.solve(l1_penalty=2)
    assert [result.objective, *point(result)] == pytest.approx([1, 1, 0])


def test_users_own_objectives(program):
    mean = program.mean(CLINICAL)
    low, high = program.ranges({"mean": mean}).loc["mean", ["low", "high"]]

    class Highest(pi.objectives.Objective):
        maximize = True

        def build(self, program, block):
            return program.mean(CLINICAL)

    assert program.solve(mean).objective == pytest.approx(low)
    assert program.solve(lambda program, block: program.mean(CLINICAL)).objective == pytest.approx(low)
    assert program.solve(Maximize(mean)).objective == pytest.approx(high) == program.solve(Highest()).objective
    program.model.mine = pyo.Objective(expr=mean, sense=pyo.maximize)
    assert program.solve("smoothest").stages[0][0] == "smoothest"
    assert program.solve().stages == (("mine", pytest.approx(high)),)


def test_a_failed_objective_leaves_the_program_usable(program):
    with pytest.raises(pi.InputError, match="numeric Pyomo expression"):
        program.solve(program.mean(PRECLINICAL) <= 1)
    assert program.solve().status == "optimal"


def test_a_margin_holds_forward(program):
    program.model.margin = 1e-4
    result = program.solve()
    table = pi.coefficients(result.apply(program.pomdp), belief=BELIEF, unknown=["mammogram"]).to_frame()
    assert np.sort(table.iloc[-1] - result.value)[:2] == pytest.approx([0, 1e-4], abs=1e-12)


def at_most(prior, limit, bounds):
    """One unknown u, and a choice that is the best while u <= limit."""
    terms = [pi.Term("u", [[0], [1]], prior, bounds), pi.Term("limit", [[1], [0]], limit)]
    return pi.InverseProgram(
        pi.POMDP.from_arrays(np.ones((2, 1, 1)), np.ones((2, 1, 1)), terms, horizon=1), "a1", unknown="u"
    )


@pytest.mark.parametrize("objective", ["nearest-l1", "nearest-l2", "nearest-linf"])
@pytest.mark.parametrize("scale", [1e-10, 1e-6, 1, 1e4, 1e7])
@pytest.mark.parametrize("upper", [5, np.inf])
def test_the_nearest_point_at_any_scale(objective, scale, upper):
    for prior, expected in ((0.5, 0.5), (3, 1)):
        result = at_most(prior * scale, scale, (0, upper * scale)).solve(objective)
        assert (result.status, point(result)[0] / scale) == ("optimal", pytest.approx(expected, rel=1e-7))


@pytest.mark.parametrize("name", ["highs", "scip"])
def test_nearest_l2_finds_a_small_reward_within_wide_bounds(name):
    for prior, expected in ((3e-6, 1e-6), (5e-7, 5e-7)):
        result = at_most(prior, 1e-6, (0, 1)).solve("nearest-l2", require_solver(name))
        assert point(result)[0] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("scale", [1e-10, 1e6])
def test_the_centre_at_any_scale(scale):
    assert at_most(0, scale, (0, 5 * scale)).solve("center").objective / scale == pytest.approx(0.5)


def test_a_chain_can_go_on_from_nearest_l2(program):
    first = Nearest("l2", weights={CLINICAL: 0})
    alone, chained = program.solve(first), program.solve([first, "smoothest"])
    assert chained.status == "optimal"
    assert chained.rewards[PRECLINICAL].tolist() == pytest.approx(alone.rewards[PRECLINICAL].tolist(), abs=2e-7)


@pytest.mark.parametrize(
    ("first", "edit"),
    [
        (None, lambda m: m.mine.deactivate()),
        (
            "smoothest",
            lambda m: (m.mine.deactivate(), m.add_component("other", pyo.Objective(expr=m.reward[CLINICAL, 1]))),
        ),
        ("min-tolerance", lambda m: m.tolerance.deactivate()),
        ("min-regret", lambda m: m.required_gap["start"].set_value(1e-4)),
    ],
)
def test_an_edit_after_a_solve_counts_as_it_would_before(short, first, edit):
    fresh, used = pi.InverseProgram(short, "uspstf-2009"), pi.InverseProgram(short, "uspstf-2009")
    for each in (fresh, used):
        each.model.mine = pyo.Objective(expr=each.mean(CLINICAL), sense=pyo.maximize)
    used.solve(first)
    for each in (fresh, used):
        edit(each.model)
    assert used.solve().stages == fresh.solve().stages


def test_a_wide_bound_does_not_turn_regret_into_ties(short):
    wide = short.with_bounds({"mammogram": (0, 1e6)})
    result = pi.InverseProgram(wide, "uspstf-2009", unknown="mammogram", value_bounds=None).solve("min-regret")
    assert (result.ties, "least regret is 0" in " ".join(result.notes)) == (0, False)


@pytest.mark.parametrize(
    "slip",
    [
        lambda p: p.solve(solver=pyo.SolverFactory),
        lambda p: p.solve(p.model.reward),
        lambda p: p.ranges(p.variables),
        lambda p: p.trace("tolerance", [None]),
        lambda p: p.trace("margin", [-1]),
        lambda p: p.add(pi.blocks.Monotone),
        lambda p: p.add(pyo.Constraint(expr=p.variables[0] <= 1)),
        lambda p: (p.model.scaling_factor.set_value(p.variables[0], -1), p.solve()),
        lambda p: (p.model.add_component("z", pyo.Var(within=pyo.RangeSet(0, 10, 5))), p.solve()),
    ],
)
def test_slips_get_a_message(program, slip):
    with pytest.raises(pi.InputError):
        slip(program)
