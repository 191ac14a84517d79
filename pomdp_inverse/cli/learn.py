"""The command `learn`."""

import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pomdp_inverse.cli.options import Horizon, Json, Overwrite, Setting, option
from pomdp_inverse.cli.output import show
from pomdp_inverse.cli.progress import counter
from pomdp_inverse.errors import InputError, located, require_extra

if TYPE_CHECKING:
    from pomdp_inverse.formats.outputs import Output


@dataclass(frozen=True)
class GivenModel:
    """A model whose probabilities are kept. The other options are as in `impute`."""

    model: Annotated[
        list[str] | None, option("Estimate this model's unknown terms. Repeat GROUP=MODEL for several.", "MODEL")
    ] = None
    unknown: Annotated[str | None, option("With --model: the terms to estimate.", "TERM,...")] = None
    private: Annotated[str | None, option("With --model: those that each group has its own of.", "TERM,...")] = None
    per: Annotated[list[str] | None, option("With --model: one, group or epoch.", "TERM=KIND")] = None
    values: Annotated[list[str] | None, option("With --model: a parameter or a known term.", "NAME=VALUE", "--set")] = (
        None
    )
    scenario: Annotated[str | None, option("With --model: one of its scenarios.", "NAME")] = None
    ages: Annotated[str | None, option("With --model: whole years, inclusive.", "FROM-TO")] = None
    horizon: Horizon = None

    def arguments(self) -> dict[str, Any]:
        """Those of `learn_terms`."""
        from pomdp_inverse.cli.setting import load_window, numbers_by_name, texts_by_name
        from pomdp_inverse.process.unknowns import split_unknowns, unknown_terms

        assert self.model
        if len(self.model) > 1 and not all("=" in text for text in self.model):
            raise InputError("Give one --model, or GROUP=MODEL for each group.")
        with located("--model"):
            paths = texts_by_name(self.model) if len(self.model) > 1 else {"": self.model[0]}
        with located("--per"):
            models, per = {}, texts_by_name(self.per)
        for group, path in paths.items():
            pomdp = load_window(Setting(path, self.ages, self.horizon, values=self.values, scenario=self.scenario))
            with located("--per"):
                models[group] = pomdp.with_per(per)
        first, known = next(iter(models.values())), numbers_by_name(self.values)
        unknown: str | list[str] | None = self.unknown
        if unknown is None:
            unknown = [name for name in unknown_terms(first, None) if name not in known]
            if not unknown:
                raise InputError("--set leaves no term to estimate. Name one with --unknown, or set fewer.")
        estimated = unknown_terms(first, split_unknowns(first, unknown)[0], may_be_none=True)
        if both := [name for name in known if name in estimated]:
            raise InputError(f"{both[0]} is given a value by --set, and is --unknown too. Keep one of the two.")
        if fixed := [name for name in per if name not in estimated]:
            raise InputError(f"--per: {fixed[0]} is not estimated. Add it to --unknown, or leave it out here.")
        return {"models": models, "unknown": unknown, "private": self.private}


