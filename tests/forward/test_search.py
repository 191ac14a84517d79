import tracemalloc

import numpy as np
import pytest
from published_models import BEST_COLORECTAL, colorectal, many_actions
from support import random_model

import pomdp_inverse as pi
from pomdp_inverse.forward.schedules import all_schedules, all_values, count_tests, schedule_numbers, schedule_values
from pomdp_inverse.forward.search import Restrictions, search_schedules
from pomdp_inverse.solvers.hull import WorkLimit


def case(seed):
    actions = 2 + seed % 2
    pomdp = random_model(seed // 2, states=2 + seed % 7, actions=actions, horizon={2: 9, 3: 6}[actions]).pomdp
    schedules = all_schedules(pomdp)
    return pomdp, schedules, pomdp.sign * schedule_values(pomdp, pomdp.start, schedules, pomdp.rewards)


def search(pomdp, *restrictions, **limits):
    return search_schedules(pomdp, pomdp.start, pomdp.stage_costs(pomdp.rewards), Restrictions(*restrictions), **limits)


@pytest.fixture(params=["pairs", "kernel", "two passes"])
def method(request, monkeypatch):
    """These models are small, so the paths that large ones take are forced."""
    if request.param != "pairs":
        monkeypatch.setattr("pomdp_inverse.solvers.hull.FEW", 0)
    if request.param == "two passes":
        monkeypatch.setattr("pomdp_inverse.forward.search._LABELS_IN_FIRST_PASS", 1)


@pytest.mark.parametrize("seed", range(28))
def test_search_equals_enumeration(seed, method):
    pomdp, schedules, costs = case(seed)
    found = search(pomdp)
    assert (found.cost, found.bound) == pytest.approx((costs.min(), costs.min()), abs=1e-12)
    assert found.policy.tolist() == schedules[costs.argmin()].tolist()
    order = np.argsort(costs)
    assert search(pomdp, None, schedules[order[:3]]).cost == pytest.approx(costs[order[3]], abs=1e-12)
    assert search(pomdp, 2).cost == pytest.approx(costs[count_tests(pomdp, schedules) <= 2].min(), abs=1e-12)
    within = order[count_tests(pomdp, schedules[order]) <= 3]
    assert search(pomdp, 3, schedules[within[:4]]).cost == pytest.approx(costs[within[4]], abs=1e-12)


@pytest.mark.parametrize("seed", range(14))
def test_the_bound_holds_under_any_slack_or_limit(seed, method):
    pomdp, schedules, costs = case(seed)
    order, is_cheap = np.argsort(costs), count_tests(pomdp, schedules) <= 2
    restrictions = {(): costs.min(), (2,): costs[is_cheap].min(), (None, 2): costs[order[2]]}
    for rules, truth in restrictions.items():
        rules = (None, schedules[order[:2]]) if len(rules) == 2 else rules
        every = [{"tolerance": slack} for slack in (1e-6, 1e-2, 1, 100)] + [{"max_labels": n} for n in (1, 2, 5)]
        every += [{"budget": WorkLimit(work)} for work in (0, 3e5)] + [
            {"budget": WorkLimit(1e9, 0)},
            {"good_enough": np.inf},
        ]
        for limits in every:
            found = search(pomdp, *rules, **limits)
            assert found.bound - 1e-12 <= truth <= found.cost + 1e-12
            assert found.cost == pytest.approx(costs[schedule_numbers(pomdp, found.policy)], abs=1e-12)
            assert found.cost - found.bound <= limits.get("tolerance", np.inf)


@pytest.mark.parametrize("epochs_per_year", BEST_COLORECTAL)
def test_the_best_colorectal_schedules(epochs_per_year):
    for price, value in BEST_COLORECTAL[epochs_per_year].items():
        best = pi.optimize(colorectal(epochs_per_year).with_values({"qaly": price}))
        assert (best.status, best.value) == ("optimal", pytest.approx(value, abs=5e-4))


def test_twenty_actions_are_proven_in_little_memory():
    pomdp, _ = many_actions(20)
    short = pomdp.window(horizon=4)
    assert pi.optimize(short).value == pytest.approx(all_values(short, short.start, short.rewards[None]).min())
    pi.optimize(pomdp.window(horizon=6))  # loads the kernel
    tracemalloc.start()
    try:
        assert pi.optimize(pomdp).status == "optimal"
        assert tracemalloc.get_traced_memory()[1] < 5e6  # comparing its 4,000 candidates in pairs would take 128 MB
    finally:
        tracemalloc.stop()


def test_the_limit_on_memory_ends_unverified_with_true_bounds(monkeypatch):
    monkeypatch.setattr("pomdp_inverse.forward.search._MOST_ENTRIES", 400)
    found = pi.optimize(colorectal())
    assert found.status == "unverified"
    assert found.value - 1e-3 <= BEST_COLORECTAL[1][50_000] <= found.bound


def test_a_search_at_its_limit_still_brackets_the_optimum():
    missed = 0
    for seed in range(28):
        pomdp, _, costs = case(seed)
        found = search(pomdp, max_labels=1)
        assert found.bound - 1e-12 <= costs.min() <= found.cost + 1e-12
        missed += found.cost > costs.min() + 1e-9
    assert missed


def test_optimize_at_its_limit_is_unverified(lifetime):
    found = pi.optimize(lifetime.with_values({"mammogram": 0.0005}), max_labels=1)
    assert found.status == "unverified"
    assert found.bound < 0.030529013037 <= found.value


# Reference values, computed independently of this project.
@pytest.mark.parametrize(
    ("cost", "value", "screens"), [(0.0002, 0.024879903735, (34, 36.5, 81)), (0.0005, 0.030529013037, (15, 42.5, 77))]
)
def test_the_best_of_all_lifetime_schedules(lifetime, cost, value, screens):
    best = pi.optimize(lifetime.with_values({"mammogram": cost}))
    ages = lifetime.timeline.ages[np.array(best.policy.actions) == "S"]
    assert (best.status, best.value) == ("optimal", pytest.approx(value, abs=5e-13))
    assert (len(ages), ages[0], ages[-1]) == screens


@pytest.mark.parametrize("seed", range(12))
def test_the_frontier_is_the_envelope_of_all_schedules(seed):
    pomdp, schedules, _ = case(seed)
    pomdp = pomdp.with_bounds({"once": (-3, 3)})
    frontier = pi.compare(pomdp, ["never"], term="once", rivals=pi.rivals.All(search=seed < 8)).curve
    assert (np.diff(frontier.prices) > 0).all()
    middles = (frontier.prices[:-1] + frontier.prices[1:]) / 2
    for price in [*frontier.prices, *middles]:
        values = schedule_values(pomdp, pomdp.start, schedules, pomdp.with_values({"once": price}).rewards)
        ours = pomdp.sign * (frontier.values + price * frontier.counts)
        assert ours.min() == pytest.approx((pomdp.sign * values).min(), abs=1e-10)
    owners = [np.argmin(pomdp.sign * (frontier.values + price * frontier.counts)) for price in middles]
    assert owners == list(range(len(middles)))
