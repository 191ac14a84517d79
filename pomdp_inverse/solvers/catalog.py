"""What each solver can do, how to install it, and the options that set its tolerances."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from pomdp_inverse.solvers.matrix import Cost, MatrixProgram

MIP_GAP = 1e-9  # the relative optimality gap that solvers are asked for
_CLOSED_GAP = 1e-8  # the largest that is accepted in their reports

INTEGER = "integer variables"
QUADRATIC = "a quadratic objective"
NONLINEAR = "nonlinear or nonconvex expressions"
INTEGER_QUADRATIC = "integer variables with a quadratic objective"
_EVERYTHING = frozenset({INTEGER, QUADRATIC, INTEGER_QUADRATIC, NONLINEAR})

HIGHS_TOLERANCES = {
    "primal_feasibility_tolerance": 1e-9,
    "dual_feasibility_tolerance": 1e-9,
    "mip_feasibility_tolerance": 1e-9,
    "mip_rel_gap": MIP_GAP,
    "mip_abs_gap": MIP_GAP,
    "qp_regularization_value": 0.0,  # its default pulls large rewards towards zero
    "qp_iteration_limit": 5_000,  # it can cycle for ever
}


@dataclass(frozen=True)
class Traits:
    """What we know of a solver. By default it may try any program, and its verdicts prove nothing."""

    install: str = "Install it and put it on the PATH"
    handles: frozenset[str] = _EVERYTHING
    is_global: bool = False  # whether its "infeasible" and "unbounded" come from a search of the whole program
    duals: bool = False
    time_option: str | None = None
    options: Mapping[str, object] = field(default_factory=dict)
    quadratic_options: Mapping[str, object] = field(default_factory=dict)  # for convex quadratic programs
    accuracy: float = 1e-9  # relative, of the values that it reports


# By family: each of Pyomo's interfaces to a solver, such as gurobi_persistent or appsi_gurobi, shares its traits.
TRAITS = {
    "highs": Traits(
        "Run: pip install highspy",
        frozenset({INTEGER, QUADRATIC}),
        is_global=True,
        duals=True,
        time_option="time_limit",
        options=HIGHS_TOLERANCES,
    ),
    "glpk": Traits(
        "Run: apt install glpk-utils",
        frozenset({INTEGER}),
        is_global=True,
        duals=True,
        time_option="tmlim",
        options={"nopresol": ""},  # its presolver leaves the status undefined
    ),
    "cbc": Traits(
        "Run: apt install coinor-cbc",
        frozenset({INTEGER}),
        is_global=True,
        duals=True,
        time_option="sec",
        options={
            "timeMode": "elapsed",
            **dict.fromkeys(["primalTolerance", "dualTolerance", "integerTolerance"], 1e-9),
            "increment": MIP_GAP,
        },
        accuracy=1e-7,
    ),
    "scip": Traits(
        "Run: pip install pyscipopt",
        is_global=True,
        time_option="limits/time",
        options={"numerics/feastol": 1e-9, "numerics/epsilon": 1e-11},
        quadratic_options={"limits/gap": 1e-6, "limits/absgap": 1e-6},  # it can branch for ever on the last digits
    ),
    "ipopt": Traits(
        "Run: conda install -c conda-forge ipopt",
        frozenset({QUADRATIC, NONLINEAR}),
        duals=True,
        time_option="max_wall_time",
        options={"tol": 1e-10, "bound_relax_factor": 0},
        accuracy=1e-7,
    ),
    "gurobi": Traits(
        "Run: pip install gurobipy",
        is_global=True,
        duals=True,
        time_option="TimeLimit",
        options={**dict.fromkeys(["FeasibilityTol", "OptimalityTol", "IntFeasTol"], 1e-9), "MIPGap": MIP_GAP},
    ),
    "cplex": Traits(
        "Run: pip install cplex, and name the solver cplex_direct",
        is_global=True,
        duals=True,
        time_option="timelimit",
        options={
            "simplex_tolerances_feasibility": 1e-9,
            "simplex_tolerances_optimality": 1e-9,
            "mip_tolerances_integrality": 1e-9,
            "mip_tolerances_mipgap": MIP_GAP,
            "mip_tolerances_absmipgap": MIP_GAP,
        },
    ),
    "xpress": Traits(
        "Run: pip install xpress",
        is_global=True,
        duals=True,
        time_option="timelimit",
        options={
            **dict.fromkeys(["feastol", "optimalitytol", "miptol"], 1e-9),
            "miprelstop": MIP_GAP,
            "miprelcutoff": MIP_GAP,
            "mipaddcutoff": -MIP_GAP,
        },
    ),
}
ALIASES = {"scip": "scip_direct"}


def traits_of(name: str) -> Traits:
    """The traits of the solver that Pyomo knows by this name."""
    return next((TRAITS[part] for part in name.split("_") if part in TRAITS), Traits())


def gap_is_closed(objective: float, bound: float) -> bool:
    """Whether a branch-and-bound search has proven its scaled objective optimal."""
    gap = abs(objective - bound)
    return math.isfinite(gap) and gap <= _CLOSED_GAP * max(1.0, abs(objective))


def features_of(program: MatrixProgram, cost: Cost) -> list[str]:
    """What a program asks of a solver beyond linear programming."""
    integer, quadratic = bool(program.integer.any()), cost.hessian is not None
    needs = {
        NONLINEAR: bool(program.nonlinear) or not cost.is_convex,
        QUADRATIC: quadratic,
        INTEGER: integer,
        INTEGER_QUADRATIC: integer and quadratic,
    }
    return [feature for feature, present in needs.items() if present]
