"""Test vectors from R BCRA (published with epiverse/bcra-js) and from resplab/PLCOm2012."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pomdp_inverse as pi

PLCO_INPUTS = (
    "age race education bmi copd own_cancer family_lung_cancer current_smoker cigarettes years_smoked years_quit"
)
SMOKER = dict(zip(PLCO_INPUTS.split(), (62, "white", 4, 27, 0, 0, 0, 1, 20, 40, 0), strict=True))
WOMAN = {"age": 40, "group": 1, "biopsies": 1, "menarche": 12, "first_birth": 25, "relatives": 1}


@pytest.mark.parametrize(
    ("person", "risk", "tolerance"),
    [
        ((62, "white", 4, 27, 0, 0, 0, 0, 80, 27, 10), 0.01750922, 5e-9),
        ((62, "white", 4, 27, 0, 0, 0, 1, 20, 40, 0), 0.0234, 5e-5),
        ((55, "white", 2, 23, 0, 0, 0, 1, 15, 40, 0), 0.0132979677, 5e-11),
        ((70, "black", 1, 31.5, 1, 0, 1, 0, 30, 45, 5), 0.1678265976, 5e-11),
        ((66, "hispanic", 6, 22, 0, 1, 0, 1, 10, 48, 0), 0.0122993152, 5e-11),
        ((74, "asian", 5, 19, 1, 1, 1, 0, 40, 35, 14), 0.1074425004, 5e-11),
        ((58, "american indian or alaska native", 3, 35, 0, 0, 1, 1, 5, 30, 0), 0.0013005313, 5e-11),
        ((60, "native hawaiian or pacific islander", 2, 29, 1, 0, 0, 0, 25, 33, 8), 0.0501122604, 5e-11),
    ],
)
def test_plcom2012(person, risk, tolerance):
    assert pi.risk.plcom2012(**dict(zip(SMOKER, person, strict=True))) == pytest.approx(risk, abs=tolerance)


def test_gail():
    table = pd.read_csv(Path(__file__).with_name("gail_vectors.csv"), dtype=str)
    table = table.replace({"?": "nan", "yes": "1", "none": "inf"}).astype(float)
    factors = {name: table[name].to_numpy() for name in [*WOMAN, "atypia"]}
    assert len(table) == 39
    assert np.transpose(pi.risk.gail_relative_risks(**factors)) == pytest.approx(
        table[["rr_under_50", "rr_from_50"]].to_numpy(), abs=1e-8
    )
    assert 100 * pi.risk.gail(years=table["to_age"] - table["age"], **factors) == pytest.approx(
        table["percent"].to_numpy(), abs=1e-8
    )


@pytest.mark.parametrize(
    "change",
    [
        {"age": 54},
        {"age": 75},
        {"cigarettes": 0},
        {"years_smoked": 0},
        {"race": "other"},
        {"education": 7},
        {"years_quit": 3},
        {"bmi": np.nan},
        {"copd": 2},
    ],
    ids=str,
)
def test_outside_plcom2012(change):
    with pytest.raises(pi.InputError, match="violated by 1 of"):
        pi.risk.plcom2012(**SMOKER | change)


@pytest.mark.parametrize(
    "change",
    [
        {"age": 19, "first_birth": 18},
        {"age": 86},
        {"group": 12},
        {"biopsies": -1},
        {"menarche": 41},
        {"first_birth": 11},
        {"first_birth": 41},
        {"biopsies": 0, "atypia": 0},
    ],
    ids=str,
)
def test_outside_gail(change):
    with pytest.raises(pi.InputError, match="violated by 1 of"):
        pi.risk.gail(**WOMAN | change)
