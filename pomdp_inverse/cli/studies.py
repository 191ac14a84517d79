"""The commands `compare`, `sensitivity`, `calibrate`, `sweep`, `validate` and `reproduce`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import pomdp_inverse as pi
from pomdp_inverse import InputError
from pomdp_inverse.cli.inputs import (
    import_pyomo,
    load_policy,
    load_recipe,
    load_window,
    scenario_settings,
    texts_by_name,
    with_bounds,
)
from pomdp_inverse.cli.options import (
    Amount,
    Files,
    FromDraws,
    Jobs,
    Json,
    Overwrite,
    Plot,
    Policy,
    Precision,
    Program,
    Rivals,
    Scheduler,
    Seed,
    Setting,
    TimeLimit,
    option,
)
from pomdp_inverse.cli.output import check_files, counter, resumable, show, tell
from pomdp_inverse.errors import located

_MOST_REASONS = 3
_LONGEST_REASON = 300


def compare(
    setting: Setting,
    files: Files,
    schedule: Annotated[list[str] | None, option("Repeat it for several. The model's own by default.", "S")] = None,
    unknown: Annotated[str | None, option("The term whose price is implied.", "TERM")] = None,
    rivals: Rivals = None,
    against: Annotated[
        list[str] | None, option("Another set of rivals, to show beside the first. Repeat it for several.", "SET")
    ] = None,
    time_limit: TimeLimit = None,
    precision: Precision = None,
    leeway: Annotated[float, option("The share of extra regret that still fits: 0.05.", "X")] = 0.05,
    draws: Annotated[int | None, option("Add a probabilistic analysis with so many draws.", "N")] = None,
    from_draws: FromDraws = None,
    amount: Amount = None,
    seed: Seed = 0,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Costs, effects and ICERs, the price that each policy implies, and the exact frontier."""
    import_pyomo()
    settings = scenario_settings(setting)
    models = {own.scenario or "": load_window(own) for own in settings}
    pomdp, is_one = next(iter(models.values())), settings == [setting]
    policies = [load_policy(text, pomdp, settings[0]) for text in schedule] if schedule else None
    pi.files.note_input(from_draws)
    check_files(files, pi.Comparison.TABLES if is_one else pi.ScenarioComparison.TABLES)
    with located(setting.model), pi.workers.dask_executor(scheduler) as executor:
        study = partial(pi.compare, pomdp) if is_one else partial(pi.compare_scenarios, models)
        found = study(
            policies,
            setting.belief,
            term=unknown,
            rivals=rivals,
            against=against or (),
            precision=precision,
            time_limit=time_limit,
            arithmetic=setting.arithmetic,
            leeway=leeway,
            draws=draws,
            from_draws=from_draws,
            amount=amount,
            seed=seed,
            jobs=jobs,
            executor=executor,
            progress=counter("Draws"),
        )
    show(as_json, found.to_dict(), found.report, found.status == "optimal", files)


