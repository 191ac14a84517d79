import json

import numpy as np
import pyomo.environ as pyo
import pytest
from support import BELIEF, CLINICAL, ORDERS, PRECLINICAL, random_model

import pomdp_inverse as pi


# Reference values, computed independently of this project from brute-force belief trees.
@pytest.mark.parametrize(
    ("model", "schedule", "optima"),
    [
        ("breast_cancer", "50-54/1", (0.01489228333, 0.0001726700819, 0.543288342)),
        ("breast_cancer", "50-54/2", (0.009111065593, 0.000226591389, 1.296889134)),
        ("breast_cancer", "never", (0.07725280686, 0.006705205297, 2.707710626)),
        ("breast_cancer_printed", "50-54/2", (0.009786627455, 0.0004196208327, 1.287572744)),
    ],
)
def test_reference_optima_on_one_built_program(model, schedule, optima):
    program = pi.InverseProgram(pi.load(model).window(ages=(50, 54)), schedule, BELIEF, order=False)
    for objective, expected in zip(["max-sum-gap", "max-min-gap", "nearest-l1"], optima, strict=True):
        result = program.solve(objective, diagnose=False)
        assert (result.status, result.objective) == ("optimal", pytest.approx(expected, rel=2e-9))


@pytest.mark.parametrize(("order", "mean_gap"), [(True, 0.0012149024), (False, 0.001318339)])
def test_reference_optima_with_every_default(window, order, mean_gap):
    result = pi.InverseProgram(window, "uspstf-2009", order=order).solve()
    assert result.objective == pytest.approx(mean_gap, abs=5e-10 if not order else 5e-11)
    assert (result.rewards[CLINICAL] >= result.rewards[PRECLINICAL] - 1e-12).all() == order


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("seed", range(8))
def test_a_planted_optimum_is_feasible_and_optimal_under_the_imputed_rewards(seed, order):
    model = random_model(seed, order)
    best = model.best()
    program = pi.InverseProgram(model.pomdp, model.schedule(best), unknown=["each", "once"])
    for key, planted in zip(program.unknowns.keys, program.unknowns.means(model.pomdp.rewards), strict=True):
        program.model.reward[key].value = planted
    assert min(pyo.value(gap) for gap in program.model.gap.values()) >= -1e-12
    result = program.solve(diagnose=False)
    assert result.status == "optimal"
    assert model.regret(best, result.apply(model.pomdp)) <= 1e-9
    gaps = [model.pomdp.sign * (value - result.value) for value in model.values(result.apply(model.pomdp)).values()]
    assert result.objective == pytest.approx(sum(gaps) / (len(gaps) - 1))


def test_the_model_is_indexed_and_editable(short):
    program = pi.InverseProgram(short, "uspstf-2009")
    m = program.model
    assert (len(m.reward), len(m.gap), list(m.tolerance)) == (12, 63, ["50-52"])
    before = program.solve()
    m.cap = pyo.Constraint(expr=m.reward[CLINICAL, 2] <= 0.6)
    after = program.solve()
    assert before.rewards[CLINICAL].iloc[2] > 0.61
    assert after.rewards[CLINICAL].iloc[2] == pytest.approx(0.6) == m.reward[CLINICAL, 2].value


def test_the_model_solves_in_plain_pyomo_too(three_state):
    program = pi.InverseProgram(three_state, "example")
    program.set_objective("max-sum-gap")
    pyo.SolverFactory("highs").solve(program.model)
    assert 7 * pyo.value(program.model.goal[0].objective) == pytest.approx(12.01048, abs=5e-6)


@pytest.mark.parametrize(("tolerance", "moves"), [(0, 0), (0.05, 0.05), (None, 1)])
def test_tolerance(short, tolerance, moves):
    program = pi.InverseProgram(short, "50-52/1", BELIEF, tolerance=tolerance, order=False)
    assert program.solve().tolerance_used["50-52"] == pytest.approx(moves, abs=1e-9)


def test_value_bounds_hold_for_every_policy(short):
    result = pi.InverseProgram(short, "uspstf-2009", BELIEF, value_bounds=(0, 0.03)).solve()
    flipped = result.apply(short).with_values({name: -values for name, values in result.values_for(short).items()})
    assert -pi.optimize(flipped, BELIEF).value == pytest.approx(0.03)


