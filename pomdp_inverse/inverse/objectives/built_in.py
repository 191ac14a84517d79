"""The built-in objectives: on the gaps, the regret, the tolerance and distances. The centre is in center.py."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyomo.environ as pyo
from numpy.typing import ArrayLike

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.formulas import Formulas
from pomdp_inverse.inverse.bellman import declare_loss
from pomdp_inverse.inverse.compiling import gap_unit, reward_unit
from pomdp_inverse.inverse.components import (
    PyomoBlock,
    PyomoExpression,
    belief_of,
    belief_weights,
    stated_gap,
    tolerances,
)
from pomdp_inverse.inverse.model import declare_tolerance
from pomdp_inverse.inverse.objectives.base import (
    UNLIMITED,
    USUAL_LEEWAY,
    Objective,
    Optimum,
    Prior,
    absolute_size,
    check_leeway,
    helper_variable,
    shift_required_gap,
    weighted_mean,
)
from pomdp_inverse.inverse.result import Result
from pomdp_inverse.process.unknowns import Key
from pomdp_inverse.rivals.searched import no_least_gap
from pomdp_inverse.wording import rounded

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram

_NORMS = {
    "l1": ("sum of absolute", "1"),
    "l2": ("root of the sum of squared", "2"),
    "linf": ("largest of the", r"\infty"),
}
_L2_HOLD = 1e-7


class MaxSumGap(Objective):
    """The dissertation's objective (3.9a), reported as the mean gap: the same optimum, and always finite."""

    name = "max-sum-gap"
    help = "The greatest mean gap. The default against schedules and listed policies."
    meaning = "the mean gap"
    maximize = True
    leeway = UNLIMITED
    depends_on_policy = False  # a sweep supplies each policy's mean gap

    def build(self, program: InverseProgram, block: PyomoBlock) -> PyomoExpression:
        if not has_mean_gap(program):
            raise InputError(
                f"{self.name} is not defined over {program.rivals.description}: the mean gap is defined only for "
                "rivals that can be listed or counted. Choose another objective, "
                '`rivals="one-step"` or `rivals="all"`.'
            )
        return weighted_mean(program, program.model.mean_gap)

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas:
        if program.rival_rows.deviations:
            return Formulas(r"\operatorname{mean}_{s,a} \; g_{s,a}(r)")
        return Formulas(r"\sum_b w_b \, \frac{1}{|\Phi|} \sum_{\varphi \in \Phi} g_{b,\varphi}(r)")


class MaxMinGap(Objective):
    """The gap of the closest rival that is not equivalent, made as wide as possible.

    Over several beliefs it is the weighted mean of that. Against one-step deviations it is the mean over the states
    that have a real choice, which with an L1 penalty is Ng and Russell's objective.
    """

    name = "max-min-gap"
    help = "The greatest gap to the closest rival."
    maximize = True
    leeway = UNLIMITED
    depends_on_policy = False

    def build(self, program: InverseProgram, block: PyomoBlock) -> PyomoExpression:
        if program.rival_rows.some_react:
            raise no_least_gap(self.name)
        if program.rival_rows.deviations:
            return self._in_each_state(program, block)
        block.extra_gap = shift_required_gap(program, +1)
        return program.model.margin - program.model.allowed_regret + weighted_mean(program, block.extra_gap)

    def _in_each_state(self, program: InverseProgram, block: PyomoBlock) -> PyomoExpression:
        m = program.model
        program.rival_rows.list_all()
        beliefs = belief_weights(m)
        keys = [key for key in m.optimality if belief_of(m, key) in beliefs]
        block.extra_gap = helper_variable(program, gap_unit(program), list(dict.fromkeys(state for state, _ in keys)))
        for key in keys:
            m.rival_relaxation[key] = m.rival_relaxation[key].expr - block.extra_gap[key[0]]
        return m.margin - m.allowed_regret + pyo.quicksum(m.weight[s] * extra for s, extra in block.extra_gap.items())

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas:
        b = "s" if program.rival_rows.deviations else "b"
        rows = [(rf"\delta_{b} \ge 0", rf"\forall {b}")]
        return Formulas(rf"m + \sum_{b} w_{b} \, \delta_{b}", rows, gap_shift=rf"+ \delta_{b}")


