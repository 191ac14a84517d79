"""Evaluating the policies, tracing the frontier and holding each policy against it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import pandas as pd

from pomdp_inverse import (
    POMDP,
    BeliefsLike,
    DrawsLike,
    InputError,
    PolicyGraph,
    PolicyLike,
    Tradeoff,
    evaluate,
    make_draws,
    objectives,
    round_off,
)
from pomdp_inverse.activity import deadline_after, limited_to
from pomdp_inverse.rivals import (
    Adaptive,
    All,
    Families,
    Optimizer,
    Policies,
    Rivals,
    RivalsLike,
    default_rivals,
    resolve_rivals,
)
from pomdp_inverse.studies.comparison.closed_loop import against_closed_loop, share_of_time
from pomdp_inverse.studies.comparison.frontier import against_frontier, find_frontier, ties_at
from pomdp_inverse.studies.comparison.result import Comparison
from pomdp_inverse.studies.comparison.uncertainty import under_draws
from pomdp_inverse.workers import Progress, workers

_SECONDS_UNASKED = 20


def compare(
    pomdp: POMDP,
    schedules: Iterable[PolicyLike] | Mapping[str, PolicyLike] | None = None,
    belief: BeliefsLike = None,
    *,
    term: str | None = None,
    rivals: RivalsLike | None = None,
    time_limit: float | None = None,
    arithmetic: str | None = None,
    leeway: float = objectives.MinRegret.leeway,
    draws: int | None = None,
    from_draws: DrawsLike | None = None,
    amount: float | None = None,
    seed: int = 0,
    jobs: int = 1,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Do a cost-effectiveness study of some policies, and find the price of one term that each implies.

    Every other reward keeps its known value. A schedule's regret is its distance from the exact frontier, so one
    frontier serves them all.

    Args:
        pomdp: The process.
        schedules: The policies, in a list or by name. By default, all the schedules and policies that the model names.
        belief: The start belief. Of several, the mean is taken.
        term: The priced term, such as QALYs. By default, the model's `implied_cost`, or its one unknown.
        rivals: What each policy is held against, as in `InverseProgram`. The frontier is that of the rivals, or of
            all schedules where they are all closed-loop policies. Against a family, the draws cover all its members.
        time_limit: In seconds, for all of this call. The result is "unverified" if that cuts a search or the draws
            short. With no `schedules`, `rivals` or limit, the search among closed-loop policies gets 20 seconds.
        arithmetic: How expectations are computed, as in `POMDP.with_arithmetic`.
        leeway: The share by which the regret may exceed its least, at the prices that fit almost as well.
        draws: How many draws of the parameters to add a probabilistic analysis with, from 2 to 100,000.
        from_draws: Draws of your own for it: a file or a table, with a column per parameter.
        amount: The share by which whatever has no distribution is varied, as in `sensitivity`.
        seed: The random seed. The same seed gives the same answer with any number of jobs.
        jobs: How many processes share the draws.
        executor: A `concurrent.futures.Executor` to use in place of `jobs`.
        progress: A function called with (draws done, draws in all).

    Returns:
        Each policy's outcomes, ICER, implied prices and regret, and the frontier.

    Raises:
        InputError: If there is no policy or no such term, another term has no known value, or a draw is invalid.
    """
    pomdp = pomdp.with_arithmetic(arithmetic)
    tradeoff = Tradeoff(pomdp, pomdp.term(_priced_term(pomdp, term)))
    term = tradeoff.term.name
    pomdp.require_per(term)
    pomdp.require_bounds(term)
    objectives.MinRegret(leeway)  # which refuses a leeway that is out of range
    has_draws = draws is not None or from_draws is not None
    if not has_draws and (amount is not None or seed or jobs != 1 or executor is not None):
        raise InputError("An amount, a seed and workers are for a probabilistic analysis. Ask for one: `draws=1000`.")
    if pomdp.timeline.is_endless:
        raise InputError("compare is for finite horizons. Give one, or impute the price over the infinite one.")
    pomdp.with_values({term: 0}).require_values()
    chosen = None if rivals is None else resolve_rivals(rivals, pomdp)
    if chosen is None and pomdp.defaults.rivals is not None:
        chosen = default_rivals(pomdp, [])
    with limited_to(time_limit):
        policies = _by_name(pomdp, schedules, belief)
        drawn = make_draws(pomdp, draws, from_draws, amount, seed, imputed=[term]) if has_draws else None
        # Nobody named these policies or a limit, and their search need not end in a useful time.
        patience = _SECONDS_UNASKED if schedules is None and rivals is None and time_limit is None else None
        found = _implied(tradeoff, policies, belief, chosen, leeway, patience, 2 if has_draws else 1)
        if drawn is None:
            return found
        laid_out = {
            name: given if pomdp.follows_the_belief(given) else found.implications[name].evaluation.policy
            for name, given in policies.items()
        }
        with workers(jobs, executor) as pool:
            family = chosen if isinstance(chosen, Families) else None
            uncertainty = under_draws(drawn, tradeoff, laid_out, belief, family, leeway, pool, progress)
    status = found.status if len(uncertainty.values) == len(drawn.models) else "unverified"
    return replace(found, uncertainty=uncertainty, status=status)


