import itertools

import numpy as np
import pytest
from planted import no_effects
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score

import pomdp_inverse as pi
from pomdp_inverse.learning.beliefs import Decisions
from pomdp_inverse.learning.petousis import (
    NORMALISATIONS,
    Demonstrations,
    PetousisFit,
    Settings,
    _action_values as action_values,
    climb,
    fit_petousis,
)
from pomdp_inverse.learning.rewards import fit_causal
from pomdp_inverse.learning.validation import baseline, cohens_kappa

NONE_TERMINAL = np.zeros(3, dtype=bool)


def finite_differences(function, point):
    return [(function(point + step) - function(point - step)) / 2e-6 for step in 1e-6 * np.eye(len(point))]


def fit_to(beliefs, actions, weights, **options):
    """In a process that no action changes."""
    terms = [pi.Term(f"r{cell}", pattern.reshape(2, 3)) for cell, pattern in enumerate(np.eye(6))]
    pomdp = pi.POMDP.from_arrays(np.full((2, 3, 3), 1 / 3), np.ones((2, 3, 1)), terms, horizon=3, sense="maximize")
    decisions = Decisions.at(np.arange(len(actions)) % 3, beliefs, np.zeros((len(actions), 0)), actions)
    return fit_causal(pomdp, ~NONE_TERMINAL, no_effects(2), decisions, weights, **options)


def test_where_actions_change_nothing_the_causal_fit_is_logistic_regression_on_the_beliefs():
    rng = np.random.default_rng(0)
    given = rng.dirichlet(np.ones(3), 300), rng.integers(2, size=300), rng.integers(1, 4, 300) * 1.0
    fit, theirs = fit_to(*given, ridge=0), LogisticRegression(C=1e12, fit_intercept=False, tol=1e-10).fit(*given)
    assert fit.problems == {}
    assert fit.rewards[1] == pytest.approx(theirs.coef_[0], abs=1e-5)


def test_no_finite_optimum_and_no_identification_are_reported():
    beliefs, weights = np.random.default_rng(0).dirichlet(np.ones(3), 300), np.ones(300)
    actions = 1 * (beliefs[:, 2] > 0.3)
    separated = fit_to(beliefs, actions, weights)
    assert list(separated.problems) == ["no finite optimum"]
    assert separated.threshold(2, 1, np.array([0.5, 0.5, 0])) == pytest.approx(0.3, abs=0.01)
    actions[np.argmin(np.abs(beliefs - [0.1, 0.1, 0.8]).sum(axis=1))] = 0
    assert fit_to(beliefs, actions, weights).problems == {}
    alike = fit_to(np.column_stack([(1 - beliefs[:, 2]) / 2] * 2 + [beliefs[:, 2]]), actions, weights)
    assert "not identified" in alike.problems and alike.is_estimable[1].tolist() == [False, False, True]


def test_the_maxent_gradient_matches_finite_differences_of_the_likelihood_over_all_paths():
    rng = np.random.default_rng(0)
    following = np.array([[0, 1, 0], [1, 2, 2]])  # deterministic, where Ziebart's update is a true gradient

    def path(actions):
        return list(itertools.accumulate(actions, lambda state, action: following[action, state], initial=0))

    seen, every = (
        np.array([path(row) for row in rng.integers(2, size=(20, 3))]),
        np.array([path(row) for row in np.ndindex(2, 2, 2)]),
    )
    point = rng.normal(size=3)
    expected = finite_differences(
        lambda r: r[seen].sum(axis=1).mean() - np.logaddexp.reduce(r[every].sum(axis=1)), point
    )
    mdp = Demonstrations(seen, np.ones(20), np.eye(3)[following], NONE_TERMINAL)
    assert mdp.gradient(point) == pytest.approx(expected, abs=1e-7)
    assert mdp.is_identified()


def test_the_adaptive_step_starts_as_the_fixed_one_and_tames_an_overshoot():
    settings = Settings(first_step=2.5)
    (fixed, settled), (adaptive, converged) = (
        climb(lambda r: 1 - r, 1, settings, step) for step in ("fixed", "adaptive")
    )
    assert fixed[1] == adaptive[1] == 2.5
    assert (settled, converged, adaptive[-1, 0]) == (False, True, pytest.approx(1, abs=1e-4))