def has_mean_gap(program: InverseProgram) -> bool:
    return len(program.model.mean_gap) == len(program.decisions)


class MinRegret(Objective):
    """The least amount by which every gap must be relaxed. Over several beliefs or populations, its weighted mean.

    For a table against its one-step deviations, it is the least loss of value from the start.

    Args:
        leeway: The ranges cover the rewards whose regret is within this share of the least.

    Raises:
        InputError: The leeway is negative.
    """

    name = "min-regret"
    help = "The least amount by which every gap must be relaxed. The default where the rivals have no mean gap."
    optimum = "the least regret"
    leeway: float = USUAL_LEEWAY
    depends_on_policy = False

    def __init__(self, leeway: float = USUAL_LEEWAY) -> None:
        check_leeway(leeway)
        self.leeway = leeway

    def build(self, program: InverseProgram, block: PyomoBlock) -> PyomoExpression:
        block.regret = helper_variable(program, gap_unit(program), program.model.beliefs)
        _allow_regret(program, block, block.regret)
        return weighted_mean(program, block.regret)

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas:
        if program.rival_rows.tables:
            return _in_bellmans_terms(program, r"\sum_b w_b \, \rho_b", r"\rho_b")
        return Formulas(r"\sum_b w_b \, \rho_b", [(r"\rho_b \ge 0", r"\forall b")], gap_shift=r"- \rho_b")

    def notes(self, program: InverseProgram, block: PyomoBlock, optimum: Optimum) -> Iterator[str]:
        if optimum.value <= optimum.precision:
            most = "within the allowance" if stated_gap(program.model) < 0 else "0"
            yield (
                f"The least regret is {most}, to a precision of {rounded(optimum.precision)}, here and wherever else "
                "the ranges allow. For one answer, use fewer unknowns or chain a second objective."
            )

    def describe_ranges(self, leeway: float) -> str:
        return f"the rewards whose regret is within {100 * leeway:g}% of the least"


def _allow_regret(program: InverseProgram, block: PyomoBlock, regrets: Any) -> None:
    """`regrets` has a variable for each belief."""
    m, tables = program.model, program.rival_rows.tables
    if tables:
        program.rival_rows.list_all()
        block.bellman = pyo.Block(list(tables))
    for label in m.beliefs:
        if label in tables:
            declare_loss(program, block.bellman[label], tables[label], regrets[label])
        else:
            m.required_gap[label] = m.required_gap[label].expr - regrets[label]


class MinMaxRegret(MinRegret):
    """The least regret in the worst-off belief or population. Weights play no part, except that 0 leaves one out.

    Args:
        leeway: As in `MinRegret`.

    Raises:
        InputError: The leeway is negative.
    """

    name = "min-max-regret"
    help = "The least regret in the worst-off belief, population or scenario."
    optimum = "the least worst regret"
    depends_on_policy = False

    def build(self, program: InverseProgram, block: PyomoBlock) -> PyomoExpression:
        block.regret = helper_variable(program, gap_unit(program))
        _allow_regret(program, block, dict.fromkeys(program.model.beliefs, block.regret))
        return block.regret

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas:
        if program.rival_rows.tables:
            return _in_bellmans_terms(program, r"\rho", r"\rho")
        return Formulas(r"\rho", [(r"\rho \ge 0", "")], gap_shift=r"- \rho")

    def describe_ranges(self, leeway: float) -> str:
        return f"the rewards whose worst regret is within {100 * leeway:g}% of the least"


