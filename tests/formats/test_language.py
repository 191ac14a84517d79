"""Discounts by term and time, conditions, sets, attributes, chains and tunnels."""

import itertools

import numpy as np
import pytest
from scipy.integrate import quad_vec
from scipy.linalg import expm
from scipy.stats import norm

import pomdp_inverse as pi

DIES = [{"state": "alive", "next": "dead", "value": 0.02}, {"stay": ["alive", "dead"], "value": "rest"}]
LIFE = {"on": {"state": "alive"}, "value": 1}
THREE = {"states": ["well", "ill", "dead"], "start": {"well": 1}, "terms": {"life": {"on": {}, "value": 1}}}


def model(transition=DIES, rates=None, **keys):
    moves = {"transition": transition} | ({"rates": rates} if rates else {})
    document = {
        "sense": "maximize",
        "order": "observe-then-move",
        "time": {"horizon": 60},
        "states": ["alive", "dead"],
        "start": {"alive": 1},
        "actions": ["wait", "test"],
        "idle_action": "wait",
        "observations": ["none"],
        "probabilities": {"observation": [{"value": 1}], **moves},
        "terms": {"life": LIFE},
    }
    return pi.load(document | keys)


def counted(times, horizon=4, **keys):
    pomdp = model(time={"horizon": horizon}, terms={"x": {"on": {"times": times}, "value": 1}}, **keys)
    return pi.evaluate(pomdp, "never").events["x"].tolist()


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("discount_steps", [18.26475]),
        ("discount_by_term", [25.46817, 16.84305]),
        ("condition", [4.281724]),
        ("time_in_state", [8.35814]),
    ],
)
def test_the_reference_cases(corpus, name, counts):
    found = pi.evaluate(pi.load(corpus / f"cases/language/{name}.toml"), "never")
    assert list(found.expected.values()) == pytest.approx(counts, abs=5e-6)


def test_discounts_by_term_and_time():
    own = {"on": {"state": "alive"}, "value": 1, "discount_rate": 0.015}
    terms = {"life": own, "care": LIFE, "left": LIFE | {"terminal": True}, "kept": own | {"terminal": True}}
    pomdp = model(terms=terms, discount_rate="if(epoch < 30, 0.035, 0.03)")
    alive, t = 0.98 ** np.arange(61), np.arange(61)
    steps, flat = alive / 1.035 ** np.minimum(t, 30) / 1.03 ** np.maximum(t - 30, 0), alive / 1.015**t
    found = pi.evaluate(pomdp, "never")
    assert list(found.expected.values()) == pytest.approx([flat[:60].sum(), steps[:60].sum(), steps[60], flat[60]])
    assert list(found.undiscounted.expected.values()) == pytest.approx([alive[:60].sum()] * 2 + [alive[60]] * 2)
    assert "3.5% a year, then 3% a year from epoch 30; life and kept: 1.5% a year" in " ".join(str(found).split())
    late = pi.evaluate(pomdp.window(ages=(28, 31)), "never").expected
    assert late["care"] == pytest.approx(steps[28:32].sum() / steps[28])
    changed = pi.evaluate(pomdp.with_parameters(discount_rate=0), "never").expected
    assert [changed["life"], changed["care"]] == pytest.approx([flat[:60].sum(), alive[:60].sum()])


def test_discounts_in_python():
    moves, alive = np.array([[[0.98, 0.02], [0, 1]]]), np.array([[1, 0]])
    terms = [pi.Term("life", alive, 1, discount_rate=0.015), pi.Term("care", alive, 1)]
    rates = np.where(np.arange(60) < 30, 0.035, 0.03)
    pomdp = pi.POMDP.from_arrays(moves, np.ones((1, 2, 1)), terms, horizon=60, start=[1, 0], discount_rate=rates)
    assert list(pi.evaluate(pomdp, [0] * 60).expected.values()) == pytest.approx([25.46817, 18.26475], abs=5e-6)
    with pytest.raises(pi.InputError, match="There are 60 discounts"):
        pi.POMDP.from_arrays(moves, np.ones((1, 2, 1)), terms, horizon=5, discount_rate=rates)


