import numpy as np
import pyomo.environ as pyo
import pytest
from support import BELIEF, ORDERS, random_model

import pomdp_inverse as pi
from pomdp_inverse.forward.schedules import all_schedules, all_values, exact_counts, mean_counts, schedule_values


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("seed", range(8))
def test_tree_product_and_monte_carlo_agree(seed, order):
    model = random_model(seed, order)
    rng = np.random.default_rng(seed)
    actions = rng.integers(len(model.pomdp.actions), size=4)
    schedule = model.schedule(actions)
    product = exact_counts(model.pomdp, model.pomdp.start, actions[None])[0]
    for merge in (True, False):
        assert pi.BeliefTree(model.pomdp, schedule, merge=merge).counts() == pytest.approx(product, abs=1e-13)
    value = pi.evaluate(model.pomdp, schedule).value
    totals = model.simulate(actions, 40_000, rng)
    assert abs(totals.mean() - value) < 4 * totals.std() / np.sqrt(len(totals))
    assert value == pytest.approx(model.value(actions), abs=1e-13)


@pytest.mark.parametrize("seed", range(8))
def test_every_way_to_value_all_schedules_matches_brute_force(seed):
    model = random_model(seed, horizon=1 + seed % 4)
    pomdp, expected = model.pomdp, pytest.approx(list(model.values().values()), abs=1e-13)
    schedules = all_schedules(pomdp)
    assert schedule_values(pomdp, pomdp.start, schedules, pomdp.rewards) == expected
    assert all_values(pomdp, pomdp.start, pomdp.rewards[None])[0] == expected
    assert np.tensordot(exact_counts(pomdp, pomdp.start, schedules), pomdp.rewards) == expected
    assert pi.optimize(pomdp).policy.indices == model.best()


@pytest.mark.parametrize("budget", [None, 0, 1, 3, 9])
@pytest.mark.parametrize("seed", range(4))
def test_the_closed_form_is_the_mean_over_schedules(seed, budget):
    pomdp = random_model(seed).pomdp
    schedules = pi.rivals.All(budget).schedules(pomdp)
    expected = exact_counts(pomdp, pomdp.start, schedules).mean(axis=0)
    assert mean_counts(pomdp, pomdp.start, budget) == pytest.approx(expected, abs=1e-13)


# Reference values, computed independently of this project from brute-force belief trees.
@pytest.mark.parametrize(
    ("model", "schedule", "value", "mammograms"),
    [
        ("breast_cancer", "50-54/1", 0.0159434583, 4.57179305),
        ("breast_cancer", "50-54/2", 0.0179122876, 2.78350494),
        ("breast_cancer", "never", 0.0468660687, 0),
        ("breast_cancer_printed", "50-54/2", 0.0201999805, 2.75986883),
    ],
)
def test_reference_values_at_50_to_54(model, schedule, value, mammograms):
    found = pi.evaluate(pi.load(model).window(ages=(50, 54)), schedule, BELIEF)
    assert found.value == pytest.approx(value, abs=5e-11)
    assert found.expected["mammogram"] == pytest.approx(mammograms, abs=5e-9)


def test_every_schedule_ties_at_the_reference_mortalities_and_the_tie_goes_to_no_tests(window):
    tied = window.with_values({"mortality_preclinical": 0.2000999094, "mortality_clinical": 0.2014213976})
    assert np.ptp(all_values(tied, tied.belief(BELIEF), tied.rewards[None])) < 1e-10
    free = window.with_values(dict.fromkeys(window.term_names, 0))
    assert pi.optimize(free).policy == window.schedule("never")


def test_bayes_updates_give_figure_2_4(three_state):
    first = pi.update_belief(three_state, [0.8, 0.2, 0], "a1", "z1")
    assert first == pytest.approx([0.8633, 0.1184, 0.0184], abs=5e-5)
    assert pi.update_belief(three_state, first, "a1", "z1", 1) == pytest.approx([0.8617, 0.1089, 0.0294], abs=5e-5)
    with pytest.raises(pi.InputError, match="z2 cannot be observed"):
        pi.update_belief(three_state, "s1", "a1", "z2")


def test_the_tree_can_be_inspected(three_state):
    nodes = pi.BeliefTree(three_state, "a1,a1,a1", merge=False).to_frame()
    assert nodes.groupby("epoch").size().tolist() == [1, 2, 4, 8]
    assert nodes.groupby("epoch")["probability"].sum().tolist() == pytest.approx([1] * 4)
    assert len(pi.BeliefTree(three_state, "a1,a1,a1")) == 10  # z2 always leads to the same belief


def test_coefficients_as_a_pyomo_expression(window):
    coefficients = pi.BeliefTree(window, "uspstf-2009").coefficients()
    model = pyo.ConcreteModel()
    model.r = pyo.Var(coefficients.unknowns.keys, initialize=lambda _, term, t: window.term(term).value[t])
    assert pyo.value(coefficients.expression(model.r)) == pytest.approx(pi.evaluate(window, "uspstf-2009").value)


def test_an_enumeration_too_large_to_hold_is_refused_at_once(lifetime):
    with pytest.raises(pi.LimitError, match=r"2\^150 schedules"):
        pi.coefficients(lifetime)
    with pytest.raises(pi.LimitError, match="stop at 20 epochs"):
        pi.evaluate(lifetime, "never", arithmetic="buch-recursion")
