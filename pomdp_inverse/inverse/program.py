"""The inverse program as users meet it: state it, edit its Pyomo model, solve it, and ask why."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

import pandas as pd

from pomdp_inverse.activity import deadline_after, limited_to
from pomdp_inverse.display import Displayed, View
from pomdp_inverse.errors import InputError, LimitError, unknown_name
from pomdp_inverse.formats.files import PathLike, write_text
from pomdp_inverse.forward.arithmetic import EXACT
from pomdp_inverse.inverse.blocks import BlockLike, add_block, add_declared_blocks
from pomdp_inverse.inverse.components import PyomoBlock, PyomoExpression, belief_weights
from pomdp_inverse.inverse.diagnostics.diagnosis import Diagnosis, Wanted, diagnose_answer
from pomdp_inverse.inverse.diagnostics.duals import clear_suffixes
from pomdp_inverse.inverse.diagnostics.feasible_set import FeasibleSet, find_feasible_set
from pomdp_inverse.inverse.diagnostics.polygon import find_polygon
from pomdp_inverse.inverse.diagnostics.ranges import ExplainingSet, find_ranges, term_means
from pomdp_inverse.inverse.diagnostics.regret import RewardsLike, find_regret
from pomdp_inverse.inverse.diagnostics.trace import find_trace
from pomdp_inverse.inverse.evidence import Evidence
from pomdp_inverse.inverse.explain.export import exported_text
from pomdp_inverse.inverse.explain.latex import program_latex
from pomdp_inverse.inverse.explain.overview import program_view
from pomdp_inverse.inverse.explain.recording import record_answer
from pomdp_inverse.inverse.formulation import Formulation
from pomdp_inverse.inverse.objectives import ObjectiveLike, resolve_objectives
from pomdp_inverse.inverse.result import Result, range_frame
from pomdp_inverse.inverse.reward_space import FromModel
from pomdp_inverse.inverse.rivals import RivalsLike
from pomdp_inverse.inverse.rivals.adaptive import no_least_gap
from pomdp_inverse.inverse.solve.chain import solve_and_average, solve_chain
from pomdp_inverse.inverse.solve.restricted import RestrictedProgram, Settings, recompiling
from pomdp_inverse.inverse.stages import Stages
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import BeliefsLike, PolicyLike
from pomdp_inverse.solvers.solver import Solver, SolverLike, resolve_solver
from pomdp_inverse.workers import Progress

Found = TypeVar("Found")
_TIGHTEN = {"auto": None, "outer": False, "exact": True, "none": None}


class InverseProgram(Formulation, Displayed):
    """The rewards under which a designated policy beats its rivals, as a Pyomo model that you can edit.

    Args:
        pomdp: The process.
        designated: The policy that the rewards must make the best, or a list of `Evidence`.
        belief: One start belief, a list of them or a named set. The model's start belief by default.
        weights: One per belief; equal by default.
        unknown: The terms to impute. The others keep their known values. It may also name parameters that have bounds,
            or "discount_rate". Those become `model.parameter`, and need listed rivals and a global solver such as SCIP.
        rivals: What the designated policy must beat: a name, a list of policies or a `rivals.Rivals`. By default a
            schedule must beat all schedules. A closed-loop policy, and any over an infinite horizon, must beat all
            closed-loop policies.
        tolerance: How far a reward may move from its age group's first epoch. 0 makes it constant there,
            and None lets it move freely.
        margin: How much worse every rival must be, equivalent ones aside.
        value_bounds: The least and greatest value of any policy, or None.
        order: False leaves out the Ordered blocks that the model declares.
        without: Other types of block, declared by the model, to leave out.
        arithmetic: "exact", or the dissertation's "buch-recursion" or "buch-example".
        generate: Whether to add rivals' rows only as they are needed. By default their number decides.
        private: Unknown terms of which each piece of `Evidence` has its own, named TERM@LABEL. The others are shared.
        allowed_regret: How much better than the designated policy a rival may be, under any objective.

    Attributes:
        model: The Pyomo ConcreteModel. Every solve reads it afresh.
        variables: The unknown rewards' variables, in the order of `model.reward`.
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
        arithmetic: str = EXACT,
        generate: bool | None = None,
        private: Iterable[str] | str | None = None,
        allowed_regret: float = 0.0,
    ) -> None:
        super().__init__(
            pomdp,
            designated,
            belief,
            weights,
            unknown,
            rivals,
            tolerance,
            margin,
            value_bounds,
            arithmetic,
            generate,
            private,
            allowed_regret,
        )
        add_declared_blocks(self, order, without)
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

    def _view(self) -> View:
        return program_view(self, self.stages)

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
            time_limit: In seconds, for all of this call.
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
        if combine == "average" and self.parameter_names:
            raise InputError("Unknown parameters are imputed jointly, and not averaged.")
        if ranges not in _TIGHTEN:
            raise unknown_name("kind of ranges", ranges, _TIGHTEN)
        settings = _settings(resolve_solver(solver, options, time_limit, tee), precision)
        chain, n_beliefs = self.stages.resolve(objective, l1_penalty, leeway), len(belief_weights(self.model))
        if not n_beliefs:
            raise InputError("Every belief has the weight 0. Give at least one a positive weight.")
        if self.model.margin.value and self.rival_rows.some_react:
            raise no_least_gap("A margin")
        wanted = Wanted(diagnose, diagnose and ranges != "none", _TIGHTEN[ranges], progress)
        names = ", then ".join(stage.name for stage in chain)

        def solve_and_explain() -> Result:
            averages = combine == "average" and n_beliefs > 1
            answer, diagnosis = solve_and_average(self, self.stages, chain, settings) if averages else None, Diagnosis()
            if answer is None:  # where no belief has an answer, the joint program's repairs serve them all
                answer, restricted = solve_chain(self, self.stages, chain, settings)
                diagnosis = diagnose_answer(restricted, self.stages, answer, wanted)
            self._follow_the_model()
            return Result(record_answer(self, self.stages, answer, diagnosis, names, settings.solver.name, combine))

        clear_suffixes(self.model)
        with self.stages.replaced(), limited_to(settings.solver.time_limit):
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
        return find_regret(self, rewards, _settings(Solver(time_limit=time_limit)).deadline)

    def ranges(
        self,
        expressions: Mapping[str, PyomoExpression] | None = None,
        *,
        per: Literal["group", "epoch"] = "epoch",
        tighten: bool | None = None,
        solver: SolverLike = "highs",
        progress: Progress | None = None,
    ) -> pd.DataFrame:
        """Find the least and greatest value of each reward, over all the rewards that explain the policy.

        After an objective that loosens the program, that means those within its `leeway` of the best fit.

        Args:
            expressions: Linear Pyomo expressions by name, in place of the rewards. A term's name stands for its mean.
            per: Each "epoch"'s reward, or each age "group"'s mean.
            tighten: Whether to generate rivals until each end is exact. By default, wherever that is quick.
            solver: Used only where a constraint is nonlinear. HiGHS solves the rest.
            progress: Called with (done, total).

        Returns:
            A table with the columns `low`, `high` and `exact`. A range that is not exact is an outer bound.

        Raises:
            InputError: If no rewards explain the policy, or an expression is not linear.
        """
        if expressions is not None and not isinstance(expressions, Mapping):
            raise InputError('Give the expressions by name, as in {"benefit": expression}.')
        given = {(name, ""): self.mean(e) if isinstance(e, str) else e for name, e in (expressions or {}).items()}
        named = term_means(self, per) if expressions is None else given
        found = self._measure(partial(find_ranges, expressions=named, tighten=tighten, progress=progress), solver)
        frame = range_frame(found).drop(columns="value")
        return frame if expressions is None else frame.droplevel("ages").rename_axis("expression")

    def polygon(self, x: PyomoExpression, y: PyomoExpression, *, solver: SolverLike = "highs") -> pd.DataFrame:
        """Project the rewards that the ranges cover on two axes, exactly.

        Args:
            x: A linear Pyomo expression, or a term's name for its mean.
            y: Another.
            solver: As for `ranges`.

        Returns:
            The vertices, in counter-clockwise order.

        Raises:
            InputError: If the set is empty or unbounded, or the program has integers or nonlinear constraints.
        """
        first, second = (self.mean(axis) if isinstance(axis, str) else axis for axis in (x, y))
        columns = [axis if isinstance(axis, str) else name for axis, name in ((x, "x"), (y, "y"))]
        return pd.DataFrame(self._measure(partial(find_polygon, first=first, second=second), solver), columns=columns)

    def feasible_set(self) -> FeasibleSet:
        """The rewards that the ranges cover, as labelled inequalities A x <= b. Rivals that can be listed all get rows.

        Raises:
            InputError: If a constraint, or a loss that limits the ranges, is not linear.
        """
        if self.rival_rows.can_list_all:
            self.rival_rows.list_all()
        return self._measure(partial(find_feasible_set, stages=self.stages), "highs")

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
        write_text(path, recompiling(partial(exported_text, self, self.stages[-1], settings, path, suffix)), overwrite)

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
        return program_latex(self, self.stages)

    def _measure(self, question: Callable[[ExplainingSet], Found], solver: SolverLike) -> Found:
        """Put a question to the set of rewards that explain the policy."""
        settings = _settings(resolve_solver(solver))
        with self.stages.without_the_default():
            return recompiling(lambda: question(ExplainingSet(RestrictedProgram(self, settings), self.stages)))


def _settings(solver: Solver, precision: float | None = None) -> Settings:
    if precision is not None and not 0 < precision < math.inf:
        raise InputError(f"The precision is {precision:g}. Give a positive number.")
    return Settings(solver, precision, deadline_after(solver.time_limit))
