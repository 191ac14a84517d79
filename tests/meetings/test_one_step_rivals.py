"""One-step rivals with the rest of the toolkit, in both forms, against a plain LP on the same rows."""

import pickle

import highspy
import mdps
import numpy as np
import pyomo.environ as pyo
import pytest
from scipy.optimize import linprog

import pomdp_inverse as pi

MOVES, FEATURES, ALLOWED = mdps.inventory()
KNOWN, UNKNOWN = {"sale": 8, "order": 4, "unit": 2, "holding": 1}, ["order", "holding"]
BEST, BOUNDS = np.array([3, 0, 0, 0]), [(8, 8), (0, 20), (2, 2), (0, 20)]
ROWS = mdps.gap_rows(MOVES, FEATURES, BEST, 0.9, ALLOWED).reshape(-1, 4)
ROWS = ROWS[ROWS.any(axis=1)]


def shop(unit=1.0, discount=0.9):
    terms = [pi.Term(name, f, unit * KNOWN[name], (0, 20 * unit)) for name, f in zip(KNOWN, FEATURES, strict=True)]
    return pi.POMDP.from_mdp(MOVES, terms, discount=discount, allowed=ALLOWED)


@pytest.fixture(params=[False, True], ids=["eliminated", "variables"])
def rivals(request):
    return pi.rivals.OneStep(request.param)


@pytest.fixture
def program(rivals):
    return pi.InverseProgram(shop(), pi.Table(BEST), unknown=UNKNOWN, rivals=rivals)


def plain(costs, margin=0.0):
    return linprog(costs, -ROWS, np.full(len(ROWS), -margin), bounds=BOUNDS)


def test_a_margin_and_its_duals_with_any_solver(rivals, solver):
    program = pi.InverseProgram(shop(), pi.Table(BEST), unknown=UNKNOWN, rivals=rivals, margin=0.1)
    result, expected = program.solve(-program.reward("holding"), solver), plain([0, 0, 0, -1], 0.1)
    assert (result.status, result.objective) == ("optimal", pytest.approx(expected.fun))
    assert result.duals.query("kind == 'rival'")["dual"].to_numpy() == pytest.approx(
        expected.ineqlin.marginals, abs=1e-7
    )
    assert result.binding_rivals["description"].str.fullmatch(r"take a\d rather than a\d in s\d").all()


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units(rivals, unit):
    result = pi.InverseProgram(shop(unit), pi.Table(BEST), unknown=UNKNOWN, rivals=rivals).solve()
    assert result.ranges[["low", "high"]].to_numpy() / unit == pytest.approx(
        mdps.ranges(ROWS, BOUNDS, [1, 3]), abs=1e-6
    )


def test_a_conflict_names_states_and_actions_and_its_repairs_work(program):
    program.model.dear = pyo.Constraint(expr=program.reward("holding") >= 15)
    result = program.solve()
    assert result.status == "infeasible" and {member.kind for member in result.conflict} >= {"rival", "user"}
    assert all(" in s" in member.description for member in result.conflict if member.kind == "rival")
    program.model.allowed_regret = next(repair.amount for repair in result.repairs if repair.kind == "regret")
    assert program.solve().status == "optimal"


@pytest.mark.parametrize("objective", ["max-min-gap", "min-regret", "nearest-l1"])
def test_an_exported_program_has_the_same_optimum(program, tmp_path, objective):
    program.model.dear = pyo.Constraint(expr=program.reward("holding") >= (5 if objective == "min-regret" else 1.05))
    result, highs = program.solve(objective), highspy.Highs()
    program.export(tmp_path / "p.lp")
    highs.setOptionValue("output_flag", False)
    highs.readModel(str(tmp_path / "p.lp"))
    highs.run()
    assert highs.getObjectiveValue() == pytest.approx(result.objective) and result.objective > 0
    assert "Q_{s,a}" in program.to_latex() and pickle.loads(pickle.dumps(program)).solve(objective) == result


