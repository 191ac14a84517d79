"""From a Pyomo model to arrays, refusing the numbers that a solver would mishandle in silence."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.base.component import ActiveComponent
from pyomo.repn import generate_standard_repn

from pomdp_inverse.errors import InputError
from pomdp_inverse.solvers.matrix import Cost, MatrixProgram, Rows

LARGEST_COEFFICIENT = 1e15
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
        for variable in (v for v in self.variables if not (v.is_continuous() or v.is_integer())):
            raise InputError(
                f"{variable.name} has the domain {variable.domain.name}, which solvers would read as any integer. "
                "Use real, integer or binary variables, with constraints."
            )
        integer = np.array([variable.is_integer() for variable in self.variables])
        # A variable with narrow bounds is measured in their size, so that the solver's tolerances shrink with it.
        sizes = [min(1.0, size) or 1.0 for size in np.abs(bounds).max(axis=1)]
        factors = self._model.component("scaling_factor") or {}
        for variable in (v for v in self.variables if factors and v in factors and not 0 < factors[v] < math.inf):
            raise InputError(f"The scaling factor of {variable.name} is {factors[variable]}. Give a positive number.")
        units = [
            1 / factors[v] if factors and v in factors else size for v, size in zip(self.variables, sizes, strict=True)
        ]
        return MatrixProgram(
            self.variables, bounds[:, 0], bounds[:, 1], integer, np.where(integer, 1.0, units), linear, rows, nonlinear
        )

    def rows(self, constraints: Sequence[Any]) -> tuple[tuple[Any, ...], Rows, tuple[Any, ...]]:
        """The linear constraints, their rows, and the nonlinear constraints."""
        linear, rows, nonlinear = [], [], []
        with self._kept_free():
            for constraint in constraints:
                lower, upper = _bounds(constraint)
                parts = _parts(constraint.body, constraint, quadratic=False)
                if parts.nonlinear_expr is not None:
                    nonlinear.append(constraint)
                    continue
                lower, upper = (_less_constant(bound, parts.constant) for bound in (lower, upper))
                linear.append(constraint)
                rows.append(([self.column(v) for v in parts.linear_vars], parts.linear_coefs, lower, upper))
        return tuple(linear), Rows.from_lists(rows), tuple(nonlinear)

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

    def _variable_bounds(self, variable: Any) -> tuple[float, float]:
        lower, upper = _bounds(variable)
        if not variable.fixed:
            return lower, upper
        if variable.value is None or not math.isfinite(variable.value):
            raise InputError(f"{variable.name} is fixed at {variable.value}. Fix it at a finite number.")
        return max(lower, variable.value), min(upper, variable.value)


def _bounds(component: Any) -> tuple[float, float]:
    try:
        lower, upper = component.lb, component.ub
    except ValueError as error:
        raise InputError(f"{component.name} has a bound that is not a usable number: {error}") from None
    lower, upper = -math.inf if lower is None else lower, math.inf if upper is None else upper
    if not (lower < LARGEST_COEFFICIENT and upper > -LARGEST_COEFFICIENT):
        raise InputError(
            f"{component.name} has the bounds {lower:g} to {upper:g}, which a solver would misread. Use numbers "
            f"below {LARGEST_COEFFICIENT:g} in size."
        )
    return lower, upper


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
