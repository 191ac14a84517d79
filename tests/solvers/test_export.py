"""An exported file has the program's optimum in the solvers' own readers, at their default settings."""

import re
import subprocess

import highspy
import pyomo.environ as pyo
import pytest
from support import CLINICAL, require_solver, surveillance

import pomdp_inverse as pi


def by_highs(path):
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(str(path))
    highs.run()
    assert highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return highs.getInfo().objective_function_value


def by_glpk(path):
    require_solver("glpk")
    kind, report = "--lp" if path.suffix == ".lp" else "--freemps", path.with_suffix(".txt")
    subprocess.run(["glpsol", kind, path, "-o", report], check=True, capture_output=True, timeout=60)
    return float(re.search(r"OPTIMAL\nObjective:.* = (\S+)", report.read_text())[1])


def by_cbc(path):
    require_solver("cbc")
    said = subprocess.run(["cbc", path, "solve"], check=True, capture_output=True, timeout=60, text=True).stdout
    return float(re.search(r"(?:Optimal objective|Objective value:) +(\S+)", said)[1])


def with_integers(lifetime):
    program = pi.InverseProgram(surveillance(), "wait,biopsy,wait,wait,biopsy,wait", unknown="biopsy")
    m = program.model
    m.hundreds, m.credit = pyo.Var(within=pyo.NonNegativeIntegers), pyo.Var(within=pyo.Integers, bounds=(-5, -2))
    m.free = pyo.Var(within=pyo.Integers)
    m.price = pyo.Constraint(expr=program.reward("biopsy") == 100 * m.hundreds + m.credit + 50 * m.free)
    m.floor = pyo.Constraint(expr=pyo.inequality(-4, m.free, -3))
    return program, "min-regret"


def with_a_tiny_coefficient(lifetime):
    program = pi.InverseProgram(lifetime.window(ages=(50, 51)), "uspstf-2009")
    m = program.model
    m.dollars, m.gain = pyo.Var(bounds=(0, 5e9)), pyo.Var(bounds=(1, 10))
    m.bought = pyo.Constraint(expr=m.gain <= 1e-9 * m.dollars)
    return program, pi.objectives.Maximize(m.gain + 2)


def breast(ages, objective, **options):
    return lambda lifetime: (pi.InverseProgram(lifetime.window(ages=ages), "uspstf-2009", **options), objective)


PROGRAMS = {
    "a maximum with a constant": breast((50, 54), "max-sum-gap"),
    "the widest gap": breast((50, 52), "max-min-gap"),
    "a distance": breast((50, 52), "nearest-l1"),
    "generated rivals": breast((50, 56), "min-regret", unknown="mammogram"),
    "a lifetime": breast((25, 99), "min-regret", unknown="mammogram"),
    "a lifetime of unknowns": breast((25, 99), "max-sum-gap"),
    "a lifetime in which most rivals tie": breast((25, 99), "max-sum-gap", tolerance=0),
    "dollars": lambda _: (pi.InverseProgram(surveillance(), "never", unknown=["biopsy", "blood_test"]), "max-sum-gap"),
    "integers": with_integers,
    "a tiny coefficient": with_a_tiny_coefficient,
}


@pytest.mark.parametrize("suffix", [".lp", ".mps"])
@pytest.mark.parametrize("case", PROGRAMS)
def test_a_file_written_before_any_solve_has_the_optimum(lifetime, tmp_path, case, suffix):
    program, objective = PROGRAMS[case](lifetime)
    path = tmp_path / f"program{suffix}"
    program.export(path, objective)
    fresh, objective = PROGRAMS[case](lifetime)
    sign = -1 if "MINUS" in path.read_text().splitlines()[0] else 1
    optimum = sign * fresh.solve(objective, diagnose=False).objective
    assert [read(path) for read in (by_highs, by_glpk, by_cbc)] == pytest.approx([optimum] * 3, rel=1e-6)


@pytest.mark.parametrize("suffix", [".lp", ".mps"])
def test_names_are_readable_and_nothing_is_logged(short, tmp_path, suffix, caplog):
    program = pi.InverseProgram(short, "uspstf-2009")
    program.model.cap = pyo.Constraint(expr=program.mean(CLINICAL) <= 0.4)
    program.export(path := tmp_path / f"program{suffix}")
    assert not caplog.records  # Pyomo logs to stdout, where a warning would break --json
    for name in ("reward(mortality_clinical_3)", "optimality(start_S_NS_NS_NS_NS_NS)", "cap"):
        assert name in path.read_text()


def test_no_file_is_written_without_the_rivals_that_matter(lifetime, tmp_path):
    program = pi.InverseProgram(lifetime, "uspstf-2009", unknown="mammogram")
    with pytest.raises(pi.InputError, match="would lack rivals"):
        program.export(tmp_path / "p.lp", "min-regret", time_limit=1e-9)
    assert not list(tmp_path.iterdir())


def test_the_command_still_prints_a_result_that_it_cannot_export(run):
    done = run("impute breast_cancer --schedule nhs --time-limit 1e-9 --export p.lp --json")
    assert (done.code, done.json["status"], "p.lp was not written" in done.err) == (1, "unverified", True)
