"""The files that a command writes beside what it prints."""

import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pomdp_inverse.cli.options import Overwrite, option
from pomdp_inverse.cli.streams import tell
from pomdp_inverse.errors import require_extra

if TYPE_CHECKING:
    from pomdp_inverse.formats.outputs import Output
    from pomdp_inverse.report.document import Document

Plot = Annotated[Path | None, option("Draw the result, as .png, .svg or .pdf.", "FILE")]


@dataclass(frozen=True)
class Files:
    """The options that ask for a report's picture, page and tables."""

    plot: Plot = None
    report: Annotated[Path | None, option("Write one self-contained page.", "FILE.html")] = None
    out: Annotated[Path | None, option("Write the tables: a .csv, .xlsx or .tex file, or a folder.", "PATH")] = None
    overwrite: Overwrite = False

    def checked(self, table_keys: Sequence[str], *others: "Output | None") -> "ReportOutputs":
        """Refuse what may not be written. Call this once the inputs are read, and before the work starts.

        Args:
            table_keys: Every table that the report may have, in its order.
            others: The command's other outputs.
        """
        from pomdp_inverse.formats.outputs import Output, check_outputs
        from pomdp_inverse.report.export import tables_output
        from pomdp_inverse.report.pictures import SUFFIXES

        picture = Output(self.plot, suffixes=SUFFIXES) if self.plot else None
        page = Output(self.report, suffixes=(".html", ".htm")) if self.report else None
        tables = tables_output(self.out, table_keys) if self.out else None
        wanted = [output and replace(output, overwrite=self.overwrite) for output in (picture, page, tables, *others)]
        check_outputs(*wanted)
        if picture or page:
            require_extra("matplotlib", "plot")
        return ReportOutputs(*wanted[:3])


@dataclass(frozen=True)
class ReportOutputs:
    """Where a report's picture, page and tables go."""

    picture: "Output | None"
    page: "Output | None"
    tables: "Output | None"

    def write(self, document: Callable[[], "Document"]) -> None:
        from pomdp_inverse.formats.outputs import write_output
        from pomdp_inverse.report.export import table_files
        from pomdp_inverse.report.pictures import PRINT_DPI, render

        if self.tables:
            write_output(self.tables, files := table_files(document().tables, self.tables))
            if not files:
                tell(f"There are no tables, so {self.tables.path} was not written.")
        if self.page:
            from pomdp_inverse.report.html import render_page

            command = shlex.join(["pomdp-inverse", *sys.argv[1:]])
            write_output(self.page, {self.page.path: render_page(document(), command)})
        if self.picture:
            path, panels = self.picture.path, document().panels
            write_output(self.picture, {path: render(panels, path.suffix[1:].lower(), PRINT_DPI)} if panels else {})
            if not panels:
                tell(f"There is nothing to draw, so {path} was not written.")
