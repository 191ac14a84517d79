"""Models from the literature and hard synthetic ones, built with NumPy for the tests and the benchmarks."""

import numpy as np
from scipy.linalg import expm

import pomdp_inverse as pi

# The value of the best of all schedules by price of a QALY, computed independently of this project.
BEST_COLORECTAL = {
    1: {0: -3_256.286, 20_000: 397_802.965, 50_000: 999_752.468, 100_000: 2_003_368.660},
    2: {0: -3_267.561, 20_000: 391_030.204, 50_000: 982_864.510, 100_000: 1_969_628.148},
}


def colorectal(epochs_per_year=1):
    """Screening from 50 to 99 with a stool test (FIT) or colonoscopy. An illustration, with round prices.

    Natural history: Wu et al., BMC Cancer 2006;6:136, as in Heath et al., Medical Decision Making 2020;40:314.
    FIT: Imperiale et al., NEJM 2014;370:1287.
    """
    states = ["normal", "small", "large", "early", "late", "clinical_early", "clinical_late", "cancer_death", "dead"]
    timeline = pi.Timeline(50 * epochs_per_year, first_age=50, epochs_per_year=epochs_per_year)
    fit_positive, finds = np.array([0.051, 0.051, 0.238, 0.738, 0.738]), np.array([0, 0.815, 0.95, 0.95, 0.95])
    seen = np.zeros((3, 9, 3))  # nothing; a colonoscopy that is clear; one that finds something
    for action, scoped in ((1, fit_positive), (2, np.ones(5))):
        seen[action, :5, 1:] = np.column_stack([scoped * (1 - finds), scoped * finds])
    seen[:, :, 0] = 1 - seen.sum(axis=2)
    moves = np.empty((timeline.horizon, 3, 3, 9, 9))
    for t, age in enumerate(timeline.ages):
        rates = np.zeros((9, 9))
        rates[[0, 1, 2], [1, 2, 3]] = 2.854961e-6 * 2.779084 * age**1.779084, 0.0346, 0.0215
        rates[[3, 3, 4, 5, 6], [4, 5, 6, 7, 7]] = 0.3697, 0.2382, 0.4852, 0.0302, 0.2099
        rates[:7, 8] = 0.00353 * np.exp(0.0907 * (age - 50))
        moves[t] = step = np.maximum(expm((rates - np.diag(rates.sum(axis=1))) / epochs_per_year), 0)
        moves[t, :, 2] = step[[0, 0, 0, 5, 6, 5, 6, 7, 8]]
    is_tested = np.arange(9) < 5
    scope = np.zeros((3, 9, 3))
    scope[1:, :5, 1:] = -1
    terms = [
        pi.Term("qaly", np.array([[1, 1, 1, 1, 1, 0.855, 0.3, 0, 0]]) / epochs_per_year, 50_000, (0, 500_000)),
        pi.Term("care", -np.array([[0, 0, 0, 0, 0, 21_524, 37_000, 0, 0]]) / epochs_per_year, 1),
        pi.Term("fit", -np.outer([0, 1, 0], is_tested), 25),
        pi.Term("colonoscopy", scope, 1_000),
    ]
    return pi.POMDP.from_arrays(
        moves,
        seen,
        terms,
        horizon=timeline,
        order="observe-then-move",
        start=[0.728, 0.1917, 0.0783, 0.0012, 0.0008, 0, 0, 0, 0],
        states=states,
        actions=["wait", "fit", "colonoscopy"],
        sense="maximize",
        discount=1.03 ** (-1 / epochs_per_year),
        idle_action="wait",
        named_schedules={
            "never": "never",
            "fit-biennial": "50-74/2:fit",
            "fit-yearly": "50-75/1:fit",
            "colonoscopy-once": "55:colonoscopy",
            "colonoscopy-10": "50-75/10:colonoscopy",
            "colonoscopy-5": "50-75/5:colonoscopy",
        },
    )


