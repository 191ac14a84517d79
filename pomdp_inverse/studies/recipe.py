"""How to build and solve a program, apart from the model, the policy and the belief."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

from pomdp_inverse.activity import limited_to
from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.inverse.blocks import BlockLike
from pomdp_inverse.inverse.evidence import Evidence
from pomdp_inverse.inverse.objectives import resolve_objectives
from pomdp_inverse.inverse.program import InverseProgram
from pomdp_inverse.inverse.result import Result
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import BeliefsLike, PolicyLike
from pomdp_inverse.process.unknowns import split_unknowns
from pomdp_inverse.solvers.solver import Solver, resolve_solver

Variant = Callable[[InverseProgram], object]


@dataclass(frozen=True)
class Recipe:
    """What a study repeats for each of its programs. It can be sent to another process."""

    building: Mapping[str, Any] = field(default_factory=dict)  # arguments of InverseProgram
    solving: Mapping[str, Any] = field(default_factory=dict)  # arguments of InverseProgram.solve
    blocks: Sequence[BlockLike] = ()
    variant: Variant | None = None  # edits each program after it is built

    @classmethod
    def of(cls, *, blocks: Sequence[BlockLike] = (), variant: Variant | None = None, **options: Any) -> "Recipe":
        """Sort `options` into those of `InverseProgram` and those of its `solve`."""
        building = list(inspect.signature(InverseProgram).parameters)[3:]
        solving = list(inspect.signature(InverseProgram.solve).parameters)[1:]
        for name in options:
            if name not in (*building, *solving):
                raise unknown_name("option", name, [*building, *solving, "blocks", "variant"])
        if "solver" in options:  # an object from SolverFactory may not travel to another process
            options["solver"] = resolve_solver(options["solver"])
        return cls(
            {name: value for name, value in options.items() if name in building},
            {name: value for name, value in options.items() if name in solving},
            tuple(blocks) if isinstance(blocks, Sequence) else (blocks,),
            variant,
        )

    @classmethod
    def given(cls, recipe: "Recipe | None", options: Mapping[str, Any]) -> "Recipe":
        """A study takes either."""
        if recipe is not None and options:
            raise InputError(f"Give either a recipe or options such as {next(iter(options))}, not both.")
        return recipe or cls.of(**options)

    def with_options(self, **options: Any) -> "Recipe":
        """A copy with these arguments of `InverseProgram` or of its `solve`."""
        changes = Recipe.of(**options)
        return replace(
            self, building={**self.building, **changes.building}, solving={**self.solving, **changes.solving}
        )

    def build(
        self, pomdp: POMDP, designated: PolicyLike | Sequence[Evidence], belief: BeliefsLike, *, quickly: bool = False
    ) -> InverseProgram:
        """With `quickly`, rows are generated rather than listed, where no code of the user's could notice."""
        if quickly:
            self.require_no_parameters(pomdp)
        defaults: dict[str, Any] = {"generate": True} if quickly and not self.users_code() else {}
        program = InverseProgram(pomdp, designated, belief, **{**defaults, **self.building})
        self.edit(program)
        return program

    def require_no_parameters(self, pomdp: POMDP) -> None:
        if split_unknowns(pomdp, self.building.get("unknown"))[1]:
            raise InputError("This study is for unknown rewards. To impute a parameter, use `profile`.")

    def users_code(self) -> list[object]:
        """The variant, and the blocks and objectives that are not ours."""
        given = self.solving.get("objective")
        parts = [*self.blocks, *([] if given is None else resolve_objectives(given))]
        theirs = [part for part in parts if not is_built_in(part) or getattr(part, "depends_on_policy", None) is None]
        return [*theirs, *([] if self.variant is None else [self.variant])]

    def edit(self, program: Any) -> None:
        """Add the blocks and apply the variant, to an `InverseProgram` or to anything that can stand in for one."""
        for block in self.blocks:
            program.add(block)
        if self.variant is not None:
            self.variant(program)

    @property
    def solver(self) -> Solver:
        given = self.solving
        return resolve_solver(
            given.get("solver", "highs"), given.get("options"), given.get("time_limit"), given.get("tee", False)
        )

    def time_limit(self) -> AbstractContextManager[None]:
        """Within this, building a program and solving it share the solver's time limit."""
        return limited_to(self.solver.time_limit)

    def solve(self, program: InverseProgram, **defaults: Any) -> Result:
        return program.solve(**{**defaults, **self.solving})


def is_built_in(part: object) -> bool:
    return type(part).__module__.startswith("pomdp_inverse.")
