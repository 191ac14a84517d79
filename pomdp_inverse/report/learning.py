"""The report of `learn`. It holds totals and estimates, and no row of any one person."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pomdp_inverse.formats.contents import LEARNING
from pomdp_inverse.formats.files import PathLike, encoded
from pomdp_inverse.formats.model_writer import model_file_text
from pomdp_inverse.formats.outputs import Output, check_outputs, guarding_inputs, note_input, write_output
from pomdp_inverse.learning.petousis import NORMALISATIONS
from pomdp_inverse.learning.pipeline import Learned
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.report.document import Document, Facts, Panel, Paragraphs, Picture, Table, plots
from pomdp_inverse.report.export import csv_files
from pomdp_inverse.report.html import render_page

DEMO_RECORDS = "simulated.csv"
_TABLES = (
    "audit",
    "thresholds",
    "rewards",
    "metrics",
    "log_likelihoods",
    "normalisations",
    "transitions",
    "observations",
)
_RATES = ("tn_rate", "fp_rate", "fn_rate", "tp_rate", "precision", "recall", "kappa")


def learning_report(learned: Learned, brief: bool = False) -> Document:
    """`brief` shows only the headline tables, for the terminal."""
    records, spec, cohort = learned.records, learned.records.spec, learned.records.cohort
    process, chain, detail = spec.process, learned.fit.em.chain, 0 if brief else None
    metrics = learned.metrics[learned.metrics["epoch"] == "all"] if brief else learned.metrics
    used = f"{int(cohort.visited.sum()):,} visits of {len(cohort):,} people, from {records.rows_read:,} rows"
    facts = [("Records", f"{used}; {int(cohort.decisions.sum()):,} have an action")]
    facts += [(name, "; ".join(problems) or "converged") for name, problems in learned.problems.items()]
    estimates = learned.estimates.reset_index()
    shares = ", ".join(
        f"{state} {share:.2f}" for state, share in zip(process.states, learned.fit.others, strict=True) if share
    )
    samples = (
        f"Intervals are 95%, from {len(learned.resampled)} refits on resampled people."
        if len(learned.resampled)
        else ""
    )
    planted = (
        f" The planted threshold is {spec.simulation.threshold:g}." if spec.simulation and records.simulated else ""
    )
    when = spec.visits.outcome.replace("next", "the next")
    columns = ["method", "estimate", "low", "high"] if samples else ["method", "estimate"]
    tables = [
        Table(
            "audit", "What was found in the rows", records.audit[records.audit["rows"] > 0] if brief else records.audit
        ),
        Table(
            "thresholds",
            f"The belief in {process.target} above which {process.intervention} is chosen",
            estimates.loc[estimates["quantity"] == "threshold", columns].replace(np.inf, np.nan),
            dict.fromkeys(columns, ".4g"),
            f"None: it is not chosen even when {process.target} is certain. "
            f"The rest of the belief is shared as on average: {shares}. {_other_reasons(learned)}{samples}{planted}",
            blank="none",
        ),
        Table(
            "rewards",
            "Rewards",
            estimates.loc[estimates["quantity"] != "threshold", ["method", "quantity", *columns[1:]]],
            dict.fromkeys(columns, ".4g"),
            f"Choices reveal only differences, so the causal method fixes {process.actions[0]} at 0. The petousis "
            f"rewards are products, normalised by {learned.learner.settings.normalisation}.",
        ),
        Table(
            "metrics",
            f"Held-out decisions, from {learned.folds} folds by person",
            metrics,
            dict.fromkeys(_RATES, ".3f"),
            f"A positive is {process.intervention}, and a case is {process.target} at {when}. Kappa is the agreement "
            "with the recorded decisions. A dash is a rate with nothing to count.",
            blank="-",
        ),
        Table(
            "log_likelihoods",
            "Held-out log-likelihood per decision",
            pd.DataFrame(learned.log_likelihoods.items(), columns=["policy", "log-likelihood"]),
        ),
        Table(
            "normalisations", "The petousis rewards under each normalisation", _normalisations(learned), shown=detail
        ),
        Table(
            "transitions",
            "Transitions per epoch",
            _rows(chain.transition, learned, process.states),
            dict.fromkeys(process.states, ".4f"),
            shown=detail,
        ),
        Table(
            "observations",
            "Observations, by the previous action",
            _rows(chain.observation, learned, process.observations),
            dict.fromkeys(process.observations, ".4f"),
            shown=detail,
        ),
    ]
    warnings = [
        f"{name}, {problem}: {meaning}"
        for name, found in learned.problems.items()
        for problem, meaning in found.items()
    ]
    return Document(
        f"Learned from {'simulated records' if records.simulated else 'records'}: {spec.name}",
        [Paragraphs(records.caveats), Facts(facts), Paragraphs(warnings, "Warnings"), *tables, *_pictures(learned)],
    )


def _other_reasons(learned: Learned) -> str:
    """A threshold says little where another state calls for the intervention too."""
    spec, values = learned.records.spec, learned.fit.rewards["causal"].values
    also = [
        s
        for s, gain in zip(spec.process.states, values[spec.intervention] - values[0], strict=True)
        if gain > 0 and s != spec.process.target
    ]
    if not also:
        return ""
    return f"The causal rewards favour it in {', '.join(also)}, so the threshold depends on that share. "


def _rows(array: Floats, learned: Learned, outcomes: list[str]) -> pd.DataFrame:
    process = learned.records.spec.process
    index = pd.MultiIndex.from_product([process.actions, process.states], names=["(action)", "(state)"])
    return pd.DataFrame(array.reshape(len(index), -1), index, outcomes).reset_index()


def _normalisations(learned: Learned) -> pd.DataFrame:
    process, raw = learned.records.spec.process, learned.fit.rewards["petousis"].parts
    rows = {name: [*scale(raw["state"]), *scale(raw["action"])] for name, scale in NORMALISATIONS.items()}
    columns = [*(f"state {name}" for name in process.states), *(f"action {name}" for name in process.actions)]
    return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("normalisation").reset_index()


def _pictures(learned: Learned) -> list[Picture]:
    process, fits = learned.records.spec.process, learned.fit.rewards
    tag = " (simulated)" if learned.records.simulated else ""

    def curve(path: Floats, names: list[str], title: str, y: str) -> Panel:
        return partial(plots().convergence, path, names, title + tag, y)

    by_range = [
        curve(
            np.array([NORMALISATIONS["range"](row) for row in path]),
            process.states if name.startswith("state") else process.actions,
            name,
            "reward, normalised by range",
        )
        for name, path in fits["petousis"].paths.items()
    ]
    raw = fits["petousis"].paths[f"state MDP, {learned.learner.settings.step} step"]
    causal_names = [f"{action}@{state}" for action in process.actions[1:] for state in process.states]
    fitting = [
        curve(np.array(learned.fit.em.history)[:, None], ["log-likelihood"], "EM", "log-likelihood"),
        curve(fits["causal"].paths["L-BFGS"], causal_names, "causal, L-BFGS", "reward"),
        curve(raw, process.states, "petousis, state MDP", "reward, not normalised"),
    ]
    measures = [
        partial(plots().held_out, learned.metrics, measure, f"Held out{tag}") for measure in ("recall", "fp_rate")
    ]
    return [
        Picture("held_out", "Held-out decisions by epoch", measures),
        Picture(
            "figure_3",
            "The petousis method with each step rule, from the same first step",
            by_range,
            "Normalised rewards can look settled while the raw ones, below, keep growing.",
        ),
        Picture("convergence", "Convergence", fitting),
    ]


def summary(learned: Learned) -> dict[str, Any]:
    def plain(table: pd.DataFrame) -> Any:
        return table.replace([np.inf, np.nan], None).to_dict("records")

    records = learned.records
    return {
        "format": 1,
        "name": records.spec.name,
        "simulated": records.simulated,
        "caveats": records.caveats,
        "rows": records.rows_read,
        "visits": int(records.cohort.visited.sum()),
        "people": len(records.cohort),
        "audit": plain(records.audit),
        "problems": learned.problems,
        "estimates": plain(learned.estimates.reset_index()),
        "metrics": plain(learned.metrics),
        "log_likelihoods": learned.log_likelihoods,
    }


def learning_output(out: Path, demo: bool = False) -> Output:
    """The folder of a run of `learn`. That of a `demo` holds its records too."""
    names = [*(f"{key}.csv" for key in _TABLES), "model.toml", LEARNING.manifest, "index.html"]
    if demo:
        names.append(DEMO_RECORDS)
    return Output(out, is_folder=True, unnamed=tuple(out / name for name in names), study=LEARNING, has_receipt=True)


def learning_files(learned: Learned, folder: Path, method: str) -> dict[Path, bytes]:
    """The content of the page, the tables, learned.json and model.toml."""
    document, label = learning_report(learned), ", ".join(learned.records.labels)
    tables = [replace(table, frame=table.frame.assign(data=label)) if label else table for table in document.tables]
    return csv_files(tables, folder) | {
        folder / "model.toml": encoded(model_file_text(learned.pomdp(method))),
        folder / LEARNING.manifest: encoded(json.dumps(summary(learned), indent=1, allow_nan=False) + "\n"),
        folder / "index.html": render_page(document),
    }


def write_learned(learned: Learned, out: PathLike, method: str = "causal") -> None:
    """Write a learned model and its report to a folder: index.html, the tables, learned.json and model.toml.

    Either all the files are written or none is. They replace those of an earlier run.

    Args:
        learned: What `learn` returned.
        out: A folder that is new, or empty, or holds an earlier run.
        method: The method whose rewards go in model.toml: "causal" or "petousis".

    Raises:
        InputError: The method is unknown, or the folder holds something else, has an edited file or cannot be written.
    """
    output = learning_output(Path(out))
    with guarding_inputs():
        note_input(learned.records.path)
        check_outputs(output)
        write_output(output, learning_files(learned, output.path, method))