@pytest.mark.parametrize(
    ("times", "counts"),
    [
        ("epoch < 2", [1, 1, 0, 0]),
        ("1 <= epoch < 3", [0, 1, 1, 0]),
        ("(epoch != 1) + (epoch \u2265 3) + (epoch > 2)", [1, 0, 1, 3]),
        ("epoch * 0.1 == 0.3", [0, 0, 0, 1]),
        ("if(epoch<2,0.1,0.02)", [0.1, 0.1, 0.02, 0.02]),
        ("if(epoch > 0, 6 / epoch, -1)", [-1, 6, 3, 2]),
        ("if(epoch < 1, 5, if(epoch < 3, 6, 7))", [5, 6, 6, 7]),
        ("sqrt(epoch) + normal_cdf(epoch - 1)", np.sqrt(range(4)) + norm.cdf(np.arange(4) - 1)),
    ],
)
def test_conditions_and_functions(times, counts):
    assert counted(times) == pytest.approx(counts)


def test_a_stored_model_may_use_the_new_words_as_names():
    assert counted("sqrt * sqrt(time_in_state)", 1, parameters={"sqrt": 3, "time_in_state": 4}) == [6]


def test_sets_attributes_and_chains_are_short_for_their_rules():
    keys = {"states": ["a", "b", "c", "dead"], "start": {"a": 1}, "time": {"horizon": 5}}
    short = model(
        [],
        [{"chain": "alive", "value": "speed * size"}, {"state": "big", "next": "dead", "value": "risk"}],
        sets={"big": ["b", "c"], "alive": ["a", "big"]},
        attributes={"size": {"alive": 1, "b": "2 * speed", "c": "3 + epoch"}},
        parameters={"speed": 0.3, "risk": "0.01 * size^2"},
        terms={"x": {"on": [{"state": "big", "times": "size"}, {"enters": "big"}], "value": 1}},
        **keys,
    )
    moves = [("a", "b", 0.3), ("b", "c", 0.18), ("b", "dead", 0.0036), ("c", "dead", "0.01 * (3 + epoch)^2")]
    events = [{"state": "b", "times": 0.6}, {"state": "c", "times": "3 + epoch"}, {"state": "a", "next": "b"}]
    rates = [{"state": state, "next": to, "value": value} for state, to, value in moves]
    spelt = model([], rates, terms={"x": {"on": events, "value": 1}}, **keys)
    assert short.dynamics.transition == pytest.approx(spelt.dynamics.transition)
    assert pi.evaluate(short, "never").value == pytest.approx(pi.evaluate(spelt, "never").value)
    assert short.states_in("big").tolist() == [False, True, True, False]


def followed_by_hand(per_year, cap, horizon):
    """Well, dead, ill since this epoch began, and ill for so many epochs. Returns the trace, and the counts."""
    n, dt = 3 + horizon + 1, 1 / per_year
    times = np.minimum(np.array([0, *range(horizon + 1)]) * dt, cap)
    at_once, rates, ill = np.eye(n), np.zeros((n, n)), np.arange(2, n)
    at_once[0, [0, 2]], at_once[ill, 0] = (0.9, 0.1), 0.05 * times
    at_once[ill, ill] = 1 - 0.05 * times
    rates[0, 2], rates[ill, 0], rates[ill, 1] = 0.8, 0.7, 0.4 / (1 + times)
    generator = (rates - np.diag(rates.sum(axis=1))) * dt
    dwell = quad_vec(lambda s: expm(generator * s), 0, 1)[0]
    mass, trace, counts = np.eye(n)[0], [], np.zeros(3)
    for _ in range(horizon):
        trace.append([mass[0], mass[2:].sum(), mass[1]])
        within = mass @ at_once @ dwell * dt
        recoveries = (mass[ill] * 0.05 * times + within[ill] * 0.7) @ (1 + times)
        counts += mass[ill] @ times, recoveries, 0.1 * mass[0] + 0.8 * within[0]
        mass = mass @ at_once @ expm(generator)
        mass = np.concatenate([mass[:2], [0], mass[2:-1]])
    return trace, counts


