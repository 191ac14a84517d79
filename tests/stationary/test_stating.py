"""Stating an MDP, a table or an infinite horizon: every form gives the same, and every mistake names its cause."""

import json
import tracemalloc
from pathlib import Path

import mdps
import numpy as np
import pytest
from scipy import sparse

import pomdp_inverse as pi

MOVES = np.array([[[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1.0, 0, 0]] * 3])
REWARDS = np.array([[0, 0, 4.0], [0, 1, 2]])
NAMES = {"states": ["young", "grown", "old"], "actions": ["wait", "cut"]}
FILE = """
format = 1
sense = "maximize"
fully_observed = true
discount = 0.9
time = { horizon = "infinite" }
states = ["young", "grown", "old"]
actions = ["wait", "cut"]
start = { young = 1 }
barred = { action = "cut", state = "young" }
[probabilities]
transition = [
    { action = "wait", next = "young", value = 0.1 },
    { action = "wait", state = "young", next = "grown", value = "rest" },
    { action = "wait", state = ["grown", "old"], next = "old", value = "rest" },
    { action = "cut", state = ["grown", "old"], next = "young", value = 1 },
]
[terms]
shade = { value = 4, bounds = [0, 9], on = { action = "wait", state = "old" } }
timber = { value = 1, on = [{ action = "cut", state = "grown" }, { action = "cut", state = "old", times = 2 }] }
[policies.late]
table = { old = "cut", "*" = "wait" }
"""


def forest(moves=MOVES, rewards=REWARDS, **settings):
    criterion = {} if settings.get("average") else {"discount": 0.9}
    return pi.POMDP.from_mdp(moves, rewards, **{"bounds": (-9, 9), **NAMES, **criterion, **settings})


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array, sparse.coo_matrix, sparse.lil_array, np.ndarray.tolist])
@pytest.mark.parametrize(
    "table",
    [
        pi.Table([0, 0, 1]),
        pi.Table(["wait", "wait", "cut"]),
        pi.Table(np.array([False, False, True])),
        pi.Table({"old": "cut", "*": "wait"}),
        {"young": 0, "grown": 0, "old": 1},
        lambda _, belief: int(belief[2]),
        pi.Threshold("old", {"cut": 0.5}, otherwise="wait"),
    ],
)
def test_every_form_of_matrix_and_table(kind, table):
    found = pi.evaluate(forest([kind(matrix) for matrix in MOVES]), table)
    assert found.state_values.to_numpy() == pytest.approx(
        mdps.table_values(MOVES, REWARDS, np.array([0, 0, 1]), 0.9)[0]
    )
    assert found.policy.to_frame()["action"].tolist() == ["wait", "wait", "cut"]


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("moves", "cause"),
    [
        (changed(MOVES, (1, 2, 0), 0.5), r"from old under cut: the probabilities \(young 0.5\) sum to 0.5"),
        (changed(MOVES, (0, 1), [1.2, -0.2, 0]), "from grown under wait: the probability of young is 1.2"),
        (changed(MOVES, (0, 1), [0.6, -0.2, 0.6]), "from grown under wait: the probability of grown is -0.2"),
        (changed(MOVES, (1, 0, 1), np.nan), "from young under cut: the probability of grown is missing"),
        (changed(MOVES, (1, 1), 0), "from grown under cut: the probabilities are missing"),
        ([MOVES[0], np.eye(2)], r"Matrix 1 of transition has the shape \(2, 2\)"),
        (MOVES[:, :2], "The state axis of transition has the length 2"),
    ],
)
def test_a_bad_matrix_gets_its_action_state_and_cause(kind, moves, cause):
    with pytest.raises(pi.InputError, match=cause):
        forest([kind(matrix) for matrix in moves])


