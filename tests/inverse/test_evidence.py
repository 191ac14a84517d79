"""Evidence from several processes, which share their unknown rewards."""

from dataclasses import replace

import numpy as np
import pytest
from published_models import prostate
from support import random_model, surveillance

import pomdp_inverse as pi


def populations():
    """The second has more cancer and its own known costs."""
    return surveillance(), surveillance(onset=0.08).with_values({"blood_test": 400, "years_left": 7_000})


@pytest.mark.parametrize("rivals", ["all", pi.rivals.All(search=True), "adaptive"])
def test_the_shared_range_is_where_the_populations_own_ranges_overlap(rivals):
    policies = [pi.optimize(pomdp, adaptive=rivals == "adaptive").policy for pomdp in populations()]
    evidence = [pi.Evidence(policy, process=pomdp) for policy, pomdp in zip(policies, populations(), strict=True)]
    apart = np.array(
        [
            pi.InverseProgram(e.process, e.policy, unknown="biopsy", rivals=rivals).ranges().iloc[0].tolist()[:2]
            for e in evidence
        ]
    )
    result = pi.InverseProgram(surveillance(), evidence, unknown="biopsy", rivals=rivals).solve()
    assert result.status == "optimal" and not np.allclose(*apart)
    assert result.ranges[["low", "high"]].iloc[0].tolist() == pytest.approx([apart[:, 0].max(), apart[:, 1].min()])
    program = pi.InverseProgram(surveillance(), evidence, unknown="biopsy", rivals=rivals)
    assert program.regret(result.rewards) <= result.precision
    values = [pi.evaluate(result.apply(e.process), e.policy).value for e in evidence]
    assert [*result.beliefs["value"], result.value] == pytest.approx([*values, np.mean(values)])


def test_each_process_is_checked_forward_with_its_own_states_and_actions():
    models = [random_model(0, states=2, actions=2), random_model(1, states=4, actions=3)]
    chosen = [(0, 1, 1, 0), (2, 0, 1, 2)]
    evidence = [
        pi.Evidence(model.schedule(actions), label=label, process=model.pomdp)
        for model, actions, label in zip(models, chosen, ["small", "large"], strict=True)
    ]
    program = pi.InverseProgram(models[0].pomdp, evidence, unknown="once")
    result = program.solve("min-regret")

    def regrets(once):
        return [m.regret(own, m.pomdp.with_values({"once": once})) for m, own in zip(models, chosen, strict=True)]

    assert result.beliefs["regret"].tolist() == pytest.approx(regrets(result.rewards["once"].iloc[0]))
    assert result.objective <= min(np.mean(regrets(once)) for once in np.linspace(0, 1, 11)) + 1e-12
    assert program.regret({"once": 0.3}) == pytest.approx(max(regrets(0.3)))


def test_a_conflict_names_the_populations_that_disagree():
    low, high = populations()
    evidence = [
        pi.Evidence(pi.optimize(low.with_values({"biopsy": 100})).policy, label="cheap"),
        pi.Evidence(pi.optimize(high.with_values({"biopsy": 9_000})).policy, label="dear", process=high),
    ]
    result = pi.InverseProgram(low, evidence, unknown="biopsy").solve()
    assert sorted(member.description.rpartition("(in ")[2] for member in result.conflict) == ["cheap)", "dear)"]
    assert "cheap and dear disagree" in result.summary


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (surveillance(horizon=5), "covers"),
        (replace(surveillance(), sense="minimize"), "sense"),
        ("machine", "must be a POMDP"),
    ],
)
def test_a_process_that_cannot_share_the_unknowns_is_refused(other, words):
    with pytest.raises(pi.InputError, match=words):
        pi.InverseProgram(
            surveillance().with_per({"biopsy": "epoch"}), [pi.Evidence("never", process=other)], unknown="biopsy"
        )


