import shutil
from pathlib import Path

import numpy as np
import pytest

import pomdp_inverse as pi

# Open a door once one side has been heard twice more than the other: the best policy for an infinite horizon.
TWO_AHEAD = "0 1  2 2\n1 0  2 0\n2 0  3 1\n3 0  4 2\n4 2  2 2\n"
# The best policy for three epochs, by the number of epochs to go. Every next node of the last also exists in it.
EPOCHS = {
    1: "0 1  0 0\n1 0  0 0\n2 2  0 0\n",
    2: "0 0  1 0\n1 0  2 1\n",
    3: "0 1  0 0\n1 0  1 0\n2 2  1 1\n",
}
BEST_IN_THREE = 2.3098


@pytest.fixture(scope="module")
def tiger():
    return pi.load("tiger")


def write_solution(path, pomdp, graphs):
    """The last of `graphs` as FILE.pg, and as FILE.alpha its values when each graph leads into the one before."""
    values = np.zeros((9, len(pomdp.states)))
    rewards = pomdp.running_incidence(0) @ pomdp.rewards[:, 0]
    for graph in graphs:
        rows = np.array(graph.split(), dtype=int).reshape(-1, 2 + len(pomdp.observations))
        later = np.einsum("nszm,nzm->ns", pomdp.dynamics.kernel(0)[rows[:, 1]], values[rows[:, 2:]])
        values = rewards[rows[:, 1]] + pomdp.discount * later
    Path(path).write_text(graphs[-1])
    vectors = (f"{action}\n{' '.join(map(str, row))}\n\n" for action, row in zip(rows[:, 1], values, strict=True))
    Path(path).with_suffix(".alpha").write_text("".join(vectors))


@pytest.fixture(params=["with alpha", "without alpha"])
def solve(request, run, tiger):
    def write(graphs):
        write_solution("t.pg", tiger, graphs)
        if request.param == "without alpha":
            Path("t.alpha").unlink()

    return write


@pytest.fixture
def saved_all(solve):
    solve(list(EPOCHS.values()))
    for to_go, graph in EPOCHS.items():
        Path(f"t.pg{to_go}").write_text(graph)


def test_without_its_vectors_a_graph_is_read_only_on_the_users_word(run, tiger):
    Path("t.pg").write_text(TWO_AHEAD)
    assert "give t.pg:converged" in run("evaluate tiger --schedule t.pg").err
    value = run("evaluate tiger --schedule t.pg:converged --json").json["value"]
    assert value == pytest.approx(pi.evaluate(tiger, "two-ahead").value)


def test_a_converged_graph_is_read_at_any_horizon(run, tiger):
    write_solution("t.pg", tiger, [TWO_AHEAD] * 500)
    for horizon in (2, 9):
        expected = pi.evaluate(tiger.window(horizon=horizon), "two-ahead").value
        assert run(f"evaluate tiger --horizon {horizon} --schedule t.pg --json").json["value"] == pytest.approx(
            expected
        )
    assert run("evaluate tiger --schedule t.pg:4 --json").json["value"] < -40
    assert "Unknown node '7'" in run("evaluate tiger --schedule t.pg:7").err
    assert run("impute tiger --schedule t.pg:2 --rivals adaptive --objective min-regret").code == 0


def test_changing_the_rewards_does_not_change_a_graph(run, tiger):
    write_solution("t.pg", tiger, [TWO_AHEAD] * 500)
    assert "from node 2" in run("evaluate tiger --schedule t.pg --set tiger=-1 --set listening=-9").out


@pytest.mark.parametrize("values", [{"tiger": -20}, {"listening": -1.1}, {"tiger": 0, "listening": 0, "treasure": 0}])
def test_the_vectors_show_convergence_for_rewards_that_the_model_lacks(tiger, tmp_path, values):
    write_solution(tmp_path / "t.pg", tiger, [TWO_AHEAD] * 500)
    assert pi.read_policy(tmp_path / "t.pg", tiger.with_values(values)).description.endswith("from node 2")
    write_solution(tmp_path / "t.pg", tiger, list(EPOCHS.values()))
    with pytest.raises(pi.InputError, match="has not converged"):
        pi.read_policy(tmp_path / "t.pg", tiger.with_values(values))


def test_with_no_vectors_and_no_rewards_nothing_shows_convergence(tiger, tmp_path):
    (tmp_path / "t.pg").write_text(TWO_AHEAD)
    unknown = tiger.with_values(dict.fromkeys(tiger.term_names, 0))
    with pytest.raises(pi.InputError, match="without t.alpha"):
        pi.read_policy(f"{tmp_path}/t.pg:2", unknown)
    assert pi.read_policy(f"{tmp_path}/t.pg:converged", unknown, solved_for=tiger).description.endswith("from node 2")


@pytest.mark.parametrize("epochs", [3, 30, 90])
def test_a_graph_that_has_settled_before_its_values_is_refused(run, tiger, epochs):
    write_solution("t.pg", tiger, [TWO_AHEAD] * epochs)
    assert "has not converged" in run("evaluate tiger --schedule t.pg").err


