"""Defaults that fit the model, and the sentences that a result starts with."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyomo.environ as pyo
import pytest
from support import random_model, surveillance

import pomdp_inverse as pi

PUMPS = Path(__file__).parents[1] / "stored" / "format-1" / "pumps.toml"
ON_A_HIGH_RESULT = pi.Controller(
    {
        "test": ("test", {"high": "biopsy", "*": "rest"}),
        "biopsy": ("biopsy", {"*": "rest"}),
        "rest": ("wait", {"*": "test"}),
    }
)


@pytest.fixture
def pumps():
    return pi.load(PUMPS).with_values({"burst": 4920})


def test_a_model_in_euros_is_asked_for_bounds_by_every_question(pumps, tmp_path):
    for question in (
        lambda: pi.InverseProgram(pumps, "company", unknown="inspection").solve("min-regret"),
        lambda: pi.InverseProgram(pumps, "company", unknown="inspection").export(tmp_path / "p.lp"),
        lambda: pi.compare(pumps, term="inspection"),
        lambda: pi.policy_map(pumps.window(horizon=3), "burst,inspection"),
        lambda: pi.sweep(pumps.window(horizon=3), tmp_path / "sweep", unknown="inspection"),
        lambda: pi.sensitivity(pumps, "company", unknown="inspection", draws=2),
    ):
        with pytest.raises(pi.InputError, match="inspection has no bounds.*its known value is 200"):
            question()


def test_with_bounds_the_known_cost_is_found(pumps):
    stated = pi.InverseProgram(pumps.with_bounds({"inspection": (0, 10_000)}), "company", unknown="inspection")
    edited = pi.InverseProgram(pumps, "company", unknown="inspection")
    edited.model.upper["inspection"] = 10_000
    for program in (stated, edited):
        assert program.solve("min-regret").ranges.iloc[0].tolist()[:3] == pytest.approx([166, 156, 209], abs=0.5)


def test_a_term_with_no_value_is_judged_by_the_others(pumps):
    unbounded = tuple(replace(term, bounds=None, value=0) if term.name == "burst" else term for term in pumps.terms)
    pomdp = pickle.loads(pickle.dumps(replace(pumps, terms=unbounded).window(horizon=5)))
    with pytest.raises(pi.InputError, match="burst has no bounds.*repair earns up to 1000"):
        pi.InverseProgram(pomdp, "never").solve()
    assert pi.InverseProgram(pomdp.with_bounds({"burst": (0, 1)}), "never").solve().status == "optimal"


def test_the_default_bound_does_not_decide_a_model_in_thousands_of_euros(pumps, tmp_path):
    unbounded = tuple(replace(term, bounds=None) for term in pumps.terms)
    pomdp = replace(pumps, terms=unbounded).with_values({"inspection": 0.2, "repair": 1, "burst": 0})
    result = pi.InverseProgram(pomdp, "company").solve("min-regret")
    assert (result.status, "burst would fit better above 1" in result.message) == ("unverified", True)
    short = pomdp.window(ages=(12, 14))
    swept = pi.sweep(short, tmp_path, objective="min-regret").results
    solved = [pi.InverseProgram(short, schedule).solve("min-regret").status for schedule in swept["schedule"]]
    assert swept["status"].tolist() == solved
    stated = pi.InverseProgram(pomdp.with_bounds({"burst": (0, 100)}), "company").solve("min-regret")
    assert stated.rewards["burst"].iloc[0] == pytest.approx(4.92, abs=5e-4)


@pytest.mark.parametrize("seed", range(4))
def test_a_policy_that_reacts_is_held_against_all_that_do(seed):
    model = random_model(seed, horizon=3)
    first, *others = model.pomdp.observations
    nodes = {name: (action, {first: "a", **dict.fromkeys(others, "b")}) for name, action in (("a", "a0"), ("b", "a1"))}
    result = pi.InverseProgram(model.pomdp, pi.Controller(nodes), unknown="once").solve()
    imputed = replace(model, pomdp=result.apply(model.pomdp))
    true_regret = model.pomdp.sign * (imputed.controller_value(nodes, "a") - imputed.adaptive_value())
    assert (result.status, result.stages[0][0]) == ("optimal", "min-regret")
    assert result.regret == pytest.approx(true_regret, abs=1e-9)
    assert true_regret > 1e-3


def test_schedules_remain_rivals_by_name_and_for_schedules():
    pomdp = surveillance()
    assert (
        pi.InverseProgram(pomdp, ON_A_HIGH_RESULT, unknown="biopsy", rivals="all").solve().stages[0][0] == "max-sum-gap"
    )
    both = pi.InverseProgram(pomdp, [pi.Evidence(ON_A_HIGH_RESULT), pi.Evidence("never")], unknown="biopsy").solve()
    imputed = both.apply(pomdp)
    regrets = [
        pi.optimize(imputed, adaptive=reacts).value - pi.evaluate(imputed, policy).value
        for policy, reacts in ((ON_A_HIGH_RESULT, True), ("never", False))
    ]
    assert both.beliefs["regret"].tolist() == pytest.approx(regrets, abs=1e-5)


def test_compare_and_the_round_trip_hold_it_against_its_own_kind_too():
    pomdp = surveillance()
    result = pi.InverseProgram(pomdp, ON_A_HIGH_RESULT, unknown="biopsy").solve()
    row = pi.compare(pomdp, {"mine": ON_A_HIGH_RESULT}, term="biopsy").table.loc["mine"]
    assert result.regret > 1
    assert row[["implied_cost", "cost_low", "cost_high"]].tolist() == pytest.approx(result.ranges.iloc[0].tolist()[:3])
    assert row["regret"] == pytest.approx(result.regret)
    assert pi.round_trip(pomdp, ON_A_HIGH_RESULT, unknown="biopsy").difference == pytest.approx(result.regret)


def test_the_command_line_has_the_same_defaults(run):
    found = run("impute machine --schedule on-condition --horizon 6 --json").json
    assert (found["rivals"], found["objective_name"]) == ("all closed-loop policies", "min-regret")


def test_apply_moves_only_the_imputed_terms():
    pomdp = surveillance()
    result = pi.InverseProgram(pomdp, "wait,biopsy,wait,wait,biopsy,wait", unknown="biopsy").solve("min-regret")
    frailer = surveillance(onset=0.035).with_values({"years_left": 5_000, "blood_test": 80})
    expected = frailer.with_values({"biopsy": result.rewards["biopsy"].iloc[0]})
    assert np.array_equal(result.apply(frailer).rewards, expected.rewards)


def test_saved_rewards_leave_the_models_own_terms_alone(run):
    imputed = run("impute machine --schedule never --set left_worn=0 --objective min-regret --save r.json --json").json
    used = run("evaluate machine --schedule never --rewards r.json --json").json
    same = run(f"evaluate machine --schedule never --set breakdown={imputed['rewards']['breakdown'][0]} --json").json
    assert used["value"] == pytest.approx(same["value"])
    assert "left_worn" in " ".join(used["notes"])


def test_a_result_starts_with_what_it_found(run):
    result = pi.InverseProgram(pi.load(PUMPS), "company").solve("min-regret")
    assert "the best rival gains 189" in result.summary
    assert (
        "best fit of burst is 4,920 euros, and the values that fit almost as well are from 4,525 to 5,171"
        in result.summary
    )
    assert result.report().sections[0].items == [result.summary] and result.summary in " ".join(str(result).split())
    printed = " ".join(run("impute --schedule company", PUMPS).out.split())
    assert (
        printed.index("No rewards within the constraints")
        < printed.index("Allow a regret")
        < printed.index("Designated")
    )


def test_a_policy_that_determines_next_to_nothing_says_so_and_what_to_ask(lifetime, window):
    summary = pi.InverseProgram(lifetime, "uspstf-2009").solve().summary
    assert "next to nothing about the 300 unknowns" in summary
    assert '`unknown="mammogram"` and `objective="min-regret"`' in summary
    for program in (pi.InverseProgram(window, "uspstf-2009"), pi.InverseProgram(lifetime, "nhs", unknown="mammogram")):
        assert "next to nothing" not in program.solve("min-regret").summary


def test_a_limit_on_one_side_is_stated_as_one():
    summary = pi.InverseProgram(surveillance(), "never", unknown=["biopsy"]).solve("min-regret").summary
    assert "biopsy is at least 5,130 dollars" in summary


def test_the_policy_gets_no_credit_for_the_users_own_constraint():
    program = pi.InverseProgram(surveillance(), pi.optimize(surveillance()).policy, unknown="biopsy")
    low, high = program.solve().ranges[["low", "high"]].iloc[0]
    assert "next to nothing" not in program.solve().summary
    program.model.mine = pyo.Constraint(expr=program.reward("biopsy") >= low + 1)
    program.reward("biopsy").setub(high - 1)
    assert "next to nothing" in program.solve().summary


def test_an_outer_bound_is_not_worded_as_reached():
    pomdp = surveillance()
    program = pi.InverseProgram(pomdp, pi.optimize(pomdp).policy, unknown="biopsy", generate=True)
    assert "is somewhere within" in program.solve(ranges="outer").summary


def test_a_terminal_term_in_dollars_sets_the_scale_too():
    pomdp = surveillance().with_values({"life": 1, "blood_test": 0.1, "biopsy": 0})
    pomdp = replace(pomdp, terms=tuple(replace(term, bounds=None) for term in pomdp.terms))
    with pytest.raises(pi.InputError, match="years_left earns up to 120000"):
        pi.InverseProgram(pomdp, "never", unknown="biopsy").solve()
    in_years = pomdp.with_values({"years_left": 1})
    assert pi.InverseProgram(in_years, "never", unknown="biopsy").solve().status == "optimal"


def test_rewards_under_which_everything_ties_are_not_called_an_explanation(three_state):
    pomdp = three_state.with_values({"terminal": 0})
    assert "only because every rival ties" in pi.InverseProgram(pomdp, "example").solve("nearest-l1").summary