def _stated(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _refuse(options: dict[str, Any], fault: str) -> None:
    if stated := list(_stated(options)):
        raise InputError(f"--{'set' if stated[0] == 'values' else stated[0]} {fault}")


def learn(
    out: Annotated[Path, option("The folder for index.html, metrics.csv and model.toml.", "DIR")],
    given: GivenModel,
    records: Annotated[
        Path | None, typer.Argument(help="A table of visits, as CSV or xlsx.", show_default=False)
    ] = None,
    spec: Annotated[str | None, option("How to read it: a file, or nlst, aneur or cav.", "FILE")] = None,
    demo: Annotated[str | None, option("Simulate the records: lung or breast.", "NAME")] = None,
    people: Annotated[int | None, option("With --demo: how many to simulate; 5,000 by default.", "N")] = None,
    method: Annotated[
        str | None, option("Whose rewards go in model.toml: causal (default) or petousis.", "NAME")
    ] = None,
    folds: Annotated[int | None, option("5 by default.", "N")] = None,
    bootstrap: Annotated[int | None, option("Refits for the intervals; 100 by default, 0 for none.", "N")] = None,
    ridge: Annotated[float | None, option("The causal method's penalty; 0.001 by default.", "X")] = None,
    normalisation: Annotated[str | None, option("For petousis: -1..1 (default), 0..1, range or none.", "NAME")] = None,
    step: Annotated[str | None, option("For petousis: adaptive (default) or fixed.", "RULE")] = None,
    recommendations: Annotated[
        Path | None, option("Also write each person's visits, beliefs and advice.", "FILE.csv")
    ] = None,
    seed: Annotated[int | None, option("0 by default.", "N")] = None,
    jobs: Annotated[int | None, option("How many processes to use.", "N")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """A process and its rewards, or a given model's unknown terms, from records of visits."""
    require_extra("matplotlib", "learn")
    from pomdp_inverse.formats.atomic import real_path
    from pomdp_inverse.formats.files import encoded
    from pomdp_inverse.formats.outputs import check_outputs, note_input, write_output
    from pomdp_inverse.learning import pipeline
    from pomdp_inverse.learning.learned import known_method
    from pomdp_inverse.learning.simulate import simulate
    from pomdp_inverse.learning.spec import read_spec
    from pomdp_inverse.report.document import Table
    from pomdp_inverse.report.export import table_files, tables_output
    from pomdp_inverse.report.learning import learning_report
    from pomdp_inverse.report.learning_files import DEMO_RECORDS, MANIFEST, learning_files, learning_output, summary

    if (records is None, spec is None) != (demo is not None,) * 2:
        raise InputError("Give either RECORDS with --spec, or --demo lung or --demo breast.")
    if demo is None:
        _refuse({"people": people}, "needs --demo.")
    settings = _stated(
        {
            "folds": folds,
            "bootstrap": bootstrap,
            "ridge": ridge,
            "seed": seed,
            "jobs": jobs,
            "normalisation": normalisation,
            "step": step,
        }
    )
    if given.model:
        others = {"demo": demo, "method": method, "recommendations": recommendations}
        _refuse(others | settings, "is for learning a whole process, and has no effect with --model.")
        assert records is not None and spec is not None
        _learn_terms(records, spec, given, learning_output(out, overwrite=overwrite), as_json)
        return
    _refuse(asdict(given), "needs --model.")
    method = known_method("causal" if method is None else method)
    layout = read_spec(demo or spec or "")
    if records:
        note_input(records)
    folder, per_person = learning_output(out, demo is not None, overwrite), None
    if recommendations:
        home = real_path(recommendations).parent
        if home.is_relative_to(real_path(out)) or (home / MANIFEST).exists():
            raise InputError(
                "--recommendations holds individuals' rows, so it must go outside a folder of learn, which can be "
                "shared."
            )
        if recommendations.is_dir() or not recommendations.suffix:
            raise InputError(f"Cannot write {recommendations}: name a file that ends in .csv or .xlsx.")
        per_person = replace(
            tables_output(recommendations, ["recommendations"]),
            suffixes=(".csv", ".xlsx"),
            private=True,
            overwrite=overwrite,
        )
    check_outputs(folder, per_person)
    size_and_seed = _stated({"people": people, "seed": seed})
    with tempfile.TemporaryDirectory() as scratch:
        made_up = simulate(layout, **size_and_seed).to_csv(index=False, lineterminator="\n") if demo else ""
        if records is None:
            (records := Path(scratch) / DEMO_RECORDS).write_bytes(encoded(made_up))
        learned = pipeline.learn(records, layout, model=None, progress=counter("Fits"), **settings)

    def write() -> None:
        files = learning_files(learned, out, method)
        if demo:
            files[out / DEMO_RECORDS] = encoded(made_up)
        write_output(folder, files)
        if per_person:
            table = Table("recommendations", "", learned.recommendations(method))
            write_output(per_person, table_files([table], per_person))

    show(as_json, summary(learned), lambda: learning_report(learned, brief=True), write_others=write)


def _learn_terms(records: Path, spec: str, given: GivenModel, folder: "Output", as_json: bool) -> None:
    from pomdp_inverse.formats.outputs import check_outputs, note_input, write_output
    from pomdp_inverse.learning.given_model import learn_terms
    from pomdp_inverse.report.learning import learning_report
    from pomdp_inverse.report.learning_files import learning_files, summary

    arguments = given.arguments()
    note_input(records)
    note_input(Path(spec))
    check_outputs(folder)
    found = learn_terms(records, spec, **arguments)
    files, is_solved = learning_files(found, folder.path, ""), bool(found.terms["value"].notna().any())

    def write() -> None:
        write_output(folder, files)

    show(as_json, summary(found), lambda: learning_report(found, brief=True), is_solved, write_others=write)
