"""The one place that decides what may be written.

An input is never replaced. Any other file is replaced only if its receipt shows that it is our own unedited output, or
if the user says to overwrite it. A rerun replaces the earlier run whole: what it does not write again is removed.

A command calls `check_outputs` before it starts work. `write_output` checks again, since the work takes time.
"""

import hashlib
import itertools
import json
import os
import secrets
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path

from pomdp_inverse.errors import InputError
from pomdp_inverse.files.atomic import Change, apply_changes, cannot_write, real_path

OR_OVERWRITE = "Choose another name, or allow it with `overwrite=True`."
FORMAT = 1
_RECEIPT = ".pomdp-inverse"  # the hidden file that lists what a run wrote


@dataclass(frozen=True)
class Output:
    """A file or folder that the user named, and what goes there.

    Args:
        path: Its name.
        is_folder: Whether it is a folder.
        suffixes: The endings that the file's name may have; any by default.
        unnamed: Every file that may be written in the folder, or beside the file.
        manifest: The file that marks the folder as a study's own. Without it, the folder must be empty.
        private: Whether a new file is for its owner's eyes alone.
        overwrite: Whether to replace files that are not ours, or that were edited.
    """

    path: Path
    is_folder: bool = False
    suffixes: tuple[str, ...] = ()
    unnamed: tuple[Path, ...] = ()
    manifest: str | None = None
    private: bool = False
    overwrite: bool = False

    @property
    def receipt_path(self) -> Path:
        """Each output has its own, so that runs side by side do not write to one file."""
        return self.path / _RECEIPT if self.is_folder else self.path.with_name(f".{self.path.name}{_RECEIPT}")


_inputs: ContextVar[set[Path] | None] = ContextVar("inputs", default=None)
_pending: ContextVar[list[Change] | None] = ContextVar("pending", default=None)


@contextmanager
def guarding_inputs() -> Iterator[None]:
    """Within this, a file that has been read cannot be written over."""
    token = _inputs.set(set(_inputs.get() or ()))
    try:
        yield
    finally:
        _inputs.reset(token)


def note_input(path: str | Path | None) -> None:
    """Count any `path` among the inputs of the `guarding_inputs` that is in force, though it is not read yet."""
    if path is not None and (inputs := _inputs.get()) is not None:
        inputs.add(Path(path).absolute())


@contextmanager
def all_or_nothing() -> Iterator[None]:
    """Hold back what is written within this, and write all of it at the end. After an error, write none of it."""
    changes: list[Change] = []
    token = _pending.set(changes)
    try:
        yield
    finally:
        _pending.reset(token)
    _refuse_overlaps([change.path for change in changes])
    apply_changes(changes)


def check_outputs(*outputs: Output | None) -> None:
    """Raise InputError unless all of the `outputs` may be written. None stands for one that is not asked for."""
    wanted = [output for output in outputs if output]
    folders = [real_path(output.path) for output in wanted if output.is_folder]
    for output in wanted:
        with cannot_write(output.path):
            _check_name(output, folders)
            _check(output)
    _refuse_overlaps([path for output in wanted for path in (output.path, *output.unnamed)])
    for file, folder in itertools.product((output.path for output in wanted if not output.is_folder), folders):
        if real_path(file) in folder.parents:
            raise InputError(f"Cannot write {file}: another output needs it to be a folder. Choose another name.")


def write_output(output: Output, files: Mapping[Path, bytes]) -> None:
    """Replace the earlier run at `output` with `files`, or raise InputError with nothing changed."""
    output = replace(output, unnamed=tuple(path for path in files if path != output.path))
    pending = _pending.get()
    with cannot_write(output.path):
        _check_name(output, [real_path(change.path).parent for change in pending or ()])
        ours, earlier = _check(output), read_receipt(output.receipt_path).earlier
        gone = [path for path in earlier if not os.path.lexists(path)]  # a killed run may have left their copies
    kept = {path: text for path, text in ours.items() if _is_input(path)}
    listed = Receipt(kept | {path: checksum(content) for path, content in files.items()}, ours)
    # In this order, a run that is killed at any point leaves only what the next one recognises.
    changes = [Change(output.receipt_path, listed.to_bytes(output.receipt_path))] if listed.checksums else []
    manifest_first = sorted(files, key=lambda path: path.name != output.manifest)
    changes += [Change(path, files[path], output.private) for path in manifest_first]
    changes += [Change(path, None) for path in (*ours, *gone) if path not in listed.checksums]
    changes += [] if listed.checksums else [Change(output.receipt_path, None)]
    if pending is None:
        apply_changes(changes)
    else:
        pending += changes


def check_writable(path: Path) -> None:
    """Raise InputError unless `path` is new or an ordinary file, and may be changed."""
    with cannot_write(path):
        _probe(real_path(path).parent)
        try:
            mode = path.stat().st_mode
        except FileNotFoundError:
            return
        if not stat.S_ISREG(mode):
            raise InputError(f"Cannot write {path}: it is a folder or a device. Name a file.")
        if not (mode & 0o222 and os.access(path, os.W_OK)):  # root has access to everything
            raise InputError(f"Cannot write {path}: it is read-only. Make it writable, or choose another name.")
        path.open("r+b").close()  # which fails if Excel has it open


def check_replaceable(path: Path) -> None:
    """As `check_writable`, and it must be no input."""
    with cannot_write(path):
        if _is_input(path):
            raise InputError(f"Cannot write {path}: it is one of this command's inputs. Choose another name.")
    check_writable(path)


