"""Arithmetic in a model file. It is parsed by a grammar and never run as code."""

import functools
import itertools
import operator
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pomdp_inverse import round_off
from pomdp_inverse.errors import InputError, LimitError, unknown_name
from pomdp_inverse.process.arrays import Floats, is_number
from pomdp_inverse.process.parameters import special_functions

MAX_LENGTH = 2_000
MAX_DEPTH = 50
NAME = r"[^\W\d]\w*"
_GRAMMAR = rf"""
?test: sum | sum COMPARISON sum (COMPARISON sum)? -> compare
?sum: product | sum "+" product -> add | sum _MINUS product -> subtract
?product: signed | product "*" signed -> multiply | product "/" signed -> divide
?signed: power | "+" signed | _MINUS signed -> negate
?power: atom | atom ("^" | "**") signed -> exponentiate
?atom: NUMBER -> number | NAME -> name | NAME "(" test ("," test)* ")" -> call | "(" test ")"
COMPARISON: /[<>]=?|[=!]=|[\u2264\u2265]/
_MINUS: "-" | "\u2212"
NAME: /{NAME}/
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
%ignore /\s+/
"""


class Operation(NamedTuple):
    function: Callable[..., Any]
    spelling: str  # for messages, with {} for each argument

    @property
    def n_arguments(self) -> int:
        return self.spelling.count("{}")


def _compare(signs: Collection[int], left: Floats, right: Floats) -> Floats:
    """1 if left - right has one of these `signs`, and else 0. Round-off is no difference, so that 3 * 0.1 == 0.3."""
    is_same = np.abs(left - right) <= round_off.SAME * np.abs(left + right)
    return np.isin(np.where(is_same, 0, np.sign(left - right)), list(signs)) + 0 * (left - right)


def _choose(condition: Floats, then: Floats, otherwise: Floats) -> Floats:
    return np.where(np.isnan(condition), np.nan, np.where(condition != 0, then, otherwise))


def _normal_cdf(x: Floats) -> Floats:
    return np.asarray(special_functions().ndtr(x))


_SIGNS = {
    "<": [-1],
    "<=": [-1, 0],
    "\u2264": [-1, 0],
    ">": [1],
    ">=": [0, 1],
    "\u2265": [0, 1],
    "==": [0],
    "!=": [-1, 1],
}
COMPARISONS = {
    text: Operation(functools.partial(_compare, signs), f"{{}} {text} {{}}") for text, signs in _SIGNS.items()
}
_OPERATORS = {
    "add": Operation(operator.add, "{} + {}"),
    "subtract": Operation(operator.sub, "{} - {}"),
    "multiply": Operation(operator.mul, "{} * {}"),
    "divide": Operation(operator.truediv, "{} / {}"),
    "exponentiate": Operation(operator.pow, "({})^{}"),
    "negate": Operation(operator.neg, "-{}"),
}
FUNCTIONS = {
    "exp": Operation(np.exp, "exp({})"),
    "log": Operation(np.log, "log({})"),
    "min": Operation(np.minimum, "min({}, {})"),
    "max": Operation(np.maximum, "max({}, {})"),
    "sqrt": Operation(np.sqrt, "sqrt({})"),
    "normal_cdf": Operation(_normal_cdf, "normal_cdf({})"),
    "if": Operation(_choose, "if({}, {}, {})"),
}


@dataclass(frozen=True)
class Expression:
    """Numbers, names and operations in postfix order, so that evaluating needs no recursion."""

    steps: tuple[float | str | Operation, ...]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(step for step in self.steps if isinstance(step, str)))

    def evaluate(self, value_of: Callable[[str], Floats]) -> Floats:
        """Its value, with NaN wherever a step is not finite, unless that is in the branch that an `if` leaves out."""
        stack: list[Floats] = []
        with np.errstate(all="ignore"):
            for step in self.steps:
                if isinstance(step, Operation):
                    stack.append(_apply(step, [stack.pop() for _ in range(step.n_arguments)][::-1]))
                else:
                    stack.append(value_of(step) if isinstance(step, str) else np.array([step]))
        return stack[0]

    def cause(self, number_of: Callable[[str], float]) -> str:
        """Why its value is NaN at these numbers: a name that is NaN, or else a step such as "log(-1)"."""
        stack: list[tuple[float, str]] = []
        for step in self.steps:
            if not isinstance(step, Operation):
                stack.append((number_of(step), step) if isinstance(step, str) else (step, ""))
                continue
            arguments = [stack.pop() for _ in range(step.n_arguments)][::-1]
            with np.errstate(all="ignore"):
                result = _apply(step, [np.array(number) for number, _ in arguments]).item()
            used = [arguments[0], arguments[1 if arguments[0][0] else 2]] if step is FUNCTIONS["if"] else arguments
            spelt = step.spelling.format(*(f"{number:g}" for number, _ in arguments))
            stack.append((result, next((cause for number, cause in used if np.isnan(number)), spelt)))
        return stack[0][1]


def _apply(step: Operation, arguments: list[Any]) -> Floats:
    if any(argument.dtype == object for argument in arguments):
        return _symbolically(step, arguments)
    result = step.function(*arguments)
    if step.function is operator.pow:  # which alone can make a number of NaN
        result = result + 0 * arguments[0] + 0 * arguments[1]
    return np.asarray(result + 0 * result)


