"""Rules against a recursion over histories that reads the manual's sentences one by one, and families against rules."""

import functools
import itertools
import math

import numpy as np
import pytest

import pomdp_inverse as pi
from pomdp_inverse.forward import families

ACTIONS, RESULTS = ["wait", "a", "b"], ["x", "y", "z"]


def random_model(rng, horizon=12, per_year=1):
    """Four states that matter, and one that nobody leaves and in which no test changes anything."""
    moves, signals = rng.dirichlet(np.ones(5), (horizon, 3, 3, 5)), rng.dirichlet(np.ones(3), (horizon, 3, 5))
    moves[..., 4, :], signals[..., 4, :] = np.eye(5)[4], np.eye(3)[0]
    counts = rng.random((horizon, 3, 5, 3))
    counts[:, :, 4] = 0.5
    scale = 10.0 ** rng.integers(-6, 9)
    terms = [
        pi.Term("one", counts, scale * rng.normal(size=horizon), per="epoch"),
        pi.Term("two", rng.random((3, 5)) * [1, 1, 1, 1, 0], scale, (-2 * scale, 2 * scale)),
        pi.Term("end", rng.random(5), scale, terminal=True),
    ]
    return pi.POMDP.from_arrays(
        moves,
        signals,
        terms,
        horizon=pi.Timeline(horizon, 50, per_year),
        order="observe-then-move",
        start=rng.dirichlet(np.ones(5)),
        actions=ACTIONS,
        observations=RESULTS,
        idle_action="wait",
        discount=0.9,
        sense=rng.choice(["minimize", "maximize"]),
    )