def test_the_forward_check_catches_rows_that_were_switched_off(short):
    program = pi.InverseProgram(short, "uspstf-2009", BELIEF)
    program.model.optimality.deactivate()
    result = program.solve()
    imputed = result.apply(short)
    assert result.status == "unverified"
    assert result.regret == pytest.approx(result.value - pi.optimize(imputed, BELIEF).value)
    assert result.regret > 1e-5


def test_a_free_screen_of_a_healthy_woman_is_a_tie_and_not_a_constraint(short):
    program = pi.InverseProgram(short, "never", "NBC", margin=1e-5, order=False)
    free_screen = ("NBC=1", "S,NS,NS,NS,NS,NS")
    assert free_screen in program.model.gap
    assert free_screen not in program.model.optimality
    result = program.solve()
    assert (result.status, result.ties) == ("optimal", 1)


def test_joint_rewards_hold_at_every_belief_and_between_them(short):
    result = pi.InverseProgram(short, "50-52/1", "grid").solve()
    imputed = result.apply(short)
    assert result.status == "optimal"
    for belief in [*short.beliefs("grid").values(), [0.55, 0.33, 0.12, 0, 0]]:
        assert pi.evaluate(imputed, "50-52/1", belief).value <= pi.optimize(imputed, belief).value + 1e-10


def test_an_average_is_the_mean_of_separate_answers(short):
    beliefs = ["NBC=0.99,P=0.01", "NBC=0.5,P=0.5"]
    apart = [pi.InverseProgram(short, "50-52/1", belief).solve("nearest-l2").rewards for belief in beliefs]
    result = pi.InverseProgram(short, "50-52/1", beliefs, weights=[3, 1]).solve("nearest-l2", combine="average")
    assert result.rewards.to_numpy() == pytest.approx((0.75 * apart[0] + 0.25 * apart[1]).to_numpy(), abs=1e-7)
    assert result.status == "optimal"


def test_an_average_that_fails_the_forward_check_says_so(short):
    evidence = [pi.Evidence("always"), pi.Evidence("never", BELIEF)]
    result = pi.InverseProgram(short, evidence).solve(combine="average")
    imputed = result.apply(short)
    regrets = [pi.evaluate(imputed, e.policy, e.belief).value - pi.optimize(imputed, e.belief).value for e in evidence]
    assert max(regrets) > 1e-6
    assert (result.status, result.regret) == ("unverified", pytest.approx(max(regrets)))


def test_an_infeasible_program_is_a_result_with_no_stale_numbers(short):
    program = pi.InverseProgram(short, "uspstf-2009")
    program.solve()
    program.model.margin = 0.5
    result = program.solve()
    assert (result.status, result.objective, result.regret) == ("infeasible", None, None)
    assert result.rewards.empty
    assert result.duals.empty
    assert program.model.reward[CLINICAL, 1].value is None


def test_an_unbounded_program_is_a_result(three_state):
    open_ended = three_state.with_bounds({"q_s1_z1_a1": (0, np.inf)})
    assert pi.InverseProgram(open_ended, "a2,a2,a2").solve().status == "unbounded"


def test_a_reward_that_the_policy_does_not_determine_says_so(short):
    tied = pi.InverseProgram(short, "uspstf-2009", BELIEF).solve()
    loose = pi.InverseProgram(short, "uspstf-2009", BELIEF, order=False, tolerance=None).solve()
    assert tied.undetermined == loose.undetermined == ((CLINICAL, 0),)
    assert "mortality_clinical at age 50" in " ".join(tied.notes)
    assert loose.to_dict()["rewards"][CLINICAL][0] is None


def test_a_result_is_a_copy(short):
    result = pi.InverseProgram(short, "uspstf-2009").solve()
    saved = result.to_dict()
    table = result.rewards
    table.iloc[:] = 7
    result.record.rewards.clear()
    assert result.to_dict() == saved
    with pytest.raises(AttributeError):
        result.status = "infeasible"


@pytest.mark.parametrize("margin", [0, 0.5])
def test_results_save_and_load_whole(short, tmp_path, margin):
    result = pi.InverseProgram(short, "uspstf-2009", margin=margin).solve()
    result.save(tmp_path / "result.json")
    assert pi.Result.load(tmp_path / "result.json") == result


def test_a_result_from_a_later_release_is_refused(tmp_path):
    (tmp_path / "result.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(pi.InputError, match=r"result\.json.*format 99.*Upgrade"):
        pi.Result.load(tmp_path / "result.json")
