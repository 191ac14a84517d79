"""Sets of rivals by their names, and the set that is taken by default."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import PolicyLike
from pomdp_inverse.rivals.listed import Given, Named, Policies, Regular, Rivals
from pomdp_inverse.rivals.oracle import Decision, SeparationOracle
from pomdp_inverse.rivals.searched import Adaptive, All, Budget

RivalsLike = Rivals | str | Sequence[PolicyLike]
RIVALS_BY_NAME: dict[str, type[Rivals]] = {kind.name: kind for kind in (All, Adaptive, Budget, Regular, Named)}


class _EachItsOwnKind(Rivals):
    description = "all schedules for a schedule, and all closed-loop policies for a closed-loop policy"

    def oracle(self, decision: Decision) -> SeparationOracle:
        return default_rivals([decision.reacts]).oracle(decision)


def default_rivals(are_closed_loop: Iterable[bool]) -> Rivals:
    """Every policy of the designated one's own kind, since a closed-loop policy beats schedules too easily.

    `are_closed_loop` says, for each designated policy, whether it is closed-loop.
    """
    kinds = set(are_closed_loop)
    if True not in kinds:
        return All()
    return Adaptive() if False not in kinds else _EachItsOwnKind()


def resolve_rivals(rivals: RivalsLike, pomdp: POMDP) -> Rivals:
    """Read a set of rivals, in any of the forms that `rivals=` takes.

    Args:
        rivals: A `Rivals`; a name such as "budget:3"; or policies, in a list or in a string with ; between.
        pomdp: The model whose policies may be named.

    Returns:
        The set.

    Raises:
        InputError: If it cannot be read.
    """
    if isinstance(rivals, Rivals):
        return rivals
    if isinstance(rivals, type):
        raise InputError(f"Give the rivals as an object, such as {rivals.__name__}(), and not as a class.")
    if not isinstance(rivals, Iterable):
        raise InputError("Give the rivals as a name, a list of schedules, or an object of a subclass of `Rivals`.")
    if not isinstance(rivals, str):
        return _listed(list(rivals), pomdp)
    name, _, argument = (part.strip() for part in rivals.partition(":"))
    if name in RIVALS_BY_NAME:
        try:
            return RIVALS_BY_NAME[name].from_text(argument)
        except InputError:
            raise
        except ValueError:
            raise InputError(f"Cannot read the rivals {rivals!r}. {RIVALS_BY_NAME[name].help}") from None
    names = [name.strip() for name in rivals.split(",")]
    if ";" in rivals or set(names) & set(pomdp.actions):
        return _listed(rivals.split(";"), pomdp)
    if rivals.isalpha() and rivals not in (*pomdp.named_schedules, *pomdp.named_policies, "never", "always"):
        raise unknown_name("set of rivals", rivals, [*RIVALS_BY_NAME, *pomdp.named_schedules])
    return _listed(names, pomdp)


def _listed(policies: Sequence[Any], pomdp: POMDP) -> Rivals:
    return Policies(policies) if any(map(pomdp.reacts, policies)) else Given(policies)
