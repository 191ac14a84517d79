"""Why a program is infeasible."""

from pomdp_inverse.inverse.components import belief_of_gap
from pomdp_inverse.inverse.describe import describe_bound, describe_constraint
from pomdp_inverse.inverse.record import Member
from pomdp_inverse.inverse.solve.restricted import RestrictedProgram
from pomdp_inverse.solvers.irreducible import irreducible_subset

_KINDS = ["rival", "user", "block", "objective", "value bound", "tolerance", "bound"]


def find_conflict(restricted: RestrictedProgram) -> tuple[list[Member], list[str]]:
    """An irreducible conflict, rivals first, and the beliefs of those rivals. It may raise `Undecided`."""
    program, matrix, settings = restricted.program, restricted.matrix, restricted.settings
    members, beliefs = [], set()
    for kind, index in irreducible_subset(matrix, settings.solver, settings.deadline):
        if kind in ("lower", "upper"):
            members.append(describe_bound(program, matrix.variables[index], kind))
        else:
            constraint = (matrix.constraints if kind == "row" else matrix.nonlinear)[index]
            members.append(describe_constraint(program, constraint))
            beliefs.add(belief_of_gap(program.model, constraint))
    members.sort(key=lambda member: _KINDS.index(member.kind))
    return members, [label for label in program.decisions if label in beliefs]
