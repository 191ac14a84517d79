"""Plots, which need matplotlib. Each function draws on the axes `ax`, or else on new ones, and returns them."""

# ruff: noqa: E402
from pomdp_inverse.errors import require_extra

require_extra("matplotlib", "plot")

from pomdp_inverse.plots.economics import acceptability, evpi, frontier, schedules, trace
from pomdp_inverse.plots.imputed import feasible_set, profile, recommendation, rewards, samples
from pomdp_inverse.plots.policies import belief_tree, policy_graph, policy_map
from pomdp_inverse.plots.studies import convergence, held_out, spread, tornado, tradeoff

__all__ = [
    "acceptability",
    "belief_tree",
    "convergence",
    "evpi",
    "feasible_set",
    "frontier",
    "held_out",
    "policy_graph",
    "policy_map",
    "profile",
    "recommendation",
    "rewards",
    "samples",
    "schedules",
    "spread",
    "tornado",
    "trace",
    "tradeoff",
]
