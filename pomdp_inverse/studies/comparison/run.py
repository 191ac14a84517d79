"""Evaluating the policies, tracing the frontier and holding each policy against it."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from pomdp_inverse.activity import deadline_after, limited_to
from pomdp_inverse.errors import InputError
from pomdp_inverse.formats.draws_file import DrawsLike
from pomdp_inverse.forward.arithmetic import EXACT
from pomdp_inverse.forward.economics import Tradeoff
from pomdp_inverse.forward.evaluation import evaluate, value_scale
from pomdp_inverse.forward.frontier import find_frontier
from pomdp_inverse.inverse.evidence import Decision
from pomdp_inverse.inverse.objectives.base import USUAL_LEEWAY, check_leeway
from pomdp_inverse.inverse.rivals import Adaptive, All, Rivals, RivalsLike, default_rivals, resolve_rivals
from pomdp_inverse.inverse.solve.verdict import RELATIVE_PRECISION
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import BeliefsLike, PolicyLike
from pomdp_inverse.process.unknowns import Unknowns
from pomdp_inverse.studies.comparison.prices import against_frontier, against_reacting, share_of_time
from pomdp_inverse.studies.comparison.result import Comparison
from pomdp_inverse.studies.comparison.uncertainty import under_draws
from pomdp_inverse.studies.sensitivity.draws import make_draws
from pomdp_inverse.workers import Progress, workers

_ROUND_OFF = 1e-12  # of the values compared
_SECONDS_UNASKED = 20


def compare(
    pomdp: POMDP,
    schedules: Iterable[PolicyLike] | Mapping[str, PolicyLike] | None = None,
    belief: BeliefsLike = None,
    *,
    term: str | None = None,
    rivals: RivalsLike | None = None,
    time_limit: float | None = None,
    arithmetic: str = EXACT,
    leeway: float = USUAL_LEEWAY,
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
        rivals: What each policy is held against, as in `InverseProgram`. By default all schedules for a schedule, and
            all closed-loop policies for one that reacts. The frontier is that of the rivals, or else of all schedules.
        time_limit: In seconds, for all of this call. The result is "unverified" if that cuts a search or the draws
            short. With no `schedules`, `rivals` or limit, the search among closed-loop policies gets 20 seconds.
        arithmetic: "exact", or the dissertation's "buch-recursion" or "buch-example".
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
    tradeoff = Tradeoff(pomdp, pomdp.term(_priced_term(pomdp, term)))
    term = tradeoff.term.name
    pomdp.require_per(term)
    check_leeway(leeway)
    has_draws = draws is not None or from_draws is not None
    if not has_draws and (amount is not None or seed or jobs != 1 or executor is not None):
        raise InputError("An amount, a seed and workers are for a probabilistic analysis. Ask for one: `draws=1000`.")
    if pomdp.timeline.is_endless:
        raise InputError("compare is for finite horizons. Give one, or impute the price over the infinite one.")
    pomdp.with_values({term: 0}).require_values()
    with limited_to(time_limit):
        policies = _by_name(pomdp, schedules, belief)
        drawn = make_draws(pomdp, draws, from_draws, amount, seed, imputed=[term]) if has_draws else None
        # Nobody named these policies or a limit, and their search need not end in a useful time.
        patience = _SECONDS_UNASKED if schedules is None and rivals is None and time_limit is None else None
        found = _implied(tradeoff, policies, belief, rivals, arithmetic, leeway, patience, 2 if has_draws else 1)
        if drawn is None:
            return found
        laid_out = {
            name: given if pomdp.follows_the_belief(given) else found.implications[name].evaluation.policy
            for name, given in policies.items()
        }
        with workers(jobs, executor) as pool:
            uncertainty = under_draws(drawn, tradeoff, laid_out, belief, arithmetic, pool, progress)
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
    rivals: RivalsLike | None,
    arithmetic: str,
    leeway: float,
    patience: float | None,
    parts: int,
) -> Comparison:
    """The study without draws. It gets one of so many `parts` of the time, and closed-loop searches `patience`."""
    pomdp, term, direction = tradeoff.pomdp, tradeoff.term.name, tradeoff.direction
    free, beliefs = pomdp.with_values({term: 0}), np.array(list(pomdp.beliefs(belief).values()))
    if len(beliefs) > 1 and any(map(pomdp.follows_the_belief, policies.values())):
        raise InputError("A policy that acts on the belief is compared from one start belief at a time.")
    evaluations = {name: evaluate(free, policy, belief, arithmetic=arithmetic) for name, policy in policies.items()}
    mean_belief, chosen = beliefs.mean(axis=0), None if rivals is None else resolve_rivals(rivals, pomdp)
    unknowns = Unknowns(free, [term])
    decisions = {
        name: Decision(name, unknowns, mean_belief, found.policy, arithmetic, pomdp.follows_the_belief(policies[name]))
        for name, found in evaluations.items()
    }
    reacting = [name for name, decision in decisions.items() if _meets_reacting_rivals(decision, chosen)]
    among = (chosen or All())._for_frontier(next(iter(decisions.values())))

    deadline = share_of_time(deadline_after(), parts)
    curve = find_frontier(pomdp, term, beliefs, among, arithmetic, share_of_time(deadline, 2 if reacting else 1))
    # The size of a value at each price. It is in the model's unit throughout, whatever that unit is.
    unit_price = np.zeros(free.rewards.shape)
    unit_price[free.term_names.index(term)] = 1
    sizes = value_scale(free, beliefs, free.rewards) + np.abs(curve.prices) * value_scale(free, beliefs, unit_price)
    implied = {
        name: against_frontier(found, term, curve, direction, leeway, _ROUND_OFF * sizes)
        for name, found in evaluations.items()
    }
    shortfall, is_proven = curve.shortfall, curve.shortfall <= RELATIVE_PRECISION * (sizes.min() or sizes.max())
    deadline = min(deadline, deadline_after(patience))
    for done, name in enumerate(reacting):
        until = share_of_time(deadline, len(reacting) - done)
        implied[name], missed = against_reacting(
            implied[name], term, mean_belief, chosen or Adaptive(), direction, leeway, until
        )
        shortfall, is_proven = max(shortfall, missed or 0.0), is_proven and missed is None
    description = (chosen or default_rivals(decisions.values())).description
    status = "optimal" if is_proven else "unverified"
    return Comparison(pomdp, term, status, implied, curve, description, shortfall, None, leeway)


def _name_of(pomdp: POMDP, given: PolicyLike, belief: BeliefsLike) -> str:
    if isinstance(given, str) and pomdp.reacts(given):
        return given.strip()
    policy = pomdp.policy(given, next(iter(pomdp.beliefs(belief).values())))
    return (
        policy.name
        or (getattr(policy, "description", None) if pomdp.follows_the_belief(given) else None)
        or str(policy)
    )


def _meets_reacting_rivals(decision: Decision, chosen: Rivals | None) -> bool:
    if chosen is None:
        return decision.reacts
    return chosen.depends_on_policy is not False and chosen.oracle(decision).reacts


def _priced_term(pomdp: POMDP, term: str | None) -> str:
    name = term or pomdp.defaults.implied_cost
    if name is None and len(pomdp.defaults.unknown or ()) == 1:
        name = (pomdp.defaults.unknown or ())[0]
    if name is None:
        raise InputError('Say which term\'s cost to imply: `term="TERM"`, or inverse.implied_cost in the model file.')
    return name
