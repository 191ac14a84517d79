"""The figures that the docs quote are those that the product gives.

Each test computes a figure, formats it as the page does and looks for it there, so it fails if either side changes.
Timings and memory belong to tests/benchmarks. The bootstrap intervals of learning, and the dissertation's Tables
5.2 to 5.5, take too long to compute here.
"""

import inspect
import itertools
import re
import shlex
import tomllib
from pathlib import Path

import mdps
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from scipy import sparse
from support import BELIEF, CLINICAL, PRECLINICAL

import pomdp_inverse as pi
from pomdp_inverse.learning.pipeline import DEFAULTS

ROOT = Path(__file__).parents[1]
MORTALITIES = [PRECLINICAL, CLINICAL]


def read(page):
    return (ROOT / ("README.md" if page == "README" else f"docs/{page}.md")).read_text("utf-8")


def contains(text, phrase):
    """Whether `phrase` is in `text`, however the lines break, and not as a part of a longer number."""
    return re.search(rf"(?<!\d)(?<!\d[.,]){re.escape(phrase)}(?![.,]?\d)", " ".join(text.split())) is not None


def assert_quotes(page, *phrases):
    missing = [phrase for phrase in phrases if not contains(read(page), phrase)]
    assert not missing, f"{page}.md does not say {missing}"


