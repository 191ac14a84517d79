"""The kernels as machine code. Each is a module with a function `kernel` and its `SIGNATURE`.

Numba takes some seconds to compile one, and cannot be interrupted. So a separate process compiles it into a cache, and
a search waits for that only until its own deadline. The process finishes even if the search ends first.
"""

import functools
import logging
import os
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar, cast

from filelock import FileLock
from platformdirs import user_cache_path

from pomdp_inverse import activity
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.solvers.isolation import start_module
from pomdp_inverse.workers import SECONDS_BETWEEN_LOOKS, without_pyomos_import_hook

with without_pyomos_import_hook():
    import numba
    from numba.core import event

IS_INTERPRETED = bool(numba.config.DISABLE_JIT)
HULL_KERNEL = "pomdp_inverse.solvers.hull_kernel"
FAMILY_KERNEL = "pomdp_inverse.forward.family_kernel"
SEARCH_KERNEL = "pomdp_inverse.forward.two_sided.kernel"
_Function = TypeVar("_Function", bound=Callable[..., Any])
_log = logging.getLogger(__name__)


def compiled(function: _Function) -> _Function:
    """For the functions that a kernel calls."""
    return cast(_Function, numba.njit(function))


def compiled_with_fast_sums(function: _Function) -> _Function:
    """Its sums may be taken in any order, which lets the processor take several at once."""
    return cast(_Function, numba.njit(fastmath={"reassoc", "contract"})(function))


def allocation_free(function: _Function) -> _Function:
    """For functions that only a kernel calls, and that create no array. They need not count references to any."""
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(_Function, numba.njit(fastmath={"reassoc", "contract"}, error_model="numpy", **options)(function))


@allocation_free
def dot(first: Floats, second: Floats) -> float:
    """A kernel's scalar product. `second` may be the longer."""
    total = 0.0
    for place in range(len(first)):
        total += first[place] * second[place]
    return total


def kernel_by(deadline: float, module: str) -> Any | None:
    """The kernel of a `module`, or None if it is not ready at the `deadline`, on `time.monotonic`'s clock."""
    compiler = _compiler(module)
    while compiler is not None and compiler.poll() is None:
        if time.monotonic() > deadline:
            _say_that_it_came_too_late()
            return None
        activity.report("Compiling a kernel")
        time.sleep(SECONDS_BETWEEN_LOOKS)
    return _kernel(module)


@functools.cache
def _say_that_it_came_too_late() -> None:
    _log.warning("Time ran out while a kernel was being compiled. The next run will have it, and so get much further.")


@functools.cache
def _compiler(module: str) -> subprocess.Popen[bytes] | None:
    """The process that fills the cache, or None if the cache is already filled or cannot be used."""
    if IS_INTERPRETED or _cache_folder() is None or _from_cache(module) is not None:
        return None
    _from_cache.cache_clear()
    _log.warning("Compiling a kernel, which takes some seconds. It is kept for later runs.")
    return start_module(__name__, module)


@functools.cache
def _kernel(module: str) -> Any:
    if IS_INTERPRETED:
        _log.warning("NUMBA_DISABLE_JIT is set, so the search runs as plain Python, which is far slower.")
        return import_module(module).kernel
    if (kernel := _from_cache(module)) is not None:
        return kernel
    _log.warning("Compiling a kernel for this run. Set NUMBA_CACHE_DIR to a writable folder to keep it.")
    return numba.njit(import_module(module).SIGNATURE, nogil=True)(import_module(module).kernel)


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


def _with_cache(module: str) -> Any:
    """The kernel, not yet compiled or loaded. Other users of Numba keep their own folder."""
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_cache_folder())
    try:
        return numba.njit(cache=True, nogil=True)(import_module(module).kernel)
    finally:
        numba.config.CACHE_DIR = usual


class _RefuseToCompile(event.Listener):  # type: ignore[misc]
    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].py_func.__name__ == "kernel":
            raise LookupError("The kernel is not in the cache.")

    def on_end(self, ended: Any) -> None:
        pass


@functools.cache
def _from_cache(module: str) -> Any | None:
    if _cache_folder() is None:
        return None
    try:
        kernel = _with_cache(module)
        with event.install_listener("numba:compile", _RefuseToCompile()):
            kernel.compile(import_module(module).SIGNATURE)
    except Exception:  # unpickling a damaged file can raise anything
        return None
    kernel.disable_compile()
    return kernel


def _fill_cache(module: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with FileLock(f"{_cache_folder()}/{module}.lock"):  # so that only one of several workers compiles
        if _from_cache(module) is None:
            kernel = _with_cache(module)
            kernel.recompile()  # which empties the cache's index, in case that is damaged
            kernel.compile(import_module(module).SIGNATURE)


if __name__ == "__main__":
    _fill_cache(sys.argv[1])
