"""What `learn` found in a given model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.formats.model_schema import NOT_ESTIMABLE
from pomdp_inverse.inverse.record import finite
from pomdp_inverse.learning.checking import POOR_FIT, Checked
from pomdp_inverse.learning.records import Records
from pomdp_inverse.learning.report import learning_report, of_terms, records_as_data
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.unknowns import Unknowns
from pomdp_inverse.report import Report, Reported, plain_data
from pomdp_inverse.wording import in_words

_LISTED = 6


@dataclass(frozen=True, eq=False, repr=False)
class LearnedTerms(Reported):
    """A given model's unknown terms as estimated from records, from `learn` with a `model`.

    Attributes:
        records: The records as they were read. `records.audit` counts the rows that were left out or changed.
        models: The model of each group. Without groups there is one, under the name "".
        unknowns: Which rewards were estimated, in which model.
        terms: For each unknown term, covariate's effect and parameter: its `value`, its `std_error`, and the `low` and
            `high` ends of its 95% interval. All are NaN for one that is not estimable.
        uncertainty: For each of those: the standard error `from the records`, that `from the parameters` that have
            distributions, and its value `if the end has a reward`, with `its error`. That error is infinite where the
            choices cannot tell the two apart, and NaN in a model without an end.
        noise: The scale of the choices' logistic noise, in the model's units. None where no known term bears on the
            choices, and then the values are in units of that noise.
        log_likelihood: Of the recorded actions, each given what was recorded before it.
        decisions: How many actions that covers.
        problems: What fits poorly, has not converged or is not identified, and what that means.
    """

    records: Records
    models: Mapping[str, POMDP]
    unknowns: Unknowns
    terms: pd.DataFrame
    uncertainty: pd.DataFrame
    noise: float | None
    log_likelihood: float
    decisions: int
    problems: dict[str, str]
    _checked: Checked

    @property
    def log_likelihoods(self) -> dict[str, float]:
        """The held-out log-likelihood per decision, of the fit ("causal") and of the baseline ("logistic")."""
        return {str(policy): value for policy, value in self._checked.held_out["log-likelihood"].items()}

    @property
    def predictions(self) -> pd.DataFrame:
        """The `observed` and the `predicted` share of each `action`, in each `band` of the belief and of the visits."""
        return self._checked.predictions

    @property
    def loss(self) -> float:
        """What the recorded decisions lose per person against the best policy, at the estimates and in their units.

        It is NaN if nothing is estimable.
        """
        return self._checked.shortfall[0] * (self.noise or 1.0) if self._is_solved else np.nan

    @property
    def _is_solved(self) -> bool:
        return bool(self.terms["value"].notna().any())

    @property
    def summary(self) -> list[str]:
        """What was found, in a few sentences. If the fit is poor, that comes first."""
        sentences = [f"The fit is poor. {self.problems[POOR_FIT]}"] if POOR_FIT in self.problems else []
        sentences += [
            f"{name} is {NOT_ESTIMABLE}."
            if np.isnan(value)
            else f"{name} is estimated as {value:.4g}, with a 95% interval from {low:.4g} to {high:.4g}."
            for name, value, _, low, high in self.terms.head(_LISTED).itertuples()
        ]
        freed, errors = self.uncertainty["if the end has a reward"], self.uncertainty["its error"]
        if len(lost := errors.index[np.isinf(errors)]):
            sentences.append(
                f"This takes the epochs after a record's end to earn only what the model says. The choices cannot tell "
                f"another reward there from another value of {lost[0]}."
            )
        for name in (
            ((freed - self.terms["value"]).abs() / self.terms["std_error"]).dropna().nlargest(1).index[len(lost) :]
        ):
            sentences.append(
                f"If each epoch after a record's end had an unknown reward, {name} would be {freed[name]:.4g}, with a "
                f"standard error of {errors[name]:.2g}."
            )
        if self.noise is None:
            sentences.append("No known term bears on the choices, so the values are in units of their noise.")
        else:
            noise = f" The choices' noise has the scale {self.noise:.4g} in them." * bool(np.isfinite(self.noise))
            sentences.append(f"The known terms set the units.{noise}")
        if np.isfinite(self.loss):
            sentences.append(
                f"At these values, {self._checked.shortfall[1]:.0%} of the recorded decisions are not the best. "
                f"Against the best policy, the recorded practice loses {self.loss:.3g} per person, in those units."
            )
        return sentences

    def recommendations(self) -> pd.DataFrame:
        """Recommend the best action at each recorded visit, at the estimates.

        Returns:
            A row per visit, with the person, the time, the belief, and the recommended and recorded actions. These are
            individuals' data. Nothing is recommended after the end, or if nothing is estimable.
        """
        return self._checked.recommendations(self._is_solved)

    @property
    def notes(self) -> list[str]:
        """Each model's notes and caveat, under its group unless all share them; and which terms were held fixed."""
        by_group = {group: [*model.notes, model.presentation.caveat] for group, model in self.models.items()}
        notes = [
            note if all(note in others for others in by_group.values()) else f"Group {group}: {note}"
            for group, own in by_group.items()
            for note in filter(None, own)
        ]
        if len(self.models) > 1 and len({id(model) for model in self.models.values()}) == 1:
            notes.append("All groups have the same probabilities.")
        if known := [name for name in self.unknowns.pomdp.term_names if name not in self.unknowns.names]:
            notes.append(f"Held at the known values: {in_words(known)}.")
        return list(dict.fromkeys(notes))

    def apply(self, pomdp: POMDP | None = None, group: str | None = None) -> POMDP:
        """Copy a model with the estimates as its known values and parameters, where the covariates are 0.

        Args:
            pomdp: A model with these terms; by default the one that was given, or the first group's.
            group: Whose private terms to use.

        Returns:
            The new model.

        Raises:
            InputError: A term is not estimable, or some are private and `group` is not one of the groups.
        """
        own, pomdp = self.unknowns.pomdp, pomdp or self.unknowns.pomdp
        if pomdp is own and self._checked.likelihood.practice.parameters:
            pomdp = self.models.get(group or "", next(iter(self.models.values())))
        if len(missing := self.terms.index[self.terms["value"].isna()]):
            raise InputError(f"{missing[0]} is {NOT_ESTIMABLE}. Give it a known value, and learn the others again.")
        parameters = self.terms["value"][list(self._checked.likelihood.practice.parameters)]
        pomdp = pomdp.with_parameters({str(name): x for name, x in parameters.items()}) if len(parameters) else pomdp
        rewards, values = self.unknowns.rewards(self.terms["value"].to_numpy()[: len(self.unknowns)]), {}
        for term in self.unknowns.terms:
            name, _, owner = (term.name, "", group) if term.name in pomdp.term_names else term.name.rpartition("@")
            if owner and group not in self.records.groups:
                raise unknown_name("group", str(group), dict.fromkeys(self.records.groups))
            if owner == group and name in pomdp.term_names:
                values[name] = rewards[own.term_names.index(term.name), : 1 if term.per == "one" else None]
        return pomdp.with_values(values)

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain data, ready for JSON."""
        return records_as_data(self.records) | {
            "terms": self.terms.astype(object).where(self.terms.notna(), None).to_dict("index"),
            "uncertainty": plain_data(self.uncertainty.reset_index()),
            "noise": finite(self.noise),
            "loss": finite(self.loss),
            "log_likelihoods": self.log_likelihoods,
            "predictions": plain_data(self.predictions),
            **{key: getattr(self, key) for key in ("log_likelihood", "decisions", "problems", "summary", "notes")},
            "models": {group: model.name for group, model in self.models.items()},
        }

    def __repr__(self) -> str:
        return f"<LearnedTerms: {len(self.terms):,} from {self.decisions:,} decisions>"

    def report(self, brief: bool = True) -> Report:
        """The records' audit and the estimates. If it is `brief`, the audit has only what was found."""
        return learning_report(self, of_terms(self), brief)