def _in_bellmans_terms(program: InverseProgram, objective: str, regret: str) -> Formulas:
    slack = r"u_s - \gamma \sum_{s'} P(s' \mid s, a) \, u_{s'}" + f" + {regret}" * program.pomdp.average
    rows = [(rf"{slack} \ge 0", r"\forall s,\ a = \tilde\varphi(s)")]
    rows += [(rf"{regret} \ge \sum_s b_s u_s", r"\forall b")] * (not program.pomdp.average)
    legend = "The optimal value in the state $s$ is better than the policy's by at most $u_s$."
    return Formulas(objective, rows, gap_shift=rf"- \bigl({slack}\bigr)", legend=legend)


class MinTolerance(Objective):
    """The least tolerance, in place of the model's.

    Args:
        per_group: Whether each age group has its own tolerance. Their sum is then minimised.
    """

    leeway = 0.0
    depends_on_policy = False

    def __init__(self, per_group: bool = False) -> None:
        self.per_group = per_group
        if per_group:
            self.name, self.help = "min-group-tolerance", "The least sum of one tolerance per age group."
        else:
            self.name = "min-tolerance"
            self.help = "The least tolerance, in place of the model's. Use it with a margin."

    def build(self, program: InverseProgram, block: PyomoBlock) -> PyomoExpression:
        m, groups = program.model, program.pomdp.timeline.groups
        if not any(term.per == "epoch" for term in program.unknowns.terms):
            raise InputError(f"{self.name} needs an unknown term with one value per epoch, and there is none.")
        block.epsilon = helper_variable(program, reward_unit(program), list(groups) if self.per_group else ["all"])
        block.tolerance = pyo.Block(m.groups)
        for group in groups:
            epsilon = block.epsilon[group if self.per_group else "all"]
            if group in tolerances(m):
                m.tolerance[group].limit.set_value(epsilon)
            else:
                declare_tolerance(block.tolerance[group], program.unknowns, groups[group], epsilon)
        return pyo.quicksum(block.epsilon.values())

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas:
        if self.per_group:
            return Formulas(r"\sum_\alpha \varepsilon_\alpha", tolerance=r"\varepsilon_\alpha")
        return Formulas(r"\varepsilon", tolerance=r"\varepsilon")

    def notes(self, program: InverseProgram, block: PyomoBlock, optimum: Optimum) -> Iterator[str]:
        if self._all_can_tie(program, optimum):
            yield (
                "At this tolerance there are rewards under which every schedule ties, so any schedule would get the "
                "same answer. A margin makes the least tolerance mean something."
            )

    def _all_can_tie(self, program: InverseProgram, optimum: Optimum) -> bool:
        """Gaps are never negative, so all of them are zero exactly where their mean is."""
        m = program.model
        beliefs = belief_weights(m)
        if optimum.least is None or m.margin.value or not all(label in m.mean_gap for label in beliefs):
            return False
        least = optimum.least(sum(m.mean_gap[label] for label in beliefs))
        return least is not None and abs(least) <= optimum.precision


