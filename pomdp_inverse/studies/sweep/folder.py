"""A sweep's folder: tables that grow batch by batch, and a manifest that says how much of them is complete.

A batch is appended and flushed, and only then counted in the manifest, which is replaced in one step. So
whatever stops a run, cutting the tables back to the manifest's sizes loses and doubles nothing.
"""

import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pomdp_inverse.errors import InputError, Interrupted, located
from pomdp_inverse.formats.files import read_json, write_text
from pomdp_inverse.formats.schema import Section, check_format, validate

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


class Folder:
    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path, self.manifest = path, manifest

    def append(self, texts: Mapping[str, str], programs: int) -> None:
        extents = dict(self.manifest.tables)
        try:
            for name, text in texts.items():
                data, before = text.encode(), extents[name]
                with (self.path / name).open("ab") as table:
                    table.write(data)
                    table.flush()
                    os.fsync(table.fileno())
                extents[name] = Extent(size=before.size + len(data), crc32=zlib.crc32(data, before.crc32))
            self.commit(self.manifest.model_copy(update={"done": self.manifest.done + programs, "tables": extents}))
        except (OSError, InputError) as error:
            raise Interrupted(f"Cannot write to {self.path}: {getattr(error, 'strerror', error)}") from error

    def commit(self, manifest: Manifest) -> None:
        write_text(self.path / MANIFEST, manifest.model_dump_json(indent=1) + "\n")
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
                raise InputError(
                    f"{self.path / name} was changed or removed after the sweep wrote it. Restore it, or choose "
                    "a new folder."
                )


def read_manifest(path: Path) -> Manifest:
    document = read_json(path / MANIFEST)
    with located(path / MANIFEST):
        check_format(document, FORMAT)
        return validate(Manifest, document)


@contextmanager
def open_folder(path: Path, wanted: Manifest, headers: Mapping[str, str]) -> Iterator[Folder]:
    """Start `wanted` in a new or empty folder, or take it up where it stopped."""
    with claimed(path, MANIFEST):
        if (path / MANIFEST).exists():
            folder = Folder(path, read_manifest(path))
            if differing := [part for part, text in wanted.study.items() if folder.manifest.study.get(part) != text]:
                raise InputError(
                    f"{path} holds another study (it differs in: {', '.join(differing)}). Choose a new folder."
                )
            if folder.manifest.tables.keys() != headers.keys():
                raise InputError(f"{path / MANIFEST} lists other tables than a sweep has. Choose a new folder.")
            folder.verify()
            folder.cut_back()
        else:
            folder = Folder(path, wanted)
            folder.commit(wanted)
        try:
            if not any(extent.size for extent in folder.manifest.tables.values()):
                folder.append(headers, 0)
            yield folder
        except BaseException:
            with suppress(OSError, InputError):
                folder.cut_back()
            raise


@contextmanager
def claimed(path: Path, manifest: str) -> Iterator[None]:
    """Lock a folder that is new, or empty, or already holds a study with this manifest file."""
    lock = FileLock(path / ".lock", timeout=0)
    try:
        path.mkdir(parents=True, exist_ok=True)
        if not (path / manifest).exists() and any(not entry.name.startswith(".") for entry in path.iterdir()):
            raise InputError(f"{path} is not empty, and holds no such study. Choose a new folder.")
        lock.acquire()
    except Timeout:
        raise InputError(f"Another run is writing to {path}. Wait for it, or choose a new folder.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()
