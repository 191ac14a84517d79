"""Records with the faults of real registries. tests/benchmarks/intervals.py measures the coverage in long runs."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import registries as r
import tomli_w
from planted import Chooser, four_stages, informative_test
from scipy import stats

import pomdp_inverse as pi

PLAIN = {"visits": {"person": "id", "time": "epoch"}, "observation": {"column": "seen"}, "action": {"column": "did"}}


@pytest.fixture(scope="module")
def table():
    return r.surveillance(np.random.default_rng(0), 400)


def learn(table, pomdp=None, unknown=None, **sections):
    return pi.learn(table, r.spec(**sections), model=pomdp or r.model(), unknown=unknown)


@pytest.mark.parametrize(
    ("simulation", "share"),
    [
        (r.choices_stop, 0.03),
        (r.clinics, 0.05),
        (r.uncertain_probability, 0.2),
        (r.unknown_probability, 0.1),
        (r.late_after_idle_years, 0.03),
        (r.late_with_a_belief, 0.03),
        (r.unrecorded_results, 0.04),
        (r.price_by_covariate, 0.1),
        (r.late_entry_alive, 0.15),
        (r.rate_by_covariate, 0.15),
    ],
)
def test_the_planted_truth_is_found(simulation, share):
    mean, truth, covered, poor = r.trials(simulation, range(2))
    assert mean == pytest.approx(truth, rel=share) and covered > 0 and not poor


def test_the_sandwich_is_the_jackknife_with_students_multiple():
    table = r.surveillance(np.random.default_rng(0), prices=np.linspace(0.4, 0.6, 6))
    found = learn(table, visits={"cluster": "clinic"}).terms.iloc[0]
    without = [learn(table[table["clinic"] != clinic]).terms["value"].iloc[0] for clinic in range(6)]
    assert found["std_error"] == pytest.approx(np.std(without) * 5**0.5, rel=0.1)
    assert (found["high"] - found["value"]) / found["std_error"] == pytest.approx(stats.t(5).ppf(0.975), rel=0.03)


def test_a_parameters_error_is_what_refits_give(table):
    low, high = (learn(table, r.model().with_parameters(progression=r.PROGRESSION + d)).terms for d in (-0.005, 0.005))
    found = learn(table, r.model(0.005))
    assert found.uncertainty["from the parameters"].item() == pytest.approx((high - low)["value"].item() / 2, rel=0.03)


def test_an_estimated_parameter_is_the_peak_of_its_profile_and_is_applied(table):
    found = learn(table, unknown="biopsy,progression")
    value, error = found.terms.loc["progression", ["value", "std_error"]]
    beside = [learn(table, r.model().with_parameters(progression=value + d * error)).log_likelihood for d in (-1, 0, 1)]
    assert found.log_likelihood - np.array([beside[1], np.mean(beside[::2])]) == pytest.approx([0, 0.5], abs=0.05)
    assert found.apply().parameters["progression"] == value
    assert found.apply().term("biopsy").value[0] == found.terms.loc["biopsy", "value"]
    alone = learn(table, found.apply().with_parameters(progression=0.05), "progression")
    assert alone.terms["value"].item() == pytest.approx(value, rel=0.01)
    bounded = learn(
        table, r.model().with_parameters(progression=0.02).with_bounds({"progression": (0, 0.03)}), "biopsy,progression"
    )
    assert bounded.terms.loc["progression", "value"] == 0.03 and "at a bound" in bounded.problems


def test_what_an_action_would_cost_after_the_end_does_not_matter(table):
    pomdp = r.model()
    charged = [replace(term, pattern=np.array([0, 1.0])[:, None, None] + 0 * term.pattern) for term in pomdp.terms]
    other = learn(table, replace(pomdp, terms=(pomdp.terms[0], charged[1])))
    pd.testing.assert_frame_equal(other.terms, learn(table).terms)


@pytest.mark.parametrize("state", ["high", "treated"])
def test_a_tunnel_that_changes_nothing_leaves_the_price(table, state):
    assert learn(table, r.model(tunnel=state)).terms.to_numpy() == pytest.approx(
        learn(table).terms.to_numpy(), abs=5e-4
    )


def test_a_free_reward_at_the_end_is_that_of_an_unknown_term(table):
    pomdp = replace(r.model(), terms=(*r.model().terms, pi.Term("over", [[0, 0, 1]], 0)))
    expected = learn(table, pomdp, ["biopsy", "over"]).terms.loc["biopsy", "value"]
    assert learn(table).uncertainty["if the end has a reward"].item() == pytest.approx(expected, abs=0.002)


def test_the_sum_over_unrecorded_results_equals_brute_force():
    pomdp = informative_test(4)
    table = Chooser(pomdp).records(150, 0)[0].sort_values(["id", "epoch"])
    table["seen"] = table["seen"].mask(np.random.default_rng(0).random(len(table)) < 0.4, "")
    found = pi.learn(table, PLAIN, model=pomdp)
    chooser, total = Chooser(found.apply()), 0.0
    for _, rows in table.groupby("id"):
        branches, before = [(1.0, tuple(pomdp.start))], None
        for epoch, seen, did in rows[["epoch", "seen", "did"]].itertuples(index=False):
            if before is not None:
                branches = [
                    (weight * chance, after)
                    for weight, belief in branches
                    for z, chance, after in chooser.following(epoch - 1, belief, before)
                    if seen in ("", pomdp.observations[z])
                ]
            before, mass = pomdp.actions.index(did), sum(weight for weight, _ in branches)
            values = [chooser.values(epoch, belief) for _, belief in branches]
            branches = [
                (w * np.exp(q[before]) / np.exp(q).sum(), b) for (w, b), q in zip(branches, values, strict=True)
            ]
            total += np.log(sum(weight for weight, _ in branches) / mass)
    assert found.log_likelihood == pytest.approx(total, abs=0.01)
    likelihood, at = found._checked.likelihood, found._checked.found.point.coefficients + 0.2
    slopes = [
        (likelihood.at(at + h).log_likelihood - likelihood.at(at - h).log_likelihood) / 2e-5 for h in np.eye(4) / 1e5
    ]
    assert likelihood.at(at).score == pytest.approx(slopes, rel=1e-4, abs=1e-6)
    unseen = pi.learn(table, PLAIN | {"observation": {"column": "seen", "missing": "not seen"}}, model=pomdp)
    assert unseen.log_likelihood < found.log_likelihood


def test_every_layout_of_the_results_gives_the_same(table):
    expected = learn(table).terms
    pd.testing.assert_frame_equal(
        learn(table, observation={"column": "own_psa", "timing": "after action"}).terms, expected
    )
    columns = [
        {"column": "psa", "codes": {band: [band, "found"] for band in r.BANDS}},
        {"column": "pathology", "timing": "after action", "codes": {"cancer": "found"}, "blank": "psa_*"},
    ]
    pd.testing.assert_frame_equal(pi.learn(table, r.spec() | {"observation": columns}, model=r.model()).terms, expected)
    pd.testing.assert_frame_equal(learn(table.to_dict("list")).terms, expected)


def test_a_weight_counts_as_copies_do_but_does_not_narrow_the_interval(table):
    odd = table[table["man"] % 2 == 1]
    copied = learn(pd.concat([table, odd.assign(man=-odd["man"])])).terms.iloc[0]
    weighted = learn(table.assign(w=1_000 * (1 + table["man"] % 2)), visits={"weight": "w"}).terms.iloc[0]
    assert weighted["value"] == pytest.approx(copied["value"]) and weighted["std_error"] > 1.15 * copied["std_error"]


def test_a_continuous_covariate_on_a_price():
    table = r.surveillance(np.random.default_rng(0), 1_500, prices=0.4 + 0.005 * np.arange(41))
    found = learn(table, action={"covariates": {"column": "clinic", "centre": 20}}).terms
    assert ((found["value"] - [0.5, 0.005]).abs() < 2.5 * found["std_error"]).all()
    assert (found["std_error"] < 0.1 * found["value"]).all()


def test_a_poor_fit_is_said_first_and_drawn(run, table):
    by_protocol = table.assign(plan=table["plan"].mask((table["year"] == 1) & (table["man"] % 3 > 0), "biopsy"))
    by_protocol.to_csv("v.csv", index=False)
    Path("s.toml").write_text(tomli_w.dumps({"format": 1, "name": "clinic"} | r.spec()))
    line = "learn v.csv --spec s.toml --model prostate_surveillance --horizon 8 --out out --folds 3 --seed 1 --json"
    found = run(line, "--recommendations", "each.csv").json
    assert found["summary"][0].startswith("The fit is poor. Where the") and next(iter(found["problems"])) == "poor fit"
    assert found["log_likelihoods"]["logistic"] > found["log_likelihoods"]["causal"]
    by_visit = pd.read_csv("out/predictions.csv").query("by == 'visit'")
    assert list(by_visit["observed"]) == pytest.approx(
        list((by_protocol["plan"] == "biopsy").groupby(table["year"]).mean())
    )
    assert Path("out/index.html").read_text().count("<img") == 1 and len(pd.read_csv("each.csv")) == len(table)


@pytest.mark.parametrize("rates", [None, [0.3, 0.3, 0.0, 0.0]])
def test_the_loss_and_the_advice_agree_with_a_forward_solve(rates):
    pomdp = four_stages() if rates is None else replace(four_stages(), discount_by_epoch=1 / (1 + np.array(rates)))
    actions = ["wait", "test", "wait", "operate"]
    rows, chooser = [], Chooser(pomdp)
    branches = [(1.0, tuple(pomdp.start), [""])]
    for epoch, action in enumerate(actions):  # one weighted person for each history that the schedule can have
        reached = [
            (w * c, b, [*seen, pomdp.observations[z]])
            for w, belief, seen in branches
            for z, c, b in chooser.following(epoch, belief, pomdp.actions.index(action))
        ]
        branches = [branch for branch in reached if branch[2][-1] != "died" and epoch < 3]
        for weight, _, seen in (branch for branch in reached if branch not in branches):
            rows += [(-len(rows) - 1, t, seen[t], actions[t], weight) for t in range(epoch + 1)]
    table = pd.DataFrame(rows, columns=["id", "epoch", "seen", "did", "w"])
    noisy = Chooser(four_stages(), 1_000).records(1_000, 0)[0].assign(w=1.0)
    found = pi.learn(noisy, PLAIN, model=pomdp, unknown="surgery")
    at_the_estimate, spec = found.apply(), PLAIN | {"visits": PLAIN["visits"] | {"weight": "w"}}
    other = pi.learn(table, spec, model=pomdp, unknown="surgery")._checked
    checked = replace(other, found=replace(other.found, point=found._checked.found.point))
    best = pi.optimize(at_the_estimate, adaptive=True).value
    assert checked.shortfall[0] * found.noise == pytest.approx(
        best - pi.evaluate(at_the_estimate, actions).value, rel=1e-6
    )
    advice = found.recommendations()
    assert set(advice.loc[advice["belief_s4"] == 1, "recommended"]) == {""}
    for row in advice.query("belief_s4 == 0").drop_duplicates(["epoch", "belief_s1"]).to_dict("records") * (
        rates is None
    ):
        belief, rest = (
            [row[f"belief_{state}"] for state in pomdp.states],
            at_the_estimate.window(horizon=4 - row["epoch"]),
        )
        assert Chooser(rest, 1e-6).values(0, tuple(belief)).argmax() == pomdp.actions.index(row["recommended"])


@pytest.mark.parametrize("horizon", [5, "infinite"])
def test_using_the_seen_part_of_the_state_changes_nothing(monkeypatch, horizon):
    wear, seen = np.array([[0.8, 0.2], [0.3, 0.7]]), np.arange(8) % 4
    keep = np.zeros((2, 4, 2, 4))
    for hidden, level, rise in itertools.product(range(2), range(4), range(2)):
        keep[hidden, level, :, min(level + rise, 3)] += wear[hidden, rise] * np.array([[0.8, 0.2], [0.1, 0.9]])[hidden]
    terms = [pi.Term("new", [[0], [1]], 2), pi.Term("wear", [seen * np.repeat([0.3, 1], 4), 0 * seen], 1)]
    moves = [keep.reshape(8, 8), keep.reshape(8, 8)[[0] * 8]]
    pomdp = pi.POMDP.from_arrays(moves, [np.eye(4)[seen]] * 2, terms, horizon=5, discount=0.9, start=np.eye(8)[0])
    table = Chooser(pomdp).records(300, 0)[0]
    in_blocks = pi.learn(table, PLAIN, model=pomdp.window(horizon=horizon), folds=2)
    assert in_blocks._checked.likelihood.groups[0].model.blocks.states.shape == (4, 2)
    monkeypatch.setattr("pomdp_inverse.learning.blocks._LEAST_GAIN", 100)
    whole = pi.learn(table, PLAIN, model=pomdp.window(horizon=horizon), folds=2)
    assert in_blocks.terms.to_numpy() == pytest.approx(whole.terms.to_numpy(), abs=0.01)


def test_a_cancer_that_only_a_biopsy_finds():
    table = r.biopsies(np.random.default_rng(0))
    with pytest.raises(pi.InputError, match="100% of the diagnoses follow biopsy.*diagnosis.found"):
        pi.learn(table, r.biopsy_spec())
    found = pi.learn(table, r.biopsy_spec(found="by intervention"), folds=2, bootstrap=0, iterations=1)
    recall = found.metrics.query("epoch == 'all' and policy == 'recorded'")["recall"].item()
    assert recall == pytest.approx((table.query("is_ill")["plan"] == "biopsy").mean(), abs=0.04)
    assert found.estimates.loc[("causal", "threshold"), "estimate"] == pytest.approx(r.THRESHOLD, abs=0.025)
    finds = found.probabilities.query("kind == 'diagnosis' and outcome == 'found'").set_index("action")
    assert finds.loc["biopsy", "low"] < 0.8 < finds.loc["biopsy", "high"] and finds.loc["wait", "estimate"] == 0
    assert found.pomdp().moves(0)[:, 2, 3] == pytest.approx(finds["estimate"].to_numpy())


def test_an_action_after_an_unrecorded_result_does_not_bias_the_process():
    table = r.biopsies(rng := np.random.default_rng(0), 10_000)
    table["size"] = table["size"].mask(rng.random(len(table)) < 0.3)
    found = pi.learn(table, r.biopsy_spec(found="by intervention"), folds=2, bootstrap=0, iterations=1)
    moves = found.probabilities.query("kind == 'transition' and outcome == 'ill'")
    assert (moves["low"] < r.MOVES[:2, 2]).all() and (moves["high"] > r.MOVES[:2, 2]).all()
    assert found.estimates.loc[("causal", "threshold"), "estimate"] == pytest.approx(r.THRESHOLD, abs=0.025)


@pytest.mark.parametrize(
    ("change", "sections", "words"),
    [
        (lambda t: t[(t["man"] > 9) | (t["year"] > 2)], {}, r"line \d+: .*first row comes after.*visits.late_entry"),
        (lambda t: t.assign(psa=t.groupby("man")["psa"].shift(-1)), {}, "last rows have no result.*observation.timing"),
        (None, {"observation": {"column": "own_psa"}}, "result on the row before.*observation.timing"),
        (None, {"observation": {"timing": "after action"}}, 'no first row has a result.*"before action"'),
        (None, {"visits": {"late_entry": "alive"}}, 'give "idle" or "start" or a belief'),
        (None, {"visits": {"cluster": "clinic"}}, "everyone is in one cluster"),
        (None, {"visits": {"cluster": "year"}}, "another cluster on an earlier row"),
        (None, {"visits": {"weight": "clinic"}}, "a weight must be positive"),
        (lambda t: t.assign(w=np.where(t["man"], 1, np.nan)), {"visits": {"weight": "w"}}, "weight is missing"),
        (None, {"action": {"covariates": "plan"}}, "say with `equals`"),
        (None, {"action": {"covariates": {"column": "plan", "equals": "cut"}}}, "no cell of the column plan equals"),
        (None, {"action": {"covariates": {"column": "year", "on": "biospy"}}}, "Did you mean 'biopsy'"),
        (None, {"action": {"covariates": ["year", "year"]}}, "acts on biopsy twice"),
        (None, {"action": {"covariates": {"column": "year", "levels": 3}}}, "`levels` for visit number"),
        (None, {"action": {"covariates": {"colum": "year"}}}, "Did you mean 'column'"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_by_its_key(table, change, sections, words):
    with pytest.raises(pi.InputError, match=words):
        learn(change(table) if change else table, **sections)


def test_a_column_that_nobody_saw_leaves_one_belief(table):
    is_high = {"column": "is_high", "codes": {"y": "psa_over_10", "n": "psa_to_*"}}
    table = table.assign(is_high=table["psa"].map({"psa_over_10": "y", "psa_to_4": "n", "psa_to_10": "n"}), exact="")

    def fitted(**keys):
        return pi.learn(table, r.spec() | {"observation": [is_high, {"column": "exact", **keys}]}, model=r.model())

    with pytest.raises(pi.InputError, match="most of the column exact is blank.*observation.missing"):
        fitted()
    # A model whose two lower bands are alike has the same beliefs.
    alike = {f"{risk}_psa_to_{band}": r.PSA[k, :2].mean() for k, risk in enumerate(("low", "high")) for band in (4, 10)}
    expected = learn(table, r.model().with_parameters(alike))
    beliefs = [found.recommendations()["belief_high"] for found in (fitted(missing="not seen"), expected)]
    assert list(beliefs[0]) == pytest.approx(list(beliefs[1]))
    assert not fitted(missing="not seen")._checked.likelihood.groups[0].decisions.layers
    assert fitted(missing="seen")._checked.likelihood.groups[0].decisions.layers


def test_a_private_term_of_one_cluster_says_so(table):
    visits = {"cluster": "site", "group": "site"}
    both = ["biopsy", "delay"]
    found = pi.learn(table.assign(site=table["man"] % 2), r.spec(visits), model=r.model(), unknown=both, private=both)
    assert "one cluster" in found.problems
