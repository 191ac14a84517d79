"""Two textbook models as their authors state them, and a large one that once took a script to write."""

from pathlib import Path

import pytest

import pomdp_inverse as pi
from pomdp_inverse.formats.catalog import locate

FILES = Path(__file__).with_name("files")


def outcomes(name):
    table = pi.compare(pi.load(FILES / f"{name}.toml"), rivals="named").table
    return table["cost"].tolist(), table["effect"].tolist(), table["icer"].iloc[1]


def test_hip_replacement_has_every_published_digit():
    costs, qalys, icer = outcomes("hip")
    assert [round(cost, 6) for cost in costs] == [512.434658, 610.311818]
    assert ([round(q, 7) for q in qalys], round(icer, 2)) == ([14.6531896, 14.6977099], 2198.49)
    assert round(pi.evaluate(pi.load(FILES / "hip.toml"), "standard").undiscounted.expected["qaly"], 2) == 17.70


def test_hiv_has_every_published_digit():
    costs, years, icer = outcomes("hiv")
    assert [round(cost, 2) for cost in costs] == [44663.45, 50601.65]
    assert ([round(y, 4) for y in years], round(icer, 2)) == ([7.9912, 8.9374], 6275.96)


def test_the_values_of_information_for_the_hip():
    """From 400,000 draws by other code. Independent draws would give an EVPI of 28.6."""
    found = pi.compare(pi.load(FILES / "hip.toml"), rivals="named", draws=20_000).uncertainty
    assert [found.evpi, found.evppi["ln_rr"], found.evppi["rerevision"]] == pytest.approx([19.4, 11.9, 5.1], abs=0.7)


@pytest.mark.parametrize(("policy", "cost", "qalys"), [("acs", 783.5081, 28.593338), ("uspstf", 870.9948, 28.602813)])
def test_cervical_screening_with_tunnels(policy, cost, qalys):
    found = pi.evaluate(pi.load(FILES / "cervix.toml").with_values({"qaly": 0}), policy)
    assert (round(-found.value, 4), round(found.expected["qaly"], 6)) == (cost, qalys)
    assert list(found.trace.columns[8:]) == ["d1", "d2", "d3", "d4", "cancer_death", "other_death"]


def test_the_aneurysm_model_is_short():
    assert len(locate("aortic_aneurysm").read_text().splitlines()) < 70
