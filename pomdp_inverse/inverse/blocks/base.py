"""The base class of all blocks."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pyomo.environ as pyo
from pydantic import ConfigDict

from pomdp_inverse.errors import InputError
from pomdp_inverse.formulas import Formulas
from pomdp_inverse.inverse.components import PyomoBlock, PyomoExpression
from pomdp_inverse.part import Part

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram


class Block(Part, ABC):
    """A family of constraints, which `program.add` puts on the model as a named Pyomo Block.

    A subclass must define `build`, and may define the rest.
    """

    name = "block"
    _defining_methods = ("build",)
    __pydantic_config__ = ConfigDict(extra="forbid")  # model files' blocks are checked against the fields

    @abstractmethod
    def build(self, program: InverseProgram, block: PyomoBlock) -> None:
        """Declare the constraints, and any parameters and variables.

        Args:
            program: The `InverseProgram`.
            block: An empty Pyomo Block to declare them on.
        """

    def needs(self) -> Sequence[str]:
        """The terms of which at least one must be unknown for the block to say anything. By default, none."""
        return ()

    def describe(self, program: InverseProgram, block: PyomoBlock, index: Any) -> str | None:
        """Word one row of the constraint `block.rows`, for conflicts and duals.

        Args:
            program: The `InverseProgram`.
            block: The Pyomo Block that `build` filled.
            index: The row's index.

        Returns:
            A clause such as "cost does not fall at age 52". None, the default, shows the row's `doc` or expression.
        """
        return None

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas | None:
        """Write the family in symbols.

        Args:
            program: The `InverseProgram`.
            block: The Pyomo Block that `build` filled.

        Returns:
            Its constraints. None, the default, has the first few rows written out.
        """
        return None

    def notes(self, program: InverseProgram, block: PyomoBlock) -> Iterable[str]:
        """Comment on an answer, whose values are in the model's variables.

        Args:
            program: The `InverseProgram`.
            block: The Pyomo Block that `build` filled.

        Returns:
            Sentences for the result's notes. By default there are none.
        """
        return ()


def constraint_of(rows: Mapping[Any, PyomoExpression]) -> Any:
    """A Constraint with these rows by index. Unlike a rule that is a local function, a mapping can be pickled."""
    return pyo.Constraint(list(rows), rule=dict(rows) or None)


def parameter(value: float, what: str, least: float = -math.inf) -> Any:
    """A mutable Param, once `value` is checked."""
    if not (math.isfinite(value) and value >= least):
        raise InputError(f"The {what} is {value:g}. Give a finite number{' of at least 0' if least == 0 else ''}.")
    return pyo.Param(initialize=value, mutable=True)
