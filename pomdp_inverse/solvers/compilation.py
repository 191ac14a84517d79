"""The hull kernel as machine code.

Numba takes some seconds to compile it, and cannot be interrupted. So a separate process compiles it into a cache, and
a search waits for that only until its own deadline. The process finishes even if the search ends first.
"""

import functools
import logging
import os
import signal
import subprocess
import time
import uuid
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path

from pomdp_inverse.solvers.isolation import start_module
from pomdp_inverse.workers import SECONDS_BETWEEN_LOOKS, without_pyomos_import_hook

with without_pyomos_import_hook():
    import numba
    from numba.core import event

    from pomdp_inverse.solvers.hull_kernel import lark_filter

IS_INTERPRETED = bool(numba.config.DISABLE_JIT)
_SIGNATURE = "(float64[:, ::1], boolean, float64, intp[::1], intp, float64)"
_log = logging.getLogger(__name__)


def kernel_by(deadline: float) -> Any | None:
    """Lark's filter, or None if it is still being compiled at the `deadline`, on `time.monotonic`'s clock."""
    compiler = _compiler()
    while compiler is not None and compiler.poll() is None:
        if time.monotonic() > deadline:
            return None
        time.sleep(SECONDS_BETWEEN_LOOKS)
    return _kernel()


@functools.cache
def _compiler() -> subprocess.Popen[bytes] | None:
    """The process that fills the cache, or None if the cache is already filled or cannot be used."""
    if IS_INTERPRETED or _cache_folder() is None or _from_cache() is not None:
        return None
    _from_cache.cache_clear()
    _log.warning("Compiling the search's kernel, which takes some seconds. It is kept for later runs.")
    return start_module(__name__)


@functools.cache
def _kernel() -> Any:
    if IS_INTERPRETED:
        _log.warning("NUMBA_DISABLE_JIT is set, so the search runs as plain Python, which is far slower.")
        return lark_filter
    if (kernel := _from_cache()) is not None:
        return kernel
    _log.warning("Compiling the search's kernel for this run. Set NUMBA_CACHE_DIR to a writable folder to keep it.")
    return numba.njit(_SIGNATURE, nogil=True)(lark_filter)


@functools.cache
def _cache_folder() -> Path | None:
    """None if it is not writable. Numba's own test uses `tempfile`, which on Windows retries for ever."""
    folder = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("pomdp-inverse", appauthor=False)).absolute()
    trial = folder / uuid.uuid4().hex
    try:
        trial.mkdir(parents=True)
        trial.rmdir()
    except OSError:
        return None
    return folder


def _with_cache() -> Any:
    """The kernel, not yet compiled or loaded. Other users of Numba keep their own folder."""
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_cache_folder())
    try:
        return numba.njit(cache=True, nogil=True)(lark_filter)
    finally:
        numba.config.CACHE_DIR = usual


class _RefuseToCompile(event.Listener):  # type: ignore[misc]
    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].py_func is lark_filter:
            raise LookupError("The kernel is not in the cache.")

    def on_end(self, ended: Any) -> None:
        pass


@functools.cache
def _from_cache() -> Any | None:
    if _cache_folder() is None:
        return None
    try:
        kernel = _with_cache()
        with event.install_listener("numba:compile", _RefuseToCompile()):
            kernel.compile(_SIGNATURE)
    except Exception:  # unpickling a damaged file can raise anything
        return None
    kernel.disable_compile()
    return kernel


def _fill_cache() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with FileLock(f"{_cache_folder()}/hull_kernel.lock"):  # so that only one of several workers compiles
        if _from_cache() is None:
            kernel = _with_cache()
            kernel.recompile()  # which empties the cache's index, in case that is damaged
            kernel.compile(_SIGNATURE)


if __name__ == "__main__":
    _fill_cache()
