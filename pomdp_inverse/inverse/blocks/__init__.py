"""Families of constraints on the rewards. Each fills one named Pyomo Block.

Attributes:
    BY_NAME: The classes of the built-in blocks, by their `type` in a model file.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import pyomo.environ as pyo
from pydantic import TypeAdapter, ValidationError

from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.inverse.blocks.base import Block
from pomdp_inverse.inverse.blocks.level import Anchored, Fixed, Normalized, TiedTerminal
from pomdp_inverse.inverse.blocks.shape import MaxChange, Monotone, Ordered, Smoothed
from pomdp_inverse.inverse.components import PyomoBlock
from pomdp_inverse.part import Part
from pomdp_inverse.process.unknowns import Unknowns, unknown_terms

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram

__all__ = [
    "BY_NAME",
    "Anchored",
    "Block",
    "Fixed",
    "MaxChange",
    "Monotone",
    "Normalized",
    "Ordered",
    "Smoothed",
    "TiedTerminal",
    "declared_blocks",
]

BlockLike = Block | Callable[[Any, PyomoBlock], None]
BY_NAME: dict[str, type[Block]] = {
    kind.name: kind for kind in (Ordered, Monotone, MaxChange, Smoothed, Fixed, Normalized, Anchored, TiedTerminal)
}


def add_block(program: InverseProgram, block: BlockLike, name: str | None = None) -> PyomoBlock:
    """What `InverseProgram.add` does. A block that fails to build leaves nothing behind."""
    if isinstance(block, type) or hasattr(block, "ctype") or not (isinstance(block, Block) or callable(block)):
        raise InputError(
            "add() takes a block such as Monotone(term, direction), or a function (program, block). Put a Pyomo "
            "component on program.model directly."
        )
    m = program.model
    if name is None:
        stem = block.name if isinstance(block, Block) else getattr(block, "__name__", "block")
        candidates = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        name = next(candidate for candidate in candidates if not hasattr(m, candidate))
    if hasattr(m, name):
        raise InputError(f"The model already has a component named {name!r}. Choose another name.")
    if isinstance(block, Block) and not _has_an_unknown(block, program.unknowns):
        raise InputError(
            f"The block {block.name} needs {' or '.join(block.needs())} to be unknown. Add it to `unknown`."
        )
    component = pyo.Block(concrete=True)
    m.add_component(name, component)
    try:
        (block.build if isinstance(block, Block) else block)(program, component)
    except BaseException:
        m.del_component(name)
        raise
    program.blocks[name] = block if isinstance(block, Block) else Part()
    if not isinstance(block, Block):
        program.blocks[name].depends_on_policy = getattr(block, "depends_on_policy", None)
    component.rows_as_built = len(list(component.component_data_objects(pyo.Constraint)))
    rows = component.component("rows")
    if isinstance(block, Block) and rows is not None:
        program.row_descriptions.setdefault(rows, partial(block.describe, program, component))
    return component


def add_declared_blocks(program: InverseProgram, order: bool = True, without: Sequence[str] = ()) -> None:
    """Add the blocks that the program's POMDP declares. `InverseProgram` documents the arguments."""
    with located(f"{program.pomdp.name}: inverse.blocks"):
        for block in declared_blocks(program.unknowns, without if order else [*without, Ordered.name]):
            add_block(program, block)


def declared_blocks(unknowns: Unknowns, without: Sequence[str] = ()) -> list[Block]:
    """The blocks that a model declares, less the types in `without` and those on known terms alone.

    A normalisation is for the model's own unknowns. With others, the terms left known set the scale. The model is that
    of `unknowns`, and a block that does not fit it gives an `InputError`.
    """
    left_out = {_kind(name) for name in without}
    if list(unknowns.names) != unknown_terms(unknowns.pomdp):
        left_out |= {Anchored, Normalized}
    blocks = []
    for entry in unknowns.pomdp.defaults.blocks:
        arguments = dict(entry)
        kind = _kind(str(arguments.pop("type", "")))
        try:
            block = TypeAdapter(kind).validate_python(arguments)
        except ValidationError as error:
            fault = error.errors()[-1]
            raise InputError(f"{kind.name}, `{fault['loc'][0]}`: {fault['msg']}.") from None
        if _has_an_unknown(block, unknowns) and kind not in left_out:
            blocks.append(block)
    return blocks


def _kind(name: str) -> type[Block]:
    if name not in BY_NAME:
        raise unknown_name("block type", name, BY_NAME)
    return BY_NAME[name]


def _has_an_unknown(block: Block, unknowns: Unknowns) -> bool:
    needed = {unknowns.pomdp.term(name).name for name in block.needs()}
    return not needed or not needed.isdisjoint(unknowns.names)
