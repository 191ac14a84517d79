"""The regret of the designated policies under any rewards, by a forward solve."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pomdp_inverse import round_off
from pomdp_inverse.errors import InputError, LimitError
from pomdp_inverse.forward.scale import scale_of_contenders
from pomdp_inverse.inverse.components import belief_weights
from pomdp_inverse.inverse.evidence import Evidence, resolve_evidence
from pomdp_inverse.inverse.objectives import resolve_objectives
from pomdp_inverse.inverse.objectives.built_in import MinMaxRegret, MinRegret
from pomdp_inverse.inverse.result import Result
from pomdp_inverse.inverse.solve.row_generation import check_forward, default_precision
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.unknowns import Unknowns
from pomdp_inverse.rivals.names import default_rivals, resolve_rivals
from pomdp_inverse.rivals.one_step.tables import TableDeviations
from pomdp_inverse.rivals.oracle import Query

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram
    from pomdp_inverse.inverse.recipe import Recipe

RewardsLike = Mapping[str, ArrayLike] | pd.DataFrame | Result | ArrayLike | None


def find_regret(program: InverseProgram, rewards: RewardsLike, deadline: float) -> float:
    """What `InverseProgram.regret` does."""
    given, regrets = _by_term(program, rewards), []
    for label in belief_weights(program.model):
        rows = program.rival_rows
        oracle = rows.deviations[label].whole_policies if label in rows.deviations else rows.oracles[label]
        decision = oracle.decision
        pomdp = decision.pomdp.with_values({name: _as_one_number(values) for name, values in given.items()})
        pomdp.require_values()
        own = np.abs(decision.counts * pomdp.rewards).sum()
        precision = float(default_precision(own, scale_of_contenders(pomdp, decision.belief[None], pomdp.rewards, own)))
        check = check_forward(
            oracle, Query(pomdp.rewards, tolerance=precision / 10, deadline=deadline, acceptable=precision)
        )
        regrets.append((check.regret, check.regret_bound, check.regret_bound - precision))
    regret, bound, unproven = np.max(regrets, axis=0).tolist()
    if unproven > regret:
        raise LimitError(f"The search for the best rival reached its limit. The regret is {regret:.6g} to {bound:.6g}.")
    return float(regret)


def _as_one_number(values: ArrayLike) -> ArrayLike:
    """Where it does not change, so that it fits a population with another horizon."""
    distinct = np.unique(values)
    return distinct if len(distinct) == 1 else values


def _by_term(program: InverseProgram, rewards: RewardsLike) -> Mapping[str, ArrayLike]:
    """NaN and None, which mark a reward that a program never used, become the known value."""
    pomdp, unknowns = program.pomdp, program.unknowns
    if isinstance(rewards, Result):
        return rewards.values_for(pomdp, rewards.record.unknown)
    if isinstance(rewards, pd.DataFrame):
        return _from_table(program, rewards)
    if isinstance(rewards, pd.Series) and set(rewards.index) <= set(pomdp.term_names):
        return {str(name): value for name, value in rewards.items()}
    if isinstance(rewards, Mapping):
        return rewards
    table = unknowns.rewards_or_known(_one_per_unknown(program, rewards))
    return {name: table[pomdp.term_names.index(name)] for name in unknowns.names}


def _from_table(program: InverseProgram, table: pd.DataFrame) -> dict[str, Floats]:
    """A result's table repeats the model's known rewards, which must not replace those of another process."""
    pomdp = program.pomdp
    if len(table) != pomdp.horizon:
        raise InputError(f"The table of rewards has {len(table)} rows. Give one for each of {pomdp.horizon} epochs.")
    if missing := [name for name in program.unknowns.names if name not in table]:
        raise InputError(f"The table of rewards lacks the unknown {missing[0]}. Give the result itself, or a mapping.")
    values = {}
    for name in map(str, table.columns):
        known = pomdp.term(name).value
        column = np.where(table[name].isna(), known, table[name])
        if name in program.unknowns.names or (column != known).any():
            values[name] = column
    return values


def _one_per_unknown(program: InverseProgram, rewards: ArrayLike | None) -> Floats:
    if rewards is None:
        rewards = [variable.value for variable in program.variables]
        if all(value is None for value in rewards):
            raise InputError("The model's variables have no values yet. Solve it first, or give the rewards.")
    if isinstance(rewards, pd.Series):  # labelled as the feasible set's columns are
        names = [variable.name for variable in program.variables]
        if not set(names) <= set(rewards.index):
            raise InputError(f"Label the rewards by their terms, or by their variables, such as {names[0]}.")
        rewards = rewards[names].to_numpy()
    try:
        return np.array(rewards, dtype=float).reshape(len(program.unknowns))
    except (TypeError, ValueError):
        raise InputError(
            f"Give the rewards by term, as in {{{program.unknowns.names[0]!r}: 0.5}}, or as {len(program.unknowns)} "
            "numbers in the order of model.reward."
        ) from None


def known_regret(recipe: Recipe, pomdp: POMDP, evidence: Sequence[Evidence]) -> tuple[float, float, float]:
    """What `Recipe.least_regret` does where every reward is known, and so there is no program."""
    limits = pomdp.defaults.value_bounds if recipe.value_bounds == "model" else recipe.value_bounds
    (low, high), rows, weights = limits or (-np.inf, np.inf), [], []
    for item in (item for item in evidence if item.weight):
        process = (item.process or pomdp).with_arithmetic(recipe.arithmetic)
        process.require_values()
        unknowns = Unknowns(process, (), may_be_none=True)
        for decision in resolve_evidence(unknowns, [replace(item, process=None)], None)[0].values():
            rivals = default_rivals(pomdp, [decision.reacts]) if recipe.rivals is None else recipe.rivals
            oracle = resolve_rivals(rivals, pomdp).oracle(decision)
            oracle = oracle.whole_policies if isinstance(oracle, TableDeviations) else oracle
            own = float(np.abs(decision.counts * process.rewards).sum())
            share = round_off.PRECISION if oracle.reacts else round_off.SEARCH  # that search is slow at the last digits
            precision = recipe.precision or share * scale_of_contenders(process, decision.belief, process.rewards, own)
            query = Query(
                process.rewards, recipe.margin - recipe.allowed_regret, (), precision / 10, acceptable=precision
            )
            check = check_forward(oracle, query, (), limits)
            if check.out_of_bounds or not low - precision <= decision.value(process.rewards) <= high + precision:
                return np.inf, np.inf, precision
            rows.append((check.shortfall, max(check.possible_shortfall, check.value_excess), precision))
            weights.append(item.weight)
    is_worst_case = resolve_objectives(recipe.objective or MinRegret())[0].name == MinMaxRegret.name
    regret, bound, precision = np.max(rows, axis=0) if is_worst_case else np.average(rows, 0, weights)
    return float(regret), float(bound), float(precision)
