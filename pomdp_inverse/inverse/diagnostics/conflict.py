"""Why a program is infeasible."""

from pomdp_inverse.inverse.describe import describe_bound, describe_constraint
from pomdp_inverse.inverse.record import Member
from pomdp_inverse.inverse.solve.restricted import RestrictedProgram
from pomdp_inverse.solvers.irreducible import irreducible_subset

_KINDS = ["rival", "user", "block", "objective", "value bound", "tolerance", "bound"]


def find_conflict(restricted: RestrictedProgram) -> list[Member]:
    """An irreducible conflict, rivals first. Raises `Undecided` where the solver cannot give one."""
    program, matrix, settings = restricted.program, restricted.matrix, restricted.settings
    members = []
    for kind, index in irreducible_subset(matrix, settings.solver, settings.deadline):
        if kind in ("lower", "upper"):
            members.append(describe_bound(program, matrix.variables[index], kind))
        else:
            members.append(
                describe_constraint(program, (matrix.constraints if kind == "row" else matrix.nonlinear)[index])
            )
    return sorted(members, key=lambda member: _KINDS.index(member.kind))