def test_the_other_objectives_and_a_block(program):
    centre = linprog(
        [0, 0, 0, 0, -1],
        np.vstack([np.column_stack([-ROWS, np.hypot(*ROWS[:, [1, 3]].T)]), [[0, -1, 0, 0, 1], [0, 0, 0, -1, 1]]]),
        np.zeros(len(ROWS) + 2),
        bounds=[*BOUNDS, (0, None)],
    )
    assert program.solve("center").objective == pytest.approx(-centre.fun)
    far = pi.objectives.Nearest("l2", {"order": 4, "holding": 9})
    result = program.solve(["min-regret", far])
    assert (result.status, result.regret) == ("optimal", pytest.approx(0, abs=1e-6))
    assert (ROWS @ result.rewards.iloc[0].to_numpy()).min() == pytest.approx(0, abs=1e-6)
    program.add(pi.blocks.Anchored(["order"]))
    assert program.solve().ranges["high"].round(6).tolist() == [4, 1.080172]


class SumOfSlacks(pi.objectives.Objective):
    def build(self, program, block):
        block.slack, block.total = pyo.Var(pyo.Any, dense=False, bounds=(0, None)), pyo.Expression(expr=0)
        return block.total

    def relax(self, program, block, state, action):
        block.total += program.model.weight[state] * block.slack[state, action]
        return block.slack[state, action]


def test_a_users_objective_that_relaxes_each_row(program):
    program.reward("holding").fix(6)
    slacks = np.eye(len(ROWS))
    bounds = [*BOUNDS[:3], (6, 6), *[(0, None)] * len(ROWS)]
    expected = linprog(np.repeat([0, 1 / 3], [4, len(ROWS)]), np.hstack([-ROWS, -slacks]), 0 * slacks[0], bounds=bounds)
    assert program.solve(SumOfSlacks()).objective == pytest.approx(expected.fun)


def test_two_populations(rivals):
    patient, hasty = shop(), shop(discount=0.6)
    other = pi.optimize(hasty).policy
    evidence = [pi.Evidence(pi.Table(BEST), label="patient"), pi.Evidence(other, label="hasty", process=hasty)]
    program = pi.InverseProgram(patient, evidence, unknown=UNKNOWN, rivals=rivals)
    rows = np.vstack([ROWS, mdps.gap_rows(MOVES, FEATURES, other.actions, 0.6, ALLOWED).reshape(-1, 4)])
    assert program.solve().ranges[["low", "high"]].to_numpy() == pytest.approx(
        mdps.ranges(rows, BOUNDS, [1, 3]), abs=1e-7
    )
    assert ("hasty: s1", "a1") in program.model.gap and program.solve("min-max-regret").regret < 1e-7


def test_the_set_of_rewards_and_what_it_recommends(program):
    rewards = program.reward_set()
    for points in (rewards.vertices(), rewards.sample(50).table.to_numpy()):
        assert (ROWS @ np.insert(points, [0, 1], [8, 2], axis=1).T).min() > -1e-7
    found = pi.recommend(rewards, shop(discount=0.6))
    for table, (order, holding) in zip(found.policies, found.table[UNKNOWN].to_numpy(), strict=True):
        best = mdps.policy_iteration(MOVES, np.tensordot([8, order, 2, holding], FEATURES, 1), 0.6, ALLOWED)[0]
        assert table.actions.tolist() == best.tolist()
    assert len(found.policies) > 1


def test_draws_and_a_profile_of_a_model_with_rates(run):
    asked = "transplant --schedule accept-early --unknown u_moderate"
    drawn = run(f"sensitivity {asked} --objective nearest-l1 --draws 20 --json").json["summary"][0]
    assert drawn["mean"] == pytest.approx(0.749162, abs=0.05) and drawn["min"] < 0.749162 < drawn["max"]
    found = run("impute transplant --schedule accept-late --unknown discount_rate --points 11 --json").json
    pomdp, [[low, high]] = pi.load("transplant"), found["parameters"]["discount_rate"]["intervals"]
    best = [
        pi.optimize(pomdp.with_parameters(discount_rate=rate)).policy["moderate"] for rate in (high - 1e-3, high + 1e-3)
    ]
    assert low == 0 and best == ["wait", "transplant"]
