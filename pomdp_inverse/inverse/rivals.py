"""The policies that the designated one has to beat."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.forward.adaptive import MAX_PROGRAMS
from pomdp_inverse.forward.arithmetic import EXACT, require_exact
from pomdp_inverse.forward.enumeration import all_schedules, count_schedules, count_tests
from pomdp_inverse.forward.evaluation import ENUMERATE_UP_TO
from pomdp_inverse.forward.search import MAX_LABELS
from pomdp_inverse.inverse.adaptive import AdaptivePool
from pomdp_inverse.inverse.evidence import Case
from pomdp_inverse.inverse.pools import ListedPool, Pool
from pomdp_inverse.inverse.searched import SearchedPool
from pomdp_inverse.process.arrays import Ints
from pomdp_inverse.process.controllers import PolicyGraph
from pomdp_inverse.process.limits import check_array
from pomdp_inverse.process.pomdp import POMDP, ScheduleLike
from pomdp_inverse.process.unknowns import Unknowns


class Rivals(ABC):
    """A set of rivals. For a set of your own, it is enough to give `schedules`."""

    description = "the chosen schedules"

    @abstractmethod
    def schedules(self, pomdp: POMDP) -> Ints:
        """The action indices as [schedule, epoch]."""

    def pool(self, case: Case, unknowns: Unknowns, arithmetic: str) -> Pool:
        return ListedPool(case, unknowns, arithmetic, self.schedules(unknowns.pomdp))


@dataclass(frozen=True)
class All(Rivals):
    """Every schedule, or with a `budget` those that leave the idle action at most so many times.

    `search` forces the search (True) or enumeration (False); by default the size decides.
    """

    budget: int | None = None
    search: bool | None = None
    max_labels: int = MAX_LABELS

    def __post_init__(self) -> None:
        if (self.budget is not None and self.budget < 0) or self.max_labels < 1:
            raise InputError("The budget cannot be negative, and max_labels must be at least 1.")

    @property
    def description(self) -> str:  # type: ignore[override]
        return "all schedules" if self.budget is None else f"schedules with at most {self.budget} tests"

    def schedules(self, pomdp: POMDP) -> Ints:
        schedules = all_schedules(pomdp)
        return schedules if self.budget is None else schedules[count_tests(pomdp, schedules) <= self.budget]

    def pool(self, case: Case, unknowns: Unknowns, arithmetic: str) -> Pool:
        pomdp = unknowns.pomdp
        if self.budget is not None:
            _require_idle(pomdp, "A budget of tests")
        if self.search:
            require_exact(arithmetic, "The search needs")
        if self.budget == 0:
            return ListedPool(case, unknowns, arithmetic, np.full((1, pomdp.horizon), pomdp.idle))
        large = arithmetic == EXACT and count_schedules(pomdp) > ENUMERATE_UP_TO
        if large if self.search is None else self.search:
            return SearchedPool(case, unknowns, self.budget, self.max_labels)
        return super().pool(case, unknowns, arithmetic)


@dataclass(frozen=True)
class Given(Rivals):
    """The schedules in a list."""

    listed: Sequence[ScheduleLike]
    description = "the given schedules"

    def schedules(self, pomdp: POMDP) -> Ints:
        with located("Rivals"):
            distinct = dict.fromkeys(pomdp.schedule(item).indices for item in self.listed)
        return np.array(list(distinct), dtype=np.intp).reshape(-1, pomdp.horizon)


@dataclass(frozen=True)
class Regular(Rivals):
    """Never testing, and every schedule that tests from a start to a stop at one interval.

    `intervals` are in years. By default they are every whole number of epochs.
    """

    intervals: Sequence[float] | None = None
    description = "regular schedules"

    def schedules(self, pomdp: POMDP) -> Ints:
        _require_idle(pomdp, "A regular schedule")
        horizon, per_year = pomdp.horizon, pomdp.timeline.epochs_per_year
        steps = range(1, horizon) if self.intervals is None else [years * per_year for years in self.intervals]
        if not all(step >= 1 and float(step).is_integer() for step in steps):
            raise InputError(f"Give intervals that are positive multiples of {1 / per_year:g}.")
        actions = [action for action in range(len(pomdp.actions)) if action != pomdp.idle]
        total = len(actions) * sum(horizon * horizon // (2 * int(step)) for step in steps)
        check_array("The regular schedules", (total, horizon), "Give a few intervals, as in regular:1,2,3.")
        runs = [range(0), *(range(start, start + 1) for start in range(horizon))]
        for step in sorted({int(step) for step in steps}):
            runs += [range(a, b + 1, step) for a in range(horizon) for b in range(a + step, horizon, step)]
        tested = np.zeros((len(runs), horizon), dtype=bool)
        for row, run in zip(tested, runs, strict=True):
            row[run.start : run.stop : run.step] = True
        return np.concatenate([np.where(tested[i > 0 :], a, pomdp.idle) for i, a in enumerate(actions)])


@dataclass(frozen=True)
class Adaptive(Rivals):
    """Every belief-dependent policy. `max_programs` limits the pruning LPs of each forward solve."""

    max_programs: int = MAX_PROGRAMS
    description = "all belief-dependent policies"

    def schedules(self, pomdp: POMDP) -> Ints:
        return np.empty((0, pomdp.horizon), dtype=np.intp)  # they are all generated

    def pool(self, case: Case, unknowns: Unknowns, arithmetic: str) -> Pool:
        require_exact(arithmetic, "Belief-dependent rivals need")
        return AdaptivePool(case, unknowns, self.max_programs)


@dataclass(frozen=True)
class _EachItsOwnKind(All):
    """For evidence of both kinds."""

    description = "all schedules for a schedule, and all belief-dependent policies for a policy that reacts"

    def pool(self, case: Case, unknowns: Unknowns, arithmetic: str) -> Pool:
        return default_rivals([case]).pool(case, unknowns, arithmetic)


def default_rivals(cases: Sequence[Case]) -> Rivals:
    """Every policy of the designated one's own kind. One that reacts beats all schedules too easily."""
    reacting = [isinstance(case.designated, PolicyGraph) for case in cases]
    if not any(reacting):
        return All()
    return Adaptive() if all(reacting) else _EachItsOwnKind()


