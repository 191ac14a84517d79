"""The same study, said another way, gives the same verdicts."""

import pytest
from clinic import Clinic

STATES = '["well", "hidden", "found", "dead"]'
SCHEDULE = {'always = "always"': 'always = "always"\nmine = "test,wait,test,wait"'}
CONTROLLER = """[policies.mine]
nodes.on = { action = "test", next = "off" }
nodes.off = { action = "wait", next = "on" }
[policies.until]"""


def in_currency(rate):
    return {
        "value = 100 }": f"value = {100 * rate} }}",
        "value = -50": f"value = {-50 * rate}",
        "value = 3, bounds = [0, 100]": f"value = {3 * rate}, bounds = [0, {100 * rate}]",
    }


def rewordings(clinic):
    """Each has its edits of the file, its options, and what it multiplies the money by."""
    elsewhere = {f"onset = {{ value = {clinic.onset}": "onset = { value = 0.7"}
    split = {
        STATES: '["well", "hidden", "twin", "found", "dead"]',
        "hidden = 0.25": "hidden = 0.1, twin = 0.15",
        'state = "hidden", observation': 'state = ["hidden", "twin"], observation',
        'state = "hidden", next': 'state = ["hidden", "twin"], next',
        'next = "hidden", value = "onset"': 'next = ["hidden", "twin"], value = "onset / 2"',
        '["well", "hidden", "found"]': '["well", "hidden", "twin", "found"]',
        'risk = "hidden"': 'risk = ["hidden", "twin"]',
    }
    in_sets = {
        '["well", "hidden", "found"]': '"alive"',
        "[terms]": '[sets]\nalive = ["found", "hidden", "well"]\n[terms]',
    }
    own = "discount_rate = '1 / 0.9 - 1', on = {"
    own_discounts = {"discount = ": "discount = 0.6 # ", "on = {": own}
    return {
        "in rupiah": (SCHEDULE | in_currency(16_000), "", 16_000),
        "in millions": (SCHEDULE | in_currency(1e-6), "", 1e-6),
        "with a constant added": (SCHEDULE | {"[terms]": "[terms]\nrent = { on = {}, value = -80000 }"}, "", 1),
        "with the states reordered": (SCHEDULE | {STATES: '["dead", "found", "well", "hidden"]'}, "", 1),
        "with a state split in two": (SCHEDULE | split, "", 1),
        "as a rule": ({"[policies]": '[policies]\nmine = { rule = "0-3/2", after = { flagged = 2 } }'}, "", 1),
        "as a controller": ({"[policies.until]": CONTROLLER}, "", 1),
        "with tunnels": (SCHEDULE | {"[parameters]": "tunnels = { hidden = 2, found = 1 }\n[parameters]"}, "", 1),
        "with sets": (SCHEDULE | in_sets, "", 1),
        "with each term's own discount": (SCHEDULE | own_discounts, "", 1),
        "with a discount by time": (SCHEDULE | {"discount = ": 'discount = "if(epoch < 9, 0.9, 0)" # '}, "", 1),
        "with --set": (SCHEDULE | elsewhere, f"--set onset={clinic.onset}", 1),
        "as a scenario": (SCHEDULE | elsewhere | {"onset = 0.05": f"onset = {clinic.onset}"}, "--scenario mild", 1),
    }


def verdicts(run, model, options, rate, rivals):
    if rivals == "the two-sided search":  # which stops at the precision, and by default that grows with a constant
        rivals = f"adaptive --precision {1e-6 * rate}"
    compared = run(f"compare {model} --rivals {rivals} {options} --json").json
    imputed = run(f"impute {model} --schedule mine --rivals {rivals} --objective min-regret {options} --json").json
    words, money = {"statuses": (compared["status"], imputed["status"])}, {"regret": imputed["regret"]}
    money |= {f"imputed {end}": imputed["ranges"][0][end] for end in ("low", "high")}
    for name, row in compared["schedules"].items():
        words[name] = (row["dominance"], row["dominated_by"], row["is_far"], row["regret"] > 0)
        money |= {f"{name} {key}": row[key] for key in ("implied_cost", "cost_low", "cost_high", "regret")}
        money[f"{name} 1 / ICER"] = row["icer"] and 1 / row["icer"]
    return words, {key: value / rate for key, value in money.items() if value is not None}


@pytest.mark.parametrize(("seed", "rivals"), list(enumerate(["all", "named", "adaptive", "the two-sided search"])))
def test_the_verdicts_do_not_change(run, monkeypatch, seed, rivals):
    if rivals == "the two-sided search":
        monkeypatch.setattr("pomdp_inverse.forward.adaptive.CHEAP_SOLVE", 0)
    clinic = Clinic.random(seed)
    words, money = verdicts(run, clinic.write(edits=SCHEDULE), "", 1, rivals)
    assert money["until regret"] == pytest.approx(
        clinic.regret("until", rivals.replace("the two-sided search", "adaptive"), money["until implied_cost"] or 0),
        abs=1e-9,
    )
    for way, (edits, options, rate) in rewordings(clinic).items():
        other_words, other_money = verdicts(run, clinic.write("other.toml", edits), options, rate, rivals)
        assert other_words == words, way
        assert other_money == pytest.approx(money, rel=1e-5, abs=1e-6), way


@pytest.mark.parametrize("seed", range(3))
def test_moves_are_counted_alike_at_any_length_of_epoch(run, seed):
    counted = '[terms]\nonsets = { on = { state = "well", next = "hidden" }, value = 0 }'
    counts = []
    for per_year in (1, 2, 12):
        time = f"first_age = 0, last_age = 3, epochs_per_year = {per_year}"
        model = Clinic.random(seed, discount=1).write(edits={"horizon = 4": time, "[terms]": counted})
        found = run(f"evaluate {model} --schedule never --json").json
        counts.append([found["expected"]["onsets"], found["expected"]["death"]])
        assert counts[-1] == pytest.approx([0.75 - found["trace"]["well"][-1], found["trace"]["dead"][-1]])
    assert counts[1] == pytest.approx(counts[0]) == counts[2]


def test_two_discount_rates_are_a_weight_that_grows(run):
    """Each command answers as it does for the trick that once stood in for a second rate."""
    clinic, life, test = Clinic.random(1), '"found"] }, value = 100', "times = -1 }"
    own = clinic.write(
        "own.toml", {life: f"{life}, discount_rate = 0.02", test: f'{test}, discount_rate = "epoch / 9"'}
    )
    weights = "-if(epoch < 2, 1, 0.9) * if(epoch < 3, 1, 9 / 11) / 0.9^epoch"
    trick = clinic.write(
        "trick.toml", {life: life.replace(" }", ', times = "(0.9 * 1.02)^-epoch" }'), "-1 }": f'"{weights}" }}'}
    )
    for rivals in ("all", "adaptive", "named", "recalls,risks"):
        first, second = (run(f"compare {m} --rivals {rivals} --draws 5 --json").json for m in (own, trick))
        assert first["uncertainty"]["mean_value"] == pytest.approx(second["uncertainty"]["mean_value"])
        for name, row in first["schedules"].items():
            assert row["regret"] == pytest.approx(second["schedules"][name]["regret"], abs=1e-7)
    assert run(f"convert {own} --out m.pomdp").code == 0
    best = run(f"optimize {trick} --adaptive --json").json["value"]
    assert run("optimize m.pomdp --horizon 4 --adaptive --json").json["value"] == pytest.approx(best)
    assert run(f"sweep {own} --objective min-regret --out s").code == 0
    assert "another study" in run(f"sweep {clinic.write('own.toml')} --objective min-regret --out s").err
