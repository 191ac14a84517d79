"""The decision that a recommendation is for: its schedules' costs, as functions of the program's unknown rewards."""

from collections.abc import Mapping

import numpy as np

from pomdp_inverse.activity import deadline_after
from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.forward.arithmetic import EXACT, policy_counts
from pomdp_inverse.forward.enumeration import as_schedule
from pomdp_inverse.forward.evaluation import value_scale
from pomdp_inverse.forward.search import MAX_WORK
from pomdp_inverse.inverse.evidence import Decision
from pomdp_inverse.inverse.program import InverseProgram
from pomdp_inverse.inverse.rivals import All, RivalsLike, resolve_rivals
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.controllers import Policy
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import BeliefsLike
from pomdp_inverse.process.timeline import AGE_ROUNDING
from pomdp_inverse.process.unknowns import Unknowns
from pomdp_inverse.solvers.hull import Budget

_ROUND_OFF = 1e-11  # of the largest value
_ENTRIES_AT_ONCE = 2_000_000


class Target:
    """A *form* is a policy's cost: one coefficient per unknown of the program, and then a constant.

    Attributes:
        listed: All the candidates, where they are few enough to list, and `listed_forms` their forms.
        doubt: The most by which any search so far may have missed the best.
    """

    def __init__(
        self,
        program: InverseProgram,
        pomdp: POMDP,
        belief: BeliefsLike,
        among: RivalsLike | None,
        population: str | None,
    ) -> None:
        if pomdp.sense != program.pomdp.sense:
            raise InputError(
                f"{pomdp.name} is to {pomdp.sense}, and the rewards were imputed to {program.pomdp.sense}."
            )
        if pomdp.timeline.is_endless:
            raise InputError("A recommendation is among schedules, so it needs a finite horizon.")
        self.pomdp, self.belief = pomdp, np.mean(list(pomdp.beliefs(belief).values()), axis=0)
        self._columns, self._n_unknowns = _columns(program, pomdp, population), len(program.unknowns)
        imputed = {name: 0.0 for name, row in zip(pomdp.term_names, self._columns, strict=True) if row[0] >= 0}
        self._known = pomdp.with_values(imputed)
        self._known.require_values()
        self.rivals = All() if among is None else resolve_rivals(among, pomdp)
        idle = as_schedule(pomdp, np.full(pomdp.horizon, pomdp.idle))
        decision = Decision("", Unknowns(self._known, imputed), self.belief, idle, EXACT)
        if among is not None and (oracle := self.rivals.oracle(decision)).reacts and not oracle.can_list_all:
            raise InputError(
                "A recommendation is among schedules, or among policies that you list: not all that react."
            )
        self._among = self.rivals._for_frontier(decision)
        self.listed: list[Policy] | None = None
        if not callable(self._among):
            listed = self._among if isinstance(self._among, list) else [as_schedule(pomdp, row) for row in self._among]
            # Of those that tie, the first is taken, so the fewest tests come first.
            self.listed = sorted(
                listed, key=lambda policy: sum(a != pomdp.idle for a in getattr(policy, "indices", ()))
            )
            self.listed_forms = self.forms(self.listed)
        self.doubt = 0.0

    def rewards(self, values: Floats) -> Floats:
        return np.where(self._columns >= 0, values[self._columns], self._known.rewards)

    def round_off(self, points: Floats) -> float:
        """Less than this is a tie, anywhere within the hull of `points`."""
        return _ROUND_OFF * value_scale(self.pomdp, self.belief, self.rewards(np.abs(points).max(axis=0)))

    def forms(self, policies: list[Policy]) -> Floats:
        weights = np.zeros((self._columns.size, self._n_unknowns + 1))
        weights[np.arange(len(weights)), self._columns.ravel()] = np.where(
            self._columns < 0, self._known.rewards, 1
        ).ravel()
        step = max(1, _ENTRIES_AT_ONCE // len(weights))
        parts = (policy_counts(self.pomdp, self.belief, policies[i : i + step]) for i in range(0, len(policies), step))
        return self.pomdp.sign * np.vstack([part.reshape(len(part), -1) @ weights for part in parts])

    def best_at(self, values: Floats, round_off: float) -> tuple[Policy, Floats]:
        """The best candidate under these values of the unknowns, and its form."""
        if self.listed is not None:
            costs = self.listed_forms @ np.append(values, 1)
            best = int((costs <= costs.min() + round_off / 10).argmax())
            return self.listed[best], self.listed_forms[best]
        assert callable(self._among)
        found = self._among(self.rewards(values), round_off / 10, Budget(MAX_WORK, deadline_after()), None)
        assert found.schedule is not None  # nothing is excluded
        self.doubt = max(self.doubt, found.cost - found.bound)
        schedule = as_schedule(self.pomdp, found.schedule)
        return schedule, self.forms([schedule])[0]


def _columns(program: InverseProgram, pomdp: POMDP, population: str | None) -> Ints:
    """[term, epoch] of `pomdp`: the program's unknown that stands there, or -1."""
    columns, source = np.full(pomdp.rewards.shape, -1), program.pomdp
    for name, term in _imputed_terms(program, pomdp, population).items():
        epochs = np.zeros(pomdp.horizon, dtype=np.intp)
        if source.term(name).per != "one":
            epochs = np.searchsorted(source.timeline.ages, pomdp.timeline.ages - AGE_ROUNDING).clip(
                0, source.horizon - 1
            )
            if not np.allclose(source.timeline.ages[epochs], pomdp.timeline.ages):
                raise InputError(
                    f"{name} is imputed by {source.timeline.unit}, for {source.timeline.label}, so it says nothing of "
                    f'{pomdp.timeline.label}. Impute it as one number: `with_per({{"{term}": "one"}})`.'
                )
        columns[pomdp.term_names.index(term)] = program.unknowns.column[source.term_names.index(name), epochs]
    return columns


def _imputed_terms(program: InverseProgram, pomdp: POMDP, population: str | None) -> Mapping[str, str]:
    """By the program's name for it, each term of `pomdp` that is imputed."""
    labels = list(dict.fromkeys(label for _, label in program.private.values()))
    if population is not None and not labels:
        raise InputError("No term is private, so there is no population to choose. Leave it out.")
    if labels and population not in labels:
        if population is None:
            raise InputError(f'Some terms are private, so say whose to use, as in `population="{labels[0]}"`.')
        raise unknown_name("population", population, labels)
    origins = {name: program.private.get(name, (name, population)) for name in program.unknowns.names}
    terms = {name: term for name, (term, owner) in origins.items() if owner == population and term in pomdp.term_names}
    if not terms:
        raise InputError(f"{pomdp.name} has none of the imputed terms: {', '.join(program.unknowns.names)}.")
    return terms
