import itertools

import numpy as np
import pyomo.environ as pyo
import pytest
from support import BELIEF, CLINICAL, PRECLINICAL, one_choice, random_model

import pomdp_inverse as pi
from pomdp_inverse import rivals
from pomdp_inverse.inverse import blocks


@pytest.mark.parametrize(
    ("block", "excess"),
    [
        (blocks.Ordered(PRECLINICAL, CLINICAL, 0.15), lambda r: (r[PRECLINICAL] + 0.15 - r[CLINICAL]).max()),
        (blocks.Monotone(CLINICAL, "decreasing"), lambda r: r[CLINICAL].diff().max()),
        (blocks.Monotone(CLINICAL, "increasing"), lambda r: -r[CLINICAL].diff().min()),
        (blocks.MaxChange(PRECLINICAL, 0.05), lambda r: r[PRECLINICAL].diff().abs().max() - 0.05),
        (blocks.Fixed(CLINICAL, 0.3, "51"), lambda r: (r[CLINICAL].loc[51:51.5] - 0.3).abs().max()),
        (blocks.Normalized(0.7), lambda r: abs(r[[PRECLINICAL, CLINICAL]].mean().sum() - 0.7)),
        (
            blocks.Smoothed(PRECLINICAL, 0.1),
            lambda r: ((r[PRECLINICAL] - 0.9 * r[PRECLINICAL].shift()) / 0.1 - 0.5).abs().max() - 0.5,
        ),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_block_binds_and_can_be_switched_off(short, block, excess):
    program = pi.InverseProgram(short, "uspstf-2009", BELIEF, order=False)
    component = program.add(block)
    assert component is program.model.component(block.name)
    assert excess(program.solve().rewards) == pytest.approx(0, abs=1e-8)
    component.deactivate()
    assert excess(program.solve().rewards) > 1e-3


def test_terminal_rewards_can_be_unknown_or_tied(short):
    program = pi.InverseProgram(short, "uspstf-2009", unknown=[PRECLINICAL, CLINICAL, "terminal_clinical"])
    free = program.solve()
    program.add(blocks.TiedTerminal("terminal_clinical"))
    tied = program.solve()
    assert free.terminal_rewards["terminal_clinical"] != pytest.approx(free.rewards[CLINICAL].iloc[-1])
    assert tied.terminal_rewards["terminal_clinical"] == pytest.approx(tied.rewards[CLINICAL].iloc[-1])


def test_a_term_can_be_one_number_per_age_group(lifetime):
    pomdp = lifetime.window(ages=(53, 56)).with_per({PRECLINICAL: "group", CLINICAL: "one"})
    assert list(pi.InverseProgram(pomdp, "always").model.reward) == [(PRECLINICAL, 0), (PRECLINICAL, 4), (CLINICAL, 0)]


def test_a_users_block_is_a_function_and_a_failed_one_leaves_nothing(short):
    def cap(program, block):
        block.rows = pyo.Constraint(expr=program.mean(CLINICAL) <= 0.3)

    program = pi.InverseProgram(short, "uspstf-2009")
    assert [program.add(cap).name, program.add(cap).name] == ["cap", "cap_2"]
    with pytest.raises(pi.InputError, match="needs mammogram to be unknown"):
        program.add(blocks.Fixed("mammogram", 0.1))
    assert not hasattr(program.model, "fixed_value")
    assert program.solve().rewards[CLINICAL].mean() == pytest.approx(0.3)


def test_integer_variables_hold_in_solves_and_ranges(solver):
    program = pi.InverseProgram(one_choice([(0, 4), (1, 1)]), "a1")  # the gap is 3y - x
    m = program.model
    m.steps = pyo.Var(within=pyo.Integers, bounds=(0, 10))
    m.on_grid = pyo.Constraint(expr=m.reward["y", 0] == 0.15 + 0.3 * m.steps)
    result = program.solve(solver=solver)
    assert (result.status, result.objective, m.steps.value) == ("optimal", pytest.approx(2.25), 2)
    assert result.ranges.loc["y", ["low", "high"]].iloc[0].tolist() == pytest.approx([0.15, 0.75])
    assert result.duals["dual"].isna().all()


def test_regular_rivals_are_the_arithmetic_progressions(short):
    def is_regular(row):
        return len(set(np.diff(np.flatnonzero(row)))) <= 1

    expected = {row for row in itertools.product([0, 1], repeat=6) if is_regular(row)}
    listed = [tuple(row) for row in rivals.Regular().schedules(short)]
    assert sorted(listed) == sorted(expected)


@pytest.mark.parametrize(
    ("text", "count"),
    [("budget:1", 7), ("budget:2", 21), ("never,always", 2), ("S,S,S,S,S,NS;never", 2), ("regular:2", 8), ("named", 5)],
)
def test_sets_of_rivals(short, text, count):
    result = pi.InverseProgram(short, "uspstf-2009", rivals=text).solve()
    assert (result.status, result.record.ties_among) == ("optimal", count)


def test_regret_is_against_the_chosen_rivals(short):
    result = pi.InverseProgram(short, "uspstf-2009", rivals=["never"]).solve()
    assert (result.status, result.regret) == ("optimal", 0)
    assert pi.optimize(result.apply(short)).value < result.value - 1e-6


def test_several_observations_share_one_reward():
    model = random_model(5, states=3, actions=2)
    beliefs = list(np.eye(3))
    evidence = [pi.Evidence(model.schedule(model.best(belief=belief)), belief) for belief in beliefs]
    assert len({tuple(item.policy) for item in evidence}) > 1
    imputed = pi.InverseProgram(model.pomdp, evidence, unknown=["each", "once"]).solve().apply(model.pomdp)
    assert max(model.regret(model.best(belief=belief), imputed, belief) for belief in beliefs) <= 1e-9


def test_contradictory_observations_are_fitted_at_least_total_regret():
    pomdp = one_choice([(1, 0), (0, 1)]).with_values({"y": 0.5}).with_bounds({"x": (0, 1)})
    evidence = [pi.Evidence("a0", weight=3, label="first"), pi.Evidence("a1", label="second")]
    program = pi.InverseProgram(pomdp, evidence, unknown="x", margin=0.1)  # x <= 0.4 and x >= 0.6
    assert program.solve().status == "infeasible"
    result = program.solve("min-regret")
    assert (result.status, result.objective) == ("optimal", pytest.approx(0.2 / 4))
    assert result.beliefs["regret"].to_dict() == pytest.approx({"first": 0, "second": 0.1})
