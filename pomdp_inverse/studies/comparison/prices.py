"""Holding each policy against each set of rivals: by a frontier, or by a search among closed-loop policies."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from pomdp_inverse import BeliefsLike, InputError, PolicyLike, Schedule, Tradeoff, evaluate, optimize, round_off
from pomdp_inverse.activity import deadline_after, search_deadline, searches_get
from pomdp_inverse.rivals import Adaptive, All, Families, Optimizer, Policies, Rivals, default_rivals
from pomdp_inverse.studies.comparison.closed_loop import against_closed_loop
from pomdp_inverse.studies.comparison.frontier import against_frontier, find_frontier, ties_at
from pomdp_inverse.studies.comparison.result import Comparison

_SECONDS_FOR_A_BACKDROP = 4


class PriceStudy:
    """The policies' prices without draws, in a `share` of the time that is left."""

    def __init__(
        self,
        tradeoff: Tradeoff,
        policies: Mapping[str, PolicyLike],
        belief: BeliefsLike,
        leeway: float,
        precision: float | None,
        share: float,
    ) -> None:
        self._tradeoff, self._leeway, self._precision, self._share = tradeoff, leeway, precision, share
        pomdp, term = tradeoff.pomdp, tradeoff.term.name
        if len(pomdp.beliefs(belief)) > 1 and any(map(pomdp.follows_the_belief, policies.values())):
            raise InputError("A policy that acts on the belief is compared from one start belief at a time.")
        free = pomdp.with_values({term: 0}).with_per({term: "one"})
        self._optimizer = partial(Optimizer, free, belief=belief, unknown=[term])
        self._found = {name: evaluate(free, policy, belief) for name, policy in policies.items()}
        self._closed_loop = [
            name
            for name, found in self._found.items()
            if pomdp.follows_the_belief(policies[name])
            or not isinstance(found.policy, Schedule)
            or pomdp.timeline.is_endless
        ]
        self._adaptive, self._has_searched = Adaptive(), False

    def against(self, rivals: Rivals | None, others: Sequence[Rivals]) -> Comparison:
        """The comparison with some rivals, or with the default ones; and beside it those with `others`."""
        first, *beside = self._one_by_one([rivals, *others])
        if self._precision is not None and not self._has_searched:
            raise InputError("`precision` is for a search among closed-loop policies, and there is none. Leave it out.")
        best = next(filter(None, (each.best_closed_loop for each in (first, *beside))), None)
        status = "optimal" if all(each.status == "optimal" for each in (first, *beside)) else "unverified"
        shortfall = max(each.shortfall for each in (first, *beside))
        together = replace(first, status=status, shortfall=shortfall, _has_searched=self._has_searched)
        return replace(together, beside=beside, best_closed_loop=best, _precision=self._precision)

    def _one_by_one(self, sets: Sequence[Rivals | None]) -> list[Comparison]:
        """The first set's frontier has no limit but the caller's. Then the searches share their time."""
        deadline, found = _share_of_time(deadline_after(), self._share), []
        first = self._frontiers(sets[0], _share_of_time(deadline, 1 / len(sets)), is_shown=True)
        with searches_get(self._share):
            for done, rivals in enumerate(sets):
                with searches_get(1 / (len(sets) - done)):
                    found.append(
                        self._searched(*(self._frontiers(rivals, search_deadline(), False) if done else first))
                    )
        return found

    def _frontiers(
        self, rivals: Rivals | None, deadline: float, is_shown: bool
    ) -> tuple[Comparison, Rivals | None, dict[str, Optimizer]]:
        """Hold each policy against a frontier. Also gives those that must then be held against closed-loop policies."""
        tradeoff, found, search, chosen = self._tradeoff, self._found, self._optimizer, rivals or self._adaptive
        pomdp, term = tradeoff.pomdp, tradeoff.term.name

        # One frontier serves all the policies, unless each has rivals of its own or those are all closed-loop policies.
        # In an MDP those are its tables, whose frontier is short.
        shared = search(chosen) if rivals is not None and chosen.depends_on_policy is False else None
        shared = None if shared is None or shared.oracle.reacts else shared
        if pomdp.fully_observed and chosen == self._adaptive and (rivals or len(self._closed_loop) == len(found)):
            shared = search(chosen)
        names = [] if shared else self._closed_loop if rivals is None else list(found)
        own = {name: search(chosen, around=found[name].policy) for name in names}
        by_program = {name: optimizer for name, optimizer in own.items() if optimizer.oracle.reacts}
        is_a_backdrop = len(by_program) == len(found)  # then the frontier is only drawn, and no answer rests on it
        deadline = _share_of_time(deadline, 0.5 if by_program else 1)
        deadline = min(deadline, deadline_after(_SECONDS_FOR_A_BACKDROP)) if is_a_backdrop else deadline
        curves = {name: find_frontier(own[name], deadline) for name in own if name not in by_program}
        theirs = [policy for curve in curves.values() for policy in curve.schedules]
        whose = "all schedules" if by_program or (rivals is None and not shared) else chosen.description
        if is_a_backdrop and (pomdp.timeline.is_endless or not is_shown):
            theirs, whose = [evaluation.policy for evaluation in found.values()], "the policies compared"
        shared = shared or search(Policies(theirs) if theirs else All())
        curve = find_frontier(shared, deadline)

        implied, members, sizes = {}, None, ties_at(curve.prices, shared)
        for name, evaluation in found.items():
            held = curves.get(name, curve)
            ties = ties_at(held.prices, shared)
            implied[name] = against_frontier(evaluation, term, held, tradeoff.direction, self._leeway, ties)
        shortfall = 0.0 if is_a_backdrop else max(each.shortfall for each in (curve, *curves.values()))
        is_proven = shortfall <= round_off.PRECISION / round_off.SAME * (sizes.min() or sizes.max())
        if isinstance(rivals, Families) and shared.listed is not None:
            members = pd.DataFrame(pomdp.sign * shared.listed[1][:, ::-1], columns=["value", "count"])
        words = (rivals or default_rivals(pomdp, (name in self._closed_loop for name in found))).description
        status = "optimal" if is_proven else "unverified"
        comparison = Comparison(pomdp, term, status, implied, curve, words, shortfall, None, self._leeway, members)
        return replace(comparison, _is_all_closed_loop=is_a_backdrop, _frontier_of=whose), rivals, by_program

    def _searched(self, so_far: Comparison, rivals: Rivals | None, by_program: Mapping[str, Optimizer]) -> Comparison:
        """Add the answers against all closed-loop policies; and the best of those, if they were asked for."""
        implied, is_proven, best = dict(so_far.implications), so_far.status == "optimal", None
        wants_the_best = rivals is not None and so_far._is_all_closed_loop and so_far.price is not None
        for done, (name, optimizer) in enumerate(by_program.items()):
            with searches_get(1 / (len(by_program) - done + 0.3 * wants_the_best)):
                implied[name] = against_closed_loop(
                    implied[name],
                    optimizer,
                    rivals or self._adaptive,
                    self._tradeoff.direction,
                    self._leeway,
                    self._precision,
                )
            is_proven, self._has_searched = is_proven and implied[name].is_proven, True
        if wants_the_best:
            belief = next(iter(self._found.values())).mean_belief
            best = optimize(so_far.pomdp, belief, among=rivals, precision=self._precision)
            is_proven = is_proven and best.status == "optimal"
        shortfall = max([so_far.shortfall, *(implied[name].missed for name in by_program)])
        status = "optimal" if is_proven else "unverified"
        return replace(so_far, status=status, implications=implied, shortfall=shortfall, best_closed_loop=best)


def _share_of_time(deadline: float, share: float) -> float:
    return time.monotonic() + share * (deadline - time.monotonic())
