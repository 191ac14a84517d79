"""What a sweep's folder records of its study, so that it is resumed only by the same one.

Stored folders hold these digests, so what goes into them must not change.
"""

import hashlib
import inspect
import re
from collections.abc import Sequence

import numpy as np

from pomdp_inverse.forward.arithmetic import EXACT
from pomdp_inverse.inverse.rivals import BY_NAME, Rivals, resolve_rivals
from pomdp_inverse.inverse.rivals.base import listed_indices
from pomdp_inverse.process.pomdp import POMDP, BeliefsLike
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram
from pomdp_inverse.studies.recipe import Recipe
from pomdp_inverse.studies.variant import VariantFile


def study_identity(
    windows: list[POMDP], belief: BeliefsLike, recipe: Recipe, programs: Sequence[str]
) -> dict[str, str]:
    """The study, part by part. `programs` has a `program_digest` for each window."""
    building, solving = recipe.building, recipe.solving
    rivals = resolve_rivals(building.get("rivals") or "all", windows[0])
    listed: list[object] = [listed_indices(rivals, window) for window in windows]
    beliefs: list[object] = [vector for window in windows for vector in window.beliefs(belief).values()]
    return {
        "model": f"{windows[0].name} {' '.join(map(_model_digest, windows))}",
        "windows": ", ".join(window.timeline.label for window in windows),
        "beliefs": _digest(beliefs, [str(building.get("weights"))]),
        "program": " ".join(programs),
        "variant": _digest([], [_source_of(recipe.variant)]),
        "rivals": f"{rivals.description} {_digest(listed, _definition_of(rivals))}",
        "settings": f"{building.get('arithmetic', EXACT)}, {recipe.solver.name}, combine {solving.get('combine')}, "
        f"precision {solving.get('precision')}",
    }


def program_digest(matrix: MatrixProgram, costs: list[Cost], numbers: list[float]) -> str:
    rows = matrix.rows
    arrays = [matrix.lower, matrix.upper, matrix.integer, rows.columns, rows.values, rows.lower, rows.upper, numbers]
    arrays += [[*cost.linear, cost.constant, cost.maximize] for cost in costs]
    texts = [str(part.expr) for part in matrix.nonlinear] + [str(cost.expression) for cost in costs]
    return _digest(arrays, texts)


def _definition_of(rivals: Rivals) -> list[str]:
    """A user's set that is not listed is known only by its code and its settings."""
    if rivals.depends_on_policy is False or type(rivals) in BY_NAME.values():
        return []
    methods = [_source_of(member) for member in vars(type(rivals)).values() if inspect.isfunction(member)]
    return [*methods, re.sub(r" at 0x\w+", "", repr(sorted(vars(rivals).items())))]


def _source_of(code: object) -> str:
    """A user's code can treat each schedule differently, which the digest of one program would not show."""
    try:
        return code.source if isinstance(code, VariantFile) else inspect.getsource(code)  # type: ignore[arg-type]
    except (OSError, TypeError):
        return ""


def _model_digest(pomdp: POMDP) -> str:
    dynamics, patterns = pomdp.dynamics, [term.pattern for term in pomdp.terms]
    arrays = [dynamics.transition, dynamics.observation, pomdp.rewards, pomdp.discount, *patterns]
    return _digest(arrays, [pomdp.sense, dynamics.order, *pomdp.states, *pomdp.actions, *pomdp.term_names])


def _digest(arrays: list[object], texts: list[str]) -> str:
    """Numbers count to about nine digits, so that another machine's last bits do not make it another study."""
    digest = hashlib.sha256(repr(texts).encode())
    for array in arrays:
        fractions, exponents = np.frexp(np.asarray(array, dtype=float))
        digest.update((np.ldexp((fractions * 2**30).round(), exponents) + 0.0).astype("<f8").tobytes())
    return digest.hexdigest()[:16]
