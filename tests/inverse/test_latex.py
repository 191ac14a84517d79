"""The LaTeX says what the Pyomo model says, and compiles."""

import re
from dataclasses import replace

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.repn import generate_standard_repn
from support import BELIEF, CLINICAL, PRECLINICAL, compile_latex, example, surveillance

import pomdp_inverse as pi

BLOCKS = [
    pi.blocks.Ordered(PRECLINICAL, CLINICAL, 0.05),
    pi.blocks.Monotone(CLINICAL, "increasing"),
    pi.blocks.Monotone(CLINICAL, "decreasing"),
    pi.blocks.MaxChange(CLINICAL, 0.3),
    pi.blocks.Fixed(CLINICAL, 0.3, "50"),
    pi.blocks.Anchored([CLINICAL]),
    example("convex").Convex(CLINICAL),
]


@pytest.fixture
def program(lifetime):
    return pi.InverseProgram(lifetime.window(ages=(50, 51)), "50-51/1", BELIEF, order=False)


def lines_of(latex):
    """Each line of the align environment as (formula, where it holds)."""
    body = latex.split("\\begin{align*}\n")[1].split("\n\\end{align*}")[0].replace(r" \\ & \quad", "")
    return [tuple([*line.partition("& ")[2].split(" && "), ""][:2]) for line in body.split(" \\\\\n")]


def holds(formula, rewards, t=None):
    """Read a formula in the rewards as Python, and say whether it is true."""
    python = re.sub(r"r_\{\\text\{(.*?)\},(.*?)\}", lambda m: f"r['{m[1].replace(chr(92), '')}'][{m[2]}]", formula)
    python = re.sub(r"(\d) (\\, )?r\[", r"\1 * r[", python)
    for written, meant in {" = ": " == ", r"\le": "<=", r"\ge": ">=", r"\lvert": "abs(", r"\rvert": ")"}.items():
        python = python.replace(written, meant)
    return eval(python, {"r": rewards, "t": t})


@pytest.mark.parametrize("name", pi.objectives.BY_NAME)
def test_the_sense_and_the_required_gap_are_the_models(program, name):
    latex = program.to_latex(name)
    (objective,) = program.model.component_data_objects(pyo.Objective, active=True)
    assert re.findall(r"\\(min|max) ", latex) == ["min" if objective.is_minimizing() else "max"]
    shifts = generate_standard_repn(program.model.required_gap[BELIEF]).linear_coefs
    assert re.search(r"\\ge m(?: ([+-]))?", latex)[1] == {(): None, (1,): "+", (-1,): "-"}[tuple(shifts)]


@pytest.mark.parametrize("sense", ["minimize", "maximize"])
def test_the_gap_is_positive_for_a_worse_rival(sense):
    pomdp = replace(surveillance(), sense=sense)
    best = pi.optimize(pomdp)
    values = {r"\tilde\varphi": best.value, r"\varphi": pi.evaluate(pomdp, ["test", "wait"] * 3).value}
    latex = pi.InverseProgram(pomdp, best.policy, unknown="biopsy").to_latex()
    first, second = re.search(r"= V_b\((\S+); r\) - V_b\((\S+); r\) \\ge m ", latex).groups()
    assert values[first] - values[second] > 0
    assert r"The designated policy is $\tilde\varphi$" in latex


@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block.name)
def test_a_blocks_formula_holds_just_where_its_rows_do(program, block):
    before = lines_of(program.to_latex())
    rows = program.add(block).rows
    added = [line for line in lines_of(program.to_latex()) if line not in before]
    rng, outcomes = np.random.default_rng(0), set()
    for draw in range(200):
        rewards = {PRECLINICAL: rng.random(4) / 2, CLINICAL: rng.random(4)}
        if draw == 0:  # on the equalities, to the six digits that are printed
            for row in rows.values():
                if row.equality:
                    rewards[CLINICAL][np.ravel(row.index())[-1].astype(int)] = float(f"{row.ub:.6g}")
        program.model.reward.set_values({(term, t): rewards[term][t] for term in rewards for t in range(4)})
        in_pyomo = all(row.slack() >= -1e-6 for row in rows.values())
        epochs = {r"\forall t": range(4), r"\forall t > 0": range(1, 4), "0 < t < H - 1": range(1, 3)}
        assert in_pyomo == all(holds(row, rewards, t) for row, scope in added for t in epochs.get(scope, [None]))
        outcomes.add(in_pyomo)
    assert outcomes == {True, False}


