import pandas as pd
import pytest
from support import render_in_chromium

from pomdp_inverse.dissertation import reproduce
from pomdp_inverse.dissertation.experiments import run_experiments
from pomdp_inverse.errors import InputError

OURS = "dissertation's arithmetic"


def test_the_quick_run(tmp_path, monkeypatch):
    """One test, since the run is the slowest thing in the suite."""
    reproduce(tmp_path, quick=True, jobs=2)

    def table(name):
        return pd.read_csv(tmp_path / "tables" / f"{name}.csv")

    rewards = table("table_4_7").query("quantity != 'mammograms'")
    assert len(rewards) == 14
    assert rewards["difference"].abs().max() < 0.01
    # Recomputed independently of this project.
    acs = table("table_4_7").query("ages == '40-44' and quantity != 'mammograms'")
    assert acs[OURS].tolist() == pytest.approx([0.0669, 0.9884], abs=5e-5)
    assert acs["exact"].tolist() == pytest.approx([0.15, 0.78], abs=5e-3)
    tolerances = table("table_4_8").set_index("ages").drop("75-79")
    assert tolerances[OURS].tolist() == pytest.approx([0.103, 0.093, 0.074, 0.060], abs=5e-4)
    assert tolerances["exact"].max() < 1e-9
    assert table("table_5_1").query("quantity == 'difference'")[[OURS, "exact"]].max(axis=None) < 1e-9
    differing = table("differences").set_index("table")["differing"]
    assert differing[["Table 2.2", "Table 2.3", "Table 2.4"]].tolist() == [0, 7, 0]  # 2.3's RHS is exact

    page = render_in_chromium(tmp_path / "index.html")
    assert page.count("<img") == len(list((tmp_path / "figures").glob("*.png"))) == 19
    for words in ("as printed", "Table 2.5", "Table 5.5", "Figure 4.10", "Figure 5.6", "swapped back", "quick run"):
        assert words in page

    lost = tmp_path / "work" / "policies_exact_50-54.json"
    before, steps = lost.read_bytes(), []
    lost.unlink()
    run_experiments(tmp_path, quick=True, progress=lambda *step: steps.append(step))
    assert (len(steps), lost.read_bytes()) == (1, before)
    with pytest.raises(InputError, match="holds a quick run"):
        run_experiments(tmp_path)

    (tmp_path / "tables" / "table_2_2.csv").write_text("my edit")
    with pytest.raises(InputError, match="table_2_2.csv: it was changed"):
        reproduce(tmp_path, quick=True)
    (tmp_path / ".pomdp-inverse").unlink()  # the first release left no receipt
    monkeypatch.setattr("pomdp_inverse.dissertation._pictures", lambda run: [])  # they take the longest
    reproduce(tmp_path, quick=True, progress=lambda *step: pytest.fail("it did not resume"), overwrite=True)
    assert len(table("table_2_2")) > 1
