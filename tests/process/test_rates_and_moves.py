"""Yearly rates, rewards on moves and the half-cycle correction, against closed forms and sums over every path."""

import itertools

import numpy as np
import pytest
from support import ORDERS

import pomdp_inverse as pi

MODEL = """
format = 1
sense = "maximize"
order = "observe-then-move"
discount_rate = "rate"
states = ["well", "sick", "dead"]
actions = ["wait", "test"]
observations = ["no", "yes"]
idle_action = "wait"
start = {{ well = "rest", sick = "prevalence" }}
time = {{ first_age = 60, last_age = 62, epochs_per_year = {per_year} }}
table = {{ file = "t.csv" }}
parameters = {{ rate = 0.03, prevalence = 0.1 }}
inverse = {{ unknown = ["qaly"] }}
[probabilities]
rates = [{{ state = "well", next = "sick", value = 0.4 }}, {{ state = "sick", next = "dead", value = 0.7 }}]
transition = [{{ observation = "yes", next = "well", value = 1 }}]
observation = [{{ observation = "no", value = "rest" }},
    {{ action = "test", state = "sick", observation = "yes", value = 1 }}]
[terms]
test = {{ on = {{ action = "test" }}, value = -100 }}
qaly = {{ bounds = [0, 1e5], {qaly} }}
"""


@pytest.fixture
def load(model_from):
    def with_qaly(qaly='on = { state = "well" }', per_year=1):
        return model_from(MODEL.format(qaly=qaly, per_year=per_year), t="age,utility\n60,0.9\n61,0.8\n62,0.7\n")

    return with_qaly


@pytest.mark.parametrize("per_year", [1, 12])
def test_rates_give_the_closed_form_at_any_length_of_epoch(load, per_year):
    pomdp, years = load(per_year=per_year), np.arange(4)
    trace = pi.evaluate(pomdp, "never").trace.iloc[::per_year]
    sick = 0.1 * np.exp(-0.7 * years) + 0.9 * 0.4 / 0.3 * (np.exp(-0.4 * years) - np.exp(-0.7 * years))
    assert trace.index.tolist() == pytest.approx(60 + years)
    assert pytest.approx(np.array([0.9 * np.exp(-0.4 * years), sick])) == trace[["well", "sick"]].to_numpy().T
    assert pomdp.discount**per_year == pytest.approx(1 / 1.03)
    assert pomdp.dynamics.absorbing.tolist() == [False, False, True]


def test_what_happens_at_once_comes_before_the_rates(load):
    assert pi.evaluate(load(), "60").trace.loc[61, "well"] == pytest.approx(np.exp(-0.4))


def test_counts_of_states_and_moves_add_up_and_the_half_cycle_takes_the_mean(load):
    events = 'on = [{ state = "well", times = "utility" }, { state = "well", next = "sick", times = -0.01 }]'
    well, utility, discount = 0.9 * np.exp(-0.4 * np.arange(4)), np.array([0.9, 0.8, 0.7]), 1.03 ** -np.arange(3.0)
    harm = 0.01 * well[:3] * (1 - np.exp(-0.4))  # also for those who fall sick and then die within the year
    plain, halved = (pi.evaluate(load(events + more), "never") for more in ("", ", half_cycle = true"))
    assert plain.expected["qaly"] == pytest.approx(discount @ (utility * well[:3] - harm))
    assert plain.undiscounted.expected["qaly"] == pytest.approx((utility * well[:3] - harm).sum())
    assert halved.expected["qaly"] == pytest.approx(discount @ (utility * (well[:3] + well[1:]) / 2 - harm))
    late = pi.evaluate(load(events).window(ages=(62, 62)), "never", "well")
    assert late.expected["qaly"] == pytest.approx(0.7 - harm[0] / 0.9)


def test_a_terminal_count_is_that_of_a_windows_last_epoch(load):
    pomdp = load('terminal = true, on = { state = "well", times = "utility" }').window(horizon=2)
    assert pi.evaluate(pomdp, "never").undiscounted.expected["qaly"] == pytest.approx(0.8 * 0.9 * np.exp(-0.8))


