"""Unknown probabilities in the Pyomo model, which make it nonlinear.

    model.parameter[name]                       a variable, within its bounds
    model.state_probability[b, history, s]      P(a listed policy is at this history, in the state s), from the belief b
    model.state_flow[b, history, s]             the equation that gives it from the epoch before

Values and gaps are then sums of reward x count x state_probability, in place of affine forms. Schedules that begin
alike share their histories.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyomo.environ as pyo

from pomdp_inverse.errors import InputError, LimitError
from pomdp_inverse.forward.counts import require_exact
from pomdp_inverse.inverse.components import PyomoExpression
from pomdp_inverse.inverse.evidence import Evidence
from pomdp_inverse.process.arrays import ModelArrays, Symbols, dot, is_number
from pomdp_inverse.process.discounting import factors_of
from pomdp_inverse.process.policies import Policy, Schedule, as_graph
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.rates import moves_from_rates
from pomdp_inverse.process.rebuilding import DISCOUNT_RATE
from pomdp_inverse.process.table import Table
from pomdp_inverse.rivals.oracle import Decision

if TYPE_CHECKING:
    from pomdp_inverse.inverse.program import InverseProgram

MAX_STATE_PROBABILITIES = 20_000
PROFILE_ADVICE = "Use `profile`, which takes any model and horizon."


def declare_parameters(program: InverseProgram, bounds: Mapping[str, tuple[float, float]]) -> None:
    """Put the parameters on the model, and restate each value and gap in them."""
    m, policies = program.model, program.rival_rows.policies
    m.parameter = pyo.Var(list(bounds), bounds=dict(bounds))
    m.state_probability = pyo.Var(pyo.Any, dense=False, bounds=(0, 1))
    m.state_flow = pyo.Constraint(pyo.Any, doc="the states' probabilities follow from the parameters")
    m.probability_limits = pyo.ConstraintList(doc="each probability lies from 0 to 1")
    process = _Process(program)
    for label, decision in program.decisions.items():
        value_of = functools.partial(process.value, label, process.start(decision))
        m.value[label] = own = value_of(decision.designated)
        keys = [key for key in m.comparisons if key[0] == label]
        for key in keys:
            m.gap[key] = program.pomdp.sign * (value_of(policies[key]) - own)
        if label in m.mean_gap:
            m.mean_gap[label] = pyo.quicksum(m.gap[key] for key in keys) / len(keys)
        for key in (key for key in m.component("bounded_policies") or () if key[0] == label):
            m.value_bounds[key] = pyo.inequality(
                m.value_limit["lower"], value_of(policies[key]), m.value_limit["upper"]
            )


def _symbolic(pomdp: POMDP, variables: Mapping[str, Any]) -> tuple[ModelArrays, int]:
    """The model in terms of `variables`, and how many of its epochs come before the window."""
    function = pomdp.function
    own = {name: variable for name, variable in variables.items() if name in function.parameters}
    if not own:
        dynamics, terms = pomdp.dynamics, [term._arrays for term in pomdp.terms]
        terms = [t if t.on_move is None else replace(t, on_move=dynamics.by_start_and_end(t.on_move)) for t in terms]
        return ModelArrays(dynamics.transition, None, dynamics.observation, np.empty((1, 0)), pomdp._factors, terms), 0
    if not hasattr(function.build, "symbolic"):
        raise InputError(
            f"Only a model file's expressions can become Pyomo's, and this model has none. {PROFILE_ADVICE}"
        )
    values = function.values | function.balanced(own)
    return function.build.symbolic(values, function.factors), pomdp.timeline.offset  # type: ignore[union-attr]


class _Process:
    """The program's process, with the parameters as variables."""

    def __init__(self, program: InverseProgram) -> None:
        self._program, self._pomdp, self._m = program, program.pomdp, program.model
        variables, function = dict(self._m.parameter.items()), self._pomdp.function
        self._model, self._offset = _symbolic(self._pomdp, variables)
        per_year, rates = self._pomdp.timeline.epochs_per_year, self._model.rates
        self._by_rates = None if rates is None else moves_from_rates(rates, self._pomdp.timeline, self._pomdp.states)
        usual = self._model.discount if function.discount_rate is None else self._pomdp._factors
        if DISCOUNT_RATE in variables and DISCOUNT_RATE not in function.parameters:
            usual = np.empty(1, dtype=object)
            usual[0] = (1 + variables[DISCOUNT_RATE]) ** (-1 / per_year)
        own = [term.discount_rate for term in self._model.terms]
        self._factors = [usual if rates is None else factors_of(rates, per_year) for rates in own]
        self._start = self._model.start[0].tolist()
        self._steps: dict[tuple[int, int], tuple[Symbols, list[Any]]] = {}
        self._masses: dict[tuple[str, str], list[Any]] = {}
        entries = [*self._start]
        for array in (self._model.transition, self._model.observation):
            entries += [entry for epoch in range(self._pomdp.horizon) for entry in self._at(array, epoch).flat]
        for entry in {str(entry): entry for entry in entries if not is_number(entry)}.values():
            self._m.probability_limits.add(pyo.inequality(0, entry, 1))

    def _at(self, array: Symbols, epoch: int) -> Any:
        return _spread(array, self._offset + epoch)

    def start(self, decision: Decision) -> list[Any]:
        if decision.belief is not decision.pomdp.start or not self._start:
            return list(decision.belief.tolist())
        if not self._offset:
            return list(self._start)
        if all(map(is_number, [*self._start, *self._idle_entries()])):
            return list(decision.belief.tolist())
        raise InputError("The belief at the window's start depends on the unknown parameters. Give a belief.")

    def _idle_entries(self) -> list[Any]:
        arrays = [self._model.transition] + [self._model.observation] * (self._model.transition.shape[2] > 1)
        return [entry for array in arrays for entry in array[: self._offset, self._pomdp.idle].flat]

    def value(self, belief: str, start: list[Any], policy: Policy) -> PyomoExpression:
        if isinstance(policy, Table):
            raise InputError(f"The Pyomo model cannot have both unknown parameters and a table. {PROFILE_ADVICE}")
        graph, total, masses = as_graph(policy, self._pomdp.observations), 0.0, {0: start}
        for epoch, choices in enumerate(graph.choices):
            inflows: dict[int, list[tuple[list[Any], Symbols]]] = {}
            for node, mass in masses.items():
                kernel, earned = self._step(epoch, int(choices[node]))
                total = total + dot(mass, earned)
                for target in set(graph.successors[epoch][node].tolist()):
                    seen = graph.successors[epoch][node] == target
                    inflows.setdefault(target, []).append(
                        (mass, kernel[:, -1] if seen.all() else kernel[:, :-1][:, seen].sum(axis=1))
                    )
            if epoch + 1 < len(graph):
                masses = {
                    node: self._mass(belief, _history(policy, epoch, node), flows) for node, flows in inflows.items()
                }
        return total

    def _mass(self, belief: str, history: str, inflows: list[tuple[list[Any], Symbols]]) -> list[Any]:
        """A variable for each state whose probability depends on the parameters."""
        if (belief, history) not in self._masses:
            mass = self._masses[belief, history] = []
            for number, state in enumerate(self._pomdp.states):
                flow = sum(dot(before, moves[:, number]) for before, moves in inflows)
                if not is_number(flow):
                    variable = self._m.state_probability[belief, history, state]
                    self._m.state_flow[belief, history, state] = variable == flow
                mass.append(flow if is_number(flow) else variable)
            if len(self._m.state_probability) > MAX_STATE_PROBABILITIES:
                raise LimitError(
                    f"The rivals need over {MAX_STATE_PROBABILITIES:,} state probabilities. {PROFILE_ADVICE}"
                )
        return self._masses[belief, history]

    def _step(self, epoch: int, action: int) -> tuple[Symbols, list[Any]]:
        """P(observation, next state | state), with the sum over observations as one more; and the rewards."""
        if (epoch, action) not in self._steps:
            kernel = self._kernel(epoch, action)
            earned = [self._earned(epoch, action, state, kernel[state]) for state in range(len(kernel))]
            self._steps[epoch, action] = kernel, earned
        return self._steps[epoch, action]

    def _kernel(self, epoch: int, action: int) -> Symbols:
        model, n_states, n_signals = self._model, len(self._pomdp.states), len(self._pomdp.observations)
        moves, signals = self._at(model.transition, epoch)[action], self._at(model.observation, epoch)[action]
        if self._by_rates is not None:
            rates = _spread(self._at(self._by_rates, epoch), action)
            pairs = zip(*np.broadcast_arrays(moves, rates), strict=True)
            moves = np.array(
                [[[dot(row, column) for column in later.T] for row in first] for first, later in pairs], object
            )
        kernel = np.empty((n_states, n_signals + 1, n_states), dtype=object)
        sees_next = self._pomdp.dynamics.order == "move-then-observe"
        for state, seen, following in np.ndindex(n_states, n_signals, n_states):
            chance = signals[following if sees_next else state, seen]
            kernel[state, seen, following] = dot([chance], [_spread(moves, seen)[state, following]])
        kernel[:, -1] = moves[0] if len(moves) == 1 else kernel[:, :-1].sum(axis=1)
        return kernel

    def _earned(self, epoch: int, action: int, state: int, kernel: Symbols) -> Any:
        pomdp, total = self._pomdp, 0.0
        for term, symbolic, factors in zip(pomdp.terms, self._model.terms, self._factors, strict=True):
            is_given = term.name in self._program.unknowns.names or term.name in pomdp.function.held_terms
            reward = self._program.reward(term.name, epoch) if is_given else self._at(symbolic.value, epoch)
            pattern = self._at(symbolic.pattern, epoch)
            if term.terminal:
                is_last = epoch == pomdp.horizon - 1
                count = _mean(pattern[None], kernel) if is_last else 0.0
            else:
                pattern = _spread(pattern, action)  # [state, observation]
                count = _mean(_spread(pattern, state)[:, None], kernel)
                count = (count + _mean(pattern.T, kernel)) / 2 if term.half_cycle else count
                for counts in (symbolic.on_move, symbolic.at_end):
                    if counts is not None:
                        count = count + _mean(_spread(_spread(self._at(counts, epoch), action), state), kernel)
            total = total + dot([self._weight(factors, epoch + term.terminal)], [dot([reward], [count])])
        return total

    def _weight(self, factors: Symbols, epoch: int) -> Any:
        """What a reward at this epoch is worth at the window's first."""
        if len(factors) == 1:
            return factors.item() ** epoch
        return math.prod(factors[self._offset :][:epoch].tolist())


