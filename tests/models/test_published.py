"""Models written as files give the published numbers, or those of code that shares nothing with this project."""

import shutil
from pathlib import Path

import numpy as np
import published_models
import pytest
from scipy.optimize import brentq

import pomdp_inverse as pi
from pomdp_inverse.formats.catalog import copy_model, locate

OUTCOMES = {  # cost, QALYs, and undiscounted cancer deaths per 1,000
    "never": (8_322.0659, 19.6848937, 56.4534),
    "fit-biennial": (4_989.6338, 19.9346250, 20.5515),
    "fit-yearly": (4_274.8985, 20.0009147, 12.2522),
    "colonoscopy-once": (4_524.7019, 19.9296002, 21.8438),
    "colonoscopy-10": (3_416.6568, 20.0541624, 6.9699),
    "colonoscopy-5": (4_724.4374, 20.0754045, 3.7779),
}


def test_colorectal_outcomes(colorectal_study):
    rows = colorectal_study.to_dict()["schedules"]
    for name, expected in OUTCOMES.items():
        row = rows[name]
        deaths = 1000 * row["expected_undiscounted"]["cancer_death"]
        assert (round(row["cost"], 4), round(row["effect"], 7), round(deaths, 4)) == expected
        assert (row["value"], row["expected"]["qaly"]) == (-row["cost"], row["effect"])


def test_colorectal_dominance_and_prices(colorectal_study):
    table = colorectal_study.table
    assert (colorectal_study.status, len(colorectal_study.frontier)) == ("optimal", 105)
    assert table["dominated_by"].iloc[:4].tolist() == ["colonoscopy-10"] * 4
    assert table["icer"].dropna().round(2).to_dict() == {"colonoscopy-5": 61_565.54}
    best, far = table.loc["colonoscopy-10"], table.loc["fit-yearly"]
    assert round(best["regret"], 4) == 104.7443
    assert (round(best["implied_cost"], 2), round(best["cost_at_equal_value"], 2)) == (10_435.79, 20_001.73)
    assert (far["finding"], round(far["cost_at_equal_value"])) == ("below the bound of 0", 129_606)
    assert (best["is_far"], far["is_far"]) == (False, True)


@pytest.mark.parametrize("epochs_per_year", [1, 2])
def test_changing_only_the_epochs_per_year_gives_the_best_values(tmp_path, epochs_per_year):
    model = copy_model("colorectal", tmp_path / "mine")
    model.write_text(model.read_text().replace("epochs_per_year = 1", f"epochs_per_year = {epochs_per_year}"))
    pomdp = pi.load(model)
    assert pomdp.dynamics.moves == pytest.approx(published_models.colorectal(epochs_per_year).dynamics.moves, abs=1e-14)
    for price, value in published_models.BEST_COLORECTAL[epochs_per_year].items():
        best = pi.optimize(pomdp.with_parameters(qaly=price))
        assert (best.status, round(best.value, 3)) == ("optimal", value)


def test_the_colorectal_file_is_short():
    assert len(locate("colorectal").read_text().splitlines()) < 120


@pytest.mark.parametrize(
    ("parameter", "one", "other", "threshold"),
    [
        ("fit_large", "fit-yearly", "colonoscopy-10", 0.491507),
        ("colonoscopy_uptake", "fit-yearly", "colonoscopy-5", 0.608817),
        ("colonoscopy_uptake", "colonoscopy-5", "colonoscopy-10", 0.970635),
    ],
)
def test_colorectal_thresholds(colorectal, parameter, one, other, threshold):
    def gap(value):
        changed = colorectal.with_parameters({parameter: value})
        return pi.evaluate(changed, one).value - pi.evaluate(changed, other).value

    assert round(brentq(gap, 0.3, 1), 6) == threshold


@pytest.mark.parametrize(
    ("scenario", "expected"),
    [(None, [1.063484, 6.515133, 0.202288, 0.002737]), ("UCSF", [1.147222, 4.650659, 0.363168, 0.021790])],
)
def test_prostate(run, scenario, expected):
    chosen = [] if scenario is None else ["--scenario", scenario]
    row = run("compare prostate_surveillance --schedule 1-24/2 --json", *chosen).json["schedules"]["1-24/2"]
    found = [*row["expected"].values(), row["implied_cost"], row["regret"]]
    assert np.round(found, 6).tolist() == expected
    result = run("impute prostate_surveillance --schedule biennial --objective min-regret --json", *chosen).json
    assert np.round([result["ranges"][0]["value"], result["regret"]], 6).tolist() == expected[2:]


def test_sick_sicker(corpus, tmp_path):
    shutil.copy(corpus / "tables" / "us_life_2015.csv", tmp_path)
    pomdp = pi.load(shutil.copy(Path(__file__).with_name("sick_sicker.toml"), tmp_path))
    found = pi.compare(pomdp, rivals="named")
    table = found.incremental.loc[["standard-care", "A", "B", "AB"]]
    assert table["cost"].round().tolist() == [116_374, 218_789, 202_536, 296_300]
    assert table["effect"].round(3).tolist() == [18.879, 19.636, 20.199, 21.097]
    assert table["icer"].dropna().round().to_dict() == {"B": 65_288, "AB": 104_461}
    assert table["dominated_by"].dropna().to_dict() == {"A": "B"}
    assert (round(found.implications["B"].low), round(found.implications["B"].high)) == (65_288, 104_461)
    ranges = pi.InverseProgram(pomdp, "B", rivals="named").solve().ranges
    assert ranges[["low", "high"]].round().to_numpy().tolist() == [[65_288, 104_461]]
