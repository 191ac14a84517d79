"""The errors that a user can fix, and the limits on size. Any other error that escapes the library is a bug."""

import difflib
import importlib.util
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

__all__ = ["Interrupted", "check_array", "located", "require_extra", "unknown_name"]

LIMITS = {
    "states": 5_000,
    "fully observed states": 200_000,
    "actions": 1_000,
    "observations": 5_000,
    "epochs": 10_000,
    "reward terms": 100_000,
}
MAX_ARRAY_ENTRIES = 50_000_000
MAX_FILE_BYTES = 200_000_000


class InputError(ValueError):
    """Bad input, as a `ValueError` whose message names the cause and, where there is one, the fix."""


class LimitError(InputError):
    """Input that exceeds a size limit, such as too many states or too many schedules to enumerate."""


class Senseless(InputError):
    """A policy whose numbers do not go together, as when it stops before it starts. A family leaves those out."""


class SolverError(InputError):
    """A solver that is not installed, or that cannot solve this kind of program."""


class Interrupted(RuntimeError):
    """A study stopped for a reason outside it, such as a full disk. What it had finished is kept."""


def require_extra(module: str, extra: str) -> None:
    """Raise `InputError` unless the optional `module` is installed. The message names the `extra` that has it."""
    if importlib.util.find_spec(module) is None:
        raise InputError(f'This needs {module}. From the project\'s folder, run: pip install ".[{extra}]"')


def unknown_name(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a `name` of some `kind`, such as "state", that is not among the `choices`.

    It suggests the nearest one.
    """
    names = list(choices)
    folded = {choice.casefold(): choice for choice in names}
    nearest = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    hint = f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
    listed = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
    offer = f"Choose from: {listed}." if names else "There are none."
    return InputError(f"Unknown {kind} {name!r}.{hint} {offer}")


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place`, such as a file or an entry, in front of any `InputError` that is raised in a `with` block."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{place}: {error}") from None


def check_count(kind: str, count: float) -> None:
    if count > LIMITS[kind]:
        raise LimitError(f"{count:,.0f} {kind} are past the limit of {LIMITS[kind]:,}.")


def check_array(what: str, shape: Sequence[int], fix: str = "Use a smaller model.") -> None:
    """Raise `LimitError` if an array of this `shape` would be too large, before any memory is taken for it.

    The message starts with `what` the array would hold, and ends with the `fix` that the user can make.
    """
    if math.prod(shape) > MAX_ARRAY_ENTRIES:
        sizes = " x ".join(f"{size:,}" for size in shape)
        raise LimitError(f"{what} would take {sizes} numbers, past the limit of {MAX_ARRAY_ENTRIES:,}. {fix}")


def check_precision(precision: float | None) -> None:
    if precision is not None and not 0 < precision < math.inf:
        raise InputError(f"The precision is {precision:g}. Give a positive number.")
