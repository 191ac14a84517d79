"""A generated set of rivals: the schedules whose tests are some epochs apart."""

import heapq
from dataclasses import dataclass

import numpy as np

import pomdp_inverse as pi


@dataclass
class Spaced(pi.rivals.Generated):
    """Every schedule with at least `rest` idle epochs after each test."""

    rest: int
    is_quick = True  # so that ranges are exact by default
    depends_on_policy = False  # so that `compare` traces one frontier for all its policies

    @property
    def description(self):
        return f"schedules that rest for {self.rest} or more epochs after a test"

    def best(self, decision, rewards, excluded):
        """A best-first search. Its bound on the cost to go is that of someone who sees the state."""
        pomdp, costs = decision.pomdp, decision.pomdp.stage_costs(rewards)
        to_go = np.zeros((pomdp.horizon + 1, len(pomdp.states)))
        for t in reversed(range(pomdp.horizon)):
            to_go[t] = (costs[t] + pomdp.moves(t) @ to_go[t + 1]).min(axis=0)

        queue = [(0.0, (), 0.0, decision.belief)]  # the bound, the actions, their cost, the states' probabilities
        while queue:
            _, actions, cost, states = heapq.heappop(queue)
            t = len(actions)
            if t == pomdp.horizon:
                if actions not in excluded:
                    return actions
                continue
            is_resting = any(action != pomdp.idle for action in actions[max(0, t - self.rest) :])
            for action in [pomdp.idle] if is_resting else range(len(pomdp.actions)):
                so_far, after = cost + costs[t, action] @ states, states @ pomdp.moves(t)[action]
                heapq.heappush(queue, (so_far + after @ to_go[t + 1], (*actions, action), so_far, after))
        return None

    def latex(self):
        return rf"\{{ \varphi : \text{{its tests are over {self.rest} epochs apart}} \}}"


if __name__ == "__main__":
    pomdp = pi.load("breast_cancer").window(ages=(50, 59))
    print(pi.InverseProgram(pomdp, "uspstf-2009", unknown="mammogram", rivals=Spaced(rest=2)).solve())
