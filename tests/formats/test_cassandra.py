import random
import re

import numpy as np
import pandas as pd
import pytest
from support import random_model

import pomdp_inverse as pi

SAMPLE = """# A pump, with a comment that is not ASCII: \u00e9
values: cost  discount: .9
actions: run fix
states: new worn-2 dead_
observations: 2
start include: new 1
T: run
0.8 0.2 0
0 .5 5e-1   # in the middle of a matrix
0 0 1.
T: fix : * reset
O: * uniform
O: run : 2
0 1
O: run : new : 0 0.9 O: run : new : 1 +0.1
R: * : * : * : * 1
R: fix : worn-2 : * 3 - 2
R: run : 0
0 0  4 4  9 9
"""


@pytest.fixture
def read(tmp_path):
    def read_text(text, horizon=3):
        (tmp_path / "m.pomdp").write_bytes(text if isinstance(text, bytes) else text.encode())
        return pi.load(tmp_path / "m.pomdp", horizon)

    return read_text


def reward_table(pomdp):
    return pomdp.running_incidence(0) @ pomdp.rewards[:, 0]


@pytest.mark.parametrize(
    "saved",
    [SAMPLE, SAMPLE.replace("\n", "\r\n"), "\ufeff" + SAMPLE, SAMPLE.encode("latin-1")],
    ids=["lf", "crlf", "bom", "latin"],
)
def test_every_form_of_entry(read, saved):
    pomdp = read(saved)
    assert (pomdp.sense, pomdp.discount, pomdp.observations, pomdp.start.tolist()) == (
        "minimize",
        0.9,
        ("0", "1"),
        [0.5, 0.5, 0],
    )
    assert pomdp.moves(0).tolist() == [[[0.8, 0.2, 0], [0, 0.5, 0.5], [0, 0, 1]], [[0.5, 0.5, 0]] * 3]
    assert pomdp.dynamics.observation[0, 0].tolist() == [[0.9, 0.1], [0.5, 0.5], [0, 1]]
    assert reward_table(pomdp) == pytest.approx(np.array([[0.8, 1, 1], [1, 0.5, 1]]))


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("", [1 / 3] * 3),
        ("start: uniform", [1 / 3] * 3),
        ("start: dead_", [0, 0, 1]),
        ("start: 1", [0, 1, 0]),
        ("start: new dead_", [0.5, 0, 0.5]),
        ("start exclude: 0", [0, 0.5, 0.5]),
        ("start:\n0.2\n0.3 0.5", [0.2, 0.3, 0.5]),
    ],
)
def test_every_form_of_start(read, start, expected):
    assert read(SAMPLE.replace("start include: new 1", start)).start == pytest.approx(expected)


def test_a_file_without_observations_is_an_mdp(read):
    mdp = read("discount: 1 values: reward states: 2 actions: a b T: * uniform R: a : 0 : * 1 R: b\n0 0\n1 1")
    assert pi.optimize(mdp, adaptive=True).value == pytest.approx(3)  # the first state is seen too


def test_a_file_without_rewards_can_be_imputed(read):
    result = pi.InverseProgram(read(SAMPLE[: SAMPLE.index("R:")]), "run,fix,run").solve()
    assert (result.status, result.rewards.iloc[0].sum()) == ("optimal", pytest.approx(1))


def test_features_and_patterns_choose_the_unknowns_and_keep_the_rewards(read):
    pomdp = read(SAMPLE)
    grouped = pi.with_features(pomdp, {"fixing": "fix", "wear": "*@worn-2+run@dead_"})
    assert reward_table(grouped) == pytest.approx(reward_table(pomdp))
    assert pi.InverseProgram(grouped, "run,fix,run").unknowns.names == ("fixing", "wear")
    some = pi.InverseProgram(pomdp, "run,fix,run", unknown="fix@*")
    assert (some.unknowns.names, list(some.blocks)) == (("fix@new", "fix@worn-2", "fix@dead_"), [])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.8 0.2 0", "0.8 0.1 0", r"line 7: T: run : new.*sum to 0\.9"),
        ("0.8 0.2 0", "0.8 0.2", "line 7: this needs 3 x 3 numbers, and has 8"),
        ("T: fix", "T: fux", "line 11: Unknown action 'fux'. Did you mean 'fix'"),
        ("run : 2", "run : 3", "line 13: there is no state 3"),
        ("T: fix : * reset\n", "", "T: fix : new: the probabilities are missing"),
        ("O: * uniform", "O: * reset", "line 12: reset cannot stand here"),
        ("worn-2 dead_", "new dead_", "line 4: The state 'new' is listed 2 times"),
        ("values: cost", "", "`values:` is missing"),
        ("O: * uniform", "O: * ; uniform", "line 12: found ';'"),
        ("new worn-2 dead_", "1000000000", "line 4: 1,000,000,000 states are past the limit"),
        ("new worn-2 dead_", "9" * 5000, "line 4: .* past the limit"),
        ("actions: run fix\nstates: new worn-2 dead_", "actions: 999\nstates: 4999", "line 4: .* past the limit"),
    ],
)
def test_errors_give_the_line_and_the_name(read, old, new, message):
    with pytest.raises(pi.InputError, match=rf"m\.pomdp: .*{message}"):
        read(SAMPLE.replace(old, new))


