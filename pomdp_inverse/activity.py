"""What the library is busy with, and until when it may be. The command line shows the first after a while."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pomdp_inverse.errors import InputError, LimitError

__all__ = ["current", "deadline_after", "limited_to", "report", "require_time", "search_deadline", "searches_get"]

PATIENCE = 28.0  # seconds for the closed-loop searches of a question that has no time limit
_GRACE = 1.0  # seconds: work that has no partial answer is better finished than lost, if it is nearly done

_current: tuple[str, tuple[object, ...]] = ("Working", ())
_deadline = ContextVar("deadline", default=math.inf)
_search_deadline = ContextVar("search deadline", default=math.inf)


def report(template: str, *values: object) -> None:
    """Say what is going on. The `values` go into the `template` only if it is shown, so this is cheap in any loop."""
    global _current
    _current = template, values


def current() -> str:
    """What was last reported."""
    template, values = _current
    return template.format(*values)


def deadline_after(time_limit: float | None = None) -> float:
    """When to stop, on the clock of `time.monotonic`: after `time_limit` seconds, or sooner within `limited_to`.

    A limit that is not positive gives an `InputError`.
    """
    if time_limit is not None and not time_limit > 0:
        raise InputError(f"The time limit is {time_limit:g}. Give a positive number of seconds.")
    return min(time.monotonic() + (time_limit or math.inf), _deadline.get())


@contextmanager
def limited_to(time_limit: float | None) -> Iterator[None]:
    """Make all the building, solving and searching in a `with` block share one `time_limit`, in seconds."""
    token = _deadline.set(deadline_after(time_limit))
    try:
        yield
    finally:
        _deadline.reset(token)


@contextmanager
def searches_get(share: float) -> Iterator[None]:
    """Give the closed-loop searches in a `with` block this `share` of the time that is left for them.

    With no time limit, the outermost block has about half a minute to share out. The searches then settle for bounds.
    """
    now, end = time.monotonic(), min(_deadline.get(), _search_deadline.get())
    token = _search_deadline.set(now + share * (end - now if end < math.inf else PATIENCE))
    try:
        yield
    finally:
        _search_deadline.reset(token)


def search_deadline() -> float:
    """When the time of the innermost `searches_get` ends, on the clock of `time.monotonic`. Infinite outside any."""
    return _search_deadline.get()


def require_time(doing: str) -> None:
    """Raise `LimitError` once the time limit has passed, in work that has no partial answer. `doing` names it."""
    if time.monotonic() > _deadline.get() + _GRACE:
        raise LimitError(f"The time limit passed while {doing}, before there was any answer. Allow more time.")