def table_rows(page):
    lines = [line for line in read(page).splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def row(page, start):
    """The cells of the one table row whose first cell starts with `start`."""
    [cells] = [cells for cells in table_rows(page) if cells[0].startswith(start)]
    return cells


def whole_numbers(text):
    return [int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", text)]


def commands(page):
    return re.findall(r"^pomdp-inverse ([^#\n]*)", read(page), re.MULTILINE)


def follow(page, run, shorten=lambda line: line):
    """Do a tutorial from top to bottom: save each titled file, run its Python, and run each command with `--json`.

    Returns the commands' runs, and the names that the Python defined.
    """
    runs, names = [], {"__name__": "docs", "print": lambda *objects: None}
    for language, title, content in re.findall(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', read(page), re.S | re.M):
        if title:
            with Path(title.removesuffix(", continued")).open("a" if title.endswith("continued") else "w") as file:
                file.write(content)
        elif language == "python":
            exec(content, names)
        elif language == "sh":
            runs += [run(*shlex.split(shorten(line))[1:], "--json") for line in content.splitlines()]
    return runs, names


def option(command, name):
    return re.search(rf"{name} (\S+)", command)[1]


def default(function, argument):
    return inspect.signature(function).parameters[argument].default


def power_of_ten(number):
    """0.00001 as 1e-5, and 1e+15 as 1e15."""
    return re.sub(r"e\+?(-?)0?", r"e\1", f"{number:.0e}")


def one_state_model(horizon, actions=2, terms=None):
    """Every action but the first has an unknown cost."""
    terms = terms or [pi.Term("cost", np.minimum(np.arange(actions), 1)[:, None], bounds=(0, 1))]
    return pi.POMDP.from_arrays(np.ones((actions, 1, 1)), np.ones((actions, 1, 1)), terms, horizon=horizon)


# The README, the guides, and the sizes of the breast cancer model


def test_the_first_command_of_imputing_holds_the_policy_against_every_schedule(run):
    result = run(commands("how-to/impute")[0], "--json").json
    assert result["status"] == "optimal"
    assert result["objective"] == pytest.approx(0.0012149024, abs=5e-11)  # computed independently of this project
    assert_quotes("how-to/impute", f"{result['ties_among'] + 1:,}")
    assert_quotes("reference/performance", f"{result['ties_among'] + 1:,}", f"{result['ties_among']:,}")


def test_the_readmes_command_and_the_table_of_guidelines(run, lifetime):
    assert commands("README")[0] in commands("how-to/guidelines")
    found = run(commands("how-to/compare")[0], "--json").json
    assert found["status"] == "optimal"
    nhs, acs = (found["schedules"][name]["accepted"] for name in ("nhs", "acs-2013"))
    assert_quotes("README", f"NHS guideline accepts {nhs:,.0f}", f"of 2013 accepts {acs:,.0f}")
    for label in ("NHS", "USPSTF 2009", "USPSTF 2024", "ACS 2013"):
        name, cells = label.lower().replace(" ", "-"), row("how-to/compare", label)
        guideline = found["schedules"][name]
        assert cells[1:] == [
            f"{1000 * guideline['value']:.1f}",
            f"{1000 * guideline['expected']['mammogram']:,.0f}",
            f"{guideline['accepted']:,.0f}",
            f"{1000 * guideline['regret']:.2f}",
        ]
        stated = whole_numbers(cells[0].removeprefix(label))
        first, last, interval = stated if len(stated) == 3 else (*stated, 99, 1)  # yearly, for life
        assert str(lifetime.schedule(name)) == str(lifetime.schedule(f"{first}-{last}/{interval}"))


def test_the_table_of_colorectal_schedules(colorectal_study):
    for name in ("never", "fit-yearly", "colonoscopy-10", "colonoscopy-5"):
        found = colorectal_study.to_dict()["schedules"][name]
        icer = found["dominance"] or (f"{found['icer']:,.0f}" if found["icer"] else "")
        prices = "" if found["dominance"] else f"{found['implied_cost']:,.0f} and {found['cost_at_equal_value']:,.0f}"
        assert row("how-to/compare", name)[1:] == [f"{found['cost']:,.0f}", f"{found['effect']:.3f}", icer, prices]


def test_the_size_of_a_lifetime(lifetime):
    program, ages = pi.InverseProgram(lifetime, "uspstf-2009"), lifetime.timeline.ages
    unknowns, first, last = str(len(program.model.reward)), str(int(ages[0])), str(int(ages[-1]))
    assert_quotes("README", f"{len(lifetime.actions)}^{lifetime.horizon}", unknowns, first, last)
    assert_quotes("how-to/compare", f"{len(lifetime.actions)}^{lifetime.horizon}", first, last)
    assert_quotes("reference/performance", str(lifetime.horizon), unknowns, first, last)
    description, grid = row("reference/bundled-models", "`breast_cancer`")[1], lifetime.beliefs("grid")
    assert whole_numbers(description)[:3] == [int(first), int(last), len(grid)]
    assert (len(lifetime.named_schedules), contains(description, "ten schedules")) == (10, True)


def test_the_size_of_the_dissertations_sweep(lifetime):
    [command] = [line for line in commands("how-to/sweeps") if "--belief grid" in line]
    windows = [lifetime.window(ages=ages) for ages in option(command, "--ages").split(",")]
    programs = sum(len(window.beliefs("grid")) * len(window.actions) ** window.horizon for window in windows)
    assert_quotes("README", f"{programs:,}")
    assert_quotes("reference/performance", f"{programs:,}")


# The tutorials


def test_the_tutorial_from_a_spreadsheet(run):
    steps, _ = follow("tutorials/spreadsheet", run)
    assert [step.code for step in steps] == [0, 0, 1, 0, 0, 0]
    _, evaluated, exact, nearest, compared, perturbed = (step.json for step in steps)
    pomdp, [burst] = pi.load("pumps.toml"), nearest["ranges"]

    def regret(price):
        priced = pomdp.with_values({"burst": price})
        return pi.evaluate(priced, "company").value - pi.optimize(priced).value

    assert evaluated["expected"]["inspection"] == pytest.approx(len(range(6, 20, 3)))
    assert Path("pumps.html").is_file()
    assert exact["conflict"] and "min-regret" in exact["repairs"][0]["description"]
    assert nearest["regret"] == pytest.approx(regret(burst["value"]))
    assert nearest["regret"] < min(regret(burst["value"] + step) for step in (-1, 1))
    assert regret(burst["low"]) == pytest.approx(regret(burst["high"]))
    assert compared["schedules"]["company"]["implied_cost"] == pytest.approx(burst["value"])
    assert perturbed["summary"][0]["original"] == pytest.approx(burst["value"])
    assert_quotes(
        "tutorials/spreadsheet",
        f"costs {pomdp.term('inspection').value[0]:,.0f} euros",
        f"finds costs {pomdp.term('repair').value[0]:,.0f}",
        f"status is `{exact['status']}`",
        f"{len(pomdp.actions) ** pomdp.horizon:,}",
        f"**{burst['value']:,.0f} euros**",
        f"{burst['low']:,.0f} to {burst['high']:,.0f}",
        f"save {nearest['regret']:,.0f} euros",
        f"within {regret(burst['low']) / nearest['regret'] - 1:.0%}",
        f"up to {perturbed['amount']:.0%}",
    )
    report = run(commands("tutorials/spreadsheet")[3]).out
    for phrase in (f"{burst['value']:,.0f} euros", nearest["beliefs"][0]["best_rival"]):
        assert contains(report, phrase)


def test_the_tutorial_for_health_economists(run):
    page = "tutorials/health-economics"
    steps, _ = follow(page, run, lambda line: line.replace("--draws 40", "--draws 2"))
    assert [step.code for step in steps] == [0] * 9
    _, _, compared, drawn, perturbed, changed, fitted, after, priced = (step.json for step in steps)
    price, best_share = priced["summary"][0], after["uncertainty"]["best_share"]
    assert (
        fitted["warnings"] == []
        and "uses no draws: progression and sensitivity." in after["uncertainty"]["description"]
    )
    current, uncertainty = compared["schedules"]["current"], drawn["uncertainty"]
    assert (compared["schedules"]["late-start"]["dominance"], current["compared_with"]) == ("extended", "never")
    assert perturbed["summary"][0]["original"] == pytest.approx(current["implied_cost"])
    assert (changed["parameters"]["test_cost"], changed["parameters"]["uptake"]) == (200, 0.9)
    assert Path("report.html").read_text().count("<img") == 3
    assert_quotes(
        page,
        f"**{current['icer']:,.0f} dollars per QALY**",
        f"**{current['implied_cost']:,.0f} dollars per QALY**",
        f"gain {1000 * current['regret']:,.0f} dollars",
        f"2^{pi.load('screening.toml').horizon}",
        f"`yearly` is the best in {uncertainty['best_share']['yearly']:.1%}",
        f"worth {1000 * uncertainty['evpi']:,.0f} dollars",
        f"widest bar is `{perturbed['tornado'][0]['factor']}`",
        f"greatest for `{next(iter(uncertainty['evppi']))}`",
        f"**{fitted['parameters']['progression']['value']:.2f}** a year",
        f"`yearly` is the best in {best_share['yearly']:.1%}",
        f"**{price['median']:,.0f} dollars per QALY**",
        f"95% of the draws lie from {price['2.5%']:,.0f} to {price['97.5%']:,.0f}",
    )


def test_the_tutorial_on_inverse_reinforcement_learning(run):
    page = "tutorials/inverse-rl"
    names = follow(page, run)[1]
    assert Path("rewards.png").is_file() and Path("grid.html").is_file()
    assert names["result"].status == "infeasible" and names["duals"]["dual"].max() > 0
    optimum = pi.InverseProgram(names["world"], names["expert"]).solve("max-min-gap", l1_penalty=1.05 / 24).objective
    assert_quotes(page, f"**{24 * optimum:.2f}**")
    lake = names["from_gymnasium"](mdps.frozen_lakes_table(), discount=0.99, start="s0")
    assert round(pi.optimize(lake).value, 6) == 0.542026


def test_the_tutorial_for_operations_researchers(run):
    page = "tutorials/mdp-and-pomdp"
    steps, names = follow(page, run)
    assert [step.code for step in steps] == [0, 0]
    best, imputed = (step.json for step in steps)
    assert Path("press.html").is_file() and Path("press.lp").is_file()

    def cost(replaces, price):
        """The MDP's value from `good`, where `replaces` says in which states the die is replaced."""
        wear = np.array([[0.8, 0.2, 0, 0], [0, 0.7, 0.25, 0.05], [0, 0, 0.7, 0.3], [0, 0, 0, 1]])
        moves = np.where(np.array(replaces)[:, None], [1, 0, 0, 0], wear)
        return np.linalg.solve(np.eye(4) - 0.95 * moves, np.where(replaces, price, [0, 10, 30, 200]))[0]

    def least_cost(price):
        return min(cost(replaces, price) for replaces in itertools.product([0, 1], repeat=4))

    plant, [ends] = [0, 1, 1, 1], imputed["ranges"]
    assert [best["value"], cost([0, 0, 1, 1], 100)] == pytest.approx([least_cost(100)] * 2)
    assert pi.evaluate(names["press"], names["plant"]).value == pytest.approx(cost(plant, 100))
    assert cost(plant, ends["high"]) == pytest.approx(least_cost(ends["high"]))
    assert cost(plant, 1.001 * ends["high"]) > least_cost(1.001 * ends["high"])

    def regret(scrap):
        priced = names["hidden"].with_values({"scrap": scrap})
        return pi.evaluate(priced, names["on_noise"]).value - pi.optimize(priced, adaptive=True).value

    low, high = names["result"].ranges[["low", "high"]].iloc[0]
    assert [regret(low), regret(high)] == pytest.approx([0, 0], abs=1e-5)
    assert min(regret(low - 1), regret(high + 1)) > 1e-5
    assert names["capped"].regret == pytest.approx(regret(60))
    assert_quotes(
        page,
        f"cost is {best['value']:.1f}",
        f"costs {cost(plant, 100):.1f}",
        f"**from {abs(ends['low']):.0f} to {ends['high']:.1f}**",
        f"**from {low:.0f} to {high:.0f}**",
        f"cost is {names['capped'].rewards['scrap'].iloc[0]:.0f}, where the best rival saves {regret(60):.2f}",
    )


def test_the_tutorial_on_patient_records(run):
    page = "tutorials/patient-records"
    steps, _ = follow(page, run)
    assert [step.code for step in steps] == [0, 0, 0]
    _, practice, protocol = (step.json for step in steps)
    assert Path("practice/index.html").is_file() and Path("protocol.html").is_file()
    assert Path("visits.csv").read_text().startswith(re.search(r"```csv\n(.*?)```", read(page), re.DOTALL)[1])
    visits, biopsy = pd.read_csv("visits.csv"), practice["terms"]["biopsy"]
    assert_quotes(
        page,
        f"{(visits['result'] != 'upgraded').sum():,} recorded decisions",
        f"{visits['result'].isna().sum()} first visits",
        f"**{biopsy['value']:.2f} years of delay**",
        f"95% interval from {biopsy['low']:.2f} to {biopsy['high']:.2f}",
        f"**{protocol['ranges'][0]['value']:.2f} years of delay**",
    )


# The dissertation

ANNUAL, BIENNIAL = "S,NS,S,NS,S,NS,S,NS,S,NS", "S,NS,NS,NS,S,NS,NS,NS,S,NS"
GUIDELINES = {"ACS": ANNUAL, "USPSTF": BIENNIAL}  # the same pattern in every age group


def as_printed(table):
    return pd.read_csv(ROOT / "models" / "dissertation" / f"{table}.csv")


def chapter_4(ages, arithmetic="buch-recursion"):
    """The options of the dissertation's programs."""
    tolerance = as_printed("table_4_8").set_index("ages")["tolerance"][ages]
    return {"tolerance": tolerance, "order": False, "arithmetic": arithmetic, "generate": True}


def test_the_probability_above_one(three_state):
    coefficients = pi.coefficients(three_state, arithmetic="buch-example").to_frame()
    assert_quotes("explanation/dissertation", f"{coefficients.loc[('q_s1_z1_a1', 1), 'a1,a1,a1']:.4f}")


def test_the_share_of_unscreened_women_who_are_diagnosed():
    for name in ("breast_cancer", "breast_cancer_printed"):
        assert_quotes("explanation/dissertation", f"{pi.evaluate(pi.load(name), 'never').expected[CLINICAL]:.1%}")


def test_figure_4_1(run):
    [figure] = as_printed("figure_4_1").itertuples()
    run("new breast_cancer_printed mine")
    rates = pd.read_csv("mine/rates.csv").assign(incidence=figure.incidence, other_death=figure.other_death)
    rates.to_csv("mine/rates.csv", index=False)
    pomdp = pi.load("mine/model.toml").window(ages=(70, 74)).window(horizon=3)
    recursion, exact = (
        pi.evaluate(pomdp, "S,NS,S", "NBC=0.9,P=0.08,C=0.02", arithmetic=arithmetic).expected["mammogram"]
        for arithmetic in ("buch-recursion", "exact")
    )
    assert_quotes(
        "explanation/dissertation",
        f"{recursion:.3f} mammograms against {figure.mammograms}",
        f"death {figure.other_death}, incidence {figure.incidence}",
        f"gives {exact:.3f}",
    )


def test_table_4_7_mammograms(lifetime):
    excess = []
    for case in as_printed("table_4_7").itertuples():
        ours = pi.evaluate(
            lifetime.window(ages=case.ages), GUIDELINES[case.policy], "grid", arithmetic="buch-recursion"
        )
        excess.append(ours.expected["mammogram"] - case.mammograms)
    assert_quotes("explanation/dissertation", f"higher by {min(excess):.2f} to {max(excess):.2f}")


def test_table_4_7_rewards():
    """tests/studies/test_dissertation.py holds the product to these reference values, so they are not solved again."""
    annual_at_40, biennial_at_50 = [0.0669, 0.9884], [0.07565, 0.9754]  # the second differs most from the printed table
    printed = as_printed("table_4_7").set_index(["ages", "policy"]).loc[("50-54", "USPSTF")]
    difference = (printed[["preclinical", "clinical"]] - biennial_at_50).abs().max()
    assert row("explanation/dissertation", "Table 4.7, rewards")[1] == f"Within {difference:.4f}"
    assert_quotes("explanation/dissertation", f"{annual_at_40[0]:.3f} and {annual_at_40[1]:.3f}")


def test_the_mortalities_that_annual_screening_implies_in_the_exact_arithmetic(lifetime):
    program = pi.InverseProgram(lifetime.window(ages="40-44"), ANNUAL, "grid", **chapter_4("40-44", "exact"))
    preclinical, clinical = program.solve(combine="average", diagnose=False).rewards[MORTALITIES].mean()
    assert_quotes("explanation/dissertation", f"{preclinical:.3f} and {clinical:.3f}")


# Table 4.8 is a maximum over 1,024 schedules and 36 beliefs, which takes minutes. These schedules attain it at BELIEF.
NEEDS_MOST_TOLERANCE = {
    "30-34": "S,S,NS,NS,S,S,S,S,S,NS",
    "40-44": "S,S,NS,S,S,S,S,S,S,NS",
    "50-54": "S,S,S,S,S,S,S,S,S,NS",
    "75-79": "S,NS,NS,NS,NS,S,S,S,S,NS",
    "85-89": "S,S,NS,S,S,S,S,S,S,NS",
}


def test_table_4_8(lifetime):
    def least_tolerance(ages, arithmetic):
        program = pi.InverseProgram(
            lifetime.window(ages=ages), NEEDS_MOST_TOLERANCE[ages], BELIEF, **chapter_4(ages, arithmetic)
        )
        return program.solve("min-tolerance", diagnose=False).objective

    printed = as_printed("table_4_8")
    ours = ", ".join(f"{least_tolerance(ages, 'buch-recursion'):.3f}" for ages in printed["ages"])
    theirs = ", ".join(f"{tolerance:.2f}" for tolerance in printed["tolerance"])
    assert_quotes(
        "explanation/dissertation",
        f"{ours} against {theirs}",
        f"all are {round(least_tolerance('30-34', 'exact'), 6):g}",
    )


def test_table_5_1(lifetime):
    printed, differences, other_schedules = as_printed("table_5_1"), [], 0
    for case in printed.itertuples():
        window = lifetime.window(ages=case.ages)
        trip = pi.round_trip(window, GUIDELINES[case.policy], case.belief, **chapter_4(case.ages))
        assert trip.difference == pytest.approx(0, abs=1e-12)
        differences += list(trip.result.rewards[MORTALITIES].mean() - [case.preclinical, case.clinical])
        other_schedules += str(trip.best.policy) != case.best
    assert (other_schedules, len(printed)) == (2, 6)
    assert_quotes(
        "explanation/dissertation",
        f"Rewards within {np.abs(differences).max():.4f}",
        f"up to {power_of_ten(printed['difference'].max())}",
        "two of six",
    )


# Learning


def assert_measured(data, found):
    """The five rows for `data` in the table of measurements. `found` is the JSON of a run of `learn`."""
    rows = table_rows("explanation/learning")
    first = rows.index(row("explanation/learning", data))
    metrics = {entry["policy"]: entry for entry in found["metrics"] if entry["epoch"] == "all"}
    thresholds = {
        entry["method"]: entry["estimate"] for entry in found["estimates"] if entry["quantity"] == "threshold"
    }
    assert [cells[1].split()[-1].strip("`") for cells in rows[first : first + 5]] == [
        "recorded",
        *thresholds,
        "logistic",
    ]

    def assert_cell(cell, value):
        decimals = len(cell.partition(".")[2]) or 6  # a whole number must be exact
        assert float(cell) == round(value, decimals), (data, cell, value)

    for _, label, threshold, recall, false_positives, kappa, log_likelihood in rows[first : first + 5]:
        policy = label.split()[-1].strip("`")
        assert_cell(recall, metrics[policy]["recall"])
        assert_cell(false_positives, metrics[policy]["fp_rate"])
        if policy != "recorded":
            assert_cell(kappa, metrics[policy]["kappa"])
        if log_likelihood:
            assert_cell(log_likelihood, found["log_likelihoods"]["planted" if policy == "recorded" else policy])
        if policy in thresholds and pd.isna(thresholds[policy]):
            assert threshold == "not estimable"
        elif policy in thresholds:
            assert_cell(threshold.split()[0], thresholds[policy])
    return metrics["recorded"]


def learn_from(corpus, file, spec):
    """As `learn --json` gives it, without the time that the command takes to draw its report."""
    learned = pi.learn(corpus / "records" / file, spec, bootstrap=0)
    return {
        "metrics": learned.metrics.to_dict("records"),
        "estimates": learned.estimates.reset_index().to_dict("records"),
        "log_likelihoods": learned.log_likelihoods,
        "problems": learned.problems,
    }


@pytest.mark.parametrize(("name", "cancer"), [("lung", "-0.55,"), ("breast", "-0.58 and")])
def test_learning_from_simulated_people(run, monkeypatch, name, cancer):
    monkeypatch.setattr("pomdp_inverse.learning.report._pictures", lambda learned: [])  # they take the longest
    [demo] = [line for line in commands("how-to/learn") if "--demo" in line]
    found = run(demo.replace("lung", name), "--bootstrap", 0, "--json").json
    assert_measured(f"simulated {name}", found)
    label, _, planted = row("explanation/learning", f"simulated {name}")[:3]
    assert whole_numbers(label) == [found["people"]]
    assert f"\nthreshold = {planted}\n" in (ROOT / "models" / "specs" / f"{name}.toml").read_text()
    assert cancer.startswith(f"{pd.read_csv('demo/normalisations.csv').iloc[1, 3]:.2f}")
    assert_quotes("explanation/learning", cancer)


def test_learning_from_nlst(corpus):
    found = learn_from(corpus, "nlst_ct_visits.csv", "nlst")
    recorded = assert_measured("NLST", found)
    assert whole_numbers(row("explanation/learning", "NLST")[0]) == [recorded["decisions"]]
    assert "no finite optimum" in found["problems"]["causal"]


def test_learning_from_aneur(corpus):
    found = learn_from(corpus, "aneur.csv", "aneur")
    recorded = assert_measured("aneur", found)
    assert whole_numbers(row("explanation/learning", "aneur")[0]) == [recorded["decisions"]]
    assert_quotes("explanation/learning", f"{recorded['cases']} cases")
    assert found["log_likelihoods"]["causal"] >= found["log_likelihoods"]["logistic"]


def test_learning_from_cav(corpus):
    spec = tomllib.loads((ROOT / "models" / "specs" / "cav.toml").read_text())
    plain = learn_from(corpus, "cav.csv", spec)["log_likelihoods"]
    spec["action"]["covariates"].append({"column": "state", "equals": "1"})
    graded = learn_from(corpus, "cav.csv", spec)["log_likelihoods"]
    quotes = f"of {plain['causal']:.3f}, and the baseline {plain['logistic']:.3f}", f"has {graded['causal']:.3f}"
    assert_quotes("explanation/learning", *quotes)


def test_the_defaults_of_learning():
    assert_quotes(
        "explanation/learning",
        f"penalty of {DEFAULTS['ridge']}",
        f"refits ({DEFAULTS['bootstrap']})",
        f"`--folds` ({DEFAULTS['folds']})",
        f"seed {DEFAULTS['seed']}",
    )
    assert_quotes("reference/records", f"`years`, {default(pi.risk.gail, 'years')} by default")


def test_the_domains_of_the_risk_models():
    smoker = {"race": "white", "education": 4, "bmi": 27, "copd": 0, "own_cancer": 0, "family_lung_cancer": 0}
    smoker |= {"current_smoker": 1, "cigarettes": 20, "years_smoked": 30, "years_quit": 0}
    youngest, oldest = whole_numbers(row("reference/records", "`pi.risk.plcom2012`")[2])
    assert (pi.risk.plcom2012(age=[youngest, oldest], **smoker) > 0).all()
    for age in (youngest - 1, oldest + 1):
        with pytest.raises(pi.InputError, match="ages"):
            pi.risk.plcom2012(age=age, **smoker)

    _, inputs, domain = row("reference/records", "`pi.risk.gail`")
    (first, last), (youngest, oldest) = whole_numbers(inputs), whole_numbers(domain)
    assert (pi.risk.gail(age=youngest, years=oldest - youngest, group=[first, last]) > 0).all()
    for age, group in ((youngest - 1, first), (oldest, first), (youngest, first - 1), (youngest, last + 1)):
        with pytest.raises(pi.InputError, match="ages|group"):
            pi.risk.gail(age=age, years=1, group=group)


# Sensitivity


def test_the_grid_of_the_policy_map(short):
    points = pi.policy_map(short).to_frame()
    assert_quotes("reference/sensitivity", f"{points[PRECLINICAL].nunique()} x {points[CLINICAL].nunique()} grid")


def test_how_far_a_specificity_moves():
    """Testing is best while its cost, the chance of a false positive, is at most the unknown cost of not testing."""
    terms = [pi.Term("false_positive", [[[0, 0]], [[0, 1]]], 1), pi.Term("waiting", [[1], [0]], 0, (0, 1))]
    pomdp = pi.POMDP.from_arrays(
        np.ones((2, 1, 1)), [[[1, 0]], [[0.9, 0.1]]], terms, actions=["wait", "test"], horizon=1
    )
    found = pi.sensitivity(pomdp, "test", draws=2, unknown=["waiting"], objective="nearest-l1")
    moved = np.abs(found.tornado[["down", "up"]] - 0.1).max(axis=None)
    assert_quotes(
        "reference/sensitivity",
        f"`--amount` ({found.amount})",
        f"0.9 moves by at most {moved:.6g}, which is {moved / 0.1:.0%}",
    )


# .pomdp files


def test_the_commands_on_a_pomdp_file_give_the_tigers_rewards_back(run):
    _, best, imputed = (run(line, "--json").json for line in commands("how-to/pomdp-files")[:3])
    assert best["value"] == pytest.approx(pi.optimize(pi.load("tiger"), adaptive=True).value)
    assert (imputed["status"], imputed["objective"]) == ("optimal", pytest.approx(0, abs=1e-7))


def test_the_horizon_from_which_the_tigers_values_count_as_converged(tmp_path):
    """Value iteration on a grid of beliefs stands in for pomdp-solve."""
    horizon = int(re.search(r"from (\d+) epochs on", " ".join(read("reference/pomdp-files").split()))[1])
    heard = np.array([[0.85, 0.15], [0.15, 0.85]])
    kernel = np.full((3, 2, 2, 2), 0.25)  # [action, observation, state, next state]
    kernel[0] = [np.diag(chances) for chances in heard]
    rewards = np.array([[-1, -1], [-100, 10], [10, -100]])
    beliefs, vectors = np.linspace([0, 1], [1, 0], 201), np.zeros((1, 2))
    for epochs in range(1, horizon + 1):
        later, nodes = 0.95 * np.einsum("azsn,kn->azks", kernel, vectors), {}
        successors = (later @ beliefs.T).argmax(axis=2)  # [action, observation, belief]
        backups = rewards[:, None] + np.take_along_axis(later, successors[..., None], axis=2).sum(axis=1)
        for point, action in enumerate((backups * beliefs).sum(axis=2).argmax(axis=0)):
            nodes[action, *successors[action, :, point]] = backups[action, point]
        vectors = np.array(list(nodes.values()))
        if epochs >= horizon - 1:
            graph = (f"{number} {action} {left} {right}\n" for number, (action, left, right) in enumerate(nodes))
            alpha = (f"{action}\n{left} {right}\n\n" for (action, *_), (left, right) in nodes.items())
            (tmp_path / f"{epochs}.pg").write_text("".join(graph))
            (tmp_path / f"{epochs}.alpha").write_text("".join(alpha))

    tiger = pi.load("tiger")
    assert pi.evaluate(tiger, pi.read_policy(tmp_path / f"{horizon}.pg", tiger)).value > 0
    with pytest.raises(pi.InputError, match="has not converged"):
        pi.read_policy(tmp_path / f"{horizon - 1}.pg", tiger)


# Limits and tolerances, each tried on both sides where that is quick


def load_pomdp_file(folder, states=1, actions=1, observations=1, entries="T: * uniform O: * uniform"):
    sizes = f"states: {states} actions: {actions} observations: {observations}"
    (folder / "m.pomdp").write_text(f"discount: 1 values: reward {sizes}\n{entries}\n")
    return pi.load(folder / "m.pomdp", horizon=1)


def assert_refused_at(limit, function, *arguments, **options):
    """The call is refused with a message that states `limit`."""
    with pytest.raises(pi.LimitError) as refusal:
        function(*arguments, **options)
    assert contains(str(refusal.value), f"{limit:,}"), refusal.value


def stated_limits(what):
    return whole_numbers(row("reference/limits", what)[1])


def test_the_limits_on_a_models_size(tmp_path):
    for kind, what in (("states", "states;"), ("observations", "states;"), ("actions", "actions")):
        [limit] = stated_limits(what)
        assert_refused_at(limit, load_pomdp_file, tmp_path, **{kind: limit + 1})
    [epochs] = stated_limits("epochs")
    assert one_state_model(epochs).horizon == epochs
    assert_refused_at(epochs, one_state_model, epochs + 1)

    pairs = stated_limits("a .pomdp file")[1]
    assert [pairs] == stated_limits("reward terms")
    assert_refused_at(pairs, load_pomdp_file, tmp_path, states=200, actions=pairs // 200 + 1)

    [states], [millions] = stated_limits("the states of an MDP"), stated_limits("any one dense array")
    terms = [pi.Term("life", 1, 1)]
    largest = pi.POMDP.from_mdp([sparse.eye_array(states)] * 2, terms, discount=0.5)
    assert pi.optimize(largest).value == pytest.approx(2)
    assert_refused_at(states, pi.POMDP.from_mdp, [sparse.eye_array(states + 1)], terms, discount=0.5)
    assert_refused_at(millions * 10**6, largest.moves, 0)


@pytest.mark.parametrize(("what", "name"), [("a file", "model.toml"), ("a .pomdp file", "model.pomdp")])
def test_the_limits_on_a_files_size(tmp_path, what, name):
    limit = stated_limits(what)[0] * 10**6
    with (tmp_path / name).open("wb") as file:
        file.truncate(limit + 1)  # a sparse file
    assert_refused_at(limit, pi.load, tmp_path / name, horizon=1)


def test_the_limits_on_enumeration(tmp_path, lifetime):
    assert_refused_at(*stated_limits("enumerated schedules"), pi.coefficients, lifetime.window(horizon=19))
    assert_refused_at(*stated_limits("schedules per window"), pi.sweep, lifetime.window(horizon=15), tmp_path / "out")
    [epochs] = stated_limits("the dissertation's arithmetics")
    assert pi.evaluate(lifetime.window(horizon=epochs), "never", arithmetic="buch-recursion").value > 0
    assert_refused_at(epochs, pi.evaluate, lifetime.window(horizon=epochs + 1), "never", arithmetic="buch-recursion")


def wide_tree(observations):
    """Two epochs in which no two histories lead to the same belief."""
    likelihoods = np.random.default_rng(0).dirichlet(np.ones(observations), (2, 1, 3))
    pomdp = pi.POMDP.from_arrays(np.eye(3)[None], likelihoods, [pi.Term("cost", [[0, 0, 1]])], horizon=2)
    return pi.BeliefTree(pomdp, [pomdp.actions[0]] * 2)


def test_the_limits_on_a_belief_tree():
    assert_refused_at(*stated_limits("a belief tree"), wide_tree, 320)
    assert_refused_at(*whole_numbers(row("reference/outputs", "`belief_tree")[1]), pi.plots.belief_tree, wide_tree(55))


def test_the_number_of_schedules_past_which_rivals_are_searched_for():
    """At no cost every rival ties. Where rivals are searched for, only the one-epoch changes are counted."""

    def ties(actions):
        program = pi.InverseProgram(one_state_model(2, actions).with_bounds({"cost": (0, 0)}), "a0,a0")
        return program.solve(diagnose=False).ties

    assert_quotes("explanation/searches", f"{128**2:,}")
    assert (ties(128), ties(129)) == (128**2 - 1, 2 * 128)


def test_the_number_of_rivals_past_which_constraints_are_generated():
    limit, pomdp = 5_000, one_state_model(2, actions=71)
    designated, *rivals = (",".join(actions) for actions in itertools.product(pomdp.actions, repeat=2))
    assert_quotes("reference/programs", f"{limit:,}")
    assert len(pi.InverseProgram(pomdp, designated, rivals=rivals[:limit]).model.optimality) == limit
    assert len(pi.InverseProgram(pomdp, designated, rivals=rivals[: limit + 1]).model.optimality) < limit


def test_the_default_number_of_labels():
    assert_quotes("reference/limits", f"{default(pi.rivals.All, 'max_labels'):,} labels")


def test_the_leeway_of_a_range_and_the_default_precision(short):
    result = pi.InverseProgram(short, "50-52/2", BELIEF, unknown=["mammogram"]).solve("min-regret")
    compared = pi.compare(short, ["50-52/2"], belief=BELIEF).table.iloc[0]
    for page, cost in (
        ("reference/results", result.ranges["high"].iloc[0]),
        ("reference/comparisons", compared["cost_high"]),
    ):
        priced = short.with_values({"mammogram": cost})
        regret = pi.evaluate(priced, "50-52/2", BELIEF).value - pi.optimize(priced, BELIEF).value
        assert_quotes(page, f"{100 * (regret / result.regret - 1):.3g}%")
    assert result.precision == pytest.approx(1e-8 * result.value, rel=1e-6, abs=0)
    assert_quotes("reference/results", power_of_ten(result.precision / result.value))


def test_how_far_a_row_of_probabilities_may_be_off(tmp_path):
    allowed = 1e-5
    assert load_pomdp_file(tmp_path, entries=f"T: * : * : * {1 - allowed} O: * uniform").moves(0).sum() == 1
    with pytest.raises(pi.InputError, match="sum"):
        load_pomdp_file(tmp_path, entries=f"T: * : * : * {1 - 1.1 * allowed} O: * uniform")
    assert_quotes("reference/pomdp-files", power_of_ten(allowed))
    assert_quotes("explanation/numerical-accuracy", power_of_ten(allowed))


def test_the_largest_number_in_a_constraint():
    def solve(coefficient):
        program = pi.InverseProgram(one_state_model(1), "a0")
        program.model.mine = pyo.Constraint(expr=coefficient * program.mean("cost") <= 1e14)
        return program.solve(diagnose=False)

    largest = 1e15
    assert_quotes("reference/solvers", power_of_ten(largest))
    assert solve(0.99 * largest).status == "optimal"
    with pytest.raises(pi.InputError, match="mine"):
        solve(largest)


@pytest.mark.parametrize(("terminal", "phrase"), [(False, "not terminal, earns"), (True, "terminal term earns")])
def test_the_rewards_beside_which_the_default_bounds_are_refused(terminal, phrase):
    def solve(value):
        other = pi.Term("other", [1] if terminal else [[1], [1]], value, terminal=terminal)
        pomdp = one_state_model(1, terms=[pi.Term("cost", [[0], [1]]), other])
        return pi.InverseProgram(pomdp, "a0", unknown=["cost"]).solve()

    largest = int(re.search(rf"{phrase} more than (\d+)", read("reference/model-files"))[1])
    assert solve(largest).ranges[["low", "high"]].to_numpy().ravel() == pytest.approx([0, 1], abs=1e-9)
    with pytest.raises(pi.InputError, match="bounds"):
        solve(1.001 * largest)


def test_the_questions_of_the_guides_and_their_figures(run):
    pages = ("populations", "closed-loop-policies", "unknown-probabilities", "recommend")
    lines = [commands(f"how-to/{page}")[0] for page in pages]
    lines += [line for line in commands("how-to/pomdp-files") if "sumatran_tiger" in line]
    cohorts, threshold, profile, recommended, tiger = (run(line, "--json").json for line in lines)
    assert {found["status"] for found in (cohorts, threshold, profile, recommended, tiger)} == {"optimal"}
    assert_quotes("how-to/unknown-probabilities", f"from {profile['parameters']['fit_large']['value']:.6f} up")
    [ends] = tiger["ranges"]
    worth = pi.load("sumatran_tiger").term("worth").value[0]
    assert_quotes(
        "how-to/pomdp-files", f"from {ends['low']:.3f} to {ends['high']:.3f}", f"published worth is {worth:.3f}"
    )


def test_the_aneurysm_guide():
    pomdp = pi.load("aortic_aneurysm")
    found = pi.compare(pomdp)
    loss = found.best_at_known_price.value - pi.evaluate(pomdp, "england").value
    for page in ("README", "how-to/guidelines"):
        assert_quotes(page, found.table.loc["england", "finding"], str(len(found.members) - 1))
    assert_quotes("how-to/guidelines", f"gains {loss:.0f} pounds")