@pytest.mark.parametrize(("per_year", "cap"), [(1, 1), (1, 3), (4, 0.5), (2, 9)])
def test_a_tunnel_under_rates_that_leave_it_and_come_back(per_year, cap):
    at_once = [
        {"state": "well", "next": "ill", "value": 0.1},
        {"state": "ill", "next": "well", "value": "0.05 * time_in_state"},
        {"stay": ["well", "ill"], "value": "rest"},
    ]
    moves = [("well", "ill", 0.8), ("ill", "well", 0.7), ("ill", "dead", "0.4 / (1 + time_in_state)")]
    events = {
        "time": {"state": "ill", "times": "time_in_state"},
        "recoveries": {"state": "ill", "next": "well", "times": "1 + time_in_state"},
        "onsets": {"enters": "ill"},
    }
    pomdp = model(
        at_once,
        [{"state": state, "next": to, "value": value} for state, to, value in moves],
        **THREE | {"terms": {name: {"on": on, "value": 1} for name, on in events.items()}},
        time={"first_age": 0, "horizon": 7, "epochs_per_year": per_year},
        tunnels={"ill": cap},
    )
    found, (trace, counts) = pi.evaluate(pomdp, "never"), followed_by_hand(per_year, cap, 7)
    assert found.trace.to_numpy()[:-1] == pytest.approx(np.array(trace))
    assert list(found.expected.values()) == pytest.approx(counts)
    for term, count in zip(pomdp.terms[1:], counts[1:], strict=True):  # as the Pyomo model has it
        spread = pomdp.dynamics.mean_at_the_end(pomdp.dynamics.by_start_and_end(term.on_move))
        assert spread == pytest.approx(pomdp.dynamics.mean_of_moves(term.on_move)) and count > 0


@pytest.mark.parametrize(
    ("order", "has_rates"), list(itertools.product(["observe-then-move", "move-then-observe"], [0, 1]))
)
def test_a_tunnel_that_nothing_uses_changes_nothing(order, has_rates):
    rules = [{"chain": ["well", "ill", "dead"], "value": 0.3}, {"state": "ill", "next": "well", "value": 0.2}]
    events = [{"state": "ill", "next": "ill"}, {"next": "ill"}, {"enters": "ill"}, {"state": "ill"}, {"enters": "dead"}]
    terms = {f"t{k}": {"on": on, "value": 1, "half_cycle": k == 3} for k, on in enumerate(events)}
    moves = ([], rules) if has_rates else ([*rules, {"stay": THREE["states"], "value": "rest"}], None)
    plain, staged = (
        model(*moves, **THREE | {"terms": terms}, order=order, tunnels=t) for t in ({}, {"ill": 2, "dead": 1})
    )
    for window, belief in [((0, 5), None), ((3, 6), None), ((0, 5), [0.5, 0.5, 0]), ((0, 5), "ill")]:
        ours, theirs = (pi.evaluate(pomdp.window(window), "never", belief).to_dict() for pomdp in (staged, plain))
        for key in ("trace", "events"):
            assert list(ours[key]) == list(theirs[key])
            assert np.array(list(ours[key].values())) == pytest.approx(np.array(list(theirs[key].values())))
        assert list(ours["beliefs"]) == list(theirs["beliefs"])


def test_an_mdp_may_act_on_the_time_in_a_tunnel():
    """Operating is worth it only once the illness has lasted for two years."""
    transition = [
        {"state": "well", "next": "ill", "value": 0.5},
        {"state": "ill", "action": "operate", "next": "well", "value": 1},
        {"stay": ["well", "ill"], "value": "rest"},
    ]
    document = {
        "sense": "minimize",
        "fully_observed": True,
        "discount": 0.9,
        "time": {"horizon": "infinite"},
        "states": ["well", "ill"],
        "start": {"well": 1},
        "actions": ["wait", "operate"],
        "tunnels": {"ill": 3},
        "attributes": {"pain": {"ill": [0, 0, 1, 50]}},
        "probabilities": {"transition": transition},
        "terms": {
            "pain": {"on": {"state": "ill", "times": "pain"}, "value": 1},
            "fee": {"on": {"action": "operate"}, "value": 10},
        },
    }
    best = pi.optimize(pomdp := pi.load(document))
    assert best.policy.to_frame()["action"].to_dict() == {
        "well": "wait",
        "ill": "wait",
        "ill+1": "wait",
        "ill+2": "operate",
        "ill+3": "operate",
    }
    assert pi.evaluate(pomdp, {"well": "wait", "ill": "operate", "ill+1": "wait"}).value > best.value
    assert pi.evaluate(pomdp, {"*": "wait", "ill+2": "operate"}).value == pytest.approx(best.value)


