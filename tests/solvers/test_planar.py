"""Hulls in a plane, against the least of all the points at many beliefs."""

import numpy as np
import pytest

import pomdp_inverse as pi
from pomdp_inverse.forward import exact_backup as vectors
from pomdp_inverse.solvers import hull
from pomdp_inverse.solvers.hull import planar_hull, planar_sums

BELIEFS = np.array([np.linspace(0, 1, 2001), np.linspace(1, 0, 2001)])


def least(points):
    return (points @ BELIEFS).min(axis=0)


def arc(seed):
    """Points near a quarter circle, with duplicates, ties in one column and collinear ones."""
    rng = np.random.default_rng(seed)
    angles = rng.uniform(0, np.pi / 2, 200)
    points = -np.column_stack([np.cos(angles), np.sin(angles)]) * (1 - 0.01 * rng.random((200, 1)) * (seed % 2))
    points = np.vstack([points, points[:20], (points[:20] + points[20:40]) / 2, np.add(points[:20], [0, 0.1])])
    return rng.permutation(points.round(2) if seed == 2 else points * [1, 1e3 ** (seed == 3)])


@pytest.mark.parametrize("slack", [0, 1e-4, 0.05])
@pytest.mark.parametrize("seed", range(4))
def test_the_loss_is_true(seed, slack):
    points = arc(seed)
    kept, loss = planar_hull(points, slack)
    assert loss <= slack and (least(points[kept]) - least(points)).max() <= loss + 1e-12
    assert len(np.unique(points[kept], axis=0)) == len(kept) < (200 if slack else 221)


@pytest.mark.parametrize("seed", range(4))
def test_the_chosen_sums_are_as_good_as_all_sums(seed):
    first, second = arc(seed), arc(seed + 1)
    for pair in ((first, second), (first[planar_hull(first, 0)[0]], second[:1])):
        rows, columns = planar_sums(*pair)
        assert least(pair[0][rows] + pair[1][columns]) == pytest.approx(least(pair[0]) + least(pair[1]), abs=1e-11)


def test_the_plane_and_the_kernel_solve_a_model_alike(monkeypatch):
    pomdp = pi.load("prostate_surveillance").with_values({"biopsy": 0.25})
    costs = pomdp.stage_costs(pomdp.rewards)
    fine = vectors.solve_exactly(pomdp, pomdp.start, costs, 1e-7, hull.WorkLimit(np.inf))
    for module in (hull, vectors):
        monkeypatch.setattr(module, "MANY", np.inf)
    coarse = vectors.solve_exactly(pomdp, pomdp.start, costs, 1e-3, hull.WorkLimit(np.inf))
    assert coarse.bound <= fine.bound <= coarse.cost + 1e-12 and fine.cost - fine.bound <= 1e-7
    assert fine.cost <= coarse.cost + 1e-7
