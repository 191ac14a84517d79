"""The policies that the designated one must beat, and the protocol for sets of your own."""

from collections.abc import Iterable, Sequence
from typing import Any

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.inverse.evidence import Decision
from pomdp_inverse.inverse.rivals.adaptive import Adaptive
from pomdp_inverse.inverse.rivals.base import Rivals
from pomdp_inverse.inverse.rivals.generated import Generated
from pomdp_inverse.inverse.rivals.listed import Given, Named, Regular
from pomdp_inverse.inverse.rivals.oracle import Query, Separation, SeparationOracle
from pomdp_inverse.inverse.rivals.policies import Policies
from pomdp_inverse.inverse.rivals.searched import All, Budget
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import PolicyLike

__all__ = [
    "Adaptive",
    "All",
    "Decision",
    "Generated",
    "Given",
    "Named",
    "Policies",
    "Query",
    "Regular",
    "Rivals",
    "Separation",
    "SeparationOracle",
]

RivalsLike = Rivals | str | Sequence[PolicyLike]
BY_NAME: dict[str, type[Rivals]] = {kind.name: kind for kind in (All, Adaptive, Budget, Regular, Named)}


class _EachItsOwnKind(Rivals):
    description = "all schedules for a schedule, and all belief-dependent policies for a closed-loop policy"

    def oracle(self, decision: Decision) -> SeparationOracle:
        return default_rivals([decision]).oracle(decision)


def default_rivals(decisions: Iterable[Decision]) -> Rivals:
    """Every policy of the designated one's own kind. One that reacts beats all schedules too easily."""
    reacting = [decision.reacts for decision in decisions]
    if not any(reacting):
        return All()
    return Adaptive() if all(reacting) else _EachItsOwnKind()


def resolve_rivals(rivals: RivalsLike, pomdp: POMDP) -> Rivals:
    """A set from its name, such as "budget:3", or from policies: in a list, or in a string with ; between."""
    if isinstance(rivals, Rivals):
        return rivals._in_model(pomdp)
    if isinstance(rivals, type):
        raise InputError(f"Give the rivals as an object, such as {rivals.__name__}(), and not as a class.")
    if not isinstance(rivals, Iterable):
        raise InputError("Give the rivals as a name, a list of schedules, or an object of a subclass of `Rivals`.")
    if not isinstance(rivals, str):
        return _listed(list(rivals), pomdp)
    name, _, argument = (part.strip() for part in rivals.partition(":"))
    if name in BY_NAME:
        try:
            return BY_NAME[name].from_text(argument)._in_model(pomdp)
        except InputError:
            raise
        except ValueError:
            raise InputError(f"Cannot read the rivals {rivals!r}. {BY_NAME[name].help}") from None
    names = [name.strip() for name in rivals.split(",")]
    if ";" in rivals or set(names) & set(pomdp.actions):
        return _listed(rivals.split(";"), pomdp)
    if (
        len(names) == 1
        and rivals.isalpha()
        and rivals not in (*pomdp.named_schedules, *pomdp.named_policies, "never", "always")
    ):
        raise unknown_name("set of rivals", rivals, [*BY_NAME, *pomdp.named_schedules])
    return _listed(names, pomdp)


def _listed(policies: Sequence[Any], pomdp: POMDP) -> Rivals:
    return Policies(policies) if any(map(pomdp.reacts, policies)) else Given(policies)
