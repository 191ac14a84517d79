import numpy as np
import pytest
from scipy.optimize import linprog
from support import random_model

import pomdp_inverse as pi
from pomdp_inverse.forward import adaptive
from pomdp_inverse.forward.graphs import graph_value
from pomdp_inverse.solvers.envelope import Budget, lower_envelope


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
    assert graph_value(pomdp, pomdp.start, pomdp.policy(controller), pomdp.rewards) == expected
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
        (pi.Rule("50-60/1+61-70/2"), "one rule"),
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
    monkeypatch.setattr(adaptive, "_MOST_ENTRIES", tree_entries)
    model = random_model(seed, states=2 + seed % 4)
    found = pi.optimize(model.pomdp, adaptive=True)
    assert (found.status, found.value) == ("optimal", pytest.approx(model.adaptive_value(), abs=1e-9))


def test_at_a_limit_the_policy_is_real_and_the_bound_true(monkeypatch):
    monkeypatch.setattr(adaptive, "_MOST_ENTRIES", 100)
    model = random_model(0, states=5)
    pomdp = model.pomdp
    found = adaptive.best_policy(pomdp, pomdp.start, pomdp.stage_costs(pomdp.rewards), max_programs=0)
    assert found.bound < model.adaptive_value() <= found.cost + 1e-12
    assert pi.evaluate(pomdp, found.policy).value == pytest.approx(found.cost)
    assert pi.optimize(pomdp, adaptive=True, time_limit=1e-9).status == "unverified"


@pytest.mark.parametrize("states", [2, 3, 5])
def test_pruning_keeps_exactly_the_vectors_that_scipy_finds_useful(states):
    vectors = np.random.default_rng(states).random((60, states))

    def is_useful(i):
        rows = np.column_stack([vectors[i] - np.delete(vectors, i, axis=0), np.ones(59)])
        bounds = [(0, 1)] * states + [(None, None)]
        return linprog(-np.eye(states + 1)[-1], rows, np.zeros(59), [[1] * states + [0]], [1], bounds).fun < 0

    assert sorted(lower_envelope(vectors, 0, Budget(1000))[0]) == [i for i in range(60) if is_useful(i)]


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
