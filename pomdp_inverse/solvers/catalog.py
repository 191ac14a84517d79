"""What each solver can do, how to install it, and the options that hold it to our precision."""

from collections.abc import Mapping
from dataclasses import dataclass, field

INTEGER, QUADRATIC, NONLINEAR = (
    "integer variables",
    "a quadratic objective",
    "nonlinear or nonconvex expressions",
)
INTEGER_QUADRATIC = "integer variables with a quadratic objective"
_EVERYTHING = frozenset({INTEGER, QUADRATIC, INTEGER_QUADRATIC, NONLINEAR})


@dataclass(frozen=True)
class Traits:
    """The defaults are for a solver that we know nothing about: let it try anything."""

    install: str = "Install it and put it on the PATH"
    handles: frozenset[str] = _EVERYTHING
    duals: bool = False
    time_option: str | None = None
    options: Mapping[str, object] = field(default_factory=dict)
    accuracy: float = 1e-9  # relative, of the values that it reports


_SCIP = Traits(
    "Run: pip install pyscipopt",
    time_option="limits/time",
    options={"numerics/feastol": 1e-9, "numerics/epsilon": 1e-11},
)
_GUROBI = Traits(
    "Run: pip install gurobipy",
    duals=True,
    time_option="TimeLimit",
    options={"FeasibilityTol": 1e-9, "OptimalityTol": 1e-9, "MIPGap": 1e-9},
)
TRAITS = {
    "highs": Traits("Run: pip install highspy", frozenset({INTEGER, QUADRATIC}), duals=True),
    # glpsol has no option for its tolerances, so it checks its last basis in exact arithmetic.
    "glpk": Traits(
        "Run: apt install glpk-utils",
        frozenset({INTEGER}),
        duals=True,
        time_option="tmlim",
        options={"nopresol": "", "xcheck": ""},
    ),
    "cbc": Traits(
        "Run: apt install coinor-cbc",
        frozenset({INTEGER}),
        duals=True,
        time_option="sec",
        options={"primalTolerance": 1e-9, "dualTolerance": 1e-9, "integerTolerance": 1e-9, "increment": 1e-9},
        accuracy=1e-7,
    ),
    "scip_direct": _SCIP,
    "scip_persistent": _SCIP,
    "gurobi": _GUROBI,
    "gurobi_direct": _GUROBI,
    "ipopt": Traits(
        "Run: conda install -c conda-forge ipopt",
        frozenset({QUADRATIC, NONLINEAR}),
        duals=True,
        time_option="max_cpu_time",
        options={"tol": 1e-10, "bound_relax_factor": 0},
        accuracy=1e-7,
    ),
}
ALIASES = {"scip": "scip_direct"}
