"""A given model's estimates in its own units, and where their uncertainty comes from."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.learning.checking import Checked
from pomdp_inverse.learning.likelihood import (
    NEAR_ENOUGH,
    Maximum,
    climb,
)
from pomdp_inverse.learning.practice import Practice, PracticeLikelihood
from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.process.parameters import Z_95, special_functions
from pomdp_inverse.process.pomdp import POMDP

_VAGUE = 30  # a standard error, in units of the noise, that allows any choice probability from 0 to 1
_SCORE = 0.25  # how far a parameter is moved each way, in standard deviations


class InUnits:
    """The fit is in units of the noise. Dividing by the known terms' coefficient gives the model's units."""

    def __init__(self, practice: Practice, found: Maximum) -> None:
        unknowns, effects = practice.unknowns, next(iter(practice.groups.values())).effects
        self.place, n_parameters = len(unknowns), len(practice.parameters)  # of the known terms' coefficient
        self.has_units = bool(found.point.information[self.place, self.place] > 0)
        self.names = [
            *map(unknowns.describe, unknowns.keys),
            *(" on ".join(pair) for pair in effects.names),
            *practice.parameters,
        ]
        self._signs = np.repeat([1, -unknowns.pomdp.sign, 1], [len(unknowns), len(effects), n_parameters])
        self.bounds = np.delete(found.likelihood.bounds, self.place, axis=1)
        self._sizes = np.delete(found.likelihood.sizes, self.place)
        self.is_reward = np.arange(len(self.names)) < len(self.names) - n_parameters

    def scale(self, coefficients: Floats) -> float:
        return float(coefficients[self.place] if self.has_units and coefficients[self.place] else 1.0)

    def values(self, coefficients: Floats) -> Floats:
        return np.asarray(
            self._signs * np.delete(coefficients, self.place) / self.scale(coefficients) ** self.is_reward
        )

    def are_clear(self, coefficients: Floats, errors: Floats) -> Bools:
        """Whether each value's error leaves anything to say of the choices, or at least of its sign."""
        in_noise = errors * abs(self.scale(coefficients)) ** self.is_reward * self._sizes
        return np.asarray((in_noise < _VAGUE) | (np.abs(self.values(coefficients)) > Z_95 * errors))

    def gradients(self, coefficients: Floats) -> Floats:
        """[value, coefficient]."""
        by_scale = -self.values(coefficients) * self.is_reward * self.has_units
        gradients = np.insert(np.diag(1.0 * self._signs), self.place, by_scale, axis=1)
        return np.asarray(gradients / self.scale(coefficients) ** self.is_reward[:, None])


def sampling_errors(checked: Checked, gradients: Floats) -> tuple[Floats, Floats]:
    """The sandwich errors, or the model's own where those are larger; and their multiples in a 95% interval."""
    point, likelihood, covariance = checked.found.point, checked.found.likelihood, checked.found.covariance
    influence = point.slopes @ (covariance @ gradients.T)  # [row, action, value]
    information = np.einsum("ra,rav->rv", np.exp(point.logs), influence**2)
    by_decision = influence[likelihood.rows, likelihood.actions], information[likelihood.rows]
    moves, multiples = checked.clusters.spread(*map(checked.by_history, by_decision))
    own = np.sqrt(np.einsum("vk,kl,vl->v", gradients, covariance, gradients))
    return np.maximum(np.linalg.norm(moves, axis=0), own), multiples


def with_a_free_end(checked: Checked, units: InUnits) -> tuple[Floats, Floats]:
    """The values and their errors, if each epoch after a record's end had an unknown reward.

    Where the choices cannot tell that reward from a value, the value is NaN and its error infinite.
    """
    found, fitted = checked.found, checked.likelihood
    freed = PracticeLikelihood(replace(fitted.practice, rewards_the_end=True), fitted.n_beliefs, fitted)
    place = len(fitted.split(found.point.coefficients)[0])
    refit = climb(freed, freed.at(np.insert(found.point.coefficients, place, 0)), 0, NEAR_ENOUGH / 100)
    coefficients = np.delete(refit.point.coefficients, place)
    gradients = np.insert(units.gradients(coefficients), place, 0, axis=1)
    errors = np.sqrt(np.einsum("vk,kl,vl->v", gradients, refit.covariance, gradients))
    is_known = refit.is_estimable(gradients) & units.are_clear(coefficients, errors) & refit.is_converged
    is_known &= units.scale(coefficients) > 0
    return np.where(is_known, units.values(coefficients), np.nan), np.where(is_known, errors, np.inf)


def errors_from_parameters(checked: Checked, gradients: Floats) -> Floats:
    """The standard errors that the parameters' distributions add, by the delta method."""
    practice, variances = checked.likelihood.practice, np.zeros(len(gradients))
    stated = [pair for model in practice.models.values() for pair in model.function.parameters.items()]
    for name in dict.fromkeys(name for name, own in stated if own.distribution and name not in practice.parameters):
        steps = dict[float, Floats]()
        for score in (-_SCORE, _SCORE, 0.0):  # if one side makes no valid model, the middle stands in for it
            if len(steps) < 2:
                with suppress(InputError):
                    steps[score] = _step_of_the_fit(checked, name, score)
        if len(steps) < 2:
            raise InputError(f"Moving {name} a little within its distribution makes no valid model. Narrow it.")
        (low, below), (high, above) = steps.items()
        variances += (gradients @ (above - below) / (high - low)) ** 2
    return np.sqrt(variances)


def _step_of_the_fit(checked: Checked, name: str, score: float) -> Floats:
    """How the coefficients move, to first order, if a parameter lies at a normal `score` of its distribution."""
    found, practice = checked.found, checked.likelihood.practice
    values = {group: _moved(model, name, score, practice.parameters) for group, model in practice.models.items()}
    moved = PracticeLikelihood(practice.with_values(values), found.likelihood.n_beliefs, found.likelihood)
    return found.covariance @ moved.at(found.point.coefficients).score


def _moved(model: POMDP, name: str, score: float, estimated: Collection[str]) -> dict[str, float]:
    """That parameter's value, and those of any that are drawn together with it."""
    function = model.function
    if name not in function.parameters or function.parameters[name].distribution is None:
        return {}
    together = next((joint.names for joint in function.joint if name in joint.names), [name])
    shares = {own: special_functions().ndtr([score * (own == name)]) for own in together if own not in estimated}
    given = {own: np.array([function.values[own]]) for own in together if own in estimated}
    return {own: float(draws[0]) for own, draws in function.quantiles(shares, given).items()}
