"""The command `impute`."""

from pathlib import Path
from typing import Annotated

from pomdp_inverse.cli.files import Files
from pomdp_inverse.cli.options import Json, Policy, Program, Setting, option
from pomdp_inverse.cli.output import progress, show
from pomdp_inverse.errors import located


def impute(
    setting: Setting,
    policy: Policy,
    options: Program,
    files: Files,
    ranges: Annotated[str, option("auto (default), outer, exact or none.", "KIND")] = "auto",
    save: Annotated[Path | None, option("Save the result, for --rewards or --prior.", "FILE.json")] = None,
    export: Annotated[Path | None, option("Write the program as .lp, .mps or .tex.", "FILE")] = None,
    as_json: Json = False,
) -> None:
    """The rewards that make a policy the best one."""
    from pomdp_inverse.cli.recipe import recipe_for, shaped
    from pomdp_inverse.cli.setting import load_policy, load_window
    from pomdp_inverse.formats.files import check_target
    from pomdp_inverse.report.imputation import imputation_report

    check_target(save)
    check_target(export, (".lp", ".mps", ".tex"))
    pomdp = load_window(setting)
    with located(setting.model), progress("Ranges") as advance:
        pomdp = shaped(pomdp, options)
        recipe = recipe_for(pomdp, setting, options)
        program = recipe.build(pomdp, load_policy(policy, pomdp, setting), setting.belief)
        result = recipe.solve(program, ranges=ranges, progress=advance)
    if save:
        result.save(save)
    if export:
        program.export(export)
    show(
        as_json,
        result.to_dict(brief=True),
        lambda: imputation_report(result, program),
        result.status == "optimal",
        files,
    )
