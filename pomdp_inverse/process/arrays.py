"""Checked arrays and names, and arrays whose entries may be Pyomo expressions."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pomdp_inverse.errors import InputError, unknown_name

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]

# Published files round their probabilities; 1e-5 is what pomdp-solve lets through.
ROW_SUM_TOLERANCE = 1.0001e-5
Symbols = NDArray[Any]


def frozen(values: ArrayLike, what: str) -> Floats:
    """A read-only float copy."""
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be numbers in a rectangular array.") from None
    array.flags.writeable = False
    return array


def distinct_rows(rows: NDArray[Any]) -> tuple[Ints, Ints]:
    """The first of each set of equal rows, and each row's set. Comparing bytes is far quicker than `axis=0`."""
    whole = np.ascontiguousarray(rows).view(f"V{rows.itemsize * rows.shape[1]}").ravel()
    return np.unique(whole, return_index=True, return_inverse=True)[1:]


def without_round_off(beliefs: Floats) -> Floats:
    """Beliefs rounded so that equal ones are identical. The rounding is relative, since the rarest state can matter."""
    fractions, exponents = np.frexp(beliefs)
    return np.asarray(np.ldexp(np.round(fractions * 2**42), exponents))


def distinct_names(names: Iterable[str], kind: str) -> tuple[str, ...]:
    """The names as a tuple, refused where there are none or one repeats."""
    labels = tuple(str(name) for name in names)
    if not labels or not all(label.strip() for label in labels):
        raise InputError(f"Give at least one {kind}, and a name for each.")
    name, count = Counter(labels).most_common(1)[0]
    if count > 1:
        raise InputError(f"The {kind} {name!r} is listed {count} times. Give each its own name.")
    return labels


def position(name: str, names: Sequence[str], kind: str) -> int:
    """Where `name` stands among `names`."""
    if name not in names:
        raise unknown_name(kind, name, names)
    return names.index(name)


def are_distributions(array: Floats) -> Bools:
    """For each row, whether `distributions` would accept it."""
    return np.asarray((array >= 0).all(axis=-1) & (np.abs(array.sum(axis=-1) - 1) <= ROW_SUM_TOLERANCE))


def distributions(array: Floats, describe_row: Callable[[tuple[int, ...]], str], outcomes: Sequence[str]) -> Floats:
    """Check that the last axis holds probability distributions, and remove their rounding.

    `describe_row` puts an index over the other axes into the user's words.
    """
    invalid = np.argwhere(~((array >= 0) & (array <= 1 + ROW_SUM_TOLERANCE)))
    if len(invalid):
        *row, outcome = (int(i) for i in invalid[0])
        value = array[tuple(invalid[0])]
        fault = "missing" if np.isnan(value) else f"{value:.6g}"
        raise InputError(
            f"{describe_row(tuple(row))}: the probability of {outcomes[outcome]} is {fault}. Give a number from 0 to 1."
        )
    sums = array.sum(axis=-1, keepdims=True)
    uneven = np.argwhere(np.abs(sums - 1) > ROW_SUM_TOLERANCE)
    if len(uneven):
        index = tuple(int(i) for i in uneven[0][:-1])
        given = [f"{name} {p:.6g}" for name, p in zip(outcomes, array[index], strict=True) if p]
        if not given:
            raise InputError(f"{describe_row(index)}: the probabilities are missing. Give some that sum to 1.")
        raise InputError(
            f"{describe_row(index)}: the probabilities ({', '.join(given[:8])}"
            f"{', ...' if len(given) > 8 else ''}) sum to {array[index].sum():.8g}. Make them sum to 1."
        )
    # Rows that are already exact keep their bits.
    return frozen(array / np.where(np.abs(sums - 1) > 1e-15, sums, 1.0), "Probabilities")


@dataclass(frozen=True, eq=False)
class TermArrays:
    """A term's numbers, not checked. The axes are those of `Term`, each with the epoch's in front."""

    pattern: Symbols
    on_move: Symbols | None
    at_end: Symbols | None
    value: Symbols
    discount_rate: Symbols | None
    half_cycle: bool

    def sliced(self, part: Callable[[Symbols], Symbols]) -> "TermArrays":
        arrays: dict[str, Any] = {key: part(x) for key, x in vars(self).items() if isinstance(x, np.ndarray)}
        return replace(self, **arrays)


@dataclass(frozen=True, eq=False)
class ModelArrays:
    """A model's numbers, not checked. The axes are those of `Dynamics`, and the epochs all those of the model's file.

    They may hold Pyomo's expressions. In a batch, each array has an axis for the draw after the epoch's.
    """

    transition: Symbols
    rates: Symbols | None  # yearly
    observation: Symbols
    start: Symbols  # with one epoch
    discount: Symbols  # each epoch's factor
    terms: list[TermArrays]

    def sliced(self, part: Callable[[Symbols], Symbols]) -> "ModelArrays":
        arrays = {key: part(array) for key, array in vars(self).items() if isinstance(array, np.ndarray)}
        return replace(self, terms=[term.sliced(part) for term in self.terms], **arrays)


def is_number(entry: Any) -> bool:
    return isinstance(entry, int | float)


def dot(left: Iterable[Any], right: Iterable[Any]) -> Any:
    """A sum of products that leaves out the zeros, which would otherwise stay in an expression."""
    pairs = zip(left, right, strict=True)
    return sum((a * b for a, b in pairs if not (is_number(a) and a == 0) and not (is_number(b) and b == 0)), 0.0)


def action_index(action: str | int, actions: tuple[str, ...]) -> int:
    if isinstance(action, str):
        return position(action.strip(), actions, "action")
    if not (isinstance(action, int | np.integer | np.bool_) and 0 <= action < len(actions)):
        raise InputError(f"{action!r} is neither an action's name nor an index from 0 to {len(actions) - 1}.")
    return int(action)


def sum_by(groups: Ints, rows: Floats, n_groups: int) -> Floats:
    """Add up the `rows` of each group."""
    cells = groups[:, None] * rows.shape[1] + np.arange(rows.shape[1])
    return np.bincount(cells.ravel(), rows.ravel(), n_groups * rows.shape[1]).reshape(n_groups, -1).astype(float)
