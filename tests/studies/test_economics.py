"""ICERs, dominance, acceptability and EVPI, against heormodel and against brute force."""

import itertools
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import surveillance

import pomdp_inverse as pi
from pomdp_inverse.formats.draws_file import read_draws


def menu(costs, effects, sense="maximize"):
    """One choice among strategies, in which the costs and effects are just the given ones."""
    n, sign = len(costs), 1 if sense == "maximize" else -1
    terms = [
        pi.Term("qaly", sign * np.reshape(effects, (n, 1)), 2, (0, 100), unit="dollars"),
        pi.Term("money", np.reshape(costs, (n, 1)), -sign),
    ]
    names = {f"a{i}": f"a{i}" for i in range(n)}
    ones = np.ones((n, 1, 1))
    return pi.POMDP.from_arrays(ones, ones, terms, horizon=1, sense=sense, named_schedules=names)


@pytest.mark.parametrize("seed", range(10))
def test_the_incremental_table_equals_heormodels(seed):
    cea = pytest.importorskip("heormodel.cea")
    rng = np.random.default_rng(seed)
    effects = rng.uniform(0, 3, 9)
    costs = effects**2 + rng.uniform(0, 2, 9)
    ours = pi.compare(menu(costs, effects, ["maximize", "minimize"][seed % 2]), term="qaly").incremental
    theirs = cea.icer_table(pd.DataFrame({"cost": costs, "effect": effects}, [f"a{i}" for i in range(9)]))
    assert ours.index.tolist() == theirs.index.tolist()
    assert [{None: "ND", "dominated": "D", "extended": "ED"}[kind] for kind in ours["dominance"]] == theirs[
        "status"
    ].tolist()
    numbers = ours[["incremental_cost", "incremental_effect", "icer"]].to_numpy()
    assert numbers == pytest.approx(theirs[["inc_cost", "inc_effect", "icer"]].to_numpy(), nan_ok=True)


@pytest.mark.parametrize("seed", range(40))
def test_ties_and_collinear_strategies_equal_brute_force_in_fractions(seed):
    rng = np.random.default_rng(seed)
    effects = rng.integers(0, 5, 7)
    points = list(zip((effects * rng.integers(1, 3) + rng.integers(0, 3, 7)).tolist(), effects.tolist(), strict=True))
    rows = pi.compare(menu(*(0.1 * np.array(points).T)), term="qaly").to_dict()["schedules"]

    def beats(one, other):
        return one != other and one[0] <= other[0] and one[1] >= other[1]

    def mixture_beats(point):
        return any(
            a[1] < point[1] < b[1] and a[0] + Fraction(point[1] - a[1], b[1] - a[1]) * (b[0] - a[0]) < point[0]
            for a, b in itertools.permutations(points, 2)
        )

    efficient = sorted({p for p in points if not any(beats(q, p) for q in points) and not mixture_beats(p)})
    for point, row in zip(points, rows.values(), strict=True):
        if any(beats(other, point) for other in points):
            assert (row["dominance"], row["icer"]) == ("dominated", None)
            assert beats(points[int(row["dominated_by"][1:])], point)
        elif point not in efficient:
            assert (row["dominance"], row["dominated_by"], row["icer"]) == ("extended", None, None)
        else:
            before = efficient[: efficient.index(point)][-1:]
            ratios = [pytest.approx((point[0] - cost) / (point[1] - effect)) for cost, effect in before]
            assert (row["dominance"], row["icer"]) == (None, ratios[0] if ratios else None)


def test_a_strategy_that_dominates_all_is_named_first_and_fits_any_price():
    found = pi.compare(menu([5, 1, 3], [1, 4, 4]), term="qaly")
    assert "\n".join(found.report().sections[0].items).startswith(
        "a2 is dominated: a1 costs less for the same QALYs.\na0 is dominated: a1 costs less and gains"
    )
    row = found.to_dict()["schedules"]["a1"]
    assert [row[key] for key in ("regret", "icer", "implied_cost", "cost_low", "cost_high")] == [
        0,
        None,
        None,
        None,
        None,
    ]


