"""The regret of the designated policies under any rewards, by a forward solve."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pomdp_inverse.errors import InputError, LimitError
from pomdp_inverse.forward.evaluation import value_scale
from pomdp_inverse.inverse.components import belief_weights
from pomdp_inverse.inverse.formulation import Formulation
from pomdp_inverse.inverse.result import Result
from pomdp_inverse.inverse.rivals.oracle import Query
from pomdp_inverse.inverse.solve.forward_check import check_forward
from pomdp_inverse.inverse.solve.verdict import default_precision
from pomdp_inverse.process.arrays import Floats

RewardsLike = Mapping[str, ArrayLike] | pd.DataFrame | Result | ArrayLike | None


def find_regret(program: Formulation, rewards: RewardsLike, deadline: float) -> float:
    """What `InverseProgram.regret` does."""
    given, regrets = _by_term(program, rewards), []
    for label in belief_weights(program.model):
        oracle = program.rival_rows.oracles[label]
        decision = oracle.decision
        pomdp = decision.pomdp.with_values({name: _as_one_number(values) for name, values in given.items()})
        pomdp.require_values()
        own = np.abs(decision.counts * pomdp.rewards).sum()
        precision = float(default_precision(own, value_scale(pomdp, decision.belief[None], pomdp.rewards)))
        check = check_forward(oracle, Query(pomdp.rewards, tolerance=precision / 10, deadline=deadline))
        regrets.append((check.regret, check.regret_bound, check.regret_bound - precision))
    regret, bound, unproven = np.max(regrets, axis=0).tolist()
    if unproven > regret:
        raise LimitError(f"The search for the best rival reached its limit. The regret is {regret:.6g} to {bound:.6g}.")
    return float(regret)


def _as_one_number(values: ArrayLike) -> ArrayLike:
    """Where it does not change, so that it fits a population with another horizon."""
    distinct = np.unique(values)
    return distinct if len(distinct) == 1 else values


def _by_term(program: Formulation, rewards: RewardsLike) -> Mapping[str, ArrayLike]:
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


def _from_table(program: Formulation, table: pd.DataFrame) -> dict[str, Floats]:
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


def _one_per_unknown(program: Formulation, rewards: ArrayLike | None) -> Floats:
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
