"""What a sweep's folder records of its study, so that it is resumed only by the same one.

Stored folders hold these digests, so what goes into them must not change.
"""

from __future__ import annotations

import hashlib
import inspect
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from pomdp_inverse.inverse.recipe import VariantFile, is_built_in
from pomdp_inverse.part import Part
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import BeliefsLike, looked_up
from pomdp_inverse.process.rules import Rule
from pomdp_inverse.rivals.listed import Rivals, listed_indices
from pomdp_inverse.rivals.names import default_rivals, resolve_rivals
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram

if TYPE_CHECKING:
    from pomdp_inverse.inverse.every_schedule import EverySchedule


def study_identity(windows: Sequence[EverySchedule], belief: BeliefsLike) -> dict[str, str]:
    """The study, part by part. The digest of a compiled program says all. Of any other, the user's code counts too."""
    pomdps, recipe = [window.pomdp for window in windows], windows[0].recipe
    rivals = resolve_rivals(recipe.rivals or default_rivals(pomdps[0], [False]), pomdps[0])
    listed: list[object] = [listed_indices(rivals, pomdp) for pomdp in pomdps]
    beliefs: list[object] = [vector for pomdp in pomdps for vector in pomdp.beliefs(belief).values()]
    code = recipe._users_parts() + ([] if is_built_in(rivals) else [rivals])
    return {
        "model": f"{pomdps[0].name} {' '.join(map(_model_digest, pomdps))}",
        "windows": ", ".join(pomdp.timeline.label for pomdp in pomdps),
        "beliefs": _digest(beliefs, [str(recipe.weights)]),
        "program": " ".join(window._digest for window in windows),
        "variant": _digest([], [_source_of(recipe.variant)]),
        "rivals": _digest(listed, _closed_loop_rivals(rivals, pomdps[0])),
        "own code": _digest([], [] if all(w.is_compiled for w in windows) else list(map(_definition_of, code))),
        "settings": f"{pomdps[0].arithmetic}, {recipe._solver.name}, combine {recipe.combine}, "
        f"precision {recipe.precision}",
    }


def _closed_loop_rivals(rivals: Rivals, pomdp: POMDP) -> list[str]:
    """What defines each rival in a list that has closed-loop ones. They have no action indices."""
    listed = rivals.policies(pomdp)
    if not any(map(pomdp.reacts, listed)):
        return []
    rules = [looked_up(pomdp, item) for item in listed]
    return [_definition_of(_as_stored(rule)) + _source_of(getattr(rule, "function", None)) for rule in rules]


def _as_stored(policy: object) -> str:
    if isinstance(policy, Rule) and policy.follow_up_until is None:
        return f"Rule(routine={policy.rule!r}, after={policy.after!r})"
    return str(policy)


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
    dynamics, patterns = pomdp.dynamics, [np.asarray(term.pattern) for term in pomdp.terms]
    for k, term in enumerate(pomdp.terms):
        on_move = None if term.on_move is None else dynamics.by_start_and_end(term.on_move)
        if counts := [array for array in (on_move, term.at_end) if array is not None]:
            patterns.append(np.append(k, sum(counts)))
    patterns += [np.array([k]) for k, term in enumerate(pomdp.terms) if term.half_cycle]
    patterns += [] if pomdp._drift is None else [pomdp._drift]
    arrays = [dynamics.transition, dynamics.observation, pomdp.rewards, pomdp.discount, *patterns]
    return _digest(arrays, [pomdp.sense, dynamics.order, *pomdp.states, *pomdp.actions, *pomdp.term_names])


def _digest(arrays: list[object], texts: list[str]) -> str:
    """Numbers count to about nine digits, so that another machine's last bits do not make it another study."""
    digest = hashlib.sha256(repr(texts).encode())
    for array in arrays:
        fractions, exponents = np.frexp(np.asarray(array, dtype=float))
        digest.update((np.ldexp((fractions * 2**30).round(), exponents) + 0.0).astype("<f8").tobytes())
    return digest.hexdigest()[:16]
