"""Rare events and dollars beside probabilities, against exact fractions that share no code with the package."""

import itertools
import math
import random
import re
from fractions import Fraction

import numpy as np
import pytest
from support import one_choice

import pomdp_inverse as pi
from pomdp_inverse.solvers import exact

STATES, HORIZON = 3, 3
NAMES = ["u", "v", "known"]
SCHEDULES = list(itertools.product(range(2), repeat=HORIZON))


def project(rows, keep):
    """The interval of one variable where each row (a, b, c) says a u + b v + c >= 0, or None. By Fourier-Motzkin."""
    other = 1 - keep
    rising, falling = ([row for row in rows if sign * row[other] > 0] for sign in (1, -1))
    left = [row for row in rows if row[other] == 0]
    left += [
        [p * -down[other] + q * up[other] for p, q in zip(up, down, strict=True)] for up in rising for down in falling
    ]
    low = max((-row[2] / row[keep] for row in left if row[keep] > 0), default=-math.inf)
    high = min((-row[2] / row[keep] for row in left if row[keep] < 0), default=math.inf)
    return None if low > high or any(row[keep] == 0 > row[2] for row in left) else (low, high)


class Extreme:
    """Two unknown costs and a known one, each on its own scale, in a process with moves as rare as 1e-8."""

    def __init__(self, seed):
        rng = random.Random(seed)

        def row():
            rare = [Fraction(rng.randint(0, 9), 10 ** rng.choice([1, 2, 5, 8])) / STATES for _ in range(STATES)]
            rare[rng.randrange(STATES)] += 1 - sum(rare)
            return rare

        self.moves = [[row() for _ in range(STATES)] for _ in range(2)]
        self.start = row()
        self.patterns = [[[rng.randint(0, 1) for _ in range(STATES)] for _ in range(2)] for _ in NAMES]
        self.scales = [Fraction(10) ** rng.choice([-4, -2, 0, 3, 6]) for _ in NAMES]
        self.bounds = [(Fraction(0), rng.choice([scale, Fraction(10**7)])) for scale in self.scales[:2]]
        self.values = {schedule: self.value(schedule) for schedule in SCHEDULES}
        planted = [scale * Fraction(rng.randint(1, 9), 10) for scale in self.scales[:2]] + [1]
        best = min(SCHEDULES, key=lambda schedule: np.dot(self.values[schedule], planted))
        self.designated = best if seed % 2 else rng.choice(SCHEDULES)
        self.margin = min(self.scales) / 100 if seed % 3 == 0 else Fraction(0)

    def value(self, schedule):
        mass, counts = np.array(self.start), np.zeros(3, dtype=object)
        for action in schedule:
            counts = counts + np.array([pattern[action] for pattern in self.patterns]) @ mass
            mass = mass @ np.array(self.moves[action])
        return counts * [1, 1, self.scales[2]]

    def program(self, margin=None, widen=0):
        terms = [
            pi.Term(name, self.patterns[k], bounds=(float(low - widen), float(high + widen)))
            for k, (name, (low, high)) in enumerate(zip(NAMES, self.bounds, strict=False))
        ]
        terms.append(pi.Term("known", self.patterns[2], float(self.scales[2])))
        moves, start = np.array(self.moves, dtype=float), [float(p) for p in self.start]
        pomdp = pi.POMDP.from_arrays(moves, np.ones((2, STATES, 1)), terms, horizon=HORIZON, start=start, actions="01")
        margin = float(self.margin if margin is None else margin)
        return pi.InverseProgram(pomdp, list(map(str, self.designated)), unknown=NAMES[:2], margin=margin)

    def rows(self, margin=None, widen=0, regret=0):
        """By their names in a conflict."""
        required, rows = (self.margin if margin is None else margin) - regret, {}
        for schedule, value in self.values.items():
            gap = value - self.values[self.designated]
            if gap.any():
                rows[f"optimality[start,'{','.join(map(str, schedule))}']"] = [gap[0], gap[1], gap[2] - required]
        for k, (low, high) in enumerate(self.bounds):
            rows[f"reward[{NAMES[k]},0].lower"] = [Fraction(k == 0), Fraction(k == 1), widen - low]
            rows[f"reward[{NAMES[k]},0].upper"] = [-Fraction(k == 0), -Fraction(k == 1), high + widen]
        return rows


