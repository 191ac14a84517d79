"""Reading and writing whole files, with errors that name the file."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from pomdp_inverse.errors import InputError, LimitError
from pomdp_inverse.process.limits import MAX_FILE_BYTES

PathLike = str | os.PathLike[str]


_inputs: ContextVar[set[Path] | None] = ContextVar("inputs", default=None)


@contextmanager
def guarding_inputs() -> Iterator[None]:
    """Within this, a file that has been read cannot be written over."""
    token = _inputs.set(set())
    try:
        yield
    finally:
        _inputs.reset(token)


def refuse_inputs(paths: Iterable[Path]) -> None:
    for path in (path for path in paths if path.resolve() in (_inputs.get() or ())):
        raise InputError(f"Cannot write {path}: it is one of this command's inputs. Choose another name.")


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        size = path.stat().st_size
        if size > limit:
            raise LimitError(f"{path} has {size:,} bytes, past the limit of {limit:,}.")
        if (inputs := _inputs.get()) is not None and path.suffix.lower() != ".json":  # those we wrote ourselves
            inputs.add(path.resolve())
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f'{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8 ("CSV UTF-8" in Excel).'
        ) from None


def read_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: this is not valid JSON: {error}.") from None
    if not isinstance(document, dict) or "format" not in document:
        raise InputError(f"{path} was not saved by pomdp-inverse: it has no format version.")
    return document


def check_target(path: Path | None, suffixes: Sequence[str] = ()) -> None:
    """Refuse a file that could not be written, before the work that fills it."""
    if path is None:
        return
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"Cannot write {path}: its name must end in {' or '.join(suffixes)}.")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: name a file in a folder that exists.")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A scratch file that takes the place of `path` once it is complete, so nothing is half written."""
    target = Path(path)
    refuse_inputs([target])
    scratch = target.parent / f".{target.stem}.{os.getpid()}.partial{target.suffix}"
    try:
        try:
            yield scratch
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror or error}.") from None


@contextmanager
def staged_folder(target: Path) -> Iterator[Path]:
    """A scratch folder whose files move into `target` once they are all complete."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target if target.is_dir() else target.parent, prefix=".") as scratch:
            yield Path(scratch)
            refuse_inputs(target / file.name for file in Path(scratch).iterdir())
            target.mkdir(exist_ok=True)
            for file in Path(scratch).iterdir():
                file.replace(target / file.name)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror or error}.") from None


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
