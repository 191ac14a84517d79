"""The pictures of a calibration."""

import numpy as np
from matplotlib.axes import Axes

from pomdp_inverse.errors import unknown_name
from pomdp_inverse.plots.style import GREY, axes, colour, legend_below, literal
from pomdp_inverse.process.parameters import Z_95
from pomdp_inverse.studies.calibration.result import Calibration


def fit(calibration: Calibration, measure: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot on `ax` the targets of a `calibration` that have one `measure`, by age, against the fit.

    Without a measure, it shows every target, in standard errors from what was observed. It raises `InputError` if no
    target has the measure.
    """
    table, unit = calibration.targets, calibration.pomdp.timeline.unit
    if measure is None:
        columns = ["observed", "fitted", "2.5%", "97.5%"]
        table = table.assign(**{key: (table[key] - table["observed"]) / table["se"] for key in columns}, se=1.0)
        ax, ticks = axes(ax, "target", "standard errors from the target", "The fit"), list(map(str, table.index))
    elif measure in set(table["measure"]):
        table = table[table["measure"] == measure]
        ax, ticks = axes(ax, f"{unit}s", "", measure), list(table["ages"])
    else:
        raise unknown_name("measure", measure, table["measure"].unique())
    x = np.arange(len(table))
    ax.errorbar(
        x - 0.08, table["observed"], Z_95 * table["se"], fmt="o", color="black", capsize=3, label="observed, 95%"
    )
    ax.vlines(x + 0.08, table["2.5%"], table["97.5%"], color=colour(0), linewidth=6, alpha=0.4, label="posterior, 95%")
    ax.plot(x + 0.08, table["fitted"], "D", color=colour(0), markersize=5, label="best fit")
    every = len(x) // 13 + 1
    ax.set_xticks(x[::every], list(map(literal, ticks[::every])))
    ax.set_xlim(-0.5, len(x) - 0.5)
    legend_below(ax, columns=3)
    return ax


def posterior(calibration: Calibration, parameter: str, ax: Axes | None = None) -> Axes:
    """Plot on `ax` the draws of one `parameter` of a `calibration`. It raises `InputError` if that was not fitted."""
    if parameter not in calibration.draws:
        raise unknown_name("parameter", parameter, calibration.draws.columns)
    draws = calibration.draws[parameter]
    ax = axes(ax, parameter, "draws", f"The posterior of {parameter}")
    bins = int(np.clip(len(draws) ** 0.5, 5, 40))
    ax.hist(draws, bins, color=colour(0), alpha=0.75, edgecolor="white", linewidth=0.5, label="posterior")
    ax.axvline(calibration.parameters["value"][parameter], color=GREY, linestyle=":", label="best fit")
    ax.locator_params(axis="x", nbins=6)
    legend_below(ax)
    return ax
