"""What an answer says, apart from whether it becomes text, a page, tables or a picture."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from pomdp_inverse.errors import InputError, require_extra
from pomdp_inverse.files.outputs import Output, check_outputs, write_output
from pomdp_inverse.files.text import PathLike, encoded
from pomdp_inverse.report.sections import Paragraphs, Picture, Section, Table

PAGES = (".html", ".htm")
PICTURES = (".png", ".svg", ".pdf")
TABLES = (".csv", ".xlsx", ".tex")
_PRINT_DPI = 300


@dataclass(frozen=True, repr=False)
class Report:
    """What an answer says. It prints as text, shows as tables in a notebook, and can be saved.

    Every answer has a method `report` that gives one, and the commands print and write that same report.

    Args:
        title: The heading.
        sections: Any of `report.Facts`, `report.Paragraphs`, `report.Table` and `report.Picture`, in order.
        command: The command that made it, for the foot of a page.
    """

    title: str
    sections: Sequence[Section] = ()
    command: str = ""

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table that has rows, in full, by its key."""
        return {table.key: table.frame for table in self._tables}

    @property
    def _tables(self) -> list[Table]:
        return [section for section in self.sections if isinstance(section, Table) and not section.frame.empty]

    def pick(self, *keys: str) -> list[Section]:
        """The sections with these `keys`, to put in a report of your own."""
        return [section for section in self.sections if section.key in keys]

    def save(self, path: PathLike, *, overwrite: bool = False, allow_empty: bool = False) -> list[Path]:
        """Write the report, whole or not at all.

        Args:
            path: Its ending says what is written. With .html it is one self-contained page, and with .png, .svg or .pdf
                the pictures. With .xlsx or .tex it is the tables. With .csv it is the first table, and the others go
                beside it. With no ending it is a folder, with a CSV file for each table.
            overwrite: Whether to replace files that pomdp-inverse did not write, or that were edited since.
            allow_empty: Whether to write nothing where there is no table or picture, and not raise an error.

        Returns:
            The files that were written.

        Raises:
            InputError: If the ending is none of those, there is nothing to write, or a file may not be replaced.
        """
        from pomdp_inverse.report import rendering

        output = self.output(path, overwrite=overwrite)
        suffix = "" if output.is_folder else output.path.suffix.lower()
        panels = [panel for section in self.sections if isinstance(section, Picture) for panel in section.panels]
        if suffix in PAGES:
            files = {output.path: encoded(rendering.page(self))}
        elif suffix in PICTURES:
            files = {output.path: rendering.image(panels, suffix[1:], _PRINT_DPI)} if panels else {}
        else:
            files = rendering.table_files(self._tables, output)
        if not files and not allow_empty:
            check_outputs(output)  # a wrong ending is the likelier cause
            raise InputError(f"This report has no {'picture' if suffix in PICTURES else 'table'} to write to {path}.")
        write_output(output, files)
        return list(files)

    @staticmethod
    def output(
        path: PathLike, tables: Sequence[str] = (), endings: Sequence[str] | None = None, overwrite: bool = False
    ) -> Output:
        """Say what `save` would write, so that `files.check_outputs` can refuse it before a long study starts.

        Args:
            path: As for `save`.
            tables: The keys of every table that the report may have, in order. Each kind of answer has its `TABLES`.
            endings: Those to allow, such as `report.PICTURES`. By default, all.
            overwrite: As for `save`.

        Returns:
            The output.
        """
        path, endings = Path(path), tuple(endings or (*PAGES, *PICTURES, *TABLES))
        if ".csv" in endings and (path.is_dir() or not path.suffix):
            names = tuple(path / f"{key}.csv" for key in tables)
            return Output(path, is_folder=True, unnamed=names, overwrite=overwrite)
        if path.suffix.lower() in (*PAGES, *PICTURES):
            require_extra("matplotlib", "plot")
        beside = [path.with_stem(f"{path.stem}-{key}") for key in tables[1:] if path.suffix.lower() == ".csv"]
        return Output(path, suffixes=endings, unnamed=tuple(beside), overwrite=overwrite)

    def with_notes(self, notes: Iterable[str]) -> Report:
        """A copy with these `notes` at its end. Empty ones are left out."""
        sections = [section for section in self.sections if section.key != "notes"]
        earlier = [item for section in self.pick("notes") if isinstance(section, Paragraphs) for item in section.items]
        return replace(self, sections=[*sections, Paragraphs([*earlier, *filter(None, notes)], "Notes", "notes")])

    def to_text(self, for_terminal: bool = False) -> str:
        """The report as it prints. With `for_terminal`, it takes the width and the bold type of stdout's terminal."""
        from pomdp_inverse.report.text import render_text

        return render_text(self, for_terminal)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        from pomdp_inverse.report import rendering

        return rendering.fragment(self)


class Reported(ABC):
    """The base of every answer. A subclass defines `report`, which `print` and notebooks then show."""

    @abstractmethod
    def report(self) -> Report:
        """What this says, to print or to save."""

    def __str__(self) -> str:
        return self.report().to_text()

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()


def plain_data(data: Any) -> Any:
    """`data` as JSON can hold it: a table becomes a list of rows, and a number that is not finite becomes None."""
    if isinstance(data, pd.DataFrame):
        data = data.to_dict("records")
    if isinstance(data, Mapping):
        return {key: plain_data(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [plain_data(item) for item in data]
    if isinstance(data, float):
        return float(data) + 0.0 if math.isfinite(data) else None
    return data
