"""A program that ends a solver's process, and removes its folder, if the caller is killed.

A thread in the solver's process could not do that, since a solver may never release the GIL.
"""

import shutil
import signal
import sys
from contextlib import suppress

import psutil

from pomdp_inverse.stopping import kill_tree


def _guard(pid: int, folder: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(psutil.Error):
        solver = psutil.Process(pid)
        sys.stdin.read()  # the caller holds the other end for as long as it lives
        kill_tree(solver)
        solver.wait(1)  # Windows keeps its files until it has gone
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _guard(int(sys.argv[1]), sys.argv[2])
