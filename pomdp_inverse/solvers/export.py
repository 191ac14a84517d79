"""LP and MPS files with readable names, which HiGHS, GLPK and CBC all read alike."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.collections import ComponentMap
from pyomo.opt import ProblemFormat

from pomdp_inverse.errors import InputError
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram
from pomdp_inverse.solvers.mirror import add_rows, mirror

_LONGEST_NAME = 90  # CBC's reader allows 100 characters, with the writer's prefix


def require_writable(program: MatrixProgram, cost: Cost) -> None:
    """Refuse a program that LP and MPS files cannot hold."""
    if program.nonlinear or cost.expression is not None:
        raise InputError("LP and MPS files cannot hold this nonlinear program. Use program.model.write('x.nl').")


def program_text(program: MatrixProgram, cost: Cost, suffix: str, comments: Sequence[str] = ()) -> str:
    """The program as a file of the kind ".lp" or ".mps", headed by `comments`.

    Variables and the objective keep their units. Solvers disagree on how an MPS file says "maximise", so there the
    objective is negated.
    """
    require_writable(program, cost)
    negated = cost.maximize and suffix == ".mps"
    ones = np.ones(len(program.units))
    model = mirror(program, ones, cost, -1.0 if negated else 1.0)
    model.objective.expr += -cost.constant if negated else cost.constant
    model.objective.sense = pyo.maximize if cost.maximize and not negated else pyo.minimize
    add_rows(model, program.rows.scaled(ones, _row_scales(program)))
    originals = ComponentMap(zip(model.x.values(), program.variables, strict=True))
    originals.update((model.row[number], program.constraints[number]) for number in model.row)
    taken: set[str] = set()

    def label(component: Any) -> str:
        name = originals.get(component, component).name.translate(str.maketrans("[]", "()", "'\""))
        name = re.sub(r"[^A-Za-z0-9().]", "_", name)[:_LONGEST_NAME]
        name += f"_{len(taken)}" if name in taken else ""
        taken.add(name)
        return str(name)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"program{suffix}"
        if suffix == ".mps":
            model.write(str(path), ProblemFormat.mps, io_options={"labeler": label, "skip_objective_sense": True})
        else:
            model.write(str(path), ProblemFormat.cpxlp, io_options={"labeler": label})
        text = path.read_text()
    sign = "The program maximises, so its optimum is MINUS this file's." if negated else "The optimum is the program's."
    mark = "*" if suffix == ".mps" else "\\"
    return "".join(f"{mark} {line}\n" for line in [sign, *comments]) + text


def _row_scales(program: MatrixProgram) -> Floats:
    """As for a solver, whose tolerances are then small beside each row, and lifted to keep the small coefficients."""
    ones = np.ones(len(program.units))
    return np.minimum(program.row_scales, program.rows.scales(ones, program.reach))
