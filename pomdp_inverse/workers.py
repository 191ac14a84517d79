"""Running tasks in this process, in worker processes or on any Executor, and stopping them on any platform.

Attributes:
    Progress: The type of a function that is called with (done, total).
"""

import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, wait
from contextlib import closing, contextmanager, suppress
from importlib import import_module
from typing import TypeVar

import psutil
from threadpoolctl import threadpool_limits

from pomdp_inverse.errors import InputError, Interrupted, require_extra

__all__ = ["Progress", "dask_executor", "in_order", "workers"]

Task = TypeVar("Task")
Answer = TypeVar("Answer")
Progress = Callable[[int, int], None]  # (done, total)

MAX_JOBS = 256
_TASKS_IN_FLIGHT = 256
_ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)

SECONDS_BETWEEN_LOOKS = 0.1  # Windows delivers Ctrl-C only between waits, so each must be short


@contextmanager
def workers(jobs: int = 1, executor: Executor | None = None) -> Iterator[Executor | None]:
    """Start workers for a `with` block.

    Args:
        jobs: How many processes to use.
        executor: Any `concurrent.futures.Executor`, in place of `jobs`.

    Returns:
        The executor for `in_order`, or None to work in this process.

    Raises:
        InputError: If both are given, or the number is out of range.
    """
    if not 1 <= jobs <= MAX_JOBS:
        raise InputError(f"The number of jobs is {jobs}. Give one from 1 to {MAX_JOBS}.")
    if executor is not None and jobs > 1:
        raise InputError("Give either a number of jobs or a scheduler, not both.")
    if executor is not None or jobs == 1:
        with one_blas_thread():
            yield executor
        return
    # loky starts fresh interpreters, as a fork after a solve can hang. Unlike multiprocessing's spawn, it
    # takes functions from notebooks, and scripts with no __main__ guard.
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(jobs, initializer=_follow_the_parent, initargs=(os.getpid(),), env=_ONE_THREAD)
    try:
        with on_ctrl_c(signal.SIG_IGN):  # the first task starts the workers, which inherit this
            pool.submit(int)
        yield pool
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    pool.shutdown()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """A study's matrices are small, and on busy cores BLAS's threads mostly wait for each other."""
    with without_pyomos_import_hook():
        import_module("scipy.linalg")  # SciPy has its own BLAS, which must be loaded to be limited
    with threadpool_limits(1, "blas"):
        yield


def _follow_the_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        wait_for_end(parent)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def dask_executor(address: str | None) -> Iterator[Executor | None]:
    """An executor on the Dask cluster at any `address`, for a `with` block. `InputError` if it cannot be reached."""
    if address is None:
        yield None
        return
    require_extra("distributed", "dask")
    from distributed import Client

    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        yield client.get_executor(pure=False)


def in_order(
    work: Callable[[Task], Answer], tasks: Iterable[Task], executor: Executor | None, progress: Progress | None = None
) -> Generator[Answer, None, None]:
    """Do some tasks, with a bounded number in flight. Closing the generator cancels the rest.

    Args:
        work: A function of one task.
        tasks: The tasks.
        executor: What `workers` gave.
        progress: Called with (tasks done, tasks in all).

    Returns:
        The answers, in the tasks' order.

    Raises:
        Interrupted: If a worker is lost.
    """
    if progress is not None:
        tasks = list(tasks)
        with closing(in_order(work, tasks, executor)) as answers:
            for done, answer in enumerate(answers, 1):
                progress(done, len(tasks))
                yield answer
        return
    if executor is None:
        yield from map(work, tasks)
        return
    pending: deque[Future[Answer]] = deque()
    try:
        for task in tasks:
            pending.append(executor.submit(work, task))
            if len(pending) >= _TASKS_IN_FLIGHT:
                yield _answer_of(pending.popleft())
        while pending:
            yield _answer_of(pending.popleft())
    except Exception as error:
        # Dask's KilledWorker is matched by name, so that Dask need not be installed.
        if isinstance(error, BrokenExecutor | CancelledError) or type(error).__name__ == "KilledWorker":
            raise Interrupted("A worker was killed or lost.") from error
        raise
    finally:
        if type(executor).__module__.partition(".")[0] != "loky":  # loky's shutdown fails on cancelled futures
            for future in pending:
                future.cancel()


def _answer_of(future: Future[Answer]) -> Answer:
    while not future.done():
        wait([future], SECONDS_BETWEEN_LOOKS)
    return future.result()


def kill_tree(root: psutil.Process) -> None:
    """Kill a process and its descendants. Any of them may be ending already, which macOS reports as a refusal."""
    with suppress(psutil.Error):
        for process in [*root.children(recursive=True), root]:
            with suppress(psutil.Error):
                process.kill()


def wait_for_end(pid: int) -> None:
    """Return once a process has ended, even if nothing has yet collected its exit code."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)


@contextmanager
def on_ctrl_c(handler: Callable[..., object] | signal.Handlers) -> Iterator[None]:
    """Replace the handler of Ctrl-C for a while, unless this is not the main thread or Ctrl-C is ignored."""
    if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    usual = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)


@contextmanager
def without_pyomos_import_hook() -> Iterator[None]:
    """Import SciPy quickly. Pyomo's hook would load most of it, which takes a second, before Pyomo needs it."""
    hooks = [finder for finder in sys.meta_path if type(finder).__module__ == "pyomo.common.dependencies"]
    for hook in hooks:
        sys.meta_path.remove(hook)
    try:
        yield
    finally:
        sys.meta_path[:0] = hooks
