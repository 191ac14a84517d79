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
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram
from pomdp_inverse.solvers.mirror import add_rows, mirror
from pomdp_inverse.solvers.rows import NEGLIGIBLE, Rows

_LONGEST_NAME = 90  # CBC's reader allows 100 characters, with the writer's prefix
_SMALL = 1e-4


def require_writable(program: MatrixProgram, cost: Cost) -> None:
    """Refuse a program that LP and MPS files cannot hold."""
    if program.nonlinear or cost.expression is not None:
        raise InputError("LP and MPS files cannot hold this nonlinear program. Use program.model.write('x.nl').")


def program_text(program: MatrixProgram, cost: Cost, suffix: str, comments: Sequence[str] = ()) -> str:
    """The program as a file of the kind ".lp" or ".mps", headed by `comments`.

    Rows are scaled. Variables and the objective keep their units. Solvers disagree on how an MPS file says
    "maximise", so there the objective is negated.
    """
    require_writable(program, cost)
    negated = cost.maximize and suffix == ".mps"
    model = mirror(program, np.ones(len(program.units)), cost, -1.0 if negated else 1.0)
    model.objective.expr += -cost.constant if negated else cost.constant
    model.objective.sense = pyo.maximize if cost.maximize and not negated else pyo.minimize
    names = ComponentMap((new, old.name) for new, old in zip(model.x.values(), program.variables, strict=True))
    _add_rows_in_tiers(model, program, names)
    taken: set[str] = set()

    def label(component: Any) -> str:
        name = names.get(component, component.name).translate(str.maketrans("[]", "()", "'\""))
        name = re.sub(r"[^A-Za-z0-9().]", "_", name)[:_LONGEST_NAME]
        name += f"_{len(taken)}" if name in taken else ""
        taken.add(name)
        return str(name)

    sign = "The program maximises, so its optimum is MINUS this file's." if negated else "The optimum is the program's."
    mark = "*" if suffix == ".mps" else "\\"
    return "".join(f"{mark} {line}\n" for line in [sign, *comments]) + _written(model, suffix, label)


def _add_rows_in_tiers(model: Any, program: MatrixProgram, names: Any) -> None:
    """Add the scaled rows, each with its small coefficients moved to a further row.

    A row a x + 1e-4 b x >= c becomes a x + 1e-4 h >= c and b x >= h, which allows just the same x. With a row's
    coefficients nine orders apart, GLPK's and CBC's own scaling makes them miss the optimum by a tenth.
    """
    rows, row_names = [], []
    scales = program.relaxation.row_scales
    for row, (constraint, scale) in enumerate(zip(program.constraints, scales, strict=True)):
        entries, coefficients, lower, upper = program.rows[row]
        columns, values = np.array(entries, dtype=np.intp), np.array(coefficients) / scale
        matters = np.abs(values) * program.reach[columns] > NEGLIGIBLE
        columns, values, lower, upper = columns[matters], values[matters], lower / scale, upper / scale
        name, link = constraint.name, dict[int, float]()
        while True:
            small = np.abs(values) < _SMALL
            terms = dict(zip(columns[~small].tolist(), values[~small].tolist(), strict=True)) | link
            if small.any():
                terms[len(model.x)] = _SMALL
            rows.append((list(terms), list(terms.values()), lower, upper))
            row_names.append(name)
            if not small.any():
                break
            columns, values, link = columns[small], values[small] / _SMALL, {len(model.x): -1.0}
            name, helper = f"small_{name}", model.x[len(model.x)]
            ends = values * np.array([program.lower[columns], program.upper[columns]])
            helper.bounds = float(ends.min(axis=0).sum()), float(ends.max(axis=0).sum())
            names[helper] = f"sum_{name}"
            lower, upper = (0.0 if np.isfinite(side) else side for side in (lower, upper))
    add_rows(model, Rows.from_lists(rows))
    names.update((model.row[number], row_names[number]) for number in model.row)


def _written(model: Any, suffix: str, label: Any) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"program{suffix}"
        if suffix == ".lp":
            model.write(str(path), ProblemFormat.cpxlp, io_options={"labeler": label})
            return path.read_text()
        options = {"labeler": label, "skip_objective_sense": True}
        model.write(str(path), ProblemFormat.mps, io_options=options, int_marker=True)
        # Pyomo writes 10E20 for an integer without a bound, which GLPK takes at its word.
        text = re.sub(r"^ UI BOUND (\S+) 10E20$", r" PL BOUND \1", path.read_text(), flags=re.MULTILINE)
        return re.sub(r"^ LI BOUND (\S+) -10E20$", r" MI BOUND \1", text, flags=re.MULTILINE)
