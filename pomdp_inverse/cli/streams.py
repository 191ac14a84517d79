"""Writing to stdout and stderr, which may be full, closed, or unable to encode a name."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from pomdp_inverse.errors import InputError


def require_stdout() -> None:
    """Raise InputError where stdout was closed before the program started."""
    if sys.stdout is None:
        raise InputError("Cannot write to stdout: it is closed.")


@contextmanager
def using_stdout() -> Iterator[None]:
    """Turn a failure of stdout into InputError."""
    try:
        yield
    except OSError as error:
        discard(sys.stdout)
        if isinstance(error, BrokenPipeError):  # its reader, such as `head`, has all that it wants
            raise SystemExit(1) from None
        raise InputError(f"Cannot write to stdout: {error.strerror}.") from None


def emit(text: str) -> None:
    """Print a result, with escapes for what stdout cannot encode. Raises InputError where it cannot be written."""
    encoding = sys.stdout.encoding or "utf-8"
    with using_stdout():
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def tell(message: str) -> None:
    """Print to stderr, if that can be done. A message that is lost must not stop the work."""
    if sys.stderr is None:
        return
    try:
        print(message, file=sys.stderr, flush=True)
    except OSError:
        discard(sys.stderr)


def discard(stream: TextIO) -> None:
    """Send what is left of a failed stream nowhere, or Python would try it again, and complain, as it exits."""
    with suppress(OSError), open(os.devnull, "w") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())
