"""The files that a command writes beside what it prints. Each is checked before the work starts."""

import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pomdp_inverse.cli.options import option
from pomdp_inverse.errors import require_extra

if TYPE_CHECKING:
    from pomdp_inverse.report.document import Document

Plot = Annotated[Path | None, option("Draw the result, as .png, .svg or .pdf.", "FILE")]


@dataclass(frozen=True)
class Files:
    plot: Plot = None
    report: Annotated[Path | None, option("Write one self-contained page.", "FILE.html")] = None
    out: Annotated[Path | None, option("Write the tables: a .csv, .xlsx or .tex file, or a folder.", "PATH")] = None

    def __post_init__(self) -> None:
        if not (self.plot or self.report or self.out):
            return
        from pomdp_inverse.formats.files import check_target
        from pomdp_inverse.report.export import check_tables_target
        from pomdp_inverse.report.pictures import SUFFIXES

        check_target(self.plot, SUFFIXES)
        check_target(self.report, (".html", ".htm"))
        check_tables_target(self.out)
        if self.plot or self.report:
            require_extra("matplotlib", "plot")

    def write(self, report: Callable[[], "Document"]) -> None:
        if not (self.plot or self.report or self.out):
            return
        from pomdp_inverse.report.export import write_tables
        from pomdp_inverse.report.html import write_page
        from pomdp_inverse.report.pictures import write_picture

        document = report()
        if self.out:
            write_tables(document.tables, self.out)
        if self.report:
            write_page(document, self.report, shlex.join(["pomdp-inverse", *sys.argv[1:]]))
        if self.plot and document.panels:
            write_picture(document.panels, self.plot)
        elif self.plot:
            print(f"There is nothing to draw, so {self.plot} was not written.", file=sys.stderr)
