"""A family gives the answers that the list of its members does, in every program and study."""

import pickle
from dataclasses import replace

import numpy as np
import pyomo.environ as pyo
import pytest
from clinic import Clinic

import pomdp_inverse as pi
from pomdp_inverse.forward import families
from pomdp_inverse.rivals import families as oracles
from pomdp_inverse.studies.comparison.frontier import frontier_of_a_list

FAMILY = pi.Family(
    pi.Rule("{start}-{stop}/{every}:colonoscopy", {"found": "{recall}"}),
    {"start": [50, 56, 62], "stop": [60, 66], "every": [4, 8], "recall": [2, "stop"]},
    {"recall": "recall in {recall} years"},
)
PAIN = 'observation = [{ action = "wait", state = "hidden", observation = "pain", value = 0.3 },'
GUIDELINE = pi.Rule("50-66/8:colonoscopy", {"found": 2})


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(families, "ONE_BY_ONE_UP_TO", 0)
    monkeypatch.setattr(oracles, "_QUICK_TO_LIST", 0)


@pytest.fixture(scope="module")
def bowel():
    return pi.load("colorectal").window(ages=(50, 79))


@pytest.fixture(scope="module")
def listed(bowel):
    return ["never", *(member.policy for member in FAMILY.members(bowel))]


@pytest.mark.parametrize("policy", [GUIDELINE, "colonoscopy-once"])
@pytest.mark.parametrize(
    "options",
    [
        {"objective": "min-regret"},
        {"objective": "min-regret", "unknown": "qaly,colonoscopy"},
        {"objective": "min-regret", "value_bounds": (-1e9, 5e4)},
        {"objective": "min-regret", "unknown": "colonoscopy", "tolerance": None},
        {"objective": "max-min-gap"},
        {"objective": "nearest-l1", "allowed_regret": 500},
        {"objective": "nearest-l1", "margin": 1},
        {"objective": "center", "allowed_regret": 500},
    ],
)
def test_a_program_agrees_with_the_list(bowel, listed, policy, options):
    pomdp = bowel.with_bounds({"colonoscopy": (-5000, -100)})
    pomdp = pomdp.with_per({"colonoscopy": "epoch"}) if "tolerance" in options else pomdp
    ours, theirs = (
        pi.Recipe(rivals=rivals, ranges="exact", **options).solve(pomdp, policy) for rivals in (FAMILY, listed)
    )
    assert ours.status == theirs.status and ours.objective == pytest.approx(theirs.objective, abs=1e-4)
    ends = [result.ranges[["low", "high"]].to_numpy(float) for result in (ours, theirs)]
    assert ends[0] == pytest.approx(ends[1], rel=1e-5, abs=0.01)


def test_the_mean_gap_counts_each_member_once(bowel):
    program = pi.InverseProgram(bowel, GUIDELINE, rivals=FAMILY)
    program.reward("qaly").value = 30000
    gaps = [pyo.value(program.gap(rival)) for rival in ["never", *FAMILY.members(bowel)]]
    assert pyo.value(program.model.mean_gap["start"]) == pytest.approx(sum(gaps) / (len(gaps) - 1))


def test_the_rows_are_ordinary_rows(bowel, listed):
    program, whole = (pi.InverseProgram(bowel, GUIDELINE, rivals=rivals) for rivals in (FAMILY, listed))
    assert len(program.model.optimality) <= 2
    program.complete()
    assert set(program.model.optimality) == set(whole.model.optimality)
    other = {"qaly": 7000, "late_care": -1}  # a known reward changes too
    assert program.regret(other) == pytest.approx(whole.regret(other)) and program.regret(other) > 0


def test_a_conflict_names_members_by_how_they_differ(bowel):
    result = pi.InverseProgram(bowel, GUIDELINE, rivals=FAMILY).solve("max-sum-gap")
    rivals = [member.description for member in result.record.conflict if member.kind == "rival"]
    assert result.status == "infeasible" and rivals and all(words.count("=") < 3 for words in rivals)
    mine, other = (FAMILY.member(start=50, stop=66, every=8, recall=recall) for recall in (2, "stop"))
    assert mine.describe(other) == "recall in 2 years"
    assert mine.describe() == "start = 50, stop = 66, every = 8, recall in 2 years"