def sensitivity(
    setting: Setting,
    policy: Policy,
    options: Program,
    files: Files,
    draws: Annotated[int | None, option("50 by default.", "N")] = None,
    from_draws: FromDraws = None,
    amount: Amount = None,
    sampler: Annotated[str, option("uniform (default), or buch for Algorithm 5.2.1.", "NAME")] = "uniform",
    seed: Seed = 0,
    versus: Annotated[str | None, option("Also give the tornado of the ICER against this policy.", "S")] = None,
    no_ranges: Annotated[bool, option("Do not follow the ends of the ranges.", None, "--no-ranges")] = False,
    no_tornado: Annotated[bool, option("Skip the one-at-a-time runs.", None, "--no-tornado")] = False,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """How imputed rewards vary with the model's uncertain parameters."""
    import_pyomo()
    pomdp, recipe = load_recipe(load_window(setting), setting, options, is_drawn=True)
    designated = load_policy(policy, pomdp, setting)
    other = None if versus is None else load_policy(versus, pomdp, setting)
    pi.files.note_input(from_draws)
    check_files(files, pi.Sensitivity.TABLES)
    with located(setting.model), pi.workers.dask_executor(scheduler) as executor:
        found = pi.sensitivity(
            pomdp,
            designated,
            setting.belief,
            draws=draws,
            from_draws=from_draws,
            amount=amount,
            sampler=sampler,
            seed=seed,
            tornado=not no_tornado,
            versus=other,
            jobs=jobs,
            executor=executor,
            progress=counter("Programs"),
            recipe=recipe,
            ranges="none" if no_ranges else "auto",
        )
    show(as_json, found.to_dict(), found.report, bool(found.original.notna().any() or found.icer), files)


def calibrate(
    setting: Setting,
    parameters: Annotated[str, option("Those to fit to the model's targets.", "A,B,...")],
    files: Files,
    draws: Annotated[int, option("How many draws from the posterior; 1,000 by default.", "N")] = 1_000,
    seed: Seed = 0,
    bounds: Annotated[list[str] | None, option("A parameter's bounds, which limit its prior.", "NAME=LOW:HIGH")] = None,
    time_limit: Annotated[float | None, option("After this, settle for a smaller effective sample.", "SECONDS")] = None,
    jobs: Jobs = 1,
    as_json: Json = False,
) -> None:
    """Fit parameters to observed targets, and draw from their posterior. --out FILE.csv suits --from-draws."""
    pomdp = load_window(setting)
    check_files(files, pi.Calibration.TABLES)
    with located(setting.model):
        pomdp = with_bounds(pomdp.with_arithmetic(setting.arithmetic), bounds)
        for name in texts_by_name(bounds).keys() - map(str.strip, parameters.split(",")):
            raise InputError(f"--bounds: {name} is not calibrated. Add it to --parameters, or leave it out here.")
        found = pi.calibrate(
            pomdp, parameters, belief=setting.belief, draws=draws, seed=seed, time_limit=time_limit, jobs=jobs
        )
    show(as_json, found.to_dict(), found.report, found.status == "converged", files)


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
    pomdp = load_window(setting if setting.horizon is not None else replace(setting, ages=None))
    (pomdp, recipe), files = load_recipe(pomdp, setting, options), Files(plot, overwrite=overwrite)
    check_files(files, (), pi.files.Output(out, is_folder=True, manifest=pi.files.TableFolder.MANIFEST))
    with located(setting.model), pi.workers.dask_executor(scheduler) as executor, resumable():
        done = pi.sweep(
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
    show(as_json, data := done.to_dict(), done.report, files=files)
    if data["errors"]:
        tell(f"Error: {pi.report.harmless(_sweep_errors(data['errors']))}")
        raise typer.Exit(1)


def _sweep_errors(errors: Mapping[str, int]) -> str:
    """Why some of a sweep's programs failed, from each message's count, and what to do."""
    reasons = [f"{count:,} with {message[:_LONGEST_REASON]}" for message, count in errors.items()]
    if len(reasons) > _MOST_REASONS:
        reasons[_MOST_REASONS:] = ["the rest as the column `message` of results.csv says"]
    return "\n- ".join(
        [f"{sum(errors.values()):,} of the programs failed. Remove the cause and run again to retry them.", *reasons]
    )


def validate(
    setting: Setting,
    files: Files,
    unknown: Annotated[str | None, option("The two terms of the map.", "A,B")] = None,
    points: Annotated[int, option("Per side of the grid; 101 by default.", "N")] = 101,
    schedule: Annotated[str | None, option("Also impute this schedule, and optimise under the answer.", "S")] = None,
    time_limit: TimeLimit = None,
    as_json: Json = False,
) -> None:
    """The map of the best schedule over two rewards, and the round trip."""
    pomdp = load_window(setting)
    policy = load_policy(schedule, pomdp, setting) if schedule else None
    if time_limit is not None and not schedule:
        raise InputError("--time-limit is for the round trip. Add --schedule, or leave it out.")
    check_files(files, pi.PolicyMap.TABLES)
    with located(setting.model):
        belief, limit = pomdp.belief(setting.belief), {} if time_limit is None else {"time_limit": time_limit}
        found = pi.policy_map(
            pomdp, unknown, belief, points=points, arithmetic=setting.arithmetic, designated=policy, **limit
        )
    is_solved = not found.round_trip or found.round_trip.result.status == "optimal"
    show(as_json, found.to_dict(), found.report, is_solved, files)


def reproduce(
    out: Annotated[Path, option("The folder for index.html. Running again resumes.", "DIR")],
    quick: Annotated[bool, option("Fewer beliefs and draws, in under a minute.", None, "--quick")] = False,
    jobs: Annotated[int | None, option("How many processes to use; up to 4 by default.", "N")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """The dissertation's tables and figures: as printed, in its arithmetic, and exact."""
    with resumable():
        summary = pi.reproduce(
            out, quick, min(os.cpu_count() or 1, 4) if jobs is None else jobs, counter("Experiments"), overwrite
        )
    data = {"page": str(out / "index.html"), "differences": summary.tables["differences"].to_dict("records")}
    show(as_json, data, lambda: summary)
