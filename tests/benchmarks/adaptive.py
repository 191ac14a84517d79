"""The best belief-dependent policy: the breast model's lifetime, and every public .pomdp file."""

import os
from pathlib import Path

import pandas as pd
from timing import report, seconds

import pomdp_inverse as pi

lifetime = pi.load("breast_cancer").with_values({"mammogram": 0.0005})
assert pi.optimize(lifetime, adaptive=True).status == "optimal"
report("breast_cancer, 150 epochs", seconds(lambda: pi.optimize(lifetime, adaptive=True)), "s", at_most=2)

folder = Path(os.environ["POMDP_INVERSE_CORPUS"]) / "pomdp-files"
for row in pd.read_csv(folder / "values.tsv", sep="\t").groupby("file").tail(1).itertuples():

    def solve(row=row):
        found = pi.optimize(pi.load(folder / row.file, row.horizon), adaptive=True)
        assert found.status == "optimal" and abs(found.value / row.optimal_value - 1) < 1e-4, found

    report(f"{row.file}, horizon {row.horizon}", seconds(solve, 1), "s", at_most=20)
