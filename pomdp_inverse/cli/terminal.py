"""The terminal: stdout and stderr, which may be full or closed, and the progress that shows after two seconds."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from pomdp_inverse import InputError, activity

SECONDS_BETWEEN_LINES = 2.0
_SECONDS_BETWEEN_REDRAWS = 0.2


def require_stdout() -> None:
    """Raise InputError where stdout was closed before the program started."""
    if sys.stdout is None:
        raise InputError("Cannot write to stdout: it is closed.")


@contextmanager
def using_stdout() -> Iterator[None]:
    """Turn a failure of stdout into InputError."""
    try:
        yield
    except OSError as error:
        discard(sys.stdout)
        if isinstance(error, BrokenPipeError):  # its reader, such as `head`, has all that it wants
            raise SystemExit(1) from None
        raise InputError(f"Cannot write to stdout: {error.strerror}.") from None


def emit(text: str) -> None:
    """Print a result, with escapes for what stdout cannot encode. Raises InputError where it cannot be written."""
    encoding = sys.stdout.encoding or "utf-8"
    with using_stdout():
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def tell(message: str) -> None:
    """Print to stderr, if that can be done. A message that is lost must not stop the work."""
    if sys.stderr is None:
        return
    try:
        print(message, file=sys.stderr, flush=True)
    except OSError:
        discard(sys.stderr)


def discard(stream: TextIO) -> None:
    """Send what is left of a failed stream nowhere, or Python would try it again, and complain, as it exits."""
    with suppress(OSError), open(os.devnull, "w") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())


class _Display:
    """A bar on a terminal, and otherwise a line every few seconds. A thread draws it, so it never stalls."""

    def __init__(self) -> None:
        self.count: tuple[str, int, int] | None = None  # what is counted, how many are done, and of how many
        self._started, self._stopped = time.monotonic(), threading.Event()
        is_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._thread = threading.Thread(target=self._draw_bar if is_terminal else self._write_lines, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _words(self) -> str:
        counted = "" if self.count is None else "{}: {:,} of {:,}. ".format(*self.count)
        return f"[{time.monotonic() - self._started:.0f} s] {counted}{activity.current()}"

    def _write_lines(self) -> None:
        while not self._stopped.wait(SECONDS_BETWEEN_LINES):
            tell(self._words())

    def _draw_bar(self) -> None:
        if self._stopped.wait(SECONDS_BETWEEN_LINES):
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

        columns = BarColumn(20), TimeRemainingColumn(), TextColumn("{task.description}", markup=False)
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(self._words(), total=None)
            while not self._stopped.wait(_SECONDS_BETWEEN_REDRAWS):
                _, done, total = self.count or ("", 0, None)
                bar.update(task, description=self._words(), completed=done, total=total)


_displays: list[_Display] = []


@contextmanager
def showing_progress() -> Iterator[None]:
    activity.report("Working")
    _displays.append(_Display())
    try:
        yield
    finally:
        _displays.pop().stop()


def stop_progress() -> None:
    """Clear the display, before a command prints its answer."""
    for display in _displays:
        display.stop()


def counter(label: str) -> Callable[[int, int], None]:
    """A callback (done, total) that shows in the display."""

    def advance(done: int, total: int) -> None:
        activity.report("Working")
        for display in _displays:
            display.count = label, done, total

    return advance
