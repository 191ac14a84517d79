"""The inverse program as users meet it: state it, edit its Pyomo model, solve it, and ask why."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from pyomo.common.collections import ComponentMap
from pyomo.common.gc_manager import PauseGC

from pomdp_inverse.activity import deadline_after, limited_to, searches_get
from pomdp_inverse.errors import InputError, LimitError, check_precision, located, unknown_name
from pomdp_inverse.files.text import PathLike, write_text
from pomdp_inverse.inverse.blocks import BlockLike, Ordered, add_block, declared_blocks
from pomdp_inverse.inverse.compiling import reward_unit, without_policy_rows
from pomdp_inverse.inverse.components import (
    InverseModel,
    PyomoBlock,
    PyomoConstraint,
    PyomoExpression,
    PyomoVariable,
    belief_weights,
)
from pomdp_inverse.inverse.evidence import Evidence, as_evidence, resolve_evidence, with_common_terms
from pomdp_inverse.inverse.explain.diagnosis import TIGHTEN, Diagnosis, clear_suffixes, diagnose_answer
from pomdp_inverse.inverse.explain.latex import program_latex
from pomdp_inverse.inverse.explain.recording import program_report, record_answer
from pomdp_inverse.inverse.model import declare_rewards, in_rewards
from pomdp_inverse.inverse.objectives import ObjectiveLike, resolve_objectives
from pomdp_inverse.inverse.objectives.built_in import MinRegret
from pomdp_inverse.inverse.parameters import (
    PROFILE_ADVICE,
    check_for_parameters,
    declare_parameters,
    off_any_coincidence,
)
from pomdp_inverse.inverse.polytope import FeasibleSet
from pomdp_inverse.inverse.result import Result
from pomdp_inverse.inverse.reward_set import NothingExplains, RewardSet
from pomdp_inverse.inverse.rival_rows import RivalRows
from pomdp_inverse.inverse.solve.chain import solve_and_average, solve_chain
from pomdp_inverse.inverse.solve.regret import RewardsLike, find_regret
from pomdp_inverse.inverse.solve.restricted import RestrictedProgram, Settings, exported_text, recompiling
from pomdp_inverse.inverse.solve.trace import find_trace
from pomdp_inverse.inverse.stages import Stages
from pomdp_inverse.part import Part
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import BeliefsLike, PolicyLike
from pomdp_inverse.process.unknowns import Unknowns, split_unknowns
from pomdp_inverse.report import Report, Reported
from pomdp_inverse.rivals.names import RivalsLike, default_rivals, resolve_rivals
from pomdp_inverse.rivals.oracle import Decision
from pomdp_inverse.rivals.searched import no_least_gap
from pomdp_inverse.solvers.solver import Solver, SolverLike, resolve_solver
from pomdp_inverse.workers import Progress

FromModel = Literal["model"]


class InverseProgram(Reported):
    """The rewards under which a designated policy beats its rivals, as a Pyomo model that you can edit.

    Args:
        pomdp: The process.
        designated: The policy that the rewards must make the best, or a list of `Evidence`.
        belief: One start belief, a list of them or a named set. The model's start belief by default.
        weights: One per belief; equal by default.
        unknown: The terms to impute. The others keep their known values. It may also name parameters that have bounds,
            or "discount_rate". Those become `model.parameter`, and need listed rivals and a global solver such as SCIP.
        rivals: What the designated policy must beat: a name, a `Family`, a list of policies or a `rivals.Rivals`.
            Unless the model names its default rivals, a schedule must beat all schedules, and a `Table` its one-step
            deviations. Any other policy, and any over an infinite horizon, must beat all closed-loop policies.
        tolerance: How far a reward may move from its age group's first epoch. 0 makes it constant there,
            and None lets it move freely.
        margin: How much worse every rival must be, equivalent ones aside.
        value_bounds: The least and greatest value of any policy, or None.
        order: False leaves out the Ordered blocks that the model declares.
        without: Other types of block, declared by the model, to leave out.
        arithmetic: How expectations are computed, as in `POMDP.with_arithmetic`.
        generate: Whether to add rivals' rows only as they are needed. By default their number decides.
        private: Unknown terms of which each piece of `Evidence` has its own, named TERM@LABEL. The others are shared.
        allowed_regret: How much better than the designated policy a rival may be, under any objective.

    Attributes:
        model: The Pyomo ConcreteModel. Every solve reads it afresh.
        variables: The unknown rewards' variables, in the order of `model.reward`.
        pomdp: The process.
        unknowns: Which rewards are unknown, as an `Unknowns`.
        parameter_names: Which parameters are unknown.
        rivals: The set of rivals.
        blocks: The blocks that were added, by their names on the model.
        has_populations: Whether the evidence has processes or private terms of its own.
        private: For each private term, by its name TERM@LABEL, the model's term and the label.
        decisions: A `rivals.Decision` for each label in `model.beliefs`, with its process and designated policy.

    Raises:
        InputError: If a policy, belief, term or option does not fit the model.
        LimitError: If the program would be too large to hold.
    """

    def __init__(
        self,
        pomdp: POMDP,
        designated: PolicyLike | Sequence[Evidence],
        belief: BeliefsLike = None,
        *,
        weights: Sequence[float] | None = None,
        unknown: Iterable[str] | str | None = None,
        rivals: RivalsLike | None = None,
        tolerance: float | FromModel | None = "model",
        margin: float = 0.0,
        value_bounds: tuple[float, float] | FromModel | None = "model",
        order: bool = True,
        without: Sequence[str] = (),
        arithmetic: str | None = None,
        generate: bool | None = None,
        private: Iterable[str] | str | None = None,
        allowed_regret: float = 0.0,
    ) -> None:
        evidence = [
            item if item.process is None else replace(item, process=item.process.with_arithmetic(arithmetic))
            for item in as_evidence(designated, belief, weights)
        ]
        self._assumptions = Evidence.assumptions(pomdp, evidence)
        self._stated, evidence, unknown, self.private = with_common_terms(
            pomdp.with_arithmetic(arithmetic), evidence, unknown, private
        )
        self.has_populations = bool(private) or any(item.process is not None for item in evidence)
        terms, self.parameter_names = split_unknowns(self._stated, unknown)
        bounds = {name: self._stated.bounds_of(name) for name in self.parameter_names}
        if bounds:
            check_for_parameters(self._stated, evidence, generate)
        self.pomdp = off_any_coincidence(self._stated, bounds)
        self.unknowns = Unknowns(self.pomdp, terms, may_be_none=bool(bounds))
        self.model = _rewards_of(self.unknowns, tolerance, margin, value_bounds, allowed_regret)
        self.variables: list[PyomoVariable] = list(self.model.reward.values())
        unit = reward_unit(self)
        self.model.scaling_factor.update((variable, 1 / unit) for variable in self.variables if None in variable.bounds)

        self.decisions, shares = resolve_evidence(self.unknowns, evidence, weights)
        kinds = [decision.reacts for decision in self.decisions.values()]
        are_tables = all(decision._is_a_table for decision in self.decisions.values())
        self.rivals = (
            default_rivals(self.pomdp, kinds, are_tables=are_tables)
            if rivals is None
            else resolve_rivals(rivals, self.pomdp)
        )
        oracles = {label: self.rivals.oracle(decision) for label, decision in self.decisions.items()}
        can_list = all(oracle.can_list_all for oracle in oracles.values())
        if bounds and (not can_list or self.rivals._follow_the_belief(self.pomdp)):
            raise InputError(
                f"Unknown parameters need rivals that can be listed, and none on the belief. {PROFILE_ADVICE}"
            )
        with PauseGC():  # as Pyomo does while it builds a model: there is much to scan, and nothing to collect
            self.rival_rows = RivalRows(self.model, oracles, shares, False if bounds else generate)
        if bounds:
            declare_parameters(self, bounds)
            self._move_to({})

        self.blocks: dict[str, Part] = {}
        self.row_descriptions = ComponentMap()  # constraint -> function from an index to words
        with located(f"{self.pomdp.name}: inverse.blocks"):
            for block in declared_blocks(self.unknowns, without if order else [*without, Ordered.name]):
                add_block(self, block)
        self.stages = Stages(self)
        self.stages.reset()

    def __repr__(self) -> str:
        rows = f"{len(self.model.optimality):,} rival rows"
        if not self.rival_rows.is_complete:
            rows += " so far (more are generated as needed: call complete() before solving the model yourself)"
        return (
            f"<InverseProgram on {self.pomdp.name}, {self.pomdp.timeline.label}; unknowns: {len(self.unknowns)}, "
            f"beliefs: {len(self.decisions)}, {rows}>"
        )

    def report(self) -> Report:
        """What the program asks, and the components of its Pyomo model."""
        return program_report(self)

    @property
    def has_nonlinear_constraints(self) -> bool:
        """Whether it has any, as no LP or MPS file can."""
        return bool(without_policy_rows(self).nonlinear)

    def reward(self, term: str, epoch: int = 0) -> PyomoExpression:
        """Look up a term's reward at an epoch.

        Args:
            term: Any term's name.
            epoch: Counted from 0, or back from the end if it is negative.

        Returns:
            Its variable where the term is unknown, and otherwise its number.

        Raises:
            InputError: If there is no such term or epoch.
        """
        epoch = 0 if self.pomdp.timeline.is_endless else epoch
        if not -self.pomdp.horizon <= epoch < self.pomdp.horizon:
            raise InputError(f"Epoch {epoch} is outside the program's 0 to {self.pomdp.horizon - 1}.")
        slot = self.pomdp._term_number(term), epoch
        column = self.unknowns.column[slot]
        return self.variables[column] if column >= 0 else float(self.pomdp.rewards[slot])

    def mean(self, term: str, ages: tuple[float, float] | str | range | None = None) -> PyomoExpression:
        """Average a term's reward over some ages.

        Args:
            term: Any term's name.
            ages: Such as (50, 54) or "50-54", or a `range` of epochs. By default, all.

        Returns:
            The mean, as a Pyomo expression.

        Raises:
            InputError: If there is no such term, or the ages are outside the model.
        """
        ages = range(self.pomdp.horizon) if ages is None else ages
        epochs = ages if isinstance(ages, range) else self.pomdp.timeline.epochs_of(ages)
        return pyo.quicksum(self.reward(term, epoch) for epoch in epochs) / len(epochs)

    def gap(self, rival: PolicyLike, belief: str | None = None) -> PyomoExpression:
        """Express how much worse any policy is than the designated one, whether or not it has a row.

        Args:
            rival: A schedule or a closed-loop policy.
            belief: A label in `model.beliefs`. It may be left out where there is only one.

        Returns:
            The gap, as a Pyomo expression in the unknown rewards.

        Raises:
            InputError: If the policy does not fit the model, or there is no such belief.
        """
        label = next(iter(self.decisions)) if belief is None and len(self.decisions) == 1 else belief
        if label not in self.decisions:
            raise unknown_name("belief", label, self.decisions)
        decision = self.decisions[label]
        policy = decision.pomdp.policy(rival, decision.belief)
        if not self.parameter_names:
            return in_rewards(self.model, decision.gap_forms([policy])[0])
        if (label, str(policy)) not in self.model.comparisons:
            raise InputError("Where parameters are unknown, only the listed rivals have a gap.")
        return self.model.gap[label, str(policy)]

    def describe_rows(self, constraint: PyomoConstraint, words: Callable[[Any], str]) -> None:
        """Say how conflicts and duals should word the rows of a constraint.

        Args:
            constraint: A Pyomo Constraint of the model.
            words: A function from a row's index to its description.
        """
        self.row_descriptions[constraint] = words

    def add(self, block: BlockLike, name: str | None = None) -> PyomoBlock:
        """Add a family of constraints.

        Args:
            block: One of `blocks`, your own `blocks.Block`, or a function (program, pyomo_block) that fills one.
            name: Its name on the model. By default, the block's own.

        Returns:
            The new Pyomo Block, which you can edit or deactivate.

        Raises:
            InputError: If the name is taken, or the block does not fit the program. Nothing is added then.
        """
        return add_block(self, block, name)

    def set_objective(self, objective: ObjectiveLike) -> None:
        """Put an objective on `model` in place of any other, without solving, and make it the default of `solve`.

        Args:
            objective: As for `solve`. Of a chain, the model gets the first.

        Raises:
            InputError: If there is no such objective, or it is not defined for this program.
        """
        first, own = resolve_objectives(objective)[0], self.stages.users_objectives()
        with self.stages.replaced():
            self.stages.push(first).block.objective.activate()
        for other in own:
            other.deactivate()
        self.stages.chosen = objective

    def solve(
        self,
        objective: ObjectiveLike = None,
        solver: SolverLike = "highs",
        *,
        options: Mapping[str, object] | None = None,
        time_limit: float | None = None,
        tee: bool = False,
        l1_penalty: float = 0.0,
        combine: Literal["joint", "average"] = "joint",
        precision: float | None = None,
        ranges: Literal["auto", "outer", "exact", "none"] = "auto",
        leeway: float | None = None,
        diagnose: bool = True,
        progress: Progress | None = None,
    ) -> Result:
        """Solve, check the answer forward, and explain it.

        The model's variables then hold the answer, and so do its Suffixes `dual` and `rc` if you have declared them.

        Args:
            objective: A name, an `objectives.Objective`, a Pyomo objective, an expression to minimise, or a list of
                these as a lexicographic chain. By default, your own active objective, or else the one that a fresh
                model has.
            solver: A Pyomo solver's name, an object from `SolverFactory`, or a `Solver`.
            options: The solver's own options.
            time_limit: In seconds, for all of this call. Without one, closed-loop rivals get about half a minute.
            tee: Whether to print the solver's log.
            l1_penalty: The price per unit of the rewards' absolute values, on the last objective.
            combine: One set of rewards for all beliefs ("joint"), or the "average" of one set each.
            precision: How much regret still counts as none. By default, 1e-8 of the policy's value under the answer.
            ranges: "exact" tightens them against every rival, and "outer" uses only the rivals that have rows.
                "auto" is exact wherever that is quick, and "none" leaves them out.
            leeway: After an objective that measures a fit, the ranges cover the rewards within this share of the best.
                By default it is 5%.
            diagnose: False leaves out the ranges, duals and conflict, for speed in loops.
            progress: Called with (done, total) as the ranges are found.

        Returns:
            The result. An infeasible program gives one too.

        Raises:
            InputError: If an argument is wrong, or the model holds something that cannot be solved and checked.
            SolverError: If the solver is missing, or cannot do what is asked.
        """
        if combine not in ("joint", "average"):
            raise unknown_name("way to combine", combine, ["joint", "average"])
        if combine == "average" and (self.parameter_names or self.rival_rows.deviations):
            raise InputError("With unknown parameters or one-step rivals, rewards are imputed jointly, not averaged.")
        if ranges not in TIGHTEN:
            raise unknown_name("kind of ranges", ranges, TIGHTEN)
        settings = _settings(resolve_solver(solver, options, time_limit, tee), precision)
        chain, n_beliefs = self.stages.resolve(objective, l1_penalty, leeway), len(belief_weights(self.model))
        if not n_beliefs:
            raise InputError("Every belief has the weight 0. Give at least one a positive weight.")
        if self.model.margin.value and self.rival_rows.some_react:
            raise no_least_gap("A margin")
        names = [objective.name for objective in chain]

        def solve_and_explain() -> Result:
            averages = combine == "average" and n_beliefs > 1
            answer, diagnosis = solve_and_average(self, chain, settings) if averages else None, Diagnosis()
            if answer is None:  # where no belief has an answer, the joint program's repairs serve them all
                with searches_get(0.7 if diagnose and ranges != "none" else 1):
                    answer, restricted = solve_chain(self, chain, settings)
                diagnosis = diagnose_answer(restricted, answer, diagnose, ranges, progress)
            self._follow_the_model()
            return Result(record_answer(self, answer, diagnosis, names, settings.solver.name, combine))

        clear_suffixes(self.model)
        with self.stages.replaced(), limited_to(settings.solver.time_limit), searches_get(0.95):
            return recompiling(solve_and_explain)

    def complete(
        self, objective: ObjectiveLike = None, solver: SolverLike = "highs", *, time_limit: float | None = None
    ) -> None:
        """Give `model` an objective and the rows that it needs, so that any solver finds our optimum from it alone.

        Rivals that can be listed all get rows. Of others, those that this optimum needs are generated, so complete
        the model again after an edit. Where the optimum is not unique, check another solver's point with `regret`.

        Args:
            objective: As for `solve`. If it is given, it replaces any other, as with `set_objective`.
            solver: The solver for row generation.
            time_limit: In seconds.

        Raises:
            LimitError: If the rows that the optimum needs could not all be found.
        """
        with limited_to(time_limit):
            if objective is not None:
                self.set_objective(objective)
            if self.rival_rows.can_list_all:
                self.rival_rows.list_all()
            result = self.solve(solver=solver, diagnose=False)
        if result.status == "unverified":
            raise LimitError(f"The model may still lack rivals that matter. {result.message}")

    def regret(self, rewards: RewardsLike = None, *, time_limit: float | None = None) -> float:
        """Check any rewards by a forward solve: how much better than the designated policy is the best rival?

        The program's bounds and constraints play no part.

        Args:
            rewards: Values by term, where the terms left out keep their known values; a `Result` or its table of
                rewards; or one number per unknown. By default, the values of the model's variables.
            time_limit: In seconds.

        Returns:
            The regret, which is 0 if no rival is better. With several beliefs, the greatest.

        Raises:
            InputError: If the rewards do not fit the model, or a term has no value.
            LimitError: If the search for the best rival reached a limit. The message has bounds on the regret.
        """
        self._follow_the_model()
        with limited_to(time_limit), searches_get(1):
            return find_regret(self, rewards, deadline_after())

    def reward_set(self, objective: ObjectiveLike = None, **solve: Any) -> RewardSet:
        """Solve, and give all the rewards that explain the policy as one object.

        Args:
            objective: As for `solve`. After one that measures a fit, the set holds the rewards within its leeway.
            solve: Other arguments of `solve`. A time limit holds for each later question to the set, too.

        Returns:
            The set.

        Raises:
            InputError: If no rewards are proven to explain the policy.
        """
        if solve.get("combine", "joint") != "joint":
            raise InputError("An average of separate answers is one point, and no set of rewards. Solve jointly.")
        result = self.solve(objective, **{**solve, "ranges": "none"})
        if result.status != "optimal":
            advice = f' Allow some regret, as with `objective="{MinRegret.name}"`.' * (result.status == "infeasible")
            reason = (
                result.summary if result.objective_interval else f"The program is {result.status}. {result.message}"
            )
            raise NothingExplains(reason + advice)
        solver = resolve_solver(solve.get("solver", "highs"), solve.get("options"), solve.get("time_limit"))
        with self._current_set(solver, solve.get("precision")) as found:
            return found._kept(result)

    def ranges(
        self, expressions: Mapping[str, PyomoExpression] | None = None, *, solver: SolverLike = "highs", **options: Any
    ) -> pd.DataFrame:
        """`RewardSet.ranges` of the model as it stands, with its `expressions` and other `options`.

        The `solver` is used only where a constraint is nonlinear. HiGHS solves the rest.
        """
        with self._current_set(solver) as found:
            return found.ranges(expressions, **options)

    def polygon(self, x: PyomoExpression, y: PyomoExpression, *, solver: SolverLike = "highs") -> pd.DataFrame:
        """`RewardSet.polygon` of the model as it stands, on the axes `x` and `y`. The `solver` is as for `ranges`."""
        with self._current_set(solver) as found:
            return found.polygon(x, y)

    def feasible_set(self) -> FeasibleSet:
        """`RewardSet.inequalities` of the model as it stands."""
        with self._current_set("highs") as found:
            return found.inequalities()

    def trace(
        self, parameter: Any, values: Iterable[float], objective: ObjectiveLike = None, **solve: Any
    ) -> pd.DataFrame:
        """Solve along one mutable Param, which gets its own value back afterwards.

        Args:
            parameter: "tolerance", "margin", or a Param such as `model.upper["mammogram"]`.
            values: The values to give it.
            objective: As for `solve`.
            solve: Other arguments of `solve`.

        Returns:
            A row per value, with the status, objective, regret, ties and each unknown term's mean.

        Raises:
            InputError: If that is no mutable Param, or it cannot take one of the values.
        """
        return find_trace(self, parameter, values, partial(self.solve, objective, **{"diagnose": False, **solve}))

    def export(
        self,
        path: PathLike,
        objective: ObjectiveLike = None,
        *,
        solver: SolverLike = "highs",
        time_limit: float | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write the program to a file.

        An .lp file has the program's optimum. So has an .mps file, except that a maximum is negated, as its first
        line then says.

        Args:
            path: A name that ends in .lp, .mps or .tex.
            objective: By default, the last solve's.
            solver: Where rivals are generated, it first finds all those that the optimum needs.
            time_limit: For that, in seconds.
            overwrite: Whether to replace a file that pomdp-inverse did not write, or that was edited since.

        Raises:
            InputError: If the file cannot hold the program, cannot be written or may not be replaced.
            LimitError: If those rivals were not all found.
        """
        suffix = Path(path).suffix.lower()
        if suffix not in (".lp", ".mps", ".tex"):
            raise unknown_name("kind of file", suffix, [".lp", ".mps", ".tex"])
        if suffix == ".tex":
            write_text(path, self.to_latex(objective), overwrite)
            return
        settings = _settings(resolve_solver(solver, time_limit=time_limit))
        self.stages.install(objective)
        write_text(path, recompiling(partial(exported_text, self, settings, path, suffix)), overwrite)

    def to_latex(self, objective: ObjectiveLike = None) -> str:
        """Write the formulation as LaTeX.

        Args:
            objective: By default, the last solve's.

        Returns:
            An `align*` environment and a paragraph on its symbols, for the packages amsmath and amssymb.

        Raises:
            InputError: If the objective is a chain that has not been solved.
        """
        self.stages.install(objective)
        return program_latex(self)

    def _move_to(self, values: Mapping[str, float | None]) -> None:
        """Rebuild the process at these values of the unknown parameters, so that forward checks are made there.

        One that has no value keeps the model's own.
        """
        if not self.parameter_names:
            return
        given = {
            name: float(np.clip(value, *self._stated.bounds_of(name)))
            for name, value in values.items()
            if value is not None
        }
        self.pomdp = self._stated.with_parameters(given)
        self.unknowns = Unknowns(self.pomdp, self.unknowns.names, may_be_none=True)
        for label, old in self.decisions.items():
            belief = self.pomdp.belief() if old.belief is old.pomdp.start else old.belief
            self.decisions[label] = Decision(label, self.unknowns, belief, old.designated)
            self.rival_rows.oracles[label] = self.rivals.oracle(self.decisions[label])

    def _follow_the_model(self) -> None:
        """Rebuild the process at the values that `model.parameter` holds."""
        self._move_to({name: self.model.parameter[name].value for name in self.parameter_names})

    @contextmanager
    def _current_set(self, solver: SolverLike, precision: float | None = None) -> Iterator[RewardSet]:
        settings = _settings(resolve_solver(solver), precision)
        with self.stages.without_the_default(), searches_get(0.95):
            yield recompiling(lambda: RewardSet(RestrictedProgram(self, settings)))


