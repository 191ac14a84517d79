"""A whole program as it is stated: the rewards, the evidence and the rivals. Objectives and solves build on it."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.forward.evaluation import value_scale
from pomdp_inverse.inverse.components import (
    InverseModel,
    PyomoConstraint,
    PyomoExpression,
    belief_weights,
    is_about_a_policy,
    value_limits,
)
from pomdp_inverse.inverse.evidence import Evidence, as_evidence, resolve_evidence
from pomdp_inverse.inverse.model import in_rewards
from pomdp_inverse.inverse.populations import Names, with_common_terms
from pomdp_inverse.inverse.reward_space import FromModel, RewardSpace, has_default_bounds, largest_unknowns
from pomdp_inverse.inverse.rival_rows import RivalRows
from pomdp_inverse.inverse.rivals import RivalsLike, default_rivals, resolve_rivals
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.pomdp import POMDP, BeliefsLike, PolicyLike
from pomdp_inverse.process.unknowns import Unknowns
from pomdp_inverse.solvers.compiler import Compiler
from pomdp_inverse.solvers.matrix import MatrixProgram


class Formulation(RewardSpace):
    """Program (3.9) with no objective yet. `InverseProgram` documents the arguments and attributes."""

    def __init__(
        self,
        pomdp: POMDP,
        designated: PolicyLike | Sequence[Evidence],
        belief: BeliefsLike,
        weights: Sequence[float] | None,
        unknown: Iterable[str] | str | None,
        rivals: RivalsLike | None,
        tolerance: float | FromModel | None,
        margin: float,
        value_bounds: tuple[float, float] | FromModel | None,
        arithmetic: str,
        generate: bool | None,
        private: Names,
        allowed_regret: float,
    ) -> None:
        populations = with_common_terms(pomdp, as_evidence(designated, belief, weights), unknown, private)
        super().__init__(populations.pomdp, populations.unknown, tolerance, margin, value_bounds, allowed_regret)
        self.arithmetic, self.private = arithmetic, populations.private
        self.has_populations = bool(private) or any(item.process is not None for item in populations.evidence)
        self.decisions, shares = resolve_evidence(self.unknowns, populations.evidence, weights, arithmetic)
        self.rivals = default_rivals(self.decisions.values()) if rivals is None else resolve_rivals(rivals, self.pomdp)
        oracles = {label: self.rivals.oracle(decision) for label, decision in self.decisions.items()}
        self.rival_rows = RivalRows(self.model, oracles, shares, generate)

    def gap(self, rival: PolicyLike, belief: str | None = None) -> PyomoExpression:
        """Express how much worse any policy is than the designated one, whether or not it has a row.

        Args:
            rival: A schedule or a policy that reacts.
            belief: A label in `model.beliefs`. It may be left out where there is only one.

        Returns:
            The gap, as a Pyomo expression in the unknown rewards.

        Raises:
            InputError: If the policy does not fit the model, or there is no such belief.
        """
        label = next(iter(self.decisions)) if belief is None and len(self.decisions) == 1 else belief
        if label not in self.decisions:
            raise unknown_name("belief", label, self.decisions)
        decision = self.decisions[label]
        return in_rewards(self.model, decision.gap_forms([decision.pomdp.policy(rival, decision.belief)])[0])


def largest_value(program: Formulation, values: Floats) -> float:
    """The largest absolute value that a policy can have, given one of `values` per unknown."""
    beliefs: dict[Unknowns, list[Floats]] = {}  # by process, so that each is solved once
    for label in belief_weights(program.model):
        decision = program.decisions[label]
        beliefs.setdefault(decision.unknowns, []).append(decision.belief)
    return max(value_scale(own.pomdp, np.array(beliefs[own]), own.rewards_or_known(values)) for own in beliefs)


def gap_unit(program: Formulation) -> float:
    """The unit in which solvers see a gap, so that their tolerance stays well inside our precision."""
    allowed = max(map(abs, value_limits(program.model) or [math.inf])) or math.inf
    return min(1.0, min(largest_value(program, largest_unknowns(program)), allowed) / 100 or 1.0)


def compiler_for(program: RewardSpace) -> Compiler:
    """What turns the Pyomo model into arrays. It refuses a model that no forward check could certify."""
    for block in program.model.block_data_objects(active=True):
        if block is not program.model and isinstance(block, InverseModel):
            raise InputError(
                f"model.{block.name} is another inverse program, whose rivals would be neither generated nor "
                "checked here. Pass a list of Evidence to one program instead, with any `private` terms."
            )
    for term in dict.fromkeys(v.index()[0] for v in program.variables if has_default_bounds(program, v)):
        program.pomdp.require_bounds(term)
    return Compiler(program.model, keep=program.variables)


def in_force(m: InverseModel) -> Callable[[PyomoConstraint], bool]:
    """A test for constraints that leaves out those of the beliefs with weight 0."""
    weights = belief_weights(m)
    return lambda constraint: not is_about_a_policy(m, constraint) or constraint.index()[0] in weights


def without_policy_rows(program: RewardSpace) -> MatrixProgram:
    """The compiled program, less the rivals' rows and the value bounds."""
    return compiler_for(program).program(lambda constraint: not is_about_a_policy(program.model, constraint))