TWO_ENDS = np.array([np.eye(3), [[0, 0.5, 0.5], [0, 1, 0], [0, 0, 1]]])
NEVER_CUT_YOUNG = changed(np.ones((2, 3), dtype=bool), (1, 0), False)


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (lambda: pi.POMDP.from_mdp(MOVES, REWARDS), "Say how rewards add up"),
        (lambda: forest(rewards=REWARDS.T), r"looks like \[state, action\]"),
        (lambda: forest(rewards=changed(REWARDS, (1, 0), -np.inf)), "in young under cut is infinite. Bar"),
        (lambda: forest(rewards=[pi.Term("r", REWARDS, 1)]), "each its own `bounds`"),
        (lambda: forest(allowed=changed(NEVER_CUT_YOUNG, (0, 0), False)), "No action is allowed in young"),
        (lambda: forest(allowed=NEVER_CUT_YOUNG.T), r"allowed has the shape \(3, 2\)"),
        (lambda: forest(discount=1), "takes wait in young can go on for ever"),
        (lambda: forest(TWO_ENDS, discount=1), "is counted for ever in grown"),
        (lambda: forest(average=True, discount=0.9), "not discounted"),
        (lambda: forest(average=True, horizon=5), "for an infinite horizon"),
        (lambda: pi.optimize(forest(TWO_ENDS, average=True)), "unichain.* never lead to each other"),
        (
            lambda: pi.evaluate(forest(allowed=NEVER_CUT_YOUNG), pi.Table([1, 0, 0])),
            "cut in young, where that action is barred",
        ),
        (lambda: pi.evaluate(forest(allowed=NEVER_CUT_YOUNG), "cut"), "could take an action where it is barred"),
        (lambda: pi.optimize(forest(allowed=NEVER_CUT_YOUNG, horizon=3), adaptive=False), "where it is barred"),
        (lambda: pi.evaluate(forest(), pi.Table([0, 1])), "one action for each of the 3 states"),
        (lambda: pi.evaluate(forest(), pi.Table([0, 1, 2])), "in old: 2 is neither"),
        (lambda: pi.evaluate(forest(), pi.Table({"young": "wait"})), "no action for grown"),
        (lambda: pi.evaluate(forest(), pi.Table({"olde": "cut", "*": "wait"})), "Did you mean 'old'"),
        (lambda: pi.evaluate(forest(), pi.Table(np.array([[0, 0, 1], [0, 1, 1]]))), "actions for 2 epochs"),
        (lambda: pi.evaluate(pi.load("tiger"), pi.Table([0, 1])), "needs a fully observed model"),
        (lambda: pi.evaluate(forest(), lambda epoch, _: int(epoch == 50)), "must not use the epoch"),
        (lambda: pi.evaluate(forest(), [0, 0, 1]), 'End it with "...".* or write a `Table`'),
        (lambda: pi.evaluate(forest(), pi.Table({0: 1, "young": 0, "*": 0})), "names young twice"),
        (lambda: forest(bounds=1), "give the bounds as"),
        (lambda: forest(horizon=None), "horizon is None"),
        (lambda: forest(allowed=NEVER_CUT_YOUNG / 2), "allowed holds 0.5"),
        (lambda: forest(rewards=[pi.Term("r", 1, [1, 2, 3])], bounds=None), "changes with time"),
        (lambda: pi.POMDP.from_mdp([sparse.eye_array(100_000)], [pi.Term("r", 1)], horizon=5000), "Use fewer epochs"),
        (lambda: pi.profile(forest(average=True), pi.Table([0, 0, 1]), "discount_rate"), "no discount rate"),
        (
            lambda: pi.InverseProgram(forest(discount=1 - 1e-9), pi.Table([0] * 3), rivals=pi.rivals.OneStep(True)),
            "lose the gaps",
        ),
        (lambda: pi.InverseProgram(forest(), pi.Table([0, 0, 1]), rivals="all"), "never run out"),
        (lambda: pi.InverseProgram(forest(), pi.Table([0, 0, 1]), value_bounds=(0, 1)), "no values to bound"),
        (lambda: pi.InverseProgram(pi.load("three_state"), "never", rivals="one-step"), "for a table in an MDP"),
        (lambda: pi.optimize(forest(), among="one-step"), "no policies to choose from"),
        (lambda: pi.write_pomdp(forest(allowed=NEVER_CUT_YOUNG), "m.pomdp"), "barred"),
        (lambda: pi.load("model.pomdpx"), "POMDPX"),
    ],
)
def test_a_mistake_names_its_cause(work, cause):
    with pytest.raises(pi.InputError, match=cause):
        work()