@pytest.mark.parametrize("rivals", ["all", "adaptive"])
def test_both_prices_equal_a_search_over_prices(rivals):
    pomdp, policy = surveillance(), "wait,biopsy,wait,wait,biopsy,wait"
    (found,) = pi.compare(pomdp, [policy], term="biopsy", rivals=rivals).implications.values()

    def regret(price):
        priced = pomdp.with_values({"biopsy": price})
        return pomdp.sign * (pi.evaluate(priced, policy).value - pi.optimize(priced, adaptive=rivals != "all").value)

    first, second = found.cost, found.cost_at_equal_value
    assert first < second < pomdp.term("biopsy").bounds[1]
    for share in (0.999, 1.001):  # both regrets are unimodal, so a local minimum is the global one
        assert regret(first) < regret(share * first)
        assert regret(second) / second < regret(share * second) / (share * second)


def test_a_cost_that_is_written_as_a_negative_reward_gives_the_same_study():
    pomdp, policies = surveillance(), ["never", "wait,biopsy,wait,wait,biopsy,wait", "wait,wait,biopsy,wait,wait,wait"]
    old = pomdp.term("biopsy")
    turned = pi.Term("biopsy", -old.pattern, -old.value, (-old.bounds[1], 0))
    mirror = replace(pomdp, terms=tuple(turned if term is old else term for term in pomdp.terms))
    one, other = (pi.compare(model, policies, term="biopsy") for model in (pomdp, mirror))
    pd.testing.assert_frame_equal(one.incremental, other.incremental)
    prices = ["implied_cost", "cost_at_equal_value"]
    assert one.table[prices].to_numpy() == pytest.approx(-other.table[prices].to_numpy())


def test_a_burden_that_acting_adds_to_is_the_cost_even_if_waiting_incurs_some():
    terms = [pi.Term("scope", [[-0.1], [-1], [-3]], 0.01, (0, 1)), pi.Term("life", [[10], [11], [11.5]], 1)]
    ones = np.ones((3, 1, 1))
    pomdp = pi.POMDP.from_arrays(ones, ones, terms, horizon=1, sense="maximize", idle_action="a0")
    table = pi.compare(pomdp, ["a0", "a1", "a2"], term="scope").incremental
    assert table["icer"].tolist() == pytest.approx([np.nan, 0.9, 4], nan_ok=True)


def test_the_breast_models_prices_and_ratios_are_in_its_own_words(lifetime):
    found = pi.compare(lifetime, ["never", "uspstf-2009"]).to_dict()
    never, row = found["schedules"].values()
    assert (round(1 / row["implied_cost"]), round(1 / row["cost_at_equal_value"])) == (1_709, 1_606)
    assert (found["price_unit"], found["icer_unit"]) == ("deaths per mammogram", "mammograms per death averted")
    assert row["icer"] == pytest.approx(row["expected"]["mammogram"] / (never["value"] - row["value"]))
    assert found["warnings"] == []


def test_the_report_says_dominance_first_and_labels_every_count(run):
    text = run("compare colorectal --ages 50-64 --rivals named --out tables").out
    assert text.splitlines()[2] == "Read this first" and "dominated" in " ".join(text.splitlines()[3:5])
    for words in ("Outcomes, discounted", "Outcomes, undiscounted", "dollars per QALY", "3% a year", "no confidence"):
        assert words in " ".join(text.split())
    pomdp = pi.load("colorectal").window(ages=(50, 64))
    evaluation = pi.evaluate(pomdp, "fit-yearly")
    for table, expected in (("outcomes", evaluation), ("outcomes_undiscounted", evaluation.undiscounted)):
        row = pd.read_csv(f"tables/{table}.csv", index_col="schedule").loc["fit-yearly"]
        assert row.iloc[1:].tolist() == pytest.approx(list(expected.expected.values()))


def test_a_far_policy_is_said_to_be_so_though_nothing_compared_dominates_it(colorectal):
    (warning,) = pi.compare(colorectal, ["fit-yearly"], rivals="named").warnings
    assert warning.startswith("fit-yearly lies far from the frontier")


def test_impute_says_dominance_first_and_names_its_rivals(colorectal):
    result = pi.InverseProgram(colorectal, "fit-yearly", rivals="named").solve("min-regret")
    assert result.summary.startswith("The policy is dominated: colonoscopy-10 costs less and gains more QALYs.")
    assert result.binding_rivals["description"].iloc[0].startswith("colonoscopy-10 (")
    assert "dominated" not in str(pi.InverseProgram(colorectal, "colonoscopy-5", rivals="named").solve("min-regret"))


