"""The errors that a user can fix. Anything else that escapes the library is a bug."""

import difflib
import importlib.util
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad input, as a `ValueError` whose message names the cause and, where there is one, the fix."""


class LimitError(InputError):
    """Input that exceeds a size limit, such as too many states or too many schedules to enumerate."""


class SolverError(InputError):
    """A solver that is not installed, or that cannot solve this kind of program."""


class Interrupted(RuntimeError):
    """A study stopped for a reason outside it, such as a full disk. What it had finished is kept."""


def require_extra(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise InputError(f'This needs {module}. From the project\'s folder, run: pip install ".[{extra}]"')


def unknown_name(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest one suggested."""
    names = list(choices)
    folded = {choice.casefold(): choice for choice in names}
    nearest = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    hint = f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
    listed = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
    offer = f"Choose from: {listed}." if names else "There are none."
    return InputError(f"Unknown {kind} {name!r}.{hint} {offer}")


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place`, such as a file or an entry, in front of any input error raised inside."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{place}: {error}") from None
