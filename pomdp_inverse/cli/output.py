"""Results go to stdout, and progress to stderr."""

import functools
import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from pomdp_inverse.cli.files import Files
from pomdp_inverse.errors import Interrupted

if TYPE_CHECKING:
    from pomdp_inverse.report.document import Document

_SECONDS_BETWEEN_LINES = 2.0


def show(
    as_json: bool, data: Any, document: Callable[[], "Document"], solved: bool = True, files: Files | None = None
) -> None:
    """Write any files, and print JSON or the report. What was not solved is still printed, and then exits with 1."""
    document = functools.cache(document)
    if files:
        files.write(document)
    if as_json:
        print(json.dumps(data, indent=1, allow_nan=False))
    else:
        from pomdp_inverse.report.text import print_document

        print_document(document())
    if not solved:
        raise typer.Exit(1)


@contextmanager
def resumable() -> Iterator[None]:
    """Say, when a study is stopped, that its finished work is kept."""
    try:
        yield
    except (Interrupted, KeyboardInterrupt) as stop:
        reason = str(stop).rstrip(".") or "Stopped"
        raise Interrupted(f"{reason}. What was finished is kept: run the same command again to resume.") from None


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """A callback (done, total): a bar on a terminal, and otherwise a line every few seconds."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(label, total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
        return
    last = time.monotonic()

    def report(done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            print(f"{label}: {done:,} of {total:,}", file=sys.stderr)

    yield report
