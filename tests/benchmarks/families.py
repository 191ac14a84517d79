"""Guidelines against families of rules, in CPU time with imports."""

from timing import report_command, report_script

IMPUTE = "impute aortic_aneurysm --schedule england"
report_command("england against 240 tables (which also compiles the kernel, once)", IMPUTE)
report_command("england against 240 tables", IMPUTE, 2)
report_command("england against 104,976 tables", f"{IMPUTE} --rivals quarters", 8)
report_command("compare, against 104,976 tables", "compare aortic_aneurysm --rivals quarters")
report_command("1,000 draws of that price against the 240", "compare aortic_aneurysm --draws 1000", 60)
report_script(
    "the best of about a million rules in colorectal",
    """
ages = {"from": 50, "to": 69}
choices = {"start": ages, "switch": ages, "stop": range(70, 85), "fit": [1, 2, 3], "scope": range(5, 16)}
rule = pi.Rule("{start}-{switch}/{fit}:fit+{switch}-{stop}/{scope}:colonoscopy", {"found": "{recall}:colonoscopy"})
pi.optimize(pi.load("colorectal"), among=pi.Family(rule, choices | {"recall": range(1, 11)}))
""",
)
