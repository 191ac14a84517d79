"""A whole lifetime against every schedule; then ten times the horizon, and 30 states. In CPU time."""

import tempfile
from pathlib import Path

from timing import report_command

from pomdp_inverse.formats.catalog import copy_model


def finer_steps(folder):
    """breast_cancer in twenty steps a year, with the progression per half-year spread over ten of them."""
    model = copy_model("breast_cancer", folder)
    model.write_text(model.read_text().replace("epochs_per_year = 2", "epochs_per_year = 20"))
    header, *rows = (line.split(",") for line in (folder / "rates.csv").read_text().splitlines())
    for row in rows:
        row[2] = str(1 - (1 - float(row[2])) ** 0.1)
    (folder / "rates.csv").write_text("\n".join(map(",".join, [header, *rows])))
    return model


def thirty_states(folder):
    """A disease that passes through 27 hidden stages, each easier to detect and deadlier than the last."""
    stages = [f"stage{i}" for i in range(27)]
    moves = [("well", "stage0", 0.002), ("well", "gone", 0.005), ("well", "well", '"rest"'), ("gone", "gone", 1)]
    moves += [("clinical", "gone", 1)]
    for stage, following in zip(stages, [*stages[1:], "clinical"], strict=True):
        moves += [(stage, following, 0.8), (stage, "gone", 0.005), (stage, stage, '"rest"')]
    rules = [f'{{ state = "{a}", next = "{b}", value = {p} }}' for a, b, p in moves]
    rules += ['{ observation = "found", value = 0 }', '{ observation = "found", next = "gone", value = 1 }']
    seen = ['{ observation = "clear", value = "rest" }']
    seen += [
        f'{{ action = "S", state = "{s}", observation = "found", value = {0.3 + i / 40} }}'
        for i, s in enumerate(stages)
    ]
    early = [f'{{ state = "{s}", observation = "found", times = {0.2 + i / 40} }}' for i, s in enumerate(stages)]
    (folder / "thirty.toml").write_text(f"""
        format = 1
        sense = "minimize"
        order = "observe-then-move"
        states = {["well", *stages, "clinical", "gone"]}
        actions = ["NS", "S"]
        observations = ["clear", "found"]
        idle_action = "NS"
        start = {{ well = 1 }}
        time = {{ first_age = 25, last_age = 99, epochs_per_year = 2 }}
        probabilities = {{ transition = [{", ".join(rules)}], observation = [{", ".join(seen)}] }}
        terms.early = {{ on = [{", ".join(early)}], value = 0.5 }}
        terms.late = {{ on = {{ state = "clinical" }}, value = 0.5 }}
        terms.mammogram = {{ on = {{ action = "S", state = {["well", *stages]} }}, value = 0 }}
    """)
    return folder / "thirty.toml"


implied = "--schedule 50-74/2 --unknown mammogram --objective min-regret"
report_command("impute, 300 unknowns, outer ranges", "impute breast_cancer --schedule uspstf-2009", 10)
report_command("the same with exact ranges", "impute breast_cancer --schedule uspstf-2009 --ranges exact")
report_command("compare", "compare breast_cancer", 10)
report_command("min-regret, 150 epochs", f"impute breast_cancer {implied}")
with tempfile.TemporaryDirectory() as scratch:
    report_command("min-regret, 1,500 epochs", f"impute {finer_steps(Path(scratch) / 'fine')} {implied}", 5)
    report_command("min-regret, 30 states", f"impute {thirty_states(Path(scratch))} {implied}")
