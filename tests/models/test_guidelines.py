"""The bundled guidelines and families against figures from code that shares nothing with the package."""

import pytest

import pomdp_inverse as pi


@pytest.fixture(scope="module")
def aneurysm():
    return pi.load("aortic_aneurysm")


def check_outcomes(pomdp, policy, cost, qalys, digits):
    found = pi.evaluate(pomdp.with_values({"qaly": 0}), policy)
    assert (round(-found.value, 4), round(found.expected["qaly"], digits)) == (cost, qalys)


@pytest.mark.parametrize(
    ("policy", "cost", "qalys"),
    [
        (pi.Rule("50-75/10:colonoscopy", {"found": "3:colonoscopy"}), 3650.4886, 20.0552539),
        ("surveillance", 3771.5550, 20.0554585),
        (
            pi.Rule("50-59/2:fit+60-75/10:colonoscopy", {"found": ["3:colonoscopy", "5:colonoscopy", "again"]}, 85),
            5069.5298,
            19.9793984,
        ),
    ],
)
def test_colorectal_rules(policy, cost, qalys):
    check_outcomes(pi.load("colorectal"), policy, cost, qalys, 7)


@pytest.mark.parametrize(("policy", "cost", "qalys"), [("acs", 783.5081, 28.593338), ("uspstf", 870.9948, 28.602813)])
def test_cervical_guidelines(corpus, policy, cost, qalys):
    check_outcomes(pi.load(corpus / "cases/guidelines/cervix_generated.toml"), policy, cost, qalys, 6)


@pytest.mark.parametrize(
    ("policy", "cost", "qalys"),
    [
        ("never", 3161.9959, 7.940339),
        ("england", 9604.7714, 9.472925),
        ("intervals:s30=2,s40=1,m45=0.25,m50=0.25", 9412.9714, 9.470068),
        ("intervals:s30=3,s40=1,m45=1,m50=0.5", 8890.1733, 9.448692),
    ],
)
def test_aneurysm_tables(aneurysm, policy, cost, qalys):
    check_outcomes(aneurysm, policy, cost, qalys, 6)


def test_the_price_that_england_implies(aneurysm):
    result = pi.InverseProgram(aneurysm, "england").solve()
    assert result.status == "optimal" and result.record.rivals == "the family intervals (240)"
    assert result.ranges.iloc[0][["low", "high"]].tolist() == pytest.approx([67136.19, 68199.28], abs=0.006)
    assert result.binding_rivals["description"].tolist() == ["scan aneurysms under 4 cm every 2 years"]
    row = pi.compare(aneurysm).table.loc["england"]
    assert [row["cost_low"], row["cost_high"]] == pytest.approx([67136.19, 68199.28], abs=0.006)


def test_the_best_table(run):
    found = run("optimize aortic_aneurysm --among intervals --json").json
    assert found["choices"] == {"s30": 2, "s40": 1, "m45": 1, "m50": 0.5} and found["status"] == "optimal"
    assert found["value"] == pytest.approx(180103.27, abs=0.005)


def test_all_tables_in_quarters(aneurysm):
    found = pi.compare(aneurysm, ["england"], rivals="quarters")
    best, row = found.best_at_known_price, found.table.loc["england"]
    assert len(found.members) == 104976 + 1 and list(best.choices.values()) == [2.25, 1.25, 0.75, 0.5]
    assert best.value == pytest.approx(180124.54, abs=0.005)
    assert (row["implied_cost"], row["regret"]) == (pytest.approx(60340, abs=5), pytest.approx(78.7, abs=0.05))
