"""The schedule search on hard models; then ten times the horizon and ten times the actions. All in CPU time."""

import os
from pathlib import Path

from timing import report, report_command, report_script, seconds

import pomdp_inverse as pi

from published_models import BEST_COLORECTAL, colorectal, prostate, risk_rule, sumatran_tiger  # isort: skip

# Fresh processes come first: one that is started later inherits this one's peak memory as its own.
report_script("compiling or loading the kernel, with imports", "pi.optimize(colorectal(2))")
report_command("compare on colorectal", "compare colorectal", 8)
crc = Path(os.environ.get("POMDP_INVERSE_CORPUS", "")) / "cases" / "economics" / "crc.toml"
if crc.exists():
    report_command("compare on crc.toml", f"compare {crc}", 8)

IMPUTE = "assert pi.InverseProgram(*many_actions({}), unknown='test').solve('min-regret').status == 'optimal'"
megabytes = report_script("min-regret with 20 actions, with imports", IMPUTE.format(20), 5)
report("its memory", megabytes, "MB", at_most=500)

print("Growing models. Each prints its status, and how far its bound lies from its value.")
GROWING = ["many_actions(20)[0]", "many_actions(20, 200)[0]", "many_actions(200)[0]", "colorectal(4)", "colorectal(10)"]
for model in GROWING:
    report_script(model, f"found = pi.optimize({model}); print(found.status, abs(found.bound - found.value))")

for epochs_per_year, target in ((1, 0.1), (2, 1.5)):
    for price, value in BEST_COLORECTAL[epochs_per_year].items():
        pomdp = colorectal(epochs_per_year).with_values({"qaly": price})
        best = pi.optimize(pomdp)
        assert best.status == "optimal" and abs(best.value - value) < 5e-4, best
        taken = seconds(lambda pomdp=pomdp: pi.optimize(pomdp), 3)
        report(f"best colorectal schedule, {pomdp.horizon} epochs, price {price:,}", taken, "s", at_most=target)


def tigers_range():
    found = pi.InverseProgram(sumatran_tiger(400), "published", unknown="worth").solve().ranges.iloc[0]
    assert found["exact"] and (round(found["low"], 3), round(found["high"], 3)) == (173.915, 200.1)


report("the Sumatran tiger's range at 400 epochs", seconds(tigers_range, 3), "s", at_most=5)


def impute(pomdp, policy, **options):
    result = pi.InverseProgram(pomdp, policy, **options).solve()
    assert result.status == "optimal" and len(result.ranges), result


taken = seconds(lambda: impute(prostate(20), risk_rule, unknown=["psa", "biopsy"]), 3)
report("a risk rule over 20 epochs, with ranges", taken, "s", at_most=20)
