"""The inverse program (3.9) as a Pyomo model."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np
import pyomo.environ as pyo
from pyomo.common.collections import ComponentMap

from pomdp_inverse.errors import InputError, located, unknown_name
from pomdp_inverse.forward.arithmetic import EXACT, counter
from pomdp_inverse.forward.coefficients import affine_expression
from pomdp_inverse.forward.evaluation import value_scale
from pomdp_inverse.inverse.blocks import Block, Tolerance, default_blocks
from pomdp_inverse.inverse.evidence import Evidence, resolve_cases
from pomdp_inverse.inverse.rivals import RivalsLike, default_rivals, resolve_rivals
from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.process.controllers import Policy
from pomdp_inverse.process.limits import check_array
from pomdp_inverse.process.pomdp import POMDP, BeliefsLike, PolicyLike
from pomdp_inverse.process.unknowns import Unknowns
from pomdp_inverse.solvers.compiler import Compiler
from pomdp_inverse.solvers.matrix import MatrixProgram

LIST_UP_TO = 5_000  # rivals over all beliefs; past this, rows are generated as they are needed
_MARK = "is_inverse_program"  # an attribute of the model, which its clones keep
FromModel = Literal["model"]


class Formulation:
    """Builds `model`, and adds to it. docs/modelling.md lists the components.

    Args:
        designated: The policy that the rewards must make the best, or a list of `Evidence`.
        belief: One start belief, a list of them or a named set. The model's start belief by default.
        weights: One per belief; equal by default.
        unknown: The terms to impute. The others keep their known values.
        rivals: What the designated policy must beat: see `pomdp_inverse.rivals`. By default a schedule must beat all
            schedules, and a policy that reacts all policies that react.
        tolerance: How far a reward may move from its age group's first epoch. 0 makes it constant there,
            and None lets it move freely.
        margin: How much worse every rival must be, equivalent ones aside.
        value_bounds: The least and greatest value of any policy, or None.
        order: False leaves out the Ordered blocks that the model declares.
        without: Other types of block, declared by the model, to leave out.
        generate: Whether to add rivals' rows only as they are needed. By default their number decides.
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
    ) -> None:
        counter(arithmetic)
        epsilon = pomdp.defaults.tolerance if tolerance == "model" else tolerance
        limits = pomdp.defaults.value_bounds if value_bounds == "model" else value_bounds
        for name, number in (("tolerance", epsilon), ("margin", margin)):
            if number is not None and not 0 <= number < math.inf:
                raise InputError(f"The {name} is {number:g}. Give a finite number of at least 0.")
        if limits is not None and not limits[0] <= limits[1]:
            raise InputError(f"The value bounds {limits[0]:g} to {limits[1]:g} are empty. Put the smaller first.")
        self.pomdp, self.arithmetic = pomdp, arithmetic
        self.unknowns = Unknowns(pomdp, unknown)
        cases = resolve_cases(pomdp, designated, belief, weights)
        self.rivals = default_rivals(cases) if rivals is None else resolve_rivals(rivals, pomdp)
        self.pools = {case.label: self.rivals.pool(case, self.unknowns, arithmetic) for case in cases}
        self.policies: dict[str, Policy] = {}  # by their labels in the model
        self.wording = ComponentMap()  # constraint component -> function from an index to words
        self.blocks: dict[str, object] = {}  # what was passed to `add`, by its name in the model
        self.model = pyo.ConcreteModel(name=pomdp.name)
        setattr(self.model, _MARK, True)
        self.copies_of_gaps = ComponentMap()  # a constraint that restates a rival's row -> that row's belief
        self._declare_rewards()
        self._declare_comparisons(margin, limits)
        self._declare_tolerance(epsilon)
        with located(f"{pomdp.name}: inverse.blocks"):
            for block in default_blocks(pomdp, self.unknowns, [*without, *["ordered"] * (not order)]):
                self.add(block)
        if generate is None:
            generate = not self.listable or sum(pool.size or 0 for pool in self.pools.values()) > LIST_UP_TO
        self.complete = False  # whether every rival has its row
        if generate:
            for label, pool in self.pools.items():
                self.add_rivals(label, pool.seeds())
        else:
            self.list_all_rivals()

    def _declare_rewards(self) -> None:
        m, terms = self.model, self.unknowns.terms
        m.terms = pyo.Set(initialize=self.unknowns.names)
        m.unknowns = pyo.Set(initialize=self.unknowns.keys, dimen=2)
        m.lower = _parameter(m.terms, {term.name: term.bounds[0] for term in terms})
        m.upper = _parameter(m.terms, {term.name: term.bounds[1] for term in terms})
        m.reward = pyo.Var(m.unknowns, bounds=lambda m, term, _: (m.lower[term], m.upper[term]))
        m.scaling_factor = pyo.Suffix()
        self.variables = list(m.reward.values())
        scale = self.reward_scale
        m.scaling_factor.update((variable, 1 / scale) for variable in self.variables if None in variable.bounds)

    def _declare_comparisons(self, margin: float, limits: tuple[float, float] | None) -> None:
        m = self.model
        m.beliefs = pyo.Set(initialize=list(self.pools))
        m.weight = _parameter(m.beliefs, {label: pool.case.weight for label, pool in self.pools.items()})
        m.margin = pyo.Param(initialize=margin, mutable=True, within=pyo.NonNegativeReals)
        m.required_gap = pyo.Expression(m.beliefs, initialize=lambda m, _: m.margin)
        values = {label: self.unknowns.affine(pool.designated_counts) for label, pool in self.pools.items()}
        means = {label: mean for label, pool in self.pools.items() if (mean := pool.mean_gap()) is not None}
        m.value = pyo.Expression(m.beliefs, rule=lambda _, label: self._expression(values[label]))
        m.mean_gap = pyo.Expression(list(means), rule=lambda _, label: self._expression(means[label]))
        m.comparisons = pyo.Set(dimen=2)
        m.gap = pyo.Expression(m.comparisons)
        m.optimality = pyo.Constraint(m.comparisons)
        if limits is not None:
            m.value_limit = _parameter(["lower", "upper"], dict(zip(["lower", "upper"], limits, strict=True)))
            m.value_bounds = pyo.Constraint(pyo.Any)
            for label, pool in self.pools.items():
                self.add_value_bounds(label, [pool.case.designated])

    def _declare_tolerance(self, epsilon: float | None) -> None:
        m, groups = self.model, list(self.pomdp.timeline.groups)
        m.groups = pyo.Set(initialize=groups)
        if epsilon is not None:
            m.epsilon = _parameter(m.groups, dict.fromkeys(groups, epsilon))
            m.tolerance = pyo.Block(m.groups)
            for group in groups:
                m.tolerance[group].limit = pyo.Expression(expr=m.epsilon[group])
                Tolerance(group, m.tolerance[group].limit).build(self, m.tolerance[group])

    @property
    def tolerances(self) -> dict[str, float]:
        """The tolerance of each age group where it is switched on, and is a number rather than a variable."""
        blocks = (self.model.component("tolerance") or {}).items()
        return {group: pyo.value(block.limit) for group, block in blocks if block.active and block.limit.is_fixed()}

    def _expression(self, form: Floats) -> Any:
        return affine_expression(form, self.variables)

    @property
    def listable(self) -> bool:
        return all(pool.listed for pool in self.pools.values())

    @property
    def has_rivals_that_react(self) -> bool:
        return any(pool.reacts for pool in self.pools.values())

    @property
    def weights(self) -> dict[str, float]:
        """The beliefs in force, with their weights. A belief of weight 0 is left out of the program."""
        return {label: weight.value for label, weight in self.model.weight.items() if weight.value > 0}

    def value_scale(self, rewards: Floats) -> float:
        """The largest absolute value that a policy can have under `rewards` [term, epoch]."""
        beliefs = np.array([self.pools[label].case.belief for label in self.weights])
        return value_scale(self.pomdp, beliefs, rewards)

    def _largest_unknowns(self) -> Floats:
        """The greatest size within the bounds. An infinite one counts as the largest known reward."""
        known = float(np.abs(self.pomdp.rewards).max()) or 1.0
        return np.array(
            [max(known if end is None else abs(end) for end in variable.bounds) for variable in self.variables]
        )

    @property
    def reward_scale(self) -> float:
        """The unit in which solvers see a quantity of the rewards' size."""
        return min(1.0, float(self._largest_unknowns().max()) or 1.0)

    @property
    def gap_scale(self) -> float:
        """The unit in which solvers see a gap, so that their tolerance stays well inside our precision."""
        largest = self.value_scale(self.unknowns.rewards(self._largest_unknowns()))
        allowed = max(map(abs, self.value_limits or [math.inf])) or math.inf
        return min(1.0, min(largest, allowed) / 100 or 1.0)

    def reward(self, term: str, epoch: int = 0) -> Any:
        """A term's reward at an epoch: its variable where it is unknown, and otherwise its number."""
        if not -self.pomdp.horizon <= epoch < self.pomdp.horizon:
            raise InputError(f"Epoch {epoch} is outside the program's 0 to {self.pomdp.horizon - 1}.")
        slot = self.pomdp.terms.index(self.pomdp.term(term)), epoch
        column = self.unknowns.column[slot]
        return self.variables[column] if column >= 0 else float(self.pomdp.rewards[slot])

    def mean(self, term: str, ages: tuple[float, float] | str | None = None) -> Any:
        """The mean of a term's reward over some ages, or over all, as an expression."""
        epochs = range(self.pomdp.horizon) if ages is None else self.pomdp.timeline.epochs_of(ages)
        return self.mean_over(term, epochs)

    def mean_over(self, term: str, epochs: range) -> Any:
        return pyo.quicksum(self.reward(term, epoch) for epoch in epochs) / len(epochs)

    def gap(self, rival: PolicyLike, belief: str | None = None) -> Any:
        """Any policy's gap as an expression, whether or not it has a row. `belief` is a label."""
        label = next(iter(self.pools)) if belief is None and len(self.pools) == 1 else belief
        if label not in self.pools:
            raise unknown_name("belief", label, self.pools)
        return self._expression(self.pools[label].gap_forms([self.pomdp.policy(rival)])[0])

    def add(self, block: Block | Callable[[Any, Any], None], name: str | None = None) -> Any:
        """Add a family of constraints as a named Pyomo Block, and return that Block.

        `block` is one of `pomdp_inverse.blocks`, or any function (program, pyomo_block) that fills it.
        """
        if isinstance(block, type) or hasattr(block, "ctype") or not (isinstance(block, Block) or callable(block)):
            raise InputError(
                "add() takes a block such as Monotone(term, direction), or a function (program, block). Put a Pyomo "
                "component on program.model directly."
            )
        build = block.build if isinstance(block, Block) else block
        if name is None:
            name = stem = block.name if isinstance(block, Block) else getattr(block, "__name__", "block")
            for number in range(2, len(self.blocks) + 3):
                name = f"{stem}_{number}" if hasattr(self.model, name) else name
        if hasattr(self.model, name):
            raise InputError(f"The model already has a component named {name!r}. Choose another name.")
        component = pyo.Block(concrete=True)
        self.model.add_component(name, component)
        try:
            build(self, component)
        except BaseException:
            self.model.del_component(name)
            raise
        self.blocks[name] = block
        return component

    def additions(self) -> list[Any]:
        """The active blocks and constraints that were added to the bare program, the user's own included."""
        found = self.model.component_objects((pyo.Block, pyo.Constraint), active=True, descend_into=False)
        return [part for part in found if part.local_name not in ("optimality", "value_bounds", "tolerance", "goal")]

    def describe_rows(self, constraint: Any, words: Callable[[Any], str]) -> None:
        """Say how conflicts and duals should word the rows of `constraint`, given a row's index."""
        self.wording[constraint] = words

    def list_all_rivals(self) -> list[Any]:
        """Give every rival its rows, and return them."""
        shape = (sum(pool.size or 0 for pool in self.pools.values()), 20 * len(self.unknowns))
        if self.listable:  # a Pyomo term takes the memory of about twenty numbers
            check_array("A row for every rival", shape, "Use fewer beliefs or ages.")
        rows = []
        for label, pool in self.pools.items():
            everyone = pool.everyone()
            rows += self.add_rivals(label, everyone) + self.add_value_bounds(label, everyone)
        self.complete = True
        return rows

    def add_rivals(self, belief: str, rivals: Sequence[Policy]) -> list[Any]:
        """Add the rivals that the model lacks, and return all their active rows. An equivalent one needs none."""
        m, keyed = self.model, self._register(belief, rivals)
        new = {key: rival for key, rival in keyed.items() if key not in m.comparisons}
        for key, form in zip(new, self.pools[belief].gap_forms(list(new.values())), strict=True):
            m.comparisons.add(key)
            m.gap[key] = self._expression(form)
            if form.any() and m.optimality.active:
                m.optimality[key] = m.gap[key] >= m.required_gap[belief]
        return _active_rows(m.optimality, keyed)

    def add_value_bounds(self, belief: str, policies: Sequence[Policy]) -> list[Any]:
        """Bound the values of the policies that are not yet bounded, and return all their active rows."""
        if self.value_limits is None or not policies:
            return []
        m, keyed = self.model, self._register(belief, policies)
        new = {key: policy for key, policy in keyed.items() if key not in m.value_bounds}
        for key, form in zip(new, self.unknowns.affine(self.pools[belief].counts(list(new.values()))), strict=True):
            m.value_bounds[key] = (m.value_limit["lower"], self._expression(form), m.value_limit["upper"])
        return _active_rows(m.value_bounds, keyed)

    def _register(self, belief: str, policies: Sequence[Policy]) -> dict[tuple[str, str], Policy]:
        labelled = {str(policy): policy for policy in policies}
        self.policies.update(labelled)
        return {(belief, label): policy for label, policy in labelled.items()}

    @property
    def value_limits(self) -> tuple[float, float] | None:
        bounds = self.model.component("value_bounds")
        if bounds is None or not bounds.active:
            return None
        return self.model.value_limit["lower"].value, self.model.value_limit["upper"].value

    def compiler(self) -> Compiler:
        """What turns `model` into arrays. It refuses a model that no forward check could certify."""
        for block in self.model.block_data_objects(active=True):
            if block is not self.model and hasattr(block, _MARK):
                raise InputError(
                    f"model.{block.name} is another inverse program, whose rivals would be neither generated nor "
                    "checked here. For several policies on one process, pass a list of Evidence to one program."
                )
        for term in dict.fromkeys(v.index()[0] for v in self.variables if self.has_default_bounds(v)):
            self.pomdp.require_bounds(term)
        return Compiler(self.model, keep=self.variables)

    def has_default_bounds(self, variable: Any) -> bool:
        """Whether it is a reward between 0 and 1 only because nobody stated its bounds."""
        if variable.parent_component() is not self.model.reward or variable.fixed:
            return False
        return variable.bounds == (0, 1) and not self.pomdp.term(variable.index()[0]).has_stated_bounds

    def is_about_a_policy(self, constraint: Any) -> bool:
        """Whether it is a rival's row or a value bound, and so is indexed by (belief, policy)."""
        if constraint is None:
            return False
        family = constraint.parent_component()
        return family is self.model.component("optimality") or family is self.model.component("value_bounds")

    def belief_of_gap(self, constraint: Any) -> str | None:
        """The belief's label if the constraint holds a rival's gap, and otherwise None."""
        if constraint is not None and constraint.parent_component() is self.model.optimality:
            return str(constraint.index()[0])
        label: str | None = self.copies_of_gaps.get(constraint) if self.copies_of_gaps else None
        return label

    def rival_rows(self, constraints: Sequence[Any]) -> Bools:
        """[row]: whether it is a rival's. None stands for a row that is not in the model."""
        optimality = self.model.optimality
        return np.array([c is not None and c.parent_component() is optimality for c in constraints], dtype=bool)

    def in_force(self) -> Callable[[Any], bool]:
        """A test for constraints that leaves out those of the beliefs with weight 0."""
        weights = self.weights
        return lambda constraint: not self.is_about_a_policy(constraint) or constraint.index()[0] in weights

    def shared_rows(self) -> MatrixProgram:
        """The program without any rival's row or value bound."""
        return self.compiler().program(lambda constraint: not self.is_about_a_policy(constraint))


def _parameter(index: Any, values: dict[str, float]) -> Any:
    return pyo.Param(index, initialize=values, mutable=True, within=pyo.Any)


def _active_rows(family: Any, keys: Iterable[tuple[str, str]]) -> list[Any]:
    return [family[key] for key in keys if key in family and family[key].active]
