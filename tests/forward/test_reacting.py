import numpy as np
import pytest
from published_models import sumatran_tiger
from support import random_model

import pomdp_inverse as pi
from pomdp_inverse.forward import adaptive, exact_backup, graphs, neighbours
from pomdp_inverse.forward.counts import policy_cost
from pomdp_inverse.process.policies import as_graph
from pomdp_inverse.solvers import hull


@pytest.mark.parametrize("seed", range(8))
def test_a_controller_equals_its_belief_tree_and_brute_force(seed):
    model, rng = random_model(seed), np.random.default_rng(seed)
    pomdp = model.pomdp
    nodes = {
        n: (
            rng.choice(pomdp.actions),
            dict(zip(pomdp.observations, "pqr" if n == "p" else rng.permutation(list("pqr")), strict=False)),
        )
        for n in "pqr"
    }
    controller, expected = pi.Controller(nodes), pytest.approx(model.controller_value(nodes, "p"), abs=1e-13)
    assert pi.evaluate(pomdp, controller).value == expected
    assert (
        pomdp.sign * policy_cost(pomdp, pomdp.start, pomdp.policy(controller), pomdp.stage_costs(pomdp.rewards))
        == expected
    )
    assert pi.BeliefTree(pomdp, controller).coefficients().forms == pytest.approx(
        pi.coefficients(pomdp, [controller]).forms, abs=1e-13
    )


def follow(graph, pomdp, abnormal_at):
    node, screens = 0, []
    for t, age in enumerate(pomdp.timeline.ages):
        screens += [age] * int(graph.choices[t][node])
        node = graph.successors[t][node, pomdp.observations.index("Ab" if age in abnormal_at else "N")]
    return screens


def test_a_rule_recalls_early_after_an_abnormal_result(lifetime):
    graph = lifetime.policy(pi.Rule("50-56/2", {"Ab": 0.5}))
    assert follow(graph, lifetime, []) == [50, 52, 54, 56]
    assert follow(graph, lifetime, [52, 52.5]) == [50, 52, 52.5, 53, 55]
    assert follow(graph, lifetime, [51, 56, 56.5]) == [50, 52, 54, 56, 56.5]  # 51 was no test
    assert lifetime.policy(pi.Rule("50-74/2")) == lifetime.schedule("uspstf-2009")
    later = lifetime.window(ages=(55, 59))
    assert follow(later.policy("early-recall"), later, []) == [56, 58]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (pi.Rule("50-74/2", {"AB": 1}), "Did you mean 'Ab'"),
        (pi.Rule("50-74/2", {"Ab": 0.3}), "between epochs"),
        (pi.Rule("50-60/1+55-70/2"), "overlap"),
        (pi.Controller({"a": ("S", {"N": "a"})}), "node a: there is no next node after Ab"),
        (pi.Controller({"a": ("S", {"*": "b"})}), "Unknown node 'b'"),
    ],
)
def test_bad_policies(window, policy, message):
    with pytest.raises(pi.InputError, match=message):
        window.policy(policy)


@pytest.mark.parametrize("tree_entries", [0, 200, 10**7], ids=["vectors", "both", "either"])
@pytest.mark.parametrize("seed", range(10))
def test_the_adaptive_optimum_equals_brute_force(seed, tree_entries, monkeypatch):
    monkeypatch.setattr(exact_backup, "_MOST_TREE_ENTRIES", tree_entries)
    model = random_model(seed, states=2 + seed % 4)
    found = pi.optimize(model.pomdp, adaptive=True, precision=1e-9)
    assert (found.status, found.value) == ("optimal", pytest.approx(model.adaptive_value(), abs=1e-9))


def best_policy(pomdp, **goal):
    solver = adaptive.ClosedLoopSolver(pomdp, pomdp.start)
    return solver.best(pomdp.stage_costs(pomdp.rewards), adaptive.Goal(**goal))


def test_at_a_limit_the_policy_is_real_and_the_bound_true():
    model = random_model(0, states=5)
    pomdp = model.pomdp
    found = best_policy(pomdp, max_work=0)
    assert found.bound < model.adaptive_value() <= found.cost + 1e-12
    assert pi.evaluate(pomdp, found.policy).value == pytest.approx(found.cost)
    assert pi.optimize(pomdp, adaptive=True, time_limit=1e-9).status == "unverified"


@pytest.mark.parametrize("seed", range(8))
def test_the_adaptive_bound_holds_under_any_slack_or_limit(seed, monkeypatch):
    monkeypatch.setattr(exact_backup, "_MOST_TREE_ENTRIES", 100 * (seed % 2))
    monkeypatch.setattr(hull, "FEW", 0)
    model = random_model(seed, states=3 + seed % 3)
    pomdp, truth = model.pomdp, model.pomdp.sign * model.adaptive_value()
    for limits in ({"tolerance": 1e-3}, {"tolerance": 0.3}, {"tolerance": 30}, {"max_work": 1e6}, {"deadline": 0}):
        found = best_policy(pomdp, **limits)
        assert found.bound - 1e-12 <= truth <= found.cost + 1e-12
        assert found.cost - found.bound <= limits.get("tolerance", np.inf)
        assert pomdp.sign * pi.evaluate(pomdp, found.policy).value == pytest.approx(found.cost)


def test_too_large_a_cross_sum_is_left_to_the_search(monkeypatch):
    monkeypatch.setattr(exact_backup, "_MOST_TREE_ENTRIES", 0)
    monkeypatch.setattr("pomdp_inverse.forward.exact_backup._MOST_ENTRIES", 20)
    model = random_model(0, states=5)
    found = pi.optimize(model.pomdp, adaptive=True)
    assert found.status == "optimal" and found.value == pytest.approx(model.adaptive_value(), abs=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_the_gains_of_single_changes_are_those_of_the_changed_policies(seed):
    pomdp = random_model(seed).pomdp
    graph = as_graph(pi.optimize(pomdp.with_values({"once": -3}), adaptive=True).policy, pomdp.observations)
    changes = graphs.likeliest_changes(pomdp, pomdp.start, graph, 400)
    values = np.array([pi.evaluate(pomdp, neighbours._changed(graph, change)).value for change in changes])
    gains = graphs.change_gains(pomdp, pomdp.start, graph, pomdp.rewards, changes)
    assert gains == pytest.approx(values - pi.evaluate(pomdp, graph).value, abs=1e-12)


def test_the_sumatran_tigers_published_policy():
    """The reference values were computed independently of this project."""
    pomdp = sumatran_tiger(400)
    assert pi.evaluate(pomdp, "published").value == pytest.approx(1_405.287, abs=5e-4)
    found = pi.InverseProgram(pomdp, "published", unknown="worth").solve().ranges.iloc[0]
    assert found[["low", "high", "exact"]].tolist() == pytest.approx([173.915, 200.100, True], abs=5e-4)


# Reference values, computed independently of this project.
def test_the_best_belief_dependent_policy_over_a_lifetime(lifetime):
    found = pi.optimize(lifetime.with_values({"mammogram": 0.0005}), adaptive=True)
    assert (found.status, found.value) == ("optimal", pytest.approx(0.03052503778, abs=5e-12))


def test_the_least_regret_against_every_belief_dependent_policy(lifetime):
    result = pi.InverseProgram(lifetime, "50-74/2", unknown="mammogram", rivals="adaptive").solve(
        "min-regret", diagnose=False
    )
    assert result.status == "optimal"
    assert [result.regret, result.rewards["mammogram"].iloc[0]] == pytest.approx(
        [0.0007118726285, 0.0005839954735], abs=5e-14
    )
