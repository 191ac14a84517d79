"""Ways to choose one point among all the rewards that explain a policy.

Attributes:
    BY_NAME: The built-in objectives, by the names that `solve` takes.
    ObjectiveLike: The type of anything that `solve` takes as an objective.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pyomo.environ as pyo

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.inverse.objectives.base import (
    UNLIMITED,
    Maximize,
    Minimize,
    Objective,
    Optimum,
    Penalized,
    check_leeway,
)
from pomdp_inverse.inverse.objectives.built_in import (
    MaxMinGap,
    MaxSumGap,
    MinMaxRegret,
    MinRegret,
    MinTolerance,
    Nearest,
    Smoothest,
    has_mean_gap,
)
from pomdp_inverse.inverse.objectives.center import Center

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram

__all__ = [
    "BY_NAME",
    "Center",
    "MaxMinGap",
    "MaxSumGap",
    "Maximize",
    "MinMaxRegret",
    "MinRegret",
    "MinTolerance",
    "Minimize",
    "Nearest",
    "Objective",
    "ObjectiveLike",
    "Optimum",
    "Penalized",
    "Smoothest",
    "resolve_objectives",
]

ObjectiveLike = Any  # a name, an Objective, a Pyomo objective or expression, a function, or a list of these
BY_NAME: dict[str, Objective] = {
    objective.name: objective
    for objective in (
        MaxSumGap(),
        MaxMinGap(),
        MinRegret(),
        MinMaxRegret(),
        MinTolerance(),
        MinTolerance(per_group=True),
        Nearest("l1"),
        Nearest("l2"),
        Nearest("linf"),
        Smoothest(),
        Center(),
    )
}


def default_objective(program: InverseProgram) -> Objective:
    return MaxSumGap() if has_mean_gap(program) and not program.rivals.expects_regret else MinRegret()


def resolve_objectives(
    objective: ObjectiveLike, l1_penalty: float = 0.0, leeway: float | None = None
) -> list[Objective]:
    """Read an `objective`, an `l1_penalty` and a `leeway`, in any of the forms that `InverseProgram.solve` takes.

    Returns:
        A lexicographic chain, with any penalty on its last objective.

    Raises:
        InputError: If it cannot be read, or takes no leeway.
    """
    items = objective.split(",") if isinstance(objective, str) else objective
    chain = [_resolve(item) for item in (items if isinstance(items, Sequence) else [items])]
    if not chain:
        raise InputError("The chain of objectives is empty. Give at least one.")
    if leeway is not None:
        check_leeway(leeway)
        fits = [number for number, item in enumerate(chain) if item.leeway is None or 0 < item.leeway < UNLIMITED]
        if not fits:
            raise InputError(
                f'A leeway is for an objective that measures a fit, such as `objective="{MinRegret.name}"`.'
            )
        chain[fits[0]] = copy.copy(chain[fits[0]])
        chain[fits[0]].leeway = leeway
    if l1_penalty:
        chain[-1] = Penalized(chain[-1], l1_penalty)
    return chain


def _resolve(item: ObjectiveLike) -> Objective:
    if isinstance(item, Objective):
        return item
    if isinstance(item, str):
        if item.strip() not in BY_NAME:
            raise unknown_name("objective", item, BY_NAME)
        return copy.copy(BY_NAME[item.strip()])
    if isinstance(item, type) and issubclass(item, Objective):
        return item()
    if getattr(item, "ctype", None) is pyo.Objective:
        return (Minimize if item.is_minimizing() else Maximize)(item.expr, item.name)
    return Minimize(item)
