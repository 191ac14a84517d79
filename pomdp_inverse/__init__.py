"""Inverse POMDPs: the rewards that make a recommended policy the best one."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pomdp_inverse.errors import InputError as InputError
    from pomdp_inverse.errors import LimitError as LimitError
    from pomdp_inverse.errors import SolverError as SolverError
    from pomdp_inverse.formats.cassandra_writer import write_pomdp as write_pomdp
    from pomdp_inverse.formats.catalog import load as load
    from pomdp_inverse.formats.policy_files import read_policy as read_policy
    from pomdp_inverse.formats.policy_files import write_policy as write_policy
    from pomdp_inverse.forward.coefficients import coefficients as coefficients
    from pomdp_inverse.forward.evaluation import evaluate as evaluate
    from pomdp_inverse.forward.evaluation import optimize as optimize
    from pomdp_inverse.forward.qmdp import qmdp as qmdp
    from pomdp_inverse.forward.tree import BeliefTree as BeliefTree
    from pomdp_inverse.forward.tree import update_belief as update_belief
    from pomdp_inverse.inverse import blocks as blocks
    from pomdp_inverse.inverse import formulas as formulas
    from pomdp_inverse.inverse import objectives as objectives
    from pomdp_inverse.inverse import rivals as rivals
    from pomdp_inverse.inverse.evidence import Evidence as Evidence
    from pomdp_inverse.inverse.program import InverseProgram as InverseProgram
    from pomdp_inverse.inverse.result import Result as Result
    from pomdp_inverse.learning import risk as risk
    from pomdp_inverse.learning.pipeline import learn as learn
    from pomdp_inverse.process.belief_rules import BeliefRule as BeliefRule
    from pomdp_inverse.process.belief_rules import Threshold as Threshold
    from pomdp_inverse.process.controllers import Controller as Controller
    from pomdp_inverse.process.controllers import PolicyGraph as PolicyGraph
    from pomdp_inverse.process.controllers import Rule as Rule
    from pomdp_inverse.process.features import with_features as with_features
    from pomdp_inverse.process.parameters import Parameter as Parameter
    from pomdp_inverse.process.pomdp import POMDP as POMDP
    from pomdp_inverse.process.schedules import Schedule as Schedule
    from pomdp_inverse.process.terms import Term as Term
    from pomdp_inverse.process.timeline import Timeline as Timeline
    from pomdp_inverse.report import plots as plots
    from pomdp_inverse.report.learning_files import write_learned as write_learned
    from pomdp_inverse.solvers.solver import Solver as Solver
    from pomdp_inverse.studies.comparison.run import compare as compare
    from pomdp_inverse.studies.decisions.recommend import recommend as recommend
    from pomdp_inverse.studies.decisions.sampling import sample_rewards as sample_rewards
    from pomdp_inverse.studies.profile import profile as profile
    from pomdp_inverse.studies.sensitivity.draws import draw_models as draw_models
    from pomdp_inverse.studies.sensitivity.run import sensitivity as sensitivity
    from pomdp_inverse.studies.sweep.run import Sweep as Sweep
    from pomdp_inverse.studies.sweep.run import sweep as sweep
    from pomdp_inverse.studies.validation import policy_map as policy_map
    from pomdp_inverse.studies.validation import round_trip as round_trip

# Names load on first use, so that the help and the forward commands do not wait for Pyomo.
_NAMES = {
    "errors": ("InputError", "LimitError", "SolverError"),
    "formats.catalog": ("load",),
    "forward.coefficients": ("coefficients",),
    "forward.evaluation": ("evaluate", "optimize"),
    "forward.tree": ("BeliefTree", "update_belief"),
    "inverse.evidence": ("Evidence",),
    "inverse.program": ("InverseProgram",),
    "inverse.result": ("Result",),
    "formats.cassandra_writer": ("write_pomdp",),
    "formats.policy_files": ("read_policy", "write_policy"),
    "process.belief_rules": ("BeliefRule", "Threshold"),
    "studies.sensitivity.draws": ("draw_models",),
    "process.controllers": ("Controller", "PolicyGraph", "Rule"),
    "process.features": ("with_features",),
    "forward.qmdp": ("qmdp",),
    "learning.pipeline": ("learn",),
    "report.learning_files": ("write_learned",),
    "process.parameters": ("Parameter",),
    "process.pomdp": ("POMDP",),
    "process.schedules": ("Schedule",),
    "process.terms": ("Term",),
    "process.timeline": ("Timeline",),
    "solvers.solver": ("Solver",),
    "studies.comparison.run": ("compare",),
    "studies.sensitivity.run": ("sensitivity",),
    "studies.decisions.recommend": ("recommend",),
    "studies.decisions.sampling": ("sample_rewards",),
    "studies.profile": ("profile",),
    "studies.validation": ("policy_map", "round_trip"),
    "studies.sweep.run": ("Sweep", "sweep"),
}
_MODULES = {
    "blocks": "inverse.blocks",
    "formulas": "inverse.formulas",
    "objectives": "inverse.objectives",
    "plots": "report.plots",
    "risk": "learning.risk",
    "rivals": "inverse.rivals",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_MODULES])
