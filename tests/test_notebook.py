"""The notebook runs in a real kernel, and its text quotes what it computes."""

from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import pomdp_inverse as pi

NOTEBOOK = Path(__file__).parents[1] / "docs" / "examples" / "duals_and_conflicts.ipynb"


def lines_of_all_rivals(pomdp, designated):
    """Each schedule's gap as slope x cost + level, by enumeration with plain matrix products."""
    breakdown, values = pomdp.term_names.index("breakdown"), np.zeros((1, 2))
    known, states = pomdp.with_values({"breakdown": 0}).rewards, pomdp.start[None]
    for t in range(pomdp.horizon):
        stage = np.stack([pomdp.incidence(t)[:, :, breakdown], pomdp.incidence(t) @ known[:, t]], axis=2)
        values = (values[:, None] + np.einsum("ps,ask->pak", states, stage)).reshape(-1, 2)
        states = np.einsum("ps,asn->pan", states, pomdp.moves(t)).reshape(-1, len(pomdp.states))
    return (values - values[np.ravel_multi_index(pomdp.schedule(designated).indices, [3] * pomdp.horizon)]).T


def test_the_notebook(tmp_path):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
    text = " ".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    tables = " ".join(output.data["text/html"] for output in outputs if "data" in output)
    printed = dict(line.rpartition(": ")[::2] for output in outputs for line in output.get("text", "").splitlines())

    slopes, levels = lines_of_all_rivals(pi.load("machine"), "6:replace")
    rising, falling = slopes > 1e-9, slopes < -1e-9
    low, high = (-levels[rising] / slopes[rising]).max(), (-levels[falling] / slopes[falling]).min()
    dual = 1 / slopes[rising][(-levels[rising] / slopes[rising]).argmax()]
    for figure in (f"all {len(slopes) - 1:,} others", f"from {low:,.0f} to {high:,.0f} euros", f"by {dual:.1f} euros"):
        assert figure in text
    assert f">{low:.6g}</td>" in tables and f">{high:.6g}</td>" in tables
    assert float(printed["dual"]) == pytest.approx(-dual)
    assert float(printed["regret at 100 euros less"]) == pytest.approx(-(slopes * (low - 100) + levels).min())
    assert "<td>a breakdown costs at most 300 euros</td>" in tables
    assert f"min-regret {-(slopes * 300 + levels).min():.10g}" in tables
