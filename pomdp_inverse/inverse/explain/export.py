"""The program as an LP or MPS file."""

from pomdp_inverse.errors import LimitError
from pomdp_inverse.formats.files import PathLike
from pomdp_inverse.inverse.formulation import Formulation
from pomdp_inverse.inverse.solve.restricted import RestrictedProgram, Settings
from pomdp_inverse.inverse.stages import Stage
from pomdp_inverse.solvers.export import program_text, require_writable


def exported_text(program: Formulation, stage: Stage, settings: Settings, path: PathLike, suffix: str) -> str:
    """The file's text, once the rivals that this stage's optimum needs have been generated."""
    restricted = RestrictedProgram(program, settings)
    cost = restricted.compiler.cost(stage.expression, stage.objective.maximize)
    require_writable(restricted.matrix, cost)
    comments = ["The objective is the square of the distance."] if stage.objective.squared else []
    if not program.rival_rows.is_complete:
        answer = restricted.optimise(cost)
        if answer.status == "unverified":
            raise LimitError(f"{path} was not written, since it would lack rivals that matter. {answer.message}")
        comments.append("It holds only the rivals that this objective needs: with another, it would lack some.")
    return program_text(restricted.matrix, cost, suffix, comments)
