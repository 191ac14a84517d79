"""The commands `compare` and `sweep`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from pomdp_inverse.cli.files import Files, Plot
from pomdp_inverse.cli.options import (
    Amount,
    FromDraws,
    Jobs,
    Json,
    Overwrite,
    Program,
    Rivals,
    Scheduler,
    Seed,
    Setting,
    TimeLimit,
    option,
)
from pomdp_inverse.cli.output import resumable, show
from pomdp_inverse.cli.progress import counter
from pomdp_inverse.cli.streams import tell
from pomdp_inverse.errors import located


def compare(
    setting: Setting,
    files: Files,
    schedule: Annotated[list[str] | None, option("Repeat it for several. The model's own by default.", "S")] = None,
    unknown: Annotated[str | None, option("The term whose price is implied.", "TERM")] = None,
    rivals: Rivals = None,
    time_limit: TimeLimit = None,
    leeway: Annotated[float, option("The share of extra regret that still fits: 0.05.", "X")] = 0.05,
    draws: Annotated[int | None, option("Add a probabilistic analysis with so many draws.", "N")] = None,
    from_draws: FromDraws = None,
    amount: Amount = None,
    seed: Seed = 0,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Costs, effects and ICERs, the price that each schedule implies, and the exact frontier."""
    from pomdp_inverse.cli.setting import load_policy, load_window, noted_input
    from pomdp_inverse.report.comparison import COMPARISON_TABLES, comparison_report
    from pomdp_inverse.studies.comparison import run
    from pomdp_inverse.workers import dask_executor

    pomdp = load_window(setting)
    with located(setting.model):
        policies = [load_policy(text, pomdp, setting) for text in schedule] if schedule else None
    own_draws = noted_input(from_draws)
    outputs = files.checked(COMPARISON_TABLES)
    with located(setting.model), dask_executor(scheduler) as executor:
        found = run.compare(
            pomdp,
            policies,
            setting.belief,
            term=unknown,
            rivals=rivals,
            time_limit=time_limit,
            arithmetic=setting.arithmetic,
            leeway=leeway,
            draws=draws,
            from_draws=own_draws,
            amount=amount,
            seed=seed,
            jobs=jobs,
            executor=executor,
            progress=counter("Draws"),
        )
    show(as_json, found.to_dict(), lambda: comparison_report(found), found.status == "optimal", outputs)


def sweep(
    setting: Setting,
    out: Annotated[Path, option("The folder for the tables. Running again resumes.", "DIR")],
    options: Program,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    plot: Plot = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Every schedule as the designated one, at every belief. --ages takes several windows: 40-44,50-54."""
    from pomdp_inverse.cli.recipe import recipe_for, shaped
    from pomdp_inverse.cli.setting import load_window
    from pomdp_inverse.formats.outputs import Output
    from pomdp_inverse.report.document import Document, Facts, Paragraphs, Picture
    from pomdp_inverse.report.studies import sweep_errors, sweep_panels
    from pomdp_inverse.report.text import plain
    from pomdp_inverse.studies.sweep import run
    from pomdp_inverse.studies.sweep.folder import MANIFEST
    from pomdp_inverse.workers import dask_executor

    pomdp = load_window(setting if setting.horizon is not None else replace(setting, ages=None))
    with located(setting.model):
        pomdp = shaped(pomdp, options)
        recipe = recipe_for(pomdp, setting, options)
    outputs = Files(plot, overwrite=overwrite).checked((), Output(out, is_folder=True, manifest=MANIFEST))
    with located(setting.model), dask_executor(scheduler) as executor, resumable():
        done = run.sweep(
            pomdp,
            out,
            setting.ages,
            setting.belief,
            jobs=jobs,
            executor=executor,
            progress=counter("Programs"),
            recipe=recipe,
            overwrite=overwrite,
        )
    statuses, errors = done.statuses, done.errors
    facts = [(status, f"{count:,}") for status, count in statuses.items()]
    facts.append(("Tables", f"{out / run.RESULTS}, {out / run.REWARDS}"))
    data = {"folder": str(out), "programs": sum(statuses.values()), "statuses": statuses, "errors": errors}
    data["notes"] = pomdp.notes
    picture = Picture("tradeoff", "", sweep_panels(pomdp, done.results) if plot else [])
    document = Document(f"Swept {data['programs']:,} programs", [Facts(facts), Paragraphs(pomdp.notes), picture])
    show(as_json, data, lambda: document, outputs=outputs)
    if errors:
        tell(f"Error: {plain(sweep_errors(errors))}")
        raise typer.Exit(1)