@pytest.mark.parametrize("average", [False, True])
def test_a_model_file_gives_the_same_as_arrays(run, average):
    Path("m.toml").write_text(FILE.replace("discount = 0.9", "average = true") if average else FILE)
    _, values, gain = mdps.policy_iteration(MOVES, REWARDS, None if average else 0.9, NEVER_CUT_YOUNG)
    best = pytest.approx(gain if average else values[0])
    assert run("optimize m.toml --save best.json --report best.html --json").json["value"] == best
    assert run("evaluate m.toml --schedule best.json --json").json["value"] == best
    features = np.array([REWARDS * [[1], [0]] / 4, REWARDS * [[0], [1]]])
    rows = mdps.gap_rows(MOVES, features, np.array([0, 0, 1]), None if average else 0.9, NEVER_CUT_YOUNG)
    [found] = run("impute m.toml --schedule late --unknown shade --report r.html --json").json["ranges"]
    assert [found["low"], found["high"]] == pytest.approx(mdps.ranges(rows, [(0, 9), (1, 1)], [0])[0], abs=1e-9)
    row = run("compare m.toml --unknown shade --report c.html --json").json["schedules"]["late"]
    assert (row["regret"], row["cost_high"]) == (0, pytest.approx(found["high"]))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("fully_observed = true", "", "`order` is missing. Add it, or set `fully_observed"),
        ("[probabilities]", 'observations = ["a"]\n[probabilities]', "observations: a fully observed model"),
        ('state = "young" }\n[', 'state = "yung" }\n[', "barred, entry 1: Unknown state 'yung'"),
        ('old = "cut"', 'young = "cut"', "policies.late: The table takes cut in young"),
    ],
)
def test_a_mistake_in_a_model_file(tmp_path, old, new, cause):
    (tmp_path / "m.toml").write_text(FILE.replace(old, new))
    with pytest.raises(pi.InputError, match=cause):
        pi.load(tmp_path / "m.toml")


def test_a_policy_that_a_release_wrote_out_epoch_by_epoch_still_opens(tmp_path):
    tiger = pi.load("sumatran_tiger")
    pi.write_policy(tiger.window(horizon=539).policy("published"), tiger.window(horizon=539), tmp_path / "old.json")
    assert set(json.loads((tmp_path / "old.json").read_text())) == {"format", "observations", "epochs"}
    value = pi.evaluate(tiger, pi.read_policy(tmp_path / "old.json", tiger)).value
    assert value == pytest.approx(pi.evaluate(tiger, "published").value, rel=1e-11)
    with pytest.raises(pi.InputError, match="horizon that it was made for"):
        pi.read_policy(tmp_path / "old.json", tiger.with_parameters(discount_rate=0.01))


@pytest.mark.parametrize(
    "policy",
    [
        "3-20/4:survey",
        "manage,survey,manage,...",
        pi.Rule("2-30/5:survey", {"seen": ["1:manage", "2:manage"]}, 40),
        pi.Threshold("extant", {"manage": 0.6, "survey": 0.3}, among=["extant", "extinct"]),
        pi.Threshold("extant", {"manage": 0.6}, among=["extant", "extinct"], ages="3-12", otherwise="survey"),
        pi.Threshold("extant", {"manage": 0.9}, among=["extant", "extinct"], ages=(4, np.inf)),
    ],
)
def test_a_policy_over_an_infinite_horizon_is_the_limit_of_finite_ones(policy):
    tiger = pi.load("sumatran_tiger").with_parameters(discount_rate=0.25)
    assert pi.evaluate(tiger, policy).value == pytest.approx(
        pi.evaluate(tiger.window(horizon=150), policy).value, rel=1e-12
    )


