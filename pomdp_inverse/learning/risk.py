"""Published models of cancer risk. Each takes numbers, or arrays with one entry per person.

Attributes:
    NO_BIRTHS: The value of `first_birth` for a woman who has had no live birth.
"""

from __future__ import annotations

import functools
from importlib import resources

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pomdp_inverse.errors import InputError
from pomdp_inverse.process.arrays import Floats

__all__ = ["NO_BIRTHS", "OutsideDomain", "gail", "gail_relative_risks", "plcom2012"]

NO_BIRTHS = np.inf
_RACE_TERMS = {
    "white": 0.0,
    "black": 0.3944778,
    "hispanic": -0.7434744,
    "asian": -0.466585,
    "american indian or alaska native": 0.0,
    "native hawaiian or pacific islander": 1.027152,
}


class OutsideDomain(InputError):
    """Input that a risk model does not cover.

    Args:
        message: The requirement that the input violates.
        first: The position of the first person who violates it, kept as the attribute `first`.
    """

    def __init__(self, message: str, first: int = 0) -> None:
        super().__init__(message)
        self.first = first


def require(holds: ArrayLike, rule: str) -> None:
    if len(outside := np.flatnonzero(~np.asarray(holds))):
        raise OutsideDomain(f"{rule} (violated by {len(outside):,} of the values given).", int(outside[0]))


def plcom2012(
    *,
    age: ArrayLike,
    race: ArrayLike,
    education: ArrayLike,
    bmi: ArrayLike,
    copd: ArrayLike,
    own_cancer: ArrayLike,
    family_lung_cancer: ArrayLike,
    current_smoker: ArrayLike,
    cigarettes: ArrayLike,
    years_smoked: ArrayLike,
    years_quit: ArrayLike,
) -> Floats:
    """Compute the risk of lung cancer for someone who has smoked, by PLCOm2012 (Tammemagi et al. 2013).

    Args:
        age: The age in years, from 55 to 74.
        race: "white", "black", "hispanic", "asian", "american indian or alaska native" or "native hawaiian or pacific
            islander".
        education: A level from 1 (no high-school diploma) to 6 (postgraduate).
        bmi: The body mass index, from 10 to 100.
        copd: 1 with chronic obstructive pulmonary disease, and otherwise 0.
        own_cancer: 1 with a personal history of cancer, and otherwise 0.
        family_lung_cancer: 1 with a family history of lung cancer, and otherwise 0.
        current_smoker: 1 for a current smoker, and 0 for a former one.
        cigarettes: Cigarettes per day while smoking, above 0.
        years_smoked: Years of smoking, above 0.
        years_quit: Years since quitting; 0 for a current smoker.

    Returns:
        Each person's probability of lung cancer within six years.

    Raises:
        OutsideDomain: An input is out of range, or the years of smoking and since quitting exceed the age.
    """
    given = (
        age,
        education,
        bmi,
        copd,
        own_cancer,
        family_lung_cancer,
        current_smoker,
        cigarettes,
        years_smoked,
        years_quit,
    )
    years, schooling, mass, lungs, own, family, current, daily, smoked, quit_for = np.broadcast_arrays(
        *(np.asarray(x, dtype=float) for x in given)
    )
    race_term = np.vectorize(lambda name: _RACE_TERMS.get(str(name).strip().casefold(), np.nan), otypes=[float])(race)
    require(~np.isnan(race_term), f"PLCOm2012's race must be one of: {'; '.join(_RACE_TERMS)}")
    require((years >= 55) & (years < 75), "PLCOm2012 is for ages 55 to 74")
    require(np.isin(schooling, range(1, 7)), "PLCOm2012's education must be a level from 1 to 6")
    require((mass >= 10) & (mass <= 100), "PLCOm2012 needs a bmi, from 10 to 100")
    require(np.isin([lungs, own, family, current], [0, 1]).all(axis=0), "PLCOm2012's yes-or-no inputs must be 0 or 1")
    require(
        (daily > 0) & (daily < np.inf) & (smoked > 0),
        "PLCOm2012 is for people who have smoked: cigarettes and years_smoked must be above 0",
    )
    require((quit_for >= 0) & (smoked + quit_for <= years), "years_smoked and years_quit must fit within the age")
    require((current == 0) | (quit_for == 0), "A current smoker's years_quit must be 0")
    score = (
        -4.532506
        + race_term
        + 0.0778868 * (years - 62)
        - 0.0812744 * (schooling - 4)
        - 0.0274194 * (mass - 27)
        + 0.3553063 * lungs
        + 0.4589971 * own
        + 0.587185 * family
        + 0.2597431 * current
        - 1.822606 * (10 / daily - 0.4021541613)
        + 0.0317321 * (smoked - 27)
        - 0.0308572 * (quit_for - 10)
    )
    return np.asarray(np.exp(-np.logaddexp(0, -score)))


@functools.cache
def _gail_table(name: str) -> pd.DataFrame:
    with (resources.files("pomdp_inverse.models") / "risk" / f"gail_{name}.csv").open() as file:
        return pd.read_csv(file, index_col=0)


