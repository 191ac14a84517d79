"""Calling a function in a process of its own, which can be stopped whatever the function is doing.

Solvers print banners, ignore time limits and Ctrl-C, crash, and deadlock in threads. In another process none of that
reaches the caller. A process is kept for the next call, and each thread that is calling has its own.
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
from collections.abc import Callable
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle
import psutil

from pomdp_inverse.workers import SECONDS_BETWEEN_LOOKS, kill_tree

Answer = TypeVar("Answer")
GRACE = 0.5  # seconds past a time limit, in which a solver can stop by itself so that its process can be reused
_idle: list["_Process"] = []
_lock = threading.Lock()


def call(
    function: Callable[..., Answer], *arguments: Any, deadline: float = float("inf"), echo: bool = False
) -> Answer:
    """`function(*arguments)`, with this process's environment and folder. With `echo`, what it prints is printed here.

    Raises:
        TimeoutError: At the `deadline`, on `time.monotonic`'s clock.
        ChildProcessError: If the function raises or its process dies. The message is the end of what it printed.
    """
    request = cloudpickle.dumps((dict(os.environ), Path.cwd(), function, arguments))
    with _lock:
        process = next((process for process in _idle if process.is_usable), None)
        if process is not None:
            _idle.remove(process)
    process = process or _Process()
    try:
        answer: Answer = process.ask(request, deadline, echo)
    except BaseException:
        process.close()
        raise
    with _lock:
        _idle.append(process)
    return answer


def start_module(name: str, *arguments: str, **streams: Any) -> subprocess.Popen[bytes]:
    """Run one of our modules as a program.

    It starts in the temporary folder, since Windows cannot remove a process's working folder. It gets its own session,
    so that only the caller receives Ctrl-C. On Windows the module must ignore Ctrl-C itself.
    """
    return subprocess.Popen(
        [sys.executable, "-P", "-m", name, *arguments],
        cwd=tempfile.gettempdir(),
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        start_new_session=True,
        **{"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **streams},
    )


class _Process:
    def __init__(self) -> None:
        self._owner, self._path = os.getpid(), os.environ.get("PATH")
        self._folder = tempfile.mkdtemp(prefix="pomdp-inverse-")
        self._log_path = Path(self._folder) / "output.txt"
        self._log = self._log_path.open("wb", buffering=0)  # the child shares its position
        self._child = start_module(__name__, "serve", self._folder, stdout=subprocess.PIPE, stderr=self._log)
        self._tree = psutil.Process(self._child.pid)
        self._guard = start_module(__name__, "guard", self._folder, str(self._child.pid))

    @property
    def is_usable(self) -> bool:
        """Pyomo remembers where it found each program, so a new PATH needs a new process. So does a fork."""
        return (self._owner, self._path) == (os.getpid(), os.environ.get("PATH")) and self._child.poll() is None

    def ask(self, request: bytes, deadline: float, echo: bool) -> Any:
        self._log.seek(0)
        self._log.truncate()
        answers: list[Any] = []
        # On Windows, Ctrl-C does not end a wait for a pipe. So another thread does that waiting.
        exchange = threading.Thread(target=self._exchange, args=(request, answers), daemon=True)
        exchange.start()
        with self._log_path.open(errors="replace") as log:
            while True:
                exchange.join(SECONDS_BETWEEN_LOOKS)
                is_over = not exchange.is_alive()
                if echo:
                    print(log.read(), end="", flush=True)
                if is_over:
                    break
                if time.monotonic() >= deadline:
                    raise TimeoutError
        if not answers:
            raise ChildProcessError(" ".join(self._log_path.read_text(errors="replace").split())[-300:])
        return answers[0]

    def _exchange(self, request: bytes, answers: list[Any]) -> None:
        assert self._child.stdin is not None and self._child.stdout is not None
        with suppress(OSError, ValueError, EOFError, pickle.UnpicklingError):  # the process has gone
            self._child.stdin.write(request)
            self._child.stdin.flush()
            answers.append(pickle.load(self._child.stdout))

    def close(self) -> None:
        if self._owner != os.getpid():
            return
        kill_tree(self._tree)
        self._log.close()
        with suppress(OSError), self._child:  # which closes its pipes, and waits for it
            pass
        self._guard.kill()
        self._guard.communicate()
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
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while requests.peek(1):
        environment, working_folder, function, arguments = pickle.load(requests)
        os.environ.clear()
        os.environ.update(environment)
        with chdir(working_folder):
            answer = function(*arguments)
        sys.stdout.flush()
        pickle.dump(answer, answers)
        answers.flush()


def _guard(folder: str, pid: str) -> None:
    """End the serving process and remove its folder if the caller is killed.

    This needs a process of its own: a thread in the serving process would never run while a solver holds the GIL.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(psutil.Error):
        solver = psutil.Process(int(pid))
        sys.stdin.read()  # returns when the caller ends, which closes the pipe
        kill_tree(solver)
        solver.wait(1)  # Windows cannot remove its files until it has ended
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        _serve(*sys.argv[2:])
    else:
        _guard(*sys.argv[2:])
