"""Constraints, bounds and variables in the model's own words."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pyomo.environ as pyo

from pomdp_inverse.inverse.compiling import has_default_bounds
from pomdp_inverse.inverse.components import (
    PyomoConstraint,
    PyomoVariable,
    RowKey,
    belief_of,
    is_tolerance,
    top_level_name,
)
from pomdp_inverse.inverse.record import Member
from pomdp_inverse.process.policies import PolicyGraph

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram

NOT_STATED = ", since no bounds were stated"
_LONGEST_EXPRESSION = 160


def describe_constraint(program: InverseProgram, constraint: PyomoConstraint) -> Member:
    m, family = program.model, constraint.parent_component()
    if family is m.optimality:
        words = _describe_rival(program, constraint.index())
        return Member(kind="rival", family="optimality", name=constraint.name, description=words)
    if family is m.component("value_bounds"):
        lower, upper = (limit.value for limit in m.value_limit.values())
        words = f'the value of "{_describe_rival(program, constraint.index())}" is from {lower:g} to {upper:g}'
        return Member(kind="value bound", family="value_bounds", name=constraint.name, description=words)
    if family is m.component("evaluation") and program.rival_rows.tables:
        words = f"the policy's value in {constraint.index()}"
        return Member(kind="evaluation", family="evaluation", name=constraint.name, description=words)
    top = top_level_name(m, constraint)
    kinds = {**dict.fromkeys(program.blocks, "block"), "tolerance": "tolerance", "goal": "objective"}
    return Member(
        kind=kinds.get(top, "user"), family=top, name=constraint.name, description=_words(program, constraint)
    )


def _words(program: InverseProgram, constraint: PyomoConstraint) -> str:
    family, block = constraint.parent_component(), constraint.parent_block()
    if family in program.row_descriptions and (words := program.row_descriptions[family](constraint.index())):
        return str(words)
    if is_tolerance(block) and family is block.component("rows"):
        (term, epoch, side), when = constraint.index(), program.pomdp.timeline.when
        size = f"{pyo.value(block.limit):g}" if block.limit.is_fixed() else "the tolerance"
        return f"{term} at {when(epoch)} is at most {size} {side} its value at {when(block.first_epoch.value)}"
    if family.doc:
        return str(family.doc)
    text = str(constraint.expr)
    return text if len(text) <= _LONGEST_EXPRESSION else text[:_LONGEST_EXPRESSION] + "..."


def _describe_rival(program: InverseProgram, key: RowKey) -> str:
    belief, label, rival = belief_of(program.model, key), key[1], program.rival_rows.policies[key]
    words = program.rival_rows.oracles[belief].describe(rival)
    if isinstance(rival, PolicyGraph) and not rival.member:  # several can first differ at the same history
        words += f" ({label[:11]})"
    if program.has_populations:
        return f"{words} (in {belief})"
    return f"{words} (belief {belief})" if len(program.decisions) > 1 else words


def describe_variable(program: InverseProgram, variable: PyomoVariable, name: str) -> str:
    """`name` is its own, which Pyomo is slow to form."""
    is_reward = variable.parent_component() is program.model.reward
    return program.unknowns.describe(variable.index()) if is_reward else name


def describe_bound(program: InverseProgram, variable: PyomoVariable, side: str) -> Member:
    """`side` is "lower" or "upper"."""
    bound, relation = (variable.lb, "at least") if side == "lower" else (variable.ub, "at most")
    if variable.fixed and (bound is None or (variable.value >= bound if side == "lower" else variable.value <= bound)):
        bound, relation = variable.value, "fixed at"
    default = NOT_STATED if has_default_bounds(program, variable) else ""
    return Member(
        kind="bound",
        family=variable.parent_component().name,
        name=f"{variable.name}.{side}",
        description=f"{describe_variable(program, variable, variable.name)} is {relation} {bound:g}{default}",
    )