def test_rewards_that_run_away_settle_once_normalised():
    rng = np.random.default_rng(0)
    states, actions = rng.choice(3, (50, 3), p=[0.7, 0.2, 0.1]), 1 * (rng.random((50, 3)) < 0.2)
    fit = fit_petousis(states, actions, np.ones(50), np.full((2, 3, 3), 1 / 3), NONE_TERMINAL, 0.9, Settings())
    assert list(fit.problems) == ["state rewards not identified"] and np.abs(fit.parts["state"]).max() > 50
    assert fit.rewards[0].tolist() == (-fit.rewards[1]).tolist()  # two actions always become +1 and -1
    assert (fit.rewards[0].max(), fit.rewards[0].argmax()) == (1, 0)


# Petousis et al., Table 1, which is rounded to two decimals.
@pytest.mark.parametrize(
    ("raw", "rows"),
    [
        ([83.53, 127.41, -835.73], [[0.08, 0.12, -0.8], [0.95, 1, 0], [0.91, 1, -1]]),
        ([497.61, -427.53], [[0.54, -0.46], [1, 0], [1, -1]]),
        ([-37.93, 103.95, -571.42], [[-0.05, 0.15, -0.8], [0.79, 1, 0], [0.58, 1, -1]]),
        ([-0.84, -1179.82], [[-0.001, -0.999], [1, 0], [1, -1]]),
    ],
)
def test_table_1(raw, rows):
    ours = np.array([normalise(np.array(raw)) for normalise in NORMALISATIONS.values()])
    assert ours == pytest.approx(np.array([raw, *rows]), abs=5e-3)


def test_table_1s_rewards_make_qmdp_a_threshold():
    rewards = np.outer([1, -1], [0.58, 1, -1])
    fit = PetousisFit(rewards, rewards != 0, {}, {}, action_values(np.full((2, 3, 3), 1 / 3), rewards, 0.9), {})
    assert [fit.threshold(2, 1, others) for others in np.eye(3)[:2]] == pytest.approx([0.37, 0.5], abs=5e-3)
    assert fit.recommend(np.zeros(2), np.array([[0.64, 0, 0.36], [0.63, 0, 0.37]])).tolist() == [0, 1]


def test_action_values_equal_value_iteration():
    rng = np.random.default_rng(0)
    moves, rewards, values = rng.dirichlet(np.ones(4), (3, 4)), rng.normal(size=(3, 4)), np.zeros((3, 4))
    for _ in range(400):
        values = rewards + 0.9 * moves @ values.max(axis=0)
    assert action_values(moves, rewards, 0.9) == pytest.approx(values, rel=1e-10)


def test_qmdp_on_the_tiger():
    later = 0.95 * 10  # whoever sees the tiger opens the other door
    values = pi.qmdp(pi.load("tiger", horizon=2), [0.95, 0.05])
    assert values == pytest.approx({"open-right": 4.5 + later, "listen": -1 + later, "open-left": -94.5 + later})
    assert next(iter(values)) == "open-right"


def test_kappa_matches_scikit_learn():
    first, second = np.random.default_rng(0).choice(3, (2, 200), p=[0.7, 0.2, 0.1])
    assert cohens_kappa(first, second, 1.0 + first) == pytest.approx(
        cohen_kappa_score(first, second, sample_weight=1 + first)
    )


def test_the_baseline_equals_scikit_learns():
    rng = np.random.default_rng(0)
    inputs, weights = np.column_stack([rng.integers(-1, 3, (400, 3)), rng.random(400)]), rng.random(400) * 3
    actions = 1 * (rng.logistic(size=400) < inputs[:, 0] - inputs[:, 3])
    features = np.column_stack([(inputs[:, :3, None] == np.arange(3)).reshape(400, -1), inputs[:, 3]])
    theirs = LogisticRegression(tol=1e-10, max_iter=1000).fit(features, actions, weights).predict_log_proba(features)
    assert baseline(inputs, actions, 2, weights[None])[0] == pytest.approx(theirs, abs=1e-3)
