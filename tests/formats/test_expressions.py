import math
import random

import numpy as np
import pytest

import pomdp_inverse as pi

MODEL = """
format = 1
sense = "minimize"
order = "observe-then-move"
states = ["well", "dead"]
actions = ["wait"]
observations = ["none"]
start = {{ well = 1 }}
time = {{ first_age = 50, last_age = 51, epochs_per_year = 2 }}
table = {{ file = "t.csv" }}
parameters = {{ x = 2, y = -0.5, {parameters} z = "x * y" }}
probabilities = {{ rates = [{{ next = "dead", value = '''{rate}''' }}], observation = [{{ value = 1 }}] }}
terms.cost = {{ on = {{}}, value = '''{value}''' }}
"""
TABLE = "age,qx,Crude Rate,1-sens\n50,0.1,3,7\n51,0.2,4,8\n"


@pytest.fixture
def load(model_from):
    def with_texts(value="1", rate="0.1", parameters=""):
        return model_from(MODEL.format(value=value, rate=rate, parameters=parameters), t=TABLE)

    return with_texts


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2", -4),
        ("2^3^2", 512),
        ("x^-1 + 2**2", 4.5),
        ("8 / 4 / 2 - 1 - 1", -1),
        ("1 \u2212 .5e1 * z", 6),
        ("min(3, x, 5) + max(y, z)", 1.5),
        ("log(exp(x))\n + 1", 3),
        ("max(0,1)", 1),
        ("age", [50, 50.5, 51, 51.5]),
        ("epoch * dt", [0, 0.5, 1, 1.5]),
        ("crude_rate * QX", [0.3, 0.3, 0.8, 0.8]),
        ("Crude Rate", [3, 3, 4, 4]),
        ("1-sens", [7, 7, 8, 8]),
        ("+".join(["1"] * 1000), 1000),
        ("-" * 1500 + "1", 1),
    ],
    ids=lambda case: str(case)[:30],
)
def test_a_value(load, text, expected):
    assert load(text).rewards[0] == pytest.approx(expected)


def test_random_expressions_equal_pythons(load):
    rng = random.Random(0)

    def expression(depth):
        if not depth:
            return rng.choice(["x", "y", "z", "1.5", "3"])
        a, b = expression(depth - 1), expression(rng.randrange(depth))
        return rng.choice([f"{a} + {b}", f"{a} - {b}", f"{a} * {b}", f"-{a}", f"({a}) / x^2", f"max({a}, {b})^2"])

    for _ in range(40):
        text = expression(4)
        expected = eval(text.replace("^", "**"), {"x": 2.0, "y": -0.5, "z": -1.0})
        assert math.isclose(load(text).rewards[0, 0], expected, rel_tol=1e-12), text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x +", "ends too soon"),
        ("(x + 1", "never closed"),
        ("2 x", "'x' is out of place at character 3"),
        ("0,5", "without a comma"),
        ("min(x, 1,000)", "1,000 could be one number or two"),
        ("5%", "as 0.05"),
        ("", "ends too soon"),
        ("ln(x)", "Unknown function 'ln'"),
        ("exp(1, 2)", "exp takes one number"),
        ("min(1)", "two or more"),
        ("2 * qxx", "Did you mean 'qx'"),
        ("Crude Rte", "mean the column 'Crude Rate'"),
        ("log(51 - age)", r"at age 51 log\(0\) is not a finite number"),
        ("1 / (x - 2)", "1 / 0 is not"),
        ("y^0.5", r"\(-0.5\)\^0.5 is not"),
        ("9^9^9^9", "is not a finite number"),
        ("1e999", "too large"),
        ("y", "comes to -0.5, which is not a rate"),
        ("rest", "only for a probability"),
        ("__import__('os').getcwd()", "out of place"),
        ("x.real", "out of place"),
    ],
)
def test_a_bad_expression_gets_its_file_entry_and_cause(load, text, cause):
    with pytest.raises(pi.InputError, match=rf"m\.toml: probabilities\.rates, entry 1: .*{cause}"):
        load(rate=text)


@pytest.mark.parametrize("text", ["1+" * 200_000 + "1", "(" * 51 + "1" + ")" * 51], ids=["long", "deep"])
def test_an_enormous_expression_is_refused_with_a_short_message(load, text):
    with pytest.raises(pi.LimitError, match=r"terms\.cost: .*past the limit") as refusal:
        load(text)
    assert len(str(refusal.value)) < 300


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ('a = "b + 1", b = "a",', "circle: . needs . needs ."),
        ('a = "w",', r"parameters\.a: .*Unknown parameter or column 'w'"),
        ("age = 1,", "its own meaning"),
        ('"a b" = 1,', "letters, digits"),
        ("a = nan,", r"parameters\.a: nan is not a finite"),
        ("a = true,", r"parameters\.a"),
        ('a = { value = "x", bounds = [0, 9] },', "follows from other values"),
        ("a = { value = 2, bounds = [0, 1] },", "outside its bounds"),
        ("a = { value = 2, sd = 1 },", "Unknown key 'sd'. Choose from: value"),
        ('qx = 1, a = "2 * qx",', "both a parameter and a column"),
        ("cost = 1,", "a parameter has this name too"),
        ("".join(f"p{i} = 1," for i in range(1000)), "past the limit of 1,000"),
    ],
    ids=lambda case: case[:30],
)
def test_a_bad_parameter_is_named(load, parameters, cause):
    with pytest.raises(pi.InputError, match=cause):
        load(parameters=parameters)


def test_derived_parameters_may_stand_in_any_order_and_never_multiply_the_work(load):
    doubling = "".join(f'p{i} = "p{i + 1} + p{i + 1}",' for i in range(900)) + 'p900 = "qx * 2^-900",'
    assert load("p0", parameters=doubling).rewards[0] == pytest.approx(np.repeat([0.1, 0.2], 2))


def test_a_spread_may_be_an_expression(load):
    pomdp = load(parameters='a = { value = "1 / 4", distribution = "gamma", se = "0.1 * a * x" },')
    assert pomdp.function.parameters["a"] == pi.Parameter(0.25, None, "gamma", 0.05)