def _spread(array: Symbols, index: int) -> Any:
    """Along a first axis that may have the length 1, and then stands for all."""
    return array[index if len(array) > 1 else 0]


def _mean(counts: Symbols, kernel: Symbols) -> Any:
    """Of counts [observation or 1, next state or 1], under one state's row of a kernel."""
    if counts.size == 1:
        return counts.item()
    chances = kernel[-1:] if len(counts) == 1 else kernel[:-1]
    return dot(np.broadcast_to(counts, chances.shape).flat, chances.flat)


def _history(policy: Policy, epoch: int, node: int) -> str:
    return ",".join(policy.actions[: epoch + 1]) if isinstance(policy, Schedule) else f"{policy}, {epoch + 1}, {node}"


def check_for_parameters(pomdp: POMDP, evidence: Sequence[Evidence], generate: bool | None) -> None:
    require_exact(pomdp, "Unknown parameters need")
    faults = {
        "an infinite horizon": pomdp.timeline.is_endless,
        "generated rows": generate,
        "several processes": any(item.process is not None for item in evidence),
        "a policy on the belief": any(pomdp.follows_the_belief(item.policy) for item in evidence),
    }
    for fault in (fault for fault, applies in faults.items() if applies):
        raise InputError(f"The Pyomo model cannot have both unknown parameters and {fault}. {PROFILE_ADVICE}")


def off_any_coincidence(pomdp: POMDP, bounds: Mapping[str, tuple[float, float]]) -> POMDP:
    """The model at nearby values, where a rival ties with the policy only if it does so at all values."""
    odd = {
        name: 0.99 * np.clip(pomdp.value_of(name), low, high) + 0.01 * (low + (high - low) / math.e)
        for name, (low, high) in bounds.items()
    }
    with suppress(InputError):
        return pomdp.with_parameters(odd) if odd else pomdp
    return pomdp
