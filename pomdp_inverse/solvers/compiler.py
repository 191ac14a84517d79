"""From a Pyomo model to arrays, refusing the numbers that a solver would silently mishandle."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.collections import ComponentMap
from pyomo.common.gc_manager import PauseGC
from pyomo.core.base.component import ActiveComponent
from pyomo.core.expr import differentiate, identify_variables
from pyomo.core.expr.calculus.diff_with_pyomo import DifferentiationException
from pyomo.repn import generate_standard_repn

from pomdp_inverse.errors import InputError
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.solvers.matrix import NEGLIGIBLE, ROUND_OFF, ROW_TOLERANCE, Cost, MatrixProgram, Rows

LARGEST_COEFFICIENT = 1e15
_LEAST_SHARE = 1e-3  # in some row, each scaled column should reach this share of the largest coefficient
_UNDERSTOOD = (pyo.Block, pyo.Constraint, pyo.Objective, pyo.Suffix)


class Compiler:
    """Numbers a model's variables once, so that rows and objectives can be compiled as they come.

    A fixed variable counts as a number, except those in `keep`, which stay columns with equal bounds so
    that a conflict can name them. A `scaling_factor` Suffix on the model gives a variable's 1 / typical size.
    """

    def __init__(self, model: Any, keep: Iterable[Any] = ()) -> None:
        for component in model.component_objects(active=True):
            if isinstance(component, ActiveComponent) and component.ctype not in _UNDERSTOOD:
                raise InputError(
                    f"{component.name} is a {component.ctype.__name__}, which the solvers here would ignore. "
                    "State it with constraints and integer variables, or apply Pyomo's transformation first."
                )
        self._model = model
        self._kept = [variable for variable in keep if variable.fixed]
        with self._kept_free():
            self.variables = tuple(v for v in model.component_data_objects(pyo.Var) if not v.fixed)
        self._columns = {id(variable): column for column, variable in enumerate(self.variables)}

    @contextmanager
    def _kept_free(self) -> Iterator[None]:
        for variable in self._kept:
            variable.unfix()
        try:
            yield
        finally:
            for variable in self._kept:
                variable.fix()

    def column(self, variable: Any) -> int:
        if id(variable) not in self._columns:
            raise InputError(f"The variable {variable.name} is not part of this model. Attach it to the model.")
        return self._columns[id(variable)]

    def program(self, include: Callable[[Any], bool] = lambda _: True) -> MatrixProgram:
        """The variables, and the active constraints that `include` accepts."""
        active = self._model.component_data_objects(pyo.Constraint, active=True)
        linear, rows, nonlinear = self.rows([constraint for constraint in active if include(constraint)])
        bounds = np.array([self._variable_bounds(variable) for variable in self.variables])
        for variable in self.variables:
            if not (variable.is_continuous() or variable.is_integer()):
                raise InputError(
                    f"{variable.name} has the domain {variable.domain.name}, which solvers would read as any integer. "
                    "Use real, integer or binary variables, with constraints."
                )
        integer = np.array([variable.is_integer() for variable in self.variables])
        # GLPK refuses an integer variable whose bounds are not whole.
        lower = np.where(integer, np.ceil(bounds[:, 0] - NEGLIGIBLE), bounds[:, 0]) + 0.0
        upper = np.where(integer, np.floor(bounds[:, 1] + NEGLIGIBLE), bounds[:, 1])
        units = np.where(integer, 1.0, self._units(np.abs(bounds).max(axis=1), rows))
        return MatrixProgram(self.variables, lower, upper, integer, units, linear, rows, nonlinear)

    def _units(self, reach: Floats, rows: Rows) -> Floats:
        """The size in which solvers measure each variable, given its greatest size within its bounds."""
        factors = self._model.component("scaling_factor") or ComponentMap()
        given = np.array([factors.get(variable, np.nan) for variable in self.variables], dtype=float)
        for variable, factor in zip(self.variables, given, strict=True):
            if variable in factors and not 0 < factor < math.inf:
                raise InputError(f"The scaling factor of {variable.name} is {factor:g}. Give a positive number.")
        # With narrow bounds a variable is measured in their size, so that the solver's tolerances shrink with it.
        units = np.where(np.isnan(given), np.where(reach > 0, np.minimum(reach, 1.0), 1.0), 1 / given)
        # A variable with only tiny coefficients, such as dollars beside probabilities, gets a larger unit.
        sizes, share = np.abs(rows.values) * units[rows.columns], np.zeros(len(units))
        np.maximum.at(share, rows.columns, sizes / rows.extremes(sizes)[0][rows.owners])
        larger = np.minimum(reach, _LEAST_SHARE / np.where(share > 0, share, 1.0))
        return np.where(np.isnan(given) & (larger > 1), larger, units)

    def rows(self, constraints: Sequence[Any]) -> tuple[tuple[Any, ...], Rows, tuple[Any, ...]]:
        """The linear constraints, their rows, and the nonlinear constraints."""
        linear, entries, constants, nonlinear = [], [], [], []
        with self._kept_free(), PauseGC():
            for constraint in constraints:
                lower, body, upper = _sides(constraint)
                parts = _parts(body, constraint, quadratic=False)
                if parts.nonlinear_expr is not None:
                    nonlinear.append(constraint)
                    continue
                lower, upper = (_less_constant(bound, parts.constant) for bound in (lower, upper))
                linear.append(constraint)
                constants.append(abs(parts.constant))
                entries.append(([self.column(v) for v in parts.linear_vars], parts.linear_coefs, lower, upper))
        rows = Rows.from_lists(entries)
        rows = replace(rows, bound_errors=rows.bound_errors + ROUND_OFF * np.array(constants))
        return tuple(linear), rows, tuple(nonlinear)

    def cost(self, expression: Any, maximize: bool = False) -> Cost:
        with self._kept_free():
            parts = _parts(expression, None, quadratic=True)
        linear = np.zeros(len(self.variables))
        if parts.nonlinear_expr is not None:
            return Cost(linear, 0.0, maximize, expression=expression)
        linear[[self.column(variable) for variable in parts.linear_vars]] = parts.linear_coefs
        hessian = np.zeros((len(linear), len(linear))) if parts.quadratic_vars else None
        if hessian is not None:
            for pair, coefficient in zip(parts.quadratic_vars, parts.quadratic_coefs, strict=True):
                hessian[tuple(map(self.column, pair))] += coefficient
            hessian = hessian + hessian.T
        return Cost(linear, float(parts.constant), maximize, hessian)

    def value(self, cost: Cost, x: Floats) -> float:
        """A compiled expression's value at the point x, which may have further columns."""
        if cost.expression is None:
            return cost.at(x[: len(self.variables)])
        return self.values([cost.expression], x)[0]

    def values(self, expressions: Sequence[Any], x: Floats) -> list[float]:
        """Pyomo expressions' values at the point x."""
        if not expressions:
            return []
        with self._values_set(x):
            return [float(pyo.value(expression)) for expression in expressions]

    def violations(self, constraints: Sequence[Any], x: Floats) -> list[float]:
        """By how much each nonlinear constraint fails at the point x, relative to the size of its terms."""
        if not constraints:
            return []
        with self._values_set(x):
            return [_violation(constraint) for constraint in constraints]

    @contextmanager
    def _values_set(self, x: Floats) -> Iterator[None]:
        before = [variable.value for variable in self.variables]
        try:
            for variable, value in zip(self.variables, x.tolist(), strict=False):
                variable.set_value(value, skip_validation=True)
            yield
        finally:
            for variable, value in zip(self.variables, before, strict=True):
                variable.set_value(value, skip_validation=True)

    def _variable_bounds(self, variable: Any) -> tuple[float, float]:
        lower, _, upper = _sides(variable)
        if not variable.fixed:
            return lower, upper
        if variable.value is None or not math.isfinite(variable.value):
            raise InputError(f"{variable.name} is fixed at {variable.value}. Fix it at a finite number.")
        return max(lower, variable.value), min(upper, variable.value)


