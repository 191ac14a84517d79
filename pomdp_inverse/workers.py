"""Running a study's tasks: in this process, in spawned ones, or on any Executor."""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, wait
from contextlib import contextmanager
from importlib import import_module
from typing import TypeVar

from threadpoolctl import threadpool_limits

from pomdp_inverse.errors import InputError, Interrupted, require_extra
from pomdp_inverse.imports import without_pyomos_import_hook
from pomdp_inverse.stopping import SECONDS_BETWEEN_LOOKS, on_ctrl_c, wait_for_end

Task = TypeVar("Task")
Answer = TypeVar("Answer")
Progress = Callable[[int, int], None]  # (done, total)

MAX_JOBS = 256
_TASKS_IN_FLIGHT = 256
_ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)


@contextmanager
def workers(jobs: int = 1, executor: Executor | None = None) -> Iterator[Executor | None]:
    """The executor to use, or None to work in this process."""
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
        import_module("scipy.linalg")  # it brings a BLAS of its own, and only one that is loaded can be limited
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
    """An executor on the Dask cluster at `address`, if there is one."""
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
    work: Callable[[Task], Answer], tasks: Iterable[Task], executor: Executor | None
) -> Generator[Answer, None, None]:
    """Each task's answer, in the tasks' order, with a bounded number in flight."""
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
        if type(executor).__module__.partition(".")[0] != "loky":  # which trips over cancelled futures as it stops
            for future in pending:
                future.cancel()


def _answer_of(future: Future[Answer]) -> Answer:
    while not future.done():
        wait([future], SECONDS_BETWEEN_LOOKS)
    return future.result()
