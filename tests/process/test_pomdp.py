import numpy as np
import pytest

import pomdp_inverse as pi

MOVES = np.array([[[0.9, 0.1], [0.0, 1.0]], [[1.0, 0.0], [1.0, 0.0]]])
SIGNALS = np.array([[[1.0, 0.0], [1.0, 0.0]], [[0.9, 0.1], [0.2, 0.8]]])


def build(transition=MOVES, observation=SIGNALS, terms=None, **settings):
    names = {"states": ["good", "worn"], "actions": ["run", "fix"], "observations": ["ok", "alarm"], "horizon": 3}
    terms = terms or [pi.Term("wear", [[0, 1], [0, 1]], 0.5)]
    return pi.POMDP.from_arrays(transition, observation, terms, **{**names, **settings})


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"transition": changed(MOVES, (0, 0, 0), 0.8)}, r"from good under run.*sum to 0\.9\b"),
        ({"transition": changed(MOVES, (1, 1, 1), -0.1)}, r"from worn under fix.*of worn is -0\.1"),
        ({"observation": changed(SIGNALS, (1, 0, 1), np.nan)}, "in good under fix.*alarm is missing"),
        ({"transition": np.stack([MOVES] * 2)}, "epoch axis of transition has the length 2.*1 or 3"),
        ({"states": ["a", "a"]}, "'a' is listed 2 times"),
        ({"start": [0.5, 0.6]}, r"start.*sum to 1\.1"),
        ({"discount": 1.5}, "discount is 1.5"),
        ({"sense": "minimise"}, "Did you mean 'minimize'"),
        ({"idle_action": "runn"}, "Did you mean 'run'"),
        ({"horizon": 0}, "at least 1"),
        ({"terms": [pi.Term("x", np.ones((3, 2)))]}, "'x'.*must fit"),
        ({"terms": [pi.Term("x", np.ones((2, 2)), [1, 2])]}, "'x' has 2 values"),
    ],
)
def test_bad_arrays_are_named_in_the_users_labels(arguments, message):
    with pytest.raises(pi.InputError, match=message):
        build(**arguments)


def test_a_process_does_not_change_with_the_arrays_it_came_from():
    moves = MOVES.copy()
    pomdp = build(moves)
    moves[:] = 0
    assert pomdp.moves(0)[0, 0, 0] == 0.9
    with pytest.raises(ValueError, match="read-only"):
        pomdp.rewards[0, 0] = 1


def test_a_window_starts_from_the_survivors(window):
    assert window.start == pytest.approx([0.99476, 0.00435, 0.00090, 0, 0], abs=5e-6)
    assert window.timeline.ages.tolist() == [50 + t / 2 for t in range(10)]


def test_a_window_of_a_window_is_the_same_window(lifetime, window):
    nested = lifetime.window(ages=(40, 60)).window(ages="50-54")
    assert nested.start == pytest.approx(window.start, rel=1e-13)
    assert np.array_equal(nested.rewards, window.rewards)


def test_groups_keep_their_places_in_a_window(lifetime):
    assert lifetime.window(ages=(52, 56)).timeline.groups == {"52-54": range(6), "55-56": range(6, 10)}


def test_the_terminal_reward_is_the_last_epochs_and_ignores_the_running_term(lifetime):
    window = lifetime.window(ages=(45, 54)).with_values({"mortality_clinical": 0.9})
    assert window.rewards[window.term_names.index("terminal_clinical"), -1] == 0.45382


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ages": (20, 30)}, "outside the model, which covers ages 25-99"),
        ({"ages": (95, 100)}, "outside the model"),
        ({"ages": "54-50"}, "backwards"),
        ({"ages": "fifty"}, "FROM-TO"),
        ({"horizon": 151}, "cover 150 epochs"),
        ({"ages": (50, 54), "horizon": 3}, "not both"),
    ],
)
def test_bad_windows(lifetime, arguments, message):
    with pytest.raises(pi.InputError, match=message):
        lifetime.window(**arguments)


def test_a_model_that_does_not_change_takes_any_horizon(three_state):
    assert three_state.window(horizon=9).horizon == 9


def test_a_window_without_an_idle_action_needs_a_belief():
    later = build().window(ages=(1, 2))
    assert pi.evaluate(later, "run,run", "worn").value == 1.0
    with pytest.raises(pi.InputError, match="Give a belief"):
        pi.evaluate(later, "run,run")


@pytest.mark.parametrize(
    ("rule", "ages", "screens"),
    [
        ("50-74/2", (50, 54), [50, 52, 54]),
        ("50-74/2", (55, 59), [56, 58]),
        ("acs-2015", (53, 58), [53, 54, 55, 57]),
        ("50-50/0.5", (49, 51), [50, 50.5]),
        ("50.5+52", (50, 54), [50.5, 52]),
        ("never", (50, 54), []),
    ],
)
def test_age_rules_count_from_their_own_first_age(lifetime, rule, ages, screens):
    window = lifetime.window(ages=ages)
    assert window.timeline.ages[np.array(window.schedule(rule).actions) == "S"].tolist() == screens


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("S,NS,S", "3 actions, but ages 50-54 have 10 epochs"),
        ("S,NS,S,NS,S,NS,S,NS,S,N", "Unknown action 'N'"),
        ("uspstf2009", "Did you mean 'uspstf-2009'"),
        ("50-74/0.3", "between epochs"),
        ("50-74/0", "positive interval"),
        ("74-50/2", "backwards"),
        ("50-74", "FROM-TO/EVERY"),
    ],
)
def test_bad_schedules(window, schedule, message):
    with pytest.raises(pi.InputError, match=message):
        window.schedule(schedule)


@pytest.mark.parametrize(
    ("belief", "message"),
    [
        ("NBC=0.9,P=0.2", r"sum to 1\.1"),
        ("NBC=1.1,P=-0.1", "of NBC is 1.1"),
        ("NBC=nan", "missing"),
        ("NCB=1", "Did you mean 'NBC'"),
        ("gird", "Did you mean 'grid'"),
        ("NBC=0.5,NBC=0.5", "twice"),
        ([0.5, 0.5], "2 entries"),
    ],
)
def test_bad_beliefs(window, belief, message):
    with pytest.raises(pi.InputError, match=message):
        window.beliefs(belief)


def test_the_grid_is_table_4_1(lifetime):
    tenths = {tuple(np.rint(belief * 10)) for belief in lifetime.beliefs("grid").values()}
    expected = {(n, p, 10 - n - p, 0, 0) for n in range(2, 10) for p in range(1, 11 - n)}
    assert tenths == expected | {(10, 0, 0, 0, 0)}
