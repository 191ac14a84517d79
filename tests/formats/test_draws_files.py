"""Rows and columns of a file of draws that are no draws."""

import pandas as pd
import pytest

import pomdp_inverse as pi
from pomdp_inverse.formats.draws_file import read_draws

SUMMARIES = ["Posterior mean", "Means", "S.D.", "2.5th percentile", "95% CI low", "q2.5"]


@pytest.fixture
def read(colorectal, tmp_path):
    def from_text(text):
        (tmp_path / "d.csv").write_text(text)
        return read_draws(tmp_path / "d.csv", colorectal)[0]["growth"].tolist()

    return from_text


@pytest.mark.parametrize("labels", [*(["a", "b", label] for label in SUMMARIES), ["run1", "run2", "Mittelwert"]])
def test_a_summary_is_refused(read, colorectal, labels):
    frame = pd.DataFrame({"growth": [0.1, 0.2, 0.15]}, index=labels)
    with pytest.raises(pi.InputError, match=f"line 4.*labelled '{labels[2]}'"):
        read(frame.to_csv())
    with pytest.raises(pi.InputError, match=f"row 3 is labelled '{labels[2]}'"):
        read_draws(frame, colorectal)


@pytest.mark.parametrize("labels", ["q1 q2 q3", "run9 run10 run11", "80% 70.5% 9%", "a b c", "x1 x2 x3 y1 y2"])
def test_other_labels_are_draws(read, labels):
    assert read("id,growth\n" + "".join(f"{label},0.1\n" for label in labels.split())) == [0.1] * len(labels.split())


@pytest.mark.parametrize("columns", [["growth"], ["growth", "fit_large"]])
def test_a_failed_run_is_not_dropped(read, colorectal, tmp_path, columns):
    frame = pd.DataFrame({name: [0.1, None, 0.2] for name in columns})
    with pytest.raises(pi.InputError, match="line 3: the row is empty"):
        read(frame.to_csv(index=False))
    frame.to_excel(tmp_path / "d.xlsx", index=False)
    with pytest.raises(pi.InputError, match="row 3: the row is empty"):
        read_draws(tmp_path / "d.xlsx", colorectal)


def test_blank_lines_and_a_spreadsheets_empty_last_rows_are_no_runs(read):
    assert read("growth,fit_large\n\n0.1,0.2\n \n0.2,0.1\n,\n,\n") == [0.1, 0.2]


@pytest.mark.parametrize("name", ["imp_weight", "norm_weights", "ImportanceWeight", ".log_weight", "w_norm_wt"])
def test_weights_are_refused(read, name):
    with pytest.raises(pi.InputError, match="holds weights"):
        read(f"growth,{name}\n0.1,0.9\n0.2,0.1\n")
