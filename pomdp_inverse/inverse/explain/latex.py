"""The program as LaTeX (amsmath). Objectives and blocks bring their own formulas, and the rest is written out."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyomo.environ as pyo
from pyomo.repn import generate_standard_repn

from pomdp_inverse.errors import InputError
from pomdp_inverse.files.text import escape
from pomdp_inverse.formulas import Formulas, number, reward, text
from pomdp_inverse.inverse.blocks import Block
from pomdp_inverse.inverse.components import (
    PyomoBlock,
    PyomoConstraint,
    PyomoExpression,
    PyomoVariable,
    added_components,
    is_within,
    stated_gap,
    tolerances,
    value_limits,
)
from pomdp_inverse.inverse.stages import Stage
from pomdp_inverse.part import Part

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram

Row = tuple[str, str]  # a constraint, and where it holds
_MOST_ROWS = 6
_MOST_TERMS = 24
_LINE = 100  # characters of source
_LONGEST_NAME = 36


def program_latex(program: InverseProgram) -> str:
    stages = program.stages
    by_stage = {stage: _checked(stage.objective.latex(program, stage.block), stage.objective) for stage in stages}
    described = {stage: formulas for stage, formulas in by_stage.items() if formulas is not None}
    objectives = [described.get(stage) or _written_objective(program, stage) for stage in stages]
    parts = objectives + [_added_part(program, component) for component in added_components(program.model)]
    rows = [
        *_gap_rows(program, described),
        *_bound_rows(program),
        *_tolerance_rows(program, objectives),
        *(row for part in parts for row in part.constraints),
        *_variable_rows(program, list(described)),
    ]
    lines = []
    for position, (stage, formulas) in enumerate(zip(stages, objectives, strict=True), 1):
        line = rf"\{'max' if stage.objective.maximize else 'min'} \quad & {formulas.objective}"
        lines.append(rf"{line} && \text{{stage {position}}}" if len(stages) > 1 else line)
    lines.append(rf"\text{{s.t.}} \quad & {rows[0][0]} && {rows[0][1]}")
    lines += [f"& {row} && {scope}" for row, scope in rows[1:]]
    legends = dict.fromkeys([_legend(program, objectives), *(part.legend for part in parts if part.legend)])
    return "\\begin{align*}\n" + " \\\\\n".join(lines) + "\n\\end{align*}\n" + "\n".join(legends) + "\n"


def _checked(formulas: Formulas | None, part: Part) -> Formulas | None:
    if not isinstance(formulas, Formulas | None):
        raise InputError(f"`latex` of {part.name} must return `formulas.Formulas`, or None.")
    return formulas


def _legend(program: InverseProgram, objectives: Sequence[Formulas]) -> str:
    m, pomdp = program.model, program.pomdp
    sentences = [
        rf"Here $r_{{k,t}}$ is the reward of the term $k$ at the epoch $t$ of {escape(pomdp.name)}, "
        rf"{escape(pomdp.timeline.label)}.",
        r"$V_b(\varphi; r)$ is the value of the policy $\varphi$ at the belief $b$, which has the weight $w_b$.",
        rf"The designated policy is ${_designated(program)}$, and its rivals $\Phi$ are the others in "
        rf"${program.rivals.latex()}$.",
        f"The margin{', less the allowed regret,' if m.allowed_regret.value else ''} is $m = {number(stated_gap(m))}$.",
    ]
    if program.rival_rows.deviations:
        sentences[1:3] = [_on_one_step_symbols(program)]
    if any(decision.pomdp is not pomdp for decision in program.decisions.values()):
        sentences.append("Each belief has its own process, with its own probabilities and known rewards.")
    if program.parameter_names:
        names = ", ".join(map(escape, program.parameter_names))
        sentences.append(f"Each value also depends on these unknown parameters, within their bounds: {names}.")
    for term in program.unknowns.terms:
        if term.per != "epoch":
            how = "the same at every epoch" if term.per == "one" else "constant within each age group"
            sentences.append(f"${reward(term.name)}$ is {'earned once, at the end' if term.terminal else how}.")
    if _tolerance_rows(program, objectives):
        sentences.append(r"The age group $\alpha$ starts at the epoch $\tau(\alpha)$.")
    if off := sum(not row.active for row in m.optimality.values()):
        sentences.append(f"The rows of {off:,} of the rivals are switched off.")
    return "\n".join(sentences)


def _on_one_step_symbols(program: InverseProgram) -> str:
    if not program.rival_rows.tables:
        return (
            r"The controller $\tilde\varphi$ reaches each pair $s$ of a node and a belief, where it is worth $V_s$. "
            "$Q_{s,a}$ is its value after the deviation $a$, which is an action and a node for each observation."
        )
    return (
        r"The table $\tilde\varphi$ is worth $V_s$ in the state $s$. The action $a$ earns $r(s, a)$ there, which is "
        rf"affine in $r$, and moves by $P$. The discount is $\gamma = {number(program.pomdp.discount)}$."
    ) + r" The average reward per epoch is $\lambda$." * program.pomdp.average


def _designated(program: InverseProgram) -> str:
    policies = {str(decision.designated) for decision in program.decisions.values()}
    return r"\tilde\varphi_b" if len(policies) > 1 else r"\tilde\varphi"


def _gap_rows(program: InverseProgram, described: dict[Stage, Formulas]) -> list[Row]:
    m, rival, designated = program.model, r"V_b(\varphi; r)", f"V_b({_designated(program)}; r)"
    gap = f"{rival} - {designated}" if program.pomdp.sign > 0 else f"{designated} - {rival}"
    shifting = [stage for stage, formulas in described.items() if formulas.gap_shift]
    required = " ".join(["m", *(described[stage].gap_shift for stage in shifting)])
    definitions = []
    if not all(_is_accounted_for(named, stated_gap(m), shifting) for named in m.required_gap.values()):
        required = "q_b"
        definitions += [(f"q_{{{text(b)}}} = {_expression(program, q)}", "") for b, q in m.required_gap.items()]
    relaxed = {key: named for key, named in m.rival_relaxation.items() if not _is_accounted_for(named, 0, shifting)}
    if relaxed:
        required += r" - x_{b,\varphi}"
        shown = list(relaxed.items())[:_MOST_ROWS]
        definitions += [(f"x_{{{_name(', '.join(key))}}} = {_expression(program, x)}", "") for key, x in shown]
        definitions += _and_more(len(relaxed), "rival_relaxation")
    if program.rival_rows.deviations:
        return [*_one_step_rows(program, required), *definitions]
    row = rf"g_{{b,\varphi}}(r) = {gap} \ge {required}", r"\forall b,\ \varphi \in \Phi"
    return [row, *definitions]


def _one_step_rows(program: InverseProgram, required: str) -> list[Row]:
    gap = "Q_{s,a} - V_s" if program.pomdp.sign > 0 else "V_s - Q_{s,a}"
    rows = [(rf"g_{{s,a}}(r) = {gap} \ge {required}", r"\forall s,\ a \ne \tilde\varphi(s)")]
    if program.rival_rows.tables:
        now = "r(s, a)" + r" - \lambda" * program.pomdp.average
        rows.append((rf"Q_{{s,a}} = {now} + \gamma \sum_{{s'}} P(s' \mid s, a) \, V_{{s'}}", r"\forall s,\ a"))
    return [*rows, (r"V_s = Q_{s,\tilde\varphi(s)}", r"\forall s")]


def _is_accounted_for(expression: PyomoExpression, constant: float, stages: Sequence[Stage]) -> bool:
    """Whether it is `constant`, shifted only by the variables of these stages."""
    parts = generate_standard_repn(expression, quadratic=False)
    theirs = all(any(is_within(variable, stage.block) for stage in stages) for variable in parts.linear_vars)
    return theirs and parts.nonlinear_expr is None and bool(parts.constant == constant)


def _bound_rows(program: InverseProgram) -> list[Row]:
    m, rows, epochs = program.model, [], "" if program.pomdp.timeline.is_endless else r"\forall t"
    for term in program.unknowns.names:
        rows.append((_between(m.lower[term].value, reward(term), m.upper[term].value), epochs))
    if limits := value_limits(m):
        rows.append((_between(limits[0], r"V_b(\varphi; r)", limits[1]), r"\forall b,\ \varphi"))
    return rows


def _tolerance_rows(program: InverseProgram, objectives: Sequence[Formulas]) -> list[Row]:
    if not any(term.per == "epoch" for term in program.unknowns.terms):
        return []
    change, limits = r"\lvert r_{k,t} - r_{k,\tau(\alpha)} \rvert", tolerances(program.model)
    blocks = {group: block for group, block in (program.model.component("tolerance") or {}).items() if block.active}
    symbols = [formulas.tolerance for formulas in objectives if formulas.tolerance]
    if not symbols and len(limits) == len(program.model.groups) and len(set(limits.values())) == 1:
        symbols = [number(next(iter(limits.values())))]
    if symbols:
        return [(rf"{change} \le {symbol}", r"\forall k,\ \alpha,\ t \in \alpha") for symbol in symbols]
    return [
        (rf"{change} \le {_expression(program, block.limit)}", rf"\forall k,\ t \in \alpha = {text(group)}")
        for group, block in blocks.items()
    ]


def _variable_rows(program: InverseProgram, described: Sequence[Stage]) -> list[Row]:
    """The domains and bounds that the rows so far do not show."""
    m, rows = program.model, []
    symbolic = [stage.block for stage in described] + [
        component for component in added_components(m) if _block_formulas(program, component) is not None
    ]
    for family in m.component_objects(pyo.Var, active=True):
        if any(is_within(family, block) for block in symbolic) or (
            program.parameter_names and family is m.state_probability
        ):
            continue
        if program.rival_rows.tables and family is m.component("state_value"):
            continue
        if any(not variable.is_continuous() for variable in family.values()):
            rows.append((rf"{text(family.name)} \in \mathbb{{Z}}", ""))
        limits = {id(v): (v.value, v.value) if v.fixed else v.bounds for v in family.values()}
        is_one_of_many = family is m.reward or (program.parameter_names and family is m.parameter)
        if not is_one_of_many and len(set(limits.values())) == 1:
            lower, upper = next(iter(limits.values()))
            rows += [] if lower is upper is None else [(_between(lower, text(family.name), upper), "")]
            continue
        bounded = [v for v in family.values() if limits[id(v)] != _usual_bounds(program, v)]
        rows += [(_between(limits[id(v)][0], _symbol(program, v), limits[id(v)][1]), "") for v in bounded[:_MOST_ROWS]]
        rows += _and_more(len(bounded), f"the bounds of {family.name}")
    return rows


def _usual_bounds(program: InverseProgram, variable: PyomoVariable) -> tuple[float | None, ...]:
    m = program.model
    if variable.parent_component() is not m.reward:
        return None, None
    ends = (m.lower[variable.index()[0]].value, m.upper[variable.index()[0]].value)
    return tuple(end if math.isfinite(end) else None for end in ends)


def _written_objective(program: InverseProgram, stage: Stage) -> Formulas:
    rows = [row for row in _rows_of(stage.block) if row.parent_component() is not stage.block.component("hold")]
    return Formulas(_expression(program, stage.expression), _written_rows(program, rows, stage.objective.name))


def _added_part(program: InverseProgram, component: PyomoBlock | PyomoConstraint) -> Formulas:
    written = _block_formulas(program, component)
    return written or Formulas(constraints=_written_rows(program, _rows_of(component), component.name))


def _block_formulas(program: InverseProgram, component: PyomoBlock | PyomoConstraint) -> Formulas | None:
    """A block's own formulas, unless rows were added or switched off since, and they are no longer true."""
    block = program.blocks.get(component.local_name)
    if not isinstance(block, Block) or component.ctype is not pyo.Block:
        return None
    rows = list(component.component_data_objects(pyo.Constraint))
    is_whole = len(rows) == component.rows_as_built and all(row.active for row in rows)
    return _checked(block.latex(program, component), block) if is_whole else None


