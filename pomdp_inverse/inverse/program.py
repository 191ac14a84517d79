"""The inverse program: build it, edit its Pyomo model, solve it, and ask why."""

import math
import numbers
import time
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyomo.environ as pyo

from pomdp_inverse.errors import InputError, LimitError, unknown_name
from pomdp_inverse.formats.files import PathLike, write_text
from pomdp_inverse.inverse.adaptive import NO_LEAST_GAP
from pomdp_inverse.inverse.formulation import Formulation
from pomdp_inverse.inverse.goal import Goal
from pomdp_inverse.inverse.latex import formulation_latex
from pomdp_inverse.inverse.notes import notes_on
from pomdp_inverse.inverse.objectives import Objective, resolve_objectives
from pomdp_inverse.inverse.polygon import find_polygon
from pomdp_inverse.inverse.ranges import Explanations, find_ranges, term_means
from pomdp_inverse.inverse.records import Record
from pomdp_inverse.inverse.result import Result, range_frame
from pomdp_inverse.inverse.session import Session, Settings
from pomdp_inverse.inverse.solving import Diagnostics, solve_each, solve_jointly
from pomdp_inverse.inverse.summary import on_the_status
from pomdp_inverse.solvers.export import program_text, require_writable
from pomdp_inverse.solvers.solver import Solver
from pomdp_inverse.workers import Progress

_COMBINE = {"joint": solve_jointly, "average": solve_each}
_RANGES = {"auto": None, "outer": False, "exact": True, "none": None}


