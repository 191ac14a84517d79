"""The one place that decides what may be written.

- No output replaces an input, another output of the same command, a read-only file, or part of a study.
- A file that the user names is replaced, as is usual, unless it holds something of another kind.
- A file that the user did not name is replaced only when its receipt shows that we wrote it, and it is unedited.
- A rerun replaces the earlier run whole: what it does not write again is removed.

A command calls `check_outputs` before it starts work. `write_output` checks again, since the work takes time.
"""

import itertools
import os
import stat
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path

from pomdp_inverse.errors import InputError
from pomdp_inverse.formats import receipt
from pomdp_inverse.formats.atomic import Change, apply_changes, cannot_write, real_path
from pomdp_inverse.formats.contents import WORKBOOK, Study, kind_of_file, sheets_of, study_in, study_owning
from pomdp_inverse.formats.receipt import Receipt, checksum, read_receipt


@dataclass(frozen=True)
class Output:
    """A file or folder that the user named, and what goes there.

    Attributes:
        kind: What the file will hold, where that is a kind that `contents` recognises.
        suffixes: The endings that the file's name may have; any by default.
        sheets: Every sheet that a workbook may get.
        unnamed: Every file that may be written in the folder, or beside the file.
        study: The kind of study that has the folder to itself.
        has_receipt: Whether to keep a receipt. That is needed where a rerun may write other files, or none.
        private: Whether a new file is for its owner's eyes alone.
        sets_aside: Whether unnamed files that no receipt lists are kept in a subfolder, rather than refused.
    """

    path: Path
    is_folder: bool = False
    kind: str | None = None
    suffixes: tuple[str, ...] = ()
    sheets: tuple[str, ...] = ()
    unnamed: tuple[Path, ...] = ()
    study: Study | None = None
    has_receipt: bool = False
    private: bool = False
    sets_aside: bool = False

    @property
    def receipt_path(self) -> Path:
        """Each output has its own, so that runs side by side do not write to one file."""
        return self.path / receipt.NAME if self.is_folder else self.path.with_name(f".{self.path.name}{receipt.NAME}")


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


def note_input(path: Path) -> None:
    """Count `path` among the inputs of the `guarding_inputs` that is in force, if one is."""
    if (inputs := _inputs.get()) is not None:
        inputs.add(path.absolute())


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
    """Raise InputError unless all of a command's outputs may be written. None stands for one that is not asked for."""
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


def write_output(output: Output, files: Mapping[Path, bytes]) -> Path | None:
    """Replace the earlier run at `output` with `files`, all or none.

    Returns:
        The subfolder in which earlier files were set aside, if any were.

    Raises:
        InputError: The rule forbids it, or the system does. Nothing has changed.
    """
    output = replace(output, unnamed=tuple(path for path in files if path != output.path))
    pending = _pending.get()
    with cannot_write(output.path):
        _check_name(output, [real_path(change.path).parent for change in pending or ()])
        earlier = _check(output)
        subfolder = _new_subfolder(output.path)
        aside = _set_aside(output, files, earlier, subfolder)
        changes = [*aside, *(Change(path, content, output.private) for path, content in files.items())]
        if output.has_receipt:
            changes += _clear_and_record(output, files, earlier)
    if pending is None:
        apply_changes(changes)
    else:
        pending += changes
    return subfolder if aside else None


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


def _check_name(output: Output, coming_folders: Sequence[Path]) -> None:
    if output.is_folder:
        return
    path = output.path
    if output.suffixes and path.suffix.lower() not in output.suffixes:
        raise InputError(f"Cannot write {path}: its name must end in {' or '.join(output.suffixes)}.")
    parent = real_path(path).parent
    if path.is_dir() or not (parent.is_dir() or parent in coming_folders):
        raise InputError(f"Cannot write {path}: name a file in a folder that exists.")


def _check(output: Output) -> Receipt:
    """Apply the rule to one output, and return the earlier run's receipt."""
    earlier = Receipt()
    if output.is_folder:
        _check_folder(output)
    if output.has_receipt:
        check_writable(output.receipt_path)
        earlier = read_receipt(output.receipt_path)
    if not output.is_folder:
        _check_named(output, earlier)
    stale = [path for path in earlier.checksums if path != output.path and not _is_input(path)]
    for path in dict.fromkeys([*output.unnamed, *stale]):
        _check_unnamed(path, output, earlier)
    return earlier