@pytest.mark.parametrize("name", ["t.pg", "t.pg:1"])
@pytest.mark.parametrize("horizon", [1, 3])
def test_a_last_epoch_alone_is_refused_though_it_looks_closed(run, solve, name, horizon):
    solve([EPOCHS[to_go] for to_go in range(1, horizon + 1)])
    done = run(f"evaluate tiger --horizon {horizon} --schedule {name}")
    assert (done.code, done.out) == (2, "")
    assert f"-horizon {horizon} -save_all true" in done.err


def test_a_first_epoch_that_is_its_own_fixed_point_is_refused(run):
    """Waiting pays only in `paid`, which it never reaches. So one epoch of it is worth as much as any number."""
    Path("m.pomdp").write_text(
        "discount: 0.9 values: reward states: home paid actions: wait work observations: none start: home\n"
        "T: wait : * : home 1 T: work : * : paid 1 O: * : * : none 1 R: * : paid : * : * 1\n"
    )
    write_solution("m.pg", pi.load("m.pomdp", horizon=1), ["0 0  0\n"])
    assert "has not converged" in run("evaluate m.pomdp --horizon 4 --schedule m.pg").err


def test_the_epochs_are_read_from_their_files(run, saved_all):
    for name in ("t.pg", "t.pg:1", "t.pg3"):
        assert run(f"evaluate tiger --horizon 3 --schedule {name} --json").json["value"] == pytest.approx(BEST_IN_THREE)
    assert run("evaluate tiger --horizon 1 --schedule t.pg1 --json").json["schedule"] == "listen"


@pytest.mark.parametrize(("horizon", "advice"), [(2, "give t.pg2"), (5, "run pomdp-solve")])
def test_another_horizon_than_the_files_is_refused(run, saved_all, horizon, advice):
    error = run(f"evaluate tiger --horizon {horizon} --schedule t.pg").err
    assert "t.pg is a policy for 3 epochs" in error and advice in error


def test_epochs_that_another_run_left_are_not_used(run, saved_all):
    Path("t.pg4").write_text(TWO_AHEAD)
    assert run("evaluate tiger --horizon 3 --schedule t.pg --json").json["value"] == pytest.approx(BEST_IN_THREE)
    assert "a policy for 3 epochs" in run("evaluate tiger --horizon 4 --schedule t.pg").err
    Path("t.pg3").write_text(TWO_AHEAD)
    assert "converged" in run("evaluate tiger --horizon 3 --schedule t.pg").err


def test_a_missing_or_foreign_epoch_is_named(run, saved_all):
    Path("t.pg2").write_text("0 0  1 0\n")
    assert "t.pg3: line 2: there is no node 1 in t.pg2" in run("evaluate tiger --horizon 3 --schedule t.pg").err
    Path("t.pg2").unlink()
    assert "t.pg2 is missing" in run("evaluate tiger --horizon 3 --schedule t.pg").err


def test_every_file_of_a_graph_is_an_input(run, saved_all):
    Path("t.alpha1").write_text("not read")
    for name in ("t.pg1", "t.alpha1"):
        Path(f"{name}.csv").hardlink_to(name)
        assert "command's inputs" in run(f"evaluate tiger --horizon 3 --schedule t.pg --out {name}.csv").err


@pytest.mark.parametrize(("old", "new", "line"), [("3 1", "3", 3), ("4 2  2", "4 3  2", 5), ("2 0\n", "2 9\n", 2)])
def test_a_bad_policy_graph_gives_its_line(run, old, new, line):
    Path("t.pg").write_text(TWO_AHEAD.replace(old, new))
    assert f"t.pg: line {line}: " in run("evaluate tiger --schedule t.pg").err


@pytest.mark.parametrize("vectors", ["", "0\n1 2\n" * 5, "1\n1 2\n", "1 nan 0 0 1 1 0 1 1 0 1 1 2 1 1"])
def test_vectors_of_another_graph_are_refused(run, vectors):
    Path("t.pg").write_text(TWO_AHEAD)
    Path("t.alpha").write_text(vectors)
    assert "t.alpha does not hold" in run("evaluate tiger --schedule t.pg").err


@pytest.mark.parametrize("keeps_alpha", [True, False])
@pytest.mark.parametrize(
    ("name", "horizon", "value"),
    [
        ("tiger-h3-all", 3, BEST_IN_THREE),
        ("tiger-inf", 400, 19.371368),  # the best of the solver's own vectors at the start
        ("cheese-inf", 400, 3.486207),
        ("tiger-h5", 5, None),
        ("cheese-h10", 10, None),
    ],
)
def test_pomdp_solves_own_output(corpus, tmp_path, name, horizon, value, keeps_alpha):
    for file in (corpus / "cases" / "policy-graphs").glob(f"{name}.{'*' if keeps_alpha else 'pg*'}"):
        shutil.copyfile(file, tmp_path / file.name)
    pomdp = pi.load(corpus / "pomdp-files" / f"{name.partition('-')[0]}.95.POMDP", horizon)
    if value is None:
        with pytest.raises(pi.InputError, match="converged.*-save_all"):
            pi.read_policy(tmp_path / f"{name}.pg", pomdp)
    else:
        word = ":converged" if name.endswith("inf") and not keeps_alpha else ""
        assert pi.evaluate(pomdp, pi.read_policy(f"{tmp_path}/{name}.pg{word}", pomdp)).value == pytest.approx(value)
