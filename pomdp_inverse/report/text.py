"""A report as text. It is apart from `rendering`, since it alone needs rich, which is slow to import."""

from __future__ import annotations

import io
import shutil
import sys
import textwrap
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from pomdp_inverse.report.sections import Facts, Paragraphs, Table, harmless, without_pictures

if TYPE_CHECKING:
    from pomdp_inverse.report.report import Report

_PIPED_WIDTH = 120
_NARROWEST_TEXT = 30
_MOST_LINES_OF_A_HEADING = 4


def render_text(report: Report, for_terminal: bool) -> str:
    is_terminal = for_terminal and sys.stdout.isatty()
    room = shutil.get_terminal_size().columns if is_terminal else _PIPED_WIDTH

    def lines(part: Text | RichTable, width: int = room) -> str:
        console = Console(file=(written := io.StringIO()), width=width, force_terminal=is_terminal, force_jupyter=False)
        console.print(part)
        return "\n".join(line.rstrip() for line in written.getvalue().splitlines())

    parts = [lines(_text(report.title, "bold"))]
    for section in without_pictures(report.sections):
        parts.append("")
        if section.title:
            parts.append(lines(_text(section.title, "bold")))
        if isinstance(section, Facts):
            parts.append(lines(_grid(list(section.rows), 2)))
        elif isinstance(section, Paragraphs):
            parts.append(lines(_grid([("-", item) for item in section.items], 1)))
        elif isinstance(section, Table):
            drawn = _table(section, room)
            parts.append(lines(drawn, drawn.width or room))
            if section.caption:
                parts.append(lines(_text(section.caption)))
    return "\n".join(parts)


def _text(words: object, style: str = "") -> Text:
    return Text(harmless(words), style)


def _grid(rows: list[tuple[str, str]], gap: int) -> RichTable:
    grid = RichTable.grid(padding=(0, gap))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*map(_text, row))
    return grid


def _table(table: Table, room: int) -> RichTable:
    """Headings take as few lines as let the table fit."""
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    cells, names = table.cells(), [str(column) for column in table.frame.columns]
    contents = [max(len(row[number]) for row in cells) for number in range(len(names))]
    least = [
        width if numeric else min(width, _NARROWEST_TEXT)
        for width, numeric in zip(contents, table.numeric, strict=True)
    ]
    for lines in range(1, _MOST_LINES_OF_A_HEADING + 1):
        headings = [_wrapped(name, width, lines) for name, width in zip(names, least, strict=True)]
        needed = sum(max([width, *map(len, heading)]) + 2 for width, heading in zip(least, headings, strict=True))
        if needed <= room:
            break
    else:
        drawn.width = needed  # better to run past the edge than to cut a number
    for heading, content, numeric in zip(headings, contents, table.numeric, strict=True):
        is_whole = numeric or content < _NARROWEST_TEXT
        title = _text("\n".join(heading))
        drawn.add_column(title, justify="right" if numeric else "left", overflow="fold", no_wrap=is_whole)
    for row in cells:
        drawn.add_row(*map(_text, row))
    return drawn


def _wrapped(heading: str, width: int, lines: int) -> list[str]:
    """In at most so many lines, as narrow as that allows, but no narrower than `width`."""
    widths = range(max(width, 1), len(heading) + 1)
    wrappings = (textwrap.wrap(heading, w, break_long_words=False, break_on_hyphens=False) for w in widths)
    return next((wrapping for wrapping in wrappings if len(wrapping) <= lines), [heading])
