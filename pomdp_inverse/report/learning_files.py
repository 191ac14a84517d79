"""The folder of a run of `learn`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError
from pomdp_inverse.formats.files import PathLike, encoded
from pomdp_inverse.formats.outputs import Output, check_outputs, guarding_inputs, note_input, write_output
from pomdp_inverse.learning.given_model import LearnedTerms
from pomdp_inverse.learning.learned import Learned
from pomdp_inverse.report.export import csv_files
from pomdp_inverse.report.html import render_page
from pomdp_inverse.report.learning import LEARNING_TABLES, learning_report

DEMO_RECORDS = "simulated.csv"
MANIFEST = "learned.json"


def summary(learned: Learned | LearnedTerms) -> dict[str, Any]:
    def plain(table: pd.DataFrame) -> Any:
        return table.replace([np.inf, np.nan], None).to_dict("records")

    records = learned.records
    common = {
        "format": 1,
        "name": records.spec.name,
        "simulated": records.simulated,
        "caveats": records.caveats,
        "warnings": records.warnings,
        "rows": records.rows_read,
        "visits": int(records.cohort.visited.sum()),
        "people": len(records.cohort),
        "audit": plain(records.audit),
    }
    if isinstance(learned, LearnedTerms):
        return common | learned.to_dict()
    return common | {
        "summary": learned.summary,
        "problems": learned.problems,
        "estimates": plain(learned.estimates.reset_index()),
        "probabilities": plain(learned.probabilities),
        "process_log_likelihood": learned.fit.em.history[-1],
        "metrics": plain(learned.metrics),
        "log_likelihoods": learned.log_likelihoods,
        "settings": learned.settings,
    }


def learning_output(out: Path, demo: bool = False, overwrite: bool = False) -> Output:
    """The folder of a run of `learn`. That of a `demo` holds its records too."""
    names = [*(f"{key}.csv" for key in LEARNING_TABLES), "model.toml", MANIFEST, "index.html"]
    if demo:
        names.append(DEMO_RECORDS)
    return Output(
        out, is_folder=True, unnamed=tuple(out / name for name in names), manifest=MANIFEST, overwrite=overwrite
    )


def learning_files(learned: Learned | LearnedTerms, folder: Path, method: str) -> dict[Path, bytes]:
    """The content of the page, the tables, learned.json and model.toml."""
    document, label = learning_report(learned), ", ".join(learned.records.labels)
    tables = [replace(table, frame=table.frame.assign(data=label)) if label else table for table in document.tables]
    model = {folder / "model.toml": encoded(learned._model_file(method))} if isinstance(learned, Learned) else {}
    return (
        csv_files(tables, folder)
        | model
        | {
            folder / MANIFEST: encoded(json.dumps(summary(learned), indent=1, allow_nan=False) + "\n"),
            folder / "index.html": render_page(document),
        }
    )


def write_learned(
    learned: Learned | LearnedTerms, out: PathLike, method: str | None = None, *, overwrite: bool = False
) -> None:
    """Write a learned model and its report to a folder: index.html, the tables, learned.json and model.toml.

    Either all the files are written or none is. They replace those of an earlier run. A given model is not copied.

    Args:
        learned: What `learn` returned.
        out: A folder that is new, or empty, or holds an earlier run.
        method: The method whose rewards go in model.toml: "causal", the default, or "petousis".
        overwrite: Whether to replace files that pomdp-inverse did not write, or that were edited since.

    Raises:
        InputError: The method is unknown, or the folder holds something else, has an edited file or cannot be written.
    """
    if method is not None and isinstance(learned, LearnedTerms):
        raise InputError("A given model's terms are estimated in one way, so there is no method to choose.")
    output = learning_output(Path(out), overwrite=overwrite)
    with guarding_inputs():
        note_input(learned.records.path)
        check_outputs(output)
        write_output(output, learning_files(learned, output.path, method or "causal"))
