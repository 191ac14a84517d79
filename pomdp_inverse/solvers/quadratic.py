"""Convex quadratic programs that HiGHS does not solve well.

HiGHS's active-set method gives up where many rows meet in one point, as they do when many rivals tie. PIQP's
interior-point method is not troubled by that.
"""

from dataclasses import replace

import numpy as np

from pomdp_inverse.solvers.matrix import Cost, MatrixProgram, Solution

_ZOOM = 1e-4


def solve_by_interior_point(program: MatrixProgram, cost: Cost) -> Solution:
    # Both are slow to import beside Pyomo, and seldom needed.
    import piqp
    from scipy import sparse

    assert cost.hessian is not None
    units = program.units
    rows, row_scales = program.rows.scaled(units)
    scale = cost.scale(units) * (-1 if cost.maximize else 1)
    solver = piqp.SparseSolver()
    solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = solver.settings.eps_duality_gap_rel = 1e-10
    solver.settings.eps_rel = 1e-11
    solver.setup(
        sparse.csc_matrix(cost.hessian * np.outer(units, units) / scale),
        cost.linear * units / scale,
        None,
        None,
        sparse.csr_matrix((rows.values, rows.columns, rows.starts), shape=(len(rows), len(units))).tocsc(),
        rows.lower,
        rows.upper,
        program.lower / units,
        program.upper / units,
    )
    status = solver.solve()
    if status != piqp.PIQP_SOLVED:
        return Solution("failed", message=f"the quadratic program was not solved ({status.name})")
    duals = (solver.result.z_l - solver.result.z_u) * scale / row_scales
    return Solution("optimal", solver.result.x * units, duals)


def polish(program: MatrixProgram, cost: Cost, rough: Solution) -> Solution:
    """Solve again in units ten thousand times finer, around a first answer.

    A distance is flat at its least, so an objective that is right to 1e-10 leaves the point wrong by 1e-5.
    """
    assert rough.x is not None
    x, activity = rough.x, program.rows.times(rough.x)
    around = replace(
        program,
        lower=program.lower - x,
        upper=program.upper - x,
        units=_ZOOM * np.maximum(program.units, np.abs(x)),
        rows=replace(program.rows, lower=program.rows.lower - activity, upper=program.rows.upper - activity),
    )
    step = solve_by_interior_point(around, replace(cost, linear=cost.gradient(x)))
    return rough if step.x is None else replace(step, x=x + step.x)
