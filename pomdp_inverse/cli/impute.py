"""The command `impute`."""

from pathlib import Path
from typing import Annotated

from pomdp_inverse.cli.files import Files
from pomdp_inverse.cli.options import Json, Policy, Populations, Program, Setting, option
from pomdp_inverse.cli.output import show
from pomdp_inverse.cli.progress import counter
from pomdp_inverse.cli.streams import tell
from pomdp_inverse.errors import InputError, LimitError, located


def impute(
    setting: Setting,
    policy: Policy,
    options: Program,
    populations: Populations,
    files: Files,
    ranges: Annotated[str, option("auto (default), outer, exact or none.", "KIND")] = "auto",
    save: Annotated[Path | None, option("Save the result, for --rewards or --prior.", "FILE.json")] = None,
    export: Annotated[Path | None, option("Write the program as .lp, .mps or .tex.", "FILE")] = None,
    as_json: Json = False,
) -> None:
    """The rewards that make a policy the best one."""
    from pomdp_inverse.cli.populations import load_question
    from pomdp_inverse.formats.contents import RESULT
    from pomdp_inverse.formats.outputs import Output
    from pomdp_inverse.inverse.formulation import without_policy_rows
    from pomdp_inverse.report.imputation import IMPUTATION_TABLES, imputation_report

    question = load_question(setting, policy, options, populations)
    recipe = question.recipe
    outputs = files.checked(
        IMPUTATION_TABLES,
        Output(save, kind=RESULT, suffixes=(".json",)) if save else None,
        Output(export, suffixes=(".lp", ".mps", ".tex")) if export else None,
    )
    with located(setting.model):
        program = question.program()
        if export and export.suffix.lower() != ".tex" and without_policy_rows(program).nonlinear:
            raise InputError(f"Cannot write {export}: LP and MPS files cannot hold this nonlinear program.")
        result = recipe.solve(program, ranges=ranges, progress=counter("Ranges"))

    def write_others() -> None:
        if save:
            result.save(save)
        if export:
            try:
                program.export(export, solver=recipe.solver)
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
