"""Tables of rewards, as one term for each state or for each action and state."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pomdp_inverse.errors import LIMITS, InputError, LimitError, check_count
from pomdp_inverse.process.arrays import Bools, Floats, frozen
from pomdp_inverse.process.dynamics import Dynamics
from pomdp_inverse.process.terms import Bounds, Cell, Term


def terms_on_table(dynamics: Dynamics, table: Floats, has_a_term: Bools, bounds: Bounds | None) -> list[Term]:
    """A term for each chosen entry of `table`: named STATE if that is [state], or ACTION@STATE if [action, state]."""
    check_count("reward terms", int(has_a_term.sum()))
    size, places = (len(dynamics.actions), len(dynamics.states)), np.argwhere(has_a_term).tolist()
    if table.ndim == 1:
        names, cells = [dynamics.states[s] for (s,) in places], [Cell(None, s, size) for (s,) in places]
    else:
        names = [f"{dynamics.actions[a]}@{dynamics.states[s]}" for a, s in places]
        cells = [Cell(a, s, size) for a, s in places]
    # They are checked together, since there can be many.
    is_known = ~np.isnan(table[has_a_term])
    values, terms = frozen(np.where(is_known, table[has_a_term], 0.0)[:, None], "The values"), []
    shared = vars(Term(names[0], cells[0], bounds=bounds)) if names else {}
    for name, cell, value, valued in zip(names, cells, values, is_known.tolist(), strict=True):
        terms.append(term := object.__new__(Term))
        vars(term).update(shared, name=name, label=name, singular=name, pattern=cell, value=value, valued=valued)
    return terms


def terms_of_an_mdp(dynamics: Dynamics, rewards: Any, bounds: Bounds | None, is_a_total: bool) -> tuple[Term, ...]:
    """The `rewards` of `POMDP.from_mdp`. A barred action gets no term, and nor does the end of a total."""
    if isinstance(rewards, Term) or (isinstance(rewards, Sequence) and any(isinstance(r, Term) for r in rewards)):
        terms = (rewards,) if isinstance(rewards, Term) else tuple(rewards)
        if bounds is not None or not all(isinstance(term, Term) for term in terms):
            raise InputError("With Terms as the rewards, give nothing else in their list, and each its own `bounds`.")
        return terms
    table, size = frozen(rewards, "rewards"), (len(dynamics.actions), len(dynamics.states))
    if table.shape not in (size, size[1:]):
        turned = " It looks like [state, action], so transpose it." * (table.shape == size[::-1])
        raise InputError(
            f"rewards has the shape {table.shape}. Give it the axes [state], which is {size[1:]}, or [action, state], "
            f"which is {size}.{turned}"
        )
    has_a_term = np.ones(table.shape, dtype=bool) if dynamics.barred is None or table.ndim == 1 else ~dynamics.barred
    for *action, state in np.argwhere(np.isinf(table) & has_a_term)[:1]:
        under = "".join(f" under {dynamics.actions[a]}" for a in action)
        raise InputError(f"The reward in {dynamics.states[state]}{under} is infinite. Bar an action with `allowed`.")
    if is_a_total:
        has_a_term = has_a_term & ~(dynamics.absorbing & (np.nan_to_num(table) == 0))
    if has_a_term.sum() > LIMITS["reward terms"]:
        raise LimitError(
            f"rewards would make {has_a_term.sum():,} terms, past the limit of {LIMITS['reward terms']:,}. Give a few "
            'Terms instead, such as [Term("reward", rewards, value=1)] for rewards by [action, state].'
        )
    return tuple(terms_on_table(dynamics, table, has_a_term, bounds))