def random_guideline(rng, per_year):
    """Bands as (first, last, every, action), steps as (wait, action or None) or a word, and the last age."""
    ends = np.sort(rng.choice(np.arange(50, 51 + 12 // per_year), 2 * rng.integers(1, 4), replace=False)).tolist()
    ends[0] = min(ends[0], 49 + 12 // per_year)

    def wait():
        return int(rng.integers(1, 4)) / per_year

    bands = [(a, b, wait(), rng.choice(ACTIONS[1:])) for a, b in zip(ends[::2], ends[1::2], strict=True)]
    after = {}
    for result in rng.choice(RESULTS, rng.integers(1, 4), replace=False).tolist():
        steps = [(wait(), rng.choice([None, "a", "b"])) for _ in range(rng.integers(0, 4))]
        after[result] = steps + [[], ["again"], ["stop"]][rng.integers(3)] if steps else ["stop"]
    return bands, after, rng.choice([None, int(rng.integers(ends[0], 64))])


def as_rule(bands, after, until):
    def step(given):
        return given if isinstance(given, str) else f"{given[0]}:{given[1]}" if given[1] else given[0]

    text = "+".join("{}-{}/{}:{}".format(*band) for band in bands)
    return pi.Rule(text, {result: list(map(step, steps)) for result, steps in after.items()}, until)


def by_recursion(pomdp, bands, after, until):
    def in_force(age):
        return [band for band in bands if band[0] <= age][-1]

    def next_test(age, left):
        """Its age, its action and the steps that are then left."""
        if not left:
            _, last, every, _ = in_force(age)
            due = age + every if age + every < last + 1 else min([b[0] for b in bands if b[0] > age], default=math.inf)
            return due, in_force(due)[3], ()
        if left[0] == "stop" or age + left[0][0] >= (until or bands[-1][1]) + 1:
            return math.inf, None, ()
        due = age + left[0][0]
        return due, left[0][1] or in_force(due)[3], left if left[1:] == ("again",) else left[1:]

    @functools.cache
    def to_go(t, due, test, left):
        if t == pomdp.horizon:
            return np.zeros(5)
        is_due = pomdp.timeline.ages[t] == due
        action = ACTIONS.index(test) if is_due else 0
        value = pomdp.incidence(t)[action] @ pomdp.rewards[:, t]
        for z, result in enumerate(RESULTS):
            following = next_test(due, tuple(after.get(result, left))) if is_due else (due, test, left)
            value = value + pomdp.dynamics.kernel(t)[action, :, z] @ to_go(t + 1, *following)
        return value

    return pomdp.start @ to_go(0, bands[0][0], bands[0][3], ())


@pytest.mark.parametrize("seed", range(60))
def test_a_rule_equals_a_recursion_over_histories(seed):
    rng, per_year = np.random.default_rng(seed), 1 + seed % 2
    pomdp, guideline = random_model(rng, per_year=per_year), random_guideline(rng, per_year)
    rule = as_rule(*guideline)
    assert pi.evaluate(pomdp, rule).value == pytest.approx(by_recursion(pomdp, *guideline), rel=1e-11)
    for window in (pomdp, pomdp.window(ages=(52, 54))):
        assert window.policy(pi.Rule(rule.rule)) == window.schedule(rule.rule)


@pytest.mark.parametrize("seed", range(30))
def test_a_familys_fast_values_equal_its_members(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    pomdp = random_model(rng, 16, 1 + seed % 2)
    pomdp = pomdp.window(ages=(52, 56)) if seed % 3 == 0 else pomdp
    if seed % 5 == 0:  # room for the shortest wait alone
        monkeypatch.setattr(families, "_MOST_SHARED_ENTRIES", pomdp.horizon * 6 * 16)
    lists = [["{wait}:{test}", 1, "{last}"], ["{last}"], [2, "{wait}", "again"], ["1:b"]]
    after = {result: lists[n] for result, n in zip(RESULTS, rng.permutation(4), strict=False) if n < 3}
    options = {
        "first": [50, 51, 53, 55],
        "switch": [52, 53, 55],
        "every": [1, 2, 3],
        "test": ["a", "b"],
        "wait": [1, 2, 5],
        "last": [1, "stop"],
        "until": [52, 57, 70],
    }
    choices = {blank: rng.permutation(np.array(values, object))[:2].tolist() for blank, values in options.items()}
    choices["first"] = list(dict.fromkeys([50, *choices["first"]]))
    family = pi.Family(pi.Rule("{first}-{switch}/{every}:{test}+56-60/2:b", after, "{until}"), choices)
    members, rewards = family.members(pomdp), np.dstack([pomdp.rewards, rng.normal(size=pomdp.rewards.shape)])
    fast = families.rule_values(pomdp, pomdp.start, family, rewards)
    for number in rng.choice(len(members), 12):
        policy = pomdp.policy(members[number])
        counts = pi.rivals.Optimizer(pomdp, [policy, "never"], around=policy).oracle.decision.counts
        size = np.tensordot(np.abs(counts), np.abs(rewards))
        assert (np.abs(fast[number] - np.tensordot(counts, rewards)) <= 1e-13 * size).all()


def test_the_members_are_the_combinations_that_a_rule_accepts():
    pomdp = random_model(np.random.default_rng(0))
    choices = {"a": [50, 54, 70], "b": [52, 55, 57, 72], "c": [55, 58, 75], "until": [51, 60]}
    family = pi.Family(pi.Rule("{a}-{b}/2:a+{c}-80/1:b", {"x": 1}, "{until}"), choices)

    def is_accepted(values):
        try:
            return bool(pomdp.policy(family.member(**dict(zip(choices, values, strict=True)))))
        except pi.InputError:
            return False

    accepted = list(filter(is_accepted, itertools.product(*choices.values())))
    assert [tuple(member.choices.values()) for member in family.members(pomdp)] == accepted
    assert (50, 55, 55, 60) in accepted and not {(54, 52, 55, 60), (50, 57, 55, 60), (54, 55, 55, 51)} & set(accepted)


def test_a_rule_reads_as_a_guideline():
    pomdp = random_model(np.random.default_rng(0), 24, 2)
    after = {"x": 0.5, "y": ["1:b", "1:b", "3:a", "again"], "z": 0.5}
    assert pi.Rule("50-53/1:a+55-60/2.5:b", after, 61).to_frame(pomdp).to_numpy().tolist() == [
        ["ages 50-53", "a every year"],
        ["ages 55-60", "b every 2.5 years"],
        ["after x or z", "the routine test in 6 months"],
        ["after y", "b in 1 year (twice), then a every 3 years"],
        ["at the end", "a follow-up that would fall after age 61 ends the testing"],
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("55-60/1:a+50-53/1:a",), "in order of age"),
        (("50-56/2:a+55:b",), "overlap"),
        (("55-50/1:a",), "backwards"),
        (("70-75/1:a",), "outside the model's ages, 50 to 61"),
        (("50-55/1:a", {"x": []}), "after x: Give at least one step"),
        (("50-55/1:a", {"x": "again"}), "only last"),
        (("50-55/1:a", {"x": [1, "again", 2]}), "only last"),
        (("50-55/1:a", {"x": ["stop", 1]}), 'Nothing can follow "stop"'),
        (("50-55/1:a", {"x": "soon"}), "after x: Cannot read 'soon'"),
        (("50-55/1:a", {"x": "nan"}), "Cannot read 'nan'"),
        (("50-55/1:a", {"x": -1}), "too short"),
        (("50-55/1:a", {}, 60), "follow_up_until: The rule has no follow-up"),
        (("52-55/1:a", {"x": 1}, 50), "before its first test"),
        (("52:a", {"x": 1}), "so there would be none"),
        (("52-55/1:a", {"x": 1}, "old"), "not a number"),
    ],
)
def test_a_bad_rule_names_its_fault(arguments, message):
    with pytest.raises(pi.InputError, match=message):
        random_model(np.random.default_rng(0)).policy(pi.Rule(*arguments))
