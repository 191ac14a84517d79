"""Infinite horizons, against linear equations and pomdp-solve's converged vectors."""

from dataclasses import replace

import numpy as np
import pytest
from support import surveillance

import pomdp_inverse as pi


def solved_value(pomdp, controller):
    """The policy evaluation equations over (node, state), solved at once."""
    names, n = list(controller.nodes), len(pomdp.states)
    moves, earned = np.zeros((len(names), n, len(names), n)), np.zeros((len(names), n))
    for i, (action, following) in enumerate(controller.nodes.values()):
        a = pomdp.actions.index(action)
        earned[i] = pomdp.running_incidence(0)[a] @ pomdp.rewards[:, 0]
        for z, seen in enumerate(pomdp.observations):
            moves[i, :, names.index(following.get(seen, following.get("*")))] += pomdp.dynamics.kernel(0)[a, :, z]
    values = np.linalg.solve(np.eye(earned.size) - pomdp.discount * moves.reshape(earned.size, -1), earned.ravel())
    return values.reshape(earned.shape)[names.index(controller.start or names[0])] @ pomdp.start


def test_the_sumatran_tigers_published_policy_and_worth(run):
    pomdp = pi.load("sumatran_tiger")
    value = run("evaluate sumatran_tiger --schedule published --json").json["value"]
    assert round(value, 3) == 1405.287
    assert value == pytest.approx(solved_value(pomdp, pomdp.named_policies["published"]), rel=1e-11)
    [found] = run("impute sumatran_tiger --schedule published --json").json["ranges"]
    assert (round(found["low"], 3), round(found["high"], 3), found["exact"]) == (173.915, 200.1, True)
    assert found["low"] < pomdp.term("worth").value[0] < found["high"]


def test_the_best_endless_policy_is_a_controller_of_that_value():
    pomdp = pi.load("sumatran_tiger")
    best = pi.optimize(pomdp)
    assert best.status == "optimal" and len(best.controller.nodes) == 13
    assert solved_value(pomdp, best.controller) == pytest.approx(best.value) and round(best.value, 3) == 1405.287
    assert best.bound >= best.value


@pytest.mark.parametrize("name", ["tiger", "cheese"])
def test_pomdp_solves_converged_values(corpus, run, name):
    model, graph = corpus / "pomdp-files" / f"{name}.95.POMDP", corpus / "cases" / "policy-graphs" / f"{name}-inf.pg"
    pomdp = pi.load(model, "infinite")
    vectors = np.array(graph.with_suffix(".alpha").read_text().split(), float).reshape(-1, len(pomdp.states) + 1)[:, 1:]
    expected = pytest.approx((vectors @ pomdp.start).max(), abs=1e-6)
    assert run("evaluate --horizon infinite --json", model, "--schedule", graph).json["value"] == expected
    assert run("optimize --horizon infinite --json", model).json["value"] == expected
    belief = np.random.default_rng(0).dirichlet(np.ones(len(pomdp.states)))
    assert pi.optimize(pomdp, belief).value == pytest.approx((vectors @ belief).max(), abs=1e-6)
    result = run(
        "impute --horizon infinite --objective nearest-l1 --ranges none --json", model, "--schedule", graph
    ).json
    assert (result["status"], result["objective"]) == ("optimal", pytest.approx(0, abs=1e-6))


def test_a_new_discount_rate_takes_effect():
    pomdp = pi.load("sumatran_tiger").with_parameters(discount_rate=0.02)
    expected = solved_value(pomdp, pomdp.named_policies["published"])
    assert pi.evaluate(pomdp, "published").value == pytest.approx(expected, rel=1e-11)


def test_only_a_model_that_does_not_change_may_be_endless(lifetime):
    with pytest.raises(pi.InputError, match="changes with time"):
        lifetime.window(horizon="infinite")
    with pytest.raises(pi.InputError, match="years_left is earned after the last epoch"):
        surveillance().with_parameters(discount_rate=0).window(horizon="infinite")


@pytest.mark.parametrize("discount", [0.99, 0.999, 0.9999])
def test_a_pomdp_with_a_discount_near_1(discount):
    """The tiger's best controller is among those that open a door once one side leads by so many sounds."""
    tiger, values = replace(pi.load("tiger"), discount=discount).window(horizon="infinite"), []
    left, right = tiger.observations
    for lead in range(1, 6):
        nodes = {str(n): ("listen", {left: str(n + 1), right: str(n - 1)}) for n in range(1 - lead, lead)}
        nodes |= {str(lead): ("open-right", "0"), str(-lead): ("open-left", "0")}
        values.append(solved_value(tiger, pi.Controller(nodes, "0")))
    best = pi.optimize(tiger)
    assert (best.status, best.value) == ("optimal", pytest.approx(max(values), rel=1e-9))


def test_an_endless_policy_and_result_serve_at_another_discount(run):
    assert run("optimize sumatran_tiger --set discount_rate=0.3 --save best.json").code == 0
    assert (
        run("impute sumatran_tiger --set discount_rate=0.3 --schedule best.json --ranges none --save r.json").code == 0
    )
    value = run("evaluate sumatran_tiger --set discount_rate=0.2 --schedule best.json --rewards r.json --json").json[
        "value"
    ]
    tiger = pi.load("sumatran_tiger")
    other = pi.Result.load("r.json").apply(tiger.with_parameters(discount_rate=0.2))
    assert value == pytest.approx(solved_value(other, pi.optimize(tiger.with_parameters(discount_rate=0.3)).controller))


def test_nodes_that_spoil_one_another_in_turn_do_not_stall_the_search():
    rng = np.random.default_rng(0)
    for _ in range(15):
        moves, signals, rewards = *(rng.dirichlet([0.3, 0.3], (2, 2)) for _ in range(2)), rng.random((2, 2))
    options = {"horizon": "infinite", "discount": 0.7, "sense": "maximize"}
    pomdp = pi.POMDP.from_arrays(moves, signals, [pi.Term("reward", rewards, 1)], **options)
    best = pi.optimize(pomdp, among=pi.rivals.Adaptive(max_work=1e8))
    assert best.status == "optimal"
    assert best.value == pytest.approx(pi.optimize(pomdp.window(horizon=80), adaptive=True).value, abs=1e-7)
