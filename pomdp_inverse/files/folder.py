"""A study's folder: tables that grow batch by batch, and a manifest that says how much of them is complete.

A batch is appended and flushed, and only then counted in the manifest, which is replaced in one step. So
whatever stops a run, cutting the tables back to the manifest's sizes loses and doubles nothing.

Rows that are solved again change the middle of the tables. New tables, and then a new manifest, are first written
under hidden names. Once that manifest is there, whoever opens the folder next can finish moving them into place.
"""

import csv
import io
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd

from pomdp_inverse.errors import InputError, Interrupted, located
from pomdp_inverse.files.atomic import Change, apply_changes
from pomdp_inverse.files.outputs import OR_OVERWRITE, Output, check_outputs, check_replaceable, check_writable
from pomdp_inverse.files.schema import Section, check_format, validate
from pomdp_inverse.files.text import PathLike, from_text, read_json

FORMAT = 1
MANIFEST = "study.json"
_NO_CODE = "4f53cda18c2baa0c"  # what was recorded for any compiled sweep, with or without code of the user's


class Extent(Section):
    size: int = 0
    crc32: int = 0


class Manifest(Section):
    format: int = FORMAT
    study: dict[str, str]  # what is being solved, part by part
    programs: int
    done: int = 0
    tables: dict[str, Extent]

    def to_bytes(self) -> bytes:
        return (self.model_dump_json(indent=1) + "\n").encode()


class TableFolder:
    """A folder of CSV tables that grow batch by batch, so that a study that is stopped can be resumed.

    Args:
        path: The folder. To write to it, use `opened`.

    Raises:
        InputError: If it holds no such study.
    """

    MANIFEST: ClassVar = MANIFEST

    def __init__(self, path: PathLike) -> None:
        self.path, self._manifest = Path(path), _read_manifest(Path(path))

    @property
    def progress(self) -> tuple[int, int]:
        """How many rows each table has, and how many it will have."""
        return self._manifest.done, self._manifest.programs

    @classmethod
    @contextmanager
    def opened(
        cls, path: PathLike, study: Mapping[str, str], rows: int, headers: Mapping[str, str], overwrite: bool = False
    ) -> Iterator[Self]:
        """Lock the folder for a `with` block, and start a study in it or take that up where it stopped.

        Args:
            path: A new or empty folder, or one that holds the same study.
            study: Texts that tell the study from any other, part by part.
            rows: How many rows each table will have.
            headers: Each table's first line, by the name of its file.
            overwrite: Whether to start afresh in a folder that holds something else.

        Returns:
            The folder.

        Raises:
            InputError: If it holds something else, was edited, or is in use.
        """
        path, wanted = Path(path), Manifest(study=dict(study), programs=rows, tables=dict.fromkeys(headers, Extent()))
        with claimed(path, MANIFEST, overwrite):
            folder = None
            if (path / MANIFEST).exists():
                with suppress(InputError) if overwrite else nullcontext():
                    folder = cls(path)._taken_up(wanted)
            if folder is None:
                for name in headers:
                    check_replaceable(path / name)
                leftovers = [_next(path / name) for name in (MANIFEST, *headers)] + [path / name for name in headers]
                apply_changes([Change(leftover, None) for leftover in leftovers if leftover.exists()])
                apply_changes([Change(path / MANIFEST, wanted.to_bytes())])
                folder = cls(path)
            try:
                if not any(extent.size for extent in folder._manifest.tables.values()):
                    folder.append(headers, 0)
                yield folder
            except BaseException:
                with suppress(OSError, InputError):
                    folder._cut_back()
                raise

    def read(self, name: str, texts: Sequence[str], columns: list[str] | None = None) -> pd.DataFrame:
        """The complete rows of the table `name`, with all its `columns` or some. Those in `texts` stay text."""
        options: dict[str, Any] = {"keep_default_na": False, "na_values": [""], "usecols": columns}
        table: pd.DataFrame = pd.read_csv(
            self.path / name, dtype=dict.fromkeys(texts, str), nrows=self._manifest.done, **options
        )
        for column in table.columns.intersection(list(texts)):
            guarded = table[column].str.startswith("'", na=False)
            table.loc[guarded, column] = table.loc[guarded, column].map(from_text)
        return table.rename(columns=from_text)

    def append(self, texts: Mapping[str, str], programs: int) -> None:
        """Add the rows of so many `programs` to each table. `texts` has their lines, by the table's name."""
        extents = dict(self._manifest.tables)
        with self._stopping_on_failure():
            for name, text in texts.items():
                data, before = text.encode(), extents[name]
                with (self.path / name).open("ab") as table:
                    table.write(data)
                    table.flush()
                    os.fsync(table.fileno())
                extents[name] = Extent(size=before.size + len(data), crc32=zlib.crc32(data, before.crc32))
            self._commit(self._manifest.model_copy(update={"done": self._manifest.done + programs, "tables": extents}))

    def replace_rows(self, numbers: Sequence[int], texts: Mapping[str, str]) -> None:
        """Replace the rows with these `numbers`, from 0 under the header, for as far as the lines in `texts` go."""
        self.check_rewritable()
        contents = {}
        with self._stopping_on_failure():
            for name, text in texts.items():
                new = dict(zip(numbers, _rows_of(text), strict=False))
                old = _rows_of((self.path / name).read_bytes().decode())
                contents[name] = csv_text(new.get(number, row) for number, row in enumerate(old, -1)).encode()
            extents = {name: Extent(size=len(data), crc32=zlib.crc32(data)) for name, data in contents.items()}
            manifest = self._manifest.model_copy(update={"tables": extents})
            contents[MANIFEST] = manifest.to_bytes()
            apply_changes([Change(_next(self.path / name), data, private=True) for name, data in contents.items()])
            self._finish_replacing()

    def _finish_replacing(self) -> None:
        """Move new tables into place if their manifest is complete, and otherwise drop them."""
        paths = [self.path / name for name in (*self._manifest.tables, MANIFEST)]
        if _next(paths[-1]).exists():
            for path in paths:
                if _next(path).exists():
                    apply_changes([Change(path, _next(path).read_bytes())])
            self._manifest = _read_manifest(self.path)
        for path in reversed(paths):
            if _next(path).exists():
                _next(path).unlink()

    def check_rewritable(self) -> None:
        """Make sure that `replace_rows` can work, before the work for it is done.

        Raises:
            InputError: If a table is read-only, or someone has added to it, since rewriting it would lose that.
        """
        self._check_writable()
        for name, extent in self._manifest.tables.items():
            if (self.path / name).stat().st_size != extent.size:
                raise _changed(self.path / name)

    def _taken_up(self, wanted: Manifest) -> Self:
        path, recorded = self.path, _in_todays_terms(self._manifest.study)
        if differing := [part for part, text in wanted.study.items() if recorded.get(part, text) != text]:
            raise InputError(f"{path} holds another study (it differs in: {', '.join(differing)}). {OR_OVERWRITE}")
        if self._manifest.tables.keys() != wanted.tables.keys():
            raise InputError(f"{path / MANIFEST} lists other tables than a sweep has. {OR_OVERWRITE}")
        self._finish_replacing()
        self._verify()
        if self._manifest.done < self._manifest.programs:
            self._check_writable()
        self._cut_back()
        return self

    def _check_writable(self) -> None:
        for name in (*self._manifest.tables, MANIFEST):
            check_writable(self.path / name)

    @contextmanager
    def _stopping_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, InputError) as error:
            raise Interrupted(f"Cannot write to {self.path}: {getattr(error, 'strerror', error)}") from error

    def _commit(self, manifest: Manifest) -> None:
        apply_changes([Change(self.path / MANIFEST, manifest.to_bytes())])
        self._manifest = manifest

    def _cut_back(self) -> None:
        """Drop what a stopped run left past the last complete batch."""
        manifest = _read_manifest(self.path)  # a Ctrl-C can fall between the file's change and ours
        if manifest.done < manifest.programs:
            for name, extent in manifest.tables.items():
                if (self.path / name).exists():
                    os.truncate(self.path / name, extent.size)

    def _verify(self) -> None:
        for name, extent in self._manifest.tables.items():
            crc32, left = 0, extent.size
            with suppress(FileNotFoundError), (self.path / name).open("rb") as table:
                while left and (data := table.read(min(left, 1 << 24))):
                    crc32, left = zlib.crc32(data, crc32), left - len(data)
            if left or crc32 != extent.crc32:
                raise _changed(self.path / name)


