"""A process alone, its covariates and its follow-up: against msm, regressions and counts."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import registries as r
import tomli_w
from sklearn.linear_model import LogisticRegression

import pomdp_inverse as pi

GRADES = {"states": list("1234"), "absorbing": "4", "rates": True}


@pytest.mark.parametrize(
    ("keys", "published"), [({}, 3968.7979), ({"covariates": "sex"}, 3954.7770), ({"changes_at": 5}, 3919.9960)]
)
def test_msms_cav_without_misreadings(corpus, keys, published):
    process = GRADES | {"moves": {1: ["2", "4"], 2: ["1", "3", "4"], 3: ["2", "4"]}} | keys
    spec = {"process": process, "visits": {"person": "PTNUM", "time": "years"}, "state": {"column": "state"}}
    assert -2 * pi.learn(corpus / "records" / "cav.csv", spec).process_log_likelihood == pytest.approx(
        published, abs=0.01
    )


def test_msms_psor_through_the_command(corpus, run):
    covariates = [
        {"column": "hieffusn", "shared": True},
        {"column": "ollwsdrt", "on": ["1 -> 2", "2->3"], "shared": True},
        {"column": "ollwsdrt", "on": "3 -> 4"},
    ]
    process = GRADES | {"deaths": [], "moves": {"1": "2", "2": "3", "3": "4"}, "covariates": covariates}
    spec = {"process": process, "visits": {"person": "ptnum", "time": "months"}, "state": {"column": "state"}}
    Path("s.toml").write_text(tomli_w.dumps({"format": 1, "name": "psor"} | spec))
    found = run("learn --spec s.toml --out out --json", corpus / "records" / "psor.csv").json
    assert -2 * found["process_log_likelihood"] == pytest.approx(1114.8995, abs=0.01)
    assert list(pd.read_csv("out/effects.csv")["ratio"]) == pytest.approx([1.6460, 0.5652, 1.6408], abs=1e-3)
    assert run("check out/model.toml").code == 0
    assert "no [action]" in run("learn --spec s.toml --out out --folds 3", corpus / "records" / "psor.csv").err


def two_visits(n=600):
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"id": range(n), "age": rng.normal(60, 8, n), "sex": rng.choice(["F", "M"], n)})
    people["w"], people["clinic"] = rng.integers(1, 4, n), rng.integers(6, size=n)
    odds = np.exp([0 * people["age"], (people["age"] - 65) / 10 + people["clinic"] / 4, (people["sex"] == "M") - 1.0]).T
    ends = np.array(["a", "b", "c"])[(rng.random((n, 1)) * odds.sum(axis=1)[:, None] > odds.cumsum(axis=1)).sum(axis=1)]
    return people, ends, pd.concat([people.assign(t=0, state="a"), people.assign(t=1, state=ends, age=np.nan)])


def chain_spec(visits=(), **process):
    visits = {"person": "id", "time": "t", **dict(visits)}
    return {
        "process": {"states": list("abc"), "absorbing": ["b", "c"]} | process,
        "visits": visits,
        "state": {"column": "state"},
    }


def test_effects_on_probabilities_are_those_of_a_weighted_multinomial_regression():
    people, ends, table = two_visits()
    covariates = [{"column": "age", "centre": 60}, {"column": "sex", "equals": "m"}]
    found = pi.learn(table, chain_spec({"weight": "w"}, covariates=covariates))
    features = np.column_stack([people["age"] - 60, people["sex"] == "M"])
    theirs = LogisticRegression(C=1e12, tol=1e-10, max_iter=1000).fit(features, ends, people["w"])
    assert list(np.log(found.effects["ratio"])) == pytest.approx(
        (theirs.coef_[1:] - theirs.coef_[0]).T.ravel(), abs=1e-3
    )
    assert found.pomdp().moves(0)[0, 0] == pytest.approx(theirs.predict_proba([[0, 0]])[0], abs=1e-4)


def test_a_probabilitys_clustered_error_is_the_jackknifes():
    people, ends, table = two_visits()
    plain, clustered = (
        pi.learn(table, chain_spec(visits)).probabilities.query("outcome == 'b' and kind == 'transition'").iloc[0]
        for visits in ({}, {"cluster": "clinic"})
    )
    without = [np.mean(ends[people["clinic"] != clinic] == "b") for clinic in range(6)]
    assert clustered["high"] - clustered["low"] == pytest.approx(2 * 2.571 * np.std(without) * 5**0.5, rel=0.05)
    assert plain["estimate"] == clustered["estimate"] and plain["high"] < clustered["high"]


def test_each_persons_follow_up_counts_as_time_alive():
    spans = np.random.default_rng(0).uniform(0.1, 6, 80).round(3)
    rows = [(n, 0, "a", span) for n, span in enumerate(spans)] + [(n, spans[n], "c", None) for n in range(20)]
    table = pd.DataFrame(rows, columns=["id", "t", "state", "until"])
    found = pi.learn(table, chain_spec({"follow_up": "until"}, rates=True, moves={"a": "c"})).probabilities
    assert found.query("kind == 'rate'")["estimate"].item() == pytest.approx(20 / spans.sum(), rel=1e-4)


def test_deaths_before_any_visit_leave_open_who_was_followed():
    table = pd.DataFrame({"id": range(100), "t": 2, "state": ["c"] * 20 + ["a"] * 80})
    table = pd.concat([table, table[20:].assign(t=3, state=["c"] * 40 + ["a"] * 40)])

    def chance(**visits):
        spec = chain_spec({"origin": 0, **visits}, moves={"a": ["a", "c"]}, first_state="a")
        return pi.learn(table, spec).fit.em.chain.transition[0, 0, 2]

    with pytest.raises(pi.InputError, match="died before any visit.*visits.late_entry"):
        chance()
    assert chance(late_entry="alive") == pytest.approx(0.5, abs=1e-4)
    grid = np.linspace(0.01, 0.9, 8901)
    logs = 20 * np.log(1 - (1 - grid) ** 2) + 200 * np.log(1 - grid) + 40 * np.log(grid)
    assert chance(late_entry="followed") == pytest.approx(grid[logs.argmax()], abs=2e-4)


def test_late_entry_in_epochs():
    table = r.survivors(np.random.default_rng(0), 4_000)
    table["age"] = (
        np.ceil((table["age"] - table.groupby("id")["age"].transform("min")) / 2)
        + table.groupby("id")["age"].transform("min") // 2
    )
    spec = r.survival_spec({"origin": 25}, rates=False, moves={"ill": ["ill", "dead"]})
    found = pi.learn(table, spec).probabilities.set_index(["kind", "state", "outcome"]).loc["transition", "ill", "dead"]
    assert found["low"] < 1 - np.exp(-0.2) < found["high"] < 0.21


def test_results_after_the_action_in_a_learned_process():
    rng, rows = np.random.default_rng(0), []
    for person in range(1_500):
        is_ill, risk = rng.random() < 0.3, 0.3
        for year in range(5):
            tests, positive = rng.logistic() < 6 * (risk - 0.4), rng.random() < (0.9 if is_ill else 0.1)
            rows.append((person, year, "test" if tests else "wait", "-+"[positive] if tests else ""))
            odds = risk / (1 - risk) * (9.0 if positive else 1 / 9) ** tests
            is_ill, risk = is_ill or rng.random() < 0.1, 0.1 + 0.9 * odds / (1 + odds)
    table = pd.DataFrame(rows, columns=["id", "year", "plan", "result"]).replace({"-": "no", "+": "yes"})
    process = {"states": ["well", "ill"], "actions": ["wait", "test"], "observations": ["no", "yes"], "target": "ill"}
    process |= {"intervention": "test", "moves": {"ill": "ill"}, "action_changes": []}
    spec = {"process": process, "visits": {"person": "id", "time": "year"}, "action": {"column": "plan"}}
    with pytest.raises(pi.InputError, match="own action tells whether it has a result.*observation.timing"):
        pi.learn(table, spec | {"observation": {"column": "result"}})
    spec["observation"] = {"column": "result", "timing": "after action"}
    found = pi.learn(table, spec, bootstrap=0, folds=2, iterations=1)
    assert found.estimates.loc[("causal", "threshold"), "estimate"] == pytest.approx(0.4, abs=0.04)
    assert found.pomdp().dynamics.order == "observe-then-move"


def test_a_small_rate_keeps_its_digits(corpus):
    folder = corpus / "cases" / "practice"
    found = pi.learn(
        folder / "rates_in_days.csv", folder / "rates_in_days_spec.toml", bootstrap=0, folds=2, iterations=1
    )
    least = found.probabilities["estimate"].min()
    assert least < 1e-4 and f"{least:.4g}" in found.report().to_text()


def test_an_effect_does_not_depend_on_where_its_column_starts():
    table = r.survivors(np.random.default_rng(0), effect=2.0)
    plain, shifted = (
        pi.learn(table.assign(smokes=table["smokes"] + shift), r.survival_spec(covariates="smokes")).effects
        for shift in (0, 1950)
    )
    assert shifted.iloc[:, 2:5].to_numpy() == pytest.approx(plain.iloc[:, 2:5].to_numpy(), rel=1e-3)
    assert shifted["covariate"][0].startswith("smokes - 1950.")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"covariates": "age"}, "changes with time, and is unknown before a late entry"),
        ({"covariates": {"column": "smokes", "centre": 60}}, "far outside the values of smokes"),
        ({"changes_at": 5}, "lies outside the records"),
        ({"visits": {"follow_up": "last_seen"}}, "this death, like most, comes after"),
        ({"intervention": "wait"}, "is about decisions"),
        ({"visits": {"origin": None, "late_entry": "alive"}}, "needs a visits.origin"),
    ],
)
def test_what_would_bias_a_process_is_refused(keys, words):
    table = r.survivors(np.random.default_rng(0), 200).reset_index(drop=True)
    table["last_seen"] = table["age"].where(table["state"] != "dead").groupby(table["id"]).transform("max")
    with pytest.raises(pi.InputError, match=words):
        pi.learn(table, r.survival_spec(**keys))
