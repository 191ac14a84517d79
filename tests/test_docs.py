"""The examples and the docs' Python run as they are written."""

import re
import runpy
from pathlib import Path

import pytest
from support import require_solver

import pomdp_inverse as pi

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "docs" / "examples"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_an_example_ends_with_an_optimal_result(path, capsys):
    if path.stem.startswith("nonlinear"):
        require_solver("scip")
    runpy.run_path(str(path), run_name="__main__")
    assert re.findall(r"<Result: (\w+)", capsys.readouterr().out)[-1] == "optimal"


def test_the_nonlinear_example_finds_the_best_vertex():
    require_solver("scip")
    names = runpy.run_path(str(EXAMPLES / "nonlinear_start_belief.py"))
    program = names["program"]
    by_vertex = [program.solve(pi.objectives.Maximize(gap)).objective for gap in program.model.mean_gap.values()]
    assert names["result"].objective == pytest.approx(max(by_vertex), rel=1e-6)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.stem
)
def test_a_pages_python_runs_and_prints(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {"__name__": "docs"})
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_tutorial(run):
    text = (ROOT / "docs" / "tutorial.md").read_text()
    for name, content in re.findall(r'```\w+ title="(.*?)"\n(.*?)```', text, re.DOTALL):
        Path(name).write_text(content)
    done = {line: run(line) for line in re.findall(r"^pomdp-inverse (.*)", text, re.MULTILINE)}
    assert [step.code for step in done.values()] == [0, 0, 1, 0, 0, 0]
    result = run(list(done)[3], "--json").json
    for number in (result["regret"], *(result["ranges"][0][key] for key in ("value", "low", "high"))):
        assert f"{number:,.0f}" in text