def test_the_trace_of_a_policy_that_reacts_gives_its_counts():
    machine = pi.load("machine")
    found = pi.evaluate(machine, "on-condition")
    assert found.trace.sum(axis=1).tolist() == pytest.approx([1] * 13)
    assert found.trace["failed"].iloc[:-1].sum() == pytest.approx(found.undiscounted.expected["breakdown"])
    assert found.trace.iloc[-1][["worn", "failed"]].sum() == pytest.approx(found.undiscounted.expected["left_worn"])


def uncertain_menu(**numbers):
    return menu([numbers[f"c{i}"] for i in range(3)], [numbers[f"e{i}"] for i in range(3)])


def from_table(draws):
    pomdp = pi.POMDP.from_function(uncertain_menu, draws.mean().to_dict())
    return pi.compare(pomdp, term="qaly", from_draws=draws).uncertainty


def test_acceptability_and_evpi_equal_heormodels():
    heormodel = pytest.importorskip("heormodel")
    from heormodel import cea, voi

    rng = np.random.default_rng(0)
    costs, effects = (pd.DataFrame(rng.normal(means, 0.5, (200, 3))) for means in ([0, 1, 3], [0, 1, 1.8]))
    found = from_table(pd.concat([costs.add_prefix("c"), effects.add_prefix("e")], axis=1))
    outcomes = heormodel.models.Outcomes.from_wide(costs.add_prefix("a"), effects.add_prefix("a"))
    assert found.acceptability().to_numpy() == pytest.approx(cea.ceac(outcomes, found.prices).to_numpy())
    information = found.value_of_information()
    assert information["evpi"].to_numpy() == pytest.approx(voi.evpi(outcomes, found.prices).to_numpy())
    prices = [0.5, 2, 4]
    assert found.value_of_information(prices)["best"].tolist() == cea.ceaf(outcomes, prices)["intervention"].tolist()
    assert found.evpi == pytest.approx(voi.evpi(outcomes, 2)) and found.evpi > 0.1
    assert list(found.best_share.values()) == pytest.approx(cea.ceac(outcomes, [2]).iloc[0].tolist())


def test_tied_strategies_share_a_draw_and_one_that_always_wins_leaves_no_value_of_information():
    draws = pd.DataFrame({"c0": [0.3, 1], "e0": 1, "c1": [0.1 + 0.2, 2], "e1": 1, "c2": 5, "e2": [0, 1]})
    found = from_table(draws)
    assert (found.best_share, found.evpi) == ({"a0": 0.75, "a1": 0.25, "a2": 0}, 0)


def test_each_draw_is_the_model_at_its_parameters_with_any_number_of_jobs(colorectal):
    options = {"rivals": "named", "draws": 30, "seed": 3}
    found = pi.compare(colorectal, **options).uncertainty
    drawn = colorectal.with_parameters(found.inputs.loc[28].to_dict(), qaly=0)
    evaluation = pi.evaluate(drawn, "fit-yearly")
    assert found.values.loc[28, "fit-yearly"] == pytest.approx(evaluation.value, rel=1e-12)
    assert found.counts.loc[28, "fit-yearly"] == pytest.approx(evaluation.expected["qaly"], rel=1e-12)
    assert "fit_uptake" not in found.inputs and "Held fixed: fit_uptake" in found.description
    assert np.abs(found.inputs.corr().to_numpy() - np.eye(13)).max() < 0.7
    assert pi.compare(colorectal, jobs=2, **options).uncertainty.to_dict() == found.to_dict()


DRAWS = '"";Growth;fit cost;lp__\n# Adaptation terminated\n1;0,03;20;-1\n2;0,05;30;-2\n3;0,02;25;-3\n'


