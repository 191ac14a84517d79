"""The inverse program (3.9) of Buch's dissertation, in Pyomo.

    optimise    an objective, by default the mean of the gaps g[b, p]

    subject to  g[b, p] = sign (V[b, p] - V[b, designated])
                g[b, p] >= required_gap[b] - rival_relaxation[b, p]    for each belief b and rival p
                lower[k] <= r[k, t] <= upper[k]                        for each unknown term k and epoch t
                value_limit["lower"] <= V[b, p] <= value_limit["upper"]    for each belief b and policy p
                |r[k, t] - r[k, first epoch of a]| <= epsilon[a]       for each epoch t of each age group a

r holds the unknown rewards. V[b, p] is the value of the policy p from the belief b. It is affine in r, and its
coefficients are expected discounted counts. sign is 1 where values are costs and -1 where they are gains, so a gap
is how much worse the rival is. The required gap is the margin less any allowed regret, and each relaxation is 0,
unless an objective changes them.

With one-step deviations as the rivals, b is a state and p another action. See bellman.py.

The rivals can be too many to list. `add_comparison` then adds one index at a time, and calls the same rules.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyomo.environ as pyo

from pomdp_inverse.forward.counts import affine_expression
from pomdp_inverse.inverse.components import AffineForms, InverseModel, PyomoBlock, PyomoExpression, RowKey, belief_of
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.unknowns import Unknowns


def declare_rewards(
    unknowns: Unknowns,
    margin: float,
    allowed_regret: float,
    tolerance: float | None,
    value_limits: tuple[float, float] | None,
) -> InverseModel:
    """The part of the program that is the same whichever policy is designated."""
    m, groups = InverseModel(name=unknowns.pomdp.name), unknowns.pomdp.timeline.groups
    m.terms = pyo.Set(initialize=unknowns.names)
    m.unknowns = pyo.Set(initialize=unknowns.keys, dimen=2)
    m.groups = pyo.Set(initialize=list(groups))
    m.lower = _parameter(m.terms, {term.name: term.bounds[0] for term in unknowns.terms})
    m.upper = _parameter(m.terms, {term.name: term.bounds[1] for term in unknowns.terms})
    m.margin = pyo.Param(initialize=margin, mutable=True, within=pyo.NonNegativeReals)
    m.allowed_regret = pyo.Param(initialize=allowed_regret, mutable=True, within=pyo.NonNegativeReals)
    m.reward = pyo.Var(m.unknowns, bounds=reward_bounds_rule)
    m.scaling_factor = pyo.Suffix()
    if value_limits is not None:
        m.value_limit = _parameter(["lower", "upper"], {"lower": value_limits[0], "upper": value_limits[1]})
    if tolerance is not None:
        m.epsilon = _parameter(m.groups, dict.fromkeys(groups, tolerance))
        m.tolerance = pyo.Block(m.groups)
        for group in groups:
            declare_tolerance(m.tolerance[group], unknowns, groups[group], m.epsilon[group])
    return m


def declare_tolerance(block: PyomoBlock, unknowns: Unknowns, epochs: range, limit: PyomoExpression) -> None:
    """Keep each reward within `limit` of its value at the first of these epochs (Eq. 2.46)."""
    terms = [term.name for term in unknowns.terms if term.per == "epoch"]
    block.first_epoch = pyo.Param(initialize=epochs[0])
    block.limit = pyo.Expression(expr=limit)
    block.rows = pyo.Constraint(terms, list(epochs[1:]), ["above", "below"], rule=tolerance_rule)


def declare_comparisons(m: InverseModel, weights: Mapping[str, float], forms: AffineForms) -> None:
    """The designated policies, and the rivals that `forms` has coefficients for."""
    m.affine_forms = forms
    m.beliefs = pyo.Set(initialize=list(forms.value))
    m.comparisons = pyo.Set(initialize=list(forms.gap), dimen=2)
    m.weight = _parameter(m.beliefs | m.states if hasattr(m, "states") else m.beliefs, weights)
    m.value = pyo.Expression(m.beliefs, rule=value_rule)
    m.mean_gap = pyo.Expression(list(forms.mean_gap), rule=mean_gap_rule)
    m.gap = pyo.Expression(m.comparisons, rule=gap_rule)
    m.required_gap = pyo.Expression(m.beliefs, initialize=m.margin - m.allowed_regret)
    m.rival_relaxation = pyo.Expression(m.comparisons, initialize=0.0)
    m.optimality = pyo.Constraint(m.comparisons, rule=optimality_rule)
    if hasattr(m, "value_limit"):
        m.bounded_policies = pyo.Set(initialize=list(forms.policy_value), dimen=2)
        m.value_bounds = pyo.Constraint(m.bounded_policies, rule=value_bounds_rule)


def reward_bounds_rule(m: InverseModel, term: str, epoch: int) -> tuple[PyomoExpression, PyomoExpression]:
    return m.lower[term], m.upper[term]


def tolerance_rule(block: PyomoBlock, term: str, epoch: int, side: str) -> PyomoExpression:
    reward = block.model().reward
    change = reward[term, epoch] - reward[term, block.first_epoch.value]
    return (change if side == "above" else -change) <= block.limit


def value_rule(m: InverseModel, belief: str) -> PyomoExpression:
    return in_rewards(m, m.affine_forms.value[belief])


def mean_gap_rule(m: InverseModel, belief: str) -> PyomoExpression:
    return in_rewards(m, m.affine_forms.mean_gap[belief])


def gap_rule(m: InverseModel, belief: str, rival: str) -> PyomoExpression:
    return in_rewards(m, m.affine_forms.gap[belief, rival])


def optimality_rule(m: InverseModel, belief: str, rival: str) -> PyomoExpression:
    if (belief, rival) in m.affine_forms.equivalent:
        return pyo.Constraint.Skip  # an equivalent rival ties under all rewards, so it could meet no margin
    return m.gap[belief, rival] >= m.required_gap[belief_of(m, (belief, rival))] - m.rival_relaxation[belief, rival]


def value_bounds_rule(m: InverseModel, belief: str, policy: str) -> PyomoExpression:
    value = in_rewards(m, m.affine_forms.policy_value[belief, policy])
    return pyo.inequality(m.value_limit["lower"], value, m.value_limit["upper"])


def add_comparison(m: InverseModel, key: RowKey, form: Floats) -> None:
    m.affine_forms.gap[key] = form
    m.comparisons.add(key)
    m.gap[key] = gap_rule(m, *key)
    m.rival_relaxation[key] = 0.0
    if m.optimality.active:
        m.optimality[key] = optimality_rule(m, *key)


def add_value_bound(m: InverseModel, key: RowKey, form: Floats) -> None:
    m.affine_forms.policy_value[key] = form
    m.bounded_policies.add(key)
    m.value_bounds[key] = value_bounds_rule(m, *key)


def in_rewards(m: InverseModel, form: Floats) -> PyomoExpression:
    """The sum of coefficient x reward, plus the constant that `form` ends with."""
    return affine_expression(form, list(m.reward.values())) if isinstance(form, np.ndarray) else form


def _parameter(index: Any, values: Mapping[str, float]) -> PyomoExpression:
    return pyo.Param(index, initialize=dict(values), mutable=True, within=pyo.Any)
