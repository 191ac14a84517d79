"""The formulation as LaTeX (amsmath), with the user's own constraints written out."""

import itertools
from typing import Any

import pyomo.environ as pyo
from pyomo.repn import generate_standard_repn

from pomdp_inverse.formats.latex import escape
from pomdp_inverse.inverse import blocks
from pomdp_inverse.inverse.formulation import Formulation
from pomdp_inverse.inverse.goal import Goal, Stage
from pomdp_inverse.inverse.objectives import Penalized

_MOST_ROWS = 6
_MOST_TERMS = 3
_EACH_EPOCH = r"\forall t"
_OBJECTIVES = {
    "max-sum-gap": r"\sum_b w_b \, \frac{1}{|\Phi|} \sum_{\varphi \in \Phi} g_{b,\varphi}(r)",
    "max-min-gap": r"m + \sum_b w_b \, \delta_b",
    "min-regret": r"\sum_b w_b \, \rho_b",
    "min-tolerance": r"\varepsilon",
    "min-group-tolerance": r"\sum_\alpha \varepsilon_\alpha",
    "nearest-l1": r"\lVert W (r - \bar r) \rVert_1",
    "nearest-l2": r"\lVert W (r - \bar r) \rVert_2",
    "nearest-linf": r"\lVert W (r - \bar r) \rVert_\infty",
    "smoothest": r"\sum_k \sum_{t > 0} \lvert r_{k,t} - r_{k,t-1} \rvert",
    "center": r"R \quad \text{(the radius of a feasible ball around $r$)}",
}


def formulation_latex(program: Formulation, goal: Goal) -> str:
    m, pomdp = program.model, program.pomdp
    names = {getattr(stage.objective, "objective", stage.objective).name for stage in goal.stages}
    gap = r"V_b(\varphi; r) - V_b(\tilde\varphi; r)" if pomdp.sign > 0 else r"V_b(\tilde\varphi; r) - V_b(\varphi; r)"
    required = "m" + r" + \delta_b" * ("max-min-gap" in names) + r" - \rho_b" * ("min-regret" in names)
    rows = [(rf"g_{{b,\varphi}}(r) = {gap} \ge {required}", r"\forall b,\ \varphi \in \Phi")]
    rows += [(r"\delta_b \ge 0", r"\forall b")] * ("max-min-gap" in names)
    rows += [(r"\rho_b \ge 0", r"\forall b")] * ("min-regret" in names)
    for term in program.unknowns.names:
        rows.append((_between(m.lower[term].value, _reward(term), m.upper[term].value), _EACH_EPOCH))
    if program.value_limits:
        rows.append(
            (
                _between(program.value_limits[0], r"V_b(\varphi; r)", program.value_limits[1]),
                r"\forall b,\ \varphi",
            )
        )
    limits = {f"{tolerance:g}" for tolerance in program.tolerances.values()}
    limits |= {r"\varepsilon"} if "min-tolerance" in names else set()
    if limits or "min-group-tolerance" in names:
        limit = limits.pop() if len(limits) == 1 else r"\varepsilon_\alpha"
        rows.append(
            (
                rf"\lvert r_{{k,t}} - r_{{k,\tau(\alpha)}} \rvert \le {limit}",
                r"\forall k,\ \alpha,\ t \in \alpha",
            )
        )
    rows += _added_rows(program)
    lines = [
        rf"\{'max' if stage.objective.maximize else 'min'} \quad & {_objective(program, stage)}"
        + (rf" && \text{{stage {number}}}" if len(goal.stages) > 1 else "")
        for number, stage in enumerate(goal.stages, 1)
    ]
    starts = itertools.chain([r"\text{s.t.} \quad "], itertools.repeat(""))
    lines += [f"{start}& {row} && {scope}" for start, (row, scope) in zip(starts, rows, strict=False)]
    legend = (
        rf"Here $r_{{k,t}}$ is the reward of the term $k$ at the epoch $t$ of {escape(pomdp.name)}, "
        rf"{pomdp.timeline.label}; $V_b(\varphi; r)$ is the value of the policy $\varphi$ at the belief $b$, which has "
        rf"the weight $w_b$; $\tilde\varphi$ is the designated policy; $\Phi$ holds its rivals among "
        rf"{program.rivals.description}; the margin is $m = {_number(m.margin.value)}$; and $\tau(\alpha)$ is the "
        r"first epoch of the age group $\alpha$."
    )
    return "\\begin{align*}\n" + " \\\\\n".join(lines) + f"\n\\end{{align*}}\n{legend}\n"