class InverseProgram(Formulation):
    """The rewards under which a designated policy beats its rivals.

    `model` is a Pyomo ConcreteModel, and yours to edit: every solve reads it afresh. See `Formulation` for
    the arguments.
    """

    _chosen_objective: Any = None

    @cached_property
    def goal(self) -> Goal:
        return Goal(self)

    def __repr__(self) -> str:
        return (
            f"<InverseProgram on {self.pomdp.name}, {self.pomdp.timeline.label}: {len(self.unknowns)} unknowns, "
            f"{len(self.model.optimality):,} rival rows, beliefs: {len(self.pools)}>"
        )

    def set_objective(self, objective: Any) -> None:
        """Put an objective on `model` in place of any other, without solving, and make it the default of `solve`."""
        self.goal.clear()
        first = resolve_objectives(objective)[0]
        for own in self.goal.own_objectives():
            own.deactivate()
        self.goal.push(first)
        self._chosen_objective = objective

    def chain(self, objective: Any = None, l1_penalty: float = 0.0) -> list[Objective]:
        """The objectives that `solve` would use. This takes the last solve's objective off the model."""
        self.goal.clear()
        own = self.goal.own_objectives() if objective is None else []
        if len(own) > 1:
            raise InputError(f"The model has {len(own)} active objectives. Pass one to solve(), or a list as a chain.")
        if objective is None:
            objective = own or self._chosen_objective
        if objective is None:
            objective = "min-regret" if self.has_rivals_that_react else "max-sum-gap"
        return resolve_objectives(objective, l1_penalty)

    def solve(
        self,
        objective: Any = None,
        solver: str | Solver = "highs",
        *,
        options: Mapping[str, object] | None = None,
        time_limit: float | None = None,
        l1_penalty: float = 0.0,
        combine: Literal["joint", "average"] = "joint",
        precision: float | None = None,
        ranges: Literal["auto", "outer", "exact", "none"] = "auto",
        diagnose: bool = True,
        progress: Progress | None = None,
    ) -> Result:
        """Solve, check the answer forward, and explain it. An infeasible program is a result too.

        Args:
            objective: A name, an `Objective`, a Pyomo objective, an expression to minimise, or a list of
                these as a lexicographic chain. By default the model's own active objective, or else max-sum-gap;
                against rivals that react, min-regret.
            solver: Any Pyomo solver's name, with its `options` and a `time_limit` in seconds.
            l1_penalty: The price per unit of the rewards' absolute values, on the last objective.
            combine: One set of rewards for all beliefs, or the average of one set each.
            precision: How much regret still counts as none. By default, 1e-8 of the policy's value under
                the answer.
            ranges: "exact" tightens them against every rival, and "outer" uses the rows in hand. "auto" is
                exact wherever that is quick.
            diagnose: False leaves out the ranges, duals and conflict, for speed in loops.
            progress: Called with (done, total) as the ranges are found.
        """
        for kind, choice, choices in (
            ("way to combine", combine, _COMBINE),
            ("kind of ranges", ranges, _RANGES),
        ):
            if choice not in choices:
                raise unknown_name(kind, choice, choices)
        settings = _settings(solver, options, time_limit, precision)
        chain = self.chain(objective, l1_penalty)
        if not self.weights:
            raise InputError("Every belief has the weight 0. Give at least one a positive weight.")
        if self.model.margin.value and self.has_rivals_that_react:
            raise InputError(f"A margin {NO_LEAST_GAP}")
        wanted = Diagnostics(diagnose and ranges != "none", _RANGES[ranges], diagnose, diagnose, progress)
        try:
            fields = _COMBINE[combine if len(self.weights) > 1 else "joint"](self, self.goal, chain, settings, wanted)
        except BaseException:
            self.goal.clear()
            raise
        names = ", then ".join(stage.name for stage in chain)
        record = Record(**fields, objective_name=names, solver=settings.solver.name, combine=combine)
        words = {
            "summary": f"{on_the_status(record)} {record.summary}".strip(),
            "notes": [*notes_on(record, self), *record.notes],
        }
        return Result(record.model_copy(update=words))

    def ranges(
        self,
        expressions: Mapping[str, Any] | None = None,
        *,
        per: Literal["group", "epoch"] = "epoch",
        tighten: bool | None = None,
        solver: str | Solver = "highs",
        progress: Progress | None = None,
    ) -> pd.DataFrame:
        """The least and greatest value of each reward, over all the rewards that explain the policy.

        After a solve with min-regret, or with a loss of your own that lets gaps fall, that means those within 5% of
        the least; after min-tolerance, those at the least tolerance.

        Args:
            expressions: Linear Pyomo expressions by name, in place of the rewards.
            per: Each epoch's reward, or each age group's mean.
            tighten: Whether to generate rivals until each end is exact. By default, wherever that is quick.
        """
        if expressions is not None and not isinstance(expressions, Mapping):
            raise InputError('Give the expressions by name, as in {"benefit": expression}.')
        given = {(name, ""): self.mean(e) if isinstance(e, str) else e for name, e in (expressions or {}).items()}
        named = term_means(self, per) if expressions is None else given
        frame = range_frame(find_ranges(self._explaining(solver), named, tighten, progress)).drop(columns="value")
        return frame if expressions is None else frame.droplevel("ages").rename_axis("expression")

    def polygon(self, x: Any, y: Any, *, solver: str | Solver = "highs") -> pd.DataFrame:
        """The exact feasible set projected on two linear expressions, as vertices in counter-clockwise order.

        A term's name stands for its mean.
        """
        axes = [self.mean(axis) if isinstance(axis, str) else axis for axis in (x, y)]
        columns = [axis if isinstance(axis, str) else name for axis, name in ((x, "x"), (y, "y"))]
        return pd.DataFrame(find_polygon(self._explaining(solver), *axes), columns=columns)

    def _explaining(self, solver: str | Solver) -> Explanations:
        return Explanations(Session(self, _settings(solver)), self.goal)

    def trace(self, parameter: Any, values: Iterable[float], objective: Any = None, **solve: Any) -> pd.DataFrame:
        """Solve along one mutable Param: a row per value, with each unknown term's mean.

        `parameter` is "tolerance", "margin", or a Param such as `model.upper["mammogram"]`. It gets its own
        value back afterwards. Other arguments go to `solve`.
        """
        if isinstance(parameter, str):
            named = {"tolerance": self.model.component("epsilon"), "margin": self.model.margin}
            if parameter not in named:
                raise unknown_name("parameter", parameter, named)
            if named[parameter] is None:
                raise InputError("This program has no tolerance to vary. Build it with one.")
            label, parameter = parameter, named[parameter]
        elif getattr(parameter, "ctype", None) is pyo.Param and parameter.parent_component().mutable:
            label = parameter.name
        else:
            raise InputError('Trace along "tolerance", "margin" or a mutable Pyomo Param.')
        values = list(values)
        least = 0 if label in ("tolerance", "margin") else -math.inf
        for bad in (value for value in values if not (isinstance(value, numbers.Real) and float(value) >= least)):
            raise InputError(f"Cannot set {label} to {bad}. Give numbers{' of at least 0' * (least == 0)}.")
        cells = list(parameter.values()) if parameter.is_indexed() else [parameter]
        before, rows = [cell.value for cell in cells], []
        try:
            for value in values:
                for cell in cells:
                    cell.set_value(float(value))
                result = self.solve(objective, **{"diagnose": False, **solve})
                means = {**result.rewards.mean(skipna=False), **result.terminal_rewards}
                row = (value, result.status, result.objective, result.regret, result.ties)
                rows.append((*row, *(means.get(term, np.nan) for term in self.unknowns.names)))
        finally:
            for cell, value in zip(cells, before, strict=True):
                cell.set_value(value)
        columns = [label, "status", "objective", "regret", "ties", *self.unknowns.names]
        return pd.DataFrame(rows, columns=columns).astype({"objective": float, "regret": float}).set_index(label)

    def export(
        self, path: PathLike, objective: Any = None, *, solver: str | Solver = "highs", time_limit: float | None = None
    ) -> None:
        """Write the program as .lp, .mps or .tex: with the last solve's objective, unless one is given.

        An .lp file has the program's optimum. So has an .mps file, except that a maximum is negated, as its first
        line then says.

        Args:
            solver: Where rivals are generated, it first finds all those that the optimum needs.
            time_limit: For that, in seconds.

        Raises:
            InputError: If the file cannot hold the program or cannot be written.
            LimitError: If those rivals were not all found.
        """
        suffix = Path(path).suffix.lower()
        if suffix == ".tex":
            write_text(path, self.to_latex(objective))
            return
        if suffix not in (".lp", ".mps"):
            raise unknown_name("kind of file", suffix, [".lp", ".mps", ".tex"])
        self._install(objective)
        stage, session = self.goal.stages[-1], Session(self, _settings(solver, time_limit=time_limit))
        cost = session.compiler.cost(stage.expression, stage.objective.maximize)
        require_writable(session.matrix, cost)
        comments = ["The objective is the square of the distance."] if stage.objective.squared else []
        if not self.complete:
            outcome = session.optimise(cost)
            if outcome.status == "unverified":
                raise LimitError(f"{path} was not written, since it would lack rivals that matter. {outcome.message}")
            comments.append("It holds only the rivals that this objective needs: with another, it would lack some.")
        write_text(path, program_text(session.matrix, cost, suffix, comments))

    def to_latex(self, objective: Any = None) -> str:
        """The formulation as LaTeX, for amsmath and amssymb."""
        self._install(objective)
        return formulation_latex(self, self.goal)

    def _install(self, objective: Any) -> None:
        if objective is not None or not self.goal.stages:
            chain = self.chain(objective)
            if len(chain) > 1:
                raise InputError("A chain's later stages depend on its earlier optima. Solve it first, then export.")
            self.goal.push(chain[0])


def _settings(
    solver: str | Solver,
    options: Mapping[str, object] | None = None,
    time_limit: float | None = None,
    precision: float | None = None,
) -> Settings:
    if precision is not None and not 0 < precision < math.inf:
        raise InputError(f"The precision is {precision:g}. Give a positive number.")
    chosen = Solver.of(solver, options, time_limit)
    return Settings(chosen, precision, time.monotonic() + (chosen.time_limit or math.inf))
