"""What a table says of a column's unit, and whether an expression converts it."""

import itertools
import math
import operator
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from pomdp_inverse.formats.expressions import COMPARISONS, FUNCTIONS, Expression, Operation

_MULTIPLES = {"hundred": 1e2, "thousand|mille?|mil|k": 1e3, "lakh": 1e5, "million|mill[oó]n|mio": 1e6}
_SIZE = re.compile(
    r"(\bper[\s:,;]*(?:one |a |every )?|(?:\b(?:p|pr|pour|por|pro|je|na|par|cada|op|auf|sur|на|x)|[/*\u00d7])[\s:]*)?"
    rf"(?<![\d.])(1e\+?0?[2-6]|10*(?:,00(?=,000)|[,.'\u2019 ]000)*|)(?!\d)((?:[ -]?(?:{'|'.join(_MULTIPLES)})\b)*)"
)
_SIGNS = {
    r"\bp mhab": 1e6,  # Eurostat's codes start with p
    r"\bp hthab|10\s*万": 1e5,
    r"\bp thab|promille|permille|\u2030": 1e3,
    r"(?<![\d.])(?<!\d )%|per ?cent(?!ile)|prozent|pourcent|porcent|procent|\bpct\b|\bpc pop\b": 1e2,
}
_OVER_A_BAND = re.compile(
    r"\b(?:n|[2-9]|[1-9]\d) ?q ?\(?x\b|\bq\s*\(\s*x\s*[,;]\s*(?:x\s*\+\s*)?(?:n|[2-9]|1\d)\s*\)"
    r"|(?:probab|chance|risk|quotient).*\bx\s*\+\s*(?:n|[2-9]|1\d)\b"
)
_ABRIDGED = re.compile(r"abridged|abrégée|abreviada|\b(?:5|10)x(?:1|5|10)\b")
_CHANCE_OF_DYING = re.compile(r"\b(?:10*)?q ?\(?x\b|(?:probab|chance).*\bx\s*\+\s*1\b")
_RATE = re.compile(r"\b(?:n?m ?\(?x|rate)\b")
_OF_A_POPULATION = re.compile(r"crude|age.specific|age.adjusted|standardi[sz]ed|incidence|mortality|death|^rate$")
_MOST_FACTORS = 200  # since each number in a product doubles them


def _plain(text: str) -> str:
    """In lower case and without links, with the words of snake_case, CamelCase and R's dotted names set apart."""
    text = unicodedata.normalize("NFKC", re.sub(r"10(?:\^|(?=[\u00b2\u00b3\u2074-\u2076]))", "1e", text))
    return re.sub(r"https?://[^\s,;]+|_(?!%)|(?<=[a-z])(?=[A-Z])|(?<=[^\W\d])\.", " ", text).casefold()


def counted_per(text: str, is_heading: bool) -> list[float]:
    """What `text` says that a column counts per, such as 100 for a percentage. A heading's 1,000 needs no "per"."""
    plain, sizes = _plain(text), []
    for per, digits, words in _SIZE.findall(plain):
        size = float(re.sub(r"[^\de]", "", digits) or 1)
        size *= math.prod(factor for word, factor in _MULTIPLES.items() if re.search(rf"\b(?:{word})\b", words))
        if (per and size >= 100 and (digits or words != "k")) or (is_heading and digits and size >= 1000):
            sizes.append(size)
    return sizes + [size for sign, size in _SIGNS.items() if re.search(sign, plain)]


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
    return bool(_OF_A_POPULATION.search(_plain(heading))) and not re.search(r"\bratios?\b", _plain(heading))


class Size(NamedTuple):
    """A value at one epoch, and how it bears on a unit. A column is converted only by its unit's very factor.

    Attributes:
        value: The value itself.
        factors: With a unit, how many times too large it may be, by which of its numbers are meant as conversions.
            Without one, the conversions that it may stand for.
        refusal: The message if it stays unconverted; None if it holds no column that has a unit.
        units: What its columns are said to count per.
        applied: What the table's keys have divided it by already, so that the expression must not.
        is_shared: Whether its unit is said of the whole sheet, so that it may be meant for another column.
        is_guessed: Whether only the column's size shows a unit.
        base: The number that it is added to or taken from, such as the 1 of 1 - q.
    """

    value: float
    factors: tuple[float, ...] = (1.0,)
    refusal: str | None = None
    units: frozenset[float] = frozenset()
    applied: float = 1.0
    is_shared: bool = False
    is_guessed: bool = False
    base: float = 0.0

    @property
    def is_converted(self) -> bool:
        is_twice = not _is_among(1, [self.applied]) and _is_among(1 / self.applied, self.factors)
        return self.refusal is None or (_is_among(1, self.factors) and not is_twice)


