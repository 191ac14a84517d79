"""The base class of all sets of rivals."""

from collections.abc import Iterable
from typing import Self

import numpy as np

from pomdp_inverse.errors import InputError, located
from pomdp_inverse.forward.frontier import Searcher
from pomdp_inverse.inverse.evidence import Decision
from pomdp_inverse.inverse.formulas import text
from pomdp_inverse.inverse.part import Part
from pomdp_inverse.inverse.rivals.enumerated import EnumeratingOracle
from pomdp_inverse.inverse.rivals.oracle import SeparationOracle
from pomdp_inverse.process.arrays import Ints
from pomdp_inverse.process.controllers import Policy
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import ScheduleLike

Listed = Ints | Iterable[ScheduleLike]


class Rivals(Part):
    """The policies that the designated one must beat.

    For a set that can be listed, subclass this and define `schedules`. For one that must be searched, subclass
    `Generated`, or define `oracle`. A sweep compiles its program once only for a listed set.

    Attributes:
        description: What results call the set, as in "the best against ...".
    """

    description = "the chosen schedules"
    depends_on_policy: bool | None = False
    _defining_methods = ("oracle",)

    @classmethod
    def from_text(cls, argument: str) -> Self:
        """Make the set from what follows the colon in a name such as "budget:3".

        Args:
            argument: That text, which is empty where there is no colon.

        Returns:
            The set.

        Raises:
            ValueError: If the text cannot be read.
        """
        if argument:
            raise ValueError(argument)
        return cls()

    def _in_model(self, pomdp: POMDP) -> "Rivals":
        return self

    def schedules(self, pomdp: POMDP) -> Listed:
        """List the set. The designated schedule may be among them.

        Args:
            pomdp: The process.

        Returns:
            The schedules, each as action indices or as `pomdp.schedule` takes it. By default there are none.
        """
        return []

    def oracle(self, decision: Decision) -> SeparationOracle:
        """Make the separation oracle for one designated policy at one belief.

        Args:
            decision: The process, the belief and the designated policy.

        Returns:
            By default, an oracle that values all of `schedules`.
        """
        return EnumeratingOracle(decision, listed_indices(self, decision.pomdp))

    def _for_frontier(self, decision: Decision) -> Ints | list[Policy] | Searcher:
        """The policies whose frontier `compare` traces: a list, or a search. Only the process and belief count."""
        listed = listed_indices(self, decision.pomdp)
        if self.depends_on_policy is not False or not len(listed):
            raise InputError(
                f"compare needs one set of schedules for all the policies, and {type(self).__name__} gives none. "
                "Define `schedules`, or subclass `Generated`."
            )
        return listed

    def latex(self) -> str:
        """The set as a formula. By default, its description."""
        return rf"\{{ {text(self.description)} \}}"

    def notes(self) -> Iterable[str]:
        """Sentences to add to every result's notes. By default there are none."""
        return ()


def listed_indices(rivals: Rivals, pomdp: POMDP) -> Ints:
    """What `rivals.schedules` gives, as a checked array [schedule, epoch] of action indices."""
    with located(f"The rivals {type(rivals).__name__}"):
        listed = rivals.schedules(pomdp)
        if isinstance(listed, np.ndarray) and listed.dtype.kind in "iub":
            return _checked(pomdp, listed)
        return np.array([pomdp.schedule(item).indices for item in listed], np.intp).reshape(-1, pomdp.horizon)


def _checked(pomdp: POMDP, schedules: Ints) -> Ints:
    if schedules.shape[1:] != (pomdp.horizon,) or not np.isin(schedules, range(len(pomdp.actions))).all():
        raise InputError(f"each schedule needs {pomdp.horizon} action indices, from 0 to {len(pomdp.actions) - 1}.")
    return schedules.astype(np.intp, copy=False)


def require_idle(pomdp: POMDP, what: str) -> None:
    if pomdp.idle_action is None:
        raise InputError(f"{what} needs to know which action is no test. Set the model's idle_action.")