def test_the_best_member_is_a_member_even_where_never_testing_is_better(bowel):
    costly = bowel.with_values({"colonoscopy": -1e6})
    found, values = pi.optimize(costly, among=FAMILY), [pi.evaluate(costly, m).value for m in FAMILY.members(bowel)]
    assert found.choices == FAMILY.members(bowel)[int(np.argmax(values))].choices
    assert "Never testing is better than every member" in found.notes[0]
    assert pi.optimize(costly, among=[FAMILY, "never"]).choices is None


def test_recommend_profile_and_the_round_trip(bowel, listed):
    program = pi.InverseProgram(bowel, "colonoscopy-10", rivals="named", allowed_regret=100)
    ours, theirs = (pi.recommend(program, objective="min-regret", among=among) for among in (FAMILY, listed[1:]))
    assert ours.table["schedule"].tolist() == theirs.table["schedule"].tolist()
    assert ours.safest_regret == pytest.approx(theirs.safest_regret) and ours.policies[0].member is not None
    default = replace(bowel, named_families={"mine": FAMILY}, defaults=replace(bowel.defaults, rivals="mine"))
    ours, theirs = (
        pi.profile(default, GUIDELINE, "growth", points=3),
        pi.profile(bowel, GUIDELINE, "growth", points=3, rivals=listed),
    )
    assert ours.regret == pytest.approx(theirs.regret) and ours.rivals == "the family mine"
    trip = pi.round_trip(default, GUIDELINE)
    assert trip.difference == pytest.approx(trip.result.regret)


def test_draws_agree_with_a_comparison_in_each_drawn_model(bowel, listed, tmp_path):
    policies = {"guideline": GUIDELINE, "once": "colonoscopy-once", "good": FAMILY.members(bowel)[1]}
    found = pi.compare(bowel, policies, rivals=FAMILY, draws=4, seed=3)
    drawn, names, winners = found.uncertainty.family, ["never", *(m.name for m in FAMILY.members(bowel))], []
    for number, model in enumerate(pi.draw_models(bowel, 4, seed=3), 1):
        values = [pi.evaluate(model, policy).value for policy in listed]
        winners.append(names[int(np.argmax(values))])
        for name, theirs in pi.compare(model, policies, rivals=listed).implications.items():
            expected = [theirs.cost, theirs.low, theirs.high, theirs.regret]
            assert drawn.implied.loc[number, name].tolist() == pytest.approx(expected, rel=1e-7)
    data = found.to_dict()["uncertainty"]["family"]
    assert {name: share for name, share in data["best_share"].items() if share} == {
        name: winners.count(name) / 4 for name in winners
    }
    assert data["implied"]["good"]["best_share"] >= winners.count(policies["good"].name) / 4
    assert {"members", "known_price", "implied_draws", "member_draws"} <= found.report().tables.keys()
    assert found.report().save(tmp_path / "page.html") and pickle.loads(pickle.dumps(FAMILY)) == FAMILY


def test_a_family_of_controllers(bowel):
    nodes = {"test": ("{test}", {"found": "test", "*": "rest"}), "rest": ("wait", "rest")}
    family = pi.Family(pi.Controller(nodes), {"test": ["fit", "colonoscopy"]})
    values = {member.choices["test"]: pi.evaluate(bowel, member).value for member in family.members(bowel)}
    assert pi.optimize(bowel, among=family).choices == {"test": max(values, key=values.get)}


def test_thresholds_that_make_no_sense_are_left_out(bowel):
    risks = pi.Threshold("large", {"fit": "{low}", "colonoscopy": "{high}"}, ages="{first}-55")
    members = pi.Family(risks, {"low": [0.05, 0.1], "high": [0.1], "first": [50, 60]}).members(bowel)
    assert [member.name for member in members] == ["family:low=0.05,high=0.1,first=50"]


