"""Policies' values as labelled coefficients of the unknown rewards: the dissertation's Table 2.2."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pomdp_inverse.errors import InputError
from pomdp_inverse.forward.counts import policy_counts
from pomdp_inverse.forward.schedules import all_schedules, as_schedule
from pomdp_inverse.process.arrays import Floats, position
from pomdp_inverse.process.policies import Policy
from pomdp_inverse.process.pomdp import EXACT, POMDP
from pomdp_inverse.process.reading import BeliefLike, PolicyLike
from pomdp_inverse.process.unknowns import Unknowns
from pomdp_inverse.report import Report, Reported, Table


@dataclass(frozen=True, eq=False, repr=False)
class Coefficients(Reported):
    """Some policies' values as affine functions of the unknown rewards.

    Attributes:
        unknowns: The unknown rewards. `unknowns.keys` lists them as (term, first epoch covered).
        policies: Each policy's name, or its text if it has no name.
        forms: The coefficients as [policy, unknown + 1]. The last column is the constant, from the known terms.
        arithmetic: How the expectations were computed.
    """

    unknowns: Unknowns
    policies: tuple[str, ...]
    forms: Floats
    arithmetic: str = EXACT

    def to_frame(self) -> pd.DataFrame:
        """A table with one row per (term, epoch) and one for the constant, and one column per policy."""
        index = pd.MultiIndex.from_tuples([*self.unknowns.keys, ("constant", 0)], names=["term", "epoch"])
        return pd.DataFrame(self.forms.T.copy(), index, pd.Index(self.policies, name=self.arithmetic))

    def expression(self, reward: Any, policy: str | None = None) -> Any:
        """Write one policy's value as a Pyomo expression.

        Args:
            reward: A Pyomo variable indexed by (term, epoch), such as `program.model.reward`.
            policy: One of `policies`. It may be left out if there is only one.

        Returns:
            A linear expression in `reward`.

        Raises:
            InputError: `policy` is unknown, or is left out where there are several.
        """
        if policy is None and len(self.policies) > 1:
            raise InputError(f"There are {len(self.policies)} policies here. Name one, such as {self.policies[0]}.")
        form = self.forms[0 if policy is None else position(policy, self.policies, "policy")]
        return affine_expression(form, [reward[key] for key in self.unknowns.keys])

    def report(self) -> Report:
        """The table of coefficients."""
        return Report("Coefficients", [Table("coefficients", "", self.to_frame().reset_index(), shown=60)])

    def __repr__(self) -> str:
        return repr(self.to_frame())


def coefficients(
    pomdp: POMDP,
    schedules: Iterable[PolicyLike] | None = None,
    belief: BeliefLike | None = None,
    *,
    unknown: Iterable[str] | None = None,
    arithmetic: str = EXACT,
) -> Coefficients:
    """Compute policies' values as affine functions of the unknown rewards.

    Args:
        pomdp: The model.
        schedules: The policies, each in any form that `POMDP.policy` takes. By default, every schedule.
        belief: The start belief, in any form that `POMDP.belief` takes; the model's by default.
        unknown: The names of the unknown terms; the model's default unknowns if left out.
        arithmetic: How expectations are computed, as in `POMDP.with_arithmetic`.

    Returns:
        Each policy's coefficients and constant.

    Raises:
        InputError: A policy, the belief, a term or the arithmetic does not fit the model.
        LimitError: There are too many schedules to enumerate, or too many epochs for the arithmetic.
    """
    listed: list[Policy]
    if schedules is None:
        listed = [as_schedule(pomdp, row) for row in all_schedules(pomdp)]
    else:
        listed = [pomdp.policy(item, belief) for item in ([schedules] if isinstance(schedules, str) else schedules)]
    unknowns = Unknowns(pomdp.with_arithmetic(arithmetic), unknown)
    forms = unknowns.affine(policy_counts(unknowns.pomdp, pomdp.belief(belief), listed))
    return Coefficients(unknowns, tuple(item.name or str(item) for item in listed), forms, arithmetic)


def affine_expression(form: Floats, variables: Sequence[Any]) -> Any:
    """An affine form as one flat Pyomo expression, which is much quicker to build than a `sum()`."""
    # Forward solves do not otherwise need Pyomo, so they should not wait for it to load.
    from pyomo.core.expr import LinearExpression, MonomialTermExpression

    *factors, constant = form.tolist()
    terms = [MonomialTermExpression(pair) for pair in zip(factors, variables, strict=True) if pair[0]]
    return LinearExpression([constant, *terms])
