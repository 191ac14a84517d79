"""Writing names beside points, clear of each other and of the lines."""

import itertools
import math
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.report.plots.style import GREY, literal

_SIZE = 9  # points, as are the distances below
_DISTANCES = (8, 20, 36, 56, 80)
_DIRECTIONS = [
    (math.cos(angle), math.sin(angle)) for angle in np.radians([30, -30, 150, 210, 0, 180, 70, 110, -70, 250])
]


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
            options.append(
                (
                    200 * (sticks_out or hides_a_point or is_beside_another) + 60 * (covered > 0) + covered + distance,
                    tuple(offset),
                    tuple(centre),
                )
            )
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
