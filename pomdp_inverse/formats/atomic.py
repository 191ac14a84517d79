"""Changing several files at once: all of them or none. What may be changed is decided in `outputs`."""

import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pomdp_inverse.errors import InputError


@dataclass(frozen=True)
class Change:
    """A file's new content, or with None its removal. A new file that is `private` is for its owner alone."""

    path: Path
    content: bytes | None
    private: bool = False


def real_path(path: Path) -> Path:
    """The file that `path` leads to. Unlike `Path.resolve`, this leaves a loop of links for the system to report."""
    return Path(os.path.realpath(path))


@contextmanager
def cannot_write(path: Path) -> Iterator[None]:
    """Turn the system's errors into one that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None


def apply_changes(changes: Sequence[Change]) -> None:
    """Make every change, or raise InputError with every file as it was.

    A link stays a link, and the file that it leads to is changed. A replaced file keeps its permissions.
    """
    displaced = []
    with ExitStack() as undo:
        staged = [_stage(change, undo) for change in changes]
        for change, scratch in zip(changes, staged, strict=True):
            target = real_path(change.path)
            with cannot_write(change.path):
                # Nothing can fail after the last change, so that one is a single step with no way back.
                if change is not changes[-1] and target.exists():
                    old = _scratch_beside(target)
                    target.replace(old)
                    undo.callback(old.replace, target)
                    displaced.append(old)
                elif not target.exists():
                    undo.callback(target.unlink, missing_ok=True)
                if scratch is None:
                    target.unlink(missing_ok=True)
                else:
                    scratch.replace(target)
        undo.pop_all()
    for old in displaced:
        old.unlink()


def _stage(change: Change, undo: ExitStack) -> Path | None:
    """Write the content beside its target. The scratch file is never open to more people than the target."""
    if change.content is None:
        return None
    target = real_path(change.path)
    scratch = _scratch_beside(target)
    with cannot_write(change.path):
        for folder in reversed(target.parents):
            if not folder.exists():
                folder.mkdir(exist_ok=True)
                undo.callback(_remove_if_empty, folder)
        mode = 0o600 if change.private or target.exists() else 0o666
        with os.fdopen(os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            undo.callback(scratch.unlink, missing_ok=True)
            if target.exists():
                _copy_permissions(target, scratch)
            file.write(change.content)
            file.flush()
            os.fsync(file.fileno())
    return scratch


def _copy_permissions(source: Path, copy: Path) -> None:
    if os.name == "posix":
        owner = source.stat()
        with suppress(OSError):  # only root may give a file away, and only a member may give it to a group
            os.chown(copy, -1, owner.st_gid)
            os.chown(copy, owner.st_uid, -1)
    shutil.copystat(source, copy)  # with any access control list
    os.utime(copy)


def _scratch_beside(target: Path) -> Path:
    return target.with_name(f".{secrets.token_hex(8)}.partial")


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
