import numpy as np
import pytest
from support import random_model

import pomdp_inverse as pi
from pomdp_inverse.forward.enumeration import all_schedules, count_tests
from pomdp_inverse.forward.frontier import find_frontier
from pomdp_inverse.forward.product import schedule_values
from pomdp_inverse.forward.search import Restrictions, search_schedules


def case(seed):
    actions = 2 + seed % 2
    pomdp = random_model(seed // 2, states=2 + seed % 7, actions=actions, horizon={2: 9, 3: 6}[actions]).pomdp
    schedules = all_schedules(pomdp)
    return pomdp, schedules, pomdp.sign * schedule_values(pomdp, pomdp.start, schedules, pomdp.rewards)


def search(pomdp, *restrictions, **limits):
    return search_schedules(pomdp, pomdp.start, pomdp.stage_costs(pomdp.rewards), Restrictions(*restrictions), **limits)


@pytest.mark.parametrize("seed", range(28))
def test_search_equals_enumeration(seed):
    pomdp, schedules, costs = case(seed)
    found = search(pomdp)
    assert (found.cost, found.bound) == pytest.approx((costs.min(), costs.min()), abs=1e-12)
    assert found.schedule.tolist() == schedules[costs.argmin()].tolist()
    order = np.argsort(costs)
    assert search(pomdp, None, schedules[order[:3]]).cost == pytest.approx(costs[order[3]], abs=1e-12)
    assert search(pomdp, 2).cost == pytest.approx(costs[count_tests(pomdp, schedules) <= 2].min(), abs=1e-12)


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
    frontier = find_frontier(pomdp, "once", pomdp.start[None])
    assert (np.diff(frontier.prices) > 0).all()
    middles = (frontier.prices[:-1] + frontier.prices[1:]) / 2
    for price in [*frontier.prices, *middles]:
        values = schedule_values(pomdp, pomdp.start, schedules, pomdp.with_values({"once": price}).rewards)
        ours = pomdp.sign * (frontier.values + price * frontier.counts)
        assert ours.min() == pytest.approx((pomdp.sign * values).min(), abs=1e-10)
    owners = [np.argmin(pomdp.sign * (frontier.values + price * frontier.counts)) for price in middles]
    assert owners == list(range(len(middles)))
