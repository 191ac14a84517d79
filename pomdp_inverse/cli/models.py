"""The commands on a model with known rewards: `evaluate`, `optimize`, `models`, `new`, `check` and `convert`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import pomdp_inverse as pi
from pomdp_inverse import InputError
from pomdp_inverse.cli.inputs import load_policy, load_window, load_with_rewards
from pomdp_inverse.cli.options import (
    Files,
    Json,
    Overwrite,
    Policy,
    Population,
    Precision,
    Rewards,
    Setting,
    TimeLimit,
    option,
)
from pomdp_inverse.cli.output import check_files, show
from pomdp_inverse.errors import located


def evaluate(
    setting: Setting,
    policy: Policy,
    files: Files,
    rewards: Rewards = None,
    population: Population = None,
    as_json: Json = False,
) -> None:
    """A policy's value, expected counts, cohort trace and events by age."""
    pomdp, notes = load_with_rewards(setting, rewards, population)
    chosen = load_policy(policy, pomdp, setting)
    check_files(files, pi.Evaluation.TABLES)
    with located(setting.model):
        found = pi.evaluate(pomdp, chosen, setting.belief, arithmetic=setting.arithmetic)
    data = found.to_dict() | {"notes": notes + found.notes}
    show(as_json, data, lambda: found.report().with_notes(notes), files=files)


def optimize(
    setting: Setting,
    files: Files,
    adaptive: Annotated[
        bool, option("The best closed-loop policy, as over an infinite horizon.", None, "--adaptive")
    ] = False,
    among: Annotated[str | None, option("The set to choose from, such as a family, as in --rivals.", "SET")] = None,
    rewards: Rewards = None,
    population: Population = None,
    time_limit: TimeLimit = None,
    precision: Precision = None,
    save: Annotated[Path | None, option("Save the policy, for --schedule.", "FILE.json")] = None,
    as_json: Json = False,
) -> None:
    """The best schedule, member of a family, or closed-loop policy."""
    pomdp, notes = load_with_rewards(setting, rewards, population)
    check_files(files, pi.Evaluation.TABLES, pi.files.Output(save, suffixes=(".json",)) if save else None)
    with located(setting.model):
        found = pi.optimize(
            pomdp,
            setting.belief,
            adaptive=adaptive or None,
            among=among,
            arithmetic=setting.arithmetic,
            time_limit=time_limit,
            precision=precision,
        )

    def write_others() -> None:
        if save:
            pi.write_policy(found.controller or found.policy, pomdp, save, overwrite=files.overwrite)

    data = found.to_dict() | {"notes": notes + found.notes}
    show(as_json, data, lambda: found.report().with_notes(notes), found.status == "optimal", files, write_others)


def models(as_json: Json = False) -> None:
    """List the bundled models."""
    loaded = [pi.load(folder) for folder in pi.bundled_models().values()]
    rows = [(model.name, f"{model.timeline.label}. {model.description}") for model in loaded]
    report = pi.Report("Bundled models", [pi.report.Facts(rows)])
    show(as_json, {"models": {model.name: _summary(model) for model in loaded}}, lambda: report)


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
    if folder and out:
        raise InputError("Give the folder once: as FOLDER or as --out.")
    path = pi.copy_model(model, folder or out or f"my_{model}", overwrite)
    advice = f"Wrote {path}. Edit it, then run: pomdp-inverse check {shlex.quote(str(path))}"
    show(as_json, {"path": str(path)}, lambda: pi.Report(advice))


def check(setting: Setting, as_json: Json = False) -> None:
    """Validate a model, and show what it holds."""
    _refuse_arithmetic(setting)
    lacks_a_horizon = pi.is_cassandra(setting.model) and setting.horizon is None
    pomdp = load_window(replace(setting, horizon=1) if lacks_a_horizon else setting)
    with located(setting.model):
        if setting.belief:
            pomdp.beliefs(setting.belief)
        for rivals in [*pomdp.named_families, *filter(None, [pomdp.defaults.rivals])]:
            with located(f"families.{rivals}" if rivals in pomdp.named_families else "inverse.rivals"):
                pi.rivals.resolve_rivals(rivals, pomdp)
        with located("inverse.blocks"):
            pi.blocks.declared_blocks(pi.Unknowns(pomdp, {*pi.Recipe().imputed(pomdp)[0], *pomdp.unvalued}))
    title = f"{pomdp.name} is a valid model"
    show(as_json, {"valid": True, **_summary(pomdp)}, lambda: replace(pomdp.report(), title=title))


def convert(
    setting: Setting,
    out: Annotated[Path, option("The file to write.", "FILE.pomdp")],
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a model, with its known rewards, in Cassandra's .pomdp format."""
    _refuse_arithmetic(setting)
    pomdp = load_window(setting)
    pi.files.check_outputs(pi.files.Output(out, suffixes=(".pomdp",), overwrite=overwrite))
    with located(setting.model):
        pi.write_pomdp(replace(pomdp, start=pomdp.belief(setting.belief)), out, overwrite=overwrite)
    advice = f"Wrote {out}. Read it with --horizon {pomdp.horizon}."
    data = {"path": str(out), "horizon": pomdp.horizon, "notes": pomdp.notes}
    show(as_json, data, lambda: pi.Report(advice).with_notes(pomdp.notes))


def _refuse_arithmetic(setting: Setting) -> None:
    if setting.arithmetic != Setting.arithmetic:
        raise InputError("--arithmetic is for commands that compute a value. Leave it out.")


def _summary(pomdp: "pi.POMDP") -> dict[str, Any]:
    return {
        "name": pomdp.name,
        "description": pomdp.description,
        "source": pomdp.source,
        "horizon": pomdp.horizon,
        "states": pomdp.stated_states,
        "actions": pomdp.actions,
        "observations": pomdp.observations,
        "terms": pomdp.term_names,
        "beliefs": list(pomdp.named_beliefs),
        "schedules": dict(pomdp.named_schedules),
        "policies": list(pomdp.named_policies),
        "families": {name: len(family.members(pomdp)) for name, family in pomdp.named_families.items()},
        "rivals": pomdp.defaults.rivals,
        "parameters": pomdp.parameters,
        "scenarios": list(pomdp.scenarios),
        "notes": pomdp.notes,
    }
