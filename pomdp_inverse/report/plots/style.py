"""What the plots share: colours, labels and axes."""

from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes

from pomdp_inverse.process.pomdp import POMDP

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
MARKERS = ("o", "s", "D", "^", "v", "P", "X", "*")
GREY = "#666666"


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def marker(number: int) -> str:
    return MARKERS[number % len(MARKERS)]


def literal(words: object) -> str:
    """Users' text that matplotlib will not read as mathematics."""
    return "".join(c for c in str(words) if c.isprintable() or c == "\n").replace("$", r"\$")


def with_unit(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name


def per_cohort(pomdp: POMDP, what: str) -> str:
    words = pomdp.presentation
    return f"{what} per {words.cohort:,} {words.people}" if words.cohort > 1 else what


def axes(ax: Axes | None, x: str, y: str, title: str = "") -> Axes:
    """`ax`, or new axes from pyplot, labelled."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(8, 5), layout="constrained")[1]
    ax.set(xlabel=literal(x), ylabel=literal(y))
    ax.set_title(literal(title), loc="left")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def legend_below(ax: Axes, handles: Iterable[Any] | None = None, columns: int = 2) -> None:
    """Under the axis label, where it covers no data."""
    shown = list(handles) if handles is not None else ax.get_legend_handles_labels()[0]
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
