"""The commands `validate`, `sensitivity` and `reproduce`."""

import os
from pathlib import Path
from typing import Annotated, Any

from pomdp_inverse.cli.files import Files
from pomdp_inverse.cli.options import (
    Amount,
    FromDraws,
    Jobs,
    Json,
    Overwrite,
    Policy,
    Program,
    Scheduler,
    Seed,
    Setting,
    TimeLimit,
    option,
)
from pomdp_inverse.cli.output import resumable, show
from pomdp_inverse.cli.progress import counter
from pomdp_inverse.errors import InputError, located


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
    from pomdp_inverse.cli.setting import load_policy, load_window
    from pomdp_inverse.report.studies import VALIDATION_TABLES, validation_report
    from pomdp_inverse.studies.validation import policy_map, round_trip

    pomdp = load_window(setting)
    with located(setting.model):
        belief, policy = pomdp.belief(setting.belief), schedule and load_policy(schedule, pomdp, setting)
    if time_limit is not None and not schedule:
        raise InputError("--time-limit is for the round trip. Add --schedule, or leave it out.")
    outputs = files.checked(VALIDATION_TABLES)
    with located(setting.model):
        found = policy_map(pomdp, unknown, belief, points=points, arithmetic=setting.arithmetic)
        options: dict[str, Any] = {"unknown": unknown, "arithmetic": setting.arithmetic, "time_limit": time_limit}
        trip = round_trip(pomdp, policy, belief, **options) if policy else None
    data: dict[str, object] = {
        "terms": found.terms,
        "arithmetic": found.arithmetic,
        "schedules": found.schedules.to_dict("records"),
        "notes": pomdp.notes,
    }
    if trip:
        best = trip.best and str(trip.best.policy)
        data["round_trip"] = {"status": trip.result.status, "schedule": best, "difference": trip.difference}
    show(as_json, data, lambda: validation_report(found, trip), not trip or trip.result.status == "optimal", outputs)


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
    no_ranges: Annotated[bool, option("Do not follow the ends of the ranges.", None, "--no-ranges")] = False,
    no_tornado: Annotated[bool, option("Skip the one-at-a-time runs.", None, "--no-tornado")] = False,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """How imputed rewards vary with the model's uncertain parameters."""
    from pomdp_inverse.cli.recipe import recipe_for, shaped
    from pomdp_inverse.cli.setting import load_policy, load_window, noted_input
    from pomdp_inverse.report.studies import SENSITIVITY_TABLES, sensitivity_report
    from pomdp_inverse.studies.sensitivity import run
    from pomdp_inverse.workers import dask_executor

    pomdp = load_window(setting)
    with located(setting.model):
        pomdp = shaped(pomdp, options)
        designated, recipe = load_policy(policy, pomdp, setting), recipe_for(pomdp, setting, options, is_drawn=True)
    if no_ranges:
        recipe = recipe.with_options(ranges="none")
    own_draws = noted_input(from_draws)
    outputs = files.checked(SENSITIVITY_TABLES)
    with located(setting.model), dask_executor(scheduler) as executor:
        found = run.sensitivity(
            pomdp,
            designated,
            setting.belief,
            draws=draws,
            from_draws=own_draws,
            amount=amount,
            sampler=sampler,
            seed=seed,
            tornado=not no_tornado,
            jobs=jobs,
            executor=executor,
            progress=counter("Programs"),
            recipe=recipe,
        )
    show(as_json, found.to_dict(), lambda: sensitivity_report(found), bool(found.original.notna().any()), outputs)


def reproduce(
    out: Annotated[Path, option("The folder for index.html. Running again resumes.", "DIR")],
    quick: Annotated[bool, option("Fewer beliefs and draws, in under a minute.", None, "--quick")] = False,
    jobs: Annotated[int | None, option("How many processes to use; up to 4 by default.", "N")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """The dissertation's tables and figures: as printed, in its arithmetic, and exact."""
    from pomdp_inverse.report import dissertation

    with resumable():
        summary = dissertation.reproduce(
            out, quick, min(os.cpu_count() or 1, 4) if jobs is None else jobs, counter("Experiments"), overwrite
        )
    data = {"page": str(out / "index.html"), "differences": summary.tables[0].frame.to_dict("records")}
    show(as_json, data, lambda: summary)