def sumatran_tiger(horizon=400):
    """Chadès et al., PNAS 2008 (doi 10.1073/pnas.0805265105), with their policy, in thousands of dollars."""
    survives, seen = [0.94184, 0.9, 0.9], [0.01, 0.78193, 0.01]
    plan = ["manage"] * 10 + ["survey"] * 2 + ["nothing"]
    nodes = {str(n): (action, {"seen": "0", "unseen": str(min(n + 1, 12))}) for n, action in enumerate(plan)}
    return pi.POMDP.from_arrays(
        [[[p, 1 - p], [0, 1]] for p in survives],
        [[[p, 1 - p], [0, 1]] for p in seen],
        [pi.Term("worth", [[1, 0]], 175.133, (0, 2_000)), pi.Term("cost", [[-18.784], [-10.840], [0]], 1)],
        horizon=horizon,
        start=[1, 0],
        states=["extant", "extinct"],
        actions=["manage", "survey", "nothing"],
        observations=["seen", "unseen"],
        sense="maximize",
        discount=0.95,
        named_policies={"published": pi.Controller(nodes)},
    )


def many_actions(n_actions, horizon=20, n_states=5):
    """Random moves, and a cost for every action but the first. Also a schedule to designate."""
    rng = np.random.default_rng(0)
    moves = rng.dirichlet(np.full(n_states, 0.3), (n_actions, n_states))
    seen = rng.dirichlet(np.ones(2), (n_actions, n_states))
    is_test = (np.arange(n_actions) > 0)[:, None]
    terms = [pi.Term("harm", rng.random((1, n_states)), 1), pi.Term("test", is_test, 0.01)]
    pomdp = pi.POMDP.from_arrays(moves, seen, terms, horizon=horizon)
    return pomdp, [pomdp.actions[t % 3 == 0] for t in range(horizon)]


def prostate(horizon):
    """Screening with a PSA test or a biopsy, in years of life. The numbers are invented."""
    seen = np.zeros((3, 5, 5))  # [wait, psa or biopsy; healthy, early, advanced, treated or dead; result]
    seen[0, :, 0] = seen[1:, 3:, 0] = 1
    seen[1, :3, 1:3] = [[0.88, 0.12], [0.25, 0.75], [0.1, 0.9]]
    seen[2, :3, 3:] = [[1, 0], [0.2, 0.8], [0.05, 0.95]]
    moves = np.zeros((horizon, 3, 5, 5, 5))
    for t in range(horizon):
        death, onset = 0.01 + 0.001 * t, 0.02 * (1 + 0.1 * t)
        moves[t] = [
            [1 - death - onset, onset, 0, 0, death],
            [0, 0.85 - death, 0.15, 0, death],
            [0, 0, 0.75 - death, 0, 0.25 + death],
            [0, 0, 0, 0.995 - death, 0.005 + death],
            [0, 0, 0, 0, 1],
        ]
        moves[t, :, 4, 1:3] = [[0, 0, 0, 1 - death, death], [0, 0, 0, 0.6, 0.4]]
    tested = [1, 1, 1, 0, 0]
    terms = [
        pi.Term("life", [[1, 1, 1, 1, 0]], 1),
        pi.Term("psa", -np.outer([0, 1, 0], tested), 0.005, (0, 0.2)),
        pi.Term("biopsy", -np.outer([0, 0, 1], tested), 0.1, (0, 1)),
        pi.Term("treated", [[0, 0, 0, -1, 0]], 0.1),
        pi.Term("end", [12, 7, 3, 10.5, 0], 1, terminal=True),
    ]
    return pi.POMDP.from_arrays(
        moves,
        seen,
        terms,
        horizon=pi.Timeline(horizon, first_age=55),
        order="observe-then-move",
        start=[0.96, 0.035, 0.005, 0, 0],
        states=["healthy", "early", "advanced", "treated", "dead"],
        actions=["wait", "psa", "biopsy"],
        observations=["none", "low", "high", "negative", "positive"],
        sense="maximize",
        discount=0.97,
        idle_action="wait",
    )


def risk_rule(epoch, belief):
    """For `prostate`."""
    risk = belief[1] + belief[2]
    return "biopsy" if risk > 0.1 else "psa" if risk > 0.03 else "wait"
