"""What the rewards have to explain: designated policies at start beliefs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pomdp_inverse.errors import InputError
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.controllers import Policy
from pomdp_inverse.process.pomdp import POMDP, BeliefsLike, PolicyLike


@dataclass(frozen=True)
class Evidence:
    """One observation: someone with this belief chose this policy."""

    policy: PolicyLike
    belief: BeliefsLike = None
    weight: float = 1.0
    label: str | None = None


@dataclass(frozen=True, eq=False)
class Case:
    """Evidence resolved against a model. The weights of a program's cases sum to 1."""

    label: str
    belief: Floats
    designated: Policy
    weight: float


def resolve_cases(
    pomdp: POMDP,
    designated: PolicyLike | Sequence[Evidence],
    belief: BeliefsLike,
    weights: Sequence[float] | None,
) -> list[Case]:
    items: Sequence[object] = designated if isinstance(designated, Sequence) else []
    evidence = [item for item in items if isinstance(item, Evidence)]
    if evidence and (belief is not None or weights is not None or len(evidence) != len(items)):
        raise InputError("Each piece of Evidence holds its own policy, belief and weight. Give nothing beside them.")
    found = []
    for item in evidence or [Evidence(designated, belief)]:  # type: ignore[arg-type]
        beliefs = pomdp.beliefs(item.belief)
        for label, vector in beliefs.items():
            name = item.label if item.label and len(beliefs) == 1 else label
            found.append((name, vector, pomdp.policy(item.policy), item.weight))
    shares = [entry[3] for entry in found] if weights is None else list(weights)
    if len(shares) != len(found):
        raise InputError(f"There are {len(shares)} weights for {len(found)} beliefs. Give one each.")
    if not all(0 <= share < math.inf for share in shares) or not any(shares):
        raise InputError("Weights must be finite, none negative and at least one positive.")
    cases: dict[str, Case] = {}
    for (label, vector, policy, _), share in zip(found, shares, strict=True):
        unique = f"{label} #{len(cases) + 1}" if label in cases else label
        cases[unique] = Case(unique, vector, policy, share / sum(shares))
    return list(cases.values())
