from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted import SPEC, Chooser, informative_test
from sklearn.metrics import precision_score, recall_score
from support import render_in_chromium

import pomdp_inverse as pi
from pomdp_inverse.learning.beliefs import Decisions
from pomdp_inverse.learning.petousis import by_range
from pomdp_inverse.learning.pipeline import hold_out
from pomdp_inverse.learning.simulate import simulate_records
from pomdp_inverse.learning.spec_file import bundled_specs, read_spec
from pomdp_inverse.learning.validation import assign_folds
from pomdp_inverse.process.policies import as_graph


def simulated(folder, name, people, **settings):
    table = simulate_records(name, people)
    table.to_csv(folder / "visits.csv", index=False)
    return table, pi.learn(folder / "visits.csv", name, **settings)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return simulated(tmp_path_factory.mktemp("small"), "lung", 800, bootstrap=0, folds=2)


@pytest.mark.parametrize("name", ["lung", "breast"])
def test_a_planted_threshold_is_recovered(tmp_path, name):
    _, learned = simulated(tmp_path, name, 5000, bootstrap=20)
    found, scores = learned.estimates.loc["causal", "threshold"], learned.log_likelihoods
    planted = learned.records.spec.simulation.threshold
    assert planted / 2 < found["low"] < planted < found["high"] < 2 * planted
    assert scores["causal"] == pytest.approx(scores["planted"], rel=0.02)
    assert learned.problems["causal"] == learned.problems["EM"] == {}
    assert_petousis_settles_with_cancer_the_worst(learned)


def test_the_recorded_metrics_match_scikit_learn_on_the_raw_table(small):
    table, learned = small
    for year, visits in table.groupby("year"):
        row = learned.metrics.set_index(["epoch", "policy"]).loc[f"{year:g}", "recorded"]
        case, positive = visits["diagnosed"] == year, visits["decision"] == "intervention"
        expected = [precision_score(case, positive), recall_score(case, positive), recall_score(~case, ~positive)]
        assert row[["precision", "recall", "tn_rate"]].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("row", "words"),
    [("[0.88, 0.12]", "give 3 rows of 3"), ("[0.5, 0.11, 0.01]", "simulation.transition, state NC: .* sum to 0.62")],
)
def test_a_simulation_needs_true_probabilities(tmp_path, row, words):
    (tmp_path / "s.toml").write_text(bundled_specs()["lung"].read_text().replace("[0.88, 0.11, 0.01]", row))
    with pytest.raises(pi.InputError, match=words):
        simulate_records(tmp_path / "s.toml", 10)


def test_folds_are_stratified_and_nothing_held_out_is_fitted(small):
    learner, cohort = small[1].learner, small[1].records.cohort
    fold = assign_folds(cohort, learner.spec, 5, 0)
    assert np.ptp(np.bincount(fold, (cohort.known_to_be(2) == 1).any(axis=1))) <= 1
    testing = fold == 0
    first = np.flatnonzero(testing)[0]
    others = (testing & (np.arange(len(cohort)) != first))[:, None] & cohort.visited
    spoiled = replace(
        cohort, observations=np.where(others, 3, cohort.observations), actions=np.where(others, 1, cohort.actions)
    )
    own = slice(cohort.decisions[first].sum())
    before, after = (hold_out((learner, given, testing))[1] for given in (cohort, spoiled))
    assert before[own] == pytest.approx(after[own], rel=1e-12)


def test_a_recommendation_follows_from_the_belief_behind_it(small):
    table, learned = small
    advice = learned.recommendations()
    beliefs = advice.filter(like="belief_").to_numpy()
    assert (len(advice), beliefs.sum(axis=1)) == (len(table), pytest.approx(1))
    assert advice["recorded"].value_counts().to_dict() == table["decision"].value_counts().to_dict()
    assert advice["belief_IC"].max() < 1  # a diagnosis is hindsight