def number(value: float, small: float) -> Size:
    """A multiplier between `small` and 1 is as likely a share or a relative risk, so it converts nothing."""
    return Size(value, (1.0,) if small < abs(value) < 1 else (1.0, abs(value)))


def size_of(expression: Expression, sizes: Mapping[str, Size]) -> Size:
    """Follow the columns' units through an expression."""
    stack: list[Size] = []
    for step, following in itertools.zip_longest(expression.steps, expression.steps[1:]):
        if isinstance(step, Operation):
            arguments = [stack.pop() for _ in range(step.n_arguments)][::-1]
            with np.errstate(all="ignore"):
                value = float(step.function(*(np.float64(size.value) for size in arguments)))
            if step is FUNCTIONS["if"]:
                stack.append(either_of(arguments[1:]))
            else:
                after = Size(value) if step in COMPARISONS.values() else _after(step, value, *arguments)
                stack.append(after._replace(value=value))
        elif isinstance(step, str):
            stack.append(sizes.get(step, Size(math.nan)))
        else:
            is_exponent = isinstance(following, Operation) and following.function is operator.pow
            stack.append(number(step, 1 if is_exponent else 0.01))
    return stack[0]


def either_of(sizes: Iterable[Size]) -> Size:
    """Of values that stand in each other's place, the one that is the furthest from converted."""
    return max(sizes, key=lambda size: (not size.is_converted, size.refusal is not None))


def _after(step: Operation, value: float, left: Size, right: Size | None = None) -> Size:
    if right is None:
        return left._replace(base=0) if left.refusal is not None or step.function is operator.neg else Size(value)
    if step.function is operator.pow and left.refusal is None and right.refusal is None:
        return number(value, 0.01)
    if step.function is operator.truediv:
        is_a_ratio = right.is_shared and abs(right.value) < 100  # perhaps, and then the sheet's unit is not its own
        divisors = [right.base] if right.base else [right.value, *(() if is_a_ratio else right.factors)]
        inverses = tuple(1 / abs(divisor) for divisor in divisors if divisor)
        cancels = left.refusal is not None and right.refusal is not None and not right.base and not is_a_ratio
        right = right._replace(factors=inverses, units=frozenset()) if cancels else Size(value, (1.0, *inverses))
    held = [size for size in (left, right) if size.refusal is not None]
    worst = max(held, key=lambda size: (not size.is_converted, not size.is_shared, size.value), default=Size(value))
    worst = worst._replace(units=left.units | right.units, base=left.base or right.base)
    # In (1 - p) * (1 - q), as in a sum, both need the same conversion.
    if step.function not in (operator.mul, operator.truediv, operator.pow) or left.base == right.base == 1:
        if len(held) == 1:
            return worst._replace(base=worst.base or (right if held[0] is left else left).value)
        common = tuple(x for x in left.factors if _is_among(x, right.factors))
        return worst._replace(factors=common, is_shared=False) if held else worst  # two that are added are no ratios
    if worst.is_guessed and abs(value) <= 2:  # as deaths over people are
        return Size(value)
    # Of a rate and its multiplier, only one has the sheet's unit. But both may be percentages.
    spare = (left.units & right.units) - {100} if left.is_shared or right.is_shared else ()
    products = {a * b / unit for a in left.factors for b in right.factors for unit in (1, *spare)}
    nearest = sorted((x for x in products if 0 < x < math.inf), key=lambda x: abs(math.log(x)))
    return worst._replace(factors=tuple(nearest[:_MOST_FACTORS]))


def _is_among(factor: float, factors: Iterable[float]) -> bool:
    return any(math.isclose(factor, other, rel_tol=0.01) for other in factors)  # 0.083 is a month
