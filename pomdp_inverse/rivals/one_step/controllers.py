"""One-step deviations from a controller: at a belief that it reaches, any action, and any node after each observation.

The value of such a deviation is a sum with one term for each observation. So the best one is found observation by
observation, where they are too many to list.
"""

import heapq
import itertools
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pomdp_inverse.errors import InputError, check_array
from pomdp_inverse.forward.scale import difference
from pomdp_inverse.forward.stationary import chain_of
from pomdp_inverse.process.arrays import Bools, Floats, Ints, without_round_off
from pomdp_inverse.process.policies import PolicyGraph, Schedule, as_graph
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.rivals.one_step.base import ROUNDINGS, Deviations
from pomdp_inverse.rivals.oracle import RIVALS_PER_ROUND, Decision, Deviation, Query, Separation
from pomdp_inverse.solvers.matrix import ROUND_OFF
from pomdp_inverse.wording import describe_beliefs, rather_than

MAX_BELIEFS = 200
_MOST_LISTED = 50_000


class ControllerDeviations(Deviations):
    """A *place* is a node with a belief. Of more than `MAX_BELIEFS`, the likeliest are taken."""

    def __init__(self, decision: Decision, policy: Schedule | PolicyGraph) -> None:
        super().__init__(decision)
        pomdp = decision.pomdp
        self._graph = as_graph(policy, pomdp.observations)
        self._nodes, self._beliefs = _places(pomdp, self._graph, decision.belief)
        shape = len(self._nodes), len(pomdp.actions), len(pomdp.observations), max(len(pomdp.states), self._graph.size)
        check_array("The one-step deviations", shape, "Use a smaller controller.")
        weighted = self._beliefs * pomdp._carried
        by_action = [pomdp.dynamics.joint(0, weighted, np.full(len(weighted), a)) for a in range(len(pomdp.actions))]
        self._outcomes = np.stack(by_action, axis=1)  # [place, action, observation, next state]
        self._can_see = np.asarray(self._outcomes.any(axis=3))
        self.count = sum(self._graph.size**n for n in self._can_see.sum(axis=2).ravel().tolist()) - len(self._nodes)
        self.can_list_all = self.count <= _MOST_LISTED

    def _following(self, place: int, action: int, nodes: Sequence[int] | Ints) -> tuple[int, ...]:
        """By observation, the next node; -1 after one that cannot occur."""
        return tuple(np.where(self._can_see[place, action], nodes, -1).tolist())

    @cached_property
    def _listed(self) -> list[Deviation]:
        (actions, successors), listed = self._graph._layer(0), list[Deviation]()
        for place, action in np.ndindex(self._can_see.shape[:2]):
            own = actions[self._nodes[place]], self._following(place, action, successors[self._nodes[place]])
            choices = [range(self._graph.size) if can else [-1] for can in self._can_see[place, action]]
            others = (following for following in itertools.product(*choices) if (action, following) != own)
            listed += [Deviation(number, place, action, nodes) for number, nodes in enumerate(others, len(listed))]
        return listed

    def _deviation(self, number: int) -> Deviation:
        return self._listed[number]

    def _name(self, node: int) -> str:
        return self._graph.node_names[node] if self._graph.node_names else str(node)

    def _then(self, rival: Deviation) -> str:
        seen = zip(self.decision.pomdp.observations, rival.following, strict=True)
        return ", ".join(f"{self._name(node)} after {observation}" for observation, node in seen if node >= 0)

    def _key(self, rival: Deviation) -> tuple[str, str]:
        place = f"{self.prefix}belief {rival.place} in node {self._name(self._nodes[rival.place])}"
        return place, f"{self.decision.pomdp.actions[rival.action]}, then {self._then(rival)}"

    def describe(self, rival: Deviation) -> str:
        pomdp, node = self.decision.pomdp, self._nodes[rival.place]
        belief = describe_beliefs({"": dict(zip(pomdp.states, self._beliefs[rival.place], strict=True))}, "")
        own = self._graph.choices[0][node]
        change = "" if rival.action == own else f"{rather_than(pomdp, rival.action, own)}, and "
        return f"in node {self._name(node)} at the belief {belief}: {change}go to {self._then(rival)}"

    def _parts(self, costs: Floats) -> tuple[Floats, Floats, Floats]:
        """The parts of the gaps under `costs` [action, state, case].

        Returns:
            The part before the observation, as [place, action, case]. What each next node adds, as [place, action,
            observation, node, case]. And each case's size.
        """
        found, n_nodes = chain_of(self.decision.pomdp, self._graph, None), self._graph.size
        shape = (*self._can_see.shape, n_nodes, costs.shape[-1])
        check_array("The one-step deviations", shape, "Use fewer nodes or unknowns.")
        values, gain = found.chain.values(costs[found.actions, found.states])
        values = values.reshape(n_nodes, *costs.shape[1:])
        own = np.einsum("ps,psc->pc", self._beliefs, values[self._nodes]) + gain
        now = np.tensordot(self._beliefs, costs, (1, 1)) - own[:, None]
        sizes = np.abs(values).max(axis=(0, 1)) + np.abs(costs).max(axis=(0, 1))
        return now, np.tensordot(self._outcomes, values, (3, 1)), sizes

    def _gaps(self, rivals: Sequence[Deviation], now: Floats, later: Floats) -> Floats:
        """[rival, case]."""
        places, actions = (np.array([rival[field] for rival in rivals], dtype=np.intp) for field in (1, 2))
        following = np.array([rival.following for rival in rivals], dtype=np.intp).reshape(len(rivals), later.shape[2])
        return np.asarray(
            sum((later[places, actions, z, nodes] for z, nodes in enumerate(following.T)), now[places, actions])
        )

    def _under(self, rewards: Floats) -> tuple[Floats, Floats]:
        return self._parts(self.decision.pomdp.stage_costs(rewards)[0, ..., None])[:2]

    @cached_property
    def _form_parts(self) -> tuple[Floats, Floats, Floats]:
        pomdp, width = self.decision.pomdp, len(self.decision.unknowns) + 1
        check_array("The nodes' values", (max(self._graph.size, len(pomdp.actions)), len(pomdp.states), width))
        return self._parts(pomdp.sign * self.earned_forms(0).toarray().reshape(len(pomdp.actions), -1, width))

    def _forms_of(self, rivals: Sequence[Deviation]) -> Floats:
        now, later, sizes = self._form_parts
        return difference(self._gaps(rivals, now, later), np.zeros(1), sizes, ROUNDINGS)

    @property
    def _form_errors(self) -> Floats:
        return ROUNDINGS * ROUND_OFF * self._form_parts[2]

    def _gaps_of(self, rivals: Sequence[Deviation], rewards: Floats) -> Floats:
        return self._gaps(rivals, *self._under(rewards))[:, 0]

    def _solve_forward(self, rewards: Floats) -> Floats:
        """Of too many to list, each action's deviation to the node after each observation that is worst for it."""
        now, later = self._under(rewards)
        if self.can_list_all:
            return self._gaps(self._listed, now, later)[:, 0]
        return np.asarray(now + later.max(axis=3).sum(axis=2)).ravel()

    @cached_property
    def is_equivalent(self) -> Bools:
        return np.asarray(~self._forms_of(self.all_rivals()).any(axis=1))

    @cached_property
    def n_choices(self) -> int:
        if not self.can_list_all:
            return len(self._nodes)
        return len({rival.place for rival in itertools.compress(self._listed, ~self.is_equivalent)})

    def separate(self, query: Query) -> Separation:
        if self.can_list_all:
            return super().separate(query)
        if query.excluded or 0 < query.required_gap < np.inf:
            raise InputError(
                f"The controller has over {_MOST_LISTED:,} one-step deviations, too many for a margin or for an "
                "objective that widens or relaxes each gap. Do without that, or use a smaller controller."
            )
        now, later = self._under(query.rewards)
        gaps, nodes = (now + later.min(axis=3).sum(axis=2))[..., 0], later[..., 0].argmin(axis=3)
        smallest = zip(*np.unravel_index(gaps.ravel().argsort()[:RIVALS_PER_ROUND], gaps.shape), strict=True)
        rivals = [Deviation(-1, int(p), int(a), self._following(p, a, nodes[p, a])) for p, a in smallest]
        return Separation(rivals, float(gaps.min()))

    def mean_gap(self) -> Floats:
        now, later, sizes = self._form_parts
        n_seen, total = self._can_see.sum(axis=2), self.count or 1
        shares = np.array([self._graph.size**n / total for n in n_seen.ravel().tolist()]).reshape(n_seen.shape)
        return difference(np.tensordot(shares, now + later.mean(axis=3).sum(axis=2)), np.zeros(1), sizes, ROUNDINGS)


def _places(pomdp: POMDP, graph: PolicyGraph, start: Floats) -> tuple[Ints, Floats]:
    """The nodes, and their beliefs [place, state], from the likeliest history on."""
    (actions, successors), order = graph._layer(0), itertools.count()
    waiting, found = [(-1.0, next(order), 0, start)], dict[tuple[int, bytes], tuple[int, Floats]]()
    while waiting and len(found) < MAX_BELIEFS:
        weight, _, node, belief = heapq.heappop(waiting)
        if (key := (node, without_round_off(belief).tobytes())) not in found:
            found[key] = node, belief
            joint = pomdp.dynamics.joint(0, belief[None] * pomdp._carried, actions[[node]])[0]
            for seen in np.flatnonzero(joint.any(axis=1)).tolist():
                chance = float(joint[seen].sum())
                heapq.heappush(
                    waiting, (weight * chance, next(order), int(successors[node, seen]), joint[seen] / chance)
                )
    nodes, beliefs = zip(*found.values(), strict=True)
    return np.array(nodes), np.array(beliefs)