def test_the_exported_model_reproduces_the_fitted_decisions(tmp_path):
    """The test only informs, so a wrong value of information, or a shift in time, would show."""
    Chooser(informative_test(4).with_values({"illness": 8})).records(3_000, 0)[0].to_csv(
        tmp_path / "visits.csv", index=False
    )
    process = """
    [process]
    states = ["well", "ill"]
    actions = ["wait", "test", "treat"]
    observations = ["nothing", "negative", "positive"]
    target = "ill"
    intervention = "treat"
    action_changes = ["transitions", "observations"]
    """
    (tmp_path / "spec.toml").write_text(SPEC + process)
    learned = pi.learn(tmp_path / "visits.csv", tmp_path / "spec.toml", bootstrap=0, folds=2)
    pi.write_learned(learned, tmp_path / "out")
    pomdp, advice = pi.load(tmp_path / "out" / "model.toml"), learned.recommendations()
    distinct = advice.drop_duplicates(["epoch", "belief_ill"])
    assert distinct["recommended"].nunique() > 1
    for row in distinct.itertuples():
        best = pi.optimize(pomdp.window(horizon=4 - row.epoch), [row.belief_well, row.belief_ill], adaptive=True).policy
        assert as_graph(best, pomdp.observations).choices[0][0] == pomdp.actions.index(row.recommended)
    beliefs = advice.filter(like="belief_").to_numpy()
    fitted = learned.fit.causal.log_chances(Decisions.at(advice["epoch"].to_numpy(), beliefs, beliefs[:, :0]))
    chosen = fitted[np.arange(len(advice)), advice["recorded"].map(pomdp.actions.index)].sum()
    (tmp_path / "spec.toml").write_text(SPEC + process.partition("action_changes")[0])
    again = pi.learn(tmp_path / "visits.csv", tmp_path / "spec.toml", model=pomdp, unknown="test@*")
    assert again.log_likelihood == pytest.approx(chosen, abs=0.01)


def test_beliefs_follow_the_exported_model_after_a_first_observation(tmp_path, small):
    spec = read_spec("lung").model_copy(update={"start": None})
    learned = pi.learn(small[1].records.path, spec, bootstrap=0, folds=2, iterations=1)
    pomdp, visits = learned.pomdp(), small[0].groupby("person").filter(lambda rows: len(rows) == 3).head(30)
    advice = learned.recommendations().set_index(["person", "epoch"]).filter(like="belief_")
    for person, rows in visits.groupby("person"):
        belief = pomdp.belief(f"after-{rows['finding'].iloc[0]}")
        for epoch, (action, seen) in enumerate(zip(rows["decision"], rows["finding"].iloc[1:], strict=False)):
            belief = pi.update_belief(pomdp, belief, action, seen, epoch)
        assert belief == pytest.approx([*advice.loc[person, 2], 0])
    # One iteration is too few for the paper's method.
    assert list(learned.failures) == ["petousis", "petousis-scaled"] and "petousis method failed" in learned.summary[-2]
    assert "petousis" not in {*learned.metrics["policy"], *learned.estimates.reset_index()["method"]}
    assert learned.pomdp("petousis").unvalued == list(pomdp.term_names)


def assert_petousis_settles_with_cancer_the_worst(learned):
    path = by_range(learned.fit.petousis.paths["state MDP, adaptive step"])
    assert "petousis" not in learned.failures and np.ptp(path[-50:], axis=0).max() < 0.01
    assert path[-1].argmin() == 2 and path[-1, 2] < -0.5