def _by_name(
    pomdp: POMDP, given: Iterable[PolicyLike] | Mapping[str, PolicyLike] | None, belief: BeliefsLike
) -> Mapping[str, PolicyLike]:
    if given is None:
        given = [*pomdp.named_schedules, *pomdp.named_policies]
    named: dict[str, PolicyLike] = {}
    if isinstance(given, Mapping):
        named.update(given)
    else:
        for item in [given] if isinstance(given, str) else given:
            name = _name_of(pomdp, item, belief)
            is_another = name in named and not isinstance(item, str) and named[name] is not item
            named[f"{name} #{len(named) + 1}" if is_another else name] = item
    if not named:
        raise InputError("There are no schedules to compare. Give some, or name some in the model file.")
    return named


def _implied(
    tradeoff: Tradeoff,
    policies: Mapping[str, PolicyLike],
    belief: BeliefsLike,
    rivals: Rivals | None,
    leeway: float,
    patience: float | None,
    parts: int,
) -> Comparison:
    """The study without draws.

    It may use 1 / `parts` of the time that is left, and at most `patience` seconds on closed-loop searches.
    """
    pomdp, term, direction = tradeoff.pomdp, tradeoff.term.name, tradeoff.direction
    free = pomdp.with_values({term: 0}).with_per({term: "one"})
    if len(pomdp.beliefs(belief)) > 1 and any(map(pomdp.follows_the_belief, policies.values())):
        raise InputError("A policy that acts on the belief is compared from one start belief at a time.")
    found = {name: evaluate(free, policy, belief) for name, policy in policies.items()}
    closed_loop = [
        n for n in found if pomdp.follows_the_belief(policies[n]) or isinstance(found[n].policy, PolicyGraph)
    ]
    chosen = rivals or Adaptive()
    search = partial(Optimizer, free, belief=belief, unknown=[term])

    # One frontier serves all the policies, unless each has rivals of its own or those are all closed-loop policies.
    shared = search(chosen) if rivals is not None and chosen.depends_on_policy is False else None
    shared = None if shared is None or shared.oracle.reacts else shared
    names = closed_loop if rivals is None else [] if shared else list(found)
    own = {name: search(chosen, around=found[name].policy) for name in names}
    by_program = [name for name in own if own[name].oracle.reacts]
    deadline = share_of_time(deadline_after(), parts)
    until = share_of_time(deadline, 2 if by_program else 1)
    curves = {name: find_frontier(own[name], until) for name in own if name not in by_program}
    theirs = [policy for curve in curves.values() for policy in curve.schedules]
    shared = shared or search(Policies(theirs) if theirs else All())
    curve = find_frontier(shared, until)

    implied = {}
    for name, evaluation in found.items():
        held = curves.get(name, curve)
        implied[name] = against_frontier(evaluation, term, held, direction, leeway, ties_at(held.prices, shared))
    shortfall, sizes = max(each.shortfall for each in (curve, *curves.values())), ties_at(curve.prices, shared)
    is_proven = shortfall <= round_off.PRECISION / round_off.SAME * (sizes.min() or sizes.max())
    deadline = min(deadline, deadline_after(patience))
    for done, name in enumerate(by_program):
        until = share_of_time(deadline, len(by_program) - done)
        implied[name], missed = against_closed_loop(implied[name], own[name], chosen, direction, leeway, until)
        shortfall, is_proven = max(shortfall, missed or 0.0), is_proven and missed is None
    members = None
    if isinstance(rivals, Families) and shared.listed is not None:
        members = pd.DataFrame(pomdp.sign * shared.listed[1][:, ::-1], columns=["value", "count"])
    description = (rivals or default_rivals(pomdp, (name in closed_loop for name in found))).description
    status = "optimal" if is_proven else "unverified"
    return Comparison(pomdp, term, status, implied, curve, description, shortfall, None, leeway, members)


def _name_of(pomdp: POMDP, given: PolicyLike, belief: BeliefsLike) -> str:
    if isinstance(given, str) and pomdp.reacts(given):
        return given.strip()
    policy = pomdp.policy(given, next(iter(pomdp.beliefs(belief).values())))
    return (
        policy.name
        or (getattr(policy, "description", None) if pomdp.follows_the_belief(given) else None)
        or str(policy)
    )


def _priced_term(pomdp: POMDP, term: str | None) -> str:
    name = term or pomdp.defaults.implied_cost
    if name is None and len(pomdp.defaults.unknown or ()) == 1:
        name = (pomdp.defaults.unknown or ())[0]
    if name is None:
        raise InputError('Say which term\'s cost to imply: `term="TERM"`, or inverse.implied_cost in the model file.')
    return name