def _changed(table: Path) -> InputError:
    return InputError(f"{table} was changed or removed after the sweep wrote it. {OR_OVERWRITE}")


def _next(path: Path) -> Path:
    return path.with_name(f".next-{path.name}")


def _read_manifest(path: Path) -> Manifest:
    document = read_json(path / MANIFEST)
    with located(path / MANIFEST):
        check_format(document, FORMAT)
        return validate(Manifest, document)


@contextmanager
def claimed(path: Path, manifest: str, overwrite: bool = False) -> Iterator[None]:
    """Lock a folder that is new, or empty, or already holds this kind of study."""

    from filelock import FileLock, Timeout  # slow to import

    check_outputs(Output(path, is_folder=True, manifest=manifest, overwrite=overwrite))
    lock = FileLock(path / ".lock", timeout=0)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"Another run is writing to {path}. Wait for it, or choose a new folder.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


def _in_todays_terms(study: Mapping[str, str]) -> dict[str, str]:
    """What an earlier release recorded of a sweep. A part that it did not record counts as unchanged."""
    recorded = {**study, "rivals": study["rivals"].split()[-1]} if "rivals" in study else dict(study)
    if (code := recorded.pop("objective, blocks or rivals", _NO_CODE)) != _NO_CODE:
        recorded["own code"] = code
    return recorded


def csv_text(rows: Iterable[Sequence[str]]) -> str:
    """Some `rows` as lines of a CSV file."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _rows_of(text: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""))
