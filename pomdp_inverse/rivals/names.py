"""Sets of rivals by their names, and the set that is taken by default."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.process.families import Family
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import PolicyLike
from pomdp_inverse.rivals.families import Families
from pomdp_inverse.rivals.listed import Given, Named, Policies, Regular, Rivals
from pomdp_inverse.rivals.one_step import OneStep
from pomdp_inverse.rivals.oracle import Decision, SeparationOracle
from pomdp_inverse.rivals.searched import Adaptive, All, Budget

RivalsLike = Rivals | Family | str | Sequence[PolicyLike | Family]
RIVALS_BY_NAME: dict[str, type[Rivals]] = {kind.name: kind for kind in (All, Adaptive, OneStep, Budget, Regular, Named)}


class _EachItsOwnKind(Rivals):
    description = "all schedules for a schedule, and all closed-loop policies for a closed-loop policy"

    def oracle(self, decision: Decision) -> SeparationOracle:
        return (Adaptive() if decision.reacts else All()).oracle(decision)


def default_rivals(pomdp: POMDP, are_closed_loop: Iterable[bool], *, are_tables: bool = False) -> Rivals:
    """The rivals that `pomdp` names as its default; or else every policy of the designated one's own kind.

    A closed-loop policy beats schedules too easily. `are_closed_loop` says whether each designated policy is one.
    Policies that all `are_tables` get the one-step deviations. It raises `InputError`
    if the model's default cannot be read.
    """
    if pomdp.defaults.rivals is not None:
        with located("inverse.rivals"):
            return resolve_rivals(pomdp.defaults.rivals, pomdp)
    kinds = set(are_closed_loop)
    if are_tables:
        return OneStep()
    if True not in kinds:
        return All()
    return Adaptive() if False not in kinds else _EachItsOwnKind()


def resolve_rivals(rivals: RivalsLike, pomdp: POMDP, *, never: bool = True) -> Rivals:
    """Read a set of rivals, in any of the forms that `rivals=` takes.

    Args:
        rivals: A `Rivals`; a `Family`; a name such as "budget:3"; or policies and families, in a list or in a string
            with ; between.
        pomdp: The model whose policies may be named.
        never: Whether never testing is added to a family, as it is for rivals and not for a set to choose from.

    Returns:
        The set.

    Raises:
        InputError: If it cannot be read.
    """
    if isinstance(rivals, Rivals):
        return rivals
    if isinstance(rivals, Family):
        return _listed([rivals], pomdp, never)
    if isinstance(rivals, type):
        raise InputError(f"Give the rivals as an object, such as {rivals.__name__}(), and not as a class.")
    if not isinstance(rivals, Iterable):
        raise InputError("Give the rivals as a name, a list of schedules, or an object of a subclass of `Rivals`.")
    if not isinstance(rivals, str):
        return _listed(list(rivals), pomdp, never)
    name, _, argument = (part.strip() for part in rivals.partition(":"))
    if name in RIVALS_BY_NAME and name in pomdp.named_families:
        raise InputError(f"{name} names both a family and a built-in set of rivals. Rename the family.")
    if name in RIVALS_BY_NAME:
        try:
            return RIVALS_BY_NAME[name].from_text(argument)
        except InputError:
            raise
        except ValueError:
            raise InputError(f"Cannot read the rivals {rivals!r}. {RIVALS_BY_NAME[name].help}") from None
    names = [name.strip() for name in rivals.split(",")]
    if ";" in rivals or set(names) & set(pomdp.actions) or (name in pomdp.named_families and argument):
        return _listed(rivals.split(";"), pomdp, never)
    known = [*RIVALS_BY_NAME, *pomdp.named_families, *pomdp.named_schedules, *pomdp.named_policies]
    for name in names:
        if "=" in name:
            raise InputError("A member's name has commas of its own, so put ; between the rivals.")
        if name.isidentifier() and name not in (*known, "never", "always"):
            raise unknown_name("set of rivals", name, known)
    return _listed(names, pomdp, never)


def _listed(given: Sequence[Any], pomdp: POMDP, never: bool) -> Rivals:
    items = [pomdp.named_families.get(item.strip(), item) if isinstance(item, str) else item for item in given]
    policies = [item for item in items if not isinstance(item, Family)]
    if families := [item for item in items if isinstance(item, Family)]:
        return Families([family for n, family in enumerate(families) if family not in families[:n]], policies, never)
    return Policies(policies) if any(map(pomdp.reacts, policies)) else Given(policies)
