"""The likelihood of recorded practice in given models, as a function of their unknown terms and parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pomdp_inverse.draws.inputs import Input, varied
from pomdp_inverse.errors import InputError, LimitError
from pomdp_inverse.inverse.evidence import Evidence, Names, with_common_terms
from pomdp_inverse.learning.blocks import Blocks
from pomdp_inverse.learning.filtering import Group, open_states
from pomdp_inverse.learning.likelihood import FIRST_BELIEFS, Choices, Likelihood, Point
from pomdp_inverse.learning.soft_values import ChoiceModel, loaded_counts
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.unknowns import Unknowns

MAX_UNKNOWNS = 100
_STEP = 1e-4  # of a parameter's size, in a derivative


@dataclass(frozen=True, eq=False)
class Practice:
    """What is fitted to what.

    The coefficients are in units of the noise. There is one for each unknown term, one for all the known terms
    together, one for each effect, any for the end of a record, and last the parameters.
    """

    groups: Mapping[str, Group]
    models: Mapping[str, POMDP]
    terms: Sequence[str]
    private: Names
    parameters: Sequence[str]
    rewards_the_end: bool = False

    def with_values(self, values: Mapping[str, Mapping[str, float]]) -> "Practice":
        """At other `values` of some parameters, by group."""
        inputs = {group: {Input(name, "set"): x for name, x in own.items()} for group, own in values.items()}
        return replace(
            self, models={g: varied(m, inputs[g], "") if inputs.get(g) else m for g, m in self.models.items()}
        )

    def at(self, values: Floats) -> "Practice":
        """At other `values` of the unknown parameters."""
        own = dict(zip(self.parameters, values.tolist(), strict=True))
        return self.with_values(dict.fromkeys(self.models, own)) if own else self

    @cached_property
    def _with_common_terms(self) -> tuple[Unknowns, list[POMDP]]:
        first = next(iter(self.models.values()))
        evidence = [Evidence("", label=name or None, process=model) for name, model in self.models.items()]
        common, evidence, wanted, _ = with_common_terms(first, evidence, self.terms, self.private)
        unknowns = Unknowns(common, wanted, may_be_none=True)
        if (count := len(unknowns) + len(self.parameters)) > MAX_UNKNOWNS:
            raise LimitError(
                f"{count:,} unknowns are past the limit of {MAX_UNKNOWNS}. Name fewer as `unknown`, or make each "
                'one number, as in `with_per({"TERM": "one"})`.'
            )
        return unknowns, [item.process or first for item in evidence]

    @property
    def unknowns(self) -> Unknowns:
        return self._with_common_terms[0]

    @cached_property
    def choices(self) -> list[tuple[Choices, Floats]]:
        """For each group: its choices, and the beliefs [history, epoch, state]."""
        found = []
        for group, pomdp in zip(self.groups.values(), self._with_common_terms[1], strict=True):
            loadings = _loadings(pomdp, self.unknowns)
            is_open, decisions, beliefs = open_states(group, pomdp, loaded_counts(pomdp, loadings))
            blocks = Blocks(pomdp.dynamics, np.vstack([decisions.nodes, beliefs[group.cohort.visited]]))
            model = ChoiceModel(pomdp, loadings, is_open, group.effects, blocks, self.rewards_the_end)
            found.append((Choices(model, decisions, share_rows=not self.parameters), beliefs))
        return found


def _loadings(pomdp: POMDP, unknowns: Unknowns) -> Floats:
    if pomdp.timeline.is_endless and pomdp.discount == 1:
        raise InputError("Rewards are learned over a finite horizon, or with a discount below 1. Give one of those.")
    if pomdp.dynamics.barred is not None:
        raise InputError("The model bars some actions, but `learn` gives every action a chance. Allow them all.")
    for name in unknowns.names:
        pomdp.require_per(name)
    epochs = slice(1 if pomdp.timeline.is_endless else None)
    column, known = unknowns.column[:, epochs, None], pomdp.rewards[:, epochs, None]
    loadings = np.concatenate([column == np.arange(len(unknowns)), np.where(column < 0, known, 0.0)], axis=2)
    return np.asarray(-pomdp.sign * loadings)


class PracticeLikelihood(Likelihood):
    """Its slopes in the parameters are finite differences. It keeps V at the beliefs of one that it is `like`."""

    def __init__(self, practice: Practice, n_beliefs: int = FIRST_BELIEFS, like: Likelihood | None = None) -> None:
        groups = [choices for choices, _ in practice.choices]
        cohorts = [group.cohort for group in practice.groups.values()]
        weights = [cohort.weights[own.decisions.histories] for cohort, own in zip(cohorts, groups, strict=True)]
        super().__init__(groups, np.concatenate(weights), n_beliefs)
        self.practice = practice
        pairs = zip(groups, like.groups, strict=True) if like else ()
        if (
            like
            and all(np.array_equal(a.model.blocks.of, b.model.blocks.of) for a, b in pairs)
            and all(like.belief_sets)
        ):
            self.belief_sets = like.belief_sets

    @cached_property
    def _ranges(self) -> tuple[Floats, Floats]:
        """The parameters' bounds [(least, greatest), parameter], and the size of a large change in each."""
        model, bounds, sizes = next(iter(self.practice.models.values())), [], []
        for name in self.practice.parameters:
            stated = model.function.parameters[name].bounds if name in model.function.parameters else (0.0, 0.5)
            bounds.append(ends := model.function.searched.get(name, stated or (-np.inf, np.inf)))
            sizes.append(ends[1] - ends[0] if np.isfinite(ends).all() else abs(model.value_of(name)) or 1)
        return np.reshape(bounds, (-1, 2)).T, np.array(sizes)

    @cached_property
    def sizes(self) -> Floats:
        return np.append(super().sizes, 10 / self._ranges[1])

    @cached_property
    def bounds(self) -> Floats:
        return np.hstack([super().bounds[:, len(self.practice.parameters) :], self._ranges[0]])

    def split(self, coefficients: Floats) -> list[Floats]:
        """Those of the rewards, and the parameters."""
        return np.split(coefficients, [len(coefficients) - len(self.practice.parameters)])

    def _without_slopes_in_parameters(self, rewards: Floats, values: Floats) -> Point:
        other = PracticeLikelihood(self.practice.at(values), self.n_beliefs, self) if len(values) else self
        if other.rows.shape != self.rows.shape:
            raise InputError("The parameters change which of the visits are decisions. Estimate others.")
        return Likelihood.at(other, rewards)

    def at(self, coefficients: Floats) -> Point:
        rewards, values = self.split(coefficients)
        point, slopes = self._without_slopes_in_parameters(rewards, values), []
        for step in np.diag(_STEP * self._ranges[1]):
            try:
                moved = self._without_slopes_in_parameters(rewards, values + step)
            except InputError:  # at the edge of the valid models
                moved = self._without_slopes_in_parameters(rewards, values + (step := -step))
            changes = moved.logs - point.logs
            slopes.append((changes * (np.abs(changes) > 1e-11) / step.sum())[..., None])
        return replace(point, coefficients=coefficients, slopes=np.concatenate([point.slopes, *slopes], axis=2))

    def finer(self, coefficients: Floats) -> "PracticeLikelihood":
        return PracticeLikelihood(self.practice.at(self.split(coefficients)[1]), 2 * self.n_beliefs)
