"""Rates over the true gaps, and the intervals of what is learned: against matrix exponentials, counts and msm."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm
from scipy.special import expit, logit

import pomdp_inverse as pi
from pomdp_inverse.learning.cohort import Cohort
from pomdp_inverse.learning.histories import Chain, Histories, Structure

SPEC = """
format = 1
name = "seen"
visits = { person = "id", time = "year" }
observation = { column = "state" }
action = { column = "plan" }

[process]
states = ["well", "ill", "dead"]
actions = ["wait", "treat"]
observations = ["well", "ill", "dead"]
shows = { well = "well", ill = "ill", dead = "dead" }
target = "ill"
intervention = "treat"
absorbing = "dead"
action_changes = []
"""


def test_the_likelihood_and_its_slopes_equal_those_of_matrix_exponentials():
    rng, deaths = np.random.default_rng(0), np.array([False, False, True])
    rates = rng.random((2, 3, 3)) * (1 - np.eye(3)) * ~deaths[:, None]
    signals, labels = rng.dirichlet(np.ones(2), (2, 3)), np.ones((12, 4), dtype=int)
    labels[::3, -1] = 2
    seen, actions, gaps = rng.integers(2, size=(12, 4)), rng.integers(2, size=(12, 4)), 3 * rng.random((12, 4))
    sets, start = np.array([[True] * 3, ~deaths, deaths]), np.array([0.7, 0.3, 0])
    cohort = Cohort(
        seen,
        np.array([[1, 0], [0, 1], [1, 1]]) > 0,
        actions,
        labels,
        sets,
        labels > 0,
        np.full(12, 4),
        np.ones(12),
        None,
        gaps,
    )

    def plainly(rates):
        total = 0.0
        for person in range(12):
            mass = start * signals[0, :, seen[person, 0]]
            for t in range(1, 4):
                own = rates[actions[person, t - 1]]
                mass = mass @ expm((own - np.diag(own.sum(axis=1))) * gaps[person, t])
                mass = mass @ own if labels[person, t] == 2 else mass
                mass = mass * sets[labels[person, t]] * signals[actions[person, t - 1], :, seen[person, t]]
            total += np.log(mass.sum())
        return total

    counts = Histories(cohort, Structure(2, (deaths, deaths))).counts(Chain(start, rates, signals, True))
    assert counts.log_likelihood == pytest.approx(plainly(rates), rel=1e-12)
    for cell in map(tuple, np.argwhere(rates)):
        step = np.zeros(rates.shape)
        step[cell] = 1e-6
        slope = counts.moves[cell] / rates[cell] - counts.exposure[cell[:2]]
        assert slope == pytest.approx((plainly(rates + step) - plainly(rates - step)) / 2e-6, rel=1e-5)


def test_msms_cav_model(corpus):
    learned = pi.learn(corpus / "records" / "cav.csv", "cav", bootstrap=0, folds=2)
    table = learned.probabilities.set_index(["state", "outcome"])
    published = {
        ("none", "mild"): 0.08963,
        ("none", "dead"): 0.04136,
        ("mild", "severe"): 0.25864,
        ("mild", "dead"): 0.03331,
        ("severe", "dead"): 0.30758,
        ("none", "grade 2"): 0.02690,
        ("mild", "grade 1"): 0.17491,
        ("mild", "grade 3"): 0.06318,
        ("severe", "grade 2"): 0.11510,
    }
    assert table.loc[list(published), "estimate"].tolist() == pytest.approx(list(published.values()), abs=0.001)
    assert -2 * learned.fit.em.history[-1] == pytest.approx(3933.738, abs=0.001)
    assert table.loc[("none", "mild"), ["low", "high"]].tolist() == pytest.approx([0.07576, 0.10604], abs=1e-4)
    rates = learned.fit.em.chain.transition[0]
    assert learned.pomdp().moves(0)[0] == pytest.approx(expm(rates - np.diag(rates.sum(axis=1))))


@pytest.fixture
def learn(tmp_path):
    def learn_from(rows, spec):
        pd.DataFrame(rows, columns=["id", "year", "state", "plan"]).to_csv(tmp_path / "v.csv", index=False)
        (tmp_path / "s.toml").write_text(spec)
        return pi.learn(tmp_path / "v.csv", tmp_path / "s.toml", bootstrap=0, folds=2, iterations=1)

    return learn_from


def test_a_seen_chain_has_the_textbooks_intervals(learn):
    ends = ["well"] * 70 + ["ill"] * 30
    rows = [
        row for n, end in enumerate(ends) for row in [(n, 0, "well", ["wait", "treat"][n % 2]), (n, 1, end, "wait")]
    ]
    learned = learn(rows, SPEC)
    table = learned.probabilities.query("kind == 'transition'").set_index(["state", "outcome"])
    expected = expit(logit(0.3) + np.array([0, -1.96, 1.96]) / np.sqrt(100 * 0.3 * 0.7))
    assert table.loc[("well", "ill"), ["estimate", "low", "high"]].tolist() == pytest.approx(expected, abs=1e-4)
    assert table.loc[("well", "dead"), ["estimate", "low", "high"]].tolist() == pytest.approx([0, 0, 1.92 / 100])
    assert table.loc["ill", "estimate"].isna().all() and not table.loc["ill", "estimable"].any()
    with pytest.raises(pi.InputError, match="moves from ill are not estimable"):
        learned.pomdp()


def test_a_rate_of_death_is_the_deaths_over_the_time_lived(learn):
    spans = np.random.default_rng(0).uniform(0.1, 6, 80).round(3)
    rows = [(n, 0, "well", ["wait", "treat"][n % 2]) for n in range(80)]
    rows += [(n, span, "dead" if n < 20 else "well", "wait") for n, span in enumerate(spans)]
    learned = learn(rows, SPEC + 'rates = true\nmoves = { well = "dead", ill = "dead" }')
    found = learned.probabilities.query("kind == 'rate' and state == 'well'").iloc[0]
    expected = 20 / spans.sum() * np.exp(np.array([0, -1.96, 1.96]) / np.sqrt(20))
    assert found[["estimate", "low", "high"]].tolist() == pytest.approx(expected, rel=1e-4)
    assert learned.records.cohort.decisions.sum() == 140


def test_a_diagnosis_between_visits_counts_at_its_exact_time(tmp_path):
    spans = np.random.default_rng(0).uniform(0.1, 6, 80).round(3)
    rows = {"id": range(80), "year": 0, "state": "well", "plan": ["wait", "treat"] * 40, "found": spans}
    pd.DataFrame(rows).to_csv(tmp_path / "v.csv", index=False)
    spec = (
        SPEC.replace('absorbing = "dead"', 'absorbing = ["ill", "dead"]')
        + 'rates = true\n[diagnosis]\ncolumn = "found"\nfollow_up = 4'
    )
    (tmp_path / "s.toml").write_text(spec)
    learned = pi.learn(tmp_path / "v.csv", tmp_path / "s.toml", bootstrap=0, folds=2, iterations=1)
    assert learned.fit.em.chain.transition[0, 0, 1] == pytest.approx((spans <= 4).sum() / spans.clip(0, 4).sum(), 1e-4)
