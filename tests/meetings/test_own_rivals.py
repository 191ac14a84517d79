"""A user's set of rivals, written in each of the three ways, gives the same answers as its list in every study."""

import itertools

import numpy as np
import pytest

import pomdp_inverse as pi

HORIZON, POLICY, TERM = 6, "run,run,inspect,run,run,run", "breakdown"
MACHINE = pi.load("machine").window(horizon=HORIZON)


def members(pomdp):
    """At most two visits of any kind, and none at the first epoch. So it is none of the built-in sets."""
    rows = itertools.product(range(len(pomdp.actions)), repeat=pomdp.horizon)
    return [row for row in rows if row[0] == pomdp.idle and sum(action != pomdp.idle for action in row) <= 2]


class Listed(pi.rivals.Rivals):
    def schedules(self, pomdp):
        return members(pomdp)


class Searched(pi.rivals.Generated):
    def best(self, decision, rewards, excluded):
        left = [decision.pomdp.schedule(row) for row in members(decision.pomdp) if row not in excluded]
        return left[decision.gaps(left, rewards).argmin()] if left else None


class Oracle(pi.rivals.SeparationOracle):
    def candidates(self):
        return [self.decision.pomdp.schedule(row) for row in members(self.decision.pomdp)]

    def separate(self, query):
        left = [
            rival for rival in self.candidates() if rival != self.decision.designated and rival not in query.excluded
        ]
        gaps = self.decision.gaps(left, query.rewards)
        return pi.rivals.Separation([left[gaps.argmin()]], gaps.min())


class WithOracle(pi.rivals.Rivals):
    def oracle(self, decision):
        return Oracle(decision)


class Promised(WithOracle):
    depends_on_policy = False


class Neighbours(Oracle):
    def candidates(self):
        own, pomdp = self.decision.designated.indices, self.decision.pomdp
        changes = itertools.product(range(len(own)), range(len(pomdp.actions)))
        return [pomdp.schedule([*own[:epoch], action, *own[epoch + 1 :]]) for epoch, action in changes]


class OneChangeAway(pi.rivals.Rivals):
    depends_on_policy = True

    def oracle(self, decision):
        return Neighbours(decision)


def program(rivals, unknown=TERM, **options):
    return pi.InverseProgram(MACHINE, POLICY, unknown=unknown, rivals=rivals, **options)


def solve(rivals, _):
    result = program(rivals).solve("min-regret", ranges="exact")
    return [result.objective, *result.ranges[["low", "high"]].iloc[0]]


def optimize(rivals, _):
    return [pi.optimize(MACHINE, among=rivals).value]


def compare(rivals, _):
    found = pi.compare(MACHINE, [POLICY, "never"], term=TERM, rivals=rivals)
    assert found.status == "optimal"
    return [*found.table["regret"], *found.table["cost_low"], *found.table["cost_high"], *found.curve.prices]


def recommend(rivals, _):
    found = pi.recommend(
        program(rivals, [TERM, "inspection"], allowed_regret=300), objective="min-regret", among=rivals
    )
    assert found.status == "optimal" and len(found.table) > 1
    return [*found.table["share"], *found.table["worst_regret"]]


def profile(rivals, _):
    found = pi.profile(MACHINE, POLICY, "discount_rate", rivals=rivals, points=3)
    return found.table.loc[found.table["on_the_grid"], "regret"]


def sample(rivals, _):
    pytest.importorskip("hopsy")
    low, high = solve(rivals, _)[1:]
    drawn = pi.sample_rewards(program(rivals), 50, "min-regret").table[TERM]
    assert drawn.between(low - 1e-6, high + 1e-6).all() and np.ptp(drawn) > 0.7 * (high - low)
    return []


def sweep(rivals, folder):
    results = pi.sweep(MACHINE.window(horizon=3), folder, unknown=TERM, objective="min-regret", rivals=rivals).results
    assert set(results["status"]) == {"optimal"}
    return results["objective"]


@pytest.mark.parametrize("kind", [Listed, Searched, WithOracle, Promised])
@pytest.mark.parametrize("study", [solve, optimize, compare, recommend, profile, sample, sweep])
def test_a_users_set_works_in_every_study(study, kind, tmp_path):
    as_a_list = members(MACHINE.window(horizon=3) if study is sweep else MACHINE)
    expected = list(study(as_a_list, tmp_path / "list"))
    assert list(study(kind(), tmp_path / "own")) == pytest.approx(expected, rel=1e-6, abs=1e-6)


def test_each_policy_meets_its_own_rivals_where_they_depend_on_it():
    policies = [POLICY, "run,replace,run,run,replace,run", "inspect,inspect,run,run,run,inspect"]
    found = pi.compare(MACHINE, policies, term=TERM, rivals=OneChangeAway())
    for name, policy in zip(found.table.index, policies, strict=True):
        alone = pi.InverseProgram(MACHINE, policy, unknown=TERM, rivals=OneChangeAway()).solve("min-regret")
        assert found.table.loc[name, "regret"] == pytest.approx(alone.objective, abs=1e-6)
    with pytest.raises(pi.InputError, match="depends on the designated policy"):
        pi.recommend(program("all"), objective="min-regret", among=OneChangeAway())