def _check_folder(output: Output) -> None:
    folder = output.path
    if folder.exists() and not folder.is_dir():
        raise InputError(f"Cannot write {folder}: it is a file, and this output is a folder. Choose another name.")
    held = study_in(folder)
    if held and held != output.study:
        raise InputError(f"Cannot write to {folder}: it holds {held.name}. Choose another folder.")
    if output.study and folder.is_dir() and not (folder / output.study.manifest).exists():
        visible = [entry for entry in folder.iterdir() if not entry.name.startswith(".")]
        if visible:
            raise InputError(f"{folder} is not empty, and does not hold {output.study.name}. Choose a new folder.")
    if not held:  # a finished study can be opened where nothing can be written
        _probe(real_path(folder))


def _check_named(output: Output, earlier: Receipt) -> None:
    path = output.path
    _check_any(path, output)
    if not path.exists():
        return
    held = kind_of_file(real_path(path))
    if held not in (None, output.kind):
        raise InputError(f"Cannot write {path}: it holds {held}. Choose another name, or delete it first.")
    if output.kind == WORKBOOK and path.stat().st_size:
        sheets = sheets_of(path.read_bytes())
        if sheets is None:
            raise InputError(f"Cannot write {path}: it cannot be opened to see its sheets. Choose another name.")
        others = [sheet for sheet in sheets if sheet not in (earlier.sheets or output.sheets)]
        if others:
            raise InputError(f"Cannot write {path}: it holds other sheets ({', '.join(others)}). Choose another name.")


def _check_unnamed(path: Path, output: Output, earlier: Receipt) -> None:
    _check_any(path, output)
    advice = f"Move or delete it, or choose another name than {output.path}."
    if path.is_symlink():
        raise InputError(f"Cannot replace {path}: it is a link that pomdp-inverse did not make. {advice}")
    if not path.exists() or earlier.vouches_for(path):
        return
    if path in earlier.checksums:
        raise InputError(f"Cannot replace {path}: it was changed after pomdp-inverse wrote it. {advice}")
    if not output.sets_aside:
        raise InputError(f"Cannot replace {path}: nothing shows that it is from an earlier run like this one. {advice}")


def _check_any(path: Path, output: Output) -> None:
    if _is_input(path):
        raise InputError(f"Cannot write {path}: it is one of this command's inputs. Choose another name.")
    # A study's file may be a link, and a link may lead to a study's file.
    for place in (real_path(path.parent) / path.name, real_path(path)):
        owner = study_owning(place)
        if owner and owner != (output.study, real_path(output.path)):
            raise InputError(f"Cannot write {path}: it is part of {owner[0].name}. Choose another name or folder.")
    check_writable(path)


def _is_input(path: Path) -> bool:
    return path.exists() and any(read.exists() and read.samefile(path) for read in _inputs.get() or ())


def _probe(folder: Path) -> None:
    """Fail as making a file in `folder` would. Only trying tells, on network and read-only file systems."""
    nearest = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
    tempfile.TemporaryFile(dir=nearest, prefix=".").close()


def _refuse_overlaps(paths: Sequence[Path]) -> None:
    seen: set[object] = set()
    for path in paths:
        identity = (path.stat().st_dev, path.stat().st_ino) if path.exists() else real_path(path)
        if identity in seen:
            raise InputError(f"Cannot write {path}: two of this command's outputs would go there. Rename one.")
        seen.add(identity)


def _new_subfolder(folder: Path) -> Path:
    names = (folder / f"earlier-{number}" for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def _set_aside(output: Output, files: Mapping[Path, bytes], earlier: Receipt, subfolder: Path) -> list[Change]:
    """Copies, in `subfolder`, of the files that no receipt lists and that are about to change."""
    unlisted = {path: path.read_bytes() for path in output.unnamed if path.exists() and path not in earlier.checksums}
    return [
        Change(subfolder / path.relative_to(output.path), content, private=not path.stat().st_mode & stat.S_IROTH)
        for path, content in unlisted.items()
        if content != files[path]
    ]


def _clear_and_record(output: Output, files: Mapping[Path, bytes], earlier: Receipt) -> list[Change]:
    """Remove what is left of the earlier run, except what this one read, and write the new receipt."""
    left = [path for path in earlier.checksums if path not in files and earlier.vouches_for(path)]
    kept = {path: earlier.checksums[path] for path in left if _is_input(path)}
    checksums = kept | {path: checksum(content) for path, content in files.items()}
    sheets = sheets_of(files[output.path]) if output.kind == WORKBOOK and files else None
    stored = Receipt(checksums, sheets or ()).to_bytes(output.receipt_path) if checksums else None
    return [*(Change(path, None) for path in left if path not in kept), Change(output.receipt_path, stored)]
