"""How often a calibration's 95% intervals hold five planted parameters."""

import numpy as np
from timing import report

from natural_history import BOUNDS, covers  # isort: skip

TRIALS = 400

for name, share in zip(BOUNDS, np.mean([covers(seed) for seed in range(TRIALS)], axis=0), strict=True):
    report(f"The interval of {name} covers, of {TRIALS} trials", 100 * share, "%", at_most=99, at_least=90)
