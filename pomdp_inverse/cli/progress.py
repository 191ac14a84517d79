"""Showing what a command is doing, on stderr, once it has run for two seconds."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pomdp_inverse import activity
from pomdp_inverse.cli.streams import tell

SECONDS_BETWEEN_LINES = 2.0
_SECONDS_BETWEEN_REDRAWS = 0.2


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
