"""Estimating a given model's unknown terms from records of the decisions that were made in it."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError, located
from pomdp_inverse.inverse.evidence import Names
from pomdp_inverse.learning.checking import POOR_FIT, Checked
from pomdp_inverse.learning.filtering import Group
from pomdp_inverse.learning.groups import Models, loaded_models, with_a_model_each
from pomdp_inverse.learning.learned_terms import LearnedTerms
from pomdp_inverse.learning.likelihood import (
    NEAR_ENOUGH,
    NO_OPTIMUM,
    NOT_CONVERGED,
    NOT_IDENTIFIED,
    Maximum,
    climb,
    maximise,
)
from pomdp_inverse.learning.practice import Practice, PracticeLikelihood
from pomdp_inverse.learning.records import Source, read_records
from pomdp_inverse.learning.spec_file import SpecLike, check_agreement, read_spec
from pomdp_inverse.learning.validation import assign_folds
from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.process.parameters import Z_95, special_functions
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.unknowns import split_unknowns, unknown_terms
from pomdp_inverse.wording import in_words

_VAGUE = 30  # a standard error, in units of the noise, that allows any choice probability from 0 to 1
_SCORE = 0.25  # how far a parameter is moved each way, in standard deviations
_FOLDS = 5
_DOUBT = "so these choices may not follow this model."


def learn_terms(
    source: Source,
    spec: SpecLike,
    models: Models,
    unknown: Names,
    private: Names,
    values: Mapping[str, float],
    per: Mapping[str, str],
    folds: int | None,
    seed: int,
) -> LearnedTerms:
    """`learn` with a given model."""
    loaded = loaded_models(models, values, per)
    first = next(iter(loaded.values()))
    terms, parameters = _to_estimate(first, unknown, values, per)
    records = read_records(source, read_spec(spec, first), first.timeline)
    records, processes = with_a_model_each(records, loaded, bool(private))
    place, groups = "The spec" if isinstance(spec, Mapping) else spec, {}
    for name, process in processes.items():
        with located(f"{place}, group {name}" if name else place):
            check_agreement(records.spec, process)
        if unvalued := [term for term in process.unvalued if term not in terms]:
            where = f" in the group {name}" if name else ""
            raise InputError(
                f"{unvalued[0]} has no known value{where}. Add it to `unknown`, or give one with "
                f'`with_values({{"{unvalued[0]}": X}})`.'
            )
        groups[name] = Group(records, np.flatnonzero(np.array(records.groups, dtype=object) == name), process)
    practice = Practice(groups, processes, terms, private, parameters)
    likelihood = PracticeLikelihood(practice)
    if not len(likelihood.actions):
        raise InputError(f"{records.path}: no visit has an action that matters. Check the spec's [action].")
    start = np.zeros(len(likelihood.sizes) - len(parameters))
    if parameters:  # at rewards of 0, they would have no effect
        start = maximise(PracticeLikelihood(replace(practice, parameters=())), start, refine=False).point.coefficients
    found = maximise(likelihood, np.append(start, [first.value_of(name) for name in parameters]))
    fitted = PracticeLikelihood(
        practice.at(likelihood.split(found.point.coefficients)[1]), found.likelihood.n_beliefs, found.likelihood
    )
    if folds is None:
        folds = min(_FOLDS, n_deciding) if (n_deciding := int(records.cohort.decisions.any(axis=1).sum())) > 1 else 0
    else:
        assign_folds(records.cohort, records.spec, folds, seed)
    return _estimates(Checked(records, fitted, found, folds, seed), practice)


def _to_estimate(
    model: POMDP, unknown: Names, values: Collection[str], per: Collection[str]
) -> tuple[list[str], list[str]]:
    """The terms and the parameters. By default, the model's own unknowns, except those that `values` sets."""
    named, parameters = split_unknowns(model, unknown)
    terms = unknown_terms(model, named, may_be_none=bool(parameters))
    if unknown is None:
        terms = [name for name in terms if name not in values]
        if not terms:
            raise InputError("`values` leaves no term to estimate. Name one with `unknown`, or set fewer.")
    if both := [name for name in values if name in (*terms, *parameters)]:
        raise InputError(f"{both[0]} is given a value by `values`, and is `unknown` too. Keep one of the two.")
    if fixed := [name for name in per if name not in terms]:
        raise InputError(f"`per`: {fixed[0]} is not estimated. Add it to `unknown`, or leave it out here.")
    return terms, parameters


class _InUnits:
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


