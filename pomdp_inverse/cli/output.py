"""What a command writes: its files, its answer, and the progress that shows after two seconds.

Stdout and stderr may be full or closed, so everything is printed through `emit` and `tell`.
"""

import functools
import json
import os
import re
import shlex
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, TextIO

import typer

import pomdp_inverse as pi
from pomdp_inverse import InputError, activity
from pomdp_inverse.cli.options import Files
from pomdp_inverse.errors import Interrupted

# The library's messages speak of Python arguments. On the command line they should name its flags.
_FLAGS = {
    r'`(objective|versus|ranges|rivals|unknown|horizon|population)="([^"`]*)"`': r"--\1 \2",
    r'`terms?="([^"`]*)"`': r"--unknown \1",
    r"`(horizon|draws|samples|precision)=([\d.e+-]+)`": r"--\1 \2",
    r"`time_limit`": "--time-limit",
    r'`with_values\(\{"([^`]*)": X\}\)`': r"--set \1=X",
    r'`with_bounds\(\{"([^`]*)": \(LOW, HIGH\)\}\)`': r"--bounds \1=LOW:HIGH",
    r'`with_per\(\{"([^`]*)": "(\w+)"\}\)`': r"--per \1=\2",
    r"`profile`": "impute --route profile",
    r"`Result\.apply`": "--rewards",
    r"`write_policy`": "optimize --save",
    r"`(unknown|per|private|model|folds|bootstrap|ridge|seed|jobs|normalisation|step|recommendations)`": r"--\1",
    r"`(values|known)`": "--set",
    r"`overwrite=True`": "--overwrite",
}
_NO_FILES = Files()
SECONDS_BETWEEN_LINES = 2.0
_SECONDS_BETWEEN_REDRAWS = 0.2


def with_flags(message: str) -> str:
    for argument, flag in _FLAGS.items():
        message = re.sub(argument, flag, message)
    return message


def check_files(files: Files, tables: Sequence[str], *others: "pi.files.Output | None") -> None:
    """Refuse what may not be written. Call this once the inputs are read, and before the work starts.

    Args:
        tables: Every table that the report may have, in its order.
        others: The command's other outputs.
    """
    paths = [(files.plot, pi.report.PICTURES), (files.report, pi.report.PAGES), (files.out, pi.report.TABLES)]
    outputs = [*(pi.Report.output(path, tables, endings) for path, endings in paths if path), *filter(None, others)]
    if files.overwrite and not outputs:
        raise InputError("--overwrite is for the files that a command writes, and none is asked for. Leave it out.")
    pi.files.check_outputs(*(replace(output, overwrite=files.overwrite) for output in outputs))


def show(
    as_json: bool,
    data: Any,
    report: Callable[[], "pi.Report"],
    solved: bool = True,
    files: Files = _NO_FILES,
    write_others: Callable[[], None] | None = None,
) -> None:
    """Write the files, all or none, and print JSON or the report. What was not solved then exits with 1.

    Args:
        data: What `--json` prints.
        report: Makes the report, which JSON alone does not need.
        files: Where the report's picture, page and tables go.
        write_others: Writes the command's other files.
    """
    made = functools.cache(lambda: _for_the_command(report()))
    text = _json(data) if as_json else None
    try:
        with pi.files.all_or_nothing():
            activity.report("Writing the files")
            for path in filter(None, (files.out, files.report, files.plot)):
                if not made().save(path, overwrite=files.overwrite, allow_empty=True):
                    lack = "is nothing to draw" if path == files.plot else "are no tables"
                    tell(f"There {lack}, so {path} was not written.")
            if write_others:
                write_others()
    except InputError:
        _print(text, made)  # the work is done, so it is not lost with the files
        raise
    _print(text, made)
    if not solved:
        raise typer.Exit(1)


def _print(text: str | None, report: Callable[[], "pi.Report"]) -> None:
    text = report().to_text(for_terminal=True) if text is None else text
    for display in _displays:  # the answer must not be drawn over
        display.stop()
    emit(text)


def _for_the_command(report: "pi.Report") -> "pi.Report":
    sections = [
        replace(part, items=list(map(with_flags, part.items))) if isinstance(part, pi.report.Paragraphs) else part
        for part in report.sections
    ]
    return replace(report, sections=sections, command=shlex.join(["pomdp-inverse", *sys.argv[1:]]))


def _json(data: Any) -> str:
    try:
        return json.dumps(data, indent=1, allow_nan=False)
    except ValueError:
        raise InputError(
            "The answer holds a number that overflowed, which JSON cannot show. Give the rewards and their bounds in "
            "larger units."
        ) from None


@contextmanager
def resumable() -> Iterator[None]:
    """Say, when a study is stopped, that its finished work is kept."""
    try:
        yield
    except (Interrupted, KeyboardInterrupt) as stop:
        reason = str(stop).rstrip(".") or "Stopped"
        raise Interrupted(f"{reason}. What was finished is kept: run the same command again to resume.") from None


def emit(text: str) -> None:
    """Print a result, with escapes for what stdout cannot encode. Raises InputError where it cannot be written."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except OSError as error:
        discard(sys.stdout)
        if isinstance(error, BrokenPipeError):  # its reader, such as `head`, has all that it wants
            raise SystemExit(1) from None
        raise InputError(f"Cannot write to stdout: {error.strerror}.") from None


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


def counter(label: str) -> Callable[[int, int], None]:
    """A callback (done, total) that shows in the display."""

    def advance(done: int, total: int) -> None:
        activity.report("Working")
        for display in _displays:
            display.count = label, done, total

    return advance
