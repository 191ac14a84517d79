"""What all plots share: colours, axes, legends, and labels that do not overlap."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import Formatter

from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.wording import per_cohort

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999", "#F0E442")
MARKERS = ("o", "s", "D", "^", "v", "P", "X", "*")
DASHES = ("-", "--", "-.", ":")  # with nine colours, 36 lines differ
GREY = "#666666"
_UNLABELLED = re.compile(r"|_child\d+|_container\d+|_nolegend_")
_SIZE = 9  # points, as are the distances below
_DISTANCES = (8, 20, 36, 56, 80)
_DIRECTIONS = [
    (math.cos(angle), math.sin(angle)) for angle in np.radians([30, -30, 150, 210, 0, 180, 70, 110, -70, 250])
]


class PlainNumbers(Formatter):
    """Each tick in full, with no offset or power of ten in the axis's corner."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:,g}"

    def format_ticks(self, values: list[float]) -> list[str]:
        largest, step = np.abs(values).max(initial=0), np.abs(np.diff(values)).min(initial=1)
        exact = [d for d in range(8) if np.abs(np.round(values, d) - values).max(initial=0) <= 1e-6 * step]
        spec = f"z,.{exact[0]}f" if exact and largest < 1e12 else "z.12g"
        return [self.fix_minus(format(value, spec)) for value in values]


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def marker(number: int) -> str:
    return MARKERS[number % len(MARKERS)]


def dashes(number: int) -> str:
    """So that lines differ in print too."""
    return DASHES[number % len(DASHES)]


def literal(words: object) -> str:
    """Users' text that matplotlib will not read as mathematics."""
    return "".join(c for c in str(words) if c.isprintable() or c == "\n").replace("$", r"\$")


def with_unit(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name


def with_shared_unit(name: str, units: Iterable[str]) -> str:
    """The unit is shown only if all the `units` are the same."""
    distinct = set(units)
    return with_unit(name, distinct.pop()) if len(distinct) == 1 else name


def first_two(names: Sequence[str]) -> str:
    """One label for the policies that share a point."""
    return ", ".join(names[:2]) + (", ..." if len(names) > 2 else "")


def outcome_label(pomdp: POMDP, what: str) -> str:
    """Such as "QALYs per 1,000 women, discounted"."""
    return per_cohort(pomdp, what) + (", discounted" if pomdp.is_discounted else "")


def axes(ax: Axes | None, x: str, y: str, title: str = "") -> Axes:
    """`ax`, or new axes from pyplot, labelled."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(8, 5), layout="constrained")[1]
    ax.set(xlabel=literal(x), ylabel=literal(y))
    ax.set_title(literal(title), loc="left")
    ax.spines[["top", "right"]].set_visible(False)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PlainNumbers())
    return ax


def legend_below(ax: Axes, handles: Iterable[Any] | None = None, columns: int = 2) -> None:
    """Under the axis label, where it covers no data."""
    if handles is None:  # matplotlib's own choice would drop a name that starts with _
        drawn = [child for child in ax.get_children() if isinstance(child, Line2D | Patch | Collection)]
        handles = [item for item in (*drawn, *ax.containers) if not _UNLABELLED.fullmatch(str(item.get_label() or ""))]
    shown = list(handles)
    labels = [literal(handle.get_label()) for handle in shown]
    ax.legend(
        shown,
        labels,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=4.2,
        ncols=columns,
        frameon=False,
        fontsize=9,
    )


def label_points(ax: Axes, labels: Mapping[tuple[float, float], str]) -> None:
    """Each label takes the nearest free place around its point. Call this once everything else is drawn."""
    ax.autoscale_view()
    extent = 72 * 0.9 * np.array(ax.get_position().size) * ax.figure.get_size_inches()  # type: ignore[union-attr]

    def placed(data: object) -> Floats:
        return np.asarray(ax.transLimits.transform(np.asarray(data, dtype=float)) * extent)

    points = placed(list(labels))
    lines = [placed(line.get_xydata()) for line in ax.lines if line.get_linestyle() != "None"]
    taken = np.vstack([points, *(_along(line) for line in lines)])
    for (point, words), at in zip(labels.items(), points, strict=True):
        half = np.array([0.29 * _SIZE * len(words), 0.6 * _SIZE])
        options = []
        for distance, direction in itertools.product(_DISTANCES, _DIRECTIONS):
            offset = distance * np.array(direction)
            centre = at + offset + [math.copysign(half[0], offset[0]), 0]
            covered = (np.abs(taken - centre) < half + 3).all(axis=1).sum()
            sticks_out = (centre < half).any() or (centre + half > extent).any()
            is_beside_another = np.hypot(*(points - at - offset).T).min() < min(distance - 1, 2 * _DISTANCES[0])
            hides_a_point = (np.abs(points - centre) < half + 4).all(axis=1).any()
            penalty = 200 * (sticks_out or hides_a_point or is_beside_another) + 60 * (covered > 0) + covered + distance
            options.append((penalty, tuple(offset), tuple(centre)))
        _, best, middle = min(options, key=lambda option: option[0])
        box = np.array(middle) + half * [[-1, -1], [1, -1], [1, 0], [-1, 0], [-1, 1], [1, 1]]
        taken = np.vstack([taken, _along(box), _along(np.array([at, at + best]))])
        leader = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "relpos": (float(best[0] < 0), 0.5)}
        ax.annotate(
            literal(words),
            point,
            best,
            textcoords="offset points",
            ha="left" if best[0] >= 0 else "right",
            va="center",
            fontsize=_SIZE,
            arrowprops=leader if math.hypot(*best) > 1.5 * _DISTANCES[0] else None,
        )


def _along(line: Floats) -> Floats:
    """Points on a line, a few printer's points apart."""
    lengths = np.concatenate([[0], np.hypot(*np.diff(line, axis=0).T).cumsum()])
    steps = np.linspace(0, lengths[-1], min(int(lengths[-1] / 4) + 2, 1000))
    return np.column_stack([np.interp(steps, lengths, coordinate) for coordinate in line.T])