def _estimates(checked: Checked, practice: Practice) -> LearnedTerms:
    found, units = checked.found, _InUnits(practice, checked.found)
    coefficients, problems, known = found.point.coefficients, found.problems(), units.place
    if (
        units.has_units
        and coefficients[known] <= Z_95 * found.covariance[known, known] ** 0.5
        and NO_OPTIMUM not in problems
    ):
        problems["no scale"] = (
            "The choices do not clearly favour what the known terms reward, so nothing can be measured against those. "
            "List them as unknown too, to get all in units of the noise."
        )
    values, gradients, scale = units.values(coefficients), units.gradients(coefficients), units.scale(coefficients)
    sampling, multiples = _sampling_errors(checked, gradients)
    is_estimable = found.is_estimable(gradients) & units.are_clear(coefficients, sampling)
    if has_failed := bool({NOT_CONVERGED, "no scale"} & set(problems)):
        is_estimable[:] = False
    elif vague := [name for name, is_known in zip(units.names, is_estimable, strict=True) if not is_known]:
        problems[NOT_IDENTIFIED] = (
            f"Quite other values of {in_words(vague)} fit the choices as well. Estimate fewer terms."
        )
    carried = np.linalg.norm(gradients @ _shifts_by_parameters(checked), axis=1) if is_estimable.any() else 0 * values
    reach, (least, greatest) = (
        np.hypot(multiples * sampling, Z_95 * carried),
        np.delete(found.likelihood.bounds, known, 1),
    )
    columns = {"value": values, "std_error": np.hypot(sampling, carried)}
    columns |= {"low": np.maximum(values - reach, least), "high": np.minimum(values + reach, greatest)}
    sources = {"from the records": sampling, "from the parameters": carried}
    has_an_end = is_estimable.any() and not all(group.model.is_open.all() for group in checked.likelihood.groups)
    freed = _with_a_free_end(checked, units) if has_an_end else (np.nan * values,) * 2
    sources |= dict(zip(("if the end has a reward", "its error"), freed, strict=True))
    table, uncertainty = (pd.DataFrame(own, pd.Index(units.names, name="term")) for own in (columns, sources))
    table.loc[~is_estimable] = uncertainty.loc[~is_estimable] = np.nan
    for key, (name, row) in zip(practice.unknowns.keys, table.iterrows(), strict=False):
        term = practice.unknowns.pomdp.term(key[0])
        if units.has_units and term.has_stated_bounds and (row["high"] < term.bounds[0] or row["low"] > term.bounds[1]):
            problems.setdefault("outside the bounds", f"{name} lies outside its bounds, {_DOUBT}")
    for name in table.index[is_estimable & ((values == least) | (values == greatest))][:1]:
        problems["at a bound"] = f"{name} lies at its bound, {_DOUBT}"
    if misfits := checked.misfits:
        advice = "The estimates assume that the choices follow this model, so do not rely on them."
        problems = {POOR_FIT: " ".join([*misfits, advice]), **problems}
    has_noise = is_estimable.any() and not has_failed and found.is_estimable(np.eye(len(coefficients))[[known]])[0]
    noise = (1 / scale if has_noise else np.nan) if units.has_units else None
    numbers = table, uncertainty, noise, found.point.log_likelihood, checked.n_decisions
    return LearnedTerms(checked.records, practice.models, practice.unknowns, *numbers, problems, checked)


def _sampling_errors(checked: Checked, gradients: Floats) -> tuple[Floats, Floats]:
    """The sandwich errors, or the model's own where those are larger; and their multiples in a 95% interval."""
    point, likelihood, covariance = checked.found.point, checked.found.likelihood, checked.found.covariance
    influence = point.slopes @ (covariance @ gradients.T)  # [row, action, value]
    information = np.einsum("ra,rav->rv", np.exp(point.logs), influence**2)
    by_decision = influence[likelihood.rows, likelihood.actions], information[likelihood.rows]
    moves, multiples = checked.clusters.spread(*map(checked.by_history, by_decision))
    own = np.sqrt(np.einsum("vk,kl,vl->v", gradients, covariance, gradients))
    return np.maximum(np.linalg.norm(moves, axis=0), own), multiples


def _shifts_by_parameters(checked: Checked) -> Floats:
    """[coefficient, parameter]: how far a standard deviation of each uncertain parameter moves the fit."""
    found, practice = checked.found, checked.likelihood.practice
    names = [
        name
        for model in practice.models.values()
        for name, own in model.function.parameters.items()
        if own.distribution
    ]
    shifts = []
    for name in (name for name in dict.fromkeys(names) if name not in practice.parameters):
        steps: dict[float, Floats] = {}
        for score in (-_SCORE, _SCORE, 0.0):
            with suppress(InputError):  # if one side makes no valid model, the middle stands in for it
                if len(steps) < 2:
                    values = {
                        group: _moved(model, name, score, practice.parameters)
                        for group, model in practice.models.items()
                    }
                    moved = PracticeLikelihood(
                        practice.with_values(values), found.likelihood.n_beliefs, found.likelihood
                    )
                    steps[score] = found.covariance @ moved.at(found.point.coefficients).score
        if len(steps) < 2:
            raise InputError(f"Moving {name} a little within its distribution makes no valid model. Narrow it.")
        (low, below), (high, above) = steps.items()
        shifts.append((above - below) / (high - low))
    return np.reshape(shifts, (len(shifts), len(found.point.coefficients))).T


def _moved(model: POMDP, name: str, score: float, estimated: Collection[str]) -> dict[str, float]:
    """A parameter at a normal `score` of its distribution, with any that are drawn together with it."""
    function = model.function
    if name not in function.parameters or function.parameters[name].distribution is None:
        return {}
    together = next((joint.names for joint in function.joint if name in joint.names), [name])
    shares = {own: special_functions().ndtr([score * (own == name)]) for own in together if own not in estimated}
    given = {own: np.array([function.values[own]]) for own in together if own in estimated}
    return {own: float(draws[0]) for own, draws in function.quantiles(shares, given).items()}


def _with_a_free_end(checked: Checked, units: _InUnits) -> tuple[Floats, Floats]:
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