def test_a_file_of_draws(run, colorectal):
    Path("draws.csv").write_text(DRAWS)
    line = "compare colorectal --rivals named --from-draws draws.csv"
    found = run(line, "--json", "--report", "page.html").json["uncertainty"]
    models = [colorectal.with_parameters(growth=g, fit_cost=c) for g, c in ((0.03, 20), (0.05, 30), (0.02, 25))]
    values = np.array([[pi.evaluate(model, name).value for name in found["best_share"]] for model in models])
    assert found["evpi"] == pytest.approx(values.max(axis=1).mean() - values.mean(axis=0).max())
    assert list(found["best_share"].values()) == pytest.approx(np.bincount(values.argmax(axis=1), minlength=7) / 3)
    assert "input" in run(line, "--out", "draws.csv").err and Path("draws.csv").read_text() == DRAWS
    assert "the table of draws would replace" in run(line, "--set", "growth=0.1").err
    both = pi.compare(colorectal, rivals="named", from_draws="draws.csv", draws=6).uncertainty.inputs
    assert both["growth"].tolist() == [0.03, 0.03, 0.05, 0.05, 0.02, 0.02] and both["fit_large"].nunique() == 6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("growth,fit_lage\n0.1,0.2\n0.1,0.2\n", "Did you mean 'fit_large'"),
        ("growth,weight\n0.1,0.2\n0.1,0.8\n", "holds weights, but draws count equally"),
        ("growth,malignancy\n0.1,0.2\n#NUM!,0.2\n", "line 3, column growth: '#NUM!' is not a number"),
        ("draw,growth\n1,0.1\n2,0.2\n\nMean,0.15\n", "line 5, column draw: the row is labelled 'Mean'"),
        ("draw,growth\n1,0.1\n2,0.2\nMittel,0.15\n", "line 4, column draw: 'Mittel' is not a number"),
        (",growth\na,0.1\nb,0.2\n97.5%,0.15\n", "labelled '97.5%'"),
        ("growth\n0,1\n0,2\n", "more cells than"),
        ("growth,growth\n0.1,0.2\n0.1,0.8\n", "Two columns"),
        ("draw,growth\n1,0.1\n2,\n", "line 3, column growth: the value is missing"),
        ("growth\n0.1\n7\n", "Draw 2: Parameter growth: 7 lies outside its bounds"),
        ("malignancy\n0.1\n-1\n", "Draw 2: probabilities.rates, entry 3: 'malignancy' comes to -1"),
        ("growth\n0.1\n", "from 2 to 100,000 draws"),
    ],
)
def test_a_bad_file_of_draws_is_named(run, text, message):
    Path("draws.csv").write_text(text)
    done = run("compare colorectal --rivals named --from-draws draws.csv")
    assert done.code == 2 and message in done.err


@pytest.mark.parametrize(
    ("text", "left_out"),
    [
        ("# fit_large,growth\n0.2,0.01\n0.3,0.02\n", []),
        ("# fit_large growth\n0.2 0.01\n0.3 0.02\n", []),
        ('"fit.large" "growth"\n"1" 0.2 0.01\n"2" 0.3 0.02\n', []),
        ('"fit.large"\t"growth"\n"7"\t0.2\t0.01\n"3"\t0.3\t0.02\n', []),
        ('"","X","fit_large","growth","deviance"\n"1",1,0.2,0.01,310\n"2",2,0.3,0.02,311\n', ["X", "deviance"]),
        ("# Stan\nlp__,fit_large,growth\n# Adapted\n# 0.5, 0.1\n-7,0.2,0.01\nnan,0.3,0.02\n#\n", ["lp__"]),
    ],
)
def test_draws_as_samplers_write_them(colorectal, tmp_path, text, left_out):
    (tmp_path / "d.txt").write_text(text)
    draws, others = read_draws(tmp_path / "d.txt", colorectal)
    assert (draws.to_dict("list"), others) == ({"fit_large": [0.2, 0.3], "growth": [0.01, 0.02]}, left_out)


def test_a_data_frames_summary_is_no_draw(colorectal):
    draws = pd.DataFrame({"growth": [0.01, 0.02]})
    with pytest.raises(pi.InputError, match="row 3 is labelled 'mean'"):
        pi.draw_models(colorectal, from_draws=pd.concat([draws, draws.agg(["mean"])]))


def test_the_corpus_of_economic_cases(run, corpus, tmp_path):
    folder = corpus / "cases" / "economics"
    model, named = folder / "crc_adh.toml", "--objective min-regret --rivals named --json"
    summary = run("impute --schedule col10 --objective min-regret --rivals regular:1,10 --json", model).json["summary"]
    assert summary.startswith("The policy is dominated: fit1 costs less and gains more QALYs.")
    (row,) = run(f"sensitivity --schedule fit1 --draws 3 --no-tornado {named}", model).json["summary"]
    assert (row["low_original"], row["high_original"], row["high_mean"]) == (0, 500_000, 500_000)
    text = model.read_text().replace('"flat.csv"', f"'{folder / 'flat.csv'}'")
    Path("m.toml").write_text(text.replace("bounds = [0, 500000]", 'value = "utility", bounds = [0, 500000]'))
    assert "`times`" in run(f"impute m.toml --schedule fit1 {named}").err
