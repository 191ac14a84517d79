"""Probabilistic analysis and calibration of the colorectal model, in CPU time with imports."""

import tempfile
import tomllib
from pathlib import Path

import numpy as np
import tomli_w
from timing import command, report_command

import pomdp_inverse as pi


def with_targets(path):
    """Three more parameters with flat priors, and 15 targets that lie 5% off the model's own numbers."""
    model = tomllib.loads((pi.bundled_models()["colorectal"] / "model.toml").read_text())
    rates, rng = model["probabilities"]["rates"], np.random.default_rng(0)
    rates[0]["value"], rates[3]["value"], rates[4]["value"] = "onset * 2.779084 * age^1.779084", "spread", "symptoms"
    for name, value, most in (("onset", 2.854961e-6, 2e-5), ("spread", 0.3697, 2), ("symptoms", 0.2382, 2)):
        model["parameters"][name] = {"value": value, "bounds": [0, most]}
    model["sets"]["alive"] = ["screened", "clinical_early", "clinical_late"]
    model["terms"]["years"] = {"on": {"state": "alive"}, "half_cycle": True, "value": 0}
    model["terms"] |= {stage: {"on": {"enters": f"clinical_{stage}"}, "value": 0} for stage in ("early", "late")}
    truth, targets = pi.evaluate(pi.load(model), "never"), []
    for age in range(50, 100, 10):
        events, trace = truth.events.loc[age : age + 9].sum(), truth.trace.loc[age : age + 9].sum()
        measures = [
            ({"count": n, "per": "years", "scale": 1e5}, 1e5 * events[n] / events["years"]) for n in ("early", "late")
        ]
        measures.append(
            ({"states": "adenoma", "among": "alive"}, (trace["small"] + trace["large"]) / trace.iloc[:7].sum())
        )
        for keys, exact in measures:
            targets.append(
                keys | {"ages": f"{age}-{age + 9}", "value": exact * rng.normal(1, 0.05), "se": 0.05 * exact}
            )
    path.write_text(tomli_w.dumps(model | {"targets": targets}))
    return path


command("optimize colorectal")  # so that the kernel is compiled
report_command("10,000 draws of compare", "compare colorectal --rivals named --draws 10000", at_most=4)
report_command(
    "100 draws of one implied price, and its tornado",
    "sensitivity colorectal --schedule colonoscopy-10 --objective min-regret --draws 100",
    at_most=8,
)
with tempfile.TemporaryDirectory() as folder:
    report_command(
        "Five parameters calibrated to 15 targets",
        f"calibrate {with_targets(Path(folder, 'm.toml'))} --parameters onset,growth,malignancy,spread,symptoms",
        at_most=30,
    )
report_command(
    "A map of two parameters, against the named policies",
    "impute colorectal --schedule fit-yearly --rivals named --unknown fit_large,colonoscopy_uptake",
)
