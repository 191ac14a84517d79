"""Evaluating the policies, tracing the frontier and holding each policy against it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace

from pomdp_inverse import (
    POMDP,
    BeliefsLike,
    DrawsLike,
    InputError,
    PolicyLike,
    Tradeoff,
    make_draws,
    objectives,
)
from pomdp_inverse.activity import limited_to
from pomdp_inverse.rivals import (
    Families,
    RivalsLike,
    default_rivals,
    resolve_rivals,
)
from pomdp_inverse.studies.comparison.prices import PriceStudy
from pomdp_inverse.studies.comparison.result import Comparison
from pomdp_inverse.studies.comparison.uncertainty import under_draws
from pomdp_inverse.workers import Progress, workers


def compare(
    pomdp: POMDP,
    schedules: Iterable[PolicyLike] | Mapping[str, PolicyLike] | None = None,
    belief: BeliefsLike = None,
    *,
    term: str | None = None,
    rivals: RivalsLike | None = None,
    against: Sequence[RivalsLike] = (),
    time_limit: float | None = None,
    precision: float | None = None,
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
        rivals: What each policy is held against, as in `InverseProgram`. The frontier is that of the rivals. Those
            of all closed-loop policies are too many outside an MDP, so it is then that of all schedules, or over an
            infinite horizon that of the policies compared. Against a family, the draws cover all its members.
        against: More sets of rivals, such as `["all", "adaptive"]`, whose answers are put beside the first.
        time_limit: In seconds, for all of this call. The result is "unverified" if that cuts a search or the draws
            short. Without one, the closed-loop searches and the sets in `against` share about half a minute.
        precision: How much regret counts as none in a search among closed-loop policies, as in `InverseProgram.solve`.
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
    pomdp.with_values({term: 0}).require_values()
    chosen = None if rivals is None else resolve_rivals(rivals, pomdp)
    if chosen is None and pomdp.defaults.rivals is not None:
        chosen = default_rivals(pomdp, [])
    others = [resolve_rivals(each, pomdp) for each in ([against] if isinstance(against, str) else against)]
    with limited_to(time_limit):
        policies = _by_name(pomdp, schedules, belief)
        drawn = make_draws(pomdp, draws, from_draws, amount, seed, imputed=[term]) if has_draws else None
        study = PriceStudy(tradeoff, policies, belief, leeway, precision, 0.5 if has_draws and time_limit else 1)
        found = study.against(chosen, others)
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
