"""One built program, solved by each solver that is installed."""

import pomdp_inverse as pi

program = pi.InverseProgram(pi.load("breast_cancer").window(ages=(50, 54)), "uspstf-2009")
for name in ("highs", "glpk", "cbc", "scip"):
    try:
        print(name, program.solve("max-min-gap", solver=name, time_limit=60, diagnose=False))
    except pi.SolverError as error:
        print(error)