def test_a_large_file_stays_sparse(corpus):
    tracemalloc.start()
    pomdp = pi.load(corpus / "pomdp-files" / "large" / "TagAvoid.pomdp", "infinite")
    value, peak = pi.evaluate(pomdp, "North").value, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert value == pytest.approx(-1 / (1 - 0.95)) and peak < 60e6  # dense, its terms alone would take 150 MB


@pytest.mark.parametrize("order", ["move-then-observe", "observe-then-move"])
@pytest.mark.parametrize("horizon", [4, "infinite"])
def test_the_sparse_factors_give_what_the_dense_kernel_does(monkeypatch, order, horizon):
    rng = np.random.default_rng(0)
    moves, signals = rng.dirichlet([0.1] * 12, (2, 12)).round(1) + np.eye(12), rng.dirichlet([1] * 2, (2, 12))
    terms = [pi.Term("x", rng.random((2, 12)), 1, (0, 5)), pi.Term("y", 0, -1, on_move=rng.random((2, 12, 12)))]
    policy, answers = pi.Controller({"a": ("a0", {"z0": "a", "z1": "b"}), "b": ("a1", "a")}), []
    for states in (100, 0):
        monkeypatch.setattr("pomdp_inverse.process.dynamics._SMALL_STATES", states)
        moves /= moves.sum(axis=2, keepdims=True)
        pomdp = pi.POMDP.from_arrays(moves, signals, terms, horizon=horizon, order=order, discount=0.3)
        regret = pi.InverseProgram(pomdp, policy, unknown="x").solve(ranges="none").objective
        values = [pi.evaluate(pomdp, each).value for each in (policy, "a1,a0,...")]
        answers.append([regret, *values, pi.optimize(pomdp).value, pi.optimize(pomdp, adaptive=True).value])
    assert answers[0] == pytest.approx(answers[1], abs=1e-7)


VECTORS = '<Policy><AlphaVector vectorLength="2" numObsValue="1">{}</AlphaVector></Policy>'