CHOICES = 'choices = { first = [0, 1, 3], wait = [1, "stop"] }'


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"{wait}"', '"{wiat}"', "Unknown choice 'wiat'. Did you mean 'wait'"),
        ('"{wait}"', '"{wait"', "brace has no partner"),
        ('"{wait}"', "1", "choices.wait: the policy has no blank"),
        ('flagged = "{wait}"', 'flaged = "{wait}"', "Unknown observation 'flaged'"),
        ('[1, "stop"]', "[1, 1.0]", "choices.wait: 1 is listed twice"),
        ('[1, "stop"]', "[]", "choices.wait: There are no values"),
        ('[1, "stop"]', "2", "choices.wait: Give a list"),
        ('[1, "stop"]', "[true]", "neither a number nor"),
        ('[1, "stop"]', "[1, 1.5]", "after flagged: The wait of 1.5 falls between epochs"),
        ('[1, "stop"]', "{ from = 1, to = 3, step = 1 }", "Unknown key 'step'"),
        ('[1, "stop"]', "{ from = 3, to = 1 }", "the smaller first"),
        ('[1, "stop"]', "{ from = 1, to = 1e12 }", "past the limit of 2,000,000"),
        ("[0, 1, 3]", "[3]", "No combination of the choices makes sense. A rule runs backwards"),
        (CHOICES, "choices = { first = { from = 0, to = 2000 }, wait = { from = 1, to = 1000 } }", "2,001,000 comb"),
        (CHOICES, CHOICES + '\nwords = { wait = "sooner" }', "words.wait: The words must hold the blank"),
        (CHOICES, CHOICES + '\nrisk = "hidden"', "give either"),
        (CHOICES, "", "`choices` is missing"),
    ],
)
def test_a_bad_template_gets_its_file_entry_and_cause(run, old, new, message):
    Clinic.random(0).write(edits={old: new})
    done = run("check m.toml")
    assert done.code == 2 and "m.toml: families.recalls" in done.err and message in " ".join(done.err.split())


@pytest.mark.parametrize(
    ("edits", "line", "message"),
    [
        ({"families.recalls": "families.recall"}, "check m.toml", "has this name too"),
        ({"families.recalls": "families.all"}, "check m.toml", "both a family and a built-in"),
        ({'["test"] }': '["test"], rivals = "recals" }'}, "check m.toml", "inverse.rivals: Unknown set of rivals"),
        ({}, "evaluate m.toml --schedule recalls", "as in recalls:first=0,wait=1"),
        ({}, "evaluate m.toml --schedule recalls:first=2,wait=1", "Unknown value of first '2'"),
        ({}, "evaluate m.toml --schedule recalls:first=1", "needs a value for wait"),
        ({}, "optimize m.toml --among recalls --adaptive", "not both"),
        ({}, "impute m.toml --schedule always --rivals recalls --arithmetic buch-example", "exact arithmetic"),
    ],
)
def test_misuse_is_refused(run, edits, line, message):
    Clinic.random(0).write(edits=edits)
    done = run(line)
    assert done.code == 2 and message in " ".join(done.err.split())


def test_thresholds_are_not_ranked_from_a_mean_of_beliefs():
    pomdp = pi.load(Clinic.random(0).write())
    for among in ("risks", "named"):
        with pytest.raises(pi.InputError, match="one start belief at a time"):
            pi.optimize(pomdp, ["well", "hidden"], among=among)


def test_over_an_infinite_horizon_the_best_member_stays_a_member():
    pomdp = pi.load(Clinic.random(0).write(), "infinite")
    found = pi.optimize(pomdp, among="recalls")
    assert found.value == pi.evaluate(pomdp, pomdp.named_families["recalls"].member(**found.choices)).value


def test_a_result_that_no_test_gives_is_refused():
    pomdp = pi.load(Clinic.random(0).write(edits={'"flagged"]': '"flagged", "pain"]', "observation = [": PAIN}))
    with pytest.raises(pi.InputError, match="after pain: that is seen only between tests"):
        pomdp.policy(pi.Rule("0-2/2", {"pain": 1}))


def test_of_members_that_tie_but_for_round_off_the_first_counts():
    forms = np.array([[0.0, 1.0], [0.0, 1.0 - 1e-16], [-1.0, 2.0], [-1.0 - 2e-16, 2.0]])
    assert frontier_of_a_list(forms, (0, 10), 1e-12)[0].tolist() == [0, 2]


def test_a_margin_that_is_missed_is_named(bowel):
    assert (
        "The margin of 5000 is not met"
        in pi.InverseProgram(bowel, GUIDELINE, rivals=FAMILY, margin=5e3).solve().summary
    )
