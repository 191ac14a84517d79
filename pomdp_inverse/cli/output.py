"""A command's answer: its files, and what it prints."""

import functools
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import typer

from pomdp_inverse import activity
from pomdp_inverse.cli.files import ReportOutputs
from pomdp_inverse.cli.flags import with_flags
from pomdp_inverse.cli.progress import stop_progress
from pomdp_inverse.cli.streams import emit, using_stdout
from pomdp_inverse.errors import InputError, Interrupted

if TYPE_CHECKING:
    from pomdp_inverse.report.document import Document


def show(
    as_json: bool,
    data: Any,
    document: Callable[[], "Document"],
    solved: bool = True,
    outputs: ReportOutputs | None = None,
    write_others: Callable[[], None] | None = None,
) -> None:
    """Write the files, all or none, and print JSON or the report. What was not solved then exits with 1.

    Args:
        data: What `--json` prints.
        document: Makes the report, which JSON alone does not need.
        outputs: Where the report's picture, page and tables go.
        write_others: Writes the command's other files.
    """
    from pomdp_inverse.formats.outputs import all_or_nothing

    make, document = document, functools.cache(lambda: _with_flags(make()))
    text = _json(data) if as_json else None
    try:
        with all_or_nothing():
            activity.report("Writing the files")
            if outputs:
                outputs.write(document)
            if write_others:
                write_others()
    except InputError:
        _print(text, document)  # the work is done, so it is not lost with the files
        raise
    _print(text, document)
    if not solved:
        raise typer.Exit(1)


def _print(text: str | None, document: Callable[[], "Document"]) -> None:
    if text is None:
        from pomdp_inverse.report.text import render_text

        with using_stdout():  # Rich touches it even as it only lays the text out
            text = render_text(document())
    stop_progress()
    emit(text)


def _with_flags(document: "Document") -> "Document":
    from pomdp_inverse.report.document import Paragraphs

    sections = [
        replace(part, items=list(map(with_flags, part.items))) if isinstance(part, Paragraphs) else part
        for part in document.sections
    ]
    return replace(document, sections=sections)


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
