"""How an objective or a block writes itself in LaTeX. Each function here writes for math mode."""

from collections.abc import Sequence
from dataclasses import dataclass

from pomdp_inverse.files.text import escape

__all__ = ["Formulas", "number", "reward", "text"]


@dataclass(frozen=True)
class Formulas:
    r"""A part's share of `program.to_latex()`. All but `legend` is set in math mode.

    The page already has the rewards `r_{k,t}`, beliefs `b` with weights `w_b`, rivals `\varphi \in \Phi`, gaps
    `g_{b,\varphi}(r)` and the margin `m`.

    Args:
        objective: What is minimised or maximised.
        constraints: Pairs of a constraint and where it holds, such as `(r"s_b \ge 0", r"\forall b")`.
        gap_shift: What is added to the gap that each rival must have, with its sign, such as `- s_b`.
        tolerance: What takes the tolerance's place, where that is a variable.
        legend: A sentence on the new symbols.
    """

    objective: str = ""
    constraints: Sequence[tuple[str, str]] = ()
    gap_shift: str = ""
    tolerance: str = ""
    legend: str = ""


def reward(term: str, epoch: object = "t") -> str:
    """The symbol for the reward of a `term` at an `epoch`, which is a number or a formula such as `t-1`."""
    return f"r_{{{text(term)},{epoch}}}"


def text(words: str) -> str:
    """Any `words` inside a formula. LaTeX's special characters stay text."""
    return rf"\text{{{escape(words)}}}"


def number(value: float) -> str:
    """A finite `value`, to six digits."""
    digits, _, exponent = f"{value:.6g}".partition("e")
    return rf"{digits} \cdot 10^{{{int(exponent)}}}" if exponent else digits
