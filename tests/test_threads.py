"""A study uses one BLAS thread, whether or not it has workers."""

import os
import subprocess
import sys

THREADS = """
from threadpoolctl import threadpool_info
def threads():
    import scipy.linalg
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}
"""


def printed(code):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}
    done = subprocess.run([sys.executable, "-c", THREADS + code], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


def test_a_study_limits_the_blas_that_scipy_loads_later_and_then_lets_go():
    code = """
import numpy
from pomdp_inverse.workers import workers
usual = threadpool_info()[0]["num_threads"]
with workers():
    during = threads()
print(during, threads() == {usual})
"""
    assert printed(code) == "{1} True"


def test_a_command_uses_one_thread():
    code = """
from pomdp_inverse.cli.main import main
try:
    main(["check", "tiger"])
except SystemExit:
    print(threads())
"""
    assert printed(code) == "{1}"