def _objective(program: Formulation, stage: Stage) -> str:
    objective, penalty = stage.objective, ""
    if isinstance(objective, Penalized):
        square = "^2" if objective.objective.squared else ""
        penalty = rf"{square} {'-' if objective.maximize else '+'} {_number(objective.weight)} \lVert r \rVert_1"
        objective = objective.objective
    return (_OBJECTIVES.get(objective.name) or _expression(program, stage.unpenalized)) + penalty


def _added_rows(program: Formulation) -> list[tuple[str, str]]:
    m, rows = program.model, []
    for component in program.additions():
        if symbolic := _block(program.blocks.get(component.local_name), component):
            rows.append(symbolic)
            continue
        members = list(component.values())
        if component.ctype is pyo.Block:
            members = [row for block in members for row in block.component_data_objects(pyo.Constraint)]
        members = [row for row in members if row.active]
        for row in members[:_MOST_ROWS]:
            body = _expression(program, row.body)
            text = f"{body} = {_number(row.ub)}" if row.equality else _between(row.lb, body, row.ub)
            rows.append((text, _text(row.name)))
        if len(members) > _MOST_ROWS:
            rows.append((r"\vdots", _text(f"{len(members) - _MOST_ROWS} more of {component.name}")))
    for variable in m.component_objects(pyo.Var, active=True):
        if any(not part.is_continuous() for part in variable.values()):
            rows.append((rf"{_text(variable.name)} \in \mathbb{{Z}}", ""))
    return rows


def _block(spec: object, block: Any) -> tuple[str, str] | None:
    if isinstance(spec, blocks.Ordered):
        distance = f" + {_number(block.distance.value)}" if block.distance.value else ""
        return rf"{_reward(spec.lower)}{distance} \le {_reward(spec.upper)}", _EACH_EPOCH
    if isinstance(spec, blocks.Monotone):
        relation = r"\ge" if spec.direction == "increasing" else r"\le"
        return f"{_reward(spec.term)} {relation} {_reward(spec.term, 't-1')}", r"\forall t > 0"
    if isinstance(spec, blocks.MaxChange):
        change = f"{_reward(spec.term)} - {_reward(spec.term, 't-1')}"
        return rf"\lvert {change} \rvert \le {_number(block.limit.value)}", r"\forall t > 0"
    if isinstance(spec, blocks.Smoothed):
        mix = rf"{_number(block.alpha.value)} \, u_t + {_number(1 - block.alpha.value)} \, {_reward(spec.term, 't-1')}"
        return f"{_reward(spec.term)} = {mix}", r"\forall t > 0,\ u_t \text{ within the bounds}"
    if isinstance(spec, blocks.Normalized):
        terms = _text(", ".join(spec.terms)) if spec.terms else _text("the unknown terms")
        return rf"\frac{{1}}{{H}} \sum_k \sum_t r_{{k,t}} = {_number(block.total.value)}", rf"k \in {terms}"
    return None


def _expression(program: Formulation, expression: Any) -> str:
    parts = generate_standard_repn(expression)
    if parts.nonlinear_expr is not None:
        return _text(str(expression))

    def symbol(variable: Any) -> str:
        return (
            _reward(*variable.index()) if variable.parent_component() is program.model.reward else _text(variable.name)
        )

    products = [r" \, ".join(map(symbol, pair)) for pair in parts.quadratic_vars]
    pairs = zip(
        [*parts.quadratic_coefs, *parts.linear_coefs],
        [*products, *map(symbol, parts.linear_vars)],
        strict=True,
    )
    terms = [("- " if c < 0 else "+ ") + ("" if abs(c) == 1 else _number(abs(c)) + r" \, ") + name for c, name in pairs]
    terms += [f"{'-' if parts.constant < 0 else '+'} {_number(abs(parts.constant))}"] * bool(
        parts.constant or not terms
    )
    lines = [" ".join(terms[start : start + _MOST_TERMS]) for start in range(0, len(terms), _MOST_TERMS)]
    return r" \\ & \quad ".join(lines).removeprefix("+ ")


def _between(lower: float | None, body: str, upper: float | None) -> str:
    ends = [None if end is None or abs(end) == float("inf") else _number(end) for end in (lower, upper)]
    return r" \le ".join(part for part in (ends[0], body, ends[1]) if part is not None)


def _reward(term: str, epoch: object = "t") -> str:
    return f"r_{{{_text(term)},{epoch}}}"


def _text(words: str) -> str:
    return rf"\text{{{escape(words)}}}"


def _number(value: float) -> str:
    digits, _, exponent = f"{value:.6g}".partition("e")
    return rf"{digits} \cdot 10^{{{int(exponent)}}}" if exponent else digits
