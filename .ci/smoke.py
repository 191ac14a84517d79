"""Run each command once, as installed beside this Python, in an empty folder."""

import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pomdp_inverse.cli.main import app

PROGRAM = Path(sys.executable).with_name("pomdp-inverse")
SCREENING = "breast_cancer --ages 50-51 --schedule uspstf-2009"
LINES = [
    "models",
    "new machine mine",
    "check mine/model.toml",
    "convert tiger --out tiger.pomdp",
    "evaluate colorectal --schedule fit-yearly --out trace.xlsx",
    "optimize tiger.pomdp --horizon 5 --adaptive",
    f"impute {SCREENING} --objective nearest-l2 --report impute.html",
    f"sample {SCREENING} --samples 10",
    "recommend prostate_surveillance --schedule biennial --allowed-regret 0.02 --for-scenario PRIAS",
    "compare colorectal --draws 2 --rivals named",
    f"sensitivity {SCREENING} --draws 2",
    "calibrate targets.toml --parameters onset --out posterior.csv",
    "validate machine --horizon 4 --unknown breakdown,left_worn --points 3",
    "sweep breast_cancer --ages 50-51 --jobs 2 --out sweep",
    "learn --demo lung --people 300 --folds 2 --bootstrap 0 --out learned",
]
TARGETS = """
format = 1
sense = "minimize"
fully_observed = true
time = { horizon = 5 }
states = ["well", "ill"]
start = { well = 1 }
actions = ["wait", "treat"]
idle_action = "wait"
parameters = { onset = { value = 0.1, bounds = [0, 1] } }
probabilities = { rates = [{ state = "well", next = "ill", value = "onset" }] }
terms = { cases = { on = { enters = "ill" }, value = 1 } }
targets = [{ count = "cases", value = 0.3, se = 0.02 }]
"""
# Even its quick run is too long for this, so it is stopped with Ctrl-C once it has kept an answer.
REPRODUCE = "reproduce --quick --jobs 2 --out reproduced"


def succeeds(line: str, folder: str) -> bool:
    started = time.monotonic()
    done = subprocess.run([PROGRAM, *line.split()], cwd=folder, capture_output=True, text=True, timeout=600)
    print(f"exit {done.returncode} after {time.monotonic() - started:.0f} s: {line}", flush=True)
    is_clean = done.returncode == 0 and "Traceback" not in done.stderr and "Warning:" not in done.stderr
    if not is_clean:
        print(done.stdout, done.stderr, flush=True)
    return is_clean


def starts_and_stops(line: str, folder: str) -> bool:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits that it is ignored
    with subprocess.Popen([PROGRAM, *line.split()], cwd=folder, stderr=subprocess.PIPE, text=True) as command:
        while command.poll() is None and not any(Path(folder).glob("reproduced/work/*.json")):
            time.sleep(0.1)
        command.send_signal(signal.SIGINT)
        errors = command.communicate(timeout=600)[1]
    print(f"exit {command.returncode} after Ctrl-C: {line}", flush=True)
    is_clean = "again to resume" in errors and "Traceback" not in errors
    if not is_clean:
        print(errors, flush=True)
    return is_clean


def main() -> None:
    commands = {command.callback.__name__ for command in app.registered_commands}
    if untried := commands - {line.split()[0] for line in [*LINES, REPRODUCE]}:
        sys.exit(f"Add a line for: {', '.join(sorted(untried))}")
    print("Python", sys.version.split()[0])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "targets.toml").write_text(TARGETS)
        outcomes = [*(succeeds(line, folder) for line in LINES), starts_and_stops(REPRODUCE, folder)]
    if not all(outcomes):
        sys.exit(f"{outcomes.count(False)} of {len(outcomes)} commands failed.")


if __name__ == "__main__":
    main()
