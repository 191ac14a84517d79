"""The best closed-loop policy, in CPU time without imports; beside pomdp-solve, where that is on the PATH."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import report, seconds

import pomdp_inverse as pi

FILES = Path(os.environ["POMDP_INVERSE_CORPUS"]) / "pomdp-files"
PEER, PATIENCE = shutil.which("pomdp-solve"), 60


def ours(name, horizon):
    """The CPU seconds and the value, which must be proven."""
    pomdp = pi.load(FILES / name, horizon)
    found = pi.optimize(pomdp, adaptive=True)
    assert found.status == "optimal", (name, found)
    return seconds(lambda: pi.optimize(pomdp, adaptive=True), 3), found.value


def theirs(name, horizon):
    """The same for pomdp-solve with its defaults, or None if it fails or takes over a minute."""
    with tempfile.TemporaryDirectory() as folder:
        command = [PEER, "-pomdp", FILES / name, "-horizon", str(horizon), "-o", "out"]
        before = os.times()
        try:
            subprocess.run(command, cwd=folder, capture_output=True, timeout=PATIENCE, check=True)
            rows = [line.split() for line in Path(folder, "out.alpha").read_text().splitlines() if line.strip()]
        except (subprocess.SubprocessError, OSError):
            return None
        after, pomdp = os.times(), pi.load(FILES / name, 1)
    best = (np.array(rows[1::2], dtype=float) @ pomdp.start).max()  # it maximises, also where a file has costs
    return (
        after.children_user + after.children_system - before.children_user - before.children_system,
        -pomdp.sign * best,
    )


def side_by_side(name, horizon, factor):
    peer = theirs(name, horizon)
    if peer is None:
        print(f"{name}, horizon {horizon}: pomdp-solve gives no answer within {PATIENCE} s")
        return
    (taken, value), (peers_time, peers_value) = ours(name, horizon), peer
    assert abs(value / peers_value - 1) < 1e-4, (name, value, peers_value)  # it does not rescale rounded rows
    what = f"{name}, horizon {horizon}: {taken:.3f} s against {peers_time:.2f} s"
    report(what, peers_time / taken, "x", at_least=factor if peers_time >= 0.2 else None)


lifetime = pi.load("breast_cancer").with_values({"mammogram": 0.0005})
assert pi.optimize(lifetime, adaptive=True).status == "optimal"
report("breast_cancer, 150 epochs", seconds(lambda: pi.optimize(lifetime, adaptive=True)), "s", at_most=2)

table = pd.read_csv(FILES / "values.tsv", sep="\t")
for row in table.groupby("file").tail(1).itertuples():
    taken, value = ours(row.file, row.horizon)
    assert abs(value / row.optimal_value - 1) < 1e-4, row
    report(f"{row.file}, horizon {row.horizon}", taken, "s", at_most=20)
report("network.pomdp, horizon 100", ours("network.pomdp", 100)[0], "s")

if PEER is None:
    print("pomdp-solve is not on the PATH, so it is not timed.")
else:
    for horizon in (20, 30):
        side_by_side("network.pomdp", horizon, 10)
    for name in table["file"].unique():
        side_by_side(name, 100, 1)
