"""Plots, which need matplotlib. Each function draws on the axes `ax`, or on new ones, and returns them."""

from pomdp_inverse.errors import require_extra

require_extra("matplotlib", "plot")

from pomdp_inverse.report.plots.economics import acceptability, evpi, frontier, schedules, trace  # noqa: E402
from pomdp_inverse.report.plots.imputed import feasible_set, rewards  # noqa: E402
from pomdp_inverse.report.plots.learning import convergence, held_out  # noqa: E402
from pomdp_inverse.report.plots.policies import belief_tree, policy_graph, policy_map  # noqa: E402
from pomdp_inverse.report.plots.questions import profile, recommendation, samples  # noqa: E402
from pomdp_inverse.report.plots.studies import spread, tornado, tradeoff  # noqa: E402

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
