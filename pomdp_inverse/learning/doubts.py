"""Signs that a table does not mean what the spec's defaults take it to mean."""

import numpy as np
import pandas as pd
from scipy.special import xlogy

from pomdp_inverse.errors import InputError
from pomdp_inverse.learning.clock import in_years
from pomdp_inverse.learning.cohort import MISSING, Cohort, latest, one_later
from pomdp_inverse.learning.covariates import move_effects
from pomdp_inverse.learning.spec import Spec
from pomdp_inverse.learning.visits import Audit
from pomdp_inverse.process.arrays import Floats, Ints

_FEW = 10  # people or cases, from which nothing is concluded
_SOME, _MOST, _NEARLY_ALL = 0.05, 0.5, 0.8
_PLAIN = 15.0  # a log-likelihood ratio


def check_diagnoses(spec: Spec, lasts: pd.DataFrame, is_prompt: "pd.Series[bool]", audit: Audit) -> list[str]:
    """Refuse, or give a warning. `is_prompt` marks the last visits whose intervention a diagnosis soon followed."""
    assert spec.diagnosis
    process, is_case = spec.process, lasts["diagnosis"].notna()
    if spec.is_target_hidden and process.rates:
        fault = f"with rates, each diagnosis must come within one visits.step after the last {process.intervention}."
        audit.refuse(lasts.index[is_case & ~is_prompt][:1], fault)
    if spec.diagnosis.found or spec.action_source != "column" or is_case.sum() < _FEW:
        return []
    share = is_prompt.sum() / is_case.sum()
    doubt = (
        f"{share:.0%} of the diagnoses follow {process.intervention}, as this one does. Set diagnosis.found to "
        f'"by intervention" if {process.target} can go unnoticed until then, or to "at onset" if a diagnosis dates it.'
    )
    audit.refuse(lasts.index[is_prompt][: int(share >= _NEARLY_ALL)], doubt)
    return [doubt.replace(", as this one does", "")] if share > _MOST else []


def check_covariates(spec: Spec, cohort: Cohort, times: Floats) -> None:
    """Refuse effects on the moves that the table cannot give. `times` are those of the entries."""
    times = times[np.arange(times.shape[1]) < cohort.lengths[:, None]]
    for time in (time for time in spec.process.changes_at if not times.min() < in_years(time) < times.max()):
        raise InputError(
            f"process.changes_at: {time} lies outside the records. Give it as the column {spec.visits.time} does."
        )
    effects, is_late = move_effects(spec), cohort.first_visits > 0
    values = cohort.values_of(effects.variables)
    varies = ((values != values[:, :1]) & cohort.visited[..., None]).any(axis=1) & is_late[:, None]
    for effect in np.flatnonzero(effects.are_in_columns & (varies.mean(axis=0) > _SOME)):
        raise InputError(
            f"the covariate {effects.names[effect][0]} changes with time, and is unknown before a late entry. Remove "
            "visits.origin, so that everyone starts at their first visit. For age, process.changes_at works too."
        )


def check_timing(spec: Spec, cohort: Cohort, own: Ints) -> None:
    """Refuse a table whose results plainly stand on other rows. `own` has the code on each entry's own row."""
    if spec.action_source != "column":
        return
    if all(coding.timing is None for coding in spec.observation):
        if sign := _sign_of_results_after_actions(cohort, own):
            raise InputError(
                f'{sign}, as if each result followed the action on its row. Set observation.timing to "after action" '
                'if it does, or else to "before action".'
            )
    elif all(coding.is_after_action for coding in spec.observation):
        is_first = cohort.visited & (cohort.visit_numbers == 1)
        taken_first = np.isin(cohort.actions, cohort.actions[is_first]) & cohort.decisions
        first, later = own[is_first & cohort.decisions], own[~is_first & taken_first]
        if min(len(first), len(later)) >= _FEW and (first == MISSING).all() and (later != MISSING).mean() > _NEARLY_ALL:
            raise InputError(
                "no first row has a result, though later rows with the same actions have. So the results seem to come "
                'before the action on their row. Set observation.timing to "before action".'
            )


def _sign_of_results_after_actions(cohort: Cohort, own: Ints) -> str | None:
    number, is_blank = cohort.visit_numbers, own == MISSING
    is_later, is_last = cohort.decisions & (number > 1), number == number[:, -1:]
    if is_later.any(axis=1).sum() < _FEW:
        return None
    last, others = is_blank[is_later & is_last], is_blank[cohort.decisions & ~is_last]
    if min(len(last), len(others)) >= _FEW and last.mean() - others.mean() > _MOST:
        return "people's last rows have no result, and their others have"
    earlier, last_action = (
        one_later(latest(codes, cohort.visited), MISSING)[is_later] for codes in (own, cohort.actions)
    )
    actions, results, blanks = cohort.actions[is_later], own[is_later], 1 * is_blank[is_later]
    shares = [blanks[actions == action].mean() for action in np.unique(actions)]
    if np.ptp(shares) > _NEARLY_ALL and _association(blanks, actions) > 3 * _association(blanks, last_action) + _PLAIN:
        return "a row's own action tells whether it has a result"
    both = (earlier != MISSING) & (results != MISSING)
    if (
        both.any()
        and _association(earlier[both], actions[both]) > 3 * _association(results[both], actions[both]) + _PLAIN
    ):
        return "the actions go by the result on the row before far more than by their own"
    return None


def _association(first: Ints, second: Ints) -> float:
    """The log-likelihood ratio against independence, less what chance would give."""
    rows, columns = (np.unique(codes, return_inverse=True)[1] for codes in (first, second))
    counts = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(counts, (rows, columns), 1)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(first)
    return max(float(xlogy(counts, counts / expected).sum() - rows.max() * columns.max() / 2), 0.0)
