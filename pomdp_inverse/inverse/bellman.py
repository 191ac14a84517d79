"""The inverse program of a table in an MDP, in Pyomo, where the states' values are variables.

    subject to  V[s] = Q[s, table[s]]                  for each state s                 (evaluation)
                gap[s, a] = sign (Q[s, a] - Q[s, table[s]])
                gap[s, a] >= required_gap              for each other action a          (optimality)

    where       Q[s, a] = r(s, a) + discount * sum over s' of P(s' | s, a) V[s']

r(s, a) is affine in the unknown rewards. A gap is the difference of two Qs, so whatever two actions share drops out of
its row. For a long-run average there is no discount, the `gain` is taken from each Q, and the first state's V is 0.
With few unknowns the evaluation equations are solved beforehand, and `gap[s, a]` has the rewards alone.

The least regret adds a variable `loss[s]`, by which the optimal value V*[s] is better than V[s]. V* must obey every
Bellman inequality, and in terms of the gaps those are

                gap[s, a] + loss[s] - discount * sum over s' of P(s' | s, a) loss[s'] >= 0    for every action a
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr import LinearExpression, MonomialTermExpression

from pomdp_inverse.inverse.components import InverseModel, PyomoBlock, PyomoExpression, PyomoVariable, constraint_of
from pomdp_inverse.process.sparse import Sparse, compressed, scipy_sparse
from pomdp_inverse.rivals.one_step.tables import TableDeviations
from pomdp_inverse.solvers.matrix import ROUND_OFF

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram


class BellmanRows:
    """One table's gaps, as expressions in the rewards and in the variables that `declare_state_values` adds."""

    def __init__(self, m: InverseModel, oracle: TableDeviations) -> None:
        pomdp, sparse = oracle.decision.pomdp, scipy_sparse()
        self.states = [oracle.label(place) for place in range(len(oracle.own_pairs))]
        self._model, self._oracle = m, oracle
        earned = sparse.vstack([oracle.earned_forms(epoch) for epoch in range(pomdp.horizon)], format="csr")
        gain = compressed(np.full((earned.shape[0], int(pomdp.average)), -1.0))
        advantages = pomdp.sign * sparse.hstack([earned[:, :-1], oracle.steps, gain, earned[:, -1:]], format="csr")
        self._own = advantages[oracle.own_pairs]  # Q - V, as [place, variable + 1]
        others, own = advantages[oracle.pairs], self._own[oracle.places_of(oracle.pairs)]
        self._gaps = (others - own).multiply(abs(others - own) > ROUND_OFF * abs(own)).tocsr()

    def residuals(self) -> list[PyomoExpression]:
        """By state, what the evaluation equations hold at 0."""
        return self._expressions(self._own)

    def gaps(self, numbers: Sequence[int]) -> list[PyomoExpression]:
        return self._expressions(self._gaps[numbers])

    def mean_gap(self) -> PyomoExpression:
        return self._expressions(compressed(self._gaps.mean(axis=0)[None]))[0]

    def _expressions(self, rows: Sparse) -> list[PyomoExpression]:
        return linear_expressions(rows[:, :-1], self._variables(), rows[:, -1:].toarray().ravel().tolist())

    def _variables(self) -> list[PyomoVariable]:
        m, decision = self._model, self._oracle.decision
        gain = [m.gain[decision.label]] if decision.pomdp.average else []
        return [*m.reward.values(), *(m.state_value[state] for state in self.states), *gain]


def declare_state_values(m: InverseModel, oracles: Mapping[str, TableDeviations]) -> dict[str, BellmanRows]:
    """The values of these tables, by their beliefs' labels, and the equations that determine them."""
    rows = {label: BellmanRows(m, oracle) for label, oracle in oracles.items()}
    m.state_value = pyo.Var([state for table in rows.values() for state in table.states])
    if averaged := [label for label, oracle in oracles.items() if oracle.decision.pomdp.average]:
        m.gain = pyo.Var(averaged)
        for label in averaged:
            m.state_value[rows[label].states[0]].fix(0)
    residuals = (zip(table.states, table.residuals(), strict=True) for table in rows.values())
    m.evaluation = constraint_of({state: residual == 0 for state, residual in itertools.chain(*residuals)})
    return rows


def declare_loss(program: InverseProgram, block: PyomoBlock, oracle: TableDeviations, regret: PyomoVariable) -> None:
    """Let a table's gaps fall, as far as that loses no more than `regret` from the start. Every rival needs its row."""
    m, decision = program.model, oracle.decision
    states = [oracle.label(place) for place in range(len(oracle.own_pairs))]
    block.loss = pyo.Var(states, within=pyo.Reals if decision.pomdp.average else pyo.NonNegativeReals, initialize=0)
    m.scaling_factor.update((loss, m.scaling_factor[regret]) for loss in block.loss.values())
    losses, per_epoch = list(block.loss.values()), regret if decision.pomdp.average else 0
    without_a_row = {}

    rivals = oracle.all_rivals()
    for rival, slack in zip(rivals, linear_expressions(-oracle.steps[oracle.pairs], losses), strict=True):
        if (key := oracle._key(rival)) in m.optimality:
            m.rival_relaxation[key] = m.rival_relaxation[key].expr + slack + per_epoch
        else:
            without_a_row[key] = slack + per_epoch >= 0
    block.equivalent_actions = constraint_of(without_a_row)
    own = zip(states, linear_expressions(-oracle.steps[oracle.own_pairs], losses), strict=True)
    block.own_actions = constraint_of({state: slack + per_epoch >= 0 for state, slack in own})
    if decision.pomdp.average:
        losses[0].fix(0)
    else:
        (from_the_start,) = linear_expressions(compressed(decision.belief[None]), losses)
        block.from_the_start = pyo.Constraint(expr=regret >= from_the_start)


def linear_expressions(
    matrix: Sparse, variables: Sequence[PyomoVariable], constants: Sequence[float] | None = None
) -> list[PyomoExpression]:
    """Each row times the `variables`, as one flat expression. That is much quicker to build and compile than a sum."""
    matrix.eliminate_zeros()
    factors = zip(matrix.data.tolist(), map(variables.__getitem__, matrix.indices.tolist()), strict=True)
    terms, ends = [MonomialTermExpression(pair) for pair in factors], matrix.indptr.tolist()
    constants = [0.0] * matrix.shape[0] if constants is None else constants
    return [
        LinearExpression([constant, *terms[a:b]]) for constant, a, b in zip(constants, ends, ends[1:], strict=False)
    ]
