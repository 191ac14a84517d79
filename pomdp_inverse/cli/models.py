"""The commands `models`, `new`, `check` and `convert`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pomdp_inverse.cli.options import Json, Overwrite, Setting, option
from pomdp_inverse.cli.output import show
from pomdp_inverse.errors import InputError, located

if TYPE_CHECKING:
    from pomdp_inverse.process.pomdp import POMDP


def models(as_json: Json = False) -> None:
    """List the bundled models."""
    from pomdp_inverse.formats.catalog import bundled_models, load
    from pomdp_inverse.report.forward import catalog_report

    loaded = [load(folder) for folder in bundled_models().values()]
    show(as_json, {"models": {model.name: _summary(model) for model in loaded}}, lambda: catalog_report(loaded))


def new(
    model: Annotated[str, typer.Argument(help="The bundled model to copy.", show_default=False)],
    folder: Annotated[
        Path | None, typer.Argument(help="A new folder; my_MODEL by default.", show_default=False)
    ] = None,
    out: Annotated[Path | None, option("The same as FOLDER.", "DIR")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Copy a bundled model into a folder, to edit."""
    from pomdp_inverse.formats.catalog import copy_bundled
    from pomdp_inverse.report.document import Document

    if folder and out:
        raise InputError("Give the folder once: as FOLDER or as --out.")
    path = copy_bundled(model, folder or out or f"my_{model}", overwrite)
    advice = f"Wrote {path}. Edit it, then run: pomdp-inverse check {shlex.quote(str(path))}"
    show(as_json, {"path": str(path)}, lambda: Document(advice, []))


def check(setting: Setting, as_json: Json = False) -> None:
    """Validate a model, and show what it holds."""
    from pomdp_inverse.cli.setting import load_window
    from pomdp_inverse.formats.catalog import is_cassandra
    from pomdp_inverse.inverse.blocks import declared_blocks
    from pomdp_inverse.process.unknowns import Unknowns, unknown_terms
    from pomdp_inverse.report.forward import model_report

    _refuse_arithmetic(setting)
    pomdp = load_window(
        replace(setting, horizon=1) if is_cassandra(setting.model) and setting.horizon is None else setting
    )
    with located(setting.model):
        if setting.belief:
            pomdp.beliefs(setting.belief)
        with located("inverse.blocks"):
            declared_blocks(Unknowns(pomdp, {*unknown_terms(pomdp), *pomdp.unvalued}))
    show(as_json, {"valid": True, **_summary(pomdp)}, lambda: model_report(pomdp))


def convert(
    setting: Setting,
    out: Annotated[Path, option("The file to write.", "FILE.pomdp")],
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a model, with its known rewards, in Cassandra's .pomdp format."""
    from pomdp_inverse.cli.setting import load_window
    from pomdp_inverse.formats.cassandra_writer import write_pomdp
    from pomdp_inverse.formats.outputs import Output, check_outputs
    from pomdp_inverse.report.document import Document, Paragraphs

    _refuse_arithmetic(setting)
    pomdp = load_window(setting)
    check_outputs(Output(out, suffixes=(".pomdp",), overwrite=overwrite))
    with located(setting.model):
        write_pomdp(replace(pomdp, start=pomdp.belief(setting.belief)), out, overwrite=overwrite)
    advice = f"Wrote {out}. Read it with --horizon {pomdp.horizon}."
    show(
        as_json,
        {"path": str(out), "horizon": pomdp.horizon, "notes": pomdp.notes},
        lambda: Document(advice, [Paragraphs(pomdp.notes)]),
    )


def _refuse_arithmetic(setting: Setting) -> None:
    if setting.arithmetic != Setting.arithmetic:
        raise InputError("--arithmetic is for commands that compute a value. Leave it out.")


def _summary(pomdp: "POMDP") -> dict[str, Any]:
    return {
        "name": pomdp.name,
        "description": pomdp.description,
        "source": pomdp.source,
        "horizon": pomdp.horizon,
        "states": pomdp.states,
        "actions": pomdp.actions,
        "observations": pomdp.observations,
        "terms": pomdp.term_names,
        "beliefs": list(pomdp.named_beliefs),
        "schedules": dict(pomdp.named_schedules),
        "policies": list(pomdp.named_policies),
        "parameters": pomdp.parameters,
        "scenarios": list(pomdp.scenarios),
        "notes": pomdp.notes,
    }