def gail_relative_risks(
    *,
    age: ArrayLike,
    group: ArrayLike,
    biopsies: ArrayLike = np.nan,
    atypia: ArrayLike = np.nan,
    menarche: ArrayLike = np.nan,
    first_birth: ArrayLike = np.nan,
    relatives: ArrayLike = np.nan,
) -> tuple[Floats, Floats]:
    """Compute a woman's relative risks of breast cancer in the Gail model.

    A risk factor that is NaN, as it is by default, is unknown.

    Args:
        age: Her age in years.
        group: Her group: 1 White, 2 Black, 3 Hispanic (US born), 4 Native American or unknown, 5 Hispanic (foreign
            born), 6 Chinese, 7 Japanese, 8 Filipino, 9 Hawaiian, 10 other Pacific Islander or 11 other Asian.
        biopsies: The number of breast biopsies.
        atypia: 1 if a biopsy showed atypical hyperplasia, and 0 if none did. NaN without a biopsy.
        menarche: Her age at menarche.
        first_birth: Her age at her first live birth, or `NO_BIRTHS`.
        relatives: The number of first-degree relatives with breast cancer.

    Returns:
        The relative risk at ages under 50, and that at ages from 50.

    Raises:
        OutsideDomain: An input is out of range, or the inputs contradict each other.
    """
    given = (age, group, biopsies, atypia, menarche, first_birth, relatives)
    now, groups, taken, atypical, onset, birth, affected = np.broadcast_arrays(
        *(np.asarray(x, dtype=float) for x in given)
    )
    require(np.isin(groups, range(1, 12)), "The Gail model's group must be a number from 1 to 11")
    for count in (taken, affected):
        require(
            np.isnan(count) | ((count >= 0) & (count == count.round())),
            "Counts of biopsies and relatives must be whole, and not negative",
        )
    require(
        np.isnan(atypical) | (np.isin(atypical, [0, 1]) & (taken > 0)), "atypia must be 0 or 1, and only after a biopsy"
    )
    require(~((onset <= 0) | (onset > now)), "menarche must be above 0 and not after the age")
    require(
        ~((birth <= 0) | (birth < onset) | ((birth > now) & (birth != NO_BIRTHS))),
        "first_birth must lie from menarche to the age",
    )
    hispanic, childless = np.isin(groups, [3, 5]), birth == NO_BIRTHS
    b = np.minimum(np.nan_to_num(taken), np.where(hispanic, 1, 2))
    r = np.minimum(np.nan_to_num(affected), np.where(hispanic | (groups >= 6), 1, 2))
    m = np.minimum(1 * (onset < 14) + (onset < 12), np.where(groups == 2, 1, 2))
    f = np.where(
        hispanic, 1 * (birth >= 20) + (birth >= 30), 1 * (birth >= 20) + (birth >= 25) + ((birth >= 30) & ~childless)
    )
    beta = {name: column.to_numpy()[groups.astype(int) - 1] for name, column in _gail_table("coefficients").items()}
    score = beta["biopsies"] * b + beta["menarche"] * m + beta["first_birth"] * f + beta["relatives"] * r
    under_50 = np.select([atypical == 0, atypical == 1], [0.93, 1.82], 1.0) * np.exp(
        score + beta["first_birth_x_relatives"] * f * r
    )
    return under_50, under_50 * np.exp(beta["biopsies_from_50"] * b)


def gail(*, age: ArrayLike, group: ArrayLike, years: ArrayLike = 5, **factors: ArrayLike) -> Floats:
    """Compute a woman's risk of invasive breast cancer by the Gail model, as in the NCI's BCRAT.

    Args:
        age: Her age in years, at least 20.
        group: Her group, from 1 to 11, as in `gail_relative_risks`.
        years: The length of the period, which must end by age 90.
        **factors: Any of `biopsies`, `atypia`, `menarche`, `first_birth` and `relatives`, as in `gail_relative_risks`.

    Returns:
        Each woman's probability of invasive breast cancer within `years`, allowing for death from other causes.

    Raises:
        OutsideDomain: An input is out of range, or the inputs contradict each other.
    """
    start = np.asarray(age, dtype=float)
    end = start + np.asarray(years, dtype=float)
    require((start >= 20) & (start < end) & (end <= 90 + 1e-9), "The Gail model is for spans within the ages 20 to 90")
    relative = gail_relative_risks(age=age, group=group, **factors)
    columns, coefficients = np.asarray(group, dtype=float).astype(int) - 1, _gail_table("coefficients")
    excess = [
        rr * coefficients[name].to_numpy()[columns]
        for rr, name in zip(relative, ("k_under_50", "k_from_50"), strict=True)
    ]
    risk, free = np.zeros(()), np.ones(())
    rates = (_gail_table(name).to_numpy() for name in ("incidence", "other_deaths"))
    for band, incidence, deaths in zip(range(20, 90, 5), *rates, strict=True):
        length = np.maximum(np.minimum(end, band + 5) - np.maximum(start, band), 0)
        hazard = incidence[columns] * excess[band >= 50]
        total = hazard + deaths[columns]
        risk, free = risk - free * hazard / total * np.expm1(-total * length), free * np.exp(-total * length)
    return risk