def test_a_column_as_an_unknowns_value_is_never_dropped_unseen(load, run):
    pomdp = load('on = { state = "well" }, value = "utility"')
    for ask in (pi.InverseProgram, pi.compare):
        with pytest.raises(pi.InputError, match="give it as `times`"):
            ask(pomdp, "61")
    asked = pomdp.with_per({"qaly": "one"})
    for notes in (pi.InverseProgram(asked, "61").solve("min-regret").notes, pi.compare(asked, "61").notes):
        assert any("from 0.7 to 0.9. One number" in note for note in notes)
    assert run("check m.toml").code == 0
    assert "--per qaly=one" in run("impute m.toml --schedule 61").err


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("seed", range(3))
def test_values_equal_the_sum_over_every_path(order, seed, tmp_path):
    rng, (epochs, actions, states, signals) = np.random.default_rng(seed), (3, 3, 2, 2)
    moves, seen = rng.dirichlet([1, 1], (epochs, actions, states)), rng.dirichlet([1, 1], (actions, states))
    pattern, on_move = rng.normal(size=(epochs, actions, states, signals)), rng.normal(size=(epochs, actions, 2, 2, 2))
    terms = [pi.Term("a", pattern, 3, half_cycle=True), pi.Term("b", 0, -2, on_move=on_move)]
    terms.append(pi.Term("c", 0, 5, on_move=on_move[0, 0, :, 0]))
    pomdp = pi.POMDP.from_arrays(moves, seen, terms, horizon=epochs, order=order, discount=0.9, sense="maximize")

    def value(t, s, a):
        """The policy takes the action whose number is the last observation's, plus 1."""
        total = 0
        for z, n in itertools.product(range(signals), range(states)) if t < epochs else ():
            chance = moves[t, a, s, n] * seen[a, s if order == "observe-then-move" else n, z]
            earned = 1.5 * (pattern[t, a, s, z] + pattern[t, a, n, z]) - 2 * on_move[t, a, s, z, n]
            total += chance * (earned + 5 * on_move[0, 0, s, 0, n] + 0.9 * value(t + 1, n, z + 1))
        return total

    policy = pi.Controller({f"n{a}": (f"a{a}", {"z0": "n1", "z1": "n2"}) for a in range(3)})
    assert pi.evaluate(pomdp, policy).value == pytest.approx((value(0, 0, 0) + value(0, 1, 0)) / 2)
    pi.write_pomdp(pomdp, tmp_path / "m.pomdp")
    converted = pi.load(tmp_path / "m.pomdp", epochs)
    assert pi.evaluate(converted, policy).value == pytest.approx(pi.evaluate(pomdp, policy).value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rates": [[0, -1], [0, 0]]}, "rate from s0 to s1 is -1"),
        ({"rates": [[0.9, 0.1], [0, 1]]}, "to itself must be 0"),
        ({"rates": [0, 1]}, "axes"),
        ({"rates": np.zeros((3, 2, 2))}, "action axis of rates"),
        ({}, "`transition`, `rates` or both"),
        ({"rates": np.zeros((2, 2)), "discount": 0.9, "discount_rate": 0.1}, "either `discount`"),
    ],
)
def test_bad_rates_are_named(options, message):
    with pytest.raises(pi.InputError, match=message):
        pi.POMDP.from_arrays(None, np.ones((2, 2, 1)), [pi.Term("x", 0)], horizon=2, **options)


def test_a_window_that_cuts_off_later_benefits_says_so(run, colorectal):
    for command in ("evaluate --schedule never", "optimize", "compare", "impute --schedule never"):
        assert "stops after age 54, and the model after age 99" in " ".join(
            run(f"{command} colorectal --ages 50-54").out.split()
        )
    assert colorectal.notes == colorectal.window(ages=(90, 99)).notes == []
