"""How to build and solve a program, apart from the model, the policy and the belief."""

from __future__ import annotations

import functools
import math
import traceback
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pomdp_inverse.activity import limited_to
from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.files.text import read_text
from pomdp_inverse.inverse.blocks import Anchored, BlockLike, Normalized, TiedTerminal
from pomdp_inverse.inverse.evidence import Evidence
from pomdp_inverse.inverse.objectives import ObjectiveLike, resolve_objectives
from pomdp_inverse.inverse.program import FromModel, InverseProgram
from pomdp_inverse.inverse.result import Result
from pomdp_inverse.inverse.solve.regret import known_regret
from pomdp_inverse.process.pomdp import EXACT, POMDP
from pomdp_inverse.process.reading import BeliefsLike, PolicyLike
from pomdp_inverse.process.unknowns import split_unknowns, unknown_terms
from pomdp_inverse.rivals.listed import Rivals
from pomdp_inverse.rivals.names import RivalsLike, default_rivals, resolve_rivals
from pomdp_inverse.solvers.solver import Solver, SolverLike, resolve_solver
from pomdp_inverse.workers import Progress

Variant = Callable[[InverseProgram], object]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to build and solve a program. The studies repeat one for many programs, and can send it to other processes.

    It takes every keyword of `InverseProgram`: `unknown`, `weights`, `rivals`, `tolerance`, `margin`, `value_bounds`,
    `order`, `without`, `arithmetic`, `generate`, `private` and `allowed_regret`. It also takes those of its `solve`:
    `objective`, `solver`, `options`, `tee`, `l1_penalty`, `combine`, `precision`, `ranges`, `leeway`, `diagnose` and
    `progress`. Where `combine` or `diagnose` is None, each study has its own default.

    Args:
        time_limit: In seconds, for building and solving each program.
        known: Terms to leave out of the model's default unknowns, as those that were given a value.
        tie_terminal: Whether also to impute each terminal term that follows an unknown one, as its last epoch's reward.
        normalize: What the unknown terms' means add up to, in place of any scale that the model declares.
        blocks: More families of constraints, each as for `InverseProgram.add`.
        variant: A function that edits each program after it is built, or its place as "FILE.py:FUNCTION". If it does
            the same whichever policy is designated, set its attribute `depends_on_policy` to False for a faster sweep.

    Raises:
        InputError: If the solver or the variant cannot be read.
    """

    unknown: Iterable[str] | str | None = None
    weights: Sequence[float] | None = None
    rivals: RivalsLike | None = None
    tolerance: float | FromModel | None = "model"
    margin: float = 0.0
    value_bounds: tuple[float, float] | FromModel | None = "model"
    order: bool = True
    without: Sequence[str] = ()
    arithmetic: str | None = None
    generate: bool | None = None
    private: Iterable[str] | str | None = None
    allowed_regret: float = 0.0
    objective: ObjectiveLike = None
    solver: SolverLike = "highs"
    options: Mapping[str, object] | None = None
    time_limit: float | None = None
    tee: bool = False
    l1_penalty: float = 0.0
    combine: Literal["joint", "average"] | None = None
    precision: float | None = None
    ranges: Literal["auto", "outer", "exact", "none"] = "auto"
    leeway: float | None = None
    diagnose: bool | None = None
    progress: Progress | None = None
    known: Collection[str] = ()
    tie_terminal: bool = False
    normalize: float | None = None
    blocks: Sequence[BlockLike] = ()
    variant: Variant | str | None = None

    def __post_init__(self) -> None:
        # An object from SolverFactory may not travel to another process, and a `Solver` does.
        object.__setattr__(self, "solver", resolve_solver(self.solver))
        object.__setattr__(self, "blocks", tuple(self.blocks) if isinstance(self.blocks, Sequence) else (self.blocks,))
        if isinstance(self.variant, str):
            object.__setattr__(self, "variant", VariantFile.parse(self.variant))

    def with_options(self, **options: Any) -> Recipe:
        """Copy the recipe with some changes.

        Args:
            options: Any of its arguments.

        Returns:
            The copy.

        Raises:
            InputError: If there is no such argument.
        """
        for name in options.keys() - vars(self).keys():
            raise unknown_name("option", name, vars(self))
        return replace(self, **options)

    def imputed(self, pomdp: POMDP) -> tuple[list[str], list[str]]:
        """Work out what is unknown in a model.

        Args:
            pomdp: The process.

        Returns:
            The names of the unknown terms, and those of the unknown parameters.

        Raises:
            InputError: If a name does not fit the model, nothing is left to impute, or no terminal term can be tied.
        """
        named, parameters = split_unknowns(pomdp, self.unknown)
        terms = unknown_terms(pomdp, named, may_be_none=named is not None)
        if named is None and not (terms := [name for name in terms if name not in self.known]):
            raise InputError("`known` leaves no default unknown to impute. Choose a term, and list it in `unknown`.")
        tied = [term.name for term in pomdp.terms if self.tie_terminal and term.follows in terms]
        if self.tie_terminal and not tied:
            raise InputError("There is no terminal term to tie: none follows an unknown term. Set its `follows`.")
        return list(dict.fromkeys(terms + tied)), parameters

    def build(
        self, pomdp: POMDP, designated: PolicyLike | Sequence[Evidence], belief: BeliefsLike = None
    ) -> InverseProgram:
        """Build the `InverseProgram` of `pomdp`, `designated` and `belief`, add the blocks and apply the variant.

        The recipe's objective becomes the program's default. To solve with its other options, pass `**recipe.solving`.
        """
        options = {name: getattr(self, name) for name in _BUILDING}
        blocks = [*self.blocks]
        if self.known or self.tie_terminal:
            terms, parameters = self.imputed(pomdp)
            options["unknown"] = terms + parameters
            blocks += [TiedTerminal(t.name) for t in pomdp.terms if self.tie_terminal and t.follows in terms]
        if self.normalize is not None:
            options["without"] = [*self.without, Anchored.name, Normalized.name]
            blocks.insert(len(self.blocks), Normalized(self.normalize))
        program = InverseProgram(pomdp, designated, belief, **options)
        for block in blocks:
            program.add(block)
        if callable(self.variant):
            self.variant(program)
        if self.objective is not None:
            program.stages.chosen = self.objective
        return program

    @property
    def solving(self) -> dict[str, Any]:
        """Its arguments for `InverseProgram.solve`."""
        return {name: getattr(self, name) for name in _SOLVING if getattr(self, name) is not None}

    def limited(self) -> AbstractContextManager[None]:
        """A `with` block in which building a program and solving it share the time limit."""
        return limited_to(self._solver.time_limit)

    def solve(self, pomdp: POMDP, designated: PolicyLike | Sequence[Evidence], belief: BeliefsLike = None) -> Result:
        """Build the program of `pomdp`, `designated` and `belief`, solve it, and give the result."""
        with self.limited():
            return self.build(pomdp, designated, belief).solve(**self.solving)

    def for_many(self, pomdp: POMDP) -> Recipe:
        """Prepare to solve many programs for unknown rewards, of which only the answers are wanted.

        Args:
            pomdp: Their process.

        Returns:
            A copy that generates rows rather than lists them, wherever none of your own code could notice.

        Raises:
            InputError: If a parameter is unknown.
        """
        if split_unknowns(pomdp, self.unknown)[1]:
            raise InputError("This study is for unknown rewards. To impute a parameter, use `profile`.")
        is_free = self.generate is None and self.variant is None and not self._users_parts()
        return replace(self, generate=True) if is_free else self

    def plain_rivals(self, pomdp: POMDP, evidence: Sequence[Evidence]) -> Rivals | None:
        """Tell whether a study may find the least regret without a Pyomo model.

        Args:
            pomdp: The process.
            evidence: The designated policies.

        Returns:
            The rivals, if the program only holds one policy from one belief against a built-in set, which is the same
            at any values of the parameters. None if anything else has been asked for, such as a margin or a block.
        """
        free = {name: getattr(self, name) for name in ("objective", "rivals", "unknown", "known", "ranges", "leeway")}
        (item, *others), defaults = evidence, pomdp.defaults
        if self != Recipe(**free, arithmetic=self.arithmetic and EXACT) or self._users_parts() or others:
            return None
        if defaults.blocks or defaults.value_bounds or item.process is not None or len(pomdp.beliefs(item.belief)) > 1:
            return None
        if pomdp.timeline.is_endless or pomdp.fully_observed or pomdp.arithmetic != EXACT:
            return None
        rivals = resolve_rivals(self.rivals or default_rivals(pomdp, [pomdp.reacts(item.policy)]), pomdp)
        is_fixed = is_built_in(rivals) and rivals.depends_on_policy is False and not rivals._follow_the_belief(pomdp)
        return rivals if is_fixed else None

    def least_regret(self, pomdp: POMDP, evidence: Sequence[Evidence]) -> tuple[float, float, float]:
        """Solve for the regret alone, where that is the objective. If `unknown` is empty, that is one forward solve.

        Args:
            pomdp: The process.
            evidence: The designated policies.

        Returns:
            The least regret that was proven, the most that it can be, and how much counts as none. The first two are
            infinite if no rewards meet the constraints.
        """
        if not self.unknown:
            with self.limited():
                return known_regret(self, pomdp, evidence)
        result = replace(self.for_many(pomdp), diagnose=False, ranges="none").solve(pomdp, evidence)
        regret = math.inf if result.status == "infeasible" else result.objective or 0.0
        return regret, regret if result.status == "optimal" else math.inf, result.precision

    @property
    def _solver(self) -> Solver:
        return resolve_solver(self.solver, self.options, self.time_limit, self.tee)

    def _users_parts(self) -> list[object]:
        """The blocks and objectives that are not ours."""
        parts = [*self.blocks, *([] if self.objective is None else resolve_objectives(self.objective))]
        return [part for part in parts if not is_built_in(part) or getattr(part, "depends_on_policy", None) is None]


_BUILDING = (
    *("unknown", "weights", "rivals", "tolerance", "margin", "value_bounds", "order", "without", "arithmetic"),
    *("generate", "private", "allowed_regret"),
)
_SOLVING = (
    *("objective", "solver", "options", "time_limit", "tee", "l1_penalty", "combine", "precision", "ranges"),
    *("leeway", "diagnose", "progress"),
)


def is_built_in(part: object) -> bool:
    return type(part).__module__.startswith("pomdp_inverse.")


@dataclass(frozen=True)
class VariantFile:
    """A variant in a Python file, written as "FILE.py:FUNCTION". It carries the text, so workers need no copy."""

    path: str
    function: str
    source: str

    @classmethod
    def parse(cls, text: str) -> VariantFile:
        path, colon, function = text.rpartition(":")
        if not colon or not function.isidentifier():
            raise InputError(f"Cannot read the variant {text!r}. Write FILE.py:FUNCTION.")
        return cls(path, function, read_text(Path(path)))

    @property
    def depends_on_policy(self) -> object:
        """Asked only once the function has been called, so the file is known to run."""
        return getattr(_run(self.source, self.path)[self.function], "depends_on_policy", None)

    def __call__(self, program: InverseProgram) -> None:
        with located(self.path):
            try:
                names = _run(self.source, self.path)
                if not callable(names.get(self.function)):
                    raise unknown_name("function", self.function, [n for n, value in names.items() if callable(value)])
                names[self.function](program)
            except InputError:
                raise
            except Exception as error:  # the user's code can fail in any way
                lines = [
                    frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self.path
                ]
                raise InputError(f"{f'line {lines[-1]}: ' if lines else ''}{type(error).__name__}: {error}") from None


@functools.cache
def _run(source: str, path: str) -> dict[str, Any]:
    names: dict[str, Any] = {"__name__": __name__, "__file__": path}
    exec(compile(source, path, "exec"), names)
    return names
