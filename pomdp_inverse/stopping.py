"""Stopping work in the same way on Linux, macOS and Windows: Ctrl-C, and processes with all that they started."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil

SECONDS_BETWEEN_LOOKS = 0.1  # Windows delivers Ctrl-C only between waits, so each must be short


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
    """Replace Python's handler for a while. Only the main thread gets Ctrl-C, and only if it is not ignored."""
    if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    usual = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
