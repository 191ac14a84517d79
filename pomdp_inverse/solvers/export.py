"""LP and MPS files with readable names."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from pyomo.common.collections import ComponentMap
from pyomo.opt import ProblemFormat

from pomdp_inverse.errors import InputError
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram
from pomdp_inverse.solvers.mirror import mirror

_FORMATS = {".lp": ProblemFormat.cpxlp, ".mps": ProblemFormat.mps}
_LONGEST_NAME = 90  # CBC's reader allows 100 characters, with the writer's prefix


def write_program(program: MatrixProgram, cost: Cost, path: Path) -> None:
    """Write the rows scaled, as the solvers get them, and the variables and objective in their own units."""
    if program.nonlinear or cost.expression is not None:
        raise InputError("LP and MPS files cannot hold this nonlinear program. Use program.model.write('x.nl').")
    units = np.ones(len(program.variables))
    model = mirror(program, program.rows.scaled(units)[0], units, cost, 1.0)
    model.objective.expr += cost.constant
    originals = ComponentMap(zip(model.x.values(), program.variables, strict=True))
    originals.update((model.row[number], program.constraints[number]) for number in model.row)
    taken: set[str] = set()

    def label(component: Any) -> str:
        name = originals.get(component, component).name.translate(str.maketrans("[]", "()", "'\""))
        name = re.sub(r"[^A-Za-z0-9().]", "_", name)[:_LONGEST_NAME]
        name += f"_{len(taken)}" if name in taken else ""
        taken.add(name)
        return str(name)

    model.write(str(path), format=_FORMATS[path.suffix.lower()], io_options={"labeler": label})