def test_the_users_own_edits_are_written_out(program):
    m = program.model
    m.extra = pyo.Var(bounds=(0, 3), within=pyo.Integers)
    m.mine = pyo.Constraint(expr=2 * m.reward[PRECLINICAL, 1] - m.extra <= 0.6)
    m.required_gap[BELIEF] = 0.5 * m.extra
    m.reward[CLINICAL, 2].setub(0.25)
    m.best = pyo.Objective(expr=m.extra - 3 * m.reward[CLINICAL, 0], sense=pyo.maximize)
    program.add(pi.blocks.Monotone(CLINICAL, "increasing")).rows[2].deactivate()
    latex = program.to_latex()
    formulas = [formula for formula, _ in lines_of(latex)]
    assert r"\max \quad & \text{extra} - 3 \, r_{\text{mortality\_clinical},0}" in latex
    assert formulas[1].endswith(r"\ge q_b")
    assert {
        r"q_{\text{NBC=0.9,P=0.1}} = 0.5 \, \text{extra}",
        r"2 \, r_{\text{mortality\_preclinical},1} - \text{extra} \le 0.6",
        r"\text{extra} \in \mathbb{Z}",
        r"0 \le \text{extra} \le 3",
        r"0 \le r_{\text{mortality\_clinical},2} \le 0.25",
    } <= set(formulas)
    assert re.findall(r"monotone\.rows\{\[\}(\d)", latex) == ["1", "3"]


def test_what_the_symbols_do_not_show_is_said():
    evidence = [pi.Evidence("never"), pi.Evidence("1:biopsy", process=surveillance(onset=0.1, horizon=3))]
    program = pi.InverseProgram(surveillance(horizon=3), evidence, unknown=["biopsy", "blood_test"])
    next(iter(program.model.optimality.values())).deactivate()
    block = program.add(pi.blocks.Ordered("blood_test", "biopsy"))
    block.extra = pyo.Constraint(expr=program.reward("biopsy") <= 777)
    latex = program.to_latex()
    for words in (
        r"\tilde\varphi_b",
        "its own process",
        "same at every epoch",
        "1 of the rivals are switched off",
        "777",
    ):
        assert words in latex


def test_everything_compiles_and_names_stay_text(program):
    pages = [program.to_latex(name) for name in pi.objectives.BY_NAME]
    for block in [*BLOCKS, pi.blocks.Smoothed(CLINICAL, 0.3), pi.blocks.Normalized(1, [CLINICAL])]:
        program.add(block)
    pages.append(program.to_latex(pi.objectives.Penalized(pi.objectives.Nearest("l2"), 1e-7)))

    name = r"50% \input{x} $_^&#~"
    pomdp = surveillance(horizon=3)
    pomdp = replace(pomdp, name=name, terms=(replace(pomdp.terms[2], name=name), *pomdp.terms[:2], pomdp.terms[3]))
    evidence = [pi.Evidence("never", label=name)]
    odd = pi.InverseProgram(pomdp, evidence, unknown=[name], rivals=example("spaced").Spaced(1))
    odd.model.add_component(name, pyo.Constraint(expr=pyo.exp(odd.reward(name) / 1e4) <= 5))
    pages.append(odd.to_latex(example("sum_of_slacks").SumOfSlacks()))
    assert r"\input" not in pages[-1] and r"50\% \textbackslash{}input" in pages[-1]
    odd.model.del_component(name)
    odd.solve(["min-regret", odd.reward(name) ** 2])
    pages.append(odd.to_latex())
    assert "stage 2" in pages[-1]
    compile_latex("\n\n".join(pages))
