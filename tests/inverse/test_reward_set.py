"""`RewardSet` and `Recipe`, against programs written out for SciPy."""

import inspect
import pickle

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.spatial import HalfspaceIntersection

import pomdp_inverse as pi

TERMS = ["breakdown", "inspection", "replacement"]
MACHINE = pi.load("machine").window(horizon=6).with_per(dict.fromkeys(TERMS, "one"))
BEST = str(pi.optimize(MACHINE).policy)


def rows():
    """Each as a . x + b <= 0: no schedule is better, and the bounds hold."""
    forms = pi.coefficients(MACHINE, unknown=TERMS).to_frame().T
    assert list(forms.columns.get_level_values(0)[:3]) == list(pi.Unknowns(MACHINE, TERMS).names)
    low, high = np.array([term.bounds for term in pi.Unknowns(MACHINE, TERMS).terms]).T
    box = np.block([[np.eye(3), -high[:, None]], [-np.eye(3), low[:, None]]])
    return np.vstack([(forms.loc[BEST] - forms.drop(BEST)).to_numpy(), box])


@pytest.fixture
def rewards():
    return pi.InverseProgram(MACHINE, BEST, unknown=TERMS, generate=True).reward_set()


def test_the_furthest_point_is_that_of_the_whole_program(rewards):
    limits = rows()
    for direction in np.random.default_rng(0).normal(size=(10, 3)):
        expected = -linprog(-direction, limits[:, :-1], -limits[:, -1], bounds=(None, None)).fun
        assert rewards.furthest(direction) @ direction == pytest.approx(expected, rel=1e-7, abs=1e-6)
    with pytest.raises(pi.InputError, match="3 finite numbers"):
        rewards.furthest({"breakdown": 1})


def test_vertices_ranges_polygon_and_inequalities_describe_one_set(rewards):
    found = rewards.vertices()
    expected = HalfspaceIntersection(rows(), found.mean(axis=0)).intersections
    distances = np.abs(found[:, None] - expected).max(axis=2)
    assert rewards.dimension == 3 and max(distances.min(axis=0).max(), distances.min(axis=1).max()) < 1e-3
    ranges = rewards.ranges()[["low", "high"]].to_numpy()
    assert ranges == pytest.approx(np.column_stack([found.min(axis=0), found.max(axis=0)]), abs=1e-4)
    polygon = rewards.polygon(*rewards.program.unknowns.names[:2]).to_numpy()
    assert np.abs(polygon[:, None] - found[:, :2]).max(axis=2).min(axis=1).max() < 1e-3
    normals, limits = rewards.inequalities()
    assert (found @ normals.to_numpy().T <= limits.to_numpy() + 1e-5).all()


def test_recommend_takes_a_set(rewards):
    longer = pi.load("machine").window(horizon=7)
    found = pi.recommend(rewards, longer)
    assert "all schedules" in str(found).partition("Chosen among")[2].splitlines()[0]
    assert len(pi.sample_rewards(rewards, 10).table) == 10
    with pytest.raises(pi.InputError, match="solved already"):
        pi.recommend(rewards, longer, objective="min-regret")
    assert found.table["share"].tolist() == pytest.approx(pi.recommend(rewards.program, longer).table["share"].tolist())


def test_a_set_ends_with_the_next_solve(rewards):
    rewards.program.solve("min-regret", diagnose=False)
    with pytest.raises(pi.InputError, match="solved again"):
        rewards.ranges()


@pytest.mark.parametrize("question", ["ranges", "vertices", "inequalities", "sample"])
def test_a_set_ends_with_an_edit(rewards, question):
    rewards.vertices()
    rewards.program.reward("breakdown").setub(1000)
    with pytest.raises(pi.InputError, match="edited"):
        getattr(rewards, question)()


def test_a_built_program_has_the_recipes_objective():
    assert pi.Recipe(objective="max-min-gap").build(MACHINE, BEST).reward_set().result.stages[0][0] == "max-min-gap"


def test_a_recipe_does_what_the_program_does():
    recipe = pi.Recipe(unknown="breakdown", objective="min-regret", blocks=[pi.blocks.Fixed("breakdown", 900)])
    program = pi.InverseProgram(MACHINE, "never", unknown="breakdown")
    program.add(pi.blocks.Fixed("breakdown", 900))
    assert pickle.loads(pickle.dumps(recipe)).solve(MACHINE, "never") == program.solve("min-regret")
    with pytest.raises(pi.InputError, match="Did you mean 'margin'"):
        recipe.with_options(margn=1)


def test_a_recipe_has_every_argument_of_a_program_with_its_default():
    parameters = [*inspect.signature(pi.InverseProgram).parameters.values()][3:]
    parameters += [*inspect.signature(pi.InverseProgram.solve).parameters.values()][1:]
    own = inspect.signature(pi.Recipe).parameters
    assert [p.name for p in parameters if own[p.name].default != p.default] == ["combine", "diagnose"]