def _symbolically(step: Operation, arguments: list[Any]) -> Floats:
    """The same step on Pyomo's expressions."""
    import pyomo.environ as pyo

    if step is FUNCTIONS["if"] and arguments[0].dtype != object:
        return _choose(*arguments)
    smooth = {FUNCTIONS["exp"]: pyo.exp, FUNCTIONS["log"]: pyo.log, FUNCTIONS["sqrt"]: pyo.sqrt}
    if step not in (*smooth, *_OPERATORS.values()):
        what = "a comparison" if step in COMPARISONS.values() else step.spelling.partition("(")[0]
        what = "min or max" if what in ("min", "max") else what
        raise InputError(f"A solver cannot take {what} of an unknown parameter. Use `profile`.")

    def of_one(*entries: Any) -> Any:
        if all(map(is_number, entries)):
            return _apply(step, [np.array(entry, dtype=float) for entry in entries]).item()
        return (
            np.nan if any(is_number(x) and np.isnan(x) for x in entries) else smooth.get(step, step.function)(*entries)
        )

    return np.asarray(np.frompyfunc(of_one, len(arguments), 1)(*arguments))


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> Expression:
    if len(text) > MAX_LENGTH:
        raise LimitError(f"The expression has {len(text):,} characters, past the limit of {MAX_LENGTH:,}.")
    if max(itertools.accumulate((c == "(") - (c == ")") for c in text), default=0) > MAX_DEPTH:
        raise LimitError(f"The expression's brackets are nested past the limit of {MAX_DEPTH:,}.")
    if re.fullmatch(NAME, text):  # so that a file without arithmetic need not wait for the parser
        return Expression((text,))
    from lark import UnexpectedInput

    try:
        tree = _parser().parse(text)
    except UnexpectedInput as error:
        raise InputError(f"Cannot read {quoted(text)}: {_fault(text, error)}") from None
    long_calls = {str(call.children[0]) for call in tree.find_data("call") if len(call.children) > 3}
    if long_calls and (ambiguous := re.search(r"\d+,0\d+" if long_calls == {"if"} else r"\d+,\d+", text)):
        raise InputError(
            f"In {quoted(text)}, {ambiguous[0]} could be one number or two. Remove the comma, or add a space."
        )
    steps = list(itertools.islice(_steps_backwards(tree), 4 * MAX_LENGTH))  # each a < b < c repeats its b
    if len(steps) == 4 * MAX_LENGTH:
        raise LimitError("The expression has too many comparisons within each other.")
    return Expression(tuple(reversed(steps)))


def quoted(text: str) -> str:
    return repr(text if len(text) <= 80 else text[:77] + "...")


@functools.cache
def _parser() -> Any:
    from lark import Lark

    return Lark(_GRAMMAR, start="test", parser="lalr")


def _steps_backwards(tree: Any) -> Iterator[float | str | Operation]:
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        if node.data == "number":
            if not np.isfinite(number := float(node.children[0])):
                raise InputError(f"{quoted(node.children[0].value)} is too large a number.")
            yield number
        elif node.data == "name":
            yield str(node.children[0])
        elif node.data == "call":
            name, *arguments = node.children
            yield from _calls(str(name), len(arguments))
            waiting += arguments
        elif node.data == "compare":  # a < b < c is (a < b) * (b < c)
            left, sign, right, *more = node.children
            yield _OPERATORS["multiply"] if more else COMPARISONS[sign]
            waiting += [type(node)("compare", node.children[k : k + 3]) for k in (0, 2)] if more else [left, right]
        else:
            yield _OPERATORS[node.data]
            waiting += node.children


def _calls(name: str, n_arguments: int) -> list[Operation]:
    """`min` and `max` of several numbers are those of two, repeated."""
    if name not in FUNCTIONS:
        raise unknown_name("function", name, FUNCTIONS)
    if name == "if":
        if n_arguments != 3:
            raise InputError(f"if takes a condition and two values, as in if(age < 75, 0.8, 0.7), not {n_arguments}.")
        return [FUNCTIONS[name]]
    takes_one = FUNCTIONS[name].n_arguments == 1
    if takes_one != (n_arguments == 1):
        raise InputError(f"{name} takes {'one number' if takes_one else 'two or more numbers'}, not {n_arguments}.")
    return [FUNCTIONS[name]] * max(n_arguments - 1, 1)


def _fault(text: str, error: Any) -> str:
    if getattr(error, "token", None) is not None and error.token.type == "$END":
        return "a bracket is never closed." if text.count("(") > text.count(")") else "it ends too soon."
    found = str(getattr(error, "token", None) or text[error.pos_in_stream])
    hints = {",": "Write 0.5 or 1000, without a comma.", "%": "Write 5% as 0.05.", "=": "Compare with ==."}
    hints |= dict.fromkeys(["and", "&"], "For both of two conditions, multiply them: (age >= 50) * (size < 4).")
    hints |= dict.fromkeys(["or", "|"], "For either of two conditions, write max(age < 50, size > 4).")
    advice = hints.get(found, f"Use numbers, names, brackets, + - * / ^, comparisons and {', '.join(FUNCTIONS)}.")
    return f"{quoted(found)} is out of place at character {error.pos_in_stream + 1}. {advice}"
