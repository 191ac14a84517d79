"""The two-sided search, in CPU time without imports; beside SARSOP, where its pomdpsol is on the PATH."""

import tempfile
import time
from pathlib import Path

from timing import PEER, PEERS_SECONDS, SHARED, report, report_script, sarsops_gap, seconds

import pomdp_inverse as pi

from published_models import colorectal  # isort: skip

bowel, aneurysm = pi.load("colorectal"), pi.load("aortic_aneurysm")
cervix = pi.load(SHARED / "cases/guidelines/cervix_generated.toml")


def best(pomdp, precision=None):
    """With a precision, the search stops at the first round that proves it."""
    gap = pi.rivals.Optimizer(pomdp, "adaptive").best((), precision)[2] if precision else 0
    assert gap <= precision if precision else pi.optimize(pomdp, adaptive=True).status == "optimal"


def impute(pomdp, policy):
    result = pi.InverseProgram(pomdp, policy).solve()
    assert result.status == "optimal" and len(result.ranges), result.summary


# These go first, since a process's peak memory includes that of its parent.
GROWTH = """
found = pi.optimize({}, adaptive=True)
print(f"  {{found.status}}, with a gap of {{abs(found.bound - found.value):.2g}}")
"""
for name, model in {"colorectal": "colorectal(1)", "colorectal with ten times the epochs": "colorectal(10)"}.items():
    report_script(f"{name}, with imports", GROWTH.format(model))

best(bowel)  # which loads the kernels
for price in (0, 20_000, 50_000, 100_000):
    taken = seconds(lambda price=price: best(bowel.with_values({"qaly": price})), 3)
    report(f"colorectal's best policy at {price:,}, proven", taken, "s", at_most=0.5)
rule = pi.Rule("50-75/10:colonoscopy", {"found": "3:colonoscopy"})
report("a colorectal guideline's least regret and range, proven", seconds(lambda: impute(bowel, rule), 3), "s", 5)
report(
    "risk-20 over 25 epochs, proven", seconds(lambda: impute(pi.load("prostate_surveillance"), "risk-20"), 1), "s", 5
)
report("the cervical model's best policy, to 0.1 dollars", seconds(lambda: best(cervix, 0.1), 3), "s", at_most=3)
report("its uspstf rule's least regret, proven, with ranges", seconds(lambda: impute(cervix, "uspstf"), 1), "s", 20)
report("the aneurysm's best policy, to 20 pounds", seconds(lambda: best(aneurysm, 20), 3), "s", at_most=5)
report("the same, proven", seconds(lambda: best(aneurysm), 1), "s")

if PEER is None:
    raise SystemExit("pomdpsol is not on the PATH, so SARSOP is not timed.")
with tempfile.TemporaryDirectory() as folder:
    pi.write_pomdp(colorectal(1), converted := Path(folder, "colorectal.pomdp"))
    cases = [("colorectal", converted, colorectal(1), 100)]
    for path in (SHARED / "pomdp-files/Hallway.pomdp", SHARED / "pomdp-files/large/Hallway2.pomdp"):
        cases.append((path.stem, path, pi.load(path, "infinite"), 2))
    cases.append(("colorectal, read from the converted file", converted, pi.load(converted, "infinite"), None))
    for name, path, pomdp, factor in cases:
        gap, started = sarsops_gap(path), time.process_time()
        best(pomdp, gap)
        taken = time.process_time() - started
        report(f"{name}: SARSOP's gap of {gap:.3g} in {taken:.2f} s", PEERS_SECONDS / taken, "x", at_least=factor)