def test_limits_on_the_file_and_the_horizon(read):
    with pytest.raises(pi.LimitError, match="bytes, past the limit"):
        read(b" " * 20_000_001)
    with pytest.raises(pi.LimitError, match="epochs are past the limit"):
        read(SAMPLE, 10**9)
    with pytest.raises(pi.InputError, match="`horizon=5`"):
        read(SAMPLE, None)


def assert_damage_is_reported(read, text, tries):
    rng, tokens = random.Random(0), re.findall(r"\s+|[:*]|[^\s:*]+", text)
    words, refused = [i for i, token in enumerate(tokens) if token.strip()], 0
    for _ in range(tries):
        i, j, damaged = rng.choice(words), rng.choice(words), list(tokens)
        damaged[i], damaged[j] = rng.choice([("", damaged[j]), (damaged[j], damaged[i])])
        try:
            read(text[: rng.randrange(len(text))] if rng.random() < 0.3 else "".join(damaged))
        except pi.InputError as error:
            refused += 1
            assert re.search(r"m\.pomdp: line \d+: ", str(error)), error
    assert refused


def test_damaged_files_load_or_give_their_line(read):
    assert_damage_is_reported(read, SAMPLE, 1500)


@pytest.mark.parametrize("name", ["tiger_reset.pomdp", "parr95.95.POMDP", "1d.POMDP", "light_maze.POMDP"])
def test_damaged_public_files_too(read, corpus, name):
    assert_damage_is_reported(read, (corpus / "pomdp-files" / name).read_text(encoding="utf-8"), 150)


def test_the_public_files_give_their_values_and_keep_them_when_written(corpus, tmp_path):
    folder = corpus / "pomdp-files"
    values = pd.read_csv(folder / "values.tsv", sep="\t")
    assert set(values["file"]) == {path.name for path in folder.iterdir() if path.suffix.lower() == ".pomdp"}
    rounded = {"1d.POMDP", "4x4.pomdp", "network.pomdp", "Hallway.pomdp"}  # their rows do not quite sum to 1
    for name, horizon, expected, _ in values.to_numpy():
        pomdp = pi.load(folder / name, horizon)
        pi.write_pomdp(pomdp, tmp_path / "copy.pomdp")
        first, second = (
            pi.optimize(model, adaptive=True) for model in (pomdp, pi.load(tmp_path / "copy.pomdp", horizon))
        )
        assert (first.status, first.value) == (
            "optimal",
            pytest.approx(expected, rel=1e-4 if name in rounded else 1e-9),
        ), name
        assert second.value == pytest.approx(first.value, rel=1e-12), name


@pytest.mark.parametrize("stationary", [True, False])
@pytest.mark.parametrize("seed", range(8))
def test_write_then_read_keeps_every_value(seed, stationary, tmp_path):
    model = random_model(seed, horizon=3)
    pomdp = model.pomdp
    if stationary:
        names = ["T", "2 b", "2_b", "\u00e9\n# x"][: len(pomdp.states)]
        arrays = pomdp.dynamics.transition[:1], pomdp.dynamics.observation[0], [pomdp.term("once")]
        pomdp = pi.POMDP.from_arrays(
            *arrays, horizon=3, order=model.order, states=names, sense=pomdp.sense, discount=0.8
        )
    pi.write_pomdp(pomdp, tmp_path / "m.pomdp")
    copy = pi.load(tmp_path / "m.pomdp", 3)
    assert (len(copy.states) == len(pomdp.states)) == (stationary and model.order == "move-then-observe")
    for schedule in map(model.schedule, np.random.default_rng(seed).integers(len(pomdp.actions), size=(5, 3))):
        assert pi.evaluate(copy, schedule).value == pytest.approx(pi.evaluate(pomdp, schedule).value, abs=1e-12)
    assert pi.optimize(copy, adaptive=True).value == pytest.approx(pi.optimize(pomdp, adaptive=True).value, abs=1e-9)


def test_the_commands_take_a_converted_model(run):
    assert run("convert breast_cancer --ages 50-51 --set mammogram=0.001 --out b.pomdp").code == 0
    original = run("optimize breast_cancer --ages 50-51 --set mammogram=0.001 --json").json
    assert run("optimize b.pomdp --horizon 4 --json").json["value"] == pytest.approx(original["value"], rel=1e-12)
    assert run("check b.pomdp").code == 0
    assert run("impute b.pomdp --horizon 4 --schedule", original["schedule"]).code == 0


def test_an_mdp_that_was_written_is_read_again(tmp_path):
    mdp = pi.POMDP.from_mdp([[[0.9, 0.1], [0, 1]], [[1, 0], [1, 0]]], [[2, 0], [1, -3]], discount=0.9)
    pi.write_pomdp(mdp, tmp_path / "m.pomdp")
    assert reward_table(pi.load(tmp_path / "m.pomdp", "infinite")).tolist() == [[2, 0], [1, -3]]
