"""A sweep's folder: tables that grow batch by batch, and a manifest that says how much of them is complete.

A batch is appended and flushed, and only then counted in the manifest, which is replaced in one step. So
whatever stops a run, cutting the tables back to the manifest's sizes loses and doubles nothing.

Rows that are solved again change the middle of the tables. New tables, and then a new manifest, are first written
under hidden names. Once that manifest is there, whoever opens the folder next can finish moving them into place.
"""

import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pomdp_inverse.errors import InputError, Interrupted, located
from pomdp_inverse.formats.atomic import Change, apply_changes
from pomdp_inverse.formats.files import read_json
from pomdp_inverse.formats.outputs import OR_OVERWRITE, Output, check_outputs, check_replaceable, check_writable
from pomdp_inverse.formats.schema import Section, check_format, validate
from pomdp_inverse.studies.sweep.answers import lines, parse_lines

FORMAT = 1
MANIFEST = "study.json"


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


class Folder:
    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path, self.manifest = path, manifest

    def append(self, texts: Mapping[str, str], programs: int) -> None:
        extents = dict(self.manifest.tables)
        with self._stopping_on_failure():
            for name, text in texts.items():
                data, before = text.encode(), extents[name]
                with (self.path / name).open("ab") as table:
                    table.write(data)
                    table.flush()
                    os.fsync(table.fileno())
                extents[name] = Extent(size=before.size + len(data), crc32=zlib.crc32(data, before.crc32))
            self.commit(self.manifest.model_copy(update={"done": self.manifest.done + programs, "tables": extents}))

    def replace_rows(self, rows: Mapping[str, Mapping[int, Sequence[str]]]) -> None:
        """Give some rows new cells. `rows` holds them by table and by number, from 0 under the header."""
        self.check_rewritable()
        contents = {}
        with self._stopping_on_failure():
            for name, new in rows.items():
                old = parse_lines((self.path / name).read_bytes().decode())
                contents[name] = lines(new.get(number, row) for number, row in enumerate(old, -1)).encode()
            extents = {name: Extent(size=len(data), crc32=zlib.crc32(data)) for name, data in contents.items()}
            manifest = self.manifest.model_copy(update={"tables": extents})
            contents[MANIFEST] = manifest.to_bytes()
            apply_changes([Change(_next(self.path / name), data, private=True) for name, data in contents.items()])
            self.finish_replacing()

    def finish_replacing(self) -> None:
        """Move new tables into place if their manifest is complete, and otherwise drop them."""
        paths = [self.path / name for name in (*self.manifest.tables, MANIFEST)]
        if _next(paths[-1]).exists():
            for path in paths:
                if _next(path).exists():
                    apply_changes([Change(path, _next(path).read_bytes())])
            self.manifest = read_manifest(self.path)
        for path in reversed(paths):
            if _next(path).exists():
                _next(path).unlink()

    def check_rewritable(self) -> None:
        """Refuse a table that someone has added to, since rewriting it would lose that."""
        for name, extent in self.manifest.tables.items():
            if (self.path / name).stat().st_size != extent.size:
                raise _changed(self.path / name)

    def check_writable(self) -> None:
        for name in (*self.manifest.tables, MANIFEST):
            check_writable(self.path / name)

    @contextmanager
    def _stopping_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, InputError) as error:
            raise Interrupted(f"Cannot write to {self.path}: {getattr(error, 'strerror', error)}") from error

    def commit(self, manifest: Manifest) -> None:
        apply_changes([Change(self.path / MANIFEST, manifest.to_bytes())])
        self.manifest = manifest

    def cut_back(self) -> None:
        """Drop what a stopped run left past the last complete batch."""
        manifest = read_manifest(self.path)  # a Ctrl-C can fall between the file's change and ours
        if manifest.done < manifest.programs:
            for name, extent in manifest.tables.items():
                if (self.path / name).exists():
                    os.truncate(self.path / name, extent.size)

    def verify(self) -> None:
        for name, extent in self.manifest.tables.items():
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


def read_manifest(path: Path) -> Manifest:
    document = read_json(path / MANIFEST)
    with located(path / MANIFEST):
        check_format(document, FORMAT)
        return validate(Manifest, document)


@contextmanager
def open_folder(path: Path, wanted: Manifest, headers: Mapping[str, str], overwrite: bool = False) -> Iterator[Folder]:
    """Start `wanted` in a new or empty folder, or take it up where it stopped. With `overwrite`, start it anywhere."""
    with claimed(path, MANIFEST, overwrite):
        folder = None
        if (path / MANIFEST).exists():
            with suppress(InputError) if overwrite else nullcontext():
                folder = _taken_up(path, wanted)
        if folder is None:
            folder = Folder(path, wanted)
            for name in headers:
                check_replaceable(path / name)
            leftovers = [_next(path / name) for name in (MANIFEST, *headers)] + [path / name for name in headers]
            apply_changes([Change(leftover, None) for leftover in leftovers if leftover.exists()])
            folder.commit(wanted)
        try:
            if not any(extent.size for extent in folder.manifest.tables.values()):
                folder.append(headers, 0)
            yield folder
        except BaseException:
            with suppress(OSError, InputError):
                folder.cut_back()
            raise


def _taken_up(path: Path, wanted: Manifest) -> Folder:
    folder = Folder(path, read_manifest(path))
    recorded = folder.manifest.study  # the first release did not record every part
    if differing := [part for part, text in wanted.study.items() if recorded.get(part, text) != text]:
        raise InputError(f"{path} holds another study (it differs in: {', '.join(differing)}). {OR_OVERWRITE}")
    if folder.manifest.tables.keys() != wanted.tables.keys():
        raise InputError(f"{path / MANIFEST} lists other tables than a sweep has. {OR_OVERWRITE}")
    folder.finish_replacing()
    folder.verify()
    if folder.manifest.done < folder.manifest.programs:
        folder.check_writable()
    folder.cut_back()
    return folder


@contextmanager
def claimed(path: Path, manifest: str, overwrite: bool = False) -> Iterator[None]:
    """Lock a folder that is new, or empty, or already holds this kind of study."""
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
