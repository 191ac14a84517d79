"""The folder of a run of `learn`."""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd

from pomdp_inverse.errors import InputError
from pomdp_inverse.files.atomic import real_path
from pomdp_inverse.files.outputs import Output, all_or_nothing, check_outputs, guarding_inputs, note_input, write_output
from pomdp_inverse.files.text import PathLike, encoded
from pomdp_inverse.learning.learned import Learned, known_method
from pomdp_inverse.learning.learned_terms import LearnedTerms
from pomdp_inverse.report import Table
from pomdp_inverse.report.rendering import csv_files, page, table_files

MANIFEST = "learned.json"


_SIMULATED = "simulated.csv"
_TABLES = (
    *("audit", "terms", "thresholds", "rewards", "metrics", "log_likelihoods", "normalisations", "probabilities"),
    *("transitions", "observations", "effects", "table_2", "uncertainty", "predictions"),
)


def write_learned(
    learned: Learned | LearnedTerms,
    out: PathLike,
    method: str | None = None,
    *,
    recommendations: PathLike | None = None,
    simulated: pd.DataFrame | None = None,
    overwrite: bool = False,
) -> None:
    """Write a learned model and its report to a folder: index.html, the tables, learned.json and model.toml.

    Either all the files are written or none is. They replace those of an earlier run. A given model is not copied.

    Args:
        learned: What `learn` returned.
        out: A folder that is new, or empty, or holds an earlier run.
        method: The method whose rewards go in model.toml: "causal", the default, "petousis" or "petousis-scaled".
        recommendations: A .csv or .xlsx file, outside the folder, for each person's visits, beliefs and advice.
        simulated: Records from `simulate_records`, to keep in the folder.
        overwrite: Whether to replace files that pomdp-inverse did not write, or that were edited since.

    Raises:
        InputError: The method is unknown, or the folder holds something else, has an edited file or cannot be written.
    """
    if method is not None and (isinstance(learned, LearnedTerms) or not learned.fit.rewards):
        raise InputError("There is no method to choose for a given model's terms, or for a process without actions.")
    report, label, path = learned.report(brief=False), ", ".join(learned.records.labels), Path(out)
    tables = [replace(table, frame=table.frame.assign(data=label)) if label else table for table in report._tables]
    texts = {MANIFEST: json.dumps(learned.to_dict(), indent=1, allow_nan=False) + "\n"}
    with guarding_inputs(), all_or_nothing():
        note_input(learned.records.path)
        folder, *per_person = check_learned(
            out, method, recommendations=recommendations, simulated=simulated, overwrite=overwrite
        )
        if isinstance(learned, Learned):
            texts["model.toml"] = learned._model_file(method or "causal")
        if simulated is not None:
            texts[_SIMULATED] = simulated.to_csv(index=False, lineterminator="\n")
        texts["index.html"] = page(report)
        write_output(folder, csv_files(tables, path) | {path / name: encoded(text) for name, text in texts.items()})
        for output in per_person:
            advice = (
                learned.recommendations(method or "causal")
                if isinstance(learned, Learned)
                else learned.recommendations()
            )
            table = Table("recommendations", "", advice)
            write_output(output, table_files([table], output))


def check_learned(
    out: PathLike,
    method: str | None = None,
    *,
    recommendations: PathLike | None = None,
    simulated: pd.DataFrame | None = None,
    overwrite: bool = False,
) -> list[Output]:
    """Raise any `InputError` that `write_learned` would, before the time is spent on learning.

    `out`, `method`, `recommendations`, `simulated` and `overwrite` are as there. It gives the outputs that it checked.
    """
    known_method("causal" if method is None else method)
    names = [*(f"{key}.csv" for key in _TABLES), "model.toml", MANIFEST, "index.html"]
    paths = tuple(Path(out, name) for name in names + [_SIMULATED] * (simulated is not None))
    outputs = [Output(Path(out), is_folder=True, unnamed=paths, manifest=MANIFEST, overwrite=overwrite)]
    if recommendations is not None:
        home = real_path(Path(recommendations)).parent
        if home.is_relative_to(real_path(Path(out))) or (home / MANIFEST).exists():
            raise InputError(
                "`recommendations` holds individuals' rows, so it must go outside a folder of learn, which can "
                "be shared."
            )
        outputs.append(Output(Path(recommendations), suffixes=(".csv", ".xlsx"), private=True, overwrite=overwrite))
    check_outputs(*outputs)
    return outputs