def test_vectors_as_text_or_xml_give_the_policy_of_pomdp_solves_graph(corpus, tmp_path):
    pomdp, graph = (
        pi.load(corpus / "pomdp-files/tiger.95.POMDP", "infinite"),
        corpus / "cases/policy-graphs/tiger-inf.pg",
    )
    rows = np.array(graph.with_suffix(".alpha").read_text().split(), float).reshape(-1, 3)
    (tmp_path / "alone.alpha").write_bytes(graph.with_suffix(".alpha").read_bytes())
    vector = '<SparseVector action="{:.0f}"><Entry>1 {}</Entry><Entry>0 {}</Entry></SparseVector>'
    (tmp_path / "sparse.policy").write_text(VECTORS.format("".join(vector.format(a, y, x) for a, x, y in rows)))
    values = [pi.evaluate(pomdp, pi.read_policy(path, pomdp)).value for path in (graph, *tmp_path.iterdir())]
    assert values == pytest.approx([(rows[:, 1:] @ pomdp.start).max()] * 3)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("p.policy", "0\n1 2\n", "not the XML"),
        ("p.policy", VECTORS.format(""), "no vectors"),
        ("p.policy", VECTORS.format('<Vector action="3">1 2</Vector>'), "action 3 and 2 values"),
        ("p.policy", VECTORS.format('<Vector action="0">1 nan</Vector>'), "finite number"),
        ("p.policy", VECTORS.replace('Value="1', 'Value="4'), "POMDPX"),
        ("p.alpha", "0\n1 2 3\n", "3 values"),
        ("p.alpha", "0 1 2\n", "one line with its action"),
    ],
)
def test_a_bad_file_of_vectors(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(pi.InputError, match=cause):
        pi.read_policy(tmp_path / name, pi.load("tiger", "infinite"))


@pytest.mark.parametrize("rivals", ["one-step", "adaptive"])
@pytest.mark.parametrize("horizon", [20, "infinite"])
@pytest.mark.parametrize("penalty", [1e7, 1e9, 1e11])
def test_a_huge_penalty_on_another_action_hides_no_regret(penalty, horizon, rivals):
    terms = [pi.Term("known", [[1], [1.01], [-penalty]], 1), pi.Term("x", [[0], [1], [0]], 0, (0, 3))]
    mdp = pi.POMDP.from_mdp(np.ones((3, 1, 1)), terms, discount=0.99, horizon=horizon)
    result = pi.InverseProgram(mdp, pi.Table([0]), unknown="x", rivals=rivals).solve("min-regret")
    assert result.regret == pytest.approx(result.value / 100) and result.precision < result.regret / 10


def test_gaps_keep_their_digits_however_near_1_the_discount_is():
    """The range is then that of the long-run average."""
    terms, found = [pi.Term("shade", REWARDS * [[1], [0]], 1, (0, 9)), pi.Term("timber", REWARDS * [[0], [1]], 1)], []
    for settings in ({"discount": 1 - 1e-9}, {"average": True}):
        result = pi.InverseProgram(
            forest(rewards=terms, bounds=None, **settings), pi.Table([0, 0, 1]), unknown="shade"
        ).solve()
        assert result.status == "optimal" and result.ties < result.record.ties_among
        found.append(result.ranges["high"].item())
    assert found[0] == pytest.approx(found[1], rel=1e-2)


def test_vectors_that_maximise_a_models_costs_are_refused(tmp_path):
    """SARSOP takes no notice of `values: cost`."""
    mdp = pi.POMDP.from_mdp(np.tile(np.eye(2), (2, 1, 1)), [[1, 1], [5, 5]], discount=0.9, sense="minimize")
    (tmp_path / "wrong.policy").write_text(VECTORS.format('<Vector action="1">50 50</Vector>'))
    (tmp_path / "right.policy").write_text(VECTORS.format('<Vector action="0">-10 -10</Vector>'))
    assert pi.evaluate(mdp, pi.read_policy(tmp_path / "right.policy", mdp)).value == pytest.approx(10)
    with pytest.raises(pi.InputError, match="maximise this model's costs"):
        pi.read_policy(tmp_path / "wrong.policy", mdp)


@pytest.mark.parametrize("horizon", [20, "infinite"])
def test_a_huge_penalty_on_another_action_does_not_loosen_the_proof_of_the_best_policy(horizon):
    tiger = pi.load("tiger", horizon)
    moves = np.array([*tiger.moves(0), np.eye(2)])
    signals = np.array([*tiger.dynamics.observation[0], np.full((2, 2), 0.5)])
    rewards = pi.Term("reward", [[-1, -1], [-100, 10], [10, -100], [-1e9, -1e9]], 1)
    pomdp = pi.POMDP.from_arrays(moves, signals, [rewards], horizon=horizon, discount=0.95, sense="maximize")
    best = pi.optimize(pomdp, adaptive=True)
    assert best.status == "optimal" and best.bound == pytest.approx(best.value, abs=3e-3)
    assert best.value == pytest.approx(11.879569 if horizon == 20 else 19.371368)


def test_every_report_on_an_infinite_horizon_is_drawn(tmp_path):
    tiger = pi.load("tiger", "infinite")
    best, term = pi.optimize(tiger), tiger.terms[0].name
    program = pi.InverseProgram(tiger, best.policy, unknown=term)
    one_step = pi.InverseProgram(tiger, best.controller, unknown=term, rivals="one-step")
    results = [best, pi.evaluate(tiger, "listen"), program.solve(), one_step.solve(), pi.recommend(program)]
    for number, result in enumerate(results):
        (page,) = result.report().save(tmp_path / f"{number}.html")
        assert "<img" in page.read_text()
    ax = pi.plots.histories(best)
    assert max(line.get_xdata().max() for line in ax.lines) >= 2  # it listens twice before it opens a door


def test_vectors_that_reach_too_many_beliefs_get_advice_of_their_own(monkeypatch, tmp_path):
    monkeypatch.setattr("pomdp_inverse.process.belief_rules.MAX_BELIEFS", 2)
    (tmp_path / "listen.alpha").write_text("0\n-20 -20\n")
    with pytest.raises(pi.LimitError, match="too many beliefs to be written as a controller"):
        pi.read_policy(tmp_path / "listen.alpha", pi.load("tiger", "infinite"))
