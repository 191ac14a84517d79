"""Estimating a given model's unknown terms from records of the decisions that were made in it."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError, located
from pomdp_inverse.inverse.evidence import Names
from pomdp_inverse.learning.checking import POOR_FIT, Checked
from pomdp_inverse.learning.clusters import multiple_for
from pomdp_inverse.learning.filtering import Group
from pomdp_inverse.learning.groups import Models, loaded_models, with_a_model_each
from pomdp_inverse.learning.learned_terms import LearnedTerms
from pomdp_inverse.learning.likelihood import (
    NO_OPTIMUM,
    NOT_CONVERGED,
    NOT_IDENTIFIED,
    maximise,
)
from pomdp_inverse.learning.practice import Practice, PracticeLikelihood
from pomdp_inverse.learning.records import Source, read_records
from pomdp_inverse.learning.spec_file import SpecLike, check_agreement, read_spec
from pomdp_inverse.learning.uncertainty import InUnits, errors_from_parameters, sampling_errors, with_a_free_end
from pomdp_inverse.learning.validation import assign_folds
from pomdp_inverse.process.parameters import Z_95
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.unknowns import split_unknowns, unknown_terms
from pomdp_inverse.wording import in_words

FOLDS = 5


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
        folds = min(FOLDS, n_deciding) if (n_deciding := int(records.cohort.decisions.any(axis=1).sum())) > 1 else 0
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


def _estimates(checked: Checked, practice: Practice) -> LearnedTerms:
    found, units = checked.found, InUnits(practice, checked.found)
    coefficients, problems, known = found.point.coefficients, found.problems(), units.place
    is_unclear = coefficients[known] <= Z_95 * found.covariance[known, known] ** 0.5
    if units.has_units and is_unclear and NO_OPTIMUM not in problems:
        problems["no scale"] = (
            "The choices do not clearly favour what the known terms reward, so nothing can be measured against those. "
            "List them as unknown too, to get all in units of the noise."
        )
    has_failed = bool({NOT_CONVERGED, "no scale"} & set(problems))
    table, uncertainty, rests_on_one = _tables(checked, units, has_failed)
    if (vague := list(table.index[table["value"].isna()])) and not has_failed:
        problems[NOT_IDENTIFIED] = (
            f"Quite other values of {in_words(vague)} fit the choices as well. Estimate fewer terms."
        )
    if checked.records.spec.visits.cluster and (alone := [name for name in rests_on_one if name not in vague]):
        problems["one cluster"] = f"{alone[0]} rests on one cluster, so the interval leaves out how clusters differ."
    problems |= _doubts_from_bounds(table, practice, units)
    if misfits := checked.misfits:
        advice = "The estimates assume that the choices follow this model, so do not rely on them."
        problems = {POOR_FIT: " ".join([*misfits, advice]), **problems}
    has_noise = table["value"].notna().any() and found.is_estimable(np.eye(len(coefficients))[[known]])[0]
    noise = (1 / units.scale(coefficients) if has_noise else np.nan) if units.has_units else None
    numbers = table, uncertainty, noise, found.point.log_likelihood, checked.n_decisions
    return LearnedTerms(checked.records, practice.models, practice.unknowns, *numbers, problems, checked)


def _tables(checked: Checked, units: InUnits, has_failed: bool) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """The terms, their uncertainty, and those whose error rests on one cluster."""
    coefficients = checked.found.point.coefficients
    values, gradients = units.values(coefficients), units.gradients(coefficients)
    sampling, multiples = sampling_errors(checked, gradients)
    is_estimable = checked.found.is_estimable(gradients) & units.are_clear(coefficients, sampling) & (not has_failed)
    carried = errors_from_parameters(checked, gradients) if is_estimable.any() else 0 * values
    reach = np.hypot(multiples * sampling, Z_95 * carried)
    low, high = np.clip([values - reach, values + reach], *units.bounds)
    has_an_end = is_estimable.any() and not all(group.model.is_open.all() for group in checked.likelihood.groups)
    freed, error = with_a_free_end(checked, units) if has_an_end else (np.nan * values,) * 2
    terms = {"value": values, "std_error": np.hypot(sampling, carried), "low": low, "high": high}
    sources = {"from the records": sampling, "from the parameters": carried}
    sources |= {"if the end has a reward": freed, "its error": error}
    table, uncertainty = (pd.DataFrame(columns, pd.Index(units.names, name="term")) for columns in (terms, sources))
    table.loc[~is_estimable] = uncertainty.loc[~is_estimable] = np.nan
    return table, uncertainty, list(table.index[multiples == multiple_for(np.inf)])


def _doubts_from_bounds(table: pd.DataFrame, practice: Practice, units: InUnits) -> dict[str, str]:
    doubts, doubt = dict[str, str](), "so these choices may not follow this model."
    for key, (name, row) in zip(practice.unknowns.keys, table.iterrows(), strict=False):
        term = practice.unknowns.pomdp.term(key[0])
        if units.has_units and term.has_stated_bounds and (row["high"] < term.bounds[0] or row["low"] > term.bounds[1]):
            doubts.setdefault("outside the bounds", f"{name} lies outside its bounds, {doubt}")
    for name in table.index[(table["value"].to_numpy() == units.bounds).any(axis=0)][:1]:
        doubts["at a bound"] = f"{name} lies at its bound, {doubt}"
    return doubts