def is_same_file(path: Path, other: Path) -> bool:
    return _identity(path) == _identity(other)


def _identity(path: Path) -> object:
    """Some network drives give every file the number 0."""
    status = path.stat() if path.exists() else None
    return (status.st_dev, status.st_ino) if status and status.st_ino else os.path.normcase(real_path(path))


def _check_name(output: Output, coming_folders: Sequence[Path]) -> None:
    if output.is_folder:
        return
    path = output.path
    if output.suffixes and path.suffix.lower() not in output.suffixes:
        raise InputError(f"Cannot write {path}: its name must end in {' or '.join(output.suffixes)}.")
    parent = real_path(path).parent
    if path.is_dir() or not (parent.is_dir() or parent in coming_folders):
        raise InputError(f"Cannot write {path}: name a file in a folder that exists.")


def _check(output: Output) -> dict[Path, str]:
    """Apply the rule to one output, and return the checksums of the earlier run's unedited files."""
    earlier = read_receipt(output.receipt_path)
    ours, targets = earlier.intact(), [*([] if output.is_folder else [output.path]), *output.unnamed]
    if output.is_folder:
        _check_folder(output, earlier)
    stale = [path for path in {**earlier.checksums, **ours} if not _is_input(path)]
    for path in dict.fromkeys([*targets, *stale]):
        check_replaceable(path)
        if path != output.path and path.is_symlink():
            raise InputError(f"Cannot replace {path}: it is a link that pomdp-inverse did not make. Remove it.")
        if path.exists() and path.stat().st_size and path not in ours and not output.overwrite:
            if path in earlier.checksums:
                raise InputError(f"Cannot replace {path}: it was changed after pomdp-inverse wrote it. {OR_OVERWRITE}")
            raise InputError(f"Cannot replace {path}: nothing shows that an earlier run wrote it. {OR_OVERWRITE}")
    if targets:
        check_writable(output.receipt_path)
    return ours


def _check_folder(output: Output, earlier: "Receipt") -> None:
    folder = output.path
    if folder.exists() and not folder.is_dir():
        raise InputError(f"Cannot write {folder}: it is a file, and this output is a folder. Choose another name.")
    if output.manifest is None:
        if any(path.suffix != ".csv" for path in earlier.checksums) and not output.overwrite:
            raise InputError(f"Cannot write tables to {folder}: they would replace the study there. {OR_OVERWRITE}")
    elif (folder / output.manifest).exists():
        return  # a finished study can be opened where nothing can be written
    elif folder.is_dir() and any(not entry.name.startswith(".") for entry in folder.iterdir()) and not output.overwrite:
        raise InputError(f"{folder} is not empty, and holds no earlier run of this command. {OR_OVERWRITE}")
    _probe(real_path(folder))


def _is_input(path: Path) -> bool:
    return path.exists() and any(is_same_file(read, path) for read in _inputs.get() or ())


def _probe(folder: Path) -> None:
    """Fail as making a file in `folder` would. Only trying tells, and on Windows `tempfile` would try for ever."""
    nearest = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
    trial = nearest / f".{secrets.token_hex(8)}.trial"
    trial.touch(exist_ok=False)
    trial.unlink()


def _refuse_overlaps(paths: Sequence[Path]) -> None:
    seen: set[object] = set()
    for path in paths:
        if _identity(path) in seen:
            raise InputError(f"Cannot write {path}: two of this command's outputs would go there. Rename one.")
        seen.add(_identity(path))


@dataclass(frozen=True)
class Receipt:
    """Each file's SHA-256 as it was written.

    A receipt is stored before its files are. So it also lists the `earlier` ones, which a killed run may leave.
    """

    checksums: Mapping[Path, str] = field(default_factory=dict)
    earlier: Mapping[Path, str] = field(default_factory=dict)

    def intact(self) -> dict[Path, str]:
        """The checksums of the files that still hold what was written there."""
        held = {path: checksum(path.read_bytes()) for path in {**self.earlier, **self.checksums} if path.is_file()}
        return {path: text for path, text in held.items() if text in (self.checksums.get(path), self.earlier.get(path))}

    def to_bytes(self, path: Path) -> bytes:
        """The receipt as it is stored at `path`. Names count from there, so a folder can be moved."""

        def by_name(checksums: Mapping[Path, str]) -> dict[str, str]:
            return {file.relative_to(path.parent).as_posix(): text for file, text in checksums.items()}

        document = {"format": FORMAT, "sha256": by_name(self.checksums), "earlier": by_name(self.earlier)}
        return json.dumps(document, indent=1).encode() + b"\n"


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read_receipt(path: Path) -> Receipt:
    """The receipt at `path`, or an empty one where there is none. Raises InputError for one that cannot be used."""
    if not path.exists():
        return Receipt()
    damaged = InputError(f"{path}, which lists an earlier run's files, is damaged. Delete it, or choose another name.")
    try:
        document = json.loads(path.read_bytes())
        if (version := document["format"]) == FORMAT:
            stored = (document["sha256"], document.get("earlier", {}))
            lists = [{Path(name): text for name, text in checksums.items()} for checksums in stored]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise damaged from None
    if version != FORMAT:
        raise InputError(
            f"{path} is format {version!r}, and this release reads format {FORMAT}. Upgrade pomdp-inverse."
        )
    if any(name.is_absolute() or ".." in name.parts for checksums in lists for name in checksums):
        raise damaged
    return Receipt(*({path.parent / name: text for name, text in checksums.items()} for checksums in lists))
