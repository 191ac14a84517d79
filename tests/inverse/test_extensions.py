"""Objectives, blocks and rivals that users write, starting with the three examples of docs/extending.md."""

import itertools
from dataclasses import dataclass

import cloudpickle
import numpy as np
import pyomo.environ as pyo
import pytest
from scipy.optimize import linprog
from support import CLINICAL, example, random_model, surveillance

import pomdp_inverse as pi
from pomdp_inverse.inverse.recipe import Recipe

SumOfSlacks, Convex, Spaced = example("sum_of_slacks").SumOfSlacks, example("convex").Convex, example("spaced").Spaced
IRREGULAR = "wait,biopsy,wait,wait,biopsy,wait"


def is_spaced(actions, rest):
    return (np.diff(np.flatnonzero(actions)) > rest).all()


class Slacks:
    """The sum-of-slacks program of a random model, for `linprog`, from plain backward induction."""

    def __init__(self, model, designated, keep=lambda actions: True, convex=False):
        pomdp, n = model.pomdp, model.pomdp.horizon + 1
        points = [np.zeros(n), *np.eye(n)]
        values = [model.values(pomdp.with_values({"each": point[:-1], "once": point[-1]})) for point in points]
        rivals = [actions for actions in values[0] if actions != designated and keep(actions)]
        gaps = pomdp.sign * np.array([[each[rival] - each[designated] for each in values] for rival in rivals])
        self.rows, self.limits = np.hstack([gaps[:, :1] - gaps[:, 1:], -np.eye(len(rivals))]), gaps[:, 0]
        if convex:
            bends = -np.diff(np.eye(self.rows.shape[1])[: n - 1], 2, axis=0)
            self.rows, self.limits = np.vstack([self.rows, bends]), np.append(self.limits, np.zeros(len(bends)))
        self.bounds = [(-1, 1)] * (n - 1) + [(0, 1)] + [(0, None)] * len(rivals)
        self.total, self.once = np.arange(len(self.bounds)) >= n, np.eye(len(self.bounds))[n - 1]
        self.least = linprog(1.0 * self.total, self.rows, self.limits, bounds=self.bounds).fun

    def range_of_once(self):
        rows, limits = np.vstack([self.rows, self.total]), np.append(self.limits, 1.05 * self.least)
        return [sign * linprog(sign * self.once, rows, limits, bounds=self.bounds).fun for sign in (1, -1)]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("rivals", ["listed", "searched", "generated"])
