"""Inverse POMDPs: the rewards that make a recommended policy the best one.

Every public name is imported below, for editors and type checkers. At run time each one loads on first use, so that
the help and the forward commands do not wait for Pyomo.
"""

import ast
import functools
from importlib import import_module, resources
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pomdp_inverse import (
        activity as activity,
        errors as errors,
        files as files,
        formulas as formulas,
        plots as plots,
        report as report,
        rivals as rivals,
        round_off as round_off,
        wording as wording,
        workers as workers,
    )
    from pomdp_inverse.dissertation import reproduce as reproduce
    from pomdp_inverse.draws import Draws as Draws, draw_models as draw_models, make_draws as make_draws
    from pomdp_inverse.draws.batch import Batch as Batch
    from pomdp_inverse.draws.prior import Prior as Prior
    from pomdp_inverse.errors import InputError as InputError, LimitError as LimitError, SolverError as SolverError
    from pomdp_inverse.files.text import PathLike as PathLike
    from pomdp_inverse.formats.cassandra_writer import write_pomdp as write_pomdp
    from pomdp_inverse.formats.catalog import (
        bundled_models as bundled_models,
        copy_model as copy_model,
        is_cassandra as is_cassandra,
        load as load,
    )
    from pomdp_inverse.formats.draws_file import DrawsLike as DrawsLike
    from pomdp_inverse.formats.policy_files import (
        names_a_policy_file as names_a_policy_file,
        read_policy as read_policy,
        write_policy as write_policy,
    )
    from pomdp_inverse.forward.counts import Coefficients as Coefficients, coefficients as coefficients
    from pomdp_inverse.forward.economics import Tradeoff as Tradeoff
    from pomdp_inverse.forward.evaluation import Evaluation as Evaluation, evaluate as evaluate
    from pomdp_inverse.forward.tree import BeliefTree as BeliefTree, qmdp as qmdp, update_belief as update_belief
    from pomdp_inverse.inverse import blocks as blocks, objectives as objectives
    from pomdp_inverse.inverse.every_schedule import Answers as Answers, EverySchedule as EverySchedule
    from pomdp_inverse.inverse.evidence import Evidence as Evidence
    from pomdp_inverse.inverse.polytope import FeasibleSet as FeasibleSet
    from pomdp_inverse.inverse.program import InverseProgram as InverseProgram
    from pomdp_inverse.inverse.recipe import Recipe as Recipe
    from pomdp_inverse.inverse.result import Result as Result
    from pomdp_inverse.inverse.reward_set import RewardSet as RewardSet
    from pomdp_inverse.inverse.sampling import Samples as Samples
    from pomdp_inverse.learning import risk as risk
    from pomdp_inverse.learning.folder import check_learned as check_learned, write_learned as write_learned
    from pomdp_inverse.learning.learned import Learned as Learned
    from pomdp_inverse.learning.learned_terms import LearnedTerms as LearnedTerms
    from pomdp_inverse.learning.pipeline import learn as learn
    from pomdp_inverse.learning.simulate import simulate_records as simulate_records
    from pomdp_inverse.process.arrays import Floats as Floats, Ints as Ints
    from pomdp_inverse.process.belief_rules import BeliefRule as BeliefRule, Threshold as Threshold
    from pomdp_inverse.process.families import Family as Family, FamilyMember as FamilyMember
    from pomdp_inverse.process.features import with_features as with_features
    from pomdp_inverse.process.joint import Dirichlet as Dirichlet, MultivariateNormal as MultivariateNormal
    from pomdp_inverse.process.parameters import Parameter as Parameter
    from pomdp_inverse.process.policies import (
        Controller as Controller,
        Policy as Policy,
        PolicyGraph as PolicyGraph,
        Schedule as Schedule,
    )
    from pomdp_inverse.process.pomdp import POMDP as POMDP
    from pomdp_inverse.process.reading import (
        BeliefLike as BeliefLike,
        BeliefsLike as BeliefsLike,
        PolicyLike as PolicyLike,
        parse_assignments as parse_assignments,
    )
    from pomdp_inverse.process.rules import Rule as Rule
    from pomdp_inverse.process.table import Table as Table
    from pomdp_inverse.process.targets import Target as Target
    from pomdp_inverse.process.terms import Term as Term
    from pomdp_inverse.process.timeline import Timeline as Timeline
    from pomdp_inverse.process.unknowns import Unknowns as Unknowns
    from pomdp_inverse.report import Report as Report
    from pomdp_inverse.rivals.optimizer import optimize as optimize
    from pomdp_inverse.solvers.solver import Solver as Solver
    from pomdp_inverse.studies.calibration.result import Calibration as Calibration
    from pomdp_inverse.studies.calibration.run import calibrate as calibrate
    from pomdp_inverse.studies.comparison.family import FamilyDraws as FamilyDraws
    from pomdp_inverse.studies.comparison.result import Comparison as Comparison
    from pomdp_inverse.studies.comparison.run import compare as compare
    from pomdp_inverse.studies.comparison.scenarios import (
        ScenarioComparison as ScenarioComparison,
        compare_scenarios as compare_scenarios,
    )
    from pomdp_inverse.studies.profile import Profile as Profile, profile as profile
    from pomdp_inverse.studies.recommendation import recommend as recommend, sample_rewards as sample_rewards
    from pomdp_inverse.studies.recommendation.result import Recommendation as Recommendation
    from pomdp_inverse.studies.sensitivity.icer import IcerTornado as IcerTornado
    from pomdp_inverse.studies.sensitivity.result import Sensitivity as Sensitivity
    from pomdp_inverse.studies.sensitivity.run import sensitivity as sensitivity
    from pomdp_inverse.studies.sweep import Sweep as Sweep, sweep as sweep
    from pomdp_inverse.studies.validation import (
        PolicyMap as PolicyMap,
        RoundTrip as RoundTrip,
        policy_map as policy_map,
        round_trip as round_trip,
    )
else:

    def __getattr__(name: str) -> Any:
        if name not in _homes():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if _homes()[name] != __name__ and hasattr(home := import_module(_homes()[name]), name):
            return getattr(home, name)
        return import_module(f"{_homes()[name]}.{name}")


def __dir__() -> list[str]:
    return sorted(_homes())


@functools.cache
def _homes() -> dict[str, str]:
    """The module that each public name comes from, as the imports above say."""
    tree = ast.parse((resources.files(__name__) / "__init__.py").read_bytes())
    (imports,) = (node.body for node in tree.body if isinstance(node, ast.If))
    return {name.name: str(line.module) for line in imports if isinstance(line, ast.ImportFrom) for name in line.names}
