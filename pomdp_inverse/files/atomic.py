"""Changing several files at once: all of them or none. What may be changed is decided in `outputs`."""

import os
import secrets
import shutil
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pomdp_inverse.errors import InputError

_SECONDS_BETWEEN_TRIES = (0.01, 0.05, 0.2, 0.75)
_ONE_WRITE = 4096  # bytes; so small a file, such as a manifest, can be rewritten in place without being torn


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
        advice = " If another program has it open, close that." if isinstance(error, PermissionError) else ""
        raise InputError(f"Cannot write {path}: {error.strerror or error}.{advice}") from None


def apply_changes(changes: Sequence[Change]) -> None:
    """Make every change, in order, or raise InputError with every file as it was.

    Each file changes in one step, so even a kill leaves it old or new. A link stays a link, and the file that it leads
    to is changed. A replaced file keeps its permissions.
    """
    with ExitStack() as undo:
        staged = [_stage(change, undo) for change in changes]
        for change, scratch in zip(changes, staged, strict=True):
            target = real_path(change.path)
            with cannot_write(change.path):
                # Nothing can fail after the last change, so that one needs no way back.
                has_way_back = change is not changes[-1] and target.exists()
                copy = _stage(replace(change, content=target.read_bytes()), undo) if has_way_back else None
                _put(scratch, target)
            if change is not changes[-1]:
                undo.callback(_put, copy, target)
        undo.pop_all()
    for target in (real_path(change.path) for change in changes):
        for scratch in target.parent.glob(_scratch_name(target, "*")):  # with any that a killed run left
            with suppress(OSError):
                scratch.unlink()


def _put(scratch: Path | None, target: Path) -> None:
    """On Windows a file cannot be replaced while another program reads it, as a virus scanner does for a moment."""
    for seconds in (*_SECONDS_BETWEEN_TRIES, None):
        try:
            if scratch is None:
                target.unlink(missing_ok=True)
            else:
                scratch.replace(target)
            return
        except PermissionError:
            if seconds is not None:
                time.sleep(seconds)
            elif scratch is None or scratch.stat().st_size > _ONE_WRITE:
                raise
            else:
                target.write_bytes(scratch.read_bytes())


def _stage(change: Change, undo: ExitStack) -> Path | None:
    """Write the content beside its target. The scratch file is never open to more people than the target."""
    if change.content is None:
        return None
    target = real_path(change.path)
    scratch = target.with_name(_scratch_name(target, secrets.token_hex(4)))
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
            if change.private and sys.platform == "win32":
                _keep_to_owner(scratch)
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


def _keep_to_owner(path: Path) -> None:
    """Windows ignores a file's mode. S-1-3-4 stands for whoever owns the file."""
    icacls = Path(os.environ.get("SYSTEMROOT", "C:/Windows"), "System32", "icacls.exe")
    if subprocess.run([icacls, path, "/inheritance:r", "/grant:r", "*S-1-3-4:F"], capture_output=True).returncode:
        raise OSError("it cannot be kept from other users on this drive")


def _scratch_name(target: Path, token: str) -> str:
    return f".{zlib.crc32(os.fsencode(target.name)):08x}-{token}.partial"


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
