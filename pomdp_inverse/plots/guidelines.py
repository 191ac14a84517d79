"""A guideline as a flow chart: its routine by age, and a row of steps for each result that has a follow-up."""

import textwrap
from typing import Any

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from pomdp_inverse.errors import InputError
from pomdp_inverse.plots.style import GREY, axes, literal
from pomdp_inverse.process.policies import PolicyGraph
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import PolicyLike, looked_up
from pomdp_inverse.process.rules import Rule

_MOST_ROWS, _MOST_COLUMNS = 12, 6
_ROUTINE, _RESULT, _STEP, _END = "#d5e8f5", "#fbe3cf", "#d8f0e6", "#eeeeee"
_WIDTH, _HEIGHT = 0.8, 0.68  # of a box, in a grid of unit cells


def flow_chart(pomdp: POMDP, policy: PolicyLike, ax: Axes | None = None) -> Axes:
    """Draw on `ax` a `policy` of `pomdp` that is a `Rule`, in any form. It raises `InputError` for any other policy.

    Past 11 follow-ups, or 6 boxes in a row, the rest are counted and not drawn. `Rule.to_frame` has them all.
    """
    given = looked_up(pomdp, policy)
    rule = given.rule if isinstance(given, PolicyGraph) else given
    if not isinstance(rule, Rule):
        raise InputError("A flow chart is of a rule. Draw any other policy with `policy_graph`.")
    ax = axes(ax, "", "", f"Guideline: {pomdp.policy(policy).name or pomdp.name}")
    rows, limit = _rows(rule, pomdp)
    n_rows, n_columns = max(len(rows), 4), max(*map(len, rows), 3)
    size, letters = min(10, 52 / n_columns, 95 / n_rows), max(12, round(66 / n_columns))
    for y, row in enumerate(rows):
        for x, (words, fill) in enumerate(row):
            left = x + (0.3 if y else 0) - _WIDTH / 2
            ax.add_patch(Rectangle((left, y - _HEIGHT / 2), _WIDTH, _HEIGHT, facecolor=fill, edgecolor=GREY, lw=0.6))
            lines = [line for part in words.split("\n") for line in textwrap.wrap(part, letters)]
            lines = lines if len(lines) <= 4 else [*lines[:3], "..."]
            ax.text(left + _WIDTH / 2, y, literal("\n".join(lines)), ha="center", va="center", fontsize=size)
            if x or y:
                _arrow(ax, left - (1 - _WIDTH), left, y)
    if len(rows) > 1:
        ax.plot([-0.3, -0.3], [_HEIGHT / 2, len(rows) - 1], color=GREY, linewidth=1)
        footnote = "A listed result starts its row afresh, after any test. Any other result goes on to the next box."
        footnote += f"\n{limit.capitalize()}."
        ax.text(-0.4, len(rows) - 0.45, literal(footnote), va="top", fontsize=8.5, color="#333333")
    ax.set(xlim=(-0.45, n_columns - 0.25), ylim=(n_rows + 0.2, -0.5))
    ax.set_axis_off()
    return ax


def _rows(rule: Rule, pomdp: POMDP) -> tuple[list[list[tuple[str, str]]], str]:
    """The words and the colour of each box, and the limit of the follow-up."""
    routine, follow_ups, limit = rule._outline(pomdp)
    rows = [[(f"{ages}\n{test}", _ROUTINE) for ages, test in routine]]
    for results, steps, returns in follow_ups:
        rows.append([(f"result:\n{results}", _RESULT), *((step, _STEP) for step in steps)])
        rows[-1] += [("back to the routine", _END)] * returns
    if len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS - 1 :] = [[(f"{len(rows) - _MOST_ROWS + 1} more follow-ups", _END)]]
    for row in rows:
        if len(row) > _MOST_COLUMNS:
            row[_MOST_COLUMNS - 2 : -1] = [(f"{len(row) - _MOST_COLUMNS + 1} more", _END)]
    return rows, limit


def _arrow(ax: Axes, start: float, end: float, y: float) -> None:
    style: dict[str, Any] = {"arrowstyle": "-|>", "color": GREY, "linewidth": 1, "shrinkA": 0, "shrinkB": 0}
    ax.annotate("", (end, y), (start, y), arrowprops=style)