@dataclass
class Nearest(Objective):
    """The least norm of weight x (reward - prior).

    Args:
        norm: "l1", "l2" or "linf".
        prior: One number or one per epoch for each term, or an earlier Result. Terms that it does not name
            are left out. By default, the model's known values, where it has them.
        weights: One number or one per epoch for each term; 1 by default, and 0 leaves a term out.

    Raises:
        InputError: If there is no such norm.
    """

    norm: Literal["l1", "l2", "linf"] = "l1"
    prior: Prior | None = None
    weights: Mapping[str, ArrayLike] = field(default_factory=dict)
    leeway = UNLIMITED
    depends_on_policy = False

    def __post_init__(self) -> None:
        if self.norm not in _NORMS:
            raise unknown_name("norm", self.norm, _NORMS)
        self.name, self.squared = f"nearest-{self.norm}", self.norm == "l2"
        self.help = f"The least distance to the known values or a prior: the {_NORMS[self.norm][0]} differences."

    def build(self, program: InverseProgram, block: PyomoBlock) -> PyomoExpression:
        deviations = self._deviations(program)
        if self.norm == "l2":
            block.deviation = pyo.Expression(list(deviations), initialize=deviations)
            return pyo.quicksum(deviation**2 for deviation in deviations.values())
        return absolute_size(program, block, deviations, largest=self.norm == "linf")

    def hold(self, program: InverseProgram, block: PyomoBlock, slack: float) -> Iterable[PyomoExpression]:
        if self.norm != "l2":
            return super().hold(program, block, slack)
        # The nearest point is unique in the rewards that count, so holding them keeps the program linear.
        deviations = list(block.deviation.values())
        reach = _L2_HOLD * max(reward_unit(program), *(abs(pyo.value(part)) for part in deviations))
        return [pyo.inequality(pyo.value(part) - reach, part, pyo.value(part) + reach) for part in deviations]

    def with_prior(self, prior: Prior | None, weights: Mapping[str, ArrayLike]) -> Nearest:
        return replace(self, prior=prior, weights=weights)

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas:
        legend = r"The prior is $\bar r$, and $W$ holds the weights of its entries."
        return Formulas(rf"\lVert W (r - \bar r) \rVert_{_NORMS[self.norm][1]}", legend=legend)

    def _deviations(self, program: InverseProgram) -> dict[Key, PyomoExpression]:
        pomdp, unknowns = program.pomdp, program.unknowns
        prior = self.prior.values_for(pomdp) if isinstance(self.prior, Result) else self.prior

        def of_terms(given: Mapping[str, ArrayLike]) -> dict[str, ArrayLike]:
            return {name: value for name, value in given.items() if name not in program.parameter_names}

        targets, weighed = unknowns.means(pomdp.with_values(of_terms(prior or {})).rewards), of_terms(self.weights)
        is_weighed = np.array([name in weighed for name in pomdp.term_names])[:, None]
        weights = unknowns.means(np.where(is_weighed, pomdp.with_values(weighed).rewards, 1.0))
        of_parameters = {name: np.asarray(self.weights.get(name, 1)).item() for name in program.parameter_names}
        if min([*weights, *of_parameters.values()], default=0) < 0:
            raise InputError("A weight is negative. Give weights of at least 0.")
        deviations = {
            key: weight * (program.model.reward[key] - target)
            for key, target, weight in zip(unknowns.keys, targets.tolist(), weights.tolist(), strict=True)
            if weight > 0 and (pomdp.term(key[0]).valued if prior is None else key[0] in prior)
        }
        for name, weight in of_parameters.items():
            if weight > 0 and (prior is None or name in prior):
                target = program._stated.value_of(name) if prior is None else np.asarray(prior[name]).item()
                deviations[name, 0] = weight * (program.model.parameter[name] - target)
        if not deviations:
            raise InputError(f"{self.name} has no unknown term with a prior and a positive weight. Give one.")
        return deviations


class Smoothest(Objective):
    """The least total variation: the sum of the changes from each epoch to the next."""

    name = "smoothest"
    help = "The least total variation over the epochs."
    leeway = UNLIMITED
    depends_on_policy = False

    def build(self, program: InverseProgram, block: PyomoBlock) -> PyomoExpression:
        reward = program.model.reward
        pairs = itertools.pairwise(program.unknowns.keys)
        changes = {key: reward[key] - reward[before] for before, key in pairs if key[0] == before[0]}
        if not changes:
            raise InputError(f"{self.name} needs an unknown term that can change with time, and there is none.")
        return absolute_size(program, block, changes)

    def latex(self, program: InverseProgram, block: PyomoBlock) -> Formulas:
        return Formulas(r"\sum_k \sum_{t > 0} \lvert r_{k,t} - r_{k,t-1} \rvert")
