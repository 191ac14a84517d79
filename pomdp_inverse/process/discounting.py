"""Discount rates, which may change with time and differ between terms."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from pomdp_inverse.errors import InputError, LimitError
from pomdp_inverse.process.arrays import Bools, Floats, frozen

NOT_A_RATE = "The discount rate is {:g}. Give one from 0 to 1: 0.03 is 3% a year."
_MOST_DRIFT = 1e150


def are_rates(rates: Floats) -> Bools:
    return (rates >= 0) & (rates < 1)


def checked_rates(rates: ArrayLike) -> Floats:
    """One yearly rate, or one for each epoch."""
    array = np.atleast_1d(frozen(rates, "The discount rate"))
    if array.ndim != 1 or not len(array):
        raise InputError(f"The discount rate has the shape {array.shape}. Give one number, or one for each epoch.")
    for rate in array[~are_rates(array)][:1]:
        raise InputError(NOT_A_RATE.format(rate))
    return array


def factors_of(rates: Floats, epochs_per_year: int) -> Floats:
    """From yearly rates to the factors of one epoch."""
    return np.asarray((1 + rates) ** (-1 / epochs_per_year))


def compounded(factors: Floats, horizon: int) -> Floats:
    """From `factors` [epoch or 1, ...] to what a reward is worth at epoch 0, for each epoch and the horizon's end."""
    weights = np.ones((horizon + 1, *factors.shape[1:]), factors.dtype)
    weights[1:] = factors
    return np.asarray(weights.cumprod(axis=0))


def drift_from(discount: float, factors: Sequence[Floats], horizon: int) -> Floats | None:
    """[epoch + 1, term]: each term's weight under its own `factors`, over that under `discount`. None if all are 1.

    Counts are multiplied by this, and so every solver can keep to the one factor `discount`.
    """
    if all((own == discount).all() for own in factors):
        return None
    with np.errstate(all="ignore"):
        drift = np.column_stack([compounded(own / discount, horizon) for own in factors])
    if not drift.max() < _MOST_DRIFT:
        raise LimitError("The discount rates lie too far apart for so many epochs. Use a shorter horizon.")
    return drift
