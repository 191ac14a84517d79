"""One five-year window: the main command, the coefficients and a conflict."""

import statistics

from timing import command, report, seconds

import pomdp_inverse as pi
from pomdp_inverse.inverse.explain.infeasibility import find_conflict
from pomdp_inverse.inverse.solve.restricted import RestrictedProgram, Settings

window = pi.load("breast_cancer").window(ages=(50, 54))
runs = [command("impute breast_cancer --schedule uspstf-2009 --ages 50-54")[0] for _ in range(5)]
report("impute at 50-54, with imports", statistics.median(runs), "s", at_most=3)
report("coefficients of all 1,024 schedules", 1e3 * seconds(lambda: pi.coefficients(window), 21), "ms", at_most=20)

program = pi.InverseProgram(window, "uspstf-2009", "NBC=0.9,P=0.1", tolerance=0, order=False)
program.add(pi.blocks.Ordered("mortality_preclinical", "mortality_clinical", 0.1))
conflict = seconds(lambda: find_conflict(RestrictedProgram(program, Settings(pi.Solver()))))
report("a conflict among 1,023 rivals, with compiling", conflict, "s", at_most=1)
report("the same with the solve and the repairs", seconds(program.solve), "s")
