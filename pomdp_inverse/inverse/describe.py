"""Constraints, bounds and variables in the model's own words."""

from typing import Any

from pomdp_inverse.inverse.formulation import Formulation
from pomdp_inverse.inverse.records import Member
from pomdp_inverse.process.controllers import PolicyGraph
from pomdp_inverse.process.wording import describe_change

NOT_STATED = ", since no bounds were stated"
_LONGEST_EXPRESSION = 160


def describe_constraint(program: Formulation, constraint: Any) -> Member:
    m, family, index = program.model, constraint.parent_component(), constraint.index()
    if family is m.optimality or family is m.component("value_bounds"):
        words = describe_rival(program, *index)
        if family is m.optimality:
            return Member(kind="rival", family="optimality", name=constraint.name, description=words)
        lower, upper = (limit.value for limit in m.value_limit.values())
        words = f'the value of "{words}" is from {lower:g} to {upper:g}'
        return Member(kind="value bound", family="value_bounds", name=constraint.name, description=words)
    top = family
    while top.parent_block() is not m:
        top = top.parent_block().parent_component()
    if family in program.wording:
        words = program.wording[family](index)
    else:
        text = str(constraint.expr)
        words = family.doc or (text if len(text) <= _LONGEST_EXPRESSION else text[:_LONGEST_EXPRESSION] + "...")
    kinds = {**dict.fromkeys(program.blocks, "block"), "tolerance": "tolerance", "goal": "objective"}
    return Member(
        kind=kinds.get(top.local_name, "user"), family=top.local_name, name=constraint.name, description=words
    )


def describe_rival(program: Formulation, belief: str, label: str) -> str:
    words = describe_change(program.pomdp, program.pools[belief].case.designated, program.policies[label])
    if isinstance(program.policies[label], PolicyGraph):  # several can part from the designated one at the same point
        words += f" ({label[:11]})"
    return f"{words} (belief {belief})" if len(program.pools) > 1 else words


def describe_variable(program: Formulation, variable: Any) -> str:
    is_reward = variable.parent_component() is program.model.reward
    return program.unknowns.describe(variable.index()) if is_reward else str(variable.name)


def describe_bound(program: Formulation, variable: Any, side: str) -> Member:
    """`side` is "lower" or "upper"."""
    bound, relation = (variable.lb, "at least") if side == "lower" else (variable.ub, "at most")
    if variable.fixed and (bound is None or (variable.value >= bound if side == "lower" else variable.value <= bound)):
        bound, relation = variable.value, "fixed at"
    default = NOT_STATED if program.has_default_bounds(variable) else ""
    return Member(
        kind="bound",
        family=variable.parent_component().name,
        name=f"{variable.name}.{side}",
        description=f"{describe_variable(program, variable)} is {relation} {bound:g}{default}",
    )
