"""From a session's outcome to the fields of a result."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pomdp_inverse.inverse.check import Check
from pomdp_inverse.inverse.formulation import Formulation
from pomdp_inverse.inverse.records import BeliefRecord, finite
from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.process.wording import describe_change, describe_policy, epochs_of_tests

Fields = dict[str, Any]


def input_fields(program: Formulation) -> Fields:
    pomdp, m = program.pomdp, program.model
    sizes = {pool.size for pool in program.pools.values()}
    size = sizes.pop() if len(sizes) == 1 else None
    count = "" if size is None else f" ({size:,})" if size < 10**9 else f" (about 10^{math.log10(size):.0f})"
    in_force = [part.local_name for part in program.additions()]
    tolerances = set(program.tolerances.values())
    if tolerances and any(term.per == "epoch" for term in program.unknowns.terms):
        in_force.append("tolerance " + ", ".join(f"{tolerance:g}" for tolerance in sorted(tolerances)))
    if m.margin.value:
        in_force.append(f"margin {m.margin.value:g}")
    if program.value_limits:
        in_force.append("values from {:g} to {:g}".format(*program.value_limits))
    return {
        "model": pomdp.name,
        "time_unit": pomdp.timeline.unit,
        "ages": pomdp.timeline.ages.tolist(),
        "arithmetic": program.arithmetic,
        "rivals": program.rivals.description + count,
        "expected": dict(zip(pomdp.term_names, _mean_counts(program).sum(axis=1).tolist(), strict=True)),
        "rival_rows": len(m.optimality),
        "unknown": list(program.unknowns.names),
        "known": {term.name: row for term, row in zip(pomdp.terms, pomdp.rewards.tolist(), strict=True) if term.valued},
        "units": {term.name: term.unit for term in pomdp.terms},
        "per": {term.name: term.per for term in pomdp.terms},
        "constraints_in_force": in_force,
        "beliefs": [_belief_record(program, label) for label in program.weights],
    }


def _mean_counts(program: Formulation) -> Floats:
    counts = [program.pools[label].designated_counts for label in program.weights]
    return np.asarray(np.average(counts, axis=0, weights=list(program.weights.values())))


def _belief_record(program: Formulation, label: str, **found: Any) -> BeliefRecord:
    case = program.pools[label].case
    return BeliefRecord(
        label=label,
        belief=dict(zip(program.pomdp.states, case.belief.tolist(), strict=True)),
        weight=program.weights[label],
        schedule=str(case.designated),
        description=describe_policy(program.pomdp, case.designated),
        tests=epochs_of_tests(program.pomdp, case.designated),
        **found,
    )


def point_fields(
    program: Formulation, values: Floats, informs: Bools, checks: Mapping[str, Check], precision: float
) -> Fields:
    """`values` has one number per unknown, NaN where the program does not use it."""
    pomdp, weights = program.pomdp, program.weights
    shown, rewards = program.unknowns.rewards(values), program.unknowns.rewards_or_known(values)
    ties = np.sum([program.pools[label].ties(rewards, precision) for label in weights], axis=0)
    beliefs = []
    for label, check in checks.items():
        pool, rivals = program.pools[label], check.challenge.rivals
        best = describe_change(pomdp, pool.case.designated, rivals[0]) if rivals else None
        value = pool.designated_value(rewards)
        beliefs.append(_belief_record(program, label, value=value, regret=check.regret, best_rival=best))
    by_term = list(zip(pomdp.terms, shown.tolist(), strict=True))
    varying = rewards[[term.per == "epoch" and term.name in program.unknowns.names for term in pomdp.terms]]
    return {
        "regret": max(check.regret for check in checks.values()),
        "regret_bound": max(check.regret_bound for check in checks.values()),
        "ties": int(ties[0]),
        "ties_among": int(ties[1]),
        "ties_among_all": program.listable,
        "value": float((_mean_counts(program) * rewards).sum()),
        "rewards": {term.name: list(map(finite, row)) for term, row in by_term if not term.terminal},
        "terminal_rewards": {term.name: finite(row[-1]) for term, row in by_term if term.terminal},
        "undetermined": [key for key, known in zip(program.unknowns.keys, informs, strict=True) if not known],
        "tolerance_used": {
            group: float(np.abs(varying[:, span] - varying[:, span[:1]]).max(initial=0))
            for group, span in pomdp.timeline.groups.items()
        },
        "beliefs": beliefs,
    }