RivalsLike = Rivals | str | Sequence[ScheduleLike]


def resolve_rivals(rivals: RivalsLike, pomdp: POMDP) -> Rivals:
    """Read "all", "adaptive", "regular", "regular:1,2", "budget:3", "named", or schedules with ; between."""
    if isinstance(rivals, Rivals):
        return rivals
    if not isinstance(rivals, str):
        return Given(rivals)
    kind, _, argument = (part.strip() for part in rivals.partition(":"))
    try:
        if kind == "regular":
            return Regular([float(years) for years in argument.split(",")] if argument else None)
        if kind == "budget":
            return All(budget=int(argument))
    except ValueError:
        raise InputError(f"Cannot read the rivals {rivals!r}. Write budget:3, regular or regular:1,2,3.") from None
    keywords = {"all": All(), "adaptive": Adaptive(), "named": Given(list(pomdp.named_schedules))}
    if rivals in keywords:
        return keywords[rivals]
    names = [name.strip() for name in rivals.split(",")]
    if ";" not in rivals and not set(names) & set(pomdp.actions):
        if len(names) == 1 and rivals.isalpha() and rivals not in (*pomdp.named_schedules, "never", "always"):
            raise unknown_name("set of rivals", rivals, [*keywords, "regular", "budget:N", *pomdp.named_schedules])
        return Given(names)
    return Given(rivals.split(";"))


def _require_idle(pomdp: POMDP, what: str) -> None:
    if pomdp.idle_action is None:
        raise InputError(f"{what} needs to know which action is no test. Set the model's idle_action.")
