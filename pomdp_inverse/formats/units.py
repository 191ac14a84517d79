"""What a table says of a column's unit, and whether an expression converts it."""

import math
import operator
import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from pomdp_inverse.formats.expressions import Expression, Operation

_PER = r"(?:\b(?:per|pour|por|pro|je|na|par|cada|op|pr\.?)|/)\s*(?:cada\s+)?"
_POWER_OF_TEN = re.compile(rf"{_PER}(1(?:[,.'\u2019 ]?0){{2,}}(?![\d.,]*\d)(?!\s*k\b)|10*\s*k\b|10\^[2-6]|1e[2-6])")
_WORDS = {
    rf"{_PER}(?:million|mill[oó]n)\b": 1e6,
    rf"{_PER}(?:hundred thousand|lakh)\b|10\s*万": 1e5,
    rf"{_PER}(?:thousand|mille?|mil)\b|promille|\u2030": 1e3,
    r"(?<![\d.])(?<!\d )%|per ?cent(?!ile)|prozent|pourcent|porcent|procent": 1e2,
}
_OVER_A_BAND = re.compile(
    r"(?<![^\W_])(?:n|[2-9]|[1-9]\d)[_ ]?q[_ ]?\(?x(?![^\W_])|\bq\s*\(\s*x\s*[,;]\s*(?:x\s*\+\s*)?(?:n|[2-9]|1\d)\s*\)"
    r"|(?:probab|chance|risk|quotient).*\bx\s*\+\s*(?:n|[2-9]|1\d)\b"
)
_ABRIDGED = re.compile(r"abridged|abrégée|abreviada|\b(?:5|10)x(?:1|5|10)\b")
_CHANCE_OF_DYING = re.compile(r"(?<![^\W_])1?q[_ ]?\(?x(?![^\W_])|(?:probab|chance).*\bx\s*\+\s*1\b")
_RATE = re.compile(r"(?<![^\W_])(?:n?m[_ ]?\(?x|rate)(?![^\W_])")
_OF_A_POPULATION = re.compile(r"crude|age.specific|age.adjusted|standardi[sz]ed|incidence|mortality|death")


def _plain(text: str) -> str:
    superscripts = re.sub(r"(?<=10)(?=[\u00b2\u00b3\u2074-\u2076])", "^", text)
    return unicodedata.normalize("NFKC", superscripts).casefold()


def counted_per(text: str) -> float | None:
    """The number that `text` says a column counts per, such as 100 for a percentage."""
    plain = _plain(text)
    if match := _POWER_OF_TEN.search(plain):
        return float(re.sub(r"[^\de]", "", match[1].replace("k", "000").replace("10^", "1e")))
    return next((size for words, size in _WORDS.items() if re.search(words, plain)), None)


def says_over_a_band(text: str, heading: str) -> bool:
    """Whether `text` says that the column under `heading` is a chance over a whole band of ages."""
    if text != heading and _RATE.search(_plain(heading)):
        return False
    return bool(_OVER_A_BAND.search(_plain(text)) or (_ABRIDGED.search(_plain(text)) and is_chance_of_dying(heading)))


def is_chance_of_dying(heading: str) -> bool:
    """Whether this is a life table's qx."""
    return bool(_CHANCE_OF_DYING.search(_plain(heading)))


def is_of_a_population(heading: str) -> bool:
    """Whether this is the heading of a rate such as offices publish, which is far below 10 a year for one person."""
    return bool(_OF_A_POPULATION.search(_plain(heading)))


class Size(NamedTuple):
    """How many times too large a value is, if it holds a `column` that has a unit; or else the factor that it is."""

    factor: float
    column: str | None = None


def size_of(expression: Expression, size_of_name: Callable[[str], Size]) -> Size:
    """Follow the columns' units through an expression. One is converted by whatever makes it smaller."""
    stack: list[Size] = []
    for step in expression.steps:
        if isinstance(step, Operation):
            arguments = [stack.pop() for _ in range(step.n_arguments)][::-1]
            stack.append(_after(step, arguments[0], arguments[-1]))
        else:
            stack.append(size_of_name(step) if isinstance(step, str) else Size(step or 1.0))
    return stack[0]


def _after(step: Operation, left: Size, right: Size) -> Size:
    if not (left.column or right.column):
        return Size(_folded(step, left.factor, right.factor))
    if step.function is operator.truediv:
        if right.column:
            return Size(left.factor / right.factor, left.column) if left.column else Size(1.0)
        return Size(left.factor / max(abs(right.factor), 1), left.column)
    larger, other = sorted((left, right), key=lambda size: size.factor if size.column else -1, reverse=True)
    if step.function in (operator.mul, operator.pow):
        return Size(larger.factor * (other.factor if other.column else min(abs(other.factor), 1)), larger.column)
    return larger


def _folded(step: Operation, left: float, right: float) -> float:
    """Only products, quotients and powers spell a unit."""
    if step.function is operator.neg:
        return -left
    if step.function not in (operator.mul, operator.truediv, operator.pow):
        return 1.0
    try:
        value = math.pow(abs(left), right) if step.function is operator.pow else float(step.function(left, right))
    except OverflowError:
        return 1.0
    return value or 1.0
