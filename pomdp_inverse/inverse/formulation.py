"""A whole program as it is stated: the rewards, the evidence and the rivals. Objectives and solves build on it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.forward.arithmetic import require_exact
from pomdp_inverse.forward.evaluation import value_scale
from pomdp_inverse.inverse.components import (
    InverseModel,
    PyomoConstraint,
    PyomoExpression,
    belief_weights,
    is_about_a_policy,
    value_limits,
)
from pomdp_inverse.inverse.evidence import Decision, Evidence, as_evidence, resolve_evidence
from pomdp_inverse.inverse.model import in_rewards
from pomdp_inverse.inverse.parameters import PROFILE_ADVICE, declare_parameters
from pomdp_inverse.inverse.populations import Names, assumptions, with_common_terms
from pomdp_inverse.inverse.reward_space import FromModel, RewardSpace, has_default_bounds, largest_unknowns
from pomdp_inverse.inverse.rival_rows import RivalRows
from pomdp_inverse.inverse.rivals import RivalsLike, default_rivals, resolve_rivals
from pomdp_inverse.inverse.rivals.policies import listed_policies
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import BeliefsLike, PolicyLike
from pomdp_inverse.process.unknowns import Unknowns, split_unknowns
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
        evidence = as_evidence(designated, belief, weights)
        populations = with_common_terms(pomdp, evidence, unknown, private)
        self._assumptions = assumptions(pomdp, evidence)
        self.has_populations = bool(private) or any(item.process is not None for item in populations.evidence)
        self._stated, (terms, self.parameter_names) = (
            populations.pomdp,
            split_unknowns(populations.pomdp, populations.unknown),
        )
        bounds = {name: self._stated.bounds_of(name) for name in self.parameter_names}
        if bounds:
            _check_for_parameters(self._stated, populations.evidence, arithmetic, generate)
        pomdp = _off_any_coincidence(self._stated, bounds)
        super().__init__(pomdp, terms, tolerance, margin, value_bounds, allowed_regret, may_have_none=bool(bounds))
        self.arithmetic, self.private = arithmetic, populations.private
        self.decisions, shares = resolve_evidence(self.unknowns, populations.evidence, weights, arithmetic)
        self.rivals = default_rivals(self.decisions.values()) if rivals is None else resolve_rivals(rivals, self.pomdp)
        self._oracles = {label: self.rivals.oracle(decision) for label, decision in self.decisions.items()}
        if bounds and (
            not all(oracle.can_list_all for oracle in self._oracles.values())
            or any(map(pomdp.follows_the_belief, listed_policies(self.rivals, pomdp)))
        ):
            raise InputError(
                f"Unknown parameters need rivals that can be listed, and none on the belief. {PROFILE_ADVICE}"
            )
        self.rival_rows = RivalRows(self.model, self._oracles, shares, False if bounds else generate)
        if bounds:
            declare_parameters(self, bounds, self.decisions, self.rival_rows.policies)
            self._move_to({})

    def _move_to(self, values: Mapping[str, float | None]) -> None:
        """Rebuild the process at these values of the unknown parameters, so that forward checks are made there.

        One that has no value keeps the model's own.
        """
        if not self.parameter_names:
            return
        given = {
            name: float(np.clip(value, *self._stated.bounds_of(name)))
            for name, value in values.items()
            if value is not None
        }
        self.pomdp = self._stated.with_parameters(given)
        self.unknowns = Unknowns(self.pomdp, self.unknowns.names, may_be_none=True)
        for label, old in self.decisions.items():
            belief = self.pomdp.belief() if old.belief is old.pomdp.start else old.belief
            self.decisions[label] = Decision(label, self.unknowns, belief, old.designated, self.arithmetic)
            self._oracles[label] = self.rivals.oracle(self.decisions[label])

    def _follow_the_model(self) -> None:
        self._move_to({name: self.model.parameter[name].value for name in self.parameter_names})

    def gap(self, rival: PolicyLike, belief: str | None = None) -> PyomoExpression:
        """Express how much worse any policy is than the designated one, whether or not it has a row.

        Args:
            rival: A schedule or a closed-loop policy.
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
        policy = decision.pomdp.policy(rival, decision.belief)
        if not self.parameter_names:
            return in_rewards(self.model, decision.gap_forms([policy])[0])
        if (label, str(policy)) not in self.model.comparisons:
            raise InputError("Where parameters are unknown, only the listed rivals have a gap.")
        return self.model.gap[label, str(policy)]


def _check_for_parameters(pomdp: POMDP, evidence: Sequence[Evidence], arithmetic: str, generate: bool | None) -> None:
    require_exact(arithmetic, "Unknown parameters need")
    faults = {
        "an infinite horizon": pomdp.timeline.is_endless,
        "generated rows": generate,
        "several processes": any(item.process is not None for item in evidence),
        "a policy on the belief": any(pomdp.follows_the_belief(item.policy) for item in evidence),
    }
    for fault in (fault for fault, applies in faults.items() if applies):
        raise InputError(f"The Pyomo model cannot have both unknown parameters and {fault}. {PROFILE_ADVICE}")


def _off_any_coincidence(pomdp: POMDP, bounds: Mapping[str, tuple[float, float]]) -> POMDP:
    """The model at nearby values, where a rival ties with the policy only if it does so at all values."""
    odd = {
        name: 0.99 * np.clip(pomdp.value_of(name), low, high) + 0.01 * (low + (high - low) / math.e)
        for name, (low, high) in bounds.items()
    }
    with suppress(InputError):
        return pomdp.with_parameters(odd) if odd else pomdp
    return pomdp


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
