"""What `optimal` and a range promise, on a model unlike the breast one."""

import time
from dataclasses import replace

import pyomo.environ as pyo
import pytest
from support import require_solver, surveillance

import pomdp_inverse as pi
from pomdp_inverse.solvers.export import mirror

IRREGULAR = "wait,biopsy,wait,wait,biopsy,wait"


@pytest.fixture
def program():
    return pi.InverseProgram(surveillance(), IRREGULAR, unknown=["biopsy"])


@pytest.mark.parametrize("case", ["a row switched off", "an average", "a search cut short"])
def test_a_bound_that_is_not_touched_changes_nothing(case):
    def solve(high):
        pomdp = surveillance().with_bounds({"biopsy": (0, high)})
        if case == "an average":
            program = pi.InverseProgram(
                pomdp, IRREGULAR, ["well=0.9,early=0.1", "well=0.99,early=0.01"], unknown="biopsy"
            )
            return program.solve("min-regret", combine="average")
        if case == "a search cut short":
            rivals = pi.rivals.All(search=True, max_labels=1)
            return pi.InverseProgram(pomdp, IRREGULAR, unknown="biopsy", rivals=rivals).solve("min-regret")
        program = pi.InverseProgram(pomdp, IRREGULAR, unknown="biopsy")
        program.model.find_component(program.solve("min-regret").binding_rivals.index[0]).deactivate()
        return program.solve("min-regret")

    narrow, wide = solve(1e4), solve(1e12)
    assert (narrow.status, wide.status) == ("unverified", "unverified")
    assert wide.precision == pytest.approx(narrow.precision, rel=1e-9)
    assert wide.precision < 1e-7 * abs(wide.value)


def test_an_unknown_that_nothing_bears_on_does_not_coarsen_the_precision():
    pomdp = surveillance()
    everyone = pi.Term("overhead", [[1]], value=5, bounds=(-1e12, 1e12))  # every policy pays it alike
    pomdp = replace(pomdp, terms=(*pomdp.terms, everyone))
    result = pi.InverseProgram(pomdp, IRREGULAR, unknown=["biopsy", "overhead"]).solve("min-regret")
    assert (result.status, result.precision < 1e-7 * result.value) == ("optimal", True)


def shortfall(program, block):
    block.slack = pyo.Var(bounds=(0, None))
    program.model.required_gap["start"].set_value(-block.slack)
    return block.slack


class Score(pi.objectives.Objective):
    maximize = True

    def build(self, program, block):
        return -100 * shortfall(program, block)


@pytest.mark.parametrize("how", ["a function", "a class that maximises", "an edit of the model"])
def test_after_a_loss_of_ones_own_the_ranges_are_min_regrets(program, how):
    expected = program.solve("min-regret").ranges
    assert 0 < expected["low"].iloc[0] < expected["high"].iloc[0] < 2 * expected["low"].iloc[0]
    if how == "an edit of the model":
        loss = shortfall(program, program.model)
    else:
        loss = shortfall if how == "a function" else Score()
    result = program.solve(loss)
    assert result.ranges.to_numpy(float) == pytest.approx(expected.to_numpy(float), rel=1e-7)
    assert "within 5% of its best" in " ".join(result.notes)
    assert "fit almost as well are from" in result.summary


def test_a_squared_loss_is_held_near_its_optimum_too(program):
    result = program.solve(lambda program, block: shortfall(program, block) ** 2)
    for end in result.ranges[["low", "high"]].iloc[0]:
        pomdp = program.pomdp.with_values({"biopsy": end})
        regret = pi.optimize(pomdp).value - pi.evaluate(pomdp, IRREGULAR).value
        assert regret**2 == pytest.approx(1.05 * result.objective, rel=1e-5)


def test_ranges_are_withheld_after_a_loss_that_cannot_be_held(program):
    result = program.solve(lambda program, block: pyo.exp(shortfall(program, block) / 1e4), require_solver("scip"))
    assert (result.status, result.ranges.empty, "withheld" in " ".join(result.notes)) == ("optimal", True, True)


def test_an_objective_of_ones_own_that_only_tightens_leaves_the_ranges_free():
    def widest(program, block):
        block.extra = pyo.Var(bounds=(0, None))
        program.model.required_gap["start"].set_value(block.extra)
        return -block.extra

    program = pi.InverseProgram(surveillance(), pi.optimize(surveillance()).policy, unknown="biopsy")
    ends = [program.solve(objective).ranges[["low", "high"]].to_numpy() for objective in ("max-sum-gap", widest)]
    assert ends[1] == pytest.approx(ends[0])


def test_a_penalty_cannot_push_the_point_out_of_its_range(program):
    found = program.solve("min-regret", l1_penalty=10).ranges.iloc[0]
    assert found["low"] == found["value"] == 0
    assert program.ranges().iloc[0][["low", "high"]].tolist() == pytest.approx([0, found["high"]])


@pytest.mark.parametrize("combine", ["joint", "average"])
def test_a_regret_repair_serves_every_belief(combine):
    beliefs = ["well=0.7,early=0.3", "well=0.99,early=0.01"]
    program = pi.InverseProgram(surveillance(), IRREGULAR, beliefs, weights=[1, 9], unknown="biopsy")
    (repair,) = (repair for repair in program.solve(combine=combine).repairs if repair.kind == "regret")
    assert ("at each belief" in repair.description, program.solve("min-regret").objective <= repair.amount) == (
        True,
        True,
    )
    for share, status in ((1, "optimal"), (0.999, "infeasible")):
        program.stages.clear()
        for required in program.model.required_gap.values():
            required.set_value(-share * repair.amount)
        assert program.solve(diagnose=False).status == status


@pytest.mark.parametrize("clone", [False, True])
def test_a_program_nested_in_another_is_refused(program, clone, tmp_path):
    other = pi.InverseProgram(surveillance(), "never", unknown="biopsy").model
    program.model.other = other.clone() if clone else other
    for question in (program.solve, program.ranges, lambda: program.export(tmp_path / "p.lp")):
        with pytest.raises(pi.InputError, match=r"model\.other is another inverse program"):
            question()


def test_a_nonlinear_constraint_is_checked_too(program, monkeypatch):
    def without_nonlinear(*arguments):
        model = mirror(*arguments)
        model.nonlinear.deactivate()
        return model

    program.model.mine = pyo.Constraint(expr=program.reward("biopsy") ** 2 <= 1)
    monkeypatch.setattr("pomdp_inverse.solvers.external.mirror", without_nonlinear)
    result = program.solve("min-regret", require_solver("scip"))
    assert (result.status, "violates mine" in result.message) == ("unverified", True)


def test_a_range_cut_short_by_the_time_limit_is_an_outer_bound(monkeypatch):
    pomdp = surveillance()
    program = pi.InverseProgram(pomdp, pi.optimize(pomdp).policy, unknown=["blood_test", "biopsy"])
    truth, clock = program.solve().ranges, time.monotonic

    def an_hour_passes(done, total):
        monkeypatch.setattr(time, "monotonic", lambda: clock() + 3600)

    hurried = program.solve(time_limit=600, progress=an_hour_passes).ranges
    assert (truth["exact"].tolist(), hurried["exact"].tolist()) == ([True, True], [True, False])
    assert hurried.loc["biopsy"].iloc[0][["low", "high"]].tolist() == list(pomdp.term("biopsy").bounds)
