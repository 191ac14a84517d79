"""The exact simplex method, against SciPy and against a program that floats get wrong."""

import numpy as np
import pytest
from scipy.optimize import linprog

from pomdp_inverse.solvers.exact import TooMuchWork, minimise


@pytest.mark.parametrize("seed", range(40))
def test_it_agrees_with_scipy_on_degenerate_programs(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(1, 7)
    matrix, bounds, cost = (rng.integers(-2, 3, shape) / 4 for shape in ((2 * n, n), 2 * n, n))
    bounds -= 0.25
    lower, upper = np.zeros(n), rng.integers(1, 4, n).astype(float)
    found = minimise(cost, matrix, bounds, lower, upper, np.inf)
    theirs = linprog(cost, -matrix, -bounds, bounds=np.column_stack([lower, upper]))
    assert (found.x is None) == (theirs.status == 2)
    if found.x is None:
        named = found.ray > 0
        assert linprog(cost, -matrix[named], -bounds[named], bounds=np.column_stack([lower, upper])).status == 2
    else:
        reduced = cost - found.duals @ matrix
        dual_value = found.duals @ bounds + np.minimum(reduced * lower, reduced * upper).sum()
        assert [cost @ found.x, dual_value] == pytest.approx([theirs.fun] * 2, abs=1e-9)


def test_coefficients_thirty_orders_apart():
    # y <= 2^-100 x, and x <= 2^101
    found = minimise(
        np.array([0.0, -1]), np.array([[2.0**-100, -1]]), np.zeros(1), np.zeros(2), np.array([2.0**101, 9]), np.inf
    )
    assert found.x.tolist() == [2.0**101, 2]


def test_it_stops_at_its_deadline():
    with pytest.raises(TooMuchWork):
        minimise(np.ones(1), np.ones((1, 1)), np.ones(1), np.zeros(1), np.full(1, 2.0), 0.0)