def _settings(solver: Solver, precision: float | None = None) -> Settings:
    check_precision(precision)
    return Settings(solver, precision, deadline_after(solver.time_limit))


def _rewards_of(
    unknowns: Unknowns,
    tolerance: float | FromModel | None,
    margin: float,
    value_bounds: tuple[float, float] | FromModel | None,
    allowed_regret: float,
) -> InverseModel:
    """The unknown rewards and their limits, which are the same whichever policy is designated."""
    defaults = unknowns.pomdp.defaults
    epsilon = defaults.tolerance if tolerance == "model" else tolerance
    limits = defaults.value_bounds if value_bounds == "model" else value_bounds
    for name, number in (("tolerance", epsilon), ("margin", margin), ("allowed regret", allowed_regret)):
        if number is not None and not 0 <= number < math.inf:
            raise InputError(f"The {name} is {number:g}. Give a finite number of at least 0.")
    if margin and allowed_regret:
        raise InputError("A margin and an allowed regret pull opposite ways. Give one of them.")
    if limits is not None and not limits[0] <= limits[1]:
        raise InputError(f"The value bounds {limits[0]:g} to {limits[1]:g} are empty. Put the smaller first.")
    for name in unknowns.names:
        unknowns.pomdp.require_per(name)
    return declare_rewards(unknowns, margin, allowed_regret, epsilon, limits)