@pytest.mark.parametrize(
    ("objective", "expected"), [("min-regret", [0.251375, 0.028228]), ("min-max-regret", [0.287306, 0.048056])]
)
def test_one_schedule_in_all_four_prostate_cohorts(run, objective, expected):
    result = run(f"impute prostate_surveillance --schedule 1-24/2 --scenario all --objective {objective} --json").json
    assert result["status"] == "optimal"
    assert np.round([result["ranges"][0]["value"], result["objective"]], 6).tolist() == expected


def true_regret(process, policy):
    return pi.optimize(process).value - pi.evaluate(process, policy).value


def test_two_decision_makers_share_one_cost_and_keep_another():
    pomdp = prostate(horizon=10)
    policies = {"A": pi.optimize(pomdp).policy, "B": pi.optimize(pomdp.with_values({"biopsy": 0.2})).policy}
    evidence = [pi.Evidence(policy, label=label) for label, policy in policies.items()]
    program = pi.InverseProgram(pomdp, evidence, unknown=["psa", "biopsy"], private="biopsy")
    for side, end in ((1, 0.1678), (-1, 0.2476)):
        result = program.solve(side * program.reward("biopsy@B"))
        assert result.status == "optimal" and round(result.rewards["biopsy@B"].iloc[0], 4) == end
        for label, policy in policies.items():
            own = result.apply(pomdp, label)
            assert own.term("biopsy").value[0] == result.rewards[f"biopsy@{label}"].iloc[0]
            assert true_regret(own, policy) <= result.precision
    assert pi.InverseProgram(pomdp, evidence, unknown=["psa", "biopsy"]).solve().status == "infeasible"


def test_the_worst_regret_over_draws_is_the_least_possible(colorectal):
    models = pi.draw_models(colorectal, 3, seed=1)
    evidence = [pi.Evidence("fit-yearly", process=model) for model in models]
    result = pi.InverseProgram(colorectal, evidence, unknown="qaly", rivals="named").solve("min-max-regret")

    def worst(price):
        priced = [model.with_values({"qaly": price}) for model in models]
        values = [{name: pi.evaluate(model, name).value for name in model.named_schedules} for model in priced]
        return max(max(each.values()) - each["fit-yearly"] for each in values)

    price = result.rewards["qaly"].iloc[0]
    assert result.objective == pytest.approx(worst(price)) and result.objective < worst(price + 100)
    assert price == 0 or result.objective < worst(price - 100)


@pytest.mark.parametrize("rivals", ["all", pi.rivals.All(search=True)])
def test_an_allowed_regret_widens_the_range_to_where_the_regret_is_just_that(rivals):
    pomdp = surveillance()
    best = pi.optimize(pomdp).policy
    result = pi.InverseProgram(pomdp, best, unknown="biopsy", rivals=rivals, allowed_regret=20).solve("nearest-l1")
    assert (result.status, result.objective) == ("optimal", pytest.approx(0, abs=1e-6))
    for end in result.ranges[["low", "high"]].iloc[0]:
        assert true_regret(pomdp.with_values({"biopsy": end}), best) == pytest.approx(20)


def test_a_sweep_allows_the_same_regret(tmp_path):
    pomdp = surveillance(horizon=3)
    options = {"unknown": "biopsy", "allowed_regret": 150}
    rows = pi.sweep(pomdp, out=tmp_path / "sweep", **options).results
    assert set(rows["status"]) == {"optimal", "infeasible"}
    for row in rows.itertuples():
        result = pi.InverseProgram(pomdp, row.schedule, **options).solve(ranges="none", diagnose=False)
        assert row.status == result.status
        assert result.objective is None or row.objective == pytest.approx(result.objective)


@pytest.mark.parametrize("leeway", [0.01, 0.5])
def test_the_leeway_sets_how_far_the_regret_may_rise_within_the_range(leeway):
    pomdp = pi.load("prostate_surveillance").window(horizon=12)
    result = pi.InverseProgram(pomdp, "biennial").solve("min-regret", leeway=leeway)
    for end in result.ranges[["low", "high"]].iloc[0]:
        assert -true_regret(pomdp.with_values({"biopsy": end}), "biennial") == pytest.approx(
            (1 + leeway) * result.regret
        )
