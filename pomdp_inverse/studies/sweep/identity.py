"""What a sweep's folder records of its study, so that it is resumed only by the same one.

Stored folders hold these digests, so what goes into them must not change.
"""

import hashlib
import inspect
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from pomdp_inverse.forward.arithmetic import EXACT
from pomdp_inverse.inverse.part import Part
from pomdp_inverse.inverse.rivals import resolve_rivals
from pomdp_inverse.inverse.rivals.base import listed_indices
from pomdp_inverse.inverse.rivals.policies import listed_policies
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import BeliefsLike
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram
from pomdp_inverse.studies.recipe import Recipe, is_built_in
from pomdp_inverse.studies.variant import VariantFile


def study_identity(
    windows: list[POMDP], belief: BeliefsLike, recipe: Recipe, programs: Sequence[str], is_compiled: bool
) -> dict[str, str]:
    """The study, part by part. `programs` has a `program_digest` for each window.

    That digest says all about a program that `is_compiled` once. Of any other, the user's code is recorded too.
    """
    building, solving = recipe.building, recipe.solving
    rivals = resolve_rivals(building.get("rivals") or "all", windows[0])
    listed: list[object] = [listed_indices(rivals, window) for window in windows]
    beliefs: list[object] = [vector for window in windows for vector in window.beliefs(belief).values()]
    code = [part for part in recipe.users_code() if part is not recipe.variant]
    code += [] if is_built_in(rivals) else [rivals]
    return {
        "model": f"{windows[0].name} {' '.join(map(_model_digest, windows))}",
        "windows": ", ".join(window.timeline.label for window in windows),
        "beliefs": _digest(beliefs, [str(building.get("weights"))]),
        "program": " ".join(programs),
        "variant": _digest([], [_source_of(recipe.variant)]),
        "rivals": f"{rivals.description} {_digest(listed, _reacting_rivals(building.get('rivals'), windows[0]))}",
        "objective, blocks or rivals": _digest([], [] if is_compiled else [_definition_of(part) for part in code]),
        "settings": f"{building.get('arithmetic', EXACT)}, {recipe.solver.name}, combine {solving.get('combine')}, "
        f"precision {solving.get('precision')}",
    }


def _reacting_rivals(given: Any, pomdp: POMDP) -> list[str]:
    """What defines each rival in a list that has some that react. They have no action indices."""
    listed = listed_policies(resolve_rivals(given or "all", pomdp), pomdp)
    if not any(map(pomdp.reacts, listed)):
        return []
    rules = [pomdp._looked_up(item) for item in listed]
    return [_definition_of(str(rule)) + _source_of(getattr(rule, "function", None)) for rule in rules]


def program_digest(matrix: MatrixProgram, costs: list[Cost], numbers: list[float]) -> str:
    rows = matrix.rows
    arrays = [matrix.lower, matrix.upper, matrix.integer, rows.columns, rows.values, rows.lower, rows.upper, numbers]
    arrays += [[*cost.linear, cost.constant, cost.maximize] for cost in costs]
    texts = [str(part.expr) for part in matrix.nonlinear] + [str(cost.expression) for cost in costs]
    return _digest(arrays, texts)


def _definition_of(thing: object) -> str:
    """A function's source, an extension's methods and settings, or else a value as it prints."""
    if inspect.isfunction(thing):
        return _source_of(thing)
    if not isinstance(thing, Part):
        return re.sub(r" at 0x\w+", "", repr(thing))
    theirs = [kind for kind in type(thing).__mro__ if kind.__module__.partition(".")[0] != "pomdp_inverse"]
    methods = [member for kind in theirs for member in vars(kind).values() if inspect.isfunction(member)]
    return repr([*map(_source_of, methods), *((name, _definition_of(value)) for name, value in vars(thing).items())])


def _source_of(code: object) -> str:
    """A user's code can treat each schedule differently, which the digest of one program would not show."""
    try:
        return code.source if isinstance(code, VariantFile) else inspect.getsource(code)  # type: ignore[arg-type]
    except (OSError, TypeError):
        return ""


def _model_digest(pomdp: POMDP) -> str:
    dynamics, patterns = pomdp.dynamics, [term.pattern for term in pomdp.terms]
    for k, term in enumerate(pomdp.terms):
        on_move = None if term.on_move is None else dynamics.by_start_and_end(term.on_move)
        if counts := [array for array in (on_move, term.at_end) if array is not None]:
            patterns.append(np.append(k, sum(counts)))
    patterns += [np.array([k]) for k, term in enumerate(pomdp.terms) if term.half_cycle]
    arrays = [dynamics.transition, dynamics.observation, pomdp.rewards, pomdp.discount, *patterns]
    return _digest(arrays, [pomdp.sense, dynamics.order, *pomdp.states, *pomdp.actions, *pomdp.term_names])


def _digest(arrays: list[object], texts: list[str]) -> str:
    """Numbers count to about nine digits, so that another machine's last bits do not make it another study."""
    digest = hashlib.sha256(repr(texts).encode())
    for array in arrays:
        fractions, exponents = np.frexp(np.asarray(array, dtype=float))
        digest.update((np.ldexp((fractions * 2**30).round(), exponents) + 0.0).astype("<f8").tobytes())
    return digest.hexdigest()[:16]
