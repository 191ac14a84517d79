"""A model's arrays as plain objects, so that an entry may be an expression in unknown parameters."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

Symbols = NDArray[Any]


@dataclass(frozen=True, eq=False)
class SymbolicTerm:
    """The axes are those of `Term`, each with the epoch's in front."""

    pattern: Symbols
    on_move: Symbols | None
    at_end: Symbols | None
    value: Symbols


@dataclass(frozen=True, eq=False)
class SymbolicModel:
    """The axes are those of `Dynamics`. The epochs are all those of the model's file, whatever its window."""

    transition: Symbols
    rates: Symbols | None  # the moves that they make in an epoch, after `transition`
    observation: Symbols
    start: list[Any]
    discount: Any
    terms: list[SymbolicTerm]


def is_number(entry: Any) -> bool:
    return isinstance(entry, int | float)


def dot(left: Iterable[Any], right: Iterable[Any]) -> Any:
    """A sum of products that leaves out the zeros, which would otherwise stay in an expression."""
    pairs = zip(left, right, strict=True)
    return sum((a * b for a, b in pairs if not (is_number(a) and a == 0) and not (is_number(b) and b == 0)), 0.0)