def refuse_lost_coefficients(program: MatrixProgram) -> None:
    """Refuse a row whose coefficients are too far apart for any scaling to keep all those that matter."""
    rows, scales = program.rows, program.row_scales[program.rows.owners]
    dropped = np.abs(rows.values) * program.units[rows.columns] <= NEGLIGIBLE * scales
    matters = np.abs(rows.values) * program.reach[rows.columns] > ROW_TOLERANCE * scales / NEGLIGIBLE
    if (dropped & matters).any():
        entry = int((dropped & matters).argmax())
        constraint, variable = program.constraints[rows.owners[entry]], program.variables[rows.columns[entry]]
        raise InputError(
            f"In {constraint.name}, the coefficient of {variable.name} is so much smaller than the others that a "
            "solver would drop it. Measure that variable in larger units, or bound it."
        )


def _violation(constraint: Any) -> float:
    lower, _, upper = _sides(constraint)
    try:
        value = float(pyo.value(constraint.body))
        variables = list(identify_variables(constraint.body, include_fixed=False))
        slopes = differentiate(constraint.body, wrt_list=variables)
    except (ValueError, ArithmeticError, TypeError):  # such as the logarithm of a negative number
        return math.inf
    except DifferentiationException:
        return max(lower - value, value - upper) / max(abs(value), 1.0)
    size = abs(value) + sum(abs(slope) * max(abs(v.value), 1e-3) for slope, v in zip(slopes, variables, strict=True))
    return float(max(lower - value, value - upper) / max(size, 1e-3))


def _sides(component: Any) -> tuple[float, Any, float]:
    """A constraint's body between its bounds, or a variable between its own."""
    try:
        if component.is_variable_type():
            body, (lower, upper) = component, component.bounds
        else:
            lower, body, upper = component.to_bounded_expression(evaluate_bounds=True)
    except ValueError as error:
        raise InputError(f"{component.name} has a bound that is not a usable number: {error}") from None
    lower, upper = -math.inf if lower is None else lower, math.inf if upper is None else upper
    if not (lower < LARGEST_COEFFICIENT and upper > -LARGEST_COEFFICIENT):
        raise InputError(
            f"{component.name} has the bounds {lower:g} to {upper:g}, which a solver would misread. Use numbers "
            f"below {LARGEST_COEFFICIENT:g} in size."
        )
    return lower, body, upper


def _parts(expression: Any, constraint: Any, quadratic: bool) -> Any:
    try:
        parts = generate_standard_repn(expression, quadratic=quadratic)
        numbers = (parts.constant, *parts.linear_coefs, *parts.quadratic_coefs)
        bad = next((number for number in numbers if not abs(number) < LARGEST_COEFFICIENT), None)
        if bad is None:
            return parts
        fault = f"holds the number {bad:g}, which a solver would misread"
    except (ValueError, ArithmeticError, TypeError, AttributeError) as error:
        fault = f"cannot be evaluated ({error})"
    owner = "The objective" if constraint is None else f"The constraint {constraint.name}"
    raise InputError(f"{owner} {fault}. Use finite numbers below {LARGEST_COEFFICIENT:g} in size.")


def _less_constant(bound: float, constant: float) -> float:
    """bound - constant, where a difference that is pure round-off is zero."""
    return 0.0 if math.isclose(bound, constant, rel_tol=1e-15) else bound - constant
