"""Calling a function in a process of its own, which can be stopped whatever the function is doing.

Solvers print banners, ignore time limits, crash, and deadlock in threads. In another process none of that reaches
the caller. A process is kept for the next call, and each thread that is calling has its own.
"""

import atexit
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

Answer = TypeVar("Answer")
_SECONDS_BETWEEN_ECHOES = 0.1
_idle: list["_Process"] = []
_lock = threading.Lock()


class Stopped(Exception):
    """The process ended without an answer. The message holds the last that it printed."""


def call(
    function: Callable[..., Answer], *arguments: Any, deadline: float = float("inf"), echo: bool = False
) -> Answer:
    """`function(*arguments)`, with this process's environment and folder. With `echo`, what it prints is printed here.

    Raises:
        TimeoutError: At the `deadline`, on `time.monotonic`'s clock.
        Stopped: If the function raises, or its process dies.
    """
    request = cloudpickle.dumps((dict(os.environ), Path.cwd(), function, arguments))
    with _lock:
        process = next((process for process in _idle if process.is_usable), None)
        if process is not None:
            _idle.remove(process)
    process = process or _Process()
    try:
        process.clear_log()
        with process.echoing() if echo else nullcontext():
            answer: Answer = process.ask(request, deadline)
    except BaseException:
        process.close()
        raise
    with _lock:
        _idle.append(process)
    return answer


class _Process:
    def __init__(self) -> None:
        self._owner, self._path = os.getpid(), os.environ.get("PATH")
        self._folder = tempfile.mkdtemp(prefix="pomdp-inverse-")
        self._log = Path(self._folder) / "output.txt"
        with self._log.open("ab") as log:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, self._folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # so that the programs that it starts can be killed with it
            )

    @property
    def is_usable(self) -> bool:
        """Pyomo remembers where it found each program, so a new PATH needs a new process. So does a fork."""
        return (self._owner, self._path) == (os.getpid(), os.environ.get("PATH")) and self._child.poll() is None

    def clear_log(self) -> None:
        os.truncate(self._log, 0)

    @contextmanager
    def echoing(self) -> Iterator[None]:
        """Print the log as it grows."""
        finished = threading.Event()

        def follow() -> None:
            with self._log.open(errors="replace") as log:
                while not finished.wait(_SECONDS_BETWEEN_ECHOES):
                    print(log.read(), end="", flush=True)
                print(log.read(), end="", flush=True)

        follower = threading.Thread(target=follow, daemon=True)
        follower.start()
        try:
            yield
        finally:
            finished.set()
            follower.join()

    def ask(self, request: bytes, deadline: float) -> Any:
        assert self._child.stdin is not None and self._child.stdout is not None
        timer = threading.Timer(min(deadline - time.monotonic(), threading.TIMEOUT_MAX), self._kill)
        timer.daemon = True
        timer.start()
        try:
            self._child.stdin.write(request)
            self._child.stdin.flush()
            return pickle.load(self._child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            if time.monotonic() >= deadline:
                raise TimeoutError from None
            raise Stopped(" ".join(self._log.read_text(errors="replace").split())[-300:]) from None
        finally:
            timer.cancel()

    def _kill(self) -> None:
        with suppress(ProcessLookupError):
            if sys.platform == "win32":
                self._child.kill()
            else:
                os.killpg(self._child.pid, signal.SIGKILL)

    def close(self) -> None:
        if self._owner != os.getpid():
            return
        if self._child.poll() is None:
            self._kill()
        with suppress(OSError):
            self._child.communicate()
        shutil.rmtree(self._folder, ignore_errors=True)


@atexit.register
def _close_all() -> None:
    for process in _idle:
        process.close()


def _serve(folder: str) -> None:
    """Answer requests until the caller goes. Whatever is printed here goes to the log, not among the answers."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    tempfile.tempdir = folder
    threading.Thread(target=_end_with, args=(os.getppid(), folder), daemon=True).start()
    while requests.peek(1):
        environment, working_folder, function, arguments = pickle.load(requests)
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(working_folder)
        answer = function(*arguments)
        sys.stdout.flush()
        pickle.dump(answer, answers)
        answers.flush()
    shutil.rmtree(folder, ignore_errors=True)


def _end_with(caller: int, folder: str) -> None:
    """Do not leave a solver running if the caller is killed."""
    while os.getppid() == caller:
        time.sleep(1)
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _serve(sys.argv[1])
