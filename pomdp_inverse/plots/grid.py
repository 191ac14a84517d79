"""The picture of a grid world."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.plots.style import axes, literal
from pomdp_inverse.process.table import Table

_MOST_NUMBERED, _MOST_MARKED = 100, 1_600  # cells


def grid(
    values: ArrayLike,
    shape: tuple[int, int],
    policy: Table | None = None,
    marks: Mapping[str, str] | None = None,
    title: str = "Rewards",
    ax: Axes | None = None,
) -> Axes:
    """Colour the cells of a grid by one number for each state, and mark each with a table's action.

    Args:
        values: Such as `result.single_rewards` or `evaluation.state_values`. The states run row by row, from the top.
        shape: The numbers of rows and columns.
        policy: A table for the same states, from `optimize` or `POMDP.policy`.
        marks: What to write for an action, such as an arrow. By default, its name.
        title: The picture's title.
        ax: The matplotlib axes to draw on; new ones by default.

    Returns:
        The axes.

    Raises:
        InputError: There is not one value and one action for each cell, or a mark is for no action.
    """
    cells = np.asarray(values, dtype=float)
    names = [] if policy is None else policy.to_frame().to_numpy().ravel().tolist()
    for what, count in (("values", cells.size), ("actions", len(names) or cells.size)):
        if count != np.prod(shape):
            raise InputError(f"There are {count} {what} for {shape[0]} x {shape[1]} cells. Give one for each.")
    for action in set(marks or ()) - set(policy.action_names if policy else ()):
        raise unknown_name("action", action, policy.action_names if policy else ())
    cells, reach = cells.reshape(shape), np.nanmax(np.abs(cells), initial=0) or 1.0
    ax = axes(ax, "", "", title)
    ax.figure.colorbar(ax.imshow(cells, cmap="RdBu", vmin=-reach, vmax=reach), ax=ax, shrink=0.8)
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(True)
    for state, ((row, column), value) in enumerate(np.ndenumerate(cells) if cells.size <= _MOST_MARKED else ()):
        lines = [(marks or {}).get(name, name) for name in names[state : state + 1]]
        lines += [f"{value if abs(value) > 1e-9 * reach else 0:.2g}"] * (cells.size <= _MOST_NUMBERED)
        colour, size = "white" if abs(value) > 0.6 * reach else "black", min(10, 200 / max(shape))
        ax.text(column, row, literal("\n".join(lines)), ha="center", va="center", color=colour, fontsize=size)
    return ax
