"""What a command prints and writes is the report of one Python call."""

from pathlib import Path

import pytest

import pomdp_inverse as pi

MACHINE, ASK = pi.load("machine").window(horizon=4), "machine --horizon 4"
RECIPE = pi.Recipe(unknown="breakdown", objective="min-regret")
POLICY = "run,replace,run,run"
IMPUTE = f"{ASK} --schedule {POLICY} --unknown breakdown --objective min-regret"
CALLS = {
    f"evaluate {ASK} --schedule {POLICY}": lambda: pi.evaluate(MACHINE, POLICY),
    f"optimize {ASK}": lambda: pi.optimize(MACHINE),
    f"impute {IMPUTE}": lambda: RECIPE.solve(MACHINE, POLICY),
    f"compare {ASK} --schedule {POLICY} --unknown breakdown": lambda: pi.compare(MACHINE, [POLICY], term="breakdown"),
    f"recommend {IMPUTE}": lambda: pi.recommend(RECIPE.build(MACHINE, POLICY), objective="min-regret"),
    f"sensitivity {IMPUTE} --draws 3": lambda: pi.sensitivity(MACHINE, POLICY, draws=3, recipe=RECIPE),
    f"validate {ASK} --unknown breakdown,inspection": lambda: pi.policy_map(MACHINE, "breakdown,inspection"),
}


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.csv")}


@pytest.mark.parametrize("line", CALLS)
def test_python_gives_the_commands_text_and_tables(run, line):
    answer = CALLS[line]()
    assert run(f"{line} --out command").out.strip() == str(answer)
    written = answer.report().save("python")
    assert contents("python") == contents("command") and len(written) == len(contents("python")) > 0
    assert set(answer.report().tables) <= set(answer.TABLES) and "<table>" in answer._repr_html_()


@pytest.mark.parametrize(
    ("name", "start"), [("r.html", b"<!doctype"), ("r.png", b"\x89PNG"), ("r.xlsx", b"PK"), ("r.tex", b"\\begin")]
)
def test_the_ending_says_what_is_saved(tmp_path, name, start):
    report, path = RECIPE.solve(MACHINE, POLICY).report(), tmp_path / name
    assert report.save(path) == [path] and path.read_bytes().startswith(start)
    path.write_bytes(b"mine")
    with pytest.raises(pi.InputError, match="overwrite=True"):
        report.save(path)
    assert path.read_bytes() == b"mine" and report.save(path, overwrite=True) == [path]


@pytest.mark.parametrize(
    ("name", "message"), [("r.docx", "must end in"), ("r.png", "no picture"), ("r.csv", "no table")]
)
def test_what_cannot_be_saved_is_refused(tmp_path, name, message):
    with pytest.raises(pi.InputError, match=message):
        pi.Report("Words alone", [pi.report.Paragraphs(["<b>"])]).save(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_saved_result_gives_the_same_report(tmp_path):
    result = RECIPE.solve(MACHINE, POLICY)
    result.save(tmp_path / "r.json")
    assert str(pi.Result.load(tmp_path / "r.json")) == str(result)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"impute {IMPUTE} --no-order", "declares no ordered block"),
        (f"impute {IMPUTE} --overwrite", "none is asked for"),
        ("compare colorectal --from-draws draws.csv --seed 4", "nothing is random"),
    ],
)
def test_an_option_that_changes_nothing_is_refused(run, line, message):
    name, value = next(iter(pi.load("colorectal").parameters.items()))
    Path("draws.csv").write_text(f"{name}\n{value}\n{value}\n")
    assert message in run(line).err
