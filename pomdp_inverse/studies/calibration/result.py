"""What `calibrate` found, and its report."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd

from pomdp_inverse import POMDP, Report
from pomdp_inverse.report import Facts, Paragraphs, Picture, Reported, Section, Table, panel, plain_data
from pomdp_inverse.wording import in_words, report_on

LEAST_EFFECTIVE = 400
_LEAST_DRAWS = 100
_UNLIKELY = 0.01
_MOST_PANELS = 6


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Reported):
    """Parameters that were fitted to targets, from `calibrate`.

    Attributes:
        pomdp: The model as it was given. `fitted` is the model at the best fit.
        parameters: For each: its `value` at the best fit; the posterior's `mean`, `sd`, `2.5%` and `97.5%`; the share
            of the `prior variance left`; whether it is `at_bound`; and whether the targets have `determined` it.
        targets: For each: its `measure` and `ages`, what was `observed` with its `se`, the `fitted` number at the best
            fit, the posterior's `2.5%` and `97.5%`, and the `misfit` in standard errors.
        draws: The posterior's draws, for `from_draws`. The model's other distributions are then drawn beside them.
        effective_size: How many independent draws the weighted sample is worth.
        degrees_of_freedom: The number of targets, less as many parameters as they determine.
        evaluations: How often the model was evaluated.
        invalid: The share of the prior that makes no valid model, and is left out.
        seed: The random seed.
    """

    TABLES: ClassVar = ("draws", "parameters", "targets")

    pomdp: POMDP
    parameters: pd.DataFrame
    targets: pd.DataFrame
    draws: pd.DataFrame
    effective_size: float
    degrees_of_freedom: float
    evaluations: int
    invalid: float
    seed: int

    @property
    def fitted(self) -> POMDP:
        """The model at the best fit."""
        return self.pomdp.with_parameters({str(name): value for name, value in self.parameters["value"].items()})

    @property
    def status(self) -> str:
        """It is "converged" if the effective sample is as large as was asked, and otherwise "unverified"."""
        return "converged" if self.effective_size >= max(len(self.draws), LEAST_EFFECTIVE) else "unverified"

    @property
    def chi_square(self) -> float:
        """The sum of the squared misfits, at the best fit."""
        return float((self.targets["misfit"] ** 2).sum())

    @property
    def p_value(self) -> float:
        """About the chance of so great a `chi_square`, if the model is right."""
        from scipy.special import chdtrc  # slow to import

        return float(chdtrc(max(self.degrees_of_freedom, 1), self.chi_square))

    @property
    def warnings(self) -> list[str]:
        """What must be said first: a poor fit, parameters that are left open or at a bound, and too few draws."""
        table, sentences = self.parameters, []
        if self.p_value < _UNLIKELY:
            worst = self.targets.iloc[self.targets["misfit"].abs().argmax()]
            sentences.append(
                f"The fit is poor: {self._fit}. The worst target is {worst['measure']} at {worst['ages']}, which is "
                f"off by {abs(worst['misfit']):.1f} standard errors. The intervals assume that the model is right, so "
                "they are too narrow. Free other parameters, widen the priors, or check the targets' units."
            )
        if names := list(table.index[~table["determined"]]):
            sentences.append(
                f"The targets do not determine {in_words(names)}, or only in combination with others: quite different "
                "values fit about as well. Add targets that tell those apart, or take values from other studies."
            )
        for name, value in table["value"][table["at_bound"]].items():
            sentences.append(
                f"The best fit of {name} lies at its bound, {round(value, 9):.6g}. Check the model, or widen it."
            )
        if self.status != "converged":
            sentences.append(
                f"The draws are too few to trust: they are worth only {self.effective_size:,.0f} independent ones. "
                "Allow more time, narrow the priors, or fit fewer parameters."
            )
        elif len(self.draws) < _LEAST_DRAWS:
            sentences.append(f"{len(self.draws)} draws are too few to trust an interval from them. Ask for 1,000.")
        return sentences

    @property
    def _fit(self) -> str:
        chance = f"p = {self.p_value:.2g}" if self.p_value >= 1e-4 else "p < 0.0001"
        return (
            f"chi-square {self.chi_square:,.1f} on {max(self.degrees_of_freedom, 0):.1f} degrees of freedom, {chance}"
        )

    @property
    def notes(self) -> list[str]:
        """What else a reader should know, such as what was set in the model."""
        left_out = f"About {100 * self.invalid:.2g}% of the prior makes no valid model, and is left out."
        return [*[left_out] * bool(self.invalid), *self.pomdp.notes]

    def to_dict(self) -> dict[str, Any]:
        """All but the draws themselves as plain data, ready for JSON."""
        numbers = ("effective_size", "chi_square", "degrees_of_freedom", "p_value", "evaluations", "seed")
        return {
            "status": self.status,
            "warnings": self.warnings,
            "parameters": plain_data(self.parameters.to_dict("index")),
            "targets": plain_data(self.targets),
            "draws": len(self.draws),
            **{key: plain_data(getattr(self, key)) for key in numbers},
            "notes": self.notes,
            "model": self.pomdp.name,
        }

    def __repr__(self) -> str:
        return str(self)

    def report(self) -> Report:
        """The warnings, the posterior, and each target against the fit."""
        effective = f"an effective sample of {self.effective_size:,.0f}, from {self.evaluations:,} evaluations"
        facts = [("Fit", self._fit), ("Draws", f"{len(self.draws):,}, with {effective}. The seed is {self.seed}.")]
        shown = self.parameters.drop(columns=["at_bound"]).rename(columns={"value": "best fit"}).reset_index()
        digits = dict.fromkeys(map(str, [*shown, *self.targets]), ",.4g")
        measures = self.targets["measure"].unique()
        panels = [panel("fit", self, measure) for measure in measures] if len(measures) <= _MOST_PANELS else []
        names = self.parameters.index[:_MOST_PANELS]
        sections: list[Section] = [
            Table("draws", "Draws", self.draws.reset_index(), shown=0),
            Paragraphs(self.warnings, "Read this first"),
            Facts(facts),
            Table("parameters", "The posterior", shown, digits | {"prior variance left": ".1%"}),
            Table(
                "targets",
                "The targets, and the fit",
                self.targets.reset_index(drop=True),
                digits | {"misfit": "+z.1f"},
                "The fit is the best one, and the interval the posterior's. A misfit is in standard errors.",
                shown=60,
            ),
            Picture("fit", "The fit", panels or [panel("fit", self)]),
            Picture("posterior", "The posterior", [panel("posterior", self, name) for name in names]),
        ]
        return report_on(self.pomdp, "Calibration", sections, self.notes)
