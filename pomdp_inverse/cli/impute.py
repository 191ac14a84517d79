"""The command `impute`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pomdp_inverse.cli.files import Files
from pomdp_inverse.cli.options import Jobs, Json, Policy, Populations, Program, Setting, option
from pomdp_inverse.cli.output import show
from pomdp_inverse.cli.progress import counter
from pomdp_inverse.cli.streams import tell
from pomdp_inverse.errors import InputError, LimitError, located, unknown_name

if TYPE_CHECKING:
    from pomdp_inverse.cli.populations import Question


def impute(
    setting: Setting,
    policy: Policy,
    options: Program,
    populations: Populations,
    files: Files,
    ranges: Annotated[str, option("auto (default), outer, exact or none.", "KIND")] = "auto",
    save: Annotated[Path | None, option("Save the result, for --rewards or --prior.", "FILE.json")] = None,
    export: Annotated[Path | None, option("Write the program as .lp, .mps or .tex.", "FILE")] = None,
    route: Annotated[
        str, option("For unknown parameters: profile (default), or pyomo with --solver scip.", "NAME")
    ] = "profile",
    points: Annotated[int | None, option("A profile's points per parameter.", "N")] = None,
    jobs: Jobs = 1,
    as_json: Json = False,
) -> None:
    """The rewards or parameters that make a policy the best one."""
    from pomdp_inverse.cli.populations import load_question
    from pomdp_inverse.formats.outputs import Output
    from pomdp_inverse.inverse.formulation import without_policy_rows
    from pomdp_inverse.report.imputation import IMPUTATION_TABLES, imputation_report

    question = load_question(setting, policy, options, populations)
    recipe = question.recipe
    if route not in ("profile", "pyomo"):
        raise unknown_name("route", route, ["profile", "pyomo"])
    has_parameters = any(map(question.pomdp.is_parameter, recipe.building["unknown"]))
    is_profile = route == "profile" and has_parameters
    if route != "profile" and not has_parameters:
        raise InputError("--route is for unknown parameters. Name one with --unknown, or leave it out.")
    if (points is not None or jobs != 1) and not is_profile:
        flag = "--jobs" if points is None else "--points"
        raise InputError(f"{flag} is for a profile. Name a parameter with --unknown, and leave out --route.")
    if populations.seed and not populations.are_drawn:
        raise InputError("--seed is for draws. Add --draws, or leave it out.")
    if is_profile:
        if save or export:
            raise InputError("A profile is many programs, so there is no one to save or export. Use --out or --json.")
        with located(setting.model):
            _profile(question, files, ranges, points, jobs, as_json)
        return
    outputs = files.checked(
        IMPUTATION_TABLES,
        Output(save, suffixes=(".json",)) if save else None,
        Output(export, suffixes=(".lp", ".mps", ".tex")) if export else None,
    )
    with located(setting.model), recipe.time_limit():
        program = question.program()
        if export and export.suffix.lower() != ".tex" and without_policy_rows(program).nonlinear:
            raise InputError(f"Cannot write {export}: LP and MPS files cannot hold this nonlinear program.")
        result = recipe.solve(program, ranges=ranges, progress=counter("Ranges"))

    def write_others() -> None:
        if save:
            result.save(save, overwrite=files.overwrite)
        if export:
            try:
                program.export(export, solver=recipe.solver, overwrite=files.overwrite)
            except LimitError as error:  # the result is still worth having
                tell(str(error))

    show(
        as_json,
        result.to_dict(brief=True),
        lambda: imputation_report(result, program),
        result.status == "optimal",
        outputs,
        write_others,
    )


def _profile(question: "Question", files: Files, ranges: str, points: int | None, jobs: int, as_json: bool) -> None:
    from pomdp_inverse.process.unknowns import split_unknowns
    from pomdp_inverse.report.questions import PROFILE_TABLES, profile_report
    from pomdp_inverse.studies.profile import profile

    outputs, recipe = files.checked(PROFILE_TABLES), question.recipe
    terms, parameters = split_unknowns(question.pomdp, recipe.building["unknown"])
    found = profile(
        question.pomdp,
        question.designated,
        parameters,
        question.belief,
        points=points,
        jobs=jobs,
        progress=counter("Points"),
        recipe=recipe.with_options(unknown=terms, ranges=ranges),
    )
    show(as_json, found.to_dict(), lambda: profile_report(found), found.status == "optimal", outputs)