def dying(value):
    return [{"state": "alive", "next": "dead", "value": value}, DIES[1]]


def joint(distribution, **keys):
    return {"joint": [{"distribution": distribution, **keys}]}


FAULTS = [
    ({"discount_rate": "if(epoch < 3, 0.03, 3)"}, "discount_rate: The discount rate is 3"),
    ({"terms": {"life": LIFE | {"discount_rate": 1.5}}}, r"terms\.life: The discount rate is 1\.5"),
    (
        {"discount": 0.9, "time": {"horizon": "infinite"}, "terms": {"life": LIFE | {"discount_rate": 0.01}}},
        "time: An infinite horizon needs one discount rate",
    ),
    ({"discount_rate": "if(epoch < 30, 0.035, 0.03)", "time": {"horizon": "infinite"}}, "needs one discount rate"),
    ({"discount": 0.01, "time": {"horizon": 200}, "terms": {"life": LIFE | {"discount_rate": 0}}}, "too far apart"),
    ({"transition": dying("if(epoch = 2, 0.1, 0.2)")}, "entry 1: .*Compare with =="),
    ({"transition": dying("if(epoch < 2 and epoch > 0, 0.1, 0.2)")}, "multiply them"),
    ({"transition": dying("if(epoch < 2, 0.1)")}, "if takes a condition and two values"),
    ({"transition": dying("if(epoch < 1,000, 0.1)")}, "1,000 could be one number or two"),
    ({"transition": dying("if(epoch < 2, sqrt(-1), 0.1)")}, r"at epoch 0 sqrt\(-1\) is not a finite number"),
    ({"transition": dying("if(log(0) < 2, 0.1, 0.1)")}, r"log\(0\) is not a finite"),
    ({"transition": dying("0.1 * time_in_state")}, "transition, entry 1: alive has no time_in_state"),
    (
        {"transition": dying("risk"), "parameters": {"risk": "size / 9"}, "attributes": {"size": {"dead": 1}}},
        "entry 1: alive has no size",
    ),
    (
        {"transition": dying("size"), "attributes": {"size": {"alive": "log(-2)"}}},
        r"in alive log\(-2\) is not a finite",
    ),
    (
        {"transition": dying("time_in_state"), "tunnels": {"alive": 3}},
        r"comes to 2 in alive\+2, which is not a probability",
    ),
    ({"attributes": {"size": {"aliv": 1}}}, r"attributes\.size: Unknown state 'aliv'"),
    ({"attributes": {"size": {"alive": [1, 2]}}}, r"attributes\.size: alive has 2 values.*set alive = 1"),
    ({"attributes": {"size": {"alive": "sise"}}}, r"attributes\.size: Unknown parameter or column 'sise'"),
    ({"attributes": {"size": {"alive": 1}}, "parameters": {"size": 1}}, "has this name too"),
    ({"attributes": {"a": {"alive": "b"}}, "parameters": {"b": "a"}}, "in a circle"),
    (
        {"attributes": {"a": {"alive": 1}}, "terms": {"x": {"on": {}, "value": "a"}}},
        r"terms\.x: 'a' depends on the state",
    ),
    (
        {"attributes": {"a": {"dead": 1}}, "terms": {"x": {"on": {"enters": "dead", "times": "a"}, "value": 1}}},
        "the one that is left",
    ),
    ({"sets": {"all": ["alive", "ded"]}}, r"sets\.all: Unknown state 'ded'"),
    ({"sets": {"dead": ["alive"]}}, r"sets\.dead: a state has this name too"),
    ({"sets": {"a": ["b"], "b": ["a"]}}, "sets: they depend on each other"),
    ({"sets": {"a": []}}, r"sets\.a: The set is empty"),
    ({"sets": {"a": ["alive", "alive"]}}, "alive is listed twice"),
    ({"sets": {"a": ["alive"]}, "start": {"a": 1}}, "start: a is a set"),
    ({"rates": [{"chain": "alive", "value": 1}]}, "rates, entry 1: A chain needs two or more"),
    ({"rates": [{"chain": ["alive", "dead"], "next": "dead", "value": 1}]}, "remove `next`"),
    ({"rates": [{"state": "alive", "value": 1}]}, "rates, entry 1: `next` is missing"),
    ({"tunnels": {"aliv": 1}}, "tunnels: Unknown state 'aliv'"),
    ({"tunnels": {"alive": 1.5}}, r"tunnels\.alive: 1\.5 years are 1\.5 epochs"),
    ({"tunnels": {"alive": 0}}, "whole number of epochs, from 1"),
    ({"tunnels": {"alive": 1e300}}, r"tunnels\.alive: .*past the limit of 5,000"),
    ({"tunnels": {"alive": 4_000}, "transition": dying("0.001 * epoch")}, "transition probabilities would take"),
    (joint("dirichlet", counts={"a": 1, "b": -1}), "joint, entry 1: The count of b is -1"),
    (joint("dirichlet", mean={"a": 1}), "takes `counts`"),
    (joint("dirichlet", counts={"a": 1, "b": 1}) | {"parameters": {"a": 1}}, "a: It is declared twice"),
    (joint("normal", mean={"a": 1, "b": 1}, covariance=[[1]]), "2 rows of 2"),
    (joint("normal", mean={"a": 1, "b": 1}, covariance=[[1, 0], [0.5, 1]]), "not symmetric: a and b"),
    (
        joint("normal", mean={"a": 1, "b": 1}, covariance=[[1e-12, 2e-6], [2e-6, 1]]),
        "not positive semidefinite.*is 2, of a and b",
    ),
    ({"targets": [{"count": "lif", "value": 1, "se": 1}]}, "targets, entry 1: Unknown reward term 'lif'"),
    ({"targets": [{"count": "life", "value": 1, "se": 0}]}, "`se` is 0"),
    ({"targets": [{"count": "life", "among": "alive", "value": 1, "se": 1}]}, "Give either `count`"),
    ({"targets": [{"count": "life", "ages": "70-79", "value": 1, "se": 1}]}, "outside the model"),
    ({"targets": [{"count": "life", "policy": "nevr", "value": 1, "se": 1}]}, "Unknown schedule 'nevr'"),
    ({"targets": [{"states": "dead", "among": "alive", "value": 1, "se": 1}]}, "must be `among`"),
    ({"targets": [{"states": "dead", "value": 12, "se": 1}]}, "scale = 100"),
]


@pytest.mark.parametrize(("keys", "message"), FAULTS)
def test_a_mistake_names_its_entry_and_its_cause(keys, message):
    with pytest.raises(pi.InputError, match=message):
        pi.evaluate(model(**keys), "never")


@pytest.mark.parametrize("value", ["if(epoch < 1, q, 0.1)", "risk"])
def test_a_columns_unit_is_followed_through_conditions_and_attributes(tmp_path, value):
    (tmp_path / "t.csv").write_text("age,q per 1000\n0-99,0.5\n")
    table = {"file": str(tmp_path / "t.csv"), "columns": {"q": "q per 1000"}}
    keys = {"table": table, "attributes": {"risk": {"alive": "q"}}, "time": {"first_age": 0, "last_age": 1}}
    with pytest.raises(pi.InputError, match="per = "):
        model(dying(value), **keys)
    assert model(dying(f"({value}) / 1000"), **keys).moves(0)[0, 0, 1] == pytest.approx(0.0005)
