"""The command `learn`."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from pomdp_inverse.cli.options import Jobs, Json, option
from pomdp_inverse.cli.output import show
from pomdp_inverse.cli.progress import counter
from pomdp_inverse.errors import InputError, require_extra


def learn(
    out: Annotated[Path, option("The folder for index.html, metrics.csv and model.toml.", "DIR")],
    records: Annotated[
        Path | None, typer.Argument(help="A table of visits, as CSV or xlsx.", show_default=False)
    ] = None,
    spec: Annotated[str | None, option("How to read it: a file, or nlst or aneur.", "FILE")] = None,
    demo: Annotated[str | None, option("Simulate the records: lung or breast.", "NAME")] = None,
    people: Annotated[int, option("How many to simulate; 5,000 by default.", "N")] = 5_000,
    method: Annotated[str, option("Whose rewards go in model.toml: causal (default) or petousis.", "NAME")] = "causal",
    folds: Annotated[int, option("5 by default.", "N")] = 5,
    bootstrap: Annotated[int, option("Refits for the intervals; 100 by default, 0 for none.", "N")] = 100,
    ridge: Annotated[float, option("The causal method's penalty; 0.001 by default.", "X")] = 1e-3,
    normalisation: Annotated[str, option("For petousis: -1..1 (default), 0..1, range or none.", "NAME")] = "-1..1",
    step: Annotated[str, option("For petousis: adaptive (default) or fixed.", "RULE")] = "adaptive",
    recommendations: Annotated[
        Path | None, option("Also write each person's visits, beliefs and advice.", "FILE.csv")
    ] = None,
    seed: Annotated[int, option("0 by default.", "N")] = 0,
    jobs: Jobs = 1,
    as_json: Json = False,
) -> None:
    """A process and its rewards, from records of visits."""
    require_extra("matplotlib", "learn")
    from pomdp_inverse.formats.atomic import real_path
    from pomdp_inverse.formats.contents import LEARNING, study_in
    from pomdp_inverse.formats.files import encoded, write_text
    from pomdp_inverse.formats.outputs import check_outputs, note_input, write_output
    from pomdp_inverse.learning import pipeline
    from pomdp_inverse.learning.simulate import simulate
    from pomdp_inverse.learning.spec import read_spec
    from pomdp_inverse.report.document import Table
    from pomdp_inverse.report.export import table_files, tables_output
    from pomdp_inverse.report.learning import DEMO_RECORDS, learning_files, learning_output, learning_report, summary

    if (records is None, spec is None) != (demo is not None,) * 2:
        raise InputError("Give either RECORDS with --spec, or --demo lung or --demo breast.")
    pipeline.known_method(method)
    layout = read_spec(demo or spec or "")
    if records:
        note_input(records)
    folder, per_person = learning_output(out, demo is not None), None
    if recommendations:
        home = real_path(recommendations).parent
        if home.is_relative_to(real_path(out)) or study_in(home) == LEARNING:
            raise InputError(
                "--recommendations holds individuals' rows, so it must go outside a folder of learn, which can be "
                "shared."
            )
        if recommendations.is_dir() or not recommendations.suffix:
            raise InputError(f"Cannot write {recommendations}: name a file that ends in .csv or .xlsx.")
        per_person = replace(
            tables_output(recommendations, ["recommendations"]), suffixes=(".csv", ".xlsx"), private=True
        )
    check_outputs(folder, per_person)
    with tempfile.TemporaryDirectory() as scratch:
        made_up = simulate(layout, people, seed).to_csv(index=False, lineterminator="\n") if demo else ""
        if records is None:
            write_text(records := Path(scratch) / DEMO_RECORDS, made_up)
        learned = pipeline.learn(
            records,
            layout,
            folds=folds,
            bootstrap=bootstrap,
            ridge=ridge,
            seed=seed,
            jobs=jobs,
            progress=counter("Fits"),
            normalisation=normalisation,
            step=step,
        )

    def write() -> None:
        files = learning_files(learned, out, method)
        if demo:
            files[out / DEMO_RECORDS] = encoded(made_up)
        write_output(folder, files)
        if per_person:
            table = Table("recommendations", "", learned.recommendations(method))
            write_output(per_person, table_files([table], per_person))

    show(as_json, summary(learned), lambda: learning_report(learned, brief=True), write_others=write)
