"""Programs whose rivals are generated, up to a whole lifetime."""

import numpy as np
import pyomo.environ as pyo
import pytest
from support import CLINICAL, PRECLINICAL, random_model

import pomdp_inverse as pi
from pomdp_inverse.rivals.searched import All

OBJECTIVES = [
    *["max-sum-gap", "max-min-gap", "min-tolerance", "min-regret"],
    *["nearest-l1", "nearest-linf", "nearest-l2", "smoothest"],
]


@pytest.mark.parametrize("seed", range(14))
def test_generation_equals_the_full_program(seed):
    actions = 2 + seed % 2
    model = random_model(seed, states=2 + seed % 7, actions=actions, horizon={2: 6, 3: 4}[actions])
    pomdp, values = model.pomdp, model.values()
    rng = np.random.default_rng(seed)
    settings = {
        "designated": model.schedule(model.best()),
        "belief": [pomdp.start, 0.95 * pomdp.start + 0.05 * rng.dirichlet(np.ones(len(pomdp.states)))][
            : 1 + seed % 3 // 2
        ],
        "unknown": ["each", "once"],
        "margin": [0, 1e-3][seed // 2 % 2],
        "value_bounds": (min(values.values()), max(values.values())) if seed % 4 == 1 else None,
    }
    budget = 3 if seed % 5 == 4 else None
    moved = pomdp.with_values({"each": rng.uniform(-1, 1, pomdp.horizon)})  # so that the prior is not the answer
    full = pi.InverseProgram(moved, rivals=All(budget), **settings)
    generated = pi.InverseProgram(moved, rivals=All(budget, search=True), **settings)
    assert (full.rival_rows.is_complete, generated.rival_rows.is_complete) == (True, False)
    for objective in OBJECTIVES:
        expected, found = (program.solve(objective, diagnose=False) for program in (full, generated))
        assert found.status == expected.status != "unverified", objective
        assert found.objective == pytest.approx(expected.objective, rel=1e-6, abs=1e-7), objective
    if expected.status == "optimal":
        exact, outer = full.ranges(), pi.InverseProgram(moved, rivals=All(budget, search=True), **settings).ranges()
        assert generated.ranges(tighten=True).to_numpy(float) == pytest.approx(exact.to_numpy(float), abs=1e-6)
        assert ((outer["low"] <= exact["low"] + 1e-7) & (outer["high"] >= exact["high"] - 1e-7) & ~outer["exact"]).all()


@pytest.mark.parametrize("belief", ["NBC", "C", "NBC=0.5,DOBC=0.5"])
def test_equivalent_rivals_are_left_out_of_the_search(short, belief):
    full, searched = (
        pi.InverseProgram(short, "50-52/2", belief, rivals=All(search=search)).solve("max-min-gap")
        for search in (False, True)
    )
    assert full.status == ("unbounded" if belief == "C" else "optimal")
    assert (searched.status, searched.objective) == (full.status, pytest.approx(full.objective))


# Reference values, computed independently of this project.
@pytest.mark.parametrize(
    ("schedule", "value", "mammograms", "false_positives", "cost", "regret"),
    [
        ("never", 0.0368440170, 0, 0, None, None),
        ("40-99/1", 0.0183373350, 39.2792544, 3.3994123, 0.000125314223, 0.000844584017),
        ("50-74/2", 0.0257831105, 11.0960424, 0.9115168, 0.000585140404, 0.000708757306),
        ("40-74/2", 0.0231835064, 15.9665873, 1.4696000, 0.000389442457, 0.000433662512),
    ],
)
def test_lifetime_reference_values(lifetime, schedule, value, mammograms, false_positives, cost, regret):
    found = pi.evaluate(lifetime, schedule)
    assert found.value == pytest.approx(value, abs=5e-11)
    assert [found.expected["mammogram"], found.expected["false_positive"]] == pytest.approx(
        [mammograms, false_positives], abs=5e-8
    )
    if cost:
        result = pi.InverseProgram(lifetime, schedule, unknown="mammogram").solve("min-regret", diagnose=False)
        assert result.status == "optimal"
        assert [result.rewards["mammogram"].iloc[0], result.regret] == pytest.approx([cost, regret], abs=5e-13)


@pytest.mark.parametrize(("schedule", "distance"), [("50-74/2", 0.7335), ("40-74/2", 0.4638)])
def test_lifetime_nearest_l1(lifetime, schedule, distance):
    program = pi.InverseProgram(
        lifetime, schedule, unknown=[PRECLINICAL, CLINICAL, "mammogram"], tolerance=None, order=False
    )
    result = program.solve(pi.objectives.Nearest("l1", weights={"mammogram": 0}), diagnose=False)
    assert (result.status, result.objective) == ("optimal", pytest.approx(distance, abs=5e-5))


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_objective_is_certified_over_a_lifetime(lifetime, objective):
    program = pi.InverseProgram(lifetime, "uspstf-2009")
    program.model.mine = pyo.Constraint(expr=program.mean(CLINICAL) <= 0.5)
    result = program.solve(objective, diagnose=False)
    assert result.status == "optimal"
    assert result.rewards[CLINICAL].mean() <= 0.5 + 1e-8
    assert result.value - pi.optimize(result.apply(lifetime)).value <= result.precision


def test_lifetime_ranges_are_labelled_outer_bounds(lifetime):
    result = pi.InverseProgram(lifetime, "uspstf-2009").solve()
    ranges = result.ranges
    assert (len(ranges), ranges["exact"].any()) == (30, False)
    assert ((ranges["low"] - 1e-7 <= ranges["value"]) & (ranges["value"] <= ranges["high"] + 1e-7)).all()
    assert "outer bounds" in " ".join(result.notes)
    assert result.binding_rivals["description"].str.contains("screen at").all()


def test_generated_rows_land_in_the_model_and_serve_conflicts(lifetime):
    program = pi.InverseProgram(lifetime, "uspstf-2009", unknown="mammogram")
    seeds = len(program.model.optimality)
    result = program.solve()
    assert (result.status, len(result.conflict)) == ("infeasible", 2)
    assert result.repairs[0].amount == pytest.approx(0.000708757306, rel=2e-6)
    assert len(program.model.optimality) > seeds


def test_what_cannot_be_certified_is_refused(lifetime):
    with pytest.raises(pi.InputError, match="center cannot be certified"):
        pi.InverseProgram(lifetime, "never").solve("center")


def test_at_a_size_limit_the_result_is_unverified_with_true_bounds(lifetime):
    program = pi.InverseProgram(lifetime, "uspstf-2009", unknown="mammogram", rivals=All(max_labels=1))
    result = program.solve("min-regret")
    true_regret = result.value - pi.optimize(result.apply(lifetime)).value
    assert result.status == "unverified"
    assert result.objective <= 0.000708757306
    assert result.regret - 1e-12 <= true_regret <= result.regret_bound


@pytest.mark.parametrize("schedule", ["uspstf-2009", "acs-2013"])
def test_a_program_that_misses_by_round_off_is_not_called_infeasible(lifetime, schedule):
    result = pi.InverseProgram(lifetime, schedule, tolerance=0).solve(diagnose=False)
    assert result.status == "optimal"
    assert result.value - pi.optimize(result.apply(lifetime)).value <= result.precision
    assert pi.InverseProgram(lifetime, schedule, tolerance=0, margin=1e-7).solve(diagnose=False).status == "infeasible"