def check_ranges(case, result):
    for k in range(2):
        said, rows = result.ranges.loc[NAMES[k]].iloc[0], list(case.rows().values())
        assert np.isnan(said["value"]) or said["low"] <= said["value"] <= said["high"]
        if truth := project(rows, k):
            noise = 1e-12 * float(case.scales[k])
            assert said["low"] - noise <= truth[0] <= truth[1] <= said["high"] * (1 + 1e-15) + noise
        if said["exact"]:
            widest = project(list(case.rows(regret=Fraction(result.precision)).values()), k)
            near = 1e-5 * float(case.scales[k])
            assert widest[0] * (1 - 1e-5) - near <= said["low"] <= said["high"] <= widest[1] * (1 + 1e-5) + near


def check_conflict_and_repairs(case, result):
    members = [case.rows()[member.name] for member in result.conflict]
    assert project(members, 0) is None
    assert all(project(members[:i] + members[i + 1 :], 0) for i in range(len(members)))
    assert result.repairs
    for repair in result.repairs:
        printed = Fraction(re.search(r"\d[\d.]*(e[-+]\d+)?", repair.description)[0].rstrip("."))
        change = {{"bounds": "widen"}.get(repair.kind, repair.kind): printed}
        assert project(list(case.rows(**change).values()), 0), repair
        if repair.kind != "regret":
            assert case.program(**change).solve(diagnose=False).status == "optimal", repair


@pytest.mark.parametrize("as_if_large", [False, True])
def test_ranges_conflicts_and_repairs_hold_the_truth(monkeypatch, as_if_large):
    if as_if_large:  # programs with many variables do without exact arithmetic
        monkeypatch.setattr(exact, "MOST_COLUMNS", 0)
        monkeypatch.setattr(exact, "_QUICK_UP_TO", 0)
    statuses = []
    for seed in range(150):
        case = Extreme(seed)
        result = case.program().solve()
        statuses.append(result.status)
        if result.status == "optimal":
            check_ranges(case, result)
        elif result.status == "infeasible":
            assert project(list(case.rows().values()), 0) is None
            if not as_if_large:
                check_conflict_and_repairs(case, result)
    assert min(statuses.count("optimal"), statuses.count("infeasible")) > 40
    assert statuses.count("unverified") <= (8 if as_if_large else 1)


@pytest.mark.parametrize("seed", range(1, 60, 4))
def test_a_sweep_agrees_on_which_schedules_can_be_explained(seed, tmp_path):
    case = Extreme(seed)
    case.margin = Fraction(0)
    swept = pi.sweep(case.program().pomdp, tmp_path, unknown=NAMES[:2]).results
    for schedule, row in zip(SCHEDULES, swept.itertuples(), strict=True):
        case.designated = schedule
        allowed = Fraction(abs(row.value)) / 10**8 if row.status == "optimal" else 0
        is_explained = project(list(case.rows(regret=allowed).values()), 0) is not None
        assert row.status == ("optimal" if is_explained else "infeasible")


def test_a_distance_is_the_nearest_float_even_where_none_is_exact():
    """The prior lies 400,000 from a reward that the policy holds below 6e-9, finer than such a distance can show."""
    pomdp = one_choice([(1, 0), (0, 1)], (0, 1e7)).with_bounds({"x": (6e-9, 6e-9)}).with_values({"y": 400_000})
    result = pi.InverseProgram(pomdp, "a1").solve(pi.objectives.Nearest("l1", weights={"x": 0}))
    truth = 400_000 - Fraction(6e-9)
    assert (result.rewards["y"].iloc[0], result.objective) == (6e-9, float(truth))
    assert abs(Fraction(result.objective) - truth) > 1e-12


def test_a_difference_too_small_to_see_is_no_proof_of_infeasibility():
    """The rival saves 0.1, and costs one more bit of x. So from x = 5e14 on, the policy is the best."""
    terms = [pi.Term("x", [[1], [1 + 2**-52]], bounds=(0, 1e15)), pi.Term("fixed", [[0.1], [0]], 1)]
    pomdp = pi.POMDP.from_arrays(np.ones((2, 1, 1)), np.ones((2, 1, 1)), terms, horizon=1)
    assert pi.InverseProgram(pomdp, "a0", unknown=["x"]).solve(diagnose=False).status != "infeasible"
    assert pi.InverseProgram(pomdp.with_bounds({"x": (0, 1e9)}), "a0", unknown=["x"]).solve().status == "infeasible"
