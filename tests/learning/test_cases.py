"""Records that once gave a wrong model."""

import tomllib
from pathlib import Path

import pandas as pd
import pytest

import pomdp_inverse as pi
from pomdp_inverse.learning.records import read_records
from pomdp_inverse.learning.spec_file import read_spec


@pytest.fixture
def cases(corpus):
    return corpus / "cases" / "records"


@pytest.mark.parametrize("name", ["visit_then_absorbed", "cav"])
def test_nobody_starts_dead_or_decides_when_dead(cases, corpus, name):
    path = corpus / "records" / "cav.csv" if name == "cav" else cases / f"{name}.csv"
    learned = pi.learn(path, cases / f"{name}.toml", bootstrap=0, folds=2)
    advice = learned.recommendations()
    dead = advice["belief_dead"] > 0
    assert learned.fit.em.chain.start[-1] == 0 == learned.pomdp().start[-1]
    assert dead.sum() == (251 if name == "cav" else 1) and set(
        advice.loc[dead, ["recorded", "recommended"]].stack()
    ) == {""}
    assert not any(term.endswith("@dead") for term in learned.pomdp().term_names)
    if name == "cav":
        table = pd.read_csv(path)
        chosen = (table.groupby("PTNUM")["state"].shift(-1) < 4).sum()
        merged = learned.records.audit.set_index("finding").loc["further visits within one epoch", "rows"]
        assert chosen - merged <= learned.records.cohort.decisions.sum() <= chosen
        assert not learned.records.cohort.observations[:, 0].any()  # everyone's baseline is grade 1


def test_one_visit_each_says_nothing_of_the_moves(cases, run):
    done = run("learn --bootstrap 0 --out out --spec", cases / "clinic.toml", cases / "one_visit_each.csv")
    assert done.code == 0 and "not estimable" in done.out
    moves = pd.read_csv("out/transitions.csv").query("`(state)` != 'ill'")[["well", "early", "ill"]]
    rules = tomllib.loads(Path("out/model.toml").read_text())["probabilities"]["transition"]
    assert {*moves.stack(), *(rule["value"] for rule in rules if rule["state"] in ("well", "early"))} == {
        "not estimable"
    }
    assert "not estimable from the records" in run("check out/model.toml").err


def test_cases_after_the_last_visit_need_a_follow_up(cases, tmp_path):
    path = cases / "diagnosed_after_last_visit.csv"
    with pytest.raises(pi.InputError, match="none of the 17 diagnoses .* diagnosis.follow_up"):
        pi.learn(path, cases / "clinic.toml")
    (tmp_path / "s.toml").write_text((cases / "clinic.toml").read_text() + "\nfollow_up = 2017-12-31")
    learned = pi.learn(path, tmp_path / "s.toml", bootstrap=0, folds=2)
    assert (learned.records.cohort.known_to_be(2) == 1).sum() == 17 and learned.pomdp().moves(0)[:, :2, 2].max() > 0.05
    assert "The threshold is not estimable" in learned.summary[0]  # nobody was seen while ill


def test_the_spellings_of_a_date_agree(cases, tmp_path):
    (tmp_path / "s.toml").write_text((cases / "clinic.toml").read_text() + "\nfollow_up = 2017-12-31")
    (tmp_path / "iso.csv").write_text((cases / "dates_slash.csv").read_text().replace("/", "-"))
    paths = [tmp_path / "iso.csv", *(cases / f"dates_{name}.csv" for name in ("slash", "month_name", "day_first"))]
    read = [read_records(path, read_spec(tmp_path / "s.toml")) for path in paths]
    assert len({(records.times.tobytes(), records.cohort.labels.tobytes()) for records in read}) == 1


@pytest.mark.parametrize(
    ("name", "spec", "words"),
    [
        ("dates_serial", "clinic", "spreadsheet's day numbers"),
        ("forbidden_move", "forbidden_move", "lines 14 and 15: .* person 7"),
    ],
)
def test_a_refusal_names_the_cause(cases, name, spec, words):
    with pytest.raises(pi.InputError, match=words):
        pi.learn(cases / f"{name}.csv", cases / f"{spec}.toml")