def test_the_three_examples_together_equal_linprog(seed, rivals):
    model = random_model(seed, actions=3 - seed % 2, horizon=4 + seed % 2)
    values = model.values()
    designated = sorted(values, key=lambda actions: model.pomdp.sign * values[actions])[len(values) // 3]
    keep = (lambda actions: is_spaced(actions, 1)) if rivals == "generated" else (lambda actions: True)
    expected = Slacks(model, designated, keep, convex=True)
    chosen = {"listed": "all", "searched": pi.rivals.All(search=True), "generated": Spaced(1)}[rivals]
    program = pi.InverseProgram(model.pomdp, model.schedule(designated), unknown=["each", "once"], rivals=chosen)
    program.add(Convex("each"))
    result = program.solve(SumOfSlacks(), ranges="exact")
    assert (result.status, result.objective) == ("optimal", pytest.approx(expected.least, abs=1e-8))
    assert result.ranges["exact"].all()
    assert result.ranges.loc["once", ["low", "high"]].iloc[0].tolist() == pytest.approx(
        expected.range_of_once(), abs=1e-6
    )
    assert program.ranges(tighten=True).loc["once"].iloc[0].tolist()[:2] == pytest.approx(
        expected.range_of_once(), abs=1e-6
    )
    imputed = model.values(result.apply(model.pomdp))
    wins = [model.pomdp.sign * (imputed[designated] - value) for actions, value in imputed.items() if keep(actions)]
    assert result.regret == pytest.approx(max(0, *wins), abs=1e-9)
    assert f"Rivals that beat the policy: {sum(win > result.precision for win in wins)}." in result.notes


def test_the_three_examples_in_a_sweep(tmp_path):
    model = random_model(2, actions=2, horizon=4)
    options = {"objective": SumOfSlacks(), "blocks": [Convex("each")], "rivals": Spaced(1), "unknown": ["each", "once"]}
    results = pi.sweep(model.pomdp, tmp_path, **options).results
    expected = [Slacks(model, own, lambda actions: is_spaced(actions, 1), True).least for own in model.values()]
    assert (set(results["status"]), max(expected) > 0.01) == ({"optimal"}, True)
    assert results["objective"].tolist() == pytest.approx(expected, abs=1e-8)
    with pytest.raises(pi.InputError, match="another study.*own code"):
        pi.sweep(model.pomdp, tmp_path, **options | {"rivals": Spaced(2)})


def test_the_example_block_is_compiled_once_and_speaks_in_conflicts(short):
    assert pi.EverySchedule(short, Recipe(blocks=[Convex(CLINICAL)]), None).is_compiled
    program = pi.InverseProgram(short, "uspstf-2009")
    program.add(Convex(CLINICAL))
    for epoch, value in ((1, 0.4), (2, 0.45), (3, 0.4)):
        program.reward(CLINICAL, epoch).fix(value)
    assert f"the slope of {CLINICAL} does not fall at age 51" in [
        member.description for member in program.solve().conflict
    ]


def test_a_slack_that_is_too_small_fails_the_forward_check():
    program = pi.InverseProgram(surveillance(), IRREGULAR, unknown="biopsy")
    winner = program.solve(SumOfSlacks()).binding_rivals.index[0]
    program.model.find_component(winner).deactivate()
    result = program.solve(SumOfSlacks())
    assert (result.status, "forward check failed" in result.message) == ("unverified", True)


def test_slacks_serve_a_margin_a_chain_and_a_penalty():
    listed, searched = (
        pi.InverseProgram(surveillance(), IRREGULAR, unknown=["blood_test", "biopsy"], margin=50, rivals=rivals)
        for rivals in (pi.rivals.All(search=False), pi.rivals.All(search=True))
    )
    for objective, penalty in (([SumOfSlacks(), "nearest-l1"], 0), (SumOfSlacks(), 0.5)):
        expected, found = (each.solve(objective, l1_penalty=penalty, diagnose=False) for each in (listed, searched))
        assert (found.status, dict(found.stages)) == ("optimal", pytest.approx(dict(expected.stages)))
    assert searched.solve("min-regret").objective == pytest.approx(listed.solve("min-regret").objective)


def test_too_many_slacks_end_unverified(monkeypatch):
    monkeypatch.setattr("pomdp_inverse.inverse.solve.restricted.MAX_RELAXED_ROWS", 5)
    least = pi.InverseProgram(surveillance(), IRREGULAR, unknown="biopsy").solve(SumOfSlacks()).objective
    program = pi.InverseProgram(surveillance(), IRREGULAR, unknown="biopsy", rivals=pi.rivals.All(search=True))
    result = program.solve(SumOfSlacks())
    assert (result.status, "need a relaxed row" in result.message, result.objective < least) == (
        "unverified",
        True,
        True,
    )


class SumsTooEarly(SumOfSlacks):
    def build(self, program, block):
        block.slack = pyo.Var(program.model.comparisons, within=pyo.NonNegativeReals)
        return sum(block.slack.values())

    def relax(self, program, block, belief, rival):
        return block.slack[belief, rival]


def relaxes_by_hand(program, block):
    block.slack = pyo.Var(program.model.comparisons, within=pyo.NonNegativeReals)
    for key in program.model.comparisons:
        program.model.rival_relaxation[key] = block.slack[key]
    return sum(block.slack.values())


@pytest.mark.parametrize(
    ("objective", "words"), [(SumsTooEarly(), "puts no price on"), (relaxes_by_hand, "Define its method")]
)
def test_a_sum_that_misses_generated_rivals_is_refused(objective, words):
    listed = pi.InverseProgram(surveillance(), IRREGULAR, unknown="biopsy")
    found, expected = listed.solve(objective), listed.solve(SumOfSlacks())
    assert found.objective == pytest.approx(expected.objective)
    assert found.ranges.to_numpy(float) == pytest.approx(expected.ranges.to_numpy(float))
    with pytest.raises(pi.InputError, match=words):
        pi.InverseProgram(surveillance(), IRREGULAR, unknown="biopsy", rivals=pi.rivals.All(search=True)).solve(
            objective
        )
    with pytest.raises(pi.InputError, match="not defined over closed-loop"):
        pi.InverseProgram(surveillance(), IRREGULAR, unknown="biopsy", rivals="adaptive").solve(SumOfSlacks())


class SpacedList(pi.rivals.Rivals):
    """With a schedule twice, which must count once."""

    def schedules(self, pomdp):
        every = itertools.product(range(len(pomdp.actions)), repeat=pomdp.horizon)
        return ["never", *(actions for actions in every if is_spaced(actions, 1))]


@dataclass(frozen=True)
class FewerTests(pi.rivals.All):
    """A set that depends on the designated policy, although its parent's does not."""

    def oracle(self, decision):
        return pi.rivals.All(budget=max(np.count_nonzero(decision.designated.indices), 1)).oracle(decision)


class Neighbours(pi.rivals.Rivals):
    """The whole protocol: the schedules that differ from the designated one at one epoch."""

    class Oracle(pi.rivals.SeparationOracle):
        def separate(self, query):
            pomdp, own = self.decision.pomdp, self.decision.designated.actions
            changes = [
                [*own[:t], action, *own[t + 1 :]]
                for t in range(len(own))
                for action in pomdp.actions
                if action != own[t]
            ]
            rivals = [rival for rival in map(pomdp.schedule, changes) if rival not in query.excluded]
            gaps = self.decision.gaps(rivals, query.rewards)
            return pi.rivals.Separation(rivals, gaps.min(initial=np.inf))

    def oracle(self, decision):
        return self.Oracle(decision)


@pytest.mark.parametrize("objective", [None, "max-min-gap", "nearest-l1"])
@pytest.mark.parametrize(
    ("rivals", "is_member"),
    [
        (SpacedList(), lambda own, other: is_spaced(other, 1)),
        (Spaced(1), lambda own, other: is_spaced(other, 1)),
        (FewerTests(), lambda own, other: np.count_nonzero(other) <= max(np.count_nonzero(own), 1)),
        (Neighbours(), lambda own, other: np.count_nonzero(np.subtract(own, other)) == 1),
    ],
    ids=["listed", "generated", "a subclass", "an oracle"],
)
def test_a_users_rivals_give_the_same_answers_in_sweep_in_solve_and_as_a_list(tmp_path, rivals, is_member, objective):
    pomdp, every = surveillance(onset=0.2, horizon=3), list(itertools.product(range(3), repeat=3))
    options = {"unknown": ["blood_test", "biopsy"], "value_bounds": (100_000, 135_000)}
    swept = pi.sweep(pomdp, tmp_path, rivals=rivals, objective=objective, **options).results
    for own, row in zip(every, swept.itertuples(), strict=True):
        solved = pi.InverseProgram(pomdp, row.schedule, rivals=rivals, **options).solve(objective, diagnose=False)
        listed = [[pomdp.actions[action] for action in other] for other in every if is_member(own, other)]
        expected = pi.InverseProgram(pomdp, row.schedule, rivals=listed, **options).solve(
            solved.stages[0][0], diagnose=False
        )
        assert row.status == solved.status == expected.status != "unverified"
        if row.status == "optimal":
            assert [row.objective, solved.objective] == pytest.approx([expected.objective] * 2, rel=1e-7, abs=1e-6)
    assert (swept["status"] == "optimal").sum() >= 2


def test_generated_rivals_leave_undetermined_only_what_is(short):
    result = pi.InverseProgram(short, "uspstf-2009", unknown=[CLINICAL, "mammogram"], rivals=Spaced(3)).solve()
    assert result.undetermined == ((CLINICAL, 0),)
    assert result.ties < result.record.ties_among


@pytest.mark.parametrize(
    ("best", "words"),
    [
        (lambda self, decision, rewards, excluded: decision.designated.indices, "which is excluded"),
        (lambda self, decision, rewards, excluded: [0, 7], "neither an action's name nor an index"),
        (lambda self, decision, rewards, excluded: None, "no rival"),
        (lambda self, decision, rewards, excluded: Spaced(1).best(decision, -rewards, excluded), "must be exact"),
    ],
)
def test_a_faulty_search_is_named(best, words):
    faulty = type("Faulty", (pi.rivals.Generated,), {"best": best})
    with pytest.raises(pi.InputError, match=f"Faulty.best: .*{words}"):
        pi.InverseProgram(surveillance(), IRREGULAR, unknown="biopsy", rivals=faulty()).solve()


def test_blocks_and_rivals_add_their_notes():
    class Noted(pi.blocks.Fixed):
        def notes(self, program, block):
            yield f"It is {program.reward(self.term).value:g}."

    class NotedRivals(SpacedList):
        def notes(self):
            return ["Only spaced schedules count."]

    program = pi.InverseProgram(surveillance(), IRREGULAR, unknown="biopsy", rivals=NotedRivals())
    block = program.add(Noted("biopsy", 800))
    assert {"It is 800.", "Only spaced schedules count."} <= set(program.solve("min-regret").notes)
    block.deactivate()
    assert "It is" not in " ".join(program.solve("min-regret").notes)


def caps_every_gap(program, block):
    block.rows = pyo.Constraint(list(program.model.optimality), rule=lambda _, *key: program.model.gap[key] <= 500)


class AskForSomeOfTheMeanGap(pi.objectives.Objective):
    depends_on_policy = False

    def build(self, program, block):
        for label in program.model.beliefs:
            program.model.required_gap[label] = 0.01 * program.model.mean_gap[label]
        return program.reward("breakdown") - program.reward("replacement")


@pytest.mark.parametrize(
    "options",
    [
        {"blocks": caps_every_gap},
        {"objective": lambda program, block: -sum(program.model.gap.values())},
        {"objective": AskForSomeOfTheMeanGap()},
    ],
    ids=["a block on every gap", "a sum of all gaps", "a mean gap in the rows"],
)
def test_code_that_reads_the_rivals_sees_the_same_ones_in_a_sweep(tmp_path, options):
    pomdp, unknown = pi.load("machine", horizon=3), ["breakdown", "replacement"]
    for row in pi.sweep(pomdp, tmp_path, unknown=unknown, **options).results.itertuples():
        program = pi.InverseProgram(pomdp, row.schedule, unknown=unknown)
        if "blocks" in options:
            program.add(options["blocks"])
        solved = program.solve(options.get("objective"), diagnose=False)
        assert row.status == solved.status
        assert row.status != "optimal" or row.objective == pytest.approx(solved.objective, abs=1e-6)


@dataclass
class Priced(SumOfSlacks):
    price: float
    offset: float = 0

    def relax(self, program, block, belief, rival):
        block.total += self.price * block.slack[belief, rival]
        return block.slack[belief, rival] + self.offset


def test_a_sweep_is_not_resumed_with_other_settings_of_the_users_code(tmp_path):
    def sweep(price):
        return pi.sweep(pi.load("machine", horizon=2), tmp_path, objective=Priced(price), rivals=Spaced(1))

    assert sweep(1).statuses == sweep(1).statuses == {"optimal": 9}
    with pytest.raises(pi.InputError, match="another study"):
        sweep(100)


def test_a_relaxation_that_tightens_needs_listed_rivals():
    listed = pi.InverseProgram(surveillance(), IRREGULAR, unknown="biopsy", rivals=SpacedList())
    with_margin = pi.InverseProgram(surveillance(), IRREGULAR, unknown="biopsy", rivals=Spaced(1), margin=50)
    assert listed.solve(Priced(1, -50)).objective == pytest.approx(with_margin.solve(Priced(1)).objective)
    with pytest.raises(pi.InputError, match="can be negative"):
        with_margin.solve(Priced(1, -50))


def test_a_sum_of_no_slacks_is_refused():
    class SumsNothing(SumsTooEarly):
        def build(self, program, block):
            block.slack = pyo.Var(program.model.comparisons, within=pyo.NonNegativeReals, dense=False)
            return sum(block.slack.values())

    with pytest.raises(pi.InputError, match="puts no price on"):
        pi.InverseProgram(surveillance(), IRREGULAR, unknown="biopsy").solve(SumsNothing())


def test_ranges_keep_an_objectives_limit_on_its_loosening():
    def allows_ten(program, block):
        block.allowed = pyo.Var(within=pyo.NonNegativeReals)
        block.limit = pyo.Constraint(expr=block.allowed <= 10)
        program.model.required_gap["start"] = -block.allowed
        return program.reward("breakdown")

    program = pi.InverseProgram(pi.load("machine", horizon=5), "2:replace")
    ends = program.solve(allows_ten).ranges[["low", "high"]].iloc[0]
    assert [program.regret({"breakdown": end}) for end in ends] == pytest.approx([10, 10])


def allows_fifty(program, block):
    program.model.required_gap["start"] = -50.0
    return program.reward("biopsy")


def test_a_copy_takes_an_objectives_shift_off_again():
    program = pi.InverseProgram(surveillance(), IRREGULAR, unknown="biopsy")
    least = program.solve("min-regret").objective
    program.solve(allows_fifty)
    assert cloudpickle.loads(cloudpickle.dumps(program)).solve("min-regret").objective == pytest.approx(least)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (lambda pomdp: pi.rivals.Separation([pomdp.policy("never")], np.nan), "bound is nan"),
        (lambda pomdp: pi.rivals.Separation(["never"], 0), "list of policies"),
        (lambda pomdp: ([pomdp.policy("never")], 0), "must return"),
    ],
)
def test_a_faulty_oracle_is_named(reply, words):
    class Faulty(Neighbours):
        class Oracle(pi.rivals.SeparationOracle):
            def initial_rivals(self):
                return []

            def separate(self, query):
                return reply(self.decision.pomdp)

    with pytest.raises(pi.InputError, match=words):
        pi.InverseProgram(surveillance(), IRREGULAR, unknown="biopsy", rivals=Faulty()).solve()


def test_an_oracle_is_asked_to_leave_out_only_the_rivals_whose_rows_are_relaxed(monkeypatch):
    sizes, separate = set(), Neighbours.Oracle.separate
    monkeypatch.setattr(Neighbours.Oracle, "separate", lambda self, q: sizes.add(len(q.excluded)) or separate(self, q))
    program = pi.InverseProgram(surveillance(), IRREGULAR, unknown="biopsy", rivals=Neighbours())
    program.solve()
    assert sizes == {0}
    program.solve(SumOfSlacks())
    assert sizes == {0, 12}


def test_the_rivals_that_an_oracle_names_are_valued_without_it():
    class Optimist(Neighbours):
        class Oracle(Neighbours.Oracle):
            def separate(self, query):
                return pi.rivals.Separation(super().separate(query).rivals, 0.0)

    honest, found = (
        pi.InverseProgram(surveillance(), ["test"] * 6, unknown="biopsy", rivals=kind()).solve()
        for kind in (Neighbours, Optimist)
    )
    assert found.regret == pytest.approx(honest.regret) and honest.regret > 1
