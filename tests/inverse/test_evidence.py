"""Evidence from several processes, which share their unknown rewards."""

from dataclasses import replace

import numpy as np
import pytest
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