def _rows_of(component: PyomoBlock | PyomoConstraint) -> list[PyomoConstraint]:
    members = list(component.values()) if component.is_indexed() else [component]
    if component.ctype is pyo.Block:
        return [row for block in members for row in block.component_data_objects(pyo.Constraint, active=True)]
    return [row for row in members if row.active]


def _written_rows(program: InverseProgram, rows: Sequence[PyomoConstraint], family: str) -> list[Row]:
    written = [(_between(row.lb, _expression(program, row.body), row.ub), _name(row.name)) for row in rows[:_MOST_ROWS]]
    return written + _and_more(len(rows), family)


def _and_more(total: int, family: str) -> list[Row]:
    return [(r"\vdots", text(f"{total - _MOST_ROWS} more of {family}"))] if total > _MOST_ROWS else []


def _expression(program: InverseProgram, expression: PyomoExpression) -> str:
    parts = generate_standard_repn(expression)
    if parts.nonlinear_expr is not None:
        return text(str(expression))
    products = [r" \, ".join(_symbol(program, variable) for variable in pair) for pair in parts.quadratic_vars]
    symbols = [*products, *(_symbol(program, variable) for variable in parts.linear_vars)]
    terms = []
    for coefficient, symbol in zip([*parts.quadratic_coefs, *parts.linear_coefs], symbols, strict=True):
        size = "" if abs(coefficient) == 1 else rf"{number(abs(coefficient))} \, "
        terms.append(f"{'-' if coefficient < 0 else '+'} {size}{symbol}")
    if len(terms) > _MOST_TERMS:
        terms[_MOST_TERMS:] = [rf"+ \cdots \ {text(f'({len(terms) - _MOST_TERMS} more terms)')}"]
    if parts.constant or not terms:
        terms.append(f"{'-' if parts.constant < 0 else '+'} {number(abs(parts.constant))}")
    lines = [terms[0]]
    for term in terms[1:]:
        if len(lines[-1]) + len(term) > _LINE:
            lines.append(term)
        else:
            lines[-1] += f" {term}"
    return r" \\ & \quad ".join(lines).removeprefix("+ ")


def _symbol(program: InverseProgram, variable: PyomoVariable) -> str:
    return reward(*variable.index()) if variable.parent_component() is program.model.reward else _name(variable.name)


def _name(name: str) -> str:
    """A Pyomo name. One that holds a whole schedule is cut short, and told from its like by a checksum."""
    name = re.sub(r"^goal\[\d+\]\.", "", name)
    if len(name) > _LONGEST_NAME:
        name = f"{name[: _LONGEST_NAME - 12]}... #{zlib.crc32(name.encode()) % 16**6:06x}"
    return text(name)


def _between(lower: float | None, body: str, upper: float | None) -> str:
    if lower is not None and lower == upper:
        return f"{body} = {number(lower)}"
    ends = [None if end is None or math.isinf(end) else number(end) for end in (lower, upper)]
    if ends == [None, None]:
        return rf"{body} \in \mathbb{{R}}"
    return r" \le ".join(part for part in (ends[0], body, ends[1]) if part is not None)