def test_the_demo_writes_a_labelled_report_with_nobody_in_it_and_a_model_that_works(run):
    line = "learn --demo breast --people 600 --bootstrap 2 --folds 2 --out out"
    done = run(line, "--recommendations", "each.csv")
    assert (done.code, "SIMULATED" in done.out) == (0, True)
    assert "folds = 2, bootstrap = 2, ridge = 0.001, seed = 0" in done.out
    assert pd.read_csv("out/simulated.csv")["person"].nunique() == 600
    for path in Path("out").iterdir():
        assert "simulated" in path.read_text().lower(), path
        assert ("simulated-1" in path.read_text()) == (path.name == "simulated.csv"), path
    assert len(pd.read_csv("each.csv")) == len(pd.read_csv("out/simulated.csv"))
    assert render_in_chromium(Path("out/index.html")).count("<img") == 3
    assert run("evaluate out/model.toml --schedule never").code == 0
    best = run("optimize out/model.toml --json").json["schedule"]
    nearest = run("impute out/model.toml --objective nearest-l1 --prior out/model.toml --json --schedule", best).json
    assert (nearest["status"], nearest["objective"]) == ("optimal", pytest.approx(0, abs=1e-7))


def test_a_data_frame_gives_what_its_file_does_and_the_settings_are_kept(small):
    table, from_file = small
    learned = pi.learn(table, "lung", bootstrap=0, folds=2, seed=3, normalisation="range")
    pd.testing.assert_frame_equal(learned.estimates.loc["causal"], from_file.estimates.loc["causal"])
    assert learned.log_likelihoods["causal"] != from_file.log_likelihoods["causal"]
    assert learned.settings == from_file.settings | {"seed": 3, "normalisation": "range"}


def test_learn_refuses_a_folder_of_other_files(run):
    Path("mine").mkdir()
    Path("mine/model.toml").write_text("my work")
    assert "not empty" in run("learn --demo lung --out mine").err
    assert "must go outside" in run("learn --demo lung --out new --recommendations new/metrics.csv").err
    assert "Give either" in run("learn --out new").err


def test_nlst(corpus):
    learned = pi.learn(corpus / "records" / "nlst_ct_visits.csv", "nlst", bootstrap=0, folds=2)
    records, overall = learned.records, learned.metrics.set_index(["epoch", "policy"]).loc["all"]
    assert (records.rows_read, len(records.people), records.labels) == (75138, 26453, ["proxy actions"])
    assert records.audit.set_index("finding").loc["rows after diagnosis", "rows"] == 11
    # The rule "4 mm or more", as measured independently of this project.
    assert overall.loc["recorded", ["recall", "fp_rate"]].tolist() == pytest.approx([0.910, 0.273], abs=5e-4)
    assert "no finite optimum" in learned.problems["causal"] and "mostly not for the belief" in learned.summary[0]
    assert overall.loc["petousis-scaled", ["recall", "fp_rate"]].tolist() == pytest.approx([0.910, 0.273], abs=0.02)
    visits = pd.read_csv(records.path).query("not study_yr > cancyr").sort_values(["pid", "study_yr"])
    positive, rows = (
        visits["max_nodule_mm"] >= 4,
        learned.table_2.query("policy == 'recorded'").set_index(["sample", "epoch"]),
    )
    stays = positive.groupby(visits["pid"]).cumsum() - positive == 0
    is_last = ~visits["pid"].duplicated(keep="last") & (visits["cancyr"] != visits["study_yr"])
    for row, kept, case in (
        (("held out, until an intervention", "all"), stays, visits["cancyr"] == visits["study_yr"]),
        (("training", "post-screening"), is_last, visits["cancyr"].notna()),
    ):
        expected = [kept.sum(), recall_score(case[kept], positive[kept])]
        assert rows.loc[row, ["decisions", "recall"]].tolist() == pytest.approx(expected)
    assert_petousis_settles_with_cancer_the_worst(learned)


def test_aneur(corpus):
    learned = pi.learn(corpus / "records" / "aneur.csv", "aneur", bootstrap=0, folds=2)
    records = learned.records
    assert (
        records.cohort.visited.sum() + records.audit.query("treatment.str.match('left out|merged')")["rows"].sum()
        == 4337
    )
    assert np.diff(learned.fit.causal.rewards[1, :3]).min() > 0  # a wider aorta is recalled sooner
    assert not (records.cohort.decisions & (records.cohort.known_to_be(3) == 1)).any()
