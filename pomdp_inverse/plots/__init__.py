"""Plots, which need matplotlib. Each function draws on the axes `ax`, or else on new ones, and returns them."""

# ruff: noqa: E402
from pomdp_inverse.errors import require_extra

require_extra("matplotlib", "plot")

from pomdp_inverse.plots.calibration import fit, posterior
from pomdp_inverse.plots.economics import (
    acceptability,
    best_members,
    events,
    evpi,
    frontier,
    implied_prices,
    schedules,
    trace,
)
from pomdp_inverse.plots.grid import grid
from pomdp_inverse.plots.guidelines import flow_chart
from pomdp_inverse.plots.imputed import feasible_set, profile, recommendation, rewards, samples
from pomdp_inverse.plots.policies import belief_tree, histories, policy_graph, policy_map
from pomdp_inverse.plots.studies import convergence, held_out, icer_tornado, predicted, spread, tornado, tradeoff

__all__ = [
    "acceptability",
    "belief_tree",
    "best_members",
    "convergence",
    "events",
    "evpi",
    "feasible_set",
    "fit",
    "flow_chart",
    "frontier",
    "grid",
    "held_out",
    "histories",
    "icer_tornado",
    "implied_prices",
    "policy_graph",
    "policy_map",
    "posterior",
    "predicted",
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
